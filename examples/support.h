/* What the examples need in order to time themselves, and to build with or without CUDA. */
#pragma once

#include <time.h>
#include <tsr_runtime.h>

/* A task's CUDA variant, which exists only if the build found nvcc. */
#ifdef WITH_CUDA
#define IF_CUDA(function) (function)
#else
#define IF_CUDA(function) NULL
#endif

#ifdef __CUDACC__
#define FROM_C extern "C"
#define EVERYWHERE static inline __host__ __device__

/* What a CUDA variant returns after it has enqueued a kernel. */
static inline tsr_status kernel_status(tsr_call *call) {
    cudaError_t error = cudaGetLastError();
    if (error == cudaSuccess) return TSR_OK;
    return tsr_call_fail(call, "its kernel did not start: %s", cudaGetErrorString(error));
}
#else
#define FROM_C
#define EVERYWHERE static inline
#endif

static inline double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}
