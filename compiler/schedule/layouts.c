/* Gives each value a split of its loops, from the layouts that the user stated.
 *
 * Going forwards, an operation takes its inputs' cuts through its index maps. Where they disagree,
 * it takes the choice that moves the fewest bytes. Going backwards, it also takes the cuts that all
 * of its users want, since a replica can compute a part of itself with no transfer. What is large
 * and still has no cuts is then split over all ranks, and both passes run again. If the user gave
 * several meshes, each value's is chosen first.
 *
 * The users of a sum may all cut it, but in different ways. It is then scattered as one of them
 * wants, and everything is chosen again, so that the others can follow. */
#include "compiler/schedule/schedule.h"

#include <math.h>

enum { LARGE_SIZE = 1 << 16 };

/* What the users of a value agree on. */
struct demand {
    struct split split;
    bool is_disputed; /* they are on different meshes */
    unsigned axes;    /* that they all cut it by, along any dimensions */
    /* What the user with the heaviest other inputs wants, since it is the least free to choose. */
    struct split leader;
    double leader_weight;
};

struct propagation {
    const struct compiler *compiler;
    double *weights; /* by value: the bytes that it takes to move it */
    struct demand *demands;
    struct stage *stages; /* by value; NULL unless the user gave several meshes */
    /* By value: the axes over which it, or what only it uses elementwise, is summed. */
    unsigned *sum_axes;
    const struct split **scattered; /* by value, or NULL: cuts that spare it an all_reduce */
    bool has_scattered;
    bool *follows_arguments; /* by value: it is elementwise in them alone */
};

/* ---- Values with no layout ---- */

static double iterations(const struct loops *loops) {
    return extents_product(loops->extents, (1U << loops->count) - 1);
}

static struct loops nominal_loops(const struct value *v) {
    struct loops loops = v->loops;
    memcpy(loops.extents, v->nominal_loops, sizeof loops.extents);
    return loops;
}

/* It cuts the first loop that gives fairly even blocks and no sum, or else the longest. */
static struct split default_split(const struct compiler *compiler, const struct loops *loops) {
    struct split split = {0};
    if (!compiler->mesh || iterations(loops) < LARGE_SIZE) return split;
    int64_t points = mesh_count(compiler->mesh, 1);
    int best = -1;
    EACH_BIT(l, loops_nonunit(loops) & ~loops->serial) {
        int64_t extent = loops->extents[l];
        bool suits = !(loops->reduced >> l & 1) && (extent >= 8 * points || extent % points == 0);
        if (suits || best < 0 || extent > loops->extents[best]) best = l;
        if (suits) break;
    }
    if (best >= 0) split = (struct split){compiler->mesh, 1, {cut_along(best, 0, 1)}};
    return split;
}

struct sharding compiler_default_sharding(const struct compiler *compiler,
                                          const tsr_coords *shape) {
    struct loops loops = loops_over(shape);
    struct split split = default_split(compiler, &loops);
    return split_to_sharding(&split);
}

static bool is_users_mesh(const struct propagation *p, const tsr_mesh *mesh) {
    return mesh && mesh != p->compiler->mesh;
}

struct sharding value_sharding(const struct schedule *s, const struct value *v) {
    if (v->stated) return *v->stated;
    bool is_whole = v->split.mesh == s->compiler->mesh && (!v->split.count || v->size < LARGE_SIZE);
    return is_whole ? (struct sharding){0} : split_to_sharding(&v->split);
}

/* ---- Forwards ---- */

/* Gives the loops the cuts of something that a map of theirs indexes. A granule counts elements
 * there, and iterations here. */
static void take_through(struct split *split, const struct loops *loops,
                         const struct index_map *map, const struct split *indexed) {
    for (int d = 0; d < map->count; d++) {
        int loop = map->at[d].loop;
        if (loop < 0 || loops->serial >> loop & 1) continue;
        struct split source = *indexed;
        for (int c = 0; map->at[d].step > 1 && c < source.count; c++)
            if (source.cuts[c].granule % map->at[d].step == 0)
                source.cuts[c].granule = (int32_t)(source.cuts[c].granule / map->at[d].step);
        split_take(split, loop, loops->extents[loop], &source, d);
    }
}

/* The split of an input or a result. An iteration of a call uses a whole step of elements. */
static struct split operand_split(const struct value *v, const struct split *loops,
                                  const struct index_map *map, const tsr_coords *shape) {
    struct split split = split_through(loops, map, shape);
    for (int c = 0; (v->op == EXPR_CALL || v->op == EXPR_RESULT) && c < split.count; c++) {
        struct split_cut *cut = &split.cuts[c];
        int64_t granule = cut->granule * max64(map->at[cut->along].step, 1);
        *cut = cut_along(cut->along, cut->axis, min64(granule, shape->at[cut->along]));
    }
    return split;
}

static struct split wanted_of_input(const struct value *v, const struct split *split, int input) {
    const tsr_coords *shape = &v->inputs[input]->shape;
    if (v->op == EXPR_RESHAPE) return split_reshaped(split, &v->shape, shape);
    return operand_split(v, split, &v->maps[input], shape);
}

/* The share of a value that each point receives, if it has one split and needs another. */
static double share_moved(const struct split *has, const struct split *needs) {
    double needed = 1 / (double)split_blocks(needs, ~0U), held = needed;
    if (has->mesh && has->mesh != needs->mesh) return needed;
    for (int c = 0; c < has->count; c++)
        if (!(split_axes(needs, 1U << has->cuts[c].along) >> has->cuts[c].axis & 1))
            held /= (double)mesh_count(has->mesh, 1U << has->cuts[c].axis);
    return needed - held;
}

/* In a pipeline, a product runs on the stage that has its weights, however small they are. */
static bool is_weight_elsewhere(const struct value *v, const struct value *x,
                                const tsr_mesh *mesh) {
    while (x->op == EXPR_VIEW || x->op == EXPR_CONVERT)
        x = x->inputs[0];
    return v->op == EXPR_CONTRACT && x->op == EXPR_PARAMETER && x->split.mesh != mesh;
}

static double bytes_moved(const struct propagation *p, const struct value *v,
                          const struct split *split) {
    enum { WEIGHT_FACTOR = 1 << 20 };
    double bytes = 0;
    for (int i = 0; i < v->input_count; i++) {
        const struct value *x = v->inputs[i];
        struct split needs = wanted_of_input(v, split, i);
        bool stays = is_users_mesh(p, x->split.mesh) && is_weight_elsewhere(v, x, split->mesh);
        bytes +=
            p->weights[x->number] * share_moved(&x->split, &needs) * (stays ? WEIGHT_FACTOR : 1);
    }
    double adders = (double)split_blocks(split, v->loops.reduced);
    return bytes + 2 * nominal_bytes(v) * (adders - 1) / (double)split_blocks(split, ~0U);
}

static bool has_owners(const struct split *split) {
    return split->count && split->cuts[split->count - 1].along >= OWNER_LOOPS;
}

/* A call that needs all of a dimension that is cut takes those cuts along its longest blocks
 * instead. Its input is then transposed, and not gathered. */
static void move_cuts(struct split *split, const struct value *call, int input) {
    const struct index_map *map = &call->maps[input];
    EACH_BIT(axis, split_axes(&call->inputs[input]->split, ~0U) & ~split_axes(split, ~0U)) {
        struct split_cut cut = cut_along(-1, axis, 1);
        int64_t longest = 1;
        for (int d = 0; d < map->count; d++) {
            int loop = map->at[d].loop;
            if (loop < 0 || (call->loops.serial | call->loops.reduced) >> loop & 1) continue;
            int64_t length = call->nominal_loops[loop] / split_blocks(split, 1U << loop);
            if (length > longest) longest = length, cut.along = (int16_t)loop;
        }
        for (int c = 0; c < split->count; c++)
            if (split->cuts[c].along == cut.along) cut.granule = split->cuts[c].granule;
        if (cut.along >= 0) split_insert(split, cut);
    }
}

/* Cuts pass between meshes that have the same axes, as the stages of a pipeline do. */
static bool meshes_match(const tsr_mesh *x, const tsr_mesh *y) {
    if (x == y || !x || !y) return x == y;
    EACH_BIT(a, mesh_all_axes(x) & mesh_all_axes(y))
        if (tsr_mesh_axis(x, a).size != tsr_mesh_axis(y, a).size ||
            strcmp(tsr_mesh_axis(x, a).name, tsr_mesh_axis(y, a).name) != 0)
            return false;
    return mesh_all_axes(x) == mesh_all_axes(y);
}

/* Each input that has a mesh leads in turn, and the others add the cuts that do not conflict. An
 * update keeps the layout of its base. A gather may do better to fetch what it indexes. */
static struct split split_from_inputs(const struct propagation *p, const struct value *v) {
    bool has_users_mesh = false;
    for (int i = 0; i < v->input_count; i++)
        has_users_mesh |= is_users_mesh(p, v->inputs[i]->split.mesh);
    if (v->op == EXPR_UPDATE && is_users_mesh(p, v->inputs[0]->split.mesh))
        return split_through(&v->inputs[0]->split, &v->result_map, &v->shape);
    struct split best = {0};
    double least = INFINITY;
    for (int leader = 0; leader < v->input_count; leader++) {
        struct split split = {.mesh = v->inputs[leader]->split.mesh};
        if (!split.mesh || has_users_mesh != is_users_mesh(p, split.mesh)) continue;
        if (p->stages && p->stages[v->number].mesh) split.mesh = p->stages[v->number].mesh;
        for (int turn = 0; turn < v->input_count; turn++) {
            int i = (leader + turn) % v->input_count;
            if (meshes_match(v->inputs[i]->split.mesh, split.mesh))
                take_through(&split, &v->loops, &v->maps[i], &v->inputs[i]->split);
        }
        if (v->op == EXPR_CALL && meshes_match(v->inputs[leader]->split.mesh, split.mesh))
            move_cuts(&split, v, leader);
        do {
            double bytes = bytes_moved(p, v, &split);
            if (bytes < least) best = split, least = bytes;
        } while (v->op == EXPR_GATHER && has_owners(&split) && split.count--);
    }
    return best;
}

/* An axis that cuts a reduced loop may cut the result too. That is a reduce_scatter. */
static void scatter_sum(struct value *v, const struct split *wanted) {
    if (wanted->mesh != v->split.mesh || split_blocks(&v->loop_split, v->loops.reduced) == 1)
        return;
    for (int d = 0; d < v->shape.count; d++)
        split_take(&v->split, d, v->shape.at[d], wanted, d);
}

static void meet_demand(struct value *v, const struct split *wanted);

static unsigned find_sum_axes(const struct propagation *p, const struct value *v) {
    unsigned axes = split_axes(&v->loop_split, v->loops.reduced);
    bool is_elementwise = v->op == EXPR_MAP || v->op == EXPR_CONVERT || value_is_view(v);
    for (int i = 0; is_elementwise && i < v->input_count; i++) {
        const struct value *x = v->inputs[i];
        if (x->user_count == 1 && x->size == v->size && x->split.mesh == v->split.mesh)
            axes |= p->sum_axes[x->number];
    }
    return axes;
}

static bool follows_arguments(const struct propagation *p, const struct value *v) {
    bool follows = v->op == EXPR_MAP || v->op == EXPR_CONVERT || v->op == EXPR_VIEW;
    for (int i = 0; follows && i < v->input_count; i++)
        follows = v->inputs[i]->is_free || p->follows_arguments[v->inputs[i]->number];
    return follows || (v->op == EXPR_PARAMETER && !v->may_overwrite);
}

static void infer(struct propagation *p, struct value *v, bool uses_default) {
    double weight = v->is_free ? 0 : nominal_bytes(v);
    bool is_view = v->op == EXPR_VIEW || v->op == EXPR_RESHAPE;
    p->weights[v->number] = is_view ? fmin(weight, p->weights[v->inputs[0]->number]) : weight;
    p->follows_arguments[v->number] = follows_arguments(p, v);
    struct loops loops = nominal_loops(v);
    if (v->stated) {
        struct split stated = split_of_sharding(v->stated);
        /* An argument that would be split if it were long counts as split. */
        if (v->op == EXPR_PARAMETER && !stated.mesh && !shape_equal(&v->shape, &v->nominal_shape))
            stated = default_split(p->compiler, &loops);
        v->split = v->loop_split =
            value_is_leaf(v) ? stated : split_through(&stated, &v->result_map, &v->shape);
        return;
    }
    if (value_is_leaf(v) || v->loop_split.count || is_users_mesh(p, v->loop_split.mesh)) return;
    if (v->op == EXPR_RESULT)
        v->loop_split = v->inputs[0]->loop_split;
    else if (v->op == EXPR_RESHAPE)
        v->loop_split = split_reshaped(&v->inputs[0]->split, &v->inputs[0]->shape, &v->shape);
    else
        v->loop_split = split_from_inputs(p, v);
    if (v->op != EXPR_RESULT && !is_users_mesh(p, v->loop_split.mesh)) {
        if (iterations(&loops) < LARGE_SIZE && !has_owners(&v->loop_split)) v->loop_split.count = 0;
        struct split split = default_split(p->compiler, &loops);
        if (uses_default && !v->loop_split.count && split.mesh) v->loop_split = split;
    }
    v->split = operand_split(v, &v->loop_split, &v->result_map, &v->shape);
    if (v->op == EXPR_SCATTER) scatter_sum(v, &v->inputs[0]->split);
    if (p->scattered[v->number]) meet_demand(v, p->scattered[v->number]);
    p->sum_axes[v->number] = find_sum_axes(p, v);
}

/* ---- Backwards ---- */

static void add_demand(struct demand *demand, const struct split *wanted, double weight) {
    struct split *agreed = &demand->split;
    if (!agreed->mesh) *agreed = *wanted, demand->axes = ~0U;
    if (weight >= demand->leader_weight) demand->leader = *wanted, demand->leader_weight = weight;
    demand->axes &= split_axes(wanted, ~0U);
    demand->is_disputed |= agreed->mesh != wanted->mesh;
    uint32_t ended = 0;
    int kept = 0;
    for (int c = 0; c < agreed->count; c++) {
        struct split_cut cut = agreed->cuts[c];
        if (!(split_axes(wanted, 1U << cut.along) >> cut.axis & 1)) ended |= 1U << cut.along;
        if (!(ended >> cut.along & 1)) agreed->cuts[kept++] = cut;
    }
    agreed->count = kept;
}

static void meet_demand(struct value *v, const struct split *wanted) {
    if (v->split.mesh && (v->split.mesh != wanted->mesh || v->is_result)) return;
    v->loop_split.mesh = wanted->mesh;
    take_through(&v->loop_split, &v->loops, &v->result_map, wanted);
    v->split = split_through(&v->loop_split, &v->result_map, &v->shape);
    scatter_sum(v, wanted);
    if (v->op == EXPR_SCATTER) scatter_sum(v, &v->inputs[0]->split);
}

/* A reduce_scatter, and an all_to_all for any user that disagrees, send less than an all_reduce. */
static void scatter_for_leader(struct propagation *p, struct schedule *s, struct value *v) {
    const struct demand *demand = &p->demands[v->number];
    unsigned spared = demand->axes & p->sum_axes[v->number] & ~split_axes(&v->split, ~0U);
    if (p->scattered[v->number] || mesh_count(v->split.mesh, spared) == 1) return;
    struct split *wanted = SCHEDULE_NEW(s, struct split, 1);
    wanted->mesh = demand->leader.mesh;
    for (int c = 0; c < demand->leader.count; c++)
        if (demand->axes >> demand->leader.cuts[c].axis & 1)
            split_insert(wanted, demand->leader.cuts[c]);
    meet_demand(v, wanted);
    p->scattered[v->number] = wanted, p->has_scattered = true;
}

static void refine(struct propagation *p, struct schedule *s, struct value *v) {
    if (value_is_leaf(v) || v->op == EXPR_RESULT) return;
    const struct demand *demand = &p->demands[v->number];
    if (demand->split.mesh && !demand->is_disputed && !v->stated) {
        /* Ranks keep what they receive of an argument until it changes, so that is what moves. */
        if (p->compiler->is_on_cpus && p->follows_arguments[v->number] && !v->is_result &&
            demand->split.count && !is_users_mesh(p, demand->split.mesh) &&
            !is_users_mesh(p, v->split.mesh))
            v->split = v->loop_split = (struct split){0};
        meet_demand(v, &demand->split);
        scatter_for_leader(p, s, v);
    }
    double weight = 0;
    for (int i = 0; i < v->input_count; i++)
        weight += p->weights[v->inputs[i]->number];
    for (int i = 0; v->loop_split.mesh && i < v->input_count; i++) {
        struct split wanted = wanted_of_input(v, &v->loop_split, i);
        add_demand(&p->demands[v->inputs[i]->number], &wanted, weight);
    }
}

static void forget_splits(struct schedule *s) {
    VEC_EACH(v, &s->values)
        (*v)->split = (*v)->loop_split = (struct split){0};
}

/* ---- Several meshes ---- */

static struct stage first_stage(const struct propagation *p, const struct value *v) {
    struct stage stage = {is_users_mesh(p, v->split.mesh) ? v->split.mesh : NULL,
                          (int64_t)fmin(p->weights[v->number], 0x1p48),
                          .is_fixed = v->stated || v->op == EXPR_CALL};
    for (int i = 0; i < v->input_count; i++)
        stage.is_fixed |= is_users_mesh(p, v->inputs[i]->split.mesh) &&
                          is_weight_elsewhere(v, v->inputs[i], NULL);
    stage.follows_input = !stage.is_fixed && (v->op == EXPR_VIEW || v->op == EXPR_RESHAPE ||
                                              v->op == EXPR_RESULT || v->op == EXPR_UPDATE);
    return stage;
}

/* It starts from the meshes that a forward pass finds, and undoes that pass. */
static struct stage *find_stages(struct propagation *p, struct schedule *s) {
    struct stage *stages = NEW_ARRAY(struct stage, s->values.count);
    VEC_EACH(v, &s->values) {
        infer(p, *v, false);
        stages[(*v)->number] = first_stage(p, *v);
    }
    forget_splits(s);
    if (stages_choose(s, stages)) return stages;
    free(stages);
    return NULL;
}

static void propagate(struct propagation *p, struct schedule *s) {
    size_t count = s->values.count;
    for (int round = 0; round < 2; round++) {
        memset(p->demands, 0, count * sizeof *p->demands);
        for (size_t v = 0; v < count; v++)
            infer(p, s->values.at[v], round);
        for (size_t v = count; v--;)
            refine(p, s, s->values.at[v]);
    }
}

/* Returns how many meshes the values may be on: 0, 1, or 2 for any more. */
static int count_meshes(const struct schedule *s) {
    const tsr_mesh *found = NULL;
    VEC_EACH(v, &s->values) {
        const tsr_mesh *mesh = (*v)->stated ? (*v)->stated->mesh : NULL;
        if (!mesh || mesh == s->compiler->mesh) continue;
        if (found && found != mesh) return 2;
        found = mesh;
    }
    return found || s->compiler->mesh;
}

void layouts_propagate(struct schedule *s) {
    size_t count = s->values.count;
    int meshes = count_meshes(s);
    if (!meshes) return;
    struct propagation p = {s->compiler,
                            .weights = NEW_ARRAY(double, count),
                            .follows_arguments = NEW_ARRAY(bool, count),
                            .demands = NEW_ARRAY(struct demand, count),
                            .sum_axes = NEW_ARRAY(unsigned, count),
                            .scattered = NEW_ARRAY(const struct split *, count)};
    if (meshes > 1) p.stages = find_stages(&p, s);
    propagate(&p, s);
    if (p.has_scattered) {
        forget_splits(s);
        propagate(&p, s);
    }
    free(p.scattered);
    free(p.sum_axes);
    free(p.stages);
    free(p.demands);
    free(p.follows_arguments);
    free(p.weights);
}
