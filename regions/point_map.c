/* Creates distributions, and derives them from one another. */
#include "regions/distribution.h"

struct distribution distribution_of_box(const struct box *box, int rank, int rank_count) {
    struct digest key = digest_bytes(DIGEST_EMPTY, box, sizeof *box);
    return distribution_moved(&(struct distribution){key, 0, rank_count, NULL, *box}, rank);
}

/* Copies a point map into a new distribution, and retains all that the map points to. */
static struct distribution make(const struct point_map *model) {
    struct point_map *point_map = memory_clone(model, sizeof *model);
    point_map->references = 1;
    point_map->owners = point_map->coalesced = NULL;
    point_map->tiling = tiling_retain(&model->tiling);
    point_map->repeat_axes = memory_string(model->repeat_axes ? model->repeat_axes : "");
    placement_retain(point_map->placement);
    if (point_map->table) point_map->table->references++;

    struct digest key = digest_join(point_map->tiling.key, point_map->placement->key);
    key = digest_bytes(digest_add(key, point_map->owners_only), point_map->stride,
                       sizeof point_map->stride);
    if (point_map->table) key = digest_join(key, point_map->table->key);
    return (struct distribution){key, 0, point_map->placement->rank_count, point_map,
                                 point_map->tiling.bounds};
}

struct distribution distribution_of_point_map(const struct tiling *tiling,
                                              struct placement *placement,
                                              const int64_t stride[TSR_MAX_AXES],
                                              const char *repeat_axes) {
    struct point_map model = {.tiling = *tiling,
                              .placement = placement,
                              .repeats = placement->point_count / tiling->tile_count,
                              .repeat_axes = (char *)repeat_axes};
    for (int a = 0; a < placement->grid.count; a++)
        model.stride[a] = placement->grid.at[a] > 1 ? stride[a] : 0;
    return make(&model);
}

/* Returns the number of distinct picks. */
static int tabulate(struct point_table *table, const int *picks, size_t count) {
    struct pair {
        int64_t pick, point;
    } *pairs = NEW_ARRAY(struct pair, count);
    for (size_t p = 0; p < count; p++)
        pairs[p] = (struct pair){picks[p] + 1, (int64_t)p};
    sort_by_first_word(pairs, count, sizeof *pairs);

    table->key = digest_bytes(DIGEST_EMPTY, picks, count * sizeof *picks);
    table->tile_of = NEW_ARRAY(int, count);
    table->points = NEW_ARRAY(int, count);
    table->first = NEW_ARRAY(int, count + 1);
    table->origin = NEW_ARRAY(int, count);
    int tiles = 0;
    for (size_t i = 0; i < count; i++) {
        if (!i || pairs[i].pick != pairs[i - 1].pick)
            table->origin[tiles++] = (int)pairs[i].pick - 1;
        table->first[tiles] = (int)i + 1;
        table->points[i] = (int)pairs[i].point;
        table->tile_of[pairs[i].point] = tiles - 1;
    }
    free(pairs);
    return tiles;
}

struct distribution distribution_of_picks(const struct tiling *tiling, struct placement *placement,
                                          const int *picks) {
    struct point_map model = {
        .placement = placement, .repeats = 1, .table = NEW(struct point_table)};
    int count = tabulate(model.table, picks, (size_t)placement->point_count);
    struct box *boxes = NEW_ARRAY(struct box, (size_t)count);
    for (int t = 0; t < count; t++) {
        int origin = model.table->origin[t];
        boxes[t] = origin < 0 ? box_emptied(&tiling->bounds) : tiling_tile(tiling, origin);
        if (!box_empty(&boxes[t]))
            model.repeats = (int)max64(model.repeats, point_map_repeats(&model, t));
    }
    model.tiling = tiling_of_boxes(boxes, count);
    struct distribution distribution = make(&model);
    tiling_release(&model.tiling);
    return distribution;
}

struct distribution distribution_of_boxes(struct box *boxes, int *ranks, size_t count,
                                          int rank_count) {
    struct tiling tiling = tiling_of_boxes(boxes, (int)count);
    struct placement *placement =
        placement_table(&(tsr_coords){1, {(int64_t)count}}, ranks, rank_count);
    struct distribution distribution =
        distribution_of_point_map(&tiling, placement, (int64_t[TSR_MAX_AXES]){1}, "");
    placement_release(placement);
    tiling_release(&tiling);
    return distribution;
}

struct distribution distribution_owners(const struct distribution *distribution) {
    if (!distribution_repeats(distribution)) return distribution_retain(distribution);
    if (!distribution->point_map) return distribution_moved(distribution, 0);
    struct point_map *point_map = distribution->point_map;
    if (!point_map->owners) {
        struct point_map model = *point_map;
        model.owners_only = true;
        model.repeats = 1;
        *(point_map->owners = NEW(struct distribution)) = make(&model);
    }
    return distribution_retain(point_map->owners);
}

/* Each element goes to the owner of the first tile that has it. */
static struct distribution assign_to_first_tiles(const struct distribution *distribution) {
    box_list boxes = {0};
    int_list ranks = {0};
    for (int tile = 0; tile < distribution_tile_count(distribution); tile++) {
        struct box box = distribution_tile(distribution, tile);
        if (!box_empty(&box)) distribution_subtract(distribution, &box, EVERY_RANK, tile, &boxes);
        while (ranks.count < boxes.count)
            VEC_PUSH(&ranks, distribution_owner(distribution, tile));
    }
    return distribution_of_boxes(boxes.at, ranks.at, boxes.count, distribution->rank_count);
}

struct distribution distribution_core(const struct distribution *distribution) {
    if (distribution_disjoint(distribution)) return distribution_retain(distribution);
    struct point_map model = *distribution->point_map;
    if (model.tiling.box_tree) return assign_to_first_tiles(distribution);
    if (model.tiling.wrapping == WRAP_PARTS) {
        /* The points that stand for the parts of a block all get that block. */
        int parts = tiling_part_count(&model.tiling);
        for (int a = 0; a < model.placement->grid.count; a++)
            model.stride[a] /= parts;
        model.repeats *= parts;
    }
    model.tiling = tiling_without_halo(&model.tiling);
    return make(&model);
}

struct distribution distribution_without_halo(const struct distribution *distribution) {
    if (!distribution->point_map) return distribution_retain(distribution);
    if (!distribution->point_map->tiling.box_tree) return distribution_core(distribution);
    struct point_map model = *distribution->point_map;
    model.tiling = tiling_without_halo(&model.tiling);
    return make(&model);
}

struct distribution distribution_retain(const struct distribution *distribution) {
    if (distribution->point_map) distribution->point_map->references++;
    return *distribution;
}

void distribution_release(struct distribution *distribution) {
    struct point_map *point_map = distribution->point_map;
    distribution->point_map = NULL;
    if (!point_map || --point_map->references) return;
    if (point_map->table && !--point_map->table->references) {
        free(point_map->table->tile_of);
        free(point_map->table->points);
        free(point_map->table->first);
        free(point_map->table->origin);
        free(point_map->table);
    }
    if (point_map->owners) distribution_release(point_map->owners);
    free(point_map->owners);
    if (point_map->coalesced) distribution_release(point_map->coalesced);
    free(point_map->coalesced);
    tiling_release(&point_map->tiling);
    placement_release(point_map->placement);
    free(point_map->repeat_axes);
    free(point_map);
}
