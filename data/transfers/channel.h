/* A channel is one way to move bytes between ranks: the host, NCCL or CUDA IPC. The schedule runner
 * hands it messages, and the channel makes the graph nodes that move them. The channels share the
 * code for packing, unpacking and folding (struct payload), for counting and for profiling. */
#pragma once

#include "data/instances/recording.h"
#include "data/transfers/exchange.h"

struct channel {
    enum place place; /* the memory that it reads and writes */
    /* It supports STEP_SWAP, `total`, OP_ADD_TO_ZERO and OP_SUM_TO_ZERO. */
    bool has_fused_folds;
    bool splits_messages; /* it pipelines large messages itself, so schedules need no chunks */

    /* Submits the nodes for one message, or keeps the message for `end_round`. */
    void (*post)(struct exchange *exchange, const struct bound_message *message);

    /* The other entries may be NULL. */

    /* Every rank calls this before each transfer, even a rank that has no part in the transfer. */
    void (*join)(struct exchange *exchange);
    /* Messages for a peer that the channel does not reach go through the host. */
    bool (*reaches)(const struct exchange *exchange, int peer);
    /* Submits one node for all the messages of a round. Only then are their writes noted. */
    void (*end_round)(struct exchange *exchange);
    /* Whether the channel runs such a collective itself, in place of a schedule of messages. */
    bool (*has_collective)(const struct transfer *transfer, tsr_collective kind,
                           tsr_algorithm algorithm);
    /* Submits one node for such collectives, which have the same group. */
    void (*post_collectives)(struct exchange *exchange, const struct native_collective *collectives,
                             size_t count, tsr_op op, tsr_algorithm algorithm);
};

extern const struct channel host_channel, ccl_channel, ipc_channel;

/* The channel of a transfer. It is the same on every rank. */
static inline const struct channel *channel_of(const struct transfer *transfer) {
    if (transfer->by_ipc_ring) return &ipc_channel;
    return transfer->place == PLACE_GPU ? &ccl_channel : &host_channel;
}

static inline const struct channel *channel_to_peer(const struct exchange *exchange,
                                                    const struct channel *channel, int peer) {
    return !channel->reaches || channel->reaches(exchange, peer) ? channel : &host_channel;
}

static inline bool action_sends(enum step_action action) {
    return action == STEP_SEND || action == STEP_SWAP;
}

static inline void count_sent(struct exchange *exchange, int64_t bytes) {
    exchange->memory->counters->messages++;
    exchange->memory->counters->bytes_sent += bytes;
}

static inline void channel_post(struct exchange *exchange, const struct channel *channel,
                                const struct bound_message *message) {
    if (action_sends(message->action)) count_sent(exchange, (int64_t)message->size);
    channel->post(exchange, message);
}

/* ---- Payloads ---- */

enum { LARGEST_INLINE_BUFFER = 256 }; /* bytes */

/* A node's copy of the spans of one message, and the way between them and contiguous bytes.
 *
 * In the node, a payload is followed by its spans, and then by its buffer if that is inline. It
 * holds no pointer into the node, because a replay copies the node's bytes. */
struct payload {
    _Alignas(16) size_t size;
    size_t buffer_size; /* 0 if it needs no buffer, or the channel supplies one */
    tsr_dtype dtype;    /* not the field's `info`, which a recording may outlive */
    int element_size;
    /* A payload in place keeps its first span on the GPU, where the address is not known until the
     * node runs. On the host it keeps none. */
    uint32_t span_count;
    tsr_op op;
    enum place place;
    bool in_place; /* the channel uses the spans' own memory */
    bool is_sent, is_written;
};

/* Describes a payload that is in place, or else is packed in a buffer that the channel supplies. */
static inline struct payload payload_describe(const struct bound_message *message, enum place place,
                                              bool in_place) {
    size_t most_spans = in_place ? place != PLACE_HOST : SIZE_MAX;
    return (struct payload){
        .size = message->size,
        // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a message that counts spans has them
        .dtype = message->span_count ? message->spans->store->info->dtype : 0,
        .element_size = message->span_count ? message->spans->store->info->size : 0,
        .span_count =
            (uint32_t)(message->span_count < most_spans ? message->span_count : most_spans),
        .op = message->op,
        .place = place,
        .in_place = in_place,
        .is_sent = action_sends(message->action),
        .is_written = message->action != STEP_SEND};
}

/* Describes a payload that is in place if it can be, and otherwise has a buffer of its own. */
static inline struct payload payload_for(const struct bound_message *message, enum place place) {
    struct payload payload =
        payload_describe(message, place, message->is_contiguous && message->action != STEP_FOLD);
    if (!payload.in_place) payload.buffer_size = message->size;
    return payload;
}

static inline bool payload_buffer_is_inline(const struct payload *payload) {
    return payload->place == PLACE_HOST && payload->buffer_size <= LARGEST_INLINE_BUFFER;
}

static inline size_t payload_align(size_t size) {
    return (size + _Alignof(struct payload) - 1) & ~(_Alignof(struct payload) - 1);
}

/* The bytes that follow a payload in its node. */
static inline size_t payload_tail_size(const struct payload *payload) {
    return payload_align(payload->span_count * sizeof(struct span)) +
           (payload_buffer_is_inline(payload) ? payload_align(payload->buffer_size) : 0);
}

static inline struct span *payload_spans(struct payload *payload) {
    return (struct span *)(payload + 1);
}

/* For nodes that hold several payloads, one after another. */
static inline struct payload *payload_next(struct payload *payload) {
    return (struct payload *)((char *)(payload + 1) + payload_tail_size(payload));
}

/* Completes a payload in the node that is being built: copies the message's spans after it, and
 * makes the node a reader or a writer of them. */
static inline void payload_attach(struct exchange *exchange, struct payload *payload,
                                  const struct bound_message *message) {
    if (payload->span_count)
        memcpy(payload_spans(payload), message->spans, payload->span_count * sizeof(struct span));
    spans_use(message->spans, message->span_count, payload->is_written);
    if (payload->place == PLACE_GPU && !payload->in_place)
        exchange->memory->counters->gpu_copies += (int64_t)message->span_count;
}

/* The rest are called while the node runs. */

/* These copy between the spans and `data`. Unpacking applies the payload's operator. A payload in
 * place needs no copy, and `data` is then its own memory. */
void payload_pack(const struct mover *mover, struct payload *payload, void *data);
void payload_unpack(const struct mover *mover, struct payload *payload, void *data);

/* Takes the payload's own buffer, and packs it if the payload is sent. Returns NULL, and fails the
 * graph, if there is no memory. */
void *payload_take_buffer(const struct mover *mover, struct payload *payload);

static inline void payload_release_buffer(const struct mover *mover, const struct payload *payload,
                                          void *buffer) {
    if (payload->buffer_size && !payload_buffer_is_inline(payload))
        mover_release(mover, buffer, payload->buffer_size);
}

/* Once the bytes have moved: unpacks what has arrived, and releases the buffer. */
static inline void payload_finish(const struct mover *mover, struct payload *payload, void *data) {
    if (payload->in_place && !payload->op) return;
    if (payload->is_written) payload_unpack(mover, payload, data);
    payload_release_buffer(mover, payload, data);
}

/* ---- Profiling ---- */

/* What a profile says that a node's messages are for. */
struct profile_tag {
    struct label *label; /* NULL unless there is a profile */
    tsr_collective kind;
};

static inline struct profile_tag profile_tag_of(const struct bound_message *message) {
    return (struct profile_tag){message->spans->store->info->label, message->kind};
}

/* Starts to time a message on the host. */
struct interval profile_message(const struct node *node, const struct profile_tag *tag,
                                const struct message *message);

/* Fills in the record of a node that calls NCCL, which the scheduler times. The second function
 * adds the bytes that the node sends to one peer. */
void profile_ccl_node(const struct node *node, const struct profile_tag *tag,
                      struct record *record);
void profile_ccl_send(const struct profile_tag *tag, int peer, int64_t bytes,
                      struct record *record);
