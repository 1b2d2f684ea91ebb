/* Fuzzes the parser of a model's index. No shard that it accepts may leave the folder. */
#include "io/tensors/model_index.h"

#include "tests/fuzz/tensor_file.h"

static void check_stays_inside(const char *shard) {
    char *wrapped = memory_format("/%s/", shard);
    FUZZ_CHECK(*shard && *shard != '/' && !strstr(wrapped, "/../"));
    free(wrapped);
}

static tsr_status read_index(const uint8_t *data, size_t size) {
    struct tensor_table table = {0};
    struct error error;
    tsr_status status = model_index_parse(&table, data, size, &error);
    if (status != TSR_OK) check_error(&error);
    for (size_t e = 0; status == TSR_OK && e < table.entries.count; e++) {
        const struct tensor_entry *entry = &table.entries.at[e];
        FUZZ_CHECK(tensor_table_lookup(&table, entry->name) == entry);
        check_stays_inside(entry->shard);
    }
    tensor_table_free(&table);
    return status;
}

void fuzz_make_seeds(void) {
    static const char *const seeds[] = {
        "{\"metadata\": {\"total_size\": 8}, \"weight_map\": {\"a\": \"model-1.safetensors\"}}",
        "\xef\xbb\xbf {\"weight_map\":{\"b\":\"./x/..y\",\"\\u00e9\":\"a../.\\u002e.\"}}\r\n"};
    for (size_t s = 0; s < COUNT_OF(seeds); s++) {
        FUZZ_CHECK(read_index((const uint8_t *)seeds[s], strlen(seeds[s])) == TSR_OK);
        fuzz_add_seed(seeds[s], strlen(seeds[s]));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (model_index_starts(data, size)) read_index(data, size);
    return 0;
}
