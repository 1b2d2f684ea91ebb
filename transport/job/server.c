/* The hub of a group: a libuv loop on a thread of rank 0, with a link to each rank.
 *
 * It gives the one message of a job that fails, and only then tells the ranks to end, so that the
 * launcher does not kill it first. Rank 1 is its deputy: it is told what it needs in order to
 * speak, and to clean up, if rank 0 dies. */
#include "transport/job/hub.h"

#include "transport/job/last_words.h"
#include "transport/job/parts.h"

enum {
    GRACE_MS = 500, /* for ranks that are about to exit too, perhaps with something to print */
    PARTING_MS = 1000
};

void say_rank_is_gone(int rank, const struct host_name *host, const struct wire_crash *crash) {
    if (!crash->signal)
        job_print("rank %d on %s was killed, or ended without tsr_finalize", rank, host->text);
    else
        job_print("rank %d on %s crashed with signal %d (%s)%s%.*s", rank, host->text,
                  crash->signal, strsignal(crash->signal), *crash->task ? " in " : "",
                  (int)sizeof crash->task, crash->task);
}

void say_rank_is_silent(int rank, const struct host_name *host, int heartbeat_s) {
    job_print("rank %d on %s has given no sign of life for %d s (TSR_HEARTBEAT): it is "
              "stopped, frozen or cut off",
              rank, host->text, heartbeat_s);
}

static void send_to(struct server *server, int rank, enum frame_kind kind, const void *data,
                    size_t size) {
    if (server->ranks[rank]) link_send(&server->ranks[rank]->link, kind, rank, data, size);
}

/* ---- Failing ---- */

static void on_parted(uv_timer_t *timer) {
    server_hang_up(timer->loop->data);
}

/* Rank 0 exits when it is hung up on, which waits for the others to have heard. */
static void part_if_alone(struct server *server) {
    if (server->is_stopping && server->hung_up >= server->entered - 1) server_hang_up(server);
}

/* A program that exits over an error which has been printed needs no second message. */
static void speak_of_quitter(const struct server *server) {
    const struct peer *quitter = server->quitter;
    if (!quitter || (quitter->status && server->rank_0_prints)) return;
    job_print("rank %d on %s exited with status %d without calling tsr_finalize", quitter->rank,
              server->hosts[quitter->rank].text, quitter->status);
}

static void stop_ranks(struct server *server) {
    if (server->is_stopping) return;
    speak_of_quitter(server);
    server->is_stopping = true;
    struct wire_stop stop = {.failed = server->failure};
    for (int rank = 0; rank < server->rank_count; rank++)
        send_to(server, rank, FRAME_STOP, &stop, sizeof stop);
    uv_timer_start(&server->ending, on_parted, PARTING_MS, 0);
    part_if_alone(server);
}

static void on_grace_over(uv_timer_t *timer) {
    stop_ranks(timer->loop->data);
}

/* Returns whether this is the first failure, which the caller then puts into words. */
static bool is_first_failure(struct server *server, int status) {
    if (server->failure) return false;
    server->failure = status ? status : 1;
    return true;
}

static void note_exit(struct peer *peer, int status) {
    struct server *server = peer->server;
    if (is_first_failure(server, status)) {
        peer->status = status;
        server->quitter = peer;
        uv_timer_start(&server->ending, on_grace_over, GRACE_MS, 0);
    }
    server->exited += !peer->has_exited;
    peer->has_exited = true;
    if (server->exited == server->rank_count) stop_ranks(server);
}

static void note_death(struct peer *peer) {
    struct server *server = peer->server;
    if (is_first_failure(server, peer->crash.signal ? 128 + peer->crash.signal : 1))
        say_rank_is_gone(peer->rank, &server->hosts[peer->rank], &peer->crash);
    stop_ranks(server);
}

static void note_crash(struct peer *peer, const char *payload) {
    memcpy(&peer->crash, payload, sizeof peer->crash);
    if (peer->crash.fatal) note_death(peer);
    if (peer->rank == 0)
        send_to(peer->server, BACKUP_RANK, FRAME_CRASH, payload, sizeof peer->crash);
    link_send(&peer->link, FRAME_WELCOME, peer->rank, NULL, 0); /* it may go on to die */
}

void server_tick(uv_timer_t *timer) {
    struct server *server = timer->loop->data;
    for (int rank = 0; server->entered == server->rank_count && rank < server->rank_count; rank++) {
        struct peer *peer = server->ranks[rank];
        if (peer->has_left || !peer->link.open) continue;
        peer->silent_ticks = peer->link.has_received ? 0 : peer->silent_ticks + 1;
        peer->link.has_received = false;
        link_send_heartbeat(&peer->link);
        if (peer->silent_ticks <= TICKS || !is_first_failure(server, 1)) continue;
        say_rank_is_silent(rank, &server->hosts[rank], server->server_info.heartbeat_s);
        stop_ranks(server);
    }
}

/* ---- Gathering ---- */

static void check_for_leaver(struct server *server) {
    if (server->leaver < 0 || !server->gathered || !is_first_failure(server, 1)) return;
    job_print("rank %d on %s has finalized, while others wait for it", server->leaver,
              server->hosts[server->leaver].text);
    stop_ranks(server);
}

static void hand_out_parts(struct server *server) {
    size_t count = (size_t)server->rank_count;
    struct job_part *parts = NEW_ARRAY(struct job_part, count);
    for (size_t r = 0; r < count; r++)
        parts[r] = (struct job_part){server->ranks[r]->part, server->ranks[r]->part_size};
    struct packet *packet = parts_pack(parts, count);
    free(parts);
    server->gathered = 0;
    for (size_t r = 0; r < count; r++) {
        free(server->ranks[r]->part);
        server->ranks[r]->part = NULL;
        link_send_packet(&server->ranks[r]->link, packet);
    }
    packet_release(packet);
}

static void take_part(struct peer *peer, const char *payload, size_t size) {
    struct server *server = peer->server;
    if (peer->part || server->failure) return;
    peer->part = memcpy(memory_zeroed(size + 1, 1), payload, size);
    peer->part_size = size;
    if (++server->gathered == server->rank_count) hand_out_parts(server);
    check_for_leaver(server);
}

/* ---- What ranks send ---- */

/* If rank 0 was stopped and now goes on, the deputy may have given the message already. */
static void hear_backup_first(const struct peer *peer) {
    struct peer *backup = peer->server->ranks[BACKUP_RANK];
    if (backup && backup != peer) link_drain(&backup->link);
}

static void say_abort(const struct peer *peer, const char *payload, size_t size) {
    const struct server *server = peer->server;
    const char *host = server->hosts[peer->rank].text;
    bool has_others = false;
    for (int rank = 0; rank < server->rank_count; rank++)
        has_others |= strcmp(host, server->hosts[rank].text) != 0;
    char *text = last_words_of(payload, size, has_others ? host : NULL);
    job_print("%s", text);
    free(text);
}

static void count_calls(struct server *server, const char *payload) {
    uint64_t calls;
    memcpy(&calls, payload, sizeof calls);
    enum frame_kind reply;
    if (!stop_tally_add(&server->stop_tally, calls, server->rank_count, &reply)) return;
    for (int rank = 0; rank < server->rank_count; rank++)
        send_to(server, rank, reply, &server->stop_tally.max_calls, sizeof calls);
}

void server_hear(struct link *link, const struct frame *frame, const char *payload) {
    struct peer *peer = link->owner;
    struct server *server = peer->server;
    if (frame->kind == FRAME_ABORT) hear_backup_first(peer);
    if (frame->kind == FRAME_GATHER) {
        take_part(peer, payload, frame->size);
    } else if (frame->kind == FRAME_GUARD) {
        send_to(server, peer->rank ? 0 : BACKUP_RANK, FRAME_GUARD, payload, frame->size);
        if (frame->size) link_send(link, FRAME_GUARDED, peer->rank, NULL, 0);
    } else if (frame->kind == FRAME_CRASH) {
        note_crash(peer, payload);
    } else if (frame->kind == FRAME_EXITED) {
        struct wire_exit ending;
        memcpy(&ending, payload, sizeof ending);
        note_exit(peer, ending.status);
    } else if (frame->kind == FRAME_ABORT && is_first_failure(server, 1)) {
        say_abort(peer, payload, frame->size);
        stop_ranks(server);
    } else if (frame->kind == FRAME_CALLS) {
        count_calls(server, payload);
    } else if (frame->kind == FRAME_ERROR_PRINTED) {
        server->rank_0_prints = memcmp(payload, &(int32_t){0}, frame->size) != 0;
    } else if (frame->kind == FRAME_SILENT && is_first_failure(server, 1)) {
        stop_ranks(server);
    } else if (frame->kind == FRAME_LEAVE && !server->failure) {
        peer->has_left = true;
        server->leaver = peer->rank;
        check_for_leaver(server);
        link_send(link, FRAME_LEFT, peer->rank, NULL, 0);
    }
}

void server_hear_end(struct link *link, bool malformed) {
    (void)malformed;
    struct peer *peer = link->owner;
    struct server *server = peer->server;
    if (peer->rank < 0) return;
    hear_backup_first(peer);
    server->hung_up++;
    /* If some could not come in, the ranks tell each other so, and hang up. */
    if (!peer->has_left && server->entered == server->rank_count) note_death(peer);
    part_if_alone(server);
}
