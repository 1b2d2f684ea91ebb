/* Usage: checkpoint [--megabytes N]
 * What a checkpoint in the current directory costs, beside one thread that writes as many bytes to
 * a plain file and syncs it. The two take turns, and the medians are printed. */
#include "options.h"
#include "support.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PATH "bench.safetensors"

enum { REPEATS = 5, ROW = 1 << 20 };
enum { PLAIN, HELD_UP, ON_DISK, RESTORED, FIGURES };

static tsr_status overwrite(tsr_call *call) {
    tsr_view view = tsr_call_view(call, 0);
    for (int64_t i = view.lo[0]; i < view.hi[0]; i++)
        memset(&TSR_AT(char, view, i, 0), (int)i + 1, ROW);
    return TSR_OK;
}

static tsr_status touch(tsr_call *call) {
    ++*(int64_t *)tsr_call_view(call, 1).data;
    return TSR_OK;
}

static bool write_plainly(int64_t rows) {
    static char row[ROW];
    memset(row, 1, sizeof row);
    int fd = open(PATH ".plain", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    bool written = fd >= 0;
    for (int64_t i = 0; written && i < rows; i++)
        written = write(fd, row, ROW) == ROW;
    return written && fsync(fd) == 0 && close(fd) == 0;
}

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static bool measure(tsr_runtime *rt, int64_t rows, double seconds[FIGURES][REPEATS]) {
    tsr_region *x =
        tsr_region_create(rt, .name = "x", .dtype = TSR_U8, .shape = TSR_SHAPE(rows, ROW));
    tsr_region *count = tsr_region_create(rt, .dtype = TSR_I64, .shape = TSR_SHAPE(1));
    tsr_partition *blocks = tsr_partition_create(x, .blocks = TSR_SHAPE(8 * tsr_rank_count(rt), 1));
    tsr_list all = TSR_TENSORS(TSR_TENSOR(NULL, blocks));
    tsr_index_launch(rt, .task = tsr_task_create(rt, .name = "overwrite", .cpu = overwrite),
                     .access = TSR_ACCESS(TSR_WRITE(blocks)));
    for (int r = 0; r < REPEATS; r++) {
        tsr_wait(rt);
        double begun = seconds_now();
        if (tsr_rank(rt) == 0 && !write_plainly(rows)) return false;
        seconds[PLAIN][r] = seconds_now() - begun;

        tsr_wait(rt);
        begun = seconds_now();
        tsr_checkpoint(rt, .path = PATH, .tensors = all);
        tsr_index_launch(rt, .task = tsr_task_create(rt, .name = "touch", .cpu = touch),
                         .access = TSR_ACCESS(TSR_READ_WRITE(blocks), TSR_REDUCE(count, TSR_SUM)));
        tsr_region_read(count, &(int64_t){0}, sizeof(int64_t));
        seconds[HELD_UP][r] = seconds_now() - begun;
        tsr_wait(rt);
        seconds[ON_DISK][r] = seconds_now() - begun;

        begun = seconds_now();
        tsr_restore(rt, .path = PATH, .tensors = all);
        seconds[RESTORED][r] = seconds_now() - begun;
    }
    return tsr_error(rt) == TSR_OK;
}

int main(int argc, char **argv) {
    static const char *const names[FIGURES] = {"a plain write and fsync", "later writers have run",
                                               "the checkpoint is on disk",
                                               "a restore, from the cache"};
    tsr_runtime *rt = tsr_init();
    int64_t rows = 512;
    int status =
        options_parse(argc, argv, (struct number_option[]){{"--megabytes", &rows, 1, 1 << 20}, {0}},
                      "Usage: checkpoint [--megabytes N]\n", tsr_rank(rt) == 0);
    double seconds[FIGURES][REPEATS];
    bool measured = status < 0 && measure(rt, rows, seconds);
    for (int f = 0; measured && tsr_rank(rt) == 0 && f < FIGURES; f++) {
        qsort(seconds[f], REPEATS, sizeof(double), by_value);
        printf("  %-28s %7.3f s (%.3f to %.3f)  %.2f of the first\n", names[f],
               seconds[f][REPEATS / 2], seconds[f][0], seconds[f][REPEATS - 1],
               seconds[f][REPEATS / 2] / seconds[PLAIN][REPEATS / 2]);
    }
    if (status < 0 && tsr_rank(rt) == 0) {
        unlink(PATH);
        unlink(PATH ".plain");
    }
    if (status < 0) status = !measured;
    return tsr_finalize(rt) == TSR_OK ? status : 1;
}
