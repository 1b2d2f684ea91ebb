/* Jobs in an allocation of the real Slurm of slurm.sh, started from outside its two nodes. */
#include "tests/launcher/jobs.h"

#include <signal.h>
#include <stdio.h>

/* In the script, $0 is the launcher, $1 is scripted_rank and $2 is a Tessera program. */
#define ALLOCATED(script)                                                                          \
    ARGS("salloc", "--quiet", "--nodes=2", "--ntasks-per-node=2", "sh", "-c", (script),            \
         TSR_LAUNCH, SCRIPTED_RANK, PROGRAM)

TEST(its_nodes_are_reached_by_ssh) {
    expect_output(RUN(ALLOCATED("\"$0\" --tag-output hostname | sort; \"$0\" -n 5 \"$2\"")),
                  "[0] a\n[1] a\n[2] b\n[3] b\n");
}

TEST(a_node_that_takes_no_ssh_suggests_srun) {
    expect_failure(RUN(ARGS(TSR_LAUNCH, "true"), .env = ARGS("SLURM_JOB_NODELIST=stranger@b")), 1,
                   ARGS("Permission denied", "--rsh srun"));
}

TEST(srun_makes_them_steps) {
    const char *script = "mkdir \"it's\"; cp \"$0\" it*; MINE=m it*/tsr-launch --rsh srun sh -c "
                         "'echo $(hostname) $SLURM_STEP_NODELIST $MINE; exec \"$0\"' \"$2\" | sort;"
                         "\"$0\" --rsh srun cat <\"$1\" | cmp - \"$1\"";
    expect_output(RUN(ALLOCATED(script)), "a a m\na a m\nb b m\nb b m\n");
    expect_failure(RUN(ALLOCATED("\"$0\" --rsh srun \"$1\" join segments gather 3:fault hang")),
                   128 + SIGSEGV, ARGS("rank 3 on b ", "SIGSEGV"));
    expect_nothing_left_in_cluster();
}

/* The nodes have four CPUs and two stand-ins for GPUs. */
TEST(a_step_has_all_of_its_node_however_that_was_asked_for) {
    const char *const requests[] = {
        "--exclusive --gpus-per-node=2",
        "--exclusive --gpus=4",
        "--ntasks-per-node=2 --cpus-per-task=2 --gpus-per-task=1",
        "--ntasks=4 --cpus-per-gpu=2 --gpus=4",
        "--exclusive --gpus=4 --ntasks-per-gpu=1",
    };
    const char *script =
        "SRUN_CPUS_PER_TASK=1 SLURM_LABELIO=1 salloc --quiet --nodes=2 $1 \"$0\" --rsh srun sh -c "
        "'echo $(hostname) $SLURM_CPUS_ON_NODE $SLURM_GPUS_ON_NODE $SRUN_CPUS_PER_TASK' | sort";
    for (size_t r = 0; r < sizeof requests / sizeof *requests; r++) {
        print_message("%s\n", requests[r]);
        expect_output(RUN(ARGS("sh", "-c", script, TSR_LAUNCH, requests[r])),
                      "a 4 2 1\na 4 2 1\nb 4 2 1\nb 4 2 1\n");
    }
}

/* Slurm signals every process of the job, as at its time limit or when it is pre-empted. */
TEST(a_cancelled_batch_job_stops_in_order) {
    const char *script =
        "job=$(sbatch --parsable --nodes=2 --ntasks-per-node=1 --output=log "
        "  --wrap \"exec $0 $2 $1 slow\");"
        "until [ \"$(grep -sc ready log)\" = 2 ]; do sleep 0.05; done; scancel $job;"
        "while [ -n \"$(squeue --noheader)\" ]; do sleep 0.05; done;"
        "[ $(grep -c stopped log) = 2 ] || cat log; rm log";
    for (const char *const *way = ARGS("--rsh=srun", ""); *way; way++)
        expect_output(RUN(ARGS("sh", "-c", script, TSR_LAUNCH, STOPPER, *way)), "");
    expect_nothing_left_in_cluster();
}

/* The allocation lasts, so Slurm ends nothing. */
TEST(killing_the_launcher_ends_the_steps) {
    struct running *job = START(ALLOCATED(
        "\"$0\" --rsh srun \"$1\" join guard=/mnt/draft segments say=ready hang & echo pid $!;"
        "until [ -e done ]; do sleep 0.05; done"));
    kill(first_pid(command_await(job, "ready", 4)), SIGKILL);
    expect_nothing_left_in_cluster();
    expect_output(RUN(ARGS("touch", "done")), "");
    struct outcome run = command_finish(job);
    assert_string_equal(run.err, "");
    outcome_free(&run);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_IN_SCRATCH(its_nodes_are_reached_by_ssh),
        TEST_IN_SCRATCH(a_node_that_takes_no_ssh_suggests_srun),
        TEST_IN_SCRATCH(srun_makes_them_steps),
        TEST_IN_SCRATCH(a_step_has_all_of_its_node_however_that_was_asked_for),
        TEST_IN_SCRATCH(a_cancelled_batch_job_stops_in_order),
        TEST_IN_SCRATCH(killing_the_launcher_ends_the_steps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
