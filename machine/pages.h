/* Host memory for large arrays. It is mapped, so that freeing it surely gives it back to the
 * system. Arrays are cut from long stretches, so that neighbours share huge pages: another rank
 * copies from those twice as fast, and none is wasted. All zeros is an empty source. */
#pragma once

#include <stddef.h>

struct pages {
    char *next, *end;
    size_t taken; /* arrays */
};

/* One thread takes. The alignment is a power of two up to 4096. Returns NULL if there is no memory.
 */
void *pages_take(struct pages *pages, size_t size, size_t alignment);
void pages_give_back(void *data, size_t size); /* any thread */
void pages_destroy(struct pages *pages);
