/* Finds the elements of each piece of a partition, by brute force. Unless the pieces are plain
 * boxes, they are first computed as `members`: for each element of the root, a bit set of the
 * pieces that contain it. */
#include "program.h"

#include <assert.h>
#include <stdlib.h>

/* Gives `at` the coordinates of each row's first element. Do not break out of it. */
#define EACH_ROW(at, box, last)                                                                    \
    for (int64_t at[TSR_MAX_DIMS], row_ = 0; find_row(box, last, row_, at); row_++)

static bool find_row(const struct box *box, int last, int64_t row, int64_t at[TSR_MAX_DIMS]) {
    if (!box_volume(box)) return false;
    for (int d = TSR_MAX_DIMS - 1; d >= 0; d--) {
        int64_t extent = d == last ? 1 : box->hi[d] - box->lo[d];
        at[d] = box->lo[d] + row % extent;
        row /= extent;
    }
    return row == 0;
}

static int64_t index_of(const struct region *root, const int64_t at[TSR_MAX_DIMS]) {
    const int64_t *extent = root->piece.box.hi;
    return ((at[0] * extent[1] + at[1]) * extent[2] + at[2]) * extent[3] + at[3];
}

struct piece box_piece(struct program *program, int root, const struct box *box) {
    int last = program->regions[root].dims - 1;
    int64_t width = box->hi[last] - box->lo[last];
    struct piece piece = {*box, *box, .count = box_volume(box)};
    size_t rows = piece.count ? (size_t)(piece.count / width) : 0;
    piece.runs = program_alloc(program, rows * sizeof *piece.runs);
    EACH_ROW(at, box, last) {
        int64_t first = index_of(&program->regions[root], at);
        piece.runs[piece.run_count++] = (tsr_range){first, first + width};
    }
    return piece;
}

bool piece_is_sparse(const struct piece *piece) {
    return piece->periodic || piece->count < box_volume(&piece->box);
}

/* ---- Pieces made one element at a time ---- */

/* The caller has allocated enough runs for the piece. */
static void piece_append(struct piece *piece, const struct region *root, int64_t index) {
    int64_t rest = index;
    for (int d = TSR_MAX_DIMS - 1; d >= 0; d--) {
        int64_t at = rest % root->piece.box.hi[d];
        rest /= root->piece.box.hi[d];
        if (!piece->count || at < piece->box.lo[d]) piece->box.lo[d] = at;
        if (!piece->count || at >= piece->box.hi[d]) piece->box.hi[d] = at + 1;
    }
    if (!piece->count++ || piece->runs[piece->run_count - 1].hi != index)
        piece->runs[piece->run_count++].lo = index;
    piece->runs[piece->run_count - 1].hi = index + 1;
}

static struct piece periodic_piece(struct program *program, int region, const struct box *view) {
    const struct box *torus = &program->regions[region].piece.box;
    const struct region *root = root_of(program, region);
    struct piece piece = {.view = *view, .periodic = true};
    piece.runs = program_alloc(program, (size_t)box_volume(view) * sizeof *piece.runs);
    EACH_ROW(at, view, NONE) {
        for (int d = 0; d < TSR_MAX_DIMS; d++) {
            int64_t length = torus->hi[d] - torus->lo[d];
            at[d] = torus->lo[d] + ((at[d] - torus->lo[d]) % length + length) % length;
        }
        piece_append(&piece, root, index_of(root, at));
    }
    return piece;
}

/* Turns members into pieces, leaving out the elements that are not in the partition's region. */
static void gather_pieces(struct program *program, const struct partition *partition,
                          const uint64_t *members, struct piece *pieces) {
    const struct region *root = root_of(program, partition->region);
    uint64_t *inside = use_members(program, &(struct use){partition->region, NONE, .op = 0});
    size_t counts[MAX_POINTS] = {0};
    for (int64_t i = 0; i < root->piece.count; i++)
        for (uint64_t set = inside[i] ? members[i] : 0; set; set &= set - 1)
            counts[__builtin_ctzll(set)]++;

    int64_t count = grid_volume(&partition->grid);
    for (int64_t p = 0; p < count; p++)
        pieces[p].runs = program_alloc(program, counts[p] * sizeof(tsr_range));
    for (int64_t i = 0; i < root->piece.count; i++)
        for (uint64_t set = inside[i] ? members[i] : 0; set; set &= set - 1)
            piece_append(&pieces[__builtin_ctzll(set)], root, i);
    for (int64_t p = 0; p < count; p++)
        pieces[p].view = pieces[p].box;
    free(inside);
}

/* ---- Members ---- */

static uint64_t *no_members(const struct region *root) {
    uint64_t *members = calloc((size_t)root->piece.count + 1, sizeof *members);
    assert(members);
    return members;
}

uint64_t *use_members(const struct program *program, const struct use *use) {
    uint64_t *members = no_members(root_of(program, use->region));
    for (int64_t p = 0; p < use_piece_count(program, use); p++)
        EACH_INDEX(i, use_piece(program, use, p))
            members[i] |= UINT64_C(1) << p;
    return members;
}

bool use_overlaps_itself(const struct program *program, const struct use *use) {
    uint64_t *members = use_members(program, use);
    bool overlaps = false;
    for (int64_t i = 0; i < root_of(program, use->region)->piece.count; i++)
        overlaps |= (members[i] & (members[i] - 1)) != 0;
    free(members);
    return overlaps;
}

static uint64_t *partition_members(const struct program *program, int handle) {
    return use_members(program, &(struct use){program->partitions[handle].region, handle, .op = 0});
}

/* Assigns boxes to pieces round-robin. Unless the partition is cyclic, each piece gets one box. */
static uint64_t *box_members(const struct program *program, const struct partition *partition) {
    const struct region *root = root_of(program, partition->region);
    uint64_t *members = no_members(root);
    tsr_coords boxes = partition->boxes ? partition->grid : cut_grid(program, partition);
    for (int64_t b = 0; b < grid_volume(&boxes); b++) {
        tsr_coords point = grid_point(&boxes, b);
        int64_t p = 0;
        for (int a = 0; a < point.count; a++)
            p = p * partition->grid.at[a] + point.at[a] % partition->grid.at[a];
        struct box box = cut_box(program, partition, b, true);
        EACH_ROW(at, &box, NONE)
            members[index_of(root, at)] |= UINT64_C(1) << p;
    }
    return members;
}

/* Adds the members that the source's colours or indices imply. Values outside [0, limit) are
 * ignored. */
static void follow(const struct program *program, const struct partition *partition,
                   const uint64_t *targets, int64_t limit, uint64_t *members) {
    const struct use *source = &partition->source;
    const int64_t *values = history_before(program, program->call_count, source, 0);
    uint64_t *sources = use_members(program, source);
    for (int64_t i = 0; i < root_of(program, source->region)->piece.count; i++) {
        tsr_range range = value_range(use_type(program, source, 0).dtype, values[i]);
        for (int64_t to = range.lo < 0 ? 0 : range.lo; sources[i] && to < range.hi && to < limit;
             to++) {
            if (partition->kind == BY_COLOUR) members[i] = UINT64_C(1) << to;
            if (partition->kind == BY_IMAGE) members[to] |= sources[i];
            if (targets) members[i] |= targets[to];
        }
    }
    free(sources);
}

static uint64_t *data_members(struct program *program, const struct partition *partition) {
    const struct region *root = root_of(program, partition->region);
    uint64_t *members = no_members(root);
    uint64_t *targets = NULL;
    int64_t limit = partition->kind == BY_COLOUR ? partition->grid.at[0] : root->piece.count;
    if (partition->kind == BY_PREIMAGE) {
        targets = partition_members(program, partition->base);
        limit = root_of(program, program->partitions[partition->base].region)->piece.count;
    }
    history_update(program);
    follow(program, partition, targets, limit, members);
    free(targets);
    return members;
}

static uint64_t *find_members(struct program *program, const struct partition *partition) {
    enum partition_kind kind = partition->kind;
    if (kind <= BY_BOXES) return box_members(program, partition);
    if (kind >= BY_COLOUR && kind <= BY_PREIMAGE) return data_members(program, partition);
    uint64_t *members = partition_members(program, partition->base);
    if (kind == BY_LIKE) return members;

    uint64_t *others = partition_members(program, partition->other);
    for (int64_t i = 0; i < root_of(program, partition->region)->piece.count; i++) {
        if (kind == BY_UNION) members[i] |= others[i];
        if (kind == BY_INTERSECTION) members[i] &= others[i];
        if (kind == BY_DIFFERENCE) members[i] &= ~others[i];
    }
    free(others);
    return members;
}

void partition_find_pieces(struct program *program, struct partition *partition) {
    const struct region *region = &program->regions[partition->region];
    int64_t count = grid_volume(&partition->grid);
    struct piece *pieces = program_alloc(program, (size_t)(count + 1) * sizeof *pieces);
    partition->pieces = pieces;
    if (!count)
        pieces->periodic = partition->periodic; /* a spare piece says so for an empty list */

    bool is_stated = partition->kind <= BY_BOXES || partition->boxes;
    if (partition->kind == BY_LIKE && !is_stated &&
        program->partitions[partition->base].pieces->periodic) {
        partition->pieces = program->partitions[partition->base].pieces;
    } else if (!is_stated || partition->cyclic || piece_is_sparse(&region->piece)) {
        uint64_t *members = find_members(program, partition);
        gather_pieces(program, partition, members, pieces);
        free(members);
    } else {
        for (int64_t p = 0; p < count; p++) {
            struct box box = cut_box(program, partition, p, true);
            pieces[p] = partition->periodic ? periodic_piece(program, partition->region, &box)
                                            : box_piece(program, region->root, &box);
        }
    }
    for (int64_t p = 0; p < count; p++)
        partition->sparse |= piece_is_sparse(&partition->pieces[p]);
}
