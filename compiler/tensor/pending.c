/* Operations that have not run yet.
 *
 * The list has the result of each. A flush computes those that something outside the graph still
 * refers to, on any rank, and may overwrite the buffers that then become garbage. A long list is
 * flushed where an iteration of the program's loop ends, so that the same graph comes again. */
#include "compiler/tensor/array.h"

enum {
    SHORTEST_CUT = 48,  /* entries before the end of an iteration causes a flush */
    FIRST_SEARCH = 64,  /* for the loop's period; it is repeated at each power of two */
    LONGEST_LIST = 1536 /* which leaves room to reach an end that was found at 1024 */
};

/* ---- Finding a loop's period ---- */

static expr *listed(struct expr_builder *b, const struct pending *pending) {
    expr *xs = ALLOCATE(expr, pending->entries.count);
    for (size_t e = 0; e < pending->entries.count; e++)
        xs[e] = pending->entries.at[e].x;
    return xs;
}

/* The least period of the list's second half, or of more if that makes two periods. 0 is none. */
static int find_period(const struct pending *pending) {
    const struct pending_entry *entries = pending->entries.at;
    int count = (int)pending->entries.count;
    for (int period = 1; 2 * period <= count; period++) {
        int first = count - (int)max64(2 * period, count / 2), e = count - 1;
        while (e - period >= first && entries[e].signature == entries[e - period].signature)
            e--;
        if (e - period < first) return period;
    }
    return 0;
}

/* An iteration ends where the fewest elements are still to be used. In the middle of a statement,
 * the program may hold as many again that the graph no longer uses. */
static void find_end(struct expr_builder *b, struct pending *pending, int period) {
    int count = (int)pending->entries.count;
    expr *xs = listed(b, pending);
    struct expr_order order = expr_sort(xs, count, has_value);
    int *last_use = expr_scratch(b, (size_t)order.count, sizeof(int));
    for (int n = 0; n < order.count; n++)
        for (int i = 0; !has_value(order.at[n]) && i < order.at[n]->input_count; i++)
            last_use[order.at[n]->inputs[i]->position] = n;
    free(order.at);
    double least = -1;
    uint32_t end = 0;
    for (int cut = count - 2 * period; cut < count - period; cut++) {
        double cost = 0;
        for (int e = (int)max64(cut - period, 0); e <= cut; e++)
            if (last_use[xs[e]->position] > xs[cut]->position) cost += (double)xs[e]->size;
        bool is_assignment = xs[cut]->op == EXPR_UPDATE || xs[cut]->op == EXPR_SCATTER;
        if (!is_assignment && xs[cut]->site.line == xs[cut + 1]->site.line) cost *= 2;
        if (least >= 0 && cost >= least) continue;
        least = cost;
        end = pending->entries.at[cut].signature;
    }
    pending->ends[end % COUNT_OF(pending->ends)] = end;
}

/* A result of the size of an operand that is split is likely to be laid out as that is. */
static bool may_be_whole(const struct array_call *call, const struct expr *x) {
    if (x->op == EXPR_SHARD) return !x->sharding->layout.axes;
    return x->size == 1 || x->size != call->largest_remote;
}

/* On several ranks, a small result is computed at once, so that one rank alone can use it. */
void pending_add(struct expr_builder *b, expr x) {
    struct array_call *call = CALL;
    struct pending *pending = &call->context->pending;
    uint64_t traits = (uint64_t)b->site.line << 32 | x->op << 16 | x->function << 8 | x->dtype;
    pending->recent = pending->recent << 16 | digest_add(DIGEST_EMPTY, traits).a >> 48;
    uint32_t signature = (uint32_t)digest_add(DIGEST_EMPTY, pending->recent).a | 1U << 31;
    VEC_PUSH(&pending->entries, (struct pending_entry){expr_retain(x), signature});
    pending->added++;
    if (call->tape) return;

    size_t count = pending->entries.count;
    if (count >= FIRST_SEARCH && !(count & (count - 1))) {
        int period = find_period(pending);
        if (period) find_end(b, pending, period);
    }
    if (count >= SHORTEST_CUT && pending->ends[signature % COUNT_OF(pending->ends)] == signature)
        pending->is_due = true;
    call->must_flush |=
        count >= LONGEST_LIST ||
        (call->context->delivers && x->size <= EXPR_FOLDED_SIZE && may_be_whole(call, x));
}

/* ---- Flushing ---- */

struct usage {
    int uses; /* by the graph and the list */
    bool is_listed;
    bool is_kept;    /* by a node that will keep its inputs after the flush */
    bool is_garbage; /* on every rank, once the flush is over */
};

static bool is_input(const struct expr *x) {
    return x->buffer || (x->data && !(x->flags & EXPR_IS_LITERAL));
}

/* Finds what nothing outside the graph refers to. The result is indexed by position. */
static struct usage *find_garbage(struct expr_builder *b, const expr *xs, int count) {
    struct expr_order order = expr_sort(xs, count, has_value);
    struct usage *usage = expr_scratch(b, (size_t)order.count, sizeof *usage);
    for (int e = 0; e < count; e++) {
        usage[xs[e]->position].uses++;
        usage[xs[e]->position].is_listed = true;
    }
    bool *flags = ALLOCATE(bool, order.count);
    for (int n = order.count - 1; n >= 0; n--) {
        const struct expr *x = order.at[n];
        bool is_held = atomic_load(&x->references) > usage[n].uses;
        bool keeps = is_held ? !usage[n].is_listed || is_tracked(x) : usage[n].is_kept;
        for (int i = 0; !has_value(x) && i < x->input_count; i++) {
            usage[x->inputs[i]->position].uses++;
            usage[x->inputs[i]->position].is_kept |= keeps;
        }
        if (x->buffer)
            flags[n] =
                !is_held && !keeps && !usage[n].is_kept && atomic_load(&x->buffer->references) == 1;
        else
            flags[n] = !is_held && usage[n].is_listed;
    }
    free(order.at);
    (tsr_all_true)(CALL->context->rt, flags, (size_t)order.count, b->site);
    array_check_runtime(b);
    for (int n = 0; n < order.count; n++)
        usage[n].is_garbage = flags[n];
    return usage;
}

/* Only the nodes that can fail as they run need to tell their lines apart. */
static struct digest add_node(struct digest digest, const struct expr_entry *entry) {
    const struct expr *x = entry->x;
    if (is_input(x)) {
        digest = digest_add(digest, UINT64_MAX - (x->dtype << 8 | (x->flags & EXPR_IS_WEAK)));
        return digest_bytes(digest, x->shape.at, (size_t)x->shape.count * sizeof *x->shape.at);
    }
    digest = expr_digest(digest, x);
    for (int i = 0; entry->inputs && i < x->input_count; i++)
        digest = digest_add(digest, (uint64_t)entry->inputs[i]);
    if (x->op != EXPR_GATHER && x->op != EXPR_SCATTER && x->op != EXPR_CALL) return digest;
    return digest_add(digest, (uint64_t)x->site.line);
}

/* The garbage has the leaves whose buffers may be overwritten. The result is that of plan_run. */
static bool compute(struct expr_builder *b, expr *roots, int count, const expr *garbage,
                    int garbage_count, bool may_defer) {
    struct expr_listing listing = expr_list(b, roots, count, has_value);
    bool *is_garbage = expr_scratch(b, (size_t)listing.count, sizeof(bool));
    for (int g = 0; g < garbage_count; g++) {
        int n = garbage[g]->position;
        if (n < listing.count && listing.at[n].x == garbage[g]) is_garbage[n] = true;
    }
    expr *inputs = ALLOCATE(expr, listing.count), *results = ALLOCATE(expr, count);
    int *places = ALLOCATE(int, listing.count);
    bool *is_dead = ALLOCATE(bool, listing.count);
    struct plan_request request = {"eager",
                                   .listing = &listing,
                                   .places = places,
                                   .inputs = inputs,
                                   .is_dead = is_dead,
                                   .result_count = count,
                                   .may_defer = may_defer};
    for (int n = 0; n < listing.count; n++) {
        request.digest = add_node(request.digest, &listing.at[n]);
        if (!is_input(listing.at[n].x)) continue;
        inputs[request.input_count] = listing.at[n].x;
        is_dead[request.input_count] = is_garbage[n];
        places[request.input_count++] = n;
    }
    request.digest = digest_bytes(request.digest, listing.roots, (size_t)count * sizeof(int));
    if (!plan_run(b, &request, results)) return false;
    for (int r = 0; r < count; r++) {
        tsr_strided memory;
        if (results[r]->buffer)
            expr_set_buffer(roots[r], results[r]->buffer);
        else if (expr_on_host(results[r], &memory))
            expr_set_data(roots[r], &memory);
        roots[r]->flags &= ~(unsigned)EXPR_IS_LITERAL;
    }
    return true;
}

/* The list's references pass to this builder. If the flush fails, what it did not compute is tried
 * again only when something needs it. */
static void flush(struct expr_builder *b, void *only_checks) {
    struct pending *pending = &CALL->context->pending;
    int count = (int)pending->entries.count, garbage_count = 0;
    expr *xs = listed(b, pending);
    for (int e = 0; e < count; e++)
        expr_keep(b, xs[e]);
    pending_clear(pending);
    struct usage *usage = find_garbage(b, xs, count);
    struct expr_order order = expr_sort(xs, count, has_value);
    bool *is_root = ALLOCATE(bool, order.count), *is_dead = ALLOCATE(bool, order.count);
    for (int n = 0; n < order.count; n++) {
        is_dead[n] = order.at[n]->buffer && usage[n].is_garbage;
        is_root[n] =
            !only_checks && usage[n].is_listed && !usage[n].is_garbage && !has_value(order.at[n]);
    }
    struct flush_root *roots = ALLOCATE(struct flush_root, order.count);
    int root_count = group_roots(b, &order, is_root, is_dead, roots);
    expr *garbage = ALLOCATE(expr, order.count), *group = ALLOCATE(expr, root_count);
    for (int n = 0; n < order.count; n++)
        if (is_dead[n]) garbage[garbage_count++] = expr_keep(b, order.at[n]);
    free(order.at);
    for (int r = 0, size = 0; r < root_count; r++) {
        group[size++] = expr_keep(b, roots[r].x);
        if (r + 1 < root_count && roots[r + 1].set == roots[r].set) continue;
        /* What has failed is computed again by each group that needs it, so its inputs must last.
         */
        if (!compute(b, group, size, garbage, garbage_count, true)) garbage_count = 0;
        size = 0;
    }
}

void pending_flush(struct expr_builder *b) {
    if (CALL->context->pending.entries.count) array_build_apart(b, flush, NULL);
    CALL->context->pending.is_due = false;
}

void pending_check(struct expr_builder *b) {
    if (CALL->context->pending.entries.count) array_build_apart(b, flush, &(bool){true});
}

void pending_clear(struct pending *pending) {
    VEC_EACH(entry, &pending->entries)
        expr_release(entry->x);
    VEC_FREE(&pending->entries);
    pending->bytes = 0;
}

void pending_compute(struct expr_builder *b, expr *xs, int count) {
    struct pending *pending = &CALL->context->pending;
    bool is_needed = false;
    for (int i = 0; i < count; i++) {
        tsr_strided memory;
        if (has_value(expr_keep(b, xs[i]))) continue;
        if (xs[i]->flags & EXPR_IS_TRACED) array_fail_traced(b, "a tensor's values are needed");
        if (xs[i]->size <= EXPR_FOLDED_SIZE && expr_on_host(xs[i], &memory)) {
            xs[i] = expr_from_host(b, &memory, 0);
        } else {
            VEC_PUSH(&pending->entries, (struct pending_entry){expr_retain(xs[i]), 0});
            is_needed = true;
        }
    }
    if (is_needed) pending_flush(b);
    for (int i = 0; is_needed && i < count; i++)
        if (!has_value(xs[i])) compute(b, &xs[i], 1, NULL, 0, false);
}

/* `is_exclusive` is cleared only by calls that every rank makes, so all come here together. */
void pending_find_exclusive(struct expr_builder *b, tsr_array *const *roots, int count) {
    bool is_known = true;
    for (int r = 0; r < count; r++)
        is_known &= roots[r]->is_exclusive || roots[r]->value->data;
    if (is_known) return;
    pending_flush(b);
    bool *flags = ALLOCATE(bool, count);
    for (int r = 0; r < count; r++) {
        const struct expr *x = roots[r]->value;
        flags[r] = x->buffer && atomic_load(&x->references) == 1 &&
                   atomic_load(&x->buffer->references) == 1;
    }
    (tsr_all_true)(CALL->context->rt, flags, (size_t)count, b->site);
    array_check_runtime(b);
    for (int r = 0; r < count; r++)
        roots[r]->is_exclusive = flags[r];
}
