/* The public calls on meshes. */
#include "runtime/api/api.h"

#include <inttypes.h>

static tsr_status read_axes(tsr_runtime *rt, const tsr_mesh_desc *desc, tsr_mesh *mesh) {
    tsr_site site = desc->header.site;
    tsr_status status = list_check(rt, site, (struct owner){"mesh", NULL}, &desc->axes, ".axes",
                                   sizeof(tsr_axis), TSR_MAX_AXES);
    if (status) return status;
    if (!desc->axes.count)
        return REFUSE(rt, site, "a mesh needs .axes = TSR_AXES({\"dp\", 8}, ...)");

    for (int a = 0; a < (int)desc->axes.count; a++) {
        tsr_axis axis;
        list_item(&desc->axes, (size_t)a, &axis, sizeof axis);
        if ((status = name_check(rt, site, axis.name, "axis"))) return status;
        if (!axis.name || !*axis.name || axis.name[identifier_length(axis.name)])
            return REFUSE(rt, site,
                          "a mesh axis is named \"%s\": use letters, digits and underscores",
                          axis.name ? axis.name : "");
        for (int earlier = 0; earlier < a; earlier++)
            if (!strcmp(mesh->names[earlier], axis.name))
                return REFUSE(rt, site, "the mesh has two axes named \"%s\"", axis.name);
        if (axis.size < 1)
            return REFUSE(rt, site, "mesh axis \"%s\" has size %" PRId64 ", and the least is 1",
                          axis.name, axis.size);
        mesh->names[a] = axis.name;
        mesh->shape.at[mesh->shape.count++] = axis.size;
    }
    if (grid_size(&mesh->shape) > 0) return TSR_OK;
    return REFUSE(rt, site, "a mesh of %s has more than %d points", coords_text(&mesh->shape).text,
                  MAX_POINTS);
}

tsr_mesh *(tsr_mesh_create)(tsr_runtime *rt, const tsr_mesh_desc *given) {
    tsr_mesh_desc desc;
    tsr_mesh draft = {.handle.rt = rt};
    if (API_BEGIN(rt, given, &desc) || read_axes(rt, &desc, &draft) ||
        ranks_check(rt, desc.header.site, (struct owner){"mesh", NULL}, &desc.ranks))
        return NULL;
    size_t rank_bytes = desc.ranks.count * sizeof(int);
    draft.axes_key = mesh_axes_key(&draft);
    draft.key = digest_bytes(draft.axes_key, desc.ranks.items, rank_bytes);
    tsr_mesh *mesh = table_find(&rt->objects->meshes, draft.key);
    if (mesh) return mesh;

    call_log_new_mesh(rt, &draft);
    return mesh_create(rt, &draft, &desc.ranks);
}

static int slice_axis(const tsr_mesh *mesh, const char *name, int64_t index, struct error *error) {
    int axis = mesh_read_axis(mesh, &name, error);
    if (axis < 0) return -1;
    if (*name)
        error_format(error, TSR_ERROR_ARGUMENT,
                     "name one axis, with nothing like \"%.40s\" after it", name);
    else if (index < 0 || index >= mesh->shape.at[axis])
        error_format(error, TSR_ERROR_ARGUMENT,
                     "axis \"%s\" has size %" PRId64 ", so no index %" PRId64, mesh->names[axis],
                     mesh->shape.at[axis], index);
    else
        return axis;
    return -1;
}

tsr_mesh *(tsr_mesh_slice)(tsr_mesh *mesh, const char *name, int64_t index, tsr_site site) {
    if (HANDLE_BEGIN(mesh, site, "mesh")) return NULL;
    tsr_runtime *rt = mesh->handle.rt;
    struct error error;
    int axis = slice_axis(mesh, name ? name : "", index, &error);
    if (axis < 0) {
        error_prefix(&error, "cannot slice the mesh: ");
        refuse_with(rt, site, &error);
        return NULL;
    }
    return mesh_slice(mesh, axis, index);
}

tsr_axis tsr_mesh_axis(const tsr_mesh *mesh, int axis) {
    mesh = handle_if_live(mesh);
    if (!mesh || axis < 0 || axis >= mesh->shape.count) return (tsr_axis){0};
    return (tsr_axis){mesh->names[axis], mesh->shape.at[axis]};
}

uint64_t tsr_mesh_id(const tsr_mesh *mesh) {
    mesh = handle_if_live(mesh);
    return mesh ? mesh->key.a : 0;
}
