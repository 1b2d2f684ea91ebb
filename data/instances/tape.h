/* A recording of what one call did to this rank's stores, and of the nodes that it made.
 *
 * Those follow from the call, from the replicated state, and from the cells that the call looks at.
 * So a tape notes each cell as it was first seen. If the cells are found so again, in stores that
 * have not changed, then playing it has the effect of the call. */
#pragma once

#include "data/instances/patch.h"

struct take {
    size_t model;                     /* its position among the models */
    void (*renew)(struct node *node); /* finishes a copy of it; or NULL */
    size_t first, reads, end;         /* its holdings: those that it reads, then those it writes */
};

struct tape {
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
    VEC(struct take) takes;
    VEC(max_align_t) models;
    VEC(struct replica *) replicas;
    VEC(struct allocation *) on_gpu;

    /* While it is being recorded. */
    struct memory *memory;
    uint64_t serial;
    node_id first_node;
    bool spoilt;
    VEC(struct replica *) written; /* by the node in hand */
    VEC(struct store_cell *) cells;
};

/* Only a call that makes or frees no instance or cell can be recorded, and only if tape_take was
 * called for each of its nodes; the second returns whether it was. A tape starts as zeros, and
 * recording over it reuses its memory. */
void tape_start(struct tape *tape, struct memory *memory);
bool tape_stop(struct tape *tape);
void tape_free(struct tape *tape);

static inline struct node_model *take_model(const struct tape *tape, const struct take *take) {
    return (struct node_model *)&tape->models.at[take->model];
}

/* Records the node that is about to be submitted, whose spans have all been noted. A copy of its
 * bytes must do the same work again, once `renew` has seen it. */
void tape_take(struct tape *tape, void (*renew)(struct node *node));

/* Submits the node that is being built, and records it if there is a tape. */
static inline node_id memory_submit(struct memory *memory, void (*renew)(struct node *node)) {
    if (memory->tape) tape_take(memory->tape, renew);
    return node_submit(memory->graph);
}

/* For memory/ itself. */
void tape_see(struct tape *tape, const struct store *store, const cell_list *cells);
void tape_touch(struct tape *tape, const struct patch *patch, bool writes);

/* The tape's stores must all still exist. If it fits, its cells are left as it leaves them, and
 * then each take is to be played, or its work done at once. */
bool tape_cue(const struct tape *tape);
bool take_is_free(const struct tape *tape, const struct take *take); /* of nodes to wait for */
void take_submit(const struct tape *tape, const struct take *take);  /* after node_copy */
