/* Ragged partitions, whose pieces have the lengths that tasks give them. Include tsr_runtime.h,
 * whose rules apply, rather than this file.
 *
 *     tsr_partition *cells = tsr_ragged_create(rt, .grid = TSR_SHAPE(8, 8), .fields = ...);
 *     tsr_index_launch(rt, .task = move,
 *                      .access = TSR_ACCESS(TSR_READ_WRITE(cells), TSR_APPEND_NEAR(cells, 1)));
 *
 * Each piece is a list of elements, and is known by its row-major number in the grid. A task's view
 * of it has one dimension, from 0 to its length, and a dense array for each field. With TSR_WRITE
 * the piece starts empty. No launch blocks to learn a length.
 *
 * The handle serves in launches, with projections too, and in tsr_piece, tsr_fields,
 * tsr_partition_grid, tsr_partition_destroy, tsr_checkpoint and tsr_restore. Other calls refuse it.
 * A launch that writes a piece may have no other access to it, except to append. */
#ifndef TSR_RAGGED_H
#define TSR_RAGGED_H

#include "tsr_access.h"
#include "tsr_call.h"

typedef struct tsr_ragged_desc {
    tsr_header header;
    const char *name TSR_ZERO_;
    tsr_dtype dtype TSR_ZERO_; /* short for one field, named "value" */
    tsr_coords grid TSR_ZERO_; /* of pieces: 1 to 4 extents, each 1 or more */
    tsr_list fields TSR_ZERO_; /* as a region's */
    tsr_list ranks TSR_ZERO_;  /* TSR_RANKS(...): each piece's home */
} tsr_ragged_desc;

/* Creates a grid of empty pieces. */
TSR_API_ tsr_partition *tsr_ragged_create(tsr_runtime *rt, const tsr_ragged_desc *desc);
#define tsr_ragged_create(rt, ...) tsr_ragged_create(rt, TSR_DESC_(tsr_ragged_desc, __VA_ARGS__))

/* Accesses by which points add elements to the ends of pieces, after all points have run. A piece
 * gets them in the order of the accesses, then of the points, and then as each point appended them.
 *
 * With TSR_APPEND, a point may name any piece, and the launch may have any grid. Every rank with a
 * point then sends a message to every rank with a piece. With TSR_APPEND_NEAR, a point may name the
 * pieces at most `reach` (0 to 254) from its own along each axis, wrapping round the grid, and only
 * their ranks get a message. TSR_APPEND of one tsr_piece, or with a projection, has a reach of 0.
 */
#define TSR_APPEND(...) TSR_PLAIN_USE_(TSR_PRIVILEGE_APPEND, __VA_ARGS__, )
#define TSR_APPEND_NEAR(...) TSR_APPEND_NEAR_(__VA_ARGS__, )
#define TSR_APPEND_NEAR_(handle, reach, ...)                                                       \
    TSR_USE_(TSR_PRIVILEGE_APPEND, handle, (reach) + 1, __VA_ARGS__)

/* Sets `count` numbers, one for each piece, to the pieces' lengths. It blocks as a read does. */
TSR_API_ tsr_status tsr_ragged_lengths(tsr_partition *ragged, int64_t *lengths, size_t count,
                                       tsr_site site);
#define tsr_ragged_lengths(ragged, lengths, count)                                                 \
    tsr_ragged_lengths(ragged, lengths, count, TSR_SITE)

/* Returns a new region of one dimension, with a copy of the pieces one after another, to read, save
 * or partition. It blocks until the lengths are known. The elements stay on their ranks. */
TSR_API_ tsr_region *tsr_ragged_flatten(tsr_partition *ragged, tsr_site site);
#define tsr_ragged_flatten(ragged) tsr_ragged_flatten(ragged, TSR_SITE)

/* ---- In tasks ----
 *
 * The rules of tsr_call.h apply. In a CUDA variant, the memory is the device's. A task's children
 * may have parts of its views, but only the task itself makes these calls, while none is running.
 */

/* Sets the length of a piece that the task writes, through an access with all its fields. The task
 * must set any new elements. If the piece grows, take its views again. */
TSR_API_ tsr_status tsr_call_resize(tsr_call *call, int access, int64_t length);

/* Adds `count` elements for a piece to an APPEND access, and returns their first field's array. The
 * task must set them, before it appends to that access again. Until then they are the access's
 * view, so tsr_call_field gives their other fields. */
TSR_API_ void *tsr_call_append(tsr_call *call, int access, int64_t piece, int64_t count);

/* Likewise adds `count` elements, but each for a piece of its own. Returns an array in which the
 * task or its kernel sets those pieces' numbers. They start as -1, which drops the element. */
TSR_API_ int32_t *tsr_call_scatter(tsr_call *call, int access, int64_t count);

#endif
