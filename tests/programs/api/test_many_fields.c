/* Launches with as many fields as a launch may have, as a fused optimiser step has. */
#include "tests/programs/job.h"

#include <stdlib.h>
#include <string.h>
#include <tsr_mapper.h>
#include <tsr_runtime.h>

/* Each weight has four accesses, and is read once more through a second access to it. */
enum { WEIGHT, GRADIENT, COPY, TOTAL, ALIAS, ROLES };
enum { GROUPS = TSR_MAX_LAUNCH_FIELDS / ROLES, LENGTH = 6, STEPS = 8 };

static tsr_status step(tsr_call *call) {
    REQUIRE(tsr_call_access_count(call) == GROUPS * ROLES);
    for (int first = 0; first < GROUPS * ROLES; first += ROLES) {
        tsr_view views[ROLES];
        for (int role = 0; role < ROLES; role++)
            views[role] = tsr_call_view(call, first + role);
        double sum = 0;
        for (int64_t i = views[WEIGHT].lo[0]; i < views[WEIGHT].hi[0]; i++) {
            TSR_AT(double, views[WEIGHT], i) += TSR_AT(double, views[GRADIENT], i);
            sum += TSR_AT(double, views[COPY], i) = TSR_AT(double, views[ALIAS], i);
        }
        double *total = views[TOTAL].data;
        *total = tsr_call_overwrites(call, first + TOTAL) ? sum : *total + sum;
        if (getenv("OVERRUN") && first == (GROUPS - 1) * ROLES)
            TSR_AT(double, views[WEIGHT], LENGTH) = 0;
    }
    return TSR_OK;
}

static tsr_status step_in_child(tsr_call *call) {
    return tsr_call_launch(call, .function = step, .inherit = true);
}

/* As a mapper of the first release might, it keeps an array of TSR_MAX_ACCESSES. */
static int place(void *state, const tsr_place_query *query) {
    (void)state;
    const tsr_launch_info *launch = query->launch;
    REQUIRE(launch->access_count <= TSR_MAX_ACCESSES);
    if (strcmp(query->task_name, "step") != 0) return query->default_rank;
    REQUIRE(launch->total_access_count == GROUPS * ROLES);
    REQUIRE(launch->accesses[(GROUPS - 1) * ROLES + COPY]->privilege == TSR_PRIVILEGE_WRITE);
    return query->rank_count - 1 - query->default_rank;
}

static unsigned choose_layout(void *state, const tsr_layout_query *query) {
    (void)state;
    REQUIRE(query->access < query->launch->access_count);
    return query->default_orders;
}

static tsr_region *regions[GROUPS][ALIAS];
static tsr_access by_blocks[GROUPS][ROLES], whole[GROUPS][ROLES];

static void make_group(tsr_runtime *rt, int g) {
    static const tsr_privilege privileges[ROLES] = {TSR_PRIVILEGE_READ_WRITE, TSR_PRIVILEGE_READ,
                                                    TSR_PRIVILEGE_WRITE, 0, TSR_PRIVILEGE_READ};
    for (int role = 0; role < ALIAS; role++)
        regions[g][role] =
            tsr_region_create(rt, .dtype = TSR_F64, .shape = TSR_SHAPE(role == TOTAL ? 1 : LENGTH));
    double gradient = g;
    tsr_region_fill(regions[g][GRADIENT], TSR_VALUE(gradient));
    for (int role = 0; role < ROLES; role++) {
        tsr_region *region = regions[g][role == ALIAS ? WEIGHT : role];
        if (role == TOTAL) {
            by_blocks[g][role] = whole[g][role] = TSR_REDUCE(region, TSR_SUM);
            continue;
        }
        tsr_partition *blocks = tsr_partition_create(region, .blocks = TSR_SHAPE(2));
        whole[g][role] = (tsr_access){.target = TSR_TARGET(region), .privilege = privileges[role]};
        by_blocks[g][role] =
            (tsr_access){.target = TSR_TARGET(blocks), .privilege = privileges[role]};
    }
}

static int optimise(void) {
    static const tsr_mapper mapper =
        TSR_MAPPER_INIT(.name = "reverse", .place = place, .choose_layout = choose_layout);
    tsr_runtime *rt = tsr_init(.mapper = getenv("MAPPED") ? &mapper : NULL);
    for (int g = 0; g < GROUPS; g++)
        make_group(rt, g);
    tsr_list layouts = TSR_LAYOUTS({.access = COPY, .orders = TSR_ROW_MAJOR | TSR_COLUMN_MAJOR},
                                   {.access = (GROUPS - 1) * ROLES + COPY,
                                    .orders = TSR_ROW_MAJOR | TSR_COLUMN_MAJOR,
                                    .alignment = 256});
    tsr_task *task = tsr_task_create(
        rt, .name = "step",
        .variants = TSR_VARIANTS(
            {.name = "own", .cpu = step, .overwrites = true, .layouts = layouts},
            {.name = "child", .cpu = step_in_child, .overwrites = true, .layouts = layouts}));
    int steps = getenv("TSR_CHECK") ? 1 : STEPS;
    for (int s = 1; s < steps; s++)
        tsr_index_launch(rt, .task = task, .access = TSR_ARRAY(by_blocks[0], GROUPS * ROLES));
    tsr_launch(rt, .task = task, .access = TSR_ARRAY(whole[0], GROUPS * ROLES));
    for (int g = 0; g < GROUPS; g++) {
        double copy[LENGTH], total;
        if (tsr_region_read(regions[g][COPY], copy, sizeof copy)) break;
        tsr_region_read(regions[g][TOTAL], &total, sizeof total);
        REQUIRE(copy[0] == g * steps && copy[LENGTH - 1] == g * steps);
        REQUIRE(2 * total == g * LENGTH * steps * (steps + 1));
    }
    return tsr_finalize(rt) != TSR_OK;
}

static const struct scenario scenarios[] = {SCENARIO(optimise), {NULL, NULL}};

/* Returns a count of the job's statistics. */
static int64_t run(int ranks, const char *const *env, const char *key) {
    struct job_result job = JOB(.ranks = ranks, .scenario = "optimise", .env = env);
    assert_status(&job.run, 0);
    int64_t count = stats_count(job.stats, key);
    job_result_free(&job);
    return count;
}

static void test_a_loop_is_replayed(void **state) {
    (void)state;
    assert_true(run(0, ARGS("TSR_WORKERS=2"), "replays") > 0);
}

static void test_a_mapper_is_told_of_few_accesses(void **state) {
    (void)state;
    assert_true(run(2, ARGS("MAPPED=1"), "messages") > 0);
}

static void test_it_is_tuned(void **state) {
    (void)state;
    assert_true(run(0, ARGS("TSR_TUNE=on", "TSR_CACHE_SIZE=0"), "tunings") > 0);
}

static void test_it_is_checked(void **state) {
    (void)state;
    assert_true(run(0, ARGS("TSR_CHECK=1"), "tasks") > 0);
    struct job_result job = JOB(.scenario = "optimise", .env = ARGS("TSR_CHECK=1", "OVERRUN=1"));
    assert_status(&job.run, 1);
    assert_non_null(strstr(job.run.err, "in access 1995"));
    job_result_free(&job);
}

int main(int argc, char **argv) {
    if (argc > 1) return scenario_run(scenarios, argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_loop_is_replayed),
        cmocka_unit_test(test_a_mapper_is_told_of_few_accesses),
        cmocka_unit_test(test_it_is_tuned),
        cmocka_unit_test(test_it_is_checked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
