/* An element of 4 or 8 bytes is sorted as an unsigned *key* of its own size. A key is joined with
 * the element's index where equal elements must keep their order. C and CUDA share this file. */
#pragma once

#include <stdint.h>

#ifdef __CUDACC__
#define SORT_INLINE static inline __device__
#else
#include <stdbool.h>
#define SORT_INLINE static inline
#endif

enum { SORT_TILE = 2048 /* items that a block of a GPU sorts or merges */, SORT_THREADS = 512 };

struct sort_order {
    uint64_t flipped; /* the bits of a key to invert, for signed integers and to descend */
    bool is_real;
};

/* Both zeros have one key, and so have all NaNs. These use masks, so that loops are vectorized. */
#define SORT_KEYS(size, type, signed_type, infinity)                                               \
    SORT_INLINE type key_of_##size(type bits, struct sort_order order) {                           \
        type sign = (type)1 << (8 * size - 1), magnitude = bits & ~sign;                           \
        type negative = -(type)((signed_type)bits < 0), is_real = -(type)order.is_real;            \
        type nan = -(type)((signed_type)magnitude > infinity);                                     \
        type real = (sign + (magnitude ^ negative) - negative) | nan;                              \
        return ((real & is_real) | (bits & ~is_real)) ^ (type)order.flipped;                       \
    }                                                                                              \
    SORT_INLINE type bits_of_##size(type key, struct sort_order order) {                           \
        type sign = (type)1 << (8 * size - 1), is_real = -(type)order.is_real;                     \
        key ^= (type)order.flipped;                                                                \
        type negative = -(type)((signed_type)key >= 0);                                            \
        type real = (((key - sign) ^ negative) - negative) | (negative & sign);                    \
        return (real & is_real) | (key & ~is_real);                                                \
    }

SORT_KEYS(4, uint32_t, int32_t, 0x7f800000)
SORT_KEYS(8, uint64_t, int64_t, 0x7ff0000000000000)

/* What the kernels are given. The rows have three dimensions, of which the first is left out of
 * `extents`. */
struct sort_job {
    struct sort_array {
        void *data;
        int64_t strides[3];
    } x, result;
    int64_t extents[2], rows, length;
    struct sort_order order;
    bool gives_indices;
};
