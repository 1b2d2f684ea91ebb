/* Checkpoints: saving regions while the program goes on, and restoring them.
 *
 * A checkpoint is a safetensors file whose metadata holds a checksum for each tensor (manifest.h).
 * It is saved in three steps.
 *   1. During the call, rank 0 creates a temporary file and every rank opens it (save.c).
 *   2. Tasks copy their pieces, and a thread on each rank writes the copies (writer.h).
 *   3. The ranks combine their partial checksums (checksum.h, checksum_tree.h). Rank 0 then
 *      writes the header and renames the file.
 *
 * A restore verifies the checksums first (verify.h), and then loads the tensors as tsr_load does.
 * The checksums do not depend on the partition, so any number of ranks can restore a checkpoint. */
#pragma once

#include <tsr_runtime.h>

/* Blocks until the checkpoint that is being written, if any, is complete or has failed. It does not
 * wait if `path` is a different file. Other ranks need not call it. */
void checkpoint_await(tsr_runtime *rt, const char *path);
