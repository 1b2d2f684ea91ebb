/* Starting and stopping the hub, and letting in those who have the secret. The door is open only
 * until every rank has come in, and a stranger holds up nobody. */
#include "transport/job/hub.h"

#include <errno.h>
#include <unistd.h>

enum { SPARE_DESCRIPTORS = 1024 };

static void close_door(struct hub *hub) {
    if (hub->door < 0) return;
    uv_close((uv_handle_t *)&hub->knocking, NULL);
    close(hub->door);
    hub->door = -1;
    VEC_EACH(guest, &hub->guests)
        if ((*guest)->rank < 0) link_close(&(*guest)->link);
}

void hub_hang_up(struct hub *hub) {
    close_door(hub);
    VEC_EACH(guest, &hub->guests)
        link_close(&(*guest)->link);
    uv_timer_stop(&hub->pulse);
    uv_timer_stop(&hub->ending);
}

static void admit(struct guest *guest, int rank) {
    struct hub *hub = guest->hub;
    guest->rank = rank;
    guest->link.on_frame = hub_hear;
    guest->link.most_bytes = WIRE_MOST_BYTES;
    hub->ranks[rank] = guest;
    if (++hub->entered == hub->rank_count) close_door(hub);
}

/* The comparison takes the same time whatever is wrong. */
static void hear_knock(struct link *link, const struct frame *frame, const char *payload) {
    struct guest *guest = link->owner;
    struct hub *hub = guest->hub;
    struct knock knock = {.rank = -1};
    if (frame->kind == FRAME_SETUP && frame->size == sizeof knock)
        memcpy(&knock, payload, sizeof knock);
    int wrong = 0;
    for (size_t at = 0; at < sizeof knock.secret; at++)
        wrong |= knock.secret.bytes[at] ^ hub->invitation.secret.bytes[at];
    if (wrong || knock.rank < 0 || knock.rank >= hub->rank_count || hub->ranks[knock.rank]) {
        link_close(&guest->link);
        return;
    }
    link_send(&guest->link, FRAME_WELCOME, knock.rank, NULL, 0);
    admit(guest, knock.rank);
}

static struct guest *add_guest(struct hub *hub, int fd) {
    struct guest *guest = NEW(struct guest);
    *guest = (struct guest){.link = {.on_frame = hear_knock,
                                     .on_end = hub_hear_end,
                                     .owner = guest,
                                     .most_bytes = sizeof(struct knock)},
                            .hub = hub,
                            .rank = -1};
    link_open(&guest->link, &hub->loop, fd, fd);
    VEC_PUSH(&hub->guests, guest);
    return guest;
}

/* For lack of descriptors, the guest that has been longest without the secret is shown out. */
static void on_knocking(uv_poll_t *poll, int status, int events) {
    (void)status, (void)events;
    struct hub *hub = poll->loop->data;
    int fd = door_accept(hub->door);
    if (fd >= 0)
        link_send(&add_guest(hub, fd)->link, FRAME_WELCOME, 0, &hub->invitation.greeting,
                  sizeof hub->invitation.greeting);
    if (fd >= 0 || (errno != EMFILE && errno != ENFILE)) return;
    VEC_EACH(guest, &hub->guests) {
        if ((*guest)->rank >= 0 || !(*guest)->link.open) continue;
        link_close(&(*guest)->link);
        return;
    }
    close_door(hub);
}

/* ---- Starting and stopping ---- */

static void on_dismissal(uv_async_t *async) {
    struct hub *hub = async->loop->data;
    if (atomic_load(&hub->stops_at_once)) hub_hang_up(hub);
    uv_close((uv_handle_t *)async, NULL);
}

static void close_handle(uv_handle_t *handle, void *unused) {
    (void)unused;
    if (!uv_is_closing(handle)) uv_close(handle, NULL);
}

static void hub_free(struct hub *hub) {
    hub_hang_up(hub);
    uv_walk(&hub->loop, close_handle, NULL);
    uv_run(&hub->loop, UV_RUN_DEFAULT);
    uv_loop_close(&hub->loop);
    VEC_EACH(guest, &hub->guests) {
        free((*guest)->part);
        free(*guest);
    }
    VEC_FREE(&hub->guests);
    free(hub->ranks);
    free(hub->hosts);
    free(hub);
}

static void *run_loop(void *hub) {
    uv_run(&((struct hub *)hub)->loop, UV_RUN_DEFAULT);
    return NULL;
}

/* Returns 0, or an errno. */
static int open_hub(struct hub *hub, int *own_end) {
    uv_poll_init(&hub->loop, &hub->knocking, hub->door);
    uv_poll_start(&hub->knocking, UV_READABLE, on_knocking);
    uv_timer_init(&hub->loop, &hub->ending);
    uv_timer_init(&hub->loop, &hub->pulse);
    uv_unref((uv_handle_t *)&hub->pulse);
    uint64_t tick_ms = (uint64_t)hub->invitation.heartbeat_s * 1000 / TICKS;
    if (tick_ms) uv_timer_start(&hub->pulse, hub_tick, tick_ms, tick_ms);

    int ends[2];
    int code = -uv_async_init(&hub->loop, &hub->dismissal, on_dismissal);
    if (code || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        return code ? code : errno;
    admit(add_guest(hub, ends[0]), 0);
    if ((code = thread_start(&hub->thread, "tsr-hub", run_loop, hub)))
        close(ends[1]);
    else
        *own_end = ends[1];
    return code;
}

struct hub *hub_start(int door, const struct invitation *invitation, const struct host_name *hosts,
                      int rank_count, int *own_end, struct error *error) {
    if (rank_count >= SPARE_DESCRIPTORS / 8)
        link_raise_descriptor_limit(2 * (size_t)rank_count + SPARE_DESCRIPTORS);
    struct hub *hub = NEW(struct hub);
    int code = -uv_loop_init(&hub->loop);
    if (code) {
        close(door);
        free(hub);
    } else {
        hub->loop.data = hub;
        hub->door = door;
        hub->invitation = *invitation;
        hub->hosts = memory_clone(hosts, (size_t)rank_count * sizeof *hosts);
        hub->ranks = NEW_ARRAY(struct guest *, (size_t)rank_count);
        hub->rank_count = rank_count;
        hub->leaver = -1;
        if (!(code = open_hub(hub, own_end))) return hub;
        hub_free(hub);
    }
    error_format(error, TSR_ERROR_SYSTEM, "cannot serve the other ranks: %s", strerror(code));
    return NULL;
}

void hub_stop(struct hub *hub, bool at_once) {
    atomic_store(&hub->stops_at_once, at_once);
    uv_async_send(&hub->dismissal);
    pthread_join(hub->thread, NULL);
    hub_free(hub);
}

void hub_let_go(const struct hub *hub) {
    for (int rank = 0; rank < hub->rank_count; rank++)
        if (hub->ranks[rank] && hub->ranks[rank]->link.open) close(hub->ranks[rank]->link.fd);
}
