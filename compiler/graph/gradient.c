/* Reverse-mode differentiation. Each rule builds ordinary nodes, so gradients have gradients.
 *
 * A complex number counts as a pair of real ones. Its cotangent has the derivative by its real part
 * as its real part, and likewise for the imaginary part. */
#include "compiler/graph/arithmetic.h"
#include "compiler/graph/make.h"

#include <math.h>

#define SQUARE(x) MUL(x, x)
#define EQUAL(x, y) EXPR2(EQUAL, x, y)
#define SIGN(x) expr_apply(b, "sign", x, NULL, NULL)
#define MASKED(condition, x) EXPR_WHERE(condition, x, REAL(0))

static expr zeros_like(struct expr_builder *b, const struct expr *x) {
    return expr_full(b, 0, x->dtype, x->shape);
}

/* ---- Elementwise functions ---- */

/* 1 - x * x, without the cancellation. */
static expr one_less_square(struct expr_builder *b, expr x) {
    return MUL(SUB(REAL(1), x), ADD(REAL(1), x));
}

static expr unary_rule(struct expr_builder *b, expr r, expr g) {
    expr x = r->inputs[0];
    // clang-format off
    switch (r->function) {
    case FN_NEGATIVE: return NEG(g);
    case FN_ABS:      return MUL(g, SIGN(x));
    case FN_SQRT:     return DIV(g, ADD(r, r));
    case FN_RSQRT:    return MUL(MUL(g, REAL(-0.5)), MUL(SQUARE(r), r));
    case FN_ERF:      return MUL(MUL(g, REAL(M_2_SQRTPI)), EXPR1(EXP, NEG(SQUARE(x))));
    case FN_EXP:      return MUL(g, r);
    case FN_EXP2:     return MUL(MUL(g, REAL(M_LN2)), r);
    case FN_EXPM1:    return MUL(g, EXPR1(EXP, x));
    case FN_LOG:      return DIV(g, x);
    case FN_LOG2:     return DIV(g, MUL(x, REAL(M_LN2)));
    case FN_LOG10:    return DIV(g, MUL(x, REAL(M_LN10)));
    case FN_LOG1P:    return DIV(g, ADD(x, REAL(1)));
    case FN_SIN:      return MUL(g, EXPR1(COS, x));
    case FN_COS:      return NEG(MUL(g, EXPR1(SIN, x)));
    case FN_TAN:      return MUL(g, ADD(SQUARE(r), REAL(1)));
    case FN_ASIN:     return MUL(g, EXPR1(RSQRT, one_less_square(b, x)));
    case FN_ACOS:     return NEG(MUL(g, EXPR1(RSQRT, one_less_square(b, x))));
    case FN_ATAN:     return DIV(g, ADD(SQUARE(x), REAL(1)));
    case FN_SINH:     return MUL(g, EXPR1(COSH, x));
    case FN_COSH:     return MUL(g, EXPR1(SINH, x));
    case FN_TANH:     return MUL(g, one_less_square(b, r));
    case FN_ASINH:    return DIV(g, EXPR2(HYPOT, x, REAL(1)));
    case FN_ACOSH:    return MUL(g, EXPR1(RSQRT, NEG(one_less_square(b, x))));
    case FN_ATANH:    return DIV(g, one_less_square(b, x));
    default:          return NULL; /* the roundings */
    }
    // clang-format on
}

static expr unless_zero(struct expr_builder *b, expr x) {
    return EXPR_WHERE(EQUAL(x, REAL(0)), REAL(1), x);
}

static expr map_rule(struct expr_builder *b, expr r, expr g, int input) {
    if (r->input_count == 1) return unary_rule(b, r, g);
    expr x = r->inputs[0], y = r->inputs[1];
    switch (r->function) {
    case FN_ADD:
        return g;
    case FN_SUBTRACT:
        return input ? NEG(g) : g;
    case FN_MULTIPLY:
        return MUL(g, input ? x : y);
    case FN_DIVIDE:
        return input ? NEG(MUL(DIV(g, y), r)) : DIV(g, y);
    case FN_REMAINDER:
        return input ? NEG(MUL(g, EXPR2(FLOOR_DIVIDE, x, y))) : g;
    case FN_POW:
        if (input) return MUL(MUL(g, r), EXPR1(LOG, unless_zero(b, x)));
        expr is_flat = EXPR2(AND, EQUAL(y, REAL(0)), EQUAL(x, REAL(0)));
        if (expr_is_number(y, &(double){0})) is_flat = EQUAL(y, REAL(0));
        return MUL(MUL(g, y), EXPR2(POW, x, EXPR_WHERE(is_flat, REAL(1), SUB(y, REAL(1)))));
    case FN_MAXIMUM:
    case FN_MINIMUM:
    case FN_FMAX:
    case FN_FMIN: /* Equal operands share the cotangent. */
        return EXPR_WHERE(EQUAL(x, y), MUL(g, REAL(0.5)), MASKED(EQUAL(r->inputs[input], r), g));
    case FN_WHERE:
        return input == 1 ? MASKED(x, g) : EXPR_WHERE(x, REAL(0), g);
    case FN_COPYSIGN:
        return input ? NULL : MUL(g, MUL(SIGN(x), SIGN(r)));
    case FN_ATAN2:
        return MUL(g, DIV(input ? NEG(x) : y, unless_zero(b, ADD(SQUARE(x), SQUARE(y)))));
    case FN_HYPOT:
        return MUL(g, DIV(r->inputs[input], unless_zero(b, r)));
    default:
        return NULL;
    }
}

/* ---- Indexing ---- */

/* Sums over the loops that the map does not use, and puts the rest where it came from. */
static expr view_rule(struct expr_builder *b, expr r, expr g) {
    struct index_map map = r->maps[0];
    unsigned unused = ((1U << r->shape.count) - 1) & ~index_map_loops(&map);
    for (int d = 0; d < map.count; d++)
        if (map.at[d].loop >= 0)
            map.at[d].loop -= __builtin_popcount(unused & ((1U << map.at[d].loop) - 1));
    return expr_update(b, zeros_like(b, r->inputs[0]), expr_reduce(b, g, FN_ADD, unused), &map);
}

/* The indices of a gather or a scatter, in the form that their builders take. */
struct indexing {
    struct index_map map;
    const expr *indices;
    int count;
};

static struct indexing indexing_of(const struct expr *x) {
    int tensors = x->op == EXPR_GATHER ? 1 : 2;
    struct indexing at = {x->maps[0], x->inputs + tensors, x->input_count - tensors};
    for (int d = 0; d < at.map.count; d++)
        if (at.map.at[d].loop == LOOP_DATA) at.map.at[d].offset -= tensors;
    return at;
}

#define GATHER(x, shape) expr_gather(b, x, shape, &at.map, at.indices, at.count)
#define SCATTER(base, x, function) expr_scatter(b, base, x, &at.map, at.indices, at.count, function)

static expr gather_rule(struct expr_builder *b, expr r, expr g) {
    struct indexing at = indexing_of(r);
    return SCATTER(zeros_like(b, r->inputs[0]), g, FN_ADD);
}

static expr scatter_rule(struct expr_builder *b, expr r, expr g, int input) {
    struct indexing at = indexing_of(r);
    expr base = r->inputs[0], x = r->inputs[1];
    if (r->function == FN_ADD) return input ? GATHER(g, x->shape) : g;
    if (r->function == FN_MULTIPLY) EXPR_FAIL(TYPE, "a scatter that multiplies has no gradient");
    if (r->function) {
        expr base_wins = EQUAL(base, r), x_wins = EQUAL(x, GATHER(r, x->shape));
        expr share = DIV(g, SCATTER(expr_convert(b, base_wins, r->dtype), x_wins, FN_ADD));
        return input ? MASKED(x_wins, GATHER(share, x->shape)) : MASKED(base_wins, share);
    }
    if (!input) return SCATTER(g, zeros_like(b, x), FN_NONE);
    expr places = expr_reshape(b, expr_iota(b, x->size), x->shape);
    expr last = SCATTER(expr_full(b, 0, TSR_I64, r->shape), places, FN_MAXIMUM);
    return MASKED(EQUAL(GATHER(last, x->shape), places), GATHER(g, x->shape));
}

/* ---- Reductions, scans and products ---- */

static expr spread(struct expr_builder *b, expr x, unsigned axes, tsr_coords shape) {
    return expr_broadcast(b, expr_expand(b, x, axes), shape);
}

static expr product_before(struct expr_builder *b, expr x, int axis) {
    return expr_shift(b, expr_scan(b, x, FN_MULTIPLY, axis), axis, 1, REAL(1));
}

/* It divides by nothing, so it is right where a factor is zero. */
static expr product_rule(struct expr_builder *b, expr x, unsigned axes, expr g) {
    int axis = 31 - __builtin_clz(axes);
    unsigned others = axes & ~(1U << axis);
    if (others) g = product_rule(b, expr_reduce(b, x, FN_MULTIPLY, 1U << axis), others, g);
    expr after = expr_flip(b, product_before(b, expr_flip(b, x, axis), axis), axis);
    return MUL(expr_expand(b, g, 1U << axis), MUL(product_before(b, x, axis), after));
}

static expr reduce_rule(struct expr_builder *b, expr r, expr g) {
    expr x = r->inputs[0];
    if (r->function == FN_ADD) return spread(b, g, r->axes, x->shape);
    if (r->function == FN_MULTIPLY) return product_rule(b, x, r->axes, g);
    expr wins = EQUAL(x, expr_expand(b, r, r->axes));
    expr winners = expr_reduce(b, expr_convert(b, wins, x->dtype), FN_ADD, r->axes);
    return MASKED(wins, expr_expand(b, DIV(g, winners), r->axes));
}

static expr scan_rule(struct expr_builder *b, expr r, expr g) {
    expr x = r->inputs[0];
    int axis = __builtin_ctz(r->axes);
    if (r->function == FN_ADD)
        return expr_flip(b, expr_scan(b, expr_flip(b, g, axis), FN_ADD, axis), axis);
    if (r->function == FN_MULTIPLY) {
        /* Solves s[i] = g[i] + x[i + 1] s[i + 1] by doubling. */
        expr factor = expr_shift(b, x, axis, -1, REAL(0));
        for (int64_t distance = 1; distance < x->shape.at[axis]; distance *= 2) {
            g = ADD(g, MUL(factor, expr_shift(b, g, axis, -distance, REAL(0))));
            factor = MUL(factor, expr_shift(b, factor, axis, -distance, REAL(0)));
        }
        return MUL(g, expr_shift(b, r, axis, 1, REAL(1)));
    }
    expr here = EXPR_WHERE(EQUAL(x, r), expr_coordinate(b, x->shape, axis), expr_integer(b, 0));
    expr source = expr_scan(b, here, FN_MAXIMUM, axis);
    struct index_map map = index_map_identity(x->shape.count);
    map.at[axis] = (struct index){LOOP_DATA, 0, 0};
    return expr_scatter(b, zeros_like(b, x), g, &map, &source, 1, FN_ADD);
}

/* The cotangent is rounded to the operands' type, so that the product runs as fast as theirs. */
static expr contract_rule(struct expr_builder *b, expr r, expr g, int input) {
    char labels[3][TSR_MAX_AXES + 1] = {""};
    for (int m = 0; m < 3; m++) {
        struct index_map map = m < 2 ? r->maps[m] : expr_result_map(r, 0);
        for (int d = 0; d < map.count; d++)
            labels[m][d] = (char)('a' + map.at[d].loop);
    }
    expr other = r->inputs[!input];
    g = expr_convert(b, g, other->dtype);
    return input ? expr_contract(b, other, labels[0], g, labels[2], labels[1])
                 : expr_contract(b, g, labels[2], other, labels[1], labels[0]);
}

/* ---- All primitives ---- */

/* The cotangent of one input, or NULL for zero. */
static expr rule(struct expr_builder *b, expr r, expr g, int input) {
    expr x = r->inputs[input];
    switch (r->op) {
    case EXPR_MAP:
        g = map_rule(b, r, g, input);
        return g && !x->shape.count ? expr_reduce(b, g, FN_ADD, ~0U) : g;
    case EXPR_COMPLEX:
        return input ? expr_imag_part(b, g) : expr_real_part(b, g);
    case EXPR_REAL:
        return expr_complex(b, g, zeros_like(b, g));
    case EXPR_IMAG:
        return expr_complex(b, zeros_like(b, g), g);
    case EXPR_VIEW:
        return view_rule(b, r, g);
    case EXPR_RESHAPE:
        return expr_reshape(b, g, x->shape);
    case EXPR_UPDATE:
        return input ? expr_view(b, g, x->shape, r->maps)
                     : expr_update(b, g, zeros_like(b, r->inputs[1]), r->maps);
    case EXPR_GATHER:
        return gather_rule(b, r, g);
    case EXPR_SCATTER:
        return scatter_rule(b, r, g, input);
    case EXPR_REDUCE:
        return reduce_rule(b, r, g);
    case EXPR_SCAN:
        return scan_rule(b, r, g);
    case EXPR_CONTRACT:
        return contract_rule(b, r, g, input);
    case EXPR_BITCAST:
        return NULL;
    default: /* conversions, layouts and marks */
        return g;
    }
}

/* ---- Calls ---- */

static bool has_gradient(const struct expr *x) {
    return x->op == EXPR_CALL || dtype_is_real(x->dtype) || dtype_is_complex(x->dtype);
}

/* Differentiates the call's definition, at these inputs. */
static void defined_rule(struct expr_builder *b, expr call, const expr *inputs,
                         const expr *cotangents, expr *gradients) {
    const struct call *info = call->call;
    if (!info->kind->expand) EXPR_FAIL(TYPE, "%s has no gradient", info->kind->name);
    expr *variables = expr_scratch(b, (size_t)call->input_count, sizeof(expr));
    expr *results = expr_scratch(b, (size_t)info->result_count, sizeof(expr));
    for (int i = 0; i < call->input_count; i++)
        variables[i] =
            has_gradient(inputs[i]) ? expr_variable(b, inputs[i], call->tape) : inputs[i];
    info->kind->expand(b, info, variables, results);
    expr_gradients(b, results, cotangents, info->result_count, variables, call->input_count,
                   gradients);
}

struct remat {
    atomic_int references;
    struct function function;
};

static void remat_expand(struct expr_builder *b, const struct call *call, const expr *inputs,
                         expr *results) {
    function_inline(b, &((struct remat *)call->user)->function, inputs, results);
}

static void remat_gradient(struct expr_builder *b, expr call, const expr *cotangents,
                           expr *gradients) {
    expr *inputs = expr_scratch(b, (size_t)call->input_count, sizeof(expr));
    for (int i = 0; i < call->input_count; i++)
        inputs[i] = expr_mark(b, call->inputs[i], MARK_RECOMPUTE);
    defined_rule(b, call, inputs, cotangents, gradients);
}

static void remat_retain(void *remat) {
    atomic_fetch_add(&((struct remat *)remat)->references, 1);
}

static void remat_release(void *user) {
    struct remat *remat = user;
    if (atomic_fetch_sub(&remat->references, 1) > 1) return;
    function_free(&remat->function);
    free(remat);
}

void expr_remat(struct expr_builder *b, struct function function, const expr *arguments,
                expr *results) {
    static const struct call_kind kind = {.name = "remat",
                                          .expand = remat_expand,
                                          .gradient = remat_gradient,
                                          .retain = remat_retain,
                                          .release = remat_release};
    struct call_result *types = expr_scratch(b, (size_t)function.result_count, sizeof *types);
    for (int r = 0; r < function.result_count; r++)
        types[r] = (struct call_result){function.results[r]->dtype, function.results[r]->shape};
    struct remat *remat = NEW(struct remat);
    remat->function = function;
    struct digest digest = function_digest(&function);
    struct call call = {&kind, .result_count = function.result_count, .results = types,
                        .options = {(int64_t)digest.a, (int64_t)digest.b}, .user = remat};
    expr_keep_user(b, &call);
    expr_call(b, &call, arguments, function.parameter_count, NULL, results);
}

/* ---- The backward pass ---- */

static bool ends_the_pass(const struct expr *x) {
    return !(x->flags & EXPR_IS_TRACKED) || x->flags & EXPR_IS_TARGET_;
}

struct backward {
    struct expr_listing graph;
    bool *is_active; /* it depends on one of the variables */
    expr **totals;   /* its cotangent so far; a call has one for each result */
};

static void accumulate(struct expr_builder *b, struct backward *pass, int n, int result, expr g) {
    const struct expr *x = pass->graph.at[n].x;
    if (!g || !pass->is_active[n]) return;
    size_t count = x->op == EXPR_CALL ? (size_t)x->call->result_count : 1;
    if (!pass->totals[n]) pass->totals[n] = expr_scratch(b, count, sizeof(expr));
    if (x->op != EXPR_CALL) g = expr_broadcast(b, expr_convert(b, g, x->dtype), x->shape);
    expr *total = &pass->totals[n][result];
    *total = *total ? ADD(*total, g) : g;
}

static void propagate(struct expr_builder *b, struct backward *pass, int n) {
    const struct expr_entry *entry = &pass->graph.at[n];
    expr x = entry->x, *cotangents = pass->totals[n];
    b->site = x->site;
    b->chunks = x->chunks;
    if (x->op == EXPR_RESULT) {
        accumulate(b, pass, entry->inputs[0], x->number, *cotangents);
    } else if (x->op == EXPR_CALL) {
        expr *gradients = expr_scratch(b, (size_t)x->input_count, sizeof(expr));
        if (x->call->kind->gradient)
            x->call->kind->gradient(b, x, cotangents, gradients);
        else
            defined_rule(b, x, x->inputs, cotangents, gradients);
        for (int i = 0; i < x->input_count; i++)
            accumulate(b, pass, entry->inputs[i], 0, gradients[i]);
    } else {
        for (int i = 0; i < x->input_count; i++)
            if (pass->is_active[entry->inputs[i]])
                accumulate(b, pass, entry->inputs[i], 0, rule(b, x, *cotangents, i));
    }
}

/* The variables are listed after the outputs, so that each has a place even if it is unused. Equal
 * nodes are merged first, so that their cotangents are added up before any rule is applied. */
static struct backward start(struct expr_builder *b, const expr *outputs, int count,
                             const expr *variables, int variable_count) {
    expr *roots = expr_scratch(b, (size_t)count + (size_t)variable_count, sizeof(expr));
    for (int r = 0; r < count + variable_count; r++)
        roots[r] = r < count ? outputs[r] : variables[r - count];
    for (int v = 0; v < variable_count; v++)
        variables[v]->flags |= EXPR_IS_TARGET_;
    struct backward pass = {.graph = expr_list(b, roots, count + variable_count, ends_the_pass)};
    listing_merge(b, &pass.graph, count + variable_count);
    pass.is_active = expr_scratch(b, (size_t)pass.graph.count, sizeof(bool));
    pass.totals = expr_scratch(b, (size_t)pass.graph.count, sizeof *pass.totals);
    for (int n = 0; n < pass.graph.count; n++) {
        const struct expr_entry *entry = &pass.graph.at[n];
        bool is_active = entry->x->flags & EXPR_IS_TARGET_;
        for (int i = 0; entry->inputs && i < entry->x->input_count; i++)
            is_active |= pass.is_active[entry->inputs[i]];
        pass.is_active[n] = is_active && has_gradient(entry->x);
        entry->x->flags &= ~(unsigned)EXPR_IS_TARGET_;
    }
    return pass;
}

void expr_gradients(struct expr_builder *b, const expr *outputs, const expr *cotangents, int count,
                    const expr *variables, int variable_count, expr *gradients) {
    tsr_site site = b->site;
    int chunks = b->chunks;
    struct backward pass = start(b, outputs, count, variables, variable_count);
    for (int o = 0; o < count; o++)
        accumulate(b, &pass, pass.graph.roots[o], 0, cotangents[o]);
    for (int n = pass.graph.count - 1; n >= 0; n--)
        if (pass.totals[n] && pass.graph.at[n].inputs) propagate(b, &pass, n);
    b->site = site;
    b->chunks = chunks;
    for (int v = 0; v < variable_count; v++) {
        expr *total = pass.totals[pass.graph.roots[count + v]];
        gradients[v] = total ? *total : zeros_like(b, variables[v]);
    }
}
