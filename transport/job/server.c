/* The server of a group: a libuv loop on a thread of rank 0, with a link to each rank. It passes
 * the ranks' frames to a coordinator, as the head of tsr-launch does.
 *
 * When the job fails, the server prints the message first and only then tells the ranks to exit,
 * because the launcher may kill rank 0 as soon as any rank exits. Rank 1 is the backup: the server
 * sends it what it needs to print the message and to clean up if rank 0 dies.
 *
 * The server listens only until every rank has connected. A connection that has not presented the
 * secret is never waited for. */
#include "transport/job/coordinator.h"
#include "transport/job/group.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

enum {
    LINGER_MS = 500,      /* for other ranks that are about to exit, and may have output to print */
    DISCONNECT_MS = 1000, /* for ranks to disconnect, once they have been told to exit */
    TICKS_PER_HEARTBEAT = 4,
    SPARE_DESCRIPTORS = 1024,
};

/* One accepted connection. */
struct peer {
    struct link link;
    struct server *server;
    int rank; /* -1 until it has presented the secret */
};

struct server {
    uv_loop_t loop;
    uv_poll_t acceptor;
    uv_timer_t ticker, deadline;
    uv_async_t stop_request;
    pthread_t thread;
    int listen_fd; /* -1 once all ranks have connected */
    struct server_info info;
    struct host_name *hosts;
    VEC(struct peer *) peers;
    struct peer **ranks; /* NULL for a rank that has not connected */
    int rank_count, connected, disconnected;
    struct coordinator coordinator;
    bool is_stopping; /* the ranks have been told to exit */
    atomic_bool stops_at_once;
};

struct rank_message lost_rank_message(int rank, const struct host_name *host,
                                      const struct wire_crash *crash) {
    struct rank_message out;
    if (!crash->signal)
        snprintf(out.text, sizeof out.text,
                 "rank %d on %s was killed, or ended without tsr_finalize", rank, host->text);
    else
        snprintf(out.text, sizeof out.text, "rank %d on %s crashed with signal %d (%s)%s%.*s", rank,
                 host->text, crash->signal, strsignal(crash->signal), *crash->task ? " in " : "",
                 (int)sizeof crash->task, crash->task);
    return out;
}

struct rank_message silent_rank_message(int rank, const struct host_name *host, int heartbeat_s) {
    struct rank_message out;
    snprintf(out.text, sizeof out.text,
             "rank %d on %s has given no sign of life for %d s (TSR_HEARTBEAT): it is "
             "stopped, frozen or cut off",
             rank, host->text, heartbeat_s);
    return out;
}

static void send_to(struct server *server, int rank, enum frame_kind kind, const void *data,
                    size_t size) {
    if (server->ranks[rank]) link_send(&server->ranks[rank]->link, kind, rank, data, size);
}

/* Releases the packet. */
static void broadcast(struct server *server, struct packet *packet) {
    for (int rank = 0; rank < server->rank_count; rank++)
        if (server->ranks[rank]) link_send_packet(&server->ranks[rank]->link, packet);
    packet_release(packet);
}

static void stop_listening(struct server *server) {
    if (server->listen_fd < 0) return;
    uv_close((uv_handle_t *)&server->acceptor, NULL);
    close(server->listen_fd);
    server->listen_fd = -1;
    VEC_EACH(peer, &server->peers)
        if ((*peer)->rank < 0) link_close(&(*peer)->link);
}

/* The loop ends after this, once server_stop has been called too. */
static void disconnect_all(struct server *server) {
    stop_listening(server);
    VEC_EACH(peer, &server->peers)
        link_close(&(*peer)->link);
    uv_timer_stop(&server->ticker);
    uv_timer_stop(&server->deadline);
}

/* ---- Failing ---- */

static void on_disconnect_timeout(uv_timer_t *timer) {
    disconnect_all(timer->loop->data);
}

/* Rank 0 exits when its own connection closes, so that one closes after all the others. */
static void disconnect_if_last(struct server *server) {
    if (server->is_stopping && server->disconnected >= server->connected - 1)
        disconnect_all(server);
}

/* Prints the failure, and tells every rank to exit with its status. */
static void stop_ranks(struct server *server) {
    if (server->is_stopping) return;
    server->is_stopping = true;
    const struct failure *failure = &server->coordinator.failure;
    if ((*failure->message || failure->is_abort) &&
        !coordinator_failure_is_explained(&server->coordinator))
        job_print("%s", failure->message);
    struct wire_stop stop = {.failed = failure->status};
    broadcast(server, packet_create(FRAME_STOP, 0, &stop, sizeof stop));
    uv_timer_start(&server->deadline, on_disconnect_timeout, DISCONNECT_MS, 0);
    disconnect_if_last(server);
}

static void fail_and_stop(struct server *server, int status, const char *message) {
    if (coordinator_fail(&server->coordinator, status, RESTART_NEVER, "%s", message))
        stop_ranks(server);
}

static void on_linger_ended(uv_timer_t *timer) {
    stop_ranks(timer->loop->data);
}

static void on_exited(struct server *server, int rank, const char *payload) {
    struct coordinator *coordinator = &server->coordinator;
    struct wire_exit info;
    memcpy(&info, payload, sizeof info);
    if (coordinator_fail_for_exit(coordinator, rank, info.status, RESTART_NEVER, ""))
        uv_timer_start(&server->deadline, on_linger_ended, LINGER_MS, 0);
    coordinator_note_exit(coordinator, rank);
    if (coordinator->exited == server->rank_count) stop_ranks(server);
}

/* This also cuts short the wait that follows another rank's exit. */
static void on_rank_lost(struct server *server, int rank) {
    const struct wire_crash *crash = &server->coordinator.ranks[rank].crash;
    coordinator_fail(&server->coordinator, crash->signal ? 128 + (crash->signal & 127) : 1,
                     RESTART_NEVER, "%s",
                     lost_rank_message(rank, &server->hosts[rank], crash).text);
    stop_ranks(server);
}

static void on_crash(struct server *server, int rank, const char *payload) {
    if (coordinator_note_crash(&server->coordinator, rank, payload)) on_rank_lost(server, rank);
    if (rank == 0) send_to(server, BACKUP_RANK, FRAME_CRASH, payload, sizeof(struct wire_crash));
    send_to(server, rank, FRAME_WELCOME, NULL, 0); /* its crash handler waits for this */
}

static void on_tick(uv_timer_t *timer) {
    struct server *server = timer->loop->data;
    if (server->connected < server->rank_count) return;
    for (int rank = 0; rank < server->rank_count; rank++) {
        struct link *link = &server->ranks[rank]->link;
        if (!rank_is_joined(&server->coordinator.ranks[rank]) || !link->open) continue;
        link_send_heartbeat(link);
        if (link_tick(link) <= TICKS_PER_HEARTBEAT) continue;
        fail_and_stop(
            server, 1,
            silent_rank_message(rank, &server->hosts[rank], server->info.heartbeat_s).text);
    }
}

/* ---- The ranks' frames ---- */

static void check_gather(struct server *server) {
    struct coordinator *coordinator = &server->coordinator;
    if (coordinator_gather_is_complete(coordinator))
        broadcast(server, coordinator_finish_gather(coordinator));
    else if (coordinator_gather_is_abandoned(coordinator) &&
             COORDINATOR_FAIL_RANK(coordinator, 1, RESTART_NEVER, coordinator->furthest_left,
                                   "has finalized, while others wait for it"))
        stop_ranks(server);
}

/* If rank 0 was stopped and has been continued, the backup may have printed a message already. It
 * reports that with FRAME_SILENT, which must be read before any other failure is recorded. */
static void drain_backup(const struct peer *peer) {
    struct peer *backup = peer->server->ranks[BACKUP_RANK];
    if (backup && backup != peer) link_drain(&backup->link);
}

static void on_frame(struct link *link, const struct frame *frame, const char *payload) {
    struct peer *peer = link->owner;
    struct server *server = peer->server;
    struct coordinator *coordinator = &server->coordinator;
    int rank = peer->rank;
    if (frame->kind == FRAME_GATHER && !coordinator->failure.status) {
        if (coordinator_add_part(coordinator, rank, payload, frame->size)) check_gather(server);
    } else if (frame->kind == FRAME_LEAVE && !coordinator->failure.status) {
        coordinator_note_leave(coordinator, rank);
        check_gather(server);
        send_to(server, rank, FRAME_LEFT, NULL, 0);
    } else if (frame->kind == FRAME_GUARD) {
        send_to(server, rank ? 0 : BACKUP_RANK, FRAME_GUARD, payload, frame->size);
        if (frame->size) send_to(server, rank, FRAME_GUARDED, NULL, 0);
    } else if (frame->kind == FRAME_CRASH) {
        on_crash(server, rank, payload);
    } else if (frame->kind == FRAME_EXITED) {
        on_exited(server, rank, payload);
    } else if (frame->kind == FRAME_ABORT) {
        drain_backup(peer);
        if (coordinator_fail_for_abort(coordinator, rank, payload, frame->size)) stop_ranks(server);
    } else if (frame->kind == FRAME_CALLS) {
        struct packet *reply = coordinator_count_calls(coordinator, payload);
        if (reply) broadcast(server, reply);
    } else if (frame->kind == FRAME_ERROR_PRINTED) {
        coordinator_note_error_printed(coordinator, payload);
    } else if (frame->kind == FRAME_SILENT) {
        fail_and_stop(server, 1, "");
    }
}

static void on_end(struct link *link, bool malformed) {
    (void)malformed;
    struct peer *peer = link->owner;
    struct server *server = peer->server;
    if (peer->rank < 0) return;
    drain_backup(peer);
    server->disconnected++;
    /* If some rank could not connect, the others learn that in group.c, and disconnect. */
    if (rank_is_joined(&server->coordinator.ranks[peer->rank]) &&
        server->connected == server->rank_count)
        on_rank_lost(server, peer->rank);
    disconnect_if_last(server);
}

/* ---- Accepting connections ---- */

static void admit(struct peer *peer, int rank) {
    struct server *server = peer->server;
    peer->rank = rank;
    peer->link.on_frame = on_frame;
    peer->link.max_bytes = WIRE_MAX_BYTES;
    server->ranks[rank] = peer;
    coordinator_note_join(&server->coordinator, rank);
    if (++server->connected == server->rank_count) stop_listening(server);
}

/* The secret is compared in constant time. */
static void on_credentials(struct link *link, const struct frame *frame, const char *payload) {
    struct peer *peer = link->owner;
    struct server *server = peer->server;
    struct credentials credentials = {.rank = -1};
    if (frame->kind == FRAME_SETUP && frame->size == sizeof credentials)
        memcpy(&credentials, payload, sizeof credentials);
    int wrong = 0;
    for (size_t at = 0; at < sizeof credentials.secret; at++)
        wrong |= credentials.secret.bytes[at] ^ server->info.secret.bytes[at];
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
    *peer = (struct peer){.link = {.on_frame = on_credentials,
                                   .on_end = on_end,
                                   .owner = peer,
                                   .max_bytes = sizeof(struct credentials)},
                          .server = server,
                          .rank = -1};
    link_open(&peer->link, &server->loop, fd, fd);
    VEC_PUSH(&server->peers, peer);
    return peer;
}

/* If descriptors run out, the oldest connection that has not presented the secret is closed. */
static void on_connection(uv_poll_t *poll, int status, int events) {
    (void)status, (void)events;
    struct server *server = poll->loop->data;
    int fd = tcp_accept(server->listen_fd);
    if (fd >= 0)
        link_send(&add_peer(server, fd)->link, FRAME_WELCOME, 0, &server->info.hello,
                  sizeof server->info.hello);
    if (fd >= 0 || (errno != EMFILE && errno != ENFILE)) return;
    VEC_EACH(peer, &server->peers) {
        if ((*peer)->rank >= 0 || !(*peer)->link.open) continue;
        link_close(&(*peer)->link);
        return;
    }
    stop_listening(server);
}

/* ---- Starting and stopping ---- */

static void on_stop_request(uv_async_t *async) {
    struct server *server = async->loop->data;
    if (atomic_load(&server->stops_at_once)) disconnect_all(server);
    uv_close((uv_handle_t *)async, NULL);
}

static void close_handle(uv_handle_t *handle, void *unused) {
    (void)unused;
    if (!uv_is_closing(handle)) uv_close(handle, NULL);
}

static void server_free(struct server *server) {
    disconnect_all(server);
    uv_walk(&server->loop, close_handle, NULL);
    uv_run(&server->loop, UV_RUN_DEFAULT);
    uv_loop_close(&server->loop);
    coordinator_free(&server->coordinator);
    VEC_EACH(peer, &server->peers)
        free(*peer);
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
    uv_poll_init(&server->loop, &server->acceptor, server->listen_fd);
    uv_poll_start(&server->acceptor, UV_READABLE, on_connection);
    uv_timer_init(&server->loop, &server->deadline);
    uv_timer_init(&server->loop, &server->ticker);
    uv_unref((uv_handle_t *)&server->ticker);
    uint64_t tick_ms = (uint64_t)server->info.heartbeat_s * 1000 / TICKS_PER_HEARTBEAT;
    if (tick_ms) uv_timer_start(&server->ticker, on_tick, tick_ms, tick_ms);

    int ends[2];
    int code = -uv_async_init(&server->loop, &server->stop_request, on_stop_request);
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
        server->info = *server_info;
        server->hosts = memory_clone(hosts, (size_t)rank_count * sizeof *hosts);
        server->ranks = NEW_ARRAY(struct peer *, (size_t)rank_count);
        server->rank_count = rank_count;
        coordinator_init(&server->coordinator, rank_count);
        for (int rank = 0; rank < rank_count; rank++)
            server->coordinator.ranks[rank].host = server->hosts[rank].text;
        if (!(code = open_server(server, own_end))) return server;
        server_free(server);
    }
    error_format(error, TSR_ERROR_SYSTEM, "cannot serve the other ranks: %s", strerror(code));
    return NULL;
}

void server_stop(struct server *server, bool at_once) {
    atomic_store(&server->stops_at_once, at_once);
    uv_async_send(&server->stop_request);
    pthread_join(server->thread, NULL);
    server_free(server);
}

void server_close_in_child(const struct server *server) {
    for (int rank = 0; rank < server->rank_count; rank++)
        if (server->ranks[rank] && server->ranks[rank]->link.open)
            close(server->ranks[rank]->link.fd);
}
