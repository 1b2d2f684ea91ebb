/* The model's geometry: blocks and tiles, and which piece each point of a launch gets.
 * It follows the words of the public headers, and shares no code with the runtime. */
#include "program.h"

#include <string.h>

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

static int64_t grid_number(const tsr_coords *grid, const tsr_coords *point) {
    int64_t number = 0;
    for (int a = 0; a < grid->count; a++) {
        if (point->at[a] < 0 || point->at[a] >= grid->at[a]) return NONE;
        number = number * grid->at[a] + point->at[a];
    }
    return number;
}

bool same_coords(const tsr_coords *a, const tsr_coords *b) {
    return a->count == b->count && !memcmp(a->at, b->at, (size_t)a->count * sizeof *a->at);
}

bool same_fields(const struct fields *a, const struct fields *b) {
    return a->count == b->count && !memcmp(a->at, b->at, (size_t)a->count * sizeof *a->at);
}

tsr_coords box_corner(const int64_t at[TSR_MAX_DIMS], int dims) {
    tsr_coords coords = {.count = dims};
    memcpy(coords.at, at, (size_t)dims * sizeof *at);
    return coords;
}

/* ---- Blocks and tiles ---- */

void take_block(struct box *box, int d, int64_t which, int64_t count, int64_t granule) {
    int64_t end = box->hi[d];
    int64_t length = (end - box->lo[d] + granule - 1) / granule;
    int64_t shortest = length / count;
    int64_t longer = length % count;
    box->lo[d] += (which * shortest + (which < longer ? which : longer)) * granule;
    box->hi[d] = box->lo[d] + (shortest + (which < longer)) * granule;
    if (box->lo[d] > end) box->lo[d] = end;
    if (box->hi[d] > end) box->hi[d] = end;
}

void take_tile(struct box *box, int d, int64_t which, int64_t size) {
    box->lo[d] += which * size;
    if (box->hi[d] > box->lo[d] + size) box->hi[d] = box->lo[d] + size;
}

static void widen(struct box *box, const struct partition *partition, const struct box *whole) {
    for (int d = 0; d < partition->halo.count; d++) {
        box->lo[d] -= partition->halo.at[d];
        box->hi[d] += partition->halo.at[d];
        if (partition->periodic) continue;
        if (box->lo[d] < whole->lo[d]) box->lo[d] = whole->lo[d];
        if (box->hi[d] > whole->hi[d]) box->hi[d] = whole->hi[d];
    }
}

tsr_coords cut_grid(const struct program *program, const struct partition *partition) {
    const struct box *box = &program->regions[partition->region].piece.box;
    tsr_coords grid = partition->kind == BY_SHARD ? partition->grid : partition->cut;
    for (int d = 0; partition->kind == BY_TILE && d < grid.count; d++)
        grid.at[d] = (box->hi[d] - box->lo[d] + grid.at[d] - 1) / grid.at[d];
    return grid;
}

struct box cut_box(const struct program *program, const struct partition *partition, int64_t number,
                   bool with_halo) {
    const struct region *region = &program->regions[partition->region];
    struct box box = partition->boxes ? partition->boxes[number] : region->piece.box;
    tsr_coords grid = cut_grid(program, partition);
    tsr_coords point = grid_point(&grid, number);
    for (int d = 0; !partition->boxes && d < region->dims; d++) {
        const struct split *split = &partition->splits[d];
        int64_t granule = partition->granule.count ? partition->granule.at[d] : 1;
        if (partition->kind == BY_BLOCKS) take_block(&box, d, point.at[d], grid.at[d], granule);
        if (partition->kind == BY_TILE) take_tile(&box, d, point.at[d], partition->cut.at[d]);
        for (int s = 0; s < split->count; s++)
            take_block(&box, d, point.at[split->axes[s]], grid.at[split->axes[s]], granule);
    }
    if (with_halo && box_volume(&box)) widen(&box, partition, &region->piece.box);
    return box;
}

static int64_t clamp(int64_t x, int64_t least, int64_t most) {
    return x < least ? least : x > most ? most : x;
}

void derive_boxes(struct program *program, struct partition *partition) {
    const struct region *region = &program->regions[partition->region];
    const struct box *whole = &region->piece.box;
    int64_t count = grid_volume(&partition->grid);
    struct box *boxes = program_alloc(program, (size_t)count * sizeof *boxes);
    for (int64_t p = 0; p < count; p++) {
        struct box box = cut_box(program, &program->partitions[partition->base], p, false);
        for (int d = 0; d < region->dims; d++) {
            int64_t by = partition->scale.count ? partition->scale.at[d] : 1;
            int64_t lo = partition->coarsens ? box.lo[d] / by : box.lo[d] * by;
            int64_t hi = partition->coarsens ? (box.hi[d] + by - 1) / by : box.hi[d] * by;
            box.hi[d] = clamp(box.hi[d] > box.lo[d] ? hi : lo, whole->lo[d], whole->hi[d]);
            box.lo[d] = clamp(lo, whole->lo[d], whole->hi[d]);
        }
        boxes[p] = box;
    }
    partition->boxes = boxes;
}

/* ---- Uses ---- */

int64_t use_piece_count(const struct program *program, const struct use *use) {
    return use->partition == NONE ? 1 : grid_volume(&program->partitions[use->partition].grid);
}

const struct piece *use_piece(const struct program *program, const struct use *use,
                              int64_t number) {
    static tsr_range no_run;
    static const struct piece nothing = {.runs = &no_run};
    if (use->partition == NONE) return &program->regions[use->region].piece;
    return number == NONE ? &nothing : &program->partitions[use->partition].pieces[number];
}

bool has_stated_blocks(const struct program *program, const struct use *use) {
    if (use->partition == NONE) return false;
    const struct partition *partition = &program->partitions[use->partition];
    return partition->kind <= BY_BOXES && !partition->cyclic &&
           !piece_is_sparse(&program->regions[use->region].piece);
}

bool use_is_sparse(const struct program *program, const struct use *use) {
    return use->partition == NONE ? piece_is_sparse(use_piece(program, use, 0))
                                  : program->partitions[use->partition].sparse;
}

bool use_walks_runs(const struct program *program, const struct use *use) {
    return use->packed || (use_is_sparse(program, use) && !use_piece(program, use, 0)->periodic);
}

struct function_args function_args(const struct program *program, const struct use *use) {
    const tsr_coords *grid = &program->partitions[use->partition].grid;
    struct function_args args = {use->projection.kind == SCRAMBLED, grid->count, {0}};
    memcpy(args.grid, grid->at, (size_t)grid->count * sizeof *grid->at);
    return args;
}

tsr_coords projection_function(tsr_coords point, const void *data) {
    const struct function_args *args = data;
    uint64_t noise = 1;
    for (int a = 0; a < point.count; a++)
        noise = mix(noise, (uint64_t)point.at[a]);

    tsr_coords piece = {.count = (int)args->count};
    for (int a = 0; a < piece.count; a++) {
        int64_t scrambled = (int64_t)(mix(noise, (uint64_t)a) % (uint64_t)(args->grid[a] + 1));
        int64_t mirrored = args->grid[a] - 1 - (a < point.count ? point.at[a] : 0);
        piece.at[a] = args->scrambles ? scrambled : mirrored;
    }
    return piece;
}

static tsr_coords project(const struct program *program, const struct use *use,
                          const tsr_coords *point) {
    const struct projection *projection = &use->projection;
    const tsr_coords *grid = &program->partitions[use->partition].grid;
    struct function_args args = function_args(program, use);
    tsr_coords piece = projection_function(*point, &args);
    for (int a = 0; a < grid->count; a++) {
        int64_t axis = projection->axes.count ? projection->axes.at[a] : a;
        if (projection->kind == LINEAR)
            piece.at[a] = projection->shift.at[a] + (axis == TSR_FIXED ? 0 : point->at[axis]);
        if (projection->wrap) piece.at[a] = (piece.at[a] % grid->at[a] + grid->at[a]) % grid->at[a];
    }
    return piece;
}

/* ---- Launches ---- */

unsigned launch_axes(const struct program *program, const struct launch *launch) {
    if (launch->axes) return launch->axes;
    if (launch->replicated && launch->mesh != NONE)
        return (1U << program->meshes[launch->mesh].shape.count) - 1;
    unsigned axes = 0;
    for (int u = 0; u < launch->use_count; u++) {
        if (launch->uses[u].partition == NONE || launch->uses[u].projection.kind) continue;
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
    if (launch->grid.count) return launch->grid;
    const struct use *leader = NULL;
    for (const struct use *use = launch->uses; use < launch->uses + launch->use_count; use++)
        if (use->partition != NONE &&
            (!leader || (leader->projection.kind && !use->projection.kind)))
            leader = use;
    return leader ? program->partitions[leader->partition].grid : launch->grid;
}

int64_t launch_piece_number(const struct program *program, const struct launch *launch, int u,
                            const tsr_coords *point) {
    const struct use *use = &launch->uses[u];
    if (use->partition == NONE) return 0;
    const struct partition *partition = &program->partitions[use->partition];
    tsr_coords piece = *point;
    if (use->projection.kind) {
        piece = project(program, use, point);
    } else if (partition->mesh != NONE) {
        unsigned axes = launch_axes(program, launch);
        for (int a = 0, next = 0; a < partition->grid.count; a++)
            piece.at[a] = axes >> a & 1 ? point->at[next++] : 0;
    }
    return grid_number(&partition->grid, &piece);
}

const struct piece *launch_piece(const struct program *program, const struct launch *launch, int u,
                                 const tsr_coords *point) {
    return use_piece(program, &launch->uses[u], launch_piece_number(program, launch, u, point));
}

/* The box by which a piece is known, without its halo. It is empty if the pieces are sparse. */
static struct box identifying_box(const struct program *program, const struct partition *partition,
                                  int64_t number) {
    while (partition->kind == BY_LIKE && !partition->boxes)
        partition = &program->partitions[partition->base];
    bool is_stated = partition->kind <= BY_BOXES || partition->boxes;
    if (is_stated && !partition->cyclic &&
        !piece_is_sparse(&program->regions[partition->region].piece))
        return cut_box(program, partition, number, false);
    return partition->sparse ? (struct box){0} : partition->pieces[number].box;
}

/* The first number of a point's piece. A list may repeat a box, and a shard repeats its pieces
 * along the axes that do not split it. */
static int64_t first_piece_number(const struct program *program, const struct launch *launch, int u,
                                  const tsr_coords *point) {
    int64_t number = launch_piece_number(program, launch, u, point);
    if (launch->uses[u].partition == NONE || number == NONE) return number;
    const struct partition *partition = &program->partitions[launch->uses[u].partition];
    struct box box = identifying_box(program, partition, number);
    for (int64_t earlier = 0; box_volume(&box) && earlier < number; earlier++) {
        struct box other = identifying_box(program, partition, earlier);
        if (!memcmp(&box, &other, sizeof box)) return earlier;
    }
    if (partition->mesh == NONE) return number;
    tsr_coords all = grid_point(&partition->grid, number);
    tsr_coords first = {.count = all.count};
    for (const struct split *split = partition->splits; split < partition->splits + TSR_MAX_DIMS;
         split++)
        for (int s = 0; s < split->count; s++)
            first.at[split->axes[s]] = all.at[split->axes[s]];
    return grid_number(&partition->grid, &first);
}

bool is_later_replica(const struct program *program, const struct launch *launch, int64_t point) {
    if (!launch->replicated) return false;
    tsr_coords grid = launch_grid(program, launch);
    tsr_coords ours = grid_point(&grid, point);
    for (int64_t earlier = 0; earlier < point; earlier++) {
        tsr_coords theirs = grid_point(&grid, earlier);
        int u = 0;
        while (u < launch->use_count && first_piece_number(program, launch, u, &ours) ==
                                            first_piece_number(program, launch, u, &theirs))
            u++;
        if (u == launch->use_count) return true;
    }
    return false;
}

int pick_rank(uint64_t salt, int64_t point, int rank_count) {
    return (int)(mix(salt, (uint64_t)point) % (uint64_t)rank_count);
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
