/* The pairs of launches that imply each collective. */
#include "generator.h"

/* Where a launch places a region's data along the axis of the collective. */
enum placement { AT_ONE, REPEATED, SPLIT, SPLIT_OTHERWISE };

static const struct pattern {
    enum placement before, after;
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
    struct use use; /* of the whole region */
    int axis, dim;
    int outer_axis, outer_dim; /* splits the region into independent groups; may be NONE */
};

static struct launch placement_launch(struct generator *g, const struct collective *collective,
                                      enum placement placement) {
    struct launch launch = draw_launch(g, placement != AT_ONE || collective->outer_axis != NONE);
    launch.ranks_salt = 0;
    launch.use_count = 1;
    launch.uses[0] = collective->use;
    if (chance(g, 30)) draw_storage(g, &launch.uses[0]);
    if (!launch.index) return launch;

    struct split splits[TSR_MAX_DIMS] = {0};
    if (collective->outer_axis != NONE) {
        splits[collective->outer_dim] = (struct split){1, {collective->outer_axis}};
        launch.axes = 1U << collective->outer_axis;
    }
    if (placement != AT_ONE) launch.axes |= 1U << collective->axis;
    if (placement >= SPLIT) {
        int dims = g->program->regions[collective->region].dims;
        struct split *split = &splits[(collective->dim + (placement == SPLIT_OTHERWISE)) % dims];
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
    if (piece_is_sparse(&g->program->regions[collective.region].piece))
        collective.region = g->program->regions[collective.region].root;
    collective.use = region_use(g, collective.region);
    do
        draw_privilege(g, &collective.use);
    while (!collective.use.op);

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

    struct launch before = placement_launch(g, &collective, pattern->before);
    bool reduces = pattern->before == REPEATED;
    before.uses[0].privilege = reduces ? TSR_PRIVILEGE_REDUCE : TSR_PRIVILEGE_WRITE;
    if (!reduces) before.uses[0].op = 0;
    add_launch(g, before);

    struct launch after = placement_launch(g, &collective, pattern->after);
    bool writes = pattern->after != REPEATED && chance(g, 50);
    after.uses[0].privilege = writes ? TSR_PRIVILEGE_READ_WRITE : TSR_PRIVILEGE_READ;
    after.uses[0].op = 0;
    add_launch(g, after);
}
