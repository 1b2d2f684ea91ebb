/* The default answers. Like any mapper's, they are pure functions of the query. */
#include "mapper/mapper.h"

/* These come from counting messages and bytes, and were not tuned on a cluster. */
enum {
    SMALL_GROUP = 4,       /* up to here a tree or a ring saves hardly a message */
    RING_SHARE = 32 * 1024 /* bytes for each rank, from which a step's latency no longer matters */
};

int default_variant(const tsr_variant_info *const *variants, int count) {
    int first_usable = -1;
    for (int v = 0; v < count; v++) {
        if (!variants[v]->usable) continue;
        if (variants[v]->processor == TSR_PROCESSOR_CUDA) return v;
        if (first_usable < 0) first_usable = v;
    }
    return first_usable;
}

tsr_algorithm default_algorithm(const tsr_collective_query *query) {
    if (query->on_device) return TSR_ALGORITHM_NCCL;
    if (query->group_size <= 2) return TSR_ALGORITHM_DIRECT;

    bool large = query->bytes / query->group_size >= RING_SHARE;
    bool many = query->group_size > SMALL_GROUP;
    switch (query->kind) {
    case TSR_ALL_REDUCE:
        if (large) return TSR_ALGORITHM_RING;
        return many ? TSR_ALGORITHM_TREE : TSR_ALGORITHM_DIRECT;
    case TSR_ALL_GATHER:
    case TSR_REDUCE_SCATTER:
        return large ? TSR_ALGORITHM_RING : TSR_ALGORITHM_DIRECT;
    case TSR_BROADCAST:
    case TSR_REDUCE_TO_ONE:
        /* At any size, a tree spares the root a copy of the data for every rank. */
        return many ? TSR_ALGORITHM_TREE : TSR_ALGORITHM_DIRECT;
    default:
        return TSR_ALGORITHM_DIRECT;
    }
}
