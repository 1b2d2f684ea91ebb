/* Strides and tiles for each order. */
#include "regions/layout.h"

#include <assert.h>

enum { BLOCK_SIDE = 32, SWIZZLE_BYTES = 128, SWIZZLE_ROWS = 8, MOST_RECORD = 1 << 20 };
enum { STRIDED = TSR_ROW_MAJOR | TSR_COLUMN_MAJOR };

static bool is_power_of_two(int64_t n) {
    return n > 0 && !(n & (n - 1));
}

/* The least common multiple of two positive numbers. */
static int64_t least_multiple(int64_t a, int64_t b) {
    int64_t x = a;
    for (int64_t y = b, rest; y; x = y, y = rest)
        rest = x % y;
    assert(x > 0);
    return a / x * b;
}

static int swizzle_of(const struct layout *layout) {
    return layout->swizzle ? layout->swizzle : SWIZZLE_BYTES;
}

const char *layout_mismatch(const struct layout *layout, int dims, int element_size) {
    const int32_t *tile = layout->tile;
    if (tile[0] && (!tile[dims - 1] || (dims < TSR_MAX_DIMS && tile[dims])))
        return "its .tile needs an extent for each dimension of the view";
    for (int d = 0; tile[0] && layout->orders & TSR_MORTON && d < dims; d++)
        if (tile[d] != tile[0] || !is_power_of_two(tile[d]))
            return "a Morton tile is a cube whose side is a power of two";
    if (!(layout->orders & TSR_SWIZZLED)) return NULL;
    if (!is_power_of_two(element_size) || element_size > 16)
        return "swizzled elements have 1, 2, 4, 8 or 16 bytes";
    if (tile[0] && (int64_t)tile[dims - 1] * element_size != swizzle_of(layout))
        return "the rows of a swizzled tile have .swizzle bytes";
    return NULL;
}

/* The dimension of a strided order that is `rank`-th fastest. */
static int dimension_at(const tsr_view *view, int rank) {
    return view->order == TSR_ROW_MAJOR ? view->dims - 1 - rank : rank;
}

/* Rows are aligned for vector loads and TMA if that wastes under a tenth, and always as the layout
 * asks. */
static int64_t pitch_for(const struct layout *layout, int64_t width, int64_t step) {
    int64_t bytes = width * step;
    int64_t unit = bytes >= 2048 ? 128 : 16;
    if ((least_multiple(unit, step) / step - 1) * 10 > width) unit = 1;
    unit = max64(unit, layout->alignment);
    return (int64_t)round_up((size_t)(width + layout->padding),
                             (size_t)(least_multiple(unit, step) / step));
}

static bool arrange_strided(const struct layout *layout, tsr_view *view, int64_t *elements) {
    int64_t step = layout->record ? layout->record : view->element_size;
    bool overflows = false;
    *elements = step / view->element_size;
    for (int rank = 0; rank < view->dims; rank++) {
        int d = dimension_at(view, rank);
        int64_t extent = view->hi[d] - view->lo[d];
        view->stride[d] = *elements;
        if (rank == 0 && view->dims > 1) extent = pitch_for(layout, extent, step);
        overflows |= __builtin_mul_overflow(*elements, extent, elements);
    }
    return !overflows;
}

static void default_tile(const struct layout *layout, tsr_view *view) {
    int64_t shortest = 1 << (60 / TSR_MAX_DIMS);
    for (int d = 0; d < view->dims; d++)
        shortest = min64(shortest, view->hi[d] - view->lo[d]);
    int32_t side = 1;
    while (side < shortest)
        side *= 2;

    for (int d = 0; d < view->dims; d++) {
        int from_last = view->dims - 1 - d;
        view->tile[d] = from_last < 2 ? BLOCK_SIDE : 1;
        if (view->order == TSR_MORTON) view->tile[d] = side;
        if (view->order == TSR_SWIZZLED && from_last < 2)
            view->tile[d] = from_last ? SWIZZLE_ROWS : swizzle_of(layout) / view->element_size;
    }
}

static bool arrange_tiled(const struct layout *layout, tsr_view *view, int64_t *elements) {
    if (layout->tile[0])
        memcpy(view->tile, layout->tile, (size_t)view->dims * sizeof *view->tile);
    else
        default_tile(layout, view);
    if (view->order == TSR_SWIZZLED) view->swizzle = swizzle_of(layout);

    bool overflows = false;
    *elements = 1;
    for (int d = 0; d < view->dims; d++)
        overflows |= __builtin_mul_overflow(*elements, view->tile[d], elements);
    for (int d = view->dims - 1; d >= 0; d--) {
        int64_t tiles = (view->hi[d] - view->lo[d] + view->tile[d] - 1) / view->tile[d];
        view->stride[d] = *elements;
        overflows |= __builtin_mul_overflow(*elements, tiles, elements);
    }
    return !overflows;
}

size_t layout_arrange(const struct layout *layout, tsr_view *view) {
    view->order = (tsr_order)(layout->orders & -layout->orders);
    view->swizzle = 0;
    EACH_DIM(d) {
        view->stride[d] = 1;
        view->tile[d] = 1;
    }
    int64_t elements;
    bool fits = (view->order & STRIDED ? arrange_strided : arrange_tiled)(layout, view, &elements);
    if (!fits || elements > INT64_MAX / 2 / view->element_size) return SIZE_MAX;
    return (size_t)(elements * view->element_size);
}

/* Takes the strides if they are in the view's order, with or without padding. The stride along an
 * extent of 1 does not matter, so it is replaced if it does not fit. */
static bool adopt_in_order(tsr_view *view, const int64_t *strides) {
    int64_t least = 1;
    for (int rank = 0; rank < view->dims; rank++) {
        int d = dimension_at(view, rank);
        int64_t extent = view->hi[d] - view->lo[d];
        bool fits = strides && strides[d] >= least && (rank > 0 || strides[d] == 1);
        if (strides && !fits && extent > 1) return false;
        view->stride[d] = fits ? strides[d] : least;
        least = view->stride[d] * extent;
    }
    return true;
}

void layout_adopt(tsr_view *view, const int64_t *strides) {
    int last = view->dims - 1;
    bool by_columns = strides && last > 0 && strides[0] == 1 && strides[last] != 1;
    view->order = by_columns ? TSR_COLUMN_MAJOR : TSR_ROW_MAJOR;
    if (adopt_in_order(view, strides)) return;
    view->order = by_columns ? TSR_ROW_MAJOR : TSR_COLUMN_MAJOR;
    if (adopt_in_order(view, strides)) return;
    view->order = TSR_STRIDED;
    for (int d = 0; d < view->dims; d++)
        /* Without strides, the first order fits. */
        // NOLINTNEXTLINE(clang-analyzer-core.NullDereference)
        view->stride[d] = view->hi[d] - view->lo[d] > 1 ? strides[d] : 0;
}

static bool accepts_tiled(const struct layout *layout, const tsr_view *view,
                          const struct box *part) {
    if (memcmp(part->lo, view->lo, sizeof part->lo) != 0) return false;
    struct layout this_order = *layout;
    tsr_view wanted = *view;
    this_order.orders = view->order;
    memcpy(wanted.hi, part->hi, sizeof wanted.hi);
    layout_arrange(&this_order, &wanted);
    return !memcmp(wanted.tile, view->tile, sizeof view->tile) && wanted.swizzle == view->swizzle;
}

bool layout_accepts(const struct layout *layout, const tsr_view *view, const struct box *part,
                    size_t aligned, size_t offset) {
    bool strided = view->order & STRIDED;
    if (layout->any_strides && (strided || view->order == TSR_STRIDED)) return true;
    bool either_order = strided && view->dims == 1 && layout->orders & STRIDED;
    if (!(layout->orders & view->order) && !either_order) return false;

    size_t alignment = layout->alignment ? (size_t)layout->alignment : 1;
    int64_t first = tsr_view_offset(view, part->lo[0], part->lo[1], part->lo[2], part->lo[3]);
    if (aligned < alignment || (offset + (size_t)(first * view->element_size)) % alignment)
        return false;
    if (!strided) return accepts_tiled(layout, view, part);
    if (view->dims == 1) return true;

    int fastest = dimension_at(view, 0);
    int64_t pitch = view->stride[dimension_at(view, 1)];
    int64_t width = part->hi[fastest] - part->lo[fastest];
    return (size_t)(pitch * view->element_size) % alignment == 0 &&
           pitch / view->stride[fastest] >= width + layout->padding;
}

int layout_interleave(const int *sizes, int count, int *offsets) {
    size_t end = 0;
    int64_t multiple = 1;
    for (int f = 0; f < count && multiple <= MOST_RECORD; f++) {
        end = round_up(end, (size_t)min64(sizes[f] & -sizes[f], 16));
        offsets[f] = (int)end;
        end += (size_t)sizes[f];
        multiple = least_multiple(multiple, sizes[f]);
    }
    return multiple > 0 && multiple <= MOST_RECORD ? (int)round_up(end, (size_t)multiple) : 0;
}
