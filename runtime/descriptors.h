/* Reading the descriptors and lists that a program passes, which may come from the headers of an
 * earlier or a later version. */
#pragma once

#include <tsr_runtime.h>

/* Starts a public call on a runtime, and copies the caller's descriptor, of whatever version, over
 * `desc`. Anything but TSR_OK is already reported, and is for the call to return. */
tsr_status call_begin_with(tsr_runtime *rt, const tsr_header *given, void *desc, size_t size);

#define CALL_BEGIN(rt, given, desc)                                                                \
    call_begin_with(rt, (const tsr_header *)(given), desc, sizeof *(desc))

/* What is wrong with a list of items that have `item_size` bytes in this version; or NULL. */
const char *list_problem(const tsr_list *list, size_t item_size);

/* The size by which to check items that have grown from `first` to `present` bytes. */
static inline size_t item_size_within(const tsr_list *list, size_t first, size_t present) {
    return list->item_size >= first && list->item_size < present ? list->item_size : present;
}

/* Whose list it is, for a refusal: {"task", "step"}. The name may be NULL. */
struct owner {
    const char *kind, *name;
};

/* Checks a list's form, and copies item i, of whatever version, over `item`. */
tsr_status list_check(tsr_runtime *rt, tsr_site site, struct owner owner, const tsr_list *list,
                      const char *what, size_t item_size, size_t most);
void list_item(const tsr_list *list, size_t i, void *item, size_t size);

/* Checks a TSR_RANKS list. */
tsr_status ranks_check(tsr_runtime *rt, tsr_site site, struct owner owner, const tsr_list *ranks);
