/* The table of element types. Each row of DTYPES expands twice: first into the type's loops for
 * conversion and folding, and then into its entry in dtype_table. */
#include "base/element.h"

#include "base/vectors.h"

#include <float.h>
#include <math.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "an identity is a word's first bytes");

/* The columns are the type, its name, the C type that stores it or one of its parts, its .npy and
 * safetensors names, and then for each kind of row:
 *   REAL     the precision, the bits of the greatest value, and functions from the bits to a value,
 *            from a result of arithmetic to bits, and from a double to bits
 *   INTEGER  the unsigned type in which sums and products wrap, and the least and greatest value
 *   COMPLEX  the type of a part, its name and precision, and functions from its bits to a value
 *            and back */
// clang-format off
#define DTYPES(REAL, INTEGER, COMPLEX) \
    REAL(TSR_F8_E4M3, f8_e4m3, uint8_t, NULL, "F8_E4M3", 4, 0x7e, tsr_f8_e4m3_to_float, tsr_f8_e4m3_from_float, f8_e4m3_from_double) \
    REAL(TSR_F8_E5M2, f8_e5m2, uint8_t, NULL, "F8_E5M2", 3, 0x7c, tsr_f8_e5m2_to_float, tsr_f8_e5m2_from_float, f8_e5m2_from_double) \
    REAL(TSR_F16,  f16,  uint16_t, "f2", "F16",  11, 0x7c00, tsr_f16_to_float,  tsr_f16_from_float,  f16_from_double) \
    REAL(TSR_BF16, bf16, uint16_t, "V2", "BF16",  8, 0x7f80, tsr_bf16_to_float, tsr_bf16_from_float, bf16_from_double) \
    REAL(TSR_F32,  f32,  uint32_t, "f4", "F32",  24, 0x7f800000,         float_of,  bits_of,        f32_from_double) \
    REAL(TSR_F64,  f64,  uint64_t, "f8", "F64",  53, 0x7ff0000000000000, double_of, bits_of_double, bits_of_double) \
    INTEGER(TSR_I8,  i8,  int8_t,   "i1", "I8",  uint8_t,  INT8_MIN,  INT8_MAX) \
    INTEGER(TSR_I16, i16, int16_t,  "i2", "I16", uint16_t, INT16_MIN, INT16_MAX) \
    INTEGER(TSR_I32, i32, int32_t,  "i4", "I32", uint32_t, INT32_MIN, INT32_MAX) \
    INTEGER(TSR_I64, i64, int64_t,  "i8", "I64", uint64_t, INT64_MIN, INT64_MAX) \
    INTEGER(TSR_U8,  u8,  uint8_t,  "u1", "U8",  uint8_t,  0,         UINT8_MAX) \
    INTEGER(TSR_U16, u16, uint16_t, "u2", "U16", uint16_t, 0,         UINT16_MAX) \
    INTEGER(TSR_U32, u32, uint32_t, "u4", "U32", uint32_t, 0,         UINT32_MAX) \
    INTEGER(TSR_U64, u64, uint64_t, "u8", "U64", uint64_t, 0,         UINT64_MAX) \
    COMPLEX(TSR_COMPLEX64,  complex64,  uint32_t, "c8",  "C64", TSR_F32, f32, 24, float_of,  bits_of) \
    COMPLEX(TSR_COMPLEX128, complex128, uint64_t, "c16", NULL,  TSR_F64, f64, 53, double_of, bits_of_double)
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

/* A format with fewer exponent bits than a float. The last three fields are bit patterns. */
struct small_float {
    int width, fraction_bits, bias;
    uint32_t largest;  /* finite */
    uint32_t overflow; /* infinity, or a NaN if there is none */
    uint32_t nan;
};

static const struct small_float f16_format = {16, 10, 15, 0x7bff, 0x7c00, 0x7e00};
static const struct small_float e5m2_format = {8, 2, 15, 0x7b, 0x7c, 0x7e};
static const struct small_float e4m3_format = {8, 3, 7, 0x7e, 0x7f, 0x7f};

static inline __attribute__((always_inline)) float widen(struct small_float format, uint32_t bits) {
    uint32_t sign = bits >> (format.width - 1) << 31;
    uint32_t rest = bits & ((1U << (format.width - 1)) - 1);
    uint32_t aligned = rest << (23 - format.fraction_bits);
    float smallest = float_of((uint32_t)(128 - format.bias - format.fraction_bits) << 23);
    if (rest > format.largest) return float_of(sign | 0x7f800000 | aligned);
    if (rest < 1U << format.fraction_bits) return float_of(sign | bits_of((float)rest * smallest));
    return float_of(sign | (aligned + ((uint32_t)(127 - format.bias) << 23)));
}

/* Subnormals are rounded in integers too, since arithmetic would follow the rounding mode. */
static inline __attribute__((always_inline)) uint32_t narrow(struct small_float format,
                                                             float value) {
    uint32_t sign = bits_of(value) >> 31 << (format.width - 1);
    uint32_t size = bits_of(value) & 0x7fffffff;
    int exponent = (int)(size >> 23) - 127 + format.bias, shift = 23 - format.fraction_bits;
    if (isnan(value)) return sign | format.nan;
    if (exponent < -format.fraction_bits) return sign;
    if (exponent < 1) return sign | round_off((size & 0x7fffff) | 0x800000, shift + 1 - exponent);
    uint32_t rounded = round_off(size - ((uint32_t)(127 - format.bias) << 23), shift);
    return sign | (rounded > format.largest ? format.overflow : rounded);
}

float tsr_f16_to_float(uint16_t bits) {
    return widen(f16_format, bits);
}

float tsr_f8_e5m2_to_float(uint8_t bits) {
    return widen(e5m2_format, bits);
}

float tsr_f8_e4m3_to_float(uint8_t bits) {
    return widen(e4m3_format, bits);
}

uint16_t tsr_f16_from_float(float value) {
    return (uint16_t)narrow(f16_format, value);
}

uint8_t tsr_f8_e5m2_from_float(float value) {
    return (uint8_t)narrow(e5m2_format, value);
}

uint8_t tsr_f8_e4m3_from_float(float value) {
    return (uint8_t)narrow(e4m3_format, value);
}

/* Returns whichever float next to `value` has its last bit set, unless `value` is a float. The
 * result is never a tie of a narrower type, so to round it again is to round `value` once. */
static float round_to_odd(double value) {
    float nearest = (float)value;
    if (nearest == value || isnan(value) || (bits_of(nearest) & 1)) return nearest;
    return nextafterf(nearest, value > nearest ? INFINITY : -INFINITY);
}

static uint8_t f8_e4m3_from_double(double value) {
    return tsr_f8_e4m3_from_float(round_to_odd(value));
}

static uint8_t f8_e5m2_from_double(double value) {
    return tsr_f8_e5m2_from_float(round_to_odd(value));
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
 * blocks take a plain loop until one has a NaN. The narrower types do not, since they would have to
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

#define REAL_LOOPS(dtype, name, stored, npy, safetensors, precision, most, load, store,            \
                   from_double)                                                                    \
    TO_DOUBLES(name##_to_doubles, stored, load(a))                                                 \
    FROM_DOUBLES(name##_from_doubles, stored, from_double)                                         \
    ADD_TO_ZERO(name, stored)                                                                      \
    ARITHMETIC_FOLD(name##_sum, stored, load, store(x + y))                                        \
    ARITHMETIC_FOLD(name##_sum_to_zero, stored, load, store(x + y + 0))                            \
    ARITHMETIC_FOLD(name##_prod, stored, load, store((x * y)))                                     \
    FOLD(name##_min, stored, load, CHOICE(isless(y, load(most)), isless(x, y), a | b))             \
    FOLD(name##_max, stored, load, CHOICE(isgreater(y, -load(most)), isgreater(x, y), a &b))

#define INTEGER_LOOPS(dtype, name, stored, npy, safetensors, wrapping, least, most)                \
    TO_DOUBLES(name##_to_doubles, stored, a)                                                       \
    FROM_DOUBLES(name##_from_doubles, stored, (stored))                                            \
    FOLD(name##_sum, wrapping, (wrapping), x + y)                                                  \
    FOLD(name##_prod, wrapping, (wrapping), 1U * x * y)                                            \
    FOLD(name##_min, stored, (stored), y < x ? y : x)                                              \
    FOLD(name##_max, stored, (stored), y > x ? y : x)

#define BY_PARTS(name, fold)                                                                       \
    static void name(void *to, const void *from, int64_t count) {                                  \
        fold(to, from, 2 * count);                                                                 \
    }

/* Each product is rounded on its own, and every NaN that results has the same bits. So the result
 * is the same on every processor, and in either order of the operands. The products are volatile
 * to keep the compiler from fusing them with the additions. */
#define COMPLEX_LOOPS(dtype, name, stored, npy, safetensors, part, part_name, precision, load,     \
                      store)                                                                       \
    BY_PARTS(name##_sum, part_name##_sum)                                                          \
    BY_PARTS(name##_add_to_zero, part_name##_add_to_zero)                                          \
    BY_PARTS(name##_sum_to_zero, part_name##_sum_to_zero)                                          \
    static void name##_prod(void *to, const void *from, int64_t count) {                           \
        stored *a = to;                                                                            \
        for (const stored *b = from; count > 0; count--, a += 2, b += 2) {                         \
            if (b[0] == store(1) && !b[1]) continue;                                               \
            if (a[0] == store(1) && !a[1]) {                                                       \
                memcpy(a, b, 2 * sizeof *a);                                                       \
                continue;                                                                          \
            }                                                                                      \
            volatile __typeof__(load(0)) rr = load(a[0]) * load(b[0]),                             \
                                         ii = load(a[1]) * load(b[1]),                             \
                                         ri = load(a[0]) * load(b[1]),                             \
                                         ir = load(a[1]) * load(b[0]);                             \
            __typeof__(load(0)) real = rr - ii, imaginary = ri + ir;                               \
            a[0] = store(isnan(real) ? NAN : real);                                                \
            a[1] = store(isnan(imaginary) ? NAN : imaginary);                                      \
        }                                                                                          \
    }

DTYPES(REAL_LOOPS, INTEGER_LOOPS, COMPLEX_LOOPS)

/* In a file, any byte but 0 is true. */
TO_DOUBLES(bool_to_doubles, uint8_t, a != 0)

/* ---- The table ---- */

/* The bits of -0 and 1 in an IEEE 754 format. */
#define SIGN_BITS(stored) (UINT64_C(1) << (8 * sizeof(stored) - 1))
#define ONE_BITS(stored, precision) (SIGN_BITS(stored) / 2 - (UINT64_C(1) << (precision - 1)))

/* The two words of a complex number whose parts both have these bits. */
#define BOTH_PARTS(stored, bits)                                                                   \
    { sizeof(stored) == 4 ? (bits) << 32 | (bits) : (bits), sizeof(stored) == 4 ? 0 : (bits) }

// clang-format off
#define REAL_ROW(dtype, name, stored, npy, safetensors, precision, most, load, store, from_double) \
    [dtype] = {#name, sizeof(stored), KIND_REAL, precision, dtype, npy, safetensors, \
               name##_to_doubles, name##_from_doubles, \
               {{0}, {SIGN_BITS(stored)}, {ONE_BITS(stored, precision)}, {most}, \
                {SIGN_BITS(stored) | most}}, \
               {NULL, name##_sum, name##_prod, name##_min, name##_max, name##_add_to_zero, \
                name##_sum_to_zero}},

#define INTEGER_ROW(dtype, name, stored, npy, safetensors, wrapping, least, most) \
    [dtype] = {#name, sizeof(stored), least ? KIND_SIGNED : KIND_UNSIGNED, \
               8 * sizeof(stored) - (least != 0), dtype, npy, safetensors, \
               name##_to_doubles, name##_from_doubles, {{0}, {0}, {1}, {most}, {(wrapping)least}}, \
               {NULL, name##_sum, name##_prod, name##_min, name##_max}},

#define COMPLEX_ROW(dtype, name, stored, npy, safetensors, part, part_name, precision, load, store) \
    [dtype] = {#name, 2 * sizeof(stored), KIND_COMPLEX, precision, part, npy, safetensors, NULL, NULL, \
               {{0}, BOTH_PARTS(stored, SIGN_BITS(stored)), {ONE_BITS(stored, precision)}}, \
               {NULL, name##_sum, name##_prod, NULL, NULL, name##_add_to_zero, name##_sum_to_zero}},

const struct dtype_info dtype_table[DTYPE_COUNT] = {
    DTYPES(REAL_ROW, INTEGER_ROW, COMPLEX_ROW)
    [TSR_BOOL] = {"bool", 1, KIND_BOOL, 1, TSR_BOOL, "b1", "BOOL", bool_to_doubles, u8_from_doubles,
                  {[TSR_MIN] = {1}}, {[TSR_MIN] = u8_min, [TSR_MAX] = u8_max}},
    [TSR_RANGE] = {.name = "range", .size = sizeof(tsr_range)},
    [TSR_OPAQUE] = {.name = "opaque"},
};
// clang-format on
// NOLINTEND(bugprone-macro-parentheses)

size_t tsr_dtype_size(tsr_dtype dtype) {
    return (unsigned)dtype < DTYPE_COUNT ? dtype_table[dtype].size : 0;
}

const char *tsr_dtype_name(tsr_dtype dtype) {
    return (unsigned)dtype < DTYPE_COUNT ? dtype_table[dtype].name : NULL;
}

tsr_dtype dtype_next_number(tsr_dtype dtype) {
    while ((unsigned)++dtype < DTYPE_COUNT)
        if (dtype_is_number(dtype)) return dtype;
    return DTYPE_NONE;
}

/* ---- Conversion ---- */

bool dtype_converts(tsr_dtype to_dtype, tsr_dtype from_dtype) {
    const struct dtype_info *to = &dtype_table[to_dtype], *from = &dtype_table[from_dtype];
    if (!dtype_is_number(to_dtype) || !dtype_is_number(from_dtype)) return false;
    if (to->kind == KIND_COMPLEX || from->kind == KIND_COMPLEX) return to->kind == KIND_COMPLEX;
    if (to->kind == KIND_REAL) return true;
    if (from->kind == KIND_REAL || (from->kind == KIND_SIGNED && to->kind != KIND_SIGNED))
        return false;
    return from->precision <= to->precision;
}

/* Like round_to_odd, for an integer that may be too long for a double: if any of the low bits that
 * a double may lack is set, they are cleared and the next bit is set. */
static double integer_round_to_odd(uint64_t bits, bool is_signed) {
    enum { LOW_BITS = (1 << 11) - 1 };
    uint64_t size = is_signed && (int64_t)bits < 0 ? -bits : bits;
    if (size >> DBL_MANT_DIG && (bits & LOW_BITS))
        bits = (bits & ~(uint64_t)LOW_BITS) | (LOW_BITS + 1);
    return is_signed ? (double)(int64_t)bits : (double)bits;
}

/* The way through double is exact, except from a 64-bit integer. */
void dtype_convert(void *to, tsr_dtype to_dtype, const void *from, tsr_dtype from_dtype,
                   int64_t count) {
    const struct dtype_info *source = &dtype_table[dtype_table[from_dtype].part];
    const struct dtype_info *target = &dtype_table[dtype_table[to_dtype].part];
    double wide[2 * CONVERT_BATCH];
    if (source->precision > DBL_MANT_DIG && target->precision < DBL_MANT_DIG) {
        for (int64_t i = 0; i < count; i++)
            wide[i] =
                integer_round_to_odd(((const uint64_t *)from)[i], source->kind == KIND_SIGNED);
    } else {
        source->to_doubles(wide, from, dtype_is_complex(from_dtype) ? 2 * count : count);
    }
    if (dtype_is_complex(to_dtype) && !dtype_is_complex(from_dtype))
        for (int64_t i = count - 1; i >= 0; i--) {
            wide[2 * i] = wide[i];
            wide[2 * i + 1] = 0;
        }
    target->from_doubles(to, wide, dtype_is_complex(to_dtype) ? 2 * count : count);
}
