/* Traces, which record a thread's operations as a function. */
#include "compiler/tensor/function.h"

#include "compiler/schedule/program.h"

struct trace_input {
    struct function_input facts;
    tsr_array *source; /* the tensor outside; NULL for a number */
    tsr_array *inner;
    expr parameter;
};

struct tsr_trace {
    struct context *context;
    struct thread_state outer;
    uint64_t serial;
    char *name;
    VEC(struct trace_input) inputs;
    int argument_count;
    struct table inner; /* the handles that stand for captured tensors, by those tensors' address */
    bool releases;
    VEC(tsr_array *) owned;
};

uint64_t trace_serial(const tsr_trace *trace) {
    return trace->serial;
}

void trace_note_result(tsr_trace *trace, tsr_array *array) {
    if (trace->releases) VEC_PUSH(&trace->owned, array);
}

bool tsr_is_tracing(void) {
    return array_thread.trace;
}

/* ---- Inputs ---- */

void trace_fail_escaped(struct expr_builder *b, const tsr_array *root) {
    EXPR_FAIL(TYPE,
              "this tensor was computed%s inside a traced function, and has no value outside it. "
              "Return it, or assign it to an existing tensor, as in `state[...] = value`",
              site_text(root->value->site).text);
}

static bool has_escaped(const tsr_trace *trace, const tsr_array *root) {
    while (trace && trace->serial != root->trace)
        trace = trace->outer.trace;
    return !trace && root->value && root->value->flags & EXPR_IS_TRACED;
}

static tsr_array *add_input(struct expr_builder *b, const tsr_operand *operand) {
    tsr_trace *trace = CALL->trace;
    tsr_array *source = operand->array;
    const tsr_array_info *info =
        source ? &source->info : &(tsr_array_info){operand->dtype, .is_scalar = true};
    bool is_weak = !source || info->is_number;
    int number = (int)trace->inputs.count;
    expr parameter =
        expr_parameter(b, number, info->dtype, info->shape, NULL, is_weak ? EXPR_IS_WEAK : 0);
    tsr_array *inner = array_new(b, parameter);
    inner->input = number + 1;
    inner->info.is_scalar = info->is_scalar;
    inner->is_read_only = operand->read_only || (source && source->is_read_only);
    VEC_PUSH(&trace->inputs, (struct trace_input){{.is_scalar = info->is_scalar},
                                                  tsr_array_retain(source),
                                                  tsr_array_retain(inner),
                                                  expr_retain(parameter)});
    return inner;
}

tsr_array *trace_capture(struct expr_builder *b, tsr_array *array) {
    tsr_trace *trace = CALL->trace;
    tsr_array *root = array->base ?: array;
    if (trace->context != CALL->context) EXPR_FAIL(VALUE, "a trace of another runtime is open");
    struct digest key = digest_add(DIGEST_EMPTY, (uintptr_t)root);
    tsr_array *inner = table_find(&trace->inner, key);
    if (!inner) {
        if (has_escaped(trace, root)) trace_fail_escaped(b, root);
        table_insert(&trace->inner, key, inner = add_input(b, &(tsr_operand){.array = root}));
    }
    trace->inputs.at[inner->input - 1].facts.is_viewed |=
        array->base && array->trace != trace->serial;
    return inner;
}

/* ---- Layouts ----
 *
 * A trace looks at an input's layout only when it must, since it then serves only that layout. */

/* An argument may be only an example, such as a result of an earlier trace. */
static bool input_layout(struct expr_builder *b, int number, struct sharding *sharding) {
    struct array_call *call = CALL;
    tsr_trace *trace = call->trace;
    struct trace_input *input = &trace->inputs.at[number];
    struct function_input *facts = &input->facts;
    tsr_array *source = input->source;
    if (!facts->has_layout && source && !has_escaped(trace, source->base ?: source)) {
        call->trace = trace->outer.trace;
        facts->is_stated = array_layout(b, source, true, &facts->layout);
        call->trace = trace;
        facts->has_layout = true;
        if (facts->layout.mesh)
            input->inner->stated = memory_clone(&facts->layout, sizeof facts->layout);
    }
    *sharding = facts->layout;
    return facts->is_stated;
}

static bool is_input(const tsr_trace *trace, const struct expr *x) {
    return x->op == EXPR_PARAMETER && (size_t)x->number < trace->inputs.count &&
           trace->inputs.at[x->number].parameter == x;
}

static bool has_own_layout(const struct expr *x) {
    return x->buffer || x->op == EXPR_PARAMETER || x->op == EXPR_SHARD;
}

/* What the compiler would choose if x were computed now, as it would be outside a trace. */
static struct sharding propagated_layout(struct expr_builder *b, expr x) {
    struct expr_listing listing = expr_list(b, &x, 1, has_own_layout);
    expr *made = expr_scratch(b, (size_t)listing.count, sizeof(expr));
    expr *parameters = ALLOCATE(expr, listing.count);
    int count = 0;
    bool has_mesh = false;
    for (int n = 0; n < listing.count; n++) {
        const struct expr *leaf = listing.at[n].x;
        if (!has_own_layout(leaf)) continue;
        struct sharding sharding = {0};
        if (leaf->buffer || leaf->op == EXPR_SHARD)
            sharding = leaf->buffer ? leaf->buffer->sharding : *leaf->sharding;
        else if (is_input(CALL->trace, leaf))
            input_layout(b, leaf->number, &sharding);
        has_mesh |= sharding.mesh != NULL;
        made[n] = expr_parameter(b, count, leaf->dtype, leaf->shape, &sharding, leaf->flags);
        parameters[count++] = made[n];
    }
    if (!has_mesh) return (struct sharding){0};
    listing_rebuild(b, &listing, made);
    struct compiler *compiler = array_compiler(b);
    struct function function = function_of(parameters, count, &made[listing.roots[0]], 1);
    function_simplify(b, &function);
    struct sharding sharding = compiler_find_sharding(compiler, function.results[0]);
    function_free(&function);
    return sharding;
}

/* A copy has the layout that was stated for its source. */
bool trace_layout(struct expr_builder *b, tsr_array *array, struct sharding *sharding) {
    tsr_array *root = array->base ? NULL : array_root(b, array);
    if (root && root->input) return input_layout(b, root->input - 1, sharding);
    if (root && root->copied_input && !root->stated &&
        input_layout(b, root->copied_input - 1, sharding))
        root->stated = memory_clone(sharding, sizeof *sharding);
    bool is_stated = root && root->stated;
    *sharding = is_stated ? *root->stated : propagated_layout(b, array_value(b, array));
    return is_stated;
}

/* ---- Beginning ---- */

static void trace_free(tsr_trace *trace) {
    VEC_EACH(input, &trace->inputs) {
        tsr_array_release(input->source);
        tsr_array_release(input->inner);
        expr_release(input->parameter);
    }
    VEC_EACH(array, &trace->owned)
        tsr_array_release(*array);
    VEC_FREE(&trace->inputs);
    VEC_FREE(&trace->owned);
    table_clear(&trace->inner, NULL, NULL);
    free(trace->name);
    free(trace);
}

struct beginning {
    tsr_trace_desc desc;
    tsr_trace *trace;
};

static void begin(struct expr_builder *b, void *argument) {
    const tsr_trace_desc *desc = &((struct beginning *)argument)->desc;
    const tsr_operand *arguments = ITEMS(tsr_operand, desc->arguments);
    for (size_t a = 0; a < desc->arguments.count; a++) {
        array_note_operand(b, &arguments[a]);
        if (!arguments[a].array) array_operand(b, &arguments[a]);
    }
    tsr_trace *trace = CALL->trace = ((struct beginning *)argument)->trace = NEW(tsr_trace);
    *trace = (tsr_trace){CALL->context,
                         array_thread,
                         ++CALL->context->serial,
                         memory_string(desc->name ?: "function"),
                         .argument_count = (int)desc->arguments.count,
                         .releases = desc->releases};
    for (size_t a = 0; a < desc->arguments.count; a++)
        add_input(b, &arguments[a]);
    array_thread.trace = trace;
    array_thread.tape = NULL;
}

tsr_trace *(tsr_trace_begin)(tsr_runtime *rt, const tsr_trace_desc *given) {
    struct beginning all;
    if (array_read_desc(rt, &all.desc, sizeof all.desc, given)) return NULL;
    return array_run(rt, all.desc.header.site, begin, &all) ? NULL : all.trace;
}

tsr_array *tsr_trace_argument(const tsr_trace *trace, int number) {
    return trace && number >= 0 && number < trace->argument_count ? trace->inputs.at[number].inner
                                                                  : NULL;
}

/* ---- Ending ---- */

void tsr_trace_cancel(tsr_trace *trace) {
    if (!trace) return;
    if (array_thread.trace == trace) array_thread = trace->outer;
    trace_free(trace);
}

static bool has_buffer(const struct expr *x) {
    return x->buffer;
}

/* A buffer that was made during the trace is a constant. It becomes an input that nothing else has.
 * A parameter of another trace can come only from a tape that was remembered there. */
static void capture_buffers(struct expr_builder *b, expr *results, int count) {
    tsr_trace *trace = CALL->trace;
    struct expr_listing listing = expr_list(b, results, count, has_buffer);
    expr *made = NULL;
    for (int n = 0; n < listing.count; n++) {
        expr x = listing.at[n].x;
        if (x->op == EXPR_PARAMETER && !is_input(trace, x))
            EXPR_FAIL(TYPE, "%s uses a value of another traced function", trace->name);
        if (!x->buffer) continue;
        tsr_array *constant = array_new(b, expr_from_buffer(b, x->buffer));
        constant->trace = 0;
        made = made ?: expr_scratch(b, (size_t)listing.count, sizeof(expr));
        made[n] = add_input(b, &(tsr_operand){.array = constant})->value;
    }
    if (!made) return;
    listing_rebuild(b, &listing, made);
    for (int r = 0; r < count; r++)
        results[r] = made[listing.roots[r]];
}

struct ending {
    tsr_trace_end_desc desc;
    tsr_trace *trace;
    tsr_function *function;
};

static void prepare_interpreter(struct expr_builder *b, tsr_function *function) {
    const struct function *graph = &function->graph;
    struct expr_order order = expr_sort(graph->results, graph->result_count, NULL);
    bool is_small = order.count <= TINY_WORK / 16;
    for (int n = 0; n < order.count; n++)
        is_small &= order.at[n]->size <= EXPR_FOLDED_SIZE;
    free(order.at);
    if (!is_small) return;
    struct function simple =
        function_of(graph->parameters, graph->parameter_count, graph->results, graph->result_count);
    function_simplify(b, &simple);
    function->interpreter = interpreter_create(&simple, TINY_WORK, NULL, NULL);
    function_free(&simple);
}

static void end(struct expr_builder *b, void *argument) {
    struct ending *ending = argument;
    tsr_trace *trace = ending->trace;
    if (CALL->trace != trace || CALL->tape)
        EXPR_FAIL(VALUE, "a trace must end on its own thread, and after any that began inside it");
    tsr_array *const *arrays = ITEMS(tsr_array *, ending->desc.results);
    int count = (int)ending->desc.results.count;
    for (int r = 0; r < count; r++) {
        array_check(b, arrays[r]);
        array_root(b, arrays[r]);
    }
    expr *results = ALLOCATE(expr, (size_t)count + trace->inputs.count);
    int all = 0;
    for (; all < count; all++)
        results[all] = array_value(b, arrays[all]);
    VEC_EACH(input, &trace->inputs)
        if ((input->facts.is_written = input->inner->value != input->parameter))
            results[all++] = input->inner->value;
    capture_buffers(b, results, all);

    size_t inputs = trace->inputs.count;
    tsr_function *function = ending->function = NEW(tsr_function);
    *function = (tsr_function){trace->context,
                               memory_string(trace->name),
                               .inputs = NEW_ARRAY(struct function_input, inputs + 1),
                               (int)inputs,
                               trace->argument_count,
                               count,
                               .gives_scalar = NEW_ARRAY(bool, (size_t)count + 1)};
    expr *parameters = ALLOCATE(expr, inputs);
    for (int i = 0; i < function->input_count; i++) {
        const struct trace_input *input = &trace->inputs.at[i];
        parameters[i] = input->parameter;
        function->inputs[i] = input->facts;
        function->has_layouts |= input->facts.has_layout;
        if (i >= trace->argument_count)
            function->inputs[i].captured = tsr_array_retain(input->source);
    }
    for (int r = 0; r < count; r++)
        function->gives_scalar[r] = arrays[r]->info.is_scalar;
    function->graph = function_of(parameters, function->input_count, results, all);
    function->serial = trace->serial;
    function->digest = function_digest_with_lines(&function->graph);
    prepare_interpreter(b, function);
}

tsr_function *(tsr_trace_end)(tsr_trace *trace, const tsr_trace_end_desc *given) {
    if (!trace) return NULL;
    struct ending ending = {.trace = trace};
    tsr_runtime *rt = trace->context->rt;
    tsr_status status = array_read_desc(rt, &ending.desc, sizeof ending.desc, given)
                            ?: array_run(rt, ending.desc.header.site, end, &ending);
    tsr_trace_cancel(trace);
    if (status) tsr_function_destroy(ending.function);
    return status ? NULL : ending.function;
}
