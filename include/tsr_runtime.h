/* Tessera: a distributed task runtime. This is the header for programs.
 *
 * Every rank runs the whole program, and makes the same calls with the same values, in the same
 * order. Unless its comment says otherwise, a call
 *  - is made by one thread at a time, and never from inside a task;
 *  - does not block, except to hold back a program that is far ahead of its tasks;
 *  - is either carried out or refused. A refused call changes nothing, reports why, and returns an
 *    error or NULL. So does every later call, until tsr_error_clear. NULL handles are safe to pass
 *    on, so a short program need only check tsr_finalize.
 *
 * Most calls are macros over a function of the same name. They take the fields of a descriptor as
 * keywords (in C++, in the order of declaration), and add the source line. Zero means default. */
#ifndef TSR_RUNTIME_H
#define TSR_RUNTIME_H

#include "tsr_call.h"
#include "tsr_macros.h"
#include "tsr_types.h"

typedef struct tsr_runtime tsr_runtime;
typedef struct tsr_mesh tsr_mesh;
typedef struct tsr_task tsr_task;
struct tsr_mapper;

/* ---- The runtime ---- */

typedef struct tsr_init_desc {
    tsr_header header;
    const struct tsr_mapper *mapper TSR_ZERO; /* see tsr_mapper.h; TSR_MAPPER overrides it */
    /* Gets each error in place of stderr, on any rank and any thread. */
    void (*on_error)(void *user, tsr_status status, const char *message) TSR_ZERO;
    void *user TSR_ZERO;
} tsr_init_desc;

/* Joins the job; a program started alone is a job of one rank. Blocks until every rank has joined.
 * If it fails it reports why and returns NULL, or under tsr-launch ends the job. */
TSR_API tsr_runtime *tsr_init(const tsr_init_desc *desc);
#define tsr_init(...) tsr_init(TSR_DESC_(tsr_init_desc, __VA_ARGS__))

/* Blocks until all launched work has ended on every rank. */
TSR_API tsr_status tsr_wait(tsr_runtime *rt, tsr_site site);
#define tsr_wait(rt) tsr_wait(rt, TSR_SITE)

/* Waits likewise, then frees the runtime and every handle. Returns the standing error, if any. */
TSR_API tsr_status tsr_finalize(tsr_runtime *rt);

/* These may be called from anywhere, on any ranks. With NULL they describe a job of one rank. */
TSR_API int tsr_rank(const tsr_runtime *rt);
TSR_API int tsr_rank_count(const tsr_runtime *rt);
TSR_API int tsr_worker_count(const tsr_runtime *rt); /* CPU workers of this rank */
TSR_API bool tsr_has_gpu(const tsr_runtime *rt);     /* whether this rank drives one */

/* The standing error and its text, which is "" if there is none and lasts until it is cleared. */
TSR_API tsr_status tsr_error(tsr_runtime *rt);
TSR_API const char *tsr_error_message(tsr_runtime *rt);

/* Forgets a refusal. A failure, such as a failed task, cannot be cleared and is returned. */
TSR_API tsr_status tsr_error_clear(tsr_runtime *rt);

/* ---- Regions ---- */

typedef struct tsr_region_desc {
    tsr_header header;
    const char *name TSR_ZERO; /* for messages and mappers */
    tsr_dtype dtype TSR_ZERO;
    tsr_coords shape TSR_ZERO; /* 1 to 4 extents, each 0 or more */
} tsr_region_desc;

/* A logical array of zeros. It takes memory only where it is used. */
TSR_API tsr_region *tsr_region_create(tsr_runtime *rt, const tsr_region_desc *desc);
#define tsr_region_create(rt, ...) tsr_region_create(rt, TSR_DESC_(tsr_region_desc, __VA_ARGS__))

/* The part of a region from `lo` up to but not including `hi`, in global coordinates. */
TSR_API tsr_region *tsr_subregion(tsr_region *region, tsr_coords lo, tsr_coords hi, tsr_site site);
#define tsr_subregion(region, ...) tsr_subregion(region, __VA_ARGS__, TSR_SITE)

/* Gives up the handle, and the partitions and subregions made from it. Launched work still runs,
 * and memory returns when it has. A piece goes with its partition and cannot be destroyed alone. */
TSR_API tsr_status tsr_region_destroy(tsr_region *region, tsr_site site);
#define tsr_region_destroy(region) tsr_region_destroy(region, TSR_SITE)

/* These may be called on any ranks, and never fail. With NULL they return zeros. */
TSR_API tsr_dtype tsr_region_dtype(const tsr_region *region);
TSR_API tsr_coords tsr_region_lo(const tsr_region *region);
TSR_API tsr_coords tsr_region_hi(const tsr_region *region);

typedef struct tsr_write_desc {
    tsr_header header;
    tsr_value value TSR_ZERO;
} tsr_write_desc;

typedef struct tsr_read_desc {
    tsr_header header;
    void *data TSR_ZERO;
    size_t size TSR_ZERO;
} tsr_read_desc;

/* Sets every element to one value: tsr_region_fill(region, TSR_VALUE(x)). */
TSR_API tsr_status tsr_region_fill(tsr_region *region, const tsr_write_desc *desc);
#define tsr_region_fill(region, ...)                                                               \
    tsr_region_fill(region, TSR_DESC_(tsr_write_desc, .value = __VA_ARGS__))

/* Sets the region from a dense row-major array of exactly its size, which is the same on every
 * rank and is copied before the call returns. */
TSR_API tsr_status tsr_region_write(tsr_region *region, const tsr_write_desc *desc);
#define tsr_region_write(region, buffer, bytes)                                                    \
    tsr_region_write(region, TSR_DESC_(tsr_write_desc, .value = TSR_BYTES(buffer, bytes)))

/* Copies the region to such an array on every rank. Blocks until the work behind it has ended. */
TSR_API tsr_status tsr_region_read(tsr_region *region, const tsr_read_desc *desc);
#define tsr_region_read(region, buffer, bytes)                                                     \
    tsr_region_read(region, TSR_DESC_(tsr_read_desc, .data = (buffer), .size = (size_t)(bytes)))

/* ---- Partitions ---- */

typedef struct tsr_partition_desc {
    tsr_header header;
    tsr_coords blocks TSR_ZERO; /* along each dimension; of n in p, the first n % p are longer */
    tsr_coords halo TSR_ZERO;   /* widens each block that is not empty, within the region */
} tsr_partition_desc;

/* A grid of pieces of a region. It has at most 2^31 - 1. */
TSR_API tsr_partition *tsr_partition_create(tsr_region *region, const tsr_partition_desc *desc);
#define tsr_partition_create(region, ...)                                                          \
    tsr_partition_create(region, TSR_DESC_(tsr_partition_desc, __VA_ARGS__))

/* Gives up the handle and its pieces. The data stays. */
TSR_API tsr_status tsr_partition_destroy(tsr_partition *partition, tsr_site site);
#define tsr_partition_destroy(partition) tsr_partition_destroy(partition, TSR_SITE)

/* The piece at a point of the partition's grid. It lives as long as the partition. */
TSR_API tsr_region *tsr_piece(tsr_partition *partition, tsr_coords point, tsr_site site);
#define tsr_piece(partition, ...) tsr_piece(partition, __VA_ARGS__, TSR_SITE)

/* ---- Meshes ---- */

typedef struct tsr_axis {
    const char *name; /* letters, digits and underscores */
    int64_t size;
} tsr_axis;

#define TSR_AXES(...) TSR_LIST_(tsr_axis, __VA_ARGS__)
#define TSR_RANKS(...) TSR_LIST_(int, __VA_ARGS__)

typedef struct tsr_mesh_desc {
    tsr_header header;
    tsr_list axes TSR_ZERO;  /* TSR_AXES({"dp", 8}, {"tp", 9}) */
    tsr_list ranks TSR_ZERO; /* TSR_RANKS(...) to spread it over; by default all */
} tsr_mesh_desc;

/* Named axes. Any mesh runs on any number of ranks. It lives as long as the runtime, and the same
 * arguments give the same handle. */
TSR_API tsr_mesh *tsr_mesh_create(tsr_runtime *rt, const tsr_mesh_desc *desc);
#define tsr_mesh_create(rt, ...) tsr_mesh_create(rt, TSR_DESC_(tsr_mesh_desc, __VA_ARGS__))

/* The mesh of the other axes, where `axis` is `index`. Its points keep their ranks. */
TSR_API tsr_mesh *tsr_mesh_slice(tsr_mesh *mesh, const char *axis, int64_t index, tsr_site site);
#define tsr_mesh_slice(mesh, axis, index) tsr_mesh_slice(mesh, axis, index, TSR_SITE)

/* A partition whose grid is the mesh. `spec` names an axis, or `*`, for each dimension, as in
 * "dp,*"; "dp+tp,*" splits by dp and then each block by tp. Pieces repeat along axes that it does
 * not name. The same arguments give the same handle. */
TSR_API tsr_partition *tsr_shard(tsr_region *region, tsr_mesh *mesh, const char *spec,
                                 tsr_site site);
#define tsr_shard(region, mesh, spec) tsr_shard(region, mesh, spec, TSR_SITE)

/* ---- Tasks ---- */

/* One way to run a task: give either `cpu` or `cuda`. */
typedef struct tsr_variant {
    const char *name TSR_ZERO;
    tsr_task_fn cpu TSR_ZERO;
    tsr_task_fn cuda TSR_ZERO; /* enqueues on tsr_call_cuda_stream */
    int min_arch TSR_ZERO;     /* the least compute capability it runs on: 90 for 9.0 */
    bool overwrites TSR_ZERO;  /* it heeds tsr_call_overwrites on REDUCE accesses */
    /* Of a CUDA variant: whether this rank has what else it needs, such as a library. It is asked
     * once, as the task is made, on ranks with a GPU. Ranks may answer differently. */
    bool (*available)(void) TSR_ZERO;
} tsr_variant;

#define TSR_VARIANTS(...) TSR_LIST_(tsr_variant, __VA_ARGS__)

typedef struct tsr_task_desc {
    tsr_header header;
    const char *name TSR_ZERO;
    tsr_task_fn cpu TSR_ZERO;   /* short for a variant named "cpu" */
    tsr_task_fn cuda TSR_ZERO;  /* short for a variant named "cuda" */
    tsr_list variants TSR_ZERO; /* TSR_VARIANTS({.name = "tiled", .cpu = f}, ...), after those */
    /* Without this, a task's result depends only on its views, point and arguments. With it, the
     * task is called once a point, in order with the rank's other such tasks, and may block. */
    bool effects TSR_ZERO;
} tsr_task_desc;

/* It lives as long as the runtime, and the same arguments give the same handle. */
TSR_API tsr_task *tsr_task_create(tsr_runtime *rt, const tsr_task_desc *desc);
#define tsr_task_create(rt, ...) tsr_task_create(rt, TSR_DESC_(tsr_task_desc, __VA_ARGS__))

/* ---- Launches ---- */

typedef struct tsr_access {
    tsr_target target;
    tsr_privilege privilege;
    tsr_op op TSR_ZERO;
} tsr_access;

/* Each takes a region, which goes whole to every point, or a partition, which gives each point its
 * piece. WRITE must set every element. REDUCE folds values in, and relies on nothing it reads. */
#define TSR_USE_(handle, how, fold)                                                                \
    TSR_MAKE_(tsr_access, .target = TSR_TARGET(handle), .privilege = (how), .op = (tsr_op)(fold))
#define TSR_READ(handle) TSR_USE_(handle, TSR_PRIVILEGE_READ, 0)
#define TSR_WRITE(handle) TSR_USE_(handle, TSR_PRIVILEGE_WRITE, 0)
#define TSR_READ_WRITE(handle) TSR_USE_(handle, TSR_PRIVILEGE_READ_WRITE, 0)
#define TSR_REDUCE(handle, op) TSR_USE_(handle, TSR_PRIVILEGE_REDUCE, op)
#define TSR_ACCESS(...) TSR_LIST_(tsr_access, __VA_ARGS__)

typedef struct tsr_launch_desc {
    tsr_header header;
    tsr_task *task TSR_ZERO;
    tsr_value args TSR_ZERO;  /* TSR_VALUE(x); at most 1 GiB */
    tsr_list access TSR_ZERO; /* TSR_ACCESS(TSR_READ(x), ...) */
    tsr_coords grid TSR_ZERO; /* of an index launch; by default that of its partitions */
    /* Over shards, the mesh axes to launch along, as in "dp,tp". By default, those that some
     * access is sharded on. Points are numbered in the mesh's order. */
    const char *axes TSR_ZERO;
    tsr_list ranks TSR_ZERO; /* TSR_RANKS(...), one for each point, which no mapper may change */
    uint64_t tag TSR_ZERO;   /* for the mapper */
} tsr_launch_desc;

/* Calls the task once, on regions. */
TSR_API tsr_status tsr_launch(tsr_runtime *rt, const tsr_launch_desc *desc);
#define tsr_launch(rt, ...) tsr_launch(rt, TSR_DESC_(tsr_launch_desc, __VA_ARGS__))

/* Calls the task once for each point of a grid. It is refused if two points would conflict. */
TSR_API tsr_status tsr_index_launch(tsr_runtime *rt, const tsr_launch_desc *desc);
#define tsr_index_launch(rt, ...) tsr_index_launch(rt, TSR_DESC_(tsr_launch_desc, __VA_ARGS__))

/* ---- Tensor files ---- */

typedef struct tsr_file_desc {
    tsr_header header;
    const char *path TSR_ZERO; /* a NumPy .npy file, at the same path on every rank */
} tsr_file_desc;

/* Reads a file's element type and shape. Blocks until every rank has. */
TSR_API tsr_status tsr_file_describe(tsr_runtime *rt, tsr_dtype *dtype, tsr_coords *shape,
                                     const tsr_file_desc *desc);
#define tsr_file_describe(rt, dtype, shape, ...)                                                   \
    tsr_file_describe(rt, dtype, shape, TSR_DESC_(tsr_file_desc, __VA_ARGS__))

/* Sets a region from a file of its shape. Given a partition whose pieces do not overlap, the rank
 * of each piece reads only that piece. Blocks until the header is checked, not for the data. */
TSR_API tsr_status tsr_load(tsr_target target, const tsr_file_desc *desc);
#define tsr_load(handle, ...) tsr_load(TSR_TARGET(handle), TSR_DESC_(tsr_file_desc, __VA_ARGS__))

/* Writes a region to a file, likewise by pieces. Blocks until the file is whole. If it fails, a
 * file that was at the path stays as it was. */
TSR_API tsr_status tsr_save(tsr_target target, const tsr_file_desc *desc);
#define tsr_save(handle, ...) tsr_save(TSR_TARGET(handle), TSR_DESC_(tsr_file_desc, __VA_ARGS__))

/* ---- Elements: these may be called from anywhere ---- */

TSR_API size_t tsr_dtype_size(tsr_dtype dtype);      /* 0 if it is not a type */
TSR_API const char *tsr_dtype_name(tsr_dtype dtype); /* "f16", "bf16", ...; NULL likewise */

/* Conversions of the 16-bit types. They round to nearest, ties to even. */
TSR_API float tsr_f16_to_float(uint16_t bits);
TSR_API float tsr_bf16_to_float(uint16_t bits);
TSR_API uint16_t tsr_f16_from_float(float value);
TSR_API uint16_t tsr_bf16_from_float(float value);

#endif
