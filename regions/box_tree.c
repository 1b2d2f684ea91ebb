/* Each node splits its boxes at the middle of the dimension in which their centres lie furthest
 * apart. That needs no sorting, so a tree takes a few passes over its boxes for each level. */
#include "regions/box_tree.h"

/* Twice the centre, which is a whole number. */
static inline int64_t centre(const struct box *box, int dim) {
    return box->lo[dim] + box->hi[dim];
}

static struct box bounds_of_centres(const struct box *boxes, const int *members, int count) {
    struct box bounds;
    EACH_DIM(d) {
        int64_t least = INT64_MAX, most = INT64_MIN;
        for (int m = 0; m < count; m++) {
            least = min64(least, centre(&boxes[members[m]], d));
            most = max64(most, centre(&boxes[members[m]], d));
        }
        bounds.lo[d] = least;
        bounds.hi[d] = most + 1;
    }
    return bounds;
}

/* Halves `lower`, which contains the members' centres, and sets `upper` to the other half. Moves
 * the members of the lower half to the front, and returns their number. */
static int split(const struct box *boxes, int *members, int count, struct box *lower,
                 struct box *upper) {
    int dim = 0;
    EACH_DIM(d)
        if (lower->hi[d] - lower->lo[d] > lower->hi[dim] - lower->lo[dim]) dim = d;
    *upper = *lower;
    int64_t middle = lower->lo[dim] + (lower->hi[dim] - lower->lo[dim]) / 2;
    if (middle == lower->lo[dim]) return count / 2; /* all the centres are equal */
    lower->hi[dim] = upper->lo[dim] = middle;
    int below = 0;
    for (int m = 0; m < count; m++) {
        int member = members[m];
        members[m] = members[below];
        members[below] = member;
        below += centre(&boxes[member], dim) < middle;
    }
    return below;
}

/* The members' centres lie within `centres`, which need not be tight. */
static void build(struct box_tree *tree, int *members, int count, const struct box *centres) {
    struct tree_node *node = &tree->nodes[tree->node_count++];
    if (count == 1) {
        *node = (struct tree_node){tree->boxes[*members], tree->node_count, *members};
        return;
    }
    struct box lower = *centres, upper;
    int below = split(tree->boxes, members, count, &lower, &upper);
    if (!below || below == count) {
        lower = bounds_of_centres(tree->boxes, members, count);
        below = split(tree->boxes, members, count, &lower, &upper);
    }
    build(tree, members, below, &lower);
    build(tree, members + below, count - below, &upper);
    *node = (struct tree_node){box_hull(&node[1].hull, &tree->nodes[node[1].skip].hull),
                               tree->node_count, -1};
}

/* Whether a box under one node overlaps a box under another. */
static bool subtrees_overlap(const struct tree_node *nodes, int a, int b) {
    if (!box_overlaps(&nodes[a].hull, &nodes[b].hull)) return false;
    int larger = nodes[a].skip - a > nodes[b].skip - b ? a : b;
    int other = a + b - larger;
    return nodes[larger].box >= 0 || subtrees_overlap(nodes, larger + 1, other) ||
           subtrees_overlap(nodes, nodes[larger + 1].skip, other);
}

static void measure(struct box_tree *tree) {
    tree->hull = tree->node_count ? tree->nodes->hull : tree->boxes[0];
    tree->disjoint = true;
    for (int n = 0; n < tree->node_count && tree->disjoint; n++)
        if (tree->nodes[n].box < 0)
            tree->disjoint = !subtrees_overlap(tree->nodes, n + 1, tree->nodes[n + 1].skip);

    int64_t covered = 0;
    for (int b = 0; b < tree->count && tree->disjoint; b++)
        covered += box_volume(&tree->boxes[b]);
    tree->complete = tree->disjoint && covered == box_volume(&tree->hull);
}

struct box_tree *box_tree_create(struct box *boxes, int count) {
    struct box_tree *tree = NEW(struct box_tree);
    *tree = (struct box_tree){
        .references = 1,
        .key = digest_bytes(digest_add(DIGEST_EMPTY, 1), boxes, (size_t)count * sizeof *boxes),
        .boxes = boxes,
        .count = count};
    int *members = memory_resize(NULL, (size_t)count, sizeof *members);
    int leaves = 0;
    for (int b = 0; b < count; b++)
        if (!box_empty(&boxes[b])) members[leaves++] = b;
    if (leaves) {
        tree->nodes = memory_resize(NULL, 2 * (size_t)leaves, sizeof *tree->nodes);
        struct box centres = bounds_of_centres(boxes, members, leaves);
        build(tree, members, leaves, &centres);
    }
    free(members);
    measure(tree);
    return tree;
}

void box_tree_release(struct box_tree *tree) {
    if (!tree || --tree->references) return;
    free(tree->boxes);
    free(tree->nodes);
    free(tree);
}

int box_tree_next(const struct box_tree *tree, const struct box *query, int64_t *cursor) {
    while (*cursor < tree->node_count) {
        const struct tree_node *node = &tree->nodes[*cursor];
        bool overlaps = box_overlaps(&node->hull, query);
        *cursor = overlaps ? *cursor + 1 : node->skip;
        if (overlaps && node->box >= 0) return node->box;
    }
    return -1;
}

void box_tree_group(const struct box_tree *tree, double fill, box_list *hulls) {
    for (int n = 0; n < tree->node_count;) {
        const struct tree_node *top = &tree->nodes[n];
        double sum = 0;
        for (const struct tree_node *node = top; node < tree->nodes + top->skip; node++)
            if (node->box >= 0) sum += (double)box_volume(&node->hull);
        bool is_dense = fill * (double)box_volume(&top->hull) <= sum;
        if (is_dense) VEC_PUSH(hulls, top->hull);
        n = is_dense ? top->skip : n + 1;
    }
}
