/* Runs a compiled step. See step_schedule.h.
 *
 * Counts are published by plain stores, since a fence would wait for a cache line on every
 * operation. A worker that goes to sleep sets a flag in each list that it follows, and then looks
 * at the counts again. One that has changed a count looks at its own flag as it goes on, which may
 * miss a sleeper for a moment. But it exchanges the flag before it stops, and then one of the two
 * sees the other. `step_has_sleepers` does the same for what may concern any worker: a new call,
 * the end of a message that was posted, and the closing of the run. The program's thread may stop
 * at any call, so the standby worker does the exchanges for it, at its tick.
 *
 * Core 0 has two threads, so its list has a lock. The program's thread holds that while it releases
 * a call, and the standby worker holds it to close the run. */
#include "scheduler/step_private.h"
#include "scheduler/workers.h"

/* A worker goes back to look at the queues after this many turns in which nothing has ended. */
enum { TURNS_A_VISIT = 64 };

/* If calls stop ending for this long, the program goes on with the graph, which has more room. */
enum { STALL_NS = 4 * BRIEF_NS };

/* ---- Waking ---- */

static void wake_core(struct workers *workers, struct core *core) {
    if (!atomic_load(&core->awaits_step) || !atomic_exchange(&core->awaits_step, false)) return;
    if (core->index)
        core_wake(core);
    else
        standby_wake(workers);
}

static void wake_sleepers(struct workers *workers) {
    if (!atomic_exchange(&workers->step_has_sleepers, false)) return;
    for (int c = 0; c < workers->count; c++)
        wake_core(workers, &workers->cores[c]);
}

static void wake_followers(struct op_list *list) {
    if (!list->owes_wakeup) return;
    list->owes_wakeup = false;
    if (!atomic_exchange(&list->has_sleeping_follower, false)) return;
    struct workers *workers = list->schedule->graph->workers;
    VEC_EACH(follower, &list->followers)
        wake_core(workers, &workers->cores[(*follower)->core]);
}

static inline void wake_if_seen_asleep(struct op_list *list) {
    if (atomic_load_explicit(&list->has_sleeping_follower, memory_order_relaxed))
        wake_followers(list);
}

static inline void wake_for_new_calls(struct workers *workers, struct step_schedule *schedule) {
    if (!atomic_load_explicit(&workers->step_has_sleepers, memory_order_relaxed) ||
        !schedule->owes_wakeup)
        return;
    schedule->owes_wakeup = false;
    wake_sleepers(workers);
}

/* ---- Operations ---- */

/* The schedule may be freed as soon as the count is stored. */
bool op_note_end(struct node *end, struct queue *queue) {
    (void)queue;
    struct op *op = (struct op *)((char *)end - offsetof(struct op, end));
    struct workers *workers = end->graph->workers;
    atomic_store_explicit(&op->running, NULL, memory_order_relaxed);
    atomic_store_explicit(&op->ended, op->started, memory_order_release);
    wake_sleepers(workers);
    return false;
}

/* Returns whether the node has ended. If not, it ends the operation later by itself. */
static bool start_inline(struct op *op, struct node *node, uint64_t iteration) {
    op->started = iteration + 1;
    atomic_store_explicit(&op->end.blockers, 1, memory_order_relaxed);
    atomic_store_explicit(&node->successors, &op->to_end, memory_order_relaxed);
    atomic_store_explicit(&op->running, node, memory_order_relaxed);
    if (!node->run(node, &host_queue)) return false;
    atomic_store_explicit(&op->running, NULL, memory_order_relaxed);
    return true;
}

static inline bool is_ready(const struct op *op, uint64_t iteration) {
    for (const struct op_wait *wait = op->waits; wait < op->waits + op->wait_count; wait++)
        if (atomic_load_explicit(wait->ended, memory_order_acquire) + wait->lag <= iteration)
            return false;
    return true;
}

static inline uint64_t call_at(const struct op_list *list, uint32_t at, uint64_t iteration) {
    return iteration * list->schedule->period + list->ops[at].call;
}

/* Starts an operation's messages, with those of the next operations that are ready too. */
static void start_messages(struct op_list *list, uint32_t at, uint64_t iteration) {
    struct node *nodes[MOST_STARTED_TOGETHER];
    int count = 0, stride = list->schedule->stride, recipient = list->ops[at].recipient;
    int most = stride > 1 ? stride : MOST_STARTED_TOGETHER;
    for (uint32_t left = list->lookahead; left && count < most; left--) {
        struct op *op = &list->ops[at];
        if (op->try_node && (stride > 1 || op->recipient == recipient)) {
            if (call_at(list, at, iteration) >= list->released) break;
            if (op->joined <= iteration && op->started <= iteration &&
                atomic_load_explicit(&op->ended, memory_order_acquire) == iteration &&
                is_ready(op, iteration)) {
                op->joined = iteration + 1;
                nodes[count++] = op_node(list->schedule, op, iteration);
            }
        }
        if (++at == list->count) at = 0, iteration++;
    }
    list->schedule->start_together(nodes, count);
}

/* A worker that `spins` will come back soon, so it need not post a message that has to wait. */
static inline bool run_node(struct op_list *list, struct op *op, uint64_t iteration, bool spins) {
    const struct step_schedule *schedule = list->schedule;
    struct node *node = op_prepare(schedule, op, iteration);
    if (node->kind == NODE_TASK) return node->run(node, &host_queue);
    if (op->try_node && spins && !graph_failed(schedule->graph)) {
        if (op->has_companions && op->joined <= iteration)
            start_messages(list, (uint32_t)(op - list->ops), iteration);
        enum try_result result = op->try_node(node);
        list->has_polled |= result == TRY_AGAIN;
        if (result != TRY_MUST_RUN) return result == TRY_ENDED;
    }
    return start_inline(op, node, iteration);
}

/* For an operation that has been released and has not ended. Returns whether it now has. */
static inline bool try_op(struct op_list *list, struct op *op, uint64_t iteration, bool spins) {
    if (op->started > iteration || !is_ready(op, iteration)) return false;
    if (op->nodes && !run_node(list, op, iteration, spins)) return false;
    atomic_store_explicit(&op->ended, iteration + 1, memory_order_release);
    list->owes_wakeup |= op->is_followed;
    return true;
}

static inline bool has_ended(const struct op *op, uint64_t iteration) {
    return atomic_load_explicit(&op->ended, memory_order_acquire) > iteration;
}

/* ---- Lists ---- */

/* The first call that the list has not finished. */
static inline uint64_t next_call(const struct op_list *list) {
    return list->count ? call_at(list, list->at, list->iteration) : UINT64_MAX / 2;
}

static inline bool is_released(struct op_list *list, uint64_t call) {
    return call < list->released || call < (list->released = atomic_load_explicit(
                                                &list->schedule->released, memory_order_acquire));
}

/* Messages that were sent together are received in order, which is the cheapest. But with a stride,
 * those of the first call may still have a send to make to another rank. */
static bool look_ahead(struct op_list *list, bool spins) {
    uint32_t at = list->at;
    uint64_t iteration = list->iteration, first = next_call(list);
    bool any = false;
    for (uint32_t seen = 1; seen < list->lookahead; seen++) {
        if (++at == list->count) at = 0, iteration++;
        struct op *op = &list->ops[at];
        uint64_t call = call_at(list, at, iteration);
        bool was_joined = spins && op->joined > iteration;
        if (call >= list->released || (was_joined && call > first)) break;
        if (was_joined && list->schedule->stride == 1) continue;
        any |= !has_ended(op, iteration) && try_op(list, op, iteration, spins);
    }
    return any;
}

/* Runs operations until the next one has to wait. Returns whether any has ended. */
static bool advance(struct op_list *list, bool spins) {
    bool any = false;
    for (uint64_t call = next_call(list); is_released(list, call); any = true) {
        struct op *op = &list->ops[list->at];
        if (!has_ended(op, list->iteration) && !try_op(list, op, list->iteration, spins))
            return look_ahead(list, spins) || any;
        if (++list->at == list->count) list->at = 0, list->iteration++;
        call = next_call(list);
        atomic_store_explicit(&list->retired, call, memory_order_release);
        wake_if_seen_asleep(list);
    }
    return any;
}

/* After this, the list may be freed or given to a new run. */
static bool finish_if_done(struct core *core, struct op_list *list) {
    struct step_schedule *schedule = list->schedule;
    if (!atomic_load_explicit(&schedule->is_closed, memory_order_acquire) ||
        is_released(list, next_call(list)))
        return false;
    atomic_store(&core->op_list, NULL);
    wake_followers(list);
    step_run_finish(schedule);
    return true;
}

/* A try that has failed has polled already. */
static inline void pause_or_poll(struct workers *workers, struct op_list *list) {
    if (!workers->network)
        clock_relax();
    else if (!list->has_polled)
        network_poll(workers->network);
    list->has_polled = false;
}

/* Linux often wakes a thread on the CPU of its waker, and takes milliseconds to part the two. A
 * worker that finds itself there moves to another, and is then free to run anywhere again. */
static void leave_cpu(int cpu) {
    cpu_set_t allowed, others;
    if (sched_getaffinity(0, sizeof allowed, &allowed)) return;
    others = allowed;
    CPU_CLR((size_t)cpu, &others);
    if (!sched_setaffinity(0, sizeof others, &others))
        sched_setaffinity(0, sizeof allowed, &allowed);
}

/* After a visit's worth of turns. Two workers that share a CPU can go on only by taking turns. */
static void give_way(struct op_list *list) {
    struct step_schedule *schedule = list->schedule;
    if (schedule->list_count == 1) return;
    int cpu = sched_getcpu();
    int program_cpu = atomic_load_explicit(&schedule->program_cpu, memory_order_relaxed);
    if (!list->core && cpu != program_cpu)
        atomic_store_explicit(&schedule->program_cpu, cpu, memory_order_relaxed);
    if (list->core && cpu >= 0 && cpu == program_cpu)
        leave_cpu(cpu);
    else
        sched_yield();
}

/* ---- Workers ---- */

static inline bool try_lock(struct core *core) {
    return !atomic_exchange_explicit(&core->step_lock, true, memory_order_acquire);
}

/* Returns the core's list, with its lock held; or NULL. */
static struct op_list *take_list(struct core *core) {
    if (!atomic_load(&core->op_list) || !try_lock(core)) return NULL;
    struct op_list *list = atomic_load(&core->op_list);
    if (!list) spin_unlock(&core->step_lock);
    return list;
}

/* The standby may be asleep, and rely on the list's staying as it left it. */
static inline void rouse_standby(struct core *core_zero) {
    if (atomic_load_explicit(&core_zero->awaits_step, memory_order_relaxed))
        wake_core(core_zero->all, core_zero);
}

bool core_run_step(struct core *core) {
    struct op_list *list = take_list(core);
    if (!list) return false;
    struct workers *workers = core->all;
    if (!core->index) {
        rouse_standby(core);
        wake_for_new_calls(workers, list->schedule);
    }
    bool any = false;
    for (int turn = 0; turn < (workers->spin ? TURNS_A_VISIT : 1); turn++) {
        if (turn == TURNS_A_VISIT - 1) give_way(list);
        if (advance(list, workers->spin)) {
            any = true;
            turn = -1;
        } else if (finish_if_done(core, list)) {
            any = true;
            break;
        } else {
            pause_or_poll(workers, list);
        }
        wake_if_seen_asleep(list);
    }
    spin_unlock(&core->step_lock);
    return any;
}

static void close_run(struct step_schedule *schedule) {
    struct graph *graph = schedule->graph;
    atomic_store(&schedule->is_closed, true);
    wake_sleepers(graph->workers);
}

bool core_may_sleep(struct core *core) {
    struct op_list *list = take_list(core);
    if (!list) return !atomic_load(&core->op_list);
    struct workers *workers = core->all;
    if (!core->index && !atomic_load(&list->schedule->is_closed)) close_run(list->schedule);
    wake_followers(list);

    atomic_store(&core->awaits_step, true);
    atomic_exchange(&workers->step_has_sleepers, true);
    VEC_EACH(leader, &list->leaders)
        atomic_exchange(&(*leader)->has_sleeping_follower, true);
    bool has_work = advance(list, false) || finish_if_done(core, list);
    if (has_work) atomic_store(&core->awaits_step, false);
    spin_unlock(&core->step_lock);
    return !has_work;
}

/* ---- The program's thread ---- */

void step_run_close(struct graph *graph) {
    close_run(graph->open_run);
    graph->open_run = NULL;
}

/* Counts the calls from the last run's end up to the new one's start as having ended. */
static void skip_to(struct step_schedule *schedule, uint64_t call) {
    schedule->iteration += call < schedule->call;
    schedule->call = call;
    for (struct op *op = schedule->ops; op < schedule->ops + schedule->op_count; op++)
        atomic_store_explicit(&op->ended, schedule->iteration + (op->call < call),
                              memory_order_relaxed);
    atomic_store_explicit(&schedule->released, schedule->iteration * schedule->period + call,
                          memory_order_relaxed);
}

static bool run_until_lists_finish(struct node *node, struct queue *queue) {
    (void)node;
    (void)queue;
    return false;
}

bool step_run_open(struct step_schedule *schedule, int call) {
    struct graph *graph = schedule->graph;
    struct workers *workers = graph->workers;
    if (!graph_empty_at_once(graph)) return false;
    schedule->has_stalled = false;
    schedule->forgiven_at = 0;
    if (schedule->call != (uint64_t)call) skip_to(schedule, (uint64_t)call);
    atomic_store_explicit(&schedule->is_closed, false, memory_order_relaxed);
    atomic_store_explicit(&schedule->unfinished, schedule->list_count, memory_order_relaxed);
    schedule->run = node_create(graph, NODE_INLINE, run_until_lists_finish, sizeof(struct node));
    graph->ids.fence = node_submit(graph);
    graph->open_run = graph->last_run = schedule;

    workers_note_program_active(workers);
    for (struct op_list *list = schedule->lists; list < schedule->lists + schedule->list_count;
         list++) {
        atomic_store(&workers->cores[list->core].op_list, list);
        if (list->core) core_wake(&workers->cores[list->core]);
    }
    if (atomic_load(&workers->standby) == STANDBY_ASLEEP) standby_wake(workers);
    return true;
}

static void find_room(struct step_schedule *schedule) {
    uint64_t least = UINT64_MAX / 2;
    for (int l = 1; l < schedule->list_count; l++) {
        uint64_t retired = atomic_load_explicit(&schedule->lists[l].retired, memory_order_acquire);
        if (retired < least) least = retired;
    }
    schedule->room = least + schedule->window;
}

/* Core 0's own list is kept within half of the window. Workers that keep pace with it are then
 * looked at only once in that many calls. */
static inline bool has_room(const struct step_schedule *schedule, uint64_t call) {
    return call < schedule->room && call < next_call(schedule->lists) + schedule->window / 2;
}

/* Gives way, and returns whether another thread has often taken the core then. The graph does
 * better on too few cores, since there any worker may run any task. */
static bool shares_core(struct step_schedule *schedule, uint64_t call, int64_t now) {
    enum { TAKEN_NS = 1500, CALLS_A_TAKING = 16, MOST_TAKINGS = 16 };
    if (schedule->list_count == 1) return false;
    give_way(schedule->lists);
    if (clock_ns() - now < TAKEN_NS) return false;
    if (schedule->forgiven_at < call) schedule->forgiven_at = call;
    schedule->forgiven_at += CALLS_A_TAKING;
    return schedule->forgiven_at > call + (uint64_t)CALLS_A_TAKING * MOST_TAKINGS;
}

__attribute__((noinline)) static bool wait_for_room(struct step_schedule *schedule, uint64_t call) {
    struct workers *workers = schedule->graph->workers;
    struct op_list *list = schedule->lists;
    int64_t until = 0;
    for (unsigned turn = 1;; turn++) {
        uint64_t room = schedule->room;
        if (call >= room) find_room(schedule);
        if (has_room(schedule, call)) return true;
        if (advance(list, workers->spin) || room != schedule->room) {
            until = 0;
            continue;
        }
        if (!workers->spin) break;
        wake_for_new_calls(workers, schedule);
        wake_if_seen_asleep(list);
        pause_or_poll(workers, list);
        if (turn % TURNS_A_VISIT) continue;
        int64_t now = clock_ns();
        if (!until) until = now + STALL_NS;
        if (now > until || shares_core(schedule, call, now)) break;
    }
    schedule->has_stalled = true;
    return false;
}

bool step_run_stalled(const struct step_schedule *schedule) {
    return schedule->has_stalled;
}

char *step_run_begin_call(struct step_schedule *schedule, int slot) {
    struct graph *graph = schedule->graph;
    struct core *core_zero = graph->workers->cores;
    if (graph->open_run != schedule) return NULL;
    workers_note_program_active(graph->workers);
    if (schedule->call == (uint64_t)slot && try_lock(core_zero)) {
        uint64_t call = schedule->iteration * schedule->period + schedule->call;
        if (!atomic_load_explicit(&schedule->is_closed, memory_order_relaxed) &&
            (has_room(schedule, call) || wait_for_room(schedule, call)))
            return schedule->args +
                   (schedule->iteration & schedule->depth_mask) * schedule->args_size;
        spin_unlock(&core_zero->step_lock);
    }
    step_run_close(graph);
    return NULL;
}

void step_run_end_call(struct step_schedule *schedule) {
    struct workers *workers = schedule->graph->workers;
    struct op_list *list = schedule->lists;
    const uint32_t *first = &schedule->first_renewal[schedule->call];
    for (const struct renewal *renewal = schedule->renewals + first[0];
         renewal < schedule->renewals + first[1]; renewal++)
        renewal->renew(op_node(schedule, renewal->op, schedule->iteration));
    list->released = schedule->iteration * schedule->period + ++schedule->call;
    if (schedule->call == schedule->period) schedule->call = 0, schedule->iteration++;
    atomic_store_explicit(&schedule->released, list->released, memory_order_release);
    schedule->owes_wakeup = true;
    wake_for_new_calls(workers, schedule);
    if (++schedule->calls_held == schedule->stride) {
        schedule->calls_held = 0;
        advance(list, workers->spin);
        wake_if_seen_asleep(list);
    }
    spin_unlock(&workers->cores->step_lock);
}

void step_run_inspect(const struct step_schedule *schedule,
                      void (*visit)(void *context, const struct node *node), void *context) {
    for (const struct op *op = schedule->ops; op < schedule->ops + schedule->op_count; op++) {
        const struct node *node = atomic_load_explicit(&op->running, memory_order_relaxed);
        if (node) visit(context, node);
    }
}
