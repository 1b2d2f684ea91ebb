/* Operations, traces and tapes from C. tests/python/ covers them further. */
#include "tests/programs/job.h"

#include <string.h>
#include <tsr_tensor.h>

#define OP(name, ...) tsr_array_op(rt, name, TSR_INPUTS(__VA_ARGS__))

enum { ROWS = 7 };

static double number(tsr_array *x) {
    double value = -1;
    tsr_array_read(x, &(tsr_strided){&value, TSR_F64, .shape = tsr_array_describe(x)->shape});
    return value;
}

/* Fits w in w * x = 3 * x. The trace releases all that is made in it. */
static int training(void) {
    tsr_runtime *rt = tsr_init();
    double values[ROWS] = {1, -1, 2, 0, 1, 1, 0};
    tsr_array *data =
        tsr_array_create(rt, .mesh = tsr_mesh_create(rt, .axes = TSR_AXES({"dp", 3})), .spec = "dp",
                         .values = &(tsr_strided){values, TSR_F64, .shape = TSR_SHAPE(ROWS)});
    tsr_array *w = tsr_array_create(rt, .dtype = TSR_F64);

    tsr_trace *trace =
        tsr_trace_begin(rt, .name = "step", .releases = true, .arguments = TSR_INPUTS(data, 0.0));
    tsr_array *x = tsr_trace_argument(trace, 0), *rate = tsr_trace_argument(trace, 1), *gradient;
    tsr_tape *tape = tsr_tape_begin(rt, .variables = TSR_ARRAYS(w));
    tsr_array *error = OP("multiply", OP("subtract", w, 3), x);
    tsr_array *loss = OP("sum", OP("square", error));
    tsr_tape_end(tape, .outputs = TSR_ARRAYS(loss), .gradients = &gradient);
    tsr_tape_destroy(tape);
    tsr_array_op(rt, "subtract", TSR_INPUTS(w, OP("multiply", gradient, rate)), .out = w);
    tsr_function *step = tsr_trace_end(trace, .results = TSR_ARRAYS(loss));
    REQUIRE(step && number(w) == 0);

    const double rates[] = {1.0 / 32, 1.0 / 16, 0}, losses[] = {72, 18, 0};
    for (int n = 0; n < 3; n++) {
        REQUIRE(
            !tsr_function_call(step, .arguments = TSR_INPUTS(data, rates[n]), .results = &loss));
        if (tsr_rank(rt) == 0) REQUIRE(number(loss) == losses[n]);
        tsr_array_release(loss);
    }
    char *text = tsr_function_explain(step, NULL, .arguments = TSR_INPUTS(data, 0.0));
    REQUIRE(number(w) == 3 && text && strstr(text, "test_functions.c:"));
    free(text);
    tsr_function_destroy(step);
    tsr_array_release(w);
    tsr_array_release(data);
    return tsr_finalize(rt) != TSR_OK;
}

static void a_traced_step_trains(void **state) {
    (void)state;
    for (int ranks = 0; ranks <= 2; ranks += 2) {
        struct job_result job = JOB(.ranks = ranks, .scenario = "training");
        assert_int_equal(job.run.status, 0);
        job_result_free(&job);
    }
}

static void views_loops_and_pullbacks(void **state) {
    (void)state;
    settings_reset();
    tsr_runtime *rt = tsr_init();
    tsr_array *x = tsr_array_create(rt, .dtype = TSR_F64, .shape = TSR_SHAPE(2, 3));
    tsr_array *view = tsr_array_get(x, TSR_SUBSCRIPTS(TSR_PICK(-1), TSR_SLICE(TSR_END, 1, -1)));
    tsr_array_set(view, .value = TSR_INPUT(1.5));

    tsr_trace *trace = tsr_trace_begin(rt, .arguments = TSR_INPUTS(view), .releases = true);
    tsr_function *is_small =
        tsr_trace_end(trace, .results = TSR_ARRAYS(OP("less", tsr_trace_argument(trace, 0), 10)));
    trace = tsr_trace_begin(rt, .arguments = TSR_INPUTS(view), .releases = true);
    tsr_function *grow = tsr_trace_end(
        trace, .results = TSR_ARRAYS(OP("multiply", tsr_trace_argument(trace, 0), OP("sum", x))));
    tsr_array *last, *gradient;
    assert_int_equal(
        tsr_array_while(is_small, grow, .arguments = TSR_INPUTS(view), .results = &last), TSR_OK);
    tsr_function_destroy(is_small);
    tsr_function_destroy(grow);
    assert_true(number(last) == 1.5 * 1.5 * 1.5 * 1.5 * 1.5 * 1.5);

    tsr_tape *tape = tsr_tape_begin(rt, .variables = TSR_ARRAYS(x));
    tsr_array *square = OP("square", view);
    assert_int_equal(tsr_tape_end(tape, .outputs = TSR_ARRAYS(square)), TSR_OK);
    assert_int_equal(
        tsr_tape_gradients(tape, .cotangents = TSR_INPUTS(2.0), .gradients = &gradient), TSR_OK);
    double values[6];
    tsr_array_read(gradient, &(tsr_strided){values, TSR_F64, .shape = TSR_SHAPE(2, 3)});
    assert_memory_equal(values, ((double[]){0, 0, 0, 0, 0, 6}), sizeof values);
    tsr_tape_destroy(tape);
    tsr_array *all[] = {x, view, last, square, gradient};
    for (size_t a = 0; a < sizeof all / sizeof *all; a++)
        tsr_array_release(all[a]);
    assert_int_equal(tsr_finalize(rt), TSR_OK);
}

static void a_mistake_is_a_refusal_unless_it_is_caught(void **state) {
    (void)state;
    settings_reset();
    tsr_runtime *rt = tsr_init();
    tsr_array *x = tsr_array_create(rt, .dtype = TSR_F64, .shape = TSR_SHAPE(2));
    tsr_trace *trace = tsr_trace_begin(rt, .releases = true);
    tsr_array *wrong = OP("exp", OP("bitwise_or", x, x));
    assert_null(tsr_trace_end(trace, .results = TSR_ARRAYS(wrong)));
    assert_false(tsr_is_tracing());
    assert_non_null(strstr(tsr_error_message(rt), "test_functions.c:"));
    assert_non_null(strstr(tsr_error_message(rt), "cannot take f64"));
    assert_int_equal(tsr_error_clear(rt), TSR_OK);

    tsr_array_error error;
    tsr_array_catch(rt, &error);
    assert_null(tsr_array_get(x, TSR_SUBSCRIPTS(TSR_PICK(2))));
    assert_int_equal(error.kind, TSR_ARRAY_ERROR_INDEX);
    assert_null(OP("add", x));
    assert_non_null(strstr(error.message, "add takes 2 operands, not 1"));
    tsr_array_release(x);
    assert_int_equal(tsr_finalize(rt), TSR_OK);
}

static int agreement(void) {
    tsr_runtime *rt = tsr_init();
    int rank = tsr_rank(rt);
    for (int round = 0; round < 3; round++) {
        bool flags[] = {true, rank != round, false, rank == round, true};
        REQUIRE(tsr_all_true(rt, flags, 5) == TSR_OK);
        REQUIRE(!memcmp(flags, (bool[]){true, false, false, false, true}, sizeof flags));
    }
    return tsr_finalize(rt) != TSR_OK;
}

static void ranks_agree_on_flags(void **state) {
    (void)state;
    struct job_result job = JOB(.ranks = 3, .scenario = "agreement");
    assert_int_equal(job.run.status, 0);
    job_result_free(&job);
}

int main(int argc, char **argv) {
    static const struct scenario scenarios[] = {
        SCENARIO(training), SCENARIO(agreement), {NULL, NULL}};
    if (argc > 1) return scenario_run(scenarios, argv[1]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_traced_step_trains),
        cmocka_unit_test(views_loops_and_pullbacks),
        cmocka_unit_test(a_mistake_is_a_refusal_unless_it_is_caught),
        cmocka_unit_test(ranks_agree_on_flags),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
