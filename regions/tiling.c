/* From a tile to its box, and from a box to its tiles. */
#include "regions/tiling.h"

/* The range of tile `index` along a dimension, without its halo. */
static void core_range(const struct tiling *tiling, int dim, int64_t index, int64_t *lo,
                       int64_t *hi) {
    int64_t start = tiling->bounds.lo[dim];
    int64_t length = tiling->bounds.hi[dim] - start;
    int64_t inner = tiling->count[dim];
    for (const struct cut *cut = tiling->cuts; cut < tiling->cuts + tiling->cut_count; cut++) {
        if (cut->dim != dim) continue;
        inner /= cut->blocks;
        int64_t block = index / inner % cut->blocks;
        start += cut->size ? block * cut->size : block_start(length, cut->blocks, block);
        length = cut->size ? min64(cut->size, length - block * cut->size)
                           : length / cut->blocks + (block < length % cut->blocks);
    }
    *lo = start;
    *hi = start + length;
}

/* The tile along a dimension whose core has coordinate `x`, which is within the bounds. */
static int64_t locate(const struct tiling *tiling, int dim, int64_t x) {
    int64_t length = tiling->bounds.hi[dim] - tiling->bounds.lo[dim];
    int64_t index = 0;
    x -= tiling->bounds.lo[dim];
    for (const struct cut *cut = tiling->cuts; cut < tiling->cuts + tiling->cut_count; cut++) {
        if (cut->dim != dim) continue;
        if (cut->size) return x / cut->size; /* such a cut is its dimension's only one */
        int64_t size = length / cut->blocks;
        int64_t longer = length % cut->blocks;
        int64_t block = x < longer * (size + 1) || !size ? x / (size + 1) : (x - longer) / size;
        x -= block_start(length, cut->blocks, block);
        length = size + (block < longer);
        index = index * cut->blocks + block;
    }
    return index;
}

struct tiling tiling_make(const struct box *bounds, const struct cut *cuts, int cut_count,
                          const int64_t *halo) {
    struct tiling tiling = {.bounds = *bounds,
                            .count = {1, 1, 1, 1},
                            .tile_count = 1,
                            .disjoint = true,
                            .complete = true};
    struct digest key = digest_bytes(DIGEST_EMPTY, bounds, sizeof *bounds);
    EACH_DIM(d) {
        for (int c = 0; c < cut_count; c++) {
            if (cuts[c].dim != d || cuts[c].blocks == 1) continue;
            tiling.cuts[tiling.cut_count++] = cuts[c];
            tiling.count[d] *= cuts[c].blocks;
            tiling.tile_count *= cuts[c].blocks;
            key = digest_bytes(key, &cuts[c], sizeof cuts[c]);
        }
        int64_t length = bounds->hi[d] - bounds->lo[d];
        if (halo && tiling.count[d] > 1 && !box_empty(bounds))
            tiling.halo[d] = min64(halo[d], length - 1);
        tiling.disjoint &= !tiling.halo[d];
    }
    tiling.key = digest_bytes(key, tiling.halo, sizeof tiling.halo);
    return tiling;
}

struct tiling tiling_even(const struct box *bounds, int count) {
    struct cut cut = {0, count, 0};
    EACH_DIM(d) {
        int64_t best = bounds->hi[cut.dim] - bounds->lo[cut.dim];
        if (best < count && bounds->hi[d] - bounds->lo[d] > best) cut.dim = d;
    }
    return tiling_make(bounds, &cut, 1, NULL);
}

struct tiling tiling_without_halo(const struct tiling *tiling) {
    return tiling_make(&tiling->bounds, tiling->cuts, tiling->cut_count, NULL);
}

struct tiling tiling_wrapped(const struct tiling *blocks, const int64_t halo[TSR_MAX_DIMS],
                             enum wrapping wrapping) {
    struct tiling tiling = tiling_without_halo(blocks);
    tiling.wrapping = wrapping;
    memcpy(tiling.halo, halo, sizeof tiling.halo);
    tiling.key = digest_bytes(digest_add(tiling.key, wrapping), halo, sizeof tiling.halo);
    EACH_DIM(d)
        tiling.disjoint &= !halo[d] || (wrapping == WRAP_HULLS && tiling.count[d] == 1);
    tiling.complete = tiling.disjoint;
    if (wrapping == WRAP_PARTS) tiling.tile_count *= tiling_part_count(&tiling);
    return tiling;
}

int tiling_part_count(const struct tiling *wrapped) {
    int count = 1;
    EACH_DIM(d)
        count *= wrapped->halo[d] ? 3 : 1;
    return count;
}

struct box tiling_part_bounds(const struct tiling *wrapped, int part) {
    struct box box = wrapped->bounds;
    EACH_DIM(d) {
        if (!wrapped->halo[d]) continue;
        int64_t shift = (part % 3 - 1) * (box.hi[d] - box.lo[d]);
        part /= 3;
        box.lo[d] += shift;
        box.hi[d] += shift;
    }
    return box;
}

static bool overlaps_another(const struct box_tree *box_tree, int box) {
    int64_t cursor = 0;
    for (int other; (other = box_tree_next(box_tree, &box_tree->boxes[box], &cursor)) >= 0;)
        if (other != box) return true;
    return false;
}

struct tiling tiling_of_boxes(struct box *boxes, int count) {
    struct box_tree *box_tree = box_tree_create(boxes, count);
    struct tiling tiling = {
        .key = digest_bytes(digest_add(DIGEST_EMPTY, 1), boxes, (size_t)count * sizeof *boxes),
        .bounds = box_tree->node_count ? box_tree->nodes->hull : boxes[0],
        .tile_count = count,
        .disjoint = true,
        .box_tree = box_tree,
    };
    int64_t covered = 0;
    for (int b = 0; b < count && tiling.disjoint; b++) {
        tiling.disjoint = !overlaps_another(box_tree, b);
        covered += box_volume(&boxes[b]);
    }
    tiling.complete = tiling.disjoint && covered == box_volume(&tiling.bounds);
    return tiling;
}

struct tiling tiling_retain(const struct tiling *tiling) {
    if (tiling->box_tree) tiling->box_tree->references++;
    return *tiling;
}

void tiling_release(struct tiling *tiling) {
    box_tree_release(tiling->box_tree);
    tiling->box_tree = NULL;
}

struct box tiling_wide_block(const struct tiling *tiling, int block) {
    struct box box = tiling->bounds;
    int64_t rest = block;
    for (int d = TSR_MAX_DIMS - 1; d >= 0; d--) {
        if (tiling->count[d] == 1) continue;
        core_range(tiling, d, rest % tiling->count[d], &box.lo[d], &box.hi[d]);
        rest /= tiling->count[d];
    }
    if (box_empty(&box)) return box;
    EACH_DIM(d) {
        box.lo[d] -= tiling->halo[d];
        box.hi[d] += tiling->halo[d];
    }
    return box;
}

static struct box hull_of(const struct tiling *tiling, int block) {
    struct box box = tiling_wide_block(tiling, block);
    EACH_DIM(d) {
        if (box.lo[d] >= tiling->bounds.lo[d] && box.hi[d] <= tiling->bounds.hi[d]) continue;
        box.lo[d] = tiling->bounds.lo[d];
        box.hi[d] = tiling->bounds.hi[d];
    }
    return box;
}

static struct box part_of(const struct tiling *tiling, int tile) {
    int parts = tiling_part_count(tiling);
    struct box wide = tiling_wide_block(tiling, tile / parts);
    struct box copy = tiling_part_bounds(tiling, tile % parts);
    struct box part = box_intersection(&wide, &copy);
    if (box_empty(&part)) return box_emptied(&tiling->bounds);
    return box_translated(&part, &copy, &tiling->bounds);
}

struct box tiling_tile(const struct tiling *tiling, int tile) {
    if (tiling->box_tree) return tiling->box_tree->boxes[tile];
    if (tiling->wrapping) return (tiling->wrapping == WRAP_HULLS ? hull_of : part_of)(tiling, tile);
    struct box box = tiling_wide_block(tiling, tile);
    return box_empty(&box) ? box : box_intersection(&box, &tiling->bounds);
}

/* Sets the walk to the blocks whose halos may reach a box, which may lie outside the bounds. */
static void set_walk_range(struct tile_walk *walk, const struct box *box) {
    const struct tiling *tiling = walk->tiling;
    const struct box *bounds = &tiling->bounds;
    walk->next = walk->end = 0;
    EACH_DIM(d) {
        /* A hull at either edge spans the whole dimension. */
        bool any = tiling->wrapping == WRAP_HULLS && tiling->halo[d];
        int64_t first = any ? bounds->lo[d] : max64(box->lo[d] - tiling->halo[d], bounds->lo[d]);
        int64_t end = any ? bounds->hi[d] : min64(box->hi[d] + tiling->halo[d], bounds->hi[d]);
        if (first >= end) return;
        walk->range.lo[d] = locate(tiling, d, first);
        walk->range.hi[d] = locate(tiling, d, end - 1) + 1;
    }
    walk->end = box_volume(&walk->range);
}

/* Returns false if there are no more blocks that might have a part in the query. */
static bool start_next_image(struct tile_walk *walk) {
    const struct tiling *tiling = walk->tiling;
    if (!tiling || tiling->wrapping != WRAP_PARTS || box_empty(&walk->query)) return false;
    while (walk->next == walk->end && walk->image + 1 < tiling_part_count(tiling)) {
        struct box copy = tiling_part_bounds(tiling, ++walk->image);
        struct box image = box_translated(&walk->query, &tiling->bounds, &copy);
        set_walk_range(walk, &image);
    }
    return walk->next < walk->end;
}

struct tile_walk tiling_walk(const struct tiling *tiling, const struct box *query) {
    struct tile_walk walk = {
        .tiling = tiling, .query = box_intersection(query, &tiling->bounds), .image = -1};
    if (!box_empty(&walk.query) && !tiling->box_tree && tiling->wrapping != WRAP_PARTS)
        set_walk_range(&walk, &walk.query);
    return walk;
}

struct tile_walk tile_walk_of_one(const struct box *tile, const struct box *query) {
    return (struct tile_walk){.query = *query, .box = *tile, .end = 1};
}

/* The tile at a row-major position within the walk's range. */
static int tile_at(const struct tile_walk *walk, int64_t position) {
    int64_t tile = 0;
    int64_t stride = 1;
    for (int d = TSR_MAX_DIMS - 1; d >= 0; d--) {
        int64_t width = walk->range.hi[d] - walk->range.lo[d];
        tile += (walk->range.lo[d] + position % width) * stride;
        position /= width;
        stride *= walk->tiling->count[d];
    }
    if (walk->image >= 0) tile = tile * tiling_part_count(walk->tiling) + walk->image;
    return (int)tile;
}

bool tile_walk_next(struct tile_walk *walk) {
    const struct box_tree *box_tree = walk->tiling ? walk->tiling->box_tree : NULL;
    if (box_tree && (walk->tile = box_tree_next(box_tree, &walk->query, &walk->next)) >= 0) {
        walk->box = box_tree->boxes[walk->tile];
        walk->part = box_intersection(&walk->box, &walk->query);
        return true;
    }
    while (walk->next < walk->end || start_next_image(walk)) {
        if (walk->tiling) {
            walk->tile = tile_at(walk, walk->next);
            walk->box = tiling_tile(walk->tiling, walk->tile);
        }
        walk->next++;
        walk->part = box_intersection(&walk->box, &walk->query);
        if (!box_empty(&walk->part)) return true;
    }
    return false;
}
