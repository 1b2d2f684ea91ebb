/* Reads of periodic halos, without a copy of each piece. Instances may reach past the region's
 * edges. The launch fetches the wrapped elements like any others, and copies them into those
 * margins. */
#include "runtime/launch/launch.h"

bool operand_has_margins(const struct operand_request *operand) {
    return operand->sets && operand->sets->wrapped && operand->partition && !operand->projection &&
           !operand->packed && operand->privilege == TSR_PRIVILEGE_READ &&
           !box_empty(&operand->region->box) &&
           box_contains(&operand->sets->tiling.bounds, &operand->sets->frame.box);
}

/* Each point stands for as many as its piece has possible parts, along one more axis. */
static struct distribution sources_by_arithmetic(const struct tiling *hulls,
                                                 const struct point_map *point_map) {
    int parts = tiling_part_count(hulls);
    tsr_coords grid = point_map->placement->grid;
    int64_t stride[TSR_MAX_AXES] = {0};
    for (int a = 0; a < grid.count; a++)
        stride[a] = point_map->stride[a] * parts;
    stride[grid.count] = 1;
    grid.at[grid.count++] = parts;

    struct tiling tiling = tiling_wrapped(hulls, hulls->halo, WRAP_PARTS);
    struct placement *placement = placement_default(&grid, &point_map->placement->embedding,
                                                    point_map->placement->rank_count);
    struct distribution sources = distribution_of_point_map(&tiling, placement, stride, "");
    placement_release(placement);
    return sources;
}

struct distribution margins_sources(const struct operand_request *operand,
                                    const struct distribution *distribution) {
    const struct placement *placement = distribution->point_map->placement;
    const struct tiling *hulls = &operand->sets->tiling;
    int parts = tiling_part_count(hulls);
    if (!placement->rank_of && placement->grid.count < TSR_MAX_AXES)
        return sources_by_arithmetic(hulls, distribution->point_map);

    struct tiling tiling = tiling_wrapped(hulls, hulls->halo, WRAP_PARTS);
    box_list boxes = {0};
    int_list ranks = {0};
    for (int point = 0; point < placement->point_count; point++) {
        int first = distribution_tile_of_point(distribution, point) * parts;
        for (int tile = first; tile < first + parts; tile++) {
            struct box source = tiling_tile(&tiling, tile);
            if (box_empty(&source)) continue;
            VEC_PUSH(&boxes, source);
            VEC_PUSH(&ranks, placement_rank(placement, point));
        }
    }
    return distribution_of_boxes(boxes.at, ranks.at, boxes.count, placement->rank_count);
}

void margins_fill(const struct operand_request *operand, const struct box *piece,
                  enum place place) {
    struct store *store = operand->field->store;
    const struct box *region = &operand->sets->frame.box;
    if (box_empty(piece) || box_contains(region, piece)) return;
    memory_unprotect(store->memory);
    if (!fits_on_gpu(store_bytes(store, piece), 2, store->memory->gpu_budget)) place = PLACE_HOST;
    struct span to = store_bind(store, piece, place);
    int parts = tiling_part_count(&operand->sets->tiling);
    for (int part = 0; part < parts; part++) {
        struct box copy = tiling_part_bounds(&operand->sets->tiling, part);
        to.box = box_intersection(piece, &copy);
        if (part == parts / 2 || box_empty(&to.box)) continue; /* the middle is the region itself */
        struct box source = box_translated(&to.box, &copy, region);
        struct span from = store_bind(store, &source, place);
        span_fetch(&from);
        spans_move(&to, &from, 1, 0);
    }
}
