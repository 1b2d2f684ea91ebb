/* Plans a read, one tile at a time. A tile that several ranks read, and that only its owners hold,
 * becomes a broadcast or an all_gather. Everything else goes straight from its owner. */
#include "regions/plan.h"

/* A whole tile gets its memory before data arrives, which saves a copy, unless the tile is this
 * many times larger than the data. The rest of such a tile may never be used, as when a task reads
 * a few sparse elements of a vast region. */
enum { SPARSE_ARRIVAL = 1 << 12 };

struct planner {
    struct plan *plan;
    struct directory *directory;
    const struct distribution *distribution;
    int me;
    struct read_scratch *scratch;
};

/* The tiles that this rank reads, or may have to send parts of. */
static void find_tiles(struct planner *planner, int_list *tiles) {
    const struct distribution *distribution = planner->distribution;
    if (!distribution->point_map) {
        VEC_PUSH(tiles, 0);
        return;
    }
    distribution_tiles(distribution, planner->me, tiles);
    directory_owned(planner->directory, &distribution->bounds, planner->me,
                    &planner->scratch->boxes);
    VEC_EACH(owned, &planner->scratch->boxes)
        tiles_over(distribution, owned, tiles);
    index_list_normalise(tiles);
}

static tsr_collective collective_for(const struct planner *planner) {
    if (!distribution_disjoint(planner->distribution) || planner->scratch->readers.count < 2)
        return 0;
    if (planner->scratch->owners.count == 1) return TSR_BROADCAST;
    return ranks_within(&planner->scratch->owners, &planner->scratch->readers) ? TSR_ALL_GATHER : 0;
}

static void plan_reader(struct planner *planner, int tile, int reader) {
    distribution_unique_part(planner->distribution, tile, reader, &planner->scratch->boxes);
    VEC_EACH(box, &planner->scratch->boxes) {
        directory_sources(planner->directory, box, reader, &planner->scratch->sources);
        VEC_EACH(source, &planner->scratch->sources)
            plan_add_direct(planner->plan, &source->box, source->rank, reader, planner->me);
    }
}

static void plan_tile(struct planner *planner, int tile) {
    struct box box = distribution_tile(planner->distribution, tile);
    bool alone = directory_sources(planner->directory, &box, NO_RANK, &planner->scratch->sources);
    ranks_of_boxes(&planner->scratch->sources, &planner->scratch->owners);
    distribution_ranks(planner->distribution, tile, &planner->scratch->readers);

    tsr_collective kind = alone ? collective_for(planner) : 0;
    if (kind) {
        plan_add_collective(planner->plan, kind, &box, &planner->scratch->readers,
                            &planner->scratch->sources, planner->me);
        return;
    }
    bool serves = index_list_find(&planner->scratch->owners, planner->me) >= 0;
    size_t receives = planner->plan->receives.count;
    VEC_EACH(reader, &planner->scratch->readers) {
        if (serves || *reader == planner->me) plan_reader(planner, tile, *reader);
    }
    int64_t arriving = 0;
    for (; receives < planner->plan->receives.count; receives++)
        arriving += box_volume(&planner->plan->receives.at[receives].box);
    if (arriving > box_volume(&box) / SPARSE_ARRIVAL) VEC_PUSH(&planner->plan->destinations, box);
}

/* Names a change from one disjoint tiling to another. */
static tsr_collective pattern_of(const struct directory *directory, const struct distribution *to) {
    if (!directory->layers.count || !distribution_disjoint(to) || distribution_repeats(to))
        return 0;
    const struct layer *top = &directory->layers.at[directory->layers.count - 1];
    const struct distribution *from = &top->distribution;
    if (top->kind != LAYER_WRITTEN || !box_contains(&from->bounds, &to->bounds)) return 0;
    if (distribution_tile_count(from) == 1)
        return distribution_tile_count(to) > 1 ? TSR_SCATTER : 0;
    if (distribution_tile_count(to) == 1)
        return box_contains(&to->bounds, &from->bounds) ? TSR_GATHER : 0;

    /* Listed tiles, as of a projection, have no count along each dimension. */
    if (from->point_map->tiling.box_tree || to->point_map->tiling.box_tree) return 0;
    bool finer = false;
    bool coarser = false;
    EACH_DIM(d) {
        finer |= to->point_map->tiling.count[d] > from->point_map->tiling.count[d];
        coarser |= to->point_map->tiling.count[d] < from->point_map->tiling.count[d];
    }
    if (finer && coarser) return TSR_ALL_TO_ALL;
    return finer ? TSR_SCATTER : coarser ? TSR_GATHER : 0; /* in several groups at once */
}

/* If columns were planned one by one after rows, each would list a box from every row. */
static bool crosses_a_write(const struct directory *directory,
                            const struct distribution *distribution) {
    if (distribution_repeats(distribution)) return false;
    VEC_EACH(layer, &directory->layers) {
        if (layer->kind == LAYER_WRITTEN && distributions_cross(distribution, &layer->distribution))
            return true;
    }
    return false;
}

void plan_read(struct plan *plan, struct directory *directory,
               const struct distribution *distribution, int me) {
    bool crosses = crosses_a_write(directory, distribution);
    struct distribution joined =
        crosses ? distribution_coalesce(distribution) : (struct distribution){0};
    struct planner planner = {plan, directory, crosses ? &joined : distribution, me,
                              &directory->scratch};
    int_list *tiles = &directory->scratch.tiles;
    tiles->count = 0;
    plan_empty(plan);
    find_tiles(&planner, tiles);
    VEC_EACH(tile, tiles)
        plan_tile(&planner, *tile);
    plan_finish(plan);
    distribution_release(&joined);
    if (plan->sends.count || plan->receives.count)
        plan->pattern = pattern_of(directory, distribution);
}
