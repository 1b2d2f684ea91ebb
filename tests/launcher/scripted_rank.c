/* A rank that does what its arguments say, in order, straight on the control channel.
 * A step is "verb" or "verb=value"; after "2:" only rank 2 takes it, and after "!2:" all others. */
#include "transport/job/job.h"
#include "transport/job/wire.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/wait.h>
#include <unistd.h>

enum { STATUS_WRONG = 99 };

static struct job *job;
static struct error error;

static void require(bool good, const char *what) {
    if (good) return;
    fprintf(stderr, "scripted_rank: %s\n", what);
    _exit(STATUS_WRONG);
}

static int number(const char *text) {
    return text ? (int)strtol(text, NULL, 10) : 0;
}

static void join(const char *unused) {
    (void)unused;
    job = job_join(&error);
    require(job, error.text);
}

static void leave(const char *unused) {
    (void)unused;
    job_leave(job);
    job = NULL;
}

static void describe(const char *label) {
    const struct job_info *info = job_describe(job);
    printf("%s %d/%d local %d/%d host %d/%d cores %d%s%s\n", label, info->rank, info->rank_count,
           info->local_rank, info->local_count, info->host, info->host_count, info->cores,
           info->oversubscribed ? " oversubscribed" : "", info->launched ? "" : " alone");
}

/* Rank 0 gives `most` bytes, rank 1 none, and the others something between. */
static size_t part_size(int rank, size_t most) {
    return rank == 0 ? most : (size_t)(rank - 1) * 7919 % (most + 1);
}

static char part_byte(int rank, size_t at) {
    return (char)((size_t)rank * 31 + at * 7 + at / 256);
}

static void gather(const char *max_bytes) {
    const struct job_info *info = job_describe(job);
    size_t most = (size_t)number(max_bytes);
    size_t size = part_size(info->rank, most);
    char *mine = NEW_ARRAY(char, size);
    for (size_t at = 0; at < size; at++)
        mine[at] = part_byte(info->rank, at);

    struct job_part *parts = job_all_gather(job, mine, size, &error);
    require(parts, error.text);
    for (int r = 0; r < info->rank_count; r++) {
        require(parts[r].size == part_size(r, most), "a part has the wrong size");
        require((uintptr_t)parts[r].data % 8 == 0, "a part is not aligned");
        for (size_t at = 0; at < parts[r].size; at++)
            require(((const char *)parts[r].data)[at] == part_byte(r, at), "a part is wrong");
    }
    free(parts);
    free(mine);
}

static void guard(const char *path) {
    job_guard_file(job, path);
    FILE *file = path ? fopen(path, "w") : NULL;
    if (file) fclose(file);
}

/* Leaves shared memory as UCX does when it is killed half way through making some. */
static void half_make_segments(const char *unused) {
    (void)unused;
    int id = shmget(IPC_PRIVATE, 4096, 0600);
    require(id >= 0, "no System V segment");
    printf("%d\n", id);
    fflush(stdout);
}

static void *abort_now(void *message) {
    job_abort(job, message);
}

/* From another thread, while this one goes on. */
static void abort_job(const char *message) {
    pthread_t thread;
    require(!pthread_create(&thread, NULL, abort_now, (void *)message), "no thread");
    pthread_detach(thread);
}

static void exit_with(const char *status) {
    fflush(stdout);
    _exit(number(status));
}

static void die_of(const char *signal_number) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    signal(number(signal_number), SIG_DFL);
    raise(number(signal_number));
}

static void copy_text(void *context, char *text, size_t size) {
    strncpy(text, context, size - 1);
}

/* Sets the task that this rank reports to be running. */
static void name_task(const char *text) {
    job_set_inspector(job, &(struct job_inspector){copy_text, copy_text, (void *)text});
}

static char *protected_page;

static void fault(const char *unused) {
    (void)unused;
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    protected_page = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *(volatile char *)protected_page = 1;
}

static void allow(int signal_number) {
    (void)signal_number;
    mprotect(protected_page, 1, PROT_WRITE);
}

static void catch_faults(const char *unused) {
    (void)unused;
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = allow}, NULL);
}

static void say_user_signal(int signal_number) {
    if (write(STDOUT_FILENO, signal_number == SIGUSR1 ? "got 1\n" : "got 2\n", 6) < 0)
        _exit(STATUS_WRONG);
}

static void notice_user_signals(const char *unused) {
    (void)unused;
    signal(SIGUSR1, say_user_signal);
    signal(SIGUSR2, say_user_signal);
}

static sigset_t only_sigterm(void) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGTERM);
    return set;
}

static void block_sigterm(const char *unused) {
    (void)unused;
    sigset_t set = only_sigterm();
    pthread_sigmask(SIG_BLOCK, &set, NULL);
}

static void await_sigterm(const char *unused) {
    (void)unused;
    sigset_t set = only_sigterm();
    sigwait(&set, &(int){0});
}

static void *descend(void *above) {
    volatile char here[512] = {0};
    if (!here[0]) descend((void *)here);
    return here[1] ? above : NULL;
}

static void overflow(const char *on_thread) {
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    setrlimit(RLIMIT_STACK, &(struct rlimit){1 << 20, 1 << 20});
    pthread_t thread;
    if (on_thread)
        require(!thread_start(&thread, "deep", descend, NULL), "no thread");
    else
        descend(NULL);
}

/* It stays alive and asleep, with no thread to answer. */
static void freeze(const char *unused) {
    (void)unused;
    execlp("sleep", "sleep", "300", NULL);
}

static void say_pid(const char *unused) {
    (void)unused;
    printf("pid %d\n", getpid());
}

static void await_file(const char *path) {
    fflush(stdout);
    while (access(path, F_OK))
        usleep(10000);
}

static void say(const char *text) {
    puts(text);
}

static void nap(const char *milliseconds) {
    usleep((useconds_t)number(milliseconds) * 1000);
}

static void hang(const char *unused) {
    (void)unused;
    for (;;)
        pause();
}

static void enter(const char *directory) {
    require(!chdir(directory), "no such directory");
}

static void garble(const char *unused) {
    (void)unused;
    struct frame frame = {.version = WIRE_VERSION + 1, .kind = FRAME_JOIN};
    require(write(number(getenv(WIRE_CHANNEL_VARIABLE)), &frame, sizeof frame) > 0, "no channel");
}

/* Lines of one letter, written in pieces that end anywhere, to both outputs. */
static void write_lines(const char *line_count) {
    char line[5000];
    memset(line, 'a' + number(getenv("TESSERA_RANK")), sizeof line);
    line[sizeof line - 1] = '\n';
    for (int n = 0; n < number(line_count); n++) {
        size_t cut = (size_t)n * 613 % sizeof line;
        require(write(1 + n % 2, line, cut) >= 0, "cannot write");
        require(write(1 + n % 2, line + cut, sizeof line - cut) >= 0, "cannot write");
    }
}

/* The child tries to join, after an exec or without one. */
static void start_child(const char *how) {
    pid_t child = fork();
    if (child == 0) {
        if (!strcmp(how, "exec"))
            execl("/proc/self/exe", "scripted_rank", "join", "describe=child", "leave", NULL);
        join(NULL);
        describe("child");
        fflush(stdout);
        _exit(0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    require(status == 0, "the child failed");
}

static const struct {
    const char *name;
    void (*act)(const char *value);
} verbs[] = {
    {"join", join},
    {"leave", leave},
    {"describe", describe},
    {"gather", gather},
    {"guard", guard},
    {"abort", abort_job},
    {"exit", exit_with},
    {"signal", die_of},
    {"say", say},
    {"nap", nap},
    {"hang", hang},
    {"enter", enter},
    {"garble", garble},
    {"lines", write_lines},
    {"child", start_child},
    {"segments", half_make_segments},
    {"task", name_task},
    {"fault", fault},
    {"catch", catch_faults},
    {"notice", notice_user_signals},
    {"block-term", block_sigterm},
    {"await-term", await_sigterm},
    {"overflow", overflow},
    {"freeze", freeze},
    {"pid", say_pid},
    {"await", await_file},
};

static void take_step(char *step) {
    const char *verb = strsep(&step, "=");
    const char *colon = strchr(verb, ':');
    if (colon) {
        bool others = verb[0] == '!';
        if ((number(verb + others) == number(getenv("TESSERA_RANK"))) == others) return;
        verb = colon + 1;
    }
    for (size_t v = 0; v < COUNT_OF(verbs); v++) {
        if (strcmp(verb, verbs[v].name) != 0) continue;
        verbs[v].act(step);
        return;
    }
    require(false, "unknown verb");
}

int main(int argc, char **argv) {
    for (int a = 1; a < argc; a++)
        take_step(argv[a]);
    return 0;
}
