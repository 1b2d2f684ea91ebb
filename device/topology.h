/* The host's cores, as hwloc, the affinity mask and the cgroup's quota show them.
 * A "core" here is what a worker runs on: a hardware thread, as nproc counts them. */
#pragma once

#include "base/base.h"

/* The most that Linux can be built for. It is fixed, because ranks exchange masks of this size. */
enum { MOST_CORES = 8192 };

/* How many workers this process can keep busy: the cores in its affinity mask, or its cgroup's CPU
 * quota if that is less. At least 1. Cheap enough to call at every start. */
int topology_usable_cores(void);

/* The NUMA node of the cores in this process's affinity mask; -1 if they are on several. */
int topology_own_node(void);

/* The tightest CPU quota of this process's cgroups and their ancestors, in cores, rounded up; 0 if
 * there is none. /proc and the cgroup mounts are looked for under `root`, which is usually "". */
int topology_quota(const char *root);

/* The bytes that the host and those cgroups can still give, or 0 if that is not known. */
int64_t topology_spare_memory(const char *root);

/* The part of the host that is in this process's affinity mask. */
struct topology;

struct topology_info {
    const char *model; /* of the processor; may be empty */
    int cores, physical_cores;
    int quota;  /* as topology_quota */
    int usable; /* the cores, or the quota if that is less */
    int node_count;
    struct topology_node {
        int index; /* the system's number for this NUMA node */
        uint64_t memory;
        char *cores; /* as "0-3,8"; may be empty */
    } * nodes;
};

struct topology *topology_open(struct error *error);
void topology_close(struct topology *topology);
const struct topology_info *topology_describe(const struct topology *topology);

/* One rank's part of the host. Ranks get whole physical cores while there are enough, and then
 * hardware threads. Beyond that each shares a NUMA node, within which the system balances them. */
struct core_share {
    int first, count; /* cores, in hwloc's logical order */
    int workers;      /* how many of them it can keep busy; at least 1 */
    bool oversubscribed;
};

struct core_share topology_share(const struct topology *topology, int local_rank, int local_count);

/* The same, but each rank's part is in the NUMA node that `nodes` gives for it, by the system's
 * number. If `nodes` is NULL, or some node has too few cores, all ranks get their usual shares. */
struct core_share topology_share_near(const struct topology *topology, const int *nodes,
                                      int local_rank, int local_count);

/* The cores of the NUMA node for one of `count` ranks or workers that are spread over the cores. */
struct core_share topology_node_share(const struct topology *topology, int index, int count);

/* Binds the calling thread, and so every thread that it starts. Does nothing on a synthetic
 * topology. */
tsr_status topology_bind(const struct topology *topology, const struct core_share *share,
                         struct error *error);
