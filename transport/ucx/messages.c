/* Numbers messages, sends them as UCX's active messages, and reports their ends. */
#include "transport/ucx/private.h"

enum { ARM_TRIES = 8, RENDEZVOUS_EVERY = 1024 };

static const struct rank_name *rank_name_of(const struct network *network, int rank) {
    return network->addresses[rank].data;
}

static void report(struct message *message) {
    if (message->outcome == UCS_OK) {
        message->done(message, NULL);
        return;
    }
    struct network *network = message->network;
    struct error error;
    error_from_transfer(rank_name_of(network, network->rank), rank_name_of(network, message->peer),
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
    error_from_transfer(rank_name_of(network, network->rank),
                        rank_name_of(network, (int)(peer - network->peers)), status,
                        &network->captured, &error);
    network->listener.on_failure(network->listener.owner, &error);
}

/* Under the lock. Returns whether anything has advanced. */
static bool progress(struct network *network) {
    log_capture = &network->captured;
    bool advanced = ucp_worker_progress(network->worker) != 0;
    log_capture = NULL;
    if (*network->captured.text)
        log_print_error(rank_name_of(network, network->rank), &network->captured);
    return advanced;
}

/* A message that is started after arming may never make the fd readable, so this wakes the progress
 * thread. */
static void disarm(struct network *network) {
    if (atomic_load_explicit(&network->armed, memory_order_relaxed) &&
        atomic_exchange(&network->armed, false))
        uv_async_send(&network->wake_up);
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
 * without bound, now and then a send is a rendezvous, which ends only after its receive is posted.
 */
static bool is_flow_control(const struct message *message) {
    uint64_t every = message->size > 8 << 10 ? RENDEZVOUS_EVERY / 8 : RENDEZVOUS_EVERY;
    return (message->number & (every - 1)) == every - 1;
}

/* UCX's mode for handling a peer's errors would give up shared memory; a handler alone does not. */
static ucs_status_t connect_to(struct network *network, int rank) {
    struct peer *peer = &network->peers[rank];
    peer->network = network;
    ucp_ep_params_t params = {
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLER,
        .address = (const ucp_address_t *)(rank_name_of(network, rank) + 1),
        .err_handler = {on_peer_lost, peer},
    };
    hold_standard_descriptors();
    ucs_status_t status = ucp_ep_create(network->worker, &params, &peer->endpoint);
    if (status != UCS_OK) on_peer_lost(peer, NULL, status);
    return status;
}

/* UCX may read a header until its send ends, so the message holds it. */
_Static_assert(offsetof(struct message, passed) - offsetof(struct message, number) ==
                   FRAGMENT_HEADER_SIZE,
               "a message holds its header");

static ucs_status_ptr_t send_part(struct message *message, size_t header_size, size_t size,
                                  uint32_t flags, ucp_send_nbx_callback_t on_end) {
    ucp_request_param_t params = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                        UCP_OP_ATTR_FIELD_MEMORY_TYPE | UCP_OP_ATTR_FIELD_FLAGS,
        .flags = flags,
        .cb.send = on_end,
        .user_data = message,
        .memory_type = UCS_MEMORY_TYPE_HOST,
    };
    const char *data = size ? (char *)message->data + message->passed : NULL;
    message->passed += (uint32_t)size;
    return ucp_am_send_nbx(message->network->peers[message->peer].endpoint, HANDLER_ID,
                           (char *)message + offsetof(struct message, number), header_size, data,
                           size, &params);
}

static void on_sent(void *request, ucs_status_t status, void *message) {
    ucp_request_free(request);
    message_end(message, status);
}

static void send_fragments(struct message *message);

static void on_fragment_sent(void *request, ucs_status_t status, void *message) {
    ucp_request_free(request);
    if (status == UCS_OK)
        send_fragments(message);
    else
        message_end(message, status);
}

/* Sends fragments until one has to wait. */
static void send_fragments(struct message *message) {
    ucs_status_ptr_t request = NULL;
    while (!request && message->passed < message->whole_size) {
        size_t size = (size_t)min64(message->whole_size - message->passed, FRAGMENT_SIZE);
        request = send_part(message, FRAGMENT_HEADER_SIZE, size, UCP_AM_SEND_FLAG_EAGER,
                            on_fragment_sent);
    }
    if (!UCS_PTR_IS_PTR(request)) message_end(message, UCS_PTR_STATUS(request));
}

static void begin_send(struct network *network, struct message *message) {
    if (!network->peers[message->peer].endpoint) {
        ucs_status_t status = connect_to(network, message->peer);
        if (status != UCS_OK) {
            message_end(message, status);
            return;
        }
    }
    message->key = network->key;
    uint32_t flags = is_flow_control(message) ? UCP_AM_SEND_FLAG_RNDV : 0;
    if (message->number == NETWORK_NOTICE) flags = UCP_AM_SEND_FLAG_EAGER;
    if (message->size > FRAGMENT_SIZE && message->size < network->fragments_below && !flags) {
        message->whole_size = (uint32_t)message->size;
        send_fragments(message);
        return;
    }
    ucs_status_ptr_t request =
        send_part(message, sizeof(struct header), message->size, flags, on_sent);
    if (!UCS_PTR_IS_PTR(request)) message_end(message, UCS_PTR_STATUS(request));
}

static bool try_lock(struct network *network) {
    return !atomic_load_explicit(&network->locked, memory_order_relaxed) &&
           !atomic_exchange(&network->locked, true);
}

/* Under the lock. Returns whether it has ended well at once, and so is not in `ended`. */
static bool begin(struct network *network, struct message *message) {
    log_capture = &network->captured;
    message->passed = 0;
    if (message->send)
        begin_send(network, message);
    else
        receive_begin(network, message);
    log_capture = NULL;
    if (network->ended != message || message->outcome != UCS_OK) return false;
    network->ended = message->next;
    return true;
}

static void begin_unposted(struct network *network) {
    for (struct message *message = atomic_exchange(&network->unposted, NULL), *next; message;
         message = next) {
        next = message->next;
        if (begin(network, message)) message_end(message, UCS_OK);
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
    bool owes_reply = is_flow_control(message); /* which UCX may have to queue */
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

bool network_drain_and_arm(struct network *network) {
    for (int tries = 0; tries < ARM_TRIES;) {
        if (!try_lock(network)) {
            sched_yield();
            tries++;
            continue;
        }
        /* When a connection closes, UCX 1.22 reports no progress, and stops watching the interface
         * until the next call. */
        bool advanced = progress(network);
        advanced = advanced || progress(network);
        bool idle = !advanced && !network->ended;
        bool armed = idle && ucp_worker_arm(network->worker) == UCS_OK;
        atomic_store(&network->armed, armed); /* under the lock, so that later posts see it */
        unlock_and_report(network);
        if (armed) return true;
        tries = idle ? tries + 1 : 0;
        if (idle) sched_yield(); /* a peer's queue is full, and it may need this core */
    }
    return false;
}
