/* Making and destroying handles, and catching the use of destroyed ones. */
#include "runtime/context/context.h"
#include "runtime/handles/handles.h"

enum { MOST_REMEMBERED = 4096, LARGEST_HANDLE = 1024 };
_Static_assert(sizeof(tsr_region) <= LARGEST_HANDLE && sizeof(tsr_partition) <= LARGEST_HANDLE &&
                   sizeof(tsr_task) <= LARGEST_HANDLE,
               "the stale handle must be able to stand for any");

/* The list of destroyed handles of that size. */
static struct handle **reusable(struct objects *objects, size_t size) {
    struct digest key = {size, 0};
    struct handle **list = table_find(&objects->reusable, key);
    if (!list) table_insert(&objects->reusable, key, list = NEW(struct handle *));
    return list;
}

void *handle_create(tsr_runtime *rt, const void *initial, size_t size) {
    struct handle **list = reusable(rt->objects, size);
    struct handle *handle = *list;
    uint16_t generation = handle ? handle->generation + 1 : 1;
    if (handle)
        *list = handle->next;
    else
        handle = memory_lines(size);
    memcpy(handle, initial, size);
    *handle = (struct handle){rt, .generation = generation, .size = (uint32_t)size};
    return handle;
}

struct handle *handle_stale(const struct handle *successor) {
    return successor->rt->objects->stale;
}

static void forget_oldest(struct objects *objects) {
    struct handle *oldest = objects->oldest_destroyed;
    objects->oldest_destroyed = oldest->next;
    objects->destroyed_count--;
    /* The next one left the cache long ago, and is about to be reused. */
    for (size_t at = 0; at < sizeof(tsr_partition); at += CACHE_LINE)
        __builtin_prefetch((char *)oldest->next + at, 1);
    if (!objects->stale) {
        objects->stale = memory_lines(LARGEST_HANDLE);
        *objects->stale = (struct handle){oldest->rt, .destroyed = true};
    }
    struct handle **list =
        oldest->generation == UINT16_MAX ? &objects->retired : reusable(objects, oldest->size);
    oldest->next = *list;
    *list = oldest;
}

void handle_destroy(struct handle *handle, tsr_site site) {
    struct objects *objects = handle->rt->objects;
    handle->destroyed = true;
    handle->destroyed_at = site;
    handle->next = NULL;
    *(objects->destroyed_count ? &objects->newest_destroyed->next : &objects->oldest_destroyed) =
        handle;
    objects->newest_destroyed = handle;
    if (++objects->destroyed_count > MOST_REMEMBERED) forget_oldest(objects);
}

static void free_handles(struct handle *first) {
    for (struct handle *next; first; first = next) {
        next = first->next;
        free(first);
    }
}

static void free_list(void *unused, void *list) {
    (void)unused;
    free_handles(*(struct handle **)list);
    free(list);
}

void objects_destroy(tsr_runtime *rt) {
    struct objects *objects = rt->objects;
    tsr_site nowhere = {0};
    root_pool_close(rt);
    table_clear(&objects->regions, region_drop, &nowhere);
    table_clear(&objects->meshes, mesh_drop, &nowhere);
    table_clear(&objects->tasks_by_key, task_drop, &nowhere);
    table_clear(&objects->task_families, table_free_value, NULL);
    table_clear(&objects->totals_by_name, table_free_value, NULL);
    VEC_FREE(&objects->totals);
    VEC_EACH(part, &objects->dropped_parts)
        free(*part);
    VEC_FREE(&objects->dropped_parts);
    free_handles(objects->oldest_destroyed);
    free_handles(objects->retired);
    table_clear(&objects->reusable, free_list, NULL);
    free(objects->stale);
}
