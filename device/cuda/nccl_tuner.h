/* The way by which an algorithm reaches NCCL: a tuner, which NCCL asks at each call.
 * It steers only the communicators that were made here. */
#pragma once

#include "base/base.h"

/* One for each communicator. NCCL uses it, perhaps on another thread, only until a call settles. */
struct steering {
    tsr_algorithm wanted; /* ring, tree or NVLS; anything else leaves the choice to NCCL */
    enum { STEERING_UNASKED, STEERING_FOLLOWED, STEERING_FELL_BACK /* to the ring */ } outcome;
};

/* Fills in the plugin nccl/tuner.so, which stays loaded, and names it to NCCL unless the
 * environment names a tuner. Before threads start. */
void tuner_offer(const char *plugin_directory);

/* The communicator that is made next is steered by this. NULL ends that. */
void tuner_expect(struct steering *steering);
