/* Builds this rank's transfer schedule from a plan. The two ends of a step builder it at the same
 * point of their schedules, with the same boxes, so its message need not describe its contents. */
#include "data/transfers/private.h"

enum { MOST_CHUNKS = 256 };

struct builder {
    struct exchange *exchange;
    const struct transfer *transfer;
    const struct collective *collective; /* NULL for a plan's sends and receives */
    int round, fusion_key;               /* of the next step */
};

void transfer_schedule_free(struct transfer_schedule *schedule) {
    VEC_FREE(&schedule->steps);
    VEC_FREE(&schedule->spans);
    VEC_FREE(&schedule->bindings);
}

/* How many of the parts belong to members before this one. */
static size_t parts_before(const rank_box_list *parts, int member) {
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
    const rank_box_list *parts = &collective->parts;
    size_t end = parts_before(parts, collective->me + 1);
    for (size_t p = parts_before(parts, collective->me); p < end; p++)
        if (box_contains(&parts->at[p].box, box)) return &parts->at[p].box;
    return NULL;
}

/* Steps of one round may fold into the same elements, which must then be the same memory. So a box
 * that lies in one of the `enclosing` boxes is bound in an instance that covers all of that box. */
static struct span_binding binding_for(const struct builder *builder, const box_list *enclosing,
                                       const struct box *box) {
    const struct transfer *transfer = builder->transfer;
    struct span_binding binding = {.bounds = *box};
    VEC_EACH(bounds, enclosing)
        if (box_contains(bounds, box)) binding.bounds = *bounds;
    if (!builder->collective || !channel_of(transfer)->has_fused_folds) return binding;

    const struct box *total = collective_total(builder->collective, box);
    enum fold_base base = total ? store_fold_base(transfer->result, box, transfer->op) : BASE_DATA;
    if (base == BASE_DATA) return binding;
    binding.result = transfer->result;
    binding.result_bounds = *total;
    binding.adds_to_zero = base == BASE_ZERO;
    binding.peers_add_zero =
        transfer->result_is_zero && builder->collective->kind == TSR_ALL_REDUCE;
    return binding;
}

static void add_step(struct builder *builder, const box_list *enclosing, enum step_action action,
                     int peer, const struct rank_box *parts, size_t count) {
    struct exchange *exchange = builder->exchange;
    struct transfer_schedule *schedule = &exchange->schedule;
    struct store *store = builder->transfer->store;
    if (!count) return;
    struct transfer_step step = {.action = action,
                                 .peer = peer,
                                 .first_span = schedule->spans.count,
                                 .span_count = count,
                                 .round = builder->round,
                                 .fusion_key = builder->fusion_key};
    for (const struct rank_box *part = parts; part < parts + count; part++) {
        VEC_PUSH(&schedule->spans, (struct span){store, NULL, part->box, NULL});
        VEC_PUSH(&schedule->bindings, binding_for(builder, enclosing, &part->box));
        step.size += (size_t)(box_volume(&part->box) * store->info->size);
    }
    VEC_PUSH(&schedule->steps, step);
    if (!action_sends(action)) return;
    exchange->memory->counters->collective_bytes[schedule->kind] += (int64_t)step.size;
    if (exchange->explainer)
        explain_send(exchange->explainer, peer, (int64_t)step.size,
                     builder->transfer->place == PLACE_GPU);
}

static void add_step_for_each_peer(struct builder *builder, const box_list *enclosing,
                                   enum step_action action, const rank_box_list *boxes) {
    for (size_t first = 0, end = 0; first < boxes->count; first = end) {
        int peer = boxes->at[first].rank;
        while (end < boxes->count && boxes->at[end].rank == peer)
            end++;
        add_step(builder, enclosing, action, peer, &boxes->at[first], end - first);
    }
}

void transfer_schedule_direct(struct exchange *exchange, const struct transfer *transfer,
                              const struct plan *plan) {
    struct builder builder = {.exchange = exchange, .transfer = transfer};
    exchange->schedule.kind = plan->pattern;
    const box_list none = {0};
    bool folds_together = transfer->op && channel_of(transfer)->end_round;
    transfer_schedule_clear(&exchange->schedule);
    add_step_for_each_peer(&builder, &none, STEP_SEND, &plan->sends);
    add_step_for_each_peer(&builder, folds_together ? &plan->destinations : &none,
                           transfer->op ? STEP_FOLD : STEP_RECEIVE, &plan->receives);
}

static void divide(const struct box *whole, int members, rank_box_list *parts) {
    struct tiling tiling = tiling_even(whole, members);
    for (struct tile_walk walk = tiling_walk(&tiling, whole); tile_walk_next(&walk);)
        VEC_PUSH(parts, (struct rank_box){walk.box, walk.tile});
}

/* Consecutive steps of a round with one peer are one message. */
static void add_chunk(struct builder *builder, const struct collective *collective,
                      const rank_box_list *parts) {
    struct box whole = collective->whole;
    box_list enclosing = {&whole, 1, 1};
    const step_list *steps = &builder->exchange->collective_steps;
    rank_box_list *boxes = &builder->exchange->step_parts;
    VEC_EACH(step, steps) {
        size_t end = parts_before(parts, step->end);
        for (size_t p = parts_before(parts, step->first); p < end; p++)
            VEC_PUSH(boxes, parts->at[p]);

        bool ends_round = step + 1 == steps->at + steps->count || step[1].round != step->round;
        if (!ends_round && step[1].peer == step->peer && step[1].action == step->action) continue;
        builder->fusion_key = (int)(step - steps->at);
        add_step(builder, &enclosing, step->action, collective->group.at[step->peer], boxes->at,
                 boxes->count);
        boxes->count = 0;
        builder->round += ends_round;
    }
}

/* Chunks share no element, so their nodes do not wait for each other, and form a pipeline. */
static void add_chunks(struct builder *builder, const struct collective *collective,
                       const rank_box_list *parts, int count) {
    rank_box_list chunk = {0};
    for (int c = 0; c < count; c++) {
        chunk.count = 0;
        VEC_EACH(part, parts) {
            struct tiling tiling = tiling_even(&part->box, count);
            struct rank_box slice = {tiling_tile(&tiling, c), part->rank};
            if (!box_empty(&slice.box)) VEC_PUSH(&chunk, slice);
        }
        add_chunk(builder, collective, &chunk);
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
    schedule_make(method, group, &exchange->collective_steps);
    VEC_FREE(&hosts);
}

bool transfer_schedule_collective(struct exchange *exchange, const struct transfer *transfer,
                                  const struct collective *collective,
                                  tsr_collective_choice choice) {
    int64_t bytes = collective_bytes(collective, transfer->store);
    int members = (int)collective->group.count;
    struct method method = {collective->kind, choice.algorithm,
                            bytes < SMALL_COLLECTIVE && channel_of(transfer)->has_fused_folds};
    make_steps(exchange, collective, method);

    struct rank_box whole = {collective->whole, 0};
    rank_box_list parts = collective->parts;
    if (!schedule_divides(method)) {
        parts = (rank_box_list){&whole, 1, 1};
        members = 1;
    } else if (collective->kind == TSR_ALL_REDUCE) {
        rank_box_list *divided = &exchange->even_parts;
        divided->count = 0;
        divide(&collective->whole, members, divided);
        parts = *divided;
    }
    int64_t chunks = choice.chunk_bytes ? (bytes / members - 1) / choice.chunk_bytes + 1 : 1;
    if (channel_of(transfer)->splits_messages) chunks = 1;
    struct builder builder = {.exchange = exchange, .transfer = transfer, .collective = collective};
    exchange->schedule.kind = collective->kind;
    transfer_schedule_clear(&exchange->schedule);
    if (chunks > 1)
        add_chunks(&builder, collective, &parts, (int)min64(chunks, MOST_CHUNKS));
    else
        add_chunk(&builder, collective, &parts);
    return chunks > 1;
}
