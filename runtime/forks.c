/* A forked child inherits its parent's runtimes, but none of their threads, and shares their
 * connections. So in the child each runtime has a failure that stands from the start: its calls are
 * refused, and nothing reaches the job. */
#include "runtime/runtime.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static tsr_runtime *runtimes;

static void before_fork(void) {
    pthread_mutex_lock(&lock);
}

static void in_parent(void) {
    pthread_mutex_unlock(&lock);
}

static void in_child(void) {
    static const char reason[] =
        "this process was forked from a rank, and cannot use its parent's runtime";
    for (tsr_runtime *rt = runtimes; rt; rt = rt->next_in_process) {
        rt->is_inherited = true;
        rt->has_told_child = false;
        rt->recorder = NULL; /* its pages are shared with the parent */
        rt->named.is_due = false;
        rt->failure.status = TSR_ERROR_ARGUMENT;
        memcpy(rt->failure.text, reason, sizeof reason);
        atomic_store(&rt->failed, true);
        pthread_mutex_init(&rt->failure_lock, NULL);
    }
    pthread_mutex_unlock(&lock);
}

static void install_handlers(void) {
    pthread_atfork(before_fork, in_parent, in_child);
}

void forks_watch(tsr_runtime *rt) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_handlers);
    pthread_mutex_lock(&lock);
    rt->next_in_process = runtimes;
    runtimes = rt;
    pthread_mutex_unlock(&lock);
}

void forks_unwatch(tsr_runtime *rt) {
    pthread_mutex_lock(&lock);
    tsr_runtime **link = &runtimes;
    while (*link != rt)
        link = &(*link)->next_in_process;
    *link = rt->next_in_process;
    pthread_mutex_unlock(&lock);
}
