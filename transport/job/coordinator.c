/* The rank table, gathers and first failure that tsr-launch and the server share. */
#include "transport/job/coordinator.h"

#include "transport/job/parts.h"

#include <stdarg.h>
#include <stdio.h>

void coordinator_init(struct coordinator *coordinator, int rank_count) {
    *coordinator = (struct coordinator){.ranks = NEW_ARRAY(struct rank_state, (size_t)rank_count),
                                        .rank_count = rank_count};
}

static void drop_part(struct coordinator *coordinator, int rank) {
    struct rank_state *state = &coordinator->ranks[rank];
    if (state->part) coordinator->waiting--;
    free(state->part);
    state->part = NULL;
}

void coordinator_free(struct coordinator *coordinator) {
    for (int rank = 0; rank < coordinator->rank_count; rank++)
        drop_part(coordinator, rank);
    free(coordinator->ranks);
    coordinator->ranks = NULL;
}

/* ---- The ranks' states ---- */

bool coordinator_note_join(struct coordinator *coordinator, int rank) {
    struct rank_state *state = &coordinator->ranks[rank];
    if (rank == 0 && state->joins) coordinator->error_printed = false;
    return state->joins++ == state->leaves;
}

void coordinator_note_leave(struct coordinator *coordinator, int rank) {
    if (++coordinator->ranks[rank].leaves > coordinator->ranks[coordinator->furthest_left].leaves)
        coordinator->furthest_left = rank;
}

bool coordinator_note_exit(struct coordinator *coordinator, int rank) {
    if (coordinator->ranks[rank].exited) return false;
    coordinator->ranks[rank].exited = true;
    if (!coordinator->exited++) coordinator->first_exited = rank;
    drop_part(coordinator, rank);
    return true;
}

bool coordinator_note_crash(struct coordinator *coordinator, int rank, const char *payload) {
    struct wire_crash *crash = &coordinator->ranks[rank].crash;
    memcpy(crash, payload, sizeof *crash);
    crash->task[sizeof crash->task - 1] = '\0';
    return crash->fatal;
}

void coordinator_note_error_printed(struct coordinator *coordinator, const char *payload) {
    coordinator->error_printed = memcmp(payload, &(int32_t){0}, sizeof(int32_t)) != 0;
}

/* ---- Gathers, and the vote to stop ---- */

bool coordinator_add_part(struct coordinator *coordinator, int rank, const char *part,
                          size_t size) {
    struct rank_state *state = &coordinator->ranks[rank];
    if (state->part || state->exited) return false;
    state->part = memory_clone(part, size);
    state->part_size = size;
    if (!coordinator->waiting++ || state->joins < coordinator->gather_joins)
        coordinator->gather_joins = state->joins;
    return true;
}

bool coordinator_gather_is_abandoned(const struct coordinator *coordinator) {
    return coordinator->waiting &&
           coordinator->ranks[coordinator->furthest_left].leaves >= coordinator->gather_joins;
}

bool coordinator_gather_is_complete(const struct coordinator *coordinator) {
    return coordinator->waiting == coordinator->rank_count &&
           !coordinator_gather_is_abandoned(coordinator);
}

struct packet *coordinator_finish_gather(struct coordinator *coordinator) {
    size_t count = (size_t)coordinator->rank_count;
    struct job_part *parts = NEW_ARRAY(struct job_part, count);
    for (size_t r = 0; r < count; r++)
        parts[r] = (struct job_part){coordinator->ranks[r].part, coordinator->ranks[r].part_size};
    struct packet *packet = parts_pack(parts, count);
    free(parts);
    for (int rank = 0; rank < coordinator->rank_count; rank++)
        drop_part(coordinator, rank);
    return packet;
}

/* The first vote makes the coordinator ask all other ranks for theirs, and the last decides. */
struct packet *coordinator_count_calls(struct coordinator *coordinator, const char *payload) {
    uint64_t calls;
    memcpy(&calls, payload, sizeof calls);
    bool is_first = !coordinator->stop_votes++;
    if (is_first || calls > coordinator->max_calls) coordinator->max_calls = calls;
    bool is_last = coordinator->stop_votes == coordinator->rank_count;
    if (is_last) coordinator->stop_votes = 0;
    if (!is_first && !is_last) return NULL;
    return packet_create(is_last ? FRAME_STOP_AT : FRAME_COUNT_CALLS, 0, &coordinator->max_calls,
                         sizeof calls);
}

/* ---- The failure ---- */

bool coordinator_fail(struct coordinator *coordinator, int status, enum restart restart,
                      const char *format, ...) {
    struct failure *failure = &coordinator->failure;
    if (failure->status) return false;
    *failure = (struct failure){.status = status, .restart = restart};
    va_list args;
    va_start(args, format);
    vsnprintf(failure->message, sizeof failure->message, format, args);
    va_end(args);
    return true;
}

bool coordinator_fail_for_exit(struct coordinator *coordinator, int rank, int status,
                               enum restart restart, const char *hint) {
    const struct rank_state *state = &coordinator->ranks[rank];
    if (!COORDINATOR_FAIL_RANK(coordinator, status & 255 ? status & 255 : 1, restart, rank,
                               "exited with status %d%s%s", status,
                               rank_is_joined(state) ? " without calling tsr_finalize" : "", hint))
        return false;
    coordinator->failure.rank = rank;
    coordinator->failure.is_only_status = status != 0;
    coordinator->failure.is_before_init = status && !state->joins;
    return true;
}

static bool names_host(const char *text, const char *host) {
    for (const char *at = text; (at = strstr(at, " on ")); at++)
        if (!strncmp(at + 4, host, strlen(host)) && strchr(" ,:;", at[4 + strlen(host)]))
            return true;
    return false;
}

static bool has_several_hosts(const struct coordinator *coordinator) {
    for (int rank = 1; rank < coordinator->rank_count; rank++)
        if (strcmp(coordinator->ranks[rank].host, coordinator->ranks[0].host) != 0) return true;
    return false;
}

/* A file or memory may be missing on one host only, so the message always names the host. */
bool coordinator_fail_for_abort(struct coordinator *coordinator, int rank, const char *payload,
                                size_t size) {
    if (!coordinator_fail(coordinator, 1, RESTART_NOW, "%.*s", (int)size, payload)) return false;
    struct failure *failure = &coordinator->failure;
    failure->is_abort = true;
    const char *host = coordinator->ranks[rank].host;
    size_t length = strlen(failure->message);
    if (has_several_hosts(coordinator) && !names_host(failure->message, host))
        snprintf(failure->message + length, sizeof failure->message - length,
                 " (reported from host %s)", host);
    return true;
}
