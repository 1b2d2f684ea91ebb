/* The CUDA variants of cholesky's tasks, on cuSOLVER and cuBLAS. Each variant only enqueues work.
 * If it waited for the device, no other task could be issued meanwhile. */
#include "cholesky.h"

#include <cublas_v2.h>
#include <cusolverDn.h>

enum { THREADS = 128 };

static const double one = 1, minus_one = -1;

/* Handles are made at first use, when the rank's GPU is current, and last as long as the process.
 * If one cannot be made it is NULL, which the call that gets it reports. */
static cublasHandle_t blas_for(tsr_call *call) {
    static thread_local cublasHandle_t handle;
    if (!handle && cublasCreate(&handle)) return handle = NULL;
    return cublasSetStream(handle, tsr_call_cuda_stream(call)) ? NULL : handle;
}

static cusolverDnHandle_t solver_for(tsr_call *call) {
    static thread_local cusolverDnHandle_t handle;
    if (!handle && cusolverDnCreate(&handle)) return handle = NULL;
    return cusolverDnSetStream(handle, tsr_call_cuda_stream(call)) ? NULL : handle;
}

static tsr_status blas_status(tsr_call *call, cublasStatus_t status) {
    return status ? tsr_call_fail(call, "cuBLAS says: %s", cublasGetStatusString(status)) : TSR_OK;
}

tsr_status potrf_cuda(tsr_call *call) {
    struct tile a = tile_of(call, 0);
    int *info = static_cast<int *>(tsr_call_view(call, 1).data);
    cusolverDnHandle_t solver = solver_for(call);
    int count = 0;
    cusolverStatus_t status = cusolverDnDpotrf_bufferSize(solver, CUBLAS_FILL_MODE_LOWER, a.rows,
                                                          a.data, a.pitch, &count);
    double *work = static_cast<double *>(tsr_call_scratch(call, count * sizeof(double)));
    if (!work) return TSR_ERROR_MEMORY;
    if (!status)
        status = cusolverDnDpotrf(solver, CUBLAS_FILL_MODE_LOWER, a.rows, a.data, a.pitch, work,
                                  count, info);
    return status ? tsr_call_fail(call, "cuSOLVER gave status %d", status) : TSR_OK;
}

tsr_status trsm_cuda(tsr_call *call) {
    struct tile b = tile_of(call, 0), l = tile_of(call, 1);
    return blas_status(call, cublasDtrsm(blas_for(call), CUBLAS_SIDE_RIGHT, CUBLAS_FILL_MODE_LOWER,
                                         CUBLAS_OP_T, CUBLAS_DIAG_NON_UNIT, b.rows, b.columns, &one,
                                         l.data, l.pitch, b.data, b.pitch));
}

tsr_status syrk_cuda(tsr_call *call) {
    struct tile c = tile_of(call, 0), a = tile_of(call, 1);
    return blas_status(call,
                       cublasDsyrk(blas_for(call), CUBLAS_FILL_MODE_LOWER, CUBLAS_OP_N, c.rows,
                                   a.columns, &minus_one, a.data, a.pitch, &one, c.data, c.pitch));
}

tsr_status gemm_cuda(tsr_call *call) {
    struct tile c = tile_of(call, 0), a = tile_of(call, 1), b = tile_of(call, 2);
    return blas_status(call, cublasDgemm(blas_for(call), CUBLAS_OP_N, CUBLAS_OP_T, c.rows,
                                         c.columns, a.columns, &minus_one, a.data, a.pitch, b.data,
                                         b.pitch, &one, c.data, c.pitch));
}

/* A block for each column. */
static __global__ void fill_kernel(tsr_view a, double diagonal) {
    int64_t j = a.lo[1] + blockIdx.x;
    for (int64_t i = a.lo[0] + threadIdx.x; i < a.hi[0]; i += THREADS)
        TSR_AT(double, a, i, j) = matrix_entry(i, j, diagonal);
}

tsr_status fill_cuda(tsr_call *call) {
    const double *diagonal = static_cast<const double *>(tsr_call_args(call));
    tsr_view a = tsr_call_view(call, 0);
    fill_kernel<<<a.hi[1] - a.lo[1], THREADS, 0, tsr_call_cuda_stream(call)>>>(a, *diagonal);
    return kernel_status(call);
}

static __global__ void multiply_kernel(tsr_view a, enum part part, tsr_view x, tsr_view y) {
    int64_t i = y.lo[0] + blockIdx.x * THREADS + threadIdx.x;
    if (i < y.hi[0]) TSR_AT(double, y, i, 0) += tile_product(a, part, x, i);
}

tsr_status multiply_cuda(tsr_call *call) {
    const enum part *part = static_cast<const enum part *>(tsr_call_args(call));
    tsr_view a = tsr_call_view(call, 0), x = tsr_call_view(call, 1), y = tsr_call_view(call, 2);
    int64_t blocks = (y.hi[0] - y.lo[0] + THREADS - 1) / THREADS;
    multiply_kernel<<<blocks, THREADS, 0, tsr_call_cuda_stream(call)>>>(a, *part, x, y);
    return kernel_status(call);
}
