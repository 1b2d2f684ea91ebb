/* Tile IR: the data structure of a kernel, and the tables that describe its operations.
 *
 * A kernel is a tree of bodies in SSA form. A body is a list of nodes, and a node is both an
 * operation and its value. Grids, loops and branches own bodies. Their indices and carried values
 * are TILE_ARGUMENT nodes, and their results are TILE_RESULT nodes; neither kind is in any list.
 * A row sum looks like this:
 *
 *     x = tensor; y = tensor; m = extent x, 0; n = extent x, 1
 *     grid m, steps [4] (i):
 *         zero = broadcast 0.0                         4x1
 *         total = for 0, n, 256, zero (j, carried):
 *             part = reduce add (load x, i, j, 0.0)    4x256 to 4x1
 *             yield (map add, carried, part)
 *         store y, i, 0, total
 *         yield
 *
 * The IR is strict: every conversion and broadcast is a node. build.c applies NumPy's rules to make
 * those nodes, parse.c reads them from text, and verify.c checks each node whatever its source.
 * finish.c checks the kernel as a whole, and records what back ends need to know.
 *
 * Within a block, operations mean what they would if run one after another. Layouts, stages and
 * clusters change only speed, and so does a barrier once finish.c has checked that it is there. */
#pragma once

#include "base/base.h"
#include "base/fp.h"
#include "compiler/tile/functions.h"

#include <locale.h>
#include <stdio.h>
#include <tsr_tile.h>

/* ---- Types ---- */

enum tile_kind { TYPE_NONE, TYPE_VALUE, TYPE_TENSOR, TYPE_SHARED };

/* A scalar is a value with no dimensions. Only a tensor has extents of TILE_DYNAMIC. */
struct tile_type {
    enum tile_kind kind;
    tsr_dtype dtype;
    tsr_coords shape;
};

enum { TILE_DYNAMIC = -1 };

static inline enum dtype_kind kind_of(tsr_dtype dtype) {
    return dtype_table[dtype].kind;
}

/* Floats narrower than f32 are computed and accumulated in f32. */
static inline bool is_narrow(tsr_dtype dtype) {
    return dtype_is_real(dtype) && !dtype_is_c_floating(dtype);
}

static inline tsr_dtype widened(tsr_dtype dtype) {
    return is_narrow(dtype) ? TSR_F32 : dtype;
}

bool tile_dtype_is_valid(tsr_dtype dtype);
tsr_dtype tile_dtype_find(enum dtype_kind kind, size_t size); /* DTYPE_NONE if there is none */
bool tile_dtype_holds(tsr_dtype dtype, int64_t value);        /* of an integer type or bool */
double tile_dtype_round(tsr_dtype dtype, double value);       /* of a floating-point type */

bool shape_equal(const tsr_coords *a, const tsr_coords *b);
bool shape_join(tsr_coords *shape, tsr_coords other); /* broadcasts, unless it returns false */
int64_t shape_elements(const tsr_coords *shape);      /* of a verified tile or shared buffer */
bool tile_type_equal(const struct tile_type *a, const struct tile_type *b);
struct short_text tile_type_text(const struct tile_type *type); /* "f32[4, 512]", for messages */

/* ---- Operations ----
 *
 * In the comments, `m` is a tensor or a shared buffer, and `i...` is an i64 for each of its
 * dimensions. An operand marked ? is optional. A * marks an operand that either has the shape of
 * the operation's tile, or is a scalar. */

enum tile_op {
    TILE_TENSOR,    /* () name, extents, privilege, function (of REDUCE), folded */
    TILE_SCALAR,    /* () name */
    TILE_PARAMETER, /* () name, integer. It only records the value, and has no result. */
    TILE_CONSTANT,  /* () integer or real; a scalar */
    TILE_EXTENT,    /* (tensor) one axis */
    TILE_ORIGIN,    /* (tensor) one axis */
    TILE_IOTA,      /* () 0, 1, ... in one dimension */
    TILE_MAP,       /* (x*...) function */
    TILE_CONVERT,   /* (x) */
    TILE_BITCAST,   /* (x) */
    TILE_BROADCAST, /* (x) a scalar, or a tile of as many dimensions, whose extents of 1 grow */
    TILE_RESHAPE,   /* (x) */
    TILE_TRANSPOSE, /* (x) axes */
    TILE_SLICE,     /* (x) offsets, steps */
    TILE_REDUCE,    /* (x) function, one axis, whose extent becomes 1 */
    TILE_SCAN,      /* (x) function, one axis */
    TILE_MMA,       /* (a, b, c) a b + c. a and b have one type, and c is f32, f64, i32 or i64. */
    TILE_LOAD,      /* (m, i..., outside) axes: the dimension of m for each of the tile's */
    TILE_STORE,     /* (m, i..., x, mask*?) axes, function? */
    TILE_GATHER,    /* (m, i*..., outside) */
    TILE_SCATTER,   /* (m, i*..., x, mask*?) function? */
    TILE_SHARED,    /* () layout, padding */
    TILE_COPY,      /* (tensor, i..., outside, buffer) axes */
    TILE_BARRIER,   /* () */
    TILE_ASSERT,    /* (scalar) text */
    TILE_PTX,       /* (x*..., fallback*?) text, has_fallback. It may have no result. */
    TILE_GRID,      /* (extents...) steps. Its body's arguments are multiples of the steps. */
    TILE_FOR,       /* (start, stop, step, carried...) */
    TILE_IF,        /* (scalar) two bodies */
    TILE_YIELD,     /* (x...) ends every body but the kernel's */
    TILE_ARGUMENT,  /* number `integer` of its body */
    TILE_RESULT,    /* number `integer` of `source` */
    TILE_OP_COUNT
};

enum { FOR_START, FOR_STOP, FOR_STEP, FOR_CARRIED }; /* the operands of TILE_FOR */

// clang-format off
enum tile_attribute {
    ATTR_NAME, ATTR_EXTENTS, ATTR_PRIVILEGE, ATTR_FOLDED, ATTR_FUNCTION, ATTR_INTEGER, ATTR_REAL,
    ATTR_AXES, ATTR_OFFSETS, ATTR_STEPS, ATTR_TEXT, ATTR_HAS_FALLBACK, ATTR_VECTOR, ATTR_PREFETCH,
    ATTR_STAGES, ATTR_WARPS, ATTR_CLUSTER, ATTR_LAYOUT, ATTR_PADDING, ATTR_ANY_OUTSIDE, ATTR_COUNT
};
// clang-format on

enum {
    OP_PURE = 1,     /* it has one result and no effect, so it is removed if it is not used */
    OP_VIEW = 2,     /* each element is an element of the operand */
    OP_DECLARES = 4, /* it is part of the kernel's signature */
    OP_INDEXES = 8,  /* its operands start with (m, i...) */
    OP_NO_RESULT = 16
};

struct tile_op_info {
    const char *name;
    int least_operands, most_operands, body_count;
    unsigned flags;
    unsigned attributes; /* a bit for each tile_attribute that it takes */
};

extern const struct tile_op_info tile_ops[TILE_OP_COUNT];

struct tile_attribute_info {
    const char *name;
    enum { FORM_INTEGER, FORM_CHOICE, FORM_REAL, FORM_LIST, FORM_STRING, FORM_STRINGS } form;
    size_t offset;                  /* in struct tile_node */
    int64_t least, most;            /* of an integer or a choice */
    const char *(*choice)(int64_t); /* the name of a choice from 1 to `most` */
};

extern const struct tile_attribute_info tile_attributes[ATTR_COUNT];

/* ---- Elementwise functions; see functions.h ---- */

extern const struct tile_function_info tile_functions[FN_COUNT];

/* The function that stands for another on a type, as "or" does for the sum of bools. */
enum tile_function tile_function_on(enum tile_function function, tsr_dtype dtype);

/* NumPy 2's promotion of two real types. The result has no shape. */
tsr_tile_type tile_promote(tsr_tile_type a, tsr_tile_type b);

/* The type in which a function is computed, given the promoted type of its operands. */
tsr_dtype tile_working_type(enum tile_function function, tsr_tile_type type);

/* Whether a function returns its operand, as `floor` does with integers. */
bool tile_function_is_identity(enum tile_function function, tsr_dtype dtype);

/* FN_NONE unless the operator is built in. */
enum tile_function tile_function_of_op(tsr_op op, tsr_dtype dtype);

/* The identity of a function that FOLDS. The type decides which field counts. */
struct tile_number {
    int64_t integer;
    double real;
} tile_identity(enum tile_function function, tsr_dtype dtype);

/* ---- Nodes ---- */

typedef VEC(struct tile_node *) tile_nodes;

struct tile_body {
    struct tile_node *owner; /* NULL for the kernel's own body */
    tile_nodes arguments, nodes;
};

struct tile_strings {
    int count;
    const char *at[TSR_TILE_MAX_DIMS];
};

struct tile_node {
    enum tile_op op;
    struct tile_type type;
    tsr_site site;
    tile_nodes operands;
    struct tile_body *body; /* that it is in, or is an argument of */
    struct tile_body bodies[2];
    tile_nodes results;
    struct tile_node *source; /* the loop or branch of a TILE_RESULT */

    /* Attributes, each with a row in tile_attributes. Zero means none. The kernel owns strings. */
    const char *name, *text;
    struct tile_strings extents; /* a name for each of a tensor's extents, or "" */
    int64_t privilege, folded, function, integer, has_fallback;
    double real;
    tsr_coords axes, offsets, steps;
    int64_t vector, prefetch, stages, warps, cluster, layout, padding;
    /* Of a load whose elements outside the memory do not matter, so they may be anything. */
    int64_t any_outside;

    tsr_tile_value handle; /* one more than its place in the kernel's `nodes` */
    bool weak;             /* build.c promotes it as a Python number; it means nothing later */

    /* finish.c sets the rest. */
    int id;           /* from 0, in the order of the text form, and below the kernel's id_count */
    int word;         /* where an argument starts in a frame (see frame.h), or a buffer's number */
    int host_place;   /* one more than its place in the kernel's host_nodes, or 0 */
    tile_nodes users; /* once for each operand that is this node */
    /* Of a tensor, for each extent with a name: the scalar of that name, or else the first extent
     * that has it. */
    struct tile_link {
        const struct tile_node *node;
        int dim;
    } links[TSR_TILE_MAX_DIMS];
    /* Of a shared buffer: some element may be read before it is written. */
    bool needs_zeros;
    /* Of a load: its memory may be written later in the same body. Otherwise a back end may read
     * each element only when a user in that body, or in a nested one, needs it. */
    bool is_overwritten;
    /* Of a store or scatter with a function: another block, or for a scatter another element, may
     * update the same element. Of a grid: it has one of those, on a tensor. */
    bool is_contended;
    /* The same, for floats. The result's bits then depend on the order of the updates. */
    bool is_unordered;
};

struct tsr_tile_kernel {
    const char *name;
    tsr_site site;
    struct tile_body body;
    tile_nodes nodes;       /* every node that was ever made, including removed ones */
    struct table strings;   /* by digest */
    struct tile_body *open; /* where nodes are added; NULL once the kernel is finished */
    tsr_tile_error error;   /* its kind is 0 if there is none */
    _Atomic int references;
    bool is_general; /* its code is never specialized on the extents of a call */

    /* finish.c sets the rest. A finished kernel has at least one grid. */
    tile_nodes tensors, scalars, parameters, grids;
    tile_nodes host_nodes; /* the scalars from which the extents of grids are computed, in order */
    int id_count, word_count, buffer_count;
    int order_word;       /* if any node is_unordered, a word that frame.h describes; or else 0 */
    struct digest digest; /* of the text form */
};

enum { TILE_MAX_HOST_NODES = 256 };

/* The parts of a node with OP_INDEXES. */
static inline struct tile_node *tile_memory(const struct tile_node *node) {
    return node->operands.at[0];
}

static inline int tile_dims(const struct tile_node *node) {
    return node->type.shape.count;
}

static inline struct tile_node *tile_index(const struct tile_node *node, int dim) {
    return node->operands.at[1 + dim];
}

/* The value outside the memory, or the value to store. */
static inline struct tile_node *tile_payload(const struct tile_node *node) {
    return node->operands.at[1 + tile_dims(tile_memory(node))];
}

/* The mask, or NULL; or the buffer of a copy. */
static inline struct tile_node *tile_extra(const struct tile_node *node) {
    size_t at = 2 + (size_t)tile_dims(tile_memory(node));
    return at < node->operands.count ? node->operands.at[at] : NULL;
}

/* The shape of the tile that the node moves. */
const tsr_coords *tile_moved_shape(const struct tile_node *node);

/* The tensor or buffer that the node itself writes, or NULL. */
struct tile_node *tile_written(const struct tile_node *node);

static inline struct tile_node *tile_yield_of(const struct tile_body *body) {
    return body->nodes.at[body->nodes.count - 1];
}

static inline bool tile_is_finished(const tsr_tile_kernel *kernel) {
    return kernel && !kernel->open && !kernel->error.kind;
}

/* ---- ir.c ---- */

/* Fills in an error unless it has a kind already. Returns false. */
bool tile_fail(tsr_tile_error *error, tsr_tile_error_kind kind, tsr_site site, const char *format,
               ...) __attribute__((format(printf, 4, 5)));

/* Clears `error`, and fills it in unless the kernel is finished. */
bool tile_require_finished(const tsr_tile_kernel *kernel, tsr_tile_error *error);

const char *tile_intern(tsr_tile_kernel *kernel, const char *text); /* NULL stays NULL */

/* A copy of the prototype that belongs to the kernel and to `body`, but is in no list yet. It takes
 * over the prototype's operands. Past TSR_TILE_MAX_NODES it also fails the kernel. */
struct tile_node *tile_node_create(tsr_tile_kernel *kernel, struct tile_body *body,
                                   const struct tile_node *prototype);

int tile_nesting(const struct tile_body *body); /* 0 for the kernel's own body */

static inline void *tile_attribute_in(const struct tile_node *node, enum tile_attribute attribute) {
    return (char *)node + tile_attributes[attribute].offset;
}

bool tile_has_attribute(const struct tile_node *node, enum tile_attribute attribute);

static inline bool is_constant_zero(const struct tile_node *node) {
    return node->op == TILE_CONSTANT && !node->integer && !tile_has_attribute(node, ATTR_REAL);
}

/* Calls `visit` on each node of the body and of nested bodies, in order, owners first. */
void tile_walk(const struct tile_body *body, void (*visit)(struct tile_node *, void *),
               void *context);

/* ---- verify.c: these fail the kernel, and return whether it is still free of mistakes ---- */

bool tile_verify_type(tsr_tile_kernel *kernel, const struct tile_type *type, tsr_site site);

/* Checks one node, given that its operands are verified. It does not look at nested nodes. */
bool tile_verify(tsr_tile_kernel *kernel, const struct tile_node *node);

/* ---- build.c ---- */

/* Copies a descriptor of any release. Returns false if it is NULL, or sets an unknown field. */
bool tile_read_desc(void *desc, size_t size, const tsr_header *given);

/* ---- text.c ---- */

struct short_text tile_dtype_spelling(tsr_dtype dtype); /* in MLIR, as "ui8" */

/* A stream into a string. Closing returns the string, which the caller frees. */
struct tile_text {
    FILE *file;
    char *data;
    size_t size;
};

FILE *tile_text_open(struct tile_text *text);
char *tile_text_close(struct tile_text *text);

/* Until the end of the scope, numbers are read, rounded and written in the same way whatever the
 * program's locale and floating-point modes. */
#define TILE_NUMBER_SCOPE                                                                          \
    FP_DEFAULT_SCOPE;                                                                              \
    __attribute__((cleanup(tile_locale_leave), unused)) locale_t locale_outside =                  \
        tile_locale_enter()

locale_t tile_locale_enter(void);
void tile_locale_leave(const locale_t *outside);
