/* How an array lies in a file, in any format, and how its elements become a region's. */
#pragma once

#include "base/base.h"

#include <errno.h>

/* Throughout this folder an error's text continues a sentence such as "cannot load x.npy: ". */
#define file_error(error, ...) error_set(error, TSR_ERROR_FILE, __VA_ARGS__)
#define file_errno(error) file_error(error, "%s", strerror(errno))

/* The element types of files. There are more of them than regions have. */
enum stored {
    STORED_BOOL,
    STORED_I8,
    STORED_U8,
    STORED_I16,
    STORED_U16,
    STORED_I32,
    STORED_U32,
    STORED_I64,
    STORED_F16,
    STORED_F32,
    STORED_F64,
    STORED_BF16, /* last, as the one that .npy lacks */
    STORED_COUNT
};

struct stored_type {
    const char *name;
    char kind; /* 'b', 'i', 'u' or 'f' */
    size_t size;
    tsr_dtype dtype; /* the narrowest of its kind that holds every value */
};

extern const struct stored_type stored_types[STORED_COUNT];

struct file_layout {
    enum stored type;
    bool swapped; /* its byte order is not this machine's */
    bool column_major;
    int record;       /* if not 0, an element is this many bytes, which are moved as they are */
    tsr_coords shape; /* 1 to TSR_MAX_DIMS extents */
    int64_t offset;   /* of the first element */
    int64_t end;      /* the size of the smallest file that holds them all */
};

static inline int64_t file_layout_element_size(const struct file_layout *layout) {
    return layout->record ? layout->record : (int64_t)stored_types[layout->type].size;
}

/* Sets `end` from the rest. Returns false if the extents that are not 0 are too large for
 * a file. */
bool file_layout_measure(struct file_layout *layout);

/* The type whose bits are those of `dtype`; STORED_COUNT if there is none. */
enum stored stored_from_dtype(tsr_dtype dtype);

/* True into any floating type, which may round, and wherever no value can change. */
bool stored_converts(enum stored type, tsr_dtype dtype);

/* Elements that lie `step` bytes apart, at any alignment. */
struct line {
    char *at;
    int64_t step;
};

void line_copy(struct line to, struct line from, int64_t count, size_t size);

/* Turns a file's elements into `dtype`, which stored_converts must allow. */
void line_convert(struct line to, tsr_dtype dtype, struct line from,
                  const struct file_layout *layout, int64_t count);
