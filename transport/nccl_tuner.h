/* The way by which an algorithm reaches NCCL: this library is also its tuner plugin, which NCCL
 * asks at each call. It steers only the communicators that were made here. */
#pragma once

#include "base/base.h"

/* One for each communicator. NCCL uses it, perhaps on another thread, only until a call settles. */
struct steering {
    tsr_algorithm wanted; /* ring, tree or NVLS; anything else leaves the choice to NCCL */
    enum { STEERING_UNASKED, STEERING_FOLLOWED, STEERING_FELL_BACK /* to the ring */ } outcome;
};

/* Names this library to NCCL, unless the environment names a tuner. Before threads start. */
void tuner_offer(void);

/* The communicator that is made next is steered by this. NULL ends that. */
void tuner_expect(struct steering *steering);
