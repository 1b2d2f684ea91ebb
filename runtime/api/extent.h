/* The bytes that a strided buffer takes, and whether two elements share any. The answers are exact,
 * so the columns or the blocks of one array, or its even and odd elements, do not overlap. */
#pragma once

#include "base/base.h"

struct extent {
    int64_t start, end; /* addresses: of its lowest byte, and just past its highest */
    int64_t element_size;
    int count;
    struct extent_step {
        int64_t bytes, times; /* not negative; its elements are 0 to `times` such steps apart */
    } steps[TSR_MAX_DIMS];
};

/* Strides are in elements. Returns false if the buffer would leave the address space. */
bool extent_make(struct extent *extent, const void *data, int dims, const int64_t *sizes,
                 const int64_t *strides, int64_t element_size);

bool extents_overlap(const struct extent *a, const struct extent *b);
bool extent_overlaps_itself(const struct extent *extent);
