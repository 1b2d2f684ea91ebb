/* The element types of files, and their conversion.
 *
 * A conversion goes through double. That is exact for every stored type but i64, which is copied if
 * it stays i64, and otherwise is rounded just once. */
#include "io/tensors/layout.h"

#include "base/fp.h"

#include <math.h>

const struct stored_type stored_types[STORED_COUNT] = {
    [STORED_BOOL] = {"bool", 'b', 1, TSR_U8}, [STORED_I8] = {"i8", 'i', 1, TSR_I8},
    [STORED_U8] = {"u8", 'u', 1, TSR_U8},     [STORED_I16] = {"i16", 'i', 2, TSR_I32},
    [STORED_U16] = {"u16", 'u', 2, TSR_I32},  [STORED_I32] = {"i32", 'i', 4, TSR_I32},
    [STORED_U32] = {"u32", 'u', 4, TSR_I64},  [STORED_I64] = {"i64", 'i', 8, TSR_I64},
    [STORED_F16] = {"f16", 'f', 2, TSR_F16},  [STORED_F32] = {"f32", 'f', 4, TSR_F32},
    [STORED_F64] = {"f64", 'f', 8, TSR_F64},  [STORED_BF16] = {"bf16", 'f', 2, TSR_BF16},
};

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

static bool has_bits_of(enum stored type, tsr_dtype dtype) {
    const struct stored_type *stored = &stored_types[type];
    return type != STORED_BOOL && stored->dtype == dtype && stored->size == tsr_dtype_size(dtype);
}

enum stored stored_from_dtype(tsr_dtype dtype) {
    enum stored type = 0;
    while (type < STORED_COUNT && !has_bits_of(type, dtype))
        type++;
    return type;
}

bool stored_converts(enum stored type, tsr_dtype dtype) {
    /* Each type holds every whole number of this many bits. */
    static const int exact_bits[] = {[TSR_I8] = 7, [TSR_U8] = 8, [TSR_I32] = 31, [TSR_I64] = 63};
    char kind = stored_types[type].kind;
    if (dtype == TSR_F16 || dtype == TSR_BF16 || dtype == TSR_F32 || dtype == TSR_F64) return true;
    if (kind == 'f') return false;
    if (kind == 'i' && dtype == TSR_U8) return false;
    int bits = kind == 'b' ? 1 : 8 * (int)stored_types[type].size - (kind == 'i');
    return bits <= exact_bits[dtype];
}

static inline void copy_each(struct line to, struct line from, int64_t count, size_t size) {
    for (int64_t i = 0; i < count; i++)
        memcpy(to.at + i * to.step, from.at + i * from.step, size);
}

void line_copy(struct line to, struct line from, int64_t count, size_t size) {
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

enum { BATCH = 256 };

union batch {
    int8_t i8[BATCH];
    uint8_t u8[BATCH];
    int16_t i16[BATCH];
    uint16_t u16[BATCH];
    int32_t i32[BATCH];
    uint32_t u32[BATCH];
    int64_t i64[BATCH];
    uint64_t u64[BATCH];
    float f32[BATCH];
    double f64[BATCH];
};

#define SET_EACH(array, value)                                                                     \
    for (int64_t i = 0; i < count; i++)                                                            \
    (array)[i] = (value)

static void swap_bytes(union batch *batch, size_t size, int64_t count) {
    if (size == 2) SET_EACH(batch->u16, __builtin_bswap16(batch->u16[i]));
    if (size == 4) SET_EACH(batch->u32, __builtin_bswap32(batch->u32[i]));
    if (size == 8) SET_EACH(batch->u64, __builtin_bswap64(batch->u64[i]));
}

/* Folds the bits that a double may lack into the next one. A narrower type then rounds the result
 * as it would the number. */
static int64_t fit_double(int64_t value) {
    enum { LOW_BITS = (1 << 11) - 1 };
    bool fits = value > -(INT64_C(1) << 53) && value < INT64_C(1) << 53;
    return fits || !(value & LOW_BITS) ? value : (value & ~(int64_t)LOW_BITS) | (LOW_BITS + 1);
}

/* `dtype` is the type that the doubles are to become. */
static void widen(union batch *to, tsr_dtype dtype, const union batch *from, enum stored type,
                  int64_t count) {
    switch (type) {
    case STORED_BOOL:
        SET_EACH(to->f64, from->u8[i] != 0);
        break;
    case STORED_I8:
        SET_EACH(to->f64, from->i8[i]);
        break;
    case STORED_U8:
        SET_EACH(to->f64, from->u8[i]);
        break;
    case STORED_I16:
        SET_EACH(to->f64, from->i16[i]);
        break;
    case STORED_U16:
        SET_EACH(to->f64, from->u16[i]);
        break;
    case STORED_I32:
        SET_EACH(to->f64, from->i32[i]);
        break;
    case STORED_U32:
        SET_EACH(to->f64, from->u32[i]);
        break;
    case STORED_I64:
        SET_EACH(to->f64, (double)(dtype == TSR_F64 ? from->i64[i] : fit_double(from->i64[i])));
        break;
    case STORED_F16:
        SET_EACH(to->f64, tsr_f16_to_float(from->u16[i]));
        break;
    case STORED_BF16:
        SET_EACH(to->f64, tsr_bf16_to_float(from->u16[i]));
        break;
    case STORED_F32:
        SET_EACH(to->f64, from->f32[i]);
        break;
    default:
        SET_EACH(to->f64, from->f64[i]);
        break;
    }
}

/* Of the floats on either side, the one whose last bit is set. It is never a tie of a narrower
 * type, so rounding it again gives what rounding the double would. */
static float round_to_odd(double value) {
    float nearest = (float)value;
    uint32_t bits;
    memcpy(&bits, &nearest, sizeof bits);
    if (nearest == value || isnan(value) || (bits & 1)) return nearest;
    return nextafterf(nearest, value > nearest ? INFINITY : -INFINITY);
}

static void narrow(union batch *to, tsr_dtype dtype, const union batch *from, int64_t count) {
    if (dtype == TSR_F16) SET_EACH(to->u16, tsr_f16_from_float(round_to_odd(from->f64[i])));
    if (dtype == TSR_BF16) SET_EACH(to->u16, tsr_bf16_from_float(round_to_odd(from->f64[i])));
    if (dtype == TSR_F32) SET_EACH(to->f32, (float)from->f64[i]);
    if (dtype == TSR_F64) SET_EACH(to->f64, from->f64[i]);
    if (dtype == TSR_I8) SET_EACH(to->i8, (int8_t)from->f64[i]);
    if (dtype == TSR_U8) SET_EACH(to->u8, (uint8_t)from->f64[i]);
    if (dtype == TSR_I32) SET_EACH(to->i32, (int32_t)from->f64[i]);
    if (dtype == TSR_I64) SET_EACH(to->i64, (int64_t)from->f64[i]);
}

static struct line line_from(struct line line, int64_t index) {
    return (struct line){line.at + index * line.step, line.step};
}

void line_convert(struct line to, tsr_dtype dtype, struct line from,
                  const struct file_layout *layout, int64_t count) {
    size_t from_size = stored_types[layout->type].size, to_size = tsr_dtype_size(dtype);
    bool same = has_bits_of(layout->type, dtype);
    if (layout->record || (same && !layout->swapped)) {
        line_copy(to, from, count, (size_t)file_layout_element_size(layout));
        return;
    }

    FP_DEFAULT_SCOPE;
    union batch batch, wide;
    for (int64_t done = 0; done < count; done += BATCH) {
        int64_t n = min64(count - done, BATCH);
        line_copy((struct line){(char *)&batch, (int64_t)from_size}, line_from(from, done), n,
                  from_size);
        if (layout->swapped) swap_bytes(&batch, from_size, n);
        if (!same) {
            widen(&wide, dtype, &batch, layout->type, n);
            narrow(&batch, dtype, &wide, n);
        }
        line_copy(line_from(to, done), (struct line){(char *)&batch, (int64_t)to_size}, n, to_size);
    }
}
