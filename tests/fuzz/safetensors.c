/* Fuzzes the safetensors parser, from files of no tensors up to one of each type. */
#include "io/tensors/safetensors.h"

#include "tests/fuzz/tensor_file.h"

enum { MOST_TENSORS = 12 };

static void add_file_of(int count) {
    static const char *const names[MOST_TENSORS] = {
        "a", "", "layer.0.weight", "é\n", "b", "c", "d", "e", "f", "g", "h", "i"};
    struct tensor_table table = {0};
    if (count % 2) VEC_PUSH(&table.metadata, (tsr_metadata){"format", "pt"});
    for (int i = 0; i < count; i++) {
        struct file_layout layout = {.type = seed_dtype(i + count),
                                     .shape = {i % 9, {3, i % 3, 2, 1, 1, 2, 1, 2}}};
        VEC_PUSH(&table.entries, (struct tensor_entry){.name = names[i], .layout = layout});
    }
    char *header;
    size_t size;
    struct error error;
    FUZZ_CHECK(safetensors_format(&table, &header, &size, &error) == TSR_OK);
    int64_t end = (int64_t)size;
    VEC_EACH(entry, &table.entries)
        end = max64(end, entry->layout.end);
    add_tensor_file(header, size, end);
    free(header);
    tensor_table_free(&table);
}

void fuzz_make_seeds(void) {
    for (int count = 0; count <= MOST_TENSORS; count++)
        add_file_of(count);
}

/* Most mutations invalidate the header's length, so each input is also tried with the length
 * corrected. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const uint8_t *brace = size ? memrchr(data, '}', size) : NULL;
    if (read_tensor_file(data, size) == TSR_OK || !brace || brace < data + 8) return 0;
    uint64_t length = (uint64_t)(brace + 1 - data) - 8;
    while (8 + length < size && data[8 + length] == ' ')
        length++;
    uint8_t *mended = memory_clone(data, size);
    memcpy(mended, &length, sizeof length);
    read_tensor_file(mended, size);
    free(mended);
    return 0;
}
