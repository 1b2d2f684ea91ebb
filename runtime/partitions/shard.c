/* Shards: partitions whose grid is a mesh. */
#include "runtime/api/api.h"

enum { MOST_DIGITS = 18 };

/* The cuts that a shard's spec asks for, in the order of the tiles' numbering. */
struct sharding {
    struct cut cuts[TSR_MAX_AXES];
    int axes[TSR_MAX_AXES];
    int count;
    unsigned used;
};

/* Reads ":64" after a dimension's axes, whose cuts start at `first`. */
static tsr_status parse_granule(const char **text, int first, struct sharding *out,
                                struct error *error) {
    if (**text != ':') return TSR_OK;
    *text += 1 + strspn(*text + 1, " ");
    size_t digits = strspn(*text, "0123456789");
    int64_t granule = digits && digits <= MOST_DIGITS ? strtoll(*text, NULL, 10) : 0;
    if (!granule)
        return error_set(error, TSR_ERROR_ARGUMENT,
                         "expected a granule, from 1 to below 10^%d, at \"%.200s\"", MOST_DIGITS,
                         *text);
    *text += digits + strspn(*text + digits, " ");
    for (int c = first; c < out->count; c++)
        out->cuts[c].granule = granule;
    return TSR_OK;
}

static tsr_status parse_dimension(const tsr_mesh *mesh, const char **text, int dim,
                                  struct sharding *out, struct error *error) {
    *text += strspn(*text, " ");
    if (**text == '*') {
        *text += 1 + strspn(*text + 1, " ");
        return TSR_OK;
    }
    for (int first = out->count;; ++*text) {
        int axis = mesh_read_axis(mesh, text, error);
        if (axis < 0) return error->status;
        if (out->used & 1U << axis)
            return error_set(error, TSR_ERROR_ARGUMENT, "it names axis \"%s\" twice",
                             mesh->names[axis]);
        out->used |= 1U << axis;
        out->axes[out->count] = axis;
        out->cuts[out->count++] = (struct cut){.dim = dim, .blocks = (int)mesh->shape.at[axis]};
        if (**text != '+') return parse_granule(text, first, out, error);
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
                     "it has %d part%s, and the region has %d dimension%s; * leaves one whole",
                     count, plural(count), dims, plural(dims));
}

tsr_partition *(tsr_shard)(tsr_region *region, tsr_mesh *mesh, const char *spec, tsr_site site) {
    tsr_runtime *rt = runtime_of(region) ?: runtime_of(mesh);
    if (api_begin_deferring(rt, site) || HANDLE_ACCEPT(rt, site, region, "region") ||
        HANDLE_ACCEPT(rt, site, mesh, "mesh"))
        return NULL;
    if (!spec) {
        refuse(rt, site, TSR_ERROR_ARGUMENT, "cannot shard region \"%s\": the spec is NULL",
               region->root->name);
        return NULL;
    }
    struct digest entry = digest_string(mesh->key, spec);
    tsr_partition *shard = table_find(&region->partitions, entry);
    if (shard) return handle_to_program(shard);

    struct sharding sharding = {0};
    struct error error = {TSR_ERROR_ARGUMENT, "it is sparse"};
    if (region->sets || parse_spec(mesh, spec, region->root->frame.dims, &sharding, &error)) {
        error_prefix(&error, "cannot shard region \"%s\" as \"%.200s\": ", region->root->name,
                     spec);
        refuse_with(rt, site, &error);
        return NULL;
    }
    tsr_partition draft = {.entry = entry,
                           .tiling = tiling_make(&region->box, sharding.cuts, sharding.count, NULL),
                           .grid = mesh->shape,
                           .mesh = mesh,
                           .split_axes = sharding.used};
    int64_t stride = 1;
    for (int c = sharding.count - 1; c >= 0; c--) {
        draft.stride[sharding.axes[c]] = stride;
        stride *= sharding.cuts[c].blocks;
    }
    region_expect_cut(region, &draft.tiling);
    call_log_partition(rt, "tsr_shard", region, &draft, entry.a);
    return handle_to_program(partition_create(region, &draft));
}
