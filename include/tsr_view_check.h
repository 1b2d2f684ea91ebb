/* The implementation of TSR_AT and TSR_ELEMENT under -DTSR_CHECK. Everything here is private. */
#include "tsr_view.h"

#ifndef TSR_VIEW_CHECK_H
#define TSR_VIEW_CHECK_H

enum { TSR_OTHER_KIND_, TSR_FLOATING_, TSR_INTEGER_, TSR_COMPLEX_ };
enum { TSR_WRONG_TYPE_ = 1, TSR_WRONG_ORDER_, TSR_OUTSIDE_ };

/* The first mistake that was made with a view. Under TSR_CHECK=1 a task's views each point to one,
 * so that any thread can report, on the host or the GPU. */
typedef struct tsr_misuse_ {
    int mistake;
    int count; /* of TSR_AT's coordinates; 0 for TSR_ELEMENT */
    int size, kind;
    int64_t at[TSR_MAX_DIMS];
    void *nowhere; /* an element to use in place of one of an empty piece */
    int line;
    char file[188]; /* the end of its name */
} tsr_misuse_;

#if !defined(__CUDACC_RTC__) && !defined(__HIPCC_RTC__)
/* Fails the task, or outside one aborts. Returns an element that may be used meanwhile. */
TSR_API_ void *tsr_view_misused_(const tsr_view *view, const tsr_misuse_ *misuse);
#endif

#if defined(__CUDACC__) || defined(__HIP__)
#define TSR_RARE_ static __host__ __device__ __noinline__ inline
#else
#define TSR_RARE_ static inline
#endif

// clang-format off
#ifdef __cplusplus
template <class T> struct tsr_kind_ { enum { value = TSR_OTHER_KIND_ }; };
template <class T> struct tsr_kind_<const T> : tsr_kind_<T> {};
#define TSR_IS_(type, kind) template <> struct tsr_kind_<type> { enum { value = kind }; };
#define TSR_BOTH_(type) TSR_IS_(signed type, TSR_INTEGER_) TSR_IS_(unsigned type, TSR_INTEGER_)
TSR_IS_(float, TSR_FLOATING_) TSR_IS_(double, TSR_FLOATING_)
TSR_BOTH_(int) TSR_BOTH_(long) TSR_BOTH_(long long)
#define TSR_KIND_(type) tsr_kind_<type>::value
#else
#define TSR_BOTH_(type) signed type: TSR_INTEGER_, unsigned type: TSR_INTEGER_
#ifdef __STDC_NO_COMPLEX__
#define TSR_REAL_(type) type: TSR_FLOATING_
#else
#define TSR_REAL_(type) type: TSR_FLOATING_, type _Complex: TSR_COMPLEX_
#endif
#define TSR_KIND_(type) \
    _Generic(*(type *)0, TSR_REAL_(float), TSR_REAL_(double), TSR_BOTH_(int), \
             TSR_BOTH_(long), TSR_BOTH_(long long), default: TSR_OTHER_KIND_)
#endif

#define TSR_CHECKED_(type, view, count, ...) \
    (*(type *)tsr_checked_element_(view, count, (int)sizeof(type), TSR_KIND_(type), __FILE__, \
                                   __LINE__, TSR_FOUR_(__VA_ARGS__, 0, 0, 0, 0)))
    // clang-format on

    TSR_RARE_ void *tsr_report_misuse_(tsr_view view, int mistake, int count, int size, int kind,
                                       const char *file, int line, int64_t i, int64_t j, int64_t k,
                                       int64_t l) {
    tsr_misuse_ found = {mistake, count, size, kind, {i, j, k, l}, NULL, line, {0}};
    int length = 0;
    while (file[length])
        length++;
    int skipped = length < (int)sizeof found.file ? 0 : length + 1 - (int)sizeof found.file;
    for (int at = skipped; at < length; at++)
        found.file[at - skipped] = file[at];
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
#ifdef __CUDA_ARCH__
    if (!view.misuse_) __trap();
#else
    if (!view.misuse_) __builtin_trap();
#endif
    found.nowhere = view.misuse_->nowhere;
    if (!atomicCAS(&view.misuse_->mistake, 0, mistake)) *view.misuse_ = found;
    return view.data ? view.data : found.nowhere;
#else
    return tsr_view_misused_(&view, &found);
#endif
}

/* Sizes must match. Beyond that, only numbers of another kind are known to be wrong. */
TSR_INLINE_ bool tsr_type_suits_(const tsr_view *view, int size, int kind) {
    if (size != view->element_size) return false;
    if (view->dtype == TSR_OPAQUE || kind == TSR_OTHER_KIND_) return true;
    if (view->dtype == TSR_COMPLEX64 || view->dtype == TSR_COMPLEX128) return kind == TSR_COMPLEX_;
    return kind ==
           (view->dtype == TSR_F32 || view->dtype == TSR_F64 ? TSR_FLOATING_ : TSR_INTEGER_);
}

TSR_INLINE_ void *tsr_checked_element_(tsr_view view, int count, int size, int kind,
                                       const char *file, int line, int64_t i, int64_t j, int64_t k,
                                       int64_t l) {
    int64_t at[TSR_MAX_DIMS] = {i, j, k, l};
    int mistake = view.data ? 0 : TSR_OUTSIDE_;
    for (int d = 0; d < TSR_MAX_DIMS; d++) {
        if (count && d >= count) at[d] = view.lo[d];
        if (at[d] < view.lo[d] || at[d] >= view.hi[d]) mistake = TSR_OUTSIDE_;
    }
    if (count && !(view.order & (TSR_ROW_MAJOR | TSR_COLUMN_MAJOR | TSR_STRIDED)))
        mistake = TSR_WRONG_ORDER_;
    if (!tsr_type_suits_(&view, size, kind)) mistake = TSR_WRONG_TYPE_;
    if (mistake)
        return tsr_report_misuse_(view, mistake, count, size, kind, file, line, at[0], at[1], at[2],
                                  at[3]);
    return (char *)view.data + tsr_view_offset(&view, at[0], at[1], at[2], at[3]) * size;
}

#endif
