/* An index launch that has come before, on the same fields. Its iterations are recorded, and one
 * that finds everything as a recording found it is replayed.
 *
 * A replay must have exactly the effect of the launch. No code has to tell a recording what it has
 * changed, because the recording compares the state before and after:
 *   - A snapshot has each field's state. See data/coherence/snapshot.c.
 *   - A store recording has what was valid where the launch looked, and each node it submitted.
 *     See data/instances/recording.c.
 *   - The counters are recorded as differences.
 * The recording is dropped if the launch did anything that cannot be repeated: if it drew a serial
 * number for a new store, instance or reduction, if a reduction or buffer went away, or if
 * the graph has a node that was not recorded. */
#pragma once

#include "data/instances/recording.h"
#include "runtime/launch/launch.h"
#include "runtime/replay/replay.h"

struct recording {
    bool is_complete;
    struct pacing pacing;
    int listed_count;    /* its lines in the prefetch list */
    uint64_t listed_end; /* where they end, counting those dropped; 0 if they are not listed */
    struct logged_launch logged;
    uint64_t roots_reused; /* the runtime's count, when `logged` and the nodes' names were right */
    struct field_change {
        bool changes;
        struct snapshot before, after;
    } * fields; /* NULL until it is first used */
    VEC(struct count {
        int64_t *counter;
        int64_t amount;
    }) counts;
    copy_event_list copy_events;
    struct store_recording stores;
};

/* A launch in a loop may meet a few different states, as when another launch comes between now
 * and then, and a few different pacings. */
enum { RECORDINGS = 4 };

struct repeated_launch {
    struct launch_plan *plan;
    int field_count;
    struct field **fields;   /* they exist whenever a launch has this key */
    int next_recording;      /* the next to be replaced */
    int skips_left, backoff; /* iterations to leave unrecorded, and the current back-off */
    struct recording recordings[RECORDINGS];
};

/* What is known of a call between its failed replay and its end. */
struct iteration {
    struct digest key; /* empty if it can never be replayed */
    struct repeated_launch *repeated;
    struct recording *recording; /* or NULL */
    size_t first_copy_event;
    struct counters counters; /* at its start */
    int64_t task_points;      /* likewise */
};

/* These go around the acquiring of data and the making of nodes, for a launch that was not
 * replayed. */
void iteration_begin(struct iteration *iteration, const struct request *request,
                     struct launch_plan *plan, struct pacing pacing);
void iteration_end(struct iteration *iteration, const struct request *request);

/* ---- prefetch.c ---- */

/* What fewer launches than this read stays in the processor's cache. */
enum { PREFETCH_FROM_LAUNCHES = 256 };

/* Called as a recording is about to be replayed. */
void prefetch_next_replays(struct replay_state *replay, const tsr_launch_desc *desc,
                           const struct iteration *iteration, struct recording *recording);
