/* A checkpoint's header: that of safetensors, whose metadata begins with the format's version and
 * the checksums. docs/files.md defines it. These work on bytes, and touch no file. */
#pragma once

#include "io/tensors/tensor_table.h"

#define MANIFEST_STATE "__state__" /* the tensor of the program's own state */

enum { MANIFEST_VERSION = 1, MANIFEST_MAX_TENSORS = 100000 + 1 };

/* As safetensors_format, with blanks for the checksums. The catalog's metadata is the program's. */
tsr_status manifest_format(struct tensor_table *table, char **bytes, size_t *size,
                           struct error *error);

/* Fills the blanks, given a checksum for each of the catalog's entries. */
void manifest_set_checksums(char *bytes, size_t size, const uint32_t *sums, size_t count);

/* Whether a header has a checksum of its own, and matches it. */
bool manifest_checksum_matches(const char *bytes, size_t size);

struct manifest {
    struct tensor_table table;
    uint32_t *sums; /* for each of its entries */
    const struct tensor_entry *state;
};

/* Parses a header, which has `size` bytes unless the file is shorter. If it succeeds the header is
 * as it was written, and each tensor has a known type. It is to be freed either way. */
tsr_status manifest_parse(struct manifest *manifest, const char *bytes, size_t size,
                          int64_t file_size, struct error *error);
void manifest_free(struct manifest *manifest);
