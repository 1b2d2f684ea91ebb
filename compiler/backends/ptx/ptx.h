/* The target "ptx": CUDA C++ for NVRTC, with one source for each grid.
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
 * the transfers by TMA. Elsewhere each iteration starts those of a later one by cp.async.
 *
 *   layout.c     storage, loops, reductions and scans
 *   access.c     loads, stores and copies by threads
 *   products.c   matrix products
 *   pipeline.c   transfers, and stores by TMA
 *   source.c     the kernel's function, and the estimate of its cost
 *   target.c     compiling and launching */
#pragma once

#include "compiler/backends/printer.h"

#include <inttypes.h>

enum { FIRST_ARCH = 80, HOPPER = 90 };
enum { WARP = 32, WARPGROUP = 128, MOST_MAPS = 16, MOST_UNROLLED = 256 };

/* A tensor map whose box is 128 bytes of `rows` rows, which lie along dimension `row_dim`. */
struct ptx_map {
    const struct tile_node *tensor;
    int row_dim, rows;
};

/* What the host needs to launch a grid. */
struct ptx_launch {
    int threads, cluster, map_count;
    int64_t shared, scratch; /* bytes of shared and of global memory, for each thread block */
    bool is_persistent;
    struct ptx_map maps[MOST_MAPS];
    double cost; /* relative to other kernels of one task; see estimate_cost */
};

enum role { ROLE_SERIAL, ROLE_ROW, ROLE_COLUMN };

/* Where a tile is kept. It lasts from one printing of a grid to the next. */
struct storage {
    bool is_in_memory;
    bool is_by_rows;  /* its one dimension is laid out as rows */
    bool is_reloaded; /* it is a load, and each use reads its memory again */
};

struct transfer {
    const struct tile_node *node, *buffer; /* a load is its own buffer */
    const struct tile_node *first,
        *last;       /* the statements of its body that first and last use it */
    int stages, map; /* the map is -1 for cp.async */
    int64_t offset;
};

struct ptx_printer {
    struct printer printer;
    const struct tile_node *grid;
    int arch;
    struct ptx_launch launch;

    /* These last from one printing to the next, and `must_repeat` says that one has changed. */
    struct storage *storage; /* by id */
    int most_stages;
    int outer_stages; /* of a transfer by TMA that is in no loop */
    bool avoids_cluster, avoids_tma_stores, has_barriers, uses_scratch, must_repeat;

    /* The layout. `across` counts the threads along a row in one thread block. */
    int threads, across, vector;
    bool has_tensor_cores, has_wgmma, has_loader, has_turns;

    /* The open loops. `owner` is the node whose role they follow. */
    const struct tile_node *owner;
    struct loop_axis {
        const char *index, *slot;
        enum role role;
    } axes[TSR_TILE_MAX_DIMS];
    int axis_count;

    const struct tile_node *delegated; /* the statement that the shared printer is to print */
    int64_t shared_used, block_scratch, store_boxes; /* offsets are -1 if unused */
    int64_t most_slots;
    VEC(struct transfer) transfers;
};

#define LINE(...) printer_line(&g->printer, __VA_ARGS__)
#define OPEN(...) printer_open(&g->printer, __VA_ARGS__)
#define CLOSE(count) printer_close(&g->printer, count)
#define FORMAT(...) printer_format(&g->printer, __VA_ARGS__)

static inline bool is_within(const struct tile_node *node, const struct tile_node *owner) {
    while (node && node != owner)
        node = node->body->owner;
    return node;
}

static inline bool is_constant_zero(const struct tile_node *node) {
    return node->op == TILE_CONSTANT && !node->integer && !tile_has_attribute(node, ATTR_REAL);
}

/* Is called for whatever synchronises the block's computing threads. */
static inline void note_barrier(struct ptx_printer *g) {
    g->must_repeat |= g->has_wgmma && !g->has_barriers;
    g->has_barriers = true;
}

/* ---- layout.c ---- */

void layout_choose(struct ptx_printer *g);
const char *layout_macros(struct ptx_printer *g);

/* Returns the offset of some shared memory. */
int64_t layout_allocate(struct ptx_printer *g, int64_t bytes, int64_t alignment);

/* Returns the address of memory for a tile that tensor cores do not read. It is in global memory if
 * the grid's tiles do not all fit in shared memory. */
const char *layout_memory(struct ptx_printer *g, int64_t bytes);

tsr_coords layout_padded_shape(const struct tile_node *node); /* of that memory */

enum {
    LOOPS_ONCE = 1,   /* only one of the threads that hold an element visits it */
    LOOPS_ORDERED = 2 /* they have a barrier before and after them */
};

/* Opens loops over this thread's elements of a shape, and returns how many scopes to close. */
int layout_open(struct ptx_printer *g, const struct tile_node *owner, const tsr_coords *shape,
                unsigned flags, struct position *at);

/* The length of a thread's array for a shape, and the place in it of the open loops' element. */
int64_t layout_slots(struct ptx_printer *g, const struct tile_node *owner, const tsr_coords *shape);
const char *layout_slot(struct ptx_printer *g, const tsr_coords *shape);

/* Declares a tile, and fills it from a thread's array. */
void layout_define(struct ptx_printer *g, const struct tile_node *node, const char *array);

void layout_declare(struct printer *p, const struct tile_node *node);
const char *layout_element(struct printer *p, const struct tile_node *node,
                           const struct position *at);
int layout_open_loops(struct printer *p, const struct tile_node *node, struct position *at);
void layout_reduce(struct ptx_printer *g, const struct tile_node *node);
void layout_scan(struct ptx_printer *g, const struct tile_node *node);

/* ---- access.c ---- */

/* Whether each row of the tile that a node moves is a run of a tensor's row, and the tensor is
 * aligned. The second also requires the run to start at a multiple of 16 bytes. */
bool access_has_aligned_rows(struct ptx_printer *g, const struct tile_node *node);
bool access_is_aligned(struct ptx_printer *g, const struct tile_node *node);

/* Whether other accesses of the block may touch the elements that a store or scatter writes. */
bool access_needs_order(struct ptx_printer *g, const struct tile_node *node);

void access_declare_buffer(struct ptx_printer *g, const struct tile_node *buffer);
void access_load(struct ptx_printer *g, const struct tile_node *node);
void access_copy(struct ptx_printer *g, const struct tile_node *node,
                 const struct tile_node *buffer);
void access_write(struct ptx_printer *g, const struct tile_node *node);

/* ---- products.c ---- */

/* Whether tensor cores could compute a node, if the layout suits its number of rows. */
bool product_suits_tensor_cores(const struct tile_node *node);
bool product_uses_wgmma(struct ptx_printer *g, const struct tile_node *node);
bool product_is_only_user(struct ptx_printer *g, const struct tile_node *value);

/* Whether a buffer or a load is kept as a swizzled tsr_tile, and the C++ type of that. */
bool product_is_operand(struct ptx_printer *g, const struct tile_node *node);
const char *product_operand_type(struct ptx_printer *g, const struct tile_node *node);
const char *product_element_type(tsr_dtype dtype);
const char *product_memory(struct ptx_printer *g, int64_t bytes); /* the address for one */

/* The buffer or load that holds operand 0 or 1 in shared memory, or NULL. */
const struct tile_node *product_buffer(struct ptx_printer *g, const struct tile_node *node,
                                       int which, bool *is_transposed);

/* Declares a thread's array that holds a value as f32, perhaps not yet rounded to its type. */
const char *product_registers(struct ptx_printer *g, const struct tile_node *value);

/* The product that a loop leaves running at the end of each iteration, or NULL. */
const struct tile_node *product_deferred_in(struct ptx_printer *g, const struct tile_node *loop);
void product_print(struct ptx_printer *g, const struct tile_node *node);
void product_finish_loop(struct ptx_printer *g, const struct tile_node *loop);

/* ---- pipeline.c ---- */

/* Finds the transfers, and gives them memory and maps. */
void pipeline_plan(struct ptx_printer *g);

/* The transfer that is a node, or that fills it; or NULL. */
const struct transfer *pipeline_find(struct ptx_printer *g, const struct tile_node *node);

void pipeline_print_rings(struct ptx_printer *g);
void pipeline_print_loader(struct ptx_printer *g); /* its part of one block */
void pipeline_print_transfer(struct ptx_printer *g, const struct transfer *transfer);

/* These wait for the stages that a statement is first to use, and release those that it is last to
 * use. A deferred product's stages are released an iteration later, if `condition` holds. */
void pipeline_await(struct ptx_printer *g, const struct tile_node *statement);
void pipeline_release(struct ptx_printer *g, const struct tile_node *statement);
void pipeline_release_deferred(struct ptx_printer *g, const struct tile_node *product,
                               const char *condition);

/* If TMA can do a store, prints an `if` that does. The caller adds the `else`. */
bool pipeline_print_store(struct ptx_printer *g, const struct tile_node *node);

/* ---- source.c ---- */

/* Returns the source of a grid, whose entry is "tile_kernel", for the caller to free; or NULL. */
char *ptx_source(const tsr_tile_kernel *kernel, const struct specialization *specialization,
                 size_t grid, int arch, struct ptx_launch *launch, tsr_tile_error *error);
