/* Verifies the tensors of a checkpoint or a .npz against their checksums. Every rank makes these
 * calls, and reads an equal share of the bytes. A damaged file is refused on all ranks. */
#pragma once

#include "io/checkpoints/manifest.h"
#include "io/tensors/input_file.h"

/* Fails unless `sum` is the checksum of `entry`. Other ranks need not call it. */
tsr_status verify_sum(const struct manifest *manifest, const struct tensor_entry *entry,
                      uint32_t sum, struct error *error);

tsr_status verify_all(const struct file_call *request, struct input_file *file,
                      const struct manifest *manifest);

/* Verifies the tensors that a load takes from this file, if the file has checksums. A checkpoint
 * counts only if its header matches its own checksum, because another program that rewrites one may
 * leave checksums that no longer apply. Compressed arrays are verified as they are unpacked. */
tsr_status verify_loaded(const struct file_call *request, struct input_file *file);
