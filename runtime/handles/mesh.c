/* Meshes and their slices. */
#include "runtime/context/context.h"
#include "runtime/handles/handles.h"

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

struct digest mesh_axes_key(const tsr_mesh *mesh) {
    struct digest key = grid_digest(DIGEST_EMPTY, &mesh->shape);
    for (int a = 0; a < mesh->shape.count; a++)
        key = digest_string(key, mesh->names[a]);
    return key;
}

tsr_mesh *mesh_create(tsr_runtime *rt, const tsr_mesh *draft, const tsr_list *ranks) {
    size_t rank_bytes = ranks->count * sizeof(int);
    tsr_mesh *mesh = memory_clone(draft, sizeof *draft);
    mesh->whole = mesh;
    for (int a = 0; a < mesh->shape.count; a++)
        mesh->names[a] = memory_string(draft->names[a]);
    mesh->ranks = rank_bytes ? memory_clone(ranks->items, rank_bytes) : NULL;
    mesh->rank_count = rank_bytes ? (int)ranks->count : rt->rank_count;
    mesh->embedding.mesh_size = grid_size(&mesh->shape);
    grid_strides(&mesh->shape, mesh->embedding.stride);
    table_insert(&rt->objects->meshes, mesh->key, mesh);
    return mesh;
}

tsr_mesh *mesh_slice(tsr_mesh *mesh, int axis, int64_t index) {
    tsr_runtime *rt = mesh->handle.rt;
    struct digest key = digest_add(digest_add(mesh->key, (uint64_t)axis), (uint64_t)index);
    tsr_mesh *slice = table_find(&rt->objects->meshes, key);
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
    slice->axes_key = mesh_axes_key(slice);
    table_insert(&rt->objects->meshes, key, slice);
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
