/* Replays an index launch. The call has not been checked, but one with the same key has. */
#include "runtime/divergence/call_log.h"
#include "runtime/launch/key.h"
#include "runtime/replay/recording.h"

static const struct recording *cue(const struct routine *routine, struct pacing pacing) {
    for (int r = 0; r < RECORDINGS; r++) {
        const struct recording *recording = &routine->recordings[r];
        if (!recording->is_whole || recording->pacing.batch != pacing.batch ||
            recording->pacing.length != pacing.length)
            continue;
        int f = 0;
        while (f < routine->field_count &&
               snapshot_fits(&recording->fields[f].before, routine->fields[f]))
            f++;
        /* Only now is it known that the reductions' stores are still there. */
        if (f == routine->field_count && tape_cue(&recording->tape)) return recording;
    }
    return NULL;
}

static void play_task(const struct tape *tape, const struct take *take,
                      const tsr_launch_desc *desc) {
    struct graph *graph = tape->memory->graph;
    struct task_node *model = (struct task_node *)take_model(tape, take)->node;
    task_node_renew(model, desc);

    int done = 0;
    if (take_model(tape, take)->tiny && (graph_catch_up(graph) || take_is_free(tape, take)))
        done = task_node_run_here(model, graph);
    if (done == model->count) return;
    struct task_node *node = (struct task_node *)node_copy(graph, take_model(tape, take));
    task_node_find_args(node);
    if (done) task_node_skip(node, done);
    take_submit(tape, take);
}

static void play_other(const struct tape *tape, const struct take *take) {
    struct node *node = node_copy(tape->memory->graph, take_model(tape, take));
    if (take->renew) take->renew(node);
    take_submit(tape, take);
}

static bool is_task(const struct tape *tape, const struct take *take) {
    return take_model(tape, take)->node->run == task_node_run;
}

static void keep_books(tsr_runtime *rt, struct routine *routine,
                       const struct recording *recording) {
    routine->patience = routine->pause = 0;
    rt->counters.replays++;
    for (int f = 0; f < routine->field_count; f++)
        if (recording->fields[f].changes)
            snapshot_put_back(&recording->fields[f].after, routine->fields[f]);
    VEC_EACH(count, &recording->counts)
        *count->counter += count->amount;
}

static void log_again(struct call_log *call_log, const tsr_launch_desc *desc,
                      const struct logged_launch *logged) {
    call_log_launch(call_log, desc, true, logged->key);
    if (logged->picks) call_log_launch(call_log, desc, true, logged->picks);
}

/* Unless it has made the launch, it returns false and has set only the key and the routine. */
static inline bool routine_replay(tsr_runtime *rt, const tsr_launch_desc *desc, struct trip *trip) {
    if (!launch_key(rt, desc, KEY_OF_RECORDING, &trip->key)) return false;
    struct routine *routine = trip->routine = cache_find(&rt->replay->routines, trip->key);
    const struct recording *recording =
        routine ? cue(routine, cost_pace_plan(desc->task, routine->plan)) : NULL;
    if (!recording) return false;
    if (rt->call_log) log_again(rt->call_log, desc, &routine->logged);

    /* The books are kept while the messages travel. */
    const struct tape *tape = &recording->tape;
    size_t t = 0;
    for (; t < tape->takes.count && !is_task(tape, &tape->takes.at[t]); t++)
        play_other(tape, &tape->takes.at[t]);
    keep_books(rt, routine, recording);
    for (; t < tape->takes.count; t++) {
        if (is_task(tape, &tape->takes.at[t]))
            play_task(tape, &tape->takes.at[t], desc);
        else
            play_other(tape, &tape->takes.at[t]);
    }
    return true;
}

/* It is not inlined, so that a replay does without its large frame. */
__attribute__((noinline)) static tsr_status analyse(tsr_runtime *rt, const tsr_launch_desc *desc,
                                                    struct trip *trip) {
    struct index_launch index;
    tsr_status status = index_launch_prepare(&index, rt, desc);
    if (status || !index.plan) return status;
    trip_begin(trip, &index.launch.request, index.plan, index.pacing);
    index_launch_emit(&index);
    trip_end(trip, &index.launch.request);
    return TSR_OK;
}

tsr_status launch_index(tsr_runtime *rt, const tsr_launch_desc *desc) {
    struct trip trip;
    trip.key = DIGEST_EMPTY;
    trip.routine = NULL;
    if (rt->replay->is_enabled && descriptor_is_current(desc) && routine_replay(rt, desc, &trip))
        return TSR_OK;
    return analyse(rt, desc, &trip);
}
