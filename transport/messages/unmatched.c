/* Matches the messages that arrive with the receives that are posted. Whichever of the two comes
 * first waits for the other in one hash table. All of it runs under the network's lock. */
#include "transport/messages/private.h"

/* The records of messages up to this size are reused. */
enum { SMALL = 64 };
enum { FIRST_BUCKET_BITS = 8 };

_Static_assert(sizeof(struct offer) <= SMALL, "a small record holds an offer");

static struct message **bucket_of(const struct unmatched *table, uint64_t number) {
    return &table->buckets[number * 0x9e3779b97f4a7c15U >> (64 - table->bits)];
}

/* Returns the pointer to the oldest such entry, or else the pointer that ends the bucket. */
static struct message **find(const struct unmatched *table, uint64_t number, bool send) {
    struct message **place = bucket_of(table, number);
    while (*place && ((*place)->number != number || (*place)->send != send))
        place = &(*place)->next;
    return place;
}

static void grow(struct unmatched *table) {
    struct unmatched old = *table;
    table->buckets = NEW_ARRAY(struct message *, (size_t)1 << ++table->bits);
    for (size_t b = 0; b < (size_t)1 << old.bits; b++)
        for (struct message *entry; (entry = old.buckets[b]);) {
            old.buckets[b] = entry->next;
            entry->next = NULL;
            *find(table, entry->number, !entry->send) = entry; /* no such entry exists */
        }
    free((void *)old.buckets);
}

static void append(struct unmatched *table, struct message **end, struct message *entry) {
    entry->next = NULL;
    *end = entry;
    if (++table->count >> table->bits) grow(table);
}

static struct message *take(struct unmatched *table, struct message **place) {
    struct message *entry = *place;
    *place = entry->next;
    table->count--;
    return entry;
}

struct message *unmatched_take_receive(struct unmatched *table, uint64_t number) {
    struct message **place = find(table, number, false);
    return *place ? take(table, place) : NULL;
}

struct arrival *unmatched_find_arrival(const struct unmatched *table, uint64_t number) {
    return (struct arrival *)*find(table, number, true);
}

static size_t copied_size(enum storage storage, size_t size) {
    return storage <= FRAGMENTED ? size : 0;
}

struct arrival *unmatched_add_arrival(struct unmatched *table, struct shm_link *link,
                                      uint64_t number, size_t size, enum storage storage) {
    size_t copied = copied_size(storage, size);
    struct arrival *arrival = copied <= SMALL ? (struct arrival *)table->spare : NULL;
    if (arrival)
        table->spare = arrival->message.next;
    else
        arrival = memory_resize(NULL, 1, sizeof *arrival + (copied <= SMALL ? SMALL : copied));
    arrival->storage = storage;
    arrival->link = link;
    arrival->asker = NULL;
    arrival->message.number = number;
    arrival->message.send = true;
    arrival->message.size = size;
    arrival->message.passed = 0;
    arrival->message.data = arrival->copy;
    append(table, find(table, number, false), &arrival->message);
    if (link) shm_count_early(link, copied, 1);
    return arrival;
}

/* Frees an arrival that has met its receive. */
static void release(struct unmatched *table, struct arrival *arrival) {
    size_t copied = copied_size(arrival->storage, arrival->message.size);
    if (arrival->link) shm_count_early(arrival->link, copied, -1);
    if (arrival->asker) shm_signal(arrival->link, SLOT_RECEIVED, arrival->asker, 0);
    if (copied > SMALL) {
        free(arrival);
        return;
    }
    arrival->message.next = table->spare;
    table->spare = &arrival->message;
}

static void copy_and_end(struct message *receive, const void *data, size_t size) {
    if (size && size == receive->size) memcpy(receive->data, data, size);
    message_end(receive, size == receive->size ? UCS_OK : UCS_ERR_MESSAGE_TRUNCATED);
}

void unmatched_deliver(struct network *network, struct shm_link *link, uint64_t number,
                       const void *data, size_t size) {
    if (number == NETWORK_NOTICE) {
        network->listener.on_notice(network->listener.context, data, size);
        return;
    }
    struct unmatched *table = &network->unmatched;
    struct message *receive = unmatched_take_receive(table, number);
    if (receive)
        copy_and_end(receive, data, size);
    else
        memcpy(unmatched_add_arrival(table, link, number, size, COPIED)->copy, data, size);
}

/* The entry is a receive, or an arrival in fragments. */
static void add_fragment(struct unmatched *table, struct message **place, size_t whole_size,
                         const void *data, size_t size) {
    struct message *entry = *place;
    bool fits = entry->size == whole_size;
    if (fits) memcpy((char *)entry->data + entry->passed, data, size);
    entry->passed += size;
    if (!entry->send && entry->passed == whole_size)
        message_end(take(table, place), fits ? UCS_OK : UCS_ERR_MESSAGE_TRUNCATED);
}

void unmatched_deliver_fragment(struct unmatched *table, struct shm_link *link, uint64_t number,
                                size_t whole_size, const void *data, size_t size) {
    struct message **place = find(table, number, false);
    if (!*place) {
        if (!*find(table, number, true))
            unmatched_add_arrival(table, link, number, whole_size, FRAGMENTED);
        place = find(table, number, true);
    }
    add_fragment(table, place, whole_size, data, size);
}

void receive_begin(struct network *network, struct message *receive) {
    struct unmatched *table = &network->unmatched;
    struct message **place = find(table, receive->number, true);
    if (!*place) {
        append(table, place, receive);
        return;
    }
    struct arrival *arrival = (struct arrival *)*place;
    const struct message *early = &arrival->message;
    if (arrival->storage == FRAGMENTED) {
        /* The receive takes its place, and gets what has come so far. */
        receive->next = early->next;
        *place = receive;
        add_fragment(table, place, early->size, early->data, early->passed);
    } else {
        take(table, place);
        if (arrival->storage == COPIED)
            copy_and_end(receive, early->data, early->size);
        else if (arrival->storage == OFFERED)
            large_accept(arrival->link, receive, early->data);
        else if (!ucx_deliver(receive, early->data, early->size, arrival->storage == AT_SENDER))
            ucp_am_data_release(network->worker, early->data);
    }
    release(table, arrival);
}

bool receive_from_copy(struct network *network, struct message *receive) {
    struct unmatched *table = &network->unmatched;
    struct message **place = find(table, receive->number, true);
    struct arrival *arrival = (struct arrival *)*place;
    if (!arrival || arrival->storage != COPIED || arrival->message.size != receive->size)
        return false;
    if (receive->size) memcpy(receive->data, arrival->copy, receive->size);
    take(table, place);
    release(table, arrival);
    return true;
}

void unmatched_open(struct unmatched *table) {
    *table = (struct unmatched){.buckets = NEW_ARRAY(struct message *, 1 << FIRST_BUCKET_BITS),
                                .bits = FIRST_BUCKET_BITS};
}

void unmatched_close(struct network *network) {
    struct unmatched *table = &network->unmatched;
    for (size_t b = 0; table->count; b++)
        while (table->buckets[b]) {
            struct message *entry = take(table, &table->buckets[b]);
            if (!entry->send) continue;
            if (((struct arrival *)entry)->storage >= HELD)
                ucp_am_data_release(network->worker, entry->data);
            free(entry);
        }
    for (struct message *spare; (spare = table->spare); free(spare))
        table->spare = spare->next;
    free((void *)table->buckets);
}
