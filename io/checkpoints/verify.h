/* Verifies a checkpoint's tensors against their checksums. Every rank makes these calls, and reads
 * an equal share of the bytes. A damaged file is refused on all ranks. */
#pragma once

#include "io/checkpoints/manifest.h"
#include "io/tensors/input_file.h"

/* Fails unless `sum` is the checksum of `entry`. Other ranks need not call it. */
tsr_status verify_sum(const struct manifest *manifest, const struct tensor_entry *entry,
                      uint32_t sum, struct error *error);

tsr_status verify_all(const struct file_call *request, const struct input_file *file,
                      const struct manifest *manifest);

/* Verifies only the tensors that a load asks for, and only if the header matches its own checksum.
 * Another program that rewrites a checkpoint may leave checksums that no longer apply. */
tsr_status verify_if_checkpoint(const struct file_call *request, const struct input_file *file);
