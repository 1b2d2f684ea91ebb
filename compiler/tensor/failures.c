/* Keeps a failure of pending work from harming the work that is flushed with it.
 *
 * A kernel that fails, or reads the result of one that did, spoils all that it writes. So a flush
 * runs as one plan for each *group* of results that depend on the same *sources* of failure. A
 * source is a node that can fail, or the origin of an input's buffer. In
 *
 *     i = j + 1;  y = x[i];  z = y * 2
 *
 * i is one group, and y and z are another. The runtime then confines a kernel's failure. A plan
 * that fails on the precompiled loops leaves its results without values, to fail again when they
 * are needed, and its error is kept for the next wait. */
#include "compiler/tensor/array.h"

enum { MOST_UNREPORTED = 64 };

/* ---- Sets of sources ---- */

struct source_set {
    int size, number;
    uint64_t bits[];
};

/* Numbers the sources from 1, by position. Buffers of one origin are one source. */
static int number_sources(const struct expr_order *order, int *sources) {
    struct table origins = {0};
    int count = 0;
    for (int n = 0; n < order->count; n++) {
        const struct expr *x = order->at[n];
        if (!has_value(x) && expr_can_fail(x)) sources[n] = ++count;
        if (!x->buffer || !x->buffer->origin) continue;
        struct digest key = digest_add(DIGEST_EMPTY, x->buffer->origin);
        const int *earlier = table_find(&origins, key);
        sources[n] = earlier ? *earlier : ++count;
        if (!earlier) table_insert(&origins, key, &sources[n]);
    }
    table_clear(&origins, NULL, NULL);
    return count;
}

/* Gives each node the sources that it depends on. Equal sets are the same object. */
static struct source_set **find_sets(struct expr_builder *b, const struct expr_order *order,
                                     const int *sources, int source_count) {
    size_t words = ((size_t)source_count + 63) / 64, bytes = words * sizeof(uint64_t);
    struct source_set **sets = ALLOCATE(struct source_set *, order->count);
    struct source_set *empty = expr_scratch(b, 1, sizeof *empty + bytes);
    struct table known = {0};
    for (int n = 0; n < order->count; n++) {
        const struct expr *x = order->at[n];
        int input_count = has_value(x) ? 0 : x->input_count;
        bool is_new = sources[n] && words;
        sets[n] = empty;
        for (int i = 0; i < input_count; i++) {
            struct source_set *more = sets[x->inputs[i]->position];
            is_new |= more != empty && sets[n] != empty && more != sets[n];
            if (more != empty) sets[n] = more;
        }
        if (!is_new) continue;
        struct source_set *set = expr_scratch(b, 1, sizeof *set + bytes);
        if (sources[n]) set->bits[(sources[n] - 1) / 64] = 1ULL << (sources[n] - 1) % 64;
        for (size_t w = 0; w < words; w++) {
            for (int i = 0; i < input_count; i++)
                set->bits[w] |= sets[x->inputs[i]->position]->bits[w];
            set->size += __builtin_popcountll(set->bits[w]);
        }
        set->number = n;
        struct digest key = digest_bytes(DIGEST_EMPTY, set->bits, bytes);
        sets[n] = table_find(&known, key) ?: set;
        if (sets[n] == set) table_insert(&known, key, set);
    }
    table_clear(&known, NULL, NULL);
    return sets;
}

/* ---- Groups ---- */

static struct source_set several;

/* A call has no value of its own to store, so some or all of its results are. */
static void store_results(const struct expr_order *order, int call, struct source_set *const *users,
                          bool *is_root) {
    for (int n = call + 1; n < order->count; n++) {
        const struct expr *x = order->at[n];
        if (x->op == EXPR_RESULT && !has_value(x) && x->inputs[0] == order->at[call])
            is_root[n] |= users[n] || !users[call];
    }
}

/* Finds the group that uses each node. A node that several use becomes a root, unless it costs
 * nothing to repeat. So does one that can fail and that none uses, or its failure would be lost. */
static struct source_set **find_users(struct expr_builder *b, const struct expr_order *order,
                                      struct source_set *const *sets, bool *is_root) {
    struct source_set **users = expr_scratch(b, (size_t)order->count, sizeof *users);
    for (int n = order->count - 1; n >= 0; n--) {
        const struct expr *x = order->at[n];
        if (has_value(x)) continue;
        bool is_free = x->op == EXPR_VIEW || x->op == EXPR_RESHAPE || x->op == EXPR_IOTA;
        bool is_stored = users[n] ? users[n] == &several && !is_free
                                  : expr_can_fail(x) && !(x->call && x->call->kind->run);
        if (is_stored && x->op == EXPR_CALL)
            store_results(order, n, users, is_root);
        else
            is_root[n] |= is_stored;
        if (is_stored || is_root[n]) users[n] = sets[n];
        for (int i = 0; users[n] && i < x->input_count; i++) {
            struct source_set **user = &users[x->inputs[i]->position];
            *user = !*user || *user == users[n] ? users[n] : &several;
        }
    }
    return users;
}

/* A set comes after its subsets. */
static int compare_roots(const void *one, const void *other) {
    const struct flush_root *x = one, *y = other;
    return x->set->size != y->set->size       ? x->set->size - y->set->size
           : x->set->number != y->set->number ? x->set->number - y->set->number
                                              : x->x->position - y->x->position;
}

int group_roots(struct expr_builder *b, const struct expr_order *order, bool *is_root,
                bool *is_dead, struct flush_root *roots) {
    const struct context *context = CALL->context;
    int *sources = expr_scratch(b, (size_t)order->count, sizeof *sources), count = 0;
    int source_count = number_sources(order, sources);
    struct source_set **sets = NULL;
    if (source_count) {
        /* On several ranks a failure ends the job, so groups would serve no purpose. */
        bool splits = !context->has_peers || context->is_reproducible;
        sets = find_sets(b, order, sources, splits ? source_count : 0);
        struct source_set **users = find_users(b, order, sets, is_root);
        for (int n = 0; n < order->count; n++)
            is_dead[n] &= users[n] != &several;
    }
    for (int n = 0; n < order->count; n++)
        if (is_root[n]) roots[count++] = (struct flush_root){order->at[n], sets ? sets[n] : NULL};
    if (sets) qsort(roots, (size_t)count, sizeof *roots, compare_roots);
    return count;
}

/* ---- Errors that no call has reported ---- */

struct unreported_error {
    enum mistake mistake; /* 0 if the runtime refused to read an input */
    struct error error;
};

/* A refusal's message starts with the line of the read, which differs from one to the next. */
static const char *cause_of(const struct error *error) {
    return strstr(error->text, "failed task: ") ?: error->text;
}

static struct unreported_error **find_error(struct context *context, const struct error *error) {
    VEC_EACH(known, &context->unreported)
        if (!strcmp(cause_of(&(*known)->error), cause_of(error))) return known;
    return NULL;
}

static struct unreported_error last_error(struct expr_builder *b) {
    tsr_runtime *rt = CALL->context->rt;
    struct unreported_error last = {tsr_error(rt) ? 0 : b->mistake, *b->error};
    if (last.mistake)
        error_locate(&last.error, b->site);
    else
        error_format(&last.error, tsr_error(rt), "%s", tsr_error_message(rt));
    return last;
}

bool failure_defer(struct expr_builder *b) {
    struct context *context = CALL->context;
    struct unreported_error last = last_error(b);
    if (!context->catcher || context->has_peers ||
        (!last.mistake && (last.error.status != TSR_ERROR_TASK || tsr_error_clear(context->rt))))
        return false;
    if (!find_error(context, &last.error) && context->unreported.count < MOST_UNREPORTED)
        VEC_PUSH(&context->unreported, memory_clone(&last, sizeof last));
    b->mistake = 0;
    return true;
}

void failure_note_reported(struct expr_builder *b) {
    struct context *context = CALL->context;
    struct unreported_error last = last_error(b), **known = find_error(context, &last.error);
    if (!known) return;
    free(*known);
    const size_t later = (size_t)(context->unreported.at + --context->unreported.count - known);
    memmove(known, known + 1, later * sizeof *known);
}

void failures_forget(struct context *context) {
    VEC_EACH(known, &context->unreported)
        free(*known);
    VEC_FREE(&context->unreported);
}

void failures_report(struct expr_builder *b) {
    struct context *context = CALL->context;
    if (!context->unreported.count) return;
    enum mistake mistake = (*context->unreported.at)->mistake;
    *b->error = (*context->unreported.at)->error;
    failures_forget(context);
    b->site = (tsr_site){0};
    if (!mistake) (tsr_refuse)(context->rt, b->error->status, b->error->text, b->site);
    array_fail_again(b, mistake ?: MISTAKE_VALUE);
}
