/* Reduces the ranks' partial checksums to rank 0, and broadcasts its acknowledgement, over a binary
 * tree. The messages are not nodes of the dependence graph, so a slow checkpoint never fills the
 * graph's window. */
#pragma once

#include "transport/network.h"

struct checksum_tree {
    struct tree_link {
        struct message up, down;
    } links[3]; /* to its children, and last to its parent */
    int child_count;
    bool has_parent;
};

/* Assigns the messages' sequence numbers, so every rank must call it at the same point of the
 * program. */
void checksum_tree_prepare(struct checksum_tree *tree, struct network *network,
                           const struct job_info *job);

/* These block, and may be called on any thread. Every rank calls both, in this order. After
 * checksum_tree_reduce, rank 0 has the XOR of all ranks' sums. checksum_tree_notify returns once
 * rank 0 has called it. */
tsr_status checksum_tree_reduce(struct checksum_tree *tree, uint32_t *sums, size_t count,
                                struct error *error);
tsr_status checksum_tree_notify(struct checksum_tree *tree, struct error *error);
