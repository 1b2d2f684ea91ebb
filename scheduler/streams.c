/* The GPU's thread. It issues nodes to streams as soon as their predecessors are issued, orders
 * them with events, and ends them when it finds their events passed. It never waits for the device.
 *
 * A lane is a stream. Its nodes have rising tickets, and a fence is an event after one of them.
 * Since events cost about as much as launches, a chain of kernels gets only one now and then. */
#include "scheduler/private.h"

#include <assert.h>
#include <sys/prctl.h>

enum { MOST_UNFENCED = 32, SPIN_NS = 100000, LONGEST_NAP_NS = 2000000 };

struct fence {
    uint64_t ticket;
    gpu_event event;
    struct fence *next;
};

struct lane {
    gpu_stream stream;
    uint64_t issued, fenced, passed; /* tickets */
    uint64_t waited[LANE_COUNT];     /* how much of each other lane it already follows */
    struct node_queue running;
    struct fence *oldest, *newest;
};

struct streams {
    struct graph *graph;
    struct gpu *gpu;
    bool spin;
    pthread_t thread;

    pthread_mutex_t lock;
    pthread_cond_t bell;
    struct node_queue pushed;
    atomic_bool any_pushed;
    bool stopping;

    /* The thread's own. */
    struct lane lanes[LANE_COUNT];
    struct node_queue ready;
    struct fence *spare;
    int turn;
    struct error error;
};

/* After an error the nodes still pass through, so that nothing waits for ever. */
static bool ok(struct streams *streams, tsr_status status) {
    if (status) graph_fail(streams->graph, &streams->error);
    return !status;
}

void streams_push(struct streams *streams, struct node *node) {
    pthread_mutex_lock(&streams->lock);
    queue_push(&streams->pushed, node);
    atomic_store(&streams->any_pushed, true);
    pthread_cond_signal(&streams->bell);
    pthread_mutex_unlock(&streams->lock);
}

void graph_finish_nccl(struct graph *graph) {
    struct streams *streams = graph->streams;
    const struct lane *lane = &streams->lanes[KERNEL_LANES + NODE_NCCL - NODE_UPLOAD];
    if (lane->passed < lane->issued)
        ok(streams, gpu_stream_finish(streams->gpu, lane->stream, &streams->error));
}

void streams_order(const struct gpu_node *issued, struct gpu_node *follower) {
    _Atomic uint64_t *after = &follower->after[issued->lane];
    uint64_t known = atomic_load(after);
    while (known < issued->ticket && !atomic_compare_exchange_weak(after, &known, issued->ticket)) {
    }
}

static void add_fence(struct streams *streams, struct lane *lane) {
    if (lane->fenced == lane->issued) return;
    struct fence *fence = streams->spare ? streams->spare : NEW(struct fence);
    streams->spare = fence->next;
    if (fence->event || ok(streams, gpu_event_create(streams->gpu, &fence->event, &streams->error)))
        ok(streams, gpu_event_record(streams->gpu, fence->event, lane->stream, &streams->error));
    fence->ticket = lane->fenced = lane->issued;
    fence->next = NULL;
    *(lane->oldest ? &lane->newest->next : &lane->oldest) = fence;
    lane->newest = fence;
}

static void follow(struct streams *streams, struct lane *lane, int other_index, uint64_t ticket) {
    struct lane *other = &streams->lanes[other_index];
    if (other == lane || ticket <= other->passed || ticket <= lane->waited[other_index]) return;
    if (ticket > other->fenced) add_fence(streams, other);
    struct fence *fence = other->oldest;
    while (fence && fence->ticket < ticket)
        fence = fence->next;
    assert(fence); /* the ticket is fenced, and has not passed */
    if (fence->event)
        ok(streams, gpu_stream_wait(streams->gpu, lane->stream, fence->event, &streams->error));
    lane->waited[other_index] = fence->ticket;
}

/* A kernel goes straight behind a predecessor if it can, and else where it delays nothing. */
static int choose_lane(struct streams *streams, const struct node *node) {
    if (node->kind != NODE_KERNEL) return KERNEL_LANES + node->kind - NODE_UPLOAD;
    const struct lane *lanes = streams->lanes;
    for (int l = 0; l < KERNEL_LANES; l++)
        if (lanes[l].issued && atomic_load(&node->on_gpu->after[l]) == lanes[l].issued) return l;
    for (int l = 0; l < KERNEL_LANES; l++)
        if (lanes[l].passed == lanes[l].issued) return l;
    return streams->turn = (streams->turn + 1) % KERNEL_LANES;
}

static void issue(struct streams *streams, struct node *node) {
    struct gpu_node *on_gpu = node->on_gpu;
    on_gpu->lane = choose_lane(streams, node);
    struct lane *lane = &streams->lanes[on_gpu->lane];
    for (int l = 0; l < LANE_COUNT; l++)
        follow(streams, lane, l, atomic_load(&on_gpu->after[l]));
    node->run(node, lane->stream);
    on_gpu->ticket = ++lane->issued;
    queue_push(&lane->running, node);

    struct edge *edge = atomic_exchange(&on_gpu->followers, &closed_list);
    bool mid_chain = node->kind == NODE_KERNEL && !atomic_load(&node->successors) &&
                     (!edge || (!edge->next && edge->successor->kind == NODE_KERNEL));
    if (!mid_chain || lane->issued - lane->fenced >= MOST_UNFENCED) add_fence(streams, lane);
    while (edge) {
        struct node *follower = edge->successor;
        edge = edge->next;
        streams_order(on_gpu, follower->on_gpu);
        if (node_unblock(follower, 1)) queue_push(&streams->ready, follower);
    }
}

/* Ends the nodes whose fences have passed. Returns whether there were any. */
static bool reap(struct streams *streams, struct lane *lane) {
    uint64_t before = lane->passed;
    for (struct fence *fence; (fence = lane->oldest);) {
        bool done = true;
        if (fence->event &&
            ok(streams, gpu_event_query(streams->gpu, fence->event, &done, &streams->error)) &&
            !done)
            break;
        for (; lane->passed < fence->ticket; lane->passed++)
            node_finish(queue_pop(&lane->running));
        lane->oldest = fence->next;
        fence->next = streams->spare;
        streams->spare = fence;
    }
    return lane->passed != before;
}

/* Returns whether anything happened. */
static bool advance(struct streams *streams) {
    if (!streams->ready.head && atomic_load(&streams->any_pushed)) {
        pthread_mutex_lock(&streams->lock);
        streams->ready = streams->pushed;
        streams->pushed = (struct node_queue){0};
        atomic_store(&streams->any_pushed, false);
        pthread_mutex_unlock(&streams->lock);
    }
    bool active = streams->ready.head != NULL;
    for (int n = 0; n < MOST_UNFENCED && streams->ready.head; n++)
        issue(streams, queue_pop(&streams->ready));

    bool drained = !streams->ready.head && !atomic_load(&streams->any_pushed);
    for (struct lane *lane = streams->lanes; lane < streams->lanes + LANE_COUNT; lane++) {
        if (drained || lane->passed == lane->fenced) add_fence(streams, lane);
        active |= reap(streams, lane);
    }
    return active;
}

/* Sleeps until a push, or while work runs, for a small part of the time it has already taken.
 * Returns false when it is time to stop. */
static bool nap(struct streams *streams, int64_t quiet_ns) {
    bool running = false;
    for (int l = 0; l < LANE_COUNT; l++)
        running |= streams->lanes[l].oldest != NULL;
    struct timespec until = clock_deadline(min64(quiet_ns / 64, LONGEST_NAP_NS));

    pthread_mutex_lock(&streams->lock);
    bool stopping = streams->stopping;
    if (!stopping && !streams->pushed.head && running)
        pthread_cond_clockwait(&streams->bell, &streams->lock, CLOCK_MONOTONIC, &until);
    else if (!stopping && !streams->pushed.head)
        pthread_cond_wait(&streams->bell, &streams->lock);
    pthread_mutex_unlock(&streams->lock);
    return !stopping;
}

static void *streams_main(void *argument) {
    struct streams *streams = argument;
    struct gpu *gpu = streams->gpu;
    prctl(PR_SET_TIMERSLACK, 1000); /* or each nap would be 50 us longer */
    ok(streams, gpu_enter(gpu, &streams->error));
    for (int l = 0; l < LANE_COUNT; l++)
        ok(streams, gpu_stream_create(gpu, &streams->lanes[l].stream, &streams->error));

    for (int64_t last_active = clock_ns();;) {
        if (advance(streams)) last_active = clock_ns();
        int64_t quiet_ns = clock_ns() - last_active;
        if (streams->ready.head || (streams->spin && quiet_ns < SPIN_NS)) continue;
        if (!nap(streams, quiet_ns)) break;
    }

    for (struct fence *fence; (fence = streams->spare); free(fence)) {
        streams->spare = fence->next;
        if (fence->event) gpu_event_destroy(gpu, fence->event);
    }
    for (int l = 0; l < LANE_COUNT; l++)
        if (streams->lanes[l].stream) gpu_stream_destroy(gpu, streams->lanes[l].stream);
    return NULL;
}

struct streams *streams_start(struct graph *graph, const struct graph_setup *setup,
                              struct error *error) {
    struct streams *streams = NEW(struct streams);
    streams->graph = graph;
    streams->gpu = setup->gpu;
    streams->spin = setup->spin;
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
    free(streams);
}
