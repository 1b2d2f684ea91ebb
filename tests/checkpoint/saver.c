/* Usage: saver save SEED CUT [FAULT STEP]    saves a dataset as saved.safetensors
 *        saver export CUT FAULT STEP         saves one region there, with tsr_save
 *        saver load CUT                       restores it, checks it, and prints its seed
 *
 * The fault is injected into the STEP-th call that changes a file, counted from 1, on the last
 * rank. A negative STEP injects it on rank 0. This program overrides those functions of libc. */
#include "tests/checkpoint/dataset.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#define PATH "saved.safetensors"

static const char *fault = "";
static atomic_int steps_left;
static atomic_bool disk_is_free;

static bool is(const char *kind) {
    return !strcmp(fault, kind);
}

/* Returns false, with errno set, if the call is to fail. */
static bool step(const char *call) {
    if (--steps_left != 0) return true;
    printf("%s at %s\n", fault, call);
    fflush(stdout);
    if (is("kill")) raise(SIGKILL);
    while (is("hang") || (is("stall") && !disk_is_free))
        usleep(1000);
    errno = ENOSPC;
    return is("stall");
}

ssize_t pwrite(int fd, const void *buf, size_t nbytes, off_t offset) {
    if (step("pwrite")) return syscall(SYS_pwrite64, fd, buf, nbytes, offset);
    return is("lose") ? (ssize_t)nbytes : -1;
}

int fsync(int fd) {
    return step("fsync") ? (int)syscall(SYS_fsync, fd) : -1;
}

/* The fault "slow" delays each sync, and then prints whether the file was renamed into place
 * meanwhile. The fault "sync" makes the sync fail. */
int fdatasync(int fildes) {
    if (is("slow")) {
        usleep(100000);
        puts(access(PATH, F_OK) ? "synced in time" : "synced too late");
    }
    errno = EIO;
    return is("sync") && steps_left > 0 ? -1 : (int)syscall(SYS_fdatasync, fildes);
}

/* The fault "race" runs the command in $OTHER_JOB between opening a file and locking it. The fault
 * "local" runs the command just before the rename, as if on another host of a file system whose
 * locks are local to each host. */
static void run_other_job(void) {
    if (system(getenv("OTHER_JOB")) != 0) abort(); // NOLINT(cert-env33-c)
}

int flock(int fd, int operation) {
    if (is("race")) run_other_job();
    return is("local") ? 0 : (int)syscall(SYS_flock, fd, operation);
}

int gethostname(char *name, size_t len) {
    struct utsname system;
    uname(&system);
    snprintf(name, len, "%s", is("local") ? "elsewhere" : system.nodename);
    return 0;
}

int rename(const char *old, const char *new) {
    if (is("local")) run_other_job();
    return step("rename") ? renameat(AT_FDCWD, old, AT_FDCWD, new) : -1;
}

/* While a fault is injected, no space is reserved, so that every write goes through pwrite. */
int fallocate(int fd, int mode, off_t offset, off_t len) {
    if (!*fault) return (int)syscall(SYS_fallocate, fd, mode, offset, len);
    errno = EOPNOTSUPP;
    return -1;
}

static tsr_status fail_late(tsr_call *call) {
    usleep(100000); /* by when the pieces are written */
    return tsr_call_fail(call, "out of luck");
}

static tsr_status do_nothing(tsr_call *call) {
    (void)call;
    return TSR_OK;
}

/* Far more work than the window holds, which also overwrites all that is being saved. */
static bool run_more_tasks(const struct dataset *dataset) {
    tsr_task *task =
        tsr_task_create(dataset->rt, .name = "nothing", .cpu = do_nothing, .effects = true);
    dataset_fill(dataset, 99);
    for (int t = 0; t < 5000; t++)
        tsr_index_launch(dataset->rt, .task = task, .grid = TSR_SHAPE(tsr_rank_count(dataset->rt)));
    return dataset_holds(dataset, 99);
}

static void arm_fault(tsr_runtime *rt, int at) {
    if (tsr_rank(rt) == (at < 0 ? 0 : tsr_rank_count(rt) - 1)) steps_left = abs(at);
}

static bool export(struct dataset *dataset, enum cut cut, int at) {
    arm_fault(dataset->rt, at);
    const tsr_tensor *plane = (const tsr_tensor *)dataset_cut(dataset, cut).items + 1;
    return !tsr_save_tensors(dataset->rt, .path = PATH, .tensors = TSR_ARRAY(plane, 1));
}

static bool save(struct dataset *dataset, int seed, enum cut cut, int at) {
    tsr_runtime *rt = dataset->rt;
    int last = tsr_rank_count(rt) - 1;
    arm_fault(rt, at);
    dataset_fill(dataset, seed);
    if (is("task")) /* it touches nothing that is saved */
        tsr_launch(rt,
                   .task = tsr_task_create(rt, .name = "late", .cpu = fail_late, .effects = true),
                   .ranks = TSR_RANKS(last));
    tsr_checkpoint(rt, .path = PATH, .tensors = dataset_cut(dataset, cut),
                   .state = TSR_VALUE(seed));
    bool right = !is("stall") || run_more_tasks(dataset);
    disk_is_free = true;
    return right;
}

static bool load(struct dataset *dataset, enum cut cut) {
    int seed = 0;
    bool found;
    tsr_restore(dataset->rt, .path = PATH, .tensors = dataset_cut(dataset, cut), .state = &seed,
                .state_size = sizeof seed, .found = &found);
    if (found && tsr_rank(dataset->rt) == 0) printf("%d\n", seed);
    return dataset_holds(dataset, seed);
}

static int number(const char *text) {
    return (int)strtol(text, NULL, 10);
}

int main(int argc, char **argv) {
    if (argc < 3 || argc > 6) return 2;
    if (argc >= 5) fault = argv[argc - 2];
    int at = argc >= 5 ? number(argv[argc - 1]) : 0;
    struct dataset dataset = dataset_create(tsr_init());
    bool right = argc == 3   ? load(&dataset, number(argv[2]))
                 : argc == 5 ? export(&dataset, number(argv[2]), at)
                             : save(&dataset, number(argv[2]), number(argv[3]), at);
    return tsr_finalize(dataset.rt) != TSR_OK || !right;
}
