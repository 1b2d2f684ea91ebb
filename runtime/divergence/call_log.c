/* The ring of a rank's calls, and the epochs that let it be reused. */
#include "runtime/divergence/private.h"

struct call_log *call_log_create(tsr_runtime *rt, struct network_listener *listener) {
    struct call_log *call_log = memory_lines(sizeof *call_log);
    call_log->rt = rt;
    pthread_mutex_init(&call_log->lock, NULL);
    for (int64_t child = (int64_t)rt->rank * CHILDREN + 1;
         child < rt->rank_count && call_log->child_count < CHILDREN; child++)
        call_log->neighbours[call_log->child_count++] = (int)child;
    call_log->neighbour_count = call_log->child_count;
    if (rt->rank) call_log->neighbours[call_log->neighbour_count++] = (rt->rank - 1) / CHILDREN;

    listener->stamp = &call_log->digest;
    call_log->watchdog = watchdog_create(call_log, listener);
    return call_log;
}

tsr_status call_log_start(struct call_log *call_log, struct error *error) {
    return call_log ? watchdog_start(call_log->watchdog, error) : TSR_OK;
}

void call_log_stop(struct call_log *call_log) {
    if (!call_log) return;
    round_await(call_log, call_log->rounds_started);
    watchdog_stop(call_log->watchdog);
    call_log->has_stopped = true;
}

static void free_logged_names(struct call_log *call_log, uint64_t up_to) {
    for (struct logged_name *logged_name;
         (logged_name = call_log->oldest_name) && logged_name->last_call <= up_to;) {
        call_log->oldest_name = logged_name->next;
        free(logged_name);
    }
}

static void free_old_parts(struct call_log *call_log) {
    VEC_EACH(part, &call_log->old_parts)
        free(*part);
    call_log->old_parts.count = 0;
}

void call_log_free(struct call_log *call_log) {
    if (!call_log) return;
    watchdog_free(call_log->watchdog);
    free_logged_names(call_log, UINT64_MAX);
    free_old_parts(call_log);
    VEC_FREE(&call_log->old_parts);
    pthread_mutex_destroy(&call_log->lock);
    free(call_log);
}

struct logged_name *logged_name_new(const char *text, int dims) {
    size_t length = strlen(text);
    struct logged_name *logged_name = memory_zeroed(1, sizeof *logged_name + length + 1);
    logged_name->dims = dims;
    memcpy(logged_name->text, text, length + 1);
    return logged_name;
}

void logged_name_retire(struct call_log *call_log, struct logged_name *logged_name) {
    logged_name->last_call = atomic_load(&call_log->count) + 1;
    *(call_log->oldest_name ? &call_log->newest_name->next : &call_log->oldest_name) = logged_name;
    call_log->newest_name = logged_name;
}

/* The lap that has ended has overwritten all the details that were there before it. */
void call_log_begin_lap(struct call_log *call_log) {
    free_old_parts(call_log);
    struct objects *objects = call_log->rt->objects;
    VEC_EACH(part, &objects->dropped_parts)
        VEC_PUSH(&call_log->old_parts, *part);
    objects->dropped_parts.count = 0;
}

void call_log_end_epoch(struct call_log *call_log) {
    uint64_t before = call_log->epoch_round;
    call_log->epoch_round = round_start(call_log);
    round_await(call_log, before);

    pthread_mutex_lock(&call_log->lock);
    call_log->agreed = atomic_load(&call_log->count) - EPOCH;
    pthread_mutex_unlock(&call_log->lock);
    free_logged_names(call_log, call_log->agreed);
}

uint64_t call_log_start_comparison(tsr_runtime *rt) {
    struct call_log *call_log = rt->call_log;
    if (!call_log) return 0;
    bool is_unstamped = rt->data->exchange.world != NULL; /* NCCL's messages carry no digest */
    return call_log->has_changes || is_unstamped ? round_start(call_log) : call_log->rounds_started;
}

void call_log_await(tsr_runtime *rt, uint64_t ticket) {
    if (rt->call_log) round_await(rt->call_log, ticket);
}

void call_log_compare(tsr_runtime *rt) {
    if (rt->call_log) round_await(rt->call_log, round_start(rt->call_log));
}
