/* Issues nodes to the GPU's queues, and ends them when their work has ended.
 *
 * The nodes of a queue have rising sequence numbers. A fence is an event that is recorded after one
 * of them, and once it has happened, all nodes up to that number have ended. Events cost the GPU
 * time, so a chain of kernels gets a fence only now and then. */
#include "scheduler/gpu_thread.h"

#include <assert.h>

enum { MOST_UNFENCED = 32, FIRST_RING = 256 };

struct fence {
    uint64_t sequence;
    struct device_event *event;
    struct fence *next;
};

#define EACH_QUEUE(each, dispatcher)                                                               \
    for (__auto_type each = &(dispatcher)->queues[0]; each < (dispatcher)->queues + QUEUE_COUNT;   \
         each++)

bool dispatcher_ok(struct dispatcher *dispatcher, tsr_status status) {
    if (status) graph_fail(dispatcher->graph, &dispatcher->error);
    return !status;
}

void dispatcher_open(struct dispatcher *dispatcher, struct graph *graph) {
    dispatcher->graph = graph;
    dispatcher->gpu = graph->setup.gpu;
    dispatcher->ring = NEW_ARRAY(struct location, FIRST_RING);
    dispatcher->ring_mask = FIRST_RING - 1;
    dispatcher_ok(dispatcher, device_enter(dispatcher->gpu, &dispatcher->error));
    dispatcher_ok(dispatcher, device_create_event(dispatcher->gpu, false, &dispatcher->after_pause,
                                                  &dispatcher->error));
    const struct backend *backend = dispatcher->gpu->backend;
    if (backend->faults)
        dispatcher->markers = device_allocate_mapped(
            dispatcher->gpu, (ISOLATED_MARKER + 1) * sizeof *dispatcher->markers);
    if (graph->setup.recorder && backend->elapsed) dispatcher->timing = timing_open(dispatcher);
    own_dispatcher = dispatcher;
}

void dispatcher_close(struct dispatcher *dispatcher) {
    timing_close(dispatcher->timing);
    for (struct fence *fence; (fence = dispatcher->spare); free(fence)) {
        dispatcher->spare = fence->next;
        device_destroy_event(dispatcher->gpu, fence->event);
    }
    EACH_QUEUE(queue, dispatcher) {
        if (queue->notified) queue_finish(&queue->base, &dispatcher->error);
        queue_destroy(&queue->base);
    }
    device_destroy_event(dispatcher->gpu, dispatcher->after_pause);
    device_release_mapped(dispatcher->gpu, dispatcher->markers);
    free(dispatcher->ring);
}

static void note_location(struct dispatcher *dispatcher, const struct node *node, int queue,
                          uint64_t sequence) {
    node_id id = node->on_gpu->id;
    for (node_id other; (other = dispatcher->ring[id & dispatcher->ring_mask].id) != id &&
                        dispatcher_find(dispatcher, other);) {
        size_t mask = 2 * dispatcher->ring_mask + 1;
        struct location *ring = NEW_ARRAY(struct location, mask + 1);
        for (size_t i = 0; i <= dispatcher->ring_mask; i++)
            if (dispatcher->ring[i].id) ring[dispatcher->ring[i].id & mask] = dispatcher->ring[i];
        free(dispatcher->ring);
        dispatcher->ring = ring;
        dispatcher->ring_mask = mask;
    }
    dispatcher->ring[id & dispatcher->ring_mask] =
        (struct location){id, sequence, queue, node->on_gpu->is_small};
}

void dispatcher_note_batched(struct dispatcher *dispatcher, const struct node *node, int place) {
    note_location(dispatcher, node, BATCHED, (uint64_t)place);
}

static void add_fence(struct dispatcher *dispatcher, struct gpu_queue *queue) {
    if (queue->fenced == queue->issued) return;
    if (dispatcher->timing)
        timing_end_measurement(dispatcher->timing, (int)(queue - dispatcher->queues));
    struct fence *fence = dispatcher->spare ? dispatcher->spare : NEW(struct fence);
    dispatcher->spare = fence->next;
    if (fence->event ||
        dispatcher_ok(dispatcher, device_create_event(dispatcher->gpu, false, &fence->event,
                                                      &dispatcher->error)))
        dispatcher_ok(dispatcher, queue_record(&queue->base, fence->event, &dispatcher->error));
    fence->sequence = queue->fenced = queue->issued;
    fence->next = NULL;
    *(queue->oldest ? &queue->newest->next : &queue->oldest) = fence;
    queue->newest = fence;
}

/* Raises after[q] to the last sequence number in queue q that the node must follow. */
static void find_predecessors(const struct dispatcher *dispatcher, const struct node *node,
                              uint64_t after[QUEUE_COUNT]) {
    for (const struct predecessor *earlier = node->on_gpu->predecessors; earlier;
         earlier = earlier->next) {
        const struct location *at = dispatcher_find(dispatcher, earlier->id);
        if (at && at->queue != BATCHED && at->sequence > after[at->queue])
            after[at->queue] = at->sequence;
    }
}

/* Makes the queue wait for `after`. A queue is created at its first use, because all the queues of
 * a process share a few hardware queues. */
static void prepare(struct dispatcher *dispatcher, struct gpu_queue *queue,
                    const uint64_t after[QUEUE_COUNT]) {
    if (!queue->base.device)
        dispatcher_ok(dispatcher, queue_create(dispatcher->gpu, &queue->base, &dispatcher->error));
    for (int q = 0; q < QUEUE_COUNT; q++) {
        struct gpu_queue *other = &dispatcher->queues[q];
        if (other == queue || after[q] <= queue->waited[q]) continue;
        if (after[q] > other->fenced) add_fence(dispatcher, other);
        struct fence *fence = after[q] == other->fenced ? other->newest : other->oldest;
        while (fence && fence->sequence < after[q])
            fence = fence->next;
        assert(fence); /* that node is fenced, and has not passed */
        if (dispatcher->timing)
            timing_end_measurement(dispatcher->timing, (int)(queue - dispatcher->queues));
        if (fence->event)
            dispatcher_ok(dispatcher, queue_wait(&queue->base, fence->event, &dispatcher->error));
        queue->waited[q] = fence->sequence;
        queue->waited_at = queue->issued + 1;
    }
}

struct queue *dispatcher_graph_queue(struct dispatcher *dispatcher) {
    prepare(dispatcher, &dispatcher->queues[GRAPH_QUEUE], (uint64_t[QUEUE_COUNT]){0});
    return &dispatcher->queues[GRAPH_QUEUE].base;
}

/* A kernel goes directly behind a predecessor if it can, and otherwise to an idle queue. */
static int choose_queue(struct dispatcher *dispatcher, const struct node *node,
                        const uint64_t after[QUEUE_COUNT]) {
    if (node->kind != NODE_KERNEL) return GRAPH_QUEUE + node->kind - NODE_KERNEL;
    const struct gpu_queue *queue = dispatcher->queues;
    for (int q = 0; q < KERNEL_QUEUES + node->on_gpu->is_small; q++)
        if (after[q] && after[q] == queue[q].issued) return q;
    for (int q = 0; q < KERNEL_QUEUES; q++)
        if (queue[q].passed == queue[q].issued) return q;
    return dispatcher->turn = (dispatcher->turn + 1) % KERNEL_QUEUES;
}

static void enter(struct dispatcher *dispatcher, struct gpu_queue *queue, struct node *node) {
    note_location(dispatcher, node, (int)(queue - dispatcher->queues), ++queue->issued);
    node_queue_push(&queue->running, node);
}

static bool follows(struct node *node, const struct node *earlier) {
    if (!node_is_submitted(node)) return false;
    const struct predecessor *each = node->on_gpu->predecessors;
    while (each && each->id != earlier->on_gpu->id)
        each = each->next;
    return each != NULL;
}

/* Whether the only known successors of the node are the next kernel in its queue, and the
 * successors of that kernel. Such a node needs no fence. */
static bool is_mid_chain(struct node *node) {
    const struct edge *edge = atomic_load(&node->on_gpu->followers);
    if (node->kind != NODE_KERNEL || atomic_load(&node->successors)) return false;
    if (edge == &closed_list) return node->on_gpu->batched_followers == 1;
    while (edge && edge->next && follows(edge->successor, edge->next->successor))
        edge = edge->next;
    return !edge || (!edge->next && edge->successor->kind == NODE_KERNEL);
}

static void run_probed(struct dispatcher *dispatcher, struct node *node, struct queue *queue,
                       struct probe *probe) {
    struct device *gpu = dispatcher->gpu;
    struct error *error = &dispatcher->error;
    bool paused = probe->pause_ns &&
                  dispatcher_ok(dispatcher, queue_delay(queue, probe->pause_ns, error)) &&
                  dispatcher_ok(dispatcher, queue_record(queue, dispatcher->after_pause, error));
    node->run(node, queue);
    bool is_over = true;
    if (paused)
        dispatcher_ok(dispatcher,
                      device_query_event(gpu, dispatcher->after_pause, &is_over, error));
    probe->did_not_wait = paused ? !is_over : queue_is_busy(queue);
}

/* Returns whether the marker will be written. */
static bool write_marker(struct dispatcher *dispatcher, struct gpu_queue *queue, ptrdiff_t marker,
                         uint64_t value) {
    return dispatcher->markers && dispatcher->gpu->backend->faults->write_marker(
                                      &queue->base, &dispatcher->markers[marker], (uint32_t)value);
}

static void trace(struct dispatcher *dispatcher, struct gpu_queue *queue, struct node *node) {
    node->on_gpu->is_traced =
        write_marker(dispatcher, queue, queue - dispatcher->queues, queue->issued);
}

static void follow(const struct dispatcher *dispatcher, int q, uint64_t sequence,
                   uint64_t after[QUEUE_COUNT]) {
    if (sequence > dispatcher->queues[q].passed && sequence > after[q]) after[q] = sequence;
}

/* Copies, collectives and the runtime's later kernels may still run beside an isolated node. */
static void prepare_isolated(struct dispatcher *dispatcher, struct gpu_queue *queue,
                             struct node *node, uint64_t after[QUEUE_COUNT]) {
    for (int q = 0; q <= GRAPH_QUEUE; q++)
        follow(dispatcher, q, dispatcher->queues[q].issued, after);
    prepare(dispatcher, queue, after);
    node->on_gpu->is_isolated = write_marker(dispatcher, queue, ISOLATED_MARKER, node->on_gpu->id);
    dispatcher->isolated = (struct location){.sequence = queue->issued + 1,
                                             .queue = (int)(queue - dispatcher->queues)};
}

static void run(struct dispatcher *dispatcher, struct node *node, struct queue *queue,
                struct probe *probe) {
    if (probe)
        run_probed(dispatcher, node, queue, probe);
    else
        node->run(node, queue);
    dispatcher->misses += node->kind == NODE_KERNEL;
}

void dispatcher_issue(struct dispatcher *dispatcher, struct node *node, struct probe *probe) {
    if (!node->on_gpu) {
        run(dispatcher, node, &dispatcher->queues[GRAPH_QUEUE].base, probe);
        return;
    }
    uint64_t after[QUEUE_COUNT] = {0};
    find_predecessors(dispatcher, node, after);
    struct gpu_queue *queue = &dispatcher->queues[choose_queue(dispatcher, node, after)];
    if (node->run == dispatcher->graph->setup.run_task)
        follow(dispatcher, dispatcher->isolated.queue, dispatcher->isolated.sequence, after);
    if (node->on_gpu->is_isolated)
        prepare_isolated(dispatcher, queue, node, after);
    else
        prepare(dispatcher, queue, after);
    int q = (int)(queue - dispatcher->queues);
    if (dispatcher->timing) timing_begin(dispatcher->timing, q, &node, 1);
    dispatcher->current = node;
    run(dispatcher, node, &queue->base, probe);
    dispatcher->current = NULL;
    enter(dispatcher, queue, node);
    if (dispatcher->timing) timing_end(dispatcher->timing, q);
    if (node->on_gpu->is_traced) trace(dispatcher, queue, node);
    if (!is_mid_chain(node) || queue->issued - queue->fenced >= MOST_UNFENCED)
        add_fence(dispatcher, queue);
}

/* Makes the queue of command graphs wait for all that the nodes follow. */
static void prepare_graph_queue(struct dispatcher *dispatcher, struct node *const *nodes,
                                int count) {
    uint64_t after[QUEUE_COUNT] = {0};
    for (int n = 0; n < count; n++)
        find_predecessors(dispatcher, nodes[n], after);
    follow(dispatcher, dispatcher->isolated.queue, dispatcher->isolated.sequence, after);
    prepare(dispatcher, &dispatcher->queues[GRAPH_QUEUE], after);
}

void dispatcher_issue_graph(struct dispatcher *dispatcher, const struct command_graph *graph,
                            struct node *const *nodes, int count) {
    struct gpu_queue *queue = &dispatcher->queues[GRAPH_QUEUE];
    bool are_members = !nodes[0]->on_gpu;
    if (!are_members) prepare_graph_queue(dispatcher, nodes, count);
    if (dispatcher->timing) timing_begin(dispatcher->timing, GRAPH_QUEUE, nodes, count);
    dispatcher_ok(dispatcher, dispatcher->gpu->backend->command_graphs->launch(&queue->base, graph,
                                                                               &dispatcher->error));
    for (int n = 0; !are_members && n < count; n++) {
        nodes[n]->on_gpu->is_traced = nodes[n]->on_gpu->is_isolated = false;
        enter(dispatcher, queue, nodes[n]);
    }
    if (dispatcher->timing) timing_end(dispatcher->timing, GRAPH_QUEUE);
    if (!are_members) add_fence(dispatcher, queue);
    dispatcher->hits += count;
}

/* The node enters its queue first, so that draining the GPU waits for its earlier members too. */
void dispatcher_begin_members(struct dispatcher *dispatcher, struct node *node) {
    prepare_graph_queue(dispatcher, &node, 1);
    enter(dispatcher, &dispatcher->queues[GRAPH_QUEUE], node);
}

void dispatcher_end_members(struct dispatcher *dispatcher) {
    add_fence(dispatcher, &dispatcher->queues[GRAPH_QUEUE]);
}

static bool has_passed(struct dispatcher *dispatcher, const struct fence *fence) {
    bool done = true;
    return !fence->event ||
           !dispatcher_ok(dispatcher, device_query_event(dispatcher->gpu, fence->event, &done,
                                                         &dispatcher->error)) ||
           done;
}

/* Called before any node ends, so that a thread that has waited for the node sees it counted. */
static void count_issued(struct dispatcher *dispatcher) {
    struct counters *counters = dispatcher->graph->setup.counters;
    if (dispatcher->hits) counter_add(&counters->graph_hits, dispatcher->hits);
    if (dispatcher->misses) counter_add(&counters->graph_misses, dispatcher->misses);
    dispatcher->hits = dispatcher->misses = 0;
}

void dispatcher_reap(struct dispatcher *dispatcher, bool drained) {
    EACH_QUEUE(queue, dispatcher) {
        if (drained || queue->passed == queue->fenced) add_fence(dispatcher, queue);
        for (struct fence *fence; (fence = queue->oldest) && has_passed(dispatcher, fence);) {
            count_issued(dispatcher);
            if (dispatcher->timing)
                timing_read(dispatcher->timing, (int)(queue - dispatcher->queues), fence->sequence);
            for (; queue->passed < fence->sequence; queue->passed++)
                node_finish(node_queue_pop(&queue->running));
            queue->oldest = fence->next;
            fence->next = dispatcher->spare;
            dispatcher->spare = fence;
        }
    }
}

bool dispatcher_has_graphs_queued(const struct dispatcher *dispatcher) {
    const struct fence *oldest = dispatcher->queues[GRAPH_QUEUE].oldest;
    return oldest && oldest->next;
}

int64_t dispatcher_busiest(const struct dispatcher *dispatcher) {
    int64_t most = 0;
    EACH_QUEUE(queue, dispatcher)
        most = max64(most, (int64_t)(queue->issued - queue->passed));
    return most;
}

void dispatcher_request_wakeups(struct dispatcher *dispatcher, void (*wake)(void *),
                                void *context) {
    EACH_QUEUE(queue, dispatcher) {
        if (queue->passed == queue->issued || queue->notified == queue->issued) continue;
        queue->notified = queue->issued;
        dispatcher_ok(dispatcher, queue_notify(&queue->base, wake, context, &dispatcher->error));
    }
}
