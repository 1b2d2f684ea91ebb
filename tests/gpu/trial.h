/* Products on random data through the runtime, checked against sums in long doubles. */
#pragma once

#include <tsr_kernels.h>

#include "tests/gpu/support.h"

extern tsr_runtime *rt;

/* Whether sums may be rounded to 16 bits before a bias, and before an activation, as by cuBLASLt.
 */
extern bool may_round_early;

struct shape {
    int64_t m, n, k;
};

/* All of a product but its shape. With an alpha of 0 it is launched with no arguments. */
struct kind {
    tsr_dtype input, output;
    tsr_privilege privilege;
    bool bias;
    tsr_gemm_args args;
};

/* Between them, both 16-bit types with both kinds of C, each pair of transposes, each activation,
 * and each way of applying beta. */
enum { FUSED_KINDS = 6 };
extern const struct kind fused_kinds[FUSED_KINDS];

struct kind plain_kind(tsr_dtype input, tsr_privilege privilege);

/* A region and its copy on the host, where it is never transposed. */
struct operand {
    tsr_region *region;
    int64_t rows, columns;
    double *values;
};

/* A product of the pieces from `lo` to `hi` of matrices that have a margin on each side. */
struct trial {
    struct kind kind;
    struct operand a, b, c, bias;
    struct shape lo, hi;
};

struct trial trial_create(struct kind kind, struct shape size, struct shape margin);

/* Checks C, and that its margin is as it was, and frees the trial. */
void trial_finish(struct trial *trial);

/* Prepares a trial, launches the task, and checks the result. */
void check_product(tsr_task *task, struct kind kind, struct shape size, struct shape margin);
