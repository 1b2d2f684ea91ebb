/* The types and macros behind the keyword calls of tsr_runtime.h, in C and in C++. Include that
 * file rather than this one. Names that end in an underscore are private. */
#ifndef TSR_MACROS_H
#define TSR_MACROS_H

#include "tsr_padding.h"

typedef struct tsr_runtime tsr_runtime;
typedef struct tsr_mesh tsr_mesh;
typedef struct tsr_region tsr_region;
typedef struct tsr_partition tsr_partition;

/* A line of the program, for messages. `file` must outlive the runtime. */
typedef struct tsr_site {
    const char *file;
    int line;
} tsr_site;

/* Starts every descriptor. Fields past `size` count as zero, which is how descriptors grow. */
typedef struct tsr_header {
    size_t size;
    tsr_site site;
} tsr_header;

/* Bytes that a call copies before it returns. */
typedef struct tsr_value {
    const void *data;
    size_t size;
    size_t padding_ TSR_ZERO_;
} tsr_value;

/* An array that a call copies before it returns. `item_size` lets the items grow too. A library
 * refuses a descriptor or an item that sets a field which it does not know. */
typedef struct tsr_list {
    const void *items;
    size_t count;
    size_t item_size;
} tsr_list;

/* A region or a partition; the other is NULL. */
typedef struct tsr_target {
    tsr_region *region;
    tsr_partition *partition;
} tsr_target;

static inline tsr_target tsr_region_target_(tsr_region *region) {
    tsr_target target = {region, NULL};
    return target;
}

static inline tsr_target tsr_partition_target_(tsr_partition *partition) {
    tsr_target target = {NULL, partition};
    return target;
}

// clang-format off
#ifdef __cplusplus
#include <initializer_list>

template <class T> const T *tsr_address_(const T &value) { return &value; }
template <class T> tsr_list tsr_list_(std::initializer_list<T> items) {
    return tsr_list{items.begin(), items.size(), sizeof(T)};
}
template <class... T> tsr_coords tsr_coords_(T... at) {
    return tsr_coords{static_cast<int>(sizeof...(at)), {static_cast<int64_t>(at)...}};
}
inline tsr_target tsr_target_(tsr_region *region) { return tsr_region_target_(region); }
inline tsr_target tsr_target_(tsr_partition *partition) { return tsr_partition_target_(partition); }

#define TSR_MAKE_(type, ...) (type{__VA_ARGS__})
#define TSR_ADDRESS_(value) tsr_address_(value)
#define TSR_LIST_(type, ...) tsr_list_<type>({__VA_ARGS__})
#define TSR_COORDS_(...) tsr_coords_(__VA_ARGS__)
#define TSR_TARGET(handle) tsr_target_(handle)
#else
#define TSR_MAKE_(type, ...) ((type){__VA_ARGS__})
#define TSR_ADDRESS_(value) (&(value))
#define TSR_COUNT_(type, ...) (sizeof((type[]){__VA_ARGS__}) / sizeof(type))
#define TSR_LIST_(type, ...) \
    ((tsr_list){(const type[]){__VA_ARGS__}, TSR_COUNT_(type, __VA_ARGS__), sizeof(type)})
#define TSR_COORDS_(...) ((tsr_coords){(int)TSR_COUNT_(int64_t, __VA_ARGS__), {__VA_ARGS__}})
#define TSR_TARGET(handle) \
    _Generic((handle), tsr_region *: tsr_region_target_, tsr_partition *: tsr_partition_target_)(handle)
#endif

#define TSR_SITE TSR_MAKE_(tsr_site, __FILE__, __LINE__)
#define TSR_DESC_(type, ...) \
    TSR_ADDRESS_(TSR_MAKE_(type, .header = {sizeof(type), {__FILE__, __LINE__}}, __VA_ARGS__))
// clang-format on

#define TSR_SHAPE(...) TSR_COORDS_(__VA_ARGS__)
#define TSR_POINT(...) TSR_COORDS_(__VA_ARGS__)
#define TSR_RANKS(...) TSR_LIST_(int, __VA_ARGS__)

/* The bytes of a variable, or `size` bytes at an address. In C a compound literal will do, as in
 * TSR_VALUE((double){0}) or TSR_VALUE((struct step){dt, 4}); a bare constant will not. */
#define TSR_VALUE_(variable)                                                                       \
    TSR_MAKE_(tsr_value, &(variable), sizeof(variable), TSR_PADDING_OF_(variable))
#ifdef __cplusplus
#define TSR_VALUE(variable) TSR_VALUE_(variable)
#else
#define TSR_VALUE(...) TSR_VALUE_((__VA_ARGS__))
#endif
#define TSR_BYTES(data, size) TSR_MAKE_(tsr_value, (data), (size_t)(size), TSR_PADDING_AT_(data))

/* Ranks compare a value's bytes, apart from padding, if the compiler can say where the padding is.
 * tsr_unpadded declares that the value has no padding, so that it is compared under any compiler
 * and from other languages. tsr_per_rank declares that the value may differ between ranks: `.args =
 * tsr_per_rank(TSR_VALUE(file))`. Both may be called anywhere, and cannot fail. */
#if defined(__clang__) && defined(__cplusplus)
#pragma clang diagnostic push /* a member's default value changes nothing in how it is returned */
#pragma clang diagnostic ignored "-Wreturn-type-c-linkage"
#endif
TSR_API_ tsr_value tsr_unpadded(tsr_value value);
TSR_API_ tsr_value tsr_per_rank(tsr_value value);
#if defined(__clang__) && defined(__cplusplus)
#pragma clang diagnostic pop
#endif

/* A list whose length is known only at run time: `.access = TSR_ARRAY(accesses, n)`. */
#define TSR_ARRAY(items, count) TSR_MAKE_(tsr_list, (items), (size_t)(count), sizeof *(items))

#endif
