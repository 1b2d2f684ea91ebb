/* How the stand-in for NCCL connects the members of a communicator: by shared memory, with a ring
 * buffer for each ordered pair. */
#pragma once

#include "device/device.h"

struct connections;

/* One direction of a transfer between this member and another. */
struct packet {
    int peer;
    bool send;
    char *data;
    size_t size;
    uint64_t signature; /* of the call, which both ends must agree on */
    size_t moved;       /* bytes, of which the signature is the first */
};

void connections_make_id(struct ccl_id *id);
struct connections *connections_open(const struct ccl_id *id, int member,
                                     int size); /* waits for all */
void connections_close(struct connections *connections);

/* Tells the peers that these packets have been enqueued. */
void connections_announce(struct connections *connections, const struct packet *packets,
                          size_t count);
/* Waits until the peer has announced the other ends of all this member's packets that go this way.
 */
void connections_await_peer(struct connections *connections, int peer, bool send);

/* Advances the packets together, those of one link in order, until all have been received. */
void connections_transfer(struct connections *connections, struct packet *packets, size_t count);
