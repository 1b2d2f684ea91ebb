/* The public calls that build a kernel. Each operation of tsr_tile.h becomes one or more strict
 * nodes. Whatever the verifier checks in those nodes is not checked again here. */
#include "compiler/tile/build.h"

#include <inttypes.h>

/* ---- Nodes ---- */

static value append(struct builder *b, struct tile_node prototype, const value *operands,
                    size_t count) {
    prototype.site = b->site;
    for (size_t o = 0; o < count; o++)
        VEC_PUSH(&prototype.operands, operands[o]);
    value node = tile_node_create(b->kernel, b->kernel->open, &prototype);
    VEC_PUSH(&b->kernel->open->nodes, node);
    return node;
}

value build_node(struct builder *b, struct tile_node prototype, const value *operands,
                 size_t count) {
    value node = append(b, prototype, operands, count);
    tile_verify(b->kernel, node);
    return node;
}

value build_unary(struct builder *b, enum tile_op op, value x, tsr_dtype dtype, tsr_coords shape) {
    return build_node(b, (struct tile_node){.op = op, .type = {TYPE_VALUE, dtype, shape}}, &x, 1);
}

static value build_zero(struct builder *b, tsr_dtype dtype) {
    return build_convert(b, build_integer(b, 0), dtype);
}

static tsr_coords last_axes(int count, int dims) {
    tsr_coords axes = {.count = count};
    for (int a = 0; a < count; a++)
        axes.at[a] = dims - count + a;
    return axes;
}

/* A load or a store of a whole buffer. */
static value access_whole(struct builder *b, value memory, value stored) {
    int dims = tile_dims(memory);
    value operands[TSR_TILE_MAX_DIMS + 2] = {memory}, zero = build_integer(b, 0);
    for (int d = 0; d < dims; d++)
        operands[1 + d] = zero;
    operands[1 + dims] = stored ? stored : build_zero(b, memory->type.dtype);
    struct tile_node node = {.op = stored ? TILE_STORE : TILE_LOAD, .axes = last_axes(dims, dims)};
    if (!stored) node.type = (struct tile_type){TYPE_VALUE, memory->type.dtype, memory->type.shape};
    return build_node(b, node, operands, 2 + (size_t)dims);
}

static value as_value(struct builder *b, value x) {
    if (x->type.kind == TYPE_VALUE) return x;
    if (x->type.kind == TYPE_SHARED || !tile_dims(x)) return access_whole(b, x, NULL);
    BUILD_FAIL(b, TYPE, "%s needs a tile, but %s is a whole tensor; load a tile of it",
               b->desc.name, x->name);
    return build_integer(b, 0);
}

static value as_index(struct builder *b, value x) {
    if (!dtype_is_integer(x->type.dtype))
        BUILD_FAIL(b, TYPE, "%s needs an integer, and not %s", b->desc.name,
                   tile_type_text(&x->type).text);
    return build_convert(b, x, TSR_I64);
}

/* Returns NULL after a mistake. */
static value find_value(struct builder *b, tsr_tile_value handle) {
    const tile_nodes *nodes = &b->kernel->nodes;
    if (handle > 0 && (size_t)handle <= nodes->count && nodes->at[handle - 1]->type.kind)
        return nodes->at[handle - 1];
    BUILD_FAIL(b, TYPE, "%s is given %d, which is no value of this kernel", b->desc.name, handle);
    return NULL;
}

static value optional(struct builder *b, tsr_tile_value handle) {
    value x = handle ? find_value(b, handle) : NULL;
    return x ? as_value(b, x) : NULL;
}

/* The call's axes, with negative ones counted from the end; by default the last `fallback`. */
static tsr_coords axes_of(struct builder *b, value x, int fallback) {
    tsr_coords axes = b->desc.axes;
    int dims = tile_dims(x);
    if (!axes.count) return last_axes(fallback, dims);
    unsigned seen = 0;
    for (int a = 0; a < axes.count; a++) {
        if (axes.at[a] < 0) axes.at[a] += dims;
        if (axes.at[a] < 0 || axes.at[a] >= dims || seen >> axes.at[a] & 1) {
            BUILD_FAIL(b, VALUE, "axis %" PRId64 " of %s is repeated, or out of range for %s",
                       b->desc.axes.at[a], b->desc.name, tile_type_text(&x->type).text);
            return (tsr_coords){0};
        }
        seen |= 1U << axes.at[a];
    }
    return axes;
}

static tsr_dtype dtype_or(const struct builder *b, tsr_dtype fallback) {
    return b->desc.dtype ? b->desc.dtype : fallback;
}

/* ---- Conversions and shapes ----
 *
 * Each of these builds one of the operations in the table below, whose `code` it is given. */

static value convert(struct builder *b, int op) {
    value x = b->operands[0];
    if (!b->desc.dtype) BUILD_FAIL(b, TYPE, "%s needs a dtype", b->desc.name);
    if (b->kernel->error.kind) return NULL;
    /* The result is never weak, so a weak value of the same type needs a node too. */
    if (op == TILE_BITCAST || (x->weak && x->type.dtype == b->desc.dtype))
        return build_unary(b, (enum tile_op)op, x, b->desc.dtype, x->type.shape);
    return build_convert(b, x, b->desc.dtype);
}

static value iota(struct builder *b, tsr_dtype dtype, tsr_coords shape) {
    return build_node(b, (struct tile_node){.op = TILE_IOTA, .type = {TYPE_VALUE, dtype, shape}},
                      NULL, 0);
}

static value arange(struct builder *b, int unused) {
    (void)unused;
    tsr_dtype dtype = dtype_or(b, TSR_I64);
    return build_convert(b, iota(b, dtype_is_real(dtype) ? TSR_I32 : dtype, b->desc.shape), dtype);
}

static value broadcast(struct builder *b, int unused) {
    (void)unused;
    return build_broadcast(b, b->desc.dtype ? convert(b, TILE_CONVERT) : b->operands[0],
                           b->desc.shape);
}

static value reshape(struct builder *b, int unused) {
    (void)unused;
    tsr_coords shape = b->desc.shape;
    for (int d = 0; d < shape.count; d++) {
        if (shape.at[d] != -1) continue;
        shape.at[d] = 1;
        int64_t known = shape_elements(&shape);
        shape.at[d] =
            known > 0 ? max64(shape_elements(&b->operands[0]->type.shape) / known, 1) : -1;
    }
    return build_reshape(b, b->operands[0], shape);
}

static value transpose(struct builder *b, int unused) {
    (void)unused;
    value x = b->operands[0];
    struct tile_node node = {
        .op = TILE_TRANSPOSE, .type = x->type, .axes = axes_of(b, x, tile_dims(x))};
    for (int d = 0; d < node.axes.count; d++) {
        if (!b->desc.axes.count) node.axes.at[d] = tile_dims(x) - 1 - d;
        node.type.shape.at[d] = x->type.shape.at[node.axes.at[d]];
    }
    return build_node(b, node, &x, 1);
}

static value slice(struct builder *b, int unused) {
    (void)unused;
    struct tile_node node = {.op = TILE_SLICE,
                             .type = {TYPE_VALUE, b->operands[0]->type.dtype, b->desc.shape},
                             .offsets = b->desc.offsets,
                             .steps = b->desc.steps};
    int dims = node.type.shape.count;
    if (!node.offsets.count) node.offsets = (tsr_coords){.count = dims};
    if (!node.steps.count) node.steps = (tsr_coords){dims, {1, 1, 1, 1, 1, 1, 1, 1}};
    return build_node(b, node, b->operands, 1);
}

static value inline_ptx(struct builder *b, int unused) {
    (void)unused;
    value fallback = optional(b, b->desc.fallback);
    if (fallback && b->desc.dtype)
        b->operands[b->count++] = build_convert(b, fallback, b->desc.dtype);
    tsr_coords shape = broadcast_shape(b, b->operands, b->count);
    for (size_t o = 0; o < b->count; o++)
        b->operands[o] = build_fit(b, b->operands[o], shape);
    struct tile_node node = {.op = TILE_PTX,
                             .text = tile_intern(b->kernel, b->desc.text),
                             .has_fallback = fallback != NULL};
    if (b->desc.dtype) node.type = (struct tile_type){TYPE_VALUE, b->desc.dtype, shape};
    return build_node(b, node, b->operands, b->count);
}

/* ---- Reductions and products ---- */

/* As in NumPy, sums and products of integers are of 64 bits. */
static tsr_dtype result_of_fold(enum tile_function function, tsr_dtype dtype) {
    if (function == FN_AND || function == FN_OR) return TSR_BOOL;
    if (dtype_is_real(dtype) || (function != FN_ADD && function != FN_MULTIPLY)) return dtype;
    return kind_of(dtype) == KIND_UNSIGNED ? TSR_U64 : TSR_I64;
}

/* The result keeps its dimensions, and has the accumulator's type. */
static value fold(struct builder *b, enum tile_op op, enum tile_function function, value x,
                  tsr_coords axes) {
    x = build_convert(b, x, widened(x->type.dtype));
    for (int a = 0; a < axes.count; a++) {
        struct tile_node node = {.op = op,
                                 .type = x->type,
                                 .function = tile_function_on(function, x->type.dtype),
                                 .axes = TSR_POINT(axes.at[a])};
        if (op == TILE_REDUCE) node.type.shape.at[axes.at[a]] = 1;
        x = build_node(b, node, &x, 1);
    }
    return x;
}

static value drop_axes(struct builder *b, value x, tsr_coords axes) {
    tsr_coords shape = {0};
    for (int d = 0; d < tile_dims(x); d++) {
        bool is_kept = true;
        for (int a = 0; a < axes.count && !b->desc.keepdims; a++)
            is_kept &= axes.at[a] != d;
        if (is_kept) shape.at[shape.count++] = x->type.shape.at[d];
    }
    return build_reshape(b, x, shape);
}

static value reduce(struct builder *b, int code) {
    enum tile_function function = (enum tile_function)code;
    value x = b->operands[0];
    tsr_coords axes = axes_of(b, x, tile_dims(x));
    tsr_dtype dtype = dtype_or(b, result_of_fold(function, x->type.dtype));
    x = fold(b, TILE_REDUCE, function, build_convert(b, x, dtype), axes);
    return drop_axes(b, build_convert(b, x, dtype), axes);
}

static value mean(struct builder *b, int unused) {
    (void)unused;
    value x = b->operands[0];
    tsr_coords axes = axes_of(b, x, tile_dims(x));
    tsr_dtype dtype = dtype_is_real(x->type.dtype) ? x->type.dtype : TSR_F64;
    value sum = fold(b, TILE_REDUCE, FN_ADD, build_convert(b, x, dtype), axes);
    if (b->kernel->error.kind) return NULL;
    value count =
        build_integer(b, shape_elements(&x->type.shape) / shape_elements(&sum->type.shape));
    return drop_axes(b, build_convert(b, MAP2(DIVIDE, sum, count), dtype), axes);
}

/* The least row-major position, among the reduced axes, of an extreme element or of a NaN. */
static value find_extreme(struct builder *b, int function) {
    value x = b->operands[0];
    tsr_coords axes = axes_of(b, x, tile_dims(x)),
               reduced = {tile_dims(x), {1, 1, 1, 1, 1, 1, 1, 1}};
    for (int a = 0; a < axes.count; a++)
        reduced.at[axes.at[a]] = x->type.shape.at[axes.at[a]];
    value best = fold(b, TILE_REDUCE, (enum tile_function)function, x, axes);
    value is_best = MAP2(OR, MAP2(EQUAL, x, best), MAP2(NOT_EQUAL, x, x));
    value places = build_reshape(b, iota(b, TSR_I32, TSR_SHAPE(shape_elements(&reduced))), reduced);
    value first =
        fold(b, TILE_REDUCE, FN_MINIMUM, WHERE(is_best, places, build_integer(b, INT32_MAX)), axes);
    return drop_axes(b, build_convert(b, first, TSR_I64), axes);
}

static value scan(struct builder *b, int code) {
    enum tile_function function = (enum tile_function)code;
    value x = b->operands[0];
    if (!tile_dims(x) || b->desc.axes.count > 1) {
        BUILD_FAIL(b, VALUE, "%s needs a tile, and one of its axes", b->desc.name);
        return NULL;
    }
    tsr_dtype dtype = dtype_or(b, result_of_fold(function, x->type.dtype));
    return build_convert(
        b, fold(b, TILE_SCAN, function, build_convert(b, x, dtype), axes_of(b, x, 1)), dtype);
}

static value mma(struct builder *b, int unused) {
    (void)unused;
    value x = b->operands[0], y = b->operands[1], sum = b->operands[2];
    if (tile_dims(x) != 2 || tile_dims(y) != 2) {
        BUILD_FAIL(b, VALUE, "mma needs matrices, and not %s and %s", tile_type_text(&x->type).text,
                   tile_type_text(&y->type).text);
        return NULL;
    }
    tsr_dtype in = tsr_tile_common_type((tsr_tile_type){.dtype = x->type.dtype},
                                        (tsr_tile_type){.dtype = y->type.dtype})
                       .dtype;
    tsr_dtype wide = dtype_table[in].size >= 4 ? in : dtype_is_real(in) ? TSR_F32 : TSR_I32;
    tsr_dtype out = dtype_or(b, sum && !sum->weak ? sum->type.dtype : wide);
    tsr_dtype accumulator = widened(out);
    if (dtype_is_real(out) && !dtype_is_real(in)) in = accumulator;
    tsr_coords shape = TSR_SHAPE(x->type.shape.at[0], y->type.shape.at[1]);
    sum = build_broadcast(b, sum ? build_convert(b, sum, accumulator) : build_zero(b, accumulator),
                          shape);
    value operands[] = {build_convert(b, x, in), build_convert(b, y, in), sum};
    return build_convert(
        b, build_node(b, (struct tile_node){.op = TILE_MMA, .type = sum->type}, operands, 3), out);
}

/* ---- Memory ---- */

static value measure(struct builder *b, int op) {
    value x = b->operands[0], result;
    tsr_coords axes = axes_of(b, x, 0);
    if (op == TILE_EXTENT && axes.count == 1 && x->type.shape.at[axes.at[0]] != TILE_DYNAMIC)
        return build_integer(b, x->type.shape.at[axes.at[0]]);
    result = build_node(b,
                        (struct tile_node){.op = (enum tile_op)op,
                                           .type = {TYPE_VALUE, .dtype = TSR_I64},
                                           .axes = axes},
                        &x, 1);
    result->weak = true;
    return result;
}

static value shared(struct builder *b, int unused) {
    (void)unused;
    struct tile_node node = {.op = TILE_SHARED,
                             .type = {TYPE_SHARED, b->desc.dtype, b->desc.shape},
                             .layout = b->desc.layout,
                             .padding = b->desc.padding};
    return build_node(b, node, NULL, 0);
}

static enum tile_function function_of_op(struct builder *b, tsr_op op, tsr_dtype dtype) {
    enum tile_function function = tile_function_of_op(op, dtype);
    if (op && !function) BUILD_FAIL(b, VALUE, "a kernel can use only the built-in operators");
    return function;
}

/* Leaves (m, i..., x) in the builder's operands, where x is the value to store or the value
 * outside. Returns the place of x, or 0 after a mistake. */
static size_t prepare_access(struct builder *b, bool stores) {
    value *operands = b->operands, memory = operands[0];
    if (memory->type.kind == TYPE_VALUE && !stores) {
        struct tile_type type = {TYPE_SHARED, memory->type.dtype, memory->type.shape};
        operands[0] = build_node(b, (struct tile_node){.op = TILE_SHARED, .type = type}, NULL, 0);
        access_whole(b, operands[0], memory);
    }
    size_t last = 1 + (size_t)tile_dims(memory);
    if (b->count != last + stores) {
        size_t given = b->count - 1 - stores;
        BUILD_FAIL(b, VALUE, "%s has %zu ind%s, but %s is declared as %s%s", b->desc.name, given,
                   given == 1 ? "ex" : "ices", memory->name ? memory->name : "its buffer",
                   tile_type_text(&memory->type).text, site_text(memory->site).text);
        return 0;
    }
    for (size_t o = 1; o < last; o++)
        operands[o] = as_index(b, operands[o]);
    if (!stores) operands[last] = optional(b, b->desc.outside);
    operands[last] =
        build_convert(b, operands[last] ? operands[last] : build_integer(b, 0), memory->type.dtype);
    return last;
}

static value mask_of(struct builder *b) {
    value mask = optional(b, b->desc.mask);
    return mask ? build_convert(b, mask, TSR_BOOL) : NULL;
}

/* Broadcasts the operands from 1 up to `end` together with the mask, and returns their shape. */
static tsr_coords fit_indices(struct builder *b, size_t end, value *mask) {
    value all[TSR_TILE_MAX_DIMS + 2];
    memcpy(all, b->operands + 1, (end - 1) * sizeof *all);
    all[end - 1] = *mask;
    tsr_coords shape = broadcast_shape(b, all, end - !*mask);
    for (size_t o = 1; o < end; o++)
        b->operands[o] = build_fit(b, b->operands[o], shape);
    return shape;
}

static value load(struct builder *b, int op) {
    size_t last = prepare_access(b, false);
    if (!last) return NULL;
    value memory = b->operands[0], mask = mask_of(b);
    struct tile_node node = {.op = (enum tile_op)op,
                             .type = {TYPE_VALUE, memory->type.dtype, b->desc.shape},
                             .vector = b->desc.vector,
                             .prefetch = b->desc.prefetch};
    if (op == TILE_GATHER)
        node.type.shape = fit_indices(b, last, &mask);
    else
        node.axes = axes_of(b, memory, node.type.shape.count);
    value tile = build_node(b, node, b->operands, last + 1);
    return mask ? WHERE(build_fit(b, mask, node.type.shape), tile, b->operands[last]) : tile;
}

static value store(struct builder *b, int op) {
    size_t last = prepare_access(b, true);
    if (!last) return NULL;
    value memory = b->operands[0], mask = mask_of(b), *x = &b->operands[last];
    tsr_coords shape = op == TILE_SCATTER    ? fit_indices(b, last + 1, &mask)
                       : b->desc.shape.count ? b->desc.shape
                                             : (*x)->type.shape;
    *x = build_broadcast(b, *x, shape);
    if (mask) b->operands[++last] = build_fit(b, mask, shape);
    struct tile_node node = {.op = (enum tile_op)op,
                             .vector = b->desc.vector,
                             .function = function_of_op(b, b->desc.combine, memory->type.dtype)};
    if (op == TILE_STORE) node.axes = axes_of(b, memory, shape.count);
    return build_node(b, node, b->operands, last + 1);
}

static value copy(struct builder *b, int unused) {
    (void)unused;
    value buffer = b->operands[0];
    memmove(b->operands, b->operands + 1, --b->count * sizeof *b->operands);
    size_t last = prepare_access(b, false);
    if (!last) return NULL;
    if (b->desc.shape.count && !shape_equal(&b->desc.shape, &buffer->type.shape))
        BUILD_FAIL(b, VALUE, "a tile of shape %s cannot be copied into %s",
                   coords_text(&b->desc.shape).text, tile_type_text(&buffer->type).text);
    b->operands[last + 1] = buffer;
    struct tile_node node = {.op = TILE_COPY,
                             .vector = b->desc.vector,
                             .axes = axes_of(b, b->operands[0], tile_dims(buffer))};
    return build_node(b, node, b->operands, last + 2);
}

static value barrier(struct builder *b, int unused) {
    (void)unused;
    return build_node(b, (struct tile_node){.op = TILE_BARRIER}, NULL, 0);
}

/* ---- Control ---- */

static value assertion(struct builder *b, int unused) {
    (void)unused;
    value all = reduce(b, FN_AND);
    return build_node(
        b, (struct tile_node){.op = TILE_ASSERT, .text = tile_intern(b->kernel, b->desc.text)},
        &all, 1);
}

/* Adds an argument or a result, which is in no body's list. */
static void add_port(struct builder *b, tile_nodes *ports, value owner, tsr_tile_type type) {
    bool is_result = ports == &owner->results;
    struct tile_node node = {.op = is_result ? TILE_RESULT : TILE_ARGUMENT,
                             .type = {TYPE_VALUE, type.dtype, type.shape},
                             .site = owner->site,
                             .source = is_result ? owner : NULL,
                             .integer = (int64_t)ports->count,
                             .weak = type.weak};
    VEC_PUSH(ports, tile_node_create(b->kernel, is_result ? owner->body : owner->bodies, &node));
}

static value open_body(struct builder *b, int op) {
    value *operands = b->operands;
    size_t indices = op == TILE_FOR ? FOR_CARRIED : op == TILE_GRID ? b->count : 0;
    for (size_t o = 0; o < indices; o++)
        operands[o] = as_index(b, operands[o]);
    if (op == TILE_IF && shape_elements(&operands[0]->type.shape) == 1)
        operands[0] = build_convert(b, build_reshape(b, operands[0], (tsr_coords){0}), TSR_BOOL);
    struct tile_node prototype = {.op = (enum tile_op)op,
                                  .steps = b->desc.steps,
                                  .stages = b->desc.stages,
                                  .warps = b->desc.warps,
                                  .cluster = b->desc.cluster};
    if (op == TILE_GRID && !prototype.steps.count)
        prototype.steps = (tsr_coords){(int)b->count, {1, 1, 1, 1, 1, 1, 1, 1}};
    value node = append(b, prototype, operands, b->count);
    for (size_t o = op == TILE_FOR ? FOR_STEP : op == TILE_IF; o < b->count; o++) {
        tsr_tile_type type = type_of(operands[o]);
        type.weak |= o < indices;
        add_port(b, &node->bodies->arguments, node, type);
    }
    if (tile_verify(b->kernel, node)) b->kernel->open = node->bodies;
    return node;
}

static value build_as(struct builder *b, value x, tsr_tile_type type) {
    return build_broadcast(b, build_convert(b, x, type.dtype), type.shape);
}

/* Results take the common type of what the two branches yield, so the first branch is reopened. */
static void join_branches(struct builder *b, value branch) {
    struct tile_body *first = branch->bodies;
    value yield = first->nodes.at[--first->nodes.count];
    for (size_t o = 0; o < b->count && o < yield->operands.count; o++) {
        value *other = &yield->operands.at[o];
        tsr_tile_type type = tsr_tile_common_type(type_of(*other), type_of(b->operands[o]));
        if (!type.dtype) type = type_of(*other);
        b->operands[o] = build_as(b, b->operands[o], type);
        b->kernel->open = first;
        *other = build_as(b, *other, type);
        b->kernel->open = first + 1;
        add_port(b, &branch->results, branch, type);
    }
    VEC_PUSH(&first->nodes, yield);
    tile_verify(b->kernel, yield);
}

/* A value that would widen its carried one is left as it is, for the verifier to refuse. */
static void carry(struct builder *b, value loop) {
    for (size_t o = 0; o + FOR_CARRIED < loop->operands.count; o++) {
        tsr_tile_type type = type_of(loop->operands.at[o + FOR_CARRIED]);
        add_port(b, &loop->results, loop, type);
        if (o >= b->count) continue;
        tsr_tile_type common = tsr_tile_common_type(type, type_of(b->operands[o]));
        if (common.dtype == type.dtype && shape_equal(&common.shape, &type.shape))
            b->operands[o] = build_as(b, b->operands[o], type);
    }
}

static value yield(struct builder *b, int unused) {
    (void)unused;
    struct tile_body *body = b->kernel->open;
    value owner = body->owner;
    if (owner && owner->op == TILE_IF && body == owner->bodies) {
        append(b, (struct tile_node){.op = TILE_YIELD}, b->operands, b->count);
        b->kernel->open = body + 1;
        return owner;
    }
    if (owner && owner->op == TILE_IF) join_branches(b, owner);
    if (owner && owner->op == TILE_FOR) carry(b, owner);
    build_node(b, (struct tile_node){.op = TILE_YIELD}, b->operands, b->count);
    if (owner) b->kernel->open = owner->body;
    return owner;
}

/* ---- The table of public operations ---- */

// clang-format off
#define OPTIONS(X) \
    X(DTYPE, dtype) X(SHAPE, shape.count) X(AXES, axes.count) X(OFFSETS, offsets.count) \
    X(STEPS, steps.count) X(KEEPDIMS, keepdims) X(OUTSIDE, outside) X(MASK, mask) \
    X(COMBINE, combine) X(TEXT, text) X(FALLBACK, fallback) X(VECTOR, vector) \
    X(PREFETCH, prefetch) X(STAGES, stages) X(WARPS, warps) X(CLUSTER, cluster) \
    X(LAYOUT, layout) X(PADDING, padding)

#define OPTION_NUMBER(NAME, field) NUMBER_OF_##NAME,
#define OPTION_BIT(NAME, field) NAME = 1 << NUMBER_OF_##NAME,
enum { OPTIONS(OPTION_NUMBER) };
enum { OPTIONS(OPTION_BIT) };
enum { MANY = TSR_TILE_MAX_OPERANDS, INDEXED = TSR_TILE_MAX_DIMS + 2 };

static const struct operation {
    const char *name;
    value (*build)(struct builder *b, int code);
    int code;
    size_t least, most; /* operands */
    size_t memories;    /* how many of the first operands may be tensors or buffers */
    unsigned options;
} operations[] = {
    {"convert",         convert,      TILE_CONVERT, 1, 1,       0, DTYPE},
    {"bitcast",         convert,      TILE_BITCAST, 1, 1,       0, DTYPE},
    {"inline_ptx",      inline_ptx,   0,            0, 15,      0, DTYPE | TEXT | FALLBACK},
    {"arange",          arange,       0,            0, 0,       0, DTYPE | SHAPE},
    {"broadcast",       broadcast,    0,            1, 1,       0, DTYPE | SHAPE},
    {"reshape",         reshape,      0,            1, 1,       0, SHAPE},
    {"transpose",       transpose,    0,            1, 1,       0, AXES},
    {"slice",           slice,        0,            1, 1,       0, SHAPE | OFFSETS | STEPS},
    {"sum",             reduce,       FN_ADD,       1, 1,       0, AXES | KEEPDIMS | DTYPE},
    {"prod",            reduce,       FN_MULTIPLY,  1, 1,       0, AXES | KEEPDIMS | DTYPE},
    {"max",             reduce,       FN_MAXIMUM,   1, 1,       0, AXES | KEEPDIMS},
    {"min",             reduce,       FN_MINIMUM,   1, 1,       0, AXES | KEEPDIMS},
    {"any",             reduce,       FN_OR,        1, 1,       0, AXES | KEEPDIMS},
    {"all",             reduce,       FN_AND,       1, 1,       0, AXES | KEEPDIMS},
    {"mean",            mean,         0,            1, 1,       0, AXES | KEEPDIMS},
    {"argmax",          find_extreme, FN_MAXIMUM,   1, 1,       0, AXES | KEEPDIMS},
    {"argmin",          find_extreme, FN_MINIMUM,   1, 1,       0, AXES | KEEPDIMS},
    {"cumulative_sum",  scan,         FN_ADD,       1, 1,       0, AXES | DTYPE},
    {"cumulative_prod", scan,         FN_MULTIPLY,  1, 1,       0, AXES | DTYPE},
    {"cumulative_max",  scan,         FN_MAXIMUM,   1, 1,       0, AXES},
    {"cumulative_min",  scan,         FN_MINIMUM,   1, 1,       0, AXES},
    {"mma",             mma,          0,            2, 3,       0, DTYPE},
    {"extent",          measure,      TILE_EXTENT,  1, 1,       1, AXES},
    {"origin",          measure,      TILE_ORIGIN,  1, 1,       1, AXES},
    {"load",            load,         TILE_LOAD,    1, INDEXED, 1, SHAPE | AXES | OUTSIDE | MASK | VECTOR | PREFETCH},
    {"store",           store,        TILE_STORE,   2, INDEXED, 1, SHAPE | AXES | MASK | COMBINE | VECTOR},
    {"gather",          load,         TILE_GATHER,  1, INDEXED, 1, OUTSIDE | MASK},
    {"scatter",         store,        TILE_SCATTER, 2, INDEXED, 1, MASK | COMBINE},
    {"shared",          shared,       0,            0, 0,       0, DTYPE | SHAPE | LAYOUT | PADDING},
    {"copy",            copy,         0,            2, INDEXED, 2, SHAPE | AXES | OUTSIDE | VECTOR},
    {"barrier",         barrier,      0,            0, 0,       0, 0},
    {"grid",            open_body,    TILE_GRID,    0, TSR_TILE_MAX_DIMS, 0, STEPS | WARPS | CLUSTER},
    {"for",             open_body,    TILE_FOR,     3, MANY,    0, STAGES | CLUSTER},
    {"if",              open_body,    TILE_IF,      1, 1,       0, 0},
    {"yield",           yield,        0,            0, MANY,    0, 0},
    {"assert",          assertion,    0,            1, 1,       0, TEXT},
};
// clang-format on

static value elementwise(struct builder *b, int unused) {
    (void)unused;
    return build_elementwise(b);
}

static struct operation find_operation(const char *name) {
    for (size_t o = 0; o < COUNT_OF(operations); o++)
        if (!strcmp(operations[o].name, name)) return operations[o];
    size_t arity = (size_t)elementwise_arity(name);
    return (struct operation){name, arity ? elementwise : NULL, .least = arity, .most = arity};
}

/* ---- The public calls ---- */

/* Returns false if the call is to do nothing. */
static bool begin(struct builder *b, tsr_tile_kernel *kernel, tsr_site site) {
    if (tsr_tile_error_of(kernel) || !kernel->open) return false;
    *b = (struct builder){kernel, .site = {tile_intern(kernel, site.file), site.line}};
    return true;
}

static tsr_tile_value end(const struct builder *b, value result) {
    return b->kernel->error.kind ? 0 : result->handle;
}

bool tile_read_desc(void *desc, size_t size, const tsr_header *given) {
    memset(desc, 0, size);
    if (!given || given->size < sizeof *given) return false;
    memcpy(desc, given, given->size < size ? given->size : size);
    for (size_t at = size; at < given->size; at++)
        if (((const char *)given)[at]) return false;
    return true;
}

static bool begin_with(struct builder *b, tsr_tile_kernel *kernel, void *desc, size_t size,
                       const void *given) {
    bool is_known = tile_read_desc(desc, size, given);
    return begin(b, kernel, ((const tsr_header *)desc)->site) &&
           (is_known || BUILD_FAIL(b, VALUE, "a descriptor is NULL, or is of a later release"));
}

static bool check_options(struct builder *b, const struct operation *operation) {
    const tsr_tile_op_desc *desc = &b->desc;
#define OPTION_GIVEN(NAME, field) {#field, desc->field},
    const struct {
        const char *field;
        bool is_given;
    } options[] = {OPTIONS(OPTION_GIVEN)};
    for (size_t o = 0; o < COUNT_OF(options); o++)
        if (options[o].is_given && !(operation->options >> o & 1))
            return BUILD_FAIL(b, TYPE, "%s takes no %.*s", desc->name,
                              (int)strcspn(options[o].field, "."), options[o].field);
    const tsr_coords *lists[] = {&desc->shape, &desc->axes, &desc->offsets, &desc->steps};
    for (size_t l = 0; l < COUNT_OF(lists); l++)
        if ((unsigned)lists[l]->count > TSR_TILE_MAX_DIMS)
            return BUILD_FAIL(b, LIMIT, "a tile has at most %d dimensions", TSR_TILE_MAX_DIMS);
    struct tile_type scalar = {TYPE_VALUE, .dtype = desc->dtype};
    return !desc->dtype || tile_verify_type(b->kernel, &scalar, b->site);
}

static bool read_operands(struct builder *b, const struct operation *operation) {
    const tsr_list *list = &b->desc.operands;
    if (list->count < operation->least || list->count > operation->most)
        return BUILD_FAIL(b, TYPE, "%s cannot take %zu operand%s", operation->name, list->count,
                          plural(list->count));
    if (list->count && (!list->items || list->item_size != sizeof(tsr_tile_value)))
        return BUILD_FAIL(b, TYPE, "the operands must be a list of tsr_tile_value");
    for (; b->count < list->count; b->count++) {
        value x = find_value(b, ((const tsr_tile_value *)list->items)[b->count]);
        if (!x) return false;
        b->operands[b->count] = b->count < operation->memories ? x : as_value(b, x);
    }
    return !b->kernel->error.kind;
}

tsr_tile_value(tsr_tile_op)(tsr_tile_kernel *kernel, const tsr_tile_op_desc *given) {
    struct builder b;
    tsr_tile_op_desc desc;
    if (!begin_with(&b, kernel, &desc, sizeof desc, given)) return 0;
    b.desc = desc;
    struct operation operation = find_operation(desc.name ? desc.name : "");
    if (!operation.build)
        return BUILD_FAIL(&b, STRUCTURE, "there is no operation named \"%.64s\"", operation.name);
    if (!check_options(&b, &operation) || !read_operands(&b, &operation)) return 0;
    return end(&b, operation.build(&b, operation.code));
}

static void read_extent(struct builder *b, struct tile_node *tensor, const char *text,
                        size_t size) {
    while (size && text[size - 1] == ' ')
        size--;
    char *name = memcpy(NEW_ARRAY(char, size + 1), text, size);
    bool is_number = size && strspn(name, "0123456789") == size;
    if (!size || (is_number && size > 18) || *name == '-')
        BUILD_FAIL(b, VALUE, "\"%.64s\" cannot be an extent", name);
    int d = tensor->extents.count++;
    tensor->type.shape.count++;
    tensor->type.shape.at[d] = is_number ? strtoll(name, NULL, 10) : TILE_DYNAMIC;
    tensor->extents.at[d] = tile_intern(b->kernel, is_number || !strcmp(name, "?") ? "" : name);
    free(name);
}

static tsr_tile_value declare(tsr_tile_kernel *kernel, const tsr_tile_argument_desc *given,
                              enum tile_op op) {
    struct builder b;
    tsr_tile_argument_desc desc;
    if (!begin_with(&b, kernel, &desc, sizeof desc, given)) return 0;
    struct tile_node node = {
        .op = op,
        .type = {op == TILE_TENSOR ? TYPE_TENSOR : TYPE_VALUE, .dtype = desc.dtype},
        .name = tile_intern(kernel, desc.name),
        .privilege = desc.privilege,
        .folded = desc.folded,
        .weak = desc.weak};
    if (!tile_verify_type(kernel, &node.type, b.site)) return 0;
    node.function = function_of_op(&b, desc.op, desc.dtype);
    if (desc.weak && (op == TILE_TENSOR ||
                      (desc.dtype != TSR_I64 && desc.dtype != TSR_F64 && desc.dtype != TSR_BOOL)))
        BUILD_FAIL(&b, TYPE, "only a scalar of i64, f64 or bool can be weak");
    for (const char *at = desc.extents && *desc.extents ? desc.extents : NULL; at;) {
        if (node.extents.count == TSR_TILE_MAX_DIMS)
            return BUILD_FAIL(&b, LIMIT, "a tensor has at most %d dimensions", TSR_TILE_MAX_DIMS);
        at += strspn(at, " ");
        size_t size = strcspn(at, ",");
        read_extent(&b, &node, at, size);
        at = at[size] ? at + size + 1 : NULL;
    }
    return end(&b, build_node(&b, node, NULL, 0));
}

tsr_tile_value(tsr_tile_tensor)(tsr_tile_kernel *kernel, const tsr_tile_argument_desc *desc) {
    return declare(kernel, desc, TILE_TENSOR);
}

tsr_tile_value(tsr_tile_scalar)(tsr_tile_kernel *kernel, const tsr_tile_argument_desc *desc) {
    return declare(kernel, desc, TILE_SCALAR);
}

tsr_tile_value(tsr_tile_parameter)(tsr_tile_kernel *kernel, const char *name, int chosen,
                                   tsr_site site) {
    struct builder b;
    if (!begin(&b, kernel, site)) return 0;
    build_node(&b,
               (struct tile_node){
                   .op = TILE_PARAMETER, .name = tile_intern(kernel, name), .integer = chosen},
               NULL, 0);
    return end(&b, build_integer(&b, chosen));
}

tsr_tile_value(tsr_tile_integer)(tsr_tile_kernel *kernel, int64_t integer, tsr_site site) {
    struct builder b;
    return begin(&b, kernel, site) ? end(&b, build_integer(&b, integer)) : 0;
}

tsr_tile_value(tsr_tile_real)(tsr_tile_kernel *kernel, double real, tsr_site site) {
    struct builder b;
    return begin(&b, kernel, site) ? end(&b, build_real(&b, real)) : 0;
}

static value node_of(const tsr_tile_kernel *kernel, tsr_tile_value handle) {
    bool exists = !tsr_tile_error_of(kernel) && handle > 0 && (size_t)handle <= kernel->nodes.count;
    return exists ? kernel->nodes.at[handle - 1] : NULL;
}

static tsr_tile_value port_of(tsr_tile_kernel *kernel, tsr_tile_value opener, int n,
                              bool is_result) {
    if (tsr_tile_error_of(kernel) || !kernel->open) return 0;
    value node = node_of(kernel, opener);
    const tile_nodes *ports = !node ? NULL : is_result ? &node->results : &node->bodies->arguments;
    if (ports && n >= 0 && (size_t)n < ports->count) return ports->at[n]->handle;
    return tile_fail(&kernel->error, TSR_TILE_ERROR_VALUE, node ? node->site : kernel->site,
                     "there is no %s %d here", is_result ? "result" : "argument", n);
}

tsr_tile_value tsr_tile_argument(tsr_tile_kernel *kernel, tsr_tile_value opener, int n) {
    return port_of(kernel, opener, n, false);
}

tsr_tile_value tsr_tile_result(tsr_tile_kernel *kernel, tsr_tile_value opener, int n) {
    return port_of(kernel, opener, n, true);
}

void tsr_tile_cancel(tsr_tile_kernel *kernel) {
    if (tsr_tile_error_of(kernel) || !kernel->open || !kernel->open->owner) return;
    kernel->open = kernel->open->owner->body;
    kernel->open->nodes.count--;
}

tsr_tile_type tsr_tile_type_of(const tsr_tile_kernel *kernel, tsr_tile_value handle) {
    value node = node_of(kernel, handle);
    return node ? type_of(node) : (tsr_tile_type){0};
}
