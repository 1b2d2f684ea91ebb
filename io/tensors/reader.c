/* Finds the files behind a path, and reads their headers as they are needed. */
#include "io/tensors/reader.h"

#include "base/files.h"
#include "io/tensors/model_index.h"
#include "io/tensors/npz.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define SHARD_SUFFIX ".safetensors"
#define INDEX_SUFFIX SHARD_SUFFIX ".index.json"

static tsr_status open_file(struct tensor_reader *reader, struct input_file *file, const char *path,
                            struct error *error) {
    if (input_file_open(file, path, error) != TSR_OK) return error->status;
    reader->digest = digest_bytes(reader->digest, file->header, file->header_size);
    return TSR_OK;
}

static tsr_status parse_file(struct input_file *file, struct tensor_table *table,
                             struct error *error) {
    tsr_status status = tensor_table_parse(table, file->header, file->header_size,
                                           file->identity.version.size, error);
    VEC_EACH(entry, &table->entries)
        entry->file = file;
    return status;
}

/* ---- Shards ---- */

/* Whether `path` is below the directory that has `sibling`. Both paths are canonical. */
static bool is_beside(const char *path, const char *sibling) {
    return !strncmp(path, sibling, (size_t)(strrchr(sibling, '/') + 1 - sibling));
}

/* A symbolic link must not take an index out of its folder either. But in Hugging Face's cache, the
 * index and its shards are all links into one other folder, so that folder counts too. */
static tsr_status check_inside(const struct tensor_reader *reader, const char *path,
                               struct error *error) {
    char shard[PATH_MAX], folder[PATH_MAX + 1];
    if (!realpath(path, shard) || !realpath(reader->folder, folder)) return file_errno(error);
    if (strcmp(folder, "/") != 0) stpcpy(folder + strlen(folder), "/");
    const char *index = reader->file.identity.path;
    if (is_beside(shard, folder) || (is_beside(shard, index) && is_beside(index, shard)))
        return TSR_OK;
    return file_error(error, "it is a symbolic link that leads outside the index's folder");
}

static tsr_status read_shard(struct tensor_reader *reader, struct shard *shard,
                             struct error *error) {
    char *path = memory_format("%s/%s", reader->folder, shard->name);
    bool has_index = reader->file.header;
    tsr_status status = has_index ? check_inside(reader, path, error) : TSR_OK;
    if (status == TSR_OK) status = open_file(reader, &shard->file, path, error);
    free(path);
    input_file_release_descriptor(&shard->file); /* a model may have hundreds of shards */
    if (status == TSR_OK) status = parse_file(&shard->file, &shard->table, error);
    if (status != TSR_OK || shard->table.named) return status;
    return file_error(error, "it is not a safetensors file");
}

static const struct shard *open_shard(struct tensor_reader *reader, const char *name,
                                      struct error *error) {
    VEC_EACH(known, &reader->shards)
        if (!strcmp((*known)->name, name)) return *known;
    struct shard *shard = NEW(struct shard);
    shard->name = memory_string(name);
    shard->file.fd = -1;
    VEC_PUSH(&reader->shards, shard);
    if (read_shard(reader, shard, error) == TSR_OK) return shard;
    error_prefix(error, "shard %s: ", quoted(name).text);
    return NULL;
}

/* ---- Opening ---- */

static tsr_status open_one_file(struct tensor_reader *reader, const char *path,
                                struct error *error) {
    struct input_file *file = &reader->file;
    if (open_file(reader, file, path, error) != TSR_OK) return error->status;
    if (file->kind == INPUT_NPZ)
        return npz_open(&reader->npz, file->fd, file->identity.version.size, &reader->table, error);
    if (file->kind == INPUT_TENSORS) return parse_file(file, &reader->table, error);

    const char *slash = strrchr(path, '/');
    if (!reader->folder)
        reader->folder =
            slash ? memory_format("%.*s/", (int)(slash - path), path) : memory_string(".");
    return model_index_parse(&reader->table, file->header, file->header_size, error);
}

static tsr_status open_in_folder(struct tensor_reader *reader, const char *name,
                                 struct error *error) {
    char *path = memory_format("%s/%s", reader->folder, name);
    tsr_status status = open_one_file(reader, path, error);
    free(path);
    return status == TSR_OK ? TSR_OK : error_prefix(error, "%s: ", quoted(name).text);
}

static int is_model_file(const struct dirent *entry) {
    const char *name = entry->d_name;
    return *name != '.' && (ends_with(name, SHARD_SUFFIX) || ends_with(name, INDEX_SUFFIX));
}

/* Unlike alphasort, this does not depend on a rank's locale. */
static int by_bytes(const struct dirent **a, const struct dirent **b) {
    return strcmp((*a)->d_name, (*b)->d_name);
}

static tsr_status open_model(struct tensor_reader *reader, struct dirent **files, int count,
                             struct error *error) {
    static const char *const usual[] = {"model" INDEX_SUFFIX, "model" SHARD_SUFFIX};
    for (size_t u = 0; u < COUNT_OF(usual); u++)
        for (int f = 0; f < count; f++)
            if (!strcmp(files[f]->d_name, usual[u])) return open_in_folder(reader, usual[u], error);

    const char *index = NULL;
    for (int f = 0; f < count; f++) {
        if (!ends_with(files[f]->d_name, INDEX_SUFFIX)) continue;
        if (index)
            return file_error(error, "it has the indexes %s and %s; give the path of one",
                              quoted(index).text, quoted(files[f]->d_name).text);
        index = files[f]->d_name;
    }
    if (index) return open_in_folder(reader, index, error);
    if (!count)
        return file_error(error, "it is a directory with no " SHARD_SUFFIX " file or index");

    reader->table.named = true;
    for (int f = 0; f < count; f++) {
        const struct shard *shard = open_shard(reader, files[f]->d_name, error);
        if (!shard) return error->status;
        VEC_EACH(entry, &shard->table.entries)
            VEC_PUSH(&reader->table.entries, *entry);
    }
    if (tensor_table_sort(&reader->table, error) == TSR_OK) return TSR_OK;
    error_append(error, ", and no index to choose between its files; give the path of one");
    return error->status;
}

tsr_status reader_open(struct tensor_reader *reader, const char *path, struct error *error) {
    *reader = (struct tensor_reader){.file.fd = -1, .unpacked.fd = -1};
    struct stat file;
    if (stat(path, &file) != 0 || !S_ISDIR(file.st_mode)) return open_one_file(reader, path, error);

    struct dirent **files;
    reader->folder = memory_string(path);
    hold_standard_descriptors();
    int count = scandir(path, &files, is_model_file, by_bytes);
    if (count < 0) return file_errno(error);
    tsr_status status = open_model(reader, files, count, error);
    for (int f = 0; f < count; f++)
        free(files[f]);
    free(files);
    return status;
}

void reader_close(struct tensor_reader *reader) {
    tensor_table_free(&reader->table);
    npz_close(reader->npz);
    VEC_EACH(shard, &reader->shards) {
        tensor_table_free(&(*shard)->table);
        input_file_close(&(*shard)->file);
        free((*shard)->name);
        free(*shard);
    }
    VEC_FREE(&reader->shards);
    input_file_close(&reader->unpacked);
    input_file_close(&reader->file);
    free(reader->folder);
}

/* ---- Tensors ---- */

static tsr_status complete_entry(struct tensor_reader *reader, struct tensor_entry *entry,
                                 struct error *error) {
    if (entry->file) return TSR_OK;
    if (reader->npz) {
        if (npz_read_header(reader->npz, entry, error) != TSR_OK)
            return error_prefix(error, "array %s: ", quoted(entry->name).text);
        entry->file = &reader->file;
        reader->digest = digest_add(reader->digest, entry->member.checksum);
        return TSR_OK;
    }
    const struct shard *shard = open_shard(reader, entry->shard, error);
    if (!shard) return error->status;
    const struct tensor_entry *found = tensor_table_lookup(&shard->table, entry->name);
    if (!found)
        return file_error(error, "the index puts tensor %s in shard %s, which does not have it",
                          quoted(entry->name).text, quoted(entry->shard).text);
    *entry = *found;
    return TSR_OK;
}

struct tensor_entry *reader_find(struct tensor_reader *reader, const char *name,
                                 struct error *error) {
    struct tensor_entry *entry = tensor_table_select(&reader->table, name, error);
    if (!entry || complete_entry(reader, entry, error) != TSR_OK) return NULL;
    return tensor_entry_check(entry, error) == TSR_OK ? entry : NULL;
}

tsr_status reader_read_all(struct tensor_reader *reader, struct error *error) {
    VEC_EACH(entry, &reader->table.entries)
        if (complete_entry(reader, entry, reader->npz ? &(struct error){0} : error) != TSR_OK &&
            !reader->npz)
            return error->status;
    if (reader->shards.count)
        VEC_EACH(item, &reader->shards.at[0]->table.metadata)
            VEC_PUSH(&reader->table.metadata, *item);
    return TSR_OK;
}

/* ---- Compressed arrays ---- */

static tsr_status create_unpacked(struct tensor_reader *reader, struct error *error) {
    const char *folder = getenv("TMPDIR");
    if (!folder || !*folder) folder = P_tmpdir;
    char *path = memory_format("%s/tessera-XXXXXX", folder);
    hold_standard_descriptors();
    int fd = reader->unpacked.fd = mkostemp(path, O_CLOEXEC);
    if (fd >= 0)
        unlink(path);
    else
        (void)file_error(error, "cannot unpack it in %.1024s: %s", folder, strerror(errno));
    free(path);
    reader->unpacked.identity = reader->file.identity;
    reader->unpacked.identity.private_copy = fd;
    return fd >= 0 ? TSR_OK : error->status;
}

tsr_status reader_unpack(struct tensor_reader *reader, struct tensor_entry *entry,
                         struct error *error) {
    if (!entry->member.is_compressed || entry->file == &reader->unpacked) return TSR_OK;
    struct rlimit limit; /* exceeding it would raise SIGXFSZ */
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 &&
        (rlim_t)reader->unpacked_size + (rlim_t)entry->layout.end > limit.rlim_cur)
        return file_error(error, "it unpacks to more than `ulimit -f` allows");
    if (reader->unpacked.fd < 0 && create_unpacked(reader, error) != TSR_OK) return error->status;
    if (npz_unpack(reader->npz, entry, reader->unpacked.fd, reader->unpacked_size, error) != TSR_OK)
        return error_prefix(error, "array %s: ", quoted(entry->name).text);
    entry->file = &reader->unpacked;
    reader->unpacked_size = entry->layout.end;
    return TSR_OK;
}

static void close_unpacked(void *descriptor, bool failed) {
    (void)failed;
    close(*(int *)descriptor);
    free(descriptor);
}

tsr_status reader_load(struct tensor_reader *reader, const struct file_call *request) {
    tsr_status status = input_file_load(request, "tsr_load");
    int *fd = &reader->unpacked.fd;
    if (*fd >= 0) client_after_all(request->rt, close_unpacked, memory_clone(fd, sizeof *fd));
    *fd = -1;
    return status;
}
