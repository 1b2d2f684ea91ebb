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

tsr_status share_attach(const tsr_array *array, tsr_target target, tsr_list ranks, int64_t piece,
                        const tsr_strided *memory, bool writes, tsr_site site) {
    tsr_buffer buffer = {.piece = piece, .data = memory->data};
    tsr_coords strides = fold_strides(&array->info.form, memory);
    bool has_buffer = piece >= 0;
    for (int d = 0; d < memory->shape.count; d++)
        has_buffer &= memory->shape.at[d] > 0;
    tsr_attach_desc desc = {HEADER(desc, site),
                            .ranks = ranks,
                            .buffers = TSR_ARRAY(&buffer, has_buffer),
                            .on_gpu = memory->on_gpu,
                            .cuda_stream = memory->on_gpu ? DEFAULT_STREAM : NULL,
                            .read_only = !writes};
    if (has_buffer && !strided_is_dense(memory)) desc.strides = TSR_ARRAY(&strides, 1);
    return (tsr_attach)(target, &desc) ? TSR_OK : tsr_error(array->rt);
}

/* Goes back to the tensor's own region, if the last export has ended. */
static tsr_status end_exports(tsr_array *array, tsr_site site) {
    if (!array->lease || atomic_load(&array->exports)) return TSR_OK;
    tsr_lease *lease = array->lease;
    array->lease = NULL;
    array->is_shared = false;
    return (tsr_release)(lease, site);
}

struct buffer *share_open(tsr_array *array, bool writes, tsr_site site) {
    if (array->temporary) return array->temporary;
    if (end_exports(array, site)) return NULL;
    if (!array->is_shared) return array->own;
    if (writes && array->memory.read_only) {
        array_refuse(array->rt, site,
                     "the tensor shares read-only memory, so it cannot be written");
        return NULL;
    }
    array->is_being_written = writes;
    array->temporary = array_new_buffer(array, NULL, site);
    if (!array->temporary) return NULL;
    if (!share_attach(array, TSR_TARGET(array->temporary->region), TSR_RANKS(0),
                      tsr_rank(array->rt) ? -1 : 0, &array->memory, writes, site))
        return array->temporary;
    share_close(array, site);
    return NULL;
}

/* Detaching does not report a failed task, but a lease does. A lease would copy memory that is not
 * row-major, so for that there is only a wait for all work. */
static void report_failure(tsr_array *array, tsr_site site) {
    tsr_lease_desc desc = {HEADER(desc, site),
                           .access = TSR_ACCESS(TSR_READ(array->temporary->region)),
                           .on_gpu = array->memory.on_gpu};
    if (!strided_is_dense(&array->memory)) {
        (tsr_wait)(array->rt, site);
        return;
    }
    tsr_lease *lease = (tsr_acquire)(array->rt, &desc);
    if (lease) (tsr_release)(lease, site);
}

tsr_status share_destroy(struct buffer *buffer, tsr_site site) {
    tsr_status status = (tsr_region_destroy)(buffer->region, site);
    if (!status) buffer->region = NULL;
    buffer_release(buffer);
    return status;
}

tsr_status share_close(tsr_array *array, tsr_site site) {
    if (array->is_being_written) report_failure(array, site);
    tsr_status status = share_destroy(array->temporary, site);
    array->temporary = NULL;
    return status;
}

tsr_array *(tsr_array_share)(tsr_runtime *rt, const tsr_share_desc *given) {
    tsr_share_desc desc;
    if (array_read_desc(rt, &desc, sizeof desc, given) ||
        (tsr_allow_disposal)(rt, desc.header.site))
        return NULL;
    if (!strided_is_valid(desc.memory)) {
        array_refuse(rt, desc.header.site, ".memory must be an array of numbers");
        return NULL;
    }
    tsr_array_desc like = {desc.header, .dtype = desc.memory->dtype, .shape = desc.memory->shape};
    tsr_array *array = array_new(rt, &like, strided_foldable(desc.memory));
    if (!array) return NULL;
    array->is_shared = true;
    array->memory = strided_with_strides(desc.memory);
    array->on_release = desc.on_release;
    array->user = desc.user;
    return array;
}

const tsr_strided *tsr_array_memory(const tsr_array *array) {
    bool is_shared = array && array->is_shared && (!array->lease || atomic_load(&array->exports));
    return is_shared ? &array->memory : NULL;
}

static tsr_status lend(tsr_array *array, bool on_gpu, tsr_site site) {
    tsr_lease_desc desc = {HEADER(desc, site),
                           .access = TSR_ACCESS(TSR_READ_WRITE(array->own->region)),
                           .on_gpu = on_gpu};
    tsr_lease *lease = (tsr_acquire)(array->rt, &desc);
    if (lease && on_gpu) {
        /* The first lease waited for the values. This one makes later tasks follow the stream. */
        (tsr_release)(lease, site);
        desc.cuda_stream = DEFAULT_STREAM;
        lease = (tsr_acquire)(array->rt, &desc);
    }
    if (!lease) return tsr_error(array->rt);
    tsr_view view = tsr_lease_view(lease, 0);
    array->memory = tsr_array_unfold(&array->info.form, &view, NULL);
    array->memory.shape = form_shape(&array->info.form);
    array->memory.dtype = array->info.dtype;
    array->memory.on_gpu = on_gpu;
    array->lease = lease;
    array->is_shared = true;
    return TSR_OK;
}

const tsr_strided *(tsr_array_export)(tsr_array *array, bool on_gpu, tsr_site site) {
    if (!array || end_exports(array, site)) return NULL;
    tsr_status status = TSR_OK;
    if (tsr_rank_count(array->rt) > 1)
        status = array_refuse(array->rt, site, "a tensor's memory can be shared only on one rank");
    else if (!array->is_shared)
        status = lend(array, on_gpu, site);
    else if (array->memory.on_gpu != on_gpu)
        status = array_refuse(array->rt, site, "the tensor already shares %s memory",
                              on_gpu ? "host" : "GPU");
    if (status) return NULL;
    atomic_fetch_add(&tsr_array_retain(array)->exports, 1);
    return &array->memory;
}

void tsr_array_unexport(tsr_array *array) {
    if (array) atomic_fetch_sub(&array->exports, 1);
    tsr_array_release(array);
}
