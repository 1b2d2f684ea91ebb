/* A tensor's life, and reading it. */
#include "compiler/tensor/array.h"

#include "compiler/tile/ir.h"

/* ---- Refusals ---- */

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

static tsr_status check_order(tsr_order order, struct error *error) {
    if (order == TSR_ROW_MAJOR || order == TSR_COLUMN_MAJOR || order == TSR_BLOCKED) return TSR_OK;
    return error_set(error, TSR_ERROR_ARGUMENT,
                     "its order must be row-major, column-major or blocked");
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
    if (buffer_check(desc->dtype, &desc->shape, &info->size, &error) ||
        check_order(info->order, &error) ||
        sharding_parse(&array->sharding, desc->mesh, desc->spec, desc->shape.count, &error) ||
        form_init(&info->form, &desc->shape, &array->sharding, foldable, &error)) {
        if (desc->spec && *desc->spec)
            array_refuse(rt, site, "cannot lay out a tensor of shape %s as \"%.200s\": %s",
                         coords_text(&desc->shape).text, desc->spec, error.text);
        else
            array_refuse(rt, site, "cannot make a tensor of shape %s: %s",
                         coords_text(&desc->shape).text, error.text);
        tsr_array_release(array);
        return NULL;
    }
    array->sharding.order = info->order;
    info->spec = memory_string(sharding_text(&array->sharding, desc->shape.count).text);
    return array;
}

struct buffer *array_new_buffer(const tsr_array *array, const char *name, tsr_site site) {
    return buffer_create_folded(array->rt, array->info.dtype, form_shape(&array->info.form),
                                &array->sharding, array->info.form.folded, name, site);
}

tsr_array *tsr_array_retain(tsr_array *array) {
    if (array) atomic_fetch_add(&array->references, 1);
    return array;
}

void tsr_array_release(tsr_array *array) {
    if (!array || atomic_fetch_sub(&array->references, 1) > 1) return;
    tsr_lease_dispose(array->rt, array->lease);
    buffer_release(array->own);
    if (array->on_release) array->on_release(array->user);
    free((void *)array->info.spec);
    free(array);
}

const tsr_array_info *tsr_array_describe(const tsr_array *array) {
    return array ? &array->info : NULL;
}

/* ---- Reading ---- */

tsr_status array_deliver(tsr_array *array, tsr_site site) {
    return array->own ? buffer_deliver(array->own, site) : TSR_OK;
}

bool tsr_array_is_replicated(const tsr_array *array) {
    return array &&
           (tsr_rank_count(array->rt) == 1 || (array->own && buffer_is_replicated(array->own)));
}

static tsr_status read_dense(tsr_array *array, void *data, tsr_site site) {
    struct buffer *storage = array_open(array, false, site);
    if (!storage) return tsr_error(array->rt);
    tsr_status status = buffer_read(storage, data, site);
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
    if (to->dtype == info->dtype && strided_is_dense(to)) return read_dense(array, to->data, site);
    dense.data = memory_resize(NULL, size + 1, 1);
    tsr_status status = read_dense(array, dense.data, site);
    if (!status) tsr_strided_copy(to, &dense);
    free(dense.data);
    return status;
}
