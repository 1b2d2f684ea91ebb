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
    void (*on_end)(struct link *link, bool garbled);
    void *owner;
    uint64_t most_bytes; /* in one frame; more is garbled, as is another version */

    uv_pipe_t pipe;
    int fd;
    bool open;
    char *received;
    size_t size, capacity;
};

void link_open(struct link *link, uv_loop_t *loop, int fd);
void link_close(struct link *link);

/* Both do nothing once the link has ended. */
void link_send(struct link *link, enum frame_kind kind, int rank, const void *data, size_t size);
void link_send_packet(struct link *link, struct packet *packet);

/* Delivers now every frame that has arrived. */
void link_drain(struct link *link);
