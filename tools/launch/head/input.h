/* Standard input, on its way to a rank 0 on another host. */
#pragma once

#include "transport/job/link.h"

/* All zeros is one that is not started. */
struct input {
    struct link *agent;
    pid_t reader;
    uv_pipe_t pipe;
    bool ended;
    char buffer[1 << 16];
};

tsr_status input_start(struct input *input, uv_loop_t *loop, struct link *agent,
                       struct error *error);
/* The agent has room for more. */
void input_go_on(struct input *input);
/* Its memory is in use until the loop has turned. */
void input_stop(struct input *input);
