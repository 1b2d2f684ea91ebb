/* Messages between ranks' host memories, over UCX. The code is in ucx/.
 *
 * The n-th message that one rank numbers for a peer meets the n-th that the peer numbers from it,
 * in whatever order they are posted, if both were numbered under the same stamp. Messages advance
 * by themselves, on a thread that sleeps when it can; threads that poll only make them faster.
 *
 * Each message carries a random key of the job's, and one that arrives without it is dropped. */
#pragma once

#include "transport/job/job.h"

struct network;

/* By this, tsr-launch names a directory for the job's shared memory. */
#define NETWORK_SEGMENTS_VARIABLE "TESSERA_SEGMENTS"

/* It and its data belong to the network from when it is posted until `done` is called. */
struct message {
    struct network *network;
    void *data;
    size_t size;
    int peer;
    bool send;
    bool is_reply; /* it is numbered by the last one that went the other way */
    uint64_t number;
    uint64_t key; /* these three are the network's own */
    uint32_t whole_size, passed;
    /* Called with no lock held, on any thread that posts or polls. `error` is NULL if all went
     * well. */
    void (*done)(struct message *message, const struct error *error);

    struct message *next;
    int outcome;
};

/* In place of a send's number: it meets no receive, and goes to the peer's listener. */
#define NETWORK_NOTICE (UINT64_MAX << 16)

/* What ties messages to the history of a rank's calls. It outlives the network. */
struct network_listener {
    const uint64_t *stamp; /* read as each message is numbered */
    /* Gets each notice, on any thread that polls, and must not call the network. */
    void (*on_notice)(void *context, const void *data, size_t size);
    void *context;
    /* Told of a connection that cannot be made or has broken, under the same terms. */
    void (*on_failure)(void *owner, const struct error *error);
    void *owner;
};

/* Both block until every rank has called them. All messages must be done before closing. */
struct network *network_open(struct job *job, const struct network_listener *listener,
                             struct error *error);
void network_close(struct network *network);

/* Gives the message its number. One thread at a time calls this, in program order. */
void network_number(struct message *message);

/* The part of that number which counts, and is the same at both ends. */
uint32_t network_serial(const struct message *message);

/* Any thread may call these. If the first returns true, the message has ended and `done` is not
 * called. */
bool network_post(struct message *message);
void network_poll(struct network *network);

/* Says that polling has stopped for now, so that the network's thread takes over without delay. */
void network_unattended(struct network *network);
