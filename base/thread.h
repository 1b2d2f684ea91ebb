/* Starting the runtime's threads, and the locks that they share. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

/* The thread takes none of the program's asynchronous signals. It inherits neither the caller's
 * floating-point modes, nor a binding that OpenMP has made. Returns 0, or an errno. */
int thread_start(pthread_t *thread, const char *name, void *(*main)(void *), void *argument);
bool thread_is_ours(void); /* whether thread_start made the calling thread */

/* The bytes of stack that each such thread has free: the limit of `ulimit -s`, but at least 8 MiB,
 * and 256 MiB for no limit. The guard below is as large as that of a process's first thread. */
size_t thread_stack_size(void);
enum { STACK_GUARD_SIZE = 1 << 20 };

/* glibc takes a thread's thread-local data out of its stack. If there is much, this adds it to the
 * process's default size, for the threads that libraries such as UCX start. */
void thread_enlarge_default_stack(void);

/* A stack on which the calling thread can handle an overflow of its own, unless it has one. Those
 * of thread_start all do. */
enum { SIGNAL_STACK_SIZE = 1 << 16 };
void thread_offer_signal_stack(void *stack);
void thread_withdraw_signal_stack(const void *stack);

/* A mutex for short sections: it spins a little before it sleeps. */
void thread_lock_init(pthread_mutex_t *lock);
