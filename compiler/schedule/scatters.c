/* Rewrites the scatters that a GPU would run slowly.
 *
 * Of equal indices the last must win, so a scatter with no function runs its updates one after
 * another. If there are many, it is faster to scatter the maximum of their positions, which may be
 * done in any order, and then to gather the winners. */
#include "compiler/schedule/schedule.h"

/* One update in order takes about as long as a pass over this many elements. */
enum { LEAST_UPDATES = 256, ELEMENTS_PER_UPDATE = 4096 };

static uint32_t loops_by_data(const struct expr *x) {
    return ((1U << x->inputs[1]->shape.count) - 1) & ~index_map_loops(x->maps);
}

static bool is_slow(const struct expr *x) {
    if (x->op != EXPR_SCATTER || x->function || !x->inputs[1]->size) return false;
    const tsr_coords *loops = &x->inputs[1]->shape;
    int64_t updates = 1, direct = 0;
    EACH_BIT(l, loops_by_data(x))
        updates *= loops->at[l];
    for (int d = 0; d < x->shape.count; d++) {
        struct index at = x->maps->at[d];
        if (at.loop >= 0 && (at.offset || at.step != 1 || loops->at[at.loop] != x->shape.at[d]))
            return false;
        direct += at.loop >= 0;
    }
    return direct == __builtin_popcount(index_map_loops(x->maps)) &&
           updates >= LEAST_UPDATES + x->size / ELEMENTS_PER_UPDATE;
}

static expr by_winners(struct expr_builder *b, const struct expr *x, const expr *inputs) {
    const tsr_coords *loops = &inputs[1]->shape;
    struct index_map map = *x->maps, back = {.count = loops->count};
    b->site = x->site;
    for (int d = 0; d < map.count; d++) {
        if (map.at[d].loop == LOOP_DATA) map.at[d].offset -= 2;
        if (map.at[d].loop >= 0) back.at[map.at[d].loop] = (struct index){d, 0, 1};
    }
    expr positions = expr_full(b, 0, TSR_I64, *loops);
    EACH_BIT(l, loops_by_data(x))
        positions = EXPR2(ADD, EXPR2(MULTIPLY, positions, expr_integer(b, loops->at[l])),
                          expr_coordinate(b, *loops, l));
    expr winners = expr_scatter(b, expr_full(b, -1, TSR_I64, x->shape), positions, &map, inputs + 2,
                                x->input_count - 2, FN_MAXIMUM);

    expr rest = EXPR2(MAXIMUM, winners, expr_integer(b, 0)), indices[TSR_MAX_AXES];
    int count = 0;
    for (int l = loops->count - 1; l >= 0; l--) {
        if (!(loops_by_data(x) >> l & 1)) continue;
        bool is_first = l == __builtin_ctz(loops_by_data(x));
        back.at[l] = (struct index){LOOP_DATA, count, 0};
        indices[count++] = is_first ? rest : EXPR2(REMAINDER, rest, expr_integer(b, loops->at[l]));
        rest = EXPR2(FLOOR_DIVIDE, rest, expr_integer(b, loops->at[l]));
    }
    return EXPR_WHERE(EXPR2(LESS, winners, expr_integer(b, 0)), inputs[0],
                      expr_gather(b, inputs[1], x->shape, &back, indices, count));
}

struct rewriting {
    expr *roots;
    int count;
};

static void rewrite(struct expr_builder *b, void *context) {
    const struct rewriting *r = context;
    struct expr_listing listing = expr_list(b, r->roots, r->count, NULL);
    expr *made = expr_scratch(b, (size_t)listing.count, sizeof(expr));
    for (int n = 0; n < listing.count; n++) {
        expr x = listing.at[n].x, *inputs = expr_scratch(b, (size_t)x->input_count, sizeof(expr));
        bool changes = false;
        for (int i = 0; i < x->input_count; i++) {
            inputs[i] = made[listing.at[n].inputs[i]];
            changes |= inputs[i] != x->inputs[i];
        }
        made[n] = is_slow(x) ? by_winners(b, x, inputs) : changes ? expr_rebuild(b, x, inputs) : x;
    }
    for (int n = 0; n < r->count; n++)
        expr_retain(made[listing.roots[n]]);
    for (int n = 0; n < r->count; n++) {
        expr_release(r->roots[n]);
        r->roots[n] = made[listing.roots[n]];
    }
}

void scatters_rewrite(expr *roots, int count) {
    struct error error;
    struct expr_builder b = {.error = &error};
    expr_build(&b, rewrite, &(struct rewriting){roots, count});
}
