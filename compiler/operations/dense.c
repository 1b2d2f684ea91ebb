/* The dense layer, whose products may be in a narrower type than its operands.
 *
 * With 8-bit floats, each operand is first divided by a scale of its own, which follows its largest
 * magnitude. A scale is a power of two, so only the rounding to 8 bits changes a number. The
 * products are exact, and are summed in f32. */
#include "compiler/operations/rows.h"

/* A tensor is `scale` times `values`. Those have been rounded to 8 bits and widened to bf16, which
 * holds each of them, and which the GEMM takes on every processor. */
struct scaled {
    expr values, scale;
};

/* The largest magnitude lands in the highest binade that is finite throughout. */
static struct scaled quantize(struct expr_builder *b, expr x, tsr_dtype dtype) {
    enum { EXPONENT_BITS = 0x7f800000 };
    x = expr_convert(b, x, TSR_F32);
    expr most = expr_reduce(b, EXPR1(ABS, x), FN_MAXIMUM, (1U << x->shape.count) - 1);
    expr bits = expr_bitcast(b, EXPR2(MAXIMUM, most, REAL(0x1p-100)), TSR_I32);
    expr power = expr_bitcast(b, EXPR2(AND, bits, INTEGER(EXPONENT_BITS)), TSR_F32);
    expr scale = MUL(power, REAL(dtype == TSR_F8_E4M3 ? 0x1p-7 : 0x1p-14));
    expr rounded = expr_convert(b, MUL(x, DIV(REAL(1), scale)), dtype);
    return (struct scaled){expr_convert(b, rounded, TSR_BF16), scale};
}

static expr multiply(struct expr_builder *b, struct scaled x, const char *x_labels, struct scaled y,
                     const char *y_labels, const char *labels) {
    return MUL(expr_contract(b, x.values, x_labels, y.values, y_labels, labels),
               MUL(x.scale, y.scale));
}

/* The labels of the input and of the output, which differ in the last. */
struct labels {
    char input[TSR_MAX_AXES + 1], output[TSR_MAX_AXES + 1];
};

static struct labels labels_of(const struct expr *x) {
    struct labels labels = {"", ""};
    int last = x->shape.count - 1;
    for (int d = 0; d < last; d++)
        labels.input[d] = labels.output[d] = (char)('A' + d);
    labels.input[last] = 'i', labels.output[last] = 'o';
    return labels;
}

static void expand(struct expr_builder *b, const struct call *call, const expr *inputs,
                   expr *results) {
    tsr_dtype dtype = (tsr_dtype)call->options[0];
    struct labels labels = labels_of(inputs[0]);
    results[0] = multiply(b, quantize(b, inputs[0], dtype), labels.input,
                          quantize(b, inputs[1], dtype), "io", labels.output);
}

/* Rounding counts as the identity. The cotangent is rounded to e5m2, which has the wider range. */
static void gradient(struct expr_builder *b, expr call, const expr *cotangents, expr *gradients) {
    tsr_dtype dtype = (tsr_dtype)call->call->options[0];
    struct labels labels = labels_of(call->inputs[0]);
    struct scaled g = quantize(b, cotangents[0], TSR_F8_E5M2);
    gradients[0] =
        multiply(b, g, labels.output, quantize(b, call->inputs[1], dtype), "io", labels.input);
    gradients[1] =
        multiply(b, quantize(b, call->inputs[0], dtype), labels.input, g, labels.output, "io");
}

static expr scaled_product(struct expr_builder *b, expr x, expr weight, tsr_dtype dtype) {
    static const struct call_kind kind = {"scaled_product", expand, .gradient = gradient};
    struct call_result type = {TSR_F32, x->shape};
    type.shape.at[type.shape.count - 1] = weight->shape.at[1];
    expr result;
    expr_call(b, &(struct call){&kind, .result_count = 1, .results = &type, .options = {dtype}},
              (expr[]){x, weight}, 2, NULL, &result);
    return result;
}

/* The optional operand is a bias. With 8-bit products, the result is bf16. */
void build_dense(struct expr_builder *b, const struct operation_call *call, expr *results) {
    expr x = tensor_operand(b, call, 0), weight = tensor_operand(b, call, 1), y;
    expr bias = optional_operand(call, 2);
    tsr_dtype dtype = call->dtype ?: expr_common_type(call->operands, 2);
    if (!dtype_is_real(dtype))
        EXPR_FAIL(TYPE, "dense needs floats, not %s", dtype_table[dtype].name);
    if (!x->shape.count || weight->shape.count != 2 ||
        x->shape.at[x->shape.count - 1] != weight->shape.at[0])
        EXPR_FAIL(VALUE,
                  "dense needs the shapes (..., inputs) and (inputs, outputs), not %s and %s",
                  coords_text(&x->shape).text, coords_text(&weight->shape).text);
    bool is_scaled = dtype_table[dtype].size == 1;
    tsr_dtype result = is_scaled ? TSR_BF16 : dtype;
    struct labels labels = labels_of(x);
    if (is_scaled && x->size && weight->size)
        y = scaled_product(b, x, weight, dtype);
    else
        y = expr_contract(b, expr_convert(b, x, result), labels.input,
                          expr_convert(b, weight, result), "io", labels.output);
    if (bias) y = ADD(y, expr_convert(b, bias, widened(result)));
    results[0] = expr_convert(b, y, result);
}
