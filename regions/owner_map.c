/* An owner map gives each element of a field one rank that already holds it. Sparse pieces are
 * gathered from those ranks, and scattered back to them. */
#include "regions/directory.h"

const struct distribution *directory_last_owner_map(const struct directory *directory,
                                                    const struct box *bounds) {
    for (size_t i = directory->layers.count; i-- > 0;) {
        const struct distribution *distribution = &directory->layers.at[i].distribution;
        if (directory->layers.at[i].kind != LAYER_WRITTEN) continue;
        bool qualifies = distribution_disjoint(distribution) &&
                         distribution_complete(distribution) &&
                         box_contains(&distribution->bounds, bounds);
        return qualifies ? distribution : NULL;
    }
    return NULL;
}

static struct distribution distribution_of_rank_boxes(const rank_box_list *parts, int rank_count) {
    struct box *boxes = NEW_ARRAY(struct box, parts->count);
    int *ranks = NEW_ARRAY(int, parts->count);
    for (size_t i = 0; i < parts->count; i++) {
        boxes[i] = parts->at[i].box;
        ranks[i] = parts->at[i].rank;
    }
    return distribution_of_boxes(boxes, ranks, parts->count, rank_count);
}

/* Elements that have an owner keep it. Those that every rank holds are divided in even blocks. */
struct distribution directory_make_owner_map(struct directory *directory, int rank_count) {
    rank_box_list parts = {0};
    directory_sources(directory, &directory->bounds, NO_RANK, &parts);
    struct box nothing = box_emptied(&directory->bounds);
    struct distribution owned = parts.count ? distribution_of_rank_boxes(&parts, rank_count)
                                            : distribution_of_box(&nothing, 0, rank_count);

    struct tiling even = tiling_even(&directory->bounds, rank_count);
    box_list rest = {0};
    for (struct tile_walk walk = tiling_walk(&even, &even.bounds); tile_walk_next(&walk);) {
        rest.count = 0;
        distribution_subtract(&owned, &walk.box, EVERY_RANK, MAX_POINTS, &rest);
        VEC_EACH(box, &rest)
            VEC_PUSH(&parts, (struct rank_box){*box, walk.tile});
    }
    struct distribution owner_map = distribution_of_rank_boxes(&parts, rank_count);
    distribution_release(&owned);
    VEC_FREE(&rest);
    VEC_FREE(&parts);
    return owner_map;
}

/* Boxes of one rank that lie side by side along `across`, and may have different ends along
 * `along`, as the columns of a triangle do. They are alike in the other dimensions. */
struct strips {
    const struct rank_box *at;
    size_t count;
    int across, along;
};

static bool is_next_strip(const struct strips *strips) {
    const struct rank_box *last = &strips->at[strips->count - 1];
    const struct box *a = &last->box;
    const struct box *b = &last[1].box;
    EACH_DIM(d)
        if (d != strips->across && d != strips->along &&
            (a->lo[d] != b->lo[d] || a->hi[d] != b->hi[d]))
            return false;
    return last->rank == last[1].rank && a->hi[strips->across] == b->lo[strips->across];
}

/* The longest run of strips that starts with the first of some parts. */
static struct strips find_strips(const struct rank_box *parts, size_t count) {
    struct strips best = {parts, 1, 0, 0};
    EACH_DIM(across) {
        EACH_DIM(along) {
            struct strips strips = {parts, 1, across, along};
            while (along != across && strips.count < count && is_next_strip(&strips))
                strips.count++;
            if (strips.count > best.count) best = strips;
        }
    }
    return best;
}

/* Lists the range that all the strips share as one box, and then does so for each half of them.
 * `taken` has been listed already. A line across n strips of a triangle then meets log n boxes. */
static void join_strips(struct strips strips, tsr_range taken, rank_box_list *joined) {
    int along = strips.along;
    tsr_range shared = {INT64_MIN, INT64_MAX};
    for (size_t s = 0; s < strips.count; s++) {
        shared.lo = max64(shared.lo, strips.at[s].box.lo[along]);
        shared.hi = min64(shared.hi, strips.at[s].box.hi[along]);
    }
    if (taken.lo >= taken.hi) taken = (tsr_range){shared.hi, shared.hi};
    struct rank_box part = strips.at[0];
    part.box.hi[strips.across] = strips.at[strips.count - 1].box.hi[strips.across];
    for (int after = 0; after < 2; after++) {
        part.box.lo[along] = after ? taken.hi : shared.lo;
        part.box.hi[along] = after ? shared.hi : taken.lo;
        if (!box_empty(&part.box)) VEC_PUSH(joined, part);
    }
    if (strips.count == 1) return;
    struct strips second = strips;
    strips.count /= 2;
    second.at += strips.count;
    second.count -= strips.count;
    join_strips(strips, shared, joined);
    join_strips(second, shared, joined);
}

static void join_uneven_parts(rank_box_list *parts) {
    rank_box_list joined = {0};
    for (size_t first = 0; first < parts->count;) {
        struct strips strips = find_strips(parts->at + first, parts->count - first);
        if (strips.count >= CROSSING_FROM) {
            join_strips(strips, (tsr_range){0, 0}, &joined);
            first += strips.count;
        } else {
            VEC_PUSH(&joined, parts->at[first]);
            first++;
        }
    }
    VEC_FREE(parts);
    *parts = joined;
}

static struct distribution coalesce(const struct distribution *distribution) {
    rank_box_list parts = {0};
    for (int tile = 0; tile < distribution_tile_count(distribution); tile++) {
        struct box box = distribution_tile(distribution, tile);
        if (box_empty(&box)) continue;
        VEC_PUSH(&parts, (struct rank_box){box, distribution_owner(distribution, tile)});
        /* Tiles mostly come in row-major order, so this joins them into rows, and the rows
         * in turn. */
        for (; parts.count > 1; parts.count--) {
            struct rank_box *last = &parts.at[parts.count - 1];
            if (last[-1].rank != last->rank || !box_absorb(&last[-1].box, &last->box)) break;
        }
    }
    join_uneven_parts(&parts);
    struct distribution joined = distribution_of_rank_boxes(&parts, distribution->rank_count);
    VEC_FREE(&parts);
    return joined;
}

struct distribution distribution_coalesce(const struct distribution *distribution) {
    struct point_map *point_map = distribution->point_map;
    if (!point_map) return distribution_retain(distribution);
    if (!point_map->coalesced) {
        struct distribution joined = coalesce(distribution);
        point_map->coalesced = memory_clone(&joined, sizeof joined);
    }
    return distribution_retain(point_map->coalesced);
}
