/* Nodes that do many moves on the GPU with one kernel: moves by index, for sparse pieces, and the
 * folds of all the buffers of a small reduction. */
#pragma once

#include "data/instances/store.h"

/* Runs of elements within two plain spans on the GPU, as in struct listed_move. The offsets count
 * from the spans' first elements. `pairs` is a span of a store whose elements are offset pairs. */
struct indexed_move {
    struct span to, from, pairs;
    int64_t run_bytes;
};

/* Submits one node that copies, or folds with `op`. All the spans must be valid. No move may touch
 * an element that another writes. */
void spans_move_indexed(const struct indexed_move *moves, size_t count, tsr_op op);

/* Like store_bind on the GPU. If the box lies across instances that tasks use, they first become
 * one. Otherwise the parts that they share would be copied after every write. */
struct span store_bind_across(struct store *store, const struct box *box);

/* Whether a reduction on the GPU should have a buffer for each point that may run at once, which is
 * so if one short kernel can add them all up. */
bool buffers_fold_together(const struct store *store, const struct box *box, tsr_op op);

/* Folds the buffers into `to`, and leaves the identity in them and in their instances. Returns
 * false, and does nothing, unless there are several and the GPU has each in one piece. */
bool stores_fold_together(struct store *to, struct store *const *buffers, size_t count,
                          const struct box *box, tsr_op op);

/* As move_describe, for these nodes. */
struct label *move_list_describe(const struct node *node, struct record *record);
