/* The arithmetic of an iteration, for the host and the device alike.
 *
 * Each kernel has a struct of operands, a function that finds them in a task's accesses, and a
 * loop. The loop takes every `stride`-th element from `first`, and returns its share of a dot
 * product. */
#pragma once

#include "support.h"

static inline double *doubles(tsr_call *call, int access) {
    return (double *)tsr_call_view(call, access).data;
}

static inline int64_t length(tsr_call *call, int access) {
    tsr_view view = tsr_call_view(call, access);
    return view.hi[0] - view.lo[0];
}

/* ---- q = (the inner entries) p, and their share of p . q ---- */

struct inner {
    int64_t count;
    const int64_t *end;
    const int32_t *column;
    const double *value, *p;
    double *q, *dot;
};

static inline struct inner inner_of(tsr_call *call) {
    struct inner k = {length(call, 0),
                      (const int64_t *)tsr_call_view(call, 0).data,
                      (const int32_t *)tsr_call_field(call, 1, "column").data,
                      (const double *)tsr_call_field(call, 1, "value").data,
                      doubles(call, 2),
                      doubles(call, 3),
                      doubles(call, 4)};
    return k;
}

HOST_DEVICE double inner_loop(struct inner k, int64_t first, int64_t stride) {
    double dot = 0;
    for (int64_t i = first; i < k.count; i += stride) {
        double sum = 0;
        for (int64_t e = i ? k.end[i - 1] : 0; e < k.end[i]; e++)
            sum += k.value[e] * k.p[k.column[e]];
        k.q[i] = sum;
        dot += k.p[i] * sum;
    }
    return dot;
}

/* ---- q += (the outer entries) ghosts, and the rest of p . q ---- */

struct outer {
    int64_t count;
    const int32_t *row, *column;
    const double *value, *ghosts, *p;
    double *q, *dot;
};

static inline struct outer outer_of(tsr_call *call) {
    struct outer k = {length(call, 0),
                      (const int32_t *)tsr_call_field(call, 0, "row").data,
                      (const int32_t *)tsr_call_field(call, 0, "column").data,
                      (const double *)tsr_call_field(call, 0, "value").data,
                      doubles(call, 1),
                      doubles(call, 2),
                      doubles(call, 3),
                      doubles(call, 4)};
    return k;
}

HOST_DEVICE double outer_loop(struct outer k, int64_t first, int64_t stride) {
    double dot = 0;
    for (int64_t e = first; e < k.count; e += stride) {
        double term = k.value[e] * k.ghosts[k.column[e]];
#ifdef __CUDA_ARCH__
        atomicAdd(&k.q[k.row[e]], term);
#else
        k.q[k.row[e]] += term;
#endif
        dot += k.p[k.row[e]] * term;
    }
    return dot;
}

/* ---- x += alpha p, r -= alpha q, and the new r . r ---- */

struct advance {
    int64_t count;
    double threshold; /* once r . r is this small, iterations that are under way change nothing */
    const double *p, *q, *rr, *pq;
    double *x, *r, *dot;
};

static inline struct advance advance_of(tsr_call *call) {
    struct advance k = {length(call, 0),  *(const double *)tsr_call_args(call),
                        doubles(call, 0), doubles(call, 1),
                        doubles(call, 2), doubles(call, 3),
                        doubles(call, 4), doubles(call, 5),
                        doubles(call, 6)};
    return k;
}

HOST_DEVICE double advance_loop(struct advance k, int64_t first, int64_t stride) {
    double alpha = *k.rr > k.threshold ? *k.rr / *k.pq : 0;
    double dot = 0;
    for (int64_t i = first; i < k.count; i += stride) {
        k.x[i] += alpha * k.p[i];
        k.r[i] -= alpha * k.q[i];
        dot += k.r[i] * k.r[i];
    }
    return dot;
}

/* ---- p = r + beta p ---- */

struct turn {
    int64_t count;
    const double *r, *rr, *new_rr;
    double *p;
};

static inline struct turn turn_of(tsr_call *call) {
    struct turn k = {length(call, 0), doubles(call, 0), doubles(call, 1), doubles(call, 2),
                     doubles(call, 3)};
    return k;
}

HOST_DEVICE double turn_loop(struct turn k, int64_t first, int64_t stride) {
    double beta = *k.rr > 0 ? *k.new_rr / *k.rr : 0;
    for (int64_t i = first; i < k.count; i += stride)
        k.p[i] = k.r[i] + beta * k.p[i];
    return 0;
}

/* ---- r = b - q, and r . r ---- */

struct subtract {
    int64_t count;
    const double *b, *q;
    double *r, *dot;
};

static inline struct subtract subtract_of(tsr_call *call) {
    struct subtract k = {length(call, 0), doubles(call, 0), doubles(call, 1), doubles(call, 2),
                         doubles(call, 3)};
    return k;
}

HOST_DEVICE double subtract_loop(struct subtract k, int64_t first, int64_t stride) {
    double dot = 0;
    for (int64_t i = first; i < k.count; i += stride) {
        k.r[i] = k.b[i] - k.q[i];
        dot += k.r[i] * k.r[i];
    }
    return dot;
}

/* ---- The CUDA variants, if they are built ---- */

EXTERN_C tsr_status inner_cuda(tsr_call *call);
EXTERN_C tsr_status outer_cuda(tsr_call *call);
EXTERN_C tsr_status advance_cuda(tsr_call *call);
EXTERN_C tsr_status turn_cuda(tsr_call *call);
EXTERN_C tsr_status subtract_cuda(tsr_call *call);
