/* Times MPI_Allreduce as `ringsmith bench` times a plan: f32 sum, out of place, one checked call,
 * then the median of five timings of back-to-back calls. Prints microseconds for one call. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { TIMINGS = 5 };

static double time_calls(const float *input, float *output, int count, int calls) {
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (int call = 0; call < calls; call++)
        MPI_Allreduce(input, output, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    double seconds = MPI_Wtime() - start;
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv) {
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int count = argc == 2 ? atoi(argv[1]) / (int)sizeof(float) : 0;
    float *input = malloc(count * sizeof(float)), *output = malloc(count * sizeof(float));
    if (count <= 0 || !input || !output) MPI_Abort(MPI_COMM_WORLD, 2);

    for (int at = 0; at < count; at++) input[at] = (float)(at % 1000 + rank);
    time_calls(input, output, count, 1);
    for (int at = 0; at < count; at++)
        if (output[at] != (float)(ranks * (at % 1000) + ranks * (ranks - 1) / 2))
            MPI_Abort(MPI_COMM_WORLD, 1);

    int calls = 2;
    while (time_calls(input, output, count, calls) < 0.02) calls *= 2;
    double times[TIMINGS];
    for (int timing = 0; timing < TIMINGS; timing++)
        times[timing] = time_calls(input, output, count, calls);
    qsort(times, TIMINGS, sizeof times[0], ascending);
    if (rank == 0) printf("%f\n", times[TIMINGS / 2] / calls * 1e6);
    return MPI_Finalize();
}
