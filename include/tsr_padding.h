/* How TSR_VALUE and TSR_BYTES tell the runtime which bytes of a value are padding, so that
 * TSR_CHECK compares only the others across ranks. Only the compiler knows, and not every compiler
 * will say. Everything here is private. */
#ifndef TSR_PADDING_H
#define TSR_PADDING_H

#include "tsr_types.h"

/* Any greater number stands for a mask. */
enum { TSR_PADDING_UNKNOWN_ = 0, TSR_PADDING_NONE_ = 1 };

/* Set by a tsr_init under TSR_CHECK. Until then no mask is made. */
TSR_API_ int tsr_padding_wanted_;

/* The first gives bytes of all ones. The second takes them back, and returns their number. */
TSR_API_ void *tsr_padding_begin_(size_t size);
TSR_API_ size_t tsr_padding_end_(void *mask, size_t size);

#if defined(__has_builtin) && !defined(__CUDACC__)
#if __has_builtin(__builtin_clear_padding)
#define TSR_FINDS_PADDING_
#endif
#endif

// clang-format off
#ifdef __cplusplus
#include <type_traits>

template <class T> constexpr size_t tsr_padding_if_plain_() {
    return std::is_scalar<T>::value && sizeof(T) <= 8 ? TSR_PADDING_NONE_ : TSR_PADDING_UNKNOWN_;
}

/* Characters may stand for anything. */
template <class T, class = typename std::enable_if<std::is_arithmetic<T>::value>::type>
std::integral_constant<size_t, (sizeof(T) > 1 ? tsr_padding_if_plain_<T>() : 0)> tsr_padding_at_(const T *);
std::integral_constant<size_t, 0> tsr_padding_at_(const volatile void *);

template <class T, class = typename std::enable_if<std::is_trivially_copyable<T>::value>::type>
size_t tsr_padding_of_(const T *) {
#ifdef TSR_FINDS_PADDING_
    if (!__atomic_load_n(&tsr_padding_wanted_, __ATOMIC_RELAXED)) return TSR_PADDING_UNKNOWN_;
    void *mask = tsr_padding_begin_(sizeof(T));
    __builtin_clear_padding(static_cast<T *>(mask));
    return tsr_padding_end_(mask, sizeof(T));
#else
    return tsr_padding_if_plain_<typename std::remove_all_extents<T>::type>();
#endif
}
inline size_t tsr_padding_of_(const volatile void *) { return TSR_PADDING_UNKNOWN_; }

/* Neither evaluates its argument. */
#define TSR_PADDING_AT_(data) decltype(tsr_padding_at_(data))::value
#define TSR_PADDING_OF_(variable) tsr_padding_of_(true ? nullptr : &(variable))
#else
#define TSR_PLAIN_(type) type *: 1, const type *: 1
#define TSR_PADDING_AT_(data) \
    ((size_t)_Generic((data), TSR_PLAIN_(float), TSR_PLAIN_(double), TSR_PLAIN_(short), \
                      TSR_PLAIN_(int), TSR_PLAIN_(long), TSR_PLAIN_(long long), \
                      TSR_PLAIN_(unsigned short), TSR_PLAIN_(unsigned), \
                      TSR_PLAIN_(unsigned long), TSR_PLAIN_(unsigned long long), default: 0))

#ifdef TSR_FINDS_PADDING_
/* The builtin takes no array of variable length, and the struct hides any const from it. */
#define TSR_FIXED_(variable, yes, no) __builtin_choose_expr(__builtin_constant_p(sizeof(variable)), yes, no)
#define TSR_MASK_(variable) __extension__({ \
    struct { __typeof__(TSR_FIXED_(variable, variable, 0)) it_; } *tsr_mask_ = \
        tsr_padding_begin_(sizeof *tsr_mask_); \
    __builtin_clear_padding(tsr_mask_); \
    tsr_padding_end_(tsr_mask_, sizeof *tsr_mask_); \
})
#define TSR_PADDING_OF_(variable) \
    (__builtin_expect(__atomic_load_n(&tsr_padding_wanted_, __ATOMIC_RELAXED), 0) \
         ? TSR_FIXED_(variable, TSR_MASK_(variable), TSR_PADDING_AT_(variable)) \
         : (size_t)TSR_PADDING_UNKNOWN_)
#else
/* A number, or an array of them. */
#define TSR_PADDING_OF_(variable) (TSR_PADDING_AT_(&(variable)) | TSR_PADDING_AT_(variable))
#endif
#endif
// clang-format on

#endif
