/* Refusals, lost peers and aborts. Each case is for two processes with a rank each. */
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "job.h"

enum { N = 10, NOT_READY = 600 };

static Rank *const r = job.own;

static ncclResult_t add(void) { return ncclAllReduce(r->a, r->a, N, ncclInt32, ncclSum, ON); }

static void join_and_add(void) {
  join();
  r->a = pattern(r, N);
  NCCL(add());
  HOLDS(r, r->a, N, sum_of_patterns(i));
  meet();
}

#define INVALID(call, words) REFUSED(call, ncclInvalidArgument, words)

static void refuse_to_start(void) {
  ncclUniqueId id, foreign = {"from another library"};
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  ncclComm_t comm = r->comm, comms[2];
  INVALID(ncclGetVersion(NULL), "null");
  INVALID(ncclGetUniqueId(NULL), "null");
  NCCL(ncclGetUniqueId(&id));
  INVALID(ncclCommInitRank(NULL, 1, id, 0), "null");
  INVALID(ncclCommInitRank(&comm, 0, id, 0), "cannot be 0");
  CHECK(comm == NULL);
  INVALID(ncclCommInitRank(&comm, 2, id, -1), "no rank -1");
  INVALID(ncclCommInitRank(&comm, 5000, id, 0), "to 4096 ranks");
  INVALID(ncclCommInitRank(&comm, 1, foreign, 0), "every rank must load it");
  INVALID(ncclCommInitRankScalable(&comm, 1, 0, 1, NULL, NULL), "null");
  INVALID(ncclCommInitAll(NULL, 1, NULL), "null");
  INVALID(ncclCommInitAll(comms, 2, (int[]){0, 99}), "no GPU 99");
  config.blocking = 2;
  INVALID(ncclCommInitRankConfig(&comm, 1, id, 0, &config), "0 or 1");
  config.magic = 0;
  INVALID(ncclCommInitRankConfig(&comm, 1, id, 0, &config), "INITIALIZER");

  NCCL(ncclGroupStart());
  NCCL(ncclCommInitRank(&comm, 2, id, 0));
  REFUSED(ncclGroupSimulateEnd(NULL), ncclInvalidUsage, "does not estimate");
  REFUSED(status_after(comm, ncclInProgress), ncclInvalidUsage, "never made");
  NCCL(ncclCommDestroy(comm));
}

/* Only rank 0 is refused, and its next call still meets rank 1's. */
static void refusals(void) {
  ncclComm_t comm;
  ncclRedOp_t op;
  int number;
  join_and_add();
  if (r->rank == 0) {
    refuse_to_start();
    INVALID(ncclAllReduce(r->a, r->a, N, ncclInt32, ncclSum, NULL, r->stream), "null");
    INVALID(ncclAllReduce(r->a, r->a, N, ncclInt32, ncclSum, (ncclComm_t)&number, r->stream), "no communicator");
    INVALID(ncclAllReduce(NULL, r->a, N, ncclInt32, ncclSum, ON), "null");
    INVALID(ncclAllReduce(r->a, r->a + 1, N - 1, ncclInt32, ncclSum, ON), "overlap");
    INVALID(ncclAllReduce(r->a, r->a, SIZE_MAX, ncclInt32, ncclSum, ON), "end of memory");
    INVALID(ncclAllReduce(r->a, r->a, N, ncclNumTypes, ncclSum, ON), "no element type 12");
    INVALID(ncclAllReduce(r->a, r->a, N, -1, ncclSum, ON), "no element type -1");
    INVALID(ncclAllReduce(r->a, r->a, N, ncclInt32, -1, ON), "no operator -1");
    INVALID(ncclBcast(r->a, N, ncclInt32, 2, ON), "no rank 2");
    INVALID(ncclRecv(r->a, N, ncclInt32, -1, ON), "no rank -1");
    INVALID(ncclRecv(r->a, SIZE_MAX / 2, ncclInt32, 1, ON), "end of memory");
    INVALID(ncclRedOpCreatePreMulSum(&op, &number, ncclInt32, 2, r->comm), "no residence 2");
    INVALID(ncclRedOpCreatePreMulSum(&op, NULL, ncclInt32, ncclScalarHostImmediate, r->comm), "null");
    INVALID(ncclCommCount(r->comm, NULL), "null");
    INVALID(ncclCommSplit(r->comm, 0, 0, NULL, NULL), "null");
    INVALID(ncclMemAlloc(NULL, 8), "null");
    REFUSED(ncclCommSuspend(r->comm, 1), ncclInvalidUsage, "ncclCommSuspend: Ringsmith does not provide");
    REFUSED(ncclCommShrink(r->comm, &number, 1, &comm, NULL, 0), ncclInvalidUsage, "does not provide");
    NCCL(ncclAllReduce(NULL, NULL, 0, ncclInt32, ncclSum, ON));
    NCCL(ncclCommFinalize(NULL) | ncclCommDestroy(NULL) | ncclCommAbort(NULL) | ncclMemFree(NULL));
  }
  NCCL(add());
  HOLDS(r, r->a, N, 2 * sum_of_patterns(i));
  leave();
  INVALID(add(), "has been destroyed");
  INVALID(ncclCommDestroy(r->comm), "has been destroyed");
  INVALID(ncclCommAbort(r->comm), "has been destroyed");
}

/* Nothing runs on the failed call's output until the abort. */
static void fail_with(ncclResult_t status, const char *words) {
  REFUSED(status_after(r->comm, ncclSuccess), status, words);
  REFUSED(add(), status, words);
  CHECK(TRY_CUDA(cuStreamQuery, r->stream) == NOT_READY);
  meet();
  GROUP NCCL(ncclCommAbort(r->comm));
  CUDA(cuStreamSynchronize, r->stream);
}

static void lost_peer(void) {
  join_and_add();
  if (r->rank == 0) NCCL(add());
  meet();
  if (r->rank == 1) post("meeting-2-1", "", 0), _exit(0);
  fail_with(ncclRemoteError, "has died");
}

static void mismatch(void) {
  join_and_add();
  NCCL(ncclAllReduce(r->a, r->a, N - r->rank, ncclInt32, ncclSum, ON));
  fail_with(ncclInvalidUsage, "ranks disagree on the count");
}

/* Under RINGSMITH_TIMEOUT. */
static void time_out(void) {
  join_and_add();
  if (r->rank == 1) return meet(), (void)NCCL(ncclCommAbort(r->comm));
  NCCL(add());
  fail_with(ncclTimeout, "rank 1");
}

static void *abort_soon(void *comm) {
  usleep(300000);
  NCCL(ncclCommAbort(comm));
  return NULL;
}

/* Rank 0 is blocked in a first call that rank 1 never makes. */
static void abort_from_another_thread(void) {
  pthread_t thread;
  join_and_add();
  if (r->rank == 1) {
    REFUSED(status_after(r->comm, ncclSuccess), ncclRemoteError, "rank 0");
    return leave();
  }
  CHECK(!pthread_create(&thread, NULL, abort_soon, r->comm));
  REFUSED(ncclAllReduce(r->a, r->a, N, ncclInt32, ncclMax, ON), ncclRemoteError, "abort");
  CHECK(!pthread_join(thread, NULL));
}

static void abort_within_a_group(void) {
  pthread_t thread;
  join_and_add();
  NCCL(ncclGroupStart());
  NCCL(add());
  CHECK(!pthread_create(&thread, NULL, abort_soon, r->comm) && !pthread_join(thread, NULL));
  REFUSED(ncclGroupEnd(), ncclRemoteError, "aborted");
}

static void finalize_and_destroy(void) {
  NCCL(ncclCommFinalize(r->comm));
  NCCL(ncclCommDestroy(r->comm));
}

/* This handler runs after the library's own. */
static void end_in_a_destructor(void) { atexit(finalize_and_destroy), join(); }

static void abort_a_stuck_start(void) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  CHECK(ncclCommInitRankConfig(&r->comm, 3, shared_id(), 1 + r->rank, &config) == ncclInProgress);
  INVALID(add(), "not ready");
  abort_soon(r->comm);
}

/* Rank 0 has finished with the communicator long before rank 1 takes what it has sent. */
static void end_early(int aborts) {
  join_and_add();
  if (r->rank == 0) {
    NCCL(ncclSend(r->a, N, ncclInt32, 1, ON));
    CUDA(cuStreamSynchronize, r->stream);
    if (aborts) NCCL(ncclCommAbort(r->comm));
    return meet();
  }
  r->b = pattern(r, N);
  meet();
  sleep(1);
  NCCL(ncclRecv(r->b, N, ncclInt32, 0, ON));
  HOLDS(r, r->b, N, sum_of_patterns(i));
  NCCL(status_after(r->comm, ncclInProgress));
  leave();
}

static void abort_when_done(void) { end_early(1); }
static void exit_when_done(void) { end_early(0); }

const Case FAILURES[] = {
    {"refusals", refusals},
    {"lost-peer", lost_peer},
    {"mismatch", mismatch},
    {"time-out", time_out},
    {"abort-from-another-thread", abort_from_another_thread},
    {"abort-within-a-group", abort_within_a_group},
    {"end-in-a-destructor", end_in_a_destructor},
    {"abort-a-stuck-start", abort_a_stuck_start},
    {"abort-when-done", abort_when_done},
    {"exit-when-done", exit_when_done},
    {0},
};
