/* Refuses launches whose result would depend on the order of their points.
 *
 * Two points may share elements only if both read them, or both reduce with one operator. One
 * point's accesses may overlap, and are then the same memory; but a reduction's memory holds no
 * values, so it may overlap only its like. */
#include "runtime/launch/launch.h"

static bool may_share(const struct use *a, const struct use *b) {
    return a->privilege == b->privilege && a->op == b->op &&
           (a->privilege == TSR_PRIVILEGE_READ || a->privilege == TSR_PRIVILEGE_REDUCE);
}

static const char *verb(const struct use *use) {
    static const char *const reduces[] = {NULL, "reduces (sum)", "reduces (prod)", "reduces (min)",
                                          "reduces (max)"};
    if (use->op) return reduces[use->op];
    return use->privilege == TSR_PRIVILEGE_READ ? "reads" : "writes";
}

struct clash {
    int use[2], point[2];
    struct box where;
};

static tsr_status refuse_clash(const struct request *request, const struct spread *spreads,
                               const struct clash *clash) {
    const struct use *a = &request->uses[clash->use[0]];
    const struct use *b = &request->uses[clash->use[1]];
    struct short_text where = box_text(&clash->where, a->field->dims);
    if (clash->point[0] == clash->point[1])
        return request_refuse(
            request, TSR_ERROR_CONFLICT,
            "access %d %s %s of region \"%s\", which access %d %s: a reduction may "
            "overlap only another with its operator",
            clash->use[0], verb(a), where.text, a->field->name, clash->use[1], verb(b));

    const tsr_coords *grid = &spreads->deal->placement->grid;
    tsr_coords first = grid_point(grid, clash->point[0]);
    tsr_coords second = grid_point(grid, clash->point[1]);
    return request_refuse(request, TSR_ERROR_CONFLICT,
                          "its points conflict: point %s %s %s of region \"%s\" (access %d), which "
                          "point %s %s (access %d)",
                          coords_text(&first).text, verb(a), where.text, a->field->name,
                          clash->use[0], coords_text(&second).text, verb(b), clash->use[1]);
}

static bool find_clash(const struct spread *a, const struct spread *b, bool even_within_a_point,
                       struct clash *clash) {
    bool one_each = spread_disjoint(a) && !spread_repeats(a) && digest_equal(a->key, b->key);
    if (one_each && !even_within_a_point) return false;

    int point_count = a->deal ? a->deal->placement->point_count : 1;
    for (int point = 0; point < point_count; point++) {
        struct box piece = spread_tile(a, spread_tile_of_point(a, point));
        for (struct tile_walk walk = spread_walk(b, &piece); tile_walk_next(&walk);) {
            int other = b->deal ? deal_point(b->deal, walk.tile, 0) : 0;
            if (other == point && spread_repeats(b)) other = deal_point(b->deal, walk.tile, 1);
            if (other == point && !even_within_a_point) continue;
            clash->point[0] = point;
            clash->point[1] = other;
            clash->where = walk.part;
            return true;
        }
    }
    return false;
}

tsr_status conflicts_check(const struct request *request, const struct spread *spreads) {
    for (int i = 0; i < request->use_count; i++) {
        for (int j = i; j < request->use_count; j++) {
            const struct use *a = &request->uses[i];
            const struct use *b = &request->uses[j];
            if (a->field != b->field || may_share(a, b)) continue;
            if (!box_overlaps(&spreads[i].bounds, &spreads[j].bounds)) continue;
            struct clash clash = {.use = {i, j}};
            if (find_clash(&spreads[i], &spreads[j], a->op || b->op, &clash))
                return refuse_clash(request, spreads, &clash);
        }
    }
    return TSR_OK;
}
