/* A compiled step: the nodes of a loop's calls, as one flat list for each worker.
 *
 * A node of the graph costs the program's thread its copying and its edges, and moves several cache
 * lines between cores. For tasks of a microsecond that is most of the time, and it grows with the
 * workers. A loop makes the same nodes with the same edges on every iteration, so here they are
 * made once, as *operations*. Each operation counts the iterations in which it has ended, and has a
 * list of the other counts that it waits for. Calls are numbered: call n is call n % period of
 * iteration n / period. To make a call, the program's thread stores its arguments and raises
 * `released`, whatever the number of workers.
 *
 * For example, a stencil between two arrays has a period of two calls. On two workers each call has
 * two operations. Worker 1's operation of the second call waits until both operations of the first
 * call have ended in the same iteration. It reads one cache line of worker 0's to learn that.
 *
 * A worker runs its list in order. While the next operation has to wait, the worker looks a little
 * way ahead for others that need not. So independent messages travel together, and no send is held
 * up by a receive of the same call. The program's thread runs the list of core 0 as it makes calls.
 *
 * Independent messages to one rank, such as those of four sums, are sent together, in about the
 * time of one. If they belong to consecutive calls, a lone worker runs its list only after every
 * few calls, so that they are all ready.
 *
 * To the graph, a whole *run* of calls is one node. A run opens only when the graph is empty. It is
 * closed by any new node, by any wait, and by the standby worker if the program stops making calls.
 * Its node ends when the released calls have, and every later node follows it.
 *
 * A step on the GPU needs none of this: it becomes a sequence (sequence.h). */
#pragma once

#include "scheduler/scheduler.h"

struct step_schedule;

/* An operation waits until `op` has ended in the same iteration, or with a `lag` of 1 in the one
 * before. */
struct step_wait {
    uint32_t op, lag;
};

/* The operations of a step are given in program order. One with no model only waits. */
struct step_op_desc {
    const struct node_model *model; /* of a brief task or an inline node */
    int call, worker;
    size_t first_wait, end_wait;
    /* These may be NULL. A node that is renewed has a copy for each iteration in flight, and is
     * renewed on the program's thread as its call is released. The others are called by the worker:
     * `prepare` before each run, with the iteration's arguments from `args_at` on, and `try_node`
     * in place of the node's function for as long as the worker spins. */
    void (*renew)(struct node *node);
    void (*prepare)(struct node *node, const void *args, uint64_t iteration);
    enum try_result (*try_node)(struct node *node);
    int recipient; /* the rank that a node with `try_node` sends to; or else -1 */
    size_t args_at;
    size_t room; /* bytes for `prepare` to use, from the first cache line after the node */
};

enum { MOST_STARTED_TOGETHER = 8 };

struct step_desc {
    int period;
    size_t args_size; /* of one iteration; a multiple of the greatest alignment */
    VEC(struct step_op_desc) ops;
    VEC(struct step_wait) waits;
    /* It may be called for a few nodes that have `try_node`, before their first tries. */
    void (*start_together)(struct node *const *nodes, int count);
};

struct step_schedule *step_schedule_create(struct graph *graph, const struct step_desc *desc);
void step_schedule_destroy(struct step_schedule *schedule); /* once its run, if any, has ended */

/* The node of an operation that is not renewed. It may be changed until the first run opens. */
struct node *step_schedule_node(const struct step_schedule *schedule, size_t op);

/* Opens a run whose first call is this one of the period. It returns false if the graph cannot be
 * emptied at once. */
bool step_run_open(struct step_schedule *schedule, int call);

/* A call is made in two steps. The first returns where the iteration's arguments go, or else closes
 * the run and returns NULL: if it is not open, if this call is not its next, or if it has too many
 * calls in flight and they have stopped ending. No node may be made between the two. */
char *step_run_begin_call(struct step_schedule *schedule, int slot);
void step_run_end_call(struct step_schedule *schedule);
bool step_run_stalled(const struct step_schedule *schedule); /* that is why the last was closed */
