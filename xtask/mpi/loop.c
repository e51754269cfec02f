/* The floor: two processes that read and write each other's buffers directly, between an entry flag
 * and an exit flag. MPI only maps the memory. */
#include <mpi.h>
#include <stdatomic.h>
#include <stdint.h>
#ifdef __AVX__
#include <immintrin.h>
#endif

#include "peer.h"

enum { LANES = 8, LINE = 16, PAGE = 1024 }; /* In floats. */
enum { CACHED, STREAMING, STREAM_FROM = 1 << 18 };
typedef float vector __attribute__((vector_size(LANES * sizeof(float)), aligned(sizeof(float))));

static MPI_Win window;
static int rank;
static float *inputs[2], *outputs[2];
static _Atomic uint64_t *flags[2];
static uint64_t meetings;

static size_t round_up(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

void allocate(struct call *call, size_t input_elements, size_t output_elements) {
    int ranks, unit;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (ranks != 2) MPI_Abort(MPI_COMM_WORLD, 2);
    size_t input_room = round_up(input_elements, PAGE);
    size_t room = PAGE + input_room + round_up(output_elements, PAGE);
    MPI_Aint bytes = rank == 0 ? (2 * room + PAGE) * sizeof(float) : 0;
    float *memory;
    MPI_Win_allocate_shared(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &memory, &window);
    MPI_Win_shared_query(window, 0, &bytes, &unit, &memory);
    memory = (float *)round_up((uintptr_t)memory, PAGE * sizeof(float));
    for (int owner = 0; owner < 2; owner++) {
        flags[owner] = (_Atomic uint64_t *)(memory + owner * room);
        inputs[owner] = memory + owner * room + PAGE;
        outputs[owner] = inputs[owner] + input_room;
    }
    atomic_store(flags[rank], meetings);
    call->input = inputs[rank];
    call->output = outputs[rank];
}

void release(struct call *call) {
    (void)call;
    MPI_Win_free(&window);
}

/* Stores that bypass the cache can only win on large buffers, and need aligned shares. */
int ways(const struct call *call) {
    return call->count >= STREAM_FROM && call->count % LINE == 0 ? 2 : 1;
}

/* The launcher's time limit bounds this wait. */
static void meet(void) {
    atomic_store_explicit(flags[rank], ++meetings, memory_order_release);
    while (atomic_load_explicit(flags[!rank], memory_order_acquire) < meetings) {
#ifdef __AVX__
        _mm_pause();
#endif
    }
}

static inline void store(float *to, vector value, int way) {
#ifdef __AVX__
    if (way == STREAMING) {
        _mm256_stream_ps(to, value);
        return;
    }
#endif
    *(vector *)to = value;
}

/* Stores `first`, plus `second` if there is one, to `to` and to `also` if there is one. */
static inline __attribute__((always_inline)) void
pass(const float *first, const float *second, float *to, float *also, size_t count, int way) {
    size_t at = 0;
    for (; at + LINE <= count; at += LINE) {
        vector low = *(const vector *)(first + at), high = *(const vector *)(first + at + LANES);
        if (second) {
            low += *(const vector *)(second + at);
            high += *(const vector *)(second + at + LANES);
        }
        store(to + at, low, way);
        store(to + at + LANES, high, way);
        if (also) {
            store(also + at, low, way);
            store(also + at + LANES, high, way);
        }
    }
    for (; at < count; at++) {
        to[at] = second ? first[at] + second[at] : first[at];
        if (also) also[at] = to[at];
    }
}

static inline __attribute__((always_inline)) void work(const struct call *call, int way) {
    size_t count = call->count, share = rank * count;
    /* The halves meet at a cache line's edge. */
    size_t middle = count / 2 / LINE * LINE, half = rank * middle;
    size_t half_count = rank ? count - middle : middle;
    switch (call->collective) {
    case ALLREDUCE:
        pass(inputs[0] + half, inputs[1] + half, outputs[0] + half, outputs[1] + half, half_count,
             way);
        break;
    case ALLGATHER:
        pass(inputs[rank], NULL, outputs[0] + share, outputs[1] + share, count, way);
        break;
    case REDUCESCATTER:
        pass(inputs[0] + share, inputs[1] + share, outputs[rank], NULL, count, way);
        break;
    case ALLTOALL:
        for (int owner = 0; owner < 2; owner++)
            pass(inputs[owner] + share, NULL, outputs[rank] + owner * count, NULL, count, way);
        break;
    default:
        pass(outputs[0] + half, NULL, outputs[1] + half, NULL, half_count, way);
    }
}

void run(const struct call *call) {
    meet();
    if (call->way == CACHED) {
        work(call, CACHED);
    } else {
        work(call, STREAMING);
#ifdef __AVX__
        _mm_sfence(); /* A release alone does not order streaming stores. */
#endif
    }
    meet();
}
