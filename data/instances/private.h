/* What the files of instances/ share. */
#pragma once

#include "data/instances/recording.h"

static inline bool elements_equal(struct element a, struct element b) {
    return !memcmp(a.bytes, b.bytes, sizeof a.bytes);
}

/* Roughly, the bytes of an instance's own records. An instance's weight includes them. */
enum { INSTANCE_OVERHEAD = 1024 };

static inline int64_t store_weight(const struct store *store) {
    const struct store_reclaim *reclaim = &store->reclaim;
    return reclaim->idle[PLACE_HOST].bytes + reclaim->idle[PLACE_GPU].bytes +
           reclaim->count * INSTANCE_OVERHEAD;
}

static inline int64_t sources_volume(const source_list *parts) {
    int64_t volume = 0;
    VEC_EACH(part, parts)
        volume += box_volume(&part->box);
    return volume;
}

static inline bool instance_may_go(const struct instance *instance) {
    return !instance->allocation->attached && !instance->allocation->leased;
}

/* Whether an instance that is not strictly needed can be made without evicting any. */
static inline bool place_has_room(const struct memory *memory, enum place place, double bytes) {
    return place == PLACE_HOST || fits_on_gpu(bytes, 1, memory->gpu_budget - memory->gpu_in_use);
}

/* ---- store.c ---- */

/* Replaces the list's contents with the instances that overlap a box. */
void store_instances(const struct store *store, const struct box *box, instance_list *instances);

/* The users of a new instance follow `allocator`, if it is not 0. Removing an instance forgets what
 * is valid in it, and makes the node that is being built follow all its users. */
void store_add_instance(struct instance *instance, node_id allocator);
void store_remove_instance(struct instance *instance);

void store_consolidate_later(struct store *store);

/* Call this when a store's instances have changed. It invalidates lookups and recordings. */
static inline void store_changed(struct store *store) {
    store->version = memory_new_serial(store->memory);
}

/* ---- bind.c ---- */

/* Submits the copies and fills that make the parts valid in an instance. */
void sources_bring_to(struct instance *instance, const source_list *parts);

/* Copies the data that is valid only in this instance to plain instances in `place`. */
void instance_save(struct instance *instance, enum place place);
struct digest siblings_key(const struct span *spans, int count);

/* ---- instance.c ---- */

/* Gives the spans new instances, in one allocation. `asked` is their box without any slack. */
void instances_create(struct span *spans, int count, enum place place, const struct layout *layout,
                      const struct box *asked);

/* Removes the instance from its store now, and frees it after its last user. Returns the node
 * that frees it. */
node_id instance_retire(struct instance *instance);

void memory_record(const struct memory *memory, enum place place, int64_t bytes); /* in use */

/* ---- consolidate.c ---- */

void store_note_copy_between(const struct instance *to, const struct instance *from);

/* ---- slack.c ---- */

/* Makes a plain instance that covers the box, with room for it to move if it seems to be moving. */
struct instance *instance_create_for(struct store *store, const struct box *box, enum place place);

/* ---- reclaim.c ---- */

void reclaim_make_room(struct store *store, enum place place, int64_t bytes); /* to allocate */
void reclaim_enter(struct instance *instance, const struct box *asked, int64_t bytes);
void reclaim_leave(struct instance *instance);

/* Each keeps an instance from being freed during this call, and on the GPU from being evicted until
 * the next memory_unprotect. The first is for the source of a copy. */
void instance_protect(struct instance *instance);
void instance_note_binding(struct instance *instance);
void instance_end_idling(struct instance *instance);

bool instance_is_mostly_received(const struct instance *instance); /* in the call that made it */
void instance_note_loss(struct instance *instance, const struct box *box, enum loss loss);

/* Retires an instance that the runtime has made needless. The call may end by waiting for that. */
node_id instance_release(struct instance *instance);

/* These are for the end of a call. store_sweep returns whether a sweep was due. */
void store_examine_suspects(struct store *store);
bool store_sweep(struct store *store, enum place place);
void reclaim_await_releases(struct memory *memory);
void reclaim_end_call(struct memory *memory);

/* ---- budget.c: for the GPU's allocations ---- */

void budget_evict_first(struct memory *memory, struct allocation *allocation);
void budget_make_room(struct memory *memory, const struct allocation *allocation);

/* Called while the node that allocates, or frees, the allocation is being built. */
void budget_enter(struct memory *memory, struct allocation *allocation);
void budget_leave(struct memory *memory, struct allocation *allocation);

/* ---- mover.c ---- */

static inline tsr_view span_view(const struct span *span) {
    return instance_view(span->instance, &span->box);
}

/* A copy or a fold of a few elements that lie in a row on the host. It needs no views, which would
 * cost many times as much. */
struct row_move {
    void *to;
    const void *from;
    int64_t count; /* 0 if the spans are not such rows */
    size_t size;
    fold_fn *fold;
};

struct row_move row_move_between(const struct span *to, const struct span *from, tsr_op op);
void row_move_run(const struct memory *memory, struct row_move *move, tsr_op op);

/* One side of a move by runs: an index list within a view; or, with no list, a dense buffer. */
struct side {
    const struct index_list *index_list;
    tsr_view view;
};

void move_sides(const struct mover *mover, const struct side *to, const struct side *from,
                tsr_op op);

/* ---- move.c: each submits a node ---- */

void emit_fill(const struct span *to, struct element value);
void emit_refresh(const struct span *to, struct instance *from);
