/* See device/locate.h. HIP gives a GPU's place on the PCI bus, and Linux the node of that. */
#include "device/locate.h"

#include "device/hip/abi.h"

static bool read_node(const char *pci_id, int *node) {
    char path[96], line[16];
    snprintf(path, sizeof path, "/sys/bus/pci/devices/%s/numa_node", pci_id);
    FILE *file = fopen(path, "re");
    *node = file && fgets(line, sizeof line, file) ? (int)strtol(line, NULL, 10) : -1;
    if (file) fclose(file);
    return *node >= 0;
}

bool hip_locate(int count, int *nodes) {
    static const char *const names[] = {"hipDeviceGetPCIBusId", NULL};
    __typeof__(((struct driver *)NULL)->cuDeviceGetPCIBusId) get_id = NULL;
    if (rocm_load("amdhip64", NEWEST_HIP, OLDEST_HIP, names, (void *)&get_id, &(struct error){0}))
        return false;
    char pci_id[32];
    for (int index = 0; index < count; index++)
        if (get_id(pci_id, sizeof pci_id, index) || !read_node(pci_id, &nodes[index])) return false;
    return true;
}
