/* A random program as data: its handles, and the calls that make and use them.
 *
 * generate.c makes one from a seed, geometry.c and model.c say what it means, and runner.c puts it
 * to the runtime. A seed gives the same program on any number of ranks, but for lists of ranks. */
#pragma once

#include "formula.h"

#include <stdio.h>

enum {
    MAX_CALLS = 320,
    MAX_HANDLES = MAX_CALLS, /* of each kind */
    MAX_MESH_AXES = 3,
    MAX_POINTS = 64,
    MAX_RANKS = 128,
    MAX_EXTRA_ARGS = 200,
    NONE = -1
};

/* Handles are indexes into the program's tables. */
struct region {
    enum { ROOT, SUBREGION, PIECE } kind;
    int parent; /* a subregion's region, or a piece's partition */
    int root;
    int dims;
    tsr_dtype dtype;
    struct box box;
    tsr_coords point; /* of a piece */
};

struct mesh {
    int parent; /* of a slice; else NONE */
    int sliced_axis;
    int64_t sliced_index;
    tsr_coords shape;
    const char *names[MAX_MESH_AXES];
    uint64_t ranks_salt; /* picks its list of ranks; 0 if it has none */
};

struct partition {
    int region;
    int mesh;        /* of a shard; else NONE */
    tsr_coords grid; /* the blocks, or the mesh's shape */
    tsr_coords halo;
    struct split {
        int count;
        int axes[MAX_MESH_AXES];
    } splits[TSR_MAX_DIMS]; /* a shard's spec */
};

struct use {
    int region, partition; /* of a partition, `region` is the one that it divides */
    tsr_privilege privilege;
    tsr_op op;
    int64_t amplitude; /* the largest term or factor that it folds into a real type */
};

/* Which variants a task has. Without a GPU, a CPU variant stands in for each CUDA one. */
enum task_kind { TASK_CPU, TASK_OVERWRITES, TASK_CUDA, TASK_MIXED, TASK_EFFECTS, TASK_KINDS };

struct launch {
    bool index;
    enum task_kind task;
    int use_count;
    struct use uses[MAX_USES];
    int mesh;           /* one with the axes of its shards; else NONE */
    unsigned axes;      /* `.axes`, a bit for each; 0 if it is left out */
    tsr_coords grid;    /* `.grid`; no axes if it is left out */
    uint64_t pins_salt; /* picks `.ranks`; 0 if it is left out */
    uint64_t tag;
    int extra_args; /* how many ints its `.args` have after the first */
    bool refused;
};

enum call_kind {
    CALL_REGION, /* any kind of region */
    CALL_PARTITION,
    CALL_MESH,
    CALL_DESTROY_REGION,
    CALL_DESTROY_PARTITION,
    CALL_FILL,
    CALL_WRITE,
    CALL_READ,
    CALL_WAIT,
    CALL_LAUNCH
};

struct call {
    enum call_kind kind;
    int handle;
    uint64_t salt; /* of the values that it makes */
    int trip;      /* of the loop that repeats it, from 0 */
    struct launch launch;
};

struct program {
    int seed;
    int region_count, partition_count, mesh_count, call_count;
    struct region regions[MAX_HANDLES];
    struct partition partitions[MAX_HANDLES];
    struct mesh meshes[MAX_HANDLES];
    struct call calls[MAX_CALLS];
};

/* ---- generate.c ---- */

struct program *program_generate(int seed); /* the caller frees it */

/* ---- geometry.c ---- */

int64_t grid_volume(const tsr_coords *grid);
tsr_coords grid_point(const tsr_coords *grid, int64_t index);
struct box partition_piece(const struct program *program, int handle, const tsr_coords *point);

/* The mesh axes that a launch runs along, a bit for each. */
unsigned launch_axes(const struct program *program, const struct launch *launch);
tsr_coords launch_grid(const struct program *program, const struct launch *launch);
struct box launch_piece(const struct program *program, const struct launch *launch, int use,
                        const tsr_coords *point);
int launch_pin(const struct launch *launch, int64_t point, int rank_count);
int mesh_ranks(const struct mesh *mesh, int rank_count, int ranks[MAX_RANKS]); /* gives the count */

/* How the pieces of a launch meet, by trying every pair. */
struct overlaps {
    bool conflict_between; /* two points, so that the launch must be refused */
    bool conflict_within;  /* one point's accesses, likewise */
    bool aliased;          /* two accesses of one point overlap, and one of them changes data */
    int depth[MAX_USES];   /* no element is in more of a REDUCE access's pieces than this */
};

struct overlaps launch_overlaps(const struct program *program, const struct launch *launch);

/* ---- model.c ---- */

/* What every call finds, if the calls run one after another. */
struct history;
struct history *history_create(const struct program *program);
void history_free(struct history *history);

/* A root region's elements before a call, and where one is among them. */
const int64_t *history_before(const struct history *history, int call, int root);

static inline int64_t element_index(const struct region *root, const int64_t at[TSR_MAX_DIMS]) {
    const int64_t *extent = root->box.hi;
    return ((at[0] * extent[1] + at[1]) * extent[2] + at[2]) * extent[3] + at[3];
}

/* What a fill or a host write puts in an element. */
int64_t host_value(const struct call *call, tsr_dtype dtype, const int64_t at[TSR_MAX_DIMS]);

/* ---- print.c ---- */

struct text {
    char chars[512];
};

struct text shard_spec(const struct program *program, const struct partition *shard);
struct text axes_text(const struct mesh *mesh, unsigned axes);
struct text point_text(const int64_t *at, int count);
struct text call_text(const struct program *program, int call, int rank_count);
