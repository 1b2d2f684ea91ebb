/* Validity and dependences, a cell at a time.
 *
 * A patch is a span with its cells looked up. A store remembers the patches of the boxes that it
 * binds, until its cells or instances change. So a loop's later trips search for nothing, and what
 * they do instead is short enough to be inlined here. */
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

/* It lasts until the next call that is given its store or a span of it. */
struct patch {
    struct box box;
    struct instance *instance;
    uint64_t version; /* of its store */
    size_t count, capacity;
    struct patch_cell {
        struct store_cell *cell;
        struct holding *holding;
    } at[];
};

#define PATCH_EACH(part, patch)                                                                    \
    for (const struct patch_cell *part = (patch)->at; part < (patch)->at + (patch)->count; part++)

/* Only a hash: patch_recall compares the boxes. */
static inline struct digest patch_key(const struct box *box, enum place place) {
    uint64_t hash = place;
    EACH_DIM(d) {
        uint64_t side = (uint64_t)box->lo[d] * 0x9e3779b97f4a7c15U + (uint64_t)box->hi[d];
        hash = (hash << 13 | hash >> 51) ^ side;
    }
    return (struct digest){digest_scramble(hash, 0xd1342543de82ef95U), 0};
}

/* What store_bind last gave for this box, if that still stands; else NULL. */
static inline const struct patch *patch_recall(const struct store *store, const struct box *box,
                                               enum place place) {
    if (!store->patches.count || store->landing || store->leaving) return NULL;
    const struct patch *patch = table_find(&store->patches, patch_key(box, place));
    bool stands = patch && patch->version == store->version && box_equal(&patch->box, box) &&
                  patch->instance->place == place;
    return stands ? patch : NULL;
}

static inline bool patch_is_valid(const struct patch *patch) {
    PATCH_EACH(part, patch)
        if (!part->holding->valid) return false;
    return true;
}

/* For the node that is being built, as span_read and span_write. */
void patch_read(const struct patch *patch, struct graph *graph);
void patch_write(const struct patch *patch, struct graph *graph);

/* For work that the launching thread does at once, with no node: whether every node that it would
 * have to follow has ended, and noting that it has written. */
bool patch_is_free(const struct patch *patch, const struct graph *graph, bool to_write);

static inline void patch_cell_change(const struct patch_cell *part) {
    part->cell->blank = false;
    VEC_EACH(other, &part->cell->holdings)
        other->valid = other == part->holding;
}

static inline void patch_written(const struct patch *patch) {
    PATCH_EACH(part, patch)
        patch_cell_change(part);
}
