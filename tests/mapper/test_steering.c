/* What mappers see and decide beyond a point's rank, and what happens when ranks disagree. */
#include "tests/launcher/jobs.h"
#include "tests/mapper/steering.h"

#include <stdio.h>

/* `counts` has a digit for each of the job's ranks, or those that were played. */
static void expect_points(const struct job_result *job, const char *task, const char *counts) {
    char found[16] = "";
    assert_status(&job->run, 0);
    for (int r = 0; counts[r]; r++) {
        int64_t points = stats_named(stats_rank(job->stats, r), "by_task", task);
        found[r] = (char)(points > 9 ? '+' : '0' + points);
    }
    assert_string_equal(found, counts);
}

static void expect_error(struct job_result job, const char *const *words) {
    assert_status(&job.run, 1);
    for (; *words; words++)
        assert_contains(job.run.err, *words);
    job_result_free(&job);
}

TEST(placement_follows_the_holders_of_its_inputs) {
    for (const char *const *reuse = ARGS("TSR_REUSE=on", "TSR_REUSE=off"); *reuse; reuse++) {
        struct job_result job = JOB(.ranks = 4, .scenario = "follow_input", .env = ARGS(*reuse));
        expect_points(&job, "follow", "0396");
        expect_points(&job, "whole", "0001");
        assert_int_equal(stats_count(job.stats, "bytes_sent"), 100 * sizeof(int32_t));
        job_result_free(&job);
    }
}

#define HOMES(args)                                                                                \
    JOB(.ranks = 288, .scenario = "homes", .env = ARGS("TSR_GPU", args),                           \
        .options = ARGS("--dry-run", "--machine", "nvl72x4", "--play", "0,8,11,12,72,143,144"))

TEST(pieces_live_in_the_scope_that_the_mapper_names) {
    const char *const cases[][2] = {{"TSR_MAPPER_ARGS=scope=3,number=1", "0000220"},
                                    {"TSR_MAPPER_ARGS=number=2 scope=2", "0++0000"},
                                    {"TSR_MAPPER_ARGS=scope=1, number=12,", "000+000"}};
    for (size_t c = 0; c < sizeof cases / sizeof *cases; c++) {
        struct job_result job = HOMES(cases[c][0]);
        expect_points(&job, "blocks", cases[c][1]);
        expect_points(&job, "shards", cases[c][1]);
        expect_points(&job, "others", "1111111");
        assert_int_equal(stats_count(job.stats, "bytes_sent"), 0);
        job_result_free(&job);
    }
    struct job_result real =
        JOB(.ranks = 3, .scenario = "whole_home", .env = ARGS("TSR_MAPPER_ARGS=scope=1,number=2"));
    expect_points(&real, "whole", "001");
    job_result_free(&real);
}

TEST(wrong_homes_and_options_are_named) {
    const char *const *cases[] = {
        ARGS("TSR_MAPPER_ARGS=scope=3,number=4", "steering.c:", "mapper \"homes\"",
             "region \"moved\" on clique 4, but the cliques are 0 to 3"),
        ARGS("TSR_MAPPER_ARGS=scope=0,number=0", "no such tsr_scope"),
        ARGS("TSR_MAPPER_ARGS=scope=1", "mapper \"homes\": it needs a scope and a number"),
        ARGS("TSR_MAPPER_ARGS=scope=1,number=0,fast",
             "\"fast\", but its options are: scope, number"),
        ARGS("TSR_MAPPER_ARGS=scope=1,scope=2", "\"scope\" twice"),
        ARGS("TSR_MAPPER_ARGS=scope = 1", "no name"),
    };
    for (size_t c = 0; c < sizeof cases / sizeof *cases; c++)
        expect_error(HOMES(cases[c][0]), cases[c] + 1);
    expect_error(JOB(.scenario = "default", .env = ARGS("TSR_MAPPER_ARGS=fast")),
                 ARGS("there is no mapper"));
}

TEST(the_mapper_sets_priorities) {
    for (int plain = 0; plain < 2; plain++) {
        struct job_result job = JOB(.scenario = "priorities",
                                    .env = ARGS("TSR_WORKERS=1", plain ? "PLAIN=1" : "PLAIN"));
        assert_status(&job.run, 0);
        assert_string_equal(job.run.out, plain ? "1234" : "4321");
        job_result_free(&job);
    }
}

TEST(answers_that_differ_are_caught) {
    const char *const *cases[] = {
        ARGS("ABOUT=spread", "different answers about the placement of task \"spread\""),
        ARGS("ABOUT=collect", "different answers about the placement of task \"collect\""),
        ARGS("ABOUT=range", "of task \"spread\" on rank -1"),
        ARGS("ABOUT=homes", "different answers about the homes of region \"data\""),
        ARGS("ABOUT=collectives", "different answers about a collective of region \"data\""),
        ARGS("ABOUT=time", "changed its answer about the placement of task \"collect\""),
    };
    for (size_t c = 0; c < sizeof cases / sizeof *cases; c++)
        expect_error(JOB(.ranks = 4, .scenario = "uneven", .env = ARGS(cases[c][0])),
                     ARGS(cases[c][1], "mapper \"uneven\"", "steering.c:"));
    struct job_result even = JOB(.ranks = 4, .scenario = "uneven");
    expect_points(&even, "spread", "2222");
    job_result_free(&even);
}

TEST(the_default_balances_and_keeps_work_near_its_data) {
    struct job_result job = JOB(.ranks = 4, .scenario = "default");
    expect_points(&job, "ten", "3232");
    expect_points(&job, "norm", "0001");
    expect_points(&job, "update", "0010");
    assert_int_equal(stats_count(job.stats, "bytes_sent"), sizeof(int32_t));
    job_result_free(&job);
}

TEST(ranks_with_different_hardware_agree) {
    FILE *file = fopen("mixed.json", "we");
    assert_non_null(file);
    fputs("{\"tessera_machine\": 1, \"hosts\": [{\"ranks\": 2, \"cores\": 64},"
          "{\"gpus\": 2, \"gpu_arch\": 90, \"gpu_gigabytes\": 80},"
          "{\"gpus\": 2, \"gpu_arch\": 100, \"gpu_gigabytes\": 186}]}",
          file);
    assert_int_equal(fclose(file), 0);
    for (const char *const *mapper = ARGS("TSR_MAPPER", "TSR_MAPPER=nvl72"); *mapper; mapper++) {
        struct job_result job =
            JOB(.ranks = 6, .scenario = "gpu_only", .env = ARGS("TSR_GPU", *mapper),
                .options = ARGS("--dry-run", "--machine", "mixed.json", "--play", "all"));
        expect_points(&job, "both", "222222");
        expect_points(&job, "any", "003333");
        expect_points(&job, "newest", "000076");
        job_result_free(&job);
    }
}

TEST(a_mapper_sees_the_machine) {
    struct job_result racks =
        JOB(.ranks = 144, .scenario = "machine", .env = ARGS("TSR_GPU"),
            .options = ARGS("--dry-run", "--machine", "nvl72x4", "--play", "0,143"));
    assert_int_equal(count_occurrences(racks.run.out,
                                       "36 hosts, 2 cliques; last: host 35, node 1, 36 workers, "
                                       "arch 100, 186 GB; 10 900 50 GB/s"),
                     2);
    job_result_free(&racks);

    struct job_result real = JOB(.ranks = 2, .scenario = "machine", .env = ARGS("TSR_WORKERS=3"));
    assert_int_equal(count_occurrences(real.run.out, "1 hosts, 1 cliques; last: host 0"), 2);
    assert_int_equal(count_occurrences(real.run.out, "3 workers, arch 0, 0 GB; 10 "), 2);
    job_result_free(&real);
}

int main(int argc, char **argv) {
    if (argc > 1) return scenario_run(steering_scenarios, argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(placement_follows_the_holders_of_its_inputs),
        cmocka_unit_test(pieces_live_in_the_scope_that_the_mapper_names),
        cmocka_unit_test(wrong_homes_and_options_are_named),
        cmocka_unit_test(the_mapper_sets_priorities),
        cmocka_unit_test(answers_that_differ_are_caught),
        cmocka_unit_test(the_default_balances_and_keeps_work_near_its_data),
        TEST_IN_SCRATCH(ranks_with_different_hardware_agree),
        cmocka_unit_test(a_mapper_sees_the_machine),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
