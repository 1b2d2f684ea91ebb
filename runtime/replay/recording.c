/* Records the iterations of an index launch that has come before, for replay.c to play. */
#include "runtime/replay/recording.h"

enum { LONGEST_BACKOFF = 1024 };

/* The filter of launches is emptied after this many, when it takes one new launch in 200 for an
 * old one. */
enum { MOST_SEEN_LAUNCHES = 1 << 16, SEEN_WORDS = MOST_SEEN_LAUNCHES / 4 };

static void recording_free(const struct repeated_launch *repeated, struct recording *recording) {
    if (!recording->fields) return;
    for (int f = 0; f < repeated->field_count; f++) {
        snapshot_free(&recording->fields[f].before);
        snapshot_free(&recording->fields[f].after);
    }
    store_recording_free(&recording->stores);
    VEC_FREE(&recording->counts);
    VEC_FREE(&recording->copy_events);
    free(recording->fields);
}

static void repeated_launch_drop(void *graph, void *object) {
    struct repeated_launch *repeated = object;
    for (int r = 0; r < RECORDINGS; r++)
        recording_free(repeated, &repeated->recordings[r]);
    launch_plan_drop(graph, repeated->plan);
    free((void *)repeated->fields);
    free(repeated);
}

void fast_paths_open(tsr_runtime *rt) {
    struct replay_state *replay = rt->replay;
    const struct launch_state *launches = rt->launches;
    replay->is_enabled =
        rt->settings.reuse && !rt->explainer && !launches->dot_graph && !rt->settings.check;
    replay->has_shortcut = replay->is_enabled && rt->rank_count == 1 && !launches->asks_priority &&
                           !mapper_places(rt->mapper) && !mapper_chooses_variants(rt->mapper);
    replay->repeated_launches = (struct cache){
        .limit = PLAN_CACHE_WEIGHT, .drop = repeated_launch_drop, .context = rt->graph};
}

void fast_paths_close(tsr_runtime *rt) {
    cache_clear(&rt->replay->repeated_launches);
    free(rt->replay->launches_seen);
    VEC_FREE(&rt->replay->prefetch_list.lines);
}

static struct repeated_launch *repeated_launch_new(const struct request *request,
                                                   struct launch_plan *plan) {
    struct repeated_launch *repeated = NEW(struct repeated_launch);
    repeated->plan = plan;
    plan->references++;
    repeated->fields = NEW_ARRAY(struct field *, (size_t)request->operand_count);
    for (const struct operand_request *operand = request->operands;
         operand < request->operands + request->operand_count; operand++) {
        int f = 0;
        while (f < repeated->field_count && repeated->fields[f] != operand->field)
            f++;
        if (f == repeated->field_count) repeated->fields[repeated->field_count++] = operand->field;
    }
    return repeated;
}

/* A launch that comes only once should cost no memory here. */
static bool has_come_before(struct replay_state *replay, struct digest key) {
    if (!replay->launches_seen) replay->launches_seen = NEW_ARRAY(uint64_t, SEEN_WORDS);
    uint64_t hash = digest_add(key, key.b).a;
    uint64_t *word = &replay->launches_seen[hash % SEEN_WORDS];
    uint64_t bits = 0;
    for (int shift = 40; shift < 64; shift += 6)
        bits |= UINT64_C(1) << (hash >> shift & 63);
    if ((*word & bits) == bits) return true;
    if (++replay->seen_count == MOST_SEEN_LAUNCHES) {
        memset(replay->launches_seen, 0, SEEN_WORDS * sizeof *word);
        replay->seen_count = 0;
    }
    *word |= bits;
    return false;
}

void iteration_begin(struct iteration *iteration, const struct request *request,
                     struct launch_plan *plan, struct pacing pacing) {
    tsr_runtime *rt = request->rt;
    iteration->recording = NULL;
    /* Sparse pieces' caches must see the same calls on every rank. */
    if (digest_equal(iteration->key, DIGEST_EMPTY) || request->is_sparse || request->is_ragged ||
        request->task->effects || request->task->launches_on_gpu ||
        request_reduces_in_order(request))
        return;
    if (!iteration->repeated) {
        if (!has_come_before(rt->replay, iteration->key)) return;
        size_t weight = 16 + plan_at(plan, plan->point_count, 0) + (size_t)plan->point_count;
        cache_insert(
            &rt->replay->repeated_launches, iteration->key,
            iteration->repeated = repeated_launch_new(request, plan),
            (size_t)min64((int64_t)weight, (int64_t)rt->replay->repeated_launches.limit / 32));
        task_note_cached(request->task, &rt->replay->repeated_launches, iteration->key);
    }
    struct repeated_launch *repeated = iteration->repeated;
    if (repeated->skips_left && repeated->skips_left--) return;
    if (repeated->plan != plan) { /* the cache has dropped the plan, and made it again */
        for (int r = 0; r < RECORDINGS; r++)
            repeated->recordings[r].is_complete = false;
        launch_plan_drop(rt->graph, repeated->plan);
        (repeated->plan = plan)->references++;
    }

    struct recording *recording = iteration->recording =
        &repeated->recordings[repeated->next_recording];
    recording->is_complete = false;
    recording->counts.count = 0;
    recording->pacing = pacing;
    recording->listed_end = 0;
    recording->logged = request->logged;
    recording->roots_reused = rt->objects->roots_reused;
    if (!recording->fields)
        recording->fields = NEW_ARRAY(struct field_change, (size_t)repeated->field_count);
    store_recording_start(&recording->stores, &rt->data->memory);
    for (int f = 0; f < repeated->field_count; f++)
        if (!snapshot_take(&recording->fields[f].before, repeated->fields[f]))
            recording->stores.is_invalid = true;
    memcpy(&iteration->counters, &rt->counters, COUNTED_BY_LAUNCHES);
    iteration->first_copy_event = rt->data->copies.events.count;
    iteration->task_points = request->task->points;
}

static void note_count(struct recording *recording, int64_t *counter, int64_t before) {
    if (*counter != before)
        VEC_PUSH(&recording->counts, (struct count){counter, *counter - before});
}

static void note_counts(struct recording *recording, tsr_runtime *rt, struct counters *before) {
    /* A replay counts as a hit for each plan that the launch looked up. */
    before->plan_hits -= rt->counters.plan_misses - before->plan_misses + 1;
    before->plan_misses = rt->counters.plan_misses;
    for (size_t at = 0; at < COUNTED_BY_LAUNCHES; at += sizeof(int64_t))
        note_count(recording, (int64_t *)((char *)&rt->counters + at),
                   *(int64_t *)((char *)before + at));
}

void iteration_end(struct iteration *iteration, const struct request *request) {
    struct repeated_launch *repeated = iteration->repeated;
    struct recording *recording = iteration->recording;
    if (!recording) return;
    /* Recording backs off after recordings that were never replayed. A replay resets the back-off.
     */
    repeated->skips_left = repeated->backoff / 4;
    repeated->backoff = (int)min64(2 * repeated->backoff + 1, LONGEST_BACKOFF);

    for (int f = 0; f < repeated->field_count; f++) {
        struct field_change *change = &recording->fields[f];
        if (!snapshot_take(&change->after, repeated->fields[f]) ||
            !snapshot_can_follow(&change->before, &change->after))
            recording->stores.is_invalid = true;
        change->changes = !snapshot_fits(&change->before, repeated->fields[f]);
    }
    if (!(recording->is_complete = store_recording_stop(&recording->stores))) return;
    note_counts(recording, request->rt, &iteration->counters);
    copies_save_events(request->rt->data, iteration->first_copy_event, &recording->copy_events);
    note_count(recording, &request->task->points, iteration->task_points);
    repeated->next_recording = (repeated->next_recording + 1) % RECORDINGS;
}
