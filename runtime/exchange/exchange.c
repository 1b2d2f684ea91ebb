/* Follows itineraries: binds each hop's boxes, and has its parcel sent or received. On the host a
 * hop keeps its patches, so that the next trip of a loop binds nothing. */
#include "runtime/exchange/private.h"

static void explain_parcel(const struct exchange *exchange, const struct parcel *parcel, enum place place) {
    if (exchange->explainer && parcel->action == STEP_SEND)
        explain_send(exchange->explainer, parcel->peer, (int64_t)parcel->size, place == PLACE_GPU);
}

void exchange_spans(struct exchange *exchange, enum step_action action, int peer,
                    const struct span *spans, size_t count, tsr_op op) {
    struct parcel parcel = {action, peer, 0, count, 0};
    for (const struct span *span = spans; span < spans + count; span++)
        parcel.size += span_size(span);
    if (exchange->explainer)
        explain_transfer(exchange->explainer, NULL, spans->store->info->region_name, 0);
    explain_parcel(exchange, &parcel, PLACE_HOST);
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
                     struct itinerary *itinerary, struct hop *hop) {
    struct parcel parcel = hop->parcel;
    struct span *spans = itinerary->spans.at + parcel.first;
    uint64_t version = transfer->store->version;
    if (folds_into_nothing(exchange, transfer, itinerary, &parcel)) parcel.action = STEP_RECEIVE;
    for (size_t s = 0; s < parcel.count; s++) {
        const struct box *home = &itinerary->homes.at[parcel.first + s];
        spans[s].instance = store_bind(transfer->store, home, transfer->place).instance;
        if (parcel.action != STEP_RECEIVE) span_fetch(&spans[s]);
    }
    explain_parcel(exchange, &parcel, transfer->place);
 if (transfer->place == PLACE_GPU) { device_add_parcel(exchange, &parcel, spans);
        return;
    }
    host_emit_parcel(exchange, &parcel, spans, transfer->op);

    bool kept = itinerary->repeats && transfer->store->version == version;
    for (size_t s = 0; kept && s < parcel.count; s++)
        kept = patch_keep(&itinerary->patches.at[parcel.first + s], &spans[s]);
    hop->version = kept ? version : 0;
    if (kept) hop->in_a_row = spans_in_a_row(spans, parcel.count);
}

static bool retake_hop(struct exchange *exchange, const struct transfer *transfer,
                       const struct itinerary *itinerary, const struct hop *hop) {
    const struct parcel *parcel = &hop->parcel;
    struct patch *const *patches = itinerary->patches.at + parcel->first;
    if (hop->version != transfer->store->version) return false;
    for (size_t s = 0; parcel->action != STEP_RECEIVE && s < parcel->count; s++)
        if (!patch_is_valid(patches[s])) return false;
    host_emit_again(exchange, parcel, itinerary->spans.at + parcel->first, patches, hop->in_a_row,
                    transfer->op);
    return true;
}

/* So that what arrives lands where it will be used. */
static void bind_landings(const struct transfer *transfer, const struct plan *plan,
                          struct itinerary *itinerary) {
    struct store *store = transfer->store;
    if (!plan->receives.count) return;
    if (transfer->place == PLACE_HOST && itinerary->landed == store->version) return;
    VEC_EACH(landing, &plan->landings)
        store_bind(store, landing, transfer->place);
    itinerary->landed = store->version;
}

static void count_collectives(struct counters *counters, const struct plan *plan,
                              const struct itinerary *itinerary) {
    if (plan->pattern) {
        counters->collectives[plan->pattern]++;
        counters->algorithms[TSR_ALGORITHM_DIRECT]++;
    }
    for (size_t c = 0; c < plan->collectives.count; c++) {
        counters->collectives[plan->collectives.at[c].kind]++;
        counters->algorithms[itinerary->algorithms.at[c]]++;
    }
}

static void follow(struct exchange *exchange, const struct transfer *transfer,
                   const struct plan *plan, struct itinerary *itinerary) {
    bind_landings(transfer, plan, itinerary);
    count_collectives(exchange->counters, plan, itinerary);
    for (size_t h = 0; h < itinerary->hops.count; h++) {
        struct hop *hop = &itinerary->hops.at[h];
        /* What a collective receives it may pass on, so none of that can wait. */
        exchange->may_hold = transfer->may_wait && h < itinerary->direct_hops;
        if (hop->by_nccl)
            device_emit_collective(exchange, transfer, &plan->collectives.at[hop->by_nccl - 1]);
        else if (!retake_hop(exchange, transfer, itinerary, hop))
            take_hop(exchange, transfer, itinerary, hop);
        if (!hop->ends_round) continue;
        if (exchange->parcels.count) device_emit_round(exchange, transfer->op);
        memory_unpin(exchange->memory);
    }
    exchange->may_hold = false;
}

static struct digest itinerary_key(const struct transfer *transfer, const struct plan *plan) {
    struct digest key =
        digest_add(transfer->plan_key, transfer->store->serial << 1 | transfer->place);
    if (!plan->collectives.count) return key;
    /* All else that the mapper is told. */
    return digest_string(digest_string(digest_add(key, transfer->tag), transfer->task_name),
                         transfer->axes);
}

void exchange_run(struct exchange *exchange, const struct transfer *transfer,
                  const struct plan *plan) {
    memory_unpin(exchange->memory);
    if (transfer->place == PLACE_GPU) device_join_world(exchange);
    if (!plan->sends.count && !plan->receives.count && !plan->collectives.count) return;

    if (exchange->explainer)
        explain_transfer(exchange->explainer, transfer->task_name,
                         transfer->store->info->region_name, plan->pattern);

    /* The explainer hears of choices and hops only as they are made. */
    bool lasts = exchange->memory->reuses && !exchange->explainer && !digest_equal(transfer->plan_key, DIGEST_EMPTY);
    struct digest key = itinerary_key(transfer, plan);
    struct itinerary *itinerary = lasts ? cache_find(&exchange->itineraries, key) : NULL;
    if (itinerary) {
        itinerary->repeats = true;
    } else {
        itinerary_make(itinerary = NEW(struct itinerary), exchange, transfer, plan);
        if (lasts) cache_insert(&exchange->itineraries, key, itinerary, 8 + itinerary->spans.count);
    }
    follow(exchange, transfer, plan, itinerary);
    if (!lasts) itinerary_drop(NULL, itinerary);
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
    cache_clear(&exchange->itineraries);
    VEC_FREE(&exchange->held);
    VEC_FREE(&exchange->held_spans);
    VEC_FREE(&exchange->parcels);
    VEC_FREE(&exchange->spans);
    VEC_FREE(&exchange->steps);
}
