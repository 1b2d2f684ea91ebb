/* Gathers and scatters: the nodes that move sparse pieces along their routes, on the host. */
#include "data/sparse/route.h"

enum { MOST_NODES = 16, LEAST_FOR_A_NODE = 1 << 14 };

/* One gather or scatter. */
struct pass {
    const struct shuffle *shuffle;
    struct route *route;
    /* If the owner's elements are picked, they pass through this buffer; otherwise it is NULL. */
    struct store *buffer;
    struct pick pick;
    struct span buffer_span;
};

/* Whether to pick the owner's elements from where they lie, or to fetch their bounds into host
 * instances. Those make every later pass quick, so a route that keeps being used gets them once its
 * picks have cost several times as much. */
static bool choose_pick(struct pass *pass, bool gathers, tsr_op op) {
    struct route *route = pass->route;
    struct store *dense = pass->shuffle->dense;
    pass->pick =
        (struct pick){dense, route->owner_side_lists.at, route->owner_side_lists.count, PLACE_HOST};
    double bounds = 0;
    VEC_EACH(hull, &route->hulls)
        bounds += store_bytes(dense, hull);
    if (bounds <= pick_least_cost(&pass->pick)) return false;

    double fetching = 0;
    VEC_EACH(hull, &route->hulls)
        fetching += store_fetch_cost(dense, hull);
    bool may_outdate_gpu = !gathers && dense->reclaim.was_last_on_gpu;
    if (fetching == 0 && !may_outdate_gpu) return false;
    double picking = pick_choose_place(&pass->pick, !gathers, op);
    if (!gathers && pass->pick.place == PLACE_GPU) fetching += bounds; /* to upload them again */
    bool picks = picking < fetching && route->picking_cost < 4 * fetching;
    route->picking_cost = picks ? route->picking_cost + picking : 0;
    return picks;
}

/* Binds each packed buffer once, since many segments refer to it. A gather overwrites the whole
 * buffer, so it does not fetch the old values. */
static struct pass pass_begin(const struct shuffle *shuffle, bool gathers, tsr_op op) {
    struct route *route = route_for(shuffle);
    route->packed_buffers.count = 0;
    VEC_EACH(packed_buffer, shuffle->packed_buffers) {
        memory_unprotect(route->memory); /* the last fetch may have converted on the GPU */
        struct span span =
            store_bind(packed_buffer->store, &packed_buffer->store->frame.box, PLACE_HOST);
        if (!gathers) span_fetch(&span);
        VEC_PUSH(&route->packed_buffers, span);
    }
    struct pass pass = {.shuffle = shuffle, .route = route};
    if (!choose_pick(&pass, gathers, op)) return pass;
    memory_unprotect(route->memory);
    pass.buffer = pick_buffer_create(&pass.pick);
    if (gathers) pick_into(&pass.pick, pass.buffer);
    pass.buffer_span = store_bind(pass.buffer, &pass.buffer->frame.box, PLACE_HOST);
    if (gathers) span_fetch(&pass.buffer_span);
    return pass;
}

static void add_span(span_list *spans, const struct pass *pass, const struct segment *segment,
                     bool packed_side) {
    struct span span;
    if (!packed_side && pass->buffer) {
        span = pass->buffer_span;
        span.box.lo[0] = segment->position;
        span.box.hi[0] = segment->position + segment->index_list.count;
        VEC_PUSH(spans, span);
        return;
    }
    if (packed_side) {
        span = pass->route->packed_buffers.at[segment->packed_buffer];
    } else if (spans->count && !memcmp(&segment[-1].box, &segment->box, sizeof segment->box)) {
        span = spans->at[spans->count - 1];
    } else {
        span = store_bind(pass->shuffle->dense, &segment->box, PLACE_HOST);
        span_fetch(&span);
    }
    span.index_list = &segment->index_list;
    VEC_PUSH(spans, span);
}

/* Turns a span of one run into a plain box. A message can use a box in place, and need not wait
 * for work on the neighbouring elements. */
static void narrow(struct span *span) {
    if (!span->index_list || span->index_list->runs.count > 1) return;
    span->box = frame_run_box(&span->index_list->frame, span->index_list->runs.at[0]);
    span->index_list = NULL;
}

/* Posts one message for each peer. */
static void post(const struct pass *pass, const segment_list *segments, bool packed_side,
                 enum step_action action, tsr_op op) {
    struct exchange *exchange = pass->shuffle->footprint->sets->exchange;
    span_list *spans =
        packed_side ? &pass->route->packed_side_spans : &pass->route->owner_side_spans;
    VEC_EACH(segment, segments) {
        if (segment->peer == exchange->memory->rank) continue;
        add_span(spans, pass, segment, packed_side);
        if (segment + 1 < segments->at + segments->count && segment[1].peer == segment->peer)
            continue;
        if (spans->count == 1) narrow(spans->at);
        exchange_spans(exchange, action, segment->peer, spans->at, spans->count, op);
        spans->count = 0;
    }
}

/* Moves the elements whose two ends are on this rank, in a few nodes that workers can share. */
static void move_own(const struct pass *pass, bool gathers, tsr_op op) {
    int me = pass->shuffle->footprint->sets->exchange->memory->rank;
    int64_t left = 0;
    VEC_EACH(packed_side, &pass->route->packed_side)
        left += packed_side->peer == me ? packed_side->index_list.count : 0;
    int64_t share = max64(left / MOST_NODES, LEAST_FOR_A_NODE);

    span_list *on_packed_buffers = &pass->route->packed_side_spans;
    span_list *at_owner = &pass->route->owner_side_spans;
    const struct segment *owner_side = pass->route->owner_side.at;
    int64_t taken = 0;
    VEC_EACH(packed_side, &pass->route->packed_side) {
        if (packed_side->peer != me) continue;
        while (owner_side->peer != me)
            owner_side++;
        add_span(on_packed_buffers, pass, packed_side, true);
        add_span(at_owner, pass, owner_side++, false);
        taken += packed_side->index_list.count;
        if (taken < share && taken < left) continue;
        spans_move(gathers ? on_packed_buffers->at : at_owner->at,
                   gathers ? at_owner->at : on_packed_buffers->at, on_packed_buffers->count, op);
        left -= taken;
        taken = 0;
        on_packed_buffers->count = at_owner->count = 0;
    }
}

/* Fills the packed buffers directly if the field is a constant. Every rank holds a field that
 * was only filled, so an ordinary gather would make each rank allocate its whole bounds. */
static bool gather_constant(const struct shuffle *shuffle) {
    struct element value;
    if (!owners_are_local(shuffle->owners) ||
        !store_is_constant(shuffle->dense, &shuffle->owners->bounds, &value))
        return false;
    VEC_EACH(packed_buffer, shuffle->packed_buffers)
        store_fill(packed_buffer->store, &packed_buffer->store->frame.box, value);
    return true;
}

void shuffle_gather(const struct shuffle *shuffle) {
    if (gather_constant(shuffle) || gpu_shuffle(shuffle, true, 0)) return;
    struct pass pass = pass_begin(shuffle, true, 0);
    post(&pass, &pass.route->owner_side, false, STEP_SEND, 0);
    move_own(&pass, true, 0);
    post(&pass, &pass.route->packed_side, true, STEP_RECEIVE, 0);
    if (pass.buffer) store_destroy(pass.buffer);
}

static struct span span_of(const struct pass *pass, const struct segment *segment,
                           bool packed_side) {
    span_list *scratch = &pass->route->packed_side_spans;
    add_span(scratch, pass, segment, packed_side);
    return scratch->at[--scratch->count];
}

/* Makes a node for each segment, since the order may alternate between ranks. */
static void fold_in_order(const struct pass *pass, tsr_op op) {
    struct exchange *exchange = pass->shuffle->footprint->sets->exchange;
    VEC_EACH(packed_side, &pass->route->packed_side) {
        if (packed_side->peer == exchange->memory->rank) continue;
        struct span part = span_of(pass, packed_side, true);
        exchange_spans(exchange, STEP_SEND, packed_side->peer, &part, 1, 0);
    }
    const struct segment *own = pass->route->packed_side.at;
    VEC_EACH(owner_side, &pass->route->owner_side) {
        struct span sum = span_of(pass, owner_side, false);
        if (owner_side->peer != exchange->memory->rank) {
            exchange_spans(exchange, op ? STEP_FOLD : STEP_RECEIVE, owner_side->peer, &sum, 1, op);
            continue;
        }
        while (own->peer != exchange->memory->rank)
            own++;
        struct span part = span_of(pass, own++, true);
        spans_move(&sum, &part, 1, op);
    }
}

/* Segments do not overlap in a pick's buffer, so they are only copied there, and folded from it. */
bool shuffle_scatter(const struct shuffle *shuffle, tsr_op op) {
    if (gpu_shuffle(shuffle, false, op)) return true;
    struct pass pass = pass_begin(shuffle, false, op);
    tsr_op on_arrival = pass.buffer ? 0 : op;
    if (shuffle->in_order) {
        fold_in_order(&pass, on_arrival);
    } else {
        post(&pass, &pass.route->packed_side, true, STEP_SEND, 0);
        move_own(&pass, false, on_arrival);
        post(&pass, &pass.route->owner_side, false, on_arrival ? STEP_FOLD : STEP_RECEIVE,
             on_arrival);
    }
    if (!pass.buffer) return false;
    pick_put_back(&pass.pick, pass.buffer, op);
    store_destroy(pass.buffer);
    return false;
}
