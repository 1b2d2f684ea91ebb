/* Grants a call's accesses together: all that is read is on its way before anything is noted as
 * written. */
#include "runtime/runtime.h"

void claim_clear_way(const struct claim *claim, const struct purpose *purpose) {
    struct field *field = claim->field;
    if (field->shadows.count) shadows_write_back(claim);
    if (!field->pending.count) return;
    /* A sparse claim's spread is only its bounds, so it neither takes totals nor
     * covers anything. */
    tsr_privilege privilege = claim->footprint ? TSR_PRIVILEGE_REDUCE : claim->privilege;
    field_add_up(field, claim->spread, privilege, claim->in_place ? 0 : claim->op, purpose);
}

static bool fetches(const struct claim *claim) {
    return !claim->footprint &&
           (claim->privilege == TSR_PRIVILEGE_READ || claim->privilege == TSR_PRIVILEGE_READ_WRITE);
}

static bool has_field(const struct claim *first, const struct claim *end,
                      const struct field *field) {
    while (first < end && (first->field != field || !fetches(first)))
        first++;
    return first < end;
}

/* What different fields send to one peer goes as one message. */
static void fetch_dense(const struct claim *claims, const struct claim *end,
                        const struct purpose *purpose) {
    struct exchange *exchange = &claims->field->rt->exchange;
    struct purpose together = *purpose;
    int count = 0;
    for (const struct claim *claim = claims; claim < end; claim++)
        count += fetches(claim);
    together.combines = count > 1;
    const struct claim *waiting = claims;
    for (const struct claim *claim = claims; claim < end; claim++) {
        if (!fetches(claim)) continue;
        if (has_field(waiting, claim, claim->field)) {
            exchange_flush(exchange);
            waiting = claim;
        }
        field_fetch(claim->field, claim->spread, &together, claim->privilege == TSR_PRIVILEGE_READ);
    }
    if (together.combines) exchange_flush(exchange);
}

static bool awaits_one_sum(const struct claim *claim) {
    const struct field *field = claim->field;
    return field->pending.count == 1 && fetches(claim) && !field->shadows.count &&
           box_overlaps(&field->pending.at[0]->spread.bounds, &claim->spread->bounds);
}

/* So that the small collectives of different fields can be fused. */
static void add_up_together(const struct claim *claims, int count, const struct purpose *purpose) {
    int awaiting = 0;
    for (int c = 0; c < count; c++)
        awaiting += awaits_one_sum(&claims[c]);
    if (awaiting < 2) return;

    struct purpose together = *purpose;
    together.combines = true;
    struct reduction *begun[TSR_MAX_ACCESSES];
    for (int c = 0; c < count; c++)
        begun[c] = awaits_one_sum(&claims[c])
                       ? field_begin_sum(claims[c].field, claims[c].spread, &together)
                       : NULL;
    exchange_flush(&claims->field->rt->exchange);
    for (int c = 0; c < count; c++)
        if (begun[c]) reduction_spend(claims[c].field, begun[c]);
}

static void note_write(struct claim *claim, const struct purpose *purpose) {
    struct field *field = claim->field;
    if (field->shadows.count) shadows_outdate(claim);
    if (claim->footprint || claim->in_order || box_empty(&claim->spread->bounds)) return;
    if (claim->op && !claim->in_place)
        claim->reduction = field_reduction(field, claim->spread, claim->op, purpose->on_gpu);
    else
        field_note_write(field, claim->spread, purpose->on_gpu);
}

void claims_grant(struct claim *claims, int count, const struct purpose *purpose) {
    struct claim *end = claims + count;
    bool has_peers = count && claims->field->rt->rank_count > 1;
    if (has_peers) add_up_together(claims, count, purpose);
    /* A WRITE comes last, since it drops reductions that the others may need. */
    for (int writes = 0; writes < 2; writes++)
        for (const struct claim *claim = claims; claim < end; claim++)
            if ((claim->privilege == TSR_PRIVILEGE_WRITE) == writes)
                claim_clear_way(claim, purpose);
    if (has_peers) fetch_dense(claims, end, purpose);
    for (struct claim *claim = claims; claim < end; claim++) {
        claim->reduction = NULL;
        claim->shadow = claim->footprint && !claim->in_order ? shadow_open(claim) : NULL;
        if (claim->in_order) claim->contributions = contributions_new(claim, purpose);
    }
    for (struct claim *claim = claims; claim < end; claim++)
        if (claim->privilege != TSR_PRIVILEGE_READ) note_write(claim, purpose);
    for (struct claim *claim = claims; claim < end; claim++)
        if (claim->shadow && claim->privilege != TSR_PRIVILEGE_READ)
            claim->shadow->state = SHADOW_WRITTEN;
}

void claims_finish(struct claim *claims, int count) {
    for (struct claim *claim = claims; claim < claims + count; claim++) {
        if (claim->in_order) contributions_add_up(claim);
        if (claim->shadow && claim->op) shadow_fold_back(claim->field, claim->shadow, claim->op);
    }
}
