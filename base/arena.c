/* An arena is a queue of chunks. Released chunks of the usual size are reused, so a loop in a
 * steady state does not call malloc. */
#include "base/arena.h"

enum { CHUNK_SIZE = 32 << 10 };

struct arena_chunk {
    struct arena_chunk *next;
    uint64_t last_stamp; /* at least every stamp in the chunk; set when it is full */
    size_t size;
    _Alignas(CACHE_LINE) char data[];
};

void arena_grow(struct arena *arena, size_t size, uint64_t stamp) {
    struct arena_chunk *chunk = arena->spare;
    if (chunk && size <= CHUNK_SIZE) {
        arena->spare = chunk->next;
    } else {
        size = size < CHUNK_SIZE ? CHUNK_SIZE : size;
        chunk = memory_lines(sizeof *chunk + size);
        chunk->size = size;
    }
    chunk->next = NULL;
    if (arena->newest) {
        arena->newest->last_stamp = stamp;
        arena->newest->next = chunk;
    } else {
        arena->oldest = chunk;
    }
    arena->newest = chunk;
    arena->next = chunk->data;
    arena->end = chunk->data + chunk->size;
}

void arena_release(struct arena *arena, uint64_t stamp) {
    while (arena->oldest != arena->newest && arena->oldest->last_stamp < stamp) {
        struct arena_chunk *chunk = arena->oldest;
        arena->oldest = chunk->next;
        if (chunk->size > CHUNK_SIZE) {
            free(chunk);
        } else {
            chunk->next = arena->spare;
            arena->spare = chunk;
        }
    }
}

void arena_rewind(struct arena *arena) {
    if (arena->newest) arena->next = arena->newest->data;
}

static void free_chunks(struct arena_chunk *chunk) {
    while (chunk) {
        struct arena_chunk *next = chunk->next;
        free(chunk);
        chunk = next;
    }
}

void arena_destroy(struct arena *arena) {
    free_chunks(arena->oldest);
    free_chunks(arena->spare);
    *arena = (struct arena){0};
}
