/* The elementwise functions that are composed of those in functions.h.
 *
 * Tile IR and Graph IR each include this text once. Before it they define the types `composer` and
 * `value`, the functions type_of and weak_false, and the macros MAP1, MAP2, WHERE, INTEGER, REAL,
 * CONVERT, BITCAST and REFUSE_TYPE. */
#pragma once

#include <math.h>

static value truth(composer *b, value x) {
    return type_of(x).dtype == TSR_BOOL ? x : MAP2(NOT_EQUAL, x, INTEGER(0));
}

static value negation(composer *b, value x) {
    return MAP2(EQUAL, truth(b, x), weak_false(b));
}

static value to_real(composer *b, value x, value y) {
    tsr_tile_type type = tile_promote(type_of(x), type_of(y));
    return CONVERT(x, tile_working_type(FN_EXP, type));
}

/* It is widened, since not every narrow float has an infinity to compare it with. */
static value magnitude(composer *b, value x) {
    x = to_real(b, x, x);
    return MAP1(ABS, CONVERT(x, widened(type_of(x).dtype)));
}

static value invert(composer *b, value x) {
    if (type_of(x).dtype == TSR_BOOL) return negation(b, x);
    if (dtype_is_real(type_of(x).dtype)) REFUSE_TYPE("bitwise_invert cannot take floats");
    return MAP2(SUBTRACT, MAP1(NEGATIVE, x), INTEGER(1));
}

static value sign(composer *b, value x) {
    value zero = INTEGER(0), one = INTEGER(1);
    value below = kind_of(type_of(x).dtype) == KIND_UNSIGNED
                      ? x
                      : WHERE(MAP2(LESS, x, zero), INTEGER(-1), MAP1(ABS, x));
    return WHERE(MAP2(LESS, zero, x), one, below);
}

static value sign_bit(composer *b, value x) {
    return MAP2(LESS, MAP2(COPYSIGN, REAL(1), to_real(b, x, x)), REAL(0));
}

static value log_add_exp(composer *b, value x, value y) {
    x = to_real(b, x, y);
    value gap = WHERE(MAP2(EQUAL, x, y), REAL(0), MAP1(ABS, MAP2(SUBTRACT, x, y)));
    return MAP2(ADD, MAP2(MAXIMUM, x, y), MAP1(LOG1P, MAP1(EXP, MAP1(NEGATIVE, gap))));
}

/* The bits of floats of one sign are in the order of their magnitudes. */
static value next_after(composer *b, value x, value y) {
    x = to_real(b, x, y);
    y = CONVERT(y, type_of(x).dtype);
    tsr_dtype real = type_of(x).dtype, whole = tile_dtype_find(KIND_SIGNED, dtype_table[real].size);
    value zero = REAL(0), one = CONVERT(INTEGER(1), whole);
    value is_zero = MAP2(EQUAL, x, zero);
    value start = WHERE(is_zero, MAP2(COPYSIGN, zero, y), x);
    value bits = BITCAST(start, whole);
    value grows = MAP2(OR, is_zero, MAP2(EQUAL, MAP2(LESS, x, y), MAP2(LESS, zero, x)));
    bits = WHERE(grows, MAP2(ADD, bits, one), MAP2(SUBTRACT, bits, one));
    value next = BITCAST(bits, real);
    value differ = MAP2(OR, MAP2(LESS, x, y), MAP2(LESS, y, x));
    return WHERE(differ, next, WHERE(MAP2(EQUAL, x, y), y, MAP2(ADD, x, y)));
}

// clang-format off
#define COMPOSITES(X) \
    X(bitwise_invert, 1, invert(b, x)) \
    X(clip,           3, MAP2(MINIMUM, MAP2(MAXIMUM, x, y), z)) \
    X(greater,        2, MAP2(LESS, y, x)) \
    X(greater_equal,  2, MAP2(LESS_EQUAL, y, x)) \
    X(isfinite,       1, MAP2(LESS, magnitude(b, x), REAL(INFINITY))) \
    X(isinf,          1, MAP2(EQUAL, magnitude(b, x), REAL(INFINITY))) \
    X(isnan,          1, MAP2(NOT_EQUAL, x, x)) \
    X(logaddexp,      2, log_add_exp(b, x, y)) \
    X(logical_and,    2, MAP2(AND, truth(b, x), truth(b, y))) \
    X(logical_not,    1, negation(b, x)) \
    X(logical_or,     2, MAP2(OR, truth(b, x), truth(b, y))) \
    X(logical_xor,    2, MAP2(XOR, truth(b, x), truth(b, y))) \
    X(nextafter,      2, next_after(b, x, y)) \
    X(positive,       1, x) \
    X(reciprocal,     1, MAP2(DIVIDE, INTEGER(1), x)) \
    X(sign,           1, sign(b, x)) \
    X(signbit,        1, sign_bit(b, x)) \
    X(square,         1, MAP2(POW, x, INTEGER(2)))
// clang-format on

#define DEFINE_COMPOSITE(name, arity, definition)                                                  \
    static value compose_##name(composer *b, value x, value y, value z) {                          \
        (void)b, (void)y, (void)z;                                                                 \
        return definition;                                                                         \
    }
COMPOSITES(DEFINE_COMPOSITE)

#define COMPOSITE_ROW(name, arity, definition) {#name, arity, compose_##name},
static const struct composite {
    const char *name;
    int arity;
    value (*compose)(composer *b, value x, value y, value z);
} composites[] = {COMPOSITES(COMPOSITE_ROW)};

static const struct composite *find_composite(const char *name) {
    for (size_t c = 0; c < COUNT_OF(composites); c++)
        if (!strcmp(composites[c].name, name)) return &composites[c];
    return NULL;
}

static enum tile_function find_function(const char *name) {
    enum tile_function function = FN_COUNT - 1;
    while (function && strcmp(tile_functions[function].name, name) != 0)
        function--;
    return function;
}
