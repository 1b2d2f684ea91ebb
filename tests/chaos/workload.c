/* The job that test_chaos disturbs: a stencil of integers, with a reduction and a value on the host
 * that feed back into it. Any cell that is lost, stale or counted twice changes the result. */
#include "tests/chaos/shared_state.h"

#include <inttypes.h>
#include <stdio.h>
#include <tsr_runtime.h>
#include <unistd.h>

enum { SIZE = 160, EVERY = 24, STEPS = CHECKPOINTS * EVERY, READ_EVERY = 5 };

struct progress {
    int64_t step;
    uint64_t salt;
};

static struct shared_state *shared;
static struct rank_slot *slot;

static void enter(enum phase phase) {
    slot->phase = phase;
    slot->entries[phase]++;
}

static tsr_status stencil(tsr_call *call) {
    const struct progress *progress = tsr_call_args(call);
    tsr_view in = tsr_call_view(call, 0), out = tsr_call_view(call, 1);
    uint64_t *total = tsr_call_view(call, 2).data;
    for (int64_t i = out.lo[0]; i < out.hi[0]; i++)
        for (int64_t j = out.lo[1]; j < out.hi[1]; j++) {
            uint64_t cell = TSR_AT(uint64_t, in, i, j) + progress->salt + (uint64_t)(i * SIZE + j);
            if (i > 0) cell += 3 * TSR_AT(uint64_t, in, i - 1, j);
            if (j + 1 < SIZE) cell += 5 * TSR_AT(uint64_t, in, i, j + 1);
            cell = (cell ^ cell >> 29) * 0x9e3779b97f4a7c15U;
            *total += TSR_AT(uint64_t, out, i, j) = cell;
        }
    return TSR_OK;
}

static bool run(tsr_runtime *rt) {
    tsr_task *task = tsr_task_create(rt, .name = "stencil", .cpu = stencil);
    tsr_region *total =
        tsr_region_create(rt, .name = "total", .dtype = TSR_I64, .shape = TSR_SHAPE(1));
    tsr_coords blocks = TSR_SHAPE(tsr_rank_count(rt), 2);
    tsr_partition *own[2], *near[2];
    for (int k = 0; k < 2; k++) {
        tsr_region *cells = tsr_region_create(rt, .name = "cells", .dtype = TSR_I64,
                                              .shape = TSR_SHAPE(SIZE, SIZE));
        own[k] = tsr_partition_create(cells, .blocks = blocks);
        near[k] = tsr_partition_create(cells, .blocks = blocks, .halo = TSR_SHAPE(1, 1));
    }
    tsr_list saved = TSR_TENSORS(TSR_TENSOR(NULL, own[0]), TSR_TENSOR(NULL, total));

    struct progress at = {0};
    bool found;
    int promised = shared->on_disk;
    enter(PHASE_RESTORING);
    tsr_restore(rt, .path = CHECKPOINT, .tensors = saved, .state = &at, .state_size = sizeof at,
                .found = &found);
    if (at.step < promised) {
        printf("work is lost: it resumes after step %" PRId64 ", not %d\n", at.step, promised);
        return false;
    }

    enter(PHASE_COMPUTING);
    while (at.step < STEPS && tsr_error(rt) == TSR_OK) {
        tsr_index_launch(rt, .task = task, .args = TSR_VALUE(at),
                         .access = TSR_ACCESS(TSR_READ(near[at.step % 2]),
                                              TSR_WRITE(own[(at.step + 1) % 2]),
                                              TSR_REDUCE(total, TSR_SUM)));
        if (++at.step % READ_EVERY == 0) tsr_region_read(total, &at.salt, sizeof at.salt);
        if (at.step % EVERY != 0) continue;
        enter(PHASE_SAVING);
        tsr_checkpoint(rt, .path = CHECKPOINT, .tensors = saved, .state = TSR_VALUE(at));
        if (tsr_rank(rt) == 0) shared->on_disk = (int)at.step - EVERY;
        enter(PHASE_COMPUTING);
    }
    uint64_t result = 0;
    if (tsr_region_read(total, &result, sizeof result) == TSR_OK && tsr_rank(rt) == 0)
        printf("%016" PRIx64 "\n", result);
    return true;
}

int main(void) {
    shared = shared_state_of_job();
    slot = shared_state_slot(shared);
    enter(PHASE_STARTING);
    tsr_runtime *rt = tsr_init();
    int rank = tsr_rank(rt);
    bool right = rt && run(rt);
    enter(PHASE_ENDING);
    if (tsr_finalize(rt) != TSR_OK || !right) return 1;
    shared->on_disk = STEPS;
    enter(PHASE_ENDED);
    while (shared->pending_ranks >> rank & 1)
        usleep(1000);
    return 0;
}
