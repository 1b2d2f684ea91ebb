/* Layers over a map of cells. */
#include "regions/directory.h"

enum { MAX_LAYERS = 16 };

struct held_cell {
    struct cell cell;
    bool owned; /* if not, it is held everywhere */
    int owner;
    index_list copies; /* normal, and without the owner */
};

static void held_unshare(struct cell *clone) {
    VEC_UNSHARE(&((struct held_cell *)clone)->copies);
}

static void held_destroy(struct cell *cell) {
    free(((struct held_cell *)cell)->copies.at);
}

static bool held_same(void *context, struct cell *first, struct cell *second) {
    (void)context;
    const struct held_cell *a = (struct held_cell *)first;
    const struct held_cell *b = (struct held_cell *)second;
    if (!a->owned || !b->owned) return a->owned == b->owned;
    if (a->owner != b->owner || a->copies.count != b->copies.count) return false;
    return !a->copies.count || !memcmp(a->copies.at, b->copies.at, a->copies.count * sizeof(int));
}

static const struct cell_type held_type = {sizeof(struct held_cell), held_unshare, held_destroy,
                                           held_same};

static bool held_by(const struct held_cell *cell, int rank) {
    return !cell->owned || cell->owner == rank || index_list_find(&cell->copies, rank) >= 0;
}

static void held_add(struct held_cell *cell, int rank) {
    if (held_by(cell, rank)) return;
    VEC_PUSH(&cell->copies, rank);
    int *ranks = cell->copies.at;
    for (size_t i = cell->copies.count - 1; i > 0 && ranks[i - 1] > rank; i--) {
        ranks[i] = ranks[i - 1];
        ranks[i - 1] = rank;
    }
}

void holders_init(struct holders *holders, int dims, const struct box *bounds) {
    *holders = (struct holders){.dims = dims, .bounds = *bounds};
}

/* Forgets all that lies within a box, which a new layer is about to hide. */
static void drop_hidden(struct holders *holders, const struct box *box) {
    size_t kept = 0;
    VEC_EACH(layer, &holders->layers) {
        if (box_contains(box, &layer->spread.bounds))
            spread_release(&layer->spread);
        else
            holders->layers.at[kept++] = *layer;
    }
    holders->layers.count = kept;
    if (holders->map.root && box_contains(box, &holders->bounds)) {
        cellmap_destroy(&holders->map);
        holders->map_key = DIGEST_EMPTY;
    }
}

void holders_destroy(struct holders *holders) {
    drop_hidden(holders, &holders->bounds);
    VEC_FREE(&holders->layers);
    VEC_FREE(&holders->cells);
    VEC_FREE(&holders->rest);
    VEC_FREE(&holders->less);
    VEC_FREE(&holders->room.tiles);
    VEC_FREE(&holders->room.readers);
    VEC_FREE(&holders->room.owners);
    VEC_FREE(&holders->room.sources);
    VEC_FREE(&holders->room.share);
}

static struct digest add_layer_key(struct digest key, const struct layer *layer) {
    return digest_join(digest_add(key, layer->kind), layer->spread.key);
}

struct digest holders_key(const struct holders *holders) {
    struct digest key = holders->map_key;
    VEC_EACH(layer, &holders->layers)
        key = add_layer_key(key, layer);
    return key;
}

static void paint_box(struct holders *holders, const struct box *box, enum layer_kind kind,
                      int rank) {
    cellmap_carve(&holders->map, box, &holders->cells);
    VEC_EACH(found, &holders->cells) {
        struct held_cell *cell = (struct held_cell *)*found;
        if (kind == LAYER_COPIED) {
            held_add(cell, rank);
            continue;
        }
        cell->owned = kind == LAYER_WRITTEN;
        cell->owner = rank;
        cell->copies.count = 0;
    }
}

static void paint(struct holders *holders, const struct layer *layer) {
    const struct spread *spread = &layer->spread;
    holders->map_key = add_layer_key(holders->map_key, layer);
    if (!spread->deal) {
        paint_box(holders, &spread->bounds, layer->kind, spread->rank);
        return;
    }
    index_list ranks = {0};
    for (struct tile_walk walk = spread_walk(spread, &spread->bounds); tile_walk_next(&walk);) {
        spread_ranks(spread, walk.tile, &ranks);
        VEC_EACH(rank, &ranks)
            paint_box(holders, &walk.box, layer->kind, *rank);
    }
    VEC_FREE(&ranks);
}

static void flatten(struct holders *holders) {
    if (!holders->map.root) {
        cellmap_init(&holders->map, &held_type, holders->dims, &holders->bounds);
        holders->map_key = digest_bytes(digest_add(DIGEST_EMPTY, (uint64_t)holders->dims),
                                        &holders->bounds, sizeof holders->bounds);
    }
    VEC_EACH(layer, &holders->layers) {
        paint(holders, layer);
        spread_release(&layer->spread);
    }
    holders->layers.count = 0;
    cellmap_tidy(&holders->map, NULL);
}

/* A layer says all that an earlier one like it did. Dropping that lets a loop's state
 * come round. */
static void drop_like(struct holders *holders, enum layer_kind kind, const struct spread *spread) {
    size_t kept = 0;
    VEC_EACH(layer, &holders->layers) {
        bool says_less = kind != LAYER_COPIED || layer->kind == LAYER_COPIED;
        if (says_less && digest_equal(layer->spread.key, spread->key))
            spread_release(&layer->spread);
        else
            holders->layers.at[kept++] = *layer;
    }
    holders->layers.count = kept;
}

static void add_layer(struct holders *holders, enum layer_kind kind, const struct spread *spread) {
    if (kind != LAYER_COPIED && spread_complete(spread))
        drop_hidden(holders, &spread->bounds);
    else
        drop_like(holders, kind, spread);
    bool bare = !holders->layers.count;
    if (kind == LAYER_EVERYWHERE && bare && !holders->map.root) return;

    VEC_PUSH(&holders->layers, (struct layer){kind, spread_retain(spread)});
    bool single_on_map = bare && holders->map.root && !spread->deal;
    if (single_on_map || holders->layers.count > MAX_LAYERS) flatten(holders);
}

static bool is_everywhere(const struct spread *spread) {
    return !spread->deal && spread->rank == EVERY_RANK;
}

void holders_write(struct holders *holders, const struct spread *spread) {
    if (box_empty(&spread->bounds)) return;
    if (is_everywhere(spread)) {
        add_layer(holders, LAYER_EVERYWHERE, spread);
        return;
    }
    struct spread owners = spread_owners(spread);
    add_layer(holders, LAYER_WRITTEN, &owners);
    spread_release(&owners);
    if (spread_repeats(spread)) add_layer(holders, LAYER_COPIED, spread);
}

void holders_copy(struct holders *holders, const struct spread *spread) {
    add_layer(holders, is_everywhere(spread) ? LAYER_EVERYWHERE : LAYER_COPIED, spread);
}

bool holders_have(const struct holders *holders, const struct spread *spread) {
    if (box_empty(&spread->bounds)) return true;
    for (size_t i = holders->layers.count; i-- > 0;) {
        const struct layer *layer = &holders->layers.at[i];
        const struct box *bounds = &layer->spread.bounds;
        if (digest_equal(layer->spread.key, spread->key)) return true;
        if (layer->kind == LAYER_EVERYWHERE && box_contains(bounds, &spread->bounds)) return true;
        if (layer->kind == LAYER_WRITTEN && box_overlaps(bounds, &spread->bounds)) return false;
    }
    return !holders->map.root;
}

static bool any_overlaps(const box_list *boxes, const struct box *other) {
    VEC_EACH(box, boxes)
        if (box_overlaps(box, other)) return true;
    return false;
}

static void list_owners(const struct spread *written, const box_list *boxes, int rank,
                        leg_list *sources) {
    VEC_EACH(box, boxes) {
        for (struct tile_walk walk = spread_walk(written, box); tile_walk_next(&walk);) {
            int owner = spread_owner(written, walk.tile);
            if (owner != rank) VEC_PUSH(sources, (struct leg){walk.part, owner});
        }
    }
}

/* Takes from the rest what a layer gives `rank`, or with EVERY_RANK, all that it covers. */
static void subtract_layer(struct holders *holders, const struct spread *spread, int rank) {
    if (rank == EVERY_RANK && spread_complete(spread)) {
        box_list_subtract(&holders->rest, 0, &spread->bounds);
        return;
    }
    box_list less = holders->less;
    less.count = 0;
    VEC_EACH(box, &holders->rest)
        spread_subtract(spread, box, rank, MAX_POINTS, &less);
    holders->less = holders->rest;
    holders->rest = less;
}

static bool list_cell_owners(struct holders *holders, const struct box *box, int rank,
                             leg_list *sources) {
    bool alone = true;
    cellmap_find(&holders->map, box, &holders->cells);
    VEC_EACH(found, &holders->cells) {
        const struct held_cell *cell = (struct held_cell *)*found;
        alone &= cell->owned && !cell->copies.count;
        if (held_by(cell, rank)) continue;
        VEC_PUSH(sources, (struct leg){box_intersection(box, &cell->cell.box), cell->owner});
    }
    return alone;
}

bool holders_sources(struct holders *holders, const struct box *box, int rank, leg_list *sources) {
    box_list *rest = &holders->rest;
    bool alone = true;
    sources->count = rest->count = 0;
    VEC_PUSH(rest, *box);

    for (size_t i = holders->layers.count; i-- > 0;) {
        const struct layer *layer = &holders->layers.at[i];
        if (!any_overlaps(rest, &layer->spread.bounds)) continue;
        alone &= layer->kind == LAYER_WRITTEN;
        if (layer->kind == LAYER_WRITTEN) list_owners(&layer->spread, rest, rank, sources);
        if (layer->kind != LAYER_COPIED)
            subtract_layer(holders, &layer->spread, EVERY_RANK);
        else if (rank != NO_RANK)
            subtract_layer(holders, &layer->spread, rank);
    }
    if (!holders->map.root) return alone && !rest->count;
    VEC_EACH(part, rest)
        alone &= list_cell_owners(holders, part, rank, sources);
    return alone;
}

void holders_owned(struct holders *holders, const struct box *bounds, int rank, box_list *owned) {
    index_list tiles = {0};
    owned->count = 0;
    VEC_EACH(layer, &holders->layers) {
        if (layer->kind != LAYER_WRITTEN || !box_overlaps(&layer->spread.bounds, bounds)) continue;
        spread_tiles(&layer->spread, rank, &tiles);
        VEC_EACH(tile, &tiles)
            VEC_PUSH(owned, spread_tile(&layer->spread, *tile));
    }
    VEC_FREE(&tiles);
    if (!holders->map.root) return;

    cellmap_find(&holders->map, bounds, &holders->cells);
    VEC_EACH(found, &holders->cells) {
        const struct held_cell *cell = (struct held_cell *)*found;
        if (cell->owned && cell->owner == rank) VEC_PUSH(owned, cell->cell.box);
    }
}
