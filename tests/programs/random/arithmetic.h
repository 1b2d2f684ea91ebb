/* The arithmetic that defines what a random program computes. The model and the tasks share it, and
 * it compiles as C, as CUDA C++ and as OpenCL C.
 *
 * The model holds every value as an int64_t. Integer types use all their bits and wrap. Real
 * (floating-point) types keep to whole numbers for which every sum and product is exact, so the
 * order of a reduction never changes a bit. Four numbers beyond that range stand for -0, NaN and
 * the infinities. A tsr_range is the two 32-bit halves of one number, and an opaque struct repeats
 * a number's bytes. A complex number is a real one in both of its parts, so it is only summed. */
#pragma once

#ifndef __OPENCL_VERSION__
#include <math.h>
#include <tsr_runtime.h>
#endif

#ifdef __CUDACC__
#define HOST_DEVICE static inline __host__ __device__
#else
#define HOST_DEVICE static inline
#endif

enum { MAX_USES = 4 /* accesses of one launch */, MAX_FIELDS = 3 };
enum { MAX_OPERANDS = MAX_USES * MAX_FIELDS }; /* of one point, ragged ones included */

/* Operators are a tsr_op, or one of the program's own, which serve all but real types. */
enum { OP_XOR = TSR_MAX + 1, OP_XNOR };

struct type {
    tsr_dtype dtype;
    int size;
    bool subnormal; /* a real element counts in units of its type's smallest number */
};

#define MINUS_ZERO INT64_MAX
#define NOT_A_NUMBER (INT64_MAX - 1)
#define PLUS_INFINITY (INT64_MAX - 2)
#define MINUS_INFINITY (INT64_MAX - 3)

HOST_DEVICE uint64_t mix(uint64_t a, uint64_t b) {
    uint64_t x = (a ^ (b * 0xd1342543de82ef95U)) * 0x9e3779b97f4a7c15U;
    x = (x ^ (x >> 32)) * 0xbf58476d1ce4e5b9U;
    return x ^ (x >> 29);
}

HOST_DEVICE bool is_complex(tsr_dtype dtype) {
    return dtype == TSR_COMPLEX64 || dtype == TSR_COMPLEX128;
}

HOST_DEVICE bool is_f8(tsr_dtype dtype) {
    return dtype == TSR_F8_E4M3 || dtype == TSR_F8_E5M2;
}

HOST_DEVICE bool is_real(tsr_dtype dtype) {
    return dtype <= TSR_F64 || is_complex(dtype) || is_f8(dtype);
}

HOST_DEVICE tsr_dtype part_type(tsr_dtype dtype) {
    return dtype == TSR_COMPLEX64 ? TSR_F32 : dtype == TSR_COMPLEX128 ? TSR_F64 : dtype;
}

/* Whether a program may reduce the type with the operator. */
HOST_DEVICE bool has_op(tsr_dtype dtype, int op) {
    if (dtype == TSR_BOOL) return op == TSR_MIN || op == TSR_MAX;
    if (op > TSR_MAX) return !is_real(dtype);
    return is_complex(dtype) ? op == TSR_SUM : dtype != TSR_RANGE && dtype != TSR_OPAQUE;
}

/* A real type holds every whole number up to this. */
HOST_DEVICE int64_t exact_limit(tsr_dtype dtype) {
    if (is_f8(dtype)) return dtype == TSR_F8_E4M3 ? 16 : 8;
    dtype = part_type(dtype);
    int bits = dtype == TSR_BF16 ? 8 : dtype == TSR_F16 ? 11 : dtype == TSR_F32 ? 24 : 53;
    return (int64_t)1 << bits;
}

/* Fresh values of a real type are at most this, which leaves room for reductions. */
HOST_DEVICE int64_t fresh_limit(tsr_dtype dtype) {
    if (is_f8(dtype)) return 2;
    dtype = part_type(dtype);
    return dtype == TSR_BF16 ? 30 : dtype == TSR_F16 ? 120 : dtype == TSR_F32 ? 4000 : 1 << 30;
}

HOST_DEVICE double value_to_real(int64_t value) {
    if (value == MINUS_ZERO) return -0.0;
    if (value == NOT_A_NUMBER) return NAN;
    return value == PLUS_INFINITY ? INFINITY : value == MINUS_INFINITY ? -INFINITY : (double)value;
}

/* All NaNs give the same value. A number that no program makes, such as a fraction, gives
 * INT64_MIN. */
HOST_DEVICE int64_t real_to_value(double real) {
    if (isnan(real)) return NOT_A_NUMBER;
    if (isinf(real)) return real > 0 ? PLUS_INFINITY : MINUS_INFINITY;
    if (real == 0) return signbit(real) ? MINUS_ZERO : 0;
    bool whole = real > -1e18 && real < 1e18 && real == (double)(int64_t)real;
    return whole ? (int64_t)real : INT64_MIN;
}

/* One time in `period`, which is a power of two, a special value takes the place of `usual`. An
 * e4m3 has no infinities. */
HOST_DEVICE int64_t or_special(struct type type, int64_t usual, uint64_t period, uint64_t noise) {
    if ((noise >> 8) % period) return usual;
    uint64_t which = (noise >> 20) % (type.dtype == TSR_F8_E4M3 ? 6 : 8);
    return which < 2   ? 0
           : which < 4 ? MINUS_ZERO
           : which < 6 ? NOT_A_NUMBER
           : which < 7 ? PLUS_INFINITY
                       : MINUS_INFINITY;
}

HOST_DEVICE int64_t wrap(struct type type, uint64_t bits) {
    if (type.dtype == TSR_I8) return (int8_t)bits;
    if (type.dtype == TSR_I16) return (int16_t)bits;
    if (type.dtype == TSR_I32) return (int32_t)bits;
    if (type.dtype == TSR_BOOL) return (int64_t)(bits & 1);
    return (int64_t)(type.size < 8 ? bits & (((uint64_t)1 << 8 * type.size) - 1) : bits);
}

HOST_DEVICE int64_t range_value(int64_t lo, int64_t hi) {
    return (int64_t)((uint64_t)hi << 32 | (uint32_t)lo);
}

/* The indices that an element points to. */
HOST_DEVICE tsr_range value_range(tsr_dtype dtype, int64_t value) {
    tsr_range range = {value, value + (value < INT64_MAX)};
    if (dtype != TSR_RANGE) return range;
    range.lo = (int32_t)value;
    range.hi = value >> 32;
    return range;
}

HOST_DEVICE int64_t within(int64_t limit, uint64_t noise) {
    return (int64_t)(((noise >> 32) * (uint64_t)(2 * limit + 1)) >> 32) - limit;
}

/* A new value for an element. With an `index_limit`, the value is an index or a short range of
 * indices, which lies below the limit or just outside the valid indices. */
HOST_DEVICE int64_t fresh_value(struct type type, int64_t index_limit, uint64_t noise) {
    if (is_real(type.dtype))
        return or_special(type, within(fresh_limit(type.dtype), noise), 4, noise);
    if (!index_limit) return wrap(type, noise);
    int64_t index = (int64_t)(((noise >> 32) * (uint64_t)(index_limit + 2)) >> 32) - 1;
    if (type.dtype == TSR_RANGE) return range_value(index, index + (int64_t)(noise % 6) - 1);
    return wrap(type, (uint64_t)index);
}

/* A quarter of the contributions are the identity, so that some elements receive nothing else.
 * Special terms and factors are rare, because a NaN or an infinity hides the other
 * contributions. */
HOST_DEVICE int64_t real_contribution(struct type type, int op, int64_t amplitude, uint64_t noise) {
    bool nothing = (noise >> 4) % 4 == 0;
    if (op == TSR_SUM)
        return nothing ? MINUS_ZERO : or_special(type, within(amplitude, noise), 32, noise);
    if (op == TSR_PROD)
        return nothing ? 1
                       : or_special(type, (noise & 1 ? -1 : 1) * (noise & 2 ? amplitude : 1), 32,
                                    noise);
    if (nothing) return op == TSR_MIN ? PLUS_INFINITY : MINUS_INFINITY;
    return fresh_value(type, 0, noise);
}

/* A task's contribution to a reduction. Integer factors are odd, because even ones would soon make
 * the product 0. */
HOST_DEVICE int64_t contribution(struct type type, int op, int64_t amplitude, uint64_t noise) {
    if (is_real(type.dtype)) return real_contribution(type, op, amplitude, noise);
    return op == TSR_PROD ? wrap(type, noise | 1) : fresh_value(type, 0, noise);
}

HOST_DEVICE int64_t fold_whole(struct type type, int op, int64_t a, int64_t b) {
    if (op == TSR_SUM) return wrap(type, (uint64_t)a + (uint64_t)b);
    if (op == TSR_PROD) return wrap(type, (uint64_t)a * (uint64_t)b);
    if (op == OP_XOR) return wrap(type, (uint64_t)(a ^ b));
    if (op == OP_XNOR) return wrap(type, (uint64_t) ~(a ^ b));
    bool is_less = type.dtype == TSR_U64 ? (uint64_t)a < (uint64_t)b : a < b;
    return is_less == (op == TSR_MIN) ? a : b;
}

/* Half-open and global, with unused dimensions [0, 1), like a view's bounds. */
struct box {
    int64_t lo[TSR_MAX_DIMS], hi[TSR_MAX_DIMS];
};

HOST_DEVICE int64_t box_volume(const struct box *box) {
    int64_t volume = 1;
    for (int d = 0; d < TSR_MAX_DIMS; d++)
        volume *= box->hi[d] > box->lo[d] ? box->hi[d] - box->lo[d] : 0;
    return volume;
}

/* A hash of a value and its position, so that a misplaced element changes the result. */
HOST_DEVICE uint64_t noise_at(uint64_t salt, int64_t place, int64_t value) {
    return mix(salt + (uint64_t)place * 0x2545f4914f6cdd1dU, (uint64_t)value);
}

/* The position that is hashed for a piece's element number `n`. A task that walks runs also knows
 * the element's index in the region, and includes it. */
HOST_DEVICE int64_t place_of(bool by_runs, int64_t n, int64_t index) {
    return by_runs ? n + (index << 32) : n;
}
