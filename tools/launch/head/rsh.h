/* Starting a host's keeper: here as a child, and elsewhere through ssh or its stand-in. */
#pragma once

#include "tools/launch/options.h"

#include <sys/types.h>

bool host_is_local(const struct options *options, const struct host *host);

/* Whether hosts are reached by srun. */
bool rsh_is_srun(const struct options *options);

/* The process leads a group. It has the other end of the socket `channel`, and unless it is local
 * writes its errors to the pipe `errors`, which else is -1. */
struct host_process {
    pid_t pid;
    int channel, errors;
};

tsr_status rsh_start_supervisor(const struct options *options, const struct host *host,
                                struct host_process *host_process, struct error *error);

/* Where other hosts are expected to have tsr-launch. */
const char *rsh_launcher_path(const struct options *options);
