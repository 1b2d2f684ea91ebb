/* What the rest of the runtime needs of checkpoints. */
#pragma once

#include <tsr_runtime.h>

/* Blocks until the checkpoint that is being written, if any, is in place or has failed. Given a
 * path, it does not wait if that is another file. It needs no call on any other rank. */
void checkpoint_await(tsr_runtime *rt, const char *path);
