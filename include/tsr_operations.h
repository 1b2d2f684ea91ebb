/* Operations on tensors. Include tsr_tensor.h, whose rules apply, rather than this file.
 *
 * Broadcasting, type promotion, views and assignment are as in NumPy 2. Each result is a new
 * reference. An operation is local if its results have up to 4096 elements, and its operands are
 * as small and are replicated (see tsr_array_is_replicated). */
#ifndef TSR_OPERATIONS_H
#define TSR_OPERATIONS_H

#include "tsr_array.h"

/* ---- Operands ---- */

/* A tensor, a number, or with neither `array` nor `dtype` an optional operand that is left out. A
 * number takes the type of what it meets, as in Python. A new value of it compiles nothing new. */
typedef struct tsr_operand {
    tsr_array *array;
    tsr_dtype dtype TSR_ZERO_; /* TSR_BOOL, TSR_I64, TSR_U64, TSR_F64 or TSR_COMPLEX128 */
    int64_t integer TSR_ZERO_;
    double real TSR_ZERO_;
    double imaginary TSR_ZERO_;
    bool read_only TSR_ZERO_; /* of an argument of tsr_trace_begin, which cannot then be assigned */
} tsr_operand;

static inline tsr_operand tsr_operand_of_(tsr_array *array, tsr_dtype dtype, int64_t integer,
                                          double real) {
    tsr_operand operand = {array, dtype, integer, real, 0, false};
    return operand;
}

// clang-format off
#define TSR_OPERAND_FROM_(name, type, ...) \
    static inline tsr_operand name(type x) { return tsr_operand_of_(__VA_ARGS__); }
#ifdef __cplusplus
#define TSR_INPUT(x) tsr_input_(x)
TSR_OPERAND_FROM_(tsr_input_, tsr_array *, x, tsr_dtype(), 0, 0)
TSR_OPERAND_FROM_(tsr_input_, double, NULL, TSR_F64, 0, x)
TSR_OPERAND_FROM_(tsr_input_, int64_t, NULL, TSR_I64, x, 0)
TSR_OPERAND_FROM_(tsr_input_, int, NULL, TSR_I64, x, 0)
#else
#define TSR_INPUT(x) _Generic((x), tsr_array *: tsr_array_input_, double: tsr_real_input_, \
                               float: tsr_real_input_, default: tsr_integer_input_)(x)
TSR_OPERAND_FROM_(tsr_array_input_, tsr_array *, x, (tsr_dtype)0, 0, 0)
TSR_OPERAND_FROM_(tsr_real_input_, double, NULL, TSR_F64, 0, x)
TSR_OPERAND_FROM_(tsr_integer_input_, int64_t, NULL, TSR_I64, x, 0)
#endif
#define TSR_EACH_1_(x) TSR_INPUT(x)
#define TSR_EACH_2_(x, ...) TSR_INPUT(x), TSR_EACH_1_(__VA_ARGS__)
#define TSR_EACH_3_(x, ...) TSR_INPUT(x), TSR_EACH_2_(__VA_ARGS__)
#define TSR_EACH_4_(x, ...) TSR_INPUT(x), TSR_EACH_3_(__VA_ARGS__)
#define TSR_EACH_5_(x, ...) TSR_INPUT(x), TSR_EACH_4_(__VA_ARGS__)
#define TSR_EACH_6_(x, ...) TSR_INPUT(x), TSR_EACH_5_(__VA_ARGS__)
#define TSR_EACH_7_(x, ...) TSR_INPUT(x), TSR_EACH_6_(__VA_ARGS__)
#define TSR_EACH_8_(x, ...) TSR_INPUT(x), TSR_EACH_7_(__VA_ARGS__)
#define TSR_EACH_(a, b, c, d, e, f, g, h, n, ...) TSR_EACH_##n##_

/* Up to 8 tensors, reals and integers, as in TSR_INPUTS(x, 0.5). TSR_INPUT(x) is one operand.
 * Any other list is a TSR_ARRAY of tsr_operand. */
#define TSR_INPUTS(...) \
    TSR_LIST_(tsr_operand, TSR_EACH_(__VA_ARGS__, 8, 7, 6, 5, 4, 3, 2, 1, 0)(__VA_ARGS__))
// clang-format on

/* ---- Operations by name ---- */

enum { TSR_MAX_RESULTS = 8 };

/* An option that only some operations have. Which member counts depends on the option. */
typedef struct tsr_option {
    const char *name;
    int64_t integer TSR_ZERO_; /* or a bool */
    double real TSR_ZERO_;
    tsr_coords integers TSR_ZERO_;
    const char *text TSR_ZERO_;
} tsr_option;

#define TSR_OPTIONS(...) TSR_LIST_(tsr_option, __VA_ARGS__)

/* An empty list of axes. With zeros, `.axes` has the operation's default, which is usually all. */
#define TSR_NO_AXES TSR_MAKE_(tsr_coords, -1, {0})

typedef struct tsr_array_op_desc {
    tsr_header header;
    const char *name TSR_ZERO_;
    tsr_list operands TSR_ZERO_; /* TSR_INPUTS(x, 0.5) */
    tsr_dtype dtype TSR_ZERO_;
    tsr_coords shape TSR_ZERO_;
    tsr_coords axes TSR_ZERO_;
    bool keepdims TSR_ZERO_;
    tsr_list options TSR_ZERO_; /* TSR_OPTIONS({"correction", .real = 1}) */
    /* The result is assigned to this tensor, as in `x += y`. It must have the same shape, and a
     * type of the same kind or a lower one. The call then returns `out`, with no new reference. */
    tsr_array *out TSR_ZERO_;
    /* Room for TSR_MAX_RESULTS. It gets the results after the first, and then NULL. */
    tsr_array **more TSR_ZERO_;
    /* The call is made only if it needs neither the runtime nor its site, as is so of most views
     * and of repeated calls on small tensors. If not, it does nothing, and returns NULL or
     * TSR_ERROR_ARGUMENT with no error standing. It is for a caller that holds a lock. */
    bool never_blocks TSR_ZERO_;
} tsr_array_op_desc;

/* Applies a function of the Python array API standard, or another that docs/tensors.md lists, and
 * returns its first result. Those that give views in NumPy do so here. It blocks only if a shape
 * depends on the data, or as tsr_tensor.h says. */
TSR_API_ tsr_array *tsr_array_op(tsr_runtime *rt, const tsr_array_op_desc *desc);
#define tsr_array_op(rt, ...) TSR_ARRAY_OP_(rt, __VA_ARGS__, )
#define TSR_ARRAY_OP_(rt, called, given, ...)                                                      \
    (tsr_array_op)(rt,                                                                             \
                   TSR_DESC_(tsr_array_op_desc, .name = (called), .operands = given, __VA_ARGS__))

/* This thread's later products are each cut into this many chunks, so that one chunk is sent while
 * the next is computed. With 0 the compiler chooses. Local; returns the earlier number. */
TSR_API_ int tsr_array_overlap(int chunks);

/* ---- Indexing ---- */

typedef enum tsr_subscript_kind {
    TSR_SUBSCRIPT_INTEGER = 1, /* `start`, which may count from the end */
    TSR_SUBSCRIPT_SLICE = 2,   /* as in Python; TSR_END and -TSR_END lie beyond either end */
    TSR_SUBSCRIPT_NEW_AXIS = 3,
    TSR_SUBSCRIPT_ELLIPSIS = 4,
    TSR_SUBSCRIPT_ARRAY = 5 /* of integers or bools */
} tsr_subscript_kind;

typedef struct tsr_subscript {
    tsr_subscript_kind kind;
    int64_t start, stop, step;
    tsr_array *array;
} tsr_subscript;

/* x[1:, ..., 0] is TSR_SUBSCRIPTS(TSR_SLICE(1, TSR_END, 1), TSR_ELLIPSIS, TSR_PICK(0)). */
#define TSR_SUBSCRIPTS(...) TSR_LIST_(tsr_subscript, __VA_ARGS__)
#define TSR_END INT64_MAX
// clang-format off
#define TSR_PICK(index) {TSR_SUBSCRIPT_INTEGER, index, 0, 0, NULL}
#define TSR_SLICE(start, stop, step) {TSR_SUBSCRIPT_SLICE, start, stop, step, NULL}
#define TSR_NEW_AXIS {TSR_SUBSCRIPT_NEW_AXIS, 0, 0, 0, NULL}
#define TSR_ELLIPSIS {TSR_SUBSCRIPT_ELLIPSIS, 0, 0, 0, NULL}
#define TSR_TAKE(array) {TSR_SUBSCRIPT_ARRAY, 0, 0, 0, array}
// clang-format on

typedef struct tsr_array_index_desc {
    tsr_header header;
    tsr_list subscripts TSR_ZERO_;
    tsr_operand value TSR_ZERO_; /* for tsr_array_set */
    bool never_blocks TSR_ZERO_; /* as in tsr_array_op_desc */
} tsr_array_index_desc;

/* The result is a view, unless a subscript is a tensor or all are integers. A mask makes the call
 * block. An index that is out of range is a mistake here if it is known on the host, and otherwise
 * fails the task that meets it. */
TSR_API_ tsr_array *tsr_array_get(tsr_array *array, const tsr_array_index_desc *desc);
#define tsr_array_get(array, ...)                                                                  \
    tsr_array_get(array, TSR_DESC_(tsr_array_index_desc, .subscripts = __VA_ARGS__))

/* Assigns `.value`, converted and broadcast, to those elements, or with no subscripts to all. The
 * two sides may overlap. Of equal indices, the last wins. */
TSR_API_ tsr_status tsr_array_set(tsr_array *array, const tsr_array_index_desc *desc);
#define tsr_array_set(array, ...) tsr_array_set(array, TSR_DESC_(tsr_array_index_desc, __VA_ARGS__))

#endif
