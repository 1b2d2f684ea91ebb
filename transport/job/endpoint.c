/* Sending frames from any thread of a rank, and serving the frames that every rank must answer. */
#include "transport/job/endpoint.h"

#include "transport/job/parts.h"
#include "transport/job/termination.h"

#include <errno.h>

enum { STATE_TEXT = 16384 };

bool endpoint_send(struct endpoint *endpoint, enum frame_kind kind, const void *data, size_t size) {
    pthread_mutex_lock(&endpoint->send_lock);
    bool sent = wire_send(endpoint->fd, kind, data, size);
    pthread_mutex_unlock(&endpoint->send_lock);
    return sent;
}

static bool receive_parts(struct endpoint *endpoint, uint64_t size) {
    struct job_part *parts = parts_receive(endpoint->fd, endpoint->rank_count, size);
    if (!parts) return false;
    atomic_store(&endpoint->parts, parts);
    return !sem_post(&endpoint->answered);
}

static void send_state(struct endpoint *endpoint) {
    char text[STATE_TEXT] = "";
    pthread_mutex_lock(&endpoint->inspector_lock);
    if (endpoint->inspector.describe)
        endpoint->inspector.describe(endpoint->inspector.context, text, sizeof text);
    pthread_mutex_unlock(&endpoint->inspector_lock);
    endpoint_send(endpoint, FRAME_STATE, text, strnlen(text, sizeof text));
}

/* A reply that cannot be sent is ignored. Frames that arrived earlier must still be read, and the
 * listener then sees the end of the stream. */
bool endpoint_serve(struct endpoint *endpoint, struct job *job, const struct frame *frame) {
    errno = EPROTO;
    if (frame->kind == FRAME_GATHERED)
        return endpoint->rank_count && receive_parts(endpoint, frame->size);
    uint64_t calls = 0;
    if (frame->size > sizeof calls || !wire_receive(endpoint->fd, &calls, frame->size))
        return false;
    if (frame->kind == FRAME_HEARTBEAT) endpoint_send(endpoint, FRAME_HEARTBEAT, NULL, 0);
    if (frame->kind == FRAME_GET_STATE) send_state(endpoint);
    if (stopping_has_kind(frame->kind)) stopping_handle_frame(job, frame->kind, calls);
    return true;
}

void endpoint_set_inspector(struct endpoint *endpoint, const struct job_inspector *inspector) {
    pthread_mutex_lock(&endpoint->inspector_lock);
    atomic_store(&endpoint->has_inspector, false);
    endpoint->inspector = inspector ? *inspector : (struct job_inspector){0};
    atomic_store(&endpoint->has_inspector, inspector != NULL);
    pthread_mutex_unlock(&endpoint->inspector_lock);
}

void endpoint_name_task(const struct endpoint *endpoint, struct wire_crash *crash) {
    if (atomic_load(&endpoint->has_inspector) && endpoint->inspector.name_task)
        endpoint->inspector.name_task(endpoint->inspector.context, crash->task, sizeof crash->task);
}

bool endpoint_send_crash(struct endpoint *endpoint, const struct wire_crash *crash,
                         int timeout_ms) {
    if (!crash_lock(&endpoint->send_lock, timeout_ms)) return false;
    wire_send(endpoint->fd, FRAME_CRASH, crash, sizeof *crash);
    pthread_mutex_unlock(&endpoint->send_lock);
    return true;
}
