/* The arithmetic that defines what a random program computes, for the model and for the tasks.
 * It compiles as C and as CUDA C++.
 *
 * Every value is a whole number. Integer types use all their bits and wrap. Real types keep to a
 * range in which every sum and product is exact, so no order of reduction changes a bit. */
#pragma once

#include <tsr_runtime.h>

#ifdef __CUDACC__
#define SHARED static inline __host__ __device__
#else
#define SHARED static inline
#endif

enum { MAX_USES = 4 }; /* accesses of one launch */

SHARED uint64_t mix(uint64_t a, uint64_t b) {
    uint64_t x = (a ^ (b * 0xd1342543de82ef95U)) * 0x9e3779b97f4a7c15U;
    x = (x ^ (x >> 32)) * 0xbf58476d1ce4e5b9U;
    return x ^ (x >> 29);
}

SHARED bool is_real(tsr_dtype dtype) {
    return dtype <= TSR_F64;
}

/* A real type holds every whole number up to this. */
SHARED int64_t exact_limit(tsr_dtype dtype) {
    int bits = dtype == TSR_BF16 ? 8 : dtype == TSR_F16 ? 11 : dtype == TSR_F32 ? 24 : 53;
    return (int64_t)1 << bits;
}

/* Fresh values of a real type are at most this, which leaves room for reductions. */
SHARED int64_t fresh_limit(tsr_dtype dtype) {
    return dtype == TSR_BF16 ? 30 : dtype == TSR_F16 ? 120 : dtype == TSR_F32 ? 4000 : 1 << 30;
}

SHARED int64_t wrap(tsr_dtype dtype, uint64_t bits) {
    if (dtype == TSR_I8) return (int8_t)bits;
    if (dtype == TSR_U8) return (uint8_t)bits;
    if (dtype == TSR_I32) return (int32_t)bits;
    return (int64_t)bits;
}

SHARED int64_t within(int64_t limit, uint64_t noise) {
    return (int64_t)(((noise >> 32) * (uint64_t)(2 * limit + 1)) >> 32) - limit;
}

SHARED int64_t fresh_value(tsr_dtype dtype, uint64_t noise) {
    return is_real(dtype) ? within(fresh_limit(dtype), noise) : wrap(dtype, noise);
}

/* What a task folds in. No factor is zero or, among integers, even: it would hide the others. */
SHARED int64_t contribution(tsr_dtype dtype, tsr_op op, int64_t amplitude, uint64_t noise) {
    if (op == TSR_SUM && is_real(dtype)) return within(amplitude, noise);
    if (op != TSR_PROD) return fresh_value(dtype, noise);
    if (!is_real(dtype)) return wrap(dtype, noise | 1);
    return (noise & 1 ? -1 : 1) * (noise & 2 ? amplitude : 1);
}

SHARED int64_t fold_whole(tsr_dtype dtype, tsr_op op, int64_t a, int64_t b) {
    if (op == TSR_SUM) return wrap(dtype, (uint64_t)a + (uint64_t)b);
    if (op == TSR_PROD) return wrap(dtype, (uint64_t)a * (uint64_t)b);
    return (a < b) == (op == TSR_MIN) ? a : b;
}

/* Half-open and global, with unused dimensions [0, 1), like a view's bounds. */
struct box {
    int64_t lo[TSR_MAX_DIMS], hi[TSR_MAX_DIMS];
};

SHARED int64_t box_volume(const struct box *box) {
    int64_t volume = 1;
    for (int d = 0; d < TSR_MAX_DIMS; d++)
        volume *= box->hi[d] > box->lo[d] ? box->hi[d] - box->lo[d] : 0;
    return volume;
}

/* Gives `at` the coordinates of each element in row-major order. Do not break out of it. */
#define EACH_ELEMENT(at, box)                                                                      \
    for (int64_t at[TSR_MAX_DIMS] = {(box)->lo[0]}; at[0] < (box)->hi[0]; at[0]++)                 \
        for (at[1] = (box)->lo[1]; at[1] < (box)->hi[1]; at[1]++)                                  \
            for (at[2] = (box)->lo[2]; at[2] < (box)->hi[2]; at[2]++)                              \
                for (at[3] = (box)->lo[3]; at[3] < (box)->hi[3]; at[3]++)

/* Noise that depends on where an element is, so that a misplaced one shows. */
SHARED uint64_t noise_at(uint64_t salt, const int64_t at[TSR_MAX_DIMS], int64_t value) {
    uint64_t place = (uint64_t)(at[0] + (at[1] << 20) + (at[2] << 36) + (at[3] << 50));
    return mix(salt + place * 0x2545f4914f6cdd1dU, (uint64_t)value);
}
