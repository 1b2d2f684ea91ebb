/* Loads optional shared libraries at run time, so that one build works with and without them.
 *
 * A library's functions are listed once, as `#define CALLS(X) X(int, name, (parameters)) ...`. That
 * list expands to both a struct of pointers and an array of names. A library is never unloaded,
 * since those that we load leave threads and exit handlers behind. */
#pragma once

#include <dlfcn.h>
#include <string.h>

#include "base/error.h"
#include "base/files.h"

#define LIBRARY_FIELD(result, name, parameters) result(*name) parameters;
#define LIBRARY_NAME(result, name, parameters) #name,

/* `names` ends with NULL, and `calls` is a struct with one function pointer for each name. */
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
