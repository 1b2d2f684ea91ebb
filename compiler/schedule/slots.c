/* Gives each stored value a slot. It goes through the kernels in order, and a slot is free for
 * another value once the last kernel that uses it has been passed. */
#include "compiler/schedule/schedule.h"

enum { SMALL_RESULT = 256 << 10, LARGE_TEMPORARY = 1 << 20 };

struct planner {
    struct schedule *s;
    struct table unused; /* lists of slots, by their kind and what they can hold */
    struct error *error;
    int now; /* the number of the kernel in hand, from 1 */
};

static struct slot slot_for(struct planner *p, const struct value *v) {
    struct slot slot = {.first = v, .sharding = value_sharding(p->s, v)};
    struct sharding cuts = v->stated ? *v->stated : split_to_sharding(&v->split);
    if (!p->error->status && form_init(&slot.form, &v->shape, &cuts, ~0U, p->error))
        error_locate(p->error, v->site);
    return slot;
}

static struct digest slot_key(const struct slot *slot) {
    struct digest key = digest_add(DIGEST_EMPTY, slot->first->dtype);
    return digest_bytes(sharding_digest(key, &slot->sharding), &slot->form, sizeof slot->form);
}

static bool may_be_overwritten(const struct slot *slot) {
    if (slot->holder->is_result || slot->is_lent) return false;
    return slot->kind == SLOT_TEMPORARY ||
           (slot->kind == SLOT_PARAMETER && slot->first->may_overwrite);
}

/* Whether `v` can take the slot of a value that this kernel is the last to use. */
static bool can_succeed(struct planner *p, const struct value *old, const struct value *v) {
    struct slot wanted = slot_for(p, v);
    return old->last_use == p->now && old->slot->holder == old && may_be_overwritten(old->slot) &&
           digest_equal(slot_key(old->slot), slot_key(&wanted));
}

static void hold(struct slot *slot, struct value *v) {
    slot->holder = v;
    slot->is_result = v->is_result;
    v->slot = slot;
}

static struct slot *take_unused(struct planner *p, const struct slot *wanted, int kind) {
    struct digest key = digest_add(slot_key(wanted), (uint64_t)kind);
    struct slot *slot = table_find(&p->unused, key) ? table_remove(&p->unused, key) : NULL;
    if (slot && slot->next_free) table_insert(&p->unused, key, slot->next_free);
    return slot;
}

static void release(struct planner *p, struct value *v) {
    struct slot *slot = v->slot;
    if (v->last_use != p->now || slot->holder != v || !may_be_overwritten(slot)) return;
    struct digest key = digest_add(slot_key(slot), slot->kind);
    slot->next_free = table_find(&p->unused, key) ? table_remove(&p->unused, key) : NULL;
    table_insert(&p->unused, key, slot);
    slot->holder = NULL;
}

/* The slots of parameters are kept for results, so that a loop's state stays in its buffers. A
 * small result takes no temporary's slot: if the caller keeps it, the next run gets new memory for
 * that slot, and no kernel that uses it can be replayed. */
static void give_slot(struct planner *p, struct value *v) {
    if (v->slot) return;
    struct slot wanted = slot_for(p, v), *slot = NULL;
    if (v->op == EXPR_RESULT && !v->expr->call->kind->task) wanted.kind = SLOT_RETURNED;
    if (value_is_leaf(v)) wanted.kind = v->is_on_host ? SLOT_HOST : SLOT_PARAMETER;
    if (wanted.kind == SLOT_TEMPORARY && v->is_result)
        slot = take_unused(p, &wanted, SLOT_PARAMETER);
    bool may_share = !v->is_result || value_bytes(v) > SMALL_RESULT;
    if (wanted.kind == SLOT_TEMPORARY && !slot && may_share)
        slot = take_unused(p, &wanted, SLOT_TEMPORARY);
    if (!slot) {
        slot = SCHEDULE_NEW(p->s, struct slot, 1);
        *slot = wanted;
        slot->number = (int)p->s->slots.count;
        VEC_PUSH(&p->s->slots, slot);
    }
    hold(slot, v);
}

/* Whether the kernel reads the value only at the store's own coordinates, if at all. */
static bool reads_in_step(const struct kernel *k, const struct value *v, const struct term *store) {
    EACH_TERM(load, k)
        if (load->op == TERM_LOAD && load->value == v &&
            (store->base ||
             memcmp(load->at, store->at, (size_t)store->dims * sizeof *store->at) != 0))
            return false;
    return true;
}

/* A result overwrites a parameter element by element, as an optimizer's new weights do. On CPUs, a
 * large temporary overwrites another in that way, as the gradient of logits does. */
static void overwrite_input(struct planner *p, const struct kernel *k, const struct term *store) {
    struct value *v = store->value;
    bool suits =
        v->is_result || (p->s->compiler->is_on_cpus && nominal_bytes(v) >= LARGE_TEMPORARY);
    if (k->kind != KERNEL_GENERATED || !suits || store->reduces) return;
    EACH_TERM(load, k) {
        struct value *old = load->value;
        if (load->op == TERM_LOAD && (old->slot->kind == SLOT_PARAMETER) == v->is_result &&
            can_succeed(p, old, v) && reads_in_step(k, old, store)) {
            hold(old->slot, v);
            return;
        }
    }
}

static void plan_store(struct planner *p, const struct kernel *k, const struct term *store) {
    struct value *v = store->value, *base = store->base;
    if (v->slot) return;
    if (!base)
        overwrite_input(p, k, store);
    else if (can_succeed(p, base, v) && reads_in_step(k, base, store))
        hold(base->slot, v);
    if (base && !v->slot) VEC_PUSH(&p->s->kernels, kernel_of_copy(p->s, v, base));
    give_slot(p, v);
}

static void plan_kernel(struct planner *p, struct kernel *k) {
    EACH_TERM(term, k) {
        struct value *v = term_needs(term);
        if (v) give_slot(p, v);
        if (v && k->kind == KERNEL_RUN) v->slot->is_lent = true;
    }
    EACH_TERM(term, k)
        if (term->op == TERM_STORE) plan_store(p, k, term);
    VEC_PUSH(&p->s->kernels, k);
    EACH_TERM(term, k) {
        if (term_is_access(term)) release(p, term->value);
        if (term->base) release(p, term->base);
    }
}

tsr_status slots_assign(struct schedule *s, struct error *error) {
    kernel_list ordered = s->kernels;
    s->kernels = (kernel_list){0};
    for (size_t n = 0; n < ordered.count; n++)
        EACH_TERM(term, ordered.at[n]) {
            if (term_is_access(term)) term->value->last_use = (int)n + 1;
            if (term->base) term->base->last_use = (int)n + 1;
        }
    struct planner p = {.s = s, .error = error};
    error->status = TSR_OK;
    VEC_EACH(k, &ordered) {
        p.now++;
        plan_kernel(&p, *k);
    }
    VEC_EACH(v, &s->results)
        give_slot(&p, *v);
    table_clear(&p.unused, NULL, NULL);
    VEC_FREE(&ordered);
    return error->status;
}
