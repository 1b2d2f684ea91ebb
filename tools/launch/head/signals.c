/* Signals to the launcher. One that would end or stop it stays ignored if it was so, as
 * by nohup. */
#include "tools/launch/head/head.h"

enum {
    PATIENCE_MS = 2000, /* for the output's reader, after a signal that ends the job */
    SUSPEND_TRY_MS = 10,
    SUSPEND_TRIES = 100,
};

static void on_patience_ended(uv_timer_t *timer) {
    struct head *head = timer->data;
    head->out_of_patience = true;
    uv_stop(head->loop);
}

static void on_ending(uv_signal_t *handle, int number) {
    struct head *head = handle->data;
    struct verdict *verdict = &head->attempt.verdict;
    if (head->signal) return;
    head->signal = number;
    /* A terminal signals the ranks too, and news of their death may have come first. */
    if (verdict->status == 128 + number) {
        free(verdict->message);
        *verdict = (struct verdict){0};
    }
    head_blame(head, 128 + number, LASTING, "tsr-launch: the job was ended by %s\n",
               signal_text(number).text);
    head_stop(head);
    uv_timer_start(&head->patience, on_patience_ended, PATIENCE_MS, 0);
}

static void resume(struct head *head) {
    head->suspending = 0;
    uv_timer_stop(&head->suspender);
    head_broadcast(head, packet_create(FRAME_RESUME, 0, NULL, 0));
}

/* Stops this process as the signal would have, once the word to the hosts has left it. */
static void try_to_suspend(uv_timer_t *timer) {
    struct head *head = timer->data;
    bool flushed = true;
    for (size_t c = 0; c < head->attempt.contact_count; c++)
        flushed &= link_is_flushed(&head->attempt.contacts[c].link);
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

/* It matters only if it overtakes our own stop. */
static void on_continue(uv_signal_t *handle, int number) {
    (void)number;
    struct head *head = handle->data;
    if (head->suspending) resume(head);
}

static void on_question(uv_signal_t *handle, int number) {
    (void)number;
    states_ask(handle->data);
}

static void on_child(uv_signal_t *handle, int number) {
    (void)number;
    struct attempt *attempt = &((struct head *)handle->data)->attempt;
    for (size_t c = 0; c < attempt->contact_count; c++)
        contact_reap(&attempt->contacts[c]);
}

void signals_take(struct head *head) {
    static const struct {
        int number;
        uv_signal_cb act;
    } takers[] = {
        {SIGINT, on_ending},    {SIGTERM, on_ending},   {SIGHUP, on_ending},
        {SIGQUIT, on_ending},   {SIGTSTP, on_suspend},  {SIGTTIN, on_suspend},
        {SIGCONT, on_continue}, {SIGUSR1, on_question}, {SIGCHLD, on_child},
    };
    static uv_signal_t handles[COUNT_OF(takers)];

    sigset_t blocked;
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    for (int number = 1; number <= 64; number++)
        if (sigismember(&blocked, number) == 1)
            head->setup.numbers.blocked |= UINT64_C(1) << (number - 1);

    for (size_t t = 0; t < COUNT_OF(takers); t++) {
        struct sigaction action;
        sigaction(takers[t].number, NULL, &action);
        bool is_needed = takers[t].number == SIGCHLD || takers[t].number == SIGUSR1;
        if (action.sa_handler == SIG_IGN && !is_needed) continue;
        uv_signal_init(head->loop, &handles[t]);
        handles[t].data = head;
        uv_signal_start(&handles[t], takers[t].act, takers[t].number);
        sigdelset(&blocked, takers[t].number);
    }
    sigaddset(&blocked, SIGPIPE);
    sigaddset(&blocked, SIGXFSZ);
    sigprocmask(SIG_SETMASK, &blocked, NULL);
}
