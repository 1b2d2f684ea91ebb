/* From fork to exec. uv_spawn cannot be used, because a rank needs its CPU binding and its
 * parent-death signal before its program starts. */
#include "tools/launch/agent/spawn.h"

#include "transport/job/link.h"
#include "transport/job/mpi_use.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

enum { CHANNEL, OUT, ERR, STREAMS };
enum { OURS, THEIRS };
enum { SPARE_DESCRIPTORS = 64, DESCRIPTORS_OF_A_PROGRAM = 1024 };

/* Ranks inherit the limit, and may need as many for their peers, on top of their own. */
static tsr_status raise_descriptor_limit(int rank_count, struct error *error) {
    rlim_t streams = (rlim_t)rank_count * STREAMS;
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    if (limit.rlim_max < streams + SPARE_DESCRIPTORS)
        return error_set(error, TSR_ERROR_SYSTEM,
                         "%d ranks need %ju open files, but the limit (ulimit -Hn) is %ju",
                         rank_count, (uintmax_t)streams + SPARE_DESCRIPTORS,
                         (uintmax_t)limit.rlim_max);

    link_raise_descriptor_limit(streams + DESCRIPTORS_OF_A_PROGRAM);
    return TSR_OK;
}

void spawn_set_number(const char *name, int number) {
    char text[16];
    snprintf(text, sizeof text, "%d", number);
    setenv(name, text, 1);
}

/* If this launcher was itself started by mpirun or srun, its ranks are no part of that job. */
static void forget_other_launchers(void) {
    static const char *const prefixes[] = {"PMIX_", "PMI_", "OMPI_COMM_WORLD_"};
    for (size_t p = 0; p < COUNT_OF(prefixes); p++) {
        for (size_t v = 0; environ[v];) {
            char name[256];
            snprintf(name, sizeof name, "%.*s", (int)strcspn(environ[v], "="), environ[v]);
            if (!strncmp(name, prefixes[p], strlen(prefixes[p])) && getenv(name))
                unsetenv(name);
            else
                v++;
        }
    }
    unsetenv(WIRE_OWNER_VARIABLE);
}

tsr_status spawner_prepare(struct spawner *spawner, struct error *error) {
    const struct setup *setup = spawner->setup;
    if (raise_descriptor_limit(setup->numbers.local_count, error)) return error->status;
    if (*setup->directory && chdir(setup->directory))
        return error_set(error, TSR_ERROR_SYSTEM, "cannot enter the job's directory \"%s\": %s",
                         setup->directory, strerror(errno));
    if (*setup->directory) setenv("PWD", setup->directory, 1);
    umask((mode_t)setup->numbers.umask); /* the login's umask might expose the job's files */

    forget_other_launchers();
    for (char **variable = setup->variables; *variable; variable++)
        putenv(*variable);
    spawn_set_number(WIRE_RANK_COUNT_VARIABLE, setup->numbers.rank_count);
    spawn_set_number(WIRE_RESTART_COUNT_VARIABLE, setup->numbers.restart_count);
    /* Otherwise UCX turns on debug logs at SIGHUP, and prints a backtrace for each crashing
     * rank. */
    setenv("UCX_DEBUG_SIGNO", "0", 0);
    setenv("UCX_ERROR_SIGNALS", "", 0);

    if (setup->numbers.rank_count > 1 && mpi_check_program(setup->command[0], error))
        return error->status;
    spawner->topology = topology_open(error);
    return spawner->topology ? TSR_OK : error->status;
}

struct core_share spawner_share(const struct spawner *spawner, int local_rank) {
    return topology_share_near(spawner->topology, spawner->gpu_nodes, local_rank,
                               spawner->setup->numbers.local_count);
}

__attribute__((format(printf, 3, 4))) static _Noreturn void give_up(int channel, int status,
                                                                    const char *format, ...) {
    struct wire_failure failure = {.status = status};
    va_list args;
    va_start(args, format);
    vsnprintf(failure.text, sizeof failure.text, format, args);
    va_end(args);
    wire_send(channel, FRAME_FAILED, &failure, sizeof failure);
    _exit(status);
}

struct wire_failure spawn_exec(char **command, bool is_local) {
    const char *name = command[0];
    execvp(name, command);

    struct wire_failure failure = {.status = STATUS_CANNOT_RUN};
    const char *why = strerror(errno);
    if (errno == ENOENT) {
        bool exists = !access(name, F_OK);
        why = exists ? "its interpreter is missing" : "no such file";
        const char *absent =
            is_local ? "not in PATH" : "not in PATH there; -x PATH passes yours on";
        if (!strchr(name, '/')) why = exists ? "not in PATH; put ./ before it" : absent;
        failure.status = STATUS_NOT_FOUND;
    }
    snprintf(failure.text, sizeof failure.text, "cannot run \"%.900s\": %s", name, why);
    return failure;
}

static void pass_channel(int channel) {
    struct stat file = {0};
    fstat(channel, &file);
    char text[48];
    snprintf(text, sizeof text, "%d:%ju", channel, (uintmax_t)file.st_ino);
    setenv(WIRE_CHANNEL_VARIABLE, text, 1);
    fcntl(channel, F_SETFD, 0);
}

static void restore_blocked(uint64_t bits) {
    sigset_t blocked;
    sigemptyset(&blocked);
    for (int number = 1; number <= 64; number++)
        if (bits >> (number - 1) & 1) sigaddset(&blocked, number);
    sigprocmask(SIG_SETMASK, &blocked, NULL);
}

/* The parent has no other thread, so the C library is safe to use here. */
static _Noreturn void become_rank(const struct spawner *spawner, int local_rank, pid_t parent,
                                  int ends[STREAMS][2]) {
    const struct setup_numbers *job = &spawner->setup->numbers;
    int rank = job->first_rank + local_rank;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(1);
    setpgid(0, job->group);
    signal(SIGCHLD, SIG_DFL);
    if (!job->is_local) signal(SIGTERM, SIG_DFL);
    /* These are passed on, and must not kill a program that has no handler. */
    signal(SIGUSR1, SIG_IGN);
    signal(SIGUSR2, SIG_IGN);
    restore_blocked(job->blocked);

    int channel = ends[CHANNEL][THEIRS];
    dup2(ends[OUT][THEIRS], STDOUT_FILENO);
    dup2(ends[ERR][THEIRS], STDERR_FILENO);
    if (spawner->input >= 0) dup2(spawner->input, STDIN_FILENO);
    if (rank > 0) {
        close(STDIN_FILENO);
        if (open("/dev/null", O_RDONLY) != STDIN_FILENO)
            give_up(channel, 1, "cannot open /dev/null: %s", strerror(errno));
    }
    pass_channel(channel);
    spawn_set_number(WIRE_RANK_VARIABLE, rank);

    struct error error;
    struct core_share share = spawner_share(spawner, local_rank);
    if (job->bind && topology_bind(spawner->topology, &share, &error))
        give_up(channel, 1, "rank %d %s; try --bind none", rank, error.text);
    struct wire_failure failure = spawn_exec(spawner->setup->command, job->is_local);
    give_up(channel, failure.status, "%s", failure.text);
}

static void close_side(int ends[STREAMS][2], int side) {
    for (int stream = 0; stream < STREAMS; stream++)
        if (ends[stream][side] >= 0) close(ends[stream][side]);
}

tsr_status spawn_rank(struct spawner *spawner, int local_rank, struct spawned *spawned,
                      struct error *error) {
    int ends[STREAMS][2] = {{-1, -1}, {-1, -1}, {-1, -1}};
    pid_t parent = getpid();
    pid_t pid = -1;
    if (!socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends[CHANNEL]) &&
        !pipe2(ends[OUT], O_CLOEXEC) && !pipe2(ends[ERR], O_CLOEXEC))
        pid = fork();
    if (pid == 0) become_rank(spawner, local_rank, parent, ends);

    int code = errno;
    close_side(ends, THEIRS);
    if (spawner->input >= 0) close(spawner->input);
    spawner->input = -1;
    if (pid < 0) {
        close_side(ends, OURS);
        return error_set(error, TSR_ERROR_SYSTEM, "cannot start rank %d: %s",
                         spawner->setup->numbers.first_rank + local_rank,
                         code == EAGAIN ? "too many processes (ulimit -u)" : strerror(code));
    }
    *spawned = (struct spawned){pid, ends[CHANNEL][OURS], ends[OUT][OURS], ends[ERR][OURS]};
    return TSR_OK;
}
