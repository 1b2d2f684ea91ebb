/* Reporting refusals and failures, and the error that stands when a call begins and ends. */
#include "runtime/runtime.h"

#include <stdio.h>

_Thread_local tsr_call *current_call;

static const char NO_RUNTIME[] = "there is no runtime: tsr_init failed, or a handle is NULL";

static const struct error *standing(tsr_runtime *rt) {
    return atomic_load(&rt->failed) ? &rt->failure : &rt->refusal;
}

tsr_status tsr_error(tsr_runtime *rt) {
    return rt ? standing(rt)->status : TSR_ERROR_ARGUMENT;
}

const char *tsr_error_message(tsr_runtime *rt) {
    return rt ? standing(rt)->text : NO_RUNTIME;
}

tsr_status tsr_error_clear(tsr_runtime *rt) {
    if (rt && !current_call) {
        if (rt->rank == 0 && rt->refusal.status && !atomic_load(&rt->failed))
            job_note_told(rt->job, false);
        rt->refusal.status = TSR_OK;
        rt->refusal.text[0] = '\0';
    }
    return tsr_error(rt);
}

static void print(tsr_runtime *rt, const struct error *error) {
    fprintf(stderr, "tessera: %s\n", error->text);
    if (rt->job) job_note_told(rt->job, true);
}

tsr_status refuse_with(tsr_runtime *rt, tsr_site site, struct error *error) {
    if (atomic_load(&rt->failed)) return rt->failure.status; /* which is most likely the cause */
    journal_refusal(rt, site, error);
    error_locate(error, site);
    rt->refusal = *error;
    if (rt->on_error)
        rt->on_error(rt->user, error->status, error->text);
    else if (rt->rank == 0) /* every rank has the same to say */
        print(rt, error);
    return error->status;
}

tsr_status refuse(tsr_runtime *rt, tsr_site site, tsr_status status, const char *format, ...) {
    struct error error;
    va_list args;
    va_start(args, format);
    error_vformat(&error, status, format, args);
    va_end(args);
    return refuse_with(rt, site, &error);
}

void runtime_fail(void *runtime, const struct error *error) {
    tsr_runtime *rt = runtime;
    pthread_mutex_lock(&rt->failure_lock);
    if (!atomic_load(&rt->failed)) {
        if (rt->on_error) rt->on_error(rt->user, error->status, error->text);
        if (rt->rank_count > 1) job_abort(rt->job, error->text);
        if (!rt->on_error) print(rt, error);
        rt->failure = *error;
        atomic_store(&rt->failed, true);
    }
    pthread_mutex_unlock(&rt->failure_lock);
}

void fail_at(tsr_runtime *rt, tsr_site site, struct error *error) {
    error_locate(error, site);
    graph_fail(rt->graph, error);
}

tsr_status call_refused(tsr_runtime *rt, tsr_site site) {
    if (!current_call) return tsr_error(rt);
    return tsr_call_fail(current_call, "it calls the runtime at %s:%d, which a task may not do",
                         site.file ? site.file : "?", site.line);
}

tsr_status call_end(tsr_runtime *rt) {
    if (rt->memory.unsettled.count) memory_settle(&rt->memory);
    graph_pace(rt->graph);
    return standing(rt)->status;
}
