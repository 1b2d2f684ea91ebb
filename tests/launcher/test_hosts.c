/* Lists of hosts, hostfiles and Slurm's variables, and the ranks that each host gets. */
#include "tests/launcher/jobs.h"

#include "tools/launch/allocation.h"

#include <stdio.h>
#include <unistd.h>

static struct hosts hosts;
static struct error error;

/* As "a:2 b:1", or the error. With 0 ranks, as many as there is room for. */
static const char *assigned(tsr_status status, int ranks) {
    static char text[512];
    if (!status)
        status = hosts_assign_ranks(&hosts, ranks ? ranks : (int)hosts_capacity(&hosts), &error);
    char *end = text;
    int next = 0;
    for (size_t h = 0; !status && h < hosts.list.count; h++) {
        const struct host *host = &hosts.list.at[h];
        end += sprintf(end, "%s%s:%d", h ? " " : "", host->name, host->rank_count);
        assert_int_equal(host->first_rank, next);
        next += host->rank_count;
    }
    hosts_free(&hosts);
    hosts = (struct hosts){0};
    return status ? error.text : text;
}

#define LIST(text, ranks) assigned(hosts_parse_list(&hosts, text, &error), ranks)
#define HOSTFILE(text) assigned(hosts_parse_file(&hosts, text, sizeof(text) - 1, &error), 0)
#define SLURM(nodes, tasks, ranks) assigned(hosts_parse_slurm(&hosts, nodes, tasks, &error), ranks)

TEST(ranks_fill_slots_and_spread_over_the_rest) {
    assert_string_equal(LIST("a,b", 72), "a:36 b:36");
    assert_string_equal(LIST("a,b,c", 8), "a:3 b:3 c:2");
    assert_string_equal(LIST("a,b,c", 2), "a:1 b:1");
    assert_string_equal(LIST("a:4,b:4", 5), "a:4 b:1");
    assert_string_equal(LIST("a:4,b:4", 3), "a:3");
    assert_string_equal(LIST("a,b:2,c", 7), "a:3 b:2 c:2");
    assert_string_equal(LIST("a,b,a", 6), "a:4 b:2");
    assert_string_equal(LIST("a:1,b:1,a:2", 0), "a:3 b:1");
    assert_contains(LIST("a:4,b:4", 9), "only 8 slots");
}

TEST(names_ranges_and_addresses) {
    assert_string_equal(LIST(" a, me@b.org:2 10.0.0.1,", 0), "a:1 me@b.org:2 10.0.0.1:1");
    assert_string_equal(LIST("n[08-10,3]:2,x", 0), "n08:2 n09:2 n10:2 n3:2 x:1");
    assert_string_equal(LIST("r[1-2]n[9-10]-ib", 0), "r1n9-ib:1 r1n10-ib:1 r2n9-ib:1 r2n10-ib:1");
    assert_string_equal(LIST("fd00::2,[fd00::3]:4", 0), "fd00::2:1 fd00::3:4");
    assert_string_equal(LIST("me@[fd00::2],me@[fd00::3]:4", 0), "me@fd00::2:1 me@fd00::3:4");
}

TEST(bad_lists_are_refused) {
    const char *const cases[][2] = {
        {"", "no host"},
        {"-v", "not a host's name"},
        {"a;b", "not a host's name"},
        {"$(a)", "not a host's name"},
        {":4", "not a host's name"},
        {"a:2:3", "not a host's name"},
        {"n[1-3", "not a host's name"},
        {"a:", "slots from 1"},
        {"a:0", "slots from 1"},
        {"a:4294967297", "slots from 1"},
        {"n[3-1]", "wrong range"},
        {"n[]", "wrong range"},
        {"n[1-999][1-999][1-999]", "more than 65536"},
        {"[1][1][1][1][1][1][1][1][1]", "more than 8 ranges"},
    };
    for (size_t c = 0; c < COUNT_OF(cases); c++)
        assert_contains(LIST(cases[c][0], 1), cases[c][1]);
}

TEST(hostfiles_as_people_save_them) {
    const char *clean = "a:1 b:4 c:2";
    assert_string_equal(HOSTFILE("a\nb:4\nc slots=2\n"), clean);
    assert_string_equal(HOSTFILE("\xef\xbb\xbf# rack 1\r\n\r\n a#x\r\nb:4 # big\r\nc\tslots=2"),
                        clean);
    assert_string_equal(HOSTFILE("a\rb : 4\rc\xc2\xa0Slots = 2 max_slots=8\r\x1a"), clean);
    assert_string_equal(HOSTFILE("a\nb\nb\nb\nb\nc max-slots=2\n"), clean);
    assert_string_equal(HOSTFILE("\xff\xfe"
                                 "a\0:\0"
                                 "2\0\r\0\n\0b\0"),
                        "a:2 b:1");
}

TEST(hostfiles_as_schedulers_write_them) {
    const char *clean = "a:2 b:4";
    assert_string_equal(HOSTFILE("a 2\nb 4\n"), clean);
    assert_string_equal(HOSTFILE("a 2 b 4 "), clean);
    assert_string_equal(HOSTFILE("a 2 all.q@a UNDEFINED\nb 1 all.q@b <NULL>\nb 3 x.q@b 0,0:0,1\n"),
                        clean);
    assert_string_equal(HOSTFILE("a 2 all.q UNDEFINED\nb 4 all.q@b\n"), clean);
    assert_string_equal(HOSTFILE("a cpu=2 cpu-max=8 sockets=2\nb count=4"), clean);
    assert_string_equal(HOSTFILE("front slots=0 max_slots=8\na slots=2\nb slots_max=4"), clean);
    assert_string_equal(HOSTFILE("c\na:2 // x /*\n/* d # \ne */\n^c\n^f\nb:4\nf:2"), clean);
    assert_string_equal(HOSTFILE("a slots=2 username=me\nb 1 me@c 3"), "me@a:2 b:1 me@c:3");
}

/* The variables are "NAME=value" words. */
static const char *allocated(const char *const *variables, int ranks) {
    char **before = environ;
    environ = (char **)variables;
    tsr_status status = allocation_read(&hosts, ranks, &error);
    environ = before;
    return assigned(status, ranks);
}

#define EXCLUSIVE(...) ARGS("SLURM_JOB_NODELIST=a,b", "SLURM_TASKS_PER_NODE=72,144", __VA_ARGS__)
#define ALL_CPUS "SLURM_JOB_CPUS_PER_NODE=72,144"

TEST(slurms_cpus_are_not_taken_for_tasks) {
    assert_string_equal(allocated(EXCLUSIVE(ALL_CPUS, "SLURM_GPUS_PER_NODE=4"), 0), "a:4 b:4");
    assert_string_equal(allocated(EXCLUSIVE(ALL_CPUS, "SLURM_GPUS_PER_NODE=4"), 6), "a:3 b:3");
    assert_string_equal(allocated(EXCLUSIVE("SLURM_GPUS_PER_NODE=a100:2,h100:1"), 0), "a:3 b:3");
    assert_string_equal(allocated(EXCLUSIVE("SLURM_GPUS=4", "SLURM_GPUS_ON_NODE=8"), 0), "a:2 b:2");
    assert_string_equal(allocated(EXCLUSIVE("SLURM_GPUS_ON_NODE=8"), 0), "a:8 b:8");
    assert_string_equal(allocated(EXCLUSIVE("SLURM_GPUS=4", "SLURM_NTASKS_PER_GPU=3"), 0),
                        "a:6 b:6");
    assert_string_equal(allocated(EXCLUSIVE(ALL_CPUS), 0), "a:1 b:1");
    assert_string_equal(allocated(EXCLUSIVE(ALL_CPUS), 6), "a:2 b:4");
    assert_string_equal(allocated(EXCLUSIVE("SLURM_JOB_CPUS_PER_NODE=144,288"), 0), "a:72 b:144");
    assert_string_equal(allocated(EXCLUSIVE(ALL_CPUS, "SLURM_GPUS=4", "SLURM_NTASKS=216"), 0),
                        "a:72 b:144");
}

TEST(other_schedulers_give_the_hosts) {
    assert_string_equal(allocated(ARGS("LSB_MCPU_HOSTS=a 2 b 6 "), 0), "a:2 b:6");
    assert_string_equal(allocated(ARGS("LSB_MCPU_HOSTS=a 2 b 6 "), 4), "a:1 b:3");
    assert_contains(allocated(ARGS("LSB_MCPU_HOSTS=a 2 b"), 0), "LSB_MCPU_HOSTS:1: ");
    expect_output(RUN(ARGS("sh", "-c", "echo a 3 q@a UNDEFINED >pe; printf 'a\\nb\\nb\\n' >pbs")),
                  "");
    assert_string_equal(allocated(ARGS("PE_HOSTFILE=pe"), 0), "a:3");
    assert_string_equal(allocated(ARGS("PBS_NODEFILE=pbs"), 0), "a:1 b:2");
    assert_contains(allocated(ARGS("PE_HOSTFILE=absent"), 0), "PE_HOSTFILE: cannot read");
}

TEST(a_bad_hostfile_names_its_line) {
    assert_contains(HOSTFILE("a\r\n\r\nb four\r\n"), "3: \"four\" is unexpected");
    assert_contains(HOSTFILE("/* one\ntwo */\na slots 4"), "3: \"slots\" is unexpected");
    assert_contains(HOSTFILE("a 4 b"), "1: \"b\" is unexpected");
    assert_contains(HOSTFILE("a 1 0 1"), "1: \"0\" is unexpected");
    assert_contains(HOSTFILE("a slots=1 cpu=2"), "\"cpu=2\" is unexpected");
    assert_contains(HOSTFILE("a port=2222"), "~/.ssh/config");
    assert_contains(HOSTFILE("a username=-oX"), "not a host's name");
    assert_contains(HOSTFILE("a\n/* b\nc"), "2: ");
    assert_contains(HOSTFILE("a slots=0\n"), "no host that has a slot");
    assert_contains(HOSTFILE("a slots=four"), "1: \"four\" is not a number");
    assert_contains(HOSTFILE("a\nb:2 slots=2"), "2: \"b:2\" is given slots twice");
    assert_contains(HOSTFILE("# nothing\n"), "no host");
    assert_contains(HOSTFILE("a\0b"), "not a text file");
}

TEST(slurms_tasks_are_shares) {
    assert_string_equal(SLURM("n[1-3],gpu7", "2(x3),1", 0), "n1:2 n2:2 n3:2 gpu7:1");
    assert_string_equal(SLURM("n[1-2]", "1(x2)", 8), "n1:4 n2:4");
    assert_string_equal(SLURM("n[1-2]", "64(x2)", 8), "n1:4 n2:4");
    assert_string_equal(SLURM("a,b", "6,2", 4), "a:3 b:1");
    assert_string_equal(SLURM("a,b", NULL, 0), "a:1 b:1");
    assert_string_equal(SLURM("a,b", "4", 0), "a:1 b:1");
    assert_contains(SLURM("a,b", "2(x3)", 0), "SLURM_TASKS_PER_NODE");
    assert_contains(SLURM("a,b", "2(x", 0), "SLURM_TASKS_PER_NODE");
    assert_contains(SLURM("a[", "1", 0), "SLURM_JOB_NODELIST");
}

TEST(bad_options_are_named) {
    const char *const cases[][3] = {
        {"--hosts", "a:x", "--hosts: \"x\""},
        {"--host", "a", "use --hosts"},
        {"-hostfile", "a", "\"-hostfile\""},
        {"--hostfile", "/absent", "No such file"},
        {"--hostfile", "/", "Is a directory"},
        {"--hostfile", "/dev/zero", "over 16 MiB"},
        {"--hostfile", "/dev/null", "/dev/null:1: "},
        {"-x", "TESSERA_ABSENT", "is not set"},
        {"--heartbeat", "nan", "seconds from"},
        {"--heartbeat", "5m", "seconds from"},
        {"-x", "TSR_HEARTBEAT=0.5", "whole number"},
        {"--grace", "-1", "--grace is"},
        {"-x", "TSR_GRACE=soon", "whole number"},
        {"--restarts", "-1", "from 0 to"},
        {"--rsh", "", "is empty"},
        {"--dry-run", "--hosts=a", "--machine"},
    };
    for (size_t c = 0; c < COUNT_OF(cases); c++)
        expect_failure(RUN(LAUNCH("1", cases[c][0], cases[c][1], "true")), 2, ARGS(cases[c][2]));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranks_fill_slots_and_spread_over_the_rest),
        cmocka_unit_test(names_ranges_and_addresses),
        cmocka_unit_test(bad_lists_are_refused),
        cmocka_unit_test(hostfiles_as_people_save_them),
        cmocka_unit_test(hostfiles_as_schedulers_write_them),
        cmocka_unit_test(slurms_cpus_are_not_taken_for_tasks),
        TEST_IN_SCRATCH(other_schedulers_give_the_hosts),
        cmocka_unit_test(a_bad_hostfile_names_its_line),
        cmocka_unit_test(slurms_tasks_are_shares),
        cmocka_unit_test(bad_options_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
