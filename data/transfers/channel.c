/* What the channels share: moving a payload between its spans and a buffer, and profiling. */
#include "data/transfers/channel.h"

void payload_pack(const struct mover *mover, struct payload *payload, void *data) {
    if (!payload->in_place) spans_pack(mover, payload_spans(payload), payload->span_count, data);
}

void payload_unpack(const struct mover *mover, struct payload *payload, void *data) {
    if (payload->in_place && !payload->op) return;
    if (payload->in_place && payload->place == PLACE_HOST)
        op_fold(payload->op, payload->dtype)(data, data,
                                             (int64_t)payload->size / payload->element_size);
    else if (!graph_failed(mover->memory->graph))
        spans_unpack(mover, payload_spans(payload), payload->span_count, data, payload->op);
}

void *payload_take_buffer(const struct mover *mover, struct payload *payload) {
    void *buffer = payload_buffer_is_inline(payload)
                       ? (char *)payload_next(payload) - payload_align(payload->buffer_size)
                       : mover_allocate(mover, payload->buffer_size, "a message");
    if (buffer && payload->is_sent) payload_pack(mover, payload, buffer);
    return buffer;
}

struct interval profile_message(const struct node *node, const struct profile_tag *tag,
                                const struct message *message) {
    struct record record = {.kind = message->send ? RECORD_SEND : RECORD_RECEIVE,
                            .detail = (uint8_t)tag->kind,
                            .node = node->age,
                            .bytes = (int64_t)message->size,
                            .peer = (uint32_t)message->peer,
                            .message = network_serial(message)};
    return interval_begin(tag->label, record);
}

void profile_ccl_node(const struct node *node, const struct profile_tag *tag,
                      struct record *record) {
    *record = (struct record){.kind = RECORD_CCL, .detail = (uint8_t)tag->kind, .node = node->age};
}

void profile_ccl_send(const struct profile_tag *tag, int peer, int64_t bytes,
                      struct record *record) {
    struct record share = {
        .kind = RECORD_SHARE, .node = record->node, .bytes = bytes, .peer = (uint32_t)peer};
    recorder_add(tag->label->recorder, &share);
    record->bytes += bytes;
}
