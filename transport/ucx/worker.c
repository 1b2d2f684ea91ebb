/* Messages to the ranks that do not share memory with this one, through one UCX worker.
 *
 * They are UCX's active messages, not its tagged ones, because UCX keeps every tagged message that
 * it cannot match, whoever sent it. Here each message carries the job's random key, and one without
 * the key is dropped first. */
#include "transport/messages/private.h"

enum { RENDEZVOUS_EVERY = 1024 };
/* Up to this size an early message is copied. It would otherwise hold one of UCX's buffers. */
enum { LARGEST_COPY = 16 << 10 };

/* ---- Receiving ---- */

static void on_ended(void *request, ucs_status_t status, void *message) {
    ucp_request_free(request);
    message_end(message, status);
}

static void on_fetched(void *request, ucs_status_t status, size_t size, void *receive) {
    (void)size;
    on_ended(request, status, receive);
}

bool ucx_deliver(struct message *receive, void *data, size_t size, bool is_at_sender) {
    if (size != receive->size) {
        message_end(receive, UCS_ERR_MESSAGE_TRUNCATED);
        return false;
    }
    if (!is_at_sender || !size) { /* UCX 1.13 loses the descriptor of an empty rendezvous */
        if (size) memcpy(receive->data, data, size);
        message_end(receive, UCS_OK);
        return false;
    }
    ucp_request_param_t params = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                        UCP_OP_ATTR_FIELD_MEMORY_TYPE,
        .cb.recv_am = on_fetched,
        .user_data = receive,
        .memory_type = UCS_MEMORY_TYPE_HOST,
    };
    ucs_status_ptr_t request =
        ucp_am_recv_data_nbx(receive->network->worker, data, receive->data, size, &params);
    if (!UCS_PTR_IS_PTR(request)) message_end(receive, UCS_PTR_STATUS(request));
    return true;
}

/* Returning UCS_OK gives the data back to UCX, and declines a rendezvous that has not started. */
static ucs_status_t on_message(void *argument, const void *header_bytes, size_t header_size,
                               void *data, size_t size, const ucp_am_recv_param_t *params) {
    struct network *network = argument;
    struct unmatched *table = &network->unmatched;
    struct header header;
    if (header_size < sizeof header) return UCS_OK;
    memcpy(&header, header_bytes, sizeof header); /* it is not aligned */
    if (header.key != network->key) return UCS_OK;

    bool is_at_sender = params->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV;
    bool is_worth_holding = params->recv_attr & UCP_AM_RECV_ATTR_FLAG_DATA && size > LARGEST_COPY;
    if (header.number == NETWORK_NOTICE || (!is_at_sender && !is_worth_holding)) {
        unmatched_deliver(network, NULL, header.number, data, size);
        return UCS_OK;
    }
    struct message *receive = unmatched_take_receive(table, header.number);
    if (receive) {
        ucx_deliver(receive, data, size, is_at_sender);
        return UCS_OK;
    }
    unmatched_add_arrival(table, NULL, header.number, size, is_at_sender ? AT_SENDER : HELD)
        ->message.data = data;
    return UCS_INPROGRESS;
}

/* ---- Sending ---- */

/* A receive belongs to no connection, so it would wait for ever. */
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

/* The launcher detects a peer's death, so UCX's mode for handling a peer's errors is not needed. */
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

/* A small send ends at once, and waits in its receiver's memory. So that a rank cannot run ahead
 * without bound, now and then a send is a rendezvous, which ends only after its receive is posted.
 */
static bool is_flow_control(const struct message *message) {
    uint64_t every = message->size > 8 << 10 ? RENDEZVOUS_EVERY / 8 : RENDEZVOUS_EVERY;
    return (message->number & (every - 1)) == every - 1;
}

/* UCX may read a header until its send ends, so the message holds it. */
_Static_assert(offsetof(struct message, key) - offsetof(struct message, number) ==
                   offsetof(struct header, key),
               "a message holds its header");

static void begin_send(struct network *network, struct message *message) {
    struct peer *peer = &network->peers[message->peer];
    ucs_status_t status = peer->endpoint ? UCS_OK : connect_to(network, message->peer);
    if (status != UCS_OK) {
        message_end(message, status);
        return;
    }
    message->key = network->key;
    ucp_request_param_t params = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                        UCP_OP_ATTR_FIELD_MEMORY_TYPE | UCP_OP_ATTR_FIELD_FLAGS,
        .flags = is_flow_control(message) ? UCP_AM_SEND_FLAG_RNDV : 0,
        .cb.send = on_ended,
        .user_data = message,
        .memory_type = UCS_MEMORY_TYPE_HOST,
    };
    if (message->number == NETWORK_NOTICE) params.flags = UCP_AM_SEND_FLAG_EAGER;
    ucs_status_ptr_t request = ucp_am_send_nbx(
        peer->endpoint, HANDLER_ID, (char *)message + offsetof(struct message, number),
        sizeof(struct header), message->size ? message->data : NULL, message->size, &params);
    if (!UCS_PTR_IS_PTR(request)) message_end(message, UCS_PTR_STATUS(request));
}

/* ---- The worker ---- */

/* What is started after arming may never make UCX's event fd readable. That includes the reply to
 * a rendezvous, which UCX may have to queue. */
void ucx_begin(struct network *network, struct message *message) {
    log_capture = &network->captured;
    if (message->send)
        begin_send(network, message);
    else
        receive_begin(network, message);
    log_capture = NULL;
    network->needs_thread |= network->ended != message || is_flow_control(message);
}

bool ucx_progress(struct network *network) {
    log_capture = &network->captured;
    bool advanced = ucp_worker_progress(network->worker) != 0;
    log_capture = NULL;
    if (*network->captured.text)
        log_print_error(rank_name_of(network, network->rank), &network->captured);
    network->needs_thread |= advanced;
    return advanced;
}

ucs_status_t ucx_start(struct network *network, const ucp_config_t *config) {
    /* By the job's size, UCX chooses between InfiniBand's RC and DC. */
    ucp_params_t params = {.field_mask =
                               UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_ESTIMATED_NUM_EPS,
                           .features = UCP_FEATURE_AM | UCP_FEATURE_WAKEUP,
                           .estimated_num_eps = (size_t)job_describe(network->job)->rank_count};
    ucs_status_t status = ucp_init(&params, config, &network->context);
    if (status != UCS_OK) return status;
    ucp_worker_params_t worker = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                  .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    status = ucp_worker_create(network->context, &worker, &network->worker);

    /* UCX 1.13 looks up a message's handler without checking its id, and crashes on an unknown id.
     * So every id is registered, which takes 1.5 MiB. */
    ucp_am_handler_param_t handler = {.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID |
                                                    UCP_AM_HANDLER_PARAM_FIELD_CB |
                                                    UCP_AM_HANDLER_PARAM_FIELD_ARG,
                                      .cb = on_message,
                                      .arg = network};
    for (int id = UINT16_MAX; id >= 0 && status == UCS_OK; id--) {
        handler.id = (unsigned)id;
        status = ucp_worker_set_am_recv_handler(network->worker, &handler);
    }
    return status;
}
