/* The built-in GEMM task: checks a point's accesses, and hands their product to a library. */
#include <inttypes.h>
#include <stdio.h>
#include <tsr_kernels.h>

#include "kernels/product.h"

enum { A, B, C, ACCESSES };

static bool is_empty(const tsr_view *view) {
    return view->hi[0] <= view->lo[0] || view->hi[1] <= view->lo[1];
}

static bool same_range(const tsr_view *x, int x_dim, const tsr_view *y, int y_dim) {
    return x->lo[x_dim] == y->lo[y_dim] && x->hi[x_dim] == y->hi[y_dim];
}

/* An empty piece says nothing by its bounds. But each of M, N and K is a side of two pieces. */
static bool bounds_agree(const tsr_view *v) {
    if (is_empty(&v[A]) + is_empty(&v[B]) + is_empty(&v[C]) >= 2) return true;
    return same_range(&v[A], 0, &v[C], 0) && same_range(&v[A], 1, &v[B], 0) &&
           same_range(&v[B], 1, &v[C], 1);
}

static bool types_agree(const tsr_view *v) {
    tsr_dtype input = v[A].dtype;
    bool narrow = input == TSR_F16 || input == TSR_BF16 || input == TSR_F32;
    if (v[B].dtype != input) return false;
    return narrow ? v[C].dtype == TSR_F32 : input == TSR_F64 && v[C].dtype == TSR_F64;
}

static struct short_text bounds_text(const tsr_view *view) {
    struct short_text out;
    snprintf(out.text, sizeof out.text, "[%" PRId64 ":%" PRId64 ", %" PRId64 ":%" PRId64 "]",
             view->lo[0], view->hi[0], view->lo[1], view->hi[1]);
    return out;
}

static tsr_status check_launch(tsr_call *call) {
    if (tsr_call_access_count(call) != ACCESSES)
        return tsr_call_fail(call, "it takes 3 accesses, A, B and C, and was given %d",
                             tsr_call_access_count(call));
    if (tsr_call_args_size(call)) return tsr_call_fail(call, "it takes no .args");
    if (tsr_call_privilege(call, A) != TSR_PRIVILEGE_READ ||
        tsr_call_privilege(call, B) != TSR_PRIVILEGE_READ ||
        tsr_call_privilege(call, C) == TSR_PRIVILEGE_READ)
        return tsr_call_fail(call, "A and B must be READ, and C REDUCE, READ_WRITE or WRITE");
    if (tsr_call_op(call, C) && tsr_call_op(call, C) != TSR_SUM)
        return tsr_call_fail(call, "it can reduce into C only with TSR_SUM");
    return TSR_OK;
}

static tsr_status check_views(tsr_call *call, const tsr_view *v) {
    for (int i = 0; i < ACCESSES; i++)
        if (v[i].dims != 2)
            return tsr_call_fail(call, "%c must have 2 dimensions, and has %d", 'A' + i, v[i].dims);
    if (!types_agree(v))
        return tsr_call_fail(call,
                             "A is %s, B is %s and C is %s, but A and B must both be f16, bf16 or "
                             "f32 with an f32 C, or all three f64",
                             tsr_dtype_name(v[A].dtype), tsr_dtype_name(v[B].dtype),
                             tsr_dtype_name(v[C].dtype));
    if (!bounds_agree(v))
        return tsr_call_fail(call,
                             "the pieces A%s, B%s and C%s do not fit: A's columns must be B's "
                             "rows, and C must have A's rows and B's columns",
                             bounds_text(&v[A]).text, bounds_text(&v[B]).text,
                             bounds_text(&v[C]).text);
    return TSR_OK;
}

static struct matrix matrix_of(const tsr_view *view) {
    return (struct matrix){view->data, max64(view->stride[0], view->hi[1] - view->lo[1])};
}

typedef tsr_status multiply_fn(const struct product *product, tsr_call *call, struct error *error);

static tsr_status run(tsr_call *call, multiply_fn *multiply) {
    tsr_status status = check_launch(call);
    if (status) return status;
    tsr_view v[] = {tsr_call_view(call, A), tsr_call_view(call, B), tsr_call_view(call, C)};
    status = check_views(call, v);
    if (status || is_empty(&v[C])) return status;

    struct product product = {
        .m = v[C].hi[0] - v[C].lo[0],
        .n = v[C].hi[1] - v[C].lo[1],
        .k = is_empty(&v[A]) ? 0 : v[A].hi[1] - v[A].lo[1],
        .a = matrix_of(&v[A]),
        .b = matrix_of(&v[B]),
        .c = matrix_of(&v[C]),
        .input = v[A].dtype,
        .output = v[C].dtype,
        .overwrite = tsr_call_overwrites(call, C),
    };
    struct error error;
    return multiply(&product, call, &error) ? tsr_call_fail(call, "%s", error.text) : TSR_OK;
}

static tsr_status multiply_on_host(const struct product *product, tsr_call *call,
                                   struct error *error) {
    size_t size = blas_scratch_size(product);
    void *scratch = size ? tsr_call_scratch(call, size) : NULL;
    if (size && !scratch)
        return error_set(error, TSR_ERROR_MEMORY, "there is no room to widen its inputs");
    return blas_multiply(product, scratch, error);
}

static tsr_status gemm_openblas(tsr_call *call) {
    return run(call, multiply_on_host);
}

static tsr_status gemm_cublaslt(tsr_call *call) {
    return run(call, lt_multiply);
}

tsr_task *(tsr_gemm_task)(tsr_runtime *rt, tsr_site site) {
    tsr_variant variants[] = {
        {.name = "openblas", .cpu = gemm_openblas, .overwrites = true},
        {.name = "cublaslt", .cuda = gemm_cublaslt, .overwrites = true, .available = lt_available},
    };
    tsr_task_desc desc = {
        .header = {sizeof desc, site},
        .name = "gemm",
        .variants = TSR_ARRAY(variants, COUNT_OF(variants)),
    };
    return (tsr_task_create)(rt, &desc);
}
