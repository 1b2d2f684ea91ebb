/* The model's geometry: which elements a piece has, and which launches must be refused.
 * It follows the words of tsr_runtime.h by brute force, and shares no code with the runtime. */
#include "program.h"

int64_t grid_volume(const tsr_coords *grid) {
    int64_t volume = 1;
    for (int a = 0; a < grid->count; a++)
        volume *= grid->at[a];
    return volume;
}

tsr_coords grid_point(const tsr_coords *grid, int64_t index) {
    tsr_coords point = {.count = grid->count};
    for (int a = grid->count - 1; a >= 0; a--) {
        point.at[a] = index % grid->at[a];
        index /= grid->at[a];
    }
    return point;
}

/* Narrows one dimension to block `which` of `count`. */
static void take_block(struct box *box, int d, int64_t which, int64_t count) {
    int64_t length = box->hi[d] - box->lo[d];
    int64_t shortest = length / count;
    int64_t longer = length % count;
    box->lo[d] += which * shortest + (which < longer ? which : longer);
    box->hi[d] = box->lo[d] + shortest + (which < longer);
}

static void widen(struct box *box, const tsr_coords *halo, const struct box *whole) {
    for (int d = 0; d < halo->count; d++) {
        box->lo[d] -= halo->at[d];
        box->hi[d] += halo->at[d];
        if (box->lo[d] < whole->lo[d]) box->lo[d] = whole->lo[d];
        if (box->hi[d] > whole->hi[d]) box->hi[d] = whole->hi[d];
    }
}

struct box partition_piece(const struct program *program, int handle, const tsr_coords *point) {
    const struct partition *partition = &program->partitions[handle];
    const struct region *region = &program->regions[partition->region];
    struct box box = region->box;
    for (int d = 0; d < region->dims; d++) {
        const struct split *split = &partition->splits[d];
        if (partition->mesh == NONE) take_block(&box, d, point->at[d], partition->grid.at[d]);
        for (int s = 0; s < split->count; s++)
            take_block(&box, d, point->at[split->axes[s]], partition->grid.at[split->axes[s]]);
    }
    if (box_volume(&box)) widen(&box, &partition->halo, &region->box);
    return box;
}

unsigned launch_axes(const struct program *program, const struct launch *launch) {
    if (launch->axes) return launch->axes;
    unsigned axes = 0;
    for (int u = 0; u < launch->use_count; u++) {
        if (launch->uses[u].partition == NONE) continue;
        const struct split *splits = program->partitions[launch->uses[u].partition].splits;
        for (int d = 0; d < TSR_MAX_DIMS; d++)
            for (int s = 0; s < splits[d].count; s++)
                axes |= 1U << splits[d].axes[s];
    }
    return axes;
}

tsr_coords launch_grid(const struct program *program, const struct launch *launch) {
    if (launch->mesh != NONE) {
        const tsr_coords *shape = &program->meshes[launch->mesh].shape;
        unsigned axes = launch_axes(program, launch);
        tsr_coords grid = {0};
        for (int a = 0; a < shape->count; a++)
            if (axes >> a & 1) grid.at[grid.count++] = shape->at[a];
        return grid;
    }
    for (int u = 0; u < launch->use_count; u++)
        if (launch->uses[u].partition != NONE)
            return program->partitions[launch->uses[u].partition].grid;
    return launch->grid;
}

struct box launch_piece(const struct program *program, const struct launch *launch, int u,
                        const tsr_coords *point) {
    const struct use *use = &launch->uses[u];
    if (use->partition == NONE) return program->regions[use->region].box;
    if (program->partitions[use->partition].mesh == NONE)
        return partition_piece(program, use->partition, point);

    unsigned axes = launch_axes(program, launch);
    tsr_coords in_mesh = {.count = program->meshes[launch->mesh].shape.count};
    for (int a = 0, next = 0; a < in_mesh.count; a++)
        if (axes >> a & 1) in_mesh.at[a] = point->at[next++];
    return partition_piece(program, use->partition, &in_mesh);
}

int launch_pin(const struct launch *launch, int64_t point, int rank_count) {
    return (int)(mix(launch->pins_salt, (uint64_t)point) % (uint64_t)rank_count);
}

int mesh_ranks(const struct mesh *mesh, int rank_count, int ranks[MAX_RANKS]) {
    if (!mesh->ranks_salt) return 0;
    for (int r = 0; r < rank_count; r++) {
        int other = (int)(mix(mesh->ranks_salt, (uint64_t)r) % (uint64_t)(r + 1));
        ranks[r] = r;
        ranks[r] = ranks[other];
        ranks[other] = r;
    }
    return 1 + (int)(mesh->ranks_salt % (uint64_t)rank_count);
}

static bool boxes_overlap(const struct box *a, const struct box *b) {
    for (int d = 0; d < TSR_MAX_DIMS; d++) {
        int64_t lo = a->lo[d] > b->lo[d] ? a->lo[d] : b->lo[d];
        int64_t hi = a->hi[d] < b->hi[d] ? a->hi[d] : b->hi[d];
        if (lo >= hi) return false;
    }
    return true;
}

struct pieces {
    int64_t point_count;
    struct box of[MAX_USES][MAX_POINTS];
};

static void compare_uses(struct overlaps *overlaps, const struct launch *launch,
                         const struct pieces *pieces, int u, int v) {
    const struct use *a = &launch->uses[u];
    const struct use *b = &launch->uses[v];
    if (a->privilege == TSR_PRIVILEGE_READ && b->privilege == TSR_PRIVILEGE_READ) return;
    bool reduces = a->privilege == TSR_PRIVILEGE_REDUCE || b->privilege == TSR_PRIVILEGE_REDUCE;
    bool commute = reduces && a->privilege == b->privilege && a->op == b->op;

    for (int64_t p = 0; p < pieces->point_count; p++) {
        int met = 0;
        for (int64_t q = 0; q < pieces->point_count; q++) {
            if (!boxes_overlap(&pieces->of[u][p], &pieces->of[v][q])) continue;
            met++;
            overlaps->conflict_between |= p != q && !commute;
            overlaps->conflict_within |= p == q && reduces && !commute;
            overlaps->aliased |= p == q && u != v;
        }
        if (u == v && met > overlaps->depth[u]) overlaps->depth[u] = met;
    }
}

struct overlaps launch_overlaps(const struct program *program, const struct launch *launch) {
    tsr_coords grid = launch_grid(program, launch);
    struct pieces pieces;
    pieces.point_count = grid_volume(&grid);
    for (int64_t p = 0; p < pieces.point_count; p++) {
        tsr_coords point = grid_point(&grid, p);
        for (int u = 0; u < launch->use_count; u++)
            pieces.of[u][p] = launch_piece(program, launch, u, &point);
    }

    struct overlaps overlaps = {0};
    for (int u = 0; u < launch->use_count; u++)
        for (int v = u; v < launch->use_count; v++)
            if (program->regions[launch->uses[u].region].root ==
                program->regions[launch->uses[v].region].root)
                compare_uses(&overlaps, launch, &pieces, u, v);
    return overlaps;
}
