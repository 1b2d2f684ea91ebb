/* Reads .npz archives with libzip. The bytes may be anything at all. */
#include "io/tensors/npz.h"

#include "base/library.h"
#include "io/tensors/npy.h"
#include "io/tensors/piece_io.h"

#include <inttypes.h>
#include <zip.h>

#define SUFFIX ".npy"

/* libzip is loaded at first use, since it brings in libcrypto, which slows every start. */
#define ZIP_CALLS(X)                                                                               \
    X(zip_discard)                                                                                 \
    X(zip_error_code_zip)                                                                          \
    X(zip_error_fini)                                                                              \
    X(zip_error_init)                                                                              \
    X(zip_error_set)                                                                               \
    X(zip_error_strerror)                                                                          \
    X(zip_error_to_data)                                                                           \
    X(zip_fclose)                                                                                  \
    X(zip_file_get_error)                                                                          \
    X(zip_fopen_index)                                                                             \
    X(zip_fread)                                                                                   \
    X(zip_get_error)                                                                               \
    X(zip_get_name)                                                                                \
    X(zip_get_num_entries)                                                                         \
    X(zip_open_from_source)                                                                        \
    X(zip_source_free)                                                                             \
    X(zip_source_function_create)                                                                  \
    X(zip_source_seek_compute_offset)                                                              \
    X(zip_stat_index)
#define ZIP_FIELD(name) __typeof__(name) *name;
#define ZIP_NAME(name) #name,
#define ZIP_ADDRESS(name) name,

struct libzip {
    ZIP_CALLS(ZIP_FIELD)
};

struct npz {
    struct libzip lib;
    zip_t *zip;
    VEC(char *) names;

    /* The file as libzip reads it. */
    int fd;
    int64_t size, position;
    int64_t last_read; /* where the latest read began */
    zip_error_t failure;
};

bool npz_starts(const void *bytes, size_t count) {
    return count >= 4 && (!memcmp(bytes, "PK\3\4", 4) || !memcmp(bytes, "PK\5\6", 4));
}

/* libzip has no call that says where a member's data is. So it reads through this callback, which
 * sees where the reads go. */
static zip_int64_t serve(void *context, void *data, zip_uint64_t size, zip_source_cmd_t command) {
    struct npz *npz = context;
    switch (command) {
    case ZIP_SOURCE_SUPPORTS:
        return ZIP_SOURCE_SUPPORTS_SEEKABLE;
    case ZIP_SOURCE_STAT:
        ((zip_stat_t *)data)->size = (zip_uint64_t)npz->size;
        ((zip_stat_t *)data)->valid |= ZIP_STAT_SIZE;
        return sizeof(zip_stat_t);
    case ZIP_SOURCE_READ: {
        int64_t count = min64((int64_t)size, npz->size - npz->position);
        if (bytes_read(npz->fd, data, (size_t)count, npz->position, &(struct error){0}) != TSR_OK) {
            npz->lib.zip_error_set(&npz->failure, ZIP_ER_READ, errno);
            return -1;
        }
        npz->last_read = npz->position;
        npz->position += count;
        return count;
    }
    case ZIP_SOURCE_SEEK: {
        int64_t position = npz->lib.zip_source_seek_compute_offset(
            (zip_uint64_t)npz->position, (zip_uint64_t)npz->size, data, size, &npz->failure);
        if (position < 0) return -1;
        npz->position = position;
        return 0;
    }
    case ZIP_SOURCE_TELL:
        return npz->position;
    case ZIP_SOURCE_ERROR:
        return npz->lib.zip_error_to_data(&npz->failure, data, size);
    default: /* opening, closing and freeing */
        return 0;
    }
}

static tsr_status zip_failure(const struct npz *npz, zip_error_t *failure, struct error *error) {
    if (npz->lib.zip_error_code_zip(failure) == ZIP_ER_NOZIP)
        return file_error(error, "it is truncated or damaged: the zip archive has no directory");
    return file_error(error, "the zip archive cannot be read: %s",
                      npz->lib.zip_error_strerror(failure));
}

static tsr_status list_members(struct npz *npz, struct tensor_table *table, struct error *error) {
    int64_t count = npz->lib.zip_get_num_entries(npz->zip, 0);
    for (int64_t m = 0; m < count; m++) {
        const char *name = npz->lib.zip_get_name(npz->zip, (zip_uint64_t)m, 0);
        if (!name) return zip_failure(npz, npz->lib.zip_get_error(npz->zip), error);
        if (!ends_with(name, SUFFIX)) continue;
        char *stem = memory_format("%.*s", (int)(strlen(name) - strlen(SUFFIX)), name);
        VEC_PUSH(&npz->names, stem);
        VEC_PUSH(&table->entries, (struct tensor_entry){.name = stem, .member.number = m});
    }
    if (count && !table->entries.count)
        return file_error(error, "it is a zip archive with no .npy arrays, such as PyTorch's .pt "
                                 "and .bin; save its tensors as safetensors");
    return tensor_table_sort(table, error);
}

static tsr_status load_libzip(struct libzip *lib, struct error *error) {
#ifdef LIBZIP_IS_LINKED
    (void)error;
    *lib = (struct libzip){ZIP_CALLS(ZIP_ADDRESS)};
    return TSR_OK;
#else
    /* Debian 12 and Ubuntu 24.04 give the soname 4 to the interface that is 5 elsewhere. */
    static const char *const names[] = {ZIP_CALLS(ZIP_NAME) NULL};
    if (library_load("libzip.so.5", names, lib, &(struct error){0}) == TSR_OK ||
        library_load("libzip.so.4", names, lib, error) == TSR_OK)
        return TSR_OK;
    return error_prefix(error, "a .npz file needs libzip, which cannot be loaded: ");
#endif
}

tsr_status npz_open(struct npz **opened, int fd, int64_t file_size, struct tensor_table *table,
                    struct error *error) {
    *opened = NULL;
    *table = (struct tensor_table){.named = true};
    struct libzip lib;
    if (load_libzip(&lib, error) != TSR_OK) return error->status;

    struct npz *npz = *opened = NEW(struct npz);
    *npz = (struct npz){.lib = lib, .fd = fd, .size = file_size};
    npz->lib.zip_error_init(&npz->failure);
    zip_source_t *source = npz->lib.zip_source_function_create(serve, npz, &npz->failure);
    if (source) npz->zip = npz->lib.zip_open_from_source(source, ZIP_RDONLY, &npz->failure);
    if (npz->zip) return list_members(npz, table, error);
    npz->lib.zip_source_free(source);
    return zip_failure(npz, &npz->failure, error);
}

void npz_close(struct npz *npz) {
    if (!npz) return;
    npz->lib.zip_discard(npz->zip);
    npz->lib.zip_error_fini(&npz->failure);
    VEC_EACH(name, &npz->names)
        free(*name);
    VEC_FREE(&npz->names);
    free(npz);
}

static tsr_status read_exactly(const struct npz *npz, zip_file_t *member, void *to, size_t size,
                               struct error *error) {
    zip_int64_t count = npz->lib.zip_fread(member, to, size);
    if (count < 0) return zip_failure(npz, npz->lib.zip_file_get_error(member), error);
    return (size_t)count == size ? TSR_OK : file_error(error, "it is truncated");
}

/* `start` gets the offset in the archive of the first read, which for a stored member is where its
 * bytes begin. */
static tsr_status parse_member(struct npz *npz, zip_file_t *member, struct file_layout *layout,
                               int64_t *start, struct error *error) {
    char prefix[NPY_PREFIX];
    size_t size;
    if (read_exactly(npz, member, prefix, sizeof prefix, error) != TSR_OK ||
        npy_header_size(prefix, sizeof prefix, &size, error) != TSR_OK)
        return error->status;
    *start = npz->last_read;

    char *header = memcpy(NEW_ARRAY(char, size), prefix, sizeof prefix);
    tsr_status status =
        read_exactly(npz, member, header + sizeof prefix, size - sizeof prefix, error);
    if (status == TSR_OK) status = npy_parse(header, size, layout, error);
    free(header);
    return status;
}

static void move_entry(struct tensor_entry *entry, int64_t offset) {
    entry->layout.offset += offset;
    entry->layout.end += offset;
    entry->member.start = offset;
}

tsr_status npz_read_header(struct npz *npz, struct tensor_entry *entry, struct error *error) {
    zip_uint64_t number = (zip_uint64_t)entry->member.number;
    zip_stat_t stat;
    zip_file_t *member = npz->lib.zip_stat_index(npz->zip, number, 0, &stat)
                             ? NULL
                             : npz->lib.zip_fopen_index(npz->zip, number, 0);
    if (!member) return zip_failure(npz, npz->lib.zip_get_error(npz->zip), error);
    struct file_layout layout = {0};
    int64_t start = 0;
    tsr_status status = parse_member(npz, member, &layout, &start, error);
    npz->lib.zip_fclose(member);
    if (status != TSR_OK) return status;

    bool is_compressed = stat.comp_method != ZIP_CM_STORE;
    if (stat.size != (uint64_t)layout.end)
        return file_error(error, "it has %" PRIu64 " bytes, but its header calls for %" PRId64,
                          stat.size, layout.end);
    if (!is_compressed && (stat.comp_size != stat.size || layout.end > npz->size - start))
        return file_error(error, "it is truncated");
    entry->layout = layout;
    entry->dims = (size_t)layout.shape.count;
    entry->member.is_compressed = is_compressed;
    entry->member.checksum = stat.crc;
    if (!is_compressed) move_entry(entry, start);
    return TSR_OK;
}

static tsr_status copy_member(const struct npz *npz, zip_file_t *member, int64_t size, char *buffer,
                              int fd, int64_t offset, struct error *error) {
    for (int64_t done = 0; done < size; done += PIECE_BUFFER) {
        size_t count = (size_t)min64(size - done, PIECE_BUFFER);
        if (read_exactly(npz, member, buffer, count, error) != TSR_OK) return error->status;
        if (bytes_write(fd, buffer, count, offset + done, error) != TSR_OK)
            return error_prefix(error, "cannot unpack it to a temporary file: ");
    }
    /* libzip compares the checksum when a read finds the end. */
    zip_int64_t extra = npz->lib.zip_fread(member, buffer, 1);
    if (extra < 0) return zip_failure(npz, npz->lib.zip_file_get_error(member), error);
    return extra ? file_error(error, "it unpacks to more than its stated size") : TSR_OK;
}

tsr_status npz_unpack(struct npz *npz, struct tensor_entry *entry, int fd, int64_t offset,
                      struct error *error) {
    zip_file_t *member = npz->lib.zip_fopen_index(npz->zip, (zip_uint64_t)entry->member.number, 0);
    if (!member) return zip_failure(npz, npz->lib.zip_get_error(npz->zip), error);
    char *buffer = memory_resize(NULL, PIECE_BUFFER, 1);
    tsr_status status = copy_member(npz, member, entry->layout.end, buffer, fd, offset, error);
    free(buffer);
    npz->lib.zip_fclose(member);
    if (status == TSR_OK) move_entry(entry, offset);
    return status;
}
