/* Injects allocation failures and finds leaks, by wrapping the C library's allocator with the
 * linker's --wrap. Of the other libraries' allocations, it sees only Jansson's. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Starts counting allocations from 1. Allocation number `failing` fails, and with `permanently` all
 * later ones fail too. */
void allocator_start(long failing, bool permanently);

struct allocator_stats {
    long allocations;
    size_t refused;          /* the size of the one that failed, or 0 */
    long blocks, page_bytes; /* that have not been given back */
};

struct allocator_stats allocator_stop(void);
