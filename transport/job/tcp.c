/* Connections to the server, over TCP and IPv4. A client cannot know which of rank 0's addresses it
 * can reach, so it tries them all at once and keeps the first at which the server answers. */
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

enum { TIMEOUT_S = 30 };

struct hello {
    struct frame frame;
    struct token token;
};

static void list_addresses(struct server_info *server_info) {
    struct ifaddrs *all = NULL;
    if (getifaddrs(&all)) return;
    for (const struct ifaddrs *one = all; one && server_info->address_count < MAX_ADDRESSES;
         one = one->ifa_next)
        if (one->ifa_addr && one->ifa_addr->sa_family == AF_INET && one->ifa_flags & IFF_UP &&
            !(one->ifa_flags & IFF_LOOPBACK))
            server_info->addresses[server_info->address_count++] =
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

int tcp_listen(struct server_info *server_info, bool only_loopback, struct error *error) {
    struct sockaddr_in at = {.sin_family = AF_INET,
                             .sin_addr = {htonl(only_loopback ? INADDR_LOOPBACK : INADDR_ANY)}};
    int listen_fd = new_socket();
    if (listen_fd < 0 || getentropy(&server_info->hello, sizeof server_info->hello) ||
        getentropy(&server_info->secret, sizeof server_info->secret) ||
        bind(listen_fd, (struct sockaddr *)&at, sizeof at) || listen(listen_fd, GROUP_MAX_RANKS) ||
        getsockname(listen_fd, (struct sockaddr *)&at, &(socklen_t){sizeof at})) {
        error_format(error, TSR_ERROR_SYSTEM, "cannot listen for the other ranks: %s",
                     strerror(errno));
        if (listen_fd >= 0) close(listen_fd);
        return -1;
    }
    server_info->port = at.sin_port;
    if (!only_loopback) list_addresses(server_info);
    return listen_fd;
}

int tcp_accept(int listen_fd) {
    hold_standard_descriptors();
    return without_delay(accept4(listen_fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));
}

struct attempts {
    int count, open;
    struct pollfd polls[MAX_ADDRESSES];
    struct hello received[MAX_ADDRESSES];
    size_t sizes[MAX_ADDRESSES];
    int code; /* the errno of the latest attempt that failed */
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

static bool receive_hello(struct attempts *attempts, int a, const struct token *expected) {
    struct hello *received = &attempts->received[a];
    size_t *size = &attempts->sizes[a];
    ssize_t got =
        recv(attempts->polls[a].fd, (char *)received + *size, sizeof *received - *size, 0);
    if (got < 0 && (errno == EAGAIN || errno == EINTR)) return false;
    if (got > 0 && (*size += (size_t)got) < sizeof *received) return false;
    if (got > 0 && !memcmp(&received->token, expected, sizeof *expected)) return true;
    give_up(attempts, a, got < 0 ? errno : EPROTO);
    return false;
}

/* Returns the attempt that reached the server, or -1. */
static int await_hello(struct attempts *attempts, const struct token *expected) {
    for (int quiet_s = 0; attempts->open && quiet_s < TIMEOUT_S;) {
        int ready = poll(attempts->polls, (nfds_t)attempts->count, 1000);
        quiet_s += !ready;
        for (int a = 0; ready > 0 && a < attempts->count; a++)
            if (attempts->polls[a].revents && receive_hello(attempts, a, expected)) return a;
    }
    if (attempts->open) attempts->code = ETIMEDOUT;
    return -1;
}

int tcp_connect(const struct server_info *server_info, int rank, bool by_loopback,
                struct error *error) {
    struct in_addr loopback = {htonl(INADDR_LOOPBACK)};
    const struct in_addr *addresses = by_loopback ? &loopback : server_info->addresses;
    int count = by_loopback ? 1 : (int)min64(server_info->address_count, MAX_ADDRESSES);
    struct attempts attempts = {.code = EADDRNOTAVAIL};
    for (int a = 0; a < count; a++)
        attempt(&attempts, addresses[a], server_info->port);

    int winner = await_hello(&attempts, &server_info->hello);
    for (int a = 0; a < count; a++)
        if (a != winner && attempts.polls[a].fd >= 0) close(attempts.polls[a].fd);
    if (winner >= 0) {
        int fd = without_delay(attempts.polls[winner].fd);
        struct credentials credentials = {server_info->secret, rank};
        fcntl(fd, F_SETFL, 0);
        /* Until the server has replied, it may close this connection as unauthenticated. */
        struct frame answer;
        if (wire_send(fd, FRAME_SETUP, &credentials, sizeof credentials) &&
            wire_receive(fd, &answer, sizeof answer))
            return fd;
        attempts.code = errno;
        close(fd);
    }

    char list[MAX_ADDRESSES * (INET_ADDRSTRLEN + 2)] = "any IPv4 address";
    char *end = list;
    for (int a = 0; a < count; a++) {
        char text[INET_ADDRSTRLEN];
        end += sprintf(end, "%s%s", a ? ", " : "",
                       inet_ntop(AF_INET, &addresses[a], text, sizeof text));
    }
    error_format(error, TSR_ERROR_SYSTEM, "cannot reach rank 0 on port %d of %s: %s",
                 ntohs(server_info->port), list, strerror(attempts.code));
    return -1;
}
