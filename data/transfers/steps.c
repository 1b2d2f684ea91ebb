/* Follows an itinerary: binds each hop's boxes, and has its parcel sent or received.
 *
 * A reduction's totals need not be copied to its result if they are made there. So a part that this
 * rank is to keep goes to the result when something is first added to it or arrives in its place.
 * It leaves the identity behind, and so is always in just one of the two stores.
 *
 * If the result of a floating-point sum holds +0, each hop that changes such a part also adds +0 to
 * it. That changes only -0, and any member would do the same to the total, so it does no harm to a
 * partial sum that is passed on. */
#include "data/transfers/private.h"

static bool has_moved(const struct stop *stop, const struct span *span, tsr_op op) {
    return stop->result && store_fold_base(stop->result, &span->box, op) == BASE_DATA;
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
static bool folds_into_nothing(const struct transfer *transfer,
                               const struct peer_message *peer_message, const struct span *spans,
                               const struct stop *stops) {
    if (peer_message->action != STEP_FOLD || transfer->place == PLACE_GPU || transfer->in_order)
        return false;
    for (size_t s = 0; s < peer_message->count; s++)
        if (store_fold_base(spans[s].store, &spans[s].box, transfer->op) != BASE_IDENTITY ||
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

/* Returns whether the sum was made in the result, and so is no longer in the spans. */
static bool emit_sum(struct exchange *exchange, const struct peer_message *peer_message,
                     const struct span *spans, const struct stop *stops, tsr_op op) {
    struct span total;
    bool moves = peer_message->count == 1 && stops->result && spans->store != stops->result &&
                 spans_are_in_a_row(spans, 1);
    if (moves) total = in_result(stops, spans);
    moves = moves && spans_are_in_a_row(&total, 1);
    host_emit_sum(exchange, peer_message, spans, moves ? &total : NULL, op);
    return moves;
}

/* `step` is what the schedule has the parcel do, which may since have become a plain receive. */
static bool must_add_zero(const struct stop *stop, enum step_action step) {
    return stop->adds_to_zero && step != STEP_SEND && !(step == STEP_RECEIVE && stop->peers_add);
}

static void emit_on_host(struct exchange *exchange, const struct peer_message *peer_message,
                         enum step_action step, tsr_op op) {
    const struct span *spans = exchange->transfer_schedule.spans.at + peer_message->first;
    const struct stop *stops = exchange->transfer_schedule.stops.at + peer_message->first;
    size_t adding = 0;
    for (size_t s = 0; s < peer_message->count; s++)
        adding += must_add_zero(&stops[s], step);
    bool all_add = adding == peer_message->count;
    tsr_op fold = all_add ? OP_SUM_TO_ZERO : op;

    if (peer_message->action == STEP_SEND || peer_message->action == STEP_RECEIVE)
        host_emit_peer_message(exchange, peer_message, spans, all_add ? OP_ADD_TO_ZERO : 0);
    else if (peer_message->action == STEP_FOLD && !spans_are_in_a_row(spans, peer_message->count))
        host_emit_peer_message(exchange, peer_message, spans, fold);
    else if (emit_sum(exchange, peer_message, spans, stops, fold))
        leave(spans, op);

    /* Fields that share a message may differ in what their results hold. */
    for (size_t s = 0; adding && !all_add && s < peer_message->count; s++)
        if (must_add_zero(&stops[s], step)) span_add_to_zero(&spans[s]);
}

static void take_transfer_step(struct exchange *exchange, const struct transfer *transfer,
                               struct peer_message peer_message) {
    struct span *spans = exchange->transfer_schedule.spans.at + peer_message.first;
    const struct stop *stops = exchange->transfer_schedule.stops.at + peer_message.first;
    enum step_action step = peer_message.action;
    if (folds_into_nothing(transfer, &peer_message, spans, stops))
        peer_message.action = STEP_RECEIVE;
    bool by_ipc_ring =
        transfer->by_ipc_ring && ipc_ring_reaches(exchange->ipc_ring, peer_message.peer);
    for (size_t s = 0; s < peer_message.count; s++)
        bind(transfer, peer_message.action, by_ipc_ring ? PLACE_GPU : transfer->place, &spans[s],
             &stops[s]);
    if (by_ipc_ring)
        ipc_ring_emit_peer_message(exchange, &peer_message, spans, transfer->op);
    else if (transfer->place == PLACE_GPU)
        device_add_peer_message(exchange, &peer_message);
    else
        emit_on_host(exchange, &peer_message, step, transfer->op);
}

void transfer_schedule_follow(struct exchange *exchange, const struct transfer *transfer) {
    const struct transfer_schedule *transfer_schedule = &exchange->transfer_schedule;
    VEC_EACH(transfer_step, &transfer_schedule->transfer_steps) {
        take_transfer_step(exchange, transfer, transfer_step->peer_message);
        if (transfer_step + 1 <
                transfer_schedule->transfer_steps.at + transfer_schedule->transfer_steps.count &&
            transfer_step[1].round == transfer_step->round)
            continue;
        if (exchange->round.count) device_emit_round(exchange, transfer->op);
        memory_unprotect(exchange->memory);
    }
}
