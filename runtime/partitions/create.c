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

static tsr_status check_keywords(const struct making *making) {
    const tsr_partition_desc *desc = &making->desc;
    bool regular = desc->blocks.count || desc->tile.count;
    if (!!desc->blocks.count + !!desc->tile.count + !!desc->boxes.count + !!desc->like != 1)
        return REFUSE_MAKING(making, "give one of .blocks, .tile, .boxes and .like");
    if (!regular && (desc->cyclic.count || desc->halo.count || desc->periodic))
        return REFUSE_MAKING(making, ".cyclic, .halo and .periodic go with .blocks or .tile");
    if (desc->periodic && (desc->cyclic.count || making->region->sets))
        return REFUSE_MAKING(making, ".periodic goes with neither .cyclic nor a sparse region");
    tsr_status status = check_coords(making, ".blocks", &desc->blocks, 1);
    if (!status) status = check_coords(making, ".tile", &desc->tile, 1);
    if (!status) status = check_coords(making, ".cyclic", &desc->cyclic, 1);
    if (!status) status = check_coords(making, ".halo", &desc->halo, 0);
    return status ? status
                  : ranks_check(making->region->handle.rt, making->site, owner_of(making),
                                &desc->ranks);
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
        cuts[d] = (struct cut){d, (int)min64(grid.at[d], MAX_POINTS), size};
        making->halo[d] = desc->halo.count ? desc->halo.at[d] : 0;
        if (desc->periodic && making->halo[d] > length && length)
            return REFUSE_MAKING(making, "the periodic halo %s is wider than the region",
                                 coords_text(&desc->halo).text);
    }
    making->draft.grid = desc->cyclic.count ? desc->cyclic : grid;
    bool sparse = desc->cyclic.count || desc->periodic || making->region->sets;
    int64_t pieces = grid_size(&making->draft.grid);
    if (grid_size(&grid) < 0 || pieces < 0 || (sparse && pieces > MAX_LISTED))
        return REFUSE_MAKING(making, "%s blocks are too many: the limit is %d, or %d sparse pieces",
                             coords_text(grid_size(&grid) < 0 ? &grid : &making->draft.grid).text,
                             MAX_POINTS, MAX_LISTED);
    making->draft.tiling = tiling_make(box, cuts, grid.count, desc->periodic ? NULL : making->halo);
    return TSR_OK;
}

static tsr_status list_boxes(struct making *making) {
    const tsr_list *list = &making->desc.boxes;
    tsr_status status = list_check(making->region->handle.rt, making->site, owner_of(making), list,
                                   ".boxes", sizeof(tsr_box), MAX_LISTED);
    if (status) return status;
    struct box *boxes = NEW_ARRAY(struct box, list->count);
    for (size_t b = 0; b < list->count && !status; b++) {
        tsr_box given;
        list_item(list, b, &given, sizeof given);
        status =
            region_read_box(making->region, &given.lo, &given.hi, making->site, "box", &boxes[b]);
    }
    if (status) {
        free(boxes);
        return status;
    }
    making->draft.grid = (tsr_coords){1, {(int64_t)list->count}};
    making->draft.tiling = tiling_of_boxes(boxes, (int)list->count);
    return TSR_OK;
}

static tsr_status copy_model(struct making *making) {
    const tsr_partition *model = making->desc.like;
    tsr_status status = HANDLE_ACCEPT(making->region->handle.rt, making->site, model, ".like");
    if (!status) status = check_same_shape(making->region, model->region, making->site);
    if (status) return status;
    making->draft = partition_draft_like(model);
    making->draft.tiling = tiling_retain(&model->tiling);
    return TSR_OK;
}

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
static void note_halo(tsr_partition *partition, const struct tiling *regular) {
    struct root *root = partition->region->root;
    struct tiling core = tiling_without_halo(regular);
    struct box narrow = tiling_tile(&core, 0);
    struct box wide =
        partition->sets ? tiling_wide_block(&partition->tiling, 0) : tiling_tile(regular, 0);
    if (root->with_halos.count < MOST_HALO_HINTS && box_volume(&wide) / 2 <= box_volume(&narrow))
        VEC_PUSH(&root->with_halos, (struct halo_hint){core.key, partition});
}

static tsr_partition *finish(struct making *making) {
    tsr_region *region = making->region;
    tsr_partition *draft = &making->draft;
    bool sticks_out =
        !box_empty(&draft->tiling.bounds) && !box_contains(&region->box, &draft->tiling.bounds);
    if (making->desc.cyclic.count || region->sets || sticks_out)
        return make_on_storing_ranks(making);

    bool wraps = making->desc.periodic &&
                 memcmp(making->halo, (int64_t[TSR_MAX_DIMS]){0}, sizeof making->halo);
    if (wraps)
        draft->sets = sets_of_torus(&region->handle.rt->data->exchange, &region->root->frame,
                                    &draft->tiling, making->halo);
    tsr_partition *partition = partition_create(region, draft);
    if (wraps) sets_release(draft->sets);
    bool has_margins = wraps && box_contains(&region->box, &region->root->frame.box);
    if (has_margins || (!draft->sets && !draft->tiling.box_tree && !draft->tiling.disjoint))
        note_halo(partition, &draft->tiling);
    return partition;
}

tsr_partition *(tsr_partition_create)(tsr_region *region, const tsr_partition_desc *given) {
    tsr_runtime *rt = runtime_of(region);
    struct making making = {0};
    const tsr_partition_desc *desc = &making.desc;
    if (API_BEGIN(rt, given, &making.desc)) return NULL;
    making.site = desc->header.site;
    if (HANDLE_ACCEPT(rt, making.site, region, "region")) return NULL;
    making.region = region;
    if (check_keywords(&making)) return NULL;
    if ((desc->like ? copy_model : desc->boxes.count ? list_boxes : cut_regularly)(&making))
        return NULL;

    tsr_partition *partition = NULL;
    struct placement *homes = NULL;
    size_t count = desc->ranks.count;
    if (count && count != (size_t)grid_size(&making.draft.grid)) {
        (void)REFUSE_MAKING(&making,
                            ".ranks has %zu item%s, but needs one for each piece of the grid %s",
                            count, plural(count), coords_text(&making.draft.grid).text);
    } else {
        if (count)
            making.draft.homes = homes = placement_table(
                &making.draft.grid, memory_clone(desc->ranks.items, count * sizeof(int)),
                rt->rank_count);
        struct digest keywords = digest_bytes(DIGEST_EMPTY, making.halo, sizeof making.halo);
        keywords = grid_digest(digest_add(keywords, desc->periodic), &desc->cyclic);
        call_log_partition(rt, "tsr_partition_create", region, &making.draft, keywords.a);
        partition = finish(&making);
    }
    placement_release(homes);
    tiling_release(&making.draft.tiling);
    return handle_to_program(partition);
}
