/* The thread that handles notices, and periodically runs the detector and polls NCCL. It needs
 * neither the graph nor the program's thread, so it keeps working when those are stuck. */
#include "runtime/divergence/private.h"

#include <unistd.h>

enum { TICK_NS = 200000000 };

/* A notice on its way out or in. Its body follows it. */
struct envelope {
    struct message message;
    struct watchdog *watchdog;
    struct envelope *next;
    struct notice notice;
};

struct watchdog {
    struct call_log *call_log;
    struct detector *detector;
    pthread_t thread;
    bool is_running;
    atomic_int unsent;

    pthread_mutex_t lock;
    pthread_cond_t wakeup;
    struct envelope *oldest, *newest;
    bool stopping;
};

static void deliver(struct watchdog *watchdog, struct envelope *envelope) {
    envelope->next = NULL;
    pthread_mutex_lock(&watchdog->lock);
    *(watchdog->oldest ? &watchdog->newest->next : &watchdog->oldest) = envelope;
    watchdog->newest = envelope;
    pthread_cond_signal(&watchdog->wakeup);
    pthread_mutex_unlock(&watchdog->lock);
}

static void on_notice(void *watchdog, const void *data, size_t size) {
    struct envelope *envelope = memory_zeroed(1, sizeof *envelope + size);
    memcpy(&envelope->notice, data, size);
    deliver(watchdog, envelope);
}

/* A peer that cannot be reached is reported by whatever next needs it. */
static void on_sent(struct message *message, const struct error *error) {
    (void)error;
    struct envelope *envelope = (struct envelope *)message;
    struct watchdog *watchdog = envelope->watchdog;
    free(envelope);
    atomic_fetch_sub(&watchdog->unsent, 1);
}

void watchdog_send(struct watchdog *watchdog, int peer, enum notice_kind kind, const void *body,
                   size_t size) {
    const tsr_runtime *rt = watchdog->call_log->rt;
    struct envelope *envelope = memory_zeroed(1, sizeof *envelope + size);
    envelope->notice = (struct notice){kind, rt->rank};
    memcpy(envelope->notice.body, body, size);
    if (peer == rt->rank) {
        deliver(watchdog, envelope);
        return;
    }
    envelope->watchdog = watchdog;
    envelope->message = (struct message){.network = rt->network,
                                         .data = &envelope->notice,
                                         .size = sizeof envelope->notice + size,
                                         .peer = peer,
                                         .send = true,
                                         .number = NETWORK_NOTICE,
                                         .done = on_sent};
    atomic_fetch_add(&watchdog->unsent, 1);
    if (network_post(&envelope->message)) on_sent(&envelope->message, NULL);
}

static void poll_ccl(tsr_runtime *rt) {
    struct error error;
    if (!rt->ccl || !ccl_poll(rt->ccl, &error)) return;
    error_prefix(&error, "on rank %d, ", rt->rank);
    runtime_fail(rt, &error);
}

static void *watchdog_main(void *argument) {
    struct watchdog *watchdog = argument;
    for (int64_t next_tick = clock_ns() + TICK_NS;;) {
        struct timespec until = clock_deadline(next_tick - clock_ns());
        pthread_mutex_lock(&watchdog->lock);
        if (!watchdog->oldest && !watchdog->stopping)
            pthread_cond_clockwait(&watchdog->wakeup, &watchdog->lock, CLOCK_MONOTONIC, &until);
        bool stopping = watchdog->stopping;
        struct envelope *envelope = watchdog->oldest;
        if (envelope) watchdog->oldest = envelope->next;
        pthread_mutex_unlock(&watchdog->lock);

        if (envelope) detector_handle(watchdog->detector, &envelope->notice);
        free(envelope);
        if (stopping) return NULL;
        if (clock_ns() < next_tick) continue;
        detector_tick(watchdog->detector);
        poll_ccl(watchdog->call_log->rt);
        next_tick = clock_ns() + TICK_NS;
    }
}

struct watchdog *watchdog_create(struct call_log *call_log, struct network_listener *listener) {
    struct watchdog *watchdog = NEW(struct watchdog);
    watchdog->call_log = call_log;
    watchdog->detector = detector_create(call_log);
    pthread_mutex_init(&watchdog->lock, NULL);
    pthread_cond_init(&watchdog->wakeup, NULL);
    listener->on_notice = on_notice;
    listener->context = watchdog;
    return watchdog;
}

tsr_status watchdog_start(struct watchdog *watchdog, struct error *error) {
    int code = thread_start(&watchdog->thread, "tsr-watch", watchdog_main, watchdog);
    watchdog->is_running = !code;
    if (!code) return TSR_OK;
    return error_set(error, TSR_ERROR_SYSTEM, "cannot start the thread that compares ranks: %s",
                     strerror(code));
}

void watchdog_stop(struct watchdog *watchdog) {
    if (!watchdog->is_running) return;
    pthread_mutex_lock(&watchdog->lock);
    watchdog->stopping = true;
    pthread_cond_signal(&watchdog->wakeup);
    pthread_mutex_unlock(&watchdog->lock);
    pthread_join(watchdog->thread, NULL);
    watchdog->is_running = false;
    network_unattended(watchdog->call_log->rt->network);
    while (atomic_load(&watchdog->unsent))
        usleep(100);
}

void watchdog_free(struct watchdog *watchdog) {
    for (struct envelope *envelope; (envelope = watchdog->oldest); free(envelope))
        watchdog->oldest = envelope->next;
    free(watchdog->detector);
    pthread_cond_destroy(&watchdog->wakeup);
    pthread_mutex_destroy(&watchdog->lock);
    free(watchdog);
}
