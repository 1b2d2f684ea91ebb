/* Orders the kernels, adds the collectives, and gives each stored value a slot. */
#include "compiler/schedule/schedule.h"

typedef __typeof__((struct schedule){0}.kernels) kernel_list;

/* ---- Order and collectives ----
 *
 * A kernel that needs a partial value is put off while others can run. That hides the collective
 * of a large value, and gathers small ones, such as a model's gradients, into one. */

enum {
    SMALL_COLLECTIVE = 64 << 10, /* the runtime fuses those below this many bytes */
    WAITING_PER_VALUE = 4,       /* more than this many kernels would keep too much memory */
    CHUNK_BYTES = 4 << 20,
    MOST_CHUNKS = 8
};

struct ordering {
    struct schedule *s;
    kernel_list next; /* from the last to the first */
    kernel_list waiting;
    VEC(struct value *) partials;
};

static int64_t piece_bytes(const struct value *v) {
    return value_bytes(v) / split_blocks(&v->split, ~0U);
}

/* The value that a term needs in memory before its kernel starts, or NULL. */
static struct value *needed_by_term(const struct term *term) {
    return term->op == TERM_LOAD ? term->value : term->op == TERM_STORE ? term->base : NULL;
}

static bool must_wait(const struct kernel *k) {
    EACH_TERM(term, k)
        if (needed_by_term(term) && needed_by_term(term)->is_pending) return true;
    return false;
}

static void mark_stores(const struct kernel *k, bool is_pending) {
    EACH_TERM(term, k)
        if (term->op == TERM_STORE) term->value->is_pending = is_pending;
}

static void start_small_collectives(struct ordering *o) {
    struct kernel *group = NULL;
    VEC_EACH(each, &o->partials) {
        struct value *v = *each;
        v->is_pending = false;
        if (piece_bytes(v) >= SMALL_COLLECTIVE) continue;
        if (group && group->split.mesh == v->split.mesh && ++group->operand_count < MOST_OPERANDS)
            kernel_add_shard(o->s, group, v);
        else
            VEC_PUSH(&o->s->kernels, group = kernel_of_collective(o->s, v));
    }
    o->partials.count = 0;
}

static void resume_waiting(struct ordering *o) {
    start_small_collectives(o);
    while (o->waiting.count) {
        struct kernel *k = o->waiting.at[--o->waiting.count];
        mark_stores(k, false);
        VEC_PUSH(&o->next, k);
    }
}

static int64_t shortest_range(const struct kernel *k, int loop) {
    struct point last = mesh_point(k->split.mesh, mesh_all_axes(k->split.mesh),
                                   mesh_count(k->split.mesh, mesh_all_axes(k->split.mesh)) - 1);
    tsr_range range = kernel_range(k, loop, &last);
    return range.hi - range.lo;
}

/* Returns into how many chunks a product is cut, and sets the dimension of its result to cut. The
 * collective must leave that dimension's blocks as they are. No piece may be empty. */
static int count_chunks(const struct kernel *k, const struct term *store, int *dim) {
    const struct value *v = store->value;
    if (v != k->root || v->op != EXPR_CONTRACT) return 1;
    int64_t wanted =
        v->expr->chunks
            ?: min64(value_bytes(v) / split_blocks(&k->split, store->loops) / CHUNK_BYTES,
                     MOST_CHUNKS);
    for (int l = 0; l < k->loops.count; l++)
        if (!shortest_range(k, l)) return 1;
    for (*dim = 0; wanted > 1 && *dim < store->dims; ++*dim) {
        int loop = coordinate_loop(store->at[*dim]);
        if (loop >= 0 && split_axes(&v->split, 1U << *dim) == split_axes(&k->split, 1U << loop) &&
            shortest_range(k, loop) > 1)
            return (int)min64(wanted, shortest_range(k, loop));
    }
    return 1;
}

static void push_chunk(struct ordering *o, const struct kernel *k, int loop, int chunk,
                       int chunks) {
    struct kernel *copy = SCHEDULE_NEW(o->s, struct kernel, 1);
    *copy = *k;
    copy->chunk_loop = loop, copy->chunk = chunk, copy->chunks = chunks;
    VEC_PUSH(&o->s->kernels, copy);
}

/* The kernel has just been listed, and is the last to add to the value. */
static void finish_sum(struct ordering *o, struct kernel *k, const struct term *store) {
    struct value *v = store->value;
    int dim = 0, chunks = count_chunks(k, store, &dim);
    if (chunks > 1) {
        const struct kernel *collective = kernel_of_collective(o->s, v);
        o->s->kernels.count--;
        for (int c = 0; c < chunks; c++) {
            push_chunk(o, k, coordinate_loop(store->at[dim]), c, chunks);
            push_chunk(o, collective, dim, c, chunks);
        }
        return;
    }
    if (piece_bytes(v) >= SMALL_COLLECTIVE) VEC_PUSH(&o->s->kernels, kernel_of_collective(o->s, v));
    v->is_pending = true;
    VEC_PUSH(&o->partials, v);
}

static void list_kernel(struct ordering *o, struct kernel *k) {
    VEC_PUSH(&o->s->kernels, k);
    EACH_TERM(term, k) {
        if (term->op != TERM_STORE || !term->reduces) continue;
        struct value *v = term->value;
        term->fills = !term->base && !v->is_filled;
        v->is_filled = true;
        if (!--v->writers_left) finish_sum(o, k, term);
    }
}

static void order_kernels(struct schedule *s) {
    struct ordering o = {.s = s};
    while (s->kernels.count) {
        struct kernel *k = s->kernels.at[--s->kernels.count];
        VEC_PUSH(&o.next, k);
        EACH_TERM(term, k)
            if (term->op == TERM_STORE) term->value->writers_left++;
    }
    while (o.next.count || o.partials.count) {
        struct kernel *k = o.next.count ? o.next.at[o.next.count - 1] : NULL;
        if (!k || o.waiting.count > WAITING_PER_VALUE * o.partials.count ||
            (k->kind == KERNEL_RUN && o.partials.count)) {
            resume_waiting(&o);
            continue;
        }
        o.next.count--;
        if (must_wait(k)) {
            mark_stores(k, true);
            VEC_PUSH(&o.waiting, k);
        } else {
            list_kernel(&o, k);
        }
    }
    VEC_FREE(&o.next);
    VEC_FREE(&o.waiting);
    VEC_FREE(&o.partials);
}

/* ---- Slots ---- */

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

/* The slots of parameters are kept for results, so that a loop's state stays in its buffers. */
static void give_slot(struct planner *p, struct value *v) {
    if (v->slot) return;
    struct slot wanted = slot_for(p, v), *slot = NULL;
    if (v->op == EXPR_RESULT && !v->expr->call->kind->task) wanted.kind = SLOT_RETURNED;
    if (value_is_leaf(v)) wanted.kind = v->is_on_host ? SLOT_HOST : SLOT_PARAMETER;
    if (wanted.kind == SLOT_TEMPORARY && v->is_result)
        slot = take_unused(p, &wanted, SLOT_PARAMETER);
    if (wanted.kind == SLOT_TEMPORARY && !slot) slot = take_unused(p, &wanted, SLOT_TEMPORARY);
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

/* A result overwrites a parameter element by element, as an optimizer's new weights do. */
static void overwrite_parameter(struct planner *p, const struct kernel *k,
                                const struct term *store) {
    struct value *v = store->value;
    if (k->kind != KERNEL_GENERATED || !v->is_result || store->reduces) return;
    EACH_TERM(load, k) {
        struct value *old = load->value;
        if (load->op == TERM_LOAD && old->slot->kind == SLOT_PARAMETER && can_succeed(p, old, v) &&
            reads_in_step(k, old, store)) {
            hold(old->slot, v);
            return;
        }
    }
}

static void plan_store(struct planner *p, const struct kernel *k, const struct term *store) {
    struct value *v = store->value, *base = store->base;
    if (v->slot) return;
    if (!base)
        overwrite_parameter(p, k, store);
    else if (can_succeed(p, base, v) && reads_in_step(k, base, store))
        hold(base->slot, v);
    if (base && !v->slot) VEC_PUSH(&p->s->kernels, kernel_of_copy(p->s, v, base));
    give_slot(p, v);
}

static void plan_kernel(struct planner *p, struct kernel *k) {
    EACH_TERM(term, k) {
        struct value *v = needed_by_term(term);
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

tsr_status plan_kernels(struct schedule *s, struct error *error) {
    order_kernels(s);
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
