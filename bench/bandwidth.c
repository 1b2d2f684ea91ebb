/* Two ranks take turns to update one piece, so that all of it moves each time. */
#include "bandwidth.h"

#include <tsr_runtime.h>

static tsr_status stamp(tsr_call *call) {
    const int64_t *transfer = tsr_call_args(call);
    tsr_view piece = tsr_call_view(call, 0);
    if (ping_pong_stamp(piece.data, piece.hi[0], *transfer)) return TSR_OK;
    return tsr_call_fail(call, "the piece is stale");
}

static double run(tsr_runtime *rt, tsr_region *piece, int64_t first, int64_t count) {
    tsr_task *task = tsr_task_create(rt, .name = "stamp", .cpu = stamp);
    double start = seconds_now();
    for (int64_t transfer = first; transfer < first + count; transfer++)
        tsr_launch(rt, .task = task, .args = TSR_VALUE(transfer),
                   .access = TSR_ACCESS(TSR_READ_WRITE(piece)),
                   .ranks = TSR_RANKS((int)(transfer % 2)));
    tsr_wait(rt);
    return seconds_now() - start;
}

int main(int argc, char **argv) {
    tsr_runtime *rt = tsr_init();
    int rank = tsr_rank(rt);
    struct ping_pong ping_pong;
    int status = ping_pong_parse(&ping_pong, argc, argv, rank, tsr_rank_count(rt));
    if (status >= 0) return tsr_finalize(rt) ? 1 : status;

    tsr_region *piece =
        tsr_region_create(rt, .dtype = TSR_I64, .shape = TSR_SHAPE(ping_pong.words));
    run(rt, piece, 0, WARM_UP_TRANSFERS);
    double seconds = run(rt, piece, WARM_UP_TRANSFERS, ping_pong.transfers);
    if (tsr_finalize(rt)) return 1;
    if (rank == 0) ping_pong_print(&ping_pong, seconds);
    return 0;
}
