/* Reductions under TSR_REPRODUCIBLE, whose order follows from the launch alone.
 *
 * Each point folds into a store of its own. The points of one tile are added up in a binary tree,
 * in which a subtree's total lies on the rank of its first point. The tiles' totals then go into
 * the field, in the order of their numbers. All of that is part of the launch, so nothing is ever
 * pending. Ranks decide only where a fold happens: never whether, nor which operand comes first.
 *
 * Every rank takes its steps in that one order, which is what matches the messages. */
#include "runtime/runtime.h"

struct contributions {
    index_list points; /* this rank's, but for those with empty pieces */
    VEC(struct store *) stores;
    struct purpose purpose; /* on the GPU, if they are to be added up there */
};

/* A store, which only that rank has. */
struct total {
    int rank;
    struct store *store;
};

struct contributions *contributions_new(const struct claim *claim, const struct purpose *purpose) {
    struct contributions *contributions = NEW(struct contributions);
    contributions->purpose = *purpose;
    contributions->purpose.on_gpu &=
        claim->op < FIRST_USER_OP && !claim->footprint && fits_on_gpus(claim->field, claim->spread);
    return contributions;
}

struct store *contribution_store(const struct claim *claim, int point) {
    const struct field_info *info = claim->field->info;
    int tile = spread_tile_of_point(claim->spread, point);
    struct frame frame = {info->frame.dims, spread_tile(claim->spread, tile)};
    if (box_empty(&frame.box)) return NULL;
    if (claim->footprint) {
        int slot = index_list_find(&claim->footprint->tiles, tile);
        frame = footprint_view(claim->footprint, (size_t)slot, claim->packed);
    }
    struct memory *memory = &claim->field->rt->memory;
    struct store *store =
        store_create(memory, info, &frame, operator_identity(memory, claim->op, info->dtype));
    VEC_PUSH(&claim->contributions->points, point);
    VEC_PUSH(&claim->contributions->stores, store);
    return store;
}

static struct span fetched(const struct claim *claim, struct store *store, const struct box *box) {
    struct span span =
        store_bind(store, box, claim->contributions->purpose.on_gpu ? PLACE_GPU : PLACE_HOST);
    span_fetch(&span);
    return span;
}

static struct transfer transfer_of(const struct claim *claim, struct store *store) {
    const struct purpose *purpose = &claim->contributions->purpose;
    struct transfer transfer = transfer_for(claim->field, claim->spread, purpose, purpose->on_gpu);
    transfer.store = store;
    transfer.op = claim->op;
    transfer.in_order = true;
    return transfer;
}

/* Unlike store_fold, it folds even into what is blank. That differs between ranks, and would show
 * if a program's own operator had an identity that is not exact. */
static void fold(const struct claim *claim, struct total to, struct total from,
                 const struct box *box) {
    tsr_runtime *rt = claim->field->rt;
    memory_unpin(&rt->memory);
    if (to.rank == rt->rank && from.rank == rt->rank) {
        struct span sum = fetched(claim, to.store, box);
        struct span part = fetched(claim, from.store, box);
        spans_move(&sum, &part, 1, claim->op);
    } else if (to.rank == rt->rank) {
        struct transfer transfer = transfer_of(claim, to.store);
        exchange_box(&rt->exchange, &transfer, STEP_FOLD, from.rank, box);
    } else if (from.rank == rt->rank) {
        struct transfer transfer = transfer_of(claim, from.store);
        exchange_box(&rt->exchange, &transfer, STEP_SEND, to.rank, box);
    }
}

static struct total leaf(const struct claim *claim, int tile, int repeat) {
    const struct deal *deal = claim->spread->deal;
    int point = deal ? deal_point(deal, tile, repeat) : 0;
    int rank = deal ? placement_rank(deal->placement, point) : claim->spread->rank;
    int at = index_list_find(&claim->contributions->points, point);
    return (struct total){rank, at < 0 ? NULL : claim->contributions->stores.at[at]};
}

/* Of a tile's points from `first` up to `end`. */
static struct total subtree(const struct claim *claim, int tile, int first, int end) {
    if (end - first == 1) return leaf(claim, tile, first);
    int middle = end - (end - first) / 2;
    struct total left = subtree(claim, tile, first, middle);
    struct total right = subtree(claim, tile, middle, end);
    const struct store *either = left.store ? left.store : right.store;
    if (either) fold(claim, left, right, &either->map.bounds);
    if (right.store) store_destroy(right.store);
    return left;
}

static struct total tile_total(const struct claim *claim, int tile) {
    const struct deal *deal = claim->spread->deal;
    return subtree(claim, tile, 0, deal ? deal_repeats(deal, tile) : 1);
}

static void add_up_dense(const struct claim *claim) {
    struct field *field = claim->field;
    const struct plan *plan = plan_for_reduction(field->rt, claim->spread, NULL);
    struct spread home = spread_retain(&plan->target);
    index_list tiles = {0};
    spread_tiles(claim->spread, field->rt->rank, &tiles);
    VEC_EACH(landing, &plan->landings)
        tiles_over(claim->spread, landing, &tiles);
    index_list_normalise(&tiles);

    const struct purpose *purpose = &claim->contributions->purpose;
    struct transfer transfer = transfer_of(claim, field->store);
    exchange_run(&field->rt->exchange, &transfer, &(struct plan){0});
    field_fetch(field, &home, purpose, false);
    VEC_EACH(tile, &tiles) {
        struct total total = tile_total(claim, *tile);
        struct box box = spread_tile(claim->spread, *tile);
        for (struct tile_walk walk = spread_walk(&home, &box); tile_walk_next(&walk);)
            fold(claim, (struct total){spread_owner(&home, walk.tile), field->store}, total,
                 &walk.part);
        if (total.store) store_destroy(total.store);
    }
    field_note_write(field, &home, purpose->on_gpu);
    spread_release(&home);
    VEC_FREE(&tiles);
}

/* The totals make a shadow on the tiles' owners, with a shelf for each. */
static void add_up_sparse(const struct claim *claim) {
    const struct footprint *all = claim->footprint;
    struct spread owners = spread_owners(claim->spread);
    struct shadow *shadow = NEW(struct shadow);
    *shadow = (struct shadow){.footprint = footprint_get(all->sets, &owners, all->piece),
                              .packed = claim->packed,
                              .in_order = true};
    shadow->footprint->references++;
    spread_release(&owners);

    VEC_EACH(tile, &all->tiles) {
        struct store *total = tile_total(claim, *tile).store;
        size_t slot = shadow->shelves.count;
        if (total) VEC_PUSH(&shadow->shelves, (struct shelf){slot, slot + 1, total});
    }
    shadow_fold_back(claim->field, shadow, claim->op);
}

void contributions_add_up(const struct claim *claim) {
    if (!box_empty(&claim->spread->bounds))
        (claim->footprint ? add_up_sparse : add_up_dense)(claim);
    VEC_FREE(&claim->contributions->points);
    VEC_FREE(&claim->contributions->stores);
    free(claim->contributions);
}
