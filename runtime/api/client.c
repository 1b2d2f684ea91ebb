/* The calls on which io/ builds. */
#include "runtime/api/api.h"
#include "runtime/call/call.h"

#include <stdio.h>

struct job *client_job(tsr_runtime *rt) {
    return rt->job;
}

struct network *client_network(tsr_runtime *rt) {
    return rt->network;
}

const struct settings *client_settings(tsr_runtime *rt) {
    return &rt->settings;
}

tsr_runtime *client_runtime(const tsr_call *call) {
    return runtime_of_call(call);
}

struct background_work *background_get(tsr_runtime *rt) {
    return rt->api->background;
}

void background_set(tsr_runtime *rt, struct background_work *work) {
    rt->api->background = work;
}

/* The work stays registered until it has finished, because its tasks may look it up. */
void background_await(tsr_runtime *rt) {
    struct background_work *work = rt->api->background;
    if (work) work->finish(work);
    rt->api->background = NULL;
}

void client_copy_view(tsr_runtime *rt, const tsr_view *to, const tsr_view *from) {
    mover_copy(&(struct mover){&rt->data->memory, &host_queue}, to, from);
}

tsr_partition *client_blocks(tsr_region *region, const tsr_partition *model) {
    region = handle_if_live(region);
    model = handle_if_live(model);
    if (!model || model->sets || model->tiling.box_tree ||
        !box_contains(&model->tiling.bounds, &region->box))
        return partition_evenly(region);
    tsr_partition draft = partition_draft_like(model);
    draft.tiling = tiling_without_halo(&model->tiling);
    return partition_create(region, &draft);
}

void client_blocks_discard(tsr_partition *blocks, tsr_site site) {
    partition_discard(blocks, site);
}

struct marker {
    struct node node;
    void (*then)(void *context, bool failed);
    void *context;
};

static bool run_marker(struct node *node, struct queue *queue) {
    (void)queue;
    const struct marker *marker = (struct marker *)node;
    marker->then(marker->context, graph_failed(node->graph));
    return true;
}

uint64_t client_after_all(tsr_runtime *rt, void (*then)(void *context, bool failed),
                          void *context) {
    struct marker *marker = NODE_NEW(rt->graph, struct marker, NODE_INLINE, run_marker);
    marker->then = then;
    marker->context = context;
    for (node_id id = graph_oldest(rt->graph); id < node_current(rt->graph); id++)
        node_await(rt->graph, id);
    return node_submit(rt->graph);
}

struct sleeper {
    struct node node;
    bool (*is_over)(void *context, struct node *sleeper);
    void *context;
};

static bool run_sleeper(struct node *node, struct queue *queue) {
    (void)queue;
    const struct sleeper *sleeper = (struct sleeper *)node;
    return sleeper->is_over(sleeper->context, node);
}

bool node_awaits_checkpoint(const struct node *node) {
    return node->run == run_sleeper;
}

void client_sleep(tsr_runtime *rt, uint64_t after_all,
                  bool (*is_over)(void *context, struct node *sleeper), void *context) {
    struct sleeper *sleeper = NODE_NEW(rt->graph, struct sleeper, NODE_INLINE, run_sleeper);
    sleeper->is_over = is_over;
    sleeper->context = context;
    node_await(rt->graph, after_all);
    graph_wait(rt->graph, node_submit(rt->graph));
}

void client_wake(struct node *sleeper) {
    node_finish(sleeper);
}

void client_note(tsr_runtime *rt, const char *verb, const char *path) {
    char what[TSR_MAX_NAME + 1];
    snprintf(what, sizeof what, "to %s %s", verb, path ? path : "");
    call_log_call(rt, "a call on a file", what, digest_string(DIGEST_EMPTY, verb).a);
}

/* Sparse pieces that overlap are not known to be complete, unless they are periodic halos. */
static void describe_pieces(const tsr_partition *partition, struct target_info *info) {
    const struct tiling *tiling = &partition->tiling;
    info->disjoint = tiling->disjoint;
    if (!tiling->box_tree && !partition->sets) {
        info->complete = box_contains(&tiling->bounds, &partition->region->box);
        return;
    }
    struct distribution distribution = partition_distribution(partition, NULL);
    struct distribution owners = distribution_owners(&distribution);
    struct sets *sets = partition->sets;
    if (sets) {
        sets_trim(sets);
        const struct footprint *own = footprint_get(sets, &owners, -1);
        info->disjoint =
            !sets->wrapped && !overlap_find(sets->exchange, &sets->frame,
                                            (const struct distribution *[]){&owners, &owners},
                                            (const struct footprint *[]){own, own})
                                   .across;
        int64_t count = 0;
        for (int piece = 0; info->disjoint && piece < tiling->tile_count; piece++)
            count += sets->counts[piece];
        info->complete =
            !partition->region->sets && (sets->wrapped ? tiling_blocks_cover_bounds(tiling)
                                                       : count == region_count(partition->region));
    } else {
        box_list gaps = {0};
        if (!box_empty(&partition->region->box))
            distribution_subtract(&owners, &partition->region->box, EVERY_RANK, MAX_POINTS, &gaps);
        info->complete = !gaps.count;
        VEC_FREE(&gaps);
    }
    distribution_release(&owners);
    distribution_release(&distribution);
}

tsr_status client_begin_target(tsr_target target, const tsr_header *given, void *desc, size_t size,
                               bool writes, struct target_info *info) {
    tsr_runtime *rt = runtime_of_target(target);
    tsr_status status = api_begin_with(rt, given, desc, size);
    if (!status)
        status = target_accept(rt, given->site, &target, target.region ? "region" : "partition");
    if (status) return status;

    tsr_region *region = target_region(target);
    const struct field_set *fields = target_fields(target);
    if ((status = fields_check_holds(region, fields, holds_that_forbid(writes), given->site)))
        return status;
    *info = (struct target_info){.rt = rt,
                                 .region = region,
                                 .name = region->root->name,
                                 .field_count = fields->count,
                                 .has_several_fields = region->root->all->count > 1,
                                 .periodic = region->sets && region->sets->wrapped,
                                 .sparse = target_is_sparse(target),
                                 .disjoint = true,
                                 .complete = true};
    for (int f = 0; f < fields->count; f++) {
        info->fields[f].name = fields->at[f]->info->name;
        info->fields[f].dtype = fields->at[f]->info->dtype;
        info->fields[f].size = fields->at[f]->info->size;
        info->fields[f].has_default_name = !strcmp(info->fields[f].name, DEFAULT_FIELD);
    }
    if (target.partition) describe_pieces(target.partition, info);
    return TSR_OK;
}

struct rank_outcome {
    struct digest digest;
    struct error error; /* sent only as far as the end of its text */
};

tsr_status client_agree(tsr_runtime *rt, tsr_site site, const struct error *error,
                        struct digest digest, const char *mismatch) {
    call_log_compare(rt); /* or the all-gather might match that of a different call */
    struct rank_outcome mine = {.digest = digest};
    if (error->status) mine.error = *error;
    size_t size = offsetof(struct rank_outcome, error.text) + strlen(mine.error.text) + 1;
    struct error outcome = {0};
    struct job_part *parts = job_all_gather(rt->job, &mine, size, &outcome);
    if (!parts) {
        graph_fail(rt->graph, &outcome);
        return outcome.status;
    }

    bool same = true;
    for (int rank = 0; rank < rt->rank_count && !outcome.status; rank++) {
        struct rank_outcome theirs = {0};
        memcpy(&theirs, parts[rank].data,
               (size_t)min64((int64_t)parts[rank].size, sizeof theirs - 1));
        outcome = theirs.error;
        same &= digest_equal(theirs.digest, digest);
    }
    free(parts);
    if (!outcome.status && !same) error_format(&outcome, TSR_ERROR_FILE, "%s", mismatch);
    return outcome.status ? refuse_with(rt, site, &outcome) : TSR_OK;
}
