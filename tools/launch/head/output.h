/* Writing the ranks' output and the launcher's own messages, so that lines are never interleaved. A
 * slow reader never blocks the event loop. */
#pragma once

#include "tools/launch/options.h"

#include <uv.h>

struct output;

struct output_setup {
    uv_loop_t *loop;
    const struct options *options;
    /* Called at most once for each destination, with the number of unwritten bytes and an errno. */
    void (*on_error)(void *owner, const char *name, size_t size, int code);
    void (*on_room)(void *owner); /* the queue may no longer be full */
    void *owner;
};

/* Also creates the ranks' log files, with --output-dir. */
struct output *output_create(const struct output_setup *setup, struct error *error);

/* What a rank wrote to STDOUT_FILENO or STDERR_FILENO. */
void output_add(struct output *output, int rank, int fd, const char *data, size_t size);
/* Whole lines of the launcher's own, for standard error. */
void output_print(struct output *output, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* A full queue still accepts output, but the agents should get no more credit. */
bool output_is_full(const struct output *output);
bool output_is_written(const struct output *output);
