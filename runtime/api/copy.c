/* tsr_copy: a launch of the runtime's own task, on whichever processor the data probably is. */
#include "runtime/api/api.h"
#include "runtime/launch/launch.h"

/* Smaller regions are not worth a point on every rank. */
enum { SPLIT_FROM = 64 << 10 };

static tsr_status copy_task(tsr_call *call) {
    bool may_alias = *(const bool *)tsr_call_args(call);
    const struct mover *mover = call_mover(call);
    int count = call_operand_count(call) / 2;
    tsr_view from[TSR_MAX_FIELDS];
    for (int f = 0; f < count; f++) {
        from[f] = call_operand_view(call, count + f);
        if (!from[f].data || !may_alias) continue;
        tsr_view aside = from[f];
        size_t size = layout_arrange(&PLAIN_LAYOUT, &aside);
        if (!(aside.data = tsr_call_scratch(call, size))) return TSR_ERROR_MEMORY;
        mover_copy(mover, &aside, &from[f]);
        from[f] = aside;
    }
    for (int f = 0; f < count; f++) {
        tsr_view to = call_operand_view(call, f);
        if (to.data) mover_copy(mover, &to, &from[f]);
    }
    return TSR_OK;
}

static tsr_status check_types(tsr_target to, tsr_target from, tsr_site site) {
    const tsr_region *region = target_region(to);
    const struct field_set *ours = target_fields(to);
    const struct field_set *theirs = target_fields(from);
    if (!to.region != !from.region)
        return REFUSE(region->handle.rt, site,
                      "a copy to region \"%s\" is between two regions, or two partitions",
                      region->root->name);
    if (ours->count != theirs->count)
        return REFUSE(region->handle.rt, site,
                      "cannot copy %d field%s of region \"%s\" to %d of region \"%s\"",
                      theirs->count, plural(theirs->count), target_region(from)->root->name,
                      ours->count, region->root->name);
    for (int f = 0; f < ours->count; f++) {
        const struct field_info *a = ours->at[f]->info;
        const struct field_info *b = theirs->at[f]->info;
        if (a->dtype != b->dtype || a->size != b->size)
            return REFUSE(
                region->handle.rt, site, "cannot copy %s, of %s, to %s, of %s: their types differ",
                field_label(target_region(from), theirs->at[f]).text, tsr_dtype_name(b->dtype),
                field_label(region, ours->at[f]).text, tsr_dtype_name(a->dtype));
    }
    return TSR_OK;
}

/* The extents of a piece, as a task will see it. */
static tsr_coords piece_shape(tsr_target target, int64_t point, bool packed) {
    const tsr_partition *partition = target.partition;
    int tile = partition ? (int)grid_project(&partition->grid, partition->stride, point) : 0;
    struct box box = partition ? tiling_tile(&partition->tiling, tile) : target.region->box;
    tsr_coords shape = {1, {partition ? box_volume(&box) : region_count(target.region)}};
    if (partition && partition->sets) shape.at[0] = partition->sets->counts[tile];
    if (packed || box_empty(&box)) return shape;
    for (shape.count = 0; shape.count < target_region(target)->root->frame.dims; shape.count++)
        shape.at[shape.count] = box.hi[shape.count] - box.lo[shape.count];
    return shape;
}

static tsr_status check_shapes(tsr_target to, tsr_target from, bool packed, tsr_site site) {
    const tsr_region *region = target_region(to);
    int64_t count = 1;
    if (to.partition) {
        tsr_status status = check_same_grid(to.partition, from.partition, site);
        if (status) return status;
        bool alike = !packed && digest_equal(to.partition->tiling.key, from.partition->tiling.key);
        count = min64(alike ? 1 : MAX_POINTS, grid_size(&to.partition->grid));
    }
    for (int64_t point = 0; point < count; point++) {
        tsr_coords ours = piece_shape(to, point, packed);
        tsr_coords theirs = piece_shape(from, point, packed);
        if (ours.count != theirs.count || memcmp(ours.at, theirs.at, sizeof ours.at) != 0)
            return REFUSE(region->handle.rt, site,
                          "cannot copy %s elements of region \"%s\" to %s of region \"%s\"",
                          coords_text(&theirs).text, target_region(from)->root->name,
                          coords_text(&ours).text, region->root->name);
    }
    return TSR_OK;
}

static bool share_a_field(const struct field_set *a, const struct field_set *b) {
    for (int i = 0; i < a->count; i++)
        for (int j = 0; j < b->count; j++)
            if (a->at[i] == b->at[j]) return true;
    return false;
}

tsr_status(tsr_copy)(tsr_target to, tsr_target from, tsr_site site) {
    tsr_runtime *rt = runtime_of(target_handle(to) ? target_handle(to) : target_handle(from));
    tsr_status status = api_begin(rt, site);
    if (!status) status = target_accept(rt, site, &to, "destination");
    if (!status) status = target_accept(rt, site, &from, "source");
    if (!status) status = check_types(to, from, site);
    if (status) return status;
    bool packed = target_is_sparse(to) || target_is_sparse(from);
    if ((status = check_shapes(to, from, packed, site))) return status;

    const tsr_region *region = target_region(to);
    const struct field *source = target_fields(from)->at[0];
    bool may_alias = share_a_field(target_fields(to), target_fields(from)) &&
                     box_overlaps(&region->box, &target_region(from)->box);
    bool splits = to.region && !packed && !may_alias && box_volume(&region->box) >= SPLIT_FROM;
    tsr_access accesses[] = {{to, TSR_PRIVILEGE_WRITE, .packed = packed},
                             {from, TSR_PRIVILEGE_READ, .packed = packed}};
    for (int a = 0; splits && a < 2; a++)
        accesses[a].target = TSR_TARGET(partition_evenly(accesses[a].target.region));

    /* A point needs its source, its destination, and a temporary if those may overlap. */
    bool on_gpu =
        source->state.on_gpu && !packed &&
        fits_on_gpu((double)largest_piece_bytes(accesses[0].target), 3, rt->data->least_gpu_budget);
    tsr_task_desc task = {.name = "tsr_copy", .cpu = copy_task, .cuda = on_gpu ? copy_task : NULL};
    status = launch_own(rt, site, task, TSR_VALUE(may_alias), accesses, 2);
    for (int a = 0; splits && a < 2; a++)
        partition_discard(accesses[a].target.partition, site);
    return status;
}
