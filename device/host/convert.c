/* Conversions on the host. They work on a narrow strip at a time, row by row. So if one side has
 * dense columns, its cache lines stay in the cache until they are used up. */
#include "device/addressing.h"
#include "device/host/host.h"

enum { STRIP = 32, CHUNK = 16 };

/* The two sums of addressing.h, in bytes. */
struct place {
    int64_t tile, within;
};

/* Elements that are neighbours on both sides. */
struct run {
    struct place to, from;
    size_t bytes;
};

static struct place term(const struct addressing_side *side, int d, int64_t index) {
    const struct addressing_axis *axis = &side->axis[d];
    int64_t at = axis->start + index;
    if (axis->tile == 1) return (struct place){at * axis->stride, 0};

    int64_t within = at % axis->tile;
    int64_t spread = side->spread == 1 ? within : 0;
    for (int bit = 0; side->spread > 1 && within >> bit; bit++)
        spread |= (within >> bit & 1) << (bit * side->spread);
    return (struct place){at / axis->tile * axis->stride, spread * axis->step};
}

static struct place sum(struct place a, struct place b) {
    return (struct place){a.tile + b.tile, a.within + b.within};
}

static char *address(const struct addressing_side *side, struct place place) {
    return side->data + (place.tile + (place.within ^ (place.within >> 3 & side->swizzle)));
}

static inline __attribute__((always_inline)) void copy_sized(char *to, int64_t to_stride,
                                                             const char *from, int64_t from_stride,
                                                             int64_t count, size_t size) {
    for (int64_t i = 0; i < count; i++)
        memcpy(to + i * to_stride, from + i * from_stride, size);
}

/* A copy of a size that the compiler knows is one load and one store. */
static inline __attribute__((always_inline)) void copy_spaced(char *to, int64_t to_stride,
                                                              const char *from, int64_t from_stride,
                                                              int64_t count, size_t size) {
    switch (size) {
    case 1:
        copy_sized(to, to_stride, from, from_stride, count, 1);
        break;
    case 2:
        copy_sized(to, to_stride, from, from_stride, count, 2);
        break;
    case 4:
        copy_sized(to, to_stride, from, from_stride, count, 4);
        break;
    case 8:
        copy_sized(to, to_stride, from, from_stride, count, 8);
        break;
    case 16:
        copy_sized(to, to_stride, from, from_stride, count, 16);
        break;
    default:
        copy_sized(to, to_stride, from, from_stride, count, size);
    }
}

static void convert_strided_plane(const struct addressing *addressing, struct place to,
                                  struct place from) {
    const struct addressing_axis *across = addressing->from.axis;
    bool transposes =
        addressing->extent[1] > 1 && llabs(across[1].stride) < llabs(across[0].stride);
    int64_t width = transposes ? STRIP : addressing->extent[0];
    to = sum(to, term(&addressing->to, 1, 0));
    from = sum(from, term(&addressing->from, 1, 0));

    for (int64_t column = 0; column < addressing->extent[0]; column += width) {
        char *target = address(&addressing->to, sum(to, term(&addressing->to, 0, column)));
        const char *source =
            address(&addressing->from, sum(from, term(&addressing->from, 0, column)));
        int64_t count = min64(width, addressing->extent[0] - column);
        for (int64_t row = 0; row < addressing->extent[1]; row++)
            copy_spaced(target + row * addressing->to.axis[1].stride, addressing->to.axis[0].stride,
                        source + row * across[1].stride, across[0].stride, count,
                        (size_t)addressing->size);
    }
}

/* How many elements of a row are neighbours, from the one whose term is `place` on. */
static int64_t run_length(const struct addressing_side *side, struct place place, int64_t size) {
    const struct addressing_axis *axis = &side->axis[0];
    if (side->spread > 1) return 1;
    if (axis->tile == 1) return axis->stride == size && !side->swizzle ? INT64_MAX : 1;
    if (axis->step != size) return 1;
    if (!side->swizzle) return axis->tile - place.within / size;
    return axis->tile * size % CHUNK ? 1 : max64(1, (CHUNK - place.within % CHUNK) / size);
}

/* Cuts the next strip into runs, returns how many, and moves `column` past them. */
static int cut_strip(const struct addressing *addressing, int64_t *column, struct run runs[STRIP]) {
    int count = 0;
    while (count < STRIP && *column < addressing->extent[0]) {
        struct place to = term(&addressing->to, 0, *column);
        struct place from = term(&addressing->from, 0, *column);
        int64_t length = min64(run_length(&addressing->to, to, addressing->size),
                               run_length(&addressing->from, from, addressing->size));
        length = min64(length, addressing->extent[0] - *column);
        runs[count++] = (struct run){to, from, (size_t)(length * addressing->size)};
        *column += length;
    }
    return count;
}

static void convert_tiled_plane(const struct addressing *addressing, struct place to,
                                struct place from) {
    struct run runs[STRIP];
    for (int64_t column = 0; column < addressing->extent[0];) {
        int count = cut_strip(addressing, &column, runs);
        for (int64_t row = 0; row < addressing->extent[1]; row++) {
            struct place to_row = sum(to, term(&addressing->to, 1, row));
            struct place from_row = sum(from, term(&addressing->from, 1, row));
            for (int i = 0; i < count; i++)
                copy_spaced(address(&addressing->to, sum(to_row, runs[i].to)), 0,
                            address(&addressing->from, sum(from_row, runs[i].from)), 0, 1,
                            runs[i].bytes);
        }
    }
}

void host_convert(const struct conversion *conversion) {
    const struct addressing addressing = addressing_of(conversion);
    struct move move;
    if (addressing_as_move(&addressing, &move)) {
        host_copy(&move);
        return;
    }
    bool strided = addressing_is_strided(&addressing);
    for (int64_t i = 0; i < addressing.extent[3]; i++)
        for (int64_t j = 0; j < addressing.extent[2]; j++) {
            struct place to = sum(term(&addressing.to, 3, i), term(&addressing.to, 2, j));
            struct place from = sum(term(&addressing.from, 3, i), term(&addressing.from, 2, j));
            if (strided)
                convert_strided_plane(&addressing, to, from);
            else
                convert_tiled_plane(&addressing, to, from);
        }
}
