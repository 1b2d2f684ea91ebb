/* What the files behind transport/network.h share: one UCX worker, and a thread that serves it. */
#pragma once

#include "transport/network.h"
#include "transport/ucx/errors.h"

#include <pthread.h>
#include <stdatomic.h>
#include <ucp/api/ucp.h>
#include <uv.h>

/* From its lowest bits up, a message's number has a count, whether it is a reply, the sender, and
 * as much of the stamp as fits. */
enum { NUMBER_BITS = 26 };

/* What every message carries besides its data. */
struct header {
    uint64_t number, key;
};

/* UCX gathers the parts of a message in a buffer of its own, which costs a third copy. So a message
 * of middling size goes through shared memory in fragments, in order, each of which fits one of
 * UCX's segments. A fragment's header is followed by the size of the whole. */
enum { FRAGMENT_SIZE = 8 << 10, FRAGMENT_HEADER_SIZE = sizeof(struct header) + sizeof(uint32_t) };

enum { HANDLER_ID = 0 };

/* The receives and the messages that wait for each other, chained by number. */
struct unmatched {
    struct message **buckets;
    int bits; /* of a bucket's index */
    size_t count;
    struct message *spare; /* unused records of small messages */
};

struct peer {
    struct network *network;
    ucp_ep_h endpoint; /* made at the first send */
    uint64_t sent, received;
};

struct network {
    struct job *job;
    int rank;
    struct job_part *addresses; /* each a struct rank_name, and then UCX's own */
    struct peer *peers;
    struct network_listener listener;
    uint64_t stamp_mask;
    size_t fragments_below;
    uint64_t key; /* random, and known only to the job's ranks */

    /* This lock protects the fields of this group and the endpoints, and no thread waits for it. A
     * poster that finds it taken pushes its message on `unposted`, and tries the lock once more. A
     * thread that unlocks then checks `unposted`. All four steps are sequentially consistent. */
    atomic_bool locked;
    _Atomic(struct message *) unposted;
    ucp_context_h context;
    ucp_worker_h worker;
    struct message *ended; /* UCX's callbacks only list them, to be reported unlocked */
    struct unmatched unmatched;
    struct captured_log captured;

    atomic_bool polled; /* by another thread, since the progress thread's last check */
    atomic_bool armed;  /* the thread sleeps until the fd, or `wake_up`, wakes it */
    atomic_bool stopping;
    uint64_t check_ms;
    pthread_t thread;
    uv_loop_t loop;
    uv_poll_t events;
    uv_timer_t timer;
    uv_async_t wake_up;
};

/* Under the lock. The message is reported when the lock is given up. */
static inline void message_end(struct message *message, ucs_status_t status) {
    message->outcome = status;
    message->next = message->network->ended;
    message->network->ended = message;
}

/* ---- messages.c ---- */

/* Advances all that can advance. Returns whether the fd is then armed. */
bool network_drain_and_arm(struct network *network);

/* ---- receive.c ---- */

/* Both are called while the worker exists. */
ucs_status_t receive_start(struct network *network, bool has_port);
void receive_stop(struct network *network);

void receive_begin(struct network *network, struct message *receive);

/* ---- thread.c ---- */

tsr_status network_start_thread(struct network *network, struct error *error);
void network_stop_thread(struct network *network);

/* ---- locality.c ---- */

/* Where a rank runs. It has no padding, since it is sent. */
struct locality {
    char boot_id[44];
    uint32_t uid, gid, can_share;
    uint64_t ipc, pid, net, user; /* its namespaces */
};

/* How this rank can reach the others. */
struct reach {
    bool all_by_memory, all_by_loopback;
    bool memory_is_usable; /* with every peer for which UCX would choose it */
};

void locality_describe(struct locality *self);

/* Clears in `reach` whatever does not hold for this peer. */
void locality_compare(const struct locality *self, const struct locality *peer,
                      struct reach *reach);

/* ---- config.c ---- */

/* Whether a user or a site has set it, in the environment or in a ucx.conf. */
bool ucx_is_set(const char *variable);

/* What follows from the configuration. */
struct ucx_choices {
    bool has_port;
    size_t fragments_below; /* smaller messages may go in fragments */
};

struct ucx_choices ucx_configure(ucp_config_t *config, const struct reach *reach);
