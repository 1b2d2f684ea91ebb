/* The tensors and metadata that a file's header lists, in any format. These functions work on bytes
 * in memory, and do no I/O. */
#pragma once

#include "io/tensors/layout.h"

enum { FILE_PREFIX = 64 }; /* enough bytes to know a file's format and its header's size */

struct tensor_entry {
    const char *name;          /* "" in a .npy file */
    const char *type;          /* the file's name for the type, if `layout.type` is DTYPE_NONE */
    size_t dims;               /* may be more than the layout has room for */
    struct file_layout layout; /* its offset and end are set even if its type is unknown */
    struct input_file *file;   /* for a reader: where the bytes are, once the layout is known */

    const char *shard; /* in a model's index, the file that has the tensor */
    struct {           /* in a .npz */
        int64_t number;
        int64_t start; /* of its .npy header; it ends where the layout does */
        uint32_t checksum;
        bool is_compressed;
    } member;
};

/* A table's strings last until the table is freed. A zeroed table is empty. */
struct tensor_table {
    bool named;                       /* the file's format has names */
    VEC(struct tensor_entry) entries; /* in order of name */
    VEC(tsr_metadata) metadata;
    struct json_t *json;
};

/* Finds the size of a .npy or safetensors header from the first FILE_PREFIX bytes of a file, or
 * from all of a shorter file. Any other file is refused, with a guess at what it is. */
tsr_status tensor_table_header_size(const void *bytes, size_t count, size_t *size,
                                    struct error *error);

/* Parses the header at the start of `bytes`. On success, every entry lies within the file. The
 * caller frees the table, even after an error. */
tsr_status tensor_table_parse(struct tensor_table *table, const void *bytes, size_t count,
                              int64_t file_size, struct error *error);
void tensor_table_free(struct tensor_table *table);

/* Puts the entries in order of name. It fails if two have the same name. */
tsr_status tensor_table_sort(struct tensor_table *table, struct error *error);

/* A tensor's type and shape, as tsr_file_describe gives them. The name is not set. */
tsr_tensor_info tensor_entry_describe(const struct tensor_entry *entry, bool as_stored);

/* Returns a copy for the program, in one allocation. */
tsr_file_contents *tensor_table_contents(const struct tensor_table *table, bool as_stored);

/* Returns NULL if no tensor has that name. */
struct tensor_entry *tensor_table_lookup(const struct tensor_table *table, const char *name);

/* Returns the named tensor, or the only tensor if `name` is NULL. If there is none, it returns
 * NULL, and the error suggests other names. */
struct tensor_entry *tensor_table_select(const struct tensor_table *table, const char *name,
                                         struct error *error);

/* Fails if no region can hold the tensor. */
tsr_status tensor_entry_check(const struct tensor_entry *entry, struct error *error);

bool ends_with(const char *text, const char *end);

/* Returns the name in quotes, truncated if it is long, and with control characters replaced. */
struct short_text quoted(const char *name);
