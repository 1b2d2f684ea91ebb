/* A file that test_chaos and all ranks of its job map, in which each rank records its phase. */
#pragma once

#include <stdatomic.h>
#include <sys/types.h>

#define STATE_VARIABLE "CHAOS_STATE" /* its path */
#define CHECKPOINT "job.safetensors"

enum { MAX_RANKS = 5, MAX_RESTARTS = 12, CHECKPOINTS = 4 /* in a job */ };

enum phase {
    PHASE_LOADING, /* before main */
    PHASE_STARTING,
    PHASE_RESTORING,
    PHASE_COMPUTING,
    PHASE_SAVING,
    PHASE_WRITING, /* tsr_checkpoint has returned, and its thread is still writing */
    PHASE_ENDING,
    PHASE_ENDED,
    PHASE_COUNT
};

struct rank_slot {
    _Atomic pid_t pid;
    atomic_int phase;
    atomic_int entries[PHASE_COUNT]; /* how often it has entered each */
};

struct shared_state {
    struct rank_slot slots[MAX_RESTARTS + 1][MAX_RANKS];
    /* A bit for each rank that still has a fault to come. Such a rank does not exit until then. */
    atomic_int pending_ranks;
    atomic_int on_disk; /* a step whose checkpoint some rank knows to be complete */
};

struct shared_state *shared_state_map(const char *path);

/* For a rank. */
struct shared_state *shared_state_of_job(void);
struct rank_slot *shared_state_slot(struct shared_state *shared);
