/* Checks a call of the GEMM, and reads its product. */
#include "kernels/product.h"

#include <inttypes.h>
#include <stdio.h>

enum { A, B, C, BIAS };

#define ARGUMENT_ERROR(error, ...) error_set(error, TSR_ERROR_ARGUMENT, __VA_ARGS__)

static bool has_side(const tsr_view *view, int dim) {
    return view->hi[dim] > view->lo[dim];
}

static bool is_empty(const tsr_view *view) {
    return !has_side(view, 0) || !has_side(view, 1);
}

static bool same_range(const tsr_view *x, int x_dim, const tsr_view *y, int y_dim) {
    return x->lo[x_dim] == y->lo[y_dim] && x->hi[x_dim] == y->hi[y_dim];
}

/* The bounds of a piece with no rows mean nothing: a point past the edge of a partition's grid gets
 * an empty piece with all of the region's columns. */
static bool sides_agree(const tsr_view *x, int x_dim, const tsr_view *y, int y_dim) {
    return same_range(x, x_dim, y, y_dim) || (!has_side(x, x_dim) && !has_side(y, y_dim)) ||
           !has_side(x, 0) || !has_side(y, 0);
}

/* Each of M, N and K is a side of two pieces, so it is impossible for exactly one piece to be
 * empty. */
static bool bounds_agree(const tsr_view *v, const tsr_gemm_args *args) {
    int a_rows = args->transpose_a;
    int b_rows = args->transpose_b;
    return is_empty(&v[A]) + is_empty(&v[B]) + is_empty(&v[C]) != 1 &&
           sides_agree(&v[A], a_rows, &v[C], 0) && sides_agree(&v[A], !a_rows, &v[B], b_rows) &&
           sides_agree(&v[B], !b_rows, &v[C], 1);
}

static bool types_agree(const tsr_view *v) {
    tsr_dtype input = v[A].dtype;
    if (v[B].dtype != input) return false;
    if (input == TSR_F16 || input == TSR_BF16) return v[C].dtype == input || v[C].dtype == TSR_F32;
    return (input == TSR_F32 || input == TSR_F64) && v[C].dtype == input;
}

static struct short_text bounds_text(const tsr_view *view) {
    struct short_text out;
    snprintf(out.text, sizeof out.text, "[%" PRId64 ":%" PRId64 ", %" PRId64 ":%" PRId64 "]",
             view->lo[0], view->hi[0], view->lo[1], view->hi[1]);
    return out;
}

static tsr_status check_accesses(tsr_call *call, struct error *error) {
    int count = tsr_call_access_count(call);
    if (count < BIAS || count > BIAS + 1)
        return ARGUMENT_ERROR(
            error, "it takes 3 accesses, A, B and C, or 4 with a bias, and was given %d", count);
    if (tsr_call_privilege(call, A) != TSR_PRIVILEGE_READ ||
        tsr_call_privilege(call, B) != TSR_PRIVILEGE_READ ||
        tsr_call_privilege(call, C) == TSR_PRIVILEGE_READ)
        return ARGUMENT_ERROR(error, "A and B must be READ, and C REDUCE, READ_WRITE or WRITE");
    if (tsr_call_op(call, C) && tsr_call_op(call, C) != TSR_SUM)
        return ARGUMENT_ERROR(error, "it can reduce into C only with TSR_SUM");
    return TSR_OK;
}

static tsr_status read_args(tsr_call *call, tsr_gemm_args *args, struct error *error) {
    tsr_privilege privilege = tsr_call_privilege(call, C);
    *args = (tsr_gemm_args){.alpha = 1, .beta = privilege != TSR_PRIVILEGE_WRITE};
    size_t size = tsr_call_args_size(call);
    if (size && size != sizeof *args)
        return ARGUMENT_ERROR(error, "its .args must come from TSR_GEMM");
    if (size) memcpy(args, tsr_call_args(call), size);

    if ((unsigned)args->activation > TSR_GELU)
        return ARGUMENT_ERROR(error, "its .activation is neither TSR_RELU nor TSR_GELU");
    if (privilege == TSR_PRIVILEGE_WRITE && args->beta != 0)
        return ARGUMENT_ERROR(error, "beta is %g, but a WRITE cannot read C: use READ_WRITE",
                              args->beta);
    if (privilege == TSR_PRIVILEGE_REDUCE && args->beta != 1)
        return ARGUMENT_ERROR(error, "beta is %g, but a REDUCE can only add to C: give 1",
                              args->beta);
    return TSR_OK;
}

static tsr_status check_views(const tsr_view *v, const tsr_gemm_args *args, struct error *error) {
    for (int i = A; i <= C; i++)
        if (v[i].dims != 2)
            return ARGUMENT_ERROR(error, "%c must have 2 dimensions, and has %d", 'A' + i,
                                  v[i].dims);
    if (!types_agree(v))
        return ARGUMENT_ERROR(
            error,
            "A is %s, B is %s and C is %s, but all must be one of f16, bf16, f32 and "
            "f64, except that C may be f32 if the others have 16 bits",
            tsr_dtype_name(v[A].dtype), tsr_dtype_name(v[B].dtype), tsr_dtype_name(v[C].dtype));
    if (!bounds_agree(v, args))
        return ARGUMENT_ERROR(
            error,
            "the pieces A%s%s, B%s%s and C%s do not fit: A's columns must be B's rows, "
            "and C must have A's rows and B's columns",
            bounds_text(&v[A]).text, args->transpose_a ? " transposed" : "",
            bounds_text(&v[B]).text, args->transpose_b ? " transposed" : "",
            bounds_text(&v[C]).text);
    return TSR_OK;
}

static tsr_status read_epilogue(tsr_call *call, const tsr_view *c, struct product *product,
                                struct error *error) {
    bool has_bias = tsr_call_access_count(call) > BIAS;
    if (!has_bias && !product->activation) return TSR_OK;
    if (tsr_call_op(call, C))
        return ARGUMENT_ERROR(error,
                              "a REDUCE makes only a part of each sum, so it takes no bias or "
                              "activation: apply them in a later launch");
    if (c->dtype == TSR_F64) return ARGUMENT_ERROR(error, "in f64 it takes no bias or activation");
    if (!has_bias) return TSR_OK;

    tsr_view bias = tsr_call_view(call, BIAS);
    if (tsr_call_privilege(call, BIAS) != TSR_PRIVILEGE_READ || bias.dims != 1 ||
        bias.dtype != c->dtype)
        return ARGUMENT_ERROR(error, "the bias must be READ, and have 1 dimension and C's type, %s",
                              tsr_dtype_name(c->dtype));
    if (!is_empty(c) && !same_range(&bias, 0, c, 1))
        return ARGUMENT_ERROR(error,
                              "the bias[%" PRId64 ":%" PRId64 "] does not have the columns of C%s",
                              bias.lo[0], bias.hi[0], bounds_text(c).text);
    product->bias = bias.data;
    return TSR_OK;
}

static struct matrix matrix_of(const tsr_view *view, bool transposed) {
    return (struct matrix){view->data, max64(view->stride[0], view->hi[1] - view->lo[1]),
                           transposed};
}

tsr_status product_read(tsr_call *call, struct product *product, struct error *error) {
    tsr_gemm_args args;
    if (check_accesses(call, error) || read_args(call, &args, error)) return TSR_ERROR_ARGUMENT;
    tsr_view v[] = {tsr_call_view(call, A), tsr_call_view(call, B), tsr_call_view(call, C)};
    if (check_views(v, &args, error)) return TSR_ERROR_ARGUMENT;

    int along = !args.transpose_a;
    *product = (struct product){
        .m = is_empty(&v[C]) ? 0 : v[C].hi[0] - v[C].lo[0],
        .n = v[C].hi[1] - v[C].lo[1],
        .k = is_empty(&v[A]) ? 0 : v[A].hi[along] - v[A].lo[along],
        .a = matrix_of(&v[A], args.transpose_a),
        .b = matrix_of(&v[B], args.transpose_b),
        .c = matrix_of(&v[C], false),
        .input = v[A].dtype,
        .output = v[C].dtype,
        .alpha = args.alpha,
        .beta = tsr_call_overwrites(call, C) ? 0 : args.beta,
        .activation = args.activation,
    };
    return read_epilogue(call, &v[C], product, error);
}
