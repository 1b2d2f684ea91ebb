/* The collectives by name: each is a launch of a task that reads a partition and does nothing. */
#include "runtime/api/api.h"
#include "runtime/launch/launch.h"

static tsr_status arrive(tsr_call *call) {
    (void)call;
    return TSR_OK;
}

static bool is_on_gpus(const struct field_set *fields) {
    for (int f = 0; f < fields->count; f++) {
        const struct field *field = fields->at[f];
        if (!field->pending.count && !field->state.on_gpu) return false;
        VEC_EACH(reduction, &field->pending)
            if (!(*reduction)->state.on_gpu) return false;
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
                             "the shard is split along \"%s\": give the shard that the result is "
                             "to have, which does not name that axis",
                             mesh->names[axis]);
        if (*named && *named != ',')
            return error_set(error, TSR_ERROR_ARGUMENT, "expected a comma at \"%.40s\"", named);
        axes |= 1U << axis;
    } while (*named++);

    for (int a = 0; a < mesh->shape.count; a++)
        if (axes & 1U << a) list = stpcpy(stpcpy(list, mesh->names[a]), axes >> a > 1 ? "," : "");
    return TSR_OK;
}

static bool takes_axes(tsr_collective kind) {
    return kind == TSR_ALL_REDUCE || kind == TSR_ALL_GATHER || kind == TSR_BROADCAST;
}

tsr_status collectives_flush(tsr_runtime *rt, tsr_site next_call) {
    struct deferred_collectives *deferred = &rt->api->collectives;
    deferred->is_due = false;
    char name[32];
    stpcpy(stpcpy(name, "tsr_"), collective_name(deferred->kind));
    tsr_access accesses[TSR_MAX_ACCESSES];
    for (int s = 0; s < deferred->count; s++)
        accesses[s] = TSR_READ(deferred->shards[s]);
    tsr_task_desc task = {.header = {sizeof task, deferred->site}, .name = name, .cpu = arrive};
    if (deferred->on_gpu) *gpu_function_in(&task, rt) = arrive;
    tsr_launch_desc desc = {.header = {sizeof desc, deferred->site},
                            .task = (tsr_task_create)(rt, &task),
                            .access = TSR_ARRAY(accesses, (size_t)deferred->count),
                            .axes = takes_axes(deferred->kind) ? deferred->axes : NULL};
    tsr_status status = (tsr_index_launch)(rt, &desc);
    rt->site = next_call;
    return status;
}

/* Whether the collective may be deferred. Its launch must be one that cannot be refused, since
 * the error would be reported at a later call. */
static bool may_wait(const tsr_partition *to, int64_t bytes) {
    for (int f = 0; f < to->fields->count; f++)
        if (to->fields->at[f]->state.holds & HOLD_EXCLUSIVE_LEASE) return false;
    return to->handle.rt->rank_count > 1 && to->mesh && bytes < SMALL_COLLECTIVE;
}

static bool same_homes(const tsr_partition *a, const tsr_partition *b) {
    return a->homes && b->homes ? digest_equal(a->homes->key, b->homes->key) : a->homes == b->homes;
}

/* Whether the shard can join the deferred launch, each of whose points holds a piece of every
 * shard. */
static bool may_join(const struct deferred_collectives *deferred, const tsr_partition *to,
                     int64_t bytes) {
    const tsr_partition *first = deferred->shards[0];
    return to->mesh == first->mesh && to->split_axes == first->split_axes &&
           same_homes(to, first) && deferred->field_count + to->fields->count <= TSR_MAX_ACCESSES &&
           (!deferred->on_gpu ||
            transfer_fits_on_gpus(to->handle.rt->data, (double)(deferred->bytes + bytes)));
}

tsr_status tsr_collect(tsr_partition *to, tsr_collective kind, const char *axes, tsr_site site) {
    tsr_runtime *rt = runtime_of(to);
    tsr_status status = api_begin_deferring(rt, site);
    if (status || (status = HANDLE_ACCEPT(rt, site, to, "partition"))) return status;
    if (!collective_name(kind)) return REFUSE(rt, site, "there is no collective %d", (int)kind);

    struct deferred_collectives *deferred = &rt->api->collectives;
    char list[sizeof deferred->axes] = "";
    struct error error;
    if (takes_axes(kind) && list_axes(to, axes, list, &error))
        return REFUSE(rt, site, "tsr_%s of region \"%s\": %s", collective_name(kind),
                      to->region->root->name, error.text);

    int64_t bytes = to->sets ? 0 : largest_piece_bytes(TSR_TARGET(to));
    bool on_gpu =
        !to->sets && is_on_gpus(to->fields) && transfer_fits_on_gpus(rt->data, (double)bytes);
    bool waits = may_wait(to, bytes);
    bool joins = waits && deferred->is_due && kind == deferred->kind &&
                 on_gpu == deferred->on_gpu && !strcmp(list, deferred->axes) &&
                 may_join(deferred, to, bytes);
    if (deferred->is_due && !joins && (status = collectives_flush(rt, site))) return status;
    if (!joins) {
        deferred->kind = kind;
        deferred->on_gpu = on_gpu;
        deferred->site = site;
        deferred->count = deferred->field_count = 0;
        deferred->bytes = 0;
        memcpy(deferred->axes, list, sizeof list);
    }
    deferred->shards[deferred->count++] = to;
    deferred->field_count += to->fields->count;
    deferred->bytes += bytes;
    deferred->is_due = true;
    if (waits) atomic_store_explicit(&rt->api->has_due_work, true, memory_order_relaxed);
    return waits ? TSR_OK : collectives_flush(rt, site);
}
