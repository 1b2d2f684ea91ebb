/* Meshes and their slices. */
#include "runtime/runtime.h"

#include <inttypes.h>
#include <stdio.h>

int mesh_read_axis(const tsr_mesh *mesh, const char **text, struct error *error) {
    const char *name = *text + strspn(*text, " ");
    size_t length = identifier_length(name);
    *text = name + length + strspn(name + length, " ");
    for (int a = 0; a < mesh->shape.count; a++)
        if (strlen(mesh->names[a]) == length && !memcmp(mesh->names[a], name, length)) return a;

    char known[TSR_MAX_AXES * 42] = "none";
    for (int a = 0, used = 0; a < mesh->shape.count; a++)
        used += snprintf(known + used, sizeof known - (size_t)used, "%s%.39s", a ? ", " : "",
                         mesh->names[a]);
    error_format(error, TSR_ERROR_ARGUMENT, "the mesh has no axis \"%.*s\"; it has %s",
                 (int)min64(length ? (int64_t)length : (int64_t)strlen(name), TSR_MAX_NAME), name,
                 known);
    return -1;
}

int mesh_rank(const tsr_mesh *mesh, int64_t index) {
    int slot = default_slot(index, mesh->embedding.mesh_size, mesh->rank_count);
    return mesh->ranks ? mesh->ranks[slot] : slot;
}

static struct digest axes_key(const tsr_mesh *mesh) {
    struct digest key = grid_digest(DIGEST_EMPTY, &mesh->shape);
    for (int a = 0; a < mesh->shape.count; a++)
        key = digest_string(key, mesh->names[a]);
    return key;
}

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
    if (CALL_BEGIN(rt, given, &desc) || read_axes(rt, &desc, &draft) ||
        ranks_check(rt, desc.header.site, (struct owner){"mesh", NULL}, &desc.ranks))
        return NULL;
    size_t rank_bytes = desc.ranks.count * sizeof(int);
    draft.axes_key = axes_key(&draft);
    draft.key = digest_bytes(draft.axes_key, desc.ranks.items, rank_bytes);
    tsr_mesh *mesh = table_find(&rt->objects.meshes, draft.key);
    if (mesh) return mesh;

    call_log_new_mesh(rt, &draft);
    mesh = memory_clone(&draft, sizeof draft);
    mesh->whole = mesh;
    for (int a = 0; a < mesh->shape.count; a++)
        mesh->names[a] = memory_string(draft.names[a]);
    mesh->ranks = rank_bytes ? memory_clone(desc.ranks.items, rank_bytes) : NULL;
    mesh->rank_count = rank_bytes ? (int)desc.ranks.count : rt->rank_count;
    mesh->embedding.mesh_size = grid_size(&mesh->shape);
    grid_strides(&mesh->shape, mesh->embedding.stride);
    table_insert(&rt->objects.meshes, mesh->key, mesh);
    return mesh;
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
    if (handle_begin(mesh, site, "mesh")) return NULL;
    tsr_runtime *rt = mesh->handle.rt;
    struct error error;
    int axis = slice_axis(mesh, name ? name : "", index, &error);
    if (axis < 0) {
        error_prefix(&error, "cannot slice the mesh: ");
        refuse_with(rt, site, &error);
        return NULL;
    }
    struct digest key = digest_add(digest_add(mesh->key, (uint64_t)axis), (uint64_t)index);
    tsr_mesh *slice = table_find(&rt->objects.meshes, key);
    if (slice) return slice;

    slice = memory_clone(mesh, sizeof *mesh);
    slice->key = key;
    slice->shape.count--;
    slice->embedding.base += index * mesh->embedding.stride[axis];
    for (int a = axis; a < slice->shape.count; a++) {
        slice->shape.at[a] = mesh->shape.at[a + 1];
        slice->names[a] = mesh->names[a + 1];
        slice->embedding.stride[a] = mesh->embedding.stride[a + 1];
    }
    slice->axes_key = axes_key(slice);
    table_insert(&rt->objects.meshes, key, slice);
    return slice;
}

void mesh_drop(void *site, void *object) {
    (void)site;
    tsr_mesh *mesh = object;
    if (mesh->whole == mesh) {
        for (int a = 0; a < mesh->shape.count; a++)
            free((void *)mesh->names[a]);
        free(mesh->ranks);
    }
    free(mesh);
}
