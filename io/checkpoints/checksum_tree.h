/* Adding up every rank's terms of the checksums on rank 0, and hearing back from it. The messages
 * go up and down a binary tree. They are no nodes of the graph, so however long they take, they
 * never hold up its window. */
#pragma once

#include "transport/network.h"

struct checksum_tree {
    struct tree_link {
        struct message up, down;
    } links[3]; /* to its children, and last to its parent */
    int child_count;
    bool has_parent;
};

/* Numbers the messages, so every rank calls it at the same point of the program. */
void checksum_tree_prepare(struct checksum_tree *tree, struct network *network,
                           const struct job_info *job);

/* These two block, on any thread, and every rank calls them in this order. After the first, rank 0
 * has the XOR of all ranks' sums. The second returns once rank 0 has called it. */
tsr_status checksum_tree_reduce(struct checksum_tree *tree, uint32_t *sums, size_t count,
                                struct error *error);
tsr_status checksum_tree_notify(struct checksum_tree *tree, struct error *error);
