/* One matrix product, as the GEMM's variants take it, and the libraries that can make it. */
#pragma once

#include <tsr_kernels.h>

#include "base/base.h"

/* Row-major, and aligned only to its elements unless the variant asks for more. */
struct matrix {
    char *data;
    int64_t pitch;   /* in elements, and at least a row's length */
    bool transposed; /* its rows are the operand's columns */
};

/* C = activation(alpha AB + beta C + bias). A and B are empty if k is 0. */
struct product {
    int64_t m, n, k;
    struct matrix a, b, c;
    tsr_dtype input, output;
    double alpha, beta; /* with a beta of 0, C may hold anything */
    const char *bias;   /* or NULL */
    tsr_activation activation;
};

/* ---- product.c ---- */

/* Checks a call's accesses and arguments. If C is empty, so that there is nothing to do, m is 0. */
tsr_status product_read(tsr_call *call, struct product *product, struct error *error);

/* ---- blas.c: on the host, in the calling thread. Several threads may call it at once ---- */

size_t blas_scratch_size(const struct product *product);
tsr_status blas_multiply(const struct product *product, void *scratch, struct error *error);

/* ---- lt.c: on the call's stream, once lt_available has been true ---- */

/* Loads cuBLASLt, or says on stderr, once, why it cannot. */
bool lt_available(void);

/* How many algorithms its heuristic offers, best first, up to LT_CHOICES. */
enum { LT_CHOICES = 8 };
int lt_choice_count(const struct product *product);

tsr_status lt_multiply(const struct product *product, int choice, tsr_call *call,
                       struct error *error);
