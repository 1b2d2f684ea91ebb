/* An allocation succeeds, if necessary by freeing a reserve, or ends the process with a message. */
#include "base/memory.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

/* A reserve is never touched, so it takes only address space. */
enum { RESERVE = 4 << 20 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct memory_listener *listeners;

/* The runtime that made the failed request is not known, so every listener is notified. */
bool memory_give_up_reserves(size_t size) {
    pthread_mutex_lock(&lock);
    for (struct memory_listener *each = listeners; each; each = each->next) {
        free(each->reserve);
        each->reserve = NULL;
        each->on_exhaustion(each->context, size);
    }
    bool told = listeners != NULL;
    pthread_mutex_unlock(&lock);
    return told;
}

void memory_listen(struct memory_listener *listener) {
    void *reserve = listener->reserve = malloc(RESERVE);
    if (!reserve) listener->on_exhaustion(listener->context, RESERVE);
    pthread_mutex_lock(&lock);
    listener->next = listeners;
    listeners = listener;
    pthread_mutex_unlock(&lock);
}

void memory_unlisten(struct memory_listener *listener) {
    pthread_mutex_lock(&lock);
    struct memory_listener **link = &listeners;
    while (*link != listener)
        link = &(*link)->next;
    *link = listener->next;
    pthread_mutex_unlock(&lock);
    free(listener->reserve);
}

enum method { ZEROED, ON_LINES, RESIZED };

static inline void *try_allocate(enum method method, void *old, size_t count, size_t size) {
    if (method == ZEROED) return calloc(count, size);
    return method == ON_LINES ? aligned_alloc(CACHE_LINE, size) : reallocarray(old, count, size);
}

__attribute__((cold)) static void *try_again(enum method method, void *old, size_t count,
                                             size_t size) {
    size_t bytes = count > SIZE_MAX / size ? SIZE_MAX : count * size;
    bool told = memory_give_up_reserves(bytes);
    void *data = try_allocate(method, old, count, size);
    if (data) return data;
    if (!told) fprintf(stderr, "tessera: cannot allocate %zu bytes: out of memory\n", bytes);
    _exit(1);
}

static inline void *allocate(enum method method, void *old, size_t count, size_t size) {
    count += !count;
    size += !size;
    void *data = try_allocate(method, old, count, size);
    return data ? data : try_again(method, old, count, size);
}

void *memory_zeroed(size_t count, size_t size) {
    return allocate(ZEROED, NULL, count, size);
}

void *memory_lines(size_t size) {
    size = round_up(size ? size : 1, CACHE_LINE);
    return memset(allocate(ON_LINES, NULL, 1, size), 0, size);
}

void *memory_resize(void *old, size_t count, size_t size) {
    return allocate(RESIZED, old, count, size);
}

void *memory_clone(const void *data, size_t size) {
    void *clone = memory_resize(NULL, 1, size);
    return size ? memcpy(clone, data, size) : clone;
}

char *memory_string(const char *text) {
    return memory_clone(text, strlen(text) + 1);
}

char *memory_format(const char *format, ...) {
    va_list arguments, again;
    va_start(arguments, format);
    va_copy(again, arguments);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    char *text = memory_zeroed(1, size);
    vsnprintf(text, size, format, again);
    va_end(again);
    va_end(arguments);
    return text;
}
