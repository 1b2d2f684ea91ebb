/* Whole steps as one CUDA graph, on any number of ranks, on a real GPU and on the stand-in alike.
 * The tests count the graphs that are launched, and the operations that run outside any.
 *
 * Usage: test-steps [hip] */
#include "device/cuda/private.h"
#include "runtime/call/call.h"
#include "runtime/context/context.h"
#include "tests/gpu/mix.h"
#include "tests/gpu/support.h"

#include <unistd.h>

enum { LENGTH = 64, MOST_RANKS = 4, WARM_UP = 16, COUNTED = 6 };

static tsr_runtime *rt;
static int ranks;
static tsr_task *mixer, *adder;
static atomic_int graph_launches;
static int64_t misses_before;
static int (*launch_graph)(struct CUgraphExec_st *, struct CUstream_st *);

static int count_launch(struct CUgraphExec_st *graph, struct CUstream_st *stream) {
    graph_launches++;
    return launch_graph(graph, stream);
}

static void start_counting(void) {
    assert_int_equal(tsr_wait(rt), TSR_OK);
    graph_launches = 0;
    misses_before = rt->counters.graph_misses;
}

static void expect_only_graphs(int least, int most) {
    assert_int_equal(tsr_wait(rt), TSR_OK);
    assert_int_equal(rt->counters.graph_misses, misses_before);
    assert_in_range(graph_launches, least, most);
}

/* ---- Arrays with a block for each rank, and their model ---- */

struct array {
    tsr_region *region;
    tsr_partition *blocks;
    uint32_t model[MOST_RANKS * LENGTH];
};

static struct array array_make(int blocks) {
    struct array array = {
        tsr_region_create(rt, .dtype = TSR_U32, .shape = TSR_SHAPE(blocks * LENGTH))};
    array.blocks = tsr_partition_create(array.region, .blocks = TSR_SHAPE(blocks));
    return array;
}

static void array_check(const struct array *array, int blocks) {
    uint32_t got[MOST_RANKS * LENGTH];
    size_t size = (size_t)blocks * LENGTH * sizeof *got;
    assert_int_equal(tsr_region_read(array->region, got, size), TSR_OK);
    assert_memory_equal(got, array->model, size);
}

/* Mixes access 1 into access 0. */
static tsr_status mix_task(tsr_call *call) {
    struct mix mix = {tsr_call_view(call, 0).data,
                      (uint32_t *)tsr_call_view(call, 1).data + LENGTH - 1,
                      *(const uint32_t *)tsr_call_args(call)};
    return tsr_call_kernel(call, .grid = TSR_SHAPE(1), .block = TSR_SHAPE(LENGTH),
                           .args = TSR_KERNEL_ARGS(TSR_VALUE(mix)));
}

static void model_mix(struct array *to, const struct array *from, int from_blocks, uint32_t salt) {
    for (int i = 0; i < ranks * LENGTH; i++)
        to->model[i] =
            mixed(to->model[i],
                  from->model[i / LENGTH % from_blocks * LENGTH + LENGTH - 1 - i % LENGTH], salt);
}

/* Adds access 1 to access 0. */
static tsr_status add_task(tsr_call *call) {
    tsr_view to = tsr_call_view(call, 0), from = tsr_call_view(call, 1);
    mover_fold(call_mover(call), &to, &from, TSR_SUM);
    return TSR_OK;
}

static void model_sum(struct array *total, const struct array *x) {
    memset(total->model, 0, sizeof total->model);
    for (int i = 0; i < ranks * LENGTH; i++)
        total->model[i % LENGTH] += x->model[i];
}

/* ---- Recorded steps ---- */

enum { KERNELS = 300, KERNELS_A_SUM = 150 };

static void record_kernels(tsr_step *step, const struct array *in, const struct array *out,
                           const struct array *work, const struct array *total) {
    tsr_step_add_fill(step, out->region, TSR_VALUE((uint32_t){0}));
    for (int k = 0; k < KERNELS; k++) {
        tsr_access from = TSR_READ(k == 0 ? in->blocks : k % 2 ? out->blocks : work->blocks);
        if (k % KERNELS_A_SUM == 1) {
            tsr_step_add_fill(step, total->region, TSR_VALUE((uint32_t){0}));
            tsr_step_add_index_launch(step, .task = adder,
                                      .access =
                                          TSR_ACCESS(TSR_REDUCE(total->region, TSR_SUM), from));
            from = TSR_READ(total->region);
        }
        tsr_step_add_index_launch(
            step, .task = mixer,
            .args = tsr_step_args(step, k % 3 * sizeof(uint32_t), sizeof(uint32_t)),
            .access = TSR_ACCESS(TSR_READ_WRITE((k % 2 ? work : out)->blocks), from));
    }
}

static void model_kernels(const struct array *in, struct array *out, struct array *work,
                          struct array *total, const uint32_t *salts) {
    for (int k = 0; k < KERNELS; k++) {
        const struct array *from = k == 0 ? in : k % 2 ? out : work;
        bool sums = k % KERNELS_A_SUM == 1;
        if (sums) model_sum(total, from);
        model_mix(k % 2 ? work : out, sums ? total : from, sums ? 1 : ranks, salts[k % 3]);
    }
}

static void a_step_with_new_scalars_and_results_is_one_launch(void **state) {
    struct array in = array_make(ranks), out = array_make(ranks), work = array_make(ranks);
    struct array total = array_make(1), last = array_make(ranks);
    uint32_t salts[3] = {0, 0, 7};
    tsr_step *step = tsr_step_create(rt, .parameters = TSR_REGIONS(in.region, out.region),
                                     .args_size = sizeof salts);
    record_kernels(step, &in, &out, &work, &total);
    for (int run = 0; run < 2 * WARM_UP + COUNTED; run++) {
        if (run == 2 * WARM_UP) start_counting();
        struct array result = array_make(ranks);
        salts[0] = (uint32_t)run;
        salts[1] = (uint32_t)run / 3;
        tsr_step_run(step, .regions = TSR_REGIONS(last.region, result.region),
                     .args = tsr_unpadded(TSR_BYTES(salts, sizeof salts)));
        model_kernels(&last, &result, &work, &total, salts);
        tsr_region_destroy(last.region);
        last = result;
    }
    expect_only_graphs(COUNTED, COUNTED);
    array_check(&last, ranks);
    array_check(&work, ranks);
    tsr_step_destroy(step);
}

/* ---- Loops that the runtime finds ---- */

enum { PAIRS = 10 };

static struct array x, sums[PAIRS];

static void sum_and_mix(int pair, uint32_t salt) {
    struct array *total = &sums[pair];
    tsr_region_fill(total->region, TSR_VALUE((uint32_t){0}));
    tsr_index_launch(rt, .task = adder,
                     .access = TSR_ACCESS(TSR_REDUCE(total->region, TSR_SUM), TSR_READ(x.blocks)));
    tsr_index_launch(rt, .task = mixer, .args = TSR_VALUE(salt),
                     .access = TSR_ACCESS(TSR_READ_WRITE(x.blocks), TSR_READ(total->region)));
    model_sum(total, &x);
    model_mix(&x, total, 1, salt);
}

static void run_steps(int count) {
    static uint32_t salt;
    for (int n = 0; n < count * PAIRS; n++)
        sum_and_mix(n % PAIRS, salt++);
}

static int start_loop(void **state) {
    x = array_make(ranks);
    for (int pair = 0; pair < PAIRS; pair++)
        sums[pair] = array_make(1);
    run_steps(WARM_UP);
    return 0;
}

static atomic_bool is_held;

static tsr_status hold(tsr_call *call) {
    while (is_held)
        usleep(100);
    return TSR_OK;
}

/* The GPU's thread is held, or it would not wait for a program that has lost its core. Graphs
 * start where the loop was found, which may be in the middle of a step. */
static void a_loop_is_one_launch_a_step(void **state) {
    tsr_task *holder = tsr_task_create(
        rt, .variants = TSR_VARIANTS({.cuda = hold, .hip = hold, .never_replay = true}));
    for (int round = 0; round < 3; round++) {
        start_counting();
        is_held = true;
        tsr_index_launch(rt, .task = holder, .access = TSR_ACCESS(TSR_READ_WRITE(x.blocks)));
        run_steps(3);
        is_held = false;
    }
    misses_before++;
    expect_only_graphs(3, 4);
    array_check(&x, ranks);
}

/* One rank issues the part of the step that it has, call by call, and the others the whole. */
static void one_rank_may_break_off(void **state) {
    for (int n = 0; n < 8 * PAIRS; n++) {
        sum_and_mix(n % PAIRS, (uint32_t)n);
        if (n % 13 == 3 && tsr_rank(rt) == n % ranks) usleep(5000);
        if (n == 5 * PAIRS + 4) array_check(&sums[4], 1);
    }
    array_check(&x, ranks);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_step_with_new_scalars_and_results_is_one_launch),
        cmocka_unit_test_setup(a_loop_is_one_launch_a_step, start_loop),
        cmocka_unit_test(one_rank_may_break_off),
    };
    setenv("CMOCKA_TEST_ABORT", "1", true); /* or the other ranks would wait */
    if (argc > 1) {
        if (!device_start_with(backend_of(TSR_PROCESSOR_HIP))) return status_without(error.text);
        device_stop();
        setenv("TSR_GPU", argv[1], true);
    }
    if (!(rt = tsr_init())) return EXIT_FAILURE;
    if (!tsr_gpu(rt)) return tsr_finalize(rt) ? EXIT_FAILURE : status_without("there is no GPU");
    ranks = tsr_rank_count(rt);
    mixer = tsr_task_create(
        rt, .name = "mix",
        .variants = TSR_VARIANTS(
            {.cuda = mix_task, .hip = mix_task, .code = TSR_CODE(.ptx = MIX_PTX, .hip = MIX_HIP)}));
    adder = tsr_task_create(rt, .name = "add", .cuda = add_task, .hip = add_task);
    launch_graph = cuda_of(rt->gpu)->recent.cuGraphLaunch;
    cuda_of(rt->gpu)->recent.cuGraphLaunch = count_launch;
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    return tsr_finalize(rt) || failed;
}
