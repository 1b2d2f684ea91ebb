/* A list of guarded files: temporary files that must be removed if the job fails. Under tsr-launch
 * the agent keeps each rank's list; under another launcher the ranks keep the lists themselves. */
#pragma once

#include "base/base.h"

#include <unistd.h>

typedef VEC(char *) guarded_files;

/* Applies the payload of a FRAME_GUARD: adds the path, or empties the list if `size` is 0. */
static inline void guarded_update(guarded_files *files, const char *path, size_t size) {
    if (size) {
        VEC_PUSH(files, memcpy(NEW_ARRAY(char, size + 1), path, size));
        return;
    }
    VEC_EACH(known, files)
        free(*known);
    VEC_FREE(files);
}

/* Removes the files, and keeps the list. It is async-signal-safe. */
static inline void guarded_unlink(const guarded_files *files) {
    VEC_EACH(path, files)
        unlink(*path);
}
