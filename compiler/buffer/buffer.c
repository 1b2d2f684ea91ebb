/* A buffer's life, its partitions, and moving values in and out. */
#include "compiler/buffer/buffer.h"

tsr_status array_refuse(tsr_runtime *rt, tsr_site site, const char *format, ...) {
    struct error error;
    va_list args;
    va_start(args, format);
    error_vformat(&error, TSR_ERROR_ARGUMENT, format, args);
    va_end(args);
    return (tsr_refuse)(rt, error.status, error.text, site);
}

/* ---- Life ---- */

tsr_status buffer_check(tsr_dtype dtype, const tsr_coords *shape, int64_t *size,
                        struct error *error) {
    if (!dtype_is_number(dtype))
        return error_set(error, TSR_ERROR_ARGUMENT, "its elements must be numbers or bools");
    int64_t bytes = (int64_t)dtype_table[dtype].size;
    *size = 1;
    for (int d = 0; d < shape->count; d++) {
        if (shape->at[d] < 0) return error_set(error, TSR_ERROR_ARGUMENT, "an extent is negative");
        if (__builtin_mul_overflow(bytes, shape->at[d] ?: 1, &bytes) || bytes >> 62)
            return error_set(error, TSR_ERROR_ARGUMENT, "it is too large");
        *size *= shape->at[d];
    }
    return TSR_OK;
}

struct buffer *buffer_create_folded(tsr_runtime *rt, tsr_dtype dtype, tsr_coords shape,
                                    const struct sharding *sharding, unsigned foldable,
                                    const char *name, tsr_site site) {
    struct buffer draft = {.references = 1, .rt = rt, .dtype = dtype};
    if (sharding) draft.sharding = *sharding;
    struct error error;
    if (buffer_check(dtype, &shape, &draft.size, &error) ||
        form_init(&draft.form, &shape, &draft.sharding, foldable, &error)) {
        array_refuse(rt, site, "cannot make a tensor of shape %s: %s", coords_text(&shape).text,
                     error.text);
        return NULL;
    }
    draft.is_small = !draft.sharding.layout.axes &&
                     draft.size * (int64_t)dtype_table[dtype].size <= TSR_SMALL_TENSOR;
    tsr_region_desc desc = {HEADER(desc, site), .name = name ?: "tensor", .dtype = dtype,
                            .shape = form_region_shape(&draft.form)};
    draft.region = (tsr_region_create)(rt, &desc);
    return draft.region ? memory_clone(&draft, sizeof draft) : NULL;
}

struct buffer *buffer_create(tsr_runtime *rt, tsr_dtype dtype, tsr_coords shape,
                             const struct sharding *sharding, const char *name, tsr_site site) {
    return buffer_create_folded(rt, dtype, shape, sharding, ~0U, name, site);
}

struct buffer *buffer_retain(struct buffer *buffer) {
    if (buffer) atomic_fetch_add(&buffer->references, 1);
    return buffer;
}

void buffer_release(struct buffer *buffer) {
    if (!buffer || atomic_fetch_sub(&buffer->references, 1) > 1) return;
    tsr_region_dispose(buffer->rt, buffer->region);
    table_clear(&buffer->partitions, NULL, NULL);
    free(buffer);
}

/* ---- Partitions ---- */

/* A shard of `region`, which is folded as `like` is. */
static tsr_partition *shard_like(const struct buffer *like, tsr_region *region, tsr_mesh *mesh,
                                 unsigned axes, tsr_site site) {
    struct spec_text spec = sharding_region_text(&like->sharding, &like->form, axes);
    return (tsr_shard)(region, mesh, *spec.text ? spec.text : "*", site);
}

static tsr_target distinct_like(const struct buffer *like, tsr_region *region, tsr_site site) {
    const struct sharding *sharding = &like->sharding;
    if (!sharding->layout.axes) return TSR_TARGET(region);
    tsr_mesh *mesh = sharding->mesh;
    const char *name;
    for (int a = 0; (name = tsr_mesh_axis(sharding->mesh, a).name); a++)
        if (!(sharding->layout.axes >> a & 1)) mesh = (tsr_mesh_slice)(mesh, name, 0, site);
    return TSR_TARGET(shard_like(like, region, mesh, ~0U, site));
}

tsr_partition *buffer_shard(const struct buffer *buffer, tsr_mesh *mesh, unsigned axes,
                            tsr_site site) {
    return shard_like(buffer, buffer->region, mesh, axes, site);
}

tsr_target buffer_distinct(const struct buffer *buffer, tsr_site site) {
    return distinct_like(buffer, buffer->region, site);
}

tsr_partition *buffer_parts(struct buffer *buffer, unsigned axes, const tsr_coords *halo,
                            bool periodic, tsr_site site) {
    struct digest key = digest_add(digest_add(DIGEST_EMPTY, axes), periodic);
    for (int d = 0; halo && d < halo->count; d++)
        key = digest_add(key, (uint64_t)halo->at[d]);
    tsr_partition *parts = table_find(&buffer->partitions, key);
    if (parts) return parts;

    parts = buffer_shard(buffer, buffer->sharding.mesh, axes, site);
    if (halo && halo->count) {
        tsr_partition_desc wider = {HEADER(wider, site), .like = parts,
                                    .halo = form_fold(&buffer->form, halo), .periodic = periodic};
        parts = (tsr_partition_create)(buffer->region, &wider);
    }
    if (parts) table_insert(&buffer->partitions, key, parts);
    return parts;
}

/* ---- Values ---- */

/* Above this many bytes, a rank copies only its own shards of the program's values. Below it every
 * rank keeps them all, which costs no transfer and lets ranks compare them. */
enum { MOST_REPLICATED = 1 << 20 };

static tsr_status do_nothing(tsr_call *call) {
    (void)call;
    return TSR_OK;
}

/* A region has no order of its own, but its data stays in the order that last wrote it. */
tsr_status buffer_arrange(struct buffer *buffer, tsr_site site) {
    if (buffer->sharding.order <= TSR_ROW_MAJOR || buffer->form.dims < 2) return TSR_OK;
    tsr_list layouts = TSR_LAYOUTS({.access = 0, .orders = buffer->sharding.order});
    tsr_task_desc task = {HEADER(task, site), .name = "tsr_arrange",
                          .variants =
                              TSR_VARIANTS({.name = "cpu", .cpu = do_nothing, .layouts = layouts},
                                           {.name = "gpu",
                                            .cuda = do_nothing,
                                            .hip = do_nothing,
                                            .opencl = do_nothing,
                                            .layouts = layouts})};
    tsr_access access = TSR_READ_WRITE(buffer->region);
    access.target = buffer_distinct(buffer, site);
    tsr_launch_desc launch = {HEADER(launch, site), .task = (tsr_task_create)(buffer->rt, &task),
                              .access = TSR_ARRAY(&access, 1)};
    return (buffer->sharding.layout.axes ? tsr_index_launch : tsr_launch)(buffer->rt, &launch);
}

static tsr_status write_own_shards(struct buffer *buffer, const tsr_strided *given, tsr_site site) {
    tsr_lease_desc desc = {HEADER(desc, site),
                           .access =
                               TSR_ACCESS(TSR_WRITE(buffer_distinct(buffer, site).partition))};
    tsr_lease *lease = (tsr_acquire)(buffer->rt, &desc);
    if (!lease) return tsr_error(buffer->rt);
    for (int64_t p = 0; p < tsr_lease_count(lease); p++) {
        tsr_view view = tsr_lease_view(lease, p);
        if (!view.data) continue;
        tsr_coords origin;
        tsr_strided to = tsr_array_unfold(&buffer->form, &view, &origin);
        tsr_strided from = strided_with_strides(given);
        int64_t offset = 0;
        for (int d = 0; d < origin.count; d++)
            offset += origin.at[d] * from.strides.at[d];
        from.data = (char *)from.data + offset * (int64_t)dtype_table[from.dtype].size;
        from.shape = to.shape;
        tsr_strided_copy(&to, &from);
    }
    return (tsr_release)(lease, site);
}

tsr_status buffer_write(struct buffer *buffer, const tsr_strided *values, tsr_site site) {
    tsr_dtype dtype = buffer->dtype;
    if (dtype != values->dtype && !dtype_converts(dtype, values->dtype))
        return array_refuse(buffer->rt, site, "cannot convert %s to %s",
                            dtype_table[values->dtype].name, dtype_table[dtype].name);
    if (!buffer->size) return TSR_OK;
    size_t size = (size_t)buffer->size * dtype_table[dtype].size;
    if (buffer->sharding.layout.axes && size > MOST_REPLICATED && !tsr_is_dry_run(buffer->rt))
        return write_own_shards(buffer, values, site);

    tsr_strided dense = {.dtype = dtype, .shape = values->shape};
    if (dtype != values->dtype || !strided_is_dense(values)) {
        dense.data = memory_resize(NULL, size + 1, 1);
        tsr_strided_copy(&dense, values);
    }
    tsr_write_desc desc = {HEADER(desc, site), .value = {dense.data ?: values->data, size, 0}};
    tsr_status status = (tsr_region_write)(buffer->region, &desc);
    free(dense.data);
    return status;
}

tsr_status buffer_deliver(struct buffer *buffer, tsr_site site) {
    if (!buffer->is_small || buffer_is_replicated(buffer)) return TSR_OK;
    return (tsr_region_replicate)(buffer->region, site);
}

bool buffer_is_replicated(const struct buffer *buffer) {
    return tsr_rank_count(buffer->rt) == 1 || tsr_region_is_replicated(buffer->region);
}

tsr_status buffer_read(struct buffer *buffer, void *data, tsr_site site) {
    tsr_read_desc desc = {HEADER(desc, site), .data = data,
                          .size = (size_t)buffer->size * dtype_table[buffer->dtype].size};
    if (tsr_rank_count(buffer->rt) > 1 && tsr_region_is_replicated(buffer->region))
        return (tsr_region_read_local)(buffer->region, &desc);
    return (tsr_region_read)(buffer->region, &desc);
}

tsr_status buffer_copy(struct buffer *to, const struct buffer *from, tsr_site site) {
    if (!to->size) return TSR_OK;
    to->origin = from->origin;
    if (to->form.folded != from->form.folded)
        return (tsr_copy)(TSR_TARGET(to->region), TSR_TARGET(from->region), site);
    tsr_target written = buffer_distinct(to, site);
    return (tsr_copy)(written, distinct_like(to, from->region, site), site);
}
