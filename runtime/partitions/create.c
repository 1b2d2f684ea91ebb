/* tsr_partition_create: the partitions that need no data. */
#include "runtime/partitions/partitions.h"

enum { MOST_HALO_HINTS = 16 };

struct making {
    tsr_region *region;
    tsr_partition_desc desc;
    tsr_site site;
    tsr_partition draft;
    int64_t halo[TSR_MAX_DIMS];
};

#define REFUSE_MAKING(making, format, ...)                                                         \
    REFUSE((making)->region->handle.rt, (making)->site, "cannot partition region \"%s\": " format, \
           (making)->region->root->name, ##__VA_ARGS__)

static struct owner owner_of(const struct making *making) {
    return (struct owner){"a partition of region", making->region->root->name};
}

static tsr_status check_coords(const struct making *making, const char *name,
                               const tsr_coords *coords, int least) {
    int dims = making->region->root->frame.dims;
    if (coords->count && coords->count != dims)
        return REFUSE_MAKING(making, "it has %d dimension%s, so %s needs as many, but it has %d",
                             dims, plural(dims), name, coords->count);
    for (int d = 0; d < coords->count; d++)
        if (coords->at[d] < least)
            return REFUSE_MAKING(making, "%s is %s, and each must be at least %d%s", name,
                                 coords_text(coords).text, least, least ? "" : ", not negative");
    return TSR_OK;
}

/* An empty list has an item size, and one that was left out has none. */
static bool is_given(const tsr_list *list) {
    return list->count || list->item_size;
}

static bool is_scaled(const tsr_partition_desc *desc) {
    return desc->refine.count || desc->coarsen.count;
}

static const char *combination_problem(const struct making *making) {
    const tsr_partition_desc *desc = &making->desc;
    bool regular = desc->blocks.count || desc->tile.count;
    int ways = !!desc->blocks.count + !!desc->tile.count + !!desc->boxes.count + !!desc->like;
    if (ways > 1 || (!ways && !is_given(&desc->boxes)))
        return "give one of .blocks, .tile, .boxes and .like";
    if (!regular && desc->cyclic.count) return ".cyclic goes with .blocks or .tile";
    if (desc->periodic && (desc->cyclic.count || making->region->sets))
        return ".periodic goes with neither .cyclic nor a sparse region";
    if (desc->periodic && desc->like && !desc->halo.count)
        return ".periodic with .like needs a .halo";
    if (is_scaled(desc) && (!desc->like || (desc->refine.count && desc->coarsen.count)))
        return "give .refine or .coarsen only with .like, and not both";
    if (desc->granule.count && !desc->blocks.count) return ".granule goes with .blocks";
    if (desc->weights.count && (desc->tile.count || desc->like || desc->cyclic.count))
        return ".weights go with .blocks or .boxes, and not with .cyclic";
    if (desc->weights.count && !regular && desc->ranks.count)
        return "the .weights of .boxes choose their homes, so leave out .ranks";
    return NULL;
}

static tsr_status check_keywords(const struct making *making) {
    const tsr_partition_desc *desc = &making->desc;
    const char *problem = combination_problem(making);
    if (problem) return REFUSE_MAKING(making, "%s", problem);
    tsr_status status = check_coords(making, ".blocks", &desc->blocks, 1);
    if (!status) status = check_coords(making, ".tile", &desc->tile, 1);
    if (!status) status = check_coords(making, ".cyclic", &desc->cyclic, 1);
    if (!status) status = check_coords(making, ".halo", &desc->halo, 0);
    if (!status) status = check_coords(making, ".refine", &desc->refine, 1);
    if (!status) status = check_coords(making, ".coarsen", &desc->coarsen, 1);
    if (!status) status = check_coords(making, ".granule", &desc->granule, 1);
    return status ? status
                  : ranks_check(making->region->handle.rt, making->site, owner_of(making),
                                &desc->ranks);
}

static tsr_status check_periodic_halo(const struct making *making) {
    const struct box *box = &making->region->box;
    double volume = 1;
    for (int d = 0; d < making->desc.halo.count; d++) {
        int64_t length = box->hi[d] - box->lo[d];
        if (making->halo[d] > widest_periodic_halo(length) && length)
            return REFUSE_MAKING(
                making, "the periodic halo %s is wider than the region, and than %lld",
                coords_text(&making->desc.halo).text, (long long)widest_periodic_halo(0));
        volume *= length ? (double)(length + 2 * making->halo[d]) : 0;
    }
    if (volume <= 0x1p62) return TSR_OK;
    return REFUSE_MAKING(making, "with the periodic halo %s, it has more than 2^62 elements",
                         coords_text(&making->desc.halo).text);
}

static tsr_status check_weights(const struct making *making, int64_t count, const char *unit) {
    const tsr_list *list = &making->desc.weights;
    tsr_status status = list_check(making->region->handle.rt, making->site, owner_of(making), list,
                                   ".weights", sizeof(double), SIZE_MAX);
    if (status) return status;
    if (list->item_size != sizeof(double))
        return REFUSE_MAKING(making, ".weights must be a list of double");
    if (list->count != (size_t)count)
        return REFUSE_MAKING(making, ".weights has %zu item%s, but needs %lld: one for each %s",
                             list->count, plural(list->count), (long long)count, unit);
    size_t bad = weights_find_bad(list->items, list->count);
    if (bad == list->count) return TSR_OK;
    return REFUSE_MAKING(making,
                         "weight %zu is %g, but none may be negative, and their sum must be finite",
                         bad, ((const double *)list->items)[bad]);
}

/* ---- The blocks, before any halo ---- */

static tsr_status cut_by_weights(struct making *making) {
    const tsr_partition_desc *desc = &making->desc;
    struct weighted_box whole = {making->region->box, .weights = desc->weights.items};
    int64_t count = 1;
    EACH_DIM(d) {
        int64_t length = whole.box.hi[d] - whole.box.lo[d];
        whole.granule[d] =
            d < desc->granule.count ? min64(desc->granule.at[d], max64(length, 1)) : 1;
        whole.granules[d] = (length + whole.granule[d] - 1) / whole.granule[d];
        count *= whole.granules[d];
    }
    tsr_status status = check_weights(making, count, desc->granule.count ? "granule" : "element");
    if (!status) making->draft.tiling = weights_cut(&whole, &desc->blocks);
    return status;
}

static tsr_status cut_regularly(struct making *making) {
    const tsr_partition_desc *desc = &making->desc;
    const struct box *box = &making->region->box;
    tsr_coords grid = desc->blocks.count ? desc->blocks : desc->tile;
    struct cut cuts[TSR_MAX_DIMS];
    for (int d = 0; d < grid.count; d++) {
        int64_t length = box->hi[d] - box->lo[d];
        int64_t size = desc->tile.count ? min64(desc->tile.at[d], max64(length, 1)) : 0;
        if (size) grid.at[d] = max64((length + size - 1) / size, 1);
        cuts[d] = (struct cut){d, (int)min64(grid.at[d], MAX_POINTS), size,
                               desc->granule.count ? desc->granule.at[d] : 0};
    }
    making->draft.grid = desc->cyclic.count ? desc->cyclic : grid;
    bool listed =
        desc->cyclic.count || desc->periodic || desc->weights.count || making->region->sets;
    int64_t pieces = grid_size(&making->draft.grid);
    if (grid_size(&grid) < 0 || pieces < 0 || (listed && pieces > MAX_LISTED))
        return REFUSE_MAKING(
            making,
            "%s blocks are too many: the limit is %d, or %d sparse, periodic or weighted pieces",
            coords_text(grid_size(&grid) < 0 ? &grid : &making->draft.grid).text, MAX_POINTS,
            MAX_LISTED);
    if (desc->weights.count) return cut_by_weights(making);
    making->draft.tiling = tiling_make(box, cuts, grid.count, NULL);
    return TSR_OK;
}

/* A loop of temporaries lists the same boxes for each, and need not build their tree again. This
 * takes over the array. */
static struct tiling tiling_of_list(struct root *root, struct box *boxes, size_t count) {
    const struct box_tree *last = root->last_list.box_tree;
    if (last && (size_t)last->count == count &&
        !memcmp(last->boxes, boxes, count * sizeof *boxes)) {
        free(boxes);
    } else {
        tiling_release(&root->last_list);
        root->last_list = tiling_of_boxes(boxes, (int)count);
    }
    return tiling_retain(&root->last_list);
}

/* An empty list gets one empty tile, which no point of its grid has. */
static tsr_status list_boxes(struct making *making) {
    const tsr_list *list = &making->desc.boxes;
    tsr_status status = list_check(making->region->handle.rt, making->site, owner_of(making), list,
                                   ".boxes", sizeof(tsr_box), MAX_LISTED);
    if (!status && making->desc.weights.count)
        status = check_weights(making, (int64_t)list->count, "box");
    if (status) return status;
    size_t tiles = list->count ? list->count : 1;
    struct box *boxes = memory_resize(NULL, tiles, sizeof *boxes);
    boxes[0] = box_emptied(&making->region->box);
    for (size_t b = 0; b < list->count && !status; b++) {
        const tsr_box *given = (const tsr_box *)((const char *)list->items + b * list->item_size);
        status =
            region_read_box(making->region, &given->lo, &given->hi, making->site, "box", &boxes[b]);
    }
    if (status) {
        free(boxes);
        return status;
    }
    making->draft.grid = (tsr_coords){1, {(int64_t)list->count}};
    making->draft.tiling = tiling_of_list(making->region->root, boxes, tiles);
    return TSR_OK;
}

static tsr_status scale_model(struct making *making, const tsr_partition *model) {
    const tsr_partition_desc *desc = &making->desc;
    const struct root *theirs = model->region->root;
    if (theirs->frame.dims != making->region->root->frame.dims)
        return REFUSE_MAKING(making, "it has %d dimension%s, but region \"%s\" of .like has %d",
                             making->region->root->frame.dims,
                             plural(making->region->root->frame.dims), theirs->name,
                             theirs->frame.dims);
    int64_t times[TSR_MAX_DIMS], over[TSR_MAX_DIMS];
    EACH_DIM(d) {
        times[d] = d < desc->refine.count ? desc->refine.at[d] : 1;
        over[d] = d < desc->coarsen.count ? desc->coarsen.at[d] : 1;
        if (times[d] > INT64_MAX / 2 / max64(theirs->frame.box.hi[d], 1))
            return REFUSE_MAKING(making, ".refine is %s, which gives coordinates past 2^62",
                                 coords_text(&desc->refine).text);
    }
    making->draft.tiling = tiling_scaled(&model->tiling, &making->region->box, times, over);
    return TSR_OK;
}

static tsr_status copy_model(struct making *making) {
    const tsr_partition_desc *desc = &making->desc;
    const tsr_partition *model = desc->like;
    tsr_status status = HANDLE_ACCEPT(making->region->handle.rt, making->site, model, ".like");
    if (!status && !is_scaled(desc))
        status = check_same_shape(making->region, model->region, making->site);
    if (status) return status;
    making->draft = partition_draft_like(model);
    if (!is_scaled(desc) && !desc->halo.count) {
        making->draft.tiling = tiling_retain(&model->tiling);
        return TSR_OK;
    }

    if (model->sets && !model->sets->wrapped)
        return REFUSE_MAKING(
            making, "the pieces of .like are sparse, so they take no .halo, .refine or .coarsen");
    if (model->tiling.tile_count > MAX_LISTED)
        return REFUSE_MAKING(
            making, "with .halo, .refine or .coarsen, .like may have up to %d pieces", MAX_LISTED);
    making->draft.sets = NULL;
    if (is_scaled(desc)) return scale_model(making, model);
    making->draft.tiling = tiling_clipped(&model->tiling, &making->region->box);
    return TSR_OK;
}

/* ---- From blocks to a partition ---- */

/* The tiles whose coordinates are the piece's, modulo the grid of pieces. */
static void cyclic_tiles(const struct making *making, int piece, run_list *runs) {
    const struct tiling *tiles = &making->draft.tiling;
    const tsr_coords *grid = &making->draft.grid;
    tsr_coords at = grid_point(grid, piece);
    tsr_coords rounds = *grid;
    for (int d = 0; d < grid->count; d++)
        rounds.at[d] = (tiles->count[d] - at.at[d] + grid->at[d] - 1) / grid->at[d];
    for (int64_t turn = 0, turns = grid_size(&rounds); turn < turns; turn++) {
        tsr_coords round = grid_point(&rounds, turn);
        int64_t tile = 0;
        for (int d = 0; d < grid->count; d++)
            tile = tile * tiles->count[d] + at.at[d] + round.at[d] * grid->at[d];
        struct box box = tiling_tile(tiles, (int)tile);
        runs_add_box(runs, &making->region->root->frame, &box);
    }
}

static tsr_partition *make_on_storing_ranks(struct making *making) {
    tsr_partition *draft = &making->draft;
    bool cyclic = making->desc.cyclic.count;
    struct sets *sets = assembly_begin(making->region, cyclic ? (int)grid_size(&draft->grid)
                                                              : draft->tiling.tile_count);
    draft->region = making->region;
    for (int k = 0; k < sets->kept_count; k++) {
        if (cyclic)
            cyclic_tiles(making, sets->first_kept + k, &sets->kept[k]);
        else
            piece_runs(draft, sets->first_kept + k, &sets->kept[k]);
    }
    return assembly_end(sets, making->region, *draft);
}

/* Records a partition's halo, so that blocks are allocated with room for it from the start.
 * Otherwise the first stencil step would hold the data twice while moving it to larger
 * instances. */
static void note_halo(tsr_partition *partition) {
    struct root *root = partition->region->root;
    const struct tiling *tiling = &partition->tiling;
    struct tiling blocks = tiling_without_halo(tiling);
    if (digest_equal(blocks.key, tiling->key)) return;
    struct box narrow = tiling_tile(&blocks, 0);
    struct box wide = (tiling->wrapping ? tiling_wide_block : tiling_tile)(tiling, 0);
    if (root->with_halos.count < MOST_HALO_HINTS && box_volume(&wide) / 2 <= box_volume(&narrow))
        VEC_PUSH(&root->with_halos, (struct halo_hint){blocks.key, partition});
}

static tsr_partition *finish(struct making *making) {
    tsr_region *region = making->region;
    const struct frame *frame = &region->root->frame;
    tsr_partition *draft = &making->draft;
    bool sticks_out =
        !box_empty(&draft->tiling.bounds) && !box_contains(&region->box, &draft->tiling.bounds);
    if (making->desc.cyclic.count || region->sets || sticks_out)
        return make_on_storing_ranks(making);

    bool wraps = draft->tiling.wrapping && !draft->sets;
    if (wraps)
        draft->sets = sets_of_torus(&region->handle.rt->data->exchange, frame, &draft->tiling);
    tsr_partition *partition = partition_create(region, draft);
    if (wraps) sets_release(draft->sets);
    if (!partition->sets || partition_has_margins(partition)) note_halo(partition);
    return partition;
}

/* Sets `homes` to those that the descriptor names or implies, or leaves it NULL. */
static tsr_status find_homes(const struct making *making, struct placement **homes) {
    const tsr_partition_desc *desc = &making->desc;
    const tsr_coords *grid = &making->draft.grid;
    int rank_count = making->region->handle.rt->rank_count;
    size_t count = desc->ranks.count;
    if (count && count != (size_t)grid_size(grid))
        return REFUSE_MAKING(making,
                             ".ranks has %zu item%s, but needs one for each piece of the grid %s",
                             count, plural(count), coords_text(grid).text);
    if (count)
        *homes =
            placement_table(grid, memory_clone(desc->ranks.items, count * sizeof(int)), rank_count);
    else if (desc->boxes.count && desc->weights.count)
        *homes = placement_table(
            grid, weights_assign(desc->weights.items, desc->weights.count, rank_count), rank_count);
    return TSR_OK;
}

static tsr_status find_tiling(struct making *making) {
    const tsr_partition_desc *desc = &making->desc;
    memcpy(making->halo, desc->halo.at, (size_t)desc->halo.count * sizeof *making->halo);
    tsr_status status = desc->periodic ? check_periodic_halo(making) : TSR_OK;
    if (status) return status;
    bool regular = desc->blocks.count || desc->tile.count;
    status = (desc->like ? copy_model : regular ? cut_regularly : list_boxes)(making);
    struct tiling *tiling = &making->draft.tiling;
    if (!status && desc->halo.count)
        *tiling = tiling_with_halo(tiling, &making->region->box, making->halo,
                                   desc->periodic ? WRAP_HULLS : WRAP_NONE);
    return status;
}

tsr_partition *(tsr_partition_create)(tsr_region *region, const tsr_partition_desc *given) {
    tsr_runtime *rt = runtime_of(region);
    struct making making = {0};
    const tsr_partition_desc *desc = &making.desc;
    if (API_BEGIN(rt, given, &making.desc)) return NULL;
    making.site = desc->header.site;
    if (HANDLE_ACCEPT(rt, making.site, region, "region")) return NULL;
    making.region = region;
    if (check_keywords(&making) || find_tiling(&making)) return NULL;

    tsr_partition *partition = NULL;
    struct placement *homes = NULL;
    if (!find_homes(&making, &homes)) {
        if (homes) making.draft.homes = homes;
        if (!making.draft.sets) region_expect_cut(region, &making.draft.tiling);
        call_log_partition(rt, "tsr_partition_create", region, &making.draft,
                           grid_digest(DIGEST_EMPTY, &desc->cyclic).a);
        partition = finish(&making);
    }
    placement_release(homes);
    tiling_release(&making.draft.tiling);
    return handle_to_program(partition);
}
