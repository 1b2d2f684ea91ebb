/* The rules that simplify a node as it is made. None changes a bit of any number that is not a NaN.
 * Each returns the node to use in place of the prototype, or NULL. */
#include "compiler/graph/make.h"

#include <math.h>

/* A view that has been computed is a value, and is worth more than its definition. */
static bool is_pending(const struct expr *x, enum expr_op op) {
    return x->op == op && (x->tape || !x->buffer);
}

static bool is_broadcast_scalar(const struct expr *x) {
    return is_pending(x, EXPR_VIEW) && !x->inputs[0]->shape.count;
}

static bool maps_equal(const struct index_map *a, const struct index_map *b) {
    for (int d = 0; d < a->count; d++)
        if (a->at[d].loop != b->at[d].loop || a->at[d].offset != b->at[d].offset ||
            a->at[d].step != b->at[d].step)
            return false;
    return true;
}

/* ---- Elementwise operations ---- */

static bool is_neutral(enum tile_function function, const struct expr *x) {
    double value;
    if (!expr_is_number(x, &value)) return false;
    if (function == FN_MULTIPLY || function == FN_DIVIDE || function == FN_POW) return value == 1;
    if (value != 0 || (function != FN_ADD && function != FN_SUBTRACT)) return false;
    return !dtype_is_real(x->dtype) || !signbit(value) == (function == FN_SUBTRACT);
}

static expr rewrite_map(struct expr_builder *b, struct expr *x) {
    const expr *in = x->inputs;
    enum tile_function function = x->function;
    double value;
    if (function == FN_WHERE && expr_is_number(in[0], &value))
        return expr_broadcast(b, in[value != 0 ? 1 : 2], x->shape);
    if (function == FN_NEGATIVE && is_pending(in[0], EXPR_MAP) && in[0]->function == FN_NEGATIVE)
        return in[0]->inputs[0];
    if (x->input_count != 2 || !x->shape.count) return NULL;
    if (in[0]->shape.count && is_neutral(function, in[1])) return in[0];
    bool commutes = function == FN_ADD || function == FN_MULTIPLY;
    return commutes && in[1]->shape.count && is_neutral(function, in[0]) ? in[1] : NULL;
}

static bool is_exact_conversion(tsr_dtype to, tsr_dtype from) {
    if (dtype_is_real(from))
        return dtype_is_real(to) && dtype_table[to].size >= 4 &&
               dtype_table[to].size >= dtype_table[from].size;
    return dtype_converts(to, from) && dtype_table[to].precision >= dtype_table[from].precision;
}

/* An operation on broadcast scalars is done once, and then broadcast. */
static expr rewrite_elementwise(struct expr_builder *b, struct expr *x) {
    bool has_dims = false;
    for (int i = 0; i < x->input_count; i++) {
        if (is_broadcast_scalar(x->inputs[i])) x->inputs[i] = x->inputs[i]->inputs[0];
        has_dims |= x->inputs[i]->shape.count > 0;
    }
    if (!has_dims && x->shape.count) {
        struct expr scalar = *x;
        scalar.shape = SCALAR_SHAPE;
        return expr_broadcast(b, expr_make(b, scalar), x->shape);
    }
    expr in = x->inputs[0];
    if (x->op == EXPR_MAP) return rewrite_map(b, x);
    if (x->op == EXPR_REAL || x->op == EXPR_IMAG)
        return is_pending(in, EXPR_COMPLEX) ? in->inputs[x->op == EXPR_IMAG] : NULL;
    if (in->dtype == x->dtype) return in;
    bool returns = x->op == EXPR_CONVERT && is_pending(in, EXPR_CONVERT) &&
                   in->inputs[0]->dtype == x->dtype && is_exact_conversion(in->dtype, x->dtype);
    return returns ? in->inputs[0] : NULL;
}

static expr rewrite_complex(const struct expr *x) {
    const expr *in = x->inputs;
    bool rejoins = is_pending(in[0], EXPR_REAL) && is_pending(in[1], EXPR_IMAG) &&
                   in[0]->inputs[0] == in[1]->inputs[0];
    return rejoins ? in[0]->inputs[0] : NULL;
}

/* ---- Views and updates ---- */

static bool is_identity(const struct expr *x) {
    if (!shape_equal(&x->shape, &x->inputs[0]->shape)) return false;
    for (int d = 0; d < x->shape.count; d++)
        if (x->shape.at[d] != 1 && (x->maps->at[d].loop != d || x->maps->at[d].step != 1))
            return false;
    return true;
}

static bool is_update_of(const struct expr *x, const struct index_map *map,
                         const tsr_coords *shape) {
    return is_pending(x, EXPR_UPDATE) && shape_equal(&x->inputs[1]->shape, shape) &&
           maps_equal(x->maps, map);
}

static expr rewrite_view(struct expr_builder *b, const struct expr *x) {
    expr in = x->inputs[0];
    if (is_identity(x)) return in;
    if (is_update_of(in, x->maps, &x->shape)) return in->inputs[1];
    if (!is_pending(in, EXPR_VIEW)) return NULL;
    struct index_map map = index_map_compose(in->maps, x->maps);
    return expr_view(b, in->inputs[0], x->shape, &map);
}

/* A reshape that only adds and removes extents of 1 is a view. */
static expr rewrite_reshape(struct expr_builder *b, const struct expr *x) {
    expr in = x->inputs[0];
    if (is_broadcast_scalar(in)) return expr_broadcast(b, in->inputs[0], x->shape);
    if (is_pending(in, EXPR_RESHAPE)) return expr_reshape(b, in->inputs[0], x->shape);
    struct index_map map = {.count = in->shape.count};
    for (int d = 0, loop = 0; d < map.count; d++) {
        int64_t extent = in->shape.at[d];
        while (extent != 1 && x->shape.at[loop] == 1)
            loop++;
        if (extent == 1 && (loop == x->shape.count || x->shape.at[loop] != 1))
            map.at[d] = (struct index){LOOP_NONE, 0, 0};
        else if (x->shape.at[loop] == extent)
            map.at[d] = (struct index){loop++, 0, 1};
        else
            return NULL;
    }
    return expr_view(b, in, x->shape, &map);
}

static expr rewrite_update(struct expr_builder *b, const struct expr *x) {
    expr base = x->inputs[0], in = x->inputs[1];
    if (!in->size) return base;
    if (is_update_of(base, x->maps, &in->shape))
        return expr_update(b, base->inputs[0], in, x->maps);
    if (in->size != x->size) return NULL;
    struct index_map inverse = {.count = in->shape.count};
    for (int d = 0; d < inverse.count; d++)
        inverse.at[d] = (struct index){LOOP_NONE, 0, 0};
    for (int d = 0; d < x->shape.count; d++) {
        struct index index = x->maps->at[d];
        if (index.loop < 0) continue;
        bool flips = index.step < 0 && x->shape.at[d] > 1;
        inverse.at[index.loop] = (struct index){d, index.offset, flips ? -1 : 1};
    }
    return expr_view(b, in, x->shape, &inverse);
}

/* ---- All operations ---- */

static expr rewrite(struct expr_builder *b, struct expr *x) {
    switch (x->op) {
    case EXPR_MAP:
    case EXPR_CONVERT:
    case EXPR_BITCAST:
    case EXPR_REAL:
    case EXPR_IMAG:
        return rewrite_elementwise(b, x);
    case EXPR_COMPLEX:
        return rewrite_complex(x);
    case EXPR_VIEW:
        return rewrite_view(b, x);
    case EXPR_RESHAPE:
        return rewrite_reshape(b, x);
    case EXPR_UPDATE:
        return rewrite_update(b, x);
    case EXPR_SCATTER:
        return x->inputs[1]->size ? NULL : x->inputs[0];
    case EXPR_REDUCE:
    case EXPR_CONTRACT:
        if (x->inputs[0]->size) return NULL;
        return expr_broadcast(b, expr_identity(b, x->function, x->dtype), x->shape);
    case EXPR_SHARD:
        if (is_pending(x->inputs[0], EXPR_SHARD) &&
            sharding_equal(x->inputs[0]->sharding, x->sharding))
            return x->inputs[0];
        return NULL;
    default:
        return NULL;
    }
}

expr expr_make(struct expr_builder *b, struct expr x) {
    x.size = x.op == EXPR_CALL ? 1 : expr_count(b, &x.shape, x.dtype);
    if (!x.size && x.op != EXPR_SHARD && x.op != EXPR_MARK && x.op != EXPR_RESULT) {
        x.flags = EXPR_IS_LITERAL;
        return expr_new_leaf(b, &x, &(void *){NULL});
    }
    expr simpler = rewrite(b, &x);
    bool serves = simpler && !((simpler->flags ^ x.flags) & EXPR_IS_WEAK);
    /* It may be part of an input's definition, which goes when that input is computed. */
    return serves ? expr_keep(b, simpler) : expr_fold(b, &x);
}

expr expr_rebuild(struct expr_builder *b, const struct expr *like, const expr *inputs) {
    if (!like->input_count && like->op != EXPR_CALL) return (expr)like;
    if (like->op == EXPR_MARK && like->number == MARK_VARIABLE) return inputs[0];
    tsr_site site = b->site;
    b->site = like->site;
    struct expr x = *like;
    x.tape = NULL;
    x.inputs = expr_scratch(b, (size_t)x.input_count, sizeof(expr));
    memcpy(x.inputs, inputs, (size_t)x.input_count * sizeof(expr));
    expr made = x.op == EXPR_RESULT ? expr_result(b, inputs[0], x.number) : expr_make(b, x);
    b->site = site;
    return made;
}
