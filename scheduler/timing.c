/* Times the GPU's work for a profile, by events on its queues.
 *
 * A measurement covers one node, a command graph, or a few consecutive short tasks that
 * have been timed before. An event costs the GPU about 2 us, so a measurement that directly follows
 * another has an event only at its end.
 *
 * The GPU's clock is mapped to the host's by two bounds: an event happens after it is recorded, and
 * before the host sees it. That needs no wait for the GPU, and follows a clock that drifts. */
#include "scheduler/gpu_thread.h"

/* A back end may give times with a float's precision, so they are taken from a recent event. */
enum { BASE_LASTS_NS = 500000000 };
enum { LONGEST_SHARED_MEASUREMENT_NS = 150000 };

struct measurement {
    uint64_t sequence;
    int64_t issued_at;
    int64_t expected_ns;              /* 0 unless another task may join it */
    struct device_event *begin, *end; /* the first may be NULL */
    VEC(struct measurement_node {
        struct record *record;
        struct label *label;
    }) nodes;
    struct measurement *next;
};

struct timing {
    struct dispatcher *dispatcher;
    struct queue_timing {
        struct measurement *oldest, *newest;
        struct measurement *open; /* the newest, if it has no end yet */
        int64_t ended_at;         /* of the last that was read */
    } tracks[QUEUE_COUNT];
    struct measurement *spare;
    struct interval issuing; /* the NVTX range of the node being issued */
    const struct label *issuer;
    VEC(struct device_event *) events; /* spare */
    struct device_event *base;
    int64_t base_at;
};

_Static_assert(TRACK_KERNELS + QUEUE_COUNT == TRACK_WORKERS, "each queue has a track");

struct timing *timing_open(struct dispatcher *dispatcher) {
    struct timing *timing = NEW(struct timing);
    timing->dispatcher = dispatcher;
    return timing;
}

void timing_close(struct timing *timing) {
    if (!timing) return;
    for (struct measurement *measurement; (measurement = timing->spare); free(measurement)) {
        timing->spare = measurement->next;
        VEC_FREE(&measurement->nodes);
    }
    VEC_EACH(event, &timing->events)
        device_destroy_event(timing->dispatcher->gpu, *event);
    device_destroy_event(timing->dispatcher->gpu, timing->base);
    VEC_FREE(&timing->events);
    free(timing);
}

static struct device_event *record_timed_event(struct timing *timing, int q) {
    struct dispatcher *dispatcher = timing->dispatcher;
    struct device_event *event =
        timing->events.count ? timing->events.at[--timing->events.count] : NULL;
    if (event || dispatcher_ok(dispatcher, device_create_event(dispatcher->gpu, true, &event,
                                                               &dispatcher->error)))
        dispatcher_ok(dispatcher,
                      queue_record(&dispatcher->queues[q].base, event, &dispatcher->error));
    return event;
}

static void recycle_measurement(struct timing *timing, struct measurement *measurement) {
    if (measurement->begin) VEC_PUSH(&timing->events, measurement->begin);
    if (measurement->end) VEC_PUSH(&timing->events, measurement->end);
    measurement->begin = measurement->end = NULL;
    measurement->nodes.count = 0;
    measurement->next = timing->spare;
    timing->spare = measurement;
}

void timing_end_measurement(struct timing *timing, int q) {
    struct queue_timing *track = &timing->tracks[q];
    if (track->open) track->open->end = record_timed_event(timing, q);
    track->open = NULL;
}

static void begin_measurement(struct timing *timing, int q) {
    struct queue_timing *track = &timing->tracks[q];
    const struct gpu_queue *queue = &timing->dispatcher->queues[q];
    bool follows = track->oldest && track->newest->sequence == queue->issued &&
                   queue->waited_at <= queue->issued;
    struct measurement *measurement = timing->spare ? timing->spare : NEW(struct measurement);
    timing->spare = measurement->next;
    measurement->next = NULL;
    measurement->expected_ns = 0;
    measurement->issued_at = clock_ns();
    if (!follows) measurement->begin = record_timed_event(timing, q);
    *(track->oldest ? &track->newest->next : &track->oldest) = measurement;
    track->open = track->newest = measurement;
}

/* The time that a node is expected to take, if it may share a measurement; otherwise 0. */
static int64_t share_of(const struct timing *timing, const struct record *record,
                        const struct label *label) {
    return label && record->kind == RECORD_TASK && timing->dispatcher->graph->setup.capture
               ? label->gpu_ns
               : 0;
}

void timing_begin(struct timing *timing, int q, struct node *const *nodes, int count) {
    struct queue_timing *track = &timing->tracks[q];
    timing->issuer = NULL;
    for (int n = 0; n < count; n++) {
        struct record record = {.node = nodes[n]->age};
        struct label *label = timing->dispatcher->graph->setup.describe(nodes[n], &record);
        int64_t share = count == 1 ? share_of(timing, &record, label) : 0;
        if (!n && track->open &&
            (!share || track->open->expected_ns + share > LONGEST_SHARED_MEASUREMENT_NS))
            timing_end_measurement(timing, q);
        if (!label) continue;

        /* A command graph has one range, with the name of its first node. */
        struct interval interval = interval_begin(label, record), range = {.range = interval.range};
        if (timing->issuer) {
            interval_end(label, range);
        } else {
            timing->issuer = label;
            timing->issuing = range;
        }
        if (!interval.record) continue;
        interval.record->track = (uint16_t)(TRACK_KERNELS + q);
        if (!track->open) begin_measurement(timing, q);
        track->open->expected_ns += share;
        VEC_PUSH(&track->open->nodes, (struct measurement_node){interval.record, label});
    }
}

void timing_end(struct timing *timing, int q) {
    struct measurement *measurement = timing->tracks[q].open;
    if (timing->issuer) interval_end(timing->issuer, timing->issuing);
    if (!measurement) return;
    measurement->sequence = timing->dispatcher->queues[q].issued;
    if (!measurement->expected_ns || measurement->expected_ns > LONGEST_SHARED_MEASUREMENT_NS)
        timing_end_measurement(timing, q);
}

/* Gives the event's time on the host's clock. If the event becomes the new base, `event` receives
 * the old base. */
static bool time_of(struct timing *timing, struct device_event **event, int64_t not_before,
                    int64_t now, int64_t *at) {
    struct device *gpu = timing->dispatcher->gpu;
    int64_t ns = 0;
    struct error ignored; /* after a fault, its record stays unfinished */
    if (!*event ||
        (timing->base && gpu->backend->elapsed(gpu, timing->base, *event, &ns, &ignored)))
        return false;
    *at = min64(max64(timing->base_at + ns, not_before), now);
    timing->base_at = *at - ns;
    if (timing->base && ns < BASE_LASTS_NS) return true;
    struct device_event *old = timing->base;
    timing->base = *event;
    timing->base_at = *at;
    *event = old;
    return true;
}

/* Divides a measurement among its nodes, in proportion to the times that they took by themselves.
 */
static void apportion(const struct measurement *measurement, int64_t start, int64_t end) {
    double all = 0, so_far = 0;
    VEC_EACH(node, &measurement->nodes)
        all += (double)max64(node->label->gpu_ns, 1);
    int64_t at = start;
    VEC_EACH(node, &measurement->nodes) {
        so_far += (double)max64(node->label->gpu_ns, 1);
        int64_t until = start + (int64_t)((double)(end - start) * (so_far / all));
        if (measurement->nodes.count > 1) node->record->detail |= DETAIL_ESTIMATED;
        node->record->start = at;
        node->record->end = at = until;
    }
    if (measurement->nodes.count == 1) measurement->nodes.at->label->gpu_ns = end - start;
}

void timing_read(struct timing *timing, int q, uint64_t sequence) {
    struct queue_timing *track = &timing->tracks[q];
    int64_t now = clock_ns();
    for (struct measurement *measurement;
         (measurement = track->oldest) && measurement->sequence <= sequence;
         recycle_measurement(timing, measurement)) {
        track->oldest = measurement->next;
        int64_t start = max64(track->ended_at, measurement->issued_at);
        time_of(timing, &measurement->begin, measurement->issued_at, now, &start);
        if (time_of(timing, &measurement->end, measurement->issued_at, now, &track->ended_at))
            apportion(measurement, min64(start, track->ended_at), track->ended_at);
    }
}
