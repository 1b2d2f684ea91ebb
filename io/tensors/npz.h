/* NumPy's .npz format: a zip archive with one .npy file for each array. A member that is stored as
 * it is can be read in place, like any .npy file. A compressed one must be unpacked first. */
#pragma once

#include "io/tensors/tensor_table.h"

struct npz;

bool npz_starts(const void *bytes, size_t count);

/* Lists the arrays, each with only its name and its member's number. The descriptor must stay open
 * until npz_close. The caller closes `*opened` and frees the table, even after an error. */
tsr_status npz_open(struct npz **opened, int fd, int64_t file_size, struct tensor_table *table,
                    struct error *error);
void npz_close(struct npz *npz); /* it may be NULL */

/* Reads an array's header, and completes its entry. For a compressed member, the offsets count from
 * the start of the unpacked bytes. */
tsr_status npz_read_header(struct npz *npz, struct tensor_entry *entry, struct error *error);

/* Unpacks a compressed member to the file `fd` at `offset`, verifies its checksum, and moves the
 * entry's offsets there. */
tsr_status npz_unpack(struct npz *npz, struct tensor_entry *entry, int fd, int64_t offset,
                      struct error *error);
