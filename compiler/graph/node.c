/* The life of nodes and of builders, and folding. */
#include "compiler/graph/make.h"

const char *const expr_op_names[EXPR_OP_COUNT] = {
    "value",  "parameter", "iota",     "map",     "convert", "bitcast", "complex",
    "real",   "imag",      "view",     "reshape", "update",  "gather",  "scatter",
    "reduce", "scan",      "contract", "call",    "result",  "shard",   "mark"};

/* ---- References ---- */

expr expr_retain(expr x) {
    if (x) atomic_fetch_add_explicit(&x->references, 1, memory_order_relaxed);
    return x;
}

/* The only holder of a reference needs no atomic operation. */
static bool drop_reference(expr x) {
    return atomic_load_explicit(&x->references, memory_order_acquire) == 1 ||
           atomic_fetch_sub_explicit(&x->references, 1, memory_order_acq_rel) == 1;
}

static void release_call(expr x) {
    if (x->call && x->call->kind->release) x->call->kind->release(x->call->user);
    x->call = NULL;
}

/* Dead nodes wait in a list, which is linked through `next_dead`. */
void expr_release(expr x) {
    if (!x || !drop_reference(x)) return;
    for (x->next_dead = NULL; x;) {
        expr next = x->next_dead;
        for (int i = 0; i < x->input_count; i++) {
            if (!drop_reference(x->inputs[i])) continue;
            x->inputs[i]->next_dead = next;
            next = x->inputs[i];
        }
        release_call(x);
        if (x->buffer) buffer_release(x->buffer);
        if (x->flags & EXPR_OWNS_DATA_) free((void *)x->data);
        free(x);
        x = next;
    }
}

static void become_leaf(expr x) {
    /* A launch may overwrite a buffer, which is then no longer an iota. */
    if (x->flags & EXPR_IS_TRACKED || x->op == EXPR_CALL || (x->op == EXPR_IOTA && !x->buffer))
        return;
    while (x->input_count)
        expr_release(x->inputs[--x->input_count]);
    x->op = EXPR_VALUE;
    x->function = FN_NONE;
    x->axes = 0;
    x->number = x->chunks = 0;
    x->maps = NULL;
    x->sharding = NULL;
}

void expr_set_buffer(expr x, struct buffer *buffer) {
    x->buffer = buffer_retain(buffer);
    become_leaf(x);
}

void expr_set_data(expr x, const tsr_strided *values) {
    tsr_strided copy = {memory_resize(NULL, expr_bytes(x) + 1, 1), x->dtype, .shape = x->shape};
    tsr_strided_copy(&copy, values);
    x->data = copy.data;
    x->flags |= EXPR_OWNS_DATA_;
    become_leaf(x);
}

void expr_tape_close(struct expr_tape *tape) {
    VEC_EACH(each, &tape->nodes) {
        expr x = *each;
        x->flags &= ~(unsigned)EXPR_IS_TRACKED;
        x->tape = NULL;
        if (x->data || x->buffer) become_leaf(x);
        expr_release(x);
    }
    VEC_FREE(&tape->nodes);
}

/* ---- Builders ---- */

bool expr_build(struct expr_builder *b, void (*build)(struct expr_builder *b, void *context),
                void *context) {
    b->mistake = 0;
    b->scratch = (struct arena){0};
    b->made = b->first_made;
    b->made_count = 0;
    b->made_room = COUNT_OF(b->first_made);
    if (!setjmp(b->exit)) build(b, context);
    while (b->made_count)
        expr_release(b->made[--b->made_count]);
    if (b->made != b->first_made) free(b->made);
    if (b->scratch.newest) arena_destroy(&b->scratch);
    return !b->mistake;
}

void expr_fail(struct expr_builder *b, enum mistake mistake, const char *format, ...) {
    va_list args;
    va_start(args, format);
    error_vformat(b->error, TSR_ERROR_ARGUMENT, format, args);
    va_end(args);
    b->mistake = mistake;
    longjmp(b->exit, 1);
}

void *expr_scratch(struct expr_builder *b, size_t count, size_t size) {
    return memset(arena_take(&b->scratch, count * size, 16, 0), 0, count * size);
}

static expr hold(struct expr_builder *b, expr x) {
    if (b->made_count == b->made_room) {
        bool is_first = b->made == b->first_made;
        b->made = memory_resize(is_first ? NULL : b->made, b->made_room *= 2, sizeof(expr));
        if (is_first) memcpy(b->made, b->first_made, sizeof b->first_made);
    }
    return b->made[b->made_count++] = x;
}

expr expr_keep(struct expr_builder *b, expr x) {
    return hold(b, expr_retain(x));
}

/* ---- Allocation ---- */

int64_t expr_count(struct expr_builder *b, const tsr_coords *shape, tsr_dtype dtype) {
    if ((unsigned)shape->count > TSR_MAX_AXES)
        EXPR_FAIL(VALUE, "a tensor has 0 to %d dimensions, not %d", TSR_MAX_AXES, shape->count);
    int64_t count = 1, bytes = (int64_t)dtype_table[dtype].size;
    for (int d = 0; d < shape->count; d++) {
        if (shape->at[d] < 0)
            EXPR_FAIL(VALUE, "the shape %s has a negative extent", coords_text(shape).text);
        if (__builtin_mul_overflow(bytes, shape->at[d] ?: 1, &bytes) || bytes >> 62)
            EXPR_FAIL(VALUE, "a tensor of shape %s is too large", coords_text(shape).text);
        count *= shape->at[d];
    }
    return count;
}

/* Copies a part of a node to the memory after it, if the node has that part. */
static void *append(char **next, const void *part, size_t size) {
    if (!part || !size) return NULL;
    void *copy = memcpy(*next, part, size);
    *next += size;
    return copy;
}

expr expr_new(struct expr_builder *b, const struct expr *prototype, size_t size, void **data) {
    const struct call *call = prototype->call;
    size_t inputs = (size_t)prototype->input_count * sizeof(expr);
    size_t maps = (size_t)expr_map_count(prototype) * sizeof(struct index_map);
    size_t sharding = prototype->sharding ? sizeof(struct sharding) : 0;
    size_t results = call ? (size_t)call->result_count * sizeof *call->results : 0;
    size_t parts = inputs + maps + sharding + (call ? sizeof *call : 0) + results;
    size_t start = round_up(sizeof(struct expr) + parts, 16);
    expr x = memory_resize(NULL, start + size, 1);
    *x = *prototype;
    atomic_init(&x->references, 1);
    x->site = b->site;
    x->visit = 0;
    x->buffer = NULL;
    x->data = data ? *data = (char *)x + start : NULL;
    char *next = (char *)(x + 1);
    x->inputs = append(&next, prototype->inputs, inputs);
    x->maps = append(&next, prototype->maps, maps);
    x->sharding = append(&next, prototype->sharding, sharding);
    if (call) {
        struct call *copy = append(&next, call, sizeof *call);
        copy->results = append(&next, call->results, results);
        x->call = copy;
        if (call->kind->retain) call->kind->retain(call->user);
    }
    for (int i = 0; i < x->input_count; i++)
        expr_retain(x->inputs[i]);
    if (x->tape) VEC_PUSH(&x->tape->nodes, expr_retain(x));
    return hold(b, x);
}

expr expr_allocate(tsr_dtype dtype, const tsr_coords *shape, int64_t size) {
    static const struct expr blank = {.references = 1};
    size_t start = round_up(sizeof blank, 16);
    expr x = memory_resize(NULL, start + (size_t)size * dtype_table[dtype].size, 1);
    memcpy(x, &blank, sizeof blank);
    x->dtype = dtype;
    x->shape = *shape;
    x->size = size;
    x->data = (char *)x + start;
    return x;
}

expr expr_new_leaf(struct expr_builder *b, const struct expr *prototype, void **data) {
    expr leaf = expr_allocate(prototype->dtype, &prototype->shape, prototype->size);
    leaf->flags = prototype->flags & (EXPR_IS_LITERAL | EXPR_IS_WEAK);
    leaf->site = b->site;
    *data = (void *)leaf->data;
    return hold(b, leaf);
}

/* ---- Folding ---- */

static bool is_small(const struct expr *x) {
    if (x->op == EXPR_CALL) {
        for (int i = 0; i < x->input_count; i++)
            if (x->inputs[i]->size > EXPR_FOLDED_SIZE) return false;
        for (int r = 0; r < x->call->result_count; r++)
            if (shape_elements(&x->call->results[r].shape) > EXPR_FOLDED_SIZE) return false;
        return true;
    }
    if (x->size > EXPR_FOLDED_SIZE) return false;
    if (x->op != EXPR_REDUCE && x->op != EXPR_CONTRACT && x->op != EXPR_SCATTER) return true;
    struct loops loops = expr_loops(x);
    double work = 1;
    for (int l = 0; l < loops.count; l++)
        work *= (double)loops.extents[l];
    return work <= EXPR_FOLDED_WORK;
}

/* A view is read in place, and a layout needs a region. */
static bool may_fold(const struct expr *x) {
    if (x->op == EXPR_CALL) return x->call->kind->evaluate || x->call->kind->expand;
    return x->op != EXPR_VIEW && x->op != EXPR_SHARD && x->op != EXPR_RESULT;
}

static void inherit_flags(struct expr *x) {
    bool is_literal = true;
    x->flags &= EXPR_IS_WEAK;
    for (int i = 0; i < x->input_count; i++) {
        x->flags |= x->inputs[i]->flags & (EXPR_IS_TRACED | EXPR_IS_STAND_IN);
        is_literal = is_literal && x->inputs[i]->flags & EXPR_IS_LITERAL;
        x->tape = x->tape ?: x->inputs[i]->tape;
    }
    if (x->op == EXPR_MARK && x->number == MARK_STOP_GRADIENT) x->tape = NULL;
    x->flags |= x->tape ? EXPR_IS_TRACKED : is_literal ? EXPR_IS_LITERAL : 0;
}

static void evaluate(struct expr_builder *b, const struct expr *x, const tsr_strided *inputs,
                     const tsr_strided *results) {
    if (!expr_evaluate(x, inputs, results, b->error)) return;
    b->mistake = x->op == EXPR_CALL ? MISTAKE_VALUE : MISTAKE_INDEX;
    longjmp(b->exit, 1);
}

/* The definition of a call may be too large to fold, and the call then stays as it is. */
static expr fold_call(struct expr_builder *b, const struct expr *x, const tsr_strided *inputs) {
    const struct call *call = x->call;
    size_t count = (size_t)call->result_count;
    tsr_strided *results = expr_scratch(b, 2 * count, sizeof *results), *known = results + count;
    if (!call->kind->evaluate) {
        expr *defined = expr_scratch(b, count, sizeof(expr));
        call->kind->expand(b, call, x->inputs, defined);
        for (size_t r = 0; r < count; r++)
            if (!expr_on_host(defined[r], &known[r])) return expr_new(b, x, 0, NULL);
    }
    void *data;
    expr made = expr_new(b, x, call_result_offset(call, call->result_count), &data);
    for (int r = 0; r < call->result_count; r++) {
        results[r] = (tsr_strided){(char *)data + call_result_offset(call, r),
                                   call->results[r].dtype, .shape = call->results[r].shape};
        if (!call->kind->evaluate) tsr_strided_copy(&results[r], &known[r]);
    }
    if (call->kind->evaluate) evaluate(b, x, inputs, results);
    return made;
}

static bool has_iota(const struct expr *x, int *budget) {
    bool found = x->op == EXPR_IOTA;
    for (int i = 0; i < x->input_count && --*budget > 0; i++)
        found |= has_iota(x->inputs[i], budget);
    return found;
}

/* A short function of positions, such as a causal mask, is folded only at short lengths. With its
 * definition, the compiler can use the same kernels at all lengths. */
static bool keeps_definition(const struct expr *x) {
    int budget = 64;
    return x->op == EXPR_IOTA ||
           (x->flags & EXPR_IS_LITERAL && x->shape.count && has_iota(x, &budget) && budget > 0);
}

expr expr_fold(struct expr_builder *b, struct expr *x) {
    inherit_flags(x);
    if (x->flags & EXPR_IS_TRACED || !may_fold(x) || !is_small(x)) return expr_new(b, x, 0, NULL);
    tsr_strided few[3], *inputs = few;
    if (x->input_count > (int)COUNT_OF(few))
        inputs = expr_scratch(b, (size_t)x->input_count, sizeof *inputs);
    for (int i = 0; i < x->input_count; i++)
        if (!expr_on_host(x->inputs[i], &inputs[i])) return expr_new(b, x, 0, NULL);
    if (x->op == EXPR_CALL) return fold_call(b, x, inputs);

    tsr_strided result = {.dtype = x->dtype, .shape = x->shape};
    expr made = x->tape || keeps_definition(x) ? expr_new(b, x, expr_bytes(x), &result.data)
                                               : expr_new_leaf(b, x, &result.data);
    evaluate(b, x, inputs, &result);
    return made;
}

/* ---- Values on the host ---- */

bool expr_on_host(const struct expr *x, tsr_strided *memory) {
    const struct expr *source = x->op == EXPR_VIEW && !x->data ? x->inputs[0] : x;
    if (!source->data) return false;
    memory->data = (void *)source->data;
    memory->dtype = x->dtype;
    memory->shape = x->shape;
    memory->strides = (tsr_coords){x->shape.count, {0}};
    memory->on_gpu = false;
    memory->read_only = true;
    int64_t stride = 1, first = 0;
    for (int d = source->shape.count - 1; d >= 0; stride *= source->shape.at[d--]) {
        struct index index = source == x ? (struct index){d, 0, 1} : x->maps->at[d];
        first += index.offset * stride;
        if (index.loop >= 0) memory->strides.at[index.loop] += index.step * stride;
    }
    memory->data = (char *)memory->data + first * (int64_t)dtype_table[x->dtype].size;
    return true;
}

bool expr_can_fail(const struct expr *x) {
    if (x->op == EXPR_CALL) return x->call->kind->can_fail || x->call->kind->run;
    if (x->op != EXPR_GATHER && x->op != EXPR_SCATTER) return false;
    for (int i = x->op == EXPR_GATHER ? 1 : 2; i < x->input_count; i++)
        if (!expr_on_host(x->inputs[i], &(tsr_strided){0})) return true;
    return false;
}

bool expr_is_number(const struct expr *x, double *value) {
    if (x->op == EXPR_VIEW && !x->data) x = x->inputs[0];
    if (!x->data || x->shape.count || x->tape || dtype_is_complex(x->dtype)) return false;
    dtype_table[x->dtype].to_doubles(value, x->data, 1);
    return true;
}

void expr_would_inspect(struct expr_builder *b, const struct expr *x) {
    if (x->flags & EXPR_IS_STAND_IN)
        EXPR_FAIL(TYPE, "the operation depends on an operand's values");
}

int64_t expr_read_integer(struct expr_builder *b, expr x) {
    tsr_strided memory;
    if (expr_on_host(x, &memory)) return dtype_read_integer(x->dtype, memory.data);
    if (x->flags & EXPR_IS_TRACED || !b->read)
        EXPR_FAIL(TYPE, "the shape of this result depends on data, which is not known while a "
                        "function is traced; use `where` with a mask, or call it outside jit");
    int64_t value = 0;
    b->read(b, x, &value);
    return dtype_read_integer(x->dtype, &value);
}
