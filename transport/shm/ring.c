/* Writes and reads the slots of a link's two rings. */
#include "transport/messages/private.h"

#include <assert.h>

enum { FRAGMENT_SIZE = NETWORK_DIRECT_SIZE, OFFERED_FROM = 64 << 10 };

/* A small send ends at once, and waits in its receiver's memory. So that a rank cannot run ahead
 * without bound, its peer weighs the early messages. While they weigh more than the limit, one send
 * in each lap of the ring ends only after its receive is posted. */
enum { EARLY_MESSAGE_WEIGHT = 1 << 10, EARLY_LIMIT = 2 << 20 };

/* So many bytes of a message are prefetched. The processor's own prefetcher does the rest. */
enum { PREFETCHED = 1024 };

/* A quarter of the buffer may be read and not reported, and less than the data's own size may be
 * skipped at its end. */
_Static_assert(RING_BUFFER_SIZE / 4 + 2 * NETWORK_NOTICE_SIZE <= RING_BUFFER_SIZE,
               "a ring that has been read has room for the largest slot's data");

static bool is_in_slot(enum slot_kind kind, size_t size) {
    return kind == SLOT_WHOLE ? size <= SLOT_DATA_SIZE : !size;
}

/* Both ends find a slot's data from the count of the bytes before it, which this advances. The
 * data is never split at the buffer's end. */
static char *place_in_buffer(struct ring *ring, uint32_t *bytes, size_t size) {
    uint32_t rounded = (uint32_t)round_up(size, CACHE_LINE);
    uint32_t left = RING_BUFFER_SIZE - *bytes % RING_BUFFER_SIZE;
    if (left < rounded) *bytes += left;
    char *data = ring->buffer + *bytes % RING_BUFFER_SIZE;
    *bytes += rounded;
    return data;
}

/* ---- Writing ---- */

static bool has_room(const struct shm_link *link, uint32_t bytes_written) {
    return link->slots_written - link->slots_freed < SLOT_COUNT &&
           bytes_written - link->bytes_freed <= RING_BUFFER_SIZE;
}

/* Loads the peer's counts. If there is still no room, the peer will wake this rank. */
static __attribute__((noinline)) bool find_room(struct shm_link *link, uint32_t bytes_written) {
    struct ring *out = link->out;
    for (bool waits = atomic_load(&out->sender_waits);; waits = true) {
        link->slots_freed = atomic_load(&out->slots_read);
        link->bytes_freed = atomic_load(&out->bytes_read);
        if (has_room(link, bytes_written)) break;
        if (waits && atomic_load(&out->sender_waits)) return false;
        atomic_store(&out->sender_waits, true);
    }
    link->must_ask = atomic_load_explicit(&out->is_far_behind, memory_order_relaxed);
    return true;
}

/* Returns false if the ring is full. Every kind but SLOT_WHOLE has an `offer`. */
static inline bool fill_slot(struct shm_link *link, enum slot_kind kind, uint64_t number,
                             const struct offer *offer, const void *data, size_t size) {
    struct slot *slot = &link->out->slots[link->slots_written % SLOT_COUNT];
    uint32_t bytes = link->bytes_written;
    char *place = is_in_slot(kind, size) ? slot->data : place_in_buffer(link->out, &bytes, size);
    if (!has_room(link, bytes) && !find_room(link, bytes)) return false;
    link->bytes_written = bytes;
    if (size) memcpy(place, data, size);
    if (offer) slot->offer = *offer;
    slot->number = number;
    slot->kind = (uint8_t)kind;
    slot->size = size & 0xffffff;
    link->slots_written++;
    return true;
}

/* Publishes the slots that were filled after so many had been. The receiver polls the first, so
 * that comes last, and one fence waits for all of their cache lines. */
static inline void publish(struct shm_link *link, uint32_t written) {
    struct slot *slots = link->out->slots;
    for (uint32_t last = link->slots_written; last != written + 1; last--)
        atomic_store_explicit(&slots[(last - 1) % SLOT_COUNT].sequence, last, memory_order_release);
    atomic_store(&slots[written % SLOT_COUNT].sequence, written + 1);
    shm_wake(link);
}

static inline bool write_slot(struct shm_link *link, enum slot_kind kind, uint64_t number,
                              const struct offer *offer, const void *data, size_t size) {
    if (!fill_slot(link, kind, number, offer, data, size)) return false;
    publish(link, link->slots_written - 1);
    return true;
}

static bool write_whole(struct shm_link *link, const struct message *send) {
    return write_slot(link, SLOT_WHOLE, send->number, NULL, send->data, send->size);
}

static bool write_signal(struct shm_link *link, const struct signal *signal) {
    return write_slot(link, signal->kind, signal->number, &(struct offer){.send = signal->send},
                      NULL, 0);
}

void shm_signal(struct shm_link *link, enum slot_kind kind, struct message *send, uint64_t number) {
    struct signal signal = {kind, send, number};
    if (write_signal(link, &signal)) return;
    VEC_PUSH(&link->signals, signal);
    atomic_store_explicit(&link->has_queued, true, memory_order_relaxed);
}

static bool is_offered(const struct message *send) {
    return send->size >= OFFERED_FROM && !send->is_requested;
}

/* Writes as much of a send as fits, and returns whether that was all. */
static bool write_send(struct shm_link *link, struct message *send) {
    struct offer offer = {send->size, send->data, send};
    bool is_notice = send->number == NETWORK_NOTICE;
    if (send->size <= FRAGMENT_SIZE || is_notice) {
        assert(send->size <= NETWORK_NOTICE_SIZE);
        if (!write_whole(link, send)) return false;
    } else if (is_offered(send)) {
        bool has_fitted = write_slot(link, SLOT_OFFER, send->number, &offer, NULL, 0);
        link->open_offers += has_fitted;
        return has_fitted;
    } else {
        for (size_t size; (size = send->size - send->passed); send->passed += size) {
            if (size > FRAGMENT_SIZE) size = FRAGMENT_SIZE;
            if (!write_slot(link, SLOT_FRAGMENT, send->number, &offer, offer.data + send->passed,
                            size))
                return false;
        }
    }
    if (link->must_ask && !is_notice) {
        link->must_ask = false;
        shm_signal(link, SLOT_ASK, send, send->number);
    } else {
        message_end(send, UCS_OK);
    }
    return true;
}

static void write_or_queue(struct shm_link *link, struct message *send) {
    if (!link->oldest_send && write_send(link, send)) return;
    send->next = NULL;
    *(link->oldest_send ? &link->newest_send->next : &link->oldest_send) = send;
    link->newest_send = send;
    atomic_store_explicit(&link->has_queued, true, memory_order_relaxed);
}

void shm_send(struct shm_link *link, struct message *send) {
    send->is_requested = false;
    if (link->out || shm_connect(link))
        write_or_queue(link, send);
    else
        message_end(send, UCS_ERR_UNREACHABLE);
}

int shm_try_sends(struct shm_link *link, struct message *const *sends, int count) {
    uint32_t written = link->slots_written;
    int sent = 0;
    while (sent < count && link->out && !link->must_ask && !link->oldest_send &&
           fill_slot(link, SLOT_WHOLE, sends[sent]->number, NULL, sends[sent]->data,
                     sends[sent]->size))
        sent++;
    if (sent) publish(link, written);
    return sent;
}

bool shm_flush(struct shm_link *link) {
    uint32_t written = link->slots_written;
    while (link->signals.count && write_signal(link, &link->signals.at[link->signals.count - 1]))
        link->signals.count--;
    for (struct message *send; (send = link->oldest_send);) {
        struct message *next = send->next;
        if (!write_send(link, send)) break;
        link->oldest_send = next;
    }
    return link->slots_written != written;
}

/* ---- Reading ---- */

void shm_count_early(struct shm_link *link, size_t size, int change) {
    size_t early = atomic_load_explicit(&link->early, memory_order_relaxed);
    size_t weight = EARLY_MESSAGE_WEIGHT + size;
    atomic_store_explicit(&link->early, change > 0 ? early + weight : early - weight,
                          memory_order_relaxed);
}

static __attribute__((noinline)) void report_reading(struct shm_link *link, struct ring *in) {
    link->slots_reported = atomic_load_explicit(&link->slots_read, memory_order_relaxed);
    link->bytes_reported = link->bytes_read;
    atomic_store_explicit(&in->is_far_behind, atomic_load(&link->early) > EARLY_LIMIT,
                          memory_order_relaxed);
    atomic_store(&in->bytes_read, link->bytes_reported);
    atomic_store(&in->slots_read, link->slots_reported);
    if (atomic_load(&in->sender_waits) && atomic_exchange(&in->sender_waits, false)) shm_wake(link);
}

static void take_offer(struct shm_link *link, struct unmatched *table, const struct slot *slot) {
    struct message *receive = unmatched_take_receive(table, slot->number);
    if (receive)
        large_accept(link, receive, &slot->offer);
    else
        memcpy(unmatched_add_arrival(table, link, slot->number, slot->offer.size, OFFERED)->copy,
               &slot->offer, sizeof slot->offer);
}

static void take_slot(struct shm_link *link, const struct slot *slot, const char *data) {
    struct network *network = link->shm->network;
    struct unmatched *table = &network->unmatched;
    switch ((enum slot_kind)slot->kind) {
    case SLOT_WHOLE:
        unmatched_deliver(network, link, slot->number, data, slot->size);
        break;
    case SLOT_FRAGMENT:
        unmatched_deliver_fragment(table, link, slot->number, slot->offer.size, data, slot->size);
        break;
    case SLOT_OFFER:
        take_offer(link, table, slot);
        break;
    case SLOT_ASK: {
        struct arrival *arrival = unmatched_find_arrival(table, slot->number);
        if (arrival)
            arrival->asker = slot->offer.send;
        else
            shm_signal(link, SLOT_RECEIVED, slot->offer.send, 0);
        break;
    }
    case SLOT_REQUEST:
        link->open_offers--;
        slot->offer.send->is_requested = true;
        write_or_queue(link, slot->offer.send);
        break;
    case SLOT_RECEIVED:
        link->open_offers -= is_offered(slot->offer.send);

        message_end(slot->offer.send, UCS_OK);
        break;
    }
}

/* Reads the next slot, which has been written. Returns whether it has filled `wanted`, which may be
 * NULL. */
static inline bool read_slot(struct shm_link *link, struct message *wanted) {
    struct ring *in = atomic_load_explicit(&link->in, memory_order_relaxed);
    uint32_t read = atomic_load_explicit(&link->slots_read, memory_order_relaxed);
    const struct slot *slot = &in->slots[read++ % SLOT_COUNT];
    size_t size = slot->size;
    const char *data = slot->data;
    if (!is_in_slot(slot->kind, size)) {
        data = place_in_buffer(in, &link->bytes_read, size);
        for (size_t at = 0; at < size && at < PREFETCHED; at += CACHE_LINE)
            __builtin_prefetch(data + at);
    }
    bool is_wanted = wanted && slot->kind == SLOT_WHOLE && slot->number == wanted->number &&
                     size == wanted->size;
    if (!is_wanted)
        take_slot(link, slot, data);
    else if (size)
        memcpy(wanted->data, data, size);

    atomic_store_explicit(&link->slots_read, read, memory_order_relaxed);
    if (read - link->slots_reported >= SLOT_COUNT / 4 ||
        link->bytes_read - link->bytes_reported >= RING_BUFFER_SIZE / 4)
        report_reading(link, in);
    return is_wanted;
}

/* A message that has just ended may give the size of the next one, whose receive is then posted as
 * soon as the lock is given up. */
static bool may_be_about_to_be_posted(const struct shm_link *link) {
    const struct message *ended = link->shm->network->ended;
    if (!ended || ended->send || ended->size != sizeof(size_t)) return false;
    uint32_t read = atomic_load_explicit(&link->slots_read, memory_order_relaxed);
    return link->in->slots[read % SLOT_COUNT].kind == SLOT_FRAGMENT;
}

bool shm_try_receive(struct shm_link *link, struct message *receive) {
    for (int slots = 0; slots < SLOT_COUNT && shm_has_slot(link); slots++) {
        if (slots && !receive && may_be_about_to_be_posted(link)) break;
        if (read_slot(link, receive)) return true;
    }
    return false;
}
