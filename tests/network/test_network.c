/* Messages between ranks: who may send and read them, and which transports carry them. */
#include "tests/launcher/jobs.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define BY_MEMORY "by memory\n"
#define BY_NETWORK "by network\n"
#define ON_LOOPBACK ARGS("UCX_TLS=tcp", "UCX_NET_DEVICES=lo")

/* UCX reads the one in the current directory too. */
static void write_ucx_conf(const char *text) {
    FILE *file = fopen("ucx.conf", "w");
    assert_non_null(file);
    fprintf(file, "%s\n", text);
    fclose(file);
}

/* Here and in every other job, a rank fails if UCX makes a segment that others could open. */
TEST(messages_meet_their_receives_in_any_order) {
    expect_output(RUN(LAUNCH("3", RANK, "exchange")), BY_MEMORY);
    expect_output(RUN(LAUNCH("3", RANK, "exchange"), .env = ON_LOOPBACK), BY_NETWORK);
}

TEST(a_message_of_the_wrong_size_fails_its_receive) {
    expect_output(RUN(LAUNCH("2", RANK, "wrong-size")), "");
    expect_output(RUN(LAUNCH("2", RANK, "wrong-size"), .env = ON_LOOPBACK), "");
}

TEST(messages_that_are_tried_meet_those_that_are_posted) {
    expect_output(RUN(LAUNCH("2", RANK, "try")), "tried\n");
}

TEST(a_sender_cannot_run_ahead_without_bound) {
    expect_output(RUN(LAUNCH("2", RANK, "run-ahead")), "");
}

TEST(sleeping_ranks_wake_and_hold_memory_only_for_the_peers_they_use) {
    expect_output(RUN(LAUNCH("24", RANK, "ring")), "");
}

TEST(large_messages_arrive_whatever_the_kernel_copies) {
    for (const char *const *scene = ARGS("polling", "forbidden", "unmappable"); *scene; scene++)
        expect_output(RUN(LAUNCH("2", RANK, *scene)), BY_MEMORY);
    expect_output(RUN(LAUNCH("2", RANK, "count-copies")), "by the kernel\n");
    expect_output(RUN(LAUNCH("2", RANK, "count-copies"), .env = ARGS("UCX_TLS=^cma")),
                  "in fragments\n");
}

static void expect_error(struct outcome run, const char *text) {
    assert_status(&run, 1);
    assert_contains(run.err, text);
    outcome_free(&run);
}

TEST(a_limit_that_prevents_sharing_memory_is_named) {
    expect_error(RUN(LAUNCH("2", RANK, "no-descriptors")), "Too many open files");
    expect_error(RUN(LAUNCH("2", "sh", "-c", "ulimit -f 100; exec \"$0\" exchange", RANK)),
                 "more than `ulimit -f` allows");
}

/* Returns the job's key. */
static uint64_t run_beside_stranger(void) {
    struct running *job = START(LAUNCH("2", RANK, "await-stranger"), .env = ON_LOOPBACK);
    command_await(job, "ready", 1);
    expect_output(RUN(ARGS(STRANGER), .env = ON_LOOPBACK), "");
    command_await(job, "untouched", 1);
    close(open("gate", O_WRONLY));
    expect_output(command_finish(job), "ready\nuntouched\n");

    uint64_t header[2];
    FILE *file = fopen("target", "r");
    assert_non_null(file);
    assert_int_equal(fread(header, sizeof header, 1, file), 1);
    fclose(file);
    return header[1];
}

TEST(messages_without_the_jobs_own_key_are_dropped) {
    assert_int_equal(mkfifo("gate", 0600), 0);
    uint64_t first_key = run_beside_stranger();
    assert_int_not_equal(run_beside_stranger(), first_key);
}

TEST(any_list_of_transports_serves_one_host) {
    const char *const lists[][2] = {
        {"UCX_TLS=rc", BY_MEMORY},        {"UCX_TLS=dc,sm,tcp", BY_MEMORY},
        {"UCX_TLS=sysv,self", BY_MEMORY}, {"UCX_TLS=^cma", BY_MEMORY},
        {"UCX_TLS=^sm", BY_NETWORK},      {"UCX_TLS=^posix,xpmem", BY_NETWORK}};
    for (size_t l = 0; l < sizeof lists / sizeof *lists; l++)
        expect_output(RUN(LAUNCH("2", RANK, "exchange"), .env = ARGS(lists[l][0])), lists[l][1]);
    expect_output(RUN(REMOTE("a,b", RANK, "exchange"), .env = ARGS("UCX_NET_DEVICES=lo")),
                  BY_MEMORY);
}

TEST(a_site_chooses_transports_in_ucx_conf) {
    write_ucx_conf("UCX_TLS=tcp");
    expect_output(RUN(LAUNCH("2", RANK, "exchange")), BY_NETWORK);
    write_ucx_conf("UCX_TLS=rc\nUCX_NET_DEVICES=mlx5_0:1");
    expect_output(RUN(LAUNCH("2", RANK, "exchange")), BY_MEMORY);
    write_ucx_conf("UCX_TLS=tcp\nUCX_NET_DEVICES=absent");
    expect_error(RUN(LAUNCH("2", RANK, "exchange")), "'absent' is not available");
}

static long count_send_calls(void) {
    struct outcome run = RUN(LAUNCH("2", RANK, "large"), .env = ON_LOOPBACK);
    assert_status(&run, 0);
    long count = strtol(run.out, NULL, 10);
    outcome_free(&run);
    return count;
}

/* The message has 16 MiB. A full socket adds calls, so the bounds are loose. */
TEST(tcp_sends_large_segments_unless_a_site_says_otherwise) {
    assert_in_range(count_send_calls(), 32, 1000);
    write_ucx_conf("UCX_TCP_TX_SEG_SIZE=8k\nUCX_TCP_RX_SEG_SIZE=8k");
    assert_true(count_send_calls() >= 2048);
}

TEST(ucx_is_told_the_jobs_size_and_no_default_that_a_site_has_set) {
    write_ucx_conf("# UCX_TCP_TX_SEG_SIZE=8k\n  UCX_TCP_PUT_ENABLE = y");
    struct outcome run =
        RUN(LAUNCH("3", RANK, "exchange"), .env = ARGS("UCX_TLS=tcp", "UCX_LOG_LEVEL=debug"));
    assert_status(&run, 0);
    assert_contains(run.out, "number of endpoints is 3");
    assert_contains(run.out, "TX_SEG_SIZE=512k");
    assert_int_equal(count_occurrences(run.out, "PUT_ENABLE=n"), 0);
    outcome_free(&run);
}

/* Runs a job whose last rank is behind `wrapper`. */
static struct outcome run_last_rank_in(const char *wrapper) {
    const char *script = "[ $TESSERA_RANK = 2 ] && eval \"exec $1 \\\"\\$0\\\" exchange\";"
                         "exec \"$0\" exchange";
    return RUN(ARGS("unshare", "-r", TSR_LAUNCH, "-n", "3", "sh", "-c", script, RANK, wrapper));
}

TEST(ranks_of_one_host_in_separate_namespaces_reach_each_other) {
    struct outcome probe = RUN(ARGS("unshare", "-r", "unshare", "-ripf", "--mount-proc", "true"));
    outcome_free(&probe);
    if (probe.status) skip();

    expect_output(run_last_rank_in("unshare -i"), BY_NETWORK);
    expect_output(run_last_rank_in("unshare -pf --mount-proc"), BY_NETWORK);
    expect_output(run_last_rank_in("unshare -r"), BY_NETWORK);
    expect_output(
        run_last_rank_in("unshare -m sh -c 'mount -t tmpfs -o ro shm /dev/shm && exec \"$0\" $1'"),
        BY_MEMORY);
    /* All in one PID namespace, with the /proc of another. LeakSanitizer cannot work there, since
     * it finds a process's threads in /proc. */
    expect_output(RUN(ARGS("env", "LSAN_OPTIONS=detect_leaks=0", "unshare", "-rpf", TSR_LAUNCH,
                           "-n", "2", RANK, "exchange")),
                  BY_NETWORK);
}

TEST(ranks_that_may_not_open_each_others_memory_reach_each_other) {
    expect_output(RUN(LAUNCH("2", RANK, "undumpable")), BY_NETWORK);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_IN_SCRATCH(messages_meet_their_receives_in_any_order),
        TEST_IN_SCRATCH(a_message_of_the_wrong_size_fails_its_receive),
        TEST_IN_SCRATCH(messages_that_are_tried_meet_those_that_are_posted),
        TEST_IN_SCRATCH(a_sender_cannot_run_ahead_without_bound),
        TEST_IN_SCRATCH(sleeping_ranks_wake_and_hold_memory_only_for_the_peers_they_use),
        TEST_IN_SCRATCH(large_messages_arrive_whatever_the_kernel_copies),
        TEST_IN_SCRATCH(a_limit_that_prevents_sharing_memory_is_named),
        TEST_IN_SCRATCH(messages_without_the_jobs_own_key_are_dropped),
        TEST_IN_SCRATCH(any_list_of_transports_serves_one_host),
        TEST_IN_SCRATCH(a_site_chooses_transports_in_ucx_conf),
        TEST_IN_SCRATCH(tcp_sends_large_segments_unless_a_site_says_otherwise),
        TEST_IN_SCRATCH(ucx_is_told_the_jobs_size_and_no_default_that_a_site_has_set),
        TEST_IN_SCRATCH(ranks_of_one_host_in_separate_namespaces_reach_each_other),
        TEST_IN_SCRATCH(ranks_that_may_not_open_each_others_memory_reach_each_other),
    };
    for (const char *const *name = ARGS("UCX_TLS", "UCX_NET_DEVICES"); *name; name++)
        unsetenv(*name);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
