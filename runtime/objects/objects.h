/* The things that a program holds handles to. Each has a key: a digest of its structure, never of
 * its address, so what is made again in a loop finds the plans that were made for it before. */
#pragma once

#include "runtime/objects/field.h"
#include <tsr_mapper.h>

/* The first member of each. A destroyed one is kept for a while, so that its use can be named. */
struct handle {
    tsr_runtime *rt;
    bool destroyed;
    tsr_site destroyed_at;
    struct handle *next;
};

struct objects {
    struct table regions; /* those made by tsr_region_create, by serial number */
    struct table meshes, tasks_by_key;
    VEC(tsr_task *) tasks;
    uint64_t serial;
    struct handle *oldest_grave, *newest_grave;
    size_t grave_count;
};

struct tsr_region {
    struct handle handle;
    struct field *field;
    struct box box;
    struct spread spread; /* on its home: the rank of a single task that writes it, by default */
    bool is_piece;
    struct digest key;
    struct digest entry; /* in its parent's table, or the runtime's */
    tsr_region *parent;  /* of a subregion */
    uint64_t references; /* how often it was asked for, less how often destroyed */
    struct table subregions, partitions;
};

struct tsr_partition {
    struct handle handle;
    tsr_region *region;
    struct digest key, entry;
    struct tiling tiling;
    tsr_coords grid;
    int64_t stride[TSR_MAX_AXES]; /* from the grid's points to tiles */
    const tsr_mesh *mesh;         /* of a shard */
    unsigned split_axes;          /* the axes of the grid that it is cut along */
    struct table pieces;          /* by point, made when asked for */
};

struct tsr_mesh {
    struct handle handle;
    struct digest key;
    struct digest axes_key; /* of the names and sizes alone */
    tsr_coords shape;
    const char *names[TSR_MAX_AXES];
    struct embedding embedding; /* in `whole` */
    const tsr_mesh *whole;      /* itself, unless it is a slice; it owns the names and the ranks */
    int *ranks;                 /* NULL for all */
    int rank_count;
};

struct variant {
    tsr_variant_info info;
    tsr_task_fn function;
    bool overwrites;
    const tsr_task *task;
    /* What a point last took, and on how many bytes. Workers write them now and then. */
    _Alignas(CACHE_LINE) _Atomic int64_t cost_ns;
    _Atomic int64_t cost_bytes;
};

struct tsr_task {
    struct handle handle;
    struct digest key;
    char *name;
    bool effects;
    bool on_gpu;   /* it has a variant for every rank's GPU */
    bool runnable; /* on some rank */
    int default_variant, variant_count;
    struct variant *variants;
    const tsr_variant_info **infos;
    _Alignas(CACHE_LINE) int64_t points; /* that this rank has been given */
};

static inline const struct handle *target_handle(tsr_target target) {
    return target.region ? (struct handle *)target.region : (struct handle *)target.partition;
}

static inline tsr_runtime *runtime_of(const void *object) {
    return object ? ((const struct handle *)object)->rt : NULL;
}

static inline bool handle_usable(const tsr_runtime *rt, const struct handle *handle) {
    return handle && handle->rt == rt && !handle->destroyed;
}

/* ---- handle.c ---- */

/* Refuses the call unless the handle is usable. `what` names it, as in "the mesh is NULL". */
tsr_status handle_check(tsr_runtime *rt, tsr_site site, const struct handle *handle,
                        const char *what);

/* call_begin and handle_check in one, for a call whose runtime is the handle's. */
tsr_status handle_begin(const void *object, tsr_site site, const char *what);
void handle_bury(struct handle *handle, tsr_site site);
tsr_status name_check(tsr_runtime *rt, tsr_site site, const char *name, const char *what);
void objects_destroy(tsr_runtime *rt);

/* ---- region.c, partition.c, mesh.c, task.c ---- */

tsr_region *region_within(const tsr_region *parent, const struct box *box, int home);

/* These suit table_clear, and take a site as their context. */
void region_drop(void *site, void *region);
void partition_drop(void *site, void *partition);
void mesh_drop(void *site, void *mesh);
void task_drop(void *site, void *task);

/* The default rank of a point, by its number in the whole mesh. */
int mesh_rank(const tsr_mesh *mesh, int64_t index);

/* Reads the name of an axis at *text, with any spaces round it, and steps past. Returns -1, and
 * says why, if there is no such axis. */
int mesh_read_axis(const tsr_mesh *mesh, const char **text, struct error *error);
