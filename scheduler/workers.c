/* CPU workers: a queue each, and stealing.
 *
 * With n workers, n threads run tasks, but the last core is a seat that two threads share. The
 * thread that launches has it while it launches fast, or waits and finds brief tasks. The standby
 * has it otherwise: it is woken for a long task, and looks every tick whether the seat has been
 * left. So launched work ends with no further call, even on one core, and brief tasks cost no
 * switch.
 *
 * No wake-up is lost: a pusher raises a queue's count and then reads who is idle; an idler says so
 * and then reads the counts. Both are sequentially consistent. */
#include "scheduler/private.h"

/* The thread in the seat waits longer for other ranks. They are often a little behind, and a
 * message that finds all asleep must wake two threads in turn. */
enum { SPIN_NS = 50000, SPIN_FOR_PEERS_NS = 3000000, TICK_NS = 1000000, TURNS_A_CLOCK = 32 };

struct worker {
    _Alignas(CACHE_LINE) pthread_mutex_t lock;
    struct node_queue queue;
    atomic_int count;
    _Alignas(CACHE_LINE) struct workers *all;
    pthread_t thread;
};

enum standby_state { STANDBY_WORKING, STANDBY_RESTING /* until the tick */, STANDBY_ASLEEP };

struct workers {
    /* Worker 0 is the thread that launches, and its queue also takes what other threads push.
     * Worker 1 is the standby. */
    struct worker *worker;
    int count, started;
    bool spin;
    struct network *network;              /* to poll, or NULL */
    _Atomic(const struct node *) awaited; /* by the thread that launches, if it sleeps */
    atomic_bool stopping;

    _Alignas(CACHE_LINE) atomic_bool seat_taken;
    atomic_bool standby_is_busy; /* with a long task, on the core that a spin would take from it */
    _Alignas(CACHE_LINE) atomic_int spinners;
    atomic_int sleepers; /* these two change under the lock */
    atomic_int standby;
    pthread_mutex_t lock;
    int wake_ups;
    pthread_cond_t sleepers_bell, standby_bell, launcher_bell;
};

static void wake_standby(struct workers *workers) {
    pthread_mutex_lock(&workers->lock);
    atomic_store(&workers->standby, STANDBY_WORKING);
    pthread_mutex_unlock(&workers->lock);
    pthread_cond_signal(&workers->standby_bell);
}

static bool wake_sleeper(struct workers *workers) {
    pthread_mutex_lock(&workers->lock);
    bool any = atomic_load(&workers->sleepers) > 0;
    atomic_fetch_sub(&workers->sleepers, any);
    workers->wake_ups += any;
    pthread_mutex_unlock(&workers->lock);
    if (any) pthread_cond_signal(&workers->sleepers_bell);
    return any;
}

/* Sees to it that someone will take a queued task. A spinner will, and passes on the duty. */
static void call_worker(struct workers *workers, bool brief) {
    if (atomic_load(&workers->spinners)) return;
    if (atomic_load(&workers->sleepers) && wake_sleeper(workers)) return;
    int standby = atomic_load(&workers->standby);
    if (standby == STANDBY_ASLEEP || (standby == STANDBY_RESTING && !brief)) wake_standby(workers);
}

void workers_push(struct workers *workers, struct worker *self, struct node *node) {
    struct worker *owner = self ? self : &workers->worker[0];
    bool brief = node->brief;
    pthread_mutex_lock(&owner->lock);
    queue_push(&owner->queue, node);
    atomic_fetch_add(&owner->count, 1);
    pthread_mutex_unlock(&owner->lock);
    call_worker(workers, brief);
}

static bool any_queued(struct workers *workers) {
    for (int w = 0; w < workers->count; w++)
        if (atomic_load(&workers->worker[w].count)) return true;
    return false;
}

/* The oldest task of the worker's own queue, or else of the next that has one. */
static struct node *take(struct worker *self, bool only_brief) {
    struct workers *workers = self->all;
    struct worker *owner = self;
    for (int tried = 0; tried < workers->count; tried++) {
        if (atomic_load(&owner->count)) {
            pthread_mutex_lock(&owner->lock);
            struct node *node = owner->queue.head;
            if (node && only_brief && !node->brief) node = NULL;
            if (node) {
                queue_pop(&owner->queue);
                int left = atomic_load_explicit(&owner->count, memory_order_relaxed) - 1;
                atomic_store_explicit(&owner->count, left, memory_order_relaxed);
            }
            pthread_mutex_unlock(&owner->lock);
            if (node) return node;
        }
        if (++owner == workers->worker + workers->count) owner = workers->worker;
    }
    return NULL;
}

static struct node *run(struct worker *self, struct node *node) {
    node->run(node, NULL);
    struct node *next = node_end(node, self);
    if (self->all->network) network_poll(self->all->network);
    return next;
}

/* One turn of waiting awake. Returns false when it is time to sleep. */
struct spin {
    unsigned turns;
    int64_t until;
};

static bool spin_once(struct worker *self, struct spin *spin) {
    struct workers *workers = self->all;
    if (!workers->spin) return false;
    if (workers->network) network_poll(workers->network);
    clock_relax();
    if (++spin->turns % TURNS_A_CLOCK) return true;
    int64_t now = clock_ns();
    bool has_seat = self - workers->worker < 2;
    if (!spin->until)
        spin->until = now + (has_seat && workers->network ? SPIN_FOR_PEERS_NS : SPIN_NS);
    return now < spin->until;
}

static bool gives_up_seat(struct worker *self) {
    return self == &self->all->worker[1] && !atomic_load(&self->all->awaited);
}

static struct node *spin_for_task(struct worker *self) {
    struct workers *workers = self->all;
    struct node *node = NULL;
    struct spin spin = {0};
    atomic_fetch_add(&workers->spinners, 1);
    while (!node && !gives_up_seat(self) && spin_once(self, &spin))
        node = take(self, false);
    atomic_fetch_sub(&workers->spinners, 1);

    /* What was pushed since the last look woke nobody, and may be more than one task. */
    if (!node) node = take(self, false);
    if (node && any_queued(workers)) call_worker(workers, node->brief);
    return node;
}

static bool stopping(struct workers *workers) {
    return atomic_load(&workers->stopping);
}

static void sleep_as_worker(struct workers *workers) {
    if (workers->network) network_unattended(workers->network);
    pthread_mutex_lock(&workers->lock);
    atomic_fetch_add(&workers->sleepers, 1);
    if (any_queued(workers)) {
        atomic_fetch_sub(&workers->sleepers, 1);
    } else {
        while (!workers->wake_ups && !stopping(workers))
            pthread_cond_wait(&workers->sleepers_bell, &workers->lock);
        if (workers->wake_ups) workers->wake_ups--;
    }
    pthread_mutex_unlock(&workers->lock);
}

static void *worker_main(void *argument) {
    struct worker *self = argument;
    while (!stopping(self->all)) {
        struct node *node = spin_for_task(self);
        if (!node) sleep_as_worker(self->all);
        while (node || (node = take(self, false)))
            node = run(self, node);
    }
    return NULL;
}

/* Rests for as long as the seat is taken anew in each tick; sleeps if there is nothing to do. */
static void stand_by(struct workers *workers) {
    pthread_mutex_lock(&workers->lock);
    atomic_store(&workers->standby, STANDBY_RESTING);
    while (atomic_load(&workers->standby) == STANDBY_RESTING && !stopping(workers) &&
           atomic_exchange(&workers->seat_taken, false)) {
        struct timespec tick = clock_deadline(TICK_NS);
        pthread_cond_clockwait(&workers->standby_bell, &workers->lock, CLOCK_MONOTONIC, &tick);
    }
    if (atomic_load(&workers->standby) == STANDBY_RESTING) {
        atomic_store(&workers->standby, STANDBY_ASLEEP);
        bool idle = !any_queued(workers);
        while (idle && atomic_load(&workers->standby) == STANDBY_ASLEEP && !stopping(workers))
            pthread_cond_wait(&workers->standby_bell, &workers->lock);
    }
    atomic_store(&workers->standby, STANDBY_WORKING);
    pthread_mutex_unlock(&workers->lock);
}

static void *standby_main(void *argument) {
    struct worker *self = argument;
    struct workers *workers = self->all;
    struct node *node = NULL;
    while (!stopping(workers)) {
        if (!node) node = take(self, false);
        if (!node && atomic_load(&workers->awaited)) {
            node = spin_for_task(self);
            if (!node && workers->network && !gives_up_seat(self))
                network_unattended(workers->network);
        }
        if (node && node->brief && atomic_load(&workers->seat_taken)) {
            workers_push(workers, NULL, node);
            node = NULL;
        }
        if (!node) {
            stand_by(workers);
            continue;
        }
        bool is_long = !node->brief;
        if (is_long) atomic_store(&workers->standby_is_busy, true);
        node = run(self, node);
        if (is_long) atomic_store(&workers->standby_is_busy, false);
    }
    return NULL;
}

void workers_take_seat(struct workers *workers) {
    if (!atomic_load_explicit(&workers->seat_taken, memory_order_relaxed))
        atomic_store_explicit(&workers->seat_taken, true, memory_order_relaxed);
}

/* Storing `awaited` and then reading the node pairs with closing it and then reading `awaited`. */
static void sleep_until_ended(struct workers *workers, struct node *awaited) {
    atomic_store(&workers->awaited, awaited);
    atomic_store(&workers->seat_taken, false);
    if (atomic_load(&workers->standby) == STANDBY_RESTING) wake_standby(workers);
    if (workers->network && atomic_load(&workers->standby) == STANDBY_ASLEEP)
        network_unattended(workers->network);

    pthread_mutex_lock(&workers->lock);
    while (!node_has_ended(awaited))
        pthread_cond_wait(&workers->launcher_bell, &workers->lock);
    pthread_mutex_unlock(&workers->lock);
    atomic_store(&workers->awaited, NULL);
}

void workers_note_end(struct workers *workers, const struct node *node) {
    if (atomic_load(&workers->awaited) != node) return;
    pthread_mutex_lock(&workers->lock);
    pthread_cond_signal(&workers->launcher_bell);
    pthread_mutex_unlock(&workers->lock);
}

/* It may only be on its way to rest, and need the core for a moment to get there. */
static bool standby_needs_seat(struct workers *workers) {
    if (atomic_load(&workers->standby) != STANDBY_WORKING) return false;
    if (atomic_load(&workers->standby_is_busy)) return true;
    sched_yield();
    return atomic_load(&workers->standby) == STANDBY_WORKING;
}

void workers_help(struct workers *workers, struct node *awaited) {
    struct worker *self = &workers->worker[0];
    struct node *node = NULL;
    struct spin spin = {0};
    while (!node_has_ended(awaited)) {
        workers_take_seat(workers);
        if (node && !node->brief) {
            workers_push(workers, self, node);
            node = NULL;
        }
        if (node || (node = take(self, true))) {
            node = run(self, node);
            spin = (struct spin){0};
        } else if (standby_needs_seat(workers) || !spin_once(self, &spin)) {
            sleep_until_ended(workers, awaited);
        }
    }
    if (node) workers_push(workers, self, node);
}

struct workers *workers_start(const struct graph_setup *setup, struct error *error) {
    struct workers *workers = memory_lines(sizeof *workers);
    workers->count = setup->workers + 1;
    workers->worker = memory_lines((size_t)workers->count * sizeof *workers->worker);
    workers->spin = setup->spin;
    workers->network = setup->spin ? setup->network : NULL;
    thread_lock_init(&workers->lock);
    pthread_cond_init(&workers->sleepers_bell, NULL);
    pthread_cond_init(&workers->standby_bell, NULL);
    pthread_cond_init(&workers->launcher_bell, NULL);
    for (int w = 0; w < workers->count; w++) {
        workers->worker[w].all = workers;
        thread_lock_init(&workers->worker[w].lock);
    }

    for (int w = 1; w < workers->count; w++) {
        struct worker *worker = &workers->worker[w];
        int code = thread_start(&worker->thread, "tsr-worker", w == 1 ? standby_main : worker_main,
                                worker);
        if (code) {
            error_format(error, TSR_ERROR_SYSTEM, "cannot start worker %d of %d: %s", w,
                         setup->workers, strerror(code));
            workers_stop(workers);
            workers_free(workers);
            return NULL;
        }
        workers->started = w;
    }
    return workers;
}

void workers_stop(struct workers *workers) {
    pthread_mutex_lock(&workers->lock);
    atomic_store(&workers->stopping, true);
    pthread_cond_broadcast(&workers->sleepers_bell);
    pthread_cond_broadcast(&workers->standby_bell);
    pthread_mutex_unlock(&workers->lock);
    for (int w = 1; w <= workers->started; w++)
        pthread_join(workers->worker[w].thread, NULL);
}

void workers_free(struct workers *workers) {
    free(workers->worker);
    free(workers);
}
