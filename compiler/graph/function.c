/* Passes over whole graphs: sorting, inlining, and removing repeated work. */
#include "compiler/graph/make.h"

/* ---- Sorting ---- */

struct expr_order expr_sort(const expr *roots, int count, bool (*is_leaf)(const struct expr *x)) {
    static atomic_uint_least64_t visits;
    uint64_t visit = atomic_fetch_add(&visits, 1) + 1;
    VEC(expr) order = {0}, path = {0};
    /* While a node is on the path, its `position` is the number of its next input. */
    for (int r = 0; r < count || path.count;) {
        expr x = path.count ? path.at[path.count - 1] : NULL;
        if (x && x->position == x->input_count) {
            x->position = (int)order.count;
            VEC_PUSH(&order, x);
            path.count--;
            continue;
        }
        expr next = x ? x->inputs[x->position++] : roots[r++];
        if (next->visit == visit) continue;
        next->visit = visit;
        next->position = is_leaf && is_leaf(next) ? next->input_count : 0;
        VEC_PUSH(&path, next);
    }
    free(path.at);
    return (struct expr_order){order.at, (int)order.count};
}

struct expr_listing expr_list(struct expr_builder *b, const expr *roots, int count,
                              bool (*is_leaf)(const struct expr *x)) {
    struct expr_order order = expr_sort(roots, count, is_leaf);
    struct expr_listing listing = {expr_scratch(b, (size_t)order.count, sizeof *listing.at),
                                   order.count, expr_scratch(b, (size_t)count, sizeof(int))};
    for (int n = 0; n < order.count; n++) {
        expr x = listing.at[n].x = expr_keep(b, order.at[n]);
        if (!x->input_count || (is_leaf && is_leaf(x))) continue;
        listing.at[n].inputs = expr_scratch(b, (size_t)x->input_count, sizeof(int));
        for (int i = 0; i < x->input_count; i++)
            listing.at[n].inputs[i] = x->inputs[i]->position;
    }
    for (int r = 0; r < count; r++)
        listing.roots[r] = roots[r]->position;
    free(order.at);
    return listing;
}

/* ---- Functions ---- */

void function_free(struct function *function) {
    for (int p = 0; p < function->parameter_count; p++)
        expr_release(function->parameters[p]);
    for (int r = 0; r < function->result_count; r++)
        expr_release(function->results[r]);
    free(function->parameters);
    free(function->results);
    *function = (struct function){0};
}

/* A leaf that is no literal is a constant of the function all the same. */
static struct digest digest_in_function(struct digest digest, const struct expr *x) {
    digest = expr_digest(digest, x);
    return x->op == EXPR_VALUE && x->data ? digest_bytes(digest, x->data, expr_bytes(x)) : digest;
}

struct digest function_digest(const struct function *function) {
    struct expr_order order = expr_sort(function->results, function->result_count, NULL);
    struct digest digest = DIGEST_EMPTY;
    for (int n = 0; n < order.count; n++) {
        digest = digest_in_function(digest, order.at[n]);
        for (int i = 0; i < order.at[n]->input_count; i++)
            digest = digest_add(digest, (uint64_t)order.at[n]->inputs[i]->position);
    }
    for (int r = 0; r < function->result_count; r++)
        digest = digest_add(digest, (uint64_t)function->results[r]->position);
    free(order.at);
    return digest;
}

static expr *inputs_among(struct expr_builder *b, const struct expr_entry *entry,
                          const expr *made) {
    expr *inputs = expr_scratch(b, (size_t)entry->x->input_count, sizeof(expr));
    for (int i = 0; i < entry->x->input_count; i++)
        inputs[i] = made[entry->inputs[i]];
    return inputs;
}

static expr rebuilt(struct expr_builder *b, const struct expr_entry *entry, const expr *made) {
    for (int i = 0; i < entry->x->input_count; i++)
        if (made[entry->inputs[i]] != entry->x->inputs[i])
            return expr_rebuild(b, entry->x, inputs_among(b, entry, made));
    return entry->x;
}

void function_inline(struct expr_builder *b, const struct function *function, const expr *arguments,
                     expr *results) {
    struct expr_listing body = expr_list(b, function->results, function->result_count, NULL);
    expr *made = expr_scratch(b, (size_t)body.count, sizeof(expr));
    for (int n = 0; n < body.count; n++) {
        expr x = body.at[n].x;
        bool is_own = x->op == EXPR_PARAMETER && x->number < function->parameter_count &&
                      function->parameters[x->number] == x;
        made[n] = is_own ? arguments[x->number] : rebuilt(b, &body.at[n], made);
    }
    for (int r = 0; r < function->result_count; r++)
        results[r] = made[body.roots[r]];
}

/* ---- Simplification ---- */

static bool is_only_defined(const struct expr *x) {
    return x->op == EXPR_CALL && !x->call->kind->task && !x->call->kind->run;
}

static bool is_defined(const struct expr *x) {
    return x->op == EXPR_CALL && x->call->kind->expand;
}

/* Replaces the roots, and returns whether there was a call to expand. */
static bool expand_calls(struct expr_builder *b, expr *roots, int count,
                         bool (*is_expanded)(const struct expr *x)) {
    struct expr_listing body = expr_list(b, roots, count, NULL);
    expr *made = expr_scratch(b, (size_t)body.count, sizeof(expr));
    expr **results = expr_scratch(b, (size_t)body.count, sizeof *results);
    tsr_site site = b->site;
    bool has_expanded = false;
    for (int n = 0; n < body.count; n++) {
        const struct expr_entry *entry = &body.at[n];
        expr x = entry->x;
        if (is_expanded(x)) {
            results[n] = expr_scratch(b, (size_t)x->call->result_count, sizeof(expr));
            b->site = x->site;
            x->call->kind->expand(b, x->call, inputs_among(b, entry, made), results[n]);
            has_expanded = true;
        } else if (x->op == EXPR_RESULT && results[entry->inputs[0]]) {
            made[n] = results[entry->inputs[0]][x->number];
        } else {
            made[n] = rebuilt(b, entry, made);
        }
    }
    b->site = site;
    for (int r = 0; r < count; r++)
        roots[r] = made[body.roots[r]];
    return has_expanded;
}

/* Nodes are equal if their keys are. A mark has its input's key, unless it asks to recompute or a
 * gradient may yet be taken with respect to it. */
static struct digest key_of(const struct expr_listing *listing, int n, const struct digest *keys) {
    const struct expr_entry *entry = &listing->at[n];
    const struct expr *x = entry->x;
    bool is_known = x->op == EXPR_IOTA || (x->op == EXPR_VALUE && x->data);
    bool stays_apart = x->op == EXPR_MARK && (x->number == MARK_RECOMPUTE || x->tape);
    bool is_unique = entry->inputs ? stays_apart : !is_known;
    if (is_unique) return digest_add(digest_add(DIGEST_EMPTY, UINT64_MAX), (uint64_t)n);
    if (entry->inputs && x->op == EXPR_MARK) return keys[entry->inputs[0]];
    struct digest key = digest_in_function(DIGEST_EMPTY, x);
    for (int i = 0; entry->inputs && i < x->input_count; i++)
        key = digest_join(key, keys[entry->inputs[i]]);
    return key;
}

void listing_merge(struct expr_builder *b, struct expr_listing *listing, int root_count) {
    struct digest *keys = expr_scratch(b, (size_t)listing->count, sizeof *keys);
    int *first = expr_scratch(b, (size_t)listing->count, sizeof *first);
    struct table seen = {0};
    for (int n = 0; n < listing->count; n++) {
        struct expr_entry *entry = &listing->at[n];
        keys[n] = key_of(listing, n, keys);
        const int *earlier = table_find(&seen, keys[n]);
        first[n] = earlier ? *earlier : n;
        if (!earlier) table_insert(&seen, keys[n], &first[n]);
        for (int i = 0; entry->inputs && i < entry->x->input_count; i++)
            entry->inputs[i] = first[entry->inputs[i]];
    }
    table_clear(&seen, NULL, NULL);
    for (int r = 0; r < root_count; r++)
        listing->roots[r] = first[listing->roots[r]];
}

static bool is_copy(const struct expr *x) {
    return x->op == EXPR_MARK || (x->op == EXPR_CONVERT && x->dtype == x->inputs[0]->dtype);
}

static void merge_equal_nodes(struct expr_builder *b, expr *roots, int count) {
    struct expr_listing body = expr_list(b, roots, count, NULL);
    listing_merge(b, &body, count);
    expr *made = expr_scratch(b, (size_t)body.count, sizeof(expr));
    for (int n = 0; n < body.count; n++)
        made[n] =
            is_copy(body.at[n].x) ? made[body.at[n].inputs[0]] : rebuilt(b, &body.at[n], made);
    for (int r = 0; r < count; r++)
        roots[r] = made[body.roots[r]];
}

void function_simplify(struct expr_builder *b, struct function *function) {
    int count = function->result_count;
    expr *roots = expr_scratch(b, (size_t)count, sizeof(expr));
    for (int r = 0; r < count; r++)
        roots[r] = function->results[r];
    while (expand_calls(b, roots, count, is_only_defined)) {
    }
    merge_equal_nodes(b, roots, count);
    for (int r = 0; r < count; r++) {
        expr old = function->results[r];
        function->results[r] = expr_retain(roots[r]);
        expr_release(old);
    }
}

struct function function_in_primitives(struct expr_builder *b, struct function function) {
    size_t count = (size_t)function.result_count;
    function.results =
        memcpy(expr_scratch(b, count, sizeof(expr)), function.results, count * sizeof(expr));
    while (expand_calls(b, function.results, function.result_count, is_defined)) {
    }
    merge_equal_nodes(b, function.results, function.result_count);
    return function;
}
