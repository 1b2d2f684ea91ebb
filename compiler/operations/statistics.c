/* Reductions, scans and differences. */
#include "compiler/operations/rows.h"

static tsr_dtype type_of_sums(tsr_dtype dtype) {
    if (kind_of(dtype) == KIND_UNSIGNED) return TSR_U64;
    return dtype == TSR_BOOL || dtype_is_integer(dtype) ? TSR_I64 : dtype;
}

static tsr_dtype type_of_means(tsr_dtype dtype) {
    return dtype == TSR_BOOL || dtype_is_integer(dtype) ? TSR_F64 : dtype;
}

static int64_t reduced_count(const struct expr *x, unsigned axes) {
    int64_t count = 1;
    for (int d = 0; d < x->shape.count; d++)
        if (axes >> d & 1) count *= x->shape.at[d];
    return count;
}

static expr kept(struct expr_builder *b, const struct operation_call *call, expr x, unsigned axes) {
    return call->keepdims ? expr_expand(b, x, axes) : x;
}

/* ---- Reductions ---- */

expr expr_sum(struct expr_builder *b, expr x, unsigned axes) {
    return expr_reduce(b, expr_convert(b, x, type_of_sums(x->dtype)), FN_ADD, axes);
}

expr expr_mean(struct expr_builder *b, expr x, unsigned axes) {
    tsr_dtype dtype = type_of_means(x->dtype);
    expr total = expr_sum(b, expr_convert(b, x, widened(dtype)), axes);
    return expr_convert(b, EXPR2(DIVIDE, total, INTEGER(reduced_count(x, axes))), dtype);
}

static expr extreme(struct expr_builder *b, const struct operation_call *call, expr x,
                    unsigned axes) {
    if (!reduced_count(x, axes))
        EXPR_FAIL(VALUE, "%s needs at least one element, but the shape is %s",
                  call->operation->name, coords_text(&x->shape).text);
    return expr_reduce(b, x, (enum tile_function)call->operation->variant, axes);
}

BUILDER(build_extreme) {
    expr x = tensor_operand(b, call, 0);
    unsigned axes = call_axes(b, call, x->shape.count);
    results[0] = kept(b, call, extreme(b, call, x, axes), axes);
}

/* The first place that has the extreme, or a NaN. */
BUILDER(build_place_of_extreme) {
    expr x = tensor_operand(b, call, 0), places = INTEGER(0);
    int dims = x->shape.count;
    unsigned axes = call->has_axes ? 1U << call_axis(b, call, dims, 0) : (1U << dims) - 1;
    expr wins = EXPR2(EQUAL, x, expr_expand(b, extreme(b, call, x, axes), axes));
    if (dtype_is_real(x->dtype)) wins = EXPR2(OR, wins, EXPR2(NOT_EQUAL, x, x));
    for (int d = 0; d < dims; d++)
        if (axes >> d & 1)
            places = EXPR2(ADD, EXPR2(MULTIPLY, places, INTEGER(x->shape.at[d])),
                           expr_coordinate(b, x->shape, d));
    expr candidates = EXPR_WHERE(wins, expr_convert(b, places, TSR_I64), INTEGER(x->size));
    results[0] = kept(b, call, expr_reduce(b, candidates, FN_MINIMUM, axes), axes);
}

static expr to_type_of_sums(struct expr_builder *b, const struct operation_call *call) {
    return expr_convert(b, call->operands[0],
                        call->dtype ?: type_of_sums(call->operands[0]->dtype));
}

BUILDER(build_total) {
    expr x = to_type_of_sums(b, call);
    unsigned axes = call_axes(b, call, x->shape.count);
    x = expr_reduce(b, x, (enum tile_function)call->operation->variant, axes);
    results[0] = kept(b, call, x, axes);
}

/* any, all and count_nonzero. */
BUILDER(build_truth) {
    expr x = expr_convert(b, call->operands[0], TSR_BOOL);
    unsigned axes = call_axes(b, call, x->shape.count);
    enum tile_function function = (enum tile_function)call->operation->variant;
    x = function == FN_ADD ? expr_sum(b, x, axes) : expr_reduce(b, x, function, axes);
    results[0] = kept(b, call, x, axes);
}

BUILDER(build_mean) {
    expr x = tensor_operand(b, call, 0);
    unsigned axes = call_axes(b, call, x->shape.count);
    x = expr_mean(b, expr_convert(b, x, call->dtype ?: x->dtype), axes);
    results[0] = kept(b, call, expr_convert(b, x, call->dtype ?: x->dtype), axes);
}

/* The variant says whether to take the square root. */
BUILDER(build_variance) {
    tsr_dtype dtype = type_of_means(call->dtype ?: call->operands[0]->dtype);
    expr x = expr_convert(b, call->operands[0], widened(dtype));
    unsigned axes = call_axes(b, call, x->shape.count);
    x = EXPR2(SUBTRACT, x, expr_expand(b, expr_mean(b, x, axes), axes));
    expr real = expr_real_part(b, x), squares = EXPR2(MULTIPLY, real, real);
    if (dtype_is_complex(dtype)) {
        expr imaginary = expr_imag_part(b, x);
        squares = EXPR2(ADD, squares, EXPR2(MULTIPLY, imaginary, imaginary));
    }
    double freedom = (double)reduced_count(x, axes) - real_option(call, 0, 0);
    x = EXPR2(DIVIDE, expr_sum(b, squares, axes), REAL(freedom > 0 ? freedom : 0));
    if (call->operation->variant) x = EXPR1(SQRT, x);
    results[0] = kept(b, call, expr_convert(b, x, dtype_table[dtype].part), axes);
}

/* ---- Scans and differences ---- */

BUILDER(build_scan) {
    enum tile_function function = (enum tile_function)call->operation->variant;
    bool has_identity = function == FN_ADD || function == FN_MULTIPLY;
    expr x = has_identity ? to_type_of_sums(b, call) : tensor_operand(b, call, 0);
    if (!call->has_axes && x->shape.count > 1)
        EXPR_FAIL(VALUE, "%s needs an axis for a tensor of shape %s", call->operation->name,
                  coords_text(&x->shape).text);
    int axis = call_axis_or_flatten(b, call, &x);
    results[0] = expr_scan(b, x, function, axis);
    if (!integer_option(call, 0, false)) return;
    tsr_coords shape = x->shape;
    shape.at[axis] = 1;
    expr parts[] = {expr_full(b, function == FN_MULTIPLY, x->dtype, shape), results[0]};
    results[0] = expr_concat(b, parts, 2, axis);
}

/* The optional operands go before and after x. */
BUILDER(build_diff) {
    expr x = call->operands[0], parts[3];
    int axis = call_axis(b, call, x->shape.count, -1), count = 0;
    int64_t order = integer_option(call, 0, 1);
    if (order < 0) EXPR_FAIL(VALUE, "the order of diff is negative");
    tsr_coords edge = x->shape;
    edge.at[axis] = 1;
    for (int p = 0; order && p < 3; p++) {
        expr part = optional_operand(call, p == 1 ? 0 : p ?: 1);
        if (part) parts[count++] = part->shape.count ? part : expr_broadcast(b, part, edge);
    }
    if (count > 1) x = expr_concat(b, parts, count, axis);
    for (int64_t length = x->shape.at[axis]; order-- && length--;)
        x = expr_map(b, x->dtype == TSR_BOOL ? FN_NOT_EQUAL : FN_SUBTRACT,
                     expr_slice(b, x, axis, 1, length, 1), expr_slice(b, x, axis, 0, length, 1),
                     NULL);
    results[0] = x;
}

#define REDUCTION(name, builder, which, ...)                                                       \
    { name, 1, 1, builder, OPERATION_GIVES_SCALARS, .variant = (which), __VA_ARGS__ }

const struct operation statistics_operations[] = {
    REDUCTION("all", build_truth, FN_AND),
    REDUCTION("any", build_truth, FN_OR),
    REDUCTION("argmax", build_place_of_extreme, FN_MAXIMUM),
    REDUCTION("argmin", build_place_of_extreme, FN_MINIMUM),
    REDUCTION("count_nonzero", build_truth, FN_ADD),
    REDUCTION("max", build_extreme, FN_MAXIMUM),
    REDUCTION("mean", build_mean, 0),
    REDUCTION("min", build_extreme, FN_MINIMUM),
    REDUCTION("nanmax", build_extreme, FN_FMAX),
    REDUCTION("nanmin", build_extreme, FN_FMIN),
    REDUCTION("prod", build_total, FN_MULTIPLY),
    REDUCTION("std", build_variance, true, .options = {"correction"}),
    REDUCTION("sum", build_total, FN_ADD),
    REDUCTION("var", build_variance, false, .options = {"correction"}),
    {"cumulative_max", 1, 1, build_scan, .variant = FN_MAXIMUM},
    {"cumulative_min", 1, 1, build_scan, .variant = FN_MINIMUM},
    {"cumulative_prod", 1, 1, build_scan, .variant = FN_MULTIPLY, .options = {"include_initial"}},
    {"cumulative_sum", 1, 1, build_scan, .variant = FN_ADD, .options = {"include_initial"}},
    {"diff", 1, 3, build_diff, .options = {"n"}},
    {0}};
