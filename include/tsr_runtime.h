/* Tessera: a distributed task runtime. This is the header for programs.
 *
 * Every rank runs the whole program, and makes the same calls with the same values, in the same
 * order; if not, the job ends with a message. Unless its comment says otherwise, a call
 *  - is made by one thread at a time, and never from inside a task;
 *  - does not block, except to hold back a program that is far ahead of its tasks or its
 *    peers, or to make sure that a refusal is every rank's;
 *  - is either carried out or refused. A refused call changes nothing, reports why, and returns an
 *    error or NULL. So does every later call, until tsr_error_clear. NULL handles are safe to pass
 *    on, so a short program need only check tsr_finalize.
 *
 * Most calls are macros over a function of the same name. They take the fields of a descriptor as
 * keywords (in C++, in the order of declaration), and add the source line. Zero means default.
 * What a call is given is copied before it returns, unless its comment says otherwise.
 *
 * A call that is *local* may be made by only some ranks. It never blocks, and is never refused. */
#ifndef TSR_RUNTIME_H
#define TSR_RUNTIME_H

#include "tsr_access.h"
#include "tsr_call.h"
#include "tsr_checkpoint.h"
#include "tsr_code.h"
#include "tsr_collectives.h"
#include "tsr_host.h"
#include "tsr_nested.h"
#include "tsr_partitions.h"
#include "tsr_ragged.h"
#include "tsr_step.h"

struct tsr_mapper;

/* ---- The runtime ---- */

typedef struct tsr_init_desc {
    tsr_header header;
    const struct tsr_mapper *mapper TSR_ZERO_; /* see tsr_mapper.h; TSR_MAPPER overrides it */
    /* Receives each error in place of stderr. It may be called on any rank and any thread. */
    void (*on_error)(void *user, tsr_status status, const char *message) TSR_ZERO_;
    void *user TSR_ZERO_;
    /* These fields make a job from processes that can already communicate, such as those of an MPI
     * communicator, however they were started. With a `rank_count` of 1, `all_gather` is not
     * needed. */
    int rank TSR_ZERO_;
    int rank_count TSR_ZERO_;
    /* Puts each rank's `size` bytes into `all`, in order of rank, and returns 0 if it could. It is
     * called only within tsr_init, on that thread. */
    int (*all_gather)(void *communicator, const void *mine, void *all, size_t size) TSR_ZERO_;
    void *communicator TSR_ZERO_;
    /* Use the GPU that is current on this thread, as after cudaSetDevice or hipSetDevice. */
    bool adopt_gpu TSR_ZERO_;
    /* A call that blocks asks this function every 20 ms, on its own thread, whether to give up. The
     * function must not call the runtime. Launched work goes on. On one rank:
     *  - A call that waits for work is refused with TSR_ERROR_INTERRUPTED, and may be made again.
     * It writes no array afterwards, and its future, attachment or runtime stays as it was.
     *  - A call that only waits for room in the window returns as if it had room.
     * On several ranks, the job ends. */
    bool (*interrupted)(void *user) TSR_ZERO_;
    /* On one rank, a failed task only poisons what it writes, and a task that would read poison is
     * skipped and does the same. A call that would give poisoned elements to the program or to a
     * file is refused with TSR_ERROR_TASK and the first task's message. A write or a fill removes
     * the poison. tsr_wait and tsr_finalize are refused once for failures that no call reported. */
    bool isolate_failures TSR_ZERO_;
} tsr_init_desc;

/* Joins the job of tsr-launch, mpirun or srun; a program started alone is a job of one rank. Blocks
 * until every rank has joined. If it fails it reports why and returns NULL, or in a job of several
 * ranks may end them all. */
TSR_API_ tsr_runtime *tsr_init(const tsr_init_desc *desc);
#define tsr_init(...) tsr_init(TSR_DESC_(tsr_init_desc, __VA_ARGS__))

/* Blocks until all launched work has ended on every rank, and any checkpoint is on disk. */
TSR_API_ tsr_status tsr_wait(tsr_runtime *rt, tsr_site site);
#define tsr_wait(rt) tsr_wait(rt, TSR_SITE)

/* Waits as tsr_wait does, then frees the runtime and every handle, even if an error stands. Returns
 * that error, or TSR_OK. Given the NULL from a failed tsr_init, it returns an error. */
TSR_API_ tsr_status tsr_finalize(tsr_runtime *rt, tsr_site site);
#define tsr_finalize(rt) tsr_finalize(rt, TSR_SITE)

/* Local, on any thread, and in tasks too. With NULL they describe a job of one rank. */
TSR_API_ int tsr_rank(const tsr_runtime *rt);
TSR_API_ int tsr_rank_count(const tsr_runtime *rt);
TSR_API_ int tsr_worker_count(const tsr_runtime *rt); /* CPU workers of this rank */
TSR_API_ bool tsr_has_gpu(const tsr_runtime *rt);     /* whether this rank drives one by CUDA */
TSR_API_ int tsr_gpu_arch(const tsr_runtime *rt); /* 90 for CUDA's 9.0, or 0; also in a dry run */
/* This rank's GPU, of any back end, or NULL. In a dry run, the GPU that the rank would have. */
TSR_API_ const tsr_gpu_info *tsr_gpu(const tsr_runtime *rt);

/* Whether this is tsr-launch --dry-run, where no task runs, reads give zeros and saves write
 * nothing. A program may use it to skip its checks, or to bound a loop that waits for a value. It
 * may be called wherever tsr_rank may. */
TSR_API_ bool tsr_is_dry_run(const tsr_runtime *rt);

/* The standing error and its text, which is "" if there is none and lasts until it is cleared.
 * Local. With NULL, as from a tsr_init that failed, they give TSR_ERROR_ARGUMENT and say so. */
TSR_API_ tsr_status tsr_error(tsr_runtime *rt);
TSR_API_ const char *tsr_error_message(tsr_runtime *rt);

/* Clears the error of a refused call. Either every rank must call it, or none. A failure, such as a
 * failed task, cannot be cleared, and is returned. */
TSR_API_ tsr_status tsr_error_clear(tsr_runtime *rt);

/* Lets a library refuse one of its own calls as the runtime does: the message is reported once, and
 * the error stands. Every rank must give the same status, which is not TSR_OK, and the same
 * message. Returns the error that then stands. */
TSR_API_ tsr_status tsr_refuse(tsr_runtime *rt, tsr_status status, const char *message,
                               tsr_site site);
#define tsr_refuse(rt, status, message) tsr_refuse(rt, status, message, TSR_SITE)

/* ---- Regions ---- */

typedef struct tsr_field {
    const char *name; /* letters, digits and underscores */
    tsr_dtype dtype;
    size_t size; /* of a TSR_OPAQUE element; at most TSR_MAX_ELEMENT */
} tsr_field;

#define TSR_FIELD(name, dtype) TSR_MAKE_(tsr_field, name, dtype, 0)
#define TSR_STRUCT(name, type) TSR_MAKE_(tsr_field, name, TSR_OPAQUE, sizeof(type))
#define TSR_FIELDS(...) TSR_LIST_(tsr_field, __VA_ARGS__)

typedef struct tsr_region_desc {
    tsr_header header;
    const char *name TSR_ZERO_; /* for messages and mappers */
    tsr_dtype dtype TSR_ZERO_;  /* short for one field, named "value" */
    tsr_coords shape TSR_ZERO_; /* 1 to 4 extents, each 0 or more */
    /* TSR_FIELDS(TSR_FIELD("x", TSR_F64), TSR_STRUCT("cell", struct cell)) */
    tsr_list fields TSR_ZERO_;
} tsr_region_desc;

/* A logical array of zeros. It takes memory only where it is used. */
TSR_API_ tsr_region *tsr_region_create(tsr_runtime *rt, const tsr_region_desc *desc);
#define tsr_region_create(rt, ...) tsr_region_create(rt, TSR_DESC_(tsr_region_desc, __VA_ARGS__))

/* The part of a dense region from `lo` up to but not including `hi`, in global coordinates. The
 * same bounds give the same handle, which lasts until it has been destroyed as many times as it was
 * returned. */
TSR_API_ tsr_region *tsr_subregion(tsr_region *region, tsr_coords lo, tsr_coords hi, tsr_site site);
#define tsr_subregion(region, ...) tsr_subregion(region, __VA_ARGS__, TSR_SITE)

/* Frees the handle, and the partitions and subregions made from it. Launched work still runs, and
 * the memory is freed, or passed to a new region, when that work has ended. A piece is freed with
 * its partition, and cannot be destroyed alone. The call blocks only to detach buffers. */
TSR_API_ tsr_status tsr_region_destroy(tsr_region *region, tsr_site site);
#define tsr_region_destroy(region) tsr_region_destroy(region, TSR_SITE)

/* Local. With NULL they return zeros. */
TSR_API_ tsr_dtype tsr_region_dtype(const tsr_region *region); /* of its first field */
TSR_API_ tsr_coords tsr_region_lo(const tsr_region *region);
TSR_API_ tsr_coords tsr_region_hi(const tsr_region *region);
TSR_API_ int64_t tsr_region_count(const tsr_region *region); /* of its elements */

/* tsr_fields(handle, "x,v") is the same region or partition with only those fields, in that order.
 * Partitions and subregions that are made from the result have those fields too. The result lives
 * as long as `handle`, and the same arguments give the same result. Any field of the region may be
 * named. */
TSR_API_ tsr_region *tsr_region_fields(tsr_region *region, const char *names, tsr_site site);
TSR_API_ tsr_partition *tsr_partition_fields(tsr_partition *partition, const char *names,
                                             tsr_site site);
// clang-format off
#ifdef __cplusplus
inline tsr_region *tsr_fields_(tsr_region *region, const char *names, tsr_site site) {
    return tsr_region_fields(region, names, site);
}
inline tsr_partition *tsr_fields_(tsr_partition *partition, const char *names, tsr_site site) {
    return tsr_partition_fields(partition, names, site);
}
#define tsr_fields(handle, names) tsr_fields_(handle, names, TSR_SITE)
#else
#define tsr_fields(handle, names) \
    _Generic((handle), tsr_region *: tsr_region_fields, tsr_partition *: tsr_partition_fields)( \
        handle, names, TSR_SITE)
#endif
// clang-format on

/* ---- Reduction operators ---- */

typedef struct tsr_op_desc {
    tsr_header header;
    const char *name TSR_ZERO_;
    tsr_value identity TSR_ZERO_; /* one element; the operator serves fields of its size */
    /* to[i] = to[i] op from[i], on any thread. It is associative and commutative. */
    void (*fold)(void *to, const void *from, int64_t count) TSR_ZERO_;
    /* CUDA source that defines the same function for the GPU, which must give the same bits:
     *     __device__ void fold(void *to, const void *from, int64_t count)
     * Without it, or if some rank cannot compile it, contributions are folded on the host. */
    const char *source TSR_ZERO_;
    const char *hip TSR_ZERO_; /* the same for HIP, where the same text often serves */
    /* void fold(__global void *to, __global const void *from, long count) */
    const char *opencl TSR_ZERO_;
} tsr_op_desc;

/* An operator for TSR_REDUCE, or 0 if it is refused. The same arguments give the same one; a
 * runtime has up to 240. */
TSR_API_ tsr_op tsr_op_create(tsr_runtime *rt, const tsr_op_desc *desc);
#define tsr_op_create(rt, ...) tsr_op_create(rt, TSR_DESC_(tsr_op_desc, __VA_ARGS__))

/* ---- Tasks ---- */

/* The layout that a variant needs for one of its accesses. The runtime converts the data only if no
 * existing copy has that layout. */
typedef struct tsr_layout {
    int access;
    /* A tsr_order, or several joined by |, among which the mapper chooses. By default it takes one
     * in which the data already is, or else the first. TSR_STRIDED accepts every order that is not
     * tiled, with any strides, so that any attached buffer is used in place. */
    unsigned orders TSR_ZERO_;
    /* The tile of a tiled order. By default: 32 along the last two dimensions if blocked; 8 rows of
     * `swizzle` bytes if swizzled; for Morton, the least power of two that spans the shortest
     * dimension. A Morton tile is a cube of a power of two. A swizzled one's rows are `swizzle`
     * bytes. */
    tsr_coords tile TSR_ZERO_;
    int swizzle TSR_ZERO_;   /* 32, 64 or by default 128, as in CUDA's tensor maps */
    int alignment TSR_ZERO_; /* in bytes, a power of two up to 4096: of `data`, and of the pitch */
    int padding TSR_ZERO_; /* the pitch exceeds the piece's width by at least this many elements */
    /* The access's fields lie side by side, in its order and aligned as in a C struct, and the
     * record is padded to a multiple of each field's size. For row-major or column-major order. */
    bool interleaved TSR_ZERO_;
} tsr_layout;

#define TSR_LAYOUTS(...) TSR_LIST_(tsr_layout, __VA_ARGS__)

/* One way to run a task: give `cpu`, or else functions for GPUs, `code` or both. It runs on each
 * back end for which it has a function or code. */
typedef struct tsr_variant {
    const char *name TSR_ZERO_;
    tsr_task_fn cpu TSR_ZERO_;
    tsr_task_fn cuda TSR_ZERO_; /* enqueues on tsr_call_cuda_stream */
    int min_arch TSR_ZERO_;     /* the least it runs on, as in tsr_gpu_info; see `max_arch` */
    bool overwrites TSR_ZERO_;  /* it heeds tsr_call_overwrites on REDUCE accesses */
    tsr_list layouts TSR_ZERO_; /* TSR_LAYOUTS({.access = 0, .orders = TSR_COLUMN_MAJOR}, ...) */
    /* Of a GPU variant: whether this rank has what else it needs, such as a library. It is asked
     * once, as the task is made, on ranks with a GPU. Ranks may answer differently. */
    bool (*available)(void) TSR_ZERO_;
    const tsr_code *code TSR_ZERO_; /* TSR_CODE(.source = text, ...); see tsr_code.h */
    /* The greatest it runs on. With several back ends, both bounds are for the first of CUDA, HIP
     * and OpenCL that the variant has. */
    int max_arch TSR_ZERO_;
    tsr_list parameters TSR_ZERO_; /* TSR_PARAMETERS({"TILE", TSR_CHOICES(64, 128)}, ...) */
    /* Returns whether the variant can run this call with these parameters. The function may look at
     * anything but the views' elements, and must do no work. A declined call goes to the first
     * variant that serves it, has the same processor, and accepts the views' layouts. If there is
     * none, the task fails. */
    bool (*serves)(tsr_call *call) TSR_ZERO_;
    bool never_replay TSR_ZERO_;  /* its function is never captured in a CUDA or HIP graph */
    void *user TSR_ZERO_;         /* for tsr_call_user; by default the task's */
    tsr_task_fn hip TSR_ZERO_;    /* enqueues on tsr_call_hip_stream */
    tsr_task_fn opencl TSR_ZERO_; /* enqueues on tsr_call_opencl_queue */
} tsr_variant;

#define TSR_VARIANTS(...) TSR_LIST_(tsr_variant, __VA_ARGS__)

typedef struct tsr_task_desc {
    tsr_header header;
    const char *name TSR_ZERO_;
    tsr_task_fn cpu TSR_ZERO_;   /* short for a variant named "cpu" */
    tsr_task_fn cuda TSR_ZERO_;  /* short for a variant named "cuda" */
    tsr_list variants TSR_ZERO_; /* TSR_VARIANTS({.name = "tiled", .cpu = f}, ...), after those */
    /* If this is false, a task's result depends only on its views, point and arguments, and the
     * task may run on any thread, even within the call that launches it. If it is true, the task is
     * called once for each point, in order with the rank's other such tasks, and may block. */
    bool effects TSR_ZERO_;
    /* If this is true, each new shape of call is timed, on copies of its data, with each variant
     * that could replace the default one (see `serves`), and the fastest is kept. A variant's
     * parameters are tuned even if this is false. */
    bool tune TSR_ZERO_;
    /* Calls are tuned separately if their views differ in type, extents or layout, or if this
     * function returns different numbers. It should return whatever in the arguments affects speed.
     * It may look at the same things as `serves`. */
    uint64_t (*tuning_key)(tsr_call *call) TSR_ZERO_;
    void *user TSR_ZERO_; /* for tsr_call_user. It is this rank's own, and is never compared. */
    /* If this is true, the task runs only on the runtime's own threads, however short it is. That
     * is for a task which needs a lock that the program's thread may hold, such as Python's. It can
     * be a child only of a task that is the same, or that has `.effects`. */
    bool never_inline TSR_ZERO_;
    /* If this is true, a child of its CPU variant, or a later descendant, runs on the GPU if that
     * child's default variant does, and its views have the default layout. The child's parts are
     * uploaded and downloaded each time. It implies `.never_inline`. */
    bool launches_on_gpu TSR_ZERO_;
    /* Called once with `user`, when the task has been destroyed and its work has ended, or else in
     * tsr_finalize. It runs inside some call of the program's, and may call only what a task may.
     */
    void (*on_destroy)(void *user) TSR_ZERO_;
    /* Tells apart tasks that have the same name and functions, but whose `user` makes them compute
     * different things. Ranks compare it. It could be a hash of the code that a task interprets. */
    uint64_t identity TSR_ZERO_;
    tsr_task_fn hip TSR_ZERO_; /* like `cuda`; their variants come after those of `variants` */
    tsr_task_fn opencl TSR_ZERO_;
} tsr_task_desc;

/* The same arguments give the same handle, unless they have an `on_destroy`. It lasts until it has
 * been destroyed as many times as it was returned, or else as long as the runtime. */
TSR_API_ tsr_task *tsr_task_create(tsr_runtime *rt, const tsr_task_desc *desc);
#define tsr_task_create(rt, ...) tsr_task_create(rt, TSR_DESC_(tsr_task_desc, __VA_ARGS__))

/* Frees the handle. Launched work still runs, and may still launch the task as a child. The call
 * blocks only if a kernel of the task is being compiled in the background. */
TSR_API_ tsr_status tsr_task_destroy(tsr_task *task, tsr_site site);
#define tsr_task_destroy(task) tsr_task_destroy(task, TSR_SITE)

typedef struct tsr_compile_desc {
    tsr_header header;
    const char *variant TSR_ZERO_; /* its name; by default, every variant */
    /* TSR_DEFINES({"TILE", 64}, ...). A parameter that is not named takes each of its values if the
     * task is tuned, and otherwise its first. */
    tsr_list parameters TSR_ZERO_;
    tsr_list defines TSR_ZERO_; /* as tsr_call_kernel will be given them, in the same order */
    bool wait TSR_ZERO_;        /* block until they have been compiled */
} tsr_compile_desc;

/* Starts to compile the source of the variants that this rank can use, on up to one thread for
 * each worker. A call that needs one of those kernels waits only for that one. An error in a source
 * is reported when its kernel is to run. Destroying the task cancels what has not started. */
TSR_API_ tsr_status tsr_task_compile(tsr_task *task, const tsr_compile_desc *desc);
#define tsr_task_compile(...) TSR_TASK_COMPILE_(__VA_ARGS__, )
#define TSR_TASK_COMPILE_(task, ...)                                                               \
    (tsr_task_compile)(task, TSR_DESC_(tsr_compile_desc, __VA_ARGS__))

/* ---- Launches ----
 *
 * These do not wait for the work, though they may run very short tasks themselves. The first use of
 * sparse pieces under a placement blocks until every rank has got there. A task that fails is no
 * refusal, but a failure: it ends a job of several ranks, and on one a later call returns it. */

typedef struct tsr_launch_desc {
    tsr_header header;
    tsr_task *task TSR_ZERO_;
    tsr_value args TSR_ZERO_;  /* TSR_VALUE(x); the same on every rank, and at most 1 GiB */
    tsr_list access TSR_ZERO_; /* TSR_ACCESS(TSR_READ(x), ...) */
    tsr_coords grid TSR_ZERO_; /* of an index launch; by default that of its partitions */
    /* Over shards, the mesh axes to launch along, as in "dp,tp". By default, those that some
     * access is sharded on. Points are numbered in the mesh's order. */
    const char *axes TSR_ZERO_;
    tsr_list ranks TSR_ZERO_; /* TSR_RANKS(...), one for each point, which no mapper may change */
    uint64_t tag TSR_ZERO_;   /* for the mapper */
    int priority TSR_ZERO_;   /* of the tasks that are ready on a rank, the highest starts first */
    double flops TSR_ZERO_;   /* that each point does, for the roofline of a profile */
    /* Points that have the same piece in every access are replicas of the first such point, and so
     * may write the same elements. Each rank that has a replica computes that first point once, and
     * then holds the result with no transfer. A single task has a replica on every rank, and `axes`
     * are by default all of the mesh's. Where replicas could differ in their bits, only the first
     * runs; see docs/collectives.md. A task's first such launch blocks until every rank is there.
     */
    bool replicated TSR_ZERO_;
} tsr_launch_desc;

/* Calls the task once, on regions. */
TSR_API_ tsr_status tsr_launch(tsr_runtime *rt, const tsr_launch_desc *desc);
#define tsr_launch(rt, ...) tsr_launch(rt, TSR_DESC_(tsr_launch_desc, __VA_ARGS__))

/* Calls the task once for each point of a grid, which may have none. Each partition must have that
 * grid, but for axes of size 1, or a projection. It is refused if two points would conflict. */
TSR_API_ tsr_status tsr_index_launch(tsr_runtime *rt, const tsr_launch_desc *desc);
#define tsr_index_launch(rt, ...) tsr_index_launch(rt, TSR_DESC_(tsr_launch_desc, __VA_ARGS__))

/* A launch that copies a region to another, or each piece of a partition to that of another. The
 * two have as many fields, of the same types, and as many elements. If their shapes differ, the
 * elements go in row-major order, as in NumPy's reshape. Sparse pieces go in packed order. */
TSR_API_ tsr_status tsr_copy(tsr_target to, tsr_target from, tsr_site site);
#define tsr_copy(to, from) tsr_copy(TSR_TARGET(to), TSR_TARGET(from), TSR_SITE)

/* ---- Disposal, for garbage collectors ----
 *
 * A collector frees an object on any thread, and at different times on different ranks. So it
 * cannot call tsr_region_destroy. It disposes of the handle instead, which promises that this rank
 * will not use it again, nor anything that was made from it. Once every rank has disposed of a
 * handle, the runtime destroys it, or ends the lease. See docs/bindings.md for when that happens.
 */

/* Every rank calls this before any disposes of a handle; calling it again does nothing. From then
 * on, a call that makes a handle blocks if this rank has made far more than another. */
TSR_API_ tsr_status tsr_allow_disposal(tsr_runtime *rt, tsr_site site);
#define tsr_allow_disposal(rt) tsr_allow_disposal(rt, TSR_SITE)

/* Local, on any thread, and in tasks too, until tsr_finalize. Each stands for one call that would
 * destroy or release the handle. They ignore NULL, a handle that has been destroyed, and one that
 * lasts as long as its parent: a piece, a shard or a choice of fields. */
TSR_API_ void tsr_region_dispose(tsr_runtime *rt, tsr_region *region);
TSR_API_ void tsr_partition_dispose(tsr_runtime *rt, tsr_partition *partition);
TSR_API_ void tsr_task_dispose(tsr_runtime *rt, tsr_task *task);
TSR_API_ void tsr_lease_dispose(tsr_runtime *rt, tsr_lease *lease);

/* Blocks until every rank has called it, but not for launched work. Each of the flags then stays
 * true only if it was true on every rank. So ranks can agree on what their collectors have freed.
 */
TSR_API_ tsr_status tsr_all_true(tsr_runtime *rt, bool *flags, size_t count, tsr_site site);
#define tsr_all_true(rt, flags, count) tsr_all_true(rt, flags, count, TSR_SITE)

/* Local. The place where a library keeps its state for this runtime, which starts as NULL. The
 * function identifies the library. tsr_finalize first calls it with any state that is not NULL. */
TSR_API_ void **tsr_library_state(tsr_runtime *rt, void (*on_finalize)(void *state));

/* ---- Elements: local, on any thread, in tasks too, and with no runtime ---- */

TSR_API_ size_t tsr_dtype_size(tsr_dtype dtype);      /* 0 for TSR_OPAQUE or an invalid type */
TSR_API_ const char *tsr_dtype_name(tsr_dtype dtype); /* such as "bf16"; NULL if invalid */

/* Conversions of the 16-bit types. They round to nearest, ties to even. */
TSR_API_ float tsr_f16_to_float(uint16_t bits);
TSR_API_ float tsr_bf16_to_float(uint16_t bits);
TSR_API_ uint16_t tsr_f16_from_float(float value);
TSR_API_ uint16_t tsr_bf16_from_float(float value);

/* The same for the 8-bit floats. A value that rounds to more than the largest finite one becomes an
 * infinity in e5m2, and a NaN in e4m3. To saturate instead, clamp it first. */
TSR_API_ float tsr_f8_e4m3_to_float(uint8_t bits);
TSR_API_ float tsr_f8_e5m2_to_float(uint8_t bits);
TSR_API_ uint8_t tsr_f8_e4m3_from_float(float value);
TSR_API_ uint8_t tsr_f8_e5m2_from_float(float value);

#endif
