/* An index launch that has come before, on the same fields. Its iterations are recorded, and an
 * iteration that finds all as a recording did is replayed: no analysis, only copies of nodes and
 * their edges. */
#pragma once

#include "data/instances/recording.h"
#include "runtime/launch/launch.h"
#include "runtime/replay/replay.h"

struct recording {
    bool is_complete;
    struct store_recording stores;
    struct pacing pacing;
    struct field_change {
        struct snapshot before, after;
        bool changes;
    } * fields; /* NULL until it is first used */
    VEC(struct count {
        int64_t *counter;
        int64_t amount;
    }) counts;
};

/* A launch within a loop may find a few states, as when a stray launch comes now and then, and a
 * few paces. */
enum { RECORDINGS = 4 };

struct repeated_launch {
    struct launch_plan *plan;
    struct logged_launch logged;
    int field_count;
    struct field **fields; /* they exist whenever its key is met */
    struct recording recordings[RECORDINGS];
    int next_recording; /* the next to be replaced */
    int skips_left,
        backoff; /* iterations to let pass unrecorded, and how many after the next in vain */
};

/* What is known of a call between its failed replay and its end. */
struct iteration {
    struct digest key; /* empty if it can never be replayed */
    struct repeated_launch *repeated;
    struct recording *recording; /* or NULL */
    struct counters counters;    /* at its start */
};

/* Around the claims and nodes of a launch that has not been replayed. */
void iteration_begin(struct iteration *iteration, const struct request *request,
                     struct launch_plan *plan, struct pacing pacing);
void iteration_end(struct iteration *iteration, const struct request *request);
