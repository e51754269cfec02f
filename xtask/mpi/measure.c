/* Usage: PROGRAM COLLECTIVE MIN_BYTES MAX_BYTES FACTOR
 *
 * Measures a peer as `ringsmith bench --json` measures a plan, at the same sizes: one call with
 * every element checked, then the median of five timings of back-to-back calls on the slowest rank. */
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "peer.h"

enum { TIMINGS = 5, MAX_CALLS = 1 << 20, PERIOD = 10007 };
static const double TIMING_SECONDS = 0.02;
static const char *const NAMES[COLLECTIVES] = {"allreduce", "allgather", "reducescatter",
                                               "alltoall", "broadcast"};
static int rank, ranks;

/* Small integers sum exactly in any order. A prime period keeps misplaced data from looking right. */
static float input_of(int owner, size_t at) { return (float)((at + 131 * owner) % PERIOD + 1); }

static float sum_of_inputs(size_t at) {
    float sum = 0;
    for (int owner = 0; owner < ranks; owner++) sum += input_of(owner, at);
    return sum;
}

static float expected(const struct call *call, size_t share, size_t at) {
    switch (call->collective) {
    case ALLREDUCE: return sum_of_inputs(at);
    case ALLGATHER: return input_of(share, at);
    case REDUCESCATTER: return sum_of_inputs(rank * call->count + at);
    case ALLTOALL: return input_of(share, rank * call->count + at);
    default: return input_of(0, at);
    }
}

static size_t input_shares(enum collective collective) {
    return collective == REDUCESCATTER || collective == ALLTOALL ? ranks : collective != BROADCAST;
}

static size_t output_shares(enum collective collective) {
    return collective == ALLGATHER || collective == ALLTOALL ? ranks : 1;
}

static double time_calls(const struct call *call, int calls) {
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (int made = 0; made < calls; made++) run(call);
    double seconds = MPI_Wtime() - start;
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds;
}

/* The wrong elements of all ranks after one call. */
static long check(const struct call *call) {
    size_t count = call->count, shares = output_shares(call->collective);
    for (size_t at = 0; at < input_shares(call->collective) * count; at++)
        call->input[at] = input_of(rank, at);
    for (size_t at = 0; at < shares * count; at++)
        call->output[at] = call->collective == BROADCAST ? input_of(rank, at) : -1;
    time_calls(call, 1);
    long wrong = 0;
    for (size_t share = 0; share < shares; share++)
        for (size_t at = 0; at < count; at++)
            wrong += call->output[share * count + at] != expected(call, share, at);
    MPI_Allreduce(MPI_IN_PLACE, &wrong, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    return wrong;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median_seconds(const struct call *call) {
    int calls = 2;
    while (time_calls(call, calls) < TIMING_SECONDS && calls < MAX_CALLS) calls *= 2;
    double times[TIMINGS];
    for (int timing = 0; timing < TIMINGS; timing++) times[timing] = time_calls(call, calls);
    qsort(times, TIMINGS, sizeof times[0], ascending);
    return times[TIMINGS / 2] / calls;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (argc != 5) MPI_Abort(MPI_COMM_WORLD, 2);
    struct call call = {.collective = ALLREDUCE};
    while (call.collective < COLLECTIVES && strcmp(argv[1], NAMES[call.collective]))
        call.collective++;
    size_t smallest = atol(argv[2]), largest = atol(argv[3]), factor = atol(argv[4]);
    if (call.collective == COLLECTIVES || !smallest || factor < 2) MPI_Abort(MPI_COMM_WORLD, 2);

    size_t inputs = input_shares(call.collective), outputs = output_shares(call.collective);
    size_t bytes_per_count = (inputs > outputs ? inputs : outputs) * sizeof(float);
    for (size_t bytes = smallest; bytes <= largest; bytes *= factor) {
        size_t count = bytes < bytes_per_count ? 1 : bytes / bytes_per_count;
        if (count == call.count) continue;
        call.count = count;
        allocate(&call, inputs * count, outputs * count);
        long wrong = 0;
        double seconds = INFINITY;
        for (call.way = 0; call.way < ways(&call); call.way++) {
            wrong += check(&call);
            seconds = fmin(seconds, median_seconds(&call));
        }
        release(&call);
        if (rank == 0)
            printf("{\"bytes\":%zu,\"time_us\":%f,\"wrong\":%ld}\n", count * bytes_per_count,
                   seconds * 1e6, wrong);
    }
    return MPI_Finalize();
}
