/* A lane is a stream. Its nodes have rising tickets, and a fence is an event after one of them.
 * Since events cost the device time, a chain of kernels gets only one now and then. */
#include "scheduler/streams.h"

#include <assert.h>

enum { MOST_UNFENCED = 32, FIRST_RING = 256 };

struct fence {
    uint64_t ticket;
    struct device_event *event;
    struct fence *next;
};

#define EACH_LANE(each, lanes)                                                                     \
    for (__auto_type each = &(lanes)->lane[0]; each < (lanes)->lane + LANE_COUNT; each++)

bool lanes_ok(struct lanes *lanes, tsr_status status) {
    if (status) graph_fail(lanes->graph, &lanes->error);
    return !status;
}

void lanes_open(struct lanes *lanes, struct graph *graph) {
    lanes->graph = graph;
    lanes->gpu = graph->setup.gpu;
    lanes->ring = NEW_ARRAY(struct whereabouts, FIRST_RING);
    lanes->ring_mask = FIRST_RING - 1;
    lanes_ok(lanes, device_enter(lanes->gpu, &lanes->error));
    lanes_ok(lanes, device_create_event(lanes->gpu, false, &lanes->after_pause, &lanes->error));
    const struct backend *backend = lanes->gpu->backend;
    if (backend->faults) lanes->marks = backend->faults->create_markers(lanes->gpu, LONER_MARK + 1);
    if (graph->setup.recorder && backend->elapsed) lanes->stopwatch = stopwatch_open(lanes);
    own_lanes = lanes;
}

void lanes_close(struct lanes *lanes) {
    stopwatch_close(lanes->stopwatch);
    for (struct fence *fence; (fence = lanes->spare); free(fence)) {
        lanes->spare = fence->next;
        device_destroy_event(lanes->gpu, fence->event);
    }
    EACH_LANE(lane, lanes) {
        if (lane->alarmed) queue_finish(&lane->base, &lanes->error);
        queue_destroy(&lane->base);
    }
    device_destroy_event(lanes->gpu, lanes->after_pause);
    if (lanes->marks) lanes->gpu->backend->faults->destroy_markers(lanes->gpu, lanes->marks);
    free(lanes->ring);
}

static void note_whereabouts(struct lanes *lanes, const struct node *node, int lane,
                             uint64_t ticket) {
    node_id id = node->on_gpu->id;
    for (node_id other;
         (other = lanes->ring[id & lanes->ring_mask].id) != id && lanes_find(lanes, other);) {
        size_t mask = 2 * lanes->ring_mask + 1;
        struct whereabouts *ring = NEW_ARRAY(struct whereabouts, mask + 1);
        for (size_t i = 0; i <= lanes->ring_mask; i++)
            if (lanes->ring[i].id) ring[lanes->ring[i].id & mask] = lanes->ring[i];
        free(lanes->ring);
        lanes->ring = ring;
        lanes->ring_mask = mask;
    }
    lanes->ring[id & lanes->ring_mask] =
        (struct whereabouts){id, ticket, lane, node->on_gpu->sign != NULL};
}

void lanes_note_held(struct lanes *lanes, const struct node *node, int place) {
    note_whereabouts(lanes, node, HELD, (uint64_t)place);
}

static void add_fence(struct lanes *lanes, struct lane *lane) {
    if (lane->fenced == lane->issued) return;
    if (lanes->stopwatch) stopwatch_end_lap(lanes->stopwatch, (int)(lane - lanes->lane));
    struct fence *fence = lanes->spare ? lanes->spare : NEW(struct fence);
    lanes->spare = fence->next;
    if (fence->event ||
        lanes_ok(lanes, device_create_event(lanes->gpu, false, &fence->event, &lanes->error)))
        lanes_ok(lanes, queue_record(&lane->base, fence->event, &lanes->error));
    fence->ticket = lane->fenced = lane->issued;
    fence->next = NULL;
    *(lane->oldest ? &lane->newest->next : &lane->oldest) = fence;
    lane->newest = fence;
}

/* Raises each lane's ticket to the last that the node must follow. */
static void find_predecessors(const struct lanes *lanes, const struct node *node,
                              uint64_t after[LANE_COUNT]) {
    for (const struct precedent *earlier = node->on_gpu->precedents; earlier;
         earlier = earlier->next) {
        const struct whereabouts *at = lanes_find(lanes, earlier->id);
        if (at && at->lane != HELD && at->ticket > after[at->lane]) after[at->lane] = at->ticket;
    }
}

/* A stream is made at its first use, since a GPU has few queues for all of a process's streams. */
static void prepare(struct lanes *lanes, struct lane *lane, const uint64_t after[LANE_COUNT]) {
    if (!lane->base.device) lanes_ok(lanes, queue_create(lanes->gpu, &lane->base, &lanes->error));
    for (int l = 0; l < LANE_COUNT; l++) {
        struct lane *other = &lanes->lane[l];
        if (other == lane || after[l] <= lane->waited[l]) continue;
        if (after[l] > other->fenced) add_fence(lanes, other);
        struct fence *fence = after[l] == other->fenced ? other->newest : other->oldest;
        while (fence && fence->ticket < after[l])
            fence = fence->next;
        assert(fence); /* the ticket is fenced, and has not passed */
        if (lanes->stopwatch) stopwatch_end_lap(lanes->stopwatch, (int)(lane - lanes->lane));
        if (fence->event) lanes_ok(lanes, queue_wait(&lane->base, fence->event, &lanes->error));
        lane->waited[l] = fence->ticket;
        lane->waited_at = lane->issued + 1;
    }
}

/* A kernel goes straight behind a predecessor if it can, and else where it delays nothing. */
static int choose_lane(struct lanes *lanes, const struct node *node,
                       const uint64_t after[LANE_COUNT]) {
    if (node->kind != NODE_KERNEL) return GRAPH_LANE + node->kind - NODE_KERNEL;
    const struct lane *lane = lanes->lane;
    for (int l = 0; l < KERNEL_LANES + (node->on_gpu->sign != NULL); l++)
        if (after[l] && after[l] == lane[l].issued) return l;
    for (int l = 0; l < KERNEL_LANES; l++)
        if (lane[l].passed == lane[l].issued) return l;
    return lanes->turn = (lanes->turn + 1) % KERNEL_LANES;
}

static void enter(struct lanes *lanes, struct lane *lane, struct node *node) {
    note_whereabouts(lanes, node, (int)(lane - lanes->lane), ++lane->issued);
    node_queue_push(&lane->running, node);
}

static bool follows(struct node *node, const struct node *earlier) {
    if (!node_is_submitted(node)) return false;
    const struct precedent *each = node->on_gpu->precedents;
    while (each && each->id != earlier->on_gpu->id)
        each = each->next;
    return each != NULL;
}

/* Whether nothing is known to wait for it but the next kernel of its lane, and what
 * follows that. */
static bool is_mid_chain(struct node *node) {
    const struct edge *edge = atomic_load(&node->on_gpu->followers);
    if (node->kind != NODE_KERNEL || atomic_load(&node->successors)) return false;
    if (edge == &closed_list) return node->on_gpu->held_followers == 1;
    while (edge && edge->next && follows(edge->successor, edge->next->successor))
        edge = edge->next;
    return !edge || (!edge->next && edge->successor->kind == NODE_KERNEL);
}

static void run_probed(struct lanes *lanes, struct node *node, struct queue *queue,
                       struct probe *probe) {
    struct device *gpu = lanes->gpu;
    struct error *error = &lanes->error;
    bool paused = probe->pause_ns && lanes_ok(lanes, queue_delay(queue, probe->pause_ns, error)) &&
                  lanes_ok(lanes, queue_record(queue, lanes->after_pause, error));
    node->run(node, queue);
    bool is_over = true;
    if (paused) lanes_ok(lanes, device_query_event(gpu, lanes->after_pause, &is_over, error));
    probe->has_shown = paused ? !is_over : queue_is_busy(queue);
}

/* Returns whether the marker will be written. */
static bool write_marker(struct lanes *lanes, struct lane *lane, ptrdiff_t marker, uint64_t value) {
    return lanes->marks && lanes->gpu->backend->faults->write_marker(
                               &lane->base, &lanes->marks[marker], (uint32_t)value);
}

static void trace(struct lanes *lanes, struct lane *lane, struct node *node) {
    node->on_gpu->is_traced = write_marker(lanes, lane, lane - lanes->lane, lane->issued);
}

static void follow(const struct lanes *lanes, int l, uint64_t ticket, uint64_t after[LANE_COUNT]) {
    if (ticket > lanes->lane[l].passed && ticket > after[l]) after[l] = ticket;
}

/* Copies, NCCL and the runtime's later kernels still run beside it. */
static void prepare_alone(struct lanes *lanes, struct lane *lane, struct node *node,
                          uint64_t after[LANE_COUNT]) {
    for (int l = 0; l <= GRAPH_LANE; l++)
        follow(lanes, l, lanes->lane[l].issued, after);
    prepare(lanes, lane, after);
    node->on_gpu->is_alone = write_marker(lanes, lane, LONER_MARK, node->on_gpu->id);
    lanes->loner =
        (struct whereabouts){.ticket = lane->issued + 1, .lane = (int)(lane - lanes->lane)};
}

void lanes_issue(struct lanes *lanes, struct node *node, struct probe *probe) {
    uint64_t after[LANE_COUNT] = {0};
    find_predecessors(lanes, node, after);
    struct lane *lane = &lanes->lane[choose_lane(lanes, node, after)];
    if (node->run == lanes->graph->setup.run_task)
        follow(lanes, lanes->loner.lane, lanes->loner.ticket, after);
    if (node->on_gpu->is_alone)
        prepare_alone(lanes, lane, node, after);
    else
        prepare(lanes, lane, after);
    int l = (int)(lane - lanes->lane);
    if (lanes->stopwatch) stopwatch_begin(lanes->stopwatch, l, &node, 1);
    lanes->in_hand = node;
    if (probe)
        run_probed(lanes, node, &lane->base, probe);
    else
        node->run(node, &lane->base);
    lanes->in_hand = NULL;
    enter(lanes, lane, node);
    if (lanes->stopwatch) stopwatch_end(lanes->stopwatch, l);
    if (node->on_gpu->is_traced) trace(lanes, lane, node);
    if (!is_mid_chain(node) || lane->issued - lane->fenced >= MOST_UNFENCED) add_fence(lanes, lane);
    lanes->misses += node->kind == NODE_KERNEL;
}

void lanes_issue_graph(struct lanes *lanes, const struct command_graph *graph,
                       struct node *const *nodes, int count) {
    struct lane *lane = &lanes->lane[GRAPH_LANE];
    uint64_t after[LANE_COUNT] = {0};
    for (int n = 0; n < count; n++)
        find_predecessors(lanes, nodes[n], after);
    follow(lanes, lanes->loner.lane, lanes->loner.ticket, after);
    prepare(lanes, lane, after);
    if (lanes->stopwatch) stopwatch_begin(lanes->stopwatch, GRAPH_LANE, nodes, count);
    lanes_ok(lanes, lanes->gpu->backend->command_graphs->launch(&lane->base, graph, &lanes->error));
    for (int n = 0; n < count; n++) {
        nodes[n]->on_gpu->is_traced = nodes[n]->on_gpu->is_alone = false;
        enter(lanes, lane, nodes[n]);
    }
    if (lanes->stopwatch) stopwatch_end(lanes->stopwatch, GRAPH_LANE);
    add_fence(lanes, lane);
    lanes->hits += count;
}

static bool has_passed(struct lanes *lanes, const struct fence *fence) {
    bool done = true;
    return !fence->event ||
           !lanes_ok(lanes, device_query_event(lanes->gpu, fence->event, &done, &lanes->error)) ||
           done;
}

/* Before any node ends, so that whoever has waited for it reads counts that include it. */
static void count_issued(struct lanes *lanes) {
    struct counters *counters = lanes->graph->setup.counters;
    if (lanes->hits) counter_add(&counters->graph_hits, lanes->hits);
    if (lanes->misses) counter_add(&counters->graph_misses, lanes->misses);
    lanes->hits = lanes->misses = 0;
}

void lanes_reap(struct lanes *lanes, bool drained) {
    EACH_LANE(lane, lanes) {
        if (drained || lane->passed == lane->fenced) add_fence(lanes, lane);
        for (struct fence *fence; (fence = lane->oldest) && has_passed(lanes, fence);) {
            count_issued(lanes);
            if (lanes->stopwatch)
                stopwatch_read(lanes->stopwatch, (int)(lane - lanes->lane), fence->ticket);
            for (; lane->passed < fence->ticket; lane->passed++)
                node_finish(node_queue_pop(&lane->running));
            lane->oldest = fence->next;
            fence->next = lanes->spare;
            lanes->spare = fence;
        }
    }
}

bool lanes_have_graphs_queued(const struct lanes *lanes) {
    const struct fence *oldest = lanes->lane[GRAPH_LANE].oldest;
    return oldest && oldest->next;
}

int64_t lanes_busiest(const struct lanes *lanes) {
    int64_t most = 0;
    EACH_LANE(lane, lanes)
        most = max64(most, (int64_t)(lane->issued - lane->passed));
    return most;
}

void lanes_set_alarms(struct lanes *lanes, void (*ring)(void *), void *context) {
    EACH_LANE(lane, lanes) {
        if (lane->passed == lane->issued || lane->alarmed == lane->issued) continue;
        lane->alarmed = lane->issued;
        lanes_ok(lanes, queue_notify(&lane->base, ring, context, &lanes->error));
    }
}
