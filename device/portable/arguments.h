/* The last parameter of each kernel of kernels.cl. This file is C, HIP and OpenCL C. Its structs
 * hold no pointers, which OpenCL forbids. Their names cannot clash with an operator's source. */
#ifndef TSR_PORTABLE_ARGUMENTS_H
#define TSR_PORTABLE_ARGUMENTS_H

#include <tsr_types.h>

/* An action is one of these, or an operator to fold with. */
enum { TSR_COPY_ = 0, TSR_ADD_TO_ZERO_ = TSR_MAX + 1, TSR_FILL_, TSR_FIRST_OWN_OP_ };

enum { TSR_UNSIGNED_, TSR_SIGNED_, TSR_REAL_KIND_, TSR_COMPLEX_KIND_ };

/* Every block has this many threads, since some drivers compile a kernel again for each size. */
enum { TSR_BLOCK_BITS_ = 8 };

/* The threads cover rows of units. 2^column_bits neighbours in a block take the units of one row,
 * and the grid steps through the units along x, and the rows along y. */
struct tsr_cover_ {
    int64_t rows, columns;
    int32_t column_bits;
    int32_t size; /* of a unit, in bytes */
};

/* The type of an element, or of a complex one's parts. The 64-bit members are bit patterns. */
struct tsr_format_ {
    int32_t kind, size;
    int32_t fraction_bits, unused;
    uint64_t sign;
    uint64_t most;     /* the identity of TSR_MIN; any greater magnitude is a NaN */
    uint64_t overflow; /* what an infinity becomes */
    uint64_t nan;      /* what the host makes of infinity minus infinity */
};

struct tsr_rows_ {
    struct tsr_cover_ cover;
    struct tsr_format_ format;
    int64_t action;
    int64_t extent[3], to_stride[3], from_stride[3]; /* of the rows, unless they are listed */
    uint64_t pattern[2];                             /* of a fill: the first 16 bytes of a row */
};

/* As in device/addressing.h. A row is along axis 0, and a unit is one word of an element. */
struct tsr_axis_ {
    int64_t start, tile, stride, step;
};

struct tsr_side_ {
    int64_t spread, swizzle;
    struct tsr_axis_ axis[4];
};

struct tsr_conversion_ {
    struct tsr_cover_ cover;
    int64_t words; /* in an element */
    int64_t extent[4];
    struct tsr_side_ to, from;
};

#endif
