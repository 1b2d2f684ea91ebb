/* Threads and locks, over pthreads. */
#include "base/thread.h"

#include "base/fp.h"
#include "base/memory.h"
#include "base/openmp.h"

#include <link.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    LEAST_STACK = 8 << 20,
    UNLIMITED_STACK = 256 << 20,
    OWN_FRAMES = 64 << 10, /* for the runtime's frames, under a task's */
    MUCH_LOCAL_DATA = 64 << 10,
};

struct start {
    void *(*main)(void *);
    void *argument;
};

static _Thread_local bool is_ours;

static rlim_t limit_of(unsigned resource) {
    struct rlimit limit;
    getrlimit(resource, &limit);
    return limit.rlim_cur;
}

static pthread_once_t sizes_once = PTHREAD_ONCE_INIT;
static size_t stack_size, local_data_size, default_stack_size;

static int add_local_data(struct dl_phdr_info *object, size_t size, void *context) {
    (void)size, (void)context;
    for (int h = 0; h < object->dlpi_phnum; h++)
        if (object->dlpi_phdr[h].p_type == PT_TLS)
            local_data_size += object->dlpi_phdr[h].p_memsz + 2 * object->dlpi_phdr[h].p_align;
    return 0;
}

/* Linux would refuse a stack as large as the host's memory, so such a limit counts as unlimited.
 * Unlimited stacks must still leave most of a limited address space for data. */
static void find_sizes(void) {
    enum { SHARE_OF_ADDRESS_SPACE = 256 };
    size_t page = (size_t)getpagesize();
    rlim_t size = limit_of(RLIMIT_STACK);
    if (size / page > (rlim_t)sysconf(_SC_PHYS_PAGES) / 2)
        size = (rlim_t)min64(UNLIMITED_STACK,
                             min64((int64_t)(limit_of(RLIMIT_AS) / SHARE_OF_ADDRESS_SPACE),
                                   (int64_t)(limit_of(RLIMIT_DATA) / SHARE_OF_ADDRESS_SPACE)));
    stack_size = round_up((size_t)max64((int64_t)size, LEAST_STACK) + OWN_FRAMES, page);

    dl_iterate_phdr(add_local_data, NULL);
    local_data_size = round_up(local_data_size, page);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_getstacksize(&attributes, &default_stack_size);
    pthread_attr_destroy(&attributes);
}

size_t thread_stack_size(void) {
    pthread_once(&sizes_once, find_sizes);
    return stack_size;
}

void thread_enlarge_default_stack(void) {
    pthread_once(&sizes_once, find_sizes);
    pthread_attr_t attributes;
    if (local_data_size < MUCH_LOCAL_DATA || pthread_getattr_default_np(&attributes)) return;
    pthread_attr_setstacksize(&attributes, default_stack_size + local_data_size);
    pthread_setattr_default_np(&attributes);
    pthread_attr_destroy(&attributes);
}

bool thread_is_ours(void) {
    return is_ours;
}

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

/* The signal stack is at the base of the thread's own stack, which an overflow leaves intact. */
static void *run(void *given) {
    struct start start = *(struct start *)given;
    free(given);
    is_ours = true;
    fp_env_set(&FP_ENV_DEFAULT);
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

    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    size_t size = thread_stack_size() + SIGNAL_STACK_SIZE;
    pthread_attr_setstacksize(&attributes, size + local_data_size);
    pthread_attr_setguardsize(&attributes, STACK_GUARD_SIZE);

    struct binding *binding = is_ours ? NULL : openmp_unbind();
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    int code = pthread_create(thread, &attributes, run, start);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    openmp_rebind(binding);
    pthread_attr_destroy(&attributes);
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
