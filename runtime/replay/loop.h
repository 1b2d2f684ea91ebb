/* Finds the loops among replayed calls, so that the unit of replay is the loop's step.
 *
 * The history lists the recordings that have been replayed, in order. Once it ends with two
 * periods, one period becomes a loop. A loop saves two things, and each is given up by itself:
 *
 * - Making nodes. If they are brief, the period's nodes are compiled into a schedule (compile.c,
 *   and scheduler/step_schedule.h), and a call only releases its part of that. Calls that are not
 *   replayed, such as reads, are no part of the period. One that makes a node closes the schedule's
 *   run, and the loop's next call opens another. Nodes on the GPU become a sequence (gpu_step.h).
 * - Checking and changing the fields' state. Two periods with no other call between them have left
 *   the state as they found it, so every later period would too. The loop is then *steady*: a call
 *   is only compared with its transcript from the last period, and logged. Any other call first
 * brings the state and the counters up to date. A whole period always leaves the same state, so
 * from then on one period makes the loop steady again.
 *
 * Either way the ranks make the same messages and the same entries in the call log. So each rank
 * finds its loops alone, and may enter or leave one at any call. */
#pragma once

#include "runtime/context/context.h"
#include "runtime/launch/logged.h"
#include "scheduler/step_schedule.h"

struct gpu_loop;
struct recording;

enum { NO_NODES = -1 };

/* A call of the history or of a loop. A loop may outlast a recording, so that is used only after a
 * replay has shown the same serial. A steady call that goes to a schedule seldom needs it. */
struct loop_call {
    tsr_site site;
    transcript transcript; /* if the loop is steady */
    struct digest key;
    bool follows_other_nodes; /* the last time: a call that was not replayed made some before it */
    struct logged_launch logged;
    int slot;       /* its number among the calls that make nodes; or NO_NODES */
    int launches;   /* and fills */
    size_t args_at; /* among the arguments of an iteration of the schedule */
    size_t args_size;
    struct recording *recording;
    uint64_t serial, repeated; /* the serials of that, and of its repeated call */
};

struct loop {
    uint64_t serial;
    uint64_t key;                   /* of its calls, whichever comes first */
    struct step_schedule *schedule; /* or NULL */
    struct gpu_loop *on_gpu;        /* in place of a schedule; or NULL */
    bool may_be_steady, was_steady;
    int period;
    int graph_calls;         /* with no schedule, since that was last considered */
    int next;                /* the call that is expected */
    int64_t run_length;      /* launches in the schedule's last run; 0 once that has been judged */
    int skips_left, backoff; /* chances to open a run that are passed over, after short runs */
    struct loop_call calls[];
};

/* Where a recording was last found. */
struct loop_place {
    uint64_t loop; /* its serial; or 0 */
    int call;
};

enum { LOOPS_KEPT = 16 };

struct loops {
    bool is_enabled;
    bool is_steady;
    struct loop *present; /* or NULL */
    int64_t matches;      /* calls in a row that it has expected, since a recording changed */
    int64_t unbroken;     /* those of them since the last call of another kind */
    int updated_to;       /* the first call of a steady loop that the state lacks */
    uint64_t laps;        /* times that it has reached its first call since then */
    node_id next_node;    /* the graph's, after the last replayed call */
    struct loop *kept[LOOPS_KEPT];
    uint64_t made;

    VEC(struct loop_call) history;
};

/* Is called when a recording changes or goes, since the history may point to it. */
void loops_forget_history(struct loops *loops);
void loops_close(struct loops *loops);

/* The recording of that repeated call which the present loop's schedule expects, or NULL. */
static inline struct recording *loops_expected(const struct loops *loops, uint64_t repeated) {
    const struct loop *loop = loops->present;
    if (!loop || !loop->schedule || loop->calls[loop->next].repeated != repeated) return NULL;
    return loop->calls[loop->next].recording;
}

static inline bool loop_call_is_at(const struct loop_call *call, tsr_site site) {
    return call->site.line == site.line && call->site.file == site.file;
}

bool loop_has_right_pacing(const struct loop *loop); /* at its next call */

/* The next call of a steady loop, if it has this line; or NULL. The caller compares the rest.
 * Its tasks' times are looked at in one lap of several. */
static inline struct loop_call *loops_steady_call(const struct loops *loops, tsr_site site) {
    enum { LAPS_A_PACING = 16 };
    if (!loops->is_steady) return NULL;
    struct loop_call *call = &loops->present->calls[loops->present->next];
    return loop_call_is_at(call, site) && (loops->laps % LAPS_A_PACING < LAPS_A_PACING - 1 ||
                                           loop_has_right_pacing(loops->present))
               ? call
               : NULL;
}

/* These make the nodes of a call that is being replayed. It has a descriptor for each of its
 * recording's launches, and its line is rt->site. The first returns an empty transcript for the
 * caller to write, if the loop is about to be steady; or else NULL. */
transcript *loops_take_call(tsr_runtime *rt, struct digest key, struct recording *recording,
                            const tsr_launch_desc *descs);
void loop_make_nodes(tsr_runtime *rt, struct loop *loop, const struct loop_call *call,
                     const tsr_launch_desc *descs);

static inline void loops_take_next_call(tsr_runtime *rt, struct loops *loops,
                                        const tsr_launch_desc *descs) {
    struct loop *loop = loops->present;
    const struct loop_call *call = &loop->calls[loop->next];
    if (++loop->next == loop->period) {
        loop->next = 0;
        loops->laps++;
    }
    if (call->slot != NO_NODES) loop_make_nodes(rt, loop, call, descs);
}

void loops_end_steady(struct loops *loops, struct counters *counters);

/* Is called for every call that is not replayed, before that looks at a field or the counters. */
static inline void loops_interrupt(struct loops *loops, struct counters *counters) {
    loops->unbroken = 0;
    if (loops->is_steady) loops_end_steady(loops, counters);
}

/* ---- compile.c ---- */

/* The calls have their slots. It sets their `args_at` and `args_size`, or returns NULL if the graph
 * would run them as well or better. */
struct step_schedule *loop_compile(tsr_runtime *rt, struct loop_call *calls, int period);

/* Likewise sets those, and returns one operation for each of their nodes, with its waits.
 * The caller frees the two lists. */
struct step_desc loop_find_waits(struct loop_call *calls, int period);

/* The room that a launch's arguments take in a schedule. */
static inline size_t loop_args_room(size_t size) {
    return round_up(size, _Alignof(max_align_t));
}
