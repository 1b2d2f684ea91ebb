/* What the files that run tasks on the CPU share.
 *
 * Each core has a queue of ready tasks and a worker. Core 0 has two threads that take turns: the
 * program's thread, and a standby worker (see standby.c).
 *
 * No wake-up is lost. A thread that pushes raises a queue's count, and then reads which workers are
 * idle. A worker marks itself idle, and then reads the counts. Both are sequentially consistent. */
#pragma once

#include "scheduler/private.h"

#include <semaphore.h>

/* A queue's lock must share its cache line, where a mutex would not fit. */
static inline void spin_lock(atomic_bool *locked) {
    enum { SPINS_A_YIELD = 64 };
    for (int spins = 1; atomic_exchange_explicit(locked, true, memory_order_acquire);) {
        while (atomic_load_explicit(locked, memory_order_relaxed)) {
            clock_relax();
            if (spins++ % SPINS_A_YIELD == 0) sched_yield(); /* its holder may need this core */
        }
    }
}

static inline void spin_unlock(atomic_bool *locked) {
    atomic_store_explicit(locked, false, memory_order_release);
}

/* ---- ready.c ---- */

struct ready {
    atomic_bool locked;
    atomic_int count;
    atomic_int top; /* the priority of its first task, if it has one */
    struct node_queue fifo;
    struct node *heap;
};

void ready_push(struct ready *ready, struct node *node);
/* NULL if the queue is empty, or if `only_brief` is set and the first task is not brief. */
struct node *ready_pop(struct ready *ready, bool only_brief);

/* ---- workers.c ---- */

struct core {
    _Alignas(CACHE_LINE) struct ready ready;

    _Alignas(CACHE_LINE) struct workers *all;
    int index;
    int near_first, near_count; /* the cores of its NUMA node */
    atomic_bool asleep;
    sem_t wakeup;
    pthread_t thread;

    _Alignas(CACHE_LINE)
        atomic_uint bypasses; /* times that a continuation went ahead of the queue */

    /* See step_run.c. */
    _Alignas(CACHE_LINE) _Atomic(struct op_list *) op_list; /* or NULL */
    atomic_bool step_lock;
    atomic_bool awaits_step; /* its worker sleeps, and is to be woken when a count changes */
};

enum standby_state { STANDBY_WORKING, STANDBY_RESTING /* until the tick */, STANDBY_ASLEEP };

struct workers {
    struct core *cores;
    int count, started;
    bool spin;
    const struct topology *topology; /* NULL unless there are NUMA nodes to keep to */
    struct network *network;         /* to poll, or NULL */
    atomic_bool prioritised;         /* some task has had a priority */
    atomic_bool stopping;
    _Atomic(const struct node *) awaited; /* by the program's thread, if it sleeps */
    atomic_bool program_is_woken;         /* that node has ended, so the thread needs its core */

    _Alignas(CACHE_LINE) atomic_int sleepers;
    atomic_int standby; /* it changes under the lock */

    _Alignas(CACHE_LINE) atomic_int thieves; /* idle workers that watch every queue */

    _Alignas(CACHE_LINE) atomic_int urgent; /* the core that was last given the most urgent task */

    _Alignas(CACHE_LINE) atomic_bool step_has_sleepers;

    _Alignas(CACHE_LINE) atomic_bool program_is_active;
    atomic_bool standby_is_busy;    /* with a long task, which a spin on core 0 would slow */
    atomic_uint standby_long_tasks; /* that it has started */
    pthread_mutex_t standby_lock;
    bool program_sleeps; /* under that lock */
    pthread_cond_t standby_wakeup, program_wakeup;
};

/* The kernel may leave a woken thread waiting for milliseconds while another spins on its core. */
static inline bool program_is_asleep(struct workers *workers) {
    return atomic_load(&workers->awaited) && !atomic_load(&workers->program_is_woken);
}

bool workers_any_queued(struct workers *workers);

/* The best task of the core's own queue, or else of the nearest that has one. */
struct node *core_take(struct core *core, bool only_brief);

/* Runs a task. Returns a successor to run next on this core, or NULL. */
struct node *core_run(struct core *core, struct node *node);

/* The state of a busy wait. core_spin makes one turn, and returns false when it is time to
 * sleep. */
struct spin {
    unsigned turns;
    int64_t until;
};
bool core_spin(struct core *core, struct spin *spin);
struct node *core_spin_for_task(struct core *core);

bool core_wake(struct core *core); /* other than core 0; returns whether it was asleep */

/* Keeps the calling thread to the core's NUMA node. */
void core_enter(const struct core *core);

/* ---- step_run.c ---- */

/* Runs the core's part of a compiled step, until that has had to wait for a moment. Returns whether
 * it has done anything. */
bool core_run_step(struct core *core);

/* Returns false if the core has more of a step to do. Otherwise it will be woken when it has. */
bool core_may_sleep(struct core *core);

/* ---- standby.c ---- */

void *standby_main(void *core);
void standby_wake(struct workers *workers);
