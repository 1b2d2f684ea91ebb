/* Ranges of row-major indices, as boxes. Two shapes with the same number of elements share these
 * indices, so a change of shape goes through them. */
#pragma once

#include "base/base.h"

/* Finds the largest box that holds exactly the first indices of `range`, in an array with these
 * `dims` extents, and returns its volume. The range must not be empty. Any range is used up by at
 * most 2 * dims - 1 such boxes. For example, [3, 17) of a 4 x 5 array is the end of row 0, rows 1
 * and 2, and the start of row 3. */
static inline int64_t row_major_box(const int64_t *shape, int dims, tsr_range range, int64_t *lo,
                                    int64_t *extent) {
    int64_t rest = range.lo, volume = 1;
    bool is_whole = true; /* the box spans all of the later dimensions */
    for (int d = dims - 1; d >= 0; d--) {
        lo[d] = rest % shape[d];
        rest /= shape[d];
        extent[d] = is_whole ? min64(shape[d] - lo[d], (range.hi - range.lo) / volume) : 1;
        is_whole &= extent[d] == shape[d];
        volume *= extent[d];
    }
    return volume;
}
