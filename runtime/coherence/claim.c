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

static void fetch(struct claim *claim, const struct purpose *purpose) {
    claim->reduction = NULL;
    claim->shadow = claim->footprint ? shadow_open(claim) : NULL;
    if (claim->footprint || claim->field->rt->rank_count == 1) return;
    if (claim->privilege == TSR_PRIVILEGE_READ || claim->privilege == TSR_PRIVILEGE_READ_WRITE)
        field_fetch(claim->field, claim->spread, purpose, claim->privilege == TSR_PRIVILEGE_READ);
}

static void note_write(struct claim *claim, const struct purpose *purpose) {
    struct field *field = claim->field;
    if (field->shadows.count) shadows_outdate(claim);
    if (claim->footprint || box_empty(&claim->spread->bounds)) return;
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
    for (struct claim *claim = claims; claim < end; claim++)
        fetch(claim, purpose);
    for (struct claim *claim = claims; claim < end; claim++)
        if (claim->privilege != TSR_PRIVILEGE_READ) note_write(claim, purpose);
    for (struct claim *claim = claims; claim < end; claim++)
        if (claim->shadow && claim->privilege != TSR_PRIVILEGE_READ)
            claim->shadow->state = SHADOW_WRITTEN;
}

void claims_finish(struct claim *claims, int count) {
    for (struct claim *claim = claims; claim < claims + count; claim++)
        if (claim->shadow && claim->op) shadow_fold_back(claim);
}
