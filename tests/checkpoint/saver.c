/* Usage: saver save SEED CUT [MISHAP STEP]    saves a sample as saved.safetensors
 *        saver export CUT MISHAP STEP         saves one region there, with tsr_save
 *        saver load CUT                       restores it, checks it, and prints its seed
 *
 * A mishap befalls the last rank's STEP-th call that changes a file, counted from 1, or with a
 * negative STEP rank 0's. This program stands in for those calls of libc. */
#include "tests/checkpoint/sample.h"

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

static const char *mishap = "";
static atomic_int steps_left;
static atomic_bool disk_is_free;

static bool is(const char *kind) {
    return !strcmp(mishap, kind);
}

/* Returns false, with errno set, if the call is to fail. */
static bool step(const char *call) {
    if (--steps_left != 0) return true;
    printf("%s at %s\n", mishap, call);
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

/* With "slow", each sync takes a while, and then says whether the file was put in place meanwhile.
 * With "sync", it fails. */
int fdatasync(int fildes) {
    if (is("slow")) {
        usleep(100000);
        puts(access(PATH, F_OK) ? "synced in time" : "synced too late");
    }
    errno = EIO;
    return is("sync") && steps_left > 0 ? -1 : (int)syscall(SYS_fdatasync, fildes);
}

/* With "rival", the command in $RIVAL runs between an open and its lock. With "local" it runs just
 * before the rename, as if on another host of a file system that keeps locks for each host. */
static void run_rival(void) {
    if (system(getenv("RIVAL")) != 0) abort(); // NOLINT(cert-env33-c)
}

int flock(int fd, int operation) {
    if (is("rival")) run_rival();
    return is("local") ? 0 : (int)syscall(SYS_flock, fd, operation);
}

int gethostname(char *name, size_t len) {
    struct utsname system;
    uname(&system);
    snprintf(name, len, "%s", is("local") ? "elsewhere" : system.nodename);
    return 0;
}

int rename(const char *old, const char *new) {
    if (is("local")) run_rival();
    return step("rename") ? renameat(AT_FDCWD, old, AT_FDCWD, new) : -1;
}

/* With no space reserved, every write is a call. */
int fallocate(int fd, int mode, off_t offset, off_t len) {
    if (!*mishap) return (int)syscall(SYS_fallocate, fd, mode, offset, len);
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
static bool go_on(const struct sample *sample) {
    tsr_task *task =
        tsr_task_create(sample->rt, .name = "nothing", .cpu = do_nothing, .effects = true);
    sample_fill(sample, 99);
    for (int t = 0; t < 5000; t++)
        tsr_index_launch(sample->rt, .task = task, .grid = TSR_SHAPE(tsr_rank_count(sample->rt)));
    return sample_holds(sample, 99);
}

static void plan_mishap(tsr_runtime *rt, int at) {
    if (tsr_rank(rt) == (at < 0 ? 0 : tsr_rank_count(rt) - 1)) steps_left = abs(at);
}

static bool export(struct sample *sample, enum cut cut, int at) {
    plan_mishap(sample->rt, at);
    const tsr_tensor *plane = (const tsr_tensor *)sample_cut(sample, cut).items + 1;
    return !tsr_save_tensors(sample->rt, .path = PATH, .tensors = TSR_ARRAY(plane, 1));
}

static bool save(struct sample *sample, int seed, enum cut cut, int at) {
    tsr_runtime *rt = sample->rt;
    int last = tsr_rank_count(rt) - 1;
    plan_mishap(rt, at);
    sample_fill(sample, seed);
    if (is("task")) /* it touches nothing that is saved */
        tsr_launch(rt,
                   .task = tsr_task_create(rt, .name = "late", .cpu = fail_late, .effects = true),
                   .ranks = TSR_RANKS(last));
    tsr_checkpoint(rt, .path = PATH, .tensors = sample_cut(sample, cut), .state = TSR_VALUE(seed));
    bool right = !is("stall") || go_on(sample);
    disk_is_free = true;
    return right;
}

static bool load(struct sample *sample, enum cut cut) {
    int seed = 0;
    bool found;
    tsr_restore(sample->rt, .path = PATH, .tensors = sample_cut(sample, cut), .state = &seed,
                .state_size = sizeof seed, .found = &found);
    if (found && tsr_rank(sample->rt) == 0) printf("%d\n", seed);
    return sample_holds(sample, seed);
}

static int number(const char *text) {
    return (int)strtol(text, NULL, 10);
}

int main(int argc, char **argv) {
    if (argc < 3 || argc > 6) return 2;
    if (argc >= 5) mishap = argv[argc - 2];
    int at = argc >= 5 ? number(argv[argc - 1]) : 0;
    struct sample sample = sample_create(tsr_init());
    bool right = argc == 3   ? load(&sample, number(argv[2]))
                 : argc == 5 ? export(&sample, number(argv[2]), at)
                             : save(&sample, number(argv[2]), number(argv[3]), at);
    return tsr_finalize(sample.rt) != TSR_OK || !right;
}
