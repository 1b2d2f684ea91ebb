/* The Fourier transforms of NumPy. One over several axes goes an axis at a time, so that a sharded
 * tensor is only transposed between them. */
#include "compiler/library/library.h"
#include "compiler/operations/rows.h"

#include <inttypes.h>
#include <math.h>

enum { INVERSE = 1, REAL_SIGNAL = 2, HERMITIAN = 4, MANY_AXES = 8 }; /* bits of a variant */
enum { LENGTHS, NORM };                                              /* the options */
enum { NORM_BACKWARD, NORM_ORTHO, NORM_FORWARD };

/* The axes, of which one may be repeated, and the lengths of the transforms along them. The axis of
 * a real transform is the last. */
static tsr_coords read_axes(struct expr_builder *b, const struct operation_call *call,
                            const struct expr *x, bool gives_reals, tsr_coords *lengths) {
    const char *name = call->operation->name;
    int dims = x->shape.count;
    bool has_many = call->operation->variant & MANY_AXES, has_lengths = call->options[LENGTHS];
    *lengths = integers_option(call, LENGTHS);
    tsr_coords axes = {.count = !has_many ? 1 : has_lengths ? lengths->count : dims};
    for (int a = 0; a < axes.count; a++)
        axes.at[a] = a - axes.count;
    if (call->has_axes) axes = call->axes;
    if ((has_lengths && lengths->count != axes.count) || (!has_many && axes.count != 1))
        EXPR_FAIL(VALUE, "%s takes %s", name,
                  has_many ? "one integer length for each axis"
                           : "one axis and one integer length");
    for (int a = 0; a < axes.count; a++) {
        int64_t extent = x->shape.at[axes.at[a] = expr_axis(b, axes.at[a], dims)];
        if (!has_lengths)
            lengths->at[a] = gives_reals && a == axes.count - 1 ? 2 * (extent - 1) : extent;
        else if (has_many && lengths->at[a] == -1)
            lengths->at[a] = extent;
        if (lengths->at[a] < 1)
            EXPR_FAIL(VALUE, "%s cannot transform %" PRId64 " points", name, lengths->at[a]);
    }
    return axes;
}

/* Cuts off an axis, or pads it with zeros. */
static expr resized(struct expr_builder *b, expr x, int axis, int64_t extent) {
    if (extent <= x->shape.at[axis]) return expr_slice(b, x, axis, 0, extent, 1);
    tsr_coords shape = x->shape;
    shape.at[axis] = extent;
    struct index_map map = index_map_identity(shape.count);
    return expr_update(b, expr_full(b, 0, x->dtype, shape), x, &map);
}

static expr transform_axis(struct expr_builder *b, expr x, enum transform transform, int axis,
                           int64_t length) {
    bool is_double = widened(dtype_table[x->dtype].part) != TSR_F32;
    if (transform == FFT_FROM_REAL)
        x = expr_convert(b, x, is_double ? TSR_F64 : TSR_F32);
    else
        x = expr_convert(b, x, is_double ? TSR_COMPLEX128 : TSR_COMPLEX64);
    x = resized(b, x, axis, transform == FFT_TO_REAL ? length / 2 + 1 : length);
    return expr_fft(b, x, transform, axis, length);
}

/* The parts are scaled separately, so that an infinite one makes no NaN of the other. */
static expr scaled(struct expr_builder *b, expr x, double factor) {
    if (factor == 1) return x;
    expr real = EXPR2(MULTIPLY, expr_real_part(b, x), REAL(factor));
    if (!dtype_is_complex(x->dtype)) return real;
    return expr_complex(b, real, EXPR2(MULTIPLY, expr_imag_part(b, x), REAL(factor)));
}

/* The last axis is transformed first, unless it gives real numbers. */
BUILDER(build_transform) {
    int variant = call->operation->variant;
    bool is_inverse = variant & INVERSE, is_real = variant & (REAL_SIGNAL | HERMITIAN);
    bool gives_reals = is_real && is_inverse == !(variant & HERMITIAN);
    expr x = tensor_operand(b, call, 0);
    tsr_coords lengths, axes = read_axes(b, call, x, gives_reals, &lengths);
    int norm = choice_option(b, call, NORM, (const char *[]){"backward", "ortho", "forward", NULL});
    if (is_real && !axes.count) EXPR_FAIL(VALUE, "%s needs an axis", call->operation->name);
    if (is_real && !gives_reals && dtype_is_complex(x->dtype))
        EXPR_FAIL(TYPE, "%s cannot take complex numbers", call->operation->name);
    if (variant & HERMITIAN) x = APPLY("conj", x, NULL);
    double points = 1;
    for (int step = 0, last = axes.count - 1; step <= last; step++) {
        int a = gives_reals ? step : last - step;
        enum transform transform = is_inverse ? FFT_INVERSE : FFT_FORWARD;
        if (is_real && a == last) transform = gives_reals ? FFT_TO_REAL : FFT_FROM_REAL;
        x = transform_axis(b, x, transform, (int)axes.at[a], lengths.at[a]);
        points *= (double)lengths.at[a];
    }
    if (variant & HERMITIAN) x = APPLY("conj", x, NULL);
    bool is_scaled = is_inverse == (norm == NORM_BACKWARD);
    results[0] = scaled(b, x, norm == NORM_ORTHO ? 1 / sqrt(points) : is_scaled ? 1 / points : 1);
}

#define TRANSFORM(name, bits, lengths)                                                             \
    {                                                                                              \
        name, 1, 1, build_transform, .variant = (bits), .options = { lengths, "norm" }             \
    }

const struct operation fourier_operations[] = {
    TRANSFORM("fft", 0, "n"),
    TRANSFORM("fftn", MANY_AXES, "s"),
    TRANSFORM("hfft", HERMITIAN, "n"),
    TRANSFORM("ifft", INVERSE, "n"),
    TRANSFORM("ifftn", INVERSE | MANY_AXES, "s"),
    TRANSFORM("ihfft", INVERSE | HERMITIAN, "n"),
    TRANSFORM("irfft", INVERSE | REAL_SIGNAL, "n"),
    TRANSFORM("irfftn", INVERSE | REAL_SIGNAL | MANY_AXES, "s"),
    TRANSFORM("rfft", REAL_SIGNAL, "n"),
    TRANSFORM("rfftn", REAL_SIGNAL | MANY_AXES, "s"),
    {0}};
