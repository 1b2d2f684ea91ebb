/* The simplest communicator: processes that were forked, and gather through shared memory. */
#pragma once

#include <stddef.h>

struct forks;

/* Runs the function in each of `count` new processes, and waits for all. Nothing kills them but the
 * end of this one. Returns 0 if all did, 1 if none did, and else 2. */
int forks_run(int count, int (*rank_main)(struct forks *forks, int rank));

int forks_all_gather(void *communicator, const void *mine, void *all, size_t size);

/* Blocks outside Tessera until all have called it. */
void forks_meet(struct forks *forks);
