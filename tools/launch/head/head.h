/* The head of a job: the tsr-launch process that the user started. It starts an agent on each host,
 * follows every rank, and decides how the job ends. It is one libuv loop.
 *
 * A job is one or more attempts (--restarts). An attempt has a connection to each host and a
 * coordinator, which holds the ranks' states and the first failure.
 *
 * For example, when a rank crashes, its agent forwards a FRAME_CRASH. connection.c passes the frame
 * to ranks.c, which records the failure and calls head_stop. That sends FRAME_STOP to every agent,
 * and each kills its ranks and replies FRAME_DONE. When all connections have closed, head.c prints
 * the failure, and exits or starts another attempt. */
#pragma once

#include "tools/launch/head/input.h"
#include "tools/launch/head/output.h"
#include "tools/launch/setup.h"
#include "transport/job/coordinator.h"

/* The head's connection to one host. */
struct connection {
    struct link link;
    struct head *head;
    const struct host *host;
    bool local;
    pid_t pid; /* of the supervisor or of ssh; 0 once it has been reaped */
    int exit_status;
    enum { CONNECTING, CONNECTED, DONE, DROPPED, CLOSED } phase;
    struct handshake_search handshake;
    uv_timer_t timeout;
    uint64_t unacknowledged; /* bytes of output not yet acknowledged to the agent */

    uv_pipe_t errors;
    int errors_fd;
    char error_text[1024]; /* the end of what ssh wrote to its standard error */
    size_t error_size;
};

/* What the head knows about a rank, besides the coordinator's rank_state. */
struct rank_entry {
    const struct host *host;
    bool has_permanent_error; /* which would recur after a restart */
    struct wire_join join;
    struct wire_address *addresses; /* of its host; set only for the host's first rank */
    size_t address_count;
    char *memory_request; /* its last FRAME_MEMORY_REQUEST, or NULL */
    char *activity;       /* its reply to the current SIGUSR1 query */
    char *held;           /* errors of the dynamic loader that are held back, or NULL */
};

/* One run of the program's ranks. */
struct attempt {
    struct connection *connections;
    size_t connection_count, open_connections;
    struct rank_entry *entries;
    struct coordinator coordinator;
    int gather_ticks;   /* how long the current gather has waited */
    bool warned;        /* about a rank that is late to call tsr_init */
    uint64_t linger_ms; /* how long the other ranks may run on, once one has exited with an error */
    bool stopped;
    uint64_t stopped_ms; /* the time since head_stop */
    int64_t earlier_job; /* the job whose profile parts already existed, or 0 */
};

struct head {
    const struct options *options;
    const char *profile; /* the trace's path, or NULL */
    uv_loop_t *loop;
    struct output *output;
    struct input input;
    struct setup setup; /* the part that is the same for all hosts */
    struct attempt attempt;
    uv_timer_t ticker, linger, grace, query, suspender, timeout, pause;

    int signal; /* the signal that is ending the launcher, or 0 */
    uint64_t signalled_at_ms;
    bool asked_to_stop; /* by a signal to the launcher or to a rank, so there is no restart */
    bool output_timed_out;
    int suspending; /* the pending stop signal, until the agents have been notified */
    int suspend_tries;
};

static inline struct connection *head_connection_of(const struct head *head,
                                                    const struct rank_entry *entry) {
    return &head->attempt.connections[entry->host - head->options->hosts.list.at];
}

/* Whether SIGTERM has arrived, and the ranks still have time to save and exit. */
static inline bool head_is_in_grace(const struct head *head) {
    return uv_is_active((const uv_handle_t *)&head->grace);
}

/* These record a failure, unless there was an earlier one. See coordinator_fail. */
#define FAIL_JOB(head, ...) coordinator_fail(&(head)->attempt.coordinator, __VA_ARGS__)
#define FAIL_RANK(head, ...) COORDINATOR_FAIL_RANK(&(head)->attempt.coordinator, __VA_ARGS__)

/* head.c. Runs the job, with restarts. Returns the exit status, unless a signal ended the job, in
 * which case this process dies of that signal too. */
int head_run(const struct options *options);
/* Tells every host to end its ranks. */
void head_stop(struct head *head);
void head_broadcast(struct head *head, struct packet *packet); /* releases the packet */

/* connection.c */
tsr_status connection_open(struct head *head, const struct host *host, struct error *error);
void connection_tick(struct connection *connection);
void connection_reap(struct connection *connection);
void connection_stop(struct connection *connection, const struct wire_stop *order);
void connection_acknowledge_output(struct connection *connection);

/* ranks.c: the ranks. */
void ranks_open(struct head *head);
void ranks_close(struct head *head);
void ranks_handle_frame(struct head *head, const struct frame *frame, const char *payload);
void ranks_tick(struct head *head);
struct short_text signal_text(int number);

/* loader.c. The ranks' standard error goes through loader_filter, which holds back the dynamic
 * loader's errors. loader_release prints those. loader_conclude may make one the job's failure. */
void loader_filter(struct head *head, int rank, const char *data, size_t size);
void loader_release(struct head *head, int rank);
void loader_conclude(struct head *head);

/* signals.c */
void signals_install(struct head *head);
/* Records `head->signal` as the job's failure, unless there was an earlier one. */
void signals_fail(struct head *head);
/* Limits the wait for the output's reader, once such a signal has stopped the job. */
void signals_start_output_timeout(struct head *head);

/* states.c: SIGUSR1. */
void states_ask(struct head *head);
void states_take(struct head *head, int rank, const char *text, size_t size);
