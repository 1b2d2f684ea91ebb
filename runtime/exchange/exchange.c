/* From a plan to rounds of parcels. The two ends of a parcel make it at the same point of their
 * sequences, from the same boxes, so it needs no header. */
#include "runtime/exchange/private.h"

static void count_parcel(struct exchange *exchange, const struct parcel *parcel, enum place place) {
    if (parcel->action != STEP_SEND) return;
    if (exchange->explainer)
        explain_send(exchange->explainer, parcel->peer, (int64_t)parcel->size, place == PLACE_GPU);
    exchange->counters->messages++;
    exchange->counters->bytes_sent += (int64_t)parcel->size;
}

void exchange_spans(struct exchange *exchange, enum step_action action, int peer,
                    const struct span *spans, size_t count, tsr_op op) {
    struct parcel parcel = {action, peer, 0, count, 0};
    for (const struct span *span = spans; span < spans + count; span++) {
        VEC_PUSH(&exchange->spans, *span);
        parcel.size += span_size(span);
    }
    if (exchange->explainer)
        explain_transfer(exchange->explainer, NULL, spans->store->info->region_name, 0);
    count_parcel(exchange, &parcel, PLACE_HOST);
    host_emit_parcel(exchange, &parcel, op);
    exchange->spans.count = 0;
}

/* Parcels of one round may fold into the same elements, which must then be the same memory. So a
 * box is bound by way of the home that it lies in, if it has one. */
static struct span bind_leg(const struct transfer *transfer, const box_list *homes,
                            const struct box *box) {
    const struct box *bound = box;
    VEC_EACH(home, homes)
        if (box_contains(home, box)) bound = home;
    struct span span = store_bind(transfer->store, bound, transfer->place);
    span.box = *box;
    return span;
}

static void add_parcel(struct exchange *exchange, const struct transfer *transfer,
                       const box_list *homes, enum step_action action, int peer,
                       const struct leg *legs, size_t count) {
    if (!count) return;
    if (action == STEP_FOLD) {
        struct element identity =
            operator_identity(exchange->memory, transfer->op, transfer->store->info->dtype);
        size_t blank = 0;
        while (blank < count && store_is_blank(transfer->store, &legs[blank].box, identity))
            blank++;
        /* A round on the device notes its writes only at its end, so there it could not tell
         * which of several parcels comes first. */
        if (blank == count && transfer->place == PLACE_HOST) action = STEP_RECEIVE;
    }

    struct parcel parcel = {action, peer, exchange->spans.count, count, 0};
    for (const struct leg *leg = legs; leg < legs + count; leg++) {
        struct span span = bind_leg(transfer, homes, &leg->box);
        if (action != STEP_RECEIVE) span_fetch(&span);
        VEC_PUSH(&exchange->spans, span);
        parcel.size += span_size(&span);
    }
    count_parcel(exchange, &parcel, transfer->place);
    if (transfer->place == PLACE_GPU) {
        VEC_PUSH(&exchange->parcels, parcel);
        return;
    }
    host_emit_parcel(exchange, &parcel, transfer->op);
    exchange->spans.count = 0;
}

static void end_round(struct exchange *exchange, const struct transfer *transfer) {
    if (exchange->parcels.count) device_emit_round(exchange, transfer->op);
    exchange->parcels.count = exchange->spans.count = 0;
    memory_unpin(exchange->memory);
}

static void add_legs(struct exchange *exchange, const struct transfer *transfer,
                     const box_list *homes, enum step_action action, const leg_list *legs) {
    for (size_t first = 0, end = 0; first < legs->count; first = end) {
        int peer = legs->at[first].rank;
        while (end < legs->count && legs->at[end].rank == peer)
            end++;
        add_parcel(exchange, transfer, homes, action, peer, &legs->at[first], end - first);
    }
}

static void divide(const struct box *whole, int members, leg_list *parts) {
    struct tiling tiling = tiling_even(whole, members);
    for (struct tile_walk walk = tiling_walk(&tiling, whole); tile_walk_next(&walk);)
        VEC_PUSH(parts, (struct leg){walk.box, walk.tile});
}

/* How many of the parts belong to members before this one. */
static size_t parts_before(const leg_list *parts, int member) {
    size_t lo = 0;
    for (size_t hi = parts->count; lo < hi;) {
        size_t middle = lo + (hi - lo) / 2;
        if (parts->at[middle].rank < member)
            lo = middle + 1;
        else
            hi = middle;
    }
    return lo;
}

static void run_steps(struct exchange *exchange, const struct transfer *transfer,
                      const struct collective *collective, tsr_algorithm algorithm) {
    struct membership group = {(int)collective->group.count, collective->me, collective->root};
    struct leg whole = {collective->whole, 0};
    box_list home = {&whole.box, 1, 1};
    leg_list divided = {0};
    leg_list parts = collective->parts;
    if (!schedule_divides(collective->kind, algorithm)) {
        parts = (leg_list){&whole, 1, 1};
    } else if (collective->kind == TSR_ALL_REDUCE) {
        divide(&collective->whole, group.size, &divided);
        parts = divided;
    }

    schedule_make(collective->kind, algorithm, group, &exchange->steps);
    VEC_EACH(step, &exchange->steps) {
        if (step != exchange->steps.at && step->round != step[-1].round)
            end_round(exchange, transfer);
        size_t first = parts_before(&parts, step->first);
        add_parcel(exchange, transfer, &home, step->action, collective->group.at[step->peer],
                   parts.at + first, parts_before(&parts, step->end) - first);
    }
    end_round(exchange, transfer);
    VEC_FREE(&divided);
}

static tsr_algorithm choose_algorithm(struct exchange *exchange, const struct transfer *transfer,
                                      const struct collective *collective) {
    tsr_collective_query query = {
        .machine = exchange->machine,
        .task_name = transfer->task_name,
        .tag = transfer->tag,
        .region_name = transfer->store->info->region_name,
        .axes = transfer->axes,
        .kind = collective->kind,
        .bytes = box_volume(&collective->whole) * transfer->store->info->size,
        .group_size = (int)collective->group.count,
        .group = collective->group.at,
        .on_device = transfer->place == PLACE_GPU,
    };
    query.default_algorithm = default_algorithm(&query);

    struct error error;
    tsr_algorithm algorithm;
    if (mapper_choose_collective(exchange->mapper, &query, &algorithm, &error)) {
        graph_fail(exchange->memory->graph, &error); /* only the group knows, so it is no refusal */
        algorithm = query.default_algorithm;
    }
    if (exchange->explainer) explain_collective(exchange->explainer, &query, algorithm);
    return algorithm;
}

static void run_collective(struct exchange *exchange, const struct transfer *transfer,
                           const struct collective *collective) {
    tsr_algorithm algorithm = choose_algorithm(exchange, transfer, collective);
    exchange->counters->collectives[collective->kind]++;
    exchange->counters->algorithms[algorithm]++;
    if (algorithm == TSR_ALGORITHM_NCCL)
        device_emit_collective(exchange, transfer, collective);
    else
        run_steps(exchange, transfer, collective, algorithm);
}

void exchange_run(struct exchange *exchange, const struct transfer *transfer,
                  const struct plan *plan) {
    memory_unpin(exchange->memory);
    if (transfer->place == PLACE_GPU) device_join_world(exchange);
    if (exchange->explainer)
        explain_transfer(exchange->explainer, transfer->task_name,
                         transfer->store->info->region_name, plan->pattern);
    if (plan->pattern) {
        exchange->counters->collectives[plan->pattern]++;
        exchange->counters->algorithms[TSR_ALGORITHM_DIRECT]++;
    }
    /* So that what arrives lands where it will be used. */
    if (plan->receives.count) {
        VEC_EACH(landing, &plan->landings)
            store_bind(transfer->store, landing, transfer->place);
    }
    const box_list none = {0};
    bool folds_together = transfer->op && transfer->place == PLACE_GPU;
    add_legs(exchange, transfer, &none, STEP_SEND, &plan->sends);
    add_legs(exchange, transfer, folds_together ? &plan->landings : &none,
             transfer->op ? STEP_FOLD : STEP_RECEIVE, &plan->receives);
    end_round(exchange, transfer);
    VEC_EACH(collective, &plan->collectives)
        run_collective(exchange, transfer, collective);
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
    VEC_FREE(&exchange->parcels);
    VEC_FREE(&exchange->spans);
    VEC_FREE(&exchange->steps);
}
