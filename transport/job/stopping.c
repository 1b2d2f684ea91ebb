/* A rank's side of the protocol in stopping.h, and the signals that request a stop. */
#include "transport/job/backend.h"
#include "transport/job/termination.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

/* ---- Signals, which all jobs of the process share ---- */

static const int signals[] = {SIGTERM, SIGUSR2};
static struct sigaction displaced[COUNT_OF(signals)];
static atomic_uint signals_caught;
static pthread_mutex_t watchers_lock = PTHREAD_MUTEX_INITIALIZER;
static int watchers;
static pid_t watching_process;

static void on_stop_signal(int number, siginfo_t *info, void *context) {
    atomic_fetch_add(&signals_caught, 1);
    struct sigaction *kept = &displaced[number == signals[1]];
    struct sigaction theirs = *kept;
    if (getpid() != watching_process) { /* a forked child gets the signal as it would have */
        int code = errno;
        sigaction(number, &theirs, NULL);
        raise(number);
        errno = code;
        return;
    }
    if (theirs.sa_handler == SIG_IGN || termination_is_fatal_action(&theirs)) return;
    if ((unsigned)theirs.sa_flags & SA_RESETHAND) kept->sa_handler = SIG_DFL;
    if (theirs.sa_flags & SA_SIGINFO)
        theirs.sa_sigaction(number, info, context);
    else
        theirs.sa_handler(number);
}

/* The program's own handler keeps its mask, its stack, and whether it interrupts system calls. */
static void catch_signal(int number, struct sigaction *theirs) {
    sigaction(number, NULL, theirs);
    struct sigaction ours = {.sa_sigaction = on_stop_signal, .sa_mask = theirs->sa_mask};
    bool has_handler = theirs->sa_handler != SIG_IGN && !termination_is_fatal_action(theirs);
    ours.sa_flags =
        SA_SIGINFO |
        (has_handler ? theirs->sa_flags & (SA_RESTART | SA_ONSTACK | SA_NODEFER) : SA_RESTART);
    sigaction(number, &ours, NULL);
}

static bool is_caught(int number) {
    struct sigaction now;
    return !sigaction(number, NULL, &now) && now.sa_sigaction == on_stop_signal;
}

static void watch_signals(void) {
    pthread_mutex_lock(&watchers_lock);
    watching_process = getpid();
    for (size_t s = 0; !watchers && s < COUNT_OF(signals); s++)
        if (!is_caught(signals[s])) catch_signal(signals[s], &displaced[s]);
    watchers++;
    pthread_mutex_unlock(&watchers_lock);
}

void stopping_end(struct job *job) {
    if (!job->stopping.watches_signals) return;
    pthread_mutex_lock(&watchers_lock);
    watchers--;
    for (size_t s = 0; !watchers && s < COUNT_OF(signals); s++)
        if (is_caught(signals[s])) sigaction(signals[s], &displaced[s], NULL);
    pthread_mutex_unlock(&watchers_lock);
}

/* ---- Agreeing ---- */

/* The caller holds the lock. A rank that has no coordinator decides for itself. */
static void send_count(struct job *job) {
    struct stopping *stopping = &job->stopping;
    if (stopping->phase >= STOP_COUNTED) return;
    stopping->stop_at = stopping->calls;
    stopping->phase = job->endpoint ? STOP_COUNTED : STOP_DECIDED;
    if (job->endpoint)
        endpoint_send(job->endpoint, FRAME_CALLS, &stopping->calls, sizeof stopping->calls);
}

void stopping_handle_frame(struct job *job, enum frame_kind kind, uint64_t stop_at) {
    struct stopping *stopping = &job->stopping;
    pthread_mutex_lock(&stopping->lock);
    if (kind == FRAME_STOP_ASKED && stopping->phase == STOP_UNASKED) stopping->phase = STOP_ASKED;
    if (kind == FRAME_COUNT_CALLS) send_count(job);
    if (kind == FRAME_STOP_AT && stopping->phase == STOP_COUNTED) {
        stopping->stop_at = stop_at;
        stopping->phase = STOP_DECIDED;
        pthread_cond_signal(&stopping->decided);
    }
    pthread_mutex_unlock(&stopping->lock);
}

bool job_stop_requested(struct job *job) {
    struct stopping *stopping = &job->stopping;
    if (!stopping->watches_signals) {
        stopping->watches_signals = true;
        stopping->signals_before = atomic_load(&signals_caught);
        watch_signals();
    }
    pthread_mutex_lock(&stopping->lock);
    if (stopping->phase == STOP_ASKED || atomic_load(&signals_caught) != stopping->signals_before)
        send_count(job);
    while (stopping->phase == STOP_COUNTED)
        pthread_cond_wait(&stopping->decided, &stopping->lock);
    bool stops = stopping->phase == STOP_DECIDED && stopping->calls >= stopping->stop_at;
    stopping->calls++;
    pthread_mutex_unlock(&stopping->lock);
    return stops;
}
