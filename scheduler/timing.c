/* Times the GPU's work for a profile, by events on its streams.
 *
 * An event costs the device about 2 us. So a lap that goes straight behind another has only one, at
 * its end. A lap is one node, or a graph, or a few short tasks in a row that have been timed
 * before.
 *
 * The device's clock is tied to the host's by what must be so: an event happens after it is asked
 * for, and before it is seen. That needs no wait for the device, and follows a clock
 * that drifts. */
#include "scheduler/gpu_thread.h"

/* Times come as floats, so they are taken from a recent event. */
enum { BASE_LASTS_NS = 500000000 };
enum { LONGEST_SHARED_INTERVAL_NS = 150000 };

struct interval {
    uint64_t sequence;
    int64_t issued_at;
    int64_t expected_ns;              /* 0 unless another task may join it */
    struct device_event *begin, *end; /* the first may be NULL */
    VEC(struct interval_node {
        struct record *record;
        struct label *label;
    }) nodes;
    struct interval *next;
};

struct timing {
    struct dispatcher *dispatcher;
    struct queue_timing {
        struct interval *oldest, *newest;
        struct interval *open; /* the newest, if it has no end yet */
        int64_t ended_at;      /* of the last that was read */
    } tracks[QUEUE_COUNT];
    struct interval *spare;
    struct stretch issuing; /* the range of the node in hand */
    const struct label *issuer;
    VEC(struct device_event *) events; /* spare */
    struct device_event *base;
    int64_t base_at;
};

_Static_assert(TRACK_KERNELS + QUEUE_COUNT == TRACK_WORKERS, "each lane has a track");

struct timing *timing_open(struct dispatcher *dispatcher) {
    struct timing *timing = NEW(struct timing);
    timing->dispatcher = dispatcher;
    return timing;
}

void timing_close(struct timing *timing) {
    if (!timing) return;
    for (struct interval *interval; (interval = timing->spare); free(interval)) {
        timing->spare = interval->next;
        VEC_FREE(&interval->nodes);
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

static void recycle_interval(struct timing *timing, struct interval *interval) {
    if (interval->begin) VEC_PUSH(&timing->events, interval->begin);
    if (interval->end) VEC_PUSH(&timing->events, interval->end);
    interval->begin = interval->end = NULL;
    interval->nodes.count = 0;
    interval->next = timing->spare;
    timing->spare = interval;
}

void timing_end_interval(struct timing *timing, int q) {
    struct queue_timing *track = &timing->tracks[q];
    if (track->open) track->open->end = record_timed_event(timing, q);
    track->open = NULL;
}

static void begin_interval(struct timing *timing, int q) {
    struct queue_timing *track = &timing->tracks[q];
    const struct gpu_queue *queue = &timing->dispatcher->queues[q];
    bool follows = track->oldest && track->newest->sequence == queue->issued &&
                   queue->waited_at <= queue->issued;
    struct interval *interval = timing->spare ? timing->spare : NEW(struct interval);
    timing->spare = interval->next;
    interval->next = NULL;
    interval->expected_ns = 0;
    interval->issued_at = clock_ns();
    if (!follows) interval->begin = record_timed_event(timing, q);
    *(track->oldest ? &track->newest->next : &track->oldest) = interval;
    track->open = track->newest = interval;
}

/* What a node is expected to take, if it may share a lap with others; or else 0. */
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
            (!share || track->open->expected_ns + share > LONGEST_SHARED_INTERVAL_NS))
            timing_end_interval(timing, q);
        if (!label) continue;

        /* A graph has one range, by the name of its first node. */
        struct stretch stretch = stretch_begin(label, record), range = {.range = stretch.range};
        if (timing->issuer) {
            stretch_end(label, range);
        } else {
            timing->issuer = label;
            timing->issuing = range;
        }
        if (!stretch.record) continue;
        stretch.record->track = (uint16_t)(TRACK_KERNELS + q);
        if (!track->open) begin_interval(timing, q);
        track->open->expected_ns += share;
        VEC_PUSH(&track->open->nodes, (struct interval_node){stretch.record, label});
    }
}

void timing_end(struct timing *timing, int q) {
    struct interval *interval = timing->tracks[q].open;
    if (timing->issuer) stretch_end(timing->issuer, timing->issuing);
    if (!interval) return;
    interval->sequence = timing->dispatcher->queues[q].issued;
    if (!interval->expected_ns || interval->expected_ns > LONGEST_SHARED_INTERVAL_NS)
        timing_end_interval(timing, q);
}

/* On the host's clock. The event may become the base, and is then exchanged for the old one. */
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

/* Its nodes get shares like the times that they took alone. */
static void apportion(const struct interval *interval, int64_t start, int64_t end) {
    double all = 0, so_far = 0;
    VEC_EACH(node, &interval->nodes)
        all += (double)max64(node->label->gpu_ns, 1);
    int64_t at = start;
    VEC_EACH(node, &interval->nodes) {
        so_far += (double)max64(node->label->gpu_ns, 1);
        int64_t until = start + (int64_t)((double)(end - start) * (so_far / all));
        if (interval->nodes.count > 1) node->record->detail |= DETAIL_ESTIMATED;
        node->record->start = at;
        node->record->end = at = until;
    }
    if (interval->nodes.count == 1) interval->nodes.at->label->gpu_ns = end - start;
}

void timing_read(struct timing *timing, int q, uint64_t sequence) {
    struct queue_timing *track = &timing->tracks[q];
    int64_t now = clock_ns();
    for (struct interval *interval; (interval = track->oldest) && interval->sequence <= sequence;
         recycle_interval(timing, interval)) {
        track->oldest = interval->next;
        int64_t start = max64(track->ended_at, interval->issued_at);
        time_of(timing, &interval->begin, interval->issued_at, now, &start);
        if (time_of(timing, &interval->end, interval->issued_at, now, &track->ended_at))
            apportion(interval, min64(start, track->ended_at), track->ended_at);
    }
}
