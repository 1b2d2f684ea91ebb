/* Waits that may end in a refusal, because the program has interrupted them or because their data
 * is poisoned. Both happen only on one rank, and only if tsr_init was asked for them.
 *
 * Launched work is never cancelled. So a call waits here before it does anything that it could not
 * take back, and nodes that outlive it write only to memory of the runtime's own. */
#include "runtime/api/waits.h"

#include "data/instances/poison.h"

/* The wait cannot go on after a call of the runtime, so an error stands while the function runs. */
bool runtime_is_interrupted(void *runtime) {
    tsr_runtime *rt = runtime;
    struct error *refusal = &rt->errors.refusal;
    tsr_site site = rt->site;
    bool had_error = refusal->status;
    if (!had_error)
        error_format(refusal, TSR_ERROR_ARGUMENT, "the .interrupted function calls the runtime");
    bool is_interrupted = rt->errors.interrupted(rt->errors.user);
    if (!had_error) refusal->status = TSR_OK;
    if (!had_error) refusal->text[0] = '\0';
    if (!had_error) ignored_calls_reset();
    if (!is_interrupted || rt->rank_count == 1) return is_interrupted;

    struct error error;
    error_format(&error, TSR_ERROR_INTERRUPTED, "rank %d was interrupted while it waited",
                 rt->rank);
    fail_at(rt, site, &error);
    return false;
}

static tsr_status refuse_as_interrupted(tsr_runtime *rt) {
    return refuse(rt, rt->site, TSR_ERROR_INTERRUPTED, "the wait was interrupted");
}

tsr_status await_node(tsr_runtime *rt, node_id id) {
    return graph_try_wait(rt->graph, id) ? TSR_OK : refuse_as_interrupted(rt);
}

tsr_status client_await_all(tsr_runtime *rt) {
    return !is_interruptible(rt) || graph_try_wait_all(rt->graph) ? TSR_OK
                                                                  : refuse_as_interrupted(rt);
}

void wait_for_job(tsr_runtime *rt) {
    graph_wait_all(rt->graph);
    background_await(rt);
    exchange_barrier(&rt->data->exchange);
}

tsr_status client_wait(tsr_runtime *rt, tsr_site site) {
    tsr_status status = api_begin(rt, site);
    if (status) return status;
    call_log_call(rt, "tsr_wait", NULL, 0);
    disposal_settle(rt);
    root_pool_note_wait(rt);
    wait_for_job(rt);
    pages_trim(&rt->data->memory.pages);
    return tsr_error(rt);
}

/* ---- Poison ---- */

tsr_status refuse_if_poisoned(tsr_runtime *rt, const char *region, const char *cause) {
    if (!cause) return TSR_OK;
    poison_note_reported(&rt->data->memory, cause);
    return refuse(rt, rt->site, TSR_ERROR_TASK, "region \"%s\" depends on a failed task: %s",
                  region, cause);
}

tsr_status refuse_if_unreported(tsr_runtime *rt) {
    const char *cause = tsr_error(rt) ? NULL : poison_take_unreported(&rt->data->memory);
    return cause ? refuse(rt, (tsr_site){0}, TSR_ERROR_TASK, "%s", cause) : tsr_error(rt);
}

tsr_status await_values(tsr_runtime *rt, struct store *store, const struct box *box) {
    const char **cause = NEW(const char *);
    tsr_status status = await_node(rt, poison_probe(store, box, cause));
    if (status) {
        graph_defer(rt->graph, free, (void *)cause);
        return status;
    }
    status = refuse_if_poisoned(rt, store->info->region_name, *cause);
    free((void *)cause);
    return status;
}

tsr_status await_field(tsr_runtime *rt, struct field *field, const struct distribution *where) {
    if (!isolates_failures(rt) || box_empty(&where->bounds)) return TSR_OK;
    requirement_resolve_pending(
        &(struct requirement){field, where, .privilege = TSR_PRIVILEGE_READ}, HOST_CALL);
    struct box box = box_intersection(&where->bounds, &field->info->frame.box);
    return await_values(rt, field->store, &box);
}

tsr_status client_await_values(tsr_target target) {
    target = target_from_program(target);
    const tsr_region *region = target_region(target);
    const struct field_set *fields = target_fields(target);
    tsr_status status = TSR_OK;
    for (int f = 0; !status && f < fields->count; f++)
        status = await_field(region->handle.rt, fields->at[f], &region->distribution);
    return status;
}
