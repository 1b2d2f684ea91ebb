/* Arrays in the program's memory. */
#include "compiler/buffer/buffer.h"

#include "base/fp.h"

static bool is_empty(const tsr_strided *memory) {
    for (int d = 0; d < memory->shape.count; d++)
        if (!memory->shape.at[d]) return true;
    return false;
}

bool strided_is_valid(const tsr_strided *memory) {
    if (!memory || !dtype_is_number(memory->dtype) ||
        (unsigned)memory->shape.count > TSR_MAX_AXES ||
        (memory->strides.count && memory->strides.count != memory->shape.count))
        return false;
    for (int d = 0; d < memory->shape.count; d++)
        if (memory->shape.at[d] < 0) return false;
    return memory->data || is_empty(memory);
}

tsr_strided strided_with_strides(const tsr_strided *memory) {
    tsr_strided full = *memory;
    if (full.strides.count) return full;
    full.strides.count = full.shape.count;
    uint64_t stride = 1;
    for (int d = full.shape.count - 1; d >= 0; d--) {
        full.strides.at[d] = (int64_t)stride;
        stride *= (uint64_t)full.shape.at[d];
    }
    return full;
}

/* The stride of a dimension of one element means nothing, so such a dimension is passed over. */
unsigned strided_foldable(const tsr_strided *memory) {
    if (!memory->strides.count || is_empty(memory)) return ~0U;
    unsigned foldable = 0;
    int inner = -1;
    for (int d = memory->shape.count - 1; d > 0; d--) {
        if (memory->shape.at[d] > 1) inner = d;
        if (inner < 0 || memory->shape.at[d - 1] == 1 ||
            memory->strides.at[d - 1] == memory->strides.at[inner] * memory->shape.at[inner])
            foldable |= 1U << d;
    }
    return foldable;
}

bool strided_is_dense(const tsr_strided *memory) {
    int64_t stride = 1;
    for (int d = memory->strides.count - 1; d >= 0 && !is_empty(memory); d--) {
        if (memory->shape.at[d] > 1 && memory->strides.at[d] != stride) return false;
        stride *= memory->shape.at[d];
    }
    return true;
}

#define COPY_EACH(size)                                                                            \
    for (int64_t i = 0; i < count; i++)                                                            \
    memcpy(to + i * to_stride * (size), from + i * from_stride * (size), (size_t)(size))

static void copy_elements(char *to, int64_t to_stride, const char *from, int64_t from_stride,
                          int64_t size, int64_t count) {
    if (to_stride == 1 && from_stride == 1)
        memcpy(to, from, (size_t)(count * size));
    else if (size == 8)
        COPY_EACH(8);
    else if (size == 4)
        COPY_EACH(4);
    else
        COPY_EACH(size);
}

static void copy_row(const tsr_strided *to, char *target, const tsr_strided *from,
                     const char *source, int dim) {
    int64_t to_size = (int64_t)dtype_table[to->dtype].size, to_stride = to->strides.at[dim];
    int64_t from_size = (int64_t)dtype_table[from->dtype].size, from_stride = from->strides.at[dim];
    int64_t length = to->shape.at[dim];
    if (to->dtype == from->dtype) {
        copy_elements(target, to_stride, source, from_stride, to_size, length);
        return;
    }
    double batch[2 * CONVERT_BATCH]; /* room for complex numbers */
    for (int64_t at = 0; at < length; at += CONVERT_BATCH) {
        int64_t count = min64(CONVERT_BATCH, length - at);
        copy_elements((char *)batch, 1, source + at * from_stride * from_size, from_stride,
                      from_size, count);
        dtype_convert(batch, to->dtype, batch, from->dtype, count);
        copy_elements(target + at * to_stride * to_size, to_stride, (char *)batch, 1, to_size,
                      count);
    }
}

static void copy_from(const tsr_strided *to, char *target, const tsr_strided *from,
                      const char *source, int dim) {
    if (dim + 1 >= to->shape.count) {
        copy_row(to, target, from, source, dim);
        return;
    }
    int64_t to_step = to->strides.at[dim] * (int64_t)dtype_table[to->dtype].size;
    int64_t from_step = from->strides.at[dim] * (int64_t)dtype_table[from->dtype].size;
    for (int64_t i = 0; i < to->shape.at[dim]; i++)
        copy_from(to, target + i * to_step, from, source + i * from_step, dim + 1);
}

bool tsr_strided_copy(const tsr_strided *to, const tsr_strided *from) {
    if (!strided_is_valid(to) || !strided_is_valid(from) || to->on_gpu || from->on_gpu ||
        to->read_only || to->shape.count != from->shape.count ||
        memcmp(to->shape.at, from->shape.at, (size_t)to->shape.count * sizeof *to->shape.at) ||
        (to->dtype != from->dtype && !dtype_converts(to->dtype, from->dtype)))
        return false;
    if (is_empty(to)) return true;
    if (to->dtype == from->dtype && strided_is_dense(to) && strided_is_dense(from)) {
        size_t size = dtype_table[to->dtype].size;
        for (int d = 0; d < to->shape.count; d++)
            size *= (size_t)to->shape.at[d];
        memcpy(to->data, from->data, size);
        return true;
    }
    tsr_strided target = strided_with_strides(to), source = strided_with_strides(from);
    if (!target.shape.count) target.shape.at[0] = 1;
    FP_DEFAULT_SCOPE;
    copy_from(&target, target.data, &source, source.data, 0);
    return true;
}
