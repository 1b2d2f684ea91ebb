/* The table of element types. Each row of DTYPES expands twice: first into the type's loops for
 * conversion and folding, and then into its entry in dtype_table. */
#include "base/element.h"

#include <float.h>
#include <math.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "an identity is a word's first bytes");

/* The columns are the type, its name, the C type that stores it, its .npy and safetensors names,
 * and then for each kind of row:
 *   REAL       the precision, and functions from the bits to a value, from a result of arithmetic
 *              to bits, and from a double to bits
 *   INTEGER    the unsigned type in which sums and products wrap, and the least and greatest value
 *   FILE_ONLY  the kind, the precision, and the type of region into which it loads by default */
// clang-format off
#define DTYPES(REAL, INTEGER, FILE_ONLY) \
    REAL(TSR_F16,  f16,  uint16_t, "f2", "F16",  11, tsr_f16_to_float,  tsr_f16_from_float,  f16_from_double) \
    REAL(TSR_BF16, bf16, uint16_t, NULL, "BF16",  8, tsr_bf16_to_float, tsr_bf16_from_float, bf16_from_double) \
    REAL(TSR_F32,  f32,  uint32_t, "f4", "F32",  24, float_of,          bits_of,             f32_from_double) \
    REAL(TSR_F64,  f64,  uint64_t, "f8", "F64",  53, double_of,         bits_of_double,      bits_of_double) \
    INTEGER(TSR_I8,  i8,  int8_t,  "i1", "I8",  uint8_t,  INT8_MIN,  INT8_MAX) \
    INTEGER(TSR_U8,  u8,  uint8_t, "u1", "U8",  uint8_t,  0,         UINT8_MAX) \
    INTEGER(TSR_I32, i32, int32_t, "i4", "I32", uint32_t, INT32_MIN, INT32_MAX) \
    INTEGER(TSR_I64, i64, int64_t, "i8", "I64", uint64_t, INT64_MIN, INT64_MAX) \
    FILE_ONLY(DTYPE_BOOL, bool, uint8_t,  "b1", "BOOL", KIND_BOOL,      1, TSR_U8) \
    FILE_ONLY(DTYPE_I16,  i16,  int16_t,  "i2", "I16",  KIND_SIGNED,   15, TSR_I32) \
    FILE_ONLY(DTYPE_U16,  u16,  uint16_t, "u2", "U16",  KIND_UNSIGNED, 16, TSR_I32) \
    FILE_ONLY(DTYPE_U32,  u32,  uint32_t, "u4", "U32",  KIND_UNSIGNED, 32, TSR_I64)
// clang-format on

struct element element_from_bytes(const void *value, size_t size) {
    const char *bytes = value;
    struct element element = {.large = NULL};
    if (size <= sizeof element)
        memcpy(element.bytes, value, size);
    else if (bytes[0] || memcmp(bytes, bytes + 1, size - 1) != 0)
        element.large = value;
    return element;
}

const char *op_name(tsr_op op) {
    static const char *const names[] = {NULL, "sum", "prod", "min", "max"};
    return (unsigned)op <= TSR_MAX ? names[op] : NULL;
}

/* ---- Floating-point formats ---- */

static float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static double double_of(uint64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static uint64_t bits_of_double(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* Drops the low `shift` bits, rounding to nearest and ties to even. */
static uint32_t round_off(uint32_t bits, int shift) {
    return (bits + (1U << (shift - 1)) - 1 + ((bits >> shift) & 1)) >> shift;
}

float tsr_bf16_to_float(uint16_t bits) {
    return float_of((uint32_t)bits << 16);
}

uint16_t tsr_bf16_from_float(float value) {
    uint32_t bits = bits_of(value);
    return (uint16_t)(isnan(value) ? (bits >> 16) | 0x40 : round_off(bits, 16));
}

float tsr_f16_to_float(uint16_t bits) {
    uint32_t sign = (bits & 0x8000U) << 16;
    uint32_t rest = bits & 0x7fffU;
    if (rest >= 0x7c00) return float_of(sign | 0x7f800000 | rest << 13);
    if (rest < 0x400) return float_of(sign | bits_of((float)rest * 0x1p-24F));
    return float_of(sign | ((rest << 13) + ((127U - 15) << 23)));
}

uint16_t tsr_f16_from_float(float value) {
    uint32_t sign = (bits_of(value) >> 16) & 0x8000;
    float size = fabsf(value);
    if (isnan(value)) return (uint16_t)(sign | 0x7e00);
    if (size >= 65520) return (uint16_t)(sign | 0x7c00);
    if (size < 0x1p-25F) return (uint16_t)sign;
    /* A subnormal is rounded in integers too, since arithmetic would follow the rounding mode. */
    if (size < 0x1p-14F)
        return (uint16_t)(sign | round_off((bits_of(size) & 0x7fffff) | 0x800000,
                                           126 - (int)(bits_of(size) >> 23)));
    return (uint16_t)(sign | round_off(bits_of(size) - ((127U - 15) << 23), 13));
}

/* Returns whichever float next to `value` has its last bit set, unless `value` is a float. The
 * result is never a tie of a narrower type, so to round it again is to round `value` once. */
static float round_to_odd(double value) {
    float nearest = (float)value;
    if (nearest == value || isnan(value) || (bits_of(nearest) & 1)) return nearest;
    return nextafterf(nearest, value > nearest ? INFINITY : -INFINITY);
}

static uint16_t f16_from_double(double value) {
    return tsr_f16_from_float(round_to_odd(value));
}

static uint16_t bf16_from_double(double value) {
    return tsr_bf16_from_float(round_to_odd(value));
}

static uint32_t f32_from_double(double value) {
    return bits_of((float)value);
}

/* ---- Each type's loops ---- */

/* The dynamic loader picks the widest vectors that the CPU has. It does so before a sanitizer has
 * started, so sanitized builds have one version. */
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_ADDRESS__) &&                \
    !defined(__SANITIZE_THREAD__)
#define FOR_EACH_WIDTH __attribute__((target_clones("avx2", "default")))
#else
#define FOR_EACH_WIDTH
#endif

/* In these macros, x and y are the operands' values, and a and b are their bits. Every case is
 * computed before one is chosen, since a branch would keep the loops from being vectorised. */
#define ARITHMETIC(bits)                                                                           \
    ({                                                                                             \
        __auto_type number = (bits);                                                               \
        isunordered(x, y) ? (isnan(x) ? a : b) : number;                                           \
    })
#define CHOICE(counts, loses, tie)                                                                 \
    ({                                                                                             \
        __auto_type best = (loses) ? a : b;                                                        \
        best = x == y ? (tie) : best;                                                              \
        (counts) ? best : a;                                                                       \
    })

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and names
#define FOLD_ELEMENT(i, stored, load, result)                                                      \
    ({                                                                                             \
        stored a = to[i];                                                                          \
        stored b = from[i];                                                                        \
        __auto_type x = load(a);                                                                   \
        __auto_type y = load(b);                                                                   \
        to[i] = (stored)(result);                                                                  \
    })

#define FOLD(name, stored, load, result)                                                           \
    FOR_EACH_WIDTH static void name(void *to_bytes, const void *from_bytes, int64_t count) {       \
        stored *restrict to = to_bytes;                                                            \
        const stored *restrict from = from_bytes;                                                  \
        for (int64_t i = 0; i < count; i++)                                                        \
            FOLD_ELEMENT(i, stored, load, result);                                                 \
    }

/* Choosing between NaNs costs more than the arithmetic, and more than looking for NaNs first. So
 * blocks take a plain loop until one has a NaN. The 16-bit types do not, since they would have to
 * convert each element twice. */
enum { FOLD_BLOCK = 64 };
#define EACH_OF_BLOCK(i) _Pragma("GCC unroll 16") for (int i = 0; i < FOLD_BLOCK; i++)
#define ARITHMETIC_FOLD(name, stored, load, bits)                                                  \
    FOR_EACH_WIDTH static void name(void *to_bytes, const void *from_bytes, int64_t count) {       \
        stored *restrict to = to_bytes;                                                            \
        const stored *restrict from = from_bytes;                                                  \
        for (; sizeof(stored) > 2 && count >= FOLD_BLOCK; count -= FOLD_BLOCK) {                   \
            stored nans = 0;                                                                       \
            EACH_OF_BLOCK(i) {                                                                     \
                nans |= isunordered(load(to[i]), load(from[i])) ? (stored)-1 : 0;                  \
            }                                                                                      \
            if (nans) break;                                                                       \
            EACH_OF_BLOCK(i) {                                                                     \
                FOLD_ELEMENT(i, stored, load, bits);                                               \
            }                                                                                      \
            to += FOLD_BLOCK;                                                                      \
            from += FOLD_BLOCK;                                                                    \
        }                                                                                          \
        for (int64_t i = 0; i < count; i++)                                                        \
            FOLD_ELEMENT(i, stored, load, ARITHMETIC(bits));                                       \
    }

/* The two loops do the same, but the compiler vectorises only if it knows how the arrays alias. */
#define ADD_TO_ZERO(name, stored)                                                                  \
    static inline stored name##_plus_zero(stored bits) {                                           \
        return bits == (stored)1 << (8 * sizeof bits - 1) ? 0 : bits;                              \
    }                                                                                              \
    FOR_EACH_WIDTH static void name##_add_to_zero(void *to_bytes, const void *from_bytes,          \
                                                  int64_t count) {                                 \
        stored *to = to_bytes;                                                                     \
        const stored *from = from_bytes;                                                           \
        if (to == from)                                                                            \
            for (int64_t i = 0; i < count; i++)                                                    \
                to[i] = name##_plus_zero(to[i]);                                                   \
        else                                                                                       \
            for (int64_t i = 0; i < count; i++)                                                    \
                to[i] = name##_plus_zero(from[i]);                                                 \
    }

/* A caller may have written the elements as another type of the same size. */
#define TO_DOUBLES(function, stored, value)                                                        \
    static void function(double *restrict to, const void *from, int64_t count) {                   \
        for (int64_t i = 0; i < count; i++) {                                                      \
            stored a;                                                                              \
            memcpy(&a, (const stored *)from + i, sizeof a);                                        \
            to[i] = (double)(value);                                                               \
        }                                                                                          \
    }

#define FROM_DOUBLES(function, stored, store)                                                      \
    static void function(void *to, const double *restrict from, int64_t count) {                   \
        for (int64_t i = 0; i < count; i++) {                                                      \
            stored a = store(from[i]);                                                             \
            memcpy((stored *)to + i, &a, sizeof a);                                                \
        }                                                                                          \
    }

#define REAL_LOOPS(dtype, name, stored, npy, safetensors, precision, load, store, from_double)     \
    TO_DOUBLES(name##_to_doubles, stored, load(a))                                                 \
    FROM_DOUBLES(name##_from_doubles, stored, from_double)                                         \
    ADD_TO_ZERO(name, stored)                                                                      \
    ARITHMETIC_FOLD(name##_sum, stored, load, store(x + y))                                        \
    ARITHMETIC_FOLD(name##_sum_to_zero, stored, load, store(x + y + 0))                            \
    ARITHMETIC_FOLD(name##_prod, stored, load, store((x * y)))                                     \
    FOLD(name##_min, stored, load, CHOICE(isless(y, INFINITY), isless(x, y), a | b))               \
    FOLD(name##_max, stored, load, CHOICE(isgreater(y, -INFINITY), isgreater(x, y), a &b))

#define INTEGER_LOOPS(dtype, name, stored, npy, safetensors, wrapping, least, most)                \
    TO_DOUBLES(name##_to_doubles, stored, a)                                                       \
    FROM_DOUBLES(name##_from_doubles, stored, (stored))                                            \
    FOLD(name##_sum, wrapping, (wrapping), x + y)                                                  \
    FOLD(name##_prod, wrapping, (wrapping), (x * y))                                               \
    FOLD(name##_min, stored, (stored), y < x ? y : x)                                              \
    FOLD(name##_max, stored, (stored), y > x ? y : x)

/* Any byte but 0 is true. */
#define FILE_ONLY_LOOPS(dtype, name, stored, npy, safetensors, kind, precision, region_dtype)      \
    TO_DOUBLES(name##_to_doubles, stored, kind == KIND_BOOL ? a != 0 : a)

DTYPES(REAL_LOOPS, INTEGER_LOOPS, FILE_ONLY_LOOPS)

/* ---- The table ---- */

/* The bits of -0, infinity and 1 in an IEEE 754 format. */
#define SIGN_BITS(stored) (UINT64_C(1) << (8 * sizeof(stored) - 1))
#define INFINITY_BITS(stored, precision) (SIGN_BITS(stored) - (UINT64_C(1) << (precision - 1)))
#define ONE_BITS(stored, precision) (SIGN_BITS(stored) / 2 - (UINT64_C(1) << (precision - 1)))

// clang-format off
#define REAL_ROW(dtype, name, stored, npy, safetensors, precision, load, store, from_double) \
    [dtype] = {#name, sizeof(stored), KIND_REAL, precision, dtype, npy, safetensors, \
               name##_to_doubles, name##_from_doubles, \
               {0, SIGN_BITS(stored), ONE_BITS(stored, precision), INFINITY_BITS(stored, precision), \
                SIGN_BITS(stored) | INFINITY_BITS(stored, precision)}, \
               {NULL, name##_sum, name##_prod, name##_min, name##_max, name##_add_to_zero, \
                name##_sum_to_zero}},

#define INTEGER_ROW(dtype, name, stored, npy, safetensors, wrapping, least, most) \
    [dtype] = {#name, sizeof(stored), least ? KIND_SIGNED : KIND_UNSIGNED, \
               8 * sizeof(stored) - (least != 0), dtype, npy, safetensors, \
               name##_to_doubles, name##_from_doubles, {0, 0, 1, most, (wrapping)least}, \
               {NULL, name##_sum, name##_prod, name##_min, name##_max}},

#define FILE_ONLY_ROW(dtype, name, stored, npy, safetensors, kind, precision, region_dtype) \
    [dtype] = {#name, sizeof(stored), kind, precision, region_dtype, npy, safetensors, \
               .to_doubles = name##_to_doubles},

const struct dtype_info dtype_table[DTYPE_COUNT] = {
    DTYPES(REAL_ROW, INTEGER_ROW, FILE_ONLY_ROW)
    [TSR_RANGE] = {"range", sizeof(tsr_range), .region_dtype = TSR_RANGE},
    [TSR_OPAQUE] = {"opaque", .region_dtype = TSR_OPAQUE},
};
// clang-format on
// NOLINTEND(bugprone-macro-parentheses)

static bool is_public(tsr_dtype dtype) {
    return (unsigned)dtype < DTYPE_COUNT && dtype_table[dtype].region_dtype == dtype;
}

size_t tsr_dtype_size(tsr_dtype dtype) {
    return is_public(dtype) ? dtype_table[dtype].size : 0;
}

const char *tsr_dtype_name(tsr_dtype dtype) {
    return is_public(dtype) ? dtype_table[dtype].name : NULL;
}

tsr_dtype dtype_next_number(tsr_dtype dtype) {
    while ((unsigned)++dtype < DTYPE_COUNT)
        if (dtype_is_number(dtype)) return dtype;
    return DTYPE_NONE;
}

/* ---- Conversion ---- */

bool dtype_converts(tsr_dtype to_dtype, tsr_dtype from_dtype) {
    const struct dtype_info *to = &dtype_table[to_dtype], *from = &dtype_table[from_dtype];
    if (!to->from_doubles || !from->to_doubles) return false;
    if (to->kind == KIND_REAL) return true;
    if (from->kind == KIND_REAL || (from->kind == KIND_SIGNED && to->kind != KIND_SIGNED))
        return false;
    return from->precision <= to->precision;
}

/* Like round_to_odd, for an integer that may be too long for a double: if any of the low bits that
 * a double may lack is set, they are cleared and the next bit is set. */
static double integer_round_to_odd(int64_t value) {
    enum { LOW_BITS = (1 << 11) - 1 };
    bool fits = value > -(INT64_C(1) << DBL_MANT_DIG) && value < INT64_C(1) << DBL_MANT_DIG;
    if (!fits && (value & LOW_BITS)) value = (value & ~(int64_t)LOW_BITS) | (LOW_BITS + 1);
    return (double)value;
}

/* The way through double is exact, except from a 64-bit integer. */
void dtype_convert(void *to, tsr_dtype to_dtype, const void *from, tsr_dtype from_dtype,
                   int64_t count) {
    double wide[CONVERT_BATCH];
    if (dtype_table[from_dtype].precision > DBL_MANT_DIG &&
        dtype_table[to_dtype].precision < DBL_MANT_DIG) {
        for (int64_t i = 0; i < count; i++)
            wide[i] = integer_round_to_odd(((const int64_t *)from)[i]);
    } else {
        dtype_table[from_dtype].to_doubles(wide, from, count);
    }
    dtype_table[to_dtype].from_doubles(to, wide, count);
}
