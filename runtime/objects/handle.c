/* Checking handles, and keeping destroyed ones long enough to catch their use. */
#include "runtime/runtime.h"

enum { MOST_GRAVES = 4096 };

void handle_refuse(tsr_runtime *rt, tsr_site site, const struct handle *handle, const char *what) {
    tsr_status status = TSR_ERROR_ARGUMENT;
    if (!handle)
        refuse(rt, site, status, "the %s is NULL", what);
    else if (handle->rt != rt)
        refuse(rt, site, status, "the %s belongs to another runtime", what);
    else if (!handle->destroyed_at.file)
        refuse(rt, site, status, "the %s has been destroyed", what);
    else
        refuse(rt, site, status, "the %s was destroyed at %s:%d", what, handle->destroyed_at.file,
               handle->destroyed_at.line);
}

tsr_status handle_begin(const void *object, tsr_site site, const char *what) {
    tsr_runtime *rt = runtime_of(object);
    tsr_status status = call_begin(rt, site);
    return status ? status : handle_check(rt, site, object, what);
}

tsr_status handle_begin_return(const void *object, tsr_site site, const char *what) {
    tsr_runtime *rt = runtime_of(object);
    if (current_call || !handle_usable(rt, object) || rt->is_inherited)
        return handle_begin(object, site, what);
    named_end(rt, site);
    return TSR_OK;
}

static void free_oldest_grave(struct objects *objects) {
    struct handle *oldest = objects->oldest_grave;
    objects->oldest_grave = oldest->next;
    objects->grave_count--;
    free(oldest);
}

void handle_bury(struct handle *handle, tsr_site site) {
    struct objects *objects = &handle->rt->objects;
    handle->destroyed = true;
    handle->destroyed_at = site;
    *(objects->grave_count ? &objects->newest_grave->next : &objects->oldest_grave) = handle;
    objects->newest_grave = handle;
    if (++objects->grave_count > MOST_GRAVES) free_oldest_grave(objects);
}

tsr_status name_check(tsr_runtime *rt, tsr_site site, const char *name, const char *what) {
    if (!name || strnlen(name, TSR_MAX_NAME + 1) <= TSR_MAX_NAME) return TSR_OK;
    return REFUSE(rt, site, "the name of %s \"%.40s...\" is longer than %d bytes", what, name,
                  TSR_MAX_NAME);
}

void objects_destroy(tsr_runtime *rt) {
    struct objects *objects = &rt->objects;
    tsr_site nowhere = {0};
    table_clear(&objects->futures, table_free_value, NULL);
    VEC_FREE(&objects->attachments);
    table_clear(&objects->regions, region_drop, &nowhere);
    table_clear(&objects->meshes, mesh_drop, &nowhere);
    table_clear(&objects->tasks_by_key, task_drop, &nowhere);
    table_clear(&objects->task_families, NULL, NULL);
    VEC_FREE(&objects->tasks);
    while (objects->grave_count)
        free_oldest_grave(objects);
}
