/* Trains a network of two layers, Y = relu(X W1) W2, by gradient descent on synthetic data.
 *
 *     TSR_REPRODUCIBLE=1 tsr-launch -n 72 mlp_train --dp 8 --tp 9
 *
 * The batch is split over "dp", and the hidden units over "tp". The program names no collective and
 * writes no gradient or kernel: those follow from the layouts and the operations. */
#include "options.h"

#include <inttypes.h>
#include <stdio.h>
#include <tsr_tensor.h>

static const char usage[] = "Usage: mlp_train [--dp N] [--tp N] [--steps N]\n"
                            "  --dp     parts of the batch; 8 by default\n"
                            "  --tp     parts of the hidden layer; 9 by default\n"
                            "  --steps  100 by default\n";

enum { BATCH = 512, INPUTS = 16, HIDDEN = 256, OUTPUTS = 8, REPORT_EVERY = 10 };

#define OP(name, ...) tsr_array_op(rt, name, TSR_INPUTS(__VA_ARGS__))

/* Normal numbers of a standard deviation, which are the same under every layout. */
static tsr_array *noise(tsr_runtime *rt, tsr_mesh *mesh, const char *spec, int seed,
                        tsr_coords shape, double deviation) {
    tsr_array *x =
        tsr_array_create(rt, .dtype = TSR_F32, .shape = shape, .mesh = mesh, .spec = spec);
    tsr_array *normal =
        tsr_array_op(rt, "random_normal", TSR_INPUTS(seed, 0), .dtype = TSR_F32, .shape = shape);
    tsr_array_op(rt, "multiply", TSR_INPUTS(normal, deviation), .out = x);
    tsr_array_release(normal);
    return x;
}

/* Compiles a step that updates the weights, and returns the loss before it. The target for output j
 * is the distance between inputs 2j and 2j + 1. */
static tsr_function *trace_step(tsr_runtime *rt, tsr_array *x, tsr_array *const *w) {
    tsr_trace *trace = tsr_trace_begin(rt, .name = "step", .releases = true);
    tsr_array *even = tsr_array_get(x, TSR_SUBSCRIPTS(TSR_ELLIPSIS, TSR_SLICE(0, TSR_END, 2)));
    tsr_array *odd = tsr_array_get(x, TSR_SUBSCRIPTS(TSR_ELLIPSIS, TSR_SLICE(1, TSR_END, 2)));
    tsr_array *target = OP("abs", OP("subtract", even, odd));

    tsr_tape *tape = tsr_tape_begin(rt, .variables = TSR_ARRAYS(w[0], w[1]));
    tsr_array *y = OP("matmul", OP("relu", OP("matmul", x, w[0])), w[1]);
    tsr_array *loss = OP("mean", OP("square", OP("subtract", y, target)));
    tsr_array *gradients[2] = {0};
    tsr_tape_end(tape, .outputs = TSR_ARRAYS(loss), .gradients = gradients);
    tsr_tape_destroy(tape);

    for (int i = 0; i < 2; i++) {
        tsr_array *change = OP("multiply", gradients[i], 0.8);
        tsr_array_op(rt, "subtract", TSR_INPUTS(w[i], change), .out = w[i]);
    }
    return tsr_trace_end(trace, .results = TSR_ARRAYS(loss));
}

/* Returns whether the loss fell. */
static bool train(tsr_runtime *rt, tsr_function *step, int64_t steps) {
    double first = 0, value = 0;
    for (int64_t s = 1; s <= steps; s++) {
        tsr_array *loss = NULL;
        if (tsr_function_call(step, .results = &loss) != TSR_OK) return false;
        bool reports = s == 1 || s == steps || s % REPORT_EVERY == 0;
        if (reports) tsr_array_read(loss, &((tsr_strided){.data = &value, .dtype = TSR_F64}));
        tsr_array_release(loss);
        if (s == 1) first = value;
        if (reports && tsr_rank(rt) == 0) printf("step %" PRId64 " loss %.9g\n", s, value);
    }
    return value < first || tsr_is_dry_run(rt);
}

int main(int argc, char **argv) {
    tsr_runtime *rt = tsr_init();
    if (!rt) return 1;
    int64_t dp = 8, tp = 9, steps = 100;
    const struct number_option options[] = {
        {"--dp", &dp, 1, BATCH}, {"--tp", &tp, 1, HIDDEN}, {"--steps", &steps, 2, INT32_MAX}, {0}};
    int status = options_parse(argc, argv, options, usage, tsr_rank(rt) == 0);
    if (status < 0) {
        tsr_mesh *mesh = tsr_mesh_create(rt, .axes = TSR_AXES({"dp", dp}, {"tp", tp}));
        tsr_array *all[3];
        all[0] = noise(rt, mesh, "*,tp", 1, TSR_SHAPE(INPUTS, HIDDEN), 0.09);
        all[1] = noise(rt, mesh, "tp,*", 2, TSR_SHAPE(HIDDEN, OUTPUTS), 0.09);
        all[2] = noise(rt, mesh, "dp,*", 3, TSR_SHAPE(BATCH, INPUTS), 0.6);
        tsr_function *step = trace_step(rt, all[2], all);
        status = !train(rt, step, steps);
        tsr_function_destroy(step);
        for (int i = 0; i < 3; i++)
            tsr_array_release(all[i]);
    }
    return tsr_finalize(rt) == TSR_OK ? status : 1;
}
