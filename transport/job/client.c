/* A rank's end of its connection to the hub. One thread does all the reading, and ends the process
 * when the job fails, whatever the program's threads are blocked in. */
#include "transport/job/crash.h"
#include "transport/job/exiting.h"
#include "transport/job/group.h"
#include "transport/job/parts.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <ucs/debug/debug.h>
#include <unistd.h>

enum { CRASH_TIMEOUT_MS = 1000, SERVER_TIMEOUT_MS = 3000, BACKUP_LEAD_MS = 1000 };

struct client {
    struct job job;
    struct client_setup setup;
    pid_t pid; /* so that forks keep out */
    pthread_t listener;
    pthread_mutex_t sending; /* keeps frames whole */
    sem_t answered;          /* hands over the parts */
    struct job_part *parts;
    sem_t guard_is_known;
    pthread_mutex_t guarding;
    VEC(char *) guarded[2];            /* files to remove: its own, and for the hub */
    struct wire_crash crash_of_server; /* which the deputy is told of */
    atomic_bool is_crashing, crash_is_noted;
    struct job_inspector inspector;
    atomic_bool has_inspector;
    _Atomic(struct client *) next;
};

/* A process may be in several groups. The handler of a crash reads the list with no lock. */
static _Atomic(struct client *) clients;
static pthread_mutex_t clients_lock = PTHREAD_MUTEX_INITIALIZER;

static void sleep_ms(int ms) {
    struct timespec left = {ms / 1000, ms % 1000 * 1000000L};
    while (nanosleep(&left, &left) && errno == EINTR) {
    }
}

static bool send_frame(struct client *client, enum frame_kind kind, const void *data, size_t size) {
    pthread_mutex_lock(&client->sending);
    bool sent = wire_send(client->setup.fd, kind, data, size);
    pthread_mutex_unlock(&client->sending);
    return sent;
}

static void note_guarded(struct client *client, bool for_server, const char *path) {
    __auto_type list = &client->guarded[for_server];
    pthread_mutex_lock(&client->guarding);
    if (*path) {
        VEC_PUSH(list, memory_string(path));
    } else {
        VEC_EACH(known, list)
            free(*known);
        VEC_FREE(list);
    }
    pthread_mutex_unlock(&client->guarding);
}

/* ---- The listener ---- */

static void unlink_guarded(const struct client *client) {
    for (size_t list = 0; list < COUNT_OF(client->guarded); list++)
        VEC_EACH(path, &client->guarded[list])
            unlink(*path);
}

/* It keeps the lock, so that no more files are guarded, and so none are made after those. */
static void remove_guarded(struct client *client) {
    pthread_mutex_lock(&client->guarding);
    unlink_guarded(client);
}

/* A crash is left to take its course, and so to leave a core. A file that was guarded may have been
 * made only since remove_guarded. */
static _Noreturn void end_process(struct client *client, int status) {
    atomic_store(&client->crash_is_noted, true);
    if (atomic_load(&client->is_crashing)) sleep_ms(CRASH_TIMEOUT_MS);
    unlink_guarded(client);
    _exit(status);
}

static _Noreturn void handle_stop(struct client *client, const struct wire_stop *stop) {
    remove_guarded(client);
    for (char unread[256];
         client->setup.server && recv(client->setup.fd, unread, sizeof unread, 0) > 0;) {
    }
    end_process(client, stop->failed);
}

/* Should the hub come back, it finds that the message has been given. */
static void report_silent_server(struct client *client) {
    say_rank_is_silent(0, &client->setup.server_host, client->setup.heartbeat_s);
    if (!pthread_mutex_trylock(&client->sending))
        wire_send(client->setup.fd, FRAME_SILENT, &(int32_t){SILENCE_GONE}, sizeof(int32_t));
}

/* The launcher may kill every rank as soon as one exits, so the deputy gets time to speak. */
static _Noreturn void handle_lost_server(struct client *client, bool is_silent) {
    const struct client_setup *setup = &client->setup;
    remove_guarded(client);
    if (setup->info.rank != BACKUP_RANK)
        sleep_ms(BACKUP_LEAD_MS);
    else if (is_silent)
        report_silent_server(client);
    else
        say_rank_is_gone(0, &setup->server_host, &client->crash_of_server);
    end_process(client, 1);
}

/* Returns false, with errno set, if the hub has gone. */
static bool serve(struct client *client, const struct frame *frame) {
    int fd = client->setup.fd;
    if (frame->kind == FRAME_GATHERED) {
        client->parts = parts_receive(fd, (size_t)client->setup.info.rank_count, frame->size);
        return client->parts && !sem_post(&client->answered);
    }
    union {
        char path[2 * PATH_MAX];
        struct wire_stop stop;
        struct wire_crash crash;
        uint64_t calls;
    } payload = {""};
    if (frame->size >= sizeof payload || !wire_receive(fd, &payload, frame->size)) return false;
    if (frame->kind == FRAME_STOP) handle_stop(client, &payload.stop);
    if (frame->kind == FRAME_GUARD) note_guarded(client, true, payload.path);
    if (frame->kind == FRAME_GUARDED) sem_post(&client->guard_is_known);
    if (frame->kind == FRAME_CRASH) client->crash_of_server = payload.crash;
    if (frame->kind == FRAME_WELCOME) atomic_store(&client->crash_is_noted, true);
    if (stopping_has_kind(frame->kind))
        stopping_handle_frame(&client->job, frame->kind, payload.calls);
    if (frame->kind == FRAME_HEARTBEAT) send_frame(client, FRAME_HEARTBEAT, NULL, 0);
    return true;
}

/* The deputy is the first to give up. The time starts afresh when a suspended job goes on. */
static void set_timeout(const struct client_setup *setup) {
    if (setup->server || !setup->heartbeat_s) return;
    struct timeval timeout = {.tv_sec = setup->heartbeat_s + (setup->info.rank != BACKUP_RANK)};
    setsockopt(setup->fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    setsockopt(setup->fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
}

static void *listen_to_server(void *argument) {
    struct client *client = argument;
    set_timeout(&client->setup);
    struct frame frame;
    while (wire_receive(client->setup.fd, &frame, sizeof frame) && serve(client, &frame))
        if (frame.kind == FRAME_LEFT) return NULL;
    handle_lost_server(client, errno == EAGAIN);
}

/* ---- Ending without tsr_finalize ---- */

/* All ranks get such a signal at once, so no survivor would clean up. */
static void clean_up_for_signal(void) {
    for (struct client *client = clients; client; client = client->next)
        if (client->pid == getpid() && crash_lock(&client->guarding, CRASH_TIMEOUT_MS))
            unlink_guarded(client);
}

static void report_crash(int number, bool fatal) {
    struct client *client = clients;
    if (!client || client->pid != getpid()) return;
    struct wire_crash crash = {.signal = number, .fatal = fatal};
    for (struct client *any = client; any && !*crash.task; any = any->next)
        if (atomic_load(&any->has_inspector) && any->inspector.name_task)
            any->inspector.name_task(any->inspector.context, crash.task, sizeof crash.task);

    atomic_store(&client->is_crashing, fatal);
    if (!crash_lock(&client->sending, CRASH_TIMEOUT_MS)) return;
    wire_send(client->setup.fd, FRAME_CRASH, &crash, sizeof crash);
    pthread_mutex_unlock(&client->sending);
    for (int waited = 0; !atomic_load(&client->crash_is_noted) && waited < CRASH_TIMEOUT_MS;
         waited++)
        sleep_ms(1);
}

__attribute__((destructor)) static void report_exit(void) {
    struct client *client = clients;
    if (!client || client->pid != getpid()) return;
    fflush(NULL);
    struct wire_exit ending = {.status = exiting_status() < 0 ? 1 : exiting_status()};
    send_frame(client, FRAME_EXITED, &ending, sizeof ending);
    sleep_ms(SERVER_TIMEOUT_MS);
    _exit(ending.status ? ending.status : 1);
}

void clients_abandon(void) {
    pthread_mutex_lock(&clients_lock);
    for (struct client *client = clients; client; client = client->next)
        remove_guarded(client);
    _exit(1);
}

/* UCX takes these before main, and would print a page for each crashing rank. */
static void take_signals_from_ucx(void) {
    static const int signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
    Dl_info ucx, owner;
    if (getenv("UCX_ERROR_SIGNALS") || getenv("UCX_HANDLE_ERRORS") ||
        !dladdr((void *)ucs_debug_disable_signal, &ucx))
        return;
    for (size_t s = 0; s < COUNT_OF(signals); s++) {
        struct sigaction now;
        if (!sigaction(signals[s], NULL, &now) && dladdr((void *)now.sa_sigaction, &owner) &&
            owner.dli_fbase == ucx.dli_fbase && strstr(ucx.dli_fname, "libucs"))
            ucs_debug_disable_signal(signals[s]);
    }
}

/* A rank's death is known by the end of its connections, so a fork must not keep them open. */
static void close_in_child(void) {
    for (struct client *client = clients; client; client = client->next) {
        close(client->setup.fd);
        if (client->setup.server) server_close_in_child(client->setup.server);
    }
    clients = NULL;
    clients_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

static void register_client(struct client *client) {
    static bool watches_forks;
    exiting_watch();
    pthread_mutex_lock(&clients_lock);
    if (!watches_forks) watches_forks = !pthread_atfork(NULL, NULL, close_in_child);
    if (!clients) {
        take_signals_from_ucx();
        crash_watch(report_crash);
        crash_watch_endings(clean_up_for_signal);
    }
    client->next = clients;
    clients = client;
    pthread_mutex_unlock(&clients_lock);
}

static void unregister_client(struct client *client) {
    pthread_mutex_lock(&clients_lock);
    _Atomic(struct client *) *link = &clients;
    while (*link != client)
        link = &(*link)->next;
    *link = client->next;
    if (!clients) {
        crash_unwatch();
        crash_unwatch_endings();
    }
    pthread_mutex_unlock(&clients_lock);
}

/* ---- The way ---- */

static void leave(struct job *job) {
    struct client *client = (struct client *)job;
    send_frame(client, FRAME_LEAVE, NULL, 0);
    pthread_join(client->listener, NULL);
    unregister_client(client);
    close(client->setup.fd);
    if (client->setup.server) server_stop(client->setup.server, false);
    note_guarded(client, false, "");
    note_guarded(client, true, "");
    sem_destroy(&client->answered);
    sem_destroy(&client->guard_is_known);
}

/* It cannot fail: without the hub, the listener ends the process. */
static struct job_part *all_gather(struct job *job, const void *data, size_t size,
                                   struct error *error) {
    (void)error;
    struct client *client = (struct client *)job;
    send_frame(client, FRAME_GATHER, data, size);
    while (sem_wait(&client->answered)) {
    }
    return client->parts;
}

/* The hub dies with rank 0, so the file may be made only when that has passed the path on. */
static void guard_file(struct job *job, const char *path) {
    struct client *client = (struct client *)job;
    note_guarded(client, false, path);
    send_frame(client, FRAME_GUARD, path, strlen(path));
    while (*path && sem_wait(&client->guard_is_known)) {
    }
}

static void set_inspector(struct job *job, const struct job_inspector *inspector) {
    struct client *client = (struct client *)job;
    atomic_store(&client->has_inspector, false);
    if (inspector) client->inspector = *inspector;
    atomic_store(&client->has_inspector, inspector != NULL);
}

static void notify(struct job *job, enum frame_kind kind, const void *data, size_t size) {
    if (kind != FRAME_MEMORY_REQUEST) send_frame((struct client *)job, kind, data, size);
}

/* The listener ends the process meanwhile, unless the hub does not answer. */
static bool abort_job(struct job *job, const char *message) {
    send_frame((struct client *)job, FRAME_ABORT, message, strnlen(message, ERROR_TEXT));
    sleep_ms(SERVER_TIMEOUT_MS);
    return false;
}

static const struct job_backend CLIENT_BACKEND = {
    .leave = leave,
    .all_gather = all_gather,
    .guard_file = guard_file,
    .set_inspector = set_inspector,
    .notify = notify,
    .abort = abort_job,
};

struct job *client_start(const struct client_setup *setup) {
    struct client *client = NEW(struct client);
    *client = (struct client){
        .job = {.backend = &CLIENT_BACKEND, .info = setup->info, .stopping = STOPPING_INITIALIZER},
        .setup = *setup,
        .pid = getpid(),
        .sending = PTHREAD_MUTEX_INITIALIZER,
        .guarding = PTHREAD_MUTEX_INITIALIZER};
    sem_init(&client->answered, 0, 0);
    sem_init(&client->guard_is_known, 0, 0);
    register_client(client);
    int code = thread_start(&client->listener, "tsr-client", listen_to_server, client);
    if (!code) return &client->job;

    struct error error;
    error_format(&error, TSR_ERROR_SYSTEM, "rank %d cannot start a thread: %s", setup->info.rank,
                 strerror(code));
    send_frame(client, FRAME_ABORT, error.text, strlen(error.text));
    sleep_ms(BACKUP_LEAD_MS);
    _exit(1);
}
