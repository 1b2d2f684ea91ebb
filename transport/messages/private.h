/* What the files behind transport/network.h share: the state of the two transports, the table in
 * which messages meet their receives, the lock for all of that, and the progress thread. */
#pragma once

#include "transport/shm/shm.h"
#include "transport/ucx/errors.h"

#include <pthread.h>
#include <ucp/api/ucp.h>
#include <uv.h>

/* From its lowest bits up, a message's number has a count, whether it is a reply, the sender, and
 * as much of the stamp as fits. */
enum { NUMBER_BITS = 26 };

/* The receives and the messages that wait for each other, chained by number. */
struct unmatched {
    struct message **buckets;
    int bits; /* of a bucket's index */
    size_t count;
    struct message *spare; /* unused records of small messages */
};

struct peer {
    struct network *network;
    struct shm_link *link; /* NULL unless it shares memory with this rank */
    ucp_ep_h endpoint;     /* of any other peer; made at the first send */
    uint64_t sent, received;
};

struct network {
    struct job *job;
    int rank;
    struct job_part *addresses; /* each a struct rank_name, and then any address of UCX's */
    struct peer *peers;
    struct network_listener listener;
    uint64_t stamp_mask;
    uint64_t key; /* random, and known only to the job's ranks */
    ucp_context_h context;
    ucp_worker_h worker; /* NULL if all ranks share memory */
    struct shm shm;

    atomic_bool polled;      /* by another thread, since the progress thread's last check */
    atomic_bool armed;       /* the thread sleeps until a peer, or `wake_up`, wakes it */
    atomic_bool is_draining; /* the thread is at work, and may hold the lock for long */
    atomic_bool stopping;

    /* This lock protects the fields of this group, the links and UCX, and no thread waits for it. A
     * poster that finds it taken pushes its message on `unposted`, and tries the lock once more. A
     * thread that unlocks then checks `unposted`. All four steps are sequentially consistent. */
    _Alignas(CACHE_LINE) atomic_bool locked;
    bool needs_thread; /* work has begun for which no peer will wake the progress thread */
    _Atomic(struct message *) unposted;
    struct message *ended; /* the transports only list them, to be reported unlocked */
    struct unmatched unmatched;
    struct captured_log captured;

    bool shares_cores;
    int64_t no_yield_before; /* a time */
    uint64_t check_ms;
    pthread_t thread;
    uv_loop_t loop;
    uv_poll_t events, pipe;
    uv_timer_t timer;
    uv_async_t wake_up;
};

static inline const struct rank_name *rank_name_of(const struct network *network, int rank) {
    return network->addresses[rank].data;
}

/* Under the lock. The message is reported when the lock is given up. */
static inline void message_end(struct message *message, ucs_status_t status) {
    message->outcome = status;
    message->next = message->network->ended;
    message->network->ended = message;
}

/* ---- messages.c ---- */

/* Advances all that can advance, unless another thread starts to poll. Returns whether the progress
 * thread will then be woken by the next message. */
bool network_drain_and_arm(struct network *network);

/* ---- unmatched.c; all of it is called under the lock ---- */

/* Where an early message's data is. */
enum storage {
    COPIED,
    FRAGMENTED, /* copied, as far as its fragments have come */
    OFFERED,    /* in the memory of a sender on this host; `copy` has its struct offer */
    HELD,       /* in a buffer of UCX's */
    AT_SENDER,  /* the data is UCX's descriptor of a rendezvous */
};

/* A message that has come before its receive. In the table, `send` tells it from a receive. */
struct arrival {
    struct message message;
    enum storage storage;
    struct shm_link *link; /* by which it came, or NULL */
    struct message *asker; /* or NULL; its send, if that ends only once it has been received */
    _Alignas(8) char copy[];
};

void unmatched_open(struct unmatched *table);
void unmatched_close(struct network *network);

/* Removes and returns the receive that waits for this number, or returns NULL. */
struct message *unmatched_take_receive(struct unmatched *table, uint64_t number);
struct arrival *unmatched_find_arrival(const struct unmatched *table, uint64_t number);

/* Records a message for which no receive waits. The caller fills in its data. */
struct arrival *unmatched_add_arrival(struct unmatched *table, struct shm_link *link,
                                      uint64_t number, size_t size, enum storage storage);

/* These take a whole message, or the next fragment of one. They copy it to its receive, or else to
 * an arrival. The first also takes notices. */
void unmatched_deliver(struct network *network, struct shm_link *link, uint64_t number,
                       const void *data, size_t size);
void unmatched_deliver_fragment(struct unmatched *table, struct shm_link *link, uint64_t number,
                                size_t whole_size, const void *data, size_t size);

/* Gives a receive its arrival, or leaves it in the table. */
void receive_begin(struct network *network, struct message *receive);

/* Fills a receive, without ending it, if a copy of its whole message is in the table. */
bool receive_from_copy(struct network *network, struct message *receive);

/* ---- thread.c ---- */

tsr_status network_start_thread(struct network *network, struct error *error);
void network_stop_thread(struct network *network);

/* ---- ucx/worker.c ---- */

/* What every message over UCX carries besides its data. */
struct header {
    uint64_t number, key;
};

enum { HANDLER_ID = 0 };

ucs_status_t ucx_start(struct network *network, const ucp_config_t *config);

/* The rest are called under the lock. The first returns whether anything has advanced. */
bool ucx_progress(struct network *network);
void ucx_begin(struct network *network, struct message *message);

/* Gives a receive data that UCX holds. Returns whether UCX has taken `data` back, which it does
 * when a rendezvous starts. */
bool ucx_deliver(struct message *receive, void *data, size_t size, bool is_at_sender);

/* ---- ucx/config.c ---- */

/* What UCX_TLS allows of shared memory. */
struct shm_rights ucx_memory_rights(const ucp_config_t *config, bool one_host);

void ucx_configure(ucp_config_t *config, bool all_by_loopback);
