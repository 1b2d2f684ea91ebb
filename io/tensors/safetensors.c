/* Reading and writing safetensors headers: a length of 8 little-endian bytes, and a JSON object
 *     {"__metadata__":{"k":"v"},"w":{"dtype":"F32","shape":[3,4],"data_offsets":[0,48]}}
 * The tensors are row-major and little-endian, and must fill the rest of the file exactly. The
 * bytes may be anything at all. A tensor that no region can hold does not spoil the others. */
#include "io/tensors/safetensors.h"

#include <inttypes.h>
#include <jansson.h>

#define METADATA "__metadata__"
#define damaged(error, ...) file_error(error, "its header is damaged: " __VA_ARGS__)

enum { LENGTH_BYTES = 8, ALIGNMENT = 8 };

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "a save does not swap bytes");

/* Jansson often reports a lack of memory as a syntax error, or not at all, so callers check
 * errno. */
static tsr_status no_memory(struct error *error) {
    return error_set(error, TSR_ERROR_MEMORY, "there is no memory for its header");
}

/* ---- Reading ---- */

static uint64_t stated_length(const void *bytes) {
    uint64_t length;
    memcpy(&length, bytes, sizeof length);
    return length;
}

/* The format has no magic string. However, a plausible length ends in zero bytes, which text never
 * has. */
bool safetensors_starts(const void *bytes, size_t count) {
    if (count < SAFETENSORS_PREFIX || stated_length(bytes) >> 40) return false;
    char first = ((const char *)bytes)[LENGTH_BYTES];
    return first == '{' || first == ' ' || first == '\n';
}

tsr_status safetensors_header_size(const void *bytes, size_t *size, struct error *error) {
    uint64_t length = stated_length(bytes);
    if (length > SAFETENSORS_MAX_HEADER)
        return file_error(error, "its header claims %" PRIu64 " bytes, and the limit is %d", length,
                          SAFETENSORS_MAX_HEADER);
    if (length == 0) return damaged(error, "it is empty");
    *size = LENGTH_BYTES + length;
    return TSR_OK;
}

static tsr_status parse_metadata(struct tensor_table *table, json_t *object, struct error *error) {
    if (json_is_null(object)) return TSR_OK;
    if (!json_is_object(object)) return damaged(error, METADATA " is not an object");
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        tsr_metadata item = {json_object_iter_key(at),
                             json_string_value(json_object_iter_value(at))};
        if (!item.value)
            return damaged(error, "%s of " METADATA " is not a string", quoted(item.key).text);
        VEC_PUSH(&table->metadata, item);
    }
    return TSR_OK;
}

/* Returns -1 unless the item is an integer that is not negative. */
static int64_t size_at(const json_t *array, size_t index) {
    const json_t *item = json_array_get(array, index);
    return json_is_integer(item) ? max64(json_integer_value(item), -1) : -1;
}

/* Returns the number of elements, or -1 if the shape is invalid. Only the first TSR_MAX_AXES
 * extents are stored. */
static int64_t parse_shape(const json_t *shape, struct tensor_entry *entry) {
    if (!json_is_array(shape)) return -1;
    entry->dims = json_array_size(shape);
    int64_t count = 1;
    bool empty = false;
    for (size_t d = 0; d < entry->dims; d++) {
        int64_t extent = size_at(shape, d);
        if (extent < 0 || __builtin_mul_overflow(count, max64(extent, 1), &count)) return -1;
        empty |= extent == 0;
        if (d >= TSR_MAX_AXES) continue;
        entry->layout.shape.at[d] = extent;
        entry->layout.shape.count = (int)d + 1;
    }
    return count > INT64_MAX / 8 ? -1 : empty ? 0 : count;
}

static tsr_dtype type_named(const char *name) {
    for (tsr_dtype type = 0; (unsigned)type < DTYPE_COUNT; type++) {
        const char *known = dtype_table[type].safetensors_name;
        if (known && !strcmp(name, known)) return type;
    }
    return DTYPE_NONE;
}

/* The error's text follows the tensor's name. */
static tsr_status parse_tensor(const json_t *object, int64_t start, struct tensor_entry *entry,
                               struct error *error) {
    struct file_layout *layout = &entry->layout;
    entry->type = json_string_value(json_object_get(object, "dtype"));
    if (!entry->type) return file_error(error, "has no \"dtype\"");
    layout->type = type_named(entry->type);

    int64_t count = parse_shape(json_object_get(object, "shape"), entry);
    if (count < 0) return file_error(error, "has no \"shape\" of sizes that a file could hold");

    const json_t *offsets = json_object_get(object, "data_offsets");
    int64_t first = size_at(offsets, 0);
    int64_t last = size_at(offsets, 1);
    if (json_array_size(offsets) != 2 || first < 0 || last < first || last > INT64_MAX - start)
        return file_error(error, "has no \"data_offsets\" of a start and then an end");
    layout->offset = start + first;
    layout->end = start + last;

    if (layout->type == DTYPE_NONE) return TSR_OK;
    int64_t needed = count * (int64_t)dtype_table[layout->type].size;
    if (needed == last - first) return TSR_OK;
    return file_error(error, "has %" PRId64 " bytes, but its shape and type need %" PRId64,
                      last - first, needed);
}

static int by_place(const void *a, const void *b) {
    const struct file_layout *x = &((const struct tensor_entry *)a)->layout;
    const struct file_layout *y = &((const struct tensor_entry *)b)->layout;
    if (x->offset != y->offset) return x->offset < y->offset ? -1 : 1;
    return (x->end > y->end) - (x->end < y->end);
}

static tsr_status check_places(struct tensor_table *table, int64_t start, int64_t file_size,
                               struct error *error) {
    if (table->entries.count)
        qsort(table->entries.at, table->entries.count, sizeof(struct tensor_entry), by_place);
    int64_t end = start;
    const char *previous = "";
    VEC_EACH(entry, &table->entries) {
        if (entry->layout.offset < end)
            return damaged(error, "tensors %s and %s overlap", quoted(previous).text,
                           quoted(entry->name).text);
        if (entry->layout.offset > end)
            return damaged(error, "the %" PRId64 " bytes before tensor %s belong to none",
                           entry->layout.offset - end, quoted(entry->name).text);
        end = entry->layout.end;
        previous = entry->name;
    }
    if (file_size == end) return TSR_OK;
    return file_error(error, "it is %s: it has %" PRId64 " bytes, and its tensors end at %" PRId64,
                      file_size < end ? "truncated" : "too long", file_size, end);
}

tsr_status safetensors_parse(struct tensor_table *table, const void *bytes, size_t size,
                             int64_t file_size, struct error *error) {
    json_error_t why;
    errno = 0;
    json_t *root = json_loadb((const char *)bytes + LENGTH_BYTES, size - LENGTH_BYTES,
                              JSON_REJECT_DUPLICATES | JSON_ALLOW_NUL, &why);
    table->json = root;
    if (!root && errno == ENOMEM) return no_memory(error);
    if (!root)
        return damaged(error, "the JSON parser says %s at byte %d", quoted(why.text).text,
                       LENGTH_BYTES + why.position);
    if (!json_is_object(root)) return damaged(error, "it is not a JSON object");

    for (void *at = json_object_iter(root); at; at = json_object_iter_next(root, at)) {
        struct tensor_entry entry = {.name = json_object_iter_key(at)};
        json_t *value = json_object_iter_value(at);
        if (!strcmp(entry.name, METADATA)) {
            if (parse_metadata(table, value, error) != TSR_OK) return error->status;
            continue;
        }
        if (parse_tensor(value, (int64_t)size, &entry, error) != TSR_OK)
            return error_prefix(error, "its header is damaged: tensor %s ",
                                quoted(entry.name).text);
        VEC_PUSH(&table->entries, entry);
    }
    return check_places(table, (int64_t)size, file_size, error);
}

/* ---- Writing ---- */

/* Takes ownership of `value`, which is NULL if it was a string that is not UTF-8. */
static tsr_status add_member(json_t *object, const char *what, const char *key, json_t *value,
                             struct error *error) {
    const char *fault = "is not UTF-8";
    if (json_object_get(object, key)) {
        json_decref(value);
        fault = "is given twice";
    } else if (json_object_set_new(object, key, value) == 0) {
        return TSR_OK;
    } else if (errno == ENOMEM) {
        return no_memory(error);
    }
    return error_set(error, TSR_ERROR_ARGUMENT, "%s %s %s", what, quoted(key).text, fault);
}

static tsr_status add_metadata(json_t *root, const struct tensor_table *table,
                               struct error *error) {
    if (!table->metadata.count) return TSR_OK;
    json_t *object = json_object();
    tsr_status status = add_member(root, "the key", METADATA, object, error);
    VEC_EACH(item, &table->metadata) {
        if (status == TSR_OK)
            status = add_member(object, "metadata", item->key, json_string(item->value), error);
    }
    return status;
}

/* Places the tensor at the offset `*end` from the start of the data, and advances `*end`. */
static tsr_status add_tensor(json_t *root, struct tensor_entry *entry, int64_t *end,
                             struct error *error) {
    struct file_layout *layout = &entry->layout;
    if (!strcmp(entry->name, METADATA))
        return error_set(error, TSR_ERROR_ARGUMENT, "no tensor can be named " METADATA);
    if (!dtype_table[layout->type].safetensors_name)
        return error_set(error, TSR_ERROR_ARGUMENT,
                         "tensor %s is %s, which safetensors cannot hold; save it as .npy",
                         quoted(entry->name).text, dtype_table[layout->type].name);
    layout->offset = *end;
    if (!file_layout_measure(layout) || layout->end > INT64_MAX / 2)
        return file_error(error, "tensor %s is too large for any file", quoted(entry->name).text);
    *end = layout->end;

    json_t *shape = json_array();
    for (int d = 0; d < layout->shape.count; d++)
        json_array_append_new(shape, json_integer(layout->shape.at[d]));
    if (json_array_size(shape) != (size_t)layout->shape.count) {
        json_decref(shape);
        return no_memory(error);
    }
    json_t *tensor =
        json_pack("{s:s, s:o, s:[I,I]}", "dtype", dtype_table[layout->type].safetensors_name,
                  "shape", shape, "data_offsets", (json_int_t)layout->offset, (json_int_t)*end);
    return add_member(root, "the tensor name", entry->name, tensor, error);
}

/* The widest types go first, so that each tensor is aligned for a reader that maps the file. */
static tsr_status add_tensors(json_t *root, struct tensor_table *table, struct error *error) {
    int64_t end = 0;
    for (size_t size = 2 * ALIGNMENT; size; size /= 2)
        VEC_EACH(entry, &table->entries) {
            if (dtype_table[entry->layout.type].size != size) continue;
            if (add_tensor(root, entry, &end, error) != TSR_OK) return error->status;
        }
    return TSR_OK;
}

static tsr_status dump(const json_t *root, char **bytes, size_t *size, struct error *error) {
    size_t text = json_dumpb(root, NULL, 0, JSON_COMPACT);
    uint64_t length = round_up(text, ALIGNMENT);
    if (!text) return no_memory(error);
    if (length > SAFETENSORS_MAX_HEADER)
        return error_set(error, TSR_ERROR_ARGUMENT,
                         "its header needs %zu bytes, and the limit is %d", text,
                         SAFETENSORS_MAX_HEADER);
    *size = LENGTH_BYTES + length;
    *bytes = memset(NEW_ARRAY(char, *size), ' ', *size);
    memcpy(*bytes, &length, LENGTH_BYTES);
    if (json_dumpb(root, *bytes + LENGTH_BYTES, text, JSON_COMPACT) == text) return TSR_OK;
    free(*bytes);
    *bytes = NULL;
    return no_memory(error);
}

tsr_status safetensors_format(struct tensor_table *table, char **bytes, size_t *size,
                              struct error *error) {
    errno = 0;
    json_t *root = json_object();
    tsr_status status = add_metadata(root, table, error);
    if (status == TSR_OK) status = add_tensors(root, table, error);
    if (status == TSR_OK) status = dump(root, bytes, size, error);
    json_decref(root);
    if (status != TSR_OK) return status;

    VEC_EACH(entry, &table->entries) {
        entry->layout.offset += (int64_t)*size;
        entry->layout.end += (int64_t)*size;
    }
    return TSR_OK;
}
