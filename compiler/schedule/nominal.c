/* Chooses the nominal shapes of a function's nodes, so that its plan does not follow a length that
 * keeps changing.
 *
 * The compiler remembers the shapes with which each recent function has run. An extent that differs
 * from the first one is taken to be long from then on. It keeps that nominal extent until some
 * extent of the function has far outgrown its own.
 *
 * Functions and nodes are recognised by what they compute, whatever their extents and constants.
 * They are not recognised by their positions, since nodes that are equal only at one length have
 * been merged. */
#include "compiler/schedule/schedule.h"

enum { LONG_EXTENT = 1024, MOST_GROWTH = 8, MOST_FUNCTIONS = 32 };

struct shapes {
    struct digest key;
    int count;
    struct node_shape {
        struct digest key;
        tsr_coords first, nominal; /* a nominal extent is 0 until the extent has changed */
        struct node_shape *next;   /* with the same key */
    } at[];
};

/* Whether a constant has been folded makes no difference. */
static struct digest key_of(const struct expr *x, const struct node_shape *nodes) {
    uint64_t short_dims = 0;
    for (int d = 0; d < x->shape.count; d++)
        short_dims = short_dims << 2 | (uint64_t)min64(x->shape.at[d] + 1, 3);
    struct digest key =
        digest_add(DIGEST_EMPTY, short_dims << 32 | x->op << 16 | x->function << 8 | x->dtype);
    key = digest_add(key, (uint64_t)x->number << 32 | x->axes);
    for (int i = 0; i < x->input_count; i++)
        key = digest_join(key, nodes[x->inputs[i]->position].key);
    return key;
}

static size_t find_function(const struct compiler *compiler, struct digest key) {
    size_t place = 0;
    while (place < compiler->shapes.count && !digest_equal(compiler->shapes.at[place]->key, key))
        place++;
    return place;
}

/* Nodes with one key are matched in order. */
static void match_nodes(struct shapes *now, struct shapes *before) {
    struct table unmatched = {0};
    for (struct node_shape *old = before->at + before->count; old-- > before->at;) {
        old->next = table_find(&unmatched, old->key) ? table_remove(&unmatched, old->key) : NULL;
        table_insert(&unmatched, old->key, old);
    }
    for (struct node_shape *node = now->at; node < now->at + now->count; node++) {
        if (!node->first.count || !table_find(&unmatched, node->key)) continue;
        struct node_shape *old = table_remove(&unmatched, node->key);
        node->first = old->first, node->nominal = old->nominal;
        table_insert(&unmatched, node->key, old->next ?: old);
    }
    table_clear(&unmatched, NULL, NULL);
}

static bool is_outgrown(const struct node_shape *node, const tsr_coords *shape) {
    for (int d = 0; d < shape->count; d++)
        if (shape->at[d] != node->first.at[d] && shape->at[d] / MOST_GROWTH >= node->nominal.at[d])
            return true;
    return false;
}

/* A nominal extent is even, and is unlikely to equal an extent that is fixed. */
static void grow(struct node_shape *node, const tsr_coords *shape) {
    for (int d = 0; d < shape->count; d++) {
        int64_t *nominal = &node->nominal.at[d], first = node->first.at[d];
        int64_t longest = max64(max64(shape->at[d], first), LONG_EXTENT);
        if (*nominal || shape->at[d] != first) *nominal = max64(*nominal, (longest | 1) + 1);
    }
}

struct shapes *shapes_recall(const struct compiler *compiler, const struct expr_order *order,
                             const expr *roots, int count) {
    if (compiler->is_on_gpus) return NULL;
    struct shapes *now = (struct shapes *)NEW_ARRAY(
        char, sizeof *now + (size_t)order->count * sizeof(struct node_shape));
    *now = (struct shapes){DIGEST_EMPTY, order->count};
    for (int n = 0; n < order->count; n++)
        now->at[n] =
            (struct node_shape){key_of(order->at[n], now->at), .first = order->at[n]->shape};
    for (int r = 0; r < count; r++)
        now->key = digest_add(digest_join(now->key, now->at[roots[r]->position].key),
                              (uint64_t)roots[r]->site.line);
    size_t place = find_function(compiler, now->key);
    if (place == compiler->shapes.count) return now;
    match_nodes(now, compiler->shapes.at[place]);
    bool grows = false;
    for (int n = 0; n < order->count; n++)
        grows |= is_outgrown(&now->at[n], &order->at[n]->shape);
    for (int n = 0; grows && n < order->count; n++)
        grow(&now->at[n], &order->at[n]->shape);
    return now;
}

/* It adds 1 where that is needed to tell an extent that varies from its actual value. */
tsr_coords shapes_nominal(const struct shapes *shapes, const struct expr *x) {
    tsr_coords shape = x->shape;
    for (int d = 0; shapes && d < shape.count; d++) {
        int64_t nominal = shapes->at[x->position].nominal.at[d];
        if (nominal) shape.at[d] = nominal + (nominal == shape.at[d]);
    }
    return shape;
}

/* The list is in order of use. */
void shapes_remember(struct compiler *compiler, struct shapes *shapes) {
    if (!shapes) return;
    size_t place = find_function(compiler, shapes->key), count = compiler->shapes.count;
    if (place == MOST_FUNCTIONS) place = 0;
    if (place < count) {
        struct shapes **old = &compiler->shapes.at[place];
        free(*old);
        memmove(old, old + 1, (--compiler->shapes.count - place) * sizeof *old);
    }
    VEC_PUSH(&compiler->shapes, shapes);
}
