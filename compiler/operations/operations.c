/* The table of operations. */
#include "compiler/operations/operations.h"

void expr_nonzero(struct expr_builder *b, expr x, expr *coordinates) {
    expr is_set = expr_reshape(b, expr_convert(b, x, TSR_BOOL), TSR_SHAPE(x->size));
    expr ones = expr_convert(b, is_set, TSR_I64);
    int64_t count = expr_read_integer(b, expr_reduce(b, ones, FN_ADD, 1));

    /* The elements that are zero all go to place 0, which is then cut off. */
    expr places = EXPR2(MULTIPLY, expr_scan(b, ones, FN_ADD, 0), ones);
    struct index_map map = {1, {{LOOP_DATA, 0, 0}}};
    expr flat = expr_scatter(b, expr_full(b, 0, TSR_I64, TSR_SHAPE(count + 1)),
                             expr_iota(b, x->size), &map, &places, 1, FN_NONE);
    flat = expr_slice(b, flat, 0, 1, count, 1);
    for (int d = x->shape.count - 1; d > 0; d--) {
        expr extent = expr_integer(b, x->shape.at[d] ?: 1);
        coordinates[d] = expr_apply(b, "remainder", flat, extent, NULL);
        flat = expr_apply(b, "floor_divide", flat, extent, NULL);
    }
    coordinates[0] = flat;
}

static void build_reshape(struct expr_builder *b, const struct operation_call *call,
                          expr *results) {
    results[0] = expr_reshape(b, call->operands[0], call->shape);
}

static void build_permute_dims(struct expr_builder *b, const struct operation_call *call,
                               expr *results) {
    results[0] = expr_transpose(b, call->operands[0], &call->axes);
}

static void build_astype(struct expr_builder *b, const struct operation_call *call, expr *results) {
    if (!call->dtype) EXPR_FAIL(TYPE, "astype needs a type");
    results[0] = expr_convert(b, call->operands[0], call->dtype);
}

static void build_reduction(struct expr_builder *b, const struct operation_call *call,
                            expr *results) {
    expr x = call->operands[0];
    int dims = x->shape.count;
    unsigned axes = call->has_axes ? expr_axes(b, &call->axes, dims) : (1U << dims) - 1;
    x = expr_reduce(b, x, (enum tile_function)call->operation->variant, axes);
    results[0] = call->keepdims ? expr_expand(b, x, axes) : x;
}

static void build_stop_gradient(struct expr_builder *b, const struct operation_call *call,
                                expr *results) {
    results[0] = expr_mark(b, call->operands[0], MARK_STOP_GRADIENT);
}

static const struct operation operations[] = {
    {"astype", 1, 1, .build = build_astype},
    {"max", 1, 1, build_reduction, OPERATION_GIVES_SCALARS, .variant = FN_MAXIMUM},
    {"min", 1, 1, build_reduction, OPERATION_GIVES_SCALARS, .variant = FN_MINIMUM},
    {"permute_dims", 1, 1, build_permute_dims, .flags = OPERATION_IS_VIEW},
    {"prod", 1, 1, build_reduction, OPERATION_GIVES_SCALARS, .variant = FN_MULTIPLY},
    {"reshape", 1, 1, build_reshape, .flags = OPERATION_IS_VIEW},
    {"stop_gradient", 1, 1, .build = build_stop_gradient},
    {"sum", 1, 1, build_reduction, OPERATION_GIVES_SCALARS, .variant = FN_ADD},
};

const struct operation *operation_find(const char *name) {
    for (size_t o = 0; o < COUNT_OF(operations); o++)
        if (!strcmp(operations[o].name, name)) return &operations[o];
    return NULL;
}
