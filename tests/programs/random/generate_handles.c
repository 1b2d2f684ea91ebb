/* Random regions, partitions and meshes, and which of them still live. */
#include "generator.h"

#include <string.h>

static bool partition_lives(const struct generator *g, int partition) {
    return !g->partition_gone[partition] &&
           region_lives(g, g->program->partitions[partition].region);
}

bool region_lives(const struct generator *g, int handle) {
    const struct region *region = &g->program->regions[handle];
    if (g->region_gone[handle]) return false;
    if (region->kind == PIECE) return partition_lives(g, region->parent);
    return region->kind == ROOT || region_lives(g, region->parent);
}

/* Roots count twice. */
static int pick_among(struct generator *g, int dims, int root) {
    int choices[2 * MAX_HANDLES];
    int count = 0;
    for (int r = 0; r < g->program->region_count; r++) {
        const struct region *region = &g->program->regions[r];
        if (!region_lives(g, r) || (dims && region->dims != dims)) continue;
        if (root != NONE && region->root != root) continue;
        choices[count++] = r;
        if (region->kind == ROOT) choices[count++] = r;
    }
    return count ? choices[between(g, 0, count - 1)] : NONE;
}

int pick_region(struct generator *g, int dims) {
    return pick_among(g, dims, NONE);
}

int pick_relative(struct generator *g, int region) {
    return pick_among(g, 0, g->program->regions[region].root);
}

int pick_partition(struct generator *g) {
    int choices[MAX_HANDLES];
    int count = 0;
    for (int p = 0; p < g->program->partition_count; p++)
        if (partition_lives(g, p)) choices[count++] = p;
    return count ? choices[between(g, 0, count - 1)] : NONE;
}

/* ---- Regions ---- */

tsr_coords draw_shape(struct generator *g) {
    static const int small[] = {48, 14, 7, 5};
    static const int large[] = {30000, 180, 32, 13};
    enum size size = g->next_size;
    g->next_size = SMALL;
    if (size == WIDE) return TSR_SHAPE(9, between(g, 2100, 2900));
    if (size == SQUARE) return TSR_SHAPE(230, between(g, 200, 250));
    if (size == VAST) return TSR_SHAPE(between(g, 300000, 400000));

    tsr_coords shape = {.count = chance(g, 70) ? g->usual_dims : between(g, 1, TSR_MAX_DIMS)};
    int most = size == LARGE ? large[shape.count - 1] : chance(g, 4) ? 1 : small[shape.count - 1];
    for (int d = 0; d < shape.count; d++)
        shape.at[d] = between(g, size == SMALL ? 1 : most * 3 / 4, most);
    if (size == SMALL && chance(g, 3)) shape.at[between(g, 0, shape.count - 1)] = 0;
    return shape;
}

static int add_region(struct generator *g, struct region region) {
    int handle = g->program->region_count++;
    g->program->regions[handle] = region;
    add_call(g, CALL_REGION, handle);
    return handle;
}

int add_root(struct generator *g, tsr_coords shape) {
    struct region root = {.kind = ROOT, .root = g->program->region_count, .dims = shape.count};
    root.dtype = (tsr_dtype)between(g, TSR_F16, TSR_I64);
    for (int d = 0; d < TSR_MAX_DIMS; d++)
        root.box.hi[d] = d < shape.count ? shape.at[d] : 1;
    return add_region(g, root);
}

int add_subregion(struct generator *g, int parent) {
    /* Where an empty piece lies is not promised, so no bounds are known to be inside it. */
    if (!box_volume(&g->program->regions[parent].box)) parent = g->program->regions[parent].root;

    struct region region = g->program->regions[parent];
    region.kind = SUBREGION;
    region.parent = parent;
    for (int d = 0; d < region.dims; d++) {
        int64_t *lo = &region.box.lo[d];
        int64_t *hi = &region.box.hi[d];
        if (*lo == *hi || chance(g, 30)) continue;
        *lo = between(g, *lo, *hi - 1);
        *hi = chance(g, 3) ? *lo : between(g, *lo + 1, *hi);
    }
    return add_region(g, region);
}

int add_piece(struct generator *g, int handle) {
    const struct partition *partition = &g->program->partitions[handle];
    struct region region = g->program->regions[partition->region];
    region.kind = PIECE;
    region.parent = handle;
    for (int tries = 0; tries == 0 || (tries < 3 && !box_volume(&region.box)); tries++) {
        int index = between(g, 0, grid_volume(&partition->grid) - 1);
        region.point = grid_point(&partition->grid, index);
        region.box = partition_piece(g->program, handle, &region.point);
    }
    return add_region(g, region);
}

/* ---- Meshes ---- */

static int add_mesh(struct generator *g, struct mesh mesh) {
    int handle = g->program->mesh_count++;
    g->program->meshes[handle] = mesh;
    add_call(g, CALL_MESH, handle);
    return handle;
}

static int add_whole_mesh(struct generator *g) {
    static const char *const names[] = {"dp", "tp", "pp", "x_1", "dp", "tp"};
    static const int sizes[] = {1, 2, 2, 2, 3, 3, 3, 4, 6, 7, 7};
    struct mesh mesh = {.parent = NONE};
    int first_name = between(g, 0, 3);
    do {
        mesh.shape.count = between(g, 1, MAX_MESH_AXES);
        for (int a = 0; a < mesh.shape.count; a++) {
            mesh.names[a] = names[first_name + a];
            mesh.shape.at[a] = sizes[between(g, 0, sizeof sizes / sizeof *sizes - 1)];
        }
    } while (grid_volume(&mesh.shape) > 28);
    if (chance(g, 25)) mesh.ranks_salt = draw(g);
    return add_mesh(g, mesh);
}

static int add_slice(struct generator *g, int parent) {
    const struct mesh *whole = &g->program->meshes[parent];
    struct mesh slice = {.parent = parent, .sliced_axis = between(g, 0, whole->shape.count - 1)};
    slice.sliced_index = between(g, 0, whole->shape.at[slice.sliced_axis] - 1);
    for (int a = 0; a < whole->shape.count; a++) {
        if (a == slice.sliced_axis) continue;
        slice.names[slice.shape.count] = whole->names[a];
        slice.shape.at[slice.shape.count++] = whole->shape.at[a];
    }
    return add_mesh(g, slice);
}

int add_twin_mesh(struct generator *g, int mesh) {
    struct mesh twin = g->program->meshes[mesh];
    if (twin.parent == NONE)
        twin.ranks_salt = draw(g);
    else
        twin.sliced_index =
            (twin.sliced_index + 1) % g->program->meshes[twin.parent].shape.at[twin.sliced_axis];
    return add_mesh(g, twin);
}

int pick_mesh(struct generator *g) {
    if (!g->program->mesh_count || chance(g, 10)) return add_whole_mesh(g);
    int mesh = between(g, 0, g->program->mesh_count - 1);
    return g->program->meshes[mesh].shape.count > 1 && chance(g, 15) ? add_slice(g, mesh) : mesh;
}

/* ---- Partitions ---- */

static bool same_coords(const tsr_coords *a, const tsr_coords *b) {
    return a->count == b->count && !memcmp(a->at, b->at, (size_t)a->count * sizeof *a->at);
}

static int add_partition(struct generator *g, const struct partition *wanted) {
    struct program *program = g->program;
    bool again = chance(g, 10); /* two handles of one structure must work alike */
    for (int p = 0; p < program->partition_count && !again; p++) {
        const struct partition *old = &program->partitions[p];
        if (partition_lives(g, p) && old->region == wanted->region && old->mesh == wanted->mesh &&
            same_coords(&old->grid, &wanted->grid) && same_coords(&old->halo, &wanted->halo) &&
            !memcmp(old->splits, wanted->splits, sizeof old->splits))
            return p;
    }
    int handle = program->partition_count++;
    program->partitions[handle] = *wanted;
    add_call(g, CALL_PARTITION, handle);
    return handle;
}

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

int add_blocks(struct generator *g, int region, tsr_coords blocks) {
    struct partition partition = {.region = region, .mesh = NONE, .grid = blocks};
    if (chance(g, 35)) partition.halo.count = blocks.count;
    for (int d = 0; d < partition.halo.count; d++)
        partition.halo.at[d] = chance(g, 60) ? 1 : between(g, 0, 3);
    return add_partition(g, &partition);
}

int add_shard(struct generator *g, int region, int mesh, const struct split splits[TSR_MAX_DIMS]) {
    struct partition shard = {
        .region = region, .mesh = mesh, .grid = g->program->meshes[mesh].shape};
    memcpy(shard.splits, splits, sizeof shard.splits);
    return add_partition(g, &shard);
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

/* ---- Destroying ---- */

/* Equal shards are one handle, and pieces may be too, so the root's other shards are given up. */
static void destroy_partition(struct generator *g, int handle) {
    const struct program *program = g->program;
    const struct partition *partition = &program->partitions[handle];
    int root = program->regions[partition->region].root;
    add_call(g, CALL_DESTROY_PARTITION, handle);
    g->partition_gone[handle] = true;
    for (int p = 0; p < program->partition_count && partition->mesh != NONE; p++) {
        const struct partition *other = &program->partitions[p];
        g->partition_gone[p] |= other->mesh != NONE && program->regions[other->region].root == root;
    }
}

/* A root is replaced, often by one of its shape, for which old plans may wrongly seem to hold. */
static void destroy_region(struct generator *g, int handle) {
    const struct region *region = &g->program->regions[handle];
    if (chance(g, 50)) add_call(g, CALL_READ, handle);
    add_call(g, CALL_DESTROY_REGION, handle);
    g->region_gone[handle] = true;
    if (region->kind != ROOT) return;

    tsr_coords shape = {.count = region->dims};
    memcpy(shape.at, region->box.hi, sizeof region->box.hi);
    add_root(g, chance(g, 50) ? shape : draw_shape(g));
}

void add_destroy(struct generator *g) {
    int partition = pick_partition(g);
    int region = pick_region(g, 0);
    if (partition != NONE && chance(g, 40))
        destroy_partition(g, partition);
    else if (g->program->regions[region].kind != PIECE)
        destroy_region(g, region);
}
