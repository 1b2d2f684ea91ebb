/* Memory for the runtime's own records, growable arrays, and a little arithmetic on sizes.
 *
 * These never return NULL, so no caller unwinds. If one fails, the listeners hear of it, and it is
 * tried again with a reserve given up, which lets the call in hand finish and return their error.
 * If that fails too, the process ends.
 * Memory whose size a user chose, such as a region's, is taken elsewhere and its lack reported. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

enum { CACHE_LINE = 64 };

static inline int64_t min64(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t max64(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline size_t round_up(size_t size, size_t unit) {
    return (size + unit - 1) / unit * unit;
}

/* All of it is given back with free. */
__attribute__((returns_nonnull)) void *memory_zeroed(size_t count, size_t size);
__attribute__((returns_nonnull)) void *memory_lines(size_t size); /* zeroed, on a cache line */
__attribute__((returns_nonnull)) void *memory_resize(void *old, size_t count, size_t size);
__attribute__((returns_nonnull)) void *memory_clone(const void *data, size_t size);
__attribute__((returns_nonnull)) char *memory_string(const char *text);
__attribute__((returns_nonnull, format(printf, 1, 2))) char *memory_format(const char *format, ...);

/* The function may be called on any thread, and must not allocate. */
struct memory_listener {
    void (*on_exhaustion)(void *context, size_t size);
    void *context;
    void *reserve;
    struct memory_listener *next;
};

void memory_listen(struct memory_listener *listener);
void memory_unlisten(struct memory_listener *listener);

/* For an allocation made elsewhere, before it is tried again. Returns whether anybody listens. */
bool memory_give_up_reserves(size_t size);

#define NEW(type) ((type *)memory_zeroed(1, sizeof(type)))
#define NEW_ARRAY(type, count) ((type *)memory_zeroed(count, sizeof(type)))

/* A growable array. All zeros is an empty one. */
#define VEC(type)                                                                                  \
    struct {                                                                                       \
        type *at;                                                                                  \
        size_t count, capacity;                                                                    \
    }

#define VEC_PUSH(vec, ...)                                                                         \
    do {                                                                                           \
        __auto_type vec_ = (vec);                                                                  \
        __typeof__(*vec_->at) item_ = (__VA_ARGS__);                                               \
        if (vec_->count == vec_->capacity) {                                                       \
            vec_->capacity = vec_->capacity ? 2 * vec_->capacity : 4;                              \
            vec_->at = memory_resize(vec_->at, vec_->capacity, sizeof(__typeof__(item_)));         \
        }                                                                                          \
        vec_->at[vec_->count++] = item_;                                                           \
    } while (0)

/* `item` points at each element in turn. The array must not grow meanwhile. */
#define VEC_EACH(item, vec)                                                                        \
    for (__auto_type item = (vec)->at; item && item < (vec)->at + (vec)->count; item++)

/* Gives a bytewise copy of an array its own elements. */
#define VEC_UNSHARE(vec)                                                                           \
    ((vec)->capacity = (vec)->count,                                                               \
     (vec)->at = (vec)->count ? memory_clone((vec)->at, (vec)->count * sizeof *(vec)->at) : NULL)

#define VEC_FREE(vec) (free((vec)->at), (vec)->at = NULL, (vec)->count = (vec)->capacity = 0)
