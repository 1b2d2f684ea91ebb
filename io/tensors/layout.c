/* The size of an array in a file, and copying its elements with a change of stride, byte order or
 * type. */
#include "io/tensors/layout.h"

#include "base/fp.h"

bool file_layout_measure(struct file_layout *layout) {
    int64_t bytes = file_layout_element_size(layout);
    bool empty = false;
    for (int d = 0; d < layout->shape.count; d++) {
        empty |= layout->shape.at[d] == 0;
        if (__builtin_mul_overflow(bytes, max64(layout->shape.at[d], 1), &bytes)) return false;
    }
    if (__builtin_add_overflow(layout->offset, bytes, &layout->end)) return false;
    if (empty) layout->end = layout->offset;
    return true;
}

int64_t shape_volume(const tsr_coords *shape) {
    int64_t volume = 1;
    for (int d = 0; d < shape->count; d++)
        volume *= shape->at[d];
    return volume;
}

void file_layout_reshape(struct file_layout *layout, const tsr_coords *shape) {
    bool is_same = layout->shape.count == shape->count &&
                   !memcmp(layout->shape.at, shape->at, (size_t)shape->count * sizeof *shape->at);
    layout->column_major &= layout->shape.count > 1;
    if (layout->column_major && !is_same) layout->stored_shape = layout->shape;
    layout->shape = *shape;
}

static inline void copy_each(struct strided to, struct strided from, int64_t count, size_t size) {
    for (int64_t i = 0; i < count; i++)
        memcpy(to.at + i * to.step, from.at + i * from.step, size);
}

void strided_copy(struct strided to, struct strided from, int64_t count, size_t size) {
    if (to.step == (int64_t)size && from.step == (int64_t)size) {
        memcpy(to.at, from.at, (size_t)count * size);
        return;
    }
    /* With a constant size each copy is one move. */
    if (size == 2)
        copy_each(to, from, count, 2);
    else if (size == 4)
        copy_each(to, from, count, 4);
    else if (size == 8)
        copy_each(to, from, count, 8);
    else if (size == 1)
        copy_each(to, from, count, 1);
    else
        copy_each(to, from, count, size);
}

union batch {
    uint16_t u16[CONVERT_BATCH];
    uint32_t u32[2 * CONVERT_BATCH];
    uint64_t u64[2 * CONVERT_BATCH];
};

#define SET_EACH(array, value)                                                                     \
    for (int64_t i = 0; i < count; i++)                                                            \
    (array)[i] = (value)

static void swap_bytes(union batch *batch, size_t size, int64_t count) {
    if (size == 2) SET_EACH(batch->u16, __builtin_bswap16(batch->u16[i]));
    if (size == 4) SET_EACH(batch->u32, __builtin_bswap32(batch->u32[i]));
    if (size == 8) SET_EACH(batch->u64, __builtin_bswap64(batch->u64[i]));
}

static struct strided strided_from(struct strided line, int64_t index) {
    return (struct strided){line.at + index * line.step, line.step};
}

void strided_convert(struct strided to, tsr_dtype dtype, struct strided from,
                     const struct file_layout *layout, int64_t count) {
    size_t from_size = dtype_table[layout->type].size, to_size = tsr_dtype_size(dtype);
    size_t part_size = tsr_dtype_size(dtype_table[layout->type].part);
    if (file_layout_is_native(layout, dtype)) {
        strided_copy(to, from, count, (size_t)file_layout_element_size(layout));
        return;
    }

    FP_DEFAULT_SCOPE;
    union batch batch;
    for (int64_t done = 0; done < count; done += CONVERT_BATCH) {
        int64_t n = min64(count - done, CONVERT_BATCH);
        strided_copy((struct strided){(char *)&batch, (int64_t)from_size}, strided_from(from, done),
                     n, from_size);
        if (layout->swapped) swap_bytes(&batch, part_size, n * (int64_t)(from_size / part_size));
        if (layout->type != dtype || dtype == TSR_BOOL)
            dtype_convert(&batch, dtype, &batch, layout->type, n);
        strided_copy(strided_from(to, done), (struct strided){(char *)&batch, (int64_t)to_size}, n,
                     to_size);
    }
}
