/* A job that tsr-launch did not start. Its ranks meet through an all-gather that is lent to them,
 * by PMIx or by the program, and never need that again: each has a connection to a hub, a thread of
 * rank 0 that does what tsr-launch would.
 *   group.c   the meeting, and who is where
 *   tcp.c    making the connections
 *   server.c     gathers, heartbeats, and the one message of a job that fails
 *   client.c  a rank's end */
#pragma once

#include "transport/job/backend.h"
#include "transport/job/wire.h"

#include <netinet/in.h>

enum { GROUP_MAX_RANKS = 4096 };
enum { BACKUP_RANK = 1 }; /* the rank that speaks, and cleans up, if rank 0 cannot */

struct host_name {
    char text[72];
};

/* ---- tcp.c ---- */

enum { MAX_ADDRESSES = 16 };

struct token {
    unsigned char bytes[16];
};

/* What rank 0 tells the others. */
struct server_info {
    struct token hello; /* the hub says it first, unlike whatever else may have its port */
    struct token secret;
    int32_t heartbeat_s;
    uint16_t port, address_count;
    struct in_addr addresses[MAX_ADDRESSES]; /* of its host, other than loopback */
};

/* The payload of a rank's first frame, which is a FRAME_SETUP. */
struct credentials {
    struct token secret;
    int32_t rank;
};

/* Both return a descriptor, or -1. The first listens, and fills in all but the heartbeat. */
int tcp_listen(struct server_info *server_info, bool only_loopback, struct error *error);
int tcp_connect(const struct server_info *server_info, int rank, bool by_loopback,
                struct error *error);

int tcp_accept(int listen_fd); /* -1 with errno set, if nobody is there */

/* ---- server.c ---- */

struct server;

/* Takes over the door, and gives rank 0 its end of a connection. */
struct server *server_start(int listen_fd, const struct server_info *server_info,
                            const struct host_name *hosts, int rank_count, int *own_end,
                            struct error *error);

/* Waits until every rank has hung up; or with `at_once`, hangs up on them. */
void server_stop(struct server *server, bool at_once);

/* In the child of a fork, which has no hub's thread: closes its copies of the connections. */
void server_close_in_child(const struct server *server);

struct rank_message {
    char text[768];
};

/* What the server prints about a rank, and the backup about rank 0. `crash` may be all zeros. */
struct rank_message lost_rank_message(int rank, const struct host_name *host,
                                      const struct wire_crash *crash);
struct rank_message silent_rank_message(int rank, const struct host_name *host, int heartbeat_s);

/* ---- client.c ---- */

struct client_setup {
    struct job_info info;
    int fd;
    struct server *server; /* on rank 0 */
    struct host_name server_host;
    int heartbeat_s;
};

/* Takes over the descriptor and the hub. If it cannot start, it ends the job. */
struct job *client_start(const struct client_setup *setup);
