/* Jobs under a real Slurm of one node, which runs in the test's own namespaces. */
#include "tests/mpi/sandbox.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

#define SRUN(how, ranks) ARGS("srun", "--overcommit", "--mpi", how, "-n", #ranks)

static const char configuration[] =
    "ClusterName=test\nSlurmctldHost=near(127.0.0.1)\nSlurmUser=root\n"
    "AuthType=auth/none\nCredType=cred/none\n"
    "StateSaveLocation=/run/slurm\nSlurmdSpoolDir=/run/slurm\nTmpFS=/run/tmp\n"
    "SlurmctldPidFile=/run/slurm/control.pid\nSlurmdPidFile=/run/slurm/node.pid\n"
    "SlurmctldLogFile=/run/slurm/log\nSlurmdLogFile=/run/slurm/log\nMailProg=/bin/true\n"
    "ProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\n"
    "SchedulerType=sched/builtin\nSelectType=select/cons_tres\nSelectTypeParameters=CR_CPU\n"
    "SlurmdParameters=config_overrides\nReturnToService=2\n"
    "NodeName=near NodeAddr=127.0.0.1 CPUs=64 State=UNKNOWN\n"
    "PartitionName=all Nodes=near Default=YES State=UP\n";

static bool node_is_idle(void) {
    struct outcome info = RUN(ARGS("sinfo", "--noheader", "--format=%T"));
    bool is_idle = !strcmp(info.out, "idle\n");
    outcome_free(&info);
    return is_idle;
}

static void skip_for(const char *why, const struct outcome *run) {
    printf("%s%s", run->err, RUN(ARGS("tail", "/run/slurm/log")).out);
    sandbox_skip(why);
}

/* The daemons end with the namespace. Slurm looks up no address unless it has one beside loopback.
 */
static void start_slurm(void) {
    run_script("mkdir /run/slurm; ip link add wire type veth peer name wire2\n"
               "ip address add 10.7.0.1/24 dev wire; ip link set wire up; ip link set wire2 up");
    write_file("/run/slurm/slurm.conf", configuration);
    write_file("/run/slurm/cgroup.conf", "CgroupPlugin=cgroup/v1\n"); /* which it leaves unused */
    write_file("/run/slurm/hosts", "127.0.0.1 localhost near\n");
    setenv("SLURM_CONF", "/run/slurm/slurm.conf", 1);
    if (mount("/run/slurm/hosts", "/etc/hosts", NULL, MS_BIND, NULL))
        sandbox_skip("the host cannot be given a name");
    struct outcome start =
        RUN(ARGS("sh", "-c", "slurmctld -c && slurmd -c"), .directory = "/run/slurm");
    for (int tries = 0; !start.status && !node_is_idle(); tries++) {
        if (tries == 100) skip_for("Slurm's node does not come up", &start);
        usleep(100000);
    }
    if (start.status) skip_for("Slurm cannot start", &start);
    outcome_free(&start);
    sandbox_keep_processes();

    struct outcome probe = launch(SRUN("pmix", 1), ARGS("true"), NULL);
    if (probe.status) skip_for("Slurm cannot run a job with PMIx", &probe);
    outcome_free(&probe);
}

static void a_program_joins_through_pmix(void **state) {
    assert_ranks(launch(SRUN("pmix", 3), ARGS(PLAIN, "twice"), NULL), 3);
    assert_ranks(launch(SRUN("pmix", 2), ARGS(WITH_MPI, "TMmt"), NULL), 2);
    assert_ranks(launch(SRUN("pmix", 2), ARGS(WITH_MPI, "MTtm"), NULL), 2);
}

#ifdef PYTHON
static const char python_program[] =
    "import sys, numpy as np, tessera as ts\n"
    "@ts.task\n"
    "def add_up(values: ts.Region[ts.read], total: ts.Region[ts.reduce_sum]):\n"
    "    assert values[0] < int(sys.argv[1]), 'it is too large'\n"
    "    total += values.sum()\n"
    "mesh = ts.dist.mesh(axes=('dp',), shape=(3,))\n"
    "values, total = ts.dist.shard(np.arange(99), 'dp', mesh), ts.zeros((), dtype=ts.int64)\n"
    "ts.index_launch(axis='dp')(add_up)(values.parts('dp'), total)\n"
    "ts.print(int(total), 'on', ts.runtime.rank_count())\n";

static void a_python_program_joins_and_fails_with_its_line(void **state) {
    const char *const *env = ARGS("PYTHONPATH=" PACKAGE_FOLDER, "PYTHONDONTWRITEBYTECODE=1");
    write_file("/run/slurm/x.py", python_program);
    struct outcome job = launch(SRUN("pmix", 3), ARGS(PYTHON, "/run/slurm/x.py", "99"), env);
    assert_status(&job, 0);
    assert_string_equal(job.out, "4851 on 3\n");
    outcome_free(&job);
    assert_one_message(launch(SRUN("pmix", 3), ARGS(PYTHON, "/run/slurm/x.py", "50"), env),
                       ARGS("x.py\", line 4", "it is too large"));

    job = launch(SRUN("none", 2), ARGS(PYTHON, "/run/slurm/x.py", "99"), env);
    assert_int_not_equal(job.status, 0);
    assert_contains(job.err, "--mpi=pmix");
    outcome_free(&job);
}
#else
static void a_python_program_joins_and_fails_with_its_line(void **state) {
    skip();
}
#endif

static void copies_do_not_run_alone(void **state) {
    assert_one_message(launch(SRUN("none", 3), ARGS(PLAIN, "hello"), NULL),
                       ARGS("srun started 3 copies", "--mpi=pmix"));
    assert_one_message(launch(SRUN("pmi2", 2), ARGS(PLAIN, "hello"), NULL), ARGS("--mpi=pmix"));
    assert_ranks(launch(SRUN("none", 1), ARGS(PLAIN, "hello"), NULL), 1);
}

static void an_allocation_is_no_launcher(void **state) {
    assert_ranks(launch(ARGS("salloc", "-n", "3"), ARGS(PLAIN, "hello"), NULL), 1);
    assert_ranks(launch(SRUN("pmix", 2), ARGS(TSR_LAUNCH, "-n", "1", PLAIN, "parent"), NULL), 1);
}

static void a_failure_has_one_message(void **state) {
    assert_one_message(launch(SRUN("pmix", 3), ARGS(PLAIN, "all-fail"), NULL),
                       ARGS("as it should"));
    assert_one_message(launch(SRUN("pmix", 3), ARGS(PLAIN, "crash", "2"), NULL),
                       ARGS("rank 2 on near", "signal 11"));
}

static void a_stopped_rank_is_found(void **state) {
    assert_one_message(launch(SRUN("pmix", 3), ARGS(PLAIN, "stop", "2"), ARGS("TSR_HEARTBEAT=1")),
                       ARGS("rank 2", "no sign"));
}

static void ranks_agree_to_stop(void **state) {
    assert_ranks(launch(SRUN("pmix", 3), ARGS(PLAIN, "asked-to-stop", "0"), NULL), 3);
}

static void ranks_end_with_srun(void **state) {
    const char *const *job = ARGS("srun", "--overcommit", "--mpi=pmix", "-n2", PLAIN, "linger");
    assert_signal_ends(START(job), SIGKILL);
}

int main(void) {
    sandbox_enter(ARGS("slurmctld", "slurmd", "srun", "ip"));
    start_slurm();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_program_joins_through_pmix),
        cmocka_unit_test(copies_do_not_run_alone),
        cmocka_unit_test(an_allocation_is_no_launcher),
        cmocka_unit_test(a_failure_has_one_message),
        cmocka_unit_test(a_stopped_rank_is_found),
        cmocka_unit_test(ranks_agree_to_stop),
        cmocka_unit_test(ranks_end_with_srun),
        cmocka_unit_test(a_python_program_joins_and_fails_with_its_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
