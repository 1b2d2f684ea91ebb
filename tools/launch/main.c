/* tsr-launch: runs a program's ranks as one job.
 *
 * This process is the job's head. It forks the host's agent, whose children are the ranks. Either
 * of the two ends everything if the other dies. Nothing listens: all sockets are inherited. */
#include "tools/launch/agent.h"
#include "tools/launch/children.h"
#include "tools/launch/dry.h"
#include "tools/launch/head.h"
#include "tools/launch/segments.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* Or the next descriptors to be opened would be taken for the standard ones. */
static void fill_standard_descriptors(void) {
    int fd;
    do
        fd = open("/dev/null", O_RDWR);
    while (fd >= 0 && fd <= STDERR_FILENO);
    if (fd >= 0) close(fd);
}

/* Signals that end a job wait until the head can act on them. */
static struct heritage hold_signals(void) {
    struct heritage heritage = {.group = getpgrp()};
    sigset_t held;
    sigemptyset(&held);
    sigaddset(&held, SIGPIPE);
    for (size_t s = 0; s < COUNT_OF(ending_signals); s++)
        sigaddset(&held, ending_signals[s]);
    sigprocmask(SIG_BLOCK, &held, &heritage.blocked);
    signal(SIGCHLD, SIG_DFL);
    return heritage;
}

static pid_t start_agent(const struct options *options, int *agent_fd) {
    struct heritage heritage = hold_signals();
    segments_make_directory();
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) return -1;
    pid_t pid = fork();
    if (pid < 0) return -1;
    close(ends[pid ? 1 : 0]);
    if (pid == 0) agent_run(options, &heritage, ends[1]);
    *agent_fd = ends[0];
    return pid;
}

/* If the agent did not end in order, its work falls to us. */
static void outlive_agent(pid_t agent, const pid_list *strangers, time_t start_time) {
    int status = 0;
    waitpid(agent, &status, 0);
    if (status) {
        pid_list killed = {0};
        children_kill(strangers, &killed);
        segments_remove_orphans(&killed, start_time);
        VEC_FREE(&killed);
    }
    segments_remove_directory();
}

int main(int argc, char **argv) {
    struct options options = options_parse(argc, argv);
    fill_standard_descriptors();
    if (options.explain) setenv("TSR_EXPLAIN", "on", 1);
    if (options.dry_run) {
        int status = dry_run(&options);
        VEC_FREE(&options.play);
        return status;
    }
    pid_list strangers = children_list(); /* of a shell that became this process */
    children_adopt_orphans();

    time_t start_time = time(NULL);
    int agent_fd;
    pid_t agent = start_agent(&options, &agent_fd);
    if (agent < 0) {
        fprintf(stderr, "tsr-launch: cannot start the job: %s\n", strerror(errno));
        segments_remove_directory();
        VEC_FREE(&strangers);
        return 1;
    }
    struct verdict verdict = head_run(options.rank_count, agent_fd);

    outlive_agent(agent, &strangers, start_time);
    VEC_FREE(&strangers);

    /* Nothing is left to clean up, and the message may block on a full pipe. */
    for (size_t s = 0; s < COUNT_OF(ending_signals); s++)
        signal(ending_signals[s], SIG_DFL);
    struct pollfd room = {.fd = STDERR_FILENO, .events = POLLOUT};
    if (verdict.message && (!verdict.signal || poll(&room, 1, 0) > 0))
        fputs(verdict.message, stderr);
    free(verdict.message);

    /* A shell stops its script only if the command really died of the signal. SIGQUIT would dump.
     */
    if (verdict.status == 128 + verdict.signal && verdict.signal != SIGQUIT) raise(verdict.signal);
    return verdict.status;
}
