/* A call that has come before, on the same fields: an index launch, a fill or a tsr_step. Its
 * iterations are recorded, and one that finds everything as a recording found it is replayed.
 *
 * A replay must have exactly the effect of the call. No code has to tell a recording what it has
 * changed, because the recording compares the state before and after:
 *   - A snapshot has each field's state. See data/coherence/snapshot.c.
 *   - A store recording has what was valid where the call looked, and each node it submitted.
 *     See data/instances/recording.c.
 *   - The counters are recorded as differences.
 * The recording is dropped if the call did anything that cannot be repeated: if it drew a serial
 * number for a new store, instance or reduction, if a reduction or buffer went away, or if
 * the graph has a node that was not recorded. */
#pragma once

#include "data/instances/recording.h"
#include "runtime/divergence/call_log.h"
#include "runtime/launch/launch.h"
#include "runtime/replay/replay.h"
#include "runtime/replay/step.h"

/* One launch or fill of a recorded call. */
struct recorded_part {
    struct variant *variant; /* of its first point; NULL if this rank has none */
    int64_t point_bytes;
    int points;
    struct pacing pacing;
    size_t end;               /* of its nodes */
    struct launch_plan *plan; /* into which those point; or NULL */
};

struct recording {
    uint64_t serial; /* 0 unless it is complete; new whenever its nodes change */
    VEC(struct recorded_part) parts;
    int index_launches;
    bool is_step;
    int listed_count;    /* its lines in the prefetch list */
    uint64_t listed_end; /* where they end, counting those dropped; 0 if they are not listed */
    struct loop_place in_loop;
    struct gpu_step *on_gpu; /* of a tsr_step; or NULL */
    struct logged_launch logged;
    uint64_t roots_reused; /* the runtime's count, when `logged` and the nodes' names were right */
    struct field_change {
        bool changes;
        const struct field_info *info; /* that its tasks have; it may have been freed */
        struct snapshot before, after;
    } * fields; /* NULL until it is first used */
    VEC(struct count {
        int64_t *counter;
        int64_t amount;
    }) counts;
    copy_event_list copy_events;
    struct store_recording stores;
};

/* A call in a loop may meet a few different states, as when another launch comes between now
 * and then, and a few different pacings. */
enum { RECORDINGS = 4 };

struct repeated_call {
    VEC(struct field *) fields; /* they exist whenever a call has this key */
    int next_recording;         /* the next to be replaced */
    int skips_left, backoff;    /* iterations to leave unrecorded, and the current back-off */
    struct recording recordings[RECORDINGS];
};

static inline struct task_node *recorded_task(const struct store_recording *stores,
                                              const struct recorded_node *recorded) {
    struct node *node = recorded_node_model(stores, recorded)->node;
    return node->run == task_node_run ? (struct task_node *)node : NULL;
}

/* What is known of a call between its failed replay and its end. */
struct iteration {
    struct digest key; /* empty if it can never be replayed */
    struct repeated_call *repeated;
    struct recording *recording; /* or NULL */
    size_t first_copy_event;
    struct counters counters; /* at its start */
};

/* ---- recording.c ---- */

/* For a launch that was not replayed: analyses it, and may record it. */
tsr_status launch_analyse(tsr_runtime *rt, const tsr_launch_desc *desc,
                          struct iteration *iteration);

/* For a fill or a run that was not replayed. If the iteration then has a `recording`, record_fill
 * follows each fill, and step_record_launch makes each launch. */
void fill_recording_begin(const tsr_region *region, uint64_t logged, struct iteration *iteration);
void step_recording_begin(tsr_step *step, struct iteration *iteration);
tsr_status step_record_launch(tsr_runtime *rt, const tsr_launch_desc *desc, bool is_index,
                              struct iteration *iteration);
void record_fill(const tsr_region *region, struct recording *recording);
void iteration_end(tsr_runtime *rt, struct iteration *iteration, bool was_refused);

/* ---- replay.c ---- */

/* Each returns true if it has replayed the call, which has begun. A run has been bound. */
bool fill_replay(tsr_runtime *rt, tsr_region *region, const tsr_write_desc *desc,
                 struct iteration *iteration);
bool step_replay(tsr_step *step, struct iteration *iteration);

/* The parts of a replay, for loop.c. A schedule runs tiny and brief nodes alike, so for a recording
 * that `is_compiled` either pacing is right. */
bool recording_has_right_pacing(const struct recording *recording, bool is_compiled);
void recording_submit_nodes(tsr_runtime *rt, struct recording *recording,
                            const tsr_launch_desc *descs);
void recording_submit_node(tsr_runtime *rt, const struct store_recording *stores,
                           const struct recorded_node *recorded, const tsr_launch_desc *desc);
void recording_put_back(const struct repeated_call *repeated, const struct recording *recording);
void recording_count(const struct recording *recording, int64_t times, struct counters *counters);

/* Lays out a call's arguments as compile.c expects them. */
static inline void recording_copy_args(const struct recording *recording,
                                       const tsr_launch_desc *descs, char *args) {
    for (size_t p = 0; p < recording->parts.count; p++) {
        if (!recording->parts.at[p].variant || !descs[p].args.size) continue;
        memcpy(args, descs[p].args.data, descs[p].args.size);
        args += loop_args_room(descs[p].args.size);
    }
}

static inline void launch_log_again(struct call_log *call_log, const tsr_launch_desc *desc,
                                    const struct logged_launch *logged) {
    call_log_launch(call_log, desc, true, logged->key);
    if (logged->picks) call_log_launch(call_log, desc, true, logged->key + logged->picks);
}

#define FILL_NAME "tsr_region_fill"

static inline void fill_log_again(tsr_runtime *rt, tsr_region *region, const tsr_write_desc *desc,
                                  const struct recording *recording) {
    if (!call_log_repeat(rt->call_log, recording->logged.key))
        call_log_write(rt, FILL_NAME, handle_address(region), desc);
}

/* The key of a fill's recordings, from a call that has not been checked. Returns false unless it is
 * a fill of numbers by every rank. A replay frees no memory, so the region must also be small. */
static inline bool fill_key(const tsr_runtime *rt, const tsr_region *region,
                            const tsr_write_desc *desc, struct digest *key) {
    enum { MOST_ELEMENTS = 4096 };
    const tsr_value *value = &desc->value;
    region = handle_from_program(region);
    if (!handle_usable(rt, (const struct handle *)region) || desc->ranks.count || !value->data ||
        value->size - 1 >= sizeof(uint64_t) || region->volume > MOST_ELEMENTS || region->sets ||
        region->handle.is_ragged || region_dtype(region) == TSR_OPAQUE)
        return false;
    uint64_t bits = 0;
    if (value->size == sizeof bits)
        memcpy(&bits, value->data, sizeof bits);
    else
        memcpy(&bits, value->data, value->size);
    *key = digest_add(region->key, region->root->recording_key);
    *key = digest_add(digest_add(*key, bits), value->padding_ << 8 | value->size);
    return true;
}

/* ---- prefetch.c ---- */

/* What fewer launches than this read stays in the processor's cache. */
enum { PREFETCH_FROM_LAUNCHES = 256 };

/* Called as a launch's recording is about to be replayed. */
void prefetch_next_replays(struct replay_state *replay, const tsr_launch_desc *desc,
                           const struct iteration *iteration, struct recording *recording);
