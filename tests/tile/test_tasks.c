/* Kernels as tasks: on several ranks, tuned, compiled once, and failing. Each test runs jobs that
 * share a cache on disk. */
#include "tests/tile/arrays.h"
#include "tests/tile/cache.h"

#include <glob.h>
#include <signal.h>

/* ---- Scenarios ---- */

/* With a depth of 3, two of the five points have empty pieces. */
static int sharded_gemm(void) {
    rt = tsr_init();
    tsr_tile_kernel *kernels[] = {sample_gemm(TSR_BF16, 8, 16, 8),
                                  sample_gemm(TSR_BF16, 12, 16, 4)};
    tsr_task *task = tsr_tile_task(rt, .kernels = TSR_ARRAY(kernels, 2));
    REQUIRE(task == tsr_tile_task(rt, .kernels = TSR_ARRAY(kernels, 2)));
    tsr_tile_destroy(kernels[0]);
    tsr_tile_destroy(kernels[1]);
    tsr_mesh *mesh = tsr_mesh_create(rt, .axes = TSR_AXES({"tp", 5}));
    for (int depth = 43; depth > 0; depth -= 40) {
        struct array *a = RANDOM(TSR_BF16, -1, 1, 21, depth),
                     *b = RANDOM(TSR_BF16, -1, 1, depth, 19);
        struct array *c = ZEROS(TSR_F32, 21, 19);
        tsr_index_launch(rt, .task = task,
                         .access = TSR_ACCESS(TSR_READ(tsr_shard(a->region, mesh, "*,tp")),
                                              TSR_READ(tsr_shard(b->region, mesh, "tp,*")),
                                              TSR_REDUCE(c->region, TSR_SUM)));
        array_read(c);
        for (int at = 0; at < c->count; at++) {
            double wanted = 0;
            for (int e = 0; e < depth; e++)
                wanted += a->at[at / 19 * depth + e] * b->at[e * 19 + at % 19];
            REQUIRE(is_near(c->at[at], wanted, 1e-4));
        }
    }
    return tsr_finalize(rt);
}

/* Sets each element to its global index, and fails if that is 1000 or more. */
static tsr_task *numbering(const char *name) {
    tsr_tile_kernel *k = tsr_tile_create(name);
    val y = tsr_tile_tensor(k, name, TSR_I32, "N", TSR_PRIVILEGE_WRITE);
    val i = ARGUMENT(DO("grid", EXTENT(y, 0)), 0);
    val index = DO("add", i, OP("origin", OF(y), .axes = TSR_POINT(0)));
    OP("assert", OF(DO("less", index, INT(1000))), .text = "100%s too long");
    DO("store", y, i, index);
    OP("yield");
    return task_of(k);
}

static int origins(void) {
    rt = tsr_init();
    struct array *y = ZEROS(TSR_I32, 30);
    tsr_partition *blocks = tsr_partition_create(y->region, .blocks = TSR_SHAPE(6));
    tsr_index_launch(rt, .task = numbering("y"), .access = TSR_ACCESS(TSR_WRITE(blocks)));
    array_read(y);
    for (int i = 0; i < 30; i++)
        REQUIRE(y->at[i] == i);
    return tsr_finalize(rt);
}

/* The compiler's status is lost to a program that ignores SIGCHLD. */
static int many_lengths(void) {
    signal(SIGCHLD, SIG_IGN);
    rt = tsr_init();
    for (int length = 1; length < 40; length++) {
        struct array *y = ZEROS(TSR_I32, length);
        LAUNCH(numbering(length % 2 ? "odd" : "even"), NO_ARGS, y);
        REQUIRE(y->at[length - 1] == length - 1);
    }
    return tsr_finalize(rt);
}

/* Adds 1 to each element of y, and its old value to the total. Blocks contend for the total. */
static tsr_task *counting(bool with_total) {
    tsr_tile_kernel *k = tsr_tile_create("counting");
    val y = OUTPUT("y", TSR_I32, "N"), total = OUTPUT("total", TSR_I64, "");
    val i = ARGUMENT(OP("grid", OF(EXTENT(y, 0)), .steps = TSR_SHAPE(100)), 0);
    val old = OP("load", OF(y, i), .shape = TSR_SHAPE(100));
    OP("assert", OF(DO("less", old, INT(5))), .text = "counted too far");
    if (with_total) OP("store", OF(total, DO("sum", old)), .combine = TSR_SUM);
    DO("store", y, i, DO("add", old, INT(1)));
    OP("yield");
    return task_of(k);
}

static int large_grid(void) {
    rt = tsr_init();
    struct array *y = ZEROS(TSR_I32, 1000003), *total = ZEROS(TSR_I64, 1);
    LAUNCH(counting(false), NO_ARGS, y, total);
    LAUNCH(counting(true), NO_ARGS, y, total);
    for (int i = 0; i < y->count; i++)
        REQUIRE(y->at[i] == 2);
    REQUIRE(total->at[0] == (double)y->count);
    return tsr_finalize(rt);
}

static int large_grid_fails(void) {
    rt = tsr_init();
    struct array *y = ZEROS(TSR_I32, 1000003), *total = ZEROS(TSR_I64, 1);
    y->at[777777] = 5;
    array_write(y);
    tsr_launch(rt, .task = counting(false),
               .access = TSR_ACCESS(TSR_READ_WRITE(y->region), TSR_READ_WRITE(total->region)));
    return tsr_finalize(rt);
}

static int launch_numbering(tsr_dtype dtype, int64_t length, tsr_privilege privilege) {
    rt = tsr_init();
    tsr_access access = {TSR_TARGET(ZEROS(dtype, length)->region), .privilege = privilege};
    tsr_launch(rt, .task = numbering("y"), .access = TSR_ARRAY(&access, 1));
    return tsr_finalize(rt);
}

static int too_long(void) {
    return launch_numbering(TSR_I32, 1001, TSR_PRIVILEGE_WRITE);
}

static int wrong_type(void) {
    return launch_numbering(TSR_F32, 5, TSR_PRIVILEGE_WRITE);
}

static int wrong_privilege(void) {
    return launch_numbering(TSR_I32, 5, TSR_PRIVILEGE_READ);
}

static int only_ptx(void) {
    rt = tsr_init();
    tsr_tile_kernel *k = tsr_tile_create("only_ptx");
    DO("store", OUTPUT("y", TSR_I32, ""),
       OP("inline_ptx", .dtype = TSR_I32, .text = "mov.u32 %0, 1;"));
    tsr_launch(rt, .task = task_of(k),
               .access = TSR_ACCESS(TSR_READ_WRITE(ZEROS(TSR_I32, 1)->region)));
    return tsr_finalize(rt);
}

static int refused_kernels(void) {
    rt = tsr_init();
    tsr_tile_kernel *k = tsr_tile_create("wrong"), *gemm = sample_gemm(TSR_F16, 8, 8, 8);
    tsr_tile_kernel *other = sample_gemm(TSR_F32, 4, 4, 4);
    DO("store", INPUT("x", TSR_I32, ""), INT(1));
    const struct {
        tsr_list kernels;
        const char *reason;
    } cases[] = {{TSR_KERNELS(k), "x may only be read"},
                 {TSR_KERNELS(NULL), "NULL"},
                 {TSR_KERNELS(gemm, gemm), "same parameters"},
                 {TSR_KERNELS(gemm, other), "other arguments"}};
    for (size_t c = 0; c < COUNT_OF(cases); c++) {
        REQUIRE(!tsr_tile_task(rt, .kernels = cases[c].kernels));
        REQUIRE(strstr(tsr_error_message(rt), cases[c].reason) && !tsr_error_clear(rt));
    }
    tsr_tile_destroy(k);
    tsr_tile_destroy(gemm);
    tsr_tile_destroy(other);
    return tsr_finalize(rt);
}

/* ---- Tests ---- */

/* With `failure`, the job must fail and say that. */
static struct job_result expect(const char *scenario, int ranks, const char *setting,
                                const char *failure) {
    struct job_result result = JOB(.ranks = ranks, .scenario = scenario,
                                   .env = (const char *[]){setting, NULL}, .deadline_s = 120);
    if (failure ? !result.run.status || !strstr(result.run.err, failure) : result.run.status)
        fail_msg("%s ends with %d: %s", scenario, result.run.status, result.run.err);
    return result;
}

static void check(const char *scenario, int ranks, const char *setting, const char *failure) {
    struct job_result result = expect(scenario, ranks, setting, failure);
    job_result_free(&result);
}

/* Lengths 1 and 2 are each compiled for, and then one code serves both names at every length. */
static void code_is_compiled_once(void **state) {
    (void)state;
    size_t before = cache_entries();
    check("many_lengths", 0, "PATH=/nowhere", "needs a C compiler");
    check("many_lengths", 0, NULL, NULL);
    assert_int_equal(cache_entries() - before, 3);
    check("many_lengths", 0, "PATH=/nowhere", NULL);
}

static void a_kernel_sees_its_shard(void **state) {
    (void)state;
    check("origins", 3, NULL, NULL);
    check("sharded_gemm", 3, "TSR_TUNE=off", NULL);
}

static void parameters_are_tuned_once(void **state) {
    (void)state;
    for (int run = 0; run < 2; run++) {
        struct job_result result = expect("sharded_gemm", 0, NULL, NULL);
        assert_int_equal(stats_count(result.stats, "tunings") > 0, run == 0);
        job_result_free(&result);
    }
}

static void a_large_grid_runs_each_block_once(void **state) {
    (void)state;
    check("large_grid", 0, "TSR_WORKERS=3", NULL);
    check("large_grid", 0, "TSR_CHECK=1", NULL);
    check("large_grid_fails", 0, "TSR_WORKERS=3", "counted too far");
}

static void failures_say_why(void **state) {
    (void)state;
    check("too_long", 0, NULL, ": 100%s too long");
    check("wrong_type", 0, NULL, "y has elements of f32, but is declared as tensor i32[?]");
    check("wrong_privilege", 0, NULL, "y is declared as WRITE, but is launched as READ");
    check("only_ptx", 0, NULL, "inline_ptx runs only on NVIDIA GPUs");
    check("refused_kernels", 2, NULL, NULL);
}

static void the_example_runs(void **state) {
    (void)state;
    struct job_result result = JOB(.ranks = 2, .argv = ARGS(EXAMPLE));
    assert_status(&result.run, 0);
    assert_contains(result.run.out, "is 0.5000.");
    job_result_free(&result);
}

int main(int argc, char **argv) {
    static const struct scenario scenarios[] = {SCENARIO(sharded_gemm),
                                                SCENARIO(origins),
                                                SCENARIO(many_lengths),
                                                SCENARIO(too_long),
                                                SCENARIO(wrong_type),
                                                SCENARIO(wrong_privilege),
                                                SCENARIO(only_ptx),
                                                SCENARIO(refused_kernels),
                                                SCENARIO(large_grid),
                                                SCENARIO(large_grid_fails),
                                                {0}};
    if (argc > 1) return scenario_run(scenarios, argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(code_is_compiled_once),
        cmocka_unit_test(a_kernel_sees_its_shard),
        cmocka_unit_test(parameters_are_tuned_once),
        cmocka_unit_test(failures_say_why),
        cmocka_unit_test(the_example_runs),
        cmocka_unit_test(a_large_grid_runs_each_block_once),
    };
    return cmocka_run_group_tests(tests, cache_create, cache_remove);
}
