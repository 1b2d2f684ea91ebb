/* The header of the safetensors format. These work on bytes, and touch no file. */
#pragma once

#include "io/tensors/tensor_table.h"

enum {
    SAFETENSORS_PREFIX = 9,           /* the bytes that tell the format, and a header's size */
    SAFETENSORS_MAX_HEADER = 32 << 20 /* room for some 300,000 tensors */
};

bool safetensors_starts(const void *bytes, size_t count);

/* These two take bytes that safetensors_starts has accepted, and the second all `size` of them. */
tsr_status safetensors_header_size(const void *bytes, size_t *size, struct error *error);
tsr_status safetensors_parse(struct tensor_table *table, const void *bytes, size_t size,
                             int64_t file_size, struct error *error);

/* Makes the header for a catalog's entries and metadata, for the caller to free. Given each entry's
 * name, type and shape, it sets the rest of its layout. */
tsr_status safetensors_format(struct tensor_table *table, char **bytes, size_t *size,
                              struct error *error);
