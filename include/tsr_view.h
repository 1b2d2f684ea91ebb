/* Views: how a task, on the host or in a kernel, finds the elements of its piece. Include
 * tsr_runtime.h rather than this file. Names that end in an underscore are private. */
#ifndef TSR_VIEW_H
#define TSR_VIEW_H

#include "tsr_types.h"

#if defined(__CUDACC__) || defined(__HIP__)
/* nvcc passes headers to its host compiler as part of the source, where clang would warn of unused
 * functions. */
#define TSR_INLINE_ static inline __host__ __device__ __attribute__((unused))
#else
#define TSR_INLINE_ static inline
#endif

#ifdef __OPENCL_VERSION__
#define TSR_GLOBAL_ __global
#undef TSR_CHECK /* OpenCL C cannot check an element's type */
#else
#define TSR_GLOBAL_
#endif

/* One field of a piece. Bounds are half-open and global; unused dimensions are [0, 1). In a GPU
 * variant `data` is device memory, and the view may be passed to a kernel by value.
 *
 * Unless the variant states a layout, it is row-major: the last stride is 1, and rows may be
 * padded. For BLAS, a matrix's pitch is stride[0] if it is row-major, and stride[1] if
 * column-major. A sparse piece's view is of its bounds, and what is not in the piece is undefined.
 * A packed piece's view has one dimension, from 0 to the number of its elements. */
typedef struct tsr_view {
    TSR_GLOBAL_ void *data; /* the element at `lo`; NULL if the piece is empty */
    int64_t lo[TSR_MAX_DIMS];
    int64_t hi[TSR_MAX_DIMS];
    int64_t stride[TSR_MAX_DIMS]; /* in elements; in a tiled order, from one tile to the next */
    int32_t tile[TSR_MAX_DIMS];   /* in a tiled order; tiles start at `lo` */
    int32_t element_size;
    int32_t swizzle; /* in bytes */
    int dims;
    tsr_dtype dtype;
    tsr_order order;
    int32_t reserved_;
    TSR_GLOBAL_ struct tsr_misuse_ *misuse_;
} tsr_view;

/* In OpenCL C, a kernel takes a view in two steps, since a struct cannot bring it a pointer:
 *     __kernel void scale(TSR_VIEW_PARAMETER(given)) {
 *         tsr_view x = TSR_VIEW(given); */
#ifdef __OPENCL_VERSION__
typedef struct tsr_view_words_ {
    int64_t at[sizeof(tsr_view) / sizeof(int64_t)]; /* `data` is an offset */
} tsr_view_words_;

static inline tsr_view tsr_view_from_(__global char *buffer, tsr_view_words_ words) {
    union {
        tsr_view_words_ words;
        tsr_view view;
    } both = {words};
    both.view.data = buffer + words.at[0];
    return both.view;
}

#define TSR_VIEW_PARAMETER(name) __global char *name##_buffer_, tsr_view_words_ name##_words_
#define TSR_VIEW(name) tsr_view_from_(name##_buffer_, name##_words_)
#endif

/* CUDA's CUtensorMap, made by tsr_call_tensor_map. A kernel takes it as a parameter that is
 * `const __grid_constant__`. */
typedef struct tsr_tensor_map {
#ifdef __cplusplus
    alignas(64) uint64_t opaque_[16];
#else
    _Alignas(64) uint64_t opaque_[16];
#endif
} tsr_tensor_map;

#define TSR_STEP_(view, d, i) (((int64_t)(i) - (view).lo[d]) * (view).stride[d])
#define TSR_OFFSET1_(v, i) TSR_STEP_(v, 0, i)
#define TSR_OFFSET2_(v, i, j) (TSR_OFFSET1_(v, i) + TSR_STEP_(v, 1, j))
#define TSR_OFFSET3_(v, i, j, k) (TSR_OFFSET2_(v, i, j) + TSR_STEP_(v, 2, k))
#define TSR_OFFSET4_(v, i, j, k, l) (TSR_OFFSET3_(v, i, j, k) + TSR_STEP_(v, 3, l))
#define TSR_FIFTH_(a, b, c, d, chosen, ...) chosen
#define TSR_OFFSET_(...)                                                                           \
    TSR_FIFTH_(__VA_ARGS__, TSR_OFFSET4_, TSR_OFFSET3_, TSR_OFFSET2_, TSR_OFFSET1_, 0)
#define TSR_FOUR_(i, j, k, l, ...) (int64_t)(i), (int64_t)(j), (int64_t)(k), (int64_t)(l)

/* The element at global coordinates, as an lvalue, in a view that is not tiled. With
 * -DTSR_CHECK, the task fails unless the element is in the view and has that type. */
#ifndef TSR_CHECK
#define TSR_AT(type, view, ...)                                                                    \
    (((TSR_GLOBAL_ type *)(view).data)[TSR_OFFSET_(__VA_ARGS__)(view, __VA_ARGS__)])

/* Like TSR_AT, for a view of any layout. It is slower. */
#define TSR_ELEMENT(type, view, ...)                                                               \
    (((TSR_GLOBAL_ type *)(view)                                                                   \
          .data)[tsr_view_offset(&(view), TSR_FOUR_(__VA_ARGS__, 0, 0, 0, 0))])
#else
#define TSR_AT(type, view, ...)                                                                    \
    TSR_CHECKED_(type, view, TSR_FIFTH_(__VA_ARGS__, 4, 3, 2, 1, 0), __VA_ARGS__)
#define TSR_ELEMENT(type, view, ...) TSR_CHECKED_(type, view, 0, __VA_ARGS__)
#endif

/* How many elements after view->data an element is. Unused coordinates are 0. Like
 * tsr_coordinate, it is only arithmetic: it may be called anywhere, and checks nothing. */
TSR_INLINE_ int64_t tsr_view_offset(const tsr_view *view, int64_t i, int64_t j, int64_t k,
                                    int64_t l) {
    int64_t at[TSR_MAX_DIMS] = {i - view->lo[0], j - view->lo[1], k - view->lo[2], l - view->lo[3]};
    int64_t outer = 0;
    int64_t inner = 0;
    for (int d = 0; d < TSR_MAX_DIMS && d < view->dims; d++) {
        if (view->order & (TSR_ROW_MAJOR | TSR_COLUMN_MAJOR | TSR_STRIDED)) {
            outer += at[d] * view->stride[d];
            continue;
        }
        int64_t within = at[d] % view->tile[d];
        outer += at[d] / view->tile[d] * view->stride[d];
        if (view->order != TSR_MORTON) inner = inner * view->tile[d] + within;
        for (int bit = 0; view->order == TSR_MORTON && within >> bit; bit++)
            inner |= (within >> bit & 1) << (bit * view->dims + view->dims - 1 - d);
    }
    if (view->order != TSR_SWIZZLED) return outer + inner;
    int64_t byte = inner * view->element_size;
    return outer + (byte ^ (byte >> 7 & (view->swizzle / 16 - 1)) << 4) / view->element_size;
}

/* The elements of a piece, of any kind, as runs of indices. An element's index is its row-major
 * position in the region that tsr_region_create made; in one dimension, that is its coordinate.
 * Runs are in the order of a packed view, and none crosses the end of a row. */
typedef struct tsr_elements {
    TSR_GLOBAL_ const tsr_range *runs;
    int64_t run_count;
    int64_t count;
    int64_t shape[TSR_MAX_DIMS]; /* of that region; 1 in unused dimensions */
} tsr_elements;

/* One coordinate of the element with this index. */
TSR_INLINE_ int64_t tsr_coordinate(const tsr_elements *elements, int64_t index, int dim) {
    for (int d = TSR_MAX_DIMS - 1; d > dim; d--)
        index /= elements->shape[d];
    return index % elements->shape[dim];
}

#ifdef TSR_CHECK
#include "tsr_view_check.h"
#endif

#endif
