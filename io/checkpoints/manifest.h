/* A checkpoint's header is a safetensors header whose metadata begins with the format's version and
 * the checksums. docs/files.md defines the format. These functions do no I/O. */
#pragma once

#include "io/tensors/tensor_table.h"

#define MANIFEST_STATE "__state__" /* the tensor of the program's own state */

enum { MANIFEST_VERSION = 1, MANIFEST_MAX_TENSORS = 100000 + 1 };

/* Like safetensors_format, but adds placeholders for the checksums. The table's metadata is the
 * program's own. */
tsr_status manifest_format(struct tensor_table *table, char **bytes, size_t *size,
                           struct error *error);

/* Replaces the placeholders, given a checksum for each of the table's entries. */
void manifest_set_checksums(char *bytes, size_t size, const uint32_t *sums, size_t count);

/* Whether a header has a checksum of its own, and matches it. */
bool manifest_checksum_matches(const char *bytes, size_t size);

struct manifest {
    struct tensor_table table;
    uint32_t *sums; /* for each of its entries */
    const struct tensor_entry *state;
};

/* Parses a header, which has `size` bytes unless the file is shorter. On success, the header
 * matches its checksum and each tensor has a known type. The caller frees the manifest, even after
 * an error. */
tsr_status manifest_parse(struct manifest *manifest, const char *bytes, size_t size,
                          int64_t file_size, struct error *error);
void manifest_free(struct manifest *manifest);
