/* Checks every gradient rule, and the gradient of its result, against finite differences. */
#include "tests/graph/samples.h"
#include "tests/support/command.h"

#include <math.h>

static const double STEP = 1e-6;

struct trial {
    const struct sample *sample;
    int order; /* how many gradients the function takes inside */
    double inputs[2][SAMPLE_SIZE];
    double value, gradients[2][SAMPLE_SIZE];
};

static double weight(int64_t i) {
    return sin((double)(3 * i + 1));
}

/* A sum in which no two elements count the same. */
static expr weighted_sum(struct expr_builder *b, expr x) {
    if (dtype_is_complex(x->dtype))
        x = EXPR2(ADD, expr_real_part(b, x), EXPR1(SIN, expr_imag_part(b, x)));
    double *weights = expr_scratch(b, (size_t)x->size, sizeof *weights);
    for (int64_t i = 0; i < x->size; i++)
        weights[i] = weight(i);
    expr w = expr_from_host(b, &(tsr_strided){weights, TSR_F64, .shape = x->shape}, 0);
    return expr_reduce(b, EXPR2(MULTIPLY, EXPR2(MULTIPLY, x, w), EXPR1(COS, x)), FN_ADD, ~0U);
}

static expr differentiate(struct expr_builder *b, const struct sample *sample, int order,
                          const expr *inputs, struct expr_tape *tape, expr *gradients) {
    expr variables[] = {expr_variable(b, inputs[0], tape), expr_variable(b, inputs[1], tape)};
    expr value;
    if (order) {
        expr inner[2];
        differentiate(b, sample, order - 1, variables, tape, inner);
        value = EXPR2(ADD, weighted_sum(b, inner[0]), weighted_sum(b, inner[1]));
    } else {
        value = weighted_sum(b, sample_build(b, sample, variables[0], variables[1]));
    }
    expr_gradients(b, &value, (expr[]){expr_real(b, 1)}, 1, variables, 2, gradients);
    return value;
}

static void read_into(double *to, expr x) {
    tsr_strided values;
    assert_true(expr_on_host(x, &values));
    assert_true(tsr_strided_copy(&(tsr_strided){to, TSR_F64, .shape = x->shape}, &values));
}

static void build(struct expr_builder *b, void *context) {
    struct trial *trial = context;
    expr inputs[2], gradients[2];
    for (int i = 0; i < 2; i++)
        inputs[i] =
            expr_from_host(b, &(tsr_strided){trial->inputs[i], TSR_F64, .shape = SAMPLE_SHAPE}, 0);
    read_into(&trial->value,
              differentiate(b, trial->sample, trial->order, inputs, b->user, gradients));
    for (int i = 0; i < 2; i++)
        read_into(trial->gradients[i], gradients[i]);
}

static struct trial run(struct trial trial) {
    struct error error;
    struct expr_tape tape = {0};
    struct expr_builder b = {.error = &error, .user = &tape};
    if (!expr_build(&b, build, &trial)) fail_msg("%s: %s", trial.sample->name, error.text);
    expr_tape_close(&tape);
    return trial;
}

static void check(const struct sample *sample, int order) {
    struct trial trial = {sample, .order = order};
    sample_inputs(sample, trial.inputs[0], trial.inputs[1]);
    trial = run(trial);
    for (int i = 0; i < 2; i++)
        for (int e = 0; e < SAMPLE_SIZE; e++) {
            struct trial up = trial, down = trial;
            up.inputs[i][e] += STEP;
            down.inputs[i][e] -= STEP;
            double expected = (run(up).value - run(down).value) / (2 * STEP);
            if (!(fabs(trial.gradients[i][e] - expected) < 1e-4 * (1 + fabs(expected))))
                fail_msg("%s, order %d, element %d of input %d: %g, and not %g", sample->name,
                         order + 1, e, i, trial.gradients[i][e], expected);
        }
}

static void test_rules_match_finite_differences(void **state) {
    for (const struct sample *sample = samples; sample->name; sample++)
        for (int order = 0; order < 2; order++)
            check(sample, order);
}

/* ---- What finite differences cannot show ---- */

static void build_stopped(struct expr_builder *b, void *context) {
    expr x = expr_variable(b, expr_real(b, 0.5), b->user), gradient;
    expr value = EXPR2(MULTIPLY, EXPR1(SIN, x), expr_mark(b, EXPR1(SIN, x), MARK_STOP_GRADIENT));
    expr_gradients(b, &value, (expr[]){expr_real(b, 1)}, 1, &x, 1, &gradient);
    *(expr *)context = expr_retain(gradient);
}

static void test_a_stopped_gradient_and_a_closed_tape(void **state) {
    struct error error;
    struct expr_tape tape = {0};
    struct expr_builder b = {.error = &error, .user = &tape};
    expr gradient = NULL;
    assert_true(expr_build(&b, build_stopped, &gradient));
    assert_int_not_equal(gradient->input_count, 0);
    expr_tape_close(&tape);
    assert_int_equal(gradient->input_count, 0);
    assert_true(fabs(*(const double *)gradient->data - sin(0.5) * cos(0.5)) < 1e-15);
    expr_release(gradient);
}

struct counting {
    bool recomputes;
    int sines;
};

/* Counts the sines that the value and the gradient of exp(sin(x)) take together. */
static void build_counted(struct expr_builder *b, void *context) {
    struct counting *counting = context;
    expr input = expr_parameter(b, 0, TSR_F32, SAMPLE_SHAPE, NULL, 0);
    expr x = expr_variable(b, input, b->user), results[2];
    struct function inner = sample_function(b, &(struct sample){"sin", .then = "exp"}, TSR_F32);
    if (counting->recomputes) {
        expr_remat(b, inner, (expr[]){x, x}, results);
    } else {
        function_inline(b, &inner, (expr[]){x, x}, results);
        function_free(&inner);
    }
    expr_gradients(b, results, (expr[]){expr_real(b, 1)}, 1, &x, 1, &results[1]);
    expr_tape_close(b->user);
    struct function whole = {&input, results, 1, 2};
    expr_retain(results[0]);
    expr_retain(results[1]);
    function_simplify(b, &whole);
    struct expr_listing listing = expr_list(b, results, 2, NULL);
    for (int n = 0; n < listing.count; n++) {
        assert_true(listing.at[n].x->op != EXPR_MARK && listing.at[n].x->op != EXPR_CALL);
        counting->sines += listing.at[n].x->function == FN_SIN;
    }
    expr_release(results[0]);
    expr_release(results[1]);
}

static void test_only_remat_keeps_repeated_work(void **state) {
    for (int recomputes = 0; recomputes < 2; recomputes++) {
        struct error error;
        struct expr_builder b = {.error = &error, .user = &(struct expr_tape){.nodes.count = 0}};
        struct counting counting = {.recomputes = recomputes};
        assert_true(expr_build(&b, build_counted, &counting));
        assert_int_equal(counting.sines, 1 + recomputes);
    }
}

static void build_chain(struct expr_builder *b, void *context) {
    expr input = expr_parameter(b, 0, TSR_F32, SAMPLE_SHAPE, NULL, 0);
    expr x = expr_variable(b, input, b->user), y = x, gradient;
    for (int step = 0; step < 50000; step++)
        y = EXPR1(SIN, y);
    expr_gradients(b, &y, (expr[]){expr_real(b, 1)}, 1, &x, 1, &gradient);
    *(int *)context = expr_list(b, &gradient, 1, NULL).count;
    expr_tape_close(b->user);
}

static void test_a_long_chain_takes_no_stack(void **state) {
    struct error error;
    struct expr_builder b = {.error = &error, .user = &(struct expr_tape){.nodes.count = 0}};
    int count = 0;
    assert_true(expr_build(&b, build_chain, &count));
    assert_in_range(count, 149990, 150010);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_rules_match_finite_differences),
        cmocka_unit_test(test_a_stopped_gradient_and_a_closed_tape),
        cmocka_unit_test(test_only_remat_keeps_repeated_work),
        cmocka_unit_test(test_a_long_chain_takes_no_stack),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
