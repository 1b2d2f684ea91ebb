/* Making and combining lists of runs. */
#include "regions/runs.h"

static int64_t extent(const struct frame *frame, int d) {
    return frame->box.hi[d] - frame->box.lo[d];
}

int64_t frame_index(const struct frame *frame, const int64_t at[TSR_MAX_DIMS]) {
    int64_t index = 0;
    for (int d = 0; d < frame->dims; d++)
        index = index * extent(frame, d) + at[d] - frame->box.lo[d];
    return index;
}

struct box frame_run_box(const struct frame *frame, tsr_range run) {
    struct box box = frame->box;
    int64_t index = run.lo;
    for (int d = frame->dims - 1; d >= 0; d--) {
        box.lo[d] += d ? index % extent(frame, d) : index;
        box.hi[d] = box.lo[d] + (d == frame->dims - 1 ? run.hi - run.lo : 1);
        if (d) index /= extent(frame, d);
    }
    return box;
}

void runs_add(run_list *runs, const struct frame *frame, tsr_range range) {
    int64_t row = extent(frame, frame->dims - 1);
    while (range.lo < range.hi) {
        int64_t column = frame->dims == 1 ? range.lo : range.lo % row;
        int64_t end = min64(range.hi, range.lo - column + row);
        if (column && runs->count && runs->at[runs->count - 1].hi == range.lo)
            runs->at[runs->count - 1].hi = end;
        else
            VEC_PUSH(runs, (tsr_range){range.lo, end});
        range.lo = end;
    }
}

/* Steps to the start of the box's next row. */
static bool next_row(int64_t at[TSR_MAX_DIMS], const struct box *box, int dims) {
    for (int d = dims - 2; d >= 0; d--) {
        if (++at[d] < box->hi[d]) return true;
        at[d] = box->lo[d];
    }
    return false;
}

void runs_add_box(run_list *runs, const struct frame *frame, const struct box *box) {
    if (box_empty(box)) return;
    struct box at = *box;
    int64_t width = box->hi[frame->dims - 1] - box->lo[frame->dims - 1];
    do {
        int64_t start = frame_index(frame, at.lo);
        runs_add(runs, frame, (tsr_range){start, start + width});
    } while (next_row(at.lo, box, frame->dims));
}

static int64_t wrap(const struct box *torus, int d, int64_t x) {
    int64_t length = torus->hi[d] - torus->lo[d];
    return torus->lo[d] + ((x - torus->lo[d]) % length + length) % length;
}

void runs_add_wrapped(run_list *runs, const struct frame *frame, const struct box *box,
                      const struct box *torus) {
    if (box_empty(box)) return;
    int last = frame->dims - 1;
    struct box at = *box;
    do {
        int64_t wrapped[TSR_MAX_DIMS];
        EACH_DIM(d)
            wrapped[d] = wrap(torus, d, at.lo[d]);
        for (int64_t x = box->lo[last], length; x < box->hi[last]; x += length) {
            wrapped[last] = wrap(torus, last, x);
            length = min64(box->hi[last] - x, torus->hi[last] - wrapped[last]);
            int64_t start = frame_index(frame, wrapped);
            VEC_PUSH(runs, (tsr_range){start, start + length});
        }
    } while (next_row(at.lo, box, frame->dims));
}

void runs_normalise(run_list *runs, const struct frame *frame) {
    sort_by_first_word(runs->at, runs->count, sizeof *runs->at);
    run_list normal = {0};
    int64_t reached = 0;
    VEC_EACH(run, runs) {
        runs_add(&normal, frame, (tsr_range){max64(run->lo, reached), run->hi});
        reached = max64(reached, run->hi);
    }
    VEC_FREE(runs);
    *runs = normal;
}

void runs_clip(run_list *runs, const struct frame *frame, const struct box *box) {
    if (box_contains(box, &frame->box)) return;
    size_t kept = 0;
    VEC_EACH(run, runs) {
        struct box whole = frame_run_box(frame, *run);
        struct box part = box_intersection(&whole, box);
        if (box_empty(&part)) continue;
        int64_t start = frame_index(frame, part.lo);
        runs->at[kept++] = (tsr_range){start, start + box_volume(&part)};
    }
    runs->count = kept;
}

/* Where a list's membership next changes after `x`, and whether x is a member. */
static int64_t next_edge(const run_list *runs, size_t *cursor, int64_t x, bool *inside) {
    while (*cursor < runs->count && runs->at[*cursor].hi <= x)
        ++*cursor;
    *inside = *cursor < runs->count && runs->at[*cursor].lo <= x;
    if (*cursor == runs->count) return INT64_MAX;
    return *inside ? runs->at[*cursor].hi : runs->at[*cursor].lo;
}

void runs_combine(run_list *runs, const run_list *other, const struct frame *frame, tsr_set_op op) {
    run_list result = {0};
    size_t i = 0;
    size_t j = 0;
    for (int64_t x = 0, edge; x < INT64_MAX; x = edge) {
        bool in_a;
        bool in_b;
        edge = min64(next_edge(runs, &i, x, &in_a), next_edge(other, &j, x, &in_b));
        bool kept = op == TSR_UNION ? in_a || in_b : in_a && in_b == (op == TSR_INTERSECTION);
        if (kept) runs_add(&result, frame, (tsr_range){x, edge});
        if (op != TSR_UNION && i == runs->count) break;
    }
    VEC_FREE(runs);
    *runs = result;
}

int64_t runs_count(const run_list *runs) {
    int64_t count = 0;
    VEC_EACH(run, runs)
        count += run->hi - run->lo;
    return count;
}

struct box runs_bounds(const run_list *runs, const struct frame *frame) {
    struct box bounds = frame_run_box(frame, runs->at[0]);
    VEC_EACH(run, runs) {
        struct box box = frame_run_box(frame, *run);
        bounds = box_hull(&bounds, &box);
    }
    return bounds;
}
