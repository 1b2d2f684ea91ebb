/* Host memory for large arrays. It comes from mmap, so that freeing it is sure to give it back to
 * the system. Arrays are cut from long mappings, so that neighbours share huge pages. Another rank
 * copies from huge pages twice as fast, and no part of one is wasted. A struct of zeros is
 * empty. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>

struct pages {
    char *next, *end;
    size_t taken; /* arrays */
    /* The last few freed arrays of up to 2 MiB are kept, because unmapping one would break up the
     * huge pages of its neighbours. */
    _Atomic(size_t *) spare[8];
    atomic_size_t given;
};

/* Only one thread at a time may take. The alignment is a power of two up to 4096. Returns NULL if
 * there is no memory. */
void *pages_take(struct pages *pages, size_t size, size_t alignment);
void pages_give_back(struct pages *pages, void *data, size_t size); /* any thread */
void pages_destroy(struct pages *pages);
