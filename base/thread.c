/* Threads and locks, over pthreads. */
#include "base/thread.h"

#include "base/memory.h"
#include <signal.h>

struct start {
    void *(*main)(void *);
    void *argument;
};

void thread_offer_signal_stack(void *stack) {
    stack_t old;
    if (!sigaltstack(NULL, &old) && (old.ss_flags & SS_DISABLE))
        sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = SIGNAL_STACK_SIZE}, NULL);
}

void thread_withdraw_signal_stack(const void *stack) {
    stack_t old;
    if (!sigaltstack(NULL, &old) && old.ss_sp == stack)
        sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
}

/* The base of the thread's own stack is still there when the rest has overflowed. */
static void *run(void *given) {
    struct start start = *(struct start *)given;
    free(given);
    char stack[SIGNAL_STACK_SIZE];
    thread_offer_signal_stack(stack);
    void *result = start.main(start.argument);
    thread_withdraw_signal_stack(stack);
    return result;
}

int thread_start(pthread_t *thread, const char *name, void *(*main)(void *), void *argument) {
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGABRT, SIGPROF};
    sigset_t blocked;
    sigset_t before;
    sigfillset(&blocked);
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        sigdelset(&blocked, faults[i]);

    struct start *start = NEW(struct start);
    *start = (struct start){main, argument};

    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    int code = pthread_create(thread, NULL, run, start);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (code) free(start);
    if (!code) pthread_setname_np(*thread, name);
    return code;
}

void thread_lock_init(pthread_mutex_t *lock) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_ADAPTIVE_NP);
    pthread_mutex_init(lock, &attributes);
    pthread_mutexattr_destroy(&attributes);
}
