/* Growing buffers of elements. */
#include "data/ragged/private.h"

/* A capacity is a multiple of this, so that each field's array is aligned for its type. */
enum { CAPACITY_UNIT = 16 };

/* Below this many bytes a buffer grows fourfold. Any buffer gets a quarter more than it needs. */
enum { SMALL_ROWS = 256 << 10 };

static size_t allocation_size(const struct row_format *format, int64_t capacity) {
    return (size_t)(capacity * row_size(format)) + CACHE_LINE;
}

void rows_free(const struct mover *mover, const struct row_format *format, struct rows *rows) {
    mover_release(mover, rows->allocation, allocation_size(format, rows->capacity));
    *rows = (struct rows){0};
}

bool rows_set_capacity(const struct mover *mover, const struct row_format *format,
                       struct rows *rows, int64_t capacity) {
    struct rows grown = {.capacity = (capacity + CAPACITY_UNIT - 1) & -CAPACITY_UNIT};
    if (capacity) {
        grown.allocation =
            mover_allocate(mover, allocation_size(format, grown.capacity), "a ragged piece");
        if (!grown.allocation) return false;
        grown.data = (char *)grown.allocation + -(uintptr_t)grown.allocation % CACHE_LINE;
        rows_append_by(mover, queue_copy, format, &grown, rows);
    }
    rows_free(mover, format, rows);
    *rows = grown;
    return true;
}

bool rows_reserve(const struct mover *mover, const struct row_format *format, struct rows *rows,
                  int64_t length) {
    if (length <= rows->capacity) return true;
    bool is_small = rows->capacity * row_size(format) < SMALL_ROWS;
    return rows_set_capacity(mover, format, rows,
                             max64(length + length / 4, is_small ? 4 * rows->capacity : 0));
}

void rows_append(const struct row_format *format, struct rows *to, const struct rows *from) {
    for (int f = 0; from->length && f < format->field_count; f++)
        memcpy(rows_at(to, format, f, to->length), rows_at(from, format, f, 0),
               (size_t)(from->length * field_size(format, f)));
    to->length += from->length;
}

void rows_append_by(const struct mover *mover, queue_move_fn *copy, const struct row_format *format,
                    struct rows *to, const struct rows *from) {
    for (int f = 0; from->length && f < format->field_count; f++) {
        struct move move = {.extent = {1, 1, 1, from->length * field_size(format, f)},
                            .dtype = TSR_U8};
        move.to = block_dense(rows_at(to, format, f, to->length), move.extent, 1);
        move.from = block_dense(rows_at(from, format, f, 0), move.extent, 1);
        struct error error;
        if (copy(mover->queue, &move, &error)) graph_fail(mover->memory->graph, &error);
    }
    to->length += from->length;
}
