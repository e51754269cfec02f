/* Every type with every operator, and where NCCL's arithmetic is not Ringsmith's own. */
#include <math.h>

#include "job.h"

enum { N = 24, PRE_MUL_SUM = 5 };

/* By type. An integer has no exponent. */
static const struct { int bytes, exponent_bits, is_signed; } TYPES[] = {
    {1, 0, 1}, {1, 0, 0}, {4, 0, 1},  {4, 0, 0}, {8, 0, 1}, {8, 0, 0},
    {2, 5, 1}, {4, 8, 1}, {8, 11, 1}, {2, 8, 1}, {1, 4, 1}, {1, 5, 1},
};

/* Rounds to nearest. A float must be zero, NaN, or normal in its type. */
static uint64_t bits_of(ncclDataType_t type, double value) {
  int width = 8 * TYPES[type].bytes, exponent_bits = TYPES[type].exponent_bits, exponent;
  uint64_t sign = 1ull << (width - 1);
  if (!exponent_bits) return (uint64_t)(int64_t)value & (2 * sign - 1);
  if (isnan(value)) return sign - 1;
  if (value == 0) return 0;
  int digits = width - exponent_bits;
  uint64_t significand = nearbyint(ldexp(frexp(fabs(value), &exponent), digits));
  uint64_t biased = exponent + (1 << (exponent_bits - 1)) - 3;
  return (value < 0 ? sign : 0) + (biased << (digits - 1)) + significand;
}

static void encode(ncclDataType_t type, const double values[N], char *bytes) {
  for (int i = 0; i < N; i++) {
    uint64_t bits = bits_of(type, values[i]);
    memcpy(bytes + i * TYPES[type].bytes, &bits, TYPES[type].bytes);
  }
}

/* For a pre-multiplied sum, a rank's scalar is 1 or 2. */
static double scalar_of(int rank) { return job.gpus < job.ranks ? 2 : 1 + rank % 2; }

static void reduce(ncclDataType_t type, int op, double inputs[][N], const double expected[N]) {
  char bytes[8 * N], found[8 * N];
  size_t length = N * TYPES[type].bytes;
  EACH(r) encode(type, inputs[r->rank], bytes), r->a = upload(r, bytes, length);
  GROUP EACH(r) {
    ncclRedOp_t own = op;
    uint64_t scalar = bits_of(type, scalar_of(r->rank));
    if (op == PRE_MUL_SUM) NCCL(ncclRedOpCreatePreMulSum(&own, &scalar, type, ncclScalarHostImmediate, r->comm));
    scalar = 0;
    NCCL(ncclAllReduce(r->a, r->a, N, type, own, ON));
    if (op == PRE_MUL_SUM) NCCL(ncclRedOpDestroy(own, r->comm));
  }
  encode(type, expected, bytes);
  EACH(r) download(r, found, r->a, length), CHECK(!memcmp(found, bytes, length));
}

static void every_type(void) {
  double inputs[MOST_RANKS][N], expected[N];
  join();
  for (int type = 0; type < ncclNumTypes; type++) {
    for (int op = 0; op <= PRE_MUL_SUM; op++) {
      for (int i = 0; i < N; i++) {
        for (int rank = 0; rank < job.ranks; rank++) {
          double size = 1 + (i / (rank + 1) + rank) % 3, total = expected[i];
          double value = inputs[rank][i] = TYPES[type].is_signed && (i + rank) % 4 == 0 ? -size : size;
          /* NCCL's extremes ignore NaN. The last element has nothing else. */
          if ((op == ncclMax || op == ncclMin) && TYPES[type].exponent_bits && (i % 5 == rank || i == N - 1))
            value = inputs[rank][i] = NAN;
          value *= op == PRE_MUL_SUM ? scalar_of(rank) : 1;
          expected[i] = !rank          ? value
                        : op == ncclProd ? total * value
                        : op == ncclMax  ? fmax(total, value)
                        : op == ncclMin  ? fmin(total, value)
                                         : total + value;
        }
        expected[i] /= op == ncclAvg ? job.ranks : 1;
      }
      reduce(type, op, inputs, expected);
    }
  }
  leave();
}

/* For two ranks. */
static void means(void) {
  static const struct { ncclDataType_t type; double first, second, mean; } MEANS[] = {
      {ncclInt8, 100, 101, -27},
      {ncclUint8, 200, 101, 22},
      {ncclInt32, -0x1p31, -3, 0x1p30 - 2},
      {ncclInt64, 0x1p62, 0x1p62, -0x1p62},
      {ncclFloat16, 60000, 60000, 60000},
  };
  double inputs[2][N], expected[N];
  join();
  for (size_t at = 0; at < sizeof MEANS / sizeof *MEANS; at++) {
    for (int i = 0; i < N; i++)
      inputs[0][i] = MEANS[at].first, inputs[1][i] = MEANS[at].second, expected[i] = MEANS[at].mean;
    reduce(MEANS[at].type, ncclAvg, inputs, expected);
  }
  leave();
}

/* It is read when the kernel runs. */
static void scalar_on_the_device(void) {
  Rank *r = job.own;
  ncclRedOp_t op;
  int32_t zero = 0;
  join();
  r->a = pattern(r, N), r->b = upload(r, &zero, 4);
  NCCL(ncclRedOpCreatePreMulSum(&op, r->b, ncclInt32, ncclScalarDevice, r->comm));
  CUDA(cuMemsetD8Async, r->b, 3, 1, r->stream);
  REFUSED(ncclAllReduce(r->a, r->a, N, ncclUint32, op, ON), ncclInvalidArgument, "is for i32, not u32");
  NCCL(ncclAllReduce(r->a, r->a, N, ncclInt32, op, ON));
  HOLDS(r, r->a, N, 3 * sum_of_patterns(i));
  NCCL(ncclRedOpDestroy(op, r->comm));
  REFUSED(ncclAllReduce(r->a, r->a, N, ncclInt32, op, ON), ncclInvalidArgument, "no operator");
  REFUSED(ncclRedOpDestroy(ncclSum, r->comm), ncclInvalidArgument, "no operator");
  leave();
}

const Case ARITHMETIC[] = {
    {"every-type", every_type},
    {"means", means},
    {"scalar-on-the-device", scalar_on_the_device},
    {0},
};
