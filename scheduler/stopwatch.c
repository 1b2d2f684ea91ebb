/* Times the GPU's work for a profile, by events on its streams.
 *
 * An event costs the device about 2 us. So a lap that goes straight behind another has only one, at
 * its end. A lap is one node, or a graph, or a few short tasks in a row that have been timed
 * before.
 *
 * The device's clock is tied to the host's by what must be so: an event happens after it is asked
 * for, and before it is seen. That needs no wait for the device, and follows a clock
 * that drifts. */
#include "scheduler/streams.h"

/* Times come as floats, so they are taken from a recent event. */
enum { BASE_LASTS_NS = 500000000 };
enum { LONGEST_SHARED_LAP_NS = 150000 };

struct lap {
    uint64_t ticket;
    int64_t issued_at;
    int64_t expected_ns;              /* 0 unless another task may join it */
    struct device_event *begin, *end; /* the first may be NULL */
    VEC(struct lap_node {
        struct record *record;
        struct label *label;
    }) nodes;
    struct lap *next;
};

struct stopwatch {
    struct lanes *lanes;
    struct course {
        struct lap *oldest, *newest;
        struct lap *open; /* the newest, if it has no end yet */
        int64_t ended_at; /* of the last that was read */
    } courses[LANE_COUNT];
    struct lap *spare;
    struct interval issuing; /* the range of the node in hand */
    const struct label *issuer;
    VEC(struct device_event *) events; /* spare */
    struct device_event *base;
    int64_t base_at;
};

_Static_assert(TRACK_KERNELS + LANE_COUNT == TRACK_WORKERS, "each lane has a track");

struct stopwatch *stopwatch_open(struct lanes *lanes) {
    struct stopwatch *watch = NEW(struct stopwatch);
    watch->lanes = lanes;
    return watch;
}

void stopwatch_close(struct stopwatch *watch) {
    if (!watch) return;
    for (struct lap *lap; (lap = watch->spare); free(lap)) {
        watch->spare = lap->next;
        VEC_FREE(&lap->nodes);
    }
    VEC_EACH(event, &watch->events)
        device_destroy_event(watch->lanes->gpu, *event);
    device_destroy_event(watch->lanes->gpu, watch->base);
    VEC_FREE(&watch->events);
    free(watch);
}

static struct device_event *stamp(struct stopwatch *watch, int l) {
    struct lanes *lanes = watch->lanes;
    struct device_event *event =
        watch->events.count ? watch->events.at[--watch->events.count] : NULL;
    if (event || lanes_ok(lanes, device_create_event(lanes->gpu, true, &event, &lanes->error)))
        lanes_ok(lanes, queue_record(&lanes->lane[l].base, event, &lanes->error));
    return event;
}

static void spare_lap(struct stopwatch *watch, struct lap *lap) {
    if (lap->begin) VEC_PUSH(&watch->events, lap->begin);
    if (lap->end) VEC_PUSH(&watch->events, lap->end);
    lap->begin = lap->end = NULL;
    lap->nodes.count = 0;
    lap->next = watch->spare;
    watch->spare = lap;
}

void stopwatch_end_lap(struct stopwatch *watch, int l) {
    struct course *course = &watch->courses[l];
    if (course->open) course->open->end = stamp(watch, l);
    course->open = NULL;
}

static void begin_lap(struct stopwatch *watch, int l) {
    struct course *course = &watch->courses[l];
    const struct lane *lane = &watch->lanes->lane[l];
    bool follows =
        course->oldest && course->newest->ticket == lane->issued && lane->waited_at <= lane->issued;
    struct lap *lap = watch->spare ? watch->spare : NEW(struct lap);
    watch->spare = lap->next;
    lap->next = NULL;
    lap->expected_ns = 0;
    lap->issued_at = clock_ns();
    if (!follows) lap->begin = stamp(watch, l);
    *(course->oldest ? &course->newest->next : &course->oldest) = lap;
    course->open = course->newest = lap;
}

/* What a node is expected to take, if it may share a lap with others; or else 0. */
static int64_t share_of(const struct stopwatch *watch, const struct record *record,
                        const struct label *label) {
    return label && record->kind == RECORD_TASK && watch->lanes->graph->setup.capture
               ? label->gpu_ns
               : 0;
}

void stopwatch_begin(struct stopwatch *watch, int l, struct node *const *nodes, int count) {
    struct course *course = &watch->courses[l];
    watch->issuer = NULL;
    for (int n = 0; n < count; n++) {
        struct record record = {.node = nodes[n]->age};
        struct label *label = watch->lanes->graph->setup.describe(nodes[n], &record);
        int64_t share = count == 1 ? share_of(watch, &record, label) : 0;
        if (!n && course->open &&
            (!share || course->open->expected_ns + share > LONGEST_SHARED_LAP_NS))
            stopwatch_end_lap(watch, l);
        if (!label) continue;

        /* A graph has one range, by the name of its first node. */
        struct interval interval = interval_begin(label, record), range = {.range = interval.range};
        if (watch->issuer) {
            interval_end(label, range);
        } else {
            watch->issuer = label;
            watch->issuing = range;
        }
        if (!interval.record) continue;
        interval.record->track = (uint16_t)(TRACK_KERNELS + l);
        if (!course->open) begin_lap(watch, l);
        course->open->expected_ns += share;
        VEC_PUSH(&course->open->nodes, (struct lap_node){interval.record, label});
    }
}

void stopwatch_end(struct stopwatch *watch, int l) {
    struct lap *lap = watch->courses[l].open;
    if (watch->issuer) interval_end(watch->issuer, watch->issuing);
    if (!lap) return;
    lap->ticket = watch->lanes->lane[l].issued;
    if (!lap->expected_ns || lap->expected_ns > LONGEST_SHARED_LAP_NS) stopwatch_end_lap(watch, l);
}

/* On the host's clock. The event may become the base, and is then exchanged for the old one. */
static bool time_of(struct stopwatch *watch, struct device_event **event, int64_t not_before,
                    int64_t now, int64_t *at) {
    struct device *gpu = watch->lanes->gpu;
    int64_t ns = 0;
    struct error ignored; /* after a fault, its record stays unfinished */
    if (!*event || (watch->base && gpu->backend->elapsed(gpu, watch->base, *event, &ns, &ignored)))
        return false;
    *at = min64(max64(watch->base_at + ns, not_before), now);
    watch->base_at = *at - ns;
    if (watch->base && ns < BASE_LASTS_NS) return true;
    struct device_event *old = watch->base;
    watch->base = *event;
    watch->base_at = *at;
    *event = old;
    return true;
}

/* Its nodes get shares like the times that they took alone. */
static void share_out(const struct lap *lap, int64_t start, int64_t end) {
    double all = 0, so_far = 0;
    VEC_EACH(node, &lap->nodes)
        all += (double)max64(node->label->gpu_ns, 1);
    int64_t at = start;
    VEC_EACH(node, &lap->nodes) {
        so_far += (double)max64(node->label->gpu_ns, 1);
        int64_t until = start + (int64_t)((double)(end - start) * (so_far / all));
        if (lap->nodes.count > 1) node->record->detail |= DETAIL_ESTIMATED;
        node->record->start = at;
        node->record->end = at = until;
    }
    if (lap->nodes.count == 1) lap->nodes.at->label->gpu_ns = end - start;
}

void stopwatch_read(struct stopwatch *watch, int l, uint64_t ticket) {
    struct course *course = &watch->courses[l];
    int64_t now = clock_ns();
    for (struct lap *lap; (lap = course->oldest) && lap->ticket <= ticket; spare_lap(watch, lap)) {
        course->oldest = lap->next;
        int64_t start = max64(course->ended_at, lap->issued_at);
        time_of(watch, &lap->begin, lap->issued_at, now, &start);
        if (time_of(watch, &lap->end, lap->issued_at, now, &course->ended_at))
            share_out(lap, min64(start, course->ended_at), course->ended_at);
    }
}
