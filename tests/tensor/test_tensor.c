/* tsr_tensor.h from C. tests/python/ covers it further, with random shapes and layouts. */
#include "tests/programs/job.h"

#include <string.h>
#include <tsr_tensor.h>

enum { COUNT = 2 * 3 * 2 * 5 * 3 };

/* Adds each element's index along the dimension that is split, which has one folded into it. */
static tsr_status add_index(tsr_call *call) {
    tsr_view view = tsr_call_view(call, 0);
    tsr_coords origin;
    tsr_strided piece = tsr_array_unfold(tsr_call_args(call), &view, &origin);
    int64_t count = 1;
    for (int d = 0; d < piece.shape.count; d++)
        count *= piece.shape.at[d];
    for (int64_t n = 0; n < count; n++) {
        int64_t offset = 0, rest = n, index = 0;
        for (int d = piece.shape.count - 1; d >= 0; rest /= piece.shape.at[d--]) {
            offset += rest % piece.shape.at[d] * piece.strides.at[d];
            if (d == 3) index = origin.at[d] + rest % piece.shape.at[d];
        }
        ((double *)piece.data)[offset] += (double)index;
    }
    return TSR_OK;
}

static int folded_shards(void) {
    tsr_runtime *rt = tsr_init();
    int32_t values[COUNT];
    for (int n = 0; n < COUNT; n++)
        values[n] = 10 * n;
    tsr_strided given = {values, TSR_I32, .shape = TSR_SHAPE(2, 3, 2, 5, 3)};
    tsr_array *x = tsr_array_create(rt, .dtype = TSR_F64, .spec = "*,*,*,tp", .values = &given,
                                    .mesh = tsr_mesh_create(rt, .axes = TSR_AXES({"tp", 3})));
    tsr_array_layout layout;
    REQUIRE(tsr_array_find_layout(x, false, &layout) == TSR_OK);
    REQUIRE(layout.form.folded == 1 << 4 && !strcmp(layout.spec, "*,*,*,tp,*"));
    tsr_array_launch(rt, .task = tsr_task_create(rt, .name = "add_index", .cpu = add_index),
                     .args = TSR_VALUE(layout.form),
                     .access = TSR_ARRAY_ACCESS({x, TSR_PRIVILEGE_READ_WRITE, .parts = "tp"}));
    float result[COUNT];
    tsr_strided into = {result, TSR_F32, .shape = given.shape};
    REQUIRE(tsr_array_read(x, &into) == TSR_OK);
    for (int n = 0; n < COUNT; n++)
        REQUIRE((int)result[n] == 10 * n + n / 3 % 5);
    tsr_array_release(x);
    return tsr_finalize(rt) != TSR_OK;
}

static void shards_keep_folded_elements_together(void **state) {
    (void)state;
    for (int ranks = 0; ranks <= 2; ranks += 2) {
        struct job_result job = JOB(.ranks = ranks, .scenario = "folded_shards");
        assert_int_equal(job.run.status, 0);
        job_result_free(&job);
    }
}

static void count_release(void *count) {
    ++*(int *)count;
}

static void shared_memory_lasts_until_the_last_reference(void **state) {
    (void)state;
    settings_reset();
    tsr_runtime *rt = tsr_init();
    int64_t values[3] = {1, 2, 3};
    int releases = 0;
    tsr_strided backwards = {&values[2], TSR_I64, TSR_SHAPE(3), .strides = TSR_SHAPE(-1)};
    tsr_array *x =
        tsr_array_share(rt, .memory = &backwards, .on_release = count_release, .user = &releases);
    values[0] = 7;
    tsr_array *copy = tsr_array_create(rt, .source = x);
    tsr_strided lent;
    assert_int_equal(tsr_array_export(copy, false, &lent), TSR_OK);
    assert_memory_equal(lent.data, ((int64_t[]){3, 2, 7}), sizeof values);
    tsr_array_release(copy);
    tsr_array_unexport(copy);

    assert_int_equal(tsr_array_export(x, false, &lent), TSR_OK);
    assert_ptr_equal(lent.data, &values[2]);
    tsr_array_release(x);
    assert_int_equal(releases, 0);
    tsr_array_unexport(x);
    assert_int_equal(releases, 1);
    assert_int_equal(tsr_finalize(rt), TSR_OK);
}

static void expect_refusal(tsr_runtime *rt, bool was_refused, const char *text) {
    assert_true(was_refused);
    assert_non_null(strstr(tsr_error_message(rt), "test_tensor.c:"));
    assert_non_null(strstr(tsr_error_message(rt), text));
    assert_int_equal(tsr_error_clear(rt), TSR_OK);
}

static void mistakes_are_refused(void **state) {
    (void)state;
    settings_reset();
    tsr_runtime *rt = tsr_init();
    double number = 1.5;
    tsr_strided one = {&number, TSR_F64, .shape = TSR_SHAPE(1)};
    tsr_array *x = tsr_array_create(rt, .dtype = TSR_F64, .shape = TSR_SHAPE(2));
    expect_refusal(rt, !tsr_array_create(rt, .shape = TSR_SHAPE(2)), "must be numbers");
    expect_refusal(rt, !tsr_array_create(rt, .values = &one, .source = x), "at most one");
    expect_refusal(rt, !tsr_array_create(rt, .dtype = TSR_I32, .values = &one), "f64 to i32");
    expect_refusal(rt, !tsr_array_create(rt, .spec = "dp", .source = x), "there is no mesh");
    expect_refusal(rt, !tsr_array_share(rt, .memory = NULL), ".memory");
    expect_refusal(rt, tsr_array_read(x, &one), "of shape (2)");
    expect_refusal(rt, tsr_array_launch(rt, .access = TSR_ARRAY_ACCESS({0})), "is NULL");
    expect_refusal(rt, tsr_array_launch(rt, .access = TSR_RANKS(0)), "another type");
    tsr_array_release(x);
    assert_int_equal(tsr_finalize(rt), TSR_OK);
    assert_null(tsr_array_create(NULL, .dtype = TSR_F64));
}

int main(int argc, char **argv) {
    static const struct scenario scenarios[] = {SCENARIO(folded_shards), {NULL, NULL}};
    if (argc > 1) return scenario_run(scenarios, argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shards_keep_folded_elements_together),
        cmocka_unit_test(shared_memory_lasts_until_the_last_reference),
        cmocka_unit_test(mistakes_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
