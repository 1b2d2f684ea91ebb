/* Operations that make a tensor from numbers, or change its type or its elements one by one. */
#include "compiler/operations/rows.h"

#include <math.h>

/* ---- From numbers ---- */

BUILDER(build_full) {
    expr value = call->operands[0];
    results[0] =
        expr_broadcast(b, expr_convert(b, value, call->dtype ?: value->dtype), call->shape);
}

/* A bound of a range decides its length, so it must be known now. A long double holds any. */
static long double bound_of(struct expr_builder *b, expr x) {
    if (x->size != 1 || dtype_is_complex(x->dtype))
        EXPR_FAIL(TYPE, "the bounds and the step of arange must be real numbers");
    if (dtype_is_real(x->dtype)) {
        int64_t bits = expr_read_integer(b, expr_bitcast(b, expr_convert(b, x, TSR_F64), TSR_I64));
        return (tsr_tile_number){bits}.real;
    }
    int64_t value = expr_read_integer(b, x);
    return x->dtype == TSR_U64 ? (long double)(uint64_t)value : (long double)value;
}

/* The operands are the start, the stop and the step. */
BUILDER(build_arange) {
    long double bounds[3];
    bool is_real = false;
    for (int i = 0; i < 3; i++) {
        bounds[i] = bound_of(b, call->operands[i]);
        is_real |= dtype_is_real(call->operands[i]->dtype);
    }
    if (bounds[2] == 0) EXPR_FAIL(VALUE, "the step of arange is zero");
    long double count = is_real ? ceil((double)(bounds[1] - bounds[0]) / (double)bounds[2])
                                : ceill((bounds[1] - bounds[0]) / bounds[2]);
    if (!(count < 0x1p62L)) EXPR_FAIL(VALUE, "the length of this arange is too large, or is NaN");

    /* As in NumPy, the elements differ by what the first two do. Integers wrap. */
    tsr_dtype dtype = call->dtype ?: is_real ? TSR_F64 : TSR_I64;
    tsr_dtype exact = is_real || !dtype_is_integer(dtype) ? TSR_F64 : TSR_I64;
    expr start = expr_convert(b, tensor_operand(b, call, 0), exact);
    expr second = EXPR2(ADD, start, expr_convert(b, tensor_operand(b, call, 2), exact));
    if (dtype_is_integer(dtype)) {
        start = expr_convert(b, start, TSR_I64);
        second = expr_convert(b, second, TSR_I64);
    }
    expr places = expr_iota(b, count > 0 ? (int64_t)count : 0);
    expr values = EXPR2(ADD, start, EXPR2(MULTIPLY, places, EXPR2(SUBTRACT, second, start)));
    results[0] = expr_convert(b, values, dtype);
}

/* The ends may be tensors, whose dimensions then follow the new one. */
BUILDER(build_linspace) {
    int64_t count = integer_option(call, 0, 50);
    bool has_end = integer_option(call, 1, true);
    if (count < 0) EXPR_FAIL(VALUE, "linspace cannot make a negative number of points");
    tsr_dtype dtype = expr_common_type((expr[]){call->operands[0], call->operands[1], REAL(0)}, 3);
    expr start = expr_convert(b, call->operands[0], dtype);
    expr stop = expr_convert(b, call->operands[1], dtype);
    int dims = expr_common_shape(b, call->operands, 2).count;
    expr places = expr_expand(b, expr_iota(b, count), ((1U << dims) - 1) << 1);
    expr step = EXPR2(DIVIDE, EXPR2(SUBTRACT, stop, start), INTEGER(max64(count - has_end, 1)));
    expr offsets = EXPR2(MULTIPLY, expr_convert(b, places, dtype_table[dtype].part), step);
    expr values = EXPR_WHERE(EXPR2(EQUAL, places, INTEGER(0)), start, EXPR2(ADD, start, offsets));
    if (has_end && count > 1)
        values = EXPR_WHERE(EXPR2(EQUAL, places, INTEGER(count - 1)), stop, values);
    if (call->dtype && dtype_is_integer(call->dtype)) values = EXPR1(FLOOR, values);
    results[0] = expr_convert(b, values, call->dtype ?: dtype);
}

/* How far above the diagonal each element of the last two dimensions is. */
static expr height(struct expr_builder *b, const tsr_coords *shape) {
    tsr_coords matrix = TSR_SHAPE(shape->at[shape->count - 2], shape->at[shape->count - 1]);
    return EXPR2(SUBTRACT, expr_coordinate(b, matrix, 1), expr_coordinate(b, matrix, 0));
}

BUILDER(build_eye) {
    if (call->shape.count != 2) EXPR_FAIL(VALUE, "eye needs a shape of two dimensions");
    expr is_one = EXPR2(EQUAL, height(b, &call->shape), INTEGER(integer_option(call, 0, 0)));
    results[0] = expr_convert(b, is_one, call->dtype ?: TSR_F64);
}

BUILDER(build_triangle) {
    expr x = call->operands[0], k = INTEGER(integer_option(call, 0, 0));
    if (x->shape.count == 1) x = expr_broadcast(b, x, TSR_SHAPE(x->size, x->size));
    if (!x->shape.count) EXPR_FAIL(VALUE, "%s needs a matrix", call->operation->name);
    expr above = height(b, &x->shape);
    expr keeps =
        call->operation->variant ? EXPR2(LESS_EQUAL, k, above) : EXPR2(LESS_EQUAL, above, k);
    results[0] = EXPR_WHERE(keeps, x, expr_bool(b, false));
}

/* ---- Element by element ---- */

BUILDER(build_astype) {
    if (!call->dtype) EXPR_FAIL(TYPE, "astype needs a type");
    results[0] = expr_convert(b, call->operands[0], call->dtype);
}

BUILDER(build_bitcast) {
    if (!call->dtype) EXPR_FAIL(TYPE, "bitcast needs a type");
    results[0] = expr_bitcast(b, tensor_operand(b, call, 0), call->dtype);
}

/* A zero of the type to which the operands are promoted. */
BUILDER(build_result_type) {
    for (int i = 0; i < call->count; i++)
        tensor_operand(b, call, i);
    results[0] = expr_full(b, 0, expr_common_type(call->operands, call->count), (tsr_coords){0});
}

BUILDER(build_stop_gradient) {
    results[0] = expr_mark(b, call->operands[0], MARK_STOP_GRADIENT);
}

/* Whether a bound is a Python integer that no element of x can pass. */
static bool is_loose(const struct expr *bound, const struct expr *x, int side) {
    if (!(bound->flags & EXPR_IS_WEAK) || !bound->data || !dtype_is_integer(bound->dtype) ||
        !dtype_is_integer(x->dtype) || x->dtype == bound->dtype)
        return false;
    int64_t value = dtype_read_integer(bound->dtype, bound->data);
    if (bound->dtype == TSR_U64 && value < 0) return side;
    return !tile_dtype_holds(x->dtype, value) && (value > 0) == side;
}

BUILDER(build_clip) {
    expr x = tensor_operand(b, call, 0);
    for (int side = 0; side < 2; side++) {
        expr bound = optional_operand(call, 1 + side);
        if (bound && !is_loose(bound, x, side))
            x = expr_map(b, side ? FN_MINIMUM : FN_MAXIMUM, x, bound, NULL);
    }
    results[0] = x;
}

/* The operands are two tensors, and the relative and absolute tolerances. */
BUILDER(build_isclose) {
    expr x = call->operands[0], y = EXPR2(MULTIPLY, call->operands[1], REAL(1));
    expr bound = EXPR2(ADD, call->operands[3], EXPR2(MULTIPLY, call->operands[2], EXPR1(ABS, y)));
    expr is_near = EXPR2(LESS_EQUAL, EXPR1(ABS, EXPR2(SUBTRACT, x, y)), bound);
    is_near = EXPR2(OR, EXPR2(AND, is_near, APPLY("isfinite", y, NULL)), EXPR2(EQUAL, x, y));
    expr both_nan = EXPR2(AND, APPLY("isnan", x, NULL), APPLY("isnan", y, NULL));
    results[0] = integer_option(call, 0, false) ? EXPR2(OR, is_near, both_nan) : is_near;
}

const struct operation creation_operations[] = {
    {"arange", 3, 3, .build = build_arange},
    {"astype", 1, 1, .build = build_astype, OPERATION_KEEPS_SCALARS},
    {"bitcast", 1, 1, .build = build_bitcast},
    {"clip", 1, 3, build_clip, .flags = OPERATION_GIVES_SCALARS},
    {"eye", 0, 0, build_eye, .options = {"k"}},
    {"full", 1, 1, .build = build_full},
    {"isclose", 4, 4, build_isclose, OPERATION_GIVES_SCALARS, .options = {"equal_nan"}},
    {"linspace", 2, 2, build_linspace, .options = {"num", "endpoint"}},
    {"result_type", 1, ANY_NUMBER, .build = build_result_type},
    {"stop_gradient", 1, 1, .build = build_stop_gradient, OPERATION_KEEPS_SCALARS},
    {"tril", 1, 1, build_triangle, .variant = false, .options = {"k"}},
    {"triu", 1, 1, build_triangle, .variant = true, .options = {"k"}},
    {0}};
