/* The bookkeeping of whoever oversees a whole job: the head of tsr-launch, or the server on rank 0
 * under another launcher. It follows each rank's state, collects the parts of a gather, counts the
 * votes to stop, and records the job's first failure.
 *
 * It does no I/O and has no timers. Its owner passes it the ranks' frames, broadcasts the packets
 * that it returns, and decides when to print the failure and stop the ranks.
 *
 * For example, ranks 0 and 1 of three send FRAME_GATHER, so `waiting` is 2. If rank 2 sends its
 * part, the gather is complete. If it sends FRAME_LEAVE instead, the gather is abandoned, and the
 * owner fails the job. */
#pragma once

#include "transport/job/link.h"

/* Whether tsr-launch --restarts should run the job again after a failure. */
enum restart { RESTART_NOW, RESTART_AFTER_PAUSE, RESTART_NEVER };

/* The first failure of a job. Later failures are assumed to be its consequences, and are dropped.
 */
struct failure {
    int status; /* the job's exit status; 0 if nothing has failed */
    enum restart restart;
    bool is_abort;       /* the message is a rank's own, from FRAME_ABORT */
    bool is_only_status; /* all that is known is that `rank` exited with a nonzero status */
    bool is_before_init; /* `rank` exited so without ever calling tsr_init */
    int rank;
    char message[8192]; /* with no prefix and no newline; empty if there is nothing to print */
};

struct rank_state {
    const char *host;
    int joins, leaves; /* its calls of tsr_init and tsr_finalize */
    bool exited;
    struct wire_crash crash; /* the last that it reported, or all zeros */
    void *part;              /* its data while it waits in a gather; otherwise NULL */
    size_t part_size;
};

struct coordinator {
    struct rank_state *ranks;
    int rank_count;
    int exited, first_exited; /* how many ranks have exited, and which was the first */
    int furthest_left;        /* the rank with the most leaves */
    int waiting;              /* how many ranks wait in the current gather */
    int gather_joins;         /* the fewest joins of any rank that waits */
    int stop_votes;           /* how many ranks have sent FRAME_CALLS; see stopping.h */
    uint64_t max_calls;
    bool error_printed; /* a rank has printed an error, which the program has not cleared */
    struct failure failure;
};

/* The caller then sets each rank's `host`. */
void coordinator_init(struct coordinator *coordinator, int rank_count);
/* Frees the ranks' states. The failure can still be read and recorded afterwards. */
void coordinator_free(struct coordinator *coordinator);

/* ---- The ranks' states ---- */

/* Returns false if the rank has joined before and has not left. */
bool coordinator_note_join(struct coordinator *coordinator, int rank);
void coordinator_note_leave(struct coordinator *coordinator, int rank);
/* Returns false if the rank's exit was already known. */
bool coordinator_note_exit(struct coordinator *coordinator, int rank);
/* Takes the payload of a FRAME_CRASH, and returns whether the crash is fatal. */
bool coordinator_note_crash(struct coordinator *coordinator, int rank, const char *payload);
/* Takes the payload of a FRAME_ERROR_PRINTED. */
void coordinator_note_error_printed(struct coordinator *coordinator, const char *payload);

static inline bool rank_is_joined(const struct rank_state *rank) {
    return rank->joins > rank->leaves;
}

/* ---- Gathers, and the vote to stop ---- */

/* Returns false, and ignores the part, if the rank has exited or already waits. */
bool coordinator_add_part(struct coordinator *coordinator, int rank, const char *part, size_t size);
/* Whether ranks wait in a gather that can never complete, because another rank has finalized. */
bool coordinator_gather_is_abandoned(const struct coordinator *coordinator);
bool coordinator_gather_is_complete(const struct coordinator *coordinator);
/* Ends a complete gather, and returns the FRAME_GATHERED to broadcast. */
struct packet *coordinator_finish_gather(struct coordinator *coordinator);

/* Takes the payload of a FRAME_CALLS. Returns a packet to broadcast, or NULL. */
struct packet *coordinator_count_calls(struct coordinator *coordinator, const char *payload);

/* ---- The failure. Each function that records one does nothing if the job has already failed, and
 * otherwise returns true. ---- */

bool coordinator_fail(struct coordinator *coordinator, int status, enum restart restart,
                      const char *format, ...) __attribute__((format(printf, 4, 5)));

/* The same, with a message that starts "rank 2 on gpu01 ". */
#define COORDINATOR_FAIL_RANK(coordinator, status, restart, rank, format, ...)                     \
    coordinator_fail(coordinator, status, restart, "rank %d on %s " format, rank,                  \
                     (coordinator)->ranks[rank].host, ##__VA_ARGS__)

/* For a rank that exited with a nonzero status, or without finalizing. The hint ends the message.
 */
bool coordinator_fail_for_exit(struct coordinator *coordinator, int rank, int status,
                               enum restart restart, const char *hint);

/* Takes the payload of a FRAME_ABORT. */
bool coordinator_fail_for_abort(struct coordinator *coordinator, int rank, const char *payload,
                                size_t size);

/* Whether the failure needs no message, because a rank has printed the error that caused it. */
static inline bool coordinator_failure_is_explained(const struct coordinator *coordinator) {
    return coordinator->failure.is_only_status && coordinator->error_printed;
}
