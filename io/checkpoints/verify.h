/* Checking a checkpoint's tensors against their checksums. Every rank makes these calls and reads
 * an even share of the bytes. A file that fails is refused on all ranks. */
#pragma once

#include "io/checkpoints/manifest.h"
#include "io/tensors/input_file.h"

/* Fails unless `sum` is the checksum of `entry`. It needs no other rank. */
tsr_status verify_sum(const struct manifest *manifest, const struct tensor_entry *entry,
                      uint32_t sum, struct error *error);

tsr_status verify_all(const struct file_call *request, const struct input_file *file,
                      const struct manifest *manifest);

/* Checks only the tensors that a load asks for, and only if the file's header is as a checkpoint
 * wrote it. Another program that rewrites a checkpoint may leave checksums that no longer apply. */
tsr_status verify_if_checkpoint(const struct file_call *request, const struct input_file *file);
