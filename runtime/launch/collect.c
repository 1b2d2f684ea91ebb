/* The collectives by name: each is a launch of a task that reads a partition and does nothing. */
#include "runtime/launch/launch.h"

static tsr_status arrive(tsr_call *call) {
    (void)call;
    return TSR_OK;
}

static bool is_on_gpus(const struct field_set *fields) {
    for (int f = 0; f < fields->count; f++) {
        const struct field *field = fields->at[f];
        if (!field->pending.count && !field->on_gpu) return false;
        VEC_EACH(reduction, &field->pending)
            if (!(*reduction)->on_gpu) return false;
    }
    return true;
}

/* Writes the launch's axes: those that are named, and those that split the shard. */
static tsr_status list_axes(const tsr_partition *to, const char *named, char *list,
                            struct error *error) {
    const tsr_mesh *mesh = to->mesh;
    unsigned axes = to->split_axes;
    if (!mesh || !named)
        return error_set(error, TSR_ERROR_ARGUMENT, "it takes a tsr_shard, and axes of its mesh");
    do {
        int axis = mesh_read_axis(mesh, &named, error);
        if (axis < 0) return error->status;
        if (to->split_axes & 1U << axis)
            return error_set(error, TSR_ERROR_ARGUMENT,
                             "the shard is split along \"%s\": give the one that is to result",
                             mesh->names[axis]);
        if (*named && *named != ',')
            return error_set(error, TSR_ERROR_ARGUMENT, "expected a comma at \"%.40s\"", named);
        axes |= 1U << axis;
    } while (*named++);

    for (int a = 0; a < mesh->shape.count; a++)
        if (axes & 1U << a) list = stpcpy(stpcpy(list, mesh->names[a]), axes >> a > 1 ? "," : "");
    return TSR_OK;
}

tsr_status tsr_collect(tsr_collective kind, tsr_partition *to, const char *axes, tsr_site site) {
    tsr_status status = handle_begin(to, site, "partition");
    if (status) return status;
    tsr_runtime *rt = to->handle.rt;
    if (!collective_name(kind)) return REFUSE(rt, site, "there is no collective %d", (int)kind);

    char name[32];
    stpcpy(stpcpy(name, "tsr_"), collective_name(kind));
    char list[TSR_MAX_AXES * (TSR_MAX_NAME + 1)];
    bool repeats = kind == TSR_ALL_REDUCE || kind == TSR_ALL_GATHER || kind == TSR_BROADCAST;
    struct error error;
    if (repeats && list_axes(to, axes, list, &error))
        return REFUSE(rt, site, "%s of region \"%s\": %s", name, to->region->root->name,
                      error.text);

    /* A piece that the GPU could never hold is better left on the host. */
    int64_t bytes = 0;
    for (int f = 0; f < to->fields->count; f++)
        bytes +=
            box_volume(&to->region->box) / to->tiling.tile_count * to->fields->at[f]->info->size;
    bool on_gpu = !to->sets && is_on_gpus(to->fields) && bytes < rt->least_gpu_budget / 3;
    tsr_task_desc task = {
        .header = {sizeof task, site}, .name = name, .cpu = arrive, .cuda = on_gpu ? arrive : NULL};
    tsr_launch_desc desc = {.header = {sizeof desc, site},
                            .task = (tsr_task_create)(rt, &task),
                            .access = TSR_ACCESS(TSR_READ(to)),
                            .axes = repeats ? list : NULL};
    return (tsr_index_launch)(rt, &desc);
}
