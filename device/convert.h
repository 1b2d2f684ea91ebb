/* Copies between any two layouts, within one memory. */
#pragma once

#include "base/base.h"

/* The two views have the same dimensions and element size, do not overlap, and both cover the box
 * from `lo` to `hi`, which is not empty. Their `data` is aligned only as far as the element size
 * allows. A swizzled view's element size is a power of two. */
struct conversion {
    tsr_view to, from;
    int64_t lo[TSR_MAX_DIMS], hi[TSR_MAX_DIMS];
};

void host_convert(const struct conversion *conversion);
