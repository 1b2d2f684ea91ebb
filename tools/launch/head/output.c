/* The launcher's standard streams are shared with other programs and so must stay blocking. A
 * thread of libuv's pool writes them, one batch at a time, which keeps lines whole even when both
 * streams lead to one file. */
#include "tools/launch/head/output.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_QUEUED = 1 << 20 };
enum { LAUNCHER = -1 }; /* the writer id of the launcher's own messages */
enum { OUT, ERR, FIRST_FILE };

/* The last writer and the last byte of the output so far. */
struct line {
    int writer;
    char last;
};

struct sink {
    int fd;
    char *name;
    struct line own_line, *line; /* two sinks that lead to one terminal or file share it */
    bool broken;
    int error; /* the pool thread owns this and `unwritten` while it is busy */
    size_t unwritten;
};

struct chunk {
    struct sink *sink;
    char *data;
    size_t size;
};

struct batch {
    VEC(struct chunk) chunks;
    size_t size;
};

struct output {
    struct output_setup setup;
    struct sink *sinks;
    bool *was_ended; /* for each writer: a newline was added to its unfinished line */
    struct batch queued;
    struct batch writing; /* the pool thread's, while it is busy */
    uv_work_t work;
    bool busy;
};

static void write_chunk(const struct chunk *chunk) {
    struct sink *sink = chunk->sink;
    size_t done = 0;
    while (done < chunk->size && !sink->error) {
        ssize_t written = write(sink->fd, chunk->data + done, chunk->size - done);
        if (written >= 0)
            done += (size_t)written;
        else if (errno == EAGAIN)
            poll(&(struct pollfd){.fd = sink->fd, .events = POLLOUT}, 1, -1);
        else if (errno != EINTR)
            sink->error = errno;
    }
    sink->unwritten += chunk->size - done;
}

static void write_batch(uv_work_t *work) {
    VEC_EACH(chunk, &((struct output *)work->data)->writing.chunks)
        write_chunk(chunk);
}

static void start_writing(struct output *output);

static void on_batch_written(uv_work_t *work, int status) {
    (void)status;
    struct output *output = work->data;
    VEC_EACH(chunk, &output->writing.chunks) {
        free(chunk->data);
        if (!chunk->sink->error || chunk->sink->broken) continue;
        chunk->sink->broken = true;
        output->setup.on_error(output->setup.owner, chunk->sink->name, chunk->sink->unwritten,
                               chunk->sink->error);
    }
    VEC_FREE(&output->writing.chunks);
    output->busy = false;
    start_writing(output);
    output->setup.on_room(output->setup.owner);
}

static void start_writing(struct output *output) {
    if (output->busy || !output->queued.size) return;
    output->busy = true;
    output->writing = output->queued;
    output->queued = (struct batch){0};
    output->work.data = output;
    uv_queue_work(output->setup.loop, &output->work, write_batch, on_batch_written);
}

/* The number of bytes until the cursor is next at the start of a line. */
static size_t line_size(const char *data, size_t size) {
    size_t at = 0;
    while (at < size && data[at] != '\n' && data[at] != '\r')
        at++;
    if (at + 1 < size && data[at] == '\r' && data[at + 1] == '\n') at++;
    return at < size ? at + 1 : size;
}

/* A line that is drawn again after a carriage return gets its tag again. */
static char *put_tagged(char *to, const char *tag, char previous, const char *data, size_t size) {
    for (size_t at = 0, part; at < size; at += part) {
        part = line_size(data + at, size - at);
        bool has_text = data[at] != '\r' && data[at] != '\n';
        bool is_empty_line = previous == '\n' && data[at + part - 1] == '\n';
        if (has_text ? previous == '\n' || previous == '\r' : is_empty_line)
            to = mempcpy(to, tag, strlen(tag));
        to = mempcpy(to, data + at, part);
        previous = data[at + part - 1];
    }
    return to;
}

/* If another writer has an unfinished line, a newline is added first. That writer's own newline is
 * dropped when it arrives. */
static void enqueue(struct output *output, struct sink *sink, int writer, const char *tag,
                    const char *data, size_t size) {
    if (size && writer >= 0 && output->was_ended[writer]) {
        output->was_ended[writer] = false;
        if (*data == '\n') data++, size--;
    }
    if (sink->broken || !size) return;
    size_t lines = 0;
    for (size_t at = 0; *tag && at < size; at += line_size(data + at, size - at))
        lines++;
    char *text = memory_resize(NULL, 1 + lines * strlen(tag) + size, 1);
    char *end = text;

    struct line *line = sink->line;
    if (line->last != '\n' && line->writer != writer) {
        *end++ = line->last = '\n';
        if (line->writer >= 0) output->was_ended[line->writer] = true;
    }
    end = *tag ? put_tagged(end, tag, line->last, data, size) : mempcpy(end, data, size);
    *line = (struct line){writer, data[size - 1]};

    VEC_PUSH(&output->queued.chunks, (struct chunk){sink, text, (size_t)(end - text)});
    output->queued.size += (size_t)(end - text);
    start_writing(output);
}

void output_add(struct output *output, int rank, int fd, const char *data, size_t size) {
    const struct options *options = output->setup.options;
    char tag[16] = "";
    if (options->tag_output) snprintf(tag, sizeof tag, "[%d] ", rank);
    int stream = fd == STDOUT_FILENO ? OUT : ERR;
    struct sink *sink = &output->sinks[options->output_dir ? FIRST_FILE + rank : stream];
    enqueue(output, sink, 2 * rank + stream, tag, data, size);
}

void output_print(struct output *output, const char *format, ...) {
    va_list args;
    va_start(args, format);
    char *text;
    int size = vasprintf(&text, format, args);
    va_end(args);
    if (size < 0) return;
    enqueue(output, &output->sinks[ERR], LAUNCHER, "", text, (size_t)size);
    free(text);
}

bool output_is_full(const struct output *output) {
    return output->queued.size > MAX_QUEUED;
}

bool output_is_written(const struct output *output) {
    return !output->busy;
}

/* An error is reported when the first file is opened. */
static void make_directories(const char *path) {
    char *copy = memory_string(path);
    for (char *slash = copy; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(copy, 0777);
    }
    mkdir(copy, 0777);
    free(copy);
}

static tsr_status open_file(struct sink *sink, const char *directory, int rank,
                            struct error *error) {
    char path[PATH_MAX + 32];
    snprintf(path, sizeof path, "%.*s/rank-%d.log", PATH_MAX, directory, rank);
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (fd < 0)
        return error_set(error, TSR_ERROR_SYSTEM, "cannot write to %s: %s", path, strerror(errno));
    *sink = (struct sink){.fd = fd, .name = memory_string(path)};
    return TSR_OK;
}

static bool is_same_file(int one, int other) {
    struct stat a, b;
    return !fstat(one, &a) && !fstat(other, &b) && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

struct output *output_create(const struct output_setup *setup, struct error *error) {
    const char *directory = setup->options->output_dir;
    int files = directory ? setup->options->rank_count : 0;
    struct sink *sinks = NEW_ARRAY(struct sink, (size_t)(FIRST_FILE + files));
    if (directory) make_directories(directory);
    for (int rank = 0; rank < files; rank++) {
        if (!open_file(&sinks[FIRST_FILE + rank], directory, rank, error)) continue;
        while (rank--)
            free(sinks[FIRST_FILE + rank].name);
        free(sinks);
        return NULL;
    }
    sinks[OUT] = (struct sink){.fd = STDOUT_FILENO, .name = memory_string("standard output")};
    sinks[ERR] = (struct sink){.fd = STDERR_FILENO, .name = memory_string("standard error")};
    for (struct sink *sink = sinks; sink < sinks + FIRST_FILE + files; sink++) {
        sink->own_line.last = '\n';
        sink->line = &sink->own_line;
    }
    size_t rank_count = (size_t)setup->options->rank_count;
    if (rank_count > 1 && is_same_file(STDOUT_FILENO, STDERR_FILENO))
        sinks[ERR].line = sinks[OUT].line;
    struct output *output = NEW(struct output);
    *output = (struct output){
        .setup = *setup, .sinks = sinks, .was_ended = NEW_ARRAY(bool, 2 * rank_count)};
    return output;
}
