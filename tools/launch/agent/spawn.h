/* Starting one rank's process. */
#pragma once

#include "device/topology.h"
#include "tools/launch/setup.h"

#include <signal.h>

struct spawner {
    struct setup *setup;
    struct topology *topology;
    const int *gpu_nodes; /* the NUMA node of each local rank's GPU, or NULL */
    int input;            /* rank 0's standard input; -1 if it inherits the agent's */
};

/* A rank's process, and the agent's ends of its control socket and output pipes. */
struct spawned {
    pid_t pid;
    int channel, out, err;
};

/* Changes to the job's directory, sets its variables, reads the topology, and raises the limit on
 * descriptors to what the job needs. */
tsr_status spawner_prepare(struct spawner *spawner, struct error *error);
struct core_share spawner_share(const struct spawner *spawner, int local_rank);

/* Does not wait for the exec. If that fails, a FRAME_FAILED arrives on the channel. */
tsr_status spawn_rank(struct spawner *spawner, int local_rank, struct spawned *spawned,
                      struct error *error);

/* Executes the program, or returns the reason why it cannot. */
struct wire_failure spawn_exec(char **command, bool is_local);
void spawn_set_number(const char *name, int number);
