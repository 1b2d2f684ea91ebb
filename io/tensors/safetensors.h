/* The header of the safetensors format. These functions do no I/O. */
#pragma once

#include "io/tensors/tensor_table.h"

enum {
    SAFETENSORS_PREFIX = 9,           /* enough to know the format and a header's size */
    SAFETENSORS_MAX_HEADER = 32 << 20 /* room for some 300,000 tensors */
};

bool safetensors_starts(const void *bytes, size_t count);

/* These take bytes that safetensors_starts has accepted. safetensors_parse needs the whole header,
 * of `size` bytes. */
tsr_status safetensors_header_size(const void *bytes, size_t *size, struct error *error);
tsr_status safetensors_parse(struct tensor_table *table, const void *bytes, size_t size,
                             int64_t file_size, struct error *error);

/* Builds the header for a table's entries and metadata, which the caller frees. Each entry must
 * have its name, type and shape, and gets the rest of its layout. */
tsr_status safetensors_format(struct tensor_table *table, char **bytes, size_t *size,
                              struct error *error);
