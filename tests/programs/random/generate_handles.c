/* Random regions and meshes, and which handles still live. */
#include "generator.h"

#include <string.h>

static bool partition_is_live(const struct generator *g, int partition) {
    return !g->partition_destroyed[partition] &&
           region_is_live(g, g->program->partitions[partition].region);
}

bool region_is_live(const struct generator *g, int handle) {
    const struct region *region = &g->program->regions[handle];
    if (g->region_destroyed[handle] || region->kind == RAGGED) return false;
    if (region->kind == PIECE) return partition_is_live(g, region->parent);
    return region->kind == ROOT || region_is_live(g, region->parent);
}

bool same_shape(const struct program *program, int a, int b) {
    const struct region *x = root_of(program, a);
    const struct region *y = root_of(program, b);
    return x->dims == y->dims && !memcmp(&x->piece.box, &y->piece.box, sizeof x->piece.box);
}

/* Root regions are twice as likely to be picked as others. */
static int pick_among(struct generator *g, int dims, int root, int shaped_like) {
    int choices[2 * MAX_HANDLES];
    int count = 0;
    for (int r = 0; r < g->program->region_count; r++) {
        const struct region *region = &g->program->regions[r];
        if (!region_is_live(g, r) || (dims && region->dims != dims)) continue;
        if (root != NONE && region->root != root) continue;
        if (shaped_like != NONE && !same_shape(g->program, r, shaped_like)) continue;
        choices[count++] = r;
        if (region->kind == ROOT) choices[count++] = r;
    }
    return count ? choices[between(g, 0, count - 1)] : NONE;
}

int pick_region(struct generator *g, int dims) {
    return pick_among(g, dims, NONE, NONE);
}

int pick_with_same_root(struct generator *g, int region) {
    return pick_among(g, 0, g->program->regions[region].root, NONE);
}

int pick_with_same_shape(struct generator *g, int region) {
    return pick_among(g, 0, NONE, region);
}

/* Sparse partitions are twice as likely to be picked as others. */
int pick_partition(struct generator *g, const tsr_coords *grid) {
    int choices[2 * MAX_HANDLES];
    int count = 0;
    for (int p = 0; p < g->program->partition_count; p++) {
        const struct partition *partition = &g->program->partitions[p];
        if (!partition_is_live(g, p)) continue;
        if (grid && (partition->mesh != NONE || !same_coords(grid, &partition->grid))) continue;
        choices[count++] = p;
        if (partition->sparse) choices[count++] = p;
    }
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

int add_root_of(struct generator *g, tsr_coords shape, const struct type *types, int count) {
    int handle = g->program->region_count;
    struct region root = {.kind = ROOT, .root = handle, .dims = shape.count, .type_count = count};
    for (int f = 0; f < count; f++) {
        root.types[f] = types[f];
        root.fields.at[root.fields.count++] = f;
        g->magnitude[handle][f] = fresh_limit(types[f].dtype);
    }
    for (int d = 0; d < TSR_MAX_DIMS; d++)
        root.piece.box.hi[d] = d < shape.count ? shape.at[d] : 1;
    add_region(g, root);
    g->program->regions[handle].piece = box_piece(g->program, handle, &root.piece.box);
    return handle;
}

struct type draw_type(struct generator *g) {
    static const int opaque_sizes[] = {3, 12, 45}; /* as in EACH_SIZE of tasks.c */
    tsr_dtype dtype = feature_chance(g, 15)
                          ? TSR_OPAQUE
                          : (tsr_dtype)between(g, TSR_F16, g->all_features ? TSR_RANGE : TSR_I64);
    if (feature_chance(g, 25)) dtype = (tsr_dtype)between(g, TSR_BOOL, TSR_F8_E5M2);
    int size = dtype == TSR_OPAQUE ? opaque_sizes[between(g, 0, 2)] : (int)tsr_dtype_size(dtype);
    return (struct type){.dtype = dtype, .size = size};
}

int add_root(struct generator *g, tsr_coords shape) {
    struct type types[MAX_FIELDS];
    int count = feature_chance(g, 55) ? between(g, 2, MAX_FIELDS) : 1;
    for (int f = 0; f < count; f++)
        types[f] = draw_type(g);
    return add_root_of(g, shape, types, count);
}

int add_root_like(struct generator *g, int region) {
    const struct region *root = root_of(g->program, region);
    return add_root_of(g, box_corner(root->piece.box.hi, root->dims), root->types,
                       root->type_count);
}

/* Returns `usual`, or sometimes any of the root's fields in any order. */
struct fields draw_fields(struct generator *g, int region, const struct fields *usual) {
    int count = g->program->regions[region].type_count;
    if (!feature_chance(g, count > 1 ? 45 : 0)) return *usual;
    struct fields fields = {.count = between(g, 1, count)};
    int first = between(g, 0, count - 1);
    int step = chance(g, 50) ? 1 : count - 1;
    for (int f = 0; f < fields.count; f++)
        fields.at[f] = (first + f * step) % count;
    return fields;
}

struct box draw_box(struct generator *g, int region) {
    struct box box = g->program->regions[region].piece.box;
    for (int d = 0; d < g->program->regions[region].dims; d++) {
        int64_t *lo = &box.lo[d];
        int64_t *hi = &box.hi[d];
        if (*lo == *hi || chance(g, 30)) continue;
        *lo = between(g, *lo, *hi - 1);
        *hi = chance(g, 3) ? *lo : between(g, *lo + 1, *hi);
    }
    return box;
}

int add_box(struct generator *g, int parent, const struct box *box) {
    struct region region = g->program->regions[parent];
    region.kind = SUBREGION;
    region.parent = parent;
    region.piece = box_piece(g->program, region.root, box);
    region.fields = draw_fields(g, parent, &region.fields);
    return add_region(g, region);
}

int add_subregion(struct generator *g, int parent) {
    /* The API does not specify the bounds of an empty piece, so no box is known to lie inside
     * one. */
    const struct region *whole = &g->program->regions[parent];
    if (!whole->piece.count || piece_is_sparse(&whole->piece)) parent = whole->root;
    struct box box = draw_box(g, parent);
    return add_box(g, parent, &box);
}

int add_piece(struct generator *g, int handle) {
    const struct partition *partition = &g->program->partitions[handle];
    struct region region = g->program->regions[partition->region];
    region.kind = PIECE;
    region.parent = handle;
    region.fields = draw_fields(g, partition->region, &partition->fields);
    for (int tries = 0; tries == 0 || (tries < 3 && !region.piece.count); tries++) {
        int index = between(g, 0, grid_volume(&partition->grid) - 1);
        region.point = grid_point(&partition->grid, index);
        region.piece = partition->pieces[index];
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

int add_mesh_like(struct generator *g, int mesh) {
    struct mesh similar = g->program->meshes[mesh];
    if (similar.parent == NONE)
        similar.ranks_salt = draw(g);
    else
        similar.sliced_index = (similar.sliced_index + 1) %
                               g->program->meshes[similar.parent].shape.at[similar.sliced_axis];
    return add_mesh(g, similar);
}

int pick_mesh(struct generator *g) {
    if (!g->program->mesh_count || chance(g, 10)) return add_whole_mesh(g);
    int mesh = between(g, 0, g->program->mesh_count - 1);
    return g->program->meshes[mesh].shape.count > 1 && chance(g, 15) ? add_slice(g, mesh) : mesh;
}

/* ---- Destroying ---- */

/* The runtime may return one handle for equal shards, or for their pieces. After destroying a
 * shard, the program therefore stops using all shards of the same root. */
static void destroy_partition(struct generator *g, int handle) {
    const struct program *program = g->program;
    const struct partition *partition = &program->partitions[handle];
    int root = program->regions[partition->region].root;
    add_call(g, CALL_DESTROY_PARTITION, handle);
    g->partition_destroyed[handle] = true;
    for (int p = 0; p < program->partition_count && partition->mesh != NONE; p++) {
        const struct partition *other = &program->partitions[p];
        g->partition_destroyed[p] |=
            other->mesh != NONE && program->regions[other->region].root == root;
    }
}

/* A destroyed root is replaced, often by one of the same shape, to catch the runtime reusing a
 * cached plan that no longer holds. */
static void destroy_region(struct generator *g, int handle) {
    const struct region *region = &g->program->regions[handle];
    if (chance(g, 50)) add_for_each_field(g, CALL_READ, handle);
    add_call(g, CALL_DESTROY_REGION, handle);
    g->region_destroyed[handle] = true;
    if (region->kind != ROOT) return;

    tsr_coords shape = box_corner(region->piece.box.hi, region->dims);
    add_root(g, chance(g, 50) ? shape : draw_shape(g));
}

/* Finds the sparse or packed partition that was written last. Its data must survive the partition's
 * destruction, even if no other copy exists yet. */
static int last_written(const struct generator *g) {
    for (int c = g->program->call_count - 1; c >= 0; c--) {
        const struct launch *launch = &g->program->calls[c].launch;
        for (const struct use *use = launch->uses; use < launch->uses + launch->use_count; use++)
            if (!launch->refusal && use->privilege > TSR_PRIVILEGE_READ && use->partition != NONE &&
                partition_is_live(g, use->partition) &&
                (use->packed || use_is_sparse(g->program, use)))
                return use->partition;
    }
    return NONE;
}

void add_destroy(struct generator *g) {
    int partition = chance(g, 50) ? last_written(g) : pick_partition(g, NULL);
    int region = pick_region(g, 0);
    if (partition != NONE && chance(g, 60))
        destroy_partition(g, partition);
    else if (g->program->regions[region].kind != PIECE)
        destroy_region(g, region);
}
