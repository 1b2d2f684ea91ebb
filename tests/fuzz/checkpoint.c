/* Fuzzes the parser of checkpoints' headers, and the reading of what it accepts. */
#include "io/checkpoints/checksum.h"
#include "io/checkpoints/manifest.h"
#include "tests/fuzz/tensor_file.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

/* Any number of shares must add up to the checksums of the tensors' own bytes. */
static void check_shares(const struct tensor_table *table, const uint8_t *data, size_t size) {
    size_t count = table->entries.count;
    tsr_range *extents = NEW_ARRAY(tsr_range, count);
    uint32_t *sums = NEW_ARRAY(uint32_t, count);
    for (size_t t = 0; t < count; t++)
        extents[t] =
            (tsr_range){table->entries.at[t].layout.offset, table->entries.at[t].layout.end};
    int fd = memfd_create("checkpoint", 0);
    struct error error;
    FUZZ_CHECK(bytes_write(fd, data, size, 0, &error) == TSR_OK);
    for (int share = 0, shares = 1 + data[size - 1] % 5; share < shares; share++)
        FUZZ_CHECK(checksum_share(fd, extents, count, share, shares, sums, &error) == TSR_OK);
    for (size_t t = 0; t < count; t++)
        FUZZ_CHECK(sums[t] == checksum_bytes(data + extents[t].lo, extents[t].hi - extents[t].lo));
    close(fd);
    free(sums);
    free(extents);
}

static tsr_status read_checkpoint(const uint8_t *data, size_t size) {
    struct error error;
    struct manifest manifest = {0};
    size_t stated;
    tsr_status status = tensor_table_header_size(data, min64(size, FILE_PREFIX), &stated, &error);
    if (status == TSR_OK) {
        char *exact = memory_clone(data, min64(size, stated));
        status = manifest_parse(&manifest, exact, min64(size, stated), (int64_t)size, &error);
        free(exact);
    }
    if (status == TSR_OK) {
        FUZZ_CHECK(!strcmp(manifest.state->name, MANIFEST_STATE));
        VEC_EACH(entry, &manifest.table.entries)
            FUZZ_CHECK(entry->layout.type != DTYPE_NONE);
        check_shares(&manifest.table, data, size);
    } else {
        FUZZ_CHECK(error.status == TSR_ERROR_FILE && *error.text && !strchr(error.text, '\n'));
    }
    manifest_free(&manifest);
    return status;
}

void fuzz_make_seeds(void) {
    static const char *const names[] = {MANIFEST_STATE, "u", "p.x", "é\":\"00000000\"", ""};
    for (int count = 1; count <= (int)COUNT_OF(names); count++) {
        struct tensor_table table = {0};
        for (int i = 0; i < count; i++) {
            struct file_layout layout = {seed_dtype(2 + i * count),
                                         .shape = {1 + i, {3, i % 3, 2, 1, 2}}};
            VEC_PUSH(&table.entries, (struct tensor_entry){names[i], .layout = layout});
        }
        char *file;
        size_t header, size = 0;
        struct error error;
        FUZZ_CHECK(manifest_format(&table, &file, &header, &error) == TSR_OK);
        manifest_set_checksums(file, header, (uint32_t[]){1, 2, 3, 4, 5}, count);
        VEC_EACH(entry, &table.entries)
            size = max64(size, entry->layout.end);
        file = memory_resize(file, size, 1);
        memset(file + header, count, size - header);
        FUZZ_CHECK(read_checkpoint((uint8_t *)file, size) == TSR_OK);
        fuzz_add_seed(file, size);
        free(file);
        tensor_table_free(&table);
    }
}

/* Almost every mutation invalidates the header's length or checksum, so each input is also tried
 * with both corrected. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char key[] = "\"tessera.header_crc32\":\"";
    const uint8_t *brace = size ? memrchr(data, '}', size) : NULL;
    if (read_checkpoint(data, size) == TSR_OK || !brace || brace < data + 8) return 0;
    size_t header = (size_t)(brace + 1 - data);
    while (header < size && data[header] == ' ')
        header++;
    uint8_t *mended = memory_clone(data, size);
    memcpy(mended, &(uint64_t){header - 8}, 8);
    uint8_t *own = memmem(mended, header, key, strlen(key));
    if (own && own + strlen(key) + 8 <= mended + header)
        manifest_set_checksums((char *)mended, header, NULL, 0);
    read_checkpoint(mended, size);
    free(mended);
    return 0;
}
