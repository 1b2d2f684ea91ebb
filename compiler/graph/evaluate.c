/* Lowers nodes to passes. passes.h describes them. */
#include "compiler/graph/make.h"
#include "compiler/graph/passes.h"

/* From print_loops.c. Conversions are by the result's type first, and products by whether their
 * second operand is transposed. */
extern map_loop *const precompiled_maps[FN_COUNT][DTYPE_COUNT];
extern map_loop *const precompiled_conversions[DTYPE_COUNT][DTYPE_COUNT];
extern fold_loop *const precompiled_folds[FN_COUNT][DTYPE_COUNT];
extern scan_loop *const precompiled_scans[FN_COUNT][DTYPE_COUNT];
extern product_loop *const precompiled_products[2][DTYPE_COUNT];

enum {
    SHORTEST_ROW = 32,  /* that is worth a call; shorter ones are copied together */
    LONGEST_FILL = 256, /* of a row that repeats one element */
};

static int64_t size_of(tsr_dtype dtype) {
    return (int64_t)dtype_table[dtype].size;
}

/* ---- Places ---- */

struct place place_dense(int base, int64_t offset, const tsr_coords *shape, tsr_dtype dtype) {
    struct place place = {base, .offset = offset};
    int64_t stride = size_of(dtype);
    for (int d = shape->count; d--; stride *= shape->at[d])
        place.strides[d] = stride;
    return place;
}

/* The first dimension from which on the elements are adjacent. */
static int dense_from(const struct place *place, const tsr_coords *shape, tsr_dtype dtype) {
    int64_t stride = size_of(dtype);
    int d = shape->count;
    while (d && (shape->at[d - 1] == 1 || place->strides[d - 1] == stride))
        stride *= shape->at[--d];
    return d;
}

bool place_is_dense(const struct place *place, const tsr_coords *shape, tsr_dtype dtype) {
    return !dense_from(place, shape, dtype);
}

struct place place_index(const struct place *place, const struct index_map *map) {
    struct place view = {place->base, .offset = place->offset};
    for (int d = 0; d < map->count; d++) {
        const struct index *index = &map->at[d];
        if (index->loop != LOOP_DATA) view.offset += index->offset * place->strides[d];
        if (index->loop >= 0) view.strides[index->loop] += index->step * place->strides[d];
    }
    return view;
}

static int64_t elements_between(const tsr_coords *shape, int first, int end) {
    int64_t count = 1;
    while (first < end)
        count *= shape->at[first++];
    return count;
}

/* It lasts until the next node. */
static struct place temporary(struct passes *passes, const tsr_coords *shape, tsr_dtype dtype) {
    size_t offset = passes->scratch_kept + passes->scratch_used;
    passes->scratch_used += round_up((size_t)(shape_elements(shape) * size_of(dtype)), 32);
    if (passes->scratch_used > passes->scratch_size) passes->scratch_size = passes->scratch_used;
    return place_dense(BASE_SCRATCH, (int64_t)offset, shape, dtype);
}

/* ---- Passes ---- */

/* The pass is valid until the next is added. */
static struct pass *reserve(struct passes *passes, enum pass_kind kind, size_t following) {
    size_t size = passes->size + sizeof(struct pass) + following;
    if (size > passes->room) {
        char *at = memory_resize(passes->is_borrowed ? NULL : passes->at, size, 2);
        passes->at = passes->is_borrowed ? memcpy(at, passes->at, passes->size) : at;
        passes->room = 2 * size;
        passes->is_borrowed = false;
    }
    struct pass *pass = (void *)(passes->at + passes->size);
    *pass = (struct pass){.kind = kind};
    return pass;
}

static void finish(struct passes *passes, struct pass *pass, size_t following) {
    pass->size = (int)(sizeof *pass + following);
    passes->size += (size_t)pass->size;
}

/* Adds a pass over a shape, whose loops are merged where they can be, and keep their order. */
static struct pass *add_pass(struct passes *passes, enum pass_kind kind, const tsr_coords *shape,
                             const struct place *places, int count) {
    struct pass *pass = reserve(passes, kind, TSR_MAX_AXES * sizeof *pass->loops);
    struct pass_loop *loops = pass->loops;
    int kept = 0;
    for (int o = 0; o < count; o++) {
        pass->bases[o] = places[o].base;
        pass->offsets[o] = places[o].offset;
    }
    for (int d = shape->count; d--;) {
        if (shape->at[d] == 1) continue;
        bool merges = kept > 0;
        for (int o = 0; merges && o < count; o++)
            merges = places[o].strides[d] == loops[kept - 1].extent * loops[kept - 1].strides[o];
        if (merges) {
            loops[kept - 1].extent *= shape->at[d];
            continue;
        }
        loops[kept] = (struct pass_loop){.extent = shape->at[d]};
        for (int o = 0; o < count; o++)
            loops[kept].strides[o] = places[o].strides[d];
        kept++;
    }
    pass->loop_count = kept;
    while (kept < 2)
        loops[kept++] = (struct pass_loop){.extent = 1};
    finish(passes, pass, (size_t)kept * sizeof *loops);
    return pass;
}

void passes_add_copy(struct passes *passes, tsr_dtype dtype, const tsr_coords *shape,
                     const struct place *to, const struct place *from) {
    if (!shape_elements(shape)) return;
    add_pass(passes, PASS_COPY, shape, (struct place[]){*to, *from}, 2)->element =
        (int)size_of(dtype);
}

/* The pass holds the number itself. */
static void add_fill(struct passes *passes, tsr_dtype dtype, const tsr_coords *shape,
                     const struct place *to, int64_t bits) {
    size_t offset = passes->size + offsetof(struct pass, folded.identity);
    struct pass *pass =
        add_pass(passes, PASS_COPY, shape,
                 (struct place[]){*to, {BASE_PASSES, .offset = (int64_t)offset}}, 2);
    pass->element = (int)size_of(dtype);
    pass->folded.identity = bits;
}

/* The elements, copied if need be so that they are adjacent from dimension `first` on. What is
 * repeated along the dimensions before that is copied once. */
static struct place packed(struct passes *passes, tsr_dtype dtype, const tsr_coords *shape,
                           const struct place *from, int first) {
    if (dense_from(from, shape, dtype) <= first) return *from;
    tsr_coords distinct = *shape;
    for (int d = 0; d < first; d++)
        if (!from->strides[d]) distinct.at[d] = 1;
    struct place to = temporary(passes, &distinct, dtype);
    passes_add_copy(passes, dtype, &distinct, &to, from);
    for (int d = 0; d < first; d++)
        if (!from->strides[d]) to.strides[d] = 0;
    return to;
}

/* ---- Elementwise operations ---- */

/* The result comes first. With no loop, it is a conversion to or from a narrow float. */
struct row_operands {
    map_loop *loop;
    int count;
    tsr_dtype types[PASS_OPERANDS];
    struct place places[PASS_OPERANDS];
};

static bool is_repeated(const struct place *place, const tsr_coords *shape) {
    for (int d = 0; d < shape->count; d++)
        if (place->strides[d] && shape->at[d] > 1) return false;
    return true;
}

static void add_rows(struct passes *passes, const tsr_coords *shape, struct row_operands *all);

/* A long row is cut up if it meets one number, so that few copies of that are made. */
static bool add_cut_row(struct passes *passes, const tsr_coords *shape,
                        const struct row_operands *all) {
    int64_t size = shape_elements(shape), rows = size / LONGEST_FILL;
    if (rows < 4) return false;
    unsigned repeated = 0;
    for (int o = 0; o < all->count; o++) {
        if (place_is_dense(&all->places[o], shape, all->types[o])) continue;
        if (!is_repeated(&all->places[o], shape) || !o) return false;
        repeated |= 1U << o;
    }
    if (!repeated) return false;
    struct row_operands cut = *all, rest = *all;
    tsr_coords grid = TSR_SHAPE(rows, LONGEST_FILL);
    for (int o = 0; o < all->count; o++) {
        int64_t stride = repeated >> o & 1 ? 0 : size_of(all->types[o]);
        cut.places[o].strides[0] = stride * LONGEST_FILL;
        cut.places[o].strides[1] = rest.places[o].strides[0] = stride;
        rest.places[o].offset += stride * rows * LONGEST_FILL;
        cut.places[o] = packed(passes, all->types[o], &grid, &cut.places[o], 1);
    }
    add_rows(passes, &grid, &cut);
    if (size % LONGEST_FILL) add_rows(passes, &TSR_SHAPE(size % LONGEST_FILL), &rest);
    return true;
}

static void add_rows(struct passes *passes, const tsr_coords *shape, struct row_operands *all) {
    if (add_cut_row(passes, shape, all)) return;
    int first = dense_from(all->places, shape, all->types[0]);
    for (int o = 1; o < all->count; o++) {
        int own = dense_from(&all->places[o], shape, all->types[o]);
        if (own > first && elements_between(shape, own, shape->count) >= SHORTEST_ROW) first = own;
    }
    for (int o = 1; o < all->count; o++)
        all->places[o] = packed(passes, all->types[o], shape, &all->places[o], first);
    struct pass *pass =
        add_pass(passes, all->loop ? PASS_MAP : PASS_CONVERT, shape, all->places, all->count);
    pass->map = all->loop;
    pass->types.to = all->types[0];
    pass->types.from = all->types[1];
}

static struct place as_f32(struct passes *passes, tsr_dtype dtype, const tsr_coords *shape,
                           const struct place *from);

static void add_conversion(struct passes *passes, const tsr_coords *shape, tsr_dtype to_type,
                           const struct place *to, tsr_dtype from_type, const struct place *from) {
    struct row_operands all = {NULL, 2, {to_type, from_type}, {*to, *from}};
    if (is_narrow(from_type) && !dtype_is_real(to_type)) {
        all.places[1] = as_f32(passes, from_type, shape, from);
        all.types[1] = TSR_F32;
    }
    all.loop = precompiled_conversions[to_type][all.types[1]];
    add_rows(passes, shape, &all);
}

/* Other types than narrow floats stay as they are. */
static struct place as_f32(struct passes *passes, tsr_dtype dtype, const tsr_coords *shape,
                           const struct place *from) {
    if (!is_narrow(dtype)) return *from;
    struct place to = temporary(passes, shape, TSR_F32);
    add_conversion(passes, shape, TSR_F32, &to, dtype, from);
    return to;
}

static void add_map(struct passes *passes, const struct expr *x, const struct place *places) {
    const struct place *result = &places[x->input_count];
    if (x->input_count < 1) __builtin_unreachable();
    struct row_operands all;
    all.count = x->input_count + 1;
    all.types[0] = widened(x->dtype);
    all.places[0] = is_narrow(x->dtype) ? temporary(passes, &x->shape, TSR_F32) : *result;
    for (int i = 0; i < x->input_count; i++) {
        const struct expr *input = x->inputs[i];
        struct place *place = &all.places[i + 1];
        all.types[i + 1] = widened(input->dtype);
        *place = as_f32(passes, input->dtype, &input->shape, &places[i]);
        if (!input->shape.count) memset(place->strides, 0, sizeof place->strides);
    }
    all.loop = precompiled_maps[x->function][widened(x->inputs[x->input_count - 1]->dtype)];
    add_rows(passes, &x->shape, &all);
    if (is_narrow(x->dtype))
        add_conversion(passes, &x->shape, x->dtype, result, TSR_F32, &all.places[0]);
}

/* These only move bits. A complex number is two parts side by side. */
static void add_move(struct passes *passes, const struct expr *x, const struct place *places) {
    struct place to = places[x->input_count], from = places[0];
    tsr_dtype moved = x->op == EXPR_COMPLEX ? x->inputs[0]->dtype : x->dtype;
    if (x->op == EXPR_IMAG) from.offset += size_of(moved);
    passes_add_copy(passes, moved, &x->shape, &to, &from);
    to.offset += size_of(moved);
    if (x->op == EXPR_COMPLEX) passes_add_copy(passes, moved, &x->shape, &to, &places[1]);
}

/* ---- Reductions and scans ---- */

static int64_t identity_bits(enum tile_function function, tsr_dtype dtype) {
    struct tile_number identity = tile_identity(function, dtype);
    if (dtype_is_real(dtype)) dtype_table[dtype].from_doubles(&identity.integer, &identity.real, 1);
    return identity.integer;
}

/* The last dimensions, if they are reduced, are folded as rows. Any others are added in order. */
static void add_reduction(struct passes *passes, const struct expr *x, const struct place *places) {
    tsr_coords shape = x->inputs[0]->shape;
    struct index_map map = expr_result_map(x, 0);
    struct place from = places[0], result = place_index(&places[1], &map);
    int64_t identity = identity_bits(x->function, x->dtype);
    int first = shape.count;
    while (first && (x->axes >> (first - 1) & 1 || shape.at[first - 1] == 1))
        first--;
    int64_t length = elements_between(&shape, first, shape.count);
    bool has_others = elements_between(&shape, 0, first) != x->size;
    if (length > 1) {
        from = packed(passes, x->dtype, &shape, &from, first);
        shape.count = first;
        struct place to = has_others ? temporary(passes, &shape, x->dtype) : result;
        struct pass *pass = add_pass(passes, PASS_FOLD, &shape, (struct place[]){to, from}, 2);
        pass->fold = precompiled_folds[x->function][x->dtype];
        pass->folded.identity = identity;
        pass->folded.length = length;
        if (!has_others) return;
        from = to;
    }
    add_fill(passes, x->dtype, &x->shape, &places[1], identity);
    add_rows(passes, &shape,
             &(struct row_operands){precompiled_maps[x->function][x->dtype],
                                    3,
                                    {x->dtype, x->dtype, x->dtype},
                                    {result, result, from}});
}

/* It scans the elements where they are. */
static void add_scan(struct passes *passes, enum tile_function function, tsr_dtype dtype,
                     const tsr_coords *shape, int axis, const struct place *place) {
    struct pass *pass = add_pass(passes, PASS_SCAN, &SCALAR_SHAPE, place, 1);
    pass->scan = precompiled_scans[function][dtype];
    pass->extents[0] = elements_between(shape, 0, axis);
    pass->extents[1] = shape->at[axis];
    pass->extents[2] = elements_between(shape, axis + 1, shape->count);
}

static void add_iota(struct passes *passes, const struct expr *x, const struct place *result) {
    add_fill(passes, TSR_I64, &x->shape, result, 1);
    add_fill(passes, TSR_I64, &SCALAR_SHAPE, result, 0);
    add_scan(passes, FN_ADD, TSR_I64, &x->shape, 0, result);
}

/* ---- Products ---- */

/* The same elements, with the dimensions in the order of three sets of loops. */
static struct place arranged(const struct place *place, const struct index_map *map,
                             const struct loops *loops, const uint32_t *sets, tsr_coords *shape) {
    struct place result = {place->base, .offset = place->offset};
    shape->count = 0;
    for (int s = 0; s < 3; s++)
        for (uint32_t left = sets[s]; left; left &= left - 1) {
            int loop = __builtin_ctz(left), d = 0;
            while (map->at[d].loop != loop)
                d++;
            result.strides[shape->count] = place->strides[d];
            shape->at[shape->count++] = loops->extents[loop];
        }
    return result;
}

static int64_t iterations(const struct loops *loops, uint32_t set) {
    int64_t count = 1;
    for (; set; set &= set - 1)
        count *= loops->extents[__builtin_ctz(set)];
    return count;
}

/* Each operand becomes a batch of dense matrices. A long sum goes by dot products, which are the
 * more accurate. */
static void add_product(struct passes *passes, const struct expr *x, const struct place *places) {
    struct loops loops = expr_loops(x);
    uint32_t left = index_map_loops(&x->maps[0]), right = index_map_loops(&x->maps[1]);
    uint32_t summed = loops.reduced, batch = left & right & ~summed;
    uint32_t rows = left & ~right, columns = right & ~left;
    int64_t m = iterations(&loops, rows), n = iterations(&loops, columns);
    int64_t k = iterations(&loops, summed);
    bool by_dots = n == 1 || k > 8 * n || !dtype_is_real(x->dtype);
    const uint32_t orders[][3] = {{batch, rows, summed},
                                  {batch, by_dots ? columns : summed, by_dots ? summed : columns},
                                  {batch, rows, columns}};
    int batch_dims = __builtin_popcount(batch);
    struct place operands[3];
    tsr_coords shape;
    for (int i = 0; i < 2; i++) {
        struct place place = arranged(&places[i], &x->maps[i], &loops, orders[i], &shape);
        place = as_f32(passes, x->inputs[i]->dtype, &shape, &place);
        operands[i + 1] = packed(passes, x->dtype, &shape, &place, batch_dims);
    }
    struct index_map map = index_map_identity(x->shape.count);
    struct place result = arranged(&places[2], &map, &loops, orders[2], &shape);
    bool is_direct = dense_from(&result, &shape, x->dtype) <= batch_dims;
    operands[0] = is_direct ? result : temporary(passes, &shape, x->dtype);
    tsr_coords batches = shape;
    batches.count = batch_dims;
    struct pass *pass = add_pass(passes, PASS_PRODUCT, &batches, operands, 3);
    pass->product = precompiled_products[by_dots][x->dtype];
    memcpy(pass->extents, (int64_t[]){m, n, k}, sizeof pass->extents);
    if (!is_direct) passes_add_copy(passes, x->dtype, &shape, &result, &operands[0]);
}

/* ---- Indexing ---- */

static void copy_base(struct passes *passes, const struct expr *x, const struct place *places) {
    const struct place *result = &places[x->input_count];
    if (result->base != places->base || result->offset != places->offset)
        passes_add_copy(passes, x->dtype, &x->shape, result, places);
}

/* Where the indices point, in bytes. They are not repeated along loops that no index follows. */
static struct place add_offsets(struct passes *passes, const struct expr *x,
                                const struct place *places, const struct place *indexed,
                                const tsr_coords *loops) {
    const struct index_map *map = x->maps;
    tsr_coords distinct = {.count = loops->count};
    for (int l = 0; l < loops->count; l++) {
        distinct.at[l] = 1;
        for (int d = 0; d < map->count; d++)
            if (map->at[d].loop == LOOP_DATA && places[map->at[d].offset].strides[l])
                distinct.at[l] = loops->at[l];
    }
    struct place offsets = temporary(passes, &distinct, TSR_I64);
    bool adds = false;
    for (int d = 0; d < map->count; d++) {
        if (map->at[d].loop != LOOP_DATA) continue;
        struct pass *pass = add_pass(passes, PASS_OFFSETS, &distinct,
                                     (struct place[]){offsets, places[map->at[d].offset]}, 2);
        pass->x = x;
        pass->indexed.extent = x->inputs[0]->shape.at[d];
        pass->indexed.stride = indexed->strides[d];
        pass->indexed.dim = d;
        pass->indexed.adds = adds;
        adds = true;
    }
    if (!adds) add_fill(passes, TSR_I64, &distinct, &offsets, 0);
    for (int l = 0; l < loops->count; l++)
        if (distinct.at[l] == 1) offsets.strides[l] = 0;
    return offsets;
}

static void add_indexed(struct passes *passes, const struct expr *x, const struct place *places) {
    bool gathers = x->op == EXPR_GATHER;
    const struct place *result = &places[x->input_count], *indexed = gathers ? places : result;
    const tsr_coords *loops = gathers ? &x->shape : &x->inputs[1]->shape;
    if (!gathers) copy_base(passes, x, places);
    struct place operands[] = {gathers ? *result : places[1], place_index(indexed, x->maps),
                               add_offsets(passes, x, places, indexed, loops)};
    struct pass *pass = add_pass(passes, gathers ? PASS_GATHER : PASS_SCATTER, loops, operands, 3);
    pass->element = (int)size_of(x->dtype);
    pass->map = x->function ? precompiled_maps[x->function][x->dtype] : NULL;
}

/* ---- Nodes ---- */

static void add_call(struct passes *passes, const struct expr *x, const struct place *places) {
    size_t count = (size_t)x->input_count + (size_t)x->call->result_count;
    struct place room =
        temporary(passes, &TSR_SHAPE((int64_t)(count * sizeof(tsr_strided))), TSR_U8);
    struct pass *pass = reserve(passes, PASS_CALL, count * sizeof *places);
    pass->x = x;
    pass->bases[0] = room.base;
    pass->offsets[0] = room.offset;
    memcpy(pass->loops, places, count * sizeof *places);
    finish(passes, pass, count * sizeof *places);
}

void passes_add_node(struct passes *passes, const struct expr *x, const struct place *places) {
    const struct place *result = &places[x->input_count];
    struct place place;
    passes->scratch_used = 0;
    switch (x->op) {
    case EXPR_IOTA:
        add_iota(passes, x, result);
        break;
    case EXPR_MAP:
        add_map(passes, x, places);
        break;
    case EXPR_VIEW:
        place = place_index(places, x->maps);
        passes_add_copy(passes, x->dtype, &x->shape, result, &place);
        break;
    case EXPR_RESHAPE:
        place = place_dense(result->base, result->offset, &x->inputs[0]->shape, x->dtype);
        passes_add_copy(passes, x->dtype, &x->inputs[0]->shape, &place, places);
        break;
    case EXPR_UPDATE:
        copy_base(passes, x, places);
        place = place_index(result, x->maps);
        passes_add_copy(passes, x->dtype, &x->inputs[1]->shape, &place, &places[1]);
        break;
    case EXPR_GATHER:
    case EXPR_SCATTER:
        add_indexed(passes, x, places);
        break;
    case EXPR_REDUCE:
        add_reduction(passes, x, places);
        break;
    case EXPR_CONTRACT:
        add_product(passes, x, places);
        break;
    case EXPR_SCAN:
        passes_add_copy(passes, x->dtype, &x->shape, result, places);
        add_scan(passes, x->function, x->dtype, &x->shape, __builtin_ctz(x->axes), result);
        break;
    case EXPR_CALL:
        add_call(passes, x, places);
        break;
    default:
        if (x->op == EXPR_CONVERT && x->dtype != x->inputs[0]->dtype)
            add_conversion(passes, &x->shape, x->dtype, result, x->inputs[0]->dtype, places);
        else
            add_move(passes, x, places);
    }
}

struct place place_of_memory(const tsr_strided *memory) {
    int64_t offset = (int64_t)(uintptr_t)memory->data;
    if (!memory->strides.count)
        return place_dense(BASE_ABSOLUTE, offset, &memory->shape, memory->dtype);
    struct place place = {BASE_ABSOLUTE, .offset = offset};
    for (int d = 0; d < memory->strides.count; d++)
        place.strides[d] = memory->strides.at[d] * size_of(memory->dtype);
    return place;
}

tsr_status expr_evaluate(const struct expr *x, const tsr_strided *inputs,
                         const tsr_strided *results, struct error *error) {
    if (x->op == EXPR_CALL) {
        FP_DEFAULT_SCOPE;
        return x->call->kind->evaluate(x->call, inputs, results, error);
    }
    struct place places[2 + TSR_MAX_AXES + 1];
    int count = 0;
    for (; count < x->input_count; count++)
        places[count] = place_of_memory(&inputs[count]);
    places[count] = place_of_memory(results);
    _Alignas(struct pass) char room[2048];
    struct passes passes = {room, .room = sizeof room, .is_borrowed = true};
    passes_add_node(&passes, x, places);
    bool has_failed = passes_run(&passes, (uintptr_t[BASE_COUNT]){0}, error);
    passes_free(&passes);
    return has_failed ? TSR_ERROR_ARGUMENT : TSR_OK;
}
