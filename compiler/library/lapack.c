/* Factorizations and solvers on a CPU, by the LAPACK in OpenBLAS. */
#include <math.h>
#include <pthread.h>

#include "compiler/library/matrices.h"
#include "kernels/product.h"

/* Fortran takes every argument by reference, and then the length of each that is text. */
// clang-format off
#define INT const int *
#define TEXT const char *
#define FOUR_TYPE_CALLS(X) \
    X(potrf, potrf, (TEXT triangle, INT n, void *a, INT pitch, int *info, size_t)) \
    X(getrf, getrf, (INT m, INT n, void *a, INT pitch, int *pivots, int *info)) \
    X(getrs, getrs, \
      (TEXT form, INT n, INT columns, const void *a, INT a_pitch, INT pivots, void *b, \
       INT b_pitch, int *info, size_t)) \
    X(trsm, trsm, \
      (TEXT side, TEXT triangle, TEXT form, TEXT diagonal, INT m, INT n, const void *alpha, \
       const void *a, INT a_pitch, void *b, INT b_pitch, size_t, size_t, size_t, size_t)) \
    X(geqrf, geqrf, \
      (INT m, INT n, void *a, INT pitch, void *scales, void *work, INT count, int *info)) \
    X(orgqr, ungqr, \
      (INT m, INT n, INT k, void *a, INT pitch, const void *scales, void *work, INT count, \
       int *info))

/* For these, complex types take a workspace of real numbers too. */
#define TWO_TYPE_CALLS(X) \
    X(syevd, "ssyevd_", "dsyevd_", \
      (TEXT job, TEXT triangle, INT n, void *a, INT pitch, void *values, void *work, INT count, \
       int *integers, INT integer_count, int *info, size_t, size_t)) \
    X(heevd, "cheevd_", "zheevd_", \
      (TEXT job, TEXT triangle, INT n, void *a, INT pitch, void *values, void *work, INT count, \
       void *reals, INT real_count, int *integers, INT integer_count, int *info, size_t, size_t)) \
    X(real_gesdd, "sgesdd_", "dgesdd_", \
      (TEXT job, INT m, INT n, void *a, INT a_pitch, void *values, void *u, INT u_pitch, void *v, \
       INT v_pitch, void *work, INT count, int *integers, int *info, size_t)) \
    X(complex_gesdd, "cgesdd_", "zgesdd_", \
      (TEXT job, INT m, INT n, void *a, INT a_pitch, void *values, void *u, INT u_pitch, void *v, \
       INT v_pitch, void *work, INT count, void *reals, int *integers, int *info, size_t))
// clang-format on

#define FOUR_FIELDS(real, complex, parameters) void(*real[4]) parameters;
#define FOUR_NAMES(real, complex, parameters)                                                      \
    "s" #real "_", "d" #real "_", "c" #complex "_", "z" #complex "_",
#define TWO_FIELDS(name, first, second, parameters) void(*name[2]) parameters;
#define TWO_NAMES(name, first, second, parameters) first, second,

static struct {
    FOUR_TYPE_CALLS(FOUR_FIELDS)
    TWO_TYPE_CALLS(TWO_FIELDS)
} calls;

static struct error failure;

static void load(void) {
    static const char *const names[] = {FOUR_TYPE_CALLS(FOUR_NAMES) TWO_TYPE_CALLS(TWO_NAMES) NULL};
    if (!blas_load(&failure)) library_load(blas_file(), names, &calls, &failure);
}

tsr_status lapack_load(struct error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    if (failure.status) *error = failure;
    return failure.status;
}

/* ---- Workspaces ---- */

/* A function that is given a count of -1 only writes the count that it wants into `work`. */
struct workspace {
    void *work, *reals;
    int *integers;
    int count, real_count, integer_count;
};

typedef void attempt_fn(const struct matrix_problem *p, const struct workspace *w);

/* It asks for the count, and then makes the real call. A count that comes back as a float may have
 * been rounded down. */
static tsr_status with_workspace(struct invocation *v, const struct matrix_problem *p,
                                 attempt_fn *attempt, int64_t real_count, int64_t integer_count) {
    union {
        float single;
        double doubles[2];
    } wanted = {0}, unused[2];
    struct workspace w = {&wanted, unused, (int *)&unused[1], -1, -1, -1};
    attempt(p, &w);
    double count = ceil((p->type % 2 ? wanted.doubles[0] : wanted.single) * (1 + 1e-6));
    if (!(count >= 1 && count <= INT32_MAX) || real_count > INT32_MAX)
        return error_set(v->error, TSR_ERROR_ARGUMENT,
                         "a matrix of %d by %d is too large for LAPACK", p->m, p->n);
    size_t work_size = round_up((size_t)count * p->element_size, 64);
    size_t real_size = (size_t)real_count * sizeof(double);
    char *memory =
        invocation_workspace(v, work_size + real_size + (size_t)integer_count * sizeof(int));
    if (!memory) return v->error->status;
    attempt(p, &(struct workspace){memory, memory + work_size,
                                   (int *)(void *)(memory + work_size + real_size), (int)count,
                                   (int)real_count, (int)integer_count});
    return TSR_OK;
}

/* ---- The operations ---- */

static tsr_status cholesky(struct invocation *v, const struct matrix_problem *p) {
    (void)v;
    calls.potrf[p->type]("L", &p->n, p->a, &p->n, p->info, 1);
    return TSR_OK;
}

static tsr_status lu(struct invocation *v, const struct matrix_problem *p) {
    (void)v;
    calls.getrf[p->type](&p->n, &p->n, p->a, &p->n, p->others[0], p->info);
    return TSR_OK;
}

static tsr_status solve(struct invocation *v, const struct matrix_problem *p) {
    (void)v;
    calls.getrs[p->type](p->flags & MATRIX_ADJOINT ? "C" : "N", &p->m, &p->n, p->others[1], &p->m,
                         p->others[2], p->a, &p->m, p->info, 1);
    return TSR_OK;
}

static tsr_status solve_triangular(struct invocation *v, const struct matrix_problem *p) {
    (void)v;
    calls.trsm[p->type]("L", p->flags & MATRIX_LOWER ? "L" : "U", "N",
                        p->flags & MATRIX_UNIT ? "U" : "N", &p->m, &p->n, matrix_one(p->type),
                        p->others[0], &p->m, p->a, &p->m, 1, 1, 1, 1);
    return TSR_OK;
}

static void attempt_eigen(const struct matrix_problem *p, const struct workspace *w) {
    const char *job = p->flags & MATRIX_VECTORS ? "V" : "N";
    if (p->type < 2)
        calls.syevd[p->type](job, "L", &p->n, p->a, &p->n, p->others[0], w->work, &w->count,
                             w->integers, &w->integer_count, p->info, 1, 1);
    else
        calls.heevd[p->type - 2](job, "L", &p->n, p->a, &p->n, p->others[0], w->work, &w->count,
                                 w->reals, &w->real_count, w->integers, &w->integer_count, p->info,
                                 1, 1);
}

static tsr_status eigen(struct invocation *v, const struct matrix_problem *p) {
    int64_t n = p->n, reals = p->type >= 2 && p->flags & MATRIX_VECTORS ? 1 + 5 * n + 2 * n * n : n;
    return with_workspace(v, p, attempt_eigen, reals, 3 + 5 * n);
}

/* The reflections' scales are kept in the workspace of real numbers. */
static void attempt_qr(const struct matrix_problem *p, const struct workspace *w) {
    calls.geqrf[p->type](&p->m, &p->n, p->a, &p->m, w->reals, w->work, &w->count, p->info);
    if (w->count > 0) memcpy(p->others[0], p->a, (size_t)p->m * (size_t)p->n * p->element_size);
    calls.orgqr[p->type](&p->m, &p->columns, &p->n, p->others[0], &p->m, w->reals, w->work,
                         &w->count, p->info);
}

static tsr_status qr(struct invocation *v, const struct matrix_problem *p) {
    return with_workspace(v, p, attempt_qr, 2 * (int64_t)p->n, 0);
}

static void attempt_svd(const struct matrix_problem *p, const struct workspace *w) {
    const char *job = !(p->flags & MATRIX_VECTORS) ? "N" : p->columns > p->n ? "A" : "S";
    if (p->type < 2)
        calls.real_gesdd[p->type](job, &p->m, &p->n, p->a, &p->m, p->others[0], p->others[1], &p->m,
                                  p->others[2], &p->n, w->work, &w->count, w->integers, p->info, 1);
    else
        calls.complex_gesdd[p->type - 2](job, &p->m, &p->n, p->a, &p->m, p->others[0], p->others[1],
                                         &p->m, p->others[2], &p->n, w->work, &w->count, w->reals,
                                         w->integers, p->info, 1);
}

/* LAPACK may never return if the matrix has an infinity. */
static tsr_status svd(struct invocation *v, const struct matrix_problem *p) {
    int64_t m = p->m, n = p->n, parts = m * n * (p->type < 2 ? 1 : 2);
    for (int64_t i = 0; i < parts; i++)
        *p->info |= p->type % 2 ? !isfinite(((double *)p->a)[i]) : !isfinite(((float *)p->a)[i]);
    if (*p->info) return TSR_OK;
    int64_t reals = p->flags & MATRIX_VECTORS ? n * max64(5 * n + 7, 2 * m + 2 * n + 1) : 7 * n;
    return with_workspace(v, p, attempt_svd, p->type < 2 ? 0 : reals, 8 * n);
}

matrix_fn *const lapack_functions[] = {cholesky, lu, solve, solve_triangular, eigen, qr, svd};
