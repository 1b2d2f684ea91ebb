/* Builds the routes between sparse pieces and the ranks that own their elements. The ranks that
 * use the pieces tell the owners once which elements they need. After that both ends know every
 * message, so data is sent without being requested. */
#include "data/sparse/route.h"

enum { MOST_ROUTES = 16, SHORT_RUN = 16 };

/* An owner allocates the bounding box of the elements that are used. The box is split at gaps of
 * at least this many elements. */
enum { WIDE_GAP = 1 << 22 };

static void route_free(void *object) {
    struct route *route = object;
    VEC_EACH(segment, &route->packed_side)
        runs_drop(route->memory, &segment->index_list.runs);
    VEC_EACH(segment, &route->owner_side) {
        struct index_list *index_list = &segment->index_list;
        if (index_list->indices)
            memory_account(route->memory, -index_list->count * (int64_t)sizeof(uint32_t));
        free(index_list->indices);
        runs_drop(route->memory, &index_list->runs);
    }
    VEC_FREE(&route->packed_side);
    VEC_FREE(&route->owner_side);
    VEC_FREE(&route->hulls);
    VEC_FREE(&route->owner_side_lists);
    VEC_FREE(&route->packed_buffers);
    VEC_FREE(&route->packed_side_spans);
    VEC_FREE(&route->owner_side_spans);
    free(route);
}

void route_drop(void *memory, void *route) {
    gpu_route_destroy(((struct route *)route)->on_gpu);
    graph_defer(((struct memory *)memory)->graph, route_free, route);
}

/* The part of a run that lies within one of the owners' tiles. */
struct run_part {
    int64_t order; /* the sort key: the owning rank, and then the tile */
    int64_t packed_side, owner_side, length;
};
typedef VEC(struct run_part) run_part_list;

static void cut_at_tiles(const struct shuffle *shuffle, size_t slot,
                         const struct frame *packed_buffer, run_part_list *run_parts) {
    const struct sets *sets = shuffle->footprint->sets;
    const struct distribution *owners = shuffle->owners;
    bool by_position = shuffle->packed || sets->wrapped;
    int last = sets->frame.dims - 1;
    struct tile_walk walk = {0}; /* neighbouring runs are mostly in the same tile */
    int64_t order = 0;
    int64_t position = footprint_view(shuffle->footprint, slot, shuffle->packed).box.lo[0] -
                       packed_buffer->box.lo[0];

    VEC_EACH(run, shuffle->footprint->runs[slot]) {
        for (int64_t at = run->lo, length; at < run->hi; at += length, position += length) {
            struct box first = frame_run_box(&sets->frame, (tsr_range){at, at + 1});
            if (!box_contains(&walk.box, &first)) {
                walk = distribution_walk(owners, &first);
                tile_walk_next(&walk);
                int owner = owners_are_local(owners) ? sets->exchange->memory->rank
                                                     : distribution_owner(owners, walk.tile);
                order = (int64_t)owner * distribution_tile_count(owners) + walk.tile;
            }
            length = min64(run->hi - at, walk.box.hi[last] - first.lo[last]);
            int64_t packed_side = by_position ? position : frame_index(packed_buffer, first.lo);
            VEC_PUSH(run_parts, (struct run_part){order, packed_side, at, length});
        }
    }
}

/* Only gaps along the first dimension count, so that the bounds of the two sides are disjoint. */
static bool is_wide_gap(const struct frame *frame, const struct box *before,
                        const struct box *after) {
    int64_t slab = box_volume(&frame->box) / (frame->box.hi[0] - frame->box.lo[0]);
    return (after->lo[0] - before->hi[0]) * slab >= WIDE_GAP;
}

/* Whether a new segment starts here. The index may go backwards, between the end of one slot and
 * the start of the next. */
static bool starts_segment(const struct frame *frame, const struct run_part *run_part) {
    if (run_part->order != run_part[-1].order) return true;
    int64_t from = run_part[-1].owner_side + run_part[-1].length - 1;
    int64_t lo = min64(from, run_part->owner_side), hi = max64(from, run_part->owner_side);
    if (hi - lo <= WIDE_GAP) return false;
    struct box before = frame_run_box(frame, (tsr_range){lo, lo + 1});
    struct box after = frame_run_box(frame, (tsr_range){hi, hi + 1});
    return is_wide_gap(frame, &before, &after);
}

/* Merges adjacent runs. The elements that a packed piece takes from another rank's tile are
 * often contiguous in the piece. */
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

/* Adds the segments of packed buffer `s`. Each is described to its owner by a record of (tile,
 * source, count, runs) in that rank's peer buffer. */
static void add_packed_segments(struct route *route, const struct shuffle *shuffle, size_t s,
                                peer_buffer *peer_buffers) {
    const struct footprint *footprint = shuffle->footprint;
    const struct packed_buffer *packed_buffer = &shuffle->packed_buffers->at[s];
    struct frame view = packed_buffer->store->frame;
    int tile_count = distribution_tile_count(shuffle->owners);
    run_part_list run_parts = {0};
    for (size_t slot = packed_buffer->first; slot < packed_buffer->end; slot++)
        cut_at_tiles(shuffle, slot, &view, &run_parts);
    sort_by_first_word(run_parts.at, run_parts.count, sizeof *run_parts.at);

    for (size_t first = 0, end = 0; first < run_parts.count; first = end) {
        int64_t order = run_parts.at[first].order;
        end++;
        while (end < run_parts.count &&
               !starts_segment(&footprint->sets->frame, &run_parts.at[end]))
            end++;
        struct segment segment = {(int)(order / tile_count),
                                  (int)(order % tile_count),
                                  (int)s,
                                  route->packed_side.count,
                                  view.box,
                                  {.frame = view},
                                  .source = footprint->tiles.at[packed_buffer->first]};
        peer_buffer *out = &peer_buffers[segment.peer];
        peer_buffer_append(out, (int64_t[]){segment.tile, segment.source, (int64_t)(end - first)},
                           24);
        for (const struct run_part *part = run_parts.at + first; part < run_parts.at + end;
             part++) {
            VEC_PUSH(&segment.index_list.runs,
                     (tsr_range){part->packed_side, part->packed_side + part->length});
            peer_buffer_append(out, &(tsr_range){part->owner_side, part->owner_side + part->length},
                               sizeof(tsr_range));
            segment.index_list.count += part->length;
        }
        if (view.dims == 1 && segment.peer != footprint->sets->exchange->memory->rank)
            join_runs(&segment.index_list.runs);
        runs_keep(route->memory, &segment.index_list.runs);
        VEC_PUSH(&route->packed_side, segment);
    }
    VEC_FREE(&run_parts);
}

static void expand_to_indices(struct memory *memory, struct index_list *index_list) {
    if (index_list->frame.dims > 1 || index_list->frame.box.hi[0] > UINT32_MAX ||
        index_list->count > SHORT_RUN * (int64_t)index_list->runs.count)
        return;
    uint32_t *next = index_list->indices = NEW_ARRAY(uint32_t, (size_t)index_list->count);
    VEC_EACH(run, &index_list->runs) {
        for (int64_t index = run->lo; index < run->hi; index++)
            *next++ = (uint32_t)index;
    }
    memory_account(memory, index_list->count * (int64_t)sizeof *next);
}

static void add_owned_segments(struct route *route, const struct frame *frame, int peer,
                               const peer_buffer *in) {
    for (size_t at = 0; at < in->count;) {
        size_t count = (size_t)in->at[at + 2];
        run_list runs = {memory_clone(in->at + at + 3, count * sizeof(tsr_range)), count, count};
        struct segment segment = {peer,
                                  (int)in->at[at],
                                  -1,
                                  route->owner_side.count,
                                  runs_bounds(&runs, frame),
                                  {*frame, runs, runs_count(&runs), NULL},
                                  .source = (int)in->at[at + 1]};
        runs_keep(route->memory, &segment.index_list.runs);
        if (peer != route->memory->rank) expand_to_indices(route->memory, &segment.index_list);
        VEC_PUSH(&route->owner_side, segment);
        at += 3 + 2 * count;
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

/* Gives the segments of one tile a common bounding box, since their own boxes overlap. They then
 * share an instance, and a node with many segments notes its use of the instance only once. */
static void widen_to_hulls(struct route *route, const struct frame *frame) {
    segment_list *owner_side = &route->owner_side;
    segments_sort(owner_side, compare_starts);
    for (size_t first = 0, end = 0; first < owner_side->count;) {
        struct box hull = owner_side->at[first].box;
        while (end < owner_side->count && owner_side->at[end].tile == owner_side->at[first].tile &&
               !is_wide_gap(frame, &hull, &owner_side->at[end].box))
            hull = box_hull(&hull, &owner_side->at[end++].box);
        for (; first < end; first++) {
            owner_side->at[first].box = hull;
            owner_side->at[first].hull = (int)route->hulls.count;
        }
        VEC_PUSH(&route->hulls, hull);
    }
}

static int compare_segments(const void *first, const void *second) {
    const struct segment *a = first;
    const struct segment *b = second;
    if (a->peer != b->peer) return a->peer - b->peer;
    if (a->tile != b->tile) return a->tile - b->tile;
    return (a->serial > b->serial) - (a->serial < b->serial);
}

static int compare_sources(const void *first, const void *second) {
    const struct segment *a = first;
    const struct segment *b = second;
    return a->source != b->source ? a->source - b->source : compare_segments(a, b);
}

static struct route *route_make(const struct shuffle *shuffle) {
    const struct sets *sets = shuffle->footprint->sets;
    struct exchange *exchange = sets->exchange;
    struct route *route = NEW(struct route);
    route->memory = exchange->memory;
    peer_buffer *peer_buffers = peer_buffers_new(exchange);
    for (size_t s = 0; s < shuffle->packed_buffers->count; s++)
        add_packed_segments(route, shuffle, s, peer_buffers);
    if (!owners_are_local(shuffle->owners))
        peer_buffers = exchange_all_to_all(exchange, peer_buffers);

    for (int peer = 0; peer < exchange->rank_count; peer++) {
        add_owned_segments(route, &sets->frame, peer, &peer_buffers[peer]);
        VEC_FREE(&peer_buffers[peer]);
    }
    peer_buffers_free(exchange, peer_buffers);
    widen_to_hulls(route, &sets->frame);
    segments_sort(&route->packed_side, shuffle->in_order ? compare_sources : compare_segments);
    segments_sort(&route->owner_side, shuffle->in_order ? compare_sources : compare_segments);
    int64_t position = 0;
    VEC_EACH(segment, &route->owner_side) {
        segment->position = position;
        position += segment->index_list.count;
        VEC_PUSH(&route->owner_side_lists, &segment->index_list);
    }
    return route;
}

struct route *route_for(const struct shuffle *shuffle) {
    struct footprint *footprint = shuffle->footprint;
    struct digest key = digest_add(shuffle->owners->key, 2U * shuffle->in_order + shuffle->packed);
    struct table *routes =
        owners_are_local(shuffle->owners) ? &footprint->local_routes : &footprint->routes;
    struct route *route = table_find(routes, key);
    if (!route) {
        footprint->sets->exchange->sparse_version++;
        if (routes->count == MOST_ROUTES)
            table_clear(routes, route_drop, footprint->sets->exchange->memory);
        table_insert(routes, key, route = route_make(shuffle));
    }
    return route;
}
