/* As much of NCCL's binary interface as the runtime uses, so that it builds without NCCL.
 * tests/gpu/abi.c checks it against NCCL's header. */
#pragma once

#include "base/library.h"
#include "device/backend.h"

struct CUstream_st;
struct ncclComm;

enum { NCCL_ABI_REMOTE_ERROR = 6, NCCL_ABI_IN_PROGRESS = 7, NCCL_ABI_OLDEST = 21700 };

/* The settings of a communicator, as release 2.17 had them. Later releases read the size and the
 * version to know that. */
struct nccl_config {
    size_t size;
    unsigned magic, version;
    int blocking;
    int cluster_size, min_blocks, max_blocks;
    const char *network;
};

#define NCCL_ABI_MAGIC 0xcafebeefU
#define NCCL_ABI_UNSET INT32_MIN

static const int nccl_abi_types[] = {
    [TSR_I8] = 0,  [TSR_U8] = 1,  [TSR_I32] = 2,  [TSR_I64] = 4, [TSR_F16] = 6,
    [TSR_F32] = 7, [TSR_F64] = 8, [TSR_BF16] = 9, [TSR_U32] = 3, [TSR_U64] = 5,
};

static const int nccl_abi_ops[] = {[TSR_SUM] = 0, [TSR_PROD] = 1, [TSR_MAX] = 2, [TSR_MIN] = 3};

// clang-format off
#define NCCL_CALLS(X) \
    X(int, ncclCommInitRankConfig, \
      (struct ncclComm **, int size, struct ccl_id id, int member, struct nccl_config *config)) \
    NCCL_CALLS_BY_POINTER(X)

/* Those that take no struct by value, and so can be compared with NCCL's by a cast. */
#define NCCL_CALLS_BY_POINTER(X) \
    X(int, ncclGetVersion, (int *version)) \
    X(const char *, ncclGetErrorString, (int result)) \
    X(const char *, ncclGetLastError, (struct ncclComm *)) \
    X(int, ncclGetUniqueId, (struct ccl_id *id)) \
    X(int, ncclCommGetAsyncError, (struct ncclComm *, int *result)) \
    X(int, ncclCommFinalize, (struct ncclComm *)) \
    X(int, ncclCommDestroy, (struct ncclComm *)) \
    X(int, ncclCommAbort, (struct ncclComm *)) \
    X(int, ncclGroupStart, (void)) \
    X(int, ncclGroupEnd, (void)) \
    X(int, ncclAllReduce, \
      (const void *, void *, size_t, int type, int op, struct ncclComm *, struct CUstream_st *)) \
    X(int, ncclReduceScatter, \
      (const void *, void *, size_t, int type, int op, struct ncclComm *, struct CUstream_st *)) \
    X(int, ncclReduce, \
      (const void *, void *, size_t, int type, int op, int root, struct ncclComm *, struct CUstream_st *)) \
    X(int, ncclAllGather, (const void *, void *, size_t, int type, struct ncclComm *, struct CUstream_st *)) \
    X(int, ncclBroadcast, \
      (const void *, void *, size_t, int type, int root, struct ncclComm *, struct CUstream_st *)) \
    X(int, ncclSend, (const void *, size_t, int type, int peer, struct ncclComm *, struct CUstream_st *)) \
    X(int, ncclRecv, (void *, size_t, int type, int peer, struct ncclComm *, struct CUstream_st *))
// clang-format on

struct nccl_calls {
    NCCL_CALLS(LIBRARY_FIELD)
};
