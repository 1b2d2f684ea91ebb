/* The types and helpers of generated code on every target. It follows the target's own prelude,
 * which defines INLINE, BITCAST(to, from, x), and each function of libm as in exp_f32 and exp_f64.
 */
typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef int i32;
typedef unsigned u32;
typedef long i64;
typedef unsigned long u64;
typedef float f32;
typedef double f64;

typedef union {
    i64 integer;
    f64 real;
    void *data;
} word;

/* How often Python's range(start, stop, step) runs; never if the step is 0. */
INLINE u64 trip_count(i64 start, i64 stop, i64 step) {
    if (step > 0 && start < stop) return ((u64)stop - (u64)start - 1) / (u64)step + 1;
    if (step < 0 && start > stop) return ((u64)start - (u64)stop - 1) / (0 - (u64)step) + 1;
    return 0;
}

/* ---- Division and powers, as in NumPy ---- */

#define INTEGER_POWER(T)                                                                           \
    INLINE T pow_##T(T base, T exponent) {                                                         \
        u64 result = 1, square = (u64)base;                                                        \
        if (!(exponent > 0) && exponent && square + 1 > 2) return 0;                               \
        for (u64 bits = (u64)exponent; bits; bits >>= 1, square *= square)                         \
            result *= bits & 1 ? square : 1;                                                       \
        return (T)result;                                                                          \
    }

#define SIGNED_HELPERS(T)                                                                          \
    INTEGER_POWER(T)                                                                               \
    INLINE T floor_divide_##T(T a, T b) {                                                          \
        if (b == 0 || b == -1) return (T)((u64)a * (u64)b);                                        \
        return (T)(a / b - (a % b != 0 && (a < 0) != (b < 0)));                                    \
    }                                                                                              \
    INLINE T remainder_##T(T a, T b) {                                                             \
        T rest = b == 0 || b == -1 ? 0 : (T)(a % b);                                               \
        return rest != 0 && (rest < 0) != (b < 0) ? (T)(rest + b) : rest;                          \
    }

#define UNSIGNED_HELPERS(T)                                                                        \
    INTEGER_POWER(T)                                                                               \
    INLINE T floor_divide_##T(T a, T b) {                                                          \
        return b ? (T)(a / b) : 0;                                                                 \
    }                                                                                              \
    INLINE T remainder_##T(T a, T b) {                                                             \
        return b ? (T)(a % b) : 0;                                                                 \
    }

#define REAL_HELPERS(T)                                                                            \
    INLINE T remainder_##T(T a, T b) {                                                             \
        T rest = fmod_##T(a, b);                                                                   \
        return rest == 0 ? copysign_##T(0, b) : (rest < 0) != (b < 0) ? rest + b : rest;           \
    }                                                                                              \
    INLINE T floor_divide_##T(T a, T b) {                                                          \
        T rest = fmod_##T(a, b);                                                                   \
        T quotient = rint_##T((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0));              \
        return b == 0 ? a / b : quotient == 0 ? copysign_##T(0, a / b) : quotient;                 \
    }

// clang-format off
SIGNED_HELPERS(i8) SIGNED_HELPERS(i16) SIGNED_HELPERS(i32) SIGNED_HELPERS(i64)
UNSIGNED_HELPERS(u8) UNSIGNED_HELPERS(u16) UNSIGNED_HELPERS(u32) UNSIGNED_HELPERS(u64)
REAL_HELPERS(f32) REAL_HELPERS(f64)
    // clang-format on

    /* ---- Floats narrower than f32 ----
     *
     * They are unsigned integers in memory, and f32 everywhere else. These conversions have no
     * branches, so that loops stay vectorised. A target that has instructions for those of 16 or 8
     * bits defines HAS_16_BIT_FLOATS or HAS_8_BIT_FLOATS, and its own NAME_decode and NAME_encode.
     */

    INLINE i32 select_bits(i32 condition, i32 yes, i32 no) {
    return no ^ ((yes ^ no) & -condition);
}

/* The format has FRACTION bits of fraction and an exponent bias of BIAS. OVERFLOW is the magnitude
 * after its greatest number, and QUIET is that of a NaN.
 *
 * A subnormal is decoded as if it had the least normal exponent, and the implied 1 is then taken
 * away. It is encoded by adding a power of two whose last place is the least subnormal.
 * NAME_round gives the value that encoding would, likewise by adding a power of two. */
#define SMALL_FLOAT(name, T, FRACTION, BIAS, OVERFLOW, QUIET)                                      \
    INLINE f32 name##_decode(T bits) {                                                             \
        const i32 top = 8 * sizeof(T) - 1, least = (128 - BIAS) << 23;                             \
        i32 size = bits & ((1 << top) - 1), moved = size << (23 - FRACTION);                       \
        f32 small = BITCAST(f32, i32, moved + least) - BITCAST(f32, i32, least);                   \
        i32 wide = select_bits(size < 1 << FRACTION, BITCAST(i32, f32, small),                     \
                               moved + ((127 - BIAS) << 23));                                      \
        wide |= select_bits(size >= OVERFLOW, 0x7f800000, 0);                                      \
        return BITCAST(f32, u32, (u32)wide | (u32)bits >> top << 31);                              \
    }                                                                                              \
    INLINE f32 name##_round(f32 x) {                                                               \
        const i32 shift = 23 - FRACTION, least = (128 - BIAS) << 23, most = (129 + BIAS) << 23;    \
        i32 power = BITCAST(i32, f32, x) & 0x7f800000;                                             \
        power = power < least ? least : power;                                                     \
        f32 large = BITCAST(f32, i32, (power > most ? most : power) + (shift << 23));              \
        f32 size = fabs_f32(x) + large - large;                                                    \
        return copysign_f32(size > name##_decode(OVERFLOW - 1) ? name##_decode(OVERFLOW) : size,   \
                            x);                                                                    \
    }                                                                                              \
    INLINE T name##_encode(f32 x) {                                                                \
        const i32 shift = 23 - FRACTION, large = (128 - BIAS + shift) << 23;                       \
        i32 size = BITCAST(i32, f32, x) & 0x7fffffff;                                              \
        i32 small = BITCAST(i32, f32, fabs_f32(x) + BITCAST(f32, i32, large)) - large;             \
        i32 bits =                                                                                 \
            (size - ((127 - BIAS) << 23) + (1 << (shift - 1)) - 1 + (size >> shift & 1)) >> shift; \
        bits = select_bits(size < (128 - BIAS) << 23, small, bits < OVERFLOW ? bits : OVERFLOW);   \
        bits |= select_bits(size > 0x7f800000, QUIET, 0);                                          \
        return (T)((u32)bits | BITCAST(u32, f32, x) >> 31 << (8 * sizeof(T) - 1));                 \
    }

#ifndef HAS_8_BIT_FLOATS
SMALL_FLOAT(f8_e4m3, u8, 3, 7, 0x7f, 0x7f)
SMALL_FLOAT(f8_e5m2, u8, 2, 15, 0x7c, 0x7e)
#else
#define f8_e4m3_round(x) f8_e4m3_decode(f8_e4m3_encode(x))
#define f8_e5m2_round(x) f8_e5m2_decode(f8_e5m2_encode(x))
#endif

#ifndef HAS_16_BIT_FLOATS
SMALL_FLOAT(f16, u16, 10, 15, 0x7c00, 0x7e00)

#pragma paste bf16
#else
#define f16_round(x) f16_decode(f16_encode(x))
#endif
#define bf16_round(x) bf16_decode(bf16_encode(x))

/* Rounds towards zero, and sets the last bit if that was inexact. Rounding the result again, to a
 * narrower type, gives what one rounding would have. */
INLINE f32 round_to_odd(f64 x) {
    f32 near = (f32)x;
    u32 bits = BITCAST(u32, f32, near) - (fabs_f64(near) > fabs_f64(x));
    return BITCAST(f32, u32, bits | (near != x));
}
