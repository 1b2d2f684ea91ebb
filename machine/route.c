/* See route.h. It must agree with tsr_view_offset. */
#include "machine/route.h"

enum { LAST = TSR_MAX_DIMS - 1, CHUNK = 16 };

static struct route_side side_of(const tsr_view *view, const int64_t lo[TSR_MAX_DIMS]) {
    bool tiled = view->order != TSR_ROW_MAJOR && view->order != TSR_COLUMN_MAJOR;
    bool morton = view->order == TSR_MORTON;
    int64_t size = view->element_size;
    struct route_side side = {
        .data = view->data,
        .spread = morton ? view->dims : 1,
        .swizzle = view->order == TSR_SWIZZLED ? (view->swizzle - CHUNK) & -size : 0,
    };
    int64_t step = size;
    for (int d = LAST; d >= 0; d--) {
        side.axis[d].tile = 1;
        if (d >= view->dims) continue;
        int64_t tile = tiled ? view->tile[d] : 1;
        side.axis[d] = (struct route_axis){lo[d] - view->lo[d], tile, view->stride[d] * size, step};
        step *= morton ? 2 : tile;
    }
    return side;
}

static int64_t distance_along(const struct route *route, const struct route_side *side, int d) {
    if (route->extent[d] == 1) return INT64_MAX;
    return side->axis[d].tile > 1 ? side->axis[d].step : llabs(side->axis[d].stride);
}

/* Of the axes from `place` on, puts there the one along which `side` is densest. */
static void bring_forward(struct route *route, const struct route_side *side, int place) {
    int best = place;
    for (int d = place + 1; d < TSR_MAX_DIMS; d++)
        if (distance_along(route, side, d) < distance_along(route, side, best)) best = d;

    struct route_axis to = route->to.axis[best];
    struct route_axis from = route->from.axis[best];
    int64_t extent = route->extent[best];
    route->to.axis[best] = route->to.axis[place];
    route->from.axis[best] = route->from.axis[place];
    route->extent[best] = route->extent[place];
    route->to.axis[place] = to;
    route->from.axis[place] = from;
    route->extent[place] = extent;
}

struct route route_plan(const struct conversion *conversion) {
    struct route route = {
        .to = side_of(&conversion->to, conversion->lo),
        .from = side_of(&conversion->from, conversion->lo),
        .size = conversion->to.element_size,
    };
    for (int d = 0; d < TSR_MAX_DIMS; d++)
        route.extent[d] = d < conversion->to.dims ? conversion->hi[d] - conversion->lo[d] : 1;
    for (int place = 0; place < LAST; place++)
        bring_forward(&route, place == 1 ? &route.from : &route.to, place);

    uint64_t bits =
        (uintptr_t)route.to.data | (uintptr_t)route.from.data | (uint64_t)route.size | CHUNK;
    route.word = (int64_t)(bits & -bits);
    return route;
}

bool route_is_strided(const struct route *route) {
    for (int d = 0; d < TSR_MAX_DIMS; d++)
        if (route->to.axis[d].tile > 1 || route->from.axis[d].tile > 1) return false;
    return true;
}

static struct block block_of(const struct route_side *side, int64_t unit) {
    struct block block = {.data = side->data};
    for (int d = 0; d < TSR_MAX_DIMS; d++) {
        block.data += side->axis[d].start * side->axis[d].stride;
        block.stride[LAST - d] = d ? side->axis[d].stride : unit;
    }
    return block;
}

bool route_as_move(const struct route *route, struct move *move) {
    static const tsr_dtype by_size[] = {[1] = TSR_U8, [2] = TSR_F16, [4] = TSR_I32, [8] = TSR_I64};
    if (!route_is_strided(route) || route->to.axis[0].stride != route->size ||
        route->from.axis[0].stride != route->size)
        return false;

    const int64_t *extent = route->extent;
    int64_t unit = min64(route->word, 8);
    *move = (struct move){
        .to = block_of(&route->to, unit),
        .from = block_of(&route->from, unit),
        .extent = {extent[3], extent[2], extent[1], extent[0] * (route->size / unit)},
        .dtype = by_size[unit],
    };
    return true;
}
