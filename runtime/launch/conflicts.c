/* Refuses launches whose result would depend on the order of their points.
 *
 * Two points may share elements only if both read them, or both reduce with one operator. One
 * point's accesses may overlap, and are then the same memory. Where they cannot be, that is refused
 * too: a reduction's memory holds no values, and a sparse piece or a stated layout has memory of
 * its own. */
#include "runtime/launch/launch.h"

#include <stdio.h>

static bool may_share(const struct operand_request *a, const struct operand_request *b) {
    if (a->privilege == PRIVILEGE_OUTLINE || b->privilege == PRIVILEGE_OUTLINE) return true;
    if (a->privilege == TSR_PRIVILEGE_APPEND || b->privilege == TSR_PRIVILEGE_APPEND) return true;
    return a->field != b->field || (a->privilege == b->privilege && a->op == b->op &&
                                    (a->privilege == TSR_PRIVILEGE_READ || a->op));
}

static bool has_layout(const tsr_task *task, const struct operand_request *operand) {
    for (int v = 0; task->has_layouts && v < task->variant_count; v++)
        if (variant_layout(&task->variants[v], operand->access)) return true;
    return false;
}

/* Returns why two different operands may not overlap even within one point; or NULL if they may. */
static const char *bar_to_aliasing(const struct request *request, const struct operand_request *a,
                                   const struct operand_request *b) {
    if (a == b) return NULL;
    if (a->op != b->op) return "a reduction may overlap only another with its operator";
    if (has_layout(request->task, a) || has_layout(request->task, b))
        return "an access with a layout may overlap another only if both read";
    if (!a->sets && !b->sets) return NULL;
    bool same = a->sets == b->sets && a->piece == b->piece && a->packed == b->packed;
    if (same && !a->projection && !b->projection) return NULL;
    return "a sparse or packed access may overlap only the very same piece, unless both read";
}

static struct short_text verb(const struct request *request,
                              const struct operand_request *operand) {
    struct short_text out;
    if (operand->op)
        snprintf(out.text, sizeof out.text, "reduces (%.100s)",
                 operator_name(request->rt, operand->op));
    else
        snprintf(out.text, sizeof out.text, "%s", operand_writes(operand) ? "writes" : "reads");
    return out;
}

struct clash {
    const struct operand_request *operand[2];
    int point[2];
    struct box where;
};

/* For an access that clashes with itself, where the program shows no overlap. */
static const char *cause_of(const struct request *request, const struct clash *clash,
                            const struct distribution *distribution) {
    const struct operand_request *operand = clash->operand[0];
    if (operand != clash->operand[1]) return "";
    if (request->desc.replicated && distribution_disjoint(distribution))
        return ": they are not replicas, because their pieces differ in another access";
    if (!operand->partition)
        return ": a region goes whole to every point, so give a partition of it, or use TSR_REDUCE";
    if (operand->partition->mesh && !operand->projection && distribution_repeats(distribution))
        return ": a shard's pieces repeat along the axes that it does not name, so leave those out "
               "of .axes, or set .replicated";
    if (!distribution_disjoint(distribution) && !distribution->point_map->tiling.box_tree)
        return ": halos overlap, so write through the same partition without its .halo";
    return "";
}

static tsr_status refuse_clash(const struct request *request,
                               const struct distribution *distribution, const struct clash *clash) {
    const struct operand_request *a = clash->operand[0];
    const struct operand_request *b = clash->operand[1];
    struct short_text where = box_text(&clash->where, a->field->info->frame.dims);
    struct field_label label = field_label(a->region, a->field);
    if (clash->point[0] == clash->point[1])
        return request_refuse(request, TSR_ERROR_CONFLICT,
                              "access %d %s %s of %s, which access %d %s: %s", a->access,
                              verb(request, a).text, where.text, label.text, b->access,
                              verb(request, b).text, bar_to_aliasing(request, a, b));

    tsr_coords first = grid_point(&distribution->point_map->placement->grid, clash->point[0]);
    tsr_coords second = grid_point(&distribution->point_map->placement->grid, clash->point[1]);
    return request_refuse(
        request, TSR_ERROR_CONFLICT,
        "its points conflict: point %s %s %s of %s (access %d), which point %s %s "
        "(access %d)%s",
        coords_text(&first).text, verb(request, a).text, where.text, label.text, a->access,
        coords_text(&second).text, verb(request, b).text, b->access,
        cause_of(request, clash, distribution));
}

static bool is_one_each(const struct distribution *a, const struct distribution *b) {
    return distribution_disjoint(a) && !distribution_repeats(a) && digest_equal(a->key, b->key);
}

static bool find_clash(const struct distribution *a, const struct distribution *b,
                       bool even_within_a_point, struct clash *clash) {
    if (is_one_each(a, b) && !even_within_a_point) return false;
    int point_count = a->point_map ? a->point_map->placement->point_count : 1;
    for (int point = 0; point < point_count; point++) {
        struct box piece = distribution_tile(a, distribution_tile_of_point(a, point));
        for (struct tile_walk walk = distribution_walk(b, &piece); tile_walk_next(&walk);) {
            int other = b->point_map ? point_map_point(b->point_map, walk.tile, 0) : 0;
            if (other == point && b->point_map && point_map_repeats(b->point_map, walk.tile) > 1)
                other = point_map_point(b->point_map, walk.tile, 1);
            if (other == point && !even_within_a_point) continue;
            clash->point[0] = point;
            clash->point[1] = other;
            clash->where = walk.part;
            return true;
        }
    }
    return false;
}

/* Two dense reductions of one point fold into one buffer, which cannot have two layouts. */
static bool find_shared_buffer(const struct request *request, const struct distribution *a,
                               const struct distribution *b, struct clash *clash) {
    const struct operand_request *const *operand = clash->operand;
    if (operand[0] == operand[1] || !operand[0]->op || !operand[1]->op ||
        !bar_to_aliasing(request, operand[0], operand[1]))
        return false;
    int point_count = a->point_map ? a->point_map->placement->point_count : 1;
    for (int point = 0; point < point_count; point++) {
        struct box ours = distribution_tile(a, distribution_tile_of_point(a, point));
        struct box theirs = distribution_tile(b, distribution_tile_of_point(b, point));
        clash->point[0] = clash->point[1] = point;
        clash->where = box_intersection(&ours, &theirs);
        if (!box_empty(&clash->where)) return true;
    }
    return false;
}

tsr_status conflicts_check(const struct request *request,
                           const struct distribution *distributions) {
    for (int i = 0; i < request->operand_count; i++) {
        for (int j = i; j < request->operand_count; j++) {
            const struct operand_request *a = &request->operands[i];
            const struct operand_request *b = &request->operands[j];
            if (a->sets || b->sets || a->field != b->field) continue;
            if (!box_overlaps(&distributions[i].bounds, &distributions[j].bounds)) continue;
            struct clash clash = {.operand = {a, b}};
            if (may_share(a, b)
                    ? find_shared_buffer(request, &distributions[i], &distributions[j], &clash)
                    : find_clash(&distributions[i], &distributions[j],
                                 bar_to_aliasing(request, a, b), &clash))
                return refuse_clash(request, &distributions[i], &clash);
        }
    }
    return TSR_OK;
}

tsr_status conflicts_check_sparse(const struct request *request,
                                  const struct requirement *requirements) {
    for (int i = 0; i < request->operand_count; i++) {
        for (int j = i; j < request->operand_count; j++) {
            const struct operand_request *a = &request->operands[i];
            const struct operand_request *b = &request->operands[j];
            if ((!a->sets && !b->sets) || may_share(a, b)) continue;
            bool barred = bar_to_aliasing(request, a, b);
            if (!barred && is_one_each(requirements[i].distribution, requirements[j].distribution))
                continue;

            const struct frame *frame = &a->field->info->frame;
            struct overlap found = overlap_find(
                &request->rt->data->exchange, frame,
                (const struct distribution *[]){requirements[i].distribution,
                                                requirements[j].distribution},
                (const struct footprint *[]){requirements[i].footprint, requirements[j].footprint});
            if (!found.across && !(found.any && barred)) continue;
            struct clash clash = {{a, b},
                                  {found.point[0], found.point[1]},
                                  frame_run_box(frame, (tsr_range){found.index, found.index + 1})};
            return refuse_clash(request, requirements[i].distribution, &clash);
        }
    }
    return TSR_OK;
}
