/* Translating a kernel's nodes to CUDA Tile IR. lower.h describes the approach. */
#include "compiler/backends/tile_ir/lower.h"

/* A tile lives in one block's registers. tileiras takes minutes over larger ones. */
enum { MOST_ELEMENTS = 1 << 16 };

static bc_value like_node(const struct tile_node *node) {
    return bc_like(node->type.dtype, padded(node->type.shape));
}

/* ---- Shapes ---- */

/* Lists a shape's extents other than 1, but joins each that is a power of two to the one before.
 * Shapes with equal lists have their elements in the same places. */
static tsr_coords runs_of(const tsr_coords *shape) {
    tsr_coords runs = {1, {1}};
    for (int d = 0; d < shape->count; d++) {
        int64_t extent = shape->at[d];
        if (extent & (extent - 1) && runs.at[runs.count - 1] > 1)
            runs.at[runs.count++] = extent;
        else
            runs.at[runs.count - 1] *= extent;
    }
    return runs;
}

/* The format can extract only one of the equal parts into which a tile divides. */
bool lower_needs_memory(const struct tile_node *node) {
    if (node->op == TILE_RESHAPE) {
        tsr_coords from = runs_of(&node->operands.at[0]->type.shape);
        tsr_coords to = runs_of(&node->type.shape);
        return !shape_equal(&from, &to);
    }
    for (int d = 0; node->op == TILE_SLICE && d < tile_dims(node); d++) {
        int64_t extent = padded(node->type.shape).at[d];
        if (node->offsets.at[d] % extent || (extent > 1 && node->steps.at[d] != 1)) return true;
    }
    return false;
}

static bc_value extract(struct bytecode *b, bc_value x, tsr_coords shape, tsr_coords part) {
    bc_value result = bc_like(x.dtype, shape), operands[1 + TSR_TILE_MAX_DIMS] = {x};
    for (int d = 0; d < shape.count; d++)
        operands[1 + d] = bc_constant(b, BC_SCALAR(TSR_I32), part.at[d], 0);
    BC_START(b, BC_EXTRACT, 1, bc_type(b, result));
    bc_put_values(b, operands, 1 + (size_t)shape.count);
    return bc_define(b, result);
}

static bc_value lower_slice(struct lowering *l, const struct tile_node *node) {
    bc_value x = value_of(l, node->operands.at[0]);
    tsr_coords shape = padded(node->type.shape), part = shape;
    if (!tile_dims(node)) return x;
    for (int d = 0; d < tile_dims(node); d++)
        part.at[d] = node->offsets.at[d] / shape.at[d];
    return extract(&l->b, x, shape, part);
}

/* ---- Reductions and products ---- */

/* The node's tile, with the function's identity in its padding along one axis. */
static bc_value without_padding(struct lowering *l, const struct tile_node *node, int axis,
                                enum tile_function function) {
    struct bytecode *b = &l->b;
    bc_value x = value_of(l, node);
    int64_t extent = node->type.shape.at[axis];
    if (extent == x.shape.at[axis]) return x;
    return APPLY(WHERE, APPLY(LESS, lower_position(b, &x.shape, axis), INDEX(extent)), x,
                 bc_identity(b, function, x.dtype));
}

static void count_sums(struct tile_node *node, void *count) {
    if (node->op == TILE_MMA) *(int64_t *)count += shape_elements(&node->type.shape);
}

static int64_t sums_in(const struct tile_body *body) {
    int64_t sums = 0;
    tile_walk(body, count_sums, &sums);
    return sums;
}

/* tileiras 13.5 compiles the format's own scan wrongly for a tile that has the layout of a
 * product's result, which any tile may be given in a kernel with a product. Such kernels use
 * Sklansky's scan. In each round, the second half of every group of elements takes in the last
 * element of the first half, and then the groups double. */
static bc_value scan_by_halves(struct bytecode *b, enum tile_function function, bc_value x,
                               int axis) {
    tsr_coords shape = x.shape;
    int64_t inner = 1;
    for (int d = axis + 1; d < shape.count; d++)
        inner *= shape.at[d];
    for (int64_t half = 1; half < shape.at[axis]; half *= 2) {
        tsr_coords groups = TSR_SHAPE(shape_elements(&shape) / inner / half / 2, 2 * half, inner);
        x = bc_reshape(b, x, groups);
        bc_value last = extract(b, x, TSR_SHAPE(groups.at[0], 1, inner), TSR_POINT(0, half - 1, 0));
        x = APPLY(WHERE, APPLY(LESS, lower_position(b, &groups, 1), INDEX(half)), x,
                  bc_apply(b, function, (bc_value[3]){bc_broadcast(b, last, groups), x}));
    }
    return x;
}

static bc_value lower_fold(struct lowering *l, const struct tile_node *node) {
    enum tile_function function = (enum tile_function)node->function;
    int axis = (int)node->axes.at[0];
    bc_value x = without_padding(l, node->operands.at[0], axis, function);
    if (node->op == TILE_SCAN && sums_in(&l->kernel->body))
        x = scan_by_halves(&l->b, function, x, axis);
    else
        x = bc_fold(&l->b, node->op == TILE_SCAN ? BC_SCAN : BC_REDUCE, function, x, axis);
    return bc_reshape(&l->b, x, padded(node->type.shape));
}

static bc_value lower_mma(struct lowering *l, const struct tile_node *node) {
    struct bytecode *b = &l->b;
    bc_value x = without_padding(l, node->operands.at[0], 1, FN_ADD);
    bc_value y = without_padding(l, node->operands.at[1], 0, FN_ADD);
    bc_value sum = value_of(l, node->operands.at[2]);
    tsr_coords terms = TSR_SHAPE(x.shape.at[0], x.shape.at[1], y.shape.at[1]);
    /* The format's product of bytes saturates, so it gets only sums that cannot overflow. */
    if (sum.dtype == TSR_I32 && (x.dtype == TSR_I8 || x.dtype == TSR_U8) &&
        terms.at[1] <= INT32_MAX / (UINT8_MAX * UINT8_MAX)) {
        bc_value zeros = bc_constant(b, sum, 0, 0);
        bool has_sign = x.dtype == TSR_I8;
        return APPLY(ADD, sum, BC_OP(b, BC_MMAI, sum, has_sign, has_sign, x.id, y.id, zeros.id));
    }
    if (sum.dtype != TSR_F32) {
        x = bc_convert(b, x, sum.dtype);
        y = bc_convert(b, y, sum.dtype);
    }
    if (dtype_is_real(sum.dtype)) return BC_OP(b, BC_MMAF, sum, BC_NO_FLAGS, x.id, y.id, sum.id);
    if (shape_elements(&terms) > MOST_ELEMENTS)
        DECLINE(l, node, "cannot multiply such large matrices of wide integers");
    x = bc_broadcast(b, bc_reshape(b, x, TSR_SHAPE(terms.at[0], terms.at[1], 1)), terms);
    y = bc_broadcast(b, bc_reshape(b, y, TSR_SHAPE(1, terms.at[1], terms.at[2])), terms);
    return APPLY(ADD, sum, bc_fold(b, BC_REDUCE, FN_ADD, APPLY(MULTIPLY, x, y), 1));
}

/* ---- Control ----
 *
 * Every loop and branch carries the token, after its own values. */

static void lower_node(struct lowering *l, const struct tile_node *node);

static void lower_body(struct lowering *l, const struct tile_body *body) {
    VEC_EACH(node, &body->nodes)
        lower_node(l, *node);
}

static void close_body(struct lowering *l, const struct tile_body *body,
                       enum bc_opcode terminator) {
    const tile_nodes *yielded = &tile_yield_of(body)->operands;
    lower_body(l, body);
    bc_value *values = NEW_ARRAY(bc_value, yielded->count + 1);
    for (size_t v = 0; v < yielded->count; v++)
        values[v] = value_of(l, yielded->at[v]);
    values[yielded->count] = l->token;
    bc_close_region(&l->b, terminator, values, yielded->count + 1);
    free(values);
}

static void start_with_results(struct bytecode *b, enum bc_opcode opcode,
                               const struct tile_node *node) {
    BC_START(b, opcode, node->results.count + 1);
    VEC_EACH(result, &node->results)
        BC_PUT(b, bc_type(b, like_node(*result)));
    BC_PUT(b, bc_type(b, BC_A_TOKEN));
}

static void define_results(struct lowering *l, const struct tile_node *node) {
    VEC_EACH(result, &node->results)
        l->values[(*result)->id] = bc_define(&l->b, like_node(*result));
    l->token = bc_define(&l->b, BC_A_TOKEN);
}

/* As trip_count in prelude/scalar.h. */
static bc_value trip_count(struct bytecode *b, bc_value start, bc_value stop, bc_value step) {
    bc_value zero = INDEX(0), one = INDEX(1), rises = APPLY(LESS, zero, step);
    bc_value low = APPLY(WHERE, rises, start, stop), high = APPLY(WHERE, rises, stop, start);
    bc_value moves = APPLY(NOT_EQUAL, step, zero);
    bc_value more =
        bc_divide_unsigned(b, FN_FLOOR_DIVIDE, APPLY(SUBTRACT, APPLY(SUBTRACT, high, low), one),
                           APPLY(WHERE, moves, APPLY(ABS, step), one));
    return APPLY(WHERE, APPLY(AND, moves, APPLY(LESS, low, high)), APPLY(ADD, more, one), zero);
}

/* The format's loops only count up, so this one runs over the numbers of trips. */
static void lower_trips(struct lowering *l, const struct tile_node *node, bc_value first,
                        bc_value last, struct tile_node *const *carried) {
    struct bytecode *b = &l->b;
    size_t count = node->results.count;
    bc_value x[TSR_TILE_MAX_OPERANDS + 1] = {first, last, INDEX(1)};
    for (size_t c = 0; c < count; c++)
        x[FOR_CARRIED + c] = value_of(l, carried[c]);
    x[FOR_CARRIED + count] = l->token;
    start_with_results(b, BC_FOR, node);
    BC_PUT(b, BC_NO_FLAGS);
    bc_put_values(b, x, FOR_CARRIED + count + 1);
    BC_PUT(b, 1 /* region */);
    bc_value *arguments = &x[FOR_STEP];
    bc_open_region(b, arguments, count + 2);
    arguments[0] = APPLY(ADD, value_of(l, node->operands.at[FOR_START]),
                         APPLY(MULTIPLY, arguments[0], value_of(l, node->operands.at[FOR_STEP])));
    for (size_t a = 0; a <= count; a++)
        l->values[node->bodies->arguments.at[a]->id] = arguments[a];
    l->token = arguments[count + 1];
    close_body(l, node->bodies, BC_CONTINUE);
    define_results(l, node);
}

/* A load that may start outside its tensor cannot go straight to the tensor cores. So a loop with a
 * product is split at the tensor's end, and its first part has no such check. */
static void lower_for(struct lowering *l, const struct tile_node *node) {
    struct bytecode *b = &l->b;
    struct tile_node *const *operands = node->operands.at, *const *carried = operands + FOR_CARRIED;
    bc_value start = value_of(l, operands[FOR_START]), stop = value_of(l, operands[FOR_STOP]);
    bc_value step = value_of(l, operands[FOR_STEP]), first = INDEX(0);
    struct tile_link bound = lower_bound_for(l, node->bodies->arguments.at[0]);
    bool splits = false;
    VEC_EACH(each, &node->bodies->nodes)
        splits |= (*each)->op == TILE_MMA && bound.node && !l->is_splitting;
    if (splits) {
        bc_value end = APPLY(MINIMUM, stop, l->memories[bound.node->id]->extents[bound.dim]);
        bc_value middle = trip_count(b, start, end, step);
        l->is_splitting = true;
        l->bounded = node->bodies->arguments.at[0];
        l->bound = bound;
        lower_trips(l, node, first, middle, carried);
        l->bounded = NULL;
        first = middle;
        carried = node->results.at;
    }
    lower_trips(l, node, first, trip_count(b, start, stop, step), carried);
    if (splits) l->is_splitting = false;
}

static void lower_if(struct lowering *l, const struct tile_node *node) {
    bc_value token = l->token;
    start_with_results(&l->b, BC_IF, node);
    BC_PUT(&l->b, value_of(l, node->operands.at[0]).id, 2 /* regions */);
    for (int branch = 0; branch < 2; branch++) {
        l->token = token;
        bc_open_region(&l->b, NULL, 0);
        close_body(l, &node->bodies[branch], BC_YIELD);
    }
    define_results(l, node);
}

/* ---- Nodes ---- */

static bc_value compute(struct lowering *l, const struct tile_node *node) {
    struct bytecode *b = &l->b;
    bc_value like = like_node(node), x[3] = {0};
    for (size_t o = 0; o < node->operands.count && o < COUNT_OF(x); o++)
        x[o] = value_of(l, node->operands.at[o]);
    switch (node->op) {
    case TILE_SCALAR:
        return bc_convert(b, l->parameters[node->word], like.dtype);
    case TILE_CONSTANT:
        return bc_constant(b, like, node->integer, node->real);
    case TILE_EXTENT:
        return l->memories[tile_memory(node)->id]->extents[node->axes.at[0]];
    case TILE_ORIGIN:
        return l->parameters[frame_origin(tile_memory(node), node->axes.at[0])];
    case TILE_IOTA:
        return bc_convert(b, lower_position(b, &like.shape, 0), like.dtype);
    case TILE_MAP:
        return bc_apply(b, (enum tile_function)node->function, x);
    case TILE_CONVERT:
        return bc_convert(b, x[0], like.dtype);
    case TILE_BITCAST:
        return bc_bitcast(b, x[0], like.dtype);
    case TILE_BROADCAST:
        return bc_broadcast(b, x[0], like.shape);
    case TILE_RESHAPE:
        return bc_reshape(b, x[0], like.shape);
    case TILE_TRANSPOSE:
        return tile_dims(node) < 2 ? x[0] : bc_permute(b, x[0], &node->axes);
    case TILE_SLICE:
        return lower_slice(l, node);
    case TILE_PTX:
        return bc_broadcast(b, value_of(l, node->operands.at[node->operands.count - 1]),
                            like.shape);
    case TILE_MMA:
        return lower_mma(l, node);
    default:
        return lower_fold(l, node);
    }
}

static void lower_node(struct lowering *l, const struct tile_node *node) {
    if (tile_ops[node->op].flags & OP_INDEXES)
        lower_access(l, node);
    else if (node->op == TILE_SHARED)
        lower_buffer(l, node);
    else if (node->op == TILE_FOR)
        lower_for(l, node);
    else if (node->op == TILE_IF)
        lower_if(l, node);
    else if (lower_needs_memory(node))
        l->values[node->id] = lower_through_memory(l, node);
    else if (node->type.kind == TYPE_VALUE)
        l->values[node->id] = compute(l, node);
}

/* Whether a compiler might find that x is an argument of a loop's body, other than number `own`. */
static bool may_be_other_argument(const struct tile_node *x, const struct tile_node *loop,
                                  int64_t own, int depth) {
    if (x->op == TILE_ARGUMENT) return x->body == loop->bodies && x->integer != own;
    if (!depth--) return true;
    if (x->op == TILE_RESULT && x->source->op == TILE_FOR)
        return may_be_other_argument(x->source->operands.at[FOR_CARRIED + x->integer], loop, own,
                                     depth);
    for (int b = 0; x->op == TILE_RESULT && b < 2; b++)
        if (may_be_other_argument(tile_yield_of(&x->source->bodies[b])->operands.at[x->integer],
                                  loop, own, depth))
            return true;
    if (x->op == TILE_REDUCE || tile_ops[x->op].flags & OP_INDEXES) return false;
    const struct tile_node *only = NULL;
    VEC_EACH(operand, &x->operands) {
        const struct tile_node *y = *operand;
        if ((y->op == TILE_BROADCAST ? y->operands.at[0] : y)->op == TILE_CONSTANT) continue;
        if (only && only != y) return false;
        only = y;
    }
    return only && may_be_other_argument(only, loop, own, depth);
}

/* When tileiras 13.5 pipelines a loop with `a, b = b, c`, it uses a value of the wrong iteration.
 */
static bool passes_values_on(const struct tile_node *loop) {
    const tile_nodes *yielded = &tile_yield_of(loop->bodies)->operands;
    for (size_t v = 0; v < yielded->count; v++)
        if (may_be_other_argument(yielded->at[v], loop, (int64_t)v + 1, 16)) return true;
    return false;
}

/* The format's own assert traps, which would end the process's use of the GPU. */
static void check_node(struct tile_node *node, void *context) {
    struct lowering *l = context;
    if (node->op == TILE_ASSERT) DECLINE(l, node, "has no assert");
    if (node->op == TILE_FOR && passes_values_on(node))
        DECLINE(l, node, "has no loop that passes a carried value on to another variable");
    if (node->op == TILE_PTX && !node->has_fallback)
        DECLINE(l, node, "has no inline_ptx, and this one has no fallback");
    if (node->op == TILE_GRID && l->kernel->word_count + node->steps.count > TSR_MAX_KERNEL_ARGS)
        DECLINE(l, node, "passes at most %d words to a grid", TSR_MAX_KERNEL_ARGS);
    if (node->type.kind != TYPE_VALUE && node->type.kind != TYPE_SHARED) return;
    tsr_coords whole = padded(node->type.shape);
    if (shape_elements(&whole) > MOST_ELEMENTS)
        DECLINE(l, node, "has tiles of at most %d elements, and %s is padded to %s", MOST_ELEMENTS,
                tile_type_text(&node->type).text, coords_text(&whole).text);
}

/* ---- Entry points ---- */

size_t tile_ir_word_size(const tsr_tile_kernel *kernel, uint64_t viewable, int word) {
    for (size_t t = 0; t < kernel->tensors.count; t++) {
        const struct tile_node *tensor = kernel->tensors.at[t];
        for (int d = 0; viewable >> t & 1 && d < tile_dims(tensor); d++)
            if (word == frame_extent(tensor, d) || word == frame_stride(tensor, d)) return 4;
    }
    return sizeof(frame_word);
}

/* By default four warps compute, and their registers cannot hold larger products than this. */
static int warps_for(const struct tile_node *grid) {
    enum { MOST_SUMS_OF_FOUR_WARPS = 128 * 128 };
    return sums_in(grid->bodies) > MOST_SUMS_OF_FOUR_WARPS ? 8 : 0;
}

static void open_entry(struct lowering *l, size_t grid, uint64_t viewable) {
    const tsr_tile_kernel *kernel = l->kernel;
    int count = kernel->word_count + kernel->grids.at[grid]->steps.count;
    for (int w = 0; w < count; w++)
        l->parameters[w] =
            BC_SCALAR(tile_dtype_find(KIND_SIGNED, tile_ir_word_size(kernel, viewable, w)));
    VEC_EACH(scalar, &kernel->scalars)
        if (dtype_is_real((*scalar)->type.dtype)) l->parameters[(*scalar)->word].dtype = TSR_F64;
    VEC_EACH(tensor, &kernel->tensors)
        l->parameters[(*tensor)->word] =
            (bc_value){.kind = BC_POINTERS, .dtype = stored_type((*tensor)->type.dtype)};
    bc_open_entry(&l->b, tile_ir_entry(grid).text, warps_for(kernel->grids.at[grid]), l->parameters,
                  (size_t)count);
    l->token = bc_op(&l->b, BC_TOKEN, BC_A_TOKEN, NULL, 0);
    for (size_t t = 0; t < kernel->tensors.count; t++)
        lower_tensor(l, kernel->tensors.at[t], viewable >> t & 1);
}

static void lower_grid(struct lowering *l, const struct tile_node *grid) {
    struct bytecode *b = &l->b;
    uint64_t type = bc_type(b, BC_SCALAR(TSR_I32));
    BC_START(b, BC_BLOCK_ID, type, type, type);
    bc_value block = bc_define(b, BC_SCALAR(TSR_U32));
    b->next_value += 2; /* y and z are not used */
    for (int a = grid->steps.count - 1; a >= 0; a--) {
        bc_value count = bc_convert(b, l->parameters[l->kernel->word_count + a], TSR_U32);
        bc_value place = a ? bc_divide_unsigned(b, FN_REMAINDER, block, count) : block;
        l->values[grid->bodies->arguments.at[a]->id] =
            APPLY(MULTIPLY, bc_convert(b, place, TSR_I64), INDEX(grid->steps.at[a]));
        if (a) block = bc_divide_unsigned(b, FN_FLOOR_DIVIDE, block, count);
    }
    lower_private_memory(l, grid);
    for (struct tile_node *const *node = l->kernel->body.nodes.at; *node != grid; node++)
        lower_node(l, *node);
    lower_body(l, grid->bodies);
}

bc_bytes tile_ir_lower(const tsr_tile_kernel *kernel, uint64_t viewable, tsr_tile_error *error) {
    struct lowering *l = NEW(struct lowering);
    l->kernel = kernel;
    l->error = error;
    l->values = NEW_ARRAY(bc_value, (size_t)kernel->id_count);
    l->memories = NEW_ARRAY(struct tile_memory *, (size_t)kernel->id_count);
    tile_walk(&kernel->body, check_node, l);
    for (size_t g = 0; g < kernel->grids.count && !error->kind; g++) {
        open_entry(l, g, viewable);
        lower_grid(l, kernel->grids.at[g]);
        bc_close_entry(&l->b);
    }
    bc_bytes module = bc_finish(&l->b);
    if (error->kind) VEC_FREE(&module);
    for (int id = 0; id < kernel->id_count; id++)
        free(l->memories[id]);
    free(l->memories);
    free(l->values);
    free(l);
    return module;
}
