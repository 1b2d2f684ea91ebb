/* Finding where a host's GPUs are, for tsr-launch. This is apart from the back ends' tables, so
 * that the launcher links only one small file of each back end. */
#pragma once

#include "device/backends.h"

#include <stdbool.h>

/* Sets nodes[i] to the NUMA node nearest to device i, for each i below `count`. Returns false if
 * there are fewer devices, or the driver cannot say. It starts the driver, so the process must not
 * fork afterwards. */
typedef bool locate_fn(int count, int *nodes);

#define DECLARE_LOCATE(name) locate_fn name##_locate;
GPU_BACKENDS(DECLARE_LOCATE)

/* Asks the back ends in the order in which ranks try them. */
static inline bool locate_gpus(int count, int *nodes) {
#define TRY_LOCATE(name) name##_locate(count, nodes) ||
    return GPU_BACKENDS(TRY_LOCATE) false;
}
