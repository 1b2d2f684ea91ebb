/* What the files that run tasks on the CPU share.
 *
 * Each core has a queue and a worker. Core 0 is a seat that two workers share: the thread that
 * launches, and a standby (see seat.c).
 *
 * No wake-up is lost: a pusher raises a queue's count and then reads who is idle; an idler says so
 * and then reads the counts. Both are sequentially consistent. */
#pragma once

#include "scheduler/private.h"

#include <semaphore.h>

/* ---- ready.c ---- */

struct ready {
    atomic_bool locked;
    atomic_int count;
    atomic_int top; /* the priority of its first task, if it has one */
    struct node_queue fifo;
    struct node *heap;
};

void ready_push(struct ready *ready, struct node *node);
/* NULL if it is empty, or if with `only_brief` its first task is not. */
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

    _Alignas(CACHE_LINE) atomic_uint bypasses; /* of its queue, by tasks that it freed itself */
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
    _Atomic(const struct node *) awaited; /* by the thread that launches, if it sleeps */

    _Alignas(CACHE_LINE) atomic_int sleepers;
    atomic_int standby; /* it changes under the lock */

    _Alignas(CACHE_LINE) atomic_int spinners;

    _Alignas(CACHE_LINE) atomic_bool program_is_active;
    atomic_bool standby_is_busy; /* with a long task, on the core that a spin would take from it */
    pthread_mutex_t standby_lock;
    bool program_sleeps; /* under that lock */
    pthread_cond_t standby_wakeup, program_wakeup;
};

bool workers_any_queued(struct workers *workers);

/* The best task of the core's own queue, or else of the nearest that has one. */
struct node *core_take(struct core *core, bool only_brief);

/* Runs a task, and returns the one to run next on this core, if it has freed one. */
struct node *core_run(struct core *core, struct node *node);

/* Waiting awake. A turn returns false when it is time to sleep. */
struct spin {
    unsigned turns;
    int64_t until;
};
bool core_spin(struct core *core, struct spin *spin);
struct node *core_spin_for_task(struct core *core);

/* Keeps the calling thread to the core's NUMA node. */
void core_enter(const struct core *core);

/* ---- seat.c ---- */

void *standby_main(void *core);
void standby_wake(struct workers *workers);
