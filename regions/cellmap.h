/* A box divided into disjoint cells, each of which has a state that the caller defines.
 *
 * Dimension 0 is cut into sorted slabs, each slab is cut along dimension 1, and so on, so a lookup
 * is one binary search for each dimension, or two where there are many slabs. Cells are listed in
 * row-major order, and stay where they are in memory until the map is coalesced. */
#pragma once

#include "regions/box.h"

/* The first member of the user's struct. */
struct cell {
    struct box box;
};

struct cell_type {
    size_t size;
    void (*unshare)(struct cell *clone); /* gives a bytewise clone its own copy of what it owns */
    void (*destroy)(struct cell *cell);
    bool (*same)(void *context, struct cell *a, struct cell *b); /* whether they may be joined */
};

struct slabs {
    size_t count, capacity;
    bool paged; /* each slab is cut further along the same dimension, so that a split moves few */
    struct slab {
        int64_t hi; /* it starts where the one before ends */
        union {
            struct slabs *inner;
            struct cell *cell; /* in the last dimension */
        };
    } * at;
};

struct cellmap {
    const struct cell_type *type;
    int dims;
    struct box bounds;
    struct slabs *root;
    size_t cell_count, coalesce_at;
    size_t wide_visits; /* cells visited by boxes that had many, since the last coalescing */
};

typedef VEC(struct cell *) cell_list;

/* Starts with one cell, whose state is all zeros, and returns it. */
struct cell *cellmap_init(struct cellmap *map, const struct cell_type *type, int dims,
                          const struct box *bounds);
void cellmap_destroy(struct cellmap *map);

/* Each replaces the list's contents. The box is within the bounds, and not empty.
 * `find` gives the cells that overlap the box; `split` first splits those cells, so
 * that together they are exactly the box. */
void cellmap_find(struct cellmap *map, const struct box *box, cell_list *cells);
void cellmap_split(struct cellmap *map, const struct box *box, cell_list *cells);

/* The cell that has an element. */
struct cell *cellmap_at(const struct cellmap *map, const int64_t element[TSR_MAX_DIMS]);

/* Whether the map has grown a lot, or visiting its cells has cost far more than splitting them
 * again would. */
static inline bool cellmap_is_fragmented(const struct cellmap *map) {
    return map->cell_count >= map->coalesce_at || map->wide_visits > 256 * map->cell_count;
}

/* If the map is fragmented, joins neighbouring cells whose states are the same. */
void cellmap_coalesce(struct cellmap *map, void *context);
