/* What the files of memory/ share. */
#pragma once

#include "runtime/memory/store.h"

/* One instance's copy of one cell. An instance has a holding in every cell of its box. */
struct holding {
    struct instance *instance;
    bool valid;
    node_id writer;
    VEC(node_id) readers; /* since the writer */
};

/* A cell is blank, or has a valid holding, or both. */
struct store_cell {
    struct cell cell;
    VEC(struct holding) holdings;
    bool blank;
    struct element value; /* if blank */
};

static inline struct holding *cell_holding(const struct cell *cell,
                                           const struct instance *instance) {
    struct holding *holding = ((const struct store_cell *)cell)->holdings.at;
    while (holding->instance != instance)
        holding++;
    return holding;
}

/* ---- store.c ---- */

/* The box's cells, in the memory's scratch list. */
cell_list *store_carve(struct store *store, const struct box *box);
void store_unsettle(struct store *store);

/* Like span_write, for a node that copies in what other instances hold, and so leaves them valid.
 */
void span_refresh(const struct span *span);

/* Adds a cell to the memory's scratch list of sources, joined to its neighbours if it can be. */
void sources_add(struct memory *memory, const struct store_cell *cell, struct instance *instance);
void sources_copy_to(struct store *store, struct instance *instance);

/* ---- instance.c ---- */

struct instance *instance_create(struct store *store, const struct box *box, enum place place);

/* Takes it out of the store now, and frees it after its last user. Returns the node that does. */
node_id instance_retire(struct store *store, struct instance *instance);

/* ---- move.c ---- */

/* Each submits a node. */
void emit_fill(const struct span *to, struct element value);
void emit_refresh(const struct span *to, struct instance *from);
void emit_fold(const struct span *to, const struct span *from, tsr_op op); /* 0 overwrites */
