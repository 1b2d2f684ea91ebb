/* Cuts and merges cells, and covers a box with them. */
#include "regions/cellmap.h"

static struct box_entry *insert_clone(struct cellmap *map, const void *like,
                                      const struct box *box) {
    struct box_entry *cell = memory_clone(like, map->type->size);
    if (map->type->unshare) map->type->unshare(cell);
    cell->box = *box;
    box_index_insert(&map->index, cell);
    return cell;
}

/* Whether two disjoint boxes share a whole face. */
static bool share_face(const struct box *a, const struct box *b) {
    int differing = 0;
    EACH_DIM(d) {
        if (a->lo[d] == b->lo[d] && a->hi[d] == b->hi[d]) continue;
        if (differing++ || (a->hi[d] != b->lo[d] && b->hi[d] != a->lo[d])) return false;
    }
    return true;
}

/* Such a neighbour touches the box's first or last corner, so only those are searched, however
 * large the box is. */
static struct box_entry *find_mergeable(const struct cellmap *map, const void *like,
                                        const struct box *box, entry_list *found) {
    for (int side = 0; side < 2; side++) {
        const int64_t *corner = side ? box->hi : box->lo;
        struct box around;
        EACH_DIM(d) {
            around.lo[d] = corner[d] - 1;
            around.hi[d] = corner[d] + 1;
        }
        found->count = 0;
        box_index_find(&map->index, &around, found);
        VEC_EACH(each, found) {
            struct box_entry *other = *each;
            if (other != like && share_face(box, &other->box) && map->type->same(like, other))
                return other;
        }
    }
    return NULL;
}

void *cellmap_add(struct cellmap *map, const void *like, entry_list *scratch) {
    struct box box = ((const struct box_entry *)like)->box;
    struct box_entry *grown = find_mergeable(map, like, &box, scratch);
    if (!grown) return insert_clone(map, like, &box);
    box = box_hull(&box, &grown->box);
    for (struct box_entry *other; (other = find_mergeable(map, grown, &box, scratch));) {
        box = box_hull(&box, &other->box);
        box_index_remove(&map->index, other);
        map->type->destroy(other);
    }
    box_index_resize(&map->index, grown, &box);
    return grown;
}

void cellmap_cut(struct cellmap *map, void *cell, const struct box *hole) {
    struct box rest[MOST_DIFFERENCE_BOXES];
    int count = box_difference(&((struct box_entry *)cell)->box, hole, rest);
    if (!count) {
        box_index_remove(&map->index, cell);
        map->type->destroy(cell);
        return;
    }
    box_index_resize(&map->index, cell, rest);
    for (int r = 1; r < count; r++)
        insert_clone(map, cell, &rest[r]);
}

/* ---- Covers ---- */

enum { FEW = 32 };

/* Among a few, the largest leaves the fewest parts. Among many, which come in order of position,
 * one from the middle divides the others evenly. */
static const struct box_entry *choose(const struct cover_candidate *candidates, size_t count,
                                      const struct box *box) {
    const struct cover_candidate *best = NULL;
    int64_t best_score = 0;
    for (size_t c = 0; c < count; c++) {
        if (best && candidates[c].preference < best->preference) continue;
        struct box part = box_intersection(box, &candidates[c].entry->box);
        int64_t score = count <= FEW ? box_volume(&part) : min64((int64_t)c, (int64_t)(count - c));
        if (best && candidates[c].preference == best->preference && score <= best_score) continue;
        best = &candidates[c];
        best_score = score;
    }
    return best ? best->entry : NULL;
}

static bool any_crosses(const struct cover_candidate *candidates, size_t count,
                        const struct box *box) {
    for (size_t c = 0; c < count; c++)
        if (box_lies_across(&candidates[c].entry->box, box) &&
            box_lies_across(box, &candidates[c].entry->box))
            return true;
    return false;
}

/* Like box_difference, but it cuts along the dimension first that cuts the fewest candidates. A row
 * would otherwise leave a strip beside it, which has a part of every column there. */
static int cut_between(const struct cover_candidate *candidates, size_t count,
                       const struct box *box, const struct box *hole,
                       struct box best[MOST_DIFFERENCE_BOXES]) {
    size_t fewest = SIZE_MAX;
    int best_count = 0;
    EACH_DIM(d) {
        struct box slab = *box;
        slab.lo[d] = max64(box->lo[d], hole->lo[d]);
        slab.hi[d] = min64(box->hi[d], hole->hi[d]);
        if (d && box_contains(&slab, box)) continue;
        struct box rest[2 * MOST_DIFFERENCE_BOXES];
        int rest_count = box_difference(box, &slab, rest);
        rest_count += box_difference(&slab, hole, rest + rest_count);
        size_t parts = 0;
        for (int r = 0; r < rest_count; r++)
            for (size_t c = 0; c < count; c++)
                parts += box_overlaps(&candidates[c].entry->box, &rest[r]);
        if (parts >= fewest) continue;
        fewest = parts;
        best_count = rest_count;
        memcpy(best, rest, (size_t)rest_count * sizeof *rest);
    }
    return best_count;
}

/* The list of candidates is a stack, and the box's are those from `first` on. */
static void divide(struct cover *cover, const struct box *box, size_t first) {
    size_t end = cover->candidates.count;
    const struct box_entry *chosen =
        first < end ? choose(cover->candidates.at + first, end - first, box) : NULL;
    if (!chosen) {
        VEC_PUSH(&cover->parts, (struct cover_part){*box, NULL});
        return;
    }
    VEC_PUSH(&cover->parts, (struct cover_part){box_intersection(box, &chosen->box), chosen});
    struct box rest[MOST_DIFFERENCE_BOXES];
    const struct cover_candidate *candidates = cover->candidates.at + first;
    int count = end - first > FEW && any_crosses(candidates, end - first, &chosen->box)
                    ? cut_between(candidates, end - first, box, &chosen->box, rest)
                    : box_difference(box, &chosen->box, rest);
    for (int r = 0; r < count; r++) {
        for (size_t c = first; c < end; c++)
            if (box_overlaps(&cover->candidates.at[c].entry->box, &rest[r]))
                VEC_PUSH(&cover->candidates, cover->candidates.at[c]);
        divide(cover, &rest[r], end);
        cover->candidates.count = end;
    }
}

void cover_divide(struct cover *cover, const struct box *box) {
    cover->parts.count = 0;
    divide(cover, box, 0);
    cover->candidates.count = 0;
}

void cover_free(struct cover *cover) {
    VEC_FREE(&cover->candidates);
    VEC_FREE(&cover->parts);
}
