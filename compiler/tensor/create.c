/* Making a tensor, and giving it its first values. */
#include "compiler/tensor/array.h"

#include <inttypes.h>

/* ---- From another tensor, or a file ---- */

tsr_status array_copy(tsr_array *to, tsr_array *from, tsr_site site) {
    struct buffer *written = array_open(to, true, site), *read = array_open(from, false, site);
    if (written && read) buffer_copy(written, read, site);
    array_close(from, site);
    array_close(to, site);
    return tsr_error(to->rt);
}

static tsr_file_desc file_of(const tsr_array_desc *desc) {
    return (tsr_file_desc){HEADER(tsr_file_desc, desc->header.site), .path = desc->path,
                           .tensor = desc->name};
}

static tsr_status load_file(tsr_array *array, const tsr_array_desc *desc) {
    tsr_target target = buffer_distinct(array->own, desc->header.site);
    tsr_file_desc file = file_of(desc);
    return (tsr_load)(target, &file);
}

/* ---- From each rank's own part ----
 *
 * The parts are the blocks of a grid, whose rows may have any lengths. Ranks first exchange their
 * parts' shapes, so that all compute the same boxes, or refuse with the same message. */

struct part {
    int64_t dtype, dims, on_gpu, foldable, shape[TSR_MAX_AXES];
};

struct joining {
    struct part *parts;  /* by rank */
    tsr_coords *origins; /* by rank; the count is -1 if an earlier rank gives the same block */
    int *ranks;          /* 0, 1, 2, ... at first; then the ranks whose parts are used */
};

static tsr_status exchange_parts(tsr_runtime *rt, const tsr_strided *local, struct joining *joining,
                                 tsr_site site) {
    int count = tsr_rank_count(rt);
    struct part own = {0};
    if (strided_is_valid(local)) {
        own = (struct part){local->dtype, local->shape.count, local->on_gpu,
                            .foldable = strided_foldable(local)};
        memcpy(own.shape, local->shape.at, (size_t)local->shape.count * sizeof *own.shape);
    }
    if (tsr_is_dry_run(rt)) { /* where reads give zeros, so assume that the parts are alike */
        for (int r = 0; r < count; r++)
            joining->parts[r] = own;
        return TSR_OK;
    }
    tsr_region_desc table = {HEADER(table, site), .name = "shapes of parts", .dtype = TSR_I64,
                             .shape = TSR_SHAPE(count, sizeof own / sizeof(int64_t))};
    tsr_region *region = (tsr_region_create)(rt, &table);
    tsr_partition_desc rows = {HEADER(rows, site), .blocks = TSR_SHAPE(count, 1),
                               .ranks = TSR_ARRAY(joining->ranks, count)};
    tsr_partition *partition = (tsr_partition_create)(region, &rows);
    tsr_lease_desc mine = {HEADER(mine, site), .access = TSR_ACCESS(TSR_WRITE(partition)),
                           .ranks = rows.ranks};
    tsr_lease *lease = (tsr_acquire)(rt, &mine);
    if (lease) {
        memcpy(tsr_lease_view(lease, 0).data, &own, sizeof own);
        (tsr_release)(lease, site);
    }
    tsr_read_desc all = {HEADER(all, site), joining->parts, .size = (size_t)count * sizeof own};
    tsr_status status = (tsr_region_read)(region, &all);
    tsr_region_dispose(rt, region);
    return status;
}

/* Sets a rank's position in the grid, and returns whether it is the first to give that block. */
static bool locate_part(const tsr_array *array, bool is_by_point, int rank, tsr_coords *block) {
    const struct layout *layout = &array->sharding.layout;
    *block = (tsr_coords){array->info.form.dims, {0}};
    if (!is_by_point) {
        block->at[layout->cuts[0].dim] = rank;
        return true;
    }
    int64_t point[TSR_MAX_AXES], rest = rank;
    bool is_first = true;
    for (int a = TSR_MAX_AXES - 1; a >= 0; a--) {
        int64_t size = tsr_mesh_axis(array->info.mesh, a).size ?: 1;
        point[a] = rest % size;
        rest /= size;
        is_first &= !point[a] || layout->axes >> a & 1;
    }
    for (int c = 0; c < layout->cut_count; c++) {
        int dim = layout->cuts[c].dim, axis = layout->cuts[c].axis;
        block->at[dim] = block->at[dim] * tsr_mesh_axis(array->info.mesh, axis).size + point[axis];
    }
    return is_first;
}

/* Turns positions along one dimension into indices, and sets the whole's extent. */
static tsr_status join_along(tsr_runtime *rt, struct joining *joining, int dim, int64_t *extent,
                             tsr_site site) {
    int count = tsr_rank_count(rt);
    struct {
        const struct part *first;
        int64_t start;
    } *rows = memory_zeroed((size_t)count, sizeof *rows);
    tsr_status status = TSR_OK;
    for (int r = 0; r < count && !status; r++) {
        const struct part *part = &joining->parts[r];
        const struct part **first = &rows[joining->origins[r].at[dim]].first;
        if (!*first) *first = part;
        if (part->shape[dim] != (*first)->shape[dim])
            status = array_refuse(rt, site,
                                  "the parts do not fit together: along dimension %d, rank %d has "
                                  "%" PRId64 " elements and rank %d has %" PRId64,
                                  dim, (int)(*first - joining->parts), (*first)->shape[dim], r,
                                  part->shape[dim]);
    }
    *extent = 0;
    for (int row = 0; row < count && rows[row].first; row++) {
        rows[row].start = *extent;
        *extent += rows[row].first->shape[dim];
    }
    for (int r = 0; r < count; r++)
        joining->origins[r].at[dim] = rows[joining->origins[r].at[dim]].start;
    free(rows);
    return status;
}

/* Sets the type and shape in `desc`, and the parts' origins. */
static tsr_status join_parts(tsr_runtime *rt, tsr_array_desc *desc, struct joining *joining) {
    tsr_site site = desc->header.site;
    int count = tsr_rank_count(rt);
    const struct part *first = joining->parts;
    for (const struct part *part = first; part < first + count; part++)
        if (!part->dtype || part->dtype != (desc->dtype ?: first->dtype) ||
            part->dims != first->dims || part->on_gpu != first->on_gpu)
            return array_refuse(rt, site,
                                "the parts must be arrays of one type, number of dimensions and "
                                "kind of memory, but rank %d's is not like the others",
                                (int)(part - first));
    desc->dtype = (tsr_dtype)first->dtype;
    desc->shape = (tsr_coords){(int)first->dims, {0}};
    tsr_array *draft = array_new(rt, desc, ~0U);
    if (!draft) return tsr_error(rt);

    int64_t points = 1, blocks = 1;
    for (int a = 0; tsr_mesh_axis(desc->mesh, a).name; a++) {
        points *= tsr_mesh_axis(desc->mesh, a).size;
        if (draft->sharding.layout.axes >> a & 1) blocks *= tsr_mesh_axis(desc->mesh, a).size;
    }
    tsr_status status = TSR_OK;
    if (points != count &&
        (blocks != points || __builtin_popcount(draft->sharding.layout.dims) != 1))
        status = array_refuse(rt, site,
                              "the mesh has %" PRId64 " point%s for %d rank%s, so the ranks' parts "
                              "need a layout that splits one dimension by all of its axes",
                              points, plural(points), count, plural(count));
    for (int r = 0; r < count && !status; r++)
        if (!locate_part(draft, points == count, r, &joining->origins[r]))
            joining->origins[r].count = -1;
    for (int d = 0; d < desc->shape.count && !status; d++)
        status = join_along(rt, joining, d, &desc->shape.at[d], site);
    tsr_array_release(draft);
    return status;
}

static tsr_status copy_parts(tsr_array *array, const tsr_strided *local, struct joining *joining,
                             tsr_site site) {
    const tsr_array_form *form = &array->info.form;
    int ranks = tsr_rank_count(array->rt), count = 0, own = -1;
    tsr_box *boxes = NEW_ARRAY(tsr_box, (size_t)ranks);
    for (int r = 0; r < ranks; r++) {
        tsr_coords end = joining->origins[r];
        if (end.count < 0) continue;
        for (int d = 0; d < form->dims; d++)
            end.at[d] += joining->parts[r].shape[d];
        if (r == tsr_rank(array->rt)) own = count;
        joining->ranks[count] = r;
        boxes[count++] = (tsr_box){form_fold(form, &joining->origins[r]),
                                   form->dims ? form_fold(form, &end) : TSR_SHAPE(1)};
    }
    tsr_partition_desc desc = {HEADER(desc, site), .boxes = TSR_ARRAY(boxes, count),
                               .ranks = TSR_ARRAY(joining->ranks, count)};
    struct buffer *parts = array_new_buffer(array, "parts", site);
    tsr_region *attached = parts ? parts->region : NULL;
    tsr_partition *from = (tsr_partition_create)(attached, &desc);
    tsr_partition *to = (tsr_partition_create)(array->own->region, &desc);
    free(boxes);
    share_attach(array, TSR_TARGET(from), desc.ranks, own, local, false, site);
    (tsr_copy)(TSR_TARGET(to), TSR_TARGET(from), site);
    (tsr_partition_destroy)(to, site);
    return share_destroy(parts, site);
}

static tsr_array *new_with_region(tsr_runtime *rt, const tsr_array_desc *desc, unsigned foldable) {
    tsr_array *array = array_new(rt, desc, foldable);
    if (!array) return NULL;
    array->own = array_new_buffer(array, desc->name, desc->header.site);
    /* The shard is made at once, so that a mapper places it, or refuses to, at this line. */
    if (array->own && array->sharding.layout.axes)
        buffer_shard(array->own, desc->mesh, ~0U, desc->header.site);
    return array;
}

static tsr_array *from_local(tsr_runtime *rt, tsr_array_desc *desc) {
    size_t count = (size_t)tsr_rank_count(rt);
    struct joining joining = {NEW_ARRAY(struct part, count), NEW_ARRAY(tsr_coords, count),
                              NEW_ARRAY(int, count)};
    for (size_t r = 0; r < count; r++)
        joining.ranks[r] = (int)r;
    tsr_array *array = NULL;
    if (!exchange_parts(rt, desc->local, &joining, desc->header.site) &&
        !join_parts(rt, desc, &joining)) {
        unsigned foldable = ~0U;
        for (size_t r = 0; r < count; r++)
            foldable &= (unsigned)joining.parts[r].foldable;
        array = new_with_region(rt, desc, foldable);
    }
    if (array && array->own && array->info.size)
        copy_parts(array, desc->local, &joining, desc->header.site);
    free(joining.parts);
    free(joining.origins);
    free(joining.ranks);
    return array;
}

/* ---- The call ---- */

/* Sets the shape in `desc`, and the type if it has none, from the values. */
static tsr_status describe_values(tsr_runtime *rt, tsr_array_desc *desc) {
    tsr_site site = desc->header.site;
    tsr_dtype dtype = desc->dtype;
    if (desc->values) {
        if (!strided_is_valid(desc->values) || desc->values->on_gpu)
            return array_refuse(rt, site, ".values must be an array of numbers in host memory");
        dtype = desc->values->dtype;
        desc->shape = desc->values->shape;
    } else if (desc->source) {
        if (array_check(rt, desc->source, site)) return tsr_error(rt);
        dtype = desc->source->info.dtype;
        desc->shape = form_shape(&desc->source->info.form);
        if (desc->dtype && desc->dtype != dtype)
            return array_refuse(rt, site, "a copy of a tensor must keep its type");
    } else if (desc->path) {
        tsr_file_desc file = file_of(desc);
        file.as_stored = true;
        if ((tsr_file_describe)(rt, &dtype, &desc->shape, &file)) return tsr_error(rt);
    }
    if (!desc->dtype) desc->dtype = dtype;
    return TSR_OK;
}

static tsr_array *from_common_values(tsr_runtime *rt, tsr_array_desc *desc) {
    tsr_array *array = describe_values(rt, desc) ? NULL : new_with_region(rt, desc, ~0U);
    if (!array || tsr_error(rt)) return array;
    if (desc->path)
        load_file(array, desc);
    else if (desc->values && array->info.size)
        buffer_write(array->own, desc->values, desc->header.site);
    else if (desc->source && array->info.size)
        array_copy(array, desc->source, desc->header.site);
    return array;
}

tsr_array *(tsr_array_create)(tsr_runtime *rt, const tsr_array_desc *given) {
    tsr_array_desc desc;
    if (array_read_desc(rt, &desc, sizeof desc, given)) return NULL;
    tsr_site site = desc.header.site;
    if (!!desc.values + !!desc.source + !!desc.path + !!desc.local > 1) {
        array_refuse(rt, site, "give at most one of .values, .source, .path and .local");
        return NULL;
    }
    (tsr_allow_disposal)(rt, site);
    tsr_array *array = desc.local ? from_local(rt, &desc) : from_common_values(rt, &desc);
    if (!tsr_error(rt) && !buffer_arrange(array->own, site) && !array_deliver(array, site))
        return array;
    tsr_array_release(array);
    return NULL;
}
