/* Acting on a crash, or on a signal that ends the process, before it takes its course. */
#pragma once

#include <pthread.h>
#include <signal.h>
#include <stdbool.h>

/* Calls `report` in the handler of a fault or an abort, on the thread that caused it. The signal
 * then does what it would have done, which is `fatal` unless the program has a handler. */
void crash_watch(void (*report)(int number, bool fatal));
void crash_unwatch(void);

/* Likewise for the signals that a launcher passes on, if they would end the process, which they
 * then do. SIGUSR1 only asks for a report, so it is made harmless instead. */
void termination_watch(void (*clean_up)(void));
void termination_unwatch(void);

/* Whether it is the default action of such a signal, or the handler that stands in for that. */
bool termination_is_fatal_action(const struct sigaction *action);

/* For those handlers, which may run on the thread that has the lock. False if it gave up. */
bool crash_lock(pthread_mutex_t *lock, int timeout_ms);

/* Arranges for the next. */
void exit_status_watch(void);

/* In a destructor: the status that the process exits with, or -1 if it was not watched. */
int exit_status_get(void);
