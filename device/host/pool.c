/* Size classes are powers of two. An atomic exchange of a slot passes its buffer between
 * threads. */
#include "device/host/pool.h"

#include "base/base.h"

enum { LEAST = 256, PAGED_FROM = 256 << 10, MOST_KEPT = 16 << 20 };

static int size_class_of(size_t size) {
    return size <= LEAST ? 0 : 64 - __builtin_clzll((size - 1) / LEAST);
}

static size_t room_for(size_t size) {
    return size_class_of(size) < POOL_SIZES ? (size_t)LEAST << size_class_of(size) : size;
}

static void release(struct pool *pool, void *data, size_t room) {
    if (room < PAGED_FROM)
        free(data);
    else if (data)
        pages_give_back(&pool->pages, data, room);
}

void *pool_take(struct pool *pool, size_t size) {
    int size_class = size_class_of(size);
    size_t room = room_for(size);
    for (int k = 0; size_class < POOL_SIZES && k < POOL_KEPT; k++) {
        _Atomic(void *) *slot = &pool->spare[size_class][k];
        void *data = atomic_load(slot) ? atomic_exchange(slot, NULL) : NULL;
        if (!data) continue;
        atomic_fetch_sub(&pool->kept, room);
        return data;
    }
    if (room < PAGED_FROM) return malloc(room);
    pthread_mutex_lock(&pool->lock);
    void *data = pages_take(&pool->pages, room, CACHE_LINE);
    pthread_mutex_unlock(&pool->lock);
    return data;
}

void pool_give_back(struct pool *pool, void *data, size_t size) {
    int size_class = size_class_of(size);
    size_t room = room_for(size);
    bool may_keep =
        atomic_fetch_add(&pool->kept, room) + room <= MOST_KEPT && size_class < POOL_SIZES;
    for (int k = 0; may_keep && k < POOL_KEPT; k++) {
        _Atomic(void *) *slot = &pool->spare[size_class][k];
        if (!atomic_load(slot) && !(data = atomic_exchange(slot, data))) return;
    }
    atomic_fetch_sub(&pool->kept, room);
    release(pool, data, room);
}

void pool_clear(struct pool *pool) {
    for (int size_class = 0; size_class < POOL_SIZES; size_class++)
        for (int k = 0; k < POOL_KEPT; k++) {
            void *data = atomic_exchange(&pool->spare[size_class][k], NULL);
            if (!data) continue;
            atomic_fetch_sub(&pool->kept, (size_t)LEAST << size_class);
            release(pool, data, (size_t)LEAST << size_class);
        }
    pthread_mutex_lock(&pool->lock);
    pages_destroy(&pool->pages);
    pthread_mutex_unlock(&pool->lock);
}
