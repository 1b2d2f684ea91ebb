/* The model of nested launches. Children run one after another, and so do their points. */
#include "model.h"

#include <assert.h>
#include <stdlib.h>

struct box part_box(const struct part *part, const struct box *view, int dims) {
    struct box box = *view;
    for (int d = 0; d < dims; d++) {
        int64_t length = view->hi[d] - view->lo[d];
        box.lo[d] = view->lo[d] + length * part->from[d] / 8;
        box.hi[d] = view->lo[d] + (length * part->to[d] + 7) / 8;
    }
    return box;
}

tsr_coords part_tile(const struct child *child, const struct part *part, const struct box *box) {
    tsr_coords tile = {.count = part->by_tiles ? part->split.count : 0};
    for (int d = 0; d < tile.count; d++)
        if (part->split.at[d] != TSR_FIXED)
            tile.at[d] = (box->hi[d] - box->lo[d]) / child->grid.at[part->split.at[d]] + 1;
    return tile;
}

static struct box block_of(const struct child *child, const struct part *part,
                           const struct held_access *parent, int64_t number) {
    const struct box *view = &parent->piece.view;
    struct box block = part_box(part, view, parent->dims);
    tsr_coords tile = part_tile(child, part, &block);
    tsr_coords point = grid_point(&child->grid, number);
    for (int d = 0; d < part->split.count; d++) {
        int64_t axis = part->split.at[d];
        if (axis == TSR_FIXED) continue;
        if (tile.count)
            take_tile(&block, d, point.at[axis], tile.at[d]);
        else
            take_block(&block, d, point.at[axis], child->grid.at[axis], 1);
    }
    if (!box_volume(&block)) return block;
    for (int d = 0; d < part->halo.count; d++) {
        block.lo[d] -= part->halo.at[d];
        block.hi[d] += part->halo.at[d];
        if (block.lo[d] < view->lo[d]) block.lo[d] = view->lo[d];
        if (block.hi[d] > view->hi[d]) block.hi[d] = view->hi[d];
    }
    return block;
}

/* Whether a view's element number `n`, in row-major order, lies in a box. */
static bool is_within(const struct box *view, int dims, int64_t n, const struct box *box) {
    for (int d = dims - 1; d >= 0; d--) {
        int64_t at = view->lo[d] + n % (view->hi[d] - view->lo[d]);
        if (at < box->lo[d] || at >= box->hi[d]) return false;
        n /= view->hi[d] - view->lo[d];
    }
    return true;
}

/* The elements that a point gets of its parent's. The caller frees the runs. */
static struct piece piece_of(const struct child *child, const struct part *part,
                             const struct held_access *parent, int64_t number) {
    const struct piece *whole = &parent->piece;
    bool is_cut = whole->count && !part->is_whole;
    struct piece piece = {.view = is_cut ? block_of(child, part, parent, number) : whole->view};
    piece.runs = malloc((size_t)(whole->count + 1) * sizeof *piece.runs);
    assert(piece.runs);
    int64_t n = 0;
    EACH_INDEX(i, whole)
        if (!is_cut || is_within(&whole->view, parent->dims, n++, &piece.view))
            piece.runs[piece.count++] = (tsr_range){i, i + 1};
    piece.run_count = piece.count;
    return piece;
}

static void model_child_point(const struct program *program, const struct launch *launch,
                              const struct child *child, const struct held_access *parent,
                              int64_t number, uint64_t salt) {
    struct held_access accesses[MAX_PARTS];
    struct operand operands[MAX_OPERANDS];
    int count = 0;
    for (int a = 0; a < child->part_count; a++) {
        const struct part *part = &child->parts[a];
        accesses[a] = parent[part->access];
        accesses[a].piece = piece_of(child, part, &parent[part->access], number);
        for (int f = 0; f < accesses[a].field_count; f++) {
            struct operand *operand = &operands[count++];
            *operand = accesses[a].operands[f];
            operand->piece = &accesses[a].piece;
            operand->privilege = part->privilege;
            operand->op = part->op;
            operand->by_runs = part_walks_runs(program, launch_use(launch, part->use));
            if (part->privilege == TSR_PRIVILEGE_READ) operand->out = NULL;
        }
    }
    if (!child->works_last) model_point(operands, count, salt);
    model_children(program, launch, child->children, accesses, salt);
    if (child->works_last) model_point(operands, count, salt);
    for (int a = 0; a < child->part_count; a++)
        free(accesses[a].piece.runs);
}

void model_children(const struct program *program, const struct launch *launch,
                    struct children children, const struct held_access *parent, uint64_t salt) {
    for (int n = 0; n < children.count; n++)
        for (int64_t p = 0; p < grid_volume(&children.at[n].grid); p++)
            model_child_point(program, launch, &children.at[n], parent, p,
                              mix(mix(salt, (uint64_t)n), (uint64_t)p));
}
