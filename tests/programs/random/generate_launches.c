/* Random launches. */
#include "generator.h"

/* ---- Keeping reductions exact ---- */

/* How much further the magnitudes of a use's field may grow. */
static int64_t headroom_of(struct generator *g, const struct use *use, int f) {
    return exact_limit(use_type(g->program, use, f).dtype) - *magnitude_of(g, use, f);
}

static bool is_real_fold(const struct generator *g, const struct use *use, int f, int op) {
    return use->op == op && is_real(use_type(g->program, use, f).dtype);
}

/* If even `terms` terms of magnitude 1 could make a field's sums inexact, reads the field (which
 * checks it) and then overwrites it with small values. */
static void ensure_headroom(struct generator *g, const struct use *use, int f, int terms) {
    if (!is_real_fold(g, use, f, TSR_SUM) || headroom_of(g, use, f) >= terms) return;
    struct use whole = {g->program->regions[use->region].root, NONE,
                        .fields = {1, {use->fields.at[f]}}};
    add_host_call(g, CALL_READ, whole);
    add_host_call(g, CALL_WRITE, whole);
}

static void set_amplitude(struct generator *g, struct use *use, int f, int depth) {
    int64_t *magnitude = magnitude_of(g, use, f);
    int64_t room = headroom_of(g, use, f);
    if (is_real_fold(g, use, f, TSR_SUM) && depth) {
        int64_t ample = room / 8 / depth;
        int64_t most = fresh_limit(use_type(g->program, use, f).dtype);
        use->amplitude[f] = ample > most ? most : ample > 0 ? ample : room >= depth;
        *magnitude += use->amplitude[f] * depth;
    } else if (is_real_fold(g, use, f, TSR_PROD)) {
        bool doubles = depth < 32 && *magnitude <= room >> depth;
        use->amplitude[f] = doubles ? 2 : 1;
        if (doubles) *magnitude <<= depth;
    }
}

static void keep_exact(struct generator *g, struct launch *launch, const int *depth) {
    int terms = 0;
    for (int u = 0; u < launch->use_count; u++) {
        terms += launch->uses[u].op == TSR_SUM ? depth[u] : 0;
        for (int f = 0; f < launch->uses[u].fields.count; f++)
            ensure_headroom(g, &launch->uses[u], f, terms);
    }
    for (int u = 0; u < launch->use_count; u++)
        for (int f = 0; f < launch->uses[u].fields.count; f++)
            set_amplitude(g, &launch->uses[u], f, depth[u]);
}

void add_launch(struct generator *g, struct launch launch) {
    struct overlaps overlaps = launch_overlaps(g->program, &launch);
    launch.refusal = overlaps_refusal(&overlaps);
    if (!launch.refusal && overlaps.unspecified) return;
    for (int u = 0; u < launch.use_count; u++)
        overlaps.depth[u] *= 1 + children_terms(launch.children, u);
    if (!launch.refusal) keep_exact(g, &launch, overlaps.depth);
    bool may_use_gpu = launch.task == TASK_CUDA || launch.task == TASK_MIXED;
    if (g->program->crowded && may_use_gpu && point_bytes(g->program, &launch) > CROWDED_GPU / 2)
        launch.task = TASK_CPU;
    add_call(g, CALL_LAUNCH, NONE)->launch = launch;
}

/* ---- Any launch ---- */

struct launch draw_launch(struct generator *g, bool index) {
    struct launch launch = {.index = index, .mesh = NONE};
    launch.task = chance(g, 5) ? TASK_EFFECTS : (enum task_kind)between(g, TASK_CPU, TASK_MIXED);
    if (chance(g, 30)) launch.tag = (uint64_t)between(g, 1, 3);
    if (chance(g, 12)) launch.ranks_salt = draw(g);
    if (chance(g, 8)) launch.extra_args = between(g, 1, MAX_EXTRA_ARGS);
    return launch;
}

/* Gives the last access a privilege that conflicts with nothing, if a few draws find one. */
static bool draw_legal_privilege(struct generator *g, struct launch *launch) {
    struct use *use = &launch->uses[launch->use_count - 1];
    struct fields fields = use->fields;
    for (int draws = 0; draws < 4; draws++) {
        use->fields = fields;
        draw_privilege(g, use);
        struct overlaps overlaps = launch_overlaps(g->program, launch);
        if (!overlaps_refusal(&overlaps) && !overlaps.unspecified) return true;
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

/* The next access often has the same root as the first, so that accesses nearly conflict. */
static int next_region(struct generator *g, const struct launch *launch) {
    bool related = launch->use_count && chance(g, 30);
    return related ? pick_with_same_root(g, launch->uses[0].region) : pick_region(g, 0);
}

static struct use *add_use(struct generator *g, struct launch *launch, int region, int partition) {
    struct use *use = &launch->uses[launch->use_count++];
    *use = partition == NONE ? region_use(g, region) : partition_use(g, partition);
    return use;
}

/* Some accesses take their pieces from any partition, whatever its grid. */
static bool add_projected(struct generator *g, struct launch *launch, const tsr_coords *grid) {
    if (!launch->index || !feature_chance(g, 20)) return false;
    int partition = pick_partition(g, chance(g, 50) ? grid : NULL);
    if (partition != NONE) draw_projection(g, add_use(g, launch, NONE, partition), grid);
    return partition != NONE;
}

static void use_regions(struct generator *g, struct launch *launch, int count) {
    if (launch->index) launch->grid = draw_blocks(g, between(g, 1, 3));
    while (launch->use_count < count) {
        int sparse = feature_chance(g, 25) ? pick_partition(g, NULL) : NONE;
        if (sparse != NONE && g->program->partitions[sparse].sparse)
            add_use(g, launch, add_piece(g, sparse), NONE);
        else if (!add_projected(g, launch, &launch->grid))
            add_use(g, launch, next_region(g, launch), NONE);
    }
}

/* A partition with the same grid as the first access's, or NONE. */
static int next_partition(struct generator *g, int region, int first) {
    const tsr_coords *grid = &g->program->partitions[first].grid;
    if (feature_chance(g, 25)) return pick_partition(g, grid);
    if (feature_chance(g, 35)) return add_derived(g, region, first);
    return chance(g, 85) ? add_with_grid(g, region, *grid) : NONE;
}

static void use_partitions(struct generator *g, struct launch *launch, int count) {
    int first = pick_partition(g, NULL);
    if (first == NONE || g->program->partitions[first].mesh != NONE || chance(g, 40))
        first = add_any_partition(g, pick_region(g, 0));
    if (feature_chance(g, 10)) first = add_derived(g, pick_region(g, 0), first);

    tsr_coords grid = g->program->partitions[first].grid;
    struct use *use = add_use(g, launch, NONE, first);
    if (feature_chance(g, 15)) draw_projection(g, use, &grid);
    while (launch->use_count < count) {
        if (add_projected(g, launch, &grid)) continue;
        int region = next_region(g, launch);
        add_use(g, launch, region, next_partition(g, region, first));
    }
    if (chance(g, 10)) launch->grid = grid;
}

static void use_shards(struct generator *g, struct launch *launch, int count) {
    launch->mesh = pick_mesh(g);
    unsigned all = (1U << g->program->meshes[launch->mesh].shape.count) - 1;
    unsigned axes = chance(g, 60) ? all : (unsigned)between(g, 1, all);
    while (launch->use_count < count) {
        int region = next_region(g, launch);
        int partition = NONE;
        if (!launch->use_count || chance(g, 80)) {
            bool similar = launch->use_count && chance(g, 10);
            int mesh = similar ? add_mesh_like(g, launch->mesh) : launch->mesh;
            partition = add_any_shard(g, region, mesh, axes);
            if (feature_chance(g, 10)) partition = add_derived(g, region, partition);
        }
        add_use(g, launch, region, partition);
    }
    if (chance(g, 35)) launch->axes = axes;

    tsr_coords grid = launch_grid(g->program, launch);
    for (struct use *use = launch->uses; use < launch->uses + count; use++) {
        int partition =
            use->partition == NONE && chance(g, 60) ? add_with_grid(g, use->region, grid) : NONE;
        if (partition != NONE) *use = partition_use(g, partition);
    }
    if (count < MAX_USES) add_projected(g, launch, &grid);
}

static void use_grid_of_ragged(struct generator *g, struct launch *launch, int ragged, int count) {
    launch->grid = g->program->regions[ragged].grid;
    while (launch->use_count < count) {
        int region = next_region(g, launch);
        add_use(g, launch, region, add_with_grid(g, region, launch->grid));
    }
}

void add_any_launch(struct generator *g) {
    static const int counts[] = {1, 1, 1, 2, 2, 2, 2, 3, 3, MAX_USES};
    int count = counts[between(g, 0, 9)];
    int roll = between(g, 0, 99);
    struct launch launch = draw_launch(g, roll >= 20);
    launch.replicated = feature_chance(g, 15);
    int ragged = g->has_ragged && launch.index && chance(g, 25) ? pick_ragged(g, NULL) : NONE;
    if (ragged != NONE)
        use_grid_of_ragged(g, &launch, ragged, count - 1);
    else if (roll < 26)
        use_regions(g, &launch, chance(g, 4) ? 0 : count);
    else if (roll < 68)
        use_partitions(g, &launch, count);
    else
        use_shards(g, &launch, count);
    for (int u = 0; u < launch.use_count; u++)
        draw_storage(g, &launch.uses[u]);
    draw_privileges(g, &launch);
    if (g->has_ragged && (ragged != NONE || chance(g, 35))) draw_ragged_uses(g, &launch);
    if (g->has_children && chance(g, 25)) draw_children(g, &launch);
    launch.never_inline = g->has_children && chance(g, 5);
    add_launch(g, launch);
}

void add_empty_launch(struct generator *g) {
    struct launch launch = draw_launch(g, true);
    launch.ranks_salt = 0;
    add_use(g, &launch, NONE, add_empty_list(g, pick_region(g, 0)));
    add_use(g, &launch, next_region(g, &launch), NONE);
    draw_privileges(g, &launch);
    add_launch(g, launch);
}

/* Many launches of one privilege on different parts of a region, so that the runtime's lists of
 * copies, writes or pending reductions overflow. */
void add_many_overlapping_launches(struct generator *g) {
    struct use use = region_use(g, pick_region(g, 0));
    int root = g->program->regions[use.region].root;
    int dims = g->program->regions[root].dims;
    draw_privilege(g, &use);
    for (int n = 0; n < 40; n++) {
        struct launch launch = draw_launch(g, chance(g, 80));
        bool whole = launch.index && (use.op || use.privilege == TSR_PRIVILEGE_READ);
        use.region = whole ? root : add_subregion(g, root);
        use.partition = launch.index ? add_blocks(g, use.region, draw_blocks(g, dims)) : NONE;
        use.packed = feature_chance(g, 60);
        launch.ranks_salt = draw(g);
        launch.uses[launch.use_count++] = use;
        add_launch(g, launch);
    }
}

/* Cuts a matrix into so many different strips of rows and columns that nearly every element has its
 * own access history. Only some launches write, so the coherence directory's layers of replicas
 * overflow too. */
void add_fragmenting_launches(struct generator *g, int root) {
    for (int n = 0; n < 24; n++) {
        tsr_coords strips = TSR_SHAPE(1, 1);
        strips.at[n % 2] = between(g, MAX_POINTS / 2, MAX_POINTS);
        struct use use = region_use(g, root);
        use.privilege = TSR_PRIVILEGE_READ;
        if (n % 5 == 0) use.region = add_subregion(g, root);
        use.partition = add_blocks(g, use.region, strips);
        if (n % 5 == 0 && !g->program->partitions[use.partition].halo.count)
            use.privilege = TSR_PRIVILEGE_READ_WRITE;

        struct launch launch = draw_launch(g, true);
        launch.uses[launch.use_count++] = use;
        add_launch(g, launch);
    }
}

/* Uses each root through one partition after another on the GPU, which cannot hold all of them. */
void add_evicting_launches(struct generator *g, int roots) {
    struct launch launches[8];
    for (int n = 0; n < 8; n++) {
        int root = n % roots;
        tsr_coords blocks = draw_blocks(g, g->program->regions[root].dims);
        blocks.at[n / roots % blocks.count] =
            MAX_POINTS / 4 * blocks.at[n / roots % blocks.count] / grid_volume(&blocks) + 1;
        int partition =
            n % 3 == 2 ? add_with_grid(g, root, blocks) : add_plain_blocks(g, root, blocks);
        launches[n] = draw_launch(g, true);
        launches[n].task = TASK_CUDA;
        launches[n].uses[launches[n].use_count++] = partition_use(g, partition);
        draw_storage(g, &launches[n].uses[0]);
        draw_privileges(g, &launches[n]);
    }
    for (int n = 0; n < 3 * 8; n++)
        add_launch(g, launches[n % 8]);
}
