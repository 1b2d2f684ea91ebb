/* A tensor's life, and reading it. */
#include "compiler/tensor/array.h"

#include "compiler/tile/ir.h"

/* ---- Refusals ---- */

tsr_status array_refuse(tsr_runtime *rt, tsr_site site, const char *format, ...) {
    struct error error;
    va_list args;
    va_start(args, format);
    error_vformat(&error, TSR_ERROR_ARGUMENT, format, args);
    va_end(args);
    return (tsr_refuse)(rt, error.status, error.text, site);
}

tsr_status array_read_desc(tsr_runtime *rt, void *desc, size_t size, const void *given) {
    if (tile_read_desc(desc, size, given)) return tsr_error(rt);
    return array_refuse(rt, ((const tsr_header *)desc)->site,
                        "the descriptor is NULL, or is of a later release");
}

tsr_status array_check_list(tsr_runtime *rt, const tsr_list *list, size_t item_size,
                            tsr_site site) {
    if (!list->count || (list->items && list->item_size == item_size)) return TSR_OK;
    return array_refuse(rt, site, "the list of tensors is NULL, or has items of another type");
}

tsr_status array_check(tsr_runtime *rt, const tsr_array *array, tsr_site site) {
    if (array && array->rt == rt) return TSR_OK;
    return array_refuse(rt, site, "a tensor %s", array ? "belongs to another runtime" : "is NULL");
}

/* ---- Life ---- */

static tsr_status check_desc(const tsr_array_desc *desc, int64_t *size, struct error *error) {
    if (!dtype_is_number(desc->dtype))
        return error_set(error, TSR_ERROR_ARGUMENT, "its elements must be numbers or bools");
    if (desc->order && desc->order != TSR_ROW_MAJOR && desc->order != TSR_COLUMN_MAJOR &&
        desc->order != TSR_BLOCKED)
        return error_set(error, TSR_ERROR_ARGUMENT,
                         "its order must be row-major, column-major or blocked");
    int64_t bytes = (int64_t)dtype_table[desc->dtype].size;
    *size = 1;
    for (int d = 0; d < desc->shape.count; d++) {
        if (desc->shape.at[d] < 0)
            return error_set(error, TSR_ERROR_ARGUMENT, "an extent is negative");
        if (__builtin_mul_overflow(bytes, desc->shape.at[d] ?: 1, &bytes) || bytes >> 62)
            return error_set(error, TSR_ERROR_ARGUMENT, "it is too large");
        *size *= desc->shape.at[d];
    }
    return TSR_OK;
}

tsr_array *array_new(tsr_runtime *rt, const tsr_array_desc *desc, unsigned foldable) {
    tsr_site site = desc->header.site;
    if ((unsigned)desc->shape.count > TSR_MAX_AXES) {
        array_refuse(rt, site, "a tensor has 0 to %d dimensions, not %d", TSR_MAX_AXES,
                     desc->shape.count);
        return NULL;
    }
    tsr_array *array = NEW(tsr_array);
    tsr_array_info *info = &array->info;
    *info = (tsr_array_info){.form.dims = desc->shape.count,
                             .dtype = desc->dtype,
                             .order = desc->order ?: TSR_ROW_MAJOR,
                             .mesh = desc->mesh};
    memcpy(info->form.shape, desc->shape.at, (size_t)desc->shape.count * sizeof *desc->shape.at);
    array->rt = rt;
    array->references = 1;
    struct error error;
    if (check_desc(desc, &info->size, &error) ||
        layout_parse(array, desc->spec, foldable, &error)) {
        if (desc->spec && *desc->spec)
            array_refuse(rt, site, "cannot lay out a tensor of shape %s as \"%.200s\": %s",
                         coords_text(&desc->shape).text, desc->spec, error.text);
        else
            array_refuse(rt, site, "cannot make a tensor of shape %s: %s",
                         coords_text(&desc->shape).text, error.text);
        tsr_array_release(array);
        return NULL;
    }
    array->is_small = tsr_rank_count(rt) > 1 && !array->layout.axes &&
                      info->size * (int64_t)dtype_table[info->dtype].size <= TSR_SMALL_TENSOR;
    return array;
}

tsr_region *array_new_region(const tsr_array *array, const char *name, tsr_site site) {
    tsr_region_desc desc = {HEADER(desc, site), .name = name ?: "tensor",
                            .dtype = array->info.dtype,
                            .shape = form_region_shape(&array->info.form)};
    return (tsr_region_create)(array->rt, &desc);
}

tsr_array *tsr_array_retain(tsr_array *array) {
    if (array) atomic_fetch_add(&array->references, 1);
    return array;
}

void tsr_array_release(tsr_array *array) {
    if (!array || atomic_fetch_sub(&array->references, 1) > 1) return;
    tsr_lease_dispose(array->rt, array->lease);
    tsr_region_dispose(array->rt, array->own.region);
    if (array->on_release) array->on_release(array->user);
    table_clear(&array->own.partitions, NULL, NULL);
    free((void *)array->info.spec);
    free(array);
}

const tsr_array_info *tsr_array_describe(const tsr_array *array) {
    return array ? &array->info : NULL;
}

/* ---- Reading ---- */

tsr_status array_deliver(tsr_array *array, tsr_site site) {
    if (!array->is_small || tsr_region_is_replicated(array->own.region)) return TSR_OK;
    return (tsr_region_replicate)(array->own.region, site);
}

bool tsr_array_is_replicated(const tsr_array *array) {
    return array && (tsr_rank_count(array->rt) == 1 || tsr_region_is_replicated(array->own.region));
}

static tsr_status read_dense(tsr_array *array, void *data, size_t size, tsr_site site) {
    struct storage *storage = array_open(array, false, site);
    if (!storage) return tsr_error(array->rt);
    tsr_read_desc desc = {HEADER(desc, site), .data = data, .size = size};
    bool is_local = tsr_rank_count(array->rt) > 1 && tsr_region_is_replicated(storage->region);
    tsr_status status = is_local ? (tsr_region_read_local)(storage->region, &desc)
                                 : (tsr_region_read)(storage->region, &desc);
    tsr_status closed = array_close(array, site);
    return status ?: closed;
}

tsr_status(tsr_array_read)(tsr_array *array, const tsr_strided *to, tsr_site site) {
    if (!array) return TSR_ERROR_ARGUMENT;
    const tsr_array_info *info = &array->info;
    tsr_strided dense = {.dtype = info->dtype, .shape = form_shape(&info->form)};
    if (!strided_is_valid(to) || to->on_gpu || to->read_only ||
        to->shape.count != info->form.dims ||
        memcmp(to->shape.at, info->form.shape, (size_t)info->form.dims * sizeof *to->shape.at))
        return array_refuse(array->rt, site, "a read needs writable host memory of shape %s",
                            coords_text(&dense.shape).text);
    if (to->dtype != info->dtype && !dtype_converts(to->dtype, info->dtype))
        return array_refuse(array->rt, site, "cannot convert %s to %s",
                            dtype_table[info->dtype].name, dtype_table[to->dtype].name);
    size_t size = (size_t)info->size * dtype_table[info->dtype].size;
    if (to->dtype == info->dtype && strided_is_dense(to))
        return read_dense(array, to->data, size, site);
    dense.data = memory_resize(NULL, size + 1, 1);
    tsr_status status = read_dense(array, dense.data, size, site);
    if (!status) tsr_strided_copy(to, &dense);
    free(dense.data);
    return status;
}
