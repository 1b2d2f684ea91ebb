/* Parses a model's index. The bytes may be anything at all. */
#include "io/tensors/model_index.h"

#include <jansson.h>

/* Editors on Windows may write one, and the JSON parser rejects it. */
static size_t byte_order_mark_size(const void *bytes, size_t count) {
    return count >= 3 && memcmp(bytes, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
}

bool model_index_starts(const void *bytes, size_t count) {
    const char *text = bytes;
    size_t at = byte_order_mark_size(bytes, count);
    while (at < count && text[at] && strchr(" \t\r\n", text[at]))
        at++;
    return at < count && text[at] == '{';
}

static bool leaves_folder(const char *path) {
    for (const char *at = path; (at = strstr(at, "..")); at++)
        if ((at == path || at[-1] == '/') && (!at[2] || at[2] == '/')) return true;
    return *path == '/';
}

tsr_status model_index_parse(struct tensor_table *table, const void *bytes, size_t size,
                             struct error *error) {
    size_t skipped = byte_order_mark_size(bytes, size);
    json_error_t why;
    errno = 0;
    *table = (struct tensor_table){.named = true};
    table->json =
        json_loadb((const char *)bytes + skipped, size - skipped, JSON_REJECT_DUPLICATES, &why);
    if (!table->json && errno == ENOMEM)
        return error_set(error, TSR_ERROR_MEMORY, "there is no memory to parse it");
    if (!table->json)
        return file_error(error, "it is not valid JSON: the parser says %s on line %d",
                          quoted(why.text).text, why.line);
    json_t *map = json_object_get(table->json, "weight_map");
    if (!json_is_object(map))
        return file_error(error,
                          "it is JSON, but not a model's index: it has no \"weight_map\" object");

    for (void *at = json_object_iter(map); at; at = json_object_iter_next(map, at)) {
        struct tensor_entry entry = {.name = json_object_iter_key(at),
                                     .shard = json_string_value(json_object_iter_value(at))};
        if (!entry.shard || !*entry.shard)
            return file_error(error, "it gives no file name for tensor %s",
                              quoted(entry.name).text);
        if (leaves_folder(entry.shard))
            return file_error(error, "it puts tensor %s in %s, which is outside its folder",
                              quoted(entry.name).text, quoted(entry.shard).text);
        VEC_PUSH(&table->entries, entry);
    }
    return tensor_table_sort(table, error);
}
