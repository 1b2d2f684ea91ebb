/* Passing standard input on to rank 0, and giving each restart the same input. */
#pragma once

#include "transport/job/link.h"

#include <stdio.h>

struct input {
    uv_pipe_t pipe;
    struct link *agent; /* NULL between attempts */
    pid_t reader;       /* the child that reads standard input, or 0 */
    bool ended;
    off_t start; /* the initial offset if the input is a file; otherwise -1 */

    /* A pipe can be read only once, so a job that may be restarted keeps what came from it. */
    bool keeps_copy;
    FILE *copy;
    int copy_error; /* an errno, if the copy is incomplete */
    off_t copied, sent;
    char buffer[1 << 16];
};

void input_init(struct input *input, bool may_restart);
void input_close(struct input *input);

/* Call it for each attempt in which rank 0 does not inherit the input. It sends one FRAME_INPUT,
 * and each input_send_next sends another. */
tsr_status input_start(struct input *input, uv_loop_t *loop, struct link *agent,
                       struct error *error);
void input_send_next(struct input *input);

/* Call input_stop after each attempt, and input_rewind before the next. */
void input_stop(struct input *input);
tsr_status input_rewind(struct input *input, struct error *error);
