/* The host's cores, as hwloc, the affinity mask and the cgroup's quota show them. */
#pragma once

#include "base/base.h"

/* How many workers this process can keep busy: the cores in its affinity mask, or its cgroup's CPU
 * quota if that is less. At least 1. Cheap enough to call at every start. */
int topology_usable_cores(void);
