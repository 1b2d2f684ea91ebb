/* Element types, and the operators that fold them.
 *
 * 16-bit floats fold in float and round once. Integers wrap. Folding in an identity changes no bit
 * of any element:
 *   - A floating-point sum's identity is -0, since -0 + +0 is +0.
 *   - A sum or product hands on the first of its operands that is a NaN, bit for bit.
 *   - MIN's identity is +infinity and not NaN, so that tasks can fold by comparing. MIN therefore
 *     ignores a contribution of +infinity, as it does a NaN. Any other replaces a NaN, and -0 is
 *     less than +0. MAX is its mirror image. */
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

static inline bool dtype_is_real(tsr_dtype dtype) {
    return dtype >= TSR_F16 && dtype <= TSR_F64;
}

/* Two operators of the runtime's own, for real types. They let a sum go straight into a field that
 * holds +0, which is the identity but for the fact that it turns -0 into +0.
 *   OP_ADD_TO_ZERO  to = +0 + from. It does not read `to`, which may be the same memory as `from`.
 *   OP_SUM_TO_ZERO  to = +0 + (to + from). Only the host has it. */
#define OP_ADD_TO_ZERO ((tsr_op)(TSR_MAX + 1))
#define OP_SUM_TO_ZERO ((tsr_op)(TSR_MAX + 2))

/* "sum", "prod", "min" or "max"; NULL for a value that is no operator. */
const char *op_name(tsr_op op);

/* The value that folding with `op` leaves everything unchanged by. */
struct element op_identity(tsr_op op, tsr_dtype dtype);

/* to[i] = op(to[i], from[i]), for dense runs that do not overlap. */
typedef void fold_fn(void *to, const void *from, int64_t count);
fold_fn *op_fold(tsr_op op, tsr_dtype dtype);
