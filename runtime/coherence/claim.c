/* Grants a call's accesses together: all that is read is on its way before anything is noted as
 * written. */
#include "runtime/runtime.h"

void claim_clear_way(const struct claim *claim, const struct purpose *purpose) {
    struct field *field = claim->field;
    if (field->shadows.count) shadows_write_back(claim);
    if (!field->pending.count) return;
    /* A sparse claim's spread is only its bounds, so it neither takes totals nor covers anything.
     */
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
    if (exchange->held.count) exchange_flush(exchange);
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
    /* A WRITE comes last, since it drops reductions that the others may need. */
    for (int writes = 0; writes < 2; writes++)
        for (const struct claim *claim = claims; claim < end; claim++)
            if ((claim->privilege == TSR_PRIVILEGE_WRITE) == writes)
                claim_clear_way(claim, purpose);
    if (count && claims->field->rt->rank_count > 1) fetch_dense(claims, end, purpose);
    for (struct claim *claim = claims; claim < end; claim++) {
        claim->reduction = NULL;
        claim->shadow = claim->footprint && !claim->in_order ? shadow_open(claim) : NULL;
        if (claim->in_order) claim->contributions = contributions_new();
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
