/* The box, grid and list operations that are too long to inline. */
#include "regions/box.h"

#include <inttypes.h>
#include <stdio.h>

bool box_absorb(struct box *box, const struct box *other) {
    if (box_empty(other)) return true;
    if (box_empty(box)) {
        *box = *other;
        return true;
    }
    /* Unless one contains the other, they must differ in one dimension only, and meet there. */
    int differing = 0;
    EACH_DIM(d) {
        if (box->lo[d] == other->lo[d] && box->hi[d] == other->hi[d]) continue;
        if (box->lo[d] > other->hi[d] || other->lo[d] > box->hi[d]) return false;
        differing++;
    }
    if (differing > 1 && !box_contains(box, other) && !box_contains(other, box)) return false;
    *box = box_hull(box, other);
    return true;
}

int box_difference(const struct box *box, const struct box *hole,
                   struct box parts[MOST_DIFFERENCE_BOXES]) {
    struct box rest = *box;
    int count = 0;
    EACH_DIM(d) {
        if (rest.lo[d] < hole->lo[d]) {
            parts[count] = rest;
            parts[count++].hi[d] = rest.lo[d] = hole->lo[d];
        }
        if (rest.hi[d] > hole->hi[d]) {
            parts[count] = rest;
            parts[count++].lo[d] = rest.hi[d] = hole->hi[d];
        }
    }
    return count;
}

void box_list_subtract(box_list *list, size_t first, const struct box *hole) {
    /* Backwards, so that what is appended, and what fills a gap, is already clear of the hole. */
    for (size_t i = list->count; i-- > first;) {
        if (!box_overlaps(&list->at[i], hole)) continue;
        struct box parts[MOST_DIFFERENCE_BOXES];
        int count = box_difference(&list->at[i], hole, parts);
        list->at[i] = list->at[--list->count];
        for (int p = 0; p < count; p++)
            VEC_PUSH(list, parts[p]);
    }
}

struct short_text box_text(const struct box *box, int dims) {
    struct short_text out = {"["};
    size_t used = 1;
    for (int d = 0; d < dims; d++)
        used += (size_t)snprintf(out.text + used, sizeof out.text - used, "%s%" PRId64 ":%" PRId64,
                                 d ? ", " : "", box->lo[d], box->hi[d]);
    snprintf(out.text + used, sizeof out.text - used, "]");
    return out;
}

int64_t grid_size(const tsr_coords *grid) {
    int64_t size = 1;
    for (int a = 0; a < grid->count; a++) {
        if (grid->at[a] < 1 || grid->at[a] > MAX_POINTS / size) return -1;
        size *= grid->at[a];
    }
    return size;
}

bool grid_is_empty(const tsr_coords *grid) {
    int64_t least = 1;
    for (int a = 0; a < grid->count; a++)
        least = min64(least, grid->at[a]);
    return least == 0;
}

tsr_coords grid_point(const tsr_coords *grid, int64_t index) {
    tsr_coords point = {.count = grid->count};
    for (int a = grid->count - 1; a >= 0; a--) {
        point.at[a] = index % grid->at[a];
        index /= grid->at[a];
    }
    return point;
}

void grid_strides(const tsr_coords *grid, int64_t stride[TSR_MAX_AXES]) {
    int64_t step = 1;
    for (int a = grid->count - 1; a >= 0; a--) {
        stride[a] = step;
        step *= grid->at[a];
    }
}

int64_t grid_project(const tsr_coords *grid, const int64_t stride[TSR_MAX_AXES], int64_t index) {
    int64_t sum = 0;
    for (int a = grid->count - 1; a >= 0; a--) {
        sum += index % grid->at[a] * stride[a];
        index /= grid->at[a];
    }
    return sum;
}

struct digest grid_digest(struct digest digest, const tsr_coords *grid) {
    return digest_bytes(digest, grid->at, (size_t)grid->count * sizeof *grid->at);
}

static int compare_ints(const void *a, const void *b) {
    return (*(const int *)a > *(const int *)b) - (*(const int *)a < *(const int *)b);
}

void index_list_normalise(int_list *list) {
    if (list->count < 2) return;
    qsort(list->at, list->count, sizeof *list->at, compare_ints);
    size_t kept = 1;
    for (size_t i = 1; i < list->count; i++)
        if (list->at[i] != list->at[kept - 1]) list->at[kept++] = list->at[i];
    list->count = kept;
}

int index_list_find(const int_list *list, int value) {
    if (!list->count) return -1;
    const int *found = bsearch(&value, list->at, list->count, sizeof value, compare_ints);
    return found ? (int)(found - list->at) : -1;
}
