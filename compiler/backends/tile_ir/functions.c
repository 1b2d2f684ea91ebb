/* Elementwise functions, conversions and folds in CUDA Tile IR, with the meanings that ir.h gives
 * them. Functions that version 13.3 lacks are composed of those that it has. */
#include "compiler/backends/tile_ir/lower.h"

#include <math.h>

/* A constant with the type and shape of `x`. */
#define REAL(number) bc_constant(b, x, 0, number)
#define INTEGER(number) bc_constant(b, x, number, 0)

#define ADD(...) APPLY(ADD, __VA_ARGS__)
#define SUB(...) APPLY(SUBTRACT, __VA_ARGS__)
#define MUL(...) APPLY(MULTIPLY, __VA_ARGS__)
#define DIV(...) APPLY(DIVIDE, __VA_ARGS__)
#define LESS(...) APPLY(LESS, __VA_ARGS__)
#define EQUAL(...) APPLY(EQUAL, __VA_ARGS__)
#define WHERE(...) APPLY(WHERE, __VA_ARGS__)

static bool is_signed(bc_value x) {
    return kind_of(x.dtype) == KIND_SIGNED;
}

static int64_t bit_count(bc_value x) {
    return 8 * (int64_t)dtype_table[x.dtype].size;
}

/* ---- Conversions ---- */

bc_value bc_bitcast(struct bytecode *b, bc_value x, tsr_dtype dtype) {
    if (bc_element_type(b, dtype) != bc_element_type(b, x.dtype))
        return BC_OP(b, BC_BITCAST, bc_like(dtype, x.shape), x.id);
    x.dtype = dtype;
    return x;
}

static bc_value as_bits(struct bytecode *b, bc_value x) {
    return bc_bitcast(b, x, tile_dtype_find(KIND_UNSIGNED, dtype_table[x.dtype].size));
}

/* From f64 to f32, as round_to_odd in prelude/scalar.h. */
static bc_value round_to_odd(struct bytecode *b, bc_value x) {
    bc_value near = bc_convert(b, x, TSR_F32), back = bc_convert(b, near, TSR_F64);
    bc_value is_over = bc_convert(b, LESS(APPLY(ABS, x), APPLY(ABS, back)), TSR_U32);
    bc_value is_inexact = bc_convert(b, APPLY(NOT_EQUAL, x, back), TSR_U32);
    return bc_bitcast(b, APPLY(OR, SUB(as_bits(b, near), is_over), is_inexact), TSR_F32);
}

/* The GPU's conversions to 8 bits saturate. Ours overflow to the next encoding, which is NaN or
 * infinity. */
static bc_value to_narrow(struct bytecode *b, bc_value x, tsr_dtype dtype) {
    bool is_precise = dtype_table[x.dtype].precision > dtype_table[TSR_F32].precision;
    x = is_precise ? round_to_odd(b, bc_convert(b, x, TSR_F64)) : bc_convert(b, x, TSR_F32);
    bc_value result = BC_OP(b, BC_FTOF, bc_like(dtype, x.shape), BC_NEAREST, x.id);
    if (dtype_table[dtype].size > 1) return result;
    bool is_e4m3 = dtype == TSR_F8_E4M3;
    bc_value size = APPLY(ABS, x), bits = as_bits(b, result);
    bc_value overflows = is_e4m3 ? LESS(REAL(464), size) : APPLY(LESS_EQUAL, REAL(61440), size);
    bc_value beyond = APPLY(OR, APPLY(AND, bits, bc_constant(b, bits, 0x80, 0)),
                            bc_constant(b, bits, is_e4m3 ? 0x7f : 0x7c, 0));
    return bc_bitcast(b, WHERE(overflows, beyond, bits), dtype);
}

bc_value bc_convert(struct bytecode *b, bc_value x, tsr_dtype dtype) {
    if (x.dtype == dtype) return x;
    if (dtype == TSR_BOOL) return APPLY(NOT_EQUAL, x, INTEGER(0));
    if (is_narrow(dtype)) return to_narrow(b, x, dtype);
    if (is_narrow(x.dtype) && dtype != TSR_F32) x = bc_convert(b, x, TSR_F32);
    bc_value like = bc_like(dtype, x.shape);
    if (dtype_is_real(x.dtype) && dtype_is_real(dtype))
        return BC_OP(b, BC_FTOF, like, BC_NEAREST, x.id);
    if (dtype_is_real(x.dtype)) return BC_OP(b, BC_FTOI, like, is_signed(like), BC_TRUNCATE, x.id);
    if (dtype_is_real(dtype)) return BC_OP(b, BC_ITOF, like, is_signed(x), BC_NEAREST, x.id);
    if (x.dtype == TSR_BOOL || bit_count(x) < bit_count(like))
        return BC_OP(b, BC_EXTI, like, is_signed(x), x.id);
    if (bit_count(x) > bit_count(like)) return BC_OP(b, BC_TRUNCI, like, BC_MAY_WRAP, x.id);
    return bc_bitcast(b, x, dtype);
}

/* ---- Functions that are one operation ---- */

/* An operation with the attributes that precede its operands. */
struct direct {
    enum bc_opcode opcode;
    int attribute_count;
    uint64_t attributes[2];
    bool exists, takes_sign; /* the sign is one more attribute */
};

enum { IS_EQUAL, IS_UNEQUAL, IS_LESS, IS_AT_MOST };
enum { TRUE_OF_NAN, FALSE_OF_NAN };
enum { KEEPS_NAN = 1 };

// clang-format off
#define PLAIN(opcode) {opcode, .exists = true}
#define ONE(opcode, a) {opcode, 1, {a}, .exists = true}
#define TWO(opcode, a, b) {opcode, 2, {a, b}, .exists = true}
#define ROUNDED(opcode) TWO(opcode, BC_NO_FLAGS, BC_NEAREST)

static const struct direct on_reals[FN_COUNT] = {
    [FN_ADD] = ROUNDED(BC_ADDF), [FN_SUBTRACT] = ROUNDED(BC_SUBF), [FN_MULTIPLY] = ROUNDED(BC_MULF),
    [FN_DIVIDE] = ROUNDED(BC_DIVF), [FN_SQRT] = ROUNDED(BC_SQRT),
    [FN_MAXIMUM] = ONE(BC_MAXF, KEEPS_NAN), [FN_FMAX] = ONE(BC_MAXF, BC_NO_FLAGS),
    [FN_MINIMUM] = ONE(BC_MINF, KEEPS_NAN), [FN_FMIN] = ONE(BC_MINF, BC_NO_FLAGS),
    [FN_EQUAL] = TWO(BC_CMPF, IS_EQUAL, FALSE_OF_NAN), [FN_NOT_EQUAL] = TWO(BC_CMPF, IS_UNEQUAL, TRUE_OF_NAN),
    [FN_LESS] = TWO(BC_CMPF, IS_LESS, FALSE_OF_NAN), [FN_LESS_EQUAL] = TWO(BC_CMPF, IS_AT_MOST, FALSE_OF_NAN),
    [FN_EXP] = ONE(BC_EXP, BC_FULL_PRECISION), [FN_TANH] = ONE(BC_TANH, BC_FULL_PRECISION),
    [FN_EXP2] = ONE(BC_EXP2, BC_NO_FLAGS), [FN_RSQRT] = ONE(BC_RSQRT, BC_NO_FLAGS),
    [FN_WHERE] = PLAIN(BC_SELECT), [FN_NEGATIVE] = PLAIN(BC_NEGF), [FN_ABS] = PLAIN(BC_ABSF),
    [FN_POW] = PLAIN(BC_POW), [FN_ATAN2] = PLAIN(BC_ATAN2), [FN_FLOOR] = PLAIN(BC_FLOOR),
    [FN_CEIL] = PLAIN(BC_CEIL), [FN_LOG] = PLAIN(BC_LOG), [FN_LOG2] = PLAIN(BC_LOG2),
    [FN_SIN] = PLAIN(BC_SIN), [FN_COS] = PLAIN(BC_COS), [FN_TAN] = PLAIN(BC_TAN),
    [FN_SINH] = PLAIN(BC_SINH), [FN_COSH] = PLAIN(BC_COSH),
};

static const struct direct on_integers[FN_COUNT] = {
    [FN_ADD] = ONE(BC_ADDI, BC_MAY_WRAP), [FN_SUBTRACT] = ONE(BC_SUBI, BC_MAY_WRAP),
    [FN_MULTIPLY] = ONE(BC_MULI, BC_MAY_WRAP), [FN_NEGATIVE] = ONE(BC_NEGI, BC_MAY_WRAP),
    [FN_MAXIMUM] = {BC_MAXI, 0, {0}, true, true}, [FN_MINIMUM] = {BC_MINI, 0, {0}, true, true},
    [FN_EQUAL] = {BC_CMPI, 1, {IS_EQUAL}, true, true}, [FN_NOT_EQUAL] = {BC_CMPI, 1, {IS_UNEQUAL}, true, true},
    [FN_LESS] = {BC_CMPI, 1, {IS_LESS}, true, true}, [FN_LESS_EQUAL] = {BC_CMPI, 1, {IS_AT_MOST}, true, true},
    [FN_WHERE] = PLAIN(BC_SELECT), [FN_AND] = PLAIN(BC_ANDI), [FN_OR] = PLAIN(BC_ORI), [FN_XOR] = PLAIN(BC_XORI),
};
// clang-format on

/* ---- Other functions of integers ---- */

static bc_value truncated_division(struct bytecode *b, enum tile_function function, bc_value x,
                                   bc_value y, bool has_sign) {
    if (function == FN_REMAINDER) return BC_OP(b, BC_REMI, x, has_sign, x.id, y.id);
    return BC_OP(b, BC_DIVI, x, has_sign, BC_TO_ZERO, x.id, y.id);
}

bc_value bc_divide_unsigned(struct bytecode *b, enum tile_function function, bc_value x,
                            bc_value y) {
    return truncated_division(b, function, x, y, false);
}

/* Whether a truncated division's remainder has another sign than its divisor. */
static bc_value has_wrong_sign(struct bytecode *b, bc_value x, bc_value divisor) {
    bc_value zero = INTEGER(0);
    return APPLY(AND, APPLY(NOT_EQUAL, x, zero), APPLY(XOR, LESS(x, zero), LESS(divisor, zero)));
}

static bc_value divide_integers(struct bytecode *b, enum tile_function function, bc_value x,
                                bc_value y) {
    bc_value is_special = EQUAL(y, INTEGER(0));
    if (is_signed(x)) is_special = APPLY(OR, is_special, EQUAL(y, INTEGER(-1)));
    bc_value divisor = WHERE(is_special, INTEGER(1), y);
    bc_value rest = truncated_division(b, FN_REMAINDER, x, divisor, is_signed(x));
    bc_value is_wrong = has_wrong_sign(b, rest, y);
    if (function == FN_REMAINDER) return WHERE(is_wrong, ADD(rest, y), rest);
    bc_value quotient = truncated_division(b, function, x, divisor, is_signed(x));
    return WHERE(is_special, MUL(x, y), SUB(quotient, bc_convert(b, is_wrong, x.dtype)));
}

static bc_value shift(struct bytecode *b, enum tile_function function, bc_value x, bc_value y) {
    bc_value count = as_bits(b, y), most = bc_constant(b, count, bit_count(x) - 1, 0);
    bc_value limited = APPLY(MINIMUM, count, most);
    bc_value moved = function == FN_LEFT_SHIFT
                         ? BC_OP(b, BC_SHLI, x, BC_MAY_WRAP, x.id, limited.id)
                         : BC_OP(b, BC_SHRI, x, is_signed(x), x.id, limited.id);
    if (function == FN_RIGHT_SHIFT && is_signed(x)) return moved;
    return WHERE(LESS(most, count), INTEGER(0), moved);
}

static bc_value integer_power(struct bytecode *b, bc_value x, bc_value y) {
    bc_value zero = INTEGER(0), one = INTEGER(1), result = one, square = x;
    for (int64_t bit = 0; bit < bit_count(x); bit++) {
        bc_value is_clear = EQUAL(APPLY(AND, y, INTEGER((int64_t)(UINT64_C(1) << bit))), zero);
        result = WHERE(is_clear, result, MUL(result, square));
        square = MUL(square, square);
    }
    return WHERE(APPLY(AND, LESS(y, zero), APPLY(NOT_EQUAL, APPLY(ABS, x), one)), zero, result);
}

static bc_value compose_for_integers(struct bytecode *b, enum tile_function function, bc_value x,
                                     bc_value y) {
    if (function == FN_ABS) return is_signed(x) ? APPLY(MAXIMUM, x, APPLY(NEGATIVE, x)) : x;
    if (function == FN_POW) return integer_power(b, x, y);
    bool shifts = function == FN_LEFT_SHIFT || function == FN_RIGHT_SHIFT;
    return (shifts ? shift : divide_integers)(b, function, x, y);
}

/* ---- Other functions of f32 and f64 ---- */

static bc_value divide_reals(struct bytecode *b, enum tile_function function, bc_value x,
                             bc_value y) {
    bc_value zero = REAL(0), rest = BC_OP(b, BC_REMF, x, x.id, y.id);
    bc_value is_wrong = has_wrong_sign(b, rest, y);
    if (function == FN_REMAINDER)
        return WHERE(EQUAL(rest, zero), APPLY(COPYSIGN, zero, y),
                     WHERE(is_wrong, ADD(rest, y), rest));
    bc_value ratio = DIV(x, y);
    bc_value quotient = SUB(APPLY(ROUND, DIV(SUB(x, rest), y)), bc_convert(b, is_wrong, x.dtype));
    return WHERE(EQUAL(y, zero), ratio,
                 WHERE(EQUAL(quotient, zero), APPLY(COPYSIGN, zero, ratio), quotient));
}

static bc_value copy_sign(struct bytecode *b, bc_value x, bc_value y) {
    bc_value sign = APPLY(AND, as_bits(b, y), as_bits(b, REAL(-0.0)));
    return bc_bitcast(b, APPLY(OR, as_bits(b, APPLY(ABS, x)), sign), x.dtype);
}

static bc_value hypotenuse(struct bytecode *b, bc_value x, bc_value y) {
    x = APPLY(ABS, x);
    y = APPLY(ABS, y);
    bc_value most = APPLY(MAXIMUM, x, y), ratio = DIV(APPLY(MINIMUM, x, y), most);
    bc_value length = MUL(most, APPLY(SQRT, ADD(REAL(1), MUL(ratio, ratio))));
    bc_value infinity = REAL(INFINITY);
    return WHERE(EQUAL(APPLY(FMAX, x, y), infinity), infinity,
                 WHERE(EQUAL(most, REAL(0)), most, length));
}

/* Of x >= 0. Small arguments use the series exp(-x^2) sum 2^n x^(2n+1) / (2n+1)!!, whose terms are
 * all positive. Large ones use the continued fraction of erfc, whose numerator and denominator are
 * kept apart so that it takes one division. */
static bc_value error_function(struct bytecode *b, bc_value x) {
    bool is_f64 = x.dtype == TSR_F64;
    x = APPLY(MINIMUM, x, REAL(6));
    bc_value square = MUL(x, x), sum = REAL(1), top = x, bottom = REAL(1);
    for (int n = is_f64 ? 32 : 16; n > 0; n--)
        sum = ADD(REAL(1), MUL(sum, MUL(square, REAL(2.0 / (2 * n + 1)))));
    for (int n = is_f64 ? 56 : 14; n > 0; n--) {
        bc_value next = ADD(MUL(x, top), MUL(bottom, REAL(n / 2.0)));
        bottom = top;
        top = next;
    }
    bc_value scale = MUL(APPLY(EXP, APPLY(NEGATIVE, square)), REAL(M_2_SQRTPI));
    return WHERE(LESS(x, REAL(is_f64 ? 2 : 1.6)), MUL(MUL(x, sum), scale),
                 SUB(REAL(1), MUL(MUL(scale, REAL(0.5)), DIV(bottom, top))));
}

/* asinh or acosh: log1p(small), or log(2x) where x^2 would hide the 1 or overflow. */
static bc_value inverse_hyperbolic(struct bytecode *b, bc_value x, bc_value small) {
    return WHERE(LESS(x, REAL(1e9)), APPLY(LOG1P, small), ADD(APPLY(LOG, x), REAL(M_LN2)));
}

/* The functions for which f(-x) = -f(x), given x >= 0. */
static bc_value odd_function(struct bytecode *b, enum tile_function function, bc_value x) {
    bc_value one = REAL(1), u;
    switch (function) {
    case FN_TRUNC:
        return APPLY(FLOOR, x);
    case FN_ROUND: /* from this power of two on, every number is whole */
        u = REAL(ldexp(1, dtype_table[x.dtype].precision - 1));
        return WHERE(LESS(x, u), SUB(ADD(x, u), u), x);
    case FN_ASINH:
        u = MUL(x, x);
        return inverse_hyperbolic(b, x, ADD(x, DIV(u, ADD(one, APPLY(SQRT, ADD(one, u))))));
    case FN_ATANH:
        return MUL(REAL(0.5), APPLY(LOG1P, DIV(ADD(x, x), SUB(one, x))));
    default:
        return error_function(b, x);
    }
}

/* In log1p and expm1, a ratio cancels the error with which `u` was rounded. */
static bc_value compose_for_reals(struct bytecode *b, enum tile_function function, bc_value x,
                                  bc_value y) {
    bc_value one = REAL(1), u;
    switch (function) {
    case FN_FLOOR_DIVIDE:
    case FN_REMAINDER:
        return divide_reals(b, function, x, y);
    case FN_COPYSIGN:
        return copy_sign(b, x, y);
    case FN_HYPOT:
        return hypotenuse(b, x, y);
    case FN_LOG10:
        return MUL(APPLY(LOG, x), REAL(M_LOG10E));
    case FN_LOG1P:
        u = ADD(one, x);
        return WHERE(APPLY(OR, EQUAL(u, one), EQUAL(x, REAL(INFINITY))), x,
                     MUL(APPLY(LOG, u), DIV(x, SUB(u, one))));
    case FN_EXPM1:
        u = APPLY(EXP, x);
        y = WHERE(LESS(APPLY(ABS, x), one), DIV(x, APPLY(LOG, u)), one);
        return WHERE(EQUAL(u, one), x, MUL(SUB(u, one), y));
    case FN_ATAN:
        return APPLY(ATAN2, x, one);
    case FN_ASIN:
    case FN_ACOS:
        u = APPLY(SQRT, MUL(SUB(one, x), ADD(one, x)));
        return function == FN_ASIN ? APPLY(ATAN2, x, u) : APPLY(ATAN2, u, x);
    case FN_ACOSH:
        u = SUB(x, one);
        return inverse_hyperbolic(b, x, ADD(u, MUL(APPLY(SQRT, u), APPLY(SQRT, ADD(x, one)))));
    default:
        return copy_sign(b, odd_function(b, function, APPLY(ABS, x)), x);
    }
}

/* ---- Any function ---- */

bc_value bc_apply(struct bytecode *b, enum tile_function function, const bc_value *operands) {
    const struct tile_function_info *info = &tile_functions[function];
    tsr_dtype dtype = operands[info->arity - 1].dtype;
    tsr_dtype computed = function == FN_WHERE ? dtype : widened(dtype);
    tsr_coords shape = {0};
    for (int o = 0; o < info->arity && !shape.count; o++)
        shape = operands[o].shape;
    bc_value x[3] = {0};
    for (int o = 0; o < info->arity; o++)
        x[o] = bc_broadcast(
            b, operands[o].dtype == dtype ? bc_convert(b, operands[o], computed) : operands[o],
            shape);

    const struct direct *direct = &(dtype_is_real(dtype) ? on_reals : on_integers)[function];
    bc_value result = bc_like(info->flags & GIVES_BOOL ? TSR_BOOL : computed, shape);
    if (direct->exists) {
        BC_START(b, direct->opcode, bc_type(b, result));
        bc_put(b, false, direct->attributes, (size_t)direct->attribute_count);
        if (direct->takes_sign) BC_PUT(b, is_signed(x[0]));
        for (int o = 0; o < info->arity; o++)
            BC_PUT(b, x[o].id);
        result = bc_define(b, result);
    } else {
        result = (dtype_is_real(dtype) ? compose_for_reals : compose_for_integers)(b, function,
                                                                                   x[0], x[1]);
    }
    return info->flags & GIVES_BOOL ? result : bc_convert(b, result, dtype);
}

/* ---- Folds ---- */

bc_value bc_identity(struct bytecode *b, enum tile_function function, tsr_dtype dtype) {
    struct tile_number identity = tile_identity(function, dtype);
    return bc_constant(b, BC_SCALAR(dtype), identity.integer, identity.real);
}

bc_value bc_fold(struct bytecode *b, enum bc_opcode opcode, enum tile_function function, bc_value x,
                 int axis) {
    if (dtype_table[x.dtype].size < 4) {
        bc_value wide = bc_convert(b, x, is_signed(x) ? TSR_I32 : TSR_U32);
        return bc_convert(b, bc_fold(b, opcode, function, wide, axis), x.dtype);
    }
    bc_value result = x, pair[3] = {BC_SCALAR(x.dtype), BC_SCALAR(x.dtype)};
    if (opcode == BC_REDUCE) {
        result.shape.count--;
        for (int d = axis; d < result.shape.count; d++)
            result.shape.at[d] = x.shape.at[d + 1];
    }
    if (x.shape.at[axis] == 1) return bc_reshape(b, x, result.shape);
    struct tile_number identity = tile_identity(function, x.dtype);
    BC_START(b, opcode, 1, bc_type(b, result), (uint64_t)axis);
    if (opcode == BC_SCAN) BC_PUT(b, false /* not reversed */);
    BC_PUT(b, 1);
    bc_put_number(b, x.dtype, identity.integer, identity.real);
    BC_PUT(b, 1, x.id, 1 /* region */);
    bc_open_region(b, pair, 2);
    bc_value folded = bc_apply(b, function, pair);
    bc_close_region(b, BC_YIELD, &folded, 1);
    return bc_define(b, result);
}
