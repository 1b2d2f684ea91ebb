/* Layouts: where in an instance's memory each element goes. tsr_view_offset reads the result. */
#pragma once

#include "regions/box.h"

/* What is asked of an instance. PLAIN_LAYOUT is the runtime's default. */
struct layout {
    unsigned orders;
    int32_t tile[TSR_MAX_DIMS]; /* zeros for the default */
    int swizzle, alignment, padding;
    int record;      /* the bytes from one element to the next, if fields are interleaved; else 0 */
    int any_strides; /* 1 if every order that is not tiled will do, as with TSR_STRIDED */
};

enum { LAYOUT_MOST_ALIGNMENT = 4096 };

#define PLAIN_LAYOUT ((struct layout){.orders = TSR_ROW_MAJOR})

/* Why the layout cannot serve such elements, or NULL if it can. */
const char *layout_mismatch(const struct layout *layout, int dims, int element_size);

/* Given a view's bounds, dimensions and element size, fills in the rest of its shape for the
 * layout's first order. Returns the bytes that it takes, or SIZE_MAX if that overflows. */
size_t layout_arrange(const struct layout *layout, tsr_view *view);

/* Gives an arranged view the strides of memory that exists, or with NULL dense row-major ones, and
 * the order that those amount to. */
void layout_adopt(tsr_view *view, const int64_t *strides);

/* Whether part of an arranged view satisfies the layout. The view's first element's address is
 * known to be `offset` past a multiple of `aligned`. The caller checks interleaving. */
bool layout_accepts(const struct layout *layout, const tsr_view *view, const struct box *part,
                    size_t aligned, size_t offset);

/* Interleaves elements of these sizes. Returns the record's size, or 0 if it would be too large. */
int layout_interleave(const int *sizes, int count, int *offsets);
