/* Starting the runtime's threads, and the locks that they share. */
#pragma once

#include <pthread.h>

/* The thread takes none of the program's asynchronous signals. Returns 0, or an errno. */
int thread_start(pthread_t *thread, const char *name, void *(*main)(void *), void *argument);

/* A stack on which the calling thread can handle an overflow of its own, unless it has one. Those
 * of thread_start all do. */
enum { SIGNAL_STACK_SIZE = 1 << 16 };
void thread_offer_signal_stack(void *stack);
void thread_withdraw_signal_stack(const void *stack);

/* A mutex for short sections: it spins a little before it sleeps. */
void thread_lock_init(pthread_mutex_t *lock);
