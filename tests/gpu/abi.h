/* For the tests that compare our declarations of libraries with their makers' headers.
 *
 * Signatures are checked as a test compiles: casting a function to one that takes other kinds or
 * numbers of parameters is an error here. */
#pragma once

#include "device/cuda/nccl_abi.h"
#include "tests/gpu/support.h"

#pragma GCC diagnostic error "-Wcast-function-type"
#define SAME_SIGNATURE(result, name, parameters) (void)sizeof((result(*) parameters)name);

#define same assert_int_equal
#define same_field(ours, field, theirs, their_field)                                               \
    do {                                                                                           \
        same(offsetof(struct ours, field), offsetof(theirs, their_field));                         \
        same(sizeof((struct ours *)0)->field, sizeof((theirs *)0)->their_field);                   \
    } while (0)

#ifdef NCCL_VERSION_CODE /* NCCL's header or RCCL's has been included */
static void nccl_matches(void **state) {
    NCCL_CALLS_BY_POINTER(SAME_SIGNATURE)
    same(sizeof(struct ccl_id), sizeof(ncclUniqueId));
    same(NCCL_ABI_REMOTE_ERROR, ncclRemoteError);
    same(NCCL_ABI_IN_PROGRESS, ncclInProgress);
    same(NCCL_ABI_OLDEST, NCCL_VERSION(2, 17, 0));
    same(NCCL_ABI_UNSET, NCCL_CONFIG_UNDEF_INT);
    same(NCCL_ABI_MAGIC, ((ncclConfig_t)NCCL_CONFIG_INITIALIZER).magic);
    same_field(nccl_config, version, ncclConfig_t, version);
    same_field(nccl_config, blocking, ncclConfig_t, blocking);
    same_field(nccl_config, max_blocks, ncclConfig_t, maxCTAs);
    same_field(nccl_config, network, ncclConfig_t, netName);

    const int types[] = {
        [TSR_F16] = ncclFloat16, [TSR_BF16] = ncclBfloat16, [TSR_F32] = ncclFloat32,
        [TSR_F64] = ncclFloat64, [TSR_I8] = ncclInt8,       [TSR_U8] = ncclUint8,
        [TSR_I32] = ncclInt32,   [TSR_I64] = ncclInt64,     [TSR_U32] = ncclUint32,
        [TSR_U64] = ncclUint64,
    };
    const int ops[] = {
        [TSR_SUM] = ncclSum, [TSR_PROD] = ncclProd, [TSR_MIN] = ncclMin, [TSR_MAX] = ncclMax};
    assert_memory_equal(nccl_abi_types, types, sizeof types);
    assert_memory_equal(nccl_abi_ops, ops, sizeof ops);
}
#endif
