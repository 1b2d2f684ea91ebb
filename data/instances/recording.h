/* A recording of what one call did to this rank's stores, and of the nodes that it made.
 *
 * Those effects depend only on the call, the replicated state, and the cells that the call looks
 * at. So a recording keeps each cell's state as it was first seen. If the cells are later in the
 * same states, and their stores have not changed, then replaying the recording has the effect of
 * the call. */
#pragma once

#include "data/instances/lookup.h"

struct recorded_node {
    size_t model;                     /* its position among the models */
    void (*renew)(struct node *node); /* finishes a copy of it; or NULL */
    size_t first, reads, end; /* in `replicas`: reads from `first`, then writes from `reads` */
};

struct store_recording {
    VEC(struct seen_store {
        const struct store *store;
        uint64_t version;
    }) stores;
    VEC(struct flag {
        bool *at;
        bool is;
    }) flags_before,
        flags_after;
    VEC(struct value {
        struct element *at;
        struct element is;
    }) values_before,
        values_after;
    VEC(struct recorded_node) nodes;
    VEC(max_align_t) models;
    VEC(struct replica *) replicas;
    VEC(struct allocation *) on_gpu;

    /* While it is being recorded. */
    struct memory *memory;
    uint64_t serial;
    node_id first_node;
    bool is_invalid;
    VEC(struct replica *) written; /* by the node that is being built */
    VEC(struct store_cell *) cells;
};

/* A call can be recorded only if it makes and frees no instance or cell, and record_node is
 * called for each of its nodes. store_recording_stop returns whether that was so. A recording
 * starts zeroed, and recording over an old one reuses its memory. */
void store_recording_start(struct store_recording *recording, struct memory *memory);
bool store_recording_stop(struct store_recording *recording);
void store_recording_free(struct store_recording *recording);

static inline struct node_model *recorded_node_model(const struct store_recording *recording,
                                                     const struct recorded_node *recorded) {
    return (struct node_model *)&recording->models.at[recorded->model];
}

/* Records the node that is about to be submitted, whose spans have all been noted. A copy of its
 * bytes must do the same work again, once `renew` has seen it. */
void record_node(struct store_recording *recording, void (*renew)(struct node *node));

/* Submits the node that is being built, and records it if there is a recording. */
static inline node_id memory_submit(struct memory *memory, void (*renew)(struct node *node)) {
    if (memory->recording) record_node(memory->recording, renew);
    return node_submit(memory->graph);
}

/* For instances/ itself. */
void record_cells(struct store_recording *recording, const struct store *store,
                  const cell_list *cells);
void record_access(struct store_recording *recording, const struct cell_lookup *lookup,
                   bool writes);

/* Returns false unless the cells are as the recording found them. Otherwise sets them to the
 * recording's final state, and the caller must then submit each recorded node, or do its work at
 * once. The recording's stores must all still exist. */
bool store_recording_apply(const struct store_recording *recording);
bool recorded_node_is_ready(const struct store_recording *recording,
                            const struct recorded_node *recorded); /* it has no node to wait for */
void recorded_node_submit(const struct store_recording *recording,
                          const struct recorded_node *recorded); /* after node_copy */
