/* Small transfers wait in bundles, whose members share their messages or their call of NCCL's.
 *
 * Collectives that are alike on one group have the same steps, so they go through those together.
 * All members see the same collectives in the same order, and so make the same bundles. Reads that
 * go straight to a peer need no group: both ends put them first, by peer. */
#include "data/transfers/private.h"

enum { HELD_BELOW = 8 << 10 /* from here on, a copy costs more than a message */ };

static struct bundle *bundle_add(struct exchange *exchange, struct digest key) {
    if (exchange->bundle_count == exchange->bundles.count)
        VEC_PUSH(&exchange->bundles, (struct bundle){.algorithm = 0});
    struct bundle *bundle = &exchange->bundles.at[exchange->bundle_count++];
    bundle->key = key;
    bundle->kind = 0;
    return bundle;
}

static struct bundle *direct_bundle(struct exchange *exchange) {
    return exchange->bundle_count ? exchange->bundles.at : bundle_add(exchange, DIGEST_EMPTY);
}

static struct bundle *bundle_for(struct exchange *exchange, const struct transfer *transfer,
                                 const struct collective *collective, tsr_algorithm algorithm) {
    const struct field_info *info = transfer->store->info;
    int how[] = {(int)collective->kind, collective->root,  (int)algorithm,   (int)transfer->place,
                 transfer->by_ipc_ring, (int)transfer->op, (int)info->dtype, info->size};
    struct digest key = digest_bytes(DIGEST_EMPTY, how, sizeof how);
    key = digest_bytes(key, collective->group.at, collective->group.count * sizeof(int));

    direct_bundle(exchange);
    for (size_t b = 1; b < exchange->bundle_count; b++)
        if (digest_equal(exchange->bundles.at[b].key, key)) return &exchange->bundles.at[b];
    struct bundle *bundle = bundle_add(exchange, key);
    bundle->transfer = *transfer;
    bundle->kind = collective->kind;
    bundle->algorithm = algorithm;
    return bundle;
}

/* A hop of the same step as the last becomes part of it. */
static void append_transfer_step(struct transfer_schedule *to, const struct transfer_schedule *from,
                                 struct transfer_step transfer_step, bool may_join) {
    size_t first = to->spans.count;
    for (size_t s = transfer_step.peer_message.first;
         s < transfer_step.peer_message.first + transfer_step.peer_message.count; s++) {
        VEC_PUSH(&to->spans, from->spans.at[s]);
        VEC_PUSH(&to->stops, from->stops.at[s]);
    }
    if (may_join && to->transfer_steps.count &&
        to->transfer_steps.at[to->transfer_steps.count - 1].step == transfer_step.step) {
        struct transfer_step *last = &to->transfer_steps.at[to->transfer_steps.count - 1];
        last->peer_message.count += transfer_step.peer_message.count;
        last->peer_message.size += transfer_step.peer_message.size;
        return;
    }
    transfer_step.peer_message.first = first;
    VEC_PUSH(&to->transfer_steps, transfer_step);
}

void fusion_hold_direct(struct exchange *exchange, const struct transfer *transfer) {
    struct transfer_schedule *transfer_schedule = &exchange->transfer_schedule;
    struct bundle *bundle = direct_bundle(exchange);
    bundle->transfer = *transfer;
    if (!bundle->kind) bundle->kind = exchange->kind;
    size_t kept = 0;
    VEC_EACH(transfer_step, &transfer_schedule->transfer_steps) {
        int step = (int)transfer_step->peer_message.action * exchange->rank_count +
                   transfer_step->peer_message.peer;
        if (transfer_step->peer_message.size < HELD_BELOW)
            append_transfer_step(&bundle->held, transfer_schedule,
                                 (struct transfer_step){transfer_step->peer_message, 0, step},
                                 false);
        else
            transfer_schedule->transfer_steps.at[kept++] = *transfer_step;
    }
    transfer_schedule->transfer_steps.count = kept;
}

void fusion_hold_steps(struct exchange *exchange, const struct transfer *transfer,
                       const struct collective *collective, tsr_algorithm algorithm) {
    struct bundle *bundle = bundle_for(exchange, transfer, collective, algorithm);
    VEC_EACH(transfer_step, &exchange->transfer_schedule.transfer_steps)
        append_transfer_step(&bundle->held, &exchange->transfer_schedule, *transfer_step, false);
    transfer_schedule_empty(&exchange->transfer_schedule);
}

void fusion_hold_nccl_call(struct exchange *exchange, const struct transfer *transfer,
                           const struct nccl_call *nccl_call, tsr_algorithm algorithm) {
    struct bundle *bundle = bundle_for(exchange, transfer, &nccl_call->collective, algorithm);
    struct nccl_call own = *nccl_call; /* its plan may not last */
    VEC_UNSHARE(&own.collective.group);
    VEC_UNSHARE(&own.collective.parts);
    VEC_PUSH(&bundle->nccl_calls, own);
}

/* Stable. They come as a few sorted runs, which are short. */
static void sort_by_step(struct transfer_step *transfer_steps, size_t count) {
    for (size_t next = 1; next < count; next++) {
        struct transfer_step transfer_step = transfer_steps[next];
        size_t at = next;
        for (; at && transfer_steps[at - 1].step > transfer_step.step; at--)
            transfer_steps[at] = transfer_steps[at - 1];
        transfer_steps[at] = transfer_step;
    }
}

static void bundle_send(struct exchange *exchange, struct bundle *bundle) {
    transfer_schedule_empty(&exchange->transfer_schedule);
    sort_by_step(bundle->held.transfer_steps.at, bundle->held.transfer_steps.count);
    VEC_EACH(transfer_step, &bundle->held.transfer_steps)
        append_transfer_step(&exchange->transfer_schedule, &bundle->held, *transfer_step, true);
    transfer_schedule_empty(&bundle->held);
    exchange->kind = bundle->kind;
    transfer_schedule_follow(exchange, &bundle->transfer);

    if (!bundle->nccl_calls.count) return;
    nccl_calls_emit(exchange, bundle->nccl_calls.at, bundle->nccl_calls.count, bundle->transfer.op,
                    bundle->algorithm);
    VEC_EACH(nccl_call, &bundle->nccl_calls) {
        VEC_FREE(&nccl_call->collective.group);
        VEC_FREE(&nccl_call->collective.parts);
    }
    bundle->nccl_calls.count = 0;
}

void exchange_flush(struct exchange *exchange) {
    for (size_t b = 0; b < exchange->bundle_count; b++)
        bundle_send(exchange, &exchange->bundles.at[b]);
    VEC_EACH(landing, &exchange->landings)
        store_fold(landing->result, landing->sum, &landing->box, landing->op);
    exchange->bundle_count = exchange->landings.count = 0;
}

void fusion_close(struct exchange *exchange) {
    VEC_EACH(bundle, &exchange->bundles) {
        transfer_schedule_free(&bundle->held);
        VEC_FREE(&bundle->nccl_calls);
    }
    VEC_FREE(&exchange->bundles);
    VEC_FREE(&exchange->landings);
}
