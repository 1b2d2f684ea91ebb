/* The program's buffers and leases, beside other calls and after errors. */
#include "tests/programs/job.h"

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

static const struct scenario scenarios[] = {
    {"other-fields", other_fields_stay_free},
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

int main(int argc, char **argv) {
    if (argc > 1) return scenario_run(scenarios, argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_lease_leaves_other_fields_free),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
