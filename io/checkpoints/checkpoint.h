/* What the calls that read files need of checkpoints. */
#pragma once

#include <tsr_runtime.h>

/* Blocks until the checkpoint that is being written, if any, is in place or has failed. It does not
 * wait if `path` is another file. It needs no call on any other rank. */
void checkpoint_await(tsr_runtime *rt, const char *path);
