/* Each node splits its boxes in half, along the dimension in which they lie furthest apart. */
#include "regions/box_tree.h"

struct sorting {
    const struct box *boxes;
    int dim;
};

/* A total order, so that every rank builds the same tree. */
static int compare_centres(const void *first, const void *second, void *context) {
    const struct sorting *by = context;
    int a = *(const int *)first;
    int b = *(const int *)second;
    int64_t x = by->boxes[a].lo[by->dim] + by->boxes[a].hi[by->dim];
    int64_t y = by->boxes[b].lo[by->dim] + by->boxes[b].hi[by->dim];
    return x != y ? (x > y) - (x < y) : (a > b) - (a < b);
}

static void sort_members(const struct box_tree *box_tree, int *members, int count, int dim) {
    struct sorting by = {box_tree->boxes, dim};
    int sorted = 1;
    while (sorted < count && compare_centres(&members[sorted - 1], &members[sorted], &by) < 0)
        sorted++;
    if (sorted < count) qsort_r(members, (size_t)count, sizeof *members, compare_centres, &by);
}

static void build(struct box_tree *box_tree, int *members, int count) {
    struct tree_node *tree_node = &box_tree->nodes[box_tree->node_count++];
    struct box hull = box_tree->boxes[members[0]];
    int64_t last_start[TSR_MAX_DIMS] = {INT64_MIN, INT64_MIN, INT64_MIN, INT64_MIN};
    for (int m = 0; m < count; m++) {
        hull = box_hull(&hull, &box_tree->boxes[members[m]]);
        EACH_DIM(d)
            last_start[d] = max64(last_start[d], box_tree->boxes[members[m]].lo[d]);
    }
    tree_node->hull = hull;
    tree_node->box = count == 1 ? members[0] : -1;
    if (count > 1) {
        int dim = 0;
        EACH_DIM(d)
            if (last_start[d] - hull.lo[d] > last_start[dim] - hull.lo[dim]) dim = d;
        sort_members(box_tree, members, count, dim);
        build(box_tree, members, count / 2);
        build(box_tree, members + count / 2, count - count / 2);
    }
    tree_node->skip = box_tree->node_count;
}

struct box_tree *box_tree_create(struct box *boxes, int count) {
    struct box_tree *box_tree = NEW(struct box_tree);
    *box_tree = (struct box_tree){.references = 1, .boxes = boxes};
    int_list members = {0};
    for (int b = 0; b < count; b++)
        if (!box_empty(&boxes[b])) VEC_PUSH(&members, b);
    box_tree->nodes = NEW_ARRAY(struct tree_node, 2 * members.count);
    if (members.count) build(box_tree, members.at, (int)members.count);
    VEC_FREE(&members);
    return box_tree;
}

void box_tree_release(struct box_tree *box_tree) {
    if (!box_tree || --box_tree->references) return;
    free(box_tree->boxes);
    free(box_tree->nodes);
    free(box_tree);
}

int box_tree_next(const struct box_tree *box_tree, const struct box *query, int64_t *cursor) {
    while (*cursor < box_tree->node_count) {
        const struct tree_node *tree_node = &box_tree->nodes[*cursor];
        bool overlaps = box_overlaps(&tree_node->hull, query);
        *cursor = overlaps ? *cursor + 1 : tree_node->skip;
        if (overlaps && tree_node->box >= 0) return tree_node->box;
    }
    return -1;
}
