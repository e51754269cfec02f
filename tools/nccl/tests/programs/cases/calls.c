/* Every call, groups, graphs and registered memory. */
#include "job.h"

enum { N = 37 };

static void every_call_with(int in_place) {
  int n = job.ranks, root = n - 1;
#define FRESH EACH(r) r->a = pattern(r, n * N), r->b = in_place ? r->a : pattern(r, n * N)
#define SHARE(buffer) ((buffer) + (in_place ? r->rank * N : 0))
#define AT_ROOT(buffer) (r->rank == root ? (buffer) : NULL)
  FRESH;
  GROUP EACH(r) NCCL(ncclAllReduce(r->a, r->b, N, ncclInt32, ncclSum, ON));
  EACH(r) HOLDS(r, r->b, N, sum_of_patterns(i));
  FRESH;
  GROUP EACH(r) NCCL(ncclAllGather(SHARE(r->a), r->b, N, ncclInt32, ON));
  EACH(r) HOLDS(r, r->b, n * N, 1000 * (i / N) + (in_place ? i : i % N));
  FRESH;
  GROUP EACH(r) NCCL(ncclReduceScatter(r->a, SHARE(r->b), N, ncclInt32, ncclSum, ON));
  EACH(r) HOLDS(r, SHARE(r->b), N, sum_of_patterns(r->rank * N + i));
  FRESH;
  GROUP EACH(r) NCCL(ncclAlltoAll(r->a, r->b, N, ncclInt32, ON));
  EACH(r) HOLDS(r, r->b, n * N, 1000 * (i / N) + r->rank * N + i % N);
  FRESH;
  GROUP EACH(r) NCCL(in_place ? ncclBcast(r->b, N, ncclInt32, root, ON)
                              : ncclBroadcast(AT_ROOT(r->a), r->b, N, ncclInt32, root, ON));
  EACH(r) HOLDS(r, r->b, N, 1000 * root + i);
  FRESH;
  GROUP EACH(r) NCCL(ncclReduce(r->a, AT_ROOT(r->b), N, ncclInt32, ncclSum, root, ON));
  EACH(r) HOLDS(r, r->b, N, r->rank == root ? sum_of_patterns(i) : 1000 * r->rank + i);
  FRESH;
  GROUP EACH(r) NCCL(ncclGather(SHARE(r->a), AT_ROOT(r->b), N, ncclInt32, root, ON));
  EACH(r) if (r->rank == root) HOLDS(r, r->b, n * N, 1000 * (i / N) + (in_place ? i : i % N));
  FRESH;
  GROUP EACH(r) NCCL(ncclScatter(AT_ROOT(r->a), SHARE(r->b), N, ncclInt32, root, ON));
  EACH(r) HOLDS(r, SHARE(r->b), N, 1000 * root + r->rank * N + i);
}

static void every_call(void) {
  join();
  every_call_with(0);
  every_call_with(1);
  /* To every rank and itself. The ends agree only on the bytes. */
  EACH(r) r->a = pattern(r, job.ranks * N), r->b = pattern(r, job.ranks * N);
  GROUP EACH(r) for (int peer = 0; peer < job.ranks; peer++) {
    NCCL(ncclSend(r->a + peer * N, N, ncclInt32, peer, ON));
    NCCL(ncclRecv(r->b + peer * N, 4 * N, ncclInt8, peer, ON));
  }
  EACH(r) HOLDS(r, r->b, job.ranks * N, 1000 * (i / N) + r->rank * N + i % N);
  leave();
}

/* Process 0 makes three calls before any other has made the first of them. */
static void repeated_calls_return_at_once(void) {
  join();
  EACH(r) r->a = pattern(r, N), r->b = pattern(r, N);
  GROUP EACH(r) NCCL(ncclAllReduce(r->a, r->b, N, ncclInt32, ncclMax, ON));
  EACH(r) HOLDS(r, r->b, N, 1000 * (job.ranks - 1) + i);
  if (job.process > 0) meet();
  for (int count = N - 2; count <= N; count++)
    GROUP EACH(r) NCCL(ncclAllReduce(r->a, r->a, count, ncclInt32, ncclMax, ON));
  if (job.process == 0) meet();
  EACH(r) HOLDS(r, r->a, N, 1000 * (job.ranks - 1) + i);
  leave();
}

static void groups(void) {
  Stream others[MOST_RANKS];
  void *before, *after;
  join();
  EACH(r) r->a = pattern(r, N), r->b = pattern(r, N), r->c = pattern(r, N), others[r->rank] = new_stream();
  for (int round = 1; round <= 3; round++) {
    /* Each stream fills the input of the other's call, and then reads that one's output. */
    EACH(r) {
      CUDA(cuMemsetD8Async, r->a, round, 4 * N, others[r->rank]);
      CUDA(cuMemsetD8Async, r->b, round + 3, 4 * N, r->stream);
    }
    CUDA(cuCtxGetCurrent, &before);
    GROUP {
      GROUP EACH(r) NCCL(ncclAllReduce(r->a, r->a, N, ncclInt32, ncclSum, ON));
      EACH(r) NCCL(ncclAllReduce(r->b, r->b, N, ncclInt32, ncclSum, r->comm, others[r->rank]));
    }
    CUDA(cuCtxGetCurrent, &after);
    CHECK(after == before);
    EACH(r) CUDA(cuMemcpyDtoDAsync_v2, r->c, r->a, 4 * N, others[r->rank]);
    EACH(r) HOLDS(r, r->b, N, job.ranks * (round + 3) * 0x01010101);
    EACH(r) {
      CUDA(cuStreamSynchronize, others[r->rank]);
      HOLDS(r, r->c, N, job.ranks * round * 0x01010101);
    }
  }

  /* An error spoils the whole group, which only the outermost end says. */
  EACH(r) r->a = pattern(r, N);
  NCCL(ncclGroupStart());
  EACH(r) NCCL(ncclAllReduce(r->a, r->a, N, ncclInt32, ncclSum, ON));
  GROUP REFUSED(ncclSend(NULL, 1, ncclInt32, 0, job.own->comm, NULL), ncclInvalidArgument, "is null");
  REFUSED(ncclGroupEnd(), ncclInvalidArgument, "is null");
  REFUSED(ncclGroupEnd(), ncclInvalidUsage, "no group");
  EACH(r) REFUSED(ncclSend(r->a, N, ncclInt32, r->rank, ON), ncclInvalidUsage, "in the same group");
  GROUP EACH(r) NCCL(ncclAllReduce(r->a, r->a, N, ncclInt32, ncclSum, ON));
  EACH(r) HOLDS(r, r->a, N, sum_of_patterns(i));
  leave();
}

static void configured_call(void) {
  Rank *r = job.own;
  ncclCollConfig_t config = {.size = sizeof config, .version = 23200};
  join();
  r->a = pattern(r, N);
  REFUSED(ncclAllReduceConfig(r->a, r->a, N, ncclInt32, ncclSum, ON, &config), ncclInvalidArgument, "INITIALIZER");
  config.magic = 0xcafebeef;
  CUDA(cuEventCreate, &config.launchCompletionEvent, 2);
  /* The event follows the stream's earlier work. */
  r->b = pattern(r, N);
  CUDA(cuMemsetD8Async, r->b, 0, 4 * N, r->stream);
  NCCL(ncclAllReduceConfig(r->a, r->a, N, ncclInt32, ncclSum, ON, &config));
  Rank other = {.stream = new_stream()};
  CUDA(cuStreamWaitEvent, other.stream, config.launchCompletionEvent, 0);
  HOLDS(&other, r->b, N, 0);
  NCCL(ncclAllReduceConfig(r->a, r->a, N, ncclInt32, ncclSum, ON, NULL));
  HOLDS(r, r->a, N, job.ranks * sum_of_patterns(i));
  leave();
}

/* With no warming up, and with direct calls between the replays. */
static void graph(void) {
  Rank *r = job.own;
  int next = (r->rank + 1) % job.ranks, previous = (r->rank + job.ranks - 1) % job.ranks;
  void *captured, *replayed;
  join();
  r->a = pattern(r, N), r->b = pattern(r, N), r->c = pattern(r, N);
  CUDA(cuStreamBeginCapture_v2, r->stream, 0);
  NCCL(ncclAllReduce(r->a, r->b, N, ncclInt32, ncclSum, ON));
  GROUP {
    NCCL(ncclSend(r->a, N, ncclInt32, next, ON));
    NCCL(ncclRecv(r->c, N, ncclInt32, previous, ON));
  }
  CUDA(cuStreamEndCapture, r->stream, &captured);
  CUDA(cuGraphInstantiateWithFlags, &replayed, captured, 0);
  for (int round = 1; round <= 3; round++) {
    CUDA(cuMemsetD8Async, r->a, round + r->rank, 4 * N, r->stream);
    CUDA(cuGraphLaunch, replayed, r->stream);
    NCCL(ncclAllReduce(r->b, r->b, N, ncclInt32, ncclSum, ON));
    HOLDS(r, r->b, N, job.ranks * (job.ranks * round + job.ranks * (job.ranks - 1) / 2) * 0x01010101);
    HOLDS(r, r->c, N, (round + previous) * 0x01010101);
  }
  CUDA(cuGraphExecDestroy, replayed);
  CUDA(cuGraphDestroy, captured);
  leave();
}

enum Registration { NONE, LOCAL, WINDOW };

/* The executor's counts show whether the sums were direct. */
static void sums_in_allocated_memory(enum Registration how) {
  /* A symmetric window says that all ranks' buffers are registered, so a smaller call in place is direct too. */
  const size_t count = how == WINDOW ? 35000 : 70000, outputs = how == WINDOW ? 0 : count;
  void *handles[MOST_RANKS] = {0}, *spare, *spare_handle = NULL;
  join();
  for (int round = 1; round <= 2; round++) {
    /* One rank has one more than the others. */
    if (how == LOCAL && job.process == 0) {
      NCCL(ncclMemAlloc(&spare, 8));
      NCCL(ncclCommRegister(job.own[job.local - 1].comm, spare, 8, &spare_handle));
    }
    GROUP EACH(r) {
      NCCL(ncclMemAlloc((void **)&r->a, 8 * count));
      CUDA(cuMemsetD8Async, r->a, r->rank + 1, 4 * count, r->stream);
      if (how == LOCAL) NCCL(ncclCommRegister(r->comm, r->a, 8 * count, &handles[r->rank]));
      if (how == WINDOW) NCCL(ncclCommWindowRegister(r->comm, r->a, 8 * count, (ncclWindow_t *)&handles[r->rank], 1));
    }
    /* A local registration takes effect at a first call, so each round has a type of its own. */
    ncclDataType_t type = how == LOCAL && round == 2 ? ncclUint32 : ncclInt32;
    GROUP EACH(r) NCCL(ncclAllReduce(r->a, r->a + outputs, count, type, ncclSum, ON));
    EACH(r) HOLDS(r, r->a + outputs, count, job.ranks * (job.ranks + 1) / 2 * 0x01010101);
    EACH(r) {
      void *handle = handles[r->rank];
      NCCL(how == WINDOW ? ncclCommWindowDeregister(r->comm, handle) : ncclCommDeregister(r->comm, handle));
      if (how != NONE) REFUSED(ncclCommDeregister(r->comm, handle), ncclInvalidArgument, "no registration");
      NCCL(ncclMemFree(r->a));
      REFUSED(ncclMemFree(r->a), ncclInvalidArgument, "has been freed");
    }
  }
  leave();
}

static void unregistered(void) { sums_in_allocated_memory(NONE); }
static void registered(void) { sums_in_allocated_memory(LOCAL); }
static void windows(void) { sums_in_allocated_memory(WINDOW); }

/* Only rank 0's memory is the library's. */
static void mixed_window(void) {
  enum { COUNT = 35000 };
  Rank *r = job.own;
  ncclWindow_t window;
  join();
  if (r->rank == 0) NCCL(ncclMemAlloc((void **)&r->a, 4 * COUNT));
  else CUDA(cuMemAlloc_v2, &r->a, 4 * COUNT);
  CUDA(cuMemsetD8Async, r->a, 1, 4 * COUNT, r->stream);
  NCCL(ncclCommWindowRegister(r->comm, r->a, 4 * COUNT, &window, 1));
  NCCL(ncclAllReduce(r->a, r->a, COUNT, ncclInt32, ncclSum, ON));
  HOLDS(r, r->a, COUNT, job.ranks * 0x01010101);
  leave();
}

/* Rank 0's memory comes back, though rank 1 keeps what it registered at the same time. */
static void unequal_registrations(void) {
  enum { LARGE = 64 << 20 };
  Rank *r = job.own;
  size_t before, after, total, bytes = r->rank == 0 ? LARGE : 8;
  void *memory, *handle;
  ncclWindow_t window;
  join();
  NCCL(ncclMemAlloc(&memory, bytes));
  NCCL(ncclCommRegister(r->comm, memory, bytes, &handle));
  r->a = pattern(r, 8);
  NCCL(ncclAllReduce(r->a, r->a, 8, ncclInt32, ncclSum, ON));
  CUDA(cuStreamSynchronize, r->stream);
  CUDA(cuMemGetInfo_v2, &before, &total);
  if (r->rank == 0) NCCL(ncclCommDeregister(r->comm, handle) | ncclMemFree(memory));
  NCCL(ncclMemAlloc(&memory, 8));
  NCCL(ncclCommWindowRegister(r->comm, memory, 8, &window, 0));
  CUDA(cuMemGetInfo_v2, &after, &total);
  CHECK(r->rank != 0 || after > before + LARGE / 2);
  leave();
}

const Case CALLS[] = {
    {"every-call", every_call},
    {"repeated-calls", repeated_calls_return_at_once},
    {"groups", groups},
    {"configured-call", configured_call},
    {"graph", graph},
    {"unregistered", unregistered},
    {"registered", registered},
    {"windows", windows},
    {"mixed-window", mixed_window},
    {"unequal-registrations", unequal_registrations},
    {0},
};
