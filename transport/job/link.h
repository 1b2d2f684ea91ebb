/* A stream of frames on a libuv loop. Sending never blocks. */
#pragma once

#include "base/base.h"
#include "transport/job/wire.h"

#include <uv.h>

/* A frame that may be on its way over many links at once. */
struct packet {
    size_t references;
    struct frame frame;
    char payload[];
};

/* With no data, the payload is zeros for the caller to fill in. */
struct packet *packet_create(enum frame_kind kind, int rank, const void *data, size_t size);
void packet_release(struct packet *packet);

struct link {
    /* Set by the owner. The payload is not aligned, and lasts only for the call. */
    void (*on_frame)(struct link *link, const struct frame *frame, const char *payload);
    void (*on_end)(struct link *link, bool malformed);
    void *owner;
    uint64_t max_bytes; /* in one frame; more is garbled, as is another version */
    /* While this is not NULL it is given the stream, and returns how much of that is not frames. */
    size_t (*on_preamble)(struct link *link, const char *data, size_t size);
    bool has_received; /* frame bytes have arrived since the last link_tick */
    int silent_ticks;

    uv_pipe_t pipe, second_pipe;
    uv_stream_t *writer; /* one of the two */
    int fd;
    bool open;
    char *received;
    size_t size, capacity;
};

/* Takes over the descriptors, which may be the same. */
void link_open(struct link *link, uv_loop_t *loop, int from, int to);
/* The link's memory is in use until the loop has turned. */
void link_close(struct link *link);

/* Whether all that was sent has left this process. */
bool link_is_flushed(const struct link *link);

/* Both do nothing once the link has ended. */
void link_send(struct link *link, enum frame_kind kind, int rank, const void *data, size_t size);
void link_send_packet(struct link *link, struct packet *packet);

/* Only if the link is flushed, so that beats do not pile up for a peer that is stopped. */
void link_send_heartbeat(struct link *link);

/* Call it at each tick of a heartbeat timer. Returns `silent_ticks`, the number of ticks in a row
 * in which nothing arrived. */
int link_tick(struct link *link);

/* Delivers now every frame that has arrived. */
void link_drain(struct link *link);

/* Raises this process's limit on descriptors to `wanted`, or as near as it may go. */
void link_raise_descriptor_limit(size_t wanted);
