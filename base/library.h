/* Shared libraries that are loaded at run time, so that one build works with and without them.
 *
 * A library's functions are listed once, as `#define CALLS(X) X(int, name, (parameters)) ...`, and
 * that list makes both a struct of pointers and the names to fill it from. A library stays loaded:
 * these ones leave threads and exit handlers behind. */
#pragma once

#include <dlfcn.h>
#include <string.h>

#include "base/error.h"
#include "base/files.h"

#define LIBRARY_FIELD(result, name, parameters) result(*name) parameters;
#define LIBRARY_NAME(result, name, parameters) #name,

/* Fills `calls`, a struct of one pointer for each of `names`, which ends with NULL. */
static inline tsr_status library_load(const char *file, const char *const *names, void *calls,
                                      struct error *error) {
    hold_standard_descriptors();
    void *library = dlopen(file, RTLD_LAZY | RTLD_LOCAL);
    if (!library) return error_set(error, TSR_ERROR_SYSTEM, "%s", dlerror());

    for (size_t i = 0; names[i]; i++) {
        void *function = dlsym(library, names[i]);
        if (!function)
            return error_set(error, TSR_ERROR_SYSTEM, "%s is too old: it has no %s", file,
                             names[i]);
        memcpy((char *)calls + i * sizeof function, (const void *)&function, sizeof function);
    }
    return TSR_OK;
}
