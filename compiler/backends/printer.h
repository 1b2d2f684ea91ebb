/* The printer of C-like text, which every back end that prints such text shares.
 *
 * It prints scalars, control flow, and the expression for one element of a tile. A dialect says
 * where tiles are kept and how a loop over their elements is written, and prints the operations
 * whose code depends on the target, such as reductions and products.
 *
 * A tile is either *stored*, in memory or registers of the dialect's, or *inlined*, which means
 * that its elements are computed in the loop that needs them. Views and index tiles are inlined,
 * and so is an elementwise operation that only one loop needs. So `y = exp(x - m) / s` becomes one
 * loop:
 *
 *     for (i64 i3 = 0; i3 < 512; i3++) {
 *         const f32 t4 = v7[i3];
 *         const f32 t5 = (f32)(t4 - v9);
 *         ...
 *
 * Node 7 is named v7. Tensor 0 is the pointer v0, with extents v0_n0..., strides v0_s0... and
 * origins v0_o0... Floats narrower than f32 are held in f32, already rounded. No name, file or
 * message of the user's is ever printed, so kernels that differ only in those share their compiled
 * code. */
#pragma once

#include "compiler/tile/frame.h"

struct printer;

/* The position of an element, as a variable or a number for each dimension. */
struct position {
    const char *at[TSR_TILE_MAX_DIMS];
};

struct dialect {
    const char *global;  /* the qualifier of pointers to tensors, such as "__global " */
    bool widens_buffers; /* shared buffers hold narrow floats as f32 */

    /* Declares the storage of a tile, and names one element of that or of a shared buffer. */
    void (*declare)(struct printer *p, const struct tile_node *node);
    const char *(*element)(struct printer *p, const struct tile_node *node,
                           const struct position *at);

    /* Opens loops over the elements of a stored tile, or of the tile that a node moves, and returns
     * how many. The iterations are independent, except for those of a scatter. */
    int (*open_loops)(struct printer *p, const struct tile_node *node, struct position *at);

    /* Gives one stored tile the elements of another, which is not used again until it is assigned.
     * Without it they are copied. */
    void (*move)(struct printer *p, const struct tile_node *to, const struct tile_node *from);

    /* Is offered each node that is not inlined, and returns whether it has printed it. It must
     * print reductions, scans, products, shared buffers, copies, barriers and asserts. */
    bool (*statement)(struct printer *p, const struct tile_node *node);
};

struct placement {
    bool is_inlined;
    const struct tile_node *loop; /* of an inlined elementwise node: the node whose loop needs it */
    int depth;                    /* of inlined nodes, from there to here */
    /* The dialect may keep a tile in the storage of a carried value that has no other user. */
    const struct tile_node *alias;
    const char *known; /* its element's variable, if `known_in` is the printer's `loop_count` */
    int known_in;
};

struct printer {
    const struct dialect *dialect;
    const tsr_tile_kernel *kernel;
    const struct specialization *specialization;
    tsr_tile_error *error;        /* after a failure, printing goes on and the text is dropped */
    struct placement *placements; /* by id */
    struct tile_text text;
    int indent, variable_count, loop_count;
    int warp; /* its threads, for the preludes of GPUs */
    VEC(char *) strings;
    VEC(const char *) endings; /* for each open scope: its last statement, or NULL */

    /* Optional. A tensor's address, or a real scalar as an f64, if the frame cannot give them. */
    const char *(*argument)(struct printer *p, const struct tile_node *node);
};

/* A dialect keeps its own state in a struct that starts with the printer. */
void printer_start(struct printer *p, const struct dialect *dialect, const tsr_tile_kernel *kernel,
                   const struct specialization *specialization, tsr_tile_error *error);

/* Returns the text, for the caller to free, or NULL after a failure. */
char *printer_finish(struct printer *p);

static inline bool is_within(const struct tile_node *node, const struct tile_node *owner) {
    while (node && node != owner)
        node = node->body->owner;
    return node;
}

/* ---- Text. Strings last until printer_finish. ---- */

#define PRINTER_FORMAT __attribute__((format(printf, 2, 3)))
const char *printer_format(struct printer *p, const char *format, ...) PRINTER_FORMAT;
void printer_line(struct printer *p, const char *format, ...) PRINTER_FORMAT;
void printer_open(struct printer *p, const char *format, ...) PRINTER_FORMAT; /* adds " {" */
void printer_close(struct printer *p, int count);
void printer_defer(struct printer *p, const char *statement); /* to the innermost scope's end */

/* Opens a loop from 0 up to `end`, and returns its variable. */
const char *printer_loop(struct printer *p, const char *end);

/* Declares a constant that holds the expression, and returns its name. */
const char *printer_variable(struct printer *p, const char *type, const char *expression);

/* Prints one of the files of prelude/, with what it pastes from parts.h. */
void printer_prelude(struct printer *p, const char *name);

/* ---- Expressions ---- */

const char *printer_value_type(tsr_dtype dtype);
const char *printer_memory_type(struct printer *p, const struct tile_node *memory);

/* Convert between the element of a tensor or buffer, and its value. */
const char *printer_decode(struct printer *p, const struct tile_node *memory, const char *element);
const char *printer_encode(struct printer *p, const struct tile_node *memory, const char *value);

/* The operands are variables or elements, since the expression may repeat them. */
const char *printer_apply(struct printer *p, enum tile_function function, tsr_dtype dtype,
                          const char *const *operands);
const char *printer_identity(struct printer *p, enum tile_function function, tsr_dtype dtype);

/* The row-major offset of a position in a dense tile. */
const char *printer_offset(struct printer *p, const tsr_coords *shape, const struct position *at);

/* Of a tensor, or of a shared buffer as if it were dense and row-major. */
const char *printer_extent(struct printer *p, const struct tile_node *memory, int dim);
const char *printer_stride(struct printer *p, const struct tile_node *memory, int dim);

/* Prints what computes one element of a value, and returns its variable. An inlined node is
 * computed once until printer_next_element, which every loop calls as it opens. So a dialect calls
 * that too, between two positions in one loop. A scalar ignores `at`. */
const char *printer_element(struct printer *p, const struct tile_node *node,
                            const struct position *at);
void printer_next_element(struct printer *p);

/* ---- Statements ---- */

/* Declares the tensors and scalars, from `const word *frame`. */
void printer_arguments(struct printer *p);

/* Declares the indices of a grid's block, from its row-major number. */
void printer_indices(struct printer *p, const struct tile_node *grid, const char *number);

/* Prints one block of a grid: its indices, the code before the grid, and the grid's body. */
void printer_block(struct printer *p, const struct tile_node *grid, const char *number);

void printer_node(struct printer *p, const struct tile_node *node);

/* Sets a scalar or a stored tile, which is declared already, to a value of its type. */
void printer_assign(struct printer *p, const struct tile_node *to, const struct tile_node *from);

/* Returns the element of memory for a position in the tile that a node moves, and sets the
 * condition that it exists. */
const char *printer_locate(struct printer *p, const struct tile_node *node,
                           const struct position *at, const char **exists);

/* Follows a load's hint `prefetch`, if its indices move evenly with the innermost loop. Of the
 * tile's cache lines, a thread takes number `first` and every `stride`th after it, and passes an
 * address in each to the prelude's prefetch_line. */
void printer_prefetch(struct printer *p, const struct tile_node *load, int64_t line_bytes,
                      const char *first, const char *stride);

/* One element of a load, gather or copy, with its bounds checked. */
const char *printer_read(struct printer *p, const struct tile_node *node,
                         const struct position *at);

/* One element of a store or scatter, with its mask and function. printer_write finds the element
 * and checks its bounds, and printer_update is given an element that is known to exist. */
void printer_write(struct printer *p, const struct tile_node *node, const struct position *at);
void printer_update(struct printer *p, const struct tile_node *node, const struct position *at,
                    const char *element);
