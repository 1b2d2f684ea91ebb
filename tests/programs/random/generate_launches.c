/* Random launches, and the pairs of launches that imply each collective. */
#include "generator.h"

/* ---- Keeping reductions exact ---- */

static int root_of(const struct generator *g, const struct use *use) {
    return g->program->regions[use->region].root;
}

/* How much further a root's magnitudes may grow. */
static int64_t room_of(const struct generator *g, int root) {
    return exact_limit(g->program->regions[root].dtype) - g->reach[root];
}

static bool is_real_fold(const struct generator *g, const struct use *use, tsr_op op) {
    return use->op == op && is_real(g->program->regions[use->region].dtype);
}

/* Checks and replaces the values of a root that has no room for sums of the least terms. */
static void make_room(struct generator *g, const struct launch *launch, const int *depth) {
    int terms = 0;
    for (int u = 0; u < launch->use_count; u++) {
        const struct use *use = &launch->uses[u];
        if (!is_real_fold(g, use, TSR_SUM)) continue;
        terms += depth[u];
        if (room_of(g, root_of(g, use)) >= terms) continue;
        add_call(g, CALL_READ, root_of(g, use));
        add_call(g, CALL_WRITE, root_of(g, use));
    }
}

static void set_amplitude(struct generator *g, struct use *use, int depth) {
    int root = root_of(g, use);
    int64_t room = room_of(g, root);
    if (is_real_fold(g, use, TSR_SUM) && depth) {
        int64_t ample = room / 8 / depth;
        int64_t most = fresh_limit(g->program->regions[root].dtype);
        use->amplitude = ample > most ? most : ample > 0 ? ample : room >= depth;
        g->reach[root] += use->amplitude * depth;
    } else if (is_real_fold(g, use, TSR_PROD)) {
        bool doubles = depth < 32 && g->reach[root] <= room >> depth;
        use->amplitude = doubles ? 2 : 1;
        if (doubles) g->reach[root] <<= depth;
    }
}

static bool conflicts(const struct overlaps *overlaps) {
    return overlaps->conflict_between || overlaps->conflict_within;
}

struct call *add_launch(struct generator *g, struct launch launch) {
    struct overlaps overlaps = launch_overlaps(g->program, &launch);
    launch.refused = conflicts(&overlaps);
    if (!launch.refused) {
        make_room(g, &launch, overlaps.depth);
        for (int u = 0; u < launch.use_count; u++)
            set_amplitude(g, &launch.uses[u], overlaps.depth[u]);
    }
    struct call *call = add_call(g, CALL_LAUNCH, NONE);
    call->launch = launch;
    return call;
}

/* ---- Any launch ---- */

static struct launch draw_launch(struct generator *g, bool index) {
    struct launch launch = {.index = index, .mesh = NONE};
    launch.task = chance(g, 5) ? TASK_EFFECTS : (enum task_kind)between(g, TASK_CPU, TASK_MIXED);
    if (chance(g, 30)) launch.tag = (uint64_t)between(g, 1, 3);
    if (chance(g, 12)) launch.pins_salt = draw(g);
    if (chance(g, 8)) launch.extra_args = between(g, 1, MAX_EXTRA_ARGS);
    return launch;
}

static void draw_privilege(struct generator *g, struct use *use) {
    use->privilege = (tsr_privilege)between(g, TSR_PRIVILEGE_READ, TSR_PRIVILEGE_REDUCE);
    use->op = 0;
    if (use->privilege == TSR_PRIVILEGE_REDUCE)
        use->op = chance(g, 30) ? TSR_SUM : (tsr_op)between(g, TSR_SUM, TSR_MAX);
}

/* Gives the last access a privilege that conflicts with nothing, if a few draws find one. */
static bool draw_legal_privilege(struct generator *g, struct launch *launch) {
    for (int draws = 0; draws < 4; draws++) {
        draw_privilege(g, &launch->uses[launch->use_count - 1]);
        struct overlaps overlaps = launch_overlaps(g->program, launch);
        if (!conflicts(&overlaps)) return true;
    }
    return false;
}

/* Most launches are made legal, one access at a time. The rest are left to chance. */
static void draw_privileges(struct generator *g, struct launch *launch) {
    struct launch trial = *launch;
    trial.axes = launch_axes(g->program, launch);
    trial.grid = launch_grid(g->program, launch);

    bool legal = false;
    for (int tries = chance(g, 12) ? 0 : 8; tries > 0 && !legal; tries--) {
        legal = true;
        for (trial.use_count = 1; trial.use_count <= launch->use_count && legal; trial.use_count++)
            legal = draw_legal_privilege(g, &trial);
    }
    for (int u = 0; u < launch->use_count; u++) {
        launch->uses[u] = trial.uses[u];
        if (!legal) draw_privilege(g, &launch->uses[u]);
    }
}

/* Its region is often a relative of the first, so that accesses come close to conflicting. */
static struct use *next_use(struct generator *g, struct launch *launch) {
    bool related = launch->use_count && chance(g, 30);
    int region = related ? pick_relative(g, launch->uses[0].region) : pick_region(g, 0);
    struct use *use = &launch->uses[launch->use_count++];
    *use = (struct use){.region = region, .partition = NONE};
    return use;
}

static void use_regions(struct generator *g, struct launch *launch, int count) {
    while (launch->use_count < count)
        next_use(g, launch);
    if (!launch->index) return;
    launch->grid = draw_blocks(g, between(g, 1, 3));
}

static void use_blocks(struct generator *g, struct launch *launch, int count) {
    struct use *first = next_use(g, launch);
    int dims = g->program->regions[first->region].dims;
    int old = pick_partition(g);
    if (old != NONE && g->program->partitions[old].mesh == NONE && chance(g, 60)) {
        first->region = g->program->partitions[old].region;
        first->partition = old;
    } else {
        first->partition = add_blocks(g, first->region, draw_blocks(g, dims));
    }

    tsr_coords grid = g->program->partitions[first->partition].grid;
    while (launch->use_count < count) {
        struct use *use = next_use(g, launch);
        if (g->program->regions[use->region].dims == grid.count && chance(g, 85))
            use->partition = add_blocks(g, use->region, grid);
    }
    if (chance(g, 10)) launch->grid = grid;
}

static void use_shards(struct generator *g, struct launch *launch, int count) {
    launch->mesh = pick_mesh(g);
    unsigned all = (1U << g->program->meshes[launch->mesh].shape.count) - 1;
    unsigned axes = chance(g, 60) ? all : (unsigned)between(g, 1, all);
    while (launch->use_count < count) {
        struct use *use = next_use(g, launch);
        if (launch->use_count > 1 && chance(g, 20)) continue;
        bool twin = launch->use_count > 1 && chance(g, 10);
        int mesh = twin ? add_twin_mesh(g, launch->mesh) : launch->mesh;
        use->partition = add_any_shard(g, use->region, mesh, axes);
    }
    if (chance(g, 35)) launch->axes = axes;

    tsr_coords grid = launch_grid(g->program, launch);
    for (struct use *use = launch->uses; use < launch->uses + count; use++)
        if (use->partition == NONE && g->program->regions[use->region].dims == grid.count &&
            chance(g, 60))
            use->partition = add_blocks(g, use->region, grid);
}

void add_any_launch(struct generator *g) {
    static const int counts[] = {1, 1, 1, 2, 2, 2, 2, 3, 3, MAX_USES};
    int count = counts[between(g, 0, 9)];
    int roll = between(g, 0, 99);
    struct launch launch = draw_launch(g, roll >= 20);
    if (roll < 26)
        use_regions(g, &launch, chance(g, 4) ? 0 : count);
    else if (roll < 68)
        use_blocks(g, &launch, count);
    else
        use_shards(g, &launch, count);
    draw_privileges(g, &launch);
    add_launch(g, launch);
}

/* Many launches of one privilege on different parts of a region, so that the runtime's lists of
 * copies, writes or pending reductions overflow. */
void add_pile(struct generator *g) {
    struct use use = {.region = pick_region(g, 0)};
    int root = root_of(g, &use);
    int dims = g->program->regions[root].dims;
    draw_privilege(g, &use);
    for (int n = 0; n < 40; n++) {
        struct launch launch = draw_launch(g, chance(g, 80));
        bool whole = launch.index && (use.op || use.privilege == TSR_PRIVILEGE_READ);
        use.region = whole ? root : add_subregion(g, root);
        use.partition = launch.index ? add_blocks(g, use.region, draw_blocks(g, dims)) : NONE;
        launch.pins_salt = draw(g);
        launch.uses[launch.use_count++] = use;
        add_launch(g, launch);
    }
}

/* Cuts a matrix along and across at so many places that nearly every element has a history of its
 * own. Only some launches write, so that the layers of copies overflow too. */
void add_shredding(struct generator *g, int root) {
    for (int n = 0; n < 24; n++) {
        tsr_coords strips = TSR_SHAPE(1, 1);
        strips.at[n % 2] = between(g, MAX_POINTS / 2, MAX_POINTS);
        struct use use = {.region = root, .privilege = TSR_PRIVILEGE_READ};
        if (n % 5 == 0) use.region = add_subregion(g, root);
        use.partition = add_blocks(g, use.region, strips);
        if (n % 5 == 0 && !g->program->partitions[use.partition].halo.count)
            use.privilege = TSR_PRIVILEGE_READ_WRITE;

        struct launch launch = draw_launch(g, true);
        launch.uses[launch.use_count++] = use;
        add_launch(g, launch);
    }
}

/* ---- Collectives ---- */

/* How a launch holds a region, along the axis of the collective. */
enum holding { AT_ONE, REPEATED, SPLIT, SPLIT_OTHERWISE };

static const struct pattern {
    enum holding before, after;
} patterns[] = {
    {REPEATED, REPEATED},     /* all_reduce */
    {REPEATED, SPLIT},        /* reduce_scatter */
    {SPLIT, REPEATED},        /* all_gather */
    {SPLIT, SPLIT_OTHERWISE}, /* all_to_all */
    {AT_ONE, REPEATED},       /* broadcast */
    {REPEATED, AT_ONE},       /* reduce */
    {AT_ONE, SPLIT},          /* scatter */
    {SPLIT, AT_ONE},          /* gather */
};

struct collective {
    int region, mesh;
    int axis, dim;
    int outer_axis, outer_dim; /* splits the region into independent groups; may be NONE */
};

static struct launch holding_launch(struct generator *g, const struct collective *collective,
                                    enum holding holding) {
    struct launch launch = draw_launch(g, holding != AT_ONE || collective->outer_axis != NONE);
    launch.pins_salt = 0;
    launch.use_count = 1;
    launch.uses[0] = (struct use){.region = collective->region, .partition = NONE};
    if (!launch.index) return launch;

    struct split splits[TSR_MAX_DIMS] = {0};
    if (collective->outer_axis != NONE) {
        splits[collective->outer_dim] = (struct split){1, {collective->outer_axis}};
        launch.axes = 1U << collective->outer_axis;
    }
    if (holding != AT_ONE) launch.axes |= 1U << collective->axis;
    if (holding >= SPLIT) {
        int dims = g->program->regions[collective->region].dims;
        struct split *split = &splits[(collective->dim + (holding == SPLIT_OTHERWISE)) % dims];
        split->axes[split->count++] = collective->axis;
    }
    launch.mesh = collective->mesh;
    launch.uses[0].partition = add_shard(g, collective->region, collective->mesh, splits);
    return launch;
}

/* NCCL's own all_gather and reduce_scatter need equal shares, which chance seldom gives. */
static int add_even_root(struct generator *g, int mesh) {
    tsr_coords shape = {.count = between(g, 1, 2)};
    shape.at[0] = grid_volume(&g->program->meshes[mesh].shape) * between(g, 1, 2);
    shape.at[1] = between(g, 1, 7);
    return add_root(g, shape);
}

static struct collective draw_collective(struct generator *g) {
    struct collective collective = {.mesh = pick_mesh(g), .outer_axis = NONE};
    bool even = chance(g, 20);
    collective.region = even ? add_even_root(g, collective.mesh) : pick_region(g, 0);

    int dims = g->program->regions[collective.region].dims;
    int axis_count = g->program->meshes[collective.mesh].shape.count;
    collective.axis = between(g, 0, axis_count - 1);
    collective.dim = even ? 0 : between(g, 0, dims - 1);
    collective.outer_dim = even ? 0 : between(g, 0, dims - 1);
    if (axis_count > 1 && chance(g, 50)) collective.outer_axis = (collective.axis + 1) % axis_count;
    return collective;
}

void add_collective(struct generator *g) {
    struct collective collective = draw_collective(g);
    const struct pattern *pattern = &patterns[between(g, 0, 7)];

    struct launch before = holding_launch(g, &collective, pattern->before);
    bool reduces = pattern->before == REPEATED;
    before.uses[0].privilege = reduces ? TSR_PRIVILEGE_REDUCE : TSR_PRIVILEGE_WRITE;
    if (reduces) before.uses[0].op = (tsr_op)between(g, TSR_SUM, TSR_MAX);
    add_launch(g, before);

    struct launch after = holding_launch(g, &collective, pattern->after);
    bool writes = pattern->after != REPEATED && chance(g, 50);
    after.uses[0].privilege = writes ? TSR_PRIVILEGE_READ_WRITE : TSR_PRIVILEGE_READ;
    add_launch(g, after);
}
