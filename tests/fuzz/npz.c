/* Fuzzes the .npz reader, from archives of stored and of deflated arrays. */
#include "io/tensors/npz.h"

#include "io/tensors/npy.h"
#include "tests/fuzz/tensor_file.h"

#include <sys/mman.h>
#include <unistd.h>
#include <zip.h>

enum { MOST_UNPACKED = 1 << 20 };

/* Returns how many arrays could be read. */
static int read_archive(const uint8_t *data, size_t size) {
    int fd = memfd_create("npz", 0), unpacked = memfd_create("unpacked", 0), count = 0;
    FUZZ_CHECK(write(fd, data, size) == (ssize_t)size);
    struct npz *npz;
    struct tensor_table table;
    struct error error;
    tsr_status status = npz_open(&npz, fd, (int64_t)size, &table, &error);
    if (status != TSR_OK) check_error(&error);
    for (size_t e = 0; status == TSR_OK && e < table.entries.count; e++) {
        struct tensor_entry *entry = &table.entries.at[e];
        if (npz_read_header(npz, entry, &error) != TSR_OK) {
            check_error(&error);
        } else if (!entry->member.is_compressed) {
            FUZZ_CHECK(npy_starts(data + entry->member.start, NPY_PREFIX));
            read_tensor(data, size, &entry->layout);
            count++;
        } else if (entry->layout.end <= MOST_UNPACKED &&
                   npz_unpack(npz, entry, unpacked, 0, &error) == TSR_OK) {
            FUZZ_CHECK(lseek(unpacked, 0, SEEK_END) >= entry->layout.end);
            count++;
        }
    }
    tensor_table_free(&table);
    npz_close(npz);
    close(unpacked);
    close(fd);
    return count;
}

static void add_archive(zip_int32_t method) {
    static const char *const names[] = {"a.npy", "b/é.npy"};
    struct npy_header header = npy_format(TSR_I16, &TSR_SHAPE(2, 3));
    zip_source_t *memory = zip_source_buffer_create(NULL, 0, 0, NULL);
    zip_source_keep(memory);
    zip_t *zip = zip_open_from_source(memory, ZIP_TRUNCATE, NULL);
    for (size_t n = 0; n < COUNT_OF(names); n++) {
        zip_source_t *array = zip_source_buffer(zip, header.bytes, header.size + 12, 0);
        FUZZ_CHECK(zip_file_add(zip, names[n], array, 0) >= 0);
        FUZZ_CHECK(zip_set_file_compression(zip, n, method, 0) == 0);
    }
    FUZZ_CHECK(zip_close(zip) == 0 && zip_source_open(memory) == 0);

    uint8_t file[1024];
    size_t size = (size_t)zip_source_read(memory, file, sizeof file);
    zip_source_free(memory);
    FUZZ_CHECK(read_archive(file, size) == COUNT_OF(names));
    fuzz_add_seed(file, size);
}

void fuzz_make_seeds(void) {
    add_archive(ZIP_CM_STORE);
    add_archive(ZIP_CM_DEFLATE);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    read_archive(data, size);
    return 0;
}
