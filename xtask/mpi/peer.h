/* What measure.c needs from the implementation that it is linked with. */
#include <stddef.h>

enum collective { ALLREDUCE, ALLGATHER, REDUCESCATTER, ALLTOALL, BROADCAST, COLLECTIVES };

struct call {
    enum collective collective;
    /* The elements of one rank's share, or of the whole buffer if it has no shares. */
    size_t count;
    /* A broadcast, from rank 0, uses only the output. */
    float *input, *output;
    /* Which of the implementation's ways to take. */
    int way;
};

/* All ranks call these together. The first sets the call's buffers, aligned to a cache line. */
void allocate(struct call *call, size_t input_elements, size_t output_elements);
void release(struct call *call);
void run(const struct call *call);

/* How many ways it has of making this call. Each is checked and timed, and the fastest counts. */
int ways(const struct call *call);
