/* The tensors and metadata that a file's header lists, in any format. These functions work on bytes
 * in memory, and do no I/O. */
#pragma once

#include "io/tensors/layout.h"

enum { FILE_PREFIX = 64 }; /* enough bytes to know a file's format and its header's size */

struct tensor_entry {
    const char *name;          /* "" in a .npy file */
    const char *type;          /* the file's name for the type, if `layout.type` is DTYPE_NONE */
    size_t dims;               /* may be more than the layout has room for */
    struct file_layout layout; /* its offset and end are always set */
};

/* A table's strings last until the table is freed. A zeroed table is empty. */
struct tensor_table {
    bool named;                       /* the file's format has names */
    VEC(struct tensor_entry) entries; /* in order of name */
    VEC(tsr_metadata) metadata;
    struct json_t *json;
};

/* Finds the size of the header from the first FILE_PREFIX bytes of a file, or from all of a shorter
 * file. A file of an unknown format is refused, with a guess at what it is. */
tsr_status tensor_table_header_size(const void *bytes, size_t count, size_t *size,
                                    struct error *error);

/* Parses the header at the start of `bytes`. On success, every entry lies within the file. The
 * caller frees the table, even after an error. */
tsr_status tensor_table_parse(struct tensor_table *table, const void *bytes, size_t count,
                              int64_t file_size, struct error *error);
void tensor_table_free(struct tensor_table *table);

/* The type that tsr_file_describe gives for a tensor. */
tsr_dtype described_dtype(tsr_dtype stored);

/* Returns a copy for the program, in one allocation. */
tsr_file_contents *tensor_table_contents(const struct tensor_table *table);

/* Returns NULL if no tensor has that name. */
const struct tensor_entry *tensor_table_lookup(const struct tensor_table *table, const char *name);

/* Finds the layout of the named tensor, or of the only tensor if `name` is NULL. It fails if no
 * region can hold the tensor. */
tsr_status tensor_table_find(const struct tensor_table *table, const char *name,
                             struct file_layout *layout, struct error *error);

/* Returns the name in quotes, truncated if it is long, and with control characters replaced. */
struct short_text quoted(const char *name);
