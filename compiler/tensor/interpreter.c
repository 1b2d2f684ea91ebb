/* Runs a function on the precompiled loops, in host memory, as one list of passes.
 *
 * Each node that is computed has a slot in scratch memory, and passes that on after its last use,
 * unless it is written straight to a result. A view only has other strides on its input's memory.
 */
#include "compiler/tensor/array.h"

enum { NODE_WORK = 64 }; /* the elements that could be computed while a node is being set up */

struct interpreter {
    struct function function;
    struct passes passes;
    int64_t work;
    bool *is_read; /* by parameter */
};

/* What is known of a node while the passes are made. */
struct step {
    const struct expr *x;
    int owner; /* the step whose memory it uses */
    bool is_computed;
    struct place place; /* from the start of the owner's memory */

    /* Of an owner. An update may take over the memory of its base. */
    int last_use, first_owner;
    int end; /* the last use of the memory, if it is the first owner */
    int base;
    int64_t start;
};

static size_t bytes_of(tsr_dtype dtype, const tsr_coords *shape) {
    return round_up((size_t)shape_elements(shape) * dtype_table[dtype].size, 16);
}

/* A call's results follow each other in its slot. */
static size_t result_offset(const struct call *call, int number) {
    size_t offset = 0;
    for (int r = 0; r < number; r++)
        offset += bytes_of(call->results[r].dtype, &call->results[r].shape);
    return offset;
}

static double work_of(const struct expr *x) {
    if (x->op == EXPR_VIEW || x->data) return 0;
    if (x->op == EXPR_UPDATE) return NODE_WORK + (double)x->inputs[1]->size + (double)x->size / 16;
    double work = (double)x->size, iterations = 1;
    for (int i = 0; x->op == EXPR_CALL && i < x->input_count; i++)
        work += 16 * (double)x->inputs[i]->size;
    if (x->op == EXPR_REDUCE || x->op == EXPR_CONTRACT || x->op == EXPR_SCATTER) {
        struct loops loops = expr_loops(x);
        for (int l = 0; l < loops.count; l++)
            iterations *= (double)loops.extents[l];
    }
    return work + iterations + (x->input_count ? NODE_WORK : 0);
}

static size_t slot_bytes(const struct expr *x) {
    return x->call ? result_offset(x->call, x->call->result_count) : bytes_of(x->dtype, &x->shape);
}

/* ---- Memory ---- */

static void describe(struct step *steps, const struct expr *x, const struct place *parameters) {
    int n = x->position;
    struct step *step = &steps[n];
    *step = (struct step){x, n, .place = place_dense(0, 0, &x->shape, x->dtype), .first_owner = n};
    for (int i = 0; i < x->input_count; i++)
        steps[steps[x->inputs[i]->position].owner].last_use = n;
    const struct step *first = x->input_count ? &steps[x->inputs[0]->position] : step;
    if (x->data) {
        step->base = BASE_ABSOLUTE;
        step->start = (int64_t)(uintptr_t)x->data;
    } else if (x->op == EXPR_PARAMETER) {
        step->base = BASE_COUNT + x->number;
        if (parameters) step->place = parameters[x->number];
        step->place.offset = 0;
    } else if (x->op == EXPR_VIEW) {
        step->place = place_index(&first->place, x->maps);
        step->owner = first->owner;
    } else if (x->op == EXPR_RESULT) {
        step->place.offset = (int64_t)result_offset(first->x->call, x->number);
        step->owner = first->owner;
    } else if (x->op == EXPR_RESHAPE && place_is_dense(&first->place, &first->x->shape, x->dtype)) {
        step->place.offset = first->place.offset;
        step->owner = first->owner;
    } else {
        step->is_computed = true;
        step->base = BASE_SCRATCH;
    }
}

/* An update takes over the memory of its base, if nothing else is to read that. */
static void join_updates(struct step *steps, int count) {
    for (int n = 0; n < count; n++) {
        const struct expr *x = steps[n].x;
        bool joins = steps[n].is_computed && (x->op == EXPR_UPDATE || x->op == EXPR_SCATTER);
        const struct step *base = joins ? &steps[x->inputs[0]->position] : NULL;
        for (int i = 1; joins && i < x->input_count; i++)
            joins = steps[x->inputs[i]->position].owner != base->x->position;
        if (joins && base->is_computed && base->last_use == n)
            steps[n].first_owner = base->first_owner;
        steps[steps[n].first_owner].end = steps[n].last_use;
    }
}

static size_t assign_slots(struct step *steps, int count) {
    VEC(const struct step *) holders = {0}; /* the latest of each slot */
    size_t total = 0;
    for (int n = 0; n < count; n++) {
        struct step *step = &steps[n];
        if (step->base != BASE_SCRATCH || step->first_owner != n) continue;
        size_t h = 0, bytes = slot_bytes(step->x);
        while (h < holders.count &&
               (holders.at[h]->end >= n || slot_bytes(holders.at[h]->x) != bytes))
            h++;
        if (h < holders.count) {
            step->start = holders.at[h]->start;
            holders.at[h] = step;
        } else {
            step->start = (int64_t)total;
            total += bytes;
            VEC_PUSH(&holders, step);
        }
    }
    VEC_FREE(&holders);
    return total;
}

static struct step *memory_of(struct step *steps, const struct expr *x) {
    return &steps[steps[steps[x->position].owner].first_owner];
}

static struct place place_of(struct step *steps, const struct expr *x) {
    struct place place = steps[x->position].place;
    place.base = memory_of(steps, x)->base;
    place.offset += memory_of(steps, x)->start;
    return place;
}

/* ---- Passes ---- */

static void add_nodes(struct passes *passes, struct step *steps, int count) {
    VEC(struct place) places = {0};
    for (const struct step *step = steps; step < steps + count; step++) {
        const struct expr *x = step->x;
        if (!step->is_computed) continue;
        places.count = 0;
        for (int i = 0; i < x->input_count; i++)
            VEC_PUSH(&places, place_of(steps, x->inputs[i]));
        struct place own = place_of(steps, x);
        if (!x->call) VEC_PUSH(&places, own);
        for (int r = 0; x->call && r < x->call->result_count; r++)
            VEC_PUSH(&places, place_dense(own.base, own.offset + (int64_t)result_offset(x->call, r),
                                          &x->call->results[r].shape, x->call->results[r].dtype));
        passes_add_node(passes, x, places.at);
    }
    VEC_FREE(&places);
}

/* Parameters are written last, and what goes to one from another is first set aside. */
static void add_results(struct passes *passes, struct step *steps, const struct function *function,
                        const struct place *parameters, const int *destinations) {
    struct place *sources = NEW_ARRAY(struct place, (size_t)function->result_count);
    size_t end = 0;
    for (int r = 0; r < function->result_count; r++) {
        const struct expr *x = function->results[r], *owner = memory_of(steps, x)->x;
        struct place from = sources[r] = place_of(steps, x);
        if (!destinations || destinations[r] < 0) {
            sources[r] =
                place_dense(BASE_COUNT + function->parameter_count + r, 0, &x->shape, x->dtype);
            if (from.base == sources[r].base) continue;
        } else if (owner->op == EXPR_PARAMETER && !(owner->flags & EXPR_IS_WEAK)) {
            sources[r] = place_dense(BASE_SCRATCH, (int64_t)(passes->scratch_kept + end), &x->shape,
                                     x->dtype);
            end += bytes_of(x->dtype, &x->shape);
        } else {
            continue;
        }
        passes_add_copy(passes, x->dtype, &x->shape, &sources[r], &from);
    }
    if (end > passes->scratch_size) passes->scratch_size = end;
    for (int r = 0; destinations && r < function->result_count; r++) {
        const struct expr *x = function->results[r];
        if (destinations[r] < 0) continue;
        struct place to = parameters[destinations[r]];
        to.base = BASE_COUNT + destinations[r];
        to.offset = 0;
        passes_add_copy(passes, x->dtype, &x->shape, &to, &sources[r]);
    }
    free(sources);
}

static void add_passes(struct passes *passes, const struct function *function,
                       const struct expr_order *order, const struct place *parameters,
                       const int *destinations) {
    struct step *steps = NEW_ARRAY(struct step, (size_t)order->count);
    for (int n = 0; n < order->count; n++)
        describe(steps, order->at[n], parameters);
    for (int r = 0; r < function->result_count; r++)
        steps[steps[function->results[r]->position].owner].last_use = order->count;
    join_updates(steps, order->count);
    for (int r = 0; r < function->result_count; r++) {
        const struct expr *x = function->results[r];
        struct step *memory = memory_of(steps, x);
        if (memory->base == BASE_SCRATCH && !memory->x->call && memory->x->size == x->size &&
            (!destinations || destinations[r] < 0) &&
            place_is_dense(&steps[x->position].place, &x->shape, x->dtype))
            memory->base = BASE_COUNT + function->parameter_count + r;
    }
    passes->scratch_kept = assign_slots(steps, order->count);
    add_nodes(passes, steps, order->count);
    add_results(passes, steps, function, parameters, destinations);
    free(steps);
}

/* ---- Interpreters ---- */

struct interpreter *interpreter_create(const struct function *function, int64_t most,
                                       const struct place *parameters, const int *destinations) {
    struct expr_order order = expr_sort(function->results, function->result_count, NULL);
    double work = 0;
    for (int n = 0; n < order.count; n++) {
        const struct expr *x = order.at[n];
        bool is_lacking = x->op == EXPR_SHARD || (x->op == EXPR_CALL && !x->call->kind->evaluate);
        work += is_lacking ? (double)most + 1 : work_of(x);
    }
    for (int r = 0; r < function->result_count; r++)
        work += (double)function->results[r]->size;
    struct interpreter *interpreter = work <= (double)most ? NEW(struct interpreter) : NULL;
    if (interpreter) {
        interpreter->function = function_of(function->parameters, function->parameter_count,
                                            function->results, function->result_count);
        interpreter->work = (int64_t)work;
        interpreter->is_read = NEW_ARRAY(bool, (size_t)function->parameter_count);
        for (int n = 0; n < order.count; n++)
            if (order.at[n]->op == EXPR_PARAMETER) interpreter->is_read[order.at[n]->number] = true;
        add_passes(&interpreter->passes, function, &order, parameters, destinations);
    }
    free(order.at);
    return interpreter;
}

void interpreter_free(struct interpreter *interpreter) {
    if (!interpreter) return;
    passes_free(&interpreter->passes);
    function_free(&interpreter->function);
    free(interpreter->is_read);
    free(interpreter);
}

int64_t interpreter_work(const struct interpreter *interpreter) {
    return interpreter->work;
}

const struct expr *interpreter_run_on(const struct interpreter *interpreter, uintptr_t *bases,
                                      struct error *error) {
    return passes_run(&interpreter->passes, bases, error);
}

static const void *data_of(struct expr_builder *b, expr input) {
    if (!input->buffer) return input->data;
    void *data = array_allocate(b, bytes_of(input->dtype, &input->shape));
    array_read_dense(b, input, data);
    return data;
}

void interpreter_run(struct expr_builder *b, struct interpreter *interpreter, const expr *inputs,
                     expr *results) {
    const struct function *function = &interpreter->function;
    uintptr_t *bases =
        ALLOCATE(uintptr_t, BASE_COUNT + function->parameter_count + function->result_count);
    uintptr_t *next = bases + BASE_COUNT;
    for (int i = 0; i < function->parameter_count; i++)
        *next++ = interpreter->is_read[i] ? (uintptr_t)data_of(b, inputs[i]) : 0;
    for (int r = 0; r < function->result_count; r++) {
        const struct expr *x = function->results[r];
        results[r] = expr_keep(b, expr_allocate(x->dtype, &x->shape, x->size));
        expr_release(results[r]);
        *next++ = (uintptr_t)results[r]->data;
    }
    const struct expr *failed = interpreter_run_on(interpreter, bases, b->error);
    if (failed) {
        b->site = failed->site;
        array_fail_again(b, failed->call ? MISTAKE_VALUE : MISTAKE_INDEX);
    }
    for (expr *x = results; x < results + function->result_count; x++)
        if ((*x)->size > EXPR_FOLDED_SIZE)
            *x = leaf_of_host(
                b, &(tsr_strided){(void *)(*x)->data, (*x)->dtype, .shape = (*x)->shape});
}
