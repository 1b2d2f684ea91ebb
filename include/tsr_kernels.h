/* Tessera's built-in tasks. They are ordinary tasks, launched with the calls of tsr_runtime.h,
 * whose rules apply. */
#ifndef TSR_KERNELS_H
#define TSR_KERNELS_H

#include "tsr_runtime.h"

/* Limits of the matrix product's variants:
 *  - "openblas" takes up to 3 MiB of scratch memory for each worker, and leaves OpenBLAS set to one
 *    thread. It takes the build that the program is linked with, or else the first of
 *    libopenblas.so.0, libopenblasp.so.0 and libopenblaso.so.0 that is built for threads. A
 *    serial build does not say whether two threads may call it, so with only that one a rank's
 *    products run one at a time, and the rank says so once.
 *  - "cublaslt" takes up to 2^31 - 1 rows or columns, and is tuned over its heuristic's first 8
 *    algorithms. It keeps up to 32 MiB of workspace for each of the 4 streams, and 1 MiB for
 *    each of up to 64 results. With a 16-bit C, some algorithms round before the bias and the
 *    activation.
 *  - "wgmma", "mma" and "wmma" take f16 and bf16 with sides from 1 to 2^30, and leave other
 *    calls to "cublaslt". They and "auto" need rows aligned to 16 bytes, so other pieces are
 *    copied.
 *  - When it is not tuned, "auto" takes "wgmma" if its tiles keep 85% of the GPU busy. It also
 *    does so if a row is no multiple of 16 bytes, where cuBLASLt is slow, and the product is at
 *    least 512 cubed.
 * For a 16-bit C on a GPU, the tanh of TSR_GELU has 11 bits, as f16 does. */

/* The matrix product, a task named "gemm". Its accesses are
 *
 *   A, M x K   READ
 *   B, K x N   READ
 *   C, M x N   REDUCE with TSR_SUM, or READ_WRITE, for C += AB; WRITE for C = AB
 *   bias, N    READ, and optional: it has C's type, and is added to each row
 *
 * A and B have one type. With f16 or bf16, C is f32 or has their type; with f32 or f64, it has
 * their type. Sums are made in f32, or in f64 for f64, and f32 is never rounded to TF32. A point's
 * pieces may be empty. Their extents must agree, so that A has as many columns as B has rows and so
 * on, or the task fails. In a single task the pieces may be at any offsets in their regions. In an
 * index launch their global bounds must agree too, which catches a wrong sharding, unless
 * `.any_offsets` is set.
 *
 * Up to two further dimensions in front of a matrix make a batch, and each matrix of C gets a
 * product of its own. A and B are broadcast to C's batch as in NumPy: they may lack its first
 * dimensions, or have an extent of 1. The bias is the same for all.
 *
 * docs/gemm.md lists its variants. The same runtime gives the same handle. */
TSR_API_ tsr_task *tsr_gemm_task(tsr_runtime *rt, tsr_site site);
#define tsr_gemm_task(rt) tsr_gemm_task(rt, TSR_SITE)

typedef enum tsr_activation {
    TSR_RELU = 1,
    TSR_GELU = 2 /* by tanh, as in GPT-2 */
} tsr_activation;

/* The GEMM's optional `.args`, for C = activation(alpha AB + beta C + bias).
 *
 * If beta is 0, C is not read. A WRITE needs a beta of 0, and a REDUCE needs a beta of 1. A bias or
 * an activation cannot be used with a REDUCE or with f64. This struct grows at its end. */
typedef struct tsr_gemm_args {
    double alpha, beta;
    bool transpose_a TSR_ZERO_; /* the first access is K x M */
    bool transpose_b TSR_ZERO_; /* the second is N x K */
    uint8_t reserved_[2] TSR_ZERO_;
    tsr_activation activation TSR_ZERO_;
    bool any_offsets TSR_ZERO_; /* in an index launch too, only the pieces' extents must agree */
    /* A and B have the same batch, and C is one matrix: the sum of their products, as for the
     * gradient of a weight. C is then f32 or f64, and there is no bias or activation. */
    bool sums_batch TSR_ZERO_;
    uint8_t reserved_later_[6] TSR_ZERO_;
} tsr_gemm_args;

/* .args = TSR_GEMM(1, 0, .transpose_b = true, .activation = TSR_GELU) starts with alpha and beta.
 */
#define TSR_GEMM(...) TSR_GEMM_(__VA_ARGS__, )
#define TSR_GEMM_(a, b, ...)                                                                       \
    TSR_MAKE_(tsr_value,                                                                           \
              TSR_ADDRESS_(TSR_MAKE_(tsr_gemm_args, .alpha = (double)(a), .beta = (double)(b),     \
                                     __VA_ARGS__)),                                                \
              sizeof(tsr_gemm_args), TSR_PADDING_NONE_)

#endif
