/* The supervisor replies to the head's handshake and forks the agent. It then only waits, so that
 * it can clean up if the agent is killed or stuck. Neither process is in the head's process group,
 * so both survive when that group is killed. */
#include "tools/launch/agent/supervisor.h"

#include "tools/launch/agent/agent.h"
#include "tools/launch/agent/segments.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

enum { TIMEOUT_MS = 2000 }; /* for the agent, once the head has gone */

/* Blocks all signals, because only the head acts on signals that are meant for the job. */
static void detach_from_job(void) {
    prctl(PR_SET_NAME, "tsr-supervisor");
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, NULL);
    signal(SIGCHLD, SIG_DFL);
    children_adopt_orphans();
}

/* Moves the channel to descriptors that the ranks do not inherit and that nothing prints to. */
static bool take_channel(const char *given, int *from, int *to) {
    if (given) {
        *from = *to = (int)strtol(given, NULL, 10);
        return !fcntl(*from, F_SETFD, FD_CLOEXEC);
    }
    *from = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    *to = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(STDIN_FILENO);
    return *from >= 0 && *to >= 0 && open("/dev/null", O_RDONLY) == STDIN_FILENO &&
           dup2(STDERR_FILENO, STDOUT_FILENO) >= 0;
}

static bool reply_to_handshake(int from, int to) {
    char request[MAX_HANDSHAKE_BYTES] = "";
    for (size_t size = 0; size < sizeof request - 1 && read(from, request + size, 1) == 1; size++) {
        if (request[size] != '\n') continue;
        request[size] = '\0';
        break;
    }
    bool same_version;
    struct short_text answer = handshake_reply(request, &same_version);
    if (!*answer.text)
        fputs("tsr-launch " AGENT_OPTION " got no call on its standard input\n", stderr);
    return *answer.text && dprintf(to, "%s", answer.text) > 0 && same_version;
}

/* Returns the agent's status, which is 0 if it ended in order. */
static int await_agent(pid_t agent, int from) {
    sigset_t child;
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    struct pollfd events[] = {{.fd = signalfd(-1, &child, SFD_NONBLOCK), .events = POLLIN},
                              {.fd = from, .events = POLLRDHUP}};
    int status = 0;
    while (!waitpid(agent, &status, events[0].fd < 0 ? 0 : WNOHANG)) {
        if (!poll(events, COUNT_OF(events), events[1].fd < 0 ? TIMEOUT_MS : -1))
            kill(agent, SIGKILL);
        for (struct signalfd_siginfo info; read(events[0].fd, &info, sizeof info) > 0;) {
        }
        if (!events[1].revents) continue;
        events[1].fd = -1;
        kill(agent, SIGCONT);
    }
    return status;
}

/* Closes the list. A last path with no terminating zero is skipped: the agent did not finish
 * writing it, so it may name another file. */
static void remove_guarded(int guarded_list) {
    FILE *list = fdopen(guarded_list, "r");
    if (!list) return;
    rewind(list);
    char *path = NULL;
    size_t room = 0;
    for (ssize_t size; (size = getdelim(&path, &room, '\0', list)) > 0 && !path[size - 1];)
        unlink(path);
    free(path);
    fclose(list);
}

int supervisor_run(const char *channel) {
    int from, to;
    if (!take_channel(channel, &from, &to) || !reply_to_handshake(from, to)) return 1;
    detach_from_job();
    pid_list inherited = children_list(); /* children of a shell that exec'd this program */
    time_t start_time = time(NULL);
    int guarded_list = memfd_create("tessera-guarded", MFD_CLOEXEC);

    pid_t agent = fork();
    if (agent == 0) {
        VEC_FREE(&inherited);
        agent_run(from, to, guarded_list);
    }
    if (agent < 0) fprintf(stderr, "cannot start a process: %s\n", strerror(errno));
    int status = agent < 0 ? -1 : await_agent(agent, from);
    if (status) {
        pid_list killed = {0};
        children_kill(&inherited, &killed);
        remove_guarded(guarded_list);
        segments_remove_orphans(&killed, start_time);
        VEC_FREE(&killed);
    }
    VEC_FREE(&inherited);
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : status != 0;
}
