/* One host, from the call to its agent until the process that reached it has gone. */
#include "tools/launch/allocation.h"
#include "tools/launch/head/head.h"
#include "tools/launch/head/reach.h"

#include <errno.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MOST_FRAME_BYTES = 4 << 20,
    TAKEN_AT_ONCE = 1 << 16,
    LAST_WORDS_MS = 1000,    /* for ssh to exit, once its channel has ended */
    KEEPER_MS = 3000,        /* for a local keeper to clean up, once it is dropped */
    AFTER_FAILURE_MS = 2000, /* the longest silence, once the job has failed anyway */
};

/* ---- What ssh says ---- */

static void read_errors(struct contact *contact, const char *data, size_t size) {
    for (size_t at = 0; at < size; at++) {
        if (contact->said_size == sizeof contact->said - 1) {
            contact->said_size /= 2;
            memmove(contact->said, contact->said + sizeof contact->said - 1 - contact->said_size,
                    contact->said_size);
        }
        bool control = (unsigned char)data[at] < ' ' && data[at] != '\n';
        contact->said[contact->said_size++] = control ? ' ' : data[at];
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

/* The last line that is not blank, which may be empty. */
static const char *last_words(struct contact *contact) {
    char data[4096];
    for (int turns = 0; !contact->local && turns < 256; turns++) {
        ssize_t size = read(contact->errors_fd, data, sizeof data);
        if (size <= 0) break;
        read_errors(contact, data, (size_t)size);
    }
    size_t size = contact->said_size;
    while (size && strchr(" \n", contact->said[size - 1]))
        size--;
    contact->said[contact->said_size = size] = '\0';
    const char *newline = strrchr(contact->said, '\n');
    return newline ? newline + 1 : contact->said;
}

/* ---- Ending ---- */

static void blame_for_leaving(struct contact *contact) {
    struct head *head = contact->head;
    const char *name = contact->host->name;
    int status = WIFEXITED(contact->exit_status) ? WEXITSTATUS(contact->exit_status) : -1;
    const char *words = last_words(contact);
    char cause[sizeof contact->said];
    const char *command = head->options->rsh ? "the --rsh command" : "ssh";
    if (*words && (contact->phase == CALLING || status == 255))
        snprintf(cause, sizeof cause, "%s", words);
    else if (status < 0)
        snprintf(cause, sizeof cause, "%s was killed by %s",
                 contact->local ? "its keeper" : command,
                 signal_text(WTERMSIG(contact->exit_status)).text);
    else if (contact->phase == ANSWERED && status > 128 && status < 255)
        snprintf(cause, sizeof cause, "its agent was killed by %s", signal_text(status - 128).text);
    else
        snprintf(cause, sizeof cause, "%s exited with status %d%s%.800s",
                 contact->local ? "its keeper" : command, status, *words ? ": " : "", words);

    if (contact->phase == ANSWERED)
        head_blame(head, 1, MAY_PASS_LATER, "tsr-launch: lost host %s: %s\n", name, cause);
    else if (!contact->local && (status == STATUS_CANNOT_RUN || status == STATUS_NOT_FOUND) &&
             (strstr(words, "tsr-launch") || strstr(words, reach_launcher_path(head->options))))
        head_blame(head, status, LASTING,
                   "tsr-launch: host %s cannot run %s (install it there, or see --launcher-path): "
                   "%s\n",
                   name, reach_launcher_path(head->options), cause);
    else
        head_blame(head, 1, MAY_PASS_LATER, "tsr-launch: cannot reach host %s: %s%s\n", name, cause,
                   head->options->in_allocation && allocation_is_slurms() && !head->options->rsh
                       ? " (where Slurm's nodes take no ssh, give --rsh srun)"
                       : "");
    head_stop(head);
}

/* On this host the link ends with the last of the job's processes. Behind ssh, whatever the login
 * left running may keep it open. */
static void close_if_gone(struct contact *contact) {
    if (contact->phase == CLOSED || contact->pid || (contact->local && contact->link.open)) return;
    link_drain(&contact->link);
    if (contact->phase < DONE) blame_for_leaving(contact);
    contact->phase = CLOSED;
    link_close(&contact->link);
    uv_close((uv_handle_t *)&contact->patience, NULL);
    if (!contact->local) uv_close((uv_handle_t *)&contact->errors, NULL);
    contact->head->attempt.open_contacts--;
}

static void on_patience_ended(uv_timer_t *timer) {
    struct contact *contact = timer->data;
    /* It may not have made its group yet. */
    if (contact->pid && kill(-contact->pid, SIGKILL)) kill(contact->pid, SIGKILL);
    link_close(&contact->link);
    close_if_gone(contact);
}

static void wait_at_most(struct contact *contact, uint64_t ms) {
    uv_timer_start(&contact->patience, on_patience_ended, ms, 0);
}

/* The host ends its ranks by itself, when it sees the link end or misses our beats. */
static void drop(struct contact *contact) {
    contact->phase = DROPPED;
    if (contact->local && contact->link.open) shutdown(contact->link.fd, SHUT_WR);
    if (contact->local && contact->pid) kill(contact->pid, SIGCONT);
    wait_at_most(contact, contact->local ? KEEPER_MS : 0);
}

void contact_reap(struct contact *contact) {
    if (!contact->pid || waitpid(contact->pid, &contact->exit_status, WNOHANG) <= 0) return;
    contact->pid = 0;
    close_if_gone(contact);
}

void contact_stop(struct contact *contact, const struct wire_stop *order) {
    if (contact->phase == CALLING) drop(contact);
    if (contact->phase == ANSWERED) link_send(&contact->link, FRAME_STOP, 0, order, sizeof *order);
}

static void give_up(struct contact *contact) {
    drop(contact);
    head_stop(contact->head);
}

static void blame_for_garbling(struct contact *contact) {
    head_blame(contact->head, 1, LASTING,
               "tsr-launch: what came from host %s is garbled; does its login leave something "
               "running that prints?\n",
               contact->host->name);
    give_up(contact);
}

static void on_end(struct link *link, bool garbled) {
    struct contact *contact = link->owner;
    if (garbled && contact->phase < DONE)
        blame_for_garbling(contact);
    else if (contact->phase < DONE)
        wait_at_most(contact, contact->local ? KEEPER_MS : LAST_WORDS_MS);
    if (!garbled) close_if_gone(contact);
}

void contact_tick(struct contact *contact) {
    if (contact->phase >= DONE) return;
    struct head *head = contact->head;
    int heartbeat_ms = head->options->heartbeat_ms;
    if (contact->phase == ANSWERED) link_beat(&contact->link);
    contact->silent_ticks = contact->link.heard ? 0 : contact->silent_ticks + 1;
    contact->link.heard = false;

    bool failed = head->attempt.stopped && head->attempt.verdict.status;
    if (contact->silent_ticks < heartbeat_ticks(heartbeat_ms) &&
        !(failed && contact->silent_ticks > AFTER_FAILURE_MS / heartbeat_tick_ms(heartbeat_ms)))
        return;
    const char *words = contact->phase == CALLING ? last_words(contact) : "";
    head_blame(head, 1, MAY_PASS_LATER, "tsr-launch: host %s %s for %g s (--heartbeat)%s%s\n",
               contact->host->name,
               contact->phase == CALLING ? "has not answered"
                                         : "is cut off or frozen: it gave no sign of life",
               heartbeat_ms / 1000.0, *words ? ": " : "", words);
    give_up(contact);
}

/* ---- Frames ---- */

void contact_take_output(struct contact *contact) {
    if (contact->owed < TAKEN_AT_ONCE || output_is_full(contact->head->output)) return;
    link_send(&contact->link, FRAME_OUTPUT_TAKEN, 0, &contact->owed, sizeof contact->owed);
    contact->owed = 0;
}

static void on_failed(struct contact *contact, const char *payload) {
    struct wire_failure failure;
    memcpy(&failure, payload, sizeof failure);
    head_blame(contact->head, failure.status > 0 && failure.status < 256 ? failure.status : 1,
               failure.may_pass ? MAY_PASS_LATER : LASTING, "tsr-launch: on %s, %.*s\n",
               contact->host->name, (int)sizeof failure.text, failure.text);
    head_stop(contact->head);
}

static void on_frame(struct link *link, const struct frame *frame, const char *payload) {
    struct contact *contact = link->owner;
    struct head *head = contact->head;
    const struct host *host = contact->host;
    if (contact->phase != ANSWERED || frame->kind == FRAME_BEAT) return;

    if (frame->kind == FRAME_FAILED) {
        on_failed(contact, payload);
    } else if (frame->kind == FRAME_INPUT_TAKEN) {
        input_go_on(&head->input);
    } else if (frame->kind == FRAME_DONE && head->attempt.stopped) {
        contact->phase = DONE;
        wait_at_most(contact, contact->local ? KEEPER_MS : LAST_WORDS_MS);
    } else if (frame->kind == FRAME_DONE || frame->rank < host->first_rank ||
               frame->rank >= host->first_rank + host->rank_count) {
        blame_for_garbling(contact);
    } else if (frame->kind == FRAME_OUT || frame->kind == FRAME_ERR) {
        if (frame->kind == FRAME_ERR)
            loader_sift(head, frame->rank, payload, frame->size);
        else
            output_add(head->output, frame->rank, STDOUT_FILENO, payload, frame->size);
        contact->owed += frame->size;
        contact_take_output(contact);
    } else {
        roster_take(head, frame, payload);
    }
}

/* ---- Starting ---- */

/* Nothing about the job is told to whatever has not answered the call. */
static void send_setup(struct contact *contact) {
    struct head *head = contact->head;
    struct setup setup = head->setup;
    setup.numbers.first_rank = contact->host->first_rank;
    setup.numbers.local_count = contact->host->rank_count;
    setup.numbers.host = (int32_t)(contact - head->attempt.contacts);
    setup.numbers.is_local = contact->local;
    setup.numbers.relays_input = !setup.numbers.host && (!contact->local || head->input.keeps_copy);
    if (contact->local) setup.directory = "";
    if (!contact->local) setup.numbers.group = 0;
    if (!contact->local) setup.numbers.blocked = 0;

    size_t size;
    char *payload = setup_encode(&setup, &size);
    link_send(&contact->link, FRAME_SETUP, 0, payload, size);
    free(payload);
    if (head->suspending) link_send(&contact->link, FRAME_SUSPEND, 0, NULL, 0);
    if (head->asked_to_stop) /* by SIGUSR2, before this host had answered */
        link_send(&contact->link, FRAME_SIGNAL, 0, &(int32_t){SIGUSR2}, sizeof(int32_t));

    struct error error;
    if (!setup.numbers.relays_input ||
        !input_start(&head->input, head->loop, &contact->link, &error))
        return;
    head_blame(head, 1, LASTING, "tsr-launch: %s\n", error.text);
    head_stop(head);
}

static size_t on_preamble(struct link *link, const char *data, size_t size) {
    struct contact *contact = link->owner;
    if (contact->phase != CALLING) return size;
    size_t taken = greeting_search(&contact->greeting, data, size);
    const char *version = contact->greeting.version;
    if (contact->greeting.echoed) {
        head_blame(contact->head, 1, LASTING,
                   "tsr-launch: the way to host %s echoes its input; it must not use a terminal\n",
                   contact->host->name);
    } else if (version && strcmp(version, greeting_version().text) != 0) {
        head_blame(contact->head, 1, LASTING,
                   "tsr-launch: host %s has version %s of tsr-launch, but this is %s\n",
                   contact->host->name, version, greeting_version().text);
    } else {
        if (!version) return taken;
        contact->phase = ANSWERED;
        link->on_preamble = NULL;
        last_words(contact);
        contact->said_size = 0; /* that was the login's chatter */
        send_setup(contact);
        return taken;
    }
    give_up(contact);
    return size;
}

tsr_status contact_open(struct head *head, const struct host *host, struct error *error) {
    unsigned char random[TOKEN_DIGITS / 2];
    if (getentropy(random, sizeof random))
        return error_set(error, TSR_ERROR_SYSTEM, "cannot get random bytes: %s", strerror(errno));
    struct reached reached;
    if (reach_host(head->options, host, &reached, error)) return error->status;

    struct contact *contact = &head->attempt.contacts[head->attempt.contact_count++];
    head->attempt.open_contacts++;
    *contact = (struct contact){
        .link = {on_frame, on_end, contact, MOST_FRAME_BYTES, .on_preamble = on_preamble},
        .head = head,
        .host = host,
        .local = reached.errors < 0,
        .pid = reached.pid,
        .errors_fd = reached.errors,
    };
    uv_timer_init(head->loop, &contact->patience);
    contact->patience.data = contact;
    if (!contact->local) {
        uv_pipe_init(head->loop, &contact->errors, 0);
        contact->errors.data = contact;
        uv_pipe_open(&contact->errors, reached.errors);
        uv_read_start((uv_stream_t *)&contact->errors, on_allocate, on_errors);
    }

    for (size_t b = 0; b < sizeof random; b++)
        snprintf(contact->greeting.token.text + 2 * b, 3, "%02x", random[b]);
    dprintf(reached.channel, "%s", greeting_call(&contact->greeting.token).text);
    link_open(&contact->link, head->loop, reached.channel, reached.channel);
    return TSR_OK;
}
