/* What a tensor file holds, in either format. These work on bytes, and touch no file. */
#pragma once

#include "io/tensors/layout.h"

enum { FILE_PREFIX = 64 }; /* the bytes that tell a file's format, and its header's size */

struct tensor_entry {
    const char *name;          /* "" in a .npy file */
    const char *type;          /* as the file has it, where `layout.type` is DTYPE_NONE */
    size_t dims;               /* may be more than the layout has room for */
    struct file_layout layout; /* its offset and end are always set */
};

/* Its texts last until it is freed. All zeros is an empty one. */
struct tensor_table {
    bool named;                       /* it is of a safetensors file */
    VEC(struct tensor_entry) entries; /* in order of name */
    VEC(tsr_metadata) metadata;
    struct json_t *json;
};

/* The size of the header, from the first FILE_PREFIX bytes of a file, or all of a shorter one.
 * A file of neither format is refused, with a guess at what it is. */
tsr_status tensor_table_header_size(const void *bytes, size_t count, size_t *size,
                                    struct error *error);

/* Parses the header at the start of `bytes`. If it succeeds, every entry lies within the file. The
 * catalog is to be freed either way. */
tsr_status tensor_table_parse(struct tensor_table *table, const void *bytes, size_t count,
                              int64_t file_size, struct error *error);
void tensor_table_free(struct tensor_table *table);

/* A copy for the program, in one block. */
tsr_file_contents *tensor_table_contents(const struct tensor_table *table);

/* NULL if there is none of that name. */
const struct tensor_entry *tensor_table_lookup(const struct tensor_table *table, const char *name);

/* The layout of the tensor of this name, or with NULL of the only one, if a region can hold it. */
tsr_status tensor_table_find(const struct tensor_table *table, const char *name,
                             struct file_layout *layout, struct error *error);

/* A name in quotes, cut short if need be, and with no byte that a terminal would act on. */
struct short_text quoted(const char *name);
