/* Simplifies moves, and works out the addressing of conversions, for every back end. */
#include "device/addressing.h"

#include "base/fp.h"

enum { LAST = TSR_MAX_DIMS - 1, CHUNK = 16 };

struct block block_dense(void *data, const int64_t extent[TSR_MAX_DIMS], size_t element_size) {
    struct block block = {.data = data};
    int64_t stride = (int64_t)element_size;
    for (int d = LAST; d >= 0; d--) {
        block.stride[d] = stride;
        stride *= extent[d];
    }
    return block;
}

struct move move_simplify(const struct move *move) {
    int64_t size = (int64_t)tsr_dtype_size(move->dtype);
    struct move out = {
        .to = {move->to.data, {size, size, size, size}},
        .from = {move->from.data, {size, size, size, size}},
        .extent = {1, 1, 1, 1},
        .dtype = move->dtype,
    };
    int at = LAST;
    for (int d = LAST; d >= 0; d--) {
        if (move->extent[d] == 1) continue;
        bool joins = move->to.stride[d] == out.to.stride[at] * out.extent[at] &&
                     move->from.stride[d] == out.from.stride[at] * out.extent[at];
        if (!joins) {
            at--;
            out.to.stride[at] = move->to.stride[d];
            out.from.stride[at] = move->from.stride[d];
        }
        out.extent[at] *= move->extent[d];
    }
    return out;
}

static char *row_of(const struct block *block, const int64_t at[LAST]) {
    char *data = block->data;
    for (int d = 0; d < LAST; d++)
        data += at[d] * block->stride[d];
    return data;
}

static int64_t rows_at_once(const struct move *move, int64_t most_pitch, int d) {
    int64_t least = min64(move->to.stride[d], move->from.stride[d]);
    int64_t most = max64(move->to.stride[d], move->from.stride[d]);
    return least >= move_row_bytes(move) && most <= most_pitch ? move->extent[d] : 1;
}

int move_each_plane(const struct move *move, int64_t most_pitch,
                    int (*copy)(void *context, const struct plane *), void *context) {
    if (move_is_empty(move)) return 0;
    struct move rest = move_simplify(move);
    int along = 0;
    for (int d = 1; d < LAST; d++)
        if (rows_at_once(&rest, most_pitch, d) > rows_at_once(&rest, most_pitch, along)) along = d;

    int64_t height = rows_at_once(&rest, most_pitch, along);
    struct plane plane = {.width = (size_t)move_row_bytes(&rest),
                          .height = (size_t)height,
                          .to_pitch = (size_t)rest.to.stride[along],
                          .from_pitch = (size_t)rest.from.stride[along]};
    rest.extent[along] /= height;

    int result = 0;
    for (int64_t n = 0; !result && n < move_row_count(&rest); n++) {
        int64_t outer = n / rest.extent[2];
        int64_t at[LAST] = {outer / rest.extent[1], outer % rest.extent[1], n % rest.extent[2]};
        plane.to = row_of(&rest.to, at);
        plane.from = row_of(&rest.from, at);
        result = copy(context, &plane);
    }
    return result;
}

struct element op_fresh_nan(tsr_dtype dtype) {
    FP_DEFAULT_SCOPE;
    struct element sum = op_identity(TSR_MIN, dtype);
    struct element minus_infinity = op_identity(TSR_MAX, dtype);
    op_fold(TSR_SUM, dtype)(&sum, &minus_infinity, 1);
    return sum;
}

/* This must agree with tsr_view_offset. */
static struct addressing_side side_of(const tsr_view *view, const int64_t lo[TSR_MAX_DIMS]) {
    bool tiled = view->order & (TSR_BLOCKED | TSR_MORTON | TSR_SWIZZLED);
    bool morton = view->order == TSR_MORTON;
    int64_t size = view->element_size;
    struct addressing_side side = {
        .data = view->data,
        .spread = morton ? view->dims : 1,
        .swizzle = view->order == TSR_SWIZZLED ? (view->swizzle - CHUNK) & -size : 0,
    };
    int64_t step = size;
    for (int d = LAST; d >= 0; d--) {
        side.axis[d].tile = 1;
        if (d >= view->dims) continue;
        int64_t tile = tiled ? view->tile[d] : 1;
        side.axis[d] =
            (struct addressing_axis){lo[d] - view->lo[d], tile, view->stride[d] * size, step};
        step *= morton ? 2 : tile;
    }
    return side;
}

static int64_t distance_along(const struct addressing *addressing,
                              const struct addressing_side *side, int d) {
    if (addressing->extent[d] == 1) return INT64_MAX;
    return side->axis[d].tile > 1 ? side->axis[d].step : llabs(side->axis[d].stride);
}

/* Among the axes from `place` on, moves the one along which `side` is densest to `place`. */
static void bring_forward(struct addressing *addressing, const struct addressing_side *side,
                          int place) {
    int best = place;
    for (int d = place + 1; d < TSR_MAX_DIMS; d++)
        if (distance_along(addressing, side, d) < distance_along(addressing, side, best)) best = d;

    struct addressing_axis to = addressing->to.axis[best];
    struct addressing_axis from = addressing->from.axis[best];
    int64_t extent = addressing->extent[best];
    addressing->to.axis[best] = addressing->to.axis[place];
    addressing->from.axis[best] = addressing->from.axis[place];
    addressing->extent[best] = addressing->extent[place];
    addressing->to.axis[place] = to;
    addressing->from.axis[place] = from;
    addressing->extent[place] = extent;
}

struct addressing addressing_of(const struct conversion *conversion) {
    struct addressing addressing = {
        .to = side_of(&conversion->to, conversion->lo),
        .from = side_of(&conversion->from, conversion->lo),
        .size = conversion->to.element_size,
    };
    for (int d = 0; d < TSR_MAX_DIMS; d++)
        addressing.extent[d] = d < conversion->to.dims ? conversion->hi[d] - conversion->lo[d] : 1;
    for (int place = 0; place < LAST; place++)
        bring_forward(&addressing, place == 1 ? &addressing.from : &addressing.to, place);

    uint64_t bits = (uintptr_t)addressing.to.data | (uintptr_t)addressing.from.data |
                    (uint64_t)addressing.size | CHUNK;
    addressing.word = (int64_t)(bits & -bits);
    return addressing;
}

bool addressing_is_strided(const struct addressing *addressing) {
    for (int d = 0; d < TSR_MAX_DIMS; d++)
        if (addressing->to.axis[d].tile > 1 || addressing->from.axis[d].tile > 1) return false;
    return true;
}

static struct block block_of(const struct addressing_side *side, int64_t unit) {
    struct block block = {.data = side->data};
    for (int d = 0; d < TSR_MAX_DIMS; d++) {
        block.data += side->axis[d].start * side->axis[d].stride;
        block.stride[LAST - d] = d ? side->axis[d].stride : unit;
    }
    return block;
}

bool addressing_as_move(const struct addressing *addressing, struct move *move) {
    if (!addressing_is_strided(addressing) || addressing->to.axis[0].stride != addressing->size ||
        addressing->from.axis[0].stride != addressing->size)
        return false;

    const int64_t *extent = addressing->extent;
    int64_t unit = min64(addressing->word, 8);
    *move = (struct move){
        .to = block_of(&addressing->to, unit),
        .from = block_of(&addressing->from, unit),
        .extent = {extent[3], extent[2], extent[1], extent[0] * (addressing->size / unit)},
        .dtype = dtype_for_copying((size_t)unit),
    };
    return true;
}
