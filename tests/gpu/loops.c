/* Loops of GPU tasks become CUDA graphs, and give the serial result.
 *
 * Usage: test-loops cases|random [STAND_IN_FOR_THE_DRIVER]. Only `random` suits several ranks.
 *        test-loops first-fault|late-fault STAND_IN_FOR_THE_DRIVER */
#include <dlfcn.h>
#include <stdio.h>

#include "device/cuda/private.h"
#include "runtime/context/context.h"
#include "runtime/handles/handles.h"
#include "tests/gpu/mix.h"
#include "tests/gpu/mixers.h"

enum { ITERATIONS = 1500 };

static int start(void **state) {
    setenv("TSR_WINDOW", "16384", 1);
    mixers_start();
    return 0;
}

static int stop(void **state) {
    gate_open();
    mixers_stop();
    return 0;
}

/* Checks all results, and returns the percentage of GPU tasks that ran in CUDA graphs. */
static int64_t finish(void) {
    gate_open();
    for (int r = 0; r < REGIONS; r++)
        check(r);
    return 100 * rt->counters.graph_hits / rt->counters.gpu_tasks;
}

static void test_alternating_buffers(void **state) {
    gate_close();
    for (int iteration = 0; iteration < ITERATIONS; iteration++) {
        mix(BY_STREAM, iteration % 2, 1 - iteration % 2, 7, 0);
        mix(BY_CODE, 2, iteration % 2, 8, 3);
    }
    assert_in_range(finish(), 80, 100);
    assert_in_range(function_calls, 1, ITERATIONS);
    assert_in_range(rt->counters.graphs, 1, 40);
}

static void test_a_long_loop(void **state) {
    gate_close();
    for (int step = 0; step < 20 * 300; step++)
        mix(BY_STREAM, step % 3, 3 + step % 2, (uint32_t)step % 300, 0);
    assert_in_range(finish(), 60, 100);
}

/* It is longer than the search looks at one time, and has more nodes than it remembers at first. */
static void test_a_very_long_loop(void **state) {
    enum { STEPS = 12000, MOST_ITERATIONS = 20 };
    for (int iteration = 0; iteration < MOST_ITERATIONS; iteration++) {
        int64_t hits = rt->counters.graph_hits;
        gate_close();
        for (uint32_t step = 0; step < STEPS; step++)
            mix(BY_STREAM, (int)step % 3, 3 + (int)step % 2, step, 0);
        finish();
        if (rt->counters.graph_hits - hits > STEPS * 95 / 100) return;
    }
    fail_msg("no iteration ran as command graphs");
}

static void test_new_arguments_are_put_in_graphs(void **state) {
    gate_close();
    for (uint32_t iteration = 0; iteration < 2 * ITERATIONS; iteration++)
        mix(iteration % 3 ? BY_CODE : BY_CODE_IN_PARTS, iteration % 2, 1 - iteration % 2,
            16 * iteration + 1 + iteration % 15, 0);
    assert_in_range(finish(), 80, 100);
}

static void test_new_arguments_may_ask_for_other_kernels(void **state) {
    gate_close();
    for (uint32_t iteration = 0; iteration < 2 * ITERATIONS; iteration++)
        mix(BY_CODE_IN_PARTS, iteration % 2, 1 - iteration % 2, iteration % 700 == 699 ? 16 : 1, 0);
    assert_in_range(finish(), 50, 95);
}

static void test_a_stream_variant_needs_the_same_arguments(void **state) {
    gate_close();
    for (uint32_t iteration = 0; iteration < ITERATIONS; iteration++)
        mix(BY_STREAM, iteration % 2, 1 - iteration % 2, iteration, 0);
    finish();
    assert_int_equal(rt->counters.graph_hits, 0);
    assert_int_equal(function_calls, ITERATIONS);
}

static void test_outliers(void **state) {
    gate_close();
    for (uint32_t iteration = 0; iteration < 4 * ITERATIONS; iteration++) {
        mix(BY_STREAM, iteration % 3, (iteration + 1) % 3, 1, 0);
        if (!random_below(100)) mix(BY_STREAM, 4, 0, random_below(2) ? iteration : 0, 0);
    }
    assert_in_range(finish(), 75, 99);
}

static void test_the_runtimes_fills_and_copies(void **state) {
    gate_close();
    for (int iteration = 0; iteration < ITERATIONS; iteration++) {
        fill(1, iteration < ITERATIONS / 2 ? 5 : 6);
        mix(BY_CODE, 1, 0, 1, 0);
        copy(2, 1);
        mix(BY_CODE, 0, 2, 2, 0);
    }
    finish();
    assert_true(rt->counters.graph_hits > 2 * rt->counters.graph_misses);
}

/* More independent tasks take scratch memory than a graph has room for at once. */
static void test_scratch_memory_is_captured(void **state) {
    gate_close();
    for (int iteration = 0; iteration < ITERATIONS / 4; iteration++) {
        mix(SCRATCH, iteration % 2, 1 - iteration % 2, 1, 0);
        for (int to = 2; to < 5; to++)
            mix(SCRATCH, to, iteration % 2, 2, to == 2 ? 8 : 3);
    }
    assert_in_range(finish(), 80, 100);
}

static void test_what_cannot_be_captured_still_runs(void **state) {
    for (enum mixer mixer = WAITS_AT_END; mixer < ON_CPU; mixer++) {
        for (int iteration = 0; iteration < 30; iteration++) {
            if (mixer != WITH_EFFECTS) gate_close();
            for (int step = 0; step < 20; step++)
                mix(step == 10 ? mixer : BY_STREAM, step % 2, 1 - step % 2, 3, 0);
            gate_open();
        }
        assert_in_range(finish(), mixer == WITH_EFFECTS ? 0 : 30, 95);
        stop(state);
        start(state);

        if (mixer != WITH_EFFECTS) gate_close();
        for (int iteration = 0; iteration < 500; iteration++)
            mix(mixer, iteration % 2, 1 - iteration % 2, iteration < 20 ? 2 : 3, 0);
        finish();
        assert_int_equal(rt->counters.graph_hits, 0);
        if (mixer != COPIES_FROM_HOST) assert_int_equal(function_calls, 500);
        stop(state);
        start(state);
    }
}

static void test_a_graph_does_not_outlive_its_memory(void **state) {
    rt->objects->pool.is_enabled = false; /* so that each new region has new memory */
    for (int life = 0; life < 3; life++) {
        remake(life % 2);
        gate_close();
        for (int iteration = 0; iteration < ITERATIONS; iteration++)
            mix(BY_STREAM, iteration % 2, 1 - iteration % 2, 1, 0);
        int64_t before = rt->counters.graphs;
        assert_in_range(finish(), 60, 100);
        assert_true(rt->counters.graphs > before);
    }
}

static void test_a_loop_of_new_regions(void **state) {
    for (int pieces = 0; pieces <= 2; pieces += 2) {
        gate_close();
        for (int iteration = 0; iteration < ITERATIONS; iteration++) {
            remake(1);
            mix(BY_CODE, 1, 0, 1, pieces);
            mix(BY_STREAM, 0, 1, 2, pieces);
        }
        finish();
        assert_true(rt->counters.graph_hits > 4 * rt->counters.graph_misses);
    }
}

static void test_a_batch_is_issued_with_no_further_call(void **state) {
    for (int length = 1; length < 200; length += 11) {
        for (int iteration = 0; iteration < length; iteration++)
            mix(BY_CODE, iteration % 2, 1 - iteration % 2, 1, 0);
        await_by_polling(0);
        check(1);
    }
}

static void test_a_failure_in_a_graph_is_reported(void **state) {
    gate_close();
    for (uint32_t iteration = 0; iteration < ITERATIONS; iteration++)
        mix(BY_CODE, iteration % 2, 1 - iteration % 2, iteration == 1000 ? BAD_SALT : iteration, 0);
    gate_open();
    assert_int_equal(tsr_error(rt), TSR_ERROR_TASK);
    assert_contains(tsr_error_message(rt), "the salt is bad");
    assert_in_range(rt->counters.graph_hits, 1, 1000);
}

static tsr_status copy_one_element(tsr_call *call) {
    tsr_view to = tsr_call_view(call, 0);
    tsr_view from = tsr_call_view(call, 1);
    return cuda_of(gpu)->driver.cuMemcpyAsync((uintptr_t)&TSR_AT(int32_t, to, 700),
                                              (uintptr_t)from.data, sizeof(int32_t),
                                              tsr_call_cuda_stream(call))
               ? TSR_ERROR_GPU
               : TSR_OK;
}

static void test_a_first_call_that_writes_what_it_may_only_read(void **state) {
    tsr_region *to = tsr_region_create(rt, .name = "to", .dtype = TSR_I32, .shape = TSR_SHAPE(999));
    tsr_region *from = tsr_region_create(rt, .dtype = TSR_I32, .shape = TSR_SHAPE(1));
    tsr_region_fill(from, TSR_VALUE((int32_t){5}));
    tsr_launch(rt, .task = tsr_task_create(rt, .cuda = copy_one_element),
               .access = TSR_ACCESS(TSR_READ(to), TSR_READ(from)));
    assert_int_equal(tsr_wait(rt), TSR_ERROR_TASK);
    assert_contains(tsr_error_message(rt), "element (700) of region \"to\" changed while it ran");
}

static int issue_order;

static void note_issue(int priority) {
    issue_order = 10 * issue_order + priority;
}

static void test_ready_tasks_go_by_priority(void **state) {
    gate_close();
    for (const char *digit = "25143"; *digit; digit++)
        read_with_priority(0, *digit - '0', note_issue);
    gate_open();
    assert_int_equal(issue_order, 54321);
}

/* ---- Random programs ---- */

struct action {
    enum { MIX, FILL, COPY, READ, REMAKE } kind;
    enum mixer mixer;
    int to, from, pieces;
    bool rotates, new_salts;
};

static struct action random_step(bool is_stray) {
    struct action step = {.mixer = (enum mixer)random_below(is_stray ? MIXERS : WAITS_AT_END)};
    step.to = (int)random_below(REGIONS);
    step.from = (step.to + 1 + (int)random_below(REGIONS - 1)) % REGIONS;
    step.pieces = (int)random_below(7);
    step.rotates = !random_below(3);
    step.new_salts = step.mixer != BY_STREAM && !random_below(3);
    if (!random_below(is_stray ? 2 : 6)) step.kind = 1 + random_below(is_stray ? REMAKE : COPY);
    return step;
}

static void take_step(const struct action *step, int iteration) {
    int shift = step->rotates ? iteration % 2 : 0;
    int to = (step->to + shift) % REGIONS;
    int from = (step->from + shift) % REGIONS;
    if (step->kind == MIX)
        mix(step->mixer, to, from, step->new_salts ? 16 * (uint32_t)iteration + 3 : 5,
            step->pieces);
    if (step->kind == FILL) fill(to, (uint32_t)step->pieces);
    if (step->kind == COPY) copy(to, from);
    if (step->kind == READ) check(to);
    if (step->kind == REMAKE) remake(to);
}

static void run_random_loop(int iterations) {
    struct action body[12];
    int length = 1 + (int)random_below(COUNT_OF(body));
    for (int s = 0; s < length; s++)
        body[s] = random_step(!random_below(20));
    int64_t outlier_every = 20 << random_below(6);
    for (int iteration = 0; iteration < iterations; iteration++)
        for (int s = 0; s < length; s++) {
            take_step(&body[s], iteration);
            struct action outlier = random_step(true);
            if (!random_below(outlier_every)) take_step(&outlier, iteration);
        }
    for (int r = 0; r < REGIONS; r++)
        check(r);
}

static int loop_count;

/* A job can be joined only once, so with several ranks the setting comes from outside. */
static void test_random_loops(void **state) {
    mixers_start();
    bool alone = tsr_rank_count(rt) == 1;
    for (int loop = 0; loop < (alone ? loop_count : loop_count / 5); loop++)
        run_random_loop(alone ? 150 : 40);
    tsr_wait(rt);
    if (!rt->settings.reuse) assert_int_equal(rt->counters.graph_hits, 0);
    if (rt->settings.reuse && alone) assert_true(rt->counters.graph_hits > 0);
    assert_int_equal(rt->counters.evictions > 0, rt->settings.gpu_memory > 0);
    print_message("%ld operations ran in graphs, and %ld did not\n", rt->counters.graph_hits,
                  rt->counters.graph_misses);
    mixers_stop();
}

/* Independent kernels come before and after the one that faults, which is of six points. */
static const char *fault_in(enum mixer mixer) {
    gate_close();
    for (int iteration = 0; iteration < 8; iteration++) {
        mix(NEVER_REPLAYED, 0, 1, 1, 4);
        if (iteration == 4) mix(mixer, 2, 3, FAULTING_SALT, 6);
        mix(NEVER_REPLAYED, 4, 5, 1, 0);
    }
    gate_open();
    assert_int_equal(tsr_wait(rt), TSR_ERROR_GPU);
    print_message("%s\n", tsr_error_message(rt));
    return tsr_error_message(rt);
}

/* The points are independent, so any of them may be the first to run. */
static void test_a_fault_in_a_first_launch_has_one_suspect(void **state) {
    assert_contains(fault_in(BY_CODE), "a kernel faulted on rank 0, in task \"mix\" at point (");
}

static void test_a_later_fault_lists_its_suspects_by_launch(void **state) {
    const char *message = fault_in(NEVER_REPLAYED);
    assert_contains(message, "which of these it was in: task \"mix\" at point");
    assert_in_range(count_occurrences(message, "launched at"), 1, 2);
}

#define WITH_RUNTIME(test) cmocka_unit_test_setup_teardown(test, start, stop)

int main(int argc, char **argv) {
    if (argc < 2 || (argc > 2 && !dlopen(argv[2], RTLD_NOW))) return 2;
    if (!device_start(0)) return status_without(error.text);
    loop_count = argc > 2 ? 15 : 50;
    const struct CMUnitTest cases[] = {
        WITH_RUNTIME(test_alternating_buffers),
        WITH_RUNTIME(test_a_long_loop),
        WITH_RUNTIME(test_a_very_long_loop),
        WITH_RUNTIME(test_new_arguments_are_put_in_graphs),
        WITH_RUNTIME(test_new_arguments_may_ask_for_other_kernels),
        WITH_RUNTIME(test_a_stream_variant_needs_the_same_arguments),
        WITH_RUNTIME(test_outliers),
        WITH_RUNTIME(test_the_runtimes_fills_and_copies),
        WITH_RUNTIME(test_scratch_memory_is_captured),
        WITH_RUNTIME(test_what_cannot_be_captured_still_runs),
        WITH_RUNTIME(test_a_graph_does_not_outlive_its_memory),
        WITH_RUNTIME(test_a_loop_of_new_regions),
        WITH_RUNTIME(test_a_batch_is_issued_with_no_further_call),
        WITH_RUNTIME(test_a_failure_in_a_graph_is_reported),
        WITH_RUNTIME(test_a_first_call_that_writes_what_it_may_only_read),
        WITH_RUNTIME(test_ready_tasks_go_by_priority),
    };
    const struct CMUnitTest random[] = {cmocka_unit_test(test_random_loops)};
    const struct CMUnitTest first[] = {
        WITH_RUNTIME(test_a_fault_in_a_first_launch_has_one_suspect)};
    const struct CMUnitTest late[] = {
        WITH_RUNTIME(test_a_later_fault_lists_its_suspects_by_launch)};
    int failures = 1;
    if (!strcmp(argv[1], "cases")) failures = cmocka_run_group_tests(cases, NULL, NULL);
    if (!strcmp(argv[1], "random")) failures = cmocka_run_group_tests(random, NULL, NULL);
    if (!strcmp(argv[1], "first-fault")) failures = cmocka_run_group_tests(first, NULL, NULL);
    if (!strcmp(argv[1], "late-fault")) failures = cmocka_run_group_tests(late, NULL, NULL);
    device_stop();
    return failures != 0;
}
