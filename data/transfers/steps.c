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
static bool folds_into_nothing(const struct transfer *transfer, const struct parcel *parcel,
                               const struct span *spans, const struct stop *stops) {
    if (parcel->action != STEP_FOLD || transfer->place == PLACE_GPU || transfer->in_order)
        return false;
    for (size_t s = 0; s < parcel->count; s++)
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
static bool emit_sum(struct exchange *exchange, const struct parcel *parcel,
                     const struct span *spans, const struct stop *stops, tsr_op op) {
    struct span total;
    bool moves = parcel->count == 1 && stops->result && spans->store != stops->result &&
                 spans_are_in_a_row(spans, 1);
    if (moves) total = in_result(stops, spans);
    moves = moves && spans_are_in_a_row(&total, 1);
    host_emit_sum(exchange, parcel, spans, moves ? &total : NULL, op);
    return moves;
}

/* `step` is what the schedule has the parcel do, which may since have become a plain receive. */
static bool must_add_zero(const struct stop *stop, enum step_action step) {
    return stop->adds_to_zero && step != STEP_SEND && !(step == STEP_RECEIVE && stop->peers_add);
}

static void emit_on_host(struct exchange *exchange, const struct parcel *parcel,
                         enum step_action step, tsr_op op) {
    const struct span *spans = exchange->itinerary.spans.at + parcel->first;
    const struct stop *stops = exchange->itinerary.stops.at + parcel->first;
    size_t adding = 0;
    for (size_t s = 0; s < parcel->count; s++)
        adding += must_add_zero(&stops[s], step);
    bool all_add = adding == parcel->count;
    tsr_op fold = all_add ? OP_SUM_TO_ZERO : op;

    if (parcel->action == STEP_SEND || parcel->action == STEP_RECEIVE)
        host_emit_parcel(exchange, parcel, spans, all_add ? OP_ADD_TO_ZERO : 0);
    else if (parcel->action == STEP_FOLD && !spans_are_in_a_row(spans, parcel->count))
        host_emit_parcel(exchange, parcel, spans, fold);
    else if (emit_sum(exchange, parcel, spans, stops, fold))
        leave(spans, op);

    /* Fields that share a message may differ in what their results hold. */
    for (size_t s = 0; adding && !all_add && s < parcel->count; s++)
        if (must_add_zero(&stops[s], step)) span_add_to_zero(&spans[s]);
}

static void take_hop(struct exchange *exchange, const struct transfer *transfer,
                     struct parcel parcel) {
    struct span *spans = exchange->itinerary.spans.at + parcel.first;
    const struct stop *stops = exchange->itinerary.stops.at + parcel.first;
    enum step_action step = parcel.action;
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
        emit_on_host(exchange, &parcel, step, transfer->op);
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
