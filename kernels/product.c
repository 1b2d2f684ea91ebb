/* Checks a call of the GEMM, and reads its product. */
#include "kernels/product.h"

#include <inttypes.h>
#include <stdio.h>

enum { A, B, C, BIAS };

#define ARGUMENT_ERROR(error, ...) error_set(error, TSR_ERROR_ARGUMENT, __VA_ARGS__)

/* ---- Bounds. Dimensions count from the end, so ROWS and COLUMNS follow any batch. ---- */

enum { COLUMNS, ROWS, FIRST_BATCH };

struct side {
    int64_t lo, extent;
};

/* A dimension that a view lacks has one element. */
static struct side side_of(const tsr_view *view, int dim) {
    int d = view->dims - 1 - dim;
    return d < 0 ? (struct side){0, 1} : (struct side){view->lo[d], view->hi[d] - view->lo[d]};
}

static bool is_empty(const tsr_view *view) {
    bool empty = false;
    for (int d = 0; d < view->dims; d++)
        empty |= view->hi[d] <= view->lo[d];
    return empty;
}

static bool same_side(struct side x, struct side y, const tsr_gemm_args *args) {
    return x.extent == y.extent && (x.lo == y.lo || !x.extent || args->any_offsets);
}

/* The bounds of a piece with no rows mean nothing: a point past the edge of a partition's grid gets
 * an empty piece with all of the region's columns. */
static bool sides_agree(const tsr_view *x, int x_dim, const tsr_view *y, int y_dim,
                        const tsr_gemm_args *args) {
    return same_side(side_of(x, x_dim), side_of(y, y_dim), args) || x->hi[0] <= x->lo[0] ||
           y->hi[0] <= y->lo[0];
}

static bool batch_agrees(const tsr_view *x, const tsr_view *c, const tsr_gemm_args *args) {
    bool agrees = x->dims <= c->dims;
    for (int dim = FIRST_BATCH; dim < x->dims; dim++)
        agrees &= same_side(side_of(x, dim), (struct side){0, 1}, args) ||
                  sides_agree(x, dim, c, dim, args);
    return agrees;
}

static bool sum_agrees(const tsr_view *v, const tsr_gemm_args *args) {
    return v[C].dims == 2 && sides_agree(&v[A], FIRST_BATCH, &v[B], FIRST_BATCH, args) &&
           sides_agree(&v[A], FIRST_BATCH + 1, &v[B], FIRST_BATCH + 1, args);
}

/* Each of M, N and K is a side of two pieces, so it is impossible for exactly one piece to be
 * empty, unless C's batch is. */
static bool bounds_agree(const tsr_view *v, const tsr_gemm_args *args) {
    int a_rows = args->transpose_a ? COLUMNS : ROWS, b_rows = args->transpose_b ? COLUMNS : ROWS;
    bool has_matrices =
        side_of(&v[C], FIRST_BATCH).extent && side_of(&v[C], FIRST_BATCH + 1).extent;
    return (!has_matrices || is_empty(&v[A]) + is_empty(&v[B]) + is_empty(&v[C]) != 1) &&
           sides_agree(&v[A], a_rows, &v[C], ROWS, args) &&
           sides_agree(&v[A], !a_rows, &v[B], b_rows, args) &&
           sides_agree(&v[B], !b_rows, &v[C], COLUMNS, args) &&
           (args->sums_batch
                ? sum_agrees(v, args)
                : batch_agrees(&v[A], &v[C], args) && batch_agrees(&v[B], &v[C], args));
}

/* ---- Checks ---- */

static bool types_agree(const tsr_view *v) {
    tsr_dtype input = v[A].dtype;
    if (v[B].dtype != input) return false;
    if (input == TSR_F16 || input == TSR_BF16) return v[C].dtype == input || v[C].dtype == TSR_F32;
    return (input == TSR_F32 || input == TSR_F64) && v[C].dtype == input;
}

static struct short_text bounds_text(const tsr_view *view) {
    struct short_text out = {""};
    for (int d = 0, used = 0; d < view->dims && used < (int)sizeof out.text; d++)
        used +=
            snprintf(out.text + used, sizeof out.text - (size_t)used, "%s%" PRId64 ":%" PRId64 "%s",
                     d ? ", " : "[", view->lo[d], view->hi[d], d == view->dims - 1 ? "]" : "");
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
    if (size && size != sizeof *args && size != offsetof(tsr_gemm_args, any_offsets))
        return ARGUMENT_ERROR(error, "its .args must come from TSR_GEMM");
    if (size) memcpy(args, tsr_call_args(call), size);
    args->any_offsets |= !tsr_call_point(call).count;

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
        if (v[i].dims < 2)
            return ARGUMENT_ERROR(error, "%c must have at least 2 dimensions, and has %d", 'A' + i,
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
            "and C must have A's rows and B's columns%s",
            bounds_text(&v[A]).text, args->transpose_a ? " transposed" : "",
            bounds_text(&v[B]).text, args->transpose_b ? " transposed" : "",
            bounds_text(&v[C]).text,
            v[A].dims + v[B].dims + v[C].dims > 6 ? ", and a batch that theirs broadcast to" : "");
    return TSR_OK;
}

static tsr_status read_epilogue(tsr_call *call, const tsr_view *c, const tsr_gemm_args *args,
                                struct product *product, struct error *error) {
    bool has_bias = tsr_call_access_count(call) > BIAS;
    if (args->sums_batch && (has_bias || product->activation || tsr_dtype_size(c->dtype) < 4))
        return ARGUMENT_ERROR(error,
                              ".sums_batch needs a C of f32 or f64, and no bias or activation");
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
    if (!is_empty(c) && !same_side(side_of(&bias, COLUMNS), side_of(c, COLUMNS), args))
        return ARGUMENT_ERROR(error,
                              "the bias[%" PRId64 ":%" PRId64 "] does not have the columns of C%s",
                              bias.lo[0], bias.hi[0], bounds_text(c).text);
    product->bias = bias.data;
    return TSR_OK;
}

/* ---- Reading ---- */

static struct matrix matrix_of(const tsr_view *view, bool transposed) {
    return (struct matrix){
        view->data, max64(view->stride[view->dims - 2], side_of(view, COLUMNS).extent), transposed};
}

static int64_t batch_stride(const tsr_view *view, int dim) {
    return side_of(view, dim).extent > 1 && !is_empty(view) ? view->stride[view->dims - 1 - dim]
                                                            : 0;
}

/* Keeps as few dimensions as it can. Matrices that follow one another and share B are one tall
 * matrix, which is faster. */
static void read_batches(const tsr_view *v, bool joins, struct product *p) {
    for (int dim = FIRST_BATCH; p->m && dim < v[C].dims; dim++) {
        struct batch outer = {side_of(&v[C], dim).extent, batch_stride(&v[A], dim),
                              batch_stride(&v[B], dim), batch_stride(&v[C], dim)};
        struct batch *inner = p->batches;
        if (outer.count == 1) continue;
        if (joins && !p->batch_dims && !outer.b && !p->a.transposed &&
            outer.a == p->m * p->a.pitch && outer.c == p->m * p->c.pitch) {
            p->m *= outer.count;
        } else if (joins && p->batch_dims && outer.a == inner->count * inner->a &&
                   outer.b == inner->count * inner->b && outer.c == inner->count * inner->c) {
            inner->count *= outer.count;
        } else {
            p->batches[p->batch_dims++] = *inner;
            *inner = outer;
        }
    }
}

/* Matrices that follow one another along k are one deep product, which is faster. */
static void read_terms(const tsr_view *v, bool sums_batch, bool joins, struct product *p) {
    for (int d = 0; d < BATCH_DIMS; d++) {
        int dim = FIRST_BATCH + d;
        struct batch *terms = &p->terms[d];
        *terms = (struct batch){sums_batch && p->k ? side_of(&v[A], dim).extent : 1,
                                batch_stride(&v[A], dim), batch_stride(&v[B], dim), 0};
        if (joins && p->a.transposed && !p->b.transposed && terms->a == p->k * p->a.pitch &&
            terms->b == p->k * p->b.pitch)
            p->k *= terms->count, terms->count = 1;
    }
}

tsr_status product_read(tsr_call *call, struct product *product, struct error *error) {
    tsr_gemm_args args;
    if (check_accesses(call, error) || read_args(call, &args, error)) return TSR_ERROR_ARGUMENT;
    tsr_view v[] = {tsr_call_view(call, A), tsr_call_view(call, B), tsr_call_view(call, C)};
    if (check_views(v, &args, error)) return TSR_ERROR_ARGUMENT;

    *product = (struct product){
        .m = is_empty(&v[C]) ? 0 : side_of(&v[C], ROWS).extent,
        .n = side_of(&v[C], COLUMNS).extent,
        .k = is_empty(&v[A]) ? 0 : side_of(&v[A], args.transpose_a ? ROWS : COLUMNS).extent,
        .a = matrix_of(&v[A], args.transpose_a),
        .b = matrix_of(&v[B], args.transpose_b),
        .c = matrix_of(&v[C], false),
        .input = v[A].dtype,
        .output = v[C].dtype,
        .alpha = args.alpha,
        .beta = tsr_call_overwrites(call, C) ? 0 : args.beta,
        .activation = args.activation,
    };
    /* Joining matrices may change the rounding, and strides are private to a rank. */
    bool joins = !tsr_call_is_reproducible(call);
    read_batches(v, joins, product);
    read_terms(v, args.sums_batch, joins, product);
    return read_epilogue(call, &v[C], &args, product, error);
}

int64_t product_count(const struct product *product) {
    int64_t count = 1;
    for (int d = 0; d < product->batch_dims; d++)
        count *= product->batches[d].count;
    return count;
}

struct product product_at(const struct product *product, int dims, int64_t index) {
    struct product p = *product;
    int64_t input = (int64_t)tsr_dtype_size(p.input), output = (int64_t)tsr_dtype_size(p.output);
    for (int d = dims - 1; d >= 0; index /= p.batches[d--].count) {
        int64_t at = index % p.batches[d].count;
        if (p.k) p.a.data += at * p.batches[d].a * input, p.b.data += at * p.batches[d].b * input;
        p.c.data += at * p.batches[d].c * output;
    }
    p.batch_dims -= dims;
    if (p.batch_dims) p.batches[0] = p.batches[dims];
    return p;
}

bool product_term(const struct product *product, int64_t index, struct product *term) {
    int64_t size = (int64_t)tsr_dtype_size(product->input);
    *term = *product;
    if (index) term->beta = 1;
    for (int d = 0; index && d < BATCH_DIMS; index /= product->terms[d++].count) {
        const struct batch *terms = &product->terms[d];
        if (terms->count == 1) continue;
        term->a.data += index % terms->count * terms->a * size;
        term->b.data += index % terms->count * terms->b * size;
    }
    return !index;
}
