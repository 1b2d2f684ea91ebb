/* Making spreads, and deriving them from one another. */
#include "regions/distribution.h"

struct spread spread_of_box(const struct box *box, int rank, int rank_count) {
    struct digest key = digest_bytes(DIGEST_EMPTY, box, sizeof *box);
    return spread_moved(&(struct spread){key, *box, NULL, 0, rank_count}, rank);
}

/* Makes a deal like the draft, which shares all that the draft points to. */
static struct spread make(const struct deal *draft) {
    struct deal *deal = memory_clone(draft, sizeof *draft);
    deal->references = 1;
    deal->owners = NULL;
    deal->tiling = tiling_retain(&draft->tiling);
    deal->repeat_axes = memory_string(draft->repeat_axes ? draft->repeat_axes : "");
    placement_retain(deal->placement);
    if (deal->table) deal->table->references++;

    struct digest key = digest_join(deal->tiling.key, deal->placement->key);
    key = digest_bytes(digest_add(key, deal->owners_only), deal->stride, sizeof deal->stride);
    if (deal->table) key = digest_join(key, deal->table->key);
    return (struct spread){key, deal->tiling.bounds, deal, 0, deal->placement->rank_count};
}

struct spread spread_of_deal(const struct tiling *tiling, struct placement *placement,
                             const int64_t stride[TSR_MAX_AXES], const char *repeat_axes) {
    struct deal draft = {.tiling = *tiling,
                         .placement = placement,
                         .repeats = placement->point_count / tiling->tile_count,
                         .repeat_axes = (char *)repeat_axes};
    for (int a = 0; a < placement->grid.count; a++)
        draft.stride[a] = placement->grid.at[a] > 1 ? stride[a] : 0;
    return make(&draft);
}

/* Returns the number of distinct picks. */
static int tabulate(struct deal_table *table, const int *picks, size_t count) {
    struct pair {
        int64_t pick, point;
    } *pairs = NEW_ARRAY(struct pair, count);
    for (size_t p = 0; p < count; p++)
        pairs[p] = (struct pair){picks[p] + 1, (int64_t)p};
    sort_by_first_word(pairs, count, sizeof *pairs);

    table->key = digest_bytes(DIGEST_EMPTY, picks, count * sizeof *picks);
    table->tile_of = NEW_ARRAY(int, count);
    table->points = NEW_ARRAY(int, count);
    table->first = NEW_ARRAY(int, count + 1);
    table->origin = NEW_ARRAY(int, count);
    int tiles = 0;
    for (size_t i = 0; i < count; i++) {
        if (!i || pairs[i].pick != pairs[i - 1].pick)
            table->origin[tiles++] = (int)pairs[i].pick - 1;
        table->first[tiles] = (int)i + 1;
        table->points[i] = (int)pairs[i].point;
        table->tile_of[pairs[i].point] = tiles - 1;
    }
    free(pairs);
    return tiles;
}

struct spread spread_of_picks(const struct tiling *tiling, struct placement *placement,
                              const int *picks) {
    struct deal draft = {.placement = placement, .repeats = 1, .table = NEW(struct deal_table)};
    int count = tabulate(draft.table, picks, (size_t)placement->point_count);
    struct box *boxes = NEW_ARRAY(struct box, (size_t)count);
    for (int t = 0; t < count; t++) {
        int origin = draft.table->origin[t];
        boxes[t] = origin < 0 ? box_emptied(&tiling->bounds) : tiling_tile(tiling, origin);
        if (!box_empty(&boxes[t]))
            draft.repeats = (int)max64(draft.repeats, deal_repeats(&draft, t));
    }
    draft.tiling = tiling_of_boxes(boxes, count);
    struct spread spread = make(&draft);
    tiling_release(&draft.tiling);
    return spread;
}

struct spread spread_of_boxes(struct box *boxes, int *ranks, size_t count, int rank_count) {
    struct tiling tiling = tiling_of_boxes(boxes, (int)count);
    struct placement *placement =
        placement_table(&(tsr_coords){1, {(int64_t)count}}, ranks, rank_count);
    struct spread spread = spread_of_deal(&tiling, placement, (int64_t[TSR_MAX_AXES]){1}, "");
    placement_release(placement);
    tiling_release(&tiling);
    return spread;
}

struct spread spread_owners(const struct spread *spread) {
    if (!spread_repeats(spread)) return spread_retain(spread);
    if (!spread->deal) return spread_moved(spread, 0);
    struct deal *deal = spread->deal;
    if (!deal->owners) {
        struct deal draft = *deal;
        draft.owners_only = true;
        draft.repeats = 1;
        *(deal->owners = NEW(struct spread)) = make(&draft);
    }
    return spread_retain(deal->owners);
}

/* Each element goes to the owner of the first tile that has it. */
static struct spread first_claims(const struct spread *spread) {
    box_list boxes = {0};
    index_list ranks = {0};
    for (int tile = 0; tile < spread_tile_count(spread); tile++) {
        struct box box = spread_tile(spread, tile);
        if (!box_empty(&box)) spread_subtract(spread, &box, EVERY_RANK, tile, &boxes);
        while (ranks.count < boxes.count)
            VEC_PUSH(&ranks, spread_owner(spread, tile));
    }
    return spread_of_boxes(boxes.at, ranks.at, boxes.count, spread->rank_count);
}

struct spread spread_core(const struct spread *spread) {
    if (spread_disjoint(spread)) return spread_retain(spread);
    struct deal draft = *spread->deal;
    if (draft.tiling.listing) return first_claims(spread);
    draft.tiling = tiling_without_halo(&draft.tiling);
    return make(&draft);
}

struct spread spread_retain(const struct spread *spread) {
    if (spread->deal) spread->deal->references++;
    return *spread;
}

void spread_release(struct spread *spread) {
    struct deal *deal = spread->deal;
    spread->deal = NULL;
    if (!deal || --deal->references) return;
    if (deal->table && !--deal->table->references) {
        free(deal->table->tile_of);
        free(deal->table->points);
        free(deal->table->first);
        free(deal->table->origin);
        free(deal->table);
    }
    if (deal->owners) spread_release(deal->owners);
    free(deal->owners);
    tiling_release(&deal->tiling);
    placement_release(deal->placement);
    free(deal->repeat_axes);
    free(deal);
}
