/* Making a tensor from each rank's own part.
 *
 * The parts are the blocks of a grid, whose rows may have any lengths. Ranks first exchange their
 * parts' shapes, so that all compute the same boxes, or refuse with the same message. */
#include "compiler/tensor/array.h"

#include <inttypes.h>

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
static bool locate_part(const struct sharding *sharding, int dims, bool is_by_point, int rank,
                        tsr_coords *block) {
    const struct layout *layout = &sharding->layout;
    *block = (tsr_coords){dims, {0}};
    if (!is_by_point) {
        block->at[layout->cuts[0].dim] = rank;
        return true;
    }
    int64_t point[TSR_MAX_AXES], rest = rank;
    bool is_first = true;
    for (int a = TSR_MAX_AXES - 1; a >= 0; a--) {
        int64_t size = tsr_mesh_axis(sharding->mesh, a).size ?: 1;
        point[a] = rest % size;
        rest /= size;
        is_first &= !point[a] || layout->axes >> a & 1;
    }
    for (int c = 0; c < layout->cut_count; c++) {
        int dim = layout->cuts[c].dim, axis = layout->cuts[c].axis;
        block->at[dim] = block->at[dim] * tsr_mesh_axis(sharding->mesh, axis).size + point[axis];
    }
    return is_first;
}

/* Turns positions along one dimension into indices, and returns the whole's extent. */
static int64_t join_along(struct expr_builder *b, struct joining *joining, int dim) {
    int count = tsr_rank_count(CALL->context->rt);
    struct {
        const struct part *first;
        int64_t start;
    } *rows = expr_scratch(b, (size_t)count, sizeof *rows);
    for (int r = 0; r < count; r++) {
        const struct part *part = &joining->parts[r];
        const struct part **first = &rows[joining->origins[r].at[dim]].first;
        if (!*first) *first = part;
        if (part->shape[dim] != (*first)->shape[dim])
            EXPR_FAIL(VALUE,
                      "the parts do not fit together: along dimension %d, rank %d has "
                      "%" PRId64 " elements and rank %d has %" PRId64,
                      dim, (int)(*first - joining->parts), (*first)->shape[dim], r,
                      part->shape[dim]);
    }
    int64_t extent = 0;
    for (int row = 0; row < count && rows[row].first; row++) {
        rows[row].start = extent;
        extent += rows[row].first->shape[dim];
    }
    for (int r = 0; r < count; r++)
        joining->origins[r].at[dim] = rows[joining->origins[r].at[dim]].start;
    return extent;
}

/* Sets the type and shape in `desc`, and the parts' origins. */
static void join_parts(struct expr_builder *b, tsr_array_desc *desc, struct joining *joining,
                       struct sharding *sharding) {
    int count = tsr_rank_count(CALL->context->rt);
    const struct part *first = joining->parts;
    for (const struct part *part = first; part < first + count; part++)
        if (!part->dtype || part->dtype != (desc->dtype ?: first->dtype) ||
            part->dims != first->dims || part->on_gpu != first->on_gpu)
            EXPR_FAIL(VALUE,
                      "the parts must be arrays of one type, number of dimensions and "
                      "kind of memory, but rank %d's is not like the others",
                      (int)(part - first));
    desc->dtype = (tsr_dtype)first->dtype;
    desc->shape = (tsr_coords){(int)first->dims, {0}};
    *sharding = array_sharding(b, desc);

    int64_t points = 1, blocks = 1;
    for (int a = 0; tsr_mesh_axis(desc->mesh, a).name; a++) {
        points *= tsr_mesh_axis(desc->mesh, a).size;
        if (sharding->layout.axes >> a & 1) blocks *= tsr_mesh_axis(desc->mesh, a).size;
    }
    if (points != count && (blocks != points || __builtin_popcount(sharding->layout.dims) != 1))
        EXPR_FAIL(VALUE,
                  "the mesh has %" PRId64 " point%s for %d rank%s, so the ranks' parts "
                  "need a layout that splits one dimension by all of its axes",
                  points, plural(points), count, plural(count));
    for (int r = 0; r < count; r++)
        if (!locate_part(sharding, desc->shape.count, points == count, r, &joining->origins[r]))
            joining->origins[r].count = -1;
    for (int d = 0; d < desc->shape.count; d++)
        desc->shape.at[d] = join_along(b, joining, d);
}

static void copy_parts(struct expr_builder *b, struct buffer *buffer, const tsr_strided *local,
                       struct joining *joining) {
    const tsr_array_form *form = &buffer->form;
    tsr_site site = b->site;
    int ranks = tsr_rank_count(buffer->rt), count = 0, own = -1;
    tsr_box *boxes = ALLOCATE(tsr_box, ranks);
    for (int r = 0; r < ranks; r++) {
        tsr_coords end = joining->origins[r];
        if (end.count < 0) continue;
        for (int d = 0; d < form->dims; d++)
            end.at[d] += joining->parts[r].shape[d];
        if (r == tsr_rank(buffer->rt)) own = count;
        joining->ranks[count] = r;
        boxes[count++] = (tsr_box){form_fold(form, &joining->origins[r]),
                                   form->dims ? form_fold(form, &end) : TSR_SHAPE(1)};
    }
    tsr_partition_desc desc = {HEADER(desc, site), .boxes = TSR_ARRAY(boxes, count),
                               .ranks = TSR_ARRAY(joining->ranks, count)};
    struct buffer *parts = buffer_create_folded(buffer->rt, buffer->dtype, form_shape(form),
                                                &buffer->sharding, form->folded, "parts", site);
    if (!parts) return;
    tsr_partition *from = (tsr_partition_create)(parts->region, &desc);
    tsr_partition *to = (tsr_partition_create)(buffer->region, &desc);
    share_attach(buffer, TSR_TARGET(from), desc.ranks, own, local, false, site);
    (tsr_copy)(TSR_TARGET(to), TSR_TARGET(from), site);
    (tsr_partition_destroy)(to, site);
    share_detach(parts, site);
}

expr leaf_of_local_parts(struct expr_builder *b, tsr_array_desc *desc, struct sharding *sharding) {
    tsr_runtime *rt = CALL->context->rt;
    int count = tsr_rank_count(rt);
    struct joining joining = {ALLOCATE(struct part, count), ALLOCATE(tsr_coords, count),
                              ALLOCATE(int, count)};
    for (int r = 0; r < count; r++)
        joining.ranks[r] = r;
    array_compiler(b);
    exchange_parts(rt, desc->local, &joining, b->site);
    array_check_runtime(b);
    join_parts(b, desc, &joining, sharding);
    unsigned foldable = ~0U;
    for (int r = 0; r < count; r++)
        foldable &= (unsigned)joining.parts[r].foldable;
    expr leaf = leaf_of_buffer(b, buffer_create_folded(rt, desc->dtype, desc->shape, sharding,
                                                       foldable, desc->name, b->site));
    if (leaf->size) copy_parts(b, leaf->buffer, desc->local, &joining);
    tsr_array_form usual;
    form_init(&usual, &desc->shape, sharding, ~0U, b->error);
    if (usual.folded == leaf->buffer->form.folded) return leaf;
    expr copy = leaf_create(b, desc->dtype, &desc->shape, sharding, desc->name);
    leaf_write(b, copy, leaf);
    return copy;
}
