/* Replays an index launch. The call has not been checked, but one with the same key has. */
#include "runtime/launch/routine.h"

/* Whether reading the projection is safe. */
static bool is_sound(const tsr_projection *projection) {
    return projection->size == sizeof *projection &&
           (unsigned)projection->shift.count <= TSR_MAX_AXES &&
           (unsigned)projection->axes.count <= TSR_MAX_AXES &&
           (projection->args.data || !projection->args.size);
}

/* Of all that a call says, but for its line and its arguments' values. Returns false if a check
 * must look at it first. */
static bool find_key(const tsr_runtime *rt, const tsr_launch_desc *desc, struct digest *out) {
    const tsr_list *list = &desc->access;
    const tsr_value *args = &desc->args;
    if (!launch_is_usual(rt, desc) || (unsigned)desc->grid.count > TSR_MAX_AXES) return false;
    struct digest key = digest_add(desc->task->key, desc->tag);
    key = digest_add(key, (uint64_t)(unsigned)desc->priority << 32 | args->size << 8 | list->count);
    if (desc->grid.count) key = grid_digest(key, &desc->grid);
    if (desc->axes) key = digest_string(digest_add(key, 1), desc->axes);
    if (desc->ranks.count) {
        if (!desc->ranks.items || desc->ranks.item_size != sizeof(int) ||
            desc->ranks.count > MAX_LISTED)
            return false;
        key = digest_bytes(digest_add(key, 2), desc->ranks.items, desc->ranks.count * sizeof(int));
    }

    const tsr_access *access = list->items;
    for (size_t a = 0; a < list->count; a++, access++) {
        tsr_target target = target_from_program(access->target);
        if (!handle_usable(rt, target_handle(target))) return false;
        /* A handle's key is random, so the small numbers may share a round with it. */
        struct digest handle = target.region ? target.region->key : target.partition->key;
        uint64_t how = (uint64_t)access->op << 32 ^ (uint64_t)access->privilege << 3 ^
                       (uint64_t)!target.region << 2 ^ (uint64_t)!access->projection << 1 ^
                       access->packed;
        key = digest_add(key, handle.a + target_fields(target)->at[0]->store->serial);
        key = digest_add(key, handle.b + how);
        if (access->projection && !is_sound(access->projection)) return false;
        if (access->projection) key = projection_digest(key, access->projection);
    }
    *out = key;
    return true;
}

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

bool routine_replay(tsr_runtime *rt, const tsr_launch_desc *desc, struct trip *trip) {
    if (!find_key(rt, desc, &trip->key)) return false;
    struct routine *routine = trip->routine = cache_find(&rt->routines, trip->key);
    const struct recording *recording =
        routine ? cue(routine, cost_pace_plan(desc->task, routine->plan)) : NULL;
    if (!recording) return false;
    if (rt->call_log) call_log_launch_again(rt->call_log, desc, &routine->noted);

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
