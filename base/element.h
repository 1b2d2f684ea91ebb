/* Element types, and the operators that fold them.
 *
 * 16-bit floats fold in float and round once. Integers wrap. MIN and MAX prefer a number to
 * a NaN. */
#pragma once

#include <tsr_runtime.h>

/* One element of any type. Unused bytes are zero, so equal elements are equal structs. */
struct element {
    union {
        _Alignas(8) unsigned char bytes[8];
        const void *large; /* if it is longer: its one, interned copy, or NULL for zeros */
    };
};

/* A long one that is not all zeros points at `value` itself; the caller interns it. */
struct element element_from_bytes(const void *value, size_t size);

/* Whether the built-in operators, and the GPU's kernels, know the type. */
static inline bool dtype_is_number(tsr_dtype dtype) {
    return dtype >= TSR_F16 && dtype <= TSR_I64;
}

/* "sum", "prod", "min" or "max"; NULL for a value that is no operator. */
const char *op_name(tsr_op op);

/* The value that folding with `op` leaves everything unchanged by. */
struct element op_identity(tsr_op op, tsr_dtype dtype);

/* to[i] = op(to[i], from[i]), for dense runs that do not overlap. */
typedef void fold_fn(void *to, const void *from, int64_t count);
fold_fn *op_fold(tsr_op op, tsr_dtype dtype);
