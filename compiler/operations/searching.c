/* Taking elements by index, sorting, searching, and sets. */
#include "compiler/library/library.h"
#include "compiler/operations/rows.h"

static const struct index_map by_data = {1, {{LOOP_DATA, 0, 0}}};

/* ---- Taking ---- */

expr expr_take(struct expr_builder *b, expr x, expr indices, int axis) {
    int added = indices->shape.count, after = x->shape.count - axis - 1;
    if (axis + added + after > TSR_MAX_AXES)
        EXPR_FAIL(VALUE, "a tensor has 0 to %d dimensions, not %d", TSR_MAX_AXES,
                  axis + added + after);
    struct index_map map = {.count = x->shape.count};
    tsr_coords shape = {0};
    for (int d = 0; d < map.count; d++) {
        map.at[d] = d == axis ? by_data.at[0] : (struct index){shape.count, 0, 1};
        for (int e = 0; e < (d == axis ? added : 1); e++)
            shape.at[shape.count++] = d == axis ? indices->shape.at[e] : x->shape.at[d];
    }
    indices = expr_expand(b, indices, ((1U << after) - 1) << added);
    return expr_gather(b, x, shape, &map, &indices, 1);
}

expr expr_take_along(struct expr_builder *b, expr x, expr indices, int axis) {
    tsr_coords shape = x->shape;
    shape.at[axis] = 1;
    if (indices->shape.count != shape.count || !shape_join(&shape, indices->shape))
        EXPR_FAIL(VALUE, "indices of shape %s do not suit axis %d of shape %s",
                  coords_text(&indices->shape).text, axis, coords_text(&x->shape).text);
    struct index_map map = index_map_identity(shape.count);
    for (int d = 0; d < shape.count; d++)
        if (x->shape.at[d] != shape.at[d]) map.at[d].loop = LOOP_NONE;
    map.at[axis] = by_data.at[0];
    return expr_gather(b, x, shape, &map, &indices, 1);
}

expr expr_unwrapped(struct expr_builder *b, expr indices, int64_t length) {
    expr is_negative = EXPR2(LESS, indices, INTEGER(0));
    return EXPR_WHERE(is_negative, EXPR2(SUBTRACT, indices, INTEGER(length)), indices);
}

BUILDER(build_take) {
    expr x = tensor_operand(b, call, 0), indices = call->operands[1];
    int axis = call_axis_or_flatten(b, call, &x);
    if (!indices->size) indices = expr_convert(b, indices, TSR_I64);
    results[0] = (call->operation->variant ? expr_take_along : expr_take)(b, x, indices, axis);
}

/* ---- Sorting ---- */

/* Complex numbers are ordered by their real parts, and then by their imaginary parts. */
static expr sorting_order(struct expr_builder *b, expr x, int axis, bool descends) {
    if (!dtype_is_complex(x->dtype)) {
        int last = x->shape.count - 1;
        expr order = expr_argsort(b, expr_move_axis(b, x, axis, last), descends);
        return expr_move_axis(b, order, last, axis);
    }
    expr first = sorting_order(b, expr_imag_part(b, x), axis, descends);
    expr real = expr_take_along(b, expr_real_part(b, x), first, axis);
    return expr_take_along(b, first, sorting_order(b, real, axis, descends), axis);
}

/* The variant says whether to give the values, or else their indices. */
BUILDER(build_sort) {
    expr x = tensor_operand(b, call, 0);
    int axis = call_axis_or_flatten(b, call, &x);
    bool descends = integer_option(call, 0, false);
    if (call->operation->variant && !dtype_is_complex(x->dtype)) {
        x = expr_sorted(b, expr_move_axis(b, x, axis, -1), descends);
        results[0] = expr_move_axis(b, x, -1, axis);
        return;
    }
    expr order = sorting_order(b, x, axis, descends);
    results[0] = call->operation->variant ? expr_take_along(b, x, order, axis) : order;
}

/* ---- Searching ---- */

/* In sorted order, NaNs come last. */
static expr precedes(struct expr_builder *b, expr x, expr y) {
    expr is_less = EXPR2(LESS, x, y);
    if (!dtype_is_real(x->dtype) && !dtype_is_real(y->dtype)) return is_less;
    return EXPR2(OR, is_less, EXPR2(AND, EXPR2(EQUAL, x, x), EXPR2(NOT_EQUAL, y, y)));
}

/* A binary search for all values at once, each of whose steps halves one common length. */
expr expr_search(struct expr_builder *b, expr sorted, expr values, bool goes_after) {
    expr low = expr_full(b, 0, TSR_I64, values->shape);
    for (int64_t places = sorted->size + 1; places > 1; places -= places / 2) {
        expr middle = EXPR2(ADD, low, INTEGER(places / 2));
        expr element = expr_take(b, sorted, EXPR2(SUBTRACT, middle, INTEGER(1)), 0);
        low = goes_after ? EXPR_WHERE(precedes(b, values, element), low, middle)
                         : EXPR_WHERE(precedes(b, element, values), middle, low);
    }
    return low;
}

/* The optional operand is the order that sorts the first. */
BUILDER(build_searchsorted) {
    expr sorted = call->operands[0], order = optional_operand(call, 2);
    if (sorted->shape.count != 1 || (order && !shape_equal(&order->shape, &sorted->shape)))
        EXPR_FAIL(VALUE,
                  "searchsorted needs a vector to search, and any sorter of the same length");
    if (order) sorted = expr_take(b, sorted, order, 0);
    bool goes_after = choice_option(b, call, 0, (const char *[]){"left", "right", NULL});
    results[0] = expr_search(b, sorted, tensor_operand(b, call, 1), goes_after);
}

/* The places of the true elements of a vector. */
static expr true_places(struct expr_builder *b, expr x) {
    if (x->data && !(x->flags & EXPR_IS_TRACKED)) {
        int64_t *found = expr_scratch(b, (size_t)x->size + 1, sizeof *found), count = 0;
        for (int64_t i = 0; i < x->size; count += ((const uint8_t *)x->data)[i++] != 0)
            found[count] = i;
        return expr_from_host(b, &(tsr_strided){found, TSR_I64, .shape = TSR_SHAPE(count)},
                              x->flags & EXPR_IS_LITERAL);
    }
    expr ones = expr_convert(b, x, TSR_I64);
    int64_t count = expr_read_integer(b, expr_sum(b, ones, 1));

    /* The elements that are zero all go to place 0, which is then cut off. */
    expr places = EXPR2(MULTIPLY, expr_scan(b, ones, FN_ADD, 0), ones);
    expr flat = expr_scatter(b, expr_full(b, 0, TSR_I64, TSR_SHAPE(count + 1)),
                             expr_iota(b, x->size), &by_data, &places, 1, FN_NONE);
    return expr_slice(b, flat, 0, 1, count, 1);
}

void expr_nonzero(struct expr_builder *b, expr x, expr *coordinates) {
    expr flat = true_places(b, expr_flatten(b, expr_convert(b, x, TSR_BOOL)));
    for (int d = x->shape.count - 1; d > 0; d--) {
        coordinates[d] = EXPR2(REMAINDER, flat, INTEGER(x->shape.at[d]));
        flat = EXPR2(FLOOR_DIVIDE, flat, INTEGER(x->shape.at[d]));
    }
    coordinates[0] = flat;
}

BUILDER(build_nonzero) {
    if (!call->operands[0]->shape.count) EXPR_FAIL(VALUE, "nonzero needs at least one dimension");
    expr_nonzero(b, call->operands[0], results);
}

/* ---- Sets and counts ---- */

/* The results are the values, their first indices, the inverse, and the counts. Each NaN differs
 * from every other, unless the option says that they are equal. */
BUILDER(build_unique) {
    expr x = tensor_operand(b, call, 0), flat = expr_flatten(b, x);
    expr order = sorting_order(b, flat, 0, false), sorted = expr_take(b, flat, order, 0);
    expr before = expr_shift(b, sorted, 0, 1, INTEGER(0)),
         is_new = EXPR2(NOT_EQUAL, sorted, before);
    if (integer_option(call, 0, false)) is_new = EXPR2(AND, is_new, EXPR2(EQUAL, before, before));
    is_new = EXPR2(OR, is_new, EXPR2(EQUAL, expr_iota(b, x->size), INTEGER(0)));
    expr starts;
    expr_nonzero(b, is_new, &starts);
    expr groups = expr_scan(b, expr_convert(b, is_new, TSR_I64), FN_ADD, 0);
    expr inverse = expr_scatter(b, expr_full(b, 0, TSR_I64, flat->shape),
                                EXPR2(SUBTRACT, groups, INTEGER(1)), &by_data, &order, 1, FN_NONE);
    results[0] = expr_take(b, sorted, starts, 0);
    results[1] = expr_take(b, order, starts, 0);
    results[2] = expr_reshape(b, inverse, x->shape);
    results[3] = EXPR2(SUBTRACT, expr_shift(b, starts, 0, -1, INTEGER(x->size)), starts);
}

/* The optional operand has weights. With a `length`, the result's shape does not depend on data. */
BUILDER(build_bincount) {
    expr x = call->operands[0], weights = optional_operand(call, 1);
    if (x->shape.count != 1 || (x->size && !dtype_is_integer(x->dtype) && x->dtype != TSR_BOOL))
        EXPR_FAIL(TYPE, "bincount needs a vector of integers");
    x = expr_convert(b, x, TSR_I64);
    int64_t length = integer_option(call, 1, integer_option(call, 0, 0));
    if (!call->options[1] && x->size) {
        if (expr_read_integer(b, expr_reduce(b, x, FN_MINIMUM, 1)) < 0)
            EXPR_FAIL(VALUE, "bincount cannot count negative numbers");
        int64_t most = expr_read_integer(b, expr_reduce(b, x, FN_MAXIMUM, 1));
        length = max64(length, min64(most, INT64_MAX - 1) + 1);
    }
    x = expr_unwrapped(b, x, length);
    weights = expr_broadcast(b, weights ? expr_convert(b, weights, TSR_F64) : INTEGER(1), x->shape);
    results[0] = expr_scatter(b, expr_full(b, 0, weights->dtype, TSR_SHAPE(length)), weights,
                              &by_data, &x, 1, FN_ADD);
}

/* The operands are a tensor, indices along the axis, and what to add at each. */
BUILDER(build_index_add) {
    expr x = tensor_operand(b, call, 0), indices = call->operands[1];
    int axis = call_axis(b, call, x->shape.count, 0);
    indices = expr_flatten(b, indices);
    tsr_coords shape = x->shape;
    shape.at[axis] = indices->size;
    struct index_map map = index_map_identity(shape.count);
    map.at[axis] = by_data.at[0];
    indices = expr_expand(b, indices, (1U << (shape.count - axis)) - 2);
    results[0] =
        expr_scatter(b, x, expr_broadcast(b, call->operands[2], shape), &map, &indices, 1, FN_ADD);
}

const struct operation search_operations[] = {
    {"argsort", 1, 1, build_sort, .variant = false, .options = {"descending"}},
    {"bincount", 1, 2, build_bincount, .options = {"minlength", "length"}},
    {"index_add", 3, 3, .build = build_index_add},
    {"nonzero", 1, 1, .build = build_nonzero},
    {"searchsorted", 2, 3, build_searchsorted, OPERATION_GIVES_SCALARS, .options = {"side"}},
    {"sort", 1, 1, build_sort, .variant = true, .options = {"descending"}},
    {"take", 2, 2, build_take, OPERATION_GIVES_SCALARS, .variant = false},
    {"take_along_axis", 2, 2, build_take, .variant = true},
    {"unique_all", 1, 1, build_unique, .options = {"equal_nan"}},
    {0}};
