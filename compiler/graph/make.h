/* What the files of this folder share. primitives.c and the like check operands and make them
 * strict, rewrite.c simplifies the strict node, and node.c folds or allocates it. */
#pragma once

#include "compiler/graph/graph.h"

/* A node on the stack, which describes the one to make. Its inputs follow the type and shape. */
#define PROTOTYPE(operation, type, extents, ...)                                                   \
    (struct expr) {                                                                                \
        .op = (operation), .dtype = (type), .shape = (extents), .inputs = (expr[]){__VA_ARGS__},   \
        .input_count = (int)COUNT_OF(((expr[]){__VA_ARGS__}))                                      \
    }

#define SCALAR_SHAPE ((tsr_coords){0})

static inline size_t expr_bytes(const struct expr *x) {
    return (size_t)x->size * dtype_table[x->dtype].size;
}

/* ---- node.c ---- */

/* The number of elements of a shape. It fails if no tensor can have that shape. */
int64_t expr_count(struct expr_builder *b, const tsr_coords *shape, tsr_dtype dtype);

/* Allocates a copy of a prototype. If `data` is not NULL, it gets room for the node's value. */
expr expr_new(struct expr_builder *b, const struct expr *prototype, size_t size, void **data);

/* A leaf of the prototype's type, shape and flags, whose elements the caller sets. */
expr expr_new_leaf(struct expr_builder *b, const struct expr *prototype, void **data);

/* The prototype's value, if it can be folded, or else its copy. */
expr expr_fold(struct expr_builder *b, struct expr *x);

/* ---- maps.c ---- */

int expr_map_count(const struct expr *x);

/* A bit for each loop that the map uses. */
uint32_t index_map_loops(const struct index_map *map);

/* ---- rewrite.c ---- */

/* Makes the node that a strict prototype describes, or a simpler one of the same value. */
expr expr_make(struct expr_builder *b, struct expr x);

/* ---- primitives.c ---- */

/* As expr_convert, but a weak value that has the type already stays weak. */
expr expr_coerce(struct expr_builder *b, expr x, tsr_dtype dtype);

/* The identity of a function that FOLDS, as a scalar. */
expr expr_identity(struct expr_builder *b, enum tile_function function, tsr_dtype dtype);

static inline tsr_dtype complex_of(tsr_dtype part) {
    return part == TSR_F64 ? TSR_COMPLEX128 : TSR_COMPLEX64;
}

/* ---- complex.c ---- */

/* The operands have one complex type, but for the condition of "where". */
expr complex_apply(struct expr_builder *b, const char *name, const expr *xs);

/* ---- function.c ---- */

/* Makes each input and root the first of the listed nodes that compute the same value. */
void listing_merge(struct expr_builder *b, struct expr_listing *listing, int root_count);

/* ---- calls.c ---- */

/* Where a folded call's `data` has a result. With the count of results, it gives the whole size. */
size_t call_result_offset(const struct call *call, int number);

/* ---- text.c ---- */

/* As an affine_map. A coordinate that is not a function of the loops is a symbol. */
void index_map_print(FILE *out, const struct index_map *map, int loop_count);

/* A leaf's elements, as a dense<...> with no type. */
void expr_print_values(FILE *out, const struct expr *x);

/* The start and the end of a func.func. `type` spells the type of a value. */
typedef struct short_text type_spelling(const struct expr *x);
void function_print_start(FILE *out, const struct function *function, const char *name,
                          type_spelling *type);
void function_print_end(FILE *out, const struct function *function, type_spelling *type);

/* The name of a value, once the function's nodes have been sorted. */
struct short_text expr_name(const struct expr *x);
