/* The hosts that a batch scheduler has given this job, as its variables describe them. */
#pragma once

#include "tools/launch/hosts.h"

bool allocation_is_slurms(void);

/* Adds the hosts allocated by Slurm, LSF, Grid Engine or PBS, if any. A host's shares are its
 * number of ranks, or with `has_rank_count` only its proportion of them. */
tsr_status allocation_read(struct hosts *hosts, bool has_rank_count, struct error *error);

/* Changes this process's environment so that a one-task srun step on the node gets all of the job's
 * resources there. */
void allocation_prepare_step(const char *node);

/* Whether allocation_prepare_step removes this "NAME=value", which the set-up must then carry to
 * the ranks. */
bool allocation_hides(const char *variable);
