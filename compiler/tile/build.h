/* What the two halves of the builder share. elementwise.c has NumPy's rules for types, shapes and
 * elementwise functions, and build.c has the public calls and the other operations.
 *
 * These functions always return a node, even after a mistake, so that a composite operation checks
 * for one only at its end. Such a node may be wrong in any way, but is never verified or printed.
 */
#pragma once

#include "compiler/tile/ir.h"

typedef struct tile_node *value;

/* One public call. */
struct builder {
    tsr_tile_kernel *kernel;
    tsr_site site;
    tsr_tile_op_desc desc;
    size_t count;
    value operands[TSR_TILE_MAX_OPERANDS];
};

#define BUILD_FAIL(b, kind, ...)                                                                   \
    tile_fail(&(b)->kernel->error, TSR_TILE_ERROR_##kind, (b)->site, __VA_ARGS__)

/* Appends a node to the open body, and verifies it. */
value build_node(struct builder *b, struct tile_node prototype, const value *operands,
                 size_t count);

/* A node of one operand and no attributes. */
value build_unary(struct builder *b, enum tile_op op, value x, tsr_dtype dtype, tsr_coords shape);

value build_integer(struct builder *b, int64_t integer); /* weak */
value build_real(struct builder *b, double real);        /* weak */

tsr_tile_type type_of(value x);

/* These return `x` itself if there is nothing to do. */
value build_convert(struct builder *b, value x, tsr_dtype dtype);
value build_reshape(struct builder *b, value x, tsr_coords shape);
value build_broadcast(struct builder *b, value x, tsr_coords shape);

/* The shape to which values broadcast together, and a value made fit for an elementwise node of
 * that shape: a scalar stays one. */
tsr_coords broadcast_shape(struct builder *b, const value *values, size_t count);
value build_fit(struct builder *b, value x, tsr_coords shape);

/* Applies a function with NumPy's promotion and broadcasting. Operands past its arity are NULL. */
__attribute__((nonnull(3))) value build_map(struct builder *b, enum tile_function function, value x,
                                            value y, value z);
#define MAP1(function, x) build_map(b, FN_##function, x, NULL, NULL)
#define MAP2(function, x, y) build_map(b, FN_##function, x, y, NULL)
#define WHERE(condition, x, y) build_map(b, FN_WHERE, condition, x, y)

/* The arity of the elementwise function of this name, or 0 if there is none. */
int elementwise_arity(const char *name);
value build_elementwise(struct builder *b); /* of the call's name and operands */
