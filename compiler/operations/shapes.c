/* Operations that move elements without computing anything. */
#include "compiler/operations/rows.h"

/* ---- Views ---- */

expr expr_flatten(struct expr_builder *b, expr x) {
    return expr_reshape(b, x, TSR_SHAPE(x->size));
}

/* The other axes keep their order. */
static expr move_axes(struct expr_builder *b, expr x, const tsr_coords *from,
                      const tsr_coords *to) {
    int dims = x->shape.count;
    if (from->count != to->count)
        EXPR_FAIL(VALUE, "cannot move the axes %s to %s", coords_text(from).text,
                  coords_text(to).text);
    unsigned moved = expr_axes(b, from, dims), taken = expr_axes(b, to, dims);
    tsr_coords order = {.count = dims};
    for (int a = 0; a < from->count; a++)
        order.at[expr_axis(b, to->at[a], dims)] = from->at[a];
    for (int d = 0; d < dims; d++) {
        if (taken >> d & 1) continue;
        order.at[d] = __builtin_ctz(~moved);
        moved |= 1U << order.at[d];
    }
    return expr_transpose(b, x, &order);
}

expr expr_move_axis(struct expr_builder *b, expr x, int from, int to) {
    return move_axes(b, x, &TSR_POINT(from), &TSR_POINT(to));
}

BUILDER(build_moveaxis) {
    tsr_coords to = integers_option(call, 0);
    results[0] = move_axes(b, call->operands[0], &call->axes, &to);
}

BUILDER(build_permute_dims) {
    expr x = call->operands[0];
    tsr_coords reversed = {.count = x->shape.count};
    for (int d = 0; d < reversed.count; d++)
        reversed.at[d] = reversed.count - 1 - d;
    results[0] = expr_transpose(b, x, call->has_axes ? &call->axes : &reversed);
}

/* The two axes that a call names, or else the given ones. */
static void two_axes(struct expr_builder *b, const struct operation_call *call, int dims, int first,
                     int *axes) {
    if (call->has_axes ? call->axes.count != 2 : dims < 2)
        EXPR_FAIL(VALUE, "%s needs two axes", call->operation->name);
    for (int a = 0; a < 2; a++)
        axes[a] = expr_axis(b, call->has_axes ? call->axes.at[a] : first + a, dims);
}

BUILDER(build_swapaxes) {
    expr x = call->operands[0];
    int axes[2];
    two_axes(b, call, x->shape.count, -2, axes);
    results[0] = axes[0] == axes[1]
                     ? x
                     : move_axes(b, x, &TSR_POINT(axes[0], axes[1]), &TSR_POINT(axes[1], axes[0]));
}

BUILDER(build_diagonal) {
    expr x = call->operands[0];
    int axes[2], last = x->shape.count - 2;
    two_axes(b, call, x->shape.count, 0, axes);
    if (axes[0] == axes[1]) EXPR_FAIL(VALUE, "a diagonal needs two different axes");
    int64_t offset = max64(integer_option(call, 0, 0), -INT64_MAX), length = INT64_MAX;
    struct index_map map = {.count = x->shape.count};
    tsr_coords shape = {0};
    for (int d = 0; d < map.count; d++) {
        if (d != axes[0] && d != axes[1]) {
            map.at[d] = (struct index){shape.count, 0, 1};
            shape.at[shape.count++] = x->shape.at[d];
            continue;
        }
        map.at[d] = (struct index){last, max64(d == axes[0] ? -offset : offset, 0), 1};
        length = min64(length, x->shape.at[d] - map.at[d].offset);
    }
    shape.at[shape.count++] = max64(length, 0);
    results[0] = expr_view(b, x, shape, &map);
}

BUILDER(build_reshape) {
    results[0] = expr_reshape(b, call->operands[0], call->shape);
}

BUILDER(build_ravel) {
    results[0] = expr_reshape(b, call->operands[0], TSR_SHAPE(call->operands[0]->size));
}

BUILDER(build_broadcast_to) {
    results[0] = expr_broadcast(b, call->operands[0], call->shape);
}

BUILDER(build_expand_dims) {
    expr x = call->operands[0];
    results[0] = expr_expand(b, x, expr_axes(b, &call->axes, x->shape.count + call->axes.count));
}

BUILDER(build_squeeze) {
    expr x = call->operands[0];
    unsigned axes = call_axes(b, call, x->shape.count);
    for (int d = 0; d < x->shape.count; d++) {
        if (x->shape.at[d] == 1 || !(axes >> d & 1)) continue;
        if (call->has_axes)
            EXPR_FAIL(VALUE, "cannot squeeze axis %d of shape %s, whose extent is not 1", d,
                      coords_text(&x->shape).text);
        axes &= ~(1U << d);
    }
    results[0] = expr_squeeze(b, x, axes);
}

BUILDER(build_flip) {
    expr x = call->operands[0];
    for (unsigned axes = call_axes(b, call, x->shape.count); axes; axes &= axes - 1)
        x = expr_flip(b, x, __builtin_ctz(axes));
    results[0] = x;
}

/* ---- Joining ---- */

static int64_t checked_sum(struct expr_builder *b, int64_t x, int64_t y) {
    if (__builtin_add_overflow(x, y, &x)) EXPR_FAIL(VALUE, "the result is too large");
    return x;
}

static int64_t checked_product(struct expr_builder *b, int64_t x, int64_t y) {
    if (y < 0) EXPR_FAIL(VALUE, "a count of repetitions is negative");
    if (__builtin_mul_overflow(x, y, &x)) EXPR_FAIL(VALUE, "the result is too large");
    return x;
}

expr expr_concat(struct expr_builder *b, const expr *xs, int count, int axis) {
    tsr_coords shape = xs[0]->shape;
    for (int i = 1; i < count; i++) {
        tsr_coords other = xs[i]->shape;
        other.at[axis] = shape.at[axis];
        if (!shape_equal(&shape, &other))
            EXPR_FAIL(VALUE, "cannot join shapes %s and %s along axis %d",
                      coords_text(&xs[0]->shape).text, coords_text(&xs[i]->shape).text, axis);
        shape.at[axis] = checked_sum(b, shape.at[axis], xs[i]->shape.at[axis]);
    }
    expr whole = expr_full(b, 0, expr_common_type(xs, count), shape);
    struct index_map map = index_map_identity(shape.count);
    for (int i = 0; i < count; map.at[axis].offset += xs[i++]->shape.at[axis])
        whole = expr_update(b, whole, xs[i], &map);
    return whole;
}

BUILDER(build_concat) {
    expr *xs = expr_scratch(b, (size_t)call->count, sizeof(expr));
    int axis = 0;
    for (int i = call->count - 1; i >= 0; i--) {
        xs[i] = tensor_operand(b, call, i);
        if (!call->has_axes || !i) axis = call_axis_or_flatten(b, call, &xs[i]);
    }
    results[0] = expr_concat(b, xs, call->count, axis);
}

BUILDER(build_stack) {
    expr *xs = expr_scratch(b, (size_t)call->count, sizeof(expr)), first = call->operands[0];
    int axis = call_axis(b, call, first->shape.count + 1, 0);
    for (int i = 0; i < call->count; i++) {
        expr x = tensor_operand(b, call, i);
        if (!shape_equal(&x->shape, &first->shape))
            EXPR_FAIL(VALUE, "cannot stack shapes %s and %s", coords_text(&first->shape).text,
                      coords_text(&x->shape).text);
        xs[i] = expr_expand(b, x, 1U << axis);
    }
    results[0] = expr_concat(b, xs, call->count, axis);
}

static expr roll_axis(struct expr_builder *b, expr x, int axis, int64_t shift) {
    int64_t length = x->shape.at[axis];
    if (!x->size || !(shift = (shift % length + length) % length)) return x;
    expr parts[] = {expr_slice(b, x, axis, length - shift, shift, 1),
                    expr_slice(b, x, axis, 0, length - shift, 1)};
    return expr_concat(b, parts, 2, axis);
}

BUILDER(build_roll) {
    expr whole = tensor_operand(b, call, 0), x = call->has_axes ? whole : expr_flatten(b, whole);
    tsr_coords shifts = integers_option(call, 0), axes = call->has_axes ? call->axes : TSR_POINT(0);
    if (shifts.count != axes.count && shifts.count != 1 && axes.count != 1)
        EXPR_FAIL(VALUE, "cannot roll the axes %s by %s", coords_text(&axes).text,
                  coords_text(&shifts).text);
    for (int a = 0; a < (axes.count == 1 ? shifts.count : axes.count); a++)
        x = roll_axis(b, x, expr_axis(b, axes.at[axes.count > 1 ? a : 0], x->shape.count),
                      shifts.at[shifts.count > 1 ? a : 0]);
    results[0] = expr_reshape(b, x, whole->shape);
}

/* ---- Repeating ---- */

/* Repeats each element along an axis, or else the whole axis. */
static expr repeat_axis(struct expr_builder *b, expr x, int axis, int64_t times, bool by_element) {
    tsr_coords shape = x->shape;
    shape.at[axis] = checked_product(b, shape.at[axis], times);
    if (times == 1 || !x->size) return expr_reshape(b, x, shape);
    if (shape.count == TSR_MAX_AXES) {
        expr places = expr_iota(b, shape.at[axis]);
        places = by_element ? EXPR2(FLOOR_DIVIDE, places, INTEGER(times))
                            : EXPR2(REMAINDER, places, INTEGER(x->shape.at[axis]));
        return expr_take(b, x, places, axis);
    }
    x = expr_expand(b, x, 1U << (axis + by_element));
    tsr_coords spread = x->shape;
    spread.at[axis + by_element] = times;
    return expr_reshape(b, expr_broadcast(b, x, spread), shape);
}

BUILDER(build_repeat) {
    expr x = tensor_operand(b, call, 0), counts = call->operands[1];
    int axis = call_axis_or_flatten(b, call, &x);
    if (!dtype_is_integer(counts->dtype))
        EXPR_FAIL(TYPE, "the counts of repeat must be integers, not %s",
                  dtype_table[counts->dtype].name);
    counts = expr_convert(b, counts, TSR_I64);
    if (counts->size == 1) {
        results[0] = repeat_axis(b, x, axis, expr_read_integer(b, counts), true);
        return;
    }
    counts = expr_broadcast(b, counts, TSR_SHAPE(x->shape.at[axis]));
    checked_product(b, 0, expr_read_integer(b, expr_reduce(b, counts, FN_MINIMUM, 1)));
    expr places = expr_iota(b, expr_read_integer(b, expr_sum(b, counts, 1)));
    results[0] =
        expr_take(b, x, expr_search(b, expr_scan(b, counts, FN_ADD, 0), places, true), axis);
}

/* The call's shape has the counts. */
BUILDER(build_tile) {
    expr x = tensor_operand(b, call, 0);
    x = expr_expand(b, x, (1U << max64(call->shape.count - x->shape.count, 0)) - 1);
    for (int c = 0; c < call->shape.count; c++)
        x = repeat_axis(b, x, x->shape.count - call->shape.count + c, call->shape.at[c], false);
    results[0] = x;
}

/* ---- Padding ---- */

enum pad_mode { PAD_CONSTANT, PAD_EDGE, PAD_WRAP, PAD_REFLECT, PAD_SYMMETRIC };

/* The longest slice of x that the padded axis has from index `at`, which may be outside x. */
static expr pad_run(struct expr_builder *b, expr x, int axis, enum pad_mode mode, int64_t at,
                    int64_t end) {
    int64_t length = x->shape.at[axis], left = end - at;
    if (!at) return x;
    if (mode == PAD_EDGE || length == 1)
        return expr_slice(b, x, axis, at < 0 ? 0 : length - 1, at < 0 ? -at : left, 0);
    if (at < 0) left = -at;
    int64_t period = mode == PAD_WRAP ? length : 2 * (length - (mode == PAD_REFLECT));
    int64_t phase = (at % period + period) % period;
    if (phase < length) return expr_slice(b, x, axis, phase, min64(left, length - phase), 1);
    int64_t start = period - phase - (mode == PAD_SYMMETRIC);
    return expr_slice(b, x, axis, start, min64(left, period - phase), -1);
}

/* The optional operands are the constants that go before and after. */
BUILDER(build_pad) {
    static const char *const modes[] = {"constant", "edge", "wrap", "reflect", "symmetric", NULL};
    expr x = tensor_operand(b, call, 0);
    enum pad_mode mode = (enum pad_mode)choice_option(b, call, 2, modes);
    tsr_coords before = integers_option(call, 0), after = integers_option(call, 1);
    if (before.count != x->shape.count || after.count != x->shape.count)
        EXPR_FAIL(VALUE, "pad needs two widths for each dimension of shape %s",
                  coords_text(&x->shape).text);
    for (int d = 0; d < x->shape.count; d++) {
        if (before.at[d] < 0 || after.at[d] < 0) EXPR_FAIL(VALUE, "a width of pad is negative");
        if (!before.at[d] && !after.at[d]) continue;
        tsr_coords shape = x->shape;
        int64_t end = checked_sum(b, shape.at[d], after.at[d]);
        shape.at[d] = checked_sum(b, before.at[d], end);
        if (mode != PAD_CONSTANT && !x->shape.at[d])
            EXPR_FAIL(VALUE, "only a constant can pad axis %d, which is empty", d);
        expr first = optional_operand(call, 1) ?: INTEGER(0), last = optional_operand(call, 2);
        expr whole = expr_convert(b, first, x->dtype);
        if (last)
            whole = EXPR_WHERE(EXPR2(LESS, expr_coordinate(b, shape, d), INTEGER(before.at[d])),
                               whole, expr_convert(b, last, x->dtype));
        whole = expr_broadcast(b, whole, shape);
        struct index_map map = index_map_identity(shape.count);
        int64_t at = mode == PAD_CONSTANT ? 0 : -before.at[d];
        do {
            expr run = pad_run(b, x, d, mode, at, end);
            map.at[d].offset = before.at[d] + at;
            whole = expr_update(b, whole, run, &map);
            at += run->shape.at[d];
        } while (mode != PAD_CONSTANT && x->size && at < end);
        x = whole;
    }
    results[0] = x;
}

const struct operation shape_operations[] = {
    {"broadcast_to", 1, 1, build_broadcast_to, .flags = OPERATION_IS_VIEW},
    {"concat", 1, ANY_NUMBER, .build = build_concat},
    {"diagonal", 1, 1, build_diagonal, OPERATION_IS_VIEW, .options = {"offset"}},
    {"expand_dims", 1, 1, build_expand_dims, .flags = OPERATION_IS_VIEW},
    {"flip", 1, 1, build_flip, .flags = OPERATION_IS_VIEW},
    {"moveaxis", 1, 1, build_moveaxis, OPERATION_IS_VIEW, .options = {"destination"}},
    {"pad", 1, 3, build_pad, .options = {"before", "after", "mode"}},
    {"permute_dims", 1, 1, build_permute_dims, .flags = OPERATION_IS_VIEW},
    {"repeat", 2, 2, .build = build_repeat},
    {"ravel", 1, 1, build_ravel, .flags = OPERATION_IS_VIEW | OPERATION_NEEDS_DENSE},
    {"reshape", 1, 1, build_reshape, .flags = OPERATION_IS_VIEW},
    {"roll", 1, 1, build_roll, .options = {"shift"}},
    {"squeeze", 1, 1, build_squeeze, .flags = OPERATION_IS_VIEW},
    {"stack", 1, ANY_NUMBER, .build = build_stack},
    {"swapaxes", 1, 1, build_swapaxes, .flags = OPERATION_IS_VIEW},
    {"tile", 1, 1, .build = build_tile},
    {0}};
