/* Orders the kernels, and adds the collectives. */
#include "compiler/schedule/schedule.h"

/* ---- Freeing memory early ----
 *
 * The graph's order computes each value just before it is needed. That would leave the gradients of
 * all weights until the end, and keep every layer's activations for them. So a kernel that lets
 * memory go runs as soon as it can. */

/* Kernels have the numbers that fuse.c gave them, and values have theirs. */
struct hoisting {
    struct schedule *s;
    struct kernel_state {
        VEC(struct value *) inputs; /* each once */
        int missing_count;
        bool is_listed;
    } * kernels;
    struct value_state {
        kernel_list readers;
        int writers_left;
        size_t readers_left;
    } * values;
    kernel_list candidates;
};

static void read_kernel(struct hoisting *h, struct kernel *k) {
    struct kernel_state *state = &h->kernels[k->number];
    EACH_TERM(term, k) {
        struct value *v = term_needs(term);
        struct value_state *input = v ? &h->values[v->number] : NULL;
        if (term->op == TERM_STORE) h->values[term->value->number].writers_left++;
        if (!input || (input->readers.count && input->readers.at[input->readers.count - 1] == k))
            continue;
        VEC_PUSH(&input->readers, k);
        VEC_PUSH(&state->inputs, v);
        input->readers_left++;
        state->missing_count += input->writers_left > 0;
    }
}

/* It must either free more than it stores, or store far less than it reads. It never overtakes a
 * reader of what it might overwrite. */
static bool should_hoist(const struct hoisting *h, const struct kernel *k) {
    enum { LEAST_SHRINKING = 3 };
    const struct kernel_state *state = &h->kernels[k->number];
    if (state->is_listed || state->missing_count || k->kind == KERNEL_RUN) return false;
    double stored = 0, read = 0, freed = 0;
    bool has_results = false;
    EACH_TERM(term, k) {
        if (term->op != TERM_STORE) continue;
        if (term->base && h->values[term->base->number].readers_left > 1) return false;
        has_results |= term->value->is_result;
        stored += nominal_bytes(term->value);
    }
    VEC_EACH(each, &state->inputs) {
        const struct value *v = *each;
        bool is_last = h->values[v->number].readers_left == 1,
             may_go = !value_is_leaf(v) && !v->is_result;
        if (has_results && v->may_overwrite && !is_last) return false;
        read += may_go ? nominal_bytes(v) : 0;
        freed += is_last && (may_go || (has_results && v->may_overwrite)) ? nominal_bytes(v) : 0;
    }
    return freed > stored || read > LEAST_SHRINKING * stored;
}

static void list_hoisted(struct hoisting *h, struct kernel *k) {
    h->kernels[k->number].is_listed = true;
    VEC_PUSH(&h->s->kernels, k);
    VEC_EACH(v, &h->kernels[k->number].inputs) {
        struct value_state *input = &h->values[(*v)->number];
        for (size_t r = --input->readers_left == 1 ? input->readers.count : 0; r--;)
            VEC_PUSH(&h->candidates, input->readers.at[r]);
    }
    EACH_TERM(term, k) {
        struct value_state *stored =
            term->op == TERM_STORE ? &h->values[term->value->number] : NULL;
        for (size_t r = stored && !--stored->writers_left ? stored->readers.count : 0; r--;)
            if (!--h->kernels[stored->readers.at[r]->number].missing_count)
                VEC_PUSH(&h->candidates, stored->readers.at[r]);
    }
}

static void hoist_kernels(struct schedule *s) {
    kernel_list before = s->kernels;
    struct hoisting h = {s, NEW_ARRAY(struct kernel_state, before.count + 1),
                         .values = NEW_ARRAY(struct value_state, s->values.count)};
    s->kernels = (kernel_list){0};
    VEC_EACH(k, &before)
        read_kernel(&h, *k);
    VEC_EACH(k, &before) {
        if (!h.kernels[(*k)->number].is_listed) list_hoisted(&h, *k);
        while (h.candidates.count) {
            struct kernel *candidate = h.candidates.at[--h.candidates.count];
            if (should_hoist(&h, candidate)) list_hoisted(&h, candidate);
        }
    }
    for (size_t n = 0; n <= before.count; n++)
        VEC_FREE(&h.kernels[n].inputs);
    for (size_t n = 0; n < s->values.count; n++)
        VEC_FREE(&h.values[n].readers);
    VEC_FREE(&h.candidates);
    VEC_FREE(&before);
    free(h.kernels);
    free(h.values);
}

/* ---- Collectives ----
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

static bool must_wait(const struct kernel *k) {
    EACH_TERM(term, k)
        if (term_needs(term) && term_needs(term)->is_pending) return true;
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

void order_kernels(struct schedule *s) {
    hoist_kernels(s);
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
