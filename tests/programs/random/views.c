/* Whether a view is what the public headers promise: its bounds, runs, layout and values. */
#include "body.h"
#include "runner.h"

#include <inttypes.h>
#include <string.h>

enum { STRIDED = TSR_ROW_MAJOR | TSR_COLUMN_MAJOR };

const char *check_bounds(const tsr_view *view, const struct box *want) {
    struct box got;
    memcpy(got.lo, view->lo, sizeof got.lo);
    memcpy(got.hi, view->hi, sizeof got.hi);
    bool right = box_volume(want) ? !memcmp(&got, want, sizeof got) && view->data
                                  : !box_volume(&got) && !view->data;
    return right ? NULL : "a view has the wrong bounds";
}

const char *check_runs(const tsr_elements *elements, const struct piece *piece) {
    int64_t r = 0;
    int64_t done = 0;
    EACH_INDEX(i, piece) {
        if (r == elements->run_count || elements->runs[r].lo + done != i)
            return "its runs have other elements";
        if (++done < elements->runs[r].hi - elements->runs[r].lo) continue;
        r++;
        done = 0;
    }
    return r == elements->run_count ? NULL : "its runs have more elements";
}

const char *check_values(const struct operand *operand, const struct piece *piece,
                         const int64_t *want, struct text *why) {
    struct walk walk = walk_start(operand);
    EACH_INDEX(i, piece) {
        if (!walk_next(operand, &walk)) return "a view has too few elements";
        int64_t got = element_load(operand_type(operand), walk.element);
        if (got == want[i]) continue;
        snprintf(why->chars, sizeof why->chars,
                 "the %s element of index %" PRId64 " is %" PRId64 "%s, but should be %" PRId64,
                 tsr_dtype_name(operand->view.dtype), i, got,
                 got == INT64_MIN ? " (or nothing that a program makes)" : "", want[i]);
        return why->chars;
    }
    return NULL;
}

/* ---- Layouts ---- */

static int64_t default_tile(const tsr_view *view, int d) {
    int from_last = view->dims - 1 - d;
    if (view->order == TSR_BLOCKED) return from_last < 2 ? 32 : 1;
    if (view->order == TSR_SWIZZLED)
        return from_last == 0 ? view->swizzle / view->element_size : from_last == 1 ? 8 : 1;

    int64_t shortest = INT64_MAX;
    for (int e = 0; e < view->dims; e++)
        if (view->hi[e] - view->lo[e] < shortest) shortest = view->hi[e] - view->lo[e];
    int64_t side = 1;
    while (side < shortest)
        side *= 2;
    return side;
}

static const char *check_tiles(const tsr_view *view, const tsr_layout *layout) {
    if (view->order == TSR_SWIZZLED && view->swizzle != (layout->swizzle ? layout->swizzle : 128))
        return "a view has the wrong swizzle";
    for (int d = 0; d < view->dims; d++)
        if (view->tile[d] != (layout->tile.count ? layout->tile.at[d] : default_tile(view, d)))
            return "a view has the wrong tile";
    return NULL;
}

static int fastest_of(const tsr_view *view) {
    return view->order == TSR_ROW_MAJOR ? view->dims - 1 : 0;
}

static const char *check_pitch(const tsr_view *view, const tsr_layout *layout) {
    if (view->dims == 1) return NULL;
    int fastest = fastest_of(view);
    int64_t pitch = view->stride[fastest ? fastest - 1 : 1];
    if (layout->alignment && pitch * view->element_size % layout->alignment)
        return "a pitch is not aligned";
    int64_t least = view->hi[fastest] - view->lo[fastest] + layout->padding;
    return pitch >= least * view->stride[fastest] ? NULL : "a pitch has too little padding";
}

const char *check_layout(const tsr_view *view, const tsr_layout *layout, bool is_first) {
    if (!view->data) return NULL;
    unsigned orders = layout->orders ? layout->orders : TSR_ROW_MAJOR;
    if (view->dims == 1 && orders & STRIDED) orders |= STRIDED; /* the two are then the same */
    if (!(view->order & orders)) return "a view has an order that was not allowed";
    bool starts_record = is_first || !layout->interleaved;
    if (layout->alignment && starts_record && (uintptr_t)view->data % (uintptr_t)layout->alignment)
        return "a view is not aligned";
    return view->order & STRIDED ? check_pitch(view, layout) : check_tiles(view, layout);
}

static int64_t step_of(const tsr_view *view) {
    return view->stride[fastest_of(view)] * view->element_size;
}

const char *check_interleaving(const struct operand *operands, int count, bool interleaved) {
    const tsr_view *first = &operands->view;
    int64_t end = 0;
    for (const struct operand *operand = operands; first->data && operand < operands + count;
         operand++) {
        const tsr_view *view = &operand->view;
        int size = view->element_size;
        if (!interleaved && view->order & STRIDED && step_of(view) != size)
            return "a view's elements are not side by side";
        int64_t alignment = size & -size;
        int64_t offset = (end + alignment - 1) / alignment * alignment;
        end = offset + size;
        if (interleaved && ((char *)view->data != (char *)first->data + offset ||
                            step_of(view) != step_of(first) || step_of(view) < end))
            return "its fields are not interleaved";
    }
    return NULL;
}
