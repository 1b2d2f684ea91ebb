/* Convolution and pooling, on tensors of (batch, channels, space...).
 *
 * Pooling is made of shifted slices, one dimension at a time. So it fuses with its neighbours, and
 * sends only halos if space is sharded. */
#include "compiler/library/library.h"
#include "compiler/operations/rows.h"

#include <inttypes.h>

enum { STRIDE, PADDING, DILATION, GROUPS, KERNEL_SIZE = GROUPS }; /* the options */
enum { SHORT_WINDOW = 7, LONGEST_WINDOW = 1 << 24 };

static int space_dims(struct expr_builder *b, const struct operation_call *call,
                      const struct expr *x) {
    if (x->shape.count < 3 || x->shape.count > 2 + SPACE_DIMS)
        EXPR_FAIL(VALUE, "%s needs a batch, channels and 1 to 3 dimensions of space, not shape %s",
                  call->operation->name, coords_text(&x->shape).text);
    if (dtype_is_complex(x->dtype))
        EXPR_FAIL(TYPE, "%s cannot take complex numbers", call->operation->name);
    return x->shape.count - 2;
}

/* Reads one number, or one for each dimension. `values` keeps what it has if there is no option. */
static void read_sizes(struct expr_builder *b, const struct operation_call *call, int option,
                       int dims, int64_t *values) {
    if (!call->options[option]) return;
    tsr_coords given = integers_option(call, option);
    const char *name = call->operation->options[option];
    if (given.count != 1 && given.count != dims)
        EXPR_FAIL(VALUE, "the %s of %s must be one integer, or one for each of %d dimension%s",
                  name, call->operation->name, dims, plural(dims));
    for (int d = 0, least = option != PADDING; d < dims; d++) {
        int64_t value = values[SPACE_DIMS - dims + d] = given.at[given.count > 1 ? d : 0];
        if (value < least || value > LONGEST_WINDOW)
            EXPR_FAIL(VALUE, "the %s of %s must be from %d to %d, not %" PRId64, name,
                      call->operation->name, least, LONGEST_WINDOW, value);
    }
}

static expr padded(struct expr_builder *b, expr x, int axis, int64_t before, int64_t after,
                   expr fill) {
    if (!before && !after) return x;
    tsr_coords shape = x->shape;
    shape.at[axis] += before + after;
    struct index_map map = index_map_identity(shape.count);
    map.at[axis].offset = before;
    return expr_update(b, expr_broadcast(b, expr_convert(b, fill, x->dtype), shape), x, &map);
}

/* Completes a window that has its kernel and default strides. The padding "same" gives a result of
 * the image's extent over the stride, rounded up. If that padding is odd, x gets one element more
 * at its end, which is `fill`. */
static expr read_window(struct expr_builder *b, const struct operation_call *call, expr x,
                        expr fill, struct window *w) {
    int dims = x->shape.count - 2;
    bool is_named = call->options[PADDING] && call->options[PADDING]->text;
    bool is_same =
        is_named && choice_option(b, call, PADDING, (const char *[]){"valid", "same", NULL});
    read_sizes(b, call, STRIDE, dims, w->stride);
    read_sizes(b, call, DILATION, dims, w->dilation);
    if (!is_named) read_sizes(b, call, PADDING, dims, w->padding);
    for (int s = SPACE_DIMS - dims, axis = 2; s < SPACE_DIMS; s++, axis++) {
        int64_t extent = x->shape.at[axis];
        if (w->kernel[s] < 1 || w->kernel[s] > INT32_MAX)
            EXPR_FAIL(VALUE, "the kernel of %s cannot have an extent of %" PRId64,
                      call->operation->name, w->kernel[s]);
        int64_t span = (w->kernel[s] - 1) * w->dilation[s] + 1;
        if (is_same) {
            int64_t total = max64(span - 1 - (extent - 1) % w->stride[s], 0);
            w->padding[s] = total / 2;
            x = padded(b, x, axis, 0, total % 2, fill);
        }
        w->image[s] = x->shape.at[axis];
        if (w->image[s] + 2 * w->padding[s] < span)
            EXPR_FAIL(VALUE,
                      "the window of %s spans %" PRId64 " elements of axis %d, which has %" PRId64
                      " with its padding",
                      call->operation->name, span, axis, w->image[s] + 2 * w->padding[s]);
        w->result[s] = (w->image[s] + 2 * w->padding[s] - span) / w->stride[s] + 1;
    }
    return x;
}

static const struct window single = {{1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {1, 1, 1}, {0}};

/* The operands are the images, the weights and an optional bias. */
BUILDER(build_conv) {
    expr operands[] = {tensor_operand(b, call, 0), tensor_operand(b, call, 1),
                       optional_operand(call, 2)};
    expr x = operands[0], weights = operands[1], bias = operands[2];
    int dims = space_dims(b, call, x);
    int64_t groups = integer_option(call, GROUPS, 1), filters = weights->shape.at[0];
    if (space_dims(b, call, weights) != dims || groups < 1 || filters % groups ||
        x->shape.at[1] % groups || x->shape.at[1] / groups != weights->shape.at[1])
        EXPR_FAIL(
            VALUE,
            "conv cannot take images of shape %s and weights of shape %s in %" PRId64 " group%s",
            coords_text(&x->shape).text, coords_text(&weights->shape).text, groups, plural(groups));
    if (bias && (bias->shape.count != 1 || bias->size != filters))
        EXPR_FAIL(VALUE, "the bias of conv has shape %s, but there are %" PRId64 " filters",
                  coords_text(&bias->shape).text, filters);
    tsr_dtype dtype = expr_common_type(operands, 2);
    if (!dtype_is_real(dtype)) dtype = TSR_F64;
    tsr_dtype working = dtype_table[dtype].size == 1 ? TSR_BF16 : dtype;
    struct window w = single;
    memcpy(w.kernel + SPACE_DIMS - dims, weights->shape.at + 2, (size_t)dims * sizeof *w.kernel);
    x = read_window(b, call, expr_convert(b, x, working), INTEGER(0), &w);
    x = expr_convert(b, expr_convolve(b, x, expr_convert(b, weights, working), &w, groups), dtype);
    results[0] = bias ? EXPR2(ADD, x, expr_expand(b, bias, (2U << dims) - 2)) : x;
}

/* Of equal maxima, the first gets the gradient. A NaN is greater than all else. */
static expr first_maximum(struct expr_builder *b, expr x, expr y) {
    return EXPR_WHERE(EXPR2(OR, EXPR2(LESS_EQUAL, y, x), EXPR2(NOT_EQUAL, x, x)), x, y);
}

/* `count` windows along an axis. A single one has a stride of 0. */
struct pooling {
    bool is_maximum;
    int axis;
    int64_t count, size, stride, dilation;
};

static expr combine(struct expr_builder *b, const struct pooling *p, expr x, expr y) {
    return p->is_maximum ? first_maximum(b, x, y) : EXPR2(ADD, x, y);
}

static int64_t common_divisor(int64_t x, int64_t y) {
    return y ? common_divisor(y, x % y) : x;
}

/* A long window is half as long a window of pairs, so the graph grows with its logarithm. Only the
 * pairs that some window uses are computed. */
static expr pool_axis(struct expr_builder *b, expr x, struct pooling p) {
    if (!p.is_maximum && !p.stride) {
        x = expr_slice(b, x, p.axis, 0, p.size, p.dilation);
        return expr_expand(b, expr_sum(b, x, 1U << p.axis), 1U << p.axis);
    }
    expr pooled = NULL;
    int64_t half = p.size > SHORT_WINDOW ? p.size / 2 : 0;
    if (half) {
        int64_t step = common_divisor(p.stride, 2 * p.dilation);
        struct pooling pairs = {p.is_maximum, p.axis,          p.count,
                                half,         p.stride / step, 2 * p.dilation / step};
        int64_t used = (p.count - 1) * pairs.stride + (half - 1) * pairs.dilation + 1;
        pooled = pool_axis(b,
                           combine(b, &p, expr_slice(b, x, p.axis, 0, used, step),
                                   expr_slice(b, x, p.axis, p.dilation, used, step)),
                           pairs);
    }
    for (int64_t k = 2 * half; k < p.size; k++) {
        expr next = expr_slice(b, x, p.axis, k * p.dilation, p.count, p.stride ?: 1);
        pooled = pooled ? combine(b, &p, pooled, next) : next;
    }
    return pooled;
}

/* The variant says whether it takes maxima. The padding counts in a mean, as zeros. */
BUILDER(build_pool) {
    bool is_maximum = call->operation->variant;
    expr x = tensor_operand(b, call, 0);
    int dims = space_dims(b, call, x);
    tsr_dtype dtype = is_maximum || dtype_is_real(x->dtype) ? x->dtype : TSR_F64;
    if (!call->options[KERNEL_SIZE])
        EXPR_FAIL(TYPE, "%s needs a kernel_size", call->operation->name);
    struct window w = single;
    read_sizes(b, call, KERNEL_SIZE, dims, w.kernel);
    memcpy(w.stride, w.kernel, sizeof w.stride);
    if (!is_maximum) x = expr_convert(b, x, widened(dtype));
    expr fill = is_maximum ? expr_reduce(b, expr_full(b, 0, dtype, TSR_SHAPE(0)), FN_MAXIMUM, 1)
                           : INTEGER(0);
    x = read_window(b, call, x, fill, &w);
    double count = 1;
    for (int s = SPACE_DIMS - 1, axis = dims + 1; axis >= 2; s--, axis--) {
        struct pooling p = {
            is_maximum,   axis, w.result[s], w.kernel[s], w.result[s] > 1 ? w.stride[s] : 0,
            w.dilation[s]};
        x = pool_axis(b, padded(b, x, axis, w.padding[s], w.padding[s], fill), p);
        count *= (double)w.kernel[s];
    }
    results[0] = is_maximum ? x : expr_convert(b, EXPR2(DIVIDE, x, REAL(count)), dtype);
}

const struct operation window_operations[] = {
    {"avg_pool", 1, 1, build_pool, .variant = false,
     .options = {"stride", "padding", "dilation", "kernel_size"}},
    {"conv", 2, 3, build_conv, .options = {"stride", "padding", "dilation", "groups"}},
    {"max_pool", 1, 1, build_pool, .variant = true,
     .options = {"stride", "padding", "dilation", "kernel_size"}},
    {0}};
