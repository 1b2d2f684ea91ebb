/* Reading the descriptors and lists that a program passes, which may come from the headers of an
 * earlier or a later version. */
#pragma once

#include "runtime/context/values.h"

#include <tsr_runtime.h>

static inline tsr_site descriptor_site(const tsr_header *given) {
    return given && given->size >= sizeof *given ? given->site : (tsr_site){0};
}

/* Copies the caller's descriptor, of whatever version, over `desc`, or refuses the call. */
tsr_status descriptor_read(tsr_runtime *rt, const tsr_header *given, void *desc, size_t size);

/* Checks the length of a name, which may be NULL. */
tsr_status name_check(tsr_runtime *rt, tsr_site site, const char *name, const char *what);

/* Whose list it is, for a refusal: {"task", "step"}. The name may be NULL. */
struct owner {
    const char *kind, *name;
};

/* Checks a list's form. */
tsr_status list_check(tsr_runtime *rt, tsr_site site, struct owner owner, const tsr_list *list,
                      const char *what, size_t item_size, size_t most);

/* Checks a TSR_RANKS list. */
tsr_status ranks_check(tsr_runtime *rt, tsr_site site, struct owner owner, const tsr_list *ranks);
