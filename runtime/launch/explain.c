/* Tells the explainer where a launch's points run, and as which variants. */
#include "runtime/launch/launch.h"

#include <stdio.h>

enum reach { ONE_RANK, ONE_HOST, ONE_CLIQUE, SEVERAL_CLIQUES };

static enum reach reach_between(const tsr_machine *machine, int a, int b) {
    if (a == b) return ONE_RANK;
    if (machine->ranks[a]->host == machine->ranks[b]->host) return ONE_HOST;
    return machine->ranks[a]->clique == machine->ranks[b]->clique ? ONE_CLIQUE : SEVERAL_CLIQUES;
}

/* How far apart the points get that differ only along an axis. */
static const char *reach_along(const tsr_machine *machine, const struct placement *placement,
                               int axis) {
    static const char *const names[] = {"within a rank", "within a host", "within a clique",
                                        "across cliques"};
    int64_t stride[TSR_MAX_AXES];
    grid_strides(&placement->grid, stride);
    enum reach widest = ONE_RANK;
    for (int point = 0; point < placement->point_count; point++) {
        if (point / stride[axis] % placement->grid.at[axis] == 0) continue;
        enum reach reach = reach_between(machine, placement_rank(placement, point),
                                         placement_rank(placement, point - (int)stride[axis]));
        if (reach > widest) widest = reach;
    }
    return names[widest];
}

static const char *placer_of(const struct request *request) {
    const struct mapper *mapper = request->rt->mapper;
    if (request->desc.ranks.count) return "the program's .ranks";
    return mapper_places(mapper) ? mapper_title(mapper) : "default";
}

static void explain_grid(const struct request *request, const struct shape *shape,
                         const struct placement *placement) {
    const tsr_runtime *rt = request->rt;
    int used = 0;
    int most = 0;
    for (int rank = 0; rank < rt->rank_count; rank++) {
        struct point_range range = placement_points(placement, rank);
        used += range.end > range.first;
        most = (int)max64(most, range.end - range.first);
    }
    char summary[512];
    if (!shape->grid.count)
        snprintf(summary, sizeof summary, "one point on rank %d, by %.200s",
                 placement_rank(placement, 0), placer_of(request));
    else
        snprintf(summary, sizeof summary,
                 "grid %s on %d rank%s, at most %d point%s on each, by %.200s",
                 coords_text(&shape->grid).text, used, plural(used), most, plural(most),
                 placer_of(request));

    char detail[TSR_MAX_AXES * 64] = "";
    for (int a = 0, at = 0; a < shape->grid.count && used > 1; a++) {
        char number[24];
        snprintf(number, sizeof number, "axis %d", a);
        if (shape->grid.at[a] > 1)
            at += snprintf(detail + at, sizeof detail - (size_t)at, "%s%.32s %s", at ? "; " : "",
                           *shape->names[a] ? shape->names[a] : number,
                           reach_along(rt->machine, placement, a));
    }
    explain_placement(rt->explainer, summary, detail);
}

/* A plan keeps only this rank's points, so the whole placement is found again. */
void explain_index_launch(const struct request *request, const struct launch_plan *plan) {
    struct explainer *explainer = request->rt->explainer;
    if (explain_launch(explainer, request->task->name, launch_plan_key(request))) {
        struct shape shape;
        struct placement *placement =
            shape_find(request, &shape) ? NULL : place_points(request, &shape);
        if (placement) explain_grid(request, &shape, placement);
        placement_release(placement);
        shape_free(&shape);
    }
    for (int first = 0, end = 0; first < plan->point_count; first = end) {
        while (end < plan->point_count && plan->variants[end] == plan->variants[first])
            end++;
        explain_variant(explainer, request->task->infos[plan->variants[first]], end - first);
    }
}

void explain_single(const struct request *request, int rank, const struct variant *variant) {
    struct explainer *explainer = request->rt->explainer;
    if (explain_launch(explainer, request->task->name, digest_add(DIGEST_EMPTY, (uint64_t)rank))) {
        char summary[256];
        snprintf(summary, sizeof summary, "a single task on rank %d, by %.200s", rank,
                 placer_of(request));
        explain_placement(explainer, rank == EVERY_RANK ? "a replica on every rank" : summary, "");
    }
    if (rank == request->rt->rank || rank == EVERY_RANK)
        explain_variant(explainer, &variant->info, 1);
}
