/* The ranks' output. Our own descriptors are shared with other programs and so must stay blocking:
 * a pool thread writes them. It writes one batch at a time, which keeps lines whole even when both
 * lead to one file. */
#include "tools/launch/output.h"

#include <errno.h>
#include <poll.h>
#include <unistd.h>

enum {
    LONGEST_LINE = 1 << 20, /* a longer one is passed on in parts */
    MOST_QUEUED = 1 << 20,  /* beyond which the pipes are left to fill */
    READ_SIZE = 1 << 16,
    FD_COUNT = STDERR_FILENO + 1,
};

struct source {
    uv_pipe_t pipe;
    struct output *output;
    int from, to;
    bool open, paused;
    char *held; /* the start of a line */
    size_t held_size;
};

struct chunk {
    int to;
    char *data;
    size_t size;
};

struct batch {
    VEC(struct chunk) chunks;
    size_t size;
    int errors[FD_COUNT];
};

struct output {
    struct output_setup setup;
    VEC(struct source *) sources;
    struct batch queued;
    struct batch writing; /* the pool thread's, while busy */
    uv_work_t work;
    bool busy, paused, finishing;
    bool broken[FD_COUNT];
    const struct source *unfinished[FD_COUNT]; /* whose line was left open */
    char scratch[READ_SIZE];
};

static void start_writing(struct output *output);
static void start_reading(struct source *source);

/* Returns an errno, or 0. */
static int write_chunk(const struct chunk *chunk) {
    for (size_t done = 0; done < chunk->size;) {
        ssize_t written = write(chunk->to, chunk->data + done, chunk->size - done);
        if (written >= 0)
            done += (size_t)written;
        else if (errno == EAGAIN)
            poll(&(struct pollfd){.fd = chunk->to, .events = POLLOUT}, 1, -1);
        else if (errno != EINTR)
            return errno;
    }
    return 0;
}

static void write_batch(uv_work_t *work) {
    struct batch *batch = &((struct output *)work->data)->writing;
    VEC_EACH(chunk, &batch->chunks) {
        if (!batch->errors[chunk->to]) batch->errors[chunk->to] = write_chunk(chunk);
        free(chunk->data);
    }
    VEC_FREE(&batch->chunks);
}

static void resume_reading(struct output *output) {
    output->paused = false;
    VEC_EACH(source, &output->sources)
        if ((*source)->open && (*source)->paused) start_reading(*source);
}

static void on_batch_written(uv_work_t *work, int status) {
    (void)status;
    struct output *output = work->data;
    for (int fd = STDOUT_FILENO; fd < FD_COUNT; fd++) {
        if (!output->writing.errors[fd] || output->broken[fd]) continue;
        output->broken[fd] = true;
        output->setup.on_error(output->setup.owner, fd, output->writing.errors[fd]);
    }
    output->busy = false;
    if (output->paused) resume_reading(output);
    start_writing(output);
}

static void start_writing(struct output *output) {
    if (output->busy) return;
    if (!output->queued.size) {
        if (output->finishing) output->setup.on_finished(output->setup.owner);
        return;
    }
    output->busy = true;
    output->writing = output->queued;
    output->queued = (struct batch){0};
    output->work.data = output;
    uv_queue_work(output->setup.loop, &output->work, write_batch, on_batch_written);
}

/* Takes over the data. */
static void enqueue(struct output *output, int to, char *data, size_t size) {
    if (output->broken[to]) {
        free(data);
        return;
    }
    VEC_PUSH(&output->queued.chunks, (struct chunk){to, data, size});
    output->queued.size += size;
}

static void end_line(struct output *output, int to) {
    if (output->unfinished[to]) enqueue(output, to, memory_string("\n"), 1);
    output->unfinished[to] = NULL;
}

static void hold(struct source *source, const char *data, size_t size) {
    if (!size) return;
    source->held = memory_resize(source->held, source->held_size + size, 1);
    memcpy(source->held + source->held_size, data, size);
    source->held_size += size;
}

static void pass_on_held(struct source *source) {
    if (!source->held_size) return;
    struct output *output = source->output;
    if (output->unfinished[source->to] != source) end_line(output, source->to);
    output->unfinished[source->to] = source->held[source->held_size - 1] == '\n' ? NULL : source;
    enqueue(output, source->to, source->held, source->held_size);
    source->held = NULL;
    source->held_size = 0;
}

static void take_in(struct source *source, const char *data, size_t size) {
    const char *last = memrchr(data, '\n', size);
    size_t whole = last ? (size_t)(last - data) + 1 : 0;
    hold(source, data, whole);
    if (whole) pass_on_held(source);
    hold(source, data + whole, size - whole);
    if (!source->output->setup.whole_lines || source->held_size > LONGEST_LINE)
        pass_on_held(source);
}

static void close_source(struct source *source) {
    pass_on_held(source);
    source->open = false;
    uv_close((uv_handle_t *)&source->pipe, NULL);
}

static void on_allocate(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer) {
    (void)suggested;
    *buffer = uv_buf_init(((struct source *)handle->data)->output->scratch, READ_SIZE);
}

static void on_read(uv_stream_t *stream, ssize_t size, const uv_buf_t *buffer) {
    struct source *source = stream->data;
    struct output *output = source->output;
    if (size < 0)
        close_source(source);
    else
        take_in(source, buffer->base, (size_t)size);

    start_writing(output);
    if (source->open && output->queued.size > MOST_QUEUED) {
        uv_read_stop(stream);
        source->paused = output->paused = true;
    }
}

static void start_reading(struct source *source) {
    source->paused = false;
    uv_read_start((uv_stream_t *)&source->pipe, on_allocate, on_read);
}

struct output *output_create(const struct output_setup *setup) {
    struct output *output = NEW(struct output);
    output->setup = *setup;
    return output;
}

void output_add(struct output *output, int from, int to) {
    struct source *source = NEW(struct source);
    *source = (struct source){.output = output, .from = from, .to = to, .open = true};
    VEC_PUSH(&output->sources, source);
    uv_pipe_init(output->setup.loop, &source->pipe, 0);
    source->pipe.data = source;
    uv_pipe_open(&source->pipe, from);
    start_reading(source);
}

void output_finish(struct output *output) {
    VEC_EACH(each, &output->sources) {
        struct source *source = *each;
        if (!source->open) continue;
        for (ssize_t size; (size = read(source->from, output->scratch, READ_SIZE)) > 0;)
            take_in(source, output->scratch, (size_t)size);
        close_source(source);
    }
    end_line(output, STDERR_FILENO); /* the launcher's own message may follow */
    output->finishing = true;
    start_writing(output);
}
