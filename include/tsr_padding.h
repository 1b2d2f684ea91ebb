/* How TSR_VALUE and TSR_BYTES tell the runtime what the compiler knows of a value: which bytes are
 * padding, so that ranks compare only the others, and what kind of numbers it has. Not every
 * compiler will say where a struct's padding is. Everything here is private. */
#ifndef TSR_PADDING_H
#define TSR_PADDING_H

#include "tsr_types.h"

/* The low 24 bits of a value's `padding_`. Any greater number stands for a mask. */
enum { TSR_PADDING_UNKNOWN_ = 0, TSR_PADDING_NONE_ = 1 };

/* For numbers, bits 24 to 27 hold the size of one number, or of one part of a complex number, and
 * bits 28 to 31 hold one of these kinds. */
enum {
    TSR_SIGNED_NUMBERS_ = 1,
    TSR_UNSIGNED_NUMBERS_ = 2,
    TSR_REAL_NUMBERS_ = 3,
    TSR_COMPLEX_NUMBERS_ = 4
};
#define TSR_NUMBERS_(kind, type) ((size_t)(kind) << 28 | sizeof(type) << 24 | TSR_PADDING_NONE_)

/* Set when a job of several ranks starts. Until then no mask is made. */
TSR_API_ int tsr_padding_wanted_;

/* A mask starts as bytes of all ones, in which the compiler then clears the padding.
 * tsr_padding_find_ returns a mask's number. For a type that is too large for the stack,
 * tsr_padding_begin_ allocates the mask, and tsr_padding_end_ frees it and returns its number. */
TSR_API_ size_t tsr_padding_find_(const void *mask, size_t size);
TSR_API_ void *tsr_padding_begin_(size_t size);
TSR_API_ size_t tsr_padding_end_(void *mask, size_t size);

#if defined(__has_builtin) && !defined(__CUDACC__)
#if __has_builtin(__builtin_clear_padding)
#define TSR_FINDS_PADDING_
#endif
#endif

// clang-format off

#define TSR_MASK_OF_(type) __extension__({ \
    size_t tsr_number_ = TSR_PADDING_UNKNOWN_; \
    if (__atomic_load_n(&tsr_padding_wanted_, __ATOMIC_RELAXED)) { \
        unsigned char tsr_small_[sizeof(type) <= 256 ? sizeof(type) : 1] \
            __attribute__((__aligned__(__alignof__(type)))); \
        void *tsr_mask_ = sizeof(type) <= 256 ? __builtin_memset(tsr_small_, 0xff, sizeof tsr_small_) \
                                              : tsr_padding_begin_(sizeof(type)); \
        __builtin_clear_padding(TSR_CAST_(type *, tsr_mask_)); \
        tsr_number_ = sizeof(type) <= 256 ? tsr_padding_find_(tsr_mask_, sizeof(type)) \
                                          : tsr_padding_end_(tsr_mask_, sizeof(type)); \
    } \
    tsr_number_; \
})

#ifdef __cplusplus
#include <type_traits>

#define TSR_CAST_(type, pointer) static_cast<type>(pointer)

/* Recognises std::complex by its members, which saves including <complex>. */
template <class T, class Part = typename T::value_type, class = decltype(static_cast<const T *>(nullptr)->imag())>
constexpr size_t tsr_padding_of_complex_(int) {
    return std::is_floating_point<Part>::value && sizeof(Part) <= 8 && sizeof(T) == 2 * sizeof(Part)
           ? TSR_NUMBERS_(TSR_COMPLEX_NUMBERS_, Part) : size_t{TSR_PADDING_UNKNOWN_};
}
template <class T> constexpr size_t tsr_padding_of_complex_(long) { return TSR_PADDING_UNKNOWN_; }

/* Characters may stand for anything. */
template <class T> constexpr size_t tsr_padding_of_numbers_() {
    return tsr_padding_of_complex_<T>(0) ? tsr_padding_of_complex_<T>(0)
           : !std::is_arithmetic<T>::value || sizeof(T) == 1 || sizeof(T) > 8 ? size_t{TSR_PADDING_UNKNOWN_}
           : std::is_floating_point<T>::value ? TSR_NUMBERS_(TSR_REAL_NUMBERS_, T)
           : std::is_signed<T>::value         ? TSR_NUMBERS_(TSR_SIGNED_NUMBERS_, T)
                                              : TSR_NUMBERS_(TSR_UNSIGNED_NUMBERS_, T);
}

template <class T, class = typename std::enable_if<std::is_arithmetic<T>::value || tsr_padding_of_complex_<T>(0) != 0>::type>
std::integral_constant<size_t, tsr_padding_of_numbers_<T>()> tsr_padding_at_(const T *);
std::integral_constant<size_t, 0> tsr_padding_at_(const volatile void *);

template <class T, class = typename std::enable_if<std::is_trivially_copyable<T>::value>::type>
size_t tsr_padding_of_(const T *) {
    typedef typename std::remove_all_extents<T>::type item;
    if (tsr_padding_of_numbers_<item>()) return tsr_padding_of_numbers_<item>();
    if (std::is_scalar<T>::value && sizeof(T) <= 8) return TSR_PADDING_NONE_;
    /* A class such as std::optional leaves bytes unset that are not padding. */
    if (!std::is_trivial<T>::value) return TSR_PADDING_UNKNOWN_;
#ifdef TSR_FINDS_PADDING_
    return TSR_MASK_OF_(T);
#elif __cplusplus >= 201703L
    return std::has_unique_object_representations<T>::value ? TSR_PADDING_NONE_ : TSR_PADDING_UNKNOWN_;
#else
    return TSR_PADDING_UNKNOWN_;
#endif
}
inline size_t tsr_padding_of_(const volatile void *) { return TSR_PADDING_UNKNOWN_; }

/* Neither macro evaluates its argument. */
#define TSR_PADDING_AT_(data) decltype(tsr_padding_at_(data))::value
#define TSR_PADDING_OF_(variable) tsr_padding_of_(true ? nullptr : &(variable))
#else
#define TSR_CAST_(type, pointer) ((type)(pointer))

#define TSR_CASE_(kind, type) type *: TSR_NUMBERS_(kind, type), const type *: TSR_NUMBERS_(kind, type)
#define TSR_INTEGER_CASE_(type) TSR_CASE_(TSR_SIGNED_NUMBERS_, type), TSR_CASE_(TSR_UNSIGNED_NUMBERS_, unsigned type)
#ifdef __STDC_NO_COMPLEX__
#define TSR_FLOATING_CASE_(type) TSR_CASE_(TSR_REAL_NUMBERS_, type)
#else
#define TSR_FLOATING_CASE_(type) TSR_CASE_(TSR_REAL_NUMBERS_, type), \
    type _Complex *: TSR_NUMBERS_(TSR_COMPLEX_NUMBERS_, type), const type _Complex *: TSR_NUMBERS_(TSR_COMPLEX_NUMBERS_, type)
#endif
#define TSR_PADDING_AT_(data) \
    _Generic((data), TSR_FLOATING_CASE_(float), TSR_FLOATING_CASE_(double), \
             TSR_INTEGER_CASE_(short), TSR_INTEGER_CASE_(int), TSR_INTEGER_CASE_(long), \
             TSR_INTEGER_CASE_(long long), default: (size_t)TSR_PADDING_UNKNOWN_)

/* Of a number, or an array of them. */
#define TSR_BYTE_CASE_(type) type *: TSR_PADDING_NONE_, const type *: TSR_PADDING_NONE_
#define TSR_PADDING_OF_NUMBERS_(variable) \
    (TSR_PADDING_AT_(&(variable)) | TSR_PADDING_AT_(variable) | \
     _Generic(&(variable), TSR_BYTE_CASE_(_Bool), TSR_BYTE_CASE_(char), TSR_BYTE_CASE_(signed char), \
              TSR_BYTE_CASE_(unsigned char), default: TSR_PADDING_UNKNOWN_))

#ifdef TSR_FINDS_PADDING_
/* The builtin takes no array of variable length, and the struct hides any const from it. */
#define TSR_FIXED_(variable, yes, no) __builtin_choose_expr(__builtin_constant_p(sizeof(variable)), yes, no)
#define TSR_MASK_(variable) __extension__({ \
    typedef struct { __typeof__(TSR_FIXED_(variable, variable, 0)) it_; } tsr_masked_; \
    TSR_MASK_OF_(tsr_masked_); \
})
#define TSR_PADDING_OF_(variable) \
    __builtin_choose_expr(TSR_PADDING_OF_NUMBERS_(variable), TSR_PADDING_OF_NUMBERS_(variable), \
                          TSR_FIXED_(variable, TSR_MASK_(variable), (size_t)TSR_PADDING_UNKNOWN_))
#else
#define TSR_PADDING_OF_(variable) TSR_PADDING_OF_NUMBERS_(variable)
#endif
#endif
// clang-format on

#endif
