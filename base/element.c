/* Element types, their conversions, and a vectorisable loop for each operator on each. */
#include "base/element.h"

#include <math.h>
#include <string.h>

enum { DTYPE_END = TSR_OPAQUE + 1, OP_END = TSR_MAX + 1 };

static const struct {
    const char *name;
    size_t size;
} types[DTYPE_END] = {
    [TSR_F16] = {"f16", 2},       [TSR_BF16] = {"bf16", 2}, [TSR_F32] = {"f32", 4},
    [TSR_F64] = {"f64", 8},       [TSR_I8] = {"i8", 1},     [TSR_U8] = {"u8", 1},
    [TSR_I32] = {"i32", 4},       [TSR_I64] = {"i64", 8},   [TSR_RANGE] = {"range", 16},
    [TSR_OPAQUE] = {"opaque", 0},
};

size_t tsr_dtype_size(tsr_dtype dtype) {
    return (unsigned)dtype < DTYPE_END ? types[dtype].size : 0;
}

const char *tsr_dtype_name(tsr_dtype dtype) {
    return (unsigned)dtype < DTYPE_END ? types[dtype].name : NULL;
}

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
    static const char *const names[OP_END] = {NULL, "sum", "prod", "min", "max"};
    return (unsigned)op < OP_END ? names[op] : NULL;
}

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

struct element op_identity(tsr_op op, tsr_dtype dtype) {
    static const float reals[OP_END] = {0, -0.0F, 1, INFINITY, -INFINITY};
    static const int64_t limits[DTYPE_END][2] = {
        [TSR_I8] = {INT8_MAX, INT8_MIN},
        [TSR_U8] = {UINT8_MAX, 0},
        [TSR_I32] = {INT32_MAX, INT32_MIN},
        [TSR_I64] = {INT64_MAX, INT64_MIN},
    };
    int64_t whole = op == TSR_MIN || op == TSR_MAX ? limits[dtype][op == TSR_MAX] : op == TSR_PROD;
    union {
        struct element element;
        uint8_t u8;
        uint16_t u16;
        int32_t i32;
        int64_t i64;
        float f32;
        double f64;
    } value = {.i64 = 0};

    if (dtype == TSR_F16) value.u16 = tsr_f16_from_float(reals[op]);
    if (dtype == TSR_BF16) value.u16 = tsr_bf16_from_float(reals[op]);
    if (dtype == TSR_F32) value.f32 = reals[op];
    if (dtype == TSR_F64) value.f64 = reals[op];
    if (dtype == TSR_I8 || dtype == TSR_U8) value.u8 = (uint8_t)whole;
    if (dtype == TSR_I32) value.i32 = (int32_t)whole;
    if (dtype == TSR_I64) value.i64 = whole;
    return value.element;
}

/* The loader picks the widest. It does so before a sanitizer has started. */
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_ADDRESS__) &&                \
    !defined(__SANITIZE_THREAD__)
#define FOR_EACH_WIDTH __attribute__((target_clones("avx2", "default")))
#else
#define FOR_EACH_WIDTH
#endif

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

/* In these, x and y are the operands' values, and a and b are their bits. Every case is worked out
 * before one is chosen, since a branch would keep the loops from being vectorised. */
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
#define FOLD(name, stored, load, result)                                                           \
    FOR_EACH_WIDTH static void name(void *to_bytes, const void *from_bytes, int64_t count) {       \
        stored *restrict to = to_bytes;                                                            \
        const stored *restrict from = from_bytes;                                                  \
        for (int64_t i = 0; i < count; i++) {                                                      \
            stored a = to[i];                                                                      \
            stored b = from[i];                                                                    \
            __auto_type x = load(a);                                                               \
            __auto_type y = load(b);                                                               \
            to[i] = (stored)(result);                                                              \
        }                                                                                          \
    }

/* The two loops are alike, but the compiler must know which it has to vectorise it. */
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

#define REAL_FOLDS(name, stored, load, store)                                                      \
    ADD_TO_ZERO(name, stored)                                                                      \
    FOLD(name##_sum, stored, load, ARITHMETIC(store(x + y)))                                       \
    FOLD(name##_sum_to_zero, stored, load, ARITHMETIC(store(x + y + 0)))                           \
    FOLD(name##_prod, stored, load, ARITHMETIC(store((x * y))))                                    \
    FOLD(name##_min, stored, load, CHOICE(isless(y, INFINITY), isless(x, y), a | b))               \
    FOLD(name##_max, stored, load, CHOICE(isgreater(y, -INFINITY), isgreater(x, y), a &b))

#define WHOLE_FOLDS(name, stored, wrapping)                                                        \
    FOLD(name##_sum, wrapping, (wrapping), x + y)                                                  \
    FOLD(name##_prod, wrapping, (wrapping), (x * y))                                               \
    FOLD(name##_min, stored, (stored), y < x ? y : x)                                              \
    FOLD(name##_max, stored, (stored), y > x ? y : x)
// NOLINTEND(bugprone-macro-parentheses)

REAL_FOLDS(f16, uint16_t, tsr_f16_to_float, tsr_f16_from_float)
REAL_FOLDS(bf16, uint16_t, tsr_bf16_to_float, tsr_bf16_from_float)
REAL_FOLDS(f32, uint32_t, float_of, bits_of)
REAL_FOLDS(f64, uint64_t, double_of, bits_of_double)
WHOLE_FOLDS(i8, int8_t, uint8_t)
WHOLE_FOLDS(u8, uint8_t, uint8_t)
WHOLE_FOLDS(i32, int32_t, uint32_t)
WHOLE_FOLDS(i64, int64_t, uint64_t)

#define FOLDS(name) NULL, name##_sum, name##_prod, name##_min, name##_max
#define ALL_FOLDS(name) FOLDS(name), name##_add_to_zero, name##_sum_to_zero

fold_fn *op_fold(tsr_op op, tsr_dtype dtype) {
    static fold_fn *const folds[DTYPE_END][OP_SUM_TO_ZERO + 1] = {
        [TSR_F16] = {ALL_FOLDS(f16)}, [TSR_BF16] = {ALL_FOLDS(bf16)}, [TSR_F32] = {ALL_FOLDS(f32)},
        [TSR_F64] = {ALL_FOLDS(f64)}, [TSR_I8] = {FOLDS(i8)},         [TSR_U8] = {FOLDS(u8)},
        [TSR_I32] = {FOLDS(i32)},     [TSR_I64] = {FOLDS(i64)},
    };
    return folds[dtype][op];
}
