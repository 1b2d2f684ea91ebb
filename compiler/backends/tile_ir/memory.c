/* Loads, stores and shared buffers in CUDA Tile IR. lower.h describes the approach. */
#include "compiler/backends/tile_ir/lower.h"

#include <math.h>

enum { WEAK, RELAXED }; /* memory orders */
enum { DEVICE_SCOPE = 1 };

static int64_t elements_in_chunk(const struct tile_node *tensor) {
    return FRAME_ALIGNMENT / (int64_t)dtype_table[tensor->type.dtype].size;
}

/* ---- Tensors and private memory ---- */

static bool can_have_view(const struct tile_node *tensor, const frame_word *frame) {
    enum { MOST_VIEW_DIMS = 5 }; /* of the copy engine */
    int last = tile_dims(tensor) - 1;
    if (last < 0 || last >= MOST_VIEW_DIMS) return false;
    if (!frame) return true;
    bool fits = (uintptr_t)frame[tensor->word].data % FRAME_ALIGNMENT == 0;
    for (int d = 0; fits && d <= last; d++) {
        int64_t extent = frame[frame_extent(tensor, d)].integer;
        int64_t stride = frame[frame_stride(tensor, d)].integer;
        fits = extent > 0 && stride > 0 && extent <= INT32_MAX / stride &&
               (d < last ? stride : extent) % elements_in_chunk(tensor) == 0;
    }
    return fits;
}

uint64_t tile_ir_viewable(const tsr_tile_kernel *kernel, const frame_word *frame) {
    uint64_t viewable = 0;
    for (size_t t = 0; t < kernel->tensors.count; t++)
        viewable |= (uint64_t)can_have_view(kernel->tensors.at[t], frame) << t;
    return viewable;
}

static struct tile_memory *memory_for(struct lowering *l, const struct tile_node *node) {
    if (!l->memories[node->id]) l->memories[node->id] = NEW(struct tile_memory);
    return l->memories[node->id];
}

void lower_tensor(struct lowering *l, const struct tile_node *tensor, bool has_view) {
    struct bytecode *b = &l->b;
    int dims = tile_dims(tensor);
    struct tile_memory *m = memory_for(l, tensor);
    *m = (struct tile_memory){l->parameters[tensor->word], dims, .has_view = has_view,
                              .is_ordered = tensor->privilege != TSR_PRIVILEGE_READ};
    bc_value extents[TSR_TILE_MAX_DIMS], strides[TSR_TILE_MAX_DIMS];
    for (int d = 0; d < dims; d++) {
        extents[d] = l->parameters[frame_extent(tensor, d)];
        strides[d] = l->parameters[frame_stride(tensor, d)];
        bc_value *aligned = d < dims - 1 ? &strides[d] : &extents[d];
        if (has_view)
            *aligned = bc_assume_multiple(b, *aligned, (uint64_t)elements_in_chunk(tensor));
        m->extents[d] = bc_convert(b, extents[d], TSR_I64);
        m->strides[d] = d < dims - 1 ? bc_convert(b, strides[d], TSR_I64) : INDEX(1);
    }
    if (!has_view) return;
    m->base = bc_assume_multiple(b, m->base, FRAME_ALIGNMENT);
    m->view_type = bc_tensor_view_type(b, m->base.dtype, dims);
    BC_START(b, BC_TENSOR_VIEW, 1, m->view_type, m->base.id);
    bc_put_values(b, extents, (size_t)dims);
    bc_put_values(b, strides, (size_t)dims - 1);
    m->view = b->next_value++;
}

static struct tile_memory allocate(struct bytecode *b, const struct tile_type *type) {
    bc_value pointer = {.kind = BC_POINTERS, .dtype = stored_type(type->dtype)};
    struct tile_memory m = {BC_OP(b, BC_ALLOCA, pointer, BC_NO_FLAGS,
                                  (uint64_t)shape_elements(&type->shape), FRAME_ALIGNMENT),
                            type->shape.count, .is_ordered = true};
    int64_t stride = 1;
    for (int d = m.dims - 1; d >= 0; stride *= type->shape.at[d--]) {
        m.extents[d] = INDEX(type->shape.at[d]);
        m.strides[d] = INDEX(stride);
    }
    return m;
}

/* ---- Access by pointers ---- */

/* A pointer for each element of a tile, and whether the element exists. */
struct pointers {
    bc_value at, mask;
    bool is_ordered;
};

bc_value lower_position(struct bytecode *b, const tsr_coords *shape, int axis) {
    tsr_coords whole = padded(*shape), line = whole;
    for (int d = 0; d < line.count; d++)
        line.at[d] = d == axis ? whole.at[d] : 1;
    bc_value iota = bc_op(b, BC_IOTA, bc_like(TSR_I32, TSR_SHAPE(whole.at[axis])), NULL, 0);
    return bc_broadcast(b, bc_reshape(b, bc_convert(b, iota, TSR_I64), line), whole);
}

static bc_value is_index_of(struct bytecode *b, bc_value index, bc_value extent) {
    return APPLY(LESS, bc_bitcast(b, index, TSR_U64), bc_bitcast(b, extent, TSR_U64));
}

static struct pointers locate(struct bytecode *b, const struct tile_memory *m,
                              const bc_value *indices, const tsr_coords *shape) {
    tsr_coords whole = padded(*shape);
    bc_value offset = bc_constant(b, bc_like(TSR_I64, whole), 0, 0);
    bc_value mask = bc_constant(b, bc_like(TSR_BOOL, whole), true, 0);
    for (int d = 0; d < m->dims; d++) {
        offset = APPLY(ADD, offset, APPLY(MULTIPLY, indices[d], m->strides[d]));
        mask = APPLY(AND, mask, is_index_of(b, indices[d], m->extents[d]));
    }
    for (int a = 0; a < shape->count; a++)
        if (shape->at[a] < whole.at[a])
            mask = APPLY(AND, mask, APPLY(LESS, lower_position(b, shape, a), INDEX(shape->at[a])));
    bc_value base = bc_broadcast(b, m->base, whole);
    return (struct pointers){BC_OP(b, BC_OFFSET, base, base.id, offset.id), mask, m->is_ordered};
}

/* The whole of a memory of this shape. */
static struct pointers locate_all(struct bytecode *b, const struct tile_memory *m,
                                  const tsr_coords *shape) {
    bc_value indices[TSR_TILE_MAX_DIMS];
    for (int d = 0; d < m->dims; d++)
        indices[d] = lower_position(b, shape, d);
    return locate(b, m, indices, shape);
}

static struct pointers locate_access(struct lowering *l, const struct tile_node *node) {
    struct bytecode *b = &l->b;
    const struct tile_memory *m = l->memories[tile_memory(node)->id];
    bc_value indices[TSR_TILE_MAX_DIMS];
    for (int d = 0; d < m->dims; d++)
        indices[d] = value_of(l, tile_index(node, d));
    for (int a = 0; a < node->axes.count; a++) {
        bc_value *index = &indices[node->axes.at[a]];
        *index = APPLY(ADD, *index, lower_position(b, tile_moved_shape(node), a));
    }
    return locate(b, m, indices, tile_moved_shape(node));
}

/* Ends an operation that gives a tile and a token. */
static bc_value end_read(struct lowering *l, bc_value like, bool is_ordered) {
    if (is_ordered) BC_PUT(&l->b, l->token.id);
    bc_value tile = bc_define(&l->b, like), token = bc_define(&l->b, BC_A_TOKEN);
    if (is_ordered) l->token = token;
    return tile;
}

static bc_value load(struct lowering *l, const struct pointers *p, bc_value outside) {
    enum { HAS_MASK = 4, HAS_PADDING = 8, HAS_TOKEN = 16 };
    struct bytecode *b = &l->b;
    bc_value padding = bc_broadcast(b, bc_convert(b, outside, p->at.dtype), p->at.shape);
    BC_START(b, BC_LOAD_POINTER, bc_type(b, padding), bc_type(b, BC_A_TOKEN),
             HAS_MASK | HAS_PADDING | (p->is_ordered ? HAS_TOKEN : 0), WEAK, p->at.id, p->mask.id,
             padding.id);
    return bc_convert(b, end_read(l, padding, p->is_ordered), outside.dtype);
}

static void store(struct lowering *l, const struct pointers *p, bc_value x) {
    enum { HAS_MASK = 4, HAS_TOKEN = 8 };
    struct bytecode *b = &l->b;
    x = bc_broadcast(b, bc_convert(b, x, p->at.dtype), p->at.shape);
    l->token = BC_OP(b, BC_STORE_POINTER, BC_A_TOKEN, HAS_MASK | HAS_TOKEN, WEAK, p->at.id, x.id,
                     p->mask.id, l->token.id);
}

static bc_value zero_of(struct bytecode *b, tsr_dtype dtype) {
    return bc_constant(b, BC_SCALAR(dtype), 0, 0);
}

bc_value lower_through_memory(struct lowering *l, const struct tile_node *node) {
    struct bytecode *b = &l->b;
    const struct tile_node *x = node->operands.at[0];
    const tsr_coords *shape = &node->type.shape;
    struct tile_memory m = *l->memories[node->id];
    struct pointers p = locate_all(b, &m, &x->type.shape);
    store(l, &p, value_of(l, x));
    bc_value indices[TSR_TILE_MAX_DIMS];
    int64_t stride = 1;
    for (int d = shape->count - 1; d >= 0; stride *= shape->at[d--]) {
        indices[d] = lower_position(b, shape, d);
        if (node->op == TILE_SLICE) {
            indices[d] = APPLY(ADD, INDEX(node->offsets.at[d]),
                               APPLY(MULTIPLY, indices[d], INDEX(node->steps.at[d])));
        } else {
            m.extents[d] = INDEX(shape->at[d]);
            m.strides[d] = INDEX(stride);
        }
    }
    m.dims = shape->count;
    p = locate(b, &m, indices, shape);
    return load(l, &p, zero_of(b, x->type.dtype));
}

/* ---- Atomic updates ---- */

enum { ATOMIC_HAS_MASK_AND_TOKEN = 3 };

/* The format's number for an atomic function, or -1. */
static int atomic_mode(enum tile_function function, tsr_dtype dtype) {
    enum { AND, OR, ADD = 3, ADD_REALS, MAX, MIN, MAX_UNSIGNED, MIN_UNSIGNED };
    size_t size = dtype_table[dtype].size;
    if (dtype_is_real(dtype)) return function == FN_ADD && size > 1 ? ADD_REALS : -1;
    if (size < 4 || function == FN_MULTIPLY) return -1;
    bool has_sign = kind_of(dtype) == KIND_SIGNED;
    if (function == FN_MAXIMUM) return has_sign ? MAX : MAX_UNSIGNED;
    if (function == FN_MINIMUM) return has_sign ? MIN : MIN_UNSIGNED;
    return function == FN_ADD ? ADD : function == FN_AND ? AND : OR;
}

/* Repeats a compare-and-swap until every element has been updated. The first guess is zero. */
static void update_by_swapping(struct lowering *l, const struct pointers *p,
                               enum tile_function function, bc_value x) {
    struct bytecode *b = &l->b;
    bc_value bits = bc_like(tile_dtype_find(KIND_UNSIGNED, dtype_table[x.dtype].size), x.shape);
    bc_value at = p->at;
    at.dtype = bits.dtype;
    at = BC_OP(b, BC_POINTER_CAST, at, at.id);
    enum { GUESS, PENDING, TOKEN, CARRIED };
    bc_value carried[CARRIED] = {bc_constant(b, bits, 0, 0), p->mask, l->token};
    BC_START(b, BC_LOOP, 1, bc_type(b, BC_A_TOKEN));
    bc_put_values(b, carried, CARRIED);
    BC_PUT(b, 1 /* region */);
    bc_open_region(b, carried, CARRIED);
    bc_value next = bc_apply(b, function, (bc_value[3]){bc_bitcast(b, carried[GUESS], x.dtype), x});
    next = bc_bitcast(b, next, bits.dtype);
    l->token = carried[TOKEN];
    BC_START(b, BC_ATOMIC_CAS, bc_type(b, bits), bc_type(b, BC_A_TOKEN), ATOMIC_HAS_MASK_AND_TOKEN,
             RELAXED, DEVICE_SCOPE, at.id, carried[GUESS].id, next.id, carried[PENDING].id);
    bc_value found = end_read(l, bits, true);
    bc_value pending = APPLY(AND, carried[PENDING], APPLY(NOT_EQUAL, found, carried[GUESS]));
    bc_value any = bc_fold(b, BC_REDUCE, FN_OR,
                           bc_reshape(b, pending, TSR_SHAPE(shape_elements(&x.shape))), 0);
    BC_START(b, BC_IF, 0, any.id, 2 /* regions */);
    bc_open_region(b, NULL, 0);
    bc_close_region(b, BC_YIELD, NULL, 0);
    bc_open_region(b, NULL, 0);
    bc_close_region(b, BC_BREAK, &l->token, 1);
    bc_close_region(b, BC_CONTINUE, (bc_value[]){found, pending, l->token}, CARRIED);
    l->token = bc_define(b, BC_A_TOKEN);
}

static void update_atomically(struct lowering *l, const struct tile_node *node,
                              const struct pointers *p, bc_value x) {
    struct bytecode *b = &l->b;
    enum tile_function function = (enum tile_function)node->function;
    int mode = atomic_mode(function, x.dtype);
    if (mode >= 0) {
        BC_START(b, BC_ATOMIC_RMW, bc_type(b, x), bc_type(b, BC_A_TOKEN), ATOMIC_HAS_MASK_AND_TOKEN,
                 RELAXED, DEVICE_SCOPE, (uint64_t)mode, p->at.id, x.id, p->mask.id);
        end_read(l, x, true);
    } else if (dtype_table[x.dtype].size >= 4) {
        update_by_swapping(l, p, function, x);
    } else {
        DECLINE(l, node, "has no atomic %s of %s", tile_functions[function].name,
                dtype_table[x.dtype].name);
    }
}

/* ---- What is known of an index ----
 *
 * The format leaves a view's tile undefined unless its first element is inside the tensor. These
 * proofs follow an expression only `depth` deep, since its parts may be shared. */

enum { PROOF_DEPTH = 8, GREATEST_DIVISOR = 1 << 20 };

static bool is_map(const struct tile_node *x, enum tile_function function) {
    return x->op == TILE_MAP && x->function == function;
}

/* The grid or loop of which x is an index, or NULL. */
static const struct tile_node *range_of(const struct tile_node *x) {
    if (x->op != TILE_ARGUMENT) return NULL;
    return x->body->owner->op == TILE_GRID || !x->integer ? x->body->owner : NULL;
}

static bool counts_up(const struct tile_node *loop) {
    const struct tile_node *step = loop->operands.at[FOR_STEP];
    return step->op == TILE_CONSTANT && step->integer > 0;
}

static int64_t power_dividing(int64_t number) {
    return INT64_C(1) << __builtin_ctzll((uint64_t)number | GREATEST_DIVISOR);
}

/* A power of two that divides x. */
static int64_t divisor_of(const struct tile_node *x, int depth) {
    const struct tile_node *range = range_of(x);
    if (x->op == TILE_CONSTANT) return power_dividing(x->integer);
    if (range && range->op == TILE_GRID) return power_dividing(range->steps.at[x->integer]);
    if (!depth--) return 1;
    if (range)
        return min64(divisor_of(range->operands.at[FOR_START], depth),
                     divisor_of(range->operands.at[FOR_STEP], depth));
    if (x->op != TILE_MAP || x->operands.count != 2) return 1;
    int64_t left = divisor_of(x->operands.at[0], depth),
            right = divisor_of(x->operands.at[1], depth);
    if (is_map(x, FN_MULTIPLY)) return min64(left * right, GREATEST_DIVISOR);
    bool keeps = is_map(x, FN_ADD) || is_map(x, FN_SUBTRACT) || is_map(x, FN_MAXIMUM) ||
                 is_map(x, FN_MINIMUM);
    return keeps ? min64(left, right) : 1;
}

/* Sums and products are taken not to overflow. If one does, its tile counts as outside. */
static bool is_natural(const struct tile_node *x, int depth) {
    const struct tile_node *range = range_of(x);
    if (x->op == TILE_CONSTANT) return x->integer >= 0;
    if (x->op == TILE_EXTENT || (range && range->op == TILE_GRID)) return true;
    if (!depth--) return false;
    if (range) return counts_up(range) && is_natural(range->operands.at[FOR_START], depth);
    if (x->op != TILE_MAP || x->operands.count != 2) return false;
    bool left = is_natural(x->operands.at[0], depth), right = is_natural(x->operands.at[1], depth);
    if (is_map(x, FN_MAXIMUM)) return left || right;
    if (is_map(x, FN_REMAINDER)) return right;
    return left && right &&
           (is_map(x, FN_ADD) || is_map(x, FN_MULTIPLY) || is_map(x, FN_MINIMUM) ||
            is_map(x, FN_FLOOR_DIVIDE));
}

static struct tile_link first_of_name(const struct tile_node *tensor, int dim) {
    return tensor->links[dim].node ? tensor->links[dim] : (struct tile_link){tensor, dim};
}

static bool is_same_extent(struct tile_link a, struct tile_link b) {
    a = first_of_name(a.node, a.dim);
    b = first_of_name(b.node, b.dim);
    return a.node == b.node && a.dim == b.dim;
}

static bool is_at_most(const struct tile_node *x, const struct tile_node *tensor, int dim,
                       int depth) {
    struct tile_link ours = first_of_name(tensor, dim);
    int64_t fixed = tensor->type.shape.at[dim];
    if (x->op == TILE_CONSTANT) return x->integer <= max64(fixed, 1);
    if (x->op == TILE_EXTENT) {
        struct tile_link theirs = {tile_memory(x), (int)x->axes.at[0]};
        int64_t other = tile_memory(x)->type.shape.at[x->axes.at[0]];
        return is_same_extent(ours, theirs) || (other != TILE_DYNAMIC && other <= fixed);
    }
    return x == ours.node || (depth && is_map(x, FN_MINIMUM) &&
                              (is_at_most(x->operands.at[0], tensor, dim, depth - 1) ||
                               is_at_most(x->operands.at[1], tensor, dim, depth - 1)));
}

/* Of a tensor that is not empty. */
static bool is_inside(const struct lowering *l, const struct tile_node *x,
                      const struct tile_node *tensor, int dim) {
    const struct tile_node *range = range_of(x);
    if (!is_natural(x, PROOF_DEPTH)) return false;
    if (x == l->bounded && is_same_extent(l->bound, (struct tile_link){tensor, dim})) return true;
    if (x->op == TILE_CONSTANT) return x->integer < max64(tensor->type.shape.at[dim], 1);
    return range && is_at_most(range->operands.at[range->op == TILE_GRID ? x->integer : FOR_STOP],
                               tensor, dim, PROOF_DEPTH);
}

/* ---- Access by views ---- */

/* A tile of a view. Unless it is surely inside, it is moved inside, and `is_inside` says whether it
 * was there already. */
struct view_tile {
    uint64_t view;
    bc_value like, indices[TSR_TILE_MAX_DIMS], is_inside;
    bool is_surely_inside, is_ordered;
};

static enum bc_padding padding_for(const struct tile_node *outside) {
    if (outside->op != TILE_CONSTANT) return BC_PAD_NONE;
    if (!outside->integer && !tile_has_attribute(outside, ATTR_REAL)) return BC_PAD_ZERO;
    if (isinf(outside->real)) return outside->real > 0 ? BC_PAD_INF : BC_PAD_MINUS_INF;
    return isnan(outside->real) ? BC_PAD_NAN : BC_PAD_NONE;
}

static bool suits_view(const struct lowering *l, const struct tile_node *node) {
    const struct tile_node *tensor = tile_memory(node);
    int last = tile_dims(tensor) - 1, axes = node->axes.count;
    bool suits =
        l->memories[tensor->id]->has_view && axes && node->axes.at[axes - 1] == last &&
        min64(tile_moved_shape(node)->at[axes - 1],
              divisor_of(tile_index(node, last), PROOF_DEPTH)) >= elements_in_chunk(tensor);
    /* A tile at a negative multiple of its own extent is wholly outside. */
    for (int a = 0; suits && a < axes; a++) {
        const struct tile_node *index = tile_index(node, (int)node->axes.at[a]);
        suits = is_natural(index, PROOF_DEPTH) ||
                divisor_of(index, PROOF_DEPTH) >= tile_moved_shape(node)->at[a];
    }
    return suits;
}

struct tile_link lower_bound_for(const struct lowering *l, const struct tile_node *index) {
    VEC_EACH(each, &index->users) {
        const struct tile_node *user = *each;
        bool reads = user->op == TILE_LOAD || user->op == TILE_COPY;
        if (!reads || tile_memory(user)->op != TILE_TENSOR || !suits_view(l, user)) continue;
        for (int d = 0; d < tile_dims(tile_memory(user)); d++)
            if (tile_index(user, d) == index && is_natural(index, PROOF_DEPTH) &&
                !is_inside(l, index, tile_memory(user), d))
                return (struct tile_link){tile_memory(user), d};
    }
    return (struct tile_link){0};
}

static struct view_tile find_in_view(struct lowering *l, const struct tile_node *node,
                                     enum bc_padding padding) {
    struct bytecode *b = &l->b;
    const struct tile_node *tensor = tile_memory(node);
    const struct tile_memory *m = l->memories[tensor->id];
    tsr_coords moved = padded(*tile_moved_shape(node)), shape = {m->dims, {1, 1, 1, 1, 1}};
    for (int a = 0; a < moved.count; a++)
        shape.at[node->axes.at[a]] = moved.at[a];
    tsr_coords steps = shape;
    struct view_tile tile = {.like = bc_like(m->base.dtype, shape),
                             .is_inside = bc_constant(b, BC_SCALAR(TSR_BOOL), true, 0),
                             .is_surely_inside = true,
                             .is_ordered = m->is_ordered};
    for (int d = 0; d < m->dims; d++) {
        bc_value index = value_of(l, tile_index(node, d));
        if (!is_inside(l, tile_index(node, d), tensor, d)) {
            bc_value exists = is_index_of(b, index, m->extents[d]);
            index = APPLY(WHERE, exists, index, INDEX(0));
            tile.is_inside = APPLY(AND, tile.is_inside, exists);
            tile.is_surely_inside = false;
        }
        steps.at[d] = min64(shape.at[d], divisor_of(tile_index(node, d), PROOF_DEPTH));
        index = bc_divide_unsigned(b, FN_FLOOR_DIVIDE, index, INDEX(steps.at[d]));
        tile.indices[d] = bc_convert(b, index, TSR_I32);
    }
    bool is_partition = shape_equal(&steps, &shape);
    BC_START(b, is_partition ? BC_PARTITION_VIEW : BC_STRIDED_VIEW,
             bc_tile_view_type(b, m->view_type, &shape, is_partition ? NULL : &steps, padding),
             m->view);
    tile.view = b->next_value++;
    return tile;
}

enum { VIEW_HAS_TOKEN = 4 };

static bc_value load_view(struct lowering *l, const struct tile_node *node,
                          const struct view_tile *tile) {
    struct bytecode *b = &l->b;
    BC_START(b, BC_LOAD_VIEW, 2, bc_type(b, tile->like), bc_type(b, BC_A_TOKEN),
             tile->is_ordered ? VIEW_HAS_TOKEN : BC_NO_FLAGS, WEAK, tile->view);
    bc_put_values(b, tile->indices, (size_t)tile->like.shape.count);
    bc_value x = end_read(l, tile->like, tile->is_ordered);
    x = bc_reshape(b, x, padded(*tile_moved_shape(node)));
    return bc_convert(b, x, tile_memory(node)->type.dtype);
}

static void store_view(struct lowering *l, const struct tile_node *node, bc_value x) {
    struct bytecode *b = &l->b;
    struct view_tile tile = find_in_view(l, node, BC_PAD_NONE);
    bc_value before = l->token;
    if (!tile.is_surely_inside) {
        BC_START(b, BC_IF, 1, bc_type(b, BC_A_TOKEN), tile.is_inside.id, 2 /* regions */);
        bc_open_region(b, NULL, 0);
    }
    if (node->function)
        x = bc_apply(b, (enum tile_function)node->function,
                     (bc_value[3]){load_view(l, node, &tile), x});
    x = bc_reshape(b, bc_convert(b, x, tile.like.dtype), tile.like.shape);
    BC_START(b, BC_STORE_VIEW, 1, bc_type(b, BC_A_TOKEN), VIEW_HAS_TOKEN, WEAK, x.id, tile.view);
    bc_put_values(b, tile.indices, (size_t)tile.like.shape.count);
    BC_PUT(b, l->token.id);
    l->token = bc_define(b, BC_A_TOKEN);
    if (tile.is_surely_inside) return;
    bc_close_region(b, BC_YIELD, &l->token, 1);
    bc_open_region(b, NULL, 0);
    bc_close_region(b, BC_YIELD, &before, 1);
    l->token = bc_define(b, BC_A_TOKEN);
}

/* ---- Shared buffers ---- */

static bool moves_whole(const struct tile_node *node, const struct tile_node *buffer) {
    if (node->op == TILE_COPY) return true;
    bool whole = (node->op == TILE_LOAD || node->op == TILE_STORE) && !node->function &&
                 !tile_extra(node) && shape_equal(tile_moved_shape(node), &buffer->type.shape);
    for (int d = 0; whole && d < tile_dims(buffer); d++)
        whole = tile_index(node, d)->op == TILE_CONSTANT && !tile_index(node, d)->integer;
    return whole;
}

/* Whether a load surely sees the last write that precedes it in the text. That write must be in an
 * enclosing body, and no loop in between may hold a later one. */
static bool sees_last_write(const struct tile_node *reader, const struct tile_node *buffer) {
    const struct tile_node *last = buffer;
    int next = INT32_MAX;
    VEC_EACH(user, &buffer->users) {
        if (tile_written(*user) != buffer) continue;
        if ((*user)->id > reader->id) next = (int)min64(next, (*user)->id);
        if ((*user)->id < reader->id && (*user)->id > last->id) last = *user;
    }
    const struct tile_body *body = reader->body;
    for (; body != last->body && body->owner; body = body->owner->body)
        if (body->owner->op == TILE_FOR && next < tile_yield_of(body)->id) return false;
    return body == last->body;
}

/* The type of the private memory that a node needs, or NULL. */
static const struct tile_type *private_type(const struct tile_node *node) {
    if (lower_needs_memory(node)) return &node->operands.at[0]->type;
    if (node->op != TILE_SHARED) return NULL;
    VEC_EACH(user, &node->users)
        if (!moves_whole(*user, node) ||
            ((*user)->op == TILE_LOAD && !sees_last_write(*user, node)))
            return &node->type;
    return NULL;
}

static void add_private_bytes(struct tile_node *node, void *bytes) {
    enum { OVERHEAD = 128 }; /* of each allocation, at a guess */
    const struct tile_type *type = private_type(node);
    if (type)
        *(int64_t *)bytes +=
            OVERHEAD + shape_elements(&type->shape) * (int64_t)dtype_table[type->dtype].size;
}

int64_t tile_ir_private_bytes(const tsr_tile_kernel *kernel) {
    int64_t bytes = 0;
    tile_walk(&kernel->body, add_private_bytes, &bytes);
    return bytes;
}

static void allocate_for(struct tile_node *node, void *context) {
    struct lowering *l = context;
    const struct tile_type *type = private_type(node);
    if (type) *memory_for(l, node) = allocate(&l->b, type);
}

/* tileiras 13.5 moves an allocation out of a loop, and then frees it before the loop starts. So all
 * of a block's allocations are made first. */
void lower_private_memory(struct lowering *l, const struct tile_node *grid) {
    for (struct tile_node *const *node = l->kernel->body.nodes.at; *node != grid; node++) {
        allocate_for(*node, l);
        for (int b = 0; (*node)->op != TILE_GRID && b < tile_ops[(*node)->op].body_count; b++)
            tile_walk(&(*node)->bodies[b], allocate_for, l);
    }
    tile_walk(grid->bodies, allocate_for, l);
}

void lower_buffer(struct lowering *l, const struct tile_node *buffer) {
    struct bytecode *b = &l->b;
    bc_value zeros = bc_constant(b, bc_like(buffer->type.dtype, padded(buffer->type.shape)), 0, 0);
    l->values[buffer->id] = zeros;
    if (!l->memories[buffer->id] || !buffer->needs_zeros) return;
    struct pointers all = locate_all(b, l->memories[buffer->id], &buffer->type.shape);
    store(l, &all, zeros);
}

/* ---- Any access ---- */

static bc_value read_tile(struct lowering *l, const struct tile_node *node) {
    struct bytecode *b = &l->b;
    if (!l->memories[tile_memory(node)->id]) return value_of(l, tile_memory(node));
    bc_value outside = value_of(l, tile_payload(node));
    enum bc_padding padding = padding_for(tile_payload(node));
    if (padding == BC_PAD_NONE || !suits_view(l, node)) {
        struct pointers p = locate_access(l, node);
        return load(l, &p, outside);
    }
    struct view_tile tile = find_in_view(l, node, padding);
    bc_value x = load_view(l, node, &tile);
    return tile.is_surely_inside ? x : APPLY(WHERE, tile.is_inside, x, outside);
}

static void write_tile(struct lowering *l, const struct tile_node *node, bc_value x) {
    struct bytecode *b = &l->b;
    const struct tile_node *mask = tile_extra(node);
    if (!mask && !node->is_contended && !has_padding(tile_moved_shape(node)) &&
        suits_view(l, node)) {
        store_view(l, node, x);
        return;
    }
    struct pointers p = locate_access(l, node);
    if (mask) p.mask = APPLY(AND, p.mask, value_of(l, mask));
    if (node->is_contended)
        update_atomically(l, node, &p, x);
    else if (node->function)
        store(l, &p,
              bc_apply(b, (enum tile_function)node->function,
                       (bc_value[3]){load(l, &p, zero_of(b, x.dtype)), x}));
    else
        store(l, &p, x);
}

void lower_access(struct lowering *l, const struct tile_node *node) {
    const struct tile_node *written = tile_written(node);
    bool reads = written != tile_memory(node);
    bc_value x = reads ? read_tile(l, node) : value_of(l, tile_payload(node));
    if (!written || !l->memories[written->id]) {
        l->values[(written ? written : node)->id] = x;
    } else if (reads) {
        struct pointers all = locate_all(&l->b, l->memories[written->id], &written->type.shape);
        store(l, &all, x);
    } else {
        write_tile(l, node, x);
    }
}
