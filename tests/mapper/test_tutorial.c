/* The mappers of docs/mapper-tutorial.md, cut out of that page, built elsewhere, and run as it
 * says.
 */
#include "tests/launcher/jobs.h"
#include "tests/programs/job.h"

#include <string.h>

static const char heat[] = BUILD_DIR "/examples/heat";
static const char tp_gemm[] = BUILD_DIR "/examples/tp_gemm";

#define HEAT ARGS(heat, "--size", "64", "--steps", "4")
#define GEMM ARGS(tp_gemm, "--mesh", "tp=9,dp=32")

static void build(const char *name) {
    static const char script[] = "mkdir include; cp \"$1\"/include/*.h include;"
                                 "sed -n \"/^\\/\\* $0.c \\*\\/$/,/^TSR_MAPPER(/p\" "
                                 "\"$1\"/docs/mapper-tutorial.md >\"$0.c\";"
                                 "cc -std=c11 -Wall -Wextra -Wpedantic -Werror -shared -fPIC "
                                 "-Iinclude \"$0.c\" -o \"$0.so\"";
    expect_output(RUN(ARGS("sh", "-ec", script, name, SOURCE_DIR)), "");
}

static int64_t bytes_of_heat(const char *const *env) {
    struct job_result job = JOB(.ranks = 4, .argv = HEAT, .env = env);
    assert_status(&job.run, 0);
    assert_contains(job.run.out, "the result is right");
    int64_t bytes = stats_count(job.stats, "bytes_sent");
    job_result_free(&job);
    return bytes;
}

TEST(ten_lines) {
    build("cyclic");
    assert_int_equal(bytes_of_heat(ARGS("TSR_MAPPER=./cyclic.so")) / bytes_of_heat(NULL), 10);
}

TEST(options_and_holders) {
    build("follow");
    assert_true(bytes_of_heat(ARGS("TSR_MAPPER=./follow.so", "TSR_MAPPER_ARGS=task=step")) > 0);
    expect_failure(RUN(HEAT, .env = ARGS("TSR_MAPPER=./follow.so")), 1, ARGS("say which task"));
}

TEST(topology) {
    build("racks");
    for (int mapped = 0; mapped < 2; mapped++) {
        struct job_result job =
            JOB(.ranks = 288, .argv = GEMM,
                .env = ARGS("TSR_GPU", mapped ? "TSR_MAPPER=./racks.so" : "TSR_MAPPER"),
                .options = ARGS("--dry-run", "--explain", "--machine=nvl72x4", "--play=0,100"));
        assert_status(&job.run, 0);
        assert_contains(job.run.out, "on 288 ranks, at most 1 point on each");
        assert_int_equal(strstr(job.run.out, "tp across cliques") == NULL, mapped);
        assert_int_equal(strstr(job.run.out, "tp within a clique") != NULL, mapped);
        job_result_free(&job);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_IN_SCRATCH(ten_lines),
        TEST_IN_SCRATCH(options_and_holders),
        TEST_IN_SCRATCH(topology),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
