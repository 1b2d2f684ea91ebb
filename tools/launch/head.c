/* The first failure is the job's verdict, and later ones are taken to follow from it.
 *
 * A crash or an abort stops the job at once. A rank that exits with a status may only be the first
 * of many, one of which has still to say why, so the others get a grace. */
#include "tools/launch/head.h"

#include "tools/launch/link.h"

#include <limits.h>
#include <stdio.h>
#include <unistd.h>

/* Each counts from the latest exit. Peers of a rank that did not finalize are probably stuck. */
enum { GRACE_MS = 2000, UNFINALIZED_GRACE_MS = 500 };

struct member {
    int joins, leaves;
    void *part; /* while it waits in a gather */
    size_t part_size;
};

struct head {
    struct link agent;
    uv_timer_t grace;
    uv_signal_t signals[COUNT_OF(ending_signals)];
    char host[HOST_NAME_MAX + 1];

    struct member *members;
    int count, exited, waiting;
    int gather_joins; /* the fewest joins of any rank that waits */
    int first_exited;
    int furthest_left; /* the rank with the most leaves */

    struct verdict verdict;
    uint64_t grace_ms;
    bool stopped;
};

/* Records the failure, unless there was an earlier one. */
__attribute__((format(printf, 3, 4))) static void blame(struct head *head, int status,
                                                        const char *format, ...) {
    if (head->verdict.status) return;
    head->verdict.status = status;
    va_list args;
    va_start(args, format);
    if (vasprintf(&head->verdict.message, format, args) < 0) head->verdict.message = NULL;
    va_end(args);
}

static void stop(struct head *head) {
    head->stopped = true;
    uv_timer_stop(&head->grace);
    struct wire_stop order = {.failed = head->verdict.status != 0, .signal = head->verdict.signal};
    link_send(&head->agent, FRAME_STOP, 0, &order, sizeof order);
}

static struct short_text signal_text(int number) {
    struct short_text out;
    const char *name = sigabbrev_np(number);
    if (name)
        snprintf(out.text, sizeof out.text, "signal %d (SIG%s, %s)", number, name,
                 strsignal(number));
    else
        snprintf(out.text, sizeof out.text, "signal %d", number);
    return out;
}

/* Whether some rank waits in a gather that a rank which has finalized will never enter. */
static bool gather_was_left(const struct head *head) {
    return head->waiting && head->members[head->furthest_left].leaves >= head->gather_joins;
}

static void on_grace_ended(uv_timer_t *timer) {
    struct head *head = timer->data;
    blame(head, 1, "tsr-launch: rank %d on %s finalized while other ranks wait for it\n",
          head->furthest_left, head->host);
    stop(head);
}

/* Looks at the job after each change. */
static void review(struct head *head, bool rank_exited) {
    /* One that finalized may be about to exit with a status that explains more than we could. */
    bool doomed = gather_was_left(head);
    bool settled = head->exited + head->waiting == head->count;
    if (head->waiting && head->exited && (!doomed || settled))
        blame(head, 1, "tsr-launch: rank %d on %s exited %s while other ranks wait for it\n",
              head->first_exited, head->host,
              head->members[head->first_exited].joins ? "with status 0"
                                                      : "without calling tsr_init");

    if (settled && (head->verdict.status || !head->waiting))
        stop(head);
    else if ((head->verdict.status || doomed) &&
             (rank_exited || !uv_is_active((uv_handle_t *)&head->grace)))
        uv_timer_start(&head->grace, on_grace_ended, head->grace_ms, 0);
}

static void on_join(struct head *head, int rank) {
    struct member *member = &head->members[rank];
    if (member->joins++ == member->leaves) return;
    blame(head, 1,
          "tsr-launch: rank %d on %s ran a second program before the first called tsr_finalize\n",
          rank, head->host);
    stop(head);
}

static void on_leave(struct head *head, int rank) {
    if (++head->members[rank].leaves > head->members[head->furthest_left].leaves)
        head->furthest_left = rank;
    review(head, false);
}

static void complete_gather(struct head *head) {
    size_t offset = (size_t)head->count * sizeof(uint64_t);
    size_t total = offset;
    for (int r = 0; r < head->count; r++)
        total += round_up(head->members[r].part_size, WIRE_ALIGN);

    struct packet *packet = packet_create(FRAME_GATHERED, 0, NULL, total);
    for (int r = 0; r < head->count; r++) {
        struct member *member = &head->members[r];
        uint64_t size = member->part_size;
        memcpy(packet->payload + (size_t)r * sizeof size, &size, sizeof size);
        memcpy(packet->payload + offset, member->part, size);
        offset += round_up(size, WIRE_ALIGN);
        free(member->part);
        member->part = NULL;
    }
    head->waiting = 0;
    link_send_packet(&head->agent, packet);
    packet_release(packet);
}

static void on_gather(struct head *head, int rank, const char *part, size_t size) {
    struct member *member = &head->members[rank];
    if (member->part) return;
    member->part = memory_clone(part, size);
    member->part_size = size;
    if (!head->waiting++ || member->joins < head->gather_joins) head->gather_joins = member->joins;

    if (head->waiting == head->count && !gather_was_left(head))
        complete_gather(head);
    else
        review(head, false);
}

static void on_exited(struct head *head, int rank, const struct wire_exit *news) {
    struct member *member = &head->members[rank];
    if (!head->exited++) head->first_exited = rank;
    if (member->part) head->waiting--;
    free(member->part);
    member->part = NULL;

    if (news->signal && !head->verdict.status) {
        blame(head, 128 + news->signal, "tsr-launch: rank %d on %s was killed by %s\n", rank,
              head->host, signal_text(news->signal).text);
        stop(head);
        return;
    }
    bool unfinalized = member->joins > member->leaves;
    if (unfinalized && !head->verdict.status) head->grace_ms = UNFINALIZED_GRACE_MS;
    if (unfinalized || news->status)
        blame(head, news->status ? news->status : 1,
              "tsr-launch: rank %d on %s exited with status %d%s\n", rank, head->host, news->status,
              unfinalized ? " without calling tsr_finalize" : "");
    review(head, true);
}

static void on_failed(struct head *head, const struct wire_failure *failure) {
    if (failure->text[0])
        blame(head, failure->status, "tsr-launch: %.*s\n", (int)sizeof failure->text,
              failure->text);
    else
        blame(head, failure->status, "%s", "");
    stop(head);
}

static void on_frame(struct link *link, const struct frame *frame, const char *payload) {
    struct head *head = link->owner;
    /* Output can still fail after the last rank has gone. */
    if (frame->kind == FRAME_FAILED && frame->size == sizeof(struct wire_failure)) {
        struct wire_failure failure;
        on_failed(head, memcpy(&failure, payload, sizeof failure));
    }
    if (head->stopped) return;

    if (frame->kind == FRAME_JOIN) on_join(head, frame->rank);
    if (frame->kind == FRAME_LEAVE) on_leave(head, frame->rank);
    if (frame->kind == FRAME_GATHER) on_gather(head, frame->rank, payload, frame->size);
    if (frame->kind == FRAME_EXITED && frame->size == sizeof(struct wire_exit)) {
        struct wire_exit news;
        on_exited(head, frame->rank, memcpy(&news, payload, sizeof news));
    }
    if (frame->kind == FRAME_ABORT) {
        blame(head, 1, "tessera: %.*s\n", (int)frame->size, payload);
        stop(head);
    }
}

static void on_signal(uv_signal_t *handle, int number) {
    struct head *head = handle->data;
    if (head->verdict.signal) return;
    /* A terminal signals the ranks too, and news of their death may have come first. */
    if (head->verdict.status == 128 + number) {
        free(head->verdict.message);
        head->verdict = (struct verdict){0};
    }
    blame(head, 128 + number, "tsr-launch: the job was ended by %s\n", signal_text(number).text);
    head->verdict.signal = number;
    stop(head);
}

static void on_agent_end(struct link *link, bool garbled) {
    (void)garbled;
    struct head *head = link->owner;
    if (!head->stopped) blame(head, 1, "tsr-launch: the agent on %s was killed\n", head->host);
    uv_stop(link->pipe.loop);
}

/* A signal that was ignored at the start, as by nohup, stays so. */
static void take_signals(struct head *head, uv_loop_t *loop) {
    sigset_t taken;
    sigemptyset(&taken);
    for (size_t s = 0; s < COUNT_OF(ending_signals); s++) {
        struct sigaction action;
        sigaction(ending_signals[s], NULL, &action);
        if (action.sa_handler == SIG_IGN) continue;
        uv_signal_init(loop, &head->signals[s]);
        head->signals[s].data = head;
        uv_signal_start(&head->signals[s], on_signal, ending_signals[s]);
        sigaddset(&taken, ending_signals[s]);
    }
    sigprocmask(SIG_UNBLOCK, &taken, NULL);
}

struct verdict head_run(int rank_count, int agent_fd) {
    static struct head head; /* its signal handlers last as long as the process */
    head = (struct head){
        .agent = {.on_frame = on_frame, .on_end = on_agent_end, .most_bytes = WIRE_MOST_BYTES},
        .members = NEW_ARRAY(struct member, (size_t)rank_count),
        .count = rank_count,
        .grace_ms = GRACE_MS,
    };
    head.agent.owner = head.grace.data = &head;
    gethostname(head.host, sizeof head.host - 1);

    uv_loop_t *loop = uv_default_loop();
    if (!loop) {
        close(agent_fd);
        blame(&head, 1, "tsr-launch: cannot start an event loop\n");
        return head.verdict;
    }
    uv_timer_init(loop, &head.grace);
    link_open(&head.agent, loop, agent_fd);
    take_signals(&head, loop);
    uv_run(loop, UV_RUN_DEFAULT);
    return head.verdict;
}
