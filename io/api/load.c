/* The calls that read tensor files.
 *
 * Every rank reads the header during the call, and they agree on it. The data is read later, by a
 * task for each piece, which refuses a file that is no longer the one whose header was read. A
 * checkpoint's tensors are also read during the call, to check them. */
#include "io/checkpoints/checkpoint.h"
#include "io/checkpoints/verify.h"

/* Blocks until every rank has read the same header. Either way, the file is to be closed and the
 * catalog freed. */
static tsr_status open_on_all_ranks(const struct file_call *request, struct opened *file,
                                    struct catalog *catalog) {
    struct error error = {.status = TSR_OK};
    checkpoint_await(request->rt, request->desc.path);
    if (source_open(file, request->desc.path, &error) == TSR_OK)
        catalog_parse(catalog, file->header, file->header_size, file->source.stamp.size, &error);
    return file_call_agree(request, &error,
                           digest_bytes(DIGEST_EMPTY, file->header, file->header_size));
}

static tsr_status inspect(const struct file_call *request, struct catalog *catalog) {
    struct opened file;
    tsr_status status = open_on_all_ranks(request, &file, catalog);
    source_close(&file);
    return status;
}

tsr_status(tsr_file_describe)(tsr_runtime *rt, tsr_dtype *dtype, tsr_coords *shape,
                              const tsr_file_desc *desc) {
    struct file_call request;
    struct catalog catalog = {0};
    struct file_layout layout = {0};
    struct error error;
    tsr_status status = file_call_begin(&request, "read", rt, desc);
    if (status == TSR_OK) status = inspect(&request, &catalog);
    if (status == TSR_OK && catalog_find(&catalog, request.desc.tensor, &layout, &error) != TSR_OK)
        status = file_call_refuse(&request, &error);
    if (dtype) *dtype = status == TSR_OK ? dtype_table[layout.type].region_dtype : 0;
    if (shape) *shape = layout.shape;
    catalog_free(&catalog);
    file_call_end(&request);
    return status;
}

tsr_file_contents *(tsr_file_list)(tsr_runtime *rt, const tsr_file_desc *desc) {
    struct file_call request;
    struct catalog catalog = {0};
    tsr_status status = file_call_begin(&request, "read", rt, desc);
    if (status == TSR_OK) status = inspect(&request, &catalog);
    tsr_file_contents *contents = status == TSR_OK ? catalog_contents(&catalog) : NULL;
    catalog_free(&catalog);
    file_call_end(&request);
    return contents;
}

static tsr_status check_fit(const struct file_target *target, const struct file_tensor *tensor,
                            struct error *error) {
    const char *name = target->region_name;
    const struct file_layout *layout = &tensor->layout;
    const tsr_coords *shape = &target->shape;
    if (layout->shape.count != shape->count ||
        memcmp(layout->shape.at, shape->at, (size_t)shape->count * sizeof *shape->at) != 0)
        return file_error(error, "its shape is %s, but that of region \"%s\" is %s",
                          coords_text(&layout->shape).text, name, coords_text(shape).text);
    if (!dtype_converts(tensor->dtype, layout->type))
        return file_error(error,
                          "region \"%s\" is %s, which cannot hold every %s; convert the file", name,
                          tsr_dtype_name(tensor->dtype), dtype_table[layout->type].name);
    return TSR_OK;
}

/* Sets the layout of each of the target's tensors. */
static tsr_status find_tensors(const struct catalog *catalog, struct file_target *target,
                               struct error *error) {
    if (!target->disjoint)
        return error_set(error, TSR_ERROR_ARGUMENT,
                         "the pieces of region \"%s\" overlap; use a partition with no halo",
                         target->region_name);
    if (!catalog->named && target->tensors.count > 1)
        return file_error(error,
                          "it is a .npy file, of one array, and region \"%s\" has %zu fields; "
                          "choose one with tsr_fields",
                          target->region_name, target->tensors.count);
    VEC_EACH(tensor, &target->tensors) {
        const char *name = tensor->name;
        if (catalog->named ? tensor->anonymous && !catalog_entry(catalog, name) : !target->named)
            name = NULL;
        if (catalog_find(catalog, name, &tensor->layout, error) != TSR_OK) return error->status;
        if (check_fit(target, tensor, error) == TSR_OK) continue;
        return name ? error_prefix(error, "tensor %s: ", quoted(name).text) : error->status;
    }
    return TSR_OK;
}

/* Ends the call, whose beginning returned `status`. */
static tsr_status load(struct file_call *request, tsr_status status) {
    struct opened file = {.fd = -1};
    struct catalog catalog = {0};
    struct error error;
    if (status == TSR_OK) status = open_on_all_ranks(request, &file, &catalog);
    VEC_EACH(target, &request->targets) {
        if (status == TSR_OK && find_tensors(&catalog, target, &error) != TSR_OK)
            status = file_call_refuse(request, &error);
    }
    if (status == TSR_OK) status = verify_if_checkpoint(request, &file);
    if (status == TSR_OK) status = source_load(&file.source, request, "tsr_load");
    source_close(&file);
    catalog_free(&catalog);
    file_call_end(request);
    return status;
}

tsr_status(tsr_load)(tsr_target target, const tsr_file_desc *desc) {
    struct file_call request;
    return load(&request, file_call_begin_target(&request, "load", target, desc));
}

tsr_status(tsr_load_tensors)(tsr_runtime *rt, const tsr_file_desc *desc) {
    struct file_call request;
    return load(&request, file_call_begin_list(&request, "load", rt, desc));
}
