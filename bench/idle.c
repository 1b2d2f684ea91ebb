/* The CPU time that all threads of the last rank use while it has nothing to do. Each wait follows
 * a burst of tasks and messages, and counts from its first moment, so the spinning is included. */
#include "support.h"

#include <stdio.h>
#include <tsr_runtime.h>
#include <unistd.h>

enum { WAIT_S = 2, BURST = 1000 };

enum wait { IDLE, LATE_PEER, SLOW_TASK, WAITS };
static const char *const wait_names[WAITS] = {"its program sleeps", "it waits for a late rank 0",
                                              "it waits for a slow task's data"};

static tsr_status add_one(tsr_call *call) {
    const unsigned *seconds = tsr_call_args(call);
    if (*seconds) sleep(*seconds);
    ++*(int64_t *)tsr_call_view(call, 0).data;
    return TSR_OK;
}

static void launch(tsr_runtime *rt, tsr_region *count, int rank, unsigned seconds) {
    tsr_launch(rt, .task = tsr_task_create(rt, .name = "add_one", .cpu = add_one),
               .args = TSR_VALUE(seconds), .access = TSR_ACCESS(TSR_READ_WRITE(count)),
               .ranks = TSR_RANKS(rank));
}

static double cpu_seconds(void) {
    return (double)clock() / CLOCKS_PER_SEC;
}

static void measure(tsr_runtime *rt, tsr_region *count, enum wait wait) {
    int last = tsr_rank_count(rt) - 1;
    for (int b = 0; b < BURST; b++)
        launch(rt, count, b % (last + 1), 0);
    tsr_wait(rt);

    double start = seconds_now(), used = cpu_seconds();
    if (wait == IDLE || (wait == LATE_PEER && tsr_rank(rt) == 0)) sleep(WAIT_S);
    launch(rt, count, 0, wait == SLOW_TASK ? WAIT_S : 0);
    launch(rt, count, last, 0);
    if (tsr_wait(rt) || tsr_rank(rt) != last) return;
    printf("%s: %.3f%% of a core\n", wait_names[wait],
           100 * (cpu_seconds() - used) / (seconds_now() - start));
}

int main(void) {
    tsr_runtime *rt = tsr_init();
    tsr_region *count = tsr_region_create(rt, .dtype = TSR_I64, .shape = TSR_SHAPE(1));
    for (enum wait wait = IDLE; wait < WAITS; wait++)
        if (wait != LATE_PEER || tsr_rank_count(rt) > 1) measure(rt, count, wait);
    return tsr_finalize(rt) != TSR_OK;
}
