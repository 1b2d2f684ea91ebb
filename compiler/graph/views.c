/* The usual views, each of which is expr_view with some index map. */
#include "compiler/graph/make.h"

expr expr_broadcast(struct expr_builder *b, expr x, tsr_coords shape) {
    if (shape_equal(&x->shape, &shape)) return x;
    struct index_map map = {.count = x->shape.count};
    for (int d = 0, added = shape.count - map.count; d < map.count; d++) {
        bool is_same = added >= 0 && x->shape.at[d] == shape.at[added + d];
        if (added < 0 || (!is_same && x->shape.at[d] != 1))
            EXPR_FAIL(VALUE, "cannot broadcast shape %s to %s", coords_text(&x->shape).text,
                      coords_text(&shape).text);
        map.at[d] = (struct index){is_same ? added + d : LOOP_NONE, 0, 1};
    }
    return expr_view(b, x, shape, &map);
}

tsr_coords expr_common_shape(struct expr_builder *b, const expr *xs, int count) {
    tsr_coords shape = xs[0]->shape;
    for (int i = 1; i < count; i++)
        if (xs[i]->shape.count && !shape_equal(&shape, &xs[i]->shape) &&
            !shape_join(&shape, xs[i]->shape))
            EXPR_FAIL(VALUE, "cannot broadcast shapes %s and %s together", coords_text(&shape).text,
                      coords_text(&xs[i]->shape).text);
    return shape;
}

expr expr_full(struct expr_builder *b, double value, tsr_dtype dtype, tsr_coords shape) {
    return expr_broadcast(b, expr_convert(b, expr_real(b, value), dtype), shape);
}

expr expr_transpose(struct expr_builder *b, expr x, const tsr_coords *order) {
    int dims = x->shape.count;
    if (order->count != dims || expr_axes(b, order, dims) != (1U << dims) - 1)
        EXPR_FAIL(VALUE, "the axes %s are not an order of %d dimension%s", coords_text(order).text,
                  dims, plural(dims));
    struct index_map map = {.count = dims};
    tsr_coords shape = {.count = dims};
    for (int d = 0; d < dims; d++) {
        int from = expr_axis(b, order->at[d], dims);
        map.at[from] = (struct index){d, 0, 1};
        shape.at[d] = x->shape.at[from];
    }
    return expr_view(b, x, shape, &map);
}

expr expr_slice(struct expr_builder *b, expr x, int axis, int64_t start, int64_t count,
                int64_t step) {
    struct index_map map = index_map_identity(x->shape.count);
    tsr_coords shape = x->shape;
    map.at[axis] = (struct index){axis, start, step};
    shape.at[axis] = count;
    return expr_view(b, x, shape, &map);
}

expr expr_flip(struct expr_builder *b, expr x, int axis) {
    return expr_slice(b, x, axis, x->shape.at[axis] - 1, x->shape.at[axis], -1);
}

expr expr_shift(struct expr_builder *b, expr x, int axis, int64_t distance, expr fill) {
    expr base = expr_broadcast(b, expr_convert(b, fill, x->dtype), x->shape);
    int64_t count = x->shape.at[axis] - max64(distance, -distance);
    if (count <= 0) return base;
    struct index_map map = index_map_identity(x->shape.count);
    map.at[axis].offset = max64(distance, 0);
    return expr_update(b, base, expr_slice(b, x, axis, max64(-distance, 0), count, 1), &map);
}

expr expr_expand(struct expr_builder *b, expr x, unsigned axes) {
    struct index_map map = {0};
    tsr_coords shape = {.count = x->shape.count + __builtin_popcount(axes)};
    if (shape.count > TSR_MAX_AXES) expr_count(b, &shape, x->dtype);
    for (int d = 0; d < shape.count; d++) {
        shape.at[d] = axes >> d & 1 ? 1 : x->shape.at[map.count];
        if (!(axes >> d & 1)) map.at[map.count++] = (struct index){d, 0, 1};
    }
    return expr_view(b, x, shape, &map);
}

expr expr_squeeze(struct expr_builder *b, expr x, unsigned axes) {
    if (!axes) return x;
    struct index_map map = {.count = x->shape.count};
    tsr_coords shape = {0};
    for (int d = 0; d < map.count; d++) {
        map.at[d] = (struct index){axes >> d & 1 ? LOOP_NONE : shape.count, 0, 1};
        if (!(axes >> d & 1)) shape.at[shape.count++] = x->shape.at[d];
    }
    return expr_view(b, x, shape, &map);
}

expr expr_coordinate(struct expr_builder *b, tsr_coords shape, int axis) {
    struct index_map map = {1, {{axis, 0, 1}}};
    return expr_view(b, expr_iota(b, shape.at[axis]), shape, &map);
}
