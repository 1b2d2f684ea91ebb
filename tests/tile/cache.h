/* What a test has left in the cache on disk. */
#pragma once

#include "base/memory.h"

#include <glob.h>
#include <stdlib.h>

static inline size_t cache_entries(void) {
    char *pattern = memory_format("%s/tessera/*", getenv("XDG_CACHE_HOME"));
    glob_t found = {0};
    glob(pattern, 0, NULL, &found);
    size_t count = found.gl_pathc;
    globfree(&found);
    free(pattern);
    return count;
}
