/* Memory follows live data as pieces move, copies come and go, and regions are filled or discarded.
 * Each scenario checks its values, and the tests check TSR_STATS. With the argument "gpu", all
 * tasks run on the GPU. They only copy bytes, through the driver, so no toolkit is needed. */
#include "tests/programs/job.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tsr_runtime.h>

enum { KIB = 1 << 10, MIB = 1 << 20, EXIT_SKIP = 77 };
enum { SMALL = 64 * KIB /* more than all of a scenario's small regions */ };

static bool on_gpu;
static int (*copy_async)(void *to, const void *from, size_t size, struct CUstream_st *stream);

/* Copies a byte of the second access, at the given offset, to the start of the first. */
static tsr_status copy_byte(tsr_call *call) {
    char *to = tsr_call_view(call, 0).data;
    const char *from = tsr_call_view(call, 1).data;
    from += *(const int64_t *)tsr_call_args(call);
    if (on_gpu) return copy_async(to, from, 1, tsr_call_cuda_stream(call)) ? TSR_ERROR_GPU : TSR_OK;
    *to = *from;
    return TSR_OK;
}

static tsr_runtime *rt;
static tsr_task *copier;
static tsr_region *numbers; /* byte i is i */
static int ranks;

static tsr_region *make_bytes(tsr_coords shape) {
    return tsr_region_create(rt, .dtype = TSR_U8, .shape = shape);
}

static void start(void) {
    rt = tsr_init();
    ranks = tsr_rank_count(rt);
    if ((on_gpu = tsr_has_gpu(rt)))
        REQUIRE(*(void **)&copy_async = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemcpyAsync"));
    copier =
        tsr_task_create(rt, .cpu = on_gpu ? NULL : copy_byte, .cuda = on_gpu ? copy_byte : NULL);
    uint8_t bytes[256];
    for (int i = 0; i < 256; i++)
        bytes[i] = (uint8_t)i;
    tsr_region_write(numbers = make_bytes(TSR_SHAPE(256)), bytes, sizeof bytes);
}

static int finish(void) {
    return tsr_finalize(rt) != TSR_OK;
}

static int64_t parameter(const char *name) {
    const char *text = getenv(name);
    return text ? strtoll(text, NULL, 10) : 0;
}

/* Sets the first byte of each piece, and keeps the rest. */
static void mark_pieces(tsr_partition *pieces, int64_t value) {
    tsr_index_launch(rt, .task = copier, .args = TSR_VALUE(value),
                     .access = TSR_ACCESS(TSR_READ_WRITE(pieces), TSR_READ(numbers)));
}

static void mark(tsr_region *region, int64_t value) {
    tsr_launch(rt, .task = copier, .args = TSR_VALUE(value),
               .access = TSR_ACCESS(TSR_READ_WRITE(region), TSR_READ(numbers)));
}

static uint8_t byte_at(tsr_region *region, tsr_coords at) {
    tsr_coords end = at;
    for (int d = 0; d < at.count; d++)
        end.at[d]++;
    uint8_t value = 255;
    tsr_region *element = tsr_subregion(region, at, end);
    REQUIRE(tsr_region_read(element, &value, 1) == TSR_OK);
    tsr_region_destroy(element);
    return value;
}

struct array {
    tsr_region *region;
    tsr_partition *blocks; /* one for each rank */
};

static struct array make_array(int64_t block) {
    tsr_region *region = make_bytes(TSR_SHAPE(ranks * block));
    return (struct array){region, tsr_partition_create(region, .blocks = TSR_SHAPE(ranks))};
}

/* ---- Received copies ---- */

enum { BLOCK = 3 * MIB, SWEEPS = 4, LAYERS = 6, LAYER = 6 * MIB };

/* Nothing waits until the end, so the program runs as far ahead as it may. */
static int ring(void) {
    start();
    struct array x = make_array(BLOCK);
    struct array seen = make_array(1);
    int64_t value = 0;
    int64_t first = 0;
    for (int sweep = 0; sweep < SWEEPS; sweep++) {
        if (!sweep || parameter("REWRITES")) mark_pieces(x.blocks, ++value);
        for (int s = 0; s < ranks; s++)
            tsr_index_launch(
                rt, .task = copier, .args = TSR_VALUE(first),
                .access = TSR_ACCESS(
                    TSR_READ_WRITE(seen.blocks),
                    TSR_READ(x.blocks, TSR_PROJECT(.shift = TSR_POINT(s), .wrap = true))));
    }
    for (int r = 0; r < ranks; r++)
        REQUIRE(byte_at(seen.region, TSR_POINT(r)) == value);
    return finish();
}

/* Each of ten ranks adds 1 to the first byte of every block in turn. */
static int ring_of_sums(void) {
    start();
    struct array x = make_array(BLOCK);
    int64_t one = 1;
    for (int s = 0; s < ranks; s++) {
        tsr_index_launch(
            rt, .task = copier, .args = TSR_VALUE(one),
            .access = TSR_ACCESS(
                TSR_REDUCE(x.blocks, TSR_SUM, TSR_PROJECT(.shift = TSR_POINT(s), .wrap = true)),
                TSR_READ(numbers)),
            .grid = TSR_SHAPE(ranks), .ranks = TSR_RANKS(0, 1, 2, 3, 4, 5, 6, 7, 8, 9));
        tsr_wait(rt);
    }
    for (int r = 0; r < ranks; r++)
        REQUIRE(byte_at(x.region, TSR_POINT((int64_t)r * BLOCK)) == ranks);
    return finish();
}

/* Every rank reads all of a layer, and notes the first byte of its last shard. */
static void gather(struct array seen, tsr_region *layer) {
    int64_t last = LAYER - LAYER / ranks;
    tsr_index_launch(rt, .task = copier, .args = TSR_VALUE(last),
                     .access = TSR_ACCESS(TSR_READ_WRITE(seen.blocks), TSR_READ(layer)));
}

/* With DROPS, a step goes forwards and then backwards through the layers. */
static int sharded_weights(void) {
    start();
    bool drops = parameter("DROPS");
    struct array seen = make_array(1);
    struct array layers[LAYERS];
    for (int l = 0; l < LAYERS; l++)
        layers[l] = make_array(LAYER / ranks);
    for (int step = 0; step < SWEEPS; step++) {
        for (int l = 0; l < LAYERS; l++)
            mark_pieces(layers[l].blocks, 10 * step + l);
        for (int turn = 0; turn < (drops ? 2 * LAYERS : LAYERS); turn++) {
            tsr_region *layer = layers[turn < LAYERS ? turn : 2 * LAYERS - 1 - turn].region;
            if (parameter("REPLICATES")) tsr_region_replicate(layer);
            gather(seen, layer);
            if (drops) tsr_region_drop_copies(layer);
        }
    }
    for (int r = 0; r < ranks; r++)
        REQUIRE(byte_at(seen.region, TSR_POINT(r)) == 10 * (SWEEPS - 1) + (drops ? 0 : LAYERS - 1));
    return finish();
}

enum { STEPS = 60 };

/* Each array is gathered, dropped for the other's sake, and rewritten. */
static int two_gathers(void) {
    start();
    struct array seen = make_array(1);
    struct array arrays[2] = {make_array(LAYER / ranks), make_array(LAYER / ranks)};
    for (int step = 0; step < STEPS; step++) {
        mark_pieces(arrays[step % 2].blocks, step);
        gather(seen, arrays[step % 2].region);
    }
    REQUIRE(byte_at(seen.region, TSR_POINT(0)) == STEPS - 1);
    return finish();
}

/* One rank writes each array, and then the others take their blocks. */
static int overwritten_elsewhere(void) {
    start();
    for (int l = 0; l < LAYERS; l++) {
        struct array x = make_array(LAYER / ranks);
        mark(x.region, 1);
        mark_pieces(x.blocks, 2);
        REQUIRE(byte_at(x.region, TSR_POINT(0)) == 2 && tsr_wait(rt) == TSR_OK);
    }
    return finish();
}

/* ---- Fills and discards ---- */

static int refilled_accumulators(void) {
    start();
    struct array sums[2] = {make_array(BLOCK), make_array(BLOCK)};
    for (int step = 0; step < STEPS; step++) {
        mark_pieces(sums[step % 2].blocks, step);
        tsr_region_fill(sums[step % 2].region, TSR_VALUE((uint8_t){7}));
    }
    REQUIRE(byte_at(sums[0].region, TSR_POINT(0)) == 7);
    return finish();
}

static int discarded_in_turn(void) {
    start();
    struct array layers[LAYERS];
    for (int l = 0; l < LAYERS; l++)
        layers[l] = make_array(BLOCK);
    for (int step = 0; step < SWEEPS * LAYERS; step++) {
        mark_pieces(layers[step % LAYERS].blocks, 9);
        tsr_region_discard(layers[step % LAYERS].region);
        tsr_wait(rt);
    }
    for (int r = 0; r < ranks; r++)
        REQUIRE(byte_at(layers[0].region, TSR_POINT((int64_t)r * BLOCK)) == 0);
    return finish();
}

/* Every rank adds to all of each gradient, as in a sharded backward pass. */
static int discarded_gradients(void) {
    start();
    struct array seen = make_array(1);
    struct array gradients[LAYERS];
    for (int l = 0; l < LAYERS; l++)
        gradients[l] = make_array(LAYER / ranks);
    for (int64_t step = 0; step < SWEEPS * LAYERS; step++) {
        struct array gradient = gradients[step % LAYERS];
        tsr_index_launch(rt, .task = copier, .args = TSR_VALUE(step),
                         .access = TSR_ACCESS(TSR_REDUCE(gradient.region, TSR_SUM),
                                              TSR_READ(numbers), TSR_READ(seen.blocks)));
        REQUIRE(byte_at(gradient.region, TSR_POINT(0)) == step * ranks);
        tsr_region_discard(gradient.region);
        tsr_wait(rt);
    }
    return finish();
}

static int discarded_fields(void) {
    start();
    tsr_region *both =
        tsr_region_create(rt, .name = "both", .shape = TSR_SHAPE(4),
                          .fields = TSR_FIELDS(TSR_FIELD("a", TSR_U8), TSR_FIELD("b", TSR_U8)));
    mark(tsr_fields(both, "a"), 1);
    tsr_region_fill(tsr_fields(both, "b"), TSR_VALUE((uint8_t){2}));
    tsr_lease *lease = tsr_acquire(rt, TSR_READ(tsr_fields(both, "b")));
    REQUIRE(tsr_region_discard(both) == TSR_ERROR_ARGUMENT && tsr_error_clear(rt) == TSR_OK);
    REQUIRE(tsr_region_drop_copies(both) == TSR_ERROR_ARGUMENT && tsr_error_clear(rt) == TSR_OK);
    tsr_release(lease);
    tsr_region_drop_copies(both);
    REQUIRE(byte_at(tsr_fields(both, "a"), TSR_POINT(0)) == 1);
    tsr_region_discard(tsr_subregion(both, TSR_POINT(0), TSR_POINT(2)));
    REQUIRE(byte_at(tsr_fields(both, "a"), TSR_POINT(0)) == 0);
    REQUIRE(byte_at(tsr_fields(both, "b"), TSR_POINT(1)) == 0);
    REQUIRE(byte_at(tsr_fields(both, "b"), TSR_POINT(2)) == 2);
    return finish();
}

/* ---- Pieces that move ---- */

enum { PATCH = 32, PATCHES = 64, SPACING = 1024, SHIFT = 4 };
enum { PATCH_BYTES = PATCH * PATCH * sizeof(double) };

/* Patches with halos cross a vast level. A quarter of them move on each step, and what they leave
 * behind is discarded. */
static int moving_patches(void) {
    start();
    tsr_region *level =
        tsr_region_create(rt, .dtype = TSR_F64, .shape = TSR_SHAPE(1 << 20, 1 << 20));
    int64_t left[PATCHES] = {0};
    for (int step = 0; step < STEPS; step++) {
        tsr_box halos[PATCHES];
        for (int64_t p = 0; p < PATCHES; p++) {
            left[p] += p % 4 == step % 4 ? SHIFT : 0;
            halos[p] = (tsr_box){TSR_POINT(p * SPACING, left[p]),
                                 TSR_POINT(p * SPACING + PATCH + 2, left[p] + PATCH + 2)};
        }
        tsr_partition *patches = tsr_partition_create(level, .boxes = TSR_ARRAY(halos, PATCHES));
        mark_pieces(patches, 1);
        tsr_partition_destroy(patches);
        for (int64_t p = step % 4; p < PATCHES; p += 4) {
            tsr_region *behind = tsr_subregion(level, TSR_POINT(p * SPACING, 0),
                                               TSR_POINT((p + 1) * SPACING, left[p]));
            tsr_region_discard(behind);
            tsr_region_destroy(behind);
        }
        tsr_wait(rt);
    }
    return finish();
}

/* One large patch crosses a level several times, and nothing waits. */
static int filled_patch(void) {
    start();
    tsr_region *level = make_bytes(TSR_SHAPE((int64_t)STEPS * BLOCK));
    for (int64_t step = 0; step < SWEEPS * STEPS; step++) {
        int64_t first = step % STEPS * BLOCK;
        tsr_region *patch = tsr_subregion(level, TSR_POINT(first), TSR_POINT(first + BLOCK));
        mark(patch, 1);
        tsr_region_fill(level, TSR_VALUE((uint8_t){3}));
        tsr_region_destroy(patch);
    }
    REQUIRE(byte_at(level, TSR_POINT(0)) == 3);
    return finish();
}

enum { WINDOW = 64, SLIDES = 1000 };

static tsr_coords on_diagonal(int64_t position) {
    return (tsr_coords){(int)parameter("DIMS"), {position, position, position}};
}

static int sliding_window(void) {
    start();
    tsr_coords shape = on_diagonal(SLIDES * SHIFT + WINDOW);
    tsr_region *x = make_bytes(shape);
    for (int64_t k = 0; k < SLIDES; k++) {
        tsr_region *window =
            tsr_subregion(x, on_diagonal(k * SHIFT), on_diagonal(k * SHIFT + WINDOW));
        mark(window, k % 200 + 1);
        tsr_region_destroy(window);
        if (k % 8 == 0) tsr_wait(rt);
    }
    for (int64_t k = 0; k < SLIDES; k += 7)
        REQUIRE(byte_at(x, on_diagonal(k * SHIFT)) == k % 200 + 1);
    return finish();
}

/* The origin of a view stays the same for as long as its data is not copied. */
static tsr_status note_origin(tsr_call *call) {
    static uintptr_t origins[2];
    tsr_view view = tsr_call_view(call, 0);
    uintptr_t origin = (uintptr_t)view.data - (uintptr_t)(view.lo[0] * view.stride[0] + view.lo[1]);
    uintptr_t *last = &origins[view.lo[0] + view.lo[1] > 0];
    __atomic_fetch_add((int *)tsr_call_user(call), origin != *last, __ATOMIC_RELAXED);
    *last = origin;
    return TSR_OK;
}

enum { SIDE = 2048 };

/* The cut between two halves of a square moves by one row or column on each step. */
static int moving_cut(void) {
    start();
    int moves = 0;
    int64_t axis = parameter("AXIS");
    tsr_task *task = tsr_task_create(rt, .cpu = on_gpu ? NULL : note_origin,
                                     .cuda = on_gpu ? note_origin : NULL, .user = &moves);
    tsr_region *x = make_bytes(TSR_SHAPE(SIDE, SIDE));
    for (int step = 0; step < STEPS; step++) {
        tsr_box halves[2] = {{TSR_POINT(0, 0), TSR_POINT(SIDE, SIDE)},
                             {TSR_POINT(0, 0), TSR_POINT(SIDE, SIDE)}};
        halves[0].hi.at[axis] = halves[1].lo.at[axis] = SIDE / 2 + step;
        tsr_partition *cut = tsr_partition_create(x, .boxes = TSR_ARRAY(halves, 2));
        mark_pieces(cut, step + 1);
        tsr_index_launch(rt, .task = task, .access = TSR_ACCESS(TSR_READ(cut)));
        tsr_partition_destroy(cut);
        tsr_wait(rt);
    }
    REQUIRE(moves <= 4);
    for (int step = 0; step < STEPS; step++) {
        tsr_coords at = TSR_POINT(0, 0);
        at.at[axis] = SIDE / 2 + step;
        REQUIRE(byte_at(x, at) == step + 1);
    }
    return finish();
}

/* ---- A few elements of a large table ---- */

enum { TABLE = 48 * MIB, KEYS = 20, UPDATES = 10 };

static tsr_status add_one(tsr_call *call) {
    tsr_view view = tsr_call_view(call, 0);
    for (int64_t i = view.lo[0]; i < view.hi[0]; i++)
        TSR_AT(uint8_t, view, i)++;
    return TSR_OK;
}

/* Half of the keys are the same on every step. Updates alternate with reductions. */
static int table_updates(void) {
    start();
    tsr_region *table = make_bytes(TSR_SHAPE(TABLE));
    tsr_region *keys = tsr_region_create(rt, .dtype = TSR_I64, .shape = TSR_SHAPE(KEYS));
    tsr_partition *batch = tsr_partition_create(keys, .blocks = TSR_SHAPE(1));
    tsr_task *task = tsr_task_create(rt, .cpu = add_one);
    tsr_region_fill(table, TSR_VALUE((uint8_t){100}));
    if (parameter("WRITTEN")) mark_pieces(tsr_partition_create(table, .blocks = TSR_SHAPE(6)), 1);
    int64_t at[KEYS];
    for (int step = 0; step < UPDATES; step++) {
        for (int64_t k = 0; k < KEYS; k++)
            at[k] = TABLE / KEYS * k + 1 + k % 2 * step;
        tsr_region_write(keys, at, sizeof at);
        tsr_partition *rows = tsr_partition_image(table, batch);
        tsr_access access = TSR_READ_WRITE(rows, .packed = true);
        if (step % 2) access = TSR_REDUCE(rows, TSR_SUM, .packed = true);
        tsr_index_launch(rt, .task = task, .access = TSR_ACCESS(access));
        tsr_partition_destroy(rows);
    }
    for (int k = 0; k < KEYS; k++) {
        REQUIRE(byte_at(table, TSR_POINT(at[k])) == 100 + (k % 2 ? 1 : UPDATES));
        REQUIRE(byte_at(table, TSR_POINT(at[k] + 1)) == 100);
    }
    return finish();
}

static int probe_gpu(void) {
    start();
    return finish() ?: on_gpu ? 0 : EXIT_SKIP;
}

static const struct scenario scenarios[] = {
    SCENARIO(ring),
    SCENARIO(ring_of_sums),
    SCENARIO(sharded_weights),
    SCENARIO(two_gathers),
    SCENARIO(overwritten_elsewhere),
    SCENARIO(refilled_accumulators),
    SCENARIO(discarded_in_turn),
    SCENARIO(discarded_gradients),
    SCENARIO(discarded_fields),
    SCENARIO(moving_patches),
    SCENARIO(filled_patch),
    SCENARIO(sliding_window),
    SCENARIO(moving_cut),
    SCENARIO(table_updates),
    SCENARIO(probe_gpu),
    {0},
};

/* ---- The tests ---- */

struct figures {
    int64_t peak, host_peak; /* the most of any rank; the first is where the tasks run */
    int64_t sent;            /* by all ranks */
    int64_t replays;         /* the fewest of any rank */
};

static struct figures run(int rank_count, const char *scenario, const char *first,
                          const char *second) {
    struct job_result job =
        JOB(.ranks = rank_count, .scenario = scenario,
            .env = ARGS(on_gpu ? "TSR_GPU=on" : "TSR_GPU=off", "TSR_NCCL=shared", first, second));
    assert_status(&job.run, 0);
    struct figures figures = {.sent = stats_count(job.stats, "bytes_sent"), .replays = INT64_MAX};
    for (int r = 0; r < rank_count; r++) {
        const json_t *rank = stats_rank(job.stats, r);
        int64_t peak = stats_count(rank, on_gpu ? "peak_gpu_memory" : "peak_memory");
        int64_t host_peak = stats_count(rank, "peak_memory");
        int64_t replays = stats_count(rank, "replays");
        if (peak > figures.peak) figures.peak = peak;
        if (host_peak > figures.host_peak) figures.host_peak = host_peak;
        if (replays < figures.replays) figures.replays = replays;
    }
    job_result_free(&job);
    return figures;
}

enum { RING = 5, SWEEP_BYTES = RING * (RING - 1) * BLOCK };

static void test_a_ring_holds_three_blocks(void **state) {
    (void)state;
    struct figures figures = run(RING, "ring", "REWRITES=1", NULL);
    assert_in_range(figures.peak, 2 * BLOCK, 3 * BLOCK + SMALL);
    assert_in_range(figures.sent, SWEEPS * SWEEP_BYTES, SWEEPS * SWEEP_BYTES + SMALL);
}

static void test_a_ring_of_reductions_holds_a_few_blocks(void **state) {
    (void)state;
    assert_in_range(run(10, "ring_of_sums", NULL, NULL).peak, BLOCK, 8 * BLOCK);
}

static void test_copies_that_are_read_again_stay_while_there_is_room(void **state) {
    (void)state;
    assert_in_range(run(RING, "ring", NULL, NULL).sent, SWEEP_BYTES, 2 * SWEEP_BYTES + SMALL);
    struct figures cramped = run(RING, "ring", "TSR_COPY_MEMORY=1M", NULL);
    assert_in_range(cramped.peak, 2 * BLOCK, 3 * BLOCK + SMALL);
}

static void test_sharded_weights_take_a_share_and_two_layers(void **state) {
    (void)state;
    for (int count = 2; count <= 3; count++) {
        int64_t share = LAYERS * LAYER / count;
        struct figures figures =
            run(count, "sharded_weights", "DROPS=1", count == 3 ? "REPLICATES=1" : NULL);
        assert_in_range(figures.peak, share, share + 2 * LAYER + SMALL);
    }
}

static void test_gathered_layers_do_not_pile_up_unasked(void **state) {
    (void)state;
    int64_t share = LAYERS * LAYER / 3;
    assert_in_range(run(3, "sharded_weights", NULL, NULL).peak, share, share + 2 * LAYER + SMALL);
}

static void test_loops_keep_their_memory_and_replay(void **state) {
    (void)state;
    assert_in_range(run(3, "two_gathers", NULL, NULL).replays, STEPS, 2 * STEPS);
    assert_in_range(run(2, "refilled_accumulators", NULL, NULL).replays, STEPS / 2, STEPS);
}

static void test_what_is_overwritten_elsewhere_is_freed(void **state) {
    (void)state;
    int64_t share = LAYERS * LAYER / 3;
    assert_in_range(run(3, "overwritten_elsewhere", NULL, NULL).peak, share, share + LAYER + SMALL);
}

static void test_discarded_regions_are_freed_and_read_as_zero(void **state) {
    (void)state;
    for (int count = 1; count <= 2; count++) {
        assert_in_range(run(count, "discarded_in_turn", NULL, NULL).peak, BLOCK, BLOCK + SMALL);
        run(count, "discarded_fields", NULL, NULL);
    }
    assert_in_range(run(2, "discarded_gradients", NULL, NULL).peak, LAYER, 3 * LAYER);
}

static void test_moving_patches_take_at_most_twice_their_data(void **state) {
    (void)state;
    for (int count = 1; count <= 2; count++) {
        int64_t live = PATCHES / count * (int64_t)PATCH_BYTES;
        assert_in_range(run(count, "moving_patches", NULL, NULL).peak, live, 2 * live);
    }
}

static void test_a_fill_frees_what_it_covers(void **state) {
    (void)state;
    assert_in_range(run(1, "filled_patch", "TSR_WORKERS=1", NULL).peak, BLOCK, 4 * BLOCK + SMALL);
}

static void test_a_window_takes_what_it_has_touched(void **state) {
    (void)state;
    int64_t line = SLIDES * SHIFT + WINDOW;
    int64_t band = (int64_t)SLIDES * (WINDOW * WINDOW - (WINDOW - SHIFT) * (WINDOW - SHIFT));
    assert_in_range(run(1, "sliding_window", "DIMS=1", NULL).peak, line, 3 * line);
    assert_in_range(run(1, "sliding_window", "DIMS=2", NULL).peak, band, 3 * band);
}

static void test_a_moving_cut_seldom_copies(void **state) {
    (void)state;
    for (int count = 1; count <= 2; count++) {
        assert_true(run(count, "moving_cut", "AXIS=0", NULL).peak < 2 * SIDE * SIDE);
        assert_true(run(count, "moving_cut", "AXIS=1", NULL).peak < 2 * SIDE * SIDE);
    }
}

static void test_a_few_rows_do_not_copy_their_table(void **state) {
    (void)state;
    for (int count = 1; count <= 2; count++) {
        struct figures figures = run(count, "table_updates", "WRITTEN=1", NULL);
        assert_in_range(figures.peak, TABLE / count, TABLE / count + SMALL);
        assert_true(figures.host_peak < (on_gpu ? 0 : TABLE / count) + SMALL);
        assert_true(run(count, "table_updates", NULL, NULL).host_peak < SMALL);
    }
}

int main(int argc, char **argv) {
    if (argc > 1 && strcmp(argv[1], "gpu") != 0) return scenario_run(scenarios, argv[1]);
    if ((on_gpu = argc > 1)) {
        struct outcome probe = RUN(ARGS(argv[0], "probe_gpu"));
        fputs(probe.status == EXIT_SKIP ? "skipped: there is no GPU\n" : probe.err, stderr);
        int status = probe.status;
        outcome_free(&probe);
        if (status) return status;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_ring_holds_three_blocks),
        cmocka_unit_test(test_a_ring_of_reductions_holds_a_few_blocks),
        cmocka_unit_test(test_copies_that_are_read_again_stay_while_there_is_room),
        cmocka_unit_test(test_sharded_weights_take_a_share_and_two_layers),
        cmocka_unit_test(test_gathered_layers_do_not_pile_up_unasked),
        cmocka_unit_test(test_loops_keep_their_memory_and_replay),
        cmocka_unit_test(test_what_is_overwritten_elsewhere_is_freed),
        cmocka_unit_test(test_discarded_regions_are_freed_and_read_as_zero),
        cmocka_unit_test(test_moving_patches_take_at_most_twice_their_data),
        cmocka_unit_test(test_a_fill_frees_what_it_covers),
        cmocka_unit_test(test_a_window_takes_what_it_has_touched),
        cmocka_unit_test(test_a_moving_cut_seldom_copies),
        cmocka_unit_test(test_a_few_rows_do_not_copy_their_table),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
