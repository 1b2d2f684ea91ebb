/* Boxes with states that the caller defines, called cells, from which any box can be cut out.
 *
 * A cut changes only the cells that it overlaps, and a new cell is merged with its neighbours where
 * they have the same state and together make a box. So the number of cells follows the present
 * states, and not their history. Cells may leave gaps. Those with different states may overlap. */
#pragma once

#include "regions/box_index.h"

/* A cell is a struct that starts with a box_entry. */
struct cell_type {
    size_t size;
    bool (*same)(const void *a, const void *b);
    void (*unshare)(void *clone); /* gives a bytewise clone its own copy of what it owns; or NULL */
    void (*destroy)(void *cell);  /* frees the cell and what it owns */
};

struct cellmap {
    const struct cell_type *type;
    struct box_index index;
};

/* Adds a copy of a cell, which must overlap none that has the same state. Returns the cell that
 * then covers its box. Other cells with its state may be freed, and `scratch` is overwritten. */
void *cellmap_add(struct cellmap *map, const void *like, entry_list *scratch);

/* Replaces a cell by its parts that lie outside a box, which overlaps it. No other cell changes. */
void cellmap_cut(struct cellmap *map, void *cell, const struct box *hole);

static inline void cellmap_clear(struct cellmap *map) {
    box_index_clear(&map->index, map->type->destroy);
}

/* ---- Covering a box with entries that may overlap ---- */

/* It starts zeroed, and can be used again and again. */
struct cover {
    VEC(struct cover_candidate {
        const struct box_entry *entry;
        int preference;
    }) candidates;
    VEC(struct cover_part {
        struct box box;
        const void *entry; /* NULL in a gap */
    }) parts;
};

static inline void cover_offer(struct cover *cover, const void *entry, int preference) {
    VEC_PUSH(&cover->candidates, (struct cover_candidate){entry, preference});
}

/* Divides a box into parts, each with an entry of the highest preference among those that have been
 * offered there. The entries must all overlap the box. They are then no longer on offer. */
void cover_divide(struct cover *cover, const struct box *box);
void cover_free(struct cover *cover);
