/* A stand-in for NCCL as a fallback. It passes data through files, and logs each call that it carries out.

   Like NCCL, it calls its own exported functions, which the loader binds to a preloaded library's. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "cases/api.h"

struct ncclComm {
  char name[96];
  int rank, ranks, is_blocking, splits, scalar;
  /* How many messages have gone each way with each rank, for collectives and for transfers. */
  int sent[2][4], received[2][4];
  ncclResult_t status;
  void *context;
  /* A split that has not written its result yet. */
  ncclComm_t child, *child_handle;
};

typedef struct {
  enum { REDUCE, GATHER, BROADCAST, SEND, RECEIVE } kind;
  const void *input;
  void *output;
  size_t bytes;
  int number;
  ncclComm_t comm;
  Stream stream;
} Call;

static _Thread_local Call queue[32];
static _Thread_local int queued, depth;

static void note(ncclComm_t comm, const char *what, size_t number) {
  printf("stand-in: rank %d of %d: %s %zu\n", comm->rank, comm->ranks, what, number);
  fflush(stdout);
}

static void put(ncclComm_t comm, int lane, int peer, const void *bytes, size_t length) {
  char name[160];
  sprintf(name, "%s-%d-%d-%d-%d", comm->name, lane, comm->rank, peer, comm->sent[lane][peer]++);
  post(name, bytes, length);
}

static void get(ncclComm_t comm, int lane, int peer, void *bytes, size_t length) {
  char name[160];
  sprintf(name, "%s-%d-%d-%d-%d", comm->name, lane, peer, comm->rank, comm->received[lane][peer]++);
  collect(name, bytes, length);
}

/* Only int32 is summed, and a sum's `number` is its scalar. */
static void give(const Call *call) {
  static const char *NAMES[] = {"allreduce", "allgather", "broadcast", "send", "recv"};
  int32_t values[call->bytes / 4];
  note(call->comm, NAMES[call->kind], call->bytes);
  if (call->kind == RECEIVE) return;
  CUDA(cuMemcpyDtoHAsync_v2, values, call->input, call->bytes, call->stream);
  CUDA(cuStreamSynchronize, call->stream);
  for (size_t i = 0; call->kind == REDUCE && i < call->bytes / 4; i++) values[i] *= call->number;
  for (int peer = 0; peer < call->comm->ranks; peer++)
    if (call->kind != SEND || peer == call->number) put(call->comm, call->kind == SEND, peer, values, call->bytes);
}

static void take(const Call *call) {
  size_t count = call->bytes / 4, shares = call->kind == GATHER ? call->comm->ranks : 1;
  int32_t all[call->comm->ranks][count], *result = all[call->kind == BROADCAST ? call->number : 0];
  if (call->kind == SEND) return;
  if (call->kind == RECEIVE) get(call->comm, 1, call->number, result, call->bytes);
  for (int peer = 0; call->kind != RECEIVE && peer < call->comm->ranks; peer++) {
    get(call->comm, 0, peer, all[peer], call->bytes);
    for (size_t i = 0; call->kind == REDUCE && peer && i < count; i++) result[i] += all[peer][i];
  }
  CUDA(cuMemcpyHtoDAsync_v2, call->output, result, shares * call->bytes, call->stream);
}

static ncclResult_t started(ncclComm_t comm) { return comm->is_blocking ? ncclSuccess : ncclInProgress; }

ncclResult_t ncclGroupStart(void) { return depth++, ncclSuccess; }

/* No call of a group may need another's result. */
ncclResult_t ncclGroupEnd(void) {
  void *context;
  if (--depth) return ncclSuccess;
  CUDA(cuCtxGetCurrent, &context);
  for (int at = 0; at < 2 * queued; at++) {
    CUDA(cuCtxSetCurrent, queue[at % queued].comm->context);
    (at < queued ? give : take)(&queue[at % queued]);
  }
  CUDA(cuCtxSetCurrent, context);
  ncclResult_t status = queued ? started(queue->comm) : ncclSuccess;
  queued = 0;
  return status;
}

static ncclResult_t enqueue(Call call, ncclDataType_t type) {
  void *context;
  CUDA(cuCtxGetCurrent, &context);
  CHECK(context == call.comm->context);
  call.bytes *= type == ncclInt32 ? 4 : 1;
  ncclGroupStart();
  queue[queued++] = call;
  return ncclGroupEnd();
}

ncclResult_t ncclAllReduce(BUFFERS, ncclRedOp_t op, ncclComm_t comm, Stream stream) {
  return enqueue((Call){REDUCE, input, output, count, op == ncclSum ? 1 : comm->scalar, comm, stream}, type);
}

ncclResult_t ncclAllGather(BUFFERS, ncclComm_t comm, Stream stream) {
  return enqueue((Call){GATHER, input, output, count, 0, comm, stream}, type);
}

ncclResult_t ncclBroadcast(BUFFERS, int root, ncclComm_t comm, Stream stream) {
  return enqueue((Call){BROADCAST, input, output, count, root, comm, stream}, type);
}

ncclResult_t ncclSend(const void *input, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, Stream stream) {
  return enqueue((Call){SEND, input, NULL, count, peer, comm, stream}, type);
}

ncclResult_t ncclRecv(void *output, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, Stream stream) {
  return enqueue((Call){RECEIVE, NULL, output, count, peer, comm, stream}, type);
}

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t *op, void *scalar, ncclDataType_t type,
                                      ncclScalarResidence_t residence, ncclComm_t comm) {
  CHECK(type == ncclInt32 && residence == ncclScalarHostImmediate);
  return comm->scalar = *(int *)scalar, *op = 99, ncclSuccess;
}

ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm) {
  return CHECK(op == 99), comm->scalar = 0, ncclSuccess;
}

/* Every byte of an id counts. */
ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
  CHECK(getrandom(id, 64, 0) == 64);
  return memcpy(id->internal + 64, id, 64), ncclSuccess;
}

static ncclComm_t new_comm(int rank, int ranks, int is_blocking) {
  ncclComm_t comm = calloc(1, sizeof *comm);
  *comm = (struct ncclComm){.rank = rank, .ranks = ranks, .is_blocking = is_blocking};
  CUDA(cuCtxGetCurrent, &comm->context);
  return comm;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int ranks, ncclUniqueId id, int rank, ncclConfig_t *config) {
  uint64_t name;
  CHECK(!memcmp(&id, id.internal + 64, 64));
  *comm = new_comm(rank, ranks, !config || config->blocking);
  memcpy(&name, &id, sizeof name);
  sprintf((*comm)->name, "%lx", name);
  /* No test has three ranks, so those that ask for three wait for ever. */
  if (ranks == 3) (*comm)->status = ncclInProgress;
  return started(*comm);
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int ranks, ncclUniqueId id, int rank) {
  /* Through a pointer, which takes another kind of relocation. */
  static __typeof__(ncclCommInitRankConfig) *const volatile configured = ncclCommInitRankConfig;
  return configured(comm, ranks, id, rank, NULL);
}

/* All keys must be equal. */
ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *child, ncclConfig_t *config) {
  int rank = 0, ranks = 0, theirs;
  CHECK(key == 0 && !config);
  for (int peer = 0; peer < comm->ranks; peer++) put(comm, 0, peer, &color, sizeof color);
  for (int peer = 0; peer < comm->ranks; peer++) {
    get(comm, 0, peer, &theirs, sizeof theirs);
    ranks += theirs == color, rank += theirs == color && peer < comm->rank;
  }
  comm->child = new_comm(rank, ranks, comm->is_blocking);
  sprintf(comm->child->name, "%.60s.%d.%d", comm->name, comm->splits++, color);
  *child = comm->is_blocking ? comm->child : NULL;
  comm->child_handle = comm->is_blocking ? NULL : child;
  /* As in NCCL, even though it is in progress. */
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *status) {
  if (comm->child_handle) *comm->child_handle = comm->child, comm->child_handle = NULL;
  return *status = comm->status, ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *ranks) { return *ranks = comm->ranks, ncclSuccess; }
ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank) { return *rank = comm->rank, ncclSuccess; }
ncclResult_t ncclCommSuspend(ncclComm_t comm, int flags) { return comm->status = flags ? ncclSystemError : 0, ncclSuccess; }
const char *ncclGetLastError(ncclComm_t comm) { return (void)comm, "the stand-in is suspended"; }
ncclResult_t ncclCommFinalize(ncclComm_t comm) { return started(comm); }
ncclResult_t ncclCommDestroy(ncclComm_t comm) { return note(comm, "destroy", 0), free(comm), ncclSuccess; }
ncclResult_t ncclCommAbort(ncclComm_t comm) { return note(comm, "abort", 0), free(comm), ncclSuccess; }
ncclResult_t ncclMemAlloc(void **address, size_t bytes) { return TRY_CUDA(cuMemAlloc_v2, address, bytes); }

ncclResult_t ncclCommRegister(ncclComm_t comm, void *address, size_t bytes, void **handle) {
  return note(comm, depth ? "register in a group" : "register", bytes), *handle = address, ncclSuccess;
}

ncclResult_t ncclCommDeregister(ncclComm_t comm, void *handle) { return note(comm, "deregister", !handle), ncclSuccess; }
