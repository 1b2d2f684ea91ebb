/* One matrix product, as the GEMM's variants take it: checked already, and with a C that is not
 * empty. A and B may be empty, when k is 0. */
#pragma once

#include "base/base.h"

/* Row-major, and aligned only to its elements. */
struct matrix {
    char *data;
    int64_t pitch; /* in elements, and at least a row's length */
};

struct product {
    int64_t m, n, k;
    struct matrix a, b, c;
    tsr_dtype input, output;
    bool overwrite; /* C = AB, whatever C held; otherwise C += AB */
};

/* On the host, in the calling thread. Any number of threads may call it at once. */
size_t blas_scratch_size(const struct product *product);
tsr_status blas_multiply(const struct product *product, void *scratch, struct error *error);

/* Loads cuBLASLt, or says on stderr, once, why it cannot. */
bool lt_available(void);

/* On the call's stream, once lt_available has been true. */
tsr_status lt_multiply(const struct product *product, tsr_call *call, struct error *error);
