/* Nested launches: seeded trees of children against a serial model, each refusal, failures, and the
 * example. Usage: test-nested [MERGESORT] */
#include "tests/programs/job.h"
#include "tests/support/setup.h"

#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <tsr_runtime.h>

enum { SIDE = 12, POINTS = 3, DEEPEST = 3 };

static const char *mergesort;

static tsr_runtime *start(const char *workers) {
    settings_reset();
    setenv("TSR_WORKERS", workers, true);
    return tsr_init(.on_error = ignore_error);
}

/* ---- Seeded trees ----
 *
 * Every task reads one box and changes another. One function is both the task and the model, which
 * calls its children at once, on plain arrays. */

struct box {
    int64_t lo[2], hi[2];
};

struct step {
    uint64_t seed;
    int depth;
    tsr_privilege privilege; /* for the box that it changes */
};

struct frame {
    tsr_call *call; /* NULL in the model */
    tsr_view read, changed;
};

static uint64_t draw(uint64_t *state, uint64_t count) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (*state >> 33) % count;
}

static struct box draw_box(uint64_t *state, const tsr_view *view) {
    struct box box;
    for (int d = 0; d < 2; d++) {
        box.lo[d] =
            view->lo[d] + (int64_t)draw(state, (uint64_t)(view->hi[d] - view->lo[d]) / 2 + 1);
        box.hi[d] =
            view->hi[d] - (int64_t)draw(state, (uint64_t)(view->hi[d] - box.lo[d]) + 1) * 2 / 3;
    }
    return box;
}

#define EACH_CELL(cell, view)                                                                      \
    for (int64_t i_ = (view).lo[0]; i_ < (view).hi[0]; i_++)                                       \
        for (uint64_t *cell = NULL, j_ = (uint64_t)(view).lo[1];                                   \
             (int64_t)j_ < (view).hi[1] && (cell = &TSR_AT(uint64_t, view, i_, j_)); j_++)

static void compute(const struct frame *frame, tsr_privilege privilege, uint64_t hash) {
    EACH_CELL(cell, frame->read)
    hash = hash * 31 + *cell;
    EACH_CELL(cell, frame->changed) {
        hash = hash * 37 + 1;
        *cell = privilege == TSR_PRIVILEGE_REDUCE  ? *cell + hash
                : privilege == TSR_PRIVILEGE_WRITE ? hash
                                                   : *cell * 3 + hash;
    }
}

static tsr_view model_view(tsr_view view, struct box box) {
    view.data = (char *)view.data + 8 * TSR_OFFSET2_(view, box.lo[0], box.lo[1]);
    memcpy(view.lo, box.lo, sizeof box.lo);
    memcpy(view.hi, box.hi, sizeof box.hi);
    return view;
}

static struct box model_rows(struct box box, int64_t count, int64_t at, int64_t tile) {
    int64_t length = box.hi[0] - box.lo[0];
    for (int64_t p = 0; p <= at; p++) {
        int64_t end = box.lo[0] + length;
        int64_t size = tile ? tile : (length + count - p - 1) / (count - p);
        box.hi[0] = box.lo[0] + size < end ? box.lo[0] + size : end;
        if (p == at) break;
        length = end - box.hi[0];
        box.lo[0] = box.hi[0];
    }
    return box;
}

static void perform(const struct frame *frame, struct step step, int64_t point);

static void launch_one(const struct frame *frame, struct step parent, uint64_t *state) {
    bool may_write = parent.privilege != TSR_PRIVILEGE_REDUCE;
    struct step step = {draw(state, UINT32_MAX), parent.depth + 1,
                        may_write ? TSR_PRIVILEGE_WRITE + (int)draw(state, 3)
                                  : TSR_PRIVILEGE_REDUCE};
    bool reduces = step.privilege == TSR_PRIVILEGE_REDUCE;
    struct box changed = draw_box(state, &frame->changed);
    struct box read = draw_box(state, &frame->changed);
    bool reads_changed = may_write && (read.lo[1] >= changed.hi[1] || read.hi[1] <= changed.lo[1]);
    if (!reads_changed) read = draw_box(state, &frame->read);
    int64_t count = draw(state, 3) ? 1 : 2 + (int64_t)draw(state, 3);
    bool is_split = count > 1 && (!reduces || draw(state, 2));
    int64_t tile = is_split && draw(state, 2) ? (changed.hi[0] - changed.lo[0]) / count + 1 : 0;

    for (int64_t p = 0; !frame->call && p < count; p++) {
        struct frame child = {
            NULL, model_view(reads_changed ? frame->changed : frame->read, read),
            model_view(frame->changed, is_split ? model_rows(changed, count, p, tile) : changed)};
        perform(&child, step, p);
    }
    if (!frame->call) return;
    tsr_part parts[] = {TSR_READ_PART(reads_changed, .lo = TSR_POINT(read.lo[0], read.lo[1]),
                                      .hi = TSR_POINT(read.hi[0], read.hi[1])),
                        {1, step.privilege, reduces ? TSR_SUM : 0,
                         TSR_POINT(changed.lo[0], changed.lo[1]),
                         TSR_POINT(changed.hi[0], changed.hi[1]), .split = {is_split, {0}},
                         .tile = {tile > 0, {tile}}}};
    tsr_call_launch(frame->call, .args = TSR_VALUE(step), .access = TSR_ARRAY(parts, 2),
                    .grid = TSR_SHAPE(count));
}

static void perform(const struct frame *frame, struct step step, int64_t point) {
    uint64_t state = step.seed + (uint64_t)point;
    compute(frame, step.privilege, state);
    if (step.depth == DEEPEST) return;
    for (uint64_t left = step.depth ? draw(&state, 4) : 80; left--;) {
        launch_one(frame, step, &state);
        if (draw(&state, step.depth ? 4 : 60)) continue;
        if (frame->call) tsr_call_wait(frame->call);
        compute(frame,
                step.privilege == TSR_PRIVILEGE_REDUCE ? step.privilege : TSR_PRIVILEGE_READ_WRITE,
                state);
    }
}

static tsr_status tree(tsr_call *call) {
    struct frame frame = {call, tsr_call_view(call, 0), tsr_call_view(call, 1)};
    perform(&frame, *(const struct step *)tsr_call_args(call), tsr_call_point_index(call));
    return TSR_OK;
}

static void run_trees(tsr_runtime *rt, uint64_t seeds) {
    static uint64_t model[2][POINTS * SIDE][SIDE], found[POINTS * SIDE][SIDE];
    memset(model, 0, sizeof model);
    tsr_region *regions[2];
    tsr_partition *blocks[2];
    for (int r = 0; r < 2; r++) {
        regions[r] =
            tsr_region_create(rt, .dtype = TSR_I64, .shape = TSR_SHAPE(POINTS * SIDE, SIDE));
        blocks[r] = tsr_partition_create(regions[r], .blocks = TSR_SHAPE(POINTS, 1));
    }
    for (uint64_t seed = 0; seed < seeds; seed++) {
        int to = (int)(seed % 2);
        struct step step = {seed * 1000, 0, TSR_PRIVILEGE_WRITE + (int)(seed % 3)};
        tsr_access changed = {TSR_TARGET(blocks[to]), step.privilege,
                              .op = step.privilege == TSR_PRIVILEGE_REDUCE ? TSR_SUM : 0};
        tsr_index_launch(rt, .task = tsr_task_create(rt, .name = "tree", .cpu = tree),
                         .args = TSR_VALUE(step),
                         .access = TSR_ACCESS(TSR_READ(blocks[!to]), changed));
        for (int64_t p = 0; p < POINTS; p++) {
            struct box box = {{p * SIDE, 0}, {(p + 1) * SIDE, SIDE}};
            struct frame frame = {NULL,
                                  model_view((tsr_view){model[!to], .stride = {SIDE, 1}}, box),
                                  model_view((tsr_view){model[to], .stride = {SIDE, 1}}, box)};
            perform(&frame, step, p);
        }
        if (tsr_region_read(regions[to], found, sizeof found)) fputs(tsr_error_message(rt), stderr);
        REQUIRE(!tsr_error(rt) && !memcmp(found, model[to], sizeof found));
    }
}

static int trees(void) {
    tsr_runtime *rt = tsr_init();
    run_trees(rt, getenv("TSR_CHECK") ? 3 : 36);
    return tsr_finalize(rt);
}

static void children_keep_serial_meaning(void **state) {
    (void)state;
    const struct job jobs[] = {
        {.env = ARGS("TSR_WORKERS=1")},
        {.env = ARGS("TSR_WORKERS=2")},
        {.env = ARGS("TSR_WORKERS=7")},
        {.env = ARGS("TSR_WORKERS=3", "TSR_REPRODUCIBLE=1")},
        {.env = ARGS("TSR_WORKERS=2", "TSR_CHECK=1")},
        {.env = ARGS("TSR_WORKERS=2"), .ranks = 3},
    };
    int64_t count = 0;
    for (size_t j = 0; j < sizeof jobs / sizeof *jobs; j++) {
        struct job_result result = JOB(jobs[j].ranks, .scenario = "trees", .env = jobs[j].env);
        assert_status(&result.run, 0);
        if (!j) count = stats_count(result.stats, "child_tasks");
        assert_true(count > 36 * POINTS * 80);
        if (j != 4)
            assert_int_equal(stats_named(result.stats, "by_task", "tree"), count + 36 * POINTS);
        job_result_free(&result);
    }
}

/* ---- Single cases ---- */

/* The parent reads "x", reads and writes "y", and adds to "z". Each is 8 elements of f64. */
static tsr_status run_parent(tsr_runtime *rt, tsr_task_fn parent, tsr_task *child, int number,
                             double y[8]) {
    tsr_region *regions[3];
    for (int r = 0; r < 3; r++)
        regions[r] = tsr_region_create(rt, .name = (const char *[]){"x", "y", "z"}[r],
                                       .dtype = TSR_F64, .shape = TSR_SHAPE(8));
    tsr_launch(rt, .task = tsr_task_create(rt, .name = "parent", .cpu = parent, .user = child),
               .args = TSR_VALUE(number),
               .access = TSR_ACCESS(TSR_READ(regions[0]), TSR_READ_WRITE(regions[1]),
                                    TSR_REDUCE(regions[2], TSR_SUM)));
    return tsr_region_read(regions[1], y, 8 * sizeof *y);
}

static tsr_status nothing(tsr_call *call) {
    (void)call;
    return TSR_OK;
}

static const struct mistake {
    tsr_part parts[2];
    int64_t points;
    const char *message;
} mistakes[] = {
    {{{0, .privilege = TSR_PRIVILEGE_WRITE}}, 1, "on region \"x\", but its own access 0 has only"},
    {{{2, .privilege = TSR_PRIVILEGE_READ}}, 1, "on region \"z\", but its own access 2 has only"},
    {{{2, TSR_PRIVILEGE_REDUCE, .op = TSR_MAX}}, 1, "by max on region \"z\""},
    {{{1, TSR_PRIVILEGE_REDUCE, .op = 77}}, 1, "an operator that does not suit"},
    {{{1, TSR_PRIVILEGE_READ, .hi = {1, {9}}}},
     1,
     "on [0:9] of region \"y\", but its own access 1 has only [0:8]"},
    {{{1, TSR_PRIVILEGE_READ, .lo = {2, {0, 0}}}}, 1, "lacks a coordinate"},
    {{{3, .privilege = TSR_PRIVILEGE_READ}}, 1, "on its access 3, but it has only 3"},
    {{{1, .privilege = TSR_PRIVILEGE_WRITE}}, 2, "would race for region \"y\""},
    {{{1, TSR_PRIVILEGE_WRITE, .split = {1, {0}}},
      {1, TSR_PRIVILEGE_READ, .split = {1, {0}}, .halo = {1, {1}}}},
     2,
     "would race for region \"y\""},
    {{{1, TSR_PRIVILEGE_WRITE, .split = {1, {1}}}}, 2, "an axis that the grid lacks"},
    {{{1, TSR_PRIVILEGE_WRITE, .split = {1, {0}}, .tile = {1, {3}}}},
     2,
     "leaves elements to no point"},
    {{{1, TSR_PRIVILEGE_REDUCE, .op = TSR_SUM}, {1, .privilege = TSR_PRIVILEGE_READ}},
     1,
     "overlaps another"},
    {{{0, .privilege = TSR_PRIVILEGE_READ}}, -1, "which is negative"},
};

static tsr_status make_a_mistake(tsr_call *call) {
    const struct mistake *mistake = &mistakes[*(const int *)tsr_call_args(call)];
    tsr_call_launch(call, .task = tsr_call_user(call), .grid = TSR_SHAPE(mistake->points),
                    .access = TSR_ARRAY(mistake->parts, mistake->parts[1].privilege ? 2 : 1));
    return TSR_OK;
}

static void a_mistake_names_both_tasks(void **state) {
    (void)state;
    for (int m = 0; m < (int)(sizeof mistakes / sizeof *mistakes); m++) {
        tsr_runtime *rt = start("2");
        tsr_task *child = tsr_task_create(rt, .name = "child", .cpu = nothing);
        assert_int_equal(run_parent(rt, make_a_mistake, child, m, (double[8]){0}), TSR_ERROR_TASK);
        assert_contains(tsr_error_message(rt), "task \"parent\" failed");
        assert_contains(tsr_error_message(rt), "it launches task \"child\" at " __FILE__);
        assert_contains(tsr_error_message(rt), mistakes[m].message);
        tsr_finalize(rt);
    }
}

/* A negative number of generations ends in a failure. */
static tsr_status recurse(tsr_call *call) {
    int left = *(const int *)tsr_call_args(call);
    if (left == -1) return tsr_call_fail(call, "pivot %d is zero", 17);
    left += left < 0 ? 1 : -1;
    TSR_AT(double, tsr_call_view(call, 1), 0) += 1;
    return left == -1 && *(const int *)tsr_call_args(call) == 0
               ? TSR_OK
               : tsr_call_launch(call, .args = TSR_VALUE(left), .inherit = true);
}

static void recursion_has_a_limit_and_keeps_the_cause_of_a_failure(void **state) {
    (void)state;
    for (const char *const *workers = ARGS("1", "3"); *workers; workers++) {
        double y[8];
        tsr_runtime *rt = start(*workers);
        assert_int_equal(run_parent(rt, recurse, NULL, TSR_MAX_DEPTH, y), TSR_OK);
        assert_true(y[0] == TSR_MAX_DEPTH + 1);
        assert_int_equal(run_parent(rt, recurse, NULL, TSR_MAX_DEPTH + 1, y), TSR_ERROR_TASK);
        assert_contains(tsr_error_message(rt), "more than 256 generations deep");
        tsr_finalize(rt);

        rt = start(*workers);
        assert_int_equal(run_parent(rt, recurse, NULL, -200, y), TSR_ERROR_TASK);
        assert_contains(tsr_error_message(rt), "which task \"parent\" launched at " __FILE__);
        assert_contains(tsr_error_message(rt), "failed at point (0): pivot 17 is zero");
        tsr_finalize(rt);
    }
}

static tsr_status meet(tsr_call *call) {
    atomic_int *arrived = *(atomic_int *const *)tsr_call_args(call);
    time_t deadline = time(NULL) + 30;
    for (++*arrived; *arrived < 4; nanosleep(&(struct timespec){0, 100000}, NULL))
        if (time(NULL) > deadline) return tsr_call_fail(call, "it runs alone");
    return TSR_OK;
}

static tsr_status launch_four(tsr_call *call) {
    atomic_int arrived = 0, *shared = &arrived;
    bool as_grid = *(const int *)tsr_call_args(call);
    for (int c = 0; c < (as_grid ? 1 : 4); c++)
        tsr_call_launch(call, .function = meet, .args = TSR_VALUE(shared),
                        .grid = TSR_SHAPE(as_grid ? 4 : 1),
                        .access = TSR_PARTS(TSR_READ_PART(0), TSR_REDUCE_PART(2, TSR_SUM)));
    return tsr_call_wait(call);
}

static void one_point_uses_every_worker(void **state) {
    (void)state;
    tsr_runtime *rt = start("4");
    for (int as_grid = 0; as_grid < 2; as_grid++)
        assert_int_equal(run_parent(rt, launch_four, NULL, as_grid, (double[8]){0}), TSR_OK);
    tsr_finalize(rt);
}

static tsr_status offer_minimum(tsr_call *call) {
    tsr_view y = tsr_call_view(call, 0);
    double value = (double)tsr_call_point_index(call) + 5;
    for (int64_t i = y.lo[0]; i < y.hi[0]; i++)
        if (value < TSR_AT(double, y, i)) TSR_AT(double, y, i) = value;
    return TSR_OK;
}

static tsr_status find_minima(tsr_call *call) {
    for (int i = 0; i < 8; i++)
        TSR_AT(double, tsr_call_view(call, 1), i) = NAN;
    return tsr_call_launch(call, .function = offer_minimum, .grid = TSR_SHAPE(4),
                           .access = TSR_PARTS(TSR_REDUCE_PART(1, TSR_MIN, .split = TSR_POINT(0),
                                                               .halo = TSR_SHAPE(1))));
}

static void a_minimum_over_halos_replaces_nans(void **state) {
    (void)state;
    for (const char *const *workers = ARGS("1", "3"); *workers; workers++) {
        double y[8];
        tsr_runtime *rt = start(*workers);
        assert_int_equal(run_parent(rt, find_minima, NULL, 0, y), TSR_OK);
        assert_memory_equal(y, ((double[]){5, 5, 5, 6, 6, 7, 7, 8}), sizeof y);
        tsr_finalize(rt);
    }
}

static tsr_status write_beyond(tsr_call *call) {
    ((double *)tsr_call_view(call, 0).data)[4] = 1;
    return TSR_OK;
}

static tsr_status launch_on_half(tsr_call *call) {
    return tsr_call_launch(call, .task = tsr_call_user(call),
                           .access = TSR_PARTS(TSR_READ_WRITE_PART(1, .hi = TSR_POINT(4))));
}

static void the_check_holds_a_child_to_its_part(void **state) {
    (void)state;
    settings_reset();
    setenv("TSR_CHECK", "1", true);
    tsr_runtime *rt = tsr_init(.on_error = ignore_error);
    tsr_task *child = tsr_task_create(rt, .name = "child", .cpu = write_beyond);
    assert_int_equal(run_parent(rt, launch_on_half, child, 0, (double[8]){0}), TSR_ERROR_TASK);
    assert_contains(tsr_error_message(rt), "task \"child\", which task \"parent\" launched");
    assert_contains(tsr_error_message(rt), "[0:4]");
    tsr_finalize(rt);
    unsetenv("TSR_CHECK");
}

static void a_child_needs_a_variant_that_suits(void **state) {
    (void)state;
    const char *messages[] = {"accepts these views' layouts", "has .effects"};
    for (int c = 0; c < 2; c++) {
        tsr_runtime *rt = start("2");
        tsr_task *child = tsr_task_create(
            rt, .effects = c,
            .variants =
                TSR_VARIANTS({.cpu = nothing, .layouts = TSR_LAYOUTS({0, .orders = TSR_BLOCKED})}));
        assert_int_equal(run_parent(rt, launch_on_half, child, 0, (double[8]){0}), TSR_ERROR_TASK);
        assert_contains(tsr_error_message(rt), messages[c]);
        tsr_finalize(rt);
    }
}

static tsr_status find_minimum(tsr_call *call) {
    double *least = tsr_call_view(call, 0).data;
    if (*least > -1) *least = -1;
    return TSR_OK;
}

/* Its argument says whether it launches itself, with the accesses swapped, or a function. */
static tsr_status renumber_accesses(tsr_call *call) {
    if (*(const bool *)tsr_call_args(call))
        return tsr_call_launch(call, .access = TSR_PARTS(TSR_READ_PART(1), TSR_READ_PART(0)));
    return tsr_call_launch(call, .function = find_minimum,
                           .access = TSR_PARTS(TSR_REDUCE_PART(1, TSR_MIN)));
}

static void layouts_follow_the_accesses(void **state) {
    (void)state;
    for (int swaps = 0; swaps < 2; swaps++) {
        tsr_runtime *rt = start("2");
        tsr_region *tiled = tsr_region_create(rt, .dtype = TSR_F64, .shape = TSR_SHAPE(4, 4));
        tsr_region *plain = tsr_region_create(rt, .dtype = TSR_F64, .shape = TSR_SHAPE(1));
        tsr_task *task = tsr_task_create(
            rt, .variants = TSR_VARIANTS({.cpu = renumber_accesses,
                                          .layouts = TSR_LAYOUTS({0, .orders = TSR_BLOCKED})}));
        bool argument = swaps;
        tsr_launch(rt, .task = task, .args = TSR_VALUE(argument),
                   .access = TSR_ACCESS(TSR_READ(tiled), TSR_READ_WRITE(plain)));
        double least = 0;
        assert_int_equal(tsr_region_read(plain, &least, sizeof least),
                         swaps ? TSR_ERROR_TASK : TSR_OK);
        if (swaps) assert_contains(tsr_error_message(rt), "does not accept these views' layouts");
        assert_true(swaps || least == -1);
        tsr_finalize(rt);
    }
}

static tsr_status number_elements(tsr_call *call) {
    tsr_view view = tsr_call_view(call, 0);
    for (int64_t i = view.lo[0]; i < view.hi[0]; i++)
        TSR_AT(int64_t, view, i) = i;
    return TSR_OK;
}

static tsr_status grow_and_number(tsr_call *call) {
    tsr_call_resize(call, 0, 100);
    tsr_call_launch(call, .function = number_elements, .grid = TSR_SHAPE(7),
                    .access = TSR_PARTS(TSR_WRITE_PART(0, .split = TSR_POINT(0))));
    if (tsr_call_wait(call)) return TSR_ERROR_TASK;
    for (int64_t i = 0; i < 100; i++)
        if (TSR_AT(int64_t, tsr_call_view(call, 0), i) != i) return tsr_call_fail(call, "wrong");
    return TSR_OK;
}

static void children_get_parts_of_ragged_pieces(void **state) {
    (void)state;
    for (int is_checked = 0; is_checked < 2; is_checked++) {
        settings_reset();
        setenv("TSR_WORKERS", "3", true);
        setenv("TSR_CHECK", is_checked ? "1" : "0", true);
        tsr_runtime *rt = tsr_init();
        tsr_index_launch(rt, .task = tsr_task_create(rt, .cpu = grow_and_number),
                         .access = TSR_ACCESS(TSR_WRITE(
                             tsr_ragged_create(rt, .grid = TSR_SHAPE(2), .dtype = TSR_I64))));
        assert_int_equal(tsr_finalize(rt), TSR_OK);
    }
    unsetenv("TSR_CHECK");
}

/* ---- Short children that reduce into a large part ---- */

enum { BINS = 1 << 20, COUNTERS = 2000 };

struct counting {
    const void *bins; /* the parent's */
    atomic_int buffered;
};

static tsr_status count_one(tsr_call *call) {
    struct counting *counting = tsr_call_user(call);
    tsr_view bins = tsr_call_view(call, 0);
    if (bins.data != counting->bins) atomic_fetch_add(&counting->buffered, 1);
    TSR_AT(int64_t, bins, 0) += 1;
    return TSR_OK;
}

static tsr_status count_all(tsr_call *call) {
    struct counting *counting = tsr_call_user(call);
    counting->bins = tsr_call_view(call, 0).data;
    /* A grid is always submitted, so the single children find an unfinished sibling. */
    tsr_call_launch(call, .function = count_one, .grid = TSR_SHAPE(2),
                    .access = TSR_PARTS(TSR_REDUCE_PART(0, TSR_SUM)));
    for (int c = 2; c < COUNTERS; c++)
        tsr_call_launch(call, .function = count_one,
                        .access = TSR_PARTS(TSR_REDUCE_PART(0, TSR_SUM)));
    return TSR_OK;
}

static void short_children_get_no_large_buffers(void **state) {
    (void)state;
    struct counting counting = {0};
    tsr_runtime *rt = start("2");
    tsr_region *bins = tsr_region_create(rt, .dtype = TSR_I64, .shape = TSR_SHAPE(BINS));
    tsr_launch(rt, .task = tsr_task_create(rt, .cpu = count_all, .user = &counting),
               .access = TSR_ACCESS(TSR_READ_WRITE(bins)));
    int64_t total = 0;
    tsr_region_read(tsr_subregion(bins, TSR_POINT(0), TSR_POINT(1)), &total, sizeof total);
    assert_int_equal(tsr_finalize(rt), TSR_OK);
    assert_int_equal(total, COUNTERS);
    assert_in_range(atomic_load(&counting.buffered), 1, COUNTERS / 2);
}

static void the_example_sorts(void **state) {
    (void)state;
    if (!mergesort) skip();
    for (int ranks = 1; ranks <= 3; ranks += 2) {
        struct job_result result = JOB(ranks, .argv = ARGS(mergesort, "--rows=4", "--size=20001"),
                                       .env = ARGS("TSR_WORKERS=2"));
        assert_status(&result.run, 0);
        assert_contains(result.run.out, "the result is right");
        assert_int_equal(stats_named(result.stats, "by_task", "sort"), 4 * 63);
        job_result_free(&result);
    }
}

int main(int argc, char **argv) {
    if (argc > 1 && !strcmp(argv[1], "trees")) return trees();
    mergesort = argv[1];
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(children_keep_serial_meaning),
        cmocka_unit_test(a_mistake_names_both_tasks),
        cmocka_unit_test(recursion_has_a_limit_and_keeps_the_cause_of_a_failure),
        cmocka_unit_test(one_point_uses_every_worker),
        cmocka_unit_test(a_minimum_over_halos_replaces_nans),
        cmocka_unit_test(the_check_holds_a_child_to_its_part),
        cmocka_unit_test(a_child_needs_a_variant_that_suits),
        cmocka_unit_test(layouts_follow_the_accesses),
        cmocka_unit_test(children_get_parts_of_ragged_pieces),
        cmocka_unit_test(short_children_get_no_large_buffers),
        cmocka_unit_test(the_example_sorts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
