/* Usage: test-builds FOLDER
 * Which build of OpenBLAS the GEMM takes, among the stand-ins in that folder. With no argument, it
 * multiplies on two threads and prints what the stand-in saw. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

#include "kernels/product.h"
#include "tests/support/command.h"

static const char *self, *stand_ins;

static void *multiply(void *result) {
    struct matrix input = {(char *)(double[2]){0}, 2, false};
    struct product product = {1,       2,       1,         input, input, {result, 2, false},
                              TSR_F64, TSR_F64, .alpha = 1};
    struct error error;
    if (blas_load(&error))
        fprintf(stderr, "%s\n", error.text);
    else
        blas_multiply(&product);
    return NULL;
}

static int multiply_twice(void) {
    static const char *const kinds[] = {"serial", "pthreads", "OpenMP"};
    const char *linked = getenv("LINKED");
    if (linked && *linked && !dlopen(linked, RTLD_LAZY | RTLD_GLOBAL)) return 1;
    double results[2][2] = {{0}};
    pthread_t other;
    if (pthread_create(&other, NULL, multiply, results[1])) return 1;
    multiply(results[0]);
    pthread_join(other, NULL);
    if (results[0][1] > 0) printf("%s, %.0f at once\n", kinds[(int)results[0][0]], results[0][1]);
    return 0;
}

/* Each of `installed` is NAME:BUILD. An empty file hides the system's library of any other name. */
static void expect(const char *installed, const char *linked, const char *out, const char *err) {
    static const char script[] =
        "d=$(mktemp -d); trap 'rm -r $d' EXIT;"
        "touch $d/libopenblas.so.0 $d/libopenblasp.so.0 $d/libopenblaso.so.0;"
        "for x in $2; do ln -sf \"$1/lib${x#*:}.so.0\" $d/lib${x%:*}.so.0; done;"
        "LINKED=$3 LD_LIBRARY_PATH=$d \"$0\"";
    struct outcome run = RUN(ARGS("sh", "-ec", script, self, stand_ins, installed, linked));
    assert_status(&run, 0);
    assert_string_equal(run.out, out);
    if (err)
        assert_contains(run.err, err);
    else
        assert_string_equal(run.err, "");
    outcome_free(&run);
}

#define SERIAL " openblas:openblas"
#define PTHREADS " openblasp:openblasp"
#define OPENMP " openblaso:openblaso"

static void a_build_for_threads_is_taken_over_the_serial_one(void **state) {
    expect(SERIAL PTHREADS OPENMP, "", "pthreads, 2 at once\n", NULL);
    expect(SERIAL OPENMP, "", "OpenMP, 2 at once\n", NULL);
    expect(OPENMP, "", "OpenMP, 2 at once\n", NULL);
}

static void the_usual_name_wins_if_it_is_for_threads(void **state) {
    expect("openblas:openblaso" PTHREADS, "", "OpenMP, 2 at once\n", NULL);
}

static void the_programs_own_build_is_kept(void **state) {
    expect(SERIAL PTHREADS OPENMP, "libopenblaso.so.0", "OpenMP, 2 at once\n", NULL);
}

static void the_serial_build_has_one_caller_at_a_time(void **state) {
    expect(SERIAL, "", "serial, 1 at once\n", "OpenBLAS is a serial build; install");
}

static void with_none_it_says_what_to_install(void **state) {
    expect("", "", "", "libopenblas0, or openblas-threads");
}

int main(int argc, char **argv) {
    if (argc == 1) return multiply_twice();
    self = argv[0];
    stand_ins = argv[1];
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_build_for_threads_is_taken_over_the_serial_one),
        cmocka_unit_test(the_usual_name_wins_if_it_is_for_threads),
        cmocka_unit_test(the_programs_own_build_is_kept),
        cmocka_unit_test(the_serial_build_has_one_caller_at_a_time),
        cmocka_unit_test(with_none_it_says_what_to_install),
    };
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
