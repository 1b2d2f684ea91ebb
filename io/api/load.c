/* The calls that read tensor files.
 *
 * Every rank reads the header during the call, and the ranks check that they read the same one.
 * Tasks read the data later, one for each piece, and fail if the file has changed since. A
 * checkpoint's tensors are also read during the call, to verify their checksums. */
#include "io/checkpoints/checkpoint.h"
#include "io/checkpoints/verify.h"

/* Blocks until every rank has read the same header. The caller closes the file and frees the table,
 * even after an error. */
static tsr_status open_on_all_ranks(const struct file_call *request, struct input_file *file,
                                    struct tensor_table *table) {
    struct error error = {.status = TSR_OK};
    checkpoint_await(request->rt, request->desc.path);
    if (input_file_open(file, request->desc.path, &error) == TSR_OK)
        tensor_table_parse(table, file->header, file->header_size, file->identity.version.size,
                           &error);
    return file_call_agree(request, &error,
                           digest_bytes(DIGEST_EMPTY, file->header, file->header_size));
}

static tsr_status inspect(const struct file_call *request, struct tensor_table *table) {
    struct input_file file;
    tsr_status status = open_on_all_ranks(request, &file, table);
    input_file_close(&file);
    return status;
}

tsr_status(tsr_file_describe)(tsr_runtime *rt, tsr_dtype *dtype, tsr_coords *shape,
                              const tsr_file_desc *desc) {
    struct file_call request;
    struct tensor_table table = {0};
    struct file_layout layout = {0};
    struct error error;
    tsr_status status = file_call_begin(&request, "read", rt, desc);
    if (status == TSR_OK) status = inspect(&request, &table);
    if (status == TSR_OK &&
        tensor_table_find(&table, request.desc.tensor, &layout, &error) != TSR_OK)
        status = file_call_refuse(&request, &error);
    if (dtype) *dtype = status == TSR_OK ? described_dtype(layout.type) : 0;
    if (shape) *shape = layout.shape;
    tensor_table_free(&table);
    file_call_end(&request);
    return status;
}

tsr_file_contents *(tsr_file_list)(tsr_runtime *rt, const tsr_file_desc *desc) {
    struct file_call request;
    struct tensor_table table = {0};
    tsr_status status = file_call_begin(&request, "read", rt, desc);
    if (status == TSR_OK) status = inspect(&request, &table);
    tsr_file_contents *contents = status == TSR_OK ? tensor_table_contents(&table) : NULL;
    tensor_table_free(&table);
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
static tsr_status find_tensors(const struct tensor_table *table, struct file_target *target,
                               struct error *error) {
    if (!target->disjoint)
        return error_set(error, TSR_ERROR_ARGUMENT,
                         "the pieces of region \"%s\" overlap; use a partition with no halo",
                         target->region_name);
    if (!table->named && target->tensors.count > 1)
        return file_error(error,
                          "it is a .npy file, of one array, and region \"%s\" has %zu fields; "
                          "choose one with tsr_fields",
                          target->region_name, target->tensors.count);
    VEC_EACH(tensor, &target->tensors) {
        const char *name = tensor->name;
        if (table->named ? tensor->anonymous && !tensor_table_lookup(table, name) : !target->named)
            name = NULL;
        if (tensor_table_find(table, name, &tensor->layout, error) != TSR_OK) return error->status;
        if (check_fit(target, tensor, error) == TSR_OK) continue;
        return name ? error_prefix(error, "tensor %s: ", quoted(name).text) : error->status;
    }
    return TSR_OK;
}

/* Runs and ends a call. `status` is the result of beginning it. */
static tsr_status load(struct file_call *request, tsr_status status) {
    struct input_file file = {.fd = -1};
    struct tensor_table table = {0};
    struct error error;
    if (status == TSR_OK) status = open_on_all_ranks(request, &file, &table);
    VEC_EACH(target, &request->targets) {
        if (status == TSR_OK && find_tensors(&table, target, &error) != TSR_OK)
            status = file_call_refuse(request, &error);
    }
    if (status == TSR_OK) status = verify_if_checkpoint(request, &file);
    if (status == TSR_OK) status = input_file_load(&file.identity, request, "tsr_load");
    input_file_close(&file);
    tensor_table_free(&table);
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
