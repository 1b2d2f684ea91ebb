/* Writes and parses a checkpoint's header. The bytes that are parsed may be anything at all. */
#include "io/checkpoints/manifest.h"

#include "io/tensors/safetensors.h"

#include <inttypes.h>
#include <stdio.h>
#include <zlib.h>

#define KEY_PREFIX "tessera."
#define VERSION_KEY KEY_PREFIX "checkpoint"
#define HEADER_KEY KEY_PREFIX "header_crc32"
#define TENSOR_KEY KEY_PREFIX "crc32." /* and the tensor's name */
#define BLANK "00000000"

enum { DIGITS = sizeof BLANK - 1 };

static bool starts_with(const char *text, const char *start) {
    return !strncmp(text, start, strlen(start));
}

/* Finds the digits of the header's own checksum, or returns NULL. They count as BLANK when that
 * checksum is computed. */
static char *find_header_sum(const char *bytes, size_t size) {
    static const char key[] = "\"" HEADER_KEY "\":\"";
    char *at = memmem(bytes, size, key, strlen(key));
    return at && (size_t)(at - bytes) + strlen(key) + DIGITS <= size ? at + strlen(key) : NULL;
}

static uint32_t header_sum(const char *bytes, size_t size, const char *digits) {
    size_t before = (size_t)(digits - bytes);
    uLong sum = crc32_z(0, (const Bytef *)bytes, before);
    sum = crc32_z(sum, (const Bytef *)BLANK, DIGITS);
    return (uint32_t)crc32_z(sum, (const Bytef *)digits + DIGITS, size - before - DIGITS);
}

/* ---- Writing ---- */

tsr_status manifest_format(struct tensor_table *table, char **bytes, size_t *size,
                           struct error *error) {
    VEC_EACH(item, &table->metadata) {
        if (starts_with(item->key, KEY_PREFIX))
            return error_set(error, TSR_ERROR_ARGUMENT,
                             "metadata %s starts with \"" KEY_PREFIX
                             "\", which is the format's own",
                             quoted(item->key).text);
    }
    /* Format the program's entries alone first, so that a bad tensor name is not reported as a bad
     * key. */
    if (safetensors_format(table, bytes, size, error) != TSR_OK) return error->status;
    free(*bytes);
    *bytes = NULL;

    char version[16];
    snprintf(version, sizeof version, "%d", MANIFEST_VERSION);
    struct tensor_table full = {.entries = {table->entries.at, table->entries.count, 0}};
    VEC_PUSH(&full.metadata, (tsr_metadata){VERSION_KEY, version});
    VEC_PUSH(&full.metadata, (tsr_metadata){HEADER_KEY, BLANK});
    VEC_EACH(entry, &table->entries)
        VEC_PUSH(&full.metadata,
                 (tsr_metadata){memory_format(TENSOR_KEY "%s", entry->name), BLANK});
    VEC_EACH(item, &table->metadata)
        VEC_PUSH(&full.metadata, *item);
    tsr_status status = safetensors_format(&full, bytes, size, error);
    VEC_EACH(item, &full.metadata) {
        if (starts_with(item->key, TENSOR_KEY)) free((void *)item->key);
    }
    VEC_FREE(&full.metadata);
    return status;
}

static void put_sum(char *at, uint32_t sum) {
    char digits[DIGITS + 1];
    snprintf(digits, sizeof digits, "%08" PRIx32, sum);
    memcpy(at, digits, DIGITS);
}

/* The tensors' placeholders follow that of the header's checksum. A name cannot be mistaken for a
 * placeholder, because quotes in names are escaped. */
void manifest_set_checksums(char *bytes, size_t size, const uint32_t *sums, size_t count) {
    static const char blank[] = ":\"" BLANK "\"";
    char *own = find_header_sum(bytes, size);
    char *at = own;
    for (size_t t = 0; t < count; t++) {
        at = (char *)memmem(at, size - (size_t)(at - bytes), blank, strlen(blank)) + strlen(":\"");
        put_sum(at, sums[t]);
    }
    put_sum(own, header_sum(bytes, size, own));
}

/* ---- Reading ---- */

static bool read_sum(const char *digits, uint32_t *sum) {
    char text[DIGITS + 1] = "";
    memcpy(text, digits, strnlen(digits, DIGITS));
    *sum = (uint32_t)strtoul(text, NULL, 16);
    return strspn(text, "0123456789abcdef") == DIGITS;
}

bool manifest_checksum_matches(const char *bytes, size_t size) {
    const char *digits = find_header_sum(bytes, size);
    uint32_t stated;
    return digits && read_sum(digits, &stated) && stated == header_sum(bytes, size, digits);
}

static tsr_status check_version(const struct tensor_table *table, const char *header_digits,
                                struct error *error) {
    const char *version = NULL;
    VEC_EACH(item, &table->metadata) {
        if (!strcmp(item->key, VERSION_KEY)) version = item->value;
    }
    if (!version && !header_digits)
        return file_error(error, "it is a tensor file, but no checkpoint: read it with tsr_load");
    long number =
        version && !version[strspn(version, "0123456789")] ? strtol(version, NULL, 10) : 0;
    if (number < 1) return file_error(error, "its header is damaged: it has no format version");
    if (number > MANIFEST_VERSION)
        return file_error(error,
                          "it is of checkpoint format %ld, and this Tessera reads only up to %d: "
                          "use a newer release",
                          number, MANIFEST_VERSION);
    return TSR_OK;
}

static tsr_status read_tensor_sums(struct manifest *manifest, struct error *error) {
    const struct tensor_table *table = &manifest->table;
    if (table->entries.count > MANIFEST_MAX_TENSORS)
        return file_error(error, "it has %zu tensors, and the limit is %d", table->entries.count,
                          MANIFEST_MAX_TENSORS);
    manifest->sums = NEW_ARRAY(uint32_t, table->entries.count);
    size_t known = 0; /* the parser has refused keys that repeat */
    VEC_EACH(item, &table->metadata) {
        if (!starts_with(item->key, TENSOR_KEY)) continue;
        const struct tensor_entry *entry =
            tensor_table_lookup(table, item->key + strlen(TENSOR_KEY));
        known += entry && entry->layout.type != DTYPE_NONE && strlen(item->value) == DIGITS &&
                 read_sum(item->value, &manifest->sums[entry - table->entries.at]);
    }
    if (known == table->entries.count) return TSR_OK;
    return file_error(error, "its header is damaged: a tensor has no checksum, or no known type");
}

tsr_status manifest_parse(struct manifest *manifest, const char *bytes, size_t size,
                          int64_t file_size, struct error *error) {
    *manifest = (struct manifest){0};
    struct tensor_table *table = &manifest->table;
    const char *digits = find_header_sum(bytes, size);
    if (tensor_table_parse(table, bytes, size, file_size, error) != TSR_OK ||
        check_version(table, digits, error) != TSR_OK)
        return error->status;

    if (!manifest_checksum_matches(bytes, size))
        return file_error(error, "its header is damaged: it does not match its checksum");
    if (read_tensor_sums(manifest, error) != TSR_OK) return error->status;
    manifest->state = tensor_table_lookup(table, MANIFEST_STATE);
    if (manifest->state) return TSR_OK;
    return file_error(error, "its header is damaged: it has no tensor " MANIFEST_STATE);
}

void manifest_free(struct manifest *manifest) {
    tensor_table_free(&manifest->table);
    free(manifest->sums);
}
