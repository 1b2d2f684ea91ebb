/* The hub's state. server_peers.c starts it and lets the ranks in, and server.c then serves them.
 */
#pragma once

#include "transport/job/group.h"
#include "transport/job/link.h"

#include <stdatomic.h>

enum { TICKS = 4 }; /* in a heartbeat's time */

struct peer {
    struct link link;
    struct server *server;
    int rank; /* -1 until it has given the secret */
    int silent_ticks;
    bool has_left, has_exited;
    int status; /* that it exits with */
    struct wire_crash crash;
    char *part; /* in the gather that is under way; or NULL */
    size_t part_size;
};

struct server {
    uv_loop_t loop;
    uv_poll_t knocking;
    uv_timer_t pulse, ending;
    uv_async_t dismissal;
    pthread_t thread;
    int listen_fd; /* -1 once all have come in */
    struct server_info server_info;
    struct host_name *hosts;
    VEC(struct peer *) peers;
    struct peer **ranks;
    int rank_count, entered, gathered, exited, hung_up;
    int leaver;                 /* a rank that has left, or -1 */
    int failure;                /* the status that all exit with, or 0 */
    const struct peer *quitter; /* whose exit is that failure, or NULL */
    bool rank_0_prints;         /* rank 0 has printed an error that stands */
    bool is_stopping;
    struct stop_tally stop_tally;
    atomic_bool stops_at_once;
};

void server_hear(struct link *link, const struct frame *frame, const char *payload);
void server_hear_end(struct link *link, bool malformed);
void server_tick(uv_timer_t *timer);

/* Closes every connection. The loop then ends, once server_stop has been called. */
void server_hang_up(struct server *server);
