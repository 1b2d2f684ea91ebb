/* tsr_copy: a launch of the runtime's own task, on whichever processor the data probably is.
 *
 * A large copy that changes shape is split too. Each piece of the destination is a range of
 * row-major indices, and that range is a few boxes of the source. So the launch has several source
 * accesses, and a point concatenates them. No rank reads an element that it does not write. */
#include "regions/row_major.h"
#include "runtime/api/api.h"
#include "runtime/launch/launch.h"

/* Smaller regions are not worth a point on every rank. */
enum { SPLIT_FROM = 64 << 10 };

enum { MAX_SOURCES = 2 * TSR_MAX_DIMS - 1 };

struct copy_args {
    int source_count; /* for each field of the destination; if more than 1, there is one field */
    int may_alias;
};

static size_t view_size(const tsr_view *view) {
    int64_t size = view->element_size;
    EACH_DIM(d)
        size *= view->hi[d] - view->lo[d];
    return (size_t)size;
}

/* A view of the same shape, whose elements are contiguous at `data`. */
static tsr_view packed_at(const tsr_view *like, void *data) {
    tsr_view view = *like;
    view.data = data;
    int64_t stride = 1;
    for (int d = TSR_MAX_DIMS - 1; d >= 0; d--) {
        view.stride[d] = stride;
        stride *= view.hi[d] - view.lo[d];
    }
    return view;
}

static bool is_contiguous(const tsr_view *view) {
    tsr_view packed = packed_at(view, NULL);
    EACH_DIM(d)
        if (view->hi[d] - view->lo[d] > 1 && view->stride[d] != packed.stride[d]) return false;
    return true;
}

static bool have_same_shape(const tsr_view *a, const tsr_view *b) {
    EACH_DIM(d)
        if (a->hi[d] - a->lo[d] != b->hi[d] - b->lo[d]) return false;
    return true;
}

/* Sets `to` from the elements of the sources, one after another. Only if neither side is contiguous
 * do they go by way of a temporary. */
static tsr_status concatenate(tsr_call *call, const tsr_view *to, const tsr_view *from, int count) {
    const struct mover *mover = call_mover(call);
    if (count == 1 && (have_same_shape(to, from) || is_contiguous(from))) {
        tsr_view source = have_same_shape(to, from) ? *from : packed_at(to, from->data);
        mover_copy(mover, to, &source);
        return TSR_OK;
    }
    tsr_view all =
        packed_at(to, is_contiguous(to) ? to->data : tsr_call_scratch(call, view_size(to)));
    if (!all.data) return TSR_ERROR_MEMORY;
    char *next = all.data;
    for (const tsr_view *source = from; source < from + count; source++) {
        // NOLINTNEXTLINE(clang-analyzer-core.uninitialized.Branch): copy_task sets every source
        if (!source->data) continue;
        tsr_view part = packed_at(source, next);
        mover_copy(mover, &part, source);
        next += view_size(source);
    }
    if (all.data != to->data) mover_copy(mover, to, &all);
    return TSR_OK;
}

static tsr_status copy_task(tsr_call *call) {
    const struct copy_args *args = tsr_call_args(call);
    int count = call_operand_count(call) / (1 + args->source_count);
    tsr_view from[TSR_MAX_FIELDS];
    for (int s = 0; s < count * args->source_count; s++) {
        from[s] = call_operand_view(call, count + s);
        if (!from[s].data || !args->may_alias) continue;
        tsr_view aside = packed_at(&from[s], tsr_call_scratch(call, view_size(&from[s])));
        if (!aside.data) return TSR_ERROR_MEMORY;
        mover_copy(call_mover(call), &aside, &from[s]);
        from[s] = aside;
    }
    for (int f = 0; f < count; f++) {
        tsr_view to = call_operand_view(call, f);
        if (to.data && concatenate(call, &to, &from[f], args->source_count))
            return TSR_ERROR_MEMORY;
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

static int64_t volume_of(const tsr_coords *shape) {
    int64_t volume = 1;
    for (int d = 0; d < shape->count; d++)
        volume *= shape->at[d];
    return volume;
}

static tsr_status check_counts(tsr_target to, tsr_target from, bool packed, tsr_site site) {
    const tsr_region *region = target_region(to);
    int64_t count = 1;
    if (to.partition) {
        tsr_status status = check_same_grid(to.partition, from.partition, site);
        if (status) return status;
        /* After check_types, both are partitions. */
        // NOLINTNEXTLINE(clang-analyzer-core.NullDereference)
        bool alike = !packed && digest_equal(to.partition->tiling.key, from.partition->tiling.key);
        count = min64(alike ? 1 : MAX_POINTS, grid_size(&to.partition->grid));
    }
    for (int64_t point = 0; point < count; point++) {
        tsr_coords ours = piece_shape(to, point, packed);
        tsr_coords theirs = piece_shape(from, point, packed);
        if (volume_of(&ours) != volume_of(&theirs))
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

/* The first access is the destination, and the others are its sources. */
static tsr_status launch_copy(tsr_runtime *rt, tsr_site site, const tsr_access *accesses,
                              struct copy_args args) {
    /* A point needs its source, its destination, and perhaps a temporary. */
    bool on_gpu =
        target_fields(accesses[1].target)->at[0]->state.on_gpu && !accesses->packed &&
        fits_on_gpu((double)largest_piece_bytes(accesses->target), 3, rt->data->least_gpu_budget);
    tsr_task_desc task = {.name = "tsr_copy", .cpu = copy_task};
    if (on_gpu) *gpu_function_in(&task, rt) = copy_task;
    return launch_own(rt, site, task, TSR_VALUE(args), accesses, 1 + (size_t)args.source_count);
}

/* ---- Large copies that change shape ---- */

typedef VEC(tsr_box) box_vector;

/* Appends the box of `region` that holds the first indices of `range`, and returns its volume. */
static int64_t push_box(box_vector *boxes, tsr_region *region, tsr_range range) {
    tsr_coords shape = piece_shape(TSR_TARGET(region), 0, false);
    tsr_box box = {{.count = shape.count}, {.count = shape.count}};
    int64_t volume =
        range.lo < range.hi ? row_major_box(shape.at, shape.count, range, box.lo.at, box.hi.at) : 0;
    for (int d = 0; d < shape.count; d++) {
        box.lo.at[d] += region->box.lo[d];
        box.hi.at[d] += box.lo.at[d];
    }
    VEC_PUSH(boxes, box);
    return volume;
}

/* Cuts the destination into ranges that are boxes, about one for each rank. They go to boxes[0],
 * and the boxes that make up each range in the source go to the later lists. Returns how many of
 * those lists are needed. */
static int cut_into_ranges(tsr_region *to, tsr_region *from, box_vector boxes[1 + MAX_SOURCES]) {
    tsr_coords shape = piece_shape(TSR_TARGET(to), 0, false);
    int64_t rank_count = to->handle.rt->rank_count, slices = 1, unit = volume_of(&shape);
    int d = 0; /* the dimension that is cut, within each slice of those before it */
    for (; d < shape.count - 1 && slices * shape.at[d] < rank_count; d++)
        slices *= shape.at[d];
    int64_t extent = shape.at[d], blocks = min64((rank_count + slices - 1) / slices, extent);
    unit /= slices * extent;

    int source_count = 1;
    for (int64_t piece = 0, start = 0; piece < slices * blocks; piece++) {
        int64_t length = (extent / blocks + (piece % blocks < extent % blocks)) * unit;
        tsr_range range = {start, start + length};
        start += push_box(&boxes[0], to, range);
        for (int s = 1; s <= MAX_SOURCES; s++) {
            if (range.lo < range.hi && s > source_count) source_count = s;
            range.lo += push_box(&boxes[s], from, range);
        }
    }
    return source_count;
}

/* Each field has a launch of its own, since all together might be too many accesses. */
static tsr_status reshape_in_pieces(tsr_runtime *rt, tsr_site site, tsr_region *to,
                                    tsr_region *from) {
    box_vector boxes[1 + MAX_SOURCES] = {0};
    tsr_partition *pieces[1 + MAX_SOURCES] = {0};
    struct copy_args args = {.source_count = cut_into_ranges(to, from, boxes)};
    for (int a = 0; a <= args.source_count; a++) {
        tsr_partition_desc desc = {{sizeof desc, site},
                                   .boxes = TSR_ARRAY(boxes[a].at, boxes[a].count)};
        pieces[a] = handle_if_live((tsr_partition_create)(a ? from : to, &desc));
    }

    tsr_status status = tsr_error(rt);
    for (int f = 0; !status && f < target_fields(TSR_TARGET(to))->count; f++) {
        tsr_access accesses[1 + MAX_SOURCES] = {0};
        for (int a = 0; a <= args.source_count; a++) {
            const char *name = target_fields(TSR_TARGET(a ? from : to))->at[f]->info->name;
            accesses[a].target.partition =
                handle_if_live(tsr_partition_fields(pieces[a], name, site));
            accesses[a].privilege = a ? TSR_PRIVILEGE_READ : TSR_PRIVILEGE_WRITE;
        }
        status = tsr_error(rt) ?: launch_copy(rt, site, accesses, args);
    }
    for (int a = 0; a <= MAX_SOURCES; a++) {
        if (pieces[a]) partition_discard(pieces[a], site);
        VEC_FREE(&boxes[a]);
    }
    return status;
}

/* ---- The call ---- */

tsr_status(tsr_copy)(tsr_target to, tsr_target from, tsr_site site) {
    tsr_runtime *rt = runtime_of(target_handle(to) ? target_handle(to) : target_handle(from));
    tsr_status status = api_begin(rt, site);
    if (!status) status = target_accept(rt, site, &to, "destination");
    if (!status) status = target_accept(rt, site, &from, "source");
    if (!status) status = check_types(to, from, site);
    if (status) return status;
    bool packed = target_is_sparse(to) || target_is_sparse(from);
    if ((status = check_counts(to, from, packed, site))) return status;

    const tsr_region *region = target_region(to);
    bool may_alias = share_a_field(target_fields(to), target_fields(from)) &&
                     box_overlaps(&region->box, &target_region(from)->box);
    bool splits = to.region && !packed && !may_alias && box_volume(&region->box) >= SPLIT_FROM;
    if (splits) {
        tsr_coords ours = piece_shape(to, 0, false), theirs = piece_shape(from, 0, false);
        if (memcmp(ours.at, theirs.at, sizeof ours.at) != 0)
            return reshape_in_pieces(rt, site, to.region, from.region);
    }

    tsr_access accesses[] = {{to, TSR_PRIVILEGE_WRITE, .packed = packed},
                             {from, TSR_PRIVILEGE_READ, .packed = packed}};
    for (int a = 0; splits && a < 2; a++)
        accesses[a].target = TSR_TARGET(partition_evenly(accesses[a].target.region));
    status = launch_copy(rt, site, accesses, (struct copy_args){1, may_alias});
    for (int a = 0; splits && a < 2; a++)
        partition_discard(accesses[a].target.partition, site);
    return status;
}
