/* Gathers and scatters on the GPU.
 *
 * What goes between ranks passes through a message buffer, so that it travels as ordinary boxes on
 * whichever channel joins the GPUs. A shuffle thus has two phases, with the transfer between them,
 * and each phase is one node that moves runs by index. The first packs the buffer, and copies what
 * stays on this rank. The second unpacks the buffer.
 *
 * In a fold, several segments may have the same element. So this rank's own segments pass through
 * the buffer too, and one thread folds all that an element gets, in the order of the segments. The
 * buffer has three parts, the first and last in the order of their peers:
 *
 *     | the packed side's, from or for peers | this rank's own | the owner side's |
 *
 * The offsets of the runs depend on the instances' strides. They are kept in stores, so that they
 * are uploaded, counted in the budget and evicted like any other data. */
#include "data/instances/move_list.h"
#include "data/sparse/route.h"

/* A route is thin if its hulls have more elements than this allows for those that it uses. */
enum { HULL_FOR_AN_ELEMENT = 16, SMALL_HULL = 1 << 18 };
enum { STORES_KEPT = 8 };

enum direction { GATHER, SCATTER, FOLD, DIRECTIONS };

/* One segment's part in a phase. An end that has no list is dense, and in the message buffer. */
struct leg {
    int64_t group;           /* the sort key: it stands for the next two */
    int packed_buffer, hull; /* its two ends; -1 for the message buffer */
    const struct index_list *packed_list, *owner_list;
    int64_t position; /* in the message buffer */
};

struct phase {
    VEC(struct leg) legs; /* those of a group have the same ends, and become one move */
    tsr_range in_buffer;  /* the part of the message buffer that it uses */
};

struct pass {
    bool is_made;
    struct phase phases[2];
    struct plan plan; /* of the transfer */
    int64_t buffer_length;
};

/* What a route needs on one rank, in elements; or the most that it needs on any. */
struct demand {
    int64_t hulls, others, runs, is_thin;
};

struct gpu_route {
    struct demand demand;
    struct pass passes[DIRECTIONS];
    struct cache buffers, offsets;  /* of struct kept_store */
    VEC(struct indexed_move) moves; /* scratch */
};

/* The pairs of one group's move, and the length of its runs. */
struct group_runs {
    tsr_range pairs;
    int64_t bytes;
};
typedef VEC(struct group_runs) group_list;

struct kept_store {
    struct store *store;
    struct field_info info;
    char region_name[TSR_MAX_NAME + 1];
    group_list groups; /* if it holds offsets */
};

/* ---- The stores ---- */

static struct kept_store *kept_store_new(struct memory *memory, const struct field_info *like,
                                         int64_t length) {
    struct kept_store *kept = NEW(struct kept_store);
    kept->info = *like;
    kept->info.frame = (struct frame){1, {.hi = {length, 1, 1, 1}}};
    kept->info.region_name =
        memcpy(kept->region_name, like->region_name, strnlen(like->region_name, TSR_MAX_NAME));
    kept->info.name = kept->region_name;
    kept->store =
        store_create(memory, &kept->info, &kept->info.frame, (struct element){.large = NULL});
    return kept;
}

static void kept_store_drop(void *exchange, void *object) {
    ((struct exchange *)exchange)->sparse_version++;
    struct kept_store *kept = object;
    struct graph *graph = kept->store->memory->graph;
    store_destroy(kept->store);
    VEC_FREE(&kept->groups);
    graph_defer(graph, free, kept);
}

static struct store *message_buffer(struct gpu_route *gpu_route, const struct store *dense,
                                    int64_t length) {
    const struct field_info *info = dense->info;
    struct digest key =
        digest_add(digest_string(DIGEST_EMPTY, info->region_name), (uint64_t)length);
    key = digest_add(digest_add(key, info->dtype), (uint64_t)info->size);
    struct kept_store *kept = cache_find(&gpu_route->buffers, key);
    if (!kept)
        cache_insert(&gpu_route->buffers, key, kept = kept_store_new(dense->memory, info, length),
                     1);
    return kept->store;
}

static struct box box_of(tsr_range range) {
    return (struct box){{range.lo}, {range.hi, 1, 1, 1}};
}

/* ---- A pass: the legs and messages of one direction ---- */

static int64_t count_own(const struct route *route) {
    int64_t count = 0;
    VEC_EACH(segment, &route->packed_side)
        count += segment->peer == route->memory->rank ? segment->index_list.count : 0;
    return count;
}

/* Lays out one message for each peer from `*end` on. Returns where each starts, by rank. */
static int64_t *lay_out_messages(const struct exchange *exchange, const segment_list *segments,
                                 int64_t *end, rank_box_list *messages) {
    int64_t *starts = NEW_ARRAY(int64_t, (size_t)exchange->rank_count);
    VEC_EACH(segment, segments)
        starts[segment->peer] +=
            segment->peer == exchange->memory->rank ? 0 : segment->index_list.count;
    for (int peer = 0; peer < exchange->rank_count; peer++) {
        tsr_range range = {*end, *end + starts[peer]};
        if (starts[peer]) VEC_PUSH(messages, (struct rank_box){box_of(range), peer});
        starts[peer] = range.lo;
        *end = range.hi;
    }
    return starts;
}

/* Either segment may be NULL, for the message buffer at `*position`, which is then advanced. */
static void add_leg(struct phase *phase, const struct route *route, const struct segment *packed,
                    const struct segment *owner, int64_t *position) {
    struct leg leg = {.packed_buffer = packed ? packed->packed_buffer : -1,
                      .hull = owner ? owner->hull : -1,
                      .packed_list = packed ? &packed->index_list : NULL,
                      .owner_list = owner ? &owner->index_list : NULL};
    leg.group = (leg.packed_buffer + 1) * (int64_t)(route->hulls.count + 1) + leg.hull + 1;
    if (position) {
        leg.position = *position;
        *position += (packed ? packed : owner)->index_list.count;
    }
    VEC_PUSH(&phase->legs, leg);
}

static void pass_make(struct pass *pass, const struct route *route, const struct exchange *exchange,
                      enum direction direction) {
    bool gathers = direction == GATHER;
    struct phase *at_packed = &pass->phases[gathers], *at_owner = &pass->phases[!gathers];
    int64_t end = 0;
    int64_t *packed_at = lay_out_messages(exchange, &route->packed_side, &end,
                                          gathers ? &pass->plan.receives : &pass->plan.sends);
    int64_t own_start = end;
    if (direction == FOLD) end += count_own(route);
    at_packed->in_buffer = (tsr_range){0, end};
    int64_t *owner_at = lay_out_messages(exchange, &route->owner_side, &end,
                                         gathers ? &pass->plan.sends : &pass->plan.receives);
    at_owner->in_buffer = (tsr_range){own_start, end};
    pass->buffer_length = end;
    packed_at[exchange->memory->rank] = owner_at[exchange->memory->rank] = own_start;

    const struct segment *own = route->owner_side.at;
    VEC_EACH(segment, &route->packed_side) {
        if (segment->peer != exchange->memory->rank || direction == FOLD) {
            add_leg(at_packed, route, segment, NULL, &packed_at[segment->peer]);
            continue;
        }
        while (own->peer != exchange->memory->rank)
            own++;
        add_leg(pass->phases, route, segment, own++, NULL);
    }
    VEC_EACH(segment, &route->owner_side)
        if (segment->peer != exchange->memory->rank || direction == FOLD)
            add_leg(at_owner, route, NULL, segment, &owner_at[segment->peer]);
    for (struct phase *phase = pass->phases; phase < pass->phases + 2; phase++)
        sort_by_first_word(phase->legs.at, phase->legs.count, sizeof *phase->legs.at);
    free(packed_at);
    free(owner_at);
    pass->is_made = true;
}

/* ---- Offsets ---- */

typedef VEC(struct offset_pair) pair_list;

/* A run of a move, in elements from the starts of its spans. */
struct placed_run {
    int64_t to, from, length;
};

/* Where run `r` of a list lies in a span; or with no list, where `position` does. */
static int64_t offset_in(const struct span *span, const struct index_list *list, size_t r,
                         int64_t position) {
    if (!list) return position - span->box.lo[0];
    struct box run = frame_run_box(&list->frame, list->runs.at[r]);
    int64_t offset = 0;
    EACH_DIM(d)
        offset += (run.lo[d] - span->box.lo[d]) * span->instance->shape.stride[d];
    return offset;
}

static int64_t common_divisor(int64_t a, int64_t b) {
    while (b && a != 1) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

/* Appends the pairs of one move, whose legs are these. Its runs are cut to one length, which in a
 * fold also makes their targets disjoint or the same. */
static struct group_runs add_pairs(pair_list *pairs, const struct indexed_move *move,
                                   const struct leg *leg, const struct leg *end, bool gathers,
                                   bool folds) {
    VEC(struct placed_run) runs = {0};
    int64_t unit = 0;
    for (; leg < end; leg++) {
        const struct index_list *to = gathers ? leg->packed_list : leg->owner_list;
        const struct index_list *from = gathers ? leg->owner_list : leg->packed_list;
        const run_list *listed = to ? &to->runs : &from->runs;
        int64_t position = leg->position;
        for (size_t r = 0; r < listed->count; r++) {
            struct placed_run run = {offset_in(&move->to, to, r, position),
                                     offset_in(&move->from, from, r, position),
                                     listed->at[r].hi - listed->at[r].lo};
            unit = common_divisor(common_divisor(unit, run.length), folds ? run.to : 0);
            position += run.length;
            VEC_PUSH(&runs, run);
        }
    }
    int64_t size = move->to.instance->shape.element_size;
    size_t first = pairs->count;
    VEC_EACH(run, &runs)
        for (int64_t at = 0; at < run->length; at += unit)
            VEC_PUSH(pairs, (struct offset_pair){(run->to + at) * size, (run->from + at) * size});
    VEC_FREE(&runs);
    if (folds) sort_by_first_word(pairs->at + first, pairs->count - first, sizeof *pairs->at);
    return (struct group_runs){{(int64_t)first, (int64_t)pairs->count}, unit * size};
}

static const struct leg *group_end(const struct phase *phase, const struct leg *first) {
    const struct leg *end = first;
    while (end < phase->legs.at + phase->legs.count && end->group == first->group)
        end++;
    return end;
}

/* `moves` has the spans of each of the phase's groups. */
static struct kept_store *offsets_make(const struct phase *phase, const struct indexed_move *moves,
                                       bool gathers, bool folds) {
    struct memory *memory = moves->to.store->memory;
    pair_list pairs = {0};
    group_list groups = {0};
    for (const struct leg *leg = phase->legs.at, *end; leg < phase->legs.at + phase->legs.count;
         leg = end, moves++) {
        end = group_end(phase, leg);
        VEC_PUSH(&groups, add_pairs(&pairs, moves, leg, end, gathers, folds));
    }
    char name[] = "indices of sparse pieces";
    const struct field_info info = {name, .dtype = TSR_OPAQUE, .size = sizeof *pairs.at};
    struct kept_store *kept = kept_store_new(memory, &info, (int64_t)pairs.count);
    kept->groups = groups;
    struct span span = store_bind(kept->store, &kept->info.frame.box, PLACE_HOST);
    if (!graph_failed(memory->graph)) memcpy(span_data(&span), pairs.at, span_size(&span));
    spans_mark(memory->graph, &span, 1, true);
    VEC_FREE(&pairs);
    return kept;
}

static struct digest add_strides(struct digest key, const struct span *span) {
    const tsr_view *shape = &span->instance->shape;
    for (int d = 0; d < shape->dims - 1; d++)
        key = digest_add(key, (uint64_t)shape->stride[d]);
    return key;
}

/* ---- Running a pass ---- */

struct shuffling {
    const struct shuffle *shuffle;
    const struct route *route;
    struct store *buffer; /* NULL if it would be empty */
    bool gathers;
};

static struct span bind_whole(struct store *store) {
    return store_bind(store, &store->frame.box, PLACE_GPU);
}

/* The span of one end of a leg, made valid. */
static struct span fetch_end(const struct shuffling *self, const struct phase *phase,
                             const struct leg *leg, bool packed_side) {
    struct span span;
    if (packed_side && leg->packed_list) {
        span = bind_whole(self->shuffle->packed_buffers->at[leg->packed_buffer].store);
    } else if (!packed_side && leg->owner_list) {
        span = store_bind_across(self->shuffle->dense, &self->route->hulls.at[leg->hull]);
    } else {
        span = bind_whole(self->buffer);
        span.box = box_of(phase->in_buffer);
    }
    span_fetch(&span);
    return span;
}

static void run_phase(const struct shuffling *self, const struct phase *phase, tsr_op op) {
    struct gpu_route *gpu_route = self->route->on_gpu;
    if (!phase->legs.count) return;
    memory_unprotect(self->route->memory);
    struct digest key = digest_add(digest_add(DIGEST_EMPTY, (uintptr_t)phase),
                                   (uint64_t)self->shuffle->dense->info->size);
    gpu_route->moves.count = 0;
    for (const struct leg *leg = phase->legs.at; leg < phase->legs.at + phase->legs.count;
         leg = group_end(phase, leg)) {
        struct indexed_move move = {.to = fetch_end(self, phase, leg, self->gathers)};
        move.from = fetch_end(self, phase, leg, !self->gathers);
        key = add_strides(add_strides(key, &move.to), &move.from);
        VEC_PUSH(&gpu_route->moves, move);
    }

    struct kept_store *offsets = cache_find(&gpu_route->offsets, key);
    if (!offsets)
        cache_insert(&gpu_route->offsets, key,
                     offsets = offsets_make(phase, gpu_route->moves.at, self->gathers, op), 1);
    struct span pairs = bind_whole(offsets->store);
    span_fetch(&pairs);
    for (size_t g = 0; g < gpu_route->moves.count; g++) {
        pairs.box = box_of(offsets->groups.at[g].pairs);
        gpu_route->moves.at[g].pairs = pairs;
        gpu_route->moves.at[g].run_bytes = offsets->groups.at[g].bytes;
    }
    spans_move_indexed(gpu_route->moves.at, gpu_route->moves.count, op);
}

static void run_transfer(struct exchange *exchange, struct store *buffer, const struct plan *plan) {
    struct transfer transfer = {.store = buffer,
                                .place = exchange->between_gpus ? PLACE_GPU : PLACE_HOST,
                                .by_ipc_ring = exchange->ipc_ring != NULL};
    /* The messages then arrive in one instance. */
    if (plan->receives.count && (exchange->between_gpus || exchange->ipc_ring)) bind_whole(buffer);
    exchange_run(exchange, &transfer, plan);
}

/* ---- Whether to use the GPUs ---- */

static struct demand own_demand(const struct route *route, const struct shuffle *shuffle) {
    struct demand demand = {0};
    int64_t owned = 0;
    VEC_EACH(hull, &route->hulls)
        demand.hulls += box_volume(hull);
    VEC_EACH(buffer, shuffle->packed_buffers)
        demand.others += box_volume(&buffer->store->frame.box);
    VEC_EACH(segment, &route->owner_side)
        owned += segment->index_list.count;
    VEC_EACH(segment, &route->packed_side)
        demand.runs += segment->index_list.count;
    demand.runs += owned;
    demand.others += demand.runs;
    demand.is_thin = demand.hulls > SMALL_HULL + HULL_FOR_AN_ELEMENT * owned;
    return demand;
}

static struct gpu_route *gpu_route_new(const struct route *route, const struct shuffle *shuffle) {
    struct exchange *exchange = shuffle->footprint->sets->exchange;
    struct gpu_route *gpu_route = NEW(struct gpu_route);
    gpu_route->buffers = gpu_route->offsets =
        (struct cache){.limit = STORES_KEPT, .drop = kept_store_drop, .context = exchange};
    gpu_route->demand = own_demand(route, shuffle);
    if (owners_are_local(shuffle->owners)) return gpu_route;

    int64_t *most = (int64_t *)&gpu_route->demand;
    size_t words = sizeof gpu_route->demand / sizeof *most;
    peer_buffer *all = exchange_all_gather(exchange, &(peer_buffer){most, words, words});
    for (int rank = 0; rank < exchange->rank_count; rank++)
        for (size_t w = 0; w < words; w++)
            most[w] = max64(most[w], all[rank].at[w]);
    peer_buffers_free(exchange, all);
    return gpu_route;
}

void gpu_route_destroy(struct gpu_route *gpu_route) {
    if (!gpu_route) return;
    for (struct pass *pass = gpu_route->passes; pass < gpu_route->passes + DIRECTIONS; pass++) {
        VEC_FREE(&pass->phases[0].legs);
        VEC_FREE(&pass->phases[1].legs);
        VEC_FREE(&pass->plan.sends);
        VEC_FREE(&pass->plan.receives);
    }
    cache_clear(&gpu_route->buffers);
    cache_clear(&gpu_route->offsets);
    VEC_FREE(&gpu_route->moves);
    free(gpu_route);
}

/* A few elements are not worth bringing much dense data to the GPU for. A rank that decides alone
 * does not count the dense data that is there already. */
static bool suits_gpu(const struct route *route, const struct shuffle *shuffle) {
    const struct demand *demand = &route->on_gpu->demand;
    if (demand->is_thin && !shuffle->dense_is_on_gpu) return false;
    int64_t elements = demand->hulls + demand->others;
    for (size_t h = 0; owners_are_local(shuffle->owners) && h < route->hulls.count; h++)
        if (store_find(shuffle->dense, &route->hulls.at[h], PLACE_GPU))
            elements -= box_volume(&route->hulls.at[h]);
    double bytes = (double)elements * shuffle->dense->info->size +
                   (double)demand->runs * sizeof(struct offset_pair);
    return fits_on_gpu(bytes, 2, shuffle->gpu_budget);
}

bool gpu_shuffle(const struct shuffle *shuffle, bool gathers, tsr_op op) {
    struct exchange *exchange = shuffle->footprint->sets->exchange;
    if (!shuffle->gpu_budget || exchange->memory->poisons || !op_is_on_gpu(exchange->memory, op))
        return false;
    struct route *route = route_for(shuffle);
    if (!route->on_gpu) route->on_gpu = gpu_route_new(route, shuffle);
    if (!suits_gpu(route, shuffle)) return false;

    enum direction direction = gathers ? GATHER : op ? FOLD : SCATTER;
    struct pass *pass = &route->on_gpu->passes[direction];
    if (!pass->is_made) pass_make(pass, route, exchange, direction);
    struct shuffling self = {shuffle, route, NULL, gathers};
    if (pass->buffer_length)
        self.buffer = message_buffer(route->on_gpu, shuffle->dense, pass->buffer_length);
    run_phase(&self, &pass->phases[0], 0);
    if (!owners_are_local(shuffle->owners)) run_transfer(exchange, self.buffer, &pass->plan);
    run_phase(&self, &pass->phases[1], op);
    return true;
}
