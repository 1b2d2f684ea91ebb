/* Carries out a plan: first its sends and receives, then each collective, and then the fold of a
 * reduction's totals into its result. */
#include "data/transfers/private.h"

void exchange_spans(struct exchange *exchange, enum step_action action, int peer,
                    const struct span *spans, size_t count, tsr_op op) {
    struct bound_message message = {.action = action,
                                    .peer = peer,
                                    .spans = spans,
                                    .span_count = count,
                                    .is_contiguous = spans_are_in_a_row(spans, count),
                                    .op = action == STEP_FOLD ? op : 0};
    for (const struct span *span = spans; span < spans + count; span++)
        message.size += span_size(span);
    if (exchange->explainer && action == STEP_SEND) {
        explain_transfer(exchange->explainer, NULL, spans->store->info->region_name, 0);
        explain_send(exchange->explainer, peer, (int64_t)message.size, false);
    }
    channel_post(exchange, &host_channel, &message);
}

void exchange_box(struct exchange *exchange, const struct transfer *transfer,
                  enum step_action action, int peer, const struct box *box) {
    struct rank_box part = {*box, peer};
    struct plan plan = {0};
    *(action == STEP_SEND ? &plan.sends : &plan.receives) = (rank_box_list){&part, 1, 1};
    exchange_run(exchange, transfer, &plan);
}

static bool may_defer_direct(const struct transfer *transfer) {
    return transfer->may_wait && !transfer->op && channel_of(transfer)->place == PLACE_HOST;
}

static void run_direct(struct exchange *exchange, const struct transfer *transfer,
                       const struct plan *plan) {
    if (plan->pattern) {
        exchange->memory->counters->collectives[plan->pattern]++;
        exchange->memory->counters->algorithms[TSR_ALGORITHM_DIRECT]++;
    }
    /* Binding the whole tiles first makes the data arrive in the instances that tasks will use. */
    if (plan->receives.count) {
        VEC_EACH(tile, &plan->destinations)
            store_bind(transfer->store, tile, channel_of(transfer)->place);
    }

    transfer_schedule_direct(exchange, transfer, plan);
    if (may_defer_direct(transfer)) fusion_defer_direct(exchange, transfer);
    transfer_schedule_run(exchange, transfer);
}

/* The bytes that this member would send if the collective were direct. */
static int64_t direct_bytes(const struct collective *collective, const struct store *store) {
    int64_t whole = collective_bytes(collective, store);
    int64_t mine = 0;
    VEC_EACH(part, &collective->parts)
        if (part->rank == collective->me) mine += box_volume(&part->box) * store->info->size;
    int64_t others = (int64_t)collective->group.count - 1;
    bool is_root = collective->me == collective->root;
    if (collective->kind == TSR_ALL_GATHER) return mine * others;
    if (collective->kind == TSR_REDUCE_SCATTER) return whole - mine;
    if (collective->kind == TSR_BROADCAST) return is_root ? whole * others : 0;
    if (collective->kind == TSR_REDUCE_TO_ONE) return is_root ? 0 : whole;
    return 2 * (whole - whole / (others + 1));
}

/* Counts a collective that the channel runs itself. Its real messages cannot be seen, so reports
 * assume a ring, in which every member but the last forwards a broadcast. */
static struct native_collective count_native(struct exchange *exchange,
                                             const struct transfer *transfer,
                                             const struct collective *collective) {
    int64_t sent = direct_bytes(collective, transfer->store);
    if (sent) count_sent(exchange, sent);
    exchange->memory->counters->collective_bytes[collective->kind] += sent;

    const int_list *group = &collective->group;
    int next = group->at[(collective->me + 1) % (int)group->count];
    if (collective->kind == TSR_BROADCAST)
        sent =
            next == group->at[collective->root] ? 0 : collective_bytes(collective, transfer->store);
    if (sent && exchange->explainer) explain_send(exchange->explainer, next, sent, true);
    return (struct native_collective){*collective, transfer->store, transfer->result, sent, next};
}

static void run_collective(struct exchange *exchange, const struct transfer *transfer,
                           const struct collective *collective) {
    tsr_collective_choice choice = collective_choose(exchange, transfer, collective);
    bool may_fuse =
        transfer->may_wait && collective_bytes(collective, transfer->store) < SMALL_COLLECTIVE;
    const struct channel *channel = channel_of(transfer);
    if (channel->has_collective &&
        channel->has_collective(transfer, collective->kind, choice.algorithm)) {
        struct native_collective native = count_native(exchange, transfer, collective);
        if (may_fuse)
            fusion_defer_native(exchange, transfer, &native, choice.algorithm);
        else
            channel->post_collectives(exchange, &native, 1, transfer->op, choice.algorithm);
        return;
    }
    bool is_chunked = transfer_schedule_collective(exchange, transfer, collective, choice);
    if (may_defer_direct(transfer) && choice.algorithm == TSR_ALGORITHM_DIRECT)
        fusion_defer_direct(exchange, transfer);
    else if (may_fuse && !is_chunked)
        fusion_defer_collective(exchange, transfer, collective, choice.algorithm);
    transfer_schedule_run(exchange, transfer);
}

void exchange_run(struct exchange *exchange, const struct transfer *transfer,
                  const struct plan *plan) {
    memory_unprotect(exchange->memory);
    const struct channel *channel = channel_of(transfer);
    if (channel->join) channel->join(exchange);
    if (plan->sends.count || plan->receives.count || plan->collectives.count) {
        if (exchange->explainer)
            explain_transfer(exchange->explainer, transfer->task_name,
                             transfer->store->info->region_name, plan->pattern);
        if (plan->sends.count || plan->receives.count) run_direct(exchange, transfer, plan);
        VEC_EACH(collective, &plan->collectives)
            run_collective(exchange, transfer, collective);
    }
    if (!transfer->result) return;
    VEC_EACH(box, &plan->destinations) {
        if (transfer->may_wait)
            VEC_PUSH(&exchange->deferred_folds,
                     (struct deferred_fold){transfer->result, transfer->store, *box, transfer->op});
        else
            store_fold(transfer->result, transfer->store, box, transfer->op);
    }
}

void exchange_bytes(struct exchange *exchange, enum step_action action, int peer, void *data,
                    size_t size) {
    graph_wait(exchange->memory->graph, control_post_bytes(exchange, action, peer, data, size));
}

struct label *exchange_describe(const struct node *node, struct record *record) {
    return ccl_describe_collectives(node, record) ?: ccl_describe_round(node, record);
}

/* A dissemination barrier: after the round with gap g, a rank has heard from the 2g - 1 ranks
 * before it. */
void exchange_barrier(struct exchange *exchange) {
    int size = exchange->rank_count;
    for (int gap = 1; gap < size; gap *= 2) {
        control_post_bytes(exchange, STEP_SEND, (exchange->memory->rank + gap) % size, NULL, 0);
        control_post_bytes(exchange, STEP_RECEIVE, (exchange->memory->rank - gap + size) % size,
                           NULL, 0);
        graph_wait_all(exchange->memory->graph);
    }
}

/* The same pattern, in which each rank passes on the least and the greatest value that it knows. */
bool exchange_all_equal(struct exchange *exchange, uint64_t value) {
    int size = exchange->rank_count;
    uint64_t ours[2] = {value, value};
    for (int gap = 1; gap < size; gap *= 2) {
        uint64_t theirs[2] = {value, value};
        node_id sent = control_post_bytes(exchange, STEP_SEND,
                                          (exchange->memory->rank + gap) % size, ours, sizeof ours);
        exchange_bytes(exchange, STEP_RECEIVE, (exchange->memory->rank - gap + size) % size, theirs,
                       sizeof theirs);
        graph_wait(exchange->memory->graph, sent);
        if (theirs[0] < ours[0]) ours[0] = theirs[0];
        if (theirs[1] > ours[1]) ours[1] = theirs[1];
    }
    return ours[0] == ours[1];
}

void exchange_destroy(struct exchange *exchange) {
    communicators_destroy(exchange);
    cache_clear(&exchange->overlaps);
    table_clear(&exchange->notes, NULL, NULL);
    fusion_close(exchange);
    transfer_schedule_free(&exchange->schedule);
    VEC_FREE(&exchange->even_parts);
    VEC_FREE(&exchange->step_parts);
    VEC_FREE(&exchange->ccl_round);
    VEC_FREE(&exchange->slot_spans);
    VEC_FREE(&exchange->collective_steps);
}
