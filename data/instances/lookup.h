/* Validity and dependences, a cell at a time.
 *
 * A lookup is a span together with its cells. Code that is likely to be repeated keeps its
 * lookups, which stay current until their store's cells or instances change. So a loop's later
 * iterations search for nothing, and what remains is short enough to be inlined here. */
#pragma once

#include "data/instances/store.h"

/* One instance's copy of one cell. An instance has a replica in every cell of its box. */
struct replica {
    struct instance *instance;
    bool valid;
    node_id writer;
    VEC(node_id) readers; /* since the writer */
};

/* A cell is constant, or has a valid replica, or both. */
struct store_cell {
    struct cell cell;
    VEC(struct replica) replicas;
    bool is_constant;
    struct element value; /* if constant */
    uint64_t seen_by;     /* the serial of the last recording that saw it */
};

struct cell_lookup {
    uint64_t version; /* of its store */
    struct instance *instance;
    enum place place;
    size_t count, capacity;
    struct found_cell {
        struct store_cell *cell;
        struct replica *replica;
    } at[];
};

#define LOOKUP_EACH(part, lookup)                                                                  \
    for (const struct found_cell *part = (lookup)->at; part < (lookup)->at + (lookup)->count;      \
         part++)

/* A box with more cells is looked up each time, so that the cell map sees what it costs. */
enum { MOST_LOOKUP_CELLS = 127 };

/* Stores the span's lookup in `slot`, which holds NULL or an earlier lookup. If the span has too
 * many cells, empties the slot and returns false. */
bool lookup_keep(struct cell_lookup **slot, const struct span *span);

/* Whether the lookup, which may be NULL, can stand in for binding its span in this place, and with
 * `reads` for fetching it too. */
static inline bool lookup_serves(const struct cell_lookup *lookup, const struct store *store,
                                 enum place place, bool reads) {
    if (!lookup || lookup->version != store->version || lookup->place != place) return false;
    if (!reads) return true;
    LOOKUP_EACH(part, lookup)
        if (!part->replica->valid) return false;
    return true;
}

void replica_make_room(struct replica *replica, const struct graph *graph); /* for a reader */

/* These two order the node that is being built after the replica's other users. */
static inline void replica_read(struct replica *replica, struct graph *graph) {
    __auto_type readers = &replica->readers;
    node_id reader = node_current(graph);
    if (readers->count && readers->at[readers->count - 1] == reader) return;
    node_depend(graph, replica->writer);
    if (readers->count == readers->capacity) replica_make_room(replica, graph);
    readers->at[readers->count++] = reader;
}

static inline void replica_write(struct replica *replica, struct graph *graph) {
    /* The readers follow the writer, so following them is enough. */
    VEC_EACH(reader, &replica->readers)
        node_depend(graph, *reader);
    if (!replica->readers.count) node_depend(graph, replica->writer);
    replica->readers.count = 0;
    replica->writer = node_current(graph);
}

/* For the node that is being built, as span_read and span_write. */
void lookup_read(const struct cell_lookup *lookup, struct graph *graph);
void lookup_write(const struct cell_lookup *lookup, struct graph *graph);

/* Likewise for a lookup that serves in place of binding, and so must protect its instance too. */
static inline void lookup_use(const struct cell_lookup *lookup, struct memory *memory,
                              bool writes) {
    if (lookup->place == PLACE_GPU) budget_protect(memory, lookup->instance->allocation);
    (writes ? lookup_write : lookup_read)(lookup, memory->graph);
}

/* For work that the launching thread does at once, with no node. replica_is_free says whether
 * every node that the work would have to follow has ended. The next two record that the work has
 * written. */
bool replica_is_free(const struct replica *replica, const struct graph *graph, bool to_write);

static inline bool lookup_is_free(const struct cell_lookup *lookup, const struct graph *graph,
                                  bool to_write) {
    LOOKUP_EACH(part, lookup)
        if (!replica_is_free(part->replica, graph, to_write)) return false;
    return true;
}

static inline void found_cell_written(const struct found_cell *part) {
    part->cell->is_constant = false;
    VEC_EACH(other, &part->cell->replicas)
        other->valid = other == part->replica;
}

static inline void lookup_written(const struct cell_lookup *lookup) {
    LOOKUP_EACH(part, lookup)
        found_cell_written(part);
}
