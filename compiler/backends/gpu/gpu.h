/* The printer for GPUs, which gives each grid a source of its own in CUDA C++, HIP or OpenCL C.
 * What differs between those is in a struct language, and in the files of prelude/. This folder
 * uses CUDA's words throughout: a warp is AMD's wavefront, and a thread block is OpenCL's
 * work-group.
 *
 * A grid has one *layout*, which says which thread holds each row and each column of every tile.
 * A tile's last dimension is its columns, the one before is its rows, and each thread holds all of
 * any earlier ones. With 8 threads across and vectors of 4, thread 9 holds these of a 64 x 64 tile:
 *
 *     rows 1, 1 + THREADS / 8, ...        columns 4 to 7, and 36 to 39
 *
 * A thread's rows and columns are numbered by *slots*, which index its array of registers. Every
 * thread holds a dimension whose extent is 1, so broadcasts and the results of reductions need no
 * exchange. A grid with products on tensor cores takes the layout of their accumulators, which is
 * also that of their left operands. So one product can feed the next from registers.
 *
 * Nothing is inferred ahead. The printer starts with every tile in registers. If a loop then reads
 * an element that another thread holds, as through a transpose, the tile moves to shared memory
 * and the grid is printed again.
 *
 * A *transfer* is a copy or a load whose tile is read only by tensor cores. It goes to a ring of
 * stages in shared memory. On Hopper an extra warp runs ahead through the block's loops and issues
 * the transfers by TMA. Elsewhere each iteration starts those of a later one by cp.async. On AMD's
 * GPUs the ring has one stage, and the next iteration's tiles wait in registers.
 *
 * Under CUDA, a *sum loop* is the loop of a matrix product: it starts from zeros, and only adds the
 * product of two transfers. With WGMMA, the tensor cores then go from one block to the next without
 * a pause:
 *  - One warpgroup stores while the other multiplies. They either have a block each, as two
 *    *teams*, or share a block, in which one lets the other go first for the last trips.
 *  - Two thread blocks of a cluster may be *sharers*, which load an operand once for both. Or they
 *    may *split* the trips of one block, and add their sums in shared memory.
 *
 *   layout.c     storage, loops, reductions and scans
 *   access.c     loads, stores and copies by threads
 *   products.c   matrix products
 *   pipeline.c   transfers
 *   sum.c        the sum loop
 *   epilogue.c   stores in a grid with NVIDIA's tensor cores, and by TMA
 *   source.c     the body of the kernel's function, and the estimate of its cost
 *   languages.c  what precedes that body, and each language's table
 *   target.c     compiling and launching
 *   check.c      the kernels that a GPU must get right before it is used */
#pragma once

#include "compiler/backends/gpu/grid.h"
#include "compiler/backends/printer.h"

#include <inttypes.h>

enum { FIRST_WMMA_ARCH = 70, FIRST_ARCH = 80, HOPPER = 90 };
enum { WARP = 32 /* of NVIDIA */, WARPGROUP = 128, MOST_UNROLLED = 256, BOX_ROW_BYTES = 128 };
enum { SUM_REGISTERS = 240 }; /* of each thread of two warpgroups that run a sum loop */

struct gpu_printer;

/* In a statement's pattern, $0 to $9 stand for the strings that its comment lists. */
struct language {
    bool is_cpp;                /* or else C, which has no templates, lambdas or destructors */
    const char *local, *global; /* the qualifiers of pointers to shared and to global memory */
    int most_threads;

    const char *unroll, *unroll_by; /* count */
    const char *define_fold;        /* name, type, an expression of a and b */
    const char *declare_rows;       /* name, type, pitch, address */
    const char *fill;               /* array, value, length */
    const char *fold_threads;       /* type, least, end, array, offset of shared memory, fold */
    const char *scan;               /* qualifier, type, outer, length, inner, tile, fold */
    const char *add;                /* condition, type, element, value */
    const char *update; /* condition, type, element, an expression of old, qualifier, size */
    const char *fail;   /* condition, text, file, line, and those three as one string */
    const char *(*argument)(struct printer *p, const struct tile_node *node); /* see printer */

    /* Prints the preludes, and the kernel's function up to its body. */
    void (*print_head)(struct gpu_printer *g);
};

enum role { ROLE_SERIAL, ROLE_ROW, ROLE_COLUMN };

/* Where a tile is kept. It lasts from one printing of a grid to the next. */
struct storage {
    bool is_in_memory;
    bool is_by_rows;  /* its one dimension is laid out as rows */
    bool is_reloaded; /* it is a load, and each use reads its memory again */

    /* epilogue.c sets these for each printing. */
    const struct tile_node *store; /* the only store that it leads to, if it is late or inlined */
    int map;                       /* of a store by TMA: one more than its map's number */
};

struct transfer {
    const struct tile_node *node, *buffer; /* a load is its own buffer */
    const struct tile_node *first,
        *last;          /* the statements of its body that first and last use it */
    int stages, map;    /* the map is -1 for cp.async */
    const char *memory; /* the address of its stages */
    int64_t offset;     /* of those, if they are in shared memory */
    bool is_shared;     /* by the sharers of a cluster */
};

struct sum {
    const struct tile_node *loop, *product; /* NULL if the grid has no sum loop */
    struct transfer *operands[2];
    bool uses_wgmma; /* and TMA; or else mma.sync or WMMA, and cp.async */
    int teams, split;
};

/* The last `count` boxes of a store, which are kept until the next block. With an `input`, that
 * tile's values are kept, and the rest of the work is put off. */
struct held {
    const struct tile_node *store, *input;
    int count;
};

struct gpu_printer {
    struct printer printer;
    const struct tile_node *grid;
    const struct language *language;
    struct gpu_options options;
    struct gpu_launch launch;

    /* These last from one printing to the next, and `must_repeat` says that one has changed. */
    struct storage *storage; /* by id */
    int most_stages;
    int outer_stages; /* of a transfer by TMA that is in no loop */
    bool avoids_cluster, avoids_tma_stores, needs_whole_rows, has_barriers, uses_scratch,
        must_repeat;

    /* The layout. `across` counts the threads along a row in one thread block, and `cluster`
     * the thread blocks that split each row. With tensor cores, each warp has 4 threads across. */
    int threads, across, vector, cluster;
    int warp; /* the least threads of a block */
    bool has_tensor_cores, has_wgmma, has_loader, has_turns;

    /* The open loops. `owner` is the node whose role they follow. */
    const struct tile_node *owner;
    struct loop_axis {
        const char *index, *slot;
        enum role role;
    } axes[TSR_TILE_MAX_DIMS];
    int axis_count;
    int box_slots, boxes_across; /* along a row, while loops visit only one box; or else 0 */

    const struct tile_node *delegated;  /* the statement that the shared printer is to print */
    int64_t shared_used, block_scratch; /* the second is an offset, or -1 */
    int64_t most_slots, thread_bytes;   /* of the largest of a thread's arrays, and of them all */
    VEC(struct transfer) transfers;
    struct sum sum;
    struct held held;
    int boxes;          /* that each warp has in shared memory, for stores by TMA */
    int boxes_of_tiles; /* the greatest common divisor of those stores' numbers of boxes */
    int64_t boxes_offset;
};

#define LINE(...) printer_line(&g->printer, __VA_ARGS__)
#define OPEN(...) printer_open(&g->printer, __VA_ARGS__)
#define CLOSE(count) printer_close(&g->printer, count)
#define FORMAT(...) printer_format(&g->printer, __VA_ARGS__)

#define SPELL(pattern, ...) language_line(g, g->language->pattern, (const char *[]){__VA_ARGS__})
#define NUMBER(x) FORMAT("%" PRId64, (int64_t)(x))

static inline bool is_cuda(const struct gpu_printer *g) {
    return g->options.gpu.processor == TSR_PROCESSOR_CUDA;
}

static inline bool uses_mfma(const struct gpu_printer *g) {
    return g->has_tensor_cores && !is_cuda(g);
}

/* A tensor's bit in one of a specialization's masks. */
static inline bool has_bit(const struct gpu_printer *g, uint64_t mask,
                           const struct tile_node *tensor) {
    const tile_nodes *tensors = &g->printer.kernel->tensors;
    for (size_t t = 0; t < tensors->count; t++)
        if (tensors->at[t] == tensor) return mask >> t & 1;
    return false;
}

/* Whether a scalar that is known ahead depends on an index, or with NULL on any index. */
static inline bool depends_on(const struct tile_node *x, const struct tile_node *index) {
    VEC_EACH(operand, &x->operands)
        if (depends_on(*operand, index)) return true;
    return index ? x == index : x->op == TILE_ARGUMENT;
}

/* Is called for whatever synchronises the block's computing threads. */
static inline void note_barrier(struct gpu_printer *g) {
    g->must_repeat |= g->has_wgmma && !g->has_barriers;
    g->has_barriers = true;
}

/* ---- languages.c ---- */

const struct language *language_of(tsr_processor processor);
void language_line(struct gpu_printer *g, const char *pattern, const char *const *strings);

/* ---- layout.c ---- */

void layout_choose(struct gpu_printer *g);
const char *layout_macros(struct gpu_printer *g);

/* With tensor cores: the rows of which each warp has 16. */
static inline int layout_row_step(const struct gpu_printer *g) {
    return 16 * (g->threads / g->warp) / (g->across / 4);
}

/* Is called for whatever needs each row of a tensor core's tile to be within one warp. */
static inline void layout_need_whole_rows(struct gpu_printer *g) {
    g->must_repeat |= g->has_tensor_cores && g->across > 4;
    g->needs_whole_rows = true;
}

/* Returns the offset of some shared memory. */
int64_t layout_allocate(struct gpu_printer *g, int64_t bytes, int64_t alignment);

/* Returns the address of memory for a tile that tensor cores do not read. It is in global memory if
 * the grid's tiles do not all fit in shared memory. */
const char *layout_memory(struct gpu_printer *g, int64_t bytes);
const char *layout_scratch(struct gpu_printer *g, int64_t bytes); /* always global memory */

/* The qualifier of pointers to what layout_memory gives. */
static inline const char *layout_space(const struct gpu_printer *g) {
    return g->uses_scratch ? g->language->global : g->language->local;
}

/* The bytes of shared memory that a reduction over several warps takes. */
static inline int64_t layout_fold_bytes(const struct gpu_printer *g) {
    return 16 * g->threads;
}

tsr_coords layout_padded_shape(const struct tile_node *node); /* of that memory */

enum {
    LOOPS_ONCE = 1,   /* only one of the threads that hold an element visits it */
    LOOPS_ORDERED = 2 /* they have a barrier before and after them */
};

/* Opens a scope that has a barrier at each end. */
void layout_open_ordered(struct gpu_printer *g);

/* Opens loops over this thread's elements of a shape, and returns how many scopes to close. */
int layout_open(struct gpu_printer *g, const struct tile_node *owner, const tsr_coords *shape,
                unsigned flags, struct position *at);

/* The length of a thread's array for a shape, and the place in it of the open loops' element. */
int64_t layout_slots(struct gpu_printer *g, const struct tile_node *owner, const tsr_coords *shape);
const char *layout_slot(struct gpu_printer *g, const tsr_coords *shape);

/* Declares a tile, and fills it from a thread's array. */
void layout_define(struct gpu_printer *g, const struct tile_node *node, const char *array);

void layout_declare(struct printer *p, const struct tile_node *node);
const char *layout_element(struct printer *p, const struct tile_node *node,
                           const struct position *at);
int layout_open_loops(struct printer *p, const struct tile_node *node, struct position *at);
void layout_reduce(struct gpu_printer *g, const struct tile_node *node);
void layout_scan(struct gpu_printer *g, const struct tile_node *node);

/* ---- access.c ---- */

/* Whether each row of the tile that a node moves is a run of a tensor's row, and the tensor is
 * aligned. The second also requires the run to start at a multiple of 16 bytes. */
bool access_has_aligned_rows(struct gpu_printer *g, const struct tile_node *node);
bool access_is_aligned(struct gpu_printer *g, const struct tile_node *node);

/* Whether other accesses of the block may touch the elements that a store or scatter writes. */
bool access_needs_order(struct gpu_printer *g, const struct tile_node *node);

/* The place of a moved tile's rows among TMA's coordinates, which start with the last dimension. */
static inline int access_row_coordinate(const struct tile_node *node) {
    return tile_dims(tile_memory(node)) - 1 - (int)node->axes.at[0];
}

/* Opens the `else` of a faster way to move a tile. */
void access_open_other_way(struct gpu_printer *g);

void access_declare_buffer(struct gpu_printer *g, const struct tile_node *buffer);
void access_load(struct gpu_printer *g, const struct tile_node *node);
void access_copy(struct gpu_printer *g, const struct tile_node *node,
                 const struct tile_node *buffer);
void access_write(struct gpu_printer *g, const struct tile_node *node, bool may_use_vectors);

/* ---- products.c ---- */

/* Whether tensor cores could compute a node, if the layout suits its number of rows. */
bool product_suits_tensor_cores(const tsr_gpu_info *gpu, const struct tile_node *node);
bool product_uses_wgmma(struct gpu_printer *g, const struct tile_node *node);
bool product_is_only_user(struct gpu_printer *g, const struct tile_node *value);

/* Whether a buffer or a load is kept as the tensor cores read it, and the C++ type of that. */
bool product_is_operand(struct gpu_printer *g, const struct tile_node *node);
const char *product_operand_type(struct gpu_printer *g, const struct tile_node *node);
int64_t product_operand_bytes(struct gpu_printer *g, const struct tile_node *node);
const char *product_element_type(tsr_dtype dtype);
const char *product_memory(struct gpu_printer *g, int64_t bytes); /* the address for one */

/* The buffer or load that holds operand 0 or 1 in shared memory, or NULL. */
const struct tile_node *product_buffer(struct gpu_printer *g, const struct tile_node *node,
                                       int which, bool *is_transposed);

/* The template arguments that describe a product to the prelude. */
const char *product_form(struct gpu_printer *g, const struct tile_node *node);

/* Declares a thread's array that holds a value, perhaps not yet rounded from f32 to its type. */
const char *product_registers(struct gpu_printer *g, const struct tile_node *value);

/* The product that a loop leaves running at the end of each iteration, or NULL. */
const struct tile_node *product_deferred_in(struct gpu_printer *g, const struct tile_node *loop);
void product_print(struct gpu_printer *g, const struct tile_node *node);
void product_finish_loop(struct gpu_printer *g, const struct tile_node *loop);

/* ---- pipeline.c ---- */

/* Finds the transfers, and gives them memory and maps. */
void pipeline_plan(struct gpu_printer *g);

/* The transfer that is a node, or that fills it; or NULL. */
struct transfer *pipeline_find(struct gpu_printer *g, const struct tile_node *node);

/* Whether scalars can be computed ahead of the block's other work, by any thread. */
bool pipeline_are_known_ahead(struct gpu_printer *g, struct tile_node *const *values, int count);
void pipeline_print_if_known_ahead(struct gpu_printer *g, struct tile_node *node);
void pipeline_print_index(struct gpu_printer *g, const struct tile_node *loop, const char *trip);

/* For a node that moves a matrix. The last gives a list of TMA's coordinates, each of which has
 * passed through the prelude's `function`. */
bool pipeline_suits_tma(struct gpu_printer *g, const struct tile_node *node);
int pipeline_add_map(struct gpu_printer *g, const struct tile_node *node, int64_t rows);
const char *pipeline_coordinates(struct gpu_printer *g, const struct tile_node *node,
                                 const char *function);

/* Returns the address of the matrix that a node moves a part of, and sets the condition that the
 * tensor has that matrix. */
const char *pipeline_locate(struct gpu_printer *g, const struct tile_node *node,
                            const char **exists);
void pipeline_print_copy(struct gpu_printer *g, const struct transfer *transfer, const char *stage);

void pipeline_print_rings(struct gpu_printer *g);
void pipeline_print_before(struct gpu_printer *g, const struct tile_node *loop);
void pipeline_print_loader(struct gpu_printer *g); /* its part of one block */
void pipeline_print_transfer(struct gpu_printer *g, const struct transfer *transfer);

/* These wait for the stages that a statement is first to use, and release those that it is last to
 * use. A deferred product's stages are released an iteration later, if `condition` holds. */
void pipeline_await(struct gpu_printer *g, const struct tile_node *statement);
void pipeline_release(struct gpu_printer *g, const struct tile_node *statement);
void pipeline_release_deferred(struct gpu_printer *g, const struct tile_node *product,
                               const char *condition);

/* ---- sum.c ---- */

void sum_plan(struct gpu_printer *g); /* after pipeline_plan */
void sum_trim(struct gpu_printer *g); /* after epilogue_plan */

/* These print what all threads need first, what the computing threads keep from block to block, and
 * the loop itself for the loading warp and for the others. */
void sum_print_start(struct gpu_printer *g);
void sum_print_state(struct gpu_printer *g);
void sum_print_loader(struct gpu_printer *g);
void sum_print(struct gpu_printer *g);

/* ---- epilogue.c ---- */

void epilogue_plan(struct gpu_printer *g); /* after sum_plan */

/* The store that is a tile's only use, through late and inlined nodes; or NULL. */
const struct tile_node *epilogue_only_store(struct gpu_printer *g, const struct tile_node *value);

/* Whether a statement is left for its store to print. */
bool epilogue_postpones(struct gpu_printer *g, const struct tile_node *node);

/* These print what comes before the first block, a store or scatter, and what follows the last. */
void epilogue_print_state(struct gpu_printer *g);
void epilogue_print_store(struct gpu_printer *g, const struct tile_node *store);
void epilogue_print_end(struct gpu_printer *g);

/* For the sum loop. Between its trips, the computing threads store the held box `number`, which is
 * -1 before the first trip, fetch rows and locate the next block. The loading warp asks the L2
 * cache for late tiles, a `part` in each trip, since all blocks would otherwise wait for them at
 * the same time. */
void epilogue_declare_rows(struct gpu_printer *g);
void epilogue_print_between(struct gpu_printer *g);
void epilogue_print_prefetches(struct gpu_printer *g, const char *part);
