/* Calls that `ranged.rs` fits, among calls that it does not. They pass with NCCL or its stand-in. */
#include "job.h"

enum { FITS = 300, TOO_SMALL = 8 };

static void mix(void) {
  int n = job.ranks;
  EACH(r) r->a = pattern(r, FITS), r->b = pattern(r, FITS), r->c = pattern(r, FITS);
  /* Each collective takes the last one's result. A rank makes all its calls before the next rank's. */
  GROUP EACH(r) {
    ncclRedOp_t op;
    NCCL(ncclSend(r->b, FITS, ncclInt32, (r->rank + 1) % n, ON));
    NCCL(ncclAllReduce(r->a, r->a, FITS, ncclInt32, ncclSum, ON));
    NCCL(ncclRedOpCreatePreMulSum(&op, (int[]){3}, ncclInt32, ncclScalarHostImmediate, r->comm));
    NCCL(ncclAllReduce(r->a + TOO_SMALL, r->a, TOO_SMALL, ncclInt32, op, ON));
    NCCL(ncclRedOpDestroy(op, r->comm));
    NCCL(ncclAllReduce(r->a, r->a, FITS, ncclInt32, ncclSum, ON));
    NCCL(ncclRecv(r->c, FITS, ncclInt32, (r->rank + n - 1) % n, ON));
  }
  EACH(r) HOLDS(r, r->a, FITS, n * (i < TOO_SMALL ? 3 * n * sum_of_patterns(TOO_SMALL + i) : sum_of_patterns(i)));
  EACH(r) HOLDS(r, r->c, FITS, 1000 * ((r->rank + n - 1) % n) + i);

  /* Only the communicator orders these two streams. */
  Stream others[MOST_RANKS];
  EACH(r) others[r->rank] = new_stream();
  GROUP EACH(r) NCCL(ncclAllReduce(r->b, r->b, FITS, ncclInt32, ncclSum, r->comm, others[r->rank]));
  GROUP EACH(r) NCCL(ncclBcast(r->b, FITS, ncclInt32, 0, ON));
  EACH(r) HOLDS(r, r->b, FITS, sum_of_patterns(i));
}

static void mixed(void) { join(), mix(), leave(); }

/* Each half of the job has a communicator that the plan suits, though the whole has not. */
static void halves(void) {
  ncclComm_t half;
  Rank *r = job.own;
  join();
  NCCL(ncclCommSplit(r->comm, r->rank / 2, 0, &half, NULL));
  r->a = pattern(r, FITS), r->b = pattern(r, FITS);
  NCCL(ncclAllReduce(r->a, r->a, FITS, ncclInt32, ncclSum, ON));
  NCCL(ncclAllReduce(r->b, r->b, FITS, ncclInt32, ncclSum, half, r->stream));
  HOLDS(r, r->a, FITS, sum_of_patterns(i));
  HOLDS(r, r->b, FITS, 1000 + 4000 * (r->rank / 2) + 2 * i);
  NCCL(ncclCommDestroy(half));
  leave();
}

/* With the stand-in alone, whose memory, suspension and errors are recognisable. */
static void forwarded(void) {
  Rank *r = job.own;
  void *handle;
  join();
  NCCL(ncclMemAlloc((void **)&r->a, 64));
  GROUP NCCL(ncclCommRegister(r->comm, r->a, 64, &handle));
  CHECK(handle == r->a);
  NCCL(ncclCommSuspend(r->comm, 1));
  REFUSED(status_after(r->comm, ncclSuccess), ncclSystemError, "the stand-in is suspended");
  REFUSED(ncclGather(r->a, r->a, 1, ncclInt32, 0, ON), ncclInvalidUsage, "the fallback has no ncclGather");
  NCCL(ncclCommAbort(r->comm));
}

/* With the stand-in, whose start of three ranks never ends. */
static void abort_at_once(void) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  CHECK(ncclCommInitRankConfig(&job.own->comm, 3, shared_id(), 0, &config) == ncclInProgress);
  NCCL(ncclCommAbort(job.own->comm));
}

/* As PyTorch does before it aborts. Rank 1 never makes the call. */
static void deregister_when_stuck(void) {
  Rank *r = job.own;
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  void *handle;
  config.blocking = 0;
  CHECK(ncclCommInitRankConfig(&r->comm, 2, shared_id(), r->rank, &config) == ncclInProgress);
  NCCL(status_after(r->comm, ncclInProgress));
  r->a = pattern(r, FITS);
  NCCL(ncclCommRegister(r->comm, r->a, 4 * FITS, &handle));
  if (r->rank == 0) CHECK(ncclAllReduce(r->a, r->a, FITS, ncclInt32, ncclSum, ON) == ncclInProgress);
  NCCL(ncclCommDeregister(r->comm, handle));
  meet();
  NCCL(ncclCommAbort(r->comm));
}

/* With NVIDIA's library, on a machine that may have no GPU for it. */
static void only_an_id(void) {
  ncclUniqueId id;
  NCCL(ncclGetUniqueId(&id));
  CHECK(strncmp(id.internal, "ringsmith", 9));
}

const Case FALLBACK[] = {
    {"mixed", mixed}, {"halves", halves}, {"forwarded", forwarded}, {"only-an-id", only_an_id},
    {"abort-at-once", abort_at_once}, {"deregister-when-stuck", deregister_when_stuck}, {0},
};
