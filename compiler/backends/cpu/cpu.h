/* The CPU target prints C for `cc` to vectorise, in which one thread runs each block.
 *
 * A stored tile is a dense array in the block's scratch memory. Elementwise nodes and stores of one
 * shape that follow each other share one loop nest, and a value that only its nest uses is never
 * stored. So a kernel with two results reads its operands once.
 *
 * A load or a store has no bounds in its loop. Instead it has a *window*, which is a pointer and
 * strides. If the tile lies inside the memory, the window is that memory itself. Otherwise it is an
 * array in scratch memory, and move_window copies the part that exists. A gather or a scatter has a
 * window too, if its indices are affine in the position, as those of x[::2] are.
 *
 *   plan.c      Which nodes share a nest, and which loads may be read in place.
 *   windows.c   Finds windows and prints them.
 *   nests.c     Prints nests.
 *   folds.c     Prints reductions and scans.
 *   products.c  Prints matrix products.
 *   source.c    The dialect, and the whole source.
 *   move.c      move_window, which generated code calls.
 *   target.c    Compiles a kernel, and spreads its blocks over the workers. */
#pragma once

#include "compiler/backends/printer.h"

#include <inttypes.h>

/* ---- What generated code and the library share. See prelude/cpu_tiles.h. ---- */

enum window_move { WINDOW_READ, WINDOW_WRITE, WINDOW_READ_WITH_ZEROS };

/* Copies between a dense tile and the part of a window that lies inside the memory. The description
 * has the size of an element, and the numbers of dimensions and of axes. Then it has a start, an
 * extent and a stride for each dimension of the memory. Then, for each axis of the tile, it has a
 * length, a stride in the tile, and a step along each dimension. Unless `ahead` is 0, it also
 * prefetches the same elements that many bytes further on. */
void move_window(void *tile, void *memory, const int64_t *description, int move, int64_t ahead);

/* An operand of the GEMM, which is a tile at `start` in a matrix of `extents`, with zeros outside
 * it. Those are the operand's rows and columns, even if it is transposed in memory. */
struct factor {
    char *data;
    int64_t pitch, is_transposed, start[2], extents[2];
};

/* c += a b, where c is dense. Returns whether that has failed, which it does if BLAS is missing. */
int multiply_factors(char *c, const struct factor *factors, int64_t m, int64_t n, int64_t k,
                     tsr_dtype dtype);

struct host {
    __typeof__(move_window) *move_window;
    __typeof__(multiply_factors) *multiply_factors;
    int64_t prefetches; /* the tensors are too large for the caches */
};

/* The source defines `grids`, an array of these. `run` runs blocks `first` up to `last`, and
 * returns 0 or the id of a node that failed. */
struct cpu_grid {
    int (*run)(const frame_word *frame, char *scratch, int64_t first, int64_t last,
               const struct host *host);
    size_t scratch_size;
    int64_t block_work;
};

/* ---- The plan ---- */

/* The value of `text`, which is a u64 or NULL, plus `number`. The arithmetic wraps around. */
struct linear {
    const char *text;
    int64_t number;
};

/* The element at a position of the window has, along each dimension of the memory, the index
 * starts[dim] + the sum over the axes of position[axis] * steps[axis][dim]. */
struct window {
    const struct tile_node *node; /* its first access, after which it is named */
    tsr_coords shape;
    struct linear starts[TSR_TILE_MAX_DIMS], steps[TSR_TILE_MAX_DIMS][TSR_TILE_MAX_DIMS];
    int inner;                /* the axis of the innermost loop that uses it, or -1 */
    bool is_contiguous;       /* along that axis */
    bool is_copied;           /* it is in scratch memory, wherever the tile lies */
    const struct nest *ahead; /* the nest that prefetches for it, or NULL */
};

struct nest {
    tsr_coords shape;
    VEC(const struct tile_node *) nodes;
    int time, cost, store_count, prefetch_count;
    bool is_in_place; /* it reads elements that it also writes */
};

/* Times count the statements in the order in which they are printed. */
struct node_plan {
    struct nest *nest;   /* that computes it, or NULL */
    struct nest *before; /* that is printed just before this node, or NULL */
    struct window *window;
    int64_t unit, part; /* its element i along the inner axis is the window's unit * i + part */
    int time, last_use;
    int cost;       /* of an element, with its inlined operands, in vector instructions */
    bool is_unused; /* only windows would have needed it */
    bool is_viewed; /* it is read at other positions than its user's */
    /* Of an inlined node: a nest whose values it reads, and whether it does so through a view. */
    const struct nest *needs;
    bool needs_view;
};

struct scratch_array {
    size_t offset, size;
    int last_use;
};

struct cpu_printer {
    struct printer printer;
    struct node_plan *plans; /* by id */
    VEC(struct nest *) nests;
    VEC(struct window *) windows;
    int time;
    size_t scratch_size;
    VEC(struct scratch_array) arrays;
};

static inline struct cpu_printer *cpu_of(struct printer *p) {
    return (struct cpu_printer *)p;
}

static inline struct node_plan *plan_of(struct printer *p, const struct tile_node *node) {
    return &cpu_of(p)->plans[node->id];
}

static inline bool is_inlined(const struct printer *p, const struct tile_node *node) {
    return p->placements[node->id].is_inlined;
}

/* The last dimension whose extent is not 1, or else -1. */
static inline int innermost(const tsr_coords *shape) {
    int dim = shape->count - 1;
    while (dim >= 0 && shape->at[dim] == 1)
        dim--;
    return dim;
}

/* gcc does not vectorise a choice by one of C's own bools that it has loaded. */
static inline const char *stored_type(tsr_dtype dtype) {
    return dtype == TSR_BOOL ? "u8" : printer_value_type(dtype);
}

static inline const char *decimal(struct printer *p, int64_t value) {
    return printer_format(p, "%" PRId64, value);
}

/* ---- plan.c ---- */

void cpu_plan(struct printer *p);
void cpu_plan_free(struct printer *p);

/* Of one element, in vector instructions, without its operands. */
int cpu_cost_of(const struct tile_node *node);

/* Whether it is a floor division or a remainder, which has a quick form for ordinary operands. */
bool cpu_is_division(const struct tile_node *node);

/* ---- windows.c ---- */

/* Gives an access its window, if it can have one. The nodes come in their order. */
void window_find(struct printer *p, const struct tile_node *node);

bool windows_equal(const struct window *x, const struct window *y);

/* Whether it stores the transpose of a stored tile, which move_window does with no loop. */
bool window_takes_transpose(struct printer *p, const struct tile_node *store);

/* Declares what lasts from one block to the next. */
void window_declare(struct printer *p, const struct window *window);

void window_open(struct printer *p, const struct window *window);
void window_close(struct printer *p, const struct window *window); /* of a store */
const char *window_type(struct printer *p, const struct window *window);
const char *window_element(struct printer *p, const struct tile_node *node,
                           const struct position *at);

/* Prefetches `count` elements from `at`, in the place where the window is expected to open next. */
void window_prefetch(struct printer *p, const struct window *window, const struct position *at,
                     int64_t count);

/* ---- nests.c, folds.c and products.c ---- */

int cpu_open_shape(struct printer *p, const tsr_coords *shape, bool vectorise, struct position *at);

/* The same, but the position is the first of a chunk of a row. The last may overlap the one before.
 */
int cpu_open_chunks(struct printer *p, const tsr_coords *shape, int64_t chunk, struct position *at);

void cpu_fill(struct printer *p, const struct tile_node *node, const char *value);
void cpu_print_nest(struct printer *p, const struct nest *nest);
void cpu_print_division(struct printer *p, const struct tile_node *node);

void cpu_print_reduce(struct printer *p, const struct tile_node *node);
void cpu_print_scan(struct printer *p, const struct tile_node *node);

/* Whether the GEMM reads a load from its tensor, so that it needs no window. */
bool cpu_is_read_by_gemm(const struct tile_node *load);
void cpu_define_mma(struct tile_node *node, void *printer);
void cpu_print_mma(struct printer *p, const struct tile_node *node);

/* ---- source.c ---- */

/* Returns a pointer to scratch memory that nothing else uses. */
const char *cpu_allocate(struct printer *p, const char *type, const tsr_coords *shape,
                         tsr_dtype dtype);
void cpu_declare(struct printer *p, const struct tile_node *node);
const char *cpu_element(struct printer *p, const struct tile_node *node, const struct position *at);

char *cpu_print(const tsr_tile_kernel *kernel, const struct specialization *specialization,
                int stage, int arch, tsr_tile_error *error);
