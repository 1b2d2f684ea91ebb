/* Connections to the hub, over TCP and IPv4. Nothing says which of a host's addresses another host
 * can reach, so all are tried at once, and the first at which the hub answers is kept. */
#include "transport/job/group.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <sys/random.h>
#include <unistd.h>

enum { PATIENCE_S = 30 };

struct greeting {
    struct frame frame;
    struct token token;
};

static void list_addresses(struct invitation *invitation) {
    struct ifaddrs *all = NULL;
    if (getifaddrs(&all)) return;
    for (const struct ifaddrs *one = all; one && invitation->address_count < MOST_ADDRESSES;
         one = one->ifa_next)
        if (one->ifa_addr && one->ifa_addr->sa_family == AF_INET && one->ifa_flags & IFF_UP &&
            !(one->ifa_flags & IFF_LOOPBACK))
            invitation->addresses[invitation->address_count++] =
                ((const struct sockaddr_in *)one->ifa_addr)->sin_addr;
    freeifaddrs(all);
}

static int new_socket(void) {
    return socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

static int without_delay(int fd) {
    if (fd >= 0) setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return fd;
}

int door_open(struct invitation *invitation, bool only_loopback, struct error *error) {
    struct sockaddr_in at = {.sin_family = AF_INET,
                             .sin_addr = {htonl(only_loopback ? INADDR_LOOPBACK : INADDR_ANY)}};
    int door = new_socket();
    if (door < 0 || getentropy(&invitation->greeting, sizeof invitation->greeting) ||
        getentropy(&invitation->secret, sizeof invitation->secret) ||
        bind(door, (struct sockaddr *)&at, sizeof at) || listen(door, GROUP_MOST_RANKS) ||
        getsockname(door, (struct sockaddr *)&at, &(socklen_t){sizeof at})) {
        error_format(error, TSR_ERROR_SYSTEM, "cannot listen for the other ranks: %s",
                     strerror(errno));
        if (door >= 0) close(door);
        return -1;
    }
    invitation->port = at.sin_port;
    if (!only_loopback) list_addresses(invitation);
    return door;
}

int door_accept(int door) {
    hold_standard_descriptors();
    return without_delay(accept4(door, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));
}

struct attempts {
    int count, open;
    struct pollfd polls[MOST_ADDRESSES];
    struct greeting heard[MOST_ADDRESSES];
    size_t sizes[MOST_ADDRESSES];
    int code; /* why the last was given up */
};

static void give_up(struct attempts *attempts, int a, int code) {
    if (attempts->polls[a].fd >= 0) close(attempts->polls[a].fd);
    attempts->polls[a].fd = -1;
    attempts->open--;
    attempts->code = code;
}

static void attempt(struct attempts *attempts, struct in_addr address, uint16_t port) {
    struct sockaddr_in at = {.sin_family = AF_INET, .sin_port = port, .sin_addr = address};
    int fd = new_socket();
    attempts->polls[attempts->count++] = (struct pollfd){.fd = fd, .events = POLLIN};
    attempts->open++;
    if (fd < 0 || (connect(fd, (struct sockaddr *)&at, sizeof at) && errno != EINPROGRESS))
        give_up(attempts, attempts->count - 1, errno);
}

static bool hears_the_hub(struct attempts *attempts, int a, const struct token *expected) {
    struct greeting *heard = &attempts->heard[a];
    size_t *size = &attempts->sizes[a];
    ssize_t got = recv(attempts->polls[a].fd, (char *)heard + *size, sizeof *heard - *size, 0);
    if (got < 0 && (errno == EAGAIN || errno == EINTR)) return false;
    if (got > 0 && (*size += (size_t)got) < sizeof *heard) return false;
    if (got > 0 && !memcmp(&heard->token, expected, sizeof *expected)) return true;
    give_up(attempts, a, got < 0 ? errno : EPROTO);
    return false;
}

/* Returns the attempt that reached the hub, or -1. */
static int await_greeting(struct attempts *attempts, const struct token *expected) {
    for (int quiet_s = 0; attempts->open && quiet_s < PATIENCE_S;) {
        int ready = poll(attempts->polls, (nfds_t)attempts->count, 1000);
        quiet_s += !ready;
        for (int a = 0; ready > 0 && a < attempts->count; a++)
            if (attempts->polls[a].revents && hears_the_hub(attempts, a, expected)) return a;
    }
    if (attempts->open) attempts->code = ETIMEDOUT;
    return -1;
}

int door_enter(const struct invitation *invitation, int rank, bool by_loopback,
               struct error *error) {
    struct in_addr loopback = {htonl(INADDR_LOOPBACK)};
    const struct in_addr *addresses = by_loopback ? &loopback : invitation->addresses;
    int count = by_loopback ? 1 : (int)min64(invitation->address_count, MOST_ADDRESSES);
    struct attempts attempts = {.code = EADDRNOTAVAIL};
    for (int a = 0; a < count; a++)
        attempt(&attempts, addresses[a], invitation->port);

    int winner = await_greeting(&attempts, &invitation->greeting);
    for (int a = 0; a < count; a++)
        if (a != winner && attempts.polls[a].fd >= 0) close(attempts.polls[a].fd);
    if (winner >= 0) {
        int fd = without_delay(attempts.polls[winner].fd);
        struct knock knock = {invitation->secret, rank};
        fcntl(fd, F_SETFL, 0);
        /* Until the hub has answered, it may take this connection for a stray one. */
        struct frame answer;
        if (wire_send(fd, FRAME_SETUP, &knock, sizeof knock) &&
            wire_receive(fd, &answer, sizeof answer))
            return fd;
        attempts.code = errno;
        close(fd);
    }

    char list[MOST_ADDRESSES * (INET_ADDRSTRLEN + 2)] = "any IPv4 address";
    char *end = list;
    for (int a = 0; a < count; a++) {
        char text[INET_ADDRSTRLEN];
        end += sprintf(end, "%s%s", a ? ", " : "",
                       inet_ntop(AF_INET, &addresses[a], text, sizeof text));
    }
    error_format(error, TSR_ERROR_SYSTEM, "cannot reach rank 0 on port %d of %s: %s",
                 ntohs(invitation->port), list, strerror(attempts.code));
    return -1;
}
