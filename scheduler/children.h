/* Work that a running task starts, outside the dependence graph.
 *
 * A `child` is a number of independent points. The children of one task are a `child_group`, which
 * the task waits for before it ends. A child may follow earlier children of its group, and its
 * points may have groups of their own.
 *
 * Each thread that runs tasks has a deque of ready children. It pushes and takes at the newer end,
 * and other threads steal from the older end, where divide and conquer leaves the largest work.
 * Idle workers learn of a deque through its `helper`, a node of the lowest priority in their
 * ordinary queues. So a program that starts no children pays nothing for them.
 *
 * A waiting task keeps its thread, and runs only its own descendants there. A thread's stack
 * therefore holds one chain of ancestors, however many tasks are waiting. The wait cannot deadlock,
 * because whatever it needs is either running above another waiting task, or can be run here. */
#pragma once

#include "scheduler/scheduler.h"

struct child_group {
    struct graph *graph;
    const struct child_group *outer; /* of the nearest ancestor that has one; or NULL */
    struct deque *deque;             /* of the thread that runs the task */
    atomic_int unfinished;
};

/* It lies in its successor's memory. */
struct child_edge {
    struct child *successor;
    struct child_edge *next;
};

/* The first member of the struct for a child. Its creator sets the first three fields, and clears
 * the rest. */
struct child {
    /* Runs points for as long as child_claim gives any. Several threads may call it at once. */
    void (*run)(struct child *child);
    struct child_group *group;
    int count; /* of points; at least 1 */

    atomic_int next_point, sharers, blockers;
    _Atomic(struct child_edge *) successors;
    struct deque *deque; /* that it has been pushed to */
    bool is_linked;      /* this and the links are under that deque's lock */
    struct child *newer, *older;
};

/* Only the task's own thread calls these. */

void child_group_open(struct child_group *group, struct graph *graph,
                      const struct child_group *outer);

/* Whether other workers may need more children from this thread. If not, the cheapest way to run a
 * ready child is to call it. */
bool children_are_wanted(const struct graph *graph);

/* The child starts once the `count` earlier ones have ended. It needs an edge for each. */
void child_submit(struct child *child, struct child *const *earlier, struct child_edge *edges,
                  int count);

/* A child that has ended may be freed. */
bool child_has_ended(const struct child *child);

/* Runs descendants, or sleeps, until at most `most` of the group's children are unfinished. With
 * none left, the group may be freed. */
void child_group_wait(struct child_group *group, int most);

/* For `run`: takes the points from `first` up to `end`. Returns false if none are left. */
bool child_claim(struct child *child, int *first, int *end);
