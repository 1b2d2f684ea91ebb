/* The thread that handles notices, and periodically runs the survey and polls NCCL. It needs
 * neither the graph nor the program's thread, so it keeps working when those are stuck. */
#include "runtime/divergence/private.h"

#include <unistd.h>

enum { TICK_NS = 200000000 };

/* A notice on its way out or in. Its body follows it. */
struct envelope {
    struct message message;
    struct watch *watch;
    struct envelope *next;
    struct notice notice;
};

struct watch {
    struct call_log *call_log;
    struct survey *survey;
    pthread_t thread;
    bool is_running;
    atomic_int unsent;

    pthread_mutex_t lock;
    pthread_cond_t wakeup;
    struct envelope *oldest, *newest;
    bool stopping;
};

static void deliver(struct watch *watch, struct envelope *envelope) {
    envelope->next = NULL;
    pthread_mutex_lock(&watch->lock);
    *(watch->oldest ? &watch->newest->next : &watch->oldest) = envelope;
    watch->newest = envelope;
    pthread_cond_signal(&watch->wakeup);
    pthread_mutex_unlock(&watch->lock);
}

static void on_notice(void *watch, const void *data, size_t size) {
    struct envelope *envelope = memory_zeroed(1, sizeof *envelope + size);
    memcpy(&envelope->notice, data, size);
    deliver(watch, envelope);
}

/* A peer that cannot be reached is reported by whatever next needs it. */
static void on_sent(struct message *message, const struct error *error) {
    (void)error;
    struct envelope *envelope = (struct envelope *)message;
    struct watch *watch = envelope->watch;
    free(envelope);
    atomic_fetch_sub(&watch->unsent, 1);
}

void watch_send(struct watch *watch, int peer, enum notice_kind kind, const void *body,
                size_t size) {
    const tsr_runtime *rt = watch->call_log->rt;
    struct envelope *envelope = memory_zeroed(1, sizeof *envelope + size);
    envelope->notice = (struct notice){kind, rt->rank};
    memcpy(envelope->notice.body, body, size);
    if (peer == rt->rank) {
        deliver(watch, envelope);
        return;
    }
    envelope->watch = watch;
    envelope->message = (struct message){.network = rt->network,
                                         .data = &envelope->notice,
                                         .size = sizeof envelope->notice + size,
                                         .peer = peer,
                                         .send = true,
                                         .number = NETWORK_NOTICE,
                                         .done = on_sent};
    atomic_fetch_add(&watch->unsent, 1);
    if (network_post(&envelope->message)) on_sent(&envelope->message, NULL);
}

static void poll_ccl(tsr_runtime *rt) {
    struct error error;
    if (!rt->ccl || !ccl_poll(rt->ccl, &error)) return;
    error_prefix(&error, "on rank %d, ", rt->rank);
    runtime_fail(rt, &error);
}

static void *watch_main(void *argument) {
    struct watch *watch = argument;
    for (int64_t next_tick = clock_ns() + TICK_NS;;) {
        struct timespec until = clock_deadline(next_tick - clock_ns());
        pthread_mutex_lock(&watch->lock);
        if (!watch->oldest && !watch->stopping)
            pthread_cond_clockwait(&watch->wakeup, &watch->lock, CLOCK_MONOTONIC, &until);
        bool stopping = watch->stopping;
        struct envelope *envelope = watch->oldest;
        if (envelope) watch->oldest = envelope->next;
        pthread_mutex_unlock(&watch->lock);

        if (envelope) survey_take(watch->survey, &envelope->notice);
        free(envelope);
        if (stopping) return NULL;
        if (clock_ns() < next_tick) continue;
        survey_tick(watch->survey);
        poll_ccl(watch->call_log->rt);
        next_tick = clock_ns() + TICK_NS;
    }
}

struct watch *watch_create(struct call_log *call_log, struct network_listener *listener) {
    struct watch *watch = NEW(struct watch);
    watch->call_log = call_log;
    watch->survey = survey_create(call_log);
    pthread_mutex_init(&watch->lock, NULL);
    pthread_cond_init(&watch->wakeup, NULL);
    listener->on_notice = on_notice;
    listener->context = watch;
    return watch;
}

tsr_status watch_start(struct watch *watch, struct error *error) {
    int code = thread_start(&watch->thread, "tsr-watch", watch_main, watch);
    watch->is_running = !code;
    if (!code) return TSR_OK;
    return error_set(error, TSR_ERROR_SYSTEM, "cannot start the thread that compares ranks: %s",
                     strerror(code));
}

void watch_stop(struct watch *watch) {
    if (!watch->is_running) return;
    pthread_mutex_lock(&watch->lock);
    watch->stopping = true;
    pthread_cond_signal(&watch->wakeup);
    pthread_mutex_unlock(&watch->lock);
    pthread_join(watch->thread, NULL);
    watch->is_running = false;
    network_unattended(watch->call_log->rt->network);
    while (atomic_load(&watch->unsent))
        usleep(100);
}

void watch_free(struct watch *watch) {
    for (struct envelope *envelope; (envelope = watch->oldest); free(envelope))
        watch->oldest = envelope->next;
    free(watch->survey);
    pthread_cond_destroy(&watch->wakeup);
    pthread_mutex_destroy(&watch->lock);
    free(watch);
}
