/* Frames over a libuv pipe. */
#include "tools/launch/link.h"

#include <unistd.h>

enum { LEAST_ROOM = 1024 };

struct sending {
    uv_write_t request;
    struct packet *packet;
};

struct packet *packet_create(enum frame_kind kind, int rank, const void *data, size_t size) {
    struct packet *packet = memory_zeroed(1, sizeof *packet + size);
    packet->references = 1;
    packet->frame = (struct frame){WIRE_VERSION, (uint16_t)kind, rank, size};
    if (data) memcpy(packet->payload, data, size);
    return packet;
}

void packet_release(struct packet *packet) {
    if (!--packet->references) free(packet);
}

static void end(struct link *link, bool garbled) {
    link_close(link);
    link->on_end(link, garbled);
}

static uv_buf_t make_room(struct link *link) {
    if (link->capacity - link->size < LEAST_ROOM) {
        link->capacity = 2 * link->capacity + LEAST_ROOM;
        link->received = memory_resize(link->received, link->capacity, 1);
    }
    return (uv_buf_t){.base = link->received + link->size, .len = link->capacity - link->size};
}

static void take_in(struct link *link, size_t size) {
    link->size += size;
    size_t done = 0;
    struct frame frame;
    while (link->open && link->size - done >= sizeof frame) {
        memcpy(&frame, link->received + done, sizeof frame);
        if (frame.version != WIRE_VERSION || frame.size > link->most_bytes) {
            end(link, true);
            return;
        }
        if (link->size - done - sizeof frame < frame.size) break;
        link->on_frame(link, &frame, link->received + done + sizeof frame);
        done += sizeof frame + frame.size;
    }
    link->size -= done;
    if (done) memmove(link->received, link->received + done, link->size);
}

static void on_allocate(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer) {
    (void)suggested;
    *buffer = make_room(handle->data);
}

static void on_read(uv_stream_t *stream, ssize_t size, const uv_buf_t *buffer) {
    (void)buffer;
    if (size < 0)
        end(stream->data, false);
    else
        take_in(stream->data, (size_t)size);
}

void link_drain(struct link *link) {
    while (link->open) {
        uv_buf_t room = make_room(link);
        ssize_t size = read(link->fd, room.base, room.len);
        if (size <= 0) return;
        take_in(link, (size_t)size);
    }
}

void link_open(struct link *link, uv_loop_t *loop, int fd) {
    link->fd = fd;
    link->open = true;
    uv_pipe_init(loop, &link->pipe, 0);
    link->pipe.data = link;
    uv_pipe_open(&link->pipe, fd);
    uv_read_start((uv_stream_t *)&link->pipe, on_allocate, on_read);
}

static void on_closed(uv_handle_t *handle) {
    struct link *link = handle->data;
    free(link->received);
}

void link_close(struct link *link) {
    if (link->open) uv_close((uv_handle_t *)&link->pipe, on_closed);
    link->open = false;
}

/* A failure needs no answer here: the reading side sees the end of the stream. */
static void on_sent(uv_write_t *request, int status) {
    (void)status;
    struct sending *sending = (struct sending *)request;
    packet_release(sending->packet);
    free(sending);
}

void link_send_packet(struct link *link, struct packet *packet) {
    if (!link->open) return;
    struct sending *sending = NEW(struct sending);
    sending->packet = packet;
    uv_buf_t buffers[] = {{.base = (char *)&packet->frame, .len = sizeof packet->frame},
                          {.base = packet->payload, .len = packet->frame.size}};
    if (uv_write(&sending->request, (uv_stream_t *)&link->pipe, buffers, 2, on_sent))
        free(sending);
    else
        packet->references++;
}

void link_send(struct link *link, enum frame_kind kind, int rank, const void *data, size_t size) {
    struct packet *packet = packet_create(kind, rank, data, size);
    link_send_packet(link, packet);
    packet_release(packet);
}
