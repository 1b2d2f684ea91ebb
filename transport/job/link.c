/* Frames over a libuv pipe. */
#include "transport/job/link.h"

#include <sys/resource.h>
#include <unistd.h>

enum { MIN_FREE_BYTES = 1024 };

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

static void end(struct link *link, bool malformed) {
    link_close(link);
    link->on_end(link, malformed);
}

static uv_buf_t make_room(struct link *link) {
    if (link->capacity - link->size < MIN_FREE_BYTES) {
        link->capacity = 2 * link->capacity + MIN_FREE_BYTES;
        link->received = memory_resize(link->received, link->capacity, 1);
    }
    return (uv_buf_t){.base = link->received + link->size, .len = link->capacity - link->size};
}

/* Checking sizes here lets the owner copy a payload into its struct with no further check. */
static bool has_valid_size(const struct frame *frame) {
    static const size_t sizes[] = {
        [FRAME_JOIN] = sizeof(struct wire_join),
        [FRAME_CRASH] = sizeof(struct wire_crash),
        [FRAME_ERROR_PRINTED] = sizeof(int32_t),
        [FRAME_PERMANENT_ERROR] = sizeof(int32_t),
        [FRAME_CALLS] = sizeof(uint64_t),
        [FRAME_COUNT_CALLS] = sizeof(uint64_t),
        [FRAME_STOP_AT] = sizeof(uint64_t),
        [FRAME_SIGNAL] = sizeof(int32_t),
        [FRAME_FAILED] = sizeof(struct wire_failure),
        [FRAME_EXITED] = sizeof(struct wire_exit),
        [FRAME_SILENT] = sizeof(int32_t),
        [FRAME_STOP] = sizeof(struct wire_stop),
        [FRAME_OUTPUT_TAKEN] = sizeof(uint64_t),
        [FRAME_STALLED] = sizeof(struct wire_address),
        [FRAME_RESUME] = 0,
    };
    return frame->kind < COUNT_OF(sizes) &&
           (!sizes[frame->kind] || frame->size == sizes[frame->kind]);
}

static void parse_frames(struct link *link, size_t size) {
    link->size += size;
    size_t done = link->on_preamble ? link->on_preamble(link, link->received, link->size) : 0;
    link->has_received |= !link->on_preamble;
    struct frame frame;
    while (link->open && link->size - done >= sizeof frame) {
        memcpy(&frame, link->received + done, sizeof frame);
        if (frame.version != WIRE_VERSION || frame.size > link->max_bytes ||
            !has_valid_size(&frame)) {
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
        parse_frames(stream->data, (size_t)size);
}

void link_drain(struct link *link) {
    while (link->open) {
        uv_buf_t room = make_room(link);
        ssize_t size = read(link->fd, room.base, room.len);
        if (size <= 0) return;
        parse_frames(link, (size_t)size);
    }
}

void link_open(struct link *link, uv_loop_t *loop, int from, int to) {
    link->fd = from;
    link->open = true;
    uv_pipe_init(loop, &link->pipe, 0);
    link->pipe.data = link;
    uv_pipe_open(&link->pipe, from);
    uv_read_start((uv_stream_t *)&link->pipe, on_allocate, on_read);

    link->writer = (uv_stream_t *)(to == from ? &link->pipe : &link->second_pipe);
    if (to == from) return;
    uv_pipe_init(loop, &link->second_pipe, 0);
    uv_pipe_open(&link->second_pipe, to);
}

static void on_closed(uv_handle_t *handle) {
    struct link *link = handle->data;
    free(link->received);
}

void link_close(struct link *link) {
    if (!link->open) return;
    link->open = false;
    uv_close((uv_handle_t *)&link->pipe, on_closed);
    if (link->writer != (uv_stream_t *)&link->pipe) uv_close((uv_handle_t *)link->writer, NULL);
}

bool link_is_flushed(const struct link *link) {
    return !link->open || !uv_stream_get_write_queue_size(link->writer);
}

/* A failed write needs no handling here, because the reading side sees the end of the stream. */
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
    if (uv_write(&sending->request, link->writer, buffers, 2, on_sent))
        free(sending);
    else
        packet->references++;
}

void link_send(struct link *link, enum frame_kind kind, int rank, const void *data, size_t size) {
    struct packet *packet = packet_create(kind, rank, data, size);
    link_send_packet(link, packet);
    packet_release(packet);
}

void link_send_heartbeat(struct link *link) {
    if (link_is_flushed(link)) link_send(link, FRAME_HEARTBEAT, 0, NULL, 0);
}

int link_tick(struct link *link) {
    link->silent_ticks = link->has_received ? 0 : link->silent_ticks + 1;
    link->has_received = false;
    return link->silent_ticks;
}

void link_raise_descriptor_limit(size_t wanted) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) || limit.rlim_cur >= wanted) return;
    limit.rlim_cur = wanted < limit.rlim_max ? wanted : limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}
