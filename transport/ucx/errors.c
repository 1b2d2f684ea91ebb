/* UCX has one log for the whole process, and an MPI library may use it too. So only what UCX logs
 * during the runtime's own calls is captured. */
#include "transport/ucx/errors.h"

#include <pthread.h>
#include <stdio.h>
#include <ucs/debug/log_def.h>
#include <ucs/type/status.h>
#include <unistd.h>

_Thread_local struct captured_log *log_capture;

static void sleep_one_second(void) {
    sleep(1);
}

/* An error is most likely a peer's death. The launcher is then about to end this rank too, and has
 * the one message that names the cause. So the first error waits a moment before it is reported. */
static void wait_for_launcher(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, sleep_one_second);
}

/* UCX drops a message of a kind that no rank sends, such as a tagged one, with a warning, a dump
 * and a backtrace. Whoever can reach a port could fill the job's output with those. */
static bool is_about_stray_message(const char *function) {
    return !strcmp(function, "uct_iface_stub_am_handler") ||
           !strcmp(function, "ucs_log_print_backtrace");
}

__attribute__((format(printf, 6, 0))) static ucs_log_func_rc_t
on_log(const char *file, unsigned line, const char *function, ucs_log_level_t level,
       const ucs_log_component_config_t *component, const char *format, va_list args) {
    (void)file, (void)line, (void)component;
    struct captured_log *captured = log_capture;
    if (level == UCS_LOG_LEVEL_ERROR && captured) {
        if (!*captured->text) vsnprintf(captured->text, sizeof captured->text, format, args);
        return UCS_LOG_FUNC_RC_STOP;
    }
    if (level == UCS_LOG_LEVEL_WARN && captured && is_about_stray_message(function))
        return UCS_LOG_FUNC_RC_STOP;
    if (level == UCS_LOG_LEVEL_WARN && captured && captured->is_starting) {
        /* This warning is about what ucx_configure has set, never about the user's variables. */
        if (strstr(format, "invalid configuration")) return UCS_LOG_FUNC_RC_STOP;
        if (*captured->warning) return UCS_LOG_FUNC_RC_CONTINUE;
        vsnprintf(captured->warning, sizeof captured->warning, format, args);
        return UCS_LOG_FUNC_RC_STOP;
    }
    if (level <= UCS_LOG_LEVEL_ERROR) wait_for_launcher();
    return UCS_LOG_FUNC_RC_CONTINUE;
}

void log_handler_install(void) {
    ucs_log_push_handler(on_log);
}

void log_handler_remove(void) {
    ucs_log_pop_handler();
}

static void warn(const struct rank_name *self, const char *text) {
    dprintf(STDERR_FILENO, "tessera: warning: to rank %d on %s, UCX says \"%s\"\n", self->rank,
            self->host, text);
}

void log_print_error(const struct rank_name *self, struct captured_log *captured) {
    wait_for_launcher();
    warn(self, captured->text);
    *captured->text = '\0';
}

void log_print_startup(const struct rank_name *self, struct captured_log *captured) {
    if (*captured->warning) warn(self, captured->warning);
    if (*captured->text) log_print_error(self, captured);
}

tsr_status error_from_startup(const struct rank_name *self, int status,
                              const struct captured_log *captured, struct error *error) {
    error_format(error, TSR_ERROR_SYSTEM, "rank %d on %s cannot start UCX, which says \"%s\"",
                 self->rank, self->host,
                 *captured->text ? captured->text : ucs_status_string((ucs_status_t)status));
    if (*captured->warning) error_append(error, " and \"%s\"", captured->warning);
    return TSR_ERROR_SYSTEM;
}

void error_from_transfer(const struct rank_name *self, const struct rank_name *peer, int status,
                         const struct captured_log *captured, struct error *error) {
    wait_for_launcher();
    if (status == UCS_ERR_MESSAGE_TRUNCATED) {
        error_format(error, TSR_ERROR_SYSTEM,
                     "rank %d got a message of the wrong size from rank %d: every rank must make "
                     "the same calls",
                     self->rank, peer->rank);
        return;
    }
    bool is_far = strcmp(self->host, peer->host) != 0;
    error_format(
        error, TSR_ERROR_SYSTEM, "rank %d on %s %s rank %d on %s: UCX says \"%s\"%s", self->rank,
        self->host, status == UCS_ERR_UNREACHABLE ? "cannot reach" : "has lost its connection to",
        peer->rank, peer->host,
        captured && *captured->text ? captured->text : ucs_status_string((ucs_status_t)status),
        is_far ? "; check the link, the firewall, UCX_NET_DEVICES and UCX_TLS" : "");
}

void error_from_segment(const struct rank_name *self, const struct rank_name *peer, int code,
                        struct error *error) {
    wait_for_launcher();
    error_format(error, TSR_ERROR_SYSTEM,
                 "rank %d on %s cannot open the shared memory of rank %d: %s", self->rank,
                 self->host, peer->rank, strerror(code));
}
