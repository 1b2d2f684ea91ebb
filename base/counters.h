/* A rank's counts for TSR_STATS. Only the launching thread writes them, except where noted. */
#pragma once

#include "base/names.h"

struct counters {
    int64_t tasks; /* points, on any processor */
    int64_t gpu_tasks;
    int64_t messages;   /* with regions' data; each NCCL collective counts as one */
    int64_t bytes_sent; /* their payload */
    int64_t nccl_calls;
    int64_t ipc_messages; /* the part of `messages` that CUDA IPC carried */
    int64_t conversions;  /* copies from one layout to another */
    int64_t gpu_copies;   /* copies and folds within the GPU */
    int64_t evictions;
    int64_t plan_hits, plan_misses; /* of index launches, and of transfers */
    int64_t replays;                /* index launches that needed no analysis at all */
    int64_t compiled_steps;         /* loops that have become schedules */
    int64_t compiled_calls;         /* replayed calls whose nodes those have run */
    int64_t peak_memory, peak_gpu_memory;
    int64_t collectives[COLLECTIVE_KINDS];
    int64_t collective_bytes[COLLECTIVE_KINDS]; /* their part of bytes_sent */
    int64_t algorithms[ALGORITHM_KINDS];

    /* Nodes increase these as they run, on any thread, with counter_add. */
    int64_t compilations, tunings;
    int64_t child_tasks;              /* points that tasks have launched */
    int64_t graph_hits, graph_misses; /* GPU operations that were replayed, and were not */
    int64_t graphs;
    int64_t sized_bytes_sent; /* besides bytes_sent: the payload whose size tasks decide */
};

enum { COUNTED_BY_LAUNCHES = offsetof(struct counters, compilations) /* bytes */ };

static inline void counter_add(int64_t *counter, int64_t amount) {
    __atomic_fetch_add(counter, amount, __ATOMIC_RELAXED);
}
