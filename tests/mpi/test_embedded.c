/* Jobs on the program's own communicator, with no launcher to end them or to report failures. */
#include "tests/mpi/forks.h"
#include "tests/mpi/work.h"
#include "tests/support/command.h"
#include "transport/job/group.h"

#include <sched.h>
#include <signal.h>
#include <sys/file.h>
#include <unistd.h>

enum { RANKS = 3, MAX_DESCRIPTORS = 256 };

static const char *scenario;
static int victim;

static bool is(const char *name) {
    return !strcmp(scenario, name);
}

/* ---- Stray connections, which rank 0 makes to its own server before the others connect ---- */

static int strays_sent;

static int connect_to(const struct sockaddr_in *address) {
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    REQUIRE(!connect(fd, (const struct sockaddr *)address, sizeof *address));
    strays_sent++;
    return fd;
}

static void require_refusal(int fd) {
    char has_received[256];
    REQUIRE(recv(fd, has_received, sizeof has_received, MSG_WAITALL) <=
            (ssize_t)(sizeof(struct frame) + sizeof(struct token)));
    close(fd);
}

static bool find_listener(struct sockaddr_in *address) {
    for (int fd = 0; fd < MAX_DESCRIPTORS; fd++) {
        int listens = 0;
        getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens});
        if (listens &&
            !getsockname(fd, (struct sockaddr *)address, &(socklen_t){sizeof *address}) &&
            address->sin_family != AF_UNIX)
            return true;
    }
    return false;
}

static int gather_with_strays(void *forks, const void *mine, void *all, size_t size) {
    struct sockaddr_in address;
    if (!strays_sent && find_listener(&address)) {
        REQUIRE(address.sin_family == AF_INET && address.sin_addr.s_addr == htonl(INADDR_LOOPBACK));
        connect_to(&address); /* and it stays silent */

        static const char request[] = "GET / HTTP/1.1\r\n\r\n";
        int fd = connect_to(&address);
        REQUIRE(write(fd, request, sizeof request) == sizeof request);
        require_refusal(fd);

        struct credentials guess = {.rank = 1};
        fd = connect_to(&address);
        REQUIRE(wire_send(fd, FRAME_SETUP, &guess, sizeof guess));
        require_refusal(fd);
    }
    return forks_all_gather(forks, mine, all, size);
}

/* ---- The ranks ---- */

static int refuse_to_gather(void *forks, const void *mine, void *all, size_t size) {
    return 17;
}

static tsr_status misbehave(tsr_call *call) {
    if (tsr_call_rank(call) != victim) return TSR_OK;
    if (is("kill")) raise(SIGKILL);
    return is("fail") ? tsr_call_fail(call, "as it should") : TSR_OK;
}

/* The runtime calls this as soon as it has made a file's draft. */
__attribute__((visibility("default"))) int flock(int fd, int operation) {
    return raise(SIGKILL);
}

/* So a thread that is woken does not run until the one that woke it waits. */
static void take_turns(void) {
    cpu_set_t one = {0};
    CPU_SET((size_t)sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
}

static tsr_runtime *start(struct forks *forks, int rank) {
    if (is("draft")) take_turns();
    if (is("misnumber") && rank == victim) rank = 0;
    if (is("differ") && rank == victim) setenv("TSR_CHECK", "1", 1);
    return tsr_init(.rank = rank, .rank_count = RANKS, .communicator = forks,
                    .all_gather = is("strays") ? gather_with_strays : forks_all_gather);
}

static int rank_main(struct forks *forks, int rank) {
    tsr_runtime *rt = start(forks, rank);
    if (!rt) return 1;
    REQUIRE(tsr_rank(rt) == rank && tsr_rank_count(rt) == RANKS);
    printf("rank %d has started\n", rank);
    forks_meet(forks);
    if (is("return") && rank == victim) return 0;
    if (is("diverge") && rank == victim) tsr_wait(rt);
    if (is("return")) forks_meet(forks);
    tsr_index_launch(rt, .task = tsr_task_create(rt, .name = "misbehave", .cpu = misbehave),
                     .grid = TSR_SHAPE(RANKS));
    require_all_ranks(rt);

    if (is("draft"))
        tsr_save(tsr_region_create(rt, .dtype = TSR_I8, .shape = TSR_SHAPE(1)), .path = "x.npy");
    if (is("two")) {
        tsr_runtime *second = start(forks, rank);
        require_all_ranks(second);
        REQUIRE(tsr_finalize(rt) == TSR_OK);
        require_all_ranks(rt = second);
    }
    REQUIRE(!is("strays") || strays_sent == (rank ? 0 : 3));
    REQUIRE(!find_listener(&(struct sockaddr_in){0}));
    return tsr_finalize(rt) != TSR_OK;
}

/* ---- The tests ---- */

static struct outcome run(const char *name, const char *rank) {
    return RUN(ARGS("/proc/self/exe", name, rank), .env = ARGS("TSR_CHECK", "TSR_GPU=off"),
               .deadline_s = 20);
}

static void expect_success(const char *name) {
    struct outcome job = run(name, "0");
    assert_status(&job, 0);
    assert_string_equal(job.err, "");
    assert_int_equal(count_occurrences(job.out, "has started"), RANKS);
    outcome_free(&job);
}

static void expect_message(const char *name, const char *rank, int started,
                           const char *const *parts) {
    struct outcome job = run(name, rank);
    print_message("%s", job.err);
    assert_status(&job, 1);
    assert_int_equal(count_occurrences(job.err, "\n"), 1);
    assert_int_equal(count_occurrences(job.out, "has started"), started);
    for (; *parts; parts++)
        assert_contains(job.err, *parts);
    outcome_free(&job);
}

static void a_process_may_be_in_two_jobs(void **state) {
    expect_success("two");
}

static void stray_connections_neither_join_nor_delay(void **state) {
    expect_success("strays");
}

static void a_fault_ends_every_rank(void **state) {
    expect_message("fail", "2", RANKS, ARGS("task \"misbehave\"", "as it should"));
    expect_message("kill", "2", RANKS, ARGS("rank 2 on ", "was killed"));
    expect_message("kill", "0", RANKS, ARGS("rank 0 on ", "was killed"));
    expect_message("return", "0", RANKS, ARGS("rank 0 on ", "without calling tsr_finalize"));
    expect_message("diverge", "1", RANKS, ARGS("diverge", "rank 1 calls tsr_wait"));
    expect_message("differ", "1", 0, ARGS("TSR_CHECK differs"));
}

static void a_draft_goes_however_soon_its_maker_dies(void **state) {
    char folder[] = "/tmp/tessera-draft-XXXXXX";
    assert_non_null(mkdtemp(folder));
    struct outcome job =
        RUN(ARGS("/proc/self/exe", "draft", "0"), .env = ARGS("TSR_GPU=off"), .directory = folder);
    assert_contains(job.err, "rank 0 on ");
    outcome_free(&job);
    assert_int_equal(rmdir(folder), 0);
}

/* Two processes believe that they are rank 0 here, so both print the error. */
static void wrong_numbers_are_refused(void **state) {
    struct outcome job = run("misnumber", "2");
    assert_status(&job, 1);
    assert_int_equal(count_occurrences(job.err, "\n"), 2);
    assert_contains(job.err, "part 2 of 3 from .all_gather says that it is of rank 0 of 3");
    outcome_free(&job);
}

static void keep_message(void *kept, tsr_status status, const char *message) {
    snprintf(kept, ERROR_TEXT, "%s", message);
}

#define EXPECT_REFUSAL(part, ...)                                                                  \
    do {                                                                                           \
        char message[ERROR_TEXT] = "";                                                             \
        assert_null(tsr_init(.on_error = keep_message, .user = message, __VA_ARGS__));             \
        assert_contains(message, part);                                                            \
    } while (0)

static void wrong_arguments_are_refused(void **state) {
    EXPECT_REFUSAL(".rank of 2", .rank = 2, .rank_count = 2, .all_gather = refuse_to_gather);
    EXPECT_REFUSAL(".rank_count of 0", .all_gather = refuse_to_gather);
    EXPECT_REFUSAL("needs an .all_gather", .rank_count = 2);
    EXPECT_REFUSAL("returned 17", .rank_count = 2, .all_gather = refuse_to_gather);
    EXPECT_REFUSAL("the limit is 4096", .rank_count = 4097, .all_gather = refuse_to_gather);
    setenv("TSR_GPU", "auto", 1);
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    EXPECT_REFUSAL("no GPU to adopt", .adopt_gpu = true);
}

int main(int argc, char **argv) {
    if (argc == 3) {
        scenario = argv[1];
        victim = (int)strtol(argv[2], NULL, 10);
        return forks_run(RANKS, rank_main);
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_process_may_be_in_two_jobs),
        cmocka_unit_test(stray_connections_neither_join_nor_delay),
        cmocka_unit_test(a_fault_ends_every_rank),
        cmocka_unit_test(a_draft_goes_however_soon_its_maker_dies),
        cmocka_unit_test(wrong_numbers_are_refused),
        cmocka_unit_test(wrong_arguments_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
