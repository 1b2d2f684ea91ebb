/* Numbers messages, posts them as UCX's tagged ones, and reports their ends. */
#include "transport/ucx/private.h"

enum { ARM_TRIES = 8, PACE_EVERY = 1024 };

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
    trouble_word(rank_name_of(network, network->rank), rank_name_of(network, message->peer),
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
    trouble_word(rank_name_of(network, network->rank),
                 rank_name_of(network, (int)(peer - network->peers)), status, &network->complaint,
                 &error);
    network->listener.on_failure(network->listener.owner, &error);
}

/* Under the lock. Returns whether anything has advanced. */
static bool progress(struct network *network) {
    trouble_heard = &network->complaint;
    bool advanced = ucp_worker_progress(network->worker) != 0;
    trouble_heard = NULL;
    if (*network->complaint.text)
        trouble_mention(rank_name_of(network, network->rank), &network->complaint);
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
        .address = (const ucp_address_t *)(rank_name_of(network, rank) + 1),
        .err_handler = {on_peer_lost, peer},
    };
    ucs_status_t status = ucp_ep_create(network->worker, &params, &peer->endpoint);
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
    trouble_heard = &network->complaint;
    ucs_status_ptr_t request =
        message->send ? begin_send(network, message) : begin_receive(network, message);
    trouble_heard = NULL;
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

bool network_drain_and_arm(struct network *network) {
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
