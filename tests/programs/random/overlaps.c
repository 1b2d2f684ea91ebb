/* Which launches must be refused, by trying every pair of boxes, or every element. */
#include "program.h"

#include <assert.h>
#include <stdlib.h>

struct pieces {
    int64_t point_count;
    const struct piece *of[MAX_USES][MAX_POINTS];
};

/* How the pieces of two uses intersect. */
struct intersection {
    bool between, within; /* at different points, and at the same point */
    int depth;            /* of a use with itself: the most pieces that meet */
};

bool boxes_overlap(const struct box *a, const struct box *b) {
    for (int d = 0; d < TSR_MAX_DIMS; d++) {
        int64_t lo = a->lo[d] > b->lo[d] ? a->lo[d] : b->lo[d];
        int64_t hi = a->hi[d] < b->hi[d] ? a->hi[d] : b->hi[d];
        if (lo >= hi) return false;
    }
    return true;
}

static struct intersection intersect_boxes(const struct pieces *pieces, int u, int v) {
    struct intersection intersection = {0};
    for (int64_t p = 0; p < pieces->point_count; p++) {
        int met = 0;
        for (int64_t q = 0; q < pieces->point_count; q++) {
            if (!boxes_overlap(&pieces->of[u][p]->box, &pieces->of[v][q]->box)) continue;
            met++;
            intersection.between |= p != q;
            intersection.within |= p == q;
        }
        if (met > intersection.depth) intersection.depth = met;
    }
    return intersection;
}

static struct intersection intersect_elements(const struct pieces *pieces, int u, int v,
                                              int64_t volume) {
    struct usage {
        uint64_t points;
        int times;
    } *usages = calloc((size_t)volume + 1, sizeof *usages);
    assert(usages);
    for (int64_t p = 0; p < pieces->point_count; p++)
        EACH_INDEX(i, pieces->of[u][p])
            usages[i] = (struct usage){usages[i].points | UINT64_C(1) << p, usages[i].times + 1};

    struct intersection intersection = {0};
    for (int64_t q = 0; q < pieces->point_count; q++)
        EACH_INDEX(i, pieces->of[v][q]) {
            intersection.between |= (usages[i].points & ~(UINT64_C(1) << q)) != 0;
            intersection.within |= usages[i].points >> q & 1;
            if (usages[i].times > intersection.depth) intersection.depth = usages[i].times;
        }
    free(usages);
    return intersection;
}

static bool share_a_field(const struct program *program, const struct use *a, const struct use *b) {
    bool share = false;
    for (int f = 0; f < a->fields.count; f++)
        for (int e = 0; e < b->fields.count; e++)
            share |= a->fields.at[f] == b->fields.at[e];
    return share && root_of(program, a->region) == root_of(program, b->region);
}

static bool has_own_memory(const struct program *program, const struct use *use) {
    return use_is_sparse(program, use) || (use->packed && program->regions[use->region].dims > 1);
}

/* Two uses overlap within a point, and are neither both reads nor reductions that commute. */
static void check_alias(struct overlaps *overlaps, const struct program *program,
                        const struct use *a, const struct use *b) {
    int apart = has_own_memory(program, a) + has_own_memory(program, b);
    bool projected = a->projection.kind || b->projection.kind;
    bool same_handle = a->region == b->region && a->partition == b->partition &&
                       (a->partition != NONE || same_fields(&a->fields, &b->fields));
    if (a->op || b->op || a->layout.orders || b->layout.orders || apart == 1 ||
        (apart && (projected || a->packed != b->packed)))
        overlaps->conflict_within = true;
    else if (apart && !same_handle)
        overlaps->unspecified = true;
}

static void compare_uses(struct overlaps *overlaps, const struct program *program,
                         const struct launch *launch, const struct pieces *pieces, int u, int v) {
    const struct use *a = &launch->uses[u];
    const struct use *b = &launch->uses[v];
    if (a->privilege == TSR_PRIVILEGE_READ && b->privilege == TSR_PRIVILEGE_READ) return;
    if (!share_a_field(program, a, b)) return;

    struct intersection intersection =
        use_is_sparse(program, a) || use_is_sparse(program, b)
            ? intersect_elements(pieces, u, v, root_of(program, a->region)->piece.count)
            : intersect_boxes(pieces, u, v);
    bool commute = a->op && a->op == b->op;
    overlaps->conflict_between |= intersection.between && !commute;
    if (u == v) overlaps->depth[u] = intersection.depth;
    if (u == v || !intersection.within) return;
    overlaps->aliased = true;
    bool one_buffer = !has_own_memory(program, a) && !has_own_memory(program, b);
    if (commute && one_buffer && (a->layout.orders || b->layout.orders))
        overlaps->conflict_within = true;
    if (!commute) check_alias(overlaps, program, a, b);
}

struct overlaps launch_overlaps(const struct program *program, const struct launch *launch) {
    tsr_coords grid = launch_grid(program, launch);
    struct pieces pieces;
    pieces.point_count = 0;
    for (int64_t p = 0; p < grid_volume(&grid); p++) {
        if (is_later_replica(program, launch, p)) continue;
        tsr_coords point = grid_point(&grid, p);
        for (int u = 0; u < launch->use_count; u++)
            pieces.of[u][pieces.point_count] = launch_piece(program, launch, u, &point);
        pieces.point_count++;
    }

    struct overlaps overlaps = {0};
    for (int u = 0; u < launch->use_count; u++) {
        const struct use *use = &launch->uses[u];
        bool writes = use->privilege != TSR_PRIVILEGE_READ && !use->op;
        overlaps.writes_periodic |= writes && use_piece(program, use, 0)->periodic;
        for (int v = u; v < launch->use_count; v++)
            compare_uses(&overlaps, program, launch, &pieces, u, v);
    }
    return overlaps;
}

tsr_status overlaps_refusal(const struct overlaps *overlaps) {
    if (overlaps->writes_periodic) return TSR_ERROR_ARGUMENT;
    return overlaps->conflict_between || overlaps->conflict_within ? TSR_ERROR_CONFLICT : TSR_OK;
}
