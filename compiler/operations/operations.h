/* NumPy's functions, as builders of Graph IR.
 *
 * Each is a row of a table, which tsr_array_op looks up by name. A builder sees only expressions,
 * so it serves eager code, traces and gradients alike. It checks its own options, and reports a
 * mistake with EXPR_FAIL. A name that has no row is looked up with expr_elementwise_find. */
#pragma once

#include "compiler/graph/graph.h"

#include <tsr_operations.h>

enum { MAX_OPTIONS = 8, ANY_NUMBER = INT32_MAX };

/* What a builder is given. The counts of `shape` and `axes` are from 0 to TSR_MAX_AXES. */
struct operation_call {
    const struct operation *operation;
    /* Numbers are weak, and are literals only in a trace. Past the first `least`, an operand may be
     * NULL, and those that are left out at the end do not count. */
    const expr *operands;
    int count;
    tsr_dtype dtype; /* a number's, or DTYPE_NONE */
    tsr_coords shape, axes;
    bool has_axes, keepdims;
    bool is_on_cpus; /* it is known, to every rank alike, that some rank has no GPU */
    const tsr_option *options[MAX_OPTIONS]; /* in the row's order; NULL where none was given */
};

enum {
    /* The result is a view of the only operand, so it follows that tensor and writes through to it.
     * The builder is given an f32 parameter of the operand's shape, and may apply only views and
     * reshapes to it. A reshape that NumPy would copy gives a copy. A broadcast is read-only. */
    OPERATION_IS_VIEW = 1,
    /* A result with no dimensions is one of NumPy's scalars, as a reduction's is; see is_scalar. */
    OPERATION_GIVES_SCALARS = 2,
    OPERATION_KEEPS_SCALARS = 4, /* the same, if its operand is a scalar */
    OPERATION_NEEDS_DENSE = 8    /* it is a view only of elements that are adjacent and in order */
};

struct operation {
    const char *name;
    int least, most; /* operands */
    /* Sets one result or several, of TSR_MAX_RESULTS that start as NULL. Each becomes a tensor of
     * its own, so to make a copy it is enough to return an operand. */
    void (*build)(struct expr_builder *b, const struct operation_call *call, expr *results);
    unsigned flags;
    int variant;                      /* for a builder that serves several rows */
    const char *options[MAX_OPTIONS]; /* the names of those that it takes */
};

/* Returns NULL if there is no such row. Its caller remembers the answer. */
const struct operation *operation_find(const char *name);

/* Sets one vector of i64 for each dimension of x, which has at least one: the coordinates of the
 * elements that are not zero, in row-major order. It blocks until their number is known. */
void expr_nonzero(struct expr_builder *b, expr x, expr *coordinates);
