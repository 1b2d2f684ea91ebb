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

/* Both zeros have one key, and so have all NaNs. */
#define SORT_KEYS(size, type, infinity)                                                            \
    SORT_INLINE type key_of_##size(type bits, struct sort_order order) {                           \
        type sign = (type)1 << (8 * size - 1), magnitude = bits & ~sign;                           \
        type real = magnitude > infinity ? ~(type)0                                                \
                    : bits & sign        ? sign - magnitude                                        \
                                         : sign + magnitude;                                              \
        return (order.is_real ? real : bits) ^ (type)order.flipped;                                \
    }                                                                                              \
    SORT_INLINE type bits_of_##size(type key, struct sort_order order) {                           \
        type sign = (type)1 << (8 * size - 1);                                                     \
        key ^= (type)order.flipped;                                                                \
        return !order.is_real ? key : key & sign ? key - sign : sign | (sign - key);               \
    }

SORT_KEYS(4, uint32_t, 0x7f800000U)
SORT_KEYS(8, uint64_t, 0x7ff0000000000000U)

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
