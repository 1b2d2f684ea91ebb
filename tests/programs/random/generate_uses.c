/* Random accesses: their fields, privileges, projections and layouts. */
#include "generator.h"

enum { STRIDED = TSR_ROW_MAJOR | TSR_COLUMN_MAJOR, MAX_DEFAULT_TILE = 128 };

struct use region_use(struct generator *g, int region) {
    struct fields fields = draw_fields(g, region, &g->program->regions[region].fields);
    return (struct use){region, NONE, .fields = fields};
}

struct use partition_use(struct generator *g, int handle) {
    const struct partition *partition = &g->program->partitions[handle];
    struct fields fields = draw_fields(g, partition->region, &partition->fields);
    return (struct use){partition->region, handle, .fields = fields};
}

void keep_one_field(struct generator *g, struct use *use) {
    use->fields = (struct fields){1, {use->fields.at[between(g, 0, use->fields.count - 1)]}};
}

/* ---- Privileges ---- */

bool op_serves(int op, struct type first, struct type type) {
    return has_op(type.dtype, op) && (op <= TSR_MAX || type.size == first.size);
}

/* A reduction's operator is chosen for the first field. Fields that the operator does not support
 * are dropped from the use. */
void draw_privilege(struct generator *g, struct use *use) {
    use->privilege = (tsr_privilege)between(g, TSR_PRIVILEGE_READ, TSR_PRIVILEGE_REDUCE);
    use->op = 0;
    if (use->privilege != TSR_PRIVILEGE_REDUCE) return;

    struct type first = use_type(g->program, use, 0);
    if (first.dtype == TSR_BOOL)
        use->op = between(g, TSR_MIN, TSR_MAX);
    else if (is_complex(first.dtype))
        use->op = TSR_SUM;
    else if (!has_op(first.dtype, TSR_SUM) || (!is_real(first.dtype) && feature_chance(g, 25)))
        use->op = between(g, OP_XOR, OP_XNOR);
    else
        use->op = chance(g, 30) ? TSR_SUM : between(g, TSR_SUM, TSR_MAX);
    int kept = 0;
    for (int f = 0; f < use->fields.count; f++)
        if (op_serves(use->op, first, use_type(g->program, use, f)))
            use->fields.at[kept++] = use->fields.at[f];
    use->fields.count = kept;
}

/* ---- Projections ---- */

void draw_projection(struct generator *g, struct use *use, const tsr_coords *grid) {
    const tsr_coords *pieces = &g->program->partitions[use->partition].grid;
    struct projection *projection = &use->projection;
    projection->kind = chance(g, 55) ? LINEAR : chance(g, 50) ? MIRRORED : SCRAMBLED;
    projection->wrap = chance(g, 40);
    if (projection->kind != LINEAR) return;

    if (pieces->count > grid->count || chance(g, 50)) projection->axes.count = pieces->count;
    if (chance(g, 75)) projection->shift.count = pieces->count;
    for (int a = 0; a < projection->axes.count; a++)
        projection->axes.at[a] = between(g, TSR_FIXED, grid->count - 1);
    for (int a = 0; a < projection->shift.count; a++) {
        bool fixed = projection->axes.at[a] == TSR_FIXED;
        projection->shift.at[a] = fixed ? between(g, 0, pieces->at[a] - 1) : between(g, -1, 1);
    }
}

/* ---- Layouts ---- */

/* The size that the fields share, or 0; or NONE if some cannot be swizzled. */
static int swizzled_size(const struct generator *g, const struct use *use) {
    int shared = use_type(g->program, use, 0).size;
    for (int f = 0; f < use->fields.count; f++) {
        struct type type = use_type(g->program, use, f);
        if (type.dtype == TSR_OPAQUE) return NONE;
        if (type.size != shared) shared = 0;
    }
    return shared;
}

/* Chooses a tile that suits every order that the layout allows, or leaves the tile out. */
static void draw_tile(struct generator *g, tsr_layout *layout, int dims, int size) {
    bool swizzled = layout->orders & TSR_SWIZZLED;
    if (swizzled && (!size || layout->orders & TSR_MORTON)) return;
    int side = 1 << between(g, 0, 2);
    layout->tile.count = dims;
    for (int d = 0; d < dims; d++)
        layout->tile.at[d] = layout->orders & TSR_MORTON ? side : between(g, 1, dims > 2 ? 3 : 9);
    if (swizzled) layout->tile.at[dims - 1] = (layout->swizzle ? layout->swizzle : 128) / size;
}

static void draw_layout(struct generator *g, struct use *use) {
    tsr_layout *layout = &use->layout;
    int dims = use->packed ? 1 : g->program->regions[use->region].dims;
    int size = swizzled_size(g, use);
    layout->interleaved = use->fields.count > 1 && chance(g, 50);
    int most = layout->interleaved ? 1 : size == NONE ? 3 : 4;
    for (int n = chance(g, 70) ? 1 : 3; n > 0; n--)
        layout->orders |= 1U << between(g, 0, most);
    /* Few uses can be swizzled, and few are sparse, so the two would seldom meet by chance. */
    if (most == 4 && use_is_sparse(g->program, use) && chance(g, 35)) layout->orders = TSR_SWIZZLED;

    if (layout->orders & TSR_SWIZZLED && chance(g, 70)) layout->swizzle = 32 << between(g, 0, 2);
    if (layout->orders & ~STRIDED && chance(g, dims > 2 ? 90 : 50))
        draw_tile(g, layout, dims, size);
    if (chance(g, 30)) layout->alignment = 1 << between(g, 0, dims == 1 ? 12 : dims == 2 ? 8 : 5);
    if (chance(g, 25)) layout->padding = between(g, 1, 5);
}

void draw_storage(struct generator *g, struct use *use) {
    use->packed = feature_chance(g, use_is_sparse(g->program, use) ? 50 : 10);
    if (feature_chance(g, use_is_sparse(g->program, use) ? 40 : 25)) draw_layout(g, use);
}

/* ---- Sizes ---- */

/* The most elements that a layout adds along a dimension. */
static int64_t slack(const tsr_layout *layout, int d, int64_t extent) {
    int64_t tile = layout->tile.count ? layout->tile.at[d] : extent + MAX_DEFAULT_TILE;
    return (layout->orders & ~STRIDED ? tile : 0) + layout->alignment + layout->padding;
}

static int64_t piece_bytes(const struct program *program, const struct use *use,
                           const struct piece *piece) {
    int64_t elements = 1;
    for (int d = 0; d < (use->packed ? 1 : program->regions[use->region].dims); d++) {
        int64_t extent = use->packed ? piece->count : piece->view.hi[d] - piece->view.lo[d];
        elements *= extent + slack(&use->layout, d, extent);
    }
    int64_t sum = 0;
    int64_t product = 1;
    for (int f = 0; f < use->fields.count; f++) {
        int size = use_type(program, use, f).size;
        sum += size;
        if (product % size) product = size % product ? product * size : size;
    }
    return elements * (use->layout.interleaved ? 2 * sum + product : sum);
}

int64_t point_bytes(const struct program *program, const struct launch *launch) {
    int64_t bytes = 0;
    for (const struct use *use = launch->uses; use < launch->uses + launch->use_count; use++) {
        int64_t most = 0;
        for (int64_t p = 0; p < use_piece_count(program, use); p++) {
            int64_t size = piece_bytes(program, use, use_piece(program, use, p));
            if (size > most) most = size;
        }
        bytes += most;
    }
    return bytes;
}
