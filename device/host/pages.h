/* Host memory for large arrays. It is mapped, so that freeing it surely gives it back to the
 * system. Arrays are cut from long stretches, so that neighbours share huge pages: another rank
 * copies from those twice as fast, and none is wasted. All zeros is an empty source. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>

struct pages {
    char *next, *end;
    size_t taken; /* arrays */
    /* The last few of up to 2 MiB are kept, since to unmap one would break up its neighbours' huge
     * pages. */
    _Atomic(size_t *) spare[8];
    atomic_size_t given;
};

/* One thread takes. The alignment is a power of two up to 4096. Returns NULL if there is
 * no memory. */
void *pages_take(struct pages *pages, size_t size, size_t alignment);
void pages_give_back(struct pages *pages, void *data, size_t size); /* any thread */
void pages_destroy(struct pages *pages);
