/* Merging the ranks' output into this process's own, in whole lines.
 * A slow reader holds up the ranks that print, and never the loop. */
#pragma once

#include "base/base.h"

#include <uv.h>

struct output;

struct output_setup {
    uv_loop_t *loop;
    bool whole_lines; /* false passes bytes on as they come, which suits a single rank */
    void (*on_error)(void *owner, int fd, int code); /* once for each fd; the code is an errno */
    void (*on_finished)(void *owner);
    void *owner;
};

struct output *output_create(const struct output_setup *setup);

/* Takes over the pipe `from`, whose lines go to STDOUT_FILENO or STDERR_FILENO. */
void output_add(struct output *output, int from, int to);

/* Once the writers are dead: passes on what the pipes still hold, and then calls on_finished. */
void output_finish(struct output *output);
