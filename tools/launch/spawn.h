/* Starting one rank's process. */
#pragma once

#include "machine/topology.h"
#include "tools/launch/options.h"
#include "transport/job/wire.h"

#include <signal.h>

/* What the launcher was started with, and ranks get in turn. Being in its process group, they take
 * part in the terminal's job control like any program. */
struct heritage {
    pid_t group;
    sigset_t blocked;
};

struct spawner {
    struct options options;
    struct heritage heritage;
    struct topology *topology;
};

/* The process, and our ends of its control socket and its output. */
struct spawned {
    pid_t pid;
    int channel, out, err;
};

/* Reads the topology, and raises the limit on descriptors to what the job needs. */
tsr_status spawner_prepare(struct spawner *spawner, struct error *error);

/* Does not wait for the program to load. If it cannot, FRAME_FAILED comes over the channel. */
tsr_status spawn_rank(const struct spawner *spawner, int rank, struct spawned *spawned,
                      struct error *error);

enum { STATUS_CANNOT_RUN = 126, STATUS_NOT_FOUND = 127 };

/* Becomes the program, or else returns why not. */
struct wire_failure spawn_exec(char **command);
void spawn_set_number(const char *name, int number);
