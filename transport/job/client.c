/* A rank's end of its connection to the server. The listener thread does all the reading. It ends
 * the process when the job fails, even if the program's threads are blocked. */
#include "transport/job/group.h"
#include "transport/job/guarded.h"
#include "transport/job/termination.h"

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
    pid_t pid; /* tells a forked child that this client is not its own */
    struct endpoint endpoint;
    sem_t guard_acknowledged;
    pthread_mutex_t guarded_lock;
    guarded_files guarded[2];          /* this rank's own, and those that the server sent */
    struct wire_crash crash_of_server; /* the server sends it to the backup rank */
    atomic_bool is_crashing, crash_is_acknowledged;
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

static void note_guarded(struct client *client, bool for_server, const char *path) {
    pthread_mutex_lock(&client->guarded_lock);
    guarded_update(&client->guarded[for_server], path, strlen(path));
    pthread_mutex_unlock(&client->guarded_lock);
}

/* ---- The listener ---- */

static void unlink_guarded(const struct client *client) {
    for (size_t list = 0; list < COUNT_OF(client->guarded); list++)
        guarded_unlink(&client->guarded[list]);
}

/* The lock is never released, so no more files can be guarded, and therefore none are created. */
static void remove_guarded(struct client *client) {
    pthread_mutex_lock(&client->guarded_lock);
    unlink_guarded(client);
}

/* A thread that has crashed gets time to die of its signal and leave a core file. The files are
 * removed again, because one that was guarded earlier may have been created since
 * remove_guarded. */
static _Noreturn void end_process(struct client *client, int status) {
    atomic_store(&client->crash_is_acknowledged, true);
    if (atomic_load(&client->is_crashing)) sleep_ms(CRASH_TIMEOUT_MS);
    unlink_guarded(client);
    _exit(status);
}

static _Noreturn void handle_stop(struct client *client, const struct wire_stop *stop) {
    remove_guarded(client);
    for (char unread[256];
         client->setup.server && recv(client->endpoint.fd, unread, sizeof unread, 0) > 0;) {
    }
    end_process(client, stop->failed);
}

/* If the server resumes, FRAME_SILENT tells it that the message has been printed. */
static void report_silent_server(struct client *client) {
    job_print("%s",
              silent_rank_message(0, &client->setup.server_host, client->setup.heartbeat_s).text);
    if (!pthread_mutex_trylock(&client->endpoint.send_lock))
        wire_send(client->endpoint.fd, FRAME_SILENT, &(int32_t){SILENCE_GONE}, sizeof(int32_t));
}

/* The launcher may kill every rank as soon as one exits, so the others wait for the backup rank to
 * print the message. */
static _Noreturn void handle_lost_server(struct client *client, bool is_silent) {
    const struct client_setup *setup = &client->setup;
    remove_guarded(client);
    if (setup->info.rank != BACKUP_RANK)
        sleep_ms(BACKUP_LEAD_MS);
    else if (is_silent)
        report_silent_server(client);
    else
        job_print("%s", lost_rank_message(0, &setup->server_host, &client->crash_of_server).text);
    end_process(client, 1);
}

/* Returns false, with errno set, if the server has gone. */
static bool serve(struct client *client, const struct frame *frame) {
    if (endpoint_serves_kind(frame->kind))
        return endpoint_serve(&client->endpoint, &client->job, frame);
    union {
        char path[2 * PATH_MAX];
        struct wire_stop stop;
        struct wire_crash crash;
    } payload = {""};
    if (frame->size >= sizeof payload || !wire_receive(client->endpoint.fd, &payload, frame->size))
        return false;
    if (frame->kind == FRAME_STOP) handle_stop(client, &payload.stop);
    if (frame->kind == FRAME_GUARD) note_guarded(client, true, payload.path);
    if (frame->kind == FRAME_GUARDED) sem_post(&client->guard_acknowledged);
    if (frame->kind == FRAME_CRASH) client->crash_of_server = payload.crash;
    if (frame->kind == FRAME_WELCOME) atomic_store(&client->crash_is_acknowledged, true);
    return true;
}

/* The backup rank times out first. The timeout restarts when a suspended job is continued. */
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
    while (wire_receive(client->endpoint.fd, &frame, sizeof frame) && serve(client, &frame))
        if (frame.kind == FRAME_LEFT) return NULL;
    handle_lost_server(client, errno == EAGAIN);
}

/* ---- Ending without tsr_finalize ---- */

/* All ranks get such a signal at once, so no survivor would clean up. */
static void clean_up_for_signal(void) {
    for (struct client *client = clients; client; client = client->next)
        if (client->pid == getpid() && crash_lock(&client->guarded_lock, CRASH_TIMEOUT_MS))
            unlink_guarded(client);
}

static void report_crash(int number, bool fatal) {
    struct client *client = clients;
    if (!client || client->pid != getpid()) return;
    struct wire_crash crash = {.signal = number, .fatal = fatal};
    for (struct client *any = client; any && !*crash.task; any = any->next)
        endpoint_name_task(&any->endpoint, &crash);

    atomic_store(&client->is_crashing, fatal);
    if (!endpoint_send_crash(&client->endpoint, &crash, CRASH_TIMEOUT_MS)) return;
    for (int waited = 0; !atomic_load(&client->crash_is_acknowledged) && waited < CRASH_TIMEOUT_MS;
         waited++)
        sleep_ms(1);
}

__attribute__((destructor)) static void report_exit(void) {
    struct client *client = clients;
    if (!client || client->pid != getpid()) return;
    fflush(NULL);
    struct wire_exit ending = {.status = exit_status_get() < 0 ? 1 : exit_status_get()};
    endpoint_send(&client->endpoint, FRAME_EXITED, &ending, sizeof ending);
    sleep_ms(SERVER_TIMEOUT_MS);
    _exit(ending.status ? ending.status : 1);
}

void clients_abandon(void) {
    pthread_mutex_lock(&clients_lock);
    for (struct client *client = clients; client; client = client->next)
        remove_guarded(client);
    _exit(1);
}

/* UCX installs handlers for these before main, and would print a backtrace for each rank. */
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

/* A rank's death is detected by its connections closing, so a forked child must close its
 * copies. */
static void close_in_child(void) {
    for (struct client *client = clients; client; client = client->next) {
        close(client->endpoint.fd);
        if (client->setup.server) server_close_in_child(client->setup.server);
    }
    clients = NULL;
    clients_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

static void register_client(struct client *client) {
    static bool watches_forks;
    exit_status_watch();
    pthread_mutex_lock(&clients_lock);
    if (!watches_forks) watches_forks = !pthread_atfork(NULL, NULL, close_in_child);
    if (!clients) {
        take_signals_from_ucx();
        crash_watch(report_crash);
        termination_watch(clean_up_for_signal);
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
        termination_unwatch();
    }
    pthread_mutex_unlock(&clients_lock);
}

/* ---- The back end ---- */

static void leave(struct job *job) {
    struct client *client = (struct client *)job;
    endpoint_send(&client->endpoint, FRAME_LEAVE, NULL, 0);
    pthread_join(client->endpoint.listener, NULL);
    unregister_client(client);
    close(client->endpoint.fd);
    if (client->setup.server) server_stop(client->setup.server, false);
    note_guarded(client, false, "");
    note_guarded(client, true, "");
    sem_destroy(&client->endpoint.answered);
    sem_destroy(&client->guard_acknowledged);
}

/* This cannot fail: if the server is lost, the listener ends the process. */
static struct job_part *all_gather(struct job *job, const void *data, size_t size,
                                   struct error *error) {
    (void)error;
    struct client *client = (struct client *)job;
    endpoint_send(&client->endpoint, FRAME_GATHER, data, size);
    while (sem_wait(&client->endpoint.answered)) {
    }
    return client->endpoint.parts;
}

/* The server dies with rank 0, so the caller may create the file only after the server has
 * forwarded the path to another rank. */
static void guard_file(struct job *job, const char *path) {
    struct client *client = (struct client *)job;
    note_guarded(client, false, path);
    endpoint_send(&client->endpoint, FRAME_GUARD, path, strlen(path));
    while (*path && sem_wait(&client->guard_acknowledged)) {
    }
}

/* The listener ends the process during this sleep, unless the server does not answer. */
static void await_abort(void) {
    sleep_ms(SERVER_TIMEOUT_MS);
}

static const struct job_backend CLIENT_BACKEND = {
    .leave = leave,
    .all_gather = all_gather,
    .guard_file = guard_file,
    .await_abort = await_abort,
};

struct job *client_start(const struct client_setup *setup) {
    struct client *client = NEW(struct client);
    *client = (struct client){.job = {.backend = &CLIENT_BACKEND,
                                      .endpoint = &client->endpoint,
                                      .info = setup->info,
                                      .stopping = STOPPING_INITIALIZER},
                              .setup = *setup,
                              .pid = getpid(),
                              .endpoint = ENDPOINT_INITIALIZER,
                              .guarded_lock = PTHREAD_MUTEX_INITIALIZER};
    client->endpoint.fd = setup->fd;
    client->endpoint.rank_count = (size_t)setup->info.rank_count;
    sem_init(&client->endpoint.answered, 0, 0);
    sem_init(&client->guard_acknowledged, 0, 0);
    register_client(client);
    int code = thread_start(&client->endpoint.listener, "tsr-client", listen_to_server, client);
    if (!code) return &client->job;

    struct error error;
    error_format(&error, TSR_ERROR_SYSTEM, "rank %d cannot start a thread: %s", setup->info.rank,
                 strerror(code));
    endpoint_send(&client->endpoint, FRAME_ABORT, error.text, strlen(error.text));
    sleep_ms(BACKUP_LEAD_MS);
    _exit(1);
}
