/* The progress thread: a libuv loop that sleeps on the pipe of shm/ and on UCX's event fd.
 *
 * While those are armed, each message costs its sender a system call. So while other threads poll,
 * this thread leaves them unarmed, and only checks now and then that they still poll. The
 * interval starts at a millisecond and grows, since each check takes a core from a task. */
#include "transport/messages/private.h"

enum { LONGEST_CHECK_MS = 8 };

void network_unattended(struct network *network) {
    atomic_store(&network->polled, false);
    if (!atomic_load(&network->armed)) uv_async_send(&network->wake_up);
}

static void serve(struct network *network);

static void on_events(uv_poll_t *handle, int status, int events) {
    (void)status;
    (void)events;
    serve(handle->loop->data);
}

static void on_pipe(uv_poll_t *handle, int status, int events) {
    shm_empty_pipe(&((struct network *)handle->loop->data)->shm);
    on_events(handle, status, events);
}

static void on_timer(uv_timer_t *handle) {
    serve(handle->loop->data);
}

static void on_wake_up(uv_async_t *handle) {
    serve(handle->loop->data);
}

static void serve(struct network *network) {
    if (atomic_load(&network->stopping)) {
        uv_stop(&network->loop);
        return;
    }
    atomic_store(&network->armed, false);
    shm_set_asleep(&network->shm, false);
    bool polled = atomic_exchange(&network->polled, false);
    network->check_ms =
        polled ? (uint64_t)min64(2 * (int64_t)network->check_ms, LONGEST_CHECK_MS) : 1;
    atomic_store(&network->is_draining, !polled);
    bool is_armed = !polled && network_drain_and_arm(network);
    atomic_store(&network->is_draining, false);
    if (!is_armed) {
        if (network->worker) uv_poll_stop(&network->events);
        uv_timer_start(&network->timer, on_timer, network->check_ms, 0);
        return;
    }
    uv_timer_stop(&network->timer);
    if (network->worker && !uv_is_active((uv_handle_t *)&network->events))
        uv_poll_start(&network->events, UV_READABLE, on_events);
}

static void *run_loop(void *argument) {
    struct network *network = argument;
    recorder_track = TRACK_NETWORK;
    serve(network);
    uv_run(&network->loop, UV_RUN_DEFAULT);
    return NULL;
}

static void close_handle(uv_handle_t *handle, void *unused) {
    (void)unused;
    uv_close(handle, NULL);
}

static void close_loop(struct network *network) {
    uv_walk(&network->loop, close_handle, NULL);
    while (uv_run(&network->loop, UV_RUN_DEFAULT)) {
    }
    uv_loop_close(&network->loop);
}

tsr_status network_start_thread(struct network *network, struct error *error) {
    int fd = -1;
    if (network->worker && ucp_worker_get_efd(network->worker, &fd) != UCS_OK)
        return error_set(error, TSR_ERROR_SYSTEM, "UCX has no event fd to sleep on");
    int code = uv_loop_init(&network->loop);
    if (!code) {
        network->loop.data = network;
        uv_timer_init(&network->loop, &network->timer);
        code = uv_async_init(&network->loop, &network->wake_up, on_wake_up);
        if (!code && network->worker) code = uv_poll_init(&network->loop, &network->events, fd);
        if (!code && network->shm.mailbox)
            code = uv_poll_init(&network->loop, &network->pipe, network->shm.pipe[0])
                       ?: uv_poll_start(&network->pipe, UV_READABLE, on_pipe);
        if (!code) code = -thread_start(&network->thread, "tsr-network", run_loop, network);
        if (code) close_loop(network);
    }
    if (!code) return TSR_OK;
    return error_set(error, TSR_ERROR_SYSTEM, "cannot start the network's thread: %s",
                     uv_strerror(code));
}

void network_stop_thread(struct network *network) {
    atomic_store(&network->stopping, true);
    uv_async_send(&network->wake_up);
    pthread_join(network->thread, NULL);
    close_loop(network);
}
