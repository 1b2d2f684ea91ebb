/* Instances, and what nodes do with them while they run. */
#pragma once

#include "data/instances/dependences.h"
#include "data/instances/reclaim.h"
#include "data/instances/validity.h"
#include "regions/regions.h"
#include "scheduler/scheduler.h"
#include "transport/job/job.h"

enum place { PLACE_HOST, PLACE_GPU };

/* In bytes: a host allocation that has its own pages, and one that is worth pinning. */
enum { MAPPED_FROM = 256 << 10, PINNED_FROM = 1 << 20 };

/* The memory of one instance, or of several whose fields are interleaved. */
struct allocation {
    char *data; /* on the GPU, it is set when the node that allocates it is issued */
    void *raw;  /* before it was aligned */
    size_t size, alignment;
    enum place place;
    bool attached;  /* it is the program's */
    bool read_only; /* it is attached, and serves only boxes that are valid in it */
    bool is_mapped; /* it is small, on the host, and the GPU can write it; see mapped.h */
    int leased;     /* by so many of the program's leases */
    bool may_pin;   /* it is large, on the host, and has been copied to or from the GPU */
    bool is_pinned; /* only the GPU's thread uses this and `crossed` */
    size_t crossed; /* bytes copied so far; SIZE_MAX once pinning has been tried */
    struct instance *members;
    node_id last_leaver;
    uint64_t used_at; /* an epoch; in the current one it is protected from eviction */
    struct allocation *older, *newer;
};

/* A box of one field, in one layout. */
struct instance {
    union {
        struct box box;
        struct box_entry entry; /* in its store's index */
    };
    struct allocation *allocation;
    size_t offset;
    uint64_t serial; /* no other instance ever has it */
    enum place place;
    bool plain;    /* row-major, with dense rows. Only such instances are sent, folded or staged. */
    bool is_alone; /* no other instance of its store has ever overlapped it */
    bool had_task; /* it has been given to some task */
    tsr_view shape;         /* with no data */
    struct digest siblings; /* of the stores that it is interleaved with */
    node_id used_whole_by;  /* 2 * the last node to use all of it (spans_use), + 1 for a write */
    struct store *store;
    struct instance *next_member;
    _Atomic(struct cellmap *) poison; /* or NULL; see poison.h */
    size_t fresh_at; /* 1 more than its position among its store's fresh ones, or 0 */
    struct dependences dependences;
    struct instance_reclaim reclaim;

    /* These belong to validity.c. */
    int64_t valid_counts[2]; /* of elements that are constant, and of those that are not */
    struct box known_valid;  /* the last box that was found valid, if it still is */
};

typedef VEC(struct instance *) instance_list;

/* Some elements of a box, in the order in which they are packed. Only for host memory. */
struct index_list {
    struct frame frame;
    run_list runs;
    int64_t count;
    uint32_t
        *indices; /* the same elements one by one, if the runs are short and have one dimension */
};

/* A box, which is not empty, within an instance. */
struct span {
    struct store *store; /* only for building: it may be gone when the node runs */
    struct instance *instance;
    struct box box;
    const struct index_list *index_list; /* or NULL, for all of it */
};

/* An operator of the program's own. */
#define FIRST_USER_OP ((tsr_op)16)
struct user_op {
    struct digest key;
    char *name;
    fold_fn *fold;
    struct element identity;
    int size;
    bool on_gpu; /* every rank's GPU can fold with it */
};

/* What all of a rank's stores share. */
struct memory {
    struct graph *graph;
    struct device *gpu;
    struct counters *counters;
    struct recorder *recorder; /* or NULL */
    struct job *job;
    int rank, workers;
    const tsr_site *site;    /* of the current public call */
    bool dry;                /* instances are only counted, and have no memory */
    struct poisons *poisons; /* NULL unless failures are isolated; see poison.h */
    struct user_op *user_ops[TSR_LAST_OP_ + 1];
    uint64_t last_serial;     /* see memory_new_serial */
    uint64_t gpu_retirements; /* of instances that the GPU can use, so far */
    struct pages pages;
    struct mapped_slots *mapped;       /* or NULL */
    int64_t host_noted;                /* the demand that the launcher last heard of */
    struct store_recording *recording; /* the one in progress, or NULL */

    /* The GPU's allocations, by their last use. Those being freed still take room. */
    uint64_t epoch;
    int64_t gpu_budget, gpu_in_use, gpu_being_freed;
    struct allocation *oldest, *newest;
    VEC(struct freeing {
        node_id node;
        int64_t size;
    }) freeings;
    node_id last_to_wait; /* the last allocating node that had to wait for `freeings` */

    bool may_join; /* points are being emitted, and no message; see use_prepare */
    struct instance *by_corner[1 << 11]; /* a cache of some that are alone; see store.c */
    struct use_pool uses;
    struct index_counts index_counts;
    struct memory_reclaim reclaim;
    bool needs_consolidation; /* at the end of the present call */

    entry_list found; /* scratch, like those that follow */
    struct cover covers[2];
    instance_list instances;
    source_list spare_sources;
    rank_box_list parts;
    VEC(struct store *) to_consolidate;

    _Alignas(CACHE_LINE) _Atomic int64_t host_in_use;
    _Atomic int64_t host_peak;
};

/* A number that nothing else has had. Stores, instances, reductions and the versions of a store's
 * instances all get their identity here. A replay cannot make any of those, so a recording is
 * invalid if a number was drawn while it was made. */
static inline uint64_t memory_new_serial(struct memory *memory) {
    return ++memory->last_serial;
}

static inline bool op_is_on_gpu(const struct memory *memory, tsr_op op) {
    return op < FIRST_USER_OP || memory->user_ops[op]->on_gpu;
}

/* Counts host memory that holds or indexes regions' data, as it comes and goes. Any thread. */
void memory_account(struct memory *memory, int64_t bytes);

/* Where a box starts, in bytes. A tiled instance is seen only from its corner. */
static inline int64_t instance_offset(const struct instance *instance, const struct box *box) {
    const tsr_view *shape = &instance->shape;
    int64_t first = 0;
    EACH_DIM(d)
        first += (box->lo[d] - shape->lo[d]) * shape->stride[d];
    return (int64_t)instance->offset + first * shape->element_size;
}

static inline char *instance_data(const struct instance *instance, const struct box *box) {
    return instance->allocation->data + instance_offset(instance, box);
}

static inline char *span_data(const struct span *span) {
    return instance_data(span->instance, &span->box);
}

static inline tsr_view instance_view(const struct instance *instance, const struct box *box) {
    tsr_view view = instance->shape;
    view.data = instance_data(instance, box);
    EACH_DIM(d) {
        view.lo[d] = box->lo[d];
        view.hi[d] = box->hi[d];
    }
    return view;
}

/* Adds what a view depends on to a node's signature. The instance may be NULL. */
struct digest instance_sign(struct digest key, const struct instance *instance,
                            const struct box *box);
size_t span_size(const struct span *span);

/* Whether the spans are dense and adjacent in memory. */
bool spans_are_in_a_row(const struct span *spans, size_t count);

/* Does a node's work on a queue, of the host or of the GPU. Failures go to the graph. */
struct mover {
    struct memory *memory;
    struct queue *queue;
};

/* On a GPU this is scratch memory, which a node that may be captured must release again. */
void *mover_allocate(const struct mover *mover, size_t size, const char *purpose); /* or NULL */
void mover_release(const struct mover *mover, void *data, size_t size);

/* Copies between row-major views with dense rows and one shape, in the mover's place. */
void mover_copy(const struct mover *mover, const tsr_view *to, const tsr_view *from);

struct move move_between(const tsr_view *to, const tsr_view *from);
void mover_fold(const struct mover *mover, const tsr_view *to, const tsr_view *from, tsr_op op);

/* The same elements as another view has, packed at `data`; and filling such a view. */
tsr_view dense_view(const tsr_view *like, void *data);
void mover_set_identity(const struct mover *mover, const tsr_view *view, tsr_op op);

/* Between a plain span and a dense buffer in the same place. With an operator, unpacking folds. */
void span_pack(const struct mover *mover, const struct span *span, void *buffer);
void span_unpack(const struct mover *mover, const struct span *span, void *buffer, tsr_op op);
void spans_pack(const struct mover *mover, const struct span *spans, size_t count, char *buffer);
void spans_unpack(const struct mover *mover, const struct span *spans, size_t count, char *buffer,
                  tsr_op op);
