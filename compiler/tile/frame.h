/* How a call's arguments reach compiled code, on every target.
 *
 * A frame is an array of 8-byte words. A scalar takes one word, as a double if it is of any
 * floating-point type and otherwise as an int64_t. A tensor takes its address, and then an extent,
 * a stride (in elements) and an origin for each dimension. The last stride is always 1. Folded
 * dimensions are unfolded here, so compiled code knows nothing of them.
 *
 * A kernel that combines floats atomically has one more word, which is 1 if the call must be
 * reproducible. Its updates must then be made in a fixed order.
 *
 * A specialization says which words the code may take as constants. The first call fixes its small
 * extents. A later call that differs in some of them turns those into run-time values, for good, so
 * a kernel is compiled only a few times however many shapes it sees. */
#pragma once

#include "compiler/tile/ir.h"

typedef union frame_word {
    int64_t integer;
    double real;
    void *data;
} frame_word;

static inline int frame_words_of(const struct tile_node *node) {
    return node->op == TILE_TENSOR ? 1 + 3 * tile_dims(node) : node->op == TILE_SCALAR;
}

static inline int frame_extent(const struct tile_node *tensor, int64_t dim) {
    return tensor->word + 1 + 3 * (int)dim;
}

static inline int frame_stride(const struct tile_node *tensor, int64_t dim) {
    return frame_extent(tensor, dim) + 1;
}

static inline int frame_origin(const struct tile_node *tensor, int64_t dim) {
    return frame_extent(tensor, dim) + 2;
}

/* These fill in a frame of the kernel's word_count, and check the call against the declarations.
 * The scalars come first, and then each tensor in order. `error` starts with a kind of 0. */
bool frame_bind_scalars(const tsr_tile_kernel *kernel, int tensor_count, tsr_value args,
                        frame_word *frame, tsr_tile_error *error);
bool frame_bind_tensor(const struct tile_node *tensor, const tsr_view *view, frame_word *frame,
                       tsr_tile_error *error);

/* Does both, for a kernel that may not be finished. It clears `error`. */
bool frame_bind(const tsr_tile_kernel *kernel, const tsr_view *views, int view_count,
                tsr_value args, frame_word *frame, tsr_tile_error *error);

/* The value of an integer scalar that the host can compute, given its three or fewer operands. */
int64_t frame_compute(const struct tile_node *node, const int64_t *x, const frame_word *frame);

/* The number of blocks along each axis of a grid. Returns their product, or -1 if that overflows.
 * Compiled code gets them in the words after the kernel's, and numbers blocks row-major. */
int64_t frame_count_blocks(const tsr_tile_kernel *kernel, const struct tile_node *grid,
                           frame_word *frame);

enum { FRAME_MAX_WORDS = TSR_TILE_MAX_WORDS + 1 + TSR_TILE_MAX_DIMS };

static inline bool frame_is_ordered(const tsr_tile_kernel *kernel, const frame_word *frame) {
    return kernel->order_word && frame[kernel->order_word].integer;
}

/* ---- Specialization ---- */

enum { SMALL_EXTENT = 1024, FRAME_ALIGNMENT = 16 };

struct specialization {
    /* By word: an extent from 1 to SMALL_EXTENT that is fixed, or 0. */
    int16_t extents[TSR_TILE_MAX_WORDS];
    /* A bit for each tensor whose address and outer strides are multiples of FRAME_ALIGNMENT bytes.
     * If it has several dimensions, its extents also fit in the 32-bit coordinates of TMA. */
    uint64_t aligned;
    /* A bit for each aligned tensor whose rows may end within FRAME_ALIGNMENT bytes. */
    uint64_t ragged;
};

/* The most that can be assumed of both this call and the calls that `before` covers, if given.
 * A target that gains nothing from alignment leaves it out, and so is not compiled again for it. */
struct specialization specialization_for(const tsr_tile_kernel *kernel, const frame_word *frame,
                                         const struct specialization *before, bool with_alignment);

bool specialization_covers(const struct specialization *specialization,
                           const tsr_tile_kernel *kernel, const frame_word *frame);

/* An extent that is fixed by its declaration or by the specialization, or else TILE_DYNAMIC. */
int64_t specialization_extent(const struct specialization *specialization,
                              const struct tile_node *tensor, int64_t dim);
