/* Failures, the current error, and what other threads may ask about the program's thread. */
#include "runtime/context/context.h"
#include "scheduler/scheduler.h"
#include "transport/job/job.h"

#include <stdio.h>
#include <sys/uio.h>
#include <unistd.h>

_Thread_local tsr_call *current_call;
_Thread_local bool thread_has_error;

static const char NO_RUNTIME[] = "there is no runtime: tsr_init failed, or a handle is NULL";

tsr_status tsr_error(tsr_runtime *rt) {
    return rt ? standing_error(rt)->status : TSR_ERROR_ARGUMENT;
}

const char *tsr_error_message(tsr_runtime *rt) {
    return rt ? standing_error(rt)->text : NO_RUNTIME;
}

void error_print(tsr_runtime *rt, const struct error *error) {
    fprintf(stderr, "tessera: %s\n", error->text);
    if (rt->job) job_note_error_printed(rt->job, true);
}

/* Whether a restart would fail in the same way. A task, a disk, memory, a GPU or the network may do
 * better next time. A file that fails before there is a graph is one that a setting names. */
static bool is_lasting(const tsr_runtime *rt, tsr_status status) {
    return status == TSR_ERROR_ARGUMENT || status == TSR_ERROR_CONFLICT ||
           status == TSR_ERROR_MAPPER || status == TSR_ERROR_DIVERGENCE ||
           (status == TSR_ERROR_FILE && !rt->graph);
}

void runtime_fail(void *runtime, const struct error *error) {
    tsr_runtime *rt = runtime;
    pthread_mutex_lock(&rt->errors.failure_lock);
    if (!atomic_load(&rt->errors.failed)) {
        if (is_lasting(rt, error->status)) job_note_permanent_error(true);
        if (rt->errors.on_error) rt->errors.on_error(rt->errors.user, error->status, error->text);
        if (rt->rank_count > 1) job_abort(rt->job, error->text);
        if (!rt->errors.on_error) error_print(rt, error);
        rt->errors.failure = *error;
        thread_has_error = true;
        atomic_store(&rt->errors.failed, true);
    }
    pthread_mutex_unlock(&rt->errors.failure_lock);
}

void fail_at(tsr_runtime *rt, tsr_site site, struct error *error) {
    error_locate(error, site);
    graph_fail(rt->graph, error);
}

bool peek(void *to, const void *from, size_t size) {
    struct iovec ours = {to, size};
    struct iovec theirs = {(void *)from, size};
    return process_vm_readv(getpid(), &ours, 1, &theirs, 1, 0) == (ssize_t)size;
}

const tsr_call *peek_call(tsr_call *const *slot) {
    const void *call = NULL;
    return peek((void *)&call, (const void *)slot, sizeof call) ? call : NULL;
}

bool program_is_inside_call(const tsr_runtime *rt) {
    return graph_is_awaited(rt->graph) || peek_call(rt->program_call);
}
