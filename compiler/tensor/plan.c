/* Plans: graphs that are ready to run on inputs of certain layouts.
 *
 * A plan runs on the precompiled loops if it is tiny, or if it is a small eager graph that has not
 * yet run often enough to repay its compiling. Otherwise it is compiled. Every rank finds and runs
 * the same plans in the same order, so their caches and their choices agree. */
#include "compiler/tensor/array.h"

#include "compiler/schedule/program.h"

enum {
    MOST_INTERPRETED_WORK = 1 << 24, /* which takes about as long as one compile */
    LEAST_INTERPRETED_RUNS = 2,
    WORK_PER_SHAPE = 1 << 22, /* that is interpreted first, for each shape that a graph has */
    WORK_PER_RUN = 1 << 16    /* which stands for reading the inputs and storing the results */
};

struct plan {
    int references; /* the cache's, and one for each run that is under way */
    bool is_built;
    int64_t runs_to_interpret;
    bool can_fail;
    struct function function;
    struct interpreter *interpreter; /* or NULL */
    struct program *program;         /* NULL until it is compiled */
};

/* ---- Graphs ---- */

void listing_rebuild(struct expr_builder *b, const struct expr_listing *listing, expr *made) {
    for (int n = 0; n < listing->count; n++) {
        const struct expr_entry *entry = &listing->at[n];
        if (made[n] || !entry->inputs) {
            made[n] = made[n] ?: entry->x;
            continue;
        }
        expr *inputs = expr_scratch(b, (size_t)entry->x->input_count, sizeof(expr));
        for (int i = 0; i < entry->x->input_count; i++)
            inputs[i] = made[entry->inputs[i]];
        made[n] = expr_rebuild(b, entry->x, inputs);
    }
}

struct digest function_digest_with_lines(const struct function *function) {
    struct digest digest =
        digest_add(function_digest(function), (uint64_t)function->parameter_count);
    struct expr_order order = expr_sort(function->results, function->result_count, NULL);
    for (int n = 0; n < order.count; n++)
        if (order.at[n]->input_count) digest = digest_add(digest, (uint64_t)order.at[n]->site.line);
    free(order.at);
    return digest;
}

static expr *retained(const expr *xs, int count) {
    expr *copy = NEW_ARRAY(expr, (size_t)count + 1);
    for (int i = 0; i < count; i++)
        copy[i] = expr_retain(xs[i]);
    return copy;
}

struct function function_of(const expr *parameters, int parameter_count, const expr *results,
                            int result_count) {
    return (struct function){retained(parameters, parameter_count), retained(results, result_count),
                             parameter_count, result_count};
}

/* ---- Finding plans ---- */

void plan_release(void *unused, void *value) {
    (void)unused;
    struct plan *plan = value;
    if (--plan->references) return;
    program_free(plan->program);
    interpreter_free(plan->interpreter);
    function_free(&plan->function);
    free(plan);
}

static bool is_dead(const struct plan_request *request, int input) {
    return request->is_dead && request->is_dead[input] && request->inputs[input]->buffer;
}

static struct digest key_of(const struct plan_request *request) {
    struct digest key = request->digest;
    for (int i = 0; i < request->input_count; i++) {
        const struct expr *x = request->inputs[i];
        int kind = !x->buffer ? 2 : is_dead(request, i);
        key = digest_add(key, (uint64_t)x->size << 8 | x->dtype << 2 | (unsigned)kind);
        if (x->buffer) key = sharding_digest(key, &x->buffer->sharding);
    }
    for (int r = 0; request->layouts && r < request->result_count; r++)
        key = request->layouts[r] ? sharding_digest(key, request->layouts[r]) : digest_add(key, 1);
    return key;
}

/* The precompiled loops would lose an input's layout. One element has none to lose. */
static bool may_interpret(struct expr_builder *b, const struct plan_request *request) {
    for (int i = 0; i < request->input_count; i++) {
        const struct buffer *buffer = request->inputs[i]->buffer;
        if (buffer && buffer->form.dims &&
            (buffer->sharding.mesh || buffer->sharding.order > TSR_ROW_MAJOR))
            return false;
    }
    return !tsr_is_dry_run(CALL->context->rt);
}

static void build_function(struct expr_builder *b, const struct plan_request *request,
                           struct function *function) {
    expr *parameters = ALLOCATE(expr, request->input_count);
    expr *results = ALLOCATE(expr, request->result_count);
    for (int i = 0; i < request->input_count; i++) {
        const struct expr *x = request->inputs[i];
        parameters[i] = expr_parameter(b, i, x->dtype, x->shape,
                                       x->buffer ? &x->buffer->sharding : NULL, x->flags);
    }
    if (request->function) {
        function_inline(b, request->function, parameters, results);
    } else {
        expr *made = expr_scratch(b, (size_t)request->listing->count, sizeof(expr));
        for (int i = 0; i < request->input_count; i++)
            made[request->places[i]] = parameters[i];
        listing_rebuild(b, request->listing, made);
        for (int r = 0; r < request->result_count; r++)
            results[r] = made[request->listing->roots[r]];
    }
    for (int r = 0; request->layouts && r < request->result_count; r++)
        if (request->layouts[r]) results[r] = expr_shard(b, results[r], request->layouts[r]);
    *function = function_of(parameters, request->input_count, results, request->result_count);
}

static bool can_fail(const struct function *function) {
    struct expr_order order = expr_sort(function->results, function->result_count, NULL);
    bool can = false;
    for (int n = 0; n < order.count; n++)
        can |= expr_can_fail(order.at[n]);
    free(order.at);
    return can;
}

/* The number of shapes estimates that of distinct kernels, and so the time to compile. With a GPU,
 * each interpreted run also waits for the device. */
static int64_t count_runs_to_interpret(const struct context *context, const struct plan *plan) {
    if (tsr_gpu(context->rt)) return LEAST_INTERPRETED_RUNS;
    struct expr_order order = expr_sort(plan->function.results, plan->function.result_count, NULL);
    struct table shapes = {0};
    for (int n = 0; n < order.count; n++) {
        const tsr_coords *shape = &order.at[n]->shape;
        struct digest key =
            digest_bytes(DIGEST_EMPTY, shape->at, (size_t)shape->count * sizeof *shape->at);
        if (shape->count && !table_find(&shapes, key)) table_insert(&shapes, key, order.at[n]);
    }
    int64_t work = WORK_PER_SHAPE * (int64_t)shapes.count;
    table_clear(&shapes, NULL, NULL);
    free(order.at);
    return max64(work / (interpreter_work(plan->interpreter) + WORK_PER_RUN),
                 LEAST_INTERPRETED_RUNS);
}

/* The plan goes into the cache first, which then frees it even if building it fails. */
static struct plan *find_plan(struct expr_builder *b, const struct plan_request *request) {
    struct cache *plans = &CALL->context->plans;
    struct digest key = key_of(request);
    struct plan *plan = cache_find(plans, key);
    if (plan && plan->is_built) return plan;
    if (plan) cache_erase(plans, key);
    plan = NEW(struct plan);
    *plan = (struct plan){.references = 1};
    cache_insert(plans, key, plan, 1);
    build_function(b, request, &plan->function);
    function_simplify(b, &plan->function);
    plan->can_fail = can_fail(&plan->function);
    if (may_interpret(b, request))
        plan->interpreter = interpreter_create(
            &plan->function, request->listing ? MOST_INTERPRETED_WORK : TINY_WORK, NULL, NULL);
    if (plan->interpreter && request->listing && !CALL->context->is_reproducible)
        plan->runs_to_interpret = count_runs_to_interpret(CALL->context, plan);
    plan->is_built = true;
    return plan;
}

static struct program *program_of(struct expr_builder *b, struct plan *plan,
                                  const struct plan_request *request) {
    if (plan->program) return plan->program;
    struct program_parameter *parameters = ALLOCATE(struct program_parameter, request->input_count);
    for (int i = 0; i < request->input_count; i++)
        parameters[i] =
            (struct program_parameter){!request->inputs[i]->buffer, is_dead(request, i)};
    struct error error;
    plan->program =
        program_compile(array_compiler(b), &plan->function, parameters, request->name, &error);
    if (!plan->program) EXPR_FAIL(VALUE, "%s", error.text);
    return plan->program;
}

/* ---- Running them ---- */

/* With a GPU, reading a buffer would wait for all that is queued before it. */
static bool interprets(struct expr_builder *b, struct plan *plan,
                       const struct plan_request *request) {
    if (!plan->interpreter) return false;
    if (plan->runs_to_interpret) return true;
    for (int i = 0; i < request->input_count; i++)
        if (request->inputs[i]->buffer && tsr_gpu(CALL->context->rt)) return false;
    return interpreter_work(plan->interpreter) <= TINY_WORK;
}

/* A run that was refused may have overwritten some inputs, which must then never be read. */
static void lose_dead_inputs(const struct plan_request *request) {
    for (int i = 0; i < request->input_count; i++) {
        struct buffer *buffer = request->inputs[i]->buffer;
        if (!is_dead(request, i)) continue;
        tsr_region_dispose(buffer->rt, buffer->region);
        buffer->region = NULL;
    }
}

struct interpretation {
    struct interpreter *interpreter;
    const struct plan_request *request;
    expr *results;
    struct expr_builder *owner; /* of the results */
};

static void run_interpreter(struct expr_builder *b, void *argument) {
    const struct interpretation *run = argument;
    interpreter_run(b, run->interpreter, run->request->inputs, run->results);
    for (int r = 0; r < run->request->result_count; r++)
        expr_keep(run->owner, run->results[r]);
}

static bool interpret(struct expr_builder *b, struct plan *plan, const struct plan_request *request,
                      expr *results) {
    tsr_site site = b->site;
    struct interpretation run = {plan->interpreter, request, results, b};
    bool is_done = array_try_apart(b, run_interpreter, &run);
    if (!is_done && !(request->may_defer && failure_defer(b))) {
        failure_note_reported(b);
        array_fail_again(b, b->mistake);
    }
    b->site = site;
    plan->runs_to_interpret -= is_done && plan->runs_to_interpret;
    return is_done;
}

static uint64_t origin_of_results(struct context *context, const struct plan *plan,
                                  const struct plan_request *request) {
    uint64_t origin = 0;
    bool is_new = plan->can_fail;
    for (int i = 0; i < request->input_count && !is_new; i++) {
        const struct buffer *buffer = request->inputs[i]->buffer;
        if (!buffer || !buffer->origin) continue;
        is_new = origin && origin != buffer->origin;
        origin = buffer->origin;
    }
    return is_new ? ++context->serial : origin;
}

bool plan_run(struct expr_builder *b, const struct plan_request *request, expr *results) {
    struct plan *plan = find_plan(b, request);
    if (interprets(b, plan, request)) return interpret(b, plan, request, results);
    uint64_t origin = origin_of_results(CALL->context, plan, request);
    struct program *program = program_of(b, plan, request);
    struct program_argument *arguments = ALLOCATE(struct program_argument, request->input_count);
    for (int i = 0; i < request->input_count; i++) {
        leaf_check(b, request->inputs[i]);
        arguments[i] =
            (struct program_argument){request->inputs[i]->buffer, request->inputs[i]->data};
    }
    struct buffer **buffers = ALLOCATE(struct buffer *, request->result_count);
    plan->references++;
    tsr_status status = program_run(program, arguments, buffers, b->site);
    for (int r = 0; !status && r < request->result_count; r++)
        if (plan->function.results[r]->op != EXPR_PARAMETER) buffers[r]->origin = origin;
    plan_release(NULL, plan);
    if (status) {
        lose_dead_inputs(request);
        EXPR_FAIL(VALUE, "a compiled function could not run");
    }
    for (int r = 0; r < request->result_count; r++)
        results[r] = leaf_of_buffer(b, buffers[r]);
    return true;
}

char *plan_explain(struct expr_builder *b, const struct plan_request *request, const char *stage) {
    struct plan *plan = find_plan(b, request);
    if (!stage) return program_explain(program_of(b, plan, request));
    if (!strcmp(stage, "schedule")) return program_print(program_of(b, plan, request));
    if (!strcmp(stage, "graph")) return function_print(&plan->function, request->name);
    if (strcmp(stage, "linalg") != 0)
        EXPR_FAIL(VALUE, "the stage must be \"graph\", \"schedule\" or \"linalg\", not \"%.200s\"",
                  stage);
    struct error error;
    struct function defined = function_in_primitives(b, plan->function);
    char *text = function_export(&defined, request->name, &error);
    if (!text) EXPR_FAIL(VALUE, "%s", error.text);
    return text;
}
