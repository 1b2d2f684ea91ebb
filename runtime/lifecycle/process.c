/* Process-wide hooks, which tell a runtime of a lack of memory and of a fork. */
#include "runtime/lifecycle/lifecycle.h"

#include <jansson.h>

/* ---- Lack of memory ----
 *
 * Makes a lack of memory for the runtime's own records a failure of the runtime.
 *
 * That includes Jansson's. It would otherwise leave members out of a file's header, or call a sound
 * one damaged. Its allocator is the process's, so this only wraps whichever is there, and only
 * while there is a runtime. */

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

void exhaustion_watch(tsr_runtime *rt) {
    parts_of(rt)->memory_listener =
        (struct memory_listener){.on_exhaustion = on_exhaustion, .context = rt};
    memory_listen(&parts_of(rt)->memory_listener);
    pthread_mutex_lock(&lock);
    if (!runtimes++) {
        json_get_alloc_funcs(&jansson_malloc, &jansson_free);
        json_set_alloc_funcs(allocate_for_jansson, jansson_free);
    }
    pthread_mutex_unlock(&lock);
}

void exhaustion_unwatch(tsr_runtime *rt) {
    if (!parts_of(rt)->memory_listener.context) return;
    memory_unlisten(&parts_of(rt)->memory_listener);
    pthread_mutex_lock(&lock);
    json_malloc_t present;
    json_get_alloc_funcs(&present, NULL);
    if (!--runtimes && present == allocate_for_jansson)
        json_set_alloc_funcs(jansson_malloc, jansson_free);
    pthread_mutex_unlock(&lock);
}

/* ---- Forks ----
 *
 * A forked child inherits its parent's runtimes, but none of their threads, and shares their
 * connections. So in the child each runtime has a failure that stands from the start: its calls are
 * refused, and nothing reaches the job. */

static pthread_mutex_t forks_lock = PTHREAD_MUTEX_INITIALIZER;
static tsr_runtime *watched;

static void before_fork(void) {
    pthread_mutex_lock(&forks_lock);
}

static void in_parent(void) {
    pthread_mutex_unlock(&forks_lock);
}

static void in_child(void) {
    static const char reason[] =
        "this process was forked from a rank, and cannot use its parent's runtime";
    for (tsr_runtime *rt = watched; rt; rt = parts_of(rt)->next_in_process) {
        rt->errors.is_inherited = true;
        rt->errors.has_told_child = false;
        rt->recorder = NULL; /* its pages are shared with the parent */
        rt->api->collectives.is_due = false;
        rt->errors.failure.status = TSR_ERROR_ARGUMENT;
        memcpy(rt->errors.failure.text, reason, sizeof reason);
        atomic_store(&rt->errors.failed, true);
        pthread_mutex_init(&rt->errors.failure_lock, NULL);
    }
    pthread_mutex_unlock(&forks_lock);
}

static void install_handlers(void) {
    pthread_atfork(before_fork, in_parent, in_child);
}

void forks_watch(tsr_runtime *rt) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_handlers);
    pthread_mutex_lock(&forks_lock);
    parts_of(rt)->next_in_process = watched;
    watched = rt;
    pthread_mutex_unlock(&forks_lock);
}

void forks_unwatch(tsr_runtime *rt) {
    pthread_mutex_lock(&forks_lock);
    tsr_runtime **link = &watched;
    while (*link != rt)
        link = &parts_of(*link)->next_in_process;
    *link = parts_of(rt)->next_in_process;
    pthread_mutex_unlock(&forks_lock);
}
