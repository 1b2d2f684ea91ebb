/* Computing nodes in host memory, with no compiler.
 *
 * A node is lowered (evaluate.c) to a few *passes*, each of which is a nest of loops around one
 * precompiled loop. Everything that follows from types, shapes and strides is decided then, so a
 * list of passes can be run (passes.c) again and again at little more than the cost of its
 * arithmetic. The precompiled loops take dense rows. For `a.T * 2`, the passes are
 *
 *     copy  a.T, by its strides   to scratch
 *     copy  2, with strides of 0  to scratch
 *     map   multiply              to the result
 *
 * An address is an offset from one of several *bases*, which are given for each run. The order of
 * a sum follows from its shape alone. */
#pragma once

#include "compiler/graph/graph.h"
#include "compiler/graph/loops.h"

/* The first is 0, and passes_run sets all three. The caller's own bases follow. */
enum { BASE_ABSOLUTE, BASE_PASSES, BASE_SCRATCH, BASE_COUNT };

/* Where the elements of some shape are. All distances are in bytes. */
struct place {
    int base;
    int64_t offset, strides[TSR_MAX_AXES];
};

struct place place_dense(int base, int64_t offset, const tsr_coords *shape, tsr_dtype dtype);
struct place place_of_memory(const tsr_strided *memory); /* from BASE_ABSOLUTE */
bool place_is_dense(const struct place *place, const tsr_coords *shape, tsr_dtype dtype);

/* The place of a view. Coordinates that are data are left at 0. */
struct place place_index(const struct place *place, const struct index_map *map);

/* A zeroed list is empty. */
struct passes {
    char *at;
    size_t size, room;
    bool is_borrowed;    /* `at` is the caller's memory */
    size_t scratch_kept; /* the caller's own bytes, at the start of scratch memory */
    size_t scratch_used, scratch_size;
};

void passes_free(struct passes *passes);

/* `places` has those of x's inputs, and then of its results, which are dense. A call must have
 * `evaluate`. An update or a scatter may be in the place of its base. x must outlast the list. */
void passes_add_node(struct passes *passes, const struct expr *x, const struct place *places);
void passes_add_copy(struct passes *passes, tsr_dtype dtype, const tsr_coords *shape,
                     const struct place *to, const struct place *from);

/* Returns NULL, or the node that has failed. */
const struct expr *passes_run(const struct passes *passes, uintptr_t *bases, struct error *error);

/* ---- What evaluate.c writes and passes.c reads ---- */

enum pass_kind {
    PASS_COPY,    /* (to, from) */
    PASS_MAP,     /* (to, from...), which are dense along the innermost loop */
    PASS_CONVERT, /* the same, to or from a narrow float */
    PASS_FOLD,    /* (to, from); each element of `to` is the fold of a row that starts in `from` */
    PASS_SCAN,    /* (data) */
    PASS_PRODUCT, /* (to, x, y); the loops are the batch */
    PASS_OFFSETS, /* (offsets, indices) checks the indices, and turns them into bytes */
    PASS_GATHER,  /* (elements, indexed, offsets) */
    PASS_SCATTER, /* the same */
    PASS_CALL     /* it has no loops, and is followed by the places of the call's operands */
};

enum { PASS_OPERANDS = 4 };

struct pass {
    enum pass_kind kind;
    int size; /* in bytes, with what follows it */
    int loop_count;
    int element; /* the size of those that it moves */
    const struct expr *x;
    union {
        map_loop *map;
        fold_loop *fold;
        scan_loop *scan;
        product_loop *product;
    };
    union {
        struct {
            tsr_dtype to, from;
        } types;
        struct {
            int64_t identity, length;
        } folded;
        struct {
            int64_t extent, stride;
            int dim;
            bool adds;
        } indexed;
        int64_t extents[3];
    };
    int bases[PASS_OPERANDS];
    int64_t offsets[PASS_OPERANDS];
    struct pass_loop {
        int64_t extent, strides[PASS_OPERANDS];
    } loops[]; /* the innermost first, and at least two */
};
