/* The variant tile_ir translates our Tile IR to NVIDIA's CUDA Tile IR, whose compiler, tileiras,
 * chooses the layouts, the pipelines and the tensor cores' instructions. So hints are ignored.
 *
 *   bytecode.c   encodes operations
 *   functions.c  elementwise functions, conversions, reductions and scans
 *   memory.c     loads, stores and shared buffers
 *   lower.c      the other nodes, control flow, and each grid's entry point
 *   target.c     runs tileiras, keeps cubins, and launches them
 *
 * The two languages differ in three ways.
 *
 * Their tiles' extents are powers of two. Ours are padded, so a 3x5 tile is the corner of a 4x8
 * one. The padding holds any values, and is masked in stores, reductions and products.
 *
 * They have no shared buffers. A buffer that is always written and read whole is just the tile that
 * was last written. Any other buffer, and any reshape or slice that moves elements in a way that
 * the format cannot, goes through memory that is private to the block.
 *
 * They access memory either by a tile of pointers with a mask, which can do anything, or by a view,
 * which is faster since it can use the copy engine (TMA). A kernel is compiled for a set of tensors
 * that may have views; see tile_ir_viewable. */
#pragma once

#include "compiler/backends/tile_ir/bytecode.h"
#include "compiler/tile/frame.h"

/* ---- What target.c uses ---- */

/* A bit for each tensor of a call that may have a view. Such a tensor is not empty, spans fewer
 * than 2^31 elements, and has rows that start and end at multiples of 16 bytes. With no frame, it
 * gives every tensor that could have one. */
uint64_t tile_ir_viewable(const tsr_tile_kernel *kernel, const frame_word *frame);

/* A module with an entry point for each grid. An entry's parameters are
 * the words of the frame, and then the grid's numbers of blocks. The result is empty, and `error`
 * is filled in, if the format cannot express the kernel. */
bc_bytes tile_ir_lower(const tsr_tile_kernel *kernel, uint64_t viewable, tsr_tile_error *error);

static inline struct short_text tile_ir_entry(size_t grid) {
    struct short_text name;
    snprintf(name.text, sizeof name.text, "grid%zu", grid);
    return name;
}

/* The size of a parameter: 4 for the extents and strides of a tensor with a view, and else 8. */
size_t tile_ir_word_size(const tsr_tile_kernel *kernel, uint64_t viewable, int word);

/* A bound on what each block takes from the device's heap. */
int64_t tile_ir_private_bytes(const tsr_tile_kernel *kernel);

/* ---- target.c: the caller frees each result, which is NULL if there is none ---- */

/* The path of one of NVIDIA's programs, on the PATH or in a Python environment. */
char *tile_ir_find_tool(const char *name);

/* From the cache on disk, or else from tileiras. */
void *tile_ir_cubin(const tsr_tile_kernel *kernel, uint64_t viewable, int arch, size_t *size,
                    tsr_tile_error *error);

/* ---- functions.c ---- */

/* The operands have one shape, or are scalars. */
bc_value bc_apply(struct bytecode *b, enum tile_function function, const bc_value *operands);
#define APPLY(function, ...) bc_apply(b, FN_##function, (const bc_value[3]){__VA_ARGS__})
#define INDEX(number) bc_constant(b, BC_SCALAR(TSR_I64), number, 0)

bc_value bc_convert(struct bytecode *b, bc_value x, tsr_dtype dtype);
bc_value bc_bitcast(struct bytecode *b, bc_value x, tsr_dtype dtype);
bc_value bc_divide_unsigned(struct bytecode *b, enum tile_function function, bc_value x,
                            bc_value y); /* the quotient or remainder of scalars; y is not 0 */
bc_value bc_identity(struct bytecode *b, enum tile_function function, tsr_dtype dtype);

/* A scan, or a reduction, which removes the axis. */
bc_value bc_fold(struct bytecode *b, enum bc_opcode opcode, enum tile_function function, bc_value x,
                 int axis);

/* ---- lower.c and memory.c ---- */

/* A tensor, or a block's private memory. Extents and strides are i64 scalars. */
struct tile_memory {
    bc_value base;
    int dims;
    bc_value extents[TSR_TILE_MAX_DIMS], strides[TSR_TILE_MAX_DIMS];
    bool is_ordered; /* it may be written, so its accesses take and give the token */
    bool has_view;
    uint64_t view, view_type;
};

struct lowering {
    struct bytecode b;
    const tsr_tile_kernel *kernel;
    tsr_tile_error *error;
    bc_value parameters[FRAME_MAX_WORDS];
    bc_value *values;              /* by node id */
    struct tile_memory **memories; /* by node id; NULL for a buffer that is kept as a tile */
    bc_value token;                /* of the last ordered access */
    /* In the first part of a loop that is split: its index, and the extent that the index is below.
     */
    const struct tile_node *bounded;
    struct tile_link bound;
    bool is_splitting;
};

#define DECLINE(l, node, ...)                                                                      \
    tile_fail((l)->error, TSR_TILE_ERROR_TARGET, (node)->site, "tile_ir " __VA_ARGS__)

static inline bc_value value_of(const struct lowering *l, const struct tile_node *node) {
    return l->values[node->id];
}

static inline tsr_dtype stored_type(tsr_dtype dtype) {
    return dtype == TSR_BOOL ? TSR_U8 : dtype;
}

static inline tsr_coords padded(tsr_coords shape) {
    for (int d = 0; d < shape.count; d++)
        while (shape.at[d] & (shape.at[d] - 1))
            shape.at[d] += shape.at[d] & -shape.at[d];
    return shape;
}

static inline bool has_padding(const tsr_coords *shape) {
    tsr_coords whole = padded(*shape);
    return !shape_equal(shape, &whole);
}

/* Each element's i64 coordinate along an axis, in a tile of this shape once it is padded. */
bc_value lower_position(struct bytecode *b, const tsr_coords *shape, int axis);

void lower_tensor(struct lowering *l, const struct tile_node *tensor, bool has_view);
void lower_private_memory(struct lowering *l, const struct tile_node *grid);
void lower_buffer(struct lowering *l, const struct tile_node *buffer);
void lower_access(struct lowering *l, const struct tile_node *node); /* of OP_INDEXES */

/* An extent that a loop's index may pass, which slows an access by a view. Its node is NULL if
 * there is none. */
struct tile_link lower_bound_for(const struct lowering *l, const struct tile_node *index);

/* Whether the node is a reshape or a slice that the format cannot do, which the second lowers. */
bool lower_needs_memory(const struct tile_node *node);
bc_value lower_through_memory(struct lowering *l, const struct tile_node *node);
