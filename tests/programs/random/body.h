/* The body of every random task, for a CPU worker or for one block of GPU threads. It computes on
 * views what model_point computes on the model's arrays. */
#pragma once

#ifndef __OPENCL_VERSION__
#include "arithmetic.h"
#define GLOBAL
#endif

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#define BODY static inline __device__
#else
#define BODY static inline
#endif

/* One field of one access. */
struct operand {
    tsr_view view;
    tsr_elements elements; /* if it is walked by runs */
    bool by_runs, packed, any_layout, overwrites, subnormal;
    tsr_privilege privilege;
    int op;
    int64_t amplitude, index_limit;
};

struct work {
    uint64_t salt;
    int count;
    struct operand operands[MAX_OPERANDS];
};

#ifndef __OPENCL_VERSION__
/* Enqueues the work on the call's stream. A HIP stream must be one of tests/gpu/hip_on_cuda. */
TSR_LINKAGE_ tsr_status work_enqueue(tsr_call *call, const struct work *work);

/* The program's own GPU memory, or NULL; and a copy to or from it, which blocks. */
TSR_LINKAGE_ void *device_allocate(size_t size);
TSR_LINKAGE_ bool device_copy(void *to, const void *from, size_t size);

static inline struct CUstream_st *stream_of(tsr_call *call) {
    struct CUstream_st *stream = tsr_call_cuda_stream(call);
    return stream ? stream : (struct CUstream_st *)tsr_call_hip_stream(call);
}
#endif

/* ---- What differs between the processors. OpenCL has one thread, as a CPU does. ---- */

#ifdef __CUDACC__
enum { THREADS = 256 };

BODY int my_thread(void) {
    return threadIdx.x;
}

/* The sum over all threads, which also see each other's writes afterwards. */
BODY uint64_t block_sum(uint64_t part) {
    __shared__ unsigned long long total;
    __syncthreads();
    if (threadIdx.x == 0) total = 0;
    __syncthreads();
    if (part) atomicAdd(&total, (unsigned long long)part);
    __syncthreads();
    return total;
}

BODY float half_load(tsr_dtype dtype, uint16_t bits) {
    return dtype == TSR_F16 ? __half2float(__ushort_as_half(bits))
                            : __bfloat162float(__ushort_as_bfloat16(bits));
}

BODY uint16_t half_bits(tsr_dtype dtype, float value) {
    return dtype == TSR_F16 ? __half_as_ushort(__float2half(value))
                            : __bfloat16_as_ushort(__float2bfloat16(value));
}

BODY float f8_load(tsr_dtype dtype, uint8_t bits) {
    return __half2float(
        __nv_cvt_fp8_to_halfraw(bits, dtype == TSR_F8_E4M3 ? __NV_E4M3 : __NV_E5M2));
}

BODY uint8_t f8_bits(tsr_dtype dtype, float value) {
    return __nv_cvt_float_to_fp8(value, __NV_NOSAT, dtype == TSR_F8_E4M3 ? __NV_E4M3 : __NV_E5M2);
}
#else
enum { THREADS = 1 };

BODY int my_thread(void) {
    return 0;
}

BODY uint64_t block_sum(uint64_t part) {
    return part;
}

BODY float half_load(tsr_dtype dtype, uint16_t bits) {
    return dtype == TSR_F16 ? tsr_f16_to_float(bits) : tsr_bf16_to_float(bits);
}

BODY uint16_t half_bits(tsr_dtype dtype, float value) {
    return dtype == TSR_F16 ? tsr_f16_from_float(value) : tsr_bf16_from_float(value);
}

BODY float f8_load(tsr_dtype dtype, uint8_t bits) {
    return dtype == TSR_F8_E4M3 ? tsr_f8_e4m3_to_float(bits) : tsr_f8_e5m2_to_float(bits);
}

BODY uint8_t f8_bits(tsr_dtype dtype, float value) {
    return dtype == TSR_F8_E4M3 ? tsr_f8_e4m3_from_float(value) : tsr_f8_e5m2_from_float(value);
}
#endif

/* ---- Elements of any type ---- */

/* In an e4m3, the identities of MIN and MAX stand for the infinities. */
enum { LARGEST_E4M3 = 448 };

BODY double part_load(tsr_dtype dtype, GLOBAL const void *element, int part) {
    if (dtype == TSR_F64) return ((GLOBAL const double *)element)[part];
    if (dtype == TSR_F32) return ((GLOBAL const float *)element)[part];
    if (!is_f8(dtype)) return half_load(dtype, *(GLOBAL const uint16_t *)element);
    float value = f8_load(dtype, *(GLOBAL const uint8_t *)element);
    return dtype == TSR_F8_E4M3 && fabsf(value) == LARGEST_E4M3 ? value * INFINITY : value;
}

/* A complex number whose parts differ gives a value that no program makes. */
BODY double real_load(tsr_dtype dtype, GLOBAL const void *element) {
    double value = part_load(part_type(dtype), element, 0);
    if (!is_complex(dtype)) return value;
    double other = part_load(part_type(dtype), element, 1);
    return (isnan(value) && isnan(other)) || (value == other && !signbit(value) == !signbit(other))
               ? value
               : 0.3;
}

BODY void real_store(tsr_dtype dtype, GLOBAL void *element, double value) {
    int last = is_complex(dtype);
    if (dtype == TSR_F8_E4M3 && isinf(value)) value = value > 0 ? LARGEST_E4M3 : -LARGEST_E4M3;
    if (part_type(dtype) == TSR_F64)
        for (int p = 0; p <= last; p++)
            ((GLOBAL double *)element)[p] = value;
    else if (part_type(dtype) == TSR_F32)
        for (int p = 0; p <= last; p++)
            ((GLOBAL float *)element)[p] = (float)value;
    else if (is_f8(dtype))
        *(GLOBAL uint8_t *)element = f8_bits(dtype, (float)value);
    else
        *(GLOBAL uint16_t *)element = half_bits(dtype, (float)value);
}

/* What the value 1 stands for. */
BODY double real_unit(struct type type) {
    tsr_dtype dtype = part_type(type.dtype);
    if (!type.subnormal) return 1;
    if (is_f8(dtype)) return dtype == TSR_F8_E4M3 ? 0x1p-9 : 0x1p-16;
    if (dtype == TSR_F64) return 0x1p-1074;
    return dtype == TSR_F32 ? 0x1p-149 : dtype == TSR_F16 ? 0x1p-24 : 0x1p-133;
}

BODY uint8_t opaque_byte(uint64_t value, int b) {
    return (uint8_t)(value >> (b + b / 8) % 8 * 8);
}

BODY int64_t opaque_load(GLOBAL const uint8_t *bytes, int size) {
    uint64_t value = 0;
    for (int b = 0; b < size; b++) {
        if (b < 8) value |= (uint64_t)bytes[b] << 8 * b;
        if (bytes[b] != opaque_byte(value, b)) return INT64_MIN;
    }
    return (int64_t)value;
}

BODY int64_t range_load(GLOBAL const tsr_range *range) {
    bool fits = range->lo == (int32_t)range->lo && range->hi == (int32_t)range->hi;
    return fits ? range_value(range->lo, range->hi) : INT64_MIN;
}

/* Returns INT64_MIN for bytes that no program writes. */
BODY int64_t element_load(struct type type, GLOBAL const void *element) {
    if (type.dtype == TSR_OPAQUE) return opaque_load((GLOBAL const uint8_t *)element, type.size);
    if (type.dtype == TSR_RANGE) return range_load((GLOBAL const tsr_range *)element);
    if (type.dtype == TSR_I64) return *(GLOBAL const int64_t *)element;
    if (type.dtype == TSR_I32) return *(GLOBAL const int32_t *)element;
    if (type.dtype == TSR_BOOL) return *(GLOBAL const uint8_t *)element;
    if (!is_real(type.dtype))
        return wrap(type, (uint64_t)opaque_load((GLOBAL const uint8_t *)element, type.size));
    return real_to_value(real_load(type.dtype, element) / real_unit(type));
}

BODY void element_store(struct type type, GLOBAL void *element, int64_t value) {
    if (is_real(type.dtype))
        real_store(type.dtype, element, value_to_real(value) * real_unit(type));
    else if (type.dtype == TSR_RANGE)
        *(GLOBAL tsr_range *)element = value_range(TSR_RANGE, value);
    else if (type.dtype == TSR_I64)
        *(GLOBAL int64_t *)element = value;
    else if (type.dtype == TSR_I32)
        *(GLOBAL int32_t *)element = (int32_t)value;
    else
        for (int b = 0; b < type.size; b++)
            ((GLOBAL uint8_t *)element)[b] = opaque_byte((uint64_t)value, b);
}

/* A minimum or maximum is found by comparing, which would go wrong if the view held a NaN. */
BODY void element_fold(struct type type, int op, GLOBAL void *element, int64_t value) {
    if (!is_real(type.dtype)) {
        element_store(type, element, fold_whole(type, op, element_load(type, element), value));
        return;
    }
    double a = real_load(type.dtype, element);
    double b = value_to_real(value) * real_unit(type);
    bool wins = op == TSR_MIN ? b < a || (b == a && signbit(b)) : b > a || (b == a && !signbit(b));
    real_store(type.dtype, element, op == TSR_SUM ? a + b : op == TSR_PROD ? a * b : wins ? b : a);
}

/* ---- Walking a view, row by row or run by run ---- */

struct walk {
    int64_t n, count;   /* of the piece's elements */
    int64_t first, end; /* the elements of the current row or run */
    int64_t next_run, index;
    int64_t at[TSR_MAX_DIMS]; /* the coordinates of element `first` */
    GLOBAL char *element;
};

/* Factors are plain numbers, whatever they multiply. */
BODY struct type operand_type(const struct operand *operand) {
    struct type type = {operand->view.dtype, operand->view.element_size,
                        operand->subnormal && operand->op != TSR_PROD};
    return type;
}

BODY struct walk walk_start(const struct operand *operand) {
    struct walk walk = {my_thread() - THREADS, 1, 0, 0, 0, 0, {0}, NULL};
    for (int d = 0; d < TSR_MAX_DIMS; d++) {
        int64_t extent = operand->view.hi[d] - operand->view.lo[d];
        walk.count *= extent > 0 ? extent : 0;
    }
    if (operand->by_runs) walk.count = operand->elements.count;
    return walk;
}

BODY void find_row(const tsr_view *view, struct walk *walk) {
    int64_t width = view->hi[view->dims - 1] - view->lo[view->dims - 1];
    walk->first = walk->n - walk->n % width;
    walk->end = walk->first + width;
    int64_t rest = walk->first;
    for (int d = view->dims - 1; d >= 0; d--) {
        walk->at[d] = view->lo[d] + rest % (view->hi[d] - view->lo[d]);
        rest /= view->hi[d] - view->lo[d];
    }
}

BODY void find_run(const struct operand *operand, struct walk *walk) {
    while (walk->n >= walk->end) {
        tsr_range run = operand->elements.runs[walk->next_run++];
        walk->first = walk->end;
        walk->end += run.hi - run.lo;
        walk->index = run.lo;
    }
    for (int d = 0; d < operand->view.dims; d++)
        walk->at[d] =
            operand->packed ? walk->first : tsr_coordinate(&operand->elements, walk->index, d);
}

/* Goes to this thread's next element, if there is one. */
BODY bool walk_next(const struct operand *operand, struct walk *walk) {
    const tsr_view *view = &operand->view;
    walk->n += THREADS;
    if (walk->n >= walk->count) return false;
    if (walk->n >= walk->end && operand->by_runs) find_run(operand, walk);
    if (walk->n >= walk->end) find_row(view, walk);

    int64_t at[TSR_MAX_DIMS];
    for (int d = 0; d < TSR_MAX_DIMS; d++)
        at[d] = walk->at[d] + (d == view->dims - 1 ? walk->n - walk->first : 0);
    /* Taken as chars, the macros give the offset in elements. */
    GLOBAL char *data = (GLOBAL char *)view->data;
    GLOBAL char *as_char = operand->any_layout
                               ? &TSR_ELEMENT(char, *view, at[0], at[1], at[2], at[3])
                               : &TSR_AT(char, *view, at[0], at[1], at[2], at[3]);
    walk->element = data + (as_char - data) * view->element_size;
    return true;
}

BODY int64_t walk_place(const struct operand *operand, const struct walk *walk) {
    return place_of(operand->by_runs, walk->n, walk->index + walk->n - walk->first);
}

/* ---- The task ---- */

BODY uint64_t operand_hash(const struct operand *operand, uint64_t salt) {
    struct type type = operand_type(operand);
    uint64_t sum = 0;
    for (struct walk walk = walk_start(operand); walk_next(operand, &walk);)
        sum += noise_at(salt, walk_place(operand, &walk), element_load(type, walk.element));
    return block_sum(sum);
}

BODY void operand_change(const struct operand *operand, uint64_t salt) {
    struct type type = operand_type(operand);
    bool reads = operand->privilege == TSR_PRIVILEGE_READ_WRITE;
    for (struct walk walk = walk_start(operand); walk_next(operand, &walk);) {
        int64_t old = reads ? element_load(type, walk.element) : 0;
        uint64_t noise = noise_at(salt, walk_place(operand, &walk), old);
        int64_t value = operand->op ? contribution(type, operand->op, operand->amplitude, noise)
                                    : fresh_value(type, operand->index_limit, noise);
        if (operand->op && !operand->overwrites)
            element_fold(type, operand->op, walk.element, value);
        else
            element_store(type, walk.element, value);
    }
    block_sum(0);
}

BODY void work_run(const struct work *work) {
    uint64_t sum = work->salt;
    for (int o = 0; o < work->count; o++)
        if (work->operands[o].privilege == TSR_PRIVILEGE_READ ||
            work->operands[o].privilege == TSR_PRIVILEGE_READ_WRITE)
            sum += operand_hash(&work->operands[o], (uint64_t)o);

    bool changed = false;
    for (int o = 0; o < work->count; o++) {
        bool changes = work->operands[o].privilege != TSR_PRIVILEGE_READ;
        if (changes) operand_change(&work->operands[o], mix(sum, (uint64_t)o));
        if (!changes && changed) sum += operand_hash(&work->operands[o], (uint64_t)o);
        changed |= changes;
    }
}
