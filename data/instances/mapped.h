/* Small host instances that the GPU can write.
 *
 * A download to ordinary memory blocks the GPU's thread, so it is not issued until its source is
 * ready. A solver that reads a sum in each iteration would thus drain the GPU each time. So a small
 * host instance of data that the GPU has been using gets a slot of mapped memory, if one is free. A
 * download to it is a kernel like any other, which is issued ahead and may be captured. */
#pragma once

#include "data/instances/instance.h"

void mapped_open(struct memory *memory); /* it does nothing without a GPU */
void mapped_close(struct memory *memory);

/* Gives a host allocation that has no memory yet a slot, and sets `is_mapped`, if it can. */
void mapped_take(struct memory *memory, struct allocation *allocation);
void mapped_give_back(struct memory *memory, const struct allocation *allocation); /* any thread */
