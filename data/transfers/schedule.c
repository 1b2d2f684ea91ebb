/* From a plan to this rank's hops. The two ends of a hop list it at the same point of their
 * sequences, with the same boxes, so its message needs no header. */
#include "data/transfers/private.h"

enum { MOST_CHUNKS = 256 };

struct listing_of_transfer_steps {
    struct exchange *exchange;
    const struct transfer *transfer;
    const struct collective *collective; /* NULL for legs */
    tsr_collective kind;                 /* that the hops belong to, or 0 */
    int round, step;                     /* of the hop in hand */
};

void transfer_schedule_empty(struct transfer_schedule *transfer_schedule) {
    transfer_schedule->transfer_steps.count = transfer_schedule->spans.count =
        transfer_schedule->stops.count = 0;
}

void transfer_schedule_free(struct transfer_schedule *transfer_schedule) {
    VEC_FREE(&transfer_schedule->transfer_steps);
    VEC_FREE(&transfer_schedule->spans);
    VEC_FREE(&transfer_schedule->stops);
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

/* The part of a reduction's totals that this rank gets and that contains the box, or NULL. */
static const struct box *collective_total(const struct collective *collective,
                                          const struct box *box) {
    if (collective->kind == TSR_ALL_REDUCE ||
        (collective->kind == TSR_REDUCE_TO_ONE && collective->me == collective->root))
        return &collective->whole;
    if (collective->kind != TSR_REDUCE_SCATTER) return NULL;
    const leg_list *parts = &collective->parts;
    size_t end = parts_before(parts, collective->me + 1);
    for (size_t p = parts_before(parts, collective->me); p < end; p++)
        if (box_contains(&parts->at[p].box, box)) return &parts->at[p].box;
    return NULL;
}

/* Hops of one round may fold into the same elements, which must then be the same memory. So a box
 * is bound by way of the home that it lies in, if it has one. */
static struct stop stop_for(const struct listing_of_transfer_steps *list, const box_list *homes,
                            const struct box *box) {
    const struct transfer *transfer = list->transfer;
    struct stop stop = {.home = *box};
    VEC_EACH(home, homes)
        if (box_contains(home, box)) stop.home = *home;
    if (!list->collective || !transfer_is_on_host(transfer)) return stop;

    const struct box *total = collective_total(list->collective, box);
    enum fold_base base = total ? store_fold_base(transfer->result, box, transfer->op) : BASE_DATA;
    if (base == BASE_DATA) return stop;
    stop.result = transfer->result;
    stop.result_home = *total;
    stop.adds_to_zero = base == BASE_ZERO;
    stop.peers_add = transfer->result_is_zero && list->collective->kind == TSR_ALL_REDUCE;
    return stop;
}

static void add_transfer_step(struct listing_of_transfer_steps *list, const box_list *homes,
                              enum step_action action, int peer, const struct leg *legs,
                              size_t count) {
    struct transfer_schedule *transfer_schedule = &list->exchange->transfer_schedule;
    struct store *store = list->transfer->store;
    if (!count) return;
    struct transfer_step transfer_step = {
        {action, peer, transfer_schedule->spans.count, count, 0}, list->round, list->step};
    for (const struct leg *leg = legs; leg < legs + count; leg++) {
        VEC_PUSH(&transfer_schedule->spans, (struct span){store, NULL, leg->box, NULL});
        VEC_PUSH(&transfer_schedule->stops, stop_for(list, homes, &leg->box));
        transfer_step.peer_message.size += (size_t)(box_volume(&leg->box) * store->info->size);
    }
    VEC_PUSH(&transfer_schedule->transfer_steps, transfer_step);
    if (!peer_message_is_sent(&transfer_step.peer_message)) return;
    list->exchange->counters->collective_bytes[list->kind] +=
        (int64_t)transfer_step.peer_message.size;
    if (list->exchange->explainer)
        explain_send(list->exchange->explainer, peer, (int64_t)transfer_step.peer_message.size,
                     list->transfer->place == PLACE_GPU);
}

static void add_legs(struct listing_of_transfer_steps *list, const box_list *homes,
                     enum step_action action, const leg_list *legs) {
    for (size_t first = 0, end = 0; first < legs->count; first = end) {
        int peer = legs->at[first].rank;
        while (end < legs->count && legs->at[end].rank == peer)
            end++;
        add_transfer_step(list, homes, action, peer, &legs->at[first], end - first);
    }
}

void transfer_schedule_of_legs(struct exchange *exchange, const struct transfer *transfer,
                               const struct plan *plan) {
    struct listing_of_transfer_steps list = {exchange, transfer, .kind = plan->pattern};
    const box_list none = {0};
    bool folds_together = transfer->op && transfer->place == PLACE_GPU;
    transfer_schedule_empty(&exchange->transfer_schedule);
    add_legs(&list, &none, STEP_SEND, &plan->sends);
    add_legs(&list, folds_together ? &plan->landings : &none,
             transfer->op ? STEP_FOLD : STEP_RECEIVE, &plan->receives);
}

static void divide(const struct box *whole, int members, leg_list *parts) {
    struct tiling tiling = tiling_even(whole, members);
    for (struct tile_walk walk = tiling_walk(&tiling, whole); tile_walk_next(&walk);)
        VEC_PUSH(parts, (struct leg){walk.box, walk.tile});
}

/* Consecutive steps of a round with one peer are one message. */
static void add_chunk(struct listing_of_transfer_steps *list, const struct collective *collective,
                      const leg_list *parts) {
    struct box whole = collective->whole;
    box_list home = {&whole, 1, 1};
    const step_list *steps = &list->exchange->steps;
    leg_list *legs = &list->exchange->legs;
    VEC_EACH(step, steps) {
        size_t end = parts_before(parts, step->end);
        for (size_t p = parts_before(parts, step->first); p < end; p++)
            VEC_PUSH(legs, parts->at[p]);

        bool ends_round = step + 1 == steps->at + steps->count || step[1].round != step->round;
        if (!ends_round && step[1].peer == step->peer && step[1].action == step->action) continue;
        list->step = (int)(step - steps->at);
        add_transfer_step(list, &home, step->action, collective->group.at[step->peer], legs->at,
                          legs->count);
        legs->count = 0;
        list->round += ends_round;
    }
}

/* Chunks share no element, so their nodes do not wait for each other: that is the pipeline. */
static void add_chunks(struct listing_of_transfer_steps *list, const struct collective *collective,
                       const leg_list *parts, int count) {
    leg_list chunk = {0};
    for (int c = 0; c < count; c++) {
        chunk.count = 0;
        VEC_EACH(part, parts) {
            struct tiling tiling = tiling_even(&part->box, count);
            struct leg slice = {tiling_tile(&tiling, c), part->rank};
            if (!box_empty(&slice.box)) VEC_PUSH(&chunk, slice);
        }
        add_chunk(list, collective, &chunk);
    }
    VEC_FREE(&chunk);
}

static void make_steps(struct exchange *exchange, const struct collective *collective,
                       struct method method) {
    int_list hosts = {0};
    if (method.algorithm == TSR_ALGORITHM_TWO_LEVEL) {
        VEC_EACH(rank, &collective->group)
            VEC_PUSH(&hosts, exchange->machine->ranks[*rank]->host);
    }
    struct membership group = {(int)collective->group.count, collective->me, collective->root,
                               hosts.at};
    schedule_make(method, group, &exchange->steps);
    VEC_FREE(&hosts);
}

bool transfer_schedule_of_steps(struct exchange *exchange, const struct transfer *transfer,
                                const struct collective *collective, tsr_collective_choice choice) {
    int64_t bytes = collective_bytes(collective, transfer->store);
    int members = (int)collective->group.count;
    struct method method = {collective->kind, choice.algorithm,
                            bytes < SMALL_COLLECTIVE && transfer_is_on_host(transfer)};
    make_steps(exchange, collective, method);

    struct leg whole = {collective->whole, 0};
    leg_list parts = collective->parts;
    if (!schedule_divides(method)) {
        parts = (leg_list){&whole, 1, 1};
        members = 1;
    } else if (collective->kind == TSR_ALL_REDUCE) {
        leg_list *divided = &exchange->divided;
        divided->count = 0;
        divide(&collective->whole, members, divided);
        parts = *divided;
    }
    int64_t chunks = choice.chunk_bytes ? (bytes / members - 1) / choice.chunk_bytes + 1 : 1;
    if (transfer->by_ipc_ring) chunks = 1; /* it cuts parcels to its own size */
    struct listing_of_transfer_steps list = {exchange, transfer, collective,
                                             .kind = collective->kind};
    transfer_schedule_empty(&exchange->transfer_schedule);
    if (chunks > 1)
        add_chunks(&list, collective, &parts, (int)min64(chunks, MOST_CHUNKS));
    else
        add_chunk(&list, collective, &parts);
    return chunks > 1;
}
