/* Usage: planted FAULT
 * A job of four ranks with one bottleneck planted in it, or none.
 * Tasks sleep to stand for work, so their times hold on a machine with few cores and other work. */
#include <signal.h>
#include <string.h>
#include <time.h>
#include <tsr_runtime.h>

enum { RANKS = 4, BLOCKS = 16, SLOW_RANK = 2 };

struct work {
    long microseconds;
    int slow_rank;
};

static tsr_status work(tsr_call *call) {
    const struct work *asked = tsr_call_args(call);
    long factor = tsr_call_rank(call) == asked->slow_rank ? 4 : 1;
    if (asked->microseconds)
        nanosleep(&(struct timespec){.tv_nsec = 1000 * factor * asked->microseconds}, NULL);
    return TSR_OK;
}

static tsr_task *task_named(tsr_runtime *rt, const char *name) {
    return tsr_task_create(rt, .name = name, .cpu = work);
}

static tsr_region *region_of(tsr_runtime *rt, const char *name, int64_t count) {
    return tsr_region_create(rt, .name = name, .dtype = TSR_F64, .shape = TSR_SHAPE(count));
}

/* `ranks` may be NULL. */
static void stencil(tsr_runtime *rt, int steps, struct work asked, const int *ranks) {
    tsr_partition *own[2];
    tsr_partition *near[2];
    for (int k = 0; k < 2; k++) {
        tsr_region *u = region_of(rt, k ? "odd" : "even", 1024);
        own[k] = tsr_partition_create(u, .blocks = TSR_SHAPE(BLOCKS));
        near[k] = tsr_partition_create(u, .blocks = TSR_SHAPE(BLOCKS), .halo = TSR_SHAPE(1));
    }
    for (int i = 0; i < steps; i++)
        tsr_index_launch(rt, .task = task_named(rt, "step"), .args = TSR_VALUE(asked),
                         .access = TSR_ACCESS(TSR_READ(near[i % 2]), TSR_WRITE(own[!(i % 2)])),
                         .ranks = TSR_ARRAY(ranks, ranks ? BLOCKS : 0));
}

/* Each call needs the one before, and runs on the next rank. */
static void chain(tsr_runtime *rt) {
    tsr_region *total = region_of(rt, "total", 1);
    struct work asked = {100000, -1};
    for (int i = 0; i < 12; i++)
        tsr_launch(rt, .task = task_named(rt, "link"), .args = TSR_VALUE(asked),
                   .access = TSR_ACCESS(TSR_READ_WRITE(total)), .ranks = TSR_RANKS(i % RANKS));
}

static void crumbs(tsr_runtime *rt) {
    tsr_partition *cells =
        tsr_partition_create(region_of(rt, "cells", 64), .blocks = TSR_SHAPE(64));
    tsr_region *pieces[64];
    for (int p = 0; p < 64; p++)
        pieces[p] = tsr_piece(cells, TSR_POINT(p));
    tsr_task *crumb = task_named(rt, "crumb");
    struct work asked = {0, -1};
    for (int i = 0; i < 80000; i++)
        tsr_launch(rt, .task = crumb, .args = TSR_VALUE(asked),
                   .access = TSR_ACCESS(TSR_READ_WRITE(pieces[i % 64])));
}

/* On every step, each piece's task runs on another rank than the last time. */
static void wander(tsr_runtime *rt) {
    tsr_partition *blocks =
        tsr_partition_create(region_of(rt, "load", 4 << 20), .blocks = TSR_SHAPE(2 * RANKS));
    struct work asked = {200, -1};
    for (int i = 0; i < 20; i++) {
        int ranks[2 * RANKS];
        for (int p = 0; p < 2 * RANKS; p++)
            ranks[p] = (p / 2 + i) % RANKS;
        tsr_index_launch(rt, .task = task_named(rt, "visit"), .args = TSR_VALUE(asked),
                         .access = TSR_ACCESS(TSR_READ_WRITE(blocks)),
                         .ranks = TSR_ARRAY(ranks, 2 * RANKS));
    }
}

static tsr_status die(tsr_call *call) {
    (void)call;
    raise(SIGKILL);
    return TSR_OK;
}

static void crash(tsr_runtime *rt) {
    stencil(rt, 2, (struct work){1000, -1}, NULL);
    tsr_wait(rt);
    tsr_launch(rt, .task = tsr_task_create(rt, .name = "die", .cpu = die));
}

int main(int argc, char **argv) {
    static const int mostly_on_1[BLOCKS] = {0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 3};
    const char *fault = argc == 2 ? argv[1] : "";
    tsr_runtime *rt = tsr_init();
    if (!strcmp(fault, "slow-rank"))
        stencil(rt, 10, (struct work){10000, SLOW_RANK}, NULL);
    else if (!strcmp(fault, "chain"))
        chain(rt);
    else if (!strcmp(fault, "small-tasks"))
        crumbs(rt);
    else if (!strcmp(fault, "piled-up"))
        stencil(rt, 8, (struct work){15000, -1}, mostly_on_1);
    else if (!strcmp(fault, "far-data"))
        wander(rt);
    else if (!strcmp(fault, "crash"))
        crash(rt);
    else
        stencil(rt, 15, (struct work){30000, -1}, NULL);
    return tsr_finalize(rt) != TSR_OK;
}
