/* The body of every random task, for a CPU worker or for one block of GPU threads.
 * It does to views what model_point does to arrays. */
#pragma once

#include "formula.h"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#define BODY static inline __device__
#else
#define BODY static inline
#endif

struct work_access {
    tsr_view view;
    tsr_privilege privilege;
    tsr_op op;
    int64_t amplitude;
    bool overwrites;
};

struct work {
    uint64_t salt;
    int count;
    struct work_access accesses[MAX_USES];
};

/* Enqueues the work on the call's stream. */
TSR_LINKAGE_ tsr_status work_enqueue(tsr_call *call, const struct work *work);

/* ---- What differs between the processors ---- */

#ifdef __CUDACC__
enum { THREADS = 256 };

/* The coordinates of a view's element number `n`, if it has that many. */
BODY bool locate(const tsr_view *view, int64_t n, int64_t at[TSR_MAX_DIMS]) {
    unsigned rest = (unsigned)n;
    for (int d = TSR_MAX_DIMS - 1; d >= 0; d--) {
        if (view->hi[d] <= view->lo[d]) return false;
        unsigned extent = (unsigned)(view->hi[d] - view->lo[d]);
        at[d] = view->lo[d] + rest % extent;
        rest /= extent;
    }
    return rest == 0;
}

#define EACH_OF_MINE(at, view)                                                                     \
    for (int64_t n = threadIdx.x, at[TSR_MAX_DIMS]; locate(view, n, at); n += THREADS)

/* The sum over all threads, which also see each other's writes afterwards. */
BODY uint64_t join(uint64_t part) {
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
#else
#define EACH_OF_MINE EACH_ELEMENT

BODY uint64_t join(uint64_t part) {
    return part;
}

BODY float half_load(tsr_dtype dtype, uint16_t bits) {
    return dtype == TSR_F16 ? tsr_f16_to_float(bits) : tsr_bf16_to_float(bits);
}

BODY uint16_t half_bits(tsr_dtype dtype, float value) {
    return dtype == TSR_F16 ? tsr_f16_from_float(value) : tsr_bf16_from_float(value);
}
#endif

/* ---- Elements of any type ---- */

BODY double real_load(tsr_dtype dtype, const void *data, int64_t i) {
    if (dtype == TSR_F64) return ((const double *)data)[i];
    if (dtype == TSR_F32) return ((const float *)data)[i];
    return half_load(dtype, ((const uint16_t *)data)[i]);
}

BODY void real_store(tsr_dtype dtype, void *data, int64_t i, double value) {
    if (dtype == TSR_F64)
        ((double *)data)[i] = value;
    else if (dtype == TSR_F32)
        ((float *)data)[i] = (float)value;
    else
        ((uint16_t *)data)[i] = half_bits(dtype, (float)value);
}

/* Both zeros give 0. A real that is not a whole number gives a value that no model holds. */
BODY int64_t element_load(tsr_dtype dtype, const void *data, int64_t i) {
    if (dtype == TSR_I64) return ((const int64_t *)data)[i];
    if (dtype == TSR_I32) return ((const int32_t *)data)[i];
    if (!is_real(dtype)) return wrap(dtype, ((const uint8_t *)data)[i]);
    double value = real_load(dtype, data, i);
    bool whole = value > -1e18 && value < 1e18 && value == (double)(int64_t)value;
    return whole ? (int64_t)value : INT64_MIN;
}

BODY void element_store(tsr_dtype dtype, void *data, int64_t i, int64_t value) {
    if (is_real(dtype))
        real_store(dtype, data, i, (double)value);
    else if (dtype == TSR_I64)
        ((int64_t *)data)[i] = value;
    else if (dtype == TSR_I32)
        ((int32_t *)data)[i] = (int32_t)value;
    else
        ((uint8_t *)data)[i] = (uint8_t)value;
}

/* Reals fold as reals, since the view may hold an infinite identity. */
BODY void element_fold(tsr_dtype dtype, tsr_op op, void *data, int64_t i, int64_t value) {
    if (!is_real(dtype)) {
        element_store(dtype, data, i, fold_whole(dtype, op, element_load(dtype, data, i), value));
        return;
    }
    double a = real_load(dtype, data, i);
    double b = (double)value;
    double extreme = (a < b) == (op == TSR_MIN) ? a : b;
    real_store(dtype, data, i, op == TSR_SUM ? a + b : op == TSR_PROD ? a * b : extreme);
}

/* ---- The task ---- */

BODY int64_t view_offset(const tsr_view *view, const int64_t at[TSR_MAX_DIMS]) {
    return TSR_OFFSET4_(*view, at[0], at[1], at[2], at[3]);
}

BODY uint64_t view_sum_up(tsr_view view, uint64_t salt) {
    uint64_t sum = 0;
    EACH_OF_MINE(at, &view)
        sum += noise_at(salt, at, element_load(view.dtype, view.data, view_offset(&view, at)));
    return join(sum);
}

BODY void view_change(struct work_access access, uint64_t salt) {
    tsr_dtype dtype = access.view.dtype;
    void *data = access.view.data;
    EACH_OF_MINE(at, &access.view) {
        int64_t i = view_offset(&access.view, at);
        bool reads = access.privilege == TSR_PRIVILEGE_READ_WRITE;
        uint64_t noise = noise_at(salt, at, reads ? element_load(dtype, data, i) : 0);
        int64_t value = access.op ? contribution(dtype, access.op, access.amplitude, noise)
                                  : fresh_value(dtype, noise);
        if (access.op && !access.overwrites)
            element_fold(dtype, access.op, data, i, value);
        else
            element_store(dtype, data, i, value);
    }
    join(0);
}

BODY void work_run(const struct work *work) {
    uint64_t sum = work->salt;
    for (int u = 0; u < work->count; u++)
        if (work->accesses[u].privilege == TSR_PRIVILEGE_READ ||
            work->accesses[u].privilege == TSR_PRIVILEGE_READ_WRITE)
            sum += view_sum_up(work->accesses[u].view, (uint64_t)u);

    bool changed = false;
    for (int u = 0; u < work->count; u++) {
        bool changes = work->accesses[u].privilege != TSR_PRIVILEGE_READ;
        if (changes) view_change(work->accesses[u], mix(sum, (uint64_t)u));
        if (!changes && changed) sum += view_sum_up(work->accesses[u].view, (uint64_t)u);
        changed |= changes;
    }
}
