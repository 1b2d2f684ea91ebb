/* The start of all generated C, and of the precompiled loops. It includes next to nothing, so that
 * it compiles quickly. */
#define INLINE static inline __attribute__((always_inline, unused))
#define BITCAST(to, from, x)                                                                       \
    (((union {                                                                                     \
         from given;                                                                               \
         to bits;                                                                                  \
     }){x})                                                                                        \
         .bits)
#define UNROLL _Pragma("GCC unroll 16")
#define SIMD _Pragma("omp simd")
typedef unsigned char bool;

/* ---- Functions of libm ---- */

#if defined __x86_64__ && !defined __clang__
#define VECTORISED __attribute__((simd("notinbranch"))) /* by glibc's libmvec */
#else
#define VECTORISED
#endif

/* glibc 2.35 added these. The precompiled loops do without, so that they run on older hosts. */
#ifdef IS_GENERATED
#include <features.h>
#endif
#if defined IS_GENERATED && __GLIBC__ * 100 + __GLIBC_MINOR__ >= 235
#define RECENT VECTORISED
#else
#define RECENT
#endif

#define UNARY(name, attribute)                                                                     \
    float name##_f32(float) __asm__(#name "f") __attribute__((const, nothrow)) attribute;          \
    double name##_f64(double) __asm__(#name) __attribute__((const, nothrow)) attribute;
#define BINARY(name, attribute)                                                                    \
    float name##_f32(float, float) __asm__(#name "f") __attribute__((const, nothrow)) attribute;   \
    double name##_f64(double, double) __asm__(#name) __attribute__((const, nothrow)) attribute;
#define BUILTIN(name)                                                                              \
    INLINE float name##_f32(float x) {                                                             \
        return __builtin_##name##f(x);                                                             \
    }                                                                                              \
    INLINE double name##_f64(double x) {                                                           \
        return __builtin_##name(x);                                                                \
    }

// clang-format off
UNARY(sin, VECTORISED) UNARY(cos, VECTORISED) BINARY(pow, VECTORISED)
UNARY(tan, RECENT) UNARY(asin, RECENT) UNARY(acos, RECENT) UNARY(atan, RECENT) UNARY(sinh, RECENT)
UNARY(cosh, RECENT) UNARY(asinh, RECENT) UNARY(acosh, RECENT) UNARY(atanh, RECENT)
UNARY(log10, RECENT) BINARY(atan2, RECENT) BINARY(fmod, )
double erf_f64(double) __asm__("erf") __attribute__((const, nothrow)) RECENT;
BUILTIN(fabs) BUILTIN(sqrt) BUILTIN(rint) BUILTIN(floor) BUILTIN(ceil) BUILTIN(trunc)

#define copysign_f32 __builtin_copysignf
#define copysign_f64 __builtin_copysign

#if defined __FMA__ || defined __aarch64__
#define HAS_FMA 1
#define FMA(a, b, c) _Generic((a) * (b), float: __builtin_fmaf, double: __builtin_fma)(a, b, c)
#else
#define HAS_FMA 0
#define FMA(a, b, c) ((a) * (b) + (c))
#endif
// clang-format on

/* ---- Functions without branches or calls, which are within 4 units in the last place ---- */

/* Evaluates a polynomial whose coefficients start with the constant term. */
#define POLYNOMIAL(T, x, count, ...)                                                               \
    ({                                                                                             \
        static const T terms_[] = {__VA_ARGS__};                                                   \
        T sum_ = terms_[count - 1];                                                                \
        UNROLL for (int t_ = count - 2; t_ >= 0; t_--) sum_ = FMA(sum_, x, terms_[t_]);            \
        sum_;                                                                                      \
    })

/* `T` has BITS bits of fraction and an exponent bias of BIAS, and `I` is an integer of its size.
 * exp_small is the Taylor series of e^r - 1, for |r| up to ln(2) / 2. log_small is that of
 * 2 atanh(s) for s = (m - 1) / (m + 1), which is ln(m). The first part of ln(2) is short, so its
 * products with exponents are exact. */
#define TRANSCENDENTALS(name, T, I, BITS, BIAS, EXP_TERMS, LOG_TERMS)                              \
    INLINE T exp_small_##name(T r) {                                                               \
        return FMA(r * r,                                                                          \
                   POLYNOMIAL(T, r, EXP_TERMS, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720,        \
                              1. / 5040, 1. / 40320, 1. / 362880, 1. / 3628800, 1. / 39916800,     \
                              1. / 479001600, 1. / 6227020800),                                    \
                   r);                                                                             \
    }                                                                                              \
    /* Rounds to a whole number, by adding so much that no fraction is left. */                    \
    INLINE T nearest_##name(T x, I *whole) {                                                       \
        const T large = (T)(3L << (BITS - 1));                                                     \
        *whole = BITCAST(I, T, x + large) - BITCAST(I, T, large);                                  \
        return x + large - large;                                                                  \
    }                                                                                              \
    INLINE T two_to_##name(I n) {                                                                  \
        return BITCAST(T, I, (n + BIAS) << BITS);                                                  \
    }                                                                                              \
    /* Returns e^r - 1, where x = n ln(2) + r. */                                                  \
    INLINE T exp_split_##name(T x, I *n) {                                                         \
        T whole = nearest_##name(x * (T)1.4426950408889634, n);                                    \
        T r = FMA(whole, (T)-0.693145751953125, x);                                                \
        return exp_small_##name(FMA(whole, (T)-1.4286068203094173e-6, r));                         \
    }                                                                                              \
    /* Arguments whose result is 0 are replaced first, since underflow is slow. */                 \
    INLINE T exp_##name(T x) {                                                                     \
        const T least = (T)(-0.6932 * (BIAS + BITS + 1)), most = (T)(0.6932 * (BIAS + 1));         \
        I n;                                                                                       \
        T q = exp_split_##name(x < least ? 0 : x > most ? most : x, &n);                           \
        return (1 + q) * two_to_##name(n >> 1) * (x < least ? 0 : two_to_##name(n - (n >> 1)));    \
    }                                                                                              \
    INLINE T exp2_##name(T x) {                                                                    \
        const T least = -(BIAS + BITS + 1), y = x < least ? 0 : x > BIAS + 1 ? BIAS + 1 : x;       \
        I n;                                                                                       \
        T q = exp_small_##name((y - nearest_##name(y, &n)) * (T)0.6931471805599453);               \
        return (1 + q) * two_to_##name(n >> 1) * (x < least ? 0 : two_to_##name(n - (n >> 1)));    \
    }                                                                                              \
    INLINE T expm1_##name(T x) {                                                                   \
        const T most = (T)(0.6932 * (BIAS + 1));                                                   \
        I n;                                                                                       \
        T q = exp_split_##name(x < -BITS ? -BITS : x > most ? most : x, &n);                       \
        T half = two_to_##name(n - 1);                                                             \
        return n ? 2 * FMA(half, q, half - (T)0.5) : copysign_##name(q, x);                        \
    }                                                                                              \
    INLINE T tanh_##name(T x) {                                                                    \
        T e = expm1_##name(fabs_##name(x) > 20 ? 40 : 2 * fabs_##name(x));                         \
        return copysign_##name(e / (e + 2), x);                                                    \
    }                                                                                              \
    /* Returns ln(m), where x = 2^n m, and m is within a factor of sqrt(2) of 1. */                \
    INLINE T log_split_##name(T x, T *n) {                                                         \
        T normal = x < two_to_##name(1 - BIAS) ? x * two_to_##name(BITS) : x;                      \
        I power = (BITCAST(I, T, normal) - BITCAST(I, T, (T)0.7071067811865476)) >> BITS;          \
        T f = BITCAST(T, I, BITCAST(I, T, normal) - (power << BITS)) - 1, s = f / (2 + f);         \
        T z = s * s;                                                                               \
        T rest = z * POLYNOMIAL(T, z, LOG_TERMS, 2. / 3, 2. / 5, 2. / 7, 2. / 9, 2. / 11, 2. / 13, \
                                2. / 15, 2. / 17, 2. / 19, 2. / 21);                               \
        T special = x == 0 ? (T)-__builtin_inf() : x < 0 ? (T)__builtin_nan("") : x;               \
        *n = (x > 0) & (x < (T)__builtin_inf()) ? (T)(int)power - (normal != x ? BITS : 0)         \
                                                : special;                                         \
        return (x > 0) & (x < (T)__builtin_inf()) ? FMA(s, rest - f, f) : 0;                       \
    }                                                                                              \
    INLINE T log_##name(T x) {                                                                     \
        T n, small = log_split_##name(x, &n);                                                      \
        return FMA(n, (T)0.693145751953125, FMA(n, (T)1.4286068203094173e-6, small));              \
    }                                                                                              \
    INLINE T log2_##name(T x) {                                                                    \
        T n, small = log_split_##name(x, &n);                                                      \
        return FMA(small, (T)1.4426950408889634, n);                                               \
    }                                                                                              \
    INLINE T log1p_##name(T x) {                                                                   \
        T u = 1 + x, lost = (x - (u - 1)) / u;                                                     \
        return u == 1 ? x : log_##name(u) + (lost == lost ? lost : 0);                             \
    }                                                                                              \
    INLINE T rsqrt_##name(T x) {                                                                   \
        return 1 / sqrt_##name(x);                                                                 \
    }

    TRANSCENDENTALS(f32, float, int, 23, 127, 6, 4)
        TRANSCENDENTALS(f64, double, long, 52, 1023, 12, 10)

    /* These are least-squares fits: of erf(x) / x below 1, and of ln(erfc(x)) from 1 to 4. */
    INLINE float erf_f32(float x) {
    float size = fabs_f32(x), square = x * x, past = size > 4 ? 3 : size - 1;
    float small =
        size * POLYNOMIAL(float, square, 7, 1.128379166e+00f, -3.761262681e-01f, 1.128359661e-01f,
                          -2.685429667e-02f, 5.189253708e-03f, -8.018351672e-04f, 7.880833281e-05f);
    float tail = exp_f32(POLYNOMIAL(float, past, 7, -1.849605570e+00f, -2.638962529e+00f,
                                    -8.431700913e-01f, -4.129430544e-02f, 9.553740160e-03f,
                                    -1.595500912e-03f, 1.318493679e-04f));
    return copysign_f32(size < 1 ? small : 1 - tail, x);
}

INLINE float hypot_f32(float x, float y) {
    float size = (float)sqrt_f64((double)x * x + (double)y * y);
    return (fabs_f32(x) == __builtin_inff()) | (fabs_f32(y) == __builtin_inff()) ? __builtin_inff()
                                                                                 : size;
}

/* Very large and very small operands are scaled by a power of two, so that their squares fit. */
INLINE double hypot_f64(double x, double y) {
    double a = fabs_f64(x), b = fabs_f64(y), most = a > b ? a : b;
    double scale = most > 0x1p500 ? 0x1p-600 : most < 0x1p-450 ? 0x1p600 : 1;
    double back = most > 0x1p500 ? 0x1p600 : most < 0x1p-450 ? 0x1p-600 : 1;
    double size = sqrt_f64(FMA(a * scale, a * scale, b * scale * (b * scale))) * back;
    return (a == __builtin_inf()) | (b == __builtin_inf()) ? __builtin_inf() : size;
}
