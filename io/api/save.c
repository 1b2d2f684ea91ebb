/* The calls that write tensor files.
 *
 * Rank 0 creates a temporary file and writes the header, and then one task writes each piece. Rank
 * 0 renames the file once all launched work has succeeded on every rank and every host has flushed
 * its writes. Every earlier load has ended by then, so a program may save over a file that it has
 * just loaded. */
#include "io/tensors/file_call.h"
#include "io/tensors/npy.h"
#include "io/tensors/piece_io.h"
#include "io/tensors/safetensors.h"

#include <stdio.h>
#include <unistd.h>

/* The first part of the task's arguments. */
struct save_args {
    _Alignas(struct piece_args) struct temp_file_address temp;
    char path[PATH_MAX]; /* for messages */
};

static tsr_status write_piece(tsr_call *call, const struct save_args *save_args,
                              struct error *error) {
    char *buffer = piece_task_buffer(call, error);
    if (!buffer) return error->status;
    int fd = temp_file_open(&save_args->temp, client_job(client_runtime(call)), error);
    if (fd < 0) return error->status;
    bool may_map = save_args->temp.may_map;
    tsr_status status = piece_task_write(call, (const struct piece_args *)(save_args + 1), fd,
                                         may_map, buffer, error);
    /* A network file system sends the data on close, and may only then find the disk full. */
    if (close(fd) != 0 && status == TSR_OK) status = file_errno(error);
    return status;
}

static tsr_status save_task(tsr_call *call) {
    const struct save_args *save_args = tsr_call_args(call);
    struct error error;
    if (piece_task_is_empty(call) || write_piece(call, save_args, &error) == TSR_OK) return TSR_OK;
    return tsr_call_fail(call, "cannot save %s: %s", save_args->path, error.text);
}

/* ---- The header ---- */

struct file_plan {
    char *header;
    size_t header_size;
    int64_t file_size;
};

static tsr_status needs_safetensors(const char *what, struct error *error) {
    return error_set(error, TSR_ERROR_ARGUMENT,
                     "a .npy file cannot hold %s; end the path in .safetensors", what);
}

static tsr_status plan_npy(struct file_call *request, struct file_plan *plan, struct error *error) {
    if (request->targets.count != 1) return needs_safetensors("a list of tensors", error);
    struct file_target *target = request->targets.at;
    struct file_tensor *tensor = target->tensors.at;
    if (target->named) return needs_safetensors("a tensor's name", error);
    if (request->desc.metadata.count) return needs_safetensors("metadata", error);
    if (target->tensors.count > 1) return needs_safetensors("several fields", error);
    if (!dtype_table[tensor->dtype].npy_name)
        return needs_safetensors(tsr_dtype_name(tensor->dtype), error);

    struct file_layout *layout = &tensor->layout;
    struct npy_header header = npy_format(layout->type, &target->saved_shape);
    layout->offset = (int64_t)header.size;
    if (!file_layout_measure(layout))
        return file_error(error, "region \"%s\" is too large for any file", target->region_name);
    *plan = (struct file_plan){memory_clone(header.bytes, header.size), header.size, layout->end};
    return TSR_OK;
}

static tsr_status list_tensors(const struct file_call *request, struct tensor_table *table,
                               struct error *error) {
    if (file_call_list_metadata(request, table, error) != TSR_OK) return error->status;
    VEC_EACH(target, &request->targets) {
        VEC_EACH(tensor, &target->tensors)
            VEC_PUSH(&table->entries, (struct tensor_entry){
                                          .name = tensor->name,
                                          .layout = {tensor->dtype, .shape = target->saved_shape}});
    }
    return TSR_OK;
}

static tsr_status plan_safetensors(struct file_call *request, struct file_plan *plan,
                                   struct error *error) {
    struct tensor_table table = {0};
    tsr_status status = list_tensors(request, &table, error);
    if (status == TSR_OK)
        status = safetensors_format(&table, &plan->header, &plan->header_size, error);
    plan->file_size = (int64_t)plan->header_size;

    const struct tensor_entry *entry = status == TSR_OK ? table.entries.at : NULL;
    VEC_EACH(target, &request->targets) {
        for (size_t t = 0; entry && t < target->tensors.count; t++, entry++) {
            target->tensors.at[t].layout = entry->layout;
            target->tensors.at[t].layout.shape = target->shape;
            plan->file_size = max64(plan->file_size, entry->layout.end);
        }
    }
    tensor_table_free(&table);
    return status;
}

/* Builds the header, and sets the layout of each tensor. */
static tsr_status plan_file(struct file_call *request, struct file_plan *plan,
                            struct error *error) {
    VEC_EACH(target, &request->targets) {
        if (!target->complete && !target->disjoint && target->by_runs)
            return error_set(error, TSR_ERROR_ARGUMENT,
                             "the sparse pieces of region \"%s\" overlap, and may not cover it; "
                             "use a partition whose pieces do not overlap",
                             target->region_name);
        if (!target->complete)
            return error_set(error, TSR_ERROR_ARGUMENT,
                             "the pieces do not cover region \"%s\", so the file would have holes",
                             target->region_name);
        VEC_EACH(tensor, &target->tensors)
            tensor->layout = (struct file_layout){.type = tensor->dtype, .shape = target->shape};
    }
    const char *extension = strrchr(request->desc.path, '.');
    bool named = extension && !strcasecmp(extension, ".safetensors");
    return named ? plan_safetensors(request, plan, error) : plan_npy(request, plan, error);
}

/* ---- The file ---- */

static tsr_status start_temp_file(const struct file_call *request, const struct file_plan *plan,
                                  struct temp_file *temp, struct error *error) {
    struct job *job = client_job(request->rt);
    if (temp_file_create(temp, job, request->desc.path, plan->file_size, error) != TSR_OK)
        return error->status;
    if (bytes_write(temp->fd, plan->header, plan->header_size, 0, error) == TSR_OK) return TSR_OK;
    temp_file_discard(temp);
    return error->status;
}

static tsr_status write_pieces(const struct file_call *request, struct save_args *save_args) {
    tsr_task_desc task = {.name = "tsr_save", .cpu = save_task, .effects = true};
    snprintf(save_args->path, sizeof save_args->path, "%s", request->desc.path);

    tsr_status status = file_call_share(request, &save_args->temp);
    if (status == TSR_OK)
        status = file_call_launch(request, task, TSR_PRIVILEGE_READ, TSR_VALUE(*save_args));
    return status != TSR_OK ? status : client_wait(request->rt, request->desc.header.site);
}

static tsr_status sync_hosts(const struct file_call *request,
                             const struct temp_file_address *temp) {
    struct error error = {.status = TSR_OK};
    if (job_describe(client_job(request->rt))->host_count == 1 || tsr_is_dry_run(request->rt))
        return TSR_OK;
    temp_file_sync(temp, &error);
    return file_call_agree(request, &error, DIGEST_EMPTY);
}

static tsr_status write_file(const struct file_call *request, const struct file_plan *plan) {
    struct error error = {.status = TSR_OK};
    struct save_args save_args = {0};
    struct temp_file temp;
    background_await(request->rt); /* the launcher tracks one temporary file at a time */
    bool owner = tsr_rank(request->rt) == 0 && !tsr_is_dry_run(request->rt) &&
                 start_temp_file(request, plan, &temp, &error) == TSR_OK;
    if (owner) save_args.temp = temp.address;
    tsr_status status = file_call_agree(
        request, &error, digest_bytes(DIGEST_EMPTY, plan->header, plan->header_size));
    if (status == TSR_OK) status = write_pieces(request, &save_args);
    if (status == TSR_OK) status = sync_hosts(request, &save_args.temp);
    if (status != TSR_OK) {
        if (owner) temp_file_discard(&temp);
        return status;
    }

    if (owner) temp_file_commit(&temp, &error);
    return file_call_agree(request, &error, DIGEST_EMPTY);
}

/* Runs and ends a call. `status` is the result of beginning it. */
static tsr_status save(struct file_call *request, tsr_status status) {
    struct file_plan plan = {0};
    struct error error;
    if (status == TSR_OK && plan_file(request, &plan, &error) != TSR_OK)
        status = file_call_refuse(request, &error);
    if (status == TSR_OK) status = client_await_all(request->rt);
    if (status == TSR_OK) status = write_file(request, &plan);
    free(plan.header);
    file_call_end(request);
    return status;
}

tsr_status(tsr_save)(tsr_target target, const tsr_file_desc *desc) {
    struct file_call request;
    return save(&request, file_call_begin_target(&request, "save", target, desc));
}

tsr_status(tsr_save_tensors)(tsr_runtime *rt, const tsr_file_desc *desc) {
    struct file_call request;
    return save(&request, file_call_begin_list(&request, "save", rt, desc));
}
