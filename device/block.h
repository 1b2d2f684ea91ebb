/* Strided blocks of elements, and copying, filling and folding them on the host. */
#pragma once

#include "base/base.h"

struct block {
    char *data;
    int64_t stride[TSR_MAX_DIMS]; /* in bytes */
};

/* Two blocks of one shape, which do not overlap. Unused dimensions have an extent of 1. Elements
 * are aligned to their size. In a fill, `from.data` is one element in host memory. */
struct move {
    struct block to, from;
    int64_t extent[TSR_MAX_DIMS];
    tsr_dtype dtype;
};

/* A dense row-major block. */
struct block block_dense(void *data, const int64_t extent[TSR_MAX_DIMS], size_t element_size);

/* The same move with dimensions joined where both sides allow, and shifted to the end, so that the
 * last one is as long as can be and is dense on both sides. It needs a spare dimension, or a last
 * one that is dense already; every block of the runtime is row-major, and so has one. */
struct move move_simplify(const struct move *move);

void host_copy(const struct move *move);
void host_fill(const struct move *move);

/* Each of the function's elements is `width` of the move's: 1, unless they are not numbers. */
void host_fold(const struct move *move, fold_fn *fold, int width);
