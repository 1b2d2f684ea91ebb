/* Tapes, which take gradients of whatever a thread computes from some variables.
 *
 * Graph IR tracks the nodes, and stops when the outermost tape of a trace ends. A tape that is to
 * give gradients later remembers its outputs as a function, and inlines that again each time. */
#include "compiler/tensor/array.h"

struct tsr_tape {
    struct context *context;
    tsr_tape *outer;
    struct expr_tape nodes; /* only the outermost has any */
    int64_t entries_before; /* that had been added to the pending list when it began */
    int variable_count;
    struct variable {
        tsr_array *root;
        expr before, marked;
    } * variables; /* NULL once it has ended */
    /* Its first parameters are the variables. */
    struct function remembered;
    expr *arguments;
};

static struct expr_tape *nodes_of(tsr_tape *tape) {
    while (tape->outer)
        tape = tape->outer;
    return &tape->nodes;
}

void tsr_tape_destroy(tsr_tape *tape) {
    if (!tape) return;
    for (int a = 0; a < tape->remembered.parameter_count; a++)
        expr_release(tape->arguments[a]);
    free(tape->arguments);
    function_free(&tape->remembered);
    free(tape);
}

/* ---- Beginning ---- */

struct beginning {
    tsr_tape_desc desc;
    tsr_tape *tape;
};

static void begin(struct expr_builder *b, void *argument) {
    const tsr_tape_desc *desc = &((struct beginning *)argument)->desc;
    tsr_array *const *arrays = ITEMS(tsr_array *, desc->variables);
    int count = (int)desc->variables.count;
    for (int v = 0; v < count; v++) {
        array_note(b, arrays[v]);
        tsr_dtype dtype = arrays[v]->info.dtype;
        if (!dtype_is_real(dtype) && !dtype_is_complex(dtype))
            EXPR_FAIL(TYPE, "a gradient is taken with respect to floating-point numbers, not %s",
                      dtype_table[dtype].name);
        if (arrays[v]->base || array_is_shared(b, array_root(b, arrays[v])))
            EXPR_FAIL(VALUE, "a variable cannot be a view or share memory, so use a copy");
    }
    array_begin(b);
    tsr_tape *tape = ((struct beginning *)argument)->tape = NEW(tsr_tape);
    *tape = (tsr_tape){CALL->context, CALL->tape, .entries_before = CALL->context->pending.added,
                       count, NEW_ARRAY(struct variable, (size_t)count + 1)};
    array_thread.tape = CALL->tape = tape;
    for (int v = 0; v < count; v++) {
        tsr_array *root = array_root(b, arrays[v]);
        expr marked = expr_retain(expr_variable(b, residence_leave_host(b, root), nodes_of(tape)));
        tape->variables[v] = (struct variable){tsr_array_retain(root), root->value, marked};
        root->value = expr_retain(marked);
        root->is_exclusive = false;
    }
}

tsr_tape *(tsr_tape_begin)(tsr_runtime *rt, const tsr_tape_desc *given) {
    struct beginning all;
    if (array_read_desc(rt, &all.desc, sizeof all.desc, given)) return NULL;
    return array_run(rt, all.desc.header.site, begin, &all) ? NULL : all.tape;
}

/* ---- Gradients ---- */

struct differentiation {
    tsr_gradient_desc desc;
    tsr_tape *tape;
};

static expr cotangent_of(struct expr_builder *b, const struct expr *output,
                         const tsr_operand *given) {
    if (!given && (output->size != 1 || !dtype_is_real(output->dtype)))
        EXPR_FAIL(TYPE,
                  "a gradient needs one real number, and not %s of shape %s; sum it, or use vjp",
                  dtype_table[output->dtype].name, coords_text(&output->shape).text);
    if (given) array_note_operand(b, given);
    CALL->is_local = false;
    expr x = given ? array_operand(b, given) : expr_integer(b, 1);
    if (x->shape.count && !shape_equal(&x->shape, &output->shape))
        EXPR_FAIL(VALUE, "a cotangent of shape %s does not match an output of shape %s",
                  coords_text(&x->shape).text, coords_text(&output->shape).text);
    return expr_broadcast(b, expr_convert(b, x, output->dtype), output->shape);
}

static void differentiate(struct expr_builder *b, const struct differentiation *all,
                          const expr *outputs, int count, const expr *variables) {
    const tsr_operand *given = ITEMS(tsr_operand, all->desc.cotangents);
    size_t given_count = all->desc.cotangents.count;
    if (given_count && given_count != (size_t)count)
        EXPR_FAIL(VALUE, "there are %zu cotangents for %d outputs", given_count, count);
    int variable_count = all->tape->variable_count;
    if (variable_count && !all->desc.gradients) EXPR_FAIL(VALUE, ".gradients is NULL");
    expr *cotangents = ALLOCATE(expr, count), *gradients = ALLOCATE(expr, variable_count);
    for (int o = 0; o < count; o++)
        cotangents[o] = cotangent_of(b, outputs[o], given_count ? &given[o] : NULL);
    expr_gradients(b, outputs, cotangents, count, variables, variable_count, gradients);
    for (int v = 0; v < variable_count; v++)
        array_new(b, gradients[v])->destination = &all->desc.gradients[v];
}

static bool is_untracked(const struct expr *x) {
    return !is_tracked(x);
}

/* The function's parameters are the variables, and the values that do not depend on them. */
static void remember(struct expr_builder *b, tsr_tape *tape, expr *roots, int count) {
    int variable_count = tape->variable_count, used = 0;
    struct expr_listing listing = expr_list(b, roots, count + variable_count, is_untracked);
    expr *made = expr_scratch(b, (size_t)listing.count, sizeof(expr));
    bool *is_active = expr_scratch(b, (size_t)listing.count, sizeof(bool));
    expr *parameters = ALLOCATE(expr, listing.count), *arguments = ALLOCATE(expr, listing.count);
    for (; used < variable_count; used++) {
        expr x = arguments[used] = tape->variables[used].before;
        int n = listing.roots[count + used];
        made[n] = parameters[used] = expr_parameter(b, used, x->dtype, x->shape, NULL, x->flags);
        is_active[n] = true;
    }
    for (int n = 0; n < listing.count; n++) {
        expr x = listing.at[n].x;
        for (int i = 0; listing.at[n].inputs && i < x->input_count; i++)
            is_active[n] |= is_active[listing.at[n].inputs[i]];
        if (is_active[n]) continue;
        made[n] = x;
        if (x->op == EXPR_CALL || x->flags & EXPR_IS_LITERAL) continue;
        made[n] = parameters[used] = expr_parameter(b, used, x->dtype, x->shape, NULL, x->flags);
        arguments[used++] = x;
    }
    listing_rebuild(b, &listing, made);
    for (int o = 0; o < count; o++)
        roots[o] = made[listing.roots[o]];
    tape->remembered = function_of(parameters, used, roots, count);
    tape->arguments = NEW_ARRAY(expr, (size_t)used + 1);
    for (int a = 0; a < used; a++)
        tape->arguments[a] = expr_retain(arguments[a]);
}

static void end(struct expr_builder *b, void *argument) {
    const struct differentiation *all = argument;
    tsr_tape *tape = all->tape;
    tsr_array *const *arrays = ITEMS(tsr_array *, all->desc.outputs);
    int count = (int)all->desc.outputs.count;
    expr *roots = ALLOCATE(expr, count + tape->variable_count);
    CALL->is_local = false;
    for (int o = 0; o < count; o++) {
        array_check(b, arrays[o]);
        roots[o] = array_value(b, arrays[o]);
    }
    for (int v = 0; v < tape->variable_count; v++)
        roots[count + v] = tape->variables[v].marked;
    if (all->desc.gradients)
        differentiate(b, all, roots, count, roots + count);
    else if (count)
        remember(b, tape, roots, count);
}

static void close_tape(tsr_tape *tape) {
    array_thread.tape = tape->outer;
    for (int v = tape->variable_count; v--;) {
        struct variable *variable = &tape->variables[v];
        bool is_unchanged = variable->root->value == variable->marked;
        if (is_unchanged) variable->root->value = variable->before;
        expr_release(is_unchanged ? variable->marked : variable->before);
        expr_release(variable->marked);
        tsr_array_release(variable->root);
    }
    free(tape->variables);
    tape->variables = NULL;
    expr_tape_close(&tape->nodes);
}

/* Nothing is flushed while a tape is open, since it refers to every value. Its end is a good place
 * to cut, and on several ranks its small results must be computed at once. */
tsr_status(tsr_tape_end)(tsr_tape *tape, const tsr_gradient_desc *given) {
    if (!tape) return TSR_ERROR_ARGUMENT;
    struct context *context = tape->context;
    struct differentiation all = {.tape = tape};
    tsr_status status = array_read_desc(context->rt, &all.desc, sizeof all.desc, given);
    tsr_site site = all.desc.header.site;
    if (array_thread.tape != tape)
        return array_refuse(
            context->rt, site,
            "a tape must end once, on its own thread, and after any that began inside it");
    status = status ?: array_run(context->rt, site, end, &all);
    close_tape(tape);
    if (status || tape->outer || array_thread.trace ||
        context->pending.added == tape->entries_before)
        return status;
    context->pending.is_due = true;
    status = context->delivers ? array_flush(context->rt, site) : TSR_OK;
    for (int v = 0; status && all.desc.gradients && v < tape->variable_count; v++)
        tsr_array_release(all.desc.gradients[v]);
    return status;
}

static void differentiate_again(struct expr_builder *b, void *argument) {
    const struct differentiation *all = argument;
    const struct function *function = &all->tape->remembered;
    if (!function->results) EXPR_FAIL(VALUE, "the tape has remembered no outputs");
    expr *arguments = ALLOCATE(expr, function->parameter_count);
    expr *outputs = ALLOCATE(expr, function->result_count);
    struct expr_tape *nodes = CALL->tape ? nodes_of(CALL->tape) : &CALL->own_tape;
    for (int a = 0; a < function->parameter_count; a++) {
        expr x = all->tape->arguments[a];
        if (x->flags & EXPR_IS_TRACED && !CALL->trace)
            EXPR_FAIL(TYPE, "this gradient is of values that exist only inside a traced function");
        arguments[a] = a < all->tape->variable_count ? expr_variable(b, x, nodes) : x;
    }
    function_inline(b, function, arguments, outputs);
    differentiate(b, all, outputs, function->result_count, arguments);
}

tsr_status(tsr_tape_gradients)(tsr_tape *tape, const tsr_gradient_desc *given) {
    if (!tape) return TSR_ERROR_ARGUMENT;
    struct differentiation all = {.tape = tape};
    tsr_runtime *rt = tape->context->rt;
    return array_read_desc(rt, &all.desc, sizeof all.desc, given)
               ?: array_run(rt, all.desc.header.site, differentiate_again, &all);
}
