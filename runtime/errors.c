/* Reporting refusals and failures, and the error that stands when a call begins and ends. */
#include "io/checkpoints/checkpoint.h"
#include "runtime/runtime.h"

#include <stdio.h>
#include <unistd.h>

_Thread_local tsr_call *current_call;

/* A refused call returns at once, so a program that only runs to its end after an error takes far
 * less time than this. One that takes longer is most likely waiting for a value that will never
 * change. */
enum { MOST_IGNORED_CALLS = 100, MOST_IGNORED_MS = 2000 };

/* The calls that this thread has made since an error, of which those on NULL have no runtime. */
static _Thread_local struct {
    bool has_error;
    int64_t calls, first_ns;
} ignored;

void ignored_calls_reset(void) {
    ignored.has_error = false;
    ignored.calls = 0;
}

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
            job_note_error_printed(rt->job, false);
        if (!atomic_load(&rt->failed)) ignored_calls_reset();
        if (rt->refusal.status && !atomic_load(&rt->failed)) job_note_permanent_error(false);
        rt->refusal.status = TSR_OK;
        rt->refusal.text[0] = '\0';
    }
    return tsr_error(rt);
}

static void print(tsr_runtime *rt, const struct error *error) {
    fprintf(stderr, "tessera: %s\n", error->text);
    if (rt->job) job_note_error_printed(rt->job, true);
}

tsr_status refuse_with(tsr_runtime *rt, tsr_site site, struct error *error) {
    if (atomic_load(&rt->failed)) return rt->failure.status; /* which is most likely the cause */
    call_log_refusal(rt, site, error);
    error_locate(error, site);
    rt->refusal = *error;
    job_note_permanent_error(true);
    ignored.has_error = true;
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

/* Whether a restart would fail in the same way. A task, a disk, memory, a GPU or the network may do
 * better next time. A file that fails before there is a graph is one that a setting names. */
static bool is_lasting(const tsr_runtime *rt, tsr_status status) {
    return status == TSR_ERROR_ARGUMENT || status == TSR_ERROR_CONFLICT ||
           status == TSR_ERROR_MAPPER || status == TSR_ERROR_DIVERGENCE ||
           (status == TSR_ERROR_FILE && !rt->graph);
}

void runtime_fail(void *runtime, const struct error *error) {
    tsr_runtime *rt = runtime;
    pthread_mutex_lock(&rt->failure_lock);
    if (!atomic_load(&rt->failed)) {
        if (is_lasting(rt, error->status)) job_note_permanent_error(true);
        if (rt->on_error) rt->on_error(rt->user, error->status, error->text);
        if (rt->rank_count > 1) job_abort(rt->job, error->text);
        if (!rt->on_error) print(rt, error);
        rt->failure = *error;
        ignored.has_error = true;
        atomic_store(&rt->failed, true);
    }
    pthread_mutex_unlock(&rt->failure_lock);
}

void fail_at(tsr_runtime *rt, tsr_site site, struct error *error) {
    error_locate(error, site);
    graph_fail(rt->graph, error);
}

static _Noreturn void end_for_ignoring(tsr_runtime *rt, tsr_site site) {
    struct error error = {TSR_ERROR_ARGUMENT, "a call has returned NULL after an error"};
    if (rt) error = *standing(rt);
    error_append(&error,
                 ". The program keeps making calls without handling this error, the last%s, so the "
                 "job ends",
                 site_text(site).text);
    fflush(NULL);
    if (rt && !rt->is_inherited) {
        checkpoint_await(rt, NULL);
        job_abort(rt->job, error.text);
    }
    fprintf(stderr, "tessera: %s\n", error.text);
    _exit(1);
}

static void tell_child(tsr_runtime *rt, tsr_site site) {
    struct error error = rt->failure;
    error_locate(&error, site);
    rt->has_told_child = true;
    if (rt->on_error)
        rt->on_error(rt->user, error.status, error.text);
    else
        fprintf(stderr, "tessera: %s\n", error.text);
}

tsr_status call_refused(tsr_runtime *rt, tsr_site site) {
    if (current_call)
        return tsr_call_fail(current_call, "it calls the runtime at %s:%d, which a task may not do",
                             site.file ? site.file : "?", site.line);
    if (rt && rt->is_inherited && !rt->has_told_child) tell_child(rt, site);
    ignored.has_error |= rt != NULL;
    if (!ignored.has_error) return TSR_ERROR_ARGUMENT;

    int64_t now = clock_ns();
    if (!ignored.calls++) ignored.first_ns = now;
    if (ignored.calls > MOST_IGNORED_CALLS &&
        now - ignored.first_ns > MOST_IGNORED_MS * INT64_C(1000000))
        end_for_ignoring(rt, site);
    return tsr_error(rt);
}

tsr_status call_end(tsr_runtime *rt) {
    if (rt->memory.unsettled.count) memory_settle(&rt->memory);
    graph_pace(rt->graph);
    return standing(rt)->status;
}
