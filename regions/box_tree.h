/* A list of boxes with a bounding volume hierarchy over it. The boxes may overlap, leave gaps or be
 * empty. A tree is shared by counting references, and never changes. */
#pragma once

#include "regions/box.h"

/* The most pieces of a listed or sparse partition. Each piece costs memory on every rank. */
enum { MAX_LISTED = 1 << 24 };

struct box_tree {
    int references;
    struct digest key;
    struct box *boxes;
    int count;
    struct box hull; /* of the boxes that are not empty; or else the first box */
    bool disjoint;
    bool complete; /* the boxes are disjoint, and fill their hull */
    /* The nodes are in preorder. The leaves are the boxes that are not empty. */
    int node_count;
    struct tree_node {
        struct box hull;
        int skip; /* the first node after this one's subtree */
        int box;  /* of a leaf; else -1 */
    } * nodes;
    /* The halo that the boxes were last widened by, and whether they then overlapped. */
    int64_t last_halo[TSR_MAX_DIMS];
    bool halos_overlap;
};

struct box_tree *box_tree_create(struct box *boxes,
                                 int count); /* takes over the array; count > 0 */
void box_tree_release(struct box_tree *tree);

/* The next box that overlaps the query, or -1. *cursor starts at 0. */
int box_tree_next(const struct box_tree *tree, const struct box *query, int64_t *cursor);

/* Appends a few hulls that together contain all the boxes. The volumes of a hull's boxes add up
 * to at least the share `fill` of its own. */
void box_tree_group(const struct box_tree *tree, double fill, box_list *hulls);
