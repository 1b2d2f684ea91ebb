/* Opens a file and reads its header, and launches the tasks that load its pieces. */
#include "io/tensors/input_file.h"

#include "base/files.h"
#include "io/tensors/piece_io.h"

#include <fcntl.h>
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

static tsr_status read_header(struct input_file *file, struct error *error) {
    char prefix[FILE_PREFIX];
    int64_t file_size = file->identity.version.size;
    size_t count = (size_t)min64(file_size, sizeof prefix), header_size;
    if (bytes_read(file->fd, prefix, count, 0, error) != TSR_OK ||
        tensor_table_header_size(prefix, count, &header_size, error) != TSR_OK)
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

void input_file_close(struct input_file *file) {
    if (file->fd >= 0) close(file->fd);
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

static tsr_status read_piece(tsr_call *call, const struct file_identity *identity,
                             struct error *error) {
    int fd = open_to_read(identity->path);
    if (fd < 0) return file_errno(error);
    tsr_status status = piece_task_read(call, (const struct piece_args *)(identity + 1), fd, error);
    /* The check comes last, so that it also detects a change during the reads. */
    if (status == TSR_OK) status = check_unchanged(fd, identity, error);
    close(fd);
    return status;
}

/* The task has no `.effects`, so that pieces load in parallel. That is safe because the file's
 * version determines the result. */
static tsr_status load_task(tsr_call *call) {
    const struct file_identity *identity = tsr_call_args(call);
    struct error error;
    if (piece_task_is_empty(call) || read_piece(call, identity, &error) == TSR_OK) return TSR_OK;
    return tsr_call_fail(call, "cannot load %s: %s", identity->path, error.text);
}

tsr_status input_file_load(const struct file_identity *identity, const struct file_call *request,
                           const char *task_name) {
    return file_call_launch(request, (tsr_task_desc){.name = task_name, .cpu = load_task},
                            TSR_PRIVILEGE_WRITE, TSR_VALUE(*identity));
}
