/* The header of NumPy's .npy format, versions 1 to 3. These functions do no I/O. */
#pragma once

#include "io/tensors/layout.h"

enum {
    NPY_PREFIX = 12,         /* enough bytes to know a header's size */
    NPY_MAX_HEADER = 1 << 20 /* NumPy's own limit is 10000 */
};

/* Whether the bytes match the magic string, as far as they go. */
bool npy_starts(const void *bytes, size_t count);

/* Finds the header's size from the first NPY_PREFIX bytes of a file, or all of a shorter file. */
tsr_status npy_header_size(const void *bytes, size_t count, size_t *size, struct error *error);

/* Parses the header at the start of `bytes`. NumPy has no bfloat16 of its own, and saves one as two
 * raw bytes, so that type counts as bf16. */
tsr_status npy_parse(const void *bytes, size_t count, struct file_layout *layout,
                     struct error *error);

struct npy_header {
    char bytes[256];
    size_t size;
};

/* The header for a row-major array in this machine's byte order. The type must have an npy_name. */
struct npy_header npy_format(tsr_dtype type, const tsr_coords *shape);
