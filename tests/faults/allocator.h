/* Stands between Tessera and the C library's allocator, through the linker's --wrap. It does not
 * see what other libraries allocate for themselves, except for Jansson. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* From now on allocations are counted from 1, and number `failing` fails. With `permanently`, so do
 * all after it. */
void allocator_start(long failing, bool permanently);

struct allocator_stats {
    long allocations;
    size_t refused;          /* the size of the one that failed, or 0 */
    long blocks, page_bytes; /* that have not been given back */
};

struct allocator_stats allocator_stop(void);
