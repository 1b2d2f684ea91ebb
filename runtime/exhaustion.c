/* Makes a lack of memory for the runtime's own records a failure of the runtime.
 *
 * That includes Jansson's. It would otherwise leave members out of a file's header, or call a sound
 * one damaged. Its allocator is the process's, so this only wraps whichever is there, and only
 * while there is a runtime. */
#include "runtime/runtime.h"

#include <jansson.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int runtimes;
static json_malloc_t jansson_malloc;
static json_free_t jansson_free;

static void *allocate_for_jansson(size_t size) {
    void *data = jansson_malloc(size);
    if (data) return data;
    memory_give_up_reserves(size);
    return jansson_malloc(size);
}

static void on_exhaustion(void *runtime, size_t size) {
    tsr_runtime *rt = runtime;
    struct error error;
    error_format(&error, TSR_ERROR_MEMORY,
                 "rank %d cannot allocate %zu bytes for the runtime's own records: out of memory",
                 rt->rank, size);
    runtime_fail(rt, &error);
}

void exhaustion_heed(tsr_runtime *rt) {
    rt->memory_listener = (struct memory_listener){.on_exhaustion = on_exhaustion, .context = rt};
    memory_listen(&rt->memory_listener);
    pthread_mutex_lock(&lock);
    if (!runtimes++) {
        json_get_alloc_funcs(&jansson_malloc, &jansson_free);
        json_set_alloc_funcs(allocate_for_jansson, jansson_free);
    }
    pthread_mutex_unlock(&lock);
}

void exhaustion_forget(tsr_runtime *rt) {
    if (!rt->memory_listener.context) return;
    memory_unlisten(&rt->memory_listener);
    pthread_mutex_lock(&lock);
    json_malloc_t present;
    json_get_alloc_funcs(&present, NULL);
    if (!--runtimes && present == allocate_for_jansson)
        json_set_alloc_funcs(jansson_malloc, jansson_free);
    pthread_mutex_unlock(&lock);
}
