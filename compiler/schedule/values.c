/* Reads a function into values, and rewrites its sums once their layouts are known. */
#include "compiler/schedule/schedule.h"

#include <math.h>

enum { MOST_FREE_OPERATIONS = 24, MOST_REPEATED_OPERATIONS = 4, LEAST_SPREAD = 8 };
enum { LEAST_PARTS = 4, MOST_PARTS = 256 };

void *schedule_take(struct schedule *s, size_t count, size_t size) {
    return memset(arena_take(&s->arena, count * size, _Alignof(max_align_t), 0), 0, count * size);
}

struct loops loops_over(const tsr_coords *shape) {
    struct loops loops = {.count = shape->count};
    memcpy(loops.extents, shape->at, sizeof shape->at);
    return loops;
}

uint32_t loops_nonunit(const struct loops *loops) {
    uint32_t set = 0;
    for (int l = 0; l < loops->count; l++)
        set |= (uint32_t)(loops->extents[l] != 1) << l;
    return set;
}

tsr_op value_operator(const struct value *v) {
    if (!value_is_fold(v)) return TSR_SUM;
    bool ignores_nans = v->function == FN_FMIN || v->function == FN_FMAX;
    for (tsr_op op = TSR_MAX; op && !ignores_nans; op--)
        if (tile_function_of_op(op, v->dtype) == v->function && op_fold(op, v->dtype)) return op;
    return 0;
}

double extents_product(const int64_t *extents, uint32_t loops) {
    double count = 1;
    EACH_BIT(l, loops)
        count *= (double)extents[l];
    return count;
}

uint32_t own_loops(const struct value *v, int input) {
    return index_map_loops(&v->maps[input]) & ~index_map_loops(&v->maps[!input]) &
           loops_nonunit(&v->loops);
}

static bool reads(const struct value *x, const struct value *base, int *budget) {
    if (x == base) return true;
    if (x->number < base->number || x->op == EXPR_CONTRACT || x->op == EXPR_RESULT) return false;
    for (int i = 0; i < x->input_count && --*budget > 0; i++)
        if (x->inputs[i] && reads(x->inputs[i], base, budget)) return true;
    return false;
}

bool value_reads(const struct value *x, const struct value *base) {
    return reads(x, base, &(int){64});
}

/* ---- Reading ---- */

static struct value *append(struct schedule *s, struct value *v) {
    v->number = (int)s->values.count;
    VEC_PUSH(&s->values, v);
    return v;
}

static void set_nominal_shape(struct value *v, tsr_coords shape) {
    v->nominal_shape = shape;
    v->nominal_size = extents_product(shape.at, (1U << shape.count) - 1);
}

static void loop_over(struct value *v, const struct value *like) {
    v->loops = loops_over(&like->shape);
    memcpy(v->nominal_loops, like->nominal_shape.at, sizeof like->nominal_shape.at);
}

/* The maps of elementwise inputs. Nearly all values have these, so they share them. */
static const struct index_map *identity_maps(struct schedule *s, struct value *const *inputs,
                                             int count) {
    uint64_t dims = 1;
    for (int i = 0; i < count; i++)
        dims = dims << 4 | (uint64_t)inputs[i]->shape.count;
    struct digest key = digest_add(DIGEST_EMPTY, dims);
    struct index_map *maps = table_find(&s->identity_maps, key);
    if (maps) return maps;
    maps = SCHEDULE_NEW(s, struct index_map, count + 1);
    for (int i = 0; i < count; i++)
        maps[i] = index_map_identity(inputs[i]->shape.count);
    table_insert(&s->identity_maps, key, maps);
    return maps;
}

/* The second input may be NULL. */
static void set_inputs(struct schedule *s, struct value *v, struct value *x, struct value *y) {
    v->input_count = y ? 2 : 1;
    v->inputs = SCHEDULE_NEW(s, struct value *, 2);
    v->inputs[0] = x, v->inputs[1] = y;
    v->maps = identity_maps(s, v->inputs, v->input_count);
}

/* A value whose loops are its dimensions. */
static struct value *value_new(struct schedule *s, const struct expr *x, tsr_dtype dtype,
                               tsr_coords shape, tsr_coords nominal, int input_count) {
    struct value *v = SCHEDULE_NEW(s, struct value, 1);
    *v = (struct value){.expr = x,
                        .op = x->op,
                        .function = x->function,
                        .dtype = dtype,
                        .shape = shape,
                        .size = 1,
                        .site = x->site,
                        .result_map = index_map_identity(shape.count),
                        .inputs = SCHEDULE_NEW(s, struct value *, input_count),
                        .input_count = input_count};
    for (int d = 0; d < shape.count; d++)
        v->size *= shape.at[d];
    set_nominal_shape(v, nominal);
    loop_over(v, v);
    return v;
}

/* The coordinates of an update's values, in those of its base. Offsets need steps of 1 or -1. */
static struct index_map inverse_map(const struct index_map *map, int dims) {
    struct index_map inverse = {.count = dims};
    for (int d = 0; d < dims; d++)
        inverse.at[d].loop = LOOP_NONE;
    for (int d = 0; d < map->count; d++) {
        struct index at = map->at[d];
        if (at.loop >= 0) inverse.at[at.loop] = (struct index){d, -at.offset * at.step, at.step};
    }
    return inverse;
}

static bool has_own_loops(enum expr_op op) {
    return op == EXPR_SCATTER || op == EXPR_REDUCE || op == EXPR_SCAN || op == EXPR_CONTRACT ||
           op == EXPR_CALL;
}

static void add_owner_loops(struct value *v, struct index_map *map) {
    bool can_sum = v->dtype != TSR_BOOL && !dtype_is_complex(v->dtype);
    for (int d = 0; d < map->count && (v->op == EXPR_SCATTER || can_sum); d++) {
        if (map->at[d].loop != LOOP_DATA) continue;
        map->at[d] = (struct index){OWNER_LOOPS + d, 0, 1};
        v->loops.extents[OWNER_LOOPS + d] = v->inputs[0]->shape.at[d];
        v->nominal_loops[OWNER_LOOPS + d] = v->inputs[0]->nominal_shape.at[d];
        if (v->op == EXPR_GATHER) v->loops.reduced |= 1U << (OWNER_LOOPS + d);
    }
}

/* A loop has the nominal extent of any input's dimension that it runs over. */
static void read_nominal_loops(struct value *v) {
    memcpy(v->nominal_loops, v->loops.extents, (size_t)v->loops.count * sizeof *v->nominal_loops);
    for (int i = v->op == EXPR_SCATTER; i < v->input_count; i++)
        for (int d = 0; d < v->maps[i].count; d++) {
            int loop = v->maps[i].at[d].loop;
            if (loop >= 0 && v->loops.extents[loop] == v->inputs[i]->shape.at[d])
                v->nominal_loops[loop] = v->inputs[i]->nominal_shape.at[d];
        }
}

static const struct index_map *input_maps(struct schedule *s, struct value *v) {
    if (!has_own_loops(v->op) && v->op != EXPR_UPDATE && v->op != EXPR_VIEW && v->op != EXPR_GATHER)
        return identity_maps(s, v->inputs, v->input_count);
    struct index_map *maps = SCHEDULE_NEW(s, struct index_map, v->input_count);
    for (int i = 0; i < v->input_count; i++) {
        if (!i && (v->op == EXPR_SCATTER || v->op == EXPR_UPDATE))
            maps[i] = v->result_map;
        else if (v->op == EXPR_UPDATE)
            maps[i] = inverse_map(v->expr->maps, v->inputs[i]->shape.count);
        else
            maps[i] = expr_input_map(v->expr, i);
    }
    if (v->op == EXPR_GATHER) add_owner_loops(v, maps);
    return maps;
}

static void read_maps(struct schedule *s, struct value *v) {
    const struct expr *x = v->expr;
    if (has_own_loops(v->op)) v->loops = expr_loops(x);
    if (has_own_loops(v->op) && v->op != EXPR_CALL) v->result_map = expr_result_map(x, 0);
    if (v->op == EXPR_SCATTER) add_owner_loops(v, &v->result_map);
    v->maps = input_maps(s, v);
    if (has_own_loops(v->op)) read_nominal_loops(v);
    if (v->op == EXPR_CONTRACT) v->function = tile_function_on(FN_ADD, v->dtype);
    if (v->op == EXPR_SCAN) v->spread = __builtin_ctz(x->axes);
    /* With all eight dimensions, these would have no room for one of parts. */
    if (v->op == EXPR_SCAN && v->shape.count < TSR_MAX_AXES) v->loops.serial = 0;
    if (v->op == EXPR_CONTRACT && v->shape.count == TSR_MAX_AXES && v->function != FN_ADD)
        v->loops.serial |= v->loops.reduced;
    if (v->op != EXPR_SCATTER) return;
    v->loops.reduced = ((1U << v->loops.count) - 1) & ~index_map_loops(&v->result_map);
    v->loops.serial = v->function == FN_ADD ? 0 : v->loops.reduced;
}

/* Only the first dimension of a folded buffer is sure to be a dimension of its region. */
static void keep_folded_whole(struct value *call, const struct index_map *map) {
    for (int d = 1; map->count > TSR_MAX_DIMS && d < map->count; d++)
        if (map->at[d].loop >= 0) call->loops.serial |= 1U << map->at[d].loop;
}

/* A call writes all of its results, whether or not they are used. */
static void read_call(struct schedule *s, struct value *v) {
    const struct call *call = v->expr->call;
    v->results = SCHEDULE_NEW(s, struct value *, call->result_count);
    if (!call->kind->task) v->loops.serial = ~0U;
    for (int i = 0; i < v->input_count; i++)
        keep_folded_whole(v, &v->maps[i]);
    for (int r = 0; r < call->result_count; r++) {
        tsr_coords shape = call->results[r].shape;
        struct value *result = value_new(s, v->expr, call->results[r].dtype, shape, shape, 1);
        result->op = EXPR_RESULT;
        result->inputs[0] = v;
        result->maps = identity_maps(s, result->inputs, 1);
        result->result_map = expr_result_map(v->expr, r);
        keep_folded_whole(v, &result->result_map);
        v->results[r] = append(s, result);
    }
}

static void read_leaf(struct value *v, const struct program_parameter *parameters) {
    static const struct sharding whole;
    const struct expr *x = v->expr;
    bool is_described = x->op == EXPR_PARAMETER && parameters;
    v->is_on_host = v->op == EXPR_VALUE || (is_described && parameters[x->number].is_on_host);
    v->may_overwrite = !v->is_on_host && is_described && parameters[x->number].may_overwrite;
    v->is_scalar = v->is_on_host && v->size == 1 && !dtype_is_complex(v->dtype);
    v->stated = x->sharding && !v->is_on_host ? x->sharding : &whole;
    v->is_free = v->size == 1 && !v->stated->mesh;
}

bool function_is_cheap(enum tile_function function) {
    static const bool cheap[FN_COUNT] = {
        [FN_NONE] = true,      [FN_ADD] = true,     [FN_SUBTRACT] = true,   [FN_MULTIPLY] = true,
        [FN_MAXIMUM] = true,   [FN_MINIMUM] = true, [FN_NEGATIVE] = true,   [FN_ABS] = true,
        [FN_AND] = true,       [FN_OR] = true,      [FN_XOR] = true,        [FN_EQUAL] = true,
        [FN_NOT_EQUAL] = true, [FN_LESS] = true,    [FN_LESS_EQUAL] = true, [FN_WHERE] = true};
    return cheap[function];
}

/* Besides views, a value is worth repeating if it is free, only widens its input, or is a few cheap
 * operations on far smaller values, as the differences of all pairs of points are. */
static void estimate_repeating(struct value *v) {
    bool is_view = value_is_view(v);
    bool is_elementwise =
        v->op == EXPR_IOTA || v->op == EXPR_MAP || v->op == EXPR_CONVERT || v->op == EXPR_BITCAST;
    int count = !is_view;
    double bytes = 0;
    v->is_free = is_view || is_elementwise;
    for (int i = 0; i < v->input_count; i++) {
        const struct value *x = v->inputs[i];
        count += x->operation_count;
        bytes += x->is_repeated ? x->source_bytes : nominal_bytes(x);
        v->is_free &= x->is_free && count <= MOST_FREE_OPERATIONS;
    }
    bool widens = v->op == EXPR_CONVERT && value_bytes(v) > value_bytes(v->inputs[0]);
    bool spreads = is_elementwise && function_is_cheap(v->function) &&
                   count <= MOST_REPEATED_OPERATIONS && bytes <= nominal_bytes(v) / LEAST_SPREAD;
    v->is_repeated = is_view || v->is_free || widens || spreads;
    if (v->is_repeated) v->operation_count = count, v->source_bytes = bytes;
}

/* The GEMM's loops for few rows read a matrix at the speed of memory. One that is computed, or
 * whose sums are few and long, is better reduced as any other value is. */
static bool is_matrix_times_vector(const struct value *v, int matrix) {
    enum { LEAST_SIDE = 16, LEAST_SIZE = 4096, MANY_SUMS = 512, LONG_SUM = 1 << 14 };
    const struct value *x = v->inputs[matrix];
    size_t size = dtype_table[x->dtype].size;
    double sums = extents_product(v->nominal_loops, own_loops(v, matrix));
    double depth = extents_product(v->nominal_loops, v->loops.reduced);
    while (value_is_view(x))
        x = x->inputs[0];
    return (size == 2 || size == 4) && x->op != EXPR_MAP && x->op != EXPR_CONVERT &&
           sums >= LEAST_SIDE && depth >= LEAST_SIDE && sums * depth >= LEAST_SIZE &&
           (sums >= MANY_SUMS || depth <= LONG_SUM);
}

static bool is_product(const struct schedule *s, const struct value *v) {
    if (v->op != EXPR_CONTRACT || !dtype_is_real(v->dtype) || !v->inputs[0]->size ||
        !(v->loops.reduced & loops_nonunit(&v->loops)))
        return false;
    return (own_loops(v, 0) && own_loops(v, 1)) ||
           (!s->compiler->is_on_gpus && is_matrix_times_vector(v, !own_loops(v, 0)));
}

/* A literal that was small enough to fold may have kept its definition. That is used if its extents
 * change, since it will not be folded when they are long. */
static bool is_constant(const struct schedule *s, const struct expr *x, struct value **known) {
    if (!x->data || !x->input_count || x->op == EXPR_CALL || !(x->flags & EXPR_IS_LITERAL))
        return false;
    for (int i = 0; i < x->input_count; i++) {
        const struct value *input = known[x->inputs[i]->position];
        if (!shape_equal(&input->shape, &input->nominal_shape)) return false;
    }
    tsr_coords nominal = shapes_nominal(s->shapes, x);
    return shape_equal(&x->shape, &nominal);
}

static struct value *read_result(const struct schedule *s, const struct expr *x,
                                 struct value **known) {
    struct value *v = known[x->inputs[0]->position]->results[x->number];
    set_nominal_shape(v, shapes_nominal(s->shapes, x));
    loop_over(v, v);
    return v;
}

static bool replace_same_elements(const struct value *x, const struct value *y) {
    bool same = shape_equal(&x->inputs[1]->shape, &y->inputs[1]->shape);
    for (int d = 0; d < x->shape.count; d++) {
        struct index ours = x->expr->maps->at[d], theirs = y->expr->maps->at[d];
        same &=
            ours.loop == theirs.loop && ours.offset == theirs.offset && ours.step == theirs.step;
    }
    return same;
}

/* In `u[1:-1] += f(u)`, the graph gives each step the first u as its base, and the last step's
 * slice as an input. Both are read from the last step's u instead, which is needed anyway. */
static void read_assignment(struct value *update) {
    struct value *base = update->inputs[0], *x = update->inputs[1], *last = base->last_update;
    if (base->is_free) return;
    if (last && replace_same_elements(last, update) && value_reads(x, last))
        update->inputs[0] = last, last->user_count++, base->user_count--;
    base->last_update = update;
    if (x->op == EXPR_MAP && !x->is_repeated && 4 * x->nominal_size >= 3 * update->nominal_size)
        x->assigned_to = update;
}

static struct value *view_of_assigned(struct schedule *s, const struct value *x) {
    struct value *view = append(s, value_new(s, x->expr, x->dtype, x->shape, x->nominal_shape, 1));
    view->op = EXPR_VIEW, view->function = FN_NONE;
    view->inputs[0] = x->assigned_to, view->maps = x->assigned_to->expr->maps;
    view->inputs[0]->user_count++;
    estimate_repeating(view);
    return view;
}

static struct value *read_node(struct schedule *s, const struct expr *x, struct value **known,
                               const struct program_parameter *parameters) {
    bool changes_nothing = (x->op == EXPR_UPDATE || x->op == EXPR_SCATTER) && !x->inputs[1]->size;
    if (x->op == EXPR_MARK || changes_nothing) return known[x->inputs[0]->position];
    if (x->op == EXPR_RESULT) return read_result(s, x, known);
    bool is_leaf = x->op == EXPR_VALUE || x->op == EXPR_PARAMETER || is_constant(s, x, known);
    for (int i = 0; !is_leaf && i < x->input_count; i++) {
        struct value **input = &known[x->inputs[i]->position];
        if ((*input)->assigned_to) *input = view_of_assigned(s, *input);
    }
    struct value *v = append(s, value_new(s, x, x->dtype, x->shape, shapes_nominal(s->shapes, x),
                                          is_leaf ? 0 : x->input_count));
    if (is_leaf && x->op != EXPR_PARAMETER) v->op = EXPR_VALUE, v->function = FN_NONE;
    for (int i = 0; i < v->input_count; i++) {
        v->inputs[i] = known[x->inputs[i]->position];
        v->inputs[i]->user_count++;
    }
    read_maps(s, v);
    estimate_repeating(v);
    v->is_product = is_product(s, v);
    if (is_leaf) read_leaf(v, parameters);
    if (x->op == EXPR_SHARD) v->stated = x->sharding;
    if (v->op == EXPR_UPDATE && s->compiler->is_on_cpus) read_assignment(v);
    if (x->op == EXPR_CALL) read_call(s, v);
    return v;
}

void values_read(struct schedule *s, const expr *roots, int count,
                 const struct program_parameter *parameters) {
    struct expr_order order = expr_sort(roots, count, NULL);
    struct value **known = NEW_ARRAY(struct value *, (size_t)order.count);
    s->shapes = shapes_recall(s->compiler, &order, roots, count);
    for (int n = 0; n < order.count; n++)
        known[n] = read_node(s, order.at[n], known, parameters);
    for (int r = 0; r < count; r++) {
        struct value *v = known[roots[r]->position];
        v->user_count += !v->is_result;
        v->is_result = true;
        VEC_PUSH(&s->results, v);
    }
    free(known);
    free(order.at);
}

/* ---- Rewriting ---- */

static bool is_zeros(const struct value *v) {
    double number;
    return v->op != EXPR_RESULT && expr_is_number(v->expr, &number) && number == 0;
}

/* Makes `v` the contraction `x` itself, with another type or order of dimensions. */
static void absorb(struct value *v, const struct value *x, struct index_map result_map) {
    v->op = x->op, v->expr = x->expr, v->function = x->function, v->site = x->site;
    v->inputs = x->inputs, v->input_count = x->input_count, v->maps = x->maps;
    v->loops = x->loops, v->loop_split = x->loop_split, v->result_map = result_map;
    memcpy(v->nominal_loops, x->nominal_loops, sizeof v->nominal_loops);
    v->is_partial = x->is_partial, v->is_product = x->is_product, v->is_repeated = false;
    if (!v->is_partial) v->split = split_through(&v->loop_split, &result_map, &v->shape);
}

static void absorb_contraction(struct value *v) {
    const struct value *x = v->inputs[0];
    if (x->op != EXPR_CONTRACT || x->user_count > 1) return;
    if (v->op == EXPR_CONVERT) {
        /* The GEMM sums over a batch only into f32. */
        bool sums_batch = x->inputs[0]->shape.count > x->shape.count;
        if (v->dtype == x->inputs[0]->dtype && !x->is_partial && !sums_batch)
            absorb(v, x, x->result_map);
        return;
    }
    struct index_map permuted = {.count = v->shape.count};
    if (v->size != x->size || x->shape.count != permuted.count ||
        index_map_loops(v->maps) != (1U << permuted.count) - 1)
        return;
    for (int d = 0; d < permuted.count; d++) {
        struct index at = v->maps->at[d];
        if (at.offset || at.step != 1) return;
        permuted.at[at.loop] = x->result_map.at[d];
    }
    absorb(v, x, permuted);
}

/* The partial sum that `x` is, but for rounding, if nothing else uses it; or NULL. */
static struct value *partial_sum_of(struct value *x, const struct value *v) {
    while (x->op == EXPR_CONVERT && x->user_count == 1 &&
           (x->dtype == x->inputs[0]->dtype ||
            (dtype_is_real(x->dtype) && dtype_is_real(x->inputs[0]->dtype))))
        x = x->inputs[0];
    bool starts_from_zeros = x->op != EXPR_SCATTER || !x->inputs[0];
    bool suits = x->is_partial && value_operator(x) == TSR_SUM && x->user_count == 1 &&
                 x->op != EXPR_RESULT && starts_from_zeros && x->split.mesh == v->split.mesh &&
                 shape_equal(&x->shape, &v->shape);
    return suits ? x : NULL;
}

/* A value like `v` that is `op` of one or two others of its shape. */
static struct value *derive_value(struct schedule *s, const struct value *v, enum expr_op op,
                                  tsr_dtype dtype, struct value *x, struct value *y) {
    struct value *made = value_new(s, v->expr, dtype, v->shape, v->nominal_shape, 0);
    made->op = op, made->function = y ? v->function : FN_NONE;
    made->split = made->loop_split = v->split, made->user_count = 1;
    set_inputs(s, made, x, y);
    return append(s, made);
}

/* Partial sums that are added together need one collective between them. It finds x + y, and also
 * (rest + x) + y in any order, as in the gradient of a residual connection. */
static void accumulate(struct schedule *s, struct value *v) {
    for (int side = 0; side < 2; side++) {
        struct value *other = v->inputs[side], *y = partial_sum_of(v->inputs[!side], v);
        struct value *x = partial_sum_of(other, v), *rest = NULL;
        bool is_sum = other->op == EXPR_MAP && other->function == FN_ADD && other->user_count == 1;
        for (int i = 0; !x && is_sum && i < 2; i++)
            x = partial_sum_of(other->inputs[i], v), rest = other->inputs[!i];
        if (!x || !y || x->dtype != y->dtype) continue;
        bool is_whole = !rest && x->dtype == v->dtype;
        struct value *sum = is_whole ? v : derive_value(s, v, EXPR_MAP, x->dtype, x, y);
        sum->inputs[0] = x, sum->inputs[1] = y;
        sum->is_partial = sum->is_accumulated = true;
        sum->adding_axes = x->adding_axes | y->adding_axes;
        if (rest) {
            set_inputs(s, v, derive_value(s, v, EXPR_CONVERT, v->dtype, sum, NULL), rest);
        } else if (!is_whole) {
            v->op = EXPR_CONVERT, v->function = FN_NONE, v->inputs[0] = sum, v->input_count = 1;
        }
        return;
    }
}

/* The reduced loop to divide: the first that is long, or else the longest. */
static int loop_to_spread(const struct value *v, const int64_t *lengths) {
    enum { LONG_LOOP = 64 };
    int best = -1;
    EACH_BIT(l, v->loops.reduced)
        if (best < 0 || (lengths[best] < LONG_LOOP && lengths[l] > lengths[best])) best = l;
    return best;
}

/* A product with short sides has too few tiles for a CPU's workers. */
static int64_t parts_of_product(const struct value *v, const int64_t *lengths, int depth) {
    enum { LONGEST_SIDE = 256, LEAST_DEPTH = 2048, MOST_ELEMENTS = 1 << 18, MOST = 64 };
    if (v->expr->chunks || (v->loops.reduced & loops_nonunit(&v->loops)) != 1U << depth ||
        extents_product(lengths, own_loops(v, 0)) > LONGEST_SIDE ||
        extents_product(lengths, own_loops(v, 1)) > LONGEST_SIDE)
        return 1;
    double kept = extents_product(lengths, loops_nonunit(&v->loops) & ~v->loops.reduced);
    int64_t most =
        min64(min64((int64_t)(MOST_ELEMENTS / kept), lengths[depth] / LEAST_DEPTH), MOST);
    return most < LEAST_PARTS ? 1 : INT64_C(1) << (63 - __builtin_clzll((uint64_t)most));
}

/* Into how many parts each point divides a reduction, so that it has enough blocks. It must not
 * depend on the processor, since the parts decide the rounding. */
static int64_t parts_for(const struct value *v, const int64_t *extents, int *spread) {
    enum { LEAST_WORK = 1 << 14, BLOCK_COLUMNS = 256 };
    int64_t lengths[MAX_LOOPS];
    double kept = 1, reduced = 1;
    for (int l = 0; l < v->loops.count; l++) {
        lengths[l] = split_range(&v->loop_split, l, extents[l], &(struct point){0}).hi;
        *(v->loops.reduced >> l & 1 ? &reduced : &kept) *= (double)lengths[l];
    }
    *spread = loop_to_spread(v, lengths);
    if (*spread < 0 || kept == 0 || v->shape.count == TSR_MAX_AXES) return 1;
    if (v->is_product) return parts_of_product(v, lengths, *spread);
    const struct index_map *map =
        &v->maps[v->inputs[v->input_count - 1]->nominal_size > v->inputs[0]->nominal_size];
    int last = map->count ? map->at[map->count - 1].loop : -1;
    bool is_by_columns = last >= 0 && !(v->loops.reduced >> last & 1);
    double width = is_by_columns ? (double)min64(lengths[last], BLOCK_COLUMNS) : 1;
    int64_t parts = (int64_t)fmin(MOST_PARTS * width / kept, reduced * width / LEAST_WORK);
    parts = min64(parts, lengths[*spread]);
    return parts < LEAST_PARTS ? 1 : parts;
}

static bool loops_vary(const struct value *v) {
    return memcmp(v->loops.extents, v->nominal_loops,
                  (size_t)v->loops.count * sizeof *v->nominal_loops) != 0;
}

/* The nominal extents decide whether there are parts, unless a few rows would take very long. */
static int64_t count_parts(const struct value *v, int *spread) {
    enum { LONG_ROW = 1 << 20 };
    int64_t count = parts_for(v, v->loops.extents, spread);
    if (!loops_vary(v) ||
        (count > 1 && extents_product(v->loops.extents, v->loops.reduced) >= LONG_ROW))
        return count;
    return parts_for(v, v->nominal_loops, spread) == 1 ? 1 : max64(count, LEAST_PARTS);
}

/* The reduction `v`, but with `count` parts for each point along a new first dimension. The parts
 * are in the order of the elements. */
static struct value *add_parts(struct schedule *s, const struct value *v, int64_t count,
                               int spread) {
    struct value *parts = SCHEDULE_NEW(s, struct value, 1);
    *parts = *v;
    parts->is_result = parts->is_partial = false, parts->has_parts = true;
    parts->user_count = 1, parts->spread = spread;
    parts->dtype = widened(v->dtype);
    parts->size *= parts->shape.at[0] = count * split_blocks(&v->loop_split, v->loops.reduced);
    parts->result_map.at[0] = (struct index){.loop = LOOP_NONE};
    tsr_coords nominal = {1 + v->shape.count, {parts->shape.at[0]}};
    if (loops_vary(v)) nominal.at[0] = nominal.at[0] / count * MOST_PARTS + 1;
    for (int d = 0; d < v->shape.count; d++) {
        parts->shape.at[1 + d] = v->shape.at[d], nominal.at[1 + d] = v->nominal_shape.at[d];
        parts->result_map.at[1 + d] = v->result_map.at[d];
    }
    parts->shape.count = ++parts->result_map.count;
    set_nominal_shape(parts, nominal);
    parts->split = split_through(&v->loop_split, &parts->result_map, &parts->shape);
    for (int c = 0; c < v->loop_split.count; c++)
        if (v->loops.reduced >> v->loop_split.cuts[c].along & 1)
            split_insert(&parts->split, cut_along(0, v->loop_split.cuts[c].axis, 1));
    return append(s, parts);
}

/* Makes `parts` the one input of `v`, whose loops become its dimensions. Each point gets all parts.
 */
static void run_over_parts(struct schedule *s, struct value *v, struct value *parts) {
    set_inputs(s, v, parts, NULL);
    loop_over(v, parts);
    v->is_product = false;
    v->loop_split = split_through(&parts->loop_split, &parts->result_map, &parts->shape);
}

static bool needs_keys(const struct value *v) {
    return dtype_is_real(v->dtype) && (v->function == FN_MAXIMUM || v->function == FN_MINIMUM);
}

static bool combines(const struct value *v) {
    return value_operator(v) || needs_keys(v);
}

/* The points combine integers, which `v` then turns back into floats. */
static void combine_keys(struct schedule *s, struct value *v) {
    struct value *keys = SCHEDULE_NEW(s, struct value, 1);
    *keys = *v;
    keys->dtype = tile_dtype_find(KIND_SIGNED, dtype_table[v->dtype].size);
    keys->is_result = false, keys->user_count = 1;
    v->op = EXPR_BITCAST, v->is_partial = false;
    v->converts_keys = keys->converts_keys = true;
    set_inputs(s, v, append(s, keys), NULL);
    v->result_map = index_map_identity(v->shape.count);
    loop_over(v, v);
    v->loop_split = v->split;
}

/* Reduces in two steps: to a row of parts for each point, and then over all the parts. If the
 * runtime has no operator for it, every point gathers the parts. */
static void divide_reduction(struct schedule *s, struct value *v) {
    int spread;
    int64_t count = count_parts(v, &spread);
    if (v->is_product && !s->compiler->is_on_cpus) count = 1;
    if (count == 1 && (!v->is_partial || combines(v))) return;
    struct value *parts = add_parts(s, v, count, spread);
    run_over_parts(s, v, parts);
    v->op = EXPR_REDUCE, v->loops.reduced = 1;
    for (int d = 0; d < v->shape.count; d++)
        v->result_map.at[d] = (struct index){1 + d, 0, 1};
    v->is_partial &= combines(v);
    if (v->is_partial)
        v->loop_split = parts->split;
    else
        v->split = split_through(&v->loop_split, &v->result_map, &v->shape);
}

/* A scan that is long or cut reduces each part, scans those totals, and then scans each part. */
static void divide_scan(struct schedule *s, struct value *v) {
    enum { UNIT_OF_COLUMNS = 2048, UNIT_OF_ROWS = 16 };
    struct value fold = *v;
    fold.op = EXPR_REDUCE, fold.loops.reduced = 1U << v->spread;
    fold.size /= v->shape.at[v->spread];
    fold.result_map.count = --fold.shape.count;
    for (int d = v->spread; d < fold.shape.count; d++) {
        fold.shape.at[d] = v->shape.at[d + 1], fold.result_map.at[d].loop = d + 1;
        fold.nominal_shape.at[d] = v->nominal_shape.at[d + 1];
    }
    fold.shape.at[fold.shape.count] = 0;
    int64_t count = v->loops.serial ? 1 : count_parts(&fold, &fold.spread);
    if (count == 1 && split_blocks(&v->loop_split, fold.loops.reduced) == 1) return;
    v->part_unit = fold.part_unit =
        loops_nonunit(&v->loops) >> v->spread > 1 ? UNIT_OF_ROWS : UNIT_OF_COLUMNS;
    struct value *parts = add_parts(s, &fold, count, v->spread);

    struct value *totals = value_new(s, v->expr, v->dtype, parts->shape, parts->nominal_shape, 0);
    run_over_parts(s, totals, parts);
    totals->split = totals->loop_split;
    struct value *x = v->inputs[0];
    v->inputs = SCHEDULE_NEW(s, struct value *, 2), v->input_count = 2;
    v->inputs[0] = x, v->inputs[1] = append(s, totals);
    x->user_count++;
}

static bool has_gaps(const struct value *update) {
    for (int d = 0; d < update->maps[1].count; d++)
        if (llabs(update->maps[1].at[d].step) > 1 && update->inputs[1]->shape.at[d] > 1)
            return true;
    return false;
}

/* An update is elementwise, and chooses between its base and its new values, unless it has gaps or
 * changes a small part of what is large or often updated. So is each of a few that assemble a
 * tensor around one large piece, as a roll or a padding does. */
static void choose_update(struct value *v) {
    enum { SMALL_SIZE = 4096, MOST_SMALL_UPDATES = 8, MOST_PIECES = 4 };
    v->update_count = v->inputs[0]->update_count + 1;
    bool is_costly = v->nominal_size > SMALL_SIZE || v->update_count > MOST_SMALL_UPDATES;
    is_costly &= !v->inputs[0]->is_free;
    v->is_in_place =
        has_gaps(v) || (is_costly && v->inputs[1]->nominal_size < floor(v->nominal_size / 2));
    struct value *base = v;
    double largest = 0;
    for (int count = 0; count < MOST_PIECES && base->op == EXPR_UPDATE; count++) {
        if (has_gaps(base) || (count && base->user_count > 1)) return;
        largest = fmax(largest, base->inputs[1]->nominal_size);
        base = base->inputs[0];
    }
    for (; base->is_free && largest >= floor(base->nominal_size / 2) && v != base; v = v->inputs[0])
        v->is_in_place = false;
}

/* Whether the elements of one update all come before those of another, along some dimension. */
static bool are_apart(const struct value *later, const struct value *earlier) {
    for (int d = 0; d < later->shape.count; d++) {
        struct index ours = later->expr->maps->at[d], theirs = earlier->expr->maps->at[d];
        int64_t length = theirs.loop < 0 ? 1 : earlier->inputs[1]->shape.at[theirs.loop];
        if (ours.step >= 0 && ours.offset >= theirs.offset + length) return true;
    }
    return false;
}

/* On CPUs, a roll takes one choice between its two slices. That is repeated at each use, unless the
 * slices are of another roll. */
static void simplify_roll(struct value *v) {
    struct value *first = v->inputs[0];
    if (v->is_in_place || first->op != EXPR_UPDATE || first->is_in_place || first->user_count > 1)
        return;
    const struct value *x = v->inputs[1], *y = first->inputs[1];
    if (x->op != EXPR_VIEW || y->op != EXPR_VIEW || x->inputs[0] != y->inputs[0] ||
        x->size + y->size != v->size || !are_apart(v, first))
        return;
    first->has_unused_base = true;
    v->is_repeated = first->is_repeated = x->inputs[0]->op != EXPR_UPDATE;
}

static bool is_stored_anyway(const struct value *v) {
    while (value_is_view(v) && v->user_count == 1)
        v = v->inputs[0];
    return value_is_leaf(v) || v->op == EXPR_RESULT || v->is_product || v->user_count > 1;
}

/* A GPU has more arithmetic to spare than a CPU. */
static void find_source(const struct schedule *s, struct value *v) {
    enum { COSTLY_WORK = 8, MOST_CPU_WORK = 16, MOST_GPU_WORK = 40 };
    if ((v->op != EXPR_MAP && v->op != EXPR_CONVERT) || v->is_partial || v->is_free) return;
    const struct value *source = NULL;
    int work = 0;
    for (int i = 0; i < v->input_count; i++) {
        const struct value *x = v->inputs[i];
        if (x->is_free ||
            (x->is_repeated ? x->source_bytes : nominal_bytes(x)) <= v->nominal_size / 2)
            continue;
        if (source && source != (x->source ?: x)) return;
        source = x->source ?: x;
        work += i && x == v->inputs[0] ? 0 : x->work;
    }
    work += function_is_cheap(v->function) ? 1 : COSTLY_WORK;
    if (source && is_stored_anyway(source) &&
        work <= (s->compiler->is_on_gpus ? MOST_GPU_WORK : MOST_CPU_WORK))
        v->source = source, v->work = work;
}

static bool keeps_places(const struct value *v) {
    return v->op == EXPR_MAP || v->op == EXPR_CONVERT || v->op == EXPR_VIEW;
}

static void mark_in_norm(struct value *v) {
    for (; keeps_places(v) && !v->is_in_norm; v = v->inputs[0]) {
        bool squares = v->input_count == 2 && v->inputs[0] == v->inputs[1];
        v->is_in_norm = true;
        if (v->inputs[0]->user_count > 1 + squares) return;
    }
}

/* Whether x is a short function of broadcast values, none of which is larger than `size`. */
static bool has_small_sources(const struct value *x, double size, int *budget) {
    if (x->nominal_size <= size) return true;
    bool has = keeps_places(x);
    for (int i = 0; has && i < x->input_count; i++)
        has = --*budget > 0 && has_small_sources(x->inputs[i], size, budget);
    return has;
}

/* Finds what a product's kernel may compute after it and before it. */
static void find_role(struct value *v) {
    if (v->op == EXPR_REDUCE && v->inputs[0]->user_count == 1) mark_in_norm(v->inputs[0]);
    v->is_in_norm = v->op == EXPR_REDUCE;
    v->reads_little =
        v->op == EXPR_REDUCE && has_small_sources(v->inputs[0], v->nominal_size, &(int){16});
    for (int i = 0; keeps_places(v) && !v->is_partial && i < v->input_count; i++) {
        const struct value *x = v->inputs[i];
        v->is_in_norm |= x->is_in_norm;
        v->is_epilogue |= x->size == v->size && (x->is_product ? !x->is_partial : x->is_epilogue);
    }
    v->is_epilogue &= !v->is_in_norm;
}

/* Looks past the statements of layouts that hold already. */
static void skip_shards(struct value *v) {
    for (int i = 0; i < v->input_count; i++) {
        const struct value *shard = v->inputs[i];
        if (shard->op != EXPR_SHARD || !split_equal(&shard->split, &shard->inputs[0]->split))
            continue;
        v->inputs[i] = shard->inputs[0];
        v->inputs[i]->user_count += shard->user_count > 1;
    }
}

static void rewrite(struct schedule *s, struct value *v) {
    skip_shards(v);
    v->is_in_place = v->op == EXPR_SCATTER;
    if (v->op == EXPR_UPDATE) choose_update(v);
    if (v->op == EXPR_UPDATE && s->compiler->is_on_cpus) simplify_roll(v);
    if (v->op == EXPR_VIEW || v->op == EXPR_CONVERT) absorb_contraction(v);
    if (v->op == EXPR_MAP && v->function == FN_ADD) accumulate(s, v);
    const struct value *owner = v->op == EXPR_RESULT ? v->inputs[0] : v;
    uint32_t summed = owner->loops.reduced & ~index_map_loops(&v->result_map);
    v->adding_axes |= split_axes(&owner->loop_split, summed);
    v->is_partial = v->size && v->op != EXPR_CALL && mesh_count(v->split.mesh, v->adding_axes) > 1;
    if (v->op == EXPR_SCATTER && v->is_partial && is_zeros(v->inputs[0])) v->inputs[0] = NULL;
    if (value_is_fold(v) && v->size) divide_reduction(s, v);
    if (v->is_partial && needs_keys(v)) combine_keys(s, v);
    if (v->op == EXPR_SCAN && v->size) divide_scan(s, v);
    find_source(s, v);
    if (!s->compiler->is_on_gpus) find_role(v);
}

/* A result whose input is where the user wants it needs no copy. */
static struct value *without_copy(struct value *v) {
    if (v->op != EXPR_SHARD) return v;
    struct value *x = v->inputs[0];
    bool is_there = x->stated
                        ? sharding_equal(x->stated, v->stated)
                        : !x->is_result && x->op != EXPR_RESULT &&
                              split_equal(&x->split, &v->split) && v->shape.count <= TSR_MAX_DIMS;
    if (!is_there) return v;
    x->stated = v->stated;
    x->is_result = true, v->is_result = false;
    return x;
}

/* Moves to the end the small values from which nothing large follows, such as a mean loss. They
 * then no longer come between two kernels that could be one. */
static void put_small_values_last(struct schedule *s) {
    enum { SMALL_SHARE = 64 };
    size_t count = s->values.count;
    struct value **before = memory_clone(s->values.at, count * sizeof *before);
    bool *stays = NEW_ARRAY(bool, count);
    double largest = 0;
    for (size_t n = 0; n < count; n++)
        largest = fmax(largest, before[n]->nominal_size);
    for (size_t n = count; n--;) {
        const struct value *v = before[n];
        stays[n] |=
            v->op == EXPR_CALL || v->op == EXPR_RESULT || v->nominal_size * SMALL_SHARE > largest;
        for (int i = 0; i < v->input_count; i++)
            stays[n] |= v->inputs[i] && v->inputs[i]->nominal_size * SMALL_SHARE > largest;
        for (int i = 0; stays[n] && i < v->input_count; i++)
            if (v->inputs[i]) stays[v->inputs[i]->number] = true;
    }
    s->values.count = 0;
    for (int turn = 0; turn < 2; turn++)
        for (size_t n = 0; n < count; n++)
            if (stays[n] == !turn) append(s, before[n]);
    free(stays);
    free(before);
}

void values_rewrite(struct schedule *s) {
    __auto_type before = s->values;
    s->values = (__typeof__(before)){0};
    VEC_EACH(v, &before) {
        rewrite(s, *v);
        append(s, *v);
    }
    VEC_FREE(&before);
    if (s->compiler->is_on_cpus && s->values.count) put_small_values_last(s);
    VEC_EACH(v, &s->results)
        *v = without_copy(*v);
}
