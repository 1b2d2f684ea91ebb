/* How an array is stored in a file of any format, and how its elements convert to a region's. */
#pragma once

#include "base/base.h"

#include <errno.h>

/* Throughout this folder an error's text continues a sentence such as "cannot load x.npy: ". */
#define file_error(error, ...) error_set(error, TSR_ERROR_FILE, __VA_ARGS__)
#define file_errno(error) file_error(error, "%s", strerror(errno))

struct file_layout {
    tsr_dtype type;
    bool swapped; /* its byte order is not this machine's */
    bool column_major;
    int record; /* if not 0, the bytes of an element that is several of `type`, and is only copied
                 */
    tsr_coords shape; /* 0 to TSR_MAX_AXES extents, or those of the region that it is loaded into */
    /* The file's own shape, if it is column-major and differs from `shape`. Otherwise it is empty.
     */
    tsr_coords stored_shape;
    int64_t offset; /* of the first element */
    int64_t end;    /* the offset just past the last element */
};

static inline int64_t file_layout_element_size(const struct file_layout *layout) {
    return layout->record ? layout->record : (int64_t)dtype_table[layout->type].size;
}

/* Computes `end` from the other fields. Returns false if the product of the nonzero extents is too
 * large for a file. */
bool file_layout_measure(struct file_layout *layout);

/* The number of elements in a shape whose product is known not to overflow. */
int64_t shape_volume(const tsr_coords *shape);

/* Views the array with another shape of the same volume, keeping the row-major order of indices. */
void file_layout_reshape(struct file_layout *layout, const tsr_coords *shape);

/* Whether the file's bytes are already elements of `dtype`. A file's "true" need not be 1. */
static inline bool file_layout_is_native(const struct file_layout *layout, tsr_dtype dtype) {
    return layout->record || (layout->type == dtype && !layout->swapped && dtype != TSR_BOOL);
}

/* Elements that lie `step` bytes apart, at any alignment. */
struct strided {
    char *at;
    int64_t step;
};

void strided_copy(struct strided to, struct strided from, int64_t count, size_t size);

/* Converts a file's elements to `dtype`. dtype_converts must allow the conversion. */
void strided_convert(struct strided to, tsr_dtype dtype, struct strided from,
                     const struct file_layout *layout, int64_t count);
