/* Refusals and failures, and the checks that all public calls share. */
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

tsr_status client_refuse(tsr_runtime *rt, tsr_site site, struct error *error) {
    if (atomic_load(&rt->failed)) return rt->failure.status; /* which is most likely the cause */
    journal_refusal(rt, site, error);
    if (site.file) error_prefix(error, "%s:%d: ", site.file, site.line);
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
    return client_refuse(rt, site, &error);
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
    if (site.file) error_prefix(error, "%s:%d: ", site.file, site.line);
    graph_fail(rt->graph, error);
}

tsr_status call_refused(tsr_runtime *rt, tsr_site site) {
    if (!current_call) return tsr_error(rt);
    return tsr_call_fail(current_call, "it calls the runtime at %s:%d, which a task may not do",
                         site.file ? site.file : "?", site.line);
}

/* Whether a struct from a later header sets a field past those that this version knows. */
static bool has_later_keyword(const void *given, size_t given_size, size_t known_size) {
    for (size_t at = known_size; at < given_size; at++)
        if (((const char *)given)[at]) return true;
    return false;
}

tsr_status client_begin(tsr_runtime *rt, const tsr_header *given, void *desc, size_t size) {
    tsr_site site = given && given->size >= sizeof *given ? given->site : (tsr_site){0};
    tsr_status status = call_begin(rt, site);
    if (status) return status;
    if (!given || given->size < sizeof *given)
        return REFUSE(rt, site, "a call's descriptor is NULL, or its header has no size");

    if (has_later_keyword(given, given->size, size))
        return REFUSE(rt, site, "this call uses a keyword that Tessera %s does not have",
                      TESSERA_VERSION);
    if (given->size < size) memset(desc, 0, size);
    memcpy(desc, given, given->size < size ? given->size : size);
    return TSR_OK;
}

tsr_status call_end(tsr_runtime *rt) {
    if (rt->memory.unsettled.count) memory_settle(&rt->memory);
    graph_pace(rt->graph);
    return standing(rt)->status;
}

static tsr_status refuse_list(tsr_runtime *rt, tsr_site site, struct owner owner, const char *what,
                              struct error *problem) {
    if (owner.name)
        error_prefix(problem, "the %s list for %s \"%s\" ", what, owner.kind, owner.name);
    else
        error_prefix(problem, "the %s list for the %s ", what, owner.kind);
    return client_refuse(rt, site, problem);
}

const char *list_problem(const tsr_list *list, size_t item_size) {
    if (list->count && (!list->items || list->item_size < item_size))
        return "is NULL, or is a list of something else";
    for (size_t i = 0; list->item_size > item_size && i < list->count; i++) {
        const char *item = (const char *)list->items + i * list->item_size;
        if (has_later_keyword(item, list->item_size, item_size))
            return "is a list of something else, or uses a keyword that Tessera " TESSERA_VERSION
                   " does not have";
    }
    return NULL;
}

tsr_status list_check(tsr_runtime *rt, tsr_site site, struct owner owner, const tsr_list *list,
                      const char *what, size_t item_size, size_t most) {
    struct error error;
    const char *problem;
    if (list->count > most)
        error_format(&error, TSR_ERROR_ARGUMENT, "has %zu items, and the limit is %zu", list->count,
                     most);
    else if ((problem = list_problem(list, item_size)))
        error_format(&error, TSR_ERROR_ARGUMENT, "%s", problem);
    else
        return TSR_OK;
    return refuse_list(rt, site, owner, what, &error);
}

void list_item(const tsr_list *list, size_t i, void *item, size_t size) {
    memset(item, 0, size);
    memcpy(item, (const char *)list->items + i * list->item_size,
           list->item_size < size ? list->item_size : size);
}

tsr_status ranks_check(tsr_runtime *rt, tsr_site site, struct owner owner, const tsr_list *ranks) {
    tsr_status status = list_check(rt, site, owner, ranks, ".ranks", sizeof(int), MAX_POINTS);
    struct error error;
    for (size_t i = 0; !status && i < ranks->count; i++) {
        int rank = ((const int *)ranks->items)[i];
        if (ranks->item_size != sizeof(int))
            error_format(&error, TSR_ERROR_ARGUMENT, "must be a list of int");
        else if (rank < 0 || rank >= rt->rank_count)
            error_format(&error, TSR_ERROR_ARGUMENT,
                         "names rank %d, but the job's ranks are 0 to %d", rank,
                         rt->rank_count - 1);
        else
            continue;
        status = refuse_list(rt, site, owner, ".ranks", &error);
    }
    return status;
}
