/* A stand-in for NCCL whose link has broken. Each call succeeds and moves nothing, and only a poll
 * tells why. */
#include "transport/nccl_abi.h"

#define DECLARE(result, name, parameters) result name parameters;
NCCL_CALLS(DECLARE)

// clang-format off
#define ANSWER(name, parameters, ...) int name parameters { __VA_ARGS__; return 0; }

const char *ncclGetErrorString(int result) { return "remote process exited or there was a network error"; }
const char *ncclGetLastError(struct ncclComm *comm) { return "the stand-in has no link"; }
ANSWER(ncclGetVersion, (int *version), *version = NCCL_ABI_OLDEST)
ANSWER(ncclGetUniqueId, (struct nccl_id *id))
ANSWER(ncclCommInitRankConfig, (struct ncclComm **comm, int size, struct nccl_id id, int member, struct nccl_config *config))
ANSWER(ncclCommGetAsyncError, (struct ncclComm *comm, int *result), *result = NCCL_ABI_REMOTE_ERROR)
ANSWER(ncclCommFinalize, (struct ncclComm *comm))
ANSWER(ncclCommDestroy, (struct ncclComm *comm))
ANSWER(ncclCommAbort, (struct ncclComm *comm))
ANSWER(ncclGroupStart, (void))
ANSWER(ncclGroupEnd, (void))
ANSWER(ncclAllReduce, (const void *from, void *to, size_t count, int type, int op, struct ncclComm *comm, gpu_stream stream))
ANSWER(ncclReduceScatter, (const void *from, void *to, size_t count, int type, int op, struct ncclComm *comm, gpu_stream stream))
ANSWER(ncclReduce, (const void *from, void *to, size_t count, int type, int op, int root, struct ncclComm *comm, gpu_stream stream))
ANSWER(ncclAllGather, (const void *from, void *to, size_t count, int type, struct ncclComm *comm, gpu_stream stream))
ANSWER(ncclBroadcast, (const void *from, void *to, size_t count, int type, int root, struct ncclComm *comm, gpu_stream stream))
ANSWER(ncclSend, (const void *from, size_t count, int type, int peer, struct ncclComm *comm, gpu_stream stream))
ANSWER(ncclRecv, (void *to, size_t count, int type, int peer, struct ncclComm *comm, gpu_stream stream))
// clang-format on
