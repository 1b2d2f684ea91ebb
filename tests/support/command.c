/* Commands for tests. Output is collected through pipes, so that their end also shows that the
 * command left no descendant behind that could still write. */
#include "tests/support/command.h"

#include "base/clock.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { DEFAULT_DEADLINE_S = 60, READ_SIZE = 65536 };

struct capture {
    int fd; /* -1 once it has ended */
    char *text;
    size_t size;
};

struct running {
    char name[256];
    pid_t pid;
    int64_t deadline_ns;
    struct capture out, err;
};

static _Noreturn void become(const struct command *command, int in, int out, int err) {
    setpgid(0, 0);
    prctl(PR_SET_PDEATHSIG, SIGKILL); /* a test that fails half way leaves nothing running */
    for (int number = 1; number < SIGRTMIN; number++)
        signal(number, SIG_DFL);
    dup2(in, STDIN_FILENO);
    dup2(out, STDOUT_FILENO);
    dup2(err, STDERR_FILENO);

    for (const char *const *change = command->env; change && *change; change++) {
        if (strchr(*change, '='))
            putenv((char *)*change);
        else
            unsetenv(*change);
    }
    if (!command->directory || !chdir(command->directory))
        execvp(command->argv[0], (char *const *)command->argv);
    perror(command->argv[0]);
    _exit(127);
}

static int input_file(const char *text) {
    int fd = memfd_create("input", MFD_CLOEXEC);
    assert_true(fd >= 0);
    if (text) assert_int_equal(pwrite(fd, text, strlen(text), 0), strlen(text));
    return fd;
}

/* Returns the end to write to. */
static int capture_open(struct capture *capture) {
    int ends[2];
    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    *capture = (struct capture){.fd = ends[0], .text = calloc(1, 1)};
    return ends[1];
}

static void capture_read(struct capture *capture) {
    capture->text = realloc(capture->text, capture->size + READ_SIZE + 1);
    if (!capture->text) abort();
    ssize_t got = read(capture->fd, capture->text + capture->size, READ_SIZE);
    if (got > 0) {
        capture->size += (size_t)got;
    } else {
        close(capture->fd);
        capture->fd = -1;
    }
    capture->text[capture->size] = '\0';
}

struct running *command_start(const struct command *command) {
    struct running *running = calloc(1, sizeof *running);
    if (!running) abort();
    snprintf(running->name, sizeof running->name, "%s", command->argv[0]);
    int64_t seconds = command->deadline_s ? command->deadline_s : DEFAULT_DEADLINE_S;
    running->deadline_ns = clock_ns() + seconds * 1000000000;

    int in = input_file(command->input);
    int out = capture_open(&running->out);
    int err = capture_open(&running->err);
    running->pid = fork();
    if (running->pid == 0) become(command, in, out, err);
    assert_true(running->pid > 0);
    close(in);
    close(out);
    close(err);
    return running;
}

pid_t command_pid(const struct running *running) {
    return running->pid;
}

static void give_up(struct running *running, const char *why) {
    kill(-running->pid, SIGKILL);
    waitpid(running->pid, NULL, 0);
    fprintf(stderr, "stdout:\n%s\nstderr:\n%s\n", running->out.text, running->err.text);
    fail_msg("%s %s", running->name, why);
}

/* Takes in what arrives within a moment. */
static void collect(struct running *running, int moment_ms) {
    if (clock_ns() > running->deadline_ns) give_up(running, "ran past its deadline");
    struct pollfd polls[] = {{running->out.fd, POLLIN, 0}, {running->err.fd, POLLIN, 0}};
    poll(polls, 2, moment_ms);
    if (polls[0].revents) capture_read(&running->out);
    if (polls[1].revents) capture_read(&running->err);
}

const char *command_await(struct running *running, const char *text, int count) {
    while (count_occurrences(running->out.text, text) < count) {
        if (running->out.fd < 0) give_up(running, "ended without the awaited output");
        collect(running, 100);
    }
    return running->out.text;
}

static double seconds_of(struct timeval time) {
    return (double)time.tv_sec + (double)time.tv_usec / 1e6;
}

struct outcome command_finish(struct running *running) {
    while (running->out.fd >= 0 || running->err.fd >= 0)
        collect(running, 100);
    int status;
    struct rusage usage;
    while (wait4(running->pid, &status, WNOHANG, &usage) != running->pid)
        collect(running, 1);

    struct outcome outcome = {
        .status = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status),
        .out = running->out.text,
        .err = running->err.text,
        .cpu_s = seconds_of(usage.ru_utime) + seconds_of(usage.ru_stime),
    };
    free(running);
    return outcome;
}

struct outcome command_run(const struct command *command) {
    return command_finish(command_start(command));
}

void outcome_free(struct outcome *outcome) {
    free(outcome->out);
    free(outcome->err);
}

int count_occurrences(const char *text, const char *part) {
    int count = 0;
    for (const char *at = text; (at = strstr(at, part)); at += strlen(part))
        count++;
    return count;
}

void check_status(const struct outcome *outcome, int expected, const char *file, int line) {
    if (outcome->status == expected) return;
    fprintf(stderr, "status %d, not %d\nstdout:\n%s\nstderr:\n%s\n", outcome->status, expected,
            outcome->out, outcome->err);
    _fail(file, line);
}

void check_contains(const char *text, const char *part, const char *file, int line) {
    if (strstr(text, part)) return;
    fprintf(stderr, "\"%s\" is not in:\n%s\n", part, text);
    _fail(file, line);
}
