/* TSR_REPRODUCIBLE. A program adds up values of very different sizes in every way that there is,
 * and prints a digest of each result's bits. */
#include "tests/programs/job.h"
#include "tests/support/setup.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tsr_mapper.h>
#include <tsr_runtime.h>

enum { ROWS = 12, COLUMNS = 10, ELEMENTS = ROWS * COLUMNS, ROUNDS = 6, PIECES = 9, PICKS = 50 };

static uint64_t mix(uint64_t a, uint64_t b) {
    uint64_t x = (a ^ a >> 31 ^ b) * 0x9e3779b97f4a7c15U + 1;
    return (x ^ x >> 29) * 0xbf58476d1ce4e5b9U;
}

struct round {
    uint64_t seed;
    bool packed;
};

static double value_for(const struct round *round, int64_t point, int64_t index) {
    uint64_t bits = mix(mix(round->seed, (uint64_t)point), (uint64_t)index);
    return ldexp((double)(int64_t)bits, (int)(bits >> 20 & 15) - 64);
}

static tsr_status contribute(tsr_call *call) {
    const struct round *round = tsr_call_args(call);
    tsr_view view = tsr_call_view(call, 0);
    tsr_elements elements = tsr_call_elements(call, 0);
    bool overwrites = tsr_call_overwrites(call, 0);
    int64_t position = 0;
    for (const tsr_range *run = elements.runs; run < elements.runs + elements.run_count; run++) {
        for (int64_t i = run->lo; i < run->hi; i++) {
            double *sum = round->packed ? &TSR_AT(double, view, position++)
                                        : &TSR_AT(double, view, i / COLUMNS, i % COLUMNS);
            double value = value_for(round, tsr_call_point_index(call), i);
            *sum = overwrites ? value : *sum + value;
        }
    }
    return TSR_OK;
}

static void add_doubles(void *to, const void *from, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        ((double *)to)[i] += ((const double *)from)[i];
}

/* Pieces of about a third of the elements each. */
static tsr_partition *scattered_pieces(tsr_runtime *rt, tsr_region *sums) {
    int64_t picks[PIECES * PICKS];
    for (int i = 0; i < PIECES * PICKS; i++)
        picks[i] = (int64_t)((mix(1, (uint64_t)i) >> 32) % ELEMENTS);
    tsr_region *indices =
        tsr_region_create(rt, .dtype = TSR_I64, .shape = TSR_SHAPE(PIECES * PICKS));
    tsr_region_write(indices, picks, sizeof picks);
    return tsr_partition_image(sums, tsr_partition_create(indices, .blocks = TSR_SHAPE(PIECES)));
}

static void print_digest(tsr_runtime *rt, const char *name, tsr_region *sums) {
    uint64_t bits[ELEMENTS];
    uint64_t digest = 0;
    REQUIRE(tsr_region_read(sums, bits, sizeof bits) == TSR_OK);
    for (int i = 0; i < ELEMENTS; i++)
        digest = mix(digest, bits[i]);
    if (tsr_rank(rt) == 0) printf("%s %016" PRIx64 "\n", name, digest);
}

struct reduction {
    const char *name;
    tsr_access access;
    tsr_coords grid;
    const char *axes;
    bool single, overwrites;
};

/* The result is also read after the second round, so that later rounds start from replicas and not
 * from a region that was only filled. */
static void add_up(tsr_runtime *rt, tsr_region *sums, const struct reduction *reduction) {
    tsr_task *task = tsr_task_create(
        rt, .name = "contribute",
        .variants =
            TSR_VARIANTS({.name = "cpu", .cpu = contribute, .overwrites = reduction->overwrites}));
    double values[ELEMENTS];
    for (uint64_t r = 0; r < ROUNDS; r++) {
        struct round round = {r, reduction->access.packed};
        if (reduction->single)
            tsr_launch(rt, .task = task, .args = TSR_VALUE(round),
                       .access = TSR_ACCESS(reduction->access), .tag = r);
        else
            tsr_index_launch(rt, .task = task, .args = TSR_VALUE(round),
                             .access = TSR_ACCESS(reduction->access), .grid = reduction->grid,
                             .axes = reduction->axes);
        if (r == 1) tsr_region_read(sums, values, sizeof values);
    }
    print_digest(rt, reduction->name, sums);
    tsr_region_fill(sums, TSR_VALUE((double){0}));
}

static int add_up_every_way(const tsr_mapper *mapper) {
    tsr_runtime *rt = tsr_init(.mapper = mapper);
    tsr_region *sums = tsr_region_create(rt, .dtype = TSR_F64, .shape = TSR_SHAPE(ROWS, COLUMNS));
    tsr_mesh *mesh = tsr_mesh_create(rt, .axes = TSR_AXES({"dp", 3}, {"tp", 5}));
    tsr_partition *rows = tsr_shard(sums, mesh, "dp,*");
    tsr_partition *halos =
        tsr_partition_create(sums, .blocks = TSR_SHAPE(4, 3), .halo = TSR_SHAPE(4, 2));
    tsr_partition *boxes =
        tsr_partition_create(sums, .boxes = TSR_BOXES({TSR_POINT(2, 2), TSR_POINT(9, 9)},
                                                      {TSR_POINT(0, 0), TSR_POINT(7, 6)},
                                                      {TSR_POINT(3, 3), TSR_POINT(3, 3)},
                                                      {TSR_POINT(4, 1), TSR_POINT(12, 7)}));
    tsr_partition *sparse = scattered_pieces(rt, sums);
    tsr_region *piece = tsr_piece(sparse, TSR_POINT(4));
    tsr_op own =
        tsr_op_create(rt, .name = "add", .identity = TSR_VALUE((double){0}), .fold = add_doubles);

    const struct reduction reductions[] = {
        {"whole", TSR_REDUCE(sums, TSR_SUM), .grid = TSR_SHAPE(13)},
        {"batched", TSR_REDUCE(sums, TSR_SUM), .grid = TSR_SHAPE(100)},
        {"operator", TSR_REDUCE(sums, own), .grid = TSR_SHAPE(13)},
        {"single", TSR_REDUCE(sums, TSR_SUM), .single = true},
        {"shards", TSR_REDUCE(rows, TSR_SUM), .axes = "dp,tp"},
        {"overwritten", TSR_REDUCE(rows, TSR_SUM), .axes = "dp,tp", .overwrites = true},
        {"halos", TSR_REDUCE(halos, TSR_SUM), .axes = NULL},
        {"boxes", TSR_REDUCE(boxes, TSR_SUM), .axes = NULL},
        {"sparse", TSR_REDUCE(sparse, TSR_SUM), .axes = NULL},
        {"packed", TSR_REDUCE(sparse, own, .packed = true), .overwrites = true},
        {"projected", TSR_REDUCE(sparse, TSR_SUM, TSR_PROJECT(.wrap = true)),
         .grid = TSR_SHAPE(31)},
        {"piece", TSR_REDUCE(piece, TSR_SUM, .packed = true), .grid = TSR_SHAPE(13)},
    };
    for (size_t w = 0; w < sizeof reductions / sizeof *reductions; w++)
        add_up(rt, sums, &reductions[w]);
    return tsr_finalize(rt) != TSR_OK;
}

static int place_anywhere(void *state, const tsr_place_query *query) {
    (void)state;
    uint64_t hash = mix(query->tag + 7, (uint64_t)query->point_index);
    return (int)((hash >> 32) % (uint64_t)query->rank_count);
}

static int placed(void) {
    return add_up_every_way(NULL);
}

static int scattered(void) {
    static const tsr_mapper mapper = TSR_MAPPER_INIT(.name = "scatter", .place = place_anywhere);
    return add_up_every_way(&mapper);
}

static const char ON_GPU[] =
    "#include <tsr_view.h>\n"
    "extern \"C\" __global__ void contribute(tsr_view sums, tsr_view points, int round) {\n"
    "    long long i = sums.lo[0] + blockIdx.x * blockDim.x + threadIdx.x;\n"
    "    if (i < sums.hi[0]) TSR_AT(float, sums, i) += 1.0f / (3 + i + 7 * points.lo[0] + round);\n"
    "}\n";

static int on_gpus(void) {
    static const tsr_mapper mapper = TSR_MAPPER_INIT(.name = "scatter", .place = place_anywhere);
    tsr_runtime *rt = tsr_init(.mapper = &mapper);
    if (!tsr_has_gpu(rt)) return tsr_finalize(rt) ? 1 : 77;
    tsr_mesh *mesh = tsr_mesh_create(rt, .axes = TSR_AXES({"dp", 3}, {"tp", 13}));
    tsr_region *sums = tsr_region_create(rt, .dtype = TSR_F32, .shape = TSR_SHAPE(2 * ELEMENTS));
    tsr_region *points = tsr_region_create(rt, .dtype = TSR_U8, .shape = TSR_SHAPE(13));
    tsr_task *task = tsr_task_create(
        rt, .name = "contribute", .variants = TSR_VARIANTS({.code = TSR_CODE(.source = ON_GPU)}));
    for (int round = 0; round < ROUNDS; round++)
        tsr_index_launch(rt, .task = task, .args = TSR_VALUE(round), .tag = (uint64_t)round,
                         .access = TSR_ACCESS(TSR_REDUCE(tsr_shard(sums, mesh, "dp"), TSR_SUM),
                                              TSR_READ(tsr_shard(points, mesh, "tp"))));
    print_digest(rt, "sums", sums);
    return tsr_finalize(rt) != TSR_OK;
}

/* Only the first rank to get here sets TSR_REPRODUCIBLE=1. */
static int disagreeing(void) {
    FILE *first = fopen("first", "wx");
    if (first) fclose(first);
    setenv("TSR_REPRODUCIBLE", first ? "1" : "0", 1);
    return tsr_finalize(tsr_init()) != TSR_OK;
}

static char *digests(int ranks, const char *scenario, const char *workers, const char *setting) {
    struct job_result job =
        JOB(.ranks = ranks, .scenario = scenario, .env = ARGS(workers, setting));
    assert_status(&job.run, 0);
    assert_contains(job.run.out, "piece ");
    char *out = strdup(job.run.out);
    job_result_free(&job);
    return out;
}

static void bits_are_the_same_anywhere(void **state) {
    (void)state;
    const struct {
        int ranks;
        const char *scenario, *workers;
    } jobs[] = {
        {1, "placed", "TSR_WORKERS=2"}, {1, "placed", "TSR_WORKERS=5"},
        {2, "placed", "TSR_WORKERS=3"}, {2, "scattered", "TSR_WORKERS=1"},
        {3, "placed", "TSR_WORKERS=1"}, {3, "scattered", "TSR_WORKERS=2"},
        {4, "placed", "TSR_WORKERS=2"}, {4, "scattered", "TSR_WORKERS=1"},
        {7, "placed", "TSR_WORKERS=1"}, {7, "scattered", "TSR_WORKERS=2"},
    };
    char *first = digests(1, "placed", "TSR_WORKERS=1", "TSR_REPRODUCIBLE=1");
    for (size_t j = 0; j < sizeof jobs / sizeof *jobs; j++) {
        char *other =
            digests(jobs[j].ranks, jobs[j].scenario, jobs[j].workers, "TSR_REPRODUCIBLE=1");
        assert_string_equal(other, first);
        free(other);
    }
    free(first);
}

/* Otherwise the test above would show nothing. */
static void every_sum_differs_without_the_setting(void **state) {
    (void)state;
    char *alone = digests(1, "placed", "TSR_WORKERS=1", "TSR_REPRODUCIBLE=0");
    char *distributed = digests(3, "scattered", "TSR_WORKERS=1", "TSR_REPRODUCIBLE=0");
    char *rest = alone;
    for (const char *line; (line = strtok_r(rest, "\n", &rest));)
        if (strstr(distributed, line)) fail_msg("this does not depend on the order: %s", line);
    free(alone);
    free(distributed);
}

static void ranks_must_agree(void **state) {
    (void)state;
    struct job_result job = JOB(.ranks = 2, .scenario = "disagreeing", .directory = test_directory);
    assert_status(&job.run, 1);
    assert_contains(job.run.err, "TSR_REPRODUCIBLE differs between ranks");
    job_result_free(&job);
}

static void bits_are_the_same_by_any_route(void **state) {
    const struct job_result *alone = *state;
    assert_status(&alone->run, 0);
    for (const char *const *route = ARGS("TSR_NCCL=shared", "TSR_NCCL=auto", "TSR_NCCL=off");
         *route; route++) {
        struct job_result job =
            JOB(3, .scenario = "gpus", .env = ARGS("TSR_GPU=on", "TSR_REPRODUCIBLE=1", *route));
        assert_status(&job.run, 0);
        assert_string_equal(job.run.out, alone->run.out);
        if (strstr(*route, "shared")) assert_true(stats_count(job.stats, "nccl_calls") > 0);
        job_result_free(&job);
    }
    struct job_result usual = JOB(3, .scenario = "gpus", .env = ARGS("TSR_GPU=on"));
    assert_status(&usual.run, 0);
    assert_string_not_equal(usual.run.out, alone->run.out);
    job_result_free(&usual);
}

static int main_for_gpus(void) {
    const char *gpu = getenv("TSR_GPU") ? "TSR_GPU=on" : "TSR_GPU=auto";
    struct job_result alone = JOB(.scenario = "gpus", .env = ARGS(gpu, "TSR_REPRODUCIBLE=1"));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(bits_are_the_same_by_any_route, &alone)};
    if (alone.run.status == 77) fputs("skipped: there is no GPU\n", stderr);
    int status = alone.run.status == 77 ? 77 : cmocka_run_group_tests(tests, NULL, NULL);
    job_result_free(&alone);
    return status;
}

int main(int argc, char **argv) {
    static const struct scenario scenarios[] = {{"placed", placed},
                                                {"scattered", scattered},
                                                {"disagreeing", disagreeing},
                                                {"gpus", on_gpus},
                                                {NULL, NULL}};
    if (argc > 1 && !strcmp(argv[1], "--gpu")) return main_for_gpus();
    if (argc > 1) return scenario_run(scenarios, argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bits_are_the_same_anywhere),
        cmocka_unit_test(every_sum_differs_without_the_setting),
        TEST_IN_DIRECTORY(ranks_must_agree),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
