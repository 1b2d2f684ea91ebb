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

void cache_insert(struct cache *cache, struct digest key, void *value, size_t weight) {
    if (cache->weight >= cache->limit) {
        table_clear(&cache->old, cache->drop, cache->context);
        cache->old = cache->young;
        cache->young = (struct table){0};
        cache->weight = 0;
    }
    table_insert(&cache->young, key, value);
    cache->weight += weight;
}

void cache_clear(struct cache *cache) {
    table_clear(&cache->young, cache->drop, cache->context);
    table_clear(&cache->old, cache->drop, cache->context);
    cache->weight = 0;
}
