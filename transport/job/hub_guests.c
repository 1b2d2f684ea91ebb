/* Starting and stopping the hub, and letting in those who have the secret. The door is open only
 * until every rank has come in, and a stranger holds up nobody. */
#include "transport/job/hub.h"

#include <errno.h>
#include <unistd.h>

enum { SPARE_DESCRIPTORS = 1024 };

static void stop_listening(struct server *server) {
    if (server->listen_fd < 0) return;
    uv_close((uv_handle_t *)&server->knocking, NULL);
    close(server->listen_fd);
    server->listen_fd = -1;
    VEC_EACH(peer, &server->peers)
        if ((*peer)->rank < 0) link_close(&(*peer)->link);
}

void server_hang_up(struct server *server) {
    stop_listening(server);
    VEC_EACH(peer, &server->peers)
        link_close(&(*peer)->link);
    uv_timer_stop(&server->pulse);
    uv_timer_stop(&server->ending);
}

static void admit(struct peer *peer, int rank) {
    struct server *server = peer->server;
    peer->rank = rank;
    peer->link.on_frame = server_hear;
    peer->link.max_bytes = WIRE_MAX_BYTES;
    server->ranks[rank] = peer;
    if (++server->entered == server->rank_count) stop_listening(server);
}

/* The comparison takes the same time whatever is wrong. */
static void hear_knock(struct link *link, const struct frame *frame, const char *payload) {
    struct peer *peer = link->owner;
    struct server *server = peer->server;
    struct credentials credentials = {.rank = -1};
    if (frame->kind == FRAME_SETUP && frame->size == sizeof credentials)
        memcpy(&credentials, payload, sizeof credentials);
    int wrong = 0;
    for (size_t at = 0; at < sizeof credentials.secret; at++)
        wrong |= credentials.secret.bytes[at] ^ server->server_info.secret.bytes[at];
    if (wrong || credentials.rank < 0 || credentials.rank >= server->rank_count ||
        server->ranks[credentials.rank]) {
        link_close(&peer->link);
        return;
    }
    link_send(&peer->link, FRAME_WELCOME, credentials.rank, NULL, 0);
    admit(peer, credentials.rank);
}

static struct peer *add_peer(struct server *server, int fd) {
    struct peer *peer = NEW(struct peer);
    *peer = (struct peer){.link = {.on_frame = hear_knock,
                                   .on_end = server_hear_end,
                                   .owner = peer,
                                   .max_bytes = sizeof(struct credentials)},
                          .server = server,
                          .rank = -1};
    link_open(&peer->link, &server->loop, fd, fd);
    VEC_PUSH(&server->peers, peer);
    return peer;
}

/* For lack of descriptors, the guest that has been longest without the secret is shown out. */
static void on_knocking(uv_poll_t *poll, int status, int events) {
    (void)status, (void)events;
    struct server *server = poll->loop->data;
    int fd = tcp_accept(server->listen_fd);
    if (fd >= 0)
        link_send(&add_peer(server, fd)->link, FRAME_WELCOME, 0, &server->server_info.hello,
                  sizeof server->server_info.hello);
    if (fd >= 0 || (errno != EMFILE && errno != ENFILE)) return;
    VEC_EACH(peer, &server->peers) {
        if ((*peer)->rank >= 0 || !(*peer)->link.open) continue;
        link_close(&(*peer)->link);
        return;
    }
    stop_listening(server);
}

/* ---- Starting and stopping ---- */

static void on_dismissal(uv_async_t *async) {
    struct server *server = async->loop->data;
    if (atomic_load(&server->stops_at_once)) server_hang_up(server);
    uv_close((uv_handle_t *)async, NULL);
}

static void close_handle(uv_handle_t *handle, void *unused) {
    (void)unused;
    if (!uv_is_closing(handle)) uv_close(handle, NULL);
}

static void server_free(struct server *server) {
    server_hang_up(server);
    uv_walk(&server->loop, close_handle, NULL);
    uv_run(&server->loop, UV_RUN_DEFAULT);
    uv_loop_close(&server->loop);
    VEC_EACH(peer, &server->peers) {
        free((*peer)->part);
        free(*peer);
    }
    VEC_FREE(&server->peers);
    free(server->ranks);
    free(server->hosts);
    free(server);
}

static void *run_loop(void *server) {
    uv_run(&((struct server *)server)->loop, UV_RUN_DEFAULT);
    return NULL;
}

/* Returns 0, or an errno. */
static int open_server(struct server *server, int *own_end) {
    uv_poll_init(&server->loop, &server->knocking, server->listen_fd);
    uv_poll_start(&server->knocking, UV_READABLE, on_knocking);
    uv_timer_init(&server->loop, &server->ending);
    uv_timer_init(&server->loop, &server->pulse);
    uv_unref((uv_handle_t *)&server->pulse);
    uint64_t tick_ms = (uint64_t)server->server_info.heartbeat_s * 1000 / TICKS;
    if (tick_ms) uv_timer_start(&server->pulse, server_tick, tick_ms, tick_ms);

    int ends[2];
    int code = -uv_async_init(&server->loop, &server->dismissal, on_dismissal);
    if (code || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        return code ? code : errno;
    admit(add_peer(server, ends[0]), 0);
    if ((code = thread_start(&server->thread, "tsr-server", run_loop, server)))
        close(ends[1]);
    else
        *own_end = ends[1];
    return code;
}

struct server *server_start(int listen_fd, const struct server_info *server_info,
                            const struct host_name *hosts, int rank_count, int *own_end,
                            struct error *error) {
    if (rank_count >= SPARE_DESCRIPTORS / 8)
        link_raise_descriptor_limit(2 * (size_t)rank_count + SPARE_DESCRIPTORS);
    struct server *server = NEW(struct server);
    int code = -uv_loop_init(&server->loop);
    if (code) {
        close(listen_fd);
        free(server);
    } else {
        server->loop.data = server;
        server->listen_fd = listen_fd;
        server->server_info = *server_info;
        server->hosts = memory_clone(hosts, (size_t)rank_count * sizeof *hosts);
        server->ranks = NEW_ARRAY(struct peer *, (size_t)rank_count);
        server->rank_count = rank_count;
        server->leaver = -1;
        if (!(code = open_server(server, own_end))) return server;
        server_free(server);
    }
    error_format(error, TSR_ERROR_SYSTEM, "cannot serve the other ranks: %s", strerror(code));
    return NULL;
}

void server_stop(struct server *server, bool at_once) {
    atomic_store(&server->stops_at_once, at_once);
    uv_async_send(&server->dismissal);
    pthread_join(server->thread, NULL);
    server_free(server);
}

void server_close_in_child(const struct server *server) {
    for (int rank = 0; rank < server->rank_count; rank++)
        if (server->ranks[rank] && server->ranks[rank]->link.open)
            close(server->ranks[rank]->link.fd);
}
