/* Signals to the launcher. A signal that would end or stop the launcher stays ignored if it was
 * ignored at the start, as under nohup. */
#include "tools/launch/head/head.h"

#include <stdio.h>

enum {
    OUTPUT_TIMEOUT_MS = 2000, /* for the output's reader, after a signal that ends the job */
    DUPLICATE_MS = 100,       /* timeout(1) signals its child, and then its whole group */
    SUSPEND_TRY_MS = 10,
    SUSPEND_TRIES = 100,
};

static void on_timeout(uv_timer_t *timer) {
    struct head *head = timer->data;
    head->output_timed_out = true;
    uv_stop(head->loop);
}

void signals_start_output_timeout(struct head *head) {
    if (!head->output_timed_out && !uv_is_active((uv_handle_t *)&head->timeout))
        uv_timer_start(&head->timeout, on_timeout, OUTPUT_TIMEOUT_MS, 0);
}

static void fail_for_signal(struct head *head, const char *remark) {
    FAIL_JOB(head, 128 + head->signal, RESTART_NEVER, "the job was ended by %s%s",
             signal_text(head->signal).text, remark);
}

void signals_fail(struct head *head) {
    fail_for_signal(head, "");
}

static void clear_signal_failure(struct head *head) {
    struct failure *failure = &head->attempt.coordinator.failure;
    if (failure->status == 128 + head->signal) *failure = (struct failure){0};
}

static void pass_on(struct head *head, int32_t number) {
    head_broadcast(head, packet_create(FRAME_SIGNAL, 0, &number, sizeof number));
}

static void end_grace(struct head *head, const char *remark) {
    clear_signal_failure(head);
    fail_for_signal(head, remark);
    head_stop(head);
}

static void on_grace_ended(uv_timer_t *timer) {
    struct head *head = timer->data;
    struct short_text remark;
    snprintf(remark.text, sizeof remark.text,
             "; ranks that still ran after %g s (--grace) were killed",
             head->options->grace_ms / 1e3);
    end_grace(head, remark.text);
}

/* Until every host has replied, the job has not begun and has nothing to save. */
static bool is_running(const struct attempt *attempt) {
    for (size_t c = 0; c < attempt->connection_count; c++)
        if (attempt->connections[c].phase != CONNECTED) return false;
    return attempt->connection_count && !attempt->stopped;
}

static void on_ending(uv_signal_t *handle, int number) {
    struct head *head = handle->data;
    uint64_t now_ms = uv_now(head->loop);
    if (head->signal) {
        bool is_duplicate = number == head->signal && now_ms - head->signalled_at_ms < DUPLICATE_MS;
        if (head_is_in_grace(head) && !is_duplicate)
            end_grace(head, "; a second signal cut the grace period short");
        return;
    }
    head->signal = number;
    head->signalled_at_ms = now_ms;
    head->asked_to_stop = true;
    /* A terminal signals the ranks too, and their deaths may have been reported first. */
    clear_signal_failure(head);
    if (number != SIGTERM || !is_running(&head->attempt)) {
        head_stop(head);
        return;
    }
    uv_timer_stop(&head->linger);
    uv_timer_start(&head->grace, on_grace_ended, (uint64_t)head->options->grace_ms, 0);
    pass_on(head, number);
}

static void on_stop_request(uv_signal_t *handle, int number) {
    struct head *head = handle->data;
    head->asked_to_stop = true;
    pass_on(head, number);
}

static void resume(struct head *head) {
    head->suspending = 0;
    uv_timer_stop(&head->suspender);
    head_broadcast(head, packet_create(FRAME_RESUME, 0, NULL, 0));
}

/* Stops this process as the signal would have, once FRAME_SUSPEND has been sent to every host. */
static void try_to_suspend(uv_timer_t *timer) {
    struct head *head = timer->data;
    bool flushed = true;
    for (size_t c = 0; c < head->attempt.connection_count; c++)
        flushed &= link_is_flushed(&head->attempt.connections[c].link);
    if (!flushed && ++head->suspend_tries < SUSPEND_TRIES) return;

    struct sigaction ours;
    sigaction(head->suspending, &(struct sigaction){.sa_handler = SIG_DFL}, &ours);
    raise(head->suspending);
    sigaction(head->suspending, &ours, NULL);
    resume(head);
}

static void on_suspend(uv_signal_t *handle, int number) {
    struct head *head = handle->data;
    if (head->suspending) return;
    head->suspending = number;
    head->suspend_tries = 0;
    head_broadcast(head, packet_create(FRAME_SUSPEND, 0, NULL, 0));
    uv_timer_start(&head->suspender, try_to_suspend, 0, SUSPEND_TRY_MS);
}

/* SIGCONT matters only if it arrives before this process has stopped itself. */
static void on_continue(uv_signal_t *handle, int number) {
    (void)number;
    struct head *head = handle->data;
    if (head->suspending) resume(head);
}

static void on_state_query(uv_signal_t *handle, int number) {
    states_ask(handle->data);
    pass_on(handle->data, number);
}

static void on_child(uv_signal_t *handle, int number) {
    (void)number;
    struct attempt *attempt = &((struct head *)handle->data)->attempt;
    for (size_t c = 0; c < attempt->connection_count; c++)
        connection_reap(&attempt->connections[c]);
}

void signals_install(struct head *head) {
    static const struct {
        int number;
        uv_signal_cb act;
    } handlers[] = {
        {SIGINT, on_ending},    {SIGTERM, on_ending},      {SIGHUP, on_ending},
        {SIGQUIT, on_ending},   {SIGTSTP, on_suspend},     {SIGTTIN, on_suspend},
        {SIGCONT, on_continue}, {SIGUSR1, on_state_query}, {SIGUSR2, on_stop_request},
        {SIGCHLD, on_child},
    };
    static uv_signal_t handles[COUNT_OF(handlers)];

    sigset_t blocked;
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    for (int number = 1; number <= 64; number++)
        if (sigismember(&blocked, number) == 1)
            head->setup.numbers.blocked |= UINT64_C(1) << (number - 1);

    for (size_t t = 0; t < COUNT_OF(handlers); t++) {
        struct sigaction action;
        sigaction(handlers[t].number, NULL, &action);
        bool is_needed = handlers[t].number == SIGCHLD || handlers[t].number == SIGUSR1 ||
                         handlers[t].number == SIGUSR2;
        if (action.sa_handler == SIG_IGN && !is_needed) continue;
        uv_signal_init(head->loop, &handles[t]);
        handles[t].data = head;
        uv_signal_start(&handles[t], handlers[t].act, handlers[t].number);
        sigdelset(&blocked, handlers[t].number);
    }
    sigaddset(&blocked, SIGPIPE);
    sigaddset(&blocked, SIGXFSZ);
    sigprocmask(SIG_SETMASK, &blocked, NULL);
}
