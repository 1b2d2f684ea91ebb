/* Finds an index launch's grid, from its shards, its other partitions or its .grid. */
#include "runtime/launch/launch.h"

static const tsr_mesh *mesh_of(const struct operand_request *operand) {
    return operand->partition && !operand->projection ? operand->partition->mesh : NULL;
}

/* Shards of different meshes with the same axes may meet, as two stages of a pipeline do. The
 * points then run where the first written one lies. */
static tsr_status find_mesh(const struct request *request, struct shape *shape, unsigned *axes) {
    const struct operand_request *leader = NULL;
    for (const struct operand_request *operand = request->operands;
         operand < request->operands + request->operand_count; operand++) {
        if (!mesh_of(operand)) continue;
        if (leader && !digest_equal(mesh_of(leader)->axes_key, mesh_of(operand)->axes_key))
            return request_refuse(
                request, TSR_ERROR_ARGUMENT,
                "regions \"%s\" and \"%s\" are sharded on meshes with different axes",
                leader->region->root->name, operand->region->root->name);
        if (!leader || (operand_writes(operand) && !operand_writes(leader))) leader = operand;
        *axes |= operand->partition->split_axes;
    }
    shape->mesh = leader ? mesh_of(leader) : NULL;
    return TSR_OK;
}

static tsr_status parse_axes(const tsr_mesh *mesh, const char *text, unsigned *axes,
                             struct error *error) {
    *axes = 0;
    if (!mesh) return error_set(error, TSR_ERROR_ARGUMENT, "no access is a shard");
    if (!*text) return TSR_OK;
    for (;; text++) {
        int axis = mesh_read_axis(mesh, &text, error);
        if (axis < 0) return error->status;
        *axes |= 1U << axis;
        if (!*text) return TSR_OK;
        if (*text != ',')
            return error_set(error, TSR_ERROR_ARGUMENT, "expected a comma at \"%s\"", text);
    }
}

static tsr_status grid_from_mesh(const struct request *request, struct shape *shape,
                                 unsigned axes) {
    const tsr_mesh *mesh = shape->mesh;
    shape->embedding.base = mesh->embedding.base;
    shape->embedding.mesh_size = mesh->embedding.mesh_size;
    for (int m = 0; m < mesh->shape.count; m++) {
        bool included = axes & 1U << m;
        int a = shape->grid.count;
        for (int o = 0; o < request->operand_count; o++) {
            const struct operand_request *operand = &request->operands[o];
            if (!mesh_of(operand) || !(operand->partition->split_axes & 1U << m)) continue;
            if (!included)
                return request_refuse(
                    request, TSR_ERROR_ARGUMENT,
                    "region \"%s\" is sharded on axis \"%s\", which .axes leaves out",
                    operand->region->root->name, mesh->names[m]);
            shape->stride[o][a] = operand->partition->stride[m];
            shape->split_axes[o] |= 1U << a;
        }
        if (!included) continue;
        shape->names[a] = mesh->names[m];
        shape->embedding.stride[a] = mesh->embedding.stride[m];
        shape->grid.at[shape->grid.count++] = mesh->shape.at[m];
    }
    return TSR_OK;
}

static tsr_status grid_without_mesh(const struct request *request, struct shape *shape) {
    shape->grid = request->desc.grid;
    for (int projected = 0; projected < 2; projected++) {
        for (const struct operand_request *operand = request->operands;
             operand < request->operands + request->operand_count; operand++)
            if (!shape->grid.count && operand->partition && (projected || !operand->projection))
                shape->grid = operand->partition->grid;
    }
    if (!shape->grid.count)
        return request_refuse(
            request, TSR_ERROR_ARGUMENT,
            "an index launch needs a partition or a .grid; tsr_launch runs one task");
    for (int a = 0; a < shape->grid.count; a++)
        shape->names[a] = "";
    shape->embedding.mesh_size = grid_size(&shape->grid);
    grid_strides(&shape->grid, shape->embedding.stride);
    return TSR_OK;
}

/* Axes of size 1 make no difference, so (4, 1) goes with (4). */
static bool grids_agree(const tsr_coords *a, const tsr_coords *b) {
    for (int i = 0, j = 0;; i++, j++) {
        while (i < a->count && a->at[i] == 1)
            i++;
        while (j < b->count && b->at[j] == 1)
            j++;
        if (i == a->count || j == b->count) return i == a->count && j == b->count;
        if (a->at[i] != b->at[j]) return false;
    }
}

/* The piece's number in the partition's grid, or -1. */
static int pick(const tsr_projection *projection, const tsr_coords *pieces, const tsr_coords *point,
                tsr_coords *piece) {
    *piece = (tsr_coords){.count = pieces->count};
    if (projection->function) *piece = projection->function(*point, projection->args.data);
    if (grid_is_empty(pieces)) return -1;
    int64_t index = 0;
    for (int d = 0; d < pieces->count; d++) {
        int64_t axis = projection->axes.count ? projection->axes.at[d] : d;
        __int128 at = piece->at[d];
        if (projection->shift.count) at += projection->shift.at[d];
        if (!projection->function && axis != TSR_FIXED) at += point->at[axis];
        if (projection->wrap) at = (at % pieces->at[d] + pieces->at[d]) % pieces->at[d];
        if (at < 0 || at >= pieces->at[d]) return -1;
        index = index * pieces->at[d] + (int64_t)at;
    }
    return (int)index;
}

static tsr_status project(const struct request *request, struct shape *shape, int o) {
    const struct operand_request *operand = &request->operands[o];
    const tsr_projection *projection = operand->projection;
    const tsr_coords *pieces = &operand->partition->grid;
    int64_t count = max64(grid_size(&shape->grid), 0);
    if (count > MAX_LISTED)
        return request_refuse(request, TSR_ERROR_ARGUMENT,
                              "with a projection it may have up to %d points", MAX_LISTED);
    for (int d = 0; !projection->function && d < pieces->count; d++) {
        int64_t axis = projection->axes.count ? projection->axes.at[d] : d;
        if (axis < TSR_FIXED || axis >= shape->grid.count)
            return request_refuse(
                request, TSR_ERROR_ARGUMENT,
                "access %d, to region \"%s\", is projected along axis %lld, but the "
                "launch's grid is %s",
                operand->access, operand->region->root->name, (long long)axis,
                coords_text(&shape->grid).text);
        if (axis != TSR_FIXED) shape->split_axes[o] |= 1U << axis;
    }
    if (projection->function) shape->split_axes[o] = (1U << shape->grid.count) - 1;

    shape->picks[o] = NEW_ARRAY(int, (size_t)count);
    for (int64_t p = 0; p < count; p++) {
        tsr_coords point = grid_point(&shape->grid, p);
        tsr_coords piece;
        shape->picks[o][p] = pick(projection, pieces, &point, &piece);
        if (piece.count != pieces->count)
            return request_refuse(
                request, TSR_ERROR_ARGUMENT,
                "the projection of access %d gave %d coordinate%s, but the grid of its "
                "partition of region \"%s\" is %s",
                operand->access, piece.count, plural(piece.count), operand->region->root->name,
                coords_text(pieces).text);
    }
    return TSR_OK;
}

void shape_init(struct shape *shape, int operand_count) {
    size_t count = (size_t)operand_count;
    *shape = (struct shape){.operand_count = operand_count,
                            .stride = memory_zeroed(count, sizeof *shape->stride),
                            .split_axes = NEW_ARRAY(unsigned, count),
                            .picks = NEW_ARRAY(int *, count)};
}

void shape_free(struct shape *shape) {
    for (int o = 0; o < shape->operand_count; o++)
        free(shape->picks[o]);
    free(shape->stride);
    free(shape->split_axes);
    free((void *)shape->picks);
}

static tsr_status fit_partitions(const struct request *request, struct shape *shape) {
    const tsr_coords *asked = &request->desc.grid;
    if (asked->count && !grids_agree(asked, &shape->grid))
        return request_refuse(request, TSR_ERROR_ARGUMENT, "its .grid is %s, but its shards' is %s",
                              coords_text(asked).text, coords_text(&shape->grid).text);
    for (int o = 0; o < request->operand_count; o++) {
        const struct operand_request *operand = &request->operands[o];
        tsr_status status =
            operand->projection && operand->first == o ? project(request, shape, o) : TSR_OK;
        if (status) return status;
        if (!operand->partition || mesh_of(operand) || operand->projection) continue;
        if (!grids_agree(&operand->partition->grid, &shape->grid))
            return request_refuse(
                request, TSR_ERROR_ARGUMENT,
                "access %d cuts region \"%s\" into a grid of %s, but the launch's "
                "grid is %s: cut it alike, or pick its pieces with TSR_PROJECT",
                operand->access, operand->region->root->name,
                coords_text(&operand->partition->grid).text, coords_text(&shape->grid).text);
        grid_strides(&shape->grid, shape->stride[o]);
        for (int a = 0; a < shape->grid.count; a++)
            shape->split_axes[o] |= (unsigned)(shape->grid.at[a] > 1) << a;
    }
    return TSR_OK;
}

tsr_status shape_find(const struct request *request, struct shape *shape) {
    const tsr_launch_desc *desc = &request->desc;
    shape_init(shape, request->operand_count);
    unsigned axes = 0;
    tsr_status status = find_mesh(request, shape, &axes);
    if (status) return status;

    if (desc->replicated && shape->mesh) axes = (1U << shape->mesh->shape.count) - 1;
    struct error error;
    if (desc->axes && parse_axes(shape->mesh, desc->axes, &axes, &error))
        return request_refuse(request, error.status, "its .axes are \"%.200s\", but %s", desc->axes,
                              error.text);
    status = shape->mesh ? grid_from_mesh(request, shape, axes) : grid_without_mesh(request, shape);
    return status ? status : fit_partitions(request, shape);
}
