/* From a plan to this rank's hops. The two ends of a hop list it at the same point of their
 * sequences, with the same boxes, so its message needs no header. */
#include "runtime/exchange/private.h"

#include <stdio.h>

enum {
    MOST_CHUNKS = 256,
    SMALL_BYTES = 64 << 10 /* below this, see `small` in schedule.h */
};

struct listing_of_hops {
    struct exchange *exchange;
    const struct transfer *transfer;
    struct itinerary *itinerary;
    tsr_collective kind; /* that the hops in hand belong to, or 0 */
    bool may_wait;       /* likewise theirs */
};

/* Hops of one round may fold into the same elements, which must then be the same memory. So a box
 * is bound by way of the home that it lies in, if it has one. */
static void add_hop(struct listing_of_hops *list, const box_list *homes, enum step_action action,
                    int peer, const struct leg *legs, size_t count) {
    struct itinerary *itinerary = list->itinerary;
    struct store *store = list->transfer->store;
    if (!count) return;
    struct hop hop = {.parcel = {action, peer, itinerary->spans.count, count, 0},
                      .may_wait = list->may_wait};
    for (const struct leg *leg = legs; leg < legs + count; leg++) {
        const struct box *bound = &leg->box;
        VEC_EACH(home, homes)
            if (box_contains(home, &leg->box)) bound = home;
        VEC_PUSH(&itinerary->spans, (struct span){store, NULL, leg->box, NULL});
        VEC_PUSH(&itinerary->homes, *bound);

        hop.parcel.size += (size_t)(box_volume(&leg->box) * store->info->size);
    }
    VEC_PUSH(&itinerary->hops, hop);
    if (!parcel_is_sent(&hop.parcel)) return;
    list->exchange->counters->collective_bytes[list->kind] += (int64_t)hop.parcel.size;
    if (list->exchange->explainer)
        explain_send(list->exchange->explainer, peer, (int64_t)hop.parcel.size,
                     list->transfer->place == PLACE_GPU);
}

static void end_round(struct itinerary *itinerary) {
    if (itinerary->hops.count) itinerary->hops.at[itinerary->hops.count - 1].ends_round = true;
}

static void add_legs(struct listing_of_hops *list, const box_list *homes, enum step_action action,
                     const leg_list *legs) {
    for (size_t first = 0, end = 0; first < legs->count; first = end) {
        int peer = legs->at[first].rank;
        while (end < legs->count && legs->at[end].rank == peer)
            end++;
        add_hop(list, homes, action, peer, &legs->at[first], end - first);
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

/* Consecutive steps of a round with one peer are one message. */
static void add_chunk(struct listing_of_hops *list, const struct collective *collective,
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
        add_hop(list, &home, step->action, collective->group.at[step->peer], legs->at, legs->count);
        legs->count = 0;
        if (ends_round) end_round(list->itinerary);
    }
}

/* Chunks share no element, so their nodes do not wait for each other: that is the pipeline. */
static void add_chunks(struct listing_of_hops *list, const struct collective *collective,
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
    index_list hosts = {0};
    if (method.algorithm == TSR_ALGORITHM_TWO_LEVEL) {
        VEC_EACH(rank, &collective->group)
            VEC_PUSH(&hosts, exchange->machine->ranks[*rank]->host);
    }
    struct membership group = {(int)collective->group.count, collective->me, collective->root,
                               hosts.at};
    schedule_make(method, group, &exchange->steps);
    VEC_FREE(&hosts);
}

static void add_steps(struct listing_of_hops *list, const struct collective *collective,
                      tsr_collective_choice choice) {
    int64_t bytes = box_volume(&collective->whole) * list->transfer->store->info->size;
    int members = (int)collective->group.count;
    struct method method = {collective->kind, choice.algorithm,
                            bytes < SMALL_BYTES && list->transfer->place == PLACE_HOST};
    make_steps(list->exchange, collective, method);

    struct leg whole = {collective->whole, 0};
    leg_list parts = collective->parts;
    if (!schedule_divides(method)) {
        parts = (leg_list){&whole, 1, 1};
        members = 1;
    } else if (collective->kind == TSR_ALL_REDUCE) {
        leg_list *divided = &list->exchange->divided;
        divided->count = 0;
        divide(&collective->whole, members, divided);
        parts = *divided;
    }
    int64_t chunks = choice.chunk_bytes ? (bytes / members - 1) / choice.chunk_bytes + 1 : 1;
    if (chunks > 1)
        add_chunks(list, collective, &parts, (int)min64(chunks, MOST_CHUNKS));
    else
        add_chunk(list, collective, &parts);
}

static void print_note(struct exchange *exchange, const tsr_collective_query *query,
                       const char *note) {
    struct digest key = digest_string(DIGEST_EMPTY, note);
    if (table_find(&exchange->notes, key)) return;
    table_insert(&exchange->notes, key, exchange);
    fprintf(stderr, "tessera: %s, on the %s of region \"%s\" among rank %d and %d more: %s\n",
            mapper_title(exchange->mapper), collective_name(query->kind), query->region_name,
            exchange->rank, query->group_size - 1, note);
}

static tsr_collective_choice choose(struct exchange *exchange, const struct transfer *transfer,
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
    struct error error;
    tsr_collective_choice choice;
    if (mapper_choose_collective(exchange->mapper, &query, &choice, &error))
        graph_fail(exchange->memory->graph, &error); /* only the group knows, so it is no refusal */
    if (mapper_chooses_collectives(exchange->mapper))
        agreement_check_collective(
            exchange, &collective->group, &query,
            digest_add(digest_add(DIGEST_EMPTY, choice.algorithm), (uint64_t)choice.chunk_bytes));
    if (exchange->explainer) explain_collective(exchange->explainer, &query, &choice);
    if (choice.note && collective->me == 0) print_note(exchange, &query, choice.note);
    return choice;
}

/* NCCL has a ring for every collective that comes here, but a tree only for all_reduce. */
static bool is_nccls_own(tsr_collective kind, tsr_algorithm algorithm) {
    if (algorithm == TSR_ALGORITHM_TREE) return kind == TSR_ALL_REDUCE;
    return algorithm == TSR_ALGORITHM_RING || algorithm >= TSR_ALGORITHM_NCCL;
}

struct itinerary *itinerary_make(struct exchange *exchange, const struct transfer *transfer,
                                 const struct plan *plan) {
    struct counters *counters = exchange->counters;
    struct itinerary *itinerary = &exchange->itinerary;
    itinerary->hops.count = itinerary->spans.count = itinerary->homes.count = 0;
    if (plan->pattern) {
        counters->collectives[plan->pattern]++;
        counters->algorithms[TSR_ALGORITHM_DIRECT]++;
    }

    struct listing_of_hops list = {exchange, transfer, itinerary, plan->pattern, true};
    const box_list none = {0};
    bool folds_together = transfer->op && transfer->place == PLACE_GPU;
    add_legs(&list, &none, STEP_SEND, &plan->sends);
    add_legs(&list, folds_together ? &plan->landings : &none,
             transfer->op ? STEP_FOLD : STEP_RECEIVE, &plan->receives);
    end_round(itinerary);

    VEC_EACH(collective, &plan->collectives) {
        tsr_collective_choice choice = choose(exchange, transfer, collective);
        list.kind = collective->kind;
        list.may_wait = !transfer->op && choice.algorithm == TSR_ALGORITHM_DIRECT;
        counters->collectives[collective->kind]++;
        counters->algorithms[choice.algorithm]++;
        if (transfer->place == PLACE_GPU && is_nccls_own(collective->kind, choice.algorithm))
            VEC_PUSH(&itinerary->hops,
                     (struct hop){.by_nccl = collective, .algorithm = choice.algorithm});
        else
            add_steps(&list, collective, choice);
    }
    return itinerary;
}
