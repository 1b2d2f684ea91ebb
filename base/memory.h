/* Memory for the runtime's own structures, growable arrays, and a little arithmetic on sizes.
 *
 * These functions never return NULL, so callers need no error path. When an allocation fails, the
 * listeners are notified, their reserves are freed, and the allocation is tried again. That lets
 * the current public call finish and return the listener's error. If the second attempt fails too,
 * the process ends.
 *
 * Memory whose size a user chose, such as a region's, is allocated elsewhere, and its failure is an
 * ordinary error. */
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

/* The caller releases each result with free. */
__attribute__((returns_nonnull)) void *memory_zeroed(size_t count, size_t size);
__attribute__((returns_nonnull)) void *memory_lines(size_t size); /* zeroed and cache-aligned */
__attribute__((returns_nonnull)) void *memory_resize(void *old, size_t count, size_t size);
__attribute__((returns_nonnull)) void *memory_clone(const void *data, size_t size);
__attribute__((returns_nonnull)) char *memory_string(const char *text);
__attribute__((returns_nonnull, format(printf, 1, 2))) char *memory_format(const char *format, ...);

/* `on_exhaustion` may be called on any thread, and must not allocate. */
struct memory_listener {
    void (*on_exhaustion)(void *context, size_t size);
    void *context;
    void *reserve;
    struct memory_listener *next;
};

void memory_listen(struct memory_listener *listener);
void memory_unlisten(struct memory_listener *listener);

/* Notifies the listeners and frees their reserves, so that a failed allocation can be tried again.
 * Returns whether there are any listeners. */
bool memory_give_up_reserves(size_t size);

#define NEW(type) ((type *)memory_zeroed(1, sizeof(type)))
#define NEW_ARRAY(type, count) ((type *)memory_zeroed(count, sizeof(type)))

/* A growable array. A zeroed one is empty. */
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

/* After an array's struct has been copied, gives the copy its own elements. */
#define VEC_UNSHARE(vec)                                                                           \
    ((vec)->capacity = (vec)->count,                                                               \
     (vec)->at = (vec)->count ? memory_clone((vec)->at, (vec)->count * sizeof *(vec)->at) : NULL)

#define VEC_FREE(vec) (free((vec)->at), (vec)->at = NULL, (vec)->count = (vec)->capacity = 0)
