/* Running a job's attempts in turn. An attempt starts only when nothing is left of the previous one
 * on any host that can still be reached. */
#include "tools/launch/head/head.h"

#include "runtime/profile/trace.h"

#include "tools/launch/allocation.h"
#include "tools/launch/head/rsh.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PAUSE_MS = 2000 /* before a restart, if a host failed */, FINAL_MESSAGE_MS = 200 };
enum { MESSAGE_DELAY_MS = 2500, SPARE_DESCRIPTORS = 64 };

void head_stop(struct head *head) {
    struct attempt *attempt = &head->attempt;
    if (head->signal) {
        signals_fail(head);
        signals_start_output_timeout(head);
    }
    struct wire_stop order = {.failed = attempt->coordinator.failure.status != 0,
                              .signal = head->signal};
    attempt->stopped = true;
    uv_timer_stop(&head->linger);
    uv_timer_stop(&head->grace);
    uv_timer_stop(&head->query);
    for (size_t c = 0; c < attempt->connection_count; c++)
        connection_stop(&attempt->connections[c], &order);
}

void head_broadcast(struct head *head, struct packet *packet) {
    for (size_t c = 0; c < head->attempt.connection_count; c++)
        if (head->attempt.connections[c].phase == CONNECTED)
            link_send_packet(&head->attempt.connections[c].link, packet);
    packet_release(packet);
}

static void on_output_error(void *owner, const char *name, size_t size, int code) {
    struct head *head = owner;
    if (code == EPIPE) /* a reader that closes early, as head(1) does, needs no message */
        FAIL_JOB(head, 128 + SIGPIPE, RESTART_NEVER, "%s", "");
    else
        FAIL_JOB(head, 1, RESTART_NEVER, "cannot write %zu more byte%s to %s: %s", size,
                 plural(size), name, strerror(code));
    head->attempt.coordinator.failure.restart = RESTART_NEVER;
    head_stop(head);
}

static void on_output_room(void *owner) {
    struct attempt *attempt = &((struct head *)owner)->attempt;
    for (size_t c = 0; c < attempt->connection_count; c++)
        connection_acknowledge_output(&attempt->connections[c]);
}

/* Parts of a profile that existed before this attempt belong to another job. */
static void note_in_profile(const struct head *head, const char *message) {
    int64_t job = head->profile ? parts_newest_job(head->profile) : 0;
    if (!job || job == head->attempt.earlier_job) return;
    char *line = memory_format("%s\n", message);
    parts_note_failure(head->profile, job, line);
    free(line);
}

/* Prints the failure's message, at most once. */
static void show_failure(struct head *head) {
    struct failure *failure = &head->attempt.coordinator.failure;
    if (!*failure->message && !failure->is_abort) return;
    note_in_profile(head, failure->message);
    const char *directory = head->options->output_dir;
    if (!coordinator_failure_is_explained(&head->attempt.coordinator))
        output_print(head->output, "%s: %s\n", failure->is_abort ? "tessera" : "tsr-launch",
                     failure->message);
    else if (directory)
        output_print(head->output, "tsr-launch: %s; the error is in %s/rank-0.log\n",
                     failure->message, directory);
    *failure = (struct failure){.status = failure->status, .restart = failure->restart};
}

/* The failure is printed after the ranks' last output, unless they are slow to die, as when they
 * write core files. */
static void on_tick(uv_timer_t *timer) {
    struct head *head = timer->data;
    for (size_t c = 0; c < head->attempt.connection_count; c++)
        connection_tick(&head->attempt.connections[c]);
    ranks_tick(head);
    if (head->attempt.stopped) head->attempt.stopped_ms += uv_timer_get_repeat(timer);
    if (head->attempt.stopped_ms < MESSAGE_DELAY_MS) return;
    loader_conclude(head);
    show_failure(head);
}

/* ---- An attempt ---- */

static void start_hosts(struct head *head) {
    struct error error;
    tsr_status status = TSR_OK;
    VEC_EACH(host, &head->options->hosts.list)
        if (!status) status = connection_open(head, host, &error);

    if (!status) return;
    FAIL_JOB(head, 1, RESTART_NEVER, "%s", error.text);
    head_stop(head);
}

/* Waits for the output's reader as long as it takes, unless a signal has ended the job. */
static void await_output(struct head *head) {
    while (!output_is_written(head->output) && !head->output_timed_out)
        uv_run(head->loop, UV_RUN_ONCE);
}

static void run_attempt(struct head *head) {
    struct attempt *attempt = &head->attempt;
    *attempt = (struct attempt){.connections =
                                    NEW_ARRAY(struct connection, head->options->hosts.list.count)};
    if (head->profile) attempt->earlier_job = parts_newest_job(head->profile);
    ranks_open(head);
    start_hosts(head);

    uint64_t tick_ms = (uint64_t)heartbeat_tick_ms(head->options->heartbeat_ms);
    uv_timer_start(&head->ticker, on_tick, tick_ms, tick_ms);
    while (attempt->open_connections)
        uv_run(head->loop, UV_RUN_ONCE);
    uv_timer_stop(&head->ticker);
    input_stop(&head->input);
    uv_run(head->loop, UV_RUN_NOWAIT); /* finishes closing the connections */

    loader_conclude(head);
    free(attempt->connections);
    attempt->connections = NULL;
    attempt->connection_count = 0;
    ranks_close(head);
    await_output(head); /* a write error can still fail the job */
}

static void on_pause_ended(uv_timer_t *timer) {
    uv_stop(timer->loop);
}

/* Prints the failure, and returns whether to try again. */
static bool conclude(struct head *head) {
    struct failure *failure = &head->attempt.coordinator.failure;
    int restarts = head->options->restarts;
    int32_t *count = &head->setup.numbers.restart_count;
    show_failure(head);
    if (!failure->status || failure->restart == RESTART_NEVER || head->asked_to_stop ||
        *count == restarts)
        return false;

    struct error error;
    if (input_rewind(&head->input, &error)) {
        output_print(head->output, "tsr-launch: the job is not started again: %s\n", error.text);
        return false;
    }
    output_print(head->output, "tsr-launch: starting the job again (restart %d of %d)\n", ++*count,
                 restarts);
    if (failure->restart == RESTART_AFTER_PAUSE)
        uv_timer_start(&head->pause, on_pause_ended, PAUSE_MS, 0);
    while (uv_is_active((uv_handle_t *)&head->pause) && !head->asked_to_stop)
        uv_run(head->loop, UV_RUN_ONCE);
    return !head->asked_to_stop;
}

/* ---- The job ---- */

static bool is_exported(const struct options *options, const char *variable) {
    static const char *const prefixes[] = {"TSR_", "NCCL_", "UCX_"};
    for (size_t p = 0; p < COUNT_OF(prefixes); p++)
        if (!strncmp(variable, prefixes[p], strlen(prefixes[p]))) return true;
    if (allocation_hides(variable) && rsh_is_srun(options)) return true;
    VEC_EACH(name, &options->exports)
        if (!strchr(*name, '=') && !strncmp(variable, *name, strlen(*name)) &&
            variable[strlen(*name)] == '=')
            return true;
    return false;
}

static char **list_variables(const struct options *options) {
    VEC(char *) variables = {0};
    for (char **variable = environ; *variable; variable++)
        if (is_exported(options, *variable)) VEC_PUSH(&variables, *variable);
    VEC_EACH(given, &options->exports)
        if (strchr(*given, '=')) VEC_PUSH(&variables, (char *)*given);
    VEC_PUSH(&variables, NULL);
    return variables.at;
}

/* If the limit cannot be raised, the call that runs out of descriptors reports that. */
static void raise_descriptor_limit(const struct options *options) {
    size_t files = options->output_dir ? (size_t)options->rank_count : 0;
    link_raise_descriptor_limit(SPARE_DESCRIPTORS + 2 * options->hosts.list.count + files);
}

static tsr_status prepare(struct head *head, struct error *error) {
    const struct options *options = head->options;
    mode_t mask = umask(0);
    umask(mask);
    head->setup = (struct setup){
        .numbers = {.rank_count = options->rank_count,
                    .host_count = (int32_t)options->hosts.list.count,
                    .bind = options->bind,
                    .heartbeat_ms = options->heartbeat_ms,
                    .umask = (int32_t)mask,
                    .group = getpgrp()},
        .directory = get_current_dir_name(),
        .command = options->command,
        .variables = list_variables(options),
    };
    VEC_EACH(host, &options->hosts.list)
        if (!head->setup.directory && !host_is_local(options, host))
            return error_set(error, TSR_ERROR_SYSTEM, "the current directory no longer exists");

    raise_descriptor_limit(options);
    if (!(head->loop = uv_default_loop()))
        return error_set(error, TSR_ERROR_SYSTEM, "cannot start an event loop");
    uv_timer_t *timers[] = {&head->ticker,    &head->linger,  &head->grace, &head->query,
                            &head->suspender, &head->timeout, &head->pause};
    for (size_t t = 0; t < COUNT_OF(timers); t++) {
        uv_timer_init(head->loop, timers[t]);
        timers[t]->data = head;
    }
    head->output = output_create(
        &(struct output_setup){head->loop, options, on_output_error, on_output_room, head}, error);
    return head->output ? TSR_OK : error->status;
}

int head_run(const struct options *options) {
    static struct head head; /* its signal handlers last as long as the process */
    head.options = options;
    const char *profile = getenv("TSR_PROFILE");
    head.profile = profile && *profile ? profile : NULL;
    struct error error;
    if (prepare(&head, &error)) {
        fprintf(stderr, "tsr-launch: %s\n", error.text);
        return 1;
    }
    signals_install(&head);

    input_init(&head.input, options->restarts > 0);
    do
        run_attempt(&head);
    while (conclude(&head));
    input_close(&head.input);

    /* The final message gets a short timeout of its own, if the output's timeout has expired. */
    if (head.output_timed_out) uv_timer_start(&head.pause, on_pause_ended, FINAL_MESSAGE_MS, 0);
    while (!output_is_written(head.output) &&
           (!head.output_timed_out || uv_is_active((uv_handle_t *)&head.pause)))
        uv_run(head.loop, UV_RUN_ONCE);

    if (head.profile) trace_salvage("tsr-launch", head.profile, true);

    /* A shell stops its script only if the command really died of the signal. SIGQUIT is left out
     * because it would dump core. */
    int status = head.attempt.coordinator.failure.status;
    if (status == 128 + head.signal && head.signal && head.signal != SIGQUIT) {
        signal(head.signal, SIG_DFL);
        raise(head.signal);
    }
    if (!output_is_written(head.output)) _exit(status); /* exit would wait for the writer */
    return status;
}
