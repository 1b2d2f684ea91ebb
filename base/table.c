/* Open addressing with linear probing. At most half of the slots are in use. */
#include "base/table.h"

#include "base/memory.h"

static void grow(struct table *table) {
    struct table old = *table;
    table->capacity = old.capacity ? 2 * old.capacity : 8;
    table->slots = NEW_ARRAY(struct table_slot, table->capacity);
    for (size_t i = 0; i < old.capacity; i++)
        if (old.slots[i].value) *table_probe(table, old.slots[i].key) = old.slots[i];
    free(old.slots);
}

void table_insert(struct table *table, struct digest key, void *value) {
    if (2 * (table->count + 1) > table->capacity) grow(table);
    *table_probe(table, key) = (struct table_slot){key, value};
    table->count++;
}

void *table_remove(struct table *table, struct digest key) {
    if (!table->count) return NULL;
    struct table_slot *slots = table->slots;
    size_t mask = table->capacity - 1;
    size_t hole = (size_t)(table_probe(table, key) - slots);
    void *value = slots[hole].value;
    if (!value) return NULL;

    /* Fill the hole with the next entry whose probe passed it, and repeat for that entry's slot. */
    for (size_t at = (hole + 1) & mask; slots[at].value; at = (at + 1) & mask) {
        if (((at - slots[at].key.a) & mask) < ((at - hole) & mask)) continue;
        slots[hole] = slots[at];
        hole = at;
    }
    slots[hole].value = NULL;
    table->count--;
    return value;
}

void table_clear(struct table *table, void (*drop)(void *context, void *value), void *context) {
    struct table old = *table;
    *table = (struct table){0};
    for (size_t i = 0; drop && i < old.capacity; i++)
        if (old.slots[i].value) drop(context, old.slots[i].value);
    free(old.slots);
}

void table_free_value(void *unused, void *value) {
    (void)unused;
    free(value);
}

void *cache_find(struct cache *cache, struct digest key) {
    void *value = table_find(&cache->young, key);
    if (value) return value;
    value = table_remove(&cache->old, key);
    if (value) table_insert(&cache->young, key, value);
    return value;
}

/* Keys are sampled in proportion to their weights, so the samples reach equally far back in any
 * cache: about four times as far as it can grow. */
enum { SAMPLES_A_LIMIT = 16, SAMPLES = 4 * SAMPLES_A_LIMIT * CACHE_MOST_GROWTH };

static void grow_if_seen(struct cache *cache, struct digest key, size_t weight) {
    size_t interval = cache->limit / SAMPLES_A_LIMIT + 1;
    uint64_t hash = digest_add(key, key.b).a;
    if ((hash >> 32) % interval >= weight) return;
    if (!cache->sampled) cache->sampled = NEW_ARRAY(uint32_t, SAMPLES);
    uint32_t *sample = &cache->sampled[hash % SAMPLES];
    uint32_t tag = (uint32_t)(key.a >> 32) | 1;
    if (*sample == tag) {
        /* Grow by twice the weight that the sample stands for, to stay ahead of the loop. */
        int64_t growth = (int64_t)cache->growth + 2 * max64((int64_t)weight, (int64_t)interval);
        cache->growth = (size_t)min64(growth, (int64_t)cache->limit * (CACHE_MOST_GROWTH - 1));
        cache->has_grown = true;
    }
    *sample = tag;
}

void cache_insert(struct cache *cache, struct digest key, void *value, size_t weight) {
    grow_if_seen(cache, key, weight);
    if (cache->weight >= cache->limit + cache->growth) {
        table_clear(&cache->old, cache->drop, cache->context);
        cache->old = cache->young;
        cache->young = (struct table){0};
        cache->weight = 0;
        if (!cache->has_grown) cache->growth /= 2;
        cache->has_grown = false;
    }
    table_insert(&cache->young, key, value);
    cache->weight += weight;
}

void cache_erase(struct cache *cache, struct digest key) {
    void *value = table_remove(&cache->young, key) ?: table_remove(&cache->old, key);
    if (value) cache->drop(cache->context, value);
}

void cache_clear(struct cache *cache) {
    table_clear(&cache->young, cache->drop, cache->context);
    table_clear(&cache->old, cache->drop, cache->context);
    free(cache->sampled);
    *cache = (struct cache){.limit = cache->limit, .drop = cache->drop, .context = cache->context};
}
