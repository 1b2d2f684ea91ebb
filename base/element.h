/* Element types, and the operators that fold them.
 *
 * Every property of a type is in its row of dtype_table. Code elsewhere asks the table, and never
 * compares a tsr_dtype with a range of the enum. To add a type, add a row to DTYPES in element.c,
 * and add the type's code to each back end that has codes of its own, such as NCCL.
 *
 * 8-bit and 16-bit floats fold in float and round once. Integers wrap. Folding in an identity
 * changes no bit of any element:
 *   - A floating-point sum's identity is -0, since -0 + +0 is +0.
 *   - If an operand of a sum or product is a NaN, the result is the first such, bit for bit.
 *   - MIN's identity is +infinity and not NaN, so that tasks can fold by comparing. MIN therefore
 *     ignores a contribution of +infinity, as it ignores a NaN. Any other contribution replaces a
 *     NaN, and -0 is less than +0. MAX is symmetric. In e4m3, 448 stands in for infinity.
 *   - A complex sum adds the parts separately. In a complex product, a factor of exactly 1 + 0i is
 *     skipped, because the usual formula would turn an infinite part into a NaN. */
#pragma once

#include <stdbool.h>
#include <string.h>
#include <tsr_runtime.h>

/* ---- Elements and operators ---- */

/* One element of any type. Unused bytes are zero, so equal elements are equal structs. */
struct element {
    union {
        _Alignas(8) unsigned char bytes[8];
        const void *large; /* for more than 8 bytes: the interned copy, or NULL for zeros */
    };
};

/* A large element that is not all zeros points at `value` itself, which the caller must intern. */
struct element element_from_bytes(const void *value, size_t size);

/* Two internal operators, for floating-point types. They let a sum go straight into a field that
 * holds +0. That value would be the sum's identity, except that it turns -0 into +0.
 *   OP_ADD_TO_ZERO  to = +0 + from. It does not read `to`, which may be the same memory as `from`.
 *   OP_SUM_TO_ZERO  to = +0 + (to + from). Only the host implements it. */
#define OP_ADD_TO_ZERO ((tsr_op)(TSR_MAX + 1))
#define OP_SUM_TO_ZERO ((tsr_op)(TSR_MAX + 2))

/* Returns "sum", "prod", "min" or "max", or NULL if `op` is not one of those. */
const char *op_name(tsr_op op);

/* to[i] = op(to[i], from[i]), for dense arrays that do not overlap. */
typedef void fold_fn(void *to, const void *from, int64_t count);

/* ---- The table ---- */

#define DTYPE_NONE ((tsr_dtype)0)
enum { DTYPE_COUNT = TSR_F8_E5M2 + 1 };

enum dtype_kind {
    KIND_NOT_A_NUMBER,
    KIND_BOOL,
    KIND_UNSIGNED,
    KIND_SIGNED,
    KIND_REAL,
    KIND_COMPLEX
};

struct dtype_info {
    const char *name;
    size_t size; /* 0 for TSR_OPAQUE, whose fields each have their own size */
    enum dtype_kind kind;
    int precision; /* the type holds every natural number of this many bits exactly */

    tsr_dtype part;               /* of a complex number; for any other number, the type itself */
    const char *npy_name;         /* without the byte order, as "f4"; NULL if NumPy has none */
    const char *safetensors_name; /* NULL if the format has none */

    /* Convert dense, aligned arrays to and from double, rounding to nearest. A value given to an
     * integer type's from_doubles must be in that type's range. Complex types have neither. */
    void (*to_doubles)(double *to, const void *from, int64_t count);
    void (*from_doubles)(void *to, const double *from, int64_t count);

    /* These are indexed by operator. The fold is NULL if the type does not have the operator. */
    uint64_t identities[TSR_MAX + 1][2];
    fold_fn *folds[OP_SUM_TO_ZERO + 1];
};

__attribute__((visibility("hidden"))) extern const struct dtype_info dtype_table[DTYPE_COUNT];

/* Whether the type is bool, an integer, or real or complex floating-point. */
static inline bool dtype_is_number(tsr_dtype dtype) {
    return (unsigned)dtype < DTYPE_COUNT && dtype_table[dtype].kind != KIND_NOT_A_NUMBER;
}

static inline bool dtype_is_real(tsr_dtype dtype) {
    return dtype_table[dtype].kind == KIND_REAL;
}

static inline bool dtype_is_complex(tsr_dtype dtype) {
    return dtype_table[dtype].kind == KIND_COMPLEX;
}

static inline bool dtype_is_integer(tsr_dtype dtype) {
    return dtype_table[dtype].kind == KIND_SIGNED || dtype_table[dtype].kind == KIND_UNSIGNED;
}

/* Whether C code holds the type in floats or doubles. It holds narrower floats in integers. */
static inline bool dtype_is_c_floating(tsr_dtype dtype) {
    return dtype_table[dtype].part == TSR_F32 || dtype_table[dtype].part == TSR_F64;
}

/* Returns the first type after `dtype` for which dtype_is_number holds, or DTYPE_NONE. */
tsr_dtype dtype_next_number(tsr_dtype dtype);

#define EACH_NUMBER_DTYPE(dtype)                                                                   \
    for (tsr_dtype dtype = dtype_next_number(DTYPE_NONE); dtype; dtype = dtype_next_number(dtype))

/* The type that stands for all types of 1, 2, 4 or 8 bytes where their bits alone matter. */
static inline tsr_dtype dtype_for_copying(size_t size) {
    static const tsr_dtype by_size[] = {[1] = TSR_U8, [2] = TSR_U16, [4] = TSR_U32, [8] = TSR_U64};
    return by_size[size];
}

/* The value whose folding with `op` leaves every element unchanged. */
static inline struct element op_identity(tsr_op op, tsr_dtype dtype) {
    struct element identity = {.large = dtype_table[dtype].identities[op]};
    if (dtype_table[dtype].size <= sizeof identity)
        memcpy(&identity, dtype_table[dtype].identities[op], sizeof identity);
    return identity;
}

static inline fold_fn *op_fold(tsr_op op, tsr_dtype dtype) {
    return dtype_table[dtype].folds[op];
}

/* ---- Conversion ---- */

/* Reads one aligned integer or bool. A u64 of 2^63 or more comes out negative. */
static inline int64_t dtype_read_integer(tsr_dtype dtype, const void *data) {
    size_t size = dtype_table[dtype].size;
    bool is_signed = dtype_table[dtype].kind == KIND_SIGNED;
    if (size == 8) return *(const int64_t *)data;
    if (size == 4) return is_signed ? (int64_t) * (const int32_t *)data : *(const uint32_t *)data;
    if (size == 2) return is_signed ? *(const int16_t *)data : *(const uint16_t *)data;
    return is_signed ? *(const int8_t *)data : *(const uint8_t *)data;
}

/* A real number or an integer converts to any floating-point or complex type, which may round, and
 * to any other type that holds every one of its values. A complex number converts only to a complex
 * type. */
bool dtype_converts(tsr_dtype to_dtype, tsr_dtype from_dtype);

enum { CONVERT_BATCH = 256 };

/* Converts up to CONVERT_BATCH dense, aligned elements between two types that dtype_converts
 * allows, rounding only once. The types differ, unless both are bool, in which case any nonzero
 * byte becomes 1. `to` may be `from`. The thread must have the default floating-point
 * environment. */
void dtype_convert(void *to, tsr_dtype to_dtype, const void *from, tsr_dtype from_dtype,
                   int64_t count);
