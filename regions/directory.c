/* Updates and queries a coherence directory's layers and its map of cells. */
#include "regions/directory.h"

#include <stdatomic.h>

enum { MAX_LAYERS = 16, MAX_LAYERS_OF_A_LOOP = 256 };

static void cell_unshare(void *clone) {
    struct directory_cell *cell = clone;
    VEC_UNSHARE(&cell->copies);
    cell->hinted_in = NULL;
    cell->stamp = 0;
}

static void cell_destroy(void *object) {
    struct directory_cell *cell = object;
    if (cell->hinted_in) {
        cell->hinted_in->hinted.at[cell->slot] = NULL;
        VEC_PUSH(&cell->hinted_in->free_slots, (int)cell->slot);
    }
    free(cell->copies.at);
    free(cell);
}

static bool cells_match(const void *first, const void *second) {
    const struct directory_cell *a = first;
    const struct directory_cell *b = second;
    if (a->owner != b->owner || a->copies.count != b->copies.count) return false;
    return !a->copies.count || !memcmp(a->copies.at, b->copies.at, a->copies.count * sizeof(int));
}

static const struct cell_type directory_cell_type = {sizeof(struct directory_cell), cells_match,
                                                     cell_unshare, cell_destroy};

static void give_slot(struct directory *directory, struct directory_cell *cell) {
    int_list *free_slots = &directory->free_slots;
    if (!free_slots->count) {
        VEC_PUSH(free_slots, (int)directory->hinted.count);
        VEC_PUSH(&directory->hinted, NULL);
    }
    cell->hinted_in = directory;
    cell->slot = (uint32_t)free_slots->at[--free_slots->count];
    directory->hinted.at[cell->slot] = cell;
}

static struct cell_hint hint_for(struct directory *directory, struct directory_cell *cell) {
    static _Atomic uint64_t stamps_made;
    if (!cell->hinted_in) give_slot(directory, cell);
    if (!cell->stamp) cell->stamp = ++stamps_made;
    return (struct cell_hint){cell->stamp, cell->slot};
}

/* The cell in a slot, if it has all of the box; or NULL. */
static inline struct directory_cell *cell_in_slot(const struct directory *directory, uint32_t slot,
                                                  const struct box *box) {
    struct directory_cell *cell =
        slot < directory->hinted.count ? directory->hinted.at[slot] : NULL;
    return cell && box_contains(&cell->entry.box, box) ? cell : NULL;
}

static void cut_cell(struct directory *directory, struct directory_cell *cell,
                     const struct box *hole) {
    cell->stamp = 0;
    cellmap_cut(&directory->map, cell, hole);
}

/* Returns the directory's scratch list. Cells are disjoint, so if the last cell that was asked
 * about has all of the box, there is no other. */
static entry_list *find_cells(struct directory *directory, const struct box *box) {
    struct directory_cell *last = cell_in_slot(directory, directory->last_slot, box);
    directory->cells.count = 0;
    if (last && !box_empty(box))
        VEC_PUSH(&directory->cells, last);
    else
        box_index_find(&directory->map.index, box, &directory->cells);
    return &directory->cells;
}

static void add_replica(struct directory_cell *cell, int rank) {
    VEC_PUSH(&cell->copies, rank);
    int *ranks = cell->copies.at;
    for (size_t i = cell->copies.count - 1; i > 0 && ranks[i - 1] > rank; i--) {
        ranks[i] = ranks[i - 1];
        ranks[i - 1] = rank;
    }
}

void directory_init(struct directory *directory, int dims, const struct box *bounds) {
    *directory = (struct directory){.dims = dims, .bounds = *bounds};
    directory->map =
        (struct cellmap){&directory_cell_type, box_index_empty(dims, &directory->counts)};
}

/* Forgets all that lies within a box, which a new layer is about to hide. */
static void drop_hidden(struct directory *directory, const struct box *box) {
    size_t kept = 0;
    VEC_EACH(layer, &directory->layers) {
        if (box_contains(box, &layer->distribution.bounds))
            distribution_release(&layer->distribution);
        else
            directory->layers.at[kept++] = *layer;
    }
    directory->layers.count = kept;
    if (directory->has_map && box_contains(box, &directory->bounds)) {
        cellmap_clear(&directory->map);
        directory->has_map = directory->drifts = false;
        directory->map_key = (struct digest){directory->has_long_loop, 0};
    }
}

void directory_destroy(struct directory *directory) {
    drop_hidden(directory, &directory->bounds);
    VEC_FREE(&directory->layers);
    VEC_FREE(&directory->hinted);
    VEC_FREE(&directory->free_slots);
    VEC_FREE(&directory->cells);
    VEC_FREE(&directory->neighbours);
    VEC_FREE(&directory->rest);
    VEC_FREE(&directory->next_rest);
    VEC_FREE(&directory->scratch.tiles);
    VEC_FREE(&directory->scratch.readers);
    VEC_FREE(&directory->scratch.owners);
    VEC_FREE(&directory->scratch.sources);
    VEC_FREE(&directory->scratch.boxes);
}

static struct digest add_layer_key(struct digest key, const struct layer *layer) {
    return digest_join(digest_add(key, layer->kind), layer->distribution.key);
}

struct digest directory_key(const struct directory *directory) {
    struct digest key = directory->map_key;
    VEC_EACH(layer, &directory->layers)
        key = add_layer_key(key, layer);
    return key;
}

/* Plans are sorted, so the order of the cells does not matter. Only the last layer can give a
 * transfer its pattern. */
struct digest directory_key_within(struct directory *directory, const struct box *box) {
    struct digest key = {directory->has_map + 2U * directory_is_flat(directory), 0};
    const entry_list *cells = find_cells(directory, box);
    VEC_EACH(each, cells) {
        const struct directory_cell *cell = *each;
        struct box part = box_intersection(&cell->entry.box, box);
        struct digest own =
            digest_bytes(digest_add(DIGEST_EMPTY, (uint64_t)cell->owner), &part, sizeof part);
        VEC_EACH(rank, &cell->copies)
            own = digest_add(own, (uint64_t)*rank);
        own = digest_add(own, own.b);
        key = (struct digest){key.a + own.a, key.b + own.b};
    }
    VEC_EACH(layer, &directory->layers)
        if (box_overlaps(&layer->distribution.bounds, box))
            key = digest_add(add_layer_key(key, layer),
                             layer + 1 == directory->layers.at + directory->layers.count);
    return key;
}

static bool has_one_more_copy(const struct directory_cell *cell, const struct directory_cell *other,
                              int rank) {
    if (cell->owner != other->owner || cell->copies.count != other->copies.count + 1 ||
        !cell_is_held(cell, rank, false))
        return false;
    VEC_EACH(holder, &other->copies)
        if (!cell_is_held(cell, *holder, false)) return false;
    return true;
}

/* A rank that reads a panel one tile after another moves the border between two cells, which needs
 * no search. The last tile leaves nothing of the cell that it is cut from, and is merged as usual.
 */
static bool extend_last_copy(struct directory *directory, struct directory_cell *cell,
                             const struct box *box, int rank) {
    if (!directory_hinted_cell(directory, &directory->last_copied)) return false;
    struct directory_cell *grown = directory->hinted.at[directory->last_copied.slot];
    struct box hull = grown->entry.box, rest[MOST_DIFFERENCE_BOXES];
    if (!box_contains(&cell->entry.box, box) || cell_is_held(cell, rank, false) ||
        !has_one_more_copy(grown, cell, rank) || !box_absorb(&hull, box) ||
        box_difference(&cell->entry.box, box, rest) != 1)
        return false;
    cut_cell(directory, cell, box);
    box_index_resize(&directory->map.index, &grown->entry, &hull);
    return true;
}

/* All cuts come before any new cell, since that may be merged with others that have been found. */
static void record_copy(struct directory *directory, const struct box *box, int rank) {
    entry_list *cells = find_cells(directory, box);
    if (cells->count == 1 && extend_last_copy(directory, cells->at[0], box, rank)) return;
    size_t count = 0;
    for (size_t c = 0; c < cells->count; c++) {
        struct directory_cell *cell = cells->at[c];
        if (cell_is_held(cell, rank, false)) continue;
        struct directory_cell *part = cells->at[count++] = memory_clone(cell, sizeof *cell);
        cell_unshare(part);
        part->entry.box = box_intersection(&cell->entry.box, box);
        add_replica(part, rank);
        cut_cell(directory, cell, box);
    }
    for (size_t c = 0; c < count; c++) {
        struct directory_cell *added =
            cellmap_add(&directory->map, cells->at[c], &directory->neighbours);
        if (count == 1) directory->last_copied = hint_for(directory, added);
        cell_destroy(cells->at[c]);
    }
}

static void record_box(struct directory *directory, const struct box *box, enum layer_kind kind,
                       int rank) {
    if (kind == LAYER_COPIED) {
        record_copy(directory, box, rank);
        return;
    }
    struct directory_cell written = {{.box = *box}, .owner = rank};
    const entry_list *cells = find_cells(directory, box);
    VEC_EACH(each, cells) {
        struct directory_cell *cell = *each;
        if (kind == LAYER_WRITTEN && cells_match(cell, &written) &&
            box_contains(&cell->entry.box, box))
            return;
        cut_cell(directory, cell, box);
    }
    if (kind == LAYER_WRITTEN) cellmap_add(&directory->map, &written, &directory->neighbours);
}

static void flatten_layer(struct directory *directory, const struct layer *layer) {
    const struct distribution *distribution = &layer->distribution;
    directory->map_key = add_layer_key(directory->map_key, layer);
    if (!distribution->point_map) {
        record_box(directory, &distribution->bounds, layer->kind, distribution->rank);
        return;
    }
    int_list ranks = {0};
    for (struct tile_walk walk = distribution_walk(distribution, &distribution->bounds);
         tile_walk_next(&walk);) {
        distribution_ranks(distribution, walk.tile, &ranks);
        VEC_EACH(rank, &ranks)
            record_box(directory, &walk.box, layer->kind, *rank);
    }
    VEC_FREE(&ranks);
}

/* Looks for a launch's layer that is flattened a second time. As in Brent's way of finding a cycle,
 * it remembers only one, and replaces it at intervals that double. */
static void look_for_loop(struct directory *directory) {
    if (directory->has_long_loop) {
        directory->drifts |= directory->layers.count > MAX_LAYERS;
        return;
    }
    const struct layer *newest = NULL;
    VEC_EACH(layer, &directory->layers) {
        if (!layer->distribution.point_map) continue;
        directory->has_long_loop |= digest_equal(layer->distribution.key, directory->loop_mark);
        newest = layer;
    }
    if (!newest) return;
    directory->flattenings++;
    if (!(directory->flattenings & (directory->flattenings - 1)))
        directory->loop_mark = newest->distribution.key;
}

static void flatten(struct directory *directory) {
    if (!directory->has_map) {
        directory->has_map = true;
        directory->map_key = digest_bytes(digest_add(DIGEST_EMPTY, (uint64_t)directory->dims),
                                          &directory->bounds, sizeof directory->bounds);
    }
    look_for_loop(directory);
    directory->map_key =
        digest_add(directory->map_key, directory->has_long_loop + 2U * directory->drifts);
    VEC_EACH(layer, &directory->layers) {
        flatten_layer(directory, layer);
        distribution_release(&layer->distribution);
    }
    directory->layers.count = 0;
}

static bool is_copy(enum layer_kind kind) {
    return kind == LAYER_COPIED || kind == LAYER_SHARED;
}

static bool is_on_every_rank(enum layer_kind kind) {
    return kind == LAYER_SHARED || kind == LAYER_EVERYWHERE;
}

/* A new layer makes an earlier one with the same distribution redundant. Dropping the earlier one
 * lets a loop return to the same state. */
static void drop_repeated(struct directory *directory, enum layer_kind kind,
                          const struct distribution *distribution) {
    size_t kept = 0;
    VEC_EACH(layer, &directory->layers) {
        bool is_redundant = !is_copy(kind) || layer->kind == kind;
        if (is_redundant && digest_equal(layer->distribution.key, distribution->key))
            distribution_release(&layer->distribution);
        else
            directory->layers.at[kept++] = *layer;
    }
    directory->layers.count = kept;
}

/* A long loop may keep many layers of index launches, if they lie side by side. */
static bool has_too_many_layers(const struct directory *directory, const struct box *newest) {
    if (directory->layers.count <= MAX_LAYERS) return false;
    if (!directory->has_long_loop || directory->drifts ||
        directory->layers.count > MAX_LAYERS_OF_A_LOOP)
        return true;
    int piled = 0;
    VEC_EACH(layer, &directory->layers)
        piled +=
            !layer->distribution.point_map || box_overlaps(&layer->distribution.bounds, newest);
    return piled > MAX_LAYERS;
}

static void add_layer(struct directory *directory, enum layer_kind kind,
                      const struct distribution *distribution) {
    enum { FEW_POINTS = 64 };
    if (directory->added)
        VEC_PUSH(directory->added, (struct layer){kind, distribution_retain(distribution)});
    if (!is_copy(kind) && distribution_complete(distribution))
        drop_hidden(directory, &distribution->bounds);
    else
        drop_repeated(directory, kind, distribution);
    bool bare = !directory->layers.count;
    if (is_on_every_rank(kind) && bare && !directory->has_map) return;

    VEC_PUSH(&directory->layers, (struct layer){kind, distribution_retain(distribution)});
    bool goes_on_map =
        bare && directory->has_map &&
        (!distribution->point_map ||
         (directory->drifts && distribution->point_map->placement->point_count <= FEW_POINTS));
    if (goes_on_map || has_too_many_layers(directory, &distribution->bounds)) flatten(directory);
}

void directory_repeat(struct directory *directory, const layer_list *added) {
    VEC_EACH(layer, added)
        add_layer(directory, layer->kind, &layer->distribution);
}

/* Whether each of a few tiles is held by its own rank alone. A loop of such launches on many parts
 * of a field then adds no layers, so it has one state however long it is. A launch on the whole
 * field is left out, since its layer replaces the map. */
static bool owns_tiles(struct directory *directory, const struct distribution *distribution) {
    enum { MOST_TILES = 256 };
    if (!directory->has_map || !distribution->point_map || distribution_repeats(distribution) ||
        distribution_tile_count(distribution) > MOST_TILES ||
        box_contains(&distribution->bounds, &directory->bounds))
        return false;
    rank_box_list *sources = &directory->scratch.sources;
    for (struct tile_walk walk = distribution_walk(distribution, &distribution->bounds);
         tile_walk_next(&walk);)
        if (!directory_sources(directory, &walk.box, distribution_owner(distribution, walk.tile),
                               sources) ||
            sources->count)
            return false;
    return true;
}

static bool is_everywhere(const struct distribution *distribution) {
    return !distribution->point_map && distribution->rank == EVERY_RANK;
}

void directory_write(struct directory *directory, const struct distribution *distribution) {
    if (box_empty(&distribution->bounds) || directory_owns(directory, distribution)) return;
    if (is_everywhere(distribution)) {
        add_layer(directory, LAYER_EVERYWHERE, distribution);
        return;
    }
    if (owns_tiles(directory, distribution)) return;
    struct distribution owners = distribution_owners(distribution);
    add_layer(directory, LAYER_WRITTEN, &owners);
    distribution_release(&owners);
    if (distribution_repeats(distribution)) add_layer(directory, LAYER_COPIED, distribution);
}

void directory_copy(struct directory *directory, const struct distribution *distribution) {
    add_layer(directory, is_everywhere(distribution) ? LAYER_SHARED : LAYER_COPIED, distribution);
}

/* Returns whether any cell had copies. */
static bool drop_cell_copies(struct directory *directory, const struct box *box) {
    rank_box_list owned = {0};
    const entry_list *cells = find_cells(directory, box);
    VEC_EACH(each, cells) {
        const struct directory_cell *cell = *each;
        if (cell->copies.count)
            VEC_PUSH(&owned,
                     (struct rank_box){box_intersection(&cell->entry.box, box), cell->owner});
    }
    VEC_EACH(part, &owned)
        record_box(directory, &part->box, LAYER_WRITTEN, part->rank);
    bool had_copies = owned.count;
    VEC_FREE(&owned);
    return had_copies;
}

static bool is_spared(const struct layer *layer, const digest_list *spared) {
    if (!spared) return false;
    VEC_EACH(key, spared)
        if (digest_equal(*key, layer->distribution.key)) return true;
    return layer->kind == LAYER_SHARED;
}

struct box directory_drop_copies(struct directory *directory, const struct box *box,
                                 const digest_list *spared) {
    struct box dropped = *box;
    if (drop_cell_copies(directory, box))
        directory->map_key = digest_bytes(directory->map_key, box, sizeof *box);
    size_t kept = 0;
    VEC_EACH(layer, &directory->layers) {
        const struct box *bounds = &layer->distribution.bounds;
        if (!is_copy(layer->kind) || !box_overlaps(bounds, box) || is_spared(layer, spared)) {
            directory->layers.at[kept++] = *layer;
            continue;
        }
        dropped = box_hull(&dropped, bounds);
        distribution_release(&layer->distribution);
    }
    directory->layers.count = kept;
    return dropped;
}

bool directory_cell_has(struct directory *directory, const struct box *box, int rank, bool alone,
                        struct cell_hint *hint) {
    struct directory_cell *cell = cell_in_slot(directory, hint->slot, box);
    if (!cell) {
        const entry_list *cells = find_cells(directory, box);
        cell = cells->count == 1 ? cells->at[0] : NULL;
        if (!cell || !box_contains(&cell->entry.box, box)) return false;
        directory->last_slot = hint_for(directory, cell).slot;
    }
    *hint = hint_for(directory, cell);
    return cell_is_held(cell, rank, alone);
}

static bool is_on_one_rank(const struct distribution *distribution) {
    return !distribution->point_map && distribution->rank != EVERY_RANK;
}

bool directory_owns(struct directory *directory, const struct distribution *distribution) {
    if (!is_on_one_rank(distribution)) return false;
    if (directory_is_flat(directory))
        return directory_cell_has(directory, &distribution->bounds, distribution->rank, true,
                                  &(struct cell_hint){0});
    for (size_t i = directory->layers.count; i-- > 0;) {
        const struct layer *layer = &directory->layers.at[i];
        if (box_overlaps(&layer->distribution.bounds, &distribution->bounds))
            return layer->kind == LAYER_WRITTEN &&
                   digest_equal(layer->distribution.key, distribution->key);
    }
    return false;
}

bool directory_have(struct directory *directory, const struct distribution *distribution) {
    if (box_empty(&distribution->bounds)) return true;
    if (directory_is_flat(directory) && is_on_one_rank(distribution))
        return directory_cell_has(directory, &distribution->bounds, distribution->rank, false,
                                  &(struct cell_hint){0});
    for (size_t i = directory->layers.count; i-- > 0;) {
        const struct layer *layer = &directory->layers.at[i];
        const struct box *bounds = &layer->distribution.bounds;
        if (digest_equal(layer->distribution.key, distribution->key)) return true;
        if (is_on_every_rank(layer->kind) && box_contains(bounds, &distribution->bounds))
            return true;
        if (layer->kind == LAYER_WRITTEN && box_overlaps(bounds, &distribution->bounds))
            return owns_tiles(directory, distribution);
    }
    return !directory->has_map || owns_tiles(directory, distribution);
}

static bool any_overlaps(const box_list *boxes, const struct box *other) {
    VEC_EACH(box, boxes)
        if (box_overlaps(box, other)) return true;
    return false;
}

/* Whether a box and a rank's many tiles lie across each other, as a row and columns do. */
static bool crosses_tiles(const struct distribution *written, const struct box *box) {
    if (distribution_tile_count(written) / CROSSING_FROM < written->rank_count) return false;
    struct tile_walk walk = distribution_walk(written, box);
    return tile_walk_next(&walk) && box_lies_across(&walk.box, box) &&
           box_lies_across(box, &walk.box);
}

static void list_tile_owners(const struct distribution *written, const struct box *box, int rank,
                             rank_box_list *sources) {
    for (struct tile_walk walk = distribution_walk(written, box); tile_walk_next(&walk);) {
        int owner = distribution_owner(written, walk.tile);
        if (owner != rank) VEC_PUSH(sources, (struct rank_box){walk.part, owner});
    }
}

static void list_owners(const struct distribution *written, const box_list *boxes, int rank,
                        rank_box_list *sources) {
    VEC_EACH(box, boxes) {
        if (!crosses_tiles(written, box)) {
            list_tile_owners(written, box, rank, sources);
            continue;
        }
        struct distribution joined = distribution_coalesce(written);
        list_tile_owners(&joined, box, rank, sources);
        distribution_release(&joined);
    }
}

/* Subtracts a layer's tiles on `rank` from `rest`. With EVERY_RANK, it subtracts all the tiles. */
static void subtract_layer(struct directory *directory, const struct distribution *distribution,
                           int rank) {
    if (rank == EVERY_RANK && distribution_complete(distribution)) {
        box_list_subtract(&directory->rest, 0, &distribution->bounds);
        return;
    }
    box_list next_rest = directory->next_rest;
    next_rest.count = 0;
    VEC_EACH(box, &directory->rest)
        distribution_subtract(distribution, box, rank, MAX_POINTS, &next_rest);
    directory->next_rest = directory->rest;
    directory->rest = next_rest;
}

static bool list_cell_owners(struct directory *directory, const struct box *box, int rank,
                             rank_box_list *sources) {
    int64_t shared = box_volume(box);
    const entry_list *cells = find_cells(directory, box);
    VEC_EACH(each, cells) {
        const struct directory_cell *cell = *each;
        struct box part = box_intersection(box, &cell->entry.box);
        if (!cell->copies.count) shared -= box_volume(&part);
        if (!cell_is_held(cell, rank, false))
            VEC_PUSH(sources, (struct rank_box){part, cell->owner});
    }
    return !shared;
}

bool directory_sources(struct directory *directory, const struct box *box, int rank,
                       rank_box_list *sources) {
    box_list *rest = &directory->rest;
    bool alone = true;
    sources->count = rest->count = 0;
    VEC_PUSH(rest, *box);

    for (size_t i = directory->layers.count; i-- > 0;) {
        const struct layer *layer = &directory->layers.at[i];
        if (!any_overlaps(rest, &layer->distribution.bounds)) continue;
        alone &= layer->kind == LAYER_WRITTEN;
        if (layer->kind == LAYER_WRITTEN) list_owners(&layer->distribution, rest, rank, sources);
        if (layer->kind != LAYER_COPIED)
            subtract_layer(directory, &layer->distribution, EVERY_RANK);
        else if (rank != NO_RANK)
            subtract_layer(directory, &layer->distribution, rank);
    }
    if (!directory->has_map) return alone && !rest->count;
    VEC_EACH(part, rest)
        alone &= list_cell_owners(directory, part, rank, sources);
    return alone;
}

void directory_owned(struct directory *directory, const struct box *bounds, int rank,
                     box_list *owned) {
    int_list tiles = {0};
    owned->count = 0;
    VEC_EACH(layer, &directory->layers) {
        if (layer->kind != LAYER_WRITTEN || !box_overlaps(&layer->distribution.bounds, bounds))
            continue;
        distribution_tiles(&layer->distribution, rank, &tiles);
        VEC_EACH(tile, &tiles) {
            struct box box = distribution_tile(&layer->distribution, *tile);
            if (!owned->count || !box_absorb(&owned->at[owned->count - 1], &box))
                VEC_PUSH(owned, box);
        }
    }
    VEC_FREE(&tiles);

    const entry_list *cells = find_cells(directory, bounds);
    VEC_EACH(each, cells) {
        const struct directory_cell *cell = *each;
        if (cell->owner == rank) VEC_PUSH(owned, cell->entry.box);
    }
}
