/* Matches the messages that arrive with the receives that are posted. All of it runs under the
 * network's lock.
 *
 * Messages are UCX's active messages, not its tagged ones, because UCX keeps every tagged message
 * that it cannot match, whoever sent it. Here a message without the job's key is dropped first.
 *
 * Whichever of a message and its receive comes first waits for the other in one hash table. */
#include "transport/ucx/private.h"

/* Up to this size an early message is copied. It would otherwise hold one of UCX's buffers, and the
 * pool of those would grow in /dev/shm. */
enum { LARGEST_COPY = 16 << 10 };
/* The records of messages up to this size are reused. */
enum { SMALL = 64 };
enum { FIRST_BUCKET_BITS = 8 };
/* So many bytes of a message are prefetched. The processor's own prefetcher does the rest. */
enum { PREFETCHED = 1024 };

/* Where an early message's data is. From HELD on, UCX owns it. */
enum storage {
    COPIED,
    FRAGMENTED, /* copied, as far as its fragments have come */
    HELD,       /* in a buffer of UCX's */
    AT_SENDER,  /* the data is UCX's descriptor of a rendezvous */
};

/* A message that has come before its receive. In the table, `send` tells it from a receive. */
struct arrival {
    struct message message;
    enum storage storage;
    char copy[];
};

static struct message **bucket_of(const struct unmatched *table, uint64_t number) {
    return &table->buckets[number * 0x9e3779b97f4a7c15U >> (64 - table->bits)];
}

/* Returns the link to the oldest such entry, or else the link that ends the bucket. */
static struct message **find(const struct unmatched *table, uint64_t number, bool send) {
    struct message **link = bucket_of(table, number);
    while (*link && ((*link)->number != number || (*link)->send != send))
        link = &(*link)->next;
    return link;
}

static void grow(struct unmatched *table) {
    struct unmatched old = *table;
    table->buckets = NEW_ARRAY(struct message *, (size_t)1 << ++table->bits);
    for (size_t b = 0; b < (size_t)1 << old.bits; b++)
        for (struct message *entry; (entry = old.buckets[b]);) {
            old.buckets[b] = entry->next;
            entry->next = NULL;
            *find(table, entry->number, !entry->send) = entry; /* no such entry exists */
        }
    free((void *)old.buckets);
}

static void append(struct unmatched *table, struct message **end, struct message *entry) {
    entry->next = NULL;
    *end = entry;
    if (++table->count >> table->bits) grow(table);
}

static struct message *take(struct unmatched *table, struct message **link) {
    struct message *entry = *link;
    *link = entry->next;
    table->count--;
    return entry;
}

static void on_fetched(void *request, ucs_status_t status, size_t size, void *receive) {
    (void)size;
    message_end(receive, status);
    ucp_request_free(request);
}

/* Returns whether UCX has taken `data` back, which it does when a rendezvous starts. */
static bool deliver(struct message *receive, void *data, size_t size, bool is_at_sender) {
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

static bool is_small(enum storage storage, size_t size) {
    return storage >= HELD || size <= SMALL;
}

/* Puts a record at the end of a bucket. The caller fills in its data. */
static struct arrival *add_arrival(struct unmatched *table, struct message **end, uint64_t number,
                                   size_t size, enum storage storage) {
    bool small = is_small(storage, size);
    struct arrival *arrival = small ? (struct arrival *)table->spare : NULL;
    if (arrival)
        table->spare = arrival->message.next;
    else
        arrival = memory_resize(NULL, 1, sizeof *arrival + (small ? SMALL : size));
    arrival->storage = storage;
    arrival->message.number = number;
    arrival->message.send = true;
    arrival->message.size = size;
    arrival->message.passed = 0;
    arrival->message.data = arrival->copy;
    append(table, end, &arrival->message);
    return arrival;
}

static void release(struct network *network, struct arrival *arrival, bool ucx_has_data) {
    if (arrival->storage >= HELD && !ucx_has_data)
        ucp_am_data_release(network->worker, arrival->message.data);
    if (!is_small(arrival->storage, arrival->message.size)) {
        free(arrival);
        return;
    }
    arrival->message.next = network->unmatched.spare;
    network->unmatched.spare = &arrival->message;
}

/* The link is to a receive, or to an arrival in fragments. */
static void add_fragment(struct unmatched *table, struct message **link, size_t whole_size,
                         const void *data, size_t size) {
    struct message *entry = *link;
    bool fits = entry->size == whole_size;
    if (fits) memcpy((char *)entry->data + entry->passed, data, size);
    entry->passed += (uint32_t)size;
    if (!entry->send && entry->passed == whole_size)
        message_end(take(table, link), fits ? UCS_OK : UCS_ERR_MESSAGE_TRUNCATED);
}

/* Where a fragment goes: to its receive, or else to an arrival, which the first fragment makes. */
static struct message **destination_of(struct unmatched *table, uint64_t number,
                                       size_t whole_size) {
    struct message **link = find(table, number, false);
    if (*link) return link;
    if (!*find(table, number, true)) add_arrival(table, link, number, whole_size, FRAGMENTED);
    return find(table, number, true);
}

/* UCX puts the header after the data. In shared memory both are still in the sender's cache, so
 * without this the cache misses on the data would start only after the miss on the header. */
static inline __attribute__((always_inline)) void prefetch_data(const char *data, size_t size) {
    for (size_t at = CACHE_LINE; at < size && at < PREFETCHED; at += CACHE_LINE)
        __builtin_prefetch(data + at);
}

/* Returning UCS_OK gives the data back to UCX, and declines a rendezvous that has not started. */
static ucs_status_t on_message(void *argument, const void *header_bytes, size_t header_size,
                               void *data, size_t size, const ucp_am_recv_param_t *params) {
    struct network *network = argument;
    struct unmatched *table = &network->unmatched;
    struct header header;
    if (header_size < sizeof header) return UCS_OK;
    bool is_at_sender = params->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV;
    if (!is_at_sender) prefetch_data(data, size);
    memcpy(&header, header_bytes, sizeof header); /* it is not aligned */
    if (header.key != network->key) return UCS_OK;

    if (header.number == NETWORK_NOTICE) {
        network->listener.on_notice(network->listener.context, data, size);
        return UCS_OK;
    }
    if (header_size == FRAGMENT_HEADER_SIZE) {
        uint32_t whole_size;
        memcpy(&whole_size, (const char *)header_bytes + sizeof header, sizeof whole_size);
        add_fragment(table, destination_of(table, header.number, whole_size), whole_size, data,
                     size);
        return UCS_OK;
    }
    struct message **link = find(table, header.number, false);
    if (*link) {
        deliver(take(table, link), data, size, is_at_sender);
        return UCS_OK;
    }
    if (is_at_sender || (params->recv_attr & UCP_AM_RECV_ATTR_FLAG_DATA && size > LARGEST_COPY)) {
        add_arrival(table, link, header.number, size, is_at_sender ? AT_SENDER : HELD)
            ->message.data = data;
        return UCS_INPROGRESS;
    }
    memcpy(add_arrival(table, link, header.number, size, COPIED)->copy, data, size);
    return UCS_OK;
}

void receive_begin(struct network *network, struct message *receive) {
    struct unmatched *table = &network->unmatched;
    struct message **link = find(table, receive->number, true);
    if (!*link) {
        append(table, link, receive);
        return;
    }
    struct arrival *arrival = (struct arrival *)*link;
    const struct message *early = &arrival->message;
    bool ucx_has_data = false;
    if (arrival->storage == FRAGMENTED) {
        /* The receive takes its place, and gets what has come so far. */
        receive->next = early->next;
        *link = receive;
        add_fragment(table, link, early->size, early->data, early->passed);
    } else {
        take(table, link);
        ucx_has_data = deliver(receive, early->data, early->size, arrival->storage == AT_SENDER);
    }
    release(network, arrival, ucx_has_data);
}

/* UCX 1.13 looks up a message's handler without checking its id, and crashes on an unknown id. So a
 * rank that has a port registers every id, which takes 1.5 MiB. */
ucs_status_t receive_start(struct network *network, bool has_port) {
    network->unmatched = (struct unmatched){
        .buckets = NEW_ARRAY(struct message *, 1 << FIRST_BUCKET_BITS), .bits = FIRST_BUCKET_BITS};
    ucp_am_handler_param_t handler = {.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID |
                                                    UCP_AM_HANDLER_PARAM_FIELD_CB |
                                                    UCP_AM_HANDLER_PARAM_FIELD_ARG,
                                      .cb = on_message,
                                      .arg = network};
    ucs_status_t status = UCS_OK;
    for (int id = has_port ? UINT16_MAX : HANDLER_ID; id >= 0 && status == UCS_OK; id--) {
        handler.id = (unsigned)id;
        status = ucp_worker_set_am_recv_handler(network->worker, &handler);
    }
    return status;
}

void receive_stop(struct network *network) {
    struct unmatched *table = &network->unmatched;
    for (size_t b = 0; table->count; b++)
        while (table->buckets[b]) {
            struct message *entry = take(table, &table->buckets[b]);
            if (entry->send) release(network, (struct arrival *)entry, false);
        }
    for (struct message *spare; (spare = table->spare); free(spare))
        table->spare = spare->next;
    free((void *)table->buckets);
}
