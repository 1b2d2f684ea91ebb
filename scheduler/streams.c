/* The GPU's thread. It takes a node as soon as its predecessors have been taken: by priority, and
 * then in program order, so that a loop's nodes come alike on each trip. Between tasks it never
 * waits for the device. */
#include "scheduler/streams.h"
#include "scheduler/workers.h"

#include <sys/prctl.h>

enum { TAKEN_A_TURN = 32, LINES_OF_A_NODE = 8, SPIN_NS = 100000 };

/* What is held back goes when no node has come for a moment. While the device has other graphs to
 * run first it stays, but never past the limit. */
enum { PAUSE_NS = 5000, LONGEST_HOLD_NS = 1000000, HOLDING_NAP_NS = 20000 };

/* While work runs, a nap lasts a share of the time since the last node came. From some time on,
 * alarms wake the thread at the end of each lane, and it need look far less often. */
enum { ALARMS_FROM_NS = 8000000, LONGEST_NAP_NS = 100000000 };
enum { NAP_SHARE = 64, ALARMED_NAP_SHARE = 16, LAST_NODES_NAP_SHARE = 2 };

struct streams {
    /* A pusher adds its node and then reads `asleep`; the thread sets that and then looks for
     * nodes. Both are sequentially consistent, so no wake-up is lost. */
    _Alignas(CACHE_LINE) _Atomic(struct node *) pushed; /* newest first */
    _Alignas(CACHE_LINE) atomic_bool asleep;
    pthread_mutex_t lock;
    pthread_cond_t bell;
    bool rung, stopping;
    struct graph *graph;
    pthread_t thread;

    /* The thread's own. */
    _Alignas(CACHE_LINE) struct ready ready;
    struct lanes lanes;
    struct repeats repeats;
};

static void ring_bell(void *argument) {
    struct streams *streams = argument;
    pthread_mutex_lock(&streams->lock);
    streams->rung = true;
    pthread_cond_signal(&streams->bell);
    pthread_mutex_unlock(&streams->lock);
}

void streams_push(struct streams *streams, struct node *node) {
    struct node *newest = atomic_load_explicit(&streams->pushed, memory_order_relaxed);
    do
        node->next = newest;
    while (!atomic_compare_exchange_weak(&streams->pushed, &newest, node));
    if (atomic_load(&streams->asleep) && atomic_exchange(&streams->asleep, false))
        ring_bell(streams);
}

void graph_drain_gpu(struct graph *graph) {
    struct lanes *lanes = &graph->streams->lanes;
    for (struct lane *lane = lanes->lane; lane < lanes->lane + LANE_COUNT; lane++)
        if (lane->passed < lane->issued) lanes_ok(lanes, queue_finish(&lane->base, &lanes->error));
}

static void collect(struct streams *streams) {
    if (!atomic_load_explicit(&streams->pushed, memory_order_relaxed)) return;
    struct node *oldest = NULL;
    for (struct node *node = atomic_exchange(&streams->pushed, NULL), *next; node; node = next) {
        next = node->next;
        node->next = oldest;
        oldest = node;
    }
    for (struct node *next; oldest; oldest = next) {
        next = oldest->next;
        ready_push(&streams->ready, oldest);
    }
}

/* Another core has just built it, and it is likely to be next. A launch gives time to fetch it. */
static void prefetch_follower(struct node *node) {
    const struct edge *edge = atomic_load(&node->on_gpu->followers);
    for (int line = 0; edge && line < LINES_OF_A_NODE; line++)
        __builtin_prefetch((const char *)edge->successor + line * CACHE_LINE);
}

/* A node that was pushed before a follower was built must not be overtaken by it. So pushes are
 * collected after followers are freed, unless all is plainly in order. */
static void take(struct streams *streams, struct node *node) {
    prefetch_follower(node);
    repeats_take(&streams->repeats, node);
    bool skips = false;
    for (struct edge *edge = atomic_exchange(&node->on_gpu->followers, &closed_list); edge;) {
        struct node *follower = edge->successor;
        edge = edge->next;
        if (!node_unblock(follower, 1)) continue;
        skips |= follower->age != node->age + 1;
        ready_push(&streams->ready, follower);
    }
    if (skips) collect(streams);
}

/* Returns whether there were any. */
static bool take_some(struct streams *streams) {
    collect(streams);
    int taken = 0;
    for (; taken < TAKEN_A_TURN && atomic_load(&streams->ready.count); taken++)
        take(streams, ready_pop(&streams->ready, false));
    return taken > 0;
}

static bool is_drained(struct streams *streams) {
    return !atomic_load(&streams->ready.count) && !atomic_load(&streams->pushed);
}

/* Negative if only a push can bring work. */
static int64_t nap_length(struct streams *streams, int64_t quiet_ns) {
    int64_t running = lanes_busiest(&streams->lanes);
    if (streams->repeats.held.count) return HOLDING_NAP_NS;
    if (!running) return -1;
    if (quiet_ns < ALARMS_FROM_NS) return quiet_ns / NAP_SHARE;
    lanes_set_alarms(&streams->lanes, ring_bell, streams);
    return min64(quiet_ns / (running > 1 ? ALARMED_NAP_SHARE : LAST_NODES_NAP_SHARE),
                 LONGEST_NAP_NS);
}

/* Returns false when it is time to stop. */
static bool nap(struct streams *streams, int64_t ns) {
    struct timespec until = clock_deadline(ns);
    pthread_mutex_lock(&streams->lock);
    atomic_store(&streams->asleep, true);
    bool stopping = streams->stopping;
    bool idle = !stopping && !streams->rung && !atomic_load(&streams->pushed);
    if (idle && ns >= 0)
        pthread_cond_clockwait(&streams->bell, &streams->lock, CLOCK_MONOTONIC, &until);
    else if (idle)
        pthread_cond_wait(&streams->bell, &streams->lock);
    streams->rung = false;
    atomic_store(&streams->asleep, false);
    pthread_mutex_unlock(&streams->lock);
    return !stopping;
}

static void *streams_main(void *argument) {
    struct streams *streams = argument;
    struct lanes *lanes = &streams->lanes;
    struct repeats *repeats = &streams->repeats;
    prctl(PR_SET_TIMERSLACK, 1000); /* or each nap would be 50 us longer */
    recorder_track = TRACK_GPU_THREAD;
    lanes_open(lanes, streams->graph);
    repeats_open(repeats, lanes);

    int64_t spin_ns = streams->graph->setup.spin ? SPIN_NS : 0;
    for (int64_t last_came = clock_ns();;) {
        bool came = take_some(streams);
        int64_t now = clock_ns();
        if (came) last_came = now;
        int64_t quiet_ns = now - last_came;
        if (repeats->held.count && !came &&
            (now - repeats->held_at > LONGEST_HOLD_NS ||
             (quiet_ns > PAUSE_NS && !lanes_have_graphs_queued(lanes))))
            repeats_release(repeats);
        lanes_reap(lanes, is_drained(streams));
        if (!is_drained(streams) || quiet_ns < spin_ns ||
            (repeats->held.count && quiet_ns <= PAUSE_NS))
            continue;
        if (!nap(streams, nap_length(streams, quiet_ns))) break;
    }
    repeats_close(repeats);
    lanes_close(lanes);
    return NULL;
}

struct streams *streams_start(struct graph *graph, struct error *error) {
    struct streams *streams = memory_lines(sizeof *streams);
    streams->graph = graph;
    thread_lock_init(&streams->lock);
    pthread_cond_init(&streams->bell, NULL);
    int code = thread_start(&streams->thread, "tsr-gpu", streams_main, streams);
    if (!code) return streams;
    error_format(error, TSR_ERROR_SYSTEM, "cannot start the GPU's thread: %s", strerror(code));
    free(streams);
    return NULL;
}

void streams_stop(struct streams *streams) {
    pthread_mutex_lock(&streams->lock);
    streams->stopping = true;
    pthread_cond_signal(&streams->bell);
    pthread_mutex_unlock(&streams->lock);
    pthread_join(streams->thread, NULL);
}

void streams_free(struct streams *streams) {
    free(streams);
}

pthread_t streams_thread(const struct streams *streams) {
    return streams->thread;
}
