/* Conjugate gradients on a Matrix Market file: solves A x = b, where b is A times ones.
 *
 *     tsr-launch -n 4 cg bcsstk14.mtx
 *
 * Every rank runs all of this, and none holds more than its share of the file or the matrix. */
#include "cg.h"
#include "options.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

static const char usage[] =
    "Usage: cg FILE.mtx [--digits D] [--iterations N] [--pieces P]\n"
    "Solves A x = A 1 for a symmetric positive definite matrix in a Matrix Market file.\n"
    "\n"
    "  --digits      |b - A x| / |b| must come down to 10^-D; 8 by default\n"
    "  --iterations  at most; by default 1000, and 20 more for each row\n"
    "  --pieces      by default one for each rank or, on one rank, for each worker\n"
    "\n"
    "The last line is \"iterations N residual R\", where R is computed afresh from x. The loop "
    "aims\n"
    "ten times lower than --digits. There is no preconditioner.\n"
    "\n"
    "FILE is a regular file, at the same path on every rank, with up to 2^31 - 1 rows.\n"
    "  form      coordinate, or array, whose zeros are not stored\n"
    "  values    real, double, integer, unsigned-integer, or pattern, where a third column is\n"
    "            ignored; Fortran's 1.5D+03 and 1.5-103 are read\n"
    "  symmetry  general; or symmetric or hermitian, where an entry on either side of the\n"
    "            diagonal stands for its mirror image too\n"
    "  entries   in any order; duplicates are summed\n"
    "  text      any case and line ending, a byte order mark, comments and blank lines after\n"
    "            the first line, and up to 1024 bytes on a line besides a comment\n"
    "It refuses gzip, UTF-16, complex values, infinities, NaN, a matrix that is not square or\n"
    "not symmetric, an index out of range, and a wrong number of entries. The first fault is\n"
    "reported with its line. The status is then 1, as it is if A is not positive definite or\n"
    "the iteration does not converge.\n";

static bool report(tsr_runtime *rt, const char *path, const struct solution *solution,
                   double tolerance) {
    int64_t n = solution->iterations;
    if (solution->state == FAILED) return false;
    if (solution->state == SINGULAR)
        return REFUSE(rt, "%s: the matrix is not positive definite: every row sums to zero", path);
    if (solution->state == INDEFINITE)
        return REFUSE(rt,
                      "%s: the matrix is not positive definite: p'Ap <= 0 in iteration %" PRId64,
                      path, n);
    if (solution->state == OVERFLOWED)
        return REFUSE(rt, "%s: the numbers overflow in iteration %" PRId64 ": scale the matrix",
                      path, n);

    if (tsr_rank(rt) == 0) {
        printf("|b| is %.9e, and the loop ran in %.6f seconds\n", solution->norm,
               solution->seconds);
        printf("iterations %" PRId64 " residual %.3e\n", n, solution->residual);
    }
    if (solution->residual <= tolerance) return true;
    return REFUSE(rt, "%s: it did not converge to %.0e in %" PRId64 " iterations", path, tolerance,
                  n);
}

static bool solve_file(tsr_runtime *rt, const char *path, int64_t pieces, double tolerance,
                       int64_t most) {
    struct entries entries;
    struct system system;
    if (!cg_read(rt, path, pieces, &entries) || !cg_assemble(rt, &entries, &system)) return false;
    if (tsr_rank(rt) == 0)
        printf("rows %" PRId64 " entries %" PRId64 "\n", entries.rows, entries.count);
    fflush(stdout);

    /* The residual that the iteration carries along drifts from the true one, so aim lower. */
    struct solution solution =
        cg_solve(rt, &system, tolerance / 10, most ? most : 1000 + 20 * entries.rows);
    return report(rt, path, &solution, tolerance);
}

int main(int argc, char **argv) {
    tsr_runtime *rt = tsr_init();
    if (!rt) return 1;

    int64_t digits = 8, most = 0, pieces = tsr_rank_count(rt);
    if (pieces == 1 && !tsr_has_gpu(rt)) pieces = tsr_worker_count(rt);
    const struct number_option options[] = {{"--digits", &digits, 1, 15},
                                            {"--iterations", &most, 1, INT64_MAX / 2},
                                            {"--pieces", &pieces, 1, 1 << 20},
                                            {0}};
    bool has_path = argc > 1 && strncmp(argv[1], "--", 2) != 0;
    const char *path = argv[1];
    if (has_path) argv[1] = argv[0];
    int status = options_parse(argc - has_path, argv + has_path, options, usage, tsr_rank(rt) == 0);

    if (status < 0 && has_path)
        status = !solve_file(rt, path, pieces, pow(10, (double)-digits), most);
    if (status < 0 && tsr_rank(rt) == 0) fputs(usage, stderr);
    if (status < 0) status = 2;
    return tsr_finalize(rt) == TSR_OK ? status : 1;
}
