/* tsr_file_describe and tsr_load.
 *
 * Every rank reads the header during the call, and they agree on it. The data is read later, by a
 * task for each piece, which refuses a file that is no longer the one whose header was read. */
#include "runtime/storage/file_call.h"
#include "runtime/storage/npy.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

/* Tells one state of a file from another, on one host. */
struct stamp {
    int64_t inode, size, seconds, nanoseconds;
};

/* The arguments of the task. */
struct source {
    struct layout layout;
    struct stamp stamp;
    tsr_coords origin;
    char path[PATH_MAX]; /* absolute, in case the program changes directory */
};

static tsr_status take_stamp(int fd, struct stamp *stamp, struct error *error) {
    struct stat file;
    if (fstat(fd, &file) != 0) return file_errno(error);
    if (S_ISDIR(file.st_mode)) return file_error(error, "it is a directory");
    if (!S_ISREG(file.st_mode)) return file_error(error, "it is not a regular file");
    *stamp = (struct stamp){(int64_t)file.st_ino, file.st_size, file.st_mtim.tv_sec,
                            file.st_mtim.tv_nsec};
    return TSR_OK;
}

/* Does not wait for a writer if it is a pipe. */
static int open_to_read(const char *path) {
    return open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
}

/* ---- The header ---- */

static tsr_status read_header(int fd, int64_t file_size, struct layout *layout,
                              struct error *error) {
    char prefix[NPY_PREFIX];
    size_t count = (size_t)min64(file_size, sizeof prefix), header_size;
    if (bytes_read(fd, prefix, count, 0, error) != TSR_OK ||
        npy_header_size(prefix, count, &header_size, error) != TSR_OK)
        return error->status;

    count = (size_t)min64(file_size, (int64_t)header_size);
    char *header = NEW_ARRAY(char, count);
    tsr_status status = bytes_read(fd, header, count, 0, error);
    if (status == TSR_OK) status = npy_parse(header, count, layout, error);
    free(header);

    if (status == TSR_OK && file_size < layout->end)
        return file_error(error,
                          "it is truncated: it has %" PRId64 " bytes, and %s of %s needs %" PRId64,
                          file_size, coords_text(&layout->shape).text,
                          stored_types[layout->type].name, layout->end);
    return status;
}

static tsr_status inspect(const char *path, struct source *source, struct error *error) {
    int fd = open_to_read(path);
    if (fd < 0) return file_errno(error);
    tsr_status status = take_stamp(fd, &source->stamp, error);
    if (status == TSR_OK) status = read_header(fd, source->stamp.size, &source->layout, error);
    if (status == TSR_OK && !realpath(path, source->path)) status = file_errno(error);
    close(fd);
    return status;
}

static struct digest digest_layout(const struct layout *layout) {
    int64_t facts[] = {layout->type, layout->swapped, layout->column_major, layout->offset,
                       layout->shape.count};
    struct digest digest = digest_bytes(DIGEST_EMPTY, facts, sizeof facts);
    return digest_bytes(digest, layout->shape.at, sizeof layout->shape.at);
}

static tsr_status inspect_on_all_ranks(const struct file_call *request, struct source *source) {
    struct error error = {.status = TSR_OK};
    *source = (struct source){.origin = request->origin};
    inspect(request->desc.path, source, &error);
    return file_call_agree(request, &error, digest_layout(&source->layout));
}

tsr_status(tsr_file_describe)(tsr_runtime *rt, tsr_dtype *dtype, tsr_coords *shape,
                              const tsr_file_desc *desc) {
    struct file_call request;
    struct source source;
    tsr_status status = file_call_begin(&request, "read", rt, desc);
    if (status == TSR_OK) status = inspect_on_all_ranks(&request, &source);
    if (dtype) *dtype = status == TSR_OK ? stored_types[source.layout.type].dtype : 0;
    if (shape) *shape = status == TSR_OK ? source.layout.shape : (tsr_coords){0};
    return status;
}

/* ---- The data ---- */

static tsr_status check_unchanged(int fd, const struct source *source, struct error *error) {
    struct stamp now;
    if (take_stamp(fd, &now, error) != TSR_OK) return error->status;
    if (memcmp(&now, &source->stamp, sizeof now) == 0) return TSR_OK;
    return file_error(error, "it changed before the load had ended");
}

static tsr_status read_piece(const struct source *source, struct piece *piece,
                             struct error *error) {
    piece->fd = open_to_read(source->path);
    if (piece->fd < 0) return file_errno(error);
    tsr_status status = piece_read(piece, error);
    /* Afterwards, so as to see a change during the reads too. */
    if (status == TSR_OK) status = check_unchanged(piece->fd, source, error);
    close(piece->fd);
    return status;
}

/* It has no `.effects`, so that pieces load in parallel: the stamp fixes its result. */
static tsr_status load_task(tsr_call *call) {
    const struct source *source = tsr_call_args(call);
    struct piece piece = {
        .layout = &source->layout, .origin = source->origin.at, .view = tsr_call_view(call, 0)};
    if (!piece.view.data) return TSR_OK;
    piece.buffer = tsr_call_scratch(call, PIECE_BUFFER);
    if (!piece.buffer) return TSR_ERROR_MEMORY;

    struct error error;
    if (read_piece(source, &piece, &error) == TSR_OK) return TSR_OK;
    return tsr_call_fail(call, "cannot load %s: %s", source->path, error.text);
}

static tsr_status check_fit(const struct file_call *request, const struct layout *layout,
                            struct error *error) {
    const char *name = request->info.name;
    const tsr_coords *shape = &request->shape;
    if (!request->info.disjoint)
        return error_set(error, TSR_ERROR_ARGUMENT,
                         "the pieces of region \"%s\" overlap; use a partition with no halo", name);
    if (layout->shape.count != shape->count ||
        memcmp(layout->shape.at, shape->at, (size_t)shape->count * sizeof *shape->at) != 0)
        return file_error(error, "its shape is %s, but that of region \"%s\" is %s",
                          coords_text(&layout->shape).text, name, coords_text(shape).text);
    if (!stored_converts(layout->type, request->dtype))
        return file_error(error,
                          "region \"%s\" is %s, which cannot hold every %s; convert the file", name,
                          tsr_dtype_name(request->dtype), stored_types[layout->type].name);
    return TSR_OK;
}

tsr_status(tsr_load)(tsr_target target, const tsr_file_desc *desc) {
    struct file_call request;
    struct source source;
    tsr_status status = file_call_begin_target(&request, "load", target, desc);
    if (status == TSR_OK) status = inspect_on_all_ranks(&request, &source);
    if (status != TSR_OK) return status;

    struct error error;
    if (check_fit(&request, &source.layout, &error) != TSR_OK)
        return file_call_refuse(&request, &error);
    return file_call_launch(&request, (tsr_task_desc){.name = "tsr_load", .cpu = load_task},
                            TSR_PRIVILEGE_WRITE, TSR_VALUE(source));
}
