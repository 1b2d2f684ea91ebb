/* Random partitions of every kind, and the data that some are made from. */
#include "generator.h"

#include <string.h>

static struct partition new_partition(struct generator *g, enum partition_kind kind, int region,
                                      tsr_coords grid) {
    struct partition partition = {kind, region, .grid = grid, .mesh = NONE};
    partition.fields = draw_fields(g, region, &g->program->regions[region].fields);
    return partition;
}

static bool is_same(const struct partition *a, const struct partition *b) {
    return a->kind <= BY_SHARD && !a->boxes && !b->boxes && a->kind == b->kind &&
           a->region == b->region && a->mesh == b->mesh && same_coords(&a->grid, &b->grid) &&
           same_coords(&a->cut, &b->cut) && same_coords(&a->halo, &b->halo) &&
           same_coords(&a->granule, &b->granule) && a->cyclic == b->cyclic &&
           a->periodic == b->periodic && !memcmp(a->splits, b->splits, sizeof a->splits);
}

static int add_partition(struct generator *g, struct partition wanted) {
    struct program *program = g->program;
    bool again = chance(g, 10); /* two handles of one structure must work alike */
    for (int p = 0; p < program->partition_count && !again; p++)
        if (!g->partition_destroyed[p] && is_same(&program->partitions[p], &wanted)) return p;

    bool takes_no_ranks = wanted.kind == BY_BOXES && (wanted.weights.count || !wanted.grid.at[0]);
    if (wanted.kind <= BY_LIKE && wanted.mesh == NONE && !takes_no_ranks && feature_chance(g, 15))
        wanted.homes_salt = draw(g);
    partition_find_pieces(program, &wanted);
    int handle = program->partition_count++;
    program->partitions[handle] = wanted;
    add_call(g, CALL_PARTITION, handle);
    return handle;
}

/* ---- Blocks, tiles, boxes and shards ---- */

tsr_coords draw_blocks(struct generator *g, int dims) {
    static const int most[] = {0, 9, 4, 3, 2};
    tsr_coords blocks = {.count = dims};
    for (int d = 0; d < dims; d++)
        blocks.at[d] = between(g, 1, most[dims]);
    if (chance(g, 8)) {
        int d = between(g, 0, dims - 1);
        blocks.at[d] *= between(g, 1, MAX_POINTS / grid_volume(&blocks));
    }
    return blocks;
}

static int64_t length_of(const struct generator *g, int region, int d) {
    const struct box *box = &g->program->regions[region].piece.box;
    return box->hi[d] - box->lo[d];
}

static int add_with_halo(struct generator *g, struct partition partition) {
    const struct piece *whole = &g->program->regions[partition.region].piece;
    if (chance(g, partition.cyclic ? 15 : 35))
        partition.halo.count = g->program->regions[partition.region].dims;
    bool wraps =
        whole->count && !piece_is_sparse(whole) && !partition.cyclic && feature_chance(g, 30);
    for (int d = 0; d < partition.halo.count; d++) {
        int64_t *halo = &partition.halo.at[d];
        *halo = chance(g, 60) ? 1 : between(g, 0, 3);
        /* Halos that wrap more than once make large pieces, so only the last dimension has them. */
        bool is_last = d + 1 == partition.halo.count;
        if (wraps && !is_last && *halo > length_of(g, partition.region, d)) *halo = 1;
        partition.periodic |= wraps && *halo;
    }
    return add_partition(g, partition);
}

static tsr_coords draw_factors(struct generator *g, int region, int most) {
    tsr_coords factors = {.count = g->program->regions[region].dims};
    for (int d = 0; d < factors.count; d++)
        factors.at[d] = between(g, 1, most);
    return factors;
}

int add_plain_blocks(struct generator *g, int region, tsr_coords blocks) {
    struct partition partition = new_partition(g, BY_BLOCKS, region, blocks);
    partition.cut = blocks;
    return add_partition(g, partition);
}

static void split_unevenly(struct generator *g, struct box *boxes, const tsr_coords *grid, int d) {
    int64_t starts[MAX_POINTS + 1];
    int64_t count = grid->at[d];
    starts[0] = boxes->lo[d];
    starts[count] = boxes->hi[d];
    for (int64_t b = 1; b < count; b++)
        starts[b] = between(g, starts[b - 1] + 1, starts[count] - (count - b));
    for (int64_t b = 0; b < grid_volume(grid); b++) {
        boxes[b].lo[d] = starts[grid_point(grid, b).at[d]];
        boxes[b].hi[d] = starts[grid_point(grid, b).at[d] + 1];
    }
}

/* Draws uneven blocks, and gives each the same weight in all. No other cuts are then balanced. */
static void draw_weights(struct generator *g, struct partition *partition) {
    const struct box *whole = &g->program->regions[partition->region].piece.box;
    const tsr_coords *grid = &partition->grid;
    for (int d = 0; d < grid->count; d++)
        if (length_of(g, partition->region, d) < grid->at[d]) return;
    struct box *boxes = program_alloc(g->program, (size_t)grid_volume(grid) * sizeof *boxes);
    for (int64_t b = 0; b < grid_volume(grid); b++)
        boxes[b] = *whole;
    for (int d = 0; d < grid->count; d++)
        split_unevenly(g, boxes, grid, d);

    double *weights = program_alloc(g->program, (size_t)box_volume(whole) * sizeof *weights);
    for (const struct box *box = boxes; box < boxes + grid_volume(grid); box++)
        for (int64_t n = 0; n < box_volume(box); n++) {
            int64_t index = 0;
            for (int64_t d = grid->count - 1, rest = n, stride = 1; d >= 0; d--) {
                index += (box->lo[d] - whole->lo[d] + rest % (box->hi[d] - box->lo[d])) * stride;
                rest /= box->hi[d] - box->lo[d];
                stride *= whole->hi[d] - whole->lo[d];
            }
            weights[index] = 1 / (double)box_volume(box);
        }
    partition->boxes = boxes;
    partition->weights = TSR_ARRAY(weights, box_volume(whole));
}

int add_blocks(struct generator *g, int region, tsr_coords blocks) {
    struct partition partition = new_partition(g, BY_BLOCKS, region, blocks);
    partition.cut = blocks;
    if (feature_chance(g, 10))
        partition.granule = draw_factors(g, region, 5);
    else if (g->has_weights && !piece_is_sparse(&g->program->regions[region].piece) &&
             chance(g, 15))
        draw_weights(g, &partition);
    return add_with_halo(g, partition);
}

/* Makes at most as many tiles as there are `blocks`. */
static int add_tiles(struct generator *g, int region, tsr_coords blocks) {
    struct partition partition = new_partition(g, BY_TILE, region, blocks);
    partition.cut = blocks;
    for (int d = 0; d < blocks.count; d++)
        partition.cut.at[d] = (length_of(g, region, d) - 1) / blocks.at[d] + between(g, 1, 2);
    partition.grid = cut_grid(g->program, &partition);
    return add_with_halo(g, partition);
}

static int add_cyclic(struct generator *g, int region, tsr_coords grid) {
    bool by_tile = g->program->regions[region].piece.count && chance(g, 60);
    struct partition partition = new_partition(g, by_tile ? BY_TILE : BY_BLOCKS, region, grid);
    partition.cyclic = true;
    partition.cut = grid;
    for (int d = 0; d < grid.count; d++)
        partition.cut.at[d] =
            between(g, 1, by_tile ? length_of(g, region, d) / 4 + 1 : 3 * grid.at[d]);
    return add_with_halo(g, partition);
}

/* The boxes are often confined to disjoint slabs, because overlapping boxes cannot be written. */
static int add_boxes(struct generator *g, int region, tsr_coords grid) {
    if (!g->program->regions[region].piece.count) region = g->program->regions[region].root;
    struct partition partition = new_partition(g, BY_BOXES, region, grid);
    struct box *boxes = program_alloc(g->program, (size_t)grid.at[0] * sizeof *boxes);
    int slabbed = chance(g, 60) ? between(g, 0, g->program->regions[region].dims - 1) : NONE;
    for (int64_t b = 0; b < grid.at[0]; b++) {
        boxes[b] = draw_box(g, region);
        if (slabbed == NONE) continue;
        int64_t lo = g->program->regions[region].piece.box.lo[slabbed];
        int64_t slab = grid.at[0] - 1 - b;
        boxes[b].lo[slabbed] = lo + length_of(g, region, slabbed) * slab / grid.at[0];
        boxes[b].hi[slabbed] = lo + length_of(g, region, slabbed) * (slab + 1) / grid.at[0];
    }
    if (feature_chance(g, 15)) boxes[grid.at[0] - 1] = boxes[0];
    partition.boxes = boxes;
    if (g->has_weights && chance(g, 25)) {
        double *weights = program_alloc(g->program, (size_t)grid.at[0] * sizeof *weights);
        for (int64_t b = 0; b < grid.at[0]; b++)
            weights[b] = between(g, 1, 9);
        partition.weights = TSR_ARRAY(weights, grid.at[0]);
    }
    return add_with_halo(g, partition);
}

int add_empty_list(struct generator *g, int region) {
    struct partition partition = new_partition(g, BY_BOXES, region, TSR_SHAPE(0));
    partition.boxes = program_alloc(g->program, sizeof *partition.boxes);
    int handle = add_with_halo(g, partition);
    g->partition_destroyed[handle] = true;
    return handle;
}

int add_shard(struct generator *g, int region, int mesh, const struct split splits[TSR_MAX_DIMS]) {
    if (piece_is_sparse(&g->program->regions[region].piece))
        region = g->program->regions[region].root;
    struct partition shard = new_partition(g, BY_SHARD, region, g->program->meshes[mesh].shape);
    shard.mesh = mesh;
    memcpy(shard.splits, splits, sizeof shard.splits);
    if (feature_chance(g, 10)) shard.granule = draw_factors(g, region, 5);
    return add_partition(g, shard);
}

int add_any_shard(struct generator *g, int region, int mesh, unsigned axes) {
    struct split splits[TSR_MAX_DIMS] = {0};
    int axis_count = g->program->meshes[mesh].shape.count;
    int first = between(g, 0, axis_count - 1);
    for (int n = 0; n < axis_count; n++) {
        int axis = (first + n) % axis_count;
        if (!(axes >> axis & 1) || chance(g, 25)) continue;
        struct split *split = &splits[between(g, 0, g->program->regions[region].dims - 1)];
        split->axes[split->count++] = axis;
    }
    return add_shard(g, region, mesh, splits);
}

/* ---- Colours and indices ---- */

static bool is_in(struct type type, tsr_dtype least, tsr_dtype most) {
    return type.dtype >= least && type.dtype <= most;
}

/* A whole field with a type from `least` to `most`, of a root of the same shape as a region's. */
static struct use find_field(struct generator *g, int region, tsr_dtype least, tsr_dtype most) {
    for (int tries = 0; tries < 6; tries++) {
        struct use use = region_use(g, g->program->regions[pick_with_same_shape(g, region)].root);
        keep_one_field(g, &use);
        if (is_in(use_type(g->program, &use, 0), least, most)) return use;
    }
    const struct region *root = root_of(g->program, region);
    tsr_dtype dtype = (tsr_dtype)between(g, least, most);
    struct type type = {.dtype = dtype, .size = (int)tsr_dtype_size(dtype)};
    return region_use(g, add_root_of(g, box_corner(root->piece.box.hi, root->dims), &type, 1));
}

static struct use with_partition(const struct generator *g, struct use use, int partition) {
    use.partition = partition;
    use.region = g->program->partitions[partition].region;
    return use;
}

/* Sets a whole field to indices, from the host or by tasks. */
static void write_indices(struct generator *g, struct use use, int64_t index_limit) {
    use.index_limit = index_limit ? index_limit : 1;
    if (chance(g, 50)) {
        add_host_call(g, CALL_WRITE, use);
        return;
    }
    tsr_coords blocks = draw_blocks(g, g->program->regions[use.region].dims);
    use = with_partition(g, use, add_plain_blocks(g, use.region, blocks));
    use.privilege = TSR_PRIVILEGE_WRITE;
    struct launch launch = draw_launch(g, true);
    launch.uses[launch.use_count++] = use;
    add_launch(g, launch);
}

/* Writes the indices or colours from which `region` will be partitioned. Returns a use of their
 * whole field, of a part of it, or of a partition of it. */
static struct use add_source(struct generator *g, int region, tsr_dtype most, int64_t index_limit) {
    struct use source = find_field(g, region, TSR_I8, most);
    write_indices(g, source, index_limit);
    int old = pick_partition(g, NULL);
    if (old != NONE && chance(g, 30) &&
        same_shape(g->program, g->program->partitions[old].region, region))
        return with_partition(g, source, add_like(g, source.region, old));
    if (chance(g, 30)) source.region = pick_with_same_root(g, source.region);
    if (chance(g, 60)) return source;
    tsr_coords blocks = draw_blocks(g, g->program->regions[region].dims);
    return with_partition(g, source, add_blocks(g, source.region, blocks));
}

static int add_coloured(struct generator *g, int region, tsr_coords grid) {
    struct partition partition = new_partition(g, BY_COLOUR, region, grid);
    partition.source = add_source(g, region, TSR_I64, grid.at[0]);
    return add_partition(g, partition);
}

int add_with_grid(struct generator *g, int region, tsr_coords grid) {
    if (grid.count == 1 && feature_chance(g, 45))
        return (chance(g, 50) ? add_boxes : add_coloured)(g, region, grid);
    if (grid.count != g->program->regions[region].dims) return NONE;
    return (feature_chance(g, 20) ? add_cyclic : add_blocks)(g, region, grid);
}

int add_any_partition(struct generator *g, int region) {
    const struct region *whole = &g->program->regions[region];
    if (feature_chance(g, 20))
        return (chance(g, 40) ? add_boxes : add_coloured)(g, region, draw_blocks(g, 1));
    tsr_coords blocks = draw_blocks(g, whole->dims);
    if (whole->piece.count && feature_chance(g, 20)) return add_tiles(g, region, blocks);
    return add_with_grid(g, region, blocks);
}

/* ---- Partitions made from others ---- */

static struct partition new_derived_partition(struct generator *g, enum partition_kind kind,
                                              int region, int handle) {
    const struct partition *base = &g->program->partitions[handle];
    struct partition partition = new_partition(g, kind, region, base->grid);
    partition.base = handle;
    partition.mesh = base->mesh;
    memcpy(partition.splits, base->splits, sizeof partition.splits);
    return partition;
}

/* The API does not specify whether periodic pieces stay periodic on a part of a region, so they are
 * applied to the root. */
int add_like(struct generator *g, int region, int base) {
    if (g->program->partitions[base].pieces->periodic) region = g->program->regions[region].root;
    return add_partition(g, new_derived_partition(g, BY_LIKE, region, base));
}

static bool has_boxes(const struct program *program, const struct partition *partition) {
    return (partition->kind <= BY_BOXES || partition->boxes) && !partition->cyclic &&
           !piece_is_sparse(&program->regions[partition->region].piece);
}

/* Refines or coarsens the boxes of `base`, or gives them a halo, or both. */
static int add_reshaped(struct generator *g, int region, int base) {
    const struct region *regions = g->program->regions;
    int other = g->program->partitions[base].region;
    bool scales = chance(g, 70);
    if (!scales || regions[region].dims != regions[other].dims)
        region = pick_with_same_shape(g, other);
    if (piece_is_sparse(&regions[region].piece)) region = regions[region].root;
    struct partition partition = new_derived_partition(g, BY_LIKE, region, base);
    partition.scale = draw_factors(g, region, scales ? 3 : 1);
    partition.coarsens = chance(g, 50);
    derive_boxes(g->program, &partition);
    if (scales) return add_with_halo(g, partition);
    partition.halo = partition.scale;
    partition.scale.count = 0;
    return add_with_halo(g, partition);
}

/* Writes indices into `region`, and returns a use of them that is partitioned like `base`. */
static struct use add_indices(struct generator *g, int region, int base, tsr_dtype least,
                              tsr_dtype most) {
    int domain = g->program->partitions[base].region;
    struct use indices = find_field(g, domain, least, most);
    write_indices(g, indices, root_of(g->program, region)->piece.count);
    bool at_hand = g->program->regions[domain].root == indices.region;
    return with_partition(g, indices, at_hand ? base : add_like(g, indices.region, base));
}

static int add_image(struct generator *g, int region, struct use indices) {
    struct partition partition = new_derived_partition(g, BY_IMAGE, region, indices.partition);
    partition.source = indices;
    return add_partition(g, partition);
}

static int add_preimage(struct generator *g, int region, int base) {
    struct partition partition = new_derived_partition(g, BY_PREIMAGE, region, base);
    int64_t index_limit = root_of(g->program, g->program->partitions[base].region)->piece.count;
    partition.source = add_source(g, region, TSR_RANGE, index_limit);
    return add_partition(g, partition);
}

static int add_combination(struct generator *g, int first) {
    const struct partition *base = &g->program->partitions[first];
    int region = pick_with_same_shape(g, base->region);
    int other = base->mesh == NONE ? add_with_grid(g, region, base->grid) : NONE;
    if (other == NONE) other = add_preimage(g, region, first);
    enum partition_kind kind = (enum partition_kind)between(g, BY_UNION, BY_DIFFERENCE);
    struct partition partition = new_derived_partition(g, kind, base->region, first);
    partition.other = other;
    return add_partition(g, partition);
}

int add_derived(struct generator *g, int region, int base) {
    if (has_boxes(g->program, &g->program->partitions[base]) && chance(g, 25))
        return add_reshaped(g, region, base);
    int roll = between(g, 0, 99);
    if (roll < 20)
        return add_like(g, pick_with_same_shape(g, g->program->partitions[base].region), base);
    if (roll < 45) return add_image(g, region, add_indices(g, region, base, TSR_I8, TSR_RANGE));
    return roll < 68 ? add_preimage(g, region, base) : add_combination(g, base);
}

void add_packing(struct generator *g) {
    int base = add_any_partition(g, pick_region(g, 0));
    struct use own = partition_use(g, base);
    if (use_piece(g->program, &own, 0)->periodic || use_overlaps_itself(g->program, &own)) return;

    int region = pick_region(g, 0);
    struct use indices = add_indices(g, region, base, TSR_I32, TSR_I64);
    int pieces = chance(g, 30) ? add_with_grid(g, region, g->program->partitions[base].grid) : NONE;
    if (pieces == NONE || g->program->partitions[pieces].pieces->periodic)
        pieces = add_image(g, region, indices);
    struct use positions = indices;
    if (chance(g, 60)) {
        positions = find_field(g, indices.region, TSR_I32, TSR_I64);
        positions = with_partition(g, positions, add_like(g, positions.region, indices.partition));
    }
    struct launch pack = {.index = true, .mesh = NONE, .use_count = 3};
    pack.uses[0] = positions;
    pack.uses[1] = indices;
    pack.uses[2] = partition_use(g, pieces);
    add_call(g, CALL_PACK, NONE)->launch = pack;
}
