/* Sweeps of single tasks over tiles, on several ranks. Most of them need no message, and take the
 * shortcut; that must change neither the values nor what is sent. */
#include "tests/programs/job.h"

#include <stdlib.h>
#include <tsr_runtime.h>

enum { SIDE = 12, TILES = SIDE * SIDE, ROUNDS = 4 };

static tsr_runtime *rt;
static tsr_task *task;
static tsr_region *tiles[TILES];
static uint64_t model[TILES], seed = 1;

static int draw(int count) {
    seed = seed * 6364136223846793005U + 1442695040888963407U;
    return (int)((seed >> 33) % (uint64_t)count);
}

static uint64_t mix(uint64_t c, uint64_t a, uint64_t b) {
    return (c * 3 + a) * 5 + b + 1;
}

/* A tile's first element stands for all of it. */
static tsr_status update(tsr_call *call) {
    uint64_t *c = tsr_call_view(call, 0).data;
    *c =
        mix(*c, *(uint64_t *)tsr_call_view(call, 1).data, *(uint64_t *)tsr_call_view(call, 2).data);
    return TSR_OK;
}

/* Now and then a task runs away from its tile's home. */
static void launch(int c, int a, int b) {
    int rank = draw(tsr_rank_count(rt));
    tsr_launch(rt, .task = task, .ranks = TSR_ARRAY(&rank, draw(40) == 0),
               .access =
                   TSR_ACCESS(TSR_READ_WRITE(tiles[c]), TSR_READ(tiles[a]), TSR_READ(tiles[b])));
    model[c] = mix(model[c], model[a], model[b]);
}

static int factorise(int64_t tile) {
    for (int round = 0; round < ROUNDS; round++) {
        for (int k = 0; k < SIDE; k++)
            for (int j = k + 1; j < SIDE; j++)
                for (int i = k + 1; i < SIDE; i++)
                    launch(i * SIDE + j, i * SIDE + k, k * SIDE + j);
        int refilled = draw(TILES);
        tsr_region_fill(tiles[refilled], TSR_VALUE((uint64_t){7}));
        model[refilled] = 7;
    }
    for (int t = 0; t < TILES; t++) {
        static uint64_t values[128 * 128];

        REQUIRE(!tsr_region_read(tiles[t], values, (size_t)(tile * tile) * sizeof *values));
        REQUIRE(values[0] == model[t]);
    }
    return tsr_finalize(rt) != TSR_OK;
}

static void start(void) {
    rt = tsr_init();
    task = tsr_task_create(rt, .name = "update", .cpu = update);
}

static int in_pieces(int64_t tile) {
    start();
    int homes[TILES];
    for (int t = 0; t < TILES; t++)
        homes[t] = t % SIDE % tsr_rank_count(rt);
    tsr_region *whole =
        tsr_region_create(rt, .dtype = TSR_U64, .shape = TSR_SHAPE(SIDE * tile, SIDE * tile));
    tsr_partition *pieces = tsr_partition_create(whole, .tile = TSR_SHAPE(tile, tile),
                                                 .ranks = TSR_ARRAY(homes, TILES));
    for (int t = 0; t < TILES; t++)
        tiles[t] = tsr_piece(pieces, TSR_POINT(t / SIDE, t % SIDE));
    return factorise(tile);
}

static int small_pieces(void) {
    return in_pieces(2);
}

/* Their copies outweigh the allowance, so some are dropped and sent again. */
static int large_pieces(void) {
    return in_pieces(128);
}

static int whole_regions(void) {
    start();
    for (int t = 0; t < TILES; t++)
        tiles[t] = tsr_region_create(rt, .dtype = TSR_U64, .shape = TSR_SHAPE(2, 2));
    return factorise(2);
}

static const struct scenario scenarios[] = {
    SCENARIO(small_pieces), SCENARIO(large_pieces), SCENARIO(whole_regions), {0}};

static int64_t bytes_sent(const char *scenario, const char *setting) {
    struct job_result job = JOB(.ranks = 3, .scenario = scenario, .env = ARGS(setting));
    assert_status(&job.run, 0);
    int64_t bytes = stats_count(job.stats, "bytes_sent");
    job_result_free(&job);
    return bytes;
}

static void test_the_shortcut_sends_what_the_analysis_sends(void **state) {
    (void)state;
    for (const struct scenario *scenario = scenarios; scenario->name; scenario++) {
        int64_t analysed = bytes_sent(scenario->name, "TSR_REUSE=off");
        assert_true(analysed > 0);
        assert_int_equal(bytes_sent(scenario->name, "TSR_REUSE=on"), analysed);
    }
}

int main(int argc, char **argv) {
    if (argc > 1) return scenario_run(scenarios, argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_shortcut_sends_what_the_analysis_sends),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
