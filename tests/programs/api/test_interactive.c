/* What an interpreter needs: tasks that keep off its thread, waits that a signal ends, and failures
 * that poison only what depends on them. */
#include "tests/programs/job.h"
#include "tests/support/setup.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <tsr_runtime.h>
#include <unistd.h>

enum { LARGE = 1 << 15, DEADLINE_MS = 20000 };

static void use_workers(const char *count) {
    settings_reset();
    setenv("TSR_WORKERS", count, true);
}

static tsr_region *vector(tsr_runtime *rt, const char *name, int64_t size) {
    return tsr_region_create(rt, .name = name, .dtype = TSR_I64, .shape = TSR_SHAPE(size));
}

static void expect_refusal(tsr_runtime *rt, tsr_status status, const char *text) {
    assert_int_equal(tsr_error(rt), status);
    assert_contains(tsr_error_message(rt), text);
    assert_int_equal(tsr_error_clear(rt), TSR_OK);
}

/* ---- Threads ---- */

static pthread_t program;
static atomic_int inline_runs;

static tsr_status note_thread(tsr_call *call) {
    (void)call;
    inline_runs += pthread_equal(pthread_self(), program) != 0;
    return TSR_OK;
}

static void a_task_can_keep_off_the_programs_thread(void **state) {
    (void)state;
    use_workers("1");
    program = pthread_self();
    tsr_runtime *rt = tsr_init();
    for (int never = 1; never >= 0; never--) {
        tsr_task *task = tsr_task_create(rt, .cpu = note_thread, .never_inline = never);
        for (int i = 0; i < 400; i++) {
            tsr_launch(rt, .task = task);
            tsr_index_launch(rt, .task = task, .grid = TSR_SHAPE(3));
            if (i % 10 == 0) tsr_wait(rt);
        }
        tsr_wait(rt);
        assert_int_equal(inline_runs == 0, never);
    }
    assert_int_equal(tsr_finalize(rt), TSR_OK);
}

/* ---- Interruptions ---- */

static volatile sig_atomic_t has_signal;
static atomic_bool is_open;

static void on_alarm(int number) {
    (void)number;
    has_signal = true;
}

static bool take_signal(void *user) {
    (void)user;
    if (!has_signal) return false;
    has_signal = false;
    return true;
}

static void signal_soon(void) {
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm, .sa_flags = SA_RESTART}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 30000}}, NULL);
}

static tsr_status add_when_open(tsr_call *call) {
    for (int waited = 0; !is_open; waited++, usleep(1000))
        if (waited == DEADLINE_MS) return tsr_call_fail(call, "the program is still waiting");
    tsr_view x = tsr_call_view(call, 0);
    for (int64_t i = x.lo[0]; i < x.hi[0]; i++)
        TSR_AT(int64_t, x, i) += 7;
    return TSR_OK;
}

static void launch_blocked(tsr_runtime *rt, tsr_region *x) {
    tsr_launch(rt, .task = tsr_task_create(rt, .cpu = add_when_open, .never_inline = true),
               .access = TSR_ACCESS(TSR_READ_WRITE(x)));
}

#define INTERRUPT(rt, call)                                                                        \
    (signal_soon(), (void)(call), expect_refusal(rt, TSR_ERROR_INTERRUPTED, "was interrupted"))

static void a_signal_ends_each_wait(void **state) {
    (void)state;
    static int64_t abandoned[LARGE], later[LARGE], attached[LARGE], zeros[LARGE];
    char path[4096];
    snprintf(path, sizeof path, "%s/x.npy", test_directory);
    use_workers("1");
    is_open = false;
    tsr_runtime *rt = tsr_init(.on_error = ignore_error, .interrupted = take_signal);
    tsr_region *x = vector(rt, "x", LARGE), *other = vector(rt, "other", LARGE);
    tsr_region *shared = vector(rt, "shared", LARGE);
    later[5] = 3;
    tsr_region_write(other, later, sizeof later);
    later[5] = 0;
    tsr_attachment *attachment = tsr_attach(shared, .buffers = TSR_BUFFERS({.data = attached}));
    launch_blocked(rt, x);
    launch_blocked(rt, shared);
    tsr_future *future = tsr_region_read_async(x, later, sizeof later);

    INTERRUPT(rt, tsr_region_read(x, abandoned, sizeof abandoned));
    INTERRUPT(rt, tsr_region_read(tsr_subregion(x, TSR_POINT(0), TSR_POINT(1)), abandoned, 8));
    /* Its values are ready, but the only worker is not free to copy them. */
    INTERRUPT(rt, tsr_region_read(other, abandoned, sizeof abandoned));
    INTERRUPT(rt, tsr_future_wait(future));
    INTERRUPT(rt, tsr_acquire(rt, TSR_READ(x)));
    INTERRUPT(rt, tsr_acquire(rt, TSR_WRITE(x)));
    INTERRUPT(rt, tsr_detach(attachment));
    INTERRUPT(rt, tsr_save(x, .path = path));
    INTERRUPT(rt, tsr_wait(rt));
    INTERRUPT(rt, tsr_finalize(rt));

    is_open = true;
    assert_int_equal(tsr_wait(rt), TSR_OK);
    assert_memory_equal(abandoned, zeros, sizeof zeros);
    assert_memory_equal(later, zeros, sizeof zeros);
    assert_int_equal(access(path, F_OK), -1);
    assert_int_equal(tsr_future_wait(future), TSR_OK);
    assert_int_equal(tsr_detach(attachment), TSR_OK);
    assert_int_equal(tsr_region_read(x, abandoned, sizeof abandoned), TSR_OK);
    assert_true(later[LARGE - 1] == 7 && attached[LARGE - 1] == 7 && abandoned[LARGE - 1] == 7);
    assert_int_equal(tsr_finalize(rt), TSR_OK);
}

static bool note_signal(void *was_asked) {
    *(bool *)was_asked = has_signal;
    return has_signal;
}

static void a_signal_ends_the_wait_for_a_full_window(void **state) {
    (void)state;
    use_workers("2");
    setenv("TSR_WINDOW", "64", true);
    is_open = false;
    bool was_told = false;
    tsr_runtime *rt = tsr_init(.user = &was_told, .interrupted = note_signal);
    tsr_region *x = vector(rt, "x", 1);
    signal_soon();
    int64_t launches = 0, sum = 0;
    for (; !was_told && !tsr_error(rt); launches++)
        launch_blocked(rt, x);
    has_signal = false;
    is_open = true;
    assert_int_equal(tsr_region_read(x, &sum, sizeof sum), TSR_OK);
    assert_in_range(launches, 32, 64);
    assert_int_equal(sum, 7 * launches);
    tsr_finalize(rt);
}

static int interrupt_a_job(void) {
    tsr_runtime *rt = tsr_init(.interrupted = take_signal);
    launch_blocked(rt, vector(rt, "x", 1));
    if (tsr_rank(rt) == 1) signal_soon();
    return tsr_finalize(rt);
}

static void a_signal_ends_a_job_of_several_ranks(void **state) {
    (void)state;
    struct job_result result = JOB(2, .scenario = "interrupt");
    assert_int_not_equal(result.run.status, 0);
    assert_contains(result.run.err, "rank 1 was interrupted while it waited");
    job_result_free(&result);
}

/* ---- Poison: seeded programs, against a model with a flag for each element ---- */

enum { SIZE = 24, REGIONS = 3, STEPS = 300 };

struct step {
    int64_t failing_point, salt;
};

/* Access 0 is read. Access 1 is changed. */
static tsr_status combine(tsr_call *call) {
    const struct step *step = tsr_call_args(call);
    if (tsr_call_point_index(call) == step->failing_point) return tsr_call_fail(call, "bad luck");
    uint64_t sum = (uint64_t)step->salt;
    for (int a = 0; a < 2; a++) {
        tsr_view view = tsr_call_view(call, a);
        tsr_elements elements = tsr_call_elements(call, a);
        for (int64_t r = 0; r < elements.run_count; r++)
            for (int64_t i = elements.runs[r].lo; i < elements.runs[r].hi; i++) {
                uint64_t *element = &TSR_AT(uint64_t, view, i);
                if (a == 0) sum += *element;
                if (a == 1) *element = sum + (tsr_call_overwrites(call, a) ? 0 : *element);
            }
    }
    return TSR_OK;
}

struct model {
    uint64_t random;
    uint64_t values[REGIONS][SIZE];
    bool poisoned[REGIONS][SIZE];
    int refusals, successes;
};

static int draw(struct model *model, int count) {
    model->random = model->random * 6364136223846793005U + 1442695040888963407U;
    return (int)((model->random >> 33) % (uint64_t)count);
}

/* Four pieces: blocks, blocks with a halo, or every fourth element. */
enum cut { BLOCKS, STRIPES, HALOS, CUTS };

static bool piece_has(enum cut cut, int point, int i) {
    int halo = cut == HALOS;
    return cut == STRIPES ? i % 4 == point : i >= point * 6 - halo && i < point * 6 + 6 + halo;
}

static void launch_step(tsr_runtime *rt, struct model *model, tsr_partition *cuts[][CUTS]) {
    int from = draw(model, REGIONS), to = (from + 1 + draw(model, REGIONS - 1)) % REGIONS;
    tsr_privilege privilege = TSR_PRIVILEGE_WRITE + draw(model, 3);
    bool reduces = privilege == TSR_PRIVILEGE_REDUCE;
    enum cut read = draw(model, CUTS), changed = draw(model, reduces ? CUTS : HALOS);
    struct step step = {draw(model, 50), draw(model, 1000)};
    tsr_index_launch(
        rt, .task = tsr_task_create(rt, .name = "combine", .cpu = combine), .args = TSR_VALUE(step),
        .access = TSR_ACCESS(TSR_READ(cuts[from][read]), {TSR_TARGET(cuts[to][changed]), privilege,
                                                          .op = reduces ? TSR_SUM : 0}));
    for (int point = 0; point < 4; point++) {
        bool fails = point == step.failing_point;
        uint64_t sum = (uint64_t)step.salt;
        for (int i = 0; i < SIZE; i++) {
            sum += piece_has(read, point, i) ? model->values[from][i] : 0;
            fails |= piece_has(read, point, i) && model->poisoned[from][i];
            fails |= privilege == TSR_PRIVILEGE_READ_WRITE && piece_has(changed, point, i) &&
                     model->poisoned[to][i];
        }
        for (int i = 0; i < SIZE; i++) {
            if (!piece_has(changed, point, i)) continue;
            bool keeps = privilege != TSR_PRIVILEGE_WRITE;
            model->values[to][i] = sum + (keeps ? model->values[to][i] : 0);
            model->poisoned[to][i] = fails || (keeps && model->poisoned[to][i]);
        }
    }
}

static void host_step(tsr_runtime *rt, struct model *model, tsr_region *const *regions) {
    int r = draw(model, REGIONS), kind = draw(model, 6);
    int lo = kind < 3 && draw(model, 2) ? 0 : draw(model, SIZE);
    int count = lo ? 1 + draw(model, SIZE - lo) : SIZE;
    tsr_region *part = tsr_subregion(regions[r], TSR_POINT(lo), TSR_POINT(lo + count));
    size_t size = (size_t)count * sizeof(int64_t);
    int64_t array[SIZE] = {0};
    tsr_lease *lease = kind == 2 || kind == 5 ? (kind == 2 ? tsr_acquire(rt, TSR_WRITE(part))
                                                           : tsr_acquire(rt, TSR_READ(part)))
                                              : NULL;
    if (kind == 0) tsr_region_fill(part, TSR_VALUE(array[0]));
    if (kind == 1) tsr_region_write(part, array, size);
    if (kind == 2) memset(tsr_lease_view(lease, 0).data, 0, size);
    if (kind == 3) tsr_region_read(part, array, size);
    if (kind == 4) tsr_future_wait(tsr_region_read_async(part, array, size));
    if (kind == 5 && lease) memcpy(array, tsr_lease_view(lease, 0).data, size);
    if (lease) tsr_release(lease);
    if (kind < 3) {
        memset(&model->values[r][lo], 0, size);
        memset(&model->poisoned[r][lo], 0, (size_t)count);
    } else if (memchr(&model->poisoned[r][lo], true, (size_t)count)) {
        assert_contains(tsr_error_message(rt), "depends on a failed task: " __FILE__);
        expect_refusal(rt, TSR_ERROR_TASK, "on rank 0: bad luck");
        model->refusals++;
    } else {
        assert_string_equal(tsr_error_message(rt), "");
        assert_memory_equal(array, &model->values[r][lo], size);
        model->successes++;
    }
}

static void poison_follows_the_data(void **state) {
    (void)state;
    int refusals = 0, successes = 0;
    for (uint64_t seed = 0; seed < 24; seed++) {
        use_workers(seed % 2 ? "3" : "1");
        if (seed % 3 == 2) setenv("TSR_REPRODUCIBLE", "1", true);
        tsr_runtime *rt = tsr_init(.on_error = ignore_error, .isolate_failures = true);
        int64_t colours[SIZE];
        for (int i = 0; i < SIZE; i++)
            colours[i] = i % 4;
        tsr_region *colour = vector(rt, "colour", SIZE), *regions[REGIONS];
        tsr_region_write(colour, colours, sizeof colours);
        tsr_partition *cuts[REGIONS][CUTS];
        for (int r = 0; r < REGIONS; r++) {
            regions[r] = vector(rt, "x", SIZE);
            cuts[r][BLOCKS] = tsr_partition_create(regions[r], .blocks = TSR_SHAPE(4));
            cuts[r][HALOS] =
                tsr_partition_create(regions[r], .blocks = TSR_SHAPE(4), .halo = TSR_SHAPE(1));
            cuts[r][STRIPES] = tsr_partition_by_colour(regions[r], colour, 4);
        }
        struct model model = {.random = seed};
        for (int step = 0; step < STEPS; step++) {
            if (draw(&model, 2)) launch_step(rt, &model, cuts);
            if (draw(&model, 2)) host_step(rt, &model, regions);
        }
        refusals += model.refusals;
        successes += model.successes;
        tsr_finalize(rt);
    }
    assert_true(refusals > 200 && successes > 200);
}

static tsr_status add_one(tsr_call *call) {
    tsr_view rows = tsr_call_view(call, 0);
    for (int64_t i = 0; i < rows.hi[0]; i++)
        TSR_AT(int64_t, rows, i)++;
    return *(const bool *)tsr_call_args(call) ? tsr_call_fail(call, "bad luck") : TSR_OK;
}

/* So few elements are picked out of the table's blocks one by one. */
static void poison_reaches_only_the_chosen_elements_of_a_table(void **state) {
    (void)state;
    enum { ROWS = 1024, WIDTH = 512 };
    static int64_t values[ROWS / 2 * WIDTH];
    use_workers("2");
    tsr_runtime *rt = tsr_init(.on_error = ignore_error, .isolate_failures = true);
    tsr_region *table =
        tsr_region_create(rt, .name = "table", .dtype = TSR_I64, .shape = TSR_SHAPE(ROWS, WIDTH));
    tsr_partition *halves = tsr_partition_create(table, .blocks = TSR_SHAPE(2, 1));
    for (int half = 0; half < 2; half++)
        tsr_region_write(tsr_piece(halves, TSR_POINT(half, 0)), values, sizeof values);
    const int64_t chosen[2][2] = {{3 * WIDTH + 5, 1000 * WIDTH + 7}, {4 * WIDTH, 1000 * WIDTH + 7}};
    for (int step = 0; step < 2; step++) {
        tsr_region *indices = vector(rt, "indices", 2);
        tsr_region_write(indices, chosen[step], sizeof *chosen);
        tsr_partition *some =
            tsr_partition_image(table, tsr_partition_create(indices, .blocks = TSR_SHAPE(1)));
        bool fails = step == 0;
        tsr_index_launch(rt, .task = tsr_task_create(rt, .cpu = add_one), .args = TSR_VALUE(fails),
                         .access = TSR_ACCESS(TSR_READ_WRITE(some, .packed = true)));
    }
    const int64_t probes[][3] = {{3, 5, true},  {3, 6, false},   {4, 0, true},
                                 {5, 0, false}, {1000, 7, true}, {1000, 6, false}};
    for (size_t p = 0; p < sizeof probes / sizeof *probes; p++) {
        int64_t i = probes[p][0], j = probes[p][1];
        tsr_region *element = tsr_subregion(table, TSR_POINT(i, j), TSR_POINT(i + 1, j + 1));
        assert_int_equal(tsr_region_read(element, values, sizeof *values),
                         probes[p][2] ? TSR_ERROR_TASK : TSR_OK);
        tsr_error_clear(rt);
    }
    assert_int_equal(tsr_finalize(rt), TSR_OK);
}

static void every_failure_is_reported_and_no_file_gets_poison(void **state) {
    (void)state;
    char path[4096];
    snprintf(path, sizeof path, "%s/x.safetensors", test_directory);
    use_workers("2");
    tsr_runtime *rt = tsr_init(.on_error = ignore_error, .isolate_failures = true);
    tsr_region *x = vector(rt, "x", 4), *y = vector(rt, "y", 4), *good = vector(rt, "good", 4);
    tsr_task *task = tsr_task_create(rt, .name = "combine", .cpu = combine);
    struct step fails = {0, 0};
    int64_t buffer[4] = {0};
    tsr_attachment *attachment = tsr_attach(y, .buffers = TSR_BUFFERS({.data = buffer}));
    tsr_launch(rt, .task = task, .args = TSR_VALUE(fails),
               .access = TSR_ACCESS(TSR_READ(good), TSR_WRITE(x)));
    tsr_copy(y, x);
    assert_int_equal(tsr_save(good, .path = path), TSR_OK);
    assert_int_equal(unlink(path), 0);
    tsr_wait(rt);
    expect_refusal(rt, TSR_ERROR_TASK, "bad luck");
    assert_int_equal(tsr_wait(rt), TSR_OK);

    tsr_detach(attachment);
    expect_refusal(rt, TSR_ERROR_TASK, "region \"y\" depends on a failed task");
    tsr_save(y, .path = path);
    expect_refusal(rt, TSR_ERROR_TASK, "bad luck");
    tsr_checkpoint(rt, .path = path, .tensors = TSR_TENSORS(TSR_TENSOR("y", y)));
    expect_refusal(rt, TSR_ERROR_TASK, "bad luck");
    assert_null(tsr_partition_by_colour(good, x, 2));
    expect_refusal(rt, TSR_ERROR_TASK, "bad luck");
    assert_int_equal(tsr_wait(rt), TSR_OK);
    assert_int_equal(access(path, F_OK), -1);

    tsr_launch(rt, .task = tsr_task_create(rt, .cpu = note_thread, .effects = true),
               .access = TSR_ACCESS(TSR_READ(x)));
    assert_int_equal(tsr_finalize(rt), TSR_ERROR_TASK);
}

int main(int argc, char **argv) {
    if (argc > 1)
        return scenario_run((const struct scenario[]){{"interrupt", interrupt_a_job}, {0}},
                            argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_task_can_keep_off_the_programs_thread),
        TEST_IN_DIRECTORY(a_signal_ends_each_wait),
        cmocka_unit_test(a_signal_ends_the_wait_for_a_full_window),
        cmocka_unit_test(a_signal_ends_a_job_of_several_ranks),
        cmocka_unit_test(poison_follows_the_data),
        cmocka_unit_test(poison_reaches_only_the_chosen_elements_of_a_table),
        TEST_IN_DIRECTORY(every_failure_is_reported_and_no_file_gets_poison),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
