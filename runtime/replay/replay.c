/* Replays an index launch, a fill or a run of a step. The first two have not been checked, but a
 * call with the same key has. */
#include "runtime/divergence/call_log.h"
#include "runtime/launch/key.h"
#include "runtime/replay/gpu_step.h"

bool recording_has_right_pacing(const struct recording *recording, bool is_compiled) {
    VEC_EACH(part, &recording->parts) {
        if (!part->variant) continue;
        struct pacing wanted = cost_pace(part->variant, part->point_bytes, part->points);
        if (is_compiled && wanted.length != LENGTH_LONG) wanted.length = part->pacing.length;
        if (!pacing_serves(part->pacing, wanted, part->points)) return false;
    }
    return true;
}

static inline bool apply_if_it_fits(const struct repeated_call *repeated,
                                    const struct recording *recording, bool is_compiled) {
    if (!recording->serial) return false;
    for (size_t f = 0; f < repeated->fields.count; f++)
        if (!snapshot_fits(&recording->fields[f].before, repeated->fields.at[f])) return false;
    /* Only now is it known that the reductions' stores are still there. */
    return recording_has_right_pacing(recording, is_compiled) &&
           store_recording_apply(&recording->stores);
}

static struct recording *apply_recording(const struct replay_state *replay,
                                         struct repeated_call *repeated) {
    uintptr_t offset = (uintptr_t)loops_expected(&replay->loops) - (uintptr_t)repeated->recordings;
    if (offset < sizeof repeated->recordings && offset % sizeof(struct recording) == 0) {
        struct recording *expected = &repeated->recordings[offset / sizeof(struct recording)];
        if (apply_if_it_fits(repeated, expected, true)) return expected;
    }
    for (int r = 0; r < RECORDINGS; r++)
        if (apply_if_it_fits(repeated, &repeated->recordings[r], false))
            return &repeated->recordings[r];
    return NULL;
}

/* ---- Nodes that go into the graph ---- */

static void replay_task(tsr_runtime *rt, const struct store_recording *stores,
                        const struct recorded_node *recorded, const tsr_launch_desc *desc) {
    struct graph *graph = rt->graph;
    struct task_node *model = recorded_task(stores, recorded);
    task_node_renew(model, desc);
    if (model->sampled) loops_forget_history(&rt->replay->loops); /* a schedule takes no samples */

    int done = 0;
    if (recorded_node_model(stores, recorded)->tiny &&
        (graph_catch_up(graph) || recorded_node_is_ready(stores, recorded)))
        done = task_node_run_here(model, graph);
    if (done == model->count) return;
    recorded_node_prepare(stores, recorded);
    struct task_node *node =
        (struct task_node *)node_copy(graph, recorded_node_model(stores, recorded));
    task_node_relocate(node);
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

inline void recording_submit_node(tsr_runtime *rt, const struct store_recording *stores,
                                  const struct recorded_node *recorded,
                                  const tsr_launch_desc *desc) {
    if (recorded_task(stores, recorded))
        replay_task(rt, stores, recorded, desc);
    else
        replay_other(stores, recorded);
}

void recording_submit_nodes(tsr_runtime *rt, struct recording *recording,
                            const tsr_launch_desc *descs) {
    const struct store_recording *stores = &recording->stores;
    const struct recorded_node *recorded = stores->nodes.at;
    if (recording->is_step && rt->gpu && gpu_step_submit(rt, recording, descs)) return;
    for (size_t p = 0; p < recording->parts.count; p++)
        for (; recorded < stores->nodes.at + recording->parts.at[p].end; recorded++)
            recording_submit_node(rt, stores, recorded, &descs[p]);
}

/* ---- The rest of a replay ---- */

void recording_put_back(const struct repeated_call *repeated, const struct recording *recording) {
    for (size_t f = 0; f < repeated->fields.count; f++)
        if (recording->fields[f].changes)
            snapshot_put_back(&recording->fields[f].after, repeated->fields.at[f]);
}

void recording_count(const struct recording *recording, int64_t times, struct counters *counters) {
    counters->replays += times * recording->index_launches;
    VEC_EACH(count, &recording->counts)
        *count->counter += times * count->amount;
}

/* The nodes come first, so that the fields are updated while the messages travel. */
static inline void finish_replay(tsr_runtime *rt, const struct iteration *iteration,
                                 struct recording *recording, const tsr_launch_desc *descs) {
    struct repeated_call *repeated = iteration->repeated;
    if (rt->replay->loops.is_enabled)
        loops_take_call(rt, iteration->key, repeated, recording, descs);
    else
        recording_submit_nodes(rt, recording, descs);
    repeated->skips_left = repeated->backoff = 0;
    recording_put_back(repeated, recording);
    recording_count(recording, 1, &rt->counters);
    if (recording->copy_events.count)
        copies_repeat_events(&recording->copy_events, &recording->stores);
}

static void rename_operands(const struct repeated_call *repeated, struct recording *recording,
                            struct task_node *task) {
    for (int o = 0; o < task->operand_count; o++) {
        size_t f = 0;
        while (recording->fields[f].info != task->operands[o].info)
            f++;
        task->operands[o].info = repeated->fields.at[f]->info;
    }
}

/* The call's roots may now belong to other regions than those that were recorded, and those may
 * have other names. */
__attribute__((noinline)) static void
renew_names(tsr_runtime *rt, const struct repeated_call *repeated, struct recording *recording) {
    recording->roots_reused = rt->objects->roots_reused;
    size_t f = 0;
    while (f < repeated->fields.count && recording->fields[f].info == repeated->fields.at[f]->info)
        f++;
    if (f == repeated->fields.count) return;
    VEC_EACH(recorded, &recording->stores.nodes) {
        struct task_node *task = recorded_task(&recording->stores, recorded);
        if (task) rename_operands(repeated, recording, task);
    }
    for (; f < repeated->fields.count; f++)
        recording->fields[f].info = repeated->fields.at[f]->info;
    recording->serial = ++rt->replay->last_serial;
    loops_forget_history(&rt->replay->loops);
}

/* Returns NULL, and changes only the iteration's `repeated`, unless a recording fits. */
static inline struct recording *begin_replay(tsr_runtime *rt, struct iteration *iteration) {
    iteration->repeated = cache_find(&rt->replay->repeated_calls, iteration->key);
    return iteration->repeated ? apply_recording(rt->replay, iteration->repeated) : NULL;
}

static inline bool replay_launch(tsr_runtime *rt, const tsr_launch_desc *desc,
                                 struct iteration *iteration) {
    if (!launch_key(rt, desc, KEY_OF_RECORDING, &iteration->key)) return false;
    struct recording *recording = begin_replay(rt, iteration);
    if (!recording) return false;
    if (rt->replay->repeated_calls.young.count >= PREFETCH_FROM_LAUNCHES)
        prefetch_next_replays(rt->replay, desc, iteration, recording);
    struct logged_launch *logged = &recording->logged;
    if (recording->roots_reused != rt->objects->roots_reused) {
        renew_names(rt, iteration->repeated, recording);
        if (rt->call_log) logged->key = launch_log_key(rt, desc, true);
    }
    if (rt->call_log) launch_log_again(rt->call_log, desc, logged);
    finish_replay(rt, iteration, recording, desc);
    return true;
}

tsr_status launch_index(tsr_runtime *rt, const tsr_launch_desc *desc) {
    struct iteration iteration;
    iteration.key = DIGEST_EMPTY;
    iteration.repeated = NULL;
    if (rt->replay->is_enabled && replay_launch(rt, desc, &iteration)) return TSR_OK;
    return launch_analyse(rt, desc, &iteration);
}

bool fill_replay(tsr_runtime *rt, tsr_region *region, const tsr_write_desc *desc,
                 struct iteration *iteration) {
    iteration->key = DIGEST_EMPTY;
    if (!rt->replay->is_enabled || !fill_key(rt, region, desc, &iteration->key)) return false;
    struct recording *recording = begin_replay(rt, iteration);
    if (!recording) return false;
    if (recording->roots_reused != rt->objects->roots_reused) {
        recording->roots_reused = rt->objects->roots_reused;
        recording->logged.key = call_log_write(rt, FILL_NAME, handle_address(region), desc);
    } else if (rt->call_log) {
        fill_log_again(rt, region, desc, recording);
    }
    finish_replay(rt, iteration, recording, NULL);
    return true;
}

/* A profile has a record of each launch, so there a step's launches are replayed one by one. */
bool step_replay(tsr_step *step, struct iteration *iteration) {
    tsr_runtime *rt = step->handle.rt;
    iteration->key = DIGEST_EMPTY;
    if (!rt->replay->is_enabled || rt->recorder || !step->descs.count) return false;
    iteration->key = step->key;
    struct recording *recording = begin_replay(rt, iteration);
    if (!recording) return false;
    if (recording->roots_reused != rt->objects->roots_reused)
        renew_names(rt, iteration->repeated, recording);
    finish_replay(rt, iteration, recording, step->descs.at);
    return true;
}
