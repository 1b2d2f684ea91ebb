/* Messages between ranks' host memories. They go through shared memory within a host (shm/), and
 * over UCX otherwise (ucx/). messages/ has what the two have in common.
 *
 * A sender and a receiver each number their messages in program order, and may post them in any
 * order. The n-th send to a peer matches that peer's n-th receive from the sender, if both were
 * numbered under the same stamp. The stamp is a hash of the program's calls so far, so ranks that
 * have diverged do not receive each other's data.
 *
 * A progress thread advances the messages, and sleeps when it can. Other threads may poll, which
 * only lowers the latency. */
#pragma once

#include "transport/job/job.h"

struct network;

/* A message and its data belong to the network from network_post until `done` is called. */
struct message {
    struct network *network;
    void *data;
    size_t size;
    int peer;
    bool send;
    bool is_reply;     /* it is numbered by the last one that went the other way */
    bool is_requested; /* this, `key` and `passed` are the network's own */
    uint64_t number, key;
    size_t passed;
    /* Called with no lock held, on any thread that posts or polls. `error` is NULL if all went
     * well. */
    void (*done)(struct message *message, const struct error *error);

    struct message *next;
    int outcome;
};

/* A send with this number matches no receive, and goes to the peer's listener. */
#define NETWORK_NOTICE (UINT64_MAX << 16)
enum { NETWORK_NOTICE_SIZE = 64 << 10 }; /* the most bytes in a notice */

/* The network's links to the rest of the runtime. What they point to outlives the network. */
struct network_listener {
    const uint64_t *stamp; /* read as each message is numbered */
    /* Gets each notice, on any thread that polls, and must not call the network. */
    void (*on_notice)(void *context, const void *data, size_t size);
    void *context;
    /* Called, with the same rules, when a connection cannot be made or has broken. */
    void (*on_failure)(void *owner, const struct error *error);
    void *owner;
};

/* Both block until every rank has called them. All messages must be done before closing. */
struct network *network_open(struct job *job, const struct network_listener *listener,
                             struct error *error);
void network_close(struct network *network);

/* Each gives the message its number, under the listener's stamp or the one given. One thread at a
 * time calls them, in program order. A message that has ended may be numbered and used again. */
void network_number(struct message *message);
void network_number_with(struct message *message, uint64_t stamp);

/* The sequence number within the message's number. It is the same at both ends. */
uint32_t network_serial(const struct message *message);

/* Any thread may call these. If the first returns true, the message has ended and `done` is not
 * called. */
bool network_post(struct message *message);
void network_poll(struct network *network);

/* A message is direct if its peer shares memory with this rank, and it has at most this size. */
enum { NETWORK_DIRECT_SIZE = 8 << 10 };
bool network_is_direct(const struct message *message);

/* Ends a direct message if that takes only a copy, and does not call `done`. Otherwise it returns
 * false, and the message can still be tried or posted. A send should then be posted. A receive may
 * be tried in a loop, since a try that fails polls. A wrong size is reported only once the receive
 * is posted. Any thread may call it, and the peer need not know. */
bool network_try(struct message *message);

/* Likewise ends the first few of some direct sends to one peer, and returns how many. Together they
 * take about as long as one. */
int network_try_sends(struct message *const *sends, int count);

/* Says that polling has stopped for now, so that the network's thread takes over without delay. */
void network_unattended(struct network *network);
