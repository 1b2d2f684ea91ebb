/* A dry run needs no job. Each rank that is played is one run of the program, which learns its rank
 * from the environment. At tsr_finalize it appends a line of JSON to a memfd of this process. */
#include "tools/launch/dry.h"

#include "device/described.h"
#include "device/topology.h"
#include "runtime/report/report.h"
#include "tools/launch/agent/spawn.h"
#include "transport/job/wire.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_EXPLAINED = 512, MAX_ROWS = 16 };

struct play {
    const struct options *options;
    int rank_count;
    rank_list ranks;
    FILE *reports;
    json_t *total; /* as TSR_STATS has it */
    json_t *rows;
    int ignored_status;
};

__attribute__((format(printf, 2, 3))) static int print_error(int status, const char *format, ...) {
    va_list args;
    va_start(args, format);
    fputs("tsr-launch: ", stderr);
    vfprintf(stderr, format, args);
    fputc('\n', stderr);
    va_end(args);
    return status;
}

/* ---- Before ---- */

static int choose_machine(struct play *play) {
    const char *name = play->options->machine;
    struct described_machine machine;
    struct error error;
    if (!name)
        machine =
            described_host((struct host_kind){.cores = topology_usable_cores(), .numa_nodes = 1});
    else if (described_find(&machine, name, &error))
        return print_error(STATUS_USAGE, "--machine is \"%s\", but %s", name, error.text);

    long long room = described_room(&machine);
    char *text = described_text(&machine);
    setenv(WIRE_MACHINE_VARIABLE, text, 1);
    free(text);
    described_free(&machine);
    if (play->rank_count <= room) return 0;
    return print_error(STATUS_USAGE, "-n is %d, but machine \"%s\" has room for %lld ranks",
                       play->rank_count, name, room);
}

/* The first and last ranks often differ from the rest, so both are played. Of the two others, one
 * is at the middle of a square grid of ranks, and one at the golden section, which is on the edge
 * of few grids. --explain prints sums, so it plays every rank if there are few enough. */
static void choose_ranks(struct play *play) {
    const struct options *options = play->options;
    int count = play->rank_count;
    if (options->play.count) {
        VEC_EACH(rank, &options->play)
            VEC_PUSH(&play->ranks, *rank);
    } else if (count <= (options->explain ? MAX_EXPLAINED : 4)) {
        for (int rank = 0; rank < count; rank++)
            VEC_PUSH(&play->ranks, rank);
    } else {
        int side = 1;
        while ((side + 1) * (side + 1) <= count)
            side++;
        VEC_PUSH(&play->ranks, 0);
        VEC_PUSH(&play->ranks, (int)(0.382 * count));
        VEC_PUSH(&play->ranks, count / 2 + side / 2);
        VEC_PUSH(&play->ranks, count - 1);
    }
}

static const char *stats_path(void) {
    const char *path = getenv("TSR_STATS");
    return path && *path ? path : NULL;
}

/* TSR_STATS may be left over from a real run, whose file a dry run must not overwrite. */
static int check_stats_file(void) {
    struct stat file;
    const char *path = stats_path();
    if (!path || stat(path, &file) || !S_ISREG(file.st_mode) || !file.st_size) return 0;
    json_t *old = json_load_file(path, 0, NULL);
    bool ours = json_is_true(json_object_get(old, "dry_run"));
    json_decref(old);
    if (ours) return 0;
    return print_error(
        1, "TSR_STATS names \"%s\", and a dry run replaces only what a dry run wrote", path);
}

static int open_reports(struct play *play) {
    int fd = memfd_create("tessera-reports", MFD_CLOEXEC);
    if (fd < 0 || !(play->reports = fdopen(fd, "r")))
        return print_error(1, "cannot start the dry run: %s", strerror(errno));
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", getpid(), fd);
    setenv(WIRE_DRY_RUN_VARIABLE, path, 1);
    spawn_set_number(WIRE_RANK_COUNT_VARIABLE, play->rank_count);
    return 0;
}

/* ---- Playing ---- */

static _Noreturn void become_rank(char **command, int rank, pid_t parent) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(1);
    if (rank > 0 && !freopen("/dev/null", "r", stdin)) _exit(1);
    spawn_set_number(WIRE_RANK_VARIABLE, rank);
    struct wire_failure failure = spawn_exec(command, true);
    _exit(print_error(failure.status, "%s", failure.text));
}

/* A program may start several runtimes in turn, and they count as one. Returns NULL if
 * none ended. */
static json_t *take_reports(FILE *reports) {
    json_t *sum = NULL;
    char *line = NULL;
    size_t room = 0;
    for (clearerr(reports); getline(&line, &room, reports) > 0;) {
        json_t *report = json_loads(line, 0, NULL);
        if (report && !sum) sum = json_object();
        if (report) report_merge(sum, report);
        json_decref(report);
    }
    free(line);
    return sum;
}

static void add_row(struct play *play, int rank, json_t *report) {
    report_merge(play->total, report);
    json_object_del(report, "launches");
    json_object_set_new(report, "rank", json_integer(rank));
    json_array_append(play->rows, report);
}

/* A program that checks its results finds them wrong in a dry run, so its exit status counts only
 * if it launched no task. */
static int check_exit(int rank, int status, const json_t *report) {
    const char *error = json_string_value(json_object_get(report, "error"));
    if (!report && (status == STATUS_CANNOT_RUN || status == STATUS_NOT_FOUND)) return status;
    if (!report)
        return print_error(status ? status : 1,
                           "rank %d of the dry run exited with status %d, before tsr_finalize",
                           rank, status);
    if (error) /* only rank 0 prints a refusal itself */
        return print_error(1, "rank %d of the dry run ended with an error%s%s", rank,
                           rank ? ": " : "", rank ? error : "");
    if (!status || json_object_size(json_object_get(report, "by_task"))) return 0;
    return print_error(status, "rank %d of the dry run made no task, and exited with status %d",
                       rank, status);
}

static int play_rank(struct play *play, int rank) {
    pid_t parent = getpid();
    pid_t pid = fork();
    if (pid == 0) become_rank(play->options->command, rank, parent);
    int ending = 0;
    if (pid < 0 || waitpid(pid, &ending, 0) < 0)
        return print_error(1, "cannot start rank %d: %s", rank, strerror(errno));
    if (WIFSIGNALED(ending))
        return print_error(128 + WTERMSIG(ending),
                           "rank %d of the dry run was killed by signal %d (%s)", rank,
                           WTERMSIG(ending), strsignal(WTERMSIG(ending)));

    json_t *report = take_reports(play->reports);
    int status = check_exit(rank, WEXITSTATUS(ending), report);
    if (!status) add_row(play, rank, report);
    if (WEXITSTATUS(ending)) play->ignored_status = WEXITSTATUS(ending);
    json_decref(report);
    return status;
}

/* ---- After ---- */

static const struct column {
    const char *key, *title;
    bool is_bytes;
} columns[] = {
    {"tasks", "tasks", false},
    {"gpu_tasks", "on the GPU", false},
    {"messages", "messages", false},
    {"bytes_sent", "bytes sent", true},
    {"peak_memory", "peak memory", true},
    {"peak_gpu_memory", "on the GPU", true},
};

static void print_row(const char *label, const json_t *counts) {
    printf("%8s", label);
    for (const struct column *column = columns; column < columns + COUNT_OF(columns); column++) {
        double count = json_number_value(json_object_get(counts, column->key));
        if (column->is_bytes)
            printf(" %12s", bytes_figure(count).text);
        else
            printf(" %12.0f", count);
    }
    putchar('\n');
}

static void print_extreme(const char *label, const json_t *rows, int sign) {
    json_t *extreme = json_object();
    for (const struct column *column = columns; column < columns + COUNT_OF(columns); column++) {
        for (size_t r = 0; r < json_array_size(rows); r++) {
            json_t *count = json_object_get(json_array_get(rows, r), column->key);
            double so_far = json_number_value(json_object_get(extreme, column->key));
            if (!r || sign * json_number_value(count) > sign * so_far)
                json_object_set(extreme, column->key, count);
        }
    }
    print_row(label, extreme);
    json_decref(extreme);
}

static void print_table(const struct play *play) {
    const char *machine = play->options->machine;
    size_t played = play->ranks.count;
    printf("\nDry run of %d rank%s on %s, of which %zu %s played. No task ran, and all reads gave "
           "zeros.\n",
           play->rank_count, plural(play->rank_count), machine ? machine : "this host's cores",
           played, played == 1 ? "was" : "were");
    if (play->ignored_status)
        printf("The program's exit status, %d, is therefore ignored.\n", play->ignored_status);

    printf("\n%8s", "rank");
    for (size_t c = 0; c < COUNT_OF(columns); c++)
        printf(" %12s", columns[c].title);
    putchar('\n');
    for (size_t r = 0; r < played && played <= MAX_ROWS; r++) {
        char label[16];
        snprintf(label, sizeof label, "%d", play->ranks.at[r]);
        print_row(label, json_array_get(play->rows, r));
    }
    if (played > MAX_ROWS) print_extreme("least", play->rows, -1);
    if (played > MAX_ROWS) print_extreme("most", play->rows, 1);
    if (played > 1 && played == (size_t)play->rank_count) print_row("all", play->total);
}

static int finish(struct play *play) {
    json_t *launches = json_object_get(play->total, "launches");
    print_table(play);
    if (launches && play->ranks.count < (size_t)play->rank_count)
        puts("\nPlacements below are the whole job's. The rest is that of the played ranks alone.");
    if (launches) report_print_launches(stdout, launches);
    if (fflush(stdout)) return print_error(1, "cannot write: %s", strerror(errno));

    json_object_set_new(play->total, "dry_run", json_true());
    json_object_set(play->total, "ranks", play->rows);
    struct error error;
    if (!stats_path() || !report_save(play->total, stats_path(), &error)) return 0;
    return print_error(1, "%s", error.text);
}

int dry_run(const struct options *options) {
    struct play play = {options, options->rank_count, .total = json_object(), .rows = json_array()};
    signal(SIGCHLD, SIG_DFL);
    choose_ranks(&play);
    int status = choose_machine(&play);
    if (!status) status = check_stats_file();
    if (!status) status = open_reports(&play);
    for (size_t r = 0; !status && r < play.ranks.count; r++)
        status = play_rank(&play, play.ranks.at[r]);
    if (!status) status = finish(&play);

    if (play.reports) fclose(play.reports);
    json_decref(play.total);
    json_decref(play.rows);
    VEC_FREE(&play.ranks);
    return status;
}
