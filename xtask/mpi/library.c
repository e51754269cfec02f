/* The MPI library's own collectives. */
#include <mpi.h>
#include <stdlib.h>

#include "peer.h"

static float *floats(size_t elements) {
    void *memory = NULL;
    if (posix_memalign(&memory, 64, elements * sizeof(float))) MPI_Abort(MPI_COMM_WORLD, 2);
    return memory;
}

void allocate(struct call *call, size_t input_elements, size_t output_elements) {
    call->input = floats(input_elements);
    call->output = floats(output_elements);
}

void release(struct call *call) {
    free(call->input);
    free(call->output);
}

/* MPI has two calls for a reduce-scatter, with different algorithms behind them. */
int ways(const struct call *call) { return call->collective == REDUCESCATTER ? 2 : 1; }

static void reduce_scatter_by_counts(const struct call *call) {
    int ranks;
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int counts[ranks];
    for (int rank = 0; rank < ranks; rank++) counts[rank] = call->count;
    MPI_Reduce_scatter(call->input, call->output, counts, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

void run(const struct call *call) {
    float *input = call->input, *output = call->output;
    int count = call->count;
    switch (call->collective) {
    case ALLREDUCE:
        MPI_Allreduce(input, output, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
        break;
    case ALLGATHER:
        MPI_Allgather(input, count, MPI_FLOAT, output, count, MPI_FLOAT, MPI_COMM_WORLD);
        break;
    case REDUCESCATTER:
        if (call->way) reduce_scatter_by_counts(call);
        else MPI_Reduce_scatter_block(input, output, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
        break;
    case ALLTOALL:
        MPI_Alltoall(input, count, MPI_FLOAT, output, count, MPI_FLOAT, MPI_COMM_WORLD);
        break;
    default:
        MPI_Bcast(output, count, MPI_FLOAT, 0, MPI_COMM_WORLD);
    }
}
