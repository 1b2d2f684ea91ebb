/* Runs a transfer schedule. For each step, it finds the memory of the step's boxes and posts a
 * message on the transfer's channel.
 *
 * A reduction's totals need not be copied to its result if they are made there. So a box that this
 * rank is to keep moves to the result store when the first message is folded into it or received in
 * it. The reduction buffer then gets the identity, so the data is always in just one of the stores.
 *
 * If the result of a floating-point sum holds +0, each step that changes such a box also adds +0 to
 * the box. That changes only -0, and every member would do the same to the total, so it does no
 * harm to a partial sum that is passed on. */
#include "data/transfers/private.h"

static bool has_moved_to_result(const struct span_binding *binding, const struct span *span,
                                tsr_op op) {
    return binding->result && store_fold_base(binding->result, &span->box, op) == BASE_DATA;
}

static struct span span_in_result(const struct span_binding *binding, const struct span *span) {
    struct span bounds = store_bind(binding->result, &binding->result_bounds, PLACE_HOST);
    return (struct span){binding->result, bounds.instance, span->box, NULL};
}

/* A fold into the identity is a plain receive. A channel that submits whole rounds notes its writes
 * only at a round's end, so there this could not tell which of several messages comes first. */
static bool folds_into_identity(const struct transfer *transfer, const struct channel *channel,
                                const struct span *spans, const struct span_binding *bindings,
                                size_t count) {
    if (channel->end_round || transfer->in_order) return false;
    for (size_t s = 0; s < count; s++)
        if (store_fold_base(spans[s].store, &spans[s].box, transfer->op) != BASE_IDENTITY ||
            has_moved_to_result(&bindings[s], &spans[s], transfer->op))
            return false;
    return true;
}

static void bind_span(struct span *span, const struct span_binding *binding,
                      enum step_action action, enum place place, tsr_op op) {
    bool moves = binding->result && action == STEP_RECEIVE;
    if (moves) store_fill_identity(span->store, &span->box, op);
    if (moves || has_moved_to_result(binding, span, op))
        *span = span_in_result(binding, span);
    else
        span->instance = store_bind(span->store, &binding->bounds, place).instance;
    if (action != STEP_RECEIVE) span_fetch(span);
}

/* Returns whether the message's fold can be written straight to the result, and if so where. */
static bool find_total(const struct bound_message *message, const struct span_binding *binding,
                       struct span *total) {
    if (!binding->result || message->span_count != 1 || !message->is_contiguous ||
        message->spans->store == binding->result)
        return false;
    *total = span_in_result(binding, message->spans);
    return spans_are_in_a_row(total, 1);
}

/* `scheduled` is the step's action, even if the message has since become a plain receive. */
static bool must_add_zero(const struct span_binding *binding, enum step_action scheduled) {
    return binding->adds_to_zero && scheduled != STEP_SEND &&
           !(scheduled == STEP_RECEIVE && binding->peers_add_zero);
}

static void run_step(struct exchange *exchange, const struct transfer *transfer,
                     const struct channel *channel, const struct transfer_step *step) {
    struct span *spans = exchange->schedule.spans.at + step->first_span;
    const struct span_binding *bindings = exchange->schedule.bindings.at + step->first_span;
    size_t count = step->span_count;
    enum step_action action = step->action;
    if (action == STEP_FOLD && folds_into_identity(transfer, channel, spans, bindings, count))
        action = STEP_RECEIVE;

    size_t adding = 0;
    for (size_t s = 0; s < count; s++) {
        bind_span(&spans[s], &bindings[s], action, channel->place, transfer->op);
        adding += must_add_zero(&bindings[s], step->action);
    }
    struct bound_message message = {.action = action,
                                    .peer = step->peer,
                                    .size = step->size,
                                    .spans = spans,
                                    .span_count = count,
                                    .is_contiguous = spans_are_in_a_row(spans, count),
                                    .kind = exchange->schedule.kind};
    struct span total;
    if (action == STEP_FOLD || action == STEP_SWAP) {
        message.op = adding == count ? OP_SUM_TO_ZERO : transfer->op;
        if (find_total(&message, bindings, &total)) message.total = &total;
    } else if (adding == count) {
        message.op = OP_ADD_TO_ZERO;
    }
    channel_post(exchange, channel, &message);
    if (message.total) store_fill_identity(spans->store, &spans->box, transfer->op);

    /* Fields that share a message may differ in what their results hold. */
    for (size_t s = 0; adding && adding < count && s < count; s++)
        if (must_add_zero(&bindings[s], step->action)) span_add_to_zero(&spans[s]);
}

void transfer_schedule_run(struct exchange *exchange, const struct transfer *transfer) {
    const struct transfer_schedule *schedule = &exchange->schedule;
    const struct channel *channel = channel_of(transfer);
    VEC_EACH(step, &schedule->steps) {
        run_step(exchange, transfer, channel_to_peer(exchange, channel, step->peer), step);
        bool is_last = step + 1 == schedule->steps.at + schedule->steps.count;
        if (!is_last && step[1].round == step->round) continue;
        if (channel->end_round) channel->end_round(exchange);
        memory_unprotect(exchange->memory);
    }
}
