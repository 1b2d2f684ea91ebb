/* Hooks that run when the process ends abnormally: by a crash, by a termination signal, or by an
 * exit without tsr_finalize. */
#pragma once

#include <pthread.h>
#include <signal.h>
#include <stdbool.h>

/* Calls `report` in the handler of a fault or an abort, on the thread that caused it. The signal
 * then has its usual effect. `fatal` is true unless the program has a handler of its own. */
void crash_watch(void (*report)(int number, bool fatal));
void crash_unwatch(void);

/* Calls `clean_up` before the process dies of a signal that a launcher forwards, such as SIGTERM.
 * SIGUSR1 only requests a report, so it gets a handler that does nothing. */
void termination_watch(void (*clean_up)(void));
void termination_unwatch(void);

/* Whether the action is SIG_DFL, or the handler that termination_watch puts in its place. */
bool termination_is_fatal_action(const struct sigaction *action);

/* Takes a lock from a signal handler, which may have interrupted the lock's holder. Returns false
 * after the timeout. */
bool crash_lock(pthread_mutex_t *lock, int timeout_ms);

/* Starts recording the exit status. Only the library's destructors can tell that tsr_finalize was
 * never called, because the program's own exit handlers and destructors may still call it. */
void exit_status_watch(void);

/* In a destructor: the status that the process exits with, or -1 if it was not watched. */
int exit_status_get(void);
