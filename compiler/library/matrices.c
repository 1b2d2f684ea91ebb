/* Factorizations and solvers: their calls, their gradients, and the task that goes through a batch.
 *
 * The libraries want column-major matrices, so a call takes and gives transposes. They also work in
 * place, so a call's first result starts as a copy of its first input. */
#include "compiler/library/matrices.h"
#include "compiler/graph/arithmetic.h"

#include "kernels/product.h"

enum { OPERATION, FLAGS, INPUT_COUNT }; /* the options */

/* ---- The task ---- */

struct stack {
    int64_t count;
    int *infos; /* LAPACK's `info` for each matrix, in the memory of the task's processor */
};

static size_t bytes_of(const tsr_strided *x) {
    return (size_t)shape_elements(&x->shape) * dtype_table[x->dtype].size;
}

static tsr_status run_range(struct invocation *v, const void *context, int64_t first, int64_t end) {
    const struct stack *stack = context;
    const tsr_strided *a = &v->operands[0];
    int operation = (int)v->options[OPERATION], last = a->shape.count - 1;
    int columns_operand = operation == MATRIX_QR ? 2 : 3;
    struct matrix_problem p = {.type = (dtype_table[a->dtype].part == TSR_F64) +
                                       2 * dtype_is_complex(a->dtype),
                               .flags = (int)v->options[FLAGS],
                               .m = (int)a->shape.at[last],
                               .n = (int)a->shape.at[last - 1],
                               .columns = (int)v->operands[columns_operand].shape.at[last - 1],
                               .element_size = dtype_table[a->dtype].size};
    tsr_status status = TSR_OK;
    if (!v->on_gpu) blas_enter();
    for (int64_t i = first; !status && i < end; i++) {
        for (int o = 1, other = 0; o < v->count; o++) {
            size_t size = bytes_of(&v->operands[o]) / (size_t)stack->count;
            void *data = (char *)v->operands[o].data + (size_t)i * size;
            *(o == v->options[INPUT_COUNT] ? &p.a : &p.others[other++]) = data;
        }
        p.info = &stack->infos[i];
        status = (v->on_gpu ? cusolver_functions : lapack_functions)[operation](v, &p);
    }
    if (!v->on_gpu) blas_leave();
    return status;
}

/* A triangular solver reports nothing itself, so its matrices' diagonals are looked at. */
static bool has_failed(const struct invocation *v, const void *evidence, int64_t count) {
    tsr_dtype dtype = v->operands[2].dtype;
    for (int64_t i = 0; i < count; i++) {
        if (v->options[OPERATION] != MATRIX_TRIANGULAR) {
            if (((const int *)evidence)[i]) return true;
            continue;
        }
        double parts[2] = {0};
        dtype_table[dtype_table[dtype].part].to_doubles(
            parts, (const char *)evidence + (size_t)i * dtype_table[dtype].size,
            1 + dtype_is_complex(dtype));
        if (parts[0] == 0 && parts[1] == 0) return true;
    }
    return false;
}

/* On a GPU this waits for the task's work, as only the host can fail a task. */
static tsr_status check(struct invocation *v, const struct stack *stack) {
    static const char *const reasons[] = {[MATRIX_CHOLESKY] = "the matrix is not positive definite",
                                          [MATRIX_LU] = "the matrix is singular",
                                          [MATRIX_TRIANGULAR] = "the matrix is singular",
                                          [MATRIX_EIGEN] = "the eigenvalues did not converge",
                                          [MATRIX_SVD] = "the singular values did not converge"};
    bool is_triangular = v->options[OPERATION] == MATRIX_TRIANGULAR;
    const tsr_strided *diagonals = &v->operands[2];
    int64_t count = is_triangular ? shape_elements(&diagonals->shape) : stack->count;
    size_t size = is_triangular ? bytes_of(diagonals) : (size_t)count * sizeof(int);
    void *evidence = is_triangular ? diagonals->data : stack->infos;
    void *copy = v->on_gpu ? NEW_ARRAY(char, size) : NULL;
    tsr_status status = copy ? gpu_read(v, copy, evidence, size) : TSR_OK;
    if (!status && v->options[FLAGS] & MATRIX_CHECKED && has_failed(v, copy ?: evidence, count))
        status = error_set(v->error, TSR_ERROR_ARGUMENT, "%s", reasons[v->options[OPERATION]]);
    free(copy);
    return status;
}

static tsr_status run(struct invocation *v) {
    const tsr_strided *a = &v->operands[0], *copy = &v->operands[v->options[INPUT_COUNT]];
    int dims = a->shape.count;
    struct stack stack = {.count = extent_product(&a->shape, 0, dims - 2)};
    size_t size = (size_t)stack.count * sizeof *stack.infos;
    if (!(stack.infos = invocation_scratch(v, size))) return v->error->status;
    if (v->on_gpu)
        return cusolver_start(v)
                   ?: gpu_clear(v, stack.infos, size, size, 1)
                   ?: gpu_copy(v, copy, a) ?: run_range(v, &stack, 0, stack.count) ?: check(v, &stack);
    memset(stack.infos, 0, size);
    memcpy(copy->data, a->data, bytes_of(a));
    double m = (double)a->shape.at[dims - 1], n = (double)a->shape.at[dims - 2];
    /* With tiny matrices, several workers would only wait for OpenBLAS's lock on its buffers. */
    double nanoseconds = m * n < 100 ? 0 : m * n * (8 + m / 16);
    return lapack_load(v->error)
               ?: invocation_parallel(v, stack.count, nanoseconds, run_range, &stack)
               ?: check(v, &stack);
}

/* ---- Matrices as expressions ---- */

#define T(x) matrix_transposed(b, x)
#define H(x) matrix_adjoint(b, x)
#define PRODUCT(x, y) matrix_product(b, x, y)
#define CONJ(x) expr_apply(b, "conj", x, NULL, NULL)

static int64_t row_count(const struct expr *x) {
    return x->shape.at[x->shape.count - 2];
}

static int64_t column_count(const struct expr *x) {
    return x->shape.at[x->shape.count - 1];
}

expr matrix_transposed(struct expr_builder *b, expr x) {
    tsr_coords order = {.count = x->shape.count};
    for (int d = 0, last = order.count - 1; d <= last; d++)
        order.at[d] = d < last - 1 ? d : 2 * last - 1 - d;
    return expr_transpose(b, x, &order);
}

expr matrix_adjoint(struct expr_builder *b, expr x) {
    return CONJ(T(x));
}

expr matrix_product(struct expr_builder *b, expr x, expr y) {
    int skipped = TSR_MAX_AXES - x->shape.count;
    return expr_contract(b, x, &"abcdefik"[skipped], y, &"abcdefkj"[skipped], &"abcdefij"[skipped]);
}

enum places {
    UPPER,
    ABOVE,
    LOWER,
    BELOW,
    DIAGONAL,
    OFF_DIAGONAL
}; /* triangles have the diagonal */

static expr is_in(struct expr_builder *b, enum places places, tsr_coords shape) {
    static const enum tile_function comparisons[] = {FN_LESS_EQUAL, FN_LESS,  FN_LESS_EQUAL,
                                                     FN_LESS,       FN_EQUAL, FN_NOT_EQUAL};
    int swaps = places == LOWER || places == BELOW;
    return expr_map(b, comparisons[places], expr_coordinate(b, shape, shape.count - 2 + swaps),
                    expr_coordinate(b, shape, shape.count - 1 - swaps), NULL);
}

expr matrix_identity(struct expr_builder *b, tsr_dtype dtype, tsr_coords shape) {
    return expr_convert(b, is_in(b, DIAGONAL, shape), dtype);
}

expr matrix_row(struct expr_builder *b, expr vector) {
    return expr_expand(b, vector, 1U << (vector->shape.count - 1));
}

/* x with zeros in its other places. */
#define KEPT(places, x) kept(b, places, x)
static expr kept(struct expr_builder *b, enum places places, expr x) {
    return EXPR_WHERE(is_in(b, places, x->shape), x, REAL(0));
}

static expr diagonal_of(struct expr_builder *b, expr x) {
    struct index_map map = index_map_identity(x->shape.count);
    tsr_coords shape = x->shape;
    shape.at[--shape.count] = 0;
    map.at[shape.count].loop--;
    return expr_view(b, x, shape, &map);
}

static expr diagonal_matrix(struct expr_builder *b, expr vector) {
    expr row = matrix_row(b, vector);
    tsr_coords shape = row->shape;
    shape.at[shape.count - 2] = column_count(row);
    return KEPT(DIAGONAL, expr_broadcast(b, row, shape));
}

static expr first_rows(struct expr_builder *b, expr x, int64_t count) {
    return expr_slice(b, x, x->shape.count - 2, 0, count, 1);
}

/* ---- Calls ---- */

static void gradient(struct expr_builder *b, expr call, const expr *cotangents, expr *gradients);

/* A matrix of a batch like x's, or a vector if `columns` is negative. */
static struct call_result type_like(const struct expr *x, tsr_dtype dtype, int64_t rows,
                                    int64_t columns) {
    struct call_result type = {dtype, x->shape};
    type.shape.at[type.shape.count - 2] = rows;
    type.shape.at[type.shape.count - 1] = max64(columns, 0);
    type.shape.count -= columns < 0;
    return type;
}

/* Its operands are not transposed. `types` has the results after the first. If the first input is
 * empty, the matrices that are not are identities. */
static void matrix_call(struct expr_builder *b, enum matrix_operation operation, int flags,
                        const expr *inputs, const struct call_result *types, int type_count,
                        expr *results) {
#define FUNCTION(name, count)                                                                      \
    {                                                                                              \
        LIBRARY_KIND(name, gradient, .can_fail = true), count, run, run,                           \
            .has_gpu = cusolver_available                                                          \
    }
    static const struct library_function functions[] = {
        FUNCTION("cholesky", 1), FUNCTION("lu", 1),
        FUNCTION("solve", 4),    FUNCTION("solve_triangular", 3),
        FUNCTION("eigh", 1),     FUNCTION("qr", 1),
        FUNCTION("svd", 1)};
    const struct library_function *function = &functions[operation];
    expr a = inputs[0], given[MAX_LIBRARY_OPERANDS];
    int dims = a->shape.count;
    if (max64(row_count(a), column_count(a)) > INT32_MAX)
        EXPR_FAIL(VALUE, "%s takes at most 2^31 - 1 rows or columns", function->kind.name);
    for (int i = 0; i < function->input_count; i++)
        given[i] = inputs[i]->shape.count == dims ? T(inputs[i]) : inputs[i];
    struct call_result stored[MAX_LIBRARY_OPERANDS];
    for (int r = 0; r <= type_count; r++) {
        struct call_result type = r ? types[r - 1] : (struct call_result){a->dtype, a->shape};
        bool is_matrix = type.shape.count == dims;
        stored[r] = is_matrix
                        ? type_like(a, type.dtype, type.shape.at[dims - 1], type.shape.at[dims - 2])
                        : type;
        if (a->size) continue;
        results[r] = is_matrix ? matrix_identity(b, type.dtype, type.shape)
                               : expr_full(b, 0, type.dtype, type.shape);
    }
    if (!a->size) return;
    struct call call = {&function->kind, .result_count = 1 + type_count, .results = stored,
                        .options = {operation, flags, function->input_count}};
    expr_batched_call(b, call, given, dims - 2, results);
    for (int r = 0; r <= type_count; r++)
        if (results[r]->shape.count == dims) results[r] = T(results[r]);
}

expr matrix_cholesky(struct expr_builder *b, expr a) {
    matrix_call(b, MATRIX_CHOLESKY, MATRIX_CHECKED, &a, NULL, 0, &a);
    return KEPT(LOWER, a);
}

/* The results are the factors and the pivots. What uses them has its own gradient. */
static void factor(struct expr_builder *b, expr a, int flags, expr *results) {
    struct call_result pivots = type_like(a, TSR_I32, row_count(a), -1);
    matrix_call(b, MATRIX_LU, flags, (expr[]){expr_mark(b, a, MARK_STOP_GRADIENT)}, &pivots, 1,
                results);
}

static expr solve(struct expr_builder *b, expr a, expr right, int flags) {
    expr inputs[4] = {right, a}, x;
    factor(b, a, flags, &inputs[2]);
    matrix_call(b, MATRIX_SOLVE, 0, inputs, NULL, 0, &x);
    return x;
}

expr matrix_solve(struct expr_builder *b, expr a, expr right) {
    return solve(b, a, right, MATRIX_CHECKED);
}

expr matrix_solve_triangular(struct expr_builder *b, expr a, expr right, bool is_lower,
                             bool has_unit_diagonal) {
    int flags = (is_lower ? MATRIX_LOWER : 0) | (has_unit_diagonal ? MATRIX_UNIT : MATRIX_CHECKED);
    expr x;
    matrix_call(b, MATRIX_TRIANGULAR, flags, (expr[]){right, a, diagonal_of(b, a)}, NULL, 0, &x);
    return x;
}

expr matrix_eigenvalues(struct expr_builder *b, expr a, expr *vectors) {
    struct call_result values = type_like(a, dtype_table[a->dtype].part, row_count(a), -1);
    expr results[2];
    matrix_call(b, MATRIX_EIGEN, MATRIX_CHECKED | (vectors ? MATRIX_VECTORS : 0), &a, &values, 1,
                results);
    if (vectors) *vectors = results[0];
    return results[1];
}

/* The Q of a wide matrix is that of its first columns. */
void matrix_qr(struct expr_builder *b, expr a, bool is_complete, expr *results) {
    int64_t m = row_count(a), n = column_count(a), columns = is_complete ? m : min64(m, n);
    int last = a->shape.count - 1;
    struct call_result q = type_like(a, a->dtype, m, columns);
    expr made[2], tall = m < n ? expr_slice(b, a, last, 0, m, 1) : a;
    matrix_call(b, MATRIX_QR, 0, &tall, &q, 1, made);
    results[0] = made[1];
    results[1] = KEPT(UPPER, first_rows(b, made[0], columns));
    if (m >= n) return;
    struct index_map map = index_map_identity(last + 1);
    results[1] = expr_update(b, PRODUCT(H(results[0]), a), results[1], &map);
}

/* `results` gets the values, and then U and the adjoint of V if the flags ask for them. */
static void tall_svd(struct expr_builder *b, expr a, int flags, bool is_complete, expr *results) {
    int64_t m = row_count(a), n = column_count(a);
    struct call_result types[] = {type_like(a, dtype_table[a->dtype].part, n, -1),
                                  type_like(a, a->dtype, m, is_complete ? m : n),
                                  type_like(a, a->dtype, n, n)};
    expr made[4] = {0};
    matrix_call(b, MATRIX_SVD, flags | MATRIX_CHECKED, &a, types, flags ? 3 : 1, made);
    memcpy(results, made + 1, 3 * sizeof(expr));
}

void matrix_svd(struct expr_builder *b, expr a, bool is_complete, expr *results) {
    bool is_wide = row_count(a) < column_count(a);
    expr made[3];
    tall_svd(b, is_wide ? T(a) : a, MATRIX_VECTORS, is_complete, made);
    results[0] = is_wide ? T(made[2]) : made[1];
    results[1] = made[0];
    results[2] = is_wide ? T(made[1]) : made[2];
}

expr matrix_singular_values(struct expr_builder *b, expr a) {
    expr made[3];
    tall_svd(b, row_count(a) < column_count(a) ? T(a) : a, 0, false, made);
    return made[0];
}

/* ---- Determinants ---- */

/* A pivot that is not on the diagonal stands for an exchange of rows. */
static void expand_determinant(struct expr_builder *b, const struct call *call, const expr *inputs,
                               expr *results) {
    (void)call;
    expr lu[2];
    factor(b, inputs[0], 0, lu);
    int axis = lu[1]->shape.count - 1;
    expr own_row = ADD(expr_coordinate(b, lu[1]->shape, axis), expr_integer(b, 1));
    expr factors = diagonal_of(b, lu[0]);
    factors = EXPR_WHERE(EXPR2(EQUAL, lu[1], own_row), factors, EXPR1(NEGATIVE, factors));
    expr signs = expr_apply(b, "sign", factors, NULL, NULL);
    results[1] = ADD(expr_reduce(b, signs, FN_MULTIPLY, 1U << axis), REAL(0));
    results[2] = expr_reduce(b, EXPR1(LOG, EXPR1(ABS, factors)), FN_ADD, 1U << axis);
    /* The plain product rounds less, but a part of it may overflow or underflow. */
    expr product = expr_reduce(b, factors, FN_MULTIPLY, 1U << axis);
    expr rough = MUL(results[1], EXPR1(EXP, results[2]));
    expr agree = EXPR2(LESS, EXPR1(ABS, SUB(product, rough)), MUL(EXPR1(ABS, rough), REAL(1e-3)));
    results[0] = EXPR_WHERE(agree, product, rough);
}

/* The derivative of the complex logarithm of the determinant is the transpose of the inverse. */
static void determinant_gradient(struct expr_builder *b, expr call, const expr *cotangents,
                                 expr *gradients) {
    expr a = call->inputs[0], g = cotangents[2] ?: REAL(0);
    if (cotangents[0]) g = ADD(g, MUL(cotangents[0], CONJ(expr_result(b, call, 0))));
    if (cotangents[1] && dtype_is_complex(a->dtype)) {
        expr turn = MUL(cotangents[1], CONJ(expr_result(b, call, 1)));
        g = ADD(g, SUB(turn, expr_real_part(b, turn)));
    }
    expr inverse = solve(b, a, matrix_identity(b, a->dtype, a->shape), 0);
    gradients[0] = MUL(expr_expand(b, g, 3U << g->shape.count), H(inverse));
}

void matrix_determinant(struct expr_builder *b, expr a, expr *results) {
    static const struct call_kind kind = {"determinant", expand_determinant,
                                          .gradient = determinant_gradient};
    tsr_coords shape = {.count = a->shape.count - 2};
    memcpy(shape.at, a->shape.at, (size_t)shape.count * sizeof *shape.at);
    struct call_result types[] = {
        {a->dtype, shape}, {a->dtype, shape}, {dtype_table[a->dtype].part, shape}};
    expr_call(b, &(struct call){&kind, .result_count = 3, .results = types}, &a, 1, NULL, results);
}

/* ---- Gradients ----
 *
 * The rules see matrices that are not transposed. `g` has the results' cotangents, or NULLs. */

/* The gradient by the lower triangle of a Hermitian matrix, from that by all of it. */
static expr by_lower_triangle(struct expr_builder *b, expr g) {
    return ADD(KEPT(BELOW, ADD(g, H(g))), KEPT(DIAGONAL, expr_real_part(b, g)));
}

/* Divides element (i, j) by values[j] - values[i], and gives 0 on the diagonal. */
static expr over_gaps(struct expr_builder *b, expr x, expr values) {
    expr row = matrix_row(b, values), is_diagonal = is_in(b, DIAGONAL, x->shape);
    return KEPT(OFF_DIAGONAL, DIV(x, EXPR_WHERE(is_diagonal, REAL(1), SUB(row, T(row)))));
}

static expr cholesky_rule(struct expr_builder *b, expr factors, expr g) {
    expr upper = H(KEPT(LOWER, factors)), x = PRODUCT(upper, KEPT(LOWER, g));
    x = ADD(KEPT(BELOW, x), KEPT(DIAGONAL, MUL(x, REAL(0.5))));
    for (int side = 0; side < 2; side++)
        x = H(matrix_solve_triangular(b, upper, x, false, false));
    return by_lower_triangle(b, x);
}

static void solve_rule(struct expr_builder *b, int flags, const expr *inputs, expr x, expr g,
                       expr *gradients) {
    matrix_call(b, MATRIX_SOLVE, flags ^ MATRIX_ADJOINT,
                (expr[]){g, inputs[1], inputs[2], inputs[3]}, NULL, 0, &gradients[0]);
    gradients[1] = EXPR1(NEGATIVE, flags & MATRIX_ADJOINT ? PRODUCT(x, H(gradients[0]))
                                                          : PRODUCT(gradients[0], H(x)));
}

static void triangular_rule(struct expr_builder *b, int flags, expr a, expr x, expr g,
                            expr *gradients) {
    bool is_lower = flags & MATRIX_LOWER, is_unit = flags & MATRIX_UNIT;
    gradients[0] = matrix_solve_triangular(b, H(a), g, !is_lower, is_unit);
    gradients[1] =
        KEPT((is_lower ? LOWER : UPPER) + is_unit, EXPR1(NEGATIVE, PRODUCT(gradients[0], H(x))));
}

static expr eigen_rule(struct expr_builder *b, int flags, expr a, const expr *results,
                       const expr *g) {
    expr vectors = results[0], middle = g[1] ? diagonal_matrix(b, g[1]) : REAL(0);
    if (!(flags & MATRIX_VECTORS)) matrix_eigenvalues(b, a, &vectors);
    if (g[0]) middle = ADD(middle, over_gaps(b, PRODUCT(H(vectors), g[0]), results[1]));
    return by_lower_triangle(b, PRODUCT(PRODUCT(vectors, middle), H(vectors)));
}

static void check_thin(struct expr_builder *b, expr call, expr basis, int64_t columns) {
    if (basis && column_count(basis) > columns)
        EXPR_FAIL(TYPE,
                  "the complete basis from %s has no gradient, as it is not unique; ask for "
                  "the reduced one",
                  call->call->kind->name);
}

static expr qr_rule(struct expr_builder *b, expr call, const expr *results, const expr *g) {
    int64_t n = column_count(results[0]);
    check_thin(b, call, g[1], n);
    expr q = expr_slice(b, results[1], results[1]->shape.count - 1, 0, n, 1);
    expr r = KEPT(UPPER, first_rows(b, results[0], n));
    expr m = g[0] ? PRODUCT(r, H(KEPT(UPPER, first_rows(b, g[0], n)))) : REAL(0);
    if (g[1]) m = SUB(m, PRODUCT(H(g[1]), q));
    expr lower = KEPT(BELOW, m);
    expr x = PRODUCT(q, ADD(ADD(lower, H(lower)), KEPT(DIAGONAL, expr_real_part(b, m))));
    return H(matrix_solve_triangular(b, r, H(g[1] ? ADD(x, g[1]) : x), false, false));
}

static expr svd_rule(struct expr_builder *b, expr call, expr a, const expr *results,
                     const expr *g) {
    int64_t n = column_count(a);
    check_thin(b, call, g[2], n);
    expr made[3] = {results[2], results[1], results[3]};
    if (!made[0]) matrix_svd(b, a, false, made);
    expr u = expr_slice(b, made[0], a->shape.count - 1, 0, n, 1), adjoint = made[2];
    expr squares = MUL(made[1], made[1]), row = matrix_row(b, made[1]), outside = NULL;
    expr middle = g[1] ? diagonal_matrix(b, g[1]) : REAL(0);
    if (g[2]) {
        expr x = PRODUCT(H(u), g[2]), skew = SUB(x, H(x));
        middle = ADD(middle, MUL(over_gaps(b, skew, squares), row));
        if (dtype_is_complex(a->dtype))
            middle = ADD(middle, KEPT(DIAGONAL, DIV(skew, ADD(row, row))));
        if (row_count(a) > n) outside = DIV(SUB(g[2], PRODUCT(u, x)), row);
    }
    if (g[3]) {
        expr x = PRODUCT(adjoint, H(g[3]));
        middle = ADD(middle, MUL(T(row), over_gaps(b, SUB(x, H(x)), squares)));
    }
    expr left = PRODUCT(u, middle);
    return PRODUCT(outside ? ADD(left, outside) : left, adjoint);
}

static expr untransposed(struct expr_builder *b, expr call, expr x) {
    return x->shape.count == call->inputs[0]->shape.count ? T(x) : x;
}

static void gradient(struct expr_builder *b, expr call, const expr *cotangents, expr *gradients) {
    expr *inputs = expr_scratch(b, 3 * MAX_LIBRARY_OPERANDS, sizeof(expr));
    expr *results = inputs + MAX_LIBRARY_OPERANDS, *g = results + MAX_LIBRARY_OPERANDS;
    for (int i = 0; i < call->input_count; i++)
        inputs[i] = untransposed(b, call, call->inputs[i]);
    for (int r = 0; r < call->call->result_count; r++) {
        results[r] = untransposed(b, call, expr_result(b, call, r));
        if (cotangents[r]) g[r] = untransposed(b, call, cotangents[r]);
    }
    int flags = (int)call->call->options[FLAGS];
    // clang-format off
    switch (call->call->options[OPERATION]) {
    case MATRIX_CHOLESKY:   gradients[0] = cholesky_rule(b, results[0], g[0]); break;
    case MATRIX_SOLVE:      solve_rule(b, flags, inputs, results[0], g[0], gradients); break;
    case MATRIX_TRIANGULAR: triangular_rule(b, flags, inputs[1], results[0], g[0], gradients); break;
    case MATRIX_EIGEN:      gradients[0] = eigen_rule(b, flags, inputs[0], results, g); break;
    case MATRIX_QR:         gradients[0] = qr_rule(b, call, results, g); break;
    case MATRIX_SVD:        gradients[0] = svd_rule(b, call, inputs[0], results, g); break;
    default:                EXPR_FAIL(TYPE, "%s has no gradient", call->call->kind->name);
    }
    // clang-format on
    for (int i = 0; i < call->input_count; i++)
        if (gradients[i]) gradients[i] = untransposed(b, call, gradients[i]);
}
