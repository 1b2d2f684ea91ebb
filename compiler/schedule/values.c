/* Reads a function into values, and rewrites its sums once their layouts are known. */
#include "compiler/schedule/schedule.h"

enum { MOST_FREE_OPERATIONS = 24, MOST_REPEATED_OPERATIONS = 4, LEAST_SPREAD = 8 };

void *schedule_take(struct schedule *s, size_t count, size_t size) {
    return memset(arena_take(&s->arena, count * size, _Alignof(max_align_t), 0), 0, count * size);
}

uint32_t loops_nonunit(const struct loops *loops) {
    uint32_t set = 0;
    for (int l = 0; l < loops->count; l++)
        set |= (uint32_t)(loops->extents[l] != 1) << l;
    return set;
}

bool value_is_product(const struct value *v) {
    if (v->op != EXPR_CONTRACT || !dtype_is_real(v->dtype) || !v->inputs[0]->size) return false;
    uint32_t nonunit = loops_nonunit(&v->loops);
    uint32_t x = index_map_loops(&v->maps[0]) & nonunit, y = index_map_loops(&v->maps[1]) & nonunit;
    return x & ~y && y & ~x && v->loops.reduced & nonunit;
}

/* ---- Reading ---- */

static struct value *append(struct schedule *s, struct value *v) {
    v->number = (int)s->values.count;
    VEC_PUSH(&s->values, v);
    return v;
}

/* A value whose loops are its dimensions. */
static struct value *value_new(struct schedule *s, const struct expr *x, tsr_dtype dtype,
                               tsr_coords shape, int input_count) {
    struct value *v = SCHEDULE_NEW(s, struct value, 1);
    *v = (struct value){.expr = x,
                        .op = x->op,
                        .function = x->function,
                        .dtype = dtype,
                        .shape = shape,
                        .size = 1,
                        .site = x->site,
                        .loops.count = shape.count,
                        .result_map = index_map_identity(shape.count),
                        .maps = SCHEDULE_NEW(s, struct index_map, input_count),
                        .inputs = SCHEDULE_NEW(s, struct value *, input_count),
                        .input_count = input_count};
    for (int d = 0; d < shape.count; d++)
        v->size *= v->loops.extents[d] = shape.at[d];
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
        if (v->op == EXPR_GATHER) v->loops.reduced |= 1U << (OWNER_LOOPS + d);
    }
}

static void read_maps(struct value *v) {
    const struct expr *x = v->expr;
    if (has_own_loops(v->op)) v->loops = expr_loops(x);
    if (has_own_loops(v->op) && v->op != EXPR_CALL) v->result_map = expr_result_map(x, 0);
    if (v->op == EXPR_SCATTER) add_owner_loops(v, &v->result_map);
    for (int i = 0; i < v->input_count; i++) {
        int dims = v->inputs[i]->shape.count;
        if (v->op == EXPR_SCATTER && !i)
            v->maps[i] = v->result_map;
        else if (v->op == EXPR_UPDATE && i)
            v->maps[i] = inverse_map(&x->maps[0], dims);
        else if (has_own_loops(v->op) || v->op == EXPR_VIEW || v->op == EXPR_GATHER)
            v->maps[i] = expr_input_map(x, i);
        else
            v->maps[i] = index_map_identity(dims);
    }
    if (v->op == EXPR_GATHER) add_owner_loops(v, v->maps);
    if (v->op == EXPR_CONTRACT) v->function = tile_function_on(FN_ADD, v->dtype);
    /* It would have no room for a dimension of parts. */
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
        struct value *result =
            value_new(s, v->expr, call->results[r].dtype, call->results[r].shape, 1);
        result->op = EXPR_RESULT;
        result->inputs[0] = v;
        result->result_map = expr_result_map(v->expr, r);
        keep_folded_whole(v, &result->result_map);
        v->results[r] = append(s, result);
    }
}

static void read_leaf(struct value *v, const struct program_parameter *parameters) {
    static const struct sharding whole;
    const struct expr *x = v->expr;
    bool is_described = x->op == EXPR_PARAMETER && parameters;
    v->is_on_host = x->op == EXPR_VALUE || (is_described && parameters[x->number].is_on_host);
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
    int64_t bytes = 0;
    v->is_free = is_view || is_elementwise;
    for (int i = 0; i < v->input_count; i++) {
        const struct value *x = v->inputs[i];
        count += x->operation_count;
        bytes += x->is_repeated ? x->source_bytes : value_bytes(x);
        v->is_free &= x->is_free && count <= MOST_FREE_OPERATIONS;
    }
    bool widens = v->op == EXPR_CONVERT && value_bytes(v) > value_bytes(v->inputs[0]);
    bool spreads = is_elementwise && function_is_cheap(v->function) &&
                   count <= MOST_REPEATED_OPERATIONS && bytes <= value_bytes(v) / LEAST_SPREAD;
    v->is_repeated = is_view || v->is_free || widens || spreads;
    if (v->is_repeated) v->operation_count = count, v->source_bytes = bytes;
}

static struct value *read_node(struct schedule *s, const struct expr *x, struct value **known,
                               const struct program_parameter *parameters) {
    bool changes_nothing = (x->op == EXPR_UPDATE || x->op == EXPR_SCATTER) && !x->inputs[1]->size;
    if (x->op == EXPR_MARK || changes_nothing) return known[x->inputs[0]->position];
    if (x->op == EXPR_RESULT) return known[x->inputs[0]->position]->results[x->number];
    bool is_leaf = x->op == EXPR_VALUE || x->op == EXPR_PARAMETER;
    struct value *v = append(s, value_new(s, x, x->dtype, x->shape, x->input_count));
    for (int i = 0; i < v->input_count; i++) {
        v->inputs[i] = known[x->inputs[i]->position];
        v->inputs[i]->user_count++;
    }
    read_maps(v);
    estimate_repeating(v);
    if (is_leaf) read_leaf(v, parameters);
    if (x->op == EXPR_SHARD) v->stated = x->sharding;
    if (x->op == EXPR_CALL) read_call(s, v);
    return v;
}

void values_read(struct schedule *s, const struct function *function,
                 const struct program_parameter *parameters) {
    struct expr_order order = expr_sort(function->results, function->result_count, NULL);
    struct value **known = NEW_ARRAY(struct value *, (size_t)order.count);
    for (int n = 0; n < order.count; n++)
        known[n] = read_node(s, order.at[n], known, parameters);
    for (int r = 0; r < function->result_count; r++) {
        struct value *v = known[function->results[r]->position];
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
    v->is_partial = x->is_partial, v->is_repeated = false;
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

/* Partial values that are only added together need one collective between them. */
static void accumulate(struct value *v) {
    for (int i = 0; i < 2; i++) {
        const struct value *x = v->inputs[i];
        bool starts_from_zeros = x->op != EXPR_SCATTER || !x->inputs[0];
        if (!x->is_partial || x->user_count > 1 || x->op == EXPR_RESULT || !starts_from_zeros ||
            x->split.mesh != v->split.mesh || !shape_equal(&x->shape, &v->shape))
            return;
    }
    v->is_partial = v->is_accumulated = true;
    v->adding_axes = v->inputs[0]->adding_axes | v->inputs[1]->adding_axes;
}

/* The reduced loop to divide: the first that is long, or else the longest. */
static int loop_to_spread(const struct value *v, const int64_t *lengths) {
    enum { LONG_LOOP = 64 };
    int best = -1;
    EACH_BIT(l, v->loops.reduced)
        if (best < 0 || (lengths[best] < LONG_LOOP && lengths[l] > lengths[best])) best = l;
    return best;
}

/* Into how many parts each point divides a reduction, so that it has enough blocks. It must not
 * depend on the processor, since the parts decide the rounding. */
static int64_t count_parts(const struct value *v, int *spread) {
    enum { BLOCKS = 256, LEAST_WORK = 1 << 14, LEAST_PARTS = 4, BLOCK_COLUMNS = 256 };
    int64_t lengths[MAX_LOOPS], kept = 1, reduced = 1;
    for (int l = 0; l < v->loops.count; l++) {
        tsr_range range = split_range(&v->loop_split, l, v->loops.extents[l], &(struct point){0});
        *(v->loops.reduced >> l & 1 ? &reduced : &kept) *= lengths[l] = range.hi - range.lo;
    }
    *spread = loop_to_spread(v, lengths);
    if (*spread < 0 || !kept || value_is_product(v) || v->shape.count == TSR_MAX_AXES) return 1;
    const struct index_map *map =
        &v->maps[v->inputs[v->input_count - 1]->size > v->inputs[0]->size];
    int last = map->count ? map->at[map->count - 1].loop : -1;
    bool is_by_columns = last >= 0 && !(v->loops.reduced >> last & 1);
    int64_t width = is_by_columns ? min64(lengths[last], BLOCK_COLUMNS) : 1;
    int64_t parts = min64(BLOCKS * width / kept, reduced * width / LEAST_WORK);
    parts = min64(parts, lengths[*spread]);
    return parts < LEAST_PARTS ? 1 : parts;
}

/* Reduces in two steps: to a row of parts for each point, and then over all the parts. Only a sum
 * is left to TSR_REDUCE, whose minimum and maximum ignore NaNs. */
static void divide_reduction(struct schedule *s, struct value *v) {
    int spread;
    int64_t count = count_parts(v, &spread);
    int64_t blocks = split_blocks(&v->loop_split, v->loops.reduced);
    if (count == 1 && (blocks == 1 || v->function == FN_ADD)) return;

    struct value *parts = SCHEDULE_NEW(s, struct value, 1);
    *parts = *v;
    parts->is_result = parts->is_partial = false, parts->has_parts = true;
    parts->user_count = 1, parts->spread = spread;
    parts->dtype = widened(v->dtype);
    parts->size *= parts->shape.at[0] = count * blocks;
    parts->result_map.at[0] = (struct index){.loop = LOOP_NONE};
    for (int d = 0; d < v->shape.count; d++) {
        parts->shape.at[1 + d] = v->shape.at[d];
        parts->result_map.at[1 + d] = v->result_map.at[d];
    }
    parts->shape.count = ++parts->result_map.count;
    parts->split = split_through(&v->loop_split, &parts->result_map, &parts->shape);
    struct split kept = parts->split;
    EACH_BIT(axis, split_axes(&v->loop_split, v->loops.reduced))
        split_insert(&parts->split, (struct split_cut){0, axis, 1});

    v->op = EXPR_REDUCE, v->input_count = 1;
    v->inputs = SCHEDULE_NEW(s, struct value *, 1), v->maps = SCHEDULE_NEW(s, struct index_map, 1);
    *v->inputs = append(s, parts), *v->maps = index_map_identity(parts->shape.count);
    v->loops = (struct loops){parts->shape.count, .reduced = 1};
    memcpy(v->loops.extents, parts->shape.at, sizeof parts->shape.at);
    for (int d = 0; d < v->shape.count; d++)
        v->result_map.at[d] = (struct index){1 + d, 0, 1};
    v->is_partial &= v->function == FN_ADD;
    v->loop_split = v->is_partial ? parts->split : kept;
    if (!v->is_partial) v->split = split_through(&kept, &v->result_map, &v->shape);
}

static bool has_gaps(const struct value *update) {
    for (int d = 0; d < update->maps[1].count; d++)
        if (llabs(update->maps[1].at[d].step) > 1 && update->inputs[1]->shape.at[d] > 1)
            return true;
    return false;
}

/* An update is elementwise, and chooses between its base and its new values, unless it has gaps or
 * changes a small part. So is each of a few that assemble a tensor around one large piece, as a
 * roll or a padding does. */
static void choose_update(struct value *v) {
    enum { SMALL_SIZE = 4096, MOST_PIECES = 4 };
    v->is_in_place = has_gaps(v) || (v->size > SMALL_SIZE && v->inputs[1]->size < v->size / 2);
    struct value *base = v;
    int64_t largest = 0;
    for (int count = 0; count < MOST_PIECES && base->op == EXPR_UPDATE; count++) {
        if (has_gaps(base) || (count && base->user_count > 1)) return;
        largest = max64(largest, base->inputs[1]->size);
        base = base->inputs[0];
    }
    for (; base->is_free && largest >= base->size / 2 && v != base; v = v->inputs[0])
        v->is_in_place = false;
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
    if (v->op == EXPR_VIEW || v->op == EXPR_CONVERT) absorb_contraction(v);
    if (v->op == EXPR_MAP && v->function == FN_ADD) accumulate(v);
    const struct value *owner = v->op == EXPR_RESULT ? v->inputs[0] : v;
    uint32_t summed = owner->loops.reduced & ~index_map_loops(&v->result_map);
    v->adding_axes |= split_axes(&owner->loop_split, summed);
    v->is_partial = v->size && v->op != EXPR_CALL && mesh_count(v->split.mesh, v->adding_axes) > 1;
    if (v->op == EXPR_SCATTER && v->is_partial && is_zeros(v->inputs[0])) v->inputs[0] = NULL;
    if (value_is_fold(v) && v->size) divide_reduction(s, v);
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

void values_rewrite(struct schedule *s) {
    __auto_type before = s->values;
    s->values = (__typeof__(before)){0};
    VEC_EACH(v, &before) {
        rewrite(s, *v);
        append(s, *v);
    }
    VEC_FREE(&before);
    VEC_EACH(v, &s->results)
        *v = without_copy(*v);
}
