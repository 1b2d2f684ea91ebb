/* Partitions for adaptive codes, and the cost of periodic halos. The random programs check the
 * values that such pieces hold, so these tests are of what those cannot express. */
#include "tests/programs/job.h"

#include <math.h>
#include <stdlib.h>
#include <tsr_runtime.h>

enum { STEPS = 60, ROWS = 12, COLUMNS = 10 };

static tsr_region *new_region(tsr_runtime *rt, tsr_coords shape) {
    return tsr_region_create(rt, .name = "u", .dtype = TSR_I64, .shape = shape);
}

/* ---- Periodic halos ---- */

static int64_t wrap(int64_t x, int64_t length) {
    return (x % length + length) % length;
}

static int64_t value_at(int64_t step, int64_t i, int64_t j) {
    return (step * ROWS + wrap(i, ROWS)) * COLUMNS + wrap(j, COLUMNS);
}

/* The torus is a region of its own, or a subregion with `border` more elements on every side. */
static int64_t border;

static tsr_region *new_torus(tsr_runtime *rt) {
    tsr_region *u = new_region(rt, TSR_SHAPE(ROWS + 2 * border, COLUMNS + 2 * border));
    return tsr_subregion(u, TSR_POINT(border, border), TSR_POINT(border + ROWS, border + COLUMNS));
}

static int64_t index_of(int64_t i, int64_t j) {
    return (border + wrap(i - border, ROWS)) * (COLUMNS + 2 * border) + border +
           wrap(j - border, COLUMNS);
}

/* Writes this step's values, after checking every element and index of the last step's. */
static tsr_status advance(tsr_call *call) {
    int64_t step = *(const int64_t *)tsr_call_args(call);
    tsr_view out = tsr_call_view(call, 0), in = tsr_call_view(call, 1);
    tsr_elements elements = tsr_call_elements(call, 1);
    const tsr_range *run = elements.runs;
    int64_t done = 0;
    for (int64_t i = in.lo[0]; step && i < in.hi[0]; i++)
        for (int64_t j = in.lo[1]; j < in.hi[1]; j++) {
            if (done == run->hi - run->lo) run++, done = 0;
            if (TSR_AT(int64_t, in, i, j) != value_at(step - 1, i, j) ||
                run->lo + done++ != index_of(i, j))
                return tsr_call_fail(call, "element (%lld, %lld) is wrong", (long long)i,
                                     (long long)j);
        }
    for (int64_t i = out.lo[0]; i < out.hi[0]; i++)
        for (int64_t j = out.lo[1]; j < out.hi[1]; j++)
            TSR_AT(int64_t, out, i, j) = value_at(step, i, j);
    return TSR_OK;
}

static int step_on_a_torus(bool listed, tsr_coords halo) {
    tsr_runtime *rt = tsr_init();
    tsr_list boxes =
        TSR_BOXES({TSR_POINT(0, 0), TSR_POINT(5, 3)}, {TSR_POINT(5, 0), TSR_POINT(ROWS, 3)},
                  {TSR_POINT(4, 4), TSR_POINT(4, 4)}, {TSR_POINT(0, 3), TSR_POINT(ROWS, COLUMNS)});
    tsr_partition *own[2], *near[2];
    for (int k = 0; k < 2; k++) {
        tsr_region *u = new_torus(rt);
        own[k] = listed ? tsr_partition_create(u, .boxes = boxes)
                        : tsr_partition_create(u, .blocks = TSR_SHAPE(3, 2));
        near[k] = tsr_partition_create(u, .like = own[k], .halo = halo, .periodic = true);
    }
    tsr_task *task = tsr_task_create(rt, .name = "advance", .cpu = advance);
    for (int64_t step = 0; step < STEPS; step++)
        tsr_index_launch(rt, .task = task, .args = TSR_VALUE(step),
                         .access = TSR_ACCESS(TSR_WRITE(own[step & 1]), TSR_READ(near[~step & 1])));
    return tsr_finalize(rt) != TSR_OK;
}

static int narrow_blocks(void) {
    return step_on_a_torus(false, TSR_SHAPE(1, 2));
}

static int narrow_boxes(void) {
    return step_on_a_torus(true, TSR_SHAPE(2, 1));
}

static int wide_blocks(void) {
    return step_on_a_torus(false, TSR_SHAPE(2 * ROWS + 1, 7 * COLUMNS));
}

static int wide_boxes(void) {
    return step_on_a_torus(true, TSR_SHAPE(1, 3 * COLUMNS + 2));
}

static int narrow_subregion(void) {
    border = 3;
    return narrow_blocks();
}

static int wide_subregion(void) {
    border = 3;
    return wide_blocks();
}

static tsr_status deposit(tsr_call *call) {
    tsr_view sums = tsr_call_view(call, 0);
    for (int64_t i = sums.lo[0]; i < sums.hi[0]; i++)
        for (int64_t j = sums.lo[1]; j < sums.hi[1]; j++)
            TSR_AT(int64_t, sums, i, j) += index_of(i, j);
    return TSR_OK;
}

/* How many blocks of a length, with halos of 1, have the element at `x`. */
static int64_t coverage(int64_t x, int64_t length) {
    return x % length == 0 || x % length == length - 1 ? 2 : 1;
}

static tsr_status check_deposits(tsr_call *call) {
    int64_t steps = *(const int64_t *)tsr_call_args(call);
    tsr_view sums = tsr_call_view(call, 0);
    for (int64_t i = sums.lo[0]; i < sums.hi[0]; i++)
        for (int64_t j = sums.lo[1]; j < sums.hi[1]; j++)
            if (TSR_AT(int64_t, sums, i, j) != steps * index_of(i, j) *
                                                   coverage(i - border, ROWS / 3) *
                                                   coverage(j - border, COLUMNS / 2))
                return tsr_call_fail(call, "sum (%lld, %lld) is wrong", (long long)i, (long long)j);
    return TSR_OK;
}

static int deposit_on_a_torus(bool checks_by_rows) {
    tsr_runtime *rt = tsr_init();
    tsr_region *u = new_torus(rt);
    /* These do not cover the region, so the totals go to the owners of the blocks. */
    tsr_list rows = TSR_BOXES({TSR_POINT(0, 0), TSR_POINT(1, COLUMNS)},
                              {TSR_POINT(3, 0), TSR_POINT(5, COLUMNS)},
                              {TSR_POINT(7, 0), TSR_POINT(ROWS, COLUMNS)});
    tsr_partition *own = tsr_partition_create(u, .blocks = TSR_SHAPE(3, 2));
    tsr_partition *near =
        tsr_partition_create(u, .like = own, .halo = TSR_SHAPE(1, 1), .periodic = true);
    tsr_partition *checked = checks_by_rows ? tsr_partition_create(u, .boxes = rows) : own;
    tsr_task *add = tsr_task_create(rt, .name = "deposit", .cpu = deposit);
    tsr_task *check = tsr_task_create(rt, .name = "check", .cpu = check_deposits);
    for (int64_t step = 1; step <= STEPS; step++) {
        tsr_index_launch(rt, .task = add, .access = TSR_ACCESS(TSR_REDUCE(near, TSR_SUM)));
        tsr_index_launch(rt, .task = check, .args = TSR_VALUE(step),
                         .access = TSR_ACCESS(TSR_READ(checked)));
    }
    return tsr_finalize(rt) != TSR_OK;
}

static int deposits(void) {
    return deposit_on_a_torus(false);
}

static int deposits_read_in_part(void) {
    return deposit_on_a_torus(true);
}

static int subregion_deposits(void) {
    border = 3;
    return deposits();
}

/* ---- No pieces ---- */

static tsr_status expect_nothing(tsr_call *call) {
    return tsr_call_elements(call, 0).count ? tsr_call_fail(call, "it has elements") : TSR_OK;
}

static int no_boxes(void) {
    tsr_runtime *rt = tsr_init();
    tsr_region *coarse = new_region(rt, TSR_SHAPE(4, 4)), *fine = new_region(rt, TSR_SHAPE(8, 8));
    tsr_coords two = TSR_SHAPE(2, 2);
    tsr_box *boxes = NULL;
    double *weights = NULL;
    tsr_partition *none = tsr_partition_create(coarse, .boxes = TSR_ARRAY(boxes, 0),
                                               .weights = TSR_ARRAY(weights, 0));
    tsr_partition *refined = tsr_partition_create(fine, .like = none, .refine = two);
    tsr_partition *near =
        tsr_partition_create(fine, .like = refined, .halo = two, .periodic = true);
    tsr_partition *both = tsr_partition_union(none, none);
    tsr_partition *image = tsr_partition_image(fine, none);
    REQUIRE(tsr_partition_grid(near).count == 1 && tsr_partition_grid(near).at[0] == 0);
    REQUIRE(tsr_partition_grid(image).count == 1 && tsr_partition_grid(image).at[0] == 0);

    tsr_task *task = tsr_task_create(rt, .name = "nothing", .cpu = expect_nothing);
    for (int repeat = 0; repeat < 5; repeat++)
        tsr_index_launch(rt, .task = task, .access = TSR_ACCESS(TSR_READ(near), TSR_WRITE(both)));
    tsr_copy(refined, image);
    tsr_detach(tsr_attach(none, .order = TSR_ROW_MAJOR));
    tsr_index_launch(rt, .task = task, .grid = TSR_SHAPE(3),
                     .access = TSR_ACCESS(TSR_READ(near, TSR_PROJECT(.wrap = true))));
    tsr_partition_destroy(none);
    return tsr_finalize(rt) != TSR_OK;
}

/* ---- Weights and granules ---- */

static bool spans(tsr_partition *partition, tsr_coords point, int dim, int64_t lo, int64_t hi) {
    tsr_region *piece = tsr_piece(partition, point);
    return tsr_region_lo(piece).at[dim] == lo && tsr_region_hi(piece).at[dim] == hi;
}

/* Its arguments are each point's rank. */
static tsr_status check_rank(tsr_call *call) {
    const int *ranks = tsr_call_args(call);
    if (tsr_call_rank(call) == ranks[tsr_call_point_index(call)]) return TSR_OK;
    return tsr_call_fail(call, "it runs on the wrong rank");
}

static void weigh_rows(tsr_runtime *rt) {
    enum { LENGTH = 1000, BLOCKS = 7 };
    double weights[LENGTH], total = 0;
    for (int i = 0; i < LENGTH; i++)
        total += weights[i] = i % 13 ? i * i % 1009 * (i / 100) : 0;
    tsr_partition *blocks =
        tsr_partition_create(new_region(rt, TSR_SHAPE(LENGTH, 5)), .blocks = TSR_SHAPE(BLOCKS, 1),
                             .granule = TSR_SHAPE(1, 5), .weights = TSR_ARRAY(weights, LENGTH));
    int64_t row = 0;
    for (int b = 0; b < BLOCKS; b++) {
        tsr_region *piece = tsr_piece(blocks, TSR_POINT(b, 0));
        REQUIRE(tsr_region_lo(piece).at[0] == row && tsr_region_hi(piece).at[1] == 5);
        double weight = 0;
        while (row < tsr_region_hi(piece).at[0])
            weight += weights[row++];
        REQUIRE(fabs(weight - total / BLOCKS) <= 9 * 1009);
    }
    REQUIRE(row == LENGTH);
}

static int weighted(void) {
    tsr_runtime *rt = tsr_init();
    weigh_rows(rt);

    /* Each slab has its own cut, and the last granule of a row is short. */
    tsr_region *u = new_region(rt, TSR_SHAPE(6, 7));
    tsr_partition *blocks =
        tsr_partition_create(u, .blocks = TSR_SHAPE(2, 2), .granule = TSR_SHAPE(2, 2),
                             .weights = TSR_WEIGHTS(6, 2, 2, 2, 1, 1, 1, 3, 1, 1, 1, 3));
    REQUIRE(spans(blocks, TSR_POINT(0, 1), 0, 0, 2) && spans(blocks, TSR_POINT(0, 1), 1, 2, 7));
    REQUIRE(spans(blocks, TSR_POINT(1, 1), 0, 2, 6) && spans(blocks, TSR_POINT(1, 1), 1, 6, 7));
    blocks = tsr_partition_create(u, .blocks = TSR_SHAPE(2, 1), .granule = TSR_SHAPE(3, 7),
                                  .weights = TSR_WEIGHTS(0, 0));
    REQUIRE(spans(blocks, TSR_POINT(1, 0), 0, 3, 6));

    tsr_box rows[6];
    for (int i = 0; i < 6; i++)
        rows[i] = (tsr_box){TSR_POINT(i, 0), TSR_POINT(i + 1, 7)};
    tsr_partition *boxes = tsr_partition_create(u, .boxes = TSR_ARRAY(rows, 6),
                                                .weights = TSR_WEIGHTS(6, 1, 2, 3, 3, 3));
    int ranks[] = {0, 1, 1, 1, 2, 2};
    tsr_index_launch(rt, .task = tsr_task_create(rt, .name = "check_rank", .cpu = check_rank),
                     .args = TSR_VALUE(ranks), .access = TSR_ACCESS(TSR_WRITE(boxes)));

    tsr_mesh *mesh = tsr_mesh_create(rt, .axes = TSR_AXES({"tp", 3}));
    tsr_partition *heads = tsr_shard(new_region(rt, TSR_SHAPE(2, 8 * 64)), mesh, "*, tp:64");
    REQUIRE(spans(heads, TSR_POINT(1), 1, 3 * 64, 6 * 64));
    return tsr_finalize(rt) != TSR_OK;
}

static const struct scenario scenarios[] = {
    SCENARIO(narrow_blocks),      SCENARIO(narrow_boxes),
    SCENARIO(wide_blocks),        SCENARIO(wide_boxes),
    SCENARIO(narrow_subregion),   SCENARIO(wide_subregion),
    SCENARIO(deposits),           SCENARIO(deposits_read_in_part),
    SCENARIO(subregion_deposits), SCENARIO(no_boxes),
    SCENARIO(weighted),           {0}};

static int64_t run_and_count(int ranks, const char *scenario, const char *key) {
    struct job_result job = JOB(ranks, .scenario = scenario);
    assert_status(&job.run, 0);
    int64_t count = stats_count(job.stats, key);
    job_result_free(&job);
    return count;
}

static void test_periodic_halos_are_replayed(void **state) {
    (void)state;
    for (const char *const *name = ARGS("narrow_blocks", "narrow_boxes", "wide_blocks",
                                        "wide_boxes", "narrow_subregion", "wide_subregion");
         *name; name++)
        for (int ranks = 1; ranks <= 3; ranks += 2)
            assert_in_range(run_and_count(ranks, *name, "replays"), ranks * STEPS / 2,
                            ranks * STEPS);
}

/* Each step has two launches, so the reduction must be among those that are replayed. */
static void test_periodic_reductions_are_replayed(void **state) {
    (void)state;
    for (const char *const *name = ARGS("deposits", "deposits_read_in_part", "subregion_deposits");
         *name; name++)
        for (int ranks = 1; ranks <= 3; ranks += 2)
            assert_in_range(run_and_count(ranks, *name, "replays"), ranks * STEPS * 5 / 4,
                            ranks * STEPS * 2);
}

static void test_a_periodic_element_travels_once(void **state) {
    (void)state;
    int64_t a_step = 2 * ROWS * COLUMNS * sizeof(int64_t); /* to both of the other ranks */
    assert_int_equal(run_and_count(3, "wide_blocks", "bytes_sent"), (STEPS - 1) * a_step);
}

static void test_an_empty_list_has_no_points(void **state) {
    (void)state;
    assert_int_equal(run_and_count(1, "no_boxes", "tasks"), 3);
    assert_int_equal(run_and_count(3, "no_boxes", "tasks"), 3);
}

static void test_weights_and_granules_choose_cuts_and_homes(void **state) {
    (void)state;
    assert_int_equal(run_and_count(3, "weighted", "tasks"), 6);
}

int main(int argc, char **argv) {
    if (argc > 1) return scenario_run(scenarios, argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_periodic_halos_are_replayed),
        cmocka_unit_test(test_periodic_reductions_are_replayed),
        cmocka_unit_test(test_a_periodic_element_travels_once),
        cmocka_unit_test(test_an_empty_list_has_no_points),
        cmocka_unit_test(test_weights_and_granules_choose_cuts_and_homes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
