/* A rank's end of its control socket, whether that leads to tsr-launch (channel.c) or to the server
 * on rank 0 (client.c). Any thread may send. One thread, the listener, does all the receiving. */
#pragma once

#include "transport/job/job.h"
#include "transport/job/stopping.h"

#include <semaphore.h>
#include <stdatomic.h>

struct endpoint {
    int fd;
    pthread_t listener;
    pthread_mutex_t send_lock; /* keeps frames whole */

    size_t rank_count; /* 0 until it is known */
    sem_t answered;    /* the listener posts it when it has a reply for the program's thread */
    _Atomic(struct job_part *) parts; /* the result of the latest gather */

    /* The lock guards `inspector`. A crash handler cannot lock, and tests `has_inspector`. */
    pthread_mutex_t inspector_lock;
    struct job_inspector inspector;
    atomic_bool has_inspector;
};

#define ENDPOINT_INITIALIZER                                                                       \
    { .send_lock = PTHREAD_MUTEX_INITIALIZER, .inspector_lock = PTHREAD_MUTEX_INITIALIZER }

/* Blocks, and returns false with errno set if the other end has gone. */
bool endpoint_send(struct endpoint *endpoint, enum frame_kind kind, const void *data, size_t size);

static inline bool endpoint_serves_kind(enum frame_kind kind) {
    return kind == FRAME_HEARTBEAT || kind == FRAME_GATHERED || kind == FRAME_GET_STATE ||
           stopping_has_kind(kind);
}

/* On the listener, after the header of a frame of one of those kinds: reads the payload and acts on
 * it. Returns false with errno set if the socket has failed or the frame is malformed. */
bool endpoint_serve(struct endpoint *endpoint, struct job *job, const struct frame *frame);

void endpoint_set_inspector(struct endpoint *endpoint, const struct job_inspector *inspector);

/* These two are for a crash handler. The first fills in the task that the calling thread runs. The
 * second returns false if another sender holds the socket for longer than the timeout. */
void endpoint_name_task(const struct endpoint *endpoint, struct wire_crash *crash);
bool endpoint_send_crash(struct endpoint *endpoint, const struct wire_crash *crash, int timeout_ms);
