/* Partitions by blocks, shards of a mesh, and their pieces. */
#include "runtime/runtime.h"

static tsr_partition *partition_new(tsr_region *region, const struct tiling *tiling,
                                    const tsr_coords *grid, struct digest entry) {
    tsr_partition *partition = NEW(tsr_partition);
    partition->handle.rt = region->handle.rt;
    partition->region = region;
    partition->tiling = *tiling;
    partition->grid = *grid;
    partition->key = grid_digest(digest_join(region->key, tiling->key), grid);
    partition->entry = entry;
    table_insert(&region->partitions, entry, partition);
    return partition;
}

static tsr_status check_blocks(const struct field *field, const tsr_partition_desc *desc) {
    tsr_site site = desc->header.site;
    if (desc->blocks.count != field->dims)
        return REFUSE(field->rt, site,
                      "region \"%s\" has %d dimensions, so .blocks needs as many, but it has %d",
                      field->name, field->dims, desc->blocks.count);
    if (grid_size(&desc->blocks) < 0)
        return REFUSE(field->rt, site,
                      "region \"%s\" cannot be cut into %s blocks: each count is at least 1, and "
                      "their product at most %d",
                      field->name, coords_text(&desc->blocks).text, MAX_POINTS);
    if (desc->halo.count && desc->halo.count != field->dims)
        return REFUSE(field->rt, site,
                      "region \"%s\" has %d dimensions, so .halo needs as many, but it has %d",
                      field->name, field->dims, desc->halo.count);
    for (int d = 0; d < desc->halo.count; d++)
        if (desc->halo.at[d] < 0)
            return REFUSE(field->rt, site, "the halo %s of region \"%s\" is negative",
                          coords_text(&desc->halo).text, field->name);
    return TSR_OK;
}

tsr_partition *(tsr_partition_create)(tsr_region *region, const tsr_partition_desc *given) {
    tsr_runtime *rt = runtime_of(region);
    tsr_partition_desc desc;
    if (CALL_BEGIN(rt, given, &desc) || handle_begin(region, desc.header.site, "region") ||
        check_blocks(region->field, &desc))
        return NULL;

    struct cut cuts[TSR_MAX_DIMS];
    int64_t halo[TSR_MAX_DIMS] = {0};
    for (int d = 0; d < desc.blocks.count; d++) {
        cuts[d] = (struct cut){d, (int)desc.blocks.at[d]};
        halo[d] = desc.halo.count ? desc.halo.at[d] : 0;
    }
    struct tiling tiling = tiling_make(&region->box, cuts, desc.blocks.count, halo);
    tsr_partition *partition = partition_new(region, &tiling, &desc.blocks,
                                             digest_add(DIGEST_EMPTY, ++rt->objects.serial));
    grid_strides(&desc.blocks, partition->stride);
    for (int a = 0; a < desc.blocks.count; a++)
        partition->split_axes |= (unsigned)(desc.blocks.at[a] > 1) << a;
    return partition;
}

/* The cuts that a shard's spec asks for, in the order of the tiles' numbering. */
struct sharding {
    struct cut cuts[TSR_MAX_AXES];
    int axes[TSR_MAX_AXES];
    int count;
    unsigned used;
};

static tsr_status parse_dimension(const tsr_mesh *mesh, const char **text, int dim,
                                  struct sharding *out, struct error *error) {
    *text += strspn(*text, " ");
    if (**text == '*') {
        *text += 1 + strspn(*text + 1, " ");
        return TSR_OK;
    }
    for (;; ++*text) {
        int axis = mesh_read_axis(mesh, text, error);
        if (axis < 0) return error->status;
        if (out->used & 1U << axis)
            return error_set(error, TSR_ERROR_ARGUMENT, "it names axis \"%s\" twice",
                             mesh->names[axis]);
        out->used |= 1U << axis;
        out->axes[out->count] = axis;
        out->cuts[out->count++] = (struct cut){dim, (int)mesh->shape.at[axis]};
        if (**text != '+') return TSR_OK;
    }
}

static tsr_status parse_spec(const tsr_mesh *mesh, const char *text, int dims, struct sharding *out,
                             struct error *error) {
    int count = 0;
    for (;; text++) {
        if (parse_dimension(mesh, &text, count++, out, error)) return error->status;
        if (*text != ',') break;
    }
    if (*text) return error_set(error, TSR_ERROR_ARGUMENT, "expected a comma at \"%s\"", text);
    if (count == dims) return TSR_OK;
    return error_set(error, TSR_ERROR_ARGUMENT,
                     "it has %d parts, and the region has %d dimensions; * leaves one whole", count,
                     dims);
}

tsr_partition *(tsr_shard)(tsr_region *region, tsr_mesh *mesh, const char *spec, tsr_site site) {
    tsr_runtime *rt = region ? region->handle.rt : runtime_of(mesh);
    if (call_begin(rt, site) || handle_check(rt, site, (struct handle *)region, "region") ||
        handle_check(rt, site, (struct handle *)mesh, "mesh"))
        return NULL;
    if (!spec) spec = "";
    struct digest entry = digest_string(mesh->key, spec);
    tsr_partition *shard = table_find(&region->partitions, entry);
    if (shard) return shard;

    struct sharding sharding = {0};
    struct error error;
    if (parse_spec(mesh, spec, region->field->dims, &sharding, &error)) {
        error_prefix(&error, "cannot shard region \"%s\" as \"%.200s\": ", region->field->name,
                     spec);
        client_refuse(rt, site, &error);
        return NULL;
    }
    struct tiling tiling = tiling_make(&region->box, sharding.cuts, sharding.count, NULL);
    shard = partition_new(region, &tiling, &mesh->shape, entry);
    shard->mesh = mesh;
    shard->split_axes = sharding.used;
    shard->key = digest_join(shard->key, entry);
    int64_t stride = 1;
    for (int c = sharding.count - 1; c >= 0; c--) {
        shard->stride[sharding.axes[c]] = stride;
        stride *= sharding.cuts[c].blocks;
    }
    return shard;
}

static tsr_region *piece_new(tsr_partition *partition, int64_t index) {
    const tsr_coords *grid = &partition->grid;
    const tsr_mesh *mesh = partition->mesh;
    int home = default_slot(index, grid_size(grid), partition->handle.rt->rank_count);
    if (mesh)
        home = mesh_rank(mesh,
                         mesh->embedding.base + grid_project(grid, mesh->embedding.stride, index));
    struct box box =
        tiling_tile(&partition->tiling, (int)grid_project(grid, partition->stride, index));
    tsr_region *piece = region_within(partition->region, &box, home);
    piece->is_piece = true;
    return piece;
}

tsr_region *(tsr_piece)(tsr_partition *partition, tsr_coords point, tsr_site site) {
    if (handle_begin(partition, site, "partition")) return NULL;
    const tsr_coords *grid = &partition->grid;
    bool fits = point.count == grid->count;
    int64_t index = 0;
    for (int a = 0; fits && a < grid->count; a++) {
        fits = point.at[a] >= 0 && point.at[a] < grid->at[a];
        if (fits) index = index * grid->at[a] + point.at[a];
    }
    if (!fits) {
        refuse(partition->handle.rt, site, TSR_ERROR_ARGUMENT,
               "there is no piece %s in a partition of region \"%s\" whose grid is %s",
               coords_text(&point).text, partition->region->field->name, coords_text(grid).text);
        return NULL;
    }

    struct digest entry = digest_add(DIGEST_EMPTY, (uint64_t)index);
    tsr_region *piece = table_find(&partition->pieces, entry);
    if (!piece) table_insert(&partition->pieces, entry, piece = piece_new(partition, index));
    return piece;
}

void partition_drop(void *site, void *object) {
    tsr_partition *partition = object;
    table_clear(&partition->pieces, region_drop, site);
    handle_bury(&partition->handle, *(tsr_site *)site);
}

tsr_status(tsr_partition_destroy)(tsr_partition *partition, tsr_site site) {
    tsr_status status = handle_begin(partition, site, "partition");
    if (status) return status;
    table_remove(&partition->region->partitions, partition->entry);
    partition_drop(&site, partition);
    return TSR_OK;
}
