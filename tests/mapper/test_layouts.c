/* Data is converted only when no copy of it will do, and a mapper chooses among a variant's orders.
 */
#include "tests/programs/job.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tsr_mapper.h>
#include <tsr_runtime.h>

enum { PIECES = 2, SIDE = 64, EITHER = TSR_COLUMN_MAJOR | TSR_MORTON };

/* Checks that each element has been changed as often as its argument says, and prints the order. */
static tsr_status check(tsr_call *call) {
    tsr_view x = tsr_call_view(call, 0);
    int changes = *(const int *)tsr_call_args(call);
    bool writes = tsr_call_privilege(call, 0) != TSR_PRIVILEGE_READ;
    for (int64_t i = x.lo[0]; i < x.hi[0]; i++) {
        for (int64_t j = x.lo[1]; j < x.hi[1]; j++) {
            int32_t *element = &TSR_ELEMENT(int32_t, x, i, j);
            REQUIRE(tsr_call_overwrites(call, 0) || *element == changes * (i * SIDE + j));
            if (writes) *element = (int32_t)((changes + 1) * (i * SIDE + j));
        }
    }
    if (!tsr_call_point_index(call)) printf("%d ", x.order);
    return TSR_OK;
}

static unsigned choose(void *state, const tsr_layout_query *query) {
    (void)state;
    REQUIRE(!strcmp(query->task_name, "check") && !strcmp(query->variant->name, "stated"));
    REQUIRE(query->access == 0 && query->orders == EITHER && query->default_orders == EITHER);
    const char *answer = getenv("ORDERS");
    return answer ? (unsigned)strtol(answer, NULL, 10) : query->default_orders;
}

static tsr_task *task_for(tsr_runtime *rt, char letter) {
    static const tsr_layout layouts[128] = {
        ['r'] = {.orders = TSR_ROW_MAJOR},
        ['a'] = {.orders = TSR_ROW_MAJOR, .alignment = 64},
        ['p'] = {.orders = TSR_ROW_MAJOR, .padding = 3},
        ['c'] = {.orders = TSR_COLUMN_MAJOR},
        ['m'] = {.orders = TSR_MORTON},
        ['e'] = {.orders = EITHER},
    };
    tsr_variant variant = {
        .name = "stated", .cpu = check, .layouts = TSR_ARRAY(&layouts[(int)letter], letter != '-')};
    return tsr_task_create(rt, .name = "check", .variants = TSR_ARRAY(&variant, 1),
                           .effects = true);
}

/* A script's words are a privilege (R, W, or U to update) and a layout's letter; "-" states none.
 */
static int run_script(const char *script) {
    tsr_mapper mapper = TSR_MAPPER_INIT(.name = "picky", .choose_layout = choose);
    tsr_runtime *rt = tsr_init(.mapper = &mapper);
    tsr_region *x =
        tsr_region_create(rt, .name = "x", .dtype = TSR_I32, .shape = TSR_SHAPE(SIDE, SIDE));
    tsr_partition *rows = tsr_partition_create(x, .blocks = TSR_SHAPE(PIECES, 1));
    for (int changes = 0; *script; script += 2 + (script[2] == ' ')) {
        tsr_access access = *script == 'R' ? TSR_READ(rows) : TSR_READ_WRITE(rows);
        if (*script == 'W') access = TSR_WRITE(rows);
        tsr_index_launch(rt, .task = task_for(rt, script[1]), .args = TSR_VALUE(changes),
                         .access = TSR_ACCESS(access));
        changes += *script != 'R';
    }
    return tsr_finalize(rt) != TSR_OK;
}

/* Conversions are counted for each piece. */
static void assert_script(const char *script, const char *setting, const char *orders,
                          int conversions) {
    for (int ranks = 0; ranks <= PIECES; ranks += PIECES) {
        struct job_result job = JOB(.ranks = ranks, .scenario = script, .env = ARGS(setting));
        assert_status(&job.run, 0);
        assert_contains(job.run.out, orders);
        int64_t found = stats_count(job.stats, "conversions");
        if (found != conversions * PIECES) fail_msg("\"%s\" made %d", script, (int)found);
        job_result_free(&job);
    }
}

static void test_data_is_converted_only_when_it_must_be(void **state) {
    (void)state;
    assert_script("Um Um Rm Wc Uc W- Ur Ra", "ORDERS", "8 8 8 2 2 1 1 1", 0);
    assert_script("U- Rc R- Rc Rm Rc Rm R-", "ORDERS", "1 2 1 2 8 2 8 1", 2);
    assert_script("U- Uc U- Um Uc", "ORDERS", "1 2 1 8 2", 4);
    assert_script("Up U- Up R-", "ORDERS", "1 1 1 1", 0);
}

static void test_by_default_the_order_is_one_that_the_data_has(void **state) {
    (void)state;
    assert_script("Ue Wm Ue Re Wc Ue", "ORDERS", "2 8 8 8 2 2", 0);
}

static void test_the_mapper_chooses_the_order(void **state) {
    (void)state;
    assert_script("Uc Ue Re", "ORDERS=8", "2 8 8", 1);
    assert_script("Um Ue Re", "ORDERS=2", "8 2 2", 1);
}

static void test_a_bad_answer_names_the_mapper(void **state) {
    (void)state;
    for (const char *const *answer = ARGS("ORDERS=0", "ORDERS=1", "ORDERS=11"); *answer; answer++) {
        for (int ranks = 0; ranks <= PIECES; ranks += PIECES) {
            struct job_result job = JOB(.ranks = ranks, .scenario = "Ue", .env = ARGS(*answer));
            assert_int_not_equal(job.run.status, 0);
            assert_string_equal(job.run.out, "");
            for (const char *const *word = ARGS("picky", "check", "stated", __FILE__); *word;
                 word++)
                assert_contains(job.run.err, *word);
            job_result_free(&job);
        }
    }
}

int main(int argc, char **argv) {
    if (argc > 1) return run_script(argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_data_is_converted_only_when_it_must_be),
        cmocka_unit_test(test_by_default_the_order_is_one_that_the_data_has),
        cmocka_unit_test(test_the_mapper_chooses_the_order),
        cmocka_unit_test(test_a_bad_answer_names_the_mapper),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
