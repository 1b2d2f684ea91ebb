/* Schedule IR: how and where a function of Graph IR is computed.
 *
 * A schedule is a list of *kernels*, each of which is one launch. A kernel is a nest of loops, and
 * a *split* says which mesh axes cut which loops, so each point of the mesh runs one box of the
 * iterations. The body is a graph of *terms*. A term is one element of one value, at coordinates
 * that are written in the kernel's loops. On a mesh of 2 points, `v = u[1:] - u[:-1]` is
 *
 *     for i in 0..7, cut by x:             point 0     point 1
 *         a = load u, i + 1                u[0:5]      u[4:8]
 *         b = load u, i
 *         store v, i, (subtract a, b)      v[0:4]      v[4:7]
 *
 * A point's piece of a buffer is the least box around the coordinates that it uses. The runtime
 * finds the transfers from those pieces, so nothing here sends a message, and any split gives the
 * same values. A kernel whose reduced loops are cut has a TSR_REDUCE access.
 *
 * Choices that only change speed are made from *nominal* extents. Those are the actual ones, unless
 * the function has come with others before, so a new length does not need new kernels.
 *
 *   scatters.c   rewrites the function, where a GPU would run a scatter slowly
 *   nominal.c    chooses the nominal extents
 *   values.c     reads the function, and rewrites its sums once their layouts are known
 *   layouts.c    gives each value a split
 *   stages.c     chooses each value's mesh for that, if there are several
 *   fuse.c       decides which values are stored, and makes the kernels
 *   order.c      orders the kernels, and adds the collectives
 *   slots.c      gives each stored value a buffer
 *   pieces.c     finds each point's piece of each operand
 *   tiles.c      chooses a kernel's tile sizes
 *   generate.c   turns a kernel into Tile IR
 *   record.c     compiles the kernels, and records their launches
 *   program.c    compiles and runs a program
 *   text.c       explains and prints a schedule
 *
 * Every rank must make the same launches, so only tiles.c may depend on this rank's processor. */
#pragma once

#include "compiler/graph/make.h"
#include "compiler/schedule/program.h"

/* The least number in a bit set that is at least `first`, or else 32. */
static inline int bit_from(uint32_t set, int first) {
    return __builtin_ctzll(((uint64_t)set | UINT64_C(1) << 32) >> first) + first;
}

#define EACH_BIT(number, set)                                                                      \
    for (int number = bit_from(set, 0); number < 32; number = bit_from(set, number + 1))

struct compiler {
    tsr_runtime *rt;
    tsr_mesh *mesh; /* for tensors that have no layout; NULL if they are never split */
    bool is_reproducible;
    bool has_gpu, is_on_gpus; /* this rank has one; every rank has */
    bool is_on_cpus;          /* no rank has one */
    char *dump;               /* TSR_DUMP */
    struct table histories;   /* of tiles.c */
    struct table compiled;    /* kernels of Tile IR, by digest */
    uint64_t program_count, run_count;
    VEC(struct shapes *) shapes;    /* of nominal.c */
    VEC(struct kept_memory *) kept; /* of program.c */
};

/* ---- Splits (split.c) ---- */

/* Mesh axes that cut a value's dimensions or a kernel's loops into blocks, as tsr_shard does. With
 * no mesh, every rank has the whole. Points that differ only along other axes are replicas. */
struct split {
    tsr_mesh *mesh;
    int count;
    /* They are in order of `along`, and outermost first. An axis comes twice only in a kernel that
     * has parts. */
    struct split_cut {
        int16_t along, axis;
        int32_t granule;
    } cuts[2 * TSR_MAX_AXES];
};

static inline struct split_cut cut_along(int along, int axis, int64_t granule) {
    return (struct split_cut){(int16_t)along, (int16_t)axis, (int32_t)min64(granule, INT32_MAX)};
}

/* A point of a mesh, by axis. */
struct point {
    int64_t at[TSR_MAX_AXES];
};

struct split split_of_sharding(const struct sharding *sharding);
struct sharding split_to_sharding(const struct split *split);
bool split_equal(const struct split *x, const struct split *y);
void split_insert(struct split *split, struct split_cut cut);

/* These take a bit set of dimensions or loops, and the second gives a bit set of mesh axes. */
int64_t split_blocks(const struct split *split, uint32_t along);
unsigned split_axes(const struct split *split, uint32_t along);

/* Gives `along`, which has this extent, the cuts that `from` has along `source`, as far as their
 * axes are free. Cuts that it has already must come first in those. */
void split_take(struct split *split, int along, int64_t extent, const struct split *from,
                int source);

/* The split of what an index map indexes, given that of the map's loops. */
struct split split_through(const struct split *loops, const struct index_map *map,
                           const tsr_coords *shape);

/* Whether several ranks may have the same block. Reproducible mode always assumes many ranks. */
bool split_has_replicas(const struct compiler *compiler, const struct split *split);

tsr_range split_range(const struct split *split, int along, int64_t extent,
                      const struct point *point);

/* The points along a bit set of axes, in row-major order. Their other coordinates are 0. */
unsigned mesh_all_axes(const tsr_mesh *mesh);
int64_t mesh_count(const tsr_mesh *mesh, unsigned axes);
struct point mesh_point(const tsr_mesh *mesh, unsigned axes, int64_t number);

/* The least runs of dimensions that hold the same elements before and after a reshape, as bit sets
 * without the extents of 1. Returns how many there are. */
struct reshape_group {
    unsigned from, to;
};
int reshape_groups(const tsr_coords *from, const tsr_coords *to, struct reshape_group *groups);
struct split split_reshaped(const struct split *split, const tsr_coords *from,
                            const tsr_coords *to);

/* ---- Values ---- */

/* Dimension d of what a gather or a scatter indexes by data has the loop OWNER_LOOPS + d. That is
 * not among the counted loops, and is never run. If it is cut, each point handles only the indices
 * in its own block. A gather then sums the points' results. */
enum { OWNER_LOOPS = 2 * TSR_MAX_AXES };

/* A node of the graph, with what the passes decide about it. Unlike in Graph IR, the loops of an
 * update are its result's dimensions, and a base has a map. */
struct value {
    const struct expr *expr;
    int number;
    enum expr_op op;
    enum tile_function function;
    tsr_dtype dtype;
    tsr_coords shape;
    int64_t size;
    tsr_site site;
    struct loops loops;
    tsr_coords nominal_shape;
    int64_t nominal_loops[MAX_LOOPS];
    double nominal_size;
    struct index_map result_map;
    const struct index_map *maps;
    struct value **inputs, **results; /* only a call has results */
    int input_count, user_count;
    bool is_result;
    bool is_on_host, may_overwrite; /* of a leaf */
    bool is_scalar;                 /* a leaf that kernels get as an argument */
    bool is_free;                   /* it takes a few operations, and reads no array */
    bool is_repeated;               /* it is computed at each use, and never stored for them */
    int operation_count;            /* if so, what that takes, */
    double source_bytes;            /* and the nominal size of what it reads */
    /* It is a contraction of floats in which each operand has a loop of its own. On CPUs, one loop
     * is enough if that operand is a large matrix. */
    bool is_product;
    /* While values are read: an update that holds its elements, and its own latest update. */
    struct value *assigned_to, *last_update;

    /* layouts.c */
    struct split split, loop_split;
    const struct sharding *stated; /* by the user or the caller */

    /* values_rewrite */
    bool is_partial;      /* several points contribute to each element, through value_operator */
    unsigned adding_axes; /* the mesh axes along which they lie */
    bool converts_keys;   /* from or to floats; see TERM_KEY */
    bool is_accumulated;  /* it is a sum of partial values, which add into its buffer */
    struct value *sum;    /* the accumulated value that it adds into */
    /* If it is elementwise in one value of its size that is stored anyway, that value, and the work
     * from there. A kernel that comes much later, as in a gradient, then computes it again. */
    const struct value *source;
    int work;
    /* Only on CPUs: it is elementwise in a product of its size; it is elementwise in a reduction,
     * or only such a reduction uses it. */
    bool is_epilogue, is_in_norm;
    bool reads_little;    /* only on CPUs: it is a reduction that reads no more than it gives */
    bool is_in_place;     /* its kernel stores only the elements that differ from its base */
    bool has_unused_base; /* its only user replaces all that it has of its base */
    int update_count;     /* in a row, up to and including this one */
    bool has_parts;       /* its first dimension numbers parts of a reduction */
    int spread;           /* the loop that those parts divide, or those of a scan's second input */
    int64_t part_unit;    /* if it is not 0, a power of two that divides each part's length */

    /* fuse.c */
    struct term *uses;
    bool is_stored;
    int needed_by; /* the number of the first kernel that must find it in its buffer */

    /* order.c and slots.c */
    struct slot *slot;
    int writers_left, last_use;
    bool is_filled;
    bool is_pending; /* its collective has not started, or its kernel has been put off */
};

static inline bool value_is_leaf(const struct value *v) {
    return v->op == EXPR_VALUE || v->op == EXPR_PARAMETER;
}

/* Whether each element, or each part of one, is one of its inputs'. */
static inline bool value_is_view(const struct value *v) {
    return v->op == EXPR_VIEW || v->op == EXPR_RESHAPE || v->op == EXPR_SHARD ||
           v->op == EXPR_COMPLEX || v->op == EXPR_REAL || v->op == EXPR_IMAG;
}

static inline bool value_is_fold(const struct value *v) {
    return v->op == EXPR_REDUCE || v->op == EXPR_CONTRACT;
}

static inline int64_t value_bytes(const struct value *v) {
    return v->size * (int64_t)dtype_table[v->dtype].size;
}

static inline double nominal_bytes(const struct value *v) {
    return v->nominal_size * (double)dtype_table[v->dtype].size;
}

/* The runtime's operator that combines points' contributions to a value, or 0 if there is none. */
tsr_op value_operator(const struct value *v);

/* Whether computing `x` in a kernel would probably read `base` there. */
bool value_reads(const struct value *x, const struct value *base);

bool function_is_cheap(enum tile_function function);
struct loops loops_over(const tsr_coords *shape);
uint32_t loops_nonunit(const struct loops *loops); /* those whose extent is not 1 */
double extents_product(const int64_t *extents, uint32_t loops);

/* The loops that only this input of a contraction has. */
uint32_t own_loops(const struct value *v, int input);

/* ---- Terms ---- */

/* offset + step * base. With no base, the step is 0. */
struct coordinate {
    struct term *base;
    int64_t offset, step;
};

enum term_op {
    TERM_PENDING, /* `value` at `at`, until fuse.c reaches that value */

    /* These are i64, and are the bases of coordinates. */
    TERM_LOOP,      /* the index of loop `number`, whose tiles a halo of `extent` lengthens */
    TERM_JOIN,      /* at[0] * extent + at[1], where at[1] is below the extent */
    TERM_QUOTIENT,  /* at[0] / extent */
    TERM_REMAINDER, /* at[0] % extent */
    TERM_INDEX,     /* (i) checked, and below `extent`; `number` is any owner loop that is cut */
    TERM_WHOLE,     /* every position; only a library's task has it */

    TERM_COORDINATE, /* at[0] */
    TERM_INSIDE,     /* whether at[0] is from 0 up to `extent` */
    TERM_SCALAR,     /* `value`, which is on the host */
    TERM_LOAD,       /* `value` at `at`; of a complex one, the part `number` */
    TERM_SAME,       /* (x) */
    TERM_SLICE,      /* (x) the part at `at` of a tile of `value` that has a halo */
    TERM_GATHER,     /* (x) once the indices in `at` have been checked */
    TERM_MAP,        /* (x...) `function` */
    TERM_CONVERT,    /* (x) */
    TERM_BITCAST,    /* (x) */
    /* (x) between a float and an integer of the same order. A NaN becomes the integer that wins
     * under `function`, since the runtime's minimum and maximum of floats would ignore it. */
    TERM_KEY,
    TERM_REDUCE,  /* (x) `function` over the kernel's inner loops */
    TERM_SCAN,    /* (x, start?, has_start?) likewise */
    TERM_PRODUCT, /* (x, y) the sum of their products over those loops */
    TERM_STORE,   /* (x, imaginary?) to `value` at `at`, combined by any `function` */
    TERM_OP_COUNT
};

struct term {
    enum term_op op;
    tsr_dtype dtype;
    enum tile_function function;
    int id, number;
    int64_t extent;
    bool extent_varies;
    tsr_site site;
    struct term *inputs[3];
    struct value *value;
    int dims;
    struct coordinate at[TSR_MAX_AXES];
    uint32_t loops;    /* those on which it may depend */
    int operand;       /* of a load or a store */
    bool is_own_shard; /* a collective's load has no coordinates, and reads the value's split */

    /* Of a store. */
    struct value *base;  /* whose elements it changes, or NULL if it sets or sums them all */
    bool reduces, fills; /* the first kernel that reduces into a buffer fills it first */

    struct kernel *kernel;
    struct term *next, *next_use;   /* of the kernel, and of the value */
    const struct term *next_access; /* of the operand */
    /* An update does not use it everywhere, and its coordinates may be out of range there. It is
     * needed only where any `guard` is true. That is a TERM_INSIDE, which may have its own guard.
     */
    bool is_guarded;
    const struct term *guard;
};

static inline bool term_is_access(const struct term *term) {
    return term->op == TERM_LOAD || term->op == TERM_STORE;
}

/* The value that a term needs in memory before its kernel starts, or NULL. */
static inline struct value *term_needs(const struct term *term) {
    return term->op == TERM_LOAD ? term->value : term->op == TERM_STORE ? term->base : NULL;
}

static inline bool term_divides(const struct term *term) {
    return term->op == TERM_QUOTIENT || term->op == TERM_REMAINDER;
}

/* Any other term's coordinates only record which element of its value it is. */
static inline bool term_uses_coordinates(const struct term *term) {
    return term_is_access(term) || term_divides(term) || term->op == TERM_JOIN ||
           term->op == TERM_COORDINATE || term->op == TERM_INSIDE;
}

/* The loop that a coordinate is, but for an offset and a halo; or -1. */
static inline int shifted_loop(struct coordinate at) {
    return at.base && at.base->op == TERM_LOOP && at.step == 1 ? at.base->number : -1;
}

/* The loop that a coordinate is exactly; or -1. */
static inline int coordinate_loop(struct coordinate at) {
    return at.base && !at.base->extent && !at.offset ? shifted_loop(at) : -1;
}

/* ---- Kernels ---- */

enum kernel_kind {
    KERNEL_GENERATED,
    KERNEL_GEMM,
    KERNEL_TASK,      /* of a call */
    KERNEL_RUN,       /* a call that runs on the program's thread */
    KERNEL_COLLECTIVE /* it only reads partial values, which makes the runtime add them up */
};

/* What Tile IR allows, less room for the extents of loops and for operands that give ranges. */
enum { MOST_OPERANDS = 48, MOST_OPERAND_WORDS = 300 };

enum { MOST_FOLDS = 8 }; /* reductions of a kernel */

static inline int operand_words(const struct value *v) {
    return 1 + 3 * (int)max64(v->shape.count, 1) + (int)max64(v->shape.count - TSR_MAX_DIMS, 0);
}

/* One access of a launch. */
struct operand {
    /* With no value it has no elements, and only tells each point its range of `loop`. If that is
     * -1, it only names the mesh. */
    struct value *value;
    int loop;
    tsr_privilege privilege;
    const struct term *first;
    unsigned whole;          /* the dimensions along which every piece has all elements */
    int exact[TSR_MAX_AXES]; /* the loop whose range each dimension of a piece is, or -1 */
    bool is_shard;           /* otherwise its pieces are listed */
    unsigned axes;           /* of the mesh, along which they may differ */
    bool has_empty_piece;
    struct split shard;
};

struct kernel {
    enum kernel_kind kind;
    int number; /* fuse.c makes kernels from the last to the first, and counts them from 1 */
    const struct value *root;
    struct loops loops; /* the reduced ones are *inner*: one block runs all their iterations */
    int64_t nominal[MAX_LOOPS];
    struct split split;
    struct term *terms, **last_term;
    int term_count, fold_count, operand_count, word_count;
    bool is_closed; /* nothing else is stored or reduced in it */
    bool reduces;
    int spread, part_loop;          /* an inner loop that an outer one divides into parts, or -1 */
    int row, column;                /* the loops of a product's first and second operands, or -1 */
    uint32_t sides[2];              /* all the loops that only those operands have */
    int products_left;              /* how many more of that form it may take */
    bool is_thin;                   /* the product has few rows, and its norm may be fused */
    uint32_t halo_loops;            /* along which the tiles of some values have halos */
    bool transposed[2], sums_batch; /* of a GEMM */
    int chunk, chunks, chunk_loop;  /* it runs only one chunk of each point's range of that loop */

    struct operand *operands;
    uint32_t moving; /* the loops whose range is not the same whole one at every point */
    struct {
        int operand, dim;
    } ranges[MAX_LOOPS]; /* where each point finds its range of a moving loop */
};

typedef VEC(struct kernel *) kernel_list;

#define EACH_TERM(each, kernel) for (struct term *each = (kernel)->terms; each; each = each->next)

static inline bool kernel_has_product(const struct kernel *k) {
    return k->column >= 0;
}

static inline bool kernel_cuts(const struct kernel *k, uint32_t loops) {
    return split_blocks(&k->split, loops) > 1;
}

/* Replicas do not all compute a launch that reduces. */
static inline bool kernel_has_replicas(const struct compiler *compiler, const struct kernel *k) {
    return !k->reduces && split_has_replicas(compiler, &k->split);
}

/* ---- Schedules ---- */

/* A buffer of a run. Values whose lives do not overlap share one. */
struct slot {
    enum { SLOT_TEMPORARY, SLOT_PARAMETER, SLOT_HOST, SLOT_RETURNED /* by a call */ } kind;
    int number;
    const struct value *first; /* the first value that it holds */
    struct value *holder;
    tsr_array_form form;
    struct sharding sharding;
    bool is_result, is_lent; /* to a call on the program's thread; either may outlive the run */
    struct slot *next_free;
};

struct schedule {
    struct compiler *compiler;
    const char *name;
    struct arena arena;
    struct shapes *shapes;      /* until the compiler remembers them */
    struct table identity_maps; /* of values.c */
    VEC(struct value *) values; /* inputs come first */
    VEC(struct value *) results;
    kernel_list kernels;
    VEC(struct slot *) slots;
};

void *schedule_take(struct schedule *s, size_t count, size_t size); /* zeros, which last with it */
#define SCHEDULE_NEW(s, type, count) ((type *)schedule_take(s, (size_t)(count), sizeof(type)))

/* ---- The passes, in order ---- */

/* Replaces references to a function's results. After a mistake, such as a constant index that is
 * out of range, it leaves them as they are. */
void scatters_rewrite(expr *roots, int count);

/* The first changes nothing, and its result is for the caller to free, or to pass to the last.
 * Every rank makes that call, at the function's first run. On GPUs the shapes are NULL, and the
 * nominal ones are the actual ones. */
struct shapes *shapes_recall(const struct compiler *compiler, const struct expr_order *order,
                             const expr *roots, int count);
tsr_coords shapes_nominal(const struct shapes *shapes, const struct expr *x);
void shapes_remember(struct compiler *compiler, struct shapes *shapes);

void values_read(struct schedule *s, const expr *roots, int count,
                 const struct program_parameter *parameters);
void layouts_propagate(struct schedule *s);

/* Where a value is computed. */
struct stage {
    tsr_mesh *mesh;               /* one of the user's, or NULL */
    int64_t bytes;                /* that it takes to send the value */
    bool is_fixed, follows_input; /* it keeps its mesh; it has that of its first input */
};

/* Moves values between their meshes so that few bytes travel. Returns whether there are several. */
bool stages_choose(const struct schedule *s, struct stage *stages);
void values_rewrite(struct schedule *s);
void fuse_values(struct schedule *s);
void order_kernels(struct schedule *s);
tsr_status slots_assign(struct schedule *s, struct error *error);
void pieces_find(struct schedule *s, struct kernel *k);

/* layouts.c: the layout that a value's buffer is given. */
struct sharding value_sharding(const struct schedule *s, const struct value *v);

/* fuse.c: kernels over all of a value, for later passes. A collective may also read others' shards.
 */
struct kernel *kernel_of_copy(struct schedule *s, struct value *to, struct value *from);
struct kernel *kernel_of_collective(struct schedule *s, struct value *v);
void kernel_add_shard(struct schedule *s, struct kernel *k, struct value *v);

/* pieces.c */
tsr_range kernel_range(const struct kernel *k, int loop, const struct point *point);
void operand_piece(const struct kernel *k, const struct operand *operand, const struct point *point,
                   tsr_range *piece);

/* How many elements of a piece of a value the point does not hold already. */
int64_t piece_missing(const struct kernel *k, const struct value *v, const tsr_range *piece,
                      const struct point *point);

/* ---- Tile IR ---- */

enum { MOST_DIVISORS = 8 };

/* A block runs a tile of at most two loops, and of a product's `depth`. The others have size 1. */
struct tiles {
    int row, column, depth; /* loops, or -1 */
    int64_t sizes[MAX_LOOPS];
    uint32_t inner;
    uint32_t fits, divides;  /* at every point the range is at most one tile, or is whole tiles */
    uint32_t fixed_divisors; /* a bit for each quotient or remainder whose extent is a constant */
    int stages;
    bool is_for_cpu;
};

/* The first call for a kernel suits its extents exactly. If the same kernel of the same source line
 * comes again with other extents, it gets sizes that suit any, and keeps them. */
struct tiles tiles_choose(struct compiler *compiler, const struct kernel *k);

/* The sizes for the kernel's own extents. It changes nothing. */
struct tiles tiles_exact(const struct compiler *compiler, const struct kernel *k);

/* A kernel's scalar argument: a number, or else a parameter that is on the host. */
struct scalar {
    tsr_tile_number number;
    const struct value *parameter;
};

typedef VEC(struct scalar) scalar_list;

tsr_tile_number scalar_read(tsr_dtype dtype, const void *data);

/* Returns a kernel for the caller to destroy, and lists its arguments in `scalars`, which is empty.
 */
tsr_tile_kernel *kernel_generate(const struct kernel *k, const struct tiles *tiles,
                                 scalar_list *scalars);

/* ---- record.c ---- */

/* The launches of a schedule, as steps of the runtime. */
struct recording {
    /* By slot. That of a slot which changes with each run only stands for the run's buffer. */
    struct buffer **buffers;
    VEC(const struct slot *) changing, written; /* each run writes the latter from the host */
    scalar_list arguments;                      /* of every step */
    VEC(struct section {
        tsr_step *step;
        const struct kernel *call; /* the KERNEL_RUN that follows the step, or NULL */
    }) sections;
    struct table empty_buffers; /* of operands that have no value, by extent */
};

static inline bool slot_changes(const struct slot *slot) {
    return slot->kind == SLOT_PARAMETER || slot->kind == SLOT_RETURNED || slot->is_result ||
           slot->is_lent;
}

struct buffer *slot_create_buffer(const struct schedule *s, const struct slot *slot, tsr_site site);

/* Every rank calls it. Whether or not it is refused, the recording must be freed. */
tsr_status recording_make(struct recording *recording, const struct schedule *s, tsr_site site);
void recording_free(struct recording *recording, const struct schedule *s);

/* Prints to stderr on rank 0 and frees the text. Call it if compiler_dumps is true for the stage.
 */
bool compiler_dumps(const struct compiler *compiler, const char *stage);
void compiler_dump(char *text);

/* ---- text.c ---- */

const char *kernel_name(const struct kernel *k);
char *schedule_explain(const struct schedule *s);
char *schedule_print(const struct schedule *s);
