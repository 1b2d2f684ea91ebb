/* The arguments of copies, fills and folds: moves between strided blocks of elements, lists of
 * moves by index, and conversions between any two layouts. */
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

/* A row is along the last dimension. */
static inline int64_t move_row_count(const struct move *move) {
    return move->extent[0] * move->extent[1] * move->extent[2];
}

static inline int64_t move_row_bytes(const struct move *move) {
    return move->extent[TSR_MAX_DIMS - 1] * (int64_t)tsr_dtype_size(move->dtype);
}

static inline bool move_is_empty(const struct move *move) {
    return move_row_count(move) == 0 || move->extent[TSR_MAX_DIMS - 1] == 0;
}

/* What a driver copies with one call: `height` rows of `width` bytes. */
struct plane {
    char *to;
    const char *from;
    size_t width, height, to_pitch, from_pitch;
};

/* Cuts a move into planes, and returns the first result of `copy` that is not 0. A plane's rows are
 * along the longest dimension whose strides are from `width` to `most_pitch`. */
int move_each_plane(const struct move *move, int64_t most_pitch,
                    int (*copy)(void *context, const struct plane *), void *context);

/* What this host makes of infinity minus infinity. Its sign differs between x86 and Arm. */
struct element op_fresh_nan(tsr_dtype dtype);

/* Where a run of elements is on each side of a move, in bytes. */
struct offset_pair {
    int64_t to, from;
};

/* Runs of one length. In a fold, the targets of two runs are disjoint or the same. Runs with the
 * same target are next to each other among the pairs, and are folded in that order. */
struct listed_move {
    char *to;
    const char *from;                /* NULL in a fill, which has no pairs */
    const struct offset_pair *pairs; /* in the device's memory; NULL for one run at the start */
    int64_t run_count, run_bytes;
    unsigned char value[8]; /* of a fill: an element that is not complex; see struct move_list */
};

enum { MOST_LISTED_MOVES = 20 };

/* Moves that a GPU does with one kernel. Each but a fill folds with `op`, or copies if that is 0. A
 * copy may have fills only if `size` is 1, 2, 4 or 8, and all its elements are aligned to that.
 *
 * Unless the list is `in_order`, no move touches what another writes. If it is, the moves have no
 * pairs, any two arrays are disjoint or start together, and the moves take effect in turn. */
struct move_list {
    tsr_op op;
    tsr_dtype dtype;
    int size; /* of an element */
    bool in_order;
    int64_t count;
    struct listed_move moves[MOST_LISTED_MOVES];
};

/* A copy within one memory. The two views have the same dimensions and element size, and both cover
 * the box from `lo` to `hi`, which is not empty. They do not overlap, unless the source repeats one
 * element with strides of 0. Their `data` is aligned only as far as the element size allows. A
 * swizzled view's element size is a power of two. */
struct conversion {
    tsr_view to, from;
    int64_t lo[TSR_MAX_DIMS], hi[TSR_MAX_DIMS];
};
