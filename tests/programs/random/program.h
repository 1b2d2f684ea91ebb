/* Differential testing of the runtime with random programs.
 *
 * A seed gives a program of 80 or more API calls. A serial model computes what every call should
 * find. The runner then makes the same calls on the real runtime, and stops at the first
 * difference. A seed gives the same program on any number of ranks, except for its lists of ranks.
 * To see and run one program:
 *
 *     tsr-launch -n 3 random-programs --print 17
 *
 * The program (this file) is plain data: tables of regions, partitions and meshes, and a list of
 * calls. A handle is an index into one of the tables. A `use` describes an access: a region or a
 * partition, some of its fields, and a privilege. A `salt` is a number from which pseudo-random
 * values or ranks are derived, so that the program need not store them.
 *
 * The generator (generator.h, generate*.c) appends calls. It asks the model which launches
 * conflict. It keeps some of those, marked with the error that they must return, and drops the
 * ones whose outcome the API leaves unspecified.
 *
 * The model shares no code with the runtime. geometry.c and pieces.c find the elements of each
 * piece by brute force, and overlaps.c finds conflicts. model.c holds each field as one int64_t for
 * each element, and runs the calls in order, one point after another. It keeps every version of
 * every field (the `history`), so that a task can look up what it should find, whenever it runs.
 *
 * All tasks have the same body (body.h; model_point is the model's version). The body hashes all
 * the elements that it may read, with their positions, and derives all that it writes or reduces
 * from the hash. One stale or misplaced element therefore changes the whole output. The arithmetic
 * (arithmetic.h) is exact, so results are compared for equality under any order of reduction.
 *
 * A task may then launch children, which run the same body on parts of its pieces (children.c), and
 * it may use ragged partitions (ragged.c), whose pieces are further operands of the body. So data
 * flows between regions, children and ragged pieces in every direction.
 *
 * The runner (runner.h) runs on every rank, and each rank has its own copy of the model. Tasks
 * check their points, their views and, on a CPU, their input values (tasks.c, views.c). Reads,
 * leases and attached buffers are checked on the host (host.c). A program ends by reading every
 * root region that is left. test_random.c runs ranges of seeds under several settings.
 *
 * For example, take these calls on a region of 8 elements:
 *
 *     call 3: write r0                      version 3 of r0 gets values from the call's salt
 *     call 4: index launch READ_WRITE(p0)   version 4 is version 3, changed by points 0 and 1
 *     call 5: read r0                       the runner compares the result with version 4
 *
 * If p0 has two blocks, point 1 of call 4 compares its view with elements 4 to 7 of
 * history_before(program, 4, ...), which is version 3.
 *
 * To add a feature:
 *
 * 1. Describe it here, as a member of `call`, `launch`, `use` or `partition`, or as a new kind.
 *    Zero should mean "absent". The order of each enum of kinds matters, because the code tests
 *    ranges of kinds, and print.c has their names in the same order.
 * 2. Generate it in the generate*.c for its subject. A new kind of call also needs a share of the
 *    draws in add_work or add_step. Any new draw changes the program of every seed, so check the
 *    tests that name a seed (tests/check does).
 * 3. Give it a meaning in the model, working from the public headers and not from the runtime's
 *    code: in model_call for data, pieces.c for a partition, and overlaps.c for a refusal. A change
 *    to what tasks compute goes into both model.c and body.h.
 * 4. Make the API call in runner.c or host.c, and check what a task sees in tasks.c or views.c.
 * 5. Print it in print.c, so that a failure can be read.
 * 6. Count it with note() in test_coverage.c, which fails unless some seed has the feature. */
#pragma once

#include "arithmetic.h"

#include <stdio.h>

enum {
    MAX_CALLS = 480,
    MAX_HANDLES = MAX_CALLS, /* of each kind */
    MAX_MESH_AXES = 3,
    MAX_POINTS = 64, /* a set of points or pieces is a uint64_t */
    MAX_RANKS = 128,
    MAX_EXTRA_ARGS = 200,
    MAX_PARTS = 3, /* of a child */
    /* The GPU memory, in bytes, of a crowded program. Any one point needs at most half of it. */
    CROWDED_GPU = 512 << 10,
    NONE = -1
};

/* Some elements of a root region, as runs of their indices in packed order. */
struct piece {
    struct box box;  /* their bounds */
    struct box view; /* the bounds of a task's view, which differ only if it is periodic */
    bool periodic;
    int64_t count, run_count;
    tsr_range *runs;
};

#define EACH_INDEX(index, piece)                                                                   \
    for (const tsr_range *run_ = (piece)->runs, *end_ = run_ + (piece)->run_count; run_ < end_;    \
         run_++)                                                                                   \
        for (int64_t index = run_->lo; index < run_->hi; index++)

/* A selection of a root region's fields, by number, in the order in which they were selected. */
struct fields {
    int count;
    int at[MAX_FIELDS];
};

/* Handles are indexes into the program's tables. Where a handle or a use has other fields than the
 * handle that it comes from, the runner calls tsr_fields. */
struct region {
    enum { ROOT, SUBREGION, PIECE, RAGGED } kind; /* the last is a ragged partition */
    int parent;                                   /* a subregion's region, or a piece's partition */
    int root;
    int dims;
    int type_count;
    struct type types[MAX_FIELDS]; /* of the root's fields */
    struct fields fields;
    struct piece piece;
    tsr_coords point;    /* of a piece */
    tsr_coords grid;     /* of a ragged partition */
    uint64_t homes_salt; /* likewise, and as in struct partition */
};

struct mesh {
    int parent; /* of a slice; else NONE */
    int sliced_axis;
    int64_t sliced_index;
    tsr_coords shape;
    const char *names[MAX_MESH_AXES];
    uint64_t ranks_salt; /* picks its list of ranks; 0 if it has none */
};

struct projection {
    enum { UNPROJECTED, LINEAR, MIRRORED, SCRAMBLED } kind; /* the last two are functions */
    bool wrap;
    tsr_coords shift, axes;
};

struct use {
    /* `partition` is NONE for a whole region. Otherwise `region` is the region that it divides. */
    int region, partition;
    struct fields fields;
    tsr_privilege privilege;
    int op;
    int64_t amplitude[MAX_FIELDS]; /* the largest term or factor that it folds into a real type */
    int64_t index_limit;           /* if not 0, it writes indices: see fresh_value */
    bool packed;
    struct projection projection;
    tsr_layout layout; /* the task asks for it if `orders` is not 0 */
};

enum partition_kind {
    BY_BLOCKS,
    BY_TILE,
    BY_SHARD,
    BY_BOXES,
    BY_LIKE,
    BY_COLOUR,
    BY_IMAGE,
    BY_PREIMAGE,
    BY_UNION,
    BY_INTERSECTION,
    BY_DIFFERENCE,
    PARTITION_KINDS
};

struct partition {
    enum partition_kind kind;
    int region;
    struct fields fields;
    tsr_coords grid;
    int mesh; /* of a shard, or of what is made from one; else NONE */
    struct split {
        int count;
        int axes[MAX_MESH_AXES];
    } splits[TSR_MAX_DIMS]; /* that shard's spec */
    tsr_coords cut, halo;   /* the blocks or the tile */
    bool cyclic, periodic;
    tsr_coords granule; /* of blocks or a shard; no axes if it is left out */
    tsr_coords scale;   /* `.refine` or `.coarsen`; likewise */
    bool coarsens;
    tsr_list weights;        /* of blocks, whose `boxes` they imply; or of boxes */
    const struct box *boxes; /* also of a partition that scales its base, or gives it a halo */
    int base, other;     /* `.like`, the pieces of a preimage, or the operands of a set operation */
    struct use source;   /* the colours or indices */
    uint64_t homes_salt; /* picks `.ranks`; 0 if it is left out */
    const struct piece *pieces; /* for each point of the grid */
    bool sparse;                /* at least one piece is sparse */
};

/* Which variants a task has. Without a GPU, a CPU variant stands in for each CUDA one. */
enum task_kind { TASK_CPU, TASK_OVERWRITES, TASK_CUDA, TASK_MIXED, TASK_EFFECTS, TASK_KINDS };

/* An access to a ragged partition. It is absent if it has no privilege. */
struct ragged_use {
    struct use use; /* all the fields; it counts as packed, since its views have one dimension */
    int piece;      /* the one that tsr_piece names, or NONE */
    int shift;      /* of a projection that wraps along the first axis */
    int reach;      /* of TSR_APPEND_NEAR, or NONE */
    bool scatters;  /* the elements' destinations follow from the task's hash */
};

/* A child's access. */
struct part {
    int access; /* of its parent */
    int use;    /* the launch's access that it descends from; see launch_use */
    tsr_privilege privilege;
    int op;
    bool is_whole;                            /* if so, the members below are unused */
    int from[TSR_MAX_DIMS], to[TSR_MAX_DIMS]; /* its box, in eighths of the parent's view */
    tsr_coords split, halo;
    bool by_tiles;
};

struct children {
    int count;
    const struct child *at;
};

struct child {
    tsr_coords grid;
    int part_count;
    struct part parts[MAX_PARTS];
    struct children children;
    bool works_last; /* it waits for its children, and then does its own work */
};

struct launch {
    bool index;
    enum task_kind task;
    int use_count;
    struct use uses[MAX_USES];
    int mesh;            /* the mesh of its shards, or NONE */
    unsigned axes;       /* `.axes`, a bit for each; 0 if it is left out */
    tsr_coords grid;     /* `.grid`; no axes if it is left out */
    uint64_t ranks_salt; /* picks `.ranks`; 0 if it is left out */
    uint64_t tag;
    int extra_args; /* how many ints its `.args` have after the first */
    bool replicated;
    bool never_inline;
    struct ragged_use own, append; /* these accesses follow the `uses` */
    struct children children;      /* which every point launches after its own work */
    enum { AS_FUNCTIONS, AS_TASKS, ON_GPU } children_run; /* the last sets `.launches_on_gpu` */
    tsr_status refusal;
};

enum call_kind {
    CALL_REGION, /* any kind of region */
    CALL_PARTITION,
    CALL_MESH,
    CALL_RAGGED,
    CALL_DESTROY_RAGGED,
    CALL_DESTROY_REGION,
    CALL_DESTROY_PARTITION,
    CALL_ATTACH,
    CALL_DETACH,
    CALL_SAVE,
    CALL_LOAD,
    CALL_FILL, /* loops repeat this kind and the later ones */
    CALL_DISCARD,
    CALL_DROP_COPIES,
    CALL_WRITE,
    CALL_READ,
    CALL_READ_RAGGED,
    CALL_LEASE,
    CALL_WAIT,
    CALL_COPY, /* its launch's uses are the arguments */
    CALL_PACK, /* as for a copy */
    CALL_LAUNCH,
    CALL_KINDS
};

struct call {
    enum call_kind kind;
    int handle;          /* for a detach or a load, the call that attached or saved */
    uint64_t salt;       /* the seed of the values that the call writes */
    int iteration;       /* from 0, if a loop repeats the call */
    struct use use;      /* of a host call: one field */
    uint64_t ranks_salt; /* picks a host call's `.ranks`; 0 if it is left out */
    int delay;           /* of an asynchronous read: how many calls come before its wait */
    struct {
        bool column_major, on_gpu; /* without a GPU, on the host */
        int padding;
    } buffers;
    bool safetensors;
    struct launch launch;
};

struct program {
    int seed;
    bool crowded;
    bool subnormal; /* as in struct type, for all of its real fields */
    int region_count, partition_count, mesh_count, call_count;
    struct history *history;
    struct lists_version *lists; /* the history of ragged partitions, newest first */
    struct kept *kept;
    struct region regions[MAX_HANDLES];
    struct partition partitions[MAX_HANDLES];
    struct mesh meshes[MAX_HANDLES];
    struct call calls[MAX_CALLS];
};

static inline const struct region *root_of(const struct program *program, int region) {
    return &program->regions[program->regions[region].root];
}

static inline struct type use_type(const struct program *program, const struct use *use, int f) {
    struct type type = program->regions[use->region].types[use->fields.at[f]];
    type.subnormal = program->subnormal;
    return type;
}

/* The accesses that children may have parts of: the `uses`, and then the own ragged piece. */
static inline int launch_use_count(const struct launch *launch) {
    return launch->use_count + (launch->own.use.privilege != 0);
}

static inline const struct use *launch_use(const struct launch *launch, int u) {
    return u < launch->use_count ? &launch->uses[u] : &launch->own.use;
}

static inline bool launch_is_ragged(const struct launch *launch) {
    return launch->own.use.privilege || launch->append.use.privilege;
}

/* ---- generate.c ---- */

/* A crowded program has more data than CROWDED_GPU and uses several partitions of it, so the GPU
 * must evict. */
struct program *program_generate(int seed, bool crowded);
void *program_alloc(struct program *program, size_t size); /* zeroed; program_free frees it */
void program_free(struct program *program);

/* ---- geometry.c ---- */

int64_t grid_volume(const tsr_coords *grid);
tsr_coords grid_point(const tsr_coords *grid, int64_t index);
bool same_coords(const tsr_coords *a, const tsr_coords *b);
bool same_fields(const struct fields *a, const struct fields *b);
tsr_coords box_corner(const int64_t at[TSR_MAX_DIMS], int dims);

/* Narrows one dimension to block `which` of `count`, in whole granules; or to a tile. */
void take_block(struct box *box, int d, int64_t which, int64_t count, int64_t granule);
void take_tile(struct box *box, int d, int64_t which, int64_t size);

/* A partition's blocks or tiles, before a cyclic distribution or clipping to a sparse region. */
tsr_coords cut_grid(const struct program *program, const struct partition *partition);
struct box cut_box(const struct program *program, const struct partition *partition, int64_t number,
                   bool with_halo);

/* Sets the boxes of a partition that scales its base, or gives it a halo. */
void derive_boxes(struct program *program, struct partition *partition);

/* How many pieces a host call's use has, and one of them. */
int64_t use_piece_count(const struct program *program, const struct use *use);
const struct piece *use_piece(const struct program *program, const struct use *use, int64_t number);

/* Whether cut_box gives the use's pieces. An attached buffer then has no values for its halo. */
bool has_stated_blocks(const struct program *program, const struct use *use);

bool use_is_sparse(const struct program *program, const struct use *use);
bool use_walks_runs(const struct program *program, const struct use *use);

/* The arguments of a projection's function. */
struct function_args {
    int64_t scrambles, count, grid[TSR_MAX_DIMS];
};

struct function_args function_args(const struct program *program, const struct use *use);
tsr_coords projection_function(tsr_coords point, const void *data);

/* The mesh axes that a launch runs along, a bit for each. */
unsigned launch_axes(const struct program *program, const struct launch *launch);
tsr_coords launch_grid(const struct program *program, const struct launch *launch);
int64_t launch_piece_number(const struct program *program, const struct launch *launch, int use,
                            const tsr_coords *point); /* NONE if it is outside the grid */
const struct piece *launch_piece(const struct program *program, const struct launch *launch,
                                 int use, const tsr_coords *point);
/* Whether an earlier point of a replicated launch has the same pieces, so that this one is void. */
bool is_later_replica(const struct program *program, const struct launch *launch, int64_t point);
int pick_rank(uint64_t salt, int64_t point, int rank_count);
int mesh_ranks(const struct mesh *mesh, int rank_count, int ranks[MAX_RANKS]); /* gives the count */

/* ---- pieces.c ---- */

struct piece box_piece(struct program *program, int root, const struct box *box);
bool piece_is_sparse(const struct piece *piece);

/* Finds a partition's pieces, from the data as it is after the last call. */
void partition_find_pieces(struct program *program, struct partition *partition);

/* Returns, for each element of the root, a bit set of the use's pieces that contain the element.
 * The caller frees the array. */
uint64_t *use_members(const struct program *program, const struct use *use);
bool use_overlaps_itself(const struct program *program, const struct use *use);

/* ---- overlaps.c ---- */

struct overlaps {
    bool conflict_between; /* two points conflict, so the launch must be refused */
    bool conflict_within;  /* two accesses of one point conflict; also refused */
    bool writes_periodic;  /* it writes periodic pieces; also refused */
    bool unspecified;      /* the outcome depends on whether two handles share a piece */
    bool aliased;          /* two accesses of one point overlap, and one of them changes data */
    int depth[MAX_USES];   /* no element is in a REDUCE access's pieces more often than this */
};

bool boxes_overlap(const struct box *a, const struct box *b);
struct overlaps launch_overlaps(const struct program *program, const struct launch *launch);
tsr_status overlaps_refusal(const struct overlaps *overlaps);

/* ---- model.c ---- */

/* Runs the model on the calls that were added since the last update. */
void history_update(struct program *program);

/* The elements of a use's field number `f` before a call, by index. */
const int64_t *history_before(const struct program *program, int call, const struct use *use,
                              int f);

/* What a host call puts in an element. */
int64_t host_value(const struct program *program, const struct call *call, int64_t index);

/* ---- model_children.c ---- */

/* A part's box within its parent's view, and the `.tile` that cuts it, which may have no axes. */
struct box part_box(const struct part *part, const struct box *view, int dims);
tsr_coords part_tile(const struct child *child, const struct part *part, const struct box *box);

static inline bool part_walks_runs(const struct program *program, const struct use *use) {
    return !use->packed && use_walks_runs(program, use);
}

/* ---- model_ragged.c ---- */

struct list {
    int64_t length;
    int64_t *values[MAX_FIELDS];
};

/* The pieces of a ragged partition before a call. */
const struct list *lists_before(const struct program *program, int call, int ragged);

/* What a point does with its ragged accesses. A CUDA variant must decide this on the host, so it
 * depends on data only through the length of the point's own piece. */
struct ragged_step {
    int64_t piece;             /* its own, or NONE */
    int64_t old, kept, length; /* elements of that: at first, of those that stay, and at last */
    int64_t appended, destination;
};

struct ragged_step ragged_step(const struct program *program, int call, int64_t point);

/* For the array of destinations that a point scatters to; see fresh_value. */
int64_t scatter_limit(const struct program *program, const struct launch *launch);

/* ---- print.c ---- */

struct text {
    char chars[1024];
};

struct text shard_spec(const struct program *program, const struct partition *shard);
static inline const char *field_name(int field) {
    return field == 0 ? "value" : field == 1 ? "b" : "c_2";
}

struct text fields_text(const struct fields *fields);
struct text axes_text(const struct mesh *mesh, unsigned axes);
struct text point_text(const int64_t *at, int count);
struct text call_text(const struct program *program, int call, int rank_count);
