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

enum { CRASH_PATIENCE_MS = 1000, HUB_PATIENCE_MS = 3000, DEPUTY_LEAD_MS = 1000 };

struct member {
    struct job job;
    struct member_setup is;
    pid_t pid; /* so that forks keep out */
    pthread_t listener;
    pthread_mutex_t sending; /* keeps frames whole */
    sem_t answered;          /* hands over the parts */
    struct job_part *parts;
    sem_t guard_is_known;
    pthread_mutex_t guarding;
    VEC(char *) guarded[2];         /* files to remove: its own, and for the hub */
    struct wire_crash crash_of_hub; /* which the deputy is told of */
    atomic_bool is_crashing, crash_is_noted;
    struct job_inspector witness;
    atomic_bool has_witness;
    _Atomic(struct member *) next;
};

/* A process may be in several groups. The handler of a crash reads the list with no lock. */
static _Atomic(struct member *) members;
static pthread_mutex_t members_lock = PTHREAD_MUTEX_INITIALIZER;

static void nap(int ms) {
    struct timespec left = {ms / 1000, ms % 1000 * 1000000L};
    while (nanosleep(&left, &left) && errno == EINTR) {
    }
}

static bool send_frame(struct member *member, enum frame_kind kind, const void *data, size_t size) {
    pthread_mutex_lock(&member->sending);
    bool sent = wire_send(member->is.fd, kind, data, size);
    pthread_mutex_unlock(&member->sending);
    return sent;
}

static void note_guarded(struct member *member, bool for_hub, const char *path) {
    __auto_type list = &member->guarded[for_hub];
    pthread_mutex_lock(&member->guarding);
    if (*path) {
        VEC_PUSH(list, memory_string(path));
    } else {
        VEC_EACH(known, list)
            free(*known);
        VEC_FREE(list);
    }
    pthread_mutex_unlock(&member->guarding);
}

/* ---- The listener ---- */

static void unlink_guarded(const struct member *member) {
    for (size_t list = 0; list < COUNT_OF(member->guarded); list++)
        VEC_EACH(path, &member->guarded[list])
            unlink(*path);
}

/* It keeps the lock, so that no more files are guarded, and so none are made after those. */
static void remove_guarded(struct member *member) {
    pthread_mutex_lock(&member->guarding);
    unlink_guarded(member);
}

/* A crash is left to take its course, and so to leave a core. A file that was guarded may have been
 * made only since remove_guarded. */
static _Noreturn void end_process(struct member *member, int status) {
    atomic_store(&member->crash_is_noted, true);
    if (atomic_load(&member->is_crashing)) nap(CRASH_PATIENCE_MS);
    unlink_guarded(member);
    _exit(status);
}

static _Noreturn void obey_stop(struct member *member, const struct wire_stop *stop) {
    remove_guarded(member);
    for (char unread[256]; member->is.hub && recv(member->is.fd, unread, sizeof unread, 0) > 0;) {
    }
    end_process(member, stop->failed);
}

/* Should the hub come back, it finds that the message has been given. */
static void speak_for_silent_hub(struct member *member) {
    say_rank_is_silent(0, &member->is.hub_host, member->is.heartbeat_s);
    if (!pthread_mutex_trylock(&member->sending))
        wire_send(member->is.fd, FRAME_SILENT, &(int32_t){SILENCE_GONE}, sizeof(int32_t));
}

/* The launcher may kill every rank as soon as one exits, so the deputy gets time to speak. */
static _Noreturn void mourn_hub(struct member *member, bool is_silent) {
    const struct member_setup *is = &member->is;
    remove_guarded(member);
    if (is->info.rank != DEPUTY)
        nap(DEPUTY_LEAD_MS);
    else if (is_silent)
        speak_for_silent_hub(member);
    else
        say_rank_is_gone(0, &is->hub_host, &member->crash_of_hub);
    end_process(member, 1);
}

/* Returns false, with errno set, if the hub has gone. */
static bool serve(struct member *member, const struct frame *frame) {
    int fd = member->is.fd;
    if (frame->kind == FRAME_GATHERED) {
        member->parts = parts_receive(fd, (size_t)member->is.info.rank_count, frame->size);
        return member->parts && !sem_post(&member->answered);
    }
    union {
        char path[2 * PATH_MAX];
        struct wire_stop stop;
        struct wire_crash crash;
        uint64_t calls;
    } payload = {""};
    if (frame->size >= sizeof payload || !wire_receive(fd, &payload, frame->size)) return false;
    if (frame->kind == FRAME_STOP) obey_stop(member, &payload.stop);
    if (frame->kind == FRAME_GUARD) note_guarded(member, true, payload.path);
    if (frame->kind == FRAME_GUARDED) sem_post(&member->guard_is_known);
    if (frame->kind == FRAME_CRASH) member->crash_of_hub = payload.crash;
    if (frame->kind == FRAME_WELCOME) atomic_store(&member->crash_is_noted, true);
    if (stopping_has_kind(frame->kind)) stopping_hear(&member->job, frame->kind, payload.calls);
    if (frame->kind == FRAME_BEAT) send_frame(member, FRAME_BEAT, NULL, 0);
    return true;
}

/* The deputy is the first to give up. The time starts afresh when a suspended job goes on. */
static void set_patience(const struct member_setup *is) {
    if (is->hub || !is->heartbeat_s) return;
    struct timeval patience = {.tv_sec = is->heartbeat_s + (is->info.rank != DEPUTY)};
    setsockopt(is->fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    setsockopt(is->fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
}

static void *listen_to_hub(void *argument) {
    struct member *member = argument;
    set_patience(&member->is);
    struct frame frame;
    while (wire_receive(member->is.fd, &frame, sizeof frame) && serve(member, &frame))
        if (frame.kind == FRAME_LEFT) return NULL;
    mourn_hub(member, errno == EAGAIN);
}

/* ---- Ending without tsr_finalize ---- */

/* All ranks get such a signal at once, so no survivor would clean up. */
static void clean_up_for_signal(void) {
    for (struct member *member = members; member; member = member->next)
        if (member->pid == getpid() && crash_lock(&member->guarding, CRASH_PATIENCE_MS))
            unlink_guarded(member);
}

static void report_crash(int number, bool fatal) {
    struct member *member = members;
    if (!member || member->pid != getpid()) return;
    struct wire_crash crash = {.signal = number, .fatal = fatal};
    for (struct member *any = member; any && !*crash.task; any = any->next)
        if (atomic_load(&any->has_witness) && any->witness.name_task)
            any->witness.name_task(any->witness.context, crash.task, sizeof crash.task);

    atomic_store(&member->is_crashing, fatal);
    if (!crash_lock(&member->sending, CRASH_PATIENCE_MS)) return;
    wire_send(member->is.fd, FRAME_CRASH, &crash, sizeof crash);
    pthread_mutex_unlock(&member->sending);
    for (int waited = 0; !atomic_load(&member->crash_is_noted) && waited < CRASH_PATIENCE_MS;
         waited++)
        nap(1);
}

__attribute__((destructor)) static void report_exit(void) {
    struct member *member = members;
    if (!member || member->pid != getpid()) return;
    fflush(NULL);
    struct wire_exit ending = {.status = exiting_status() < 0 ? 1 : exiting_status()};
    send_frame(member, FRAME_EXITED, &ending, sizeof ending);
    nap(HUB_PATIENCE_MS);
    _exit(ending.status ? ending.status : 1);
}

void members_abandon(void) {
    pthread_mutex_lock(&members_lock);
    for (struct member *member = members; member; member = member->next)
        remove_guarded(member);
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
static void let_go_in_child(void) {
    for (struct member *member = members; member; member = member->next) {
        close(member->is.fd);
        if (member->is.hub) hub_let_go(member->is.hub);
    }
    members = NULL;
    members_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

static void enlist(struct member *member) {
    static bool watches_forks;
    exiting_watch();
    pthread_mutex_lock(&members_lock);
    if (!watches_forks) watches_forks = !pthread_atfork(NULL, NULL, let_go_in_child);
    if (!members) {
        take_signals_from_ucx();
        crash_watch(report_crash);
        crash_watch_endings(clean_up_for_signal);
    }
    member->next = members;
    members = member;
    pthread_mutex_unlock(&members_lock);
}

static void delist(struct member *member) {
    pthread_mutex_lock(&members_lock);
    _Atomic(struct member *) *link = &members;
    while (*link != member)
        link = &(*link)->next;
    *link = member->next;
    if (!members) {
        crash_unwatch();
        crash_unwatch_endings();
    }
    pthread_mutex_unlock(&members_lock);
}

/* ---- The way ---- */

static void leave(struct job *job) {
    struct member *member = (struct member *)job;
    send_frame(member, FRAME_LEAVE, NULL, 0);
    pthread_join(member->listener, NULL);
    delist(member);
    close(member->is.fd);
    if (member->is.hub) hub_stop(member->is.hub, false);
    note_guarded(member, false, "");
    note_guarded(member, true, "");
    sem_destroy(&member->answered);
    sem_destroy(&member->guard_is_known);
}

/* It cannot fail: without the hub, the listener ends the process. */
static struct job_part *all_gather(struct job *job, const void *data, size_t size,
                                   struct error *error) {
    (void)error;
    struct member *member = (struct member *)job;
    send_frame(member, FRAME_GATHER, data, size);
    while (sem_wait(&member->answered)) {
    }
    return member->parts;
}

/* The hub dies with rank 0, so the file may be made only when that has passed the path on. */
static void guard_file(struct job *job, const char *path) {
    struct member *member = (struct member *)job;
    note_guarded(member, false, path);
    send_frame(member, FRAME_GUARD, path, strlen(path));
    while (*path && sem_wait(&member->guard_is_known)) {
    }
}

static void set_witness(struct job *job, const struct job_inspector *witness) {
    struct member *member = (struct member *)job;
    atomic_store(&member->has_witness, false);
    if (witness) member->witness = *witness;
    atomic_store(&member->has_witness, witness != NULL);
}

static void mention(struct job *job, enum frame_kind kind, const void *data, size_t size) {
    if (kind != FRAME_DEMAND) send_frame((struct member *)job, kind, data, size);
}

/* The listener ends the process meanwhile, unless the hub does not answer. */
static bool abort_job(struct job *job, const char *message) {
    send_frame((struct member *)job, FRAME_ABORT, message, strnlen(message, ERROR_TEXT));
    nap(HUB_PATIENCE_MS);
    return false;
}

static const struct job_way BY_HUB = {
    .leave = leave,
    .all_gather = all_gather,
    .guard_file = guard_file,
    .set_witness = set_witness,
    .mention = mention,
    .abort = abort_job,
};

struct job *member_start(const struct member_setup *setup) {
    struct member *member = NEW(struct member);
    *member = (struct member){
        .job = {.way = &BY_HUB, .info = setup->info, .stopping = STOPPING_INITIALIZER},
        .is = *setup,
        .pid = getpid(),
        .sending = PTHREAD_MUTEX_INITIALIZER,
        .guarding = PTHREAD_MUTEX_INITIALIZER};
    sem_init(&member->answered, 0, 0);
    sem_init(&member->guard_is_known, 0, 0);
    enlist(member);
    int code = thread_start(&member->listener, "tsr-member", listen_to_hub, member);
    if (!code) return &member->job;

    struct error error;
    error_format(&error, TSR_ERROR_SYSTEM, "rank %d cannot start a thread: %s", setup->info.rank,
                 strerror(code));
    send_frame(member, FRAME_ABORT, error.text, strlen(error.text));
    nap(DEPUTY_LEAD_MS);
    _exit(1);
}
