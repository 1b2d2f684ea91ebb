/* The runtime's PTX text must assemble, for old and new GPUs. It needs ptxas, but no GPU. */
#include "device/cuda/ptx.h"

#include <stdio.h>

#include "tests/gpu/support.h"

static const char *ptxas;

static void every_kernel_assembles_without_spills(void **state) {
    char *text = ptx_generate();
    for (const char *const *arch = ARGS("sm_75", "sm_90"); *arch; arch++) {
        struct outcome run = RUN(ARGS(ptxas, "--verbose", "--warning-as-error", "--warn-on-spills",
                                      "--gpu-name", *arch, "--output-file", "/dev/null", "-"),
                                 .input = text);
        assert_status(&run, 0);
        for (int action = 0; action < KERNEL_ACTIONS; action++)
            EACH_NUMBER_DTYPE(dtype)
                if (ptx_has_kernel(action, dtype))
                    assert_contains(run.err, ptx_kernel_name(action, dtype).text);
        assert_contains(run.err, ptx_list_name(TSR_PROD, TSR_COMPLEX128).text);
        for (int word = 1; word <= KERNEL_CHUNK; word *= 2)
            assert_contains(run.err, ptx_conversion_name(word).text);
        outcome_free(&run);
    }
    free(text);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_kernel_assembles_without_spills)};
    if (argc < 2) {
        puts("skipped: there is no ptxas");
        return EXIT_SKIP;
    }
    ptxas = argv[1];
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
