/* NumPy's linear algebra. Integers become f64. Narrow floats are computed in f32, and rounded once
 * at the end. */
#include "compiler/library/library.h"
#include "compiler/operations/rows.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>

/* ---- Operands ---- */

static tsr_dtype floating(tsr_dtype dtype) {
    return dtype_is_real(dtype) || dtype_is_complex(dtype) ? dtype : TSR_F64;
}

static expr wide(struct expr_builder *b, expr x) {
    return expr_convert(b, x, widened(floating(x->dtype)));
}

/* Rounds the results to the type of the operands, if that is narrow. */
static void round_results(struct expr_builder *b, tsr_dtype dtype, expr *results) {
    for (int r = 0; is_narrow(dtype) && results[r]; r++)
        results[r] = expr_convert(b, results[r], dtype);
}

static int64_t extent_from_end(const struct expr *x, int place) {
    return x->shape.at[x->shape.count - place];
}

static expr matrix_operand(struct expr_builder *b, const struct operation_call *call,
                           bool is_square) {
    expr x = tensor_operand(b, call, 0);
    if (x->shape.count < 2 || (is_square && extent_from_end(x, 1) != extent_from_end(x, 2)))
        EXPR_FAIL(VALUE, "%s needs %smatrices, not shape %s", call->operation->name,
                  is_square ? "square " : "", coords_text(&x->shape).text);
    return x;
}

/* ---- Factorizations ---- */

enum factorization { CHOLESKY, DET, SLOGDET, EIGH, EIGVALSH, INV, QR, SVD, SVDVALS };

static expr inverse(struct expr_builder *b, expr a) {
    return matrix_solve(b, a, matrix_identity(b, a->dtype, a->shape));
}

BUILDER(build_factorization) {
    enum factorization kind = (enum factorization)call->operation->variant;
    expr a = wide(b, matrix_operand(b, call, kind < QR)), made[3];
    bool is_upper = kind < QR && integer_option(call, 0, false);
    if (is_upper) a = matrix_adjoint(b, a);
    switch (kind) {
    case CHOLESKY:
        a = matrix_cholesky(b, a);
        results[0] = is_upper ? matrix_adjoint(b, a) : a;
        break;
    case DET:
    case SLOGDET:
        matrix_determinant(b, a, made);
        results[0] = made[kind == SLOGDET];
        results[1] = kind == SLOGDET ? made[2] : NULL;
        break;
    case EIGH:
    case EIGVALSH:
        results[0] = matrix_eigenvalues(b, a, kind == EIGH ? &results[1] : NULL);
        break;
    case INV:
        results[0] = inverse(b, a);
        break;
    case QR:
        matrix_qr(b, a, choice_option(b, call, 0, (const char *[]){"reduced", "complete", NULL}),
                  results);
        break;
    case SVD:
        matrix_svd(b, a, integer_option(call, 0, true), results);
        break;
    case SVDVALS:
        results[0] = matrix_singular_values(b, a);
    }
    round_results(b, call->operands[0]->dtype, results);
}

/* The right side is a vector only if it has one dimension. The variant says that the matrix is
 * triangular. */
BUILDER(build_solve) {
    expr a = matrix_operand(b, call, true), right = tensor_operand(b, call, 1);
    a = expr_convert(b, a, floating(a->dtype));
    right = expr_convert(b, right, floating(right->dtype));
    tsr_dtype dtype = expr_common_type((expr[]){a, right}, 2);
    bool is_vector = right->shape.count == 1;
    int64_t n = extent_from_end(a, 1);
    if (is_vector) right = expr_expand(b, right, 2);
    tsr_coords shape = a->shape;
    shape.at[shape.count - 1] = 1;
    if (!right->shape.count || extent_from_end(right, 2) != n || !shape_join(&shape, right->shape))
        EXPR_FAIL(VALUE, "%s cannot take matrices of shape %s with right sides of shape %s",
                  call->operation->name, coords_text(&a->shape).text,
                  coords_text(&call->operands[1]->shape).text);
    right = expr_broadcast(b, wide(b, expr_convert(b, right, dtype)), shape);
    shape.at[shape.count - 1] = n;
    a = expr_broadcast(b, expr_convert(b, a, right->dtype), shape);
    expr x = call->operation->variant
                 ? matrix_solve_triangular(b, a, right, integer_option(call, 0, false),
                                           integer_option(call, 1, false))
                 : matrix_solve(b, a, right);
    results[0] = expr_squeeze(b, x, (unsigned)is_vector << (shape.count - 1));
    round_results(b, dtype, results);
}

/* The greatest of magnitudes is 0 if there are none. */
static expr greatest(struct expr_builder *b, expr x, unsigned axes) {
    return expr_reduce(b, x, x->size ? FN_MAXIMUM : FN_ADD, axes);
}

/* Which singular values of `a` count as not zero. The relative tolerance may be NULL. */
static expr significant(struct expr_builder *b, const struct expr *a, expr tolerance, expr values) {
    unsigned last = 1U << (values->shape.count - 1);
    double side = (double)max64(extent_from_end(a, 1), extent_from_end(a, 2));
    tolerance = tolerance ? expr_expand(b, tolerance, 1U << tolerance->shape.count)
                          : REAL(side * (values->dtype == TSR_F64 ? DBL_EPSILON : FLT_EPSILON));
    return EXPR2(LESS, MUL(expr_expand(b, greatest(b, values, last), last), tolerance), values);
}

BUILDER(build_matrix_rank) {
    expr values = matrix_singular_values(b, wide(b, matrix_operand(b, call, false)));
    expr counted = significant(b, call->operands[0], optional_operand(call, 1), values);
    results[0] = expr_sum(b, counted, 1U << (counted->shape.count - 1));
}

/* The one option says whether a tolerance is the second input. */
static void expand_pinv(struct expr_builder *b, const struct call *call, const expr *inputs,
                        expr *results) {
    expr svd[3];
    matrix_svd(b, inputs[0], false, svd);
    expr counts = significant(b, inputs[0], call->options[0] ? inputs[1] : NULL, svd[1]);
    expr scales =
        EXPR2(DIVIDE, expr_convert(b, counts, svd[1]->dtype), EXPR_WHERE(counts, svd[1], REAL(1)));
    expr left = MUL(matrix_adjoint(b, svd[2]), matrix_row(b, scales));
    results[0] = matrix_product(b, left, matrix_adjoint(b, svd[0]));
}

/* This is Golub and Pereyra's derivative. That of the singular vectors is not finite at equal
 * singular values, though the pseudo-inverse is smooth there. */
static void pinv_gradient(struct expr_builder *b, expr call, const expr *cotangents,
                          expr *gradients) {
    expr a = call->inputs[0], p = expr_result(b, call, 0), g = cotangents[0];
    bool is_wide = extent_from_end(a, 1) > extent_from_end(a, 2); /* the squares are to be small */
    if (is_wide) a = matrix_adjoint(b, a), p = matrix_adjoint(b, p), g = matrix_adjoint(b, g);
    expr ph = matrix_adjoint(b, p), gh = matrix_adjoint(b, g);
    expr left = matrix_product(b, gh, matrix_product(b, p, ph));
    expr right = matrix_product(b, ph, matrix_product(b, p, gh));
    left = SUB(left, matrix_product(b, a, matrix_product(b, p, left)));
    right = SUB(right, matrix_product(b, right, matrix_product(b, p, a)));
    g = SUB(ADD(left, right), matrix_product(b, ph, matrix_product(b, g, ph)));
    gradients[0] = is_wide ? matrix_adjoint(b, g) : g;
}

BUILDER(build_pinv) {
    static const struct call_kind kind = {"pinv", expand_pinv, .gradient = pinv_gradient};
    expr inputs[] = {wide(b, matrix_operand(b, call, false)), optional_operand(call, 1)};
    expr a = inputs[0], tolerance = inputs[1];
    expr given[] = {a, tolerance ? expr_expand(b, tolerance, 3U << tolerance->shape.count) : a};
    inputs[0] = a = expr_broadcast(b, a, expr_common_shape(b, given, 2));
    struct call_result type = {a->dtype, matrix_transposed(b, a)->shape};
    struct call pinv = {&kind, .result_count = 1, .results = &type, .options = {!!tolerance}};
    expr_call(b, &pinv, inputs, tolerance ? 2 : 1, NULL, results);
    round_results(b, call->operands[0]->dtype, results);
}

/* ---- Products ---- */

BUILDER(build_matrix_power) {
    expr a = matrix_operand(b, call, true), power = NULL;
    tsr_dtype dtype = a->dtype;
    int64_t n = integer_option(call, 0, 1);
    if (n < 0 || is_narrow(dtype)) a = wide(b, a);
    if (n < 0) a = inverse(b, a);
    if (!n) power = matrix_identity(b, a->dtype, a->shape);
    for (uint64_t bits = n < 0 ? -(uint64_t)n : (uint64_t)n; bits; bits /= 2) {
        if (bits % 2) power = power ? matrix_product(b, power, a) : a;
        if (bits > 1) a = matrix_product(b, a, a);
    }
    results[0] = power;
    round_results(b, dtype, results);
}

BUILDER(build_cross) {
    expr parts[2][3], product[3];
    for (int o = 0; o < 2; o++) {
        expr x = tensor_operand(b, call, o);
        x = expr_move_axis(b, x, call_axis(b, call, x->shape.count, -1), -1);
        if (extent_from_end(x, 1) != 3)
            EXPR_FAIL(VALUE, "cross needs vectors of 3 elements, not %" PRId64,
                      extent_from_end(x, 1));
        for (int i = 0; i < 3; i++)
            parts[o][i] = expr_slice(b, x, x->shape.count - 1, i, 1, 1);
    }
    for (int i = 0, j = 1, k = 2; i < 3; i++, j = k, k = (k + 1) % 3)
        product[i] = EXPR2(SUBTRACT, MUL(parts[0][j], parts[1][k]), MUL(parts[0][k], parts[1][j]));
    int dims = product[0]->shape.count;
    results[0] = expr_move_axis(b, expr_concat(b, product, 3, dims - 1), dims - 1,
                                call_axis(b, call, dims, -1));
}

/* ---- Norms ---- */

static expr vector_norm(struct expr_builder *b, expr x, double order, unsigned axes) {
    if (order == 2) {
        expr real = expr_real_part(b, x), imaginary = expr_imag_part(b, x),
             squares = MUL(real, real);
        if (dtype_is_complex(x->dtype)) squares = EXPR2(ADD, squares, MUL(imaginary, imaginary));
        return EXPR1(SQRT, expr_sum(b, squares, axes));
    }
    x = EXPR1(ABS, x);
    if (order == INFINITY) return greatest(b, x, axes);
    if (order == -INFINITY) {
        expr least = expr_reduce(b, x, FN_MINIMUM, axes);
        if (!x->size && least->size)
            EXPR_FAIL(VALUE, "a norm cannot take the least of no elements");
        return least;
    }
    if (order == 1) return expr_sum(b, x, axes);
    if (order == 0)
        return expr_sum(b, expr_convert(b, EXPR2(NOT_EQUAL, x, REAL(0)), x->dtype), axes);
    return EXPR2(POW, expr_sum(b, EXPR2(POW, x, REAL(order)), axes), REAL(1 / order));
}

BUILDER(build_vector_norm) {
    if (call->options[0] && (call->options[0]->text || call->options[0]->integers.count > 1))
        EXPR_FAIL(VALUE, "the order of a vector's norm must be a number");
    expr x = wide(b, tensor_operand(b, call, 0));
    unsigned axes = call_axes(b, call, x->shape.count);
    x = vector_norm(b, x, real_option(call, 0, 2), axes);
    results[0] = expr_expand(b, x, call->keepdims ? axes : 0);
    round_results(b, call->operands[0]->dtype, results);
}

/* Each is a norm of a vector: of the singular values, or of the sums of the columns or rows. */
BUILDER(build_matrix_norm) {
    expr x = wide(b, matrix_operand(b, call, false));
    int dims = x->shape.count;
    unsigned last = 1U << (dims - 1), before = last / 2;
    bool is_named = !call->options[0] || call->options[0]->text;
    double order = real_option(call, 0, 0), extreme = copysign(INFINITY, order);
    if (is_named && !choice_option(b, call, 0, (const char *[]){"fro", "nuc", NULL}))
        x = vector_norm(b, x, 2, last | before);
    else if (is_named || fabs(order) == 2)
        x = vector_norm(b, matrix_singular_values(b, x), is_named ? 1 : extreme, before);
    else if (fabs(order) == 1 || isinf(order))
        x = vector_norm(b, vector_norm(b, x, 1, isinf(order) ? last : before), extreme, before);
    else
        EXPR_FAIL(VALUE, "a matrix has no norm of order %g", order);
    results[0] = expr_expand(b, x, call->keepdims ? last | before : 0);
    round_results(b, call->operands[0]->dtype, results);
}

const struct operation linear_algebra_operations[] = {
    {"cholesky", 1, 1, build_factorization, .variant = CHOLESKY, .options = {"upper"}},
    {"cross", 2, 2, .build = build_cross},
    {"det", 1, 1, build_factorization, OPERATION_GIVES_SCALARS, .variant = DET},
    {"eigh", 1, 1, build_factorization, .variant = EIGH, .options = {"upper"}},
    {"eigvalsh", 1, 1, build_factorization, .variant = EIGVALSH, .options = {"upper"}},
    {"inv", 1, 1, build_factorization, .variant = INV},
    {"matrix_norm", 1, 1, build_matrix_norm, OPERATION_GIVES_SCALARS, .options = {"ord"}},
    {"matrix_power", 1, 1, build_matrix_power, .options = {"n"}},
    {"matrix_rank", 1, 2, build_matrix_rank, .flags = OPERATION_GIVES_SCALARS},
    {"pinv", 1, 2, .build = build_pinv},
    {"qr", 1, 1, build_factorization, .variant = QR, .options = {"mode"}},
    {"slogdet", 1, 1, build_factorization, OPERATION_GIVES_SCALARS, .variant = SLOGDET},
    {"solve", 2, 2, build_solve, .variant = false},
    {"solve_triangular", 2, 2, build_solve, .variant = true, .options = {"lower", "unit_diagonal"}},
    {"svd", 1, 1, build_factorization, .variant = SVD, .options = {"full_matrices"}},
    {"svdvals", 1, 1, build_factorization, .variant = SVDVALS},
    {"vector_norm", 1, 1, build_vector_norm, OPERATION_GIVES_SCALARS, .options = {"ord"}},
    {0}};
