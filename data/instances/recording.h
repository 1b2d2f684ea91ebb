/* A recording of what one call did to this rank's stores, and of the nodes that it made.
 *
 * Those effects depend only on the call, the replicated state, the stores' instances, and what is
 * valid in the boxes that the call looks at. If those are later as the recording found them, then
 * replaying it has the effect of the call. Dependences and joins are not recorded, but are found
 * again from the boxes that each node uses. */
#pragma once

#include "data/instances/store.h"

struct recorded_node {
    size_t model;                     /* its position among the models */
    void (*renew)(struct node *node); /* finishes a copy of it; or NULL */
    size_t first, end;                /* in `uses` */
    bool may_join;
};

struct store_recording {
    VEC(struct seen_store {
        struct store *store;
        uint64_t version;
        validity_key key;            /* the last of the whole store that was found to fit */
        validity_key difference;     /* that the changes make */
        struct change_list *changes; /* or NULL */
        struct box hull;             /* of all that the call looked at */
        validity_key hull_key;
        validity_key unfit_key; /* the last that was found not to fit */
    }) stores;
    VEC(struct recorded_node) nodes;
    VEC(max_align_t) models;
    VEC(struct box_use *) uses;
    VEC(struct allocation *) on_gpu;

    /* While it is being recorded. */
    struct memory *memory;
    uint64_t serial;
    node_id first_node;
    size_t joins;
    bool is_invalid;
};

/* A call can be recorded only if it makes and frees no instance, and record_node is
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
void record_box(struct store_recording *recording, struct store *store, const struct box *box);
void record_change(struct store_recording *recording, struct store *store,
                   const struct validity_change *change);
void record_use(struct store_recording *recording, const struct span *span, struct box_use *use);

/* Returns false unless the stores are as the recording found them. Otherwise sets them to the
 * recording's final state, and the caller must then submit each recorded node, or do its work at
 * once. The recording's stores must all still exist. */
bool store_recording_apply(const struct store_recording *recording);
/* Counts the instances that a replay has used as bound by the call, so that its end frees none. */
void store_recording_note_bindings(const struct store_recording *recording);
bool recorded_node_is_ready(const struct store_recording *recording,
                            const struct recorded_node *recorded); /* it has no node to wait for */

/* This comes before node_copy. */
static inline void recorded_node_prepare(const struct store_recording *recording,
                                         const struct recorded_node *recorded) {
    if (!recorded->may_join) return;
    for (size_t u = recorded->first; u < recorded->end; u++)
        use_prepare(recording->uses.at[u]);
}

void recorded_node_submit(const struct store_recording *recording,
                          const struct recorded_node *recorded); /* after node_copy */
