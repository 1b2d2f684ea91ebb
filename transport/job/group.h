/* A job that tsr-launch did not start. Its ranks find each other through an all-gather that PMIx or
 * the program provides, and do not use that again. Each rank then has a connection to the server, a
 * thread of rank 0 that does what tsr-launch would.
 *   group.c   the rendezvous, and each rank's host and cores
 *   tcp.c     listening and connecting
 *   server.c  gathers, heartbeats, and the one message of a job that fails
 *   client.c  a rank's end of its connection */
#pragma once

#include "transport/job/backend.h"
#include "transport/job/wire.h"

#include <netinet/in.h>

enum { GROUP_MAX_RANKS = 4096 };
enum { BACKUP_RANK = 1 }; /* prints the failure and cleans up if rank 0 cannot */

struct host_name {
    char text[72];
};

/* ---- tcp.c ---- */

enum { MAX_ADDRESSES = 16 };

struct token {
    unsigned char bytes[16];
};

/* What the other ranks need in order to connect to the server. */
struct server_info {
    struct token hello; /* the server sends it first, to prove that it is the server */
    struct token secret;
    int32_t heartbeat_s;
    uint16_t port, address_count;
    struct in_addr addresses[MAX_ADDRESSES]; /* of rank 0's host, except loopback */
};

/* The payload of a rank's first frame, which is a FRAME_SETUP. */
struct credentials {
    struct token secret;
    int32_t rank;
};

/* These return a descriptor, or -1. tcp_listen fills in all of `server_info` but the heartbeat. */
int tcp_listen(struct server_info *server_info, bool only_loopback, struct error *error);
int tcp_connect(const struct server_info *server_info, int rank, bool by_loopback,
                struct error *error);

int tcp_accept(int listen_fd); /* -1 with errno set, if no connection is pending */

/* ---- server.c ---- */

struct server;

/* Takes over the listening socket. Stores rank 0's end of its own connection in `own_end`. */
struct server *server_start(int listen_fd, const struct server_info *server_info,
                            const struct host_name *hosts, int rank_count, int *own_end,
                            struct error *error);

/* Waits until every rank has disconnected, or with `at_once` disconnects them. Frees the server. */
void server_stop(struct server *server, bool at_once);

/* Closes the server's connections in a forked child, which has no server thread. */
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

/* Takes over the descriptor and the server. If the client cannot start, it ends the job. */
struct job *client_start(const struct client_setup *setup);
