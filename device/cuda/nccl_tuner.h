/* Passes the mapper's choice of algorithm to NCCL, through a tuner plugin that NCCL asks at each
 * call. The tuner steers only the runtime's own communicators. */
#pragma once

#include "base/base.h"

/* One for each communicator. NCCL may use it on another thread, but only until a call returns. */
struct steering {
    tsr_algorithm wanted; /* ring, tree or NVLS; anything else leaves the choice to NCCL */
    enum { STEERING_UNASKED, STEERING_FOLLOWED, STEERING_FELL_BACK /* to the ring */ } outcome;
};

/* Fills in the plugin nccl/tuner.so, which stays loaded, and names it to NCCL unless the
 * environment already names a tuner. Call it before threads start. */
void tuner_offer(const char *plugin_directory);

/* The next communicator to be created will use this steering. NULL cancels that. */
void tuner_expect(struct steering *steering);
