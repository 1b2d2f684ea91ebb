/* The GPU's thread. It takes a node as soon as the node's predecessors have been taken. It takes
 * nodes by priority and then in program order, so that every iteration of a loop gives the same
 * sequence. Between nodes it never waits for the GPU. */
#include "scheduler/gpu_thread.h"
#include "scheduler/workers.h"

#include <sys/prctl.h>

enum { TAKEN_A_TURN = 32, LINES_OF_A_NODE = 8, SPIN_NS = 100000 };

/* A batch is issued when no node has come for PAUSE_NS. While the GPU has other command graphs to
 * run first, the batch may go on growing, but not for longer than LONGEST_BATCHING_NS. */
enum { PAUSE_NS = 5000, LONGEST_BATCHING_NS = 1000000, BATCHING_SLEEP_NS = 20000 };

/* An open sequence is treated likewise, but it is known that more calls are due. Each look at it
 * costs the program's thread a cache miss. */
enum { SEQUENCE_PAUSE_NS = 20000, LOOK_EVERY_NS = 2000 };

/* While work runs, the thread sleeps for a fraction of the time since the last node came. After
 * WAKEUPS_FROM_NS, each queue wakes the thread at the end of its work, so it can poll far less
 * often. */
enum { WAKEUPS_FROM_NS = 8000000, LONGEST_SLEEP_NS = 100000000 };
enum { SLEEP_SHARE = 64, NOTIFIED_SLEEP_SHARE = 16, LAST_NODES_SLEEP_SHARE = 2 };

struct gpu_thread {
    /* A pusher adds its node and then reads `asleep`; the thread sets that and then looks for
     * nodes. Both are sequentially consistent, so no wake-up is lost. */
    _Alignas(CACHE_LINE) _Atomic(struct node *) pushed; /* newest first */
    _Alignas(CACHE_LINE) atomic_bool asleep;
    pthread_mutex_t lock;
    pthread_cond_t wakeup;
    bool woken, stopping;
    struct graph *graph;
    pthread_t thread;

    /* The thread's own. */
    _Alignas(CACHE_LINE) struct ready ready;
    struct dispatcher dispatcher;
    struct batcher batcher;
    struct node *sequence; /* an open submission that has been taken, and not issued; or NULL */
    int sequence_length;   /* when it was last looked at */
    int64_t next_look;
    struct queue spare_queue; /* for graph_run_on_gpu; zeros until its first use */
};

static void wake_thread(void *argument) {
    struct gpu_thread *gpu_thread = argument;
    pthread_mutex_lock(&gpu_thread->lock);
    gpu_thread->woken = true;
    pthread_cond_signal(&gpu_thread->wakeup);
    pthread_mutex_unlock(&gpu_thread->lock);
}

void gpu_thread_push(struct gpu_thread *gpu_thread, struct node *node) {
    struct node *newest = atomic_load_explicit(&gpu_thread->pushed, memory_order_relaxed);
    do
        node->next = newest;
    while (!atomic_compare_exchange_weak(&gpu_thread->pushed, &newest, node));
    if (atomic_load(&gpu_thread->asleep) && atomic_exchange(&gpu_thread->asleep, false))
        wake_thread(gpu_thread);
}

void graph_drain_gpu(struct graph *graph) {
    struct dispatcher *dispatcher = &graph->gpu_thread->dispatcher;
    for (struct gpu_queue *queue = dispatcher->queues; queue < dispatcher->queues + QUEUE_COUNT;
         queue++)
        if (queue->passed < queue->issued)
            dispatcher_ok(dispatcher, queue_finish(&queue->base, &dispatcher->error));
}

/* It passes through the thread's queue as a node that has no `on_gpu`. */
struct gpu_request {
    struct node node;
    void (*work)(void *argument, struct queue *queue);
    void *argument;
    sem_t done;
};

void graph_run_on_gpu(struct graph *graph, uint32_t age, void (*work)(void *, struct queue *),
                      void *argument) {
    struct gpu_request request = {.node.age = age, .work = work, .argument = argument};
    sem_init(&request.done, false, 0);
    gpu_thread_push(graph->gpu_thread, &request.node);
    while (sem_wait(&request.done)) {
    }
    sem_destroy(&request.done);
}

static void serve(struct gpu_thread *gpu_thread, struct gpu_request *request) {
    struct dispatcher *dispatcher = &gpu_thread->dispatcher;
    struct queue *queue = &gpu_thread->spare_queue;
    batcher_flush(&gpu_thread->batcher);
    if (!queue->device)
        dispatcher_ok(dispatcher, queue_create(dispatcher->gpu, queue, &dispatcher->error));
    if (!graph_failed(gpu_thread->graph)) request->work(request->argument, queue);
    sem_post(&request->done);
}

static void collect(struct gpu_thread *gpu_thread) {
    if (!atomic_load_explicit(&gpu_thread->pushed, memory_order_relaxed)) return;
    struct node *oldest = NULL;
    for (struct node *node = atomic_exchange(&gpu_thread->pushed, NULL), *next; node; node = next) {
        next = node->next;
        node->next = oldest;
        oldest = node;
    }
    for (struct node *next; oldest; oldest = next) {
        next = oldest->next;
        ready_push(&gpu_thread->ready, oldest);
    }
}

/* Another core has just built the follower, which is likely to be next. The cache can fetch it
 * during this node's launch. */
static void prefetch_follower(struct node *node) {
    const struct edge *edge = atomic_load(&node->on_gpu->followers);
    for (int line = 0; edge && line < LINES_OF_A_NODE; line++)
        __builtin_prefetch((const char *)edge->successor + line * CACHE_LINE);
}

/* A follower must not overtake a node that was pushed before the follower was built. So pushed
 * nodes are collected after followers are unblocked, unless each follower is the very next node. */
static void unblock_followers(struct gpu_thread *gpu_thread, struct node *node) {
    bool skips = false;
    for (struct edge *edge = atomic_exchange(&node->on_gpu->followers, &closed_list); edge;) {
        struct node *follower = edge->successor;
        edge = edge->next;
        if (!node_unblock(follower, 1)) continue;
        skips |= follower->age != node->age + 1;
        ready_push(&gpu_thread->ready, follower);
    }
    if (skips) collect(gpu_thread);
}

static void issue_sequence(struct gpu_thread *gpu_thread) {
    struct node *node = gpu_thread->sequence;
    gpu_thread->sequence = NULL;
    sequence_issue(&gpu_thread->batcher, node);
    unblock_followers(gpu_thread, node);
}

/* Issues the sequence that is held, if it will not grow or has been waited for long enough. Returns
 * whether it had grown. */
static bool watch_sequence(struct gpu_thread *gpu_thread, int64_t now, int64_t quiet_ns) {
    if (now < gpu_thread->next_look) return false;
    gpu_thread->next_look = now + LOOK_EVERY_NS;
    int length = sequence_open_length(gpu_thread->sequence);
    bool has_grown = length != gpu_thread->sequence_length;
    gpu_thread->sequence_length = length;
    int64_t patience = dispatcher_has_graphs_queued(&gpu_thread->dispatcher) ? LONGEST_BATCHING_NS
                                                                             : SEQUENCE_PAUSE_NS;
    if (length < 0 || (!has_grown && quiet_ns > patience)) issue_sequence(gpu_thread);
    return has_grown;
}

static void take(struct gpu_thread *gpu_thread, struct node *node) {
    if (!node->on_gpu) {
        serve(gpu_thread, (struct gpu_request *)node);
    } else if (node_is_sequence(node)) {
        batcher_flush(&gpu_thread->batcher);
        gpu_thread->sequence = node;
        gpu_thread->sequence_length = sequence_open_length(node);
        if (gpu_thread->sequence_length < 0) issue_sequence(gpu_thread);
    } else {
        prefetch_follower(node);
        batcher_take(&gpu_thread->batcher, node);
        unblock_followers(gpu_thread, node);
    }
}

/* Returns whether it took any nodes. */
static bool take_some(struct gpu_thread *gpu_thread) {
    collect(gpu_thread);
    int taken = 0;
    for (; taken < TAKEN_A_TURN && atomic_load(&gpu_thread->ready.count); taken++) {
        if (gpu_thread->sequence) issue_sequence(gpu_thread);
        take(gpu_thread, ready_pop(&gpu_thread->ready, false));
    }
    return taken > 0;
}

static bool is_drained(struct gpu_thread *gpu_thread) {
    return !atomic_load(&gpu_thread->ready.count) && !atomic_load(&gpu_thread->pushed);
}

/* Negative if only a push can bring work. */
static int64_t sleep_length(struct gpu_thread *gpu_thread, int64_t quiet_ns) {
    int64_t running = dispatcher_busiest(&gpu_thread->dispatcher);
    if (gpu_thread->batcher.batch.count || gpu_thread->sequence) return BATCHING_SLEEP_NS;
    if (!running) return -1;
    if (quiet_ns < WAKEUPS_FROM_NS) return quiet_ns / SLEEP_SHARE;
    dispatcher_request_wakeups(&gpu_thread->dispatcher, wake_thread, gpu_thread);
    return min64(quiet_ns / (running > 1 ? NOTIFIED_SLEEP_SHARE : LAST_NODES_SLEEP_SHARE),
                 LONGEST_SLEEP_NS);
}

/* Returns false when it is time to stop. */
static bool sleep_for(struct gpu_thread *gpu_thread, int64_t ns) {
    struct timespec until = clock_deadline(ns);
    pthread_mutex_lock(&gpu_thread->lock);
    atomic_store(&gpu_thread->asleep, true);
    bool stopping = gpu_thread->stopping;
    bool idle = !stopping && !gpu_thread->woken && !atomic_load(&gpu_thread->pushed);
    if (idle && ns >= 0)
        pthread_cond_clockwait(&gpu_thread->wakeup, &gpu_thread->lock, CLOCK_MONOTONIC, &until);
    else if (idle)
        pthread_cond_wait(&gpu_thread->wakeup, &gpu_thread->lock);
    gpu_thread->woken = false;
    atomic_store(&gpu_thread->asleep, false);
    pthread_mutex_unlock(&gpu_thread->lock);
    return !stopping;
}

static void *gpu_thread_main(void *argument) {
    struct gpu_thread *gpu_thread = argument;
    struct dispatcher *dispatcher = &gpu_thread->dispatcher;
    struct batcher *batcher = &gpu_thread->batcher;
    prctl(PR_SET_TIMERSLACK, 1000); /* or each sleep would be 50 us longer */
    recorder_track = TRACK_GPU_THREAD;
    dispatcher_open(dispatcher, gpu_thread->graph);
    batcher_open(batcher, dispatcher);

    int64_t spin_ns = gpu_thread->graph->setup.spin ? SPIN_NS : 0;
    for (int64_t last_came = clock_ns();;) {
        bool came = take_some(gpu_thread);
        int64_t now = clock_ns();
        if (!came && gpu_thread->sequence) came = watch_sequence(gpu_thread, now, now - last_came);
        if (came) last_came = now;
        int64_t quiet_ns = now - last_came;
        if (batcher->batch.count && !came &&
            (now - batcher->started_at > LONGEST_BATCHING_NS ||
             (quiet_ns > PAUSE_NS && !dispatcher_has_graphs_queued(dispatcher))))
            batcher_flush(batcher);
        dispatcher_reap(dispatcher, is_drained(gpu_thread));
        if (!is_drained(gpu_thread) || quiet_ns < spin_ns ||
            ((batcher->batch.count || gpu_thread->sequence) && quiet_ns <= PAUSE_NS))
            continue;
        if (!sleep_for(gpu_thread, sleep_length(gpu_thread, quiet_ns))) break;
    }
    batcher_close(batcher);
    queue_destroy(&gpu_thread->spare_queue);
    dispatcher_close(dispatcher);
    return NULL;
}

struct gpu_thread *gpu_thread_start(struct graph *graph, struct error *error) {
    struct gpu_thread *gpu_thread = memory_lines(sizeof *gpu_thread);
    gpu_thread->graph = graph;
    thread_lock_init(&gpu_thread->lock);
    pthread_cond_init(&gpu_thread->wakeup, NULL);
    int code = thread_start(&gpu_thread->thread, "tsr-gpu", gpu_thread_main, gpu_thread);
    if (!code) return gpu_thread;
    error_format(error, TSR_ERROR_SYSTEM, "cannot start the GPU's thread: %s", strerror(code));
    free(gpu_thread);
    return NULL;
}

void gpu_thread_stop(struct gpu_thread *gpu_thread) {
    pthread_mutex_lock(&gpu_thread->lock);
    gpu_thread->stopping = true;
    pthread_cond_signal(&gpu_thread->wakeup);
    pthread_mutex_unlock(&gpu_thread->lock);
    pthread_join(gpu_thread->thread, NULL);
}

void gpu_thread_free(struct gpu_thread *gpu_thread) {
    free(gpu_thread);
}

pthread_t gpu_thread_thread(const struct gpu_thread *gpu_thread) {
    return gpu_thread->thread;
}
