/* UCX's log is the whole process's, and an MPI may use it too. So only what it says within our own
 * calls is held back. */
#include "transport/ucx/trouble.h"

#include <pthread.h>
#include <stdio.h>
#include <ucs/debug/log_def.h>
#include <ucs/type/status.h>
#include <unistd.h>

_Thread_local struct complaint *trouble_heard;

static void wait_a_moment(void) {
    sleep(1);
}

/* An error is most likely a peer's death. The launcher is then about to end this rank too, and has
 * the one message that names the cause. So the first error waits a moment before it is told. */
static void let_the_launcher_speak(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, wait_a_moment);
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
    struct complaint *complaint = trouble_heard;
    if (level == UCS_LOG_LEVEL_ERROR && complaint) {
        if (!*complaint->text) vsnprintf(complaint->text, sizeof complaint->text, format, args);
        return UCS_LOG_FUNC_RC_STOP;
    }
    if (level == UCS_LOG_LEVEL_WARN && complaint && is_about_stray_message(function))
        return UCS_LOG_FUNC_RC_STOP;
    if (level == UCS_LOG_LEVEL_WARN && complaint && complaint->is_starting) {
        /* This is of what ucx_configure has set, never of the user's variables. */
        if (strstr(format, "invalid configuration")) return UCS_LOG_FUNC_RC_STOP;
        if (*complaint->warning) return UCS_LOG_FUNC_RC_CONTINUE;
        vsnprintf(complaint->warning, sizeof complaint->warning, format, args);
        return UCS_LOG_FUNC_RC_STOP;
    }
    if (level <= UCS_LOG_LEVEL_ERROR) let_the_launcher_speak();
    return UCS_LOG_FUNC_RC_CONTINUE;
}

void trouble_listen(void) {
    ucs_log_push_handler(on_log);
}

void trouble_stop_listening(void) {
    ucs_log_pop_handler();
}

static void warn(const struct rank_name *self, const char *text) {
    dprintf(STDERR_FILENO, "tessera: warning: to rank %d on %s, UCX says \"%s\"\n", self->rank,
            self->host, text);
}

void trouble_mention(const struct rank_name *self, struct complaint *complaint) {
    let_the_launcher_speak();
    warn(self, complaint->text);
    *complaint->text = '\0';
}

void trouble_started(const struct rank_name *self, struct complaint *complaint) {
    if (*complaint->warning) warn(self, complaint->warning);
    if (*complaint->text) trouble_mention(self, complaint);
}

tsr_status trouble_starting(const struct rank_name *self, int status,
                            const struct complaint *complaint, struct error *error) {
    error_format(error, TSR_ERROR_SYSTEM, "rank %d on %s cannot start UCX, which says \"%s\"",
                 self->rank, self->host,
                 *complaint->text ? complaint->text : ucs_status_string((ucs_status_t)status));
    if (*complaint->warning) error_append(error, " and \"%s\"", complaint->warning);
    if (status == UCS_ERR_NO_MEMORY || status == UCS_ERR_NO_RESOURCE)
        error_append(error, "; each rank needs over 4 MiB of shared memory");
    return TSR_ERROR_SYSTEM;
}

void trouble_word(const struct rank_name *self, const struct rank_name *peer, int status,
                  const struct complaint *complaint, struct error *error) {
    let_the_launcher_speak();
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
        complaint && *complaint->text ? complaint->text : ucs_status_string((ucs_status_t)status),
        is_far ? "; check the link, the firewall, UCX_NET_DEVICES and UCX_TLS" : "");
}
