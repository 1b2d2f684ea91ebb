/* From a tile to its box, and from a box to its tiles. */
#include "regions/tiling.h"

/* ---- Regular blocks along one dimension ---- */

static int64_t divide_up(int64_t n, int64_t unit) {
    return n / unit + (n % unit > 0);
}

/* How many granules the bounds span along a dimension. The last may be short. */
static int64_t granule_count(const struct tiling *tiling, int dim, int64_t *granule) {
    int64_t length = tiling->bounds.hi[dim] - tiling->bounds.lo[dim];
    *granule = 1;
    for (const struct cut *cut = tiling->cuts; cut < tiling->cuts + tiling->cut_count; cut++)
        if (cut->dim == dim && cut->granule) return divide_up(length, *granule = cut->granule);
    return length;
}

/* Narrows a box, along one dimension, to the block with that coordinate. */
static void take_block(const struct tiling *tiling, int dim, int64_t index, struct box *box) {
    int64_t granule, start = 0;
    int64_t length = granule_count(tiling, dim, &granule);
    int64_t inner = tiling->count[dim];
    for (const struct cut *cut = tiling->cuts; cut < tiling->cuts + tiling->cut_count; cut++) {
        if (cut->dim != dim) continue;
        inner /= cut->blocks;
        int64_t block = index / inner % cut->blocks;
        start += cut->size ? block * cut->size : block_start(length, cut->blocks, block);
        length = cut->size ? min64(cut->size, length - block * cut->size)
                           : length / cut->blocks + (block < length % cut->blocks);
    }
    const struct box *bounds = &tiling->bounds;
    box->lo[dim] = min64(bounds->lo[dim] + start * granule, bounds->hi[dim]);
    box->hi[dim] = min64(box->lo[dim] + length * granule, bounds->hi[dim]);
}

/* The block along a dimension that has coordinate `x`, which is within the bounds. */
static int64_t locate(const struct tiling *tiling, int dim, int64_t x) {
    if (tiling->count[dim] == 1) return 0;
    int64_t granule, index = 0;
    int64_t length = granule_count(tiling, dim, &granule);
    x = (x - tiling->bounds.lo[dim]) / granule;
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

/* ---- Making tilings ---- */

/* A granule that changes nothing is left out, so that equal blocks have equal keys. */
static int64_t effective_granule(int64_t granule, int64_t length, int64_t blocks) {
    if (granule <= 1 || (length % granule == 0 && length / granule % blocks == 0)) return 0;
    return min64(granule, length);
}

struct tiling tiling_make(const struct box *bounds, const struct cut *cuts, int cut_count,
                          const int64_t *halo) {
    struct tiling tiling = {.bounds = *bounds,
                            .count = {1, 1, 1, 1},
                            .tile_count = 1,
                            .disjoint = true,
                            .complete = true};
    for (int c = 0; c < cut_count; c++)
        tiling.count[cuts[c].dim] *= cuts[c].blocks;
    struct digest key = digest_bytes(DIGEST_EMPTY, bounds, sizeof *bounds);
    EACH_DIM(d) {
        int64_t length = bounds->hi[d] - bounds->lo[d];
        for (int c = 0; c < cut_count; c++) {
            if (cuts[c].dim != d || cuts[c].blocks == 1) continue;
            struct cut *cut = &tiling.cuts[tiling.cut_count++];
            *cut = cuts[c];
            cut->granule = effective_granule(cut->granule, length, tiling.count[d]);
            tiling.tile_count *= cut->blocks;
            key = digest_bytes(key, cut, sizeof *cut);
        }
        int64_t granule;
        if (halo && tiling.count[d] > 1 && !box_empty(bounds) &&
            granule_count(&tiling, d, &granule) > 1)
            tiling.halo[d] = min64(halo[d], length - 1);
        tiling.disjoint &= !tiling.halo[d];
    }
    tiling.key = digest_bytes(key, tiling.halo, sizeof tiling.halo);
    return tiling;
}

struct tiling tiling_even(const struct box *bounds, int count) {
    struct cut cut = {.blocks = count};
    EACH_DIM(d) {
        int64_t best = bounds->hi[cut.dim] - bounds->lo[cut.dim];
        if (best < count && bounds->hi[d] - bounds->lo[d] > best) cut.dim = d;
    }
    return tiling_make(bounds, &cut, 1, NULL);
}

static struct tiling tiling_of_tree(struct box_tree *tree) {
    return (struct tiling){.key = tree->key,
                           .bounds = tree->hull,
                           .tile_count = tree->count,
                           .disjoint = tree->disjoint,
                           .complete = tree->complete,
                           .box_tree = tree};
}

struct tiling tiling_of_boxes(struct box *boxes, int count) {
    return tiling_of_tree(box_tree_create(boxes, count));
}

struct tiling tiling_retain(const struct tiling *tiling) {
    if (tiling->box_tree) tiling->box_tree->references++;
    return *tiling;
}

void tiling_release(struct tiling *tiling) {
    box_tree_release(tiling->box_tree);
    tiling->box_tree = NULL;
}

/* ---- Tilings made from others ---- */

struct tiling tiling_without_halo(const struct tiling *tiling) {
    if (tiling->box_tree) return tiling_of_tree(tiling->box_tree);
    return tiling_make(&tiling->bounds, tiling->cuts, tiling->cut_count, NULL);
}

static struct box widened(const struct box *box, const int64_t halo[TSR_MAX_DIMS]) {
    struct box wide = *box;
    if (box_empty(box)) return wide;
    EACH_DIM(d) {
        wide.lo[d] -= halo[d];
        wide.hi[d] += halo[d];
    }
    return wide;
}

static bool tiles_overlap(const struct tiling *tiling) {
    for (int tile = 0; tile < tiling->tile_count; tile++) {
        struct box box = tiling_tile(tiling, tile);
        for (struct tile_walk walk = tiling_walk(tiling, &box); tile_walk_next(&walk);)
            if (walk.tile != tile) return true;
    }
    return false;
}

static void clip_listed_halos(struct tiling *tiling, const struct box *bounds,
                              const int64_t halo[TSR_MAX_DIMS]) {
    EACH_DIM(d)
        tiling->halo[d] = min64(halo[d], bounds->hi[d] - bounds->lo[d]);
    struct box reach = widened(&tiling->bounds, tiling->halo);
    tiling->bounds = box_intersection(&reach, bounds);
    struct box_tree *tree = tiling->box_tree;
    if (!tree->disjoint) return;
    if (memcmp(tree->last_halo, tiling->halo, sizeof tiling->halo) != 0) {
        memcpy(tree->last_halo, tiling->halo, sizeof tiling->halo);
        tree->halos_overlap = tiles_overlap(tiling);
    }
    tiling->disjoint = !tree->halos_overlap;
}

static void wrap_halos(struct tiling *tiling, const struct box *bounds,
                       const int64_t halo[TSR_MAX_DIMS], enum wrapping wrapping) {
    tiling->wrapping = wrapping;
    tiling->bounds = *bounds;
    EACH_DIM(d) {
        /* Parts only say which elements are needed, and a halo needs none more than once. */
        int64_t useful = tiling->count[d] == 1 ? 0 : bounds->hi[d] - bounds->lo[d];
        tiling->halo[d] = wrapping == WRAP_PARTS ? min64(halo[d], useful) : halo[d];
        tiling->disjoint &= !halo[d] || tiling->count[d] == 1;
    }
    tiling->complete = tiling->disjoint && !tiling->box_tree;
    if (wrapping == WRAP_PARTS) tiling->tile_count *= tiling_part_count(tiling);
}

struct tiling tiling_with_halo(const struct tiling *blocks, const struct box *bounds,
                               const int64_t halo[TSR_MAX_DIMS], enum wrapping wrapping) {
    if (!blocks->box_tree && !wrapping)
        return tiling_make(bounds, blocks->cuts, blocks->cut_count, halo);
    struct tiling tiling = tiling_without_halo(blocks);
    if (!memcmp(halo, tiling.halo, sizeof tiling.halo)) return tiling;
    if (wrapping)
        wrap_halos(&tiling, bounds, halo, wrapping);
    else if (!box_empty(&tiling.bounds))
        clip_listed_halos(&tiling, bounds, halo);
    tiling.key = digest_bytes(digest_add(tiling.key, wrapping), tiling.halo, sizeof tiling.halo);
    tiling.key = digest_bytes(tiling.key, &tiling.bounds, sizeof tiling.bounds);
    return tiling;
}

struct scaling {
    const struct box *bounds;
    const int64_t *times, *over;
};

/* An empty range stays empty. */
static void scale_range(const struct scaling *by, int d, struct box *box) {
    int64_t lo = box->lo[d] * by->times[d] / by->over[d];
    int64_t hi = box->hi[d] > box->lo[d] ? divide_up(box->hi[d] * by->times[d], by->over[d]) : lo;
    box->lo[d] = min64(max64(lo, by->bounds->lo[d]), by->bounds->hi[d]);
    box->hi[d] = min64(max64(hi, by->bounds->lo[d]), by->bounds->hi[d]);
}

/* Returns whether the scaled blocks are a regular tiling of the bounds, and if so sets `scaled`. */
static bool scale_regularly(const struct tiling *blocks, const struct scaling *by,
                            struct tiling *scaled) {
    struct cut cuts[TSR_MAX_AXES];
    for (int c = 0; c < blocks->cut_count; c++) {
        struct cut *cut = &cuts[c];
        *cut = blocks->cuts[c];
        int64_t *unit = cut->size ? &cut->size : &cut->granule;
        *unit = max64(max64(*unit, 1) * by->times[cut->dim] / by->over[cut->dim], 1);
        int64_t length = by->bounds->hi[cut->dim] - by->bounds->lo[cut->dim];
        if (cut->size && divide_up(length, cut->size) != cut->blocks) return false;
    }
    *scaled = tiling_make(by->bounds, cuts, blocks->cut_count, NULL);
    EACH_DIM(d) {
        for (int64_t index = 0; index < blocks->count[d]; index++) {
            struct box wanted, found;
            take_block(blocks, d, index, &wanted);
            scale_range(by, d, &wanted);
            take_block(scaled, d, index, &found);
            if (wanted.lo[d] != found.lo[d] || wanted.hi[d] != found.hi[d]) return false;
        }
    }
    return true;
}

struct tiling tiling_scaled(const struct tiling *blocks, const struct box *bounds,
                            const int64_t times[TSR_MAX_DIMS], const int64_t over[TSR_MAX_DIMS]) {
    struct scaling by = {bounds, times, over};
    struct tiling plain = tiling_without_halo(blocks), scaled;
    if (!plain.box_tree && scale_regularly(&plain, &by, &scaled)) return scaled;

    struct box *boxes = memory_resize(NULL, (size_t)plain.tile_count, sizeof *boxes);
    for (int b = 0; b < plain.tile_count; b++) {
        boxes[b] = tiling_tile(&plain, b);
        EACH_DIM(d)
            scale_range(&by, d, &boxes[b]);
    }
    return tiling_of_boxes(boxes, plain.tile_count);
}

struct tiling tiling_clipped(const struct tiling *blocks, const struct box *bounds) {
    static const int64_t ones[TSR_MAX_DIMS] = {1, 1, 1, 1};
    struct tiling plain = tiling_without_halo(blocks);
    bool fits = plain.box_tree ? box_contains(bounds, &plain.bounds)
                               : !memcmp(bounds, &plain.bounds, sizeof *bounds);
    return fits ? tiling_retain(&plain) : tiling_scaled(&plain, bounds, ones, ones);
}

/* ---- From a tile to its box ---- */

bool tiling_blocks_cover_bounds(const struct tiling *tiling) {
    const struct box_tree *tree = tiling->box_tree;
    return !tree || (tree->complete && box_contains(&tree->hull, &tiling->bounds));
}

struct box tiling_wide_block(const struct tiling *tiling, int block) {
    if (tiling->box_tree) return widened(&tiling->box_tree->boxes[block], tiling->halo);
    struct box box = tiling->bounds;
    int64_t rest = block;
    for (int d = TSR_MAX_DIMS - 1; d >= 0; d--) {
        if (tiling->count[d] == 1) continue;
        take_block(tiling, d, rest % tiling->count[d], &box);
        rest /= tiling->count[d];
    }
    return widened(&box, tiling->halo);
}

/* A wide block lies in the bounds, or in the copies of them on either side along each dimension
 * that has a halo. It has a possible part in each. */
int tiling_part_count(const struct tiling *parts) {
    int count = 1;
    EACH_DIM(d)
        count *= parts->halo[d] ? 3 : 1;
    return count;
}

static struct box copy_of_bounds(const struct tiling *parts, int part) {
    struct box box = parts->bounds;
    EACH_DIM(d) {
        if (!parts->halo[d]) continue;
        int64_t shift = (part % 3 - 1) * (box.hi[d] - box.lo[d]);
        part /= 3;
        box.lo[d] += shift;
        box.hi[d] += shift;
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
    struct box copy = copy_of_bounds(tiling, tile % parts);
    struct box part = box_intersection(&wide, &copy);
    if (box_empty(&part)) return box_emptied(&tiling->bounds);
    return box_translated(&part, &copy, &tiling->bounds);
}

struct box tiling_tile(const struct tiling *tiling, int tile) {
    if (tiling->wrapping) return (tiling->wrapping == WRAP_HULLS ? hull_of : part_of)(tiling, tile);
    struct box box = tiling_wide_block(tiling, tile);
    return box_empty(&box) ? box : box_intersection(&box, &tiling->bounds);
}

/* ---- From a box to its tiles ---- */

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
        struct box copy = copy_of_bounds(tiling, ++walk->image);
        struct box image = box_translated(&walk->query, &tiling->bounds, &copy);
        set_walk_range(walk, &image);
    }
    return walk->next < walk->end;
}

struct tile_walk tiling_walk(const struct tiling *tiling, const struct box *query) {
    struct tile_walk walk = {
        .tiling = tiling, .query = box_intersection(query, &tiling->bounds), .image = -1};
    if (tiling->box_tree)
        walk.range = tiling->wrapping ? tiling->bounds : widened(&walk.query, tiling->halo);
    else if (!box_empty(&walk.query) && tiling->wrapping != WRAP_PARTS)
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

static bool next_listed(struct tile_walk *walk) {
    const struct tiling *tiling = walk->tiling;
    while ((walk->tile = box_tree_next(tiling->box_tree, &walk->range, &walk->next)) >= 0) {
        walk->box = tiling_tile(tiling, walk->tile);
        walk->part = box_intersection(&walk->box, &walk->query);
        if (!box_empty(&walk->part)) return true;
    }
    return false;
}

bool tile_walk_next(struct tile_walk *walk) {
    if (walk->tiling && walk->tiling->box_tree) return next_listed(walk);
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
