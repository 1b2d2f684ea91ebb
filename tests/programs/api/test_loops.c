/* Long loops of very short tasks, which the runtime replays, batches and runs inline. Random calls
 * in between invalidate the recordings. The results are compared with a model on plain arrays. */
#include "tests/programs/job.h"

#include <stdlib.h>
#include <string.h>
#include <tsr_runtime.h>
#include <tsr_step.h>
#include <unistd.h>

enum { WIDTH = 24, PIECES = 12, ITERATIONS = 1500 };

struct loop {
    tsr_runtime *rt;
    tsr_region *arrays[2], *total;
    tsr_partition *own[2], *near[2];
    uint64_t model[2][WIDTH], model_total;
    uint64_t random;
};

static uint64_t draw(struct loop *loop, uint64_t below) {
    loop->random = loop->random * 6364136223846793005U + 1442695040888963407U;
    return (loop->random >> 33) % below;
}

static tsr_status blur(tsr_call *call) {
    tsr_view in = tsr_call_view(call, 0), out = tsr_call_view(call, 1);
    for (int64_t i = out.lo[0]; i < out.hi[0]; i++)
        TSR_AT(uint64_t, out, i) = *(const uint64_t *)tsr_call_args(call) +
                                   3 * TSR_AT(uint64_t, in, i ? i - 1 : i) +
                                   TSR_AT(uint64_t, in, i + 1 < WIDTH ? i + 1 : i);
    return TSR_OK;
}

static void launch_blur(struct loop *loop, int from, uint64_t salt) {
    tsr_index_launch(loop->rt, .task = tsr_task_create(loop->rt, .name = "blur", .cpu = blur),
                     .args = TSR_VALUE(salt),
                     .access =
                         TSR_ACCESS(TSR_READ(loop->near[from]), TSR_WRITE(loop->own[1 - from])));
    const uint64_t *in = loop->model[from];
    for (int i = 0; i < WIDTH; i++)
        loop->model[1 - from][i] = salt + 3 * in[i ? i - 1 : i] + in[i + 1 < WIDTH ? i + 1 : i];
}

/* Adds the first element of one view to that of another. If there are arguments, sleeps for that
 * many microseconds first. */
static tsr_status add_first(tsr_call *call) {
    tsr_view in = tsr_call_view(call, 0), out = tsr_call_view(call, 1);
    if (tsr_call_args(call)) usleep(*(const useconds_t *)tsr_call_args(call));
    *(uint64_t *)out.data += *(uint64_t *)in.data;
    return TSR_OK;
}

/* Reduces each piece's first element into the total, and then adds the total to each of those
 * elements. */
static void launch_sums(struct loop *loop, int array, uint64_t start) {
    tsr_runtime *rt = loop->rt;
    tsr_task *task = tsr_task_create(rt, .name = "add_first", .cpu = add_first);
    tsr_region_fill(loop->total, TSR_VALUE(start));
    tsr_index_launch(rt, .task = task,
                     .access =
                         TSR_ACCESS(TSR_READ(loop->own[array]), TSR_REDUCE(loop->total, TSR_SUM)));
    tsr_index_launch(rt, .task = task,
                     .access = TSR_ACCESS(TSR_READ(loop->total), TSR_READ_WRITE(loop->own[array])));
    loop->model_total = start;
    for (int i = 0; i < WIDTH; i += WIDTH / PIECES)
        loop->model_total += loop->model[array][i];
    for (int i = 0; i < WIDTH; i += WIDTH / PIECES)
        loop->model[array][i] += loop->model_total;
}

static void launch_single(struct loop *loop, useconds_t sleep_us) {
    uint64_t from = draw(loop, 2), in = draw(loop, PIECES), out = draw(loop, PIECES);
    tsr_task *task =
        tsr_task_create(loop->rt, .name = sleep_us ? "late" : "single", .cpu = add_first);
    tsr_launch(loop->rt, .task = task, .args = TSR_BYTES(&sleep_us, sleep_us ? sizeof sleep_us : 0),
               .access = TSR_ACCESS(TSR_READ(tsr_piece(loop->own[from], TSR_POINT((int)in))),
                                    TSR_READ_WRITE(tsr_piece(loop->own[0], TSR_POINT((int)out)))));
    loop->model[0][out * (WIDTH / PIECES)] += loop->model[from][in * (WIDTH / PIECES)];
}

static void check(struct loop *loop, int array) {
    uint64_t values[WIDTH], total;
    REQUIRE(tsr_region_read(loop->arrays[array], values, sizeof values) == TSR_OK);
    REQUIRE(!memcmp(values, loop->model[array], sizeof values));
    REQUIRE(tsr_region_read(loop->total, &total, sizeof total) == TSR_OK);
    REQUIRE(total == loop->model_total);
}

static void make_random_call(struct loop *loop) {
    int array = (int)draw(loop, 2);
    int at = (int)draw(loop, WIDTH);
    uint64_t value = draw(loop, 3);
    tsr_region *one = tsr_subregion(loop->arrays[array], TSR_POINT(at), TSR_POINT(at + 1));
    switch (draw(loop, 6)) {
    case 0:
        tsr_region_fill(one, TSR_VALUE(value));
        loop->model[array][at] = value;
        break;
    case 1:
        tsr_region_write(one, &value, sizeof value, .ranks = TSR_RANKS(0));
        loop->model[array][at] = value;
        break;
    case 2:
        launch_blur(loop, array, value);
        break;
    case 3:
        check(loop, array);
        break;
    default:
        launch_single(loop, 100);
    }
}

static struct loop loop_start(void) {
    struct loop loop = {.rt = tsr_init(), .random = 1};
    loop.total = tsr_region_create(loop.rt, .dtype = TSR_I64, .shape = TSR_SHAPE(1));
    for (int a = 0; a < 2; a++) {
        loop.arrays[a] = tsr_region_create(loop.rt, .dtype = TSR_I64, .shape = TSR_SHAPE(WIDTH));
        loop.own[a] = tsr_partition_create(loop.arrays[a], .blocks = TSR_SHAPE(PIECES));
        loop.near[a] =
            tsr_partition_create(loop.arrays[a], .blocks = TSR_SHAPE(PIECES), .halo = TSR_SHAPE(1));
    }
    return loop;
}

static int loop_end(struct loop *loop) {
    check(loop, 0);
    check(loop, 1);
    return tsr_finalize(loop->rt) != TSR_OK;
}

/* Each iteration has three index launches. */
static int steady(void) {
    struct loop loop = loop_start();
    for (int iteration = 0; iteration < ITERATIONS; iteration++) {
        launch_blur(&loop, iteration % 2, (uint64_t)iteration);
        launch_sums(&loop, 1 - iteration % 2, 0);
        if (iteration % 100 == 99) launch_single(&loop, 0);
    }
    return loop_end(&loop);
}

static int irregular(void) {
    struct loop loop = loop_start();
    for (int iteration = 0; iteration < ITERATIONS; iteration++) {
        int phase = iteration / 250 % 4;
        launch_blur(&loop, iteration % 2, (uint64_t)iteration);
        if (phase % 2) launch_sums(&loop, iteration % 2, draw(&loop, 20) == 0);
        for (int s = 0; phase > 1 && s < 4; s++)
            launch_single(&loop, 0);
        if (draw(&loop, 12) == 0) make_random_call(&loop);
    }
    return loop_end(&loop);
}

static tsr_status count_up(tsr_call *call) {
    ++*(int64_t *)tsr_call_view(call, 0).data;
    return TSR_OK;
}

static int read_every_iteration(void) {
    tsr_runtime *rt = tsr_init();
    tsr_region *x = tsr_region_create(rt, .dtype = TSR_I64, .shape = TSR_SHAPE(1024));
    tsr_partition *halves = tsr_partition_create(x, .blocks = TSR_SHAPE(2));
    tsr_region *probe = tsr_subregion(x, TSR_POINT(512), TSR_POINT(513));
    for (int64_t iteration = 1, value; iteration <= ITERATIONS; iteration++) {
        tsr_index_launch(rt, .task = tsr_task_create(rt, .cpu = count_up),
                         .access = TSR_ACCESS(TSR_READ_WRITE(halves)));
        REQUIRE(tsr_region_read(probe, &value, sizeof value) == TSR_OK && value == iteration);
    }
    return tsr_finalize(rt) != TSR_OK;
}

enum { SWEEPS = 30, TILES = 600, TILE = 4 };

static tsr_status add_ends(tsr_call *call) {
    tsr_view in = tsr_call_view(call, 0), out = tsr_call_view(call, 1);
    for (int64_t i = out.lo[0]; i < out.hi[0]; i++)
        TSR_AT(uint64_t, out, i) =
            TSR_AT(uint64_t, in, in.lo[0]) + TSR_AT(uint64_t, in, in.hi[0] - 1) + 1;
    return TSR_OK;
}

/* Each tile has its own launch, whose two points exchange halos. */
static int sweep_tiles(void) {
    static tsr_partition *halves[2][TILES][2];
    static uint64_t values[TILES * TILE];
    tsr_runtime *rt = tsr_init();
    tsr_task *task = tsr_task_create(rt, .cpu = add_ends);
    tsr_region *arrays[2];
    for (int a = 0; a < 2; a++) {
        arrays[a] =
            tsr_region_create(rt, .dtype = TSR_U64, .shape = TSR_SHAPE((int64_t)TILES * TILE));
        for (int64_t t = 0; t < TILES; t++)
            for (int halo = 0; halo < 2; halo++)
                halves[a][t][halo] = tsr_partition_create(
                    tsr_subregion(arrays[a], TSR_POINT(t * TILE), TSR_POINT((t + 1) * TILE)),
                    .blocks = TSR_SHAPE(2), .halo = TSR_SHAPE(halo));
    }
    for (int sweep = 0; sweep < SWEEPS; sweep++)
        for (int t = 0; t < TILES; t++)
            tsr_index_launch(rt, .task = task,
                             .access = TSR_ACCESS(TSR_READ(halves[sweep % 2][t][1]),
                                                  TSR_WRITE(halves[1 - sweep % 2][t][0])));
    REQUIRE(!tsr_region_read(arrays[SWEEPS % 2], values, sizeof values));
    for (int i = 0; i < TILES * TILE; i++)
        REQUIRE(values[i] == (UINT64_C(1) << SWEEPS) - 1);
    return tsr_finalize(rt) != TSR_OK;
}

/* ---- Ranks of which only some replay ---- */

enum { SIDE = 20, MOST_ACROSS = 16, MOST_WINDOWS = MOST_ACROSS * MOST_ACROSS, BORDER = 4 };
enum { PLANE = MOST_ACROSS * SIDE + 2 * BORDER };

/* A launch reads two squares of one plane, and writes a square of the other. */
struct window {
    int64_t at[3][2];
    tsr_partition *squares[2][3]; /* of each plane */
};

static struct {
    struct loop loop;
    tsr_task *task;
    tsr_region *regions[2];
    uint64_t model[2][PLANE][PLANE];
    struct window windows[MOST_WINDOWS];
} planes;

static tsr_status mix_squares(tsr_call *call) {
    tsr_view a = tsr_call_view(call, 0), b = tsr_call_view(call, 1), out = tsr_call_view(call, 2);
    for (int64_t i = 0; i < out.hi[0] - out.lo[0]; i++)
        for (int64_t j = 0; j < out.hi[1] - out.lo[1]; j++)
            TSR_AT(uint64_t, out, out.lo[0] + i, out.lo[1] + j) =
                3 * TSR_AT(uint64_t, a, a.lo[0] + i, a.lo[1] + j) +
                TSR_AT(uint64_t, b, b.lo[0] + i, b.lo[1] + j) +
                (uint64_t)((out.lo[0] + i) * PLANE + out.lo[1] + j);
    return TSR_OK;
}

/* Rank 1 analyses every call. `across` windows fit in each direction, and any more overlap. */
static void planes_start(int count, int across, int blocks) {
    const char *rank = getenv("TESSERA_RANK");
    if (rank && !strcmp(rank, "1")) setenv("TSR_REUSE", "off", true);
    tsr_runtime *rt = planes.loop.rt = tsr_init();
    planes.task = tsr_task_create(rt, .cpu = mix_squares);
    for (int p = 0; p < 2; p++)
        planes.regions[p] =
            tsr_region_create(rt, .dtype = TSR_U64, .shape = TSR_SHAPE(PLANE, PLANE));
    for (int w = 0; w < count; w++)
        for (int s = 0; s < 3; s++) {
            int64_t *at = planes.windows[w].at[s];
            for (int d = 0; d < 2; d++)
                at[d] = (int64_t)(d ? w % across : w / across % across) * SIDE +
                        (s < 2 ? (int64_t)draw(&planes.loop, 2 * BORDER + 1) : BORDER);
            for (int p = 0; p < 2; p++)
                planes.windows[w].squares[p][s] =
                    tsr_partition_create(tsr_subregion(planes.regions[p], TSR_POINT(at[0], at[1]),
                                                       TSR_POINT(at[0] + SIDE, at[1] + SIDE)),
                                         .blocks = TSR_SHAPE(blocks, blocks));
        }
}

#define WINDOW_ACCESS(window, from)                                                                \
    TSR_ACCESS(TSR_READ((window)->squares[from][0]), TSR_READ((window)->squares[from][1]),         \
               TSR_WRITE((window)->squares[1 - (from)][2]))

static void model_window(const struct window *window, int from) {
    const int64_t(*at)[2] = window->at;
    for (int64_t i = 0; i < SIDE; i++)
        for (int64_t j = 0; j < SIDE; j++)
            planes.model[1 - from][at[2][0] + i][at[2][1] + j] =
                3 * planes.model[from][at[0][0] + i][at[0][1] + j] +
                planes.model[from][at[1][0] + i][at[1][1] + j] +
                (uint64_t)((at[2][0] + i) * PLANE + at[2][1] + j);
}

/* Each sweep changes the order a little. */
static void sweep_windows(int count, int sweeps) {
    for (int sweep = 0; sweep < sweeps; sweep++) {
        for (int swaps = 0; swaps < 4; swaps++) {
            struct window *a = &planes.windows[draw(&planes.loop, (uint64_t)count)], first = *a;
            struct window *b = &planes.windows[draw(&planes.loop, (uint64_t)count)];
            *a = *b;
            *b = first;
        }
        for (const struct window *window = planes.windows; window < planes.windows + count;
             window++) {
            tsr_index_launch(planes.loop.rt, .task = planes.task,
                             .access = WINDOW_ACCESS(window, sweep % 2));
            model_window(window, sweep % 2);
        }
    }
}

static int planes_end(void) {
    static uint64_t values[PLANE][PLANE];
    for (int p = 0; p < 2; p++) {
        REQUIRE(!tsr_region_read(planes.regions[p], values, sizeof values));
        REQUIRE(!memcmp(values, planes.model[p], sizeof values));
    }
    return tsr_finalize(planes.loop.rt) != TSR_OK;
}

/* A launch's first read may have the directory flattened before its second is planned. */
static int read_one_field_twice(void) {
    planes_start(MOST_WINDOWS, MOST_ACROSS, 10);
    sweep_windows(MOST_WINDOWS, 16);
    return planes_end();
}

/* The step has the directories flattened, and its fills then leave them as it found them. */
static int flatten_within_a_step(void) {
    enum { WINDOWS = 120, RUNS = 20 };
    planes_start(WINDOWS, 2, 2);
    tsr_step *step = tsr_step_create(planes.loop.rt);
    for (int w = 0; w < WINDOWS; w++)
        tsr_step_add_index_launch(step, .task = planes.task,
                                  .access = WINDOW_ACCESS(&planes.windows[w], w % 2));
    for (int p = 0; p < 2; p++)
        tsr_step_add_fill(step, planes.regions[p], TSR_VALUE((uint64_t){0}));
    for (int run = 0; run < RUNS; run++)
        tsr_step_run(step);
    sweep_windows(WINDOWS, 20);
    return planes_end();
}

/* ---- Other loops ---- */

/* One launch comes after each of many others, which leave its data in as many states. */
static int meet_many_states(void) {
    struct loop loop = loop_start();
    tsr_task *task = tsr_task_create(loop.rt, .name = "add_first", .cpu = add_first);
    tsr_partition *whole = tsr_partition_create(loop.total, .blocks = TSR_SHAPE(1));
    loop.model_total = 5;
    tsr_region_fill(loop.total, TSR_VALUE(loop.model_total));
    for (int iteration = 0; iteration < ITERATIONS; iteration++) {
        int at = iteration % PIECES * (WIDTH / PIECES);
        tsr_region *one = tsr_subregion(loop.arrays[0], TSR_POINT(at), TSR_POINT(at + 1));
        tsr_index_launch(loop.rt, .task = task,
                         .access = TSR_ACCESS(TSR_READ(whole), TSR_READ_WRITE(one)));
        loop.model[0][at] += loop.model_total;
        launch_blur(&loop, 0, (uint64_t)iteration);
        launch_blur(&loop, 1, 1);
    }
    return loop_end(&loop);
}

static tsr_status describe_point(tsr_call *call) {
    *(int64_t *)tsr_call_view(call, 0).data = tsr_call_view(call, 1).lo[0] +
                                              100 * (int64_t)tsr_call_rank(call) +
                                              1000 * (int64_t)tsr_call_args_size(call);
    return TSR_OK;
}

/* The last launch of each loop differs from the others in one thing, which it may only point to. */
static int end_differently(void) {
    enum { SHIFT, RANKS, ARGS_SIZE, GRID, HANDLE, CHANGES, LAPS = 200 };
    struct loop loop = loop_start();
    tsr_task *task = tsr_task_create(loop.rt, .cpu = describe_point);
    static const int64_t wanted[CHANGES][3] = {[SHIFT] = {1002, 1104, 0},
                                               [RANKS] = {1100, 1102, 0},
                                               [ARGS_SIZE] = {2000, 2102, 0},
                                               [GRID] = {1000, 1102, 1004},
                                               [HANDLE] = {1000, 1101, 0}};
    for (int change = 0; change < CHANGES; change++) {
        tsr_region_fill(loop.arrays[0], TSR_VALUE((int64_t){0}));
        for (int lap = 0; lap <= LAPS; lap++) {
            int now = lap == LAPS ? change : CHANGES, ranks[] = {now == RANKS, 1, 0};
            int points = 2 + (now == GRID);
            tsr_index_launch(
                loop.rt, .task = task, .grid = TSR_SHAPE(points), .ranks = TSR_ARRAY(ranks, points),
                .args = TSR_BYTES("ab", 1 + (now == ARGS_SIZE)),
                .access = TSR_ACCESS(TSR_WRITE(loop.own[0], TSR_PROJECT(.shift = TSR_POINT(0))),
                                     TSR_READ(now == HANDLE ? loop.near[1] : loop.own[1],
                                              TSR_PROJECT(.shift = TSR_POINT(now == SHIFT)))));
        }
        int64_t got[WIDTH];
        REQUIRE(tsr_region_read(loop.arrays[0], got, sizeof got) == TSR_OK);
        for (size_t point = 0; point < 3; point++)
            REQUIRE(got[point * (WIDTH / PIECES)] == wanted[change][point]);
    }
    return tsr_finalize(loop.rt) != TSR_OK;
}

static tsr_status fail_late(tsr_call *call) {
    return *(const int *)tsr_call_args(call) == ITERATIONS ? tsr_call_fail(call, "too late")
                                                           : TSR_OK;
}

static void launch_from(const struct loop *loop, tsr_site site, int iteration) {
    tsr_launch_desc desc = {.header = {sizeof desc, site},
                            .task = tsr_task_create(loop->rt, .name = "f", .cpu = fail_late),
                            .args = TSR_VALUE(iteration),
                            .access = TSR_ACCESS(TSR_READ_WRITE(loop->own[0]))};
    (tsr_index_launch)(loop->rt, &desc);
}

static int fails_on_another_line(void) {
    struct loop loop = loop_start();
    for (int iteration = 0; iteration <= ITERATIONS; iteration++)
        launch_from(&loop, (tsr_site){"loop.c", iteration < ITERATIONS ? 1 : 2}, iteration);
    return tsr_finalize(loop.rt) != TSR_OK;
}

static bool has_failed;

static tsr_status fail_once(tsr_call *call) {
    REQUIRE(!has_failed);
    has_failed = *(const bool *)tsr_call_args(call);
    return has_failed ? tsr_call_fail(call, "enough") : TSR_OK;
}

/* A launch with a new tag is not replayed, so it is still in the graph when the next one comes. */
static int follows_a_failure(bool single) {
    struct loop loop = loop_start();
    tsr_task *task = tsr_task_create(loop.rt, .cpu = fail_once);
    tsr_partition *whole = tsr_partition_create(loop.total, .blocks = TSR_SHAPE(1));
    for (int iteration = 0; iteration <= ITERATIONS; iteration++) {
        bool fails = iteration == ITERATIONS, never = false;
        tsr_index_launch(loop.rt, .task = task, .args = TSR_VALUE(fails), .tag = fails,
                         .access = TSR_ACCESS(TSR_READ_WRITE(whole)));
        if (single)
            tsr_launch(loop.rt, .task = task, .args = TSR_VALUE(never),
                       .access = TSR_ACCESS(TSR_READ_WRITE(loop.total)));
        else
            tsr_index_launch(loop.rt, .task = task, .args = TSR_VALUE(never),
                             .access = TSR_ACCESS(TSR_READ_WRITE(whole)));
    }
    return tsr_finalize(loop.rt) != TSR_ERROR_TASK;
}

static int replay_follows_a_failure(void) {
    return follows_a_failure(false);
}

static int single_follows_a_failure(void) {
    return follows_a_failure(true);
}

static int is_refused_after_all(void) {
    struct loop loop = loop_start();
    for (int iteration = 0; iteration < 100; iteration++)
        launch_from(&loop, TSR_SITE, iteration);
    tsr_lease *lease = tsr_acquire(loop.rt, TSR_READ(loop.own[0]));
    launch_from(&loop, TSR_SITE, 0);
    REQUIRE(strstr(tsr_error_message(loop.rt), "is acquired"));
    REQUIRE(tsr_error_clear(loop.rt) == TSR_OK && tsr_release(lease) == TSR_OK);
    tsr_partition_destroy(loop.own[0]);
    launch_from(&loop, TSR_SITE, 0);
    REQUIRE(strstr(tsr_error_message(loop.rt), "was destroyed"));
    return tsr_finalize(loop.rt) == TSR_OK;
}

static const struct scenario scenarios[] = {{"steady", steady},
                                            {"irregular", irregular},
                                            {"probed", read_every_iteration},
                                            {"tiles", sweep_tiles},
                                            SCENARIO(read_one_field_twice),
                                            SCENARIO(flatten_within_a_step),
                                            {"states", meet_many_states},
                                            {"ends", end_differently},
                                            {"fails", fails_on_another_line},
                                            {"replay-after", replay_follows_a_failure},
                                            {"single-after", single_follows_a_failure},
                                            {"refused", is_refused_after_all},
                                            {NULL, NULL}};

static void test_loops_agree_with_the_model(void **state) {
    (void)state;
    static const struct {
        int ranks;
        const char *setting;
    } runs[] = {{0, "TSR_WORKERS=1"}, {0, "TSR_WORKERS=2"}, {0, "TSR_WORKERS=5"},
                {2, "TSR_WORKERS=1"}, {2, "TSR_WORKERS=2"}, {3, "TSR_WINDOW=8"}};
    for (size_t r = 0; r < sizeof runs / sizeof *runs; r++) {
        struct job_result job =
            JOB(runs[r].ranks, .scenario = "irregular", .env = ARGS(runs[r].setting));
        assert_status(&job.run, 0);
        assert_true(stats_count(job.stats, "replays") > ITERATIONS / 10);
        job_result_free(&job);
    }
}

static void test_reuse_changes_only_its_own_counts(void **state) {
    (void)state;
    struct job_result on = JOB(2, .scenario = "steady");
    struct job_result off = JOB(2, .scenario = "steady", .env = ARGS("TSR_REUSE=off"));
    assert_status(&on.run, 0);
    assert_status(&off.run, 0);
    assert_in_range(stats_count(on.stats, "replays"), 2 * 3 * ITERATIONS * 8 / 10,
                    2 * 3 * ITERATIONS);
    assert_true(stats_count(on.stats, "plan_hits") > 50 * stats_count(on.stats, "plan_misses"));
    assert_int_equal(stats_count(off.stats, "replays"), 0);
    assert_int_equal(stats_count(off.stats, "plan_hits"), 0);
    for (const char *const *key = ARGS("tasks", "messages", "bytes_sent"); *key; key++)
        assert_int_equal(stats_count(on.stats, *key), stats_count(off.stats, *key));
    assert_true(
        json_equal(json_object_get(on.stats, "by_task"), json_object_get(off.stats, "by_task")));
    assert_int_equal(stats_named(on.stats, "collectives", "all_reduce"), 2 * ITERATIONS);
    job_result_free(&on);
    job_result_free(&off);
}

static void test_reading_one_element_leaves_a_loop_replayed(void **state) {
    (void)state;
    struct job_result job = JOB(0, .scenario = "probed");
    assert_status(&job.run, 0);
    assert_true(stats_count(job.stats, "replays") > ITERATIONS / 2);
    job_result_free(&job);
}

static void test_many_launches_that_exchange_messages_are_replayed(void **state) {
    (void)state;
    struct job_result job = JOB(2, .scenario = "tiles");
    assert_status(&job.run, 0);
    assert_true(stats_count(job.stats, "replays") > 2 * SWEEPS * TILES / 2);
    job_result_free(&job);
}

static void test_a_rank_that_replays_agrees_with_one_that_does_not(void **state) {
    (void)state;
    for (const char *const *name = ARGS("read_one_field_twice", "flatten_within_a_step"); *name;
         name++) {
        struct job_result job = JOB(2, .scenario = *name, .env = ARGS("TSR_WORKERS=1"));
        assert_status(&job.run, 0);
        job_result_free(&job);
    }
}

static void test_a_launch_that_meets_many_states_is_replayed(void **state) {
    (void)state;
    struct job_result job = JOB(2, .scenario = "states");
    assert_status(&job.run, 0);
    assert_true(stats_count(job.stats, "replays") > 2 * 3 * ITERATIONS * 85 / 100);
    job_result_free(&job);
}

static void test_a_steady_loop_notices_any_difference(void **state) {
    (void)state;
    struct job_result job = JOB(2, .scenario = "ends");
    assert_status(&job.run, 0);
    job_result_free(&job);
}

static void test_a_replayed_task_names_its_own_line(void **state) {
    (void)state;
    struct job_result job = JOB(0, .scenario = "fails");
    assert_status(&job.run, 1);
    assert_non_null(strstr(job.run.err, "loop.c:2: task \"f\" failed"));
    job_result_free(&job);
}

static void test_no_task_runs_on_what_a_failed_one_left(void **state) {
    (void)state;
    for (const char *const *name = ARGS("replay-after", "single-after"); *name; name++) {
        struct job_result job = JOB(0, .scenario = *name, .env = ARGS("TSR_WORKERS=1"));
        assert_status(&job.run, 0);
        job_result_free(&job);
    }
}

static void test_a_repeated_launch_is_still_checked(void **state) {
    (void)state;
    struct job_result job = JOB(0, .scenario = "refused");
    assert_status(&job.run, 0);
    job_result_free(&job);
}

int main(int argc, char **argv) {
    if (argc > 1) return scenario_run(scenarios, argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_loops_agree_with_the_model),
        cmocka_unit_test(test_reuse_changes_only_its_own_counts),
        cmocka_unit_test(test_reading_one_element_leaves_a_loop_replayed),
        cmocka_unit_test(test_many_launches_that_exchange_messages_are_replayed),
        cmocka_unit_test(test_a_rank_that_replays_agrees_with_one_that_does_not),
        cmocka_unit_test(test_a_launch_that_meets_many_states_is_replayed),
        cmocka_unit_test(test_a_steady_loop_notices_any_difference),
        cmocka_unit_test(test_a_replayed_task_names_its_own_line),
        cmocka_unit_test(test_no_task_runs_on_what_a_failed_one_left),
        cmocka_unit_test(test_a_repeated_launch_is_still_checked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
