/* Jobs across the hosts of cluster.sh, over real ssh and UCX's TCP. */
#include "tests/launcher/jobs.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ON(hosts, ...) ARGS(TSR_LAUNCH, "--hosts", hosts, __VA_ARGS__)

static void shell(const char *script) {
    expect_output(RUN(SCRIPT(script)), "");
}

TEST(ranks_get_their_place_arguments_variables_and_input) {
    shell("printf '\\357\\273\\277# rack\\r\\nb slots=2\\r\\n\\r\\nfront:1\\r\\na\\r\\n' >hosts");
    const char *script = "$0 --hostfile hosts -x MINE --tag-output sh -c "
                         "'echo $(hostname) $TSR_WORKERS$MINE$OTHER \"$0\" $(ls) $(cat)' "
                         "\"\\$HOME  'x' \\\"y\\\"\" | sort";
    expect_output(
        RUN(SCRIPT(script), .env = ARGS("TSR_WORKERS=1", "MINE=m", "OTHER=o"), .input = "typed"),
        "[0] b 1m $HOME  'x' \"y\" hosts typed\n[1] b 1m $HOME  'x' \"y\" hosts\n"
        "[2] front 1mo $HOME  'x' \"y\" hosts\n[3] a 1m $HOME  'x' \"y\" hosts\n");
}

static long bytes_sent_by(const char *host) {
    struct outcome run =
        RUN(ARGS("ip", "netns", "exec", host, "cat", "/sys/class/net/eth0/statistics/tx_bytes"));
    long bytes = strtol(run.out, NULL, 10);
    outcome_free(&run);
    return bytes;
}

/* The program checks every element itself. */
TEST(collectives_cross_the_network) {
    long before = bytes_sent_by("b");
    expect_output(RUN(ON("front:1,a:2,b:2", COLLECTIVES, "hosts"), .env = ARGS("TSR_STATS=stats")),
                  "");
    assert_true(bytes_sent_by("b") - before > 1000000);
    shell("grep -q '\"two_level\": *[1-9]' stats");
    expect_nothing_left_in_cluster();
}

/* To each port that the job has opened, one says nothing and one talks nonsense. */
TEST(only_ucx_listens_and_strays_change_nothing) {
    struct running *job = START(ON("a:2,b:1", PROGRAM, "gate"));
    command_await(job, "ready", 3);
    shell("for host in front a b; do ip netns exec $host ss -Hltunxp; done |"
          "grep -v '\"sshd\"' >ports; ! grep -v '\"program\"' ports");
    const char *script = "for at in $(grep -o '10\\.7\\.0\\.[23]:[0-9]*' ports); do"
                         "  exec {quiet}<>/dev/tcp/${at/://} {loud}<>/dev/tcp/${at/://};"
                         "  printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&$loud; echo stray; done; touch "
                         "open; exec sleep 300";
    struct running *strays = START(ARGS("bash", "-c", script));
    command_await(strays, "stray", 3);
    expect_output(command_finish(job), "ready\nready\nready\n");
    kill(command_pid(strays), SIGKILL);
    struct outcome run = command_finish(strays);
    outcome_free(&run);
}

TEST(a_crash_names_its_host) {
    expect_failure(RUN(ON("a:2,b:2", SCRIPTED_RANK, "join", "guard=/mnt/draft", "segments",
                          "gather", "3:task=task \"mark\"", "3:fault", "hang")),
                   128 + SIGSEGV, ARGS("rank 3 on b ", "SIGSEGV", "in task \"mark\""));
    expect_nothing_left_in_cluster();
}

TEST(hosts_that_cannot_serve_are_named) {
    shell("cp \"$1\" /run/a/mnt/scripted_rank");
    expect_failure(RUN(ON("a,b", "/mnt/scripted_rank", "join", "gather")), 127,
                   ARGS("on b,", "\"/mnt/scripted_rank\": no such file"));
    expect_failure(RUN(ON("b", "--launcher-path", "/mnt/tsr-launch", "true")), 127,
                   ARGS("host b ", "/mnt/tsr-launch", "No such file"));
    expect_failure(RUN(ON("b", "--launcher-path", "/mnt/wrapper", "true")), 127,
                   ARGS("host b cannot run /mnt/wrapper", "No such file"));
    expect_failure(RUN(ON("a,stranger@b", SCRIPTED_RANK, "hang")), 1,
                   ARGS("host stranger@b:", "Permission denied"));
    expect_failure(RUN(ON("b", "--rsh", "ssh -p 23", "true")), 1, ARGS("host b:", "refused"));
    if (!getuid()) /* only then can sshd give a terminal */
        expect_failure(RUN(ON("b", "--rsh", "ssh -tt", "true")), 1, ARGS("host b ", "terminal"));
    expect_nothing_left_in_cluster();
}

static struct running *start_busy(const char *heartbeat) {
    struct running *job = START(ON("a:2,b:2", "--heartbeat", heartbeat, PROGRAM, "busy"));
    command_await(job, "\n", 4);
    return job;
}

TEST(control_c_ends_all_hosts) {
    struct running *job = start_busy("30");
    kill(-command_pid(job), SIGINT);
    expect_failure(command_finish(job), 128 + SIGINT, ARGS("the job was ended by", "SIGINT"));
    expect_nothing_left_in_cluster();
}

TEST(killing_the_launcher_ends_all_hosts) {
    struct running *job = start_busy("30");
    kill(command_pid(job), SIGKILL);
    struct outcome run = command_finish(job);
    assert_string_equal(run.err, "");
    outcome_free(&run);
    expect_nothing_left_in_cluster();
}

/* The kernel's count is faked, on the launcher's own host. */
TEST(an_out_of_memory_kill_is_reported) {
    shell("echo oom_kill 7 >counts; mount --bind counts /proc/vmstat");
    struct outcome plain = RUN(LAUNCH("1", "sh", "-c", "kill -9 $$"));
    struct outcome starved = RUN(LAUNCH("1", "sh", "-c", "echo oom_kill 8 >counts; kill -9 $$"));
    shell("umount /proc/vmstat");
    expect_failure(plain, 128 + SIGKILL, ARGS("(SIGKILL, Killed)\n"));
    expect_failure(starved, 128 + SIGKILL, ARGS("rank 0 on front ", "lack of memory"));
}

static void expect_failure_and_no_output(struct outcome run, const char *const *parts) {
    assert_null(strstr(run.out, "UCX"));
    expect_failure(run, 1, parts);
}

TEST(ranks_that_cannot_connect_say_why_once) {
    shell("ip -n a route add prohibit 10.7.0.3");
    struct running *refused = START(ON("a:2,b:2", PROGRAM));
    struct running *apart = START(ON("a:2,b:2", PROGRAM), .env = ARGS("UCX_NET_DEVICES=lo"));
    struct outcome runs[] = {command_finish(refused), command_finish(apart)};
    shell("ip -n a route del prohibit 10.7.0.3");
    expect_failure_and_no_output(runs[0], ARGS(" on a cannot reach rank ", " on b: ", "10.7.0.3"));
    expect_failure_and_no_output(runs[1], ARGS(" cannot reach rank ", "UCX_NET_DEVICES"));
    expect_nothing_left_in_cluster();
}

/* All processes live on, and answer heartbeats. */
TEST(a_reset_connection_ends_the_job) {
    struct running *job = start_busy("30");
    shell("ip netns exec a ss -HK dst 10.7.0.3 >reset 2>&1");
    struct outcome reset = RUN(ARGS("grep", "-q", "ESTAB", "reset"));
    if (reset.status) kill(command_pid(job), SIGTERM); /* this kernel cannot */
    struct outcome run = command_finish(job);
    if (reset.status) skip();
    outcome_free(&reset);
    expect_failure_and_no_output(run, ARGS("has lost its connection to rank ", " on a", " on b"));
    expect_nothing_left_in_cluster();
}

#define HEAT_RUN "\"$0\" --size 64 --steps 1000 --every 100 --checkpoint "

/* The first start cannot end before the cut. */
TEST(a_job_is_restarted_once_its_link_is_back) {
    const char *alone = HEAT_RUN "undisturbed >/dev/null";
    const char *ranks = HEAT_RUN "disturbed && { [ $TESSERA_RESTART_COUNT != 0 ] || sleep 300; }";
    expect_output(RUN(ARGS("sh", "-c", alone, HEAT)), "");
    struct running *job =
        START(ARGS("sh", "-c", "exec \"$@\" 2>&1", "sh", TSR_LAUNCH, "--hosts", "a,b",
                   "--heartbeat", "1.5", "--restarts", "3", "sh", "-c", ranks, HEAT));
    shell("until [ -e disturbed ]; do sleep 0.01; done; ip -n switch link set dev b nomaster");
    command_await(job, "starting the job again", 1);
    shell("ip -n switch link set dev b master hub");
    struct outcome run = command_finish(job);
    assert_status(&run, 0);
    assert_contains(run.out, "host b is cut off");
    outcome_free(&run);
    shell("cmp undisturbed disturbed; rm undisturbed disturbed; ls -A");
    expect_nothing_left_in_cluster();
}

/* As by a firewall, or on a second network: the launcher still reaches both. One job has made its
 * connections by then, and one has not. */
TEST(a_cut_between_two_hosts_is_found) {
    struct running *jobs[] = {start_busy("2"), NULL};
    shell(
        "for host in a b; do ip -n switch link set dev $host type bridge_slave isolated on; done");
    jobs[1] = START(ON("a,b", "--heartbeat", "2", PROGRAM));
    struct outcome runs[] = {command_finish(jobs[0]), command_finish(jobs[1])};
    shell(
        "for host in a b; do ip -n switch link set dev $host type bridge_slave isolated off; done");
    for (int j = 0; j < 2; j++)
        expect_failure(runs[j], 1, ARGS("is cut off from host ", "10.7.0.", "2 s"));
    expect_nothing_left_in_cluster();
}

/* The cut stays, so b must end its ranks by itself. Meanwhile, a host that never answers. */
TEST(a_cut_link_ends_both_sides) {
    shell("ip neighbour add 10.7.0.9 lladdr 02:00:00:00:00:09 dev eth0");
    struct running *unreachable = START(ON("absent", "true"));
    struct running *job = start_busy("2");
    shell("ip -n switch link set dev b nomaster");
    expect_failure(command_finish(job), 1, ARGS("host b is cut off", "2 s"));
    expect_failure(command_finish(unreachable), 1, ARGS("cannot reach host absent:", "timed out"));
    expect_nothing_left_in_cluster();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_IN_SCRATCH(ranks_get_their_place_arguments_variables_and_input),
        TEST_IN_SCRATCH(collectives_cross_the_network),
        TEST_IN_SCRATCH(only_ucx_listens_and_strays_change_nothing),
        TEST_IN_SCRATCH(a_crash_names_its_host),
        TEST_IN_SCRATCH(hosts_that_cannot_serve_are_named),
        TEST_IN_SCRATCH(control_c_ends_all_hosts),
        TEST_IN_SCRATCH(killing_the_launcher_ends_all_hosts),
        TEST_IN_SCRATCH(an_out_of_memory_kill_is_reported),
        TEST_IN_SCRATCH(ranks_that_cannot_connect_say_why_once),
        TEST_IN_SCRATCH(a_reset_connection_ends_the_job),
        TEST_IN_SCRATCH(a_job_is_restarted_once_its_link_is_back),
        TEST_IN_SCRATCH(a_cut_between_two_hosts_is_found),
        TEST_IN_SCRATCH(a_cut_link_ends_both_sides),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
