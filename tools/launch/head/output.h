/* Writing the ranks' output, and the launcher's own words, so that no line is cut by another.
 * A slow reader never holds up the loop. */
#pragma once

#include "tools/launch/options.h"

#include <uv.h>

struct output;

struct output_setup {
    uv_loop_t *loop;
    const struct options *options;
    /* Once for each destination. The size is of what was left, and the code an errno. */
    void (*on_error)(void *owner, const char *name, size_t size, int code);
    void (*on_room)(void *owner); /* it may no longer be full */
    void *owner;
};

/* Makes the ranks' files, if they are to have any. */
struct output *output_create(const struct output_setup *setup, struct error *error);

/* What a rank wrote to STDOUT_FILENO or STDERR_FILENO. */
void output_add(struct output *output, int rank, int fd, const char *data, size_t size);
/* Whole lines of the launcher's own, for standard error. */
void output_print(struct output *output, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* It still takes more, but the ranks should be held up. */
bool output_is_full(const struct output *output);
bool output_is_written(const struct output *output);
