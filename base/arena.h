/* An allocator whose memory is released in the order in which it was allocated. Each allocation has
 * a stamp, and stamps never decrease. Only one thread may use an arena. A zeroed arena is empty. */
#pragma once

#include "base/memory.h"

struct arena {
    struct arena_chunk *oldest, *newest, *spare;
    char *next, *end; /* the free space in the newest chunk */
};

void arena_grow(struct arena *arena, size_t size, uint64_t stamp);

/* Returns uninitialised memory. `alignment` is a power of two, and at most a cache line. */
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

/* Declares that no allocation with a stamp below `stamp` is still in use. */
void arena_release(struct arena *arena, uint64_t stamp);
/* Restarts at the beginning of the newest chunk, which is still in the CPU's cache. Call it only
 * after a release that left nothing in use. */
void arena_rewind(struct arena *arena);
void arena_destroy(struct arena *arena);
