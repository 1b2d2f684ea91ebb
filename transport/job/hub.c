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
        job_say("rank %d on %s was killed, or ended without tsr_finalize", rank, host->text);
    else
        job_say("rank %d on %s crashed with signal %d (%s)%s%.*s", rank, host->text, crash->signal,
                strsignal(crash->signal), *crash->task ? " in " : "", (int)sizeof crash->task,
                crash->task);
}

void say_rank_is_silent(int rank, const struct host_name *host, int heartbeat_s) {
    job_say("rank %d on %s has given no sign of life for %d s (TSR_HEARTBEAT): it is "
            "stopped, frozen or cut off",
            rank, host->text, heartbeat_s);
}

static void send_to(struct hub *hub, int rank, enum frame_kind kind, const void *data,
                    size_t size) {
    if (hub->ranks[rank]) link_send(&hub->ranks[rank]->link, kind, rank, data, size);
}

/* ---- Failing ---- */

static void on_parted(uv_timer_t *timer) {
    hub_hang_up(timer->loop->data);
}

/* Rank 0 exits when it is hung up on, which waits for the others to have heard. */
static void part_if_alone(struct hub *hub) {
    if (hub->is_stopping && hub->hung_up >= hub->entered - 1) hub_hang_up(hub);
}

/* A program that exits over an error which has been printed needs no second message. */
static void speak_of_quitter(const struct hub *hub) {
    const struct guest *quitter = hub->quitter;
    if (!quitter || (quitter->status && hub->is_told)) return;
    job_say("rank %d on %s exited with status %d without calling tsr_finalize", quitter->rank,
            hub->hosts[quitter->rank].text, quitter->status);
}

static void stop_ranks(struct hub *hub) {
    if (hub->is_stopping) return;
    speak_of_quitter(hub);
    hub->is_stopping = true;
    struct wire_stop stop = {.failed = hub->failure};
    for (int rank = 0; rank < hub->rank_count; rank++)
        send_to(hub, rank, FRAME_STOP, &stop, sizeof stop);
    uv_timer_start(&hub->ending, on_parted, PARTING_MS, 0);
    part_if_alone(hub);
}

static void on_grace_over(uv_timer_t *timer) {
    stop_ranks(timer->loop->data);
}

/* Returns whether this is the first failure, which the caller then puts into words. */
static bool is_first_failure(struct hub *hub, int status) {
    if (hub->failure) return false;
    hub->failure = status ? status : 1;
    return true;
}

static void note_exit(struct guest *guest, int status) {
    struct hub *hub = guest->hub;
    if (is_first_failure(hub, status)) {
        guest->status = status;
        hub->quitter = guest;
        uv_timer_start(&hub->ending, on_grace_over, GRACE_MS, 0);
    }
    hub->exited += !guest->has_exited;
    guest->has_exited = true;
    if (hub->exited == hub->rank_count) stop_ranks(hub);
}

static void note_death(struct guest *guest) {
    struct hub *hub = guest->hub;
    if (is_first_failure(hub, guest->crash.signal ? 128 + guest->crash.signal : 1))
        say_rank_is_gone(guest->rank, &hub->hosts[guest->rank], &guest->crash);
    stop_ranks(hub);
}

static void note_crash(struct guest *guest, const char *payload) {
    memcpy(&guest->crash, payload, sizeof guest->crash);
    if (guest->crash.fatal) note_death(guest);
    if (guest->rank == 0) send_to(guest->hub, DEPUTY, FRAME_CRASH, payload, sizeof guest->crash);
    link_send(&guest->link, FRAME_WELCOME, guest->rank, NULL, 0); /* it may go on to die */
}

void hub_tick(uv_timer_t *timer) {
    struct hub *hub = timer->loop->data;
    for (int rank = 0; hub->entered == hub->rank_count && rank < hub->rank_count; rank++) {
        struct guest *guest = hub->ranks[rank];
        if (guest->has_left || !guest->link.open) continue;
        guest->silent_ticks = guest->link.heard ? 0 : guest->silent_ticks + 1;
        guest->link.heard = false;
        link_beat(&guest->link);
        if (guest->silent_ticks <= TICKS || !is_first_failure(hub, 1)) continue;
        say_rank_is_silent(rank, &hub->hosts[rank], hub->invitation.heartbeat_s);
        stop_ranks(hub);
    }
}

/* ---- Gathering ---- */

static void check_for_leaver(struct hub *hub) {
    if (hub->leaver < 0 || !hub->gathered || !is_first_failure(hub, 1)) return;
    job_say("rank %d on %s has finalized, while others wait for it", hub->leaver,
            hub->hosts[hub->leaver].text);
    stop_ranks(hub);
}

static void hand_out_parts(struct hub *hub) {
    size_t count = (size_t)hub->rank_count;
    struct job_part *parts = NEW_ARRAY(struct job_part, count);
    for (size_t r = 0; r < count; r++)
        parts[r] = (struct job_part){hub->ranks[r]->part, hub->ranks[r]->part_size};
    struct packet *packet = parts_pack(parts, count);
    free(parts);
    hub->gathered = 0;
    for (size_t r = 0; r < count; r++) {
        free(hub->ranks[r]->part);
        hub->ranks[r]->part = NULL;
        link_send_packet(&hub->ranks[r]->link, packet);
    }
    packet_release(packet);
}

static void take_part(struct guest *guest, const char *payload, size_t size) {
    struct hub *hub = guest->hub;
    if (guest->part || hub->failure) return;
    guest->part = memcpy(memory_zeroed(size + 1, 1), payload, size);
    guest->part_size = size;
    if (++hub->gathered == hub->rank_count) hand_out_parts(hub);
    check_for_leaver(hub);
}

/* ---- What ranks send ---- */

/* If rank 0 was stopped and now goes on, the deputy may have given the message already. */
static void hear_deputy_first(const struct guest *guest) {
    struct guest *deputy = guest->hub->ranks[DEPUTY];
    if (deputy && deputy != guest) link_drain(&deputy->link);
}

static void say_abort(const struct guest *guest, const char *payload, size_t size) {
    const struct hub *hub = guest->hub;
    const char *host = hub->hosts[guest->rank].text;
    bool has_others = false;
    for (int rank = 0; rank < hub->rank_count; rank++)
        has_others |= strcmp(host, hub->hosts[rank].text) != 0;
    char *text = last_words_of(payload, size, has_others ? host : NULL);
    job_say("%s", text);
    free(text);
}

static void count_calls(struct hub *hub, const char *payload) {
    uint64_t calls;
    memcpy(&calls, payload, sizeof calls);
    enum frame_kind reply;
    if (!stop_tally_add(&hub->stop_tally, calls, hub->rank_count, &reply)) return;
    for (int rank = 0; rank < hub->rank_count; rank++)
        send_to(hub, rank, reply, &hub->stop_tally.most_calls, sizeof calls);
}

void hub_hear(struct link *link, const struct frame *frame, const char *payload) {
    struct guest *guest = link->owner;
    struct hub *hub = guest->hub;
    if (frame->kind == FRAME_ABORT) hear_deputy_first(guest);
    if (frame->kind == FRAME_GATHER) {
        take_part(guest, payload, frame->size);
    } else if (frame->kind == FRAME_GUARD) {
        send_to(hub, guest->rank ? 0 : DEPUTY, FRAME_GUARD, payload, frame->size);
        if (frame->size) link_send(link, FRAME_GUARDED, guest->rank, NULL, 0);
    } else if (frame->kind == FRAME_CRASH) {
        note_crash(guest, payload);
    } else if (frame->kind == FRAME_EXITED) {
        struct wire_exit ending;
        memcpy(&ending, payload, sizeof ending);
        note_exit(guest, ending.status);
    } else if (frame->kind == FRAME_ABORT && is_first_failure(hub, 1)) {
        say_abort(guest, payload, frame->size);
        stop_ranks(hub);
    } else if (frame->kind == FRAME_CALLS) {
        count_calls(hub, payload);
    } else if (frame->kind == FRAME_TOLD) {
        hub->is_told = memcmp(payload, &(int32_t){0}, frame->size) != 0;
    } else if (frame->kind == FRAME_SILENT && is_first_failure(hub, 1)) {
        stop_ranks(hub);
    } else if (frame->kind == FRAME_LEAVE && !hub->failure) {
        guest->has_left = true;
        hub->leaver = guest->rank;
        check_for_leaver(hub);
        link_send(link, FRAME_LEFT, guest->rank, NULL, 0);
    }
}

void hub_hear_end(struct link *link, bool garbled) {
    (void)garbled;
    struct guest *guest = link->owner;
    struct hub *hub = guest->hub;
    if (guest->rank < 0) return;
    hear_deputy_first(guest);
    hub->hung_up++;
    /* If some could not come in, the ranks tell each other so, and hang up. */
    if (!guest->has_left && hub->entered == hub->rank_count) note_death(guest);
    part_if_alone(hub);
}
