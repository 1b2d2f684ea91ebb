/* An index launch that has come before, on the same fields. Its trips are recorded, and a trip that
 * finds all as a recording did is replayed: no analysis, only copies of nodes and their edges. */
#pragma once

#include "data/instances/tape.h"
#include "runtime/launch/launch.h"
#include "runtime/replay/replay.h"

struct recording {
    bool is_whole;
    struct tape tape;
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

struct routine {
    struct launch_plan *plan;
    struct logged_launch logged;
    int field_count;
    struct field **fields; /* they exist whenever its key is met */
    struct recording recordings[RECORDINGS];
    int turn;            /* the next to be replaced */
    int patience, pause; /* trips to let pass unrecorded, and how many after the next in vain */
};

/* What is known of a call between its failed replay and its end. */
struct trip {
    struct digest key; /* empty if it can never be replayed */
    struct routine *routine;
    struct recording *recording; /* or NULL */
    struct counters counters;    /* at its start */
};

/* Around the claims and nodes of a launch that has not been replayed. */
void trip_begin(struct trip *trip, const struct request *request, struct launch_plan *plan,
                struct pacing pacing);
void trip_end(struct trip *trip, const struct request *request);
