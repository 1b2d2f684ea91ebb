/* What step_schedule.c and step_run.c share. See step_schedule.h. */
#pragma once

#include "scheduler/private.h"
#include "scheduler/step_schedule.h"

struct op {
    /* Only its worker uses these, once the schedule has been made. */
    uint32_t call, wait_count : 30;
    bool is_followed : 1;    /* by another worker's operation */
    bool has_companions : 1; /* later messages are likely to be ready when its own is */
    const struct op_wait {
        const _Atomic uint64_t *ended;
        uint64_t lag;
    } * waits;
    char *nodes;     /* NULL if it only waits */
    uint32_t stride; /* between their copies; or 0 */
    uint32_t args_at;
    void (*prepare)(struct node *node, const void *args, uint64_t iteration);
    enum try_result (*try_node)(struct node *node);
    uint64_t started; /* iterations in which its node's function has been called */
    uint64_t joined;  /* likewise, in which it has been given to `start_together` */

    _Alignas(CACHE_LINE) _Atomic uint64_t ended; /* iterations */

    /* A node that ends later, on any thread, has this one as its successor. */
    _Alignas(CACHE_LINE) struct node end;
    struct edge to_end;
    _Atomic(const struct node *) running; /* that node, for graph_inspect; or NULL */
    int recipient;
};

/* The operations of one core. */
struct op_list {
    struct step_schedule *schedule;
    int core;
    uint32_t count;
    struct op *ops;
    uint32_t lookahead;
    VEC(struct op_list *) leaders, followers; /* other lists that it waits for, and the reverse */

    /* The first operation that has not ended. */
    uint32_t at;
    uint64_t iteration;
    uint64_t released; /* as last seen */
    bool has_polled;   /* in this turn of a spin */
    bool owes_wakeup;  /* it has changed a count since it last woke its followers */

    _Alignas(CACHE_LINE) _Atomic uint64_t retired; /* its operations of so many calls have ended */
    atomic_bool has_sleeping_follower;
};

struct step_schedule {
    struct graph *graph;
    uint64_t period;
    uint64_t depth_mask; /* arguments and renewed nodes are kept for 1 more iteration than this */
    size_t args_size;
    int stride; /* so many calls in a row are independent, and are run together */
    void (*start_together)(struct node *const *nodes, int count);
    char *args;
    size_t op_count; /* with the gaps between lists */
    struct op *ops;
    int list_count;
    struct op_list *lists; /* the first is that of core 0, even if it is empty */
    struct op **in_order;  /* as they were given */
    struct op_wait *waits;
    char *nodes;

    /* Only the program's thread uses these. */
    _Alignas(CACHE_LINE) uint64_t iteration;
    uint64_t call; /* the next one of that iteration */
    uint64_t room; /* calls below this may be released */
    uint64_t window;
    int calls_held; /* since core 0's list was last run */
    bool has_stalled;
    bool owes_wakeup;     /* for a call that has been released; under core 0's lock */
    uint64_t forgiven_at; /* the call from which past losses of the core no longer count */
    struct renewal {
        void (*renew)(struct node *node);
        const struct op *op;
    } * renewals;
    uint32_t *first_renewal; /* for each call, and one more */

    _Alignas(CACHE_LINE) _Atomic uint64_t released;
    _Alignas(CACHE_LINE) atomic_bool is_closed;

    atomic_int unfinished; /* the present run's lists */
    struct node *run;
    atomic_int program_cpu; /* where core 0's thread last had to wait */
};

/* The schedule may be freed as soon as this is called. */
static inline void step_run_finish(struct step_schedule *schedule) {
    if (atomic_fetch_sub(&schedule->unfinished, 1) == 1) node_finish(schedule->run);
}

static inline struct node *op_node(const struct step_schedule *schedule, const struct op *op,
                                   uint64_t iteration) {
    return (struct node *)(op->nodes + (iteration & schedule->depth_mask) * op->stride);
}

/* The node, with the arguments of an iteration whose call has been released. */
static inline struct node *op_prepare(const struct step_schedule *schedule, const struct op *op,
                                      uint64_t iteration) {
    struct node *node = op_node(schedule, op, iteration);
    size_t slot = (iteration & schedule->depth_mask) * schedule->args_size;
    if (op->prepare) op->prepare(node, schedule->args + slot + op->args_at, iteration);
    return node;
}

bool op_note_end(struct node *end, struct queue *queue); /* the function of `end` */
