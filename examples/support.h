/* What the examples share: error messages, a clock, and macros for building with or without
 * CUDA. */
#pragma once

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>
#include <tsr_runtime.h>

/* A task's CUDA variant, which exists only if the build found nvcc. */
#ifdef WITH_CUDA
#define IF_CUDA(function) (function)
#else
#define IF_CUDA(function) NULL
#endif

#ifdef __CUDACC__
#define EXTERN_C extern "C"
#define HOST_DEVICE static inline __host__ __device__

/* What a CUDA variant returns after it has enqueued a kernel. */
static inline tsr_status kernel_status(tsr_call *call) {
    cudaError_t error = cudaGetLastError();
    if (error == cudaSuccess) return TSR_OK;
    return tsr_call_fail(call, "its kernel did not start: %s", cudaGetErrorString(error));
}
#else
#define EXTERN_C
#define HOST_DEVICE static inline
#endif

/* Defines functions that are marked CELL, and a string `name` with their source for a `.code`
 * variant to include. */
#define CELL static inline
#define SHARED_WITH_GPU(name, ...)                                                                 \
    __VA_ARGS__                                                                                    \
    static const char name[] =                                                                     \
        "#include <tsr_view.h>\n#define CELL static __device__\n" #__VA_ARGS__ "\n";

static inline double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

#ifndef _GNU_SOURCE
extern char *program_invocation_short_name;
#endif

/* Prints a line after the program's name, on rank 0 alone. */
__attribute__((format(printf, 2, 3))) static inline void complain(tsr_runtime *rt,
                                                                  const char *format, ...) {
    if (tsr_rank(rt) != 0) return;
    va_list args;
    va_start(args, format);
    fprintf(stderr, "%s: ", program_invocation_short_name);
    vfprintf(stderr, format, args);
    fputs("\n", stderr);
    va_end(args);
}

#define REFUSE(rt, ...) (complain(rt, __VA_ARGS__), false)
