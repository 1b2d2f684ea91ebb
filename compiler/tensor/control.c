/* Calls of Graph IR that hold two traced functions: a branch, a loop, and a function with its own
 * gradient. The call's inputs are the arguments, and then what either function captured. */
#include "compiler/tensor/function.h"

/* ---- Pairs of functions ---- */

struct pair {
    atomic_int references;
    struct function parts[2];
    struct digest digests[2];
    int argument_count;
    int carried[]; /* of a loop: the input that each result replaces */
};

static void retain_pair(void *pair) {
    atomic_fetch_add(&((struct pair *)pair)->references, 1);
}

static void release_pair(void *user) {
    struct pair *pair = user;
    if (atomic_fetch_sub(&pair->references, 1) > 1) return;
    function_free(&pair->parts[0]);
    function_free(&pair->parts[1]);
    free(pair);
}

/* The builder owns the pair. */
static struct call new_call(struct expr_builder *b, const struct call_kind *kind, int carried) {
    struct call call = {
        kind, .user = memory_zeroed(1, sizeof(struct pair) + (size_t)carried * sizeof(int))};
    expr_keep_user(b, &call);
    return call;
}

/* The results have the types of those of one part. */
static void make_call(struct expr_builder *b, struct call *call, int part, const expr *inputs,
                      int count, expr *results) {
    struct pair *pair = call->user;
    for (int p = 0; p < 2; p++) {
        pair->digests[p] = function_digest_with_lines(&pair->parts[p]);
        call->options[2 * p] = (int64_t)pair->digests[p].a;
        call->options[2 * p + 1] = (int64_t)pair->digests[p].b;
    }
    const struct function *typed = &pair->parts[part];
    struct call_result *types = ALLOCATE(struct call_result, typed->result_count);
    for (int r = 0; r < typed->result_count; r++)
        types[r] = (struct call_result){typed->results[r]->dtype, typed->results[r]->shape};
    call->results = types;
    call->result_count = typed->result_count;
    if (call->result_count) expr_call(b, call, inputs, count, NULL, results);
}

static expr *parameters_like(struct expr_builder *b, const expr *xs, int count) {
    expr *parameters = ALLOCATE(expr, count);
    for (int i = 0; i < count; i++)
        parameters[i] = expr_parameter(b, i, xs[i]->dtype, xs[i]->shape, NULL, 0);
    return parameters;
}

static bool have_one_type(const struct expr *x, const struct expr *y) {
    return x->dtype == y->dtype && shape_equal(&x->shape, &y->shape);
}

static void check_same(struct expr_builder *b, const char *what, const expr *xs, int count,
                       const expr *ys, int other_count) {
    if (count != other_count) EXPR_FAIL(TYPE, "%s: %d values against %d", what, count, other_count);
    for (int i = 0; i < count; i++)
        if (!have_one_type(xs[i], ys[i]))
            EXPR_FAIL(TYPE, "%s: number %d is %s of shape %s against %s of shape %s", what, i,
                      dtype_table[xs[i]->dtype].name, coords_text(&xs[i]->shape).text,
                      dtype_table[ys[i]->dtype].name, coords_text(&ys[i]->shape).text);
}

/* ---- The inputs that two functions have between them ---- */

struct joint {
    const tsr_function *functions[2];
    tsr_array **arrays; /* NULL for a number */
    expr *values;
    bool *is_written;
    int count;
    int *places[2]; /* of each function's captured inputs */
};

static struct joint join(struct expr_builder *b, const tsr_function *first,
                         const tsr_function *second, const tsr_operand *arguments) {
    int room = first->input_count + second->input_count;
    struct joint joint = {{first, second},
                          ALLOCATE(tsr_array *, room),
                          ALLOCATE(expr, room),
                          expr_scratch(b, (size_t)room, sizeof(bool)),
                          .count = first->argument_count};
    for (int i = 0; i < joint.count; i++) {
        joint.arrays[i] = arguments[i].array;
        joint.values[i] = expr_keep(b, array_operand(b, &arguments[i]));
    }
    for (int f = 0; f < 2; f++) {
        const tsr_function *function = joint.functions[f];
        joint.places[f] = ALLOCATE(int, function->input_count);
        for (int i = 0; i < function->input_count; i++) {
            tsr_array *captured = function->inputs[i].captured;
            int at = captured ? first->argument_count : i;
            while (captured && at < joint.count && joint.arrays[at] != captured)
                at++;
            if (captured && at == joint.count) {
                array_check(b, captured);
                joint.arrays[joint.count] = captured;
                joint.values[joint.count++] = expr_keep(b, array_value(b, captured));
            }
            joint.places[f][i] = at;
            joint.is_written[at] |= function->inputs[i].is_written;
        }
    }
    return joint;
}

/* Inlines one of the functions on `arguments` and on the captured `values`, and updates `values` by
 * its assignments. Returns its results. */
static expr *inline_part(struct expr_builder *b, const struct joint *joint, int f,
                         const expr *arguments, expr *values) {
    const tsr_function *function = joint->functions[f];
    expr *inputs = ALLOCATE(expr, function->input_count);
    expr *results = ALLOCATE(expr, function->graph.result_count + joint->count);
    for (int i = 0; i < function->input_count; i++)
        inputs[i] = i < function->argument_count ? arguments[i] : values[joint->places[f][i]];
    function_inline(b, &function->graph, inputs, results);
    for (int i = 0, r = function->result_count; i < function->input_count; i++)
        if (function->inputs[i].is_written) values[joint->places[f][i]] = results[r++];
    return results;
}

static expr *copy_of(struct expr_builder *b, const expr *xs, int count, int more) {
    return memcpy(ALLOCATE(expr, count + more), xs, (size_t)count * sizeof(expr));
}

/* ---- Running a part ---- */

static expr *leaves_of(struct expr_builder *b, const struct nested_run *run) {
    expr *leaves = ALLOCATE(expr, run->call->input_count);
    for (int i = 0; i < run->call->input_count; i++)
        leaves[i] = expr_from_buffer(b, run->inputs[i]);
    return leaves;
}

static expr *run_part(struct expr_builder *b, const struct expr *call, int part, const expr *inputs,
                      const bool *is_dead) {
    const struct pair *pair = call->call->user;
    const struct function *function = &pair->parts[part];
    expr *results = ALLOCATE(expr, function->result_count);
    plan_run(b,
             &(struct plan_request){
                 call->call->kind->name, pair->digests[part], function, .inputs = inputs, is_dead,
                 .input_count = function->parameter_count, .result_count = function->result_count},
             results);
    return results;
}

static bool is_true(struct expr_builder *b, expr x) {
    bool truth = false;
    array_read_dense(b, x, &truth);
    return truth;
}

/* The program that made the call may overwrite the results, so each needs a buffer of its own. */
static void return_buffers(struct expr_builder *b, const struct nested_run *run, expr *results) {
    for (int r = 0; r < run->call->call->result_count; r++) {
        expr x = results[r] = leaf_upload(b, results[r]);
        if (atomic_load(&x->buffer->references) == 1) continue;
        results[r] = leaf_create(b, x->dtype, &x->shape, &x->buffer->sharding, NULL);
        leaf_write(b, results[r], x);
    }
    for (int r = 0; r < run->call->call->result_count; r++)
        run->results[r] = buffer_retain(results[r]->buffer);
}

/* ---- Branches. Input 0 is the condition, and part 0 is for when that is true. ---- */

static void choose(struct expr_builder *b, void *argument) {
    const struct nested_run *run = argument;
    expr *inputs = leaves_of(b, run);
    return_buffers(b, run, run_part(b, run->call, !is_true(b, inputs[0]), inputs + 1, NULL));
}

static tsr_status run_cond(tsr_runtime *rt, const struct expr *call, struct buffer *const *inputs,
                           struct buffer **results) {
    return array_run_nested(rt, call->site, choose, &(struct nested_run){call, inputs, results});
}

static bool is_inexact(const struct expr *x) {
    return dtype_is_real(x->dtype) || dtype_is_complex(x->dtype);
}

static expr or_zeros(struct expr_builder *b, expr cotangent, const struct call_result *type) {
    return cotangent ?: expr_full(b, 0, type->dtype, type->shape);
}

/* It takes the function's parameters and then the cotangents, which are like `inputs`. */
static struct function gradient_of(struct expr_builder *b, const struct function *function,
                                   const expr *inputs) {
    int count = function->parameter_count, all = count + function->result_count, variable_count = 0;
    expr *parameters = parameters_like(b, inputs, all),
         *arguments = copy_of(b, parameters, count, 0);
    expr *variables = ALLOCATE(expr, count), *gradients = ALLOCATE(expr, count);
    for (int i = 0; i < count; i++)
        if (is_inexact(arguments[i]))
            arguments[i] = variables[variable_count++] =
                expr_variable(b, arguments[i], &CALL->own_tape);
    expr *outputs = ALLOCATE(expr, function->result_count);
    function_inline(b, function, arguments, outputs);
    expr_gradients(b, outputs, parameters + count, function->result_count, variables,
                   variable_count, gradients);
    return function_of(parameters, all, gradients, variable_count);
}

/* The gradient is another branch, so the side that was not taken contributes no NaNs. */
static void cond_gradient(struct expr_builder *b, expr call, const expr *cotangents,
                          expr *gradients) {
    const struct pair *forward = call->call->user;
    int count = call->input_count, results = call->call->result_count;
    expr *inputs = copy_of(b, call->inputs, count, results), *found = ALLOCATE(expr, count);
    for (int r = 0; r < results; r++)
        inputs[count + r] = or_zeros(b, cotangents[r], &call->call->results[r]);
    struct call backward = new_call(b, call->call->kind, 0);
    for (int p = 0; p < 2; p++)
        ((struct pair *)backward.user)->parts[p] = gradient_of(b, &forward->parts[p], inputs + 1);
    make_call(b, &backward, 0, inputs, count + results, found);
    for (int i = 1; i < count; i++)
        if (is_inexact(inputs[i])) gradients[i] = *found++;
}

struct control {
    tsr_control_desc desc;
    tsr_array *condition;
    const tsr_function *functions[2];
};

static struct joint join_control(struct expr_builder *b, const struct control *control) {
    const tsr_operand *operands = NULL;
    for (int f = 0; f < 2; f++) {
        if (!control->functions[f]) EXPR_FAIL(VALUE, "a function is NULL");
        operands = function_operands(b, control->functions[f], &control->desc.arguments);
        function_fits(b, control->functions[f], operands, NULL);
    }
    if (control->functions[1]->result_count && !control->desc.results)
        EXPR_FAIL(VALUE, ".results is NULL");
    CALL->is_local = false;
    array_begin(b);
    return join(b, control->functions[0], control->functions[1], operands);
}

static expr truth_of(struct expr_builder *b, expr x) {
    if (x->size != 1)
        EXPR_FAIL(VALUE, "a condition must have one element, and not the shape %s",
                  coords_text(&x->shape).text);
    return expr_convert(b, expr_reshape(b, x, (tsr_coords){0}), TSR_BOOL);
}

static void build_cond(struct expr_builder *b, void *argument) {
    static const struct call_kind kind = {.name = "cond",
                                          .run = run_cond,
                                          .gradient = cond_gradient,
                                          .retain = retain_pair,
                                          .release = release_pair};
    const struct control *control = argument;
    array_note(b, control->condition);
    struct joint joint = join_control(b, control);
    const tsr_function *first = joint.functions[0], *second = joint.functions[1];
    check_same(b, "the branches' results must have the same types and shapes", first->graph.results,
               first->result_count, second->graph.results, second->result_count);
    struct call call = new_call(b, &kind, 0);
    for (int f = 0; f < 2; f++) {
        expr *parameters = parameters_like(b, joint.values, joint.count);
        expr *after = copy_of(b, parameters, joint.count, 0);
        expr *results = inline_part(b, &joint, f, parameters, after);
        int count = first->result_count;
        for (int i = 0; i < joint.count; i++)
            if (joint.is_written[i]) results[count++] = after[i];
        ((struct pair *)call.user)->parts[f] = function_of(parameters, joint.count, results, count);
    }
    expr *inputs = ALLOCATE(expr, joint.count + 1),
         *results = ALLOCATE(expr, first->result_count + joint.count);
    inputs[0] = truth_of(b, array_value(b, control->condition));
    memcpy(inputs + 1, joint.values, (size_t)joint.count * sizeof(expr));
    double known;
    if (expr_is_number(inputs[0], &known))
        function_inline(b, &((struct pair *)call.user)->parts[known == 0], joint.values, results);
    else
        make_call(b, &call, 0, inputs, joint.count + 1, results);
    for (int i = 0, r = first->result_count; i < joint.count; i++) {
        if (joint.is_written[i] && joint.arrays[i]) array_assign(b, joint.arrays[i], results[r]);
        r += joint.is_written[i];
    }
    function_give(b, first, results, control->desc.results);
}

static tsr_status run_control(tsr_runtime *rt, const tsr_control_desc *given, array_body *body,
                              struct control *control) {
    return array_read_desc(rt, &control->desc, sizeof control->desc, given)
               ?: array_run(rt, control->desc.header.site, body, control);
}

tsr_status(tsr_array_cond)(tsr_array *condition, tsr_function *if_true, tsr_function *if_false,
                           const tsr_control_desc *desc) {
    if (!condition) return TSR_ERROR_ARGUMENT;
    return run_control(condition->context->rt, desc, build_cond,
                       &(struct control){.condition = condition, {if_true, if_false}});
}

/* ---- Loops. Part 0 is the condition, and part 1 is the body. ---- */

struct iteration {
    const struct expr *call;
    expr *state; /* it holds references */
    bool is_over;
};

/* No rank can hold a value of the loop's own, so their reference counts agree. */
static void iterate(struct expr_builder *b, void *argument) {
    struct iteration *iteration = argument;
    const struct expr *call = iteration->call;
    const int *carried = ((const struct pair *)call->call->user)->carried;
    iteration->is_over = !is_true(b, run_part(b, call, 0, iteration->state, NULL)[0]);
    if (iteration->is_over) return;
    bool *is_dead = memset(ALLOCATE(bool, call->input_count), 0, (size_t)call->input_count);
    for (int r = 0; r < call->call->result_count; r++) {
        const struct buffer *buffer = iteration->state[carried[r]]->buffer;
        is_dead[carried[r]] = buffer && atomic_load(&buffer->references) == 1;
    }
    expr *results = run_part(b, call, 1, iteration->state, is_dead);
    for (int r = 0; r < call->call->result_count; r++) {
        expr_release(iteration->state[carried[r]]);
        iteration->state[carried[r]] = expr_retain(results[r]);
    }
}

/* Each iteration is a call of its own, so that its memory is freed. */
static void repeat(struct expr_builder *b, void *argument) {
    const struct nested_run *run = argument;
    struct iteration iteration = {run->call, leaves_of(b, run), false};
    for (int i = 0; i < run->call->input_count; i++)
        expr_retain(iteration.state[i]);
    while (!iteration.is_over &&
           !array_run_nested(CALL->context->rt, b->site, iterate, &iteration)) {
    }
    for (int i = 0; i < run->call->input_count; i++)
        expr_release(expr_keep(b, iteration.state[i]));
    array_check_runtime(b);
    expr *results = ALLOCATE(expr, run->call->call->result_count);
    for (int r = 0; r < run->call->call->result_count; r++)
        results[r] = iteration.state[((const struct pair *)run->call->call->user)->carried[r]];
    return_buffers(b, run, results);
}

static tsr_status run_while(tsr_runtime *rt, const struct expr *call, struct buffer *const *inputs,
                            struct buffer **results) {
    return array_run_nested(rt, call->site, repeat, &(struct nested_run){call, inputs, results});
}

static void refuse_gradient(struct expr_builder *b, expr call, const expr *cotangents,
                            expr *gradients) {
    (void)call;
    (void)cotangents;
    (void)gradients;
    EXPR_FAIL(TYPE,
              "a traced while_loop has no gradient. Use a loop of a fixed length, or take the "
              "gradient outside jit");
}

static void build_while(struct expr_builder *b, void *argument) {
    static const struct call_kind kind = {.name = "while",
                                          .run = run_while,
                                          .gradient = refuse_gradient,
                                          .retain = retain_pair,
                                          .release = release_pair};
    const struct control *control = argument;
    struct joint joint = join_control(b, control);
    const tsr_function *condition = joint.functions[0], *body = joint.functions[1];
    if (condition->graph.result_count != 1 || !condition->result_count)
        EXPR_FAIL(TYPE, "a loop's condition must give one tensor, and assign to none");
    check_same(b, "a loop's body must give the types and shapes that it takes", body->graph.results,
               body->result_count, joint.values, body->argument_count);
    struct call call = new_call(b, &kind, joint.count);
    struct pair *pair = call.user;
    expr *parameters = parameters_like(b, joint.values, joint.count);
    expr *after = copy_of(b, parameters, joint.count, 0);
    expr truth = truth_of(b, inline_part(b, &joint, 0, parameters, after)[0]);
    pair->parts[0] = function_of(parameters, joint.count, &truth, 1);
    expr *results = inline_part(b, &joint, 1, parameters, after);
    int count = 0;
    for (int i = 0; i < joint.count; i++) {
        if (i >= body->argument_count && !joint.is_written[i]) continue;
        if (i >= body->argument_count) results[count] = after[i];
        pair->carried[count++] = i;
    }
    pair->parts[1] = function_of(parameters, joint.count, results, count);
    memcpy(
        &call.options[4],
        &(struct digest[]){digest_bytes(DIGEST_EMPTY, pair->carried, (size_t)count * sizeof(int))},
        sizeof(struct digest));
    make_call(b, &call, 1, joint.values, joint.count, results);
    for (int r = body->result_count; r < count; r++)
        array_assign(b, joint.arrays[pair->carried[r]], results[r]);
    function_give(b, body, results, control->desc.results);
}

tsr_status(tsr_array_while)(tsr_function *condition, tsr_function *body,
                            const tsr_control_desc *desc) {
    if (!condition) return TSR_ERROR_ARGUMENT;
    return run_control(condition->context->rt, desc, build_while,
                       &(struct control){.functions = {condition, body}});
}

/* ---- A function with its own gradient ----
 *
 * Part 1 takes the call's inputs, then its results, and then their cotangents. */

static void expand_custom(struct expr_builder *b, const struct call *call, const expr *inputs,
                          expr *results) {
    function_inline(b, &((const struct pair *)call->user)->parts[0], inputs, results);
}

static void custom_gradient(struct expr_builder *b, expr call, const expr *cotangents,
                            expr *gradients) {
    const struct pair *pair = call->call->user;
    int count = call->input_count, results = call->call->result_count;
    for (int i = pair->argument_count; i < count; i++)
        if (is_tracked(call->inputs[i]) && is_inexact(call->inputs[i]))
            EXPR_FAIL(TYPE, "a function with its own gradient captures a tensor that needs a "
                            "gradient too, so pass that as an argument");
    expr *inputs = copy_of(b, call->inputs, count, 2 * results);
    for (int r = 0; r < results; r++) {
        inputs[count + r] = expr_result(b, call, r);
        inputs[count + results + r] = or_zeros(b, cotangents[r], &call->call->results[r]);
    }
    function_inline(b, &pair->parts[1], inputs, gradients);
}

void function_call_with_gradient(struct expr_builder *b, const tsr_function *function,
                                 const tsr_function *gradient, const tsr_operand *operands,
                                 expr *results) {
    static const struct call_kind kind = {.name = "with_gradient",
                                          .expand = expand_custom,
                                          .gradient = custom_gradient,
                                          .retain = retain_pair,
                                          .release = release_pair};
    int arguments = function->argument_count, count = function->result_count;
    if (function->graph.result_count != count ||
        gradient->graph.result_count != gradient->result_count)
        EXPR_FAIL(TYPE, "%s and its gradient may assign only to tensors that they make",
                  function->name);
    struct joint joint = join(b, function, gradient, operands);
    expr *like = copy_of(b, joint.values, joint.count, 2 * count);
    for (int r = 0; r < 2 * count; r++)
        like[joint.count + r] = function->graph.results[r % count];
    expr *parameters = parameters_like(b, like, joint.count + 2 * count);
    expr *given = copy_of(b, parameters, arguments, 2 * count);
    memcpy(given + arguments, parameters + joint.count, 2 * (size_t)count * sizeof(expr));
    check_same(b, "a gradient must take the arguments, the results and their cotangents",
               gradient->graph.parameters, gradient->argument_count, given, arguments + 2 * count);
    check_same(b, "a gradient must have the type and shape of its argument",
               gradient->graph.results, gradient->result_count, parameters, arguments);

    struct call call = new_call(b, &kind, 0);
    struct pair *pair = call.user;
    pair->argument_count = arguments;
    pair->parts[0] = function_of(parameters, joint.count,
                                 inline_part(b, &joint, 0, parameters, parameters), count);
    pair->parts[1] = function_of(parameters, joint.count + 2 * count,
                                 inline_part(b, &joint, 1, given, parameters), arguments);
    make_call(b, &call, 0, joint.values, joint.count, results);
}
