/* Attention: its definition in primitives, and the calls that replace it on CPUs. */
#include "compiler/operations/attention.h"

#include "compiler/operations/rows.h"

#include <math.h>

enum { BATCH, LENGTH, HEADS, WIDTH }; /* the dimensions of the queries, keys and values */

/* ---- In primitives ---- */

/* Heads that share their keys get a dimension of their own. */
struct formula {
    const struct attention_options *options;
    const expr *operands; /* by role; NULL for a mask or a start that was not given */
    const char *rows, *pairs;
};

static struct formula formula_of(const struct attention_options *options, const expr *operands) {
    bool is_grouped = options->group_size > 1;
    return (struct formula){options, operands, is_grouped ? "bqghd" : "bqgd",
                            is_grouped ? "bghqk" : "bgqk"};
}

static expr grouped(struct expr_builder *b, const struct formula *f, int role) {
    const int64_t *at = f->operands[role]->shape.at, size = f->options->group_size;
    if (size == 1) return f->operands[role];
    return expr_reshape(b, f->operands[role],
                        TSR_SHAPE(at[BATCH], at[LENGTH], at[HEADS] / size, size, at[WIDTH]));
}

static expr ungrouped(struct expr_builder *b, const struct formula *f, expr x) {
    tsr_coords shape = f->operands[ATTENTION_QUERIES]->shape;
    shape.at[WIDTH] = x->shape.at[x->shape.count - 1];
    return expr_reshape(b, x, shape);
}

static tsr_coords shape_of_scores(const expr *operands) {
    const int64_t *at = operands[ATTENTION_QUERIES]->shape.at;
    return TSR_SHAPE(at[BATCH], at[HEADS], at[LENGTH], operands[ATTENTION_KEYS]->shape.at[LENGTH]);
}

static expr scores_of(struct expr_builder *b, const struct formula *f) {
    expr k = f->operands[ATTENTION_KEYS], mask = f->operands[ATTENTION_MASK];
    expr start = f->operands[ATTENTION_START], hidden = REAL(-INFINITY);
    int64_t queries = f->options->queries, keys = k->shape.at[LENGTH];
    expr scores = expr_contract(b, grouped(b, f, ATTENTION_QUERIES), f->rows, k, "bkgd", f->pairs);
    scores = expr_convert(b, scores, widened(expr_common_type(f->operands, 3)));
    scores = MUL(scores, REAL(f->options->scale));
    if (mask) {
        mask = expr_broadcast(b, mask, shape_of_scores(f->operands));
        mask = expr_reshape(b, mask, scores->shape);
        scores = mask->dtype == TSR_BOOL ? EXPR_WHERE(mask, scores, hidden)
                                         : ADD(scores, expr_convert(b, mask, scores->dtype));
    }
    if (!f->options->is_causal && !start) return scores;
    expr places = f->options->is_causal ? expr_expand(b, expr_places(b, scores, queries), 2)
                                        : INTEGER(queries - 1);
    places = ADD(places, start ?: INTEGER(keys - queries));
    return EXPR_WHERE(EXPR2(LESS_EQUAL, expr_places(b, scores, keys), places), scores, hidden);
}

/* A query that may see no key has weights of zero. `log_totals` may be NULL. */
static expr weights_of(struct expr_builder *b, const struct formula *f, expr *log_totals) {
    expr scores = scores_of(b, f);
    unsigned axes = 1U << (scores->shape.count - 1);
    expr peak = expr_peak(b, scores, axes), powers = EXPR1(EXP, SUB(scores, peak));
    expr total = expr_expand(b, expr_sum(b, powers, axes), axes);
    total = EXPR_WHERE(EXPR2(EQUAL, total, REAL(0)), REAL(1), total);
    if (log_totals) {
        tsr_coords shape = shape_of_scores(f->operands);
        shape.at[3] = 1;
        *log_totals = expr_transpose(b, expr_reshape(b, ADD(peak, EXPR1(LOG, total)), shape),
                                     &TSR_POINT(0, 2, 1, 3));
    }
    return DIV(powers, total);
}

static expr output_of(struct expr_builder *b, const struct formula *f, expr *log_totals) {
    expr weights = expr_convert(b, weights_of(b, f, log_totals), expr_common_type(f->operands, 3));
    return ungrouped(
        b, f, expr_contract(b, weights, f->pairs, f->operands[ATTENTION_VALUES], "bkgd", f->rows));
}

/* It does not use the forward task's results, so its own gradient has every term. */
static void gradients_of(struct expr_builder *b, const struct formula *f, expr *gradients) {
    expr weights = weights_of(b, f, NULL);
    expr d_output = expr_convert(b, grouped(b, f, ATTENTION_D_OUTPUT), TSR_F32);
    unsigned axes = 1U << (weights->shape.count - 1);
    expr d_weights =
        expr_contract(b, d_output, f->rows, f->operands[ATTENTION_VALUES], "bkgd", f->pairs);
    expr mean = expr_expand(b, expr_sum(b, MUL(weights, d_weights), axes), axes);
    expr d_scores = MUL(MUL(weights, SUB(d_weights, mean)), REAL(f->options->scale));
    gradients[0] = ungrouped(
        b, f, expr_contract(b, d_scores, f->pairs, f->operands[ATTENTION_KEYS], "bkgd", f->rows));
    gradients[1] =
        expr_contract(b, d_scores, f->pairs, grouped(b, f, ATTENTION_QUERIES), f->rows, "bkgd");
    gradients[2] = expr_contract(b, weights, f->pairs, d_output, f->rows, "bkgd");
}

/* ---- As calls ---- */

/* The last loop stands for the work of one query on one group's keys. */
enum { LOOP_BATCH, LOOP_QUERY, LOOP_GROUP, LOOP_WORK, LOOP_COUNT };

static int input_count(const struct attention_options *options) {
    return (options->is_backward ? ATTENTION_D_QUERIES : ATTENTION_OUTPUT) - !options->has_mask;
}

static void sort_by_role(const struct attention_options *options, const expr *inputs,
                         expr *operands) {
    for (int i = 0; i < input_count(options); i++)
        operands[attention_role(options, i)] = inputs[i];
}

static struct index_map map_of(const struct attention_options *options, int role,
                               const tsr_coords *shape) {
    struct index batch = {LOOP_BATCH, 0, 1}, query = {LOOP_QUERY, 0, 1}, all = {LOOP_ALL, 0, 0};
    bool has_keys = role == ATTENTION_KEYS || role == ATTENTION_VALUES || role >= ATTENTION_D_KEYS;
    struct index heads = {LOOP_GROUP, 0, has_keys ? 1 : options->group_size};
    if (shape->count == 3) heads.step *= attention_width(options, role);
    if (role != ATTENTION_MASK)
        return (struct index_map){shape->count, {batch, has_keys ? all : query, heads, all}};
    struct index_map map = {4, {batch, heads, query, all}};
    for (int d = 0; d < map.count; d++)
        if (shape->at[d] == 1) map.at[d] = all;
    return map;
}

static int64_t width(const struct expr *call, int operand, int dim) {
    struct index index = call->maps[operand].at[dim];
    return index.loop == LOOP_GROUP ? index.step : 1;
}

static void expand(struct expr_builder *b, const struct call *call, const expr *inputs,
                   expr *results) {
    struct attention_options options = attention_options_of(call->options);
    expr operands[ATTENTION_OPERANDS] = {0};
    sort_by_role(&options, inputs, operands);
    for (int role = 0; role < ATTENTION_OPERANDS; role++) {
        expr x = operands[role];
        if (!x || x->shape.count != 3) continue;
        operands[role] = expr_reshape(
            b, x, TSR_SHAPE(x->shape.at[0], x->shape.at[1], -1, attention_width(&options, role)));
    }
    struct formula f = formula_of(&options, operands);
    if (options.is_backward)
        gradients_of(b, &f, results);
    else
        results[0] = output_of(b, &f, &results[1]);
    for (int r = 0; r < call->result_count; r++)
        results[r] = expr_reshape(b, results[r], call->results[r].shape);
}

static void gradient(struct expr_builder *b, expr call, const expr *cotangents, expr *gradients);

static void make_call(struct expr_builder *b, struct attention_options options,
                      const expr *operands, expr *results) {
    static const struct call_kind kinds[] = {
        {"attention", expand, attention_task, .gradient = gradient, .width = width},
        {"attention_gradient", expand, attention_task, .width = width}};
    const tsr_coords *q = &operands[ATTENTION_QUERIES]->shape,
                     *v = &operands[ATTENTION_VALUES]->shape;
    int64_t groups = v->at[HEADS] / (v->count == 3 ? options.value_width : 1);
    struct call_result types[3];
    for (int r = 0; r < 3; r++)
        types[r] = (struct call_result){TSR_F32, operands[r]->shape};
    if (!options.is_backward) {
        types[1].shape = TSR_SHAPE(q->at[BATCH], q->at[LENGTH], groups * options.group_size);
        types[0] = (struct call_result){operands[ATTENTION_QUERIES]->dtype, types[1].shape};
        types[0].shape.at[HEADS] *= options.value_width;
    }
    struct call call = {&kinds[options.is_backward],
                        {LOOP_COUNT,
                         options.is_backward ? 1U << LOOP_QUERY : 0,
                         1U << LOOP_WORK,
                         {q->at[BATCH], q->at[LENGTH], groups, v->at[LENGTH] * options.width}},
                        .result_count = options.is_backward ? 3 : 2,
                        .results = types};
    memcpy(call.options, &options, sizeof options);
    expr inputs[ATTENTION_OPERANDS];
    struct index_map maps[ATTENTION_OPERANDS];
    int count = input_count(&options);
    for (int o = 0; o < count + call.result_count; o++) {
        int role = attention_role(&options, o);
        if (o < count) inputs[o] = operands[role];
        maps[o] = map_of(&options, role, o < count ? &inputs[o]->shape : &types[o - count].shape);
    }
    expr_call(b, &call, inputs, count, maps, results);
}

static void gradient(struct expr_builder *b, expr call, const expr *cotangents, expr *gradients) {
    struct attention_options options = attention_options_of(call->call->options);
    expr operands[ATTENTION_OPERANDS] = {[ATTENTION_D_OUTPUT] = cotangents[0]};
    if (!cotangents[0]) return;
    sort_by_role(&options, call->inputs, operands);
    for (int r = 0; r < 2; r++)
        operands[ATTENTION_OUTPUT + r] = expr_mark(b, expr_result(b, call, r), MARK_STOP_GRADIENT);
    options.is_backward = true;
    make_call(b, options, operands, gradients);
}

/* ---- The operation ---- */

static void check_shapes(struct expr_builder *b, const tsr_coords *q, const tsr_coords *k,
                         const tsr_coords *v) {
    bool suits = q->count == 4 && k->count == 4 && v->count == 4 && q->at[BATCH] == k->at[BATCH] &&
                 q->at[WIDTH] == k->at[WIDTH] && k->at[HEADS] && q->at[HEADS] >= k->at[HEADS] &&
                 q->at[HEADS] % k->at[HEADS] == 0 && !memcmp(k->at, v->at, 3 * sizeof *k->at);
    if (!suits)
        EXPR_FAIL(
            VALUE,
            "attention needs the shapes (batch, length, heads, width), where the heads of the "
            "keys and values divide those of the queries; it has %s, %s and %s",
            coords_text(q).text, coords_text(k).text, coords_text(v).text);
}

/* Small tensors outside a trace are computed at once, which only primitives can be. */
static bool suits_task(const expr *operands, tsr_dtype dtype) {
    const struct expr *mask = operands[ATTENTION_MASK], *start = operands[ATTENTION_START];
    bool is_deferred = false;
    for (int i = ATTENTION_QUERIES; i <= ATTENTION_VALUES; i++) {
        if (!operands[i]->size) return false;
        is_deferred |= operands[i]->flags & EXPR_IS_TRACED || operands[i]->size > EXPR_FOLDED_SIZE;
    }
    return is_deferred && (dtype == TSR_F32 || dtype == TSR_BF16 || dtype == TSR_F16) &&
           (!mask || mask->dtype == TSR_BOOL) && (!start || !start->shape.count);
}

/* What is only a reshape of something else is given to the task with its heads joined. */
static expr task_operand(struct expr_builder *b, expr x, tsr_dtype dtype) {
    x = expr_convert(b, x, dtype);
    expr inner = x->op == EXPR_CONVERT && !x->buffer ? x->inputs[0] : x;
    if (inner->op != EXPR_RESHAPE || inner->buffer) return x;
    return expr_reshape(b, expr_convert(b, inner->inputs[0], dtype),
                        TSR_SHAPE(x->shape.at[BATCH], x->shape.at[LENGTH], -1));
}

/* The optional operands are a mask, and the position of the first query among the keys. */
void build_attention(struct expr_builder *b, const struct operation_call *call, expr *results) {
    tsr_dtype dtype = expr_common_type(call->operands, 3);
    if (!dtype_is_real(dtype)) EXPR_FAIL(TYPE, "attention cannot take %s", dtype_table[dtype].name);
    expr q = call->operands[0], k = call->operands[1], v = call->operands[2];
    expr mask = optional_operand(call, 3), start = optional_operand(call, 4);
    check_shapes(b, &q->shape, &k->shape, &v->shape);
    if (start && !dtype_is_integer(start->dtype))
        EXPR_FAIL(TYPE, "the start of attention is an integer, not %s",
                  dtype_table[start->dtype].name);
    if (mask && mask->dtype != TSR_BOOL && !dtype_is_real(mask->dtype))
        EXPR_FAIL(TYPE, "a mask has bools that say what may be seen, or floats to add, and not %s",
                  dtype_table[mask->dtype].name);
    expr operands[ATTENTION_OPERANDS] = {q, k, v, start, mask}, made[2];
    struct attention_options options = {real_option(call, 1, 1 / sqrt((double)q->shape.at[WIDTH])),
                                        q->shape.at[LENGTH],
                                        q->shape.at[HEADS] / k->shape.at[HEADS],
                                        q->shape.at[WIDTH],
                                        v->shape.at[WIDTH],
                                        .is_causal = integer_option(call, 0, false) != 0,
                                        .has_mask = mask != NULL};
    if (!call->is_on_cpus || !suits_task(operands, dtype)) {
        struct formula f = formula_of(&options, operands);
        results[0] = output_of(b, &f, NULL);
        return;
    }
    operands[ATTENTION_START] =
        expr_convert(b, start ?: INTEGER(k->shape.at[LENGTH] - options.queries), TSR_I64);
    if (mask) {
        expr_broadcast(b, mask, shape_of_scores(operands)); /* checks its shape */
        operands[ATTENTION_MASK] = expr_expand(b, mask, (1U << (4 - mask->shape.count)) - 1);
    }
    for (int i = ATTENTION_QUERIES; i <= ATTENTION_VALUES; i++)
        operands[i] = task_operand(b, operands[i], dtype);
    make_call(b, options, operands, made);
    tsr_coords shape = q->shape;
    shape.at[WIDTH] = options.value_width;
    results[0] = expr_reshape(b, made[0], shape);
}
