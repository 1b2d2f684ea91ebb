/* Turning the ranks' output pipes into frames, and input frames into rank 0's pipe. */
#include "tools/launch/agent/streams.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

enum {
    LONGEST_LINE = 1 << 20,  /* a longer one is passed on in parts */
    MAX_IN_FLIGHT = 1 << 18, /* with more unacknowledged, the pipes are not read */
    READ_SIZE = 1 << 16,
    REDRAW_MS = 50, /* the longest that a line with a carriage return is held */
};

struct source {
    uv_pipe_t pipe;
    struct streams *streams;
    int fd, rank;
    enum frame_kind kind;
    bool open, paused;
    bool redraws; /* its unfinished line has a carriage return, as a progress bar does */
    char *held;   /* the start of a line */
    size_t held_size;
};

struct streams {
    uv_loop_t *loop;
    struct link *head;
    bool whole_lines;
    VEC(struct source *) sources;
    uint64_t in_flight;
    uv_timer_t redraw;
    char scratch[READ_SIZE];

    uv_pipe_t input;
    bool input_is_open;
};

/* ---- Output ---- */

static void hold(struct source *source, const char *data, size_t size) {
    if (!size) return;
    source->held = memory_resize(source->held, source->held_size + size, 1);
    memcpy(source->held + source->held_size, data, size);
    source->held_size += size;
}

static void pass_on_held(struct source *source) {
    if (!source->held_size) return;
    link_send(source->streams->head, source->kind, source->rank, source->held, source->held_size);
    source->streams->in_flight += source->held_size;
    free(source->held);
    source->held = NULL;
    source->held_size = 0;
}

static void on_redraw(uv_timer_t *timer) {
    VEC_EACH(source, &((struct streams *)timer->data)->sources)
        if ((*source)->redraws) pass_on_held(*source);
}

static void take_in(struct source *source, const char *data, size_t size) {
    const char *last = memrchr(data, '\n', size);
    size_t whole = last ? (size_t)(last - data) + 1 : 0;
    hold(source, data, whole);
    if (whole) pass_on_held(source);
    hold(source, data + whole, size - whole);
    if (!source->streams->whole_lines || source->held_size > LONGEST_LINE) pass_on_held(source);

    source->redraws = (source->redraws && !whole) || memchr(data + whole, '\r', size - whole);
    uv_timer_t *redraw = &source->streams->redraw;
    if (source->redraws && !uv_is_active((uv_handle_t *)redraw))
        uv_timer_start(redraw, on_redraw, REDRAW_MS, 0);
}

static void close_source(struct source *source) {
    pass_on_held(source);
    source->open = false;
    uv_close((uv_handle_t *)&source->pipe, NULL);
}

static void on_allocate(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer) {
    (void)suggested;
    *buffer = uv_buf_init(((struct source *)handle->data)->streams->scratch, READ_SIZE);
}

static void on_read(uv_stream_t *stream, ssize_t size, const uv_buf_t *buffer) {
    struct source *source = stream->data;
    if (size < 0)
        close_source(source);
    else
        take_in(source, buffer->base, (size_t)size);

    source->paused = source->open && source->streams->in_flight > MAX_IN_FLIGHT;
    if (source->paused) uv_read_stop(stream);
}

static void start_reading(struct source *source) {
    source->paused = false;
    uv_read_start((uv_stream_t *)&source->pipe, on_allocate, on_read);
}

struct streams *streams_create(uv_loop_t *loop, struct link *head, bool whole_lines) {
    struct streams *streams = NEW(struct streams);
    streams->loop = loop;
    streams->head = head;
    streams->whole_lines = whole_lines;
    uv_timer_init(loop, &streams->redraw);
    streams->redraw.data = streams;
    return streams;
}

static void add_source(struct streams *streams, int rank, enum frame_kind kind, int fd) {
    struct source *source = NEW(struct source);
    *source =
        (struct source){.streams = streams, .fd = fd, .rank = rank, .kind = kind, .open = true};
    VEC_PUSH(&streams->sources, source);
    uv_pipe_init(streams->loop, &source->pipe, 0);
    source->pipe.data = source;
    uv_pipe_open(&source->pipe, fd);
    start_reading(source);
}

void streams_add(struct streams *streams, int rank, int out, int err) {
    add_source(streams, rank, FRAME_OUT, out);
    add_source(streams, rank, FRAME_ERR, err);
}

void streams_make_room(struct streams *streams, uint64_t size) {
    streams->in_flight -= size < streams->in_flight ? size : streams->in_flight;
    if (streams->in_flight > MAX_IN_FLIGHT) return;
    VEC_EACH(source, &streams->sources)
        if ((*source)->open && (*source)->paused) start_reading(*source);
}

void streams_finish(struct streams *streams) {
    VEC_EACH(each, &streams->sources) {
        struct source *source = *each;
        if (!source->open) continue;
        /* No more than the pipe holds, in case a writer could not be killed. */
        ssize_t left = fcntl(source->fd, F_GETPIPE_SZ);
        for (ssize_t size; left > 0 && (size = read(source->fd, streams->scratch, READ_SIZE)) > 0;
             left -= size)
            take_in(source, streams->scratch, (size_t)size);
        close_source(source);
    }
}

/* ---- Input ---- */

tsr_status streams_open_input(struct streams *streams, int *fd, struct error *error) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC))
        return error_set(error, TSR_ERROR_SYSTEM, "cannot make a pipe: %s", strerror(errno));
    *fd = ends[0];
    uv_pipe_init(streams->loop, &streams->input, 0);
    uv_pipe_open(&streams->input, ends[1]);
    streams->input_is_open = true;
    return TSR_OK;
}

/* If the rank has closed its input, no more is asked for. */
static void on_fed(uv_write_t *request, int status) {
    struct streams *streams = request->data;
    if (!status) link_send(streams->head, FRAME_INPUT_TAKEN, 0, NULL, 0);
    free(request);
}

void streams_feed(struct streams *streams, const char *data, size_t size) {
    if (!streams->input_is_open) return;
    if (!size) {
        streams->input_is_open = false;
        uv_close((uv_handle_t *)&streams->input, NULL);
        return;
    }
    uv_write_t *request = memory_zeroed(1, sizeof *request + size);
    request->data = streams;
    uv_buf_t buffer = {.base = memcpy(request + 1, data, size), .len = size};
    if (uv_write(request, (uv_stream_t *)&streams->input, &buffer, 1, on_fed)) free(request);
}
