/* With OMP_PROC_BIND or a similar variable, OpenMP binds the program's first thread to one place,
 * often a single core, before main begins. The runtime would mistake that binding for the cores
 * that the process may use, and every new thread would inherit it. */
#pragma once

struct binding;

/* If OpenMP has bound the calling thread to a place, lets it run on all of OpenMP's places, and
 * returns the old binding. Otherwise returns NULL. OpenMP keeps its places within the affinity mask
 * that the process started with, unless GOMP_CPU_AFFINITY names other cores. */
struct binding *openmp_unbind(void);

/* Restores a binding from openmp_unbind, and frees it. It does nothing with NULL. */
void openmp_rebind(struct binding *binding);

/* omp_set_num_threads affects only the thread that calls it. So a task that runs on a thread of the
 * program's is given the number that a new thread has, as the workers do. The first function finds
 * that number for each library that is loaded; the others go round the task, if there are any. */
enum { MOST_OPENMP_LIBRARIES = 4 };

struct openmp_threads {
    int counts[MOST_OPENMP_LIBRARIES];
};

extern int openmp_library_count;

void openmp_find_defaults(void);
void openmp_use_defaults(struct openmp_threads *saved);
void openmp_restore(const struct openmp_threads *saved);
