/* The head's handling of the ranks' frames. The coordinator keeps their states, and this file
 * decides when the job stops.
 *
 * A crash or an abort stops the job at once. A rank that exits with a nonzero status may be only
 * the first of many, and another may be about to print the reason, so the others may linger for a
 * moment. After SIGTERM all ranks have the whole grace period, even if some exit or die of that
 * signal. */
#include "tools/launch/head/head.h"

#include <arpa/inet.h>
#include <stdio.h>

/* Both count from the latest exit. The peers of a rank that did not finalize are probably stuck. */
enum { LINGER_MS = 2000, UNFINALIZED_LINGER_MS = 500 };
enum { HEARTBEATS_BEFORE_WARNING = 2 };

struct short_text signal_text(int number) {
    struct short_text out;
    const char *name = sigabbrev_np(number);
    if (name)
        snprintf(out.text, sizeof out.text, "signal %d (SIG%s, %s)", number, name,
                 strsignal(number));
    else
        snprintf(out.text, sizeof out.text, "signal %d", number);
    return out;
}

void ranks_open(struct head *head) {
    struct attempt *attempt = &head->attempt;
    coordinator_init(&attempt->coordinator, head->options->rank_count);
    attempt->entries = NEW_ARRAY(struct rank_entry, (size_t)head->options->rank_count);
    attempt->linger_ms = LINGER_MS;
    VEC_EACH(host, &head->options->hosts.list) {
        for (int rank = host->first_rank; rank < host->first_rank + host->rank_count; rank++) {
            attempt->entries[rank].host = host;
            attempt->coordinator.ranks[rank].host = host->name;
        }
    }
}

void ranks_close(struct head *head) {
    for (int r = 0; r < head->options->rank_count; r++) {
        struct rank_entry *entry = &head->attempt.entries[r];
        if (entry->has_permanent_error) head->attempt.coordinator.failure.restart = RESTART_NEVER;

        free(entry->addresses);
        free(entry->memory_request);
        free(entry->activity);
    }
    coordinator_free(&head->attempt.coordinator);
    free(head->attempt.entries);
    head->attempt.entries = NULL;
}

static void on_linger_ended(uv_timer_t *timer) {
    struct head *head = timer->data;
    FAIL_RANK(head, 1, RESTART_NEVER, head->attempt.coordinator.furthest_left,
              "finalized while other ranks wait for it");
    head_stop(head);
}

/* After each change of a rank's state, decides whether to stop the job now or after a delay. */
static void check_progress(struct head *head, bool rank_exited) {
    const struct coordinator *job = &head->attempt.coordinator;
    /* A rank that finalized early may be about to exit with a status that explains more. */
    bool abandoned = coordinator_gather_is_abandoned(job);
    bool settled = job->exited + job->waiting == head->options->rank_count;
    if (head_is_in_grace(head)) {
        if (settled) head_stop(head);
        return;
    }
    if (job->waiting && job->exited && (!abandoned || settled))
        FAIL_RANK(
            head, 1, RESTART_NEVER, job->first_exited, "exited %s while other ranks wait for it",
            job->ranks[job->first_exited].joins ? "with status 0" : "without calling tsr_init");

    if (settled && (job->failure.status || !job->waiting))
        head_stop(head);
    else if ((job->failure.status || abandoned) &&
             (rank_exited || !uv_is_active((uv_handle_t *)&head->linger)))
        uv_timer_start(&head->linger, on_linger_ended, head->attempt.linger_ms, 0);
}

static void on_join(struct head *head, int rank, const char *payload) {
    struct rank_entry *entry = &head->attempt.entries[rank];
    memcpy(&entry->join, payload, sizeof entry->join);
    loader_release(head, rank);
    entry->has_permanent_error = false;
    if (coordinator_note_join(&head->attempt.coordinator, rank)) return;
    FAIL_RANK(head, 1, RESTART_NEVER, rank,
              "ran a second program before the first called tsr_finalize");
    head_stop(head);
}

static void on_leave(struct head *head, int rank) {
    coordinator_note_leave(&head->attempt.coordinator, rank);
    check_progress(head, false);
}

static void on_calls(struct head *head, const char *payload) {
    head->asked_to_stop = true;
    struct packet *reply = coordinator_count_calls(&head->attempt.coordinator, payload);
    if (reply) head_broadcast(head, reply);
}

/* ---- Gathers ---- */

static bool differ(const struct wire_build *a, const struct wire_build *b) {
    static const struct wire_build none;
    return memcmp(a, b, sizeof *a) != 0 && memcmp(a, &none, sizeof *a) != 0 &&
           memcmp(b, &none, sizeof *b) != 0;
}

/* Different programs on one host are deliberate. Between hosts, a difference means a stale copy. */
static bool builds_match(struct head *head) {
    const struct rank_entry *entries = head->attempt.entries;
    for (int r = 1; r < head->options->rank_count && !head->options->mixed_builds; r++) {
        bool library = differ(&entries[0].join.library, &entries[r].join.library);
        bool program = entries[r].host != entries[0].host &&
                       differ(&entries[0].join.program, &entries[r].join.program);
        if (!library && !program) continue;
        FAIL_JOB(head, 1, RESTART_NEVER,
                 "rank %d on %s runs another build of %s than rank 0 on %s; copy "
                 "the same to both, or give --mixed-builds",
                 r, entries[r].host->name, library ? "libtessera" : "the program",
                 entries[0].host->name);
        return false;
    }
    return true;
}

static void on_gather(struct head *head, int rank, const char *part, size_t size) {
    struct coordinator *job = &head->attempt.coordinator;
    if (!coordinator_add_part(job, rank, part, size)) return;
    if (!coordinator_gather_is_complete(job)) {
        check_progress(head, false);
    } else if (builds_match(head)) {
        head->attempt.gather_ticks = 0;
        head_broadcast(head, coordinator_finish_gather(job));
    } else {
        head_stop(head);
    }
}

/* A rank may have good reason to come late, so this only warns. */
void ranks_tick(struct head *head) {
    struct attempt *job = &head->attempt;
    int heartbeat_ms = head->options->heartbeat_ms;
    if (!job->coordinator.waiting || job->warned || job->stopped || !heartbeat_ms ||
        ++job->gather_ticks < HEARTBEATS_BEFORE_WARNING * heartbeat_ticks(heartbeat_ms))
        return;
    for (int r = 0; r < head->options->rank_count && !job->warned; r++) {
        job->warned = job->coordinator.ranks[r].joins < job->coordinator.gather_joins;
        if (job->warned)
            output_print(head->output,
                         "tsr-launch: warning: rank %d on %s has not called tsr_init, and others "
                         "have waited for %g s\n",
                         r, job->entries[r].host->name,
                         HEARTBEATS_BEFORE_WARNING * heartbeat_ms / 1e3);
    }
}

/* ---- Ends ---- */

static void fail_for_signal(struct head *head, int rank, int number, const char *hint) {
    const struct wire_crash *crash = &head->attempt.coordinator.ranks[rank].crash;
    const char *task = crash->signal == number ? crash->task : "";
    FAIL_RANK(head, 128 + (number & 127), RESTART_NOW, rank, "was killed by %s%s%s%s",
              signal_text(number).text, *task ? " in " : "", task, hint);
}

/* A fatal crash stops the job at once. The exit itself may be hidden by a wrapper, or come minutes
 * later, after the core file is written. */
static void on_crash(struct head *head, int rank, const char *payload) {
    struct coordinator *job = &head->attempt.coordinator;
    if (!coordinator_note_crash(job, rank, payload) ||
        (job->failure.status && !head_is_in_grace(head)))
        return;
    fail_for_signal(head, rank, job->ranks[rank].crash.signal, "");
    head_stop(head);
}

static struct error hint_for(const struct head *head, int rank, const struct wire_exit *info) {
    const struct rank_entry *entry = &head->attempt.entries[rank];
    struct error hint = {0};
    if (info->memory_ran_out)
        error_append(
            &hint, "; the kernel there has killed a process for lack of memory, probably this one");
    if (info->memory_ran_out && entry->memory_request)
        error_append(&hint, "; it had asked for %s", entry->memory_request);
    if (info->status == STATUS_NOT_FOUND && !head->attempt.coordinator.ranks[rank].joins &&
        !head_connection_of(head, entry)->local)
        error_append(
            &hint, "; if a library or a command is missing there, try -x LD_LIBRARY_PATH -x PATH");
    return hint;
}

static void on_memory_request(struct rank_entry *entry, const char *payload, size_t size) {
    free(entry->memory_request);
    entry->memory_request = memcpy(NEW_ARRAY(char, size + 1), payload, size);
}

/* Three kinds of exit would recur: an early exit with status 0, a program that cannot be run, and a
 * wrong command line, after which programs finalize and exit with status 2. */
static enum restart restart_after_exit(const struct rank_state *state, int status) {
    bool cannot_run = status == STATUS_CANNOT_RUN || status == STATUS_NOT_FOUND;
    bool has_finalized = state->joins && state->joins == state->leaves;
    if (!status || (cannot_run && !state->joins)) return RESTART_NEVER;
    return status == STATUS_USAGE && has_finalized ? RESTART_NEVER : RESTART_NOW;
}

static void on_exited(struct head *head, int rank, const char *payload) {
    struct coordinator *job = &head->attempt.coordinator;
    struct wire_exit info;
    memcpy(&info, payload, sizeof info);
    if (!coordinator_note_exit(job, rank)) return;

    bool unfinalized = rank_is_joined(&job->ranks[rank]);
    bool is_first = !job->failure.status;
    if (head_is_in_grace(head) && (!info.signal || info.signal == SIGTERM)) {
        if (unfinalized)
            signals_fail(head); /* the signal explains any later failure of its peers */
        check_progress(head, true);
        return;
    }
    struct error hint = hint_for(head, rank, &info);
    if (info.signal) fail_for_signal(head, rank, info.signal, hint.text);
    /* A scheduler sends SIGTERM to every process, and the launcher's own may not have arrived yet.
     */
    if (info.signal && info.signal != SIGTERM && (is_first || head_is_in_grace(head))) {
        head_stop(head);
        return;
    }
    if ((unfinalized || info.signal) && is_first) head->attempt.linger_ms = UNFINALIZED_LINGER_MS;
    if (unfinalized || info.status)
        coordinator_fail_for_exit(job, rank, info.status,
                                  restart_after_exit(&job->ranks[rank], info.status), hint.text);
    /* With a status of 128 or more, a wrapper reports that a signal killed the program. */
    if (is_first && info.status >= 128) job->failure.is_only_status = false;
    check_progress(head, true);
}

static void on_silent(struct head *head, int rank, const char *payload) {
    int32_t silence;
    memcpy(&silence, payload, sizeof silence);
    if (silence == SILENCE_GONE)
        FAIL_RANK(head, 1, RESTART_NOW, rank,
                  "ended behind its wrapper without calling tsr_finalize");
    else
        FAIL_RANK(
            head, 1, RESTART_NOW, rank, "is %s: it gave no sign of life for %g s (--heartbeat)",
            silence == SILENCE_STOPPED ? "stopped" : "frozen", head->options->heartbeat_ms / 1e3);
    head_stop(head);
}

static void on_abort(struct head *head, int rank, const char *payload, size_t size) {
    coordinator_fail_for_abort(&head->attempt.coordinator, rank, payload, size);
    head_stop(head);
}

static void on_addresses(struct rank_entry *entry, const char *payload, size_t size) {
    free(entry->addresses);
    entry->addresses = memory_clone(payload, size);
    entry->address_count = size / sizeof *entry->addresses;
}

/* Only a stalled connection to another host of the job is a failure. Others belong to the
 * program. */
static void on_stalled(struct head *head, int rank, const char *payload) {
    struct in6_addr peer;
    memcpy(&peer, payload, sizeof peer);
    char text[INET6_ADDRSTRLEN];
    bool is_v4 = IN6_IS_ADDR_V4MAPPED(&peer);
    inet_ntop(is_v4 ? AF_INET : AF_INET6, peer.s6_addr + (is_v4 ? 12 : 0), text, sizeof text);

    const struct host *found = NULL;
    VEC_EACH(host, &head->options->hosts.list) {
        const struct rank_entry *first = &head->attempt.entries[host->first_rank];
        for (size_t a = 0; a < first->address_count; a++) {
            if (memcmp(&first->addresses[a], payload, sizeof peer) != 0) continue;
            if (host == head->attempt.entries[rank].host) return;
            found = host;
        }
    }
    if (!found) return;
    FAIL_RANK(head, 1, RESTART_NOW, rank,
              "is cut off from host %s: nothing that it sent to %s was acknowledged for %g s "
              "(--heartbeat); check the link, the firewall and UCX_NET_DEVICES",
              found->name, text, head->options->heartbeat_ms / 1e3);
    head_stop(head);
}

void ranks_handle_frame(struct head *head, const struct frame *frame, const char *payload) {
    int rank = frame->rank;
    /* This frame counts even if another rank's exit has already stopped the job. */
    if (frame->kind == FRAME_PERMANENT_ERROR)
        head->attempt.entries[rank].has_permanent_error =
            memcmp(payload, &(int32_t){0}, frame->size);
    if (head->attempt.stopped) return;
    if (frame->kind == FRAME_CALLS) on_calls(head, payload);
    if (frame->kind == FRAME_JOIN) on_join(head, rank, payload);
    if (frame->kind == FRAME_LEAVE) on_leave(head, rank);
    if (frame->kind == FRAME_GATHER) on_gather(head, rank, payload, frame->size);
    if (frame->kind == FRAME_CRASH) on_crash(head, rank, payload);
    if (frame->kind == FRAME_EXITED) on_exited(head, rank, payload);
    if (frame->kind == FRAME_SILENT) on_silent(head, rank, payload);
    if (frame->kind == FRAME_ADDRESSES)
        on_addresses(&head->attempt.entries[rank], payload, frame->size);
    if (frame->kind == FRAME_STALLED) on_stalled(head, rank, payload);
    if (frame->kind == FRAME_ERROR_PRINTED)
        coordinator_note_error_printed(&head->attempt.coordinator, payload);
    if (frame->kind == FRAME_MEMORY_REQUEST)
        on_memory_request(&head->attempt.entries[rank], payload, frame->size);
    if (frame->kind == FRAME_STATE) states_take(head, rank, payload, frame->size);
    if (frame->kind == FRAME_ABORT) on_abort(head, rank, payload, frame->size);
}
