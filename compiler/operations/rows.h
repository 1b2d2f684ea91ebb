/* What the files of this folder share: their tables, and the readers of a builder's arguments. */
#pragma once

#include "compiler/graph/arithmetic.h"
#include "compiler/operations/operations.h"

/* Each ends with a row that has no name. */
extern const struct operation creation_operations[], shape_operations[], statistics_operations[],
    search_operations[], product_operations[], network_operations[], random_operations[],
    fourier_operations[], linear_algebra_operations[], window_operations[];

#define BUILDER(name)                                                                              \
    static void name(struct expr_builder *b, const struct operation_call *call, expr *results)

#define APPLY(name, x, y) expr_apply(b, name, x, y, NULL)

/* An operand that may be left out, and one that is no longer weak. */
static inline expr optional_operand(const struct operation_call *call, int number) {
    return number < call->count ? call->operands[number] : NULL;
}

static inline expr tensor_operand(struct expr_builder *b, const struct operation_call *call,
                                  int number) {
    expr x = call->operands[number];
    if (!x) EXPR_FAIL(TYPE, "operand %d of %s is missing", number + 1, call->operation->name);
    return expr_convert(b, x, x->dtype);
}

/* Options are numbered in the order of their row. */
static inline int64_t integer_option(const struct operation_call *call, int number,
                                     int64_t otherwise) {
    return call->options[number] ? call->options[number]->integer : otherwise;
}

static inline double real_option(const struct operation_call *call, int number, double otherwise) {
    return call->options[number] ? call->options[number]->real : otherwise;
}

static inline tsr_coords integers_option(const struct operation_call *call, int number) {
    return call->options[number] ? call->options[number]->integers : (tsr_coords){0};
}

/* ---- operations.c ---- */

/* The position of an option's text in a list that ends with NULL; by default 0. */
int choice_option(struct expr_builder *b, const struct operation_call *call, int number,
                  const char *const *choices);

/* The call's axes as a bit set; by default all. */
unsigned call_axes(struct expr_builder *b, const struct operation_call *call, int dims);

/* The call's one axis, or else `otherwise`. */
int call_axis(struct expr_builder *b, const struct operation_call *call, int dims,
              int64_t otherwise);

/* The call's one axis. If it has none, x is flattened. */
int call_axis_or_flatten(struct expr_builder *b, const struct operation_call *call, expr *x);

/* ---- networks.c, attention.c and dense.c ---- */

/* What to subtract before taking exponentials. No result depends on it, so it has no gradient. */
expr expr_peak(struct expr_builder *b, expr x, unsigned axes);

/* The positions in a sequence of x. They are constants only if x is known. Otherwise what follows
 * from them would be folded for short sequences, which would then need kernels of their own. */
expr expr_places(struct expr_builder *b, const struct expr *x, int64_t length);

void build_attention(struct expr_builder *b, const struct operation_call *call, expr *results);
void build_dense(struct expr_builder *b, const struct operation_call *call, expr *results);

/* ---- shapes.c ---- */

expr expr_flatten(struct expr_builder *b, expr x);
expr expr_move_axis(struct expr_builder *b, expr x, int from, int to);
expr expr_concat(struct expr_builder *b, const expr *xs, int count, int axis);

/* ---- statistics.c ---- */

expr expr_sum(struct expr_builder *b, expr x, unsigned axes); /* small integers become 64-bit */
expr expr_mean(struct expr_builder *b, expr x, unsigned axes);

/* ---- searching.c ---- */

expr expr_take(struct expr_builder *b, expr x, expr indices, int axis);
expr expr_take_along(struct expr_builder *b, expr x, expr indices, int axis);

/* Indices of which the negative ones are out of range, and do not count from the end. */
expr expr_unwrapped(struct expr_builder *b, expr indices, int64_t length);

/* Where each value belongs in a sorted vector: before its equals, or after them. */
expr expr_search(struct expr_builder *b, expr sorted, expr values, bool goes_after);
