/* The start of all generated OpenCL C 1.2. It uses no sub-groups and no arithmetic on halves.
 * THREADS is defined before it, and so are HAS_BARRIERS, IS_CPU, HAS_F64 and HAS_ATOMICS64, as 0
 * or 1. */
#pragma clang diagnostic ignored "-Weverything" /* PoCL would count them on standard error */
#define INLINE static inline
#define BITCAST(to, from, x) to##_of_bits((from)(x))
#define bool uchar /* OpenCL's own has no fixed size */

/* Unrolling keeps a thread's arrays in a GPU's registers. A CPU would only compile for longer. */
#if IS_CPU
#define UNROLL _Pragma("unroll 1")
#else
#define UNROLL _Pragma("unroll")
#endif

/* With its optimiser, PoCL 3.1 gives wrong results for some loops between barriers, as in SCAN.
 * Without it, a kernel is ten times slower. */
#if defined POCL_DEVICE_ADDRESS_BITS && IS_CPU && HAS_BARRIERS
#pragma clang optimize off
#endif

#define threadIdx ((uint2)((uint)get_local_id(0)))
#define blockIdx ((uint2)((uint)get_group_id(0)))
#define gridDim ((uint2)((uint)get_num_groups(0)))
#define thread_number() threadIdx.x
#define sync_block() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)

/* ---- Numbers ---- */

#define i8_of_bits as_char
#define u8_of_bits as_uchar
#define bool_of_bits as_uchar
#define i16_of_bits as_short
#define u16_of_bits as_ushort
#define i32_of_bits as_int
#define u32_of_bits as_uint
#define i64_of_bits as_long
#define u64_of_bits as_ulong
#define f32_of_bits as_float

#if HAS_F64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define f64_of_bits as_double
#else
/* Only scalars are left of that type, such as Python's numbers. They are computed in f32. */
#define double float

INLINE float f64_of_bits(ulong bits) {
    const int exponent = bits >> 52 & 0x7ff;
    const ulong fraction = bits << 12 >> 12;
    const float size = exponent < 0x7ff ? ldexp((float)(fraction | 1UL << 52), exponent - 1075)
                       : fraction       ? NAN
                                        : INFINITY;
    return bits >> 63 ? -size : size;
}
#endif

// clang-format off
#define UNARY(name) \
    INLINE float name##_f32(float x) { return name(x); } \
    INLINE double name##_f64(double x) { return name(x); }
#define BINARY(name) \
    INLINE float name##_f32(float x, float y) { return name(x, y); } \
    INLINE double name##_f64(double x, double y) { return name(x, y); }
#pragma paste functions
// clang-format on

#define HAS_16_BIT_FLOATS
typedef ushort u16;
typedef uint u32;
typedef float f32;

#pragma paste bf16

INLINE float f16_decode(ushort bits) {
    return vload_half(0, (const half *)&bits);
}

INLINE ushort f16_encode(float x) {
    ushort bits;
    vstore_half_rte(x, 0, (half *)&bits);
    return bits;
}

/* ---- Memory ---- */

#if HAS_ATOMICS64
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#endif

/* Each replaces an element of type T by `next`, which is an expression of `old`. */
#define UPDATE_WORD(space, T, Word, exchange, element, next)                                       \
    for (Word seen = *(volatile space Word *)(element), bits = ~seen; bits != seen;) {             \
        const T old = T##_of_bits(bits = seen);                                                    \
        seen = exchange((volatile space Word *)(element), bits, as_##Word((T)(next)));             \
    }
#define UPDATE_8(space, T, ...) UPDATE_WORD(space, T, ulong, atom_cmpxchg, __VA_ARGS__)
#define UPDATE_4(space, T, ...) UPDATE_WORD(space, T, uint, atomic_cmpxchg, __VA_ARGS__)
#define UPDATE_2 UPDATE_1
#define UPDATE_1(space, T, element, next)                                                          \
    {                                                                                              \
        const uint skipped = (size_t)(element) % 4, shift = 8 * skipped;                           \
        const uint mask = ((1u << 8 * sizeof(T)) - 1) << shift;                                    \
        volatile space uint *whole = (volatile space uint *)((space char *)(element)-skipped);     \
        for (uint seen = *whole, bits = ~seen; bits != seen;) {                                    \
            const T old = (T)((bits = seen) >> shift);                                             \
            seen = atomic_cmpxchg(whole, bits, (bits & ~mask) | ((uint)(next) << shift & mask));   \
        }                                                                                          \
    }

/* OpenCL C has no trap, so the kernel leaves the first message for the host, and goes on. */
INLINE void report_failure(__global uint *failure, __constant char *text) {
    if (atomic_cmpxchg(failure, 0, 1)) return;
    for (int i = 0; i < 251 && text[i]; i++)
        ((__global char *)failure)[4 + i] = text[i];
}

/* ---- Reductions and scans ---- */

/* Folds each of `parts` over the threads whose numbers differ only in the bits from `least` up to
 * `end`, and gives all of those the result. Each round folds up to 16 threads' values. */
#define FOLD_THREADS(T, least, end, parts, scratch, fold)                                          \
    UNROLL for (int s = 0; s < sizeof parts / sizeof(T); s++)                                      \
        UNROLL for (int near = least; near < end; near *= 16) {                                    \
        const int far = min(16 * near, end);                                                       \
        __local T *const values = (__local T *)(scratch) + (thread & ~(far - near));               \
        sync_block();                                                                              \
        ((__local T *)(scratch))[thread] = parts[s];                                               \
        sync_block();                                                                              \
        T total = values[0];                                                                       \
        for (int t = near; t < far; t += near)                                                     \
            total = fold(total, values[t]);                                                        \
        parts[s] = total;                                                                          \
    }

/* Scans a dense outer x length x inner tile in place. If there are few lines, several threads each
 * scan a segment of one, and then fold in the totals of the earlier segments. */
#define SCAN(space, T, outer, length, inner, tile, fold)                                           \
    {                                                                                              \
        enum { LINES = outer * inner, SPARE = THREADS / LINES };                                   \
        enum { SEGMENTS = SPARE < 1 ? 1 : SPARE > 64 ? 64 : SPARE };                               \
        enum { SIZE = (length - 1) / SEGMENTS + 1 };                                               \
        const int first = SEGMENTS > 1 ? thread / LINES * SIZE : 0;                                \
        const int end = min(first + SIZE, length);                                                 \
        for (int line = thread % LINES; line < LINES; line += THREADS) {                           \
            space T *const x = tile + line / inner * length * inner + line % inner;                \
            for (int i = first + 1; i < end && thread < LINES * SEGMENTS; i++)                     \
                x[i * inner] = fold(x[(i - 1) * inner], x[i * inner]);                             \
        }                                                                                          \
        sync_block();                                                                              \
        if (SEGMENTS > 1) {                                                                        \
            space T *const x = tile + thread % LINES / inner * length * inner + thread % inner;    \
            T before = x[(SIZE - 1) * inner];                                                      \
            for (int i = 2 * SIZE - 1; i < first && first < end; i += SIZE)                        \
                before = fold(before, x[i * inner]);                                               \
            sync_block();                                                                          \
            for (int i = first; first && i < end; i++)                                             \
                x[i * inner] = fold(before, x[i * inner]);                                         \
            sync_block();                                                                          \
        }                                                                                          \
    }
