/* Usage: saver save SEED CUT [MISHAP STEP]    saves a sample as saved.safetensors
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
#include <sys/syscall.h>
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

int rename(const char *old, const char *new) {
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

static bool save(struct sample *sample, int seed, enum cut cut, int at) {
    tsr_runtime *rt = sample->rt;
    int last = tsr_rank_count(rt) - 1;
    if (tsr_rank(rt) == (at < 0 ? 0 : last)) steps_left = abs(at);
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
    if (argc != 3 && argc != 4 && argc != 6) return 2;
    if (argc == 6) mishap = argv[4];
    struct sample sample = sample_create(tsr_init());
    bool right = argc == 3 ? load(&sample, number(argv[2]))
                           : save(&sample, number(argv[2]), number(argv[3]),
                                  argc == 6 ? number(argv[5]) : 0);
    return tsr_finalize(sample.rt) != TSR_OK || !right;
}
