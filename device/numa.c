/* This process's NUMA node, without the cost of loading a topology. */
#include "device/topology.h"

#include <sched.h>
#include <stdio.h>
#include <unistd.h>

int topology_own_node(void) {
    unsigned cpu = 0;
    unsigned node = 0;
    cpu_set_t allowed;
    if (getcpu(&cpu, &node) || sched_getaffinity(0, sizeof allowed, &allowed)) return -1;
    if (access("/sys/devices/system/node", F_OK)) return 0; /* a kernel without NUMA */

    for (size_t other = 0; other < CPU_SETSIZE; other++) {
        if (!CPU_ISSET(other, &allowed)) continue;
        char path[64];
        snprintf(path, sizeof path, "/sys/devices/system/node/node%u/cpu%zu", node, other);
        if (access(path, F_OK)) return -1;
    }
    return (int)node;
}
