/* Runs a function on the precompiled loops, one node at a time, in host memory.
 *
 * Each node that is computed has a slot in one block of memory, and passes that on after its last
 * use. A view only has other strides on its input's memory. */
#include "compiler/tensor/array.h"

enum { NODE_WORK = 64 }; /* the elements that could be computed while a node is being set up */

struct step {
    const struct expr *x;
    int *inputs;
    int owner;    /* the step whose memory it uses */
    int last_use; /* of an owner's memory */
    bool is_computed;
    size_t slot, bytes; /* where an owner's memory is in the block, if it is there */
    int64_t offset;     /* in bytes, from the start of the owner's memory */
    tsr_strided memory; /* `data` is set in each run */
};

struct interpreter {
    struct function function;
    struct step *steps;
    int count, most_inputs, *results;
    int64_t work;
    size_t bytes;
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

static void describe(struct interpreter *interpreter, int n, const struct expr *x) {
    struct step *step = &interpreter->steps[n];
    *step = (struct step){x, NEW_ARRAY(int, (size_t)x->input_count + 1), n,
                          .memory = {.dtype = x->dtype, .shape = x->shape}};
    step->memory = strided_with_strides(&step->memory);
    for (int i = 0; i < x->input_count; i++) {
        step->inputs[i] = x->inputs[i]->position;
        interpreter->steps[interpreter->steps[step->inputs[i]].owner].last_use = n;
    }
    interpreter->most_inputs = (int)max64(interpreter->most_inputs,
                                          x->input_count + (x->call ? x->call->result_count : 0));
    const struct step *first = &interpreter->steps[step->inputs[0]];
    if (x->data || x->op == EXPR_PARAMETER) return;
    if (x->op == EXPR_VIEW) {
        step->memory = first->memory;
        step->offset = first->offset;
        for (int d = 0; d < x->maps->count; d++)
            step->offset += x->maps->at[d].offset * first->memory.strides.at[d] *
                            (int64_t)dtype_table[x->dtype].size;
        strided_index(&step->memory, &x->shape, x->maps);
    } else if (x->op == EXPR_RESULT) {
        step->offset = (int64_t)result_offset(first->x->call, x->number);
    } else {
        step->is_computed = true;
        step->bytes =
            x->call ? result_offset(x->call, x->call->result_count) : bytes_of(x->dtype, &x->shape);
        return;
    }
    step->owner = first->owner;
}

/* An update takes over the slot of its base, if nothing else is to read that. */
static bool is_in_place(const struct interpreter *interpreter, int n) {
    const struct step *steps = interpreter->steps, *step = &steps[n],
                      *base = &steps[step->inputs[0]];
    if (step->x->op != EXPR_UPDATE && step->x->op != EXPR_SCATTER) return false;
    for (int i = 1; i < step->x->input_count; i++)
        if (steps[step->inputs[i]].owner == step->inputs[0]) return false;
    return base->is_computed && base->last_use == n;
}

static void assign_slots(struct interpreter *interpreter) {
    VEC(struct step *) holders = {0}; /* the latest of each slot */
    for (int n = 0; n < interpreter->count; n++) {
        struct step *step = &interpreter->steps[n];
        if (!step->is_computed) continue;
        const struct step *base =
            is_in_place(interpreter, n) ? &interpreter->steps[step->inputs[0]] : NULL;
        size_t h = 0;
        while (h < holders.count &&
               (base ? holders.at[h] != base
                     : holders.at[h]->last_use >= n || holders.at[h]->bytes != step->bytes))
            h++;
        if (h < holders.count) {
            step->slot = holders.at[h]->slot;
            holders.at[h] = step;
        } else {
            step->slot = interpreter->bytes;
            interpreter->bytes += step->bytes;
            VEC_PUSH(&holders, step);
        }
    }
    VEC_FREE(&holders);
}

struct interpreter *interpreter_create(const struct function *function, int64_t most) {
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
        *interpreter = (struct interpreter){
            function_of(function->parameters, function->parameter_count, function->results,
                        function->result_count),
            NEW_ARRAY(struct step, (size_t)order.count + 1), order.count,
            .results = NEW_ARRAY(int, (size_t)function->result_count + 1), .work = (int64_t)work};
        for (int n = 0; n < order.count; n++)
            describe(interpreter, n, order.at[n]);
        for (int r = 0; r < function->result_count; r++) {
            int n = interpreter->results[r] = function->results[r]->position;
            interpreter->steps[interpreter->steps[n].owner].last_use = order.count;
        }
        assign_slots(interpreter);
    }
    free(order.at);
    return interpreter;
}

void interpreter_free(struct interpreter *interpreter) {
    if (!interpreter) return;
    for (int n = 0; n < interpreter->count; n++)
        free(interpreter->steps[n].inputs);
    function_free(&interpreter->function);
    free(interpreter->steps);
    free(interpreter->results);
    free(interpreter);
}

int64_t interpreter_work(const struct interpreter *interpreter) {
    return interpreter->work;
}

static void *data_of(struct expr_builder *b, expr input) {
    if (!input->buffer) return (void *)input->data;
    void *data = array_allocate(b, bytes_of(input->dtype, &input->shape));
    array_read_dense(b, input, data);
    return data;
}

static void evaluate(struct expr_builder *b, const struct step *steps, const struct step *step,
                     tsr_strided *operands) {
    const struct expr *x = step->x;
    for (int i = 0; i < x->input_count; i++)
        operands[i] = steps[step->inputs[i]].memory;
    tsr_strided *results = operands + x->input_count;
    for (int r = 0; x->call && r < x->call->result_count; r++)
        results[r] = (tsr_strided){(char *)step->memory.data + result_offset(x->call, r),
                                   x->call->results[r].dtype, .shape = x->call->results[r].shape};
    if (!expr_evaluate(x, operands, x->call ? results : &step->memory, b->error)) return;
    b->site = x->site;
    array_fail_again(b, x->call ? MISTAKE_VALUE : MISTAKE_INDEX);
}

void interpreter_run(struct expr_builder *b, struct interpreter *interpreter, const expr *inputs,
                     expr *results) {
    char *block = array_allocate(b, interpreter->bytes);
    tsr_strided *operands = ALLOCATE(tsr_strided, interpreter->most_inputs);
    struct step *steps = interpreter->steps;
    for (struct step *step = steps; step < steps + interpreter->count; step++) {
        const struct expr *x = step->x;
        if (step->is_computed) {
            step->memory.data = block + step->slot;
            evaluate(b, steps, step, operands);
        } else if (x->op == EXPR_PARAMETER) {
            step->memory.data = data_of(b, inputs[x->number]);
        } else {
            step->memory.data =
                x->data ? (void *)x->data : (char *)steps[step->owner].memory.data + step->offset;
        }
    }
    for (int r = 0; r < interpreter->function.result_count; r++)
        results[r] = leaf_of_host(b, &steps[interpreter->results[r]].memory);
}
