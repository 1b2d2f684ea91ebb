/* Regions at the ends of the scale: empty, smaller than their grids, and past 2^32 elements. */
#include "tests/programs/job.h"

#include <string.h>
#include <tsr_runtime.h>

static tsr_runtime *rt;

/* Adds 1 to each element of a packed piece of bytes, unless it is read-only. Counts the call and
 * its elements in the second access. */
static tsr_status visit(tsr_call *call) {
    tsr_view x = tsr_call_view(call, 0), tally = tsr_call_view(call, 1);
    tsr_elements elements = tsr_call_elements(call, 0);
    int64_t in_runs = 0;
    for (int64_t r = 0; r < elements.run_count; r++)
        in_runs += elements.runs[r].hi - elements.runs[r].lo;
    REQUIRE(in_runs == elements.count && !x.data == !in_runs && x.hi[0] - x.lo[0] == in_runs);
    for (int64_t i = 0; tsr_call_privilege(call, 0) != TSR_PRIVILEGE_READ && i < in_runs; i++)
        TSR_AT(uint8_t, x, i)++;
    TSR_AT(int64_t, tally, 0) += 1;
    TSR_AT(int64_t, tally, 1) += in_runs;
    return TSR_OK;
}

static void require_visits(tsr_access access, int64_t points, int64_t elements) {
    int64_t found[2];
    tsr_region *tally = tsr_region_create(rt, .dtype = TSR_I64, .shape = TSR_SHAPE(2));
    access.packed = true;
    tsr_index_launch(rt, .task = tsr_task_create(rt, .name = "visit", .cpu = visit),
                     .access = TSR_ACCESS(access, TSR_REDUCE(tally, TSR_SUM)));
    REQUIRE(tsr_region_read(tally, found, sizeof found) == TSR_OK);
    REQUIRE(found[0] == points && found[1] == elements);
}

static tsr_status see_nothing(tsr_call *call) {
    tsr_view x = tsr_call_view(call, 0);
    REQUIRE(!x.data && !tsr_call_elements(call, 0).count);
    REQUIRE((x.hi[0] - x.lo[0]) * (x.hi[1] - x.lo[1]) == 0);
    return TSR_OK;
}

static void use_empty_pieces(tsr_partition *pieces) {
    tsr_coords grid = tsr_partition_grid(pieces);
    tsr_task *plain = tsr_task_create(rt, .cpu = see_nothing);
    tsr_task *tiled = tsr_task_create(
        rt, .variants = TSR_VARIANTS(
                {.cpu = see_nothing, .layouts = TSR_LAYOUTS({.access = 0, .orders = TSR_MORTON})}));
    tsr_index_launch(rt, .task = plain, .access = TSR_ACCESS(TSR_REDUCE(pieces, TSR_MAX)));
    tsr_index_launch(rt, .task = tiled, .access = TSR_ACCESS(TSR_READ(pieces)));
    require_visits(TSR_READ(pieces), grid.at[0] * (grid.count > 1 ? grid.at[1] : 1), 0);
    tsr_region *first = tsr_piece(pieces, (tsr_coords){.count = grid.count});
    REQUIRE(tsr_region_read(first, NULL, 0) == TSR_OK && !tsr_region_count(first));
}

static void use_an_empty_region(tsr_coords shape) {
    uint8_t byte = 1;
    tsr_coords two = TSR_SHAPE(2, 2), one = TSR_SHAPE(1, 1);
    tsr_region *x = tsr_region_create(rt, .name = "void", .dtype = TSR_U8, .shape = shape);
    tsr_region *links = tsr_region_create(rt, .name = "links", .dtype = TSR_I64, .shape = shape);
    tsr_partition *blocks = tsr_partition_create(x, .blocks = two);
    REQUIRE(tsr_region_fill(x, TSR_VALUE(byte)) == TSR_OK);
    REQUIRE(tsr_region_write(x, NULL, 0) == TSR_OK);
    REQUIRE(tsr_future_wait(tsr_region_read_async(x, NULL, 0)) == TSR_OK);
    REQUIRE(tsr_copy(x, x) == TSR_OK && tsr_copy(blocks, blocks) == TSR_OK);
    REQUIRE(tsr_detach(tsr_attach(blocks, .order = TSR_ROW_MAJOR)) == TSR_OK);
    tsr_lease *lease = tsr_acquire(rt, TSR_READ_WRITE(blocks));
    REQUIRE(!tsr_lease_count(lease) && tsr_release(lease) == TSR_OK);
    require_visits(TSR_READ_WRITE(blocks), 4, 0);

    tsr_partition *sources = tsr_partition_create(links, .like = blocks);
    tsr_partition *image = tsr_partition_image(x, sources);
    REQUIRE(tsr_pack_indices(sources, sources, image) == TSR_OK);
    use_empty_pieces(image);
    use_empty_pieces(tsr_partition_create(x, .tile = two, .halo = one));
    use_empty_pieces(tsr_partition_create(x, .blocks = two, .halo = one, .periodic = true));
    use_empty_pieces(tsr_partition_create(x, .tile = one, .cyclic = two));
    use_empty_pieces(tsr_partition_create(x, .boxes = TSR_BOXES({TSR_POINT(0, 0), shape})));
    use_empty_pieces(tsr_shard(x, tsr_mesh_create(rt, .axes = TSR_AXES({"a", 3})), "*,a"));
    use_empty_pieces(tsr_partition_by_colour(x, links, 3));
    use_empty_pieces(tsr_partition_preimage(x, links, blocks));
    use_empty_pieces(tsr_partition_preimage(x, sources, image));
    use_empty_pieces(tsr_partition_union(blocks, image));
    REQUIRE(tsr_region_destroy(x) == TSR_OK);
}

static tsr_status never_run(tsr_call *call) {
    return tsr_call_fail(call, "a grid with no points has run one");
}

static void launch_on_empty_grids(void) {
    uint8_t value = 7;
    tsr_region *x = tsr_region_create(rt, .dtype = TSR_U8, .shape = TSR_SHAPE(1));
    tsr_task *task = tsr_task_create(rt, .cpu = never_run);
    tsr_region_fill(x, TSR_VALUE(value));
    tsr_index_launch(rt, .task = task, .grid = TSR_SHAPE(3, 0), .access = TSR_ACCESS(TSR_WRITE(x)));
    REQUIRE(tsr_region_read(x, &value, 1) == TSR_OK && value == 7);
    REQUIRE(tsr_index_launch(rt, .task = task, .grid = TSR_SHAPE(0, -1)) == TSR_ERROR_ARGUMENT);
    tsr_error_clear(rt);
}

static int use_empty_regions(void) {
    rt = tsr_init();
    launch_on_empty_grids();
    use_an_empty_region(TSR_SHAPE(0, 0));
    use_an_empty_region(TSR_SHAPE(0, 5));
    use_an_empty_region(TSR_SHAPE(5, 0));
    return tsr_finalize(rt) != TSR_OK;
}

static int use_three_elements(void) {
    const int32_t colours[3] = {40, 2, 40};
    uint8_t found[3];
    rt = tsr_init();
    tsr_region *x = tsr_region_create(rt, .dtype = TSR_U8, .shape = TSR_SHAPE(3));
    tsr_region *colour = tsr_region_create(rt, .dtype = TSR_I32, .shape = TSR_SHAPE(3));
    tsr_region_write(colour, colours, sizeof colours);
    tsr_coords many = TSR_SHAPE(50), one = TSR_SHAPE(1);

    require_visits(TSR_READ_WRITE(tsr_partition_create(x, .blocks = many)), 50, 3);
    require_visits(TSR_READ_WRITE(tsr_partition_create(x, .blocks = TSR_SHAPE(2))), 2, 3);
    require_visits(TSR_READ_WRITE(tsr_partition_create(x, .tile = many)), 1, 3);
    require_visits(TSR_READ_WRITE(tsr_partition_create(x, .tile = one, .cyclic = many)), 50, 3);
    require_visits(TSR_READ_WRITE(tsr_partition_by_colour(x, colour, 50)), 50, 3);
    require_visits(TSR_REDUCE(tsr_partition_create(x, .blocks = many, .halo = one), TSR_SUM), 50,
                   7);
    require_visits(
        TSR_REDUCE(tsr_partition_create(x, .blocks = many, .halo = one, .periodic = true), TSR_SUM),
        50, 9);
    REQUIRE(tsr_region_read(x, found, sizeof found) == TSR_OK);
    REQUIRE(found[0] == 10 && found[1] == 11 && found[2] == 10);
    return tsr_finalize(rt) != TSR_OK;
}

/* ---- Vast regions, of which only a few elements round each mark are used ---- */

enum { MARKS = 3, REACH = 4 };
static const int64_t marks[MARKS] = {INT64_C(1) << 31, INT64_C(1) << 32, INT64_C(1) << 40};
static const int64_t VAST = (INT64_C(1) << 40) + 64;

static tsr_status write_own_coordinates(tsr_call *call) {
    tsr_view x = tsr_call_view(call, 0);
    for (int64_t i = x.lo[0]; i < x.hi[0]; i++)
        for (int64_t j = x.lo[1]; j < x.hi[1]; j++)
            TSR_AT(uint8_t, x, i, j) = (uint8_t)((i + j) % 251);
    return TSR_OK;
}

/* The box of `length` elements that starts at `index`, in a region with rows of `width`. A width of
 * 0 means one dimension. */
static tsr_box run_at(int64_t index, int64_t length, int64_t width) {
    if (!width) return (tsr_box){TSR_POINT(index), TSR_POINT(index + length)};
    return (tsr_box){TSR_POINT(index / width, index % width),
                     TSR_POINT(index / width + 1, index % width + length)};
}

static void require_around_marks(tsr_region *x, int64_t width, int added_to_odd) {
    for (int m = 0; m < MARKS; m++) {
        uint8_t found[2 * REACH + 2];
        tsr_box box = run_at(marks[m] - REACH - 1, sizeof found, width);
        REQUIRE(tsr_region_read(tsr_subregion(x, box.lo, box.hi), found, sizeof found) == TSR_OK);
        REQUIRE(found[0] == 7 && found[2 * REACH + 1] == 7);
        for (int k = 1; k <= 2 * REACH; k++)
            REQUIRE(found[k] ==
                    (box.lo.at[0] + box.lo.at[1] + k) % 251 + (k % 2 ? 0 : added_to_odd));
    }
}

static void use_a_vast_region(int64_t width) {
    uint8_t seven = 7;
    tsr_coords shape = width ? TSR_SHAPE(VAST / width + 1, width) : TSR_SHAPE(VAST);
    tsr_region *x = tsr_region_create(rt, .name = "vast", .dtype = TSR_U8, .shape = shape);
    REQUIRE(tsr_region_count(x) >= VAST);
    tsr_region_fill(x, TSR_VALUE(seven));
    tsr_box boxes[MARKS];
    for (int m = 0; m < MARKS; m++)
        boxes[m] = run_at(marks[m] - REACH, 2 * REACH, width);
    tsr_partition *dense = tsr_partition_create(x, .boxes = TSR_ARRAY(boxes, MARKS));
    tsr_index_launch(rt, .task = tsr_task_create(rt, .cpu = write_own_coordinates),
                     .access = TSR_ACCESS(TSR_WRITE(dense)));
    require_around_marks(x, width, 0);

    /* Each sparse piece has one odd index near each mark. */
    int64_t indices[REACH][MARKS];
    for (int p = 0; p < REACH; p++)
        for (int m = 0; m < MARKS; m++)
            indices[p][m] = marks[m] - REACH + 2 * p + 1;
    tsr_region *links = tsr_region_create(rt, .dtype = TSR_I64, .shape = TSR_SHAPE(REACH, MARKS));
    tsr_partition *rows = tsr_partition_create(links, .blocks = TSR_SHAPE(REACH, 1));
    tsr_region_write(links, indices, sizeof indices);
    tsr_partition *sparse = tsr_partition_image(x, rows);
    require_visits(TSR_READ_WRITE(sparse), REACH, REACH * MARKS);
    require_visits(TSR_REDUCE(sparse, TSR_SUM), REACH, REACH * MARKS);
    require_around_marks(x, width, 2);

    tsr_pack_indices(rows, rows, sparse);
    REQUIRE(tsr_region_read(links, indices, sizeof indices) == TSR_OK);
    REQUIRE(indices[1][0] == 0 && indices[1][MARKS - 1] == MARKS - 1);
}

static int use_vast_regions(void) {
    rt = tsr_init();
    use_a_vast_region(0);
    use_a_vast_region(1000003);
    return tsr_finalize(rt) != TSR_OK;
}

/* WRITE needs no fill, so only the pages that the task touches ever exist. */
static tsr_status write_round_the_marks(tsr_call *call) {
    tsr_view x = tsr_call_view(call, 0);
    for (int m = 0; m < 2; m++)
        for (int64_t i = marks[m] - REACH; i < marks[m] + REACH; i++)
            TSR_AT(uint8_t, x, i) = (uint8_t)(i % 251);
    return TSR_OK;
}

static int use_one_vast_piece(void) {
    rt = tsr_init();
    tsr_region *x = tsr_region_create(rt, .dtype = TSR_U8, .shape = TSR_SHAPE(marks[1] + REACH));
    tsr_launch(rt, .task = tsr_task_create(rt, .cpu = write_round_the_marks),
               .access = TSR_ACCESS(TSR_WRITE(x)));
    for (int m = 0; m < 2; m++) {
        uint8_t found[2 * REACH];
        tsr_box box = run_at(marks[m] - REACH, sizeof found, 0);
        REQUIRE(tsr_region_read(tsr_subregion(x, box.lo, box.hi), found, sizeof found) == TSR_OK);
        for (int k = 0; k < 2 * REACH; k++)
            REQUIRE(found[k] == (box.lo.at[0] + k) % 251);
    }
    return tsr_finalize(rt) != TSR_OK;
}

/* No machine has addresses for this much. */
static int ask_for_too_much(void) {
    rt = tsr_init();
    tsr_region *x = tsr_region_create(rt, .name = "ocean", .dtype = TSR_F64,
                                      .shape = TSR_SHAPE(INT64_C(1) << 56));
    tsr_launch(rt, .task = tsr_task_create(rt, .cpu = write_own_coordinates),
               .access = TSR_ACCESS(TSR_READ_WRITE(x)));
    return tsr_finalize(rt) == TSR_ERROR_MEMORY;
}

/* Small pieces share their memory, and large ones do not. Colour c has 4^(c % 7) elements, or none.
 */
static int use_pieces_of_all_sizes(void) {
    enum { COLOURS = 21, COUNT = 3 * 5461, EMPTY = 9 };
    static int32_t colours[COUNT];
    static uint8_t values[COUNT];
    for (int c = 0, i = 0; c < COLOURS; c++)
        for (int left = 1 << 2 * (c % 7); left > 0; left--, i++)
            colours[i * 1000 % COUNT] = c == EMPTY ? 0 : c;
    for (int i = 0; i < COUNT; i++)
        values[i] = (uint8_t)(i % 251);

    rt = tsr_init();
    tsr_region *x = tsr_region_create(rt, .dtype = TSR_U8, .shape = TSR_SHAPE(COUNT));
    tsr_region *colour = tsr_region_create(rt, .dtype = TSR_I32, .shape = TSR_SHAPE(COUNT));
    tsr_region_write(colour, colours, sizeof colours);
    tsr_region_write(x, values, sizeof values);
    tsr_partition *pieces = tsr_partition_by_colour(x, colour, COLOURS);
    for (int blocks = 2; blocks <= 200; blocks *= 10) {
        require_visits(TSR_READ_WRITE(tsr_partition_create(x, .blocks = TSR_SHAPE(blocks))), blocks,
                       COUNT);
        require_visits(TSR_READ_WRITE(pieces), COLOURS, COUNT);
        require_visits(TSR_REDUCE(pieces, TSR_SUM), COLOURS, COUNT);
    }
    REQUIRE(tsr_region_read(x, values, sizeof values) == TSR_OK);
    for (int i = 0; i < COUNT; i++)
        REQUIRE(values[i] == (uint8_t)(i % 251 + 9));
    return tsr_finalize(rt) != TSR_OK;
}

static const struct scenario scenarios[] = {{"all-sizes", use_pieces_of_all_sizes},
                                            {"empty", use_empty_regions},
                                            {"three", use_three_elements},
                                            {"vast", use_vast_regions},
                                            {"vast-piece", use_one_vast_piece},
                                            {"too-much", ask_for_too_much},
                                            {0}};

static void assert_runs_within(const char *scenario, int ranks, int64_t bytes) {
    struct job_result job = JOB(.ranks = ranks, .scenario = scenario);
    assert_status(&job.run, 0);
    assert_in_range(stats_count(job.stats, "peak_memory"), 1, bytes);
    job_result_free(&job);
}

static void test_empty_regions(void **state) {
    (void)state;
    for (int ranks = 0; ranks <= 3; ranks += 3)
        assert_runs_within("empty", ranks, 1 << 16);
}

static void test_more_pieces_or_ranks_than_elements(void **state) {
    (void)state;
    for (int ranks = 0; ranks <= 5; ranks += 5)
        assert_runs_within("three", ranks, 1 << 16);
}

static void test_sparse_pieces_of_all_sizes_together(void **state) {
    (void)state;
    for (int ranks = 0; ranks <= 3; ranks += 3)
        assert_runs_within("all-sizes", ranks, 1 << 22);
}

static void test_a_vast_region_costs_only_what_is_used(void **state) {
    (void)state;
    for (int ranks = 0; ranks <= 3; ranks += 3)
        assert_runs_within("vast", ranks, 1 << 20);
}

static void test_a_piece_of_more_than_2_to_the_32_elements(void **state) {
    (void)state;
    for (int ranks = 0; ranks <= 2; ranks += 2)
        assert_runs_within("vast-piece", ranks, marks[1] + (1 << 20));
}

static void test_a_failed_allocation_names_its_region_and_size(void **state) {
    (void)state;
    for (int ranks = 0; ranks <= 2; ranks += 2) {
        struct job_result job = JOB(.ranks = ranks, .scenario = "too-much");
        assert_int_not_equal(job.run.status, 0);
        assert_contains(job.run.err,
                        "576460752303423488 bytes of host memory for region \"ocean\"");
        job_result_free(&job);
    }
}

int main(int argc, char **argv) {
    if (argc > 1) return scenario_run(scenarios, argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_empty_regions),
        cmocka_unit_test(test_more_pieces_or_ranks_than_elements),
        cmocka_unit_test(test_sparse_pieces_of_all_sizes_together),
        cmocka_unit_test(test_a_vast_region_costs_only_what_is_used),
        cmocka_unit_test(test_a_piece_of_more_than_2_to_the_32_elements),
        cmocka_unit_test(test_a_failed_allocation_names_its_region_and_size),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
