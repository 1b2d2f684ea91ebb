/* Usage: failing_save task|kill|write|input
 *
 * Saves to out.npy, while a task that the save waits for injects a fault on the last rank. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <tsr_runtime.h>
#include <unistd.h>

static const char *kind;

static tsr_status inject_fault(tsr_call *call) {
    usleep(200000); /* until the save has begun */
    if (strcmp(kind, "task") == 0) return tsr_call_fail(call, "out of luck");
    if (strcmp(kind, "kill") == 0) raise(SIGKILL);
    if (strcmp(kind, "write") == 0) {
        signal(SIGXFSZ, SIG_IGN);
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, 1000});
    }
    if (strcmp(kind, "input") == 0) {
        FILE *file = fopen("in.npy", "a");
        if (!file || fputc(0, file) == EOF || fclose(file) != 0) return TSR_ERROR_FILE;
    }
    return TSR_OK;
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    kind = argv[1];
    tsr_runtime *rt = tsr_init();
    int ranks = tsr_rank_count(rt);
    tsr_region *x = tsr_region_create(rt, .dtype = TSR_F32, .shape = TSR_SHAPE(1000 * ranks));
    tsr_partition *pieces = tsr_partition_create(x, .blocks = TSR_SHAPE(ranks));

    tsr_save(pieces, .path = "in.npy");
    tsr_launch(
        rt,
        .task = tsr_task_create(rt, .name = "inject_fault", .cpu = inject_fault, .effects = true),
        .access = TSR_ACCESS(TSR_READ_WRITE(tsr_piece(pieces, TSR_POINT(ranks - 1)))),
        .ranks = TSR_RANKS(ranks - 1));
    tsr_load(pieces, .path = "in.npy");
    tsr_save(pieces, .path = "out.npy");
    return tsr_finalize(rt) != TSR_OK;
}
