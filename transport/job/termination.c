/* Each crash handler runs once and restores the previous handler. So core files, debuggers,
 * sanitizers and the program's own handlers see the original signal. */
#include "transport/job/termination.h"

#include "base/base.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>

static const int signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};
static struct sigaction before[NSIG];
static void (*reporter)(int number, bool fatal);
static char stack[SIGNAL_STACK_SIZE]; /* for the program's thread */

static void on_crash(int number, siginfo_t *info, void *context) {
    (void)context;
    int code = errno;
    reporter(number, before[number].sa_handler == SIG_DFL);
    sigaction(number, &before[number], NULL);
    /* A hardware fault recurs by itself when its instruction is retried. */
    if (info->si_code <= 0) raise(number);
    errno = code;
}

void crash_watch(void (*report)(int number, bool fatal)) {
    reporter = report;
    thread_offer_signal_stack(stack);
    struct sigaction ours = {.sa_sigaction = on_crash, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    for (size_t s = 0; s < COUNT_OF(signals); s++) {
        struct sigaction now;
        sigaction(signals[s], NULL, &now);
        if (now.sa_handler == SIG_IGN || now.sa_sigaction == on_crash) continue;
        before[signals[s]] = now;
        sigaction(signals[s], &ours, NULL);
    }
}

void crash_unwatch(void) {
    for (size_t s = 0; s < COUNT_OF(signals); s++) {
        struct sigaction now;
        sigaction(signals[s], NULL, &now);
        if (now.sa_sigaction == on_crash) sigaction(signals[s], &before[signals[s]], NULL);
    }
    thread_withdraw_signal_stack(stack);
}

bool crash_lock(pthread_mutex_t *lock, int timeout_ms) {
    for (int waited = 0; pthread_mutex_trylock(lock); waited++) {
        if (waited == timeout_ms) return false;
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    }
    return true;
}

/* ---- Signals by which a launcher ends a job ---- */

static const int termination_signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR2, SIGXCPU};
static void (*cleaner)(void);

static void on_termination(int number) {
    cleaner();
    signal(number, SIG_DFL);
    raise(number);
}

/* Unlike SIG_IGN, a handler is not passed on to programs that the rank starts. */
static void do_nothing(int number) {
    (void)number;
}

static void replace_handler(int number, sighandler_t old, sighandler_t new) {
    struct sigaction now;
    sigaction(number, NULL, &now);
    if (now.sa_handler == old)
        sigaction(number, &(struct sigaction){.sa_handler = new, .sa_flags = SA_RESTART}, NULL);
}

void termination_watch(void (*clean_up)(void)) {
    cleaner = clean_up;
    for (size_t s = 0; s < COUNT_OF(termination_signals); s++)
        replace_handler(termination_signals[s], SIG_DFL, on_termination);
    replace_handler(SIGUSR1, SIG_DFL, do_nothing);
}

void termination_unwatch(void) {
    for (size_t s = 0; s < COUNT_OF(termination_signals); s++)
        replace_handler(termination_signals[s], on_termination, SIG_DFL);
    replace_handler(SIGUSR1, do_nothing, SIG_DFL);
}

bool termination_is_fatal_action(const struct sigaction *action) {
    return action->sa_handler == SIG_DFL || action->sa_handler == on_termination;
}

/* ---- The exit status ---- */

static int exit_status = -1;

static void note_status(int status, void *unused) {
    (void)unused;
    exit_status = status & 0xff;
}

static void watch(void) {
    on_exit(note_status, NULL);
}

void exit_status_watch(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch);
}

int exit_status_get(void) {
    return exit_status;
}
