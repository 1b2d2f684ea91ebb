/* Namespaces for a test, and what the tests of all launchers check. */
#include "tests/mpi/sandbox.h"

#include <dirent.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_WORDS = 64, PATIENCE_MS = 5000 };

static int kept_processes = 1;

void sandbox_skip(const char *why) {
    printf("skipped: %s\n", why);
    exit(EXIT_SKIP);
}

static bool try_writing(const char *path, const char *text) {
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0700);
    bool written = fd >= 0 && write(fd, text, strlen(text)) == (ssize_t)strlen(text);
    if (fd >= 0) close(fd);
    return written;
}

void write_file(const char *path, const char *text) {
    assert_true(try_writing(path, text));
}

void run_script(const char *script) {
    struct outcome run = RUN(ARGS("sh", "-ec", script));
    assert_status(&run, 0);
    outcome_free(&run);
}

static bool become_root(void) {
    char user[32], group[32];
    snprintf(user, sizeof user, "0 %u 1", geteuid());
    snprintf(group, sizeof group, "0 %u 1", getegid());
    return !geteuid() ||
           (!unshare(CLONE_NEWUSER) && try_writing("/proc/self/setgroups", "deny") &&
            try_writing("/proc/self/uid_map", user) && try_writing("/proc/self/gid_map", group));
}

static bool mount_own_folders(void) {
    return !mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) &&
           !mount("proc", "/proc", "proc", 0, NULL) &&
           !mount("tmpfs", "/dev/shm", "tmpfs", 0, NULL) &&
           !mount("tmpfs", "/run", "tmpfs", 0, NULL) && !mkdir("/run/tmp", 0700) &&
           !mkdir("/run/work", 0700) && !chdir("/run/work") &&
           !mount("sysfs", "/sys", "sysfs", 0, NULL);
}

static bool succeeds(const char *const *argv) {
    struct outcome run = RUN(argv);
    outcome_free(&run);
    return !run.status;
}

void sandbox_enter(const char *const *tools) {
    char path[4096];
    snprintf(path, sizeof path, "%s:/usr/sbin:/sbin", getenv("PATH"));
    setenv("PATH", path, 1);
    for (; *tools; tools++)
        if (!succeeds(ARGS("sh", "-c", "command -v \"$0\"", *tools))) {
            snprintf(path, sizeof path, "there is no %s", *tools);
            sandbox_skip(path);
        }

    if (!become_root() ||
        unshare(CLONE_NEWNET | CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWUTS))
        sandbox_skip("namespaces cannot be made");
    pid_t child = fork();
    int status = 1;
    if (child) _exit(waitpid(child, &status, 0) > 0 && WIFEXITED(status) ? WEXITSTATUS(status) : 1);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (!mount_own_folders() || sethostname("near", strlen("near")) ||
        !succeeds(ARGS("ip", "link", "set", "lo", "up")))
        sandbox_skip("the namespaces cannot be set up");

    const char *const *variables =
        ARGS("TMPDIR=/run/tmp", "OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
             "OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self,vader", "OMPI_MCA_osc=sm",
             "OMPI_MCA_rmaps_base_oversubscribe=1", "OMPI_MCA_mpi_yield_when_idle=1",
             "OMPI_MCA_plm=isolated", "OMPI_MCA_ess_singleton_isolated=1",
             /* So mpirun kills the others as soon as one rank exits. */
             "OMPI_MCA_odls_base_sigkill_timeout=0", "HWLOC_COMPONENTS=-gl,-opencl");
    for (; *variables; variables++)
        putenv((char *)*variables);
}

static int is_number(const struct dirent *entry) {
    return entry->d_name[0] >= '0' && entry->d_name[0] <= '9';
}

static int is_file(const struct dirent *entry) {
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static int count_entries(const char *folder, int (*counts)(const struct dirent *)) {
    struct dirent **entries;
    int count = scandir(folder, &entries, counts, NULL);
    assert_true(count >= 0);
    for (int e = 0; e < count; e++)
        free(entries[e]);
    free((void *)entries);
    return count;
}

/* As the first process of its namespace, this one inherits the orphans. */
static int count_processes(void) {
    while (waitpid(-1, NULL, WNOHANG) > 0) {
    }
    return count_entries("/proc", is_number);
}

void sandbox_keep_processes(void) {
    kept_processes = count_processes();
}

static void assert_nothing_left(void) {
    for (int ms = 0; ms < PATIENCE_MS && count_processes() > kept_processes; ms += 10)
        usleep(10000);
    assert_in_range(count_processes(), 1, kept_processes);
    assert_int_equal(count_entries("/dev/shm", is_file), 0);
    assert_int_equal(count_entries("/run/work", is_file), 0);
    struct shm_info segments;
    assert_true(shmctl(0, SHM_INFO, (struct shmid_ds *)&segments) >= 0);
    assert_int_equal(segments.used_ids, 0);
}

void assert_ranks(struct outcome job, int count) {
    assert_status(&job, 0);
    for (int rank = 0; rank < count; rank++) {
        char line[64];
        snprintf(line, sizeof line, "rank %d of %d", rank, count);
        assert_contains(job.out, line);
    }
    if (strstr(job.err, "tessera:")) fail_msg("%s", job.err);
    outcome_free(&job);
    assert_nothing_left();
}

void assert_one_message(struct outcome job, const char *const *parts) {
    if (!job.status ||
        count_occurrences(job.err, "tessera: ") + count_occurrences(job.err, "tsr-launch: ") != 1)
        fail_msg("status %d, and:\n%s", job.status, job.err);
    for (; *parts; parts++)
        assert_contains(job.err, *parts);
    outcome_free(&job);
    assert_nothing_left();
}

void assert_signal_ends(struct running *launcher, int number) {
    command_await(launcher, "lingering", 1);
    kill(command_pid(launcher), number);
    struct outcome job = command_finish(launcher);
    assert_int_not_equal(job.status, 0);
    outcome_free(&job);
    assert_nothing_left();
}

struct outcome launch(const char *const *launcher, const char *const *program,
                      const char *const *env) {
    const char *argv[MAX_WORDS] = {0};
    size_t count = 0;
    while (*launcher)
        argv[count++] = *launcher++;
    while (*program)
        argv[count++] = *program++;
    return RUN(argv, .env = env, .deadline_s = 30);
}
