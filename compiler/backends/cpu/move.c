/* Copies between tiles and memory, for windows that generated code cannot use in place: those at
 * edges, those that are transposed, and those with long strides. */
#include "base/vectors.h"
#include "compiler/backends/cpu/cpu.h"

/* ---- Strided copies ---- */

/* Strides are in elements. */
struct axis {
    int64_t length, to, from;
};

/* A square of vectors is transposed by interleaving its halves, as often as it can be halved. */
#define DEFINE_COPY(T)                                                                             \
    static inline void transpose_square_##T(T *to, int64_t to_pitch, const T *from,                \
                                            int64_t from_pitch) {                                  \
        enum { LANES = 16 / sizeof(T) };                                                           \
        typedef T vector __attribute__((vector_size(16), aligned(sizeof(T)), may_alias));          \
        vector rows[LANES], mixed[LANES];                                                          \
        UNROLLED for (int r = 0; r < LANES; r++) rows[r] =                                         \
            *(const vector *)(from + r * from_pitch);                                              \
        UNROLLED for (int round = 1; round < LANES; round *= 2) {                                  \
            UNROLLED for (int r = 0; r < LANES; r++) mixed[r] =                                    \
                r % 2 ? INTERLEAVE_##T(rows[r / 2], rows[r / 2 + LANES / 2], LANES / 2)            \
                      : INTERLEAVE_##T(rows[r / 2], rows[r / 2 + LANES / 2], 0);                   \
            UNROLLED for (int r = 0; r < LANES; r++) rows[r] = mixed[r];                           \
        }                                                                                          \
        UNROLLED for (int r = 0; r < LANES; r++) * (vector *)(to + r * to_pitch) = rows[r];        \
    }                                                                                              \
    static void copy_elements_##T(T *to, const T *from, struct axis outer, struct axis inner) {    \
        if (outer.length > inner.length && inner.length < SHORT_AXIS) swap_axes(&outer, &inner);   \
        for (int64_t i = 0; i < outer.length; i++)                                                 \
            _Pragma("GCC unroll 4") for (int64_t j = 0; j < inner.length; j++)                     \
                to[i * outer.to + j * inner.to] = from[i * outer.from + j * inner.from];           \
    }                                                                                              \
    static inline __attribute__((always_inline)) void zip_by_##T(                                  \
        T *restrict to, const T *restrict from, int64_t length, int64_t pitch, int count,          \
        int step, bool zips) {                                                                     \
        for (int64_t i = 0; i < length; i++)                                                       \
            _Pragma("GCC unroll 4") for (int r = 0; r < count; r++) to[zips ? i * step + r : i] =  \
                from[zips ? r * pitch + i : i * step];                                             \
    }                                                                                              \
    /* Interleaves `step` rows, or takes each `step`th element. Constant steps are vectorised. */  \
    FOR_EACH_WIDTH static void zip_##T(T *to, const T *from, int64_t length, int64_t pitch,        \
                                       int64_t step, bool zips) {                                  \
        UNROLLED for (int s = 2; s <= MOST_ZIPPED; s++) {                                          \
            if (step == s && zips) zip_by_##T(to, from, length, pitch, s, s, true);                \
            if (step == s && !zips) zip_by_##T(to, from, length, pitch, 1, s, false);              \
        }                                                                                          \
    }                                                                                              \
    static void copy_matrix_##T(T *to, const T *from, struct axis outer, struct axis inner) {      \
        enum { LANES = 16 / sizeof(T) };                                                           \
        struct axis few = outer, many = inner;                                                     \
        if (few.length > many.length) swap_axes(&few, &many);                                      \
        if (many.from == 1 && few.to == 1 && many.to == few.length && is_zipped(many.to)) {        \
            zip_##T(to, from, many.length, few.from, many.to, true);                               \
            return;                                                                                \
        }                                                                                          \
        if (many.to == 1 && is_zipped(many.from)) {                                                \
            for (int64_t r = 0; r < few.length; r++)                                               \
                zip_##T(to + r * few.to, from + r * few.from, many.length, 0, many.from, false);   \
            return;                                                                                \
        }                                                                                          \
        if (outer.from == 1 && inner.to == 1) swap_axes(&outer, &inner);                           \
        if (outer.to == 1 && inner.from == 1) {                                                    \
            int64_t rows = outer.length / LANES * LANES, columns = inner.length / LANES * LANES;   \
            for (int64_t i = 0; i < rows; i += LANES)                                              \
                for (int64_t j = 0; j < columns; j += LANES)                                       \
                    transpose_square_##T(to + i + j * inner.to, inner.to,                          \
                                         from + i * outer.from + j, outer.from);                   \
            copy_elements_##T(to + columns * inner.to, from + columns,                             \
                              (struct axis){rows, 1, outer.from},                                  \
                              (struct axis){inner.length - columns, inner.to, 1});                 \
            to += rows, from += rows * outer.from, outer.length -= rows;                           \
        }                                                                                          \
        copy_elements_##T(to, from, outer, inner);                                                 \
    }

#define UNROLLED _Pragma("GCC unroll 16")
#define PAIR(i, lanes) (i), (i) + (lanes)
#define PAIRS_2(i, lanes) PAIR(i, lanes), PAIR((i) + 1, lanes)
#define PAIRS_4(i, lanes) PAIRS_2(i, lanes), PAIRS_2((i) + 2, lanes)
#ifdef __clang__
#define SHUFFLE(x, y, ...) __builtin_shufflevector(x, y, __VA_ARGS__)
#else
#define SHUFFLE(x, y, ...) __builtin_shuffle(x, y, (vector){__VA_ARGS__})
#endif
#define INTERLEAVE_uint64_t(x, y, i) SHUFFLE(x, y, PAIR(i, 2))
#define INTERLEAVE_uint32_t(x, y, i) SHUFFLE(x, y, PAIRS_2(i, 4))
#define INTERLEAVE_uint16_t(x, y, i) SHUFFLE(x, y, PAIRS_4(i, 8))
#define INTERLEAVE_uint8_t(x, y, i) SHUFFLE(x, y, PAIRS_4(i, 16), PAIRS_4((i) + 4, 16))

enum { SHORT_AXIS = 8, MOST_ZIPPED = 4 };

static bool is_zipped(int64_t step) {
    return step >= 2 && step <= MOST_ZIPPED;
}

static void swap_axes(struct axis *x, struct axis *y) {
    struct axis old = *x;
    *x = *y;
    *y = old;
}

DEFINE_COPY(uint8_t)
DEFINE_COPY(uint16_t)
DEFINE_COPY(uint32_t)
DEFINE_COPY(uint64_t)

/* There are at least two axes. */
static void copy_axes(void *to, const void *from, const struct axis *axes, int count,
                      int64_t size) {
    bool has_rows = count == 2 && axes[1].to == 1 && axes[1].from == 1;
    if (count > 2 || (has_rows && axes[1].length >= SHORT_AXIS)) {
        for (int64_t i = 0; i < axes->length; i++) {
            char *there = (char *)to + i * axes->to * size;
            const char *here = (const char *)from + i * axes->from * size;
            if (has_rows)
                memcpy(there, here, (size_t)(axes[1].length * size));
            else
                copy_axes(there, here, axes + 1, count - 1, size);
        }
    } else if (size == 1) {
        copy_matrix_uint8_t(to, from, axes[0], axes[1]);
    } else if (size == 2) {
        copy_matrix_uint16_t(to, from, axes[0], axes[1]);
    } else if (size == 4) {
        copy_matrix_uint32_t(to, from, axes[0], axes[1]);
    } else {
        copy_matrix_uint64_t(to, from, axes[0], axes[1]);
    }
}

/* The processor follows long rows by itself, but not many short ones that are far apart. */
static void prefetch(const char *memory, const struct axis *axes, bool writes, int64_t size) {
    enum { LONG_ROW = 1024 };
    int64_t strides[] = {writes ? axes[0].to : axes[0].from, writes ? axes[1].to : axes[1].from};
    int inner = strides[1] == 1;
    int64_t bytes = axes[inner].length * size, pitch = strides[!inner] * size;
    if (strides[inner] != 1 || bytes > LONG_ROW || pitch < bytes + CACHE_LINE) return;
    for (int64_t i = 0; i < axes[!inner].length; i++, memory += pitch) {
        for (int64_t at = 0; at < bytes; at += CACHE_LINE)
            __builtin_prefetch(memory + at, 0, 2);
        __builtin_prefetch(memory + bytes - 1, 0, 2);
    }
}

/* ---- Clipping ---- */

struct description {
    int64_t size, dims, axes;
    struct {
        int64_t start, extent, stride;
    } at[];
};

enum { LENGTH, TILE_STRIDE, STEPS }; /* the numbers that describe an axis */

/* A part of a window. */
struct part {
    const struct description *whole;
    char *tile;
    int64_t ahead;
    int64_t starts[TSR_TILE_MAX_DIMS], lengths[TSR_TILE_MAX_DIMS];
};

static const int64_t *axis_of(const struct description *whole, int axis) {
    return &whole->at[whole->dims].start + axis * (STEPS + whole->dims);
}

static void skip(struct part *part, int axis, int64_t count) {
    const int64_t *given = axis_of(part->whole, axis);
    part->tile += count * given[TILE_STRIDE] * part->whole->size;
    for (int d = 0; d < part->whole->dims; d++)
        part->starts[d] =
            (int64_t)((uint64_t)part->starts[d] + (uint64_t)count * (uint64_t)given[STEPS + d]);
}

/* Shortens the part to what lies inside the memory along a dimension. Returns EMPTY, CLIPPED, or
 * else an axis that has to be taken an index at a time. */
enum { EMPTY = -2, CLIPPED = -1 };

static int clip(struct part *part, int dim) {
    int64_t start = part->starts[dim], last = part->whole->at[dim].extent - 1;
    int64_t below = 0, above = 0, step = 0;
    int moving = 0, axis = 0;
    for (int a = (int)part->whole->axes; a--;) {
        int64_t its_step = axis_of(part->whole, a)[STEPS + dim];
        if (!its_step || part->lengths[a] == 1) continue;
        if (its_step > INT32_MAX || its_step < -INT32_MAX) return a; /* indices may wrap around */
        *(its_step < 0 ? &below : &above) += its_step * (part->lengths[a] - 1);
        moving++, axis = a, step = its_step;
    }
    if (last < 0 || start < -above || start > last - below) return EMPTY;
    if (start + below >= 0 && start + above <= last) return CLIPPED;
    if (moving != 1) return axis;
    if (step < 0) start = last - start, step = -step;
    int64_t first = start < 0 ? (step - 1 - start) / step : 0;
    part->lengths[axis] = min64(part->lengths[axis], (last - start) / step + 1) - first;
    skip(part, axis, first);
    return part->lengths[axis] > 0 ? CLIPPED : EMPTY;
}

static void move_part(struct part part, char *memory, bool writes) {
    const struct description *whole = part.whole;
    for (int d = 0; d < whole->dims; d++) {
        int axis = clip(&part, d);
        if (axis == CLIPPED) continue;
        if (axis == EMPTY) return;
        int64_t length = part.lengths[axis];
        for (part.lengths[axis] = 1; length--; skip(&part, axis, 1))
            move_part(part, memory, writes);
        return;
    }
    struct axis axes[2 + TSR_TILE_MAX_DIMS];
    axes[0] = axes[1] = (struct axis){1, 0, 0};
    int count = 2;
    for (int a = 0; a < whole->axes; a++) {
        if (part.lengths[a] == 1) continue;
        const int64_t *given = axis_of(whole, a);
        int64_t stride = 0;
        for (int d = 0; d < whole->dims; d++)
            stride += given[STEPS + d] * whole->at[d].stride;
        axes[count++] = writes ? (struct axis){part.lengths[a], stride, given[TILE_STRIDE]}
                               : (struct axis){part.lengths[a], given[TILE_STRIDE], stride};
    }
    for (int d = 0; d < whole->dims; d++)
        memory += part.starts[d] * whole->at[d].stride * whole->size;
    if (part.ahead && count == 4) prefetch(memory + part.ahead, axes + 2, writes, whole->size);
    int unused = (int)min64(count - 2, 2);
    copy_axes(writes ? memory : part.tile, writes ? part.tile : memory, axes + unused,
              count - unused, whole->size);
}

void move_window(void *tile, void *memory, const int64_t *description, int move, int64_t ahead) {
    struct part part = {(const struct description *)description, .tile = tile, .ahead = ahead};
    int64_t bytes = part.whole->size;
    for (int d = 0; d < part.whole->dims; d++)
        part.starts[d] = part.whole->at[d].start;
    for (int a = 0; a < part.whole->axes; a++)
        bytes *= part.lengths[a] = axis_of(part.whole, a)[LENGTH];
    if (move == WINDOW_READ_WITH_ZEROS) memset(tile, 0, (size_t)bytes);
    move_part(part, memory, move == WINDOW_WRITE);
}
