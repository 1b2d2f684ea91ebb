/* The copies of a checked call. */
#pragma once

#include "runtime/call/copies.h"
#include "runtime/check/check.h"
#include <tsr_view_check.h>

/* ---- guard.c ---- */

/* Address space that starts with no access allowed. The first access that is not allowed, by any
 * thread, is noted and goes ahead. */
struct guard;

struct guard *guard_open(size_t size); /* NULL if the system refuses */
char *guard_start(const struct guard *guard);
char *guard_violation(const struct guard *guard); /* the address, or NULL */
void guard_close(struct guard *guard);

/* ---- A sandbox: all the copies of one run of a task ---- */

/* The memory of one copy, or of several that must share memory as their pieces do. Every byte
 * that is not part of an element holds a marker. */
struct guarded_buffer {
    int leader; /* its first operand */
    bool is_written;
    size_t size;
    size_t
        guard_size; /* the bytes on either side that belong to it, and may not be touched at all */
    char *data;     /* where the task finds it */
    char *image;    /* the same on the host; for a CUDA variant, a copy */
    char *before;   /* the image before the task ran; NULL if the guard lets nothing write to it */
    struct copy_buffer on_gpu;
};

struct operand_copy {
    const struct operand *operand;
    const tsr_view *view;
    tsr_view real;
    struct guarded_buffer *buffer; /* NULL if the piece is empty */
    size_t offset;                 /* of the view's data, in that */
    const run_list *runs;          /* NULL if the piece is all of its view */
};

struct sandbox {
    tsr_call *call;
    struct device *gpu; /* NULL for a CPU variant */
    struct queue *queue;
    int round; /* 0 or 1; their markers differ in every byte */
    int count;
    struct operand_copy *copies;
    tsr_view *views;
    int buffer_count;
    struct guarded_buffer *buffers;
    struct guard *guard;
    tsr_misuse_ *misuses; /* one for each operand */
    void *misuses_on_gpu;
};

/* ---- sandbox.c ---- */

/* These fail the call, and return false, for lack of memory or an error of the GPU. */
bool sandbox_create(struct sandbox *sandbox, tsr_call *call, int round);
bool sandbox_collect(
    struct sandbox *sandbox); /* after the task, brings images and misuses up to date */
bool sandbox_commit(const struct sandbox *sandbox);
void sandbox_free(struct sandbox *sandbox); /* even after a failure */

/* A marker is four bytes, repeated from the start of a buffer. It reads as a NaN, both as f32 and
 * as f64, and its lowest byte tells the operand, modulo MARKED_OPERANDS. */
enum { MARKED_OPERANDS = 128 };
enum marker_kind { MARKER_OUTSIDE = 0xa5, MARKER_UNWRITTEN = 0xb6 };

static inline uint32_t marker(int round, enum marker_kind kind, int copy) {
    uint32_t low = (uint32_t)kind << 8 | 0x80 | (uint32_t)copy % MARKED_OPERANDS;
    return round ? 0xfff90000 | (low ^ 0xffff) : 0x7ffa0000 | low;
}

static inline char marker_byte(uint32_t word, size_t offset) {
    return ((const char *)&word)[offset % sizeof word];
}

static inline struct box box_of_view(const tsr_view *view) {
    struct box box;
    memcpy(box.lo, view->lo, sizeof box.lo);
    memcpy(box.hi, view->hi, sizeof box.hi);
    return box;
}

/* ---- buffers.c ---- */

/* Fills in the operands, views and buffers, but for their memory. */
void buffers_lay_out(struct sandbox *sandbox);

/* Goes through a piece by stretches of a row that are contiguous: `while (walk_next(&walk))`. */
struct walk {
    const struct operand_copy *copy; /* the rest starts as zeros */
    int64_t at[TSR_MAX_DIMS];        /* its first element */
    size_t offset, size;             /* in bytes, within the buffer */

    size_t next_part;
    struct box part;
};

bool walk_next(struct walk *walk);

/* ---- mistakes.c ---- */

/* These return true if they have failed the call. The first reports mistakes that were noted
 * while the task ran, and the second reports writes outside the pieces that it may write. */
bool report_noted_mistakes(const struct sandbox *sandbox);
bool report_stray_writes(const struct sandbox *sandbox);

/* A result may equal a marker by chance. markers_are_left says whether any result does.
 * report_markers reports the markers that a second run left in the same places; or, if `second`
 * is NULL, those that cannot be chance. */
bool markers_are_left(const struct sandbox *sandbox);
bool report_markers(const struct sandbox *sandbox, const struct sandbox *second);

/* ---- misuse.c ---- */

/* 'region "x"', with the field if it has a name of its own. */
struct field_label operand_label(const struct operand *operand);
struct short_text element_text(const int64_t at[TSR_MAX_DIMS], int dims);
struct short_text bounds_text(const tsr_view *view); /* "0:8, 4:6" */

void misuse_fail(tsr_call *call, const struct operand *operand, const tsr_view *view,
                 const tsr_misuse_ *misuse);
