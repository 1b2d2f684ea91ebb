/* The part of OpenBLAS's binary interface that the GEMM uses. The builds that it loads take 32-bit
 * sizes. */
#pragma once

#include "base/library.h"

enum { BLAS_ROW_MAJOR = 101, BLAS_AS_IS = 111, BLAS_TRANSPOSED = 112 };
enum { BLAS_SERIAL, BLAS_ON_PTHREADS, BLAS_ON_OPENMP };

// clang-format off
#define BLAS_GEMM(real) \
    (int order, int a_form, int b_form, int m, int n, int k, real alpha, const void *a, \
     int a_pitch, const void *b, int b_pitch, real beta, void *c, int c_pitch)

#define BLAS_CALLS(X) \
    X(const char *, openblas_get_config, (void)) \
    X(int, openblas_get_parallel, (void)) \
    X(int, openblas_get_num_threads, (void)) \
    X(void, openblas_set_num_threads, (int count)) \
    X(void, cblas_sgemm, BLAS_GEMM(float)) \
    X(void, cblas_dgemm, BLAS_GEMM(double))
// clang-format on

struct blas_calls {
    BLAS_CALLS(LIBRARY_FIELD)
};
