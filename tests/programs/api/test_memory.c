/* Memory is allocated on first use, is freed after a destroy, does not grow in loops that never
 * wait, and holds only a rank's own share. Each rank checks its own process, and the tests check
 * TSR_STATS. */
#include "tests/programs/job.h"

#include <malloc.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tsr_runtime.h>
#include <unistd.h>

enum { MIB = 1 << 20 };

static int64_t heap_bytes(void) {
    struct mallinfo2 heap = mallinfo2();
    return (int64_t)(heap.uordblks + heap.hblkhd);
}

static int64_t resident_bytes(void) {
    char text[128];
    FILE *file = fopen("/proc/self/statm", "re");
    REQUIRE(file && fgets(text, sizeof text, file) && !fclose(file));
    return strtoll(strchr(text, ' '), NULL, 10) * getpagesize();
}

/* The first access is of bytes, in one or two dimensions. */
static tsr_status increment(tsr_call *call) {
    tsr_view x = tsr_call_view(call, 0);
    for (int64_t i = x.lo[0]; i < x.hi[0]; i++)
        for (int64_t j = x.lo[1]; j < x.hi[1]; j++)
            TSR_AT(uint8_t, x, i, j)++;
    return TSR_OK;
}

static tsr_status nothing(tsr_call *call) {
    (void)call;
    return TSR_OK;
}

static tsr_region *make_bytes(tsr_runtime *rt, tsr_coords shape) {
    return tsr_region_create(rt, .name = "bytes", .dtype = TSR_U8, .shape = shape);
}

/* ---- Taking and returning ---- */

static atomic_bool holding, may_end;

static tsr_status hold(tsr_call *call) {
    (void)call;
    holding = true;
    while (!may_end)
        usleep(200);
    return TSR_OK;
}

enum { SHARE = 32 * MIB };

/* Only one field of two is used. The last loop hangs if memory is freed only by a later API
 * call. */
static int take_and_return(void) {
    tsr_runtime *rt = tsr_init();
    int64_t ranks = tsr_rank_count(rt);
    int64_t before = resident_bytes();
    double one = 1;
    tsr_region *x = tsr_region_create(
        rt, .shape = TSR_SHAPE(ranks * SHARE),
        .fields = TSR_FIELDS(TSR_FIELD("used", TSR_U8), TSR_FIELD("idle", TSR_F64)));
    tsr_partition *shares = tsr_partition_create(tsr_fields(x, "used"), .blocks = TSR_SHAPE(ranks));
    tsr_region_fill(tsr_fields(x, "idle"), TSR_VALUE(one));
    REQUIRE(tsr_wait(rt) == TSR_OK && resident_bytes() < before + SHARE / 2);

    tsr_index_launch(rt, .task = tsr_task_create(rt, .cpu = hold),
                     .access = TSR_ACCESS(TSR_READ(shares)));
    REQUIRE(tsr_region_destroy(x) == TSR_OK);
    while (!holding)
        usleep(200);
    int64_t during = resident_bytes();
    REQUIRE(during > before + SHARE * 3 / 4);
    may_end = true;
    while (resident_bytes() > during - SHARE * 3 / 4)
        usleep(200);
    return tsr_finalize(rt) != TSR_OK;
}

/* The program runs far ahead of its tasks, and the runtime must not allocate for all of them at
 * once. */
static int churn_large_regions(void) {
    tsr_runtime *rt = tsr_init();
    tsr_task *task = tsr_task_create(rt, .cpu = nothing);
    for (int iteration = 0; iteration < 64; iteration++) {
        tsr_region *x = make_bytes(rt, TSR_SHAPE(2 * SHARE));
        tsr_launch(rt, .task = task, .access = TSR_ACCESS(TSR_WRITE(x)));
        tsr_region_destroy(x);
    }
    return tsr_finalize(rt) != TSR_OK;
}

/* ---- Loops that never wait ---- */

enum { SIDE = 64, WINDOW = 8 };

struct loop {
    tsr_runtime *rt;
    tsr_task *increment, *look;
    tsr_region *square, *line;
    tsr_partition *rows;
};

static void iteration_of_regions(const struct loop *loop, int iteration) {
    tsr_region *x = make_bytes(loop->rt, TSR_SHAPE(1 + iteration % 7, 1 + iteration % 5));
    tsr_launch(loop->rt, .task = loop->increment, .access = TSR_ACCESS(TSR_READ_WRITE(x)));
    tsr_region_destroy(x);
}

/* No shape occurs twice, so nothing that the runtime caches for a shape is used again. */
static void iteration_of_new_shapes(const struct loop *loop, int iteration) {
    tsr_region *x = make_bytes(loop->rt, TSR_SHAPE(2 + iteration, 1));
    tsr_region *end = tsr_subregion(x, TSR_POINT(iteration, 0), TSR_POINT(iteration + 2, 1));
    tsr_partition *cells = tsr_partition_create(end, .blocks = TSR_SHAPE(2, 1));
    tsr_index_launch(loop->rt, .task = loop->increment,
                     .access = TSR_ACCESS(TSR_READ_WRITE(cells)));
    tsr_launch(loop->rt, .task = loop->look, .access = TSR_ACCESS(TSR_READ(end)));
    tsr_region_destroy(x);
}

static void iteration_of_subregions(const struct loop *loop, int iteration) {
    int i = iteration % (SIDE - 3), j = iteration / 7 % (SIDE - 5);
    tsr_region *part = tsr_subregion(loop->square, TSR_POINT(i, j), TSR_POINT(i + 3, j + 5));
    tsr_launch(loop->rt, .task = loop->increment, .access = TSR_ACCESS(TSR_READ_WRITE(part)));
    tsr_region_destroy(part);
}

static void iteration_of_partitions(const struct loop *loop, int iteration) {
    tsr_partition *parts = tsr_partition_create(loop->line, .blocks = TSR_SHAPE(1 + iteration % 3));
    tsr_index_launch(loop->rt, .task = loop->look, .access = TSR_ACCESS(TSR_READ_WRITE(parts)));
    tsr_partition_destroy(parts);
}

static void iteration_of_sparse_partitions(const struct loop *loop, int iteration) {
    tsr_partition *cyclic_pieces = tsr_partition_create(
        loop->line, .tile = TSR_SHAPE(4 + iteration % 13), .cyclic = TSR_SHAPE(2));
    tsr_index_launch(loop->rt, .task = loop->look,
                     .access = TSR_ACCESS(TSR_READ_WRITE(cyclic_pieces, .packed = iteration % 2)));
    tsr_partition_destroy(cyclic_pieces);
}

static void iteration_of_reductions(const struct loop *loop, int iteration) {
    (void)iteration;
    tsr_region *sum = make_bytes(loop->rt, TSR_SHAPE(1));
    tsr_index_launch(loop->rt, .task = loop->increment,
                     .access = TSR_ACCESS(TSR_REDUCE(sum, TSR_SUM), TSR_READ(loop->rows)));
    if (iteration % 2)
        tsr_launch(loop->rt, .task = loop->look, .access = TSR_ACCESS(TSR_READ(sum)));
    tsr_region_destroy(sum);
}

static void iteration_of_images(const struct loop *loop, int iteration) {
    tsr_region *x = make_bytes(loop->rt, TSR_SHAPE(SIDE));
    uint8_t link = (uint8_t)(iteration % SIDE);
    tsr_region_fill(tsr_subregion(loop->line, TSR_POINT(0), TSR_POINT(1)), TSR_VALUE(link));
    tsr_partition *image = tsr_partition_image(x, loop->rows);
    tsr_partition *preimage = tsr_partition_preimage(loop->line, loop->rows, image);
    tsr_index_launch(loop->rt, .task = loop->look,
                     .access = TSR_ACCESS(TSR_REDUCE(image, TSR_SUM), TSR_READ(preimage)));
    tsr_partition_destroy(preimage);
    tsr_region_destroy(x);
}

/* A sliding window, which never returns to an element. Each iteration leaves one byte of data
 * behind. */
static void iteration_of_a_window(const struct loop *loop, int iteration) {
    tsr_region *part =
        tsr_subregion(loop->square, TSR_POINT(iteration), TSR_POINT(iteration + WINDOW));
    tsr_launch(loop->rt, .task = loop->increment, .access = TSR_ACCESS(TSR_READ_WRITE(part)),
               .ranks = TSR_RANKS(iteration / 1000 % tsr_rank_count(loop->rt)));
    tsr_region_destroy(part);
}

/* The peak memory of the second half must equal that of the first, apart from work in flight. The
 * first half must be long enough to fill the caches. A sanitizer retains freed memory and finds
 * leaks itself, so sanitized builds run fewer iterations and skip the comparison. */
static int run_loop(void (*run_iteration)(const struct loop *, int)) {
    enum { SAMPLES = 50, SLACK = 3 * MIB };
    const char *count = getenv("ITERATIONS");
    REQUIRE(count);
    int iterations = (int)strtol(count, NULL, 10);
    tsr_runtime *rt = tsr_init();
    bool slides = run_iteration == iteration_of_a_window;
    struct loop loop = {
        rt,
        tsr_task_create(rt, .name = "increment", .cpu = increment),
        tsr_task_create(rt, .name = "look", .cpu = nothing),
        make_bytes(rt, slides ? TSR_SHAPE(iterations + WINDOW) : TSR_SHAPE(SIDE, SIDE)),
        make_bytes(rt, TSR_SHAPE(SIDE)),
        NULL};
    loop.rows = tsr_partition_create(loop.line, .blocks = TSR_SHAPE(2));

    int64_t heap[2] = {0}, resident[2] = {0};
    for (int iteration = 0; iteration < iterations; iteration++) {
        run_iteration(&loop, iteration);
        if (iteration % (iterations / SAMPLES)) continue;
        int half = iteration >= iterations / 2;
        int64_t now[2] = {heap_bytes(), resident_bytes()};
        if (now[0] > heap[half]) heap[half] = now[0];
        if (now[1] > resident[half]) resident[half] = now[1];
    }
    fprintf(stderr, "heap: %ld, then %ld; resident: %ld, then %ld\n", heap[0], heap[1], resident[0],
            resident[1]);
    if (!SANITIZED) REQUIRE(heap[1] < heap[0] + SLACK && resident[1] < resident[0] + 2 * SLACK);

    uint8_t last = WINDOW;
    if (slides)
        tsr_region_read(
            tsr_subregion(loop.square, TSR_POINT(iterations - 1), TSR_POINT(iterations)), &last, 1);
    return tsr_finalize(rt) != TSR_OK || last != WINDOW;
}

static const struct {
    const char *name;
    void (*iteration)(const struct loop *, int);
    int alone, on_two; /* iterations on one and on two ranks; 0 skips the run */
} loops[] = {
    {"regions", iteration_of_regions, 1000000, 50000},
    {"new-shapes", iteration_of_new_shapes, 0, 20000},
    {"subregions", iteration_of_subregions, 200000, 50000},
    {"partitions", iteration_of_partitions, 1000000, 50000},
    {"sparse", iteration_of_sparse_partitions, 0, 16000},
    {"reductions", iteration_of_reductions, 0, 30000},
    {"images", iteration_of_images, 16000, 0},
    {"window", iteration_of_a_window, 200000, 100000},
    {0},
};

/* ---- A rank's share ---- */

enum { EDGE = 1536, HALO = 2 };

/* Four blocks to a rank, each with a halo on all sides. */
static int run_stencil(bool periodic) {
    tsr_runtime *rt = tsr_init();
    tsr_coords blocks = TSR_SHAPE(2 * tsr_rank_count(rt), 2);
    tsr_partition *own[2], *near[2];
    for (int k = 0; k < 2; k++) {
        tsr_region *u = make_bytes(rt, TSR_SHAPE(EDGE, EDGE));
        own[k] = tsr_partition_create(u, .blocks = blocks);
        near[k] = tsr_partition_create(u, .blocks = blocks, .halo = TSR_SHAPE(HALO, HALO),
                                       .periodic = periodic);
    }
    tsr_task *step = tsr_task_create(rt, .cpu = nothing);
    tsr_index_launch(rt, .task = step, .access = TSR_ACCESS(TSR_WRITE(own[0])));
    for (int t = 0; t < 10; t++)
        tsr_index_launch(rt, .task = step,
                         .access = TSR_ACCESS(TSR_WRITE(own[1 - t % 2]), TSR_READ(near[t % 2])));
    return tsr_finalize(rt) != TSR_OK;
}

static int run_a_stencil(void) {
    return run_stencil(false);
}

static int run_a_periodic_stencil(void) {
    return run_stencil(true);
}

static tsr_status require_eights(tsr_call *call) {
    tsr_view x = tsr_call_view(call, 0);
    for (int64_t i = x.lo[0]; i < x.hi[0]; i++)
        REQUIRE(TSR_AT(uint8_t, x, i) == 8);
    return TSR_OK;
}

/* Each piece's bounds are nearly all of the region. */
static int run_on_cyclic_pieces(void) {
    tsr_runtime *rt = tsr_init();
    tsr_region *x = make_bytes(rt, TSR_SHAPE((int64_t)EDGE * EDGE));
    tsr_partition *cyclic_pieces =
        tsr_partition_create(x, .tile = TSR_SHAPE(4096), .cyclic = TSR_SHAPE(tsr_rank_count(rt)));
    uint8_t seven = 7;
    tsr_region_fill(x, TSR_VALUE(seven));
    tsr_index_launch(rt, .task = tsr_task_create(rt, .cpu = increment),
                     .access = TSR_ACCESS(TSR_READ_WRITE(cyclic_pieces, .packed = true)));
    tsr_index_launch(rt, .task = tsr_task_create(rt, .cpu = require_eights),
                     .access = TSR_ACCESS(TSR_READ(cyclic_pieces, .packed = true)));
    return tsr_finalize(rt) != TSR_OK;
}

static tsr_status add_nothing(tsr_call *call) {
    (void)call;
    return TSR_OK;
}

enum { LAYERS = 8, LAYER_BYTES = 1 << 20 };

static int reduce_into_layers(void) {
    tsr_runtime *rt = tsr_init();
    tsr_task *task = tsr_task_create(rt, .cpu = add_nothing);
    tsr_region *layers[LAYERS];
    for (int l = 0; l < LAYERS; l++)
        layers[l] = tsr_region_create(rt, .dtype = TSR_I64, .shape = TSR_SHAPE(LAYER_BYTES / 8));
    for (int step = 0; step < 2 * LAYERS; step++) {
        tsr_index_launch(rt, .task = task, .grid = TSR_SHAPE(8),
                         .access = TSR_ACCESS(TSR_REDUCE(layers[step % LAYERS], TSR_SUM)));
        tsr_launch(rt, .task = task, .access = TSR_ACCESS(TSR_READ(layers[step % LAYERS])));
        tsr_wait(rt);
    }
    return tsr_finalize(rt) != TSR_OK;
}

static const struct scenario scenarios[] = {{"layers", reduce_into_layers},
                                            {"cyclic", run_on_cyclic_pieces},
                                            {"return", take_and_return},
                                            {"churn", churn_large_regions},
                                            {"stencil", run_a_stencil},
                                            {"torus", run_a_periodic_stencil},
                                            {0}};

static void assert_peaks(struct job_result job, int ranks, int64_t least, int64_t most) {
    assert_status(&job.run, 0);
    for (int r = 0; r < ranks; r++)
        assert_in_range(stats_count(stats_rank(job.stats, r), "peak_memory"), least, most);
    job_result_free(&job);
}

static void test_repeated_reductions_keep_one_buffer_each(void **state) {
    (void)state;
    assert_peaks(JOB(0, .scenario = "layers", .env = ARGS("TSR_WORKERS=8")), 1,
                 (int64_t)LAYERS * LAYER_BYTES, (int64_t)(2 * LAYERS + 8) * LAYER_BYTES);
}

static void test_memory_is_taken_at_first_use_and_returns_unasked(void **state) {
    (void)state;
    for (int ranks = 1; ranks <= 2; ranks++)
        assert_peaks(JOB(.ranks = ranks, .scenario = "return"), ranks, SHARE, SHARE);
}

static void test_running_ahead_takes_bounded_memory(void **state) {
    (void)state;
    assert_peaks(JOB(.scenario = "churn"), 1, 2 * SHARE, 16 * SHARE);
}

static void test_loops_hold_flat_memory(void **state) {
    (void)state;
    for (int l = 0; loops[l].name; l++) {
        for (int ranks = 1; ranks <= 2; ranks++) {
            int count = (ranks == 1 ? loops[l].alone : loops[l].on_two) / (SANITIZED ? 40 : 1);
            if (!count) continue;
            char iterations[32];
            snprintf(iterations, sizeof iterations, "ITERATIONS=%d", count);
            struct job_result job =
                JOB(.ranks = ranks, .scenario = loops[l].name, .env = ARGS(iterations));
            if (job.run.status) fail_msg("%s on %d: %s", loops[l].name, ranks, job.run.err);
            job_result_free(&job);
        }
    }
}

static void test_a_rank_holds_its_pieces_and_their_halos(void **state) {
    (void)state;
    for (int ranks = 1; ranks <= 4; ranks++) {
        int64_t own = 2 * EDGE * EDGE / ranks;
        int64_t with_halos = 2 * 4 * (EDGE / 2 / ranks + 2 * HALO) * (EDGE / 2 + 2 * HALO);
        assert_peaks(JOB(.ranks = ranks, .scenario = "stencil"), ranks, own, with_halos * 11 / 10);
        assert_peaks(JOB(.ranks = ranks, .scenario = "torus"), ranks, own, with_halos * 11 / 10);
        assert_peaks(JOB(.ranks = ranks, .scenario = "cyclic"), ranks, own / 2, own / 2 * 11 / 10);
    }
}

int main(int argc, char **argv) {
    for (int l = 0; argc > 1 && loops[l].name; l++)
        if (!strcmp(argv[1], loops[l].name)) return run_loop(loops[l].iteration);
    if (argc > 1) return scenario_run(scenarios, argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_memory_is_taken_at_first_use_and_returns_unasked),
        cmocka_unit_test(test_repeated_reductions_keep_one_buffer_each),
        cmocka_unit_test(test_running_ahead_takes_bounded_memory),
        cmocka_unit_test(test_loops_hold_flat_memory),
        cmocka_unit_test(test_a_rank_holds_its_pieces_and_their_halos),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
