/* Large messages, which the kernel copies straight from one process to the other.
 *
 * The receiver can do all of the copy, so a sender that is busy delays nothing. But a sender that
 * polls claims parts too, and the two cores then share the work. If the kernel refuses any part, as
 * a container's rules may make it, the receiver asks for the message in fragments.
 *
 * If two ranks that poll have messages for each other, each copies the one that it sends. That data
 * is often still in its cache, and between cores that share no cache, a write to the other's memory
 * is much quicker than a read from it. */
#include "base/clock.h"
#include "transport/messages/private.h"

#include <errno.h>
#include <sys/uio.h>

/* A part is half of what is unclaimed, within these bounds. If the other rank has a message of its
 * own to copy, no help is expected, and taking all saves system calls. */
enum { LEAST_PART = 128 << 10, LARGEST_PART = 1 << 20 };

/* For so long a receiver leaves a message alone, in case its sender is about to copy it. */
enum { WAIT_FOR_SENDER_NS = 3000 };

struct fetch {
    struct fetch *next;
    struct message *receive;
    struct offer offer;
    int64_t waits_until; /* a time; 0 until it has had to wait */
};

static void start_copy(struct shm_link *link, const struct fetch *fetch) {
    struct shared_copy *copy = &link->in->copy;
    copy->source = fetch->offer.data;
    copy->destination = fetch->receive->data;
    atomic_store_explicit(&copy->finished, 0, memory_order_relaxed);
    atomic_store_explicit(&copy->has_failed, false, memory_order_relaxed);
    atomic_store(&copy->unclaimed, fetch->offer.size);
}

static void request_fragments(struct shm_link *link, struct message *receive,
                              struct message *send) {
    receive_begin(receive->network, receive);
    shm_signal(link, SLOT_REQUEST, send, 0);
}

void large_accept(struct shm_link *link, struct message *receive, const struct offer *offer) {
    if (offer->size != receive->size) {
        shm_signal(link, SLOT_RECEIVED, offer->send, 0);
        message_end(receive, UCS_ERR_MESSAGE_TRUNCATED);
        return;
    }
    if (!link->may_copy) {
        request_fragments(link, receive, offer->send);
        return;
    }
    struct fetch *fetch = NEW(struct fetch);
    *fetch = (struct fetch){.receive = receive, .offer = *offer};
    if (!link->oldest_fetch) start_copy(link, fetch);
    *(link->oldest_fetch ? &link->newest_fetch->next : &link->oldest_fetch) = fetch;
    link->newest_fetch = fetch;
    atomic_store_explicit(&link->has_queued, true, memory_order_relaxed);
    receive->network->needs_thread = true;
}

/* The addresses are read only after the claim, since the copy cannot end before the part has. */
static bool copy_part(struct shm_link *link, struct shared_copy *copy, bool is_sender) {
    bool is_exchange = link->oldest_fetch && link->open_offers;
    size_t unclaimed = atomic_load(&copy->unclaimed), start;
    do {
        if (!unclaimed) return false;
        size_t share = is_exchange ? unclaimed : unclaimed / 2;
        size_t part = (size_t)min64((int64_t)share, LARGEST_PART);
        start = part < LEAST_PART ? 0 : (unclaimed - part) / CACHE_LINE * CACHE_LINE;
    } while (!atomic_compare_exchange_weak(&copy->unclaimed, &unclaimed, start));

    size_t size = unclaimed - start;
    struct iovec from = {copy->source + start, size}, to = {copy->destination + start, size};
    ssize_t copied = is_sender ? process_vm_writev(link->process, &from, 1, &to, 1, 0)
                               : process_vm_readv(link->process, &to, 1, &from, 1, 0);
    if (copied < 0 && errno != EFAULT)
        link->may_copy = false; /* EFAULT concerns only this memory */
    if (copied != (ssize_t)size) atomic_store(&copy->has_failed, true);
    atomic_fetch_add(&copy->finished, size);
    return true;
}

static bool is_finished(const struct shared_copy *copy, const struct fetch *fetch) {
    return atomic_load(&copy->finished) == fetch->offer.size;
}

static bool waits_for_sender(struct fetch *fetch) {
    int64_t now = clock_ns();
    if (!fetch->waits_until) fetch->waits_until = now + WAIT_FOR_SENDER_NS;
    return now < fetch->waits_until;
}

bool large_fetch(struct shm_link *link, bool is_idle) {
    struct fetch *fetch = link->oldest_fetch;
    if (!fetch) return false;
    struct shared_copy *copy = &link->in->copy;
    bool sends_first = is_idle && link->open_offers;
    bool has_copied = sends_first && !is_finished(copy, fetch) && large_help(link);
    if (!has_copied && !(sends_first && waits_for_sender(fetch)))
        has_copied = copy_part(link, copy, false);
    if (!is_finished(copy, fetch)) return has_copied;

    if (atomic_load(&copy->has_failed)) {
        request_fragments(link, fetch->receive, fetch->offer.send);
    } else {
        shm_signal(link, SLOT_RECEIVED, fetch->offer.send, 0);
        message_end(fetch->receive, UCS_OK);
    }
    if ((link->oldest_fetch = fetch->next)) {
        start_copy(link, fetch->next);
        link->shm->network->needs_thread = true;
    }
    free(fetch);
    return true;
}

bool large_help(struct shm_link *link) {
    if (!link->may_copy || !copy_part(link, &link->out->copy, true)) return false;
    shm_wake(link);
    return true;
}

void large_drop_fetches(struct shm_link *link) {
    for (struct fetch *fetch; (fetch = link->oldest_fetch); free(fetch))
        link->oldest_fetch = fetch->next;
}
