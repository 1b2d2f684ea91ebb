/* Sizes are powers of two. Exchanging a slot hands its buffer from one thread to another. */
#include "base/pool.h"

#include <stdlib.h>

enum { LEAST = 256 };

static int size_class(size_t size) {
    return size <= LEAST ? 0 : 64 - __builtin_clzll((size - 1) / LEAST);
}

void *pool_take(struct pool *pool, size_t size) {
    int kind = size_class(size);
    if (kind >= POOL_SIZES) return malloc(size);
    for (_Atomic(void *) *slot = pool->spare[kind]; slot < pool->spare[kind] + POOL_KEPT; slot++) {
        void *data = atomic_load(slot) ? atomic_exchange(slot, NULL) : NULL;
        if (data) return data;
    }
    return malloc((size_t)LEAST << kind);
}

void pool_give_back(struct pool *pool, void *data, size_t size) {
    int kind = size_class(size);
    for (int k = 0; kind < POOL_SIZES && data && k < POOL_KEPT; k++)
        if (!atomic_load(&pool->spare[kind][k]))
            data = atomic_exchange(&pool->spare[kind][k], data);
    free(data);
}

void pool_destroy(struct pool *pool) {
    for (int kind = 0; kind < POOL_SIZES; kind++)
        for (int k = 0; k < POOL_KEPT; k++)
            free(atomic_exchange(&pool->spare[kind][k], NULL));
}
