/* See children.h.
 *
 * No wake-up is lost. A waiting task sets `asleep` on its deque, and then looks at its group and at
 * all deques. Other threads change those, and then read `asleep`. Both are sequentially consistent.
 */
#include "scheduler/children.h"
#include "scheduler/workers.h"

#include <limits.h>

enum { WANTED_A_WORKER = 4, CLAIMS_A_WORKER = 4, SPIN_NS = 50000, PAUSES_A_LOOK = 16 };

struct deque {
    _Alignas(CACHE_LINE) struct node helper;

    _Alignas(CACHE_LINE) atomic_bool locked;
    atomic_int count;
    bool is_offered; /* the helper is in a queue */
    struct child *newest, *oldest;

    _Alignas(CACHE_LINE) atomic_bool asleep;
    sem_t wakeup;
};

/* The deques of the program's thread and the effects' thread come before those of the workers. */
enum { PROGRAM_DEQUE, EFFECTS_DEQUE, WORKER_DEQUES };

static _Thread_local int own_index __attribute__((tls_model("initial-exec")));
static struct child_edge closed_edges; /* replaces the successors of a child that has ended */

void deque_adopt(int worker) {
    own_index = worker == NO_WORKER ? EFFECTS_DEQUE : WORKER_DEQUES + worker;
}

static int deque_count(const struct graph *graph) {
    return WORKER_DEQUES + graph->setup.workers;
}

static struct deque *own_deque(const struct graph *graph) {
    return &graph->deques[own_index];
}

static void wake(struct deque *deque) {
    if (atomic_load(&deque->asleep) && atomic_exchange(&deque->asleep, false))
        sem_post(&deque->wakeup);
}

/* Unlocks the deque, and ensures that an idle worker will come for any children in it. */
static void unlock_and_offer(struct deque *deque) {
    bool must_offer = deque->oldest && !deque->is_offered;
    deque->is_offered |= must_offer;
    spin_unlock(&deque->locked);
    if (must_offer) node_offer(&deque->helper);
}

/* The caller is the group's task, or is ending one of its children, so the group outlasts this. */
static void push(struct child *child) {
    const struct child_group *group = child->group;
    struct deque *deque = child->deque = own_deque(group->graph);
    spin_lock(&deque->locked);
    child->is_linked = true;
    child->older = deque->newest;
    *(deque->newest ? &deque->newest->newer : &deque->oldest) = child;
    deque->newest = child;
    atomic_fetch_add(&deque->count, 1);
    unlock_and_offer(deque);
    for (; group; group = group->outer)
        wake(group->deque);
}

static void unlink_child(struct deque *deque, struct child *child) {
    *(child->newer ? &child->newer->older : &deque->newest) = child->older;
    *(child->older ? &child->older->newer : &deque->oldest) = child->newer;
    child->is_linked = false;
    int left = atomic_load_explicit(&deque->count, memory_order_relaxed) - 1;
    atomic_store_explicit(&deque->count, left, memory_order_relaxed);
}

static bool descends_from(const struct child *child, const struct child_group *ancestor) {
    const struct child_group *group = child->group;
    while (group && group != ancestor)
        group = group->outer;
    return group == ancestor;
}

/* Takes a descendant of the group, or with NULL any child. A child of several points stays in the
 * deque, so that other threads can join in. */
static struct child *take(struct deque *deque, const struct child_group *ancestor) {
    if (!atomic_load(&deque->count)) return NULL;
    bool is_own = deque == own_deque(deque->helper.graph);
    spin_lock(&deque->locked);
    struct child *child = is_own ? deque->newest : deque->oldest;
    while (child && ancestor && !descends_from(child, ancestor))
        child = is_own ? child->older : child->newer;
    if (child && child->count == 1) unlink_child(deque, child);
    if (child && child->count > 1) atomic_fetch_add(&child->sharers, 1);
    unlock_and_offer(deque);
    return child;
}

/* Returns whether this thread was the last to run points of the child. */
static bool leave_shared(struct child *child) {
    spin_lock(&child->deque->locked);
    if (child->is_linked) unlink_child(child->deque, child);
    spin_unlock(&child->deque->locked);
    return atomic_fetch_sub(&child->sharers, 1) == 1;
}

/* The child may be freed after the exchange, and the group after its count has been lowered. */
static void run_child(struct child *child) {
    child->run(child);
    if (child->count > 1 && !leave_shared(child)) return;
    struct child_group *group = child->group;
    struct deque *waiter = group->deque;
    for (struct child_edge *edge = atomic_exchange(&child->successors, &closed_edges); edge;) {
        struct child *successor = edge->successor;
        edge = edge->next;
        if (atomic_fetch_sub(&successor->blockers, 1) == 1) push(successor);
    }
    atomic_fetch_sub(&group->unfinished, 1);
    wake(waiter);
}

static bool run_helper(struct node *node, struct queue *queue) {
    (void)queue;
    struct deque *victim = (struct deque *)node;
    struct deque *own = own_deque(node->graph);
    spin_lock(&victim->locked);
    victim->is_offered = false;
    spin_unlock(&victim->locked);
    for (struct child *child; (child = take(victim, NULL));)
        for (; child; child = take(own, NULL))
            run_child(child);
    return false;
}

void deques_create(struct graph *graph) {
    graph->deques = memory_lines((size_t)deque_count(graph) * sizeof *graph->deques);
    for (int d = 0; d < deque_count(graph); d++) {
        graph->deques[d].helper = (struct node){.kind = NODE_TASK,
                                                .worker = (uint16_t)max64(d - WORKER_DEQUES, 0),
                                                .priority = INT_MIN,
                                                .run = run_helper,
                                                .graph = graph};
        sem_init(&graph->deques[d].wakeup, false, 0);
    }
}

void child_group_open(struct child_group *group, struct graph *graph,
                      const struct child_group *outer) {
    *group = (struct child_group){graph, outer, own_deque(graph), 0};
}

bool children_are_wanted(const struct graph *graph) {
    return atomic_load_explicit(&own_deque(graph)->count, memory_order_relaxed) <
           WANTED_A_WORKER * (graph->setup.workers - 1);
}

void child_submit(struct child *child, struct child *const *earlier, struct child_edge *edges,
                  int count) {
    atomic_fetch_add(&child->group->unfinished, 1);
    atomic_init(&child->blockers, count + 1);
    int released = 1;
    for (int e = 0; e < count; e++) {
        struct child_edge *head = atomic_load(&earlier[e]->successors);
        edges[e] = (struct child_edge){child, head};
        /* Only the thread that closes the list races with this one. */
        released += head == &closed_edges ||
                    !atomic_compare_exchange_strong(&earlier[e]->successors, &head, &edges[e]);
    }
    if (!count || atomic_fetch_sub(&child->blockers, released) == released) push(child);
}

bool child_has_ended(const struct child *child) {
    return atomic_load(&child->successors) == &closed_edges;
}

/* Claims shrink as the points run out, so that there are few, and the threads end together. */
bool child_claim(struct child *child, int *first, int *end) {
    int shares = CLAIMS_A_WORKER * child->group->graph->setup.workers;
    *first = atomic_load_explicit(&child->next_point, memory_order_relaxed);
    do {
        if (*first == child->count) return false;
        *end = *first + (child->count - *first - 1) / shares + 1;
    } while (!atomic_compare_exchange_weak(&child->next_point, first, *end));
    return true;
}

static struct child *find_descendant(const struct child_group *group) {
    int count = deque_count(group->graph);
    struct child *child = NULL;
    for (int turn = 0; !child && turn < count; turn++)
        child = take(&group->graph->deques[(own_index + turn) % count], group);
    return child;
}

/* Returns a descendant, or NULL once it is worth looking at the group again. */
static struct child *await_descendant(struct child_group *group, int most) {
    struct child *child = NULL;
    int64_t until = group->graph->setup.spin ? clock_ns() + SPIN_NS : 0;
    while (until && clock_ns() < until) {
        for (int pause = 0; pause < PAUSES_A_LOOK; pause++) {
            if (atomic_load(&group->unfinished) <= most) return NULL;
            clock_relax();
        }
        if ((child = find_descendant(group))) return child;
    }
    atomic_store(&group->deque->asleep, true);
    bool stays_awake = atomic_load(&group->unfinished) <= most || (child = find_descendant(group));
    if (stays_awake && atomic_exchange(&group->deque->asleep, false)) return child;
    while (sem_wait(&group->deque->wakeup)) {
    }
    return child;
}

void child_group_wait(struct child_group *group, int most) {
    while (atomic_load(&group->unfinished) > most) {
        struct child *child = find_descendant(group) ?: await_descendant(group, most);
        if (child) run_child(child);
    }
}
