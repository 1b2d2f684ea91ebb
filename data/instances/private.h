/* What the files of instances/ share. */
#pragma once

#include "data/instances/recording.h"

static inline struct replica *cell_replica(const struct cell *cell,
                                           const struct instance *instance) {
    struct replica *replica = ((const struct store_cell *)cell)->replicas.at;
    while (replica->instance != instance)
        replica++;
    return replica;
}

static inline bool elements_equal(struct element a, struct element b) {
    return !memcmp(a.bytes, b.bytes, sizeof a.bytes);
}

/* ---- store.c ---- */

/* The box's cells, in the memory's scratch list. */
cell_list *store_carve(struct store *store, const struct box *box);
void store_consolidate_later(struct store *store);

/* Call this when a store's cells or replicas have moved. It invalidates the store's lookups. */
static inline void store_changed(struct store *store) {
    store->version = memory_new_serial(store->memory);
}

/* ---- lookup.c ---- */

const struct cell_lookup *span_lookup(const struct span *span); /* in the memory's scratch */

/* ---- bind.c ---- */

/* Adds a cell to the memory's scratch list of sources, joined to its neighbours if it can be. */
void sources_add(struct memory *memory, const struct store_cell *cell, struct instance *instance);
void sources_bring_to(struct instance *instance);

bool valid_only_in(const struct store_cell *cell, const struct instance *instance);

/* Copies the data that is valid only in this instance to plain instances in `place`. */
void instance_save(struct instance *instance, enum place place);
struct digest siblings_key(const struct span *spans, int count);

/* ---- instance.c ---- */

/* Gives the spans new instances, in one allocation. */
void instances_create(struct span *spans, int count, enum place place, const struct layout *layout);

/* Removes the instance from its store now, and frees it after its last user. Returns the node
 * that frees it. */
node_id instance_retire(struct instance *instance);

void memory_record(const struct memory *memory, enum place place, int64_t bytes); /* in use */

/* ---- budget.c: for the GPU's allocations ---- */

void budget_make_room(struct memory *memory, const struct allocation *allocation);

/* Called while the node that allocates, or frees, the allocation is being built. */
void budget_enter(struct memory *memory, struct allocation *allocation);
void budget_leave(struct memory *memory, struct allocation *allocation);

/* ---- mover.c ---- */

static inline tsr_view span_view(const struct span *span) {
    return instance_view(span->instance, &span->box);
}

/* One side of a move by runs: an index list within a view; or, with no list, a dense buffer. */
struct side {
    const struct index_list *index_list;
    tsr_view view;
};

struct move move_between(const tsr_view *to, const tsr_view *from);
void move_sides(const struct mover *mover, const struct side *to, const struct side *from,
                tsr_op op);

/* ---- move.c: each submits a node ---- */

void emit_fill(const struct span *to, struct element value);
void emit_refresh(const struct span *to, struct instance *from);
