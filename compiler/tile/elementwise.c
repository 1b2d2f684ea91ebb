/* NumPy's rules: type promotion (NEP 50), broadcasting, and the types and definitions of the
 * elementwise functions. */
#include "compiler/tile/build.h"

#include <math.h>

/* ---- Promotion ---- */

/* Bools come before integers, and integers before floats. */
static int category(tsr_dtype dtype) {
    return dtype_is_real(dtype) ? 2 : dtype_is_integer(dtype);
}

static tsr_dtype promote(tsr_dtype a, tsr_dtype b) {
    if (category(a) < category(b)) return promote(b, a);
    const struct dtype_info *x = &dtype_table[a], *y = &dtype_table[b];
    if (a == b || b == TSR_BOOL) return a;
    if (x->kind == y->kind) return x->size == y->size ? TSR_F32 : x->size > y->size ? a : b;
    if (x->kind == KIND_REAL) {
        if (x->precision >= y->precision) return a;
        return x->size < 4 && y->size < 4 ? TSR_F32 : TSR_F64;
    }
    if (x->kind == KIND_UNSIGNED) return promote(b, a);
    if (x->size > y->size) return a;
    return y->size < 8 ? tile_dtype_find(KIND_SIGNED, 2 * y->size) : TSR_F64;
}

tsr_tile_type tile_promote(tsr_tile_type a, tsr_tile_type b) {
    if (a.weak && !b.weak) return tile_promote(b, a);
    tsr_tile_type type = {promote(a.dtype, b.dtype), .weak = a.weak};
    if (b.weak) type.dtype = category(b.dtype) > category(a.dtype) ? b.dtype : a.dtype;
    return type;
}

bool shape_join(tsr_coords *shape, tsr_coords other) {
    tsr_coords longer = other.count > shape->count ? other : *shape;
    tsr_coords shorter = other.count > shape->count ? *shape : other;
    for (int d = 0; d < shorter.count; d++) {
        int64_t *extent = &longer.at[longer.count - shorter.count + d];
        if (*extent == 1) *extent = shorter.at[d];
        if (shorter.at[d] != 1 && shorter.at[d] != *extent) return false;
    }
    *shape = longer;
    return true;
}

tsr_tile_type tsr_tile_common_type(tsr_tile_type a, tsr_tile_type b) {
    if (!tile_dtype_is_valid(a.dtype) || !tile_dtype_is_valid(b.dtype) ||
        (unsigned)a.shape.count > TSR_TILE_MAX_DIMS ||
        (unsigned)b.shape.count > TSR_TILE_MAX_DIMS || !shape_join(&a.shape, b.shape))
        return (tsr_tile_type){0};
    tsr_tile_type type = tile_promote(a, b);
    type.shape = a.shape;
    return type;
}

tsr_tile_type type_of(value x) {
    return (tsr_tile_type){x->type.dtype, x->type.shape, x->weak};
}

/* ---- Conversions ---- */

static value build_constant(struct builder *b, tsr_dtype dtype, int64_t integer, double real) {
    struct tile_node node = {.op = TILE_CONSTANT,
                             .type = {TYPE_VALUE, .dtype = dtype},
                             .integer = integer,
                             .real = real};
    return build_node(b, node, NULL, 0);
}

value build_integer(struct builder *b, int64_t integer) {
    value constant = build_constant(b, TSR_I64, integer, 0);
    constant->weak = true;
    return constant;
}

value build_real(struct builder *b, double real) {
    value constant = build_constant(b, TSR_F64, 0, real);
    constant->weak = true;
    return constant;
}

/* As in NumPy, a weak integer that does not fit is a mistake, which the verifier reports. */
static value convert_constant(struct builder *b, value x, tsr_dtype dtype) {
    bool from_real = dtype_is_real(x->type.dtype);
    if (!from_real && x->integer < 0 && kind_of(x->type.dtype) == KIND_UNSIGNED) return NULL;
    if (dtype == TSR_BOOL) return build_constant(b, dtype, x->integer || x->real != 0, 0);
    if (dtype_is_real(dtype))
        return build_constant(b, dtype, 0,
                              tile_dtype_round(dtype, from_real ? x->real : (double)x->integer));
    if (from_real || !(x->weak || tile_dtype_holds(dtype, x->integer))) return NULL;
    return build_constant(b, dtype, x->integer, 0);
}

value build_convert(struct builder *b, value x, tsr_dtype dtype) {
    if (x->type.dtype == dtype) return x;
    value constant = x->op == TILE_CONSTANT ? convert_constant(b, x, dtype) : NULL;
    return constant ? constant : build_unary(b, TILE_CONVERT, x, dtype, x->type.shape);
}

value build_reshape(struct builder *b, value x, tsr_coords shape) {
    if (shape_equal(&x->type.shape, &shape)) return x;
    return build_unary(b, TILE_RESHAPE, x, x->type.dtype, shape);
}

value build_broadcast(struct builder *b, value x, tsr_coords shape) {
    tsr_coords joined = x->type.shape;
    if (!shape_join(&joined, shape) || !shape_equal(&joined, &shape)) {
        BUILD_FAIL(b, VALUE, "%s cannot be broadcast to %s", tile_type_text(&x->type).text,
                   coords_text(&shape).text);
        return x;
    }
    if (tile_dims(x)) {
        for (int d = 0, added = shape.count - tile_dims(x); d < shape.count; d++)
            joined.at[d] = d < added ? 1 : x->type.shape.at[d - added];
        x = build_reshape(b, x, joined);
    }
    if (shape_equal(&x->type.shape, &shape)) return x;
    return build_unary(b, TILE_BROADCAST, x, x->type.dtype, shape);
}

tsr_coords broadcast_shape(struct builder *b, const value *values, size_t count) {
    tsr_coords shape = {0};
    for (size_t v = 0; v < count; v++)
        if (!shape_join(&shape, values[v]->type.shape))
            BUILD_FAIL(b, VALUE, "%s cannot broadcast shapes %s and %s together", b->desc.name,
                       coords_text(&shape).text, coords_text(&values[v]->type.shape).text);
    return shape;
}

value build_fit(struct builder *b, value x, tsr_coords shape) {
    return tile_dims(x) ? build_broadcast(b, x, shape) : x;
}

/* ---- Functions ---- */

/* A weak integer is compared by its value, even with a type that cannot hold it. */
static bool overflows_comparison(value x, tsr_dtype dtype) {
    return x->weak && dtype_is_integer(x->type.dtype) && dtype_is_integer(dtype) &&
           !(x->op == TILE_CONSTANT && tile_dtype_holds(dtype, x->integer));
}

tsr_dtype tile_working_type(enum tile_function function, tsr_tile_type type) {
    unsigned flags = tile_functions[function].flags;
    if (type.dtype == TSR_BOOL && type.weak && flags & FOR_INTEGERS && !(flags & FOR_BOOLS))
        return TSR_I64;
    if (tile_functions[tile_function_on(function, type.dtype)].flags >> kind_of(type.dtype) & 1)
        return type.dtype;
    if (function == FN_DIVIDE) return TSR_F64;
    if (!(flags & FOR_BITS)) return promote(type.dtype, TSR_F16);
    bool is_refused = type.dtype != TSR_BOOL || function == FN_SUBTRACT || function == FN_NEGATIVE;
    return is_refused ? type.dtype : TSR_I8;
}

bool tile_function_is_identity(enum tile_function function, tsr_dtype dtype) {
    if (function == FN_ABS) return dtype == TSR_BOOL || kind_of(dtype) == KIND_UNSIGNED;
    return !dtype_is_real(dtype) && (function == FN_ROUND || function == FN_FLOOR ||
                                     function == FN_CEIL || function == FN_TRUNC);
}

static bool is_zeros(value x) {
    if (x->op == TILE_BROADCAST) x = x->operands.at[0];
    return x->op == TILE_CONSTANT && !x->integer && x->real == 0;
}

/* `total += mma(a, b)` accumulates in `total`, which is what tensor cores do. */
static value accumulate(struct builder *b, value product, value total) {
    if (product->op != TILE_MMA || product->body != b->kernel->open ||
        !is_zeros(product->operands.at[2]) || !tile_type_equal(&product->type, &total->type))
        return NULL;
    value operands[] = {product->operands.at[0], product->operands.at[1], total};
    return build_node(b, (struct tile_node){.op = TILE_MMA, .type = product->type}, operands, 3);
}

static value simplify(struct builder *b, enum tile_function function, value x, value y) {
    if (function == FN_ADD) {
        value sum = accumulate(b, y, x);
        return sum ? sum : accumulate(b, x, y);
    }
    if (function != FN_POW || y->op != TILE_CONSTANT) return NULL;
    if (y->real == 2 || y->integer == 2) return MAP2(MULTIPLY, x, x);
    bool is_cube = y->real == 3 && dtype_is_c_floating(x->type.dtype);
    return is_cube ? MAP2(MULTIPLY, MAP2(MULTIPLY, x, x), x) : NULL;
}

value build_map(struct builder *b, enum tile_function function, value x, value y, value z) {
    if (b->kernel->error.kind) return x;
    value operands[] = {x, y, z};
    size_t count = z ? 3 : y ? 2 : 1, first = function == FN_WHERE;
    bool gives_bool = tile_functions[function].flags & GIVES_BOOL;
    tsr_tile_type type = type_of(operands[first]);
    for (size_t o = first + 1; o < count; o++)
        type = tile_promote(type, type_of(operands[o]));
    if (tile_function_is_identity(function, type.dtype)) return x;

    tsr_dtype dtype = tile_working_type(function, type);
    for (size_t o = 0; gives_bool && o < count; o++)
        if (overflows_comparison(operands[o], dtype)) dtype = promote(dtype, TSR_I64);
    tsr_coords shape = broadcast_shape(b, operands, count);
    bool weak = type.weak && x->weak;
    for (size_t o = 0; o < count; o++)
        operands[o] =
            build_fit(b, build_convert(b, operands[o], o < first ? TSR_BOOL : dtype), shape);
    if (b->kernel->error.kind) return x;

    value result = count == 2 ? simplify(b, function, operands[0], operands[1]) : NULL;
    struct tile_node node = {.op = TILE_MAP,
                             .type = {TYPE_VALUE, gives_bool ? TSR_BOOL : dtype, shape},
                             .function = tile_function_on(function, dtype)};
    if (!result) result = build_node(b, node, operands, count);
    result->weak = weak;
    return result;
}

/* ---- Functions that are composed of others ---- */

#define INTEGER(n) build_integer(b, n)
#define REAL(x) build_real(b, x)
#define CONVERT(x, dtype) build_convert(b, x, dtype)
#define BITCAST(x, dtype) build_unary(b, TILE_BITCAST, x, dtype, (x)->type.shape)
#define REFUSE_TYPE(text) BUILD_FAIL(b, TYPE, text)
typedef struct builder composer;

static value weak_false(struct builder *b) {
    value no = build_constant(b, TSR_BOOL, 0, 0);
    no->weak = true;
    return no;
}

#include "compiler/tile/composites.h"

int elementwise_arity(const char *name) {
    const struct composite *composite = find_composite(name);
    return composite ? composite->arity : tile_functions[find_function(name)].arity;
}

value build_elementwise(struct builder *b) {
    const struct composite *composite = find_composite(b->desc.name);
    const value *x = b->operands;
    return composite ? composite->compose(b, x[0], x[1], x[2])
                     : build_map(b, find_function(b->desc.name), x[0], x[1], x[2]);
}
