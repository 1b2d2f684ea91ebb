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
    struct repeated_call *repeated;
    struct recording *next; /* in the ring of that call's recordings */
    uint64_t used_at;       /* that call's `occurrences`, when it was last made or replayed */
    struct loop_place in_loop;
    struct gpu_step *on_gpu; /* of a tsr_step; or NULL */
    struct logged_launch logged;
    uint64_t roots_reused; /* the runtime's count, when `logged` and the nodes' names were right */
    struct field_change {
        bool changes;
        const struct field_info *info; /* that its tasks have; it may have been freed */
        struct snapshot before, after;
    } * fields;
    VEC(struct count {
        int64_t *counter;
        int64_t amount;
    }) counts;
    copy_event_list copy_events;
    struct store_recording stores;
};

/* A call has a recording for each state that it meets, and for each pacing. */
struct repeated_call {
    uint64_t serial;
    VEC(struct field *) fields; /* they exist whenever a call has this key */
    struct recording *latest;   /* to be made or replayed; or NULL */
    uint64_t occurrences;       /* outside steady loops */
    int skips_left, backoff;    /* iterations to leave unrecorded, and the current back-off */
};

static inline bool recording_fits_fields(const struct recording *recording) {
    const struct repeated_call *repeated = recording->repeated;
    for (size_t f = 0; f < repeated->fields.count; f++)
        if (!snapshot_fits(&recording->fields[f].before, repeated->fields.at[f])) return false;
    return true;
}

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

bool launch_is_recordable(const struct request *request);

/* Sets each parameter's `has_new_storage`, for a run that has been bound. */
void step_note_storage(tsr_step *step);

/* For a launch that was not replayed: analyses it, and may record it. */
tsr_status launch_analyse(tsr_runtime *rt, const tsr_launch_desc *desc,
                          struct iteration *iteration);

/* For a fill, or some calls of a run, that were not replayed. If the iteration then has a
 * `recording`, record_fill follows each fill, and step_record_launch makes each launch. */
void fill_recording_begin(const tsr_region *region, uint64_t logged, struct iteration *iteration);
void step_recording_begin(tsr_step *step, struct step_calls calls, struct iteration *iteration);
tsr_status step_record_launch(tsr_runtime *rt, const tsr_launch_desc *desc, bool is_index,
                              struct iteration *iteration);
void record_fill(const tsr_region *region, struct recording *recording);
void iteration_end(tsr_runtime *rt, struct iteration *iteration, bool was_refused);

/* ---- replay.c ---- */

/* Each returns true if it has replayed the call, and otherwise interrupts any loop. They are called
 * as launch_index is. A run has been bound and logged. */
bool fill_replay(tsr_runtime *rt, tsr_region *region, const tsr_write_desc *desc,
                 struct iteration *iteration);
bool step_replay(tsr_step *step, struct step_calls calls, struct iteration *iteration);

/* Whether a run whose `regions` have been set is the next call of a steady loop. */
bool step_is_expected(const tsr_step *step);

#define FILL_NAME "tsr_region_fill"

/* The parts of a replay, for loop.c. A schedule runs tiny and brief nodes alike, so for a recording
 * that `is_compiled` either pacing is right. */
bool recording_has_right_pacing(const struct recording *recording, bool is_compiled);
void recording_submit_nodes(tsr_runtime *rt, struct recording *recording,
                            const tsr_launch_desc *descs);
void recording_submit_node(tsr_runtime *rt, const struct store_recording *stores,
                           const struct recorded_node *recorded, const tsr_launch_desc *desc);
void recording_put_back(const struct recording *recording);
void recording_count(const struct recording *recording, int64_t times, struct counters *counters);

/* Lays out a call's arguments among those of its iteration, as compile.c expects them. */
static inline void loop_call_copy_args(const struct loop_call *call, const tsr_launch_desc *descs,
                                       char *args) {
    args += call->args_at;
    for (int p = 0; call->args_size && p < call->launches; p++) {
        if (call->launches > 1 && !call->recording->parts.at[p].variant) continue;
        if (descs[p].args.size) memcpy(args, descs[p].args.data, descs[p].args.size);
        args += loop_args_room(descs[p].args.size);
    }
}
