/* How much of a transfer is hidden behind work of the same length. Rank 0 makes pieces, and rank 1
 * works on each in a plain loop. That is timed with no work, with no transfer, and with both.
 *
 * bench/overlap.sh gives it a slow link. */
#include "support.h"

#include <string.h>

enum { PIECES = 32, PIECE_BYTES = 1 << 19, TRIALS = 3 };

struct order {
    double seconds;
    int mark;
};

static tsr_status make(tsr_call *call) {
    const struct order *order = tsr_call_args(call);
    memset(tsr_call_view(call, 0).data, order->mark, PIECE_BYTES);
    return TSR_OK;
}

/* Returns the thread's CPU time. Work is measured in it, so that any time that the transfer
 * takes from the core lengthens the run. */
static double thread_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static tsr_status work(tsr_call *call) {
    const struct order *order = tsr_call_args(call);
    const unsigned char *bytes = tsr_call_view(call, 0).data;
    double end = thread_seconds() + order->seconds;
    do {
        for (int at = 0; at < PIECE_BYTES; at += 64)
            if (bytes[at] != order->mark) return tsr_call_fail(call, "its piece is stale");
    } while (thread_seconds() < end);
    return TSR_OK;
}

/* Only the second loop is timed. */
static double run(tsr_runtime *rt, tsr_partition *pieces, int maker, double work_seconds) {
    static int runs;
    struct order order = {work_seconds / PIECES, ++runs};
    for (int p = 0; p < PIECES; p++)
        tsr_launch(rt, .task = tsr_task_create(rt, .name = "make", .cpu = make),
                   .args = TSR_VALUE(order), .ranks = TSR_RANKS(maker),
                   .access = TSR_ACCESS(TSR_WRITE(tsr_piece(pieces, TSR_POINT(p)))));
    tsr_wait(rt);

    double start = seconds_now();
    for (int p = 0; p < PIECES; p++)
        tsr_launch(rt, .task = tsr_task_create(rt, .name = "work", .cpu = work),
                   .args = TSR_VALUE(order), .ranks = TSR_RANKS(1),
                   .access = TSR_ACCESS(TSR_READ(tsr_piece(pieces, TSR_POINT(p)))));
    tsr_wait(rt);
    return seconds_now() - start;
}

/* Arguments must be the same on every rank, so all take rank 0's time. */
static double agree(tsr_runtime *rt, double seconds) {
    tsr_region *cell = tsr_region_create(rt, .dtype = TSR_F64, .shape = TSR_SHAPE(1));
    tsr_region_write(cell, &seconds, sizeof seconds, .ranks = TSR_RANKS(0));
    tsr_region_read(cell, &seconds, sizeof seconds);
    tsr_region_destroy(cell);
    return seconds;
}

int main(void) {
    tsr_runtime *rt = tsr_init();
    tsr_region *data = tsr_region_create(rt, .name = "data", .dtype = TSR_F64,
                                         .shape = TSR_SHAPE(PIECES * (PIECE_BYTES / 8)));
    tsr_partition *pieces = tsr_partition_create(data, .blocks = TSR_SHAPE(PIECES));
    run(rt, pieces, 0, 0);
    for (int trial = 0; trial < TRIALS; trial++) {
        double transfer = agree(rt, run(rt, pieces, 0, 0));
        double compute = run(rt, pieces, 1, transfer);
        double both = run(rt, pieces, 0, transfer);
        if (tsr_error(rt) == TSR_OK && tsr_rank(rt) == 0)
            printf("transfer %.3f s, work %.3f s, both %.3f s: %.1f%% of the transfer is hidden\n",
                   transfer, compute, both, 100 * (transfer + compute - both) / transfer);
    }
    return tsr_finalize(rt) != TSR_OK;
}
