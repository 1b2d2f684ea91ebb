/* Reads of periodic halos, without a copy of each piece. Instances may reach past the region's
 * edges. The launch fetches the wrapped elements like any others, and copies them into those
 * margins. */
#include "runtime/launch/launch.h"

bool use_has_margins(const struct use *use) {
    return use->sets && use->sets->wrapped && use->partition && !use->projection && !use->packed &&
           use->privilege == TSR_PRIVILEGE_READ && !box_empty(&use->region->box) &&
           box_contains(&use->sets->tiling.bounds, &use->sets->frame.box);
}

/* A halo is no wider than the region, so a piece has up to three parts along each dimension. */
enum { MOST_PARTS = 3 * 3 * 3 * 3, MIDDLE = MOST_PARTS / 2 };

/* One part of a piece, and where in the region it comes from. Returns false if it is empty. */
static bool find_part(const struct box *piece, const struct box *region, int number,
                      struct box *part, struct box *source) {
    EACH_DIM(d) {
        int64_t shift = (number % 3 - 1) * region->hi[d];
        number /= 3;
        part->lo[d] = max64(piece->lo[d], shift);
        part->hi[d] = min64(piece->hi[d], shift + region->hi[d]);
        if (part->lo[d] >= part->hi[d]) return false;
        source->lo[d] = part->lo[d] - shift;
        source->hi[d] = part->hi[d] - shift;
    }
    return true;
}

struct spread margins_sources(const struct use *use, const struct spread *spread) {
    const struct placement *placement = spread->deal->placement;
    box_list boxes = {0};
    index_list ranks = {0};
    for (int point = 0; point < placement->point_count; point++) {
        const struct box *piece = &use->sets->wrapped[spread_tile_of_point(spread, point)];
        struct box part;
        struct box source;
        for (int number = 0; number < MOST_PARTS; number++) {
            if (!find_part(piece, &use->sets->frame.box, number, &part, &source)) continue;
            VEC_PUSH(&boxes, source);
            VEC_PUSH(&ranks, placement_rank(placement, point));
        }
    }
    return spread_of_boxes(boxes.at, ranks.at, boxes.count, placement->rank_count);
}

void margins_fill(const struct use *use, const struct box *piece, enum place place) {
    struct store *store = use->field->store;
    const struct box *region = &use->sets->frame.box;
    if (box_empty(piece) || box_contains(region, piece)) return;
    memory_unpin(store->memory);
    if (box_volume(piece) * store->info->size > store->memory->gpu_budget / 4) place = PLACE_HOST;
    struct span to = store_bind(store, piece, place);
    for (int number = 0; number < MOST_PARTS; number++) {
        struct box source;
        if (number == MIDDLE || !find_part(piece, region, number, &to.box, &source)) continue;
        struct span from = store_bind(store, &source, place);
        span_fetch(&from);
        spans_move(&to, &from, 1, 0);
    }
}
