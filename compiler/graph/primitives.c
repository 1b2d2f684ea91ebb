/* The primitives' builders, which check operands, convert them, and take complex numbers apart. */
#include "compiler/graph/make.h"

#include <inttypes.h>

#define RE(x) expr_real_part(b, x)
#define IM(x) expr_imag_part(b, x)

/* ---- Axes ---- */

int expr_axis(struct expr_builder *b, int64_t axis, int dims) {
    if (axis < -dims || axis >= dims)
        EXPR_FAIL(INDEX, "axis %" PRId64 " is out of range for %d dimension%s", axis, dims,
                  plural(dims));
    return (int)(axis < 0 ? axis + dims : axis);
}

unsigned expr_axes(struct expr_builder *b, const tsr_coords *axes, int dims) {
    unsigned set = 0;
    for (int a = 0; a < axes->count; a++) {
        unsigned bit = 1U << expr_axis(b, axes->at[a], dims);
        if (set & bit) EXPR_FAIL(VALUE, "the axes %s repeat one", coords_text(axes).text);
        set |= bit;
    }
    return set;
}

/* ---- Leaves ---- */

expr expr_from_host(struct expr_builder *b, const tsr_strided *values, unsigned flags) {
    struct expr x = {.flags = flags, .dtype = values->dtype, .shape = values->shape};
    x.size = expr_count(b, &x.shape, x.dtype);
    tsr_strided copy = {.dtype = x.dtype, .shape = x.shape};
    expr leaf = expr_new_leaf(b, &x, &copy.data);
    if (x.size == 1)
        memcpy(copy.data, values->data, expr_bytes(leaf));
    else
        tsr_strided_copy(&copy, values);
    return leaf;
}

expr expr_from_buffer(struct expr_builder *b, struct buffer *buffer) {
    struct expr x = {.dtype = buffer->dtype, .shape = form_shape(&buffer->form)};
    x.size = shape_elements(&x.shape);
    expr leaf = expr_new(b, &x, 0, NULL);
    expr_set_buffer(leaf, buffer);
    return leaf;
}

expr expr_parameter(struct expr_builder *b, int number, tsr_dtype dtype, tsr_coords shape,
                    const struct sharding *sharding, unsigned flags) {
    struct expr x = {.op = EXPR_PARAMETER,
                     .flags = (flags & EXPR_IS_WEAK) | EXPR_IS_TRACED,
                     .dtype = dtype,
                     .shape = shape,
                     .size = expr_count(b, &shape, dtype),
                     .number = number,
                     .sharding = sharding};
    return expr_new(b, &x, 0, NULL);
}

static expr weak_literal(struct expr_builder *b, tsr_dtype dtype, void *value) {
    return expr_from_host(b, &(tsr_strided){value, .dtype = dtype}, EXPR_IS_LITERAL | EXPR_IS_WEAK);
}

expr expr_integer(struct expr_builder *b, int64_t value) {
    return weak_literal(b, TSR_I64, &value);
}

expr expr_real(struct expr_builder *b, double value) {
    return weak_literal(b, TSR_F64, &value);
}

expr expr_bool(struct expr_builder *b, bool value) {
    return weak_literal(b, TSR_BOOL, &value);
}

expr expr_identity(struct expr_builder *b, enum tile_function function, tsr_dtype dtype) {
    struct tile_number identity = tile_identity(function, dtype);
    if (dtype_is_real(dtype)) return expr_convert(b, expr_real(b, identity.real), dtype);
    tsr_strided integer = {&identity.integer, .dtype = TSR_I64};
    return expr_convert(b, expr_from_host(b, &integer, EXPR_IS_LITERAL), dtype);
}

expr expr_iota(struct expr_builder *b, int64_t count) {
    return expr_make(b, (struct expr){.op = EXPR_IOTA, .dtype = TSR_I64, .shape = {1, {count}}});
}

/* ---- Types ---- */

static void check_fit(struct expr_builder *b, const struct expr *x, tsr_dtype dtype) {
    if (!(x->flags & EXPR_IS_WEAK) || !dtype_is_integer(x->dtype) || !dtype_is_integer(dtype) ||
        x->dtype == dtype)
        return;
    expr_would_inspect(b, x);
    if (!x->data) return;
    int64_t value = dtype_read_integer(x->dtype, x->data);
    if (x->dtype == TSR_U64 && value < 0)
        EXPR_FAIL(OVERFLOW, "%" PRIu64 " does not fit in %s", value, dtype_table[dtype].name);
    if (!tile_dtype_holds(dtype, value))
        EXPR_FAIL(OVERFLOW, "%" PRId64 " does not fit in %s", value, dtype_table[dtype].name);
}

expr expr_convert(struct expr_builder *b, expr x, tsr_dtype dtype) {
    if (x->dtype == dtype && !(x->flags & EXPR_IS_WEAK)) return x;
    if (dtype_is_complex(dtype)) {
        tsr_dtype part = dtype_table[dtype].part;
        return expr_complex(b, expr_convert(b, RE(x), part), expr_convert(b, IM(x), part));
    }
    if (dtype_is_complex(x->dtype)) {
        if (dtype == TSR_BOOL)
            return EXPR2(OR, expr_convert(b, RE(x), dtype), expr_convert(b, IM(x), dtype));
        EXPR_FAIL(TYPE, "cannot convert %s to %s; take its real part first",
                  dtype_table[x->dtype].name, dtype_table[dtype].name);
    }
    check_fit(b, x, dtype);
    return expr_make(b, PROTOTYPE(EXPR_CONVERT, dtype, x->shape, x));
}

expr expr_coerce(struct expr_builder *b, expr x, tsr_dtype dtype) {
    return x->dtype == dtype ? x : expr_convert(b, x, dtype);
}

expr expr_bitcast(struct expr_builder *b, expr x, tsr_dtype dtype) {
    if (dtype_table[dtype].size != dtype_table[x->dtype].size || dtype == TSR_BOOL ||
        dtype_is_complex(dtype) || dtype_is_complex(x->dtype))
        EXPR_FAIL(TYPE, "cannot read the bits of %s as %s", dtype_table[x->dtype].name,
                  dtype_table[dtype].name);
    return expr_make(b, PROTOTYPE(EXPR_BITCAST, dtype, x->shape, x));
}

expr expr_complex(struct expr_builder *b, expr real, expr imaginary) {
    expr parts[] = {real, imaginary};
    tsr_dtype dtype = expr_common_type(parts, 2);
    dtype = dtype_is_real(dtype) ? widened(dtype) : TSR_F64;
    tsr_coords shape = expr_common_shape(b, parts, 2);
    for (int p = 0; p < 2; p++)
        parts[p] = expr_broadcast(b, expr_coerce(b, parts[p], dtype), shape);
    struct expr x = PROTOTYPE(EXPR_COMPLEX, complex_of(dtype), shape, parts[0], parts[1]);
    x.flags = real->flags & imaginary->flags & EXPR_IS_WEAK;
    return expr_make(b, x);
}

static expr part_of(struct expr_builder *b, expr z, enum expr_op op) {
    struct expr x = PROTOTYPE(op, dtype_table[z->dtype].part, z->shape, z);
    x.flags = z->flags & EXPR_IS_WEAK;
    return expr_make(b, x);
}

expr expr_real_part(struct expr_builder *b, expr x) {
    return dtype_is_complex(x->dtype) ? part_of(b, x, EXPR_REAL) : x;
}

expr expr_imag_part(struct expr_builder *b, expr x) {
    return dtype_is_complex(x->dtype) ? part_of(b, x, EXPR_IMAG)
                                      : expr_full(b, 0, x->dtype, x->shape);
}

/* Makes an operation that is linear in its first one or two inputs, part by part if need be. */
static expr make_linear(struct expr_builder *b, struct expr x, int count) {
    if (!dtype_is_complex(x.dtype)) return expr_make(b, x);
    expr whole[2], parts[2];
    memcpy(whole, x.inputs, (size_t)count * sizeof(expr));
    x.dtype = dtype_table[x.dtype].part;
    for (int p = 0; p < 2; p++) {
        for (int i = 0; i < count; i++)
            x.inputs[i] = p ? IM(whole[i]) : RE(whole[i]);
        parts[p] = expr_make(b, x);
    }
    return expr_complex(b, parts[0], parts[1]);
}

/* ---- Indexing ---- */

/* Checks that a map stays within `indexed` for loops of these extents, and clears unused steps. */
static struct index_map checked_map(struct expr_builder *b, const struct index_map *given,
                                    const tsr_coords *indexed, const tsr_coords *loops) {
    struct index_map map = *given;
    if (!expr_count(b, loops, TSR_U8)) return map;
    for (int d = 0; d < map.count; d++) {
        struct index *index = &map.at[d];
        if (index->loop < 0) index->step = 0;
        if (index->loop >= 0 && loops->at[index->loop] == 1) index->step = 1;
        if (index->loop >= 0 && !index->step) index->loop = LOOP_NONE;
        int64_t first = index->loop == LOOP_DATA ? 0 : index->offset;
        int64_t last = first + (index->loop < 0 ? 0 : index->step * (loops->at[index->loop] - 1));
        int64_t worst = first < 0 || first >= indexed->at[d] ? first : last;
        if (worst < 0 || worst >= indexed->at[d])
            EXPR_FAIL(INDEX, "index %" PRId64 " is out of range for axis %d, of length %" PRId64,
                      worst, d, indexed->at[d]);
    }
    return map;
}

expr expr_view(struct expr_builder *b, expr x, tsr_coords shape, const struct index_map *map) {
    struct index_map checked = checked_map(b, map, &x->shape, &shape);
    struct expr view = PROTOTYPE(EXPR_VIEW, x->dtype, shape, x);
    view.maps = &checked;
    return make_linear(b, view, 1);
}

expr expr_reshape(struct expr_builder *b, expr x, tsr_coords shape) {
    tsr_coords known = shape;
    int unknown = -1;
    for (int d = 0; d < shape.count && d < TSR_MAX_AXES && unknown < 0; d++)
        if (shape.at[d] == -1) known.at[unknown = d] = 1;
    int64_t count = expr_count(b, &known, x->dtype);
    if (unknown < 0 ? count != x->size : !count || x->size % count)
        EXPR_FAIL(VALUE, "cannot reshape a tensor of shape %s to %s", coords_text(&x->shape).text,
                  coords_text(&shape).text);
    if (unknown >= 0) known.at[unknown] = x->size / count;
    if (shape_equal(&known, &x->shape)) return x;
    return make_linear(b, PROTOTYPE(EXPR_RESHAPE, x->dtype, known, x), 1);
}

/* On a diagonal, one loop indexes several dimensions. This gives all but the first of those an
 * index tensor in its place, and returns their number. */
static int index_diagonals(struct expr_builder *b, struct index_map *map, const tsr_coords *loops,
                           expr *indices) {
    int count = 0;
    unsigned seen = 0;
    for (struct index *index = map->at; index < map->at + map->count; index++) {
        if (index->loop < 0 || loops->at[index->loop] < 2) continue;
        unsigned bit = 1U << index->loop;
        if (seen & bit) {
            struct index_map along = {1, {*index}};
            int64_t last = index->offset + index->step * (loops->at[index->loop] - 1);
            expr places = expr_iota(b, max64(index->offset, last) + 1);
            indices[count] = expr_view(b, places, *loops, &along);
            *index = (struct index){LOOP_DATA, count++, 0};
        }
        seen |= bit;
    }
    return count;
}

expr expr_update(struct expr_builder *b, expr base, expr x, const struct index_map *map) {
    struct index_map checked = checked_map(b, map, &base->shape, &x->shape);
    expr indices[TSR_MAX_AXES];
    int count = x->size ? index_diagonals(b, &checked, &x->shape, indices) : 0;
    if (count) return expr_scatter(b, base, x, &checked, indices, count, FN_NONE);
    struct expr update =
        PROTOTYPE(EXPR_UPDATE, base->dtype, base->shape, base, expr_convert(b, x, base->dtype));
    update.maps = &checked;
    return make_linear(b, update, 2);
}

/* The indices are i64. A view of them may repeat each many times, so it is walked once only. */
static void check_indices(struct expr_builder *b, const tsr_strided *indices, const int64_t *at,
                          int inner, int dim, int64_t extent) {
    if (inner == indices->shape.count) {
        if (*at < -extent || *at >= extent)
            EXPR_FAIL(INDEX, "index %" PRId64 " is out of range for axis %d, of length %" PRId64,
                      *at, dim, extent);
        return;
    }
    int64_t stride = indices->strides.at[inner];
    for (int64_t i = 0; i < min64(indices->shape.at[inner], stride ? INT64_MAX : 1); i++)
        check_indices(b, indices, at + i * stride, inner + 1, dim, extent);
}

/* Makes a gather or a scatter, whose inputs so far are the tensors that are not indices. */
static expr make_indexed(struct expr_builder *b, struct expr x, const tsr_coords *loops,
                         const struct index_map *map, const expr *indices, int count) {
    int tensors = x.input_count;
    expr inputs[2 + TSR_MAX_AXES];
    memcpy(inputs, x.inputs, (size_t)tensors * sizeof(expr));
    struct index_map checked = checked_map(b, map, &inputs[0]->shape, loops);
    for (int d = 0; d < checked.count; d++)
        if (checked.at[d].loop == LOOP_DATA) checked.at[d].offset += tensors;
    for (int i = 0; i < count; i++) {
        expr index = indices[i];
        if (!dtype_is_integer(index->dtype))
            EXPR_FAIL(INDEX, "indices must be integers, not %s", dtype_table[index->dtype].name);
        if (index->dtype == TSR_U64) index = EXPR2(MINIMUM, index, expr_integer(b, INT64_MAX));
        inputs[x.input_count++] = expr_broadcast(b, expr_convert(b, index, TSR_I64), *loops);
    }
    x.inputs = inputs;
    x.maps = &checked;
    expr made = make_linear(b, x, tensors);
    tsr_strided known;
    for (int d = 0; !made->data && d < checked.count; d++)
        if (checked.at[d].loop == LOOP_DATA && expr_on_host(inputs[checked.at[d].offset], &known))
            check_indices(b, &known, known.data, 0, d, inputs[0]->shape.at[d]);
    return made;
}

expr expr_gather(struct expr_builder *b, expr x, tsr_coords shape, const struct index_map *map,
                 const expr *indices, int count) {
    return make_indexed(b, PROTOTYPE(EXPR_GATHER, x->dtype, shape, x), &shape, map, indices, count);
}

expr expr_scatter(struct expr_builder *b, expr base, expr x, const struct index_map *map,
                  const expr *indices, int count, enum tile_function function) {
    tsr_dtype dtype = base->dtype;
    if (dtype_is_complex(dtype) && function && function != FN_ADD)
        EXPR_FAIL(TYPE, "complex numbers cannot be scattered by %s", tile_functions[function].name);
    if (function && is_narrow(dtype)) {
        expr wide = expr_convert(b, base, TSR_F32);
        return expr_convert(b, expr_scatter(b, wide, x, map, indices, count, function), dtype);
    }
    struct expr scatter =
        PROTOTYPE(EXPR_SCATTER, dtype, base->shape, base, expr_convert(b, x, dtype));
    scatter.function = tile_function_on(function, dtype);
    return make_indexed(b, scatter, &x->shape, map, indices, count);
}

/* ---- Reductions and scans ---- */

/* Each step multiplies by the partial products that lie twice as far back. */
static expr complex_products(struct expr_builder *b, expr z, int axis) {
    for (int64_t distance = 1; distance < z->shape.at[axis]; distance *= 2)
        z = EXPR2(MULTIPLY, z, expr_shift(b, z, axis, distance, expr_integer(b, 1)));
    return z;
}

static expr complex_product(struct expr_builder *b, expr z, unsigned axes) {
    for (int d = 0; d < z->shape.count; d++) {
        int64_t length = z->shape.at[d];
        if (!(axes >> d & 1)) continue;
        tsr_coords shape = z->shape;
        shape.at[d] = 1;
        z = length ? expr_slice(b, complex_products(b, z, d), d, length - 1, 1, 1)
                   : expr_full(b, 1, z->dtype, shape);
    }
    return expr_squeeze(b, z, axes);
}

static expr make_fold(struct expr_builder *b, enum expr_op op, expr x, enum tile_function function,
                      unsigned axes, tsr_coords shape) {
    tsr_dtype dtype = widened(x->dtype);
    function = tile_function_on(function, dtype);
    if (dtype_is_complex(dtype) ? function != FN_ADD
                                : !(tile_functions[function].flags >> kind_of(dtype) & 1))
        EXPR_FAIL(TYPE, "%s cannot take %s", tile_functions[function].name,
                  dtype_table[dtype].name);
    struct expr fold = PROTOTYPE(op, dtype, shape, expr_convert(b, x, dtype));
    fold.function = function;
    fold.axes = axes;
    return expr_convert(b, make_linear(b, fold, 1), x->dtype);
}

expr expr_reduce(struct expr_builder *b, expr x, enum tile_function function, unsigned axes) {
    if (dtype_is_complex(x->dtype) && function == FN_MULTIPLY) return complex_product(b, x, axes);
    tsr_coords shape = {0};
    bool combines = false;
    for (int d = 0; d < x->shape.count; d++) {
        if (!(axes >> d & 1)) shape.at[shape.count++] = x->shape.at[d];
        combines |= axes >> d & 1 && x->shape.at[d] != 1;
    }
    axes &= (1U << x->shape.count) - 1;
    return combines ? make_fold(b, EXPR_REDUCE, x, function, axes, shape)
                    : expr_squeeze(b, x, axes);
}

expr expr_scan(struct expr_builder *b, expr x, enum tile_function function, int axis) {
    if (x->shape.at[axis] == 1) return x;
    if (dtype_is_complex(x->dtype) && function == FN_MULTIPLY) return complex_products(b, x, axis);
    return make_fold(b, EXPR_SCAN, x, function, 1U << axis, x->shape);
}

/* ---- Layouts and marks ---- */

expr expr_shard(struct expr_builder *b, expr x, const struct sharding *sharding) {
    struct expr shard = PROTOTYPE(EXPR_SHARD, x->dtype, x->shape, x);
    shard.sharding = sharding;
    return expr_make(b, shard);
}

static expr make_mark(struct expr_builder *b, expr x, enum mark mark, struct expr_tape *tape) {
    struct expr marked = PROTOTYPE(EXPR_MARK, x->dtype, x->shape, x);
    marked.flags = x->flags & EXPR_IS_WEAK;
    marked.number = (int)mark;
    marked.tape = tape;
    return expr_make(b, marked);
}

expr expr_mark(struct expr_builder *b, expr x, enum mark mark) {
    if (mark == MARK_STOP_GRADIENT && !(x->flags & (EXPR_IS_TRACED | EXPR_IS_TRACKED))) return x;
    return make_mark(b, x, mark, NULL);
}

expr expr_variable(struct expr_builder *b, expr x, struct expr_tape *tape) {
    return make_mark(b, x, MARK_VARIABLE, x->tape ?: tape);
}
