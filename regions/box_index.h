/* A changing set of boxes, which may overlap, that can be searched by position. It is an R-tree.
 *
 * An entry is the first member of the caller's own struct, so the index allocates only its inner
 * nodes, and none while it has a single entry. The same calls give the same results, in the same
 * order, on every rank. For a list of boxes that never changes, see box_tree.h. */
#pragma once

#include "regions/box.h"

struct box_entry {
    struct box box; /* it is not empty, and changes only through box_index_resize */
    struct index_node *parent;
};

/* Each element points to a struct that starts with an entry. */
typedef VEC(void *) entry_list;

/* The cost of some indexes, by which tests hold time and memory to the work that is done. */
struct index_counts {
    int64_t visits;  /* boxes that have been examined */
    int64_t entries; /* at present */
};

struct box_index {
    int dims;
    struct index_counts *counts;
    int height; /* 0 if the root is an entry, and not an inner node */
    struct box_entry *root;
};

static inline struct box_index box_index_empty(int dims, struct index_counts *counts) {
    return (struct box_index){.dims = dims, .counts = counts};
}

void box_index_insert(struct box_index *index, struct box_entry *entry);
void box_index_remove(struct box_index *index, struct box_entry *entry);
void box_index_resize(struct box_index *index, struct box_entry *entry, const struct box *box);

/* Appends the entries that overlap a box. */
void box_index_find(const struct box_index *index, const struct box *box, entry_list *found);

/* Empties the index, and passes each entry to `drop`, if there is one. */
void box_index_clear(struct box_index *index, void (*drop)(void *entry));
