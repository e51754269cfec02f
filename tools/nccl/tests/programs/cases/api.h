/* What the cases use of NCCL and of the CUDA driver, so that they need neither toolkit. After NVIDIA's
   own nccl.h, the compiler holds these prototypes against that. */
#pragma once
#include <limits.h>
#include <stddef.h>
#include <stdint.h>

typedef struct CUstream_st *Stream;

#ifndef NCCL_H_
typedef struct ncclComm *ncclComm_t;
typedef struct ncclWindow *ncclWindow_t;
typedef struct { char internal[128]; } ncclUniqueId;
typedef enum {
  ncclSuccess, ncclUnhandledCudaError, ncclSystemError, ncclInternalError, ncclInvalidArgument,
  ncclInvalidUsage, ncclRemoteError, ncclInProgress, ncclTimeout
} ncclResult_t;
typedef enum { ncclSum, ncclProd, ncclMax, ncclMin, ncclAvg, ncclMaxRedOp = INT_MAX } ncclRedOp_t;
typedef enum {
  ncclInt8, ncclUint8, ncclInt32, ncclUint32, ncclInt64, ncclUint64, ncclFloat16, ncclFloat32,
  ncclFloat64, ncclBfloat16, ncclFloat8e4m3, ncclFloat8e5m2, ncclNumTypes
} ncclDataType_t;
typedef enum { ncclScalarDevice, ncclScalarHostImmediate } ncclScalarResidence_t;
/* As release 2.14 had it, which is the shortest. */
typedef struct { size_t size; unsigned magic, version; int blocking; } ncclConfig_t;
#define NCCL_CONFIG_INITIALIZER {sizeof(ncclConfig_t), 0xcafebeef, 21400, INT_MIN}
typedef struct {
  size_t size; unsigned magic, version; uint64_t hints[6]; struct CUevent_st *launchCompletionEvent;
} ncclCollConfig_t;
typedef struct ncclSimInfo ncclSimInfo_t;
#endif

const char *ncclGetErrorString(ncclResult_t);
const char *ncclGetLastError(ncclComm_t);
ncclResult_t ncclGetVersion(int *);
ncclResult_t ncclGetUniqueId(ncclUniqueId *);
ncclResult_t ncclCommInitRank(ncclComm_t *, int ranks, ncclUniqueId, int rank);
ncclResult_t ncclCommInitRankConfig(ncclComm_t *, int ranks, ncclUniqueId, int rank, ncclConfig_t *);
ncclResult_t ncclCommInitRankScalable(ncclComm_t *, int ranks, int rank, int ids, ncclUniqueId *, ncclConfig_t *);
ncclResult_t ncclCommInitAll(ncclComm_t *, int ranks, const int *gpus);
ncclResult_t ncclCommSplit(ncclComm_t, int color, int key, ncclComm_t *, ncclConfig_t *);
ncclResult_t ncclCommShrink(ncclComm_t, int *excluded, int count, ncclComm_t *, ncclConfig_t *, int flags);
ncclResult_t ncclCommSuspend(ncclComm_t, int flags);
ncclResult_t ncclCommCount(ncclComm_t, int *);
ncclResult_t ncclCommUserRank(ncclComm_t, int *);
ncclResult_t ncclCommCuDevice(ncclComm_t, int *);
ncclResult_t ncclCommGetAsyncError(ncclComm_t, ncclResult_t *);
ncclResult_t ncclCommFinalize(ncclComm_t);
ncclResult_t ncclCommDestroy(ncclComm_t);
ncclResult_t ncclCommAbort(ncclComm_t);
ncclResult_t ncclGroupStart(void);
ncclResult_t ncclGroupEnd(void);
ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t *);
ncclResult_t ncclMemAlloc(void **, size_t);
ncclResult_t ncclMemFree(void *);
ncclResult_t ncclCommRegister(ncclComm_t, void *, size_t, void **handle);
ncclResult_t ncclCommDeregister(ncclComm_t, void *handle);
ncclResult_t ncclCommWindowRegister(ncclComm_t, void *, size_t, ncclWindow_t *, int flags);
ncclResult_t ncclCommWindowDeregister(ncclComm_t, ncclWindow_t);
ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t *, void *, ncclDataType_t, ncclScalarResidence_t, ncclComm_t);
ncclResult_t ncclRedOpDestroy(ncclRedOp_t, ncclComm_t);
#define BUFFERS const void *input, void *output, size_t count, ncclDataType_t type
ncclResult_t ncclAllReduce(BUFFERS, ncclRedOp_t, ncclComm_t, Stream);
ncclResult_t ncclAllReduceConfig(BUFFERS, ncclRedOp_t, ncclComm_t, Stream, const ncclCollConfig_t *);
ncclResult_t ncclReduceScatter(BUFFERS, ncclRedOp_t, ncclComm_t, Stream);
ncclResult_t ncclReduce(BUFFERS, ncclRedOp_t, int root, ncclComm_t, Stream);
ncclResult_t ncclAllGather(BUFFERS, ncclComm_t, Stream);
ncclResult_t ncclAlltoAll(BUFFERS, ncclComm_t, Stream);
ncclResult_t ncclBroadcast(BUFFERS, int root, ncclComm_t, Stream);
ncclResult_t ncclGather(BUFFERS, int root, ncclComm_t, Stream);
ncclResult_t ncclScatter(BUFFERS, int root, ncclComm_t, Stream);
ncclResult_t ncclBcast(void *, size_t, ncclDataType_t, int root, ncclComm_t, Stream);
ncclResult_t ncclSend(const void *, size_t, ncclDataType_t, int peer, ncclComm_t, Stream);
ncclResult_t ncclRecv(void *, size_t, ncclDataType_t, int peer, ncclComm_t, Stream);

/* Calls the driver, which is loaded at run time. Every argument must fit a 64-bit register. */
int call_driver(const char *name, const uint64_t arguments[6]);
#define WORDS(a, b, c, d, e, f, ...) \
  {(uint64_t)(a), (uint64_t)(b), (uint64_t)(c), (uint64_t)(d), (uint64_t)(e), (uint64_t)(f)}
#define TRY_CUDA(name, ...) call_driver(#name, (uint64_t[6])WORDS(__VA_ARGS__, 0, 0, 0, 0, 0, 0))
#define CUDA(name, ...) CHECK(TRY_CUDA(name, __VA_ARGS__) == 0)

_Noreturn void fail(const char *file, int line, const char *what);
#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))

/* Processes pass bytes through files in the folder $TEST_FOLDER. */
void post(const char *name, const void *bytes, size_t length);
void collect(const char *name, void *bytes, size_t length);
