/* Four pipeline stages, as slices of a mesh, and 16 micro-batches in plain nested loops. Tasks
 * sleep to stand for work. Each rank is to be one device: run it with TSR_WORKERS=1, on 4, 8, ...
 * ranks.
 *
 * An ideal pipeline takes (micro-batches + stages - 1) * (forward + backward) for a step. */
#include "options.h"
#include "support.h"

#include <stdatomic.h>

enum { STAGES = 4, MICRO_BATCHES = 16, WIDTH = 256, ROWS = 8, DEPTH = 4096 };

enum order { BY_MICRO_BATCH, BY_STAGE, THERE_AND_BACK, ORDERS };
static const char *const order_names[] = {"each pass by micro-batch", "each pass by stage",
                                          "each micro-batch there and back"};

static const char usage[] =
    "Usage: pipeline [--forward MICROSECONDS] [--steps N]\n"
    "  --forward  of a forward task, 5000 by default; a backward one takes twice that\n"
    "  --steps    for each order of the loops; 3 by default\n";

#define EACH_ELEMENT(i, j, view)                                                                   \
    for (int64_t i = (view).lo[0]; (i) < (view).hi[0]; (i)++)                                      \
        for (int64_t j = (view).lo[1]; (j) < (view).hi[1]; (j)++)

/* Tasks must sleep one at a time. Otherwise they would overlap where real work could not, and
 * the pipeline would beat the ideal. */
static bool work_alone(int64_t microseconds) {
    static atomic_int working;
    bool alone = atomic_fetch_add(&working, 1) == 0;
    nanosleep(&(struct timespec){0, microseconds * 1000}, NULL);
    atomic_fetch_sub(&working, 1);
    return alone;
}

/* Each pass through a stage adds its weight. A backward one also counts itself in the gradient. */
static tsr_status pass(tsr_call *call) {
    if (!work_alone(*(const int64_t *)tsr_call_args(call)))
        return tsr_call_fail(call, "a rank ran two tasks at once: set TSR_WORKERS=1");
    tsr_view weights = tsr_call_view(call, 0);
    tsr_view in = tsr_call_view(call, 1);
    tsr_view out = tsr_call_view(call, 2);
    EACH_ELEMENT(i, j, out)
        TSR_AT(float, out, i, j) = TSR_AT(float, in, i, j) + TSR_AT(float, weights, 0, j);
    if (tsr_call_access_count(call) == 3) return TSR_OK;
    tsr_view gradient = tsr_call_view(call, 4);
    EACH_ELEMENT(i, j, gradient)
        TSR_AT(float, gradient, i, j) += 1;
    return TSR_OK;
}

static tsr_status update(tsr_call *call) {
    tsr_view weights = tsr_call_view(call, 0);
    tsr_view gradient = tsr_call_view(call, 1);
    EACH_ELEMENT(i, j, gradient) {
        TSR_AT(float, weights, i, j) += TSR_AT(float, gradient, i, j) / MICRO_BATCHES;
        TSR_AT(float, gradient, i, j) = 0;
    }
    return TSR_OK;
}

static tsr_status check(tsr_call *call) {
    float expected = *(const float *)tsr_call_args(call);
    tsr_view result = tsr_call_view(call, 0);
    EACH_ELEMENT(i, j, result)
        if (TSR_AT(float, result, i, j) != expected) return tsr_call_fail(call, "wrong result");
    return TSR_OK;
}

/* Stage s turns values[s] into values[s + 1], and errors[s + 1] into errors[s]. */
struct pipeline {
    tsr_runtime *rt;
    int64_t forward_us;
    tsr_mesh *stages[STAGES];
    tsr_region *weights[STAGES], *gradients[STAGES];
    tsr_region *values[STAGES + 1][MICRO_BATCHES], *errors[STAGES + 1][MICRO_BATCHES];
};

static tsr_region *matrix(tsr_runtime *rt, const char *name, int64_t rows) {
    return tsr_region_create(rt, .name = name, .dtype = TSR_F32, .shape = TSR_SHAPE(rows, WIDTH));
}

static void pipeline_create(struct pipeline *p) {
    tsr_mesh *mesh = tsr_mesh_create(
        p->rt, .axes = TSR_AXES({"pp", STAGES}, {"tp", tsr_rank_count(p->rt) / STAGES}));
    for (int s = 0; s < STAGES; s++) {
        p->stages[s] = tsr_mesh_slice(mesh, "pp", s);
        p->weights[s] = matrix(p->rt, "weights", DEPTH);
        p->gradients[s] = matrix(p->rt, "gradients", 1);
    }
    for (int s = 0; s <= STAGES; s++) {
        for (int m = 0; m < MICRO_BATCHES; m++) {
            p->values[s][m] = matrix(p->rt, "values", ROWS);
            p->errors[s][m] = s < STAGES ? matrix(p->rt, "errors", ROWS) : p->values[s][m];
        }
    }
}

static tsr_partition *on(const struct pipeline *p, int stage, tsr_region *region) {
    return tsr_shard(region, p->stages[stage], "*,tp");
}

static tsr_task *stage_task(const struct pipeline *p, int stage, const char *job, tsr_task_fn cpu) {
    char name[32];
    snprintf(name, sizeof name, "%s %d", job, stage);
    return tsr_task_create(p->rt, .name = name, .cpu = cpu);
}

static void forward(const struct pipeline *p, int s, int m) {
    tsr_index_launch(
        p->rt, .task = stage_task(p, s, "forward", pass), .args = TSR_VALUE(p->forward_us),
        .access = TSR_ACCESS(TSR_READ(on(p, s, p->weights[s])), TSR_READ(on(p, s, p->values[s][m])),
                             TSR_WRITE(on(p, s, p->values[s + 1][m]))));
}

static void backward(const struct pipeline *p, int s, int m) {
    int64_t microseconds = 2 * p->forward_us;
    tsr_index_launch(
        p->rt, .task = stage_task(p, s, "backward", pass), .args = TSR_VALUE(microseconds),
        .access =
            TSR_ACCESS(TSR_READ(on(p, s, p->weights[s])), TSR_READ(on(p, s, p->errors[s + 1][m])),
                       TSR_WRITE(on(p, s, p->errors[s][m])), TSR_READ(on(p, s, p->values[s][m])),
                       TSR_REDUCE(on(p, s, p->gradients[s]), TSR_SUM)));
}

static void step(const struct pipeline *p, enum order order) {
    if (order == BY_STAGE) {
        for (int s = 0; s < STAGES; s++)
            for (int m = 0; m < MICRO_BATCHES; m++)
                forward(p, s, m);
        for (int s = STAGES - 1; s >= 0; s--)
            for (int m = 0; m < MICRO_BATCHES; m++)
                backward(p, s, m);
    } else {
        for (int m = 0; m < MICRO_BATCHES; m++) {
            for (int s = 0; s < STAGES; s++)
                forward(p, s, m);
            for (int s = STAGES - 1; order == THERE_AND_BACK && s >= 0; s--)
                backward(p, s, m);
        }
        for (int m = 0; order == BY_MICRO_BATCH && m < MICRO_BATCHES; m++)
            for (int s = STAGES - 1; s >= 0; s--)
                backward(p, s, m);
    }
    for (int s = 0; s < STAGES; s++)
        tsr_index_launch(p->rt, .task = stage_task(p, s, "update", update),
                         .access = TSR_ACCESS(TSR_READ_WRITE(on(p, s, p->weights[s])),
                                              TSR_READ_WRITE(on(p, s, p->gradients[s]))));
}

/* Every weight is the number of steps that came before. */
static void check_results(const struct pipeline *p, int64_t steps) {
    float expected = (float)((steps - 1) * 2 * STAGES);
    for (int m = 0; m < MICRO_BATCHES; m++)
        tsr_index_launch(p->rt, .task = stage_task(p, 0, "check", check),
                         .args = TSR_VALUE(expected),
                         .access = TSR_ACCESS(TSR_READ(on(p, 0, p->errors[0][m]))));
}

static void measure(struct pipeline *p, int64_t steps) {
    double ideal = (MICRO_BATCHES + STAGES - 1) * 3e-6 * (double)p->forward_us;
    pipeline_create(p);
    for (enum order order = 0; order < ORDERS; order++) {
        tsr_wait(p->rt);
        double start = seconds_now();
        for (int64_t s = 0; s < steps; s++)
            step(p, order);
        tsr_wait(p->rt);
        double seconds = (seconds_now() - start) / (double)steps;
        check_results(p, (order + 1) * steps);
        if (tsr_wait(p->rt) == TSR_OK && tsr_rank(p->rt) == 0)
            printf("%-32s %.4f s a step: %.1f%% of the ideal speed\n", order_names[order], seconds,
                   100 * ideal / seconds);
    }
}

int main(int argc, char **argv) {
    struct pipeline p = {.rt = tsr_init(), .forward_us = 5000};
    if (!p.rt) return 1;
    int64_t steps = 3;
    const struct number_option options[] = {
        {"--forward", &p.forward_us, 0, 400000}, {"--steps", &steps, 1, 1000}, {0}};
    int status = options_parse(argc, argv, options, usage, tsr_rank(p.rt) == 0);
    if (status < 0 && tsr_rank_count(p.rt) % STAGES) {
        complain(p.rt, "it needs a multiple of %d ranks", STAGES);
        status = 2;
    }
    if (status < 0) measure(&p, steps);
    return tsr_finalize(p.rt) != TSR_OK ? 1 : status < 0 ? 0 : status;
}
