/* Seeded numbers and small boxes, and a box's elements one by one, for tests by brute force. */
#pragma once

#include "regions/regions.h"
#include "tests/support/command.h"

static inline uint64_t draw_bits(void) {
    static uint64_t drawn;
    return digest_add(digest_add(DIGEST_EMPTY, drawn++), 0).a;
}

/* Both ends are included. */
static inline int64_t draw(int64_t least, int64_t most) {
    return least + (int64_t)(draw_bits() % (uint64_t)(most - least + 1));
}

enum { MOST_ELEMENTS = 1024 };

/* It is not empty, has at most MOST_ELEMENTS, and seldom starts at 0. */
static inline struct frame draw_frame(void) {
    struct frame frame = {(int)draw(1, TSR_MAX_DIMS), {.hi = {1, 1, 1, 1}}};
    for (int d = 0; d < frame.dims; d++) {
        frame.box.lo[d] = draw(0, 3);
        frame.box.hi[d] = frame.box.lo[d] + draw(1, (int[]){100, 20, 8, 5}[frame.dims - 1]);
    }
    return frame;
}

/* It is not empty. */
static inline struct box draw_within(const struct box *bounds) {
    struct box box;
    EACH_DIM(d) {
        box.lo[d] = draw(bounds->lo[d], bounds->hi[d] - 1);
        box.hi[d] = draw(box.lo[d] + 1, bounds->hi[d]);
    }
    return box;
}

/* The element at a row-major position in a box, as a box. */
static inline struct box element_of(const struct box *box, int64_t position) {
    struct box element;
    for (int d = TSR_MAX_DIMS - 1; d >= 0; d--) {
        element.lo[d] = box->lo[d] + position % (box->hi[d] - box->lo[d]);
        element.hi[d] = element.lo[d] + 1;
        position /= box->hi[d] - box->lo[d];
    }
    return element;
}

static inline bool has_element(const struct box *box, const struct box *bounds, int64_t position) {
    struct box element = element_of(bounds, position);
    return box_contains(box, &element);
}
