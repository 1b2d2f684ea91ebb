/* This rank's copies of a field: which memory has which elements, and which nodes use it. All of
 * this is private to the rank, and is kept by the thread that launches.
 *
 * An instance is memory for one box of a field, on the host or the GPU, in one layout. A store has
 * all of a field's instances on this rank, in a spatial index. A span is a box within one instance.
 * The store knows which boxes are valid in which instances, or have only been filled and need no
 * instance; see validity.h. Each instance knows which nodes use it; see dependences.h.
 *
 * To give a node its data: call memory_unprotect, bind a span, fetch it if the node reads, create
 * the node, and note the span as read or written. For example, a CPU task has written [0, 100), and
 * a GPU task reads [0, 50). Binding makes an instance on the GPU. Fetching
 * submits an upload that follows the CPU task, and noting the read makes the GPU task follow that.
 *
 * When the GPU's budget is full, binding evicts the instances that were used longest ago. */
#pragma once

#include "data/instances/instance.h"

#define DEFAULT_FIELD "value" /* the name of a region's only field, unless it is given one */

/* What a store holds. Its owner keeps it until the last node that was made with it has ended. A
 * recording may outlive it, so no recorded node but a task's may point to it. */
struct field_info {
    char *region_name, *name;
    tsr_dtype dtype;
    int size;            /* of an element */
    struct frame frame;  /* of the whole region */
    struct label *label; /* the region's name, if it is recorded */
};

struct store {
    struct memory *memory;
    const struct field_info *info;
    uint64_t serial;
    struct frame frame;
    struct box_index instances;
    uint64_t version; /* new whenever an instance is made or retired; unique among all stores */
    struct validity validity;
    struct directory *directory; /* of the field whose dense data this is; NULL in a buffer */
    struct store_reclaim reclaim;
    /* The program's array, during tsr_region_read. Host spans within it are bound to it. */
    struct instance *read_target;
    struct instance *leaving;     /* it is being saved elsewhere, so it is not to be bound */
    VEC(struct instance *) fresh; /* made since it was last consolidated */
    size_t to_consolidate_at; /* 1 more than its position among the stores to consolidate, or 0 */
    size_t seen_at;           /* its position in the last recording that looked at it */
};

/* A store takes no memory for what is constant: filled, and not written since. */
struct store *store_create(struct memory *memory, const struct field_info *info,
                           const struct frame *frame, struct element value);
void store_destroy(struct store *store); /* its memory is freed after its last user */
void store_fill(struct store *store, const struct box *box, struct element value);
/* Gives a store that is to be used again its first value, and keeps its instances. Until they are
 * used they are the first to be evicted. Returns the bytes that they hold. */
int64_t store_reset(struct store *store);
/* Whether all of the box, which is not empty, is constant with one value. */
bool store_is_constant(struct store *store, const struct box *box, struct element *value);

/* What a box holds before a fold. Unless that is data, the fold need not read it: the first values
 * may be copied or written there instead. With BASE_ZERO, they must then be added to zero. */
enum fold_base { BASE_DATA, BASE_IDENTITY, BASE_ZERO /* +0, under a floating-point sum */ };
enum fold_base store_fold_base(struct store *store, const struct box *box, tsr_op op);

struct element operator_identity(const struct memory *memory, tsr_op op, tsr_dtype dtype);
fold_fn *fold_for(const struct memory *memory, tsr_op op, tsr_dtype dtype); /* NULL for no op */

/* Calls a body that folds with `op` on the host, with the same result on any thread. A built-in
 * operator gets the default floating-point modes, and one of the program's is run as a task is. */
void fold_run(const struct memory *memory, tsr_op op, void (*body)(void *), void *argument);

/* store_find returns a plain instance that covers the box, or NULL. store_bind makes one if need
 * be, and protects it from eviction. */
struct instance *store_find(struct store *store, const struct box *box, enum place place);
struct span store_bind(struct store *store, const struct box *box, enum place place);

/* Binds a plain instance in which all of the box is valid already, or returns NULL. */
struct instance *store_bind_valid(struct store *store, const struct box *box, enum place place);

/* How many instances overlap a box. */
size_t store_instance_count(const struct store *store, const struct box *box);

/* Replaces boxes by the hulls of groups that fill at least two thirds of them, to share instances.
 * Returns whether it has joined any. */
bool boxes_join_loosely(box_list *boxes);

/* Binds spans that have their stores and one box, in a layout. Several are interleaved. */
void spans_bind(struct span *spans, int count, enum place place, const struct layout *layout);

/* Makes the span valid, by nodes that copy, convert or fill. No node may be being built. */
void span_fetch(const struct span *span);

/* For the node that is being built. A write leaves the span the only valid copy. */
void span_read(const struct span *span);
void span_write(const struct span *span);
void spans_use(const struct span *spans, size_t count, bool writes);

/* The same for a task, in two steps. The first comes before the node is created, and may submit a
 * join for it to follow. */
struct box_use *span_prepare(const struct span *span, bool writes);
void span_use(const struct span *span, struct box_use *use);

/* Like span_write, for a node that copies in what other instances hold, and so leaves
 * them valid. */
void span_refresh(const struct span *span);

/* Submits a node that does nothing but stand for a use of the spans. */
node_id spans_mark(struct graph *graph, const struct span *spans, size_t count, bool writes);

/* Folds the elements of `from` that are not constant into `to`. The fold runs where `from` has
 * them, on the host or the GPU, if possible. */
void store_fold(struct store *to, struct store *from, const struct box *box, tsr_op op);

/* Folds a box of a reduction's buffer into another of the same shape, which it does not overlap,
 * and leaves the identity in the first. */
void store_fold_away(struct store *store, const struct box *box, const struct box *target,
                     tsr_op op);

/* Submits a node that copies, or with an operator folds, between pairs of plain spans in one
 * place. A pair has one shape, or has index lists with runs of the same lengths. */
void spans_move(const struct span *to, const struct span *from, size_t count, tsr_op op);

/* Copies between such pairs on the host, with no node. The caller has seen that every node has
 * ended, and notes the writes. */
void spans_copy_now(const struct span *to, const struct span *from, size_t count);

/* Submits a node that turns each -0 of a plain span, which has been written, into +0. */
static inline void span_add_to_zero(const struct span *span) {
    spans_move(span, span, 1, OP_ADD_TO_ZERO);
}

/* The program's memory as an instance, which is preferred to others and never dropped. */
struct buffer {
    void *data;
    enum place place;
    const int64_t *strides; /* in elements; NULL if it is dense and row-major */
    bool read_only;
};
struct instance *store_attach(struct store *store, const struct box *box,
                              const struct buffer *buffer);

/* With `keep`, data that is valid only in this instance is first copied; otherwise it is
 * discarded. Returns the node after which the memory is the program's again. */
node_id store_detach(struct store *store, struct instance *instance, bool keep);

/* The one rule for work that the runtime may do either on the GPU or on the host: it goes to the
 * GPU if the `count` buffers of `bytes` that it needs at once take at most half of the budget. The
 * other half is left for the data of the tasks around it, and for instances that are larger than
 * their pieces. A choice on which ranks must agree passes the least budget of any rank.
 *
 * A task has no such choice, so its own pieces may take the whole budget. */
static inline bool fits_on_gpu(double bytes, int count, int64_t budget) {
    return bytes * count <= (double)budget / 2;
}

static inline double store_bytes(const struct store *store, const struct box *box) {
    return (double)box_volume(box) * store->info->size;
}

/* Ends the protection from eviction of everything that has been bound so far. */
static inline void memory_unprotect(struct memory *memory) {
    memory->epoch++;
}

/* Protects a GPU allocation from eviction until the next memory_unprotect. */
void budget_protect(struct memory *memory, struct allocation *allocation);

/* Frees a GPU instance, after copying to the host the data that only it has. */
void instance_evict(struct instance *instance);

/* Some index lists of a store, whose elements are to be moved to or from a buffer, one list after
 * another, with no instance that covers them all. Costs are in bytes of a plain copy. */
struct pick {
    struct store *store;
    const struct index_list *const *lists;
    size_t count;
    enum place place; /* where it is done */
};

double pick_least_cost(const struct pick *pick);
double pick_choose_place(struct pick *pick, bool puts, tsr_op op);   /* returns the cost there */
double store_fetch_cost(struct store *store, const struct box *box); /* into one host instance */
struct store *pick_buffer_create(const struct pick *pick);
void pick_into(const struct pick *pick, struct store *buffer);
void pick_put_back(const struct pick *pick, struct store *buffer, tsr_op op); /* or 0, to copy */

/* Moves a store's data into the large instances that this call has made, and frees those that it
 * leaves, so that the call's later allocations can take their place. The call must hold no span and
 * must not have acquired the field. It may wait for earlier calls' nodes. */
void store_finish_moving(struct store *store);

/* Between the program's calls: frees instances that are no longer worth their memory. It may wait
 * for earlier calls' nodes. */
void memory_consolidate(struct memory *memory);
void memory_destroy(struct memory *memory);

/* As graph_setup's `describe`, for the nodes that copy, fold and fill. */
struct label *move_describe(const struct node *node, struct record *record);
