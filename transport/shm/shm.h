/* Messages between the ranks of one host, through shared memory.
 *
 * Each rank has one segment, which is a file with no name, so nothing can outlive the processes.
 * It holds the rank's mailbox, and a ring for each peer that might send to it. Two ranks map each
 * other's mailbox and ring at their first message, so an unused ring takes no memory.
 *
 * A ring has one writer and one reader, each under its own network's lock. It is an array of slots
 * of one cache line, and a circular buffer for the data that does not fit in a slot. The sender
 * fills a slot and stores its sequence number, and the receiver polls that number. So a message of
 * up to 48 bytes costs one cache miss. The receiver takes every slot in order, whether or not a
 * receive waits for it, so a full ring only delays the sender.
 *
 *   up to 8 KiB    one slot
 *   under 64 KiB   fragments of 8 KiB, which the receiver copies out while the next is copied in
 *   larger         an offer; the kernel then copies it from process to process (large.c)
 *
 * A rank whose progress thread is about to sleep says so in its mailbox. The first peer to write a
 * slot after that also writes to the rank's pipe, which wakes the thread. */
#pragma once

#include "transport/network.h"

#include <stdatomic.h>

enum { SLOT_COUNT = 128, SLOT_DATA_SIZE = 48, RING_BUFFER_SIZE = 256 << 10 };

/* The addresses are the sender's, and the receiver only passes them on. */
struct offer {
    size_t size;
    char *data;
    struct message *send;
};

enum slot_kind {
    SLOT_WHOLE,    /* a message */
    SLOT_FRAGMENT, /* the next part of a message of `offer.size` bytes */
    SLOT_OFFER,    /* a large message, which stays with its sender */
    /* The rest are signals, which name `offer.send`. */
    SLOT_ASK,     /* this send, which has been written, waits for SLOT_RECEIVED */
    SLOT_REQUEST, /* the reply to an offer that the kernel cannot copy: send it in fragments */
    SLOT_RECEIVED /* the send may end */
};

struct slot {
    _Alignas(CACHE_LINE) _Atomic uint32_t sequence; /* how many slots have been written, with it */
    uint32_t kind : 8, size : 24;
    uint64_t number;
    union {
        char data[SLOT_DATA_SIZE];
        struct offer offer;
    };
};

/* The large message that a ring's two ranks are copying. Each claims parts of it, from the end. */
struct shared_copy {
    _Alignas(2 * CACHE_LINE) atomic_size_t unclaimed;
    atomic_size_t finished; /* bytes, including those that could not be copied */
    atomic_bool has_failed;
    char *source, *destination;
};

/* Processors fetch cache lines in pairs, so the groups are two lines apart. */
struct ring {
    /* The receiver stores its counts four times in a lap, and the sender loads them only when the
     * ring seems to be full. */
    _Alignas(2 * CACHE_LINE) _Atomic uint32_t slots_read;
    _Atomic uint32_t bytes_read;
    atomic_bool is_far_behind; /* the receiver holds many early messages */
    atomic_bool sender_waits;  /* for room, and must then be woken */
    struct shared_copy copy;
    struct slot slots[SLOT_COUNT];
    char buffer[RING_BUFFER_SIZE];
};

struct mailbox {
    atomic_bool is_asleep;
    /* The peers that have connected to this rank, each as its index plus one, and then zeros. */
    _Alignas(2 * CACHE_LINE) atomic_int caller_count;
    atomic_int callers[];
};

/* Where a rank runs, and how its peers open its segment and pipe. It is sent, so has no padding. */
struct locality {
    char boot_id[40];
    uint32_t uid, gid;
    uint64_t ipc, pid, net, user; /* its namespaces */
    int32_t process, file, pipe, can_share;
};

/* This rank's state for one peer. Only the atomic members are read without the lock. */
struct shm_link {
    _Atomic(struct ring *) in; /* NULL until the two ranks are connected */
    _Atomic uint32_t slots_read;
    uint32_t bytes_read, slots_reported, bytes_reported;
    atomic_size_t early;    /* the weight of its messages that wait for their receives */
    atomic_bool has_queued; /* it may have sends, signals or fetches */
    bool must_ask;          /* the peer is far behind, so the next send is to wait for it */
    bool may_copy;          /* by the kernel */
    struct ring *out;
    struct mailbox *mailbox;
    uint32_t slots_written, bytes_written;
    uint32_t slots_freed, bytes_freed; /* the peer's counts, as last seen */

    struct shm *shm;
    struct message *oldest_send, *newest_send; /* that wait for room */
    VEC(struct signal {
        enum slot_kind kind;
        struct message *send;
        uint64_t number;
    }) signals;                                /* likewise */
    struct fetch *oldest_fetch, *newest_fetch; /* accepted offers; the oldest is being copied */
    int open_offers;                           /* of this rank's, which the peer has not answered */
    int rank, pipe;
    int process, their_file, their_pipe;
};

struct shm {
    struct network *network;
    struct mailbox *mailbox;    /* NULL if this rank shares no memory */
    VEC(struct shm_link) links; /* in order of rank, with one for this rank */
    int index;                  /* of this rank's link */
    struct shm_link **connected;
    atomic_int connected_count, callers_seen;
    int file, pipe[2];
    bool may_copy;
};

struct shm_rights {
    bool may_share, may_copy;
};

/* ---- locality.c ---- */

void locality_describe(struct locality *self);
bool locality_shares_loopback(const struct locality *self, const struct locality *peer);
bool locality_shares_memory(const struct locality *self, const struct locality *peer);

/* ---- segment.c ---- */

/* These are called in this order. The first clears `can_share` if it fails, and the second is
 * called for each rank that shares memory with this one. */
void shm_create(struct shm *shm, struct shm_rights rights, struct locality *self);
void shm_add_link(struct shm *shm, int rank, const struct locality *locality);
tsr_status shm_open_mailbox(struct shm *shm, struct error *error);
void shm_close(struct shm *shm);

void shm_set_asleep(struct shm *shm, bool is_asleep);
void shm_empty_pipe(const struct shm *shm);

/* Whether shm_progress might do anything. It needs no lock, unlike all that follows. */
bool shm_has_work(const struct shm *shm, const struct shm_link *skipped);

/* Advances every link, but leaves the slots of `skipped` unread. An idle thread may also copy a
 * part of a large send. Returns whether anything has advanced. */
bool shm_progress(struct shm *shm, const struct shm_link *skipped, bool is_idle);

/* Connects to the peer. A failure is reported to the network's listener. */
bool shm_connect(struct shm_link *link);

void shm_write_to_pipe(const struct shm_link *link);

/* Call it after a sequentially consistent store that the peer must see. */
static inline void shm_wake(const struct shm_link *link) {
    if (atomic_load(&link->mailbox->is_asleep)) shm_write_to_pipe(link);
}

/* ---- ring.c ---- */

/* These three need no lock. */
static inline bool shm_has_slot(const struct shm_link *link) {
    const struct ring *in = atomic_load_explicit(&link->in, memory_order_acquire);
    uint32_t read = atomic_load_explicit(&link->slots_read, memory_order_relaxed);
    return in && atomic_load(&in->slots[read % SLOT_COUNT].sequence) == read + 1;
}

/* Slots that were written together then come to this core together. */
static inline void shm_prefetch_slots(const struct shm_link *link) {
    const struct ring *in = atomic_load_explicit(&link->in, memory_order_relaxed);
    uint32_t read = atomic_load_explicit(&link->slots_read, memory_order_relaxed);
    for (uint32_t ahead = 1; in && ahead < 4; ahead++)
        __builtin_prefetch(&in->slots[(read + ahead) % SLOT_COUNT]);
}

static inline bool shm_has_early(const struct shm_link *link) {
    return atomic_load_explicit(&link->early, memory_order_relaxed);
}

/* Writes a send, or queues it, and calls message_end when it has ended. */
void shm_send(struct shm_link *link, struct message *send);

/* Writes direct sends, without message_end, until something prevents that. Returns how many. */
int shm_try_sends(struct shm_link *link, struct message *const *sends, int count);

/* Reads slots until one has the whole of this receive, which it then fills without message_end.
 * With NULL it reads those that have come, but may leave some for the next call. */
bool shm_try_receive(struct shm_link *link, struct message *receive);

/* Writes what is queued, and returns whether any of it fitted. */
bool shm_flush(struct shm_link *link);

void shm_signal(struct shm_link *link, enum slot_kind kind, struct message *send, uint64_t number);

/* Counts an early message of which `size` bytes are held. `change` is 1 or -1. */
void shm_count_early(struct shm_link *link, size_t size, int change);

/* ---- large.c ---- */

void large_accept(struct shm_link *link, struct message *receive, const struct offer *offer);

/* These copy one part of the oldest accepted offer, and of the send that the peer is fetching. Each
 * returns whether it has done anything. On an idle thread the first may copy the send instead, or
 * put its work off for a moment. */
bool large_fetch(struct shm_link *link, bool is_idle);
bool large_help(struct shm_link *link);

void large_drop_fetches(struct shm_link *link);
