/* Invalid calls on regions, partitions, meshes, tasks and launches. refusals.h says what is checked
 * for each. */
#include "tests/programs/api/refusals.h"

#include <string.h>

static tsr_mesh *mesh;

static void refuse_regions(void) {
    REQUIRE(!tsr_region_create(rt, .name = "typeless", .shape = TSR_SHAPE(1)));
    REFUSED("typeless", "type");
    tsr_region_create(rt, .name = "odd", .dtype = (tsr_dtype)77, .shape = TSR_SHAPE(1));
    REFUSED("odd", "77");
    tsr_region_create(rt, .name = "shapeless", .dtype = TSR_I8);
    REFUSED("shapeless", "dimensions");
    tsr_region_create(rt, .name = "deep", .dtype = TSR_I8, .shape = TSR_SHAPE(1, 1, 1, 1, 1));
    REFUSED("deep", "dimensions");
    tsr_region_create(rt, .name = "100%s", .dtype = TSR_I8, .shape = TSR_SHAPE(3, -2));
    REFUSED("100%s", "-2");
    tsr_region_create(rt, .name = "vast", .dtype = TSR_I64, .shape = TSR_SHAPE(1L << 40, 1L << 40));
    REFUSED("vast", "1099511627776");

    char name[TSR_MAX_NAME + 2] = "";
    memset(name, 'n', TSR_MAX_NAME + 1);
    tsr_region_create(rt, .name = name, .dtype = TSR_I8, .shape = TSR_SHAPE(1));
    REFUSED("name", "255");

    REQUIRE(!tsr_subregion(heat, TSR_POINT(0, 0), TSR_POINT(ROWS, COLS + 1)));
    REFUSED("heat", "(4, 7)");
    tsr_subregion(heat, TSR_POINT(3, 0), TSR_POINT(2, 1));
    REFUSED("heat", "(3, 0)");
    tsr_subregion(heat, TSR_POINT(0), TSR_POINT(1));
    REFUSED("heat", "(0)", "each dimension", "[0:4, 0:6]");
    tsr_subregion(tsr_piece(own, TSR_POINT(1, 1)), TSR_POINT(0, 0), TSR_POINT(1, 1));
    REFUSED("heat", "[2:4, 3:6]");
    tsr_region_destroy(tsr_piece(own, TSR_POINT(0, 0)));
    REFUSED("heat", "piece");
}

static void refuse_host_data(void) {
    int64_t wide = 0;
    int32_t values[ROWS * COLS + 1] = {0};
    tsr_region_fill(heat, TSR_VALUE(wide));
    REFUSED("heat", "4 bytes", "i32", "not 8");
    tsr_region_write(heat, values, sizeof values);
    REFUSED("heat", "100", "96");
    tsr_region_write(heat, NULL, 96);
    REFUSED("heat", "NULL");
    tsr_region_read(heat, values, 95);
    REFUSED("heat", "95", "96");
    REQUIRE(values[0] == 0);
    tsr_region_read(heat, NULL, 96);
    REFUSED("heat", "NULL");
}

static void refuse_partitions(void) {
    REQUIRE(!tsr_partition_create(heat, .blocks = TSR_SHAPE(2)));
    REFUSED("heat", "dimensions");
    tsr_partition_create(heat, .blocks = TSR_SHAPE(2, 0));
    REFUSED("heat", "(2, 0)");
    tsr_partition_create(heat, .blocks = TSR_SHAPE(1L << 32, 1L << 32));
    REFUSED("heat", "4294967296");
    tsr_partition_create(heat, .blocks = TSR_SHAPE(2, 2), .halo = TSR_SHAPE(1, -1));
    REFUSED("heat", "halo", "-1");
    tsr_partition_create(heat, .blocks = TSR_SHAPE(2, 2), .halo = TSR_SHAPE(1));
    REFUSED("heat", "halo");
    REQUIRE(!tsr_piece(own, TSR_POINT(0, 2)));
    REFUSED("heat", "(0, 2)");
    tsr_piece(own, TSR_POINT(-1, 0));
    REFUSED("heat", "(-1, 0)");
    tsr_piece(own, TSR_POINT(1));
    REFUSED("heat", "(1)");
}

static void refuse_meshes(void) {
    REQUIRE(!tsr_mesh_create(rt, .ranks = TSR_RANKS(0)));
    REFUSED("axes");
    tsr_mesh_create(rt, .axes = TSR_AXES({"twice", 2}, {"twice", 3}));
    REFUSED("twice");
    tsr_mesh_create(rt, .axes = TSR_AXES({"a,b", 2}));
    REFUSED("a,b", "letters");
    tsr_mesh_create(rt, .axes = TSR_AXES({NULL, 2}));
    REFUSED("name");
    tsr_mesh_create(rt, .axes = TSR_AXES({"hollow", 0}));
    REFUSED("hollow", "size");
    tsr_mesh_create(rt, .axes = TSR_AXES({"dp", 2}), .ranks = TSR_RANKS(0, 55));
    REFUSED("rank", "55");
    REQUIRE(!tsr_mesh_slice(mesh, "pp", 0));
    REFUSED("\"pp\"", "dp", "tp");
    tsr_mesh_slice(mesh, "tp", 33);
    REFUSED("tp", "33");

    REQUIRE(!tsr_shard(heat, mesh, "dp"));
    REFUSED("heat", "\"dp\"", "1 part,", "2 dimensions");
    tsr_shard(heat, mesh, "dp,tp,*");
    REFUSED("heat", "dp,tp,*");
    tsr_shard(heat, mesh, "dp,pt");
    REFUSED("heat", "\"pt\"");
    tsr_shard(heat, mesh, "dp,dp");
    REFUSED("heat", "dp", "twice");
    tsr_shard(heat, mesh, "dp+,*");
    REFUSED("heat", "dp+,*");
    tsr_shard(heat, mesh, NULL);
    REFUSED("heat", "spec is NULL");
    tsr_shard(heat, tsr_mesh_slice(mesh, "dp", 1), "dp,*");
    REFUSED("heat", "\"dp\"");
}

static void refuse_tasks(void) {
    REQUIRE(!tsr_task_create(rt, .name = "idle"));
    REFUSED("idle", "variant");
    tsr_variant both = {.name = "both", .cpu = canary_fn, .cuda = canary_fn};
    tsr_task_create(rt, .name = "torn", .variants = TSR_VARIANTS(both));
    REFUSED("torn", "variant 0", ".cpu or .cuda");
    tsr_task_create(rt, .name = "blank", .variants = TSR_VARIANTS({.name = "neither"}));
    REFUSED("blank", "variant 0", ".cpu or .cuda");
}

static void refuse_launches(void) {
    tsr_launch(rt, .access = TSR_ACCESS(TSR_WRITE(heat)));
    REFUSED("task");
    tsr_launch(rt, .task = canary, .access = TSR_ACCESS(TSR_WRITE(own)));
    REFUSED("canary", "heat", "partition");
    tsr_launch(rt, .task = canary, .access = TSR_ACCESS(TSR_REDUCE(heat, 0)));
    REFUSED("canary", "heat", "operator");
    tsr_launch(rt, .task = canary, .access = TSR_ACCESS({.target = TSR_TARGET(heat)}));
    REFUSED("canary", "heat", "privilege");
    tsr_launch(rt, .task = canary, .args = TSR_BYTES(NULL, 4));
    REFUSED("canary", "NULL");
    tsr_launch(rt, .task = canary, .args = TSR_BYTES(&rt, (1L << 30) + 1));
    REFUSED("canary", "1 GiB");
    tsr_launch(rt, .task = canary, .ranks = TSR_RANKS(55));
    REFUSED("canary", ".ranks", "55");

    tsr_access many[TSR_MAX_LAUNCH_FIELDS + 1];
    for (int a = 0; a <= TSR_MAX_LAUNCH_FIELDS; a++)
        many[a] = TSR_READ(heat);
    tsr_launch(rt, .task = canary, .access = TSR_ARRAY(many, TSR_MAX_LAUNCH_FIELDS + 1));
    REFUSED("canary", ".access", "2001", "2000");
}

static void refuse_grids(void) {
    tsr_partition *rows = tsr_partition_create(heat, .blocks = TSR_SHAPE(4, 1));
    tsr_index_launch(rt, .task = canary, .access = TSR_ACCESS(TSR_READ(own), TSR_READ(rows)));
    REFUSED("canary", "heat", "(2, 2)", "(4, 1)", "TSR_PROJECT");
    tsr_index_launch(rt, .task = canary, .access = TSR_ACCESS(TSR_READ(own)), .grid = TSR_SHAPE(5));
    REFUSED("canary", "(5)", "(2, 2)");
    tsr_index_launch(rt, .task = canary, .grid = TSR_SHAPE(-3));
    REFUSED("canary", ".grid", "(-3)", "none negative");
    tsr_index_launch(rt, .task = canary, .access = TSR_ACCESS(TSR_READ(heat)));
    REFUSED("canary", "grid");
    tsr_index_launch(rt, .task = canary, .grid = TSR_SHAPE(3), .ranks = TSR_RANKS(0, 0));
    REFUSED("canary", "2 items", "(3)");

    tsr_partition *shard = tsr_shard(heat, mesh, "dp,tp");
    tsr_index_launch(rt, .task = canary, .access = TSR_ACCESS(TSR_READ(shard)), .axes = "dp,pp");
    REFUSED("canary", "\"pp\"");
    tsr_index_launch(rt, .task = canary, .access = TSR_ACCESS(TSR_READ(shard)), .axes = "dp");
    REFUSED("canary", "heat", "tp");
    tsr_index_launch(rt, .task = canary, .access = TSR_ACCESS(TSR_READ(own)), .axes = "dp");
    REFUSED("canary", "axes");

    tsr_partition *other = tsr_shard(heat, tsr_mesh_create(rt, .axes = TSR_AXES({"x", 5})), "x,*");
    tsr_index_launch(rt, .task = canary, .access = TSR_ACCESS(TSR_READ(shard), TSR_READ(other)));
    REFUSED("canary", "mesh");
}

static void refuse_conflicts(void) {
    tsr_index_launch(rt, .task = canary, .access = TSR_ACCESS(TSR_READ_WRITE(near)));
    CONFLICT("canary", "heat", "(0, 0)", "without its .halo");
    tsr_index_launch(rt, .task = canary, .access = TSR_ACCESS(TSR_READ(near), TSR_WRITE(own)));
    CONFLICT("canary", "heat");
    tsr_index_launch(rt, .task = canary, .access = TSR_ACCESS(TSR_WRITE(heat)), .grid = {1, {2}});
    CONFLICT("canary", "heat", "(0)", "(1)", "goes whole to every point");

    tsr_access copies = TSR_WRITE(tsr_shard(heat, mesh, "dp,*"));
    tsr_index_launch(rt, .task = canary, .access = TSR_ACCESS(copies), .axes = "dp,tp");
    CONFLICT("canary", "heat", "pieces repeat");
    tsr_launch(rt, .task = canary, .access = TSR_ACCESS(TSR_REDUCE(heat, TSR_SUM), TSR_READ(heat)));
    CONFLICT("canary", "heat");
}

/* Passes larger structs, as a program built with later headers would. A new member is accepted only
 * if it is 0. */
static void refuse_later_keywords(void) {
    struct {
        tsr_variant known;
        int64_t later;
    } variants[] = {{{.cpu = canary_fn}, 0}, {{.cpu = canary_fn, .name = "second"}, 1}};
    REQUIRE(tsr_task_create(rt, .name = "later", .variants = TSR_ARRAY(variants, 1)));
    tsr_task_create(rt, .name = "later", .variants = TSR_ARRAY(variants, 2));
    REFUSED("later", ".variants", "keyword");

    struct {
        tsr_access known;
        int64_t later;
    } access = {TSR_READ(heat), 1};
    tsr_launch(rt, .task = canary, .access = TSR_ARRAY(&access, 1));
    REFUSED("canary", ".access", "keyword");

    struct {
        tsr_launch_desc known;
        int64_t later;
    } desc = {{.task = canary}, 1};
    desc.known.header = (tsr_header){sizeof desc, TSR_SITE};
    (tsr_launch)(rt, &desc.known);
    REFUSED("keyword");
}

static void refuse_handles(void) {
    tsr_region *no_region = NULL;
    tsr_launch(rt, .task = canary, .access = TSR_ACCESS(TSR_READ(no_region)));
    REFUSED("canary", "NULL");
    tsr_shard(heat, NULL, "dp,*");
    REFUSED("mesh", "NULL");

    int32_t zero = 0;
    tsr_region *gone = tsr_region_create(rt, .name = "gone", .dtype = TSR_I32, .shape = {1, {4}});
    tsr_partition *halves = tsr_partition_create(gone, .blocks = TSR_SHAPE(2));
    tsr_region *half = tsr_piece(halves, TSR_POINT(1));
    tsr_region *part = tsr_subregion(gone, TSR_POINT(1), TSR_POINT(3));
    REQUIRE(tsr_region_destroy(gone) == TSR_OK);
    tsr_region_fill(gone, TSR_VALUE(zero));
    REFUSED("destroyed");
    tsr_region_destroy(gone);
    REFUSED("destroyed");
    tsr_region_fill(part, TSR_VALUE(zero));
    REFUSED("destroyed");
    tsr_launch(rt, .task = canary, .access = TSR_ACCESS(TSR_READ(half)));
    REFUSED("canary", "destroyed");
    tsr_index_launch(rt, .task = canary, .access = TSR_ACCESS(TSR_READ(halves)));
    REFUSED("canary", "destroyed");
    tsr_partition_destroy(halves);
    REFUSED("destroyed");
}

static int make_invalid_calls(void) {
    refusals_begin();
    mesh = tsr_mesh_create(rt, .axes = TSR_AXES({"dp", 2}, {"tp", 3}));
    refuse_regions();
    refuse_host_data();
    refuse_partitions();
    refuse_meshes();
    refuse_tasks();
    refuse_launches();
    refuse_grids();
    refuse_conflicts();
    refuse_later_keywords();
    refuse_handles();
    return refusals_end();
}

/* A program that ignores every result, and checks only tsr_finalize. */
static int check_only_the_end(void) {
    rt = tsr_init();
    heat = tsr_region_create(rt, .name = "first_mistake", .shape = TSR_SHAPE(4));
    own = tsr_partition_create(heat, .blocks = TSR_SHAPE(2));
    canary = tsr_task_create(rt, .name = "canary", .cpu = canary_fn);
    tsr_index_launch(rt, .task = canary, .access = TSR_ACCESS(TSR_WRITE(own)));
    tsr_region_destroy(tsr_piece(own, TSR_POINT(0)));
    return tsr_finalize(rt) == TSR_ERROR_ARGUMENT ? 3 : 0;
}

static const struct scenario scenarios[] = {
    {"invalid", make_invalid_calls}, {"short", check_only_the_end}, {0}};

static void test_each_refusal_is_reported_once(void **state) {
    (void)state;
    assert_each_is_reported_once("invalid", 50);
}

static void test_finalize_returns_the_first_refusal(void **state) {
    (void)state;
    for (int ranks = 0; ranks <= 3; ranks += 3) {
        struct job_result job = JOB(.ranks = ranks, .scenario = "short");
        assert_status(&job.run, 3);
        assert_contains(job.run.err, "first_mistake");
        assert_int_equal(count_occurrences(job.run.err, __FILE__), 1);
        job_result_free(&job);
    }
}

static void test_null_handles_are_safe(void **state) {
    (void)state;
    int32_t value = 0;
    assert_null(tsr_region_create(NULL, .dtype = TSR_I8, .shape = TSR_SHAPE(1)));
    assert_null(tsr_subregion(NULL, TSR_POINT(0), TSR_POINT(1)));
    assert_null(tsr_partition_create(NULL, .blocks = TSR_SHAPE(1)));
    assert_null(tsr_piece(NULL, TSR_POINT(0)));
    assert_null(tsr_mesh_create(NULL, .axes = TSR_AXES({"dp", 1})));
    assert_null(tsr_mesh_slice(NULL, "dp", 0));
    assert_null(tsr_shard(NULL, NULL, "*"));
    assert_null(tsr_task_create(NULL, .cpu = canary_fn));
    assert_int_not_equal(tsr_region_fill(NULL, TSR_VALUE(value)), TSR_OK);
    assert_int_not_equal(tsr_region_write(NULL, &value, sizeof value), TSR_OK);
    assert_int_not_equal(tsr_region_read(NULL, &value, sizeof value), TSR_OK);
    assert_int_not_equal(tsr_region_destroy(NULL), TSR_OK);
    assert_int_not_equal(tsr_partition_destroy(NULL), TSR_OK);
    assert_int_not_equal(tsr_launch(NULL, .tag = 0), TSR_OK);
    assert_int_not_equal(tsr_index_launch(NULL, .tag = 0), TSR_OK);
    assert_int_not_equal(tsr_wait(NULL), TSR_OK);
    assert_int_not_equal(tsr_error(NULL), TSR_OK);
    assert_int_not_equal(tsr_error_clear(NULL), TSR_OK);
    assert_int_not_equal(tsr_finalize(NULL), TSR_OK);
    assert_non_null(tsr_error_message(NULL));
    assert_int_equal(tsr_rank(NULL), 0);
    assert_int_equal(tsr_rank_count(NULL), 1);
    assert_false(tsr_has_gpu(NULL));
    assert_int_equal(tsr_region_dtype(NULL), 0);
    assert_int_equal(tsr_region_hi(NULL).count, 0);
}

int main(int argc, char **argv) {
    if (argc > 1) return scenario_run(scenarios, argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_each_refusal_is_reported_once),
        cmocka_unit_test(test_finalize_returns_the_first_refusal),
        cmocka_unit_test(test_null_handles_are_safe),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
