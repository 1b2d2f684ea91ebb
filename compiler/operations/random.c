/* Random numbers. An element is a function of the seed and of a counter, which is the given one
 * plus the element's row-major position. So no value depends on a layout or on the number of ranks.
 *
 * The function is Threefry-2x32 with 20 rounds, from Salmon, Moraes, Dror and Shaw, "Parallel
 * random numbers: as easy as 1, 2, 3" (2011). */
#include "compiler/operations/rows.h"

#include <math.h>

static expr half_of(struct expr_builder *b, expr x, int half) {
    return expr_convert(b, half ? EXPR2(RIGHT_SHIFT, x, INTEGER(32)) : x, TSR_U32);
}

/* All three are u64, with the first word in the low half. */
static expr threefry(struct expr_builder *b, expr key, expr counter) {
    static const int rotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
    expr keys[3] = {half_of(b, key, 0), half_of(b, key, 1)};
    keys[2] = EXPR2(XOR, EXPR2(XOR, keys[0], keys[1]), INTEGER(0x1bd11bda));
    expr x = half_of(b, counter, 0), y = half_of(b, counter, 1);
    for (int block = 0;; block++) {
        x = EXPR2(ADD, x, keys[block % 3]);
        y = EXPR2(ADD, y, EXPR2(ADD, keys[(block + 1) % 3], INTEGER(block)));
        if (block == 5) break;
        for (int round = 0; round < 4; round++) {
            int by = rotations[block % 2 * 4 + round];
            x = EXPR2(ADD, x, y);
            y = EXPR2(OR, EXPR2(LEFT_SHIFT, y, INTEGER(by)),
                      EXPR2(RIGHT_SHIFT, y, INTEGER(32 - by)));
            y = EXPR2(XOR, y, x);
        }
    }
    return EXPR2(OR, expr_convert(b, x, TSR_U64),
                 EXPR2(LEFT_SHIFT, expr_convert(b, y, TSR_U64), INTEGER(32)));
}

/* The first two operands are the seed and the counter. Each stream has a key of its own. */
static expr random_bits(struct expr_builder *b, const struct operation_call *call, int stream) {
    expr places = INTEGER(0);
    for (int d = 0; d < call->shape.count; d++)
        places = EXPR2(ADD, EXPR2(MULTIPLY, places, INTEGER(call->shape.at[d])),
                       expr_coordinate(b, call->shape, d));
    places = expr_convert(b, expr_convert(b, places, TSR_I64), TSR_U64);
    expr key = expr_convert(b, call->operands[0], TSR_U64);
    return threefry(b, stream ? APPLY("bitwise_invert", key, NULL) : key,
                    EXPR2(ADD, places, expr_convert(b, call->operands[1], TSR_U64)));
}

/* In [0, 1), from as many high bits as the type holds exactly. The result is never narrow. */
static expr fraction(struct expr_builder *b, expr bits, tsr_dtype dtype) {
    int precision = dtype_table[dtype].precision;
    expr whole = EXPR2(RIGHT_SHIFT, bits, INTEGER(64 - precision));
    whole = expr_convert(b, whole, precision < 32 ? TSR_I32 : TSR_I64);
    return EXPR2(MULTIPLY, expr_convert(b, whole, widened(dtype)), REAL(ldexp(1, -precision)));
}

static tsr_dtype real_type(struct expr_builder *b, const struct operation_call *call) {
    if (call->dtype && !dtype_is_real(call->dtype))
        EXPR_FAIL(TYPE, "%s cannot give %s", call->operation->name, dtype_table[call->dtype].name);
    return call->dtype ?: TSR_F64;
}

BUILDER(build_bits) {
    results[0] = random_bits(b, call, 0);
}

BUILDER(build_uniform) {
    tsr_dtype dtype = real_type(b, call);
    results[0] = expr_convert(b, fraction(b, random_bits(b, call, 0), dtype), dtype);
}

/* By Box and Muller's transform. Only f64 needs more than 64 bits. */
BUILDER(build_normal) {
    tsr_dtype dtype = real_type(b, call), wide = widened(dtype);
    expr bits = random_bits(b, call, 0);
    expr more = wide == TSR_F64 ? random_bits(b, call, 1) : EXPR2(LEFT_SHIFT, bits, INTEGER(32));
    expr logarithm = EXPR1(LOG, EXPR2(SUBTRACT, REAL(1), fraction(b, bits, wide)));
    expr angle = EXPR2(MULTIPLY, fraction(b, more, wide), REAL(2 * M_PI));
    expr radius = EXPR1(SQRT, EXPR2(MULTIPLY, logarithm, REAL(-2)));
    results[0] = expr_convert(b, EXPR2(MULTIPLY, radius, EXPR1(COS, angle)), dtype);
}

/* The other operands are the least and the greatest integer. The bias is the range over 2^64. */
BUILDER(build_integers) {
    tsr_dtype dtype = call->dtype ?: TSR_I64;
    if (dtype != TSR_BOOL && !dtype_is_integer(dtype))
        EXPR_FAIL(TYPE, "random integers cannot be %s", dtype_table[dtype].name);
    expr least = expr_convert(b, call->operands[2], dtype);
    expr most = expr_convert(b, call->operands[3], dtype);
    expr is_empty = expr_reduce(b, EXPR2(LESS, most, least), FN_OR, ~0U);
    expr_would_inspect(b, is_empty);
    if (is_empty->data && expr_read_integer(b, is_empty))
        EXPR_FAIL(VALUE, "there is no integer between these bounds");
    least = expr_convert(b, least, TSR_U64);
    expr range = EXPR2(ADD, EXPR2(SUBTRACT, expr_convert(b, most, TSR_U64), least), INTEGER(1));
    expr bits = random_bits(b, call, 0);
    bits = EXPR_WHERE(EXPR2(EQUAL, range, INTEGER(0)), bits, EXPR2(REMAINDER, bits, range));
    results[0] = expr_convert(b, EXPR2(ADD, least, bits), dtype);
}

const struct operation random_operations[] = {{"random_bits", 2, 2, .build = build_bits},
                                              {"random_integers", 4, 4, .build = build_integers},
                                              {"random_normal", 2, 2, .build = build_normal},
                                              {"random_uniform", 2, 2, .build = build_uniform},
                                              {0}};
