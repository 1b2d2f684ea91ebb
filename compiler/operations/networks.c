/* The layers of neural networks. Narrow floats are computed in f32, and rounded once at the end. */
#include "compiler/graph/make.h"
#include "compiler/operations/rows.h"

#include <math.h>

static tsr_dtype real_type(struct expr_builder *b, const struct operation_call *call) {
    tsr_dtype dtype = call->operands[0]->dtype;
    if (dtype_is_complex(dtype))
        EXPR_FAIL(TYPE, "%s cannot take complex numbers", call->operation->name);
    return dtype_is_real(dtype) ? dtype : TSR_F64;
}

static expr wide_input(struct expr_builder *b, const struct operation_call *call) {
    return expr_convert(b, call->operands[0], widened(real_type(b, call)));
}

static expr narrowed(struct expr_builder *b, const struct operation_call *call, expr x) {
    return expr_convert(b, x, real_type(b, call));
}

/* ---- Activations ---- */

enum activation { RELU, SIGMOID, SILU, GELU };

/* It takes the exponential only of what is not positive, so neither it nor its gradient is NaN. */
static expr sigmoid(struct expr_builder *b, expr x) {
    expr is_negative = EXPR2(LESS, x, REAL(0));
    expr small = EXPR1(EXP, EXPR_WHERE(is_negative, x, EXPR1(NEGATIVE, x)));
    return EXPR2(DIVIDE, EXPR_WHERE(is_negative, small, REAL(1)), ADD(small, REAL(1)));
}

static expr gelu(struct expr_builder *b, expr x, bool is_approximate) {
    expr cubic = MUL(x, ADD(MUL(MUL(x, x), REAL(0.044715)), REAL(1)));
    expr step = is_approximate ? EXPR1(TANH, MUL(cubic, REAL(M_2_SQRTPI * M_SQRT1_2)))
                               : EXPR1(ERF, MUL(x, REAL(M_SQRT1_2)));
    return MUL(MUL(x, REAL(0.5)), ADD(step, REAL(1)));
}

BUILDER(build_activation) {
    expr x = wide_input(b, call);
    int kind = call->operation->variant;
    x = kind == RELU      ? EXPR_WHERE(EXPR2(LESS_EQUAL, x, REAL(0)), REAL(0), x)
        : kind == SIGMOID ? sigmoid(b, x)
        : kind == SILU
            ? MUL(x, sigmoid(b, x))
            : gelu(b, x, choice_option(b, call, 0, (const char *[]){"none", "tanh", NULL}));
    results[0] = narrowed(b, call, x);
}

/* ---- Softmax ---- */

expr expr_peak(struct expr_builder *b, expr x, unsigned axes) {
    expr most = expr_reduce(b, expr_mark(b, x, MARK_STOP_GRADIENT), FN_MAXIMUM, axes);
    return expr_expand(b, EXPR_WHERE(APPLY("isinf", most, NULL), REAL(0), most), axes);
}

enum { SOFTMAX, LOG_SOFTMAX, LOG_SUM_EXP };

BUILDER(build_softmax) {
    expr x = wide_input(b, call);
    int kind = call->operation->variant, dims = x->shape.count;
    unsigned axes = call->has_axes || kind == LOG_SUM_EXP ? call_axes(b, call, dims)
                                                          : 1U << expr_axis(b, -1, dims);
    expr most = expr_peak(b, x, axes), shifted = SUB(x, most), powers = EXPR1(EXP, shifted);
    expr total = expr_expand(b, expr_sum(b, powers, axes), axes);
    x = kind == SOFTMAX ? EXPR2(DIVIDE, powers, total)
        : kind == LOG_SOFTMAX
            ? SUB(shifted, EXPR1(LOG, total))
            : expr_squeeze(b, ADD(most, EXPR1(LOG, total)), call->keepdims ? 0 : axes);
    results[0] = narrowed(b, call, x);
}

/* The target's logit is picked by a mask, which works on classes that are split between ranks. The
 * result is never a narrow float. */
BUILDER(build_cross_entropy) {
    expr logits = wide_input(b, call), targets = tensor_operand(b, call, 1);
    int last = expr_axis(b, -1, logits->shape.count);
    int64_t classes = logits->shape.at[last];
    tsr_coords rows = logits->shape;
    rows.at[--rows.count] = 0;
    if (!shape_equal(&rows, &targets->shape) || !dtype_is_integer(targets->dtype))
        EXPR_FAIL(VALUE, "logits of shape %s need integer targets of shape %s, not %s of shape %s",
                  coords_text(&logits->shape).text, coords_text(&rows).text,
                  dtype_table[targets->dtype].name, coords_text(&targets->shape).text);
    targets = expr_convert(b, targets, TSR_I64);
    expr counts = EXPR2(NOT_EQUAL, targets, INTEGER(integer_option(call, 0, -100)));
    expr places = expr_iota(b, classes);
    targets = expr_take(b, places,
                        expr_unwrapped(b, EXPR_WHERE(counts, targets, INTEGER(0)), classes), 0);

    unsigned axes = 1U << last;
    expr shifted = SUB(logits, expr_peak(b, logits, axes));
    expr picked = EXPR_WHERE(EXPR2(EQUAL, expr_expand(b, targets, axes), places), shifted, REAL(0));
    expr losses =
        SUB(EXPR1(LOG, expr_sum(b, EXPR1(EXP, shifted), axes)), expr_sum(b, picked, axes));
    losses = EXPR_WHERE(counts, losses, REAL(0));
    int reduction = choice_option(b, call, 1, (const char *[]){"mean", "sum", "none", NULL});
    results[0] = reduction == 2 ? losses : expr_sum(b, losses, ~0U);
    if (reduction) return;
    results[0] =
        EXPR2(DIVIDE, results[0], expr_convert(b, expr_sum(b, counts, ~0U), losses->dtype));
}

/* ---- Norms and positions ---- */

/* The optional operands are a weight and a bias. The variant says whether to remove the mean. */
BUILDER(build_norm) {
    expr x = wide_input(b, call), weight = optional_operand(call, 1),
         bias = optional_operand(call, 2);
    unsigned axes = 1U << expr_axis(b, -1, x->shape.count);
    if (call->operation->variant) x = SUB(x, expr_expand(b, expr_mean(b, x, axes), axes));
    expr spread = ADD(expr_mean(b, MUL(x, x), axes), REAL(real_option(call, 0, 1e-5)));
    x = MUL(x, expr_expand(b, EXPR1(RSQRT, spread), axes));
    if (weight) x = MUL(x, expr_convert(b, weight, x->dtype));
    if (bias) x = ADD(x, expr_convert(b, bias, x->dtype));
    results[0] = narrowed(b, call, x);
}

expr expr_places(struct expr_builder *b, const struct expr *x, int64_t length) {
    if (length < 2 || expr_on_host(x, &(tsr_strided){0})) return expr_iota(b, length);
    struct expr iota = {.op = EXPR_IOTA,
                        .flags = EXPR_IS_LITERAL,
                        .dtype = TSR_I64,
                        .shape = TSR_SHAPE(length),
                        .size = length};
    return expr_new(b, &iota, 0, NULL);
}

/* x is (..., length, heads, width). The optional operand has the positions, or else the first. */
BUILDER(build_rotary) {
    expr x = wide_input(b, call), positions = optional_operand(call, 1) ?: INTEGER(0);
    int last = x->shape.count - 1;
    if (last < 2 || x->shape.at[last] % 2)
        EXPR_FAIL(VALUE,
                  "rotary needs a shape (..., length, heads, width) with an even width, not %s",
                  coords_text(&x->shape).text);
    int64_t half = x->shape.at[last] / 2;
    bool is_interleaved = integer_option(call, 1, false);
    if (!positions->shape.count)
        positions = ADD(positions, expr_places(b, x, x->shape.at[last - 2]));
    expr rates = optional_operand(call, 2)
                     ?: EXPR2(POW, REAL(real_option(call, 0, 10000)),
                              EXPR2(DIVIDE, expr_iota(b, half), INTEGER(-half)));
    positions = expr_expand(b, positions, 3U << positions->shape.count);
    expr angles = MUL(expr_convert(b, positions, x->dtype), expr_convert(b, rates, x->dtype));

    /* The two numbers that turn together get a dimension of their own. Slices of the width would
     * need halos, if it is part of a dimension that is split. */
    int pair = last + is_interleaved;
    tsr_coords paired = x->shape;
    if (paired.count++ == TSR_MAX_AXES)
        EXPR_FAIL(VALUE, "rotary takes up to %d dimensions", TSR_MAX_AXES - 1);
    paired.at[last] = paired.at[last + 1] = half;
    paired.at[pair] = 2;
    expr u = expr_reshape(b, x, paired), signs = SUB(MUL(expr_iota(b, 2), INTEGER(2)), INTEGER(1));
    signs = expr_expand(b, expr_convert(b, signs, x->dtype), is_interleaved ? 0 : 2);
    angles = expr_expand(b, angles, 1U << (angles->shape.count - !is_interleaved));
    expr turned =
        ADD(MUL(u, EXPR1(COS, angles)), MUL(expr_flip(b, u, pair), MUL(EXPR1(SIN, angles), signs)));
    results[0] = narrowed(b, call, expr_reshape(b, expr_broadcast(b, turned, paired), x->shape));
}

const struct operation network_operations[] = {
    {"attention", 3, 5, build_attention, .options = {"causal", "scale"}},
    {"cross_entropy", 2, 2, build_cross_entropy, OPERATION_GIVES_SCALARS,
     .options = {"ignore_index", "reduction"}},
    {"dense", 2, 3, .build = build_dense},
    {"gelu", 1, 1, build_activation, .variant = GELU, .options = {"approximate"}},
    {"layer_norm", 1, 3, build_norm, .variant = true, .options = {"eps"}},
    {"log_softmax", 1, 1, build_softmax, .variant = LOG_SOFTMAX},
    {"logsumexp", 1, 1, build_softmax, OPERATION_GIVES_SCALARS, .variant = LOG_SUM_EXP},
    {"relu", 1, 1, build_activation, .variant = RELU},
    {"rms_norm", 1, 2, build_norm, .variant = false, .options = {"eps"}},
    {"rotary", 1, 3, build_rotary, .options = {"base", "interleaved"}},
    {"sigmoid", 1, 1, build_activation, .variant = SIGMOID},
    {"silu", 1, 1, build_activation, .variant = SILU},
    {"softmax", 1, 1, build_softmax, .variant = SOFTMAX},
    {0}};
