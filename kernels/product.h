/* kernels/ implements the built-in GEMM task. Like compiler/, on which it builds, it calls the
 * runtime only through the public headers.
 *
 * Every variant starts by checking its call and reading it into a struct product, which describes
 * one point's C = activation(alpha AB + beta C + bias). It then passes the product to one of:
 *
 *   cpu.c        Our own loops or OpenBLAS, on the CPU workers.
 *   lt.c         cuBLASLt, on a GPU.
 *   launch.c     Our own kernels, which tiled.c builds in Tile IR.
 *
 * One of our kernels is defined by a struct schedule (schedule.h): its tile size, pipeline depth
 * and so on. schedule.c ranks the built-in schedules with a cost model, and
 * target.c says what each GPU has. gemm.c lists the variants,
 * and says which calls each one serves. */
#pragma once

#include <tsr_kernels.h>

#include "base/base.h"

/* A row-major matrix. It is aligned only to its elements, unless the variant asks for more. */
struct matrix {
    char *data;
    int64_t pitch;   /* in elements, and at least a row's length */
    bool transposed; /* its rows are the operand's columns */
};

/* The part that starts at a row and a column of the operand, whether or not it is transposed. */
static inline struct matrix matrix_at(struct matrix whole, tsr_dtype dtype, int64_t row,
                                      int64_t column) {
    int64_t offset = whole.transposed ? column * whole.pitch + row : row * whole.pitch + column;
    whole.data += offset * (int64_t)dtype_table[dtype].size;
    return whole;
}

enum { BATCH_DIMS = TSR_MAX_DIMS - 2 };

/* One dimension of a batch. Strides are in elements, and are 0 for an operand that is broadcast. */
struct batch {
    int64_t count, a, b, c;
};

/* C = activation(alpha AB + beta C + bias), for each matrix of a batch. A and B are empty if k is
 * 0. */
struct product {
    int64_t m, n, k;
    struct matrix a, b, c;
    tsr_dtype input, output;
    double alpha, beta; /* with a beta of 0, C may hold anything */
    const char *bias;   /* or NULL */
    tsr_activation activation;
    int batch_dims;
    struct batch batches[BATCH_DIMS]; /* the outermost first; each has several matrices */
    struct batch terms[BATCH_DIMS];   /* a batch that is summed, and is not part of k */
};

/* ---- product.c ---- */

/* Checks a call's accesses and arguments. Sets `m` to 0 if C is empty, which leaves nothing to
 * do. */
tsr_status product_read(tsr_call *call, struct product *product, struct error *error);

/* The number of matrices in C. */
int64_t product_count(const struct product *product);

/* Number `index`, in row-major order, of the products that the first `dims` of the batch count. */
struct product product_at(const struct product *product, int dims, int64_t index);

/* Sets `term` to one of the products that are added to C in turn. Returns false past the last. */
bool product_term(const struct product *product, int64_t index, struct product *term);

/* ---- cpu.c ---- */

/* Computes the product, on up to `workers` threads. An error fails the task. */
tsr_status cpu_multiply(const struct product *product, int workers, tsr_call *call);

/* Computes one that has no batch on the calling thread, which need not be in a task. */
size_t cpu_scratch_size(const struct product *product);
tsr_status cpu_multiply_here(const struct product *product, void *scratch, struct error *error);

/* The same for a C of f32 and no epilogue, without OpenBLAS. Unless m or n is at most FEW_ROWS, it
 * needs the scratch memory of panels_multiply. */
void cpu_multiply_by_loops(const struct product *product, void *scratch);

/* ---- For cpu.c. These work in the calling thread, and leave out the batch and the epilogue ----
 */

/* blas.c: C = alpha AB + beta C in f32 or f64, once blas_load has succeeded. k is not 0. */
tsr_status blas_load(struct error *error);
void blas_multiply(const struct product *product);

/* For other users of the loaded OpenBLAS: its file, and what must surround their calls of it. */
const char *blas_file(void);
void blas_enter(void);
void blas_leave(void);

/* panels.c: the same for a C of f32, and inputs of f32 or 16 bits; or for f64, if panels_beat_blas.
 */
size_t panels_scratch_floats(const struct product *product);
void panels_multiply(const struct product *product, float *scratch);

/* Whether to prefer them to OpenBLAS. They use AVX-512, which older releases of OpenBLAS do
 * not on processors that are newer than themselves. */
bool panels_beat_blas(void);

/* rows.c: C += alpha AB, for a C of f32 that has at most FEW_ROWS rows. */
enum { FEW_ROWS = 4 };
void rows_accumulate(const struct product *product);

/* Copies an operand of f32 or 16 bits into rows of f32, which are `pitch` elements apart. */
void matrix_widen(float *to, int64_t pitch, struct matrix from, tsr_dtype dtype, int64_t rows,
                  int64_t columns);

/* Rounds to the nearest f16 or bf16. */
void row_narrow(void *to, const float *from, tsr_dtype dtype, int64_t count);

/* ---- lt.c: on the call's stream, once lt_available has been true ---- */

/* Loads cuBLASLt. If that fails, it prints the reason to stderr, once. */
bool lt_available(void);

/* The number of algorithms that cuBLASLt's heuristic offers, best first. It is at most
 * LT_CHOICES. */
enum { LT_CHOICES = 8 };
int lt_choice_count(const struct product *product);

tsr_status lt_multiply(const struct product *product, int choice, tsr_call *call,
                       struct error *error);
