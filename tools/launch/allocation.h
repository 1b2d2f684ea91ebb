/* The hosts that a batch scheduler has given this job, as its variables describe them. */
#pragma once

#include "tools/launch/hosts.h"

bool allocation_is_slurms(void);

/* Adds those of Slurm, LSF, Grid Engine or PBS, or none outside a job. A host's shares are its
 * ranks, or with `has_rank_count` only their proportion. */
tsr_status allocation_read(struct hosts *hosts, bool has_rank_count, struct error *error);

/* Changes this process's environment so that srun gives a step of one task on the node all that the
 * job has there. */
void allocation_prepare_step(const char *node);

/* Whether that takes this "NAME=value" away, so that the ranks must get it by another way. */
bool allocation_hides(const char *variable);
