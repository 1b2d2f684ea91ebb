/* Memory that is given back in the order in which it was taken. One thread uses an arena.
 * Each allocation has a stamp, and stamps never fall. All zeros is an empty arena. */
#pragma once

#include "base/memory.h"

struct arena {
    struct arena_chunk *oldest, *newest, *spare;
    char *next, *end; /* the room in the newest chunk */
};

void arena_grow(struct arena *arena, size_t size, uint64_t stamp);

/* Uninitialised, and aligned to `alignment`, a power of two up to a cache line. */
static inline void *arena_take(struct arena *arena, size_t size, size_t alignment, uint64_t stamp) {
    size_t gap = -(uintptr_t)arena->next & (alignment - 1);
    if (!arena->next || size + gap > (size_t)(arena->end - arena->next)) {
        arena_grow(arena, size, stamp);
        gap = 0;
    }
    char *data = arena->next + gap;
    arena->next = data + size;
    return data;
}

/* Says that nothing with a stamp below this is in use any more. */
void arena_release(struct arena *arena, uint64_t stamp);
/* After a release that has left nothing in use: what is taken next is then still in the cache. */
void arena_rewind(struct arena *arena);
void arena_destroy(struct arena *arena);
