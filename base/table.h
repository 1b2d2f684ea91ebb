/* Two maps from digests to pointers: a hash table, and a bounded cache. A zeroed table is empty. */
#pragma once

#include "base/digest.h"

struct table {
    struct table_slot {
        struct digest key;
        void *value; /* NULL in a free slot */
    } * slots;
    size_t count, capacity;
};

/* Returns the slot that has the key, or else the free slot where the key would go. */
static inline struct table_slot *table_probe(const struct table *table, struct digest key) {
    size_t at = key.a & (table->capacity - 1);
    while (table->slots[at].value && !digest_equal(table->slots[at].key, key))
        at = (at + 1) & (table->capacity - 1);
    return &table->slots[at];
}

static inline void *table_find(const struct table *table, struct digest key) {
    return table->count ? table_probe(table, key)->value : NULL;
}
void table_insert(struct table *table, struct digest key, void *value); /* the key must be new */
void *table_remove(struct table *table, struct digest key);

/* Empties the table, and then passes each value to `drop`, if there is one. */
void table_clear(struct table *table, void (*drop)(void *context, void *value), void *context);

void table_free_value(void *unused, void *value); /* a `drop` that calls free */

/* A cache of recently used values, in two generations. When the young generation is full, the old
 * one is dropped and the young one becomes old. So a value survives at least one insertion after it
 * was last found or inserted.
 *
 * The cache grows to fit a loop that is too long for it. It remembers a sample of the keys that
 * were inserted, and when one of those is inserted again, it was dropped too soon. Keys that never
 * return leave the cache at its `limit`. The size follows only from the calls and their keys. */
enum { CACHE_MOST_GROWTH = 64 /* times the limit */ };

struct cache {
    struct table young, old;
    size_t weight, limit; /* of what was inserted in the young generation */
    void (*drop)(void *context, void *value);
    void *context;
    size_t growth;     /* what the young generation may take beyond its limit */
    bool has_grown;    /* in this generation */
    uint32_t *sampled; /* tags of keys; NULL until there is one */
};

void *cache_find(struct cache *cache, struct digest key);
void cache_insert(struct cache *cache, struct digest key, void *value, size_t weight);
void cache_erase(struct cache *cache, struct digest key); /* drops its value, if it has one */
void cache_clear(struct cache *cache);
