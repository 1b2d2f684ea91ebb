/* Records the iterations of a call that has come before, for replay.c to play. */
#include "runtime/replay/gpu_step.h"

enum { LONGEST_BACKOFF = 1024 };

/* The filter of calls is emptied after this many, when it takes one new call in 200 for an old
 * one. */
enum { MOST_SEEN_CALLS = 1 << 16, SEEN_WORDS = MOST_SEEN_CALLS / 4 };

static void recording_empty(tsr_runtime *rt, struct recording *recording) {
    if (recording->serial) loops_forget_history(&rt->replay->loops);
    VEC_EACH(part, &recording->parts)
        if (part->plan) launch_plan_drop(rt->graph, part->plan);
    recording->serial = 0;
    recording->parts.count = recording->counts.count = 0;
    recording->index_launches = 0;
    recording->in_loop.loop = 0;
    gpu_step_free(recording->on_gpu);
    recording->on_gpu = NULL;
}

static void repeated_call_drop(void *rt, void *object) {
    struct repeated_call *repeated = object;
    struct recording *next = repeated->latest->next;
    repeated->latest->next = NULL;
    for (struct recording *recording; (recording = next); free(recording)) {
        next = recording->next;
        recording_empty(rt, recording);
        for (size_t f = 0; f < repeated->fields.count; f++) {
            snapshot_free(&recording->fields[f].before);
            snapshot_free(&recording->fields[f].after);
        }
        store_recording_free(&recording->stores);
        VEC_FREE(&recording->parts);
        VEC_FREE(&recording->counts);
        VEC_FREE(&recording->copy_events);
        free(recording->fields);
    }
    free((void *)repeated->fields.at);
    free(repeated);
}

void fast_paths_open(tsr_runtime *rt) {
    struct replay_state *replay = rt->replay;
    const struct launch_state *launches = rt->launches;
    replay->is_enabled =
        rt->settings.reuse && !rt->explainer && !launches->dot_graph && !rt->settings.check;
    replay->has_shortcut = replay->is_enabled && !launches->asks_priority &&
                           !mapper_places(rt->mapper) && !mapper_chooses_variants(rt->mapper);
    /* A profile shows the graph's nodes and edges. */
    replay->loops.is_enabled = !rt->dry && !rt->recorder;
    replay->repeated_calls =
        (struct cache){.limit = PLAN_CACHE_WEIGHT, .drop = repeated_call_drop, .context = rt};
}

void fast_paths_close(tsr_runtime *rt) {
    cache_clear(&rt->replay->repeated_calls);
    loops_close(&rt->replay->loops);
    free(rt->replay->calls_seen);
}

/* ---- Any call ---- */

/* A call that comes only once should cost no memory here. */
static bool has_come_before(struct replay_state *replay, struct digest key) {
    if (!replay->calls_seen) replay->calls_seen = NEW_ARRAY(uint64_t, SEEN_WORDS);
    uint64_t hash = digest_add(key, key.b).a;
    uint64_t *word = &replay->calls_seen[hash % SEEN_WORDS];
    uint64_t bits = 0;
    for (int shift = 40; shift < 64; shift += 6)
        bits |= UINT64_C(1) << (hash >> shift & 63);
    if ((*word & bits) == bits) return true;
    if (++replay->seen_count == MOST_SEEN_CALLS) {
        memset(replay->calls_seen, 0, SEEN_WORDS * sizeof *word);
        replay->seen_count = 0;
    }
    *word |= bits;
    return false;
}

static bool is_due(struct replay_state *replay, const struct iteration *iteration) {
    struct repeated_call *repeated = iteration->repeated;
    if (digest_equal(iteration->key, DIGEST_EMPTY)) return false;
    if (!repeated) return has_come_before(replay, iteration->key);
    return !repeated->skips_left || !repeated->skips_left--;
}

/* The caller then adds its fields. */
static void add_repeated_call(tsr_runtime *rt, struct iteration *iteration, size_t weight) {
    struct cache *cache = &rt->replay->repeated_calls;
    cache_insert(cache, iteration->key, iteration->repeated = NEW(struct repeated_call),
                 (size_t)min64(16 + (int64_t)weight, (int64_t)cache->limit / 32));
    iteration->repeated->serial = ++rt->replay->last_serial;
    rt->launches->requests++;
}

static void add_field(tsr_runtime *rt, struct repeated_call *repeated, struct field *field) {
    if (field->last_request != rt->launches->requests) VEC_PUSH(&repeated->fields, field);
    field->last_request = rt->launches->requests;
}

/* A store never returns to an earlier version. */
static bool is_obsolete(const struct recording *recording) {
    if (!recording->serial) return true;
    if (!recording_fits_fields(recording)) return false;
    VEC_EACH(seen, &recording->stores.stores)
        if (seen->store->version != seen->version) return true;
    return false;
}

/* The recording that a new one is to replace, or NULL. A loop may meet many states, so the ring
 * grows unless it is large, or its least recently used recording has long been idle. */
static struct recording *choose_replaced(const struct repeated_call *repeated) {
    enum { ALWAYS_KEPT = 4, MOST_KEPT = 256, MOST_NODES_KEPT = 1 << 15, MOST_IDLE = 1024 };
    struct recording *recording = repeated->latest, *oldest = recording;
    size_t count = 0, nodes = 0;
    for (; recording && (!count || recording != repeated->latest); recording = recording->next) {
        if (is_obsolete(recording)) return recording;
        if (recording->used_at < oldest->used_at) oldest = recording;
        count++;
        nodes += recording->stores.nodes.count;
    }
    return count >= ALWAYS_KEPT && (count == MOST_KEPT || nodes > MOST_NODES_KEPT ||
                                    repeated->occurrences - oldest->used_at > MOST_IDLE)
               ? oldest
               : NULL;
}

static struct recording *add_recording(struct repeated_call *repeated) {
    struct recording *recording = NEW(struct recording);
    struct recording *before = repeated->latest ?: recording;
    recording->repeated = repeated;
    recording->fields = NEW_ARRAY(struct field_change, repeated->fields.count);
    recording->next = before->next;
    return before->next = recording;
}

/* Returns the bounds of what a launch uses of a field whose directory drifts; or NULL if the launch
 * may depend on more of that. A mapper may ask where any piece is. A second operand would meet the
 * directory as the first has left it, and the rest of the field decides how that is flattened. */
static const struct box *find_part(const struct launch *launch, const struct field *field) {
    if (!launch || !field->directory.drifts || mapper_places(launch->request.rt->mapper))
        return NULL;
    const struct box *part = NULL;
    for (int o = 0; o < launch->request.operand_count; o++) {
        const struct operand_request *operand = &launch->request.operands[o];
        if (operand->field != field) continue;
        if (part || operand->op || operand->sets || operand->has_margins) return NULL;
        part = &launch->requirements[o].distribution->bounds;
    }
    return part;
}

/* `launch` is NULL unless the call is one launch. */
static void iteration_begin(tsr_runtime *rt, struct iteration *iteration,
                            const struct launch *launch) {
    struct repeated_call *repeated = iteration->repeated;
    struct recording *recording = iteration->recording = repeated->latest =
        choose_replaced(repeated) ?: add_recording(repeated);
    recording_empty(rt, recording);
    recording->used_at = repeated->occurrences;
    recording->roots_reused = rt->objects->roots_reused;
    store_recording_start(&recording->stores, &rt->data->memory);
    for (size_t f = 0; f < repeated->fields.count; f++) {
        struct field *field = repeated->fields.at[f];
        struct field_change *change = &recording->fields[f];
        change->info = field->info;
        snapshots_begin(&change->before, &change->after, field, find_part(launch, field));
    }
    memcpy(&iteration->counters, &rt->counters, COUNTED_BY_LAUNCHES);
    iteration->first_copy_event = rt->data->copies.events.count;
}

static void note_count(struct recording *recording, int64_t *counter, int64_t before) {
    if (*counter != before)
        VEC_PUSH(&recording->counts, (struct count){counter, *counter - before});
}

static void note_counts(struct recording *recording, tsr_runtime *rt, struct counters *before) {
    /* A replay counts as a hit for each plan that the call looked up. */
    before->plan_hits -= rt->counters.plan_misses - before->plan_misses;
    before->plan_misses = rt->counters.plan_misses;
    for (size_t at = 0; at < COUNTED_BY_LAUNCHES; at += sizeof(int64_t))
        note_count(recording, (int64_t *)((char *)&rt->counters + at),
                   *(int64_t *)((char *)before + at));
}

void iteration_end(tsr_runtime *rt, struct iteration *iteration, bool was_refused) {
    struct repeated_call *repeated = iteration->repeated;
    struct recording *recording = iteration->recording;
    if (!recording) return;
    /* Recording backs off after recordings that were never replayed. A replay resets the back-off.
     */
    repeated->skips_left = repeated->backoff / 4;
    repeated->backoff = (int)min64(2 * repeated->backoff + 1, LONGEST_BACKOFF);

    recording->stores.is_invalid |= was_refused;
    for (size_t f = 0; f < repeated->fields.count; f++) {
        struct field_change *change = &recording->fields[f];
        change->changes = snapshots_end(&change->before, &change->after, repeated->fields.at[f]);
        recording->stores.is_invalid |= !snapshot_can_follow(&change->before, &change->after);
    }
    if (!store_recording_stop(&recording->stores)) return;
    recording->serial = ++rt->replay->last_serial;
    VEC_EACH(recorded, &recording->stores.nodes) {
        struct task_node *task = recorded_task(&recording->stores, recorded);
        if (task) task_node_relocate(task);
    }
    note_counts(recording, rt, &iteration->counters);
    copies_save_events(rt->data, iteration->first_copy_event, &recording->copy_events);
}

/* ---- Launches ---- */

/* A snapshot knows of sparse pieces through the ghost copies that a field keeps for them. */
bool launch_is_recordable(const struct request *request) {
    for (int o = 0; request->is_sparse && o < request->operand_count; o++) {
        const struct operand_request *operand = &request->operands[o];
        if (operand->sets && (operand->op || operand->privilege == PRIVILEGE_OUTLINE)) return false;
    }
    return !request->is_ragged && !request->task->effects && !request->task->launches_on_gpu &&
           !request_reduces_in_order(request) && request->desc.args.size <= ARGS_IN_NODE;
}

static void add_part(struct recording *recording, struct recorded_part part) {
    part.end = recording->stores.nodes.count;
    if (part.plan) part.plan->references++;
    VEC_PUSH(&recording->parts, part);
}

static void record_index_launch(struct index_launch *index, struct recording *recording) {
    tsr_task *task = index->launch.request.task;
    struct launch_plan *plan = index->plan;
    int64_t points = task->points;
    index_launch_emit(index);
    note_count(recording, &task->points, points);
    recording->index_launches++;
    add_part(recording, (struct recorded_part){
                            plan->point_count ? &task->variants[plan->variants[0]] : NULL,
                            plan->point_bytes, plan->point_count, index->pacing, .plan = plan});
}

static void record_single_launch(struct single_launch *single, struct recording *recording) {
    tsr_task *task = single->launch.request.task;
    const struct work *work = &single->launch.work;
    int64_t points = task->points;
    single_launch_emit(single);
    note_count(recording, &task->points, points);
    struct recorded_part part = {0};
    if (single->is_here)
        part = (struct recorded_part){single->variant, work->point_bytes, 1,
                                      .pacing = {1, work->length}};
    add_part(recording, part);
}

tsr_status launch_analyse(tsr_runtime *rt, const tsr_launch_desc *desc,
                          struct iteration *iteration) {
    struct index_launch *index = &rt->launches->workspace->index;
    const struct request *request = &index->launch.request;
    uint64_t sparse_version = rt->data->exchange.sparse_version;
    tsr_status status = index_launch_prepare(index, rt, desc);
    if (status || !index->plan) return status;
    if (!launch_is_recordable(request) || sparse_version != rt->data->exchange.sparse_version ||
        !is_due(rt->replay, iteration)) {
        index_launch_emit(index);
        return TSR_OK;
    }
    if (!iteration->repeated) {
        int points = index->plan->point_count;
        add_repeated_call(rt, iteration, plan_at(index->plan, points, 0) + (size_t)points);
        for (int o = 0; o < request->operand_count; o++)
            add_field(rt, iteration->repeated, request->operands[o].field);
        task_note_cached(request->task, &rt->replay->repeated_calls, iteration->key);
    }
    iteration_begin(rt, iteration, &index->launch);
    iteration->counters.plan_hits--; /* for the launch's own plan */
    iteration->recording->logged = request->logged;
    record_index_launch(index, iteration->recording);
    iteration_end(rt, iteration, false);
    return TSR_OK;
}

/* ---- Fills ---- */

void fill_recording_begin(const tsr_region *region, uint64_t logged, struct iteration *iteration) {
    tsr_runtime *rt = region->handle.rt;
    iteration->recording = NULL;
    if (!is_due(rt->replay, iteration)) return;
    if (!iteration->repeated) {
        add_repeated_call(rt, iteration, 0);
        add_field(rt, iteration->repeated, region->fields->at[0]);
    }
    iteration_begin(rt, iteration, NULL);
    iteration->recording->logged.key = logged;
}

/* A fill with a large element, or of a field with a second store, changes more than is recorded. */
void record_fill(const tsr_region *region, struct recording *recording) {
    const struct field *field = region->fields->at[0];
    if (field->wrapped || (size_t)field->info->size > sizeof(struct element))
        recording->stores.is_invalid = true;
    add_part(recording, (struct recorded_part){0});
}

/* ---- Steps ---- */

void step_note_storage(tsr_step *step) {
    for (size_t p = 0; p < step->parameters.count; p++)
        step->parameters.at[p].has_new_storage = !has_come_before(
            step->handle.rt->replay,
            digest_add(digest_add(step->entry, p), step->regions[p]->root->recording_key));
}

void step_recording_begin(tsr_step *step, struct step_calls calls, struct iteration *iteration) {
    tsr_runtime *rt = step->handle.rt;
    iteration->recording = NULL;
    if (!is_due(rt->replay, iteration)) return;
    if (!iteration->repeated) {
        add_repeated_call(rt, iteration, 4 * (calls.end - calls.first) + step->parameters.count);
        for (size_t c = calls.first; c < calls.end; c++)
            for (size_t a = 0; a < step->descs.at[c].access.count; a++) {
                const struct field_set *fields = step_bound_root(step, c, a)->all;
                for (int f = 0; f < fields->count; f++)
                    add_field(rt, iteration->repeated, fields->at[f]);
            }
    }
    iteration_begin(rt, iteration, NULL);
    iteration->recording->is_step = true;
}

tsr_status step_record_launch(tsr_runtime *rt, const tsr_launch_desc *desc, bool is_index,
                              struct iteration *iteration) {
    struct recording *recording = iteration->recording;
    struct index_launch *index = &rt->launches->workspace->index;
    struct single_launch *single = &rt->launches->workspace->single;
    tsr_status status =
        is_index ? index_launch_prepare(index, rt, desc) : single_launch_prepare(single, rt, desc);
    if (status) return status;
    if (!launch_is_recordable(is_index ? &index->launch.request : &single->launch.request))
        recording->stores.is_invalid = true;
    if (!is_index)
        record_single_launch(single, recording);
    else if (index->plan)
        record_index_launch(index, recording);
    else
        add_part(recording, (struct recorded_part){0});
    return TSR_OK;
}
