/* See tensor_file.h. The tensors' data is really read, so that the sanitizers catch a parser that
 * returns wrong offsets. */
#include "tests/fuzz/tensor_file.h"

void check_error(const struct error *error) {
    FUZZ_CHECK(error->status == TSR_ERROR_FILE && *error->text);
    for (const char *at = error->text; *at; at++)
        FUZZ_CHECK((unsigned char)*at >= ' ');
}

void read_tensor(const uint8_t *data, size_t size, const struct file_layout *layout) {
    struct file_layout measured = *layout;
    FUZZ_CHECK(layout->shape.count >= 0 && layout->shape.count <= TSR_MAX_AXES);
    FUZZ_CHECK(file_layout_measure(&measured) && measured.end == layout->end);
    FUZZ_CHECK(layout->offset > 0 && layout->offset <= layout->end && (size_t)layout->end <= size);

    int64_t step = (int64_t)dtype_table[layout->type].size;
    int64_t count = (layout->end - layout->offset) / step;
    char *values = NEW_ARRAY(char, 16 * count + 1);
    EACH_NUMBER_DTYPE(dtype)
        if (dtype_converts(dtype, layout->type))
            strided_convert((struct strided){values, (int64_t)tsr_dtype_size(dtype)}, dtype,
                            (struct strided){(char *)data + layout->offset, step}, layout, count);
    free(values);
}

static void read_named(const struct tensor_table *table, const char *name, const uint8_t *data,
                       size_t size) {
    struct error error;
    const struct tensor_entry *entry = tensor_table_select(table, name, &error);
    if (entry && tensor_entry_check(entry, &error) == TSR_OK)
        read_tensor(data, size, &entry->layout);
    else
        check_error(&error);
}

tsr_status read_tensor_file(const uint8_t *data, size_t size) {
    struct error error;
    struct tensor_table table = {0};
    size_t header;
    tsr_status status = tensor_table_header_size(data, min64(size, FILE_PREFIX), &header, &error);
    if (status == TSR_OK) {
        size_t count = min64(size, header);
        void *exact = memory_clone(data, count);
        status = tensor_table_parse(&table, exact, count, (int64_t)size, &error);
        free(exact);
    }
    if (status == TSR_OK) {
        free(tensor_table_contents(&table, false));
        read_named(&table, NULL, data, size);
        read_named(&table, "layer.0.weigth", data, size);
        VEC_EACH(entry, &table.entries)
            read_named(&table, entry->name, data, size);
    } else {
        check_error(&error);
    }
    tensor_table_free(&table);
    return status;
}

void add_tensor_file(const void *header, size_t size, int64_t end) {
    uint8_t *file = NEW_ARRAY(uint8_t, end);
    memcpy(file, header, size);
    for (int64_t at = (int64_t)size; at < end; at++)
        file[at] = (uint8_t)(at * 37);
    FUZZ_CHECK(read_tensor_file(file, end) == TSR_OK);
    fuzz_add_seed(file, end);
    free(file);
}
