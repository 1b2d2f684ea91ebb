/* The program's buffers and leases, beside other calls and after errors. */
#include "tests/programs/job.h"

#include <stdlib.h>
#include <tsr_runtime.h>

enum { LENGTH = 1 << 17 };

static tsr_region *make_pair(tsr_runtime *rt) {
    return tsr_region_create(rt, .fields = TSR_FIELDS({"a", TSR_I32, 0}, {"b", TSR_I32, 0}),
                             .shape = TSR_SHAPE(LENGTH));
}

static int other_fields_stay_free(void) {
    tsr_runtime *rt = tsr_init();
    tsr_region *x = make_pair(rt);
    tsr_region *y = make_pair(rt);
    tsr_lease *lease = tsr_acquire(rt, TSR_READ(tsr_fields(x, "b")));
    tsr_copy(tsr_fields(x, "a"), tsr_fields(y, "a"));
    REQUIRE(tsr_partition_by_colour(y, tsr_fields(x, "a"), 2));
    tsr_release(lease);
    return tsr_finalize(rt) != TSR_OK;
}

static void take_back_after_an_error(tsr_runtime *rt, bool by_destroying) {
    int32_t *mine = calloc(LENGTH, sizeof *mine);
    int32_t value = 7;
    bool here = tsr_rank(rt) == 0;
    tsr_region *x = tsr_region_create(rt, .dtype = TSR_I32, .shape = TSR_SHAPE(LENGTH));
    tsr_buffer buffer = {0, mine, 0};
    tsr_attachment *held = tsr_attach(x, .buffers = TSR_ARRAY(&buffer, here));
    tsr_region_fill(x, TSR_VALUE(value), .ranks = TSR_RANKS(tsr_rank_count(rt) - 1));
    tsr_lease *lease = tsr_acquire(rt, TSR_READ(x), .ranks = TSR_RANKS(tsr_rank_count(rt) - 1));

    REQUIRE(tsr_launch(rt, .task = NULL) == TSR_ERROR_ARGUMENT);
    REQUIRE(tsr_release(lease) == TSR_ERROR_ARGUMENT);
    REQUIRE((by_destroying ? tsr_region_destroy(x) : tsr_detach(held)) == TSR_ERROR_ARGUMENT);
    REQUIRE(!here || mine[LENGTH - 1] == value);
    free(mine);

    int32_t first = 0;
    REQUIRE(tsr_error_clear(rt) == TSR_OK);
    tsr_region_read(tsr_subregion(x, TSR_POINT(0), TSR_POINT(1)), &first, sizeof first);
    REQUIRE(first == value);
}

static int buffers_return_after_an_error(void) {
    tsr_runtime *rt = tsr_init();
    take_back_after_an_error(rt, false);
    take_back_after_an_error(rt, true);
    return tsr_finalize(rt) != TSR_OK;
}

static int copy_between_fields(void) {
    tsr_runtime *rt = tsr_init();
    tsr_region *x = make_pair(rt);
    tsr_partition *blocks = tsr_partition_create(x, .blocks = TSR_SHAPE(tsr_rank_count(rt)));
    tsr_release(tsr_acquire(rt, TSR_READ_WRITE(tsr_fields(blocks, "b"))));
    tsr_copy(tsr_fields(x, "a"), tsr_fields(x, "b"));
    return tsr_finalize(rt) != TSR_OK;
}

static const struct scenario scenarios[] = {
    {"other-fields", other_fields_stay_free},
    {"after-error", buffers_return_after_an_error},
    {"between-fields", copy_between_fields},
    {0},
};

static void expect_success(const char *scenario) {
    for (int ranks = 0; ranks <= 2; ranks += 2) {
        struct job_result job = JOB(.ranks = ranks, .scenario = scenario, .deadline_s = 20);
        assert_status(&job.run, 0);
        job_result_free(&job);
    }
}

static void test_a_lease_leaves_other_fields_free(void **state) {
    (void)state;
    expect_success("other-fields");
}

static void test_buffers_return_after_an_error(void **state) {
    (void)state;
    expect_success("after-error");
}

static void test_a_copy_between_fields_sends_nothing(void **state) {
    (void)state;
    struct job_result job = JOB(.ranks = 2, .scenario = "between-fields", .deadline_s = 20);
    assert_status(&job.run, 0);
    assert_int_equal(stats_count(job.stats, "bytes_sent"), 0);
    job_result_free(&job);
}

int main(int argc, char **argv) {
    if (argc > 1) return scenario_run(scenarios, argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_lease_leaves_other_fields_free),
        cmocka_unit_test(test_buffers_return_after_an_error),
        cmocka_unit_test(test_a_copy_between_fields_sends_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
