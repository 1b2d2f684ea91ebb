/* What this rank has of a field: instances in host and device memory, which of them is valid where,
 * and which nodes use them. All of it is private to the rank, and kept by the thread that launches.
 *
 * To give a node data: bind a span, fetch it if the node reads, create the node, and note each span
 * as read or written. Dependences follow from the overlap, within one instance. */
#pragma once

#include "regions/regions.h"
#include "scheduler/scheduler.h"

enum place { PLACE_HOST, PLACE_GPU };

struct instance {
    struct box box;
    struct block block; /* on the GPU, `data` is set when the node that allocates it is issued */
    size_t size;
    tsr_dtype dtype;
    enum place place;
    bool attached; /* the memory is the program's */
};

/* What all of a rank's stores share. */
struct memory {
    struct graph *graph;
    struct gpu *gpu;
    int rank;
    cell_list cells; /* scratch, like the next */
    VEC(struct source {
        struct box box;
        struct instance *instance; /* NULL if it is blank */
        struct element value;
    }) sources;
    VEC(struct store *) unsettled;
};

struct store {
    struct memory *memory;
    const char *name;
    tsr_dtype dtype;
    struct cellmap map;
    struct instance *attached;
    VEC(struct instance *) fresh; /* made since it was last settled */
    bool unsettled;
};

/* A box, which is not empty, within an instance. */
struct span {
    struct store *store; /* only for building: it may be gone when the node runs */
    struct instance *instance;
    struct box box;
};

/* A store takes no memory for what is blank: filled, and not written since. */
struct store *store_create(struct memory *memory, const char *name, tsr_dtype dtype, int dims,
                           const struct box *bounds, struct element value);
void store_destroy(struct store *store); /* its memory returns when its last user ends */
void store_fill(struct store *store, const struct box *box, struct element value);
bool store_is_blank(struct store *store, const struct box *box, struct element value);

/* Finds an instance that covers the box, or makes one. */
struct span store_bind(struct store *store, const struct box *box, enum place place);

/* Makes the span valid, by nodes that copy or fill. No node may be being built. */
void span_fetch(const struct span *span);

/* For the node that is being built. A write leaves the span the only valid copy. */
void span_read(const struct span *span);
void span_write(const struct span *span);

/* Folds what is not blank in `from` into `to`, wherever `from` has it. */
void store_fold(struct store *to, struct store *from, const struct box *box, tsr_op op);

/* Until it is detached, all host spans in the box are in the program's dense array. Detaching waits
 * for the array's users, and forgets what is valid there alone. */
struct span store_attach(struct store *store, const struct box *box, void *data);
void store_detach(struct store *store);

/* Between the program's calls: frees instances that newer ones have made needless. */
void memory_settle(struct memory *memory);
void memory_destroy(struct memory *memory);

/* ---- For nodes, while they run ---- */

struct block instance_block(const struct instance *instance, const struct box *box);
size_t span_size(const struct span *span);

/* Where the spans start, if they lie in memory densely and one after another; else NULL. */
void *spans_in_a_row(const struct span *spans, size_t count);

/* Does a node's work on the host, or with a stream, on the device. Failures go to the graph. */
struct mover {
    struct graph *graph;
    struct gpu *gpu;
    gpu_stream stream;
};

void *mover_allocate(const struct mover *mover, size_t size, const char *purpose); /* or NULL */
void mover_release(const struct mover *mover, void *data);

/* Between a span and a dense buffer in the same place. With an operator, unpacking folds. */
void span_pack(const struct mover *mover, const struct span *span, void *buffer);
void span_unpack(const struct mover *mover, const struct span *span, void *buffer, tsr_op op);
