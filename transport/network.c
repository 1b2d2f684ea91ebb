/* UCX tag matching, with one worker, and a libuv thread that sleeps on its event fd.
 *
 * While the fd is armed, each message costs its sender a system call. So while others poll, the
 * thread leaves it unarmed, and only looks now and then whether they still do: after a millisecond,
 * and less often the longer they have, since each look takes a core from a task. */
#include "transport/network.h"

#include "transport/trouble.h"
#include "transport/ucx_config.h"

#include <pthread.h>
#include <stdatomic.h>
#include <ucp/api/ucp.h>
#include <unistd.h>
#include <uv.h>

/* From its lowest bits up, a tag has a count, whether it is a reply, the sender, and as much of the
 * stamp as fits. */
enum { NUMBER_BITS = 26, LONGEST_LOOK_MS = 8, ARM_TRIES = 8, PACE_EVERY = 1024 };

struct peer {
    struct network *network;
    ucp_ep_h endpoint; /* made at the first send */
    uint64_t sent, received;
};

struct network {
    struct job *job;
    int rank;
    struct job_part *addresses; /* each a struct whereabouts, and then UCX's own */
    struct peer *peers;
    struct network_listener listener;
    uint64_t stamp_mask;

    /* Nobody waits for this lock, which is over the fields of this group and the endpoints. A
     * message that finds it taken is left in `unposted`, and its poster tries once more; whoever
     * unlocks then looks there. All four steps are sequentially consistent. */
    atomic_bool locked;
    _Atomic(struct message *) unposted;
    ucp_context_h context;
    ucp_worker_h worker;
    struct message *ended; /* UCX's callbacks only list them, since they may not call UCX */
    struct complaint complaint;

    atomic_bool polled; /* by another thread, since the last look */
    atomic_bool armed;  /* the thread sleeps until the fd, or a nudge, wakes it */
    atomic_bool stopping;
    uint64_t look_ms;
    pthread_t thread;
    uv_loop_t loop;
    uv_poll_t events;
    uv_timer_t timer;
    uv_async_t nudge;
};

static void on_end(void *request, ucs_status_t status, void *user) {
    struct message *message = user;
    message->outcome = status;
    message->next = message->network->ended;
    message->network->ended = message;
    ucp_request_free(request);
}

static void on_arrival(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                       void *user) {
    bool fits = status != UCS_OK || info->length == ((struct message *)user)->size;
    on_end(request, fits ? status : UCS_ERR_MESSAGE_TRUNCATED, user);
}

static ucs_status_t on_notice(void *argument, const void *header, size_t header_size, void *data,
                              size_t size, const ucp_am_recv_param_t *params) {
    (void)header, (void)header_size, (void)params;
    const struct network_listener *listener = argument;
    listener->on_notice(listener->context, data, size);
    return UCS_OK;
}

static const struct whereabouts *whereabouts_of(const struct network *network, int rank) {
    return network->addresses[rank].data;
}

static void report(struct message *message) {
    if (message->outcome == UCS_OK) {
        message->done(message, NULL);
        return;
    }
    struct network *network = message->network;
    struct error error;
    trouble_word(whereabouts_of(network, network->rank), whereabouts_of(network, message->peer),
                 message->outcome, NULL, &error);
    message->done(message, &error);
}

/* Under the lock. A receive belongs to no connection, so it would wait for ever. */
static void on_peer_lost(void *lost, ucp_ep_h endpoint, ucs_status_t status) {
    (void)endpoint;
    const struct peer *peer = lost;
    struct network *network = peer->network;
    if (atomic_load(&network->stopping)) return;
    struct error error;
    trouble_word(whereabouts_of(network, network->rank),
                 whereabouts_of(network, (int)(peer - network->peers)), status, &network->complaint,
                 &error);
    network->listener.on_failure(network->listener.owner, &error);
}

/* Under the lock. Returns whether anything has advanced. */
static bool progress(struct network *network) {
    trouble_heard = &network->complaint;
    bool advanced = ucp_worker_progress(network->worker) != 0;
    trouble_heard = NULL;
    if (*network->complaint.text)
        trouble_mention(whereabouts_of(network, network->rank), &network->complaint);
    return advanced;
}

/* What is begun after arming need not ever raise the fd, so the thread must look again. */
static void disarm(struct network *network) {
    if (atomic_load_explicit(&network->armed, memory_order_relaxed) &&
        atomic_exchange(&network->armed, false))
        uv_async_send(&network->nudge);
}

void network_number(struct message *message) {
    struct network *network = message->network;
    struct peer *peer = &network->peers[message->peer];
    uint64_t reply = 1ULL << (NUMBER_BITS - 1);
    uint64_t number = message->is_reply
                          ? (message->send ? peer->received : peer->sent) | reply
                          : (message->send ? peer->sent++ : peer->received++) & ~reply;
    uint64_t sender = (uint64_t)(message->send ? network->rank : message->peer);

    message->number = (*network->listener.stamp & network->stamp_mask) | sender << NUMBER_BITS |
                      (number & ((1ULL << NUMBER_BITS) - 1));
}

uint32_t network_serial(const struct message *message) {
    return (uint32_t)(message->number & ((1ULL << NUMBER_BITS) - 1));
}

/* A small send ends at once, and waits in its receiver's memory. So that a rank cannot run ahead
 * without bound, now and then a send ends only when its receive has been posted. */
static bool sets_pace(const struct message *message) {
    uint64_t every = message->size > 8 << 10 ? PACE_EVERY / 8 : PACE_EVERY;
    return (message->number & (every - 1)) == every - 1;
}

/* UCX's mode for handling a peer's errors would give up shared memory; a handler alone does not. */
static ucs_status_t connect_to(struct network *network, int rank) {
    struct peer *peer = &network->peers[rank];
    peer->network = network;
    ucp_ep_params_t params = {
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLER,
        .address = (const ucp_address_t *)(whereabouts_of(network, rank) + 1),
        .err_handler = {on_peer_lost, peer},
    };
    trouble_heard = &network->complaint;
    ucs_status_t status = ucp_ep_create(network->worker, &params, &peer->endpoint);
    trouble_heard = NULL;
    if (status != UCS_OK) on_peer_lost(peer, NULL, status);
    return status;
}

static ucs_status_ptr_t begin_send(struct network *network, struct message *message) {
    struct peer *peer = &network->peers[message->peer];
    if (!peer->endpoint) {
        ucs_status_t status = connect_to(network, message->peer);
        if (status != UCS_OK) return UCS_STATUS_PTR(status); // NOLINT(performance-no-int-to-ptr)
    }
    ucp_request_param_t params = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                        UCP_OP_ATTR_FIELD_MEMORY_TYPE,
        .cb.send = on_end,
        .user_data = message,
        .memory_type = UCS_MEMORY_TYPE_HOST,
    };
    if (message->number == NETWORK_NOTICE) {
        params.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
        params.flags = UCP_AM_SEND_FLAG_EAGER;
        return ucp_am_send_nbx(peer->endpoint, 0, NULL, 0, message->data, message->size, &params);
    }
    return (sets_pace(message) ? ucp_tag_send_sync_nbx : ucp_tag_send_nbx)(
        peer->endpoint, message->data, message->size, message->number, &params);
}

static ucs_status_ptr_t begin_receive(struct network *network, struct message *message) {
    /* Always through the callback, which alone is sure to be told the length. */
    ucp_request_param_t params = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                        UCP_OP_ATTR_FIELD_MEMORY_TYPE | UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
        .cb.recv = on_arrival,
        .user_data = message,
        .memory_type = UCS_MEMORY_TYPE_HOST,
    };
    return ucp_tag_recv_nbx(network->worker, message->data, message->size, message->number,
                            UINT64_MAX, &params);
}

static bool try_lock(struct network *network) {
    return !atomic_load_explicit(&network->locked, memory_order_relaxed) &&
           !atomic_exchange(&network->locked, true);
}

/* Under the lock. Returns whether it has ended well at once, and so is not in `ended`. */
static bool begin(struct network *network, struct message *message) {
    ucs_status_ptr_t request =
        message->send ? begin_send(network, message) : begin_receive(network, message);
    if (UCS_PTR_IS_ERR(request)) {
        message->outcome = UCS_PTR_STATUS(request);
        message->next = network->ended;
        network->ended = message;
    } else if (network->ended == message && message->outcome == UCS_OK) {
        network->ended = message->next;
        return true;
    }
    return request == NULL;
}

static void begin_unposted(struct network *network) {
    for (struct message *message = atomic_exchange(&network->unposted, NULL), *next; message;
         message = next) {
        next = message->next;
        if (!begin(network, message)) continue;
        message->outcome = UCS_OK;
        message->next = network->ended;
        network->ended = message;
    }
    disarm(network);
}

static void unlock_and_report(struct network *network) {
    for (;;) {
        struct message *ended = network->ended;
        network->ended = NULL;
        atomic_store(&network->locked, false);
        while (ended) {
            struct message *next = ended->next;
            report(ended);
            ended = next;
        }
        if (!atomic_load(&network->unposted) || atomic_exchange(&network->locked, true)) return;
        begin_unposted(network);
    }
}

bool network_post(struct message *message) {
    struct network *network = message->network;
    if (!try_lock(network)) {
        message->next = atomic_load(&network->unposted);
        while (!atomic_compare_exchange_weak(&network->unposted, &message->next, message)) {
        }
        if (!atomic_exchange(&network->locked, true)) unlock_and_report(network);
        return false;
    }
    bool owes_reply = sets_pace(message); /* which UCX may have to queue */
    bool ended = begin(network, message);
    unlock_and_report(network);
    if (!ended || owes_reply) disarm(network);
    return ended;
}

void network_poll(struct network *network) {
    if (!try_lock(network)) return;
    if (!atomic_load_explicit(&network->polled, memory_order_relaxed))
        atomic_store_explicit(&network->polled, true, memory_order_relaxed);
    bool advanced = progress(network);
    unlock_and_report(network);
    if (advanced) disarm(network);
}

void network_unattended(struct network *network) {
    atomic_store(&network->polled, false);
    if (!atomic_load(&network->armed)) uv_async_send(&network->nudge);
}

/* Advances all that can advance. Returns whether the fd is then armed. */
static bool drain_and_arm(struct network *network) {
    for (int tries = 0; tries < ARM_TRIES;) {
        if (!try_lock(network)) {
            sched_yield();
            tries++;
            continue;
        }
        bool idle = !progress(network) && !network->ended;
        bool armed = idle && ucp_worker_arm(network->worker) == UCS_OK;
        atomic_store(&network->armed, armed); /* under the lock, so that later posts see it */
        unlock_and_report(network);
        if (armed) return true;
        tries = idle ? tries + 1 : 0;
        if (idle) sched_yield(); /* a peer's queue is full, and it may need this core */
    }
    return false;
}

static void serve(struct network *network);

static void on_events(uv_poll_t *handle, int status, int events) {
    (void)status;
    (void)events;
    serve(handle->loop->data);
}

static void on_timer(uv_timer_t *handle) {
    serve(handle->loop->data);
}

static void on_nudge(uv_async_t *handle) {
    serve(handle->loop->data);
}

static void serve(struct network *network) {
    if (atomic_load(&network->stopping)) {
        uv_stop(&network->loop);
        return;
    }
    atomic_store(&network->armed, false);
    bool polled = atomic_exchange(&network->polled, false);
    network->look_ms = polled ? (uint64_t)min64(2 * (int64_t)network->look_ms, LONGEST_LOOK_MS) : 1;
    if (polled || !drain_and_arm(network)) {
        uv_poll_stop(&network->events);
        uv_timer_start(&network->timer, on_timer, network->look_ms, 0);
        return;
    }
    uv_timer_stop(&network->timer);
    if (!uv_is_active((uv_handle_t *)&network->events))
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

static tsr_status start_thread(struct network *network, struct error *error) {
    int fd;
    if (ucp_worker_get_efd(network->worker, &fd) != UCS_OK)
        return error_set(error, TSR_ERROR_SYSTEM, "UCX has no event fd to sleep on");
    int code = uv_loop_init(&network->loop);
    if (!code) {
        network->loop.data = network;
        uv_timer_init(&network->loop, &network->timer);
        code = uv_async_init(&network->loop, &network->nudge, on_nudge);
        if (!code) code = uv_poll_init(&network->loop, &network->events, fd);
        if (!code) code = -thread_start(&network->thread, "tsr-network", run_loop, network);
        if (code) close_loop(network);
    }
    if (!code) return TSR_OK;
    return error_set(error, TSR_ERROR_SYSTEM, "cannot start the network's thread: %s",
                     uv_strerror(code));
}

static ucs_status_t start_ucx(struct network *network, const struct job_info *job) {
    ucp_config_t *config;
    ucs_status_t status = ucp_config_read(NULL, NULL, &config);
    if (status != UCS_OK) return status;
    ucx_configure(config, job);

    ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_TAG | UCP_FEATURE_AM | UCP_FEATURE_WAKEUP};
    status = ucp_init(&params, config, &network->context);
    ucp_config_release(config);
    if (status != UCS_OK) return status;

    ucp_worker_params_t worker = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                  .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    status = ucp_worker_create(network->context, &worker, &network->worker);
    if (status != UCS_OK) return status;

    ucp_am_handler_param_t handler = {.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID |
                                                    UCP_AM_HANDLER_PARAM_FIELD_CB |
                                                    UCP_AM_HANDLER_PARAM_FIELD_ARG,
                                      .cb = on_notice,
                                      .arg = &network->listener};
    return ucp_worker_set_am_recv_handler(network->worker, &handler);
}

static tsr_status meet_peers(struct network *network, struct error *error) {
    ucp_address_t *address = NULL;
    size_t size = 0;
    struct whereabouts self = {.rank = network->rank};
    gethostname(self.host, sizeof self.host - 1);

    struct complaint complaint = {.is_starting = true};
    trouble_heard = &complaint;
    ucs_status_t status = start_ucx(network, job_describe(network->job));
    if (status == UCS_OK) status = ucp_worker_get_address(network->worker, &address, &size);
    trouble_heard = NULL;
    if (status != UCS_OK) return trouble_starting(&self, status, &complaint, error);
    trouble_started(&self, &complaint);

    struct whereabouts *mine = memory_zeroed(1, sizeof *mine + size);
    *mine = self;
    memcpy(mine + 1, address, size);
    ucp_worker_release_address(network->worker, address);
    network->addresses = job_all_gather(network->job, mine, sizeof *mine + size, error);
    free(mine);
    return network->addresses ? TSR_OK : error->status;
}

static void network_free(struct network *network) {
    if (network->worker) ucp_worker_destroy(network->worker); /* with its endpoints */
    if (network->context) ucp_cleanup(network->context);
    trouble_stop_listening();

    free(network->addresses);
    free(network->peers);
    free(network);
}

struct network *network_open(struct job *job, const struct network_listener *listener,
                             struct error *error) {
    struct network *network = NEW(struct network);
    network->job = job;
    network->listener = *listener;
    network->stamp_mask =
        UINT64_MAX << (NUMBER_BITS + 32 - __builtin_clz((unsigned)job_describe(job)->rank_count));
    network->look_ms = 1;
    network->rank = job_describe(job)->rank;
    network->peers = NEW_ARRAY(struct peer, (size_t)job_describe(job)->rank_count);

    trouble_listen();
    if (meet_peers(network, error) || start_thread(network, error)) {
        network_free(network);
        return NULL;
    }
    return network;
}

void network_close(struct network *network) {
    /* First all ranks have all their messages; then none touches another's memory any more. */
    struct error ignored;
    network_unattended(network);
    free(job_all_gather(network->job, NULL, 0, &ignored));
    atomic_store(&network->stopping, true);
    uv_async_send(&network->nudge);
    pthread_join(network->thread, NULL);
    close_loop(network);
    free(job_all_gather(network->job, NULL, 0, &ignored));
    network_free(network);
}
