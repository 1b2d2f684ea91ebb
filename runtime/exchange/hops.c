/* Follows an itinerary: binds each hop's boxes, and has its parcel sent or received.
 *
 * A reduction's totals need not be copied to its result if they are made there. So a part that this
 * rank is to keep goes to the result when something is first added to it or arrives in its place.
 * It leaves the identity behind, and so is always in just one of the two stores. */
#include "runtime/exchange/private.h"

static bool has_moved(const struct stop *stop, const struct span *span, tsr_op op) {
    return stop->result && !result_is_fresh(stop->result, &span->box, op);
}

static struct span in_result(const struct stop *stop, const struct span *span) {
    struct instance *instance = store_bind(stop->result, &stop->result_home, PLACE_HOST).instance;
    return (struct span){stop->result, instance, span->box, NULL};
}

static void leave(const struct span *span, tsr_op op) {
    struct store *store = span->store;
    store_fill(store, &span->box, operator_identity(store->memory, op, store->info->dtype));
}

/* To fold into the identity is to overwrite it. A round on the device notes its writes only at its
 * end, so there it could not tell which of several parcels comes first. */
static bool folds_into_nothing(const struct transfer *transfer, const struct parcel *parcel,
                               const struct span *spans, const struct stop *stops) {
    if (parcel->action != STEP_FOLD || transfer->place == PLACE_GPU || transfer->in_order)
        return false;
    for (size_t s = 0; s < parcel->count; s++)
        if (!result_is_fresh(spans[s].store, &spans[s].box, transfer->op) ||
            has_moved(&stops[s], &spans[s], transfer->op))
            return false;
    return true;
}

static void bind(const struct transfer *transfer, enum step_action action, enum place place,
                 struct span *span, const struct stop *stop) {
    bool moves = stop->result && action == STEP_RECEIVE;
    if (moves) leave(span, transfer->op);
    if (moves || has_moved(stop, span, transfer->op))
        *span = in_result(stop, span);
    else
        span->instance = store_bind(span->store, &stop->home, place).instance;
    if (action != STEP_RECEIVE) span_fetch(span);
}

static void emit_on_host(struct exchange *exchange, const struct parcel *parcel,
                         const struct span *spans, const struct stop *stops, tsr_op op) {
    bool is_dense = spans_are_in_a_row(spans, parcel->count);
    if (parcel->action != STEP_SWAP && (parcel->action != STEP_FOLD || !is_dense)) {
        host_emit_parcel(exchange, parcel, spans, op);
        return;
    }
    struct span total;
    bool moves = is_dense && parcel->count == 1 && stops->result && spans->store != stops->result;
    if (moves) total = in_result(stops, spans);
    moves = moves && spans_are_in_a_row(&total, 1);
    host_emit_sum(exchange, parcel, spans, moves ? &total : NULL, op);
    if (moves) leave(spans, op);
}

static void take_hop(struct exchange *exchange, const struct transfer *transfer,
                     struct parcel parcel) {
    struct span *spans = exchange->itinerary.spans.at + parcel.first;
    const struct stop *stops = exchange->itinerary.stops.at + parcel.first;
    if (folds_into_nothing(transfer, &parcel, spans, stops)) parcel.action = STEP_RECEIVE;
    bool by_mailbox = transfer->by_mailbox && mailbox_reaches(exchange->mailbox, parcel.peer);
    for (size_t s = 0; s < parcel.count; s++)
        bind(transfer, parcel.action, by_mailbox ? PLACE_GPU : transfer->place, &spans[s],
             &stops[s]);
    if (by_mailbox)
        mailbox_emit_parcel(exchange, &parcel, spans, transfer->op);
    else if (transfer->place == PLACE_GPU)
        device_add_parcel(exchange, &parcel);
    else
        emit_on_host(exchange, &parcel, spans, stops, transfer->op);
}

void itinerary_follow(struct exchange *exchange, const struct transfer *transfer) {
    const struct itinerary *itinerary = &exchange->itinerary;
    VEC_EACH(hop, &itinerary->hops) {
        take_hop(exchange, transfer, hop->parcel);
        if (hop + 1 < itinerary->hops.at + itinerary->hops.count && hop[1].round == hop->round)
            continue;
        if (exchange->round.count) device_emit_round(exchange, transfer->op);
        memory_unpin(exchange->memory);
    }
}
