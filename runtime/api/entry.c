/* How a public call begins, and what becomes of calls that are made while an error stands. */
#include "runtime/api/api.h"
#include "runtime/call/call.h"

#include <stdio.h>
#include <unistd.h>

/* A refused call returns at once, so a program that only runs to its end after an error takes far
 * less time than this. One that takes longer is most likely waiting for a value that will never
 * change. */
enum { MOST_IGNORED_CALLS = 100, MOST_IGNORED_MS = 2000 };

/* The calls that this thread has made since an error. */
static _Thread_local struct { int64_t calls, first_ns; } ignored;

void ignored_calls_reset(void) {
    thread_has_error = false;
    ignored.calls = 0;
}

tsr_status tsr_error_clear(tsr_runtime *rt) {
    if (rt && !current_call) {
        if (rt->rank == 0 && rt->errors.refusal.status && !atomic_load(&rt->errors.failed))
            job_note_error_printed(rt->job, false);
        if (!atomic_load(&rt->errors.failed)) ignored_calls_reset();
        if (rt->errors.refusal.status && !atomic_load(&rt->errors.failed))
            job_note_permanent_error(false);
        rt->errors.refusal.status = TSR_OK;
        rt->errors.refusal.text[0] = '\0';
    }
    return tsr_error(rt);
}

static _Noreturn void end_for_ignoring(tsr_runtime *rt, tsr_site site) {
    struct error error = {TSR_ERROR_ARGUMENT, "a call has returned NULL after an error"};
    if (rt) error = *standing_error(rt);
    error_append(&error,
                 ". The program keeps making calls without handling this error, the last%s, so the "
                 "job ends",
                 site_text(site).text);
    fflush(NULL);
    if (rt && !rt->errors.is_inherited) {
        background_await(rt);
        job_abort(rt->job, error.text);
    }
    fprintf(stderr, "tessera: %s\n", error.text);
    _exit(1);
}

static void tell_child(tsr_runtime *rt, tsr_site site) {
    struct error error = rt->errors.failure;
    error_locate(&error, site);
    rt->errors.has_told_child = true;
    if (rt->errors.on_error)
        rt->errors.on_error(rt->errors.user, error.status, error.text);
    else
        fprintf(stderr, "tessera: %s\n", error.text);
}

tsr_status api_refused(tsr_runtime *rt, tsr_site site) {
    if (current_call)
        return tsr_call_fail(current_call, "it calls the runtime at %s:%d, which a task may not do",
                             site.file ? site.file : "?", site.line);
    if (rt && rt->errors.is_inherited && !rt->errors.has_told_child) tell_child(rt, site);
    thread_has_error |= rt != NULL;
    if (!thread_has_error) return TSR_ERROR_ARGUMENT;

    int64_t now = clock_ns();
    if (!ignored.calls++) ignored.first_ns = now;
    if (ignored.calls > MOST_IGNORED_CALLS &&
        now - ignored.first_ns > MOST_IGNORED_MS * INT64_C(1000000))
        end_for_ignoring(rt, site);
    return tsr_error(rt);
}

/* A disposal is listed before it sets the flag, so one that is missed here sets it again. */
tsr_status api_do_due_work(tsr_runtime *rt, tsr_site site) {
    atomic_store(&rt->api->has_due_work, false);
    tsr_status status = rt->api->collectives.is_due ? collectives_flush(rt, site) : TSR_OK;
    if (!atomic_load(&rt->api->disposals)) return status;
    disposal_take(rt);
    return tsr_error(rt);
}

tsr_status api_begin_with(tsr_runtime *rt, const tsr_header *given, void *desc, size_t size) {
    return api_begin(rt, descriptor_site(given)) ?: descriptor_read(rt, given, desc, size);
}

tsr_status handle_begin(const void *object, tsr_site site, const char *what) {
    tsr_runtime *rt = runtime_of(object);
    return api_begin(rt, site) ?: handle_check(rt, site, object, what);
}

tsr_status handle_begin_return(const void *object, tsr_site site, const char *what) {
    tsr_runtime *rt = runtime_of(object);
    if (current_call || !handle_usable(rt, object) || rt->errors.is_inherited)
        return handle_begin(object, site, what);
    collectives_flush_or_drop(rt, site);
    return TSR_OK;
}

tsr_status(tsr_refuse)(tsr_runtime *rt, tsr_status status, const char *message, tsr_site site) {
    return api_begin(rt, site)
               ?: refuse(rt, site, status ?: TSR_ERROR_ARGUMENT, "%s", message ?: "it is refused");
}
