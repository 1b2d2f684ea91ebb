/* The default answers. Like any mapper's, they are pure functions of the query. */
#include "mapper/mapper.h"

/* These come from counting messages and bytes, and were not tuned on a cluster. */
enum {
    SMALL_GROUP = 4,        /* up to here a tree or a ring saves hardly a message */
    RING_SHARE = 32 * 1024, /* bytes for each rank, from which a step's latency no longer matters */
    CHUNK = 512 * 1024      /* it is still in the cache when it is folded or passed on */
};

int default_variant(const tsr_variant_info *const *variants, int count) {
    int first_usable = -1;
    for (int v = 0; v < count; v++) {
        if (!variants[v]->usable) continue;
        if (variants[v]->processor != TSR_PROCESSOR_CPU) return v;
        if (first_usable < 0) first_usable = v;
    }
    return first_usable;
}

/* Whether the group is on several hosts, and has several ranks on one of them. It supposes that a
 * host's ranks are consecutive. */
static bool has_two_levels(const tsr_collective_query *query) {
    const tsr_rank_info *const *ranks = query->machine->ranks;
    int crossings = 0;
    for (int m = 1; m < query->group_size; m++)
        crossings += ranks[query->group[m]]->host != ranks[query->group[m - 1]]->host;
    return crossings > 0 && crossings < query->group_size - 1;
}

static tsr_algorithm host_algorithm(const tsr_collective_query *query) {
    bool large = query->bytes / query->group_size >= RING_SHARE;
    bool many = query->group_size > SMALL_GROUP;
    if (query->kind == TSR_BROADCAST || query->kind == TSR_REDUCE_TO_ONE) {
        if (has_two_levels(query)) return TSR_ALGORITHM_TWO_LEVEL;
        /* At any size, a tree spares the root a copy of the data for every rank. */
        return many ? TSR_ALGORITHM_TREE : TSR_ALGORITHM_DIRECT;
    }
    if (large && query->group_size == 2) return TSR_ALGORITHM_DIRECT;
    if (large) return has_two_levels(query) ? TSR_ALGORITHM_TWO_LEVEL : TSR_ALGORITHM_RING;
    return many || query->kind == TSR_ALL_REDUCE ? TSR_ALGORITHM_HALVING : TSR_ALGORITHM_DIRECT;
}

tsr_collective_choice default_collective(const tsr_collective_query *query) {
    if (query->on_gpu) return (tsr_collective_choice){.algorithm = TSR_ALGORITHM_NCCL};
    tsr_algorithm algorithm = host_algorithm(query);
    bool only_copies = algorithm == TSR_ALGORITHM_DIRECT &&
                       (query->kind == TSR_ALL_GATHER || query->kind == TSR_BROADCAST);
    return (tsr_collective_choice){algorithm, .chunk_bytes = only_copies ? 0 : CHUNK};
}
