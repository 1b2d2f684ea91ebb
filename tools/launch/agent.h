/* A host's agent: the process that starts the host's ranks, carries their frames and output, and
 * ends them. It decides nothing about the job. */
#pragma once

#include "tools/launch/spawn.h"

/* Serves the head at the other end of `head_fd`. Exits with 0 once no descendant is left. */
_Noreturn void agent_run(const struct options *options, const struct heritage *heritage,
                         int head_fd);
