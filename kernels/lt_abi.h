/* The part of cuBLASLt's binary interface that the GEMM uses, which is the same in releases 12 and
 * 13. tests/gpu/abi.c checks it against the toolkit's headers. */
#pragma once

#include <tsr_runtime.h>

#include "base/library.h"

enum {
    LT_COMPUTE_F32 = 68,
    LT_COMPUTE_F32_PEDANTIC = 69,
    LT_COMPUTE_F64 = 70,

    LT_SET_TRANSPOSE = 3, /* of A; that of B follows */
    LT_SET_EPILOGUE = 7,
    LT_SET_BIAS = 8,

    LT_EPILOGUE_NONE = 1,
    LT_EPILOGUE_RELU = 2,
    LT_EPILOGUE_BIAS = 4, /* may be combined with RELU or GELU */
    LT_EPILOGUE_GELU = 32,

    LT_LAYOUT_BATCH_COUNT = 5,
    LT_LAYOUT_BATCH_STRIDE = 6,

    LT_PREFER_WORKSPACE = 1,
    LT_PREFER_REDUCTIONS = 3,
    LT_REDUCE_IN_COMPUTE_TYPE = 2,
    LT_PREFER_ALIGNMENT = 5, /* of A; those of B, C and D follow */
};

static const int lt_types[] = {[TSR_F32] = 0, [TSR_F64] = 1, [TSR_F16] = 2, [TSR_BF16] = 14};

struct lt_choice {
    uint64_t algorithm[8];
    size_t workspace;
    int status;
    float waves;
    int reserved[4];
};

// clang-format off
#define LT_CALLS(X) \
    X(const char *, cublasLtGetStatusString, (int status)) \
    X(int, cublasLtCreate, (void **handle)) \
    X(int, cublasLtMatmulDescCreate, (void **operation, int compute, int scale_type)) \
    X(int, cublasLtMatmulDescDestroy, (void *operation)) \
    X(int, cublasLtMatmulDescSetAttribute, \
      (void *operation, int attribute, const void *value, size_t size)) \
    X(int, cublasLtMatrixLayoutCreate, \
      (void **layout, int type, uint64_t rows, uint64_t columns, int64_t pitch)) \
    X(int, cublasLtMatrixLayoutSetAttribute, \
      (void *layout, int attribute, const void *value, size_t size)) \
    X(int, cublasLtMatrixLayoutDestroy, (void *layout)) \
    X(int, cublasLtMatmulPreferenceCreate, (void **preference)) \
    X(int, cublasLtMatmulPreferenceDestroy, (void *preference)) \
    X(int, cublasLtMatmulPreferenceSetAttribute, \
      (void *preference, int attribute, const void *value, size_t size)) \
    X(int, cublasLtMatmulAlgoGetHeuristic, \
      (void *handle, void *operation, void *a, void *b, void *c, void *d, void *preference, \
       int wanted, struct lt_choice *choices, int *found)) \
    X(int, cublasLtMatmul, \
      (void *handle, void *operation, const void *alpha, const void *a, void *a_layout, \
       const void *b, void *b_layout, const void *beta, const void *c, void *c_layout, void *d, \
       void *d_layout, const void *algorithm, void *workspace, size_t workspace_size, \
       struct CUstream_st *stream))

/* Driver functions, to choose cuBLASLt's release, allocate workspaces and fill temporary
 * operands. */
#define LT_DRIVER_CALLS(X) \
    X(int, cuDriverGetVersion, (int *version)) \
    X(int, cuStreamIsCapturing, (struct CUstream_st *stream, int *state)) \
    X(int, cuMemAllocAsync, (uint64_t *address, size_t size, struct CUstream_st *stream)) \
    X(int, cuMemFreeAsync, (uint64_t address, struct CUstream_st *stream)) \
    X(int, cuMemsetD8Async, \
      (uint64_t address, unsigned char byte, size_t size, struct CUstream_st *stream)) \
    X(int, cuMemcpyAsync, (uint64_t to, uint64_t from, size_t size, struct CUstream_st *stream))
// clang-format on

struct lt_calls {
    LT_CALLS(LIBRARY_FIELD)
};

struct lt_driver_calls {
    LT_DRIVER_CALLS(LIBRARY_FIELD)
};
