/* The workers that have a core to themselves, and what all workers do: take, steal, run and idle.
 * Only workers that steal from the same queue make more than two threads share a lock. */
#include "scheduler/workers.h"

/* Core 0 spins longer if there are other ranks. They are often a little behind, and a message that
 * finds every worker asleep must wake two threads in turn. */
enum { SPIN_NS = 50000, SPIN_FOR_PEERS_NS = 3000000, TURNS_A_CLOCK = 32, RESERVE_TURNS = 128 };

/* A push costs a cache line for each worker that watches its queue. So a worker watches only its
 * nearest queues, and a few idle workers at a time, the thieves, watch them all. */
enum { NEAR_QUEUES = 8, MOST_THIEVES = 8, TURNS_A_TRY_TO_STEAL = 256 };

/* The cores in order of nearness: this one, the rest of its NUMA node, and then the others. */
static struct core *neighbour(const struct core *core, int turn) {
    int near_end = core->near_first + core->near_count;
    int at = (turn < core->near_count ? core->index : core->near_first) + turn;
    if (turn < core->near_count && at >= near_end) at -= core->near_count;
    return &core->all->cores[at < core->all->count ? at : at - core->all->count];
}

bool core_wake(struct core *core) {
    if (!atomic_load(&core->asleep) || !atomic_exchange(&core->asleep, false)) return false;
    atomic_fetch_sub(&core->all->sleepers, 1);
    sem_post(&core->wakeup);
    return true;
}

static bool wake_sleeper(const struct core *near) {
    for (int turn = 0; turn < near->all->count; turn++)
        if (core_wake(neighbour(near, turn))) return true;
    return false;
}

/* Ensures that some worker will take a queued task. If there is a thief, it will take the task, and
 * wake another if more are queued. */
static void wake_worker(const struct core *near, bool brief) {
    struct workers *workers = near->all;
    if (atomic_load(&workers->thieves)) return;
    if (atomic_load(&workers->sleepers) > 0 && wake_sleeper(near)) return;
    int standby = atomic_load(&workers->standby);
    if (standby == STANDBY_ASLEEP || (standby == STANDBY_RESTING && !brief)) standby_wake(workers);
}

static bool is_prioritised(const struct core *core) {
    return atomic_load_explicit(&core->all->prioritised, memory_order_relaxed);
}

/* The priority of the queue's first task, or less than any if it is empty. */
static int64_t top_priority(const struct ready *ready) {
    return atomic_load(&ready->count) ? atomic_load_explicit(&ready->top, memory_order_relaxed)
                                      : INT64_MIN;
}

static struct ready *urgent_queue(struct workers *workers) {
    return &workers->cores[atomic_load_explicit(&workers->urgent, memory_order_relaxed)].ready;
}

void workers_push(struct workers *workers, struct node *node) {
    struct core *core = &workers->cores[node->worker];
    bool brief = node->brief;
    int priority = node->priority;
    ready_push(&core->ready, node);
    if (workers->count > NEAR_QUEUES && is_prioritised(core) &&
        priority > top_priority(urgent_queue(workers)))
        atomic_store_explicit(&workers->urgent, core->index, memory_order_relaxed);
    wake_worker(core, brief);
}

void workers_enable_priorities(struct workers *workers) {
    if (!atomic_load_explicit(&workers->prioritised, memory_order_relaxed))
        atomic_store(&workers->prioritised, true);
}

bool workers_any_queued(struct workers *workers) {
    for (int c = 0; c < workers->count; c++)
        if (atomic_load(&workers->cores[c].ready.count)) return true;
    return false;
}

static int near_count(const struct workers *workers) {
    return workers->count < NEAR_QUEUES ? workers->count : NEAR_QUEUES;
}

static bool any_queued_near(const struct core *core) {
    for (int turn = 0; turn < near_count(core->all); turn++)
        if (atomic_load(&neighbour(core, turn)->ready.count)) return true;
    return false;
}

bool workers_any_idle(struct workers *workers) {
    if (atomic_load_explicit(&workers->sleepers, memory_order_relaxed) > 0) return true;
    return atomic_load_explicit(&workers->awaited, memory_order_relaxed) &&
           atomic_load_explicit(&workers->standby, memory_order_relaxed) != STANDBY_WORKING;
}

/* The nearest queue with the highest priority, among the near ones and the urgent one; or NULL if
 * those are empty. An idle worker that keeps to the near queues does not watch the urgent one. */
static struct ready *most_urgent(const struct core *core, bool looks_far) {
    struct ready *best = NULL;
    int64_t top = INT64_MIN;
    for (int turn = 0; turn < near_count(core->all); turn++) {
        struct ready *ready = &neighbour(core, turn)->ready;
        int64_t priority = top_priority(ready);
        if (priority > top) best = ready, top = priority;
    }
    if (core->all->count <= NEAR_QUEUES || !(best || looks_far)) return best;
    struct ready *far = urgent_queue(core->all);
    return top_priority(far) > top ? far : best;
}

static inline struct node *take_from_nearest(struct core *core, bool only_brief, int queues) {
    struct ready *urgent = is_prioritised(core) ? most_urgent(core, queues > NEAR_QUEUES) : NULL;
    struct node *node = urgent ? ready_pop(urgent, only_brief) : NULL;
    if (urgent && only_brief) return node;
    for (int turn = 0; !node && turn < queues; turn++) {
        struct ready *ready = &neighbour(core, turn)->ready;
        if (atomic_load(&ready->count)) node = ready_pop(ready, only_brief);
    }
    return node;
}

struct node *core_take(struct core *core, bool only_brief) {
    return take_from_nearest(core, only_brief, core->all->count);
}

static struct node *take_near(struct core *core) {
    return take_from_nearest(core, false, near_count(core->all));
}

/* A worker with nothing else to do reserves a successor that is meant for its core: it keeps its
 * own count among the blockers, and spins until the others have gone. The successor then runs here,
 * and never passes through a queue. */
static struct node *wait_for_reserved(struct core *core, struct node *reserved) {
    struct workers *workers = core->all;
    for (int turn = 0; turn < RESERVE_TURNS && !any_queued_near(core); turn++) {
        if (node_has_one_blocker(reserved)) return reserved;
        if (workers->network) network_poll(workers->network);
        clock_relax();
    }
    return node_unblock(reserved, 1) ? reserved : NULL;
}

/* A task that a worker has unblocked goes ahead of its queue, because its data is in the cache. But
 * a chain of such tasks would delay older ones for a whole window, and other ranks may be waiting
 * for the older ones. */
static bool must_queue(struct core *core, const struct node *freed) {
    enum { BYPASSES_A_TURN = 16 };
    if (atomic_load_explicit(&core->ready.count, memory_order_relaxed)) {
        unsigned bypasses = atomic_load_explicit(&core->bypasses, memory_order_relaxed) + 1;
        atomic_store_explicit(&core->bypasses, bypasses, memory_order_relaxed);
        if (bypasses % BYPASSES_A_TURN == 0) return true;
    }
    const struct ready *urgent = is_prioritised(core) ? most_urgent(core, true) : NULL;
    return urgent && atomic_load(&urgent->top) > freed->priority;
}

struct node *core_run(struct core *core, struct node *node) {
    struct workers *workers = core->all;
    struct continuation continuation = {.worker = workers->spin && workers->count > 1 ? core->index
                                                                                      : NO_WORKER};
    __builtin_prefetch(atomic_load_explicit(&node->successors, memory_order_relaxed));
    if (node->run(node, &host_queue)) node_end(node, &continuation);

    if (continuation.reserved) continuation.ready = wait_for_reserved(core, continuation.reserved);
    if (continuation.ready && must_queue(core, continuation.ready)) {
        workers_push(workers, continuation.ready);
        continuation.ready = NULL;
    }
    if (workers->network && (continuation.ready || any_queued_near(core)))
        network_poll(workers->network);
    return continuation.ready;
}

bool core_spin(struct core *core, struct spin *spin) {
    struct workers *workers = core->all;
    if (!workers->spin) return false;
    if (workers->network) network_poll(workers->network);
    clock_relax();
    if (++spin->turns % TURNS_A_CLOCK) return true;
    int64_t now = clock_ns();
    if (!spin->until)
        spin->until = now + (!core->index && workers->network ? SPIN_FOR_PEERS_NS : SPIN_NS);
    return now < spin->until;
}

static bool try_to_become_thief(struct workers *workers) {
    if (workers->count > MOST_THIEVES && atomic_load(&workers->thieves) >= MOST_THIEVES)
        return false;
    atomic_fetch_add(&workers->thieves, 1);
    return true;
}

/* For a worker that has taken a task, and has stopped watching. A thief makes the search needless.
 */
static void wake_for_the_rest(const struct core *core, const struct node *taken) {
    if (!atomic_load(&core->all->thieves) && workers_any_queued(core->all))
        wake_worker(core, taken->brief);
}

struct node *core_spin_for_task(struct core *core) {
    struct workers *workers = core->all;
    struct node *node = NULL;
    struct spin spin = {0};
    bool is_thief = false;
    /* The standby has its core only while the program's thread sleeps. */
    for (unsigned turn = 0; !node && (core->index || program_is_asleep(workers)); turn++) {
        if (!is_thief && turn % TURNS_A_TRY_TO_STEAL == 0) is_thief = try_to_become_thief(workers);
        if (core_run_step(core))
            spin = (struct spin){0};
        else if (!core_spin(core, &spin))
            break;
        node = is_thief ? core_take(core, false) : take_near(core);
    }
    if (is_thief) atomic_fetch_sub(&workers->thieves, 1);
    /* What was pushed since the last look woke nobody, and may be more than one task. */
    bool has_looked_far = is_thief || !node;
    if (!node) node = core_take(core, false);
    if (node && has_looked_far) wake_for_the_rest(core, node);
    return node;
}

static void sleep_until_woken(struct core *core) {
    struct workers *workers = core->all;
    atomic_store(&core->asleep, true);
    atomic_fetch_add(&workers->sleepers, 1);
    bool needed =
        workers_any_queued(workers) || atomic_load(&workers->stopping) || !core_may_sleep(core);
    if (needed && atomic_exchange(&core->asleep, false)) {
        atomic_fetch_sub(&workers->sleepers, 1);
        return;
    }
    if (workers->network) network_unattended(workers->network);
    while (sem_wait(&core->wakeup)) {
    }
}

static struct core_share node_of(const struct workers *workers, int core) {
    if (!workers->topology) return (struct core_share){0};
    return topology_node_share(workers->topology, core, workers->count);
}

void core_enter(const struct core *core) {
    recorder_track = (uint16_t)(TRACK_WORKERS + core->index);
    deque_adopt(core->index);
    struct core_share share = node_of(core->all, core->index);
    struct error ignored; /* an unbound worker is only slower */
    if (share.count) topology_bind(core->all->topology, &share, &ignored);
}

static void *worker_main(void *argument) {
    struct core *core = argument;
    core_enter(core);
    while (!atomic_load(&core->all->stopping)) {
        struct node *node = core_spin_for_task(core);
        if (!node) sleep_until_woken(core);
        for (bool woken = !node; node || (node = take_near(core)); woken = false) {
            if (woken) wake_for_the_rest(core, node);
            node = core_run(core, node);
        }
    }
    return NULL;
}

struct workers *workers_create(const struct graph_setup *setup) {
    struct workers *workers = memory_lines(sizeof *workers);
    workers->count = setup->workers;
    workers->cores = memory_lines((size_t)workers->count * sizeof *workers->cores);
    workers->spin = setup->spin;
    workers->network = setup->spin ? setup->network : NULL;
    if (setup->topology && topology_describe(setup->topology)->node_count > 1)
        workers->topology = setup->topology;
    thread_lock_init(&workers->standby_lock);
    pthread_cond_init(&workers->standby_wakeup, NULL);
    pthread_cond_init(&workers->program_wakeup, NULL);

    for (int first = 0, end = 0; first < workers->count; first = end) {
        while (end < workers->count && node_of(workers, end).first == node_of(workers, first).first)
            end++;
        for (struct core *core = &workers->cores[first]; core < &workers->cores[end]; core++) {
            core->all = workers;
            core->index = (int)(core - workers->cores);
            core->near_first = first;
            core->near_count = end - first;
            sem_init(&core->wakeup, false, 0);
        }
    }
    return workers;
}

tsr_status workers_start(struct workers *workers, struct error *error) {
    for (; workers->started < workers->count; workers->started++) {
        struct core *core = &workers->cores[workers->started];
        int code = thread_start(&core->thread, "tsr-worker",
                                core->index ? worker_main : standby_main, core);
        if (code)
            return error_set(error, TSR_ERROR_SYSTEM, "cannot start worker %d of %d: %s",
                             core->index + 1, workers->count, strerror(code));
    }
    return TSR_OK;
}

void workers_stop(struct workers *workers) {
    atomic_store(&workers->stopping, true);
    standby_wake(workers);
    for (int c = 0; c < workers->started; c++)
        sem_post(&workers->cores[c].wakeup);
    for (int c = 0; c < workers->started; c++)
        pthread_join(workers->cores[c].thread, NULL);
}

void workers_free(struct workers *workers) {
    free(workers->cores);
    free(workers);
}
