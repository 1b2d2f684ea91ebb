/* Finds an index launch's grid, from its shards, its other partitions or its .grid. */
#include "runtime/launch/launch.h"

static const tsr_mesh *mesh_of(const struct use *use) {
    return use->partition ? use->partition->mesh : NULL;
}

/* Shards of different meshes with the same axes may meet, as two stages of a pipeline do. The
 * points then run where the first written one lies. */
static tsr_status find_mesh(const struct request *request, struct shape *shape, unsigned *axes) {
    const struct use *leader = NULL;
    for (const struct use *use = request->uses; use < request->uses + request->use_count; use++) {
        if (!mesh_of(use)) continue;
        if (leader && !digest_equal(mesh_of(leader)->axes_key, mesh_of(use)->axes_key))
            return request_refuse(
                request, TSR_ERROR_ARGUMENT,
                "regions \"%s\" and \"%s\" are sharded on meshes with different axes",
                leader->field->name, use->field->name);
        if (!leader || (use_writes(use) && !use_writes(leader))) leader = use;
        *axes |= use->partition->split_axes;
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
        for (int u = 0; u < request->use_count; u++) {
            const struct use *use = &request->uses[u];
            if (!mesh_of(use) || !(use->partition->split_axes & 1U << m)) continue;
            if (!included)
                return request_refuse(
                    request, TSR_ERROR_ARGUMENT,
                    "region \"%s\" is sharded on axis \"%s\", which .axes leaves out",
                    use->field->name, mesh->names[m]);
            shape->stride[u][a] = use->partition->stride[m];
            shape->split_axes[u] |= 1U << a;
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
    for (int u = 0; u < request->use_count && !shape->grid.count; u++)
        if (request->uses[u].partition) shape->grid = request->uses[u].partition->grid;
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

static tsr_status fit_partitions(const struct request *request, struct shape *shape) {
    const tsr_coords *asked = &request->desc.grid;
    if (asked->count && !grids_agree(asked, &shape->grid))
        return request_refuse(request, TSR_ERROR_ARGUMENT, "its .grid is %s, but its shards' is %s",
                              coords_text(asked).text, coords_text(&shape->grid).text);
    for (int u = 0; u < request->use_count; u++) {
        const struct use *use = &request->uses[u];
        if (!use->partition || mesh_of(use)) continue;
        if (!grids_agree(&use->partition->grid, &shape->grid))
            return request_refuse(
                request, TSR_ERROR_ARGUMENT,
                "access %d cuts region \"%s\" into a grid of %s, but the launch's "
                "grid is %s",
                u, use->field->name, coords_text(&use->partition->grid).text,
                coords_text(&shape->grid).text);
        grid_strides(&shape->grid, shape->stride[u]);
        for (int a = 0; a < shape->grid.count; a++)
            shape->split_axes[u] |= (unsigned)(shape->grid.at[a] > 1) << a;
    }
    return TSR_OK;
}

tsr_status shape_find(const struct request *request, struct shape *shape) {
    const tsr_launch_desc *desc = &request->desc;
    memset(shape, 0, sizeof *shape);
    unsigned axes = 0;
    tsr_status status = find_mesh(request, shape, &axes);
    if (status) return status;

    struct error error;
    if (desc->axes && parse_axes(shape->mesh, desc->axes, &axes, &error))
        return request_refuse(request, error.status, "its .axes are \"%.200s\", but %s", desc->axes,
                              error.text);
    status = shape->mesh ? grid_from_mesh(request, shape, axes) : grid_without_mesh(request, shape);
    return status ? status : fit_partitions(request, shape);
}
