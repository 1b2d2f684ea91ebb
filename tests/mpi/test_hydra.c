/* MPICH's launcher, which offers no PMIx. */
#include "tests/mpi/sandbox.h"

#define MPIEXEC(ranks)                                                                             \
    ARGS("mpiexec.hydra", "-launcher", "fork", "-hosts", "127.0.0.1", "-localhost", "127.0.0.1",   \
         "-n", #ranks)

static void copies_do_not_run_alone(void **state) {
    assert_one_message(launch(MPIEXEC(3), ARGS(PLAIN, "hello"), NULL),
                       ARGS("mpiexec started 3 copies", "no PMIx"));
    assert_ranks(launch(MPIEXEC(1), ARGS(PLAIN, "hello"), NULL), 1);
}

static void tsr_launch_runs_within_it(void **state) {
    assert_ranks(launch(MPIEXEC(2), ARGS(TSR_LAUNCH, "-n", "1", PLAIN, "hello"), NULL), 1);
}

static void communicators_make_jobs(void **state) {
    assert_ranks(launch(MPIEXEC(3), ARGS(WITH_MPICH, "halves"), NULL), 2);
    assert_one_message(launch(MPIEXEC(4), ARGS(WITH_MPICH, "half-fails"), NULL),
                       ARGS("task \"misbehave\" failed"));
}

int main(void) {
    sandbox_enter(ARGS("mpiexec.hydra", "ip"));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(copies_do_not_run_alone),
        cmocka_unit_test(tsr_launch_runs_within_it),
        cmocka_unit_test(communicators_make_jobs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
