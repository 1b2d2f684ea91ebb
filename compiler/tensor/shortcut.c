/* Shortcuts, which repeat a call on small tensors without building its expressions again.
 *
 * What a call does follows from its name, its options and the *forms* of its operands: their types,
 * shapes and strides. When a call has succeeded a few times with the same of all those, it is made
 * once more in a trace, and the function that comes of that is lowered to passes. Later calls only
 * find those by a digest, allocate the results and run them. A call that gives a view is replaced
 * by the view's steps. So every rule is still written once, in the code that builds expressions.
 *
 * Numbers are inputs of the passes, unless a builder would look at one. There is then a shortcut
 * for each value. A call that depends on a tensor's values has none. A shortcut that fails has
 * changed nothing, and the call then goes the usual way, which reports the error. */
#include "compiler/tensor/function.h"

enum { CALLS_BEFORE_SHORTCUT = 4 };

struct shortcut {
    enum { COUNTING, NO_SHORTCUT, BY_VALUES, COMPUTES, VIEWS } kind;
    int calls;
    struct interpreter *interpreter;
    uint64_t written; /* a bit for each operand */
    struct view_step *steps;
    int step_count, result_count;
    struct shortcut_result {
        tsr_array_info info;
        struct digest form;
        int64_t offset; /* of a view, from its operand's first element */
        bool has_form;
    } * results;
};

void shortcut_free(void *unused, void *value) {
    (void)unused;
    struct shortcut *shortcut = value;
    interpreter_free(shortcut->interpreter);
    free(shortcut->steps);
    free(shortcut->results);
    free(shortcut);
}

/* ---- Keys ---- */

static bool find_form(tsr_array *array) {
    struct place place;
    if (!view_place(array, &place)) return false;
    const tsr_array_info *info = &array->info;
    struct digest form = digest_add(DIGEST_EMPTY, (uint64_t)info->shape.count << 16 |
                                                      info->dtype << 8 | info->is_scalar);
    for (int d = 0; d < info->shape.count; d++)
        form =
            digest_add(digest_add(form, (uint64_t)info->shape.at[d]), (uint64_t)place.strides[d]);
    array->form = form;
    array->offset = place.offset;
    return array->has_form = true;
}

struct lookup {
    struct digest key;
    bool is_on_host;
    uintptr_t bases[BASE_COUNT + 2 * MOST_SHORTCUT_OPERANDS];
};

/* A bool is always part of the key. */
static inline bool find_operands(const struct context *context, const struct shortcut_call *call,
                                 struct lookup *lookup) {
    struct digest key = digest_add(call->key, (uint64_t)call->count);
    lookup->is_on_host = true;
    for (int o = 0; o < call->count; o++) {
        const tsr_operand *operand = &call->operands[o];
        tsr_array *array = operand->array;
        if (!array) {
            bool is_real = operand->dtype == TSR_F64 || operand->dtype == TSR_COMPLEX128;
            bool is_true = operand->dtype == TSR_BOOL && operand->integer;
            key = digest_add(key, (uint64_t)operand->dtype << 1 | is_true);
            lookup->bases[BASE_COUNT + o] =
                is_real ? (uintptr_t)&operand->real : (uintptr_t)&operand->integer;
            continue;
        }
        const tsr_array *root = array->base ?: array;
        if (array->context != context || root->shared || (!array->has_form && !find_form(array)))
            return false;
        key = digest_join(key, array->form);
        lookup->is_on_host &= is_plain_data(root->value);
        lookup->bases[BASE_COUNT + o] = (uintptr_t)root->value->data + (uintptr_t)array->offset;
    }
    lookup->key = key;
    return true;
}

static struct digest with_values(struct digest key, const struct shortcut_call *call) {
    for (const tsr_operand *each = call->operands; each < call->operands + call->count; each++) {
        if (each->array) continue;
        key = digest_add(key, (uint64_t)each->integer);
        key = digest_add(key, (uint64_t)(tsr_tile_number){.real = each->real}.integer);
        key = digest_add(key, (uint64_t)(tsr_tile_number){.real = each->imaginary}.integer);
    }
    return digest_add(key, BY_VALUES);
}

/* ---- Taking a shortcut ---- */

static bool may_write(const struct shortcut_call *call, int written) {
    const tsr_array *array = call->operands[written].array, *root = array->base ?: array;
    if (array->is_read_only || root->is_read_only || root->stated || !may_change_data(root->value))
        return false;
    for (int o = 0; call->function && o < call->count; o++) {
        const tsr_array *other = call->operands[o].array;
        if (o != written && other && (other->base ?: other) == root) return false;
    }
    return true;
}

static bool compute(struct context *context, const struct shortcut *shortcut,
                    const struct shortcut_call *call, uintptr_t *bases) {
    for (uint64_t left = shortcut->written; left; left &= left - 1)
        if (!may_write(call, __builtin_ctzll(left))) return false;
    expr values[MOST_SHORTCUT_OPERANDS];
    for (int r = 0; r < shortcut->result_count; r++) {
        const tsr_array_info *info = &shortcut->results[r].info;
        values[r] = expr_allocate(info->dtype, &info->shape, info->size);
        bases[BASE_COUNT + call->count + r] = (uintptr_t)values[r]->data;
    }
    struct error ignored;
    if (interpreter_run_on(shortcut->interpreter, bases, &ignored)) {
        for (int r = 0; r < shortcut->result_count; r++)
            expr_release(values[r]);
        return false;
    }
    for (int r = 0; r < shortcut->result_count; r++) {
        tsr_array *array = call->results[r] = array_alone(context, &shortcut->results[r].info, 0);
        array->value = values[r];
        array->form = shortcut->results[r].form;
        array->has_form = true;
    }
    for (uint64_t left = shortcut->written; left; left &= left - 1) {
        tsr_array *array = call->operands[__builtin_ctzll(left)].array;
        (array->base ?: array)->info.was_assigned = true;
    }
    return true;
}

static tsr_array *take_view(const struct shortcut *shortcut, tsr_array *array) {
    tsr_array *view = view_alone(array, shortcut->steps, shortcut->step_count);
    view->form = shortcut->results->form;
    view->offset = array->offset + shortcut->results->offset;
    view->has_form = shortcut->results->has_form;
    return view;
}

bool shortcut_take(struct context *context, const struct shortcut_call *call) {
    struct lookup lookup;
    if (!find_operands(context, call, &lookup)) return false;
    const struct shortcut *shortcut = cache_find(&context->shortcuts, lookup.key);
    if (shortcut && shortcut->kind == BY_VALUES)
        shortcut = cache_find(&context->shortcuts, with_values(lookup.key, call));
    if (shortcut && shortcut->kind == VIEWS)
        return (*call->results = take_view(shortcut, call->operands->array));
    return shortcut && shortcut->kind == COMPUTES && lookup.is_on_host &&
           compute(context, shortcut, call, lookup.bases);
}

/* ---- Making one ---- */

static bool is_view_of_operand(const struct shortcut_call *call, int result_count) {
    const tsr_array *array = call->count == 1 ? call->operands->array : NULL;
    return array && result_count == 1 && !call->results[0]->part &&
           call->results[0]->base == (array->base ?: array);
}

static void describe_results(struct shortcut *shortcut, const struct shortcut_call *call) {
    shortcut->results = NEW_ARRAY(struct shortcut_result, (size_t)shortcut->result_count);
    for (int r = 0; r < shortcut->result_count; r++) {
        tsr_array *array = call->results[r];
        bool has_form = find_form(array);
        int64_t offset = array->base ? array->offset - call->operands->array->offset : 0;
        shortcut->results[r] = (struct shortcut_result){array->info, array->form, offset, has_form};
    }
}

static void lower(struct expr_builder *b, void *argument) {
    function_simplify(b, argument);
}

static bool prepare(struct shortcut *shortcut, const struct shortcut_call *call,
                    const tsr_function *function) {
    const struct function *graph = &function->graph;
    struct place places[MOST_SHORTCUT_OPERANDS] = {0};
    int destinations[2 * MOST_SHORTCUT_OPERANDS], count = 0;
    if (function->input_count != call->count || function->result_count != shortcut->result_count)
        return false;
    for (; count < function->result_count; count++) {
        const tsr_array *result = call->results[count];
        if (result->base || !result->value->data ||
            result->info.dtype != graph->results[count]->dtype ||
            !shape_equal(&result->info.shape, &graph->results[count]->shape))
            return false;
        destinations[count] = -1;
    }
    for (int o = 0; o < call->count; o++) {
        const tsr_array *array = call->operands[o].array;
        if (array) view_place(array, &places[o]);
        if (!function->inputs[o].is_written) continue;
        if (!array) return false;
        shortcut->written |= 1ULL << o;
        destinations[count++] = o;
    }
    struct function simple =
        function_of(graph->parameters, graph->parameter_count, graph->results, graph->result_count);
    struct expr_builder builder = {.error = &(struct error){0}};
    if (expr_build(&builder, lower, &simple))
        shortcut->interpreter = interpreter_create(&simple, INT32_MAX, places, destinations);
    function_free(&simple);
    return shortcut->interpreter;
}

/* A builder may choose another way for values on the host, which could round otherwise. */
static bool gives_same_bits(struct context *context, const struct shortcut *shortcut,
                            const struct shortcut_call *call, uintptr_t *bases) {
    if (shortcut->written) return true;
    tsr_array *results[MOST_SHORTCUT_OPERANDS] = {0};
    struct shortcut_call again = *call;
    again.results = results;
    bool is_same = compute(context, shortcut, &again, bases);
    for (int r = 0; r < shortcut->result_count; r++) {
        const struct expr *x = call->results[r]->value;
        is_same = is_same && !memcmp(x->data, results[r]->value->data,
                                     (size_t)x->size * dtype_table[x->dtype].size);
        tsr_array_release(results[r]);
    }
    return is_same;
}

/* Makes the call again on stand-ins. A view's steps go to the shortcut, and give no function. */
static tsr_function *trace_call(struct context *context, struct shortcut *shortcut,
                                const struct shortcut_call *call, bool by_values) {
    tsr_operand operands[MOST_SHORTCUT_OPERANDS];
    for (int o = 0; o < call->count; o++) {
        operands[o] =
            call->operands[o].array || call->operands[o].dtype ? call->operands[o] : TSR_INPUT(0);
        operands[o].read_only = false;
    }
    tsr_trace *trace = tsr_trace_begin(context->rt, .arguments = TSR_ARRAY(operands, call->count),
                                       .releases = true);
    if (!trace) return NULL;
    for (int o = 0; o < call->count; o++) {
        const tsr_operand *given = &call->operands[o];
        tsr_array *stand_in = tsr_trace_argument(trace, o);
        stand_in->value->flags |= EXPR_IS_STAND_IN;
        bool varies = given->array || (!by_values && given->dtype && given->dtype != TSR_BOOL);
        operands[o] = varies ? TSR_INPUT(stand_in) : *given;
    }
    tsr_array *results[TSR_MAX_RESULTS + 1] = {0};
    bool is_done = call->repeat(context->rt, call->desc, operands, results);
    if (is_done && !is_view_of_operand(call, shortcut->result_count))
        return tsr_trace_end(trace, .results = TSR_ARRAY(results, shortcut->result_count));
    if (is_done && results[0]->base == operands->array) {
        shortcut->kind = VIEWS;
        shortcut->step_count = results[0]->step_count;
        shortcut->steps =
            memory_clone(results[0]->steps, (size_t)shortcut->step_count * sizeof *shortcut->steps);
    }
    tsr_trace_cancel(trace);
    return NULL;
}

static void make(struct context *context, struct shortcut *shortcut,
                 const struct shortcut_call *call, uintptr_t *bases, bool by_values) {
    tsr_array_error *catcher = context->catcher, ignored;
    context->catcher = &ignored;
    shortcut->kind = NO_SHORTCUT;
    tsr_function *traced = call->function ? NULL : trace_call(context, shortcut, call, by_values);
    context->catcher = catcher;
    describe_results(shortcut, call);
    const tsr_function *function = call->function ?: traced;
    if (function && prepare(shortcut, call, function) &&
        gives_same_bits(context, shortcut, call, bases))
        shortcut->kind = COMPUTES;
    for (int o = 0; !function && !by_values && o < call->count; o++)
        if (!call->operands[o].array && shortcut->kind == NO_SHORTCUT) shortcut->kind = BY_VALUES;
    tsr_function_destroy(traced);
}

static struct shortcut *find_or_add(struct context *context, struct digest key) {
    struct shortcut *shortcut = cache_find(&context->shortcuts, key);
    if (!shortcut) cache_insert(&context->shortcuts, key, shortcut = NEW(struct shortcut), 1);
    return shortcut;
}

void shortcut_note(struct context *context, const struct shortcut_call *call, int result_count) {
    struct lookup lookup;
    if (!find_operands(context, call, &lookup) ||
        !(lookup.is_on_host || is_view_of_operand(call, result_count)))
        return;
    struct shortcut *shortcut = find_or_add(context, lookup.key);
    bool by_values = shortcut->kind == BY_VALUES;
    if (by_values) shortcut = find_or_add(context, with_values(lookup.key, call));
    if (shortcut->kind != COUNTING || ++shortcut->calls < CALLS_BEFORE_SHORTCUT) return;
    shortcut->result_count = result_count;
    make(context, shortcut, call, lookup.bases, by_values);
}
