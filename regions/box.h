/* Boxes of elements, and grids of points.
 * A box is half-open, and always has four dimensions: those that its region lacks are [0, 1). */
#pragma once

#include "base/base.h"

#define EACH_DIM(d) for (int d = 0; d < TSR_MAX_DIMS; d++) // NOLINT(bugprone-macro-parentheses)

struct box {
    int64_t lo[TSR_MAX_DIMS], hi[TSR_MAX_DIMS];
};

typedef VEC(struct box) box_list;

static inline bool box_empty(const struct box *box) {
    EACH_DIM(d)
        if (box->hi[d] <= box->lo[d]) return true;
    return false;
}

static inline int64_t box_volume(const struct box *box) {
    int64_t volume = 1;
    EACH_DIM(d)
        volume *= max64(box->hi[d] - box->lo[d], 0);
    return volume;
}

static inline bool box_contains(const struct box *outer, const struct box *inner) {
    EACH_DIM(d)
        if (outer->lo[d] > inner->lo[d] || inner->hi[d] > outer->hi[d]) return false;
    return true;
}

static inline struct box box_intersection(const struct box *a, const struct box *b) {
    struct box both;
    EACH_DIM(d) {
        both.lo[d] = max64(a->lo[d], b->lo[d]);
        both.hi[d] = min64(a->hi[d], b->hi[d]);
    }
    return both;
}

static inline bool box_overlaps(const struct box *a, const struct box *b) {
    EACH_DIM(d)
        if (max64(a->lo[d], b->lo[d]) >= min64(a->hi[d], b->hi[d])) return false;
    return true;
}

/* Whether a box that overlaps another is several times as long, along one dimension or along any.
 * It then overlaps several more boxes like the other, as a row does columns. */
static inline bool box_is_much_longer(const struct box *box, const struct box *other, int dim) {
    return (box->hi[dim] - box->lo[dim]) / 8 >= other->hi[dim] - other->lo[dim];
}

static inline bool box_lies_across(const struct box *box, const struct box *other) {
    EACH_DIM(d)
        if (box_is_much_longer(box, other, d)) return true;
    return false;
}

/* An empty box at the corner of another. */
static inline struct box box_emptied(const struct box *box) {
    struct box empty = *box;
    empty.hi[0] = empty.lo[0];
    return empty;
}

/* The smallest box around two that are not empty. */
static inline struct box box_hull(const struct box *a, const struct box *b) {
    struct box hull;
    EACH_DIM(d) {
        hull.lo[d] = min64(a->lo[d], b->lo[d]);
        hull.hi[d] = max64(a->hi[d], b->hi[d]);
    }
    return hull;
}

/* The box, moved by the offset from `from`'s corner to `to`'s corner. */
static inline struct box box_translated(const struct box *box, const struct box *from,
                                        const struct box *to) {
    struct box translated;
    EACH_DIM(d) {
        translated.lo[d] = box->lo[d] + to->lo[d] - from->lo[d];
        translated.hi[d] = box->hi[d] + to->lo[d] - from->lo[d];
    }
    return translated;
}

/* Grows `box` by `other` if together they are exactly a box. Either may be empty. */
bool box_absorb(struct box *box, const struct box *other);

/* Lists the parts of a box outside a hole that overlaps it, and returns how many there are. */
enum { MOST_DIFFERENCE_BOXES = 2 * TSR_MAX_DIMS };
int box_difference(const struct box *box, const struct box *hole,
                   struct box parts[MOST_DIFFERENCE_BOXES]);

/* Takes `hole` out of each box of the list, from `first` on. A disjoint list stays disjoint. */
void box_list_subtract(box_list *list, size_t first, const struct box *hole);

/* "[0:4, 2:8]", for messages. */
struct short_text box_text(const struct box *box, int dims);

/* Where block `index` starts when `length` is cut into `count` blocks. The first length % count
 * blocks are longer by one. */
static inline int64_t block_start(int64_t length, int64_t count, int64_t index) {
    return index * (length / count) + min64(index, length % count);
}

/* Grids number their points row-major. One with no axes has one point. */
enum { MAX_POINTS = INT32_MAX };
int64_t grid_size(const tsr_coords *grid);  /* -1 if an extent is below 1, or past MAX_POINTS */
bool grid_is_empty(const tsr_coords *grid); /* an extent is 0, and none is negative */
tsr_coords grid_point(const tsr_coords *grid, int64_t index);
void grid_strides(const tsr_coords *grid, int64_t stride[TSR_MAX_AXES]);

/* The sum over the axes of a point's coordinate times the stride. */
int64_t grid_project(const tsr_coords *grid, const int64_t stride[TSR_MAX_AXES], int64_t index);
struct digest grid_digest(struct digest digest, const tsr_coords *grid);

/* Ranks, tiles or points. */
typedef VEC(int) int_list;
void index_list_normalise(int_list *list);            /* ascending, with no repeats */
int index_list_find(const int_list *list, int value); /* in a normalised list; or -1 */
