/* Tessera's built-in tasks. They are ordinary tasks, launched with the calls of tsr_runtime.h. */
#ifndef TSR_KERNELS_H
#define TSR_KERNELS_H

#include "tsr_runtime.h"

/* The matrix product, a task named "gemm". It takes no `.args`, and three accesses:
 *
 *   A, M x K   READ
 *   B, K x N   READ
 *   C, M x N   REDUCE with TSR_SUM, or READ_WRITE, for C += AB; WRITE for C = AB
 *
 * A and B have one type: f16, bf16 or f32 with an f32 C, or f64 with an f64 C. Sums are made in
 * C's type, and f32 is never rounded to TF32. A point's pieces may be empty. Their global bounds
 * must agree, so that A's columns are B's rows and so on, or the task fails.
 *
 * Its variants are "openblas", which uses one thread, and "cublaslt". A rank that has a GPU but no
 * cuBLASLt says so, and uses the first. The same runtime gives the same handle. */
TSR_API tsr_task *tsr_gemm_task(tsr_runtime *rt, tsr_site site);
#define tsr_gemm_task(rt) tsr_gemm_task(rt, TSR_SITE)

#endif
