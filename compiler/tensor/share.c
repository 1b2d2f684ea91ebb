/* Tensors that share memory with the program. */
#include "compiler/tensor/array.h"

/* The handle that CUDA gives its default stream. */
#define DEFAULT_STREAM ((struct CUstream_st *)1) // NOLINT(performance-no-int-to-ptr)

/* Each of the region's dimensions has the stride of its innermost one that has several elements. */
static tsr_coords fold_strides(const tsr_array_form *form, const tsr_strided *memory) {
    tsr_coords strides = {0, {1}};
    for (int d = 0; d < form->dims; d++) {
        bool is_folded = form->folded >> d & 1;
        strides.count += !is_folded;
        if (!is_folded || memory->shape.at[d] > 1)
            strides.at[strides.count - 1] = memory->strides.at[d];
    }
    return strides;
}

void share_attach(const struct buffer *buffer, tsr_target target, tsr_list ranks, int64_t piece,
                  const tsr_strided *memory, bool writes, tsr_site site) {
    tsr_buffer own = {.piece = piece, .data = memory->data};
    tsr_coords strides = fold_strides(&buffer->form, memory);
    bool has_own = piece >= 0 && shape_elements(&memory->shape);
    tsr_attach_desc desc = {HEADER(desc, site),
                            .ranks = ranks,
                            .buffers = TSR_ARRAY(&own, has_own),
                            .on_gpu = memory->on_gpu,
                            .cuda_stream = memory->on_gpu ? DEFAULT_STREAM : NULL,
                            .read_only = !writes};
    if (has_own && !strided_is_dense(memory)) desc.strides = TSR_ARRAY(&strides, 1);
    (tsr_attach)(target, &desc);
}

/* ---- Using shared memory ---- */

bool share_is_active(struct expr_builder *b, tsr_array *root) {
    struct shared_memory *shared = root->shared;
    if (shared->is_imported || atomic_load(&shared->exports)) return true;
    tsr_lease *lease = shared->lease;
    shared->lease = NULL;
    if (lease) (tsr_release)(lease, b->site);
    array_check_runtime(b);
    return false;
}

bool tsr_array_memory(const tsr_array *array, tsr_strided *memory) {
    const struct shared_memory *shared = array ? (array->base ?: array)->shared : NULL;
    if (!shared || !memory || (!shared->is_imported && !atomic_load(&shared->exports)))
        return false;
    *memory = shared->memory;
    return view_narrow(array, memory);
}

/* An export may have gaps between its rows, which an earlier reshape did not expect. */
static tsr_strided memory_of(struct expr_builder *b, const tsr_array *array) {
    tsr_strided memory = (array->base ?: array)->shared->memory;
    if (!view_narrow(array, &memory))
        EXPR_FAIL(VALUE, "a view that was %s cannot be used while its base is exported",
                  array->has_index ? "indexed by a tensor" : "reshaped");
    return memory;
}

struct buffer *share_open(struct expr_builder *b, const tsr_array *array, bool writes) {
    tsr_runtime *rt = CALL->context->rt;
    tsr_strided memory = memory_of(b, array);
    const struct sharding *sharding = array->value ? &array->value->buffer->sharding : NULL;
    struct buffer *buffer = buffer_create_folded(rt, memory.dtype, memory.shape, sharding,
                                                 strided_foldable(&memory), NULL, b->site);
    if (!buffer) array_fail_again(b, MISTAKE_VALUE);
    buffer->is_small = false;
    VEC_PUSH(&CALL->attached, buffer);
    share_attach(buffer, TSR_TARGET(buffer->region), TSR_RANKS(0), tsr_rank(rt) ? -1 : 0, &memory,
                 writes, b->site);
    array_check_runtime(b);
    return buffer;
}

/* Detaching does not report a failed task, but a lease does. A lease would copy memory that is not
 * row-major, so for that there is only a wait for all work. */
void share_check_work(struct expr_builder *b, const tsr_array *array, struct buffer *buffer) {
    tsr_strided memory = memory_of(b, array);
    tsr_lease_desc desc = {HEADER(desc, b->site), .access = TSR_ACCESS(TSR_READ(buffer->region)),
                           .on_gpu = memory.on_gpu};
    tsr_lease *lease = strided_is_dense(&memory) ? (tsr_acquire)(buffer->rt, &desc) : NULL;
    if (lease) (tsr_release)(lease, b->site);
    if (!strided_is_dense(&memory)) (tsr_wait)(buffer->rt, b->site);
    array_check_runtime(b);
}

/* The memory is detached at once, so that the same call can attach it again to write it. */
expr share_read(struct expr_builder *b, const tsr_array *array) {
    tsr_strided memory = memory_of(b, array);
    if (!memory.on_gpu && !CALL->context->has_peers) return leaf_of_host(b, &memory);
    expr copy = leaf_create(b, memory.dtype, &memory.shape, NULL, NULL);
    struct buffer *attached = share_open(b, array, false);
    if (!buffer_copy(copy->buffer, attached, b->site)) buffer_deliver(copy->buffer, b->site);
    CALL->attached.count--;
    share_detach(attached, b->site);
    array_check_runtime(b);
    return copy;
}

void share_detach(struct buffer *buffer, tsr_site site) {
    if (!(tsr_region_destroy)(buffer->region, site)) buffer->region = NULL;
    buffer_release(buffer);
}

void share_write(struct expr_builder *b, const tsr_array *array, expr x) {
    tsr_strided memory = memory_of(b, array);
    if (is_tracked(x))
        EXPR_FAIL(VALUE, "a gradient cannot pass through shared memory, so assign to a copy");
    if (memory.on_gpu || CALL->context->has_peers) {
        pending_compute(b, &x, 1);
        struct buffer *from = leaf_upload(b, x)->buffer, *attached = share_open(b, array, true);
        if (!buffer_copy(attached, from, b->site)) share_check_work(b, array, attached);
        array_check_runtime(b);
        return;
    }
    tsr_strided dense = {memory.data, x->dtype, .shape = x->shape};
    if (!strided_is_dense(&memory))
        dense.data = array_allocate(b, (size_t)x->size * dtype_table[x->dtype].size);
    if (x->size) array_read_dense(b, x, dense.data);
    if (dense.data != memory.data) tsr_strided_copy(&memory, &dense);
}

/* ---- Imports ---- */

struct import {
    tsr_share_desc desc;
    tsr_array *result;
};

static void import(struct expr_builder *b, void *argument) {
    struct import *import = argument;
    const tsr_strided *memory = import->desc.memory;
    if (!strided_is_valid(memory)) EXPR_FAIL(VALUE, ".memory must be an array of numbers");
    if (CALL->trace)
        EXPR_FAIL(TYPE, "a traced function cannot share memory, so pass it the tensor");
    struct error error;
    if (buffer_check(memory->dtype, &memory->shape, &(int64_t){0}, &error) ||
        form_init(&(tsr_array_form){0}, &memory->shape, &(struct sharding){0},
                  strided_foldable(memory), &error))
        EXPR_FAIL(VALUE, "cannot make a tensor of shape %s: %s", coords_text(&memory->shape).text,
                  error.text);
    array_compiler(b);
    tsr_array_info info = {memory->dtype, memory->shape, .size = shape_elements(&memory->shape)};
    tsr_array *array = array_adopt(b, array_alone(CALL->context, &info, 0));
    array->shared = NEW(struct shared_memory);
    *array->shared = (struct shared_memory){strided_with_strides(memory), .is_imported = true,
                                            import->desc.on_release, import->desc.user};
    array->destination = &import->result;
}

tsr_array *(tsr_array_share)(tsr_runtime *rt, const tsr_share_desc *given) {
    struct import all;
    if (array_read_desc(rt, &all.desc, sizeof all.desc, given)) return NULL;
    return array_run(rt, all.desc.header.site, import, &all) ? NULL : all.result;
}

/* ---- Exports ---- */

static void lend(struct expr_builder *b, tsr_array *root, bool on_gpu) {
    if (is_tracked(root->value))
        EXPR_FAIL(VALUE, "a gradient cannot pass through shared memory, so export a copy");
    bool was_assigned = root->info.was_assigned;
    struct storage storage = {root, .writes = true};
    storage_open(b, &storage, 1);
    root->info.was_assigned = was_assigned;
    struct buffer *buffer = storage.buffer;
    tsr_lease_desc desc = {HEADER(desc, b->site),
                           .access = TSR_ACCESS(TSR_READ_WRITE(buffer->region)), .on_gpu = on_gpu};
    tsr_lease *lease = (tsr_acquire)(buffer->rt, &desc);
    if (lease && on_gpu) {
        /* The first lease waited for the values. This one makes later tasks follow the stream. */
        (tsr_release)(lease, b->site);
        desc.cuda_stream = DEFAULT_STREAM;
        lease = (tsr_acquire)(buffer->rt, &desc);
    }
    array_check_runtime(b);
    if (!root->shared) root->shared = NEW(struct shared_memory);
    tsr_view view = tsr_lease_view(lease, 0);
    tsr_strided *memory = &root->shared->memory;
    *memory = tsr_array_unfold(&buffer->form, &view, NULL);
    memory->shape = root->info.shape;
    memory->dtype = root->info.dtype;
    memory->on_gpu = on_gpu;
    root->shared->lease = lease;
}

struct export {
    tsr_array *array;
    bool on_gpu;
    tsr_strided *memory;
};

static void export(struct expr_builder *b, void *argument) {
    const struct export *export = argument;
    if (!export->memory) EXPR_FAIL(VALUE, "the address for the memory's description is NULL");
    if (CALL->context->has_peers)
        EXPR_FAIL(VALUE, "a tensor's memory can be shared only on one rank");
    if (CALL->trace) array_fail_traced(b, "a tensor cannot be exported");
    tsr_array *root = array_root(b, export->array);
    if (!array_is_shared(b, root))
        lend(b, root, export->on_gpu);
    else if (root->shared->memory.on_gpu != export->on_gpu)
        EXPR_FAIL(VALUE, "the tensor already shares %s memory", export->on_gpu ? "host" : "GPU");
    *export->memory = memory_of(b, export->array);
    tsr_array_retain(export->array);
    atomic_fetch_add(&root->shared->exports, 1);
}

tsr_status(tsr_array_export)(tsr_array *array, bool on_gpu, tsr_strided *memory, tsr_site site) {
    if (!array) return TSR_ERROR_ARGUMENT;
    return array_run(array->context->rt, site, export, &(struct export){array, on_gpu, memory});
}

void tsr_array_unexport(tsr_array *array) {
    if (array) atomic_fetch_sub(&(array->base ?: array)->shared->exports, 1);
    tsr_array_release(array);
}
