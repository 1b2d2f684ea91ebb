/* Memory that notes a forbidden access, and lets it go ahead, so that the task ends in order.
 *
 * The handler of SIGSEGV is in place only while some guard is open. It leaves any other fault to
 * the handler that it displaced. */
#include "runtime/check/private.h"

#include <errno.h>
#include <signal.h>
#include <sys/mman.h>

/* Two for each worker that a rank may have, and some for its other threads. */
enum { MOST_GUARDS = 2 * (4096 + 64) };

/* The handler looks at all of them, with no lock. `size` is set last and cleared first. */
struct guard {
    _Atomic(char *) start;
    atomic_size_t size;
    _Atomic(char *) violation;
};

static struct guard guards[MOST_GUARDS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int open_count;
static struct sigaction displaced;

static bool let_through(char *address) {
    for (struct guard *guard = guards; guard < guards + MOST_GUARDS; guard++) {
        size_t size = guard->size;
        char *start = guard->start;
        if (!start || (uintptr_t)address - (uintptr_t)start >= size) continue;
        atomic_compare_exchange_strong(&guard->violation, &(char *){NULL}, address);
        return !mprotect(start, size, PROT_READ | PROT_WRITE);
    }
    return false;
}

/* On return the access is tried again. */
static void on_fault(int number, siginfo_t *info, void *context) {
    (void)context;
    int saved = errno;
    bool was_sent = info->si_code <= 0;
    if (was_sent || !let_through(info->si_addr)) sigaction(number, &displaced, NULL);
    if (was_sent) raise(number);
    errno = saved;
}

struct guard *guard_open(size_t size) {
    char *start = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) return NULL;

    pthread_mutex_lock(&lock);
    struct guard *guard = guards;
    while (guard < guards + MOST_GUARDS && guard->start)
        guard++;
    if (guard < guards + MOST_GUARDS) {
        guard->violation = NULL;
        guard->start = start;
        guard->size = size;
        struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK};
        if (!open_count++) sigaction(SIGSEGV, &action, &displaced);
    } else {
        munmap(start, size);
        guard = NULL;
    }
    pthread_mutex_unlock(&lock);
    return guard;
}

char *guard_start(const struct guard *guard) {
    return guard->start;
}

char *guard_violation(const struct guard *guard) {
    return guard->violation;
}

void guard_close(struct guard *guard) {
    char *start = guard->start;
    size_t size = atomic_exchange(&guard->size, 0);
    pthread_mutex_lock(&lock);
    guard->start = NULL;
    struct sigaction now;
    if (!--open_count && !sigaction(SIGSEGV, NULL, &now) && now.sa_sigaction == on_fault)
        sigaction(SIGSEGV, &displaced, NULL);
    pthread_mutex_unlock(&lock);
    munmap(start, size);
}
