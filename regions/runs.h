/* Sets of elements, as runs of their row-major indices within a frame.
 *
 * No run crosses the end of a row, so each is contiguous in any row-major memory. A normal list is
 * also ascending, and its runs are as long as they can be. */
#pragma once

#include "regions/box.h"

typedef VEC(tsr_range) run_list;

struct frame {
    int dims;
    struct box box;
};

int64_t frame_index(const struct frame *frame, const int64_t at[TSR_MAX_DIMS]);

/* The box of a run that stays within a row. */
struct box frame_run_box(const struct frame *frame, tsr_range run);

/* Appends a range of any length. It is cut at the ends of rows, and extends the last run if it
 * starts where that run ends. */
void runs_add(run_list *runs, const struct frame *frame, tsr_range range);

/* Appends a box's elements in row-major order. */
void runs_add_box(run_list *runs, const struct frame *frame, const struct box *box);

/* Likewise for a box that reaches past `torus`, whose edges it wraps round. Rows are not joined. */
void runs_add_wrapped(run_list *runs, const struct frame *frame, const struct box *box,
                      const struct box *torus);

void runs_normalise(run_list *runs, const struct frame *frame);

/* These keep a list normal. */
void runs_clip(run_list *runs, const struct frame *frame, const struct box *box);
void runs_combine(run_list *runs, const run_list *other, const struct frame *frame, tsr_set_op op);

int64_t runs_count(const run_list *runs);
struct box runs_bounds(const run_list *runs, const struct frame *frame); /* of at least one run */
