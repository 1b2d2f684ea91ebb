/* A stream of frames on a libuv loop. Sending never blocks. */
#pragma once

#include "base/base.h"
#include "transport/job/wire.h"

#include <uv.h>

/* A reference-counted frame, which can be queued on many links at once. */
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
    uint64_t max_bytes; /* a larger frame is malformed, as is one of another version */
    /* While this is not NULL, it is given the incoming bytes, and returns how many of them precede
     * the first frame. */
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
/* The link's memory stays in use until the next iteration of the loop. */
void link_close(struct link *link);

/* Whether all that was sent has left this process. */
bool link_is_flushed(const struct link *link);

/* Both do nothing once the link has ended. */
void link_send(struct link *link, enum frame_kind kind, int rank, const void *data, size_t size);
void link_send_packet(struct link *link, struct packet *packet);

/* Sends only if the link is flushed, so that heartbeats do not pile up for a stopped peer. */
void link_send_heartbeat(struct link *link);

/* Call it at each tick of a heartbeat timer. Returns `silent_ticks`, the number of ticks in a row
 * in which nothing arrived. */
int link_tick(struct link *link);

/* Delivers every frame that has arrived, without waiting for the loop. */
void link_drain(struct link *link);

/* Raises this process's limit on descriptors to `wanted`, or as near as it may go. */
void link_raise_descriptor_limit(size_t wanted);
