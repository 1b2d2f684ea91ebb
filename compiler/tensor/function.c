/* Calling traced functions. */
#include "compiler/tensor/function.h"

void tsr_function_destroy(tsr_function *function) {
    if (!function) return;
    for (int i = 0; i < function->input_count; i++)
        tsr_array_release(function->inputs[i].captured);
    interpreter_free(function->interpreter);
    function_free(&function->graph);
    free(function->inputs);
    free(function->gives_scalar);
    free(function->name);
    free(function);
}

static int find_array(tsr_array *const *arrays, int count, const tsr_array *array) {
    while (count-- && arrays[count] != array) {
    }
    return count;
}

bool tsr_function_recapture(tsr_function *function, tsr_array *const *from, tsr_array *const *to,
                            int count) {
    for (int c = 0; c < count; c++) {
        const tsr_array *x = from[c], *y = to[c];
        if (!function || !x || !y || x->base || y->base || x->context != y->context ||
            x->info.dtype != y->info.dtype || x->info.is_scalar != y->info.is_scalar ||
            x->info.is_number != y->info.is_number || !shape_equal(&x->info.shape, &y->info.shape))
            return false;
    }
    for (int i = 0; count > 0 && i < function->input_count; i++)
        if (function->inputs[i].is_viewed &&
            find_array(from, count, function->inputs[i].captured) >= 0)
            return false;
    for (int i = 0; count > 0 && i < function->input_count; i++) {
        tsr_array *old = function->inputs[i].captured;
        int c = find_array(from, count, old);
        if (c < 0) continue;
        function->inputs[i].captured = tsr_array_retain(to[c]);
        tsr_array_release(old);
    }
    return true;
}

/* ---- Whether operands fit ---- */

tsr_operand *function_operands(struct expr_builder *b, const tsr_function *function,
                               const tsr_list *arguments) {
    const tsr_operand *given = ITEMS(tsr_operand, *arguments);
    if (function->context != CALL->context)
        EXPR_FAIL(VALUE, "a function belongs to another runtime");
    if (arguments->count != (size_t)function->argument_count)
        EXPR_FAIL(TYPE, "%s takes %d argument%s, not %zu", function->name, function->argument_count,
                  plural(function->argument_count), arguments->count);
    tsr_operand *operands = ALLOCATE(tsr_operand, function->input_count);
    for (int i = 0; i < function->input_count; i++) {
        operands[i] = i < function->argument_count
                          ? given[i]
                          : (tsr_operand){.array = function->inputs[i].captured};
        array_note_operand(b, &operands[i]);
    }
    return operands;
}

static bool has_type(const tsr_function *function, int i, const tsr_operand *operand) {
    const struct expr *parameter = function->graph.parameters[i];
    const tsr_array *array = operand->array;
    bool wants_weak = parameter->flags & EXPR_IS_WEAK;
    if (!array) return wants_weak && operand->dtype == parameter->dtype;
    return array->info.dtype == parameter->dtype && array->info.is_number == wants_weak &&
           array->info.is_scalar == function->inputs[i].is_scalar &&
           shape_equal(&array->info.shape, &parameter->shape);
}

static bool has_layout(struct expr_builder *b, const struct function_input *input,
                       tsr_array *array) {
    if (!input->has_layout) return true;
    CALL->is_local = false;
    struct sharding layout;
    return array_layout(b, array, true, &layout) == input->is_stated &&
           sharding_equal(&layout, &input->layout);
}

/* Returns an input whose base is also that of another input, one of which is written; or -1. */
static int find_alias(struct expr_builder *b, const tsr_function *function,
                      const tsr_operand *operands) {
    if (function->graph.result_count == function->result_count) return -1;
    uint64_t visit = ++CALL->context->serial;
    for (int writes = 1; writes >= 0; writes--)
        for (int i = 0; i < function->input_count; i++) {
            if (!operands[i].array || function->inputs[i].is_written != writes) continue;
            tsr_array *root = array_root(b, operands[i].array);
            if (root->visit == visit) return i;
            if (writes) root->visit = visit;
        }
    return -1;
}

bool function_fits(struct expr_builder *b, const tsr_function *function,
                   const tsr_operand *operands, tsr_fit *fit) {
    for (int i = 0; i < function->input_count; i++) {
        if (has_type(function, i, &operands[i])) continue;
        const struct expr *parameter = function->graph.parameters[i];
        if (fit) return *fit = TSR_FIT_DIFFERS, false;
        EXPR_FAIL(TYPE, "argument %d of %s was traced as %s of %s with the shape %s", i,
                  function->name,
                  parameter->flags & EXPR_IS_WEAK ? "a number"
                  : function->inputs[i].is_scalar ? "a scalar"
                                                  : "a tensor",
                  dtype_table[parameter->dtype].name, coords_text(&parameter->shape).text);
    }
    for (int i = 0; function->has_layouts && i < function->input_count; i++) {
        if (has_layout(b, &function->inputs[i], operands[i].array)) continue;
        if (fit) return *fit = TSR_FIT_DIFFERS, false;
        EXPR_FAIL(VALUE, "input %d of %s was traced with another layout", i, function->name);
    }
    int alias = find_alias(b, function, operands);
    if (alias >= 0 && !fit)
        EXPR_FAIL(VALUE, "%s assigns to a tensor that it is also given as input %d", function->name,
                  alias);
    if (fit) *fit = alias < 0 ? TSR_FIT : TSR_FIT_ALIASES;
    return alias < 0;
}

/* ---- Running ---- */

struct invocation {
    tsr_function_call_desc desc;
    tsr_function *function;
    const tsr_operand *operands;
    expr *inputs;
    const char *stage; /* for an explanation */
    char *text;
};

/* The base that an input is, or NULL if it is a number, a view or shared memory. */
static tsr_array *plain_base(struct expr_builder *b, const tsr_operand *operand) {
    if (!operand->array || operand->array->base) return NULL;
    tsr_array *root = array_root(b, operand->array);
    return array_is_shared(b, root) ? NULL : root;
}

/* Returns whether the call must be inlined. Running it leaves each base as exclusive as it was. */
static bool find_inputs(struct expr_builder *b, struct invocation *call) {
    const tsr_function *function = call->function;
    bool is_inlined = CALL->trace;
    if (!function->interpreter) CALL->is_local = false;
    call->inputs = ALLOCATE(expr, function->input_count);
    for (int i = 0; i < function->input_count; i++) {
        tsr_array *base = plain_base(b, &call->operands[i]);
        if (function->inputs[i].is_written && call->operands[i].array)
            array_check_writable(b, call->operands[i].array);
        call->inputs[i] = base && !CALL->is_local ? residence_leave_host(b, base)
                                                  : array_operand(b, &call->operands[i]);
        is_inlined |= is_tracked(call->inputs[i]);
    }
    for (expr *x = call->inputs; !is_inlined && x < call->inputs + function->input_count; x++)
        if (!has_value(*x) && (*x)->size <= EXPR_FOLDED_SIZE && expr_on_host(*x, &(tsr_strided){0}))
            pending_compute(b, x, 1);
    return is_inlined;
}

static void compute_inputs(struct expr_builder *b, void *argument) {
    struct invocation *call = argument;
    pending_compute(b, call->inputs, call->function->input_count);
}

/* A builder of its own holds the pending inputs, so that they can be overwritten afterwards. */
static struct plan_request request_of(struct expr_builder *b, struct invocation *call) {
    const tsr_function *function = call->function;
    int count = function->input_count, written_count = 0;
    bool is_pending = false;
    for (int i = 0; i < count; i++)
        is_pending |= !has_value(call->inputs[i]);
    if (is_pending) array_build_apart(b, compute_inputs, call);
    tsr_array **written = ALLOCATE(tsr_array *, count);
    bool *is_dead = ALLOCATE(bool, count);
    const struct sharding **layouts =
        ALLOCATE(const struct sharding *, function->graph.result_count);
    memset(layouts, 0, (size_t)function->graph.result_count * sizeof *layouts);
    for (int i = 0, r = function->result_count; i < count; i++) {
        if (!function->inputs[i].is_written) continue;
        tsr_array *base = plain_base(b, &call->operands[i]);
        layouts[r++] = base ? base->stated : NULL;
        if (base && base->value == call->inputs[i]) written[written_count++] = base;
    }
    pending_find_exclusive(b, written, written_count);
    for (int i = 0; i < count; i++) {
        tsr_array *base = function->inputs[i].is_written ? plain_base(b, &call->operands[i]) : NULL;
        is_dead[i] = base && base->is_exclusive && base->value == call->inputs[i];
        if (!is_dead[i]) expr_keep(b, call->inputs[i]);
    }
    return (struct plan_request){function->name,
                                 function->digest,
                                 &function->graph,
                                 .inputs = call->inputs,
                                 is_dead,
                                 layouts,
                                 count,
                                 function->graph.result_count};
}

static void inline_call(struct expr_builder *b, struct invocation *call, expr *results) {
    const tsr_function *function = call->function;
    const struct function *graph = &function->graph;
    for (int i = 0; i < function->input_count; i++) {
        expr_keep(b, call->inputs[i]);
        if (call->operands[i].array && !CALL->is_local)
            array_root(b, call->operands[i].array)->is_exclusive = false;
    }
    if (call->desc.gradient)
        function_call_with_gradient(b, function, call->desc.gradient, call->operands, results);
    else if (call->desc.recompute && graph->result_count)
        expr_remat(b,
                   function_of(graph->parameters, graph->parameter_count, graph->results,
                               graph->result_count),
                   call->inputs, results);
    else
        function_inline(b, graph, call->inputs, results);
}

/* It must leave the cache of plans alone, since one rank may make the call by itself. */
static bool is_tiny(const struct invocation *call) {
    for (int i = 0; i < call->function->input_count; i++)
        if (!call->inputs[i]->data) return false;
    return call->function->interpreter;
}

static tsr_array *give(struct expr_builder *b, const tsr_function *function, const expr *values,
                       int r, tsr_array **results) {
    tsr_array *array = array_new(b, values[r]);
    array->info.is_scalar = function->gives_scalar[r];
    array->destination = &results[r];
    return array;
}

void function_give(struct expr_builder *b, const tsr_function *function, const expr *values,
                   tsr_array **results) {
    for (int r = 0; r < function->result_count; r++)
        give(b, function, values, r, results);
}

/* A program's result is exclusive unless its buffer is also another result's, or an input's. */
static void note_exclusive(tsr_array *array, expr x) {
    if (array->value == x && x->buffer)
        array->is_exclusive = atomic_load(&x->buffer->references) == 1;
}

static void invoke(struct expr_builder *b, void *argument) {
    struct invocation *call = argument;
    const tsr_function *function = call->function;
    if (function->result_count && !call->desc.results) EXPR_FAIL(VALUE, ".results is NULL");
    call->operands = function_operands(b, function, &call->desc.arguments);
    if (!function_fits(b, function, call->operands, call->desc.fit)) return;
    array_begin(b);
    expr *results = ALLOCATE(expr, function->graph.result_count);
    bool is_inlined = find_inputs(b, call);
    if (is_inlined) {
        inline_call(b, call, results);
    } else if (is_tiny(call)) {
        interpreter_run(b, function->interpreter, call->inputs, results);
    } else {
        struct plan_request request = request_of(b, call);
        plan_run(b, &request, results);
    }
    for (int i = 0, r = function->result_count; r < function->graph.result_count; i++) {
        if (!function->inputs[i].is_written) continue;
        if (call->operands[i].array) array_assign(b, call->operands[i].array, results[r]);
        r++;
    }
    for (int r = 0; r < function->result_count; r++) {
        tsr_array *array = give(b, function, results, r, call->desc.results);
        if (!is_inlined) note_exclusive(array, results[r]);
    }
    for (int i = 0, r = function->result_count; !is_inlined && i < function->input_count; i++) {
        tsr_array *array = call->operands[i].array;
        if (function->inputs[i].is_written && array) note_exclusive(array, results[r]);
        r += function->inputs[i].is_written;
        if (array && array->value && array->value->buffer && array->is_exclusive)
            note_exclusive(array, array->value);
    }
}

/* Returns whether the call may have a shortcut. A view's strides could change how it rounds. */
static bool list_small_operands(const tsr_function *function, const tsr_function_call_desc *desc,
                                tsr_operand *operands) {
    if (!function->interpreter || function->has_layouts ||
        function->input_count > MOST_SHORTCUT_OPERANDS ||
        function->result_count > (desc->results ? MOST_SHORTCUT_OPERANDS : 0) ||
        desc->arguments.count != (size_t)function->argument_count ||
        !list_holds(&desc->arguments, sizeof *operands, MOST_SHORTCUT_OPERANDS) ||
        !context_for_shortcuts(function->context->rt))
        return false;
    for (int i = 0; i < function->input_count; i++) {
        operands[i] = i < function->argument_count ? ((const tsr_operand *)desc->arguments.items)[i]
                                                   : TSR_INPUT(function->inputs[i].captured);
        const tsr_array *array = operands[i].array;
        struct place place;
        if (array ? array->base && !(view_place(array, &place) &&
                                     place_is_dense(&place, &array->info.shape, array->info.dtype))
                  : operands[i].dtype == TSR_BOOL)
            return false;
    }
    return true;
}

tsr_status(tsr_function_call)(tsr_function *function, const tsr_function_call_desc *desc) {
    if (!function) return TSR_ERROR_ARGUMENT;
    tsr_runtime *rt = function->context->rt;
    tsr_function_call_desc copy;
    if (!(desc = array_current_desc(rt, &copy, sizeof copy, desc))) return tsr_error(rt);
    tsr_operand operands[MOST_SHORTCUT_OPERANDS];
    struct shortcut_call call = {digest_add(digest_add(DIGEST_EMPTY, 0), function->serial),
                                 operands, function->input_count, desc->results,
                                 .function = function};
    bool may_have_shortcut = list_small_operands(function, desc, operands);
    if (may_have_shortcut && shortcut_take(function->context, &call)) {
        if (desc->fit) *desc->fit = TSR_FIT;
        return TSR_OK;
    }
    if (desc->never_blocks) return TSR_ERROR_ARGUMENT;
    tsr_status status =
        array_run(rt, desc->header.site, invoke, &(struct invocation){*desc, .function = function});
    if (!status && may_have_shortcut && !(desc->fit && *desc->fit))
        shortcut_note(function->context, &call, function->result_count);
    return status;
}

static void explain(struct expr_builder *b, void *argument) {
    struct invocation *call = argument;
    if (CALL->trace) array_fail_traced(b, "a function cannot be explained");
    call->operands = function_operands(b, call->function, &call->desc.arguments);
    if (!function_fits(b, call->function, call->operands, call->desc.fit)) return;
    CALL->is_local = false;
    find_inputs(b, call);
    struct plan_request request = request_of(b, call);
    call->text = plan_explain(b, &request, call->stage);
}

char *(tsr_function_explain)(tsr_function *function, const char *stage,
                             const tsr_function_call_desc *given) {
    if (!function) return NULL;
    struct invocation call = {.function = function, .stage = stage};
    tsr_runtime *rt = function->context->rt;
    if (!array_read_desc(rt, &call.desc, sizeof call.desc, given))
        array_run(rt, call.desc.header.site, explain, &call);
    return call.text;
}
