/* Writes and parses a checkpoint's header. The bytes that are parsed may be anything at all. */
#include "io/checkpoints/manifest.h"

#include "io/tensors/safetensors.h"

#include <inttypes.h>
#include <stdio.h>
#include <zlib.h>

#define OURS "tessera."
#define VERSION_KEY OURS "checkpoint"
#define HEADER_KEY OURS "header_crc32"
#define TENSOR_KEY OURS "crc32." /* and the tensor's name */
#define BLANK "00000000"

enum { DIGITS = sizeof BLANK - 1 };

static bool starts_with(const char *text, const char *start) {
    return !strncmp(text, start, strlen(start));
}

/* Where the header's own checksum is, which counts as blank in that checksum; or NULL. */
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

tsr_status manifest_format(struct catalog *catalog, char **bytes, size_t *size,
                           struct error *error) {
    VEC_EACH(item, &catalog->metadata) {
        if (starts_with(item->key, OURS))
            return error_set(error, TSR_ERROR_ARGUMENT,
                             "metadata %s starts with \"" OURS "\", which is the format's own",
                             quoted(item->key).text);
    }
    /* On its own first, so that a fault in a name is not reported as one in a key. */
    if (safetensors_format(catalog, bytes, size, error) != TSR_OK) return error->status;
    free(*bytes);
    *bytes = NULL;

    char version[16];
    snprintf(version, sizeof version, "%d", MANIFEST_VERSION);
    struct catalog full = {.entries = {catalog->entries.at, catalog->entries.count, 0}};
    VEC_PUSH(&full.metadata, (tsr_metadata){VERSION_KEY, version});
    VEC_PUSH(&full.metadata, (tsr_metadata){HEADER_KEY, BLANK});
    VEC_EACH(entry, &catalog->entries)
        VEC_PUSH(&full.metadata,
                 (tsr_metadata){memory_format(TENSOR_KEY "%s", entry->name), BLANK});
    VEC_EACH(item, &catalog->metadata)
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

/* The tensors' blanks follow the header's own. No name can look like one: its quotes
 * are escaped. */
void manifest_seal(char *bytes, size_t size, const uint32_t *sums, size_t count) {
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

bool manifest_is_sealed(const char *bytes, size_t size) {
    const char *digits = find_header_sum(bytes, size);
    uint32_t stated;
    return digits && read_sum(digits, &stated) && stated == header_sum(bytes, size, digits);
}

static tsr_status check_version(const struct catalog *catalog, const char *header_digits,
                                struct error *error) {
    const char *version = NULL;
    VEC_EACH(item, &catalog->metadata) {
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
    const struct catalog *catalog = &manifest->catalog;
    if (catalog->entries.count > MANIFEST_MOST_TENSORS)
        return file_error(error, "it has %zu tensors, and the limit is %d", catalog->entries.count,
                          MANIFEST_MOST_TENSORS);
    manifest->sums = NEW_ARRAY(uint32_t, catalog->entries.count);
    size_t known = 0; /* the parser has refused keys that repeat */
    VEC_EACH(item, &catalog->metadata) {
        if (!starts_with(item->key, TENSOR_KEY)) continue;
        const struct entry *entry = catalog_entry(catalog, item->key + strlen(TENSOR_KEY));
        known += entry && entry->layout.type != DTYPE_NONE && strlen(item->value) == DIGITS &&
                 read_sum(item->value, &manifest->sums[entry - catalog->entries.at]);
    }
    if (known == catalog->entries.count) return TSR_OK;
    return file_error(error, "its header is damaged: a tensor has no checksum, or no known type");
}

tsr_status manifest_parse(struct manifest *manifest, const char *bytes, size_t size,
                          int64_t file_size, struct error *error) {
    *manifest = (struct manifest){0};
    struct catalog *catalog = &manifest->catalog;
    const char *digits = find_header_sum(bytes, size);
    if (catalog_parse(catalog, bytes, size, file_size, error) != TSR_OK ||
        check_version(catalog, digits, error) != TSR_OK)
        return error->status;

    if (!manifest_is_sealed(bytes, size))
        return file_error(error, "its header is damaged: it does not match its checksum");
    if (read_tensor_sums(manifest, error) != TSR_OK) return error->status;
    manifest->state = catalog_entry(catalog, MANIFEST_STATE);
    if (manifest->state) return TSR_OK;
    return file_error(error, "its header is damaged: it has no tensor " MANIFEST_STATE);
}

void manifest_free(struct manifest *manifest) {
    catalog_free(&manifest->catalog);
    free(manifest->sums);
}
