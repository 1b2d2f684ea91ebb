/* Replays an index launch. The call has not been checked, but one with the same key has. */
#include "runtime/divergence/call_log.h"
#include "runtime/launch/key.h"
#include "runtime/replay/recording.h"

static struct recording *apply_recording(struct repeated_launch *repeated, struct pacing pacing) {
    for (int r = 0; r < RECORDINGS; r++) {
        struct recording *recording = &repeated->recordings[r];
        if (!recording->is_complete || recording->pacing.batch != pacing.batch ||
            recording->pacing.length != pacing.length)
            continue;
        int f = 0;
        while (f < repeated->field_count &&
               snapshot_fits(&recording->fields[f].before, repeated->fields[f]))
            f++;
        /* Only now is it known that the reductions' stores are still there. */
        if (f == repeated->field_count && store_recording_apply(&recording->stores))
            return recording;
    }
    return NULL;
}

static void replay_task(const struct store_recording *stores, const struct recorded_node *recorded,
                        const tsr_launch_desc *desc) {
    struct graph *graph = stores->memory->graph;
    struct task_node *model = (struct task_node *)recorded_node_model(stores, recorded)->node;
    task_node_renew(model, desc);

    int done = 0;
    if (recorded_node_model(stores, recorded)->tiny &&
        (graph_catch_up(graph) || recorded_node_is_ready(stores, recorded)))
        done = task_node_run_here(model, graph);
    if (done == model->count) return;
    recorded_node_prepare(stores, recorded);
    struct task_node *node =
        (struct task_node *)node_copy(graph, recorded_node_model(stores, recorded));
    task_node_find_args(node);
    if (done) task_node_skip(node, done);
    recorded_node_submit(stores, recorded);
}

static void replay_other(const struct store_recording *stores,
                         const struct recorded_node *recorded) {
    recorded_node_prepare(stores, recorded);
    struct node *node = node_copy(stores->memory->graph, recorded_node_model(stores, recorded));
    if (recorded->renew) recorded->renew(node);
    recorded_node_submit(stores, recorded);
}

static bool is_task(const struct store_recording *stores, const struct recorded_node *recorded) {
    return recorded_node_model(stores, recorded)->node->run == task_node_run;
}

static void apply_to_fields(tsr_runtime *rt, struct repeated_launch *repeated,
                            const struct recording *recording) {
    repeated->skips_left = repeated->backoff = 0;
    rt->counters.replays++;
    for (int f = 0; f < repeated->field_count; f++)
        if (recording->fields[f].changes)
            snapshot_put_back(&recording->fields[f].after, repeated->fields[f]);
    VEC_EACH(count, &recording->counts)
        *count->counter += count->amount;
    if (recording->copy_events.count) copies_repeat_events(&recording->copy_events);
}

static void log_again(struct call_log *call_log, const tsr_launch_desc *desc,
                      const struct logged_launch *logged) {
    call_log_launch(call_log, desc, true, logged->key);
    if (logged->picks) call_log_launch(call_log, desc, true, logged->key + logged->picks);
}

/* The launch's roots may now belong to other regions than those that were recorded. Those have
 * their own names, and their own serial numbers in the call log. */
__attribute__((noinline)) static void
renew_regions(const tsr_runtime *rt, const tsr_launch_desc *desc, struct recording *recording) {
    recording->roots_reused = rt->objects->roots_reused;
    if (rt->call_log) recording->logged.key = launch_log_key(rt, desc, true);
    const tsr_access *accesses = desc->access.items;
    VEC_EACH(recorded, &recording->stores.nodes) {
        if (!is_task(&recording->stores, recorded)) continue;
        struct operand *operand =
            ((struct task_node *)recorded_node_model(&recording->stores, recorded)->node)->operands;
        for (size_t a = 0; a < desc->access.count; a++) {
            const struct field_set *fields = target_fields(target_from_program(accesses[a].target));
            for (int f = 0; f < fields->count; f++)
                operand++->info = fields->at[f]->info;
        }
    }
}

/* Returns true if it has replayed the launch. Otherwise it has changed only the iteration's
 * `key` and `repeated`. */
static inline bool try_replay(tsr_runtime *rt, const tsr_launch_desc *desc,
                              struct iteration *iteration) {
    if (!launch_key(rt, desc, KEY_OF_RECORDING, &iteration->key)) return false;
    struct repeated_launch *repeated = iteration->repeated =
        cache_find(&rt->replay->repeated_launches, iteration->key);
    struct recording *recording =
        repeated
            ? apply_recording(repeated, cost_pace_plan(handle_address(desc->task), repeated->plan))
            : NULL;
    if (!recording) return false;
    if (rt->replay->repeated_launches.young.count >= PREFETCH_FROM_LAUNCHES)
        prefetch_next_replays(rt->replay, desc, iteration, recording);
    if (recording->roots_reused != rt->objects->roots_reused) renew_regions(rt, desc, recording);
    if (rt->call_log) log_again(rt->call_log, desc, &recording->logged);

    /* Submit the leading transfers first, so that the fields are updated while the messages
     * travel. */
    const struct store_recording *stores = &recording->stores;
    size_t t = 0;
    for (; t < stores->nodes.count && !is_task(stores, &stores->nodes.at[t]); t++)
        replay_other(stores, &stores->nodes.at[t]);
    apply_to_fields(rt, repeated, recording);
    for (; t < stores->nodes.count; t++) {
        if (is_task(stores, &stores->nodes.at[t]))
            replay_task(stores, &stores->nodes.at[t], desc);
        else
            replay_other(stores, &stores->nodes.at[t]);
    }
    return true;
}

/* It is not inlined, so that it does not slow a replay. */
__attribute__((noinline)) static tsr_status analyse(tsr_runtime *rt, const tsr_launch_desc *desc,
                                                    struct iteration *iteration) {
    struct index_launch *index = &rt->launches->workspace->index;
    tsr_status status = index_launch_prepare(index, rt, desc);
    if (status || !index->plan) return status;
    iteration_begin(iteration, &index->launch.request, index->plan, index->pacing);
    index_launch_emit(index);
    iteration_end(iteration, &index->launch.request);
    return TSR_OK;
}

tsr_status launch_index(tsr_runtime *rt, const tsr_launch_desc *desc) {
    struct iteration iteration;
    iteration.key = DIGEST_EMPTY;
    iteration.repeated = NULL;
    if (rt->replay->is_enabled && try_replay(rt, desc, &iteration)) return TSR_OK;
    return analyse(rt, desc, &iteration);
}
