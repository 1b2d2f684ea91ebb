/* Records the trips of an index launch that has come before, for replay.c to play. */
#include "runtime/replay/recording.h"

enum { LONGEST_PAUSE = 1024 };

static void recording_free(const struct routine *routine, struct recording *recording) {
    if (!recording->fields) return;
    for (int f = 0; f < routine->field_count; f++) {
        snapshot_free(&recording->fields[f].before);
        snapshot_free(&recording->fields[f].after);
    }
    tape_free(&recording->tape);
    VEC_FREE(&recording->counts);
    free(recording->fields);
}

static void routine_drop(void *graph, void *object) {
    struct routine *routine = object;
    for (int r = 0; r < RECORDINGS; r++)
        recording_free(routine, &routine->recordings[r]);
    launch_plan_drop(graph, routine->plan);
    free((void *)routine->fields);
    free(routine);
}

void fast_paths_open(tsr_runtime *rt) {
    struct replay_state *replay = rt->replay;
    const struct launch_state *launches = rt->launches;
    replay->is_enabled =
        rt->settings.reuse && !rt->explainer && !launches->drawing && !rt->settings.check;
    replay->has_shortcut = replay->is_enabled && rt->rank_count == 1 && !launches->asks_priority &&
                           !mapper_places(rt->mapper) && !mapper_chooses_variants(rt->mapper);
    replay->routines =
        (struct cache){.limit = PLAN_CACHE_WEIGHT, .drop = routine_drop, .context = rt->graph};
}

void fast_paths_close(tsr_runtime *rt) {
    cache_clear(&rt->replay->routines);
}

static struct routine *routine_new(const struct request *request, struct launch_plan *plan) {
    struct routine *routine = NEW(struct routine);
    routine->plan = plan;
    plan->references++;
    routine->logged = request->logged;
    routine->fields = NEW_ARRAY(struct field *, (size_t)request->use_count);
    for (const struct use *use = request->uses; use < request->uses + request->use_count; use++) {
        int f = 0;
        while (f < routine->field_count && routine->fields[f] != use->field)
            f++;
        if (f == routine->field_count) routine->fields[routine->field_count++] = use->field;
    }
    return routine;
}

/* A launch that comes only once, as on a region made in a loop, should cost no routine. */
static bool has_come_before(tsr_runtime *rt, struct digest key) {
    uint32_t *mark = &rt->replay->launches_seen[key.a % COUNT_OF(rt->replay->launches_seen)];
    uint32_t before = *mark;
    *mark = (uint32_t)(key.a >> 32);
    return before == *mark;
}

void trip_begin(struct trip *trip, const struct request *request, struct launch_plan *plan,
                struct pacing pacing) {
    tsr_runtime *rt = request->rt;
    trip->recording = NULL;
    /* Sparse pieces' caches must see the same calls on every rank. */
    if (digest_equal(trip->key, DIGEST_EMPTY) || request->is_sparse || request->task->effects ||
        request_reduces_in_order(request))
        return;
    if (!trip->routine) {
        if (!has_come_before(rt, trip->key)) return;
        size_t weight = 16 + plan_at(plan, plan->point_count, 0) + (size_t)plan->point_count;
        cache_insert(&rt->replay->routines, trip->key, trip->routine = routine_new(request, plan),
                     (size_t)min64((int64_t)weight, (int64_t)rt->replay->routines.limit / 32));
    }
    struct routine *routine = trip->routine;
    if (routine->patience && routine->patience--) return;
    if (routine->plan != plan) { /* the cache has let its own go, and made it again */
        for (int r = 0; r < RECORDINGS; r++)
            routine->recordings[r].is_whole = false;
        launch_plan_drop(rt->graph, routine->plan);
        (routine->plan = plan)->references++;
    }

    struct recording *recording = trip->recording = &routine->recordings[routine->turn];
    recording->is_whole = false;
    recording->counts.count = 0;
    recording->pacing = pacing;
    if (!recording->fields)
        recording->fields = NEW_ARRAY(struct field_change, (size_t)routine->field_count);
    tape_start(&recording->tape, &rt->data->memory);
    for (int f = 0; f < routine->field_count; f++)
        if (!snapshot_take(&recording->fields[f].before, routine->fields[f]))
            recording->tape.spoilt = true;
    memcpy(&trip->counters, &rt->counters, COUNTED_BY_LAUNCHES);
}

static void note_counts(struct recording *recording, tsr_runtime *rt, struct counters *before) {
    /* To play a recording is to find all of its plans. */
    before->plan_hits -= rt->counters.plan_misses - before->plan_misses + 1;
    before->plan_misses = rt->counters.plan_misses;
    for (size_t at = 0; at < COUNTED_BY_LAUNCHES; at += sizeof(int64_t)) {
        int64_t *counter = (int64_t *)((char *)&rt->counters + at);
        int64_t amount = *counter - *(int64_t *)((char *)before + at);
        if (amount) VEC_PUSH(&recording->counts, (struct count){counter, amount});
    }
}

void trip_end(struct trip *trip, const struct request *request) {
    struct routine *routine = trip->routine;
    struct recording *recording = trip->recording;
    if (!recording) return;
    /* A replay ends the pause. Until then, recording has been in vain. */
    routine->patience = routine->pause / 4;
    routine->pause = (int)min64(2 * routine->pause + 1, LONGEST_PAUSE);

    for (int f = 0; f < routine->field_count; f++) {
        struct field_change *change = &recording->fields[f];
        snapshot_take(&change->after, routine->fields[f]);
        change->changes = !snapshot_fits(&change->before, routine->fields[f]);
        recording->tape.spoilt |= !digest_equal(change->before.map_key, change->after.map_key);
    }
    if (!(recording->is_whole = tape_stop(&recording->tape))) return;
    note_counts(recording, request->rt, &trip->counters);
    VEC_PUSH(&recording->counts,
             (struct count){&request->task->points, routine->plan->point_count});
    routine->turn = (routine->turn + 1) % RECORDINGS;
}
