/* The head of a job: it follows every rank, completes gathers, and decides how the job ends. */
#pragma once

#include "base/base.h"

#include <signal.h>

static const int ending_signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};

struct verdict {
    int status;
    int signal;    /* that ended the launcher itself, or 0 */
    char *message; /* a whole line, or NULL; the caller frees it */
};

/* Returns when the agent at the other end of `agent_fd` has gone. Takes and unblocks the
 * signals that end a job. */
struct verdict head_run(int rank_count, int agent_fd);
