/* TSR_CHECK's comparison of the copies that a replicated launch has written. The ranks that have a
 * tile form a chain, in which each sends its copy to the next. If any two copies differ, then those
 * of some neighbours do. No rank waits for the comparison. */
#include "data/transfers/private.h"

struct replica_copies {
    const struct field_info *info;
    struct memory *memory;
    struct span span;
    size_t size;
    int previous; /* the rank that `theirs` comes from, or -1 */
    tsr_site site;
    char *task, *label;
    char *ours, *theirs;
};

struct copies_node {
    struct node node;
    struct replica_copies *copies;
};

static bool run_pack(struct node *node, struct queue *queue) {
    struct replica_copies *copies = ((struct copies_node *)node)->copies;
    if (!graph_failed(node->graph))
        span_pack(&(struct mover){copies->memory, queue}, &copies->span, copies->ours);
    return true;
}

static void report_difference(const struct replica_copies *copies, size_t byte) {
    const struct box *box = &copies->span.box;
    tsr_coords element = {.count = copies->info->frame.dims};
    int64_t index = (int64_t)byte / copies->info->size;
    for (int d = element.count - 1; d >= 0; d--) {
        element.at[d] = box->lo[d] + index % (box->hi[d] - box->lo[d]);
        index /= box->hi[d] - box->lo[d];
    }
    struct error error;
    error_format(
        &error, TSR_ERROR_TASK,
        "the replicas of task \"%s\" on ranks %d and %d wrote different bits to element %s "
        "of %s: a replicated task must not depend on its rank, on timing or on unordered "
        "atomics%s",
        copies->task, copies->previous, copies->memory->rank, coords_text(&element).text,
        copies->label,
        copies->info->dtype == TSR_OPAQUE ? ", and must set a struct's padding" : "");
    error_locate(&error, copies->site);
    graph_fail(copies->memory->graph, &error);
}

static bool run_compare(struct node *node, struct queue *queue) {
    (void)queue;
    struct replica_copies *copies = ((struct copies_node *)node)->copies;
    if (!graph_failed(node->graph) && copies->previous >= 0) {
        size_t byte = 0;
        while (byte < copies->size && copies->ours[byte] == copies->theirs[byte])
            byte++;
        if (byte < copies->size) report_difference(copies, byte);
    }
    free(copies->ours);
    free(copies->task);
    free(copies->label);
    free(copies);
    return true;
}

static void compare_tile(struct exchange *exchange, struct replica_copies *copies, int next) {
    struct graph *graph = exchange->memory->graph;
    span_fetch(&copies->span);
    NODE_NEW(graph, struct copies_node, NODE_INLINE, run_pack)->copies = copies;
    span_read(&copies->span);
    node_id sent = node_submit(graph);
    node_id received = 0;
    if (next >= 0)
        sent = control_post(exchange, &(struct control_message){STEP_SEND, next, copies->ours,
                                                                copies->size, .after = sent});
    if (copies->previous >= 0)
        received = control_post_bytes(exchange, STEP_RECEIVE, copies->previous, copies->theirs,
                                      copies->size);
    NODE_NEW(graph, struct copies_node, NODE_INLINE, run_compare)->copies = copies;
    node_depend(graph, sent);
    node_depend(graph, received);
    node_weigh(graph, 2 * copies->size);
    node_submit(graph);
}

void exchange_compare_replicas(struct exchange *exchange, struct store *store,
                               const struct distribution *distribution, const char *task,
                               const char *label) {
    if (exchange->memory->dry || !distribution_repeats(distribution)) return;
    int_list tiles = {0};
    int_list ranks = {0};
    distribution_tiles(distribution, exchange->memory->rank, &tiles);
    VEC_EACH(tile, &tiles) {
        distribution_ranks(distribution, *tile, &ranks);
        if (ranks.count == 1) continue;
        size_t me = (size_t)index_list_find(&ranks, exchange->memory->rank);
        struct box box = distribution_tile(distribution, *tile);
        memory_unprotect(exchange->memory);
        struct replica_copies *copies = NEW(struct replica_copies);
        *copies = (struct replica_copies){.info = store->info,
                                          .memory = exchange->memory,
                                          .span = store_bind(store, &box, PLACE_HOST),
                                          .size = (size_t)store_bytes(store, &box),
                                          .previous = me ? ranks.at[me - 1] : -1,
                                          .site = *exchange->memory->site,
                                          .task = memory_string(task),
                                          .label = memory_string(label)};
        copies->ours = memory_resize(NULL, 2, copies->size);
        copies->theirs = copies->ours + copies->size;
        compare_tile(exchange, copies, me + 1 < ranks.count ? ranks.at[me + 1] : -1);
    }
    VEC_FREE(&tiles);
    VEC_FREE(&ranks);
}
