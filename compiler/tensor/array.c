/* A tensor's life, its value, its layout, and reading it. */
#include "compiler/tensor/array.h"

#include "compiler/schedule/program.h"

/* Pending work is flushed once the buffers that it may be keeping alive have this many bytes. */
enum { MOST_PENDING_BYTES = 64 << 20 };

/* ---- Life ---- */

tsr_array *array_alone(struct context *context, const tsr_array_info *info, int steps) {
    static const tsr_array blank = {.references = 1};
    tsr_array *array =
        memory_resize(NULL, sizeof *array + (size_t)steps * sizeof(struct view_step), 1);
    array->info = *info;
    memcpy((char *)array + sizeof *info, (const char *)&blank + sizeof *info,
           sizeof blank - sizeof *info);
    array->context = context;
    return array;
}

tsr_array *array_adopt(struct expr_builder *b, tsr_array *array) {
    struct array_call *call = CALL;
    array->next_made = call->made;
    array->trace = call->trace ? trace_serial(call->trace) : 0;
    return call->made = array;
}

tsr_array *array_new(struct expr_builder *b, expr x) {
    tsr_array_info info = {x->dtype, x->shape, .size = x->size};
    tsr_array *array = array_adopt(b, array_alone(CALL->context, &info, 0));
    array_store(b, array, x);
    return array;
}

tsr_array *tsr_array_retain(tsr_array *array) {
    if (array) atomic_fetch_add_explicit(&array->references, 1, memory_order_relaxed);
    return array;
}

void tsr_array_release(tsr_array *array) {
    if (!array || (atomic_load_explicit(&array->references, memory_order_acquire) > 1 &&
                   atomic_fetch_sub(&array->references, 1) > 1))
        return;
    struct shared_memory *shared = array->shared;
    if (shared) {
        tsr_lease_dispose(array->context->rt, shared->lease);
        if (shared->on_release) shared->on_release(shared->user);
        free(shared);
    }
    expr_release(array->value);
    if (array->base) tsr_array_release(array->base);
    for (int s = 0; array->has_index && s < array->step_count; s++)
        tsr_array_release(array->steps[s].index);
    if (array->stated) free(array->stated);
    free(array);
}

const tsr_array_info *tsr_array_describe(const tsr_array *array) {
    return array ? &array->info : NULL;
}

/* ---- Leaves ---- */

expr leaf_of_buffer(struct expr_builder *b, struct buffer *buffer) {
    if (!buffer) array_check_runtime(b);
    expr leaf = expr_from_buffer(b, buffer);
    buffer_release(buffer);
    struct pending *pending = &CALL->context->pending;
    if (pending->entries.count) {
        pending->bytes += leaf->size * (int64_t)dtype_table[leaf->dtype].size;
        pending->is_due |= pending->bytes > MOST_PENDING_BYTES;
    }
    return leaf;
}

expr leaf_create(struct expr_builder *b, tsr_dtype dtype, const tsr_coords *shape,
                 const struct sharding *sharding, const char *name) {
    struct compiler *compiler = array_compiler(b);
    struct sharding chosen = sharding ? *sharding : compiler_default_sharding(compiler, shape);
    return leaf_of_buffer(b,
                          buffer_create(CALL->context->rt, dtype, *shape, &chosen, name, b->site));
}

void leaf_check(struct expr_builder *b, const struct expr *leaf) {
    if (leaf->buffer && !leaf->buffer->region)
        EXPR_FAIL(VALUE, "a tensor's values were lost in an earlier error");
}

static void write_host(struct expr_builder *b, expr leaf, const tsr_strided *values) {
    if (!buffer_write(leaf->buffer, values, b->site)) buffer_deliver(leaf->buffer, b->site);
    array_check_runtime(b);
}

void leaf_write(struct expr_builder *b, expr leaf, expr x) {
    tsr_strided memory;
    if (!x->buffer && expr_on_host(x, &memory)) {
        write_host(b, leaf, &memory);
        return;
    }
    leaf_check(b, x);
    if (!buffer_copy(leaf->buffer, x->buffer, b->site)) buffer_deliver(leaf->buffer, b->site);
    array_check_runtime(b);
}

expr leaf_of_host(struct expr_builder *b, const tsr_strided *values) {
    if (shape_elements(&values->shape) <= EXPR_FOLDED_SIZE) return expr_from_host(b, values, 0);
    expr leaf = leaf_create(b, values->dtype, &values->shape, NULL, NULL);
    write_host(b, leaf, values);
    return leaf;
}

expr leaf_upload(struct expr_builder *b, expr x) {
    if (x->buffer) return x;
    expr leaf = leaf_create(b, x->dtype, &x->shape, NULL, NULL);
    leaf_write(b, leaf, x);
    return leaf;
}

/* ---- Operands ---- */

void array_check(struct expr_builder *b, const tsr_array *array) {
    if (!array || array->context != CALL->context)
        EXPR_FAIL(VALUE, "a tensor %s", array ? "belongs to another runtime" : "is NULL");
}

/* Whether this rank has the values, or is due to, and they are few. */
static bool is_at_hand(const tsr_array *array) {
    const tsr_array *root = array->base ?: array;
    const struct expr *x = root->value;
    if (root->shared || !x || array->has_index) return false;
    if (x->buffer) return x->buffer->is_small && buffer_is_replicated(x->buffer);
    return expr_on_host(x, &(tsr_strided){0});
}

/* A copy of a tracked buffer would have no gradient. */
void array_note(struct expr_builder *b, const tsr_array *array) {
    array_check(b, array);
    struct array_call *call = CALL;
    if (!call->context->delivers) return;
    const struct expr *x = (array->base ?: array)->value;
    if (array->info.size <= EXPR_FOLDED_SIZE && is_at_hand(array) && !(x->buffer && is_tracked(x)))
        return;
    call->is_local = false;
    call->largest_remote = max64(call->largest_remote, (array->base ?: array)->info.size);
}

void array_note_operand(struct expr_builder *b, const tsr_operand *operand) {
    if (operand->array || !operand->dtype) array_note(b, operand->array);
}

void array_begin(struct expr_builder *b) {
    struct array_call *call = CALL;
    if (call->context->pending.is_due && !call->is_local && !call->trace && !call->tape)
        pending_flush(b);
}

tsr_array *array_root(struct expr_builder *b, tsr_array *array) {
    tsr_array *root = array->base ?: array;
    tsr_trace *trace = CALL->trace;
    if (trace) return root->trace == trace_serial(trace) ? root : trace_capture(b, array);
    if (root->trace && root->value && root->value->flags & EXPR_IS_TRACED)
        trace_fail_escaped(b, root);
    return root;
}

/* A leaf with a buffer never gains `data`, or ranks that had read it would fold more than others.
 */
static expr root_value(struct expr_builder *b, tsr_array *root) {
    expr x = root->value;
    if (!CALL->is_local) root->is_exclusive = false;
    if (!CALL->is_local || !x->buffer) return x;
    size_t size = (size_t)x->size * dtype_table[x->dtype].size;
    tsr_strided copy = {array_allocate(b, size), x->dtype, .shape = x->shape};
    array_read_dense(b, x, copy.data);
    return expr_from_host(b, &copy, 0);
}

expr array_value(struct expr_builder *b, tsr_array *array) {
    tsr_array *root = array_root(b, array);
    if (array_is_shared(b, root)) return share_read(b, array);
    tsr_strided memory;
    if (residence_note_use(b, array, root) && expr_on_host(root->value, &memory)) {
        view_narrow(array, &memory);
        return expr_from_host(b, &memory, 0);
    }
    return array->base ? view_read(b, array, root_value(b, root)) : root_value(b, root);
}

expr array_operand(struct expr_builder *b, const tsr_operand *operand) {
    if (operand->array) return array_value(b, operand->array);
    tsr_dtype dtype = operand->dtype;
    bool truth = operand->integer;
    const void *value = dtype == TSR_BOOL ? (const void *)&truth : &operand->integer;
    double parts[] = {operand->real, operand->imaginary};
    if (dtype == TSR_F64 || dtype == TSR_COMPLEX128)
        value = parts;
    else if (dtype != TSR_BOOL && dtype != TSR_I64 && dtype != TSR_U64)
        EXPR_FAIL(TYPE, "a number must be a bool, an i64, a u64, an f64 or a complex128");
    return expr_from_host(b, &(tsr_strided){(void *)value, .dtype = dtype},
                          EXPR_IS_WEAK | (CALL->trace ? EXPR_IS_LITERAL : 0));
}

/* ---- Assignment ---- */

/* Outside a trace, a tensor's values are run-time inputs of whatever uses them. */
static expr settle(struct expr_builder *b, expr x) {
    if (x->flags & EXPR_IS_WEAK) x = expr_convert(b, x, x->dtype);
    tsr_strided memory;
    if (!has_value(x) && x->size <= EXPR_FOLDED_SIZE && expr_on_host(x, &memory))
        return is_tracked(x) ? x : expr_from_host(b, &memory, 0);
    if (has_value(x))
        x->flags &= ~(unsigned)EXPR_IS_LITERAL;
    else
        pending_add(b, x);
    return x;
}

void array_store(struct expr_builder *b, tsr_array *root, expr x) {
    expr old = root->value;
    root->value = expr_retain(CALL->trace ? x : settle(b, x));
    root->info.is_number = root->value->flags & EXPR_IS_WEAK;
    root->is_exclusive = false;
    expr_release(old);
}

void array_check_writable(struct expr_builder *b, tsr_array *array) {
    tsr_array *root = array_root(b, array);
    if (array->is_read_only)
        EXPR_FAIL(VALUE, array->base ? "a broadcast tensor is read-only, so assign to a copy"
                                     : "this argument is read-only, so it cannot be assigned");
    if (root->is_read_only)
        EXPR_FAIL(VALUE, "this argument is read-only, so it cannot be assigned");
    if (array_is_shared(b, root) && root->shared->memory.read_only)
        EXPR_FAIL(VALUE, "the tensor shares read-only memory, so it cannot be written");
}

static bool is_laid_out(const struct expr *x, const struct expr *old,
                        const struct sharding *stated) {
    if (x->buffer) return sharding_equal(&x->buffer->sharding, stated);
    return x == old || ((x->op == EXPR_UPDATE || x->op == EXPR_SCATTER) && x->inputs[0] == old);
}

static bool assign_on_host(const tsr_array *array, const tsr_array *root, const struct expr *x) {
    const struct expr *old = root->value;
    tsr_strided from, to;
    if (!may_change_data(old) || is_tracked(x) || x == old || !expr_on_host(old, &to) ||
        !expr_on_host(x, &from))
        return false;
    to.read_only = false;
    return view_narrow(array, &to) && tsr_strided_copy(&to, &from);
}

/* A few values from the host are laid out with no kernel. */
static expr with_layout(struct expr_builder *b, expr x, const struct sharding *stated) {
    if (CALL->trace || is_tracked(x) || x->size > EXPR_FOLDED_SIZE ||
        stated->order > TSR_ROW_MAJOR || !expr_on_host(x, &(tsr_strided){0}))
        return expr_shard(b, x, stated);
    expr leaf = leaf_create(b, x->dtype, &x->shape, stated, NULL);
    leaf_write(b, leaf, x);
    return leaf;
}

void array_assign(struct expr_builder *b, tsr_array *array, expr x) {
    array_check_writable(b, array);
    tsr_array *root = array_root(b, array);
    root->info.was_assigned = true;
    if (array_is_shared(b, root)) {
        share_write(b, array, x);
        return;
    }
    if (array->base) {
        if (expr_on_host(x, &(tsr_strided){0})) residence_note_use(b, array, root);
        if (assign_on_host(array, root, x)) return;
        if (root->value->data) residence_leave_host(b, root);
        x = view_write(b, array, root_value(b, root), x);
    } else {
        root->small_uses = 0;
    }
    if (root->stated && !is_laid_out(x, root->value, root->stated))
        x = with_layout(b, x, root->stated);
    array_store(b, root, x);
}

/* ---- Layouts ---- */

bool array_layout(struct expr_builder *b, tsr_array *array, bool computes,
                  struct sharding *sharding) {
    *sharding = (struct sharding){0};
    tsr_array *root = computes ? array_root(b, array) : array->base ?: array;
    if (computes && CALL->trace && (root->input || root->value->flags & EXPR_IS_TRACED))
        return trace_layout(b, array, sharding);
    if (!array->base && root->stated) {
        *sharding = *root->stated;
        return true;
    }
    if (!root->value || root->value->flags & EXPR_IS_TRACED || (array->base && !computes))
        return false;
    expr x = root->value;
    if (array->base) {
        if (is_at_hand(array) && !(x->buffer && x->buffer->sharding.mesh)) return false;
        x = array_value(b, array);
    }
    if (computes) pending_compute(b, &x, 1);
    if (x->buffer) *sharding = x->buffer->sharding;
    return false;
}

struct layout_query {
    tsr_array *array;
    bool computes;
    tsr_array_layout *layout;
};

static void find_layout(struct expr_builder *b, void *argument) {
    const struct layout_query *query = argument;
    tsr_array_layout *layout = query->layout;
    const tsr_coords *shape = &query->array->info.shape;
    if (!layout) EXPR_FAIL(VALUE, "the layout's address is NULL");
    CALL->is_local = false;
    struct sharding sharding;
    layout->is_stated = array_layout(b, query->array, query->computes, &sharding);
    layout->order = sharding.order ?: TSR_ROW_MAJOR;
    layout->mesh = sharding.mesh;
    CALL->context->spec = sharding_text(&sharding, shape->count);
    layout->spec = CALL->context->spec.text;
    tsr_strided memory;
    bool is_shared = !CALL->trace && tsr_array_memory(query->array, &memory);
    if (form_init(&layout->form, shape, &sharding, is_shared ? strided_foldable(&memory) : ~0U,
                  b->error))
        EXPR_FAIL(VALUE, "this view of shared memory does not fit in four dimensions, so copy it");
}

tsr_status(tsr_array_find_layout)(tsr_array *array, bool compute, tsr_array_layout *layout,
                                  tsr_site site) {
    if (!array) return TSR_ERROR_ARGUMENT;
    return array_run(array->context->rt, site, find_layout,
                     &(struct layout_query){array, compute, layout});
}

/* ---- Reading ---- */

bool tsr_array_is_replicated(const tsr_array *array) {
    if (!array) return false;
    const struct expr *x = array->value;
    return !array->context->has_peers || is_at_hand(array) ||
           (x && x->buffer && buffer_is_replicated(x->buffer));
}

bool tsr_array_is_tracked(const tsr_array *array) {
    const struct expr *x = array ? (array->base ?: array)->value : NULL;
    return x && is_tracked(x);
}

void array_read_dense(struct expr_builder *b, expr x, void *to) {
    if (x->flags & EXPR_IS_TRACED) array_fail_traced(b, "a tensor cannot be read");
    tsr_strided memory;
    if (!has_value(x) && !expr_on_host(x, &memory)) pending_compute(b, &x, 1);
    if (x->buffer) {
        leaf_check(b, x);
        buffer_read(x->buffer, to, b->site);
        array_check_runtime(b);
    } else if (x->data) {
        memcpy(to, x->data, (size_t)x->size * dtype_table[x->dtype].size);
    } else if (expr_on_host(x, &memory)) {
        tsr_strided_copy(&(tsr_strided){to, x->dtype, .shape = x->shape}, &memory);
    }
}

/* The box of a buffer that has a view's elements, if that is not much more than they are. */
static bool find_box(const tsr_array *view, const struct buffer *buffer, tsr_coords *lo,
                     tsr_coords *hi) {
    if (view->step_count != 1 || view->steps->is_reshape || view->part || !view->info.size ||
        view->has_index || buffer->form.folded || !buffer->form.dims)
        return false;
    const struct index_map *map = &view->steps->map;
    int64_t size = 1;
    lo->count = hi->count = map->count;
    for (int d = 0; d < map->count; d++) {
        struct index index = map->at[d];
        int64_t reach = index.loop < 0 ? 0 : index.step * (view->info.shape.at[index.loop] - 1);
        lo->at[d] = index.offset + min64(reach, 0);
        hi->at[d] = index.offset + max64(reach, 0) + 1;
        size *= hi->at[d] - lo->at[d];
    }
    return size <= 4 * view->info.size + TSR_SMALL_TENSOR;
}

/* Finds a view's elements in host memory with no kernel, if that is cheap. */
static bool read_around(struct expr_builder *b, const tsr_array *view, expr base,
                        tsr_strided *memory) {
    size_t element = dtype_table[base->dtype].size;
    *memory = (tsr_strided){.dtype = base->dtype, .shape = base->shape};
    tsr_coords lo, hi;
    if (is_at_hand(view) || base->size <= max64(view->info.size, EXPR_FOLDED_SIZE)) {
        if (base->buffer || !expr_on_host(base, memory)) {
            memory->data = array_allocate(b, (size_t)base->size * element);
            array_read_dense(b, base, memory->data);
        }
        *memory = strided_with_strides(memory);
        return view_narrow(view, memory);
    }
    pending_compute(b, &base, 1);
    if (!base->buffer || !find_box(view, base->buffer, &lo, &hi)) return false;
    struct index_map map = view->steps->map;
    for (int d = 0; d < lo.count; d++) {
        memory->shape.at[d] = hi.at[d] - lo.at[d];
        map.at[d].offset -= lo.at[d];
    }
    tsr_read_desc desc = {HEADER(desc, b->site),
                          .size = (size_t)shape_elements(&memory->shape) * element};
    desc.data = memory->data = array_allocate(b, desc.size);
    tsr_region *box = (tsr_subregion)(base->buffer->region, lo, hi, b->site);
    (tsr_region_read)(box, &desc);
    tsr_region_dispose(CALL->context->rt, box);
    array_check_runtime(b);
    *memory = strided_with_strides(memory);
    strided_index(memory, &view->info.shape, &map);
    return true;
}

expr array_copy_of_view(struct expr_builder *b, tsr_array *view) {
    tsr_array *root = array_root(b, view);
    tsr_strided memory;
    bool reads = !CALL->trace && !array_is_shared(b, root) && !residence_note_use(b, view, root) &&
                 root->value->buffer && !is_tracked(root->value) && view->info.size == 1 &&
                 !tsr_gpu(CALL->context->rt);
    if (reads && read_around(b, view, root->value, &memory)) return expr_from_host(b, &memory, 0);
    return array_value(b, view);
}

const void *tsr_array_peek(const tsr_array *array) {
    if (!array || array->base || array->shared || array_thread.trace) return NULL;
    return is_plain_data(array->value) && !tsr_error(array->context->rt) ? array->value->data
                                                                         : NULL;
}

struct reading {
    tsr_array *array;
    const tsr_strided *to;
};

static void read_array(struct expr_builder *b, void *argument) {
    tsr_array *array = ((struct reading *)argument)->array;
    const tsr_strided *to = ((struct reading *)argument)->to;
    const tsr_array_info *info = &array->info;
    if (!strided_is_valid(to) || to->on_gpu || to->read_only ||
        !shape_equal(&to->shape, &info->shape))
        EXPR_FAIL(VALUE, "a read needs writable host memory of shape %s",
                  coords_text(&info->shape).text);
    if (to->dtype != info->dtype && !dtype_converts(to->dtype, info->dtype))
        EXPR_FAIL(VALUE, "cannot convert %s to %s", dtype_table[info->dtype].name,
                  dtype_table[to->dtype].name);
    tsr_array *root = array_root(b, array);
    bool is_shared = array_is_shared(b, root);
    if (!is_shared && root->value->flags & EXPR_IS_TRACED)
        array_fail_traced(b, "a tensor cannot be read");
    CALL->is_local = false;
    tsr_strided memory;
    if (is_shared || !array->base || !read_around(b, array, root->value, &memory)) {
        expr x = is_shared || array->base ? array_value(b, array) : root->value;
        bool is_direct = to->dtype == info->dtype && strided_is_dense(to);
        size_t size = (size_t)info->size * dtype_table[info->dtype].size;
        memory = (tsr_strided){is_direct ? to->data : array_allocate(b, size + 1), info->dtype,
                               .shape = info->shape};
        if (size || x->buffer) array_read_dense(b, x, memory.data);
        if (is_direct) return;
    }
    tsr_strided_copy(to, &memory);
}

tsr_status(tsr_array_read)(tsr_array *array, const tsr_strided *to, tsr_site site) {
    if (!array) return TSR_ERROR_ARGUMENT;
    return array_run(array->context->rt, site, read_array, &(struct reading){array, to});
}
