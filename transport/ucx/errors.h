/* What goes wrong in UCX, as one sentence that names both ranks and their hosts. */
#pragma once

#include "base/base.h"

struct rank_name {
    int32_t rank;
    char host[68];
};

/* The first error that UCX logs in a call of ours. It is held back, to become part of the job's one
 * message. */
struct captured_log {
    char text[512];
    bool is_starting;
    char warning[512]; /* the first, and only while UCX starts */
};

/* Set around such a call. */
extern _Thread_local struct captured_log *log_capture __attribute__((tls_model("initial-exec")));

/* UCX's log passes through here from the one until the other. */
void log_handler_install(void);
void log_handler_remove(void);

/* For a complaint that no failure has followed: shows it, and empties it. */
void log_print_error(const struct rank_name *self, struct captured_log *captured);

/* Shows what was held back while UCX started, if that went well. */
void log_print_startup(const struct rank_name *self, struct captured_log *captured);

/* The status is UCX's, and the result ours. */
tsr_status error_from_startup(const struct rank_name *self, int status,
                              const struct captured_log *captured, struct error *error);

/* The status is UCX's. The first call waits a moment, for the launcher to tell a better cause. */
void error_from_transfer(const struct rank_name *self, const struct rank_name *peer, int status,
                         const struct captured_log *captured, struct error *error);
