/* tsr_restore. Each rank first reads an equal share of the file, and the ranks verify its
 * checksums. The file is then loaded by the same tasks as in tsr_load, which fail if it has changed
 * since. */
#include "io/checkpoints/checkpoint.h"
#include "io/checkpoints/checkpoint_call.h"
#include "io/checkpoints/checksum.h"
#include "io/checkpoints/ragged_items.h"
#include "io/checkpoints/verify.h"

#include <inttypes.h>

struct restore {
    tsr_restore_desc desc;
    struct checkpoint_call checkpoint;
    struct ragged_items ragged;
    struct input_file file;
    struct manifest manifest;
    void *state; /* a private copy, until the restore succeeds */
};

/* ---- The header ---- */

/* Refuses a file that some ranks can see and others cannot. */
static tsr_status agree_on_presence(const struct file_call *request, bool missing) {
    struct error error;
    struct job_part *parts = job_all_gather(client_job(request->rt), "", missing, &error);
    if (!parts) return file_call_refuse(request, &error);
    int other = 1;
    while (other < tsr_rank_count(request->rt) && parts[other].size == parts[0].size)
        other++;
    int missing_on = parts[0].size ? 0 : other;
    free(parts);
    if (other == tsr_rank_count(request->rt)) return TSR_OK;
    (void)file_error(&error,
                     "rank %d sees it and rank %d does not; all ranks must share the directory",
                     other - missing_on, missing_on);
    return file_call_refuse(request, &error);
}

static tsr_status read_manifest(struct restore *restore) {
    const struct file_call *request = &restore->checkpoint.call;
    struct input_file *file = &restore->file;
    struct error error = {.status = TSR_OK};
    if (input_file_open(file, restore->desc.path, &error) == TSR_OK)
        manifest_parse(&restore->manifest, file->header, file->header_size,
                       file->identity.version.size, &error);
    tsr_status status =
        file_call_agree(request, file->missing ? &(struct error){0} : &error, DIGEST_EMPTY);
    if (status == TSR_OK) status = agree_on_presence(request, file->missing);
    if (status != TSR_OK || (file->missing && restore->desc.found)) return status;
    return file_call_agree(request, &error,
                           digest_bytes(DIGEST_EMPTY, file->header, file->header_size));
}

static tsr_status place_tensor(const struct tensor_table *table, const struct file_target *target,
                               struct file_tensor *tensor, struct error *error) {
    const struct tensor_entry *entry = tensor_table_select(table, tensor->name, error);
    if (!entry) return error->status;
    const struct file_layout *saved = &entry->layout;
    struct file_layout wanted = layout_in_header(&tensor->layout);
    size_t dims = (size_t)wanted.shape.count;
    if (saved->type != wanted.type || entry->dims != dims ||
        memcmp(saved->shape.at, wanted.shape.at, dims * sizeof *wanted.shape.at) != 0)
        return file_error(error, "its tensor %s is %s of %s, but region \"%s\" needs %s of %s",
                          quoted(tensor->name).text, coords_text(&saved->shape).text,
                          dtype_table[saved->type].name, target->region_name,
                          coords_text(&wanted.shape).text, dtype_table[wanted.type].name);
    tensor->layout.offset = saved->offset;
    tensor->layout.end = saved->end;
    return TSR_OK;
}

static tsr_status check_fit(struct restore *restore, struct error *error) {
    VEC_EACH(target, &restore->checkpoint.call.targets) {
        VEC_EACH(tensor, &target->tensors) {
            tensor->identity = &restore->file.identity;
            if (place_tensor(&restore->manifest.table, target, tensor, error) != TSR_OK)
                return error->status;
        }
    }
    const struct file_layout *state = &restore->manifest.state->layout;
    int64_t size = state->end - state->offset;
    if (!restore->desc.state || restore->desc.state_size == (size_t)size) return TSR_OK;
    return file_error(error, "its state has %" PRId64 " byte%s, but .state_size is %zu", size,
                      plural(size), restore->desc.state_size);
}

/* ---- The data ---- */

static tsr_status read_state(struct restore *restore, struct error *error) {
    const struct tensor_entry *entry = restore->manifest.state;
    size_t size = restore->desc.state_size;
    if (!restore->desc.state || !size) return TSR_OK;
    restore->state = memory_resize(NULL, size, 1);
    if (bytes_read(restore->file.fd, restore->state, size, entry->layout.offset, error) != TSR_OK)
        return error->status;
    return verify_sum(&restore->manifest, entry, checksum_bytes(restore->state, size), error);
}

/* A dry run reads only the state, because the program's control flow depends on it. */
static tsr_status verify(struct restore *restore) {
    const struct file_call *request = &restore->checkpoint.call;
    struct error error = {.status = TSR_OK};
    if (check_fit(restore, &error) == TSR_OK) read_state(restore, &error);
    tsr_status status = file_call_agree(request, &error, DIGEST_EMPTY);
    return status != TSR_OK ? status : verify_all(request, &restore->file, &restore->manifest);
}

static tsr_status load(struct restore *restore) {
    const struct file_call *request = &restore->checkpoint.call;
    const tsr_restore_desc *desc = &restore->desc;
    tsr_status status = client_await_all(request->rt) ?: read_manifest(restore);
    if (status != TSR_OK || restore->file.missing) return status;

    status = verify(restore);
    if (status == TSR_OK) status = input_file_load(request, "tsr_restore");
    if (status == TSR_OK) status = ragged_items_put_back(&restore->ragged);
    if (status == TSR_OK) status = client_wait(request->rt, desc->header.site);
    if (status != TSR_OK) return status;
    if (restore->state) memcpy(desc->state, restore->state, desc->state_size);
    if (desc->found) *desc->found = true;
    return TSR_OK;
}

tsr_status(tsr_restore)(tsr_runtime *rt, const tsr_restore_desc *given) {
    /* This is set first, so that it is defined even if the call fails. */
    size_t reach = offsetof(tsr_restore_desc, found) + sizeof given->found;
    if (given && given->header.size >= reach && given->found) *given->found = false;

    struct restore restore = {.file.fd = -1};
    const tsr_restore_desc *desc = &restore.desc;
    tsr_status status = API_BEGIN(rt, given, &restore.desc);
    bool missing = false;
    if (status == TSR_OK)
        status = ragged_items_for_restore(&restore.ragged, rt, &restore.desc, &missing);
    if (status != TSR_OK || missing) {
        ragged_items_free(&restore.ragged);
        return status;
    }

    status =
        checkpoint_call_begin(&restore.checkpoint, "restore", rt,
                              (tsr_file_desc){desc->header, desc->path, .tensors = desc->tensors});
    if (status == TSR_OK && desc->state_size && !desc->state) {
        struct error error;
        error_format(&error, TSR_ERROR_ARGUMENT, ".state is NULL, but .state_size is not 0");
        status = file_call_refuse(&restore.checkpoint.call, &error);
    }
    if (status == TSR_OK) {
        checkpoint_await(rt, desc->path);
        status = load(&restore);
    }
    free(restore.state);
    manifest_free(&restore.manifest);
    input_file_close(&restore.file);
    checkpoint_call_end(&restore.checkpoint);
    ragged_items_free(&restore.ragged);
    return status;
}
