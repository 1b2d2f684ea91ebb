/* What is particular to the variant tile_ir. tile_ir.h says how these run with and without a GPU.
 */
#include "compiler/backends/target.h"
#include "compiler/backends/tile_ir/lower.h"
#include "runtime/launch/launch.h"
#include "tests/tile/gpu_samples.h"
#include "tests/tile/tile_ir.h"

#include <math.h>
#include <unistd.h>

#define EACH_INDEX(i, count) for (int64_t i = 0; i < (count); i++)

/* The tiles overlap, and some start beyond the tensors' ends. */
static void views_stay_inside_their_tensors(void **state) {
    (void)state;
    tsr_tile_kernel *k = tsr_tile_create("overlapping");
    val x = INPUT("x", TSR_F32, "M, N"), y = OUTPUT("y", TSR_F32, "M, N");
    val j = ARGUMENT(OP("grid", OF(DO("add", EXTENT(x, 1), INT(40))), .steps = TSR_SHAPE(16)), 0);
    val i = ARGUMENT(DO("for", INT(0), INT(30), INT(3)), 0);
    val tile = OP("load", OF(x, DO("add", i, INT(1)), DO("add", j, INT(4))),
                  .shape = TSR_SHAPE(8, 16), .outside = REAL(-INFINITY));
    OP("store", OF(y, i, j, DO("maximum", tile, REAL(-1))), .combine = TSR_SUM);
    OP("yield");
    OP("yield");
    enum { M = 21, N = 44 };
    struct array *in = RANDOM(TSR_F32, 1, 2, M, N), *out = ZEROS(TSR_F32, M, N);
    LAUNCH(task_of(k), NO_ARGS, in, out);
    EACH_INDEX(r, M)
        EACH_INDEX(c, N) {
            int times = 0;
            for (int top = 0; top <= r; top += 3)
                times += r < top + 8;
            NEAR(out->at[r * N + c],
                 times * (r + 1 < M && c + 4 < N ? in->at[(r + 1) * N + c + 4] : -1), 1e-5);
        }
}

static void a_buffer_keeps_its_contents_between_iterations(void **state) {
    (void)state;
    tsr_tile_kernel *k = tsr_tile_create("delay");
    val x = INPUT("x", TSR_I32, "M, N"), y = OUTPUT("y", TSR_I32, "M, N");
    val buffer = OP("shared", .dtype = TSR_I32, .shape = TSR_SHAPE(64));
    val i = ARGUMENT(DO("grid", EXTENT(x, 0)), 0);
    val j = ARGUMENT(DO("for", INT(0), EXTENT(x, 1), INT(64)), 0);
    DO("store", y, i, j, buffer);
    DO("copy", buffer, x, i, j);
    OP("barrier");
    OP("yield");
    OP("yield");
    enum { M = 3000, N = 200 };
    struct array *in = RANDOM(TSR_I32, 1, 99, M, N), *out = RANDOM(TSR_I32, 1, 1, M, N);
    LAUNCH(task_of(k), NO_ARGS, in, out);
    EACH_INDEX(e, out->count)
        SAME(out->at[e], e % N < 64 ? 0 : in->at[e - 64]);
}

/* The launches behind this task are all known when the GPU starts on them. */
static tsr_status pause_briefly(tsr_call *call) {
    (void)call;
    usleep(100000);
    return TSR_OK;
}

/* The driver makes the product's TMA descriptors, and the slice needs private memory. Both must
 * survive a graph's capture, and its updates with new arguments. */
static void products_are_replayed_with_new_arguments(void **state) {
    (void)state;
    enum { M = 128, N = 136, K = 264, TIMES = 900 };
    tsr_tile_kernel *k = tsr_tile_create("upside_down");
    val x = INPUT("a", TSR_BF16, "M, K"), y = INPUT("b", TSR_BF16, "K, N");
    val z = OUTPUT("c", TSR_F32, "M, N"), scale = tsr_tile_scalar(k, "scale", TSR_F32);
    val j = ARGUMENT(OP("grid", OF(EXTENT(z, 1)), .steps = TSR_SHAPE(64)), 0);
    val loop = DO("for", INT(0), INT(K + 200), INT(64), FULL(0, TSR_F32, M, 64));
    DO("yield",
       DO("mma", OP("load", OF(x, INT(0), ARGUMENT(loop, 0)), .shape = TSR_SHAPE(M, 64)),
          OP("load", OF(y, ARGUMENT(loop, 0), j), .shape = TSR_SHAPE(64, 64)), ARGUMENT(loop, 1)));
    val turned = OP("slice", OF(RESULT(loop, 0)), .shape = TSR_SHAPE(M, 64),
                    .offsets = TSR_POINT(M - 1, 0), .steps = TSR_POINT(-1, 1));
    OP("store", OF(z, INT(0), j, DO("multiply", scale, turned)), .combine = TSR_SUM);
    OP("yield");
    tsr_task *task = task_of(k);
    struct array *a = RANDOM(TSR_BF16, -1, 1, M, K), *b = RANDOM(TSR_BF16, -1, 1, K, N);
    struct array *c = ZEROS(TSR_F32, M, N);
    LAUNCH(task, TSR_TILE_ARGS({.real = 0}), a, b, c);
    tsr_launch(rt, .task = tsr_task_create(rt, .cpu = pause_briefly, .effects = true),
               .access = TSR_ACCESS(TSR_READ_WRITE(c->region)));
    EACH_INDEX(t, TIMES)
        REQUIRE(!tsr_launch(rt, .task = task, .args = TSR_TILE_ARGS({.real = (double)t}),
                            .access = TSR_ACCESS(TSR_READ(a->region), TSR_READ(b->region),
                                                 TSR_READ_WRITE(c->region))));
    array_read(c);
    tile_ir_confirm();
    EACH_INDEX(e, c->count) {
        double wanted = 0;
        EACH_INDEX(d, K)
            wanted += a->at[(M - 1 - e / N) * K + d] * b->at[d * N + e % N];
        NEAR(c->at[e] / (TIMES * (TIMES - 1) / 2.0), wanted, 1e-3);
    }
    if (tsr_has_gpu(rt)) assert_true(rt->counters.graph_hits > TIMES / 4);
}

static void check_declined(tsr_tile_kernel *k, const char *reason) {
    tsr_tile_error error;
    REQUIRE(!tsr_tile_finish(k));
    assert_null(tsr_tile_code(k, "tile_ir", 100, &error));
    assert_int_equal(error.kind, TSR_TILE_ERROR_TARGET);
    assert_non_null(strstr(error.message, reason));
    assert_int_not_equal(error.site.line, 0);
}

static void another_variant_serves_what_is_declined(void **state) {
    (void)state;
    tsr_tile_kernel *k = sample_softmax(4, 131072);
    check_declined(k, "at most 65536 elements");
    tsr_tile_destroy(k);
    k = tsr_tile_create("fibonacci");
    val loop = DO("for", INT(0), INT(9), INT(1), FULL(0, TSR_I32, 8), FULL(1, TSR_I32, 8));
    DO("yield", DO("multiply", ARGUMENT(loop, 2), INT(1)),
       DO("add", ARGUMENT(loop, 1), ARGUMENT(loop, 2)));
    DO("store", OUTPUT("y", TSR_I32, "N"), INT(0), RESULT(loop, 0));
    check_declined(k, "passes a carried value on");
    tsr_tile_destroy(k);
    k = tsr_tile_create("bytes");
    OP("scatter", OF(OUTPUT("y", TSR_U8, "N"), FULL(1, TSR_I64, 7), INT(2)), .combine = TSR_SUM);
    check_declined(k, "no atomic add of u8");
    struct array *out = ZEROS(TSR_U8, 4);
    LAUNCH(task_of(k), NO_ARGS, out);
    SAME(out->at[1], 14);
}

static void private_memory_is_allocated_outside_loops(void **state) {
    (void)state;
    char *tool = tile_ir_find_tool("tileirdisasm");
    if (!tool) skip();
    free(tool);
    tsr_tile_kernel *k = tsr_tile_create("reversed");
    val y = OUTPUT("y", TSR_I64, "N"), i = ARGUMENT(DO("for", INT(0), EXTENT(y, 0), INT(5)), 0);
    DO("store", y, i,
       OP("slice", OF(OP("arange", .shape = TSR_SHAPE(5))), .shape = TSR_SHAPE(5),
          .offsets = TSR_POINT(4), .steps = TSR_POINT(-1)));
    OP("yield");
    REQUIRE(!tsr_tile_finish(k));
    char *text = tsr_tile_code(k, "tile_ir", 100, &(tsr_tile_error){0});
    assert_non_null(text);
    assert_contains(text, "= alloca");
    assert_contains(strstr(text, "= alloca"), " for %");
    free(text);
    tsr_tile_destroy(k);
}

static void nvl72_prefers_the_variant(void **state) {
    (void)state;
    struct job_result job =
        JOB(.ranks = 1, .argv = ARGS(EXAMPLE), .env = ARGS("TSR_GPU", "TSR_MAPPER=nvl72.so"),
            .options = ARGS("--dry-run", "--explain", "--machine", "nvl72"));
    assert_contains(job.run.out, "\"tile_ir\" on the GPU, by mapper \"nvl72\"");
    job_result_free(&job);
}

static void a_filled_cache_needs_no_tileiras(void **state) {
    (void)state;
    char *tool = tile_ir_find_tool("tileiras");
    if (!tool) skip();
    free(tool);
    tsr_tile_kernel *k = sample_row_softmax(TSR_F32, 64);
    REQUIRE(!tsr_tile_finish(k));
    tsr_tile_error error = {0};
    size_t size;
    char *text = tsr_tile_code(k, "tile_ir", 100, &error);
    assert_non_null(text);
    assert_contains(text, "load_view_tko");
    free(text);
    assert_true(tile_ir_target.precompile(k, NULL, NULL, 100, &error));
    unsetenv("PATH");
    unsetenv("PYTHONPATH");
    EACH_INDEX(with_views, 2) {
        char *cubin =
            tile_ir_cubin(k, with_views ? tile_ir_viewable(k, NULL) : 0, 100, &size, &error);
        assert_non_null(cubin);
        assert_memory_equal(cubin, "\177ELF", 4);
        free(cubin);
    }
    assert_null(tile_ir_cubin(k, 0, 103, &size, &error));
    assert_non_null(strstr(error.message, "install nvidia-cuda-tileiras"));
    tsr_tile_destroy(k);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(views_stay_inside_their_tensors),
        cmocka_unit_test(a_buffer_keeps_its_contents_between_iterations),
        cmocka_unit_test(products_are_replayed_with_new_arguments),
        cmocka_unit_test(another_variant_serves_what_is_declined),
        cmocka_unit_test(private_memory_is_allocated_outside_loops),
        cmocka_unit_test(nvl72_prefers_the_variant),
        cmocka_unit_test(a_filled_cache_needs_no_tileiras), /* last, since it clears PATH */
    };
    return cmocka_run_group_tests(tests, runtime_start, runtime_end);
}
