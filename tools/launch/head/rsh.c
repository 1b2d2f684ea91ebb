/* The remote command line holds only the host's name and the launcher's path. Everything else,
 * including the program's arguments, goes over the channel, where no shell parses it and ps does
 * not show it. */
#include "tools/launch/head/rsh.h"

#include "tools/launch/allocation.h"
#include "tools/launch/setup.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <strings.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#define PLAIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-+,:@"

/* A command that reaches a host, and the options that it needs for that. */
struct rsh_kind {
    const char *name;
    const char *before, *after; /* placed before and after the user's own options */
    bool is_step;               /* a Slurm step, which has no shell on the remote side */
};

/* ssh takes an option's first value and srun its last, so the user's options override these. */
static const struct rsh_kind RSH_KINDS[] = {
    {"ssh", "", " -o BatchMode=yes -o ConnectTimeout=4 -o RequestTTY=no -o ForwardX11=no", false},
    {"srun",
     " --nodes=1 --ntasks=1 --ntasks-per-node=1 --overlap --whole --cpu-bind=none --mpi=none"
     " --unbuffered --quiet",
     " --nodelist", true},
};

/* The command that starts a host's supervisor. */
struct rsh_command {
    char *script; /* for a local shell, which splits the user's command into words */
    const char *host;
    char *path;
    bool is_step;
};

bool host_is_local(const struct options *options, const struct host *host) {
    if (options->rsh) return false;
    char whole[LONGEST_HOST_NAME + 1] = "";
    char first[sizeof whole];
    gethostname(whole, sizeof whole - 1);
    snprintf(first, sizeof first, "%.*s", (int)strcspn(whole, "."), whole);

    /* Grid Engine and PBS add the domain, and run the job's script on its first host. */
    size_t length = strlen(whole);
    if (options->in_allocation && host == options->hosts.list.at &&
        !strncasecmp(host->name, whole, length) && host->name[length] == '.')
        return true;

    const char *names[] = {whole,       first, "localhost",
                           "127.0.0.1", "::1", getenv("SLURMD_NODENAME")};
    for (size_t n = 0; n < COUNT_OF(names); n++)
        if (names[n] && !strcasecmp(host->name, names[n])) return true;
    return false;
}

static const char *own_path(void) {
    static char path[PATH_MAX];
    if (!*path && readlink("/proc/self/exe", path, sizeof path - 1) < 0) return "tsr-launch";
    return path;
}

const char *rsh_launcher_path(const struct options *options) {
    return options->launcher_path ? options->launcher_path : own_path();
}

/* Quotes a word for the remote shell. A plain word is left alone, for commands that use no
 * shell. */
static char *quote(const char *word) {
    if (!word[strspn(word, PLAIN)]) return memory_string(word);
    char *quoted = NEW_ARRAY(char, 4 * strlen(word) + 3);
    char *end = stpcpy(quoted, "'");
    for (; *word; word++)
        end = *word == '\'' ? stpcpy(end, "'\\''") : mempcpy(end, word, 1);
    *end = '\'';
    return quoted;
}

static struct rsh_kind kind_of(const char *rsh, size_t first_word) {
    const char *slash = memrchr(rsh, '/', first_word);
    const char *name = slash ? slash + 1 : rsh;
    size_t size = first_word - (size_t)(name - rsh);
    for (size_t k = 0; k < COUNT_OF(RSH_KINDS); k++)
        if (strlen(RSH_KINDS[k].name) == size && !memcmp(name, RSH_KINDS[k].name, size))
            return RSH_KINDS[k];
    return (struct rsh_kind){"", "", "", false};
}

static const char *command_of(const struct options *options) {
    return options->rsh ? options->rsh + strspn(options->rsh, " \t") : "ssh";
}

bool rsh_is_srun(const struct options *options) {
    const char *rsh = command_of(options);
    return kind_of(rsh, strcspn(rsh, " \t")).is_step;
}

static struct rsh_command rsh_command_for(const struct options *options, const struct host *host) {
    const char *rsh = command_of(options);
    size_t first_word = strcspn(rsh, " \t");
    struct rsh_kind kind = kind_of(rsh, first_word);
    char *script = memory_format("exec %.*s%s%s%s \"$@\"", (int)first_word, rsh, kind.before,
                                 rsh + first_word, kind.after);
    const char *path = rsh_launcher_path(options);
    return (struct rsh_command){script, host->name,
                                kind.is_step ? memory_string(path) : quote(path), kind.is_step};
}

/* Signals stay blocked, because the supervisor handles none. */
static _Noreturn void become_supervisor(int channel, const char *number) {
    setpgid(0, 0);
    fcntl(channel, F_SETFD, 0);
    execl("/proc/self/exe", "tsr-supervisor", AGENT_OPTION, number, NULL);
    _exit(126);
}

/* The command has no terminal, so it gets no Ctrl-C and cannot wait for a password. ssh dies with
 * the head, which is how the remote host learns of the head's death. srun must not die, because
 * Slurm would kill the supervisor before it has cleaned up; srun forwards the end of its input
 * instead. */
static _Noreturn void become_rsh(int channel, int errors, pid_t parent,
                                 const struct rsh_command *command) {
    if (!command->is_step) prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(1);
    if (command->is_step) allocation_prepare_step(command->host);
    setsid();
    dup2(channel, STDIN_FILENO);
    dup2(channel, STDOUT_FILENO);
    dup2(errors, STDERR_FILENO);
    for (int number = 1; number < SIGRTMIN; number++)
        signal(number, SIG_DFL);
    /* A scheduler sends these to every process of the job, and ssh must outlast the grace
     * period. */
    signal(SIGTERM, SIG_IGN);
    signal(SIGUSR1, SIG_IGN);
    signal(SIGUSR2, SIG_IGN);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    execl("/bin/sh", "sh", "-c", command->script, "sh", command->host, command->path, AGENT_OPTION,
          NULL);
    _exit(126);
}

static pid_t start(const struct options *options, const struct host *host, int channel,
                   int errors) {
    char number[16];
    snprintf(number, sizeof number, "%d", channel);
    struct rsh_command command = rsh_command_for(options, host);
    pid_t parent = getpid();
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);

    pid_t pid = fork();
    if (pid == 0 && errors < 0) become_supervisor(channel, number);
    if (pid == 0) become_rsh(channel, errors, parent, &command);
    int code = errno;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    free(command.script);
    free(command.path);
    errno = code;
    return pid;
}

tsr_status rsh_start_supervisor(const struct options *options, const struct host *host,
                                struct host_process *host_process, struct error *error) {
    int channel[2] = {-1, -1};
    int errors[2] = {-1, -1};
    pid_t pid = -1;
    if (!socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, channel) &&
        (host_is_local(options, host) || !pipe2(errors, O_CLOEXEC)))
        pid = start(options, host, channel[1], errors[1]);

    int code = errno;
    for (int side = pid < 0 ? 0 : 1; side < 2; side++) {
        if (channel[side] >= 0) close(channel[side]);
        if (errors[side] >= 0) close(errors[side]);
    }
    *host_process = (struct host_process){pid, channel[0], errors[0]};
    if (pid > 0) return TSR_OK;
    return error_set(error, TSR_ERROR_SYSTEM, "cannot start the job on %s: %s", host->name,
                     strerror(code));
}
