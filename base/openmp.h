/* Under OMP_PROC_BIND and its like, OpenMP binds the program's first thread to one of its places,
 * often a single core, before main begins. That says nothing about which cores the process may use,
 * but the runtime would take it for that, and every new thread would inherit it. */
#pragma once

struct binding;

/* If OpenMP has bound the calling thread to a place, lets it run on all of OpenMP's places, and
 * returns the old binding. Otherwise returns NULL. OpenMP keeps its places within the affinity mask
 * that the process started with, unless GOMP_CPU_AFFINITY names other cores. */
struct binding *openmp_unbind(void);

/* Puts that binding back, unless it is NULL, and frees it. */
void openmp_rebind(struct binding *binding);
