/* The tables of Tile IR, and the making and freeing of kernels and nodes. */
#include "compiler/tile/ir.h"

#include <inttypes.h>
#include <math.h>
#include <stdatomic.h>

/* ---- Tables ---- */

#define A(name) (1U << ATTR_##name)
enum { MANY = TSR_TILE_MAX_OPERANDS };

// clang-format off
const struct tile_op_info tile_ops[TILE_OP_COUNT] = {
    [TILE_TENSOR]    = {"tensor",     0, 0,    0, OP_DECLARES, A(NAME) | A(EXTENTS) | A(PRIVILEGE) | A(FUNCTION) | A(FOLDED)},
    [TILE_SCALAR]    = {"scalar",     0, 0,    0, OP_DECLARES, A(NAME)},
    [TILE_PARAMETER] = {"parameter",  0, 0,    0, OP_DECLARES | OP_NO_RESULT, A(NAME) | A(INTEGER)},
    [TILE_CONSTANT]  = {"constant",   0, 0,    0, OP_PURE, A(INTEGER) | A(REAL)},
    [TILE_EXTENT]    = {"extent",     1, 1,    0, OP_PURE, A(AXES)},
    [TILE_ORIGIN]    = {"origin",     1, 1,    0, OP_PURE, A(AXES)},
    [TILE_IOTA]      = {"iota",       0, 0,    0, OP_PURE, 0},
    [TILE_MAP]       = {"map",        1, 3,    0, OP_PURE, A(FUNCTION)},
    [TILE_CONVERT]   = {"convert",    1, 1,    0, OP_PURE, 0},
    [TILE_BITCAST]   = {"bitcast",    1, 1,    0, OP_PURE, 0},
    [TILE_BROADCAST] = {"broadcast",  1, 1,    0, OP_PURE | OP_VIEW, 0},
    [TILE_RESHAPE]   = {"reshape",    1, 1,    0, OP_PURE | OP_VIEW, 0},
    [TILE_TRANSPOSE] = {"transpose",  1, 1,    0, OP_PURE | OP_VIEW, A(AXES)},
    [TILE_SLICE]     = {"slice",      1, 1,    0, OP_PURE | OP_VIEW, A(OFFSETS) | A(STEPS)},
    [TILE_REDUCE]    = {"reduce",     1, 1,    0, OP_PURE, A(FUNCTION) | A(AXES)},
    [TILE_SCAN]      = {"scan",       1, 1,    0, OP_PURE, A(FUNCTION) | A(AXES)},
    [TILE_MMA]       = {"mma",        3, 3,    0, OP_PURE, 0},
    [TILE_LOAD]      = {"load",       1, MANY, 0, OP_INDEXES | OP_PURE, A(AXES) | A(VECTOR) | A(PREFETCH) | A(ANY_OUTSIDE)},
    [TILE_STORE]     = {"store",      1, MANY, 0, OP_INDEXES | OP_NO_RESULT, A(AXES) | A(FUNCTION) | A(VECTOR)},
    [TILE_GATHER]    = {"gather",     1, MANY, 0, OP_INDEXES | OP_PURE, 0},
    [TILE_SCATTER]   = {"scatter",    1, MANY, 0, OP_INDEXES | OP_NO_RESULT, A(FUNCTION)},
    [TILE_SHARED]    = {"shared",     0, 0,    0, OP_PURE, A(LAYOUT) | A(PADDING)},
    [TILE_COPY]      = {"copy",       1, MANY, 0, OP_INDEXES | OP_NO_RESULT, A(AXES) | A(VECTOR)},
    [TILE_BARRIER]   = {"barrier",    0, 0,    0, OP_NO_RESULT, 0},
    [TILE_ASSERT]    = {"assert",     1, 1,    0, OP_NO_RESULT, A(TEXT)},
    [TILE_PTX]       = {"inline_ptx", 0, 16,   0, 0, A(TEXT) | A(HAS_FALLBACK)},
    [TILE_GRID]      = {"grid",       0, TSR_TILE_MAX_DIMS, 1, OP_NO_RESULT, A(STEPS) | A(WARPS) | A(CLUSTER)},
    [TILE_FOR]       = {"for",        3, MANY, 1, OP_NO_RESULT, A(STAGES) | A(CLUSTER)},
    [TILE_IF]        = {"if",         1, 1,    2, OP_NO_RESULT, 0},
    [TILE_YIELD]     = {"yield",      0, MANY, 0, OP_NO_RESULT, 0},
    [TILE_ARGUMENT]  = {"argument",   0, 0,    0, 0, A(INTEGER)},
    [TILE_RESULT]    = {"result",     0, 0,    0, 0, A(INTEGER)},
};
// clang-format on

#define FUNCTION_ROW(NAME, ...) [FN_##NAME] = {__VA_ARGS__},
const struct tile_function_info tile_functions[FN_COUNT] = {TILE_FUNCTIONS(FUNCTION_ROW)};

enum tile_function tile_function_on(enum tile_function function, tsr_dtype dtype) {
    if (!dtype_is_real(dtype) && function == FN_FMAX) function = FN_MAXIMUM;
    if (!dtype_is_real(dtype) && function == FN_FMIN) function = FN_MINIMUM;
    if (dtype != TSR_BOOL) return function;
    if (function == FN_ADD || function == FN_MAXIMUM) return FN_OR;
    return function == FN_MULTIPLY || function == FN_MINIMUM ? FN_AND : function;
}

enum tile_function tile_function_of_op(tsr_op op, tsr_dtype dtype) {
    static const enum tile_function functions[] = {
        [TSR_SUM] = FN_ADD, [TSR_PROD] = FN_MULTIPLY, [TSR_MIN] = FN_FMIN, [TSR_MAX] = FN_FMAX};
    return (unsigned)op < COUNT_OF(functions) ? tile_function_on(functions[op], dtype) : FN_NONE;
}

struct tile_number tile_identity(enum tile_function function, tsr_dtype dtype) {
    int bits = dtype_table[dtype].precision;
    int64_t most = (int64_t)(UINT64_MAX >> (64 - bits));
    bool is_signed = kind_of(dtype) == KIND_SIGNED;
    switch (function) {
    case FN_MULTIPLY:
        return (struct tile_number){1, 1};
    case FN_MAXIMUM:
        return (struct tile_number){is_signed ? ~most : 0, -INFINITY};
    case FN_MINIMUM:
        return (struct tile_number){most, INFINITY};
    case FN_AND:
        return (struct tile_number){is_signed ? -1 : most, 0};
    case FN_FMAX:
    case FN_FMIN:
        return (struct tile_number){0, NAN};
    default:
        return (struct tile_number){0, 0};
    }
}

static const char *function_choice(int64_t function) {
    return tile_functions[function].name;
}

static const char *privilege_choice(int64_t privilege) {
    return (const char *[]){"read", "write", "read_write", "reduce"}[privilege - 1];
}

static const char *layout_choice(int64_t layout) {
    return (const char *[]){"row_major", "column_major", "swizzled"}[layout - 1];
}

#define ROW(field, form, ...)                                                                      \
    { #field, form, .offset = offsetof(struct tile_node, field), __VA_ARGS__ }

const struct tile_attribute_info tile_attributes[ATTR_COUNT] = {
    [ATTR_NAME] = ROW(name, FORM_STRING),
    [ATTR_EXTENTS] = ROW(extents, FORM_STRINGS),
    [ATTR_PRIVILEGE] = ROW(privilege, FORM_CHOICE, 0, TSR_PRIVILEGE_REDUCE, privilege_choice),
    [ATTR_FOLDED] = ROW(folded, FORM_INTEGER, 0, (1 << TSR_TILE_MAX_DIMS) - 1),
    [ATTR_FUNCTION] = ROW(function, FORM_CHOICE, 0, FN_COUNT - 1, function_choice),
    [ATTR_INTEGER] = ROW(integer, FORM_INTEGER, INT64_MIN, INT64_MAX),
    [ATTR_REAL] = ROW(real, FORM_REAL),
    [ATTR_AXES] = ROW(axes, FORM_LIST),
    [ATTR_OFFSETS] = ROW(offsets, FORM_LIST),
    [ATTR_STEPS] = ROW(steps, FORM_LIST),
    [ATTR_TEXT] = ROW(text, FORM_STRING),
    [ATTR_HAS_FALLBACK] = ROW(has_fallback, FORM_INTEGER, 0, 1),
    [ATTR_VECTOR] = ROW(vector, FORM_INTEGER, 0, 64),
    [ATTR_PREFETCH] = ROW(prefetch, FORM_INTEGER, 0, 64),
    [ATTR_STAGES] = ROW(stages, FORM_INTEGER, 0, 16),
    [ATTR_WARPS] = ROW(warps, FORM_INTEGER, 0, 32),
    [ATTR_CLUSTER] = ROW(cluster, FORM_INTEGER, 0, 16),
    [ATTR_LAYOUT] = ROW(layout, FORM_CHOICE, 0, TSR_TILE_SWIZZLED, layout_choice),
    [ATTR_PADDING] = ROW(padding, FORM_INTEGER, 0, 1024),
    [ATTR_ANY_OUTSIDE] = ROW(any_outside, FORM_INTEGER, 0, 1),
};

bool tile_has_attribute(const struct tile_node *node, enum tile_attribute attribute) {
    const void *field = tile_attribute_in(node, attribute);
    switch (tile_attributes[attribute].form) {
    case FORM_LIST:
        return ((const tsr_coords *)field)->count;
    case FORM_STRINGS:
        return ((const struct tile_strings *)field)->count;
    case FORM_STRING:
        return *(const char *const *)field;
    default: /* a real of -0 counts */
        return memcmp(field, &(int64_t){0}, sizeof(int64_t)) != 0;
    }
}

/* ---- Types ---- */

bool tile_dtype_is_valid(tsr_dtype dtype) {
    return (unsigned)dtype < DTYPE_COUNT && 1 << kind_of(dtype) & FOR_ALL;
}

tsr_dtype tile_dtype_find(enum dtype_kind kind, size_t size) {
    for (unsigned dtype = 0; dtype < DTYPE_COUNT; dtype++)
        if (dtype_table[dtype].kind == kind && dtype_table[dtype].size == size) return dtype;
    return DTYPE_NONE;
}

bool tile_dtype_holds(tsr_dtype dtype, int64_t value) {
    if (value < 0 && kind_of(dtype) != KIND_SIGNED) return false;
    int bits = dtype_table[dtype].precision;
    return bits >= 63 || (value < 0 ? ~value : value) >> bits == 0;
}

double tile_dtype_round(tsr_dtype dtype, double value) {
    FP_DEFAULT_SCOPE;
    _Alignas(8) char element[8];
    dtype_table[dtype].from_doubles(element, &value, 1);
    dtype_table[dtype].to_doubles(&value, element, 1);
    return value;
}

bool shape_equal(const tsr_coords *a, const tsr_coords *b) {
    return a->count == b->count && !memcmp(a->at, b->at, (size_t)a->count * sizeof *a->at);
}

/* It wraps, and so is harmless, for a shape that the verifier has refused. */
int64_t shape_elements(const tsr_coords *shape) {
    uint64_t count = 1;
    for (int d = 0; d < shape->count; d++)
        count *= (uint64_t)shape->at[d];
    return (int64_t)count;
}

bool tile_type_equal(const struct tile_type *a, const struct tile_type *b) {
    return a->kind == b->kind && a->dtype == b->dtype && shape_equal(&a->shape, &b->shape);
}

struct short_text tile_type_text(const struct tile_type *type) {
    struct short_text out = {"nothing"};
    if (!type->kind) return out;
    FILE *file = fmemopen(out.text, sizeof out.text - 1, "w");
    if (!file) return out;
    if (type->kind != TYPE_VALUE) fputs(type->kind == TYPE_TENSOR ? "tensor " : "shared ", file);
    fputs(dtype_table[type->dtype].name, file);
    for (int d = 0; d < type->shape.count; d++) {
        fputs(d ? ", " : "[", file);
        if (type->kind == TYPE_TENSOR && type->shape.at[d] == TILE_DYNAMIC)
            fputc('?', file);
        else
            fprintf(file, "%" PRId64, type->shape.at[d]);
    }
    if (type->shape.count) fputc(']', file);
    fclose(file);
    return out;
}

/* ---- Nodes ---- */

const tsr_coords *tile_moved_shape(const struct tile_node *node) {
    if (node->op == TILE_COPY) return &tile_extra(node)->type.shape;
    return node->type.kind ? &node->type.shape : &tile_payload(node)->type.shape;
}

struct tile_node *tile_written(const struct tile_node *node) {
    if (node->op == TILE_COPY) return tile_extra(node);
    return node->op == TILE_STORE || node->op == TILE_SCATTER ? tile_memory(node) : NULL;
}

bool tile_fail(tsr_tile_error *error, tsr_tile_error_kind kind, tsr_site site, const char *format,
               ...) {
    if (error->kind) return false;
    error->kind = kind;
    error->site = site;
    int used = site.file ? sprintf(error->message, "%.512s:%d: ", site.file, site.line) : 0;
    va_list args;
    va_start(args, format);
    vsnprintf(error->message + used, sizeof error->message - (size_t)used, format, args);
    va_end(args);
    return false;
}

const char *tile_intern(tsr_tile_kernel *kernel, const char *text) {
    if (!text) return NULL;
    struct digest key = digest_string(DIGEST_EMPTY, text);
    char *kept = table_find(&kernel->strings, key);
    if (!kept) table_insert(&kernel->strings, key, kept = memory_string(text));
    return kept;
}

struct tile_node *tile_node_create(tsr_tile_kernel *kernel, struct tile_body *body,
                                   const struct tile_node *prototype) {
    struct tile_node *node = memory_clone(prototype, sizeof *node);
    node->body = body;
    node->bodies[0].owner = node->bodies[1].owner = node;
    VEC_PUSH(&kernel->nodes, node);
    node->handle = (tsr_tile_value)kernel->nodes.count;
    if (kernel->nodes.count > TSR_TILE_MAX_NODES)
        tile_fail(&kernel->error, TSR_TILE_ERROR_LIMIT, node->site,
                  "a kernel has at most %d operations; use a loop in place of repeated code",
                  TSR_TILE_MAX_NODES);
    return node;
}

int tile_nesting(const struct tile_body *body) {
    int depth = 0;
    for (; body->owner; body = body->owner->body)
        depth++;
    return depth;
}

void tile_walk(const struct tile_body *body, void (*visit)(struct tile_node *, void *),
               void *context) {
    VEC_EACH(node, &body->nodes) {
        visit(*node, context);
        for (int b = 0; b < tile_ops[(*node)->op].body_count; b++)
            tile_walk(&(*node)->bodies[b], visit, context);
    }
}

/* ---- Kernels ---- */

tsr_tile_kernel *(tsr_tile_create)(const char *name, tsr_site site) {
    tsr_tile_kernel *kernel = NEW(tsr_tile_kernel);
    kernel->name = tile_intern(kernel, name ? name : "unnamed");
    kernel->site = (tsr_site){tile_intern(kernel, site.file), site.line};
    kernel->open = &kernel->body;
    kernel->references = 1;
    return kernel;
}

const tsr_tile_error *tsr_tile_error_of(const tsr_tile_kernel *kernel) {
    static const tsr_tile_error none = {TSR_TILE_ERROR_VALUE, .message = "the kernel is NULL"};
    return !kernel ? &none : kernel->error.kind ? &kernel->error : NULL;
}

bool tile_require_finished(const tsr_tile_kernel *kernel, tsr_tile_error *error) {
    error->kind = 0;
    if (tile_is_finished(kernel)) return true;
    if (tsr_tile_error_of(kernel)) {
        *error = *tsr_tile_error_of(kernel);
        return false;
    }
    return tile_fail(error, TSR_TILE_ERROR_STRUCTURE, kernel->site, "%s is not finished",
                     kernel->name);
}

static void free_node(struct tile_node *node) {
    for (size_t b = 0; b < COUNT_OF(node->bodies); b++) {
        VEC_FREE(&node->bodies[b].arguments);
        VEC_FREE(&node->bodies[b].nodes);
    }
    VEC_FREE(&node->operands);
    VEC_FREE(&node->results);
    VEC_FREE(&node->users);
    free(node);
}

void tsr_tile_destroy(tsr_tile_kernel *kernel) {
    if (!kernel || atomic_fetch_sub(&kernel->references, 1) > 1) return;
    VEC_EACH(node, &kernel->nodes)
        free_node(*node);
    tile_nodes *lists[] = {&kernel->nodes,     &kernel->body.nodes, &kernel->tensors,
                           &kernel->scalars,   &kernel->parameters, &kernel->grids,
                           &kernel->host_nodes};
    for (size_t l = 0; l < COUNT_OF(lists); l++)
        VEC_FREE(lists[l]);
    table_clear(&kernel->strings, table_free_value, NULL);
    free(kernel);
}
