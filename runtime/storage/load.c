/* The calls that read tensor files.
 *
 * Every rank reads the header during the call, and they agree on it. The data is read later, by a
 * task for each piece, which refuses a file that is no longer the one whose header was read. */
#include "runtime/storage/file_call.h"
#include "runtime/storage/piece.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

/* Tells one state of a file from another, on one host. */
struct stamp {
    int64_t inode, size, seconds, nanoseconds;
};

/* The start of the task's arguments. */
struct source {
    struct stamp stamp;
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

static tsr_status read_header(int fd, int64_t file_size, struct catalog *catalog,
                              struct digest *digest, struct error *error) {
    char prefix[CATALOG_PREFIX];
    size_t count = (size_t)min64(file_size, sizeof prefix), header_size;
    if (bytes_read(fd, prefix, count, 0, error) != TSR_OK ||
        catalog_header_size(prefix, count, &header_size, error) != TSR_OK)
        return error->status;

    count = (size_t)min64(file_size, (int64_t)header_size);
    char *header = NEW_ARRAY(char, count);
    tsr_status status = bytes_read(fd, header, count, 0, error);
    if (status == TSR_OK) status = catalog_parse(catalog, header, count, file_size, error);
    *digest = digest_bytes(DIGEST_EMPTY, header, count);
    free(header);
    return status;
}

/* Blocks until every rank has read the same header. The catalog is to be freed either way. */
static tsr_status inspect(const struct file_call *request, struct source *source,
                          struct catalog *catalog) {
    struct error error = {.status = TSR_OK};
    struct digest digest = DIGEST_EMPTY;
    *source = (struct source){0};
    int fd = open_to_read(request->desc.path);
    if (fd < 0) (void)file_errno(&error);
    if (!error.status) take_stamp(fd, &source->stamp, &error);
    if (!error.status) read_header(fd, source->stamp.size, catalog, &digest, &error);
    if (!error.status && !realpath(request->desc.path, source->path)) (void)file_errno(&error);
    if (fd >= 0) close(fd);
    return file_call_agree(request, &error, digest);
}

tsr_status(tsr_file_describe)(tsr_runtime *rt, tsr_dtype *dtype, tsr_coords *shape,
                              const tsr_file_desc *desc) {
    struct file_call request;
    struct catalog catalog = {0};
    struct layout layout = {0};
    struct error error;
    tsr_status status = file_call_begin(&request, "read", rt, desc);
    if (status == TSR_OK) status = inspect(&request, &(struct source){0}, &catalog);
    if (status == TSR_OK && catalog_find(&catalog, request.desc.tensor, &layout, &error) != TSR_OK)
        status = file_call_refuse(&request, &error);
    if (dtype) *dtype = status == TSR_OK ? stored_types[layout.type].dtype : 0;
    if (shape) *shape = layout.shape;
    catalog_free(&catalog);
    file_call_end(&request);
    return status;
}

tsr_file_contents *(tsr_file_list)(tsr_runtime *rt, const tsr_file_desc *desc) {
    struct file_call request;
    struct catalog catalog = {0};
    tsr_status status = file_call_begin(&request, "read", rt, desc);
    if (status == TSR_OK) status = inspect(&request, &(struct source){0}, &catalog);
    tsr_file_contents *contents = status == TSR_OK ? catalog_contents(&catalog) : NULL;
    catalog_free(&catalog);
    file_call_end(&request);
    return contents;
}

/* ---- The data ---- */

static tsr_status check_unchanged(int fd, const struct source *source, struct error *error) {
    struct stamp now;
    if (take_stamp(fd, &now, error) != TSR_OK) return error->status;
    if (memcmp(&now, &source->stamp, sizeof now) == 0) return TSR_OK;
    return file_error(error, "it changed before the load had ended");
}

static tsr_status read_piece(tsr_call *call, const struct source *source, struct error *error) {
    int fd = open_to_read(source->path);
    if (fd < 0) return file_errno(error);
    tsr_status status = part_read(call, (const struct part *)(source + 1), fd, error);
    /* Afterwards, so as to see a change during the reads too. */
    if (status == TSR_OK) status = check_unchanged(fd, source, error);
    close(fd);
    return status;
}

/* It has no `.effects`, so that pieces load in parallel: the stamp fixes its result. */
static tsr_status load_task(tsr_call *call) {
    const struct source *source = tsr_call_args(call);
    struct error error;
    if (part_is_empty(call) || read_piece(call, source, &error) == TSR_OK) return TSR_OK;
    return tsr_call_fail(call, "cannot load %s: %s", source->path, error.text);
}

static tsr_status check_fit(const struct file_target *target, const struct file_tensor *tensor,
                            struct error *error) {
    const char *name = target->region_name;
    const struct layout *layout = &tensor->layout;
    const tsr_coords *shape = &target->shape;
    if (layout->shape.count != shape->count ||
        memcmp(layout->shape.at, shape->at, (size_t)shape->count * sizeof *shape->at) != 0)
        return file_error(error, "its shape is %s, but that of region \"%s\" is %s",
                          coords_text(&layout->shape).text, name, coords_text(shape).text);
    if (!stored_converts(layout->type, tensor->dtype))
        return file_error(error,
                          "region \"%s\" is %s, which cannot hold every %s; convert the file", name,
                          tsr_dtype_name(tensor->dtype), stored_types[layout->type].name);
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
    struct source source;
    struct catalog catalog = {0};
    struct error error;
    if (status == TSR_OK) status = inspect(request, &source, &catalog);
    VEC_EACH(target, &request->targets) {
        if (status == TSR_OK && find_tensors(&catalog, target, &error) != TSR_OK)
            status = file_call_refuse(request, &error);
    }
    if (status == TSR_OK)
        status = file_call_launch(request, (tsr_task_desc){.name = "tsr_load", .cpu = load_task},
                                  TSR_PRIVILEGE_WRITE, TSR_VALUE(source));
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
