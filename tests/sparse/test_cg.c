/* examples/cg as its users run it. Usage: test-cg CG SEVEN_POINT cpu|gpu|faults|shares */
#include "tests/sparse/jobs.h"
#include "tests/sparse/mtx_files.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *cg, *seven_point;
static char path[] = "/tmp/tessera-test-XXXXXX";

static void write_file(const char *text) {
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(text, file);
    assert_int_equal(fclose(file), 0);
}

static void write_test_matrix(const struct flavour *flavour) {
    char *text = test_matrix_text(flavour);
    write_file(text);
    free(text);
}

static void write_permuted(const char *side) {
    struct outcome run = RUN(ARGS(seven_point, "--side", side, "--permute", "1"));
    assert_status(&run, 0);
    write_file(run.out);
    outcome_free(&run);
}

/* ---- Answers ---- */

struct answer {
    double norm, iterations, residual;
};

static double dot(const double *a, const double *b) {
    double sum = 0;
    for (int i = 0; i < ORDER; i++)
        sum += a[i] * b[i];
    return sum;
}

/* Conjugate gradients on the test matrix, stored densely. */
static struct answer solve_serially(int most) {
    double a[ORDER][ORDER], r[ORDER] = {0}, p[ORDER], q[ORDER];
    for (int i = 0; i < ORDER; i++)
        for (int j = 0; j < ORDER; j++)
            p[i] = r[i] += a[i][j] = test_matrix_entry(i, j);

    struct answer answer = {sqrt(dot(r, r)), 0, 1};
    while (answer.residual > 1e-9 && answer.iterations < most) {
        for (int i = 0; i < ORDER; i++)
            q[i] = dot(a[i], p);
        double rr = dot(r, r), alpha = rr / dot(p, q);
        for (int i = 0; i < ORDER; i++)
            r[i] -= alpha * q[i];
        for (int i = 0; i < ORDER; i++)
            p[i] = r[i] + dot(r, r) / rr * p[i];
        answer.residual = sqrt(dot(r, r)) / answer.norm;
        answer.iterations++;
    }
    return answer;
}

static struct answer answer_in(const char *out) {
    struct answer answer = {number_after(out, "|b| is "), number_after(out, "\niterations "),
                            number_after(out, " residual ")};
    char last[80];
    snprintf(last, sizeof last, "\niterations %.0f residual %.3e\n", answer.iterations,
             answer.residual);
    assert_string_equal(strstr(out, "\niterations "), last);
    return answer;
}

static void check_answer(const struct outcome *run, struct answer wanted) {
    struct answer got = answer_in(run->out);
    if (fabs(got.norm / wanted.norm - 1) < 1e-9 && got.iterations == wanted.iterations &&
        fabs(got.residual / wanted.residual - 1) < 0.02)
        return;
    fail_msg("wanted |b| %g, %g iterations and a residual of %g:\n%s", wanted.norm,
             wanted.iterations, wanted.residual, run->out);
}

static void check_test_matrix(int ranks, const char *const *argv) {
    struct job_result result = run_example(ranks, argv);
    assert_status(&result.run, 0);
    assert_string_equal(result.run.err, "");
    check_answer(&result.run, solve_serially(1000));
    job_result_free(&result);
}

static void check_refusal(int ranks, const char *const *argv, const char *start,
                          const char *message) {
    struct job_result result = JOB(.ranks = ranks, .argv = argv);
    assert_status(&result.run, 1);
    assert_contains(result.run.err, start);
    assert_contains(result.run.err, message);
    assert_int_equal(count_occurrences(result.run.err, message), 1);
    assert_null(strstr(result.run.out, "iterations"));
    job_result_free(&result);
}

/* ---- Tests ---- */

static void solves_every_flavour(void **state) {
    /* The parser does not run on a GPU, so one flavour is enough there. */
    for (int f = 0; flavours[f].name && (f == 0 || !on_gpu); f++) {
        write_test_matrix(&flavours[f]);
        for (const int *ranks = rank_counts(f); *ranks; ranks++)
            check_test_matrix(*ranks, ARGS(cg, path));
    }
}

static void solves_with_any_number_of_pieces(void **state) {
    write_test_matrix(&flavours[1]);
    check_test_matrix(0, ARGS(cg, path, "--pieces", "5"));
    check_test_matrix(2, ARGS(cg, path, "--pieces", "1"));
    check_test_matrix(2, ARGS(cg, path, "--pieces", "60"));
}

/* The residual is then zero, which the iterations under way must not divide by. */
static void solves_one_row_exactly(void **state) {
    write_file("%%MatrixMarket matrix coordinate real general\n1 1 1\n1 1 4");
    struct job_result result = run_example(on_gpu ? 2 : 7, ARGS(cg, path));
    assert_status(&result.run, 0);
    assert_contains(result.run.out, "\niterations 1 residual 0.000e+00\n");
    job_result_free(&result);
}

/* On a GPU, a piece then has more rows than its kernels have threads. */
static void solves_a_permuted_grid_alike_everywhere(void **state) {
    write_permuted(on_gpu ? "70" : "12");
    struct job_result alone = JOB(.argv = ARGS(cg, path, "--pieces", "1", "--digits", "3"));
    assert_status(&alone.run, 0);
    for (const int *ranks = rank_counts(2); *ranks; ranks++) {
        struct job_result result = run_example(*ranks, ARGS(cg, path, "--digits", "3"));
        assert_status(&result.run, 0);
        check_answer(&result.run, answer_in(alone.run.out));
        job_result_free(&result);
    }
    job_result_free(&alone);
}

static void says_when_it_does_not_converge(void **state) {
    write_test_matrix(flavours);
    struct job_result result = run_example(2, ARGS(cg, path, "--iterations", "5"));
    assert_status(&result.run, 1);
    assert_int_equal(count_occurrences(result.run.err, "did not converge to 1e-08 in 5 iterations"),
                     1);
    check_answer(&result.run, solve_serially(5));
    job_result_free(&result);
}

static void reports_each_error_once(void **state) {
    for (int b = 0; bad_files[b].text; b++) {
        const struct bad_file *bad = &bad_files[b];
        char start[64];
        snprintf(start, sizeof start, bad->line ? "cg: %s:%d: " : "cg: %s: ", path, bad->line);
        write_file(bad->text);
        for (const int *ranks = rank_counts(b); *ranks; ranks++)
            check_refusal(*ranks, ARGS(cg, path), start, bad->message);
    }
}

static void reports_what_it_cannot_read(void **state) {
    unlink(path);
    for (const int *ranks = rank_counts(2); *ranks; ranks++) {
        check_refusal(*ranks, ARGS(cg, path), path, "No such file");
        check_refusal(*ranks, ARGS(cg, "."), "cg: cannot read .", "not a regular file");
    }
}

/* ---- A rank's share ---- */

struct share {
    double bytes_read, peak_memory;
};

/* The kernel adds a child's counts to those of the shell that waited for it. */
static struct share largest_share(int ranks) {
    struct job_result result =
        JOB(.ranks = ranks, .env = ARGS("TSR_WORKERS=1"), .deadline_s = 120,
            .argv = ARGS("sh", "-c", "\"$@\" && grep rchar /proc/$$/io", "sh", cg, path, "--digits",
                         "1", "--iterations", "20"));
    assert_status(&result.run, 0);
    assert_int_equal(count_occurrences(result.run.out, "rchar:"), ranks);

    struct share most = {0};
    for (const char *at = result.run.out; (at = strstr(at, "rchar:")); at++)
        most.bytes_read = fmax(most.bytes_read, number_after(at, "rchar:"));
    for (int rank = 0; rank < ranks; rank++)
        most.peak_memory = fmax(most.peak_memory,
                                (double)stats_count(stats_rank(result.stats, rank), "peak_memory"));
    print_message("on %d ranks, one reads up to %.0f bytes and holds up to %.0f\n", ranks,
                  most.bytes_read, most.peak_memory);
    job_result_free(&result);
    return most;
}

static void shares_shrink_with_more_ranks(void **state) {
    write_permuted("64");
    struct share few = largest_share(8), many = largest_share(64);
    assert_true(many.bytes_read > 0 && many.bytes_read <= few.bytes_read / 4);
    assert_true(many.peak_memory > 0 && many.peak_memory <= few.peak_memory / 4);
}

static int run_group(const char *group) {
    const struct CMUnitTest solving[] = {
        cmocka_unit_test(solves_every_flavour),
        cmocka_unit_test(solves_with_any_number_of_pieces),
        cmocka_unit_test(solves_one_row_exactly),
        cmocka_unit_test(solves_a_permuted_grid_alike_everywhere),
        cmocka_unit_test(says_when_it_does_not_converge),
    };
    const struct CMUnitTest faults[] = {
        cmocka_unit_test(reports_each_error_once),
        cmocka_unit_test(reports_what_it_cannot_read),
    };
    const struct CMUnitTest shares[] = {cmocka_unit_test(shares_shrink_with_more_ranks)};

    if (!strcmp(group, "faults")) return cmocka_run_group_tests(faults, NULL, NULL);
    if (strcmp(group, "shares") != 0) return cmocka_run_group_tests(solving, NULL, NULL);
    if (!sanitized && access("/proc/self/io", R_OK) == 0)
        return cmocka_run_group_tests(shares, NULL, NULL);
    puts("skipped: 64 ranks are too slow under a sanitizer, or there is no /proc/self/io");
    return 77;
}

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    cg = argv[1];
    seven_point = argv[2];
    if (!strcmp(argv[3], "gpu")) use_gpu(argv[1]);
    if (close(mkstemp(path))) return 1;
    int status = run_group(argv[3]);
    unlink(path);
    return status;
}
