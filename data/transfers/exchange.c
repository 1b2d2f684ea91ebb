/* Carries out a plan: first its legs, then each collective, and then a reduction's landing. */
#include "data/transfers/private.h"

void exchange_spans(struct exchange *exchange, enum step_action action, int peer,
                    const struct span *spans, size_t count, tsr_op op) {
    struct peer_message peer_message = {action, peer, 0, count, 0};
    exchange->kind = 0;
    for (const struct span *span = spans; span < spans + count; span++)
        peer_message.size += span_size(span);
    if (exchange->explainer && action == STEP_SEND) {
        explain_transfer(exchange->explainer, NULL, spans->store->info->region_name, 0);
        explain_send(exchange->explainer, peer, (int64_t)peer_message.size, false);
    }
    host_emit_peer_message(exchange, &peer_message, spans, op);
}

void exchange_box(struct exchange *exchange, const struct transfer *transfer,
                  enum step_action action, int peer, const struct box *box) {
    struct leg leg = {*box, peer};
    struct plan plan = {0};
    *(action == STEP_SEND ? &plan.sends : &plan.receives) = (leg_list){&leg, 1, 1};
    exchange_run(exchange, transfer, &plan);
}

/* NCCL has a ring for every collective that comes here, but a tree only for all_reduce. */
static bool is_nccls_own(tsr_collective kind, tsr_algorithm algorithm) {
    if (algorithm == TSR_ALGORITHM_TREE) return kind == TSR_ALL_REDUCE;
    return algorithm == TSR_ALGORITHM_RING || algorithm >= TSR_ALGORITHM_NCCL;
}

static bool may_hold_direct(const struct transfer *transfer) {
    return transfer->may_wait && !transfer->op && transfer_is_on_host(transfer);
}

static void run_legs(struct exchange *exchange, const struct transfer *transfer,
                     const struct plan *plan) {
    if (plan->pattern) {
        exchange->counters->collectives[plan->pattern]++;
        exchange->counters->algorithms[TSR_ALGORITHM_DIRECT]++;
    }
    /* So that what arrives lands where it will be used. */
    if (plan->receives.count) {
        VEC_EACH(landing, &plan->landings)
            store_bind(transfer->store, landing,
                       transfer_is_on_host(transfer) ? PLACE_HOST : PLACE_GPU);
    }
    exchange->kind = plan->pattern;
    transfer_schedule_of_legs(exchange, transfer, plan);
    if (may_hold_direct(transfer)) fusion_hold_direct(exchange, transfer);
    transfer_schedule_follow(exchange, transfer);
}

static void run_collective(struct exchange *exchange, const struct transfer *transfer,
                           const struct collective *collective) {
    tsr_collective_choice choice = collective_choose(exchange, transfer, collective);
    bool may_fuse =
        transfer->may_wait && collective_bytes(collective, transfer->store) < SMALL_COLLECTIVE;
    if (transfer->place == PLACE_GPU && is_nccls_own(collective->kind, choice.algorithm)) {
        struct nccl_call nccl_call = {*collective, transfer->store, transfer->result, 0};
        nccl_call_count(exchange, &nccl_call);
        if (may_fuse)
            fusion_hold_nccl_call(exchange, transfer, &nccl_call, choice.algorithm);
        else
            nccl_calls_emit(exchange, &nccl_call, 1, transfer->op, choice.algorithm);
        return;
    }
    exchange->kind = collective->kind;
    bool is_chunked = transfer_schedule_of_steps(exchange, transfer, collective, choice);
    if (may_hold_direct(transfer) && choice.algorithm == TSR_ALGORITHM_DIRECT)
        fusion_hold_direct(exchange, transfer);
    else if (may_fuse && !is_chunked)
        fusion_hold_steps(exchange, transfer, collective, choice.algorithm);
    transfer_schedule_follow(exchange, transfer);
}

void exchange_run(struct exchange *exchange, const struct transfer *transfer,
                  const struct plan *plan) {
    memory_unprotect(exchange->memory);
    if (transfer->place == PLACE_GPU) device_join_world(exchange);
    if (plan->sends.count || plan->receives.count || plan->collectives.count) {
        if (exchange->explainer)
            explain_transfer(exchange->explainer, transfer->task_name,
                             transfer->store->info->region_name, plan->pattern);
        run_legs(exchange, transfer, plan);
        VEC_EACH(collective, &plan->collectives)
            run_collective(exchange, transfer, collective);
    }
    if (!transfer->result) return;
    VEC_EACH(box, &plan->landings) {
        if (transfer->may_wait)
            VEC_PUSH(&exchange->landings,
                     (struct landing){transfer->result, transfer->store, *box, transfer->op});
        else
            store_fold(transfer->result, transfer->store, box, transfer->op);
    }
}

void exchange_bytes(struct exchange *exchange, enum step_action action, int peer, void *data,
                    size_t size) {
    graph_wait(exchange->memory->graph, host_emit_bytes(exchange, action, peer, data, size));
}

struct label *exchange_describe(const struct node *node, struct record *record) {
    return nccl_calls_describe(node, record) ?: device_describe(node, record);
}

/* By dissemination: after the round with gap g, a rank has heard from the 2g - 1 before it. */
void exchange_barrier(struct exchange *exchange) {
    int size = exchange->rank_count;
    for (int gap = 1; gap < size; gap *= 2) {
        host_emit_bytes(exchange, STEP_SEND, (exchange->rank + gap) % size, NULL, 0);
        host_emit_bytes(exchange, STEP_RECEIVE, (exchange->rank - gap + size) % size, NULL, 0);
        graph_wait_all(exchange->memory->graph);
    }
}

void exchange_destroy(struct exchange *exchange) {
    device_close_communicators(exchange);
    cache_clear(&exchange->overlaps);
    table_clear(&exchange->notes, NULL, NULL);
    fusion_close(exchange);
    transfer_schedule_free(&exchange->transfer_schedule);
    VEC_FREE(&exchange->divided);
    VEC_FREE(&exchange->legs);
    VEC_FREE(&exchange->round);
    VEC_FREE(&exchange->spans);
    VEC_FREE(&exchange->steps);
}
