/* The elementwise functions, for generated code and for precompiled loops.
 *
 * Each row has the function's name, its arity, the kinds of element that it takes, and its C
 * expression for floats and for other types. In an expression, $0 to $2 are the operands, $T is the
 * type in which they are computed, and $U is an unsigned type that is at least as wide. The helpers
 * are in backends/prelude/scalar.h. Functions that are composed of these are in composites.h. */
#pragma once

#include "base/element.h"

#include <stdio.h>

enum {
    FOR_BOOLS = 1 << KIND_BOOL,
    FOR_INTEGERS = 1 << KIND_SIGNED | 1 << KIND_UNSIGNED,
    FOR_REALS = 1 << KIND_REAL,
    FOR_BITS = FOR_BOOLS | FOR_INTEGERS,
    FOR_NUMBERS = FOR_INTEGERS | FOR_REALS,
    FOR_ALL = FOR_BOOLS | FOR_NUMBERS,
    GIVES_BOOL = 1 << 8,
    FOLDS = 1 << 9,   /* reductions, scans and stores may use it */
    EXACT = 1 << 10,  /* its result never needs rounding */
    ON_HOST = 1 << 11 /* the extent of a grid may use it */
};

// clang-format off
#define TILE_MATH_(X, NAME, name) X(NAME, #name, 1, FOR_REALS, #name "_$T($0)", NULL)
#define TILE_FUNCTIONS(X) \
    X(ADD, "add", 2, FOR_NUMBERS | FOLDS | ON_HOST, "$0 + $1", "($U)$0 + ($U)$1") \
    X(SUBTRACT, "subtract", 2, FOR_NUMBERS | ON_HOST, "$0 - $1", "($U)$0 - ($U)$1") \
    X(MULTIPLY, "multiply", 2, FOR_NUMBERS | FOLDS | ON_HOST, "$0 * $1", "($U)$0 * ($U)$1") \
    X(DIVIDE, "divide", 2, FOR_REALS, "$0 / $1", NULL) \
    X(FLOOR_DIVIDE, "floor_divide", 2, FOR_NUMBERS | ON_HOST, "floor_divide_$T($0, $1)", "floor_divide_$T($0, $1)") \
    X(REMAINDER, "remainder", 2, FOR_NUMBERS | ON_HOST, "remainder_$T($0, $1)", "remainder_$T($0, $1)") \
    X(POW, "pow", 2, FOR_NUMBERS, "pow_$T($0, $1)", "pow_$T($0, $1)") \
    X(MAXIMUM, "maximum", 2, FOR_NUMBERS | FOLDS | ON_HOST | EXACT, "($0 > $1) | ($0 != $0) ? $0 : $1", "$0 > $1 ? $0 : $1") \
    X(MINIMUM, "minimum", 2, FOR_NUMBERS | FOLDS | ON_HOST | EXACT, "($0 < $1) | ($0 != $0) ? $0 : $1", "$0 < $1 ? $0 : $1") \
    X(FMAX, "fmax", 2, FOR_REALS | FOLDS | EXACT, "($0 > $1) | ($1 != $1) ? $0 : $1", NULL) \
    X(FMIN, "fmin", 2, FOR_REALS | FOLDS | EXACT, "($0 < $1) | ($1 != $1) ? $0 : $1", NULL) \
    X(NEGATIVE, "negative", 1, FOR_NUMBERS | ON_HOST | EXACT, "-$0", "0 - ($U)$0") \
    X(ABS, "abs", 1, FOR_NUMBERS | EXACT, "fabs_$T($0)", "$0 > 0 ? ($U)$0 : 0 - ($U)$0") \
    X(AND, "bitwise_and", 2, FOR_BITS | FOLDS, NULL, "$0 & $1") \
    X(OR, "bitwise_or", 2, FOR_BITS | FOLDS, NULL, "$0 | $1") \
    X(XOR, "bitwise_xor", 2, FOR_BITS, NULL, "$0 ^ $1") \
    X(LEFT_SHIFT, "bitwise_left_shift", 2, FOR_INTEGERS, NULL, "($U)$1 < 8 * sizeof($T) ? ($U)$0 << $1 : 0") \
    X(RIGHT_SHIFT, "bitwise_right_shift", 2, FOR_INTEGERS, NULL, "($U)$1 < 8 * sizeof($T) ? $0 >> $1 : $0 >> (8 * sizeof($T) - 1) >> 1") \
    X(EQUAL, "equal", 2, FOR_ALL | GIVES_BOOL | ON_HOST, "$0 == $1", "$0 == $1") \
    X(NOT_EQUAL, "not_equal", 2, FOR_ALL | GIVES_BOOL | ON_HOST, "$0 != $1", "$0 != $1") \
    X(LESS, "less", 2, FOR_ALL | GIVES_BOOL | ON_HOST, "$0 < $1", "$0 < $1") \
    X(LESS_EQUAL, "less_equal", 2, FOR_ALL | GIVES_BOOL | ON_HOST, "$0 <= $1", "$0 <= $1") \
    X(WHERE, "where", 3, FOR_ALL | ON_HOST | EXACT, "$0 ? $1 : $2", "$0 ? $1 : $2") \
    X(COPYSIGN, "copysign", 2, FOR_REALS | EXACT, "copysign_$T($0, $1)", NULL) \
    X(ATAN2, "atan2", 2, FOR_REALS, "atan2_$T($0, $1)", NULL) \
    X(HYPOT, "hypot", 2, FOR_REALS, "hypot_$T($0, $1)", NULL) \
    X(ROUND, "round", 1, FOR_REALS, "rint_$T($0)", NULL) \
    TILE_MATH_(X, FLOOR, floor) TILE_MATH_(X, CEIL, ceil)   TILE_MATH_(X, TRUNC, trunc) \
    TILE_MATH_(X, SQRT, sqrt)   TILE_MATH_(X, RSQRT, rsqrt) TILE_MATH_(X, ERF, erf) \
    TILE_MATH_(X, EXP, exp)     TILE_MATH_(X, EXP2, exp2)   TILE_MATH_(X, EXPM1, expm1) \
    TILE_MATH_(X, LOG, log)     TILE_MATH_(X, LOG2, log2)   TILE_MATH_(X, LOG10, log10) \
    TILE_MATH_(X, LOG1P, log1p) \
    TILE_MATH_(X, SIN, sin)     TILE_MATH_(X, COS, cos)     TILE_MATH_(X, TAN, tan) \
    TILE_MATH_(X, ASIN, asin)   TILE_MATH_(X, ACOS, acos)   TILE_MATH_(X, ATAN, atan) \
    TILE_MATH_(X, SINH, sinh)   TILE_MATH_(X, COSH, cosh)   TILE_MATH_(X, TANH, tanh) \
    TILE_MATH_(X, ASINH, asinh) TILE_MATH_(X, ACOSH, acosh) TILE_MATH_(X, ATANH, atanh)

#define TILE_FUNCTION_ENUM_(NAME, ...) FN_##NAME,
enum tile_function { FN_NONE, TILE_FUNCTIONS(TILE_FUNCTION_ENUM_) FN_COUNT };
// clang-format on

struct tile_function_info {
    const char *name;
    int arity;
    unsigned flags;
    const char *for_reals, *for_others;
};

/* Prints a function's expression, for operands of a kind and size that C holds as `type`. */
static inline void tile_function_print(FILE *out, const struct tile_function_info *info,
                                       enum dtype_kind kind, size_t size, const char *type,
                                       const char *const *operands) {
    fprintf(out, "(%s)(", info->flags & GIVES_BOOL ? "bool" : type);
    for (const char *at = kind == KIND_REAL ? info->for_reals : info->for_others; *at; at++) {
        if (*at != '$')
            fputc(*at, out);
        else if (*++at == 'U')
            fputs(size == 8 ? "u64" : "u32", out);
        else
            fputs(*at == 'T' ? type : operands[*at - '0'], out);
    }
    fputc(')', out);
}
