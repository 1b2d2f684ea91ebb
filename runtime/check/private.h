/* The stand-ins of a checked call. */
#pragma once

#include "runtime/call/call.h"
#include "runtime/check/check.h"
#include <tsr_view_check.h>

/* ---- fence.c ---- */

/* Address space that starts with no access allowed. The first access that is not allowed, by any
 * thread, is noted and goes ahead. */
struct fence;

struct fence *fence_open(size_t size); /* NULL if the system refuses */
char *fence_start(const struct fence *fence);
char *fence_breach(const struct fence *fence); /* the address, or NULL */
void fence_close(struct fence *fence);

/* ---- A stage: all the stand-ins of one run of a task ---- */

/* The memory of one stand-in, or of several that the task must see to share it. All of it that is
 * no element holds a marker. */
struct plot {
    int leader; /* its first use */
    bool is_written;
    size_t size;
    size_t guard; /* the bytes on either side that belong to it, and may not be touched at all */
    char *data;   /* where the task finds it */
    char *image;  /* the same on the host; for a CUDA variant, a copy */
    char *before; /* the image before the task ran; NULL if the fence lets nothing write to it */
    void *on_gpu; /* to release */
};

struct stand_in {
    const struct operand *operand;
    const tsr_view *view;
    tsr_view real;
    struct plot *plot;    /* NULL if the piece is empty */
    size_t offset;        /* of the view's data, in that */
    const run_list *runs; /* NULL if the piece is all of its view */
};

struct stage {
    tsr_call *call;
    struct device *gpu; /* NULL for a CPU variant */
    struct queue *queue;
    int round; /* 0 or 1; their markers differ in every byte */
    int count;
    struct stand_in *uses;
    tsr_view *views;
    int plot_count;
    struct plot *plots;
    struct fence *fence;
    tsr_misuse_ *misuses; /* one for each use */
    void *misuses_on_gpu;
};

/* ---- stage.c ---- */

/* These fail the call, and return false, for lack of memory or an error of the GPU. */
bool stage_set(struct stage *stage, tsr_call *call, int round);
bool stage_collect(struct stage *stage); /* after the task, brings images and misuses up to date */
bool stage_commit(const struct stage *stage);
void stage_strike(struct stage *stage); /* even after a failure */

/* A marker is four bytes, repeated from the start of a plot. It reads as a NaN, both as f32 and as
 * f64, and its lowest byte tells the use. */
enum marker_kind { MARKER_OUTSIDE = 0xa5, MARKER_UNWRITTEN = 0xb6 };

static inline uint32_t marker(int round, enum marker_kind kind, int use) {
    uint32_t low = (uint32_t)kind << 8 | 0x80 | (uint32_t)use;
    return round ? 0xfff90000 | (low ^ 0xffff) : 0x7ffa0000 | low;
}

static inline char marker_byte(uint32_t word, size_t offset) {
    return ((const char *)&word)[offset % sizeof word];
}

static inline bool stand_in_is_written(const struct stand_in *use) {
    return use->operand->privilege != TSR_PRIVILEGE_READ;
}

static inline bool view_is_strided(const tsr_view *view) {
    return view->order == TSR_ROW_MAJOR || view->order == TSR_COLUMN_MAJOR;
}

static inline struct box box_of_view(const tsr_view *view) {
    struct box box;
    memcpy(box.lo, view->lo, sizeof box.lo);
    memcpy(box.hi, view->hi, sizeof box.hi);
    return box;
}

/* NULL if the piece is all of its view, as a periodic one is, though it reaches past its region. */
static inline const run_list *operand_sparse_runs(const struct operand *operand) {
    return operand->packed || operand->is_periodic ? NULL : operand->runs;
}

/* ---- plots.c ---- */

/* Fills in the uses, views and plots, but for their memory. */
void plots_lay_out(struct stage *stage);

/* Goes through a piece by stretches of a row that are contiguous: `while (walk_next(&walk))`. */
struct walk {
    const struct stand_in *use; /* the rest starts as zeros */
    int64_t at[TSR_MAX_DIMS];   /* its first element */
    size_t offset, size;        /* in bytes, within the plot */

    size_t next_part;
    struct box part;
};

bool walk_next(struct walk *walk);

/* ---- verdict.c ---- */

/* These return true if they have failed the call. The first is for what was noted as the task ran,
 * and the second for what it changed. */
bool verdict_on_reports(const struct stage *stage);
bool verdict_on_changes(const struct stage *stage);

/* A marker in a result may be chance. Whether there is any, and the verdict on those that are in
 * the same place in a second round. With no second, it is on those that cannot be chance. */
bool markers_are_left(const struct stage *stage);
bool verdict_on_markers(const struct stage *stage, const struct stage *second);

/* ---- misuse.c ---- */

/* 'region "x"', with the field if it has a name of its own. */
struct field_label operand_label(const struct operand *operand);
struct short_text element_text(const int64_t at[TSR_MAX_DIMS], int dims);
struct short_text bounds_text(const tsr_view *view); /* "0:8, 4:6" */

void misuse_fail(tsr_call *call, const struct operand *operand, const tsr_view *view,
                 const tsr_misuse_ *misuse);
