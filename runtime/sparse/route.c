/* Routes between sparse pieces and their elements' homes. The ranks of the pieces tell the homes
 * what they need, once. After that both ends know each message, and data is only pushed. */
#include "runtime/sparse/sparse.h"

enum { MOST_ROUTES = 16, SHORT_RUN = 16, MOST_NODES = 16, LEAST_FOR_A_NODE = 1 << 14 };

/* The home needs memory for the bounds of what is used, except across gaps of so many elements. */
enum { WIDE_GAP = 1 << 22 };

/* What one shelf has of one of the home's tiles, up to a wide gap. If its two ends are on one rank,
 * they have runs of the same lengths. */
struct segment {
    int peer, tile, shelf;
    size_t serial; /* in the order of their making */
    struct box
        box; /* of the shelf; or at home, the hull of the tile's segments between wide gaps */
    struct excerpt excerpt;
};
typedef VEC(struct segment) segment_list;
typedef VEC(struct span) span_list;

struct route {
    struct memory *memory;
    /* Both by peer, then by tile, then by shelf. */
    segment_list near;                        /* on this rank's shelves */
    segment_list far;                         /* in its tiles of the home */
    span_list shelves, near_spans, far_spans; /* scratch */
};

static void route_free(void *object) {
    struct route *route = object;
    VEC_EACH(segment, &route->near)
        runs_drop(route->memory, &segment->excerpt.runs);
    VEC_EACH(segment, &route->far) {
        struct excerpt *excerpt = &segment->excerpt;
        if (excerpt->indices)
            memory_account(route->memory, -excerpt->count * (int64_t)sizeof(uint32_t));
        free(excerpt->indices);
        runs_drop(route->memory, &excerpt->runs);
    }
    VEC_FREE(&route->near);
    VEC_FREE(&route->far);
    VEC_FREE(&route->shelves);
    VEC_FREE(&route->near_spans);
    VEC_FREE(&route->far_spans);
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

static void cut_at_tiles(const struct shuffle *shuffle, size_t slot, const struct frame *shelf,
                         stretch_list *stretches) {
    const struct sets *sets = shuffle->footprint->sets;
    const struct spread *home = shuffle->home;
    bool by_position = shuffle->packed || sets->wrapped;
    int last = sets->frame.dims - 1;
    struct tile_walk walk = {0}; /* neighbouring runs are mostly in the same tile */
    int64_t order = 0;
    int64_t position =
        footprint_view(shuffle->footprint, slot, shuffle->packed).box.lo[0] - shelf->box.lo[0];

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
            int64_t near = by_position ? position : frame_index(shelf, first.lo);
            VEC_PUSH(stretches, (struct stretch){order, near, at, length});
        }
    }
}

/* Gaps are along the first dimension, so that the bounds of the two sides are disjoint. */
static bool is_wide_gap(const struct frame *frame, const struct box *before,
                        const struct box *after) {
    int64_t slab = box_volume(&frame->box) / (frame->box.hi[0] - frame->box.lo[0]);
    return (after->lo[0] - before->hi[0]) * slab >= WIDE_GAP;
}

/* The step may be backwards, from the end of one slot to the start of the next. */
static bool starts_segment(const struct frame *frame, const struct stretch *stretch) {
    if (stretch->order != stretch[-1].order) return true;
    int64_t from = stretch[-1].far + stretch[-1].length - 1;
    int64_t lo = min64(from, stretch->far), hi = max64(from, stretch->far);
    if (hi - lo <= WIDE_GAP) return false;
    struct box before = frame_run_box(frame, (tsr_range){lo, lo + 1});
    struct box after = frame_run_box(frame, (tsr_range){hi, hi + 1});
    return is_wide_gap(frame, &before, &after);
}

/* What a packed piece has of another rank's tile is often all in a row. */
static void join_runs(run_list *runs) {
    size_t kept = 0;
    VEC_EACH(run, runs) {
        if (kept && runs->at[kept - 1].hi == run->lo)
            runs->at[kept - 1].hi = run->hi;
        else
            runs->at[kept++] = *run;
    }
    runs->count = kept;
}

/* A letter is: tile, count, runs; ... */
static void add_near(struct route *route, const struct shuffle *shuffle, size_t s,
                     letter *letters) {
    const struct footprint *footprint = shuffle->footprint;
    const struct shelf *shelf = &shuffle->shelves->at[s];
    struct frame view = {shelf->store->map.dims, shelf->store->map.bounds};
    int tile_count = spread_tile_count(shuffle->home);
    stretch_list stretches = {0};
    for (size_t slot = shelf->first; slot < shelf->end; slot++)
        cut_at_tiles(shuffle, slot, &view, &stretches);
    sort_by_first_word(stretches.at, stretches.count, sizeof *stretches.at);

    for (size_t first = 0, end = 0; first < stretches.count; first = end) {
        int64_t order = stretches.at[first].order;
        end++;
        while (end < stretches.count &&
               !starts_segment(&footprint->sets->frame, &stretches.at[end]))
            end++;
        struct segment segment = {(int)(order / tile_count),
                                  (int)(order % tile_count),
                                  (int)s,
                                  route->near.count,
                                  view.box,
                                  {.frame = view}};
        letter *out = &letters[segment.peer];
        letter_append(out, (int64_t[]){segment.tile, (int64_t)(end - first)}, 16);
        for (const struct stretch *part = stretches.at + first; part < stretches.at + end; part++) {
            VEC_PUSH(&segment.excerpt.runs, (tsr_range){part->near, part->near + part->length});
            letter_append(out, &(tsr_range){part->far, part->far + part->length},
                          sizeof(tsr_range));
            segment.excerpt.count += part->length;
        }
        if (view.dims == 1 && segment.peer != footprint->sets->exchange->rank)
            join_runs(&segment.excerpt.runs);
        runs_keep(route->memory, &segment.excerpt.runs);
        VEC_PUSH(&route->near, segment);
    }
    VEC_FREE(&stretches);
}

static void spell_out(struct memory *memory, struct excerpt *excerpt) {
    if (excerpt->frame.dims > 1 || excerpt->frame.box.hi[0] > UINT32_MAX ||
        excerpt->count > SHORT_RUN * (int64_t)excerpt->runs.count)
        return;
    uint32_t *next = excerpt->indices = NEW_ARRAY(uint32_t, (size_t)excerpt->count);
    VEC_EACH(run, &excerpt->runs) {
        for (int64_t index = run->lo; index < run->hi; index++)
            *next++ = (uint32_t)index;
    }
    memory_account(memory, excerpt->count * (int64_t)sizeof *next);
}

static void add_far(struct route *route, const struct frame *frame, int peer, const letter *in) {
    for (size_t at = 0; at < in->count;) {
        size_t count = (size_t)in->at[at + 1];
        run_list runs = {memory_clone(in->at + at + 2, count * sizeof(tsr_range)), count, count};
        struct segment segment = {peer,
                                  (int)in->at[at],
                                  -1,
                                  route->far.count,
                                  runs_bounds(&runs, frame),
                                  {*frame, runs, runs_count(&runs), NULL}};
        runs_keep(route->memory, &segment.excerpt.runs);
        if (peer != route->memory->rank) spell_out(route->memory, &segment.excerpt);
        VEC_PUSH(&route->far, segment);
        at += 2 + 2 * count;
    }
}

static int compare_starts(const void *first, const void *second) {
    const struct segment *a = first;
    const struct segment *b = second;
    if (a->tile != b->tile) return a->tile - b->tile;
    return (a->box.lo[0] > b->box.lo[0]) - (a->box.lo[0] < b->box.lo[0]);
}

static void segments_sort(segment_list *segments, int (*compare)(const void *, const void *)) {
    if (segments->count) qsort(segments->at, segments->count, sizeof *segments->at, compare);
}

/* Segments of one tile overlap by their bounds. With one box they share an instance, and a node
 * that has many of them looks at its cells only once. */
static void widen_to_hulls(segment_list *far, const struct frame *frame) {
    segments_sort(far, compare_starts);
    for (size_t first = 0, end = 0; first < far->count;) {
        struct box hull = far->at[first].box;
        while (end < far->count && far->at[end].tile == far->at[first].tile &&
               !is_wide_gap(frame, &hull, &far->at[end].box))
            hull = box_hull(&hull, &far->at[end++].box);
        while (first < end)
            far->at[first++].box = hull;
    }
}

static int compare_segments(const void *first, const void *second) {
    const struct segment *a = first;
    const struct segment *b = second;
    if (a->peer != b->peer) return a->peer - b->peer;
    if (a->tile != b->tile) return a->tile - b->tile;
    return (a->serial > b->serial) - (a->serial < b->serial);
}

static struct route *route_make(const struct shuffle *shuffle) {
    const struct sets *sets = shuffle->footprint->sets;
    struct exchange *exchange = sets->exchange;
    struct route *route = NEW(struct route);
    route->memory = exchange->memory;
    letter *letters = letters_new(exchange);
    for (size_t s = 0; s < shuffle->shelves->count; s++)
        add_near(route, shuffle, s, letters);
    if (!is_local(shuffle->home)) letters = exchange_letters(exchange, letters);

    for (int peer = 0; peer < exchange->rank_count; peer++) {
        add_far(route, &sets->frame, peer, &letters[peer]);
        VEC_FREE(&letters[peer]);
    }
    letters_free(exchange, letters);
    widen_to_hulls(&route->far, &sets->frame);
    segments_sort(&route->near, compare_segments);
    segments_sort(&route->far, compare_segments);
    return route;
}

static struct route *route_for(const struct shuffle *shuffle) {
    struct footprint *footprint = shuffle->footprint;
    struct digest key = digest_add(shuffle->home->key, shuffle->packed);
    struct table *routes = is_local(shuffle->home) ? &footprint->local_routes : &footprint->routes;
    struct route *route = table_find(routes, key);
    if (!route) {
        if (routes->count == MOST_ROUTES)
            table_clear(routes, route_drop, footprint->sets->exchange->memory);
        table_insert(routes, key, route = route_make(shuffle));
    }
    return route;
}

/* One gather or scatter. */
struct pass {
    const struct shuffle *shuffle;
    struct route *route;
};

/* Shelves are bound once, since segments visit them many times. A gather replaces all that a shelf
 * has, so it need not fetch them. */
static struct pass pass_begin(const struct shuffle *shuffle, bool gathers) {
    struct route *route = route_for(shuffle);
    route->shelves.count = 0;
    VEC_EACH(shelf, shuffle->shelves) {
        struct span span = store_bind(shelf->store, &shelf->store->map.bounds, PLACE_HOST);
        if (!gathers) span_fetch(&span);
        VEC_PUSH(&route->shelves, span);
    }
    return (struct pass){shuffle, route};
}

static void add_span(span_list *spans, const struct pass *pass, const struct segment *segment,
                     bool near) {
    struct span span;
    if (near) {
        span = pass->route->shelves.at[segment->shelf];
    } else if (spans->count && !memcmp(&segment[-1].box, &segment->box, sizeof segment->box)) {
        span = spans->at[spans->count - 1];
    } else {
        span = store_bind(pass->shuffle->dense, &segment->box, PLACE_HOST);
        span_fetch(&span);
    }
    span.excerpt = &segment->excerpt;
    VEC_PUSH(spans, span);
}

/* One run is a box, which a message can use in place, and without waiting for its neighbours. */
static void narrow(struct span *span) {
    if (span->excerpt->runs.count > 1) return;
    span->box = frame_run_box(&span->excerpt->frame, span->excerpt->runs.at[0]);
    span->excerpt = NULL;
}

/* One message for each peer. */
static void post(const struct pass *pass, const segment_list *segments, bool near,
                 enum step_action action, tsr_op op) {
    struct exchange *exchange = pass->shuffle->footprint->sets->exchange;
    span_list *spans = near ? &pass->route->near_spans : &pass->route->far_spans;
    VEC_EACH(segment, segments) {
        if (segment->peer == exchange->rank) continue;
        add_span(spans, pass, segment, near);
        if (segment + 1 < segments->at + segments->count && segment[1].peer == segment->peer)
            continue;
        if (near && spans->count == 1) narrow(spans->at);
        exchange_spans(exchange, action, segment->peer, spans->at, spans->count, op);
        spans->count = 0;
    }
}

/* In a few nodes, so that workers can share it. */
static void move_own(const struct pass *pass, bool gathers, tsr_op op) {
    int me = pass->shuffle->footprint->sets->exchange->rank;
    int64_t left = 0;
    VEC_EACH(near, &pass->route->near)
        left += near->peer == me ? near->excerpt.count : 0;
    int64_t share = max64(left / MOST_NODES, LEAST_FOR_A_NODE);

    span_list *on_shelves = &pass->route->near_spans;
    span_list *at_home = &pass->route->far_spans;
    const struct segment *far = pass->route->far.at;
    int64_t taken = 0;
    VEC_EACH(near, &pass->route->near) {
        if (near->peer != me) continue;
        while (far->peer != me)
            far++;
        add_span(on_shelves, pass, near, true);
        add_span(at_home, pass, far++, false);
        taken += near->excerpt.count;
        if (taken < share && taken < left) continue;
        spans_move(gathers ? on_shelves->at : at_home->at, gathers ? at_home->at : on_shelves->at,
                   on_shelves->count, op);
        left -= taken;
        taken = 0;
        on_shelves->count = at_home->count = 0;
    }
}

/* Every rank holds what was only filled. To gather that, each would spell out all of its bounds. */
static bool gather_blank(const struct shuffle *shuffle) {
    struct element value;
    if (!is_local(shuffle->home) ||
        !store_find_blank(shuffle->dense, &shuffle->home->bounds, &value))
        return false;
    VEC_EACH(shelf, shuffle->shelves)
        store_fill(shelf->store, &shelf->store->map.bounds, value);
    return true;
}

void shuffle_gather(const struct shuffle *shuffle) {
    if (gather_blank(shuffle)) return;
    struct pass pass = pass_begin(shuffle, true);
    post(&pass, &pass.route->far, false, STEP_SEND, 0);
    move_own(&pass, true, 0);
    post(&pass, &pass.route->near, true, STEP_RECEIVE, 0);
}

void shuffle_scatter(const struct shuffle *shuffle, tsr_op op) {
    struct pass pass = pass_begin(shuffle, false);
    post(&pass, &pass.route->near, true, STEP_SEND, 0);
    move_own(&pass, false, op);
    post(&pass, &pass.route->far, false, op ? STEP_FOLD : STEP_RECEIVE, op);
}
