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

/* Only once the fields fit is it known that the reductions' stores are still there. */
static inline bool apply_if_it_fits(const struct recording *recording, bool is_compiled) {
    return recording->serial && recording_fits_fields(recording) &&
           recording_has_right_pacing(recording, is_compiled) &&
           store_recording_apply(&recording->stores);
}

/* The ring is in the order of recording, so a loop seldom looks past the second. */
static struct recording *apply_recording(const struct loops *loops,
                                         const struct repeated_call *repeated) {
    struct recording *recording = loops_expected(loops, repeated->serial);
    if (recording && apply_if_it_fits(recording, true)) return recording;
    for (recording = repeated->latest; !apply_if_it_fits(recording, false);)
        if ((recording = recording->next) == repeated->latest) return NULL;
    return recording;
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

void recording_put_back(const struct recording *recording) {
    const struct repeated_call *repeated = recording->repeated;
    for (size_t f = 0; f < repeated->fields.count; f++)
        if (recording->fields[f].changes)
            snapshot_put_back(&recording->fields[f].after, repeated->fields.at[f]);
}

void recording_count(const struct recording *recording, int64_t times, struct counters *counters) {
    counters->replays += times * recording->index_launches;
    VEC_EACH(count, &recording->counts)
        *count->counter += times * count->amount;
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

/* ---- Any call ---- */

/* What differs between launches, fills and runs of a step. */
struct call_kind {
    /* Notes a call in the call log. The key that it had last time is stale if a root may since have
     * been taken over, and must then be renewed. It is NULL if the caller does the logging. */
    void (*log)(tsr_runtime *rt, const void *call, struct logged_launch *logged, bool is_stale);
    bool (*transcribe)(struct transcriber *to, const void *call);
};

__attribute__((always_inline)) static inline void
repeat_steadily(tsr_runtime *rt, struct loop_call *expected, const tsr_launch_desc *descs,
                const struct call_kind *kind, const void *call) {
    if (kind->log && rt->call_log) kind->log(rt, call, &expected->logged, false);
    loops_take_next_call(rt, &rt->replay->loops, descs);
}

/* The call that a steady loop expects, if this one has the same words; or NULL. */
__attribute__((always_inline)) static inline struct loop_call *
find_verbatim(const tsr_runtime *rt, const struct call_kind *kind, const void *call) {
    struct loop_call *expected = loops_steady_call(&rt->replay->loops, rt->site);
    return expected && kind->transcribe(&(struct transcriber){.expected = expected->transcript.at},
                                        call)
               ? expected
               : NULL;
}

__attribute__((always_inline)) static inline bool replay_verbatim(tsr_runtime *rt,
                                                                  const tsr_launch_desc *descs,
                                                                  const struct call_kind *kind,
                                                                  const void *call) {
    struct loop_call *expected = find_verbatim(rt, kind, call);
    if (expected) repeat_steadily(rt, expected, descs, kind, call);
    return expected != NULL;
}

/* The iteration has its key. Returns false, and sets its `repeated`, unless a recording fits. The
 * nodes come first, so that the fields are updated while the messages travel. */
static bool check_and_replay(tsr_runtime *rt, struct iteration *iteration,
                             const tsr_launch_desc *descs, const struct call_kind *kind,
                             const void *call) {
    struct loops *loops = &rt->replay->loops;
    struct loop_call *expected = loops_steady_call(loops, rt->site);
    if (expected && digest_equal(expected->key, iteration->key)) {
        repeat_steadily(rt, expected, descs, kind, call); /* with other handles that are alike */
        return true;
    }
    if (loops->is_steady) loops_interrupt(loops, &rt->counters);
    struct repeated_call *repeated = iteration->repeated =
        cache_find(&rt->replay->repeated_calls, iteration->key);
    if (repeated) repeated->occurrences++;
    struct recording *recording = repeated ? apply_recording(loops, repeated) : NULL;
    if (!recording) {
        loops_interrupt(loops, &rt->counters);
        return false;
    }
    repeated->latest = recording;
    repeated->skips_left = repeated->backoff = 0;
    recording->used_at = repeated->occurrences;
    bool is_stale = recording->roots_reused != rt->objects->roots_reused;
    if (is_stale) renew_names(rt, repeated, recording);
    if (kind->log && rt->call_log) kind->log(rt, call, &recording->logged, is_stale);

    transcript *words = NULL;
    if (loops->is_enabled)
        words = loops_take_call(rt, iteration->key, recording, descs);
    else
        recording_submit_nodes(rt, recording, descs);
    if (words) kind->transcribe(&(struct transcriber){.written = words}, call);
    recording_put_back(recording);
    recording_count(recording, 1, &rt->counters);
    if (recording->copy_events.count)
        copies_repeat_events(&recording->copy_events, &recording->stores);
    return true;
}

/* ---- The three kinds of call ---- */

static inline void log_launch(tsr_runtime *rt, const void *desc, struct logged_launch *logged,
                              bool is_stale) {
    if (is_stale) logged->key = launch_log_key(rt, desc, true);
    call_log_launch(rt->call_log, desc, true, logged->key);
    if (logged->picks) call_log_launch(rt->call_log, desc, true, logged->key + logged->picks);
}

__attribute__((always_inline)) static inline bool transcribe_launch(struct transcriber *to,
                                                                    const void *desc) {
    return launch_transcribe(to, desc);
}

static const struct call_kind launches = {log_launch, transcribe_launch};

__attribute__((noinline)) static tsr_status replay_or_analyse(tsr_runtime *rt,
                                                              const tsr_launch_desc *desc) {
    struct iteration iteration;
    if (!rt->replay->is_enabled || !launch_key(rt, desc, KEY_OF_RECORDING, &iteration.key))
        iteration.key = DIGEST_EMPTY;
    return check_and_replay(rt, &iteration, desc, &launches, desc)
               ? TSR_OK
               : launch_analyse(rt, desc, &iteration);
}

tsr_status launch_index(tsr_runtime *rt, const tsr_launch_desc *desc) {
    return replay_verbatim(rt, desc, &launches, desc) ? TSR_OK : replay_or_analyse(rt, desc);
}

/* Returns false unless it is a fill by every rank, of at most a word. */
static inline bool fill_bits(const tsr_write_desc *desc, uint64_t *bits) {
    const tsr_value *value = &desc->value;
    if (desc->ranks.count || !value->data || value->size - 1 >= sizeof *bits) return false;
    *bits = 0;
    if (value->size == sizeof *bits)
        memcpy(bits, value->data, sizeof *bits);
    else if (value->size == sizeof(float))
        memcpy(bits, value->data, sizeof(float));
    else
        memcpy(bits, value->data, value->size);
    return true;
}

/* The key of a fill's recordings, from a call that has not been checked. Returns false unless it is
 * a fill of numbers by every rank. A replay frees no memory, so the region must also be small. */
static inline bool fill_key(const tsr_runtime *rt, const tsr_region *region,
                            const tsr_write_desc *desc, struct digest *key) {
    enum { MOST_ELEMENTS = 4096 };
    uint64_t bits;
    region = handle_from_program(region);
    if (!handle_usable(rt, (const struct handle *)region) || !fill_bits(desc, &bits) ||
        region->volume > MOST_ELEMENTS || region->sets || region->handle.is_ragged ||
        region_dtype(region) == TSR_OPAQUE)
        return false;
    *key = digest_add(region->key, region->root->recording_key);
    *key = digest_add(digest_add(*key, bits), desc->value.padding_ << 8 | desc->value.size);
    return true;
}

struct fill_call {
    tsr_region *region;
    const tsr_write_desc *desc;
};

static inline void log_fill(tsr_runtime *rt, const void *call, struct logged_launch *logged,
                            bool is_stale) {
    const struct fill_call *fill = call;
    if (is_stale || !call_log_repeat(rt->call_log, logged->key))
        logged->key = call_log_write(rt, FILL_NAME, handle_address(fill->region), fill->desc);
}

__attribute__((always_inline)) static inline bool transcribe_fill(struct transcriber *to,
                                                                  const void *call) {
    const struct fill_call *fill = call;
    const tsr_value *value = &fill->desc->value;
    uint64_t bits;
    return transcribe(to, TRANSCRIPT_OF_FILL) && transcribe(to, (uintptr_t)fill->region) &&
           fill_bits(fill->desc, &bits) && transcribe(to, bits) &&
           transcribe(to, value->padding_ << 8 | value->size);
}

static const struct call_kind fills = {log_fill, transcribe_fill};

bool fill_replay(tsr_runtime *rt, tsr_region *region, const tsr_write_desc *desc,
                 struct iteration *iteration) {
    if (replay_verbatim(rt, NULL, &fills, &(struct fill_call){region, desc})) return true;
    if (!rt->replay->is_enabled || !fill_key(rt, region, desc, &iteration->key))
        iteration->key = DIGEST_EMPTY;
    return check_and_replay(rt, iteration, NULL, &fills, &(struct fill_call){region, desc});
}

static inline bool transcribe_run(struct transcriber *to, const void *call) {
    const tsr_step *step = call;
    bool is_same = transcribe(to, TRANSCRIPT_OF_RUN) && transcribe(to, (uintptr_t)step);
    for (size_t p = 0; is_same && p < step->parameters.count; p++)
        is_same = transcribe(to, (uintptr_t)step->regions[p]);
    return is_same;
}

static const struct call_kind runs = {NULL, transcribe_run};

bool step_is_expected(const tsr_step *step) {
    return find_verbatim(step->handle.rt, &runs, step) != NULL;
}

/* A profile has a record of each launch, so there they go one by one. */
bool step_replay(tsr_step *step, struct step_calls calls, struct iteration *iteration) {
    tsr_runtime *rt = step->handle.rt;
    iteration->key = rt->replay->is_enabled && !rt->recorder ? step_key(step, calls) : DIGEST_EMPTY;
    return check_and_replay(rt, iteration, step->descs.at + calls.first, &runs, step);
}
