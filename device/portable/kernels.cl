/* The runtime's own kernels, in what OpenCL C and HIP have in common. See portable.h.
 *
 * Folds mirror base/element.c bit for bit, NaNs included. They work on an element's bits, and learn
 * its format at run time, so two kernels serve every type and operator.
 *
 * With TSR_OPERATOR_, the function `fold` does every fold. With TSR_SOFTWARE_F32_ or
 * TSR_SOFTWARE_F64_, that type's arithmetic is done in integers. */
#include "arguments.h"

#if defined(__OPENCL_VERSION__)
#define GLOBAL __global
#define FUNCTION static inline
#define KERNEL __kernel
#define POINTER(name) __global char *name##_buffer, long name##_offset
#define ADDRESS(name) (name##_buffer + name##_offset)
#define THREAD get_local_id(0)
#define BLOCK(axis, n) get_group_id(n)
#define BLOCKS(axis, n) get_num_groups(n)
#define LEADING_ZEROS(x) ((int)clz(x))
#define HIGH_PRODUCT(x, y) mul_hi(x, y)
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#else
#define TSR_SOFTWARE_F64_
#endif
#elif !defined(KERNEL)
#define GLOBAL
#define FUNCTION static inline __device__
#define KERNEL extern "C" __global__
#define POINTER(name) char *name##_address
#define ADDRESS(name) name##_address
#define THREAD threadIdx.x
#define BLOCK(axis, n) blockIdx.axis
#define BLOCKS(axis, n) gridDim.axis

KERNEL void tsr_pause(int64_t ticks) {
    for (int64_t start = wall_clock64(); (int64_t)wall_clock64() - start < ticks;) {
    }
}
#endif

#define BIT(n) ((uint64_t)1 << (n))

/* ---- Floating-point arithmetic on bits. No operand is a NaN. ---- */

FUNCTION float tsr_float_of_(uint64_t bits) {
    union {
        uint32_t bits;
        float value;
    } both = {(uint32_t)bits};
    return both.value;
}

FUNCTION uint32_t tsr_bits_of_(float value) {
    union {
        float value;
        uint32_t bits;
    } both = {value};
    return both.bits;
}

/* Drops the low bits, rounding to nearest and ties to even. */
FUNCTION uint64_t tsr_round_off_(uint64_t bits, int count) {
    return (bits + BIT(count - 1) - 1 + (bits >> count & 1)) >> count;
}

#if defined(TSR_SOFTWARE_F32_) || defined(TSR_SOFTWARE_F64_)
/* The lowest bit of the result is set if any that was dropped was. */
FUNCTION uint64_t tsr_shift_right_(uint64_t bits, int count) {
    return count > 63 ? bits != 0 : bits >> count | ((bits & (BIT(count) - 1)) != 0);
}

/* The magnitude that is nearest to significand * 2^(exponent - bias - 62). */
FUNCTION uint64_t tsr_pack_(uint64_t significand, int exponent, int fraction_bits,
                            uint64_t infinity) {
    int up = LEADING_ZEROS(significand) - 1;
    significand <<= up;
    exponent -= up;
    if (exponent >= (int)(infinity >> fraction_bits)) return infinity;
    if (exponent < 1) significand = tsr_shift_right_(significand, 1 - exponent);
    return ((uint64_t)(exponent < 1 ? 0 : exponent - 1) << fraction_bits) +
           tsr_round_off_(significand, 62 - fraction_bits);
}

FUNCTION uint64_t tsr_in_software_(bool adds, uint64_t a, uint64_t b, int fraction_bits,
                                   uint64_t sign) {
    uint64_t one = BIT(fraction_bits), infinity = sign - one, nan = sign - 1;
    uint64_t large = (a & ~sign) < (b & ~sign) ? b : a, small = a ^ b ^ large;
    uint64_t x = large & ~sign, y = small & ~sign, opposite = (a ^ b) & sign;
    if (x == infinity && (adds ? x == y && opposite : !y)) return nan;
    if (x == infinity) return adds ? large : opposite | infinity;
    if (adds && x == y && opposite) return 0;
    if (!y) return adds ? large : opposite;

    int x_exponent = x < one ? 1 : (int)(x >> fraction_bits);
    int y_exponent = y < one ? 1 : (int)(y >> fraction_bits);
    x -= (uint64_t)(x_exponent - 1) << fraction_bits;
    y -= (uint64_t)(y_exponent - 1) << fraction_bits;
    if (adds) {
        x <<= 61 - fraction_bits;
        y = tsr_shift_right_(y << (61 - fraction_bits), x_exponent - y_exponent);
        return (large & sign) |
               tsr_pack_(opposite ? x - y : x + y, x_exponent + 1, fraction_bits, infinity);
    }
    int x_up = LEADING_ZEROS(x), y_up = LEADING_ZEROS(y) - 1;
    int bias = (int)(infinity >> fraction_bits) / 2;
    x <<= x_up;
    y <<= y_up;
    int exponent = x_exponent + y_exponent - bias - x_up - y_up + 126 - 2 * fraction_bits;
    return opposite | tsr_pack_(HIGH_PRODUCT(x, y) | (x * y != 0), exponent, fraction_bits, infinity);
}
#endif

FUNCTION uint64_t tsr_in_f32_(bool adds, uint64_t a, uint64_t b) {
#ifdef TSR_SOFTWARE_F32_
    return tsr_in_software_(adds, a, b, 23, BIT(31));
#else
    float x = tsr_float_of_(a), y = tsr_float_of_(b);
    return tsr_bits_of_(adds ? x + y : x * y);
#endif
}

FUNCTION uint64_t tsr_in_f64_(bool adds, uint64_t a, uint64_t b) {
#ifdef TSR_SOFTWARE_F64_
    return tsr_in_software_(adds, a, b, 52, BIT(63));
#else
    union {
        uint64_t bits;
        double value;
    } x = {a}, y = {b};
    x.value = adds ? x.value + y.value : x.value * y.value;
    return x.bits;
#endif
}

FUNCTION int tsr_bias_(struct tsr_format_ format) {
    return (int)(format.sign >> format.fraction_bits) / 2 - 1;
}

/* From a format of up to 32 bits to a float's. One with a float's bias is its upper part. */
FUNCTION uint64_t tsr_widen_(struct tsr_format_ format, uint64_t bits) {
    int shift = 23 - format.fraction_bits, bias = tsr_bias_(format);
    uint64_t sign = bits & format.sign ? BIT(31) : 0, rest = bits & ~format.sign;
    if (bias == 127) return bits << shift;
    if (rest == format.overflow) return sign | 0x7f800000;
    if (rest >> format.fraction_bits) return sign | ((rest << shift) + ((uint64_t)(127 - bias) << 23));
    float smallest = tsr_float_of_((uint64_t)(128 - bias - format.fraction_bits) << 23);
    return sign | tsr_bits_of_((float)(uint32_t)rest * smallest);
}

FUNCTION uint64_t tsr_narrow_(struct tsr_format_ format, uint64_t bits) {
    int shift = 23 - format.fraction_bits, bias = tsr_bias_(format);
    uint64_t sign = bits >> 31 ? format.sign : 0, rest = bits & 0x7fffffff;
    int exponent = (int)(rest >> 23) - 127 + bias;
    if (bias == 127) return shift ? tsr_round_off_(bits, shift) : bits;
    if (exponent < -format.fraction_bits) return sign;
    if (exponent < 1)
        return sign | tsr_round_off_((rest & 0x7fffff) | 0x800000, shift + 1 - exponent);
    rest = tsr_round_off_(rest - ((uint64_t)(127 - bias) << 23), shift);
    return sign | (rest < format.overflow ? rest : format.overflow);
}

/* ---- Folding one element ---- */

FUNCTION bool tsr_is_nan_(struct tsr_format_ format, uint64_t bits) {
    return (bits & ~format.sign) > format.most;
}

FUNCTION uint64_t tsr_arithmetic_(struct tsr_format_ format, bool adds, uint64_t a, uint64_t b) {
    if (tsr_is_nan_(format, a)) return a;
    if (tsr_is_nan_(format, b)) return b;
    if (format.size == 8) {
        uint64_t result = tsr_in_f64_(adds, a, b);
        return tsr_is_nan_(format, result) ? format.nan : result;
    }
    uint64_t wide = tsr_in_f32_(adds, tsr_widen_(format, a), tsr_widen_(format, b));
    return (wide & 0x7fffffff) > 0x7f800000 ? format.nan : tsr_narrow_(format, wide);
}

/* Unsigned numbers that are in the same order as the elements, with -0 below +0. */
FUNCTION uint64_t tsr_rank_(struct tsr_format_ format, uint64_t bits) {
    if (format.kind == TSR_UNSIGNED_) return bits;
    return bits ^ (format.kind == TSR_REAL_KIND_ && bits & format.sign ? 2 * format.sign - 1
                                                                        : format.sign);
}

FUNCTION uint64_t tsr_fold_bits_(struct tsr_format_ format, int op, uint64_t a, uint64_t b) {
    bool is_real = format.kind == TSR_REAL_KIND_;
    if (op == TSR_SUM || op == TSR_PROD)
        return is_real ? tsr_arithmetic_(format, op == TSR_SUM, a, b) : op == TSR_SUM ? a + b : a * b;
    uint64_t identity = op == TSR_MIN ? format.most : format.sign | format.most;
    if (is_real && (b == identity || tsr_is_nan_(format, b))) return a;
    if (is_real && tsr_is_nan_(format, a)) return b;
    return (tsr_rank_(format, b) < tsr_rank_(format, a)) == (op == TSR_MIN) ? b : a;
}

FUNCTION uint64_t tsr_load_(GLOBAL const char *at, int size) {
    return size == 4   ? *(GLOBAL const uint32_t *)at
           : size == 8 ? *(GLOBAL const uint64_t *)at
           : size == 2 ? *(GLOBAL const uint16_t *)at
                       : *(GLOBAL const uint8_t *)at;
}

FUNCTION void tsr_store_(GLOBAL char *at, int size, uint64_t bits) {
    if (size == 4) *(GLOBAL uint32_t *)at = (uint32_t)bits;
    if (size == 8) *(GLOBAL uint64_t *)at = bits;
    if (size == 2) *(GLOBAL uint16_t *)at = (uint16_t)bits;
    if (size == 1) *(GLOBAL uint8_t *)at = (uint8_t)bits;
}

/* One part of a complex product, which is a * b + c * d. */
FUNCTION uint64_t tsr_two_products_(struct tsr_format_ format, uint64_t a, uint64_t b, uint64_t c,
                                    uint64_t d) {
    uint64_t sum = tsr_arithmetic_(format, true, tsr_arithmetic_(format, false, a, b),
                                   tsr_arithmetic_(format, false, c, d));
    return tsr_is_nan_(format, sum) ? format.most | BIT(format.fraction_bits - 1) : sum;
}

FUNCTION void tsr_multiply_complex_(struct tsr_format_ format, GLOBAL char *to,
                                    GLOBAL const char *from) {
    int size = format.size;
    uint64_t one = (uint64_t)tsr_bias_(format) << format.fraction_bits;
    uint64_t a = tsr_load_(to, size), b = tsr_load_(to + size, size);
    uint64_t c = tsr_load_(from, size), d = tsr_load_(from + size, size);
    if (c == one && !d) return;
    bool is_one = a == one && !b;
    tsr_store_(to, size, is_one ? c : tsr_two_products_(format, a, c, b ^ format.sign, d));
    tsr_store_(to + size, size, is_one ? d : tsr_two_products_(format, a, d, b, c));
}

/* ---- The kernels ---- */

struct __attribute__((aligned(16))) tsr_chunk_ {
    uint64_t low, high;
};

FUNCTION void tsr_copy_(GLOBAL char *to, GLOBAL const char *from, int size) {
    if (size == 16)
        *(GLOBAL struct tsr_chunk_ *)to = *(GLOBAL const struct tsr_chunk_ *)from;
    else
        tsr_store_(to, size, tsr_load_(from, size));
}

/* Works on the unit that is `at` bytes into two rows. */
FUNCTION void tsr_act_(const struct tsr_rows_ *args, GLOBAL char *to, GLOBAL const char *from,
                       int64_t at) {
    int action = (int)args->action, size = args->cover.size;
    to += at;
    from += at;
#ifdef TSR_OPERATOR_
    if (TSR_OPERATOR_(action)) {
        fold(to, from, 1);
        return;
    }
#endif
    if (action == TSR_COPY_) {
        tsr_copy_(to, from, size);
    } else if (action == TSR_FILL_ && size == 16) {
        struct tsr_chunk_ chunk = {args->pattern[0], args->pattern[1]};
        *(GLOBAL struct tsr_chunk_ *)to = chunk;
    } else if (action == TSR_FILL_) {
        tsr_store_(to, size, (at & 8 ? args->pattern[1] : args->pattern[0]) >> (at & 7) * 8);
    } else if (action == TSR_ADD_TO_ZERO_) {
        uint64_t bits = tsr_load_(from, size);
        if (bits == args->format.sign || to != from)
            tsr_store_(to, size, bits == args->format.sign ? 0 : bits);
    } else if (args->format.kind == TSR_COMPLEX_KIND_) {
        tsr_multiply_complex_(args->format, to, from);
    } else {
        tsr_store_(to, size,
                   tsr_fold_bits_(args->format, action, tsr_load_(to, size), tsr_load_(from, size)));
    }
}

#define EACH_ROW(row, cover)                                                                       \
    for (int64_t row = ((int64_t)BLOCK(y, 1) << (TSR_BLOCK_BITS_ - cover.column_bits)) +           \
                       (int64_t)(THREAD >> cover.column_bits);                                     \
         row < cover.rows; row += (int64_t)BLOCKS(y, 1) << (TSR_BLOCK_BITS_ - cover.column_bits))

#define EACH_COLUMN(column, cover)                                                                 \
    for (int64_t column = ((int64_t)BLOCK(x, 0) << cover.column_bits) +                            \
                          (int64_t)(THREAD & (BIT(cover.column_bits) - 1));                        \
         column < cover.columns; column += (int64_t)BLOCKS(x, 0) << cover.column_bits)

/* Takes the fastest coordinate out of an index. Division is slow, and a matrix needs none. */
FUNCTION int64_t tsr_take_(int64_t *index, int64_t extent) {
    int64_t whole = *index;
    *index = whole < extent ? 0 : extent == 1 ? whole : whole / extent;
    return whole - *index * extent;
}

/* With `pairs`, the rows are at those offsets. Of the rows that have one target, the first one's
 * thread folds them all in turn. */
KERNEL void tsr_portable_rows(POINTER(to), POINTER(from), POINTER(pairs), struct tsr_rows_ args) {
    GLOBAL const int64_t *pairs = (GLOBAL const int64_t *)ADDRESS(pairs);
    EACH_ROW(row, args.cover) {
        int64_t i = pairs ? 0 : row;
        int64_t k = tsr_take_(&i, args.extent[2]), j = tsr_take_(&i, args.extent[1]);
        int64_t to = i * args.to_stride[0] + j * args.to_stride[1] + k * args.to_stride[2];
        int64_t from = i * args.from_stride[0] + j * args.from_stride[1] + k * args.from_stride[2];
        if (pairs) to = pairs[2 * row];
        if (pairs && row && pairs[2 * row - 2] == to) continue;
        int64_t next = row;
        do {
            if (pairs) from = pairs[2 * next + 1];
            EACH_COLUMN(column, args.cover)
                tsr_act_(&args, ADDRESS(to) + to, ADDRESS(from) + from, column * args.cover.size);
        } while (pairs && ++next < args.cover.rows && pairs[2 * next] == to);
    }
}

/* Adds one axis's terms to the offset of the tile, and to the offset within it. */
FUNCTION void tsr_add_terms_(struct tsr_axis_ axis, int64_t spread, int64_t index, int64_t *tile,
                             int64_t *within) {
    index += axis.start;
    int64_t rest = tsr_take_(&index, axis.tile), place = spread == 1 ? rest : 0;
    for (int64_t bit = 0; spread > 1 && rest; rest >>= 1, bit += spread)
        place |= (rest & 1) << bit;
    *tile += index * axis.stride;
    *within += place * axis.step;
}

FUNCTION int64_t tsr_offset_(const struct tsr_side_ *side, int64_t i, int64_t j, int64_t k,
                             int64_t l) {
    int64_t tile = 0, within = 0;
    tsr_add_terms_(side->axis[0], side->spread, i, &tile, &within);
    tsr_add_terms_(side->axis[1], side->spread, j, &tile, &within);
    tsr_add_terms_(side->axis[2], side->spread, k, &tile, &within);
    tsr_add_terms_(side->axis[3], side->spread, l, &tile, &within);
    return tile + (within ^ (within >> 3 & side->swizzle));
}

KERNEL void tsr_portable_convert(POINTER(to), POINTER(from), struct tsr_conversion_ args) {
    EACH_ROW(row, args.cover) {
        int64_t l = row;
        int64_t j = tsr_take_(&l, args.extent[1]), k = tsr_take_(&l, args.extent[2]);
        EACH_COLUMN(column, args.cover) {
            int64_t i = column;
            int64_t at = tsr_take_(&i, args.words) * args.cover.size;
            tsr_copy_(ADDRESS(to) + tsr_offset_(&args.to, i, j, k, l) + at,
                      ADDRESS(from) + tsr_offset_(&args.from, i, j, k, l) + at, args.cover.size);
        }
    }
}
