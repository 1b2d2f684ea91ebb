/* The head of a job: it starts an agent on each host, follows every rank, completes gathers, and
 * decides how the job ends. */
#pragma once

#include "tools/launch/head/input.h"
#include "tools/launch/head/output.h"
#include "tools/launch/setup.h"
#include "transport/job/coordinator.h"

/* The head's end of one host. */
struct connection {
    struct link link;
    struct head *head;
    const struct host *host;
    bool local;
    pid_t pid; /* of the keeper or of ssh; 0 once it has been waited for */
    int exit_status;
    enum { CONNECTING, CONNECTED, DONE, DROPPED, CLOSED } phase;
    struct handshake_search handshake;
    uv_timer_t timeout;
    uint64_t unacknowledged; /* bytes of output that the agent has not been told were taken */

    uv_pipe_t errors;
    int errors_fd;
    char error_text[1024]; /* the last of what came there */
    size_t error_size;
};

/* What the head knows about a rank, besides the coordinator's rank_state. */
struct rank_entry {
    const struct host *host;
    bool has_permanent_error; /* which a restart would meet again */
    struct wire_join join;
    struct wire_address *addresses; /* of its host, if it is the first there */
    size_t address_count;
    char *memory_request; /* its last FRAME_MEMORY_REQUEST, or NULL */
    char *activity;       /* its answer to the present question */
    char *held;           /* lines of the dynamic loader, or NULL */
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
    uint64_t stopped_ms; /* so far */
    int64_t earlier_job; /* that had left parts of a profile, or 0 */
};

struct head {
    const struct options *options;
    const char *profile; /* the trace's path, or NULL */
    uv_loop_t *loop;
    struct output *output;
    struct input input;
    struct setup setup; /* what all hosts share */
    struct attempt attempt;
    uv_timer_t ticker, linger, grace, query, suspender, timeout, pause;

    int signal; /* that ends the launcher, or 0 */
    uint64_t signalled_at_ms;
    bool asked_to_stop; /* by a signal to the launcher or to a rank, so there is no restart */
    bool output_timed_out;
    int suspending; /* the signal to stop by, until the agents have been told */
    int suspend_tries;
};

static inline struct connection *head_connection_of(const struct head *head,
                                                    const struct rank_entry *entry) {
    return &head->attempt.connections[entry->host - head->options->hosts.list.at];
}

/* After SIGTERM, while the ranks may save and exit by themselves. */
static inline bool head_is_in_grace(const struct head *head) {
    return uv_is_active((const uv_handle_t *)&head->grace);
}

/* These record a failure, unless there was an earlier one. See coordinator_fail. */
#define FAIL_JOB(head, ...) coordinator_fail(&(head)->attempt.coordinator, __VA_ARGS__)
#define FAIL_RANK(head, ...) COORDINATOR_FAIL_RANK(&(head)->attempt.coordinator, __VA_ARGS__)

/* head.c. Runs the job, and again as often as it may. Returns the exit status, unless a signal
 * ended the job and ends this process too. */
int head_run(const struct options *options);
/* Tells every host to end its ranks. */
void head_stop(struct head *head);
void head_broadcast(struct head *head, struct packet *packet); /* and releases it */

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

/* loader.c. Ranks' standard error goes through the first, and the last may reword the verdict. */
void loader_filter(struct head *head, int rank, const char *data, size_t size);
void loader_release(struct head *head, int rank);
void loader_conclude(struct head *head);

/* signals.c */
void signals_install(struct head *head);
/* Records the signal that ends the launcher as the job's failure, unless there was an earlier one.
 */
void signals_fail(struct head *head);
/* Once the job is stopped after such a signal, limits the wait for the output's reader. */
void signals_start_output_timeout(struct head *head);

/* states.c: SIGUSR1. */
void states_ask(struct head *head);
void states_take(struct head *head, int rank, const char *text, size_t size);
