/* Children on the GPU, of CUDA and of CPU tasks, and poison on the GPU. The tasks use the queue's
 * own fills and folds, so they run on a real GPU and on the stand-in alike. */
#include <stdatomic.h>

#include "runtime/call/call.h"
#include "tests/gpu/support.h"
#include "tests/support/setup.h"

enum { ROWS = 12, WIDTH = 5, STEPS = 600 };

static atomic_int gpu_calls;

/* Adds access 0 to access 1, on either processor. */
static tsr_status add(tsr_call *call) {
    tsr_view from = tsr_call_view(call, 0), to = tsr_call_view(call, 1);
    gpu_calls += tsr_call_cuda_stream(call) != NULL;
    if (tsr_call_args(call)) return tsr_call_fail(call, "bad luck");
    mover_fold(call_mover(call), &to, &from, TSR_SUM);
    return TSR_OK;
}

/* y += x by blocks of rows, and then the lower half of y += the upper half. */
static tsr_status add_in_parts(tsr_call *call) {
    tsr_view y = tsr_call_view(call, 1);
    int64_t middle = (y.lo[0] + y.hi[0]) / 2;
    tsr_call_launch(call, .task = tsr_call_user(call), .grid = TSR_SHAPE(3),
                    .access = TSR_PARTS(TSR_READ_PART(0, .split = TSR_POINT(0)),
                                        TSR_READ_WRITE_PART(1, .split = TSR_POINT(0))));
    return tsr_call_launch(call, .task = tsr_call_user(call),
                           .access =
                               TSR_PARTS(TSR_READ_PART(1, .hi = TSR_POINT(middle, WIDTH)),
                                         TSR_REDUCE_PART(1, TSR_SUM, .lo = TSR_POINT(middle, 0))));
}

static tsr_region *matrix(tsr_runtime *rt, const char *name) {
    return tsr_region_create(rt, .name = name, .dtype = TSR_I64, .shape = TSR_SHAPE(ROWS, WIDTH));
}

static void run_steps(bool from_cpu, int steps, bool never_replay) {
    tsr_runtime *rt = tsr_init();
    int64_t x[ROWS][WIDTH], want[ROWS][WIDTH] = {{0}}, got[ROWS][WIDTH];
    for (int i = 0; i < ROWS * WIDTH; i++)
        x[i / WIDTH][i % WIDTH] = i * i;
    tsr_region *from = matrix(rt, "x"), *to = matrix(rt, "y");
    tsr_region_write(from, x, sizeof x);
    tsr_partition *from_halves = tsr_partition_create(from, .blocks = TSR_SHAPE(2, 1));
    tsr_partition *to_halves = tsr_partition_create(to, .blocks = TSR_SHAPE(2, 1));
    tsr_task *child = tsr_task_create(
        rt, .cpu = add, .variants = TSR_VARIANTS({.cuda = add, .never_replay = never_replay}));
    tsr_task *parent = tsr_task_create(rt, .cpu = from_cpu ? add_in_parts : NULL,
                                       .cuda = from_cpu ? NULL : add_in_parts, .user = child,
                                       .launches_on_gpu = from_cpu);
    gpu_calls = 0;
    for (int step = 0; step < steps; step++) {
        tsr_index_launch(rt, .task = parent,
                         .access = TSR_ACCESS(TSR_READ(from_halves), TSR_READ_WRITE(to_halves)));
        for (int i = 0; i < ROWS; i++)
            for (int j = 0; j < WIDTH; j++)
                want[i][j] += x[i][j] + (i % 6 >= 3 ? want[i - 3][j] : 0);
    }
    assert_int_equal(tsr_region_read(to, got, sizeof got), TSR_OK);
    assert_memory_equal(got, want, sizeof got);
    if (from_cpu || never_replay) assert_int_equal(gpu_calls, steps * 2 * 4);
    assert_int_equal(tsr_finalize(rt), TSR_OK);
}

static void children_of_a_cuda_task_share_its_stream(void **state) {
    run_steps(false, STEPS, false);
}

static void a_child_can_keep_its_parent_out_of_graphs(void **state) {
    run_steps(false, STEPS, true);
}

static void a_cpu_task_launches_on_the_gpu(void **state) {
    for (int workers = 1; workers <= 3; workers += 2) {
        setenv("TSR_WORKERS", workers == 1 ? "1" : "3", true);
        run_steps(true, 20, false);
    }
    setenv("TSR_CHECK", "1", true);
    run_steps(true, 2, false);
    unsetenv("TSR_CHECK");
}

static void poison_crosses_to_the_gpu_and_stops_its_graphs(void **state) {
    tsr_runtime *rt = tsr_init(.on_error = ignore_error, .isolate_failures = true);
    tsr_region *x = matrix(rt, "x"), *y = matrix(rt, "y"), *z = matrix(rt, "z");
    tsr_task *on_gpu = tsr_task_create(rt, .cuda = add);
    int64_t got[ROWS * WIDTH];
    for (int fails_on_gpu = 0; fails_on_gpu < 2; fails_on_gpu++) {
        tsr_region_fill(x, TSR_VALUE((int64_t){1}));
        tsr_region_fill(y, TSR_VALUE((int64_t){0}));
        for (int step = 0; step < 2 * STEPS; step++) {
            if (step == STEPS) {
                assert_int_equal(tsr_region_read(y, got, sizeof got), TSR_OK);
                assert_int_equal(got[7], STEPS);
                tsr_launch(rt, .task = fails_on_gpu ? on_gpu : tsr_task_create(rt, .cpu = add),
                           .args = TSR_VALUE(step),
                           .access = TSR_ACCESS(TSR_READ(z), TSR_READ_WRITE(x)));
            }
            tsr_launch(rt, .task = on_gpu, .access = TSR_ACCESS(TSR_READ(x), TSR_READ_WRITE(y)));
        }
        assert_int_equal(tsr_region_read(y, got, sizeof got), TSR_ERROR_TASK);
        assert_non_null(strstr(tsr_error_message(rt), "bad luck"));
        assert_int_equal(tsr_error_clear(rt), TSR_OK);
        assert_int_equal(tsr_region_read(z, got, sizeof got), TSR_OK);
    }
    assert_int_equal(tsr_finalize(rt), TSR_OK);
}

int main(void) {
    int status = probe_gpu();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(children_of_a_cuda_task_share_its_stream),
        cmocka_unit_test(a_child_can_keep_its_parent_out_of_graphs),
        cmocka_unit_test(a_cpu_task_launches_on_the_gpu),
        cmocka_unit_test(poison_crosses_to_the_gpu_and_stops_its_graphs),
    };
    return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
