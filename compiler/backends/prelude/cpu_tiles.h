/* What generated C needs for tiles. It follows cpu.h and scalar.h. */
#define prefetch_line __builtin_prefetch
#define PRAGMA(text) _Pragma(#text)
#define SIMD_OF(lanes) PRAGMA(omp simd simdlen(lanes))
#define SIMD_ALL(flag) PRAGMA(omp simd reduction(& : flag))

/* As in backends/cpu/cpu.h. */
struct factor {
    const void *data;
    long pitch, is_transposed, start[2], extents[2];
};

struct host {
    void (*move_window)(void *tile, void *memory, const long *description, int move, long ahead);
    int (*multiply_factors)(void *c, const struct factor *factors, long m, long n, long k,
                            int dtype);
    long prefetches;
};

/* ---- Floor division and remainders ----
 *
 * Where is_quick holds, these give what the functions of scalar.h do, and can be vectorised. */

/* A rounded quotient is at most one too large. One fused operation gives the exact remainder. */
#define QUICK_REALS(name, T, BITS)                                                                 \
    INLINE int is_quick_##name(T a, T b) {                                                         \
        return HAS_FMA & (fabs_##name(a / b) < (T)(1L << (BITS - 2))) &                            \
               (fabs_##name(b) < (T)__builtin_inf());                                              \
    }                                                                                              \
    INLINE T quick_floor_divide_##name(T a, T b) {                                                 \
        T quotient = floor_##name(a / b), rest = FMA(-quotient, b, a);                             \
        return rest * copysign_##name(1, b) < 0 ? quotient - 1 : quotient;                         \
    }                                                                                              \
    INLINE T quick_remainder_##name(T a, T b) {                                                    \
        return copysign_##name(FMA(-quick_floor_divide_##name(a, b), b, a), b);                    \
    }

/* The quotient of two integers that a float holds exactly never rounds up to a whole number. The
 * least integer is left out, since its quotient by -1 overflows. */
#define QUICK_INTEGERS(name, T, real, R, MOST)                                                     \
    INLINE int is_quick_##name(T a, T b) {                                                         \
        return (fabs_##real((R)a) <= MOST) & (fabs_##real((R)b) <= MOST) & ((R)b != 0);            \
    }                                                                                              \
    INLINE T quick_floor_divide_##name(T a, T b) {                                                 \
        return (T)floor_##real((R)a / (R)b);                                                       \
    }                                                                                              \
    INLINE T quick_remainder_##name(T a, T b) {                                                    \
        return (T)(a - quick_floor_divide_##name(a, b) * b);                                       \
    }

// clang-format off
QUICK_REALS(f32, float, 23) QUICK_REALS(f64, double, 52)
QUICK_INTEGERS(i8, signed char, f32, float, 0x7f) QUICK_INTEGERS(u8, unsigned char, f32, float, 0xff)
QUICK_INTEGERS(i16, short, f32, float, 0x7fff) QUICK_INTEGERS(u16, unsigned short, f32, float, 0xffff)
QUICK_INTEGERS(i32, int, f64, double, 0x7fffffff) QUICK_INTEGERS(u32, unsigned, f64, double, 0xffffffff)
QUICK_INTEGERS(i64, long, f64, double, 0x1p52) QUICK_INTEGERS(u64, unsigned long, f64, double, 0x1p52)
// clang-format on

/* ---- Matrix products ----
 *
 * A block of the result, 6 rows by PANEL vectors, stays in registers while it is summed. The blocks
 * of one panel of columns follow each other, so that panel of b stays in the first-level cache. */

#if defined __AVX512F__
                                enum {
                                    VECTOR_BYTES = 64,
                                    PANEL = 4
                                };
#elif defined __AVX__
                                enum {
                                    VECTOR_BYTES = 32,
                                    PANEL = 2
                                };
#elif defined __aarch64__
                                enum {
                                    VECTOR_BYTES = 16,
                                    PANEL = 4
                                };
#else
                                enum {
                                    VECTOR_BYTES = 16,
                                    PANEL = 2
                                };
#endif

/* Only here may a product and a sum be fused. Elsewhere each operation rounds, as in NumPy. */
#ifdef __clang__
#define FUSED_FUNCTION
#define FUSED_BODY _Pragma("clang fp contract(fast)")
#else
#define FUSED_FUNCTION __attribute__((optimize("fp-contract=fast")))
#define FUSED_BODY
#endif

#define MMA_BLOCK(N, K, ROWS, VECTORS)                                                             \
    {                                                                                              \
        vector sum[6][PANEL], row[PANEL];                                                          \
        UNROLL for (int r = 0; r < ROWS; r++) UNROLL for (int v = 0; v < VECTORS; v++) sum[r][v] = \
            ((vector *)(c + (i + r) * N + j))[v];                                                  \
        _Pragma("GCC unroll 1") for (long k = 0; k < K; k++) {                                     \
            UNROLL for (int v = 0; v < VECTORS; v++) row[v] = ((vector *)(b + k * ldb + j))[v];    \
            UNROLL for (int r = 0; r < ROWS; r++) UNROLL for (int v = 0; v < VECTORS; v++)         \
                sum[r][v] += a[(i + r) * lda + k] * row[v];                                        \
        }                                                                                          \
        UNROLL for (int r = 0; r < ROWS; r++)                                                      \
            UNROLL for (int v = 0; v < VECTORS; v++)((vector *)(c + (i + r) * N + j))[v] =         \
                sum[r][v];                                                                         \
    }

#define MMA_PANEL(M, N, K, VECTORS)                                                                \
    {                                                                                              \
        long i = 0;                                                                                \
        _Pragma("GCC unroll 1") for (; i + 6 <= M; i += 6) MMA_BLOCK(N, K, 6, VECTORS) if (M % 6)  \
            MMA_BLOCK(N, K, M % 6, VECTORS) j += VECTORS * LANES;                                  \
    }

/* Defines a function for c += a b, where c is dense. */
#define MMA(name, T, M, N, K)                                                                      \
    FUSED_FUNCTION __attribute__((noinline, unused)) static void name(T *c, const T *a, long lda,  \
                                                                      const T *b, long ldb) {      \
        FUSED_BODY                                                                                 \
        typedef T vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(T))));           \
        enum { LANES = VECTOR_BYTES / sizeof(T), LAST = N / LANES % PANEL };                       \
        long j = 0;                                                                                \
        _Pragma("GCC unroll 1") while (j + PANEL * LANES <= N)                                     \
            MMA_PANEL(M, N, K, PANEL) if (LAST != 0)                                               \
                MMA_PANEL(M, N, K, LAST) for (; j < N; j++) for (long i = 0; i < M; i++) {         \
            T dot = 0;                                                                             \
            _Pragma("omp simd reduction(+ : dot)") for (long k = 0; k < K; k++) dot +=             \
                a[i * lda + k] * b[k * ldb + j];                                                   \
            c[i * N + j] += dot;                                                                   \
        }                                                                                          \
    }
