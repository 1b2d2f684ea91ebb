/* Turns a failure of the network into one sentence that names both ranks and their hosts. */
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

/* Each call into UCX sets this to where the log is captured, and clears it afterwards. */
extern _Thread_local struct captured_log *log_capture __attribute__((tls_model("initial-exec")));

/* Between these two calls, UCX's log passes through this module. */
void log_handler_install(void);
void log_handler_remove(void);

/* Prints and clears a captured error that no failure has followed. */
void log_print_error(const struct rank_name *self, struct captured_log *captured);

/* After UCX has started successfully, prints what was captured meanwhile. */
void log_print_startup(const struct rank_name *self, struct captured_log *captured);

/* `status` is a ucs_status_t. */
tsr_status error_from_startup(const struct rank_name *self, int status,
                              const struct captured_log *captured, struct error *error);

/* `status` is a ucs_status_t. The first call waits a second, so that the launcher can report the
 * real cause first. */
void error_from_transfer(const struct rank_name *self, const struct rank_name *peer, int status,
                         const struct captured_log *captured, struct error *error);

/* For a peer whose shared memory cannot be opened. `code` is an errno. It waits in the same way. */
void error_from_segment(const struct rank_name *self, const struct rank_name *peer, int code,
                        struct error *error);
