/* Starting the runtime's threads, and the locks that they share. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

/* Starts a thread that blocks all asynchronous signals. It inherits neither the caller's
 * floating-point modes nor an OpenMP binding. Returns 0, or an errno. */
int thread_start(pthread_t *thread, const char *name, void *(*main)(void *), void *argument);
bool thread_is_ours(void); /* whether thread_start made the calling thread */

/* The usable stack of each such thread, in bytes: the limit of `ulimit -s` but at least 8 MiB, or
 * 256 MiB if there is no limit. The guard below it is as large as that of a process's first
 * thread. */
size_t thread_stack_size(void);
enum { STACK_GUARD_SIZE = 1 << 20 };

/* glibc takes a thread's thread-local data out of its stack. If that data is large, this function
 * adds its size to the process's default stack size, for the threads that libraries such as UCX
 * start. */
void thread_enlarge_default_stack(void);

/* Gives the calling thread a stack on which to handle a stack overflow, unless it has one already.
 * Every thread from thread_start has one. */
enum { SIGNAL_STACK_SIZE = 1 << 16 };
void thread_offer_signal_stack(void *stack);
void thread_withdraw_signal_stack(const void *stack);

/* A mutex for short sections: it spins a little before it sleeps. */
void thread_lock_init(pthread_mutex_t *lock);
