/* Acquires all of a call's region requirements together. Every read is started before any write
 * is recorded. */
#include "data/coherence/field.h"

void requirement_resolve_pending(const struct requirement *requirement,
                                 const struct purpose *purpose) {
    struct field *field = requirement->field;
    if (field_is_resolved(field)) return;
    if (field->ghost_copies.count) ghost_copies_write_back(requirement, purpose->on_gpu);
    if (!field->pending.count) return;
    /* A sparse requirement's distribution has only its bounds. So it is treated as a reduction,
     * which neither receives the totals nor discards what it covers. */
    tsr_privilege privilege =
        requirement->footprint ? TSR_PRIVILEGE_REDUCE : requirement->privilege;
    field_add_up(field, requirement->distribution, privilege,
                 requirement->in_place ? 0 : requirement->op, purpose);
}

static bool fetches(const struct requirement *requirement) {
    return !requirement->footprint && (requirement->privilege == TSR_PRIVILEGE_READ ||
                                       requirement->privilege == TSR_PRIVILEGE_READ_WRITE);
}

static bool has_field(const struct requirement *first, const struct requirement *end,
                      const struct field *field) {
    while (first < end && (first->field != field || !fetches(first)))
        first++;
    return first < end;
}

/* What different fields send to one peer goes as one message. */
static void fetch_dense(const struct requirement *requirements, const struct requirement *end,
                        const struct purpose *purpose) {
    struct exchange *exchange = &requirements->field->data->exchange;
    struct purpose together = *purpose;
    int count = 0;
    for (const struct requirement *requirement = requirements; requirement < end; requirement++)
        count += fetches(requirement);
    together.combines = count > 1;
    const struct requirement *first_unflushed = requirements;
    for (const struct requirement *requirement = requirements; requirement < end; requirement++) {
        if (!fetches(requirement)) continue;
        if (has_field(first_unflushed, requirement, requirement->field)) {
            exchange_flush(exchange);
            first_unflushed = requirement;
        }
        field_fetch(requirement->field, requirement->distribution, &together,
                    requirement->privilege == TSR_PRIVILEGE_READ);
    }
    if (together.combines) exchange_flush(exchange);
}

static bool awaits_one_sum(const struct requirement *requirement) {
    const struct field *field = requirement->field;
    return field->pending.count == 1 && fetches(requirement) && !field->ghost_copies.count &&
           box_overlaps(&field->pending.at[0]->distribution.bounds,
                        &requirement->distribution->bounds);
}

/* Starts the pending reductions of several fields together, so that their small collectives can
 * be fused. */
static void add_up_together(const struct requirement *requirements, int count,
                            const struct purpose *purpose) {
    int awaiting = 0;
    for (int c = 0; c < count; c++)
        awaiting += awaits_one_sum(&requirements[c]);
    if (awaiting < 2) return;

    struct purpose together = *purpose;
    together.combines = true;
    struct reduction **begun = NEW_ARRAY(struct reduction *, (size_t)count);
    for (int c = 0; c < count; c++)
        begun[c] =
            awaits_one_sum(&requirements[c])
                ? field_begin_sum(requirements[c].field, requirements[c].distribution, &together)
                : NULL;
    exchange_flush(&requirements->field->data->exchange);
    for (int c = 0; c < count; c++)
        if (begun[c]) reduction_recycle(requirements[c].field, begun[c]);
    free((void *)begun);
}

static void note_write(struct requirement *requirement, const struct purpose *purpose) {
    struct field *field = requirement->field;
    if (field->ghost_copies.count) ghost_copies_outdate(requirement);
    if (requirement->footprint || requirement->in_order ||
        box_empty(&requirement->distribution->bounds))
        return;
    if (requirement->op && !requirement->in_place)
        requirement->reduction =
            field_reduction(field, requirement->distribution, requirement->op, purpose->on_gpu);
    else
        field_note_write(field, requirement->distribution, purpose->on_gpu);
}

void requirements_acquire(struct requirement *requirements, int count,
                          const struct purpose *purpose) {
    struct requirement *end = requirements + count;
    bool has_peers = count && requirements->field->data->rank_count > 1;
    if (has_peers) add_up_together(requirements, count, purpose);
    /* A WRITE comes last, since it drops reductions that the others may need. */
    for (int writes = 0; writes < 2; writes++)
        for (const struct requirement *requirement = requirements; requirement < end; requirement++)
            if ((requirement->privilege == TSR_PRIVILEGE_WRITE) == writes)
                requirement_resolve_pending(requirement, purpose);
    if (has_peers) fetch_dense(requirements, end, purpose);
    for (struct requirement *requirement = requirements; requirement < end; requirement++) {
        requirement->reduction = NULL;
        requirement->ghost_copy = requirement->footprint && !requirement->in_order
                                      ? ghost_copy_open(requirement, purpose->on_gpu)
                                      : NULL;
        if (requirement->in_order)
            requirement->contributions = contributions_new(requirement, purpose);
    }
    for (struct requirement *requirement = requirements; requirement < end; requirement++)
        if (requirement->privilege != TSR_PRIVILEGE_READ) note_write(requirement, purpose);
    for (struct requirement *requirement = requirements; requirement < end; requirement++)
        if (requirement->ghost_copy && requirement->privilege != TSR_PRIVILEGE_READ)
            requirement->ghost_copy->state = GHOST_COPY_WRITTEN;
}

void requirements_finish(struct requirement *requirements, int count) {
    for (struct requirement *requirement = requirements; requirement < requirements + count;
         requirement++) {
        if (requirement->in_order) contributions_add_up(requirement);
        if (requirement->ghost_copy && requirement->op)
            ghost_copy_fold_back(requirement->field, requirement->ghost_copy, requirement->op);
    }
}
