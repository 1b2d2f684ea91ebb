/* The connection to one host, from the handshake until its supervisor or ssh has exited. */
#include "tools/launch/allocation.h"
#include "tools/launch/head/head.h"
#include "tools/launch/head/rsh.h"

#include <errno.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MAX_FRAME_BYTES = 4 << 20,
    ACKNOWLEDGE_BYTES = 1 << 16,
    RSH_EXIT_MS = 1000,      /* for ssh to exit, once its channel has ended */
    SUPERVISOR_MS = 3000,    /* for a local supervisor to clean up, once it is dropped */
    AFTER_FAILURE_MS = 2000, /* the longest silence, once the job has failed anyway */
};

/* ---- The standard error of ssh ---- */

static void read_errors(struct connection *connection, const char *data, size_t size) {
    for (size_t at = 0; at < size; at++) {
        if (connection->error_size == sizeof connection->error_text - 1) {
            connection->error_size /= 2;
            memmove(connection->error_text,
                    connection->error_text + sizeof connection->error_text - 1 -
                        connection->error_size,
                    connection->error_size);
        }
        bool control = (unsigned char)data[at] < ' ' && data[at] != '\n';
        connection->error_text[connection->error_size++] = control ? ' ' : data[at];
    }
}

static void on_allocate(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer) {
    (void)handle, (void)suggested;
    static char scratch[4096];
    *buffer = uv_buf_init(scratch, sizeof scratch);
}

static void on_errors(uv_stream_t *stream, ssize_t size, const uv_buf_t *buffer) {
    if (size > 0) read_errors(stream->data, buffer->base, (size_t)size);
}

/* Returns the last line that is not blank, or an empty string. */
static const char *last_error_line(struct connection *connection) {
    char data[4096];
    for (int turns = 0; !connection->local && turns < 256; turns++) {
        ssize_t size = read(connection->errors_fd, data, sizeof data);
        if (size <= 0) break;
        read_errors(connection, data, (size_t)size);
    }
    size_t size = connection->error_size;
    while (size && strchr(" \n", connection->error_text[size - 1]))
        size--;
    connection->error_text[connection->error_size = size] = '\0';
    const char *newline = strrchr(connection->error_text, '\n');
    return newline ? newline + 1 : connection->error_text;
}

/* ---- Ending ---- */

static void fail_for_lost_host(struct connection *connection) {
    struct head *head = connection->head;
    const char *name = connection->host->name;
    int status = WIFEXITED(connection->exit_status) ? WEXITSTATUS(connection->exit_status) : -1;
    const char *words = last_error_line(connection);
    char cause[sizeof connection->error_text];
    const char *command = head->options->rsh ? "the --rsh command" : "ssh";
    if (*words && (connection->phase == CONNECTING || status == 255))
        snprintf(cause, sizeof cause, "%s", words);
    else if (status < 0)
        snprintf(cause, sizeof cause, "%s was killed by %s",
                 connection->local ? "its supervisor" : command,
                 signal_text(WTERMSIG(connection->exit_status)).text);
    else if (connection->phase == CONNECTED && status > 128 && status < 255)
        snprintf(cause, sizeof cause, "its agent was killed by %s", signal_text(status - 128).text);
    else
        snprintf(cause, sizeof cause, "%s exited with status %d%s%.800s",
                 connection->local ? "its supervisor" : command, status, *words ? ": " : "", words);

    if (connection->phase == CONNECTED)
        FAIL_JOB(head, 1, RESTART_AFTER_PAUSE, "lost host %s: %s", name, cause);
    else if (!connection->local && (status == STATUS_CANNOT_RUN || status == STATUS_NOT_FOUND) &&
             (strstr(words, "tsr-launch") || strstr(words, rsh_launcher_path(head->options))))
        FAIL_JOB(head, status, RESTART_NEVER,
                 "host %s cannot run %s (install it there, or see --launcher-path): "
                 "%s",
                 name, rsh_launcher_path(head->options), cause);
    else
        FAIL_JOB(head, 1, RESTART_AFTER_PAUSE, "cannot reach host %s: %s%s", name, cause,
                 head->options->in_allocation && allocation_is_slurms() && !head->options->rsh
                     ? " (where Slurm's nodes take no ssh, give --rsh srun)"
                     : "");
    head_stop(head);
}

/* On this host, the link closes when the job's last process exits. Behind ssh, something that the
 * login left running may keep the link open, so only the exit of ssh is awaited. */
static void close_if_gone(struct connection *connection) {
    if (connection->phase == CLOSED || connection->pid ||
        (connection->local && connection->link.open))
        return;
    link_drain(&connection->link);
    if (connection->phase < DONE) fail_for_lost_host(connection);
    connection->phase = CLOSED;
    link_close(&connection->link);
    uv_close((uv_handle_t *)&connection->timeout, NULL);
    if (!connection->local) uv_close((uv_handle_t *)&connection->errors, NULL);
    connection->head->attempt.open_connections--;
}

static void on_timeout(uv_timer_t *timer) {
    struct connection *connection = timer->data;
    /* The process may not have made its process group yet. */
    if (connection->pid && kill(-connection->pid, SIGKILL)) kill(connection->pid, SIGKILL);
    link_close(&connection->link);
    close_if_gone(connection);
}

static void wait_at_most(struct connection *connection, uint64_t ms) {
    uv_timer_start(&connection->timeout, on_timeout, ms, 0);
}

/* The host ends its ranks by itself when it sees the link close or misses the heartbeats. */
static void drop(struct connection *connection) {
    connection->phase = DROPPED;
    if (connection->local && connection->link.open) shutdown(connection->link.fd, SHUT_WR);
    if (connection->local && connection->pid) kill(connection->pid, SIGCONT);
    wait_at_most(connection, connection->local ? SUPERVISOR_MS : 0);
}

void connection_reap(struct connection *connection) {
    if (!connection->pid || waitpid(connection->pid, &connection->exit_status, WNOHANG) <= 0)
        return;
    connection->pid = 0;
    close_if_gone(connection);
}

void connection_stop(struct connection *connection, const struct wire_stop *order) {
    if (connection->phase == CONNECTING) drop(connection);
    if (connection->phase == CONNECTED)
        link_send(&connection->link, FRAME_STOP, 0, order, sizeof *order);
}

static void give_up(struct connection *connection) {
    drop(connection);
    head_stop(connection->head);
}

static void fail_for_malformed_frame(struct connection *connection) {
    FAIL_JOB(connection->head, 1, RESTART_NEVER,
             "what came from host %s is garbled; does its login leave something "
             "running that prints?",
             connection->host->name);
    give_up(connection);
}

static void on_end(struct link *link, bool malformed) {
    struct connection *connection = link->owner;
    if (malformed && connection->phase < DONE)
        fail_for_malformed_frame(connection);
    else if (connection->phase < DONE)
        wait_at_most(connection, connection->local ? SUPERVISOR_MS : RSH_EXIT_MS);
    if (!malformed) close_if_gone(connection);
}

void connection_tick(struct connection *connection) {
    if (connection->phase >= DONE) return;
    struct head *head = connection->head;
    int heartbeat_ms = head->options->heartbeat_ms;
    if (connection->phase == CONNECTED) link_send_heartbeat(&connection->link);
    int silent_ticks = link_tick(&connection->link);

    bool failed = head->attempt.stopped && head->attempt.coordinator.failure.status;
    if (silent_ticks < heartbeat_ticks(heartbeat_ms) &&
        !(failed && silent_ticks > AFTER_FAILURE_MS / heartbeat_tick_ms(heartbeat_ms)))
        return;
    const char *words = connection->phase == CONNECTING ? last_error_line(connection) : "";
    FAIL_JOB(head, 1, RESTART_AFTER_PAUSE, "host %s %s for %g s (--heartbeat)%s%s",
             connection->host->name,
             connection->phase == CONNECTING ? "has not answered"
                                             : "is cut off or frozen: it gave no sign of life",
             heartbeat_ms / 1000.0, *words ? ": " : "", words);
    give_up(connection);
}

/* ---- Frames ---- */

void connection_acknowledge_output(struct connection *connection) {
    if (connection->unacknowledged < ACKNOWLEDGE_BYTES || output_is_full(connection->head->output))
        return;
    link_send(&connection->link, FRAME_OUTPUT_TAKEN, 0, &connection->unacknowledged,
              sizeof connection->unacknowledged);
    connection->unacknowledged = 0;
}

static void on_failed(struct connection *connection, const char *payload) {
    struct wire_failure failure;
    memcpy(&failure, payload, sizeof failure);
    FAIL_JOB(connection->head, failure.status > 0 && failure.status < 256 ? failure.status : 1,
             failure.is_transient ? RESTART_AFTER_PAUSE : RESTART_NEVER, "on %s, %.*s",
             connection->host->name, (int)sizeof failure.text, failure.text);
    head_stop(connection->head);
}

static void on_frame(struct link *link, const struct frame *frame, const char *payload) {
    struct connection *connection = link->owner;
    struct head *head = connection->head;
    const struct host *host = connection->host;
    if (connection->phase != CONNECTED || frame->kind == FRAME_HEARTBEAT) return;

    if (frame->kind == FRAME_FAILED) {
        on_failed(connection, payload);
    } else if (frame->kind == FRAME_INPUT_TAKEN) {
        input_send_next(&head->input);
    } else if (frame->kind == FRAME_DONE && head->attempt.stopped) {
        connection->phase = DONE;
        wait_at_most(connection, connection->local ? SUPERVISOR_MS : RSH_EXIT_MS);
    } else if (frame->kind == FRAME_DONE || frame->rank < host->first_rank ||
               frame->rank >= host->first_rank + host->rank_count) {
        fail_for_malformed_frame(connection);
    } else if (frame->kind == FRAME_OUT || frame->kind == FRAME_ERR) {
        if (frame->kind == FRAME_ERR)
            loader_filter(head, frame->rank, payload, frame->size);
        else
            output_add(head->output, frame->rank, STDOUT_FILENO, payload, frame->size);
        connection->unacknowledged += frame->size;
        connection_acknowledge_output(connection);
    } else {
        ranks_handle_frame(head, frame, payload);
    }
}

/* ---- Starting ---- */

/* Runs only after the handshake, so nothing about the job is sent to an unknown program. */
static void send_setup(struct connection *connection) {
    struct head *head = connection->head;
    struct setup setup = head->setup;
    setup.numbers.first_rank = connection->host->first_rank;
    setup.numbers.local_count = connection->host->rank_count;
    setup.numbers.host = (int32_t)(connection - head->attempt.connections);
    setup.numbers.is_local = connection->local;
    setup.numbers.relays_input =
        !setup.numbers.host && (!connection->local || head->input.keeps_copy);
    if (connection->local) setup.directory = "";
    if (!connection->local) setup.numbers.group = 0;
    if (!connection->local) setup.numbers.blocked = 0;

    size_t size;
    char *payload = setup_encode(&setup, &size);
    link_send(&connection->link, FRAME_SETUP, 0, payload, size);
    free(payload);
    if (head->suspending) link_send(&connection->link, FRAME_SUSPEND, 0, NULL, 0);
    if (head->asked_to_stop) /* by SIGUSR2, before this host had answered */
        link_send(&connection->link, FRAME_SIGNAL, 0, &(int32_t){SIGUSR2}, sizeof(int32_t));

    struct error error;
    if (!setup.numbers.relays_input ||
        !input_start(&head->input, head->loop, &connection->link, &error))
        return;
    FAIL_JOB(head, 1, RESTART_NEVER, "%s", error.text);
    head_stop(head);
}

static size_t on_preamble(struct link *link, const char *data, size_t size) {
    struct connection *connection = link->owner;
    if (connection->phase != CONNECTING) return size;
    size_t taken = handshake_search(&connection->handshake, data, size);
    const char *version = connection->handshake.version;
    if (connection->handshake.echoed) {
        FAIL_JOB(connection->head, 1, RESTART_NEVER,
                 "the way to host %s echoes its input; it must not use a terminal",
                 connection->host->name);
    } else if (version && strcmp(version, handshake_version().text) != 0) {
        FAIL_JOB(connection->head, 1, RESTART_NEVER,
                 "host %s has version %s of tsr-launch, but this is %s", connection->host->name,
                 version, handshake_version().text);
    } else {
        if (!version) return taken;
        connection->phase = CONNECTED;
        link->on_preamble = NULL;
        last_error_line(connection);
        connection->error_size = 0; /* discards the login's output */
        send_setup(connection);
        return taken;
    }
    give_up(connection);
    return size;
}

tsr_status connection_open(struct head *head, const struct host *host, struct error *error) {
    unsigned char random[TOKEN_DIGITS / 2];
    if (getentropy(random, sizeof random))
        return error_set(error, TSR_ERROR_SYSTEM, "cannot get random bytes: %s", strerror(errno));
    struct host_process host_process;
    if (rsh_start_supervisor(head->options, host, &host_process, error)) return error->status;

    struct connection *connection = &head->attempt.connections[head->attempt.connection_count++];
    head->attempt.open_connections++;
    *connection = (struct connection){
        .link = {on_frame, on_end, connection, MAX_FRAME_BYTES, .on_preamble = on_preamble},
        .head = head,
        .host = host,
        .local = host_process.errors < 0,
        .pid = host_process.pid,
        .errors_fd = host_process.errors,
    };
    uv_timer_init(head->loop, &connection->timeout);
    connection->timeout.data = connection;
    if (!connection->local) {
        uv_pipe_init(head->loop, &connection->errors, 0);
        connection->errors.data = connection;
        uv_pipe_open(&connection->errors, host_process.errors);
        uv_read_start((uv_stream_t *)&connection->errors, on_allocate, on_errors);
    }

    for (size_t b = 0; b < sizeof random; b++)
        snprintf(connection->handshake.token.text + 2 * b, 3, "%02x", random[b]);
    dprintf(host_process.channel, "%s", handshake_request(&connection->handshake.token).text);
    link_open(&connection->link, head->loop, host_process.channel, host_process.channel);
    return TSR_OK;
}
