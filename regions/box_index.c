/* An entry goes to the subtree whose hull grows least, and a full node is split in half along the
 * dimension that leaves the smallest hulls. A node is freed only when it is empty. */
#include "regions/box_index.h"

enum { FANOUT = 8 };

struct index_node {
    struct box_entry entry; /* its box is the hull of the children's */
    int count;
    struct box_entry *children[FANOUT + 1]; /* the last is used only until the node is split */
};

static struct index_node *as_node(const struct box_entry *entry) {
    return (struct index_node *)entry;
}

/* It is a double, because the hull of distant boxes may have more than 2^63 elements. */
static inline double hull_volume(const struct box *a, const struct box *b, int dims) {
    double volume = 1;
    for (int d = 0; d < dims; d++)
        volume *= (double)(max64(a->hi[d], b->hi[d]) - min64(a->lo[d], b->lo[d]));
    return volume;
}

/* Returns whether the hull has changed. */
static inline bool widen(struct box *hull, const struct box *box, int dims) {
    bool grows = false;
    for (int d = 0; d < dims; d++) {
        grows |= box->lo[d] < hull->lo[d] || box->hi[d] > hull->hi[d];
        hull->lo[d] = min64(hull->lo[d], box->lo[d]);
        hull->hi[d] = max64(hull->hi[d], box->hi[d]);
    }
    return grows;
}

static struct box hull_of(struct box_entry *const *entries, int count, int dims) {
    struct box hull = entries[0]->box;
    for (int e = 1; e < count; e++)
        widen(&hull, &entries[e]->box, dims);
    return hull;
}

static void adopt(struct index_node *node, struct box_entry *child) {
    node->children[node->count++] = child;
    child->parent = node;
}

static void add_level(struct box_index *index) {
    struct index_node *root = NEW(struct index_node);
    root->entry.box = index->root->box;
    adopt(root, index->root);
    index->root = &root->entry;
    index->height++;
}

static struct index_node *best_child(const struct index_node *node, const struct box *box,
                                     int dims) {
    struct box_entry *best = NULL;
    double least_growth = 0;
    double least_volume = 0;
    for (int c = 0; c < node->count; c++) {
        const struct box *hull = &node->children[c]->box;
        double volume = hull_volume(hull, hull, dims);
        double growth = hull_volume(hull, box, dims) - volume;
        if (best && (growth > least_growth || (growth == least_growth && volume >= least_volume)))
            continue;
        best = node->children[c];
        least_growth = growth;
        least_volume = volume;
    }
    return as_node(best);
}

static void sort_by_centre(struct box_entry **entries, int count, int dim) {
    for (int e = 1; e < count; e++) {
        struct box_entry *entry = entries[e];
        int64_t centre = entry->box.lo[dim] + entry->box.hi[dim];
        int at = e;
        for (; at && entries[at - 1]->box.lo[dim] + entries[at - 1]->box.hi[dim] > centre; at--)
            entries[at] = entries[at - 1];
        entries[at] = entry;
    }
}

static void split(struct box_index *index, struct index_node *node) {
    enum { KEPT = FANOUT / 2 + 1, MOVED = FANOUT + 1 - KEPT };
    int dims = index->dims;
    int best = 0;
    double least = 0;
    for (int d = 0; d < dims; d++) {
        sort_by_centre(node->children, node->count, d);
        struct box lower = hull_of(node->children, KEPT, dims);
        struct box upper = hull_of(node->children + KEPT, MOVED, dims);
        double volume = hull_volume(&lower, &lower, dims) + hull_volume(&upper, &upper, dims);
        if (d && volume >= least) continue;
        best = d;
        least = volume;
    }
    sort_by_centre(node->children, node->count, best);

    if (!node->entry.parent) add_level(index);
    struct index_node *sibling = NEW(struct index_node);
    for (int c = KEPT; c < node->count; c++)
        adopt(sibling, node->children[c]);
    node->count = KEPT;
    node->entry.box = hull_of(node->children, KEPT, dims);
    sibling->entry.box = hull_of(sibling->children, MOVED, dims);
    adopt(node->entry.parent, &sibling->entry);
}

void box_index_insert(struct box_index *index, struct box_entry *entry) {
    index->counts->entries++;
    if (!index->root) {
        entry->parent = NULL;
        index->root = entry;
        return;
    }
    if (!index->height) add_level(index);
    struct index_node *node = as_node(index->root);
    for (int height = index->height;; height--) {
        widen(&node->entry.box, &entry->box, index->dims);
        if (height == 1) break;
        index->counts->visits += node->count;
        node = best_child(node, &entry->box, index->dims);
    }
    adopt(node, entry);
    for (; node->count > FANOUT; node = node->entry.parent)
        split(index, node);
}

static void disown(struct index_node *node, const struct box_entry *child) {
    int c = 0;
    while (node->children[c] != child)
        c++;
    for (node->count--; c < node->count; c++)
        node->children[c] = node->children[c + 1];
}

/* Shrinks the hulls from a node up. */
static void tighten(struct index_node *node, int dims) {
    for (; node; node = node->entry.parent) {
        struct box hull = hull_of(node->children, node->count, dims);
        if (box_contains(&hull, &node->entry.box)) break;
        node->entry.box = hull;
    }
}

void box_index_remove(struct box_index *index, struct box_entry *entry) {
    index->counts->entries--;
    struct index_node *node = entry->parent;
    if (!node) {
        index->root = NULL;
        return;
    }
    /* The root has at least two children, so it never becomes empty. */
    for (disown(node, entry); !node->count;) {
        struct index_node *empty = node;
        disown(node = empty->entry.parent, &empty->entry);
        free(empty);
    }
    tighten(node, index->dims);
    for (; index->height && as_node(index->root)->count == 1; index->height--) {
        struct index_node *root = as_node(index->root);
        index->root = root->children[0];
        index->root->parent = NULL;
        free(root);
    }
}

void box_index_resize(struct box_index *index, struct box_entry *entry, const struct box *box) {
    bool stays = !entry->parent || box_contains(&entry->parent->entry.box, box);
    bool grows = box_contains(box, &entry->box);
    if (!stays) box_index_remove(index, entry);
    entry->box = *box;
    if (!stays)
        box_index_insert(index, entry);
    else if (!grows)
        tighten(entry->parent, index->dims);
}

/* Neither box is empty. Most pairs that are tried fail the first or second test. */
static inline bool overlap(const struct box *a, const struct box *b) {
#pragma GCC unroll 4
    EACH_DIM(d)
        if (a->lo[d] >= b->hi[d] || b->lo[d] >= a->hi[d]) return false;
    return true;
}

static void find_below(const struct box_index *index, const struct index_node *node, int height,
                       const struct box *box, entry_list *found) {
    index->counts->visits += node->count;
    for (struct box_entry *const *child = node->children, *const *end = child + node->count;
         child < end; child++) {
        if (!overlap(&(*child)->box, box)) continue;
        if (height == 1)
            VEC_PUSH(found, *child);
        else
            find_below(index, as_node(*child), height - 1, box, found);
    }
}

void box_index_find(const struct box_index *index, const struct box *box, entry_list *found) {
    if (!index->root || box_empty(box) || !overlap(&index->root->box, box)) return;
    if (index->height)
        find_below(index, as_node(index->root), index->height, box, found);
    else
        VEC_PUSH(found, index->root);
}

static void clear_below(struct box_index *index, struct box_entry *entry, int height,
                        void (*drop)(void *entry)) {
    if (!height) {
        index->counts->entries--;
        if (drop) drop(entry);
        return;
    }
    for (int c = 0; c < as_node(entry)->count; c++)
        clear_below(index, as_node(entry)->children[c], height - 1, drop);
    free(entry);
}

void box_index_clear(struct box_index *index, void (*drop)(void *entry)) {
    if (index->root) clear_below(index, index->root, index->height, drop);
    index->root = NULL;
    index->height = 0;
}
