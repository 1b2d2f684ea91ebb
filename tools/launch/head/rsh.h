/* Starting a host's supervisor: as a child on this host, or else through ssh or the --rsh
 * command. */
#pragma once

#include "tools/launch/options.h"

#include <sys/types.h>

bool host_is_local(const struct options *options, const struct host *host);

/* Whether hosts are reached by srun. */
bool rsh_is_srun(const struct options *options);

/* The process that was started for a host. It leads a process group, and has the other end of the
 * socket `channel`. `errors` is a pipe from its standard error, or -1 if the host is local. */
struct host_process {
    pid_t pid;
    int channel, errors;
};

tsr_status rsh_start_supervisor(const struct options *options, const struct host *host,
                                struct host_process *host_process, struct error *error);

/* Where other hosts are expected to have tsr-launch. */
const char *rsh_launcher_path(const struct options *options);
