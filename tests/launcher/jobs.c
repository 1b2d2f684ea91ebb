/* Checks on finished jobs. */
#include "tests/launcher/jobs.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void expect_output(struct outcome outcome, const char *out) {
    assert_status(&outcome, 0);
    assert_string_equal(outcome.err, "");
    assert_string_equal(outcome.out, out);
    outcome_free(&outcome);
}

void expect_failure(struct outcome outcome, int status, const char *const *parts) {
    assert_status(&outcome, status);
    for (; *parts; parts++)
        assert_contains(outcome.err, *parts);
    if (count_occurrences(outcome.err, "\n") != 1) fail_msg("not one line:\n%s", outcome.err);
    outcome_free(&outcome);
}

void expect_nothing_left_in_cluster(void) {
    const char *script =
        "left() { grep -sxE 'tsr-.*|srun|program|scripted_rank|heat' /proc/[0-9]*/comm;"
        "  grep -las -e '--agen[t]' /proc/[0-9]*/cmdline;"
        "  find /run/*/shm -mindepth 1; find /run/*/mnt . -name 'draft*'; for host in a b; do"
        "  nsenter --ipc=/run/$host/ipc tail -n +2 /proc/sysvipc/shm; done; };"
        "for try in $(seq 50); do [ -z \"$(left 2>&1)\" ] && break; sleep 0.1; done; left";
    expect_output(RUN(ARGS("sh", "-c", script)), "");
}

pid_t first_pid(const char *text) {
    const char *line = strstr(text, "pid ");
    pid_t pid = line ? (pid_t)strtol(line + strlen("pid "), NULL, 10) : 0;
    if (pid <= 1) abort(); /* a test would go on to signal it */
    return pid;
}

int count_living(const char *text) {
    int living = 0;
    for (const char *at = text; (at = strstr(at, "pid ")); at++)
        living += !kill(first_pid(at), 0);
    return living;
}

int enter_scratch(void **state) {
    char *directory = strdup("/tmp/tessera-test-XXXXXX");
    *state = directory;
    return directory && mkdtemp(directory) ? chdir(directory) : -1;
}

int leave_scratch(void **state) {
    expect_output(RUN(ARGS("rm", "-r", *state)), "");
    free(*state);
    return chdir("/");
}
