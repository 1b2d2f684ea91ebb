/* Starting one rank's process. */
#pragma once

#include "device/topology.h"
#include "tools/launch/setup.h"

#include <signal.h>

struct spawner {
    struct setup *setup;
    struct topology *topology;
    const int *gpu_nodes; /* the NUMA node of each local rank's GPU, or NULL */
    int input;            /* for rank 0 to take over; -1 if it inherits ours */
};

/* The process, and our ends of its control socket and its output. */
struct spawned {
    pid_t pid;
    int channel, out, err;
};

/* Takes on the job's directory and variables, reads the topology, and raises the limit on
 * descriptors to what the job needs. */
tsr_status spawner_prepare(struct spawner *spawner, struct error *error);
struct core_share spawner_share(const struct spawner *spawner, int local_rank);

/* Does not wait for the program to load. If it cannot, FRAME_FAILED comes over the channel. */
tsr_status spawn_rank(struct spawner *spawner, int local_rank, struct spawned *spawned,
                      struct error *error);

/* Becomes the program, or else returns why not. */
struct wire_failure spawn_exec(char **command, bool is_local);
void spawn_set_number(const char *name, int number);
