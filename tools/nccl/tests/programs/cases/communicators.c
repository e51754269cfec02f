/* The ways to make a communicator. */
#include "job.h"

enum { N = 10 };

static void check_position(ncclComm_t comm, int rank, int ranks, int gpu) {
  int found[3];
  NCCL(ncclCommUserRank(comm, &found[0]));
  NCCL(ncclCommCount(comm, &found[1]));
  NCCL(ncclCommCuDevice(comm, &found[2]));
  CHECK(found[0] == rank && found[1] == ranks && found[2] == gpu);
}

static void sum_and_leave(void) {
  EACH(r) check_position(r->comm, r->rank, job.ranks, r->gpu), r->a = pattern(r, N);
  GROUP EACH(r) NCCL(ncclAllReduce(r->a, r->a, N, ncclInt32, ncclSum, ON));
  GROUP EACH(r) NCCL(ncclCommFinalize(r->comm));
  EACH(r) HOLDS(r, r->a, N, sum_of_patterns(i));
  EACH(r) REFUSED(ncclAllReduce(r->a, r->a, N, ncclInt32, ncclSum, ON), ncclInvalidUsage, "finalized");
  EACH(r) REFUSED(ncclCommFinalize(r->comm), ncclInvalidArgument, "already");
  leave();
}

static void sum(void) { join(), sum_and_leave(); }

static void init_all(void) {
  ncclComm_t comms[MOST_RANKS];
  int gpus[MOST_RANKS];
  EACH(r) gpus[r->rank] = r->gpu;
  NCCL(ncclCommInitAll(comms, job.ranks, job.gpus < job.ranks ? gpus : NULL));
  EACH(r) r->comm = comms[r->rank];
  sum_and_leave();
}

static void scalable(void) {
  ncclUniqueId ids[] = {shared_id(), shared_id()};
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  GROUP EACH(r) NCCL(ncclCommInitRankScalable(&r->comm, job.ranks, r->rank, 2, ids, &config));
  sum_and_leave();
}

/* Under NCCL_COMM_ID, no id is passed on. */
static void own_ids(void) {
  ncclUniqueId id;
  NCCL(ncclGetUniqueId(&id));
  GROUP EACH(r) NCCL(ncclCommInitRank(&r->comm, job.ranks, id, r->rank));
  sum_and_leave();
}

/* Of four ranks, 3 and 1 make one communicator in that order, 2 another, and 0 none. */
static void split(void) {
  ncclComm_t children[MOST_RANKS];
  join();
  GROUP EACH(r) NCCL(ncclCommSplit(r->comm, r->rank ? r->rank % 2 : -1, -r->rank, &children[r->rank], NULL));
  leave();
  EACH(r) {
    r->comm = children[r->rank], r->a = pattern(r, N);
    CHECK((r->comm == NULL) == (r->rank == 0));
    if (r->comm) check_position(r->comm, r->rank == 1, 1 + r->rank % 2, r->gpu);
  }
  GROUP EACH(r) if (r->comm) NCCL(ncclAllReduce(r->a, r->a, N, ncclInt32, ncclSum, ON));
  EACH(r) HOLDS(r, r->a, N, r->rank % 2 ? 4000 + 2 * i : 1000 * r->rank + i);
  leave();
}

/* Rank 0 returns from each before rank 1 has begun it. */
#define STARTED(call, comm)                                    \
  do {                                                         \
    ncclResult_t status;                                       \
    if (r->rank == 1) meet();                                  \
    CHECK((call) == ncclInProgress);                           \
    if (r->rank == 0) {                                        \
      NCCL(ncclCommGetAsyncError(comm, &status));              \
      CHECK(status == ncclInProgress);                         \
      REFUSED(ncclCommDestroy(comm), ncclInvalidArgument, "not ready"); \
      meet();                                                  \
    }                                                          \
    NCCL(status_after(comm, ncclInProgress));                  \
  } while (0)

static void not_blocking(void) {
  Rank *r = job.own;
  ncclUniqueId id = shared_id();
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  ncclComm_t child;
  config.blocking = 0;
  r->a = pattern(r, N);
  STARTED(ncclCommInitRankConfig(&r->comm, 2, id, r->rank, &config), r->comm);
  STARTED(ncclCommSplit(r->comm, 0, 0, &child, NULL), r->comm);
  check_position(child, r->rank, 2, r->gpu);
  STARTED(ncclAllReduce(r->a, r->a, N, ncclInt32, ncclSum, child, r->stream), child);
  NCCL(ncclAllReduce(r->a, r->a, N, ncclInt32, ncclSum, child, r->stream));
  CHECK(ncclCommFinalize(child) == ncclInProgress);
  NCCL(status_after(child, ncclInProgress));
  HOLDS(r, r->a, N, 2 * sum_of_patterns(i));
  NCCL(ncclCommDestroy(child));
  leave();
}

/* The same call in a symmetric window runs another algorithm, so it is a first call too. */
static void not_blocking_window(void) {
  Rank *r = job.own;
  ncclUniqueId id = shared_id();
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  ncclWindow_t window;
  config.blocking = 0;
  r->a = pattern(r, N);
  NCCL(ncclMemAlloc((void **)&r->b, 4 * N));
  CUDA(cuMemsetD8Async, r->b, 1, 4 * N, r->stream);
  STARTED(ncclCommInitRankConfig(&r->comm, 2, id, r->rank, &config), r->comm);
  STARTED(ncclCommWindowRegister(r->comm, r->b, 4 * N, &window, 1), r->comm);
  STARTED(ncclAllReduce(r->a, r->a, N, ncclInt32, ncclSum, ON), r->comm);
  STARTED(ncclAllReduce(r->b, r->b, N, ncclInt32, ncclSum, ON), r->comm);
  HOLDS(r, r->b, N, 2 * 0x01010101);
  leave();
}

const Case COMMUNICATORS[] = {
    {"sum", sum},
    {"init-all", init_all},
    {"scalable", scalable},
    {"own-ids", own_ids},
    {"split", split},
    {"not-blocking", not_blocking},
    {"not-blocking-window", not_blocking_window},
    {0},
};
