/* Core 0, which two threads share. The program's thread uses it while it launches quickly, and runs
 * brief tasks there while it waits. At other times the standby worker uses it. The standby is woken
 * for a long task, and checks on every tick whether the program's thread is still active. So
 * launched work ends with no further call, even on one core, and brief tasks cost no context
 * switch. */
#include "scheduler/workers.h"

/* Each tick takes the core from the program's thread, so ticks get rarer while that stays
 * active. */
enum { FIRST_TICK_NS = 1000000, LONGEST_TICK_NS = 8000000 };

void standby_wake(struct workers *workers) {
    pthread_mutex_lock(&workers->standby_lock);
    atomic_store(&workers->standby, STANDBY_WORKING);
    pthread_mutex_unlock(&workers->standby_lock);
    pthread_cond_signal(&workers->standby_wakeup);
}

static bool standby_stays(struct workers *workers, enum standby_state state) {
    return atomic_load(&workers->standby) == (int)state && !atomic_load(&workers->stopping);
}

/* Rests while the program's thread is active in each tick, and then sleeps if nothing is queued. */
static void stand_by(struct workers *workers) {
    pthread_mutex_lock(&workers->standby_lock);
    atomic_store(&workers->standby, STANDBY_RESTING);
    int64_t tick_ns = FIRST_TICK_NS;
    while (standby_stays(workers, STANDBY_RESTING) &&
           atomic_exchange(&workers->program_is_active, false)) {
        struct timespec tick = clock_deadline(tick_ns);
        tick_ns = min64(2 * tick_ns, LONGEST_TICK_NS);
        pthread_cond_clockwait(&workers->standby_wakeup, &workers->standby_lock, CLOCK_MONOTONIC,
                               &tick);
    }
    if (standby_stays(workers, STANDBY_RESTING)) {
        atomic_store(&workers->standby, STANDBY_ASLEEP);
        bool idle = !workers_any_queued(workers) && (!atomic_load(&workers->cores->op_list) ||
                                                     atomic_load(&workers->cores->awaits_step));
        while (idle && standby_stays(workers, STANDBY_ASLEEP))
            pthread_cond_wait(&workers->standby_wakeup, &workers->standby_lock);
    }
    atomic_store(&workers->standby, STANDBY_WORKING);
    pthread_mutex_unlock(&workers->standby_lock);
}

void *standby_main(void *core) {
    struct core *core_zero = core;
    struct workers *workers = core_zero->all;
    struct node *node = NULL;
    core_enter(core_zero);
    while (!atomic_load(&workers->stopping)) {
        if (!node) node = core_take(core_zero, false);
        if (!node && program_is_asleep(workers)) node = core_spin_for_task(core_zero);
        if (!node && !atomic_load(&workers->program_is_active) && !core_may_sleep(core_zero)) {
            if (!atomic_load(&core_zero->step_lock)) continue;
            workers_note_program_active(workers); /* it holds the lock */
        }
        if (!node && workers->network && program_is_asleep(workers))
            network_unattended(workers->network);
        if (node && node->brief && atomic_load(&workers->program_is_active)) {
            workers_push(workers, node);
            node = NULL;
        }
        if (!node) {
            stand_by(workers);
            continue;
        }
        bool is_long = !node->brief;
        if (is_long) atomic_store(&workers->standby_is_busy, true);
        if (is_long)
            atomic_fetch_add_explicit(&workers->standby_long_tasks, 1, memory_order_relaxed);
        node = core_run(core_zero, node);
        if (is_long) atomic_store(&workers->standby_is_busy, false);
    }
    return NULL;
}

void workers_note_program_active(struct workers *workers) {
    if (!atomic_load_explicit(&workers->program_is_active, memory_order_relaxed))
        atomic_store_explicit(&workers->program_is_active, true, memory_order_relaxed);
}

/* A signal may go to any of the program's threads, and its handler may only set a flag. So a wait
 * cannot count on being woken, and asks from time to time. */
enum { ASK_EVERY_NS = 20000000, TASKS_A_CLOCK = 64 };

static bool may_ask(const struct graph *graph) {
    return graph->setup.is_interrupted && (graph->interrupt || graph->setup.network);
}

static bool is_interrupted(struct graph *graph) {
    if (may_ask(graph) && graph->interrupt != INTERRUPT_MADE && clock_ns() >= graph->ask_at) {
        if (graph->setup.is_interrupted(graph->setup.context) && graph->interrupt)
            graph->interrupt = INTERRUPT_MADE;
        graph->ask_at = clock_ns() + ASK_EVERY_NS;
    }
    return graph->interrupt == INTERRUPT_MADE;
}

/* Returns false if the node has not ended by the time that the next question is due. */
static bool sleep_once(struct workers *workers, struct node *awaited) {
    const struct graph *graph = awaited->graph;
    bool has_deadline = may_ask(graph);
    struct timespec deadline =
        has_deadline ? clock_deadline(max64(graph->ask_at - clock_ns(), 0)) : (struct timespec){0};
    pthread_mutex_lock(&workers->standby_lock);
    workers->program_sleeps = true;
    for (int code = 0; !code && !node_has_ended(awaited);)
        code = has_deadline
                   ? pthread_cond_clockwait(&workers->program_wakeup, &workers->standby_lock,
                                            CLOCK_MONOTONIC, &deadline)
                   : pthread_cond_wait(&workers->program_wakeup, &workers->standby_lock);
    workers->program_sleeps = false;
    pthread_mutex_unlock(&workers->standby_lock);
    return node_has_ended(awaited);
}

/* Storing `awaited` and then reading the node pairs with closing it and then reading `awaited`. */
static void sleep_until_ended(struct workers *workers, struct node *awaited) {
    atomic_store(&workers->program_is_woken, false);
    atomic_store(&workers->awaited, awaited);
    atomic_store(&workers->program_is_active, false);
    if (atomic_load(&workers->standby) == STANDBY_RESTING) standby_wake(workers);
    if (workers->network && atomic_load(&workers->standby) == STANDBY_ASLEEP)
        network_unattended(workers->network);

    while (!sleep_once(workers, awaited) && !is_interrupted(awaited->graph)) {
    }
    atomic_store(&workers->awaited, NULL);
}

void workers_note_end(struct workers *workers, const struct node *node) {
    if (atomic_load(&workers->awaited) != node) return;
    atomic_store(&workers->program_is_woken, true);
    pthread_mutex_lock(&workers->standby_lock);
    pthread_mutex_unlock(&workers->standby_lock);
    pthread_cond_signal(&workers->program_wakeup);
}

/* A standby that is not busy may be about to rest, and need the core for a moment to do so. */
static bool standby_needs_core(struct workers *workers) {
    if (atomic_load(&workers->standby) != STANDBY_WORKING) return false;
    if (atomic_load(&workers->standby_is_busy)) return true;
    sched_yield();
    return atomic_load(&workers->standby) == STANDBY_WORKING;
}

static unsigned count_long_tasks(struct workers *workers) {
    return atomic_load_explicit(&workers->standby_long_tasks, memory_order_relaxed);
}

/* A standby that is woken for a long task may take the core at once, and rest again before the
 * program's thread has noticed. That thread then sleeps, or each such task would cost two context
 * switches. */
void workers_help(struct workers *workers, struct node *enough, struct node *awaited,
                  enum spin_limit spin_limit) {
    struct core *core_zero = workers->cores;
    struct node *node = NULL;
    struct spin spin = {0};
    unsigned tasks = 0;
    unsigned long_tasks = count_long_tasks(workers);
    if (awaited->graph->interrupt == INTERRUPT_MADE) return;
    if (awaited->graph->open_run) step_run_close(awaited->graph);
    if (awaited->on_gpu) sequence_close(awaited);
    while (!node_has_ended(awaited)) {
        workers_note_program_active(workers);
        if (node && !node->brief) {
            workers_push(workers, node);
            node = NULL;
        }
        if (node || (node = core_take(core_zero, true))) {
            node = core_run(core_zero, node);
            spin = (struct spin){0};
            if (++tasks % TASKS_A_CLOCK == 0 && is_interrupted(awaited->graph)) break;
        } else if (core_run_step(core_zero)) {
            spin = (struct spin){0};
        } else if (spin_limit != SPIN_THEN_SLEEP) {
            if (node_has_ended(enough) || spin.turns == spin_limit || !core_spin(core_zero, &spin))
                return;
        } else if (count_long_tasks(workers) == long_tasks && node_has_ended(enough)) {
            return;
        } else if (count_long_tasks(workers) != long_tasks || standby_needs_core(workers) ||
                   !core_spin(core_zero, &spin)) {
            sleep_until_ended(workers, awaited);
            break;
        }
    }
    if (node) workers_push(workers, node);
}

/* ---- Inspection, from a thread that has no part in the graph ---- */

bool graph_is_awaited(const struct graph *graph) {
    return atomic_load(&graph->workers->awaited) != NULL;
}

/* For a submitted node. A node with no edges keeps the count that it was created with. */
static bool has_started(struct node *node) {
    int blockers = atomic_load(&node->blockers);
    return blockers == 0 || blockers == BUILDING;
}

/* Only the program's thread changes the ring or frees a node, and it needs this lock to wake. */
bool graph_inspect(struct graph *graph, void (*visit)(void *context, const struct node *node),
                   void *context) {
    struct workers *workers = graph->workers;
    pthread_mutex_lock(&workers->standby_lock);
    bool sleeps = workers->program_sleeps;
    if (sleeps) {
        visit(context, NULL);
        for (node_id id = graph->ids.oldest; id < graph->ids.next; id++) {
            struct node *node = slot_of(graph, id)->node;
            if (has_started(node) && !node_has_ended(node)) visit(context, node);
        }
        if (graph_is_fenced(graph)) step_run_inspect(graph->last_run, visit, context);
    }
    pthread_mutex_unlock(&workers->standby_lock);
    return sleeps;
}

void graph_each_thread(const struct graph *graph, void (*visit)(void *context, pthread_t thread),
                       void *context) {
    for (int c = 0; c < graph->workers->count; c++)
        visit(context, graph->workers->cores[c].thread);
    const struct effects *effects = atomic_load(&graph->effects);
    if (effects) visit(context, effects_thread(effects));
    if (graph->gpu_thread) visit(context, gpu_thread_thread(graph->gpu_thread));
}
