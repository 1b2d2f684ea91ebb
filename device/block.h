/* The arguments of copies, fills and folds: moves between strided blocks of elements, and
 * conversions between any two layouts. */
#pragma once

#include "base/base.h"

struct block {
    char *data;
    int64_t stride[TSR_MAX_DIMS]; /* in bytes */
};

/* Two blocks of one shape, which do not overlap. Unused dimensions have an extent of 1. Elements
 * are aligned to their size, up to 8 bytes. In a fill, `from.data` is one element in host memory.
 */
struct move {
    struct block to, from;
    int64_t extent[TSR_MAX_DIMS];
    tsr_dtype dtype;
};

/* A dense row-major block. */
struct block block_dense(void *data, const int64_t extent[TSR_MAX_DIMS], size_t element_size);

/* Returns the same move with dimensions merged where both sides allow, and shifted to the end, so
 * that the last dimension is as long as possible and dense on both sides. The move must have an
 * unused dimension, or a dense last one. Every block of the runtime is row-major, and so qualifies.
 */
struct move move_simplify(const struct move *move);

/* A copy within one memory. The two views have the same dimensions and element size, do not
 * overlap, and both cover the box from `lo` to `hi`, which is not empty. Their `data` is aligned
 * only as far as the element size allows. A swizzled view's element size is a power of two. */
struct conversion {
    tsr_view to, from;
    int64_t lo[TSR_MAX_DIMS], hi[TSR_MAX_DIMS];
};
