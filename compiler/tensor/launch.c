/* Launches on tensors. */
#include "compiler/tensor/array.h"

static bool is_write(const tsr_array_access *access) {
    return access->privilege != TSR_PRIVILEGE_READ;
}

static tsr_status open_all(const tsr_array_access *items, size_t count, struct storage **storages,
                           tsr_site site) {
    for (int writes = 1; writes >= 0; writes--)
        for (size_t a = 0; a < count; a++)
            if (is_write(&items[a]) == writes &&
                !(storages[a] = array_open(items[a].array, writes, site)))
                return tsr_error(items[a].array->rt);
    return TSR_OK;
}

/* The runtime takes a launch's mesh from a shard, so the first tensor goes as one that is whole. */
static tsr_status name_mesh(tsr_runtime *rt, const tsr_array_launch_desc *desc, tsr_access *first) {
    const tsr_array_access *items = desc->access.items;
    tsr_mesh *mesh = desc->mesh;
    for (size_t a = 0; !mesh && a < desc->access.count; a++)
        mesh = items[a].array->info.mesh;
    if (!mesh || !desc->access.count)
        return array_refuse(rt, desc->header.site,
                            "a launch along \"%.200s\" needs a tensor and a mesh", desc->axes);
    first->target =
        TSR_TARGET(layout_shard(items->array, first->target.region, mesh, 0, desc->header.site));
    return tsr_error(rt);
}

/* Sends a result to where the tensor's layout has it. */
static tsr_status deliver(const tsr_array_access *access, struct storage *storage, bool is_index,
                          tsr_site site) {
    tsr_array *array = access->array;
    if (!is_index || access->privilege != TSR_PRIVILEGE_REDUCE || access->parts ||
        !array->layout.axes)
        return array_deliver(array, site);
    tsr_array_access all = {array, access->privilege, .parts = ""};
    return tsr_collect(layout_parts(&all, storage, site), TSR_REDUCE_SCATTER, NULL, site);
}

static tsr_status launch_open(tsr_runtime *rt, const tsr_array_launch_desc *desc,
                              struct storage *const *storages) {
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
    if (desc->axes && !has_parts && name_mesh(rt, desc, accesses)) return tsr_error(rt);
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

    struct storage *storages[TSR_MAX_ACCESSES];
    status = open_all(items, count, storages, site) ?: launch_open(rt, &desc, storages);
    for (size_t a = 0; a < count; a++) {
        tsr_status closed = array_close(items[a].array, site);
        status = status ?: closed;
    }
    return status;
}
