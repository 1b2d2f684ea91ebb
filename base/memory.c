/* Allocation that either succeeds or ends the process with a message. */
#include "base/memory.h"

#include <stdio.h>
#include <unistd.h>

static void *checked(void *data, size_t count, size_t size) {
    if (data) return data;
    fprintf(stderr, "tessera: out of memory: wanted %.0f bytes for the runtime's own records\n",
            (double)count * (double)size);
    _exit(1);
}

void *memory_zeroed(size_t count, size_t size) {
    return checked(calloc(count ? count : 1, size ? size : 1), count, size);
}

void *memory_lines(size_t size) {
    size = round_up(size ? size : 1, CACHE_LINE);
    return memset(checked(aligned_alloc(CACHE_LINE, size), 1, size), 0, size);
}

void *memory_resize(void *old, size_t count, size_t size) {
    return checked(reallocarray(old, count ? count : 1, size ? size : 1), count, size);
}

void *memory_clone(const void *data, size_t size) {
    void *clone = memory_resize(NULL, 1, size);
    return size ? memcpy(clone, data, size) : clone;
}

char *memory_string(const char *text) {
    return memory_clone(text, strlen(text) + 1);
}
