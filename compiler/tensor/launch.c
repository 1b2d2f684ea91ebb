/* Launches on tensors. */
#include "compiler/tensor/array.h"

static tsr_status check_halo(const tsr_array_access *access, struct error *error) {
    const tsr_array_form *form = &access->array->info.form;
    const tsr_coords *halo = &access->halo;
    if (halo->count && halo->count != form->dims)
        return error_set(error, TSR_ERROR_ARGUMENT, "the halo has %d width%s for %d dimension%s",
                         halo->count, plural(halo->count), form->dims, plural(form->dims));
    for (int d = 0; d < halo->count; d++) {
        int64_t width;
        if (halo->at[d] < 0 ||
            __builtin_mul_overflow(halo->at[d], form_folded_size(form, d), &width))
            return error_set(error, TSR_ERROR_ARGUMENT, "the halo %s is out of range",
                             coords_text(halo).text);
        if (halo->at[d] && access->periodic && form->folded >> d & 1)
            return error_set(error, TSR_ERROR_ARGUMENT,
                             "of more than four dimensions, dimension %d can have a periodic halo "
                             "only if it is split",
                             d);
    }
    return TSR_OK;
}

static tsr_status read_parts(const tsr_array_access *access, unsigned *axes, struct error *error) {
    const tsr_array *array = access->array;
    if (!array->info.mesh)
        return error_set(error, TSR_ERROR_ARGUMENT, "it has no mesh, so shard it first");
    *axes = *access->parts ? 0 : ~0U;
    for (const char *text = access->parts; *text; text += *text == ',') {
        int axis = spec_read_axis(array->info.mesh, &text, error);
        if (axis < 0) return error->status;
        *axes |= 1U << axis;
    }
    const struct layout *layout = &array->sharding.layout;
    for (int c = 1; c < layout->cut_count; c++) {
        int outer = layout->cuts[c - 1].axis, inner = layout->cuts[c].axis;
        if (layout->cuts[c].dim == layout->cuts[c - 1].dim && *axes >> inner & ~*axes >> outer & 1)
            return error_set(error, TSR_ERROR_ARGUMENT,
                             "\"%s\" splits the blocks of \"%s\", so name both",
                             tsr_mesh_axis(array->info.mesh, inner).name,
                             tsr_mesh_axis(array->info.mesh, outer).name);
    }
    return check_halo(access, error);
}

static tsr_status accept_parts(const tsr_array_access *access, unsigned *axes, tsr_site site) {
    struct error error;
    if (!read_parts(access, axes, &error)) return TSR_OK;
    const tsr_array *array = access->array;
    tsr_coords shape = form_shape(&array->info.form);
    return array_refuse(array->rt, site, "cannot take parts of a tensor of shape %s: %s",
                        coords_text(&shape).text, error.text);
}

static tsr_partition *layout_parts(const tsr_array_access *access, struct buffer *storage,
                                   tsr_site site) {
    unsigned axes = 0;
    if (accept_parts(access, &axes, site)) return NULL;
    return buffer_parts(storage, axes, &access->halo, access->periodic, site);
}

tsr_status(tsr_array_part_shape)(const tsr_array_access *access, tsr_coords *shape, tsr_site site) {
    if (!access || !access->array || !shape) return TSR_ERROR_ARGUMENT;
    const tsr_array *array = access->array;
    unsigned axes = 0;
    if (access->parts && accept_parts(access, &axes, site)) return tsr_error(array->rt);
    *shape = form_shape(&array->info.form);
    for (int c = 0; c < array->sharding.layout.cut_count; c++) {
        int dim = array->sharding.layout.cuts[c].dim, axis = array->sharding.layout.cuts[c].axis;
        if (!(axes >> axis & 1)) continue;
        int64_t granule = array->sharding.layout.granules[dim] ?: 1;
        int64_t round = granule * tsr_mesh_axis(array->info.mesh, axis).size;
        shape->at[dim] = min64(shape->at[dim], (shape->at[dim] + round - 1) / round * granule);
    }
    return TSR_OK;
}

static bool is_write(const tsr_array_access *access) {
    return access->privilege != TSR_PRIVILEGE_READ;
}

static tsr_status open_all(const tsr_array_access *items, size_t count, struct buffer **storages,
                           tsr_site site) {
    for (int writes = 1; writes >= 0; writes--)
        for (size_t a = 0; a < count; a++)
            if (is_write(&items[a]) == writes &&
                !(storages[a] = array_open(items[a].array, writes, site)))
                return tsr_error(items[a].array->rt);
    return TSR_OK;
}

/* The runtime takes a launch's mesh from a shard, so the first tensor goes as one that is whole. */
static tsr_status name_mesh(tsr_runtime *rt, const tsr_array_launch_desc *desc,
                            const struct buffer *buffer, tsr_access *first) {
    const tsr_array_access *items = desc->access.items;
    tsr_mesh *mesh = desc->mesh;
    for (size_t a = 0; !mesh && a < desc->access.count; a++)
        mesh = items[a].array->info.mesh;
    if (!mesh || !desc->access.count)
        return array_refuse(rt, desc->header.site,
                            "a launch along \"%.200s\" needs a tensor and a mesh", desc->axes);
    first->target = TSR_TARGET(buffer_shard(buffer, mesh, 0, desc->header.site));
    return tsr_error(rt);
}

/* Sends a result to where the tensor's layout has it. */
static tsr_status deliver(const tsr_array_access *access, struct buffer *storage, bool is_index,
                          tsr_site site) {
    tsr_array *array = access->array;
    if (!is_index || access->privilege != TSR_PRIVILEGE_REDUCE || access->parts ||
        !array->sharding.layout.axes)
        return array_deliver(array, site);
    tsr_array_access all = {array, access->privilege, .parts = ""};
    return tsr_collect(layout_parts(&all, storage, site), TSR_REDUCE_SCATTER, NULL, site);
}

static tsr_status launch_open(tsr_runtime *rt, const tsr_array_launch_desc *desc,
                              struct buffer *const *storages) {
    const tsr_array_access *items = desc->access.items;
    size_t count = desc->access.count;
    tsr_site site = desc->header.site;
    tsr_access accesses[TSR_MAX_ACCESSES];
    bool has_parts = false;
    for (size_t a = 0; a < count; a++) {
        accesses[a] =
            /* Each has been set by open_all. */
            // NOLINTNEXTLINE(clang-analyzer-core.NullDereference)
            (tsr_access){TSR_TARGET(storages[a]->region), items[a].privilege, .op = items[a].op};
        if (!items[a].parts) continue;
        has_parts = true;
        accesses[a].target = TSR_TARGET(layout_parts(&items[a], storages[a], site));
        if (!accesses[a].target.partition) return tsr_error(rt);
    }
    if (desc->axes && !has_parts && name_mesh(rt, desc, storages[0], accesses))
        return tsr_error(rt);
    bool is_index = has_parts || desc->axes;
    tsr_launch_desc launch = {HEADER(launch, site), .task = desc->task, .args = desc->args,
                              .access = TSR_ARRAY(accesses, count), .axes = desc->axes};
    tsr_status status = (is_index ? tsr_index_launch : tsr_launch)(rt, &launch);
    for (size_t a = 0; !status && a < count; a++)
        if (is_write(&items[a])) status = deliver(&items[a], storages[a], is_index, site);
    return status;
}

tsr_status(tsr_array_launch)(tsr_runtime *rt, const tsr_array_launch_desc *given) {
    tsr_array_launch_desc desc;
    tsr_status status = array_read_desc(rt, &desc, sizeof desc, given);
    tsr_site site = desc.header.site;
    if (!status) status = array_check_list(rt, &desc.access, sizeof(tsr_array_access), site);
    const tsr_array_access *items = desc.access.items;
    size_t count = desc.access.count;
    if (!status && count > TSR_MAX_ACCESSES)
        return array_refuse(rt, site, "a launch takes up to %d tensors", TSR_MAX_ACCESSES);
    for (size_t a = 0; !status && a < count; a++)
        status = array_check(rt, items[a].array, site);
    if (status) return status;

    struct buffer *storages[TSR_MAX_ACCESSES];
    status = open_all(items, count, storages, site) ?: launch_open(rt, &desc, storages);
    for (size_t a = 0; a < count; a++) {
        tsr_status closed = array_close(items[a].array, site);
        status = status ?: closed;
    }
    return status;
}
