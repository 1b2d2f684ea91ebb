/* Moves a task's piece to or from its tensors. A sparse piece moves as its runs, each of which is a
 * box of one row. */
#include "io/tensors/piece_task.h"

#include "io/tensors/piece_io.h"

struct piece_transfer {
    struct piece_io piece;
    tsr_elements elements;
    bool writes, may_map;
};

bool piece_task_is_empty(tsr_call *call) {
    return !tsr_call_view(call, 0).data;
}

static int64_t length_of(tsr_range run) {
    return run.hi - run.lo;
}

/* Describes one run, whose packed elements are at `data`, as a box. */
static struct piece_io piece_of_run(const struct piece_transfer *transfer, tsr_range run,
                                    char *data) {
    struct piece_io piece = transfer->piece;
    tsr_view *view = &piece.view;
    view->data = data;
    view->dims = piece.layout->shape.count;
    for (int d = 0; d < view->dims; d++) {
        view->lo[d] = tsr_coordinate(&transfer->elements, run.lo, d);
        view->hi[d] = view->lo[d] + (d == view->dims - 1 ? length_of(run) : 1);
        view->stride[d] = transfer->piece.view.stride[0];
    }
    return piece;
}

/* Returns the byte range of a run in a row-major file. */
static tsr_range bytes_of_run(const struct piece_transfer *transfer, tsr_range run) {
    const struct file_layout *layout = transfer->piece.layout;
    int64_t size = (int64_t)dtype_table[layout->type].size;
    int64_t index = 0;
    for (int d = 0; d < layout->shape.count; d++)
        index = index * layout->shape.at[d] + tsr_coordinate(&transfer->elements, run.lo, d) -
                transfer->piece.origin[d];
    int64_t first = layout->offset + index * size;
    return (tsr_range){first, first + length_of(run) * size};
}

/* Returns how many runs, starting at `first`, are close enough together for one read. `span` gets
 * their byte range. */
static int64_t gather_runs(const struct piece_transfer *transfer, int64_t first, tsr_range *span) {
    if (transfer->writes || transfer->piece.layout->column_major) return 1;
    const tsr_range *runs = transfer->elements.runs;
    *span = bytes_of_run(transfer, runs[first]);
    int64_t next = first + 1;
    for (; next < transfer->elements.run_count; next++) {
        tsr_range bytes = bytes_of_run(transfer, runs[next]);
        if (bytes.lo < span->hi || bytes.lo - span->hi > PIECE_GAP ||
            bytes.hi - span->lo > PIECE_BUFFER)
            break;
        span->hi = bytes.hi;
    }
    return next - first;
}

static tsr_status move_box(const struct piece_transfer *transfer, const struct piece_io *piece,
                           struct error *error) {
    return transfer->writes ? piece_write(piece, transfer->may_map, error)
                            : piece_read(piece, error);
}

static tsr_status move_runs(const struct piece_transfer *transfer, struct error *error) {
    const struct piece_io *whole = &transfer->piece;
    const tsr_range *runs = transfer->elements.runs;
    struct strided data = {whole->view.data, whole->view.stride[0] * whole->view.element_size};
    for (int64_t r = 0; r < transfer->elements.run_count;) {
        tsr_range span = {0};
        int64_t count = gather_runs(transfer, r, &span);
        if (count == 1) {
            struct piece_io piece = piece_of_run(transfer, runs[r], data.at);
            if (move_box(transfer, &piece, error) != TSR_OK) return error->status;
            data.at += length_of(runs[r++]) * data.step;
            continue;
        }
        if (bytes_read(whole->fd, whole->buffer, (size_t)length_of(span), span.lo, error) != TSR_OK)
            return error->status;
        for (; count > 0; count--, r++) {
            struct strided stored = {whole->buffer + (bytes_of_run(transfer, runs[r]).lo - span.lo),
                                     (int64_t)dtype_table[whole->layout->type].size};
            strided_convert(data, whole->view.dtype, stored, whole->layout, length_of(runs[r]));
            data.at += length_of(runs[r]) * data.step;
        }
    }
    return TSR_OK;
}

static tsr_status move_field(tsr_call *call, const struct piece_args *args, int f,
                             struct piece_transfer *transfer, struct error *error) {
    struct piece_io *piece = &transfer->piece;
    piece->origin = args->origin.at;
    piece->layout = &args->fields[f].layout;
    piece->view = tsr_call_field(call, 0, args->fields[f].name);
    if (!args->by_runs) return move_box(transfer, piece, error);
    transfer->elements = tsr_call_elements(call, 0);
    return move_runs(transfer, error);
}

char *piece_task_buffer(tsr_call *call, struct error *error) {
    char *buffer = tsr_call_scratch(call, PIECE_BUFFER);
    if (!buffer) error_format(error, TSR_ERROR_MEMORY, "there is no memory for a buffer");
    return buffer;
}

tsr_status piece_task_read(tsr_call *call, const struct piece_args *args, int f, int fd,
                           char *buffer, struct error *error) {
    struct piece_transfer transfer = {.piece = {.fd = fd, .buffer = buffer}};
    return move_field(call, args, f, &transfer, error);
}

tsr_status piece_task_write(tsr_call *call, const struct piece_args *args, int fd, bool may_map,
                            char *buffer, struct error *error) {
    struct piece_transfer transfer = {
        {.fd = fd, .buffer = buffer}, .writes = true, .may_map = may_map};
    for (int f = 0; f < args->field_count; f++)
        if (move_field(call, args, f, &transfer, error) != TSR_OK) return error->status;
    return TSR_OK;
}
