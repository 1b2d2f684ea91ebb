/* tsr-info. */
#include "tests/launcher/jobs.h"

#include "base/settings.h"

TEST(shows_the_machine_settings_and_mappers) {
    struct outcome run =
        RUN(ARGS(TSR_INFO), .env = ARGS("TSR_GPU=off", "TSR_WORKERS=5", "TSR_NCCL",
                                        "HWLOC_SYNTHETIC=package:2 numa:1 core:3 pu:2"));
    assert_status(&run, 0);
    assert_contains(run.out, "12 in the affinity mask, on 6 physical");
    assert_contains(run.out, "cores 6-11");
    assert_contains(run.out, "5 for a program started alone");
    assert_contains(run.out, "self on");
    assert_contains(run.out, "TSR_GPU is off");
    assert_contains(run.out, "no GPU is in use");
    assert_contains(run.out, "5 (default: 0)");
    assert_contains(run.out, "nvl72.so");
    for (const struct setting *row = setting_table; row->name; row++) {
        assert_contains(run.out, row->name);
        assert_contains(run.out, row->help);
    }
    outcome_free(&run);
}

TEST(says_why_there_is_no_gpu) {
    struct outcome run =
        RUN(ARGS(TSR_INFO), .env = ARGS("TSR_GPU=on", "TSR_NCCL=off", "CUDA_VISIBLE_DEVICES=",
                                        "ROCR_VISIBLE_DEVICES=", "OCL_ICD_VENDORS=."));
    assert_status(&run, 0);
    assert_contains(run.out, "not in use     the CUDA driver");
    assert_contains(run.out, "GPUs through HIP\n  not in use     HIP");
    assert_contains(run.out, "GPUs through OpenCL\n  not in use     OpenCL");
    assert_contains(run.out, "tsr_init will fail");
    assert_contains(run.out, "TSR_NCCL is off");
    outcome_free(&run);
}

TEST(mistakes_are_named) {
    expect_failure(RUN(ARGS(TSR_INFO), .env = ARGS("TSR_GPU=maybe")), 1,
                   ARGS("TSR_GPU is \"maybe\""));
    expect_failure(RUN(ARGS(TSR_INFO, "--frob")), 2, ARGS("\"--frob\""));
    expect_output(RUN(ARGS(TSR_INFO, "--version")), "tsr-info " TESSERA_VERSION "\n");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_IN_SCRATCH(shows_the_machine_settings_and_mappers),
        TEST_IN_SCRATCH(says_why_there_is_no_gpu),
        TEST_IN_SCRATCH(mistakes_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
