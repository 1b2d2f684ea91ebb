/* kernels/ implements the built-in GEMM task. It uses only the public headers and base/, as a
 * user's library could.
 *
 * Every variant starts by checking its call and reading it into a struct product, which describes
 * one point's C = activation(alpha AB + beta C + bias). It then passes the product to one of:
 *
 *   blas.c       OpenBLAS, on a CPU.
 *   lt.c         cuBLASLt, on a GPU.
 *   launch.c     Our own kernels, whose source is in cuda/ and is compiled at run time.
 *
 * One of our kernels is defined by a struct schedule (schedule.h): its tile size, pipeline depth
 * and so on. schedule.c ranks the built-in schedules with a cost model, analysis.c computes the
 * resources that a schedule needs, and target.c says what each GPU has. gemm.c lists the variants,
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
};

/* ---- product.c ---- */

/* Checks a call's accesses and arguments. Sets `m` to 0 if C is empty, which leaves nothing to
 * do. */
tsr_status product_read(tsr_call *call, struct product *product, struct error *error);

/* The number of matrices in C. */
int64_t product_count(const struct product *product);

/* Number `index`, in row-major order, of the products that the first `dims` of the batch count. */
struct product product_at(const struct product *product, int dims, int64_t index);

/* ---- blas.c: on the host, in the calling thread. Several threads may call it at once ---- */

size_t blas_scratch_size(const struct product *product);
tsr_status blas_multiply(const struct product *product, void *scratch, struct error *error);

/* ---- rows.c: on the host, for blas.c ---- */

/* These convert between f32 and f16 or bf16, and round to nearest. */
void row_widen(float *to, const void *from, tsr_dtype dtype, int64_t count);
void row_narrow(void *to, const float *from, tsr_dtype dtype, int64_t count);

/* C += alpha AB, for a C of f32 that has at most FEW_ROWS rows. */
enum { FEW_ROWS = 4 };
void rows_accumulate(const struct product *product);

/* ---- lt.c: on the call's stream, once lt_available has been true ---- */

/* Loads cuBLASLt. If that fails, it prints the reason to stderr, once. */
bool lt_available(void);

/* The number of algorithms that cuBLASLt's heuristic offers, best first. It is at most
 * LT_CHOICES. */
enum { LT_CHOICES = 8 };
int lt_choice_count(const struct product *product);

tsr_status lt_multiply(const struct product *product, int choice, tsr_call *call,
                       struct error *error);
