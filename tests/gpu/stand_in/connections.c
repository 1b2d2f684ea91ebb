/* See connections.h. */
#include "tests/gpu/stand_in/connections.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { RING_BYTES = 128 << 10, MOST_MEMBERS = 64 };

struct link {
    _Atomic uint64_t announced[2]; /* packets: by the receiver, and by the sender */
    _Atomic uint64_t written, read;
    char ring[RING_BYTES];
};

struct segment {
    atomic_int arrived;
    atomic_uint wake_ups[MOST_MEMBERS]; /* a futex for each member */
    struct link links[];
};

struct connections {
    struct segment *segment;
    size_t bytes;
    int member, size;
};

struct id {
    int pid, fd;
};

static void wake(const struct connections *connections, int member) {
    atomic_uint *word = &connections->segment->wake_ups[member];
    ++*word;
    syscall(SYS_futex, word, FUTEX_WAKE, INT32_MAX, NULL, NULL, 0);
}

#define WAIT_UNTIL(connections, condition)                                                         \
    for (atomic_uint *word = &(connections)->segment->wake_ups[(connections)->member];;) {         \
        unsigned seen = *word;                                                                     \
        if (condition) break;                                                                      \
        syscall(SYS_futex, word, FUTEX_WAIT, seen, NULL, NULL, 0);                                 \
    }

void connections_make_id(struct ccl_id *id) {
    struct id made = {getpid(), memfd_create("stand-in", MFD_CLOEXEC)};
    memset(id, 0, sizeof *id);
    memcpy(id, &made, sizeof made);
}

struct connections *connections_open(const struct ccl_id *id, int member, int size) {
    struct id given;
    memcpy(&given, id, sizeof given);
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", given.pid, given.fd);
    size_t bytes = sizeof(struct segment) + (size_t)size * size * sizeof(struct link);
    int fd = open(path, O_RDWR | O_CLOEXEC);
    if (size > MOST_MEMBERS || fd < 0 || ftruncate(fd, (off_t)bytes)) abort();
    struct segment *segment = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (segment == MAP_FAILED) abort();
    close(fd);

    struct connections *connections = NEW(struct connections);
    *connections = (struct connections){segment, bytes, member, size};
    if (++segment->arrived == size)
        for (int other = 0; other < size; other++)
            wake(connections, other);
    WAIT_UNTIL(connections, segment->arrived == size)
    if (given.pid == getpid()) close(given.fd);
    return connections;
}

void connections_close(struct connections *connections) {
    munmap(connections->segment, connections->bytes);
    free(connections);
}

static struct link *link_of(const struct connections *connections, int peer, bool send) {
    int from = send ? connections->member : peer;
    int to = send ? peer : connections->member;
    return &connections->segment->links[from * connections->size + to];
}

void connections_announce(struct connections *connections, const struct packet *packets,
                          size_t count) {
    for (const struct packet *packet = packets; packet < packets + count; packet++) {
        link_of(connections, packet->peer, packet->send)->announced[packet->send]++;
        wake(connections, packet->peer);
    }
}

void connections_await_peer(struct connections *connections, int peer, bool send) {
    struct link *link = link_of(connections, peer, send);
    WAIT_UNTIL(connections, link->announced[!send] >= link->announced[send])
}

/* Moves as many of the bytes as the ring allows, and returns how many. */
static size_t move_bytes(struct link *link, bool send, char *data, size_t size) {
    _Atomic uint64_t *position = send ? &link->written : &link->read;
    size_t held = link->written - link->read;
    size_t at = *position % RING_BYTES;
    size_t count = min64(min64((int64_t)size, RING_BYTES - at), send ? RING_BYTES - held : held);
    memcpy(send ? link->ring + at : data, send ? data : link->ring + at, count);
    *position += count;
    return count;
}

/* Returns whether all of it has passed through the ring. */
static bool advance(const struct connections *connections, struct packet *packet) {
    enum { HEAD = sizeof packet->signature };
    struct link *link = link_of(connections, packet->peer, packet->send);
    size_t before = packet->moved;
    for (size_t count = 1; count && packet->moved < HEAD + packet->size; packet->moved += count) {
        size_t at = packet->moved;
        uint64_t head = packet->signature;
        count = at < HEAD ? move_bytes(link, packet->send, (char *)&head + at, HEAD - at)
                          : move_bytes(link, packet->send, packet->data + (at - HEAD),
                                       HEAD + packet->size - at);
        if (head == packet->signature) continue;
        fprintf(stderr, "the stand-in for NCCL: members %d and %d have made different calls\n",
                connections->member, packet->peer);
        abort();
    }
    if (packet->moved != before) wake(connections, packet->peer);
    return packet->moved == HEAD + packet->size;
}

static bool advance_all(const struct connections *connections, struct packet *packets,
                        size_t count) {
    bool is_held_up[MOST_MEMBERS][2] = {{false}};
    bool is_over = true;
    for (struct packet *packet = packets; packet < packets + count; packet++) {
        bool *is_behind = &is_held_up[packet->peer][packet->send];
        const struct link *link = link_of(connections, packet->peer, packet->send);
        *is_behind = *is_behind || !advance(connections, packet);
        is_over &= !*is_behind && (!packet->send || link->read == link->written);
    }
    return is_over;
}

void connections_transfer(struct connections *connections, struct packet *packets, size_t count) {
    WAIT_UNTIL(connections, advance_all(connections, packets, count))
}
