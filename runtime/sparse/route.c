/* Routes between sparse pieces and their elements' homes. The ranks of the pieces tell the homes
 * what they need, once. After that both ends know each message, and data is only pushed. */
#include "runtime/sparse/sparse.h"

enum { MOST_ROUTES = 16 };

/* What one slot has of one of the home's tiles. Its two ends have runs of the same lengths. */
struct segment {
    int peer, slot;
    struct box box;
    struct excerpt excerpt;
};
typedef VEC(struct segment) segment_list;

struct route {
    struct memory *memory;
    segment_list near; /* in this rank's slots, by slot and then by peer */
    segment_list far;  /* in its tiles of the home, by peer and then by the peer's slot */
    box_list hulls;    /* of those, for each tile */
};

static void route_free(void *object) {
    struct route *route = object;
    VEC_EACH(segment, &route->near)
        runs_drop(route->memory, &segment->excerpt.runs);
    VEC_EACH(segment, &route->far)
        runs_drop(route->memory, &segment->excerpt.runs);
    VEC_FREE(&route->near);
    VEC_FREE(&route->far);
    VEC_FREE(&route->hulls);
    free(route);
}

void route_drop(void *memory, void *route) {
    graph_defer(((struct memory *)memory)->graph, route_free, route);
}

static bool is_local(const struct spread *home) {
    return !home->deal && home->rank == EVERY_RANK;
}

/* Part of a run, within one of the home's tiles. */
struct stretch {
    int64_t order; /* its owner, and then its tile */
    int64_t near, far, length;
};
typedef VEC(struct stretch) stretch_list;

static void cut_at_tiles(const struct shuffle *shuffle, size_t slot, const struct frame *view,
                         stretch_list *stretches) {
    const struct sets *sets = shuffle->footprint->sets;
    const struct spread *home = shuffle->home;
    bool by_position = shuffle->packed || sets->wrapped;
    int last = sets->frame.dims - 1;
    struct tile_walk walk = {0}; /* neighbouring runs are mostly in the same tile */
    int64_t order = 0;
    int64_t position = 0;

    VEC_EACH(run, shuffle->footprint->runs[slot]) {
        for (int64_t at = run->lo, length; at < run->hi; at += length, position += length) {
            struct box first = frame_run_box(&sets->frame, (tsr_range){at, at + 1});
            if (!box_contains(&walk.box, &first)) {
                walk = spread_walk(home, &first);
                tile_walk_next(&walk);
                int owner = is_local(home) ? sets->exchange->rank : spread_owner(home, walk.tile);
                order = (int64_t)owner * spread_tile_count(home) + walk.tile;
            }
            length = min64(run->hi - at, walk.box.hi[last] - first.lo[last]);
            int64_t near = by_position ? position : frame_index(view, first.lo);
            VEC_PUSH(stretches, (struct stretch){order, near, at, length});
        }
    }
    sort_by_first_word(stretches->at, stretches->count, sizeof *stretches->at);
}

/* A letter is: slot, tile, count, runs; ... */
static void add_near(struct route *route, const struct shuffle *shuffle, size_t slot,
                     letter *letters) {
    const struct footprint *footprint = shuffle->footprint;
    int piece = spread_piece(&footprint->spread, footprint->piece, footprint->tiles.at[slot]);
    struct frame view = sets_view(footprint->sets, piece, shuffle->packed);
    int tile_count = spread_tile_count(shuffle->home);
    stretch_list stretches = {0};
    cut_at_tiles(shuffle, slot, &view, &stretches);

    for (size_t first = 0, end = 0; first < stretches.count; first = end) {
        int64_t order = stretches.at[first].order;
        while (end < stretches.count && stretches.at[end].order == order)
            end++;
        struct segment segment = {(int)(order / tile_count), (int)slot, view.box, {.frame = view}};
        letter *out = &letters[segment.peer];
        letter_append(out, (int64_t[]){segment.slot, order % tile_count, (int64_t)(end - first)},
                      24);
        for (const struct stretch *part = stretches.at + first; part < stretches.at + end; part++) {
            VEC_PUSH(&segment.excerpt.runs, (tsr_range){part->near, part->near + part->length});
            letter_append(out, &(tsr_range){part->far, part->far + part->length},
                          sizeof(tsr_range));
            segment.excerpt.count += part->length;
        }
        runs_keep(route->memory, &segment.excerpt.runs);
        VEC_PUSH(&route->near, segment);
    }
    VEC_FREE(&stretches);
}

static void add_far(struct route *route, const struct frame *frame, const index_list *tiles,
                    int peer, const letter *in) {
    for (size_t at = 0; at < in->count;) {
        size_t count = (size_t)in->at[at + 2];
        run_list runs = {memory_clone(in->at + at + 3, count * sizeof(tsr_range)), count, count};
        struct segment segment = {
            peer, (int)in->at[at], runs_bounds(&runs, frame), {*frame, runs, runs_count(&runs)}};
        runs_keep(route->memory, &segment.excerpt.runs);
        VEC_PUSH(&route->far, segment);
        struct box *hull = &route->hulls.at[index_list_find(tiles, (int)in->at[at + 1])];
        *hull = box_empty(hull) ? segment.box : box_hull(hull, &segment.box);
        at += 3 + 2 * count;
    }
}

static struct route *route_make(const struct shuffle *shuffle) {
    const struct sets *sets = shuffle->footprint->sets;
    struct exchange *exchange = sets->exchange;
    struct route *route = NEW(struct route);
    route->memory = exchange->memory;
    letter *letters = letters_new(exchange);
    for (size_t slot = 0; slot < shuffle->footprint->tiles.count; slot++)
        add_near(route, shuffle, slot, letters);
    if (!is_local(shuffle->home)) letters = exchange_letters(exchange, letters);

    index_list tiles = {0};
    spread_tiles(shuffle->home, exchange->rank, &tiles);
    route->hulls = (box_list){NEW_ARRAY(struct box, tiles.count), tiles.count, tiles.count};
    for (int peer = 0; peer < exchange->rank_count; peer++) {
        add_far(route, &sets->frame, &tiles, peer, &letters[peer]);
        VEC_FREE(&letters[peer]);
    }
    VEC_FREE(&tiles);
    letters_free(exchange, letters);
    return route;
}

static const struct route *route_for(const struct shuffle *shuffle) {
    struct footprint *footprint = shuffle->footprint;
    struct digest key = digest_add(shuffle->home->key, shuffle->packed);
    struct route *route = table_find(&footprint->routes, key);
    if (!route) {
        if (footprint->routes.count == MOST_ROUTES)
            table_clear(&footprint->routes, route_drop, footprint->sets->exchange->memory);
        table_insert(&footprint->routes, key, route = route_make(shuffle));
    }
    /* So that segments, which overlap by their bounds, do not each get an instance. */
    VEC_EACH(hull, &route->hulls)
        if (!box_empty(hull)) store_bind(shuffle->dense, hull, PLACE_HOST);
    return route;
}

/* A gather replaces all that a slot has, so only then is there nothing to fetch. */
static struct span bind_segment(const struct shuffle *shuffle, const struct segment *segment,
                                bool near, bool sends) {
    struct span span = store_bind(near ? shuffle->slots[segment->slot] : shuffle->dense,
                                  &segment->box, PLACE_HOST);
    if (sends || !near) span_fetch(&span);
    span.excerpt = &segment->excerpt;
    return span;
}

/* One message for each slot and peer. */
static void post(const struct shuffle *shuffle, const segment_list *segments, bool near,
                 enum step_action action, tsr_op op) {
    struct exchange *exchange = shuffle->footprint->sets->exchange;
    VEC(struct span) spans = {0};
    VEC_EACH(segment, segments) {
        if (segment->peer == exchange->rank) continue;
        VEC_PUSH(&spans, bind_segment(shuffle, segment, near, action == STEP_SEND));
        const struct segment *next = segment + 1;
        if (next < segments->at + segments->count && next->peer == segment->peer &&
            next->slot == segment->slot)
            continue;
        exchange_spans(exchange, action, segment->peer, spans.at, spans.count, op);
        spans.count = 0;
    }
    VEC_FREE(&spans);
}

static void move_own(const struct shuffle *shuffle, const struct route *route, bool gathers,
                     tsr_op op) {
    int me = shuffle->footprint->sets->exchange->rank;
    const struct segment *far = route->far.at;
    VEC_EACH(near, &route->near) {
        if (near->peer != me) continue;
        while (far->peer != me)
            far++;
        struct span in_slot = bind_segment(shuffle, near, true, !gathers);
        struct span at_home = bind_segment(shuffle, far++, false, gathers);
        spans_move(gathers ? &in_slot : &at_home, gathers ? &at_home : &in_slot, op);
    }
}

void shuffle_gather(const struct shuffle *shuffle) {
    const struct route *route = route_for(shuffle);
    post(shuffle, &route->far, false, STEP_SEND, 0);
    move_own(shuffle, route, true, 0);
    post(shuffle, &route->near, true, STEP_RECEIVE, 0);
}

void shuffle_scatter(const struct shuffle *shuffle, tsr_op op) {
    const struct route *route = route_for(shuffle);
    post(shuffle, &route->near, true, STEP_SEND, 0);
    move_own(shuffle, route, false, op);
    post(shuffle, &route->far, false, op ? STEP_FOLD : STEP_RECEIVE, op);
}
