/* Host buffers that any thread allocates and frees. A few of each size are kept, up to 16 MiB in
 * all, so that a steady loop allocates nothing. A struct of zeros is an empty pool. */
#pragma once

#include "device/host/pages.h"

#include <pthread.h>
#include <stdatomic.h>

enum { POOL_SIZES = 16, POOL_KEPT = 16 };

struct pool {
    _Atomic(void *) spare[POOL_SIZES][POOL_KEPT];
    _Atomic size_t kept; /* bytes */
    pthread_mutex_t lock;
    struct pages pages; /* under the lock */
};

void *pool_take(struct pool *pool, size_t size); /* uninitialised; NULL if there is no memory */
void pool_give_back(struct pool *pool, void *data, size_t size);
void pool_clear(struct pool *pool); /* frees the kept buffers; the pool stays usable */
