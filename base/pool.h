/* Buffers that come and go on any thread. A few of each size up to 1 MiB are kept, so that a steady
 * loop allocates nothing. All zeros is an empty pool. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>

enum { POOL_SIZES = 13, POOL_KEPT = 8 };

struct pool {
    _Atomic(void *) spare[POOL_SIZES][POOL_KEPT];
};

void *pool_take(struct pool *pool, size_t size); /* uninitialised; NULL if there is no memory */
void pool_give_back(struct pool *pool, void *data, size_t size);
void pool_destroy(struct pool *pool);
