/* Small transfers wait in bundles, whose members share their messages or their call of NCCL's.
 *
 * Collectives that are alike on one group have the same steps, so they go through those together.
 * All members see the same collectives in the same order, and so make the same bundles. Reads that
 * go straight to a peer need no group: both ends put them first, by peer. */
#include "data/transfers/private.h"

enum { HELD_BELOW = 8 << 10 /* from here on, a copy costs more than a message */ };

static struct bundle *bundle_add(struct exchange *exchange, struct digest key) {
    if (exchange->bundle_count == exchange->bundles.count)
        VEC_PUSH(&exchange->bundles, (struct bundle){.algorithm = 0});
    struct bundle *bundle = &exchange->bundles.at[exchange->bundle_count++];
    bundle->key = key;
    bundle->kind = 0;
    return bundle;
}

static struct bundle *direct_bundle(struct exchange *exchange) {
    return exchange->bundle_count ? exchange->bundles.at : bundle_add(exchange, DIGEST_EMPTY);
}

static struct bundle *bundle_for(struct exchange *exchange, const struct transfer *transfer,
                                 const struct collective *collective, tsr_algorithm algorithm) {
    const struct field_info *info = transfer->store->info;
    int how[] = {(int)collective->kind, collective->root,  (int)algorithm,   (int)transfer->place,
                 transfer->by_mailbox,  (int)transfer->op, (int)info->dtype, info->size};
    struct digest key = digest_bytes(DIGEST_EMPTY, how, sizeof how);
    key = digest_bytes(key, collective->group.at, collective->group.count * sizeof(int));

    direct_bundle(exchange);
    for (size_t b = 1; b < exchange->bundle_count; b++)
        if (digest_equal(exchange->bundles.at[b].key, key)) return &exchange->bundles.at[b];
    struct bundle *bundle = bundle_add(exchange, key);
    bundle->transfer = *transfer;
    bundle->kind = collective->kind;
    bundle->algorithm = algorithm;
    return bundle;
}

/* A hop of the same step as the last becomes part of it. */
static void append_hop(struct itinerary *to, const struct itinerary *from, struct hop hop,
                       bool may_join) {
    size_t first = to->spans.count;
    for (size_t s = hop.parcel.first; s < hop.parcel.first + hop.parcel.count; s++) {
        VEC_PUSH(&to->spans, from->spans.at[s]);
        VEC_PUSH(&to->stops, from->stops.at[s]);
    }
    if (may_join && to->hops.count && to->hops.at[to->hops.count - 1].step == hop.step) {
        struct hop *last = &to->hops.at[to->hops.count - 1];
        last->parcel.count += hop.parcel.count;
        last->parcel.size += hop.parcel.size;
        return;
    }
    hop.parcel.first = first;
    VEC_PUSH(&to->hops, hop);
}

void fusion_hold_direct(struct exchange *exchange, const struct transfer *transfer) {
    struct itinerary *itinerary = &exchange->itinerary;
    struct bundle *bundle = direct_bundle(exchange);
    bundle->transfer = *transfer;
    if (!bundle->kind) bundle->kind = exchange->kind;
    size_t kept = 0;
    VEC_EACH(hop, &itinerary->hops) {
        int step = (int)hop->parcel.action * exchange->rank_count + hop->parcel.peer;
        if (hop->parcel.size < HELD_BELOW)
            append_hop(&bundle->held, itinerary, (struct hop){hop->parcel, 0, step}, false);
        else
            itinerary->hops.at[kept++] = *hop;
    }
    itinerary->hops.count = kept;
}

void fusion_hold_steps(struct exchange *exchange, const struct transfer *transfer,
                       const struct collective *collective, tsr_algorithm algorithm) {
    struct bundle *bundle = bundle_for(exchange, transfer, collective, algorithm);
    VEC_EACH(hop, &exchange->itinerary.hops)
        append_hop(&bundle->held, &exchange->itinerary, *hop, false);
    itinerary_empty(&exchange->itinerary);
}

void fusion_hold_errand(struct exchange *exchange, const struct transfer *transfer,
                        const struct nccl_errand *errand, tsr_algorithm algorithm) {
    struct bundle *bundle = bundle_for(exchange, transfer, &errand->collective, algorithm);
    struct nccl_errand own = *errand; /* its plan may not last */
    VEC_UNSHARE(&own.collective.group);
    VEC_UNSHARE(&own.collective.parts);
    VEC_PUSH(&bundle->errands, own);
}

/* Stable. They come as a few sorted runs, which are short. */
static void sort_by_step(struct hop *hops, size_t count) {
    for (size_t next = 1; next < count; next++) {
        struct hop hop = hops[next];
        size_t at = next;
        for (; at && hops[at - 1].step > hop.step; at--)
            hops[at] = hops[at - 1];
        hops[at] = hop;
    }
}

static void bundle_send(struct exchange *exchange, struct bundle *bundle) {
    itinerary_empty(&exchange->itinerary);
    sort_by_step(bundle->held.hops.at, bundle->held.hops.count);
    VEC_EACH(hop, &bundle->held.hops)
        append_hop(&exchange->itinerary, &bundle->held, *hop, true);
    itinerary_empty(&bundle->held);
    exchange->kind = bundle->kind;
    itinerary_follow(exchange, &bundle->transfer);

    if (!bundle->errands.count) return;
    errands_emit(exchange, bundle->errands.at, bundle->errands.count, bundle->transfer.op,
                 bundle->algorithm);
    VEC_EACH(errand, &bundle->errands) {
        VEC_FREE(&errand->collective.group);
        VEC_FREE(&errand->collective.parts);
    }
    bundle->errands.count = 0;
}

void exchange_flush(struct exchange *exchange) {
    for (size_t b = 0; b < exchange->bundle_count; b++)
        bundle_send(exchange, &exchange->bundles.at[b]);
    VEC_EACH(landing, &exchange->landings)
        store_fold(landing->result, landing->sum, &landing->box, landing->op);
    exchange->bundle_count = exchange->landings.count = 0;
}

void fusion_close(struct exchange *exchange) {
    VEC_EACH(bundle, &exchange->bundles) {
        itinerary_free(&bundle->held);
        VEC_FREE(&bundle->errands);
    }
    VEC_FREE(&exchange->bundles);
    VEC_FREE(&exchange->landings);
}
