/* tsr_save.
 *
 * Rank 0 makes a draft and writes the header, a task for each piece writes that piece, and rank 0
 * puts the draft in place once all launched work has ended well on every rank. By then every
 * earlier load has ended too, so a program may save over a file that it has just loaded. */
#include "runtime/storage/draft.h"
#include "runtime/storage/file_call.h"
#include "runtime/storage/npy.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

/* The arguments of the task. */
struct sink {
    struct layout layout;
    tsr_coords origin;
    bool one_host;
    struct draft_address draft;
    char path[PATH_MAX]; /* for messages */
};

static tsr_status write_piece(const struct sink *sink, struct piece *piece, struct error *error) {
    piece->fd = open(sink->draft.path, O_RDWR | O_CLOEXEC);
    if (piece->fd < 0)
        return file_error(error, "%s: %s (every rank must see the same directory)",
                          sink->draft.path, strerror(errno));
    tsr_status status = piece_write(piece, sink->one_host && sink->draft.reserved, error);
    /* A network file system sends the data now, and may only now find the disk full. */
    if (close(piece->fd) != 0 && status == TSR_OK) status = file_errno(error);
    return status;
}

static tsr_status save_task(tsr_call *call) {
    const struct sink *sink = tsr_call_args(call);
    struct piece piece = {
        .layout = &sink->layout, .origin = sink->origin.at, .view = tsr_call_view(call, 0)};
    if (!piece.view.data) return TSR_OK;
    piece.buffer = tsr_call_scratch(call, PIECE_BUFFER);
    if (!piece.buffer) return TSR_ERROR_MEMORY;

    struct error error;
    if (write_piece(sink, &piece, &error) == TSR_OK) return TSR_OK;
    return tsr_call_fail(call, "cannot save %s: %s", sink->path, error.text);
}

static tsr_status plan_file(const struct file_call *request, struct layout *layout,
                            struct npy_header *header, struct error *error) {
    *layout = (struct layout){.type = stored_from_dtype(request->dtype), .shape = request->shape};
    if (layout->type == STORED_COUNT)
        return error_set(error, TSR_ERROR_ARGUMENT,
                         "region \"%s\" is %s, which .npy does not have; copy it to an f32 region",
                         request->info.name, tsr_dtype_name(request->dtype));
    *header = npy_format(layout->type, &layout->shape);
    layout->offset = (int64_t)header->size;
    if (layout_measure(layout)) return TSR_OK;
    return file_error(error, "region \"%s\" is too large for any file", request->info.name);
}

static tsr_status start_draft(const struct file_call *request, const struct layout *layout,
                              const struct npy_header *header, struct draft *draft,
                              struct error *error) {
    struct job *job = client_job(request->info.rt);
    if (draft_create(draft, job, request->desc.path, layout->end, error) != TSR_OK)
        return error->status;
    if (bytes_write(draft->fd, header->bytes, header->size, 0, error) == TSR_OK) return TSR_OK;
    draft_discard(draft);
    return error->status;
}

/* Gives every rank the address that rank 0 has. */
static tsr_status share_address(const struct file_call *request, struct draft_address *address) {
    tsr_runtime *rt = request->info.rt;
    size_t used = offsetof(struct draft_address, path) + strlen(address->path) + 1;
    struct error error;
    struct job_part *parts =
        job_all_gather(client_job(rt), address, tsr_rank(rt) == 0 ? used : 0, &error);
    if (!parts) return file_call_refuse(request, &error);
    memcpy(address, parts[0].data, parts[0].size);
    free(parts);
    return TSR_OK;
}

static tsr_status write_pieces(const struct file_call *request, struct sink *sink) {
    tsr_task_desc task = {.name = "tsr_save", .cpu = save_task, .effects = true};
    sink->origin = request->origin;
    sink->one_host = job_describe(client_job(request->info.rt))->host_count == 1;
    snprintf(sink->path, sizeof sink->path, "%s", request->desc.path);

    tsr_status status = share_address(request, &sink->draft);
    if (status == TSR_OK)
        status = file_call_launch(request, task, TSR_PRIVILEGE_READ, TSR_VALUE(*sink));
    return status != TSR_OK ? status : (tsr_wait)(request->info.rt, request->desc.header.site);
}

tsr_status(tsr_save)(tsr_target target, const tsr_file_desc *desc) {
    struct file_call request;
    tsr_status status = file_call_begin_target(&request, "save", target, desc);
    if (status != TSR_OK) return status;

    struct error error = {.status = TSR_OK};
    struct sink sink = {0};
    struct npy_header header;
    if (plan_file(&request, &sink.layout, &header, &error) != TSR_OK)
        return file_call_refuse(&request, &error);

    struct draft draft;
    bool owner = tsr_rank(request.info.rt) == 0 &&
                 start_draft(&request, &sink.layout, &header, &draft, &error) == TSR_OK;
    if (owner) sink.draft = draft.address;
    status = file_call_agree(&request, &error, DIGEST_EMPTY);
    if (status == TSR_OK) status = write_pieces(&request, &sink);
    if (status != TSR_OK) {
        if (owner) draft_discard(&draft);
        return status;
    }

    if (owner) draft_commit(&draft, &error);
    return file_call_agree(&request, &error, DIGEST_EMPTY);
}
