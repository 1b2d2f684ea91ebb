/* The runtime's threads start with room for thread-local data, and on all of the rank's cores.
 * Usage: test-thread-start LARGE_LOCALS [WITH_OPENMP] */
#include "tests/programs/job.h"

#include <sched.h>
#include <stdio.h>

static const char *large_locals, *with_openmp;

static void large_thread_local_data(void **state) {
    for (int ranks = 0; ranks <= 2; ranks += 2) {
        struct job_result job = JOB(.ranks = ranks, .argv = ARGS(large_locals));
        assert_status(&job.run, 0);
        job_result_free(&job);
    }
}

static void expect_as_unbound(int ranks, const char *const *argv) {
    struct job_result plain = JOB(.ranks = ranks, .argv = argv,
                                  .env = ARGS("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY"));
    assert_status(&plain.run, 0);
    assert_contains(plain.run.out, "kept");
    for (const char *const *setting = ARGS("OMP_PROC_BIND=true", "OMP_PLACES=threads"); *setting;
         setting++) {
        struct job_result bound = JOB(.ranks = ranks, .argv = argv, .env = ARGS(*setting));
        assert_status(&bound.run, 0);
        assert_string_equal(bound.run.out, plain.run.out);
        job_result_free(&bound);
    }
    job_result_free(&plain);
}

static void openmp_takes_no_workers_away(void **state) {
    cpu_set_t mask;
    sched_getaffinity(0, sizeof mask, &mask);
    if (!with_openmp || CPU_COUNT(&mask) < 2) skip();
    expect_as_unbound(0, ARGS(with_openmp));
    expect_as_unbound(1, ARGS(with_openmp));
}

static void a_real_restriction_still_holds(void **state) {
    if (!with_openmp) skip();
    char core[16];
    snprintf(core, sizeof core, "%d", sched_getcpu());
    struct job_result job =
        JOB(.argv = ARGS("taskset", "-c", core, with_openmp), .env = ARGS("OMP_PROC_BIND=true"));
    assert_status(&job.run, 0);
    assert_string_equal(job.run.out, "1 1 1 kept\n");
    job_result_free(&job);
}

int main(int argc, char **argv) {
    REQUIRE(argc > 1);
    large_locals = argv[1];
    with_openmp = argv[2];
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(large_thread_local_data),
        cmocka_unit_test(openmp_takes_no_workers_away),
        cmocka_unit_test(a_real_restriction_still_holds),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
