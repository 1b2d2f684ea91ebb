/* Follows a plan's itinerary: binds each hop's boxes, and has its parcel sent or received. */
#include "runtime/exchange/private.h"

void exchange_spans(struct exchange *exchange, enum step_action action, int peer,
                    const struct span *spans, size_t count, tsr_op op) {
    struct parcel parcel = {action, peer, 0, count, 0};
    for (const struct span *span = spans; span < spans + count; span++)
        parcel.size += span_size(span);
    if (exchange->explainer && action == STEP_SEND) {
        explain_transfer(exchange->explainer, NULL, spans->store->info->region_name, 0);
        explain_send(exchange->explainer, peer, (int64_t)parcel.size, false);
    }
    host_emit_parcel(exchange, &parcel, spans, op);
}

/* To fold into the identity is to overwrite it. A round on the device notes its writes only at its
 * end, so there it could not tell which of several parcels comes first. */
static bool folds_into_nothing(struct exchange *exchange, const struct transfer *transfer,
                               const struct itinerary *itinerary, const struct parcel *parcel) {
    if (parcel->action != STEP_FOLD || transfer->place == PLACE_GPU) return false;
    struct element identity =
        operator_identity(exchange->memory, transfer->op, transfer->store->info->dtype);
    for (size_t s = parcel->first; s < parcel->first + parcel->count; s++)
        if (!store_is_blank(transfer->store, &itinerary->spans.at[s].box, identity)) return false;
    return true;
}

static void take_hop(struct exchange *exchange, const struct transfer *transfer,
                     const struct hop *hop) {
    struct itinerary *itinerary = &exchange->itinerary;
    struct parcel parcel = hop->parcel;
    struct span *spans = itinerary->spans.at + parcel.first;

    if (folds_into_nothing(exchange, transfer, itinerary, &parcel)) parcel.action = STEP_RECEIVE;
    for (size_t s = 0; s < parcel.count; s++) {
        const struct box *home = &itinerary->homes.at[parcel.first + s];
        spans[s].instance = store_bind(transfer->store, home, transfer->place).instance;
        if (parcel.action != STEP_RECEIVE) span_fetch(&spans[s]);
    }
    if (transfer->place == PLACE_GPU) {
        device_add_parcel(exchange, &parcel, spans);
        return;
    }
    if (parcel.action == STEP_SWAP)
        host_emit_swap(exchange, &parcel, spans, transfer->op);
    else
        host_emit_parcel(exchange, &parcel, spans, transfer->op);
}

void exchange_run(struct exchange *exchange, const struct transfer *transfer,
                  const struct plan *plan) {
    memory_unpin(exchange->memory);
    if (transfer->place == PLACE_GPU) device_join_world(exchange);
    if (!plan->sends.count && !plan->receives.count && !plan->collectives.count) return;
    if (exchange->explainer)
        explain_transfer(exchange->explainer, transfer->task_name,
                         transfer->store->info->region_name, plan->pattern);

    /* So that what arrives lands where it will be used. */
    if (plan->receives.count) {
        VEC_EACH(landing, &plan->landings)
            store_bind(transfer->store, landing, transfer->place);
    }
    struct itinerary *itinerary = itinerary_make(exchange, transfer, plan);
    for (size_t h = 0; h < itinerary->hops.count; h++) {
        const struct hop *hop = &itinerary->hops.at[h];
        exchange->may_hold = transfer->may_wait && hop->may_wait;
        if (hop->by_nccl)
            device_emit_collective(exchange, transfer, hop->by_nccl, hop->algorithm);
        else
            take_hop(exchange, transfer, hop);
        if (!hop->ends_round) continue;
        if (exchange->parcels.count) device_emit_round(exchange, transfer->op);
        memory_unpin(exchange->memory);
    }
    exchange->may_hold = false;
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
    device_close(exchange);
    cache_clear(&exchange->overlaps);
    table_clear(&exchange->notes, NULL, NULL);
    VEC_FREE(&exchange->itinerary.hops);
    VEC_FREE(&exchange->itinerary.spans);
    VEC_FREE(&exchange->itinerary.homes);
    VEC_FREE(&exchange->divided);
    VEC_FREE(&exchange->legs);
    VEC_FREE(&exchange->held);
    VEC_FREE(&exchange->held_spans);
    VEC_FREE(&exchange->parcels);
    VEC_FREE(&exchange->spans);
    VEC_FREE(&exchange->steps);
}
