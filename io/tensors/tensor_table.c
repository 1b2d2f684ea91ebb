/* Detects a file's format, looks up tensors, and explains why a lookup failed. */
#include "io/tensors/tensor_table.h"

#include "io/tensors/npy.h"
#include "io/tensors/safetensors.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>

enum { FEW_NAMES = 6, COMPARED_BYTES = 128 };

struct short_text quoted(const char *name) {
    struct short_text out;
    size_t length = strnlen(name, sizeof out.text - sizeof "\"...\"");
    while (length && (name[length] & 0xc0) == 0x80)
        length--; /* do not cut a UTF-8 sequence */
    snprintf(out.text, sizeof out.text, "\"%.*s%s\"", (int)length, name, name[length] ? "..." : "");
    for (char *at = out.text; *at; at++)
        if ((unsigned char)*at < ' ' || *at == 0x7f) *at = '?';
    return out;
}

/* ---- Formats ---- */

static const char *describe_other_file(const unsigned char *bytes, size_t count) {
    static const char zip[] = "it is a zip archive, such as .npz, and not safetensors";
    static const char *const known[][2] = {
        {"PK\3\4", zip},
        {"PK\5\6", zip},
        {"\x1f\x8b", "it is compressed with gzip; unpack it first"},
        {"version https://git-lfs", "it is a Git LFS pointer, not the data; run `git lfs pull`"},
        {"\xff\xfe", "it is UTF-16 text; a model's index must be UTF-8"},
        {"\xfe\xff", "it is UTF-16 text; a model's index must be UTF-8"},
        {"GGUF", "it is a GGUF file; only .npy, .npz and safetensors can be read"},
        {"<!DOCTYPE", "it is a web page, which a failed download leaves; download it again"},
        {"<html", "it is a web page, which a failed download leaves; download it again"},
        {"{\n", "it is JSON text, such as a model's index, and not safetensors"},
        {"{\"", "it is JSON text, such as a model's index, and not safetensors"},
    };
    if (count == 0) return "it is empty";
    for (size_t k = 0; k < COUNT_OF(known); k++) {
        size_t length = strlen(known[k][0]);
        if (count >= length && !strncasecmp((const char *)bytes, known[k][0], length))
            return known[k][1];
    }
    if (count >= 2 && bytes[0] == 0x80 && bytes[1] >= 2 && bytes[1] <= 5)
        return "it is a Python pickle; save its arrays with numpy.save, or as safetensors";
    if (count < SAFETENSORS_PREFIX) return "it is truncated: it is too short for any header";
    return "it is not a .npy, .npz or safetensors file, nor a model's index";
}

tsr_status tensor_table_header_size(const void *bytes, size_t count, size_t *size,
                                    struct error *error) {
    /* Safetensors is tested first, because its length field could spell any other magic string. */
    if (safetensors_starts(bytes, count)) return safetensors_header_size(bytes, size, error);
    if (npy_starts(bytes, count)) return npy_header_size(bytes, count, size, error);
    return file_error(error, "%s", describe_other_file(bytes, count));
}

static tsr_status parse_npy(struct tensor_table *table, const void *bytes, size_t count,
                            int64_t file_size, struct error *error) {
    struct file_layout layout;
    if (npy_parse(bytes, count, &layout, error) != TSR_OK) return error->status;
    if (file_size < layout.end)
        return file_error(
            error, "it is truncated: it has %" PRId64 " bytes, and %s of %s needs %" PRId64,
            file_size, coords_text(&layout.shape).text, dtype_table[layout.type].name, layout.end);
    VEC_PUSH(
        &table->entries,
        (struct tensor_entry){.name = "", .dims = (size_t)layout.shape.count, .layout = layout});
    return TSR_OK;
}

static int by_name(const void *a, const void *b) {
    return strcmp(((const struct tensor_entry *)a)->name, ((const struct tensor_entry *)b)->name);
}

tsr_status tensor_table_parse(struct tensor_table *table, const void *bytes, size_t count,
                              int64_t file_size, struct error *error) {
    size_t size;
    *table = (struct tensor_table){.named = safetensors_starts(bytes, count)};
    if (tensor_table_header_size(bytes, count, &size, error) != TSR_OK) return error->status;
    if (count < size) return file_error(error, "it is truncated inside its header");
    if (!table->named) return parse_npy(table, bytes, size, file_size, error);

    if (safetensors_parse(table, bytes, size, file_size, error) != TSR_OK) return error->status;
    return tensor_table_sort(table, error);
}

tsr_status tensor_table_sort(struct tensor_table *table, struct error *error) {
    struct tensor_entry *entries = table->entries.at;
    if (table->entries.count) qsort(entries, table->entries.count, sizeof *entries, by_name);
    for (size_t e = 1; e < table->entries.count; e++)
        if (!by_name(&entries[e - 1], &entries[e]))
            return file_error(error, "it has two tensors named %s", quoted(entries[e].name).text);
    return TSR_OK;
}

void tensor_table_free(struct tensor_table *table) {
    VEC_FREE(&table->entries);
    VEC_FREE(&table->metadata);
    json_decref(table->json);
    table->json = NULL;
}

/* ---- Contents ---- */

static tsr_dtype widened(tsr_dtype stored) {
    if (stored == TSR_I16 || stored == TSR_U16) return TSR_I32;
    return stored == TSR_BOOL ? TSR_U8 : stored == TSR_U32 ? TSR_I64 : stored;
}

/* A shape that a region can have. Dimensions beyond a region's are merged into the first. */
static tsr_coords folded(const tsr_coords *stored) {
    int merged = (int)max64(stored->count - TSR_MAX_DIMS, 0);
    tsr_coords shape = {(int)max64(stored->count - merged, 1), {1, 1, 1, 1}};
    for (int d = 0; d < stored->count; d++)
        shape.at[max64(d - merged, 0)] *= stored->at[d];
    for (int d = shape.count; d < TSR_MAX_DIMS; d++)
        shape.at[d] = 0;
    return shape;
}

tsr_tensor_info tensor_entry_describe(const struct tensor_entry *entry, bool as_stored) {
    const struct file_layout *layout = &entry->layout;
    if (layout->type == DTYPE_NONE || entry->dims > TSR_MAX_AXES) return (tsr_tensor_info){0};
    if (as_stored) return (tsr_tensor_info){.dtype = layout->type, .shape = layout->shape};
    return (tsr_tensor_info){.dtype = widened(layout->type), .shape = folded(&layout->shape)};
}

static const char *append(char **end, const char *text) {
    char *copy = *end;
    *end = stpcpy(copy, text) + 1;
    return copy;
}

tsr_file_contents *tensor_table_contents(const struct tensor_table *table, bool as_stored) {
    size_t size = sizeof(tsr_file_contents);
    VEC_EACH(entry, &table->entries)
        size += sizeof(void *) + sizeof(tsr_tensor_info) + strlen(entry->name) + 1;
    VEC_EACH(item, &table->metadata)
        size += sizeof *item + strlen(item->key) + strlen(item->value) + 2;

    tsr_file_contents *contents = memory_zeroed(1, size);
    const tsr_tensor_info **pointers = (const tsr_tensor_info **)(contents + 1);
    tsr_tensor_info *tensors = (tsr_tensor_info *)(pointers + table->entries.count);
    tsr_metadata *metadata = (tsr_metadata *)(tensors + table->entries.count);
    char *texts = (char *)(metadata + table->metadata.count);
    *contents = (tsr_file_contents){.tensors = pointers, .metadata = metadata};
    VEC_EACH(entry, &table->entries) {
        tsr_tensor_info *tensor = &tensors[contents->tensor_count];
        pointers[contents->tensor_count++] = tensor;
        *tensor = tensor_entry_describe(entry, as_stored);
        if (table->named) tensor->name = append(&texts, entry->name);
    }
    VEC_EACH(item, &table->metadata) {
        tsr_metadata *copy = &metadata[contents->metadata_count++];
        copy->key = append(&texts, item->key);
        copy->value = append(&texts, item->value);
    }
    return contents;
}

/* ---- Names ---- */

/* Returns the edit distance between the last COMPARED_BYTES bytes of two names, or `limit` if that
 * is smaller. */
static int64_t edits_between(const char *a, const char *b, int64_t limit) {
    a += max64(0, (int64_t)strlen(a) - COMPARED_BYTES);
    b += max64(0, (int64_t)strlen(b) - COMPARED_BYTES);
    int64_t length = (int64_t)strlen(b);
    int64_t row[COMPARED_BYTES + 1] = {0};
    for (int64_t j = 0; j <= length; j++)
        row[j] = j;
    for (; *a; a++) {
        int64_t diagonal = row[0]++;
        int64_t least = row[0];
        for (int64_t j = 1; j <= length; j++) {
            int64_t edits = min64(diagonal + (*a != b[j - 1]), 1 + min64(row[j], row[j - 1]));
            diagonal = row[j];
            row[j] = edits;
            least = min64(least, edits);
        }
        if (least >= limit) return limit;
    }
    return min64(row[length], limit);
}

bool ends_with(const char *text, const char *end) {
    return strlen(text) >= strlen(end) && !strcmp(text + strlen(text) - strlen(end), end);
}

/* Checkpoints of one model often differ by a prefix, which therefore counts as one edit. */
static const char *nearest_name(const struct tensor_table *table, const char *name) {
    const char *nearest = "";
    int64_t fewest = INT64_MAX;
    VEC_EACH(entry, &table->entries) {
        bool prefixed = ends_with(entry->name, name) || ends_with(name, entry->name);
        int64_t edits = prefixed ? 1 : edits_between(entry->name, name, fewest);
        if (edits < fewest) nearest = entry->name;
        fewest = min64(fewest, edits);
    }
    return nearest;
}

static tsr_status refuse_name(const struct tensor_table *table, const char *name,
                              struct error *error) {
    size_t count = table->entries.count;
    if (!table->entries.at) return file_error(error, "it has no tensors");
    char some[FEW_NAMES * (sizeof(struct short_text) + 2)] = "";
    for (size_t i = 0, used = 0; i < count && i < FEW_NAMES; i++)
        used += (size_t)snprintf(some + used, sizeof some - used, "%s%s", i ? ", " : "",
                                 quoted(table->entries.at[i].name).text);
    if (!name)
        return file_error(error, "it has %zu tensors, so name one with .tensor: %s%s", count, some,
                          count > FEW_NAMES ? ", ..." : "");
    if (count <= FEW_NAMES)
        return file_error(error, "it has no tensor %s, only %s", quoted(name).text, some);
    return file_error(error, "it has no tensor %s; the nearest of its %zu is %s", quoted(name).text,
                      count, quoted(nearest_name(table, name)).text);
}

struct tensor_entry *tensor_table_lookup(const struct tensor_table *table, const char *name) {
    if (!table->entries.count) return NULL;
    return bsearch(&(struct tensor_entry){.name = name}, table->entries.at, table->entries.count,
                   sizeof(struct tensor_entry), by_name);
}

struct tensor_entry *tensor_table_select(const struct tensor_table *table, const char *name,
                                         struct error *error) {
    if (name && !table->named) {
        (void)file_error(error, "it is a .npy file, of one array with no name, so it has no %s",
                         quoted(name).text);
        return NULL;
    }
    struct tensor_entry *only = table->entries.count == 1 ? table->entries.at : NULL;
    struct tensor_entry *entry = name ? tensor_table_lookup(table, name) : only;
    if (!entry) refuse_name(table, name, error);
    return entry;
}

tsr_status tensor_entry_check(const struct tensor_entry *entry, struct error *error) {
    if (entry->layout.type == DTYPE_NONE)
        return file_error(error, "tensor %s has the type %s, which no region can hold",
                          quoted(entry->name).text, quoted(entry->type).text);
    if (entry->dims <= TSR_MAX_AXES) return TSR_OK;
    return file_error(error, "tensor %s has %zu dimensions, and the limit is %d",
                      quoted(entry->name).text, entry->dims, TSR_MAX_AXES);
}
