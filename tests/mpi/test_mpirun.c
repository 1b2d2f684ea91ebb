/* Jobs under Open MPI's mpirun, and MPI programs under tsr-launch. */
#include "tests/mpi/sandbox.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>

#define MPIRUN(ranks) ARGS("mpirun.openmpi", "-n", #ranks)
#define PLAIN_ON_3(...) launch(MPIRUN(3), ARGS(PLAIN, __VA_ARGS__), NULL)

static void a_program_joins_through_pmix(void **state) {
    assert_ranks(PLAIN_ON_3("twice"), 3);
    assert_ranks(launch(MPIRUN(2), ARGS("sh", "-c", "\"$0\" hello; exit", PLAIN), NULL), 2);
}

static void an_exit_handler_may_finalize(void **state) {
    assert_ranks(PLAIN_ON_3("at-exit"), 0);
    assert_ranks(RUN(ARGS(PLAIN, "at-exit")), 0);
    struct outcome job = RUN(ARGS(PLAIN, "return", "0"));
    assert_status(&job, 0);
    assert_contains(job.err, "warning: the program exits without calling tsr_finalize");
    outcome_free(&job);
}

static void a_child_is_a_job_of_its_own(void **state) {
    struct outcome job = launch(MPIRUN(2), ARGS(PLAIN, "parent"), NULL);
    assert_int_equal(count_occurrences(job.out, "rank 0 of 1"), 2);
    assert_ranks(job, 2);
}

static void unbound_ranks_share_the_cores(void **state) {
    struct outcome alone = RUN(ARGS(PLAIN, "hello"));
    int cores = 0;
    assert_int_equal(sscanf(alone.out, "rank 0 of 1 has %d", &cores), 1); // NOLINT(cert-err34-c)
    outcome_free(&alone);
    char expected[32];
    snprintf(expected, sizeof expected, "has %d workers", cores > 1 ? cores / 2 : 1);
    struct outcome job = launch(MPIRUN(2), ARGS("--bind-to", "none", PLAIN, "hello"), NULL);
    assert_int_equal(count_occurrences(job.out, expected), 2);
    assert_ranks(job, 2);
}

static void either_may_start_and_end_first(void **state) {
    for (const char *const *order = ARGS("MTtm", "MTmt", "TMtm", "TMmt", "TtMm", "MmTt"); *order;
         order++)
        assert_ranks(launch(MPIRUN(2), ARGS(WITH_MPI, *order), NULL), 2);
}

static void communicators_make_jobs(void **state) {
    struct outcome job = launch(MPIRUN(3), ARGS(WITH_MPI, "halves"), NULL);
    assert_contains(job.out, "world rank 0 is rank 1 of 2");
    assert_contains(job.out, "world rank 1 is rank 0 of 1");
    assert_ranks(job, 2);
    assert_one_message(launch(MPIRUN(4), ARGS(WITH_MPI, "half-fails"), NULL),
                       ARGS("task \"misbehave\" failed"));
}

static void work_goes_on_while_a_rank_is_in_mpi(void **state) {
    assert_ranks(launch(MPIRUN(2), ARGS(WITH_MPI, "blocked"), ARGS("TSR_WORKERS=1")), 0);
}

static void every_stage_of_the_port_agrees(void **state) {
    char first[256] = "";
    for (const char *const *stage = ARGS("0", "1", "2"); *stage; stage++) {
        struct outcome job = launch(MPIRUN(3), ARGS(PORT_MPI, "--size", "40", "--stage", *stage),
                                    ARGS(**stage == '2' ? "TSR_CHECK=1" : "TSR_CHECK=0"));
        assert_contains(job.out, "step 100: heat");
        assert_contains(job.out, "the result is right");
        if (!*first) snprintf(first, sizeof first, "%s", job.out);
        assert_string_equal(job.out, first);
        assert_ranks(job, 0);
    }
}

static void a_failure_has_one_message(void **state) {
    assert_one_message(PLAIN_ON_3("fail", "2"), ARGS("plain.c:", "\"misbehave\"", "rank 2"));
    assert_one_message(PLAIN_ON_3("all-fail"), ARGS("as it should"));
    assert_one_message(launch(MPIRUN(3), ARGS(PLAIN, "hello"), ARGS("TSR_WINDOW=x")),
                       ARGS("TSR_WINDOW"));
}

static void a_death_has_one_message(void **state) {
    assert_one_message(PLAIN_ON_3("crash", "2"), ARGS("rank 2 on near", "signal 11"));
    assert_one_message(PLAIN_ON_3("crash", "0"), ARGS("rank 0 on near", "signal 11"));
    assert_one_message(PLAIN_ON_3("return", "1"), ARGS("rank 1 on near", "tsr_finalize"));
    struct outcome job = PLAIN_ON_3("all-return");
    assert_status(&job, 3);
    assert_one_message(job, ARGS("status 3"));
}

static void a_refusal_and_an_exit_are_one_message(void **state) {
    struct outcome job = PLAIN_ON_3("refused");
    assert_status(&job, 3);
    assert_one_message(job, ARGS("negative extent"));
}

static void a_fork_does_not_hide_a_death(void **state) {
    for (const char *const *rank = ARGS("0", "2"); *rank; rank++)
        assert_one_message(launch(MPIRUN(3), ARGS(PLAIN, "fork-and-die", *rank),
                                  ARGS("OMPI_MCA_odls_base_sigkill_timeout=1")),
                           ARGS("on near was killed"));
}

static void tcp_is_tuned_unless_the_user_has(void **state) {
    const char *const *program = ARGS(PLAIN, "hello");
    struct outcome job = launch(
        MPIRUN(2), program, ARGS("UCX_TLS=tcp", "UCX_LOG_LEVEL=debug", "UCX_TCP_RX_SEG_SIZE=64k"));
    assert_contains(job.out, "PUT_ENABLE=n");
    assert_int_equal(count_occurrences(job.out, "RX_SEG_SIZE=512k"), 0);
    assert_ranks(job, 0);
    for (const char *const *tls = ARGS("UCX_TLS=tcp", "UCX_TLS=sm,self"); *tls; tls++) {
        job = launch(MPIRUN(2), program, ARGS(*tls));
        assert_int_equal(count_occurrences(job.out, "UCX"), 0);
        assert_ranks(job, 2);
    }
}

/* With no pause before its kill, mpirun could come before those who clean up. */
static void a_death_in_a_save_leaves_no_file(void **state) {
    for (const char *const *rank = ARGS("0", "2"); *rank; rank++)
        assert_one_message(launch(MPIRUN(3), ARGS(PLAIN, "kill-in-save", *rank, "/run/work"),
                                  ARGS("OMPI_MCA_odls_base_sigkill_timeout=1")),
                           ARGS("was killed"));
}

static void a_stopped_rank_is_found(void **state) {
    const char *const *env = ARGS("TSR_HEARTBEAT=1");
    assert_one_message(launch(MPIRUN(2), ARGS(PLAIN, "stop", "1"), env), ARGS("rank 1", "no sign"));
    assert_one_message(launch(MPIRUN(3), ARGS(PLAIN, "stop", "0"), env), ARGS("rank 0", "no sign"));
    assert_ranks(launch(MPIRUN(2), ARGS(PLAIN, "slow", "0"), env), 2);
}

static void ranks_agree_to_stop(void **state) {
    assert_ranks(launch(MPIRUN(3), ARGS(PLAIN, "asked-to-stop", "2"), NULL), 3);
}

static void ranks_end_with_mpirun(void **state) {
    const char *const *job = ARGS("mpirun.openmpi", "-n", "3", PLAIN, "linger", "2");
    assert_signal_ends(START(job), SIGINT);
    assert_signal_ends(START(job), SIGKILL);
    job = ARGS("mpirun.openmpi", "-n", "3", PLAIN, "linger-in-save", "2", "/run/work");
    assert_signal_ends(START(job, .env = ARGS("OMPI_MCA_odls_base_sigkill_timeout=1")), SIGINT);
}

static void a_long_wait_to_start_gets_a_warning(void **state) {
    for (const char *const *late = ARGS("0", "1"); *late; late++) {
        struct outcome job =
            launch(MPIRUN(3), ARGS(PLAIN, "late", *late), ARGS("TSR_WAIT_WARNING=1"));
        assert_status(&job, 0);
        assert_int_equal(count_occurrences(job.err, "for the other ranks to call tsr_init"), 1);
        outcome_free(&job);
    }
}

static void a_missing_library_is_named(void **state) {
    write_file("/run/libpmix.so.2", "");
    assert_one_message(launch(MPIRUN(2), ARGS("env", "LD_LIBRARY_PATH=/run", PLAIN, "hello"), NULL),
                       ARGS("PMIx", "libpmix.so.2"));
    assert_ranks(
        launch(ARGS(TSR_LAUNCH, "-n", "2"), ARGS(PLAIN, "hello"), ARGS("LD_LIBRARY_PATH=/run")), 2);
}

static void another_build_is_named(void **state) {
    run_script("mkdir /run/other; name=$(ldd " PLAIN " | awk '/libtessera/ {print $3}')\n"
               "objcopy --remove-section .note.gnu.build-id $name /run/other/${name##*/}");
    const char *const *launcher =
        ARGS("mpirun.openmpi", "-n", "3", "sh", "-c",
             "[ $PMIX_RANK != 2 ] || export LD_LIBRARY_PATH=/run/other; exec \"$@\"", "sh");
    const char *const *message = ARGS("rank 2 on near and rank 0 on near run different builds");
    assert_one_message(launch(launcher, ARGS(PLAIN, "hello"), NULL), message);
    assert_one_message(launch(launcher, ARGS(PORT_MPI), NULL), message);
}

static void tsr_launch_refuses_mpi(void **state) {
    const char *const *launcher = ARGS(TSR_LAUNCH, "-n", "2");
    assert_one_message(launch(launcher, ARGS(PORT_MPI, "--stage", "0"), NULL), ARGS("mpirun"));
    for (const char *const *order = ARGS("MTtm", "TMmt", "halves"); *order; order++)
        assert_one_message(launch(launcher, ARGS("env", WITH_MPI, *order), NULL), ARGS("mpirun"));
    for (const char *const *when = ARGS("before", "during"); *when; when++)
        assert_one_message(launch(launcher, ARGS(LATE_MPI, *when), NULL), ARGS("mpirun"));
    struct outcome job = launch(launcher, ARGS(LATE_MPI, "after"), NULL);
    assert_status(&job, 1);
    assert_int_equal(count_occurrences(job.err, "mpirun"), 1);
    outcome_free(&job);
    job = launch(launcher, ARGS("--dry-run", PORT_MPI), NULL);
    assert_int_not_equal(job.status, 0);
    assert_contains(job.err, "uses MPI");
    outcome_free(&job);
    assert_ranks(launch(ARGS(TSR_LAUNCH, "-n", "1"), ARGS(WITH_MPI, "MTtm"), NULL), 1);
}

/* The far host cannot reach the first address of the near one. */
static void two_hosts_make_a_job(void **state) {
    run_script("ip netns add far\n"
               "ip link add aside type veth peer name aside2\n"
               "ip link add wire type veth peer name wire netns far\n"
               "ip address add 10.9.0.1/24 dev aside; ip link set aside up\n"
               "ip address add 10.7.0.1/24 dev wire; ip link set wire up\n"
               "ip -n far address add 10.7.0.2/24 dev wire\n"
               "ip -n far link set wire up; ip -n far link set lo up\n");
    write_file("/run/agent",
               "#!/bin/sh\nshift\n"
               "exec ip netns exec far unshare --uts --ipc sh -c \"hostname far; $*\"\n");
    const char *const *cutter =
        ARGS("/run/cut", "mpirun.openmpi", "-n", "4", "--host", "localhost:2,10.7.0.2:2", "--mca",
             "plm", "rsh", "--mca", "plm_rsh_agent", "/run/agent", "--mca", "oob_tcp_if_include",
             "wire", "--bind-to", "none", "-x", "UCX_NET_DEVICES=wire");
    const char *const *launcher = cutter + 1;
    assert_ranks(launch(launcher, ARGS(PLAIN, "hello"), NULL), 4);
    assert_one_message(launch(launcher, ARGS(PLAIN, "all-fail"), NULL), ARGS("as it should"));
    assert_one_message(launch(launcher, ARGS(PLAIN, "crash", "3"), NULL), ARGS("rank 3 on far"));
    const char *script = "[ $PMIX_RANK != 3 ] || export TSR_WINDOW=x; exec \"$0\" hello";
    assert_one_message(launch(launcher, ARGS("sh", "-c", script, PLAIN), NULL),
                       ARGS("TSR_WINDOW", "(reported from host far)"));

    /* The link comes back once the message is out, or else mpirun would wait for its helper. */
    write_file("/run/cut", "#!/bin/bash\nset -o pipefail\n"
                           "\"$@\" 2>&1 | while read -r line; do\n"
                           "  echo \"$line\" >&2\n"
                           "  [[ $line != lingering ]] || ip -n far link set wire down\n"
                           "  [[ $line != tessera:* ]] || ip -n far link set wire up\n"
                           "done\n");
    assert_one_message(launch(cutter, ARGS("env", "TSR_HEARTBEAT=1", PLAIN, "linger", "0"), NULL),
                       ARGS("on far has given no sign of life"));
}

int main(int argc, char **argv) {
    sandbox_enter(ARGS("mpirun.openmpi", "ip"));
    const struct CMUnitTest starting[] = {
        cmocka_unit_test(a_program_joins_through_pmix),
        cmocka_unit_test(an_exit_handler_may_finalize),
        cmocka_unit_test(a_child_is_a_job_of_its_own),
        cmocka_unit_test(unbound_ranks_share_the_cores),
        cmocka_unit_test(either_may_start_and_end_first),
        cmocka_unit_test(communicators_make_jobs),
        cmocka_unit_test(work_goes_on_while_a_rank_is_in_mpi),
        cmocka_unit_test(every_stage_of_the_port_agrees),
        cmocka_unit_test(tcp_is_tuned_unless_the_user_has),
        cmocka_unit_test(a_missing_library_is_named),
        cmocka_unit_test(another_build_is_named),
        cmocka_unit_test(tsr_launch_refuses_mpi),
    };
    const struct CMUnitTest failing[] = {
        cmocka_unit_test(a_failure_has_one_message),
        cmocka_unit_test(a_death_has_one_message),
        cmocka_unit_test(a_refusal_and_an_exit_are_one_message),
        cmocka_unit_test(a_fork_does_not_hide_a_death),
        cmocka_unit_test(a_death_in_a_save_leaves_no_file),
        cmocka_unit_test(a_stopped_rank_is_found),
        cmocka_unit_test(ranks_agree_to_stop),
        cmocka_unit_test(ranks_end_with_mpirun),
        cmocka_unit_test(a_long_wait_to_start_gets_a_warning),
        cmocka_unit_test(two_hosts_make_a_job),
    };
    if (argc > 1 && !strcmp(argv[1], "failing")) return cmocka_run_group_tests(failing, NULL, NULL);
    return cmocka_run_group_tests(starting, NULL, NULL);
}
