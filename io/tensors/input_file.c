/* Opens a file and reads its header, and launches the tasks that load its pieces. */
#include "io/tensors/input_file.h"

#include "base/files.h"
#include "io/tensors/model_index.h"
#include "io/tensors/npz.h"
#include "io/tensors/piece_io.h"
#include "io/tensors/safetensors.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

static tsr_status read_version(int fd, struct file_version *version, struct error *error) {
    struct stat file;
    if (fstat(fd, &file) != 0) return file_errno(error);
    if (S_ISDIR(file.st_mode)) return file_error(error, "it is a directory");
    if (!S_ISREG(file.st_mode)) return file_error(error, "it is not a regular file");
    *version = (struct file_version){(int64_t)file.st_ino, file.st_size, file.st_mtim.tv_sec,
                                     file.st_mtim.tv_nsec};
    return TSR_OK;
}

/* O_NONBLOCK keeps a named pipe from waiting for a writer. */
static int open_to_read(const char *path) {
    hold_standard_descriptors();
    return open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
}

/* ---- The header ---- */

/* Sets the file's kind. Safetensors is tested first, because its length field could spell any other
 * magic string. */
static tsr_status find_header_size(struct input_file *file, const char *prefix, size_t count,
                                   size_t *size, struct error *error) {
    int64_t file_size = file->identity.version.size;
    if (safetensors_starts(prefix, count) ||
        !(npz_starts(prefix, count) || model_index_starts(prefix, count)))
        return tensor_table_header_size(prefix, count, size, error);
    file->kind = npz_starts(prefix, count) ? INPUT_NPZ : INPUT_INDEX;
    *size = file->kind == INPUT_NPZ ? count : (size_t)file_size;
    if (*size <= MODEL_INDEX_MAX_SIZE) return TSR_OK;
    return file_error(error, "it is JSON of %" PRId64 " bytes, and the limit for an index is %d",
                      file_size, MODEL_INDEX_MAX_SIZE);
}

static tsr_status read_header(struct input_file *file, struct error *error) {
    char prefix[FILE_PREFIX];
    int64_t file_size = file->identity.version.size;
    size_t count = (size_t)min64(file_size, sizeof prefix), header_size;
    if (bytes_read(file->fd, prefix, count, 0, error) != TSR_OK ||
        find_header_size(file, prefix, count, &header_size, error) != TSR_OK)
        return error->status;

    file->header_size = (size_t)min64(file_size, (int64_t)header_size);
    file->header = NEW_ARRAY(char, file->header_size);
    return bytes_read(file->fd, file->header, file->header_size, 0, error);
}

tsr_status input_file_open(struct input_file *file, const char *path, struct error *error) {
    memset(file, 0, sizeof *file);
    file->fd = open_to_read(path);
    if (file->fd < 0 && errno == ENOENT) {
        if (resolve_destination(file->identity.path, path, error) != TSR_OK) return error->status;
        file->missing = true;
        return file_error(error, "%s", strerror(ENOENT));
    }
    if (file->fd < 0 || !realpath(path, file->identity.path)) return file_errno(error);
    if (read_version(file->fd, &file->identity.version, error) != TSR_OK) return error->status;
    return read_header(file, error);
}

void input_file_release_descriptor(struct input_file *file) {
    if (file->fd >= 0) close(file->fd);
    file->fd = -1;
}

tsr_status input_file_reopen(struct input_file *file, struct error *error) {
    if (file->fd < 0) file->fd = open_to_read(file->identity.path);
    return file->fd < 0 ? file_errno(error) : TSR_OK;
}

void input_file_close(struct input_file *file) {
    input_file_release_descriptor(file);
    free(file->header);
}

/* ---- The data ---- */

static tsr_status check_unchanged(int fd, const struct file_identity *identity,
                                  struct error *error) {
    struct file_version now;
    if (read_version(fd, &now, error) != TSR_OK) return error->status;
    if (memcmp(&now, &identity->version, sizeof now) == 0) return TSR_OK;
    return file_error(error, "it changed before the load had ended");
}

static tsr_status read_field(tsr_call *call, int f, const struct file_identity *identity,
                             char *buffer, struct error *error) {
    const struct piece_args *args = tsr_call_args(call);
    if (identity->private_copy)
        return piece_task_read(call, args, f, identity->private_copy, buffer, error);
    int fd = open_to_read(identity->path);
    if (fd < 0) return file_errno(error);
    tsr_status status = piece_task_read(call, args, f, fd, buffer, error);
    /* The check comes last, so that it also detects a change during the reads. */
    if (status == TSR_OK) status = check_unchanged(fd, identity, error);
    close(fd);
    return status;
}

/* The task has no `.effects`, so that pieces load in parallel. That is safe because the file's
 * version determines the result. */
static tsr_status load_task(tsr_call *call) {
    const struct piece_args *args = tsr_call_args(call);
    const struct file_identity *files = (const void *)(args->fields + args->field_count);
    struct error error;
    if (piece_task_is_empty(call)) return TSR_OK;
    char *buffer = piece_task_buffer(call, &error);
    for (int f = 0; f < args->field_count; f++)
        if (!buffer || read_field(call, f, &files[f], buffer, &error) != TSR_OK)
            return tsr_call_fail(call, "cannot load %s: %s", files[f].path, error.text);
    return TSR_OK;
}

tsr_status input_file_load(const struct file_call *request, const char *task_name) {
    return file_call_launch(request, (tsr_task_desc){.name = task_name, .cpu = load_task},
                            TSR_PRIVILEGE_WRITE, (tsr_value){0});
}
