/* Reductions under TSR_REPRODUCIBLE, whose order follows from the launch alone.
 *
 * Each point folds into a store of its own. The points of one tile are added up in a binary tree,
 * in which a subtree's total lies on the rank of its first point. The tiles' totals then go into
 * the field, in the order of their numbers. All of that is part of the launch, so nothing is ever
 * pending. Ranks decide only where a fold happens: never whether, nor which operand comes first.
 *
 * Every rank takes its steps in that one order, which is what matches the messages. */
#include "data/coherence/field.h"

struct contributions {
    int_list points; /* this rank's, but for those with empty pieces */
    VEC(struct store *) stores;
    struct purpose purpose; /* its `on_gpu` says whether they are added up on the GPU */
};

/* A partial sum. `store` is NULL except on `rank`. */
struct total {
    int rank;
    struct store *store;
};

struct contributions *contributions_new(const struct requirement *requirement,
                                        const struct purpose *purpose) {
    struct contributions *contributions = NEW(struct contributions);
    contributions->purpose = *purpose;
    contributions->purpose.on_gpu &=
        op_is_on_gpu(&requirement->field->data->memory, requirement->op) &&
        transfer_fits_on_gpus(requirement->field->data,
                              bytes_for_a_rank(requirement->field, requirement->distribution));
    return contributions;
}

struct store *contribution_store(const struct requirement *requirement, int point) {
    const struct field_info *info = requirement->field->info;
    int tile = distribution_tile_of_point(requirement->distribution, point);
    struct frame frame = {info->frame.dims, distribution_tile(requirement->distribution, tile)};
    if (box_empty(&frame.box)) return NULL;
    if (requirement->footprint) {
        int slot = index_list_find(&requirement->footprint->tiles, tile);
        frame = footprint_view(requirement->footprint, (size_t)slot, requirement->packed);
    }
    struct memory *memory = &requirement->field->data->memory;
    struct store *store =
        store_create(memory, info, &frame, operator_identity(memory, requirement->op, info->dtype));
    VEC_PUSH(&requirement->contributions->points, point);
    VEC_PUSH(&requirement->contributions->stores, store);
    return store;
}

static struct span fetched(const struct requirement *requirement, struct store *store,
                           const struct box *box) {
    struct span span =
        store_bind(store, box, requirement->contributions->purpose.on_gpu ? PLACE_GPU : PLACE_HOST);
    span_fetch(&span);
    return span;
}

static struct transfer transfer_of(const struct requirement *requirement, struct store *store) {
    const struct purpose *purpose = &requirement->contributions->purpose;
    struct transfer transfer =
        transfer_for(requirement->field, requirement->distribution, purpose, purpose->on_gpu);
    transfer.store = store;
    transfer.op = requirement->op;
    transfer.in_order = true;
    return transfer;
}

/* Unlike store_fold, this folds even into elements that still hold the identity. Which elements
 * those are differs between ranks, and skipping them would change the result if a program's own
 * operator had an inexact identity. */
static void fold(const struct requirement *requirement, struct total to, struct total from,
                 const struct box *box) {
    struct data *data = requirement->field->data;
    memory_unprotect(&data->memory);
    if (to.rank == data->memory.rank && from.rank == data->memory.rank) {
        struct span sum = fetched(requirement, to.store, box);
        struct span part = fetched(requirement, from.store, box);
        spans_move(&sum, &part, 1, requirement->op);
    } else if (to.rank == data->memory.rank) {
        struct transfer transfer = transfer_of(requirement, to.store);
        exchange_box(&data->exchange, &transfer, STEP_FOLD, from.rank, box);
    } else if (from.rank == data->memory.rank) {
        struct transfer transfer = transfer_of(requirement, from.store);
        exchange_box(&data->exchange, &transfer, STEP_SEND, to.rank, box);
    }
}

static struct total leaf(const struct requirement *requirement, int tile, int repeat) {
    const struct point_map *point_map = requirement->distribution->point_map;
    int point = point_map ? point_map_point(point_map, tile, repeat) : 0;
    int rank =
        point_map ? placement_rank(point_map->placement, point) : requirement->distribution->rank;
    int at = index_list_find(&requirement->contributions->points, point);
    return (struct total){rank, at < 0 ? NULL : requirement->contributions->stores.at[at]};
}

/* Adds up a tile's points from `first` up to `end`. */
static struct total subtree(const struct requirement *requirement, int tile, int first, int end) {
    if (end - first == 1) return leaf(requirement, tile, first);
    int middle = end - (end - first) / 2;
    struct total left = subtree(requirement, tile, first, middle);
    struct total right = subtree(requirement, tile, middle, end);
    const struct store *either = left.store ? left.store : right.store;
    if (either) fold(requirement, left, right, &either->frame.box);
    if (right.store) store_destroy(right.store);
    return left;
}

static struct total tile_total(const struct requirement *requirement, int tile) {
    const struct point_map *point_map = requirement->distribution->point_map;
    return subtree(requirement, tile, 0, point_map ? point_map_repeats(point_map, tile) : 1);
}

static void add_up_dense(const struct requirement *requirement) {
    struct field *field = requirement->field;
    const struct plan *plan = plan_for_reduction(field->data, requirement->distribution, NULL);
    struct distribution owners = distribution_retain(&plan->target);
    int_list tiles = {0};
    distribution_tiles(requirement->distribution, field->data->memory.rank, &tiles);
    VEC_EACH(destination, &plan->destinations)
        tiles_over(requirement->distribution, destination, &tiles);
    index_list_normalise(&tiles);

    const struct purpose *purpose = &requirement->contributions->purpose;
    struct transfer transfer = transfer_of(requirement, field->store);
    exchange_run(&field->data->exchange, &transfer, &(struct plan){0});
    field_fetch(field, &owners, purpose, false);
    VEC_EACH(tile, &tiles) {
        struct total total = tile_total(requirement, *tile);
        struct box box = distribution_tile(requirement->distribution, *tile);
        for (struct tile_walk walk = distribution_walk(&owners, &box); tile_walk_next(&walk);)
            fold(requirement, (struct total){distribution_owner(&owners, walk.tile), field->store},
                 total, &walk.part);
        if (total.store) store_destroy(total.store);
    }
    field_note_write(field, &owners, purpose->on_gpu);
    distribution_release(&owners);
    VEC_FREE(&tiles);
}

/* The tiles' totals become a ghost copy on the tiles' owners, with a packed buffer for each
 * tile. */
static void add_up_sparse(const struct requirement *requirement) {
    const struct footprint *all = requirement->footprint;
    struct distribution owners = distribution_owners(requirement->distribution);
    struct ghost_copy *ghost_copy = NEW(struct ghost_copy);
    *ghost_copy = (struct ghost_copy){.footprint = footprint_get(all->sets, &owners, all->piece),
                                      .packed = requirement->packed,
                                      .in_order = true,
                                      .on_gpu = requirement->contributions->purpose.on_gpu};
    ghost_copy->footprint->references++;
    distribution_release(&owners);

    VEC_EACH(tile, &all->tiles) {
        struct store *total = tile_total(requirement, *tile).store;
        size_t slot = ghost_copy->packed_buffers.count;
        if (total)
            VEC_PUSH(&ghost_copy->packed_buffers, (struct packed_buffer){slot, slot + 1, total});
    }
    ghost_copy_fold_back(requirement->field, ghost_copy, requirement->op);
}

void contributions_add_up(const struct requirement *requirement) {
    if (!box_empty(&requirement->distribution->bounds))
        (requirement->footprint ? add_up_sparse : add_up_dense)(requirement);
    VEC_FREE(&requirement->contributions->points);
    VEC_FREE(&requirement->contributions->stores);
    free(requirement->contributions);
}
