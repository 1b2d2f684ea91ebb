/* The calls that read tensor files.
 *
 * Every rank reads the header during the call, and the ranks check that they read the same one.
 * Tasks read the data later, one for each piece, and fail if the file has changed since. The
 * tensors of a checkpoint or a .npz are also read during the call, to verify their checksums. */
#include "io/checkpoints/checkpoint.h"
#include "io/checkpoints/verify.h"
#include "io/tensors/reader.h"

static tsr_status open_path(const struct file_call *request, struct tensor_reader *reader,
                            struct error *error) {
    checkpoint_await(request->rt, request->desc.path);
    return reader_open(reader, request->desc.path, error);
}

tsr_status(tsr_file_describe)(tsr_runtime *rt, tsr_dtype *dtype, tsr_coords *shape,
                              const tsr_file_desc *desc) {
    struct file_call request;
    tsr_tensor_info info = {0};
    tsr_status status = file_call_begin(&request, "read", rt, desc);
    if (status == TSR_OK) {
        struct tensor_reader reader;
        struct error error = {.status = TSR_OK};
        const struct tensor_entry *entry = open_path(&request, &reader, &error)
                                               ? NULL
                                               : reader_find(&reader, request.desc.tensor, &error);
        status = file_call_agree(&request, &error, reader.digest);
        if (status == TSR_OK) info = tensor_entry_describe(entry, request.desc.as_stored);
        reader_close(&reader);
    }
    if (dtype) *dtype = info.dtype;
    if (shape) *shape = info.shape;
    file_call_end(&request);
    return status;
}

tsr_file_contents *(tsr_file_list)(tsr_runtime *rt, const tsr_file_desc *desc) {
    struct file_call request;
    tsr_file_contents *contents = NULL;
    if (file_call_begin(&request, "read", rt, desc) == TSR_OK) {
        struct tensor_reader reader;
        struct error error = {.status = TSR_OK};
        if (open_path(&request, &reader, &error) == TSR_OK) reader_read_all(&reader, &error);
        if (file_call_agree(&request, &error, reader.digest) == TSR_OK)
            contents = tensor_table_contents(&reader.table, request.desc.as_stored);
        reader_close(&reader);
    }
    file_call_end(&request);
    return contents;
}

static tsr_status check_fit(const struct file_target *target, const struct file_tensor *tensor,
                            struct error *error) {
    const char *name = target->region_name;
    const struct file_layout *layout = &tensor->entry->layout;
    const tsr_coords *shape = &target->shape;
    if (shape_volume(&layout->shape) != shape_volume(shape))
        return file_error(error,
                          "its shape is %s, but that of region \"%s\" is %s, which has another "
                          "number of elements",
                          coords_text(&layout->shape).text, name, coords_text(shape).text);
    if (!dtype_converts(tensor->dtype, layout->type))
        return file_error(error,
                          "region \"%s\" is %s, which cannot hold every %s; convert the file", name,
                          tsr_dtype_name(tensor->dtype), dtype_table[layout->type].name);
    return TSR_OK;
}

/* Sets the entry of each of the target's tensors. */
static tsr_status find_tensors(struct tensor_reader *reader, struct file_target *target,
                               struct error *error) {
    const struct tensor_table *table = &reader->table;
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
        if (!(tensor->entry = reader_find(reader, name, error))) return error->status;
        if (check_fit(target, tensor, error) == TSR_OK) continue;
        return name ? error_prefix(error, "tensor %s: ", quoted(name).text) : error->status;
    }
    return TSR_OK;
}

static tsr_status find_all(struct file_call *request, struct tensor_reader *reader) {
    struct error error = {.status = TSR_OK};
    tsr_status status = open_path(request, reader, &error);
    VEC_EACH(target, &request->targets)
        if (status == TSR_OK) status = find_tensors(reader, target, &error);
    return file_call_agree(request, &error, reader->digest);
}

/* Unpacks the tensors that are compressed, and sets where each tensor is read from. */
static tsr_status locate_all(struct file_call *request, struct tensor_reader *reader) {
    struct error error = {.status = TSR_OK};
    bool unpacks = reader->npz && !tsr_is_dry_run(request->rt);
    VEC_EACH(target, &request->targets) {
        VEC_EACH(tensor, &target->tensors) {
            if (unpacks && error.status == TSR_OK) reader_unpack(reader, tensor->entry, &error);
            tensor->identity = &tensor->entry->file->identity;
            tensor->layout = tensor->entry->layout;
            file_layout_reshape(&tensor->layout, &target->shape);
        }
    }
    return unpacks ? file_call_agree(request, &error, DIGEST_EMPTY) : TSR_OK;
}

/* Runs and ends a call. `status` is the result of beginning it. */
static tsr_status load(struct file_call *request, tsr_status status) {
    if (status == TSR_OK) {
        struct tensor_reader reader;
        status = find_all(request, &reader);
        if (status == TSR_OK) status = verify_loaded(request, &reader.file);
        VEC_EACH(shard, &reader.shards)
            if (status == TSR_OK) status = verify_loaded(request, &(*shard)->file);
        if (status == TSR_OK) status = locate_all(request, &reader);
        if (status == TSR_OK) status = reader_load(&reader, request);
        reader_close(&reader);
    }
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
