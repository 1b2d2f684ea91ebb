/* What a tensor file holds, in either format. These work on bytes, and touch no file. */
#pragma once

#include "io/tensors/layout.h"

enum { CATALOG_PREFIX = 64 }; /* the bytes that tell a file's format, and its header's size */

struct entry {
    const char *name;          /* "" in a .npy file */
    const char *type;          /* as the file has it, where `layout.type` is DTYPE_NONE */
    size_t dims;               /* may be more than the layout has room for */
    struct file_layout layout; /* its offset and end are always set */
};

/* Its texts last until it is freed. All zeros is an empty one. */
struct catalog {
    bool named;                /* it is of a safetensors file */
    VEC(struct entry) entries; /* in order of name */
    VEC(tsr_metadata) metadata;
    struct json_t *json;
};

/* The size of the header, from the first CATALOG_PREFIX bytes of a file, or all of a shorter one.
 * A file of neither format is refused, with a guess at what it is. */
tsr_status catalog_header_size(const void *bytes, size_t count, size_t *size, struct error *error);

/* Parses the header at the start of `bytes`. If it succeeds, every entry lies within the file. The
 * catalog is to be freed either way. */
tsr_status catalog_parse(struct catalog *catalog, const void *bytes, size_t count,
                         int64_t file_size, struct error *error);
void catalog_free(struct catalog *catalog);

/* A copy for the program, in one block. */
tsr_file_contents *catalog_contents(const struct catalog *catalog);

/* NULL if there is none of that name. */
const struct entry *catalog_entry(const struct catalog *catalog, const char *name);

/* The layout of the tensor of this name, or with NULL of the only one, if a region can hold it. */
tsr_status catalog_find(const struct catalog *catalog, const char *name, struct file_layout *layout,
                        struct error *error);

/* A name in quotes, cut short if need be, and with no byte that a terminal would act on. */
struct short_text quoted(const char *name);
