/* Numbers messages, hands each to its transport under the network's lock, and reports their ends.
 */
#include "transport/messages/private.h"

enum { ARM_TRIES = 8, YIELDS_BEFORE_SLEEP = 8 };
enum {
    BRIEF_YIELD_NS = 1000000,
    PAUSE_A_YIELD = 20 /* times its length */,
    LONGEST_PAUSE_NS = 1000000000
};

void network_number_with(struct message *message, uint64_t stamp) {
    struct network *network = message->network;
    struct peer *peer = &network->peers[message->peer];
    uint64_t reply = 1ULL << (NUMBER_BITS - 1);
    uint64_t number = message->is_reply
                          ? (message->send ? peer->received : peer->sent) | reply
                          : (message->send ? peer->sent++ : peer->received++) & ~reply;
    uint64_t sender = (uint64_t)(message->send ? network->rank : message->peer);

    message->number = (stamp & network->stamp_mask) | sender << NUMBER_BITS |
                      (number & ((1ULL << NUMBER_BITS) - 1));
}

void network_number(struct message *message) {
    network_number_with(message, *message->network->listener.stamp);
}

uint32_t network_serial(const struct message *message) {
    return (uint32_t)(message->number & ((1ULL << NUMBER_BITS) - 1));
}

static struct shm_link *link_of(const struct message *message) {
    return message->network->peers[message->peer].link;
}

bool network_is_direct(const struct message *message) {
    return link_of(message) && message->size <= NETWORK_DIRECT_SIZE;
}

static void report(struct message *message) {
    if (message->outcome == UCS_OK) {
        message->done(message, NULL);
        return;
    }
    struct network *network = message->network;
    struct error error;
    error_from_transfer(rank_name_of(network, network->rank), rank_name_of(network, message->peer),
                        message->outcome, NULL, &error);
    message->done(message, &error);
}

static bool try_lock(struct network *network) {
    return !atomic_load_explicit(&network->locked, memory_order_relaxed) &&
           !atomic_exchange(&network->locked, true);
}

/* The receive enters the table before the slots are read, so that its fragments need no copy. */
static void begin_large_receive(struct shm_link *link, struct message *receive) {
    receive_begin(receive->network, receive);
    shm_try_receive(link, NULL);
}

/* Under the lock. Returns whether it has ended well at once, and so is not in `ended`. */
static bool begin(struct network *network, struct message *message) {
    struct shm_link *link = link_of(message);
    message->passed = 0;
    if (!link)
        ucx_begin(network, message);
    else if (message->send)
        shm_send(link, message);
    else if (message->size > NETWORK_DIRECT_SIZE)
        begin_large_receive(link, message);
    else if (shm_try_receive(link, message))
        return true;
    else
        receive_begin(network, message);
    if (network->ended != message || message->outcome != UCS_OK) return false;
    network->ended = message->next;
    return true;
}

static void begin_unposted(struct network *network) {
    for (struct message *message = atomic_exchange(&network->unposted, NULL), *next; message;
         message = next) {
        next = message->next;
        if (begin(network, message)) message_end(message, UCS_OK);
    }
}

static void unlock_and_report(struct network *network) {
    for (;;) {
        struct message *ended = network->ended;
        bool needs_thread = network->needs_thread;
        network->ended = NULL;
        network->needs_thread = false;
        atomic_store(&network->locked, false);
        if (needs_thread && atomic_load_explicit(&network->armed, memory_order_relaxed) &&
            atomic_exchange(&network->armed, false))
            uv_async_send(&network->wake_up);
        while (ended) {
            struct message *next = ended->next;
            report(ended);
            ended = next;
        }
        if (!atomic_load(&network->unposted) || atomic_exchange(&network->locked, true)) return;
        begin_unposted(network);
    }
}

/* The same, without a call in the usual case. */
static inline void unlock(struct network *network) {
    if (network->ended || network->needs_thread) {
        unlock_and_report(network);
        return;
    }
    atomic_store(&network->locked, false);
    if (atomic_load(&network->unposted) && !atomic_exchange(&network->locked, true))
        unlock_and_report(network);
}

bool network_post(struct message *message) {
    struct network *network = message->network;
    if (!try_lock(network)) {
        message->next = atomic_load(&network->unposted);
        while (!atomic_compare_exchange_weak(&network->unposted, &message->next, message)) {
        }
        if (!atomic_exchange(&network->locked, true)) unlock_and_report(network);
        return false;
    }
    bool ended = begin(network, message);
    unlock(network);
    return ended;
}

static void note_poll(struct network *network) {
    if (!atomic_load_explicit(&network->polled, memory_order_relaxed))
        atomic_store_explicit(&network->polled, true, memory_order_relaxed);
}

/* Within a host, a poll that finds nothing writes nothing, so idle threads do not slow each other.
 * The slots of `skipped` are left for the caller, who can copy them straight to their receive. */
static void poll_all_but(struct network *network, const struct shm_link *skipped) {
    note_poll(network);
    if (!network->worker && !shm_has_work(&network->shm, skipped)) return;
    if (!try_lock(network)) {
        /* The progress thread has no core of its own, and may be waiting for this one. */
        if (atomic_load_explicit(&network->is_draining, memory_order_relaxed)) sched_yield();
        return;
    }
    shm_progress(&network->shm, skipped, true);
    if (network->worker) ucx_progress(network);
    unlock(network);
}

void network_poll(struct network *network) {
    poll_all_but(network, NULL);
}

int network_try_sends(struct message *const *sends, int count) {
    struct network *network = sends[0]->network;
    if (!try_lock(network)) return 0;
    int sent = shm_try_sends(link_of(sends[0]), sends, count);
    unlock(network);
    return sent;
}

bool network_try(struct message *message) {
    struct network *network = message->network;
    struct shm_link *link = link_of(message);
    if (!network_is_direct(message)) return false;
    if (message->send) return network_try_sends(&message, 1);
    bool ended = false;
    shm_prefetch_slots(link);
    if ((shm_has_slot(link) || shm_has_early(link)) && try_lock(network)) {
        ended = (shm_has_early(link) && receive_from_copy(network, message)) ||
                shm_try_receive(link, message);
        unlock(network);
    }
    if (!ended) poll_all_but(network, link);
    return ended;
}

/* Under the lock. Returns whether anything has advanced. */
static bool drain(struct network *network) {
    bool advanced = shm_progress(&network->shm, NULL, false);
    /* When a connection closes, UCX 1.22 reports no progress, and stops watching the interface
     * until the next call. */
    for (int call = 0; network->worker && call < 2; call++)
        if (ucx_progress(network)) return true;
    return advanced || network->ended;
}

/* Where ranks share cores, a reply often comes as soon as its sender gets a turn, and a few yields
 * cost less than sleeping and being woken. But a thread that computes keeps the core for a whole
 * time slice, so after such a yield there are none for a while. Returns whether it was brief. */
static bool yield_briefly(struct network *network) {
    int64_t start = clock_ns();
    if (start < network->no_yield_before) return false;
    sched_yield();
    int64_t length = clock_ns() - start;
    if (length < BRIEF_YIELD_NS) return true;
    network->no_yield_before = start + min64(PAUSE_A_YIELD * length, LONGEST_PAUSE_NS);
    return false;
}

bool network_drain_and_arm(struct network *network) {
    int yields_left = 0;
    for (int tries = 0; tries < ARM_TRIES && !atomic_load(&network->polled);) {
        if (!try_lock(network)) {
            sched_yield();
            tries++;
            continue;
        }
        bool idle = !drain(network);
        if (!idle && network->shares_cores) yields_left = YIELDS_BEFORE_SLEEP;
        if (idle && yields_left) {
            unlock_and_report(network);
            yields_left = yield_briefly(network) ? yields_left - 1 : 0;
            continue;
        }
        if (idle) {
            /* A peer writes and then reads the flag, so one of the two ranks sees the other. */
            shm_set_asleep(&network->shm, true);
            idle = !shm_progress(&network->shm, NULL, false);
        }
        bool armed = idle && (!network->worker || ucp_worker_arm(network->worker) == UCS_OK);
        if (!armed) shm_set_asleep(&network->shm, false);
        atomic_store(&network->armed, armed); /* under the lock, so that later posts see it */
        unlock_and_report(network);
        if (armed) return true;
        tries = idle ? tries + 1 : 0;
        if (idle) sched_yield(); /* a peer's queue is full, and it may need this core */
    }
    return false;
}
