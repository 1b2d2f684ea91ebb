/* Making and reading tensors, launching tasks on them, and files. Include tsr_tensor.h, whose rules
 * apply, rather than this file. */
#ifndef TSR_ARRAY_H
#define TSR_ARRAY_H

#include "tsr_runtime.h"

typedef struct tsr_array tsr_array;

/* ---- Mistakes ---- */

/* The first four are named after the exceptions that NumPy raises. */
typedef enum tsr_array_error_kind {
    TSR_ARRAY_ERROR_VALUE = 1,
    TSR_ARRAY_ERROR_TYPE = 2,
    TSR_ARRAY_ERROR_INDEX = 3,
    TSR_ARRAY_ERROR_OVERFLOW = 4,
    TSR_ARRAY_ERROR_TRACED = 5 /* a value is needed that a trace does not know */
} tsr_array_error_kind;

typedef struct tsr_array_error {
    tsr_array_error_kind kind;
    char message[1024]; /* it starts with the site, as in "heat.py:28: " */
} tsr_array_error;

/* A mistake in a call on tensors, such as shapes that do not match, is a refusal. After this call
 * it is written to `error` instead. The call then returns NULL or TSR_ERROR_ARGUMENT, but no error
 * stands, and other ranks need not make the same mistake. NULL restores refusals. Local. */
TSR_API_ void tsr_array_catch(tsr_runtime *rt, tsr_array_error *error);

/* ---- The program's own memory ---- */

/* An array of numbers, described as in DLPack. */
typedef struct tsr_strided {
    void *data; /* the element whose indices are all 0 */
    tsr_dtype dtype;
    tsr_coords shape;
    tsr_coords strides TSR_ZERO_; /* in elements, of any sign; by default dense and row-major */
    /* It is memory of the rank's GPU. Any outstanding work on it is in CUDA's default stream. */
    bool on_gpu TSR_ZERO_;
    bool read_only TSR_ZERO_;
} tsr_strided;

/* Copies between two host arrays of one shape that do not overlap, and converts the elements as
 * tsr_load does. Returns false, having done nothing, if it cannot. It may be called anywhere. */
TSR_API_ bool tsr_strided_copy(const tsr_strided *to, const tsr_strided *from);

/* ---- Meshes ---- */

/* A shape of `axes` extents whose product is `points`, as equal as they can be and largest first.
 * Its count is 0 if either number is out of range. It may be called anywhere. */
TSR_API_ tsr_coords tsr_mesh_balance(int points, int axes);

/* ---- Making tensors ---- */

typedef struct tsr_array_desc {
    tsr_header header;
    const char *name TSR_ZERO_; /* for messages and mappers */
    tsr_dtype dtype TSR_ZERO_;  /* by default that of the values */
    tsr_coords shape TSR_ZERO_; /* for zeros; with no extents, the tensor has one element */

    /* The layout. `spec` is as in tsr_shard, but dimensions that it leaves out at its end are
     * whole. `order` is that of the elements in each shard: row-major, column-major or blocked. A
     * task that does not accept that order gets a converted copy. Assignments keep the layout. With
     * no mesh, a large tensor is split over all ranks, and a copy keeps its source's layout. */
    tsr_mesh *mesh TSR_ZERO_;
    const char *spec TSR_ZERO_;
    tsr_order order TSR_ZERO_;

    /* The values. Give at most one of these four; with none, the tensor holds zeros. */
    const tsr_strided *values TSR_ZERO_; /* host memory that is the same on every rank */
    tsr_array *source TSR_ZERO_;         /* another tensor, converted as by astype */
    const char *path TSR_ZERO_;          /* a file, as for tsr_load; `name` picks its tensor */
    /* This rank's own part, which may have any length along a dimension that `spec` splits. If the
     * mesh has one point for each rank, rank r gives the block of point r. Otherwise `spec` must
     * split one dimension by all axes, and the parts are joined along it in the order of ranks. */
    const tsr_strided *local TSR_ZERO_;
    bool never_blocks TSR_ZERO_; /* as in tsr_array_op_desc */
} tsr_array_desc;

/* Makes a tensor with values of its own. It blocks until the program's memory has been copied. It
 * is local for zeros or `values` of up to 4096 elements, with no name, mesh or order. */
TSR_API_ tsr_array *tsr_array_create(tsr_runtime *rt, const tsr_array_desc *desc);
#define tsr_array_create(rt, ...) tsr_array_create(rt, TSR_DESC_(tsr_array_desc, __VA_ARGS__))

/* Local, on any thread, and in tasks too. A new tensor has one reference. Its storage is freed some
 * time after every rank has released the last one. Both ignore NULL. */
TSR_API_ tsr_array *tsr_array_retain(tsr_array *array);
TSR_API_ void tsr_array_release(tsr_array *array);

/* ---- Looking at tensors ---- */

/* How a tensor lies in its region, which has 1 to 4 dimensions. It has no padding. */
typedef struct tsr_array_form {
    int64_t shape[TSR_MAX_AXES];
    int32_t dims;
    uint32_t folded; /* bit d: dimension d is folded into the one before, as in tsr_tile.h */
} tsr_array_form;

/* This struct grows at its end. */
typedef struct tsr_array_info {
    tsr_dtype dtype;
    tsr_coords shape;
    int64_t size; /* the number of elements */
    bool is_view;
    /* NumPy would have a scalar here and not an array, so `x += 1` should make a new tensor. */
    bool is_scalar;
    bool was_assigned; /* since it was made, itself or through a view; always false for a view */
    bool is_number; /* it stands for a number in a trace, so it takes the type of what it meets */
} tsr_array_info;

/* Local, on any thread. The result lasts as long as the tensor, and is NULL for NULL. */
TSR_API_ const tsr_array_info *tsr_array_describe(const tsr_array *array);

typedef struct tsr_array_layout {
    tsr_array_form form;
    tsr_order order;
    tsr_mesh *mesh;   /* NULL if it has no layout */
    const char *spec; /* with a part for each dimension; it lasts until the next such call */
    bool is_stated;   /* the program gave it, and the compiler did not choose it */
} tsr_array_layout;

/* The compiler chooses a result's layout when it computes the result. With `compute`, this call has
 * it do so. Without, the call is local, and finds no layout where none is known yet. In a trace it
 * only chooses, and the function then fits only inputs with the layouts that it chose from. */
TSR_API_ tsr_status tsr_array_find_layout(tsr_array *array, bool compute, tsr_array_layout *layout,
                                          tsr_site site);
#define tsr_array_find_layout(array, compute, layout)                                              \
    tsr_array_find_layout(array, compute, layout, TSR_SITE)

/* Starts the operations that are waiting, so that tsr_wait includes them. */
TSR_API_ tsr_status tsr_array_flush(tsr_runtime *rt, tsr_site site);
#define tsr_array_flush(rt) tsr_array_flush(rt, TSR_SITE)

/* Copies a tensor to host memory of its shape, converting as tsr_load does, and blocks until then.
 * Every rank must call it, unless tsr_array_is_replicated, in which case any ranks may. */
TSR_API_ tsr_status tsr_array_read(tsr_array *array, const tsr_strided *to, tsr_site site);
#define tsr_array_read(array, ...) tsr_array_read(array, __VA_ARGS__, TSR_SITE)

/* The dense elements of a small tensor that is no view, if they are in host memory now; or else
 * NULL. They last until the next call on tensors. Local, and it never blocks. */
TSR_API_ const void *tsr_array_peek(const tsr_array *array);

/* Whether every rank holds the values, or is due to receive them. That is so of a computed tensor
 * of up to TSR_SMALL_TENSOR bytes that is not split, and a small reduction is computed at once.
 * Local, and the same on every rank. */
enum { TSR_SMALL_TENSOR = 64 << 10 };
TSR_API_ bool tsr_array_is_replicated(const tsr_array *array);

/* Whether it depends on a variable of an open tape, so that a gradient would pass through it but
 * not through a copy of its values. Local. */
TSR_API_ bool tsr_array_is_tracked(const tsr_array *array);

/* ---- Sharing memory with the program ----
 *
 * While a tensor shares memory, each call on it sees what the program has written there, and blocks
 * until its own work on that memory has ended. */

typedef struct tsr_share_desc {
    tsr_header header;
    const tsr_strided *memory TSR_ZERO_;
    void (*on_release)(void *user) TSR_ZERO_; /* called by the last tsr_array_release */
    void *user TSR_ZERO_;
} tsr_share_desc;

/* Makes a tensor whose storage is the program's memory; on several ranks, only rank 0's is used.
 * With more than four dimensions, enough neighbouring ones must have row-major strides to fold. */
TSR_API_ tsr_array *tsr_array_share(tsr_runtime *rt, const tsr_share_desc *desc);
#define tsr_array_share(rt, ...) tsr_array_share(rt, TSR_DESC_(tsr_share_desc, __VA_ARGS__))

/* Whether the tensor now shares memory. If so, it describes that in `memory`. Local. */
TSR_API_ bool tsr_array_memory(const tsr_array *array, tsr_strided *memory);

/* Blocks until the values are in host or GPU memory, and shares that memory with the program until
 * tsr_array_unexport. It is refused on several ranks, and if memory of the other kind is shared. */
TSR_API_ tsr_status tsr_array_export(tsr_array *array, bool on_gpu, tsr_strided *memory,
                                     tsr_site site);
#define tsr_array_export(array, on_gpu, memory) tsr_array_export(array, on_gpu, memory, TSR_SITE)

/* Ends one export, which held a reference. Local, on any thread, and in tasks too. */
TSR_API_ void tsr_array_unexport(tsr_array *array);

/* ---- Launches ---- */

typedef struct tsr_array_access {
    tsr_array *array;
    tsr_privilege privilege;
    tsr_op op TSR_ZERO_;
    /* Mesh axes, as in "dp,tp", or "" for all. Each point gets its shard along those, and all of
     * the dimensions that other axes split. With NULL each point gets the whole tensor. */
    const char *parts TSR_ZERO_;
    tsr_coords halo TSR_ZERO_; /* one width for each dimension, by which the parts are widened */
    bool periodic TSR_ZERO_;   /* as in tsr_partition_desc */
} tsr_array_access;

#define TSR_ARRAY_ACCESS(...) TSR_LIST_(tsr_array_access, __VA_ARGS__)

/* Checks an access's `parts` and `halo`, and gives the shape of its first point's piece before any
 * halo. No other piece is longer along any dimension. */
TSR_API_ tsr_status tsr_array_part_shape(const tsr_array_access *access, tsr_coords *shape,
                                         tsr_site site);
#define tsr_array_part_shape(access, shape) tsr_array_part_shape(access, shape, TSR_SITE)

typedef struct tsr_array_launch_desc {
    tsr_header header;
    tsr_task *task TSR_ZERO_;
    tsr_value args TSR_ZERO_;
    tsr_list access TSR_ZERO_;  /* TSR_ARRAY_ACCESS({x, TSR_PRIVILEGE_READ}, ...) */
    const char *axes TSR_ZERO_; /* as in tsr_launch_desc */
    tsr_mesh *mesh TSR_ZERO_;   /* of `axes`, if no access has `parts`; by default a tensor's */
    /* A trace or a tape records the launch, to make it later. The first function is then called at
     * once, and the second, on any thread, when the task is no longer needed. */
    void (*on_record)(void *user) TSR_ZERO_;
    void (*on_forget)(void *user) TSR_ZERO_;
    void *user TSR_ZERO_;
} tsr_array_launch_desc;

/* An index launch if it has `axes` or an access has `parts`, and otherwise a single task. If points
 * reduce into the whole of a tensor that is split, a reduce_scatter to its shards follows. A
 * launch that is recorded must write a tensor, and its task must have no other effect. */
TSR_API_ tsr_status tsr_array_launch(tsr_runtime *rt, const tsr_array_launch_desc *desc);
#define tsr_array_launch(rt, ...)                                                                  \
    tsr_array_launch(rt, TSR_DESC_(tsr_array_launch_desc, __VA_ARGS__))

/* A task's view of a tensor, in the tensor's own dimensions. The view must not be tiled. `origin`
 * gets the global indices of its first element, unless it is NULL. It may be called anywhere. */
TSR_API_ tsr_strided tsr_array_unfold(const tsr_array_form *form, const tsr_view *view,
                                      tsr_coords *origin);

/* ---- Files ----
 *
 * These are tsr_save_tensors, tsr_checkpoint and tsr_restore. Each rank moves its own shards. A
 * checkpoint can be restored into tensors of any layouts. It holds each tensor in four dimensions
 * or fewer, so one that is split along its fifth or a later dimension goes through one rank. */

typedef struct tsr_named_array {
    const char *name; /* NULL for the one tensor of a .npy file */
    tsr_array *array;
} tsr_named_array;

#define TSR_NAMED_ARRAYS(...) TSR_LIST_(tsr_named_array, __VA_ARGS__)

typedef struct tsr_array_file_desc {
    tsr_header header;
    const char *path TSR_ZERO_;
    tsr_list arrays TSR_ZERO_;   /* TSR_NAMED_ARRAYS({"w", w}, ...) */
    tsr_list metadata TSR_ZERO_; /* for a save or a checkpoint; tsr_file_list gives it back */
    bool *found TSR_ZERO_;       /* as in tsr_restore_desc */
} tsr_array_file_desc;

TSR_API_ tsr_status tsr_array_save(tsr_runtime *rt, const tsr_array_file_desc *desc);
TSR_API_ tsr_status tsr_array_checkpoint(tsr_runtime *rt, const tsr_array_file_desc *desc);
TSR_API_ tsr_status tsr_array_restore(tsr_runtime *rt, const tsr_array_file_desc *desc);
#define tsr_array_save(rt, ...) tsr_array_save(rt, TSR_DESC_(tsr_array_file_desc, __VA_ARGS__))
#define tsr_array_checkpoint(rt, ...)                                                              \
    tsr_array_checkpoint(rt, TSR_DESC_(tsr_array_file_desc, __VA_ARGS__))
#define tsr_array_restore(rt, ...)                                                                 \
    tsr_array_restore(rt, TSR_DESC_(tsr_array_file_desc, __VA_ARGS__))

#endif
