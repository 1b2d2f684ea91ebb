#include "tests/graph/samples.h"

#include <math.h>

#define SAMPLE(name) static expr name(struct expr_builder *b, expr x, expr y)
#define MUL(x, y) EXPR2(MULTIPLY, x, y)

expr sample_build(struct expr_builder *b, const struct sample *sample, expr x, expr y) {
    if (sample->build) return sample->build(b, x, y);
    expr xs[] = {x, y, expr_real(b, 0.5)};
    if (sample->is_complex) {
        xs[0] = expr_complex(b, x, y);
        xs[1] = expr_complex(b, y, x);
    }
    expr result = expr_apply(b, sample->name, xs[0], xs[1], xs[2]);
    return sample->then ? expr_apply(b, sample->then, result, NULL, NULL) : result;
}

void sample_inputs(const struct sample *sample, double *x, double *y) {
    for (int e = 0; e < SAMPLE_SIZE; e++) {
        x[e] = sample->has_zeros && e % 5 == 2 ? 0 : sample->offset + 0.9 * sin(2.3 * e + 0.4);
        double wave = cos(1.7 * e + 0.55);
        y[e] = sample->offset + copysign(0.3, wave) + 0.5 * wave;
    }
}

struct function sample_function(struct expr_builder *b, const struct sample *sample,
                                tsr_dtype dtype) {
    expr x = expr_parameter(b, 0, dtype, SAMPLE_SHAPE, NULL, 0);
    expr y = expr_parameter(b, 1, dtype, SAMPLE_SHAPE, NULL, 0);
    expr result = expr_retain(sample_build(b, sample, x, y));
    return (struct function){memory_clone((expr[]){expr_retain(x), expr_retain(y)}, 2 * sizeof x),
                             memory_clone(&result, sizeof result), 2, 1};
}

SAMPLE(selection) {
    return EXPR_WHERE(EXPR2(LESS, x, y), MUL(x, x), y);
}

SAMPLE(scalars) {
    return MUL(expr_squeeze(b, x, 7), EXPR2(POW, y, expr_integer(b, 4)));
}

SAMPLE(broadcasts) {
    return MUL(expr_expand(b, expr_squeeze(b, x, 1), 1), expr_slice(b, y, 1, 1, 1, 1));
}

SAMPLE(slices) {
    expr turned = expr_transpose(b, expr_flip(b, y, 0), &TSR_POINT(2, 1, 0));
    return MUL(expr_slice(b, x, 1, 2, 2, -2), expr_slice(b, turned, 1, 1, 2, 1));
}

SAMPLE(reshapes) {
    return MUL(expr_reshape(b, x, TSR_SHAPE(4, -1)),
               expr_reshape(b, expr_flip(b, y, 1), TSR_SHAPE(4, 3)));
}

SAMPLE(updates) {
    struct index_map plane = {3, {{1, 0, 1}, {0, 2, -2}, {LOOP_NONE, 1, 0}}};
    return expr_update(b, x, expr_squeeze(b, MUL(x, y), 2), &plane);
}

SAMPLE(diagonal_updates) {
    struct index_map diagonal = {3, {{1, 0, 1}, {0, 2, -2}, {1, 1, -1}}};
    return expr_update(b, x, expr_squeeze(b, MUL(x, y), 2), &diagonal);
}

/* They repeat, and some count from the end. */
static expr indices(struct expr_builder *b) {
    int32_t values[] = {2, -3, 0, -1, 1, 1};
    return expr_from_host(b, &(tsr_strided){values, TSR_I32, .shape = TSR_SHAPE(3, 2)}, 0);
}

static const struct index_map by_data = {3, {{0, 0, 1}, {LOOP_DATA, 0, 0}, {LOOP_NONE, 1, 0}}};

SAMPLE(gathers) {
    return MUL(expr_gather(b, x, y->shape, &by_data, (expr[]){indices(b)}, 1), y);
}

#define SCATTER(name, function)                                                                    \
    SAMPLE(name) {                                                                                 \
        return expr_scatter(b, x, y, &by_data, (expr[]){indices(b)}, 1, function);                 \
    }
SCATTER(scatter_last, FN_NONE)
SCATTER(scatter_sums, FN_ADD)
SCATTER(scatter_maxima, FN_MAXIMUM)

#define FOLDS(name, function)                                                                      \
    SAMPLE(reduce_##name) {                                                                        \
        return MUL(expr_expand(b, expr_reduce(b, x, function, 5), 2),                              \
                   expr_reduce(b, y, function, 1));                                                \
    }                                                                                              \
    SAMPLE(scan_##name) {                                                                          \
        return EXPR2(ADD, expr_scan(b, x, function, 1), expr_scan(b, y, function, 2));             \
    }
FOLDS(sums, FN_ADD)
FOLDS(products, FN_MULTIPLY)
FOLDS(maxima, FN_MAXIMUM)
FOLDS(minima, FN_MINIMUM)

SAMPLE(batched_product) {
    return expr_contract(b, x, "bik", y, "bjk", "jbi");
}

SAMPLE(einsum) {
    return expr_contract(b, x, "iji", expr_slice(b, y, 1, 0, 1, 1), "kjl", "k");
}

SAMPLE(complex_primitives) {
    expr z = expr_complex(b, x, y), w = expr_scan(b, z, FN_MULTIPLY, 1);
    return MUL(expr_contract(b, expr_flip(b, z, 2), "aib", w, "cib", "ac"),
               expr_reduce(b, z, FN_MULTIPLY, 2));
}

SAMPLE(repeated_work) {
    return EXPR2(ADD, MUL(EXPR1(SIN, x), y), MUL(EXPR1(SIN, x), x));
}

SAMPLE(recomputed) {
    expr result;
    expr_remat(b, sample_function(b, &(struct sample){"", .build = selection}, x->dtype),
               (expr[]){y, x}, &result);
    return MUL(result, x);
}

SAMPLE(integers) {
    expr whole = expr_convert(b, MUL(x, expr_integer(b, 50)), TSR_I16);
    expr small = expr_convert(b, EXPR1(ABS, MUL(y, expr_integer(b, 9))), TSR_U8);
    expr mixed = EXPR2(XOR, EXPR2(FLOOR_DIVIDE, whole, small), EXPR2(REMAINDER, whole, small));
    mixed = EXPR2(ADD, EXPR2(RIGHT_SHIFT, mixed, small), EXPR2(LEFT_SHIFT, small, small));
    mixed = EXPR2(MAXIMUM, EXPR1(NEGATIVE, mixed), EXPR2(POW, small, small));
    mixed = EXPR2(SUBTRACT, EXPR1(ABS, mixed), expr_coordinate(b, x->shape, 1));
    expr is_small = EXPR2(LESS_EQUAL, small, expr_integer(b, 4));
    return MUL(x, EXPR2(DIVIDE, EXPR2(ADD, mixed, is_small), expr_integer(b, 200)));
}

// clang-format off
#define BUILT(function) {#function, .build = function}
#define REAL(text, ...) {.name = text, __VA_ARGS__}
#define BOTH(text, ...) REAL(text, __VA_ARGS__), {text, .is_complex = true}
const struct sample samples[] = {
    BOTH("add"), BOTH("subtract"), BOTH("multiply"), BOTH("divide", .offset = 2),
    BOTH("pow", .offset = 1), BOTH("negative"), BOTH("abs"), BOTH("sign"), BOTH("conj"),
    BOTH("sqrt", .offset = 1), BOTH("reciprocal", .offset = 2), BOTH("square"), BOTH("round"),
    BOTH("exp"), BOTH("expm1"), BOTH("log", .offset = 2), BOTH("log2", .offset = 2),
    BOTH("log10", .offset = 2), BOTH("log1p", .offset = 1), BOTH("sin"), BOTH("cos"), BOTH("tan"),
    BOTH("asin"), BOTH("acos"), BOTH("atan"), BOTH("sinh"), BOTH("cosh"), BOTH("tanh"),
    BOTH("asinh"), BOTH("acosh", .offset = 2), BOTH("atanh"),
    REAL("rsqrt", .offset = 2), REAL("erf"), REAL("exp2"), REAL("floor"), REAL("ceil"),
    REAL("trunc"), REAL("floor_divide"), REAL("remainder"), REAL("maximum"), REAL("minimum"),
    REAL("fmax"), REAL("fmin"), REAL("copysign"), REAL("atan2"), REAL("hypot"), REAL("clip"),
    REAL("logaddexp"),
    BUILT(selection), BUILT(scalars), BUILT(broadcasts), BUILT(slices), BUILT(reshapes),
    BUILT(updates), BUILT(diagonal_updates),
    BUILT(gathers), BUILT(scatter_last), BUILT(scatter_sums), BUILT(scatter_maxima),
    BUILT(reduce_sums), BUILT(reduce_products), BUILT(reduce_maxima), BUILT(reduce_minima),
    BUILT(scan_sums), BUILT(scan_products), BUILT(scan_maxima), BUILT(scan_minima),
    {"products of zeros", reduce_products, .has_zeros = true},
    {"running products of zeros", scan_products, .has_zeros = true},
    BUILT(batched_product), BUILT(einsum), BUILT(complex_primitives), BUILT(repeated_work),
    BUILT(recomputed), BUILT(integers), {0}};
// clang-format on
